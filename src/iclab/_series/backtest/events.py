"""This module takes the events out of a series, and puts them back into forecasts.

An *event* is something that the predictors cannot learn from the first half of a
record, or that would mislead them. There are three kinds, taken out in this order:

1. The effect of a feature that starts to vary late, or that leaves its range
   (`departures` and `lateeffects`).
2. A holiday or peak that comes once a year (`sightings` and `yearly`).
3. A shock to the target, such as an outlier or a shift of level (`shocks`).

The predictors see only what is left, which is the *ordinary* series. See "Events" in
docs/backtest-methods.md.
"""

import math
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from iclab._series.backtest.departures import (
    SplitFeatures,
    as_departures,
    find_slips,
    from_first_departure,
    split_features,
    with_departures,
)
from iclab._series.backtest.drivers import Drivers
from iclab._series.backtest.effects import EventEffects
from iclab._series.backtest.eventnotes import (
    departure_warnings,
    shock_warnings,
    untried_warnings,
    yearly_warnings,
)
from iclab._series.backtest.lateeffects import LateEffects, Term
from iclab._series.backtest.proportions import EventScale
from iclab._series.backtest.shocks import Shocks, find_shocks
from iclab._series.backtest.yearly import YearlyEvents
from iclab._tables.measurements import Measurements
from iclab._tables.timeaxis import TimeAxis

# A feature whose future is not known is tried at this many of the shortest horizons.
_MOST_LAGS = 4
# The predictors learn a season from this many cycles.
_CYCLES_TO_LEARN = 2
# They learn the holidays from a record of the first of these many years, and the weeks
# of a year from a first half of the second.
_YEARS_FOR_HOLIDAYS = 3
_YEARS_FOR_WEEKS = 1.2
# The tests of a short record wait at most this many steps for an outlier to be told.
_LONGEST_WAIT = 26
# Steps that are longer than a month hide the events of a year.
_MONTHS = 12
# Up to this many steps, the predictors learn a year step by step, with its events.
_LONGEST_LEARNT_YEAR = 60
# From a first half of fewer values than this, the predictors learn a known feature
# worse than one plain regression does.
_FEWEST_VALUES_FOR_KNOWN = 64
# For this many steps after a shift, the predictors may not have rescaled the season.
_STEPS_TO_RESCALE = 24
# This keeps an event's factor finite.
_LARGEST_LOG_FACTOR = 50


@dataclass(frozen=True, kw_only=True)
class Events:
    """This class holds a series without its events, and what they add to a forecast.

    A *cutoff* is the newest step whose value of the target a prediction may know.

    Attributes:
        series: The ordinary series, which the predictors see.
        with_shocks: Its target with the shocks, such as a holiday's first time.
        columns_used: The columns that act as events, and that `series` lacks.
        warnings: What the user should know about the events.
    """

    series: Measurements
    with_shocks: np.ndarray
    columns_used: tuple[str, ...]
    warnings: tuple[str, ...]
    _scale: EventScale
    _late: LateEffects
    _yearly: YearlyEvents | None
    _shocks: Shocks

    def effects(self, cutoffs: np.ndarray, targets: np.ndarray) -> EventEffects:
        """Return what events do at the steps `targets`, as seen from the `cutoffs`."""
        shocks = self._shocks
        by_kind = [shocks.expected, shocks.least, shocks.most]
        measured = np.array([each.take(cutoffs, mode="clip") for each in by_kind])
        late, half_widths = self._late.forecast(cutoffs, targets)
        measured += [late, late - half_widths, late + half_widths]
        yearly = np.zeros(measured.shape)
        if self._yearly is not None:
            yearly = self._yearly.forecast(cutoffs, targets)
        no_doubts = np.zeros((2, len(cutoffs)))
        if self._scale.is_proportional:
            factors = np.exp(measured.clip(-_LARGEST_LOG_FACTOR, _LARGEST_LOG_FACTOR))
            return EventEffects(factors, yearly, *no_doubts)
        doubts = self._doubts(cutoffs, late) if self._scale.least > 0 else no_doubts
        return EventEffects(np.ones(measured.shape), measured + yearly, *doubts)

    def is_calm(self, cutoffs: np.ndarray, targets: np.ndarray) -> np.ndarray:
        """Return whether no shock is open at the cutoff, or comes by the target."""
        shocks = self._shocks
        is_open = (shocks.least < shocks.most).take(cutoffs, mode="clip")
        at_cutoff = shocks.excess.take(cutoffs, mode="clip")
        return ~is_open & (shocks.excess.take(targets, mode="clip") == at_cutoff)

    def _doubts(self, cutoffs: np.ndarray, late: np.ndarray) -> np.ndarray:
        """Return the last two fields of `EventEffects`, given the features' effects.

        An effect e that was measured at the level L would add e·m/L to the prediction m
        if it multiplied. That is e·m/L − e more than is expected.
        """
        ordinary = self.series.columns[str(self.series.target)]
        levels = np.fmax(ordinary, self._scale.least)
        now = cutoffs.clip(0, len(levels) - 1)
        weights = np.abs(self._late.taken) * np.isfinite(ordinary)
        sums = np.cumsum(weights * levels)[now]
        slopes = np.zeros(len(now))
        np.divide(late * weights.cumsum()[now], sums, out=slopes, where=sums > 0)
        terms = np.where(sums > 0, -late, 0)

        shocks = self._shocks
        for start in shocks.starts[shocks.starts > 0].tolist():
            is_recent = (now >= start) & (now < start + _STEPS_TO_RESCALE)
            kept = shocks.expected[now] - shocks.excess[start - 1]
            slopes += np.where(is_recent, kept / levels[start], 0)
            terms -= np.where(is_recent, kept, 0)
        return np.array([slopes, terms])


