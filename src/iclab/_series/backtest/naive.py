"""This module computes the naive rules, which every other predictor has to beat.

Each rule returns a standardised prediction for every row of a timeline, from the
target's past alone. The section "Predictors" of docs/backtest-methods.md lists them.
"""

import math
from collections.abc import Sequence

import numpy as np

from iclab._series.backtest.means import at, running_mean, seasonal_mean
from iclab._series.backtest.timeline import Timeline


def last_label(timeline: Timeline) -> np.ndarray:
    """Return the newest value of the target that each row knows."""
    return at(running_mean(timeline.values, 1), timeline.cutoffs)


def mean_label(timeline: Timeline) -> np.ndarray:
    """Return the mean of all values of the target that each row knows."""
    return at(running_mean(timeline.values, math.inf), timeline.cutoffs)


def last_alike(timeline: Timeline, period: int) -> np.ndarray:
    """Return each row's newest known step that lies whole periods before its label."""
    cutoffs = np.minimum(timeline.cutoffs, len(timeline.values) - 1)
    return timeline.targets + period * ((cutoffs - timeline.targets) // period)


def seasonal_naive(
    timeline: Timeline, period: int, shorter: Sequence[int] = ()
) -> np.ndarray:
    """Return each row's newest known value that lies whole periods before its label.

    Until there is one, the longest of the `shorter` periods that has one stands in,
    or else the last label.
    """
    found = last_label(timeline)
    for each in [*shorter, period]:
        newest_in_phase = seasonal_mean(timeline.values, each, 1)
        alike = at(newest_in_phase, last_alike(timeline, each))
        found = np.where(np.isnan(alike), found, alike)
    return found


def best_period(timeline: Timeline, periods: Sequence[int]) -> int:
    """Return the period whose seasonal naive rule predicts the first half best.

    The periods come shortest first. Each meets the best so far on the rows that have
    a whole cycle of it behind them.
    """
    best = periods[0]
    for period in periods[1:]:
        rows = np.flatnonzero(last_alike(timeline, period)[: timeline.fit_end] >= 0)
        if _loss(timeline, period, rows) < _loss(timeline, best, rows):
            best = period
    return best


def _loss(timeline: Timeline, period: int, rows: np.ndarray) -> float:
    """Return the seasonal naive rule's sum of squared errors on these rows."""
    misses = seasonal_naive(timeline, period)[rows] - timeline.y[rows]
    return np.nansum(misses**2)
