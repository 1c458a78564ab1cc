"""Errors on real windows, averaged exactly over tasks w ~ N(0, I) and label noise.

Every error here is the excess over the noise variance ρ.
"""

import math
from functools import cache

import numpy as np

from iclab._series.whitening import Whitened
from iclab._series.windows import batches, equivalent_length, random_rows, real_windows
from iclab._support.randomness import stream

LONGEST = 4  # context lengths up to which the worth is traced
_SMALLEST_RIDGE = 1e-8  # without noise, lengths are those of the limit ρ → 0
# Numbers of tokens' coordinates spent on the main figures, the random rows, and each point of a curve.
_MAIN_CELLS, _RANDOM_CELLS, _CURVE_CELLS = 2**24, 2**21, 2**19


def _posterior_variances(x: np.ndarray, query: np.ndarray, ridge: float) -> np.ndarray:
    """Tr(P)/d and xᵀPx for the query, with P = ρ(XᵀX + ρI)⁻¹, from the smaller Gram matrix."""
    length, dim = x.shape[1:]
    gram = x.mT @ x if dim <= length else x @ x.mT
    inverse = np.linalg.inv(gram + ridge * np.eye(gram.shape[1]))
    far = (max(0, dim - length) + ridge * np.einsum("bii->b", inverse)) / dim
    seen = query if dim <= length else (x @ query[:, :, None])[:, :, 0]
    form = np.vecdot(seen, (inverse @ seen[:, :, None])[:, :, 0])
    return np.stack([far, ridge * form if dim <= length else np.vecdot(query, query) - form])


class WindowRegression:
    """Ridge with the Bayes penalty ρ, and the one-step estimator, on windows of one record."""

    def __init__(self, record: Whitened, length: int, noise_var: float, seed: int) -> None:
        self._record, self._length, self._noise_var = record, length, noise_var
        self.windows = real_windows(record.present, length, 1, self._count(_MAIN_CELLS, length, 128))
        self.longest = max(length, min(LONGEST * length, record.complete // 2))
        count = min(2048, self._count(_RANDOM_CELLS, length, 64))
        drawn = random_rows(record.present, self.longest + 1, count, stream(seed, "random rows"))
        self.ridge_error_with = cache(lambda rows: self.ridge_errors(drawn[:, : rows + 1])[0])

    def _count(self, cells: int, length: int, least: int) -> int:
        return max(least, cells // (length * max(4, self._record.dim)))

    def ridge_errors(self, windows: np.ndarray) -> tuple[float, float]:
        """With a far query, and with each window's last row as its query."""
        ridge = max(self._noise_var, _SMALLEST_RIDGE)
        errors = [_posterior_variances(x[:, :-1], x[:, -1], ridge) for x in batches(self._record, windows)]
        far, following = np.concatenate(errors, axis=1).mean(axis=1)
        return float(far), float(following)

    def ridge_length(self, error: float, length: int) -> float:
        rows = equivalent_length(error, self.ridge_error_with, length)
        # Below one row, the error runs up to the 1 of an empty context.
        return (1 - error) / (1 - self.ridge_error_with(1)) if math.isnan(rows) else rows

    def rough_ridge_length(self, length: int, stride: int) -> float:
        """From fewer windows, for a point of a curve."""
        count = min(1024, self._count(_CURVE_CELLS, length, 32))
        windows = real_windows(self._record.present, length, stride, count)
        return self.ridge_length(self.ridge_errors(windows)[0], length)

    def one_step_next_error(self) -> float:
        """For ŷ = g x_qᵀXᵀy with the next row as x_q, at the best step size g."""
        labels = matched = predictions = 0.0
        for tokens in batches(self._record, self.windows):
            x, query = tokens[:, :-1], tokens[:, -1]
            attention = x @ query[:, :, None]
            labels += np.square(query).sum()
            matched += np.square(attention).sum()
            predictions += np.square(x.mT @ attention).sum()
        explained = matched and matched**2 / (predictions + self._noise_var * matched)
        return max(0.0, float(labels - explained)) / len(self.windows)
