"""How the tokens of a prompt correlate: E[x_a x_bᵀ] = K_ab Σ/d.

Wherever a kernel is expected, its command-line text (`"exponential:4"`), a vector of correlations by
lag, or a joint correlation matrix serves as well.
"""

import abc
import math
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from iclab._support import checks
from iclab._support.errors import InputError
from iclab._support.matrices import ArrayValue, symmetric_matrix, weighted_terms

__all__ = [
    "AR1",
    "Constant",
    "Exponential",
    "Independent",
    "Kernel",
    "Lags",
    "Matrix",
    "Mixture",
    "PowerLaw",
]


class Kernel(abc.ABC):
    """A stationary kernel, K_ab = c(|a − b|). To add one, implement `evaluate`.

    Make it a dataclass, and a sweep can vary its fields as `kernel.FIELD`.

    >>> @dataclass(frozen=True)
    ... class Triangle(Kernel):
    ...     width: float
    ...
    ...     def evaluate(self, lags):
    ...         return np.maximum(0, 1 - lags / self.width)
    >>> Triangle(2).evaluate(np.arange(4.0))
    array([1. , 0.5, 0. , 0. ])
    """

    @abc.abstractmethod
    def evaluate(self, lags: np.ndarray) -> np.ndarray:
        """The correlation c at each of the lags 0, 1, 2, …, with c(0) = 1."""


@dataclass(frozen=True)
class Independent(Kernel):
    """c(t) = 0 for t > 0."""

    def evaluate(self, lags: np.ndarray) -> np.ndarray:
        return np.equal(lags, 0).astype(float)


@dataclass(frozen=True)
class Exponential(Kernel):
    """c(t) = exp(−t/ξ) with ξ = `length`. A length of 0 is independent."""

    length: float

    def __post_init__(self) -> None:
        object.__setattr__(self, "length", checks.number("the length", self.length, 0))

    def evaluate(self, lags: np.ndarray) -> np.ndarray:
        return (math.exp(-1 / self.length) if self.length else 0.0) ** np.asarray(lags)


@dataclass(frozen=True)
class AR1(Kernel):
    """c(t) = φᵗ with φ = `coefficient`, between −1 and 1."""

    coefficient: float

    def __post_init__(self) -> None:
        object.__setattr__(
            self,
            "coefficient",
            checks.number("the coefficient", self.coefficient, -1, 1),
        )

    def evaluate(self, lags: np.ndarray) -> np.ndarray:
        return self.coefficient ** np.asarray(lags)


@dataclass(frozen=True)
class PowerLaw(Kernel):
    """c(t) = (1 + t)^−γ with γ = `power`."""

    power: float

    def __post_init__(self) -> None:
        object.__setattr__(self, "power", checks.number("the power", self.power, 0))

    def evaluate(self, lags: np.ndarray) -> np.ndarray:
        return (1.0 + np.asarray(lags)) ** -self.power


@dataclass(frozen=True)
class Constant(Kernel):
    """c(t) = `correlation` at every lag t > 0."""

    correlation: float

    def __post_init__(self) -> None:
        object.__setattr__(
            self,
            "correlation",
            checks.number("the correlation", self.correlation, -1, 1),
        )

    def evaluate(self, lags: np.ndarray) -> np.ndarray:
        return np.where(np.equal(lags, 0), 1.0, self.correlation)


@dataclass(frozen=True, init=False)
class Mixture(Kernel):
    """c(t) = Σ_i p_i c_i(t), from pairs (kernel, p_i) whose weights sum to 1.

    >>> Mixture((Constant(1), 0.75), (Independent(), 0.25)).evaluate(np.arange(3.0))
    array([1.  , 0.75, 0.75])
    """

    terms: tuple[tuple[Kernel, float], ...]

    def __init__(self, *terms: tuple[Kernel, float]) -> None:
        object.__setattr__(self, "terms", weighted_terms(Kernel, terms))
        if abs((total := sum(weight for _, weight in self.terms)) - 1) > 1e-6:
            raise InputError(
                f"the weights of a mixture of kernels must sum to 1, and these sum to {total:g}: "
                "write it like exponential:4@0.9+independent@0.1"
            )

    def evaluate(self, lags: np.ndarray) -> np.ndarray:
        values = [kernel.evaluate(lags) for kernel, _ in self.terms]
        return np.average(values, axis=0, weights=[weight for _, weight in self.terms])


class Lags(ArrayValue, Kernel):
    """c(t) = `values[t]`, and 0 beyond the last value."""

    def __init__(self, values: ArrayLike) -> None:
        lags = checks.real_array("the list of lag correlations", values)
        if lags.ndim != 1:
            raise InputError(
                f"the lags have shape {lags.shape}: give one column, or use matrix:FILE for a matrix"
            )
        if abs(lags[0] - 1) > 1e-6:
            raise InputError(
                f"the correlation at lag 0 must be 1, not {lags[0]:g}: start at lag 0, "
                "and divide covariances by the variance"
            )
        if np.abs(lags).max() > 1 + 1e-6:
            lag = int(np.abs(lags).argmax())
            raise InputError(
                f"the kernel is not positive semi-definite: its correlation at lag {lag} is {lags[lag]:g}. "
                "Correlations lie between -1 and 1"
            )
        self._keep(np.trim_zeros(np.concatenate([[1.0], lags[1:].clip(-1, 1)]), "b"))

    def evaluate(self, lags: np.ndarray) -> np.ndarray:
        return np.append(self.values, 0.0)[
            np.minimum(lags, len(self.values)).astype(int)
        ]


class Matrix(ArrayValue):
    """Any joint correlation matrix of the ℓ context tokens and the query, which comes last.

    It is (ℓ+1)×(ℓ+1) with a unit diagonal. An independent query ignores the last row and column.
    """

    def __init__(self, values: ArrayLike) -> None:
        matrix = symmetric_matrix(
            "the kernel matrix", checks.real_array("the kernel matrix", values)
        )
        if np.abs(matrix.diagonal() - 1).max() > 1e-6:
            raise InputError(
                "the kernel matrix must have 1 on its diagonal: divide each row and column "
                "by its standard deviation"
            )
        np.fill_diagonal(matrix, 1.0)
        self._keep(matrix)
