"""This module finds the names of a table's columns in the lines above its data.

The section "Columns" of docs/files.md says where names may come from.
"""

import re
from itertools import pairwise, takewhile
from typing import NamedTuple

from iclab._support.caveats import Caveat
from iclab._support.errors import InputError
from iclab._support.wording import counted, name_rows
from iclab._tables.cells import Kind, kind_of
from iclab._tables.options import SPACES
from iclab._tables.text.layout import SKIPPED_ROWS, HeadLine, Layout, two_tables
from iclab._tables.text.lines import COMMENT
from iclab._tables.text.separators import split

COLUMN_NAMES = Caveat(
    "column-names",
    "The lines above a table do not plainly name each of its columns.",
    "Check the names, or give the file one line of them.",
)

_BLANKS = (SPACES, "\t")
# More lines of numbers above the header are a table of their own, and not metadata.
_LARGEST_METADATA = 50
# The names are sought in so many lines, and plain comments, just above the data. To
# look further would find them above more lines of units, but also in more titles.
_NEAREST_LINES = 4
_NEAREST_COMMENTS = 3
# So many of the last rows in the head of a file may be a footer.
_FOOTER_ROWS = 3
# So many rows show whether the first column labels the rows.
_LABEL_SAMPLE = 5
# So many rows show whether the data are fractions, which this share of cells must be.
_FRACTION_SAMPLE = 20
_FRACTION_SHARE = 0.9

_UNIT = re.compile(
    r"""
    [\[(] .* [\])]                  # [m], (kg)
    | .{0,4} [°%/²³] .{0,4}         # °C, m/s
    | units? | -
    | [kmMG]? (Wh?|Pa|Hz)           # kWh, MPa
    | hPa | pp[mb] | [mck]m | kg | deg.?
    """,
    re.VERBOSE,
)
# A word announces the names, as in "FIELDS time phi" or "Column names: x, y".
_KEYWORD = re.compile(
    r"(?i)(fields|columns|variables|format|(col\w* )?names)(\s*[:=]|[\s,;])\s*"
)
# A comment such as "Station: Oslo", "n=3" or "run 12" is no list of names.
_PROSE = re.compile(r"\w:\s|=|(^|[\s,])[-\d.]+([\s,]|$)")
_QUOTED = re.compile(r'"[^"]*"')
_WORD_CHARACTER = re.compile(r"\w")
# Two blanks or a tab separate names that may hold single spaces.
_WIDE_GAP = re.compile(r"\s\s+|\t")
# This is a short text in brackets, such as (m/s) or [deg C].
_BRACKETS = r"\([^)]{0,40}\)|\[[^\]]{0,40}\]"
# This is one name between spaces, with its unit, such as: "wind speed" (m/s)
_NAME_AND_UNIT = re.compile(
    rf'(?:"[^"]{{0,200}}"|{_BRACKETS}|\S)+(?:\s+(?:{_BRACKETS}))?'
)
# Each of these comments declares the name of one column.
_DECLARATIONS = (
    # ARFF writes: attribute 'wind speed' numeric
    re.compile(r"""(?i)attribute\s+['"]?((?<=['"])[^'"]*|\S+)"""),
    # Grace writes: s0 legend "wind speed"
    re.compile(r'(?:xaxis +label|s\d+ +legend) +"(.*)"'),
    # A numbered list has: Column 2: wind speed
    re.compile(
        r"(?i)(?:col(?:umn)?\.? *)?[\[(]?\d+[\]).]? ?[:=-]? +([^\W\d]\S*(?: \S+)*)"
    ),
)


class Header(NamedTuple):
    """This class holds what the lines above a table's data say.

    Attributes:
        names: The name of each column as it is written, or "" if it has none.
        first_line: The number of the line with which the data begin.
        notes: The warnings about these lines.
    """

    names: list[str]
    first_line: int
    notes: list[str]


class _Merit(NamedTuple):
    """This class ranks a line as the header. An earlier attribute counts for more."""

    distinct_names: int
    has_few_units: bool
    is_firm_and_fits: bool
    minus_units: int
    line_number: int


