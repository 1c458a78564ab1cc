"""DataFrames, arrays and files, each as a `Table`."""

import dataclasses
import os
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from iclab._series import engine
from iclab._series.cells import MISSING_WORDS, Kind, kind_of
from iclab._series.dates import date_column, seconds
from iclab._series.delimited import read_delimited
from iclab._series.layout import TextOptions
from iclab._series.table import TEXT, Column, Table, check_size, unique_names
from iclab._support import files
from iclab._support.arrayfile import open_npy
from iclab._support.errors import InputError

MAX_FILE_BYTES = 20 * 10**9
_FOREIGN = (".xlsx", ".xls", ".xlsm", ".ods", ".zip", ".npz", ".pkl", ".pickle", ".json", ".h5", ".feather")


def read_table(data: Any, options: TextOptions) -> Table:
    if isinstance(data, str | os.PathLike):
        path = Path(data)
        files.check_readable(path, MAX_FILE_BYTES)
        if (suffix := path.suffix.lower()) in _FOREIGN:
            raise InputError(f"cannot read {suffix} files: save the table as CSV, Parquet or .npy")
        if suffix not in (".npy", ".parquet", ".pq"):
            _check_encoding(options.encoding)
            return read_delimited(path, options)
    if given := [key for key, value in vars(options).items() if value is not None]:
        raise InputError(f"{given[0]} applies to delimited text only: leave it out")
    if isinstance(data, str | os.PathLike):
        data = open_npy(path) if suffix == ".npy" else _read_parquet(path)
    return _from_frame(_as_frame(data))


def _check_encoding(encoding: str | None) -> None:
    try:
        "".encode(encoding or "utf-8")
    except (LookupError, TypeError, ValueError):
        raise InputError(f"unknown encoding {encoding!r}: try utf-8, cp1252, latin-1 or utf-16") from None


def _read_parquet(path: Path) -> pd.DataFrame:
    source, arguments = "read_parquet(?, hive_partitioning = false)", [engine.exact_path(path)]
    with engine.connection("give a complete Parquet file") as database:
        [(rows,)] = database.execute(f"SELECT count(*) FROM {source}", arguments).fetchall()
        check_size(rows, len(database.execute(f"DESCRIBE FROM {source}", arguments).fetchall()))
        return database.execute(f"FROM {source}", arguments).df()


def _as_frame(data: Any) -> pd.DataFrame:
    if isinstance(data, pd.DataFrame | pd.Series):
        return pd.DataFrame(data)
    try:
        array = np.asanyarray(data)
    except ValueError:
        raise InputError("the rows have different lengths: give a value or NaN for every column") from None
    if array.ndim not in (1, 2):
        what = f"an array of shape {array.shape}" if array.ndim else f"a {type(data).__name__}"
        raise InputError(
            f"cannot diagnose {what}: give a DataFrame, a file or an array of shape (rows, columns)"
        )
    check_size(len(array), array.shape[1] if array.ndim == 2 else 1)
    if array.dtype.kind in "iuf":
        array = np.ma.filled(array.astype(float, copy=False), np.nan)
    names = getattr(data, "columns", None)  # the tables of other libraries
    return pd.DataFrame(array, columns=names if isinstance(names, list) else None, copy=False)


def _from_frame(frame: pd.DataFrame) -> Table:
    check_size(*frame.shape)
    names = unique_names(" ".join(map(str, name)) if isinstance(name, tuple) else name for name in frame)
    columns = [_column(name, frame.iloc[:, place]) for place, name in enumerate(names)]
    if not isinstance(frame.index, pd.RangeIndex):
        for level, name in enumerate(frame.index.names):
            column = _column(str(name or "the index"), pd.Series(frame.index.get_level_values(level)))
            columns.append(dataclasses.replace(column, is_index=True))

    def cell(row: int, place: int) -> str:
        width = frame.shape[1]
        return str(
            frame.iat[row, place] if place < width else frame.index.get_level_values(place - width)[row]
        )

    return Table(columns, np.arange(len(frame)), "row", cell)


def _column(name: str, series: pd.Series) -> Column:
    if isinstance(series.dtype, pd.PeriodDtype):
        series = series.dt.to_timestamp()
    kind = series.dtype.kind
    if kind == "M":
        return Column(name, seconds(series), "date")
    if kind == "m":
        return Column(name, series.dt.total_seconds().to_numpy(float, na_value=np.nan), "time of day")
    if kind == "c":
        raise InputError(f"column {name} is complex: give its real and imaginary parts as two columns")
    if kind in "biuf":
        return Column(name, series.to_numpy(float, na_value=np.nan), "category" if kind == "b" else "number")
    is_category = isinstance(series.dtype, pd.CategoricalDtype)
    known = series.notna().to_numpy()
    texts = series[known].astype(str).str.strip()
    sample = texts.iloc[:: max(1, len(texts) // 100)]
    if sum(kind_of(text) == Kind.DATE for text in sample) > len(sample) / 2:
        return date_column(name, series.astype(object).where(known, ""))
    numbers = pd.to_numeric(texts, errors="coerce").to_numpy(float, na_value=np.nan, copy=True)
    unread = texts[np.isnan(numbers)].str.lower()
    numbers[np.isnan(numbers)] = np.select(
        [unread == "", unread.isin(MISSING_WORDS)], [np.nan, -np.inf], TEXT
    )
    values = np.full(len(series), np.nan)
    values[known] = numbers
    return Column(name, values, "category" if is_category else "number")
