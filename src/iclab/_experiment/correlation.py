"""A kernel at a given context length: the matrix K, the query's coupling k, and their summaries."""

from functools import cached_property, lru_cache
from typing import NamedTuple

import numpy as np

from iclab import kernels
from iclab._experiment.spelling import AnyKernel
from iclab._support import toeplitz
from iclab._support.errors import InputError
from iclab._support.matrices import (
    HARMLESS,
    TOO_ROUNDED,
    check_semidefinite,
    rounding_errors,
)

_NEGLIGIBLE = 1e-17


class KernelMoments(NamedTuple):
    """k0 = k·k, k1 = kᵀKk, and kp = Tr(K^p)/ℓ for p = 2, 3, 4."""

    length: int
    k0: float
    k1: float
    k2: float
    k3: float
    k4: float

    @property
    def concentration(self) -> float:
        """Tr(K⁴)/Tr(K²)²: small where the asymptotic theory holds."""
        return self.k4 / (self.length * self.k2**2)


class TokenCorrelation(NamedTuple):
    """A built-in kernel, a context length, and whether the query continues the context."""

    kernel: AnyKernel
    length: int
    correlated_query: bool

    def arrays(self) -> "StationaryArrays | MatrixArrays":
        if isinstance(self.kernel, kernels.Matrix):
            return MatrixArrays(self.kernel.values, self.correlated_query)
        return StationaryArrays(self.kernel, self.length, self.correlated_query)

    def moments(self) -> KernelMoments:
        return _moments(self)

    def check(self) -> None:
        """Refuse a kernel of the wrong size, or one that no tokens can have."""
        if not isinstance(
            self.kernel,
            kernels.Independent | kernels.Exponential | kernels.AR1 | kernels.PowerLaw,
        ):
            _check(self)


class StationaryArrays:
    """`lags` holds c(0) … c(ℓ), cut after the last that is not negligible."""

    def __init__(
        self, kernel: kernels.Kernel, length: int, correlated_query: bool
    ) -> None:
        self.length, self.correlated_query = length, correlated_query
        self.ar1_coefficient: float | None = None
        reach = length
        if isinstance(kernel, kernels.Independent | kernels.Exponential | kernels.AR1):
            self.ar1_coefficient = float(kernel.evaluate(np.ones(1))[0])
            if (size := abs(self.ar1_coefficient)) < 1:
                reach = min(
                    length, int(np.log(_NEGLIGIBLE) / np.log(max(size, _NEGLIGIBLE)))
                )
        elif isinstance(kernel, kernels.Lags):
            reach = min(length, len(kernel.values))
        lags = kernel.evaluate(np.arange(reach + 1.0))
        self.lags = lags[: np.flatnonzero(np.abs(lags) > _NEGLIGIBLE)[-1] + 1]
        self.is_white = len(self.lags) == 1

    @cached_property
    def coupling(self) -> np.ndarray:
        if not self.correlated_query:
            return np.zeros(self.length)
        return toeplitz.padded(self.lags, self.length + 1)[:0:-1]

    def context(self) -> np.ndarray:
        return toeplitz.dense(self.lags, self.length)

    def low_moments(self) -> tuple[float, float, float]:
        """k0, k1 and k2, which cost less than the rest."""
        k2 = toeplitz.trace_of_square(self.lags, self.length) / self.length
        if self.is_white or not self.correlated_query:
            return 0.0, 0.0, k2
        near = self.lags[
            1:
        ]  # the nonzero end of k, reversed, which leaves kᵀKk as it is
        return (
            float(near @ near),
            max(0.0, float(near @ toeplitz.multiply(self.lags, near))),
            k2,
        )

    def high_moments(self) -> tuple[float, float]:
        cube = toeplitz.trace_of_cube(self.lags, self.length)
        return cube / self.length, toeplitz.trace_of_fourth_power(
            self.lags, self.length
        ) / self.length


class MatrixArrays:
    """The same for a joint matrix."""

    def __init__(self, joint: np.ndarray, correlated_query: bool) -> None:
        self.length = len(joint) - 1
        self._context = joint[:-1, :-1]
        self.coupling = joint[-1, :-1] * correlated_query
        self.is_white = (
            np.count_nonzero(self._context) == self.length and not self.coupling.any()
        )

    def context(self) -> np.ndarray:
        return self._context

    def low_moments(self) -> tuple[float, float, float]:
        k, matrix = self.coupling, self._context
        return (
            float(k @ k),
            max(0.0, float(k @ matrix @ k)),
            float(np.square(matrix).sum()) / self.length,
        )

    def high_moments(self) -> tuple[float, float]:
        square = self._context @ self._context.T
        return float((square * self._context).sum()) / self.length, float(
            (square**2).sum()
        ) / self.length


@lru_cache(maxsize=4096)
def _moments(tokens: TokenCorrelation) -> KernelMoments:
    arrays = tokens.arrays()
    return KernelMoments(tokens.length, *arrays.low_moments(), *arrays.high_moments())


@lru_cache(maxsize=4096)
def _check(tokens: TokenCorrelation) -> None:
    kernel, size = tokens.kernel, tokens.length + tokens.correlated_query
    if isinstance(kernel, kernels.Matrix):
        if (rows := len(kernel.values)) != tokens.length + 1:
            raise InputError(
                f"the kernel matrix has {rows} rows, for {rows - 1} context tokens and the query, "
                f"but the context length is {tokens.length}: set --context-length {rows - 1} or give another"
            )
        eigenvalues = np.linalg.eigvalsh(matrix := kernel.values[:size, :size])
        check_semidefinite("the kernel matrix", matrix, eigenvalues)
        return
    lags = StationaryArrays(kernel, tokens.length, True).lags
    verdict = toeplitz.is_semidefinite(lags, size)
    if not verdict and isinstance(kernel, kernels.Lags):
        # Rounding moves the spectrum by a sum of cosines, seldom beyond four times their norm.
        errors = rounding_errors(toeplitz.padded(lags, min(size, len(lags) + 1)), 1.0)[
            1:
        ]
        allowance = min(2 * errors.sum(), 4 * float(np.linalg.norm(errors)))
        verdict = toeplitz.is_semidefinite(lags, size, min(allowance, HARMLESS))
        if (
            verdict is False
            and toeplitz.is_semidefinite(lags, size, 2 * errors.sum()) is not False
        ):
            raise InputError(
                f"the kernel is not positive semi-definite over {size} tokens. {TOO_ROUNDED}"
            )
    if verdict is None:
        raise InputError(
            f"cannot verify that the kernel is positive semi-definite beyond {toeplitz.MAX_SCHUR_SIZE - 1:,} "
            "tokens: shorten --context-length, or let the correlations decay to 0 sooner"
        )
    if not verdict:
        raise InputError(
            f"the kernel is not positive semi-definite over {size} tokens, so no tokens can have it: "
            "weaken the correlations, taper them smoothly to 0, or shorten --context-length"
        )
