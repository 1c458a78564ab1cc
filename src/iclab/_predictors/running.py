"""This module predicts after each number of context tokens, from one factorisation.

The factorisation grows with the context, so all ℓ + 1 predictions of a Gaussian
posterior cost little more than the last. See "By position" in docs/evaluation.md.
"""

from functools import partial

import numpy as np

from iclab._predictors.base import on_each_prefix
from iclab._support.ridge import ridge_weights

# Rows are eliminated in panels of this many, so that most work is matrix products.
_PANEL_ROWS = 16

# A label's novelty is the share of its variance that the earlier labels leave. Below
# the first bound it is rounding. Below the second, ridge's fast path loses digits.
_NO_NOVELTY = 1e-11
_DOUBTFUL_NOVELTY = 1e-7


def gaussian_forecasts(
    covariance: np.ndarray, cross: np.ndarray, labels: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return E[query j | the first j labels] for j = 0 … m, and the least novelty.

    With covariance = LLᵀ, the forecast is Σ_(i<j) (L⁻¹cross)_ij (L⁻¹labels)_i. Row i
    of each factor needs only the rows above it. A label that the earlier ones determine
    is passed over.

    Args:
        covariance: The covariance of the labels, of shape [n, m, m].
        cross: The covariance of label i with query j, of shape [n, m, m+1].
        labels: The labels, of shape [n, m].
    """
    size = labels.shape[1]
    variances = covariance.diagonal(axis1=1, axis2=2)
    rows = np.concatenate([covariance, labels[:, :, None], cross], axis=2)
    pivots = eliminate(rows, variances)
    white_labels = rows[:, None, :, size]
    white_cross = rows[:, :, size + 1 :]
    precedes_query = np.tri(size + 1, size, -1).T
    forecasts = white_labels @ (white_cross * precedes_query)
    novelties = pivots / np.maximum(variances, np.finfo(float).tiny)
    return forecasts[:, 0], novelties.min(axis=1)


def eliminate(rows: np.ndarray, variances: np.ndarray) -> np.ndarray:
    """Turn `rows` = [LLᵀ, B] into [Lᵀ, L⁻¹B] in place, and return the pivots.

    A pivot is the variance of a label given those before it. The part of `rows` below
    the diagonal is left as scratch. A label is passed over if its pivot is only the
    rounding of its entry in `variances`.
    """
    size = rows.shape[1]
    pivots = np.empty(variances.shape)
    for first in range(0, size, _PANEL_ROWS):
        panel = slice(first, min(size, first + _PANEL_ROWS))
        if first:
            above = rows[:, :first]
            rows[:, panel, first:] -= above[:, :, panel].mT @ above[:, :, first:]
        for index in range(panel.start, panel.stop):
            row = rows[:, index, index:]
            if index > first:
                above = rows[:, first:index]
                row -= (above[:, None, :, index] @ above[:, :, index:])[:, 0]
            pivot = row[:, 0]
            pivots[:, index] = pivot
            is_new = pivot > _NO_NOVELTY * variances[:, index]
            # An infinite pivot makes the row 0, which passes over its label.
            row *= np.where(is_new, pivot, np.inf)[:, None] ** -0.5
    return pivots


def ridge_prediction(
    penalty: float, x: np.ndarray, y: np.ndarray, x_query: np.ndarray
) -> np.ndarray:
    """Return x_q·w, for the w that minimises ‖y − Xw‖² + `penalty` ‖w‖²."""
    return np.vecdot(x_query, ridge_weights(x, y, penalty))


def running_ridge(
    penalty: float, x: np.ndarray, y: np.ndarray, x_queries: np.ndarray
) -> np.ndarray:
    """Return `ridge_prediction` at every position, in O(ℓd²) for each prompt.

    The first d tokens are one Gaussian forecast. So is each later block of tokens, from
    the posterior before it. Prompts with almost collinear tokens are solved anew at
    each position.
    """
    _, length, dim = x.shape
    head = min(length, dim)
    tokens = x[:, :head]
    covariance = tokens @ tokens.mT + penalty * np.eye(head)
    cross = tokens @ x_queries[:, : head + 1].mT
    forecasts, novelty = gaussian_forecasts(covariance, cross, y[:, :head])
    predictions = np.empty(x_queries.shape[:2])
    predictions[:, : head + 1] = forecasts
    doubtful = np.flatnonzero(novelty < _DOUBTFUL_NOVELTY)
    if length > dim:
        gram = tokens.mT @ tokens + penalty * np.eye(dim)
        # This only keeps the solves regular, since those answers are replaced below.
        gram[doubtful] += np.eye(dim)
        _predict_later_blocks(gram, x, y, x_queries, predictions)
    if len(doubtful):
        predict = partial(ridge_prediction, penalty)
        predictions[doubtful] = on_each_prefix(
            predict, x[doubtful], y[doubtful], x_queries[doubtful]
        )
    return predictions


def _predict_later_blocks(
    gram: np.ndarray,
    x: np.ndarray,
    y: np.ndarray,
    x_queries: np.ndarray,
    predictions: np.ndarray,
) -> None:
    """Fill in `predictions` from position d on.

    `gram` is XᵀX plus the penalty for the first d tokens, and is updated in place.
    """
    _, length, dim = x.shape
    moment = y[:, None, :dim] @ x[:, :dim]
    step = max(dim, _PANEL_ROWS)
    for start in range(dim, length, step):
        stop = start + step
        tokens = x[:, start:stop]
        labels = y[:, start:stop]
        # Column 0 gives the posterior mean. The others give the posterior covariance
        # with each of the block's tokens.
        solved = np.linalg.solve(gram, np.concatenate([moment, tokens], axis=1).mT)
        at_tokens = tokens @ solved
        at_queries = x_queries[:, start : stop + 1] @ solved
        covariance = at_tokens[:, :, 1:] + np.eye(labels.shape[1])
        surprise = labels - at_tokens[:, :, 0]
        update, _ = gaussian_forecasts(covariance, at_queries[:, :, 1:].mT, surprise)
        predictions[:, start : stop + 1] = at_queries[:, :, 0] + update
        if stop < length:
            gram += tokens.mT @ tokens
            moment += labels[:, None] @ tokens
