"""This module finds what separates the cells of a line, and divides lines by it."""

import csv
import re
from collections.abc import Sequence
from itertools import pairwise, zip_longest
from typing import NamedTuple

from iclab._tables.cells import Kind, kind_of, without_flag
from iclab._tables.options import SPACES, NeedsOption

# Of two marks that divide a file equally well, the earlier one is taken.
_MARKS = ("\t", ";", "|", ",")
# The separator is judged on about this many lines, cut to this many characters. Larger
# samples would be surer, and slower.
_SAMPLE_LINES = 40
_SAMPLE_CHARACTERS = 5000
# A file may have one column if this share of its lines read as one number each.
_SINGLE_NUMBER_SHARE = 0.9
# Uneven spaces are the separator only if they find this many times as many digits.
_SPACES_ADVANTAGE = 1.1
# Between spaces, one row in so many may have too many cells by mistake.
_ROWS_PER_FAULT = 50
# A message quotes at most this many characters of a line.
_LONGEST_QUOTATION = 40

# One space lies next to a letter, as in "New York", and so perhaps within a cell.
_SPACE_IN_PHRASE = re.compile(r"[^\W\d] \S|\S [^\W\d]")
# This finds the blanks between columns in a picture of the lines, such as "xx  xxx".
_GAP = re.compile("(?<=x) +(?=x)")


def split(line: str, separator: str) -> list[str]:
    """Return the cells of a line, which may keep their padding."""
    if '"' not in line:
        return line.split(None if separator == SPACES else separator)
    text = " ".join(line.split()) if separator == SPACES else line.rstrip("\n")
    return next(csv.reader([text], delimiter=separator, skipinitialspace=True))


class Splitter(NamedTuple):
    """This class divides the lines of one table into cells.

    Runs of spaces leave no trace of a blank cell, so the last two attributes help.

    Attributes:
        separator: The mark between two cells.
        width: The number of cells in a full row.
        is_strict: Whether exactly one space lies between two cells, even blank ones.
        cuts: The places in a line that lie between columns, if the columns are aligned.
    """

    separator: str
    width: int
    is_strict: bool = False
    cuts: Sequence[int] = ()

    def __call__(self, line: str) -> list[str]:
        """Return the cells of a line."""
        cells = split(line, self.separator)
        if self.is_strict and len(cells) < self.width == line.count(" ") + 1:
            return line.split(" ")
        if self.cuts and (len(cells) != self.width or _SPACE_IN_PHRASE.search(line)):
            aligned = self._by_alignment(line)
            # The count of words grows if a cut runs through one of them.
            if sum(len(cell.split()) for cell in aligned) == len(cells):
                return aligned
        return cells

    def _by_alignment(self, line: str) -> list[str]:
        line = line.expandtabs()
        return [line[start:stop] for start, stop in pairwise([0, *self.cuts, None])]


def find_separator(lines: Sequence[str], decimal: str | None) -> str:
    """Return the mark that leaves the most digits in cells that are numbers.

    A table of one column gets ";", which divides none of its lines. `decimal` is the
    decimal mark, if the user gave one.
    """
    lines = [line[:_SAMPLE_CHARACTERS] for line in lines]
    # The first quarter is passed over, because it may be a preamble.
    sample = lines[len(lines) // 4 :: max(1, len(lines) // _SAMPLE_LINES)]
    rows = {}
    digits = {}
    for mark in (*_MARKS, SPACES):
        rows[mark] = [split(line, mark) for line in sample]
        digits[mark] = sum(map(_digits_in_numbers, rows[mark]))

    marks = [mark for mark in _MARKS if digits[mark] and _are_divided(rows[mark])]
    if marks == [","]:
        # If the comma is known to be the decimal mark, it loses a tie with spaces.
        wins_tie = digits[","] == digits[SPACES] and decimal != ","
        if digits[","] > digits[SPACES] or wins_tie:
            return "," if decimal else _comma_or_one_column(lines, sample)
    elif marks:
        return max(marks, key=lambda mark: digits[mark])

    if _are_evenly_spaced(rows[SPACES], lines):
        return SPACES
    return SPACES if digits[SPACES] > _SPACES_ADVANTAGE * digits[";"] else ";"


def _digits_in_numbers(row: list[str]) -> int:
    """Count the digits in those cells of a row that are numbers."""
    bare = (without_flag(cell.strip()) for cell in row)
    numeric = [cell for cell in bare if kind_of(cell) == Kind.NUMBER]
    return sum(map(str.isdigit, "".join(numeric)))


def _are_divided(rows: list[list[str]]) -> bool:
    """Return whether most of the rows have several cells."""
    return sum(len(row) > 1 for row in rows) > len(rows) / 2


def _comma_or_one_column(lines: list[str], sample: list[str]) -> str:
    """Return the separator for lines such as 12,5, which are two numbers or one."""
    single_numbers = [
        index
        for index, line in enumerate(lines)
        if kind_of(line.strip()) == Kind.NUMBER
    ]
    if len(lines) < 3 or not single_numbers:
        return ","
    first = single_numbers[0]
    if len(single_numbers) < _SINGLE_NUMBER_SHARE * (len(lines) - first):
        return ","

    # If commas set off thousands, their count would vary with the size of the number.
    comma_counts = {line.count(",") for line in sample}
    have_points = all("." in line for line in sample)
    if len(comma_counts) == 1 and (max(comma_counts) > 1 or have_points):
        return ","

    if first > 0:
        header = lines[first - 1]
        return "," if "," in header else ";"
    example = max(sample, key=len).strip()[:_LONGEST_QUOTATION]
    cause = f"{example!r} may be two numbers or one with a decimal comma"
    raise NeedsOption(cause, "settle it with --separator , or --decimal ,")


def _are_evenly_spaced(rows: list[list[str]], lines: list[str]) -> bool:
    """Return whether the rows all have the same number of words, and several.

    Two words, as in 1 250, may be one number, unless the first line has two as well.
    """
    counts = {len(row) for row in rows}
    if len(counts) != 1:
        return False
    count = counts.pop()
    return count > 2 or (count == 2 and len(lines[0].split()) == 2)


def find_spacing(lines: Sequence[str]) -> Splitter:
    """Return how spaces divide these rows of a table.

    There is one space between cells, or the columns are aligned, or else each word is a
    cell.
    """
    counts = sorted(len(split(line, SPACES)) for line in lines)
    most = counts[-1]
    if all(line.count(" ") == most - 1 for line in lines):
        return Splitter(SPACES, most, is_strict=True)

    cuts = _places_between_columns(lines)
    if cuts and '"' not in lines[-1]:
        aligned = Splitter(SPACES, len(cuts) + 1, cuts=cuts)
        cells = (cell for line in lines for cell in aligned(line))
        if not any(map(_holds_several_values, cells)):
            return aligned

    faults = len(counts) // _ROWS_PER_FAULT
    return Splitter(SPACES, counts[-1 - faults])


def _places_between_columns(lines: Sequence[str]) -> list[int]:
    """Return the middle of each stretch that is blank in all of the lines."""
    expanded = [line.expandtabs() for line in lines]
    picture = "".join(
        " " if "".join(characters).isspace() else "x"
        for characters in zip_longest(*expanded, fillvalue=" ")
    )
    return [(gap.start() + gap.end()) // 2 for gap in _GAP.finditer(picture)]


def _holds_several_values(cell: str) -> bool:
    """Return whether a cell is like "1.5 NA", which shows that a cut is lacking."""
    words = cell.split()
    if len(words) < 2:
        return False
    return all(kind_of(word) in (Kind.NUMBER, Kind.MISSING) for word in words)
