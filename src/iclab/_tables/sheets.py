"""This module holds a table of any origin, before its columns have roles."""

from collections.abc import Callable, Iterable
from typing import Literal, NamedTuple

import numpy as np
import pandas as pd
from pandas.api.extensions import ExtensionArray

from iclab._support.errors import InputError
from iclab._support.memory import require_memory
from iclab._support.wording import name_rows
from iclab._tables.cells import numbers
from iclab._tables.names import clean_name
from iclab._tables.text.layout import SKIPPED_ROWS
from iclab._tables.times.seconds import Zone

# This type holds columns of floats by name, with NaN for a missing value.
Columns = dict[str, np.ndarray]

# The section "Limits" of docs/files.md states these three.
MAX_FILE_BYTES = 20 * 10**9
MAX_COLUMNS = 5000
MAX_ROWS = 50_000_000
# Reading is allowed this much memory, which leaves room for a few copies of each float.
_BYTES_PER_CELL = 32
_BYTES_PER_ROW = 100
# A table with fewer columns is never suspected of having time run along its rows.
_FEWEST_TRANSPOSED_COLUMNS = 20


class Column(NamedTuple):
    """This class holds a column's cells, and what they would be as numbers.

    The numbers serve to find the column's role, and are used only if it is a
    measurement or a time. A name or a category comes from the cells as they were
    written, so that 01 stays 01, and 1.10 differs from 1.1.

    Attributes:
        values: The number in each cell, or NaN if the cell is empty or unread.
        unread: Whether each cell holds something that is no finite number.
        words: The text of each unread cell, and None for the others. The attribute
            itself is None if no cell is unread.
        written: The cells as the source has them. It is None if they are floats, and
            in a text file until `Sheet.with_text` has fetched them.
        decimal: The decimal mark of the column's text.
        kind: The type that the source gave the column. A date, a time of day and a
            duration are in seconds.
        is_category: Whether the source says that even its numbers are categories.
        zone: The time zone of a column of dates.
        is_index: Whether the column is the index of a DataFrame. An index may tell the
            time or the series, but it is no feature.
    """

    values: np.ndarray
    unread: np.ndarray
    words: np.ndarray | None = None
    written: np.ndarray | ExtensionArray | None = None
    decimal: str = "."
    kind: Literal["number", "date", "time of day", "duration"] = "number"
    is_category: bool = False
    zone: Zone = None
    is_index: bool = False

    def take(self, rows: np.ndarray | slice) -> "Column":
        """Return the column with only these rows."""
        words = None if self.words is None else self.words[rows]
        return self._replace(
            values=self.values[rows],
            unread=self.unread[rows],
            words=words,
            written=None if self.written is None else self.written[rows],
        )

    def text(self, row: int) -> str:
        """Return the text of an unread cell."""
        return "" if self.words is None else self.words[row]

    def is_text(self) -> bool:
        """Return whether the column has more unread cells than numbers."""
        if self.words is None:
            return False
        return np.count_nonzero(self.unread) > np.isfinite(self.values).sum()

    def cells(self) -> np.ndarray | ExtensionArray:
        """Return the cells as they were written, or else their numbers and words."""
        if self.written is not None:
            return self.written
        if self.words is None:
            return self.values
        return np.where(self.unread, self.words, self.values)

    def levels(self) -> tuple[np.ndarray, list[str]]:
        """Return a code for each row, and the levels, which are the different cells.

        A code is the place of the row's cell among the levels, or -1 if it is empty.
        """
        codes, distinct = pd.factorize(self.cells())
        # Different cells may get one name. The None at the end serves the code -1.
        names = np.array([*map(_level_name, distinct), None], object)
        name_codes, levels = pd.factorize(names)
        return name_codes[codes], levels.tolist()


def _level_name(cell: object) -> str:
    """Return a cell as a name, in which a whole number has no decimal point."""
    if isinstance(cell, float) and cell % 1 == 0:
        return f"{cell:.17g}"
    return clean_name(cell)


def number_column(values: np.ndarray) -> Column:
    """Return a column of these floats, in which an infinite one is unread."""
    unread = np.isinf(values)
    if not unread.any():
        return Column(values, unread)
    words = np.full(len(values), None)
    words[values == np.inf] = "inf"
    words[values == -np.inf] = "-inf"
    return Column(np.where(unread, np.nan, values), unread, words)


def text_column(cells: pd.Series, decimal: str | None) -> Column:
    """Return a column of these cells of text, with the numbers among them read.

    `decimal` is the decimal mark. It is None if the cells are dates, which need not be
    tried as numbers.
    """
    # Each different cell is read once. The code -1 picks the empty cell at the end.
    codes, distinct = pd.factorize(cells.to_numpy(object))
    stripped = map(str.strip, map(str, distinct.tolist()))
    texts = np.array([*stripped, ""], object)
    is_filled = texts != ""
    texts[~is_filled] = None
    values = np.full(len(texts), np.nan)
    if decimal is not None:
        values[is_filled] = numbers(texts[is_filled], decimal)
    unread = is_filled & ~np.isfinite(values)
    values[unread] = np.nan

    written = texts[codes]
    words = None
    if unread.any():
        are_all_words = np.array_equal(unread, is_filled)
        words = (
            written if are_all_words else np.where(unread, texts, np.array(None))[codes]
        )
    return Column(
        values=values[codes],
        unread=unread[codes],
        words=words,
        written=written,
        decimal="." if decimal is None else decimal,
    )


