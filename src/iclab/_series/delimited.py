"""Delimited text.

The rows are first copied as UTF-8, each behind its line number, so that every message can name its line
and no empty line is lost. DuckDB then splits them and converts the numbers. It is told every setting:
what it guesses by itself it does not report.
"""

import re
import statistics
from collections.abc import Iterable
from dataclasses import dataclass, field
from itertools import chain, islice
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TextIO

import numpy as np

from iclab._series import cells, engine
from iclab._series.cells import Kind
from iclab._series.dates import date_column
from iclab._series.layout import SPACES, Layout, TextOptions, find_layout, is_comment, split, two_tables
from iclab._series.table import TEXT, Column, Table, check_size, name_rows, unique_names
from iclab._series.textlines import MAX_LINE_LENGTH, NumberedLines, count_rows, numbered_lines
from iclab._support.errors import InputError

_HEAD_LINES, _HEAD_CELLS = 500, 300_000
_SAMPLE_LINES = 200
_LARGEST_FOOTER = 12  # rows of numbers below a second header; more are a table of their own


@dataclass
class _Body:
    """What copying the rows has seen. `sample` is lines from all over, and the first with a comma."""

    sample: list[str] = field(default_factory=list)
    bare_lines: list[int] = field(default_factory=list)
    long_lines: list[int] = field(default_factory=list)


def read_delimited(path: Path, options: TextOptions) -> Table:
    with TemporaryDirectory(prefix="iclab-") as folder:
        copy = Path(folder, "rows.csv")
        with numbered_lines(path, options) as lines, copy.open("w", encoding="utf-8", newline="") as target:
            head = _head(lines)
            if (layout := find_layout(head, options)) is None:
                return Table([], np.zeros(0, dtype=int), "line", lambda label, column: "")
            check_size(count_rows(path, options, layout.first_line), len(layout.names))
            rows = chain((line for line in head if line[0] >= layout.first_line), lines)
            body = _copy(islice(rows, options.max_rows), target, layout)
        labels, columns = _convert(copy, layout, body, options)

    def cells_at(labels: Iterable[int]) -> dict[int, list[str]]:
        wanted, found = set(labels), {}
        with numbered_lines(path, options) as lines:
            for number, line in islice(lines, max(wanted, default=0)):
                if number in wanted:
                    found[number] = [line.strip()] if is_comment(line) else split(line, layout.separator)
        return found

    early = dict(head)

    def cell(label: int, column: int) -> str:
        row = split(early[label], layout.separator) if label in early else cells_at([label])[label]
        return row[column] if column < len(row) else ""

    table = Table(columns, labels, "line", cell, layout.notes)
    table = _first_table(table, layout, cells_at(labels[_wordy_rows(table)].tolist()))
    if len(long := np.intersect1d(table.labels, body.long_lines).astype(int)):
        raise InputError(
            f"found more than the table's {len(columns)} cells on {name_rows('line', long)}: "
            f"put quotes around cells that hold {layout.separator!r}, "
            f"or stop before with --max-rows {long[0] - layout.first_line}"
        )
    return _without_spacing(table, np.isin(table.labels, body.bare_lines))


