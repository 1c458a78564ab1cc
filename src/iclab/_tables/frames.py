"""This module reads tables in memory: those of pandas, polars and Arrow, and arrays.

A column keeps the type that its source gave it. Only a column of strings is read as
text is, since it may hold dates or numbers that nobody has converted.
"""

import datetime
import re
from numbers import Real
from typing import TYPE_CHECKING, Protocol, TypeAlias

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from iclab._support.errors import InputError
from iclab._tables.cells import Kind, decimal_marks, kind_of
from iclab._tables.names import unique_names
from iclab._tables.sheets import Column, Sheet, check_size, number_column, text_column
from iclab._tables.times.seconds import HOUR, MINUTE, to_seconds

if TYPE_CHECKING:
    import polars

# About this many cells show whether text holds dates, and which decimal mark it has.
_SAMPLE_CELLS = 500
# `infer_dtype` of pandas has these names for a column of objects that are all numbers.
_NUMBER_TYPES = ("integer", "floating", "mixed-integer-float", "decimal", "boolean")
# A string such as 007 is a code, although it could be read as a number.
_PADDED_CODE = re.compile(r"0\d+")
# This is a date that starts with its day and its month, in either order.
_DAY_AND_MONTH = re.compile(r"(\d\d?)[-/.](\d\d?)[-/.]\d\d")
_LAST_MONTH = 12
# Fewer dates that are stored as text may be slips of a typist.
_FEWEST_TEXT_DATES = 5


class ArrowTable(Protocol):
    """This is any table that follows Arrow's interface, as those of polars do."""

    def __arrow_c_stream__(self, requested_schema: object = None) -> object: ...


TableInMemory: TypeAlias = pd.DataFrame | pd.Series | ArrowTable | ArrayLike


def read_frame(data: TableInMemory, decimal: str | None) -> Sheet:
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
        column = typed_column(name, series[place], decimal)
        columns[name] = column._replace(is_index=place >= frame.shape[1])
    return Sheet(columns, labels=np.arange(len(frame)), unit="row")


def _joined_name(name: object) -> object:
    """Return a column's name, with the parts joined if it has several levels."""
    return " ".join(map(str, name)) if isinstance(name, tuple) else name


def _as_frame(data: TableInMemory) -> pd.DataFrame:
    """Return a table of any library as a DataFrame of pandas, with the same types."""
    if isinstance(data, pd.DataFrame | pd.Series):
        return pd.DataFrame(data)
    library = type(data).__module__.partition(".")[0]
    if library == "polars":
        return _from_polars(data)
    # A single column of Arrow has a `type`, and NumPy takes it for a vector.
    is_one_column = library == "pyarrow" and hasattr(data, "type")
    if hasattr(data, "__arrow_c_stream__") and not is_one_column:
        return _from_arrow(data)
    return _from_array(data)


def _from_polars(data: object) -> pd.DataFrame:
    """Return a table of polars. Its own `to_pandas` would need pyarrow."""
    import polars

    if isinstance(data, polars.Series):
        data = data.to_frame()
    if not isinstance(data, polars.DataFrame):
        raise InputError(
            f"cannot read a {type(data).__name__} of polars: give a DataFrame, such as "
            "collect() returns"
        )
    check_size(*data.shape)
    return pd.DataFrame({each.name: _from_polars_column(each) for each in data})


def _from_polars_column(column: "polars.Series") -> pd.Series:
    """Return a column of polars with the types that NumPy lacks restored."""
    import polars

    dtype = column.dtype
    if dtype.is_nested() or str(dtype).endswith("Int128"):
        return pd.Series(column.to_list(), dtype=object)
    series = pd.Series(column.to_numpy())
    if isinstance(dtype, polars.Datetime) and dtype.time_zone is not None:
        return series.dt.tz_localize("UTC").dt.tz_convert(dtype.time_zone)
    if isinstance(dtype, polars.Categorical | polars.Enum):
        return series.astype("category")
    return series


def _from_arrow(data: object) -> pd.DataFrame:
    """Return a table that follows Arrow's interface."""
    try:
        import pyarrow
    except ImportError:
        raise InputError(
            f"reading a {type(data).__name__} needs pyarrow: install that, or give a "
            "DataFrame of pandas or polars"
        ) from None
    table = pyarrow.table(data)
    check_size(*table.shape)
    return table.to_pandas(date_as_object=False)


def _from_array(data: TableInMemory) -> pd.DataFrame:
    """Return anything that NumPy takes for a vector or a matrix as a DataFrame."""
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


