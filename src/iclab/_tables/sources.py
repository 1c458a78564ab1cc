"""This module chooses the reader for a file, or for a table in memory."""

import os
from pathlib import Path
from typing import TypeAlias

import pandas as pd
from numpy.typing import ArrayLike

from iclab._support import files
from iclab._support.errors import InputError
from iclab._tables import sheets
from iclab._tables.arrays import open_npy
from iclab._tables.frames import read_frame, read_parquet
from iclab._tables.options import TEXT_ONLY, ReadOptions
from iclab._tables.sheets import Sheet
from iclab._tables.text.body import read_delimited

TableSource: TypeAlias = str | os.PathLike[str] | pd.DataFrame | pd.Series | ArrayLike

_TYPED_READERS = {".npy": open_npy, ".parquet": read_parquet, ".pq": read_parquet}
# These formats are refused by name, because they would be misread as text.
_FOREIGN_SUFFIXES = (
    ".xlsx",
    ".xls",
    ".xlsm",
    ".ods",
    ".zip",
    ".npz",
    ".pkl",
    ".pickle",
    ".json",
    ".h5",
    ".feather",
)


def read_table(data: TableSource, options: ReadOptions) -> Sheet:
    """Return the table in a file, a DataFrame or an array."""
    if not isinstance(data, str | os.PathLike):
        _refuse_text_options(options)
        return read_frame(data, options.decimal)

    path = Path(data)
    files.check_readable(path, sheets.MAX_FILE_BYTES)
    suffix = path.suffix.lower()
    if suffix in _FOREIGN_SUFFIXES:
        raise InputError(
            f"cannot read {suffix} files: save the table as CSV, Parquet or .npy"
        )
    if suffix not in _TYPED_READERS:
        return read_delimited(path, options)
    _refuse_text_options(options)
    return read_frame(_TYPED_READERS[suffix](path), options.decimal)


def _refuse_text_options(options: ReadOptions) -> None:
    for key in TEXT_ONLY:
        if getattr(options, key) is not None:
            raise InputError(f"{key} applies to delimited text only: leave it out")
