"""This module reads a Parquet file into a DataFrame, without needing pyarrow.

DuckDB reads the values. Parquet itself has no type for a time zone, a duration, a
period or a category, so pandas, polars and Arrow store those in an Arrow schema beside
the table. DuckDB passes over that schema, and nanoarrow reads it.
"""

import base64
import glob
import json
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from iclab._support.errors import InputError
from iclab._support.threads import core_count
from iclab._tables.sheets import check_size

if TYPE_CHECKING:
    import duckdb
    import nanoarrow

_SOURCE = "read_parquet(?, hive_partitioning = false)"
_SCHEMA_QUERY = "SELECT value FROM parquet_kv_metadata(?) WHERE key = 'ARROW:schema'"
# DuckDB cannot hand these types to pandas, so they are cast to its plain time of day.
_CASTS = {"TIME WITH TIME ZONE": "::TIME", "TIME_NS": "::TIME"}
_UNITS = {"SECOND": "s", "MILLI": "ms", "MICRO": "us", "NANO": "ns"}
# NumPy and pandas take the least 64-bit integer for "not a time".
_NOT_A_TIME = np.iinfo(np.int64).min


def read_parquet(path: Path) -> pd.DataFrame:
    """Return the table in a Parquet file. DuckDB may read local files, and no more."""
    import duckdb

    config: dict[str, str | bool | int | float | list[str]] = {
        "autoinstall_known_extensions": False,
        "autoload_known_extensions": False,
        "threads": core_count(),
        "temp_directory": "",
    }
    # DuckDB takes a path for a pattern.
    arguments = [glob.escape(str(path.absolute()))]
    with duckdb.connect(config=config) as database:
        try:
            frame = _read_values(database, arguments)
            schemas = database.execute(_SCHEMA_QUERY, arguments).fetchall()
        except duckdb.OutOfMemoryException:
            raise MemoryError from None
        except (duckdb.Error, UnicodeError) as error:
            cause = str(error).splitlines()[0]
            raise InputError(
                f"cannot read the table ({cause}): give a complete Parquet file"
            ) from None
    if not schemas:
        return frame
    [(schema,)] = schemas
    return _with_stored_types(frame, schema)


def _read_values(
    database: "duckdb.DuckDBPyConnection", arguments: list[str]
) -> pd.DataFrame:
    """Check the size of a Parquet file's table, and then read it."""

    def query(selection: str) -> "duckdb.DuckDBPyConnection":
        return database.execute(f"{selection} FROM {_SOURCE}", arguments)

    database.execute("SET enable_progress_bar = false")
    # DuckDB would otherwise give times in the zone of the machine.
    database.execute("SET TimeZone = 'UTC'")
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


def _with_stored_types(frame: pd.DataFrame, encoded_schema: bytes) -> pd.DataFrame:
    """Return the table with the types that an Arrow schema gives its columns."""
    import nanoarrow

    try:
        message = base64.b64decode(encoded_schema)
        with nanoarrow.ArrayStream.from_readable(message) as stream:
            fields = list(stream.schema.fields)
        for place, field in zip(range(frame.shape[1]), fields, strict=True):
            frame.isetitem(place, _as_stored(frame.iloc[:, place], field))
    except (RuntimeError, ValueError, KeyError) as error:
        raise InputError(
            f"cannot read the types that the Parquet file stores ({error}): "
            "read it with pandas or polars, and give the DataFrame"
        ) from None
    return frame


def _as_stored(column: pd.Series, field: "nanoarrow.Schema") -> pd.Series:
    """Return a column with the type of its field in the Arrow schema."""
    extension = field.extension
    if extension is not None and extension.name == "pandas.period":
        frequency = json.loads(extension.metadata)["freq"]
        ordinals = column.to_numpy(np.int64, na_value=_NOT_A_TIME)
        return pd.Series(pd.PeriodIndex.from_ordinals(ordinals, freq=frequency))
    if field.type.name == "DURATION":
        counts = column.to_numpy(np.int64, na_value=_NOT_A_TIME)
        return pd.Series(counts.view(f"timedelta64[{_UNITS[field.unit.name]}]"))
    if field.type.name == "TIMESTAMP" and field.timezone:
        return pd.to_datetime(column, utc=True).dt.tz_convert(field.timezone)
    if field.type.name == "DICTIONARY":
        return column.astype("category")
    return column
