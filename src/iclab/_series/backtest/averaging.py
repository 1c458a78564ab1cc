"""This module averages several forecasts, weighting each by its errors so far.

The predictor `stacked` uses it at every level: see "Predictors" in docs/backtest.md.
"""

import math

import numpy as np
from scipy.signal import lfilter

from iclab._series.backtest.timeline import Timeline

# The next four numbers trade following the best forecast quickly against being misled
# by its luck.
# A row's error fades by the factor e over this many rows.
_MEMORY = 1000
# The likelihood of a forecast is raised to this power.
_BOLDNESS = 0.25
# The weights start as if this many rows had been seen already.
_HEAD_START = 4
# Each row moves the usual size of an error by this share.
_USUAL_GAIN = 0.02
# This keeps a ratio finite where a forecast is exact.
_TINY = 1e-30


def weighted_average(
    forecasts: np.ndarray, timeline: Timeline, start: int = 0
) -> np.ndarray:
    """Return each row's weighted mean of the columns of `forecasts`, from `start` on.

    A column's weight comes from the labels that the row knows. It is a tempered
    likelihood, L^(−n/8), where L is the sum of squared errors over n independent rows.
    Each error counts relative to those that were usual at its time, and old rows fade.
    """
    average = np.full(len(forecasts), np.nan)
    losses = np.zeros(forecasts.shape[1])
    rows_seen = 0.0
    usual_error = 0.0
    learnt = start
    for block in timeline.blocks(start):
        known = int(timeline.known[block.start])
        if known > learnt:
            errors = np.square(forecasts[learnt:known] - timeline.y[learnt:known, None])
            usual_errors = _usual_errors(errors, usual_error)
            relative_errors = errors / (usual_errors[:, None] + _TINY)
            kept = math.exp((learnt - known) / _MEMORY)
            losses = kept * losses + relative_errors.sum(axis=0)
            rows_seen = kept * rows_seen + known - learnt
            usual_error = usual_errors[-1]
            learnt = known
        # Errors overlap where labels come late, so fewer rows are independent.
        independent_rows = _HEAD_START + rows_seen / math.sqrt(timeline.delay)
        ratios = (losses + _TINY) / (losses.min() + _TINY)
        weights = ratios ** -(_BOLDNESS * independent_rows / 2)
        average[block] = forecasts[block] @ (weights / weights.sum())
    return average


def _usual_errors(errors: np.ndarray, before: float) -> np.ndarray:
    """Return for each row a running mean of the forecasts' median squared error.

    `before` is that mean at the row before these, or 0 if there is none yet.
    """
    medians = np.median(errors, axis=1)
    if before == 0:
        before = medians.mean()
    kept = 1 - _USUAL_GAIN
    usual, _ = lfilter([_USUAL_GAIN], [1, -kept], medians, zi=[kept * before])
    return usual
