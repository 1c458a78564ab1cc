"""This module forecasts a target by many Holt-Winters models side by side.

A model has a level, a damped slope, and for each season a table with an entry for each
phase. Its forecast is their sum. At each step it moves each of them by its own share,
or *gain*, of the error. The states do not depend on the lead, so one run serves every
lead of a path. See "Exponential smoothing" in docs/backtest-methods.md.
"""

import itertools
import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from iclab._series.backtest.means import at, running_mean
from iclab._series.backtest.models import (
    ModelGrid,
    SmoothingState,
    phases_of,
    starting_state,
)

# The models start anew whenever the known steps have grown by this factor. The last
# such start comes after so many cycles, of at least so many steps each.
_RESTART_GROWTH = 1.5
_LAST_RESTART = 16
_SHORTEST_CYCLE = 8
# A record of up to this many steps gets one more start, for the forecast from its end.
_LONGEST_RESTARTED = 1000
# States are recorded for this many steps at a time. They are kept for the next lead
# only in a record of up to the second number, which trades memory against time.
_STRETCH = 1024
_LONGEST_KEPT = 10_000
# A model has diverged if its level is this many times the largest value so far.
_DIVERGED = 1000
# The target has fallen through the floor if its mean over this span is below it.
_FALL_SPAN = 4
# A model of logarithms forecasts at most this many times the largest known value.
_LARGEST_GROWTH = 10
# A model's likelihood is raised to this power, so that luck decides less.
_BOLDNESS = 0.5
# The models of the Theta method together get this share of the weight.
_THETA_SHARE = 0.5
# This keeps a logarithm finite where a model is exact.
_TINY = 1e-20


class SmoothedRows(NamedTuple):
    """This class holds the forecasts of some rows.

    Attributes:
        by_model: Each model's forecast, in shape (rows, models).
        average: Their mean, weighted by how well each model fits the known values.
    """

    by_model: np.ndarray
    average: np.ndarray


class _Stretch(NamedTuple):
    """This class holds the models' states after each of some consecutive steps.

    Each array has a row for each step, and a column for each model.

    Attributes:
        start: The first of the steps.
        levels: The levels.
        slopes: The slopes.
        entries: For each season, its whole table before the first step, followed by
            the one entry that each step renews.
        noise_vars: The variance of the one-step errors so far.
        weights: The weights that the models have earned by those errors.
    """

    start: int
    levels: np.ndarray
    slopes: np.ndarray
    entries: list[np.ndarray]
    noise_vars: np.ndarray
    weights: np.ndarray


