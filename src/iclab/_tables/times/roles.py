"""This module finds the columns of a table that tell the time, or look as if they did.

The section "Time" of docs/files.md lists the forms that time may have.
"""

import re

import numpy as np
import pandas as pd

from iclab._support.errors import InputError
from iclab._tables.cells import Kind, kind_of
from iclab._tables.names import words_of
from iclab._tables.sheets import Column
from iclab._tables.times import parts
from iclab._tables.times.dates import calendar_word
from iclab._tables.times.durations import DURATION, settle_durations
from iclab._tables.times.evidence import (
    CALENDAR_PARTS,
    NEARLY_ALL,
    TimeRole,
    ValuesByPart,
    as_digits,
    forward_share,
    is_monotonic,
    is_time_name,
    sample_of,
)
from iclab._tables.times.numeric import is_grid, role_of_numbers
from iclab._tables.times.parsing import read_times
from iclab._tables.times.seconds import midnight

# Fewer numbers than this show no pattern.
_FEWEST_NUMBERS = 3
# With fewer different words, a column of "May" and "June" may hold other categories.
_FEWEST_CALENDAR_WORDS = 4
# A sample with at most this many different cells may hold categories, and not times.
_MOST_CATEGORIES = 12
# An earlier year has fewer than four digits, so a number that gives one is a count.
_FIRST_FULL_YEAR = 1000
# So many of the first values are tested first, since most columns fail on them.
_QUICK_TEST = 100

_DIGIT = re.compile(r"\d")
# This may be a day and a month, but also a range, a score or a code, as in "3-4".
_TWO_SMALL_NUMBERS = re.compile(r"^\d\d?[-/_]\d\d?$")
# A number such as <1.5 or 6.1* would otherwise be read as a month and a year.
_MARKED_NUMBER = re.compile(r"^[<>≤≥~≈]|^\d+[.,]\d+ ?[*†‡°]+$")
# pandas writes a duration like this: 3 days 04:00:00
_DURATION = re.compile(r"^\d+ days? ")
_TRACE_OF_TIME = re.compile(
    r"""
    (?<!\d) (19|20)\d\d [-/. ] \w       # A year comes first, as in 2024/x.
    | \w [-/. ] (19|20)\d\d (?!\d)      # A year comes last, as in x/2024.
    | (?<!\d) \d\d? : \d\d              # 9:30
    | ^ (19|20)\d\d [01]\d [0-3]\d \W   # 20240131-x
    """,
    re.VERBOSE,
)
# A longer cell is a sentence that only mentions a time.
_SHORT_CELL = re.compile(r"^.{0,40}$")


def time_roles(
    columns: dict[str, Column], time_format: str | None
) -> dict[str, TimeRole]:
    """Return the role of each column that tells the time, by the column's name.

    The column that has the user's `time_format` comes first. The others keep the order
    of the table.
    """
    formatted = _formatted_role(columns, time_format) if time_format else {}
    roles = dict(formatted)
    # A part of the calendar counts only in the light of the other columns. It is either
    # spelled in words, or a column of whole numbers is named for it.
    spelled_parts = {}
    named_parts = {}
    for name, part in parts.parts_by_name(columns).items():
        if name in formatted:
            continue
        column = columns[name]
        if part is not None and _can_hold_part(column, part):
            named_parts[name] = part
            continue
        role = _own_role(column, words_of(name))
        if role is not None and role.part in CALENDAR_PARTS:
            spelled_parts[name] = role
        elif role is not None:
            roles[name] = role

    present: set[str | None] = set(named_parts.values())
    present |= {role.part for role in (*spelled_parts.values(), *roles.values())}
    if "date" in present or "year" in present:
        roles |= spelled_parts
    _add_named_parts(roles, named_parts, present, columns)
    _add_slots(roles, columns)
    roles = settle_durations(roles, columns, formatted)
    return {name: roles[name] for name in (*formatted, *columns) if name in roles}


def _values_by_part(roles: dict[str, TimeRole]) -> ValuesByPart:
    return {role.part: role.values for role in roles.values()}


def _add_named_parts(
    roles: dict[str, TimeRole],
    named_parts: dict[str, str],
    present: set[str | None],
    columns: dict[str, Column],
) -> None:
    """Add a role for each column whose values bear out the part that it is named for.

    The coarser parts are judged first. `present` holds every part that some column may
    have, and a year, a month and a day together need no further evidence.
    """
    whole_date = {"year", "month", "day"}
    has_whole_date = whole_date <= present
    order = list(CALENDAR_PARTS)
    for name in sorted(named_parts, key=lambda name: order.index(named_parts[name])):
        part = named_parts[name]
        values = columns[name].values
        known = _values_by_part(roles)
        is_new = part not in known
        completes_date = has_whole_date and part in whole_date and is_new
        if completes_date or parts.is_calendar_part(part, values, known):
            roles[name] = TimeRole("calendar column", part if is_new else None, values)


def _add_slots(roles: dict[str, TimeRole], columns: dict[str, Column]) -> None:
    """Add a role for each column that numbers the periods of a day or of a year."""
    for name, column in columns.items():
        if parts.is_slot_name(words_of(name)):
            role = parts.role_of_slots(column.values, _values_by_part(roles))
            if role is not None:
                roles[name] = role