def typed_column(name: str, series: pd.Series, decimal: str | None) -> Column:
    """Return a column by its type: categories, dates, durations, numbers or objects."""
    if isinstance(series.dtype, pd.CategoricalDtype):
        return _category_column(name, series, decimal)
    if series.dtype == object:
        series = series.infer_objects()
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
        return number_column(seconds)._replace(kind="duration")
    if kind == "c":
        raise InputError(
            f"column {name} is complex: "
            "give its real and imaginary parts as two columns"
        )
    if kind in "biuf":
        column = number_column(series.to_numpy(float, na_value=np.nan))
        # A float cannot hold every digit of a long integer that names a series.
        return column if kind == "f" else column._replace(written=series.array)
    return _object_column(name, series.to_numpy(object, na_value=None), decimal)


def _category_column(name: str, series: pd.Series, decimal: str | None) -> Column:
    """Return a column of categories, which may also be dates or truth values."""
    codes = series.cat.codes.to_numpy()
    categories = pd.Series(series.cat.categories)
    # The code of a missing value is -1, which picks the blank that is added here.
    with_blank = categories.astype(object).reindex(range(len(categories) + 1))
    column = typed_column(name, with_blank, decimal)
    column = column._replace(written=with_blank.to_numpy())
    return column.take(codes)._replace(is_category=column.kind == "number")


def _object_column(name: str, cells: np.ndarray, decimal: str | None) -> Column:
    """Return a column of Python's objects, in which None is an empty cell."""
    is_filled = pd.notna(cells)
    filled = cells[is_filled]
    held = pd.api.types.infer_dtype(filled)
    values = np.full(len(cells), np.nan)
    if held in _NUMBER_TYPES:
        values[is_filled] = filled.astype(float)
        return number_column(values)._replace(written=cells)
    if held == "time":
        values[is_filled] = list(map(_since_midnight, filled))
        return number_column(values)._replace(kind="time of day")
    if held == "date" and not any(getattr(cell, "tzinfo", None) for cell in filled):
        values[is_filled] = to_seconds(pd.Series(filled.astype("datetime64[us]")))
        return number_column(values)._replace(kind="date")
    if held == "string":
        return _string_column(cells, decimal)

    _refuse_swapped_dates(name, filled)
    # Numbers stay as they are, and everything else is read from its text.
    is_number = is_filled & [isinstance(cell, Real) for cell in cells]
    texts = np.full(len(cells), None)
    texts[is_filled] = list(map(as_text, filled))
    # The numbers stand in as 0, so that the text 1,250 among them is in doubt.
    column = _string_column(np.where(is_number, np.array("0", object), texts), decimal)
    values[is_number] = cells[is_number].astype(float)
    values[np.isinf(values)] = np.nan
    values = np.where(is_number, values, column.values)
    return column._replace(values=values, written=texts)


def _refuse_swapped_dates(name: str, cells: np.ndarray) -> None:
    """Refuse dates that a spreadsheet has read with the day and the month swapped.

    Where 05/01/2024 has become the first of May, 13/01/2024 has remained text. So all
    the dates then have a day up to 12, and all the texts have a later one.
    """
    days = {cell.day for cell in cells if isinstance(cell, datetime.date)}
    if len(days) < 2 or max(days) > _LAST_MONTH:
        return
    texts = [cell for cell in cells if isinstance(cell, str)]
    dates = list(filter(None, map(_DAY_AND_MONTH.match, texts)))
    if len(dates) < _FEWEST_TEXT_DATES:
        return
    if all(max(map(int, date.groups())) > _LAST_MONTH for date in dates):
        raise InputError(
            f"{name} has dates up to the 12th of a month, and only text such as "
            f"{dates[0].string} for later days, so a spreadsheet has probably swapped "
            "days and months: give the original text file, or import it again with "
            "the right order of day and month"
        )


def as_text(cell: object) -> str:
    """Return an object as text, in which a whole number has no decimal point."""
    if not pd.api.types.is_scalar(cell):
        # The text of a list such as [1, 2] would pass for a date.
        return f"a {type(cell).__name__}"
    return str(cell).removesuffix(".0") if isinstance(cell, float) else str(cell)


def _since_midnight(time: datetime.time) -> float:
    second = time.second + time.microsecond / 1e6
    return HOUR * time.hour + MINUTE * time.minute + second


def _string_column(cells: np.ndarray, decimal: str | None) -> Column:
    """Return a column of strings, with any numbers in it read."""
    strings = pd.Series(cells, dtype=object)
    filled = strings.dropna()
    stride = len(filled) // _SAMPLE_CELLS + 1
    sample = [cell.strip() for cell in filled.iloc[::stride]]
    dates = sum(kind_of(cell) == Kind.DATE for cell in sample)
    if dates > len(sample) / 2:
        return text_column(strings, decimal=None)
    if decimal is None:
        marks, _ = decimal_marks([sample], separator="")
        decimal = marks[0]
    are_codes = any(map(_PADDED_CODE.fullmatch, sample))
    return text_column(strings, decimal)._replace(is_category=are_codes)
