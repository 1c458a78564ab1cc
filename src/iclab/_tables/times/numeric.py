"""This module judges whether a column of numbers tells the time.

Such a column holds dates in digits, Unix time, a spreadsheet's day numbers, times of
day in digits, or a counter. In this module, `cells` is the whole column, with NaN for
its gaps, and `values` is the column without them.
"""

import re
from typing import NamedTuple

import numpy as np

from iclab._tables.sheets import Column
from iclab._tables.times.evidence import (
    EARLIEST_YEAR,
    LATEST_YEAR,
    NEARLY_ALL,
    TimeRole,
    as_digits,
    forward_share,
    is_date_name,
    is_time_name,
    sample_of,
)
from iclab._tables.times.parsing import read_times
from iclab._tables.times.seconds import (
    DAY,
    HOUR,
    MINUTE,
    midnight,
    quarter_start,
    week_start,
)

_WRITTEN_AS_NUMBER = "date, written as a number"

# These names need no evidence from the values. pandas gives the last two to an index.
_ALWAYS_TIME = re.compile(
    r"date( ?time)?|(unix ?)?time ?stamp|unix ?time|datum|unnamed 0|index level \d"
)
# This name suggests a counter of rows, as "sample id" and "nr" do.
_COUNTER_NAME = re.compile(r"(.* )?(index|idx|id)( .*)?|no|nr|n|row|sample|frame")
_CLOCK_NAMES = ("time", "zeit", "hhmm", "hhmmss")

# No time is larger, even in nanoseconds.
_LARGEST_TIME = 1e20
# A column with the name of a clock must go forward in over this share of its changes.
_CLOCK_SHARE = 0.9
# Two steps are equal if they differ by less than this share, which allows for rounding.
_STEP_TOLERANCE = 0.005
# A counter has equal steps in this share of its rises. Fractions need a larger share,
# so that a smooth measurement stays a measurement.
_EVEN_SHARE = 0.6
_EVEN_SHARE_OF_FRACTIONS = 0.75
# A counter goes forward in this share of its changes, and starts again in the others.
_RISING_SHARE = 0.7
# More different values than this can show that they lie on a grid.
_MOST_CHANCE_LEVELS = 20

# Unix time counts seconds, milliseconds, microseconds or nanoseconds.
_UNIX_UNITS = (1.0, 1e3, 1e6, 1e9)
# Without a name, it must lie between about 2000 and 2040, and span under ten years.
_UNNAMED_UNIX_START = 9.4e8
_UNNAMED_UNIX_END = 2.2e9
_UNNAMED_UNIX_SPAN = 3.2e8
# With a name, it must end between about 1980 and 2100.
_NAMED_UNIX_EARLIEST_END = 3e8
_NAMED_UNIX_LATEST_END = 4.2e9
# A time that grows by this factor or more began near 0, and so is one that has elapsed.
_ELAPSED_GROWTH = 5

# A spreadsheet counts days since 1899. This is its number for 1 January 1970.
_SERIAL_OF_EPOCH = 25_569
# Its numbers are taken for dates between about 1941 and 2105.
_EARLIEST_SERIAL = 15_000
_LATEST_SERIAL = 75_000

# A date in digits has a year from this one on.
_EARLIEST_CODED_YEAR = 1700
# About this many values show how many digits a column has.
_DIGIT_SAMPLE = 100
# The numbers of weeks, unlike those of months or days, reach beyond this one.
_LEAST_LAST_WEEK = 40


class _Motion(NamedTuple):
    """This class describes how a column changes from row to row.

    Attributes:
        changes: The differences between neighbouring values that differ.
        direction: 1 if the column mostly rises, and -1 if it mostly falls.
        rises: The sizes of the changes that go in this direction.
        forward_share: The share of changes that go in this direction or start again.
    """

    changes: np.ndarray
    direction: int
    rises: np.ndarray
    forward_share: float

    @property
    def is_ordered(self) -> bool:
        """Return whether nearly all changes go in one direction."""
        return len(self.rises) >= NEARLY_ALL * len(self.changes)


def role_of_numbers(
    column: Column, values: np.ndarray, words: str, is_count: bool
) -> TimeRole | None:
    """Return the role of a column of numbers, if it tells the time.

    `words` are those of its name. `is_count` says that its values are whole numbers,
    and that none is negative.
    """
    if np.abs(values).max() > _LARGEST_TIME:
        return None
    is_switch = is_count and values.max() == 1
    motion = _motion_of(values)
    if is_switch or motion is None:
        return None

    is_clock = words in _CLOCK_NAMES and motion.forward_share > _CLOCK_SHARE
    is_time = is_time_name(words) and (motion.is_ordered or is_grid(values))
    is_counter = motion.is_ordered and bool(_COUNTER_NAME.fullmatch(words))
    is_named = is_clock or is_time or is_counter or bool(_ALWAYS_TIME.fullmatch(words))
    says_date = is_date_name(words)
    is_likely = motion.is_ordered or is_named or says_date

    cells = column.values
    seconds = _coded_dates(cells, values, is_likely)
    if seconds is not None:
        return TimeRole(_WRITTEN_AS_NUMBER, "date", seconds)
    if is_likely:
        unit = _unix_unit(values, is_named=is_time or says_date)
        if unit is not None:
            return TimeRole("Unix time", "date", cells / unit)
    if says_date:
        role = _role_of_named_dates(cells, values, is_count)
        if role is not None:
            return role
    if is_clock and is_count:
        seconds = _coded_times_of_day(cells, values)
        if seconds is not None:
            return TimeRole("time of day", "time of day", seconds)
    if is_named or column.is_index:
        part = "time" if is_named and is_time_name(words) else "counter"
        return TimeRole("time or row counter", part, cells)
    return _role_of_unnamed(cells, values, motion, is_count)


