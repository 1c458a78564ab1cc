"""This module puts the rows of one series in order, on the steps of its time axis."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd

from iclab._support.caveats import Caveat
from iclab._support.errors import InputError
from iclab._support.wording import counted, name_rows
from iclab._tables.timeaxis import Clock, TimeAxis
from iclab._tables.times.calendars import (
    FEWEST_TIMES,
    Calendar,
    EvenRule,
    Stepping,
    find_steps,
)
from iclab._tables.times.seconds import DAY, from_wall, has_time_of_day
from iclab._tables.times.zones import zone_that_repeats

REARRANGED = Caveat(
    "rearranged-rows",
    "Rows were sorted, copies counted once, or gaps left for skipped times.",
    "Nothing, if the times are right.",
)
IRREGULAR_TIMES = Caveat(
    "irregular-times",
    "Timestamps are lacking, repeated with other values, or uneven.",
    "Mend or resample the times, or give `--series`.",
)

# Up to this share of the rows may correct earlier ones. More are data of their own.
_MOST_CORRECTIONS = 0.1
# Up to this share of the rows may be left out for want of a time.
_MOST_UNPLACED = 0.1


class RowPlacement(NamedTuple):
    """This class holds a time axis, and where the rows of a table lie on it.

    The row `rows[i]` lies at the step `steps[i]`. Both attributes are None if each row
    is simply the next step.
    """

    axis: TimeAxis
    rows: np.ndarray | None = None
    steps: np.ndarray | None = None
    warnings: Sequence[str] = ()

    def by_step(self, values: np.ndarray) -> np.ndarray:
        """Return a column with one value a step, and NaN for a step without one.

        Of several rows on one step, the last that has a value counts.
        """
        if self.rows is None or self.steps is None:
            return values
        values = values[self.rows]
        is_known = ~np.isnan(values)
        placed = np.full(len(self.axis), np.nan)
        placed[self.steps[is_known]] = values[is_known]
        return placed


def place_in_time(
    clock: Clock | None,
    labels: np.ndarray,
    unit: str,
    columns: list[np.ndarray],
    is_one_series: bool,
) -> RowPlacement:
    """Return the time axis of some rows, and the place of each row on it.

    `labels` and `unit` name the rows in messages, and `columns` hold their values.
    `is_one_series` is the user's word that repeated times belong to no other series.
    """
    axis_as_given = TimeAxis(labels, unit)
    if clock is None or not _can_order_rows(clock):
        return RowPlacement(axis_as_given)

    record = _RowArrangement(clock, labels, unit, columns)
    record.put_in_order()
    repeats = record.find_repeats()
    stepping = None
    if repeats.are_few:
        record.drop_copies(repeats.copies)
        stepping = record.follow_calendar()
    elif record.was_sorted or clock.is_dated:
        record.refuse_several_series(repeats.conflicts, is_one_series)
    else:
        doubt = (
            f"{clock.name} starts over: rows are used as given. "
            "--series tells several series apart"
        )
        return RowPlacement(axis_as_given, warnings=[IRREGULAR_TIMES(doubt)])

    if stepping is None:
        stepping = record.one_step_a_row(repeats.conflicts)
    steps = record.add_untimed_rows(stepping.steps, repeats)
    return record.placement(stepping._replace(steps=steps))


def _can_order_rows(clock: Clock) -> bool:
    """Return whether a clock has enough different times. A counter must also rise."""
    times = clock.times[~np.isnan(clock.times)]
    spans = np.diff(times)
    if len(times) < FEWEST_TIMES or not spans.any():
        return False
    return not (clock.counts_rows and (spans <= 0).any())


class _Repeats(NamedTuple):
    """This class describes the rows that have the same time as the row before.

    Attributes:
        copies: The places of those that also have the same values.
        conflicts: The number of those that have other values.
        are_few: Whether the conflicts are few enough to be corrections.
    """

    copies: np.ndarray
    conflicts: int
    are_few: bool


class _RowArrangement:
    """This class arranges the rows of one series, and keeps an account of what it did.

    `place_in_time` calls its methods in turn.

    Attributes:
        all_rows: The rows that have a time or a value, in the direction of time.
        rows: The rows that are being placed, which at first are those with a time.
        times: The time of each of those rows.
        zone: The time zone of those times.
        was_sorted: Whether the rows were in order of time, forwards or backwards.
        changes: What was done to the rows, in words for the user.
        doubts: What is wrong with the times, in words for the user.
    """

    def __init__(
        self, clock: Clock, labels: np.ndarray, unit: str, columns: list[np.ndarray]
    ) -> None:
        self.clock = clock
        self.labels = labels
        self.unit = unit
        self.columns = columns
        self.has_time = ~np.isnan(clock.times)

        self.all_rows = np.arange(len(labels))
        if not self.has_time.all():
            # An empty row is dropped, since the times show whether it stood for a step.
            has_value = [~np.isnan(values) for values in columns]
            has_content = np.logical_or.reduce([self.has_time, *has_value])
            self.all_rows = self.all_rows[has_content]
        self.rows = np.flatnonzero(self.has_time)
        self.times = clock.times[self.rows]
        self.zone = clock.zone
        self.was_sorted = True
        self.changes: list[str] = []
        self.doubts: list[str] = []

    def _keep(self, places: np.ndarray | slice) -> None:
        """Keep the rows at these places, in this order."""
        self.rows = self.rows[places]
        self.times = self.times[places]

    def _name(self, rows: np.ndarray) -> str:
        return name_rows(self.unit, np.unique(self.labels[rows]))

    def put_in_order(self) -> None:
        """Sort the rows by time, after telling apart the hours that a clock repeats."""
        spans = np.diff(self.times)
        if np.count_nonzero(spans < 0) > np.count_nonzero(spans > 0):
            self.all_rows = self.all_rows[::-1]
            self._keep(slice(None, None, -1))
            self.changes = ["reversed the rows, which ran backwards in time"]
        if self.clock.is_dated and self.zone is None and (spans <= 0).any():
            self.zone = zone_that_repeats(self.times)
            self.times = from_wall(self.times, self.zone)
        self.was_sorted = bool((np.diff(self.times) >= 0).all())
        if not self.was_sorted:
            self._keep(np.argsort(self.times, kind="stable"))
            self.changes = ["sorted the rows by time"]

    def find_repeats(self) -> _Repeats:
        """Return the rows that repeat a time, as copies and as conflicts."""
        places = np.flatnonzero(np.diff(self.times) == 0) + 1
        is_copy = np.ones(len(places), bool)
        for values in self.columns:
            later = values[self.rows[places]]
            earlier = values[self.rows[places - 1]]
            is_copy &= (later == earlier) | (np.isnan(later) & np.isnan(earlier))
        copies = places[is_copy]
        conflicts = len(places) - len(copies)
        are_few = conflicts <= _MOST_CORRECTIONS * (len(self.rows) - len(copies))
        return _Repeats(copies, conflicts, are_few)

    def refuse_several_series(self, conflicts: int, is_one_series: bool) -> None:
        """Refuse rows with many conflicts, if they seem to mix several series."""
        if self.was_sorted and (is_one_series or not self._alternates()):
            return
        raise InputError(
            f"{counted(conflicts, 'time')} in {self.clock.name} come again with other "
            "values, as if the table held several series: name the column that tells "
            "them apart with --series. If the rows are transactions, add them up, as "
            "with --sum-by day. If each row is a step of one series, sort them by time "
            "and pass --sum-by none"
        )

    def _alternates(self) -> bool:
        """Return whether the rows seem to take turns among several series.

        They do if, in half of the columns, a row is twice as close to the row one whole
        time earlier as it is to the row just above it.
        """
        rows_a_time = max(2, round(len(self.times) / len(np.unique(self.times))))
        alternating = 0
        for values in self.columns:
            ordered = pd.Series(values[self.rows])
            from_row_above = ordered.diff(1).abs().median()
            from_time_before = ordered.diff(rows_a_time).abs().median()
            if from_time_before < from_row_above / 2:
                alternating += 1
        return alternating >= len(self.columns) / 2

    def drop_copies(self, copies: np.ndarray) -> None:
        """Leave out the rows at these places."""
        if not len(copies):
            return
        self._keep(np.delete(np.arange(len(self.rows)), copies))
        count = counted(len(copies), "row")
        self.changes.append(f"counted {count} once that the table has twice or more")

    def follow_calendar(self) -> Stepping | None:
        """Return the step of each row on a calendar, if the times follow one."""
        is_new_time = np.diff(self.times, prepend=-np.inf) > 0
        found = find_steps(self.times[is_new_time], self.clock.is_dated, self.zone)
        if found is None:
            return None
        steps = found.steps[np.cumsum(is_new_time) - 1]
        step_times = found.step_times

        passed_over = np.flatnonzero(np.diff(steps) == 0)
        if len(passed_over):
            # The last row on a step counts, so the nearest one is put last.
            distances = np.abs(self.times - step_times[steps])
            self._keep(np.lexsort([-distances, steps]))
            self.doubts.append(
                f"passed over {self._name(self.rows[passed_over])}: "
                "a later row, or one nearer the step, has the same time step. "
                "--sum-by adds such rows up"
            )
        step_times[steps] = self.times
        return Stepping(found.calendar, steps, step_times)

    def one_step_a_row(self, conflicts: int) -> Stepping:
        """Return a step for each row. Future steps get the mean span of these."""
        mean_span = float(np.ptp(self.times)) / (len(self.times) - 1)
        if self.clock.is_dated and mean_span >= DAY and not has_time_of_day(self.times):
            # A record of dates is continued with dates.
            mean_span = DAY * round(mean_span / DAY)
        rule = EvenRule(origin=self.times[-1], step=mean_span)
        calendar = Calendar(rule, last_tick=0, is_regular=False)
        if self.clock.is_dated:
            why = "they follow no calendar"
            if conflicts:
                why = f"{conflicts:,} of them repeat"
            self.doubts.append(
                "each row is one step, "
                f"whatever the times in {self.clock.name} say: {why}"
            )
        return Stepping(calendar, np.arange(len(self.rows)), self.times)

    def add_untimed_rows(self, steps: np.ndarray, repeats: _Repeats) -> np.ndarray:
        """Add the rows without a time that fit into gaps. Return each row's step."""
        untimed = self.all_rows[~self.has_time[self.all_rows]]
        if not len(untimed):
            return steps
        added = self._free_steps(steps) if self.was_sorted else pd.Series([], dtype=int)
        self.rows = np.append(self.rows, added.index).astype(int)

        left_out = len(self.all_rows) - len(self.rows)
        repeated = len(repeats.copies) + repeats.conflicts
        if left_out > _MOST_UNPLACED * len(self.all_rows) + repeated:
            raise InputError(
                f"{self.clock.name} has no time on {self._name(untimed)}: "
                "fill them in, or remove the column"
            )
        self.doubts.append(
            f"there is no time on {self._name(untimed)}: {len(added):,} took a free "
            "step between their neighbours, and any others are left out"
        )
        return np.append(steps, added)

    def _free_steps(self, steps: np.ndarray) -> pd.Series:
        """Return, by row, a step for each row without a time that has room for one.

        Such a row takes the step after that of the row above, if no later row has it.
        """
        step_of_row = pd.Series(steps, index=self.rows).reindex(self.all_rows)
        place = pd.Series(np.arange(len(self.all_rows)), index=self.all_rows)
        place_of_last_timed = place.where(step_of_row.notna()).ffill()
        wanted = step_of_row.ffill() + (place - place_of_last_timed)
        is_free = step_of_row.isna() & (wanted < step_of_row.bfill())
        return wanted[is_free].astype(int)

    def placement(self, stepping: Stepping) -> RowPlacement:
        """Return the finished axis with its warnings, given the step of each row."""
        step_labels = np.full(len(stepping.step_times), -1)
        step_labels[stepping.steps] = self.labels[self.rows]
        axis = TimeAxis(
            labels=step_labels,
            unit=self.unit,
            clock=self.clock._replace(times=stepping.step_times, zone=self.zone),
            step_calendar=stepping.calendar,
            shows_zone=self.clock.zone is not None,
        )

        changes = list(self.changes)
        skipped = np.count_nonzero(step_labels < 0)
        if skipped:
            count = counted(skipped, "skipped timestamp")
            changes.append(f"left a gap for {count}, so that lags count time")
        warnings = [REARRANGED("; ".join(changes))] if changes else []
        warnings += [IRREGULAR_TIMES(doubt) for doubt in self.doubts]
        if np.array_equal(step_labels, self.labels):
            return RowPlacement(axis, warnings=warnings)
        return RowPlacement(axis, self.rows, stepping.steps, warnings)
