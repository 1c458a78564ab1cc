"""This module combines the columns that tell the time into one time for each row."""

import re
from collections.abc import Collection
from typing import NamedTuple

import numpy as np
import pandas as pd

from iclab._support import checks
from iclab._support.errors import InputError
from iclab._tables.cells import Kind, kind_of
from iclab._tables.names import words_of
from iclab._tables.sheets import Sheet
from iclab._tables.timeaxis import Clock
from iclab._tables.times.dates import NO_YEAR
from iclab._tables.times.evidence import (
    CALENDAR_PARTS,
    TimeRole,
    ValuesByPart,
    is_monotonic,
    is_time_name,
)
from iclab._tables.times.seconds import (
    DAY,
    HOUR,
    MINUTE,
    full_years,
    has_time_of_day,
    midnight,
    quarter_start,
    week_start,
)

_SECONDS_BY_PART = {"hour": HOUR, "minute": MINUTE, "second": 1}
# Only years after this one make dates. Smaller ones count years since some start.
_LAST_UNDATED_YEAR = 1000
# No part of the calendar that goes round often, such as the minute, exceeds this.
_LARGEST_ROUND = 60

# A column such as loaded_at says when a database stored the row.
_STORAGE_WORD = re.compile(r"\b(updated|modified|loaded|inserted|ingested|synced)\b")
_DIGIT = re.compile(r"\d")
# Four letters in a row make a word, as in "Total 2024", and not a spoilt time.
_WORD = re.compile(r"[^\W\d]{4}")


class _Combination(NamedTuple):
    """This class holds each row's time, and the parts of the time that gave it."""

    times: np.ndarray
    parts: list[str]

    @property
    def is_dated(self) -> bool:
        """Return whether the times are seconds since 1970. A year alone is a number."""
        is_lone_year = self.parts == ["year"]
        return self.parts[0] in ("date", "year") and not is_lone_year


def find_clock(
    table: Sheet, roles: dict[str, TimeRole], excluded: Collection[str]
) -> tuple[Clock | None, list[str]]:
    """Return the time that the columns tell together, and the names of those columns.

    A column whose reading is in doubt is refused, unless the user has excluded it.
    """
    roles = {
        name: role
        for name, role in roles.items()
        if not (role.doubt and name in excluded)
    }
    names = _column_of_each_part(roles, excluded)
    combination = _combine({part: roles[name].values for part, name in names.items()})
    if combination is None:
        _refuse_doubts(roles, sources=[], combination=None)
        return None, []

    sources = [names[part] for part in combination.parts]
    _refuse_doubts(roles, sources, combination)
    for name in sources:
        _refuse_unread_times(table, name, roles[name].values)
    clock = Clock(
        name=sources[0],
        times=combination.times,
        is_dated=combination.is_dated,
        zone=roles[sources[0]].zone,
        counts_rows=combination.parts == ["counter"],
    )
    return clock, sources


def _column_of_each_part(
    roles: dict[str, TimeRole], excluded: Collection[str]
) -> dict[str | None, str]:
    """Return the name of the column to use for each part, which is mostly the first."""
    names: dict[str | None, str] = {}
    for name, role in roles.items():
        names.setdefault(role.part, name)
    dated = {name: role for name, role in roles.items() if role.part == "date"}
    if len(dated) > 1:
        names["date"] = _main_dates(dated, excluded)
    return names


def _main_dates(roles: dict[str, TimeRole], excluded: Collection[str]) -> str:
    """Return the first column of dates with half as many different ones as any other.

    Unix time under a name that does not suggest time comes last. Beside full dates,
    those without a year are taken for codes, such as the product MAR1. An
    excluded column, or one that says when a row was stored, serves only as the last.
    """
    yearless = [name for name, role in roles.items() if role.doubt == NO_YEAR]
    stored = [name for name in roles if _STORAGE_WORD.search(words_of(name))]
    for unfit in (yearless, excluded, stored):
        others = {name: role for name, role in roles.items() if name not in unfit}
        if others:
            roles = others

    def is_unnamed_unix(name: str) -> bool:
        return roles[name].reason == "Unix time" and not is_time_name(words_of(name))

    counts = {name: len(pd.unique(role.values)) for name, role in roles.items()}
    enough = max(counts.values()) / 2
    preferred = sorted(roles, key=is_unnamed_unix)
    return next(name for name in preferred if counts[name] >= enough)


def _combine(parts: ValuesByPart) -> _Combination | None:
    """Return the best time that the parts give, or None if they give none."""
    dates = _dates(parts)
    if dates is not None:
        return _with_time_of_day(dates, parts)
    if "time of day" in parts:
        return _Combination(_across_midnights(parts["time of day"]), ["time of day"])
    for part in ("time", _lone_part(parts), "counter"):
        if part is not None and part in parts:
            return _Combination(parts[part], [part])
    return None


