"""This module words the facts about rows and columns that end both reports."""

import textwrap
from collections.abc import Iterable

from iclab._support.wording import listed, printable

# A fact is a heading, such as "Rows", and its text.
Fact = tuple[str, str]

_HEADING_WIDTH = 10
_MOST_NAMES_SHOWN = 40
# From this many rows on, a tenth of a row is far within the error of an estimate.
_LEAST_WHOLE_COUNT = 10


def row_count(rows: float) -> str:
    """Return an estimated number of rows, which has a decimal only if it is small."""
    if rows < _LEAST_WHOLE_COUNT:
        return f"{rows:.2g}"
    return f"{rows:,.0f}"


def used_columns_fact(heading: str, names: Iterable[str]) -> Fact:
    """Return a fact that counts and names the columns in use."""
    distinct = list(dict.fromkeys(names))
    return heading, f"{len(distinct)}: {listed(distinct, _MOST_NAMES_SHOWN)}"


def dropped_columns_facts(dropped: Iterable[tuple[str, str]]) -> list[Fact]:
    """Return a fact for each reason among these pairs of a column and a reason."""
    by_reason: dict[str, list[str]] = {}
    for name, reason in dict.fromkeys(dropped):
        by_reason.setdefault(reason, []).append(name)
    return [
        ("Left out", f"{listed(names, _MOST_NAMES_SHOWN)}: {reason}")
        for reason, names in by_reason.items()
    ]


def facts_text(facts: Iterable[Fact], width: int) -> str:
    """Return the facts as lines of at most `width` characters, headings first."""
    wrapper = textwrap.TextWrapper(
        width, subsequent_indent=" " * _HEADING_WIDTH, break_on_hyphens=False
    )
    lines = [heading.ljust(_HEADING_WIDTH) + text for heading, text in facts]
    return "\n".join(wrapper.fill(printable(line)) for line in lines)
