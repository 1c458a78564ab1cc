"""This module estimates what holidays add to a target that is recorded by day or finer.

No list of holidays is used. A day counts as one if the same day stood out in earlier
years. The predictor `stacked` takes these effects out before it smooths the target:
see "Predictors" in docs/backtest-methods.md.
"""

import math

import numpy as np
import pandas as pd

from iclab._series.backtest.timeline import Timeline
from iclab._tables.timeaxis import TimeAxis

# These are the days from Easter Sunday to Carnival's Monday and Tuesday, Maundy
# Thursday to Easter Monday, Ascension, Whit Sunday and Monday, and Corpus Christi.
_MOVABLE_FEASTS = (-48, -47, -3, -2, -1, 0, 1, 39, 49, 50, 60)
_FRIDAY = 4
_DAYS_IN_WEEK = 7
# A day is compared with the same weekday in this many weeks on either side.
_WEEKS_AROUND = 2
# An effect is the median over this many earlier years, and needs at least two. More
# years would be steadier, but slower to follow a change.
_YEARS = 5
_FEWEST_YEARS = 2
# An effect counts if it is twice what three quarters of all days stand out by.
_USUAL_QUANTILE = 0.75
_TIMES_THE_USUAL = 2


def holiday_effects(timeline: Timeline, axis: TimeAxis) -> np.ndarray:
    """Return for each step, up to the last label's, how far the same day stood out.

    A day stands out from the same weekday in the weeks around it. There are several
    ways to be the same day as one in an earlier year, and the largest effect wins.
    """
    count = timeline.targets[-1] + 1
    effects = np.zeros(count)
    week = axis.seasons.get("week", 0)
    year = axis.seasons.get("year", math.inf)
    # The weeks around last year's day must be known when this year's is predicted.
    is_known_in_time = timeline.delay + 2 * _WEEKS_AROUND * week < year
    if week == 0 or not is_known_in_time or count <= _FEWEST_YEARS * year:
        return effects

    anomalies = _anomalies(timeline, count, week)
    # The anomalies of the first half's last weeks depend on the second half.
    first_half_end = len(timeline.first_values) - round(_WEEKS_AROUND * week)
    usual = anomalies[: max(1, first_half_end)].abs().quantile(_USUAL_QUANTILE)
    for keys in ways_to_be_the_same_day(axis, count).values():
        effect = _effect_in_earlier_years(anomalies, keys)
        to_beat = np.maximum(np.abs(effects), _TIMES_THE_USUAL * usual)
        effects = np.where(np.abs(effect) > to_beat, effect, effects)
    return effects


def easter_sundays(years: pd.Index) -> np.ndarray:
    """Return the date of Easter Sunday in each of the years."""
    places, distinct = pd.factorize(years)
    sundays = [pd.Timestamp(year, 1, 1) + pd.offsets.Easter() for year in distinct]
    return np.array(sundays, "M8[D]")[places]


def _anomalies(timeline: Timeline, count: int, week: float) -> pd.Series:
    """Return each of `count` steps' value, less the median of the weeks around it."""
    values = pd.Series(timeline.values).reindex(range(count))
    offsets = range(-_WEEKS_AROUND, _WEEKS_AROUND + 1)
    around = [values.shift(round(weeks * week)) for weeks in offsets]
    return values - pd.concat(around, axis=1).median(axis=1)


def ways_to_be_the_same_day(axis: TimeAxis, count: int) -> dict[str, list[pd.Series]]:
    """Return lists of keys. Steps that agree in all keys of a list are the same day.

    A day is the same by its date, as the nth or the nth last such weekday of its
    month, or by its distance from Easter. Steps within a day must share the hour too.
    The first key of the date tells weekends from working days.
    """
    steps = np.arange(count)
    calendar = pd.DataFrame(axis.calendar(steps))
    date = calendar["day_of_month"]
    weekday = calendar["day_of_week"]
    month = calendar["month"]
    is_weekend = weekday > _FRIDAY
    weeks_from_start = (date - 1) // _DAYS_IN_WEEK
    weeks_from_end = (month.map(_days_in_month) - date) // _DAYS_IN_WEEK

    stamps = axis.local_dates(steps)
    since_easter = stamps.to_numpy("M8[D]") - easter_sundays(stamps.year)
    days_from_easter = pd.Series(since_easter.astype(int))
    feast = days_from_easter.where(days_from_easter.isin(_MOVABLE_FEASTS))

    ways = {
        "date": [is_weekend, date, month],
        "weekday": [weeks_from_start, weekday, month],
        "last weekday": [weeks_from_end, weekday, month],
        "feast": [feast],
    }
    if "hour" in calendar:
        return {name: [*keys, calendar["hour"]] for name, keys in ways.items()}
    return ways


def _effect_in_earlier_years(anomalies: pd.Series, keys: list[pd.Series]) -> np.ndarray:
    """Return each step's median anomaly on the same day of the years before.

    One anomaly of 0 joins the median, which shrinks an effect that few years show.
    """
    same_days = anomalies.groupby(keys)
    by_year = [same_days.shift(years) for years in range(1, _YEARS + 1)]
    earlier = pd.concat(by_year, axis=1)
    medians = earlier.assign(none=0).median(axis=1)
    return medians.where(earlier.count(axis=1) >= _FEWEST_YEARS, 0).to_numpy()


def _days_in_month(month: float) -> int:
    """Return the number of days in a month of a common year."""
    if month == 2:
        return 28
    if month in (4, 6, 9, 11):
        return 30
    return 31
