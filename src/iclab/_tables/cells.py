"""This module tells what the text of a cell holds, and reads the numbers among cells.

The section "Cells" of docs/files.md lists the spellings of a number.
"""

import enum
import math
import re
import statistics
from collections.abc import Iterable, Sequence
from contextlib import suppress
from itertools import chain

import numpy as np

from iclab._tables.options import NeedsOption

# A spreadsheet writes these in place of a value: #N/A and its translations, or an error
# such as #DIV/0! or #WERT!.
SPREADSHEET_ERROR = r"#(N/[A-Z]|N[AV]|I/T|Н/Д)\b|#[¡¿A-ZÀ-Я][A-ZÀ-Я/0.]*[!?]"
# These stand for no finite value, as in NA, null, --, -inf and Err:502. The World Bank
# writes two points, Eurostat writes a colon that may have a flag, and databases \N.
_NO_VALUE = (
    r"n/?a|n\.a\.|#n/a|<na>|-?nan|nat|null|none|--?|[?…]|\.{1,3}|:( [a-z]{1,3})?"
    r"|[-+]?inf(inity)?|err:\d+|\\N"
)
_MISSING = re.compile(rf"(?i:{_NO_VALUE})|({SPREADSHEET_ERROR}).*")

_NUMBER = re.compile(
    r"""
    (?=\D*\d)                               # A number has a digit somewhere.
    (?P<sign>
        ( (?P<open>\() | [-+−] )?           # Accounts write -3 as (3).
        ( (US|[ACR])? [$€£¥₹] [ ]? -? )?    # A currency may lead, as in US$ -3.
    )
    (?P<whole>
        [1-9]\d{0,2}                        # Thousands may be set off, as in 1,250,
        (?P<group>[.,'’ \xa0\u202f]) \d{3}
        (?P<more>(?P=group)\d{3})*          # and again by the same mark.
        (?![\deE])
      | \d*
    )
    ( (?!(?P=group)) (?P<mark>[.,]) (?P<fraction>\d*) )?
    ( ([eE]|[dD](?=[-+])) (?P<power>[-+]?\d+) )?    # Fortran writes 1.5D-02.
    ( [ \xa0]? (?P<scale>[kKMBT]|[mb]n) )?          # A scale may follow, as in 1.04K.
    [ \xa0]? (?P<unit>[%$€£¥₹]?)
    (?(open) \) | -? )                      # The bracket closes, or a minus may trail.
    """,
    re.ASCII | re.VERBOSE,
)
# Statistical offices put a flag after a value that is provisional or estimated.
# No letter here is a usual scale, as k and m are.
_FLAG = re.compile(
    r"""
    (?<=[\d%])
    ( [ \xa0] ( [bcdefnprsuz]{1,3} | [AEPR] )       # 4.4 p, 4.4 bep
    | [eprEPR]                                      # 4.4p
    | [ \xa0]? ( \( [bcdefprsuAEFPR]{1,3} \)        # 4.4 (p)
               | \[ [bcdefprsuAEFPR]{1,3} \]        # 4.4 [p]
               | [*†‡]{1,3} )                       # 4.4*
    ) $
    """,
    re.VERBOSE,
)
_POWER_OF_SCALE = {None: 0, "k": 3, "K": 3, "M": 6, "mn": 6, "B": 9, "bn": 9, "T": 12}
# Only so many characters of an exponent are read, since `int` refuses very long text.
_LONGEST_EXPONENT = 9
_NOT_A_DIGIT = re.compile(r"\D")
_OTHER_MARK = {".": ",", ",": "."}
# Unicode has a full-width form of each visible ASCII character, at this distance.
_FULL_WIDTH_OFFSET = 0xFEE0
_FROM_FULL_WIDTH = {
    code + _FULL_WIDTH_OFFSET: code for code in range(ord("!"), ord("~") + 1)
}

_MONTH = "(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]{0,6}"
# This pattern only recognises a date or a time of day. The folder `times` reads it.
_DATE = re.compile(
    rf"""
    \d{{1,4}} [-/.:] \d{{1,2}} ([-/.: t].*)?                # 2024-01-31, 12:30
    | \d{{1,2}} / \d{{4}}                                   # 1/2024
    | \d{{4}} -? [qmw] \d .*                                # 2024Q1, 2024-W05
    | \d{{8}} [t ] \d .*                                    # 20240131T1230
    | (\w{{3,9}},?[ ])? (\d{{1,4}}\.?[ /-]?)?
      {_MONTH} [. ,/-]* \d\d?\b .*                          # Wed, Jan 31
    | (\d{{1,2}}\.?[ /-]?)? {_MONTH} [. ,/-]* \d{{4}} .*    # 31 Jan 2024
    """,
    re.ASCII | re.IGNORECASE | re.VERBOSE,
)

_Numbers = list[re.Match[str]]


class Kind(enum.Enum):
    """This class lists what a cell can hold. MISSING is a word such as NA."""

    EMPTY = enum.auto()
    MISSING = enum.auto()
    NUMBER = enum.auto()
    DATE = enum.auto()
    TEXT = enum.auto()


