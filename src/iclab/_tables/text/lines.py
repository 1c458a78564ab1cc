"""This module opens a text file, and gives its lines with their numbers."""

import csv
import gzip
import re
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from itertools import chain, islice
from pathlib import Path
from typing import TextIO

from iclab._support.errors import InputError
from iclab._tables.cells import SPREADSHEET_ERROR
from iclab._tables.options import NeedsOption, ReadOptions

# The lines of a file are numbered from 1, as an editor shows them.
NumberedLine = tuple[int, str]

# A comment starts like "# note", "% note", "@ title", "// note" or ARFF's "@data". An
# error cell such as #N/A starts none.
COMMENT = re.compile(
    rf" *(?!{SPREADSHEET_ERROR})(#[#!@%]*|(%+|@|//)\s|@(?=(?i:attr|relat|data|type)))"
)
# Only a line that starts with one of these needs the test of that pattern.
COMMENT_STARTS = " #%@/"
# A line ends within a quoted cell, as in: 1,"first part
_OPENS_CELL = re.compile(r'(^|[,;\t|]) *"([^"]|"")*+$')
# A line brings the end of such a cell, as in: second part",2
_CLOSES_CELL = re.compile(r'([^"]|"")*+" *([,;\t|]|$)')

# This many characters bound the memory that a file without line breaks can take.
_LONGEST_LINE = 10**6
# A quote that stays open for more lines is taken for a mistake.
_MOST_LINES_IN_A_CELL = 50
# The head of a file, which shows its layout, ends at the first of these limits. A
# longer head would allow a longer preamble, and make every file slower to read.
_HEAD_LINES = 500
_HEAD_CHARACTERS = 1_500_000

_DAMAGED = (gzip.BadGzipFile, EOFError, zlib.error, csv.Error, PermissionError)


@contextmanager
def numbered_lines(
    path: Path, options: ReadOptions, longest: int = _LONGEST_LINE
) -> Iterator[Iterator[NumberedLine]]:
    """Open a file, and give its lines after those that the options skip.

    The lines of a quoted cell are joined, under the number of the first. A line of
    `longest` characters is refused.
    """
    with _open_text(path, options) as stream:
        lines = iter(partial(stream.readline, longest), "")
        first = next(lines, "").removeprefix("\N{BYTE ORDER MARK}")
        numbered = enumerate(chain([first], lines), start=1)
        wanted = islice(numbered, options.skip_rows, None)
        yield _with_whole_cells(wanted, longest)


def read_head(lines: Iterator[NumberedLine]) -> list[NumberedLine]:
    """Take enough lines to find the layout, however many comments come first."""
    head = []
    count = 0
    characters = 0
    for number, line in lines:
        if "\0" in line:
            raise NeedsOption(
                f"line {number} holds a zero byte, "
                "so this is not text or its encoding is another",
                "save the table as CSV or Parquet, or try --encoding utf-16-le",
            )
        head.append((number, line))
        characters += len(line)
        if not COMMENT.match(line):
            count += 1
        if count >= _HEAD_LINES or characters >= _HEAD_CHARACTERS:
            break
    return head


def count_rows(path: Path, options: ReadOptions, first_line: int, limit: int) -> int:
    """Count the lines from `first_line` on, which is far faster than reading them.

    The count stops once it is past the limit, and at a line that is too long.
    """
    most = limit + 1 if options.max_rows is None else options.max_rows
    rows = 1 - first_line
    with _open_text(path, options) as stream:
        while rows < most:
            breaks = stream.read(_LONGEST_LINE).count("\n")
            if not breaks:
                break
            rows += breaks
    return min(rows, most)


@contextmanager
def _open_text(path: Path, options: ReadOptions) -> Iterator[TextIO]:
    """Open plain or gzipped text, and explain any failure to read it."""
    encoding = "utf-8" if options.encoding is None else options.encoding
    opener = gzip.open if path.suffix.lower() == ".gz" else open
    try:
        with opener(path, "rt", encoding=encoding) as stream:
            yield stream
    except UnicodeError:
        remedy = "name its encoding, as in --encoding cp1252 or utf-16"
        raise NeedsOption(f"{path} is not {encoding} text", remedy) from None
    except _DAMAGED as error:
        raise InputError(
            f"cannot read {path} as delimited text ({error}): save it again"
        ) from None


def _with_whole_cells(
    lines: Iterator[NumberedLine], longest: int
) -> Iterator[NumberedLine]:
    """Yield the lines, with each quoted cell joined into one line."""
    for number, line in lines:
        if '"' in line and _ends_within_cell(line):
            line = _joined_with_rest(number, line, lines)
        if len(line) >= longest:
            raise InputError(
                f"line {number} is over the limit of {longest:,} characters: "
                "transpose the rows"
            )
        yield number, line


def _has_open_quote(line: str) -> bool:
    return line.count('"') % 2 == 1


def _ends_within_cell(line: str) -> bool:
    if not _has_open_quote(line):
        return False
    return bool(_OPENS_CELL.search(line)) and not COMMENT.match(line)


def _joined_with_rest(number: int, line: str, later: Iterator[NumberedLine]) -> str:
    """Return the line together with the later lines that complete its last cell."""
    for _, following in islice(later, _MOST_LINES_IN_A_CELL):
        has_lone_quote = '"' in following.replace('""', "")
        if has_lone_quote and not _CLOSES_CELL.match(following):
            break
        line = f"{line.rstrip()} {following}"
        if not _has_open_quote(line):
            return line
    raise InputError(
        f"a quote opens a cell on line {number} and does not close it: remove it"
    )