def joined_column(pieces: list[Column]) -> Column:
    """Return the pieces of a column as one. It has their text if all of them do."""
    values = np.concatenate([piece.values for piece in pieces])
    unread = np.concatenate([piece.unread for piece in pieces])
    column = Column(values, unread)
    texts = [piece.written for piece in pieces if piece.written is not None]
    if len(texts) == len(pieces):
        column = column._replace(written=np.concatenate(texts))
    with_words = [piece for piece in pieces if piece.words is not None]
    if not with_words:
        return column
    words = [
        np.full(len(piece.values), None) if piece.words is None else piece.words
        for piece in pieces
    ]
    return column._replace(words=np.concatenate(words), decimal=with_words[0].decimal)


class Sheet(NamedTuple):
    """This class holds a table as it was read.

    Attributes:
        columns: The columns by name.
        labels: What a message calls each row. That is the number of its line in a text
            file or of its row in a workbook, and otherwise its position from 0.
        unit: The word that goes with a label.
        notes: The warnings so far.
        fetch_text: A function that gives the text of some columns of a text file, in
            the rows with some labels.
    """

    columns: dict[str, Column]
    labels: np.ndarray
    unit: Literal["line", "row"]
    notes: tuple[str, ...] = ()
    fetch_text: Callable[[list[str], np.ndarray], list[np.ndarray]] | None = None

    def with_text(self, names: Iterable[str]) -> "Sheet":
        """Return the table with the cells of these columns as they were written."""
        lacking = [name for name in names if self.columns[name].written is None]
        if self.fetch_text is None or not lacking:
            return self
        columns = dict(self.columns)
        fetched = self.fetch_text(lacking, self.labels)
        for name, written in zip(lacking, fetched, strict=True):
            columns[name] = columns[name]._replace(written=written)
        return self._replace(columns=columns)

    def value_names(self) -> list[str]:
        """Return the names of the columns that are no index."""
        return [name for name, column in self.columns.items() if not column.is_index]

    def name_rows(self, rows: np.ndarray) -> str:
        """Return what a message calls these rows, such as "lines 3, 7-9"."""
        return name_rows(self.unit, np.unique(self.labels[rows]))

    def with_note(self, note: str) -> "Sheet":
        """Return the table with one more warning."""
        return self._replace(notes=(*self.notes, note))

    def without(self, rows: np.ndarray, note: str | None = None) -> "Sheet":
        """Return the table without the rows that this mask marks.

        If there are any, the `note` becomes a warning, with their names in place of {}.
        """
        if not rows.any():
            return self
        kept = _slice_if_unbroken(np.flatnonzero(~rows))
        columns = {name: column.take(kept) for name, column in self.columns.items()}
        table = self._replace(columns=columns, labels=self.labels[kept])
        if note is None:
            return table
        named = note.replace("{}", self.name_rows(rows), 1)
        return table.with_note(SKIPPED_ROWS(named))

    def has_number(self) -> np.ndarray:
        """Return whether each row has a number in some column."""
        gaps = [np.isnan(column.values) for column in self.columns.values()]
        return ~np.logical_and.reduce(gaps)


def _slice_if_unbroken(rows: np.ndarray) -> np.ndarray | slice:
    """Return consecutive rows as a slice, which spares a copy of each column."""
    if len(rows) and rows[-1] - rows[0] == len(rows) - 1:
        return slice(rows[0], rows[-1] + 1)
    return rows


def transposition_hint(rows: int, columns: int) -> str:
    """Return a sentence to end a message with, if the table is wider than long."""
    if columns <= rows or columns < _FEWEST_TRANSPOSED_COLUMNS:
        return ""
    return (
        f". It has {columns:,} columns: "
        "if time runs along its rows, transpose it (data.T)"
    )


def check_size(rows: int, columns: int) -> None:
    """Refuse a table that is over the limits, or that would not fit in memory."""
    if columns > MAX_COLUMNS:
        raise InputError(
            f"the table is over the limit of {MAX_COLUMNS:,} columns: keep only those "
            f"that the regressor sees{transposition_hint(rows, columns)}"
        )
    if rows > MAX_ROWS:
        raise InputError(
            f"the table has over {MAX_ROWS:,} rows, which is the limit: "
            "give a part of it"
        )
    needed = rows * (_BYTES_PER_CELL * columns + _BYTES_PER_ROW)
    require_memory(needed, "this table", "give fewer rows or columns")
