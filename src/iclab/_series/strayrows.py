"""Rows that are no time steps: codes under the header, totals, and empty rows used as spacing."""

import numpy as np

from iclab._series.clock import Clock
from iclab._series.table import TEXT, Table
from iclab._support import checks

_EDGE = 12  # rows at either end that may be labelled


def stray_rows(
    table: Table, time_places: list[int], clock: Clock | None, header_is_given: bool
) -> tuple[np.ndarray, list[str]]:
    """Which rows to leave out, and the warnings that say so."""
    size = len(table.labels)
    stray = np.zeros(size, dtype=bool)
    notes: list[str] = []
    if size < 2 * _EDGE:
        return stray, notes

    def leave_out(rows: np.ndarray, note: str) -> None:
        if len(rows):
            stray[rows] = True
            notes.append(f"left out {table.name_rows(rows)}{note}")

    empty = np.ones(size, dtype=bool)
    for column in table.columns:
        empty &= np.isnan(column.values) | (column.values == TEXT)
    filled = np.flatnonzero(~empty)
    if len(filled) < 2 * _EDGE:
        return stray, notes
    measured = [
        column.values
        for place, column in enumerate(table.columns)
        if place not in time_places and np.isfinite(column.values[filled[:_EDGE]]).any()
    ]
    label = np.zeros(size, dtype=bool) if not time_places else table.columns[time_places[0]].values == TEXT

    def quoted(row: int) -> str:
        return checks.shown(table.cell(table.labels[row], time_places[0]))

    codes = filled[:_EDGE][np.logical_and.accumulate(label[filled[:_EDGE]])]
    is_labelled = len(codes) > 0
    if not is_labelled and table.unit == "line" and _holds_codes(measured, filled, clock):
        codes = filled[:1]
    if len(codes) and not header_is_given:
        sign = f"{quoted(codes[0])} is no time" if is_labelled else "whole numbers above fractions"
        option = f": --header-rows {len(codes) + 1} confirms this, and --header-rows 1 reads it as data"
        leave_out(codes, f" as a row of codes under the header ({sign}){option * (table.unit == 'line')}")

    totals = filled[: -_EDGE - 1 : -1]
    totals = totals[np.logical_and.accumulate(label[totals])][::-1]
    if len(totals):
        leave_out(totals, f" as a summary below the data ({quoted(totals[0])} is no time)")
    elif _holds_totals(measured, filled[-1]):
        leave_out(filled[-1:], " as a row of totals: it is the sum of the rows above")

    if clock is not None:
        leave_out(
            np.flatnonzero(empty & _between_neighbours(clock)), ": empty, where no time step is missing"
        )
    return stray, notes


def _holds_codes(columns: list[np.ndarray], rows: np.ndarray, clock: Clock | None) -> bool:
    """Whether the first row is whole numbers above fractions: undated, too many for chance, or far off."""
    top = np.array([values[rows[: 2 * _EDGE]] for values in columns]).reshape(-1, 2 * _EDGE)
    top = top[np.isfinite(top).all(axis=1)]
    first, below = top[:, 0], top[:, 1:]
    if len(top) < 2 or (first % 1).any() or np.mean(below % 1 != 0) < 0.3:
        return False
    if clock is not None and clock.is_dated:
        return bool(np.isnan(clock.times[rows[0]]))
    chance = np.prod(np.mean(top % 1 == 0, axis=1)) if first.any() else 1  # many series start from zeros
    return bool(chance < 1e-4 or np.mean(np.abs(first - below[:, 0]) > 3 * np.ptp(below, axis=1)) >= 0.5)


def _holds_totals(columns: list[np.ndarray], last: int) -> bool:
    matches = [
        np.isclose(values[last], values[:last].sum(where=np.isfinite(values[:last])), rtol=1e-3, atol=0)
        for values in columns
        if np.isfinite(values[last]) and abs(values[last]) > 2 * np.abs(values[last - _EDGE : last]).min()
    ]
    return sum(matches) >= max(1, len(columns) / 2) and sum(matches) >= min(2, len(columns))


def _between_neighbours(clock: Clock) -> np.ndarray:
    """Rows before the first time, after the last, or between two times one usual step apart."""
    rows, steps, usual = clock.steps()
    adjacent = np.concatenate([[True], np.abs(steps) <= 1.5 * abs(usual), [True]])
    return adjacent[np.searchsorted(rows, np.arange(len(clock.times)))]