def _head(lines: NumberedLines) -> list[tuple[int, str]]:
    head, size = [], 0
    for number, line in islice(lines, _HEAD_LINES):
        if "\0" in line:
            raise InputError(
                f"line {number} holds a zero byte, so this is not text or its encoding is another: "
                "save the table as CSV or Parquet, or try --encoding utf-16-le"
            )
        head.append((number, line))
        if (size := size + len(line) // 8) > _HEAD_CELLS and len(head) >= 20:
            break
    return head


def _copy(rows: NumberedLines, target: TextIO, layout: Layout) -> _Body:
    body, separator, width = _Body(), layout.separator, len(layout.names)
    inner_comma = re.compile(r'"[^",]*\d,\d[^"]*"' if separator == "," else r"\d,\d")
    padding = re.compile(f'(^|{re.escape(separator)}) +"')
    commas, due = 0, 0
    for count, (number, line) in enumerate(rows):
        if line.isspace() and separator not in line.strip(" "):
            body.bare_lines.append(number)
            line = ""
        elif is_comment(line):
            line = "#"
        elif separator == SPACES:
            line = " ".join(line.split())
        if (quoted := '"' in line) and ' "' in line:
            line = padding.sub(r'\1"', line)
        if line.count(separator) >= width and any(split(line, separator)[width:]):
            body.long_lines.append(number)
        if count >= due:
            due += 1 + count // 50
            body.sample.append(line)
        elif (
            commas < _SAMPLE_LINES
            and (quoted or separator != ",")
            and "," in line
            and inner_comma.search(line)
        ):
            commas += 1
            body.sample.append(line)
        target.write(f"{number}{separator}{line.removesuffix(chr(10))}\n")
    return body


def _decimal_marks(layout: Layout, sample: list[str]) -> list[str]:
    """Each column's own mark if its numbers show one, and otherwise the file's."""
    rows = [
        split(line, layout.separator) for line in sample[:: max(1, len(sample) * len(layout.names) // 50_000)]
    ]
    numbers = [
        [row[place] for row in rows if place < len(row) and cells.kind_of(row[place]) == Kind.NUMBER]
        for place in range(len(layout.names))
    ]
    shown = [cells.decimal_marks(column) for column in numbers]
    if any(shown):
        usual = statistics.mode(chain.from_iterable(shown))
        return [statistics.mode(marks) if marks else usual for marks in shown]
    # Where all of a column's numbers have a mark, the two readings differ by a factor that does not matter.
    unclear = {",", "."} if layout.separator == ";" else {","}
    for name, column in zip(unique_names(layout.names), numbers, strict=True):
        if 0 < len(doubtful := [number for number in column if unclear & set(number)]) < len(column):
            raise InputError(
                f"the mark in {doubtful[0]} in column {name} may set off decimals or thousands: "
                "settle it with --decimal , or --decimal ."
            )
    return ["."] * len(numbers)


def _convert(
    copy: Path, layout: Layout, body: _Body, options: TextOptions
) -> tuple[np.ndarray, list[Column]]:
    """The line numbers and the columns."""
    fields = [f"c{place}" for place in range(len(layout.names))]
    marks = [options.decimal] * len(fields) if options.decimal else _decimal_marks(layout, body.sample)
    readings = [
        f"{name if kind == Kind.DATE else cells.number_sql(name, mark)} AS {name}"
        for name, kind, mark in zip(fields, layout.kinds, marks, strict=True)
    ]
    query = f"""
        SELECT line, {", ".join(readings)}
        FROM read_csv(?, delim = ?, columns = ?, quote = '"', escape = '"', new_line = '\\n',
            header = false, auto_detect = false, null_padding = true, strict_mode = false,
            hive_partitioning = false,
            max_line_size = {4 * MAX_LINE_LENGTH}, buffer_size = {8 * MAX_LINE_LENGTH})"""
    types = {"line": "BIGINT"} | dict.fromkeys(fields, "VARCHAR")
    with engine.connection("check its quotes, and --separator") as database:
        arguments = [engine.exact_path(copy), layout.separator, types]
        found = database.execute(query, arguments).fetchnumpy()
    columns = [
        date_column(name, np.where(np.ma.getmaskarray(found[key]), "", found[key]))
        if kind == Kind.DATE
        else Column(name, np.asarray(found[key]))
        for key, name, kind in zip(fields, unique_names(layout.names), layout.kinds, strict=True)
    ]
    return np.asarray(found["line"]), columns


def _wordy_rows(table: Table) -> np.ndarray:
    """Rows with some text, and with no number or date."""
    text, values = np.zeros((2, len(table.labels)), dtype=bool)
    for column in table.columns:
        text |= column.values == TEXT
        values |= np.isfinite(column.values)
    return text & ~values


def _first_table(table: Table, layout: Layout, wordy: dict[int, list[str]]) -> Table:
    """Leave out a footer, and refuse a second table."""
    filled = np.zeros(len(table.labels), dtype=bool)
    for column in table.columns:
        filled |= np.isfinite(column.values)
    data = table.labels[filled]
    end = data[-1] if len(data) else 0
    for label, row in wordy.items():
        names = {cell for cell in row if cells.kind_of(cell) == Kind.TEXT}
        place = int(np.searchsorted(data, label))
        repeats_header = [cell for cell in row if cell] == [name for name in layout.names if name]
        set_apart = len(table.columns) == 1 and label - 1 not in wordy and label - data[place - 1] > 1
        if 0 < place < len(data) and (len(names) > 1 or repeats_header or (set_apart and len(wordy) < 3)):
            if len(data) - place > _LARGEST_FOOTER:
                raise two_tables(layout.first_line, data[place - 1], label)
            end = data[place - 1]
            break
    footer = (table.labels > end) & (filled | np.isin(table.labels, list(wordy)))
    table = table.without(footer, "read {} as a footer, not as data; --max-rows sets where the table ends")
    return table.without(table.labels > end)


def _without_spacing(table: Table, bare: np.ndarray) -> Table:
    """Lines without even a separator are layout if regular, or if rare in a table of several columns."""
    steps = np.diff(np.flatnonzero(~bare))
    is_regular = len(steps) > 0 and (steps == steps[0]).all()
    if is_regular or (len(table.columns) > 1 and bare.sum() <= max(2, 0.01 * len(bare))):
        return table.without(bare, "passed over the empty {}; a missing row needs its separators")
    return table
