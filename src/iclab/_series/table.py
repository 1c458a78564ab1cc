"""A table of any origin, as columns of floats whose rows can be named to the user."""

import dataclasses
from collections.abc import Callable, Iterable, Sequence
from typing import Literal

import numpy as np

from iclab._support.errors import InputError
from iclab._support.resources import require_memory

MAX_COLUMNS = 5000
MAX_ROWS = 50_000_000
TEXT = np.inf


@dataclasses.dataclass(frozen=True)
class Column:
    """`values` holds NaN for an empty cell, `TEXT` for text or infinity, and −∞ for a word such as NA.

    Dates and times of day are in seconds. An index of a DataFrame may tell the time, but is no column.
    """

    name: str
    values: np.ndarray
    kind: Literal["number", "date", "time of day", "category"] = "number"
    is_index: bool = False


@dataclasses.dataclass(frozen=True)
class Table:
    """`labels` are a text file's line numbers, or positions from 0. `cell(label, column)` is the text."""

    columns: Sequence[Column]
    labels: np.ndarray
    unit: Literal["line", "row"]
    cell: Callable[[int, int], str]
    notes: tuple[str, ...] = ()

    def without(self, rows: np.ndarray, note: str | None = None) -> "Table":
        """Leave out the marked rows. The note says so, with their names in place of {}."""
        if not rows.any():
            return self
        kept: slice | np.ndarray = np.flatnonzero(~rows)
        if isinstance(kept, np.ndarray) and len(kept) and kept[-1] - kept[0] == len(kept) - 1:
            kept = slice(kept[0], kept[-1] + 1)
        columns = [dataclasses.replace(column, values=column.values[kept]) for column in self.columns]
        named = self.name_rows(np.flatnonzero(rows))
        notes = self.notes if note is None else (*self.notes, note.replace("{}", named, 1))
        return dataclasses.replace(self, columns=columns, labels=self.labels[kept], notes=notes)

    def name_rows(self, rows: np.ndarray) -> str:
        return name_rows(self.unit, self.labels[rows])


def listed(items: Iterable[object], most: int = 6) -> str:
    texts = list(map(str, items))
    return ", ".join(texts[:most]) + (f" and {len(texts) - most:,} more" if len(texts) > most else "")


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"


def rounded(value: float | None) -> str:
    """To three digits, or to a whole number if it has more."""
    return "-" if value is None else f"{value:,.0f}" if value >= 999.5 else f"{value:.3g}"


def runs(numbers: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The first and the last number of each run of consecutive ones."""
    breaks = np.flatnonzero(np.diff(numbers) != 1)
    return numbers[np.r_[0, breaks + 1]], numbers[np.r_[breaks, -1]]


def name_rows(unit: str, labels: np.ndarray) -> str:
    """Such as "lines 3, 7-9 and 120 more"."""
    firsts, lasts = (ends[:5] for ends in runs(labels))
    spans = ", ".join(f"{a}" if a == b else f"{a}-{b}" for a, b in zip(firsts, lasts, strict=True))
    rest = len(labels) - int((lasts - firsts + 1).sum())
    return f"{unit}{'s' * (len(labels) > 1)} {spans}" + (f" and {rest:,} more" if rest else "")


def unique_names(names: Iterable[object]) -> list[str]:
    """A column without a name is called by its place, and a repeated name gets its place added."""
    unique: dict[str, None] = {}
    for place, given in enumerate(names, 1):
        name = " ".join(str(given).split()) or f"column{place}"
        while name in unique:
            name = f"{name}_{place}"
        unique[name] = None
    return list(unique)


def check_size(rows: int, columns: int) -> None:
    if columns > MAX_COLUMNS:
        raise InputError(
            f"the table has {columns:,} columns, over the limit of {MAX_COLUMNS:,}: "
            "put time down the rows, and keep only the columns that the regressor sees"
        )
    if rows > MAX_ROWS:
        raise InputError(f"the table has over {MAX_ROWS:,} rows, which is the limit: give a part of it")
    require_memory((32 * columns + 100) * rows, "this table", "give fewer rows or columns")
