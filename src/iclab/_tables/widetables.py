"""This module turns a wide table, whose times run along its header, into a long one.

Each row of a wide table is a series. See the section "Wide tables" of docs/files.md.
"""

import re
from collections.abc import Collection
from typing import NamedTuple

import numpy as np
import pandas as pd

from iclab._support import checks
from iclab._support.caveats import Caveat
from iclab._support.errors import InputError
from iclab._support.wording import listed
from iclab._tables.cells import Kind, kind_of
from iclab._tables.headertimes import written_times
from iclab._tables.longtables import BLANK_NAME
from iclab._tables.names import clean_name, resolve_names
from iclab._tables.options import ReadOptions
from iclab._tables.sheets import Column, Sheet, joined_column, number_column
from iclab._tables.timeaxis import Clock
from iclab._tables.times.evidence import is_monotonic
from iclab._tables.times.parsing import read_times
from iclab._tables.times.roles import time_roles

WIDE_TABLE = Caveat(
    "wide-table",
    "The times run along the header, so each row was read as a series.",
    "Nothing, or give `--series none` to read the rows as time steps.",
)

# This is the name of the one column of measurements in the long table.
VALUE = "value"

# A name such as sensor_2001 has a year only if some other column names the rows.
_NUMBERED_THING = re.compile(r"(?i)(?!year)[a-z]{3,}[ _]?\d{4}")


class LongTable(NamedTuple):
    """This class holds a wide table that has been given a row for each of its values.

    Attributes:
        table: The column `VALUE`, and the columns that name the series.
        clock: The time of each row.
        keys: The names of the columns that name the series.
    """

    table: Sheet
    clock: Clock
    keys: list[str]


def as_long_table(
    table: Sheet, options: ReadOptions, target: str | int | None
) -> LongTable | None:
    """Return the long form of a wide table, or None if the table is not wide."""
    groups = written_times(table.value_names())
    if not groups:
        return None
    every_time = {name for group in groups for name in group}
    others = [name for name in table.columns if name not in every_time]
    measured = [name for name in others if _holds_numbers(table.columns[name])]
    if len(every_time) <= len(measured) or _has_time_in_rows(table, others):
        return None
    named = None if target is None else clean_name(target)
    if named is not None and named.lower() in map(str.lower, measured):
        # The user wants another column predicted from those of the times.
        return None
    if not others and all(map(_NUMBERED_THING.fullmatch, every_time)):
        return None
    unwanted = _unwanted(options, table.columns)
    written = _chosen_group(groups, named, unwanted)
    clock = _clock_of_header(written, options.time_format)
    if clock is None:
        return None

    time_names = list(written)
    order = np.argsort(clock.times)
    order = order[[time_names[place] not in unwanted for place in order]]
    chosen = [time_names[place] for place in order]
    if len(chosen) < 2:
        raise InputError(
            "the times run along the header, and fewer than two of them are left: "
            "leave out --columns and --exclude, or read the rows as time steps with "
            "--series none"
        )

    has_cell = [pd.notna(column.cells()) for column in table.columns.values()]
    table = table.without(~np.logical_or.reduce(has_cell)).with_text(others)
    if options.series is None:
        keys = _distinguishing(table, others)
    else:
        keys = resolve_names(options.series, others)
    chooses_group = len(groups) > 1 and named in written
    idle_target = None if chooses_group else named
    table = table.with_note(_wide_note(table, chosen, idle_target, written))
    used = {*written, *keys, *unwanted}
    unused = [name for name in table.columns if name not in used]
    unused = [name for name in unused if _holds_numbers(table.columns[name])]
    if unused:
        note = f"left out the numbers in {listed(unused)}: only those times are read"
        table = table.with_note(WIDE_TABLE(note))
    return _melted(table, chosen, clock.take(order), keys)


def _chosen_group(
    groups: list[dict[str, str]], target: str | None, unwanted: set[str]
) -> dict[str, str]:
    """Return the times among which the target is, or else the most that are wanted."""
    for group in groups:
        if target in group:
            return group
    sizes = [len(group.keys() - unwanted) for group in groups]
    largest = [group for group in groups if len(group.keys() - unwanted) == max(sizes)]
    if len(largest) > 1:
        firsts = [next(iter(group)) for group in largest]
        raise InputError(
            f"the header has times for several measurements ({listed(firsts)}): choose "
            f"one by any of its columns, as in --target {firsts[0]}, or give a table "
            "that has only one"
        )
    return largest[0]


def _holds_numbers(column: Column) -> bool:
    if column.is_index or column.is_text():
        return False
    return bool(np.isfinite(column.values).any())


def _has_time_in_rows(table: Sheet, names: list[str]) -> bool:
    """Return whether one of the named columns gives each row a time, in order."""
    roles = time_roles({name: table.columns[name] for name in names}, None)
    for role in roles.values():
        times = role.values[~np.isnan(role.values)]
        is_varied = len(np.unique(times)) > max(1, len(times) / 2)
        if role.part not in (None, "counter") and is_varied and is_monotonic(times):
            return True
    return False


