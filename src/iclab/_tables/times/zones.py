"""This module finds a record's time zone, and converts its wall times to UTC."""

import datetime
import re
import zoneinfo
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import pandas as pd

from iclab._tables.times.seconds import HOUR, MINUTE, Zone, from_wall, to_moments

# These zones are tried first, which also settles an abbreviation such as CST.
_USUAL_ZONES = (
    "Europe/Berlin",
    "Europe/London",
    "Europe/Athens",
    "Europe/Lisbon",
    "Europe/Moscow",
    "Asia/Kolkata",
    "America/New_York",
    "America/Chicago",
    "America/Denver",
    "America/Los_Angeles",
    "Australia/Sydney",
)
_ENGLISH_ABBREVIATIONS = {"MEZ": "CET", "MESZ": "CEST"}
_ZONE_BY_REGION = {
    "ET": "America/New_York",
    "CT": "America/Chicago",
    "MT": "America/Denver",
    "PT": "America/Los_Angeles",
}
# This is an offset from UTC, as in "Z", "+01:00" or "GMT-5". An empty label matches.
_OFFSET = re.compile(r"(?:Z|UTC?|GMT)?(?:([-+])(\d\d?):?(\d\d)?(?!\d).*)?")
# No zone is further from UTC than this.
_LARGEST_OFFSET = 14 * HOUR
# A zone is tested at so many of a record's last clock changes, and at about so many
# other rows. Each of the several hundred zones may have to be tested.
_TESTED_CHANGES = 100
_TESTED_ROWS = 50
# In the usual zones, clocks go back on a Sunday before this hour.
_SUNDAY = 6
_LATEST_CHANGE_HOUR = 4


class Times(NamedTuple):
    """This class holds the times that were read from a column.

    Attributes:
        seconds: Each row's time, or NaN if it could not be read.
        is_dated: Whether the seconds count from 1970, rather than from midnight.
        zone: The record's zone. If there is one, the seconds are in UTC.
        doubt: A reason why the reading may be wrong, if there is one.
    """

    seconds: np.ndarray
    is_dated: bool = True
    zone: Zone = None
    doubt: str = ""


def in_zone(
    wall: np.ndarray, labels: np.ndarray, codes: np.ndarray, doubt: str
) -> Times:
    """Return the wall times in the zone that their labels show, with any `doubt` kept.

    Row i has the label `labels[codes[i]]`. A label is an offset, an abbreviation, the
    name of a zone, or empty.
    """
    is_known = ~np.isnan(wall)
    used = [labels[code] for code in np.unique(codes[is_known])]
    if not any(used):
        return Times(wall, doubt=doubt)
    named = _named_zone(used)
    if named is not None:
        return Times(_from_wall_in_order(wall, named), zone=named, doubt=doubt)

    offsets = {label: _offset(label) for label in labels if _OFFSET.fullmatch(label)}
    # Each abbreviation is looked up at the time of the first row that has it.
    abbreviated = {}
    for label in used:
        if label not in offsets:
            has_label = (labels == label)[codes]
            first = to_moments(wall[is_known & has_label][:1])[0]
            abbreviated[label] = first.to_pydatetime()
    likely_zones = []
    if abbreviated:
        found = _zone_with_abbreviations(abbreviated)
        if found is None:
            # One unknown zone changes no step, but two of them may.
            if len(used) > 1:
                doubt = f"the zone {min(abbreviated)} is unknown"
            return Times(wall, doubt=doubt)
        zone, meanings = found
        offsets |= meanings
        likely_zones.append(zone)

    row_offsets = np.array([offsets.get(each, np.nan) for each in labels], float)[codes]
    seconds = wall - row_offsets
    if np.isnan(seconds).all():
        return Times(seconds)
    record_zone = _zone_with_offsets(seconds, row_offsets, likely_zones)
    return Times(seconds, zone=record_zone, doubt=doubt)


def _zones() -> Iterator[zoneinfo.ZoneInfo]:
    """Yield every zone that this machine knows, with the usual ones first."""
    available = zoneinfo.available_timezones()
    for name in (*_USUAL_ZONES, *sorted(available)):
        if name in available:
            yield zoneinfo.ZoneInfo(name)


def _named_zone(labels: list[str]) -> zoneinfo.ZoneInfo | None:
    """Return the zone that all the labels name, such as Europe/Berlin, if they do."""
    names = {_ZONE_BY_REGION.get(label, label) for label in labels}
    if len(names) != 1:
        return None
    name = names.pop()
    if "/" in name and name in zoneinfo.available_timezones():
        return zoneinfo.ZoneInfo(name)
    return None


