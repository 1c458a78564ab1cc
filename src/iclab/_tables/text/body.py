"""This module reads the rows of a delimited text file into a sheet.

Each row keeps the number of its line, so that every message can name it.
"""

import io
import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import chain, islice, zip_longest
from pathlib import Path

import numpy as np
import pandas as pd

from iclab._support.caveats import Caveat
from iclab._support.errors import InputError
from iclab._support.wording import name_rows
from iclab._tables import sheets
from iclab._tables.cells import Kind, decimal_marks, kind_of
from iclab._tables.names import unique_names
from iclab._tables.options import SPACES, ReadOptions
from iclab._tables.sheets import (
    Column,
    Sheet,
    joined_column,
    number_column,
    text_column,
)
from iclab._tables.text.footers import without_footer
from iclab._tables.text.header import find_header
from iclab._tables.text.layout import SKIPPED_ROWS, Layout, find_layout
from iclab._tables.text.lines import (
    COMMENT,
    COMMENT_STARTS,
    NumberedLine,
    count_rows,
    numbered_lines,
    read_head,
)
from iclab._tables.text.separators import Splitter

SHORT_ROWS = Caveat(
    "short-rows",
    "Some rows have fewer cells than the table has columns.",
    "Mend those lines.",
)
THOUSANDS = Caveat(
    "thousands-mark",
    "A comma that may be a decimal mark was read as setting off thousands.",
    "Give `--decimal`.",
)

_OPEN_QUOTE = "a quote opens a cell and does not close it: remove it"

# ASCII's unit separator stands in for any separator that pandas cannot take.
_UNIT_SEPARATOR = "\x1f"
# pandas gets this many cells at a time, but at least this many rows. Larger batches
# would hold more text in memory, and smaller ones would need more calls.
_BATCH_CELLS = 2**19
_FEWEST_BATCH_ROWS = 256

# A point or a comma lies between digits, as in 1.5 or 1,5.
_MARK_IN_NUMBER = re.compile(r"\d[.,]\d")
# Where commas separate the cells, such a comma must be in quotes, as in "1,5".
_MARK_BETWEEN_COMMAS = re.compile(r'\d\.\d|"[^",]*\d,\d')
# The decimal marks are judged on so many cells and further rows of the lines that have
# a mark, and on so many of the first rows.
_MARKED_CELLS = 20_000
_MARKED_ROWS = 20
_FIRST_ROWS = 50

# In a table of several columns, this many empty lines, or this share, are only layout.
_FEW_EMPTY_LINES = 2
_FEW_EMPTY_SHARE = 0.01


@dataclass
class _LineLog:
    """This class collects the numbers of the lines of each sort as they are read.

    Attributes:
        rows: The lines that became rows.
        comments: The lines that were passed over.
        empty: The rows that have not even a separator.
        short: The rows that end before a column of numbers.
        long: The rows that hold something beyond the last column.
    """

    rows: list[int] = field(default_factory=list)
    comments: list[int] = field(default_factory=list)
    empty: list[int] = field(default_factory=list)
    short: list[int] = field(default_factory=list)
    long: list[int] = field(default_factory=list)


@dataclass(frozen=True, kw_only=True)
class _KeptText:
    """This class keeps a table's text, for the columns that turn out to hold names.

    To hold each cell as a string would make a large file several times slower to read.
    So the rows stay as bytes, and only a column that is asked for is divided off.

    Attributes:
        batches: The rows, each of which has one cell for each column.
        delimiter: The character between two cells.
        names: The name of each column.
        labels: The line of each row.
        fetched: The text of each column that has been asked for.
    """

    batches: list[bytes]
    delimiter: str
    names: list[str]
    labels: np.ndarray
    fetched: dict[str, np.ndarray] = field(default_factory=dict)

    def fetch(self, wanted: list[str], labels: np.ndarray) -> list[np.ndarray]:
        """Return the text of the wanted columns, in the rows with these labels."""
        places = [self.names.index(name) for name in wanted if name not in self.fetched]
        if places:
            self._divide_off(places)
        rows = np.searchsorted(self.labels, labels)
        return [self.fetched[name][rows] for name in wanted]

    def _divide_off(self, places: list[int]) -> None:
        """Add the columns at these places to those that have been fetched."""
        frames = [
            _parse_batch(batch, self.delimiter, len(self.names), "object", only=places)
            for batch in self.batches
        ]
        for place in places:
            pieces = [frame[place].to_numpy() for frame in frames]
            self.fetched[self.names[place]] = _joined_text(pieces)


def _joined_text(pieces: list[np.ndarray]) -> np.ndarray:
    """Return the pieces of a column's text as one, with None for a blank cell."""
    codes, distinct = pd.factorize(np.concatenate(pieces))
    texts = [text.strip() if text.strip() else None for text in distinct]
    return np.array([*texts, None], object)[codes]


