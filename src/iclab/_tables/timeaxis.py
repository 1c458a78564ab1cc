"""A record's time axis: its rows in order of time, on the steps of a calendar that also runs forward."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import product
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from iclab._support.errors import InputError
from iclab._support.records import Caveat
from iclab._support.wording import counted, name_rows
from iclab._tables.dates import (
    DAY,
    HOUR,
    WEEK,
    Zone,
    from_wall,
    midnight,
    to_moments,
    to_wall,
    zone_that_repeats,
)

REARRANGED = Caveat(
    "rearranged-rows",
    "Rows were sorted, copies counted once, or gaps left for skipped times.",
    "Nothing, if the times are right.",
)
IRREGULAR_TIMES = Caveat(
    "irregular-times",
    "Timestamps are lacking, repeated with other values, or uneven.",
    "Mend or resample the times, or give `--series`.",
)

_YEAR = 365.25 * DAY
_OFF_GRID, _NEARLY_ALL = (
    0.15,
    0.97,
)  # a time may be this share of a step off, in this share of the rows
_MOST_REPEATS = 0.1  # of the rows. More are no corrections of earlier ones
_MOST_HOLIDAYS = 0.06  # of the steps


class Clock(NamedTuple):
    """A time for each row, or NaN: seconds since 1970 if `is_dated`, else in the column's own unit.

    One that only `counts_rows` shows gaps, but never changes their order.
    """

    name: str
    times: np.ndarray
    is_dated: bool
    zone: Zone = None
    counts_rows: bool = False


class _Even(NamedTuple):
    """Equal steps, by the local clock if `zone` is set."""

    origin: float
    step: float
    zone: Zone = None

    def times(self, ticks: np.ndarray) -> np.ndarray:
        return from_wall(self.origin + self.step * ticks, self.zone)


class _Monthly(NamedTuple):
    """These `days` of every so many `months`, each rolled to a weekday of the mask. Day 31 is the last."""

    first_month: int
    months: int
    days: tuple[int, ...]
    weekdays: str
    roll: Any
    time_of_day: float
    zone: Zone
    first_day: int = 0  # which of the days tick 0 is

    @property
    def step(self) -> float:
        return _YEAR / 12 * self.months / len(self.days)

    def times(self, ticks: np.ndarray) -> np.ndarray:
        count, which = np.divmod(ticks + self.first_day, len(self.days))
        month = 1 + self.first_month + self.months * count
        start = np.minimum(
            midnight(np.array(1970), month, np.take(self.days, which)),
            _last_days(month),
        )
        days = np.busday_offset(
            (start // DAY).astype(int).astype("M8[D]"), 0, self.roll, self.weekdays
        )
        return from_wall(DAY * days.astype(float) + self.time_of_day, self.zone)


def _last_days(month: np.ndarray) -> np.ndarray:
    return midnight(np.array(1970), month + 1, 0)


class _Calendar(NamedTuple):
    """The ticks of a `rule`, but for the slots of the week that are not `open`. A record ends at `last`."""

    rule: _Even | _Monthly
    last: int
    open: np.ndarray | None = None
    is_regular: bool = True

    def following(self, count: int, zone: Zone) -> np.ndarray:
        if self.open is None:
            return self.rule.times(self.last + 1 + np.arange(count))
        enough = int(count / self.open.mean() + 2 * WEEK / self.rule.step)
        times = self.rule.times(self.last + 1 + np.arange(enough))
        return times[self.open[_slots(to_wall(times, zone), len(self.open))]][:count]


def _slots(wall: np.ndarray, count: int) -> np.ndarray:
    """Which of `count` equal parts of the week, from Monday on, each time lies in."""
    return ((wall + 3 * DAY + 1e-3) % WEEK // (WEEK / count)).astype(int)


@dataclass(frozen=True)
class TimeAxis:
    """The time steps of one series, oldest first. A closed hour or weekday is no step; a holiday is one.

    Attributes:
        labels: The line of the file, or the position in the table, of each step's row. -1 if it has none.
        unit: "line" or "row".
        clock: The time of each step, if the table tells it.
        shows_zone: False where the zone was inferred from local times that name none.
    """

    labels: np.ndarray
    unit: str
    clock: Clock | None = None
    _calendar: _Calendar | None = None
    shows_zone: bool = True

    def __len__(self) -> int:
        return len(self.labels)

    @property
    def name(self) -> str | None:
        return self.clock.name if self.clock else None

    @property
    def is_dated(self) -> bool:
        return bool(self.clock and self.clock.is_dated)

    def stamps(self, steps: np.ndarray) -> Any:
        """Dates, the values of a counter, or else the steps themselves. They may lie beyond the last row."""
        if not (self.clock and self._calendar):
            return steps
        times, zone = self.clock.times, self.clock.zone
        if (later := int(np.max(steps, initial=0)) + 1 - len(times)) > 0:
            times = np.append(times, self._calendar.following(later, zone))
        times = times[steps]
        if self.is_dated:
            return (
                to_moments(times, zone)
                if self.shows_zone
                else to_moments(to_wall(times, zone))
            )
        return (
            times.astype(int)
            if (times % 1 == 0).all() and (np.abs(times) < 2**62).all()
            else times
        )

    @property
    def seasons(self) -> dict[str, float]:
        """The steps in a day, a week and a year, where there are two or more."""
        if not (self.is_dated and self._calendar and self._calendar.is_regular):
            return {}
        step, is_open = self._calendar.rule.step, self._calendar.open
        by_day = np.ones(7) if is_open is None else is_open.reshape(7, -1).mean(axis=1)
        day, week = (
            np.median(by_day[by_day > 0]) * DAY / step,
            by_day.sum() * DAY / step,
        )
        found = {"day": day, "week": week, "year": week * _YEAR / WEEK}
        return {
            name: round(float(steps), 6)
            for name, steps in found.items()
            if steps > 1.999
        }

    def calendar(self, steps: np.ndarray) -> dict[str, np.ndarray]:
        """The fields of the local calendar that vary at this spacing, for past or future steps."""
        if not (self.is_dated and self._calendar):
            return {}
        at = self.stamps(steps).tz_localize(None)
        fields = {
            "hour": (DAY, at.hour + at.minute / 60 + at.second / HOUR),
            "day_of_week": (WEEK, at.day_of_week),
            "day_of_month": (4 * WEEK, at.day),
            "month": (_YEAR, at.month),
            "day_of_year": (_YEAR, at.day_of_year),
        }
        step = self._calendar.rule.step
        return {
            name: values.to_numpy(float)
            for name, (cycle, values) in fields.items()
            if step < 0.9 * cycle
        }

    def holidays(self) -> np.ndarray:
        """The steps without a row, if they are few and the record is closed on some weekday."""
        is_open, lacking = (
            self._calendar.open if self._calendar else None,
            self.labels < 0,
        )
        closes = is_open is not None and not is_open.reshape(7, -1).any(axis=1).all()
        return lacking & (closes and lacking.mean() < _MOST_HOLIDAYS)

    def name_steps(self, steps: np.ndarray) -> str:
        """Such as "lines 3-9 (from 2020-01-03)"."""
        labels = np.sort(self.labels[steps])
        named = (
            name_rows(self.unit, labels[labels >= 0]) if labels[-1] >= 0 else "no row"
        )
        if not self.is_dated:
            return named
        stamp = f"{self.stamps(steps[:1])[0]:%Y-%m-%d %H:%M:%S}".removesuffix(
            ":00"
        ).removesuffix(" 00:00")
        return f"{named} (from {stamp})" if len(steps) > 1 else f"{named} ({stamp})"


class Placement(NamedTuple):
    """The table's `rows[i]` lies at `steps[i]` of the axis. Both are None if each row is the next step."""

    axis: TimeAxis
    rows: np.ndarray | None = None
    steps: np.ndarray | None = None
    warnings: Sequence[str] = ()

    def by_step(self, values: np.ndarray) -> np.ndarray:
        """Of several rows on one step, the last that has a value counts."""
        if self.rows is None or self.steps is None:
            return values
        placed, values = np.full(len(self.axis), np.nan), values[self.rows]
        known = ~np.isnan(values)
        placed[self.steps[known]] = values[known]
        return placed


