"""This module reads dates from text, in whichever order their fields are written.

A long record has few different dates, so pandas can try every order of the fields,
however many rows there are. See the section "Time" of docs/files.md.
"""

import re
from collections.abc import Sequence
from itertools import product
from typing import NamedTuple

import numpy as np
import pandas as pd

from iclab._tables.times.seconds import (
    DAY,
    HOUR,
    full_years,
    midnight,
    to_moments,
    to_seconds,
)

# A date without a year is put in a leap year, so that 29 February can be read.
DEFAULT_YEAR = 2000
NO_YEAR = "they have no year"

# The shape of a date has a letter for each field. Y is four digits, j is three, and n
# is one or two. b is the name of a month, w is the word "week", and ? is anything else.
_SHAPE_BY_DIGITS = {1: "n", 2: "n", 3: "j", 4: "Y"}
_FORMATS_BY_SHAPE = {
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
# A column may mix this many shapes. Each further one multiplies the readings to try.
_MOST_SHAPES = 4

# The months begin like this in English, which comes first, and in German, French,
# Spanish, Italian, Portuguese and Dutch.
_MONTHS = (
    ("jan", "ene", "gen"),
    ("feb", "fév", "fev"),
    ("mar", "mär", "mrz", "mrt", "maa"),
    ("apr", "avr", "abr"),
    ("may", "mai", "mag", "mei"),
    ("jun", "juin", "giu"),
    ("jul", "juil", "lug"),
    ("aug", "aoû", "aou", "ago"),
    ("sep", "set"),
    ("oct", "okt", "ott", "out"),
    ("nov",),
    ("dec", "dez", "déc", "dic"),
)
_WEEK_WORDS = ("w", "wk", "week", "kw", "cw")
# This is a weekday in English, as in "tue" or "tuesday", or in German, as in "di".
_WEEKDAY = re.compile(
    r"(mon|tues?|wed(nes)?|thu(rs?)?|fri|sat(ur)?|sun)(day)?|mo|di|mi|do|fr|sa|so"
)
# These words add nothing to a date, as in "1st of May", "2024M12" and "2024年1月".
_FILLER = re.compile(r"st|nd|rd|th|er|of|de|at|m|fy|uhr|[年月日년월일]")
# This is a month by its number, as in "m07".
_NUMBERED_MONTH = re.compile(r"m(0\d|1[012])")
_QUARTER = re.compile(
    r"""
    (?<!\d) ([1-4]) (?:st|nd|rd|th)? \W? q(?:tr|uarter)?    # 3q, 3rd quarter
    | q(?:tr|uarter)? \W? 0? ([1-4]) (?!\d)                 # q3, qtr 03
    """,
    re.VERBOSE,
)
# This is the letter for a trimestre or a kwartaal, as in "2024-T3" or "K3 2024".
_FOREIGN_QUARTER = re.compile(r"(?<=\d{4})\W?[TK](?=[1-4]$)|^[TK](?=[1-4]\W)")
# This is a half of a year, or a semester, as in "2024-h2" or "s1 2024".
_HALF_YEAR = re.compile(r"(?<=\d{4})\W?[hs]([12])$|^[hs]([12])\W(?=\d{4})")
_UNSEPARATED_DATE = re.compile(
    r"""
    ((?:1[6-9]|2[01])\d\d) (0\d|1[012]) (\d\d)      # 20240131
    | (\d\d) (\d\d) (\d\d|\d{4})                    # 310124, 31012024
    """,
    re.VERBOSE,
)
# A field is a run of digits or a run of letters.
_FIELD = re.compile(r"\d+|[^\W\d_]+")
# This is a year and one more number, as in "1990:1" or "FY 2010/11".
_YEAR_AND_PART = re.compile(r"^(?:FY ?)?(\d{4})\W(\d{1,4})$")
# At least this many dates, and this share, must have that form to show what it means.
_FEWEST_YEARS_AND_PARTS = 5
_YEAR_AND_PART_SHARE = 0.9

# A day has 25 hours when the clocks go back.
_LONGEST_DAY = DAY + HOUR
# A reading competes if it runs against its direction at most so many times as often as
# the best, plus so many times, and if it is less than so many times as sparse. Wider
# margins would refuse more files as ambiguous, and narrower ones would guess more.
_REVERSAL_FACTOR = 2
_REVERSAL_MARGIN = 2
_SPARSENESS_FACTOR = 1.5
# This quantile of the spans between times stands for the step of a record.
_STEP_QUANTILE = 0.1


class CalendarWord(NamedTuple):
    """This class holds what a word means, such as the month 3 for "March"."""

    part: str
    number: int


class _DateReading(NamedTuple):
    """This class holds one format for each shape, and the day that each row gets."""

    formats: tuple[str, ...]
    days: np.ndarray


def calendar_word(word: str) -> CalendarWord | None:
    """Return the meaning of a word such as "March", "Q3" or "Tue", if it has one.

    Every weekday has the number 0, since no date needs its weekday.
    """
    word = word.lower().rstrip(".")
    quarter = _QUARTER.fullmatch(word)
    if quarter:
        return CalendarWord("quarter", _quarter_number(quarter))
    if _NUMBERED_MONTH.fullmatch(word):
        return CalendarWord("month", int(word[1:]))
    if _WEEKDAY.fullmatch(word):
        return CalendarWord("day_of_week", 0)
    if word.isalpha():
        for number, beginnings in enumerate(_MONTHS, start=1):
            if word.startswith(beginnings):
                return CalendarWord("month", number)
    return None


def _quarter_number(match: re.Match[str]) -> int:
    """Return the digit of a quarter, whichever form of the pattern has found it."""
    return int("".join(match.groups(default="")))


def _english_month(number: int) -> str:
    return _MONTHS[number - 1][0]


def has_year(time_format: str) -> bool:
    """Return whether a format for `strptime` has a field for the year."""
    return any(field in time_format for field in ("%Y", "%y", "%G"))


def parse_format(texts: Sequence[str] | np.ndarray, time_format: str) -> np.ndarray:
    """Return the seconds of each text in this format, or NaN. A week is its Monday."""
    ending = ""
    if "%V" in time_format and "%u" not in time_format:
        time_format += " %u"
        ending += " 1"
    if not has_year(time_format):
        time_format += " %Y"
        ending += f" {DEFAULT_YEAR}"
    if ending:
        texts = [text + ending for text in texts]
    cells = np.array(texts, object)
    return to_seconds(pd.to_datetime(cells, format=time_format, errors="coerce"))


def with_centuries(wall: np.ndarray, has_short_year: np.ndarray) -> np.ndarray:
    """Return the times with their years of two digits moved to the right centuries."""
    is_moved = has_short_year & ~np.isnan(wall)
    if not is_moved.any():
        return wall
    moments = to_moments(wall[is_moved])
    years = full_years(moments.year.to_numpy() % 100)
    days = midnight(years, moments.month.to_numpy(), moments.day.to_numpy())
    moved = wall.copy()
    moved[is_moved] = days + wall[is_moved] % DAY
    return moved


def read_dates(
    dates: np.ndarray, codes: np.ndarray, within_day: np.ndarray
) -> tuple[np.ndarray, str]:
    """Return each row's wall time, and a reason to doubt the reading, if there is one.

    Row i has the text `dates[codes[i]]`, and the time of day `within_day[i]`. The order
    of fields that reads the most dates is taken. Among equals, it is the one that keeps
    the rows in order, and then the one that leaves the fewest gaps.
    """
    readings = _readings(dates, codes)
    if len(readings) > 1:
        readings = _likeliest(readings, within_day)
    best = readings[0]

    doubt = ""
    if len(readings) > 1:
        doubt = _two_meanings(dates[codes], best, readings[1])
    elif not all(map(has_year, best.formats)):
        doubt = NO_YEAR
    possible_times = np.where(within_day <= _LONGEST_DAY, within_day, np.nan)
    return best.days + possible_times, doubt


def _readings(dates: np.ndarray, codes: np.ndarray) -> list[_DateReading]:
    """Return the different ways to read the rows that leave the fewest dates unread."""
    described = [_shape_and_fields(date) for date in _with_parts_explained(dates)]
    shapes = np.array([shape for shape, _ in described], object)
    fields = np.array([text for _, text in described], object)
    by_frequency = pd.Series(shapes).value_counts().index
    known_shapes = [shape for shape in by_frequency if shape in _FORMATS_BY_SHAPE]
    used_shapes = known_shapes[:_MOST_SHAPES]
    choices = [_best_formats(fields[shapes == shape], shape) for shape in used_shapes]

    readings: list[_DateReading] = []
    for formats in product(*choices):
        days = np.full(len(dates), np.nan)
        has_short_year = np.zeros(len(dates), bool)
        for shape, choice, chosen in zip(used_shapes, choices, formats, strict=True):
            has_shape = shapes == shape
            days[has_shape] = choice[chosen]
            has_short_year[has_shape] = "%y" in chosen
        days = with_centuries(days[codes], has_short_year[codes])
        is_repeat = any(
            np.array_equal(days, other.days, equal_nan=True) for other in readings
        )
        if not is_repeat:
            readings.append(_DateReading(formats, days))
    return readings


def _best_formats(texts: np.ndarray, shape: str) -> dict[str, np.ndarray]:
    """Return the formats that read the most texts of a shape, with what they read."""
    parsed = {each: parse_format(texts, each) for each in _FORMATS_BY_SHAPE[shape]}
    unread = {each: np.isnan(days).sum() for each, days in parsed.items()}
    fewest = min(unread.values())
    return {each: days for each, days in parsed.items() if unread[each] == fewest}


def _with_parts_explained(dates: np.ndarray) -> list[str]:
    """Return the dates, rewritten where only the whole column shows what they mean.

    The date 1990:1 may be a quarter, and 2010/11 may be a financial year.
    """
    matches = list(filter(None, map(_YEAR_AND_PART.fullmatch, dates)))
    if len(matches) < max(_FEWEST_YEARS_AND_PARTS, _YEAR_AND_PART_SHARE * len(dates)):
        return list(dates)
    if {match[2] for match in matches} == {"1", "2", "3", "4"}:
        return [_YEAR_AND_PART.sub(r"\1 Q\2", date) for date in dates]
    if all((int(match[2]) - int(match[1])) % 100 == 1 for match in matches):
        return [_YEAR_AND_PART.sub(r"\1 1", date) for date in dates]
    return list(dates)


def _shape_and_fields(date: str) -> tuple[str, str]:
    """Return the shape of a date, and its fields with spaces between them."""
    date = _with_months_for_periods(date)
    unseparated = _UNSEPARATED_DATE.fullmatch(date)
    if unseparated:
        date = " ".join(filter(None, unseparated.groups()))

    shape = ""
    fields = []
    for field in _FIELD.findall(date):
        if field.isdigit():
            shape += _SHAPE_BY_DIGITS.get(len(field), "?")
            fields.append(field)
        elif field in _WEEK_WORDS:
            shape += "w"
            fields.append("w")
        else:
            word = calendar_word(field)
            if word is not None and word.part == "month":
                shape += "b"
                fields.append(_english_month(word.number))
            elif word is None and not _FILLER.fullmatch(field):
                shape += "?"
                fields.append(field)
    return shape, " ".join(fields)


def _with_months_for_periods(date: str) -> str:
    """Return a date in lower case, with a quarter or a half year as its first month."""
    date = _FOREIGN_QUARTER.sub(" Q", date).lower()
    date = _QUARTER.sub(_first_month_of_quarter, date)
    return _HALF_YEAR.sub(_first_month_of_half, date)


def _first_month_of_quarter(match: re.Match[str]) -> str:
    return f" {_english_month(3 * _quarter_number(match) - 2)} "


def _first_month_of_half(match: re.Match[str]) -> str:
    return " jan " if "1" in match.groups() else " jul "


def _likeliest(
    readings: list[_DateReading], within_day: np.ndarray
) -> list[_DateReading]:
    """Return the best reading, followed by those that are hardly worse.

    A reading that puts every date on the first of a month settles a tie.
    """
    reversals = {each.formats: _reversals(each.days) for each in readings}
    most = _REVERSAL_FACTOR * min(reversals.values()) + _REVERSAL_MARGIN
    orderly = [each for each in readings if reversals[each.formats] <= most]

    sparseness = {each.formats: _sparseness(each.days + within_day) for each in orderly}
    orderly.sort(key=lambda each: sparseness[each.formats])
    limit = _SPARSENESS_FACTOR * sparseness[orderly[0].formats]
    dense = [each for each in orderly if sparseness[each.formats] < limit]

    monthly = [each for each in dense if _are_firsts_of_months(each.days)]
    return monthly if monthly else dense


def _reversals(days: np.ndarray) -> int:
    """Count how often a new date runs against the main direction of the dates."""
    steps = np.diff(pd.unique(days[~np.isnan(days)]))
    return int(min(np.count_nonzero(steps < 0), np.count_nonzero(steps > 0)))


def _sparseness(times: np.ndarray) -> float:
    """Return the mean span between times, in steps. It is 1 where there are no gaps."""
    spans = np.diff(np.unique(times[~np.isnan(times)]))
    if not len(spans):
        return 1
    return spans.mean() / np.quantile(spans, _STEP_QUANTILE)


def _are_firsts_of_months(days: np.ndarray) -> bool:
    return (to_moments(days).dropna().day == 1).all()


def _two_meanings(texts: np.ndarray, best: _DateReading, rival: _DateReading) -> str:
    """Return the words that show where two readings differ."""
    differing = np.flatnonzero(np.abs(best.days - rival.days) > 0)
    if len(differing):
        row = differing[0]
        one = _spelled(best.days[row])
        other = _spelled(rival.days[row])
        return f"{texts[row]} may be {one} or {other}"

    # Both readings leave equally many dates unread, so each alone reads some date.
    best_reads = ~np.isnan(best.days)
    rival_reads = ~np.isnan(rival.days)
    one = texts[best_reads & ~rival_reads][0]
    other = texts[rival_reads & ~best_reads][0]
    return f"{one} and {other} have their fields in different orders"


def _spelled(day: float) -> str:
    """Return a day, which is given in seconds, in words such as "03 April 2024"."""
    return to_moments(np.array([day])).strftime("%d %B %Y")[0]
