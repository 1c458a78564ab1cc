"""This module finds the series of a long table, which holds several in its rows.

The columns that name the series are called keys. See the section "Long tables" of
docs/files.md.
"""

import re
from typing import NamedTuple

import numpy as np
import pandas as pd

from iclab._support.errors import InputError
from iclab._support.wording import listed
from iclab._tables.names import folded, words_of
from iclab._tables.sheets import Column, Columns, Sheet
from iclab._tables.timeaxis import Clock

MAX_SERIES = 100_000
_MOST_KEYS = 3
# This stands for an empty cell in the name of a series.
BLANK_NAME = "-"

# This name suggests a key, as "unique id", "series name" and "item id" do.
_KEY_NAME = re.compile(r"(unique )?id|(time ?)?series( id| name)?|item id")
# A column with such a name is a key only if its series average this many rows.
_FEWEST_ROWS_A_SERIES = 3
# Up to this share of the rows may repeat a time in one series, as corrections.
_FEW_REPEATS = 0.02
# The keys must tell apart all but this share of the rows that repeat a time.
_UNEXPLAINED_SHARE = 0.05
# The keys must give fewer series than this many times the most rows at one time. Else a
# measurement, which differs in every row, would pass for a key.
_SERIES_FACTOR = 3
# A key of numbers must be empty in less than this share of the rows. Where one of
# several keys is empty more often, that is a name too, as for a country's province.
_EMPTY_KEY_SHARE = 0.01


def find_keys(
    table: Sheet, clock: Clock | None, candidates: list[str], counters: list[str]
) -> list[str]:
    """Return the candidates that name the table's series, or [] if it has only one.

    `counters` are the columns that count rows, and so may differ between two copies.
    """
    table = table.with_text(filter(_has_key_name, candidates))
    named = _key_by_name(table, candidates)
    # Where no time repeats, only its name shows a key.
    if clock is None or clock.counts_rows:
        if named is None:
            return []
        is_plain_id = words_of(named) == "id"
        return [named] if not is_plain_id or _stands_in_runs(table, named) else []

    times = _time_codes(clock)
    timed_rows = np.count_nonzero(times >= 0)
    repeats = timed_rows - (times.max() + 1)
    if repeats > _FEW_REPEATS * timed_rows:
        if named is not None and _explains_all(table.columns[named], times):
            return [named]
        return _keys_by_times(table, times, candidates, counters, named)
    if named is not None and _stands_in_runs(table, named):
        return [named]
    return []


def _key_by_name(table: Sheet, candidates: list[str]) -> str | None:
    """Return the first column that has a key's name, and several series in it."""
    for name in candidates:
        if _has_key_name(name):
            count = _codes(table.columns[name]).max(initial=0) + 1
            if 1 < count <= len(table.labels) / _FEWEST_ROWS_A_SERIES:
                return name
    return None


def _has_key_name(name: str) -> bool:
    return bool(_KEY_NAME.fullmatch(words_of(name)))


def _codes(column: Column) -> np.ndarray:
    """Return a number from 0 for each different cell, and -1 for an empty one."""
    codes, _ = pd.factorize(column.cells())
    return codes


def _is_nearly_full(codes: np.ndarray) -> bool:
    return bool(np.mean(codes < 0) < _EMPTY_KEY_SHARE)


def _stands_in_runs(table: Sheet, name: str) -> bool:
    """Return whether the rows of each level of a column stand together."""
    codes, _ = table.columns[name].levels()
    return bool((np.diff(codes) >= 0).all())


def _explains_all(column: Column, times: np.ndarray) -> bool:
    """Return whether a column alone tells apart the rows of every time."""
    codes = _codes(column)
    if codes.min() < 0 or times.min() < 0:
        return False
    return len(pd.unique(codes * len(times) + times)) == len(times)


def _time_codes(clock: Clock) -> np.ndarray:
    """Return a number from 0 for each different time, and -1 for a row without one."""
    if (np.diff(clock.times) > 0).all():
        return np.arange(len(clock.times))
    codes, _ = pd.factorize(clock.times)
    return codes


class _KeyTrial(NamedTuple):
    """This class ranks a column as the next key. The least trial is the best."""

    repeats_left: int
    has_gaps: bool
    lacks_key_name: bool
    is_numeric: bool