class Smoothing:
    """This class runs the models on the values, and on their logarithms if positive.

    `values` are standardised, and `zero` is the standardised value of a target of 0.
    Only the values up to the step `settled` decide whether logarithms are taken.

    Attributes:
        grid: The models.
        series: The values, and perhaps their logarithms, as columns.
    """

    def __init__(
        self, values: np.ndarray, periods: Sequence[float], zero: float, settled: int
    ) -> None:
        present = np.flatnonzero(np.isfinite(values))
        self._first = int(present[0])
        self._last = int(present[-1])
        self._periods = periods
        self._phases = [phases_of(np.arange(len(values)), each) for each in periods]
        # The logarithm is scaled so that it equals the value near the typical size.
        self._size = -zero
        self._floor = (np.nanmin(values[: settled + 1]) + self._size) / 2
        self.series = values[:, None]
        if self._floor > 0 and self._size > 0:
            floored = np.maximum(values, self._floor - self._size)
            logarithms = self._size * np.log1p(floored / self._size)
            self.series = np.column_stack([values, logarithms])
            self._has_fallen = running_mean(values, _FALL_SPAN) - zero < self._floor
            headroom = self._size * math.log(_LARGEST_GROWTH)
            self._ceilings = np.fmax.accumulate(logarithms) + headroom
        self._largest = 1 + np.fmax.accumulate(np.abs(self.series).max(axis=1))
        self.grid = ModelGrid.of(self.series.shape[1], len(periods))
        self._kept: list[_Stretch] | None = None

    def forecasts(self, cutoffs: np.ndarray, targets: np.ndarray) -> SmoothedRows:
        """Forecast the steps `targets`, each from the values up to its cutoff.

        The cutoffs must not fall. A row that knows no value gets the forecast 0.
        """
        cutoffs = np.minimum(cutoffs, self._last)
        leads = targets - cutoffs
        slope_counts = self.grid.slope_counts(leads.max()).astype(np.float32)
        seasons = []
        for period, phases in zip(self._periods, self._phases, strict=True):
            wanted = phases_of(targets, period)
            seasons.append((wanted, _last_in_phase(phases, wanted, cutoffs)))

        by_model = np.zeros((len(cutoffs), self.grid.count), np.float32)
        weights = np.zeros_like(by_model)
        for stretch, rows in self._serving(cutoffs):
            places = cutoffs[rows] - stretch.start
            found = stretch.slopes[places]
            found *= slope_counts[leads[rows] - 1]
            found += stretch.levels[places]
            for entries, (wanted, renewed) in zip(
                stretch.entries, seasons, strict=True
            ):
                width = len(entries) - len(stretch.levels)
                age = renewed[rows] - stretch.start
                found += entries[np.where(age >= 0, width + age, wanted[rows])]
            by_model[rows] = found
            weights[rows] = stretch.weights[places]
        if self.series.shape[1] > 1:
            self._undo_logarithms(by_model, cutoffs)
        return SmoothedRows(by_model, np.vecdot(by_model, weights).astype(float))

    def variances(self, cutoffs: np.ndarray, targets: np.ndarray) -> np.ndarray:
        """Return the variance that the models expect of the average forecast's miss.

        It is the mean of each model's own variance, plus their disagreement.
        """
        by_model, average = self.forecasts(cutoffs, targets)
        cutoffs = np.minimum(cutoffs, self._last)
        leads = targets - cutoffs
        own = self.grid.noise_counts(leads.max(), self._periods)[leads - 1]
        if self.series.shape[1] > 1:
            # An error in the logarithm is a share of the value.
            of_logarithms = self.grid.series_index == 1
            own[:, of_logarithms] *= (1 + by_model[:, of_logarithms] / self._size) ** 2
        disagreements = np.square(by_model - average[:, None])
        found = np.zeros(len(cutoffs))
        for stretch, rows in self._serving(cutoffs):
            places = cutoffs[rows] - stretch.start
            totals = own[rows] * stretch.noise_vars[places] + disagreements[rows]
            found[rows] = np.vecdot(totals, stretch.weights[places])
        return found

    def restarts(self) -> list[int]:
        """Return the steps after which the models start anew from all known values.

        A start from more steps is better, and a row uses the latest that it may know.
        """
        length = self._last + 1 - self._first
        spans = {math.ceil(period) * 2 for period in self._periods}
        span = 1
        while span <= _LAST_RESTART * max([_SHORTEST_CYCLE, *self._periods]):
            spans.add(span)
            span = math.ceil(span * _RESTART_GROWTH)
        if length <= _LONGEST_RESTARTED:
            spans.add(length)
        return [self._first + span - 1 for span in sorted(spans) if span <= length]

    def _serving(self, cutoffs: np.ndarray) -> Iterator[tuple[_Stretch, slice]]:
        """Yield each stretch that holds some of the cutoffs, and the rows of these."""
        if self._kept is None and self._last < _LONGEST_KEPT:
            self._kept = list(self._stretches())
        for stretch in self._stretches() if self._kept is None else self._kept:
            end = stretch.start + len(stretch.levels)
            low, high = cutoffs.searchsorted([stretch.start, end]).tolist()
            if low < high:
                yield stretch, slice(low, high)

    def _stretches(self) -> Iterator[_Stretch]:
        """Yield the states after every step from the first value to the last."""
        for restart, end in itertools.pairwise([*self.restarts(), self._last + 1]):
            known = slice(self._first, restart + 1)
            phases = [each[known] for each in self._phases]
            state = starting_state(self.grid, self.series[known], self._periods, phases)
            for steps in _in_stretches(self._first, restart):
                self._run(state, steps, None)
                self._reset_diverged(state, steps.stop)
            for steps in _in_stretches(restart, end):
                yield self._recorded(state, steps)
                self._reset_diverged(state, steps.stop)

    def _reset_diverged(self, state: SmoothingState, end: int) -> None:
        """Set the models that have diverged before the step `end` back to 0.

        A fast slope beside a long season is unstable. Such a model has no weight, but
        in a long record it would overflow, and so spoil every average.
        """
        has_diverged = np.abs(state.level) > _DIVERGED * self._largest[end - 1]
        if has_diverged.any():
            for part in (state.level, state.slope, *state.tables):
                part[..., has_diverged] = 0

    def _recorded(self, state: SmoothingState, steps: range) -> _Stretch:
        """Move the state on through these steps, and return what it was after each."""
        tables = [table.astype(np.float32) for table in state.tables]
        record = np.empty((len(steps), 3 + len(tables), self.grid.count), np.float32)
        self._run(state, steps, record)
        levels, slopes, losses, *renewed = record.swapaxes(0, 1)

        so_far = self.series[: steps.stop]
        counts = np.isfinite(so_far[:, 0]).cumsum()[steps.start :, None]
        spare_counts = (counts - state.fitted_counts).astype(np.float32)
        noise_vars = losses / spare_counts.clip(1) + _TINY
        # This is the log likelihood, with a penalty that tends to Akaike's.
        scores = np.log(noise_vars) * (-counts / 2).astype(np.float32)
        scores -= state.fitted_counts / 2
        scores[spare_counts < 1] = -np.inf
        if self.series.shape[1] > 1:
            # A likelihood of logarithms needs the Jacobian to be one of the values.
            log_jacobians = np.nancumsum(so_far[:, 1])[steps.start :] / self._size
            scores[:, self.grid.count // 2 :] -= log_jacobians[:, None]
        return _Stretch(
            start=steps.start,
            levels=levels,
            slopes=slopes,
            entries=[np.vstack(pair) for pair in zip(tables, renewed, strict=True)],
            noise_vars=noise_vars,
            weights=_weights(scores, self.grid.is_theta),
        )

    def _run(
        self, state: SmoothingState, steps: range, record: np.ndarray | None
    ) -> None:
        """Update the state in place by the values at these steps.

        After each step, `record` gets the level, the slope, the loss, and each
        season's entry for that step.
        """
        grid = self.grid
        level = state.level
        slope = state.slope
        loss = state.loss
        span = slice(steps.start, steps.stop)
        # The loop below runs once for each step, and lists are quicker to index.
        seasons = []
        for table, phases in zip(state.tables, self._phases, strict=True):
            by_phase = list(table)
            seasons.append([by_phase[phase] for phase in phases[span].tolist()])
        values = self.series[span].take(grid.series_index, axis=1)
        present = np.isfinite(values[:, 0]).tolist()

        for place, (value, *entries) in enumerate(zip(values, *seasons, strict=True)):
            slope *= grid.damping
            level += slope
            if present[place]:
                error = value - level
                for entry in entries:
                    error -= entry
                level += grid.level_gain * error
                slope += grid.slope_gain * error
                loss += error * error
                for entry, gain in zip(entries, grid.season_gains, strict=True):
                    entry += gain * error
            if record is not None:
                record[place] = (level, slope, loss, *entries)

    def _undo_logarithms(self, found: np.ndarray, cutoffs: np.ndarray) -> None:
        """Turn the forecasts of logarithms into forecasts of values, in place."""
        half = self.grid.count // 2
        ceilings = np.nan_to_num(at(self._ceilings, cutoffs)).astype(np.float32)
        logarithms = np.minimum(found[:, half:], ceilings[:, None])
        size = np.float32(self._size)
        found[:, half:] = size * np.expm1(logarithms / size)
        # A logarithm cannot follow values that fall through its floor. There, each
        # model gives way to its counterpart on the values.
        has_fallen = self._has_fallen[cutoffs.clip(0)]
        found[has_fallen, half:] = found[has_fallen, :half]


def _in_stretches(start: int, end: int) -> list[range]:
    """Return the steps from `start` up to `end`, cut into stretches."""
    firsts = range(start, end, _STRETCH)
    return [range(first, min(end, first + _STRETCH)) for first in firsts]


def _weights(scores: np.ndarray, is_theta: np.ndarray) -> np.ndarray:
    """Return each row's weights of the models, from their log likelihoods.

    The models of the Theta method compete only among themselves, as do the others. The
    mean of two such different forecasts is steadier than the better of them.
    """
    weights = np.empty_like(scores)
    for members, share in ((is_theta, _THETA_SHARE), (~is_theta, 1 - _THETA_SHARE)):
        own = scores[:, members]
        odds = np.exp(_BOLDNESS * (own - own.max(axis=1, keepdims=True)))
        weights[:, members] = odds * (share / odds.sum(axis=1, keepdims=True))
    return weights


def _last_in_phase(
    phases: np.ndarray, wanted: np.ndarray, cutoffs: np.ndarray
) -> np.ndarray:
    """Return the last step up to each cutoff that has the wanted phase, or −1."""
    count = len(phases)
    # A key has the phase above the step, so sorted keys list each phase in order.
    keys = np.sort(np.append(phases * count + np.arange(count), -1))
    places = keys.searchsorted(wanted * count + cutoffs.clip(0), side="right") - 1
    return np.maximum(keys[places] - wanted * count, -1)
