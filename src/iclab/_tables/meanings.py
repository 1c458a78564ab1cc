"""This module reads the text among a column's numbers, once they are measurements.

A cell may be a number with a flag, as in "4.4 p", or a word whose meaning the user has
given. See the section "Text among numbers" of docs/files.md.
"""

import math
import re
import shlex
from collections import Counter
from collections.abc import Collection, Mapping

import numpy as np
import pandas as pd

from iclab._support import checks
from iclab._support.caveats import Caveat
from iclab._support.errors import InputError
from iclab._support.wording import counted, listed
from iclab._tables.cells import Kind, kind_of, numbers, without_flag
from iclab._tables.missing import MISSING_CODE
from iclab._tables.options import as_number
from iclab._tables.sheets import Column, Sheet

FLAGGED_VALUES = Caveat(
    "flagged-values",
    "Numbers with a flag, such as `4.4 p` for a provisional one, were read without it.",
    "Nothing, or give `--missing` with a cell's text to leave it out.",
)

# Text fills many cells of the target if it has this share and at least the first count,
# or the second count at any share. Fewer cells are slips that hardly move a forecast.
_MANY_SHARE = 0.02
_FEWEST_MANY = 3
_ALWAYS_MANY = 50
_MOST_WORDS_SHOWN = 4

# Accounts and statistical tables write a dash for zero as often as for no value.
_DASHES = ("-", "--")
# These flags of Eurostat are also the units for days and seconds.
_FLAGS_OR_UNITS = ("d", "s")
_DIGIT = re.compile(r"\d")


def read_measurements(
    table: Sheet,
    names: list[str],
    asked: Collection[str],
    meanings: Mapping[str, float],
) -> tuple[Sheet, list[str]]:
    """Return the table with the text in the named columns read, and any warnings.

    `meanings` has the number, or NaN, for which the user says that a text stands. Flags
    are read in the columns that are mostly numbers, and in those that were `asked` for.
    """
    columns = dict(table.columns)
    unused = dict(meanings)
    notes: list[str] = []
    flagged = {}
    for name in names:
        column, used = _with_meanings(columns[name], meanings)
        for text in used:
            unused.pop(text, None)
        if name in asked or not column.is_text():
            bare = _without_flags(column)
            rows = np.flatnonzero(column.unread & ~bare.unread)
            if len(rows):
                flagged[name] = rows
            column = bare
        columns[name] = column

    for text, number in unused.items():
        if not math.isnan(number):
            note = f"{checks.shown(text)} of --replace occurs in no column in use"
            notes.append(MISSING_CODE(note))
    if flagged:
        notes.append(_flag_note(table, flagged))
    return table._replace(columns=columns), notes


def _with_meanings(
    column: Column, meanings: Mapping[str, float]
) -> tuple[Column, list[str]]:
    """Return the column with the user's numbers in it, and the texts that it had."""
    changed = column
    used = []
    for text, meaning in meanings.items():
        number = as_number(text)
        if number is not None and math.isfinite(number):
            has_text = column.values == number
        elif column.words is not None:
            has_text = column.words == text
        else:
            continue
        if has_text.any():
            changed = _with_values(changed, has_text, meaning)
            used.append(text)
    return changed, used


def _without_flags(column: Column) -> Column:
    """Return the column with the number of each flagged cell read."""
    if column.words is None:
        return column
    rows = np.flatnonzero(column.unread)
    codes, words = pd.factorize(column.words[rows])
    values = numbers(list(map(without_flag, words)), column.decimal)
    values[_have_units(words, values, column)] = np.nan
    values = values[codes]
    is_read = np.isfinite(values)
    if not is_read.any():
        return column
    return _with_values(column, rows[is_read], values[is_read])


