"""This module computes running means of values that may have gaps."""

import math

import numpy as np
from scipy.signal import lfilter

_UNIT = np.ones(1)


def running_mean(values: np.ndarray, span: float) -> np.ndarray:
    """Return at each place the weighted mean of the values so far, down the first axis.

    Each value weighs 1 − 1/span times as much as the next one that exists. So a span
    of 1 gives the newest value, and an infinite span the plain mean. The result is NaN
    before the first value.
    """
    if np.isfinite(values).all():
        return _mean_without_gaps(values, span)
    columns = values.reshape(len(values), -1)
    present = np.isfinite(columns)
    # Moving the values that exist to the front closes the gaps up.
    order = np.argsort(~present, axis=0, kind="stable")
    places = np.arange(columns.shape[1])
    closed_up = np.where(present, columns, 0)[order, places]
    means = _mean_without_gaps(closed_up, span)

    counts = present.cumsum(axis=0)
    in_place = means[counts - 1, places]
    return np.where(counts > 0, in_place, np.nan).reshape(values.shape)


def _mean_without_gaps(values: np.ndarray, span: float) -> np.ndarray:
    """Return `running_mean` of values that are all there."""
    if span == 1 or len(values) == 0:
        return values.astype(float)
    fading = np.array([1, 1 / span - 1])
    sums = lfilter(_UNIT, fading, values, axis=0)
    total_weights = np.arange(1.0, len(values) + 1)
    if span < math.inf:
        # This is the sum of a geometric series.
        total_weights = -span * np.expm1(total_weights * math.log1p(-1 / span))
    return (sums.T / total_weights).T


def seasonal_mean(values: np.ndarray, period: int, span: float) -> np.ndarray:
    """Return at each step the running mean of it and the steps whole periods before."""
    # The padding comes last, so it enters no mean that is kept.
    padding = np.zeros(-len(values) % period)
    cycles = np.append(values, padding).reshape(-1, period)
    return running_mean(cycles, span).ravel()[: len(values)]


def at(values: np.ndarray, places: np.ndarray) -> np.ndarray:
    """Return the values at these places.

    A negative place gives NaN, and one beyond the end gives the last value.
    """
    found = values.take(places, mode="clip")
    found[places < 0] = np.nan
    return found
