"""This module poses one series at one horizon as a problem that can be backtested.

It chooses the features and the context length, and refuses a series that cannot be
tested. It follows the sections "The protocol" and "Limits" of docs/backtest-methods.md.
"""

import dataclasses
import math
from collections.abc import Collection
from dataclasses import dataclass

import numpy as np

from iclab._series.backtest.disguises import find_disguises
from iclab._series.backtest.effects import EventEffects
from iclab._series.backtest.events import Events
from iclab._series.backtest.features import guess_blanks, linear_weights
from iclab._series.backtest.timeline import (
    Timeline,
    ahead,
    complete_steps,
    count_known,
    first_half_size,
)
from iclab._support.errors import InputError
from iclab._support.wording import counted, listed
from iclab._tables.features import left_out
from iclab._tables.measurements import Measurements
from iclab._tables.sheets import Columns
from iclab._tables.timeaxis import TimeAxis

DEFAULT_LENGTH = 128
_MOST_FEATURES = 1024
# In a short record the default length halves the room, but not to below this.
_SHORT_DEFAULT_LENGTH = 8
_SHORTEST_LENGTH = 2
# The first half must leave this many rows with a whole context, to choose on.
_FEWEST_CHOICE_ROWS = 16
# The squares of values this many standard deviations out can still be summed and
# squared again in float64.
_FARTHEST = 1e50
# Between these standard deviations of the target, its squared errors fit float64.
_SMALLEST_SCALE = 1e-140
_LARGEST_SCALE = 1e100


class TooShortError(InputError):
    """The first half holds too little of the target to choose a predictor."""


@dataclass(frozen=True, kw_only=True)
class RequestedFeatures:
    """This class holds what the user said about the features.

    Attributes:
        known: The columns whose future is known.
        is_explicit: Whether the user named the columns, so that one which gives the
            label away is kept.
        uses_present: Whether the target's present value may be a feature.
    """

    known: Collection[str]
    is_explicit: bool
    uses_present: bool


@dataclass(frozen=True, kw_only=True)
class ForecastProblem:
    """This class holds a timeline, and what a report says of its rows and columns.

    Attributes:
        timeline: The standardised rows without their events, which predictors see.
        literal: The same rows with the true values, on which predictors are scored.
        event_effects: What the events do to a prediction of `timeline`.
        is_calm: For each row, whether no shock touches its prediction or its label.
        axis: The record's time axis, which names the steps.
        with_shocks: The target at each step, in its own units, with no event but its
            shocks.
        name: The name of the series, if the table holds several.
        target: The name of the column to predict.
        truth: Each row's label as it was given, or NaN for a row to forecast.
        length: The number of rows in a context, or 0 in a short record.
        features: The names of the timeline's features.
        columns_used: The names of all columns that a prediction uses.
        dropped: The name of each other column, and why it was left out.
        guess_variances: What guessed features add to each row's squared error.
        warnings: What was left out, held or guessed.
    """

    timeline: Timeline
    literal: Timeline
    event_effects: EventEffects
    is_calm: np.ndarray
    axis: TimeAxis
    with_shocks: np.ndarray
    name: str | None
    target: str
    truth: np.ndarray
    length: int
    features: list[str]
    columns_used: tuple[str, ...]
    dropped: dict[str, str]
    guess_variances: np.ndarray
    warnings: list[str]

    @classmethod
    def of(
        cls,
        timeline: Timeline,
        series: Measurements,
        events: Events,
        *,
        length: int,
        features: list[str],
        dropped: dict[str, str],
        guess_variances: np.ndarray,
        warnings: list[str],
    ) -> "ForecastProblem":
        """Return the problem of a timeline that was built on `events.series`."""
        target = str(series.target)
        values = series.columns[target]
        literal = timeline.with_values(values)
        require_range(literal, features, target)
        effects = events.effects(timeline.cutoffs, timeline.targets)
        own_columns = features if features else [target]
        return cls(
            timeline=timeline,
            literal=literal,
            event_effects=effects.standardised(timeline.zero, timeline.scale),
            is_calm=events.is_calm(timeline.cutoffs, timeline.targets),
            axis=series.axis,
            with_shocks=events.with_shocks,
            name=series.name,
            target=target,
            truth=ahead(values, timeline.horizon)[timeline.times],
            length=length,
            features=features,
            columns_used=(*own_columns, *events.columns_used),
            dropped=dropped,
            guess_variances=guess_variances,
            warnings=[*series.warnings, *events.warnings, *warnings],
        )

    @property
    def start(self) -> int:
        """The first row that has a whole context."""
        return self.timeline.first_with(self.length)


