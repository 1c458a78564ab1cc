"""This module computes `fitted-bayes`: a label's posterior, given its context.

The prior is the Gaussian of `relation`, which "The fitted description" in
docs/backtest-methods.md gives. One Cholesky factorisation yields both the posterior's
mean and its standard deviation, if the covariance is *bordered* by the labels as a last
row and column.
"""

import numpy as np
from scipy.linalg import cholesky, solve_triangular

from iclab._series.backtest.contexts import QUERIES_IN_GROUP
from iclab._series.backtest.relation import JITTER, Relation
from iclab._series.backtest.timeline import Timeline

# So many entries of matrices are factorised at a time that they stay in the cache.
_MATRIX_CELLS = 2**16
# The border's corner is never read. It need only keep the matrix positive definite.
_CORNER = 1e300
# Solving a group together pays while the rows that its contexts do not all share are
# at most this many times the shared ones.
_MOST_UNSHARED = 2


class RelationPosterior:
    """This class predicts the rows of one timeline under one description."""

    def __init__(self, relation: Relation, timeline: Timeline) -> None:
        self._timeline = timeline
        task, rest = relation.by_lag(np.arange(len(timeline.values)))
        self._task_by_lag = task / timeline.dim
        self._rest_by_lag = rest
        self._labels = np.zeros(len(timeline.x))
        self._labels[: len(timeline.y)] = timeline.y

    def __call__(
        self, rows: np.ndarray, queries: np.ndarray, period: int | None
    ) -> np.ndarray:
        """Return the queries' means and standard deviations, in shape (2, queries).

        `rows` holds each query's context. If a `period` is given, then queries that
        lie whole periods apart share most of their rows, and are solved together.
        """
        if period is None:
            return self._one_by_one(rows, queries)
        answers = np.empty((2, len(queries)))
        phases = self._timeline.times[queries] % period
        for phase in np.unique(phases):
            in_phase = np.flatnonzero(phases == phase)
            for start in range(0, len(in_phase), QUERIES_IN_GROUP):
                group = in_phase[start : start + QUERIES_IN_GROUP]
                answers[:, group] = self._together(rows[group], queries[group])
        return answers

    def _one_by_one(self, rows: np.ndarray, queries: np.ndarray) -> np.ndarray:
        """Return means and deviations by one factorisation for each query."""
        prompts = np.column_stack([rows, queries])
        batch_size = max(1, _MATRIX_CELLS // rows.shape[1] ** 2)
        answers = []
        for start in range(0, len(prompts), batch_size):
            batch = prompts[start : start + batch_size]
            answers.append(_mean_and_deviation(self._bordered(batch, query_count=1)))
        return np.hstack(answers)

    def _together(self, rows: np.ndarray, queries: np.ndarray) -> np.ndarray:
        """Return means and deviations for queries whose contexts overlap.

        All are conditioned once on the rows that every context has, and then each on
        its few other rows.
        """
        count = len(queries)
        union, occurrences = np.unique(rows, return_counts=True)
        is_shared = occurrences == count
        shared = union[is_shared]
        unshared = union[~is_shared]
        if len(unshared) > _MOST_UNSHARED * len(shared):
            return self._one_by_one(rows, queries)

        matrix = self._bordered(np.concatenate([shared, unshared, queries]), count)
        # What is left has the unshared rows, then the queries, and then the border.
        left = _conditioned(matrix, len(shared))
        own_rows = rows[~is_shared[np.searchsorted(union, rows)]].reshape(count, -1)
        own_places = np.searchsorted(unshared, own_rows)
        query_places = len(unshared) + np.arange(count)
        border_places = np.full(count, len(left) - 1)
        places = np.column_stack([own_places, query_places, border_places])
        flat_places = places[:, :, None] * len(left) + places[:, None, :]
        return _mean_and_deviation(left.take(flat_places))

    def _bordered(self, rows: np.ndarray, query_count: int) -> np.ndarray:
        """Return the covariance of the rows on the last axis, bordered by their labels.

        The last `query_count` of the rows are queries, and get the label 0.
        """
        size = rows.shape[-1]
        # Repeating the last row makes room for the border, without copying a matrix.
        padded = np.concatenate([rows, rows[..., -1:]], axis=-1)
        x = self._timeline.x[padded]
        times = self._timeline.times[padded]
        lags = times[..., :, None] - times[..., None, :]
        np.abs(lags, out=lags)

        matrix = x @ np.ascontiguousarray(x.mT)
        scratch = self._task_by_lag.take(lags, mode="clip")
        matrix *= scratch
        matrix += self._rest_by_lag.take(lags, mode="clip", out=scratch)
        diagonal = np.einsum("...ii->...i", matrix)
        diagonal *= 1 + JITTER

        matrix[..., -1, :-1] = self._labels[rows]
        matrix[..., -1, size - query_count :] = 0
        matrix[..., -1, -1] = _CORNER
        matrix[..., :, -1] = matrix[..., -1, :]
        return matrix


def _conditioned(matrix: np.ndarray, given: int) -> np.ndarray:
    """Return the rest of a covariance, conditioned on its first `given` rows."""
    factor = cholesky(matrix[:given, :given], lower=True, check_finite=False)
    cross = matrix[:given, given:]
    explained = solve_triangular(factor, cross, lower=True, check_finite=False)
    return matrix[given:, given:] - explained.T @ explained


def _mean_and_deviation(bordered: np.ndarray) -> np.ndarray:
    """Return the posteriors of the last rows before the border, in shape (2, matrices).

    In the Cholesky factor, such a row's pivot is its deviation. Below the pivot stands
    (label − mean)/deviation, where the label is 0.
    """
    factor = np.linalg.cholesky(bordered)
    deviations = factor[:, -2, -2]
    means = -factor[:, -1, -2] * deviations
    return np.stack([means, deviations])
