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
# Values are readings of a level, and no amounts, if so many differ, and if a step from
# one to the next is on average under this share of their distance from their median.
# That share is about 1.4 for independent amounts.
_FEWEST_READINGS = 20
_SMOOTH_SHARE = 0.6
# Many steps are absent if they are this share of all, in at least so many stretches.
# Fewer are outages or holidays.
_ABSENT_SHARE = 0.1
_FEWEST_STRETCHES = 5
# A smaller share is enough if the counts of 1 and 2 suggest so large a share of zeros.
_ABSENT_SHARE_BESIDE_ONES = 0.03
_LIKELY_ZEROS = 0.015
# Amounts with fractions, such as revenue, are more often measurements with gaps. They
# need a larger share.
_ABSENT_SHARE_OF_AMOUNTS = 0.3
# Up to this share of the amounts may be negative, as returned goods are.
_MOST_RETURNS = 0.02
# Values come near 0 if the least is under this share of their median. Whole numbers
# must come nearer, since fewer absent steps make them suspect.
_NEAR_ZERO = 0.5
_NEARER_ZERO = 0.25


def refuse_transactions(values: Sequence[np.ndarray], axes: Sequence[TimeAxis]) -> None:
    """Refuse to forecast a table in which most rows are single events.

    `values` and `axes` hold the target and the time axis of each series.
    """
    rows = [np.count_nonzero(axis.labels >= 0) for axis in axes]
    signs = list(map(_sign_of_events, values, axes))
    event_rows = sum(count for count, sign in zip(rows, signs, strict=True) if sign)
    if event_rows <= sum(rows) / 2:
        return
    sign = next(filter(None, signs))
    raise InputError(
        f"the rows look like transactions, since {sign}: add them up by hour, day, "
        "week or month, as with --sum-by day. If the table holds several series, name "
        "their column with --series. To forecast the next row, pass --sum-by none"
    )


def _sign_of_events(values: np.ndarray, axis: TimeAxis) -> str:
    """Return what shows that a series has a row for each event, or "" if nothing."""
    if axis.clock is None or axis.step_calendar is None or not axis.is_dated:
        return ""
    has_row = axis.labels >= 0
    if axis.step_calendar.is_regular and has_row.mean() > 1 / 2:
        return ""
    times = axis.clock.times[has_row]
    wall = to_wall(times, axis.clock.zone)
    if has_time_of_day(wall) and _are_readings(values):
        return ""
    spans = np.diff(times)
    if np.mean(spans == 0) > _REPEAT_SHARE:
        return f"{np.count_nonzero(spans == 0):,} of them repeat a time in {axis.name}"
    within_day = wall % DAY
    if axis.step_calendar.is_regular and not (within_day % HOUR).any():
        # Whole hours are the steps of a record that skips its quiet ones.
        return ""
    if _are_scattered(spans) and np.ptp(within_day) > 0:
        return f"the times in {axis.name} come at random"
    return ""


def _are_scattered(spans: np.ndarray) -> bool:
    """Return whether the spans between rows vary as those of random arrivals do."""
    usual = np.median(spans)
    return bool(np.median(np.abs(spans - usual)) > _SCATTER * usual)


def _are_readings(values: np.ndarray) -> bool:
    """Return whether values move in small steps, as a temperature or a price does.

    A sensor may report whenever its value changes, and nobody wants the sum of that.
    """
    values = values[~np.isnan(values)]
    if len(np.unique(values)) < _FEWEST_READINGS:
        return False
    spread = np.abs(values - np.median(values)).mean()
    return bool(np.abs(np.diff(values)).mean() < _SMOOTH_SHARE * spread)


def refuse_absent_zeros(
    target: str, values: Sequence[np.ndarray], axes: Sequence[TimeAxis]
) -> None:
    """Refuse to forecast counts or amounts that are never 0, if many steps have no row.

    `values` and `axes` hold the target and the time axis of each series.
    """
    counts = np.concatenate(values)
    counts = counts[~np.isnan(counts)]
    if not len(counts) or not counts.all() or np.mean(counts < 0) > _MOST_RETURNS:
        return
    share = _suspect_share(counts[counts > 0])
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
    # Counts may come in packs of 6, or as the revenue from items of one price.
    counts = (values / least).round()
    if np.allclose(counts * least, values):
        # Poisson's law gives the share of zeros from those of ones and twos.
        ones = np.mean(counts == 1)
        twos = np.mean(counts == 2)
        if ones**2 > 2 * twos * _LIKELY_ZEROS and twos > 0:
            return _ABSENT_SHARE_BESIDE_ONES
        return _ABSENT_SHARE
    are_whole = not (values % 1).any()
    if are_whole and least <= max(2, _NEARER_ZERO * np.median(values)):
        return _ABSENT_SHARE
    return _ABSENT_SHARE_OF_AMOUNTS if least < _NEAR_ZERO * np.median(values) else None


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
            days = np.diff(wall) // DAY
            # Visits that come about once a month skip no days.
            is_rhythm = days.min() > np.median(days) / 2 and not _are_scattered(days)
            spans = spans if is_rhythm else days
    return spans[spans > 1] - 1
