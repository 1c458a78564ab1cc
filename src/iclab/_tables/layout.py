"""How a table is written: what the user says of it, its cells, and where its rows and names lie."""

import csv
import enum
import gzip
import math
import re
import statistics
import zlib
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import partial
from itertools import chain, groupby, islice, pairwise, takewhile, zip_longest
from pathlib import Path
from typing import Any, NamedTuple, TextIO

import numpy as np

from iclab._support import checks
from iclab._support.errors import InputError
from iclab._support.records import Caveat
from iclab._support.wording import counted, name_rows

SPACES = " "
TEXT_ONLY = ("separator", "skip_rows", "header_rows", "max_rows", "encoding")
_SEPARATOR_NAMES = {"tab": "\t", r"\t": "\t", "space": SPACES}

SPREADSHEET_ERROR = (
    r"#(N/[A-Z]|N[AV]|I/T|Н/Д)\b|#[¡¿A-ZÀ-Я][A-ZÀ-Я/0.]*[!?]"  # #N/A, #DIV/0!, #WERT!
)
_NOTHING = (
    r"n/?a|n\.a\.|#n/a|<na>|-?nan|nat|null|none|--?|[?.]|[-+]?inf(inity)?|err:\d+"
)
_MISSING = re.compile(rf"(?i:{_NOTHING})|({SPREADSHEET_ERROR}).*")
_NUMBER = re.compile(
    r"(?=\D*\d)(?P<sign>((?P<open>\()|[-+−])?((US|[ACR])?[$€£¥₹] ?-?)?)"
    r"(?P<whole>[1-9]\d{0,2}(?P<group>[.,'’ \xa0\u202f])\d{3}(?P<more>(?P=group)\d{3})*(?![\deE])|\d*)"
    r"((?!(?P=group))(?P<mark>[.,])(?P<fraction>\d*))?(([eE]|[dD](?=[-+]))(?P<power>[-+]?\d+))?"
    r"([ \xa0]?(?P<scale>[kKMBT]|[mb]n))?[ \xa0]?(?P<unit>[%$€£¥₹]?)(?(open)\)|-?)",
    re.ASCII,
)
_NARROW = {
    code + 0xFEE0: code for code in range(0x21, 0x7F)
}  # from the full-width forms
_SCALES = {None: 0, "k": 3, "K": 3, "M": 6, "mn": 6, "B": 9, "bn": 9, "T": 12}
_MONTH = "(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]{0,6}"
_DATE = re.compile(
    rf"\d{{1,4}}[-/.:]\d{{1,2}}([-/.: t].*)?|\d{{1,2}}/\d{{4}}|\d{{4}}-?[qmw]\d.*|\d{{8}}[t ]\d.*"
    rf"|(\w{{3,9}},? )?(\d{{1,4}}\.?[ /-]?)?{_MONTH}[. ,/-]*\d\d?\b.*"
    rf"|(\d{{1,2}}\.?[ /-]?)?{_MONTH}[. ,/-]*\d{{4}}.*",
    re.ASCII | re.IGNORECASE,
)

SKIPPED_ROWS = Caveat(
    "skipped-rows",
    "Lines of a table were taken for a title, codes, totals or a footer.",
    "Check that they hold no data.",
)
COLUMN_NAMES = Caveat(
    "column-names",
    "The lines above a table do not plainly name each of its columns.",
    "Check the names, or give the file one line of them.",
)

