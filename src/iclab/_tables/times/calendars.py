"""This module finds the calendar that a record's times follow.

A rule gives a time to each whole number, which is called a tick. A calendar is a rule
with opening hours. Its steps are those ticks that are not in a closed part of the week.
See the section "Time" of docs/files.md.
"""

from collections.abc import Iterator
from itertools import product
from typing import Literal, NamedTuple

import numpy as np

from iclab._tables.times.seconds import (
    DAY,
    EPOCH_YEAR,
    HOUR,
    MINUTE,
    WEEK,
    YEAR,
    Zone,
    from_wall,
    midnight,
    since_monday,
    to_moments,
    to_wall,
)

# Fewer times than this show no calendar.
FEWEST_TIMES = 3
# Nearly all times must lie within this share of a step from their ticks. A wider margin
# would allow more jitter, and would find more calendars where there are none.
_OFF_GRID = 0.15
_NEARLY_ALL = 0.97
# A rule may have so many ticks for each row, or so many in all. This bounds the memory
# that gaps take.
_MOST_TICKS_A_ROW = 30
_MOST_TICKS = 200_000
# A calendar is too fine unless this share of the rows is one step after the last.
_NEIGHBOUR_SHARE = 0.1
# Floats hold every whole number up to this one.
_LARGEST_EXACT = 2**53

# After the median span between times, these quantiles are tried as the step. They find
# it in a record with more gaps than rows.
_STEP_QUANTILES = (0.25, 0.02)
# This quantile is the step by which local time and UTC are compared.
_SHORT_QUANTILE = 0.1
# A step within this share of a day is a day, whose hour may vary.
_DAY_TOLERANCE = 0.3
# Dated times are exact to microseconds.
_STEP_DECIMALS = 6
# About so many times show where the grid lies, and so many of the last fix its origin.
_PHASE_SAMPLE = 1000
_ORIGIN_SAMPLE = 5

# Longer steps, unless all are equal, may follow the months.
_LONGEST_WEEKLY_STEP = 8 * DAY
_MOST_DAYS_A_MONTH = 3
# A monthly rule is chosen by so many of the last dates, since rules change over time.
_MONTHLY_SAMPLE = 60
_LAST_DAY = 31
# The second, third and fourth Monday of a month, or any weekday, come from these days.
_LATER_WEEK_STARTS = (8, 15, 22)
# NumPy marks the allowed weekdays like this, from Monday on.
_EVERY_DAY = "1111111"
_WORKING_DAYS = "1111100"

# This margin, in seconds, keeps rounding from putting a time in the slot before.
_SLOT_MARGIN = 1e-3
# A part of the week may be closed if it has under this share of the best rate of rows.
_RARE_SHARE = 0.1
# Chance alone must close a part of the week in fewer than one of so many records.
_ODDS_AGAINST_CHANCE = 1000
# The rates are kept within these bounds, so that their logarithms are finite.
_HIGHEST_USUAL_RATE = 0.99
_RARE_RATE_BOUNDS = (1e-9, 0.5)

_Roll = Literal["forward", "backward"]
_ROLLS: tuple[_Roll, ...] = ("forward", "backward")


class EvenRule(NamedTuple):
    """This rule has equal steps from an origin, by the local clock if it has a zone."""

    origin: float
    step: float
    zone: Zone = None

    def times(self, ticks: np.ndarray) -> np.ndarray:
        """Return the time of each tick."""
        return from_wall(self.origin + self.step * ticks, self.zone)


class MonthlyRule(NamedTuple):
    """This rule has fixed days in every month, or in every few months.

    Attributes:
        first_month: The month of tick 0, counted from January 1970.
        months: The number of months from one month with ticks to the next.
        days: The days of the month, where 31 stands for the last.
        time_of_day: The wall time of each tick, in seconds since midnight.
        zone: The time zone of that wall time.
        weekdays: The weekdays on which a tick may fall, as NumPy marks them.
        roll: The direction in which a tick moves to reach such a weekday.
        first_day: The place of tick 0 among the `days`.
    """

    first_month: int
    months: int
    days: tuple[int, ...]
    time_of_day: float
    zone: Zone = None
    weekdays: str = _EVERY_DAY
    roll: _Roll = "forward"
    first_day: int = 0

    @property
    def step(self) -> float:
        """Return the mean number of seconds from one tick to the next."""
        return YEAR / 12 * self.months / len(self.days)

    def times(self, ticks: np.ndarray) -> np.ndarray:
        """Return the time of each tick."""
        rounds, places = np.divmod(ticks + self.first_day, len(self.days))
        month = 1 + self.first_month + self.months * rounds
        wanted = midnight(EPOCH_YEAR, month, np.take(self.days, places))
        last_of_month = midnight(EPOCH_YEAR, month + 1, day=0)
        days = np.minimum(wanted, last_of_month) // DAY
        dates = days.astype(int).astype("datetime64[D]")
        rolled = np.busday_offset(dates, 0, self.roll, self.weekdays)
        return from_wall(DAY * rolled.astype(float) + self.time_of_day, self.zone)


