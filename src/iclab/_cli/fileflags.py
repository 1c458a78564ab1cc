"""The flags that say how to read a series, for every command that reads one."""

from dataclasses import dataclass
from pathlib import Path
from typing import Annotated

from cyclopts import Group, Parameter

from iclab._cli.flags import Flags

_COLUMNS = Group("Columns", sort_key=1)
_TEXT = Group("Delimited text (found from the file unless given)", sort_key=2)

SeriesFile = Annotated[
    Path,
    Parameter(
        help="Delimited text (.gz too), Parquet or .npy, with a row for each time step."
    ),
]


def _choosing(text: str) -> Parameter:
    return Parameter(help=text, group=_COLUMNS, json_list=False)


def _reading(text: str) -> Parameter:
    """Numbers stay text, so that flags and Python share one validation."""
    return Parameter(
        help=text, group=_TEXT, converter=lambda _, tokens: tokens[-1].value
    )


@Parameter(name="*")
@dataclass(frozen=True, kw_only=True)
class FileFlags(Flags):
    columns: Annotated[
        list[str] | None,
        _choosing("A,B: the columns to use. Default: all numbers but time."),
    ] = None
    exclude: Annotated[list[str] | None, _choosing("A,B: columns to leave out.")] = None
    missing: Annotated[
        list[str] | None,
        _choosing("A code for a missing value, as in --missing=-200. Repeatable."),
    ] = None
    series: Annotated[
        list[str] | None,
        _choosing(
            "A,B: the columns that name the series of a long table, or none. Default: found."
        ),
    ] = None
    time_format: Annotated[
        str | None,
        _choosing("How times are written, such as %d/%m/%Y. Default: found."),
    ] = None
    separator: Annotated[str | None, _reading("One mark, tab or space.")] = None
    decimal: Annotated[
        str | None, _reading("The decimal mark: a point or a comma.")
    ] = None
    skip_rows: Annotated[int | None, _reading("Lines to pass over at the top.")] = None
    header_rows: Annotated[
        int | None, _reading("Lines in the header, names first; 0 if there is none.")
    ] = None
    max_rows: Annotated[int | None, _reading("Lines of data to read.")] = None
    encoding: Annotated[
        str | None,
        _reading("Such as cp1252 or utf-16. Default UTF-8; it is never guessed."),
    ] = None


NO_FILE_FLAGS = FileFlags()