_LONGEST_LINE = 10**6
COMMENT = re.compile(
    rf" *(?!{SPREADSHEET_ERROR})(#[#!@%]*|(%+|@|//)\s|@(?=(?i:attr|relat|data|type)))"
)
_MOST_LINES_IN_A_CELL, _HEAD_LINES, _HEAD_CHARACTERS = 50, 500, 1_500_000
_OPENS_CELL = re.compile(r'(^|[,;\t|]) *"([^"]|"")*+$')
_CLOSES_CELL = re.compile(r'([^"]|"")*+" *([,;\t|]|$)')
NumberedLines = Iterator[tuple[int, str]]
_LARGEST_METADATA = (
    50  # rows of numbers above the header; more are a table of their own
)
_UNIT = re.compile(
    r"[\[(].*[\])]|.{0,4}[°%/²³].{0,4}|units?|-|[kmMG]?(Wh?|Pa|Hz)|hPa|pp[mb]|[mck]m|kg|deg.?"
)
_KEYWORD = re.compile(
    r"(?i)(fields|columns|variables|format|(col\w* )?names)(\s*[:=]|[\s,;])\s*"
)
_PROSE = re.compile(r"\w:\s|=|(^|[\s,])[-\d.]+([\s,]|$)")
_BRACKETS = r"\([^)]{0,40}\)|\[[^\]]{0,40}\]"
_NAME_AND_UNIT = re.compile(
    rf'(?:"[^"]{{0,200}}"|{_BRACKETS}|\S)+(?:\s+(?:{_BRACKETS}))?'
)
_DECLARATIONS = (  # of one column a line: by ARFF, by Grace, and in a numbered list
    re.compile(r"""(?i)attribute\s+['"]?((?<=['"])[^'"]*|\S+)"""),
    re.compile(r'(?:xaxis +label|s\d+ +legend) +"(.*)"'),
    re.compile(
        r"(?i)(?:col(?:umn)?\.? *)?[\[(]?\d+[\]).]? ?[:=-]? +([^\W\d]\S*(?: \S+)*)"
    ),
)


class NeedsOption(InputError):
    """Takes the cause and the remedy apart, because an array file has no options to offer."""

    def __str__(self) -> str:
        return ": ".join(self.args)


@dataclass(frozen=True, kw_only=True)
class ReadOptions:
    """As `iclab.diagnose` documents them. What is None is found from the table."""

    columns: tuple[str, ...] | None = None
    exclude: tuple[str, ...] = ()
    missing: tuple[float, ...] | None = None
    series: tuple[str, ...] | None = None
    time_format: str | None = None
    separator: str | None = None
    decimal: str | None = None
    skip_rows: int | None = None
    header_rows: int | None = None
    max_rows: int | None = None
    encoding: str | None = None

    @classmethod
    def checked(cls, **given: Any) -> "ReadOptions":
        options = {key: value for key, value in given.items() if value is not None}
        for key in options.keys() & {"columns", "exclude", "series"}:
            is_one = isinstance(names := options[key], str) or not np.iterable(names)
            options[key] = (str(names),) if is_one else tuple(map(str, names))
        if "missing" in options:
            options["missing"] = tuple(
                filter(math.isfinite, _codes(options["missing"]))
            )
        if not (
            isinstance(spelling := options.get("time_format", "%"), str)
            and "%" in spelling
        ):
            raise InputError(
                f"time_format must be like %d/%m/%Y %H:%M, not {checks.shown(spelling)}"
            )
        for key in options.keys() & {"skip_rows", "header_rows", "max_rows"}:
            options[key] = checks.integer(key, options[key], low=int(key == "max_rows"))
        if "separator" in options:
            mark = options["separator"] = _SEPARATOR_NAMES.get(
                str(given["separator"]), given["separator"]
            )
            if not (isinstance(mark, str) and re.fullmatch(r'[^\w"\r\n.+-]', mark)):
                raise InputError(
                    f"separator must be one mark such as ';', tab or space, not {mark!r}"
                )
        if options.get("decimal", ".") not in (".", ","):
            raise InputError(
                f"decimal must be '.' or ',', not {checks.shown(options['decimal'])}"
            )
        try:
            "".encode(encoding := options.get("encoding", "utf-8"))
        except (LookupError, TypeError, ValueError):
            raise InputError(
                f"unknown encoding {encoding!r}: try utf-8, cp1252, latin-1 or utf-16"
            ) from None
        return cls(**options)


def _codes(missing: Any) -> Iterator[float]:
    """The codes that are numbers, from any collection of them. Words count as missing in any case."""
    if isinstance(missing, Mapping):
        raise InputError(
            "missing takes codes for all columns, such as [-200, -999], not a mapping"
        )
    if np.iterable(missing) and not isinstance(missing, str | bytes):
        yield from (code for each in missing for code in _codes(each))
        return
    try:
        yield float(str(missing).replace("−", "-").replace(",", "."))
    except ValueError:
        if any(map(str.isdigit, str(missing))) and re.search("[,; ]", str(missing)):
            raise InputError(
                f"missing takes one code at a time, not {missing!r}: repeat --missing"
            ) from None


