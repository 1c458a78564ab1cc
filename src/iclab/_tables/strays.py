"""This module leaves out rows of numbers that are no data.

They are a row of codes under the header, and totals below the data.
"""

from typing import NamedTuple

import numpy as np

from iclab._support import checks
from iclab._tables.cells import Kind, kind_of
from iclab._tables.sheets import Sheet
from iclab._tables.timeaxis import Clock
from iclab._tables.times.evidence import TimeRole

# So many rows at either end of a table may have a word in place of a time.
_EDGE_ROWS = 12
# So many rows show what the data are like. A shorter table is left as it is.
_SAMPLE_ROWS = 2 * _EDGE_ROWS
# Whole numbers are suspect only above data with at least this share of fractions.
_FRACTION_SHARE = 0.3
# They are codes if a row of data would be all whole with less than this probability, or
# if half of them are more than so many ranges of the data away from the next row.
_CHANCE_OF_WHOLE_ROW = 1e-4
_RANGES_AWAY = 3
# A total may differ by this share from the sum of the rows, which may be rounded.
_TOTAL_TOLERANCE = 1e-3


class _StrayRows(NamedTuple):
    """This class holds some rows that are no data, and the words that say why."""

    rows: list[int]
    sign: str


def without_stray_rows(
    table: Sheet, roles: dict[str, TimeRole], clock: Clock | None, header_is_given: bool
) -> Sheet:
    """Return the table without codes under its header, or totals below its data.

    `roles` are those of the columns that tell the time. No codes are sought if the user
    has said how many lines the header has.
    """
    if not table.columns:
        return table
    filled = np.flatnonzero(table.has_number())
    if len(filled) < _SAMPLE_ROWS:
        return table
    first_rows = filled[:_EDGE_ROWS]
    last_rows = filled[-_EDGE_ROWS:]
    measured = [
        column.values
        for name, column in table.columns.items()
        if name not in roles and np.isfinite(column.values[first_rows]).any()
    ]

    codes = _rows_with_words(table, roles, clock, first_rows)
    is_text_file = table.unit == "line"
    if codes is None and is_text_file and _starts_with_codes(measured, filled, clock):
        codes = _StrayRows([filled[0]], "whole numbers above fractions")
    totals = _rows_with_words(table, roles, clock, last_rows[::-1])
    if totals is None and _holds_totals(measured, filled[-1]):
        totals = _StrayRows([filled[-1]], "it is the sum of the rows above")

    labels = table.labels
    if codes is not None and not header_is_given:
        what = f"a row of codes under the header ({codes.sign})"
        if is_text_file:
            what += (
                f": --header-rows {len(codes.rows) + 1} confirms this, "
                "and --header-rows 1 reads it as data"
            )
        table = _without_labels(table, labels[codes.rows], what)
    if totals is not None:
        what = f"a summary below the data ({totals.sign})"
        table = _without_labels(table, labels[totals.rows], what)
    return table


def _without_labels(table: Sheet, labels: np.ndarray, what: str) -> Sheet:
    return table.without(np.isin(table.labels, labels), "left out {} as " + what)


def _rows_with_words(
    table: Sheet, roles: dict[str, TimeRole], clock: Clock | None, rows: np.ndarray
) -> _StrayRows | None:
    """Return the first of these rows, as long as they have text in place of a time."""
    if clock is None:
        return None
    column = table.columns[clock.name]
    times = roles[clock.name].values
    found = []
    for row in rows:
        if not (column.unread[row] and np.isnan(times[row])):
            break
        if kind_of(column.text(row)) != Kind.MISSING:
            found.append(row)
    if not found:
        return None
    topmost = checks.shown(column.text(min(found)))
    return _StrayRows(found, f"{topmost} is no time")


def _starts_with_codes(
    columns: list[np.ndarray], rows: np.ndarray, clock: Clock | None
) -> bool:
    """Return whether the first row is whole numbers that are unlike the data below."""
    samples = [values[rows[:_SAMPLE_ROWS]] for values in columns]
    # Each line of this matrix is the top of a column that has no gap there.
    tops = np.array([sample for sample in samples if np.isfinite(sample).all()])
    if len(tops) < 2:
        return False
    first = tops[:, 0]
    below = tops[:, 1:]
    if (first % 1).any() or np.mean(below % 1 != 0) < _FRACTION_SHARE:
        return False
    if clock is not None and clock.is_dated:
        return bool(np.isnan(clock.times[rows[0]]))

    # Many series start from zeros, so those are no surprise.
    if first.any():
        whole_shares = np.mean(tops % 1 == 0, axis=1)
        if np.prod(whole_shares) < _CHANCE_OF_WHOLE_ROW:
            return True
    is_far = np.abs(first - below[:, 0]) > _RANGES_AWAY * np.ptp(below, axis=1)
    return bool(np.mean(is_far) >= 0.5)


def _holds_totals(columns: list[np.ndarray], last: int) -> bool:
    """Return whether the last row is the sum of those above in half of the columns.

    One such column could be chance, so it counts only if there is no other column.
    """
    totals = sum(_is_total(values, last) for values in columns)
    fewest = 1 if len(columns) <= 1 else 2
    return totals >= max(fewest, len(columns) / 2)


def _is_total(values: np.ndarray, last: int) -> bool:
    """Return whether a value is the sum of those above it, and larger than is usual."""
    smallest_nearby = np.abs(values[last - _EDGE_ROWS : last]).min()
    if not abs(values[last]) > 2 * smallest_nearby:
        return False
    above = values[:last]
    total = above.sum(where=np.isfinite(above))
    return bool(np.isclose(values[last], total, rtol=_TOTAL_TOLERANCE, atol=0))