class Calendar(NamedTuple):
    """This class holds the steps that a record follows, so that they can be continued.

    Attributes:
        rule: The rule that gives the ticks.
        last_tick: The tick of the record's last row.
        open_slots: Whether each slot is open, or None if all are. The slots are equal
            parts of the week, from Monday on.
        is_regular: False if the times follow no rule, and the rule has their mean step.
    """

    rule: EvenRule | MonthlyRule
    last_tick: int
    open_slots: np.ndarray | None = None
    is_regular: bool = True

    def following(self, count: int, zone: Zone) -> np.ndarray:
        """Return the times of so many steps after the record's last."""
        first = self.last_tick + 1
        if self.open_slots is None:
            return self.rule.times(first + np.arange(count))
        # Two weeks more make up for a start just before the closed part of the week.
        enough = int(count / self.open_slots.mean() + 2 * WEEK / self.rule.step)
        times = self.rule.times(first + np.arange(enough))
        slots = _slots_of(to_wall(times, zone), len(self.open_slots))
        return times[self.open_slots[slots]][:count]

    def open_shares(self) -> np.ndarray:
        """Return the share of each weekday that is open, from Monday on."""
        if self.open_slots is None:
            return np.ones(7)
        return self.open_slots.reshape(7, -1).mean(axis=1)


class Stepping(NamedTuple):
    """This class holds a calendar, the step of each time, and the time of each step."""

    calendar: Calendar
    steps: np.ndarray
    step_times: np.ndarray


class _RuleFit(NamedTuple):
    """This class holds a rule, and the tick of each time.

    The times `drift` if each is a whole number of steps after the last, but their small
    errors add up.
    """

    rule: EvenRule | MonthlyRule
    ticks: np.ndarray
    drifts: bool = False


def find_steps(times: np.ndarray, is_dated: bool, zone: Zone) -> Stepping | None:
    """Return the coarsest calendar that these rising times follow, or None."""
    if len(times) < FEWEST_TIMES:
        return None
    for fit in _fitting_rules(times, is_dated, zone):
        ticks = fit.ticks
        last_tick = int(ticks[-1])
        has_every_tick = last_tick == len(ticks) - 1 and np.diff(ticks).all()
        if has_every_tick:
            return Stepping(Calendar(fit.rule, last_tick), ticks, times.copy())
        if last_tick > max(_MOST_TICKS_A_ROW * len(ticks), _MOST_TICKS):
            continue
        stepping = _steps_with_gaps(fit, times, is_dated, zone)
        if np.mean(np.diff(stepping.steps) == 1) >= _NEIGHBOUR_SHARE:
            return stepping
    return None


def _steps_with_gaps(
    fit: _RuleFit, times: np.ndarray, is_dated: bool, zone: Zone
) -> Stepping:
    """Return the steps of a rule, where a tick without a row is a gap or is closed."""
    rule, ticks, drifts = fit
    last_tick = int(ticks[-1])
    every_tick = np.arange(last_tick + 1)
    grid = np.interp(every_tick, ticks, times) if drifts else rule.times(every_tick)

    is_step = np.ones(len(every_tick), bool)
    open_slots = None
    if is_dated and not drifts and DAY % rule.step == 0:
        slot_count = int(WEEK / max(rule.step, MINUTE))
        slots = _slots_of(to_wall(grid, zone), slot_count)
        has_row = np.isin(every_tick, ticks)
        is_open = _find_open_slots(slots, has_row, slot_count, np.ptp(times))
        is_step = has_row | is_open[slots]
        if not is_open.all():
            open_slots = is_open
    steps = np.cumsum(is_step)[ticks] - 1
    return Stepping(Calendar(rule, last_tick, open_slots), steps, grid[is_step])