class Kind(enum.Enum):
    EMPTY, MISSING, NUMBER, DATE, TEXT = range(5)


def kind_of(cell: str) -> Kind:
    if _NUMBER.fullmatch(cell):
        return Kind.NUMBER
    if not cell or _MISSING.fullmatch(cell):
        return Kind.MISSING if cell else Kind.EMPTY
    return Kind.DATE if _DATE.fullmatch(cell) else Kind.TEXT


def _own_mark(parts: re.Match[str]) -> str | None:
    """The decimal mark, if the number shows it beyond doubt: 0,125 and 1,250.5 do, 1,250 does not."""
    return parts["mark"] or (parts["more"] and {".": ",", ",": "."}.get(parts["group"]))


def _number(cell: str, decimal: str) -> float:
    """Also with thousands marks, a currency, a %, a scale such as K, or a minus as brackets."""
    try:
        return float(
            cell if decimal == "." else cell.replace(".", "!").replace(",", ".")
        )
    except ValueError:
        if not (parts := _NUMBER.fullmatch(cell := cell.translate(_NARROW).strip())):
            return math.nan
    is_fraction = parts["group"] == decimal and not _own_mark(parts)
    whole = re.sub(r"\D", "." if is_fraction else "", parts["whole"])
    digits = whole if is_fraction else f"{whole}.{parts['fraction'] or ''}"
    power = (
        int((parts["power"] or "0")[:9])
        + _SCALES[parts["scale"]]
        - 2 * (parts["unit"] == "%")
    )
    return float(
        f"{'-' if re.search('[-−(]', parts['sign'] + cell[-1]) else ''}0{digits}e{power}"
    )


def numbers(cells: Sequence[str] | np.ndarray, decimal: str) -> np.ndarray:
    """NaN for what is no number. `decimal` settles only the cells that leave their mark in doubt."""
    with suppress(ValueError):
        if decimal == ".":
            return np.fromiter(map(float, cells), float, len(cells))
    known = {cell: _number(cell, decimal) for cell in set(cells)}
    return np.fromiter(map(known.get, cells), float, len(cells))


def decimal_marks(
    columns: Sequence[Sequence[str]], separator: str
) -> tuple[list[str], str]:
    """Each column's own mark if its numbers show one, or else the table's. Where none does, 1,250 is refused
    beside 980. In a column of its like only the unit is in doubt, and that number is returned too."""
    parsed = [
        [parts for cell in column if (parts := _NUMBER.fullmatch(cell.strip()))]
        for column in columns
    ]
    if any(
        shown := [
            [mark for parts in column if (mark := _own_mark(parts))]
            for column in parsed
        ]
    ):
        usual = statistics.mode(chain.from_iterable(shown))
        return [statistics.mode(marks) if marks else usual for marks in shown], ""
    for column in parsed:
        doubtful = [parts[0] for parts in column if parts["group"] in (".", ",")]
        for number in doubtful if len(doubtful) < len(column) else ():
            if (
                "," in number or separator == ";" or number.endswith("0")
            ):  # else 980 would be 980.000
                raise unclear_mark(number)
    return ["."] * len(columns), next(
        (parts[0] for parts in chain(*parsed) if parts["group"] == ","), ""
    )


def unclear_mark(number: str) -> NeedsOption:
    cause = f"the mark in {number} may set off decimals or thousands"
    return NeedsOption(cause, "settle it with --decimal , or --decimal .")


def split(line: str, separator: str) -> list[str]:
    """The cells, which may keep their padding."""
    if '"' not in line:
        return line.split(None if separator == SPACES else separator)
    text = " ".join(line.split()) if separator == SPACES else line.rstrip("\n")
    return next(csv.reader([text], delimiter=separator, skipinitialspace=True))


