"""This module forecasts each value of a correlated process from those before it.

The baselines use it to whiten correlated noise, and to forecast labels. The covariances
are those of docs/baselines.md.
"""

from collections.abc import Callable
from functools import cache
from typing import NamedTuple

import numpy as np

from iclab import kernels
from iclab._experiment.correlation import TokenCorrelation
from iclab._support import toeplitz
from iclab._support.errors import InputError
from iclab._support.memory import require_memory

# This allows for eight matrices of float64 at once.
_BYTES_PER_ENTRY = 64

# This share of the variance is added to the diagonal, so that a singular covariance
# still has a Cholesky factor.
_JITTER = 1e-13

# Whitening divides by the spread of the innovations, so it needs this much.
LEAST_SPREAD = 1e-3


def joint_matrix(correlation: TokenCorrelation, length: int) -> np.ndarray:
    """Return the correlations among `length` positions and the next one."""
    require_memory(
        _BYTES_PER_ENTRY * length**2,
        "the covariance of a prompt's labels",
        "shorten --context-length",
    )
    kernel = correlation.kernel
    if not isinstance(kernel, kernels.Matrix):
        lags = kernel.evaluate(np.arange(length + 1.0))
        return toeplitz.dense(lags, length + 1)
    if length > correlation.length:
        raise InputError(
            f"the kernel matrix covers {correlation.length} context tokens, and these "
            f"prompts have {length}: shorten them, or give the kernel by its lags"
        )
    return kernel.values[: length + 1, : length + 1]


class Innovations(NamedTuple):
    """This class holds the best linear forecast of each value from those before it.

    Attributes:
        forecasts: Row j holds the weights that forecast value j. The shape is [ℓ+1, ℓ].
        spreads: The standard deviation of the error of each of the first ℓ forecasts.
        unexplained: The variance of the error of each of the ℓ + 1 forecasts.
    """

    forecasts: np.ndarray
    spreads: np.ndarray
    unexplained: np.ndarray

    @classmethod
    def of(cls, joint: np.ndarray) -> "Innovations":
        """Return the forecasts for ℓ + 1 values with the covariance `joint`."""
        from scipy.linalg import solve_triangular

        root = _cholesky_factor(joint[:-1, :-1])
        inverse = solve_triangular(root, np.eye(len(root)), lower=True)
        gains = np.vstack([np.tril(root, -1), inverse @ joint[-1, :-1]])
        return cls(
            forecasts=gains @ inverse,
            spreads=root.diagonal(),
            unexplained=joint.diagonal() - np.vecdot(gains, gains),
        )

    def whitened(self, values: np.ndarray) -> np.ndarray:
        """Return `values[..., ℓ]` less their forecasts, scaled to variance 1."""
        return (values - values @ self.forecasts[:-1].T) / self.spreads


def innovations_by_length(
    correlation: TokenCorrelation,
) -> Callable[[int], Innovations]:
    """Return a function that gives the innovations of any length, and keeps them."""

    @cache
    def innovations(length: int) -> Innovations:
        return Innovations.of(joint_matrix(correlation, length))

    return innovations


def _cholesky_factor(covariance: np.ndarray) -> np.ndarray:
    """Return the lower factor of a covariance, which may be singular."""
    size = len(covariance)
    variance = covariance[0, 0]
    jitter = _JITTER * variance if variance else _JITTER
    try:
        return np.linalg.cholesky(covariance + jitter * np.eye(size))
    except np.linalg.LinAlgError:
        # A kernel need only be semi-definite within a tolerance.
        smallest = np.linalg.eigvalsh(covariance)[0]
        slack = 2 * abs(smallest) + jitter * size
        return np.linalg.cholesky(covariance + slack * np.eye(size))