def find_header(layout: Layout, header_rows: int | None) -> Header:
    """Return the table's header. `header_rows` is the user's count of its lines."""
    if header_rows == 0:
        return _without_names_line(layout, names=[], warns=False)
    if layout.years is not None:
        return _with_names_line(layout, layout.years, layout.years.cells, header_rows)
    line, names = _find_names(layout, is_demanded=header_rows is not None)
    if line is None:
        return _without_names_line(layout, names, warns=header_rows is None)
    return _with_names_line(layout, line, names, header_rows)


def _without_names_line(layout: Layout, names: list[str], warns: bool) -> Header:
    """Return the header of a table whose names are declared in comments, or absent."""
    first_line = layout.rows[0].number
    notes: list[str] = []
    if warns and layout.above and not names:
        note = (
            f"no line above line {first_line} names each column, so they are numbered"
        )
        notes.append(COLUMN_NAMES(note))
    notes += _title_notes(layout, first_line)
    return Header(_padded(names, layout), first_line, notes)


def _with_names_line(
    layout: Layout, line: HeadLine, names: list[str], header_rows: int | None
) -> Header:
    """Return the header of a table whose names stand on one line."""
    is_confirmed = header_rows is not None
    below = [each for each in layout.above + layout.rows if each.number > line.number]
    if header_rows is not None:
        below = below[header_rows - 1 :]
    below = [each for each in below if each.cells]
    if not below:
        raise InputError(
            "found no rows below the header: check --header-rows and --max-rows"
        )
    if is_confirmed and Kind.NUMBER in below[0].kinds:
        first_line = below[0].number
    else:
        first_line = max(layout.rows[0].number, below[0].number)

    if not names:
        names = _names_from_the_left(line, layout, is_confirmed)
    notes: list[str] = []
    is_indented = line.text[0].isspace()
    if layout.split.separator in _BLANKS and not names[0] and not is_indented:
        note = f"line {line.number} lacks one name: took it for the first column's"
        notes.append(COLUMN_NAMES(note))
    notes += _title_notes(layout, line.number)
    if not is_confirmed:
        between = [each.number for each in below if each.number < first_line]
        notes += _read_as(
            between, "a part of the header, not as data; --header-rows sets this"
        )
    if not is_confirmed and Kind.NUMBER in line.kinds and line != layout.years:
        notes += _read_as(
            [line.number],
            "names, though it holds numbers; --header-rows 0 makes it data",
        )
    return Header(_padded(names, layout), first_line, notes)


def _padded(names: list[str], layout: Layout) -> list[str]:
    """Return the names, with an empty one for each further column."""
    return names + [""] * (len(layout.kinds) - len(names))


def _title_notes(layout: Layout, top: int) -> list[str]:
    """Return a warning about any lines above line `top`, or refuse a table there."""
    earlier = [line for line in layout.above + layout.rows if line.number < top]
    numeric = [line.number for line in earlier if Kind.NUMBER in line.kinds]
    if len(numeric) > _LARGEST_METADATA:
        raise two_tables(numeric[0], numeric[-1], top)
    numbers = [line.number for line in earlier]
    return _read_as(numbers, "a title or metadata, not as data; --skip-rows sets this")


def _read_as(numbers: list[int], what: str) -> list[str]:
    """Return a warning that says what these lines were taken for, if there are any."""
    if not numbers:
        return []
    return [SKIPPED_ROWS(f"read {name_rows('line', numbers)} as {what}")]


def _names_from_the_left(
    line: HeadLine, layout: Layout, is_confirmed: bool
) -> list[str]:
    """Return the cells of a header that does not fit the rows, or refuse it.

    A header with too many names is accepted if the user has confirmed it.
    """
    width = len(layout.kinds)
    may_confirm = len(line.cells) > width and layout.split.separator != SPACES
    if may_confirm and is_confirmed:
        return line.cells
    remedy = (
        "name each column, in quotes if a name holds the separator, "
        "or number them with --header-rows 0"
    )
    if may_confirm:
        remedy += ", or go from the left with --header-rows 1"
    raise InputError(
        f"line {line.number} has {counted(len(line.cells), 'name')}, "
        f"but line {layout.rows[0].number} has {counted(width, 'value')}: {remedy}"
    )


