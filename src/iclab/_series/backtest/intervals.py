"""This module gives each prediction a 90% interval, from the misses known by then.

A *miss* is the distance of a prediction from its label. The method follows "Intervals"
in docs/backtest-methods.md. Its constants trade following a change in the misses
quickly against steady widths.
"""

import math
from collections.abc import Sequence

import numpy as np
import pandas as pd
from scipy.special import stdtrit

from iclab._series.backtest.backtester import CandidateForecast
from iclab._series.backtest.means import at, running_mean
from iclab._series.backtest.timeline import Timeline

COVERAGE = 0.9
# A 90% interval reaches this many standard deviations to either side.
NORMAL_QUANTILE = 1.645
# This share of a width is allowed for rounding, when a miss lies just on its edge.
ROUNDING = 1e-9

# The size of recent misses is their running mean over this many rows.
_SIZE_SPAN = 30
# The quantile is taken over this many of the latest misses.
_CALIBRATION_ROWS = 500
# A quantile of n independent misses is too small, and is raised by the share this/n.
# Student's distribution accounts for half of that, and the rest was measured on M1.
_FEW_MISSES_TERM = 2
# A label outside its interval raises the logarithm of later widths by about this much.
_WIDENING = 0.1
_LARGEST_LOG_WIDENING = math.log(4)
# This keeps a unit positive where every miss has been 0.
_TINY = 1e-12

# A Gaussian miss is on average this many standard deviations large.
_MEAN_MISS = math.sqrt(2 / math.pi)
# In a short record, the models' own deviations count as much as the misses at this many
# steps, and no miss counts as more than the second number of deviations.
_TRUSTED_STEPS = 4
_LARGEST_MISS = 6
# The future of a short record holds surprises that its past does not show. This factor
# made the intervals cover about 90% on M1.
_SURPRISE = 1.25
# No forecast's interval is narrower than this share of the one from the newest row.
_SHARE_OF_NEWEST = 0.5


def half_widths(timeline: Timeline, forecast: CandidateForecast) -> np.ndarray:
    """Return half the width of each row's interval, or NaN if it knows of no miss."""
    count = len(timeline.y)
    misses = np.abs(timeline.y - forecast.means[:count])
    widths = _calibrated_widths(timeline, misses, forecast.deviations)
    widths = np.maximum(widths, _least_widths(timeline, misses))
    return widths * _widening(timeline, misses, widths[:count])


def pooled_half_widths(
    timelines: Sequence[Timeline], forecasts: Sequence[CandidateForecast]
) -> list[np.ndarray]:
    """Return the half widths at each lead of a short record.

    One lead has too few misses to size its own intervals. So each row's deviation is
    scaled by how far the known misses of all leads lay beyond their own deviations.
    """
    count = len(timelines[0].values)
    sums = np.zeros(count)
    leads_at_step = np.zeros(count)
    for timeline, forecast in zip(timelines, forecasts, strict=True):
        rows = slice(len(timeline.y))
        misses = np.abs(timeline.y - forecast.means[rows])
        steps = timeline.targets[rows]
        sums[steps] += np.minimum(misses / forecast.deviations[rows], _LARGEST_MISS)
        leads_at_step[steps] += 1
    excesses = np.cumsum(sums / leads_at_step.clip(1)) / _MEAN_MISS
    steps_seen = np.cumsum(leads_at_step > 0)
    factors = (_TRUSTED_STEPS + excesses) / (_TRUSTED_STEPS + steps_seen)
    factors *= _SURPRISE * stdtrit(_TRUSTED_STEPS + steps_seen, (1 + COVERAGE) / 2)
    found = []
    for timeline, forecast in zip(timelines, forecasts, strict=True):
        widths = forecast.deviations * factors[timeline.cutoffs]
        # A forecast from an older row may have seen a target that stood still.
        least = _SHARE_OF_NEWEST * widths[-1]
        widths[timeline.future] = np.maximum(widths[timeline.future], least)
        found.append(widths)
    return found


def _calibrated_widths(
    timeline: Timeline, misses: np.ndarray, deviations: np.ndarray
) -> np.ndarray:
    """Return the widths that would have covered the wanted share of the latest misses.

    Each row has a unit, which is its deviation scaled to the size of recent misses.
    Its width is that unit times a quantile of the misses, each in its own unit. Few
    misses tell that quantile poorly, so they get wider intervals.
    """
    count = len(misses)
    newest = timeline.known - 1
    span = _SIZE_SPAN * math.sqrt(timeline.delay)
    sizes = at(running_mean(misses / deviations[:count], span), newest)
    units = deviations * (sizes + _TINY)
    in_units = pd.Series(misses / units[:count], copy=False)
    latest = in_units.rolling(_CALIBRATION_ROWS, min_periods=1)
    quantiles = latest.quantile(COVERAGE, interpolation="higher").to_numpy()
    # Until a miss has been measured in its unit, the misses count as Gaussian.
    quantiles = np.where(np.isnan(quantiles), NORMAL_QUANTILE / _MEAN_MISS, quantiles)
    independent_misses = np.maximum(1, timeline.known / timeline.delay)
    return units * at(quantiles, newest) * (1 + _FEW_MISSES_TERM / independent_misses)


def _least_widths(timeline: Timeline, misses: np.ndarray) -> np.ndarray:
    """Return a width for where nine labels in ten are hit exactly, as in sparse counts.

    It is the finest step between labels, or the root mean square miss if that is less.
    """
    gaps = np.diff(np.sort(timeline.y[: timeline.fit_end]))
    finest_step = gaps.min(where=gaps > 0, initial=np.inf)
    mean_squares = at(running_mean(misses**2, math.inf), timeline.known - 1)
    return np.minimum(finest_step, np.sqrt(mean_squares))


def _widening(timeline: Timeline, misses: np.ndarray, widths: np.ndarray) -> np.ndarray:
    """Return each row's factor on its width, which grows while too few are covered.

    The factor's logarithm rises after a label outside its interval, and falls after one
    inside. The two balance when the wanted share is covered.
    """
    rate = _WIDENING / math.sqrt(timeline.delay)
    after_outside = rate * COVERAGE
    after_inside = -rate * (1 - COVERAGE)
    with np.errstate(divide="ignore", invalid="ignore"):
        needed_logs = np.log(misses / widths).tolist()
    known_counts = timeline.known[: len(misses)].tolist()

    # Entry n is the factor's logarithm for a row that knows n labels.
    logs = [0.0]
    for needed, known in zip(needed_logs, known_counts, strict=True):
        is_outside = needed > logs[known] + ROUNDING
        log = logs[-1] + (after_outside if is_outside else after_inside)
        if log < 0:
            log = 0.0
        elif log > _LARGEST_LOG_WIDENING:
            log = _LARGEST_LOG_WIDENING
        logs.append(log)
    return np.exp(logs)[timeline.known]