def _keys_by_times(
    table: Sheet,
    times: np.ndarray,
    candidates: list[str],
    counters: list[str],
    named: str | None,
) -> list[str]:
    """Return the columns that tell apart the rows of each time, chosen one by one."""
    codes = {name: _codes(table.columns[name]) for name in candidates}
    # One number may stand for several names, as 1.1 does for 1.10. So a column that has
    # few enough different numbers to be a key is judged by its text.
    most_series = _SERIES_FACTOR * np.bincount(times[times >= 0]).max()
    possible = [name for name in candidates if codes[name].max() < most_series]
    table = table.with_text(possible)
    codes |= {name: table.columns[name].levels()[0] for name in possible}

    rows = _distinct_rows(table, times, codes, counters)
    times = times[rows]
    repeats = len(rows) - len(np.unique(times))
    if repeats <= _FEW_REPEATS * len(rows):
        return []
    series_limit = _SERIES_FACTOR * np.bincount(times).max()
    # One is added to each code, so that an empty cell has the code 0.
    unused = {}
    for name, each in codes.items():
        may_name = _is_nearly_full(each) or table.columns[name].is_text()
        if may_name and each.max() < series_limit:
            unused[name] = each[rows] + 1

    def divided(series: np.ndarray, name: str) -> np.ndarray:
        """Return each row's series once this column is a key as well."""
        pairs = series * (series_limit + 1) + unused[name]
        return pd.factorize(pairs)[0]

    def trial(series: np.ndarray, name: str) -> _KeyTrial:
        """Return how well this column would serve as a further key."""
        finer = divided(series, name)
        left = repeats
        if finer.max() < series_limit:
            pairs = finer * len(table.labels) + times
            left = len(rows) - len(pd.unique(pairs))
        return _KeyTrial(
            repeats_left=left,
            has_gaps=not _is_nearly_full(codes[name]),
            lacks_key_name=name != named,
            is_numeric=not table.columns[name].is_text(),
        )

    keys: list[str] = []
    series = np.zeros(len(rows), int)
    while unused and len(keys) < _MOST_KEYS:
        trials = {name: trial(series, name) for name in unused}
        best = min(trials, key=lambda name: trials[name])
        keys.append(best)
        if trials[best].repeats_left <= _UNEXPLAINED_SHARE * repeats:
            return sorted(keys, key=candidates.index)
        series = divided(series, best)
        del unused[best]
    return []


def _distinct_rows(
    table: Sheet, times: np.ndarray, codes: dict[str, np.ndarray], counters: list[str]
) -> np.ndarray:
    """Return the rows that have a time and are no copy of an earlier row.

    `codes` stand for the cells of the columns that may be keys.
    """
    compared = {"": times}
    for name, column in table.columns.items():
        if name in codes:
            differs_in_every_row = codes[name].max() + 1 == len(times)
            if not (name in counters and differs_in_every_row):
                compared[name] = codes[name]
        elif name not in counters:
            compared[name] = column.values
    rows = np.flatnonzero(times >= 0)
    is_copy = pd.DataFrame(compared).iloc[rows].duplicated().to_numpy()
    return rows[~is_copy]


def split_series(
    table: Sheet, keys: list[str], columns: Columns, clock: Clock | None
) -> list[tuple[str, np.ndarray]]:
    """Return the name and the rows of each series, in the order of first appearance.

    A row that has a value in one of the `columns` must name its series.
    """
    table = table.with_text(keys)
    codes = {}
    levels = {}
    for key in keys:
        codes[key], levels[key] = table.columns[key].levels()
    needed = [key for key in keys if _is_nearly_full(codes[key])]
    if not needed:
        needed = keys
    has_name = np.logical_and.reduce([codes[key] >= 0 for key in needed])
    for key in keys:
        # The code of an empty cell is -1, which picks this name.
        levels[key].append(BLANK_NAME)
    has_value = np.logical_or.reduce([~np.isnan(each) for each in columns.values()])
    is_nameless = has_value & ~has_name
    if is_nameless.any():
        raise InputError(
            f"{listed(keys)} names no series on {table.name_rows(is_nameless)}: "
            "fill in the names. If pandas has read a name such as NA as missing, give "
            "it keep_default_na=False"
        )

    rows = np.flatnonzero(has_name)
    exact = _group_numbers([codes[key][rows] for key in keys])
    series = _group_numbers([_folded(levels[key])[codes[key][rows]] for key in keys])
    if series.max() < exact.max():
        # "North" and "north" are one series, unless they share a time.
        times = 0 if clock is None else clock.times[rows]
        if _count_repeats(series, times) != _count_repeats(exact, times):
            series = exact

    count = series.max() + 1
    if count > min(MAX_SERIES, len(rows) / 2):
        raise InputError(
            f"{listed(keys)} would split {len(rows):,} rows into {count:,} series: "
            "choose another column with --series, "
            f"or give at most {MAX_SERIES:,} series"
        )
    grouped = rows[np.argsort(series, kind="stable")]
    ends = np.cumsum(np.bincount(series))
    rows_by_series = np.split(grouped, ends[:-1])
    cells = []
    for own_rows in rows_by_series:
        cells.append([levels[key][codes[key][own_rows[0]]] for key in keys])
    return list(zip(_joined_names(cells), rows_by_series, strict=True))


def _joined_names(cells: list[list[str]]) -> list[str]:
    """Return a name for each series, given the cells of its keys."""
    names = ["/".join(own) for own in cells]
    if len(set(names)) == len(names):
        return names
    # Only quotes tell the cells a/b and c from the cells a and b/c.
    return ["/".join(map(repr, own)) for own in cells]


def _folded(levels: list[str]) -> np.ndarray:
    """Return a code for each level, which different spellings of one name share."""
    codes, _ = pd.factorize(np.array([folded(level) for level in levels]))
    return codes


def _group_numbers(codes: list[np.ndarray]) -> np.ndarray:
    """Return a number for each row, which rows share if all their codes agree."""
    rows = pd.Series(np.arange(len(codes[0])))
    return rows.groupby(codes, sort=False).ngroup().to_numpy()


def _count_repeats(series: np.ndarray, times: np.ndarray | int) -> int:
    """Count the rows that repeat a time within their series."""
    return pd.DataFrame({"series": series, "time": times}).duplicated().sum()
