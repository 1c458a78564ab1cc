"""This module finds the steps that stood out in a record, and their like a year on.

A step *stands out* if it lies far above, or far below, both the weeks before it and the
weeks after it. A trend or a shift of level therefore does not. A *sighting* of a step
is the same day, week or month in an earlier year. `yearly` forecasts from these.
"""

from typing import NamedTuple

import numpy as np
import pandas as pd

from iclab._series.backtest.holidays import easter_sundays, ways_to_be_the_same_day
from iclab._tables.timeaxis import TimeAxis

# This many earlier years are sighted. More would be steadier, but slower to change.
_YEARS = 5
# A step is compared with this many like steps on either side, and also with those of
# these shares of a year. The first finds short events, and the others long ones.
_NEAR_STEPS = 3
_FAR_SHARES = (0.2, 0.5)
# This quantile of a Gaussian's sizes is so many standard deviations.
_USUAL_QUANTILE = 0.75
_DEVIATIONS_AT_QUANTILE = 1.15
_FEWEST_DISTANCES = 4
# A step is measured against the distances of the year that ends this share of a year
# after it, and no earlier than the second share of a year into the record.
_SHARE_AFTER = 0.125
_EARLIEST_SHARE = 0.5
_DAYS_IN_WEEK = 7
_WEEKS_IN_YEAR = 52
# These are the chances that what stood out once comes again, before the record has
# shown any. Most holidays keep their date, and few days meet a feast by chance.
_FIRST_TRUST = {
    "date": 0.7,
    "feast": 0.7,
    "weekday": 0.35,
    "last weekday": 0.35,
    "week after": 0.2,
}


class Anomalies(NamedTuple):
    """This class holds how each step of a record compares with those around it.

    Attributes:
        levels: The value that the steps around it suggest, or NaN.
        scores: By how many standard deviations it stands out, with a sign, or NaN.
        has_both_sides: Whether it has like steps before it as well as after it.
        measured_at: The newest step whose distance from its level its score uses.
        known_at: The newest step whose value went into these.
    """

    levels: np.ndarray
    scores: np.ndarray
    has_both_sides: np.ndarray
    measured_at: np.ndarray
    known_at: np.ndarray


class Way(NamedTuple):
    """This class holds one way for a step to be the same as one in an earlier year.

    Attributes:
        sightings: For each step, the same step in each earlier year, newest first. A
            year without one has −1.
        is_unlike: For each of those, whether just one of the two is on a weekend.
        first_trust: The chance that what stood out once comes again in this way.
        can_confirm: Whether sightings that agree make an event certain.
    """

    sightings: np.ndarray
    is_unlike: np.ndarray
    first_trust: float
    can_confirm: bool


def find_anomalies(values: np.ndarray, stride: int, year: float) -> Anomalies:
    """Return the anomalies of some values, whose like steps lie `stride` apart."""
    count = len(values)
    far_steps = [max(_NEAR_STEPS, int(share * year / stride)) for share in _FAR_SHARES]
    measured_at = np.arange(count) + round(_SHARE_AFTER * year)
    measured_at = measured_at.clip(round(_EARLIEST_SHARE * year))
    levels = np.full(count, np.nan)
    scores = np.full(count, np.nan)
    has_both_sides = np.zeros(count, bool)
    for width in sorted({_NEAR_STEPS, *far_steps}):
        before = _shifted(like_medians(values, stride, width), stride)
        after = _shifted(like_medians(values[::-1], stride, width), stride)[::-1]
        has_both_sides = np.isfinite(before) & np.isfinite(after)
        before = np.where(np.isnan(before), after, before)
        level = (before + after) / 2
        above = (values - np.maximum(before, after)).clip(min=0)
        below = (values - np.minimum(before, after)).clip(max=0)
        deviations = _usual_distances(values - level, round(year))
        score = (above + below) / deviations.take(measured_at, mode="clip")
        # A step with only one side must stand out at every width.
        is_stronger = np.abs(score) > np.abs(scores)
        is_better = np.isnan(scores) | (is_stronger == has_both_sides)
        is_better &= np.isfinite(score)
        levels[is_better] = level[is_better]
        scores[is_better] = score[is_better]
    known_at = measured_at + max(far_steps) * stride
    return Anomalies(levels, scores, has_both_sides, measured_at, known_at)


