"""This module forecasts a target by many Holt-Winters models side by side.

A model has a level, a damped slope, and for each season a table with an entry for each
phase. Its forecast is their sum. At each step it moves each of them by its own share,
or *gain*, of the error. The predictor `stacked` starts from these forecasts: see
"Predictors" in docs/backtest.md.
"""

import itertools
import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd

from iclab._series.backtest.means import at, running_mean
from iclab._series.backtest.timeline import Timeline

# The models are all combinations of these values. No gain is fitted: the grid spans
# slow to fast, and the models are weighted by their errors later.
_LEVEL_GAINS = (0.02, 0.1, 0.25, 0.5, 0.75, 1.0)
# Each pair is the slope's gain as a share of the level's, and the slope's damping.
_TRENDS = ((0.0, 0.0), (0.01, 1.0), (0.05, 0.98), (0.3, 0.85))
# These are shares of the error that the level leaves.
_SEASON_GAINS = (0.03, 0.15, 0.35, 0.7)

# The models start anew after 1, 2, 4, … cycles, and last after this many.
_LAST_RESTART = 16
# A start counts this many steps as a cycle where there is no longer season.
_SHORT_STRETCH = 8
# A starting slope is shrunk as if this many more steps had shown none.
_FLAT_STEPS = 8
# Logarithms are taken of at least a floor, which is half of the least value. They are
# tried only if the largest value is over this many floors, that is 20% above the
# least, since over a narrower range they change nothing.
_FLOORS_FOR_LOGARITHMS = 2.4
# The target has fallen through the floor if its mean over this span is below it.
_FALL_SPAN = 4
# The exponential of this still fits into float32.
_LARGEST_LOGARITHM = 80


class SmoothingState(NamedTuple):
    """This class holds the models' state. The last axis of each array is the model."""

    level: np.ndarray
    slope: np.ndarray
    tables: list[np.ndarray]


class Smoothing:
    """This class runs the models on the values, and on their logarithms if positive.

    Each attribute has an entry for each model.

    Attributes:
        series_index: 0 if the model reads the values, and 1 if their logarithms.
        level_gain: The share of an error that moves the level.
        slope_gain: The share of an error that moves the slope.
        damping: The share of the slope that is left after a step.
        season_count: How many of the periods the model uses, shortest first.
        season_gains: For each period, the share of an error that moves its entry.
    """

    def __init__(
        self, timeline: Timeline, values: np.ndarray, periods: Sequence[float]
    ) -> None:
        self._timeline = timeline
        self._periods = periods
        steps = np.arange(max(len(values), timeline.targets[-1] + 1))
        self._phases = [_phases(steps, period) for period in periods]

        first_half = timeline.first_values - timeline.zero
        self._floor = np.nanmin(first_half) / 2
        self._series = [values]
        if 0 < self._floor < np.nanmax(first_half) / _FLOORS_FOR_LOGARITHMS:
            floored = np.maximum(values - timeline.zero, self._floor)
            self._series.append(np.log(floored))

        grid = _model_grid(len(self._series), len(periods))
        self.series_index = grid["series_index"].astype(int)
        self.level_gain = grid["level_gain"]
        self.slope_gain = grid["slope_share"] * self.level_gain
        self.damping = grid["damping"]
        self.season_count = grid["season_count"]
        # A model's seasons share their gain evenly.
        gain = grid["season_share"] * (1 - self.level_gain) / self.season_count.clip(1)
        self.season_gains = [
            np.where(place < self.season_count, gain, 0.0)
            for place in range(len(periods))
        ]

    def forecasts(self) -> np.ndarray:
        """Return each model's standardised forecast of each row's label.

        The models start anew from what is known after 1, 2, 4, … cycles, since a start
        from more steps is better. A row uses the latest start that it may know.
        """
        timeline = self._timeline
        values = self._series[0]
        cutoffs = np.minimum(timeline.cutoffs, len(values) - 1)
        targets = timeline.targets
        first = int(np.isfinite(values).argmax())
        ends = first + np.array(self._restart_spans())
        edges = [*np.searchsorted(cutoffs, ends - 1), len(cutoffs)]

        found = np.zeros((len(cutoffs), len(self.level_gain)), np.float32)
        for end, (low, high) in zip(ends, itertools.pairwise(edges), strict=True):
            if low < high:
                rows = slice(low, high)
                state = self.starting_state(first, end)
                self._run(state, first, cutoffs[rows], targets[rows], out=found[rows])
        if len(self._series) > 1:
            self._undo_logarithms(found, cutoffs)
        return found

    def starting_state(self, first: int, end: int) -> SmoothingState:
        """Return the state before the step `first`, fitted to the steps up to `end`.

        The seasons are taken out one by one. The models that use so many seasons get
        the level and the slope of what is then left.
        """
        count = len(self.level_gain)
        level = np.zeros(count)
        slope = np.zeros(count)
        tables = [np.zeros((round(period), count)) for period in self._periods]
        for index, series in enumerate(self._series):
            reads_series = self.series_index == index
            remainder = series[first:end]
            level[reads_series], slope[reads_series] = _level_and_slope(remainder, 1)
            for place, period in enumerate(self._periods):
                if len(remainder) <= period:
                    break
                models = reads_series & (self.season_count > place)
                width = round(period)
                phases = self._phases[place][first:end]
                entries = _season_entries(remainder, phases, width)
                tables[place][:, models] = entries[:, None]
                remainder = remainder - entries[phases]
                level[models], slope[models] = _level_and_slope(remainder, width)
        slope[self.damping == 0] = 0
        return SmoothingState(level=level, slope=slope, tables=tables)

    def _restart_spans(self) -> list[int]:
        """Return the numbers of steps after which the models start anew, in order."""
        periods = self._periods if self._periods else [_SHORT_STRETCH]
        spans = {1}
        cycles = 1
        while cycles <= _LAST_RESTART:
            spans.update(math.ceil(period * cycles) + 1 for period in periods)
            cycles *= 2
        return sorted(spans)

    def _run(
        self,
        state: SmoothingState,
        first: int,
        cutoffs: np.ndarray,
        targets: np.ndarray,
        out: np.ndarray,
    ) -> None:
        """Update the state from the step `first` on, and write forecasts into `out`.

        Each row forecasts the step of its target from the values up to its cutoff. The
        level, the slope and each entry of a season are arrays with one number for each
        smoother. The loop adds to them in place, which is what updates `state`.
        """
        level = state.level
        slope = state.slope
        # The loop below runs once for each step, and lists are quicker to index.
        # A season is its entries by phase, the phase of each step, and its gain.
        seasons = []
        for place, table in enumerate(state.tables):
            phases = self._phases[place][: targets[-1] + 1].tolist()
            seasons.append((list(table), phases, self.season_gains[place]))
        values = np.column_stack(self._series)
        present = np.isfinite(values[:, 0]).tolist()
        leads, lead_places = np.unique(targets - cutoffs, return_inverse=True)
        # Over a lead of n steps, the slope counts damping + … + dampingⁿ times.
        powers = self.damping ** np.arange(1, leads[-1] + 1)[:, None]
        slope_counts = np.cumsum(powers, axis=0)[leads - 1]

        step = first
        rows = zip(cutoffs.tolist(), targets.tolist(), strict=True)
        for row, (cutoff, target) in enumerate(rows):
            while step <= cutoff:
                slope *= self.damping
                level += slope
                if present[step]:
                    error = values[step].take(self.series_index) - level
                    for entries, phases, _ in seasons:
                        error -= entries[phases[step]]
                    level += self.level_gain * error
                    slope += self.slope_gain * error
                    for entries, phases, gain in seasons:
                        entries[phases[step]] += gain * error
                step += 1
            forecast = level + slope_counts[lead_places[row]] * slope
            for entries, phases, _ in seasons:
                forecast += entries[phases[target]]
            out[row] = forecast

    def _undo_logarithms(self, found: np.ndarray, cutoffs: np.ndarray) -> None:
        """Turn the forecasts of logarithms into forecasts of values, in place."""
        zero = self._timeline.zero
        of_values, of_logarithms = np.hsplit(found, 2)
        np.exp(of_logarithms.clip(max=_LARGEST_LOGARITHM), out=of_logarithms)
        of_logarithms += zero
        # A logarithm cannot follow values that fall through its floor. There, each
        # model gives way to its counterpart on the values.
        recent = at(running_mean(self._series[0], _FALL_SPAN), cutoffs)
        has_fallen = recent - zero < self._floor
        of_logarithms[has_fallen] = of_values[has_fallen]