def _find_names(layout: Layout, is_demanded: bool) -> tuple[HeadLine | None, list[str]]:
    """Return the line that best names the columns, and the names that it gives.

    Without such a line, return None and the names that comments declare, if any. If the
    user has said that there is a header (`is_demanded`), the first row may have to
    serve.
    """
    comments = [
        line
        for line in layout.above
        if not line.cells and _WORD_CHARACTER.search(line.text)
    ]
    declared = _declared_names(comments, len(layout.kinds))
    firm = _firm_candidates(layout, comments)
    loose = []
    if not declared:
        nearest = comments[-_NEAREST_COMMENTS:]
        loose = [line for line in nearest if not _PROSE.search(_uncommented(line))]

    def merit(line: HeadLine) -> _Merit:
        return _merit(line, layout, is_firm=line in firm)

    best = max(firm + loose, key=merit, default=None)
    half = len(_value_columns(layout)) / 2
    for line in (best, *_numeric_candidates(layout)):
        if line is not None and merit(line).distinct_names > half:
            return line, _names_in(line, layout)
    # Half of the names are enough, unless the line is one cell, as a title is.
    if best is not None and merit(best).distinct_names == half and len(best.cells) != 1:
        return best, _names_in(best, layout)
    if is_demanded and not declared:
        return layout.rows[0], _names_in(layout.rows[0], layout)
    return None, declared


def _declared_names(comments: list[HeadLine], width: int) -> list[str]:
    """Return the names that comments declare one by one, if they name each column."""
    for declaration in _DECLARATIONS:
        matches = (declaration.match(_uncommented(line)) for line in comments)
        names = [match[1] for match in matches if match]
        if len(names) == width:
            return names
    return []


def _firm_candidates(layout: Layout, comments: list[HeadLine]) -> list[HeadLine]:
    """Return the lines of words just above the data, and comments with a keyword."""
    nearest = [line for line in layout.above if line.cells][-_NEAREST_LINES:]
    words = takewhile(lambda line: line.is_words(layout.kinds), reversed(nearest))
    announced = [line for line in comments if _KEYWORD.match(_uncommented(line))]
    return [*words, *announced[-_NEAREST_LINES:]]


def _numeric_candidates(layout: Layout) -> list[HeadLine]:
    """Return the first rows that may be a header, although they hold numbers."""
    rows = layout.rows
    # Metadata such as "Station,12" may run up to such a header.
    fitting = (index for index, row in enumerate(rows) if row.fits(layout.kinds))
    last_unfitting = max(0, next(fitting, 0) - 1)
    return [
        rows[index]
        for index in (last_unfitting, 0)
        if _looks_like_names(rows[index], rows[index + 1 :], layout.kinds)
    ]


def _looks_like_names(line: HeadLine, below: list[HeadLine], kinds: list[Kind]) -> bool:
    """Return whether a line such as date,0,1,2 or 400,410,420 names the columns."""
    if line.kinds_under(kinds, Kind.NUMBER, Kind.DATE)[Kind.TEXT]:
        return True
    numbers = [cell for cell in line.cells if kind_of(cell) == Kind.NUMBER]
    if not all(map(str.isdecimal, numbers)):
        return False
    if any(left >= right for left, right in pairwise(map(float, numbers))):
        return False

    cells: list[str] = []
    for row in below[:_FRACTION_SAMPLE]:
        cells += filter(None, row.cells[-len(numbers) :])
    fractions = sum(not cell.lstrip("-").isdecimal() for cell in cells)

    is_above_fractions = fractions > _FRACTION_SHARE * len(cells)
    counts_from_zero = numbers == [str(place) for place in range(len(numbers))]
    if len(numbers) > 2:
        return counts_from_zero or is_above_fractions
    return counts_from_zero and is_above_fractions


def _value_columns(layout: Layout) -> list[int]:
    """Return the places of the columns that hold numbers or dates."""
    kinds = enumerate(layout.kinds)
    return [place for place, kind in kinds if kind in (Kind.NUMBER, Kind.DATE)]