def read_delimited(path: Path, options: ReadOptions) -> Sheet:
    """Return the table in a text file. It has no columns if the file has no number."""
    log = _LineLog()
    with numbered_lines(path, options) as lines:
        head = read_head(lines)
        layout = find_layout(head, options)
        if layout is None:
            return Sheet({}, labels=np.zeros(0, dtype=int), unit="line")
        header = find_header(layout, options.header_rows)
        first_line = header.first_line
        names = unique_names(header.names)
        row_count = count_rows(path, options, first_line, sheets.MAX_ROWS)
        sheets.check_size(row_count, len(names))

        kinds = layout.kinds + [Kind.EMPTY] * (len(names) - len(layout.kinds))
        marks, doubtful = _find_marks(path, options, layout, first_line, len(names))
        first_rows = [(number, line) for number, line in head if number >= first_line]
        body = islice(chain(first_rows, lines), options.max_rows)
        separator = layout.split.separator
        delimiter = _delimiter_for(separator)
        rows = _even_rows(body, layout.split, delimiter, kinds, log)
        columns, batches = _read_columns(rows, delimiter, kinds, marks)

    labels = np.array(log.rows, dtype=int)
    text = _KeptText(batches=batches, delimiter=delimiter, names=names, labels=labels)
    table = Sheet(
        columns=dict(zip(names, columns, strict=True)),
        labels=labels,
        unit="line",
        notes=(*header.notes, *_reading_notes(doubtful, log)),
        fetch_text=text.fetch,
    )
    uneven_lines = log.short + log.long if separator == SPACES else []
    table = without_footer(table, header.names, uneven_lines)
    _refuse_long_rows(table, log, separator)
    table = _with_short_rows_checked(table, log, separator)
    return _without_empty_lines(table, log)


