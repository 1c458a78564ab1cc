"""Compute the arrays of a kernel at one context length, and their summaries.

With ℓ context tokens, K is their ℓ×ℓ correlation matrix. The coupling k is the vector
of their correlations with the query. docs/notation.md defines the summaries, and "How
it is computed, and what it costs" in docs/mathematics.md says which are exact.
"""

from functools import cached_property, lru_cache
from typing import NamedTuple

import numpy as np

from iclab import kernels
from iclab._experiment.spelling import AnyKernel
from iclab._support import toeplitz
from iclab._support.errors import InputError
from iclab._support.matrices import MAX_ROUNDING_SHIFT, TOO_ROUNDED, check_semidefinite
from iclab._support.rounding import rounding_errors

_NEGLIGIBLE = 1e-17  # Beside c(0) = 1, a smaller correlation is lost in float64.

_GEOMETRIC_KERNELS = (kernels.Independent, kernels.Exponential, kernels.AR1)
_ALWAYS_SEMIDEFINITE = (*_GEOMETRIC_KERNELS, kernels.PowerLaw)

_CACHED_KERNELS = 4096  # This is enough for all the cells of a large sweep.


class KernelMoments(NamedTuple):
    """This class holds k0 = k·k, k1 = kᵀKk, and kp = Tr(K^p)/ℓ for p = 2, 3 and 4."""

    length: int
    k0: float
    k1: float
    k2: float
    k3: float
    k4: float

    @property
    def concentration(self) -> float:
        """Tr(K⁴)/Tr(K²)², which is small where the asymptotic theory holds."""
        return self.k4 / (self.length * self.k2**2)


class TokenCorrelation(NamedTuple):
    """This class is a built-in kernel at one context length.

    `correlated_query` says whether the query continues the context.
    """

    kernel: AnyKernel
    length: int
    correlated_query: bool

    def arrays(self) -> "StationaryArrays | MatrixArrays":
        """Return K and k, in the most compact form that the kernel allows."""
        if isinstance(self.kernel, kernels.Matrix):
            return MatrixArrays(self.kernel.values, self.correlated_query)
        return StationaryArrays(self.kernel, self.length, self.correlated_query)

    def moments(self) -> KernelMoments:
        """Return the summaries of K and k."""
        return _moments(self)

    def check(self) -> None:
        """Refuse a kernel of the wrong size, or one that no tokens can have."""
        if not isinstance(self.kernel, _ALWAYS_SEMIDEFINITE):
            _check(self)


class StationaryArrays:
    """This class holds K and k for a kernel that depends only on the lag.

    Attributes:
        lags: The correlations c(0) … c(ℓ), cut after the last that is not negligible.
        ar1_coefficient: The φ with c(t) = φᵗ, if the kernel has that form.
        is_white: Whether all the tokens are uncorrelated.
    """

    def __init__(
        self, kernel: kernels.Kernel, length: int, correlated_query: bool
    ) -> None:
        self.length = length
        self.correlated_query = correlated_query
        self.ar1_coefficient: float | None = None
        last_lag = length
        if isinstance(kernel, _GEOMETRIC_KERNELS):
            self.ar1_coefficient = float(kernel.evaluate(np.ones(1))[0])
            decay = max(abs(self.ar1_coefficient), _NEGLIGIBLE)
            if decay < 1:
                last_lag = min(length, int(np.log(_NEGLIGIBLE) / np.log(decay)))
        elif isinstance(kernel, kernels.Lags):
            last_lag = min(length, len(kernel.values))

        lags = kernel.evaluate(np.arange(last_lag + 1.0))
        last_kept = np.flatnonzero(np.abs(lags) > _NEGLIGIBLE)[-1]
        self.lags = lags[: last_kept + 1]
        self.is_white = len(self.lags) == 1

    @cached_property
    def coupling(self) -> np.ndarray:
        """The vector k, which is c(ℓ), …, c(1) for a correlated query."""
        if not self.correlated_query:
            return np.zeros(self.length)
        return toeplitz.padded(self.lags, self.length + 1)[:0:-1]

    def context(self) -> np.ndarray:
        """Return the matrix K."""
        return toeplitz.dense(self.lags, self.length)

    def low_moments(self) -> tuple[float, float, float]:
        """Return k0, k1 and k2, which cost less than the others."""
        k2 = toeplitz.trace_of_square(self.lags, self.length) / self.length
        if self.is_white or not self.correlated_query:
            return 0.0, 0.0, k2
        # This is the nonzero end of k, reversed, which leaves kᵀKk as it is.
        nearest = self.lags[1:]
        k0 = float(nearest @ nearest)
        k1 = float(nearest @ toeplitz.multiply(self.lags, nearest))
        return k0, max(0.0, k1), k2

    def high_moments(self) -> tuple[float, float]:
        """Return the kernel's moments k3 = Tr(K³)/ℓ and k4 = Tr(K⁴)/ℓ."""
        k3 = toeplitz.trace_of_cube(self.lags, self.length) / self.length
        k4 = toeplitz.trace_of_fourth_power(self.lags, self.length) / self.length
        return k3, k4


