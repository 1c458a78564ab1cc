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
    from_first_departure,
    split_features,
)
from iclab._series.backtest.drivers import Drivers
from iclab._series.backtest.lateeffects import LateEffects, Term
from iclab._series.backtest.shocks import Shocks, find_shocks
from iclab._series.backtest.yearly import YearlyEvents
from iclab._support.caveats import Caveat
from iclab._support.wording import listed
from iclab._tables.measurements import Measurements
from iclab._tables.timeaxis import TimeAxis

SHOCK = Caveat(
    "shock",
    "The target jumps far beyond its usual changes, and no fit learns from the jump.",
    "Check those rows, and blank a value that is wrong.",
)
OPEN_SHOCK = Caveat(
    "open-shock",
    "The record ends in a shock, and cannot tell whether it will last.",
    "Check the last rows, and blank a value that is wrong.",
)
LONE_EVENT = Caveat(
    "lone-event",
    "A forecast falls on a date that stood out in only one earlier year.",
    "Give more years, or blank that value if it will not come again.",
)
LATE_FEATURE = Caveat(
    "late-feature",
    "A feature starts to vary late, so its effect is learnt from the rows after that.",
    "Nothing. The forecast uses it once it has shown an effect.",
)
UNTRIED_FEATURE = Caveat(
    "untried-feature",
    "A feature takes a value in the rows to forecast that the record has never seen.",
    "Allow for its effect yourself, since the forecast cannot.",
)
JUMPING_FEATURE = Caveat(
    "jumping-feature",
    "A feature leaves its range, and the target does not follow it.",
    "Check that column, or `--exclude` it.",
)

# A feature whose future is not known is tried at this many of the shortest horizons.
_MOST_LAGS = 4
# The predictors learn a season from this many cycles.
_CYCLES_TO_LEARN = 2
# Steps that are longer than a month hide the events of a year.
_MONTHS = 12
# Up to this many steps, the predictors learn a year step by step, with its events.
_LONGEST_LEARNT_YEAR = 60