def place_in_time(
    clock: Clock | None,
    labels: np.ndarray,
    unit: str,
    columns: list[np.ndarray],
    is_one: bool,
) -> Placement:
    """The axis of rows with these `labels` and `columns`. The user may have said that the series `is_one`."""
    as_given = Placement(TimeAxis(labels, unit))
    if clock is None or np.count_nonzero(timed := ~np.isnan(clock.times)) < 3:
        return as_given
    spans, done, doubts = np.diff(clock.times[timed]), [], []
    if not spans.any() or (clock.counts_rows and (spans <= 0).any()):
        return as_given
    rows, shows_zone = np.arange(len(labels)), clock.zone is not None
    if not timed.all():  # the times tell whether an empty row stands for a step
        rows = rows[
            np.logical_or.reduce([timed, *(~np.isnan(values) for values in columns)])
        ]
    if np.count_nonzero(spans < 0) > np.count_nonzero(spans > 0):
        rows, done = rows[::-1], ["reversed the rows, which ran backwards in time"]
    given, rows = rows, rows[timed[rows]]
    times, zone = clock.times[rows], clock.zone
    if (
        clock.is_dated
        and not zone
        and (spans <= 0).any()
        and (zone := zone_that_repeats(times))
    ):
        times = from_wall(times, zone)
    if not (is_sorted := bool((np.diff(times) >= 0).all())):
        order, done = np.argsort(times, kind="stable"), ["sorted the rows by time"]
        rows, times = rows[order], times[order]

    again = np.flatnonzero(np.diff(times) == 0) + 1
    is_copy = np.ones(len(again), bool)
    for one, other in (
        (values[rows[again]], values[rows[again - 1]]) for values in columns
    ):
        is_copy &= (one == other) | (np.isnan(one) & np.isnan(other))
    found = None
    if (repeats := np.count_nonzero(~is_copy)) > _MOST_REPEATS * (
        len(rows) - is_copy.sum()
    ):
        if not (clock.is_dated or is_sorted):
            doubt = f"{clock.name} starts over: rows are used as given. --series tells several series apart"
            return as_given._replace(warnings=[IRREGULAR_TIMES(doubt)])
        if not is_sorted or (
            not is_one and _alternates(times, [values[rows] for values in columns])
        ):
            raise InputError(
                f"{counted(int(repeats), 'time')} in {clock.name} come again with other values, as if the "
                "table held several series: name the column that tells them apart with --series. "
                "If it is one, sort it by time and pass --series none"
            )
    else:
        if is_copy.any():
            done.append(
                f"counted {counted(int(is_copy.sum()), 'row')} once that the table has twice or more"
            )
            rows, times = (
                np.delete(rows, again[is_copy]),
                np.delete(times, again[is_copy]),
            )
        found = _find_steps(
            times[np.diff(times, prepend=-np.inf) > 0], clock.is_dated, zone
        )

    if found is None:
        rule = _Even(times[-1], float(np.ptp(times)) / (len(times) - 1))
        calendar, steps, step_times = (
            _Calendar(rule, 0, is_regular=False),
            np.arange(len(rows)),
            times,
        )
        if clock.is_dated:
            how = (
                f"{repeats:,} of them repeat" if repeats else "they follow no calendar"
            )
            doubts.append(
                f"each row is one step, whatever the times in {clock.name} say: {how}"
            )
    else:
        calendar, steps, step_times = found
        steps = steps[np.cumsum(np.diff(times, prepend=-np.inf) > 0) - 1]
        if len(shared := np.flatnonzero(np.diff(steps) == 0)):
            order = np.lexsort([-np.abs(times - step_times[steps]), steps])
            rows, times = rows[order], times[order]
            named = name_rows(unit, np.sort(labels[rows[shared]]))
            doubts.append(
                f"passed over {named}: a later row, or one nearer the step, has the same time step"
            )
        step_times[steps] = times

    if not timed[given].all():
        added = (
            _free_steps(given, rows, steps) if is_sorted else pd.Series([], dtype=int)
        )
        rows, steps = np.append(rows, added.index).astype(int), np.append(steps, added)
        lacking = name_rows(unit, np.sort(labels[given[~timed[given]]]))
        if len(given) - len(rows) > _MOST_REPEATS * len(given) + len(again):
            raise InputError(
                f"{clock.name} has no time on {lacking}: fill them in, or remove the column"
            )
        fate = f"{len(added):,} took a free step between their neighbours, and any others are left out"
        doubts.append(f"there is no time on {lacking}: {fate}")
    step_labels = np.full(len(step_times), -1)
    step_labels[steps] = labels[rows]
    if skipped := np.count_nonzero(step_labels < 0):
        done.append(
            f"left a gap for {counted(int(skipped), 'skipped timestamp')}, so that lags count time"
        )
    axis = TimeAxis(
        step_labels,
        unit,
        clock._replace(times=step_times, zone=zone),
        calendar,
        shows_zone,
    )
    warnings = [REARRANGED("; ".join(done))] if done else []
    warnings += [IRREGULAR_TIMES(doubt) for doubt in doubts]
    if np.array_equal(step_labels, labels):
        return Placement(axis, warnings=warnings)
    return Placement(axis, rows, steps, warnings)


