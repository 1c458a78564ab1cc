"""This module estimates what a month's make-up adds to a monthly target.

Months differ in their numbers of each weekday, in the leap day, and in holding Easter.
The predictor `stacked` takes these effects out before it smooths the target: see
"Predictors" in docs/backtest-methods.md.
"""

import numpy as np
import pandas as pd
from scipy.linalg import helmert
from scipy.signal import lfilter

from iclab._series.backtest.holidays import easter_sundays
from iclab._series.backtest.means import at, running_mean
from iclab._series.backtest.timeline import Timeline
from iclab._tables.timeaxis import TimeAxis

_MONTHS = 12
_WORKING_DAYS = 5
_WEEKEND_DAYS = 2
# Easter's week runs from the Tuesday before Easter Sunday to the Monday after.
_EASTER_WEEK = np.arange(-5, 2).astype("m8[D]")
# The airline model of Box and Jenkins says that the change from month to month, less
# that of a year before, is a moving average of white noise. Its two coefficients are
# fixed here and not fitted.
_MONTH_COEFFICIENT = 0.5
_YEAR_COEFFICIENT = 0.6
# These groups of the columns of `_day_counts` are each shrunk as one.
_GROUPS = (slice(0, 1), slice(1, 6), slice(6, 7), slice(7, 8))
# This keeps a ratio finite where a group explains nothing.
_TINY = 1e-30


def trading_day_effects(timeline: Timeline, axis: TimeAxis) -> np.ndarray:
    """Return for each step what its month's weekdays, a leap day and Easter add.

    The steps run to the end of the record or to the last label. A month's effect is
    fitted to the values that are known in time for it. It is 0 unless steps are months.
    """
    count = max(len(timeline.values), timeline.targets[-1] + 1)
    if axis.seasons.get("year") != _MONTHS:
        return np.zeros(count)
    steps = np.arange(count)
    uncentred = timeline.values - timeline.zero
    values = pd.Series(uncentred).reindex(range(count)).to_numpy()
    sizes = np.ones(count)
    if np.nanmin(timeline.first_values) > timeline.zero:
        # The effects on a positive target are proportions of its recent level.
        levels = at(running_mean(values, _MONTHS), steps - timeline.delay)
        sizes = np.nan_to_num(levels)
        values = np.log(np.where(values > 0, values, np.nan))

    days = _day_counts(axis.local_dates(steps).to_period("M"))
    weights = _weights_so_far(days, values)
    weights_in_time = np.pad(weights, [(timeline.delay, 0), (0, 0)])[:count]
    return sizes * np.vecdot(days, weights_in_time)


def _weights_so_far(days: np.ndarray, values: np.ndarray) -> np.ndarray:
    """Return for each month the weights of the day counts, from the values up to it.

    They are fitted by least squares under the airline model, and each group is shrunk
    as James and Stein do. They are 0 until a year's worth of months is to spare.
    """
    size = days.shape[1]
    white, is_known = _airline_whitened(np.column_stack([days, values]))
    sums = np.cumsum(white[:, :, None] * white[:, None, :], axis=0)
    grams = sums[:, :-1, :-1] + np.eye(size)
    moments = sums[:, :-1, -1]
    weights = np.linalg.solve(grams, moments[:, :, None])[:, :, 0]

    spare_months = is_known.cumsum() - size
    unexplained = sums[:, -1, -1] - np.vecdot(weights, moments)
    noise_var = unexplained / spare_months.clip(1)
    for group in _GROUPS:
        part = weights[:, group]
        explained = np.einsum("ti,tij,tj->t", part, grams[:, group, group], part)
        by_chance = (part.shape[1] + 1) * noise_var
        kept = (1 - by_chance / (explained + _TINY)).clip(0, 1)
        weights[:, group] *= kept[:, None]
    weights[spare_months < _MONTHS] = 0
    return weights


def _airline_whitened(columns: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the columns filtered so that the airline model's noise becomes white.

    Also return for each month whether the last column is known there. A month in
    which it is not known is set to 0.
    """
    changes = pd.DataFrame(columns).diff().diff(_MONTHS).to_numpy()
    is_known = np.isfinite(changes[:, -1])
    changes = np.where(is_known[:, None], changes, 0)
    by_year = np.zeros(_MONTHS + 1)
    by_year[0] = 1
    by_year[-1] = -_YEAR_COEFFICIENT
    moving_average = np.convolve([1, -_MONTH_COEFFICIENT], by_year)
    white = lfilter([1], moving_average, changes, axis=0)
    white[~is_known] = 0
    return white, is_known


def _day_counts(months: pd.PeriodIndex) -> np.ndarray:
    """Return eight columns that describe the make-up of each month.

    The first sets working days against weekends, and the next five contrast the other
    weekdays. The last two mark a leap day, and give the month's share of Easter's week.
    """
    first = months.to_timestamp().to_numpy("M8[D]")
    end = (months + 1).to_timestamp().to_numpy("M8[D]")
    weekday_masks = np.eye(_WORKING_DAYS + _WEEKEND_DAYS, dtype=int)
    by_weekday = [np.busday_count(first, end, mask) for mask in weekday_masks]
    counts = np.column_stack(by_weekday)
    working = counts[:, :_WORKING_DAYS]
    saturdays, sundays = counts[:, _WORKING_DAYS:].T
    usual_working = _WORKING_DAYS / _WEEKEND_DAYS * (saturdays + sundays)

    easter_week = easter_sundays(months.year)[:, None] + _EASTER_WEEK
    is_in_month = (first[:, None] <= easter_week) & (easter_week < end[:, None])
    columns = [
        working.sum(axis=1) - usual_working,
        saturdays - sundays,
        *(helmert(_WORKING_DAYS) @ working.T),
        months.days_in_month == 29,
        is_in_month.mean(axis=1),
    ]
    return np.column_stack(columns)
