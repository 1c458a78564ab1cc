"""This module reads a table's series of measurements.

Each series comes with an account of every row and column that was left out.
"""

import dataclasses
from collections.abc import Callable, Iterable
from typing import NamedTuple

import numpy as np

from iclab._support.errors import InputError, about
from iclab._support.wording import counted
from iclab._tables import transactions
from iclab._tables.columnroles import (
    roles_of_columns,
    roles_of_wide_table,
    says_one_series,
)
from iclab._tables.features import (
    choose_features,
    require_columns,
    too_empty,
)
from iclab._tables.longtables import split_series
from iclab._tables.missing import missing_value_notes
from iclab._tables.names import resolve_names
from iclab._tables.options import PERIODS, ReadOptions
from iclab._tables.sheets import Columns, transposition_hint
from iclab._tables.sources import TableSource, read_table
from iclab._tables.summing import Rows, regular_rows
from iclab._tables.timeaxis import TimeAxis
from iclab._tables.times.placement import place_in_time
from iclab._tables.widetables import as_long_table

_NO_OPTIONS = ReadOptions()
_NO_NUMBERS = (
    ". Found no rows of numbers: "
    "if there are some, set --separator, --skip-rows or --encoding, "
    "and remove any unit such as kg from their cells"
)
# Each series of a long table may have warnings of its own, so only so many are kept.
_MOST_TOKEN_WARNINGS = 20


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

    def is_constant(self, text: str) -> bool:
        """Return whether the column that a user names was left out as constant."""
        sources = resolve_names([text], self.features)
        return all(self.dropped.get(source) == "constant" for source in sources)

    def matrix(self) -> np.ndarray:
        """Return the features side by side, with a row for each step."""
        return np.column_stack(list(self.columns.values()))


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

    is_one_series = says_one_series(options, table)
    long = None if is_one_series else as_long_table(table, options, target)
    if long is None:
        timed, roles = roles_of_columns(table, options, target, known, needs_target)
    else:
        has_target = needs_target or target is not None
        timed, roles = roles_of_wide_table(long, options, has_target)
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
    names: list[str | None] = [None]
    parts: list[np.ndarray | slice] = [slice(None)]
    if roles.keys:
        found = split_series(table, roles.keys, whole.columns, timed.clock)
        names = [name for name, _ in found]
        parts = [own_rows for _, own_rows in found]
    all_rows = Rows(whole.columns, timed.clock, table.labels)
    by_series, notes = regular_rows(all_rows, parts, roles.target, options, table.unit)
    whole = whole._replace(warnings=(*whole.warnings, *notes))

    takes_rows_as_given = is_one_series or options.sum_by == "none"
    series = []
    for name, own in zip(names, by_series, strict=True):
        if name is None:
            series.append(_in_time(whole, own, takes_rows_as_given))
            continue
        with about(f"series {name}"):
            one = _in_time(whole._replace(name=name), own, takes_rows_as_given)
        series.append(_without_empty_columns(one, chosen.asked))
    if forecasts and roles.target is not None:
        _require_plain_steps(series, roles.target, options)
    return series


def _require_plain_steps(
    series: list[Measurements], target: str, options: ReadOptions
) -> None:
    """Ask what transactions or absent steps mean, unless the user has said so."""
    if options.sum_by is not None:
        return
    axes = [each.axis for each in series]
    values = [each.columns[target] for each in series]
    transactions.refuse_transactions(values, axes)
    if options.absent is None:
        transactions.refuse_absent_zeros(target, values, axes)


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
