"""This module holds the flags that the commands which read a series share."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated

from cyclopts import Group, Parameter, Token

from iclab._cli.flags import Flags, output

_COLUMNS_GROUP = Group("Columns", sort_key=1)
_TEXT_GROUP = Group("Delimited text (found from the file unless given)", sort_key=2)

_FILE = Parameter(
    help="Delimited text (.gz too), Parquet or .npy, with a row for each time step."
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
    """Return a flag that says how delimited text is laid out."""
    return Parameter(help=help, group=_TEXT_GROUP, converter=_as_typed)


_COLUMNS = _column_flag("The columns to use, as A,B. Default: all numbers but time.")
_EXCLUDE = _column_flag("Columns to leave out, as A,B.")
_MISSING = _column_flag("A code for a missing value, as in --missing=-200. Repeatable.")
_SERIES = _column_flag(
    "The columns that name the series of a long table, as A,B, or none. Default: found."
)
_TIME_FORMAT = _column_flag("How times are written, such as %d/%m/%Y. Default: found.")
_SEPARATOR = _text_flag("The mark between cells, or tab or space.")
_DECIMAL = _text_flag("The decimal mark: a point or a comma.")
_SKIP_ROWS = _text_flag("Lines to pass over at the top.")
_HEADER_ROWS = _text_flag("Lines in the header, names first; 0 if there is none.")
_MAX_ROWS = _text_flag("Lines of data to read.")
_ENCODING = _text_flag(
    "The text's encoding, such as cp1252 or utf-16. Default UTF-8; it is never guessed."
)


@Parameter(name="*")
@dataclass(frozen=True, kw_only=True)
class FileFlags(Flags):
    """These flags say how a series is read from its file."""

    columns: Annotated[list[str] | None, _COLUMNS] = None
    exclude: Annotated[list[str] | None, _EXCLUDE] = None
    missing: Annotated[list[str] | None, _MISSING] = None
    series: Annotated[list[str] | None, _SERIES] = None
    time_format: Annotated[str | None, _TIME_FORMAT] = None
    separator: Annotated[str | None, _SEPARATOR] = None
    decimal: Annotated[str | None, _DECIMAL] = None
    skip_rows: Annotated[int | None, _SKIP_ROWS] = None
    header_rows: Annotated[int | None, _HEADER_ROWS] = None
    max_rows: Annotated[int | None, _MAX_ROWS] = None
    encoding: Annotated[str | None, _ENCODING] = None


NO_FILE_FLAGS = FileFlags()
