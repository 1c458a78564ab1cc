"""This module finds what a window is worth from the record's moments at each lag.

It computes the law's length and the one-step length, with its interval, as the section
"Method" of docs/worth.md defines them. A window has ℓ rows (`length`), the record has
T complete rows z of d columns, and the label noise has the variance ρ (`noise_var`).
"""

import math
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from iclab._series.diagnose.whitening import Whitened, whiten
from iclab._series.lagsums import pair_counts, products, squared_products
from iclab._support.progress import Advance

# A record is short with fewer windows, or fewer independent rows for each column.
FEWEST_WINDOWS = 4
FEWEST_ROWS_A_COLUMN = 30

# The record is cut into this many blocks, for the law and for the jackknife.
_BLOCKS = 10
# This is the 97.5% quantile of Student's t with `_BLOCKS` − 1 degrees of freedom.
_STUDENT_QUANTILE = 2.2622
# With fewer independent rows for each column, not even the bias can be measured.
_FEWEST_FOR_A_LOWER_END = 10
# The jackknife finds only the first order of the bias, so more is allowed for.
_BIAS_MARGIN = 1.5
# This keeps a logarithm finite where windows are more even than random rows.
_SMALLEST_K2 = 0.01
# If E|z|⁴ − d is smaller, then z is ±1 up to the rounding of float32.
_SMALLEST_EXCESS = 1e-4


def rows_a_column(record: Whitened, k2: float) -> float:
    """Return T/(d k2), the independent rows that there are to whiten each column."""
    return record.complete / (record.dim * k2)


def is_short(record: Whitened, length: int, k2: float) -> bool:
    """Return whether the record is short for the window, or for its width."""
    has_few_windows = record.complete < FEWEST_WINDOWS * length
    return has_few_windows or rows_a_column(record, k2) < FEWEST_ROWS_A_COLUMN


class Law(NamedTuple):
    """This class holds the correlations c(t), from which the law gives a length.

    Attributes:
        correlations: c(t) = E[z_a · z_(a+t)]/d, at each lag t from 0.
        squares: An estimate of c(t)² without the bias of squaring.
        unmeasured: The lags that too few pairs of rows measure. They are interpolated.
    """

    correlations: np.ndarray
    squares: np.ndarray
    unmeasured: np.ndarray

    @classmethod
    def measure(cls, record: Whitened, reach: int) -> "Law":
        """Measure a record at the lags 0 to `reach`."""
        block_sums = []
        block_counts = []
        for start, stop in pairwise(record.block_edges(_BLOCKS)):
            block_sums.append(products(record.z, reach, start, stop) / record.dim)
            block_counts.append(pair_counts(record.present, reach, start, stop))
        sums = np.array(block_sums)
        counts = np.array(block_counts)
        correlations = _mean_by_lag(sums.sum(axis=0), counts.sum(axis=0))
        # The errors of different blocks are nearly independent, so that their products
        # estimate the square without bias.
        crossed_counts = _products_of_different(counts)
        squares = _mean_by_lag(_products_of_different(sums), crossed_counts)
        return cls(
            correlations=correlations.clip(-1, 1),
            squares=squares.clip(max=1),
            unmeasured=np.flatnonzero(crossed_counts <= 0),
        )

    def k2(self, length: int, stride: int = 1) -> float:
        """Return k2 = Σ_(|t|<ℓ) (1 − |t|/ℓ) c(t)², for rows that lie `stride` apart.

        No kernel has k2 below 1, so an estimate below that is sampling error.
        """
        return max(1.0, _window_sum(self.squares, length, stride))

    def length(self, length: int, noise_var: float, stride: int = 1) -> float:
        """Return the law's length, ℓ(1 + ρ)/(k2 + ρ)."""
        return length * (1 + noise_var) / (self.k2(length, stride) + noise_var)


