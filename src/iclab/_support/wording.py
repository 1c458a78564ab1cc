"""Put values, lists, counts and tables into words, for messages and terminals."""

import math
from collections.abc import Iterable, Mapping, Sequence

import numpy as np

from iclab._support.caveats import CodedText, code_of

# These limits keep a message or a cell to about one line.
_MAX_ITEMS_IN_CELL = 8
_MAX_ROW_SPANS = 5

_ROUNDS_TO_FOUR_DIGITS = 999.5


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
