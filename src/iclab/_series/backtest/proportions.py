"""This module tells whether events add to a target or multiply it.

A target is *proportional* if its changes grow with its level, as those of sales often
do. A promotion or a shift of level then multiplies its season and its trend, so such
events are measured in the target's logarithm. See "Events" in docs/backtest-methods.md.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd

# The *growth* is the share by which the changes grow as the level grows by a share. It
# must be nearer to 1 than to 0, and have at most this standard error.
_LARGEST_ERROR = 0.25
_FEWEST_CHANGES = 12
_FEWEST_CYCLES = 5
# The level is the median of this many values, so that no promotion counts as a level.
_LEVEL_SPAN = 13
# The sizes of the changes are cut at this quantile, so that no outlier decides.
_LARGEST_QUANTILE = 0.9
# A later value of 0 or less counts as this share of the least settled value.
_LEAST_SHARE = 1e-3


class EventScale(NamedTuple):
    """This class holds the scale on which a target's events are measured.

    Attributes:
        least: The least settled value.
        is_proportional: Whether events are measured in the logarithm.
    """

    least: float
    is_proportional: bool

    @classmethod
    def of(
        cls,
        values: np.ndarray,
        flags: Sequence[np.ndarray],
        periods: Sequence[int],
        settled: int,
    ) -> "EventScale":
        """Return the scale that suits the values up to the step `settled`.

        The steps at which one of the `flags` is raised are too restless to count.
        """
        first = values[: settled + 1]
        least = float(np.fmin.reduce(first))
        if not least > 0:
            return cls(least, is_proportional=False)
        for flag in flags:
            is_raised = flag[: settled + 1] != np.nanmedian(flag[: settled + 1])
            first = np.where(is_raised, np.nan, first)
        fits = [_growth(first, lag) for lag in [1, *periods]]
        fits += [_growth_of_season(first, period) for period in periods]
        growth, error = min(fits, key=lambda fit: fit[1])
        return cls(least, is_proportional=growth > 1 / 2 and error < _LARGEST_ERROR)

    def measured(self, values: np.ndarray) -> np.ndarray:
        """Return the values on this scale."""
        if not self.is_proportional:
            return values
        return np.log((values / self.least).clip(_LEAST_SHARE))

    def less(self, values: np.ndarray, effects: np.ndarray) -> np.ndarray:
        """Return the values without some effects, which were measured on this scale."""
        if not self.is_proportional:
            return values - effects
        without = self.least * np.exp(self.measured(values) - effects)
        return np.where(effects == 0, values, without)


def _growth(values: np.ndarray, lag: int) -> tuple[float, float]:
    """Return the growth of the changes over `lag` steps, and its standard error."""
    windows = pd.Series(values).ffill().rolling(_LEVEL_SPAN, center=True)
    levels = np.log(windows.median().to_numpy())[lag:]
    sizes = np.abs(values[lag:] - values[:-lag])
    is_change = (sizes > 0) & np.isfinite(levels)
    levels = levels[is_change]
    sizes = sizes[is_change]
    if len(sizes) < _FEWEST_CHANGES or np.ptp(levels) == 0:
        return 0.0, np.inf
    return _slope(sizes.clip(max=np.quantile(sizes, _LARGEST_QUANTILE)), levels)


def _growth_of_season(values: np.ndarray, period: int) -> tuple[float, float]:
    """Return the growth of each cycle's mean change, and its standard error."""
    cycles = values[len(values) % period :].reshape(-1, period)
    cycles = cycles[np.isfinite(cycles).all(axis=1)]
    sizes = np.abs(np.diff(cycles, axis=1)).mean(axis=1)
    levels = np.log(cycles).mean(axis=1)
    if len(cycles) < _FEWEST_CYCLES or np.ptp(levels) == 0 or not sizes.any():
        return 0.0, np.inf
    return _slope(sizes, levels)


def _slope(sizes: np.ndarray, levels: np.ndarray) -> tuple[float, float]:
    """Regress relative sizes on logarithms of levels, and return slope and error."""
    sizes = sizes / sizes.mean() - 1
    levels = levels - levels.mean()
    slope = levels @ sizes / (levels @ levels)
    noise_var = np.square(sizes - slope * levels).sum() / (len(sizes) - 2)
    return float(slope), float(np.sqrt(noise_var / (levels @ levels)))