@contextmanager
def numbered_lines(
    path: Path, options: ReadOptions, longest: int = _LONGEST_LINE
) -> Iterator[NumberedLines]:
    """Past the skipped ones. The lines of a quoted cell are joined, under the number of the first."""
    with _text(path, options) as stream:
        lines = iter(partial(stream.readline, longest), "")
        first = next(lines, "").removeprefix("\N{BYTE ORDER MARK}")
        yield _joined(
            islice(enumerate(chain([first], lines), 1), options.skip_rows, None),
            longest,
        )


def read_head(lines: NumberedLines) -> list[tuple[int, str]]:
    """Enough lines to find the layout, however many comments come first."""
    head, count, size = [], 0, 0
    while (
        count < _HEAD_LINES and size < _HEAD_CHARACTERS and (line := next(lines, None))
    ):
        if "\0" in line[1]:
            cause = f"line {line[0]} holds a zero byte, so this is not text or its encoding is another"
            raise NeedsOption(
                cause, "save the table as CSV or Parquet, or try --encoding utf-16-le"
            )
        head.append(line)
        count, size = count + (not COMMENT.match(line[1])), size + len(line[1])
    return head


def count_rows(path: Path, options: ReadOptions, first_line: int, limit: int) -> int:
    """Far faster than reading them. It stops past the limit, and at a line that is too long."""
    rows, most = 1 - first_line, options.max_rows or limit + 1
    with _text(path, options) as stream:
        while rows < most and (breaks := stream.read(_LONGEST_LINE).count("\n")):
            rows += breaks
    return min(rows, most)


@contextmanager
def _text(path: Path, options: ReadOptions) -> Iterator[TextIO]:
    encoding = options.encoding or "utf-8"
    opener = gzip.open if path.suffix.lower() == ".gz" else open
    try:
        with opener(path, "rt", encoding=encoding) as stream:
            yield stream
    except UnicodeError:
        remedy = "name its encoding, as in --encoding cp1252 or utf-16"
        raise NeedsOption(f"{path} is not {encoding} text", remedy) from None
    except (
        gzip.BadGzipFile,
        EOFError,
        zlib.error,
        csv.Error,
        PermissionError,
    ) as error:
        raise InputError(
            f"cannot read {path} as delimited text ({error}): save it again"
        ) from None


def _joined(lines: NumberedLines, longest: int) -> NumberedLines:
    for number, line in lines:
        if (
            '"' in line
            and line.count('"') % 2
            and _OPENS_CELL.search(line)
            and not COMMENT.match(line)
        ):
            for _, following in islice(lines, _MOST_LINES_IN_A_CELL):
                if '"' in following.replace('""', "") and not _CLOSES_CELL.match(
                    following
                ):
                    break
                if (line := f"{line.rstrip()} {following}").count('"') % 2 == 0:
                    break
            if line.count('"') % 2:
                raise InputError(
                    f"a quote opens a cell on line {number} and does not close it: remove it"
                )
        if len(line) >= longest:
            raise InputError(
                f"line {number} is over the limit of {longest:,} characters: transpose the rows"
            )
        yield number, line


class HeadLine(NamedTuple):
    """One of the first lines of a file. A comment has no cells."""

    number: int
    text: str
    cells: list[str]
    kinds: list[Kind]

    @classmethod
    def of(cls, number: int, text: str, cells: list[str]) -> "HeadLine":
        kinds = list(map(kind_of, cells := [cell.strip() for cell in cells]))
        held = [
            cell
            for cell, kind in zip(cells, kinds, strict=True)
            if kind in (Kind.NUMBER, Kind.DATE)
        ]
        if (
            len(cells) > 1
            and held
            and all(re.fullmatch(r"\d+[KMB]", cell) for cell in held)
        ):  # names: 3M, 6M
            kinds = [Kind.TEXT if kind == Kind.NUMBER else kind for kind in kinds]
        return cls(number, text, cells, kinds)

    def under(self, kinds: list[Kind], *wanted: Kind) -> Counter[Kind]:
        """What the line holds in the columns of the wanted kinds."""
        return Counter(
            own
            for own, usual in zip(self.kinds, kinds, strict=False)
            if usual in wanted
        )

    def is_words(self, kinds: list[Kind]) -> bool:
        """Whether it has no date where dates belong, and no more numbers than words where numbers do."""
        held = self.under(kinds, Kind.NUMBER)
        words = held[Kind.TEXT] + held[Kind.DATE] or (Kind.TEXT in self.kinds)
        return words > held[Kind.NUMBER] and not self.under(kinds, Kind.DATE)[Kind.DATE]

    def fits(self, kinds: list[Kind]) -> bool:
        """Whether it is a row of the table beyond doubt."""
        numbers, dates = self.under(kinds, Kind.NUMBER), self.under(kinds, Kind.DATE)
        if (
            numbers[Kind.TEXT]
            or dates[Kind.TEXT]
            or dates[Kind.NUMBER]
            or any(self.cells[len(kinds) :])
        ):
            return False
        return 2 * sum(map(bool, self.cells)) > len(kinds) - kinds.count(Kind.EMPTY)


