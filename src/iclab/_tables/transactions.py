"""This module reads records that have a row for each event, and none for a quiet day.

It adds up rows by period, and fills the steps that have no row with zeros. Where the
user has not said what such a record means, it asks. See the section "Transactions" of
docs/files.md.
"""

from collections.abc import Collection, Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd

from iclab._support.caveats import Caveat
from iclab._support.errors import InputError
from iclab._support.wording import counted, listed, name_rows
from iclab._tables.sheets import Columns, check_size
from iclab._tables.timeaxis import Clock, TimeAxis
from iclab._tables.times.calendars import find_steps
from iclab._tables.times.seconds import (
    DAY,
    EPOCH_YEAR,
    HOUR,
    MINUTE,
    WEEK,
    from_wall,
    has_time_of_day,
    midnight,
    to_moments,
    to_wall,
)

SUMMED_ROWS = Caveat(
    "summed-rows",
    "Rows were added up by period, or steps without a row were taken for zero.",
    "Nothing, or give `--absent unknown` if such steps were not recorded.",
)

_SECONDS_BY_PERIOD = {"minute": MINUTE, "hour": HOUR, "day": DAY, "week": WEEK}
_MONTHS_BY_PERIOD = {"month": 1, "quarter": 3, "year": 12}
# Weeks begin on Mondays, and 5 January 1970 was one.
_FIRST_MONDAY = 4 * DAY
# The first or last period is incomplete if its rows leave more of it uncovered than
# those of this share of the other periods do.
_COVERED_QUANTILE = 0.9
# A period is too short if so many have rows, and no two of them are neighbours.
_FEWEST_LONE_PERIODS = 20

# Rows are transactions if more than this share repeats the time of the row before.
_REPEAT_SHARE = 0.1
# They are also if the spans between them typically differ from their median by this
# share of it. That is 0.69 for random arrivals, and far less for a logger that jitters.
_SCATTER = 0.4
# Many steps are absent if they are this share of all, in at least so many stretches.
# Fewer are outages or holidays. Beside counts as small as 1, a zero is likely anyway.
_ABSENT_SHARE = 0.1
_ABSENT_SHARE_BESIDE_ONES = 0.03
_FEWEST_STRETCHES = 5
# Amounts with fractions, such as revenue, are more often measurements with gaps. They
# need a larger share, and their least value must be under this share of their median.
_ABSENT_SHARE_OF_AMOUNTS = 0.3
_NEAR_ZERO = 0.25


class Rows(NamedTuple):
    """This class holds the rows of one series, before they are put on a time axis."""

    columns: Columns
    clock: Clock | None
    labels: np.ndarray

    def take(self, rows: np.ndarray | slice) -> "Rows":
        """Return only these rows."""
        columns = {name: values[rows] for name, values in self.columns.items()}
        clock = None if self.clock is None else self.clock.take(rows)
        return Rows(columns, clock, self.labels[rows])


class Steps(NamedTuple):
    """This class holds the time steps that all the series of a table share.

    Attributes:
        clock: The time of each step.
        of_row: The step of each row of the table, or -1 for a row that is left out.
        last: The last step that has an amount. Later ones are there to be forecast.
        notes: The warnings.
    """

    clock: Clock
    of_row: np.ndarray
    last: int
    notes: list[str]


def _has_amount(table: Rows, amounts: Collection[str]) -> np.ndarray:
    return np.logical_or.reduce([~np.isnan(table.columns[name]) for name in amounts])