def _dates(parts: ValuesByPart) -> _Combination | None:
    """Return the dates in one column, or those that a year and a finer part give."""
    if "date" in parts:
        return _Combination(parts["date"], ["date"])
    finer_parts = ("month", "day", "day_of_year", "week", "quarter")
    finer = next((part for part in finer_parts if part in parts), None)
    if "year" not in parts or finer is None:
        return None
    year = parts["year"]
    if np.nanmax(year) < 100:
        year = full_years(year)
    if not np.nanmin(year) > _LAST_UNDATED_YEAR:
        return None

    values = parts[finer]
    if finer == "month" and "day" in parts:
        days = midnight(year, values, parts["day"])
        return _Combination(days, ["year", "month", "day"])
    if finer == "month":
        days = midnight(year, month=values, day=1)
    elif finer == "week":
        counts_from_zero = np.nanmin(values) == 0
        days = week_start(year, values + 1 if counts_from_zero else values)
    elif finer == "quarter":
        days = quarter_start(year, values)
    else:
        days = midnight(year, month=1, day=values)
    return _Combination(days, ["year", finer])


def _with_time_of_day(dates: _Combination, parts: ValuesByPart) -> _Combination:
    """Return the dates with the time of day from other columns, if they lack one."""
    if "time of day" in parts:
        units = {"time of day": 1}
    else:
        units = {part: unit for part, unit in _SECONDS_BY_PART.items() if part in parts}
    if not units or has_time_of_day(dates.times):
        return dates
    # A date may be written only on the first of its rows.
    days = pd.Series(dates.times).ffill().to_numpy()
    within_day = sum(unit * parts[part] for part, unit in units.items())
    return _Combination(days + within_day, [*dates.parts, *units])


def _across_midnights(times_of_day: np.ndarray) -> np.ndarray:
    """Return times of day as one running time, with a new day after each jump back."""
    is_known = ~np.isnan(times_of_day)
    known = times_of_day[is_known]
    steps = np.diff(known, prepend=known[:1])
    direction = -1 if np.median(steps) < 0 else 1
    # A jump of up to an hour may be a clock change.
    midnights = np.cumsum(direction * steps < -HOUR)
    times = times_of_day.copy()
    times[is_known] += direction * DAY * midnights
    return times


def _lone_part(parts: ValuesByPart) -> str | None:
    """Return the table's only part of the calendar, if it can serve as the time.

    Days from 1 to 300 can serve, but hours that go round cannot.
    """
    present = [part for part in CALENDAR_PARTS if part in parts]
    if len(present) != 1:
        return None
    part = present[0]
    values = parts[part]
    if part == "year" or np.nanmax(values) > _LARGEST_ROUND or is_monotonic(values):
        return part
    return None


def _refuse_doubts(
    roles: dict[str, TimeRole], sources: list[str], combination: _Combination | None
) -> None:
    """Refuse a doubtful column that gives the time, or might give what it lacks."""
    for name, role in roles.items():
        if not role.doubt:
            continue
        is_needed = role.part is None and _might_complete(name, combination)
        if name in sources or is_needed:
            raise InputError(
                f"cannot tell the times in {name}, since {role.doubt}: "
                "give their form, as in --time-format %d/%m/%Y, "
                f"or take the rows as they come with --exclude {name}"
            )


def _might_complete(name: str, combination: _Combination | None) -> bool:
    """Return whether an unread column might hold the dates or hours that are absent."""
    if combination is None or not combination.is_dated:
        return True
    lacks_hours = not has_time_of_day(combination.times)
    return lacks_hours and words_of(name) in ("time", "hour")


def _refuse_unread_times(table: Sheet, name: str, times: np.ndarray) -> None:
    """Refuse a row of data with a spoilt time. A word such as "Total" may pass."""
    column = table.columns[name]
    for row in np.flatnonzero(np.isnan(times) & column.unread).tolist():
        cell = column.text(row)
        if not _looks_like_time(cell):
            continue
        if any(np.isfinite(other.values[row]) for other in table.columns.values()):
            raise InputError(
                f"cannot read the time {checks.shown(cell)} in {name} "
                f"on {table.name_rows(np.array([row]))}: mend it, "
                "or give the form of the times, as in --time-format %d/%m/%Y"
            )


def _looks_like_time(cell: str) -> bool:
    if kind_of(cell) == Kind.DATE:
        return True
    return bool(_DIGIT.search(cell)) and not _WORD.search(cell)
