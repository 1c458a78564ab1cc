"""What the text of a cell holds, and how a column of text writes its numbers."""

import enum
import re
from collections.abc import Iterable

MISSING_WORDS = ("na", "n/a", "n.a.", "#n/a", "<na>", "nan", "nat", "null", "none", "-", "--", "?", ".")
_NUMBER = re.compile(
    r"(?=\D*\d)[-+−(]?([$€£] ?-?)?(\d{1,3}([.,' \xa0\u202f]\d{3})+|\d*)([.,]\d*)?([eE][-+]?\d+)?"
    r"[ \xa0]?[%$€£]?[-)]?",
    re.ASCII,
)
_MONTH = "(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]{0,6}"
_DATE = re.compile(
    rf"\d{{1,4}}[-/.:]\d{{1,2}}([-/.: t].*)?|\d{{1,2}}/\d{{4}}|\d{{4}}-?[qmw]\d.*|\d{{8}}[t ]\d.*"
    rf"|(\w{{3,9}},? )?(\d{{1,4}}\.?[ /-]?)?{_MONTH}[. ,/-]*\d\d?\b.*"
    rf"|(\d{{1,2}}\.?[ /-]?)?{_MONTH}[. ,/-]*\d{{4}}.*",
    re.ASCII | re.IGNORECASE,
)
_EITHER_MARK = re.compile(r"\D*[1-9]\d{0,2}[.,]\d{3}\D*")


class Kind(enum.Enum):
    EMPTY = enum.auto()
    MISSING = enum.auto()
    NUMBER = enum.auto()
    DATE = enum.auto()
    TEXT = enum.auto()


def kind_of(cell: str) -> Kind:
    if not cell:
        return Kind.EMPTY
    if _NUMBER.fullmatch(cell):
        return Kind.NUMBER
    if cell.lower() in MISSING_WORDS or cell.lower().lstrip("+-") in ("inf", "infinity"):
        return Kind.MISSING
    return Kind.DATE if _DATE.fullmatch(cell) else Kind.TEXT


def decimal_marks(numbers: Iterable[str]) -> list[str]:
    """The decimal mark of each number that shows one beyond doubt: 0,125 and 1,250.5 do, 1,250 does not."""
    found = []
    for number in numbers:
        marks = re.findall("[.,]", number)
        if marks and not _EITHER_MARK.fullmatch(number):
            groups_only = marks.count(marks[-1]) > 1
            found.append({".": ",", ",": "."}[marks[-1]] if groups_only else marks[-1])
    return found


def number_sql(column: str, decimal: str) -> str:
    """SQL that reads a column of text as `Column.values`."""
    group = {".": ",", ",": "."}[decimal]
    plain = column
    if decimal == ",":
        plain = f"CASE WHEN NOT contains({column}, '.') THEN replace({column}, ',', '.') END"
    bare = rf"regexp_replace(replace({column}, '−', '-'), '[$€£%]|^[\s\pZ]+|[\s\pZ]+$', '', 'g')"
    signed = rf"regexp_replace({bare}, '^\((.*)\)$|^(.+)-$', '-\1\2')"  # as accountants write negatives
    signed = f"trim({signed}, ' \xa0')"
    shape = rf"[-+]?([1-9]\d{{0,2}}([{group}''\pZ]\d{{3}})+|\d*)([{decimal}]\d*)?([eE][-+]?\d+)?"
    digits = rf"replace(regexp_replace({signed}, '[{group}''\pZ]', '', 'g'), ',', '.')"
    formatted = f"""CASE
        WHEN {column} IS NULL OR trim({column}) = '' THEN 'nan'::DOUBLE
        WHEN list_contains({list(MISSING_WORDS)}, lower(trim({column}))) THEN '-inf'::DOUBLE
        WHEN regexp_full_match({signed}, '{shape}')
            THEN try_cast({digits} AS DOUBLE) / if(contains({column}, '%'), 100, 1) END"""
    return f"coalesce(nullif(try_cast({plain} AS DOUBLE), 'inf'::DOUBLE), {formatted}, 'inf'::DOUBLE)"
