"""This module tells a duration that was measured from one that tells the time.

The length of a call, the hour of the day and the time since the start of an experiment
may all be written as 00:35:12, and may all have the type of a duration. Only the second
is added to a date, and only the third puts rows in order.
"""

import re
from collections.abc import Collection

import numpy as np

from iclab._tables.names import words_of
from iclab._tables.sheets import Column
from iclab._tables.times.evidence import NEARLY_ALL, TimeRole, forward_share
from iclab._tables.times.numeric import is_grid
from iclab._tables.times.seconds import DAY

# This is the part of a role until `settle_durations` has judged it.
DURATION = "duration"

# This name says that a column is the clock, as "time utc" and "start time" do. A column
# without a name, as beside a date in a file without a header, counts too.
_CLOCK_NAME = re.compile(
    r"((start|end|local|utc|gmt) )?"
    r"(time( of day)?|hour|(uhr)?zeit|heure|hora|ora|tijd|hh ?mm( ?ss)?)"
    r"( (start|end(ing)?|local|utc|gmt|[a-z]{1,3}t|hh mm( ss)?))?|column\d+"
)
# This name says that a column is a length of time, as "wait time" and "runtime" do.
_DURATION_NAME = re.compile(
    r"(.* )?(duration|dauer|length|delay|latency|pace|(run|up|down)time"
    r"|(wait(ing)?|lap|travel|response|handl(e|ing)|sleep)( time)?)( .*)?"
)


def settle_durations(
    roles: dict[str, TimeRole], columns: dict[str, Column], formatted: Collection[str]
) -> dict[str, TimeRole]:
    """Return the roles, with each duration and time of day judged beside the dates.

    The `formatted` column is the time by the user's word. A measured duration has no
    role. If it is text, it keeps one without a part, which holds its seconds.
    """
    dates = next((role.values for role in roles.values() if role.part == "date"), None)
    settled = {}
    for name, role in roles.items():
        column = columns[name]
        is_text = column.is_text()
        may_be_measured = role.part == DURATION
        if role.part == "time of day" and is_text and name not in formatted:
            may_be_measured = True
        if not may_be_measured:
            settled[name] = role
            continue
        part = _part_of_time(role, dates, words_of(name), column.is_index)
        if part is not None or is_text:
            settled[name] = role._replace(part=part)
    return settled


def _part_of_time(
    role: TimeRole, dates: np.ndarray | None, words: str, is_index: bool
) -> str | None:
    """Return what a duration or a time of day adds to the time, or None for nothing."""
    seconds = role.values[~np.isnan(role.values)]
    if not len(seconds):
        return None
    is_named_duration = bool(_DURATION_NAME.fullmatch(words))
    if dates is not None:
        if is_named_duration or seconds.min() < 0:
            return None
        is_named_clock = is_index or bool(_CLOCK_NAME.fullmatch(words))
        if role.part == DURATION:
            dates_repeat = len(np.unique(dates)) < NEARLY_ALL * len(dates)
            if seconds.max() > DAY or not dates_repeat:
                return None
        divides_days = _orders_each_day(role.values, dates) or is_grid(seconds)
        return "time of day" if is_named_clock or divides_days else None

    forward = max(forward_share(seconds), forward_share(-seconds))
    advances = forward >= NEARLY_ALL or is_grid(seconds)
    if role.part == DURATION:
        return "time" if advances or is_index else None
    return "time of day" if advances or not is_named_duration else None


def _orders_each_day(seconds: np.ndarray, dates: np.ndarray) -> bool:
    """Return whether the seconds run one way among the rows of each date."""
    # A date may be written only on the first of its rows.
    is_same_day = (np.diff(dates) == 0) | np.isnan(dates[1:])
    steps = np.diff(seconds)[is_same_day]
    rises = np.count_nonzero(steps > 0)
    falls = np.count_nonzero(steps < 0)
    if rises + falls == 0:
        return False
    return bool(max(rises, falls) >= NEARLY_ALL * (rises + falls))