def _motion_of(values: np.ndarray) -> _Motion | None:
    """Return how the values change, or None if they never do."""
    steps = np.diff(values)
    changes = steps[steps != 0]
    if not len(changes):
        return None
    direction = -1 if np.mean(changes < 0) > 0.5 else 1
    directed = direction * changes
    return _Motion(
        changes=changes,
        direction=direction,
        rises=directed[directed > 0],
        forward_share=forward_share(direction * values),
    )


def _even_share(steps: np.ndarray) -> float:
    """Return the share of the steps that are equal to the median step."""
    return float(np.mean(np.abs(steps / np.median(steps) - 1) < _STEP_TOLERANCE))


def is_grid(values: np.ndarray) -> bool:
    """Return whether the values, in any order, are evenly spaced and equally common.

    The times of a long table are like that, and no measurement is.
    """
    levels, counts = np.unique(values, return_counts=True)
    if len(levels) <= _MOST_CHANCE_LEVELS:
        return False
    are_equally_common = np.mean(counts == counts.max()) > 0.5
    return bool(are_equally_common and _even_share(np.diff(levels)) > _EVEN_SHARE)


def _role_of_unnamed(
    cells: np.ndarray, values: np.ndarray, motion: _Motion, is_count: bool
) -> TimeRole | None:
    """Return the role of a column whose name says nothing, if it counts or cycles."""
    changes = motion.changes
    needed_share = _EVEN_SHARE if is_count else _EVEN_SHARE_OF_FRACTIONS
    counts = (
        motion.forward_share >= NEARLY_ALL
        and 2 < len(changes) <= len(motion.rises) / _RISING_SHARE
        and _even_share(motion.rises) >= needed_share
    )

    # Years and months are whole numbers that stay the same for several rows.
    are_years = False
    are_months = False
    if is_count and len(changes) < len(values) / 2:
        starts_as_year = EARLIEST_YEAR < values[0] < LATEST_YEAR
        are_years = starts_as_year and bool((changes == motion.direction).all())
        are_in_range = values.min() >= 1 and values.max() <= 12
        are_months = are_in_range and bool((changes % 12 == 1).all())

    if counts and motion.is_ordered and not are_years:
        return TimeRole("time or row counter", "counter", cells)
    if counts or are_years or are_months:
        return TimeRole("calendar column", None, cells)
    return None


def _unix_unit(values: np.ndarray, is_named: bool) -> float | None:
    """Return how many of the column's units make a second, if it holds Unix time."""
    ends = np.quantile(values, [1 - NEARLY_ALL, NEARLY_ALL])
    for unit in _UNIX_UNITS:
        start, end = ends / unit
        latest_end = min(_UNNAMED_UNIX_END, start + _UNNAMED_UNIX_SPAN)
        if start > _UNNAMED_UNIX_START and end < latest_end:
            return unit
        if is_named and _NAMED_UNIX_EARLIEST_END < end < _NAMED_UNIX_LATEST_END:
            if start > end / _ELAPSED_GROWTH:
                return unit
            # A long record of dates may reach back to 1970, but does not start at 0.
            if (values / unit % DAY == 0).all() and values.min() != 0:
                return unit
    return None


def _role_of_named_dates(
    cells: np.ndarray, values: np.ndarray, is_count: bool
) -> TimeRole | None:
    """Return the role of a column that is called a date, by the less certain forms.

    They are DDMMYYYY, YYMMDD and the like, and a spreadsheet's numbers of days.
    """
    # A date of six or eight digits may have lost a zero in front.
    largest = values.max()
    if is_count and 10**4 < largest < 10**8:
        width = 6 if largest < 10**6 else 8
        sample = read_times(as_digits(sample_of(values), width))
        if np.isfinite(sample.seconds).mean() >= NEARLY_ALL:
            times = read_times(as_digits(cells, width))
            return TimeRole.of_times(times, _WRITTEN_AS_NUMBER)
    if values.min() > _EARLIEST_SERIAL and largest < _LATEST_SERIAL:
        seconds = np.rint((cells - _SERIAL_OF_EPOCH) * DAY)
        return TimeRole(_WRITTEN_AS_NUMBER, "date", seconds)
    return None


