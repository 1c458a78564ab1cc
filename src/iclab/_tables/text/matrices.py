"""This module reads a matrix from delimited text, and refuses any gap in it."""

import re
from pathlib import Path

import numpy as np

from iclab._support import checks
from iclab._support.errors import InputError
from iclab._tables.cells import (
    SPREADSHEET_ERROR,
    Kind,
    decimal_marks,
    kind_of,
    numbers,
    unclear_mark,
)
from iclab._tables.options import ReadOptions
from iclab._tables.text.layout import HeadLine, Layout, find_layout
from iclab._tables.text.lines import COMMENT, NumberedLine, numbered_lines, read_head

# A remark may follow the values of a line, as in "0.5  # lag 1".
_REMARK = re.compile(rf"\s(?!{SPREADSHEET_ERROR})#.*")
# A cell with a digit is a spoilt number, as 1.O and 1-Jan are, unless it has a word of
# its own or is a name such as x1.
_DIGIT = re.compile(r"\d")
_WORD_OR_NAME = re.compile(r"(^|[ _])\W?[^\W\d_]{3}|^[^\W\d]+[ (\[]?\d+[)\]]?$")
# The decimal mark is judged on so many cells with a mark, sought among so many cells,
# and on so many of the first cells. More would be surer, and slower.
_MARKED_CELLS = 2000
_SEARCHED_CELLS = 100_000
_FIRST_CELLS = 100

# This type holds the cells of each row, by the number of its line.
_CellsByLine = dict[int, list[str]]


def read_matrix(path: Path, longest_line: int) -> np.ndarray:
    """Return the numbers in a text file, without titles, names or labels of rows."""
    with numbered_lines(path, ReadOptions(), longest_line) as numbered:
        lines = [(number, _without_remark(line)) for number, line in numbered]
    # A first row such as 2000, 1999, 1998 holds values here, and never years.
    layout = find_layout(read_head(iter(lines)), ReadOptions(header_rows=0))
    if layout is None:
        raise InputError(
            f"{path} holds no numbers: give one value a line, or one matrix row a line"
        )

    left, right = _value_span(layout)
    first_line = _first_line(layout, left)
    rows, empty_lines = _split_rows(lines, layout, first_line, left)
    _even_out(path, rows, first_line, right - left)

    cells = [cell for row in rows.values() for cell in row]
    matrix = numbers(cells, _decimal_mark(cells, layout)).reshape(len(rows), -1)
    row_lines = list(rows)
    faults = np.argwhere(~np.isfinite(matrix))
    if len(faults):
        row, column = faults[0]
        line = row_lines[row]
        raise _not_finite(path, line, rows[line][column])
    is_one_column = len(layout.rows[-1].kinds) == 1
    if is_one_column:
        _refuse_lost_first_value(path, dict(lines), layout, row_lines)
    # In a single column, an empty line is an empty cell.
    has_gap = bool(empty_lines) and empty_lines[0] < row_lines[-1]
    if matrix.shape[1] == 1 and has_gap and not _is_double_spaced(row_lines):
        raise _not_finite(path, empty_lines[0], "")
    return _without_counter(matrix)


def _refuse_lost_first_value(
    path: Path, lines: dict[int, str], layout: Layout, row_lines: list[int]
) -> None:
    """Refuse a single column if the line above it may be its first value.

    To take an empty or spoilt value for a title would shift all the others.
    """
    number = row_lines[0] - 1
    if number not in lines or COMMENT.match(lines[number]):
        return
    cell = "".join(layout.split(lines[number])).strip()
    if not cell:
        follows_comment = COMMENT.match(lines.get(number - 1, ""))
        is_lost = not follows_comment and not _is_double_spaced(row_lines)
    elif _DIGIT.search(cell):
        is_lost = kind_of(cell) == Kind.DATE or not _WORD_OR_NAME.search(cell)
    else:
        # Under a name, a dash is the unit of a column that has none.
        is_lost = cell == "-" and number == 1
    if is_lost:
        raise _not_finite(path, number, cell)


def _without_remark(line: str) -> str:
    return _REMARK.sub("", line) if "#" in line else line


