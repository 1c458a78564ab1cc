"""This module reads a column of timestamps from text.

Each cell is cut into its date, its time of day and its zone. A long record has few
different ones of each, so each different one is read only once.
"""

import re
from typing import NamedTuple

import numpy as np
import pandas as pd

from iclab._support.errors import InputError
from iclab._tables.times import dates
from iclab._tables.times.seconds import DAY, HOUR, MINUTE, midnight, to_seconds
from iclab._tables.times.zones import Times, in_zone

# pandas reads this form quickly: 2024-01-31, or 2024-01-31T12:30:00.5.
_ISO = re.compile(r"\d{4}-\d\d-\d\d([T ](?!24)\d\d:\d\d(:\d\d(\.\d+)?)?)?")
# About so many cells show whether a column has that form. Fewer than so many cells may
# have another form, as those of a footer do.
_ISO_SAMPLE = 50
_FEW_OTHER_FORMS = 20
# If more than this share of the rows has no date, they may be times of day alone.
_UNDATED_SHARE = 0.1

# This is the second half of a span, as in "10:00 - 11:00" or "2024-01-01/2024-01-07".
_END_OF_SPAN = re.compile(r"(?<=\d\d) (-|–|to) \d.*|(?<=-\d\d)/\d{4}-.*")
# This is "PM" or "a.m.", with any space before it.
_HALF_DAY = r"[ \u202f]?(?i:[ap]\.?[ ]?m\b\.?)"
_TIME_AND_ZONE = re.compile(
    rf"""
    (?:(?<=\d)T)?
    (?P<time>
        # A time shows itself by its form, as in 9:30:15.5, 9h30, 9:30 PM or 9 PM.
        (?<![\d+]) \d\d?
        (?: [:h]\d\d (?: :\d\d (?:[.,:]\d+)? )? (?:{_HALF_DAY})? | {_HALF_DAY} )
      |
        # Or it follows a date, as in 2024-01-31 09, 31.01.2024 9.30 or 20240131T0930.
        (?: (?<=[-/.]\d\d) | (?<=[-/.]\d{{4}}) | (?<=\d{{8}}) )
        [ T_] \d\d? (?:[-.]?\d\d){{0,2}} h?
        (?! [\d:h] | [ ]?[AaPp] )
    )
    [ ]?
    (?P<zone>
        (?: [A-Z]\w+/[\w/]+ | [A-Z]{{1,5}}\b )?         # Europe/Berlin, CEST
        (?: [-+]\d\d? (?::?\d\d)? )?                    # +02:00
        (?: [ ]?[\[(].*[\])] | [ ][A-Z]{{3,4}}$ )?      # (CEST), after an offset
    )
    """,
    re.VERBOSE,
)
_TIME_FIELDS = re.compile(
    r"""
    [ T_]? (?P<hour>\d\d?)
    (?: [-:.h]? (?P<minute>\d\d) )?
    (?: [-:.]? (?P<second>\d\d) (?: [.,:] (?P<fraction>\d+) )? )?
    h? \s?
    (?: (?P<half>[ap]) \.? [ ]? m \.? )?
    """,
    re.IGNORECASE | re.VERBOSE,
)
_UNSEPARATED_DATE_LENGTH = len("20240131")

# These find the fields of a user's format for the zone, and for any part of a date.
_ZONE_FIELD = re.compile(" ?%[zZ]")
_DATE_FIELD = re.compile("%[YyGmbBdj]")
# This finds the time 24:00, but not the minutes and seconds in 10:24:00.
_END_OF_DAY = re.compile(r"(?<![\d:])24:00")


class _Stamp(NamedTuple):
    """This class holds the three parts of a timestamp's text. Each may be empty."""

    date: str
    time: str
    zone: str


def read_times(cells: np.ndarray, time_format: str | None = None) -> Times:
    """Return the times in cells of text, where None is an empty cell.

    Without a format, every known spelling is tried.
    """
    codes, distinct = pd.factorize(cells)
    # The code of None is -1, which picks the last text.
    texts = [*distinct, ""]
    if time_format:
        return _by_format(texts, codes, time_format)
    seconds = _by_iso_form(texts)
    if seconds is not None:
        return Times(seconds[codes])
    return _by_parts(texts, codes, may_lack_dates=True)


