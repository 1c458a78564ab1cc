"""This module defines the curves that stand behind a diagnosis."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from iclab._series.diagnose.unusual import UnusualWindows


class WindowWorth(NamedTuple):
    """This class holds the three equivalent lengths of one kind of window.

    The window has `context_length` rows, which lie `stride` rows apart.
    """

    context_length: int
    stride: int
    law_length: float
    one_step_length: float
    ridge_length: float


@dataclass(frozen=True, kw_only=True)
class DiagnosisEvidence:
    """This class holds what a diagnosis shows only in its picture and its tables.

    Attributes:
        correlations: The measured c(t), at the lags from 0 to the context length.
        saved_kernel: The valid kernel, at the same lags.
        fourth_moments: What the one-step length sums, at the same lags.
        by_length: The worth of consecutive rows, at several context lengths.
        unusual: The scores of windows from all over the record.
        places: The time, or the row of the table, of each of those windows.
        unit: What `places` are, as the label of an axis.
    """

    correlations: np.ndarray
    saved_kernel: np.ndarray
    fourth_moments: np.ndarray
    by_length: list[WindowWorth]
    unusual: UnusualWindows
    places: np.ndarray
    unit: str
