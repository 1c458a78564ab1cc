"""Put values, lists, counts and tables into words, for messages and terminals."""

import math
from collections.abc import Iterable, Mapping, Sequence

import numpy as np

from iclab._support.caveats import CodedText, code_of

# These limits keep a message or a cell to about one line.
_MAX_ITEMS_IN_CELL = 8
_MAX_ROW_SPANS = 5

_ROUNDS_TO_FOUR_DIGITS = 999.5
# Outside this range, a number is easier to read with an exponent.
_SMALLEST_PLAIN = 1e-4
_LARGEST_PLAIN = 1e9
# A mean squared error below this is what rounding has left of 0.
_ROUNDING = 1e-24
# A standard error below this share of its value is only rounding.
_NEGLIGIBLE_STDERR = 1e-7


def printable(text: str) -> str:
    r"""Return text that cannot steer a terminal, with escapes such as \x1b."""
    if text.isprintable():
        return text
    return "".join(map(_printable_character, text))


def _printable_character(character: str) -> str:
    if character.isprintable():
        return character
    return character.encode("unicode_escape").decode()


def cell_text(value: object) -> str:
    """Return a value as a table's cell shows it. A missing value is a dash."""
    if isinstance(value, np.ndarray) and value.ndim == 0:
        value = value.item()
    if value is None:
        return "-"
    if isinstance(value, float):
        return "-" if math.isnan(value) else f"{value:.6g}"
    if isinstance(value, list | tuple | np.ndarray):
        texts = [cell_text(item) for item in value[:_MAX_ITEMS_IN_CELL]]
        if len(value) > _MAX_ITEMS_IN_CELL:
            texts.append(f"... ({len(value)} in all)")
        return ", ".join(texts)
    if isinstance(value, Mapping):
        return ", ".join(f"{key}={cell_text(item)}" for key, item in value.items())
    return printable(str(value))


def table_text(rows: Iterable[Sequence[object]]) -> str:
    """Return the rows in aligned columns. A header is simply the first row."""
    cells = [list(map(cell_text, row)) for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    lines = []
    for row in cells:
        padded = [text.ljust(width) for text, width in zip(row, widths, strict=True)]
        lines.append("  ".join(padded).rstrip())
    return "\n".join(lines)


def listed(items: Iterable[object], most: int = 6) -> str:
    """Return the first `most` items with commas between them, and count the rest."""
    texts = list(map(str, items))
    return _with_rest(", ".join(texts[:most]), len(texts) - most)


def _with_rest(text: str, rest: int) -> str:
    return f"{text} and {rest:,} more" if rest > 0 else text


def counted(count: int | np.integer, noun: str) -> str:
    """Return a count with its noun, such as "1 row" or "2,000 rows"."""
    return f"1 {noun}" if count == 1 else f"{count:,} {noun}s"


def rounded(value: float | None) -> str:
    """Return a number to three digits, or as a whole number if it has more."""
    if value is None:
        return "-"
    if value >= _ROUNDS_TO_FOUR_DIGITS:
        return f"{value:,.0f}"
    return f"{value:.3g}"


def with_stderr(value: float | None, stderr: float | None) -> str:
    """Return a value and its standard error, to the digits that the error allows.

    A value without a standard error gets three digits.

    >>> with_stderr(0.337203, 0.00448849)
    '0.337 ± 0.004'
    >>> with_stderr(1234.5, 17.3)
    '1,234 ± 17'
    """
    if value is None or math.isnan(value):
        return "-"
    if math.isinf(value):
        return "∞" if value > 0 else "-∞"
    if abs(value) < _ROUNDING:
        return "0"
    if stderr is None or not 0 < stderr < math.inf:
        return f"{value:.3g}" if abs(value) >= _LARGEST_PLAIN else _plain(value)
    size = max(abs(value), stderr)
    if not _SMALLEST_PLAIN <= size < _LARGEST_PLAIN:
        return f"{value:.3g} ± {stderr:.2g}"
    if stderr < _NEGLIGIBLE_STDERR * size:
        return _plain(value)
    # Rounding an error that begins with 1 to one digit could change it by a third.
    first_place = math.floor(math.log10(stderr))
    decimals = -first_place
    if stderr < 2 * 10.0**first_place:
        decimals += 1
    decimals = max(decimals, 0)
    return f"{value:,.{decimals}f} ± {stderr:,.{decimals}f}"


def _plain(value: float) -> str:
    """Return a number of either sign as `rounded` does."""
    return f"-{rounded(-value)}" if value < 0 else rounded(value)


def duration_text(seconds: float) -> str:
    """Return a time in the largest unit of which it has about two or more.

    >>> [duration_text(seconds) for seconds in (42.3, 130, 9000)]
    ['42 s', '2 minutes', '2.5 hours']
    """
    if seconds < 100:
        return f"{seconds:.0f} s"
    minutes = seconds / 60
    if minutes < 100:
        return f"{minutes:.0f} minutes"
    hours = minutes / 60
    if hours < 48:
        return f"{hours:.2g} hours"
    return f"{hours / 24:,.0f} days"


def runs(numbers: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the first and the last number of each run of consecutive numbers."""
    breaks = np.flatnonzero(np.diff(numbers) != 1)
    firsts = numbers[np.r_[0, breaks + 1]]
    lasts = numbers[np.r_[breaks, -1]]
    return firsts, lasts


def name_rows(unit: str, labels: np.ndarray | list[int]) -> str:
    """Name some rows by their numbers, as in "lines 3, 7-9 and 120 more"."""
    firsts, lasts = runs(np.asarray(labels))
    spans = []
    rest = len(labels)
    for first, last in zip(firsts[:_MAX_ROW_SPANS], lasts, strict=False):
        spans.append(f"{first}" if first == last else f"{first}-{last}")
        rest -= int(last - first + 1)
    noun = f"{unit}s" if len(labels) > 1 else unit
    return _with_rest(f"{noun} {', '.join(spans)}", rest)


def each_kind_once(by_part: Mapping[str, tuple[str, ...]]) -> tuple[str, ...]:
    """Merge the warnings of a result's named parts, such as its series.

    A warning that every part has stands as it is. Of the others, the first of each kind
    is kept, and it names the parts that have that kind.
    """
    first_part, *other_parts = by_part.values()
    common = [text for text in first_part if all(text in part for part in other_parts)]

    by_kind: dict[str, dict[str, str]] = {}
    for name, warnings in by_part.items():
        for text in warnings:
            if text not in common:
                code = code_of(text)
                texts = by_kind.setdefault(code if code else text, {})
                texts.setdefault(name, text)
    return (*common, *map(_with_its_parts, by_kind.values()))


def _with_its_parts(texts: Mapping[str, str]) -> str:
    """Return the first part's warning, with the names of all the parts."""
    name, *other_names = texts
    merged = f"{name}: {texts[name]}"
    if other_names:
        merged += f" (likewise {listed(other_names)})"
    code = code_of(texts[name])
    return CodedText(merged, code) if code else merged