def _formatted_role(
    columns: dict[str, Column], time_format: str
) -> dict[str, TimeRole]:
    """Return the role of the first column that has the user's format.

    Columns whose names suggest time are tried before the others.
    """
    if any(column.kind == "date" for column in columns.values()):
        raise InputError(
            "the table's dates have a type of their own, and need no format: "
            "leave out --time-format"
        )
    counters = []
    width = len(pd.Timestamp(0, tz="UTC").strftime(time_format))
    for name in sorted(columns, key=lambda name: not is_time_name(words_of(name))):
        column = columns[name]
        cells = column.values
        if column.words is not None and column.is_text():
            cells = column.words
        if not _are_mostly_times(_as_text(sample_of(cells), width), time_format):
            continue
        times = read_times(_as_text(cells, width), time_format)
        if cells.dtype != object:
            if (times.seconds < midnight(_FIRST_FULL_YEAR, month=1, day=1)).any():
                counters.append(name)
                continue
            if time_format == "%Y" and not _may_be_years(name, cells):
                continue
        return {name: TimeRole.of_times(times, "time, in the given format")}
    if counters:
        raise InputError(
            f"read as {time_format}, the numbers in {counters[0]} would be dates "
            f"before the year {_FIRST_FULL_YEAR}: leave out --time-format, since a "
            "counter of rows or of years needs none"
        )
    raise InputError(
        f"no column holds times written as {time_format}: check --time-format"
    )


def _may_be_years(name: str, cells: np.ndarray) -> bool:
    """Return whether numbers of four digits show some sign of being years."""
    if is_time_name(words_of(name)) or parts.parts_by_name([name])[name] == "year":
        return True
    values = cells[~np.isnan(cells)]
    forward = max(forward_share(values), forward_share(-values))
    return forward >= NEARLY_ALL or is_grid(values)


def _as_text(cells: np.ndarray, width: int) -> np.ndarray:
    """Return cells of text as they are, and numbers as text of this width."""
    return cells if cells.dtype == object else as_digits(cells, width)


def _are_mostly_times(sample: np.ndarray, time_format: str | None = None) -> bool:
    seconds = read_times(sample, time_format).seconds
    return np.isfinite(seconds).sum() > len(sample) / 2


def _are_counts(values: np.ndarray) -> bool:
    """Return whether the values are all whole numbers, and none is negative."""
    if (values[:_QUICK_TEST] % 1).any():
        return False
    return bool((values % 1 == 0).all() and (values >= 0).all())


def _can_hold_part(column: Column, part: str) -> bool:
    """Return whether a column holds counts in the range of a part of the calendar."""
    if column.kind != "number" or column.is_text():
        return False
    values = column.values[~np.isnan(column.values)]
    if len(values) < _FEWEST_NUMBERS or not _are_counts(values):
        return False
    return bool(np.mean(values <= CALENDAR_PARTS[part].largest) >= NEARLY_ALL)


def _own_role(column: Column, words: str) -> TimeRole | None:
    """Return the role that a column shows by itself. `words` are those of its name."""
    if column.kind != "number":
        return TimeRole(
            reason=column.kind, part=column.kind, values=column.values, zone=column.zone
        )
    if column.is_text():
        return _role_of_text(column, is_time_name(words))
    values = column.values[~np.isnan(column.values)]
    if len(values) < _FEWEST_NUMBERS:
        return None
    return role_of_numbers(column, values, words, _are_counts(values))


def _role_of_text(column: Column, has_time_name: bool) -> TimeRole | None:
    """Return the role of a column of text, if it tells the time or seems to."""
    assert column.words is not None
    sample = sample_of(column.words)
    sample = sample[[kind_of(cell) != Kind.MISSING for cell in sample]]

    spelled_part = _spelled_part(sample)
    if spelled_part is not None:
        return _role_of_calendar_words(column, spelled_part)
    if not _mostly(_DIGIT, sample) or _mostly(_MARKED_NUMBER, sample):
        return None
    may_be_scores = _mostly(_TWO_SMALL_NUMBERS, sample) and not has_time_name
    if may_be_scores and not _are_days_in_order(sample):
        return None
    if _mostly(_DURATION, sample):
        durations = pd.to_timedelta(column.words, errors="coerce")
        seconds = durations.total_seconds().to_numpy()
        return TimeRole(DURATION, DURATION, seconds)
    if _are_mostly_times(sample):
        return TimeRole.of_times(read_times(column.words))

    looks_like_time = _mostly(_TRACE_OF_TIME, sample) and _mostly(_SHORT_CELL, sample)
    is_varied = len(set(sample)) > min(_MOST_CATEGORIES, len(sample) / 2)
    if (has_time_name or looks_like_time) and is_varied:
        doubt = f"{sample[0]!r} fits no known form"
        return TimeRole("time that cannot be read", None, column.values, doubt=doubt)
    return None


def _mostly(pattern: re.Pattern[str], sample: np.ndarray) -> bool:
    """Return whether the pattern is found in most cells of the sample."""
    return sum(1 for cell in sample if pattern.search(cell)) > len(sample) / 2


def _spelled_part(sample: np.ndarray) -> str | None:
    """Return the one part of the calendar that every cell names, if there is one."""
    named = set()
    for word in map(calendar_word, sample):
        if word is None:
            return None
        named.add(word.part)
    return named.pop() if len(named) == 1 else None


def _role_of_calendar_words(column: Column, part: str) -> TimeRole | None:
    """Return the role of a column that names months, quarters or weekdays."""
    codes, levels = column.levels()
    if len(levels) < _FEWEST_CALENDAR_WORDS:
        return None
    meanings = map(calendar_word, levels)
    numbers = [np.nan if word is None else word.number for word in meanings]
    # The code of an empty cell is -1, which picks the last number.
    values = np.array([*numbers, np.nan])[codes]
    return TimeRole("calendar column", part, values)


def _are_days_in_order(sample: np.ndarray) -> bool:
    """Return whether the cells are many different dates that run one way."""
    seconds = read_times(sample).seconds
    if len(set(sample)) <= _MOST_CATEGORIES or np.isnan(seconds).any():
        return False
    return is_monotonic(seconds)