def like_medians(values: np.ndarray, stride: int, width: int) -> np.ndarray:
    """Return at each step the median of the last `width` values `stride` apart."""
    padding = np.full(-len(values) % stride, np.nan)
    cycles = pd.DataFrame(np.append(values, padding).reshape(-1, stride))
    medians = cycles.rolling(width, min_periods=1).median()
    return medians.to_numpy().ravel()[: len(values)]


def find_ways(axis: TimeAxis, scores: np.ndarray) -> list[Way]:
    """Return the ways to sight the steps of a dated axis, which have these scores."""
    count = len(scores)
    year = axis.seasons["year"]
    steps = np.arange(count)
    years = np.arange(1, min(_YEARS, int(count / year) + 1) + 1)
    is_weekend = np.zeros(count, bool)
    sightings: dict[str, np.ndarray] = {}
    if "week" in axis.seasons:
        keys = ways_to_be_the_same_day(axis, count)
        is_weekend = keys["date"].pop(0).to_numpy()
        sightings = {name: _same_keys(each, years) for name, each in keys.items()}
    elif int(year) == _WEEKS_IN_YEAR:
        same_week = _same_weeks(scores, years)
        sightings["date"] = same_week
        sightings["week after"] = np.vstack([same_week[:1], same_week[:-1]])
        sightings["feast"] = _same_keys([_weeks_at_easter(axis, steps)], years)
    else:
        sightings["date"] = steps[:, None] - np.round(years * year).astype(int)

    ways = []
    for name, earlier in sightings.items():
        way = Way(
            sightings=earlier.clip(-1),
            is_unlike=is_weekend[earlier.clip(0)] != is_weekend[:, None],
            first_trust=_FIRST_TRUST[name],
            can_confirm=name != "week after",
        )
        ways.append(way)
    return ways


def _same_keys(keys: list[pd.Series], years: np.ndarray) -> np.ndarray:
    """Return for each step the latest earlier steps with the same keys, or −1."""
    groups = pd.Series(range(len(keys[0]))).groupby(keys)
    earlier = np.column_stack([groups.shift(each) for each in years])
    return np.nan_to_num(earlier, nan=-1).astype(int)


def _same_weeks(scores: np.ndarray, years: np.ndarray) -> np.ndarray:
    """Return for each week the same week of each earlier year, or a negative number.

    A year is a little over 52 weeks, so a date slips into the next week about once in
    six years. Before last year, the week that stood out more of the two is taken. That
    holds only for last year's peak itself, or the week after it would repeat it too.
    """
    weeks = np.arange(len(scores))[:, None] - _WEEKS_IN_YEAR * years
    sizes = np.nan_to_num(np.abs(scores))
    has_slipped = sizes[(weeks - 1).clip(0)] > sizes[weeks.clip(0)]
    has_slipped &= ~has_slipped[:, :1]
    return np.where(has_slipped, weeks - 1, weeks)


def _weeks_at_easter(axis: TimeAxis, steps: np.ndarray) -> pd.Series:
    """Return each step's weeks from Easter, if it is one of the two weeks around it."""
    dates = axis.local_dates(steps)
    days = dates.to_numpy("M8[D]") - easter_sundays(dates.year)
    weeks = pd.Series(days.astype(int) // _DAYS_IN_WEEK)
    return weeks.where(weeks.isin([-1, 0]))


def _shifted(values: np.ndarray, steps: int) -> np.ndarray:
    return pd.Series(values).shift(steps).to_numpy()


def _usual_distances(distances: np.ndarray, span: int) -> np.ndarray:
    """Return a robust standard deviation of the last `span` distances, zeros aside."""
    sizes = pd.Series(np.abs(distances))
    latest = sizes.where(sizes > 0).rolling(span, min_periods=_FEWEST_DISTANCES)
    return latest.quantile(_USUAL_QUANTILE).to_numpy() / _DEVIATIONS_AT_QUANTILE
