"""The columns that tell each row's time and series. A name only suggests it: the values must agree."""

import re
from collections.abc import Collection
from typing import NamedTuple

import numpy as np
import pandas as pd

from iclab._support import checks
from iclab._support.errors import InputError
from iclab._tables import dates
from iclab._tables.dates import DAY, HOUR, Zone, midnight
from iclab._tables.layout import Kind, kind_of
from iclab._tables.sheets import Column, Sheet
from iclab._tables.timeaxis import Clock

_PARTS = {  # from coarse to fine, as pandas calls them: their names, and the largest value
    "year": ("year yr yyyy yy jahr annee année año ano", 2200),
    "quarter": ("quarter qtr quartal trimestre", 4),
    "month": ("month mnth mon mo mm monat mois mes", 12),
    "week": ("week wk weekofyear woche kw semaine semana", 53),
    "day": ("day dy dd dom dayofmonth tag jour dia día", 366),
    "day_of_year": ("dayofyear doy yday", 366),
    "hour": ("hour hr hh hourofday hourending he stunde heure hora", 24),
    "minute": ("minute mn mi min", 60),
    "second": ("second sec ss", 60),
    "day_of_week": ("dayofweek weekday dow wday", 7),
}
_PART_BY_NAME = {
    name: part for part, (names, _) in _PARTS.items() for name in names.split()
}
_DATE_NAME = re.compile(
    r"(.* )?(date|datetime|datum|fecha|ds|dt|timestamp|time stamp|unix ?time)( .*)?"
)
_TIME_NAME = re.compile(
    r"(.* )?(times?|ts|epoch|unix|elapsed|step|year|mjd|jd|zeit)( .*)?"
    r"|t( m?s)?|seconds|secs?|hours?|days?|weeks?|months?|quarter|period"
)
_ALWAYS_TIME = re.compile(
    r"date( ?time)?|(unix ?)?time ?stamp|unix ?time|datum|unnamed 0|index level \d"
)
_COUNTER_NAME = re.compile(r"(.* )?(index|idx|id)( .*)?|no|nr|n|row|sample|frame")
_SLOT_NAME = re.compile(r"(.* )?(period|interval|slot|half ?hour)|time")
_SERIES_NAME = re.compile(r"(unique )?id|(time ?)?series( id| name)?|item id")
_NEARLY_ALL = 0.97


class TimeRole(NamedTuple):
    """`reason` is shown to the user, and so is a `doubt` about how the column was read.

    `part` is "date", "time of day", "time" in any unit, "counter" of rows, or a key of `_PARTS`.
    """

    reason: str
    part: str | None
    values: np.ndarray
    zone: Zone = None
    doubt: str = ""


def time_roles(
    columns: dict[str, Column], time_format: str | None
) -> dict[str, TimeRole]:
    """By the name of each column that tells the time, or looks as if it did."""
    roles = _formatted(columns, time_format) if time_format else {}
    named, spelled, part = dict[str, str](), dict[str, TimeRole](), None
    for place, (name, column) in enumerate(columns.items(), 1):
        words = _words(name)
        word = words.removesuffix(f" {place}").replace(
            " ", ""
        )  # a repeated name has its place added
        values = column.values[~np.isnan(column.values)]
        part = "minute" if (part, word) == ("hour", "mm") else _PART_BY_NAME.get(word)
        if name in roles:
            continue
        if column.kind != "number":
            roles[name] = TimeRole(column.kind, column.kind, column.values, column.zone)
        elif column.is_text():
            if role := _role_of_text(column, words):
                (spelled if role.part in _PARTS else roles)[name] = role
        elif len(values) >= 3:
            is_count = bool(
                (values[:100] % 1 == 0).all()
                and (values % 1 == 0).all()
                and (values >= 0).all()
            )
            if part and is_count and np.mean(values <= _PARTS[part][1]) >= _NEARLY_ALL:
                named[name] = part
            elif role := _role_of_numbers(column, values, words, is_count):
                roles[name] = role
    parts = {
        *named.values(),
        *(role.part for role in (*spelled.values(), *roles.values())),
    }
    roles |= spelled if parts & {"date", "year"} else {}
    date = {"year", "month", "day"} if {"year", "month", "day"} <= parts else ()
    for name, part in sorted(
        named.items(), key=lambda item: list(_PARTS).index(item[1])
    ):
        known, values = (
            {role.part: role.values for role in roles.values()},
            columns[name].values,
        )
        if (part in date and part not in known) or _is_calendar(part, values, known):
            roles[name] = TimeRole(
                "calendar column", None if part in known else part, values
            )
    for name in (name for name in columns if _SLOT_NAME.fullmatch(_words(name))):
        if role := _role_of_slots(
            columns[name].values, {role.part: role.values for role in roles.values()}
        ):
            roles[name] = role
    first = [
        name
        for name, role in roles.items()
        if role.reason == "time, in the given format"
    ]
    return {name: roles[name] for name in (*first, *columns) if name in roles}


