"""Columns that tell the time, and so are no features: dates, calendar parts and counters."""

import re
from typing import NamedTuple

import numpy as np

from iclab._series.table import Column

_PARTS = {  # names, and the largest value
    "year": ("year yr yyyy yy jahr annee année año ano", 2200),
    "month": ("month mnth mon mo mm monat mois mes", 12),
    "day": ("day dy dd dom dayofmonth tag jour dia día", 366),
    "hour": ("hour hr hh hourofday stunde heure hora", 24),
    "minute": ("minute mn", 60),
    "second": ("second sec ss", 60),
    "other": (
        "weekday dayofweek dow wday dayofyear doy yday week weekofyear quarter qtr season "
        "weekend isweekend holiday isholiday workingday",
        366,
    ),
}
_PART_BY_NAME = {name: part for part, (names, _) in _PARTS.items() for name in names.split()}
_ALWAYS_TIME = re.compile(
    r"date|time|datetime|timestamp|unixtime|unixtimestamp|datum|zeit|unnamed0|indexlevel\d"
)
_TIME_IF_ORDERED = re.compile(
    r"(.* )?(time|times|date|datetime|timestamp|ts|epoch|unix|elapsed|index|idx|id|step|year|mjd|jd)( .*)?"
    r"|t( m?s)?|no|nr|n|row|sample|frame|seconds|secs?|hours?|days?"
)
_NEARLY_ALL = 0.97


class TimeRole(NamedTuple):
    """`reason` is shown to the user. `seconds` decodes a date, and `part` is a key of `_PARTS`."""

    reason: str
    seconds: np.ndarray | None = None
    part: str | None = None
    is_axis: bool = False


def time_role(column: Column) -> TimeRole | None:
    if column.kind in ("date", "time of day"):
        return TimeRole(column.kind, column.values, column.kind)
    values = column.values[np.isfinite(column.values)]
    if len(values) < 3 or len(values) < np.count_nonzero(np.isinf(column.values)):
        return None
    words = " ".join(re.findall(r"[^\W_]+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", column.name).lower()))
    name = words.replace(" ", "")
    is_whole = bool((values[:100] % 1 == 0).all() and (values % 1 == 0).all())
    part = _PART_BY_NAME.get(name)
    if part and is_whole and values.min() >= 0 and np.quantile(values, _NEARLY_ALL) <= _PARTS[part][1]:
        return TimeRole("calendar column", part=part)

    changes = np.diff(values)
    changes = changes[changes != 0]
    if not len(changes):
        return None
    if np.count_nonzero(changes < 0) > len(changes) / 2:
        changes = -changes
    is_ordered = np.mean(changes > 0) >= _NEARLY_ALL
    is_named = bool(_ALWAYS_TIME.fullmatch(name) or (is_ordered and _TIME_IF_ORDERED.fullmatch(words)))
    if is_whole and (decoded := _coded_dates(column.values, values, is_ordered or is_named)) is not None:
        return TimeRole("date, written as a number", decoded, "date")
    if is_named or column.is_index or (is_ordered and _is_unix_time(values)):
        return TimeRole("time or row counter", is_axis=True)
    if is_whole and (changes == 1).all() and len(changes) < len(values) / 2 and 1800 < values[0] < 2200:
        return TimeRole("calendar column")  # years, without a name
    if len(changes) > 2 and _counts(values, changes, is_whole):
        return TimeRole("time or row counter" if is_ordered else "calendar column", is_axis=bool(is_ordered))
    steps = np.diff(values)
    if is_whole and values.min() >= 1 and values.max() <= 12 and 25 * len(changes) < len(values):
        return TimeRole("calendar column") if (steps[steps != 0] % 12 == 1).all() else None  # a few months
    return None


def _is_unix_time(values: np.ndarray) -> bool:
    """Seconds, or their thousandths and so on, between 2000 and 2040, that span under 10 years."""
    low, high = np.quantile(values, [1 - _NEARLY_ALL, _NEARLY_ALL])
    return any(
        low / unit > 9.4e8 and high / unit < min(2.2e9, low / unit + 3.2e8) for unit in 1e3 ** np.arange(4)
    )


def _counts(values: np.ndarray, changes: np.ndarray, is_whole: bool) -> bool:
    """Whether the values advance by a usual step, and fall only to start again."""
    restarts = changes < 0
    if np.mean(restarts) > 0.3:
        return False
    restarts &= changes < -0.6 * np.ptp(values)
    if np.mean((changes > 0) | restarts) < _NEARLY_ALL:
        return False
    steps = changes[changes > 0]
    return bool(np.mean(np.abs(steps / np.median(steps) - 1) < 0.005) >= (0.6 if is_whole else 0.75))


def _coded_dates(cells: np.ndarray, values: np.ndarray, is_likely: bool) -> np.ndarray | None:
    """Seconds for YYYYMM, YYYYMMDD and so on to YYYYMMDDhhmmss."""
    digits = len(f"{np.median(values):.0f}")
    if digits not in (6, 8, 10, 12, 14):
        return None
    full = np.where(np.isfinite(cells), cells, 0).clip(0, 10.0**digits) * 10 ** (14 - digits) + 1e8 * (
        digits == 6
    )
    year, month, day, hour, minute, second = full // 1e10, *(full // 100**k % 100 for k in range(4, -1, -1))
    valid = (
        (abs(year - 1950) <= 250)
        & (abs(month - 6.5) < 6)
        & (abs(day - 16) < 16)
        & (hour <= 24)
        & (minute < 60)
    )
    if valid.sum() < _NEARLY_ALL * len(values) or not (is_likely or np.ptp(year[valid]) > 0 or digits > 6):
        return None
    return np.where(valid, midnight(year, month, day) + 3600 * hour + 60 * minute + second, np.nan)


def midnight(year: np.ndarray, month: np.ndarray | float, day: np.ndarray | float) -> np.ndarray:
    """Seconds from 1970 to the start of that day, or NaN."""
    months = 12 * (year - 1970) + month - 1
    known = np.abs(months) < 1e6
    days = (
        np.where(known, months, 0).astype(int).astype("datetime64[M]").astype("datetime64[D]").astype(float)
    )
    return np.where(known, 86400 * (days + day - 1), np.nan)