@dataclass(frozen=True, kw_only=True)
class Events:
    """This class holds a series without its events, and what they add to a forecast.

    A *cutoff* is the newest step whose value of the target a prediction may know.

    Attributes:
        series: The ordinary series, which the predictors see.
        columns_used: The columns that act as events, and that `series` lacks.
        warnings: What the user should know about the events.
    """

    series: Measurements
    columns_used: tuple[str, ...]
    warnings: tuple[str, ...]
    _late: LateEffects
    _yearly: YearlyEvents | None
    _shocks: Shocks

    def added(self, cutoffs: np.ndarray, targets: np.ndarray) -> np.ndarray:
        """Return what events add at the steps `targets`, as seen from the `cutoffs`."""
        added, _, _ = self._forecast(cutoffs, targets)
        return added

    def reach(
        self, cutoffs: np.ndarray, targets: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return how much less, and how much more, the events may add than that."""
        added, least, most = self._forecast(cutoffs, targets)
        return added - least, most - added

    def _forecast(self, cutoffs: np.ndarray, targets: np.ndarray) -> np.ndarray:
        """Return what the events add, the least and the most, on a new first axis."""
        cutoffs, targets = np.broadcast_arrays(cutoffs, targets)
        shape = cutoffs.shape
        cutoffs, targets = cutoffs.ravel(), targets.ravel()
        shocks = self._shocks
        by_kind = [shocks.expected, shocks.least, shocks.most]
        found = np.array([each.take(cutoffs, mode="clip") for each in by_kind])
        effects, half_widths = self._late.forecast(cutoffs, targets)
        found += [effects, effects - half_widths, effects + half_widths]
        if self._yearly is not None:
            found += self._yearly.forecast(cutoffs, targets)
        return found.reshape(3, *shape)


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
    """
    target = str(series.target)
    values = series.columns[target]
    features = {name: each for name, each in series.columns.items() if name != target}
    lags = {name: [0] if name in known else horizons[:_MOST_LAGS] for name in features}
    first_lags = {name: each[0] for name, each in lags.items()}
    if is_short:
        split = as_departures(
            {name: features[name] for name in features if name in known}
        )
    else:
        split = split_features(features, values, first_lags, settled)
    if horizons[0] == 0 and not split.ordinary and not is_short:
        # The target's own past is no feature here, so the predictors need the others.
        split = from_first_departure(features, split)
    drivers = Drivers.of([split.ordinary], lags, len(values))
    has_yearly_events = _has_yearly_events(values, series.axis, settled)
    periods = _learnt_periods(values, series.axis, has_yearly_events)

    late = LateEffects(values, [], None, lateness)
    if split.departures:
        # The target's own outliers would spoil the regression on the departures.
        all_parts = Drivers.of([split.ordinary, split.departures], lags, len(values))
        outliers = find_shocks(values, periods, settled, drivers=all_parts)
        terms = _terms(split, lags, known)
        late = LateEffects(values - outliers.excess, terms, outliers.period, lateness)
    ordinary = values - late.taken

    yearly = None
    if has_yearly_events:
        count = len(values) + horizons[-1]
        yearly = YearlyEvents(ordinary, series.axis, count, settled, drivers)
        ordinary = ordinary - yearly.taken
    shocks = find_shocks(ordinary, periods, settled, drivers=drivers)
    ordinary = ordinary - shocks.excess

    parts = split.ordinary | {target: ordinary}
    columns = {name: parts[name] for name in series.columns if name in parts}
    removed = [name for name in features if name not in columns]
    unused = [name for name in removed if name not in late.first_uses]
    dropped = dict.fromkeys(unused, "without a clear effect")
    warnings = [
        *_shock_warnings(series, shocks),
        *_yearly_warnings(series, yearly, horizons[-1]),
        *_untried_warnings(series, split, late),
    ]
    if not is_short:
        warnings += _departure_warnings(series, split, late)
    return Events(
        series=series._replace(columns=columns, dropped=series.dropped | dropped),
        columns_used=tuple(name for name in removed if name in late.first_uses),
        warnings=tuple(warnings),
        _late=late,
        _yearly=yearly,
        _shocks=shocks,
    )


def _terms(
    split: SplitFeatures, lags: Mapping[str, Sequence[int]], known: Collection[str]
) -> list[Term]:
    """Return each departure at each of its lags.

    A feature that acts at once keeps its slope until a departure has tried it. One that
    acts later does not, since its jump may be an outlier, or a part of the target's.
    """
    terms = []
    for name, values in split.departures.items():
        for lag in lags[name]:
            slope = split.slopes.get(name, 0.0) if lag == 0 else 0.0
            terms.append(Term(name, values, lag, name in known, slope))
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


def _learnt_periods(
    values: np.ndarray, axis: TimeAxis, has_yearly_events: bool
) -> list[int]:
    """Return the calendar's periods that the predictors may learn, shortest first."""
    periods = []
    for name, period in axis.seasons.items():
        is_for_events = name == "year" and has_yearly_events
        if not is_for_events and _CYCLES_TO_LEARN * period <= _span(values):
            periods.append(round(period))
    return sorted(periods)


def _last_step(series: Measurements) -> int:
    """Return the step of the target's last value."""
    return int(np.flatnonzero(np.isfinite(series.columns[str(series.target)]))[-1])


def _shock_warnings(series: Measurements, shocks: Shocks) -> list[str]:
    """Warn of a shock that the record ends in, and of the earlier ones."""
    warnings: list[str] = []
    starts = shocks.starts
    last_step = _last_step(series)
    if shocks.least[last_step] < shocks.most[last_step]:
        text = (
            f"{series.target} jumps on {series.axis.name_steps(starts[-1:])}, and the "
            "record cannot tell yet whether that will last, so the interval covers "
            "both a return and a stay: if the value is wrong, blank it"
        )
        warnings.append(OPEN_SHOCK(text))
        starts = starts[:-1]
    if len(starts) > 0:
        text = (
            f"{series.target} jumps far more than usual on "
            f"{series.axis.name_steps(starts)}: the fits leave such a jump out, and "
            "the predictions follow it for as long as it lasts"
        )
        warnings.append(SHOCK(text))
    return warnings


def _yearly_warnings(
    series: Measurements, yearly: YearlyEvents | None, horizon: int
) -> list[str]:
    """Warn if a forecast rests on what only one earlier year shows."""
    if yearly is None:
        return []
    last_step = _last_step(series)
    end = max(len(series.axis), last_step + horizon + 1)
    sightings = yearly.lone_sightings(np.arange(last_step + 1, end))
    if len(sightings) == 0:
        return []
    text = (
        f"{series.target} stood out on {series.axis.name_steps(sightings)}, and the "
        "record cannot tell whether that comes every year, so the intervals a year "
        "later cover both outcomes"
    )
    return [LONE_EVENT(text)]


def _named(series: Measurements, steps: Mapping[str, int], names: list[str]) -> str:
    """Return a list such as "promo on line 323 (2022-11-20)"."""
    axis = series.axis
    return listed(
        f"{name} on {axis.name_steps(np.array([steps[name]]))}" for name in names
    )


def _untried_warnings(
    series: Measurements, split: SplitFeatures, late: LateEffects
) -> list[str]:
    """Warn of the features that depart for the first time in the rows to forecast."""
    firsts = split.first_steps()
    last_step = _last_step(series)
    later = [name for name, step in firsts.items() if step > last_step]
    untried = [name for name in later if name not in late.first_uses]
    if not untried:
        return []
    text = (
        f"the record has no values like those of {_named(series, firsts, untried)}, so "
        "the forecast and its interval leave their effect out"
    )
    return [UNTRIED_FEATURE(text)]


def _departure_warnings(
    series: Measurements, split: SplitFeatures, late: LateEffects
) -> list[str]:
    """Say what became of the features that depart within the record."""
    firsts = split.first_steps()
    last_step = _last_step(series)
    tried = [name for name, step in firsts.items() if step <= last_step]
    used = [name for name in tried if name in late.first_uses]
    ignored = [name for name in tried if name not in late.first_uses]
    warnings: list[str] = []
    if used:
        text = (
            "the first half says too little about values like those of "
            f"{_named(series, firsts, used)}, so their effect is learnt from there on"
        )
        warnings.append(LATE_FEATURE(text))
    if ignored:
        text = (
            f"{series.target} does not clearly follow the unusual values of "
            f"{_named(series, firsts, ignored)}, so they are not used"
        )
        warnings.append(JUMPING_FEATURE(text))
    return warnings
