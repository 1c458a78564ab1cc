"""This module turns what a row knows of the past into the inputs of a regression.

The inputs are lags and running means of the target, the features, seasonal profiles
and the calendar. They serve the predictor `stacked`, and a user's regressor on the
context `lags`: see docs/backtest-methods.md.
"""

import math
from typing import NamedTuple

import numpy as np

from iclab._predictors.resolve import NamedPredictor
from iclab._series.backtest import naive
from iclab._series.backtest.averaging import weighted_average
from iclab._series.backtest.means import at, running_mean, seasonal_mean
from iclab._series.backtest.past import SeriesPast
from iclab._series.backtest.timeline import Timeline
from iclab._support.errors import ComputationError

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
    """This class collects a regression's inputs, column by column.

    `stacked` uses all inputs linearly, and also mixes the main ones nonlinearly.
    """

    main: list[np.ndarray]
    others: list[np.ndarray]


class LagInputs:
    """This class computes the inputs of each row of a timeline.

    Earlier values of the target come as changes from the newest known one.

    Attributes:
        inputs: Each row's inputs. One that the row cannot know yet is 0.
        main_count: How many of the first inputs are main ones.
        calendar_effect: What holidays and trading days add to each row's label.
        smoothed: The forecast of exponential smoothing, with that effect.
        last_label: The newest value of the target that each row knows.
        naive_average: The weighted average of the naive rules.
    """

    def __init__(self, timeline: Timeline, past: SeriesPast) -> None:
        self._timeline = timeline
        self._seasons = past.seasons
        effects = past.calendar_effects(timeline)
        self._values = timeline.values - effects[: len(timeline.values)]
        self._newest_values = running_mean(self._values, 1)
        self._newest = at(self._newest_values, timeline.cutoffs)

        self.calendar_effect = effects[timeline.targets]
        self.smoothed = past.smoothed(timeline)
        self.last_label = _zero_if_unknown(naive.last_label(timeline))
        self.naive_average = _naive_average(timeline, past.seasons.tried)

        columns = InputColumns(main=[], others=[])
        self._add_target(columns)
        self._add_features(columns)
        self._add_profiles(columns)
        self._add_harmonics(columns)
        columns.others.append(self.calendar_effect)
        columns.others.append(at(effects, timeline.cutoffs))
        self.inputs = np.array(columns.main + columns.others).T
        self.inputs[np.isnan(self.inputs)] = 0
        self.main_count = len(columns.main)

    def _add_target(self, columns: InputColumns) -> None:
        """Add the smoothed forecast, its recent misses, and the target's past."""
        timeline = self._timeline
        cutoffs = timeline.cutoffs
        newest = self._newest
        columns.main.append(self.smoothed - self.calendar_effect - newest)
        columns.main.append(newest)
        for lag in range(1, _LAGS + 1):
            group = columns.main if lag == 1 else columns.others
            group.append(at(self._newest_values, cutoffs - lag) - newest)
        for span in _TARGET_SPANS:
            means = running_mean(self._values, span)
            columns.others.append(at(means, cutoffs) - newest)
        misses = timeline.y - self.smoothed[: len(timeline.y)]
        for span in _MISS_SPANS:
            columns.others.append(at(running_mean(misses, span), timeline.known - 1))

    def _add_features(self, columns: InputColumns) -> None:
        """Add the features, and how they differ from those of earlier rows."""
        features = _leading_components(self._timeline)
        last_known = np.maximum(self._timeline.known - 1, 0)
        previous = np.maximum(np.arange(len(features)) - 1, 0)
        columns.main.extend(features.T)
        columns.main.extend((features - features[last_known]).T)
        columns.others.extend((features - running_mean(features, _FEATURE_SPAN)).T)
        columns.others.extend((features - features[previous]).T)

    def _add_profiles(self, columns: InputColumns) -> None:
        """Add how earlier cycles moved from the cutoff's phase to the label's."""
        timeline = self._timeline
        leads = timeline.targets - timeline.cutoffs
        for period in self._seasons.tried:
            steps = naive.last_alike(timeline, period)
            places = np.array([steps, steps - leads, steps - leads - 1])
            for span in _PROFILE_SPANS:
                profile = seasonal_mean(self._values, period, span)
                at_label, at_cutoff, before_cutoff = at(profile, places)
                group = columns.main if span == _MAIN_PROFILE_SPAN else columns.others
                group.append(at_label - self._newest)
                group.append(at_label - at_cutoff)
                columns.others.append(before_cutoff - at_cutoff)

    def _add_harmonics(self, columns: InputColumns) -> None:
        """Add waves that give the label's place in the shortest season and the year."""
        cycles = list(self._seasons.tabled[:1])
        year = self._seasons.year
        if year is not None and year not in cycles:
            cycles.append(year)
        for cycle in cycles:
            turns = self._timeline.targets % cycle / cycle
            highest = min(int(cycle) // 2, _HARMONICS)
            for harmonic in range(1, highest + 1):
                angles = 2 * np.pi * harmonic * turns
                group = columns.main if harmonic == 1 else columns.others
                group.append(np.cos(angles))
                group.append(np.sin(angles))


def _zero_if_unknown(values: np.ndarray) -> np.ndarray:
    return np.where(np.isnan(values), 0, values)


def _naive_average(timeline: Timeline, periods: tuple[int, ...]) -> np.ndarray:
    """Return the average of the naive rules, weighted by their errors so far."""
    rules = [
        naive.seasonal_naive(timeline, period, shorter=periods[:place])
        for place, period in enumerate(periods)
    ]
    rules.append(naive.last_label(timeline))
    rules.append(naive.mean_label(timeline))
    return weighted_average(_zero_if_unknown(np.column_stack(rules)), timeline)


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
    inputs = lags.inputs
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
        changed = regressor.predict(inputs[rows].copy())
        found[rows] = lags.last_label[rows] + np.ravel(changed)
        first = end
    if not np.isfinite(found[start:]).all():
        raise ComputationError(
            "the regressor returned NaN or infinity on lags: check it on a few rows"
        )
    return found