class Splitter(NamedTuple):
    """Spaces leave no trace of a blank cell, unless each cell has one (`is_strict`) or aligns at `cuts`."""

    separator: str
    width: int
    is_strict: bool = False
    cuts: Sequence[int] = ()

    def __call__(self, line: str) -> list[str]:
        cells = split(line, self.separator)
        if self.is_strict and len(cells) < self.width == line.count(" ") + 1:
            return line.split(" ")
        if self.cuts and (
            len(cells) != self.width or re.search(r"[^\W\d] \S|\S [^\W\d]", line)
        ):
            line = line.expandtabs()
            placed = [
                line[start:stop] for start, stop in pairwise([0, *self.cuts, None])
            ]
            return (
                placed
                if sum(len(cell.split()) for cell in placed) == len(cells)
                else cells
            )  # none is cut
        return cells


class Layout(NamedTuple):
    """`above` are the lines before the `rows`, with all comments. `kinds` is what each column holds."""

    split: Splitter
    above: list[HeadLine]
    rows: list[HeadLine]
    kinds: list[Kind]


def find_layout(head: Sequence[tuple[int, str]], options: ReadOptions) -> Layout | None:
    """From the numbered first lines of the file. None if they hold no number."""
    texts = {
        number: text
        for number, text in head
        if text.strip() and not COMMENT.match(text)
    }
    mark = options.separator or _separator(
        [text[:5000] for text in texts.values()], options.decimal
    )
    lines = [
        x
        for n, text in texts.items()
        if any((x := HeadLine.of(n, text, split(text, mark))).cells)
    ]
    if not (
        numeric := [line for line in lines if Kind.NUMBER in line.kinds][
            : options.max_rows
        ]
    ):
        return None
    lines = [line for line in lines if line.number <= numeric[-1].number]
    splitter = Splitter(
        mark, statistics.mode(len(line.cells) for line in reversed(numeric))
    )
    kinds = _usual_kinds(
        [line for line in numeric if len(line.cells) == splitter.width]
    )
    rows = lines[(start := _first_row(lines, kinds)) :]
    if mark == SPACES:
        splitter = _spacing(
            [row for row in rows if not row.under(kinds[:1], Kind.NUMBER)[Kind.TEXT]]
            or rows
        )
        rows = [HeadLine.of(row.number, row.text, splitter(row.text)) for row in rows]
        kinds = _usual_kinds(rows)[: splitter.width]
    comments = [
        HeadLine(n, text, [], [])
        for n, text in head
        if n < rows[0].number and COMMENT.match(text)
    ]
    return Layout(splitter, sorted(lines[:start] + comments), rows, kinds)


