"""This module notices records that have a row for each event, and none for a quiet day.

A forecast of such a record depends on what its rows mean, so the user is asked. The
module `summing` carries out the answer. See the section "Transactions" of
docs/files.md.
"""

from collections.abc import Sequence

import numpy as np

from iclab._support.errors import InputError
from iclab._tables.timeaxis import TimeAxis
from iclab._tables.times.seconds import (
    DAY,
    HOUR,
    has_time_of_day,
    to_wall,
)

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