def _coded_times_of_day(cells: np.ndarray, values: np.ndarray) -> np.ndarray | None:
    """Return the seconds of times written as hhmm or hhmmss, or None."""
    # The largest time must lie between 01:00 and 24:00:00.
    largest = values.max()
    if not 1_00 <= largest <= 24_00_00 or (values % 100 >= 60).any():
        return None
    hhmmss = cells * 100 if largest <= 24_00 else cells
    hour = hhmmss // 100**2
    minute = hhmmss // 100 % 100
    second = hhmmss % 100
    if (minute >= 60).any():
        return None
    return HOUR * hour + MINUTE * minute + second


def _coded_dates(
    cells: np.ndarray, values: np.ndarray, is_likely: bool
) -> np.ndarray | None:
    """Return the seconds of dates that are written as numbers with a full year.

    The forms are YYYY.Q, YYYYQ, YYYY.MM, MM.YYYY, YYYYMM, YYYYWW, YYYYDDD, YYYYMMDD
    and so on to YYYYMMDDhhmmss. The short ones could be measurements, so they count
    only if the name or the order of the column makes time likely.
    """
    typical = np.median(values[:: len(values) // _DIGIT_SAMPLE + 1])
    digits = len(f"{typical:.0f}")
    if is_likely and digits in (4, 5):
        quarters = _coded_quarters(cells, digits)
        if quarters is not None:
            return quarters
    if is_likely and digits == 4 and _have_two_decimals(values):
        # YYYY.MM becomes YYYYMM.
        cells = np.rint(100 * cells)
        digits = 6
    elif is_likely and digits <= 2 and _have_years_as_decimals(values):
        # MM.YYYY becomes YYYYMM.
        cells = 100 * np.rint(cells % 1 * 10_000) + cells // 1
        digits = 6

    if digits not in (6, 7, 8, 10, 12, 14) or np.nansum(cells % 1):
        return None
    year, rest = np.divmod(np.nan_to_num(cells), 10 ** (digits - 4))
    if is_likely and digits == 6 and _are_weeks(values, rest):
        return week_start(cells // 100, rest)

    seconds = _seconds_of_digits(year, rest, digits)
    is_valid = ~np.isnan(seconds)
    if is_valid.sum() < NEARLY_ALL * len(values):
        return None
    # Short numbers that all start with the same four digits may be measurements.
    if not is_likely and digits <= 7 and np.ptp(year[is_valid]) == 0:
        return None
    return seconds


def _coded_quarters(cells: np.ndarray, digits: int) -> np.ndarray | None:
    """Return the seconds of quarters written as YYYY.Q or YYYYQ, or None."""
    # The rounding undoes the error of a float, as in 2024.1 times 10.
    five_digits = (cells * 10 ** (5 - digits)).round(6)
    years, quarters = np.divmod(five_digits, 10)
    if set(np.unique(quarters[~np.isnan(cells)])) != {1, 2, 3, 4}:
        return None
    if not _EARLIEST_CODED_YEAR < np.nanmedian(years) < LATEST_YEAR:
        return None
    return quarter_start(years, quarters)


def _have_two_decimals(values: np.ndarray) -> bool:
    """Return whether the values are whole hundredths, up to the error of a float."""
    hundredths = 100 * values
    return bool((np.abs(hundredths - np.rint(hundredths)) < 1e-6).all())


def _have_years_as_decimals(values: np.ndarray) -> bool:
    """Return whether the decimals are years from 1800 to 2200, as in 12.2024."""
    return bool((np.abs(values % 1 - 0.2) < 0.02).all())


def _are_weeks(values: np.ndarray, last_digits: np.ndarray) -> bool:
    """Return whether the values are YYYYWW, with years between 1900 and 2100."""
    if not _LEAST_LAST_WEEK < last_digits.max() <= 53:
        return False
    years, weeks = np.divmod(values, 100)
    return bool(((years > 1900) & (years < 2100) & (weeks != 0)).all())


def _seconds_of_digits(year: np.ndarray, rest: np.ndarray, digits: int) -> np.ndarray:
    """Return the seconds of dates with so many digits, or NaN for impossible ones.

    `rest` is the number that the digits after the year make.
    """
    if digits == 7:
        # In YYYYDDD, the days run on from the first of January.
        is_valid = (rest >= 1) & (rest <= 366)
        seconds = midnight(year, month=1, day=rest)
    else:
        padded = rest * 10 ** (14 - digits)  # This is MMDDhhmmss.
        month = padded // 100**4 % 100
        day = padded // 100**3 % 100
        hour = padded // 100**2 % 100
        minute = padded // 100 % 100
        second = padded % 100
        if digits == 6:
            day = np.ones_like(day)
        is_valid = (month >= 1) & (month <= 12) & (day >= 1) & (day <= 31)
        is_valid &= (hour <= 24) & (minute < 60)
        seconds = midnight(year, month, day) + HOUR * hour + MINUTE * minute + second
    is_valid &= (year >= _EARLIEST_CODED_YEAR) & (year <= LATEST_YEAR)
    return np.where(is_valid, seconds, np.nan)
