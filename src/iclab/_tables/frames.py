"""This module reads tables that have types: DataFrames, arrays and Parquet files."""

import glob
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from iclab._support.errors import InputError
from iclab._support.threads import core_count
from iclab._tables.cells import Kind, decimal_marks, kind_of
from iclab._tables.names import unique_names
from iclab._tables.sheets import Column, Sheet, check_size, number_column, text_column
from iclab._tables.times.seconds import to_seconds

if TYPE_CHECKING:
    import duckdb

_PARQUET_SOURCE = "read_parquet(?, hive_partitioning = false)"
# DuckDB cannot hand these types to pandas, so they are cast to its plain time of day.
_CASTS = {"TIME WITH TIME ZONE": "::TIME", "TIME_NS": "::TIME"}
# About this many cells show whether text holds dates, and which decimal mark it has.
_SAMPLE_CELLS = 500


def read_parquet(path: Path) -> pd.DataFrame:
    """Return the table in a Parquet file. DuckDB may read local files, and no more."""
    import duckdb

    config: dict[str, str | bool | int | float | list[str]] = {
        "autoinstall_known_extensions": False,
        "autoload_known_extensions": False,
        "threads": core_count(),
        "temp_directory": "",
    }
    with duckdb.connect(config=config) as database:
        try:
            return _query_parquet(database, path)
        except duckdb.OutOfMemoryException:
            raise MemoryError from None
        except (duckdb.Error, UnicodeError) as error:
            cause = str(error).splitlines()[0]
            raise InputError(
                f"cannot read the table ({cause}): give a complete Parquet file"
            ) from None


def _query_parquet(database: "duckdb.DuckDBPyConnection", path: Path) -> pd.DataFrame:
    """Check the size of a Parquet file's table, and then read it."""
    # DuckDB takes a path for a pattern.
    arguments = [glob.escape(str(path.absolute()))]

    def query(selection: str) -> "duckdb.DuckDBPyConnection":
        return database.execute(f"{selection} FROM {_PARQUET_SOURCE}", arguments)

    database.execute("SET enable_progress_bar = false")
    [(rows,)] = query("SELECT count(*)").fetchall()
    described = query("DESCRIBE").fetchall()
    check_size(rows, len(described))

    # Columns are chosen by their places, so that no name becomes a part of the query.
    names = []
    choices = []
    for place, (name, column_type, *_) in enumerate(described, start=1):
        names.append(name)
        choices.append(f"#{place}{_CASTS.get(column_type, '')}")
    frame = query(f"SELECT {', '.join(choices)}").df()
    return frame.set_axis(names, axis=1)


def read_frame(
    data: pd.DataFrame | pd.Series | ArrayLike, decimal: str | None
) -> Sheet:
    """Return a table in memory as a sheet, with its index as the last columns.

    `decimal` is the user's decimal mark for any columns of text.
    """
    frame = _as_frame(data)
    check_size(*frame.shape)
    written = [_joined_name(name) for name in frame]
    series = [frame.iloc[:, place] for place in range(len(written))]

    index = frame.index
    only_counts_rows = isinstance(index, pd.RangeIndex) and index.name is None
    if not only_counts_rows:
        for level, name in enumerate(index.names):
            written.append(name if name else "the index")
            series.append(pd.Series(index.get_level_values(level)))

    columns = {}
    for place, name in enumerate(unique_names(written)):
        column = _typed_column(name, series[place], decimal)
        columns[name] = column._replace(is_index=place >= frame.shape[1])
    return Sheet(columns, labels=np.arange(len(frame)), unit="row")


def _joined_name(name: object) -> object:
    """Return a column's name, with the parts joined if it has several levels."""
    return " ".join(map(str, name)) if isinstance(name, tuple) else name


def _as_frame(data: pd.DataFrame | pd.Series | ArrayLike) -> pd.DataFrame:
    """Return anything that NumPy takes for a vector or a matrix as a DataFrame."""
    if isinstance(data, pd.DataFrame | pd.Series):
        return pd.DataFrame(data)
    try:
        array = np.asanyarray(data)
    except ValueError:
        raise InputError(
            "the rows have different lengths: give a value or NaN for every column"
        ) from None
    if array.ndim not in (1, 2):
        what = f"an array of shape {array.shape}"
        if array.ndim == 0:
            what = f"a {type(data).__name__}"
        raise InputError(
            f"cannot read {what}: "
            "give a DataFrame, a file or an array of shape (rows, columns)"
        )

    check_size(len(array), array.shape[1] if array.ndim == 2 else 1)
    if array.dtype.kind in "iuf":
        array = np.ma.filled(array.astype(float, copy=False), np.nan)
    # The tables of other libraries list their names in this attribute.
    names = getattr(data, "columns", None)
    if not isinstance(names, list):
        names = None
    return pd.DataFrame(array, columns=names, copy=False)


def _typed_column(name: str, series: pd.Series, decimal: str | None) -> Column:
    """Return a column by its type: dates, durations, numbers or else text."""
    if isinstance(series.dtype, pd.PeriodDtype):
        series = series.dt.to_timestamp()
    # NumPy's kinds are M for dates, m for durations and c for complex numbers. Truth
    # values, signed and unsigned integers, and floats are b, i, u and f.
    kind = series.dtype.kind
    if kind == "M":
        zone = pd.DatetimeIndex(series).tz
        return number_column(to_seconds(series))._replace(kind="date", zone=zone)
    if kind == "m":
        seconds = series.dt.total_seconds().to_numpy(float, na_value=np.nan)
        return number_column(seconds)._replace(kind="time of day")
    if kind == "c":
        raise InputError(
            f"column {name} is complex: "
            "give its real and imaginary parts as two columns"
        )
    if kind in "biuf":
        return number_column(series.to_numpy(float, na_value=np.nan))
    return _untyped_column(series, decimal)


def _untyped_column(series: pd.Series, decimal: str | None) -> Column:
    """Return a column of text or of mixed objects, with any numbers in it read."""
    stride = len(series) // _SAMPLE_CELLS + 1
    sample = [str(cell).strip() for cell in series.iloc[::stride].dropna()]
    dates = sum(kind_of(cell) == Kind.DATE for cell in sample)
    if dates > len(sample) / 2:
        return text_column(series, decimal=None)
    if decimal is None:
        marks, _ = decimal_marks([sample], separator="")
        decimal = marks[0]
    return text_column(series, decimal)