# A wild value may overflow when it is squared. It is then refused with the problem.
@np.errstate(over="ignore", invalid="ignore")
def find_events(
    series: Measurements,
    *,
    known: Collection[str],
    horizons: Sequence[int],
    lateness: int,
    settled: int,
    is_short: bool = False,
    may_take_known: bool = False,
) -> Events:
    """Return the events of a series.

    Args:
        series: The series, with its target.
        known: The features whose future is known.
        horizons: The horizons at which it is predicted, with the shortest first.
        lateness: For how many steps after its cutoff a prediction knows the features.
        settled: The newest step that every scored prediction may know. Only the steps
            up to it may be judged by later ones.
        is_short: Whether the predictors will read no features. Each known feature then
            acts as an event.
        may_take_known: Whether a known feature may act as an event in any other record,
            where the predictors would learn it badly.
    """
    target = str(series.target)
    values = series.columns[target]
    features = {name: each for name, each in series.columns.items() if name != target}
    lags = {name: [0] if name in known else horizons[:_MOST_LAGS] for name in features}
    first_lags = {name: each[0] for name, each in lags.items()}
    periods = _learnt_periods(values, series.axis, settled)
    scale = _event_scale(series, known, periods, settled)
    measured = scale.measured(values)
    taken: list[str] = []
    if is_short:
        split = as_departures(features, known, settled)
    else:
        if may_take_known:
            taken = _hard_to_learn(series, known, scale, settled)
        others = {name: each for name, each in features.items() if name not in taken}
        split = split_features(others, measured, first_lags, settled)
        split = with_departures(split, as_departures(features, taken, settled))
        if horizons[0] == 0 and not split.ordinary:
            # The target's past is no feature here, so the predictors need the others.
            split = from_first_departure(features, split)
    drivers = Drivers.of([split.ordinary], lags, len(values))

    slips = {
        name: find_slips(split, name, first_lags[name], settled)
        for name in split.departures
    }
    late = LateEffects(measured, [], periods, lateness, settled)
    if split.departures:
        # The target's own outliers would spoil the regression on the departures.
        all_parts = Drivers.of([split.ordinary, split.departures], lags, len(values))
        outliers = find_shocks(measured, periods, settled, drivers=all_parts)
        terms = _terms(split, slips, lags, known)
        calm = measured - outliers.excess
        late = LateEffects(calm, terms, periods, lateness, settled)
    ordinary = scale.less(values, late.taken)

    yearly = _yearly_events(ordinary, series.axis, horizons[-1], settled, drivers)
    may_start = np.ones(len(values), bool)
    if yearly is not None:
        ordinary = ordinary - yearly.taken
        # Neither a yearly event nor the way back from it is a shock.
        may_start = ~yearly.is_event
        may_start[1:] &= ~yearly.is_event[:-1]
    shocks = find_shocks(
        scale.measured(ordinary), periods, settled, drivers=drivers, may_start=may_start
    )

    parts = split.ordinary | {target: scale.less(ordinary, shocks.excess)}
    columns = {name: parts[name] for name in series.columns if name in parts}
    removed = [name for name in features if name not in columns]
    unused = [name for name in removed if name not in late.first_uses]
    dropped = dict.fromkeys(unused, "without a clear effect")
    warnings = [
        *shock_warnings(series, shocks, yearly, horizons[-1]),
        *yearly_warnings(series, yearly, horizons[-1]),
        *untried_warnings(series, split, slips, late),
    ]
    if not is_short:
        warnings += departure_warnings(series, split, late, settled)
    return Events(
        series=series._replace(columns=columns, dropped=series.dropped | dropped),
        with_shocks=ordinary,
        columns_used=tuple(name for name in removed if name in late.first_uses),
        warnings=tuple(warnings),
        _scale=scale,
        _late=late,
        _yearly=yearly,
        _shocks=shocks,
    )