def _slots_of(wall: np.ndarray, slot_count: int) -> np.ndarray:
    """Return the slot of each wall time, where the week has so many equal slots."""
    return (since_monday(wall, _SLOT_MARGIN) // (WEEK / slot_count)).astype(int)


def _find_open_slots(
    slots: np.ndarray, has_row: np.ndarray, slot_count: int, duration: float
) -> np.ndarray:
    """Return whether each slot of the week is open.

    `slots` and `has_row` describe each tick, and `duration` is the record's length in
    seconds. Times of day are judged first, then weekdays, and then single slots.
    """
    ticks = np.bincount(slots, minlength=slot_count)
    rows = np.bincount(slots[has_row], minlength=slot_count)
    every_slot = np.arange(slot_count)
    weekday, time_of_day = np.divmod(every_slot, slot_count // 7)

    is_open = np.ones(slot_count, bool)
    for groups, cycle in ((time_of_day, DAY), (weekday, WEEK), (every_slot, WEEK)):
        group_ticks = np.bincount(groups, weights=np.where(is_open, ticks, 0))
        group_rows = np.bincount(groups, weights=np.where(is_open, rows, 0))
        is_closed = _are_closed(group_ticks, group_rows, cycles=duration // cycle)
        is_open &= ~is_closed[groups]
    return is_open


def _are_closed(ticks: np.ndarray, rows: np.ndarray, cycles: float) -> np.ndarray:
    """Return whether each group of slots lacks rows more often than chance explains.

    The arrays count each group's ticks and rows over so many days or weeks. By
    Chernoff's bound, a rate so far below the usual one has a probability of at most
    exp(-cycles * divergence), with the Kullback-Leibler divergence between the rates.
    """
    rates = rows / ticks.clip(1)
    is_rare = (ticks > 0) & (rates < _RARE_SHARE * rates.max())
    usual = min(_HIGHEST_USUAL_RATE, rows[~is_rare].sum() / ticks[~is_rare].sum())
    rate = rates.clip(*_RARE_RATE_BOUNDS)
    divergence = rate * np.log(rate / usual)
    divergence += (1 - rate) * np.log((1 - rate) / (1 - usual))
    return is_rare & (cycles * divergence > np.log(_ODDS_AGAINST_CHANCE * len(rates)))


def _fitting_rules(times: np.ndarray, is_dated: bool, zone: Zone) -> Iterator[_RuleFit]:
    """Yield the rules that the times follow, the coarsest first."""
    wall = to_wall(times, zone)
    spans = np.diff(times)
    wall_spans = np.diff(wall)
    median_span = float(np.quantile(spans, 0.5, method="lower"))
    if is_dated and median_span > _LONGEST_WEEKLY_STEP and np.ptp(wall_spans) > 0:
        monthly = _fit_monthly(wall, zone)
        if monthly is not None:
            yield monthly

    rule_zone = None
    if _follows_local_clock(spans, wall_spans):
        times = wall
        spans = wall_spans
        rule_zone = zone
    for step in _likely_steps(spans, median_span, is_dated):
        even = _fit_even(times, step, is_dated, rule_zone)
        if even is not None:
            yield even


def _follows_local_clock(spans: np.ndarray, wall_spans: np.ndarray) -> bool:
    """Return whether steps of over an hour are as even in wall time as in UTC."""
    step = np.quantile(spans, _SHORT_QUANTILE, method="lower")
    if not (step > HOUR and wall_spans.min() > 0):
        return False
    return bool(np.sum(wall_spans % step > 0) <= np.sum(spans % step > 0))


def _likely_steps(spans: np.ndarray, median_span: float, is_dated: bool) -> list[float]:
    """Return the different lengths of step that the spans between times suggest."""
    steps = []
    for guess in (median_span, *np.quantile(spans, _STEP_QUANTILES, method="lower")):
        step = np.median(spans[np.abs(spans / guess - 1) < _OFF_GRID])
        if is_dated:
            is_day = abs(step / DAY - 1) < _DAY_TOLERANCE
            step = DAY if is_day else round(step, _STEP_DECIMALS)
        steps.append(float(step))
    if is_dated:
        common_divisor = np.gcd.reduce(spans.astype(int))
        if common_divisor >= MINUTE:
            steps.append(float(common_divisor))
    return [step for step in dict.fromkeys(steps) if step != 0]


def _fit_even(
    times: np.ndarray, step: float, is_dated: bool, zone: Zone
) -> _RuleFit | None:
    """Return the rule with this step, if nearly every time has a tick of its own."""
    places = (times - times[0]) / step
    places = places - _phase(places)
    ticks = np.rint(places)
    # A daily record may have its rows at any hour.
    is_daily = is_dated and step == DAY and np.diff(ticks).all()
    drifts = not (is_daily or _are_nearly_whole(places))
    if drifts:
        spans_in_steps = np.diff(times) / step
        if not _are_nearly_whole(spans_in_steps):
            return None
        ticks = np.r_[0, np.cumsum(np.rint(spans_in_steps))]
    are_distinct = np.mean(np.diff(ticks) > 0) >= _NEARLY_ALL
    if not (are_distinct and ticks[-1] < _LARGEST_EXACT):
        return None

    ticks = (ticks - ticks[0]).astype(int)
    # Forecasts go on from the end of the record, so the last times fix the origin.
    count = 1 if drifts else _ORIGIN_SAMPLE
    origins = times[-count:] - step * ticks[-count:]
    origin = float(np.quantile(origins, 0.5, method="lower"))
    return _RuleFit(EvenRule(origin, step, zone), ticks, drifts)


def _phase(places: np.ndarray) -> float:
    """Return how far the places lie from whole numbers, as a mean around the circle."""
    sample = places[:: len(places) // _PHASE_SAMPLE + 1]
    return np.angle(np.exp(2j * np.pi * sample).sum()) / (2 * np.pi)


def _are_nearly_whole(values: np.ndarray) -> bool:
    return bool(np.mean(np.abs(values - np.rint(values)) < _OFF_GRID) >= _NEARLY_ALL)


def _fit_monthly(wall: np.ndarray, zone: Zone) -> _RuleFit | None:
    """Return a rule for one date in a month, or for two or three on fixed days."""
    moments = to_moments(wall)
    months = (12 * (moments.year - EPOCH_YEAR) + moments.month - 1).to_numpy(int)
    days = np.where(moments.is_month_end, _LAST_DAY, moments.day)
    first_month = int(months[0])
    time_of_day = float(wall[-1] % DAY)

    if np.diff(months).all():
        interval = int(np.gcd.reduce(np.diff(months)))
        ticks = (months - first_month) // interval
        usual_day = int(np.bincount(days).argmax())
        plain = MonthlyRule(
            first_month=first_month,
            months=interval,
            days=(usual_day,),
            time_of_day=time_of_day,
        )
        rule = _best_variant(plain, ticks, wall, moments.day_of_week[-1])
        return _RuleFit(rule._replace(zone=zone), ticks)

    fixed_days = np.unique(days)
    if len(fixed_days) > _MOST_DAYS_A_MONTH:
        return None
    ticks = len(fixed_days) * (months - first_month) + np.searchsorted(fixed_days, days)
    rule = MonthlyRule(
        first_month=first_month,
        months=1,
        days=tuple(fixed_days),
        time_of_day=time_of_day,
        zone=zone,
        first_day=ticks[0],
    )
    return _RuleFit(rule, ticks - ticks[0])


def _best_variant(
    plain: MonthlyRule, ticks: np.ndarray, wall: np.ndarray, last_weekday: int
) -> MonthlyRule:
    """Return the variant of a rule that gives the most of the record's last dates.

    The variants include the last working day of the month, and its third Friday.
    """
    one_weekday = "".join("1" if day == last_weekday else "0" for day in range(7))
    masks = (_EVERY_DAY, _WORKING_DAYS, one_weekday)
    days = (_LAST_DAY, 1, *plain.days, *_LATER_WEEK_STARTS)
    variants = [
        plain._replace(days=(day,), weekdays=mask, roll=roll)
        for mask, roll, day in product(masks, _ROLLS, days)
    ]
    last_ticks = ticks[-_MONTHLY_SAMPLE:]
    last_dates = wall[-_MONTHLY_SAMPLE:] // DAY

    def dates_given(rule: MonthlyRule) -> int:
        return int(np.sum(rule.times(last_ticks) // DAY == last_dates))

    return max(variants, key=dates_given)