def _by_iso_form(texts: list[str]) -> np.ndarray | None:
    """Return the seconds of each text, or None unless nearly all have the ISO form."""
    # The sample leaves out both ends, where stray rows lie.
    stride = len(texts) // _ISO_SAMPLE + 1
    sample = texts[len(texts) // 10 : -_FEW_OTHER_FORMS : stride]
    if not sample or not all(map(_ISO.fullmatch, sample)):
        return None
    cells = np.array(texts, object)
    is_iso = np.fromiter(map(_ISO.fullmatch, texts), bool, len(texts))
    others = list(cells[~is_iso])
    # A time of day in another form may bring a zone, which all the rows would need.
    if len(others) >= _FEW_OTHER_FORMS or any(map(_TIME_AND_ZONE.search, others)):
        return None

    iso_cells = np.where(is_iso, cells, "")
    seconds = to_seconds(pd.to_datetime(iso_cells, format="ISO8601", errors="coerce"))
    other_times = _by_parts(others, np.arange(len(others)), may_lack_dates=False)
    seconds[~is_iso] = other_times.seconds
    return seconds


def _by_parts(texts: list[str], codes: np.ndarray, may_lack_dates: bool) -> Times:
    """Return the times of the rows `texts[codes]`, read part by part."""
    stamps = [_cut(text) for text in texts]
    date_codes, date_texts = _factorized([stamp.date for stamp in stamps], codes)
    time_codes, time_texts = _factorized([stamp.time for stamp in stamps], codes)
    zone_codes, zone_texts = _factorized([stamp.zone for stamp in stamps], codes)
    within_day = np.array([_time_of_day(text) if text else 0 for text in time_texts])
    wall, doubt = dates.read_dates(date_texts, date_codes, within_day[time_codes])

    is_unread = np.isnan(wall)
    if may_lack_dates and is_unread.mean() > _UNDATED_SHARE:
        alone = np.array(list(map(_lone_time_of_day, texts, stamps)))[codes]
        if np.isnan(alone).sum() < is_unread.sum():
            return Times(alone, is_dated=False)
    return in_zone(wall, zone_texts, zone_codes, doubt)


def _factorized(parts: list[str], codes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return new codes for the rows `parts[codes]`, and the different parts."""
    part_codes, distinct = pd.factorize(np.array(parts, object))
    return part_codes[codes], distinct


def _cut(text: str) -> _Stamp:
    """Return the parts of a timestamp. A span of time stands for its start."""
    # A colon may join a date to its time, as in 20240131:1230.
    length = _UNSEPARATED_DATE_LENGTH
    if text[length : length + 1] == ":" and text[:length].isdigit():
        text = text.replace(":", " ", 1)
    text = _END_OF_SPAN.sub("", text)
    match = _TIME_AND_ZONE.search(text)
    if match is None:
        return _Stamp(text, "", "")
    date = f"{text[: match.start()]} {text[match.end() :]}".strip()
    return _Stamp(date, match["time"], match["zone"].strip())


def _lone_time_of_day(text: str, stamp: _Stamp) -> float:
    """Return the seconds of a cell that is only a time of day, or else NaN."""
    # A time such as 18.00.00 is cut as a date.
    is_dotted = text.count(".") == 2
    if stamp.date and not is_dotted:
        return np.nan
    return _time_of_day(stamp.time if stamp.time else text)


def _time_of_day(text: str) -> float:
    """Return a time of day in seconds, so that 24:00 is the next midnight, or NaN."""
    match = _TIME_FIELDS.fullmatch(text)
    if match is None:
        return np.nan
    fields = match.groupdict(default="0")
    hour = int(fields["hour"])
    if match["half"]:
        hour %= 12
        if match["half"].lower() == "p":
            hour += 12
    minute = int(fields["minute"])
    # A leap second has the number 60.
    if minute > 59 or int(fields["second"]) > 60:
        return np.nan
    second = float(f"{fields['second']}.{fields['fraction']}")
    return HOUR * hour + MINUTE * minute + second


def _by_format(texts: list[str], codes: np.ndarray, time_format: str) -> Times:
    """Return the times of the rows `texts[codes]`, read by the user's format."""
    # Zones are cut off and read apart, as they are without a format.
    wall_format = _ZONE_FIELD.sub("", time_format)
    zones = [""] * len(texts)
    if wall_format != time_format:
        zones = [_cut(text).zone for text in texts]
        texts = list(map(_without_zone, texts, zones))

    # No format reads 24:00, so it is read as 00:00 and moved to the next day.
    readable = [_END_OF_DAY.sub("00:00", text) for text in texts]
    try:
        wall = dates.parse_format(readable, wall_format)
    except (ValueError, re.error) as error:
        raise InputError(
            f"cannot use the time format {time_format!r} ({error}): "
            "write it like %d/%m/%Y"
        ) from None
    ends_day = np.array(readable, object) != np.array(texts, object)
    wall = np.where(ends_day, wall + DAY, wall)[codes]

    if not _DATE_FIELD.search(wall_format):
        default_day = midnight(dates.DEFAULT_YEAR, month=1, day=1)
        return Times(wall - default_day, is_dated=False)
    wall = dates.with_centuries(wall, np.full(len(wall), "%y" in wall_format))
    zone_codes, zone_texts = _factorized(zones, codes)
    doubt = "" if dates.has_year(wall_format) else dates.NO_YEAR
    return in_zone(wall, zone_texts, zone_codes, doubt)


def _without_zone(text: str, zone: str) -> str:
    """Return a timestamp without its zone, which is last or just before the year."""
    if not zone:
        return text
    zone_near_end = rf" ?{re.escape(zone)}(?=( \d+)?$)"
    return re.sub(zone_near_end, "", text)
