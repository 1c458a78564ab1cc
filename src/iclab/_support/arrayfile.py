"""Vectors and matrices in `.npy` or delimited text files."""

import csv
import re
from pathlib import Path

import numpy as np

from iclab._support import checks, files
from iclab._support.errors import InputError

MAX_BYTES = 600 * 10**6
MAX_TEXT_BYTES = 120 * 10**6


def read_array(path: Path) -> np.ndarray:
    """The numbers in a file: a vector if they form one row or one column, else a matrix."""
    files.check_readable(path, MAX_BYTES)
    values = open_npy(path) if path.suffix.lower() == ".npy" else _read_delimited(path)
    if values.ndim == 2:  # before the copy, which takes seconds at this size
        checks.integer(
            f"the size of the matrix in {path}", min(values.shape), low=0, high=checks.MAX_MATRIX_SIZE
        )
    array = checks.real_array(str(path), values)
    return array.reshape(-1) if array.ndim == 0 or (array.ndim == 2 and 1 in array.shape) else array


def write_array(path: files.PathLike, values: np.ndarray) -> None:
    """Write what `read_array` reads back exactly."""
    with files.atomic_path(path) as scratch, scratch.open("wb") as stream:
        if Path(path).suffix.lower() == ".npy":
            np.save(stream, values, allow_pickle=False)
        else:
            np.savetxt(stream, values, fmt="%.17g")


def open_npy(path: Path) -> np.ndarray:
    try:
        return np.lib.format.open_memmap(path, mode="r")
    except (OSError, ValueError, EOFError):
        raise InputError(f"{path} is not a plain .npy array of numbers: write it with numpy.save") from None


def _as_number(cell: str) -> float | None:
    try:
        return float(cell.replace(",", ".").replace("\N{MINUS SIGN}", "-"))
    except ValueError:
        return None


def _split(lines: list[str]) -> tuple[str, list[list[str]]]:
    """The separator, judged by the last line so that titles do not count, and each line's cells."""
    last = lines[-1].strip(" ")
    separator = next((mark for mark in ";\t|" if mark in last), None)
    if separator is None:
        # "1,5 0,5" has decimal commas; "1.5, 0.5" and "1,2" have separating ones.
        separator = "," if "," in last and not re.search(r"\d +[-+]?\d+,\d|\d,\d+ +[-+]?\d", last) else " "
    if separator == " ":
        return separator, [[cell.strip('"') for cell in line.split()] for line in lines]
    rows = [[cell.strip() for cell in next(csv.reader([line], delimiter=separator))] for line in lines]
    for row in rows:
        while row and not row[-1]:
            row.pop()
    return separator, rows


def _is_data(row: list[str], labelled: int, width: int) -> bool:
    """Whether a row is no title or header. A spoilt row of numbers is data, so that it gets reported."""
    numeric = [_as_number(cell) is not None for cell in row[labelled:]]
    if not labelled and _as_number(row[0]) is None and all(cell.isdecimal() for cell in row[1:]):
        return False  # it numbers the columns
    return any(numeric) and (all(numeric) or len(row) == width) and not (labelled and row[0] == "")


def _read_delimited(path: Path) -> np.ndarray:
    text = files.read_text(path, MAX_TEXT_BYTES)
    numbered = [(n, line.partition("#")[0]) for n, line in enumerate(text.splitlines(), 1)]
    numbered = [(n, line) for n, line in numbered if line.strip(' \t,;|"')]
    if not numbered:
        raise InputError(f"{path} holds no numbers: give one value a line, or one matrix row a line")
    try:
        separator, cells = _split([line for _, line in numbered])
    except csv.Error as error:
        raise InputError(f"{path} is not delimited text ({error}): give one matrix row a line") from None
    rows = [(n, row) for (n, _), row in zip(numbered, cells, strict=True)]
    while all(len(row) > 1 and not row[0] for _, row in rows):  # an empty margin
        rows = [(n, row[1:]) for n, row in rows]

    # Titles and headers come first. Rows may have labels, if the last one has.
    last = rows[-1][1]
    labelled = int(len(last) > 1 and _as_number(last[0]) is None)
    start = next((index for index, (_, row) in enumerate(rows) if _is_data(row, labelled, len(last))), -1)
    rows = [(n, row[labelled:]) for n, row in rows[start:]]

    table = []
    for n, row in rows:
        values = [_as_number(cell) for cell in row]
        if None in values:
            raise InputError(
                f"{path}, line {n}: {checks.shown(row[values.index(None)])} is not a number. "
                "Below its header the file must hold numbers only: mend the value, or remove its column"
            )
        if len(row) != len(rows[0][1]):
            raise InputError(
                f"{path}, line {n}: {len(row)} values, where line {rows[0][0]} has {len(rows[0][1])}. "
                "Give every row the same length, and write decimals with a point if commas separate"
            )
        table.append(values)
    array = np.array(table, dtype=float)

    if separator == "," and array.shape[1] == 2 < len(array) and all(row[1].isdecimal() for _, row in rows):
        raise InputError(
            f"{path}, line {rows[0][0]}: {','.join(rows[0][1])!r} may be two values or one with a "
            "decimal comma. Write the numbers with a decimal point"
        )
    counted = array[0, 0] in (0, 1) and np.array_equal(array[:, 0], array[0, 0] + np.arange(len(array)))
    has_room = array.shape[1] == 2 < len(array) or array.shape[1] == len(array) + 1 > 2
    return array[:, 1:] if counted and has_room else array
