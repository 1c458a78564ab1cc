"""This module takes the events out of a series, and puts them back into forecasts."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass

import numpy as np

from iclab._tables.measurements import Measurements


@dataclass(frozen=True, kw_only=True)
class Events:
    """This class holds a series without its events, and what they add to a forecast.

    Attributes:
        series: The ordinary series, which the predictors see.
        columns_used: The columns that act as events, and that `series` lacks.
        warnings: What the user should know about the events.
    """

    series: Measurements
    columns_used: tuple[str, ...]
    warnings: tuple[str, ...]

    def added(self, cutoffs: np.ndarray, targets: np.ndarray) -> np.ndarray:
        """Return what events add at the steps `targets`, as seen from the `cutoffs`."""
        return np.zeros(np.broadcast(cutoffs, targets).shape)

    def reach(
        self, cutoffs: np.ndarray, targets: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return how much less, and how much more, the events may add than that."""
        return self.added(cutoffs, targets), self.added(cutoffs, targets)


def find_events(
    series: Measurements,
    *,
    known: Collection[str],
    horizons: Sequence[int],
    lateness: int,
    settled: int,
) -> Events:
    """Return the events of a series."""
    return Events(series=series, columns_used=(), warnings=())
