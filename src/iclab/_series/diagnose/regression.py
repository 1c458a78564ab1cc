"""This module computes the errors of two estimators on real windows of a record.

The estimators are ridge with the Bayes penalty ρ, and the one-step estimator. An error
is the excess over the noise variance ρ, averaged exactly over the tasks w ~ N(0, I) and
the noise. X holds a window's tokens. See "Method" in docs/worth.md.
"""

import math
from typing import NamedTuple

import numpy as np

from iclab._series.diagnose.whitening import Whitened
from iclab._series.diagnose.windows import (
    equivalent_length,
    random_rows,
    real_windows,
    token_batches,
)
from iclab._support.randomness import stream

# The worth is traced up to this many context lengths.
_LONGEST_IN_LENGTHS = 4
# Without noise, the lengths are those of the limit ρ → 0.
_SMALLEST_RIDGE = 1e-8
# A token counts as at least this many entries, for what any window costs.
_LEAST_TOKEN_COST = 4


class _WindowBudget(NamedTuple):
    """This class says how many windows a figure may use, trading time against noise.

    Attributes:
        cells: The number of entries of tokens to spend.
        fewest: The number of windows to use in any case.
        most: The number of windows that is enough in any case.
    """

    cells: int
    fewest: int
    most: float

    def windows(self, length: int, dim: int) -> int:
        affordable = self.cells // (length * max(_LEAST_TOKEN_COST, dim))
        return int(min(self.most, max(self.fewest, affordable)))


_MAIN_FIGURES = _WindowBudget(cells=2**24, fewest=128, most=math.inf)
_RANDOM_ROWS = _WindowBudget(cells=2**21, fewest=64, most=2048)
_POINT_OF_CURVE = _WindowBudget(cells=2**19, fewest=32, most=1024)


class WindowRegression:
    """This class measures both estimators on the windows of one record.

    Attributes:
        windows: The rows of the windows behind the main figures, each with its next.
        longest: The most rows for which an error on random rows can be given.
    """

    def __init__(
        self, record: Whitened, length: int, noise_var: float, seed: int
    ) -> None:
        self._record = record
        self._noise_var = noise_var
        count = _MAIN_FIGURES.windows(length, record.dim)
        self.windows = real_windows(record.present, length, 1, count)
        traced = min(_LONGEST_IN_LENGTHS * length, record.complete // 2)
        self.longest = max(length, traced)
        self._random_rows = random_rows(
            record.present,
            self.longest + 1,
            _RANDOM_ROWS.windows(length, record.dim),
            stream(seed, "random rows"),
        )
        self._random_errors: dict[int, float] = {}

    def ridge_errors(self, windows: np.ndarray) -> tuple[float, float]:
        """Return ridge's error with a far query, and with the next row as the query."""
        ridge = max(self._noise_var, _SMALLEST_RIDGE)
        errors = [
            _posterior_variances(tokens[:, :-1], tokens[:, -1], ridge)
            for tokens in token_batches(self._record, windows)
        ]
        far_error, next_error = np.concatenate(errors, axis=1).mean(axis=1)
        return float(far_error), float(next_error)

    def ridge_error_with(self, rows: int) -> float:
        """Return ridge's error with a far query and so many random rows."""
        if rows not in self._random_errors:
            far_error, _ = self.ridge_errors(self._random_rows[:, : rows + 1])
            self._random_errors[rows] = far_error
        return self._random_errors[rows]

    def ridge_length(self, error: float, length: int) -> float:
        """Return how many random rows, at most `length`, give ridge this error."""
        rows = equivalent_length(error, self.ridge_error_with, length)
        if math.isnan(rows):
            # Below one row, the error runs up to the 1 of an empty context.
            return (1 - error) / (1 - self.ridge_error_with(1))
        return rows

    def rough_ridge_length(self, length: int, stride: int) -> float:
        """Return ridge's length from fewer windows, for one point of a curve."""
        count = _POINT_OF_CURVE.windows(length, self._record.dim)
        windows = real_windows(self._record.present, length, stride, count)
        far_error, _ = self.ridge_errors(windows)
        return self.ridge_length(far_error, length)

    def one_step_next_error(self) -> float:
        """Return the error of ŷ = g qᵀXᵀy at the best g, with the next row as q."""
        label_var = 0.0
        covariance = 0.0
        noiseless_prediction_var = 0.0
        for tokens in token_batches(self._record, self.windows):
            x, query = tokens[:, :-1], tokens[:, -1]
            attention = x @ query[:, :, None]
            label_var += np.square(query).sum()
            covariance += np.square(attention).sum()
            noiseless_prediction_var += np.square(x.mT @ attention).sum()
        explained = 0.0
        if covariance > 0:
            prediction_var = noiseless_prediction_var + self._noise_var * covariance
            explained = covariance**2 / prediction_var
        return max(0.0, float(label_var - explained)) / len(self.windows)


def _posterior_variances(x: np.ndarray, query: np.ndarray, ridge: float) -> np.ndarray:
    """Return tr(P)/d and qᵀPq for each window, in shape (2, windows).

    P = ρ(XᵀX + ρI)⁻¹ is the task's posterior covariance, and q is the query. Both come
    from the smaller of the two Gram matrices.
    """
    _, length, dim = x.shape
    if dim <= length:
        trace, form = _trace_and_form(x.mT @ x, query, ridge)
        return np.stack([ridge * trace / dim, ridge * form])
    overlaps = (x @ query[:, :, None])[:, :, 0]
    trace, form = _trace_and_form(x @ x.mT, overlaps, ridge)
    # The window says nothing of the other d − ℓ directions.
    far = (dim - length + ridge * trace) / dim
    return np.stack([far, np.vecdot(query, query) - form])


def _trace_and_form(
    grams: np.ndarray, vectors: np.ndarray, ridge: float
) -> tuple[np.ndarray, np.ndarray]:
    """Return tr(A) and vᵀAv for each Gram matrix G and vector v. A is (G + ρI)⁻¹."""
    inverses = np.linalg.inv(grams + ridge * np.eye(grams.shape[1]))
    solved = (inverses @ vectors[:, :, None])[:, :, 0]
    return np.einsum("bii->b", inverses), np.vecdot(vectors, solved)
