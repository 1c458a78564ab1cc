"""From one series to the rows of a backtest: their features, their labels, and what each may know."""

import dataclasses
import math
from collections.abc import Collection, Iterator
from dataclasses import dataclass

import numpy as np
import pandas as pd

from iclab._support.errors import InputError
from iclab._support.records import Caveat
from iclab._support.wording import counted, listed
from iclab._tables.measurements import Measurements, left_out
from iclab._tables.timeaxis import TimeAxis

DISGUISED_TARGET = Caveat(
    "disguised-target",
    "A feature, or a sum of features, gives the label away.",
    "Nothing, if leaving it out is right.",
)
SHORTENED_CONTEXT = Caveat(
    "shortened-context",
    "The record is too short for the default context length.",
    "Use more rows.",
)
JUMPING_FEATURE = Caveat(
    "jumping-feature",
    "A feature that showed no effect leaves its range, and is held.",
    "Check that column, or `--exclude` it.",
)
GUESSED_FEATURE = Caveat(
    "guessed-feature",
    "A forecast lacks a feature, which is guessed from its past.",
    "Fill in its value.",
)

DEFAULT_LENGTH, MAX_FEATURES = 128, 1024
_SHORT_DEFAULT, _FEWEST_CHOICE_ROWS = 8, 16
_FARTHEST = (
    1e50  # standard deviations, whose squares are still safe to sum and square again
)
_JUMP, _CLEAR_EFFECT = (
    5,
    5,
)  # standard deviations beyond the first half's range, and standard errors
_OF_VARIANCE, _OF_CHANGE = (
    1e-3,
    1e-2,
)  # the misfit of a copy, as shares of the label's variance and change
_EXACT, _SAMPLE = 1e-7, 20_000
_LONGEST_BLOCK = 256