def _merit(line: HeadLine, layout: Layout, is_firm: bool) -> _Merit:
    """Return how well a line names the columns of numbers and dates."""
    fitting = _names_in(line, layout)
    names = fitting if fitting else line.cells
    places = [place for place in _value_columns(layout) if place < len(names)]
    distinct = {names[place] for place in places} - {""}
    units = sum(1 for name in distinct if _UNIT.fullmatch(name))
    return _Merit(
        distinct_names=len(distinct),
        has_few_units=units <= len(distinct) / 2,
        is_firm_and_fits=is_firm and bool(fitting),
        minus_units=-units,
        line_number=line.number,
    )


def _uncommented(line: HeadLine) -> str:
    """Return the text of a line without any mark that makes it a comment."""
    mark = COMMENT.match(line.text)
    start = mark.end() if mark else 0
    return line.text[start:].strip(" \n")


def _names_in(line: HeadLine, layout: Layout) -> list[str]:
    """Return the names by the first division of a line that fits the table, or []."""
    divisions = [
        [_unquoted(name.strip()) for name in division]
        for division in _divisions(line, layout)
    ]
    needed = _filled_width(layout)
    widest = _widest_row(layout, needed)
    for names in divisions:
        if len(names) >= needed and not any(names[widest:]):
            return names
    if layout.split.separator in _BLANKS:
        for names in _with_one_unnamed(divisions, line, layout):
            if len(names) == needed:
                return names
    return []


def _unquoted(name: str) -> str:
    """Return a name without the quotes around it. A lone one may stand for inches."""
    return name[1:-1] if _QUOTED.fullmatch(name) else name


def _divisions(line: HeadLine, layout: Layout) -> list[list[str]]:
    """Return the ways to divide a line into names, the likeliest first."""
    separator = layout.split.separator
    divisions = []
    is_row = line.number >= layout.rows[0].number
    # The line "% change,price" only looks like a comment.
    may_start_with_percent = line.text[0] == "%" and separator != SPACES
    if is_row or may_start_with_percent:
        divisions.append(line.cells if line.cells else split(line.text, separator))

    whole = _uncommented(line)
    keyword = _KEYWORD.match(whole)
    texts = [whole[keyword.end() :], whole] if keyword else [whole]
    for text in texts:
        by_spaces = [
            _WIDE_GAP.split(text),
            [name.strip(",") for name in _NAME_AND_UNIT.findall(text)],
        ]
        if separator == SPACES:
            divisions += by_spaces
        else:
            divisions.append(split(text, separator))
        # A comment or a list after a keyword need not use the table's separator.
        if separator in _BLANKS or not line.cells or text != whole:
            divisions += [split(text, ","), *by_spaces]
    return divisions


def _filled_width(layout: Layout) -> int:
    """Return the number of columns up to the last one that is not empty."""
    kinds = enumerate(layout.kinds, start=1)
    return max((place for place, kind in kinds if kind != Kind.EMPTY), default=1)


def _widest_row(layout: Layout, filled_width: int) -> int:
    """Return the most cells that a row has, unless a stray space has added some."""
    widest = len(layout.kinds)
    for row in layout.rows[:-_FOOTER_ROWS]:
        has_extra_number = Kind.NUMBER in row.kinds[filled_width:]
        if layout.split.separator != SPACES or not has_extra_number:
            widest = max(widest, len(row.cells))
    return widest


def _with_one_unnamed(
    divisions: list[list[str]], line: HeadLine, layout: Layout
) -> list[list[str]]:
    """Return the divisions with an empty name for a column that may have none.

    Where blanks separate the cells, one name may serve both a date and the time after
    it, and a first column that labels the rows may have no name.
    """
    times_after_dates = [
        place
        for place, pair in enumerate(pairwise(layout.kinds), start=1)
        if pair == (Kind.DATE, Kind.DATE)
    ]
    first_cells = [row.cells[0] for row in layout.rows[:_LABEL_SAMPLE]]
    has_labels = layout.kinds[0] != Kind.NUMBER or all(map(str.isdecimal, first_cells))
    if times_after_dates:
        place = times_after_dates[0]
    elif has_labels:
        place = 0
    else:
        return divisions

    # An indented header names neither the date nor the time that label the rows.
    if times_after_dates == [1] and line.text[0].isspace():
        divisions = divisions + [["", *names] for names in divisions]
    return [[*names[:place], "", *names[place:]] for names in divisions]