def _alternates(times: np.ndarray, columns: list[np.ndarray]) -> bool:
    """Whether a row is far more like the one a whole time earlier than like the one just above it."""
    count = max(2, round(len(times) / len(np.unique(times))))
    changes = [
        [pd.Series(values).diff(lag).abs().median() for lag in (1, count)]
        for values in columns
    ]
    return 2 * sum(far < near / 2 for near, far in changes) >= len(changes)


def _free_steps(given: np.ndarray, rows: np.ndarray, steps: np.ndarray) -> pd.Series:
    """By row without a time, the step after that of the row above, if no timed row has it."""
    step_of = pd.Series(steps, index=rows).reindex(given)
    place = pd.Series(np.arange(len(given)), index=given)
    wanted = step_of.ffill() + place - place.where(step_of.notna()).ffill()
    return wanted[step_of.isna() & (wanted < step_of.bfill())].astype(int)


def _find_steps(
    times: np.ndarray, is_dated: bool, zone: Zone
) -> tuple[_Calendar, np.ndarray, np.ndarray] | None:
    """For rising times: the calendar that they follow, the step of each, and the time of every step."""
    if len(times) < 3:
        return None
    wall = to_wall(times, zone)
    for rule, ticks, drifts in _rules(times, wall, is_dated, zone):
        last = int(ticks[-1])
        if last == len(ticks) - 1 and np.diff(ticks).all():
            return _Calendar(rule, last), ticks, times.copy()
        if last > max(30 * len(ticks), 200_000):
            continue
        every = np.arange(last + 1)
        grid = np.interp(every, ticks, times) if drifts else rule.times(every)
        has_row, is_step = np.isin(every, ticks), np.ones(last + 1, bool)
        is_open = None
        if is_dated and not drifts and DAY % rule.step == 0:
            slots = _slots(to_wall(grid, zone), count := int(WEEK / max(rule.step, 60)))
            is_open = _open_slots(slots, has_row, count, np.ptp(times))
            is_step = has_row | is_open[slots]
        steps = np.cumsum(is_step)[ticks] - 1
        if np.mean(np.diff(steps) == 1) >= 0.1:
            calendar = _Calendar(
                rule, last, None if is_open is None or is_open.all() else is_open
            )
            return calendar, steps, grid[is_step]
    return None


