"""Warnings about the values in the chosen columns: gaps, codes for missing values, and trends."""

from collections.abc import Mapping

import numpy as np

from iclab._series.table import Table, counted, listed
from iclab._support import checks

Columns = Mapping[int, np.ndarray]


def worst_columns(table: Table, columns: Columns) -> str:
    counts = [(np.count_nonzero(~np.isfinite(values)), place) for place, values in columns.items()]
    ranked = sorted(counts, key=lambda pair: -pair[0])
    return "Missing by column: " + listed(
        f"{table.columns[p].name} {count:,}" for count, p in ranked if count
    )


def gaps(table: Table, columns: Columns, complete: np.ndarray) -> list[str]:
    if complete.all():
        return []
    found = []
    unread = {
        place: rows for place, values in columns.items() if len(rows := np.flatnonzero(np.isinf(values)))
    }
    if unread:
        place, rows = min(unread.items(), key=lambda item: item[1][0])
        counts = listed(f"{table.columns[place].name} {len(rows):,}" for place, rows in unread.items())
        found.append(
            f"treated {counted(sum(map(len, unread.values())), 'cell')} without a finite number as missing "
            f"({counts}), first {checks.shown(table.cell(table.labels[rows[0]], place))} in column "
            f"{table.columns[place].name} on {table.name_rows(rows[:1])}"
        )
    rows = np.flatnonzero(~complete)
    found.append(
        f"missing values in {len(rows):,} of {len(complete):,} rows ({table.name_rows(rows)}): "
        f"these rows keep their place in time but are not used. {worst_columns(table, columns)}"
    )
    return found


def _stands_apart(values: np.ndarray, extreme: float) -> bool:
    """Whether the extreme value repeats, and lies well away from the others for their spread and spacing."""
    others = values[values != extreme]
    if len(values) - len(others) < 3 or len(levels := np.unique(others)) < 3:
        return False
    gap, spread = np.abs(levels - extreme).min(), np.subtract(*np.quantile(others, [0.84, 0.16]))
    return bool(gap > max(spread / 4, 10 * np.median(np.diff(levels))))


def missing_codes(table: Table, columns: Columns) -> list[str]:
    codes: set[float] = set()
    for values in columns.values():
        known = values[np.isfinite(values)]
        ends = (float(known.min()), float(known.max()))
        codes |= {end for end in ends if np.count_nonzero(known == end) > 2 and _stands_apart(known, end)}
    counts = {
        code: {
            table.columns[p].name: n
            for p, values in columns.items()
            if (n := np.count_nonzero(values == code))
        }
        for code in sorted(codes, key=abs, reverse=True)[:5]
    }
    return [
        f"the extreme value {code:.12g} occurs {sum(by_name.values()):,} times, in {listed(by_name)}: "
        f"if it stands for a missing value, pass --missing={code:.12g}"
        for code, by_name in counts.items()
    ]


def trends(table: Table, columns: Columns) -> list[str]:
    def is_one_way(values: np.ndarray) -> bool:
        known = values[np.isfinite(values)]
        rises, falls = np.count_nonzero(known[1:] > known[:-1]), np.count_nonzero(known[1:] < known[:-1])
        return bool(min(rises, falls) == 0 and max(rises, falls) > 10)

    names = [table.columns[place].name for place, values in columns.items() if is_one_way(values)]
    remedy = "leave out a clock with --exclude, or analyse the changes of a running total with --difference"
    return [f"the values of {listed(names)} only ever move one way: {remedy}"] if names else []