def _words(name: str) -> str:
    return " ".join(
        re.findall(r"[^\W_]+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name).lower())
    )


def _is_time_name(words: str) -> bool:
    return bool(_DATE_NAME.fullmatch(words) or _TIME_NAME.fullmatch(words))


def _sample(cells: np.ndarray) -> np.ndarray:
    return (known := cells[pd.notna(cells)])[:: len(known) // 60 + 1]


def _digits(values: np.ndarray, width: int) -> np.ndarray:
    """Numbers as text, with the zeros that they lost in front."""
    codes, distinct = pd.factorize(values)
    return np.array([*(f"{value:0{width}.15g}" for value in distinct), None], object)[
        codes
    ]


def _formatted(columns: dict[str, Column], time_format: str) -> dict[str, TimeRole]:
    """The first column that has the format, and of those one whose name suggests time."""
    if any(column.kind == "date" for column in columns.values()):
        raise InputError(
            "the table's dates have a type of their own, and need no format: leave out --time-format"
        )
    width = len(pd.Timestamp(0, tz="UTC").strftime(time_format))
    for name in sorted(columns, key=lambda name: not _is_time_name(_words(name))):
        values, _, words, *_ = columns[name]
        is_text = words is not None and columns[name].is_text()
        sample = (
            _sample(words)
            if is_text and words is not None
            else _digits(_sample(values), width)
        )
        if 2 * np.isfinite(dates.read_times(sample, time_format).seconds).sum() > len(
            sample
        ):
            times = dates.read_times(
                words if is_text and words is not None else _digits(values, width),
                time_format,
            )
            return {name: _role_of_times("time, in the given format", times)}
    raise InputError(
        f"no column holds times written as {time_format}: check --time-format"
    )


def _role_of_times(reason: str | None, times: dates.Times) -> TimeRole:
    part = "date" if times.is_dated else "time of day"
    return TimeRole(reason or part, part, times.seconds, times.zone, times.doubt)


def _role_of_text(column: Column, words: str) -> TimeRole | None:
    assert column.words is not None
    sample, is_named = _sample(column.words), _is_time_name(words)
    sample = sample[[kind_of(cell) != Kind.MISSING for cell in sample]]

    def mostly(pattern: str) -> bool:
        return 2 * sum(bool(re.search(pattern, cell)) for cell in sample) > len(sample)

    if (
        len(parts := {each and each[0] for each in map(dates.calendar_word, sample)})
        == 1
        and None not in parts
    ):
        codes, levels = column.levels()
        numbers = np.array(
            [(dates.calendar_word(level) or (0, np.nan))[1] for level in (*levels, "")]
        )
        return (
            TimeRole("calendar column", parts.pop(), numbers[codes])
            if len(levels) > 3
            else None
        )
    if not mostly(r"\d"):
        return None
    if (
        mostly(r"^\d\d?[-/]\d\d?$") and not is_named
    ):  # a range or a score, unless it runs one way
        seconds = dates.read_times(sample).seconds
        if (
            len(set(sample)) <= 12
            or np.isnan(seconds).any()
            or not _is_monotonic(seconds)
        ):
            return None
    if mostly(r"^\d+ days? "):
        seconds = (
            pd.to_timedelta(column.words, errors="coerce").total_seconds().to_numpy()
        )
        return TimeRole("time or row counter", "time", seconds)
    if 2 * np.isfinite(dates.read_times(sample).seconds).sum() > len(sample):
        return _role_of_times(None, dates.read_times(column.words))
    looks_like_time = mostly(
        r"(?<!\d)(19|20)\d\d[-/. ]\w|\w[-/. ](19|20)\d\d(?!\d)|(?<!\d)\d\d?:\d\d|^(19|20)\d\d[01]\d[0-3]\d\W"
    )
    if (is_named or (looks_like_time and mostly(r"^.{0,40}$"))) and len(
        set(sample)
    ) > min(12, len(sample) / 2):
        return TimeRole(
            "time that cannot be read",
            None,
            column.values,
            doubt=f"{sample[0]!r} fits no known form",
        )
    return None


def _role_of_slots(
    values: np.ndarray, known: dict[str | None, np.ndarray]
) -> TimeRole | None:
    """A column that numbers the hours or half hours of each date, or the months or quarters of each year."""
    if (
        not len(levels := np.unique(values[~np.isnan(values)]))
        or levels[0] not in (0, 1)
        or (levels % 1).any()
    ):
        return None
    count, slots = int(levels[-1] + 1 - levels[0]), values - levels[0]
    if (
        "date" in known
        and not np.nansum(known["date"] % DAY)
        and (count := {25: 24, 50: 48}.get(count, count)) in (24, 48, 96, 144, 288)
    ):
        return TimeRole("time of day", "time of day", slots * DAY / count)
    if (
        "year" in known
        and "date" not in known
        and (part := {4: "quarter", 12: "month", 52: "week", 53: "week"}.get(count))
    ):
        return TimeRole("calendar column", part, slots + 1)
    return None


def _is_calendar(
    part: str, values: np.ndarray, known: dict[str | None, np.ndarray]
) -> bool:
    """Whether the values go round, repeat a part of the timestamp, or refine the `known` coarser time."""
    if (
        part != "year"
        and np.nanmax(values) == 1 > np.nanmin(values)
        and part not in ("hour", "minute")
    ):
        return False  # a switch, such as day or night
    if (
        max(_advances(sign * values[~np.isnan(values)]) for sign in (1, -1))
        >= _NEARLY_ALL
    ):
        return True
    times = known.get("date", np.full(len(values), np.nan))
    if (both := ~np.isnan(values) & (abs(times) < 9e9)).any():
        moments = dates.to_moments(times[both])
        shifts = values[both] - getattr(
            moments.isocalendar() if part == "week" else moments, part
        ).to_numpy(int)
        if (
            np.unique(shifts % _PARTS[part][1], return_counts=True)[1].max()
            >= _NEARLY_ALL * both.sum()
        ):
            return True
    if (
        part in ("quarter", "month", "week") and "year" in known and "date" not in known
    ):  # in any order
        return part != "month" or (np.nanmin(values), np.nanmax(values)) == (1, 12)
    may_be_hours = part == "hour" and "date" in known and not np.nansum(times % DAY)
    if may_be_hours and len(np.unique(times + HOUR * values)) > 12 * len(
        np.unique(times)
    ):
        return True
    coarser = {
        "hour": "date" if "date" in known else "day",
        "minute": "hour",
        "second": "minute",
    }.get(part)
    if (
        not coarser
        or coarser not in known
        or "time of day" in known
        or np.nansum(times % DAY)
    ):
        return part == "year" and np.nanmin(values) > 1800
    if len(
        within := np.diff(values)[(steps := np.diff(known[coarser])) == 0]
    ) > 0.1 * len(steps):
        return bool(min(np.mean(within < 0), np.mean(within > 0)) < 0.1)
    return bool(
        pd.Series(steps).value_counts().max() < 0.7 * len(steps)
    )  # even steps need nothing finer


def _advances(values: np.ndarray) -> float:
    """The share of the changes that go forward, or start again."""
    changes = (steps := np.diff(values))[steps != 0]
    return (
        float(np.mean((changes > 0) | (changes < -0.6 * np.ptp(values))))
        if len(changes)
        else 1.0
    )


def _role_of_numbers(
    column: Column, values: np.ndarray, words: str, is_count: bool
) -> TimeRole | None:
    if np.abs(values).max() > 1e20 or not len(
        steps := (steps := np.diff(values))[steps != 0]
    ):
        return None
    if is_count and values.max() == 1:  # a switch
        return None
    sign = -1 if np.mean(steps < 0) > 0.5 else 1
    rises, advances = sign * steps[sign * steps > 0], _advances(sign * values)
    is_ordered = len(rises) >= _NEARLY_ALL * len(steps)
    is_clock = words in ("time", "zeit", "hhmm", "hhmmss") and advances > 0.9
    is_time = _is_time_name(words) and (is_ordered or _is_grid(values))
    is_named = (
        is_clock
        or is_time
        or _ALWAYS_TIME.fullmatch(words)
        or (is_ordered and _COUNTER_NAME.fullmatch(words))
    )
    says_date = bool(_DATE_NAME.fullmatch(words))
    if (
        seconds := _coded_dates(
            column.values, values, is_ordered or bool(is_named) or says_date
        )
    ) is not None:
        return TimeRole("date, written as a number", "date", seconds)
    if (
        unit := _unix_unit(values, is_time or says_date)
        if is_ordered or is_named or says_date
        else None
    ):
        return TimeRole("Unix time", "date", column.values / unit)
    if says_date and (role := _role_of_serials(column.values, values, is_count)):
        return role
    if (
        is_clock
        and is_count
        and 100 <= values.max() <= 240_000
        and (values % 100 < 60).all()
    ):
        hhmmss = column.values * (100 if values.max() <= 2400 else 1)
        if not (hhmmss // 100 % 100 >= 60).any():
            seconds = (
                HOUR * (hhmmss // 10_000) + 60 * (hhmmss // 100 % 100) + hhmmss % 100
            )
            return TimeRole("time of day", "time of day", seconds)
    is_steady = np.mean(np.abs(rises / np.median(rises) - 1) < 0.005) >= (
        0.6 if is_count else 0.75
    )
    counts = (
        is_steady and advances >= _NEARLY_ALL and 2 < len(steps) <= len(rises) / 0.7
    )
    is_slow = is_count and 2 * len(steps) < len(values)
    are_years = is_slow and (steps == sign).all() and 1800 < values[0] < 2200
    are_months = (
        is_slow and 1 <= values.min() <= values.max() <= 12 and (steps % 12 == 1).all()
    )
    if is_named or column.is_index or (is_ordered and counts and not are_years):
        part = "time" if is_time or (is_named and _is_time_name(words)) else "counter"
        return TimeRole("time or row counter", part, column.values)
    return (
        TimeRole("calendar column", None, column.values)
        if counts or are_years or are_months
        else None
    )


def _is_grid(values: np.ndarray) -> bool:
    """Whether, in any order, the values are evenly spaced and equally common, as no measurement's are."""
    levels, counts = np.unique(values, return_counts=True)
    spans = np.diff(levels)
    is_even = np.mean(np.abs(spans / np.median(spans) - 1) < 0.005) > 0.6
    return bool(len(levels) > 20 and is_even and np.mean(counts == counts.max()) > 0.5)


def _unix_unit(values: np.ndarray, is_named: bool) -> float | None:
    """Of seconds, or their thousandths and so on. Without a name, within ten years between 2000 and 2040."""
    low, high = np.quantile(values, [1 - _NEARLY_ALL, _NEARLY_ALL])[:, None] / (
        units := 1e3 ** np.arange(4)
    )
    fits = (low > 9.4e8) & (high < np.minimum(2.2e9, low + 3.2e8))
    if is_named:  # a time that begins near 0 is one that has elapsed
        fits |= (
            (high > 3e8)
            & (high < 4.2e9)
            & (
                (low > high / 5)
                | (
                    (values / units[:, None] % DAY == 0).all(axis=1)
                    & (values.min() != 0)
                )
            )
        )
    return float(units[fits][0]) if fits.any() else None


def _role_of_serials(
    cells: np.ndarray, values: np.ndarray, is_count: bool
) -> TimeRole | None:
    """For a column called a date: DDMMYYYY, YYMMDD and the like, or a spreadsheet's days since 1899."""
    if is_count and 10_000 < values.max() < 1e8:
        width = 6 if values.max() < 1e6 else 8
        if (
            np.isfinite(
                dates.read_times(_digits(_sample(values), width)).seconds
            ).mean()
            >= _NEARLY_ALL
        ):
            return _role_of_times(
                "date, written as a number", dates.read_times(_digits(cells, width))
            )
    if 15_000 < values.min() <= values.max() < 75_000:
        return TimeRole(
            "date, written as a number", "date", np.rint((cells - 25_569) * DAY)
        )
    return None


def _coded_dates(
    cells: np.ndarray, values: np.ndarray, is_likely: bool
) -> np.ndarray | None:
    """Seconds for YYYY.Q, YYYYQ, YYYY.MM, MM.YYYY, YYYYMM, YYYYWW, YYYYDDD, and so on to YYYYMMDDhhmmss."""
    digits = len(f"{np.median(values[:: len(values) // 100 + 1]):.0f}")
    if digits in (4, 5) and is_likely:
        years, quarters = np.divmod((cells * 10 ** (5 - digits)).round(6), 10)
        if {*np.unique(quarters[~np.isnan(cells)])} == {1, 2, 3, 4} and abs(
            np.nanmedian(years) - 1950
        ) < 250:
            return midnight(years, 3 * quarters - 2, 1)
    if (
        digits == 4
        and is_likely
        and (np.abs((100 * values + 0.5) % 1 - 0.5) < 1e-6).all()
    ):
        cells, digits = np.rint(100 * cells), 6
    elif digits <= 2 and is_likely and (np.abs(values % 1 - 0.2) < 0.02).all():
        cells, digits = 100 * np.rint(cells % 1 * 10_000) + cells // 1, 6
    if digits not in (6, 7, 8, 10, 12, 14) or np.nansum(cells % 1):
        return None
    year, rest = np.divmod(np.nan_to_num(cells), 10 ** (digits - 4))
    month, day, hour, minute, second = (
        rest * 10 ** (14 - digits) // 100**k % 100 for k in range(4, -1, -1)
    )
    if (
        digits == 6
        and is_likely
        and 40 < rest.max() <= 53
        and (abs(values // 100 - 2000) < 100).all()
        and (values % 100).all()
    ):
        return dates.monday(cells // 100, rest)
    if digits == 7:
        month, day, hour, minute = 1 + 0 * rest, rest, 0 * rest, 0 * rest
    day, most = day + (digits == 6), 366 if digits == 7 else 31
    valid = (
        (abs(year - 1950) <= 250)
        & (abs(month - 6.5) < 6)
        & (day >= 1)
        & (day <= most)
        & (hour <= 24)
    )
    valid &= minute < 60
    if valid.sum() < _NEARLY_ALL * len(values) or not (
        is_likely or digits > 7 or np.ptp(year[valid])
    ):
        return None
    return np.where(
        valid, midnight(year, month, day) + 3600 * hour + 60 * minute + second, np.nan
    )


def find_clock(
    table: Sheet, roles: dict[str, TimeRole], excluded: Collection[str]
) -> tuple[Clock | None, list[str]]:
    """The time that the columns tell together, and those columns. One that is in doubt must be `excluded`."""
    roles = {
        name: role
        for name, role in roles.items()
        if not (role.doubt and name in excluded)
    }
    names = {role.part: name for name, role in reversed(roles.items())}
    if len(dated := [name for name, role in roles.items() if role.part == "date"]) > 1:
        dated.sort(
            key=lambda name: (
                roles[name].reason == "Unix time" and not _is_time_name(_words(name))
            )
        )
        counts = [len(pd.unique(roles[name].values)) for name in dated]
        names["date"] = next(
            name
            for name, count in zip(dated, counts, strict=True)
            if 2 * count >= max(counts)
        )
    parts = {part: roles[name].values for part, name in names.items()}
    times, used = _combined(parts)
    sources = [names[part] for part in used]
    is_dated = bool({"date", "year"} & {*used}) and used != ["year"]
    lacks_hours = not is_dated or (times is not None and not np.nansum(times % DAY))
    for name, role in roles.items():
        is_needed = role.part is None and (
            not is_dated or (lacks_hours and _words(name) in ("time", "hour"))
        )
        if role.doubt and (name in sources or is_needed):
            raise InputError(
                f"cannot tell the times in {name}, since {role.doubt}: give their form, as in "
                f"--time-format %d/%m/%Y, or take the rows as they come with --exclude {name}"
            )
    if times is None:
        return None, []
    for name in sources:
        _require_readable(table, name, roles[name].values)
    return Clock(
        sources[0], times, is_dated, roles[sources[0]].zone, used == ["counter"]
    ), sources


def _combined(
    parts: dict[str | None, np.ndarray],
) -> tuple[np.ndarray | None, list[str]]:
    """The times, and the parts that gave them."""
    finer = [
        part
        for part in ("month", "day", "day_of_year", "week", "quarter")
        if part in parts
    ]
    times, used = parts.get("date"), ["date"]
    if times is None and "year" in parts and finer:
        year = (
            dates.full_years(parts["year"])
            if np.nanmax(parts["year"]) < 100
            else parts["year"]
        )
        used = ["year", *finer[: 2 if finer[:2] == ["month", "day"] else 1]]
        if "month" in used:
            times = midnight(year, parts["month"], parts.get("day", 1))
        elif "week" in used:
            times = dates.monday(year, parts["week"] + (np.nanmin(parts["week"]) == 0))
        else:
            times = (
                midnight(year, 3 * parts["quarter"] - 2, 1)
                if "quarter" in used
                else midnight(year, 1, parts[finer[0]])
            )
        times = times if np.nanmin(year) > 1000 else None
    if times is not None:
        units = (
            {"time of day": 1}
            if "time of day" in parts
            else {"hour": HOUR, "minute": 60, "second": 1}
        )
        if np.nansum(times % DAY) or not (
            units := {part: unit for part, unit in units.items() if part in parts}
        ):
            return times, used
        days = (
            pd.Series(times).ffill().to_numpy()
        )  # a date may stand on its first row alone
        return days + sum(unit * parts[part] for part, unit in units.items()), [
            *used,
            *units,
        ]
    if "time of day" in parts:
        times, known = parts["time of day"].copy(), ~np.isnan(parts["time of day"])
        sign = (
            -1
            if np.median(steps := np.diff(times[known], prepend=times[known][:1])) < 0
            else 1
        )
        times[known] += sign * DAY * np.cumsum(sign * steps < -HOUR)
        return times, ["time of day"]
    lone = [
        part for part in _PARTS if part in parts
    ]  # such as days 1 to 300, but not hours that go round
    if len(lone) == 1 and (
        lone[0] == "year"
        or np.nanmax(parts[lone[0]]) > 60
        or _is_monotonic(parts[lone[0]])
    ):
        return (parts["time"], ["time"]) if "time" in parts else (parts[lone[0]], lone)
    used = ["time"] if "time" in parts else ["counter"]
    return (parts[used[0]], used) if used[0] in parts else (None, [])


def _is_monotonic(values: np.ndarray) -> bool:
    return not ((steps := np.diff(values)) > 0).any() or not (steps < 0).any()


def _require_readable(table: Sheet, name: str, times: np.ndarray) -> None:
    """A row of data may have a word such as "Total" for its time, but no time that cannot be read."""
    column = table.columns[name]
    for row in np.flatnonzero(np.isnan(times) & column.unread).tolist():
        cell = column.text(row)
        looks_like_time = kind_of(cell) == Kind.DATE or (
            re.search(r"\d", cell) and not re.search(r"[^\W\d]{4}", cell)
        )
        if looks_like_time and any(
            np.isfinite(other.values[row]) for other in table.columns.values()
        ):
            raise InputError(
                f"cannot read the time {checks.shown(cell)} in {name} on {table.name_rows(np.array([row]))}: "
                "mend it, or give the form of the times, as in --time-format %d/%m/%Y"
            )


def find_series(
    table: Sheet, clock: Clock | None, candidates: list[str], counters: list[str]
) -> list[str]:
    """The one to three columns that tell apart the rows of one time. `counters` may differ between copies."""
    named = [name for name in candidates if _SERIES_NAME.fullmatch(_words(name))]
    named = [
        name
        for name in named
        if 1 < len(table.columns[name].levels()[1]) <= len(table.labels) / 3
    ][:1]
    # Where no time repeats, only a column's name shows a series, and its rows must then stand together.
    runs = [(np.diff(table.columns[name].levels()[0]) >= 0).all() for name in named]
    if clock is None or clock.counts_rows:
        return named if all(runs) or _words(named[0]) != "id" else []
    times = (
        np.arange(len(clock.times))
        if (np.diff(clock.times) > 0).all()
        else pd.factorize(clock.times)[0]
    )
    rows = np.flatnonzero(times >= 0)
    if len(rows) - times.max() - 1 <= 0.02 * len(rows):
        return named if all(runs) else []
    codes = {
        name: column.levels()[0]
        for name, column in table.columns.items()
        if name in candidates
    }
    whole = {
        name: each
        for name, each in codes.items()
        if name not in counters or each.max() + 1 < len(each)
    }
    others = {
        name: column.values
        for name, column in table.columns.items()
        if name not in (*codes, *counters)
    }
    rows = rows[
        ~pd.DataFrame({**whole, **others, "": times}).iloc[rows].duplicated().to_numpy()
    ]
    times, most = times[rows], 3 * np.bincount(times[rows]).max()
    left = repeats = len(rows) - len(np.unique(times))
    codes = {
        name: each[rows] + 1
        for name, each in codes.items()
        if each.max() < most and np.mean(each < 0) < 0.01
    }
    chosen, series = list[str](), np.zeros(len(rows), int)

    def with_column(name: str) -> tuple[int, bool, bool, np.ndarray]:
        joint = pd.factorize(series * (most + 1) + codes[name])[0]
        remaining = (
            len(rows) - len(pd.unique(joint * len(table.labels) + times))
            if joint.max() < most
            else repeats
        )
        return remaining, name not in named, not table.columns[name].is_text(), joint

    while codes and len(chosen) < 3 and left > 0.05 * repeats:
        tried = {name: with_column(name) for name in codes}
        chosen.append(best := min(tried, key=lambda name: tried[name][:3]))
        left, *_, series = tried[best]
        del codes[best]
    chosen.sort(key=candidates.index)
    return chosen if left <= 0.05 * repeats and repeats > 0.02 * len(rows) else []
