"""This module predicts after each number of context tokens, from one factorisation.

The factorisation grows with the context, so all ℓ + 1 predictions of a Gaussian
posterior cost little more than the last. See "By position" in docs/scoring.md.
"""

from collections.abc import Callable, Iterator
from functools import cache, lru_cache, partial
from typing import Any, NamedTuple

import numpy as np

from iclab._predictors.base import on_each_prefix
from iclab._predictors.prediction import Prediction
from iclab._support.ridge import ridge_weights
from iclab._support.threads import single_blas_thread

# Rows are eliminated in panels of this many, so that most work is matrix products.
_PANEL_ROWS = 16

# Up to this many labels, a call of LAPACK for each prompt costs more than it saves.
_FEW_LABELS = 12

# A label's novelty is the share of its variance that the earlier labels leave. Below
# the first bound it is rounding. Below the second, ridge's fast path loses digits.
_NO_NOVELTY = 1e-11
_DOUBTFUL_NOVELTY = 1e-7

# The normal equations keep eight digits if the penalty is this share of their trace.
_SAFE_PENALTY = 1e-8


class Forecasts(NamedTuple):
    """This class holds what some Gaussian labels say of each query, as arrays [n, q].

    Attributes:
        means: The expected value of each query.
        explained: How much of each query's variance the labels explain.
    """

    means: np.ndarray
    explained: np.ndarray

    @classmethod
    def of(cls, white: np.ndarray, by_position: bool) -> "Forecasts":
        """Return the forecasts from L⁻¹[labels, cross], of shape [n, m, 1 + q].

        If they go by position, query j sees only the first j labels, and `white` is
        written to.
        """
        size = white.shape[1]
        if by_position:
            white *= _precedes_query(size)
        means = (white[:, None, :, 0] @ white)[:, 0, 1:]
        return cls(means, np.einsum("nmq,nmq->nq", white, white)[:, 1:])


@lru_cache(maxsize=4)
def _precedes_query(size: int) -> np.ndarray:
    """Return 1 for the column of labels, and where label i comes before query j."""
    mask = np.triu(np.ones((size, size + 2)), 2)
    mask[:, 0] = 1
    return mask


def gaussian_forecasts(
    covariance: np.ndarray, cross: np.ndarray, labels: np.ndarray
) -> tuple[Forecasts, np.ndarray]:
    """Return query j's forecast from j labels, for j = 0 … m, and the least novelty.

    With covariance = LLᵀ, the forecast is Σ_(i<j) (L⁻¹cross)_ij (L⁻¹labels)_i. Row i
    of each factor needs only the rows above it. A label that the earlier ones determine
    is passed over.

    Args:
        covariance: The covariance of the labels, of shape [n, m, m].
        cross: The covariance of label i with query j, of shape [n, m, m+1].
        labels: The labels, of shape [n, m].
    """
    variances = covariance.diagonal(axis1=1, axis2=2)
    white, pivots = whitened(covariance, labels, cross, variances)
    forecasts = Forecasts.of(white, by_position=True)
    novelties = pivots / np.maximum(variances, np.finfo(float).tiny)
    return forecasts, novelties.min(axis=1)