@dataclass(frozen=True)
class Timeline:
    """The complete rows, and then the rows to forecast, whose labels lie beyond the last known one.

    Features and labels are standardised over the rows before `fit_end`, whose labels are all known when
    the first scored row is predicted. Whatever is fitted once, or chosen, uses no other row.

    Attributes:
        x: The features, a row for each entry of `times`.
        y: The labels of the complete rows.
        times: The time step of each row. Its label is `values[times + horizon]`.
        cutoffs: For each row, the newest step whose value of the target it may know.
        known: For each row, how many complete rows have their labels by then.
        values: The target at every step of the record, NaN where it has none.
        delay: The age at which a row's label is known.
        centre: The mean label in the target's units, and `scale` its standard deviation.
    """

    x: np.ndarray
    y: np.ndarray
    times: np.ndarray
    cutoffs: np.ndarray
    known: np.ndarray
    values: np.ndarray
    horizon: int
    delay: int
    fit_end: int
    centre: float
    scale: float

    @classmethod
    def of(
        cls, features: np.ndarray, values: np.ndarray, horizon: int, delay: int
    ) -> "Timeline":
        """From the features and the target at each step, with NaN for what is missing."""
        complete, known = _complete_rows(features, values, horizon, delay)
        fit_end, last = (
            int(known[len(known) // 2]),
            np.flatnonzero(np.isfinite(values))[-1],
        )
        times = np.append(complete, np.arange(last + 1 - horizon, len(values)))
        means, scales = _mean_and_scale(features[complete[:fit_end]])
        centre, scale = map(
            float, _mean_and_scale(values[complete[:fit_end] + horizon])
        )
        x, values = (features[times] - means) / scales, (values - centre) / scale
        cutoffs, known = (
            times + horizon - delay,
            np.searchsorted(complete, times - delay, side="right"),
        )
        y = values[complete + horizon]
        return cls(
            x, y, times, cutoffs, known, values, horizon, delay, fit_end, centre, scale
        )

    @property
    def dim(self) -> int:
        return self.x.shape[1]

    @property
    def split(self) -> int:
        """The first scored row."""
        return len(self.y) // 2

    @property
    def targets(self) -> np.ndarray:
        """The step of each row's label."""
        return self.times + self.horizon

    @property
    def first_values(self) -> np.ndarray:
        """`values` as far as the first half knows them."""
        return self.values[: self.times[self.fit_end - 1] + self.horizon + 1]

    @property
    def last_step(self) -> int:
        """That of the target's last value."""
        return int(np.flatnonzero(np.isfinite(self.values))[-1])

    def first_with(self, length: int) -> int:
        """The first row that has a whole context of this length."""
        return int(np.searchsorted(self.known, length))

    def floors(self) -> np.ndarray:
        """For each row, where 0 lies if no label that it knows is negative; otherwise −∞."""
        zero, least = -self.centre / self.scale, np.fmin.accumulate(self.values)
        return np.where(least.take(self.cutoffs, mode="clip") >= zero, zero, -np.inf)

    def blocks(self, start: int) -> Iterator[slice]:
        """The rows that share one fit to the past: few while that is short."""
        while start < len(self.x):
            size = min(_LONGEST_BLOCK, max(1, int(self.known[start]) // 16))
            yield slice(start, start := min(len(self.x), start + size))

    def delayed(self, delay: int) -> "Timeline":
        """With the labels of the complete rows this late. The rows to forecast know as much as before."""
        count, cutoffs, known = len(self.y), self.cutoffs.copy(), self.known.copy()
        cutoffs[:count] -= delay - self.delay
        known[:count] = np.searchsorted(
            self.times[:count], self.times[:count] - delay, side="right"
        )
        return dataclasses.replace(self, cutoffs=cutoffs, known=known, delay=delay)


@dataclass(frozen=True)
class Problem:
    """A timeline, with what a report says of its rows and columns.

    `truth` is the target as given, and `guess_variances` what guessed features add to each row's error.
    """

    timeline: Timeline
    axis: TimeAxis
    name: str | None
    target: str
    truth: np.ndarray
    length: int
    features: list[str]
    dropped: dict[str, str]
    guess_variances: np.ndarray
    warnings: list[str]


def pose(
    series: Measurements,
    horizon: int,
    delay: int,
    length: int | None,
    *,
    known: Collection[str] = (),
    asked: bool = False,
    uses_present: bool = True,
    only_last: bool = False,
) -> Problem:
    """Choose the features, and refuse a series that cannot be tested.

    `known` are the columns whose future is known. `asked` says that the user chose the columns, and
    `uses_present` that the target's present value may be a feature. With `only_last`, the one forecast
    is made at the target's last value.
    """
    target, dropped, warnings = (
        str(series.target),
        dict(series.dropped),
        list(series.warnings),
    )
    columns, values = dict(series.columns), series.columns[target]
    _require_target(series, horizon)
    if horizon:
        columns |= {
            f"{name} (ahead)": _ahead(columns[name], horizon)
            for name in known
            if name in columns
        }
    if not (horizon and uses_present):
        del columns[target]
    elif (late := delay - horizon) > 0:  # its present value has not arrived
        columns[target] = np.append(
            np.full(min(late, len(values)), np.nan), values[:-late]
        )

    while (
        True
    ):  # leaving a column out may complete more rows, and so move the first half
        _require_features(columns, target, horizon, dropped)
        features, names = (
            np.column_stack(list(columns.values())),
            np.array(list(columns), object),
        )
        complete, counts = _complete_rows(features, values, horizon, delay)
        used_length = _context_length(length, counts, delay, series)
        fitted = complete[: counts[len(counts) // 2]]
        if np.ptp(values[fitted + horizon]) == 0:
            raise InputError(
                f"the target {target} is constant in the first half, so nothing can be fitted there: "
                "give the part of the record in which it varies"
            )
        unfit = dict.fromkeys(
            names[np.ptp(features[fitted], axis=0) == 0], "constant in the first half"
        )
        warnings += left_out(unfit)
        if not unfit:
            timeline = Timeline.of(features, values, horizon, delay)
            disguised, notes = _disguised(
                timeline, names, features[fitted], target, asked
            )
            unfit, warnings = {} if asked else disguised, warnings + notes
        if not unfit:
            break
        dropped |= unfit
        columns = {
            name: column for name, column in columns.items() if name not in unfit
        }

    if length is None and used_length < DEFAULT_LENGTH:
        shorter = f"contexts have {used_length} rows in place of {DEFAULT_LENGTH}"
        remedy = "--context-length sets another number"
        warnings.append(
            SHORTENED_CONTEXT(
                f"with {len(complete):,} complete rows, {shorter}: {remedy}"
            )
        )
    _require_range(timeline, names, target)
    if only_last:
        timeline = _only(
            timeline,
            (timeline.targets <= timeline.last_step)
            | (timeline.times == timeline.last_step),
        )
    elif target in columns:  # a forecast starts from a value of the target
        timeline = _only(timeline, np.isfinite(columns[target][timeline.times]))
    weights, is_clear = _effects(timeline)
    warnings += _hold_jumps(timeline, names, ~is_clear & (names != target), series.axis)
    variances, notes = _guess_blanks(timeline, features, names, weights)
    return Problem(
        timeline=timeline,
        axis=series.axis,
        name=series.name,
        target=target,
        truth=_ahead(values, horizon)[timeline.times],
        length=used_length,
        features=list(columns),
        dropped=dropped,
        guess_variances=variances,
        warnings=warnings + notes,
    )


def _ahead(values: np.ndarray, horizon: int) -> np.ndarray:
    return np.append(values[horizon:], np.full(horizon, np.nan))


def _complete_rows(
    features: np.ndarray, values: np.ndarray, horizon: int, delay: int
) -> tuple[np.ndarray, np.ndarray]:
    """Their steps, and for each how many of them are old enough to enter its context."""
    steps = np.flatnonzero(
        np.isfinite(features).all(axis=1) & np.isfinite(_ahead(values, horizon))
    )
    return steps, np.searchsorted(steps, steps - delay, side="right")


def _mean_and_scale(values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Of each column, in any unit: the values are made small before they are squared."""
    unit = np.abs(values).max(axis=0)
    small = values / unit
    return small.mean(axis=0) * unit, small.std(axis=0) * unit


def _only(timeline: Timeline, rows: np.ndarray) -> Timeline:
    kept = {
        name: getattr(timeline, name)[rows]
        for name in ("x", "times", "cutoffs", "known")
    }
    return dataclasses.replace(timeline, **kept)


def _require_target(series: Measurements, horizon: int) -> None:
    present = np.isfinite(series.columns[target := str(series.target)])
    if series.axis.is_dated and series.axis.name == target:
        raise InputError(
            f"the target {target} tells the time: choose a column of measurements"
        )
    if horizon >= len(present):
        raise InputError(
            f"a horizon of {horizon:,} rows lies beyond the record, which has {len(present):,}: "
            "give a shorter --horizon, counted in rows"
        )
    end = len(present) - int(
        present[::-1].argmax()
    )  # the rows after it are there to be forecast
    if (
        present.sum()
        < max(np.isfinite(column[:end]).sum() for column in series.columns.values()) / 2
    ):
        raise InputError(
            f"the target {target} is mostly missing, with values in {present.sum():,} of "
            f"{len(present):,} rows: choose another, or give only the rows in which it was measured"
        )


def _require_features(
    columns: Collection[str], target: str, horizon: int, dropped: dict[str, str]
) -> None:
    if len(columns) > MAX_FEATURES:
        raise InputError(
            f"{len(columns):,} features are over the limit of {MAX_FEATURES:,}: choose some with --columns"
        )
    if not columns:
        reasons = listed(f"{name} ({reason})" for name, reason in dropped.items())
        own_past = (
            ""
            if horizon
            else f", or --horizon 1 to forecast {target} from its own past"
        )
        raise InputError(
            f"no feature is left to predict {target} from{f' (left out: {reasons})' if reasons else ''}: "
            f"give other columns{own_past}"
        )


def _context_length(
    given: int | None, known: np.ndarray, delay: int, series: Measurements
) -> int:
    """The user's, or the default if the first half has room for it twice. `known` is of the complete rows."""
    fit_end = int(known[len(known) // 2]) if len(known) else 0
    longest = (
        int(known[fit_end - _FEWEST_CHOICE_ROWS])
        if fit_end >= _FEWEST_CHOICE_ROWS
        else 0
    )
    length = given or min(
        DEFAULT_LENGTH, max(2, min(_SHORT_DEFAULT, longest), math.ceil(longest / 2))
    )
    if length <= longest:
        return length
    needed = 2 * (length + _FEWEST_CHOICE_ROWS + 2 * (delay - 1))
    remedies = ["a longer record"]
    remedies += [f"--context-length {longest} or less"] if longest >= 2 else []
    remedies += ["a shorter --horizon or --label-delay"] if delay > 1 else []
    gaps = {
        name: np.count_nonzero(np.isnan(values))
        for name, values in series.columns.items()
    }
    worst = max(
        gaps.keys() - {series.target}, key=lambda name: (gaps[name], name), default=None
    )
    remedies += (
        [f"--exclude {worst}, which lacks {gaps[worst]:,} values"]
        if worst and gaps[worst]
        else []
    )
    raise InputError(
        f"contexts of {length:,} rows, with labels {counted(delay, 'row')} old, need at least {needed:,} "
        f"complete rows, and the record has {len(known):,}: give {', or '.join(remedies)}"
    )


def _require_range(timeline: Timeline, names: np.ndarray, target: str) -> None:
    for name, values in [
        *zip(names, timeline.x.T, strict=True),
        (target, timeline.values),
    ]:
        if (np.abs(values) > _FARTHEST).any():
            raise InputError(
                f"{name} has a value over {_FARTHEST:g} times as far out as those of the first half: "
                "if it stands for a missing value, name it with --missing"
            )
    if not 1e-140 < timeline.scale < 1e100:
        raise InputError(
            f"the squared errors of {target} would be out of range: give it in other units"
        )


def _disguised(
    timeline: Timeline, names: np.ndarray, fitted: np.ndarray, target: str, asked: bool
) -> tuple[dict[str, str], list[str]]:
    """The features that give the label away, with reasons and warnings. `fitted` has them in their units."""
    rows = slice(max(0, timeline.fit_end - _SAMPLE), timeline.fit_end)
    x, y = timeline.x[rows], timeline.y[rows]
    label = (
        f"{target}, {counted(timeline.horizon, 'row')} later"
        if timeline.horizon
        else target
    )
    action = (
        "kept as asked, so the errors flatter"
        if asked
        else "left out, unless --columns asks otherwise"
    )
    copies = list(names[_copies(x, y)])
    if target in copies:  # the target hardly moves within the horizon
        return {}, []
    if copies:
        notes = [
            f"{name} is the target in disguise (it follows {label}): {action}"
            for name in copies
        ]
        return dict.fromkeys(copies, "the target in disguise"), [
            DISGUISED_TARGET(note) for note in notes
        ]
    terms = list(
        names[
            _terms(x, y, _mean_and_scale(fitted)[1] / timeline.scale)
            & (names != target)
        ]
    )
    note = DISGUISED_TARGET(
        f"{label} is a sum of {listed(terms)}, which are the target in disguise: {action}"
    )
    return dict.fromkeys(terms, "part of a sum that is the target in disguise"), [
        note
    ] if terms else []


def _largest_misfit(y: np.ndarray) -> float:
    """Of a copy: far less than that of the mean, or of the label before."""
    return min(
        _OF_VARIANCE * len(y) * y.var(), _OF_CHANGE * np.square(np.diff(y)).sum()
    )


def _copies(x: np.ndarray, y: np.ndarray) -> np.ndarray:
    """For each feature, whether it is the label in other units, rounded, or through a monotone function."""

    def on_a_line(x: np.ndarray, y: np.ndarray) -> np.ndarray:
        x, y = x - x.mean(axis=0), y - y.mean()
        norms = np.square(x).sum(axis=0)
        explained = np.divide(
            (y @ x) ** 2, norms, out=np.zeros_like(norms), where=norms > 0
        )
        return y @ y - explained < _largest_misfit(y)

    ranks = pd.DataFrame(np.column_stack([x, y])).rank().to_numpy()
    is_shuffled = 0.1 < np.mean(np.diff(y) < 0) < 0.9  # any two trends agree in rank
    return on_a_line(x, y) | (is_shuffled & on_a_line(ranks[:, :-1], ranks[:, -1]))


def _terms(x: np.ndarray, y: np.ndarray, units: np.ndarray) -> np.ndarray:
    """For each feature, whether it is part of a sum that equals the label.

    A weighted sum must be exact. A plain one, whose weights are ±`units`, may be rounded or have a few slips.
    """
    if len(y) < 2 * x.shape[1]:
        return np.zeros(x.shape[1], bool)
    x, y = x - x.mean(axis=0), y - y.mean()
    weights = np.linalg.lstsq(x.T @ x, y @ x, rcond=1e-12)[0]
    if np.square(y - x @ weights).sum() < _EXACT * (y @ y):
        return np.abs(weights) > 1e-3
    misfits = np.abs(y - x @ weights)
    usual = misfits <= np.quantile(misfits, 0.95)
    x, y = x[usual] - x[usual].mean(axis=0), y[usual] - y[usual].mean()
    weights = np.linalg.lstsq(x.T @ x, y @ x, rcond=1e-12)[0]
    signs = (weights / units).round().clip(-1, 1) * (np.abs(weights) > 1e-3)
    return (signs != 0) & (
        np.square(y - x @ (signs * units)).sum() < _largest_misfit(y)
    )


def _effects(timeline: Timeline) -> tuple[np.ndarray, np.ndarray]:
    """Each feature's weight in the first half, and whether the label's changes clearly follow its own."""
    x, y = timeline.x[: timeline.fit_end], timeline.y[: timeline.fit_end]
    weights = np.linalg.solve(x.T @ x + np.eye(timeline.dim), y @ x)
    x, y = np.diff(x, axis=0), np.diff(y)
    inverse = np.linalg.inv(x.T @ x + 1e-3 * np.eye(timeline.dim))
    slopes = inverse @ (y @ x)
    variance = np.square(y - x @ slopes).sum() / max(1, len(y) - timeline.dim)
    together = (slopes**2 > _CLEAR_EFFECT**2 * variance * inverse.diagonal()) & (
        len(y) > 2 * timeline.dim
    )
    alone = len(y) * (y @ x) ** 2 > _CLEAR_EFFECT**2 * (y @ y) * np.square(x).sum(
        axis=0
    )
    return weights, together | alone


def _hold_jumps(
    timeline: Timeline, names: np.ndarray, is_idle: np.ndarray, axis: TimeAxis
) -> list[str]:
    """Hold an idle feature at its last value while it is far out of range. Its weight is noise."""
    notes: list[str] = []
    for name, column in zip(names, timeline.x.T, strict=True):
        low, high = (
            column[: timeline.fit_end].min() - _JUMP,
            column[: timeline.fit_end].max() + _JUMP,
        )
        if (
            is_idle[names == name].all()
            and (is_out := (column < low) | (column > high)).any()
        ):
            column[is_out] = pd.Series(column).mask(is_out).ffill()[is_out]
            where = axis.name_steps(timeline.times[is_out])
            held = "where it showed no effect, so it is held at its last value there"
            notes.append(
                JUMPING_FEATURE(
                    f"on {where}, {name} is far outside its range in the first half, {held}"
                )
            )
    return notes


def _guess_blanks(
    timeline: Timeline, features: np.ndarray, names: np.ndarray, weights: np.ndarray
) -> tuple[np.ndarray, list[str]]:
    """Fill the blank features of the rows to forecast, and give the variance that this adds to each row.

    A guess is the column's last value, shrunk to its mean as a first-order autoregression would.
    """
    variances, is_blank = np.zeros(len(timeline.x)), np.isnan(timeline.x)
    for place in np.flatnonzero(is_blank.any(axis=0)):
        column, rows = timeline.x[:, place], np.flatnonzero(is_blank[:, place])
        fitted, steps = (
            column[: timeline.fit_end],
            np.flatnonzero(np.isfinite(features[:, place])),
        )
        newest = steps[np.searchsorted(steps, timeline.times[rows]) - 1]
        centre, scale = _mean_and_scale(
            features[timeline.times[: timeline.fit_end], place]
        )
        last = (features[newest, place] - centre) / scale
        last = last.clip(np.nanmin(column), np.nanmax(column))
        kept = np.clip(1 - np.diff(fitted).var() / 2, 0, 1) ** (
            timeline.times[rows] - newest
        )
        column[rows] = kept * last
        variances[rows] += (1 - kept**2) * weights[place] ** 2
    if not is_blank.any():
        return variances, []
    lacking, count = (
        listed(names[is_blank.any(axis=0)]),
        counted(is_blank.any(axis=1).sum(), "forecast"),
    )
    note = f"{count} had no value of {lacking}, so a guess stands in, and the interval allows for that"
    return variances, [
        GUESSED_FEATURE(f"{note}: give the values, in appended rows if they lie ahead")
    ]