def _find_marks(
    path: Path, options: ReadOptions, layout: Layout, first_line: int, width: int
) -> tuple[list[str], str]:
    """Return each column's decimal mark, and a number whose mark is in doubt, if any.

    The evidence is the first rows with a mark in a number, however late they come.
    """
    if options.decimal:
        return [options.decimal] * width, ""
    separator = layout.split.separator
    pattern = _MARK_BETWEEN_COMMAS if separator == "," else _MARK_IN_NUMBER
    # The blank row gives every column a cell, even if all other rows are short.
    rows = [[""] * width]
    with numbered_lines(path, options) as lines:
        body = (line for number, line in lines if number >= first_line)
        marked = filter(pattern.search, islice(body, options.max_rows))
        cells = (layout.split(line) for line in marked if not COMMENT.match(line))
        rows += islice(cells, _MARKED_ROWS + _MARKED_CELLS // width)
    rows += [row.cells for row in layout.rows[:_FIRST_ROWS] if row.number >= first_line]
    columns = list(zip_longest(*rows, fillvalue=""))
    return decimal_marks(columns[:width], separator)


def _delimiter_for(separator: str) -> str:
    """Return the character at which pandas is to divide the rows."""
    if separator != SPACES and separator.isascii():
        return separator
    return _UNIT_SEPARATOR


def _even_rows(
    lines: Iterator[NumberedLine],
    split: Splitter,
    delimiter: str,
    kinds: list[Kind],
    log: _LineLog,
) -> Iterator[str]:
    """Yield lines with one cell for each column, and note each line in the log.

    A row that was turned into a comment becomes a gap. This loop sees every line of the
    file, so it passes on a sound line without dividing it.
    """
    width = len(kinds)
    keeps_separator = delimiter == split.separator
    for number, line in lines:
        comment = COMMENT.match(line) if line[:1] in COMMENT_STARTS else None
        if comment:
            if not _is_row(split(line[comment.end() :]), width):
                log.comments.append(number)
                continue
            line = _rewritten(line, [], width, delimiter)
        elif line.isspace() and split.separator not in line.strip(" "):
            log.empty.append(number)
            line = _rewritten(line, [], width, delimiter)
        else:
            is_sound = False
            if keeps_separator:
                count = len(split(line)) if '"' in line else line.count(delimiter) + 1
                is_sound = count == width
            if not is_sound:
                cells = split(line.rstrip("\n"))
                if Kind.NUMBER in kinds[len(cells) :]:
                    log.short.append(number)
                elif "".join(cells[width:]).strip():
                    log.long.append(number)
                line = _rewritten(line, cells, width, delimiter)
        log.rows.append(number)
        yield line


def _is_row(cells: list[str], width: int) -> bool:
    """Return whether the cells of a comment are a row of the table."""
    if len(cells) != width:
        return False
    return kind_of(cells[0].strip()) in (Kind.NUMBER, Kind.DATE)


def _rewritten(line: str, cells: list[str], width: int, delimiter: str) -> str:
    """Return a replacement for the line, with the cells cut or padded to the width."""
    if len(cells) != width:
        cells = cells[:width] + [""] * (width - len(cells))
    if '"' in line or _UNIT_SEPARATOR in line:
        cells = ['"' + cell.replace('"', '""') + '"' for cell in cells]
    return delimiter.join(cells) + "\n"


def _read_columns(
    rows: Iterator[str], delimiter: str, kinds: list[Kind], marks: list[str]
) -> tuple[list[Column], list[bytes]]:
    """Return the columns of these rows, and the batches of text that they came from.

    pandas tries the columns of plain numbers, and `text_column` tries the others.
    """
    # pandas takes one decimal mark, so it leaves a column with the other mark as text.
    decimal = marks[-1]
    text_places = [
        place
        for place, kind in enumerate(kinds)
        if kind != Kind.NUMBER or marks[place] != decimal
    ]
    types = dict.fromkeys(text_places, "object")
    batch_rows = max(_FEWEST_BATCH_ROWS, _BATCH_CELLS // len(kinds))
    batches = []
    pieces: list[list[Column]] = [[] for _ in kinds]
    while True:
        lines = list(islice(rows, batch_rows))
        if not lines:
            break
        batch = "".join(lines).replace("\0", "?").encode(errors="replace")
        frame = _parse_batch(batch, delimiter, len(kinds), types, decimal=decimal)
        if len(frame) != len(lines):
            raise InputError(_OPEN_QUOTE)
        batches.append(batch)
        for place, cells in frame.items():
            pieces[place].append(_as_column(cells, kinds[place], marks[place]))
    if not batches:
        return [number_column(np.zeros(0)) for _ in kinds], batches

    # Each column's pieces are freed as soon as they are joined.
    columns = []
    while pieces:
        columns.append(joined_column(pieces.pop(0)))
    return columns, batches


def _parse_batch(
    batch: bytes,
    delimiter: str,
    width: int,
    types: dict[int, str] | str,
    *,
    decimal: str = ".",
    only: list[int] | None = None,
) -> pd.DataFrame:
    """Return a DataFrame with a row for each line, and columns numbered from 0."""
    try:
        return pd.read_csv(
            io.BytesIO(batch),
            sep=delimiter,
            names=range(width),
            usecols=only,
            dtype=types,
            decimal=decimal,
            na_values=[""],
            keep_default_na=False,
            skipinitialspace=True,
            skip_blank_lines=False,
            low_memory=False,
        )
    except pd.errors.ParserError:
        raise InputError(_OPEN_QUOTE) from None


def _as_column(cells: pd.Series, kind: Kind, decimal: str) -> Column:
    """Return what pandas has read as a column, with any numbers in its text read."""
    if cells.dtype.kind in "iuf":
        return number_column(cells.to_numpy(float))
    return text_column(cells, None if kind == Kind.DATE else decimal)


def _reading_notes(doubtful_number: str, log: _LineLog) -> list[str]:
    """Return the warnings about a doubtful comma and about comments among the rows."""
    notes: list[str] = []
    if doubtful_number:
        note = (
            f"read the comma in {doubtful_number} as setting off thousands; "
            "--decimal sets this"
        )
        notes.append(THOUSANDS(note))
    if log.comments:
        lines = name_rows("line", log.comments)
        notes.append(SKIPPED_ROWS(f"passed over comments on {lines}"))
    return notes


def _refuse_long_rows(table: Sheet, log: _LineLog, separator: str) -> None:
    """Refuse a table in which a row has more cells than there are columns."""
    is_long = np.isin(table.labels, log.long)
    if is_long.any():
        raise InputError(
            f"{_miscount(table, is_long, 'more')}: put quotes around cells that hold "
            f"{separator!r}, or {_stop_before(table, is_long)}"
        )


def _with_short_rows_checked(table: Sheet, log: _LineLog, separator: str) -> Sheet:
    """Return the table with a warning about any rows of numbers that lack cells.

    Between spaces such a row is refused, because nothing shows which cells it lacks.
    """
    is_short = np.isin(table.labels, log.short) & table.has_number()
    if not is_short.any():
        return table
    cause = _miscount(table, is_short, "fewer")
    if separator == SPACES:
        raise InputError(
            f"{cause}: write NA in the blank cells, or {_stop_before(table, is_short)}"
        )
    return table.with_note(SHORT_ROWS(f"{cause}: took the last ones for blank"))


def _miscount(table: Sheet, rows: np.ndarray, comparison: str) -> str:
    return (
        f"found {comparison} than the table's {len(table.columns)} cells "
        f"on {table.name_rows(rows)}"
    )


def _stop_before(table: Sheet, rows: np.ndarray) -> str:
    sound_lines = table.labels[rows][0] - table.labels[0]
    return f"stop before with --max-rows {sound_lines}"


def _without_empty_lines(table: Sheet, log: _LineLog) -> Sheet:
    """Return the table without its empty lines, if they are layout rather than gaps.

    They are layout if they come regularly, or rarely in a table of several columns.
    """
    is_empty = np.isin(table.labels, log.empty)
    distances = np.diff(np.flatnonzero(~is_empty))
    are_regular = len(set(distances.tolist())) == 1
    few = max(_FEW_EMPTY_LINES, _FEW_EMPTY_SHARE * len(is_empty))
    are_rare = len(table.columns) > 1 and is_empty.sum() <= few
    if not (are_regular or are_rare):
        return table
    note = "passed over the empty {}; a missing row needs its separators"
    return table.without(is_empty, note)