def periods_of(table: Rows, amounts: Collection[str], period: str, unit: str) -> Steps:
    """Return the periods over which the columns of `amounts` are to be added up.

    `unit` is the word that goes with a row's label in a message.
    """
    clock = table.clock
    if clock is None or not clock.is_dated:
        raise InputError(
            "--sum-by needs a column of dates, and none was found: give its form with "
            "--time-format, or leave out --sum-by"
        )
    has_time = ~np.isnan(clock.times)
    has_amount = _has_amount(table, amounts)
    untimed = table.labels[has_amount & ~has_time]
    if len(untimed):
        raise InputError(
            f"{clock.name} has no time on {name_rows(unit, untimed)}, so --sum-by "
            f"cannot add the amount to any {period}: fill in the times"
        )
    # An hour that the clocks repeat is two periods, but a day follows the local clock.
    zone = clock.zone if _SECONDS_BY_PERIOD.get(period, DAY) >= DAY else None
    wall = to_wall(clock.times[has_time], zone)
    if clock.zone is not None and zone is None:
        # The hours of some zones begin at half past the hours of UTC.
        shift = (to_wall(wall[:1], clock.zone)[0] - wall[0]) % HOUR
    else:
        shift = 0
    numbers = _period_numbers(wall + shift, period)
    _refuse_short_periods(numbers, period)
    first = numbers.min()
    check_size(numbers.max() - first + 1, len(table.columns))
    starts = _period_starts(np.arange(first, numbers.max() + 2), period) - shift

    steps = numbers - first
    counts = has_amount[has_time]
    partial = _incomplete(wall[counts], steps[counts], starts)
    steps[np.isin(steps, partial) & counts] = -1
    of_row = np.full(len(has_time), -1)
    of_row[has_time] = steps

    times = from_wall(starts[:-1], zone)
    notes = [f"added up {counted(has_amount.sum(), 'row')} by {period}"]
    for step in partial:
        start = str(to_moments(times[[step]], clock.zone).tz_localize(None)[0])
        notes.append(
            f"left out the {period} from {start.removesuffix(' 00:00:00')}, which the "
            "record covers only in part"
        )
    last = int(of_row[has_amount].max())
    blank = table.labels[~has_amount & (of_row >= 0) & (of_row <= last)]
    if len(blank):
        notes.append(
            f"the sums lack {name_rows(unit, np.unique(blank))}, for want of a value"
        )
    return Steps(clock._replace(times=times), of_row, last, notes)


