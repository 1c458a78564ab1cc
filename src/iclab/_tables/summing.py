"""This module adds up rows by period, and fills the steps without a row with zeros.

It carries out the options `sum_by` and `absent`. See the section "Transactions" of
docs/files.md.
"""

from collections.abc import Collection, Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd

from iclab._support.caveats import Caveat
from iclab._support.errors import InputError
from iclab._support.wording import counted, listed, name_rows
from iclab._tables.options import PERIODS, ReadOptions
from iclab._tables.sheets import Columns, check_size
from iclab._tables.timeaxis import Clock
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
# those of this share of the other periods do, by at least this share of its length.
# Smaller shares would more often leave out a whole period whose last order came early.
_COVERED_QUANTILE = 0.99
_UNCOVERED_MARGIN = 0.02
# A sum is unknown if more than this share of the period's rows has no amount.
_MOST_BLANK_SHARE = 0.1
# A period is too short if so many have rows, and no two of them are neighbours.
_FEWEST_LONE_PERIODS = 20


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


class _Steps(NamedTuple):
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


def regular_rows(
    table: Rows,
    parts: Sequence[np.ndarray | slice],
    target: str | None,
    options: ReadOptions,
    unit: str,
) -> tuple[list[Rows], list[str]]:
    """Return the rows of each series, added up and filled as the user asks.

    `parts` has the places of each series' rows, and `unit` is the word that goes with a
    row's label. The target is the one amount, and without a target every column is one.
    Any warning is returned too.
    """
    amounts = list(table.columns) if target is None else [target]
    adds_up = options.sum_by in PERIODS
    fills = options.absent == "zero" or (adds_up and options.absent is None)
    if adds_up:
        steps = _periods_of(table, amounts, str(options.sum_by), unit)
    elif fills:
        steps = _steps_of(table, amounts)
    else:
        return [table.take(part) for part in parts], []
    check_size(len(parts) * len(steps.clock.times), len(table.columns))

    series = []
    zeros = 0
    for part in parts:
        rows = table.take(part)
        of_row = steps.of_row[part]
        if adds_up:
            rows, of_row = _summed(rows, of_row, steps, amounts)
        if fills:
            rows = _with_zeros(rows, of_row, steps, amounts)
            zeros += len(rows.labels) - len(of_row)
        series.append(rows)

    notes = list(steps.notes)
    if zeros:
        note = f"took {counted(zeros, 'step')} without a row for 0"
        others = [name for name in table.columns if name not in amounts]
        if others:
            note += f", with {listed(others)} as in the row before"
        notes.append(note)
    return series, [SUMMED_ROWS("; ".join(notes))] if notes else []


def _has_amount(table: Rows, amounts: Collection[str]) -> np.ndarray:
    return np.logical_or.reduce([~np.isnan(table.columns[name]) for name in amounts])


def _periods_of(
    table: Rows, amounts: Collection[str], period: str, unit: str
) -> _Steps:
    """Return the periods over which the columns of `amounts` are to be added up."""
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
    shift = 0.0
    if clock.zone is not None and zone is None:
        # The hours of some zones begin at half past the hours of UTC.
        shift = (to_wall(wall[:1], clock.zone)[0] - wall[0]) % HOUR
    numbers = _period_numbers(wall + shift, period)
    _refuse_short_periods(numbers, period)
    first = numbers.min()
    check_size(numbers.max() - first + 1, len(table.columns))
    starts = _period_starts(np.arange(first, numbers.max() + 2), period) - shift

    steps = numbers - first
    is_added = has_amount[has_time]
    partial = _incomplete(wall[is_added], steps[is_added], starts)
    times = from_wall(starts[:-1], zone)
    is_open = _open_periods(clock._replace(times=times), steps)
    open_steps = np.cumsum(is_open)[steps] - 1
    open_steps[np.isin(steps, partial) & is_added] = -1
    of_row = np.full(len(has_time), -1)
    of_row[has_time] = open_steps

    added = counted(has_amount.sum(), "row")
    notes = [f"added up {added} by {period}, with the times in column {clock.name}"]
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
            f"there is no amount on {name_rows(unit, np.unique(blank))}, and a "
            f"{period} that lacks over {_MOST_BLANK_SHARE:.0%} of its amounts is a gap"
        )
    return _Steps(clock._replace(times=times[is_open]), of_row, last, notes)


def _open_periods(periods: Clock, steps: np.ndarray) -> np.ndarray:
    """Return whether each period is open, given the period of each row.

    A weekday or an hour is closed, and so no time step, if it never has a row and
    chance does not explain that.
    """
    used = np.unique(steps)
    found = find_steps(periods.times[used], periods.is_dated, periods.zone)
    if found is None or found.calendar.open_slots is None:
        return np.ones(len(periods.times), bool)
    within_week = to_wall(periods.times, periods.zone) % WEEK
    ever_has_row = np.isin(within_week, within_week[used])
    return ever_has_row | np.isin(periods.times, found.step_times)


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
    margin = _UNCOVERED_MARGIN * (starts[1] - starts[0])
    partial = []
    for edge, uncovered in ((0, before_first_row), (-1, after_last_row)):
        usual = np.quantile(uncovered[1:-1], _COVERED_QUANTILE, method="higher")
        if uncovered[edge] > usual + margin:
            partial.append(int(periods[edge]))
    return partial


def _steps_of(table: Rows, amounts: Collection[str]) -> _Steps:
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
    return _Steps(clock._replace(times=step_times), of_row, last, notes=[])


def _summed(
    series: Rows, of_row: np.ndarray, steps: _Steps, amounts: Collection[str]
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
        if name in amounts:
            is_known = counts >= (1 - _MOST_BLANK_SHARE) * np.bincount(groups)
        else:
            is_known = counts > 0
            sums = sums / counts.clip(1)
        columns[name] = np.where(is_known, sums, np.nan)
    rows = Rows(columns, steps.clock.take(own_steps), series.labels[first_rows])
    return rows, own_steps


def _with_zeros(
    series: Rows, of_row: np.ndarray, steps: _Steps, amounts: Collection[str]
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
