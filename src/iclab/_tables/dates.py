"""Dates, times of day and zones, from text to seconds.

A cell is cut into its date, its time of day and its zone. A long record has few different ones of each, so
pandas can try every order of a date's fields, however many rows there are.
"""

import datetime
import re
import zoneinfo
from collections.abc import Iterable, Iterator, Sequence
from itertools import product
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from iclab._support.errors import InputError

HOUR, DAY, WEEK = 3600, 86400, 7 * 86400
Zone = datetime.tzinfo | None

# By the shape of a date: Y is four digits, j three, n one or two, b a month's name and w the word "week".
_FORMATS = {
    "Ynn": ["%Y %m %d"],
    "nnY": ["%m %d %Y", "%d %m %Y"],
    "nnn": ["%m %d %y", "%d %m %y", "%y %m %d"],
    "nbY": ["%d %b %Y"],
    "bnY": ["%b %d %Y"],
    "Ybn": ["%Y %b %d"],
    "nbn": ["%d %b %y", "%y %b %d"],
    "bnn": ["%b %d %y"],
    "Yn": ["%Y %m", "%G %V"],
    "nY": ["%m %Y", "%V %G"],
    "Yb": ["%Y %b"],
    "bY": ["%b %Y"],
    "bn": ["%b %y", "%b %d"],
    "nb": ["%y %b", "%d %b"],
    "nn": ["%m %y", "%y %m", "%m %d", "%d %m"],
    "Yj": ["%Y %j"],
    "Ywn": ["%G w %V"],
    "Ywnn": ["%G w %V %u"],
    "wnY": ["w %V %G"],
}
_MONTH_NAMES = (  # how they begin in English, German, French, Spanish, Italian, Portuguese and Dutch
    "jan ene gen,feb fév fev,mar mär mrz mrt maa,apr avr abr,may mai mag mei,jun juin giu,jul juil lug,"
    "aug aoû aou ago,sep set,oct okt ott out,nov,dec dez déc dic"
)
_MONTHS = [names.split() for names in _MONTH_NAMES.split(",")]
_WEEKDAY = re.compile(
    r"(mon|tues?|wed(nes)?|thu(rs?)?|fri|sat(ur)?|sun)(day)?|mo|di|mi|do|fr|sa|so"
)
_FILLER = re.compile(r"st|nd|rd|th|er|of|de|at|m|fy|uhr|[年月日년월일]")
_QUARTER = re.compile(
    r"(?<!\d)([1-4])(?:st|nd|rd|th)?\W?q(?:tr|uarter)?|q(?:tr|uarter)?\W?0?([1-4])(?!\d)"
)
_HALF_YEAR = re.compile(r"(?<=\d{4})\W?[hs]([12])$|^[hs]([12])\W(?=\d{4})")
_YEAR_AND_PART = re.compile(r"^(?:FY ?)?(\d{4})\W(\d{1,4})$")

