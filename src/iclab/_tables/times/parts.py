"""This module judges columns that hold one part of the calendar, such as the month.

The values must agree with the name, so that rain in "mm" stays a measurement.
"""

import re
from collections.abc import Iterable

import numpy as np
import pandas as pd

from iclab._tables.names import words_of
from iclab._tables.times.evidence import (
    CALENDAR_PARTS,
    EARLIEST_YEAR,
    NEARLY_ALL,
    TimeRole,
    ValuesByPart,
    forward_share,
)
from iclab._tables.times.seconds import DAY, HOUR, has_time_of_day, to_moments

_PART_BY_NAME = {
    name: part for part, each in CALENDAR_PARTS.items() for name in each.names.split()
}
# A slot is a numbered period of a day or a year, in a column like "settlement period".
_SLOT_NAME = re.compile(r"(.* )?(period|interval|slot|half ?hour)|time")
# The slots of a day last 60, 30, 15, 10 or 5 minutes.
_SLOTS_IN_A_DAY = (24, 48, 96, 144, 288)
# The day on which the clocks go back has an hour more.
_USUAL_COUNT_OF_LONG_DAY = {25: 24, 50: 48}
_PART_BY_SLOTS_IN_A_YEAR = {4: "quarter", 12: "month", 52: "week", 53: "week"}

# pandas can give the fields of a date within about this many seconds of 1970.
_LATEST_SECONDS = 9e9
# A column holds hours if it divides each date into more than so many times on average.
_FEWEST_HOURS_A_DAY = 12
# A coarser time needs a finer one if it stands still in over this share of its steps.
_STANDSTILL_SHARE = 0.1
# The finer one must then run against its direction in under this share of those steps.
_REVERSAL_SHARE = 0.1
# A coarser time needs nothing finer if this share of its steps have one length.
_EVEN_SHARE = 0.7


def parts_by_name(names: Iterable[str]) -> dict[str, str | None]:
    """Return the part of the calendar that each column's name suggests, or None."""
    suggested = {}
    previous = None
    for place, name in enumerate(names, start=1):
        # A repeated name has had its place added.
        word = words_of(name).removesuffix(f" {place}").replace(" ", "")
        is_minute = word == "mm" and previous == "hour"
        part = "minute" if is_minute else _PART_BY_NAME.get(word)
        suggested[name] = part
        previous = part
    return suggested


def is_calendar_part(part: str, values: np.ndarray, known: ValuesByPart) -> bool:
    """Return whether the values bear out the part that their column is named for.

    They do if they go round, repeat a part of the dates, or refine a coarser time.
    `known` holds the parts that are settled.
    """
    # A switch, such as one for day or night, holds only 0 and 1.
    is_switch = np.nanmax(values) == 1 and np.nanmin(values) < 1
    if is_switch and part not in ("year", "hour", "minute"):
        return False
    filled = values[~np.isnan(values)]
    if max(forward_share(filled), forward_share(-filled)) >= NEARLY_ALL:
        return True
    if "date" in known and _repeats_dates(part, values, known["date"]):
        return True

    if part == "year":
        return np.nanmin(values) > EARLIEST_YEAR
    if part in ("hour", "minute", "second"):
        return _refines_time(part, values, known)
    # Beside a year, the parts of the year may come in any order.
    if "year" not in known or "date" in known:
        return False
    if part == "month":
        return np.nanmin(values) == 1 and np.nanmax(values) == 12
    return part in ("quarter", "week")


def _repeats_dates(part: str, values: np.ndarray, dates: np.ndarray) -> bool:
    """Return whether the values are this part of the dates, up to a fixed shift."""
    has_both = ~np.isnan(values) & (abs(dates) < _LATEST_SECONDS)
    if not has_both.any():
        return False
    moments = to_moments(dates[has_both])
    field = moments.isocalendar().week if part == "week" else getattr(moments, part)
    shifts = (values[has_both] - field.to_numpy(int)) % CALENDAR_PARTS[part].largest
    _, counts = np.unique(shifts, return_counts=True)
    return counts.max() >= NEARLY_ALL * has_both.sum()


def _refines_time(part: str, values: np.ndarray, known: ValuesByPart) -> bool:
    """Return whether hours, minutes or seconds divide the next coarser known part."""
    dates = known.get("date")
    if dates is not None and has_time_of_day(dates):
        return False
    if part == "hour" and dates is not None:
        distinct_times = len(np.unique(dates + HOUR * values))
        if distinct_times > _FEWEST_HOURS_A_DAY * len(np.unique(dates)):
            return True

    day = "day" if dates is None else "date"
    coarser = {"hour": day, "minute": "hour", "second": "minute"}[part]
    if coarser not in known or "time of day" in known:
        return False
    coarse_steps = np.diff(known[coarser])
    fine_steps = np.diff(values)[coarse_steps == 0]
    if len(fine_steps) > _STANDSTILL_SHARE * len(coarse_steps):
        reversals = min(np.mean(fine_steps < 0), np.mean(fine_steps > 0))
        return bool(reversals < _REVERSAL_SHARE)
    usual_steps = pd.Series(coarse_steps).value_counts().max()
    return bool(usual_steps < _EVEN_SHARE * len(coarse_steps))


def is_slot_name(words: str) -> bool:
    """Return whether the words of a column's name suggest numbered periods."""
    return bool(_SLOT_NAME.fullmatch(words))


def role_of_slots(values: np.ndarray, known: ValuesByPart) -> TimeRole | None:
    """Return the role of a column that numbers the periods of each date or year."""
    levels = np.unique(values[~np.isnan(values)])
    if not len(levels) or levels[0] not in (0, 1) or (levels % 1).any():
        return None
    count = int(levels[-1] + 1 - levels[0])
    slots = values - levels[0]
    if "date" in known:
        count = _USUAL_COUNT_OF_LONG_DAY.get(count, count)
        if count in _SLOTS_IN_A_DAY and not has_time_of_day(known["date"]):
            return TimeRole("time of day", "time of day", slots * DAY / count)
    elif "year" in known and count in _PART_BY_SLOTS_IN_A_YEAR:
        return TimeRole("calendar column", _PART_BY_SLOTS_IN_A_YEAR[count], slots + 1)
    return None