class FourthMoments(NamedTuple):
    """This class holds the moments that fix the error of the one-step estimator.

    Attributes:
        kernel: (E(z_a · z_(a+t))² − d)/(E|z|⁴ − d), at each lag t from 0.
        spread: (E|z|⁴ − d)/d².
        dim: d.
        rows: T.
    """

    kernel: np.ndarray
    spread: float
    dim: int
    rows: int

    @classmethod
    def measure(cls, record: Whitened, reach: int) -> "FourthMoments":
        """Measure a record at the lags 0 to `reach`."""
        dim = record.dim
        sums = squared_products(record.z, reach)
        excess = _mean_by_lag(sums, pair_counts(record.present, reach)) - dim
        if excess[0] < _SMALLEST_EXCESS:
            # Every window has exactly the record's variance, as random rows do.
            kernel = np.zeros(reach + 1)
            kernel[0] = 1
            return cls(kernel=kernel, spread=0.0, dim=dim, rows=record.complete)
        spread = float(excess[0]) / dim**2
        kernel = excess / excess[0]
        return cls(kernel=kernel, spread=spread, dim=dim, rows=record.complete)

    def k2(self, length: int, stride: int = 1) -> float:
        """Return the law's sum k2, with `kernel` in place of c(t)².

        Dividing by 1 − ℓ/T undoes what whitening with the same rows takes away. The
        most is ℓ, which ℓ copies of one row would give.
        """
        estimate = _window_sum(self.kernel, length, stride) / (1 - length / self.rows)
        return min(max(_SMALLEST_K2, estimate), float(length))

    def length(self, length: int, noise_var: float, stride: int = 1) -> float:
        """Return the one-step length, which can exceed ℓ.

        So many random rows give the one-step estimate the same variance as a window.
        """
        if self.spread == 0:
            return float(length)
        of_window = self.k2(length, stride) * self.spread + noise_var
        return length * (self.spread + noise_var) / of_window

    def excess_error(self, length: int, noise_var: float, k2: float) -> float:
        """Return the error beyond the noise, for a far query and the best step size."""
        variance = self.dim * (k2 * self.spread + noise_var) / length
        return variance / (1 + variance)


def one_step_length_of(
    values: np.ndarray, present: np.ndarray, length: int, noise_var: float
) -> float:
    """Return the one-step length of the present rows alone, which are whitened anew.

    The result is NaN if those rows do not vary.
    """
    part = whiten(values, present)
    if part.dim == 0:
        return math.nan
    return FourthMoments.measure(part, length - 1).length(length, noise_var)


def one_step_interval(
    record: Whitened,
    whole: FourthMoments,
    k2: float,
    length: int,
    noise_var: float,
    advance: Advance,
) -> tuple[float, float]:
    """Return the one-step length's 95% interval, which is cut at 1 but not at ℓ.

    It comes from a jackknife of the logarithm. `whole` holds the moments of the whole
    record, and `k2` is the law's. `advance` is called with shares that add up to 1.
    """
    logs = []
    for start, stop in pairwise(record.block_edges(_BLOCKS)):
        present = record.present.copy()
        present[start:stop] = False
        logs.append(math.log(one_step_length_of(record.z, present, length, noise_var)))
        advance(1 / _BLOCKS)
    stderr = math.sqrt((_BLOCKS - 1) * np.var(logs))
    if math.isnan(stderr):
        return 1.0, math.inf

    estimate = whole.length(length, noise_var)
    margin = _STUDENT_QUANTILE * stderr
    high = estimate * math.exp(margin)
    if rows_a_column(record, k2) < _FEWEST_FOR_A_LOWER_END:
        return 1.0, high
    # Whitening with the same rows flatters a short record, so the lower end also allows
    # for that bias.
    bias = (_BLOCKS - 1) * (float(np.mean(logs)) - math.log(estimate))
    low = estimate * math.exp(-margin - _BIAS_MARGIN * max(0.0, bias))
    return max(1.0, low), high


def _mean_by_lag(sums: np.ndarray, counts: np.ndarray) -> np.ndarray:
    """Return each lag's sum over its count. A lag without pairs is interpolated."""
    measured = np.flatnonzero(counts > 0)
    means = sums[measured] / counts[measured]
    return np.interp(np.arange(len(sums)), measured, means)


def _products_of_different(by_block: np.ndarray) -> np.ndarray:
    """Return the sum of the products of all ordered pairs of different blocks."""
    return by_block.sum(axis=0) ** 2 - (by_block**2).sum(axis=0)


def _window_sum(by_lag: np.ndarray, length: int, stride: int) -> float:
    """Return Σ_(|t|<ℓ) (1 − |t|/ℓ) f(stride · t), where f is `by_lag` and f(0) = 1."""
    weights = 1 - np.arange(1, length) / length
    return 1 + 2 * float(weights @ by_lag[stride : length * stride : stride])
