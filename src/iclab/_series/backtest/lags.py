"""This module turns what a row knows of the past into the inputs of a regression.

The inputs are lags and running means of the target, the features, seasonal profiles
and the calendar. They serve the predictor `stacked`, and a user's regressor on the
context `lags`: see "Predictors" in docs/backtest.md.
"""

import math
from typing import NamedTuple

import numpy as np

from iclab._predictors.resolve import NamedPredictor
from iclab._series.backtest import naive
from iclab._series.backtest.averaging import weighted_average
from iclab._series.backtest.holidays import holiday_effects
from iclab._series.backtest.means import at, running_mean, seasonal_mean
from iclab._series.backtest.seasons import Seasons
from iclab._series.backtest.smoothing import Smoothing
from iclab._series.backtest.timeline import Timeline
from iclab._series.backtest.tradingdays import trading_day_effects
from iclab._support.errors import ComputationError
from iclab._tables.timeaxis import TimeAxis

Rows = slice | np.ndarray

# These numbers set how many inputs there are. More inputs can describe more, but a
# regression then needs more rows and more time.
_LAGS = 3
_HARMONICS = 4
_MOST_FEATURES = 24
# These are the spans of running means, in steps or rows.
_TARGET_SPANS = (4, 16, 64, 256)
_FEATURE_SPAN = 16
_MISS_SPANS = (1, 8)
# These are the spans of seasonal profiles, in cycles.
_PROFILE_SPANS = (1, 4, 16)
_MAIN_PROFILE_SPAN = 4
# The last of the other inputs are this many calendar effects.
CALENDAR_INPUTS = 2
# A regressor is fitted anew when the past has grown by this factor, so that all its
# fits together cost about five times the last.
_REFIT_GROWTH = 1.25


class InputColumns(NamedTuple):
    """This class collects a regression's inputs, as columns or blocks of columns.

    `stacked` uses all inputs linearly, and also mixes the main ones nonlinearly.
    """

    main: list[np.ndarray]
    others: list[np.ndarray]