def _clock_of_header(written: dict[str, str], time_format: str | None) -> Clock | None:
    """Return the time of each column, or None if they are not different times."""
    texts = np.array(list(written.values()), object)
    if time_format is None and all(map(str.isdecimal, texts)):
        return Clock("the header", texts.astype(float), is_dated=False)
    times = read_times(texts, time_format)
    is_unread = np.isnan(times.seconds)
    if time_format is None and (is_unread.mean() > 1 / 2 or not times.is_dated):
        return None
    doubt = times.doubt
    if is_unread.any():
        doubt = f"{checks.shown(texts[is_unread][0])} is no time like the others"
    if doubt:
        raise InputError(
            f"cannot tell the times along the header, since {doubt}: give their form, "
            "as in --time-format %d/%m/%Y, or read the rows as time steps with "
            "--series none"
        )
    if len(np.unique(times.seconds)) < len(texts):
        return None
    return Clock("the header", times.seconds, times.is_dated, times.zone)


def _unwanted(options: ReadOptions, names: Collection[str]) -> set[str]:
    """Return the columns that the options leave out."""
    # To exclude the values only says that their present is no feature.
    excluded = [name for name in options.exclude if name.lower() != VALUE]
    unwanted = set(resolve_names(excluded, names))
    if options.columns is not None:
        unwanted |= set(names) - set(resolve_names(options.columns, names))
    return unwanted


def _distinguishing(table: Sheet, names: list[str]) -> list[str]:
    """Return few of the named columns that tell all rows apart, or [] if none do."""
    # Words make better names than numbers, such as a latitude, do.
    worded = [name for name in names if table.columns[name].is_text()]
    keys = _distinguishing_among(table, worded)
    if not keys:
        keys = _distinguishing_among(table, names)
    return keys


def _distinguishing_among(table: Sheet, names: list[str]) -> list[str]:
    """Return one column that tells all rows apart, or else several, or else []."""
    codes = pd.DataFrame({name: table.columns[name].levels()[0] for name in names})
    # A column with gaps is tried last.
    unused = sorted(names, key=lambda name: (codes[name] < 0).any())
    for name in unused:
        if codes[name].min() >= 0 and not codes[name].duplicated().any():
            return [name]

    keys: list[str] = []
    repeats = len(table.labels) - 1
    for name in unused:
        left = codes.duplicated([*keys, name]).sum()
        if left < repeats:
            keys.append(name)
            repeats = left
    return keys if repeats == 0 else []


def _wide_note(
    table: Sheet, chosen: list[str], target: str | None, times: Collection[str]
) -> str:
    """Return the warning that a table was read as wide, or refuse the target."""
    note = (
        f"the times {chosen[0]} to {chosen[-1]} run along the header, so each row is a "
        f"series ({len(table.labels):,} in all)"
    )
    remedy = "--series none reads the rows as time steps"
    if target is None or target.lower() == VALUE:
        return WIDE_TABLE(f"{note}. {remedy}")
    if not any(target.lower() in name.lower() for name in times):
        raise InputError(
            f"{note}, and {checks.shown(target)} is no column of numbers: leave out "
            "--target, since all the series are forecast"
        )
    return WIDE_TABLE(
        f"{note}, and needs no --target: {target} is one of the times. {remedy}"
    )


def _melted(table: Sheet, names: list[str], clock: Clock, keys: list[str]) -> LongTable:
    """Return a row for each cell of the named columns, one series after another.

    A series runs from its first value to its last. One without any keeps all its
    times, so that it can be reported.
    """
    count = len(table.labels)
    values = joined_column(
        [table.columns[name]._replace(written=None) for name in names]
    )
    has_value = np.isfinite(values.values)
    if values.words is not None:
        codes, words = pd.factorize(values.words)
        may_be_value = [kind_of(word) != Kind.MISSING for word in words]
        has_value |= np.array([*may_be_value, False])[codes]
    has_value = has_value.reshape(len(names), count).T
    has_begun = np.logical_or.accumulate(has_value, axis=1)
    goes_on = np.logical_or.accumulate(has_value[:, ::-1], axis=1)[:, ::-1]
    is_empty = ~has_value.any(axis=1, keepdims=True)
    rows, places = np.nonzero((has_begun & goes_on) | is_empty)

    columns = {key: _as_names(table.columns[key]).take(rows) for key in keys}
    if not keys:
        # No column tells the rows apart, so the series are named by their rows.
        columns[table.unit] = number_column(table.labels[rows].astype(float))
    if VALUE in columns:
        raise InputError(f"{listed(keys)} names the series: rename the column {VALUE}")
    keys = list(columns)
    columns[VALUE] = values.take(places * count + rows)
    long = Sheet(columns, table.labels[rows], table.unit, table.notes)
    return LongTable(table=long, clock=clock.take(places), keys=keys)


def _as_names(column: Column) -> Column:
    """Return a column in which a blank cell is a name too, as a country's province."""
    codes, levels = column.levels()
    return column._replace(written=np.array([*levels, BLANK_NAME], object)[codes])
