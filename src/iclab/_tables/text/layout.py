"""This module finds where the rows of a table begin, and what each column holds."""

import re
import statistics
from collections import Counter
from collections.abc import Sequence
from itertools import groupby, pairwise, zip_longest
from typing import NamedTuple

from iclab._support.caveats import Caveat
from iclab._support.errors import InputError
from iclab._tables.cells import Kind, kind_of, without_flag
from iclab._tables.names import are_numbered_periods
from iclab._tables.options import SPACES, ReadOptions
from iclab._tables.text.lines import COMMENT, NumberedLine
from iclab._tables.text.separators import Splitter, find_separator, find_spacing, split

SKIPPED_ROWS = Caveat(
    "skipped-rows",
    "Lines of a table were taken for a title, codes, totals or a footer.",
    "Check that they hold no data.",
)

# A stretch of this many rows is the table. A shorter one above it is metadata.
_FEWEST_TABLE_ROWS = 5
# A word that comes this often in a single column, such as T, stands for a value.
_FEWEST_RECURRENCES = 5
# A name such as 3M, for a rate over three months, looks like a number with a scale.
_NAME_LIKE_NUMBER = re.compile(r"\d+[KMB]")


class HeadLine(NamedTuple):
    """This class holds one of the first lines of a file, divided into cells.

    `kinds` says what each cell holds. A comment has no cells. The methods compare the
    line with `usual`, which says what each column of the table holds.
    """

    number: int
    text: str
    cells: list[str]
    kinds: list[Kind]

    @classmethod
    def of(cls, number: int, text: str, cells: list[str]) -> "HeadLine":
        """Return the line with its cells stripped, and their kinds found."""
        cells = [cell.strip() for cell in cells]
        kinds = [kind_of(without_flag(cell)) for cell in cells]
        values = [
            cell
            for cell, kind in zip(cells, kinds, strict=True)
            if kind in (Kind.NUMBER, Kind.DATE)
        ]
        if len(cells) > 1 and all(map(_NAME_LIKE_NUMBER.fullmatch, values)):
            kinds = [Kind.TEXT if kind == Kind.NUMBER else kind for kind in kinds]
        return cls(number=number, text=text, cells=cells, kinds=kinds)

    def kinds_under(self, usual: list[Kind], *wanted: Kind) -> Counter[Kind]:
        """Count what the line holds in the columns that are of a wanted kind."""
        pairs = zip(self.kinds, usual, strict=False)
        return Counter(own for own, of_column in pairs if of_column in wanted)

    def is_words(self, usual: list[Kind]) -> bool:
        """Return whether the line is a title or a header rather than data.

        Such a line has more words than numbers where numbers belong, and no date where
        dates belong.
        """
        if self.kinds_under(usual, Kind.DATE)[Kind.DATE]:
            return False
        held = self.kinds_under(usual, Kind.NUMBER)
        words = held[Kind.TEXT] + held[Kind.DATE]
        if words == 0 and Kind.TEXT in self.kinds:
            words = 1
        return words > held[Kind.NUMBER]

    def fits(self, usual: list[Kind]) -> bool:
        """Return whether the line is a row of the table beyond doubt."""
        for_numbers = self.kinds_under(usual, Kind.NUMBER)
        for_dates = self.kinds_under(usual, Kind.DATE)
        if for_numbers[Kind.TEXT] or for_dates[Kind.TEXT] or for_dates[Kind.NUMBER]:
            return False
        if any(self.cells[len(usual) :]):
            return False
        filled_cells = len(self.cells) - self.cells.count("")
        filled_columns = len(usual) - usual.count(Kind.EMPTY)
        return filled_cells > filled_columns / 2


class Layout(NamedTuple):
    """This class holds what the first lines of a file show about its table.

    Attributes:
        split: The function that divides a line into cells.
        above: The lines before the first row, comments included.
        rows: The first rows of the table.
        kinds: What each column holds.
        years: The header, if it has years where the rows have numbers.
    """

    split: Splitter
    above: list[HeadLine]
    rows: list[HeadLine]
    kinds: list[Kind]
    years: HeadLine | None


