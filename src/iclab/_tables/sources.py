"""This module chooses the reader for a file, or for a table in memory."""

import os
from pathlib import Path
from typing import TypeAlias

from iclab._support import files
from iclab._support.errors import InputError
from iclab._tables import sheets
from iclab._tables.arrays import open_npy
from iclab._tables.frames import TableInMemory, read_frame
from iclab._tables.options import ReadOptions
from iclab._tables.parquet import read_parquet
from iclab._tables.sheets import Sheet
from iclab._tables.text.body import read_delimited
from iclab._tables.workbooks import MAX_WORKBOOK_BYTES, read_workbook

TableSource: TypeAlias = str | os.PathLike[str] | TableInMemory

_TYPED_READERS = {".npy": open_npy, ".parquet": read_parquet, ".pq": read_parquet}
_WORKBOOK_SUFFIXES = (".xlsx", ".xlsm", ".xlsb", ".xls", ".ods")
# These formats are refused by name, because they would be misread as text.
_FOREIGN_SUFFIXES = (
    ".zip",
    ".npz",
    ".pkl",
    ".pickle",
    ".json",
    ".h5",
    ".feather",
    ".arrow",
)

_TEXT = "delimited text"
_WORKBOOKS = "workbooks"
# Each of these options applies to some kinds of file only.
_KINDS_BY_OPTION = {
    "separator": (_TEXT,),
    "encoding": (_TEXT,),
    "skip_rows": (_TEXT, _WORKBOOKS),
    "header_rows": (_TEXT, _WORKBOOKS),
    "max_rows": (_TEXT, _WORKBOOKS),
    "sheet": (_WORKBOOKS,),
}


def read_table(data: TableSource, options: ReadOptions) -> Sheet:
    """Return the table in a file, a DataFrame or an array."""
    if not isinstance(data, str | os.PathLike):
        _refuse_other_options(options, kind=None)
        return read_frame(data, options.decimal)

    path = Path(data)
    suffix = path.suffix.lower()
    if suffix in _WORKBOOK_SUFFIXES:
        files.check_readable(path, MAX_WORKBOOK_BYTES)
        _refuse_other_options(options, _WORKBOOKS)
        return read_workbook(path, options)

    files.check_readable(path, sheets.MAX_FILE_BYTES)
    if suffix in _FOREIGN_SUFFIXES:
        raise InputError(
            f"cannot read {suffix} files: save the table as CSV, Excel, Parquet or .npy"
        )
    if suffix in _TYPED_READERS:
        _refuse_other_options(options, kind=None)
        return read_frame(_TYPED_READERS[suffix](path), options.decimal)
    _refuse_other_options(options, _TEXT)
    return read_delimited(path, options)


def _refuse_other_options(options: ReadOptions, kind: str | None) -> None:
    """Refuse an option that means nothing for this kind of file."""
    for key, kinds in _KINDS_BY_OPTION.items():
        if getattr(options, key) is not None and kind not in kinds:
            raise InputError(
                f"{key} applies to {' and '.join(kinds)} only: leave it out"
            )