class LagInputs:
    """This class computes the inputs of each row of a timeline.

    Its attributes have a standardised value for each row.

    Attributes:
        calendar_effect: What holidays and trading days add to the label.
        smoothed: The forecast of exponential smoothing, with that effect.
        last_label: The newest value of the target that the row knows.
        naive_average: The weighted average of the naive rules.
    """

    def __init__(self, timeline: Timeline, seasons: Seasons, axis: TimeAxis) -> None:
        self._timeline = timeline
        self._effects_by_step = _calendar_effects(timeline, axis)
        values = timeline.values - self._effects_by_step[: len(timeline.values)]

        self.calendar_effect = self._effects_by_step[timeline.targets]
        forecasts = Smoothing(timeline, values, seasons.tabled).forecasts()
        forecasts += self.calendar_effect[:, None]
        self.smoothed = weighted_average(forecasts, timeline)
        self.last_label = np.nan_to_num(naive.last_label(timeline))
        self.naive_average = _naive_average(timeline, seasons.tried)

        self._newest_values = running_mean(values, 1)
        self._target_means = [running_mean(values, span) for span in _TARGET_SPANS]
        self._alike_steps = {}
        self._profiles = {}
        for period in seasons.tried:
            self._alike_steps[period] = naive.last_alike(timeline, period)
            for span in _PROFILE_SPANS:
                self._profiles[period, span] = seasonal_mean(values, period, span)
        self._features = _leading_components(timeline)
        self._feature_means = running_mean(self._features, _FEATURE_SPAN)
        misses = timeline.y - self.smoothed[: len(timeline.y)]
        self._miss_means = [running_mean(misses, span) for span in _MISS_SPANS]
        self._cycles = list(seasons.tabled[:1])
        if seasons.year is not None and seasons.year not in self._cycles:
            self._cycles.append(seasons.year)

    def of_rows(self, rows: Rows) -> tuple[np.ndarray, np.ndarray]:
        """Return the main inputs and the other inputs of these rows.

        Earlier values of the target come as changes from the newest known one. An
        input that a row cannot know yet is 0.
        """
        cutoffs = self._timeline.cutoffs[rows]
        columns = InputColumns(main=[], others=[])
        self._add_target(columns, rows)
        self._add_features(columns, rows)
        self._add_profiles(columns, rows)
        self._add_harmonics(columns, rows)
        columns.others.append(self.calendar_effect[rows])
        columns.others.append(at(self._effects_by_step, cutoffs))
        main = np.nan_to_num(np.column_stack(columns.main))
        others = np.nan_to_num(np.column_stack(columns.others))
        return main, others

    def _add_target(self, columns: InputColumns, rows: Rows) -> None:
        """Add the smoothed forecast, its recent misses, and the target's past."""
        cutoffs = self._timeline.cutoffs[rows]
        newest = at(self._newest_values, cutoffs)
        columns.main.append(self.smoothed[rows] - self.calendar_effect[rows] - newest)
        columns.main.append(newest)
        for lag in range(1, _LAGS + 1):
            group = columns.main if lag == 1 else columns.others
            group.append(at(self._newest_values, cutoffs - lag) - newest)
        for means in self._target_means:
            columns.others.append(at(means, cutoffs) - newest)
        for means in self._miss_means:
            columns.others.append(at(means, self._timeline.known[rows] - 1))

    def _add_features(self, columns: InputColumns, rows: Rows) -> None:
        """Add the features, and how they differ from those of earlier rows."""
        features = self._features[rows]
        last_known = np.maximum(self._timeline.known[rows] - 1, 0)
        previous = np.maximum(np.arange(len(self._features))[rows] - 1, 0)
        columns.main.append(features)
        columns.main.append(features - self._features[last_known])
        columns.others.append(features - self._feature_means[rows])
        columns.others.append(features - self._features[previous])

    def _add_profiles(self, columns: InputColumns, rows: Rows) -> None:
        """Add how earlier cycles moved from the cutoff's phase to the label's."""
        timeline = self._timeline
        cutoffs = timeline.cutoffs[rows]
        leads = timeline.times[rows] + timeline.horizon - cutoffs
        newest = at(self._newest_values, cutoffs)
        for (period, span), profile in self._profiles.items():
            steps = self._alike_steps[period][rows]
            at_label = at(profile, steps)
            at_cutoff = at(profile, steps - leads)
            before_cutoff = at(profile, steps - leads - 1)
            group = columns.main if span == _MAIN_PROFILE_SPAN else columns.others
            group.append(at_label - newest)
            group.append(at_label - at_cutoff)
            columns.others.append(before_cutoff - at_cutoff)

    def _add_harmonics(self, columns: InputColumns, rows: Rows) -> None:
        """Add waves that give the label's place in the shortest season and the year."""
        targets = self._timeline.times[rows] + self._timeline.horizon
        for cycle in self._cycles:
            turns = targets % cycle / cycle
            highest = min(int(cycle) // 2, _HARMONICS)
            for harmonic in range(1, highest + 1):
                angles = 2 * np.pi * harmonic * turns
                group = columns.main if harmonic == 1 else columns.others
                group.append(np.cos(angles))
                group.append(np.sin(angles))


def _calendar_effects(timeline: Timeline, axis: TimeAxis) -> np.ndarray:
    """Return what holidays and trading days together add at each step."""
    effects = trading_day_effects(timeline, axis)
    holidays = holiday_effects(timeline, axis)
    effects[: len(holidays)] += holidays
    return effects


def _naive_average(timeline: Timeline, periods: tuple[int, ...]) -> np.ndarray:
    """Return the average of the naive rules, weighted by their errors so far."""
    rules = [
        naive.seasonal_naive(timeline, period, shorter=periods[:place])
        for place, period in enumerate(periods)
    ]
    rules.append(naive.last_label(timeline))
    rules.append(naive.mean_label(timeline))
    return weighted_average(np.nan_to_num(np.column_stack(rules)), timeline)


def _leading_components(timeline: Timeline) -> np.ndarray:
    """Return the features or, if they are many, their leading principal components."""
    if timeline.dim <= _MOST_FEATURES:
        return timeline.x
    first_half = timeline.x[: timeline.fit_end]
    count = min(_MOST_FEATURES, timeline.fit_end - 1)
    axes = np.linalg.eigh(first_half.T @ first_half).eigenvectors[:, -count:]
    # An axis has no sign of its own, so its largest entry is made positive.
    largest_entries = axes[np.abs(axes).argmax(axis=0), np.arange(count)]
    return timeline.x @ (axes * np.sign(largest_entries))


def regressor_on_lags(
    predictor: NamedPredictor,
    timeline: Timeline,
    lags: LagInputs,
    start: int,
    seed: int,
) -> np.ndarray:
    """Return a regressor's standardised predictions, with NaN before the row `start`.

    The regressor learns the change from the last label, on the whole known past. `seed`
    fixes its randomness, unless it has a `random_state` of its own.
    """
    inputs = np.hstack(lags.of_rows(slice(None)))
    changes = timeline.y - lags.last_label[: len(timeline.y)]
    found = np.full(len(inputs), np.nan)
    first = start
    while first < len(inputs):
        known = int(timeline.known[first])
        end = timeline.first_with(math.ceil(_REFIT_GROWTH * known))
        rows = slice(first, end)
        regressor = predictor.estimator(seed)
        assert regressor is not None
        # The regressor gets copies, since it may change what it is given.
        regressor.fit(inputs[:known].copy(), changes[:known].copy())
        found[rows] = lags.last_label[rows] + np.ravel(regressor.predict(inputs[rows]))
        first = end
    if not np.isfinite(found[start:]).all():
        raise ComputationError(
            "the regressor returned NaN or infinity on lags: check it on a few rows"
        )
    return found
