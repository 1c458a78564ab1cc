"""This module reads and writes vectors and matrices, as `.npy` or as delimited text.

Unlike a series, an array may lack no value. See the section "Arrays" of docs/files.md.
"""

import csv
from pathlib import Path

import numpy as np

from iclab._support import checks, files
from iclab._support.errors import InputError
from iclab._tables.options import NeedsOption
from iclab._tables.text.matrices import read_matrix

# The section "Limits" of docs/files.md states these two.
MAX_BYTES = 600 * 10**6
MAX_TEXT_BYTES = 120 * 10**6


def read_array(path: Path) -> np.ndarray:
    """Return the numbers in a file, as a vector if they form one row or one column."""
    if path.suffix.lower() == ".npy":
        files.check_readable(path, MAX_BYTES)
        values = open_npy(path)
    else:
        files.check_readable(path, MAX_TEXT_BYTES)
        values = _read_text(path)

    if values.ndim == 2:
        # This check comes before the copy, which takes seconds near the limit.
        what = f"the size of the matrix in {path}"
        checks.integer(what, min(values.shape), 0, checks.MAX_MATRIX_SIZE)
    array = checks.real_array(str(path), values)
    is_one_line = array.ndim == 2 and 1 in array.shape
    if array.ndim == 0 or is_one_line:
        return array.reshape(-1)
    return array


def write_array(path: files.PathLike, values: np.ndarray) -> None:
    """Write an array so that `read_array` reads it back exactly."""
    if Path(path).suffix.lower() == ".npy":
        files.write_npy(path, values)
    else:
        with files.atomic_path(path) as scratch:
            np.savetxt(scratch, values, fmt="%.17g")


def open_npy(path: Path) -> np.ndarray:
    """Return the array in a `.npy` file, mapped into memory and never unpickled."""
    try:
        return np.lib.format.open_memmap(path, mode="r")
    except (OSError, ValueError, EOFError):
        raise InputError(
            f"{path} is not a plain .npy array of numbers: write it with numpy.save"
        ) from None


def _read_text(path: Path) -> np.ndarray:
    """Return the matrix in a text file. No error offers an option, as there is none."""
    try:
        return read_matrix(path, longest_line=MAX_TEXT_BYTES)
    except (NeedsOption, csv.Error) as error:
        cause = error.args[0]
        raise InputError(
            f"cannot read {path}: {cause}: save it as UTF-8 text, "
            "with decimal points and without thousands marks"
        ) from None