def find_layout(head: Sequence[NumberedLine], options: ReadOptions) -> Layout | None:
    """Return the layout that the head of a file shows, or None if it has no number."""
    texts = {
        number: text
        for number, text in head
        if text.strip() and not COMMENT.match(text)
    }
    separator = options.separator
    if separator is None:
        separator = find_separator(list(texts.values()), options.decimal)
    lines = [
        HeadLine.of(number, text, split(text, separator))
        for number, text in texts.items()
    ]

    numeric = [line for line in lines if Kind.NUMBER in line.kinds]
    numeric = numeric[: options.max_rows]
    if not numeric:
        return None
    last_number = numeric[-1].number
    lines = [line for line in lines if any(line.cells) and line.number <= last_number]

    # Of two widths that are equally common, that of the later line is taken.
    width = statistics.mode(len(line.cells) for line in reversed(numeric))
    if width == 1:
        lines = _with_recurring_words_as_gaps(lines)
    splitter = Splitter(separator, width)
    kinds = _usual_kinds([line for line in numeric if len(line.cells) == width])
    years = None if options.header_rows == 0 else _line_of_years(numeric, width)
    start = _first_row(lines, kinds) if years is None else lines.index(years) + 1
    rows = lines[start:]
    if separator == SPACES:
        splitter = _spacing_of(rows, kinds)
        rows = [HeadLine.of(row.number, row.text, splitter(row.text)) for row in rows]
        kinds = _usual_kinds(rows)[: splitter.width]

    comments = [
        HeadLine(number=number, text=text, cells=[], kinds=[])
        for number, text in head
        if number < rows[0].number and COMMENT.match(text)
    ]
    above = sorted(lines[:start] + comments, key=lambda line: line.number)
    return Layout(split=splitter, above=above, rows=rows, kinds=kinds, years=years)


def _with_recurring_words_as_gaps(lines: list[HeadLine]) -> list[HeadLine]:
    """Return the lines of one column, in which a word that recurs is no heading.

    The word on the first line is spared, since a header may be repeated.
    """
    counts = Counter(line.text for line in lines if line.kinds == [Kind.TEXT])
    del counts[lines[0].text]
    return [
        line._replace(kinds=[Kind.MISSING])
        if counts[line.text] >= _FEWEST_RECURRENCES
        else line
        for line in lines
    ]


def _line_of_years(numeric: list[HeadLine], width: int) -> HeadLine | None:
    """Return the first full line with numbers, if they are years that name columns."""
    full = [line for line in numeric if len(line.cells) >= width]
    for line, following in pairwise(full[:_FEWEST_TABLE_ROWS]):
        if are_numbered_periods(line.cells):
            return None if are_numbered_periods(following.cells) else line
    return None


def _spacing_of(rows: list[HeadLine], kinds: list[Kind]) -> Splitter:
    """Return how spaces divide the rows, apart from those that start with a remark."""
    sound = [
        row for row in rows if not row.kinds_under(kinds[:1], Kind.NUMBER)[Kind.TEXT]
    ]
    if not sound:
        sound = rows
    return find_spacing([row.text for row in sound])


def _usual_kinds(lines: list[HeadLine]) -> list[Kind]:
    """Return what each column mostly holds: numbers, dates, text or nothing."""
    kinds = []
    for column in zip_longest(*(line.kinds for line in lines)):
        kind = max((Kind.NUMBER, Kind.DATE, Kind.TEXT), key=column.count)
        # One cell of text may be the name of an empty column.
        fewest = 2 if kind == Kind.TEXT else 1
        kinds.append(kind if column.count(kind) >= fewest else Kind.EMPTY)
    return kinds


def _first_row(lines: list[HeadLine], kinds: list[Kind]) -> int:
    """Return the index of the line with which the table's data begin.

    Lines of words divide the other lines into stretches. The data begin with the first
    stretch that is more than a small table of metadata.
    """
    runs = groupby(range(len(lines)), key=lambda index: lines[index].is_words(kinds))
    stretches = [list(indices) for are_words, indices in runs if not are_words]
    if not stretches:
        return 0
    fitting = [
        sum(lines[index].fits(kinds) for index in stretch) for stretch in stretches
    ]
    enough = min(_FEWEST_TABLE_ROWS, max(fitting))
    chosen = next(index for index, count in enumerate(fitting) if count >= enough)

    # One stray word between rows, such as "offline", does not begin a new table.
    while chosen > 0:
        earlier = stretches[chosen - 1]
        if fitting[chosen - 1] < len(earlier):
            break
        if not _only_a_word_between(lines, earlier[-1], stretches[chosen][0]):
            break
        chosen -= 1
    return stretches[chosen][0]


def _only_a_word_between(lines: list[HeadLine], above: int, below: int) -> bool:
    """Return whether one line lies between two others, with one word in its cells."""
    if lines[below].number - lines[above].number != 2:
        return False
    words = set(lines[above + 1].cells) - {""}
    return len(words) <= 1


def two_tables(first_row: int, last_row: int, second_header: int) -> InputError:
    """Return the error for a file with two tables. The arguments are line numbers."""
    first = f"--max-rows {last_row - first_row + 1}"
    second = f"--skip-rows {second_header - 1}"
    return InputError(
        f"a second table begins at line {second_header}: "
        f"choose with {first} or {second}"
    )
