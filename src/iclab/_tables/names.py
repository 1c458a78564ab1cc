"""This module tidies the names in a table, and finds the columns that a user names."""

import re
import statistics
import unicodedata
from collections.abc import Collection, Iterable
from itertools import pairwise

from iclab._support import checks
from iclab._support.wording import printable
from iclab._tables.cells import Kind, kind_of

# A message about an unknown column draws on at most this many of the table's names.
_MOST_OFFERED = 200
# This is the place between two words in a name such as "dayOfWeek".
_CHANGE_OF_CASE = re.compile(r"(?<=[a-z])(?=[A-Z])")
# This is a year that may have a month and a day, as in 2024, 2024.0, 202401, 2024.01
# and 20240131.
NUMBERED_PERIOD = re.compile(
    r"(1[89]\d\d|20\d\d|2100) (?: \.0 | \.?(0[1-9]|1[012]) ([0-3]\d)? )?", re.VERBOSE
)
# Fewer times than this along a header may be chance, or the names of a few features.
FEWEST_TIMES_IN_HEADER = 4
# Years along a header lie at most so far apart, as those of a census do. So do months
# and days.
_LONGEST_STEP = 10
_LETTERS_AND_DIGITS = re.compile(r"[^\W_]+")


def clean_name(name: object) -> str:
    """Return a name as printable text, with single spaces and composed accents."""
    composed = unicodedata.normalize("NFC", str(name))
    return printable(" ".join(composed.split()))


def folded(name: str) -> str:
    """Return a name without what typists vary: letter case, width and a final point."""
    return unicodedata.normalize("NFKC", name).casefold().rstrip(".")


def words_of(name: str) -> str:
    """Return the words of a name in lower case, as "day of week" for "dayOf_Week"."""
    spaced = _CHANGE_OF_CASE.sub(" ", name).lower()
    return " ".join(_LETTERS_AND_DIGITS.findall(spaced))


def are_numbered_periods(cells: Iterable[str]) -> bool:
    """Return whether the numbers in a row are years in order, as a header may have.

    Months such as 202401 and days such as 20240131 count too.
    """
    numbers = [cell for cell in cells if kind_of(cell) == Kind.NUMBER]
    if len(numbers) < FEWEST_TIMES_IN_HEADER:
        return False
    matches = list(filter(None, map(NUMBERED_PERIOD.fullmatch, numbers)))
    if len(matches) < len(numbers):
        return False
    periods = _counted_periods(matches)
    if periods[0] > periods[-1]:
        periods.reverse()
    steps = [later - earlier for earlier, later in pairwise(periods)]
    usual_step = statistics.mode(steps)
    is_even = steps.count(usual_step) > len(steps) / 2
    return min(steps) > 0 and is_even and usual_step <= _LONGEST_STEP


def _counted_periods(matches: list[re.Match[str]]) -> list[int]:
    """Return a count for each period, in days, months or years as the periods need."""
    fields = [tuple(map(int, match.groups(default="0"))) for match in matches]
    months = [12 * year + month for year, month, _ in fields]
    if len(set(months)) < len(months):
        return [31 * (12 * year + month) + day for year, month, day in fields]
    if any(month for _, month, _ in fields):
        return months
    return [year for year, _, _ in fields]


def default_name(place: int) -> str:
    """Return the name of a column that has none. Places count from 1."""
    return f"column{place}"


def unique_names(written: Iterable[object]) -> list[str]:
    """Return a different name for each column. A repeated one gets its place added."""
    names: list[str] = []
    taken = set()
    for place, given in enumerate(written, start=1):
        name = clean_name(given)
        if not name:
            name = default_name(place)
        while name in taken:
            name = f"{name}_{place}"
        names.append(name)
        taken.add(name)
    return names


def resolve_name(given: str, names: Collection[str]) -> str:
    """Return the one of `names` that the user means, or refuse the given name.

    Letter case matters only where it tells columns apart, and a unit in brackets may be
    left off.
    """
    if given in names:
        return given
    alike = [name for name in names if given.lower() in _spellings(name)]
    if len(alike) != 1:
        raise checks.unknown("column", given, list(names)[:_MOST_OFFERED])
    return alike[0]


def _spellings(name: str) -> tuple[str, str]:
    """Return a name in lower case, with its unit and without."""
    with_unit = name.lower()
    without_unit = with_unit.replace("[", "(").split(" (")[0]
    return with_unit, without_unit


def resolve_names(given: Iterable[str], names: Collection[str]) -> list[str]:
    """Return the names that the user means. A text is one, or several with commas."""
    resolved = []
    for text in map(clean_name, given):
        parts = [text] if text in names else text.split(",")
        for part in map(str.strip, parts):
            if part:
                resolved.append(resolve_name(part, names))
    return resolved
