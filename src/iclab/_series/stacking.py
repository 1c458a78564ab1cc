"""Regressions over the whole known past, on lags and the calendar: `stacked`, and a user's regressor."""

import itertools
import math
from collections.abc import Callable
from typing import Any

import numpy as np
from scipy.linalg import cho_solve, cholesky, solve_triangular

from iclab._series import univariate
from iclab._series.timeline import Timeline
from iclab._series.univariate import Seasons, at, running_mean
from iclab._support.errors import ComputationError
from iclab._support.randomness import stream
from iclab._tables.timeaxis import TimeAxis

_LAGS, _SPANS, _SEASON_SPANS = (
    3,
    (4, 16, 64, 256),
    (1, 4, 16),
)  # of running means, in rows and in cycles
_HARMONICS, _MOST_FEATURES, _FOLDS = 4, 24, 128
_HALF_LIFE, _SAMPLE = 2000, 4096
# On the inputs, and on their folds if these are used. Errors overlap, so they grow with the label's delay.
_PENALTIES = (
    (30, 300),
    (3, 30),
    (300, 3000),
    (3, None),
    (30, None),
    (300, None),
    (3000, None),
)
_REFIT_GROWTH = 1.25


class Lags:
    """What is known of each row's past and of its label's calendar, as the inputs of a regression.

    `smoothed` is the forecast of exponential smoothing, `newest` the last label, and `naive` the weighted
    average of the naive rules.
    """

    def __init__(self, timeline: Timeline, seasons: Seasons, axis: TimeAxis) -> None:
        self._timeline, self._seasons = timeline, seasons
        self._holidays = univariate.holiday_effects(timeline, axis)
        self._holidays = np.pad(
            self._holidays, (0, max(0, len(timeline.values) - len(self._holidays)))
        )
        self._holidays += univariate.trading_day_effects(timeline, axis)
        values = timeline.values - self._holidays[: len(timeline.values)]
        forecasts = univariate.Smoothing(timeline, values, seasons.tabled).forecasts()
        self.holidays = self._holidays[timeline.targets]
        forecasts += self.holidays[:, None]
        self.smoothed = univariate.weighted_average(forecasts, timeline)
        self.newest = np.nan_to_num(univariate.last_label(timeline))
        periods = seasons.tried
        rules = [
            univariate.seasonal_naive(timeline, each, periods[:n])
            for n, each in enumerate(periods)
        ]
        rules += [self.newest, univariate.mean_label(timeline)]
        self.naive = univariate.weighted_average(
            np.nan_to_num(np.column_stack(rules)), timeline
        )
        self._latest = running_mean(values, 1)
        self._means = [running_mean(values, span) for span in _SPANS]
        self._profiles = {
            (period, span): univariate.seasonal_mean(values, period, span)
            for period, span in itertools.product(seasons.tried, _SEASON_SPANS)
        }
        self._alike = {
            period: univariate.last_alike(timeline, period) for period in seasons.tried
        }
        self._x = _leading_components(timeline)
        self._slow_x = running_mean(self._x, 16)
        misses = timeline.y - self.smoothed[: len(timeline.y)]
        self._misses = [running_mean(misses, span) for span in (1, 8)]
        self._turns = [
            (timeline.targets % period / period, period)
            for period in seasons.tabled[:1]
        ]
        if seasons.year and seasons.year not in seasons.tabled[:1]:
            self._turns.append(
                (timeline.targets % seasons.year / seasons.year, seasons.year)
            )

    def __call__(self, rows: slice | np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The main inputs and the others. Earlier values of the target come as changes from the newest."""
        timeline, x = self._timeline, self._x[rows]
        cutoffs, targets = (
            timeline.cutoffs[rows],
            timeline.times[rows] + timeline.horizon,
        )
        last, newest = (
            np.maximum(timeline.known[rows] - 1, 0),
            at(self._latest, cutoffs),
        )
        earlier = [
            at(self._latest, cutoffs - lag) - newest for lag in range(1, _LAGS + 1)
        ]
        main = [
            self.smoothed[rows] - self.holidays[rows] - newest,
            newest,
            earlier[0],
            x,
            x - self._x[last],
        ]
        others = [*earlier[1:], *(at(mean, cutoffs) - newest for mean in self._means)]
        others += [at(miss, timeline.known[rows] - 1) for miss in self._misses]
        others += [
            x - self._slow_x[rows],
            x - self._x[np.maximum(np.arange(len(self._x))[rows] - 1, 0)],
        ]
        for (period, span), profile in self._profiles.items():
            step = self._alike[period][rows]
            alike, before, earlier_still = (
                at(profile, step - lag)
                for lag in (0, targets - cutoffs, targets - cutoffs + 1)
            )
            (main if span == _SEASON_SPANS[1] else others).extend(
                [alike - newest, alike - before]
            )
            others.append(earlier_still - before)
        for turns, cycle in self._turns:
            for harmonic in range(1, min(int(cycle) // 2, _HARMONICS) + 1):
                angles = 2 * np.pi * harmonic * turns[rows]
                (main if harmonic == 1 else others).extend(
                    [np.cos(angles), np.sin(angles)]
                )
        others += [self.holidays[rows], at(self._holidays, cutoffs)]
        return np.nan_to_num(np.column_stack(main)), np.nan_to_num(
            np.column_stack(others)
        )


def _leading_components(timeline: Timeline) -> np.ndarray:
    if timeline.dim <= _MOST_FEATURES:
        return timeline.x
    fitted = timeline.x[: timeline.fit_end]
    axes = np.linalg.eigh(fitted.T @ fitted)[1][
        :, -min(_MOST_FEATURES, timeline.fit_end - 1) :
    ]
    return timeline.x @ (
        axes * np.sign(axes[np.abs(axes).argmax(axis=0), np.arange(axes.shape[1])])
    )


def regressor_on_lags(
    make: Callable[[], Any], timeline: Timeline, lags: Lags, start: int
) -> np.ndarray:
    """A regressor's predictions from `start` on. It learns the change from the last label."""
    inputs = np.hstack(lags(slice(None)))
    changes, found = (
        timeline.y - lags.newest[: len(timeline.y)],
        np.full(len(inputs), np.nan),
    )
    row = start
    while row < len(inputs):
        known, regressor = int(timeline.known[row]), make()
        rows = slice(row, row := timeline.first_with(math.ceil(_REFIT_GROWTH * known)))
        regressor.fit(inputs[:known].copy(), changes[:known].copy())
        found[rows] = lags.newest[rows] + np.ravel(regressor.predict(inputs[rows]))
    if not np.isfinite(found[start:]).all():
        raise ComputationError(
            "the regressor returned NaN or infinity on lags: check it on a few rows"
        )
    return found


class Stacked:
    """Ridge for what smoothing misses, on the lags, on `guesses` and on random folds |w·u + b| of them.

    `guesses` are the predictions from a context, NaN before the row `start`.
    """

    def __init__(
        self, timeline: Timeline, lags: Lags, guesses: np.ndarray, start: int, seed: int
    ) -> None:
        self._timeline, self._lags, self._guesses, self._start = (
            timeline,
            lags,
            guesses,
            start,
        )
        self._first = min(start, timeline.first_with(4))
        sample = np.linspace(
            self._first,
            timeline.fit_end - 1,
            min(_SAMPLE, timeline.fit_end - self._first),
        )
        raw, self._main = self._raw(sample.astype(int))
        self._centres, self._gains = raw.mean(axis=0), _reciprocal(raw.std(axis=0))
        self._gains[0] *= 3  # a ninth of the penalty on the context's prediction
        self._gains[-2:] = 1  # holidays are too rare to be standardised
        rng, standard = stream(seed, "folds"), (raw - self._centres) * self._gains
        self._directions = rng.standard_normal((self._main, _FOLDS))
        self._offsets = rng.normal(0, 0.7, _FOLDS)
        self._directions *= _reciprocal(self._projected(standard).std(axis=0))
        self._fold_centres = np.abs(self._projected(standard) + self._offsets).mean(
            axis=0
        )
        self.linear = 1 + raw.shape[1]
        self.misses = timeline.y - lags.smoothed[: len(timeline.y)]
        usual = (
            math.sqrt(np.square(self.misses[self._first : timeline.fit_end]).mean())
            or 1.0
        )
        self._sizes = np.sqrt(
            running_mean(np.square(self.misses / usual), _SIZE_SPAN)
        ).clip(0.3)
        self._usual = usual

    def _raw(self, rows: slice | np.ndarray) -> tuple[np.ndarray, int]:
        """The inputs, and how many of them are folded too."""
        main, others = self._lags(rows)
        guesses = np.nan_to_num(
            self._guesses[rows] - self._lags.smoothed[rows] + self._lags.holidays[rows]
        )
        return np.column_stack([guesses, main, others]), 1 + main.shape[1]

    def _projected(self, standard: np.ndarray) -> np.ndarray:
        return standard[:, : self._main].clip(-4, 4) @ self._directions

    def inputs(self, rows: slice) -> np.ndarray:
        """A constant, the standardised inputs, and the folds."""
        standard = (self._raw(rows)[0] - self._centres) * self._gains
        folds = np.abs(self._projected(standard) + self._offsets) - self._fold_centres
        return np.column_stack([np.ones(len(standard)), standard, folds])

    def weighted(
        self, rows: slice, inputs: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """Inputs and misses, shrunk where the record is restless or a row lies far out."""
        misses, spread = (
            self.misses[rows],
            np.sqrt(np.square(inputs[:, : self.linear]).mean(axis=1)),
        )
        excess = np.maximum(
            np.maximum(spread / 2, np.abs(misses) / (4 * self._usual)),
            self._sizes[rows],
        )
        return inputs / excess[:, None], misses / excess

    def ridges(self) -> np.ndarray:
        """A column of predictions for each of the penalties, NaN before `start`."""
        timeline, size = self._timeline, self.linear + _FOLDS
        diagonals = [
            timeline.delay
            * np.diag([first] * self.linear + ([second] * _FOLDS if second else []))
            for first, second in _PENALTIES
        ]
        gram, moment, weights = (
            np.zeros((size, size)),
            np.zeros(size),
            np.zeros((size, len(diagonals))),
        )
        found, learnt = np.full((len(timeline.x), len(diagonals)), np.nan), self._first
        plain = univariate.weighted_average(
            np.column_stack([self._lags.smoothed, self._guesses]), timeline, self._start
        )
        waiting = self.inputs(
            slice(learnt, self._start)
        )  # the rows whose labels have not been learnt
        for rows in timeline.blocks(self._start):
            if (known := int(timeline.known[rows.start])) > learnt:
                inputs, misses = self.weighted(
                    slice(learnt, known), waiting[: known - learnt]
                )
                kept = 0.5 ** ((known - learnt) / _HALF_LIFE)
                gram, moment = (
                    kept * gram + inputs.T @ inputs,
                    kept * moment + misses @ inputs,
                )
                waiting, learnt = waiting[known - learnt :], known
            asked = self.inputs(rows)
            waiting = np.vstack([waiting, asked])
            for place, diagonal in reversed(list(enumerate(diagonals))):
                used = len(diagonal)
                factor = cholesky(
                    gram[:used, :used] + diagonal, lower=True, check_finite=False
                )
                weights[:used, place] = cho_solve(
                    (factor, True), moment[:used], check_finite=False
                )
            leverages = np.square(
                solve_triangular(factor, asked.T, lower=True, check_finite=False)
            ).sum(axis=0)
            # A row unlike any before it falls back on what the ridge builds on.
            guesses, smoothed = plain[rows, None], self._lags.smoothed[rows, None]
            found[rows] = guesses + (smoothed + asked @ weights - guesses) / np.maximum(
                1, leverages[:, None]
            )
        return found

    def predictions(self) -> np.ndarray:
        """The ridges, what they are built on and the naive rules, weighted by their errors so far."""
        parts = [self.ridges(), self._lags.smoothed, self._guesses, self._lags.naive]
        return univariate.weighted_average(
            np.column_stack(parts), self._timeline, self._start
        )


_SIZE_SPAN = 100


def _reciprocal(deviations: np.ndarray) -> np.ndarray:
    """0 for an input that does not vary."""
    return np.divide(
        1, deviations, out=np.zeros_like(deviations), where=deviations > 1e-9
    )
