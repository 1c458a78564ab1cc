"""This module reads a table's series of measurements.

Each series comes with an account of every row and column that was left out.
"""

import dataclasses
from collections.abc import Callable, Iterable
from typing import NamedTuple

import numpy as np

from iclab._support.errors import InputError, about
from iclab._support.wording import counted, listed
from iclab._tables import transactions
from iclab._tables.features import (
    ColumnRoles,
    choose_features,
    require_columns,
    too_empty,
)
from iclab._tables.longtables import find_keys, split_series
from iclab._tables.missing import missing_value_notes
from iclab._tables.names import clean_name, resolve_name, resolve_names, words_of
from iclab._tables.options import PERIODS, ReadOptions
from iclab._tables.sheets import Columns, Sheet, check_size, transposition_hint
from iclab._tables.sources import TableSource, read_table
from iclab._tables.strays import without_stray_rows
from iclab._tables.timeaxis import Clock, TimeAxis
from iclab._tables.times.clocks import find_clock
from iclab._tables.times.evidence import TimeRole, is_time_name
from iclab._tables.times.placement import place_in_time
from iclab._tables.times.roles import time_roles
from iclab._tables.transactions import Rows
from iclab._tables.widetables import VALUE, LongTable, as_long_table

_NO_OPTIONS = ReadOptions()
_NO_NUMBERS = (
    ". Found no rows of numbers: "
    "if there are some, set --separator, --skip-rows or --encoding"
)
# Each series of a long table may have warnings of its own, so only so many are kept.
_MOST_TOKEN_WARNINGS = 20
# A request for the target lists at most so many columns.
_MOST_CHOICES = 20


class Measurements(NamedTuple):
    """This class holds one series.

    Attributes:
        columns: The features, with a value for each step of the axis, and NaN in a gap.
            They may share memory with the user's data, so never change them.
        axis: The time steps.
        name: What tells the series from the others of a long table.
        target: The name of the column to predict, if there is one.
        features: The names of the features that each column of the table gave.
        dropped: The reason why each column is left out.
        warnings: What the user should know about the reading.
        target_is_excluded: Whether the user excluded the target. It is read all the
            same, but its present value is to be no feature.
    """

    columns: Columns
    axis: TimeAxis
    name: str | None
    target: str | None
    features: dict[str, list[str]]
    dropped: dict[str, str]
    warnings: tuple[str, ...]
    target_is_excluded: bool = False

    def named(self, texts: Iterable[str]) -> list[str]:
        """Return the features in use that come from the columns that a user names."""
        names = []
        for source in resolve_names(texts, self.features):
            names += self.features[source]
        return [name for name in dict.fromkeys(names) if name in self.columns]

    def matrix(self) -> np.ndarray:
        """Return the features side by side, with a row for each step."""
        return np.column_stack(list(self.columns.values()))


class _TimedSheet(NamedTuple):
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


def _require_two_rows(count: int, remark: str) -> None:
    if count < 2:
        raise InputError(
            f"the table has {counted(count, 'row')}: "
            f"give a row for each time step{remark}"
        )


