"""This module finds where the table in a text file ends."""

import re

import numpy as np

from iclab._tables.cells import Kind, kind_of, without_flag
from iclab._tables.sheets import Sheet
from iclab._tables.text.layout import two_tables

# More rows of numbers below a second header are a table of their own, and no footer.
_LARGEST_FOOTER = 12
# So many of the last rows show which categories a column of text has.
_CATEGORY_SAMPLE = 1000
# In a table of one column, more lines of words than this are gaps, and no headings.
_MOST_LONE_HEADINGS = 2

_DIGITS = re.compile(r"\d+")
_LETTERS = re.compile(r"[^\W\d]+")

# This type holds the words on each line that is no data, by the number of the line.
_WordsByLine = dict[int, set[str]]


def without_footer(table: Sheet, names: list[str], uneven_lines: list[int]) -> Sheet:
    """Return the table without its footer, or refuse a second table below it.

    `names` are the cells of the header. The `uneven_lines` have too few or too many
    cells. Near the end of the file, they are taken for a line that was cut off, or for
    a remark such as "Copyright 2024".
    """
    labels = table.labels
    is_filled, remarks = _sort_rows(table)
    is_data = is_filled.copy()
    last_rows = slice(-_LARGEST_FOOTER, None)
    is_data[last_rows] &= ~np.isin(labels[last_rows], uneven_lines)

    end = _last_line(labels, labels[is_data], remarks, names)
    has_content = is_filled | np.isin(labels, list(remarks))
    note = "read {} as a footer, not as data; --max-rows sets where the table ends"
    table = table.without((labels > end) & has_content, note)
    return table.without(table.labels > end)


def _sort_rows(table: Sheet) -> tuple[np.ndarray, _WordsByLine]:
    """Return whether each row is data, and the words on the lines that are not.

    A row of data has a number, a time, or categories that other rows have too. Among
    such rows, one that has only names, like a country without values, is data as well.
    """
    is_data = table.has_number()
    remarks: _WordsByLine = {}
    columns = table.columns.values()
    texts = [each.words for each in columns if each.words is not None]
    if not texts:
        return is_data, remarks

    first_row = is_data.argmax()
    shapes = [_shape(column[first_row]) for column in texts]
    categories = [set(column[is_data][-_CATEGORY_SAMPLE:]) for column in texts]
    are_names = [each.is_text() for each in columns if each.words is not None]
    name_places = {place for place, are in enumerate(are_names) if are}
    last_row = np.flatnonzero(is_data).max(initial=0)
    for row in np.flatnonzero(~is_data):
        cells = {place: each[row] for place, each in enumerate(texts) if each[row]}
        words = {cell for cell in cells.values() if kind_of(cell) == Kind.TEXT}
        are_known = all(cell in categories[place] for place, cell in cells.items())
        has_time = any(_is_time(cell, shapes[place]) for place, cell in cells.items())
        has_flagged_number = any(without_flag(word) != word for word in words)
        word_places = {place for place, cell in cells.items() if cell in words}
        has_only_names = len(words) > 1 and word_places <= name_places
        lacks_values = has_only_names and row < last_row
        if has_time or has_flagged_number or lacks_values or (words and are_known):
            is_data[row] = True
        elif words:
            remarks[table.labels[row]] = words
    return is_data, remarks


def _shape(text: str | None) -> str:
    """Return the pattern of a cell's text, such as "a 0/0" for "week 12/2024"."""
    if text is None:
        return ""
    return _LETTERS.sub("a", _DIGITS.sub("0", text))


def _is_time(cell: str, usual_shape: str) -> bool:
    """Return whether a cell is a date, or has digits in the pattern of its column."""
    if kind_of(cell) == Kind.DATE:
        return True
    return "0" in usual_shape and _shape(cell) == usual_shape


def _last_line(
    labels: np.ndarray, data_lines: np.ndarray, remarks: _WordsByLine, names: list[str]
) -> int:
    """Return the number of the last line of data before any further heading."""
    for line in remarks:
        lines_above = int(np.searchsorted(data_lines, line))
        lines_below = len(data_lines) - lines_above
        if lines_above == 0 or lines_below == 0:
            continue
        previous = data_lines[lines_above - 1]
        if _is_heading(line, previous, remarks, names):
            if lines_below > _LARGEST_FOOTER:
                raise two_tables(labels[0], previous, line)
            return previous
    return data_lines.max(initial=0)


def _is_heading(
    line: int, previous_data: int, remarks: _WordsByLine, names: list[str]
) -> bool:
    """Return whether a line of words among the data begins something new.

    It does if it has several words or repeats the header. One word usually stands for a
    missing value, but in a table of one column it is a heading after an empty line.
    """
    words = remarks[line]
    if len(words) > 1 or words == set(names) - {""}:
        return True
    if len(names) != 1 or len(remarks) > _MOST_LONE_HEADINGS:
        return False
    return line - 1 != previous_data and line - 1 not in remarks
