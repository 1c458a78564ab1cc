"""This module lists the Holt-Winters models of `smoothing`, and gives them a start.

It follows "Exponential smoothing" in docs/backtest-methods.md.
"""

import functools
import itertools
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np


class _Trend(NamedTuple):
    """This class says how a model treats its slope.

    Attributes:
        gain_share: The slope's gain, as a share of the level's.
        damping: The share of the slope that is left after a step.
        start_share: The starting slope, as a share of the slope of a fitted line.
    """

    gain_share: float
    damping: float
    start_share: float


# The Theta method adds half of a fitted line's slope to simple smoothing.
_THETA = _Trend(gain_share=0.0, damping=1.0, start_share=0.5)
# The models are all combinations of these values. No gain is fitted: the grid spans
# slow to fast, and the models are weighted by their errors later.
_LEVEL_GAINS = (0.02, 0.1, 0.25, 0.5, 0.75, 1.0)
_TRENDS = (
    _Trend(gain_share=0.0, damping=0.0, start_share=0.0),
    _THETA,
    _Trend(gain_share=0.01, damping=1.0, start_share=1.0),
    _Trend(gain_share=0.05, damping=0.98, start_share=1.0),
    _Trend(gain_share=0.3, damping=0.85, start_share=1.0),
)
# These are shares of the error that the level leaves.
_SEASON_GAINS = (0.03, 0.15, 0.35, 0.7)
# A line through this many values fits exactly, so its slope counts for nothing.
_POINTS_OF_A_LINE = 2
# A starting level looks at most this far ahead, where even the slowest gain has faded.
_LEVEL_STEPS = 256


class SmoothingState(NamedTuple):
    """This class holds the models' state. The last axis of each array is the model.

    Attributes:
        level: The level.
        slope: The rise of the level in a step.
        tables: For each season, an entry for each phase.
        loss: The sum of the squared one-step errors so far.
        fitted_counts: How many numbers of the start, beside the level, were fitted.
    """

    level: np.ndarray
    slope: np.ndarray
    tables: list[np.ndarray]
    loss: np.ndarray
    fitted_counts: np.ndarray


@dataclass(frozen=True, kw_only=True)
class ModelGrid:
    """This class holds the settings of the models. Each array has an entry for each.

    Attributes:
        series_index: 0 if the model reads the values, and 1 if their logarithms. The
            models of logarithms are the second half, in the same order as the first.
        level_gain: The share of an error that moves the level.
        slope_gain: The share of an error that moves the slope.
        damping: The share of the slope that is left after a step.
        start_share: The starting slope, as a share of the slope of a fitted line.
        is_theta: Whether the model is one of the Theta method.
        season_count: How many of the periods the model uses, shortest first.
        season_gains: For each period, the share of an error that moves its entry.
    """

    series_index: np.ndarray
    level_gain: np.ndarray
    slope_gain: np.ndarray
    damping: np.ndarray
    start_share: np.ndarray
    is_theta: np.ndarray
    season_count: np.ndarray
    season_gains: list[np.ndarray]

    @staticmethod
    @functools.cache
    def of(series_count: int, period_count: int) -> "ModelGrid":
        """Return the grid for so many series and periods."""
        seasons = [(0, 0.0)]
        seasons += itertools.product(range(1, period_count + 1), _SEASON_GAINS)
        models = itertools.product(range(series_count), _LEVEL_GAINS, _TRENDS, seasons)
        series_index, level_gain, trends, own_seasons = map(
            np.array, zip(*models, strict=True)
        )
        gain_share, damping, start_share = trends.T.copy()
        season_count, season_share = own_seasons.T
        # A model's seasons share their gain evenly.
        gain = season_share * (1 - level_gain) / season_count.clip(1)
        return ModelGrid(
            series_index=series_index,
            level_gain=level_gain,
            slope_gain=gain_share * level_gain,
            damping=damping,
            start_share=start_share,
            is_theta=(trends == _THETA).all(axis=1),
            season_count=season_count,
            season_gains=[
                np.where(place < season_count, gain, 0.0)
                for place in range(period_count)
            ],
        )

    @property
    def count(self) -> int:
        """The number of models."""
        return len(self.level_gain)

    def slope_counts(self, longest: int) -> np.ndarray:
        """Return how often each model's slope counts at the leads 1 to `longest`.

        At the lead n, that is damping + … + dampingⁿ times.
        """
        dampings = np.broadcast_to(self.damping, (longest, self.count))
        return dampings.cumprod(axis=0).cumsum(axis=0)

    def noise_counts(self, longest: int, periods: Sequence[float]) -> np.ndarray:
        """Return each model's variance at the leads 1 to `longest`, over that at 1.

        Each error on the way moves the later values by the gains, and so adds the
        square of their effect.
        """
        effects = self.level_gain + self.slope_gain * self.slope_counts(longest)
        for period, gain in zip(periods, self.season_gains, strict=True):
            width = round(period)
            effects[width - 1 :: width] += gain
        squares = np.square(effects)
        return 1 + squares.cumsum(axis=0) - squares


