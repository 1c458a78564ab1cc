"""Where the table lies in the first lines of a text file: separator, header and first row."""

import csv
import re
import statistics
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import groupby, pairwise
from typing import Any, NamedTuple

import numpy as np

from iclab._series.cells import Kind, kind_of
from iclab._series.table import check_size, name_rows
from iclab._support import checks
from iclab._support.errors import InputError

SPACES = " "
_SEPARATOR_NAMES = {"tab": "\t", r"\t": "\t", "space": SPACES}
_LARGEST_METADATA = 50  # rows of numbers above the header; more are a table of their own
_UNIT = re.compile(r"[\[(].*[\])]|.{0,4}[°%/²³].{0,4}|units?|-|[kmMG]?(Wh?|Pa|Hz)|hPa|pp[mb]|[mck]m|kg|deg.?")


@dataclass(frozen=True)
class TextOptions:
    """How to read delimited text. What is None is found from the file."""

    separator: str | None = None
    decimal: str | None = None
    skip_rows: int | None = None
    header_rows: int | None = None
    max_rows: int | None = None
    encoding: str | None = None

    @classmethod
    def checked(cls, **given: Any) -> "TextOptions":
        options = {key: value for key, value in given.items() if value is not None}
        for key in options.keys() & {"skip_rows", "header_rows", "max_rows"}:
            options[key] = checks.integer(key, options[key], low=int(key == "max_rows"))
        if "separator" in options:
            mark = options["separator"] = _SEPARATOR_NAMES.get(str(given["separator"]), given["separator"])
            if not (isinstance(mark, str) and re.fullmatch(r'[^\w"\r\n.+-]', mark)):
                raise InputError(f"separator must be one mark such as ';', tab or space, not {mark!r}")
        if options.get("decimal", ".") not in (".", ","):
            raise InputError(f"decimal must be '.' or ',', not {checks.shown(options['decimal'])}")
        return cls(**options)


class Layout(NamedTuple):
    """`kinds` is what each column mostly holds, and `first_line` is where the rows of data begin."""

    separator: str
    names: list[str]
    kinds: list[Kind]
    first_line: int
    notes: tuple[str, ...]


class _Line(NamedTuple):
    number: int
    cells: list[str]
    kinds: list[Kind]


def split(line: str, separator: str) -> list[str]:
    text = " ".join(line.split()) if separator == SPACES else line.rstrip("\n")
    return [cell.strip() for cell in next(csv.reader([text], delimiter=separator, skipinitialspace=True), [])]


def is_comment(line: str) -> bool:
    """Spreadsheet errors such as #N/A and #DIV/0! are cells."""
    return line.startswith("#") and not re.match(r"#(N/A|[A-Z/0]+[!?])", line)


def find_layout(head: Sequence[tuple[int, str]], options: TextOptions) -> Layout | None:
    """From the numbered first lines of the file. None if they hold no number."""
    separator = options.separator or _separator([text for _, text in head if text.strip()], options.decimal)
    lines = [line for number, text in head if any((line := _line(number, text, separator)).cells)]
    numeric = [line for line in lines if Kind.NUMBER in line.kinds][: options.max_rows]
    if not numeric:
        return None
    lines = [line for line in lines if line.number <= numeric[-1].number]
    width = statistics.mode(len(line.cells) for line in reversed(numeric))
    typical = [line for line in numeric if len(line.cells) == width]
    kinds = [_usual_kind(column) for column in zip(*(line.kinds for line in typical), strict=True)]
    start = _first_row(lines, kinds)
    header = _header(lines, start, kinds) if options.header_rows != 0 else None
    if header is None and options.header_rows:
        header = start
    if header is not None:
        start = max(start, header + (options.header_rows or 1))
        if options.header_rows == 1 and header + 1 < len(lines) and Kind.NUMBER in lines[header + 1].kinds:
            start = header + 1
    if start >= len(lines):
        raise InputError("found no rows below the header: check --header-rows, --skip-rows and --max-rows")

    names = [] if header is None else _names(lines[header], lines[start:], kinds, separator)
    width = max(width, len(names))
    notes = () if header is None and start == 0 else _notes(lines, header, start, options)
    kinds += [Kind.EMPTY] * (width - len(kinds))
    return Layout(separator, names + [""] * (width - len(names)), kinds, lines[start].number, notes)


