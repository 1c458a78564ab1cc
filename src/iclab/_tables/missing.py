"""This module finds the numbers that stand for missing values, and reports on gaps."""

import re

import numpy as np

from iclab._support import checks
from iclab._support.caveats import Caveat
from iclab._support.wording import counted, listed, name_rows
from iclab._tables.sheets import Columns, Sheet
from iclab._tables.timeaxis import TimeAxis

MISSING_VALUES = Caveat(
    "missing-values",
    "Some rows lack a value. They keep their place in time, unused.",
    "Fill them, or `--exclude` a column that has many.",
)
UNREAD_CELLS = Caveat(
    "unread-cells",
    "Cells that hold text or infinity were treated as missing.",
    "Mend those cells, or say what they mean with `--missing` or `--replace`.",
)
MISSING_CODE = Caveat(
    "missing-code",
    "A number is or may be a code for missing values, or a given one is absent.",
    "Give `--missing`.",
)

# The usual codes are all nines, as in -99, -999.9, 9999 and 999.9.
_NINES = re.compile(r"-9{2,}(\.9+)?|9{4,}(\.9+)?|999\.9")
# A code of nines from this one down is suspect even if it occurs only once.
_PLAINEST_CODE = -999
# Any other extreme value must occur this often.
_FEWEST_REPEATS = 3
# Only so many of the largest suspects are acted on, which bounds the warnings.
_MOST_SUSPECTS = 5
# The other values need this many levels to show how far apart they usually lie.
_FEWEST_LEVELS = 3
# The spread of a column is the distance between these quantiles. For normal values it
# is two standard deviations.
_SPREAD_QUANTILES = (0.16, 0.84)
# A suspect must lie so many spreads from the nearest other value, and so many of the
# usual distances between levels. Smaller gaps would take a sensor's limit for a code.
_SPREADS_OF_A_REPEAT = 0.25
_SPREADS_OF_NINES = 3
_LEVEL_DISTANCES = 10
# A larger number would overflow a float32.
_LARGEST_FLOAT32 = 3e38


def blank_codes(
    columns: Columns, given: tuple[float, ...] | None
) -> tuple[Columns, list[str]]:
    """Return the columns with gaps in place of codes for missing values, and warnings.

    If the user has `given` no codes, a suspect value is taken for one if it is all
    nines, or if it is negative and in several columns. An empty tuple means that there
    are no codes.
    """
    columns = dict(columns)
    notes: list[str] = []
    if given == ():
        return columns, notes
    if given is not None:
        for code in given:
            blanked = _blanked(columns, code, list(columns))
            columns |= blanked
            if not blanked:
                notes.append(_absent_code_note(code))

    extremes = {name: _extremes(values) for name, values in columns.items()}
    suspects = _suspects(columns, extremes)
    for code in sorted(suspects, key=abs, reverse=True)[:_MOST_SUSPECTS]:
        names = suspects[code]
        count = sum(np.count_nonzero(columns[name] == code) for name in names)
        times = counted(count, "time")
        seen = f"the extreme value {code:.7g} occurs {times}, in {listed(names)}"
        is_shared_negative = code < -1 and len(names) > 1
        if given is None and (_is_all_nines(code) or is_shared_negative):
            if code < 0:
                # A negative code holds in every column that has it as an extreme.
                names = [name for name, ends in extremes.items() if code in ends]
            columns |= _blanked(columns, code, names)
            note = f"{seen}: took it for a missing value. --missing none keeps it"
        else:
            note = (
                f"{seen}: if it stands for a missing value, pass --missing={code:.12g}"
            )
        notes.append(MISSING_CODE(note))
    return columns, notes


def _absent_code_note(code: float) -> str:
    note = f"the code {code:g} for missing values occurs in no column in use"
    return MISSING_CODE(note)


def _blanked(columns: Columns, code: float, names: list[str]) -> Columns:
    """Return a copy of each named column that has the code, with gaps for it."""
    # A source of 32-bit floats holds the code with less precision.
    rounded = float(np.float32(np.clip(code, -_LARGEST_FLOAT32, _LARGEST_FLOAT32)))
    blanked = {}
    for name in names:
        values = columns[name]
        is_code = (values == code) | (values == rounded)
        if is_code.any():
            blanked[name] = np.where(is_code, np.nan, values)
    return blanked