@dataclass(frozen=True, kw_only=True)
class _UsableFeatures:
    """This class holds the features that passed every check, and their timeline."""

    columns: Columns
    timeline: Timeline
    length: int
    dropped: dict[str, str]
    warnings: list[str]


def first_half_end(
    series: Measurements, horizon: int, delay: int, length: int | None
) -> int:
    """Return the step of the first half's last label, if no feature has a gap.

    Raises:
        TooShortError: If the target alone leaves no room for a first half.
    """
    values = series.columns[str(series.target)]
    if horizon >= len(values):
        raise TooShortError(
            f"a horizon of {horizon:,} rows lies beyond the record, which has "
            f"{len(values):,}: give a shorter --horizon, counted in rows"
        )
    complete = complete_steps(values[:, None], values, horizon)
    _context_length(length, complete, delay, series, TooShortError)
    return int(complete[first_half_size(complete, delay) - 1]) + horizon


def pose(
    series: Measurements,
    events: Events,
    choice: RequestedFeatures,
    *,
    horizon: int,
    delay: int,
    length: int | None,
    is_part_of_path: bool,
    is_later_lead: bool,
) -> ForecastProblem:
    """Return the problem of predicting a series' target `horizon` steps ahead.

    A `length` of None stands for the default. If the problem is part of a path, its
    one forecast is made at the target's last value. `is_later_lead` says that the path
    has a shorter lead.

    Raises:
        InputError: If the series cannot be tested.
    """
    target = str(series.target)
    usable = _usable_features(events.series, choice, horizon, delay, length)
    columns = usable.columns
    names = list(columns)
    timeline = dataclasses.replace(usable.timeline, is_later_lead=is_later_lead)
    require_range(timeline, names, target)
    if is_part_of_path:
        timeline = timeline.on_path()
    elif target in columns:
        # A forecast starts from a value of the target, which is never guessed.
        timeline = timeline.keeping(np.isfinite(columns[target][timeline.times]))

    weights = linear_weights(timeline)
    guess_variances, guess_warnings = guess_blanks(timeline, columns, weights)
    return ForecastProblem.of(
        timeline,
        series,
        events,
        length=usable.length,
        features=names,
        dropped=usable.dropped,
        guess_variances=guess_variances,
        warnings=usable.warnings + guess_warnings,
    )


def _possible_features(
    series: Measurements, choice: RequestedFeatures, horizon: int, delay: int
) -> Columns:
    """Return each column that a row may know, by the row's step."""
    target = str(series.target)
    columns = dict(series.columns)
    if horizon > 0:
        for name in choice.known:
            if name in series.columns:
                columns[f"{name} (ahead)"] = ahead(series.columns[name], horizon)
    if horizon == 0 or not choice.uses_present:
        del columns[target]
    elif delay > horizon:
        # The target's present value has not arrived, so its newest one stands in.
        values = columns[target]
        lateness = delay - horizon
        blanks = np.full(min(lateness, len(values)), np.nan)
        columns[target] = np.append(blanks, values[:-lateness])
    return columns


def _usable_features(
    series: Measurements,
    choice: RequestedFeatures,
    horizon: int,
    delay: int,
    length: int | None,
) -> _UsableFeatures:
    """Leave out the features that are constant or that give the label away.

    Leaving a column out may complete more rows, and so move the first half. The
    checks are therefore repeated until every column that is left passes them.
    """
    target = str(series.target)
    values = series.columns[target]
    columns = _possible_features(series, choice, horizon, delay)
    dropped = dict(series.dropped)
    warnings: list[str] = []
    while True:
        _require_features(columns, target, horizon, dropped)
        features = np.column_stack(list(columns.values()))
        complete = complete_steps(features, values, horizon)
        used_length = _context_length(length, complete, delay, series)
        first_half = complete[: first_half_size(complete, delay)]
        _require_variation(values[first_half + horizon], target)

        unfit = _constant_features(list(columns), features[first_half])
        warnings += left_out(unfit)
        if not unfit:
            timeline = Timeline.of(features, values, horizon, delay)
            if list(columns) != [target]:
                unfit, disguise_warnings = find_disguises(
                    timeline,
                    list(columns),
                    features[first_half],
                    target,
                    are_kept=choice.is_explicit,
                )
                warnings += disguise_warnings
            if choice.is_explicit or not unfit:
                return _UsableFeatures(
                    columns=columns,
                    timeline=timeline,
                    length=used_length,
                    dropped=dropped,
                    warnings=warnings,
                )
        dropped |= unfit
        for name in unfit:
            del columns[name]


def _constant_features(names: list[str], first_half: np.ndarray) -> dict[str, str]:
    """Return the name of each feature that never varies, with the reason to drop it."""
    ranges = np.ptp(first_half, axis=0)
    constant = [names[place] for place in np.flatnonzero(ranges == 0)]
    return dict.fromkeys(constant, "constant in the first half")


