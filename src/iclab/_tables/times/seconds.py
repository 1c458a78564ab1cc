"""This module converts between dates and seconds since 1970, with NaN for no time.

A wall time is what a local clock shows, counted in seconds as if the zone were UTC.
"""

import datetime

import numpy as np
import pandas as pd

MINUTE = 60
HOUR = 60 * MINUTE
DAY = 24 * HOUR
WEEK = 7 * DAY
YEAR = 365.25 * DAY
EPOCH_YEAR = 1970

Zone = datetime.tzinfo | None

# 1 January 1970 was a Thursday, so its week had begun this much earlier.
_SINCE_MONDAY_AT_EPOCH = 3 * DAY
# NumPy takes the least 64-bit integer for "not a time".
_NOT_A_TIME = -(2.0**63)
_MICROSECONDS = 1e6
# A date more months than this from 1970, which is over 8,000 years, is no date.
_MOST_MONTHS = 1e5
# Years of two digits are taken to end at most this many years from today.
_MOST_YEARS_AHEAD = 10
_CENTURY = 100


def to_seconds(moments: pd.Series | pd.DatetimeIndex) -> np.ndarray:
    """Return pandas's dates as seconds. Those with a zone are counted in UTC."""
    index = pd.DatetimeIndex(moments)
    if index.tz is not None:
        index = index.tz_convert(None)
    return (index.to_numpy() - np.datetime64(0, "s")) / np.timedelta64(1, "s")


def to_moments(seconds: np.ndarray, zone: Zone = None) -> pd.DatetimeIndex:
    """Return seconds as pandas's dates, in the zone if there is one."""
    microseconds = np.round(seconds * _MICROSECONDS)
    microseconds = np.where(np.isnan(seconds), _NOT_A_TIME, microseconds)
    index = pd.DatetimeIndex(microseconds.astype(np.int64).view("datetime64[us]"))
    if zone is None:
        return index
    return index.tz_localize("UTC").tz_convert(zone)


def to_wall(seconds: np.ndarray, zone: Zone) -> np.ndarray:
    """Return the wall times that a clock in the zone shows at these times in UTC."""
    if zone is None:
        return seconds
    return to_seconds(to_moments(seconds, zone).tz_localize(None))


def from_wall(wall: np.ndarray, zone: Zone) -> np.ndarray:
    """Return the times in UTC at which a clock in the zone shows these wall times.

    A time that the clock repeats is taken for summer time when it first comes.
    """
    if zone is None:
        return wall
    local = to_moments(wall)
    is_summer = ~local.duplicated()
    zoned = local.tz_localize(zone, ambiguous=is_summer, nonexistent="shift_forward")
    return to_seconds(zoned)


def midnight(
    year: np.ndarray | int, month: np.ndarray | float, day: np.ndarray | float
) -> np.ndarray:
    """Return the start of each day. A month or a day past the last one runs on."""
    months = 12 * (year - EPOCH_YEAR) + month - 1
    is_known = np.abs(months) < _MOST_MONTHS
    whole_months = np.where(is_known, months, 0).astype(int)
    first_days = whole_months.astype("datetime64[M]").astype("datetime64[D]")
    days = first_days.astype(float) + day - 1
    return np.where(is_known, DAY * days, np.nan)


def quarter_start(year: np.ndarray, quarter: np.ndarray) -> np.ndarray:
    """Return the start of each quarter, where the quarters count from 1."""
    return midnight(year, month=3 * quarter - 2, day=1)


def week_start(year: np.ndarray, week: np.ndarray) -> np.ndarray:
    """Return the start of each ISO week. The first week is the one with 4 January."""
    fourth = midnight(year, month=1, day=4)
    first_monday = fourth - since_monday(fourth)
    return first_monday + WEEK * (week - 1)


def since_monday(wall: np.ndarray, margin: float = 0) -> np.ndarray:
    """Return how far into its week each time lies, once the margin is added to it."""
    return (wall + _SINCE_MONDAY_AT_EPOCH + margin) % WEEK


def has_time_of_day(seconds: np.ndarray) -> bool:
    """Return whether any of the times is not at midnight."""
    return bool(np.nansum(seconds % DAY))


def has_year_zero(seconds: np.ndarray) -> bool:
    """Return whether any time is before the year 1. Python has no dates for those."""
    return bool((seconds < midnight(1, month=1, day=1)).any())


def full_years(short_years: np.ndarray) -> np.ndarray:
    """Return years of two digits in the centuries that keep them together."""
    years = short_years.astype(float)
    is_known = ~np.isnan(years)
    distinct = np.unique(years[is_known])
    if len(distinct) == _CENTURY:
        # The record spans a century or more, so only its order shows the turns.
        years[is_known] = np.unwrap(years[is_known], period=_CENTURY)
    else:
        # The record begins after the longest stretch of years that it lacks.
        gaps = np.diff(distinct, prepend=distinct[-1] - _CENTURY)
        first = distinct[gaps.argmax()]
        years = first + (years - first) % _CENTURY
    latest = datetime.date.today().year + _MOST_YEARS_AHEAD
    centuries = (latest - np.nanmax(years)) // _CENTURY
    return years + _CENTURY * centuries