# Overflow needs no warning here. A sum that overflows is simply no total, and a step
# that overflows is no step of a clock.
@np.errstate(over="ignore", invalid="ignore")
def read_series(
    data: TableSource,
    options: ReadOptions = _NO_OPTIONS,
    *,
    target: str | int | None = None,
    needs_target: bool = False,
    forecasts: bool = True,
    known: Iterable[str] = (),
    require_rows: Callable[[int, str], None] = _require_two_rows,
) -> list[Measurements]:
    """Return the one series of a table, or each of a long table as they first appear.

    Args:
        data: A path, a DataFrame or an array.
        options: What the user says about the table.
        target: The column to predict. It is kept whatever the options choose, or else
            the table is refused.
        needs_target: Whether a target that is None must be found. It is then the only
            column of numbers, or else the table is refused.
        forecasts: Whether the target's future is wanted. If so, the user must say what
            rows of transactions and absent counts mean.
        known: Further columns to keep, unless they tell the time or the series.
        require_rows: A function that refuses a table that is too short, before its
            columns are judged. It gets the count of rows, and a remark for its message.
    """
    table = read_table(data, options)
    if table.unit == "line" and not table.columns:
        require_rows(0, _NO_NUMBERS)

    is_one_series = _says_one_series(options, table)
    long = None if is_one_series else as_long_table(table, options, target)
    if long is None:
        timed, roles = _roles_of_columns(table, options, target, known, needs_target)
    else:
        has_target = needs_target or target is not None
        timed, roles = _roles_of_wide_table(long, options, has_target)
    table = timed.table
    rows = len(table.labels)
    require_rows(rows, transposition_hint(rows, len(table.value_names())))

    target_is_excluded = roles.target in roles.excluded
    excluded = [name for name in roles.excluded if name != roles.target]
    # Of transactions, only the target and what the user asks for are worth adding up.
    sums_target = options.sum_by in PERIODS and roles.target is not None
    roles = dataclasses.replace(
        roles, excluded=excluded, only_asked=roles.only_asked or sums_target
    )
    chosen = choose_features(table, roles, options)
    whole = Measurements(
        columns=chosen.columns,
        axis=TimeAxis(table.labels, table.unit, timed.clock),
        name=None,
        target=roles.target,
        features=chosen.by_source,
        dropped=chosen.dropped,
        warnings=(*table.notes, *chosen.notes),
        target_is_excluded=target_is_excluded,
    )
    takes_rows_as_given = is_one_series or options.sum_by == "none"
    if roles.keys:
        parts = split_series(table, roles.keys, whole.columns, timed.clock)
        whole, rows_by_series = _regular_rows(whole, [own for _, own in parts], options)
        series = []
        for (name, _), own_rows in zip(parts, rows_by_series, strict=True):
            with about(f"series {name}"):
                one = _in_time(whole._replace(name=name), own_rows, takes_rows_as_given)
            series.append(_without_empty_columns(one, chosen.asked))
    else:
        whole, [own_rows] = _regular_rows(whole, [slice(None)], options)
        series = [_in_time(whole, own_rows, takes_rows_as_given)]

    if forecasts and roles.target is not None and options.sum_by is None:
        axes = [each.axis for each in series]
        transactions.refuse_transactions(axes)
        if options.absent is None:
            values = [each.columns[roles.target] for each in series]
            transactions.refuse_absent_zeros(roles.target, values, axes)
    return series


def _roles_of_columns(
    table: Sheet,
    options: ReadOptions,
    given_target: str | int | None,
    known: Iterable[str],
    needs_target: bool,
) -> tuple[_TimedSheet, ColumnRoles]:
    """Return a table with the time of its rows, and what each of its columns is for."""
    names = table.value_names()
    asked = [] if options.columns is None else resolve_names(options.columns, names)
    excluded = resolve_names(options.exclude, table.columns)
    target = None
    if given_target is not None:
        target = resolve_name(clean_name(given_target), names)
    keys = []
    if options.series is not None and not _says_one_series(options, table):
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


def _only_measurement(timed: _TimedSheet, unfit: list[str]) -> str:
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


def _roles_of_wide_table(
    long: LongTable, options: ReadOptions, has_target: bool
) -> tuple[_TimedSheet, ColumnRoles]:
    """Return the long form of a wide table, and what each of its columns is for."""
    timed = _TimedSheet(table=long.table, times={}, clock=long.clock, sources=[])
    is_excluded = has_target and VALUE in map(str.lower, options.exclude)
    return timed, ColumnRoles(
        target=VALUE if has_target else None,
        asked=[VALUE],
        only_asked=False,
        excluded=[VALUE] if is_excluded else [],
        keys=long.keys,
        times={},
    )


def _says_one_series(options: ReadOptions, table: Sheet) -> bool:
    """Return whether the user named no series, by an empty list or the word "none"."""
    if options.series is None:
        return False
    return all(name == "none" and name not in table.columns for name in options.series)