def _value_span(layout: Layout) -> tuple[int, int]:
    """Return the start and the stop of the columns that hold values.

    The rows may have labels on their left, and a margin on either side.
    """
    places = [
        place
        for place, kind in enumerate(layout.rows[-1].kinds)
        if kind not in (Kind.TEXT, Kind.EMPTY)
    ]
    if not places:
        return 0, 1
    first_numeric = len(layout.kinds)
    if Kind.NUMBER in layout.kinds:
        first_numeric = layout.kinds.index(Kind.NUMBER)
    return min(places[0], first_numeric), places[-1] + 1


def _first_line(layout: Layout, left: int) -> int:
    """Return the number of the first line of data, whose values start at `left`."""
    width = len(layout.rows[-1].kinds)
    for line in layout.above + layout.rows:
        if _is_data(line, left, width):
            return line.number
    return layout.rows[-1].number


def _is_data(line: HeadLine, left: int, width: int) -> bool:
    """Return whether a line is neither a title nor a header.

    A spoilt row of numbers counts as data, so that its fault gets reported.
    """
    later_cells = [cell for cell in line.cells[1:] if cell]
    starts_without_value = line.kinds[:1] in ([Kind.EMPTY], [Kind.TEXT])
    if left == 0 and starts_without_value and all(map(str.isdecimal, later_cells)):
        # The line numbers the columns, or it is metadata such as "size,12".
        return False

    # A dash is the unit of a column that has none.
    held = {kind_of(cell) for cell in line.cells[left:] if cell != "-"}
    if Kind.TEXT in held:
        return Kind.NUMBER in held and len(line.kinds) == width
    if Kind.NUMBER not in held and Kind.MISSING not in held:
        return False
    numbers_columns = left > 0 and not line.cells[0] and later_cells[0] == "0"
    return not numbers_columns


def _split_rows(
    lines: list[NumberedLine], layout: Layout, first_line: int, left: int
) -> tuple[_CellsByLine, list[int]]:
    """Return the cells of each row from `left` on, and the numbers of empty lines."""
    rows = {}
    empty_lines = []
    for number, line in lines:
        if number < first_line or COMMENT.match(line):
            continue
        cells = layout.split(line)
        if "".join(cells).strip():
            rows[number] = cells[left:]
        else:
            empty_lines.append(number)
    return rows, empty_lines


def _even_out(path: Path, rows: _CellsByLine, first_line: int, width: int) -> None:
    """Remove the blank cells beyond `width`, and refuse rows of different lengths."""
    for number, row in rows.items():
        while len(row) > width and not row[-1].strip():
            row.pop()
        expected = len(rows[first_line])
        if len(row) != expected:
            raise InputError(
                f"{path}, line {number}: {len(row)} values, "
                f"where line {first_line} has {expected}. "
                "Give every row the same length, and write decimals with a point"
            )


def _decimal_mark(cells: list[str], layout: Layout) -> str:
    """Return the decimal mark of the cells, or refuse them if it is in doubt."""
    marked = [cell for cell in cells[:_SEARCHED_CELLS] if "." in cell or "," in cell]
    sample = marked[:_MARKED_CELLS] + cells[:_FIRST_CELLS]
    # The separator of a single column is not in the file, and so is no evidence.
    has_several_columns = len(layout.rows[-1].kinds) > 1
    separator = layout.split.separator if has_several_columns else ""
    marks, doubtful_number = decimal_marks([sample], separator)
    if doubtful_number:
        raise unclear_mark(doubtful_number)
    return marks[0]


def _is_double_spaced(row_lines: list[int]) -> bool:
    return len(row_lines) > 2 and set(np.diff(row_lines)) == {2}


def _not_finite(path: Path, line: int, cell: str) -> InputError:
    return InputError(
        f"{path}, line {line}: {checks.shown(cell.strip())} is not a finite number: "
        "mend the value, or remove its line or column"
    )


def _without_counter(matrix: np.ndarray) -> np.ndarray:
    """Return the matrix without a first or last column that counts its rows.

    Such a column is sought only where a vector or a square matrix would remain.
    """
    rows, columns = matrix.shape
    leaves_vector = columns == 2 and rows > 2
    leaves_square = columns == rows + 1 and rows > 1
    if not (leaves_vector or leaves_square):
        return matrix
    for place in (0, -1):
        column = matrix[:, place]
        if column[0] in (0, 1) and np.array_equal(column, column[0] + np.arange(rows)):
            return np.delete(matrix, place, axis=1)
    return matrix
