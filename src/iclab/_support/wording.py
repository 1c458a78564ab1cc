"""Lists, counts, rows and the parts of a result, as messages name them."""

from collections.abc import Iterable

import numpy as np

from iclab._support.records import CodedText, code_of


def listed(items: Iterable[object], most: int = 6) -> str:
    texts = list(map(str, items))
    return ", ".join(texts[:most]) + (
        f" and {len(texts) - most:,} more" if len(texts) > most else ""
    )


def counted(count: int | np.integer, noun: str) -> str:
    return f"1 {noun}" if count == 1 else f"{count:,} {noun}s"


def rounded(value: float | None) -> str:
    """To three digits, or to a whole number if it has more."""
    return (
        "-" if value is None else f"{value:,.0f}" if value >= 999.5 else f"{value:.3g}"
    )


def runs(numbers: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The first and the last number of each run of consecutive ones."""
    breaks = np.flatnonzero(np.diff(numbers) != 1)
    return numbers[np.r_[0, breaks + 1]], numbers[np.r_[breaks, -1]]


def name_rows(unit: str, labels: np.ndarray | list[int]) -> str:
    """Such as "lines 3, 7-9 and 120 more"."""
    firsts, lasts = (ends[:5] for ends in runs(np.asarray(labels)))
    spans = ", ".join(
        f"{a}" if a == b else f"{a}-{b}" for a, b in zip(firsts, lasts, strict=True)
    )
    rest = len(labels) - int((lasts - firsts + 1).sum())
    return (f"{unit}s {spans}" if len(labels) > 1 else f"{unit} {spans}") + (
        f" and {rest:,} more" if rest else ""
    )


def each_kind_once(by_part: dict[str, tuple[str, ...]]) -> tuple[str, ...]:
    """A warning of all parts stands as it is. Of the others, the first of each kind names its parts."""
    common = [
        text
        for text in next(iter(by_part.values()))
        if all(text in each for each in by_part.values())
    ]
    kinds: dict[str, dict[str, str]] = {}
    for name, warnings in by_part.items():
        for text in (text for text in warnings if text not in common):
            kinds.setdefault(code_of(text) or text, {}).setdefault(name, text)
    for texts in kinds.values():
        (name, text), *others = texts.items()
        likewise = (
            f" (likewise {listed(other for other, _ in others)})" if others else ""
        )
        named = f"{name}: {text}{likewise}"
        common.append(CodedText(named, code) if (code := code_of(text)) else named)
    return tuple(common)