def _period_numbers(wall: np.ndarray, period: str) -> np.ndarray:
    """Return the number of the period that holds each time."""
    if period in _SECONDS_BY_PERIOD:
        return ((wall - _FIRST_MONDAY) // _SECONDS_BY_PERIOD[period]).astype(int)
    moments = to_moments(wall)
    months = 12 * (moments.year - EPOCH_YEAR) + moments.month - 1
    return months.to_numpy(int) // _MONTHS_BY_PERIOD[period]


def _period_starts(numbers: np.ndarray, period: str) -> np.ndarray:
    """Return the time at which the period with each number begins."""
    if period in _SECONDS_BY_PERIOD:
        return _FIRST_MONDAY + numbers * float(_SECONDS_BY_PERIOD[period])
    return midnight(EPOCH_YEAR, month=1 + numbers * _MONTHS_BY_PERIOD[period], day=1)


def _refuse_short_periods(numbers: np.ndarray, period: str) -> None:
    """Refuse periods that are finer than the record's times, as hours are for dates."""
    spans = np.diff(np.unique(numbers))
    if len(spans) >= _FEWEST_LONE_PERIODS and spans.min() > 1:
        raise InputError(
            f"no two rows lie in neighbouring {period}s, so nearly all sums would be "
            "0: give --sum-by a longer period"
        )


def _incomplete(wall: np.ndarray, steps: np.ndarray, starts: np.ndarray) -> list[int]:
    """Return the first and the last period, if the record covers only a part of them.

    Half a month's sum would look like a slump. A week that ends on Friday is complete
    if the other weeks do too.
    """
    ends = pd.Series(wall).groupby(steps).agg(["min", "max"])
    if len(ends) < 3:
        return []
    periods = ends.index.to_numpy()
    before_first_row = ends["min"].to_numpy() - starts[periods]
    after_last_row = starts[periods + 1] - ends["max"].to_numpy()
    partial = []
    for edge, uncovered in ((0, before_first_row), (-1, after_last_row)):
        usual = np.quantile(uncovered[1:-1], _COVERED_QUANTILE, method="higher")
        if uncovered[edge] > usual:
            partial.append(int(periods[edge]))
    return partial


def steps_of(table: Rows, amounts: Collection[str]) -> Steps:
    """Return the steps that the rows of a table follow, with those that have no row."""
    clock = table.clock
    if clock is None:
        raise InputError(
            "--absent needs a column of times, and none was found: give its form with "
            "--time-format, or leave out --absent"
        )
    has_time = ~np.isnan(clock.times)
    times, places = np.unique(clock.times[has_time], return_inverse=True)
    found = find_steps(times, clock.is_dated, clock.zone)
    wall = to_wall(times, clock.zone)
    if found is not None:
        steps = found.steps
        step_times = found.step_times
    elif clock.is_dated and len(times) > 1 and not has_time_of_day(wall):
        # The rows are too sparse to show a calendar, so the dates' spacing must serve.
        days = ((wall - wall[0]) // DAY).astype(int)
        spacing = np.gcd.reduce(days)
        steps = days // spacing
        every_step = np.arange(steps[-1] + 1)
        step_times = from_wall(wall[0] + DAY * spacing * every_step, clock.zone)
    else:
        raise InputError(
            f"the times in {clock.name} follow no calendar, so no step is absent: add "
            "up the rows, as with --sum-by day"
        )
    of_row = np.full(len(has_time), -1)
    of_row[has_time] = steps[places]
    last = int(of_row[_has_amount(table, amounts)].max())
    return Steps(clock._replace(times=step_times), of_row, last, notes=[])


def summed(
    series: Rows, of_row: np.ndarray, steps: Steps, amounts: Collection[str]
) -> tuple[Rows, np.ndarray]:
    """Return a row for each period that has rows, and the step of each new row.

    The `amounts` are added up, and any other column is averaged. A sum of that column
    would show how many rows there are, and so give the amount away.
    """
    is_used = of_row >= 0
    series = series.take(np.flatnonzero(is_used))
    own_steps, first_rows, groups = np.unique(
        of_row[is_used], return_index=True, return_inverse=True
    )
    columns = {}
    for name, values in series.columns.items():
        counts = np.bincount(groups, weights=~np.isnan(values))
        sums = np.bincount(groups, weights=np.nan_to_num(values))
        if name not in amounts:
            sums = sums / counts.clip(1)
        columns[name] = np.where(counts > 0, sums, np.nan)
    rows = Rows(columns, steps.clock.take(own_steps), series.labels[first_rows])
    return rows, own_steps


def with_zeros(
    series: Rows, of_row: np.ndarray, steps: Steps, amounts: Collection[str]
) -> Rows:
    """Return a series with a row of zero `amounts` for each step that had none.

    The zeros run from its first row to the end of the whole table, since a product that
    has stopped selling has no later rows. A new row takes its other columns, such as a
    price, and its label from the row before it.
    """
    timed = np.flatnonzero(of_row >= 0)
    if series.clock is None or not len(timed):
        return series
    timed = timed[np.argsort(of_row[timed], kind="stable")]
    own_steps = of_row[timed]
    absent = np.setdiff1d(np.arange(own_steps[0], steps.last + 1), own_steps)
    places = np.searchsorted(own_steps, absent)
    sources = np.insert(timed, places, timed[places - 1])
    is_new = np.insert(np.zeros(len(timed), bool), places, True)

    untimed = np.flatnonzero(of_row < 0)
    filled = series.take(np.append(sources, untimed))
    new_rows = np.flatnonzero(is_new)
    for name in amounts:
        filled.columns[name][new_rows] = 0
    assert filled.clock is not None
    filled.clock.times[new_rows] = steps.clock.times[absent]
    return filled


def zeros_note(count: int, others: Collection[str]) -> str:
    """Return the words for so many new zeros, beside which `others` were carried on."""
    note = f"took {counted(count, 'step')} without a row for 0"
    if others:
        note += f", with {listed(others)} as in the row before"
    return note


def refuse_transactions(axes: Sequence[TimeAxis]) -> None:
    """Refuse to forecast a table in which most rows are single events."""
    rows = [np.count_nonzero(axis.labels >= 0) for axis in axes]
    signs = [_sign_of_events(axis) for axis in axes]
    event_rows = sum(count for count, sign in zip(rows, signs, strict=True) if sign)
    if event_rows <= sum(rows) / 2:
        return
    sign = next(filter(None, signs))
    raise InputError(
        f"the rows look like transactions, since {sign}: add them up by hour, day, "
        "week or month, as with --sum-by day. If the table holds several series, name "
        "their column with --series. To forecast the next row, pass --sum-by none"
    )


def _sign_of_events(axis: TimeAxis) -> str:
    """Return what shows that a series has a row for each event, or "" if nothing."""
    if axis.clock is None or axis.step_calendar is None or not axis.is_dated:
        return ""
    has_row = axis.labels >= 0
    if axis.step_calendar.is_regular and has_row.mean() > 1 / 2:
        return ""
    times = axis.clock.times[has_row]
    spans = np.diff(times)
    if np.mean(spans == 0) > _REPEAT_SHARE:
        return f"{np.count_nonzero(spans == 0):,} of them repeat a time in {axis.name}"
    usual = np.median(spans)
    is_scattered = np.median(np.abs(spans - usual)) > _SCATTER * usual
    within_day = to_wall(times, axis.clock.zone) % DAY
    if axis.step_calendar.is_regular and not (within_day % HOUR).any():
        # Whole hours are the steps of a record that skips its quiet ones.
        return ""
    if is_scattered and np.ptp(within_day) > 0:
        return f"the times in {axis.name} come at random"
    return ""


def refuse_absent_zeros(
    target: str, values: Sequence[np.ndarray], axes: Sequence[TimeAxis]
) -> None:
    """Refuse to forecast counts or amounts that are never 0, if many steps have no row.

    `values` and `axes` hold the target and the time axis of each series.
    """
    counts = np.concatenate(values)
    counts = counts[~np.isnan(counts)]
    if not len(counts) or counts.min() <= 0:
        return
    share = _suspect_share(counts)
    if share is None:
        return
    gaps = np.concatenate([_gap_lengths(axis) for axis in axes])
    absent = int(gaps.sum())
    steps = absent + len(counts)
    if len(gaps) >= _FEWEST_STRETCHES and absent >= share * steps:
        raise InputError(
            f"{target} is never 0, and {absent:,} of {steps:,} time "
            "steps have no row: pass --absent zero if there was nothing to count then, "
            "or --absent unknown if those steps were not recorded"
        )


def _suspect_share(values: np.ndarray) -> float | None:
    """Return the share of absent steps from which these positive values may hide zeros.

    Return None for values that stay far from 0, as a pressure does.
    """
    least = values.min()
    if (values % 1).any():
        comes_near_zero = least < _NEAR_ZERO * np.median(values)
        return _ABSENT_SHARE_OF_AMOUNTS if comes_near_zero else None
    if least == 1:
        return _ABSENT_SHARE_BESIDE_ONES
    return _ABSENT_SHARE if least <= max(2, values.max() / 2) else None


def _gap_lengths(axis: TimeAxis) -> np.ndarray:
    """Return the number of steps in each stretch that has no row.

    Dates that are too sparse to show a calendar are counted in days.
    """
    if axis.clock is None or axis.step_calendar is None:
        return np.zeros(0)
    spans = np.diff(np.flatnonzero(axis.labels >= 0))
    if axis.is_dated and not axis.step_calendar.is_regular:
        wall = to_wall(axis.clock.times, axis.clock.zone)
        if not has_time_of_day(wall):
            spans = np.diff(wall) // DAY
    return spans[spans > 1] - 1