def whitened(
    covariance: np.ndarray, labels: np.ndarray, cross: np.ndarray, variances: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return L⁻¹[labels, cross] for each covariance LLᵀ, and the pivots.

    LAPACK is two or three times faster on large matrices. Of those, `_eliminate` serves
    only the prompts in which a label must be passed over.
    """
    count, size = labels.shape
    if size <= _FEW_LABELS:
        return _whitened_by_elimination(covariance, labels, cross, variances)
    factors = np.array(covariance, float, order="C")
    white = np.empty((count, size, 1 + cross.shape[2]))
    white[:, :, 0] = labels
    white[:, :, 1:] = cross
    has_failed = _factor_and_solve(factors, white)
    pivots = np.square(factors.diagonal(axis1=1, axis2=2))

    is_new = pivots > _NO_NOVELTY * variances
    singular = np.flatnonzero(has_failed | ~is_new.all(axis=1))
    if len(singular):
        parts = (part[singular] for part in (covariance, labels, cross, variances))
        white[singular], pivots[singular] = _whitened_by_elimination(*parts)
    return white, pivots


def _whitened_by_elimination(
    covariance: np.ndarray, labels: np.ndarray, cross: np.ndarray, variances: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return what `whitened` does, by steps that each serve all the prompts."""
    rows = np.concatenate([covariance, labels[:, :, None], cross], axis=2, dtype=float)
    pivots = _eliminate(rows, variances)
    return rows[:, :, labels.shape[1] :], pivots


def _factor_and_solve(matrices: np.ndarray, columns: np.ndarray) -> np.ndarray:
    """Turn each LLᵀ into Lᵀ and its columns B into L⁻¹B, and say which had no factor.

    Both arrays are changed in place. Below its diagonal, a matrix keeps its values.
    """
    cholesky, solve = _lapack_routines()
    # The routines read the transposes. Keywords would slow a small matrix by a quarter,
    # so the arguments go by position.
    lower = overwrite = from_right = transposed = 1
    clean = unit = 0
    has_failed = np.zeros(len(matrices), bool)
    # On a busy machine, threads would wait for each other longer than a matrix takes.
    with single_blas_thread.held():
        for index, (root, rows) in enumerate(zip(matrices.mT, columns.mT, strict=True)):
            if cholesky(root, lower, clean, overwrite)[1]:
                has_failed[index] = True
            else:
                solve(1, root, rows, from_right, lower, transposed, unit, overwrite)
    return has_failed


@cache
def _lapack_routines() -> tuple[Callable[..., Any], Callable[..., Any]]:
    """Return SciPy's Cholesky factorisation and triangular solver, loaded on demand."""
    from scipy.linalg import blas, lapack

    single_blas_thread.cover_new_libraries()
    return lapack.dpotrf, blas.dtrsm


def _eliminate(rows: np.ndarray, variances: np.ndarray) -> np.ndarray:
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


def ridge_posterior(
    noise_var: float, x: np.ndarray, y: np.ndarray, x_query: np.ndarray
) -> Prediction:
    """Return the posterior mean and variance of x_q·w, for w ~ N(0, I).

    The mean is that of ridge regression, with the variance of the noise as its penalty.
    """
    _, length, dim = x.shape
    prior = np.vecdot(x_query, x_query)
    overlaps = (x @ x_query[:, :, None])[:, :, 0]
    is_tall = length >= dim
    gram = x.mT @ x if is_tall else x @ x.mT
    is_safe = (
        _SAFE_PENALTY * np.trace(gram, axis1=1, axis2=2).max(initial=0) < noise_var
    )
    if not is_safe:
        # A fit to the query's overlaps finds the part of it that the tokens explain.
        seen_part = ridge_weights(x, overlaps, noise_var)
        unexplained = prior - np.vecdot(x_query, seen_part)
        return Prediction(ridge_prediction(noise_var, x, y, x_query), unexplained)

    gram += noise_var * np.eye(gram.shape[-1])
    if is_tall:
        solved = np.linalg.solve(gram, x_query[:, :, None])[:, :, 0]
        moment = (y[:, None] @ x)[:, 0]
        unexplained = noise_var * np.vecdot(x_query, solved)
        return Prediction(np.vecdot(moment, solved), unexplained)
    solved = np.linalg.solve(gram, overlaps[:, :, None])[:, :, 0]
    return Prediction(np.vecdot(y, solved), prior - np.vecdot(overlaps, solved))


def running_ridge(
    penalty: float, x: np.ndarray, y: np.ndarray, x_queries: np.ndarray
) -> Prediction:
    """Return `ridge_posterior` at every position, in O(ℓd²) for each prompt.

    The first d tokens are one Gaussian forecast. So is each later block of tokens, from
    the posterior before it. Prompts with almost collinear tokens are solved anew at
    each position.
    """
    _, length, dim = x.shape
    head = min(length, dim)
    tokens = x[:, :head]
    queries = x_queries[:, : head + 1]
    covariance = tokens @ tokens.mT + penalty * np.eye(head)
    forecasts, novelty = gaussian_forecasts(
        covariance, tokens @ queries.mT, y[:, :head]
    )
    means = np.empty(x_queries.shape[:2])
    variances = np.empty_like(means)
    means[:, : head + 1] = forecasts.means
    variances[:, : head + 1] = np.vecdot(queries, queries) - forecasts.explained
    doubtful = np.flatnonzero(novelty < _DOUBTFUL_NOVELTY)
    if length > dim:
        gram = tokens.mT @ tokens + penalty * np.eye(dim)
        # This only keeps the solves regular, since those answers are replaced below.
        gram[doubtful] += np.eye(dim)
        for asked, block in _later_blocks(penalty, gram, x, y, x_queries):
            means[:, asked] = block.mean
            variances[:, asked] = block.variance
    if len(doubtful):
        predict = partial(ridge_posterior, penalty)
        anew = on_each_prefix(predict, x[doubtful], y[doubtful], x_queries[doubtful])
        assert anew.variance is not None
        means[doubtful] = anew.mean
        variances[doubtful, 1:] = anew.variance[:, 1:]
    return Prediction(means, variances)


def _later_blocks(
    penalty: float,
    gram: np.ndarray,
    x: np.ndarray,
    y: np.ndarray,
    x_queries: np.ndarray,
) -> Iterator[tuple[slice, Prediction]]:
    """Yield blocks of positions from d on, each with its posteriors.

    `gram` is XᵀX plus the penalty for the first d tokens, and is updated in place.
    """
    _, length, dim = x.shape
    moment = y[:, None, :dim] @ x[:, :dim]
    step = max(dim, _PANEL_ROWS)
    for start in range(dim, length, step):
        stop = start + step
        tokens = x[:, start:stop]
        labels = y[:, start:stop]
        asked = slice(start, stop + 1)
        queries = x_queries[:, asked]
        # Column 0 gives the posterior mean. The others give the posterior covariance
        # with each of the block's tokens, over the penalty.
        # The rows of an inverse are solutions only in its transpose, which is as exact
        # as a solver.
        inverse = np.linalg.inv(gram).mT
        solved = inverse @ np.concatenate([moment, tokens], axis=1).mT
        at_tokens = tokens @ solved
        at_queries = queries @ solved
        covariance = at_tokens[:, :, 1:] + np.eye(labels.shape[1])
        surprise = labels - at_tokens[:, :, 0]
        update, _ = gaussian_forecasts(covariance, at_queries[:, :, 1:].mT, surprise)
        leverages = np.vecdot(queries @ inverse, queries) - update.explained
        yield asked, Prediction(at_queries[:, :, 0] + update.means, penalty * leverages)
        if stop < length:
            gram += tokens.mT @ tokens
            moment += labels[:, None] @ tokens
