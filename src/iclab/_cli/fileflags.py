"""This module holds the flags that the commands which read a series share."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated

from cyclopts import Group, Parameter, Token

from iclab._cli.flags import Flags, output

_COLUMNS_GROUP = Group("Reading: columns and rows", sort_key=2)
_TEXT_GROUP = Group("Reading: the layout of the file, found unless given", sort_key=3)

_FILE = Parameter(
    help="The table, with a row for each time step. It may be CSV or other delimited "
    "text (.gz too), an Excel workbook, Parquet or .npy."
)
SeriesFile = Annotated[Path, _FILE]
ReportPlot = Annotated[
    Path | None, output("--plot", "Draw the report to this .png, .pdf or .svg file.")
]


def _column_flag(help: str) -> Parameter:
    """Return a flag that says which columns to use, or what their cells mean."""
    return Parameter(help=help, group=_COLUMNS_GROUP, json_list=False)


def _as_typed(kind: object, tokens: Sequence[Token]) -> str:
    """Keep a flag's value as text, so that flags and Python share one validation."""
    return tokens[-1].value


def _text_flag(help: str) -> Parameter:
    """Return a flag that says how a file is laid out."""
    return Parameter(help=help, group=_TEXT_GROUP, converter=_as_typed)


_COLUMNS = _column_flag(
    "The columns to use, written as A,B. By default, all are used that hold numbers or "
    "a few categories and do not tell the time."
)
_EXCLUDE = _column_flag("The columns to leave out, written as A,B.")
_MISSING = _column_flag(
    "A number or a word that stands for a missing value, as in --missing=-200. Repeat "
    "the flag for each one."
)
_REPLACE = _column_flag(
    "A cell's text and the number that it stands for, as in --replace T=0.005. Repeat "
    "the flag for each one."
)
_SERIES = _column_flag(
    "The columns that say which series a row belongs to, written as A,B, or none if "
    "the table is one series. They are found unless given."
)
_TIME_FORMAT = _column_flag(
    "How the times are written, such as %d/%m/%Y. It is found unless given."
)
_SUM_BY = _column_flag(
    "Add up rows of transactions by minute, hour, day, week, month, quarter or year. "
    "With none, each row is one time step."
)
_ABSENT = _column_flag(
    "What a time step without a row means: zero, as for a day without sales, or "
    "unknown."
)
_SHEET = _text_flag("The sheet of a workbook, by its name or by its number from 1.")
_SEPARATOR = _text_flag("The mark between the cells of a text file, or tab or space.")
_DECIMAL = _text_flag("The decimal mark, which is a point or a comma.")
_SKIP_ROWS = _text_flag("The number of lines to pass over at the top.")
_HEADER_ROWS = _text_flag(
    "The number of lines in the header, or 0 if there is none. The first of them holds "
    "the names."
)
_MAX_ROWS = _text_flag("The number of lines of data to read.")
_ENCODING = _text_flag(
    "The encoding of a text file, such as cp1252 or utf-16. The default is UTF-8, and "
    "no other is guessed."
)


@Parameter(name="*")
@dataclass(frozen=True, kw_only=True)
class FileFlags(Flags):
    """These flags say how a series is read from its file."""

    columns: Annotated[list[str] | None, _COLUMNS] = None
    exclude: Annotated[list[str] | None, _EXCLUDE] = None
    missing: Annotated[list[str] | None, _MISSING] = None
    replace: Annotated[list[str] | None, _REPLACE] = None
    series: Annotated[list[str] | None, _SERIES] = None
    time_format: Annotated[str | None, _TIME_FORMAT] = None
    sum_by: Annotated[str | None, _SUM_BY] = None
    absent: Annotated[str | None, _ABSENT] = None
    sheet: Annotated[str | None, _SHEET] = None
    separator: Annotated[str | None, _SEPARATOR] = None
    decimal: Annotated[str | None, _DECIMAL] = None
    skip_rows: Annotated[int | None, _SKIP_ROWS] = None
    header_rows: Annotated[int | None, _HEADER_ROWS] = None
    max_rows: Annotated[int | None, _MAX_ROWS] = None
    encoding: Annotated[str | None, _ENCODING] = None


NO_FILE_FLAGS = FileFlags()