def _have_units(words: np.ndarray, values: np.ndarray, column: Column) -> np.ndarray:
    """Return whether each word may be an amount such as "3 d", and no flagged number.

    `words` are the column's different texts, and `values` are their numbers. Such a
    letter is dropped only if every cell has it, if the column has other marks of a
    statistical office, or if its numbers look like the plain ones of the column.
    """
    endings = np.array([word.split()[-1] for word in words])
    is_number = np.isfinite(values)
    is_doubtful = is_number & np.isin(endings, _FLAGS_OR_UNITS)
    if not is_doubtful.any():
        return is_doubtful
    has_colon = any(word.startswith(":") for word in words)
    has_other_flag = (is_number & ~is_doubtful).any()
    plain = column.values[np.isfinite(column.values)]
    if len(plain):
        usual = np.median(values[is_doubtful])
        margin = np.ptp(plain)
        is_near = plain.min() - margin <= usual <= plain.max() + margin
        have_decimals = all(column.decimal in word for word in words[is_doubtful])
        is_harmless = is_near and have_decimals
    else:
        has_digit = np.array([bool(_DIGIT.search(word)) for word in words])
        is_harmless = len(set(endings[has_digit])) == 1
    if has_colon or has_other_flag or is_harmless:
        return np.zeros(len(words), bool)
    return is_doubtful


def _with_values(column: Column, rows: np.ndarray, new: np.ndarray | float) -> Column:
    """Return a copy of the column in which these rows are read as the new values."""
    values = column.values.copy()
    values[rows] = new
    unread = column.unread.copy()
    unread[rows] = False
    words = None
    if column.words is not None and unread.any():
        words = column.words.copy()
        words[rows] = None
    return column._replace(
        values=values, unread=unread, words=words, written=None, is_category=False
    )


def _flag_note(table: Sheet, flagged: dict[str, np.ndarray]) -> str:
    """Return the warning about the flagged cells, given their rows in each column."""
    name, rows = next(iter(flagged.items()))
    cell = table.columns[name].text(rows[0])
    count = counted(sum(map(len, flagged.values())), "value")
    return FLAGGED_VALUES(
        f"read {count} in {listed(flagged)} without the flag after the number, "
        f"first {checks.shown(cell)} as {without_flag(cell)} "
        f"on {table.name_rows(rows[:1])}"
    )


def require_read_target(table: Sheet, target: str) -> None:
    """Refuse a target if text of unknown meaning fills many cells, or its newest one.

    To leave out a trace of rain, or a value below a limit, would bias the forecast. A
    word such as NA plainly stands for no value, and needs no question.
    """
    column = table.columns[target]
    if column.words is None:
        return
    counts = Counter(column.words[column.unread])
    unknown = Counter(
        {word: count for word, count in counts.items() if _is_unclear(word)}
    )
    if not unknown:
        return
    filled = np.flatnonzero(column.unread | np.isfinite(column.values))
    many = min(_ALWAYS_MANY, max(_FEWEST_MANY, _MANY_SHARE * len(filled)))
    last_cell = column.words[filled[-1]]
    ends_with_value = last_cell in unknown and bool(_DIGIT.search(last_cell))
    if unknown.total() < many and not ends_with_value:
        return

    words = [word for word, _ in unknown.most_common()]
    shown = listed(map(checks.shown, words), _MOST_WORDS_SHOWN)
    first_row = np.flatnonzero(column.words == words[0])[:1]
    other_remedy = ""
    if len(words) > _MOST_WORDS_SHOWN and _DIGIT.search(words[0]):
        other_remedy = ". If the cells have units, write them as numbers in one unit"
    raise InputError(
        f"the target {target} has text in {unknown.total():,} of {len(filled):,} cells "
        f"({shown}, as on {table.name_rows(first_row)}), and to leave them out could "
        "bias the forecast: give the number that each text stands for, as in "
        f"--replace={shlex.quote(words[0] + '=0')}, or say that it is unknown, as in "
        f"--missing={shlex.quote(words[0])}{other_remedy}"
    )


def _is_unclear(word: str) -> bool:
    return word in _DASHES or kind_of(word) != Kind.MISSING