def _from_wall_in_order(wall: np.ndarray, zone: datetime.tzinfo) -> np.ndarray:
    """Return wall times in UTC, also for a record that runs backwards in time."""
    known = wall[~np.isnan(wall)]
    if known[0] > known[-1]:
        return from_wall(wall[::-1], zone)[::-1]
    return from_wall(wall, zone)


def _offset(label: str) -> float:
    """Return an offset such as +01:00 in seconds, or NaN if no zone has it."""
    match = _OFFSET.fullmatch(label)
    assert match is not None
    sign, hours, minutes = match.groups(default="0")
    seconds = HOUR * int(hours) + MINUTE * int(minutes)
    if seconds > _LARGEST_OFFSET:
        return np.nan
    return -seconds if sign == "-" else seconds


def _zone_with_abbreviations(
    examples: dict[str, datetime.datetime],
) -> tuple[zoneinfo.ZoneInfo, dict[str, float]] | None:
    """Return the first zone that uses these abbreviations, and the offset of each.

    `examples` has a wall time at which each abbreviation was used.
    """
    names = {label: _ENGLISH_ABBREVIATIONS.get(label, label) for label in examples}
    moments = list(examples.values())
    # A day in January and one in July show the names for both winter and summer.
    moments.append(moments[0].replace(month=1, day=1))
    moments.append(moments[0].replace(month=7, day=1))
    for zone in _zones():
        offsets = {zone.tzname(moment): zone.utcoffset(moment) for moment in moments}
        if all(name in offsets for name in names.values()):
            meanings = {
                label: pd.Timedelta(offsets[name]).total_seconds()
                for label, name in names.items()
            }
            return zone, meanings
    return None


def _zone_with_offsets(
    seconds: np.ndarray, offsets: np.ndarray, likely_zones: list[zoneinfo.ZoneInfo]
) -> datetime.tzinfo:
    """Return a zone whose clocks change when the record's offsets do.

    If there is none, the last offset holds for good.
    """
    # NaN sorts last.
    known_count = np.count_nonzero(~np.isnan(seconds))
    order = np.argsort(seconds)[:known_count]
    before_changes = np.flatnonzero(np.diff(offsets[order]))[-_TESTED_CHANGES:]
    spread = np.arange(0, len(order), len(order) // _TESTED_ROWS + 1)
    rows = order[np.r_[before_changes, before_changes + 1, spread, -1]]
    moments = to_moments(seconds[rows], datetime.UTC).to_pydatetime()
    wanted = [datetime.timedelta(seconds=offset) for offset in offsets[rows]]

    candidates = list(likely_zones)
    if len(before_changes):
        candidates += _zones()
    for zone in candidates:
        if all(
            moment.astimezone(zone).utcoffset() == offset
            for moment, offset in zip(moments, wanted, strict=True)
        ):
            return zone
    return datetime.timezone(wanted[-1])


def zone_that_repeats(wall: np.ndarray) -> Zone:
    """Return a usual zone that explains the repeats among wall times without a zone.

    Its clocks must go back at each repeated time, and skip none of the times.
    """
    moments = to_moments(wall)
    repeated = moments[moments.duplicated()]
    is_sunday_night = (repeated.day_of_week == _SUNDAY) & (
        repeated.hour < _LATEST_CHANGE_HOUR
    )
    if not len(repeated) or not is_sunday_night.all():
        return None
    for zone in _zones():
        if zone.key not in _USUAL_ZONES:
            continue
        if _repeats_all(zone, repeated) and not _skips_any(zone, moments):
            return zone
    return None


def _repeats_all(zone: zoneinfo.ZoneInfo, moments: pd.DatetimeIndex) -> bool:
    """Return whether the clocks of a zone show each of these times twice."""
    zoned = moments.tz_localize(zone, ambiguous="NaT", nonexistent="shift_forward")
    return zoned.isna().all()


def _skips_any(zone: zoneinfo.ZoneInfo, moments: pd.DatetimeIndex) -> bool:
    """Return whether the clocks of a zone never show one of these times."""
    is_summer = np.ones(len(moments), bool)
    zoned = moments.tz_localize(zone, ambiguous=is_summer, nonexistent="NaT")
    return zoned.isna().any()