def _context_length(
    given: int | None,
    complete: np.ndarray,
    delay: int,
    series: Measurements,
    refusal: type[InputError] = InputError,
) -> int:
    """Return the given context length or a default, if the first half has room for it.

    `complete` holds the steps of the complete rows.
    """
    last_start = first_half_size(complete, delay) - _FEWEST_CHOICE_ROWS
    longest = 0
    if last_start >= 0:
        longest = int(count_known(complete, complete[last_start], delay))
    length = _default_length(longest) if given is None else given
    if length <= longest:
        return length
    needed = 2 * (length + _FEWEST_CHOICE_ROWS + 2 * (delay - 1))
    remedies = _remedies_for_shortness(series, longest, delay)
    raise refusal(
        f"contexts of {length:,} rows, with labels {counted(delay, 'row')} old, need "
        f"at least {needed:,} complete rows, and the record has {len(complete):,}: "
        f"give {', or '.join(remedies)}"
    )


def _default_length(longest: int) -> int:
    """Return the default context length, where `longest` is the most that fits."""
    half_of_the_room = math.ceil(longest / 2)
    short_default = min(_SHORT_DEFAULT_LENGTH, longest)
    return min(DEFAULT_LENGTH, max(_SHORTEST_LENGTH, short_default, half_of_the_room))


def _remedies_for_shortness(
    series: Measurements, longest: int, delay: int
) -> list[str]:
    """Return what the user could give, so that a context fits into the first half."""
    remedies = ["a longer record"]
    if longest >= _SHORTEST_LENGTH:
        remedies.append(f"--context-length {longest} or less")
    if delay > 1:
        remedies.append("a shorter --horizon or --label-delay")
    gaps = [
        (np.count_nonzero(np.isnan(values)), name)
        for name, values in series.columns.items()
        if name != series.target
    ]
    most_gaps, name = max(gaps, default=(0, ""))
    if most_gaps > 0:
        remedies.append(f"--exclude {name}, which lacks {most_gaps:,} values")
    return remedies


def require_target(series: Measurements) -> None:
    """Refuse a target that tells the time, or is mostly missing."""
    target = str(series.target)
    present = np.isfinite(series.columns[target])
    if series.axis.is_dated and series.axis.name == target:
        raise InputError(
            f"the target {target} tells the time: choose a column of measurements"
        )
    if not present.any():
        raise InputError(f"the target {target} has no values: fill it in, or drop it")
    # The target may start late, and the rows after its last value are to be forecast.
    end = len(present) - int(present[::-1].argmax())
    span = slice(int(present.argmax()), end)
    fullest = max(np.isfinite(each[span]).sum() for each in series.columns.values())
    if present.sum() < fullest / 2:
        raise InputError(
            f"the target {target} is mostly missing, with values in {present.sum():,} "
            f"of {len(present):,} rows: choose another, or give only the rows in which "
            "it was measured"
        )


def _require_variation(first_half_labels: np.ndarray, target: str) -> None:
    """Refuse a target that is constant in the first half."""
    if np.ptp(first_half_labels) == 0:
        raise TooShortError(
            f"the target {target} is constant in the first half, so nothing can be "
            "fitted there: give the part of the record in which it varies"
        )


def _require_features(
    columns: Collection[str], target: str, horizon: int, dropped: dict[str, str]
) -> None:
    """Refuse a problem with too many features, or with none."""
    if len(columns) > _MOST_FEATURES:
        raise InputError(
            f"{len(columns):,} features are over the limit of {_MOST_FEATURES:,}: "
            "choose some with --columns"
        )
    if columns:
        return
    cause = f"no feature is left to predict {target} from"
    if dropped:
        reasons = listed(f"{name} ({reason})" for name, reason in dropped.items())
        cause += f" (left out: {reasons})"
    remedy = "give other columns"
    if horizon == 0:
        remedy += f", or --horizon 1 to forecast {target} from its own past"
    raise InputError(f"{cause}: {remedy}")


def require_range(timeline: Timeline, names: list[str], target: str) -> None:
    """Refuse values whose squared errors would overflow or vanish."""
    named_values = [*zip(names, timeline.x.T, strict=True), (target, timeline.values)]
    for name, values in named_values:
        if (np.abs(values) > _FARTHEST).any():
            raise InputError(
                f"{name} has a value over {_FARTHEST:g} times as far out as those of "
                "the first half: if it stands for a missing value, name it with "
                "--missing"
            )
    if not _SMALLEST_SCALE < timeline.scale < _LARGEST_SCALE:
        raise InputError(
            f"the squared errors of {target} would be out of range: give it in other "
            "units"
        )