def _with_time(
    table: Sheet, options: ReadOptions, keys: list[str], excluded: list[str]
) -> _TimedSheet:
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
    return _TimedSheet(table=kept, times=times, clock=clock, sources=sources)


def _find_keys(timed: _TimedSheet, target: str | None) -> list[str]:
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


def _regular_rows(
    whole: Measurements, parts: list[np.ndarray | slice], options: ReadOptions
) -> tuple[Measurements, list[Rows]]:
    """Return the rows of each series, added up and filled with zeros as the user asks.

    `parts` has the places of each series' rows. The whole table gains any warning.
    """
    table = Rows(whole.columns, whole.axis.clock, whole.axis.labels)
    amounts = list(whole.columns) if whole.target is None else [whole.target]
    adds_up = options.sum_by in PERIODS
    fills = options.absent == "zero" or (adds_up and options.absent is None)
    if adds_up:
        period = str(options.sum_by)
        steps = transactions.periods_of(table, amounts, period, whole.axis.unit)
    elif fills:
        steps = transactions.steps_of(table, amounts)
    else:
        return whole, [table.take(part) for part in parts]
    check_size(len(parts) * len(steps.clock.times), len(table.columns))

    series = []
    zeros = 0
    for part in parts:
        rows = table.take(part)
        of_row = steps.of_row[part]
        if adds_up:
            rows, of_row = transactions.summed(rows, of_row, steps, amounts)
        if fills:
            rows = transactions.with_zeros(rows, of_row, steps, amounts)
            zeros += len(rows.labels) - len(of_row)
        series.append(rows)

    notes = list(steps.notes)
    if zeros:
        others = [name for name in whole.columns if name not in amounts]
        notes.append(transactions.zeros_note(zeros, others))
    if notes:
        warning = transactions.SUMMED_ROWS("; ".join(notes))
        whole = whole._replace(warnings=(*whole.warnings, warning))
    return whole, series


def _in_time(whole: Measurements, rows: Rows, is_one_series: bool) -> Measurements:
    """Return the series in these rows of the whole table, with a value a time step."""
    placement = place_in_time(
        clock=rows.clock,
        labels=rows.labels,
        unit=whole.axis.unit,
        columns=list(rows.columns.values()),
        is_one_series=is_one_series,
    )
    by_step = {name: placement.by_step(values) for name, values in rows.columns.items()}
    gap_notes = missing_value_notes(by_step, placement.axis, whole.target)
    warnings = (*whole.warnings, *placement.warnings, *gap_notes)
    return whole._replace(columns=by_step, axis=placement.axis, warnings=warnings)


def _without_empty_columns(series: Measurements, asked: set[str]) -> Measurements:
    """Return one series of a long table without the columns that say nothing in it."""
    columns = dict(series.columns)
    dropped = dict(series.dropped)
    for name, reason in too_empty(series.columns, asked).items():
        if name != series.target:
            del columns[name]
            dropped[name] = f"{reason} in this series"
    return series._replace(columns=columns, dropped=dropped)


def read_tokens(data: TableSource) -> tuple[np.ndarray, list[str]]:
    """Return a table's rows for the tokens `table:FILE`, and the warnings.

    A row of NaN lies between two series, so that no context spans both. A holiday
    leaves no such gap.
    """
    series = read_series(data)
    if any(each.columns for each in series):
        series = [each for each in series if each.columns]
    first = series[0]
    shared = [
        name for name in first.columns if all(name in each.columns for each in series)
    ]
    require_columns(len(shared), first.dropped)

    gap = np.full((1, len(shared)), np.nan)
    blocks: list[np.ndarray] = []
    warnings: list[str] = []
    for each in series:
        if blocks:
            blocks.append(gap)
        rows = np.column_stack([each.columns[name] for name in shared])
        blocks.append(rows[~each.axis.holidays()])
        warnings += each.warnings
    distinct_warnings = list(dict.fromkeys(warnings))
    return np.concatenate(blocks), distinct_warnings[:_MOST_TOKEN_WARNINGS]