def _line(number: int, text: str, separator: str) -> _Line:
    comment = is_comment(text)
    cells = split(text.lstrip("# ") if comment else text, separator)
    check_size(1, len(cells))
    return _Line(number, cells, [Kind.TEXT if comment and cell else kind_of(cell) for cell in cells])


def _separator(lines: list[str], decimal: str | None) -> str:
    """The mark that leaves the most digits in cells that are numbers."""
    body = lines[len(lines) // 4 :: max(1, len(lines) // 40)]

    def numbers(mark: str) -> list[str]:
        return [cell for line in body for cell in split(line, mark) if kind_of(cell) == Kind.NUMBER]

    def divides(mark: str) -> bool:
        return sum(len(split(line, mark)) > 1 for line in body) > len(body) / 2 and bool(numbers(mark))

    def digits(mark: str) -> int:
        return sum(character.isdigit() for cell in numbers(mark) for character in cell)

    marks = [mark for mark in "\t;|," if divides(mark)]
    if marks == [","] and decimal != "," and sum("," in cell for cell in numbers(SPACES)) < 1.5 * len(body):
        return _comma_or_none(lines, body, decimal)
    if marks and marks != [","]:
        return max(marks, key=digits)
    if marks and digits(",") > digits(SPACES):
        return ","
    return SPACES if divides(SPACES) and digits(SPACES) > digits(";") else ";"


def _comma_or_none(lines: list[str], body: list[str], decimal: str | None) -> str:
    """Lines such as 12,5 are two whole numbers or one decimal. The header can tell."""
    single = re.compile(r"-?\d+(,\d+([eE][-+]?\d+)?)?")
    if decimal or sum(bool(single.fullmatch(line.strip())) for line in body) < 0.9 * len(body):
        return ","
    first = next(index for index, line in enumerate(lines) if single.fullmatch(line.strip()))
    if first:
        return "," if "," in lines[first - 1] else ";"
    raise InputError(
        f"{checks.shown(body[0].strip())} may be two numbers or one with a decimal comma: "
        "settle it with --separator , or --decimal ,"
    )


def _usual_kind(kinds: Sequence[Kind]) -> Kind:
    """A header cell above an empty column does not make it text."""
    counts = Counter(kind for kind in kinds if kind not in (Kind.EMPTY, Kind.MISSING))
    kind, count = counts.most_common(1)[0] if counts else (Kind.EMPTY, 0)
    return Kind.EMPTY if kind == Kind.TEXT and count == 1 else kind


def _under(line: _Line, kinds: list[Kind], *wanted: Kind) -> list[Kind]:
    """What the line holds in the columns of the wanted kinds."""
    return [own for own, usual in zip(line.kinds, kinds, strict=False) if usual in wanted]


def _is_words(line: _Line, kinds: list[Kind]) -> bool:
    """Whether the line has no date where dates belong, and no more numbers than words where numbers do."""
    held = Counter(_under(line, kinds, Kind.NUMBER))
    words = held[Kind.TEXT] + held[Kind.DATE]
    if Kind.DATE in _under(line, kinds, Kind.DATE):
        return False
    return words > held[Kind.NUMBER] or (Kind.TEXT in line.kinds and not held[Kind.NUMBER])


def _fits(line: _Line, kinds: list[Kind]) -> bool:
    """Whether the line is a row of the table beyond doubt."""
    pairs = list(zip(line.kinds, kinds, strict=False))
    agreeing = sum(own in (usual, Kind.MISSING) for own, usual in pairs if usual != Kind.EMPTY)
    clashes = any(own == Kind.TEXT and usual in (Kind.NUMBER, Kind.DATE) for own, usual in pairs)
    undated = Kind.NUMBER in _under(line, kinds, Kind.DATE)
    wide = any(line.cells[len(kinds) :])
    return not (clashes or undated or wide) and 2 * agreeing > sum(usual != Kind.EMPTY for usual in kinds)


def _first_row(lines: list[_Line], kinds: list[Kind]) -> int:
    """The start of the first stretch without words that is more than a small table of metadata."""
    grouped = groupby(range(len(lines)), key=lambda index: _is_words(lines[index], kinds))
    stretches = [list(indices) for is_words, indices in grouped if not is_words] or [[0]]
    fitting = [sum(_fits(lines[index], kinds) for index in stretch) for stretch in stretches]
    chosen = next(index for index, count in enumerate(fitting) if count >= min(5, max(fitting)))
    # One stray line of text, such as "offline", does not begin a new table.
    while chosen and fitting[chosen - 1] == len(stretches[chosen - 1]):
        above, below = stretches[chosen - 1][-1], stretches[chosen][0]
        if lines[below].number - lines[above].number != 2 or len({*lines[above + 1].cells} - {""}) > 1:
            break
        chosen -= 1
    return stretches[chosen][0]


def _looks_like_names(line: _Line, below: list[_Line], kinds: list[Kind]) -> bool:
    """Whether a first line with numbers names the columns, as in date,0,1,2 or 400,410,420."""
    if Kind.TEXT in _under(line, kinds, Kind.NUMBER, Kind.DATE):
        return True
    named = [cell for cell, kind in zip(line.cells, line.kinds, strict=True) if kind == Kind.NUMBER]
    if not all(map(str.isdecimal, named)) or any(int(a) >= int(b) for a, b in pairwise(named)):
        return False
    cells = [cell for row in below[:20] for cell in row.cells[-len(named) :] if cell]
    fractional = sum(not cell.lstrip("-").isdecimal() for cell in cells) > 0.9 * len(cells)
    counting = named == [str(place) for place in range(len(named))]
    return (counting and (fractional or len(named) > 2)) or (fractional and len(named) > 2)


def _header(lines: list[_Line], start: int, kinds: list[Kind]) -> int | None:
    """Of the lines of words just above the data, the one that best names the columns."""
    filled = [place for place, kind in enumerate(kinds) if kind in (Kind.NUMBER, Kind.DATE)]

    def merit(index: int) -> tuple[int, int, int]:
        cells = lines[index].cells
        names = {cells[place] for place in filled if place < len(cells)} - {""}
        return len(names), -sum(bool(_UNIT.fullmatch(name)) for name in names), index

    above = range(start - 1, max(-1, start - 5), -1)
    ending = next((count for count, i in enumerate(above) if not _is_words(lines[i], kinds)), len(above))
    best = max(above[:ending], key=merit, default=None)
    if best is not None and merit(best)[0] > len(filled) / 2:
        return best
    # Metadata such as "Station,12" may run up to a header that holds numbers itself.
    first = next((i for i in range(start, len(lines)) if _fits(lines[i], kinds)), start)
    for index in dict.fromkeys([max(start, first - 1), start]):
        if _looks_like_names(lines[index], lines[index + 1 :], kinds) and merit(index)[0] > len(filled) / 2:
            return index
    enough = best is not None and 2 * merit(best)[0] == len(filled)
    return best if enough and (len(lines[start - 1].cells) > 1) else None


def _names(header: _Line, rows: list[_Line], kinds: list[Kind], separator: str) -> list[str]:
    names, filled = header.cells, 1 + max(place for place, kind in enumerate(kinds) if kind != Kind.EMPTY)
    if len(names) == filled - 1 and separator in (SPACES, "\t"):  # row labels, or a date and its time
        return ["", *names]
    if len(names) < filled:
        raise InputError(
            f"line {header.number} has {len(names)} names, but line {rows[0].number} and the rest have "
            f"{filled} values: name every column, or correct the reading with --separator or --header-rows 0"
        )
    return names


def _notes(lines: list[_Line], header: int | None, start: int, options: TextOptions) -> tuple[str, ...]:
    top = start if header is None else header
    earlier = [line for line in lines[:top] if Kind.NUMBER in line.kinds]
    if len(earlier) > _LARGEST_METADATA:
        raise two_tables(earlier[0].number, earlier[-1].number, lines[top].number)
    notes = []
    if top:
        named = name_rows("line", np.array([line.number for line in lines[:top]]))
        notes.append(f"read {named} as a title or metadata, not as data; --skip-rows sets this")
    if header is not None and start > header + 1 and options.header_rows is None:
        named = name_rows("line", np.array([line.number for line in lines[header + 1 : start]]))
        notes.append(f"read {named} as a part of the header, not as data; --header-rows sets this")
    if header is not None and options.header_rows is None and Kind.NUMBER in lines[header].kinds:
        notes.append(
            f"read line {lines[header].number} as names, though it holds numbers; "
            "--header-rows 0 makes it data"
        )
    return tuple(notes)


def two_tables(first_row: int, last_row: int, second_header: int) -> InputError:
    return InputError(
        f"a second table begins at line {second_header}: read the first with "
        f"--max-rows {last_row - first_row + 1}, or the second with --skip-rows {second_header - 1}"
    )