def settling_step(series: Measurements, settled: int) -> int:
    """Return `settled`, or a later step if an outlier before it cannot be told by then.

    In a short record, an early outlier may pass for a seasonal peak until the next
    cycle is seen. It would then spoil the forecast, so the tests should start later.
    """
    values = series.columns[str(series.target)]
    last_step = int(np.flatnonzero(np.isfinite(values))[-1])
    periods = _learnt_periods(values, series.axis, settled)
    in_hindsight = find_shocks(values, periods, last_step).starts
    early = in_hindsight[in_hindsight <= settled]
    if len(early) == 0:
        return settled
    for step in range(settled, min(last_step, settled + _LONGEST_WAIT)):
        if np.isin(early, find_shocks(values, periods, step).starts).all():
            return step
    return settled


def _event_scale(
    series: Measurements, known: Collection[str], periods: Sequence[int], settled: int
) -> EventScale:
    """Return the scale on which the target's events are measured."""
    first = {name: each[: settled + 1] for name, each in series.columns.items()}
    flags = [each for name, each in first.items() if name in known and _is_flag(each)]
    return EventScale.of(series.columns[str(series.target)], flags, periods, settled)


def _yearly_events(
    values: np.ndarray, axis: TimeAxis, horizon: int, settled: int, drivers: Drivers
) -> YearlyEvents | None:
    """Return the yearly events up to the horizon, if the record may have any."""
    if not _has_yearly_events(values, axis, settled):
        return None
    is_long = _learns_year(values, axis, settled)
    count = len(values) + horizon
    return YearlyEvents(values, axis, count, settled, drivers, is_long=is_long)


def _hard_to_learn(
    series: Measurements, known: Collection[str], scale: EventScale, settled: int
) -> list[str]:
    """Return the known features that the predictors would learn badly.

    These are all of them if the first half is small. In a proportional target they are
    the flags, whose effect the predictors would take for a fixed amount.
    """
    first = {name: each[: settled + 1] for name, each in series.columns.items()}
    names = [name for name in known if name in first and np.isfinite(first[name]).any()]
    if np.isfinite(first[str(series.target)]).sum() < _FEWEST_VALUES_FOR_KNOWN:
        return names
    if not scale.is_proportional:
        return []
    return [name for name in names if _is_flag(first[name])]


def _is_flag(values: np.ndarray) -> bool:
    return len(np.unique(values[np.isfinite(values)])) == 2


def _terms(
    split: SplitFeatures,
    slips: Mapping[str, np.ndarray],
    lags: Mapping[str, Sequence[int]],
    known: Collection[str],
) -> list[Term]:
    """Return each departure at each of its lags.

    A feature that acts at once keeps its slope until a departure has tried it. One that
    acts later does not, since its jump may be an outlier, or a part of the target's.
    """
    terms = []
    for name, values in split.departures.items():
        for lag in lags[name]:
            slope = split.slopes.get(name, 0.0) if lag == 0 else 0.0
            term = Term(
                name=name,
                values=values,
                slips=slips[name],
                lag=lag,
                is_known=name in known,
                first_slope=slope,
            )
            terms.append(term)
    return terms


def _span(values: np.ndarray) -> int:
    """Return the number of steps from the first value to the last."""
    return int(np.ptp(np.flatnonzero(np.isfinite(values)))) + 1


def _has_yearly_events(values: np.ndarray, axis: TimeAxis, settled: int) -> bool:
    """Return whether the record may have yearly events that no predictor can learn."""
    year = axis.seasons.get("year", math.inf)
    # A forecast may reach into the second year of a record that has nearly one.
    if year < _MONTHS or _span(values) < year / 2:
        return False
    if year > _LONGEST_LEARNT_YEAR:
        return True
    if year == _MONTHS:
        return _span(values) < _CYCLES_TO_LEARN * year
    first_step = int(np.isfinite(values).argmax())
    return settled - first_step < _CYCLES_TO_LEARN * year


def _learns_year(values: np.ndarray, axis: TimeAxis, settled: int) -> bool:
    """Return whether the predictors learn the year's usual events from this record."""
    year = axis.seasons["year"]
    if year > _LONGEST_LEARNT_YEAR:
        return _span(values) >= _YEARS_FOR_HOLIDAYS * year
    if year <= _MONTHS:
        return _span(values) >= _CYCLES_TO_LEARN * year
    first_step = int(np.isfinite(values).argmax())
    return settled + 1 - first_step >= _YEARS_FOR_WEEKS * year


def _learnt_periods(values: np.ndarray, axis: TimeAxis, settled: int) -> list[int]:
    """Return the calendar's periods that the predictors learn step by step."""
    periods = []
    for name, period in axis.seasons.items():
        if name == "year":
            is_learnt = period <= _LONGEST_LEARNT_YEAR
            is_learnt &= _learns_year(values, axis, settled)
        else:
            is_learnt = _span(values) >= _CYCLES_TO_LEARN * period
        if is_learnt:
            periods.append(round(period))
    return sorted(periods)
