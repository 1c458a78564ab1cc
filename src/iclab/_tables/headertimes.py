"""This module finds the times among the names of a table's columns.

The section "Wide tables" of docs/files.md lists the forms that they may have.
"""

import re
from collections.abc import Iterable

from iclab._tables.cells import Kind, kind_of
from iclab._tables.names import (
    FEWEST_TIMES_IN_HEADER,
    NUMBERED_PERIOD,
    are_numbered_periods,
)

# A mark says that a time's values are provisional, estimated or forecast, as in 2023*,
# 2023f and "2023 (est.)". The World Bank repeats the year, as in "2023 [YR2023]".
_MARK = re.compile(
    r"(?<=\d) [ ]? ( [*†‡]+ | [aefpr] | est\.? | \([a-z. ]+\) | \[\w+\] ) $",
    re.IGNORECASE | re.VERBOSE,
)
# Words may stand before each time, as in X1960, "FY 2020" and sales_2024_01.
_PREFIX = re.compile(r"\D*(?=\d{4})")
_QUARTER = re.compile(
    r"""
    \d{4} [-_ ]? Q[1-4]                     # 2024Q1
    | (Q[1-4] | [1-4]Q) [-_ /']* (\d\d){1,2}    # Q1 2024, 1Q24
    """,
    re.IGNORECASE | re.VERBOSE,
)
# This is a month after its year, as in "2024 Jan" and 2024_01.
_YEAR_AND_MONTH = re.compile(r"\d{4}([-_ ][A-Za-z]{3,9}|_\d\d(_\d\d)?)")
_MONTH_NAME = re.compile(r"(?i)jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec|_\d")
# This looks like a date, but is more likely a range of ages or a code, as in "10-14".
_TWO_NUMBERS = re.compile(r"\d{1,3}\W\d{1,3}")


def has_times_along(names: Iterable[str]) -> bool:
    """Return whether most of the cells of a header are years or dates."""
    filled = [name for name in names if name]
    return sum(map(len, written_times(filled))) > len(filled) / 2


def written_times(names: list[str]) -> list[dict[str, str]]:
    """Return the time that each name spells, in groups with the largest first.

    A header may have quarters and also the years that sum them up, which must not be
    mixed. A group that has too few times is left out.
    """
    groups: dict[tuple[str, str], dict[str, str]] = {}
    for name in names:
        text = _MARK.sub("", name)
        prefix = ""
        words = _PREFIX.match(text)
        if _form_of(text) is None and words:
            prefix = words[0]
            text = text[words.end() :]
        form = _form_of(text)
        if form is not None:
            groups.setdefault((prefix, form), {})[name] = text

    found = []
    for (_, form), times in groups.items():
        if form.startswith("digits"):
            if are_numbered_periods(times.values()):
                found.append({name: _with_dashes(times[name]) for name in times})
        elif len(times) >= FEWEST_TIMES_IN_HEADER:
            found.append(times)
    return sorted(found, key=len, reverse=True)


def _form_of(text: str) -> str | None:
    """Return a word for the form of a time, or None if the text is no time."""
    digits = NUMBERED_PERIOD.fullmatch(text)
    if digits:
        return "digits of a year" if digits[2] is None else "digits of a date"
    if _QUARTER.fullmatch(text):
        return "quarter"
    if _YEAR_AND_MONTH.fullmatch(text) and _MONTH_NAME.search(text):
        return "date"
    if kind_of(text) == Kind.DATE and not _TWO_NUMBERS.fullmatch(text):
        return "date"
    return None


def _with_dashes(text: str) -> str:
    """Return a period such as 202401 as 2024-01."""
    digits = NUMBERED_PERIOD.fullmatch(text)
    assert digits is not None
    return "-".join(filter(None, digits.groups()))
