"""This module averages several forecasts, weighting each by its errors so far.

The predictor `stacked` uses it at every level: see docs/backtest-methods.md.
"""

import itertools
import math

import numpy as np

from iclab._series.backtest.means import running_mean
from iclab._series.backtest.timeline import Timeline

# The next four numbers trade following the best forecast quickly against being misled
# by its luck.
# A row's error fades by the factor e over this many rows.
_MEMORY = 1000
# The likelihood of a forecast is raised to this power.
_BOLDNESS = 0.25
# The weights start as if this many rows had been seen already.
_HEAD_START = 4
# The usual size of an error is a running mean over this many rows.
_USUAL_SPAN = 50
# This keeps a ratio finite where a forecast is exact.
_TINY = 1e-30
# This many rows are sorted at a time, so that the sorted copy takes little memory.
_SORTED_ROWS = 4096


def weighted_average(
    forecasts: np.ndarray,
    timeline: Timeline,
    start: int = 0,
    labels: np.ndarray | None = None,
) -> np.ndarray:
    """Return each row's weighted mean of the columns of `forecasts`, from `start` on.

    A column's weight comes from the labels that the row knows, which are the timeline's
    unless they are given. It is a tempered likelihood, L^(−n/8), where L is the sum of
    squared errors over n independent rows. Each error counts relative to those that
    were usual at its time, and old rows fade.
    """
    if labels is None:
        labels = timeline.y
    edges = timeline.block_edges(start)
    learnt = np.maximum(timeline.known[edges[:-1]], start)
    rows = slice(start, learnt[-1])
    errors = forecasts[rows] - labels[rows, None].astype(forecasts.dtype)
    np.square(errors, out=errors)
    gains = 1 / (running_mean(_medians(errors), _USUAL_SPAN) + _TINY)

    losses = np.zeros((len(learnt), forecasts.shape[1]))
    rows_seen = np.zeros(len(learnt))
    done = 0
    for block, end in enumerate((learnt - start).tolist()):
        # The first block inherits from the last one, which is still 0.
        kept = math.exp((done - end) / _MEMORY)
        losses[block] = kept * losses[block - 1] + gains[done:end] @ errors[done:end]
        rows_seen[block] = kept * rows_seen[block - 1] + end - done
        done = end

    # Errors overlap where labels come late, so fewer rows are independent.
    independent_rows = _HEAD_START + rows_seen / math.sqrt(timeline.delay)
    ratios = (losses + _TINY) / (losses.min(axis=1, keepdims=True) + _TINY)
    weights = ratios ** -(_BOLDNESS * independent_rows[:, None] / 2)
    weights /= weights.sum(axis=1, keepdims=True)
    average = np.full(len(forecasts), np.nan)
    blocks = itertools.pairwise(edges.tolist())
    for (first, end), own in zip(blocks, weights.astype(forecasts.dtype), strict=True):
        average[first:end] = forecasts[first:end] @ own
    return average


def _medians(errors: np.ndarray) -> np.ndarray:
    """Return each row's median. Sorting is the quickest way for many short rows."""
    medians = np.empty(len(errors))
    for first in range(0, len(errors), _SORTED_ROWS):
        rows = slice(first, first + _SORTED_ROWS)
        medians[rows] = np.sort(errors[rows], axis=1)[:, errors.shape[1] // 2]
    return medians