_ISO = re.compile(r"\d{4}-\d\d-\d\d([T ](?!24)\d\d:\d\d(:\d\d(\.\d+)?)?)?")
_END_OF_SPAN = re.compile(r"(?<=\d\d) (-|–|to) \d.*|(?<=-\d\d)/\d{4}-.*")
_HALF_DAY = r"[ \u202f]?(?i:[ap]\.? ?m\b\.?)"
_TIME = re.compile(
    rf"(?:(?<=\d)T)?(?P<time>(?<![\d+])\d\d?(?:[:h]\d\d(?::\d\d(?:[.,:]\d+)?)?(?:{_HALF_DAY})?|{_HALF_DAY})"
    r"|(?:(?<=[-/.]\d\d)|(?<=[-/.]\d{4})|(?<=\d{8}))[ T_]\d\d?(?:[-.]?\d\d){0,2}h?(?![\d:h]| ?[AaPp]))"
    r" ?(?P<zone>(?:[A-Z]\w+/[\w/]+|[A-Z]{1,5}\b)?(?:[-+]\d\d?(?::?\d\d)?)?(?: ?[\[(].*[\])]| [A-Z]{3,4}$)?)"
)
_TIME_FIELDS = re.compile(
    r"[ T_]?(\d\d?)(?:[-:.h]?(\d\d))?(?:[-:.]?(\d\d)(?:[.,:](\d+))?)?h?\s?(?:([ap])\.? ?m\.?)?",
    re.IGNORECASE,
)
_OFFSET = re.compile(r"(?:Z|UTC?|GMT)?(?:([-+])(\d\d?):?(\d\d)?(?!\d).*)?")
_USUAL_ZONES = (  # tried first, which also settles an abbreviation such as CST
    *(
        "Europe/Berlin",
        "Europe/London",
        "Europe/Athens",
        "Europe/Lisbon",
        "Europe/Moscow",
        "Asia/Kolkata",
    ),
    *(
        "America/New_York",
        "America/Chicago",
        "America/Denver",
        "America/Los_Angeles",
        "Australia/Sydney",
    ),
)
_OTHER_NAMES = {"MEZ": "CET", "MESZ": "CEST"}
_REGIONS = {"ET": "New_York", "CT": "Chicago", "MT": "Denver", "PT": "Los_Angeles"}


class Times(NamedTuple):
    """Seconds since 1970 if `is_dated`, else since midnight. NaN is unread. With a `zone` they are UTC.

    `doubt` says why the reading may be wrong.
    """

    seconds: np.ndarray
    is_dated: bool = True
    zone: Zone = None
    doubt: str = ""


def to_seconds(moments: Any) -> np.ndarray:
    """Since 1970, and NaN for NaT."""
    index = pd.DatetimeIndex(moments)
    naive = index.tz_convert(None) if index.tz else index
    return (naive.to_numpy() - np.datetime64(0, "s")) / np.timedelta64(1, "s")


def to_moments(seconds: np.ndarray, zone: Zone = None) -> pd.DatetimeIndex:
    micro = np.where(
        np.isnan(seconds), -(2.0**63), np.round(seconds * 1e6)
    )  # the least is NaT
    index = pd.DatetimeIndex(micro.astype(np.int64).view("datetime64[us]"))
    return index.tz_localize("UTC").tz_convert(zone) if zone else index


def to_wall(seconds: np.ndarray, zone: Zone) -> np.ndarray:
    """What the local clock shows, in seconds."""
    return to_seconds(to_moments(seconds, zone).tz_localize(None)) if zone else seconds


def from_wall(wall: np.ndarray, zone: Zone) -> np.ndarray:
    """An hour that the clock repeats is summer time when it first comes."""
    if zone is None:
        return wall
    local = to_moments(wall)
    return to_seconds(
        local.tz_localize(
            zone, ambiguous=~local.duplicated(), nonexistent="shift_forward"
        )
    )


def midnight(
    year: np.ndarray, month: np.ndarray | float, day: np.ndarray | float
) -> np.ndarray:
    """Seconds from 1970 to the start of that day, or NaN."""
    known = np.abs(months := 12 * (year - 1970) + month - 1) < 1e5
    days = (
        np.where(known, months, 0)
        .astype(int)
        .astype("datetime64[M]")
        .astype("datetime64[D]")
    )
    return np.where(known, DAY * (days.astype(float) + day - 1), np.nan)


def monday(year: np.ndarray, week: np.ndarray) -> np.ndarray:
    """Seconds from 1970 to the start of an ISO week. The first holds 4 January."""
    fourth = midnight(year, 1, 4)
    return fourth - (fourth + 3 * DAY) % WEEK + WEEK * (week - 1)