def _separator(lines: list[str], decimal: str | None) -> str:
    """The mark that leaves the most digits in cells that are numbers."""
    body = lines[len(lines) // 4 :: max(1, len(lines) // 40)]
    rows = {mark: [split(line, mark) for line in body] for mark in "\t;|, "}
    digits = {
        mark: sum(
            sum(map(str.isdigit, c))
            for row in each
            for c in row
            if kind_of(c.strip()) == Kind.NUMBER
        )
        for mark, each in rows.items()
    }
    marks = [
        m
        for m in "\t;|,"
        if digits[m] and 2 * sum(len(row) > 1 for row in rows[m]) > len(body)
    ]
    if marks and marks != [","]:
        return max(marks, key=digits.__getitem__)
    if marks and digits[","] >= digits[SPACES] + (decimal == ","):
        # Lines such as 12,5 are two whole numbers or one decimal. The header can tell.
        single = [
            index
            for index, line in enumerate(lines)
            if kind_of(line.strip()) == Kind.NUMBER
        ]
        if (
            decimal
            or len(lines) < 3
            or not single
            or len(single) < 0.9 * (len(lines) - single[0])
        ):
            return ","
        commas = {line.count(",") for line in body}
        if len(commas) == 1 and (max(commas) > 1 or all("." in line for line in body)):
            return ","
        if single[0]:
            return "," if "," in lines[single[0] - 1] else ";"
        cause = f"{max(body, key=len).strip()[:40]!r} may be two numbers or one with a decimal comma"
        raise NeedsOption(cause, "settle it with --separator , or --decimal ,")
    counts = {
        len(row) for row in rows[SPACES]
    }  # 1 250 is one number, unless every line has as many words
    is_even = len(counts) == 1 and (
        min(counts) > 2 or min(counts) == len(lines[0].split()) > 1
    )
    return SPACES if is_even or digits[SPACES] > 1.1 * digits[";"] else ";"


def _spacing(rows: list[HeadLine]) -> Splitter:
    """How spaces divide these rows: one to a cell, into aligned columns, or only into words."""
    counts = sorted(len(row.cells) for row in rows)
    if all(row.text.count(" ") == counts[-1] - 1 for row in rows):
        return Splitter(SPACES, counts[-1], is_strict=True)
    across = zip_longest(*(row.text.expandtabs() for row in rows), fillvalue=" ")
    inked = "".join(
        " " if "".join(characters).isspace() else "x" for characters in across
    )
    cuts = [sum(gap.span()) // 2 for gap in re.finditer("(?<=x) +(?=x)", inked)]
    aligned = Splitter(SPACES, len(cuts) + 1, cuts=cuts)
    phrases = (
        words
        for row in rows
        for cell in aligned(row.text)
        if len(words := cell.split()) > 1
    )
    is_sound = all(
        {*map(kind_of, words)} - {Kind.NUMBER, Kind.MISSING} for words in phrases
    )
    if cuts and is_sound and '"' not in rows[-1].text:
        return aligned
    return Splitter(
        SPACES, counts[-1 - len(counts) // 50]
    )  # the fullest rows, but for a few faults


def _usual_kinds(lines: list[HeadLine]) -> list[Kind]:
    """A header cell above an empty column does not make it text."""
    columns = zip_longest(*(line.kinds for line in lines))
    usual = (
        (max((Kind.NUMBER, Kind.DATE, Kind.TEXT), key=column.count), column)
        for column in columns
    )
    return [
        kind if column.count(kind) > (kind == Kind.TEXT) else Kind.EMPTY
        for kind, column in usual
    ]


def _first_row(lines: list[HeadLine], kinds: list[Kind]) -> int:
    """The start of the first stretch without words that is more than a small table of metadata."""
    grouped = groupby(range(len(lines)), key=lambda index: lines[index].is_words(kinds))
    stretches = [list(indices) for is_words, indices in grouped if not is_words] or [
        [0]
    ]
    fitting = [
        sum(lines[index].fits(kinds) for index in stretch) for stretch in stretches
    ]
    chosen = next(
        index for index, count in enumerate(fitting) if count >= min(5, max(fitting))
    )
    # One stray line of text, such as "offline", does not begin a new table.
    while chosen and fitting[chosen - 1] == len(stretches[chosen - 1]):
        above, below = stretches[chosen - 1][-1], stretches[chosen][0]
        if (
            lines[below].number - lines[above].number != 2
            or len({*lines[above + 1].cells} - {""}) > 1
        ):
            break
        chosen -= 1
    return stretches[chosen][0]


def find_header(layout: Layout, given: int | None) -> tuple[list[str], int, list[str]]:
    """The names, the line where the data begin, and notes. `given` is the user's count of header lines."""
    lines, first, notes = layout.above + layout.rows, layout.rows[0].number, list[str]()
    header, names = (
        (None, []) if given == 0 else _names_line(layout, is_demanded=bool(given))
    )
    skipped = {}
    if header is not None:
        below = [line for line in lines if line.number > header.number][
            (given or 1) - 1 :
        ]
        if not (below := [line for line in below if line.cells]):
            raise InputError(
                "found no rows below the header: check --header-rows and --max-rows"
            )
        first = (
            below[0].number
            if given and Kind.NUMBER in below[0].kinds
            else max(first, below[0].number)
        )
        between, numeric = (
            [line.number for line in below if line.number < first],
            Kind.NUMBER in header.kinds,
        )
        skipped["a part of the header, not as data; --header-rows sets this"] = between
        skipped["names, though it holds numbers; --header-rows 0 makes it data"] = [
            header.number
        ] * numeric
        names = names or _unfitting(header, layout, is_confirmed=bool(given))
        if (
            layout.split.separator in " \t"
            and not names[0]
            and not header.text[0].isspace()
        ):
            notes.append(
                COLUMN_NAMES(
                    f"line {header.number} lacks one name: took it for the first column's"
                )
            )
    elif layout.above and not names and given is None:
        notes.append(
            COLUMN_NAMES(
                f"no line above line {first} names each column, so they are numbered"
            )
        )
    top = first if header is None else header.number
    earlier = [
        line.number for line in lines if line.number < top and Kind.NUMBER in line.kinds
    ]
    if len(earlier) > _LARGEST_METADATA:
        raise two_tables(earlier[0], earlier[-1], top)
    titles = {
        "a title or metadata, not as data; --skip-rows sets this": [
            n for n, *_ in lines if n < top
        ]
    }
    for what, numbers in (titles | ({} if given else skipped)).items():
        notes += (
            [SKIPPED_ROWS(f"read {name_rows('line', numbers)} as {what}")]
            if numbers
            else []
        )
    return names + [""] * (len(layout.kinds) - len(names)), first, notes


def _bare(line: HeadLine) -> str:
    return line.text[mark.end() if (mark := COMMENT.match(line.text)) else 0 :].strip(
        " \n"
    )


def _names(line: HeadLine, layout: Layout) -> list[str]:
    """By the first way to divide the line that names each column, if there is one."""
    separator, kinds, bare = layout.split.separator, layout.kinds, _bare(line)
    is_plain = line.number >= layout.rows[0].number or (
        line.text[0] == "%" and separator != SPACES
    )
    ways = [
        line.cells or split(line.text, separator)
    ] * is_plain  # as in "% change,price"
    for text in dict.fromkeys(
        [bare[keyword.end() :] if (keyword := _KEYWORD.match(bare)) else bare, bare]
    ):
        spaced = [
            re.split(r"\s\s+|\t", text),
            [name.strip(",") for name in _NAME_AND_UNIT.findall(text)],
        ]
        ways += spaced if separator == SPACES else [split(text, separator)]
        ways += [split(text, ","), *spaced] * (
            separator in " \t" or not line.cells or text != bare
        )
    filled = max(
        (place for place, kind in enumerate(kinds, 1) if kind != Kind.EMPTY), default=1
    )
    sound = (
        row
        for row in layout.rows[:-3]
        if separator != SPACES or Kind.NUMBER not in row.kinds[filled:]
    )
    widest = max([len(kinds), *(len(row.cells) for row in sound)])
    for names in (ways := [[name.strip().strip('"') for name in way] for way in ways]):
        if len(names) >= filled and not any(names[widest:]):
            return names
    # Where blanks separate, a date may go with its time, and the labels of the rows may have no name.
    dates = [
        place
        for place, pair in enumerate(pairwise(kinds), 1)
        if pair == (Kind.DATE, Kind.DATE)
    ]
    are_labels = kinds[0] != Kind.NUMBER or all(
        row.cells[0].isdecimal() for row in layout.rows[:5]
    )
    if separator in " \t" and (dates or are_labels):
        ways += [
            ["", *names] for names in ways if dates == [1] and line.text[0].isspace()
        ]
        ways = [
            [*names[: (place := dates[0] if dates else 0)], "", *names[place:]]
            for names in ways
        ]
    return next((names for names in ways if len(names) == filled), [])


def _unfitting(header: HeadLine, layout: Layout, is_confirmed: bool) -> list[str]:
    may_confirm = (
        len(header.cells) > len(layout.kinds) and layout.split.separator != SPACES
    )
    if may_confirm and is_confirmed:
        return header.cells
    row = f"line {layout.rows[0].number} has {counted(len(layout.kinds), 'value')}"
    flags = (
        "number them with --header-rows 0"
        + ", or go from the left with --header-rows 1" * may_confirm
    )
    remedy = f"name each column, in quotes if a name holds the separator, or {flags}"
    raise InputError(
        f"line {header.number} has {counted(len(header.cells), 'name')}, but {row}: {remedy}"
    )


def _names_line(layout: Layout, is_demanded: bool) -> tuple[HeadLine | None, list[str]]:
    """Of the lines just above the data, the one that best names the columns, or else the declared names."""
    kinds, rows = layout.kinds, layout.rows
    filled = [
        place for place, kind in enumerate(kinds) if kind in (Kind.NUMBER, Kind.DATE)
    ]
    plain = list(
        takewhile(
            lambda line: line.is_words(kinds),
            [x for x in layout.above if x.cells][:-5:-1],
        )
    )
    comments = [
        line for line in layout.above if not line.cells and re.search(r"\w", line.text)
    ]
    lists = (
        [match[1] for line in comments if (match := each.match(_bare(line)))]
        for each in _DECLARATIONS
    )
    declared = next((names for names in lists if len(names) == len(kinds)), [])
    firm = plain + [line for line in comments if _KEYWORD.match(_bare(line))][-4:]
    loose = [
        line for line in comments[-3:] if not (declared or _PROSE.search(_bare(line)))
    ]

    def merit(line: HeadLine) -> tuple[int, bool, bool, int, int]:
        names = (fitting := _names(line, layout)) or line.cells
        distinct = {names[place] for place in filled if place < len(names)} - {""}
        units = sum(bool(_UNIT.fullmatch(name)) for name in distinct)
        return (
            len(distinct),
            2 * units <= len(distinct),
            bool(fitting) and line in firm,
            -units,
            line.number,
        )

    # Metadata such as "Station,12" may run up to a header that holds numbers itself.
    first = next((index for index, row in enumerate(rows) if row.fits(kinds)), 0)
    numeric = [
        rows[i]
        for i in (max(0, first - 1), 0)
        if _looks_like_names(rows[i], rows[i + 1 :], kinds)
    ]
    best = sorted(firm + loose, key=merit)[-1:]
    found = [line for line in best + numeric if 2 * merit(line)[0] > len(filled)]
    found += [
        line
        for line in best
        if 2 * merit(line)[0] == len(filled) and len(line.cells) != 1
    ]
    found += rows[:1] * (is_demanded and not declared)
    return (found[0], _names(found[0], layout)) if found else (None, declared)


def _looks_like_names(line: HeadLine, below: list[HeadLine], kinds: list[Kind]) -> bool:
    """Whether a first line with numbers names the columns, as in date,0,1,2 or 400,410,420."""
    if line.under(kinds, Kind.NUMBER, Kind.DATE)[Kind.TEXT]:
        return True
    named = [cell for cell in line.cells if kind_of(cell) == Kind.NUMBER]
    if not all(map(str.isdecimal, named)) or any(
        float(a) >= float(b) for a, b in pairwise(named)
    ):
        return False
    cells = [cell for row in below[:20] for cell in row.cells[-len(named) :] if cell]
    fractional = sum(not cell.lstrip("-").isdecimal() for cell in cells) > 0.9 * len(
        cells
    )
    counting = named == [str(place) for place in range(len(named))]
    return (counting and (fractional or len(named) > 2)) or (
        fractional and len(named) > 2
    )


def two_tables(first_row: int, last_row: int, second_header: int) -> InputError:
    first, second = (
        f"--max-rows {last_row - first_row + 1}",
        f"--skip-rows {second_header - 1}",
    )
    return InputError(
        f"a second table begins at line {second_header}: choose with {first} or {second}"
    )
