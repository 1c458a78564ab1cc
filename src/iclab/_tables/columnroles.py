"""This module decides what each column of a table is for.

A column tells the time, names the series, is the target, or may be a feature. Only
after that does `features` turn the last two kinds into numbers.
"""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from iclab._support.errors import InputError
from iclab._support.wording import listed
from iclab._tables.features import (
    ColumnRoles,
)
from iclab._tables.longtables import find_keys
from iclab._tables.names import clean_name, resolve_name, resolve_names, words_of
from iclab._tables.options import ReadOptions
from iclab._tables.sheets import Sheet
from iclab._tables.strays import without_stray_rows
from iclab._tables.timeaxis import Clock
from iclab._tables.times.clocks import find_clock
from iclab._tables.times.evidence import TimeRole, is_time_name
from iclab._tables.times.roles import time_roles
from iclab._tables.widetables import VALUE, LongTable

# A request for the target lists at most so many columns.
_MOST_CHOICES = 20


class TimedSheet(NamedTuple):
    """This class holds a table without its stray rows, and the time of the others.

    Attributes:
        table: The table.
        times: The role of each column that tells the time, or looks as if it did.
        clock: The time of each row, if the table tells it.
        sources: The names of the columns that gave the clock.
    """

    table: Sheet
    times: dict[str, TimeRole]
    clock: Clock | None
    sources: list[str]


def roles_of_columns(
    table: Sheet,
    options: ReadOptions,
    given_target: str | int | None,
    known: Iterable[str],
    needs_target: bool,
) -> tuple[TimedSheet, ColumnRoles]:
    """Return a table with the time of its rows, and what each of its columns is for."""
    names = table.value_names()
    asked = [] if options.columns is None else resolve_names(options.columns, names)
    excluded = resolve_names(options.exclude, table.columns)
    target = None
    if given_target is not None:
        target = resolve_name(clean_name(given_target), names)
    keys = []
    if options.series is not None and not says_one_series(options, table):
        keys = resolve_names(options.series, table.columns)

    timed = _with_time(table, options, keys, excluded)
    if options.series is None:
        keys = _find_keys(timed, target)
    if timed.clock is not None and timed.clock.name in keys:
        # What looked like a counter of rows has turned out to number the series.
        timed = timed._replace(clock=None)
    for name in resolve_names(known, table.columns):
        if name not in timed.times and name not in keys:
            asked.append(name)
    if target is None and needs_target:
        target = _only_measurement(timed, unfit=[*keys, *asked, *excluded])
    if target is not None:
        asked.append(target)
    return timed, ColumnRoles(
        target=target,
        asked=asked,
        only_asked=options.columns is not None,
        excluded=excluded,
        keys=keys,
        times=timed.times,
    )


def _only_measurement(timed: TimedSheet, unfit: list[str]) -> str:
    """Return the one column that could be the target, or ask the user to name one."""
    table = timed.table
    measured = []
    for name in table.value_names():
        column = table.columns[name]
        has_numbers = np.isfinite(column.values).any()
        if has_numbers and name not in timed.times and name not in unfit:
            measured.append(name)
    if len(measured) == 1:
        return measured[0]
    choices = listed(measured if measured else table.value_names(), _MOST_CHOICES)
    raise InputError(f"name the column to predict with --target. Choose from {choices}")


def roles_of_wide_table(
    long: LongTable, options: ReadOptions, has_target: bool
) -> tuple[TimedSheet, ColumnRoles]:
    """Return the long form of a wide table, and what each of its columns is for."""
    timed = TimedSheet(table=long.table, times={}, clock=long.clock, sources=[])
    is_excluded = has_target and VALUE in map(str.lower, options.exclude)
    return timed, ColumnRoles(
        target=VALUE if has_target else None,
        asked=[VALUE],
        only_asked=False,
        excluded=[VALUE] if is_excluded else [],
        keys=long.keys,
        times={},
    )


def says_one_series(options: ReadOptions, table: Sheet) -> bool:
    """Return whether the user named no series, by an empty list or the word "none"."""
    if options.series is None:
        return False
    return all(name == "none" and name not in table.columns for name in options.series)


def _with_time(
    table: Sheet, options: ReadOptions, keys: list[str], excluded: list[str]
) -> TimedSheet:
    """Find the time of a table's rows, and leave out those that are no data."""
    columns = {name: each for name, each in table.columns.items() if name not in keys}
    times = time_roles(columns, options.time_format)
    clock, sources = find_clock(table, times, excluded)
    header_is_given = options.header_rows is not None
    kept = without_stray_rows(table, times, clock, header_is_given)
    if len(kept.labels) < len(table.labels):
        rows = np.searchsorted(table.labels, kept.labels)
        times = {
            name: role._replace(values=role.values[rows])
            for name, role in times.items()
        }
        if clock is not None:
            clock = clock.take(rows)
    return TimedSheet(table=kept, times=times, clock=clock, sources=sources)


def _find_keys(timed: TimedSheet, target: str | None) -> list[str]:
    """Return the columns that name the series, which the target and the time do not."""
    counters = []
    unfit = {target}
    for name, role in timed.times.items():
        # Names such as MAR1, 2021-007 and 20240105 only look like dates.
        is_untyped = timed.table.columns[name].kind == "number"
        may_be_names = is_untyped and not is_time_name(words_of(name))
        seems_time = bool(role.doubt) or role.part in ("date", "time")
        if role.part == "counter":
            counters.append(name)
        elif name in timed.sources or (seems_time and not may_be_names):
            unfit.add(name)
    candidates = [name for name in timed.table.columns if name not in unfit]
    return find_keys(timed.table, timed.clock, candidates, counters)
