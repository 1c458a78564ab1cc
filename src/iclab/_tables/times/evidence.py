"""This module holds the signs by which a column is judged to tell the time.

A column's name only suggests a role, and its values must agree.
"""

import re
from typing import NamedTuple

import numpy as np
import pandas as pd

from iclab._tables.times.seconds import Zone, has_year_zero
from iclab._tables.times.zones import Times

# A rule holds for a column if this share of its rows obey it. The rest may be typos.
NEARLY_ALL = 0.97
# About this many cells are tried before a whole column is read as times.
_SAMPLE_CELLS = 60
# A fall by more than this share of a column's range starts a new round, as the fall
# from hour 23 to hour 0 does.
_RESTART_SHARE = 0.6

# The patterns for names apply to a name's words, as `names.words_of` gives them.
# This name says that a column holds dates, as "order date" and "timestamp" do.
_DATE_NAME = re.compile(
    r"(.* )?(date|datetime|datum|fecha|ds|dt|timestamp|time stamp|unix ?time)( .*)?"
)
# This name says that it holds time in some unit, as "elapsed s" and "t ms" do.
_TIME_NAME = re.compile(
    r"(.* )?(times?|ts|epoch|unix|elapsed|step|year|mjd|jd|zeit)( .*)?"
    r"|t( m?s)?|seconds|secs?|hours?|days?|weeks?|months?|quarter|period"
)


class CalendarPart(NamedTuple):
    """This class holds the largest value of a part of the calendar, and its names."""

    largest: int
    names: str


# The parts run from coarse to fine, under the names that pandas gives them.
CALENDAR_PARTS = {
    "year": CalendarPart(2200, "year yr yyyy yy jahr annee année año ano"),
    "quarter": CalendarPart(4, "quarter qtr quartal trimestre"),
    "month": CalendarPart(12, "month mnth mon mo mm monat mois mes"),
    "week": CalendarPart(53, "week wk weekofyear woche kw semaine semana"),
    "day": CalendarPart(366, "day dy dd dom dayofmonth tag jour dia día"),
    "day_of_year": CalendarPart(366, "dayofyear doy yday"),
    "hour": CalendarPart(24, "hour hr hh hourofday hourending he stunde heure hora"),
    "minute": CalendarPart(60, "minute mn mi min"),
    "second": CalendarPart(60, "second sec ss"),
    "day_of_week": CalendarPart(7, "dayofweek weekday dow wday"),
}
# Whole numbers between these two may be years, even without other evidence.
EARLIEST_YEAR = 1800
LATEST_YEAR = CALENDAR_PARTS["year"].largest

# This type holds the values of the columns that tell the time, by their parts.
ValuesByPart = dict[str | None, np.ndarray]


class TimeRole(NamedTuple):
    """This class holds what one column says about the time.

    Attributes:
        reason: The words that tell the user why the column is no feature.
        part: What the column adds to the time. It is "date", "time of day", "time" in
            any unit, "counter" of rows, a key of `CALENDAR_PARTS`, or None for nothing.
        values: The column as numbers. A date or a time of day is in seconds.
        zone: The time zone of a date.
        doubt: A reason why the column may have been misread, if there is one.
    """

    reason: str
    part: str | None
    values: np.ndarray
    zone: Zone = None
    doubt: str = ""

    @classmethod
    def of_times(cls, times: Times, reason: str | None = None) -> "TimeRole":
        """Return the role of a column that was read as dates or as times of day."""
        part = "date" if times.is_dated else "time of day"
        doubt = times.doubt
        if has_year_zero(times.seconds):
            doubt = "some are in the year 0, which the calendar does not have"
        return cls(
            reason=part if reason is None else reason,
            part=part,
            values=times.seconds,
            zone=times.zone,
            doubt=doubt,
        )


def is_date_name(words: str) -> bool:
    """Return whether the words of a column's name suggest dates."""
    return bool(_DATE_NAME.fullmatch(words))


def is_time_name(words: str) -> bool:
    """Return whether the words of a column's name suggest dates or any other time."""
    return is_date_name(words) or bool(_TIME_NAME.fullmatch(words))


def sample_of(cells: np.ndarray) -> np.ndarray:
    """Return a few of the cells that are not empty, from all over the column."""
    filled = cells[pd.notna(cells)]
    return filled[:: len(filled) // _SAMPLE_CELLS + 1]


def as_digits(values: np.ndarray, width: int) -> np.ndarray:
    """Return numbers as text, with the zeros that they lost in front. NaN is None."""
    codes, distinct = pd.factorize(values)
    texts = [f"{value:0{width}.15g}" for value in distinct]
    return np.array([*texts, None], object)[codes]


def forward_share(values: np.ndarray) -> float:
    """Return the share of a column's changes that go forward or start a new round."""
    steps = np.diff(values)
    changes = steps[steps != 0]
    if not len(changes):
        return 1.0
    restarts = changes < -_RESTART_SHARE * np.ptp(values)
    return float(np.mean((changes > 0) | restarts))


def is_monotonic(values: np.ndarray) -> bool:
    """Return whether the values never rise, or never fall."""
    steps = np.diff(values)
    return not (steps > 0).any() or not (steps < 0).any()