def _open_slots(
    slots: np.ndarray, has_row: np.ndarray, count: int, span: float
) -> np.ndarray:
    """A time of day, a weekday or a slot of the week is closed if it lacks rows more often than by chance."""
    chances, visits = (
        np.bincount(slots, minlength=count),
        np.bincount(slots[has_row], minlength=count),
    )
    is_open, slot = np.ones(count, bool), np.arange(count)
    for key, cycle in (
        (slot % (count // 7), DAY),
        (slot // (count // 7), WEEK),
        (slot, WEEK),
    ):
        could, did = (
            np.bincount(key, chances * is_open),
            np.bincount(key, visits * is_open),
        )
        rate = did / could.clip(1)
        is_rare = (could > 0) & (rate < 0.1 * rate.max())
        usual, share = (
            min(0.99, did[~is_rare].sum() / could[~is_rare].sum()),
            rate.clip(1e-9, 0.5),
        )
        surprise = share * np.log(share / usual) + (1 - share) * np.log(
            (1 - share) / (1 - usual)
        )  # by Chernoff
        is_open &= ~(is_rare & (span // cycle * surprise > np.log(1000 * len(rate))))[
            key
        ]
    return is_open


def _rules(
    times: np.ndarray, wall: np.ndarray, is_dated: bool, zone: Zone
) -> Iterator[tuple[_Even | _Monthly, np.ndarray, bool]]:
    """Rules that fit, the coarsest first, with each time's tick, and whether the times drift off them."""
    usual = float(np.quantile(spans := np.diff(times), 0.5, method="lower"))
    if (
        is_dated
        and usual > 8 * DAY
        and np.ptp(np.diff(wall))
        and (monthly := _monthly(wall, zone))
    ):
        yield *monthly, False
    local, short = np.diff(wall), np.quantile(spans, 0.1, method="lower")
    is_local = (
        short > HOUR
        and local.min() > 0
        and np.sum(local % short > 0) <= np.sum(spans % short > 0)
    )
    if is_local:
        times, spans = wall, local
    guesses = [usual, *np.quantile(spans, [0.25, 0.02], method="lower")]
    guesses = [
        np.median(spans[np.abs(spans / guess - 1) < _OFF_GRID]) for guess in guesses
    ]
    if is_dated:
        guesses = [
            DAY if abs(guess / DAY - 1) < 0.3 else round(guess, 6) for guess in guesses
        ]
        guesses += (
            [divisor] if (divisor := np.gcd.reduce(spans.astype(int))) >= 60 else []
        )
    for step in dict.fromkeys(map(float, filter(None, guesses))):
        places = (times - times[0]) / step
        phase = np.angle(
            np.exp(2j * np.pi * places[:: len(places) // 1000 + 1]).sum()
        ) / (2 * np.pi)
        ticks = np.rint(places - phase)
        on_grid = np.mean(np.abs(places - phase - ticks) < _OFF_GRID) >= _NEARLY_ALL
        if drifts := not (
            on_grid or (is_dated and step == DAY and np.diff(ticks).all())
        ):
            ticks = np.r_[0, np.cumsum(np.rint(spans / step))]
            if np.mean(np.abs(spans / step - np.diff(ticks)) < _OFF_GRID) < _NEARLY_ALL:
                continue
        if ticks[-1] < 2**53 and np.mean(np.diff(ticks) > 0) >= _NEARLY_ALL:
            ticks = (ticks - ticks[0]).astype(int)
            origin = np.quantile(
                (times - step * ticks)[-1 if drifts else -5 :], 0.5, method="lower"
            )
            yield _Even(float(origin), step, zone if is_local else None), ticks, drifts


def _monthly(wall: np.ndarray, zone: Zone) -> tuple[_Monthly, np.ndarray] | None:
    """One date in a month, or two or three on fixed days. The rule is the one that gives the most of them."""
    at = to_moments(wall)
    months, day = (
        (12 * (at.year - 1970) + at.month - 1).to_numpy(int),
        np.where(at.is_month_end, 31, at.day),
    )
    first, time_of_day = int(months[0]), float(wall[-1] % DAY)
    if not np.diff(months).all():
        if len(days := np.unique(day)) > 3:
            return None
        ticks = len(days) * (months - first) + np.searchsorted(days, day)
        rule = _Monthly(
            first, 1, tuple(days), "1111111", "forward", time_of_day, zone, ticks[0]
        )
        return rule, ticks - ticks[0]
    ticks = (months - first) // (every := int(np.gcd.reduce(np.diff(months))))
    weekday = "".join(str(int(each == at.day_of_week[-1])) for each in range(7))
    places = product(
        ("1111111", "1111100", weekday),
        ("forward", "backward"),
        (31, 1, int(np.bincount(day).argmax()), 8, 15, 22),
    )
    rules = (
        _Monthly(first, every, (day,), mask, roll, time_of_day, None)
        for mask, roll, day in places
    )
    best = max(
        rules,
        key=lambda rule: np.sum(rule.times(ticks[-60:]) // DAY == wall[-60:] // DAY),
    )
    return best._replace(zone=zone), ticks