def full_years(short: np.ndarray) -> np.ndarray:
    """Two-digit years, in the centuries that keep them together and end at most ten years from now."""
    years, known = short.astype(float), ~np.isnan(short)
    if len(seen := np.unique(years[known])) == 100:
        years[known] = np.unwrap(years[known], period=100)
    else:
        first = seen[np.diff(seen, prepend=seen[-1] - 100).argmax()]
        years = (years - first) % 100 + first
    return years + 100 * ((datetime.date.today().year + 10 - np.nanmax(years)) // 100)


def calendar_word(word: str) -> tuple[str, int] | None:
    """The part of the calendar that a word such as "March", "Q3" or "Tue" names, and its number."""
    word = word.lower().rstrip(".")
    if match := _QUARTER.fullmatch(word):
        return "quarter", int(match[1] or match[2])
    if re.fullmatch(r"m(0\d|1[012])", word):
        return "month", int(word[1:])
    if _WEEKDAY.fullmatch(word):
        return "day_of_week", 0
    months = (
        number
        for number, names in enumerate(_MONTHS, 1)
        if word.startswith(tuple(names))
    )
    return next((("month", number) for number in months if word.isalpha()), None)


def read_times(cells: np.ndarray, time_format: str | None = None) -> Times:
    """From text, or None for an empty cell. Without a format, every spelling is tried."""
    codes, distinct = pd.factorize(cells)
    texts = [*distinct, ""]  # the code of None is -1
    if time_format:
        return _by_format(texts, codes, time_format)
    if all(
        map(
            _ISO.fullmatch, texts[len(texts) // 10 : -20 : len(texts) // 50 + 1] or [""]
        )
    ):
        is_plain = np.fromiter(map(_ISO.fullmatch, texts), bool, len(texts))
        if len(texts) - is_plain.sum() < 20 and not any(
            map(_TIME.search, np.array(texts, object)[~is_plain])
        ):
            plain = np.where(is_plain, np.array(texts, object), "")
            seconds = to_seconds(
                pd.to_datetime(plain, format="ISO8601", errors="coerce")
            )
            seconds[~is_plain] = _by_parts(
                [*np.array(texts, object)[~is_plain]], None
            ).seconds
            return Times(seconds[codes])
    return _by_parts(texts, codes)


def _by_parts(texts: list[str], codes: np.ndarray | None) -> Times:
    rows = slice(None) if codes is None else codes
    parts = (
        pd.factorize(np.array(part, object))
        for part in zip(*map(_cut, texts), strict=True)
    )
    (date_at, dates), (time_at, times), (zone_at, zones) = (
        (at[rows], each) for at, each in parts
    )
    within_day = np.array([_time_of_day(text) if text else 0 for text in times])[
        time_at
    ]
    wall, doubt = _best_reading(dates, date_at, within_day)
    if np.isnan(wall).mean() > 0.1 and codes is not None:
        alone = np.array(
            [
                _time_of_day(_cut(text)[1] or text) if _is_time(text) else np.nan
                for text in texts
            ]
        )
        if np.isnan(alone[rows]).sum() < np.isnan(wall).sum():
            return Times(alone[rows], is_dated=False)
    return _in_zone(wall, zones, zone_at, doubt)


def _is_time(text: str) -> bool:
    return bool(text) and (not _cut(text)[0] or text.count(".") == 2)  # as in 18.00.00


def _cut(text: str) -> tuple[str, str, str]:
    """The date, the time of day and the zone. A span of time stands for its start."""
    text = _END_OF_SPAN.sub(
        "",
        f"{text[:8]} {text[9:]}" if text[8:9] == ":" and text[:8].isdigit() else text,
    )
    if not (match := _TIME.search(text)):
        return text, "", ""
    return (
        f"{text[: match.start()]} {text[match.end() :]}".strip(),
        match["time"],
        match["zone"].strip(),
    )


def _time_of_day(text: str) -> float:
    """In seconds, so that 24:00 is the next midnight."""
    if not (match := _TIME_FIELDS.fullmatch(text)):
        return np.nan
    hour, minute, second, fraction, half = match.groups(default="0")
    hours = int(hour) if half == "0" else int(hour) % 12 + 12 * (half.lower() == "p")
    if int(minute) > 59 or int(second) > 60:
        return np.nan
    return HOUR * hours + 60 * int(minute) + float(f"{second}.{fraction}")


def _fields(date: str) -> tuple[str, str]:
    """The shape of a date, and its fields with spaces between them. A quarter is its first month."""
    date = re.sub(
        r"(?<=\d{4})\W?[TK](?=[1-4]$)|^[TK](?=[1-4]\W)", " Q", date
    )  # trimestre, kwartaal
    date = _QUARTER.sub(
        lambda match: f" {_MONTHS[3 * int(match[1] or match[2]) - 3][0]} ", date.lower()
    )
    date = _HALF_YEAR.sub(
        lambda match: " jan " if "1" in match.groups() else " jul ", date
    )
    if compact := re.fullmatch(
        r"((?:1[6-9]|2[01])\d\d)(0\d|1[012])(\d\d)|(\d\d)(\d\d)(\d\d|\d{4})", date
    ):
        date = " ".join(filter(None, compact.groups()))
    fields = []
    for field in re.findall(r"\d+|[^\W\d_]+", date):
        if field.isdigit():
            fields.append(
                ({1: "n", 2: "n", 3: "j", 4: "Y"}.get(len(field), "?"), field)
            )
        elif field in ("w", "wk", "week", "kw", "cw"):
            fields.append(("w", "w"))
        elif (word := calendar_word(field)) and word[0] == "month":
            fields.append(("b", _MONTHS[word[1] - 1][0]))
        elif not (word or _FILLER.fullmatch(field)):
            fields.append(("?", field))
    return "".join(shape for shape, _ in fields), " ".join(field for _, field in fields)


def _parsed(texts: Sequence[str] | np.ndarray, spelling: str) -> np.ndarray:
    """A week begins on Monday, and a date without a year lies in a leap year."""
    for lacks, field, text in (
        ("%V" in spelling and "%u" not in spelling, " %u", " 1"),
        (not _has_year(spelling), " %Y", " 2000"),
    ):
        if lacks:
            texts, spelling = [each + text for each in texts], spelling + field
    return to_seconds(
        pd.to_datetime(np.array(texts, object), format=spelling, errors="coerce")
    )


def _has_year(spelling: str) -> bool:
    return bool(re.search("%[YyG]", spelling))


def _with_centuries(wall: np.ndarray, is_short: np.ndarray) -> np.ndarray:
    if (is_short := is_short & ~np.isnan(wall)).any():
        dates = to_moments(wall[is_short])
        years, months, days = (
            field.to_numpy() for field in (dates.year, dates.month, dates.day)
        )
        wall[is_short] = (
            midnight(full_years(years % 100), months, days) + wall[is_short] % DAY
        )
    return wall


def _plainer(dates: np.ndarray) -> Iterable[str]:
    """Only the whole column shows that 1990:1 is a quarter, and that 2010/11 is a year."""
    found = [match for date in dates if (match := _YEAR_AND_PART.fullmatch(date))]
    if len(found) < max(5, 0.9 * len(dates)):
        return dates
    if {match[2] for match in found} == {*"1234"}:
        return (_YEAR_AND_PART.sub(r"\1 Q\2", date) for date in dates)
    if all((int(match[2]) - int(match[1])) % 100 == 1 for match in found):
        return (_YEAR_AND_PART.sub(r"\1 1", date) for date in dates)
    return dates


def _best_reading(
    dates: np.ndarray, at: np.ndarray, within_day: np.ndarray
) -> tuple[np.ndarray, str]:
    """The order of fields that reads the most rows, then keeps them in order, then leaves the fewest gaps."""
    shapes, fields = (
        np.array(each, object)
        for each in zip(*map(_fields, _plainer(dates)), strict=True)
    )
    used = [
        shape for shape in pd.Series(shapes).value_counts().index if shape in _FORMATS
    ][:4]
    parsed = {
        each: _parsed(fields[shapes == shape], each)
        for shape in used
        for each in _FORMATS[shape]
    }
    unread = {each: np.isnan(days).sum() for each, days in parsed.items()}
    choices = [_FORMATS[shape] for shape in used]
    choices = [
        [each for each in some if unread[each] == min(map(unread.__getitem__, some))]
        for some in choices
    ]
    readings: dict[tuple[str, ...], np.ndarray] = {}
    for spellings in product(*choices):
        days, is_short = np.full(len(dates), np.nan), np.zeros(len(dates), bool)
        for shape, spelling in zip(used, spellings, strict=True):
            days[shapes == shape], is_short[shapes == shape] = (
                parsed[spelling],
                "%y" in spelling,
            )
        days = _with_centuries(days[at], is_short[at])
        if not any(
            np.array_equal(days, other, equal_nan=True) for other in readings.values()
        ):
            readings[spellings] = days
    best, *rivals = _likeliest(readings, within_day) if len(readings) > 1 else readings
    doubt = "" if all(map(_has_year, best)) else "they have no year"
    if rivals:
        row = np.flatnonzero(np.abs(readings[best] - readings[rivals[0]]) > 0)[:1]
        one, other = (
            to_moments(readings[each][row]).strftime("%d %B %Y")
            for each in (best, rivals[0])
        )
        doubt = f"{''.join(dates[at[row]])} may be {''.join(one)} or {''.join(other)}"
    return readings[best] + np.where(
        within_day <= DAY + HOUR, within_day, np.nan
    ), doubt


def _likeliest(
    readings: dict[tuple[str, ...], np.ndarray], within_day: np.ndarray
) -> list[tuple[str, ...]]:
    """The best first, and those that are hardly worse. Dates on the first of a month settle a tie."""
    turns, sparseness = {}, {}
    for key, days in readings.items():
        steps = np.diff(pd.unique(days[~np.isnan(days)]))
        turns[key] = min(np.sum(steps < 0), np.sum(steps > 0))
        spans = np.diff(np.unique((days + within_day)[~np.isnan(days + within_day)]))
        sparseness[key] = spans.mean() / np.quantile(spans, 0.1) if len(spans) else 1
    keys = sorted(
        (key for key in turns if turns[key] <= 2 * min(turns.values()) + 2),
        key=sparseness.__getitem__,
    )
    keys = [key for key in keys if sparseness[key] < 1.5 * sparseness[keys[0]]]
    firsts = [
        key for key in keys if (to_moments(readings[key]).dropna().day == 1).all()
    ]
    return firsts or keys


def _by_format(texts: list[str], codes: np.ndarray, time_format: str) -> Times:
    spelling, zones = re.sub(" ?%[zZ]", "", time_format), [""] * len(texts)
    if spelling != time_format:
        zones = [_cut(text)[2] for text in texts]
        texts = [
            re.sub(f" ?{re.escape(z)}(?=( \\d+)?$)", "", t) if z else t
            for t, z in zip(texts, zones, strict=True)
        ]
    early = [re.sub(r"(?<![\d:])24:00", "00:00", text) for text in texts]
    try:
        wall = _parsed(early, spelling) + DAY * (
            np.array(early, object) != np.array(texts, object)
        )
    except (ValueError, re.error) as error:
        raise InputError(
            f"cannot use the time format {time_format!r} ({error}): write it like %d/%m/%Y"
        ) from None
    if not re.search("%[YyGmbBdj]", spelling):
        return Times(wall[codes] - midnight(np.array(2000), 1, 1), is_dated=False)
    wall = _with_centuries(wall[codes], np.full(len(codes), "%y" in spelling))
    at, names = pd.factorize(np.array(zones, object))
    return _in_zone(
        wall, names, at[codes], "" if _has_year(spelling) else "they have no year"
    )


def _zones() -> Iterator[zoneinfo.ZoneInfo]:
    known = zoneinfo.available_timezones()
    return (
        zoneinfo.ZoneInfo(name)
        for name in (*_USUAL_ZONES, *sorted(known))
        if name in known
    )


def _in_zone(wall: np.ndarray, labels: np.ndarray, at: np.ndarray, doubt: str) -> Times:
    """`labels[at]` is each row's offset, abbreviation or name of a zone."""
    known = ~np.isnan(wall)
    if not any(used := [labels[code] for code in np.unique(at[known])]):
        return Times(wall, doubt=doubt)
    names = {
        (_REGIONS.get(label) and f"America/{_REGIONS[label]}") or label
        for label in used
    }
    if (
        len(names) == 1
        and "/" in (name := min(names))
        and name in zoneinfo.available_timezones()
    ):
        order = slice(None, None, -1 if wall[known][0] > wall[known][-1] else 1)
        return Times(
            from_wall(wall[order], zone := zoneinfo.ZoneInfo(name))[order],
            zone=zone,
            doubt=doubt,
        )
    offsets = {label: _offset(label) for label in labels if _OFFSET.fullmatch(label)}
    likely = []
    if short := {
        label: _OTHER_NAMES.get(label, label) for label in used if label not in offsets
    }:
        probes = [
            to_moments(wall[known & (labels == label)[at]][:1])[0].to_pydatetime()
            for label in short
        ]
        probes += [probes[0].replace(month=month, day=1) for month in (1, 7)]
        for zone in _zones():
            found = {
                zone.tzname(each): each.replace(tzinfo=zone).utcoffset()
                for each in probes
            }
            if found.keys() >= {*short.values()}:
                offsets |= {
                    label: pd.Timedelta(found[name]).total_seconds()
                    for label, name in short.items()
                }
                likely = [zone]
                break
        else:  # one unknown zone changes no step
            return Times(
                wall,
                doubt=doubt if len(used) == 1 else f"the zone {min(short)} is unknown",
            )
    shifts = np.array([offsets.get(label, np.nan) for label in labels], float)[at]
    if np.isnan(seconds := wall - shifts).all():
        return Times(seconds)
    return Times(seconds, zone=_zone_of(seconds, shifts, likely), doubt=doubt)


def _offset(label: str) -> float:
    sign, hours, minutes = re.findall(_OFFSET, label)[0]
    seconds = HOUR * int(hours or 0) + 60 * int(minutes or 0)
    return np.nan if seconds > 14 * HOUR else -seconds if sign == "-" else seconds


def _zone_of(
    seconds: np.ndarray, offsets: np.ndarray, likely: list[zoneinfo.ZoneInfo]
) -> datetime.tzinfo:
    """A zone that changes its clocks when the record does, or else the last offset for good."""
    order = np.argsort(seconds)[: np.count_nonzero(~np.isnan(seconds))]
    changes = np.flatnonzero(np.diff(offsets[order]))
    rows = order[
        np.r_[
            changes[-100:],
            changes[-100:] + 1,
            0 : len(order) : len(order) // 50 + 1,
            -1,
        ]
    ]
    moments = to_moments(seconds[rows], datetime.UTC).to_pydatetime()
    wanted = [
        (at, datetime.timedelta(seconds=shift))
        for at, shift in zip(moments, offsets[rows], strict=True)
    ]
    for zone in (*likely, *(_zones() if len(changes) else ())):
        if all(
            moment.astimezone(zone).utcoffset() == offset for moment, offset in wanted
        ):
            return zone
    return datetime.timezone(wanted[-1][1])


def zone_that_repeats(wall: np.ndarray) -> Zone:
    """For local times that name no zone: one whose clocks go back at each repeated time, and skip none."""
    moments = to_moments(wall)
    repeated = moments[moments.duplicated()]
    if (
        not len(repeated)
        or not ((repeated.day_of_week == 6) & (repeated.hour < 4)).all()
    ):
        return None
    for zone in (zone for zone in _zones() if zone.key in _USUAL_ZONES):
        if (
            repeated.tz_localize(zone, ambiguous="NaT", nonexistent="shift_forward")
            .isna()
            .all()
        ):
            summer = np.ones(len(moments), bool)
            if (
                moments.tz_localize(zone, ambiguous=summer, nonexistent="NaT")
                .notna()
                .all()
            ):
                return zone
    return None
