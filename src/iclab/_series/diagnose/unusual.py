"""This module finds the windows whose covariance is least like the whole record's.

A window's *score* is ‖S − I‖², where S is the mean of z zᵀ over its whitened rows z.
The scores add up to the fourth moment that sets the one-step length. See the finding
"Bursts" in docs/worth.md.
"""

from typing import NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from iclab._series.diagnose.twins import is_beyond_chance, phase_twins
from iclab._series.diagnose.whitening import Whitened
from iclab._series.diagnose.windows import token_batches

# The fourth moment is concentrated if a few windows or rows hold over this share.
CONCENTRATED_SHARE = 0.3
# The top windows are one in this many, and exist if that rounds to at least one.
WINDOWS_FOR_ONE_TOP = 100

# About so many windows are scored, but neighbours start between a thirty-second and a
# half of a window apart.
_WANTED_WINDOWS = 2000
_MOST_STARTS_IN_WINDOW = 32
# This keeps the mean score positive where every window is exact.
_SMALLEST_SCORE = 1e-9


class UnusualWindows(NamedTuple):
    """This class holds the scores of overlapping windows from all over a record.

    Attributes:
        scores: Each window's score, over the mean score.
        middles: Each window's middle row.
        top_share: The share of all scores that the top 1% of the windows hold.
        top_rows: The rows of those windows.
        is_concentrated: Whether that share is large, and beyond chance.
    """

    scores: np.ndarray
    middles: np.ndarray
    top_share: float
    top_rows: np.ndarray
    is_concentrated: bool = False

    @classmethod
    def measure(cls, record: Whitened, length: int) -> "UnusualWindows":
        """Score the record's windows of `length` rows, without the test for chance."""
        places = np.flatnonzero(record.present)
        wanted_step = min(length // 2, len(places) // _WANTED_WINDOWS)
        step = max(1, length // _MOST_STARTS_IN_WINDOW, wanted_step)
        windows = sliding_window_view(places, length)[::step]
        batches = [_scores(tokens) for tokens in token_batches(record, windows)]
        scores = np.concatenate(batches).clip(min=_SMALLEST_SCORE)

        top_count = max(1, round(len(scores) / WINDOWS_FOR_ONE_TOP))
        top = np.argsort(scores)[-top_count:]
        top_share = 0.0
        if len(scores) >= WINDOWS_FOR_ONE_TOP / 2:
            top_share = float(scores[top].sum() / scores.sum())
        return cls(
            scores=scores / scores.mean(),
            middles=windows[:, length // 2],
            top_share=top_share,
            top_rows=np.unique(windows[top]),
        )

    @classmethod
    def tested(cls, record: Whitened, length: int, seed: int) -> "UnusualWindows":
        """Score the record's windows, and test a large top share against twins."""
        found = cls.measure(record, length)
        if found.top_share <= CONCENTRATED_SHARE:
            return found
        twins = phase_twins(record, length, seed)
        shares = (cls.measure(twin, length).top_share for twin in twins)
        return found._replace(is_concentrated=is_beyond_chance(found.top_share, shares))


def _scores(tokens: np.ndarray) -> np.ndarray:
    """Return ‖S − I‖² = ‖S‖² − 2 tr S + d for each window of tokens z/√d."""
    _, length, dim = tokens.shape
    # The two Gram matrices have the same norm and trace, so the smaller one serves.
    gram = tokens.mT @ tokens if dim <= length else tokens @ tokens.mT
    moment = gram * (dim / length)
    squared_norms = np.einsum("bij,bij->b", moment, moment)
    traces = np.einsum("bii->b", moment)
    return squared_norms - 2 * traces + dim


def fourth_powers(record: Whitened) -> np.ndarray:
    """Return |z|⁴ of each row. Gaussian rows in d dimensions average d(d + 2)."""
    return np.einsum("ti,ti->t", record.z, record.z).astype(float) ** 2