def _model_grid(series_count: int, period_count: int) -> dict[str, np.ndarray]:
    """Return each setting's value for every model. The series varies slowest."""
    seasons = [(0, 0.0), *itertools.product(range(1, period_count + 1), _SEASON_GAINS)]
    combinations = itertools.product(
        range(series_count), _LEVEL_GAINS, _TRENDS, seasons
    )
    models = [
        (series, level_gain, *trend, *season)
        for series, level_gain, trend, season in combinations
    ]
    names = (
        "series_index",
        "level_gain",
        "slope_share",
        "damping",
        "season_count",
        "season_share",
    )
    return dict(zip(names, np.array(models).T, strict=True))


def _phases(steps: np.ndarray, period: float) -> np.ndarray:
    """Return each step's entry in the table of a period, which may be fractional."""
    middles = steps + 0.5
    share_of_cycle = middles % period / period
    return (share_of_cycle * round(period)).astype(int)


def _mean_of_present(values: np.ndarray) -> float:
    """Return the mean of the values that exist, or 0 if none does."""
    present = values[np.isfinite(values)]
    return float(present.mean()) if len(present) > 0 else 0.0


def _mean_rise(values: np.ndarray, width: int) -> float:
    """Return the mean rise in a step, measured between values `width` steps apart."""
    return _mean_of_present(values[width:] - values[:-width]) / width


def _level_and_slope(values: np.ndarray, width: int) -> tuple[float, float]:
    """Return the level just before these values begin, and their shrunk slope.

    `width` is the period that was last taken out of them, or 1.
    """
    slope = _mean_rise(values, width) * len(values) / (len(values) + _FLAT_STEPS)
    head = values[: max(width, _SHORT_STRETCH)]
    level = _mean_of_present(head - slope * np.arange(1, len(head) + 1))
    return level, slope


def _season_entries(values: np.ndarray, phases: np.ndarray, width: int) -> np.ndarray:
    """Return each phase's mean distance from a moving average over `width` steps."""
    steps = np.arange(len(values))
    flattened = values - _mean_rise(values, width) * steps
    trailing = pd.Series(flattened).rolling(width, min_periods=1).mean().to_numpy()
    # The average is centred on its step, except near the ends.
    window_ends = (steps + width // 2).clip(width - 1, len(values) - 1)
    distances = flattened - trailing[window_ends]
    present = np.isfinite(distances)
    sums = np.bincount(phases[present], weights=distances[present], minlength=width)
    counts = np.bincount(phases[present], minlength=width)
    return sums / counts.clip(1)