def kind_of(cell: str) -> Kind:
    """Return what a cell holds. The cell must have no padding."""
    if not cell:
        return Kind.EMPTY
    if _NUMBER.fullmatch(cell):
        return Kind.NUMBER
    if _MISSING.fullmatch(cell):
        return Kind.MISSING
    if _DATE.fullmatch(cell):
        return Kind.DATE
    if not cell.isascii() and _NUMBER.fullmatch(cell.translate(_FROM_FULL_WIDTH)):
        return Kind.NUMBER
    return Kind.TEXT


def without_flag(cell: str) -> str:
    """Return a number such as "4.4 p" without its flag, and any other cell as it is."""
    bare = _FLAG.sub("", cell)
    return bare if _NUMBER.fullmatch(bare) else cell


def numbers(cells: Sequence[str] | np.ndarray, decimal: str) -> np.ndarray:
    """Return the number in each cell, or NaN where it has none.

    The mark `decimal` settles only those cells that leave their own mark in doubt.
    """
    # Python's `float` would read the name 1_11 as 111.
    if decimal == "." and "_" not in "".join(cells):
        with suppress(ValueError):
            return np.fromiter(map(float, cells), float, len(cells))
    known = {cell: _number(cell, decimal) for cell in set(cells)}
    return np.fromiter(map(known.get, cells), float, len(cells))


def _number(cell: str, decimal: str) -> float:
    """Return the number in one cell, or NaN."""
    if "_" in cell:
        return math.nan
    plain = cell
    if decimal != ".":
        # A point may set off thousands here, so the "!" keeps `float` from reading it.
        plain = cell.replace(".", "!").replace(",", ".")
    try:
        return float(plain)
    except ValueError:
        return _decorated_number(cell.translate(_FROM_FULL_WIDTH).strip(), decimal)


def _decorated_number(cell: str, decimal: str) -> float:
    """Return a number that has thousands marks, a currency, a scale or the like."""
    parts = _NUMBER.fullmatch(cell)
    if parts is None:
        return math.nan

    if parts["group"] == decimal and not _own_mark(parts):
        # The pattern took the decimal mark of a number such as 1,250 for a thousands
        # mark.
        digits = _NOT_A_DIGIT.sub(".", parts["whole"])
    else:
        whole = _NOT_A_DIGIT.sub("", parts["whole"])
        fraction = parts["fraction"] if parts["mark"] else ""
        digits = f"{whole}.{fraction}"

    power = _POWER_OF_SCALE[parts["scale"]]
    if parts["power"]:
        power += int(parts["power"][:_LONGEST_EXPONENT])
    if parts["unit"] == "%":
        power -= 2

    size = float(f"0{digits}e{power}")
    signs = parts["sign"] + cell[-1]
    is_negative = "-" in signs or "−" in signs or "(" in signs
    return -size if is_negative else size


def _own_mark(parts: re.Match[str]) -> str | None:
    """Return the decimal mark, if this number shows it beyond doubt.

    The numbers 0,125 and 1,250.5 and 1,250,000 show it, but 1,250 does not.
    """
    if parts["mark"]:
        return parts["mark"]
    if parts["more"]:
        return _OTHER_MARK.get(parts["group"])
    return None


def decimal_marks(
    columns: Sequence[Sequence[str]], separator: str
) -> tuple[list[str], str]:
    """Return each column's decimal mark, and a number whose mark is in doubt, if any.

    A column has the mark that its own numbers show, or else the usual one of the table.
    If no number shows one, then 1,250 is refused in a column that also holds 980. Among
    numbers of its own form it is read as 1250 and returned, since the other reading
    would change only the unit of the column.
    """
    parsed = [_parsed_numbers(column) for column in columns]
    shown = [list(filter(None, map(_own_mark, column))) for column in parsed]
    if any(shown):
        usual = statistics.mode(chain.from_iterable(shown))
        return [statistics.mode(marks) if marks else usual for marks in shown], ""

    for column in parsed:
        _refuse_unclear_marks(column, separator)
    with_comma = (parts[0] for parts in chain(*parsed) if parts["group"] == ",")
    return ["."] * len(columns), next(with_comma, "")


def _parsed_numbers(cells: Iterable[str]) -> _Numbers:
    """Return the parts of each cell that is a number."""
    found = []
    for cell in map(str.strip, cells):
        match = _NUMBER.fullmatch(cell)
        if match is None:
            match = _NUMBER.fullmatch(_FLAG.sub("", cell))
        if match is not None:
            found.append(match)
    return found


def _refuse_unclear_marks(column: _Numbers, separator: str) -> None:
    """Refuse a column that mixes numbers such as 1,250 with numbers such as 980."""
    doubtful = [parts[0] for parts in column if parts["group"] in (".", ",")]
    if len(doubtful) == len(column):
        return
    for number in doubtful:
        # A writer that drops trailing zeros gives 1.257 beside 980, so that is no
        # cause for doubt. One that gives 1.250 would have written 980.000.
        if "," in number or separator == ";" or number.endswith("0"):
            raise unclear_mark(number)


def unclear_mark(number: str) -> NeedsOption:
    """Return the error for a number that can be read in two ways."""
    cause = f"the mark in {number} may set off decimals or thousands"
    return NeedsOption(cause, "settle it with --decimal , or --decimal .")
