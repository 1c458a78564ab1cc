"""This module holds a record's time axis, whose steps also run on into the future."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pandas as pd

from iclab._support.wording import name_rows
from iclab._tables.times.calendars import Calendar
from iclab._tables.times.seconds import DAY, HOUR, WEEK, YEAR, Zone, to_moments, to_wall

# If this share of the steps or more has no row, they are outages and not holidays.
_MOST_HOLIDAYS = 0.06
# A season needs two steps. The margin allows for rounding.
_FEWEST_SEASON_STEPS = 1.999
_SEASON_DECIMALS = 6
# A field of the calendar varies if the step is shorter than this share of its cycle.
_VARYING_SHARE = 0.9
# Smaller whole numbers are safe to hold as 64-bit integers.
_LARGEST_COUNTER = 2**62


class Clock(NamedTuple):
    """This class holds a time for each row or step.

    Attributes:
        name: The name of the main column that tells the time.
        times: The times, or NaN for a row without one.
        is_dated: Whether the times are seconds since 1970, or in the column's own unit.
        zone: The record's time zone. If there is one, the times are in UTC.
        counts_rows: Whether the times only count the rows. Such a clock shows gaps, but
            it never changes the order of the rows.
    """

    name: str
    times: np.ndarray
    is_dated: bool
    zone: Zone = None
    counts_rows: bool = False

    def take(self, rows: np.ndarray | slice) -> "Clock":
        """Return the clock of only these rows."""
        return self._replace(times=self.times[rows])


@dataclass(frozen=True)
class TimeAxis:
    """This class holds the time steps of one series, oldest first.

    An hour or a weekday that is always closed is no step, but a holiday is one.

    Attributes:
        labels: The line in the file, or the position in the table, of each step's row.
            It is -1 for a step without a row.
        unit: The word that goes with a label, which is "line" or "row".
        clock: The time of each step, if the table tells it.
        step_calendar: The calendar that the steps follow, if there is a clock.
        shows_zone: False if the zone was inferred from local times that name none.
    """

    labels: np.ndarray
    unit: str
    clock: Clock | None = None
    step_calendar: Calendar | None = None
    shows_zone: bool = True

    def __len__(self) -> int:
        return len(self.labels)

    @property
    def name(self) -> str | None:
        """Return the name of the column that tells the time, if there is one."""
        return None if self.clock is None else self.clock.name

    @property
    def is_dated(self) -> bool:
        """Return whether the steps have dates."""
        return self.clock is not None and self.clock.is_dated

    def stamps(self, steps: np.ndarray) -> pd.DatetimeIndex | np.ndarray:
        """Return the dates of these steps, which may lie beyond the last row.

        Without dates, return the values of the counter, or else the steps themselves.
        """
        if self.clock is None or self.step_calendar is None:
            return steps
        times = self.clock.times
        zone = self.clock.zone
        future_steps = int(np.max(steps, initial=0)) + 1 - len(times)
        if future_steps > 0:
            times = np.append(times, self.step_calendar.following(future_steps, zone))
        times = times[steps]

        if not self.is_dated:
            are_whole = (times % 1 == 0) & (np.abs(times) < _LARGEST_COUNTER)
            return times.astype(int) if are_whole.all() else times
        if self.shows_zone:
            return to_moments(times, zone)
        return to_moments(to_wall(times, zone))

    def local_dates(self, steps: np.ndarray) -> pd.DatetimeIndex:
        """Return what the local clock shows at these steps of a dated axis."""
        return pd.DatetimeIndex(self.stamps(steps)).tz_localize(None)

    @property
    def seasons(self) -> dict[str, float]:
        """Return the steps in a day, a week and a year, where there are two or more."""
        calendar = self.step_calendar
        if not self.is_dated or calendar is None or not calendar.is_regular:
            return {}
        open_shares = calendar.open_shares()
        usual_share = np.median(open_shares[open_shares > 0])
        day = usual_share * DAY / calendar.rule.step
        week = open_shares.sum() * DAY / calendar.rule.step
        lengths = {"day": day, "week": week, "year": week * YEAR / WEEK}
        return {
            name: round(float(steps), _SEASON_DECIMALS)
            for name, steps in lengths.items()
            if steps > _FEWEST_SEASON_STEPS
        }

    def calendar(self, steps: np.ndarray) -> dict[str, np.ndarray]:
        """Return the fields of the local calendar for these past or future steps.

        A field is left out if it cannot vary, as the hour of a daily record cannot.
        """
        if not self.is_dated or self.step_calendar is None:
            return {}
        local = self.local_dates(steps)
        cycles_and_values = {
            "hour": (DAY, local.hour + local.minute / 60 + local.second / HOUR),
            "day_of_week": (WEEK, local.day_of_week),
            "day_of_month": (4 * WEEK, local.day),
            "month": (YEAR, local.month),
            "day_of_year": (YEAR, local.day_of_year),
        }
        step = self.step_calendar.rule.step
        return {
            name: values.to_numpy(float)
            for name, (cycle, values) in cycles_and_values.items()
            if step < _VARYING_SHARE * cycle
        }

    def holidays(self) -> np.ndarray:
        """Return whether each step is a holiday.

        The steps without a row are holidays if they are few, and if the record is
        closed on some weekday, as that of a stock exchange is.
        """
        lacks_row = self.labels < 0
        calendar = self.step_calendar
        closes = calendar is not None and (calendar.open_shares() == 0).any()
        if closes and lacks_row.mean() < _MOST_HOLIDAYS:
            return lacks_row
        return np.zeros(len(self), bool)

    def name_steps(self, steps: np.ndarray) -> str:
        """Return what a message calls these steps, as "lines 3-9 (from 2020-01-03)"."""
        labels = np.unique(self.labels[steps])
        labels = labels[labels >= 0]
        rows = name_rows(self.unit, labels) if len(labels) else "no row"
        if not self.is_dated:
            return rows
        first = self.stamps(steps[:1])[0]
        stamp = f"{first:%Y-%m-%d %H:%M:%S}".removesuffix(":00").removesuffix(" 00:00")
        return f"{rows} (from {stamp})" if len(steps) > 1 else f"{rows} ({stamp})"
