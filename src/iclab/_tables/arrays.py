"""Vectors and matrices in `.npy` or delimited text. Unlike a series, they may lack no value."""

import csv
import re
from pathlib import Path

import numpy as np

from iclab._support import checks, files
from iclab._support.errors import InputError
from iclab._tables.layout import (
    COMMENT,
    SPREADSHEET_ERROR,
    HeadLine,
    Kind,
    NeedsOption,
    ReadOptions,
    decimal_marks,
    find_layout,
    kind_of,
    numbered_lines,
    numbers,
    read_head,
    unclear_mark,
)

MAX_BYTES = 600 * 10**6
MAX_TEXT_BYTES = 120 * 10**6
_REMARK = re.compile(rf"\s(?!{SPREADSHEET_ERROR})#.*")


def read_array(path: Path) -> np.ndarray:
    """The numbers in a file: a vector if they form one row or one column, else a matrix."""
    is_binary = path.suffix.lower() == ".npy"
    files.check_readable(path, MAX_BYTES if is_binary else MAX_TEXT_BYTES)
    try:
        values = open_npy(path) if is_binary else _read_text(path)
    except (NeedsOption, csv.Error) as error:
        remedy = (
            "save it as UTF-8 text, with decimal points and without thousands marks"
        )
        raise InputError(f"cannot read {path}: {error.args[0]}: {remedy}") from None
    if values.ndim == 2:  # before the copy, which takes seconds at this size
        checks.integer(
            f"the size of the matrix in {path}",
            min(values.shape),
            0,
            checks.MAX_MATRIX_SIZE,
        )
    array = checks.real_array(str(path), values)
    return (
        array.reshape(-1)
        if array.ndim == 0 or (array.ndim == 2 and 1 in array.shape)
        else array
    )


def write_array(path: files.PathLike, values: np.ndarray) -> None:
    """Write what `read_array` reads back exactly."""
    if Path(path).suffix.lower() == ".npy":
        files.write_npy(path, values)
    else:
        with files.atomic_path(path) as scratch:
            np.savetxt(scratch, values, fmt="%.17g")


def open_npy(path: Path) -> np.ndarray:
    try:
        return np.lib.format.open_memmap(path, mode="r")
    except (OSError, ValueError, EOFError):
        raise InputError(
            f"{path} is not a plain .npy array of numbers: write it with numpy.save"
        ) from None


def _read_text(path: Path) -> np.ndarray:
    with numbered_lines(path, ReadOptions(), MAX_TEXT_BYTES) as numbered:
        lines = [
            (number, _REMARK.sub("", line) if "#" in line else line)
            for number, line in numbered
        ]
    if (layout := find_layout(read_head(iter(lines)), ReadOptions())) is None:
        raise InputError(
            f"{path} holds no numbers: give one value a line, or one matrix row a line"
        )
    last = layout.rows[-1].kinds  # rows may have labels, or a margin
    filled = [
        place for place, kind in enumerate(last) if kind not in (Kind.TEXT, Kind.EMPTY)
    ] or [0]
    left, known = (
        min(filled[0], [*layout.kinds, Kind.NUMBER].index(Kind.NUMBER)),
        layout.above + layout.rows,
    )
    first = next(
        (line for line in known if _is_data(line, left, len(last))), known[-1]
    ).number
    rows = {
        n: layout.split(line)
        for n, line in lines
        if n >= first and not COMMENT.match(line)
    }
    blank = [n for n, row in rows.items() if not "".join(row).strip()]
    rows = {n: row[left:] for n, row in rows.items() if "".join(row).strip()}
    for number, row in rows.items():
        while len(row) > filled[-1] + 1 - left and not row[-1].strip():
            row.pop()
        if len(row) != len(rows[first]):
            cause = f"{path}, line {number}: {len(row)} values, where line {first} has {len(rows[first])}"
            raise InputError(
                f"{cause}. Give every row the same length, and write decimals with a point"
            )
    texts = [cell for row in rows.values() for cell in row]
    marked = [cell for cell in texts[:100_000] if "." in cell or "," in cell][
        :2000
    ] + texts[:100]
    [mark], doubt = decimal_marks([marked], layout.split.separator * (len(last) > 1))
    if doubt:
        raise unclear_mark(doubt)
    array = numbers(texts, mark).reshape(len(rows), -1)
    faults = [
        (list(rows)[at // array.shape[1]], texts[at])
        for at in np.flatnonzero(~np.isfinite(array))[:1]
    ]
    if array.shape[1] == 1 and not (
        len(rows) > 2 and set(np.diff(list(rows))) == {2}
    ):  # double spacing
        faults += [(number, "") for number in blank[:1] if number < max(rows)]
    for number, cell in faults:
        cause = f"{path}, line {number}: {checks.shown(cell.strip())} is not a finite number"
        raise InputError(f"{cause}: mend the value, or remove its line or column")
    if array.shape[1] == 2 < len(array) or array.shape[1] == len(array) + 1 > 2:
        for at in (0, -1):  # a column that counts the rows
            if array[0, at] in (0, 1) and np.array_equal(
                array[:, at], array[0, at] + np.arange(len(array))
            ):
                return np.delete(array, at, axis=1)
    return array


def _is_data(line: HeadLine, left: int, width: int) -> bool:
    """Whether it is no title or header. A spoilt row of numbers is data, so that it gets reported."""
    held = {
        kind_of(cell) for cell in line.cells[left:] if cell != "-"
    }  # a dash is a unit
    rest = [cell for cell in line.cells[1:] if cell]
    if (
        line.kinds[:1] in ([Kind.EMPTY], [Kind.TEXT])
        and not left
        and all(map(str.isdecimal, rest))
    ):
        return False  # it numbers the columns, or is metadata
    if Kind.TEXT in held:
        return Kind.NUMBER in held and len(line.kinds) == width
    return bool(held & {Kind.NUMBER, Kind.MISSING}) and not (
        left and not line.cells[0] and rest[0] == "0"
    )