def _extremes(values: np.ndarray) -> tuple[float, ...]:
    """Return the least and the greatest value of a column, unless it is empty."""
    known = values[~np.isnan(values)]
    return (known.min(), known.max()) if len(known) else ()


def _suspects(
    columns: Columns, extremes: dict[str, tuple[float, ...]]
) -> dict[float, list[str]]:
    """Return the extreme values that may be codes, with the columns that show it."""
    suspects: dict[float, list[str]] = {}
    for name, values in columns.items():
        for extreme in extremes[name]:
            if _stands_apart(values, extreme):
                suspects.setdefault(float(extreme), []).append(name)
    return suspects


def _is_all_nines(value: float) -> bool:
    return bool(_NINES.fullmatch(f"{value:.7g}"))


def _stands_apart(values: np.ndarray, extreme: float) -> bool:
    """Return whether an extreme value is like -999 or repeats, far from the others."""
    is_extreme = values == extreme
    if extreme <= _PLAINEST_CODE and _is_all_nines(extreme):
        needed_spreads: float = _SPREADS_OF_NINES
    elif np.count_nonzero(is_extreme) >= _FEWEST_REPEATS:
        needed_spreads = _SPREADS_OF_A_REPEAT
    else:
        return False
    others = values[~is_extreme & ~np.isnan(values)]
    levels = np.unique(others)
    if len(levels) < _FEWEST_LEVELS:
        return False

    gap = np.abs(levels - extreme).min()
    if gap <= _LEVEL_DISTANCES * np.median(np.diff(levels)):
        return False
    low, high = np.quantile(others, _SPREAD_QUANTILES)
    return bool(gap > needed_spreads * (high - low))


def unread_cell_notes(table: Sheet, unread: dict[str, np.ndarray]) -> list[str]:
    """Return a warning about any cells of text that these masks mark in the table."""
    rows = {name: np.flatnonzero(mask) for name, mask in unread.items() if mask.any()}
    if not rows:
        return []
    total = counted(sum(map(len, rows.values())), "cell")
    counts = listed(f"{name} {len(each):,}" for name, each in rows.items())
    first_name = min(rows, key=lambda name: rows[name][0])
    first_rows = rows[first_name][:1]
    first_cell = checks.shown(table.columns[first_name].text(first_rows[0]))
    note = (
        f"treated {total} without a finite number as missing ({counts}), "
        f"first {first_cell} in column {first_name} on {table.name_rows(first_rows)}"
    )
    return [UNREAD_CELLS(note)]


def missing_value_notes(
    columns: Columns, axis: TimeAxis, target: str | None
) -> list[str]:
    """Return a warning about any rows on the axis that lack a value."""
    has_row = axis.labels >= 0
    if target is not None:
        # The rows after the target's last value are there to be forecast.
        future_steps = np.isfinite(columns[target])[::-1].argmax()
        has_row[len(axis) - future_steps :] = False
    has_gap = np.logical_or.reduce([np.isnan(values) for values in columns.values()])
    is_lacking = has_row & has_gap
    if not is_lacking.any():
        return []
    rows = name_rows(axis.unit, np.unique(axis.labels[is_lacking]))
    worst = worst_columns({name: values[has_row] for name, values in columns.items()})
    note = (
        f"missing values in {is_lacking.sum():,} of {has_row.sum():,} rows ({rows}): "
        f"these rows keep their place in time. {worst}"
    )
    return [MISSING_VALUES(note)]


def worst_columns(columns: Columns) -> str:
    """Return the words that list the columns with gaps, the worst first."""
    gaps = {name: np.count_nonzero(np.isnan(each)) for name, each in columns.items()}
    ranked = sorted(gaps, key=lambda name: gaps[name], reverse=True)
    counts = listed(f"{name} {gaps[name]:,}" for name in ranked if gaps[name])
    return f"Missing by column: {counts}"