class MatrixArrays:
    """This class holds K and k for a joint matrix of the context and the query."""

    def __init__(self, joint: np.ndarray, correlated_query: bool) -> None:
        self.length = len(joint) - 1
        self._context = joint[:-1, :-1]
        self.coupling: np.ndarray = np.zeros(self.length)
        if correlated_query:
            self.coupling = joint[-1, :-1].copy()
        is_diagonal = np.count_nonzero(self._context) == self.length
        self.is_white = is_diagonal and not self.coupling.any()

    def context(self) -> np.ndarray:
        """Return the matrix K."""
        return self._context

    def low_moments(self) -> tuple[float, float, float]:
        """Return k0, k1 and k2, which cost less than the others."""
        k0 = float(self.coupling @ self.coupling)
        k1 = float(self.coupling @ self._context @ self.coupling)
        k2 = float(np.square(self._context).sum()) / self.length
        return k0, max(0.0, k1), k2

    def high_moments(self) -> tuple[float, float]:
        """Return the kernel's moments k3 = Tr(K³)/ℓ and k4 = Tr(K⁴)/ℓ."""
        # K is symmetric, and the transpose lets NumPy use its symmetric product.
        square = self._context @ self._context.T
        k3 = float((square * self._context).sum()) / self.length
        k4 = float((square**2).sum()) / self.length
        return k3, k4


@lru_cache(maxsize=_CACHED_KERNELS)
def _moments(tokens: TokenCorrelation) -> KernelMoments:
    arrays = tokens.arrays()
    k0, k1, k2 = arrays.low_moments()
    k3, k4 = arrays.high_moments()
    return KernelMoments(length=tokens.length, k0=k0, k1=k1, k2=k2, k3=k3, k4=k4)


@lru_cache(maxsize=_CACHED_KERNELS)
def _check(tokens: TokenCorrelation) -> None:
    # `size` counts the tokens that the kernel ties together.
    size = tokens.length + 1 if tokens.correlated_query else tokens.length
    if isinstance(tokens.kernel, kernels.Matrix):
        _check_matrix(tokens.kernel.values, tokens.length, size)
    else:
        _check_stationary(tokens.kernel, tokens.length, size)


def _check_matrix(joint: np.ndarray, length: int, size: int) -> None:
    rows = len(joint)
    if rows != length + 1:
        raise InputError(
            f"the kernel matrix has {rows} rows, for {rows - 1} context tokens and "
            f"the query, but the context length is {length}: "
            f"set --context-length {rows - 1} or give another"
        )
    matrix = joint[:size, :size]
    check_semidefinite("the kernel matrix", matrix, np.linalg.eigvalsh(matrix))


def _check_stationary(kernel: kernels.Kernel, length: int, size: int) -> None:
    """Refuse a stationary kernel unless `size` tokens can have it."""
    lags = StationaryArrays(kernel, length, correlated_query=True).lags
    is_valid = toeplitz.is_semidefinite(lags, size)
    if not is_valid and isinstance(kernel, kernels.Lags):
        is_valid = _is_semidefinite_but_for_rounding(lags, size)
    if is_valid is None:
        raise InputError(
            "cannot verify that the kernel is positive semi-definite beyond "
            f"{toeplitz.MAX_SCHUR_SIZE - 1:,} tokens: shorten --context-length, "
            "or let the correlations decay to 0 sooner"
        )
    if not is_valid:
        raise InputError(
            f"the kernel is not positive semi-definite over {size} tokens, so no "
            "tokens can have it: weaken the correlations, taper them smoothly to 0, "
            "or shorten --context-length"
        )


def _is_semidefinite_but_for_rounding(lags: np.ndarray, size: int) -> bool | None:
    """Repeat `toeplitz.is_semidefinite`, and forgive what the lags' rounding explains.

    Lags that only the worst rounding could explain are refused with that remedy.
    """
    # The first lag that was left out may have been rounded to 0. Lag 0 is exact.
    given = toeplitz.padded(lags, min(size, len(lags) + 1))
    errors = rounding_errors(given, 1.0)[1:]
    # The errors move the spectrum by a sum of cosines. That is never more than twice
    # their sum, and seldom more than four times their norm.
    worst_shift = 2 * errors.sum()
    likely_shift = min(worst_shift, 4 * float(np.linalg.norm(errors)))

    allowance = min(likely_shift, MAX_ROUNDING_SHIFT)
    is_valid = toeplitz.is_semidefinite(lags, size, allowance)
    if is_valid is not False:
        return is_valid
    if toeplitz.is_semidefinite(lags, size, worst_shift) is False:
        return False
    raise InputError(
        f"the kernel is not positive semi-definite over {size} tokens. {TOO_ROUNDED}"
    )