def phases_of(steps: np.ndarray, period: float) -> np.ndarray:
    """Return each step's entry in the table of a period, which may be fractional."""
    middles = steps + 0.5
    share_of_cycle = middles % period / period
    return (share_of_cycle * round(period)).astype(int)


def starting_state(
    grid: ModelGrid,
    series: np.ndarray,
    periods: Sequence[float],
    phases: Sequence[np.ndarray],
) -> SmoothingState:
    """Return the state just before the columns of `series` begin, fitted to them.

    The seasons are taken out one by one. The models that use so many seasons get the
    level and the slope of what is then left. The first value must not be missing.
    """
    state = SmoothingState(
        level=np.zeros(grid.count),
        slope=np.zeros(grid.count),
        tables=[np.zeros((round(period), grid.count)) for period in periods],
        loss=np.zeros(grid.count),
        fitted_counts=np.zeros(grid.count, np.float32),
    )
    # Within its first cycle, a season would be taken for a slope.
    shows_slope = len(series) > min(periods, default=0)
    shows_slope &= np.isfinite(series[:, 0]).sum() > _POINTS_OF_A_LINE
    if shows_slope:
        state.fitted_counts[grid.start_share > 0] = 1
    for index, remainder in enumerate(series.T):
        models = grid.series_index == index
        _start_line(state, grid, models, remainder, shows_slope)
        for place, period in enumerate(periods):
            if len(remainder) <= period:
                break
            models &= grid.season_count > place
            entries = _season_entries(remainder, phases[place], round(period))
            state.tables[place][:, models] = entries[:, None]
            state.fitted_counts[models] += len(entries) - 1
            remainder = remainder - entries[phases[place]]
            _start_line(state, grid, models, remainder, shows_slope)
    return state


def _start_line(
    state: SmoothingState,
    grid: ModelGrid,
    models: np.ndarray,
    values: np.ndarray,
    shows_slope: bool,
) -> None:
    """Give the marked models the slope of these values, and the level before them.

    A model's level weighs the first values as its gain weighs the newest ones.
    """
    steps = np.flatnonzero(np.isfinite(values))
    present = values[steps]
    slope = 0.0
    if shows_slope:
        centred = steps - steps.sum() / len(steps)
        trust = 1 - (_POINTS_OF_A_LINE / len(steps)) ** 2
        slope = trust * (centred @ present) / (centred @ centred)
    slopes = slope * grid.start_share[models]

    head = steps[:_LEVEL_STEPS]
    weights = (1 - np.array(_LEVEL_GAINS)[:, None]) ** head
    weights /= weights.sum(axis=1, keepdims=True)
    gains = np.searchsorted(_LEVEL_GAINS, grid.level_gain[models])
    means = weights @ present[:_LEVEL_STEPS]
    mean_ages = weights @ (head + 1)
    state.level[models] = means[gains] - slopes * mean_ages[gains]
    state.slope[models] = slopes


def _season_entries(values: np.ndarray, phases: np.ndarray, width: int) -> np.ndarray:
    """Return each phase's mean distance from a moving average over `width` steps."""
    steps = np.arange(len(values))
    rises = values[width:] - values[:-width]
    rises = rises[np.isfinite(rises)]
    flattened = values - steps * rises.sum() / (width * max(1, len(rises)))

    present = np.isfinite(values)
    sums = np.append(0, np.where(present, flattened, 0).cumsum())
    counts = np.append(0, present.cumsum())
    # The average is centred on its step, except near the ends.
    ends = (steps[present] + width // 2).clip(width - 1, len(values) - 1) + 1
    averages = (sums[ends] - sums[ends - width]) / (counts[ends] - counts[ends - width])
    distances = flattened[present] - averages
    totals = np.bincount(phases[present], weights=distances, minlength=width)
    return totals / np.bincount(phases[present], minlength=width).clip(1)
