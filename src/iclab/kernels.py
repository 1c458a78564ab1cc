"""A kernel says how the tokens of a prompt correlate: E[x_a x_bᵀ] = K_ab Σ/d.

Most kernels give the correlation c(t) of two tokens that lie t positions apart, which
is called their lag. Wherever a kernel is expected, its text on the command line
(`"exponential:4"`), a vector of correlations by lag, or a joint correlation matrix
serves as well.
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

# A number that must be 1 may miss it by this much, as it does after float32.
_UNIT_TOLERANCE = 1e-6


class Kernel(abc.ABC):
    """This is the base of the stationary kernels, for which K_ab = c(|a − b|).

    To add one, implement `evaluate`. Make it a dataclass, and a sweep can vary its
    fields as `kernel.FIELD`.

    >>> from dataclasses import dataclass
    >>> import numpy as np
    >>> import iclab
    >>> @dataclass(frozen=True)
    ... class Triangle(iclab.kernels.Kernel):
    ...     width: float
    ...
    ...     def evaluate(self, lags):
    ...         return np.maximum(0, 1 - lags / self.width)
    >>> Triangle(2).evaluate(np.arange(4.0))
    array([1. , 0.5, 0. , 0. ])
    """

    @abc.abstractmethod
    def evaluate(self, lags: np.ndarray) -> np.ndarray:
        """Return the correlation c at each of the lags 0, 1, 2, …, with c(0) = 1."""


@dataclass(frozen=True)
class Independent(Kernel):
    """The tokens are independent, so c(t) = 0 for t > 0."""

    def evaluate(self, lags: np.ndarray) -> np.ndarray:
        return np.equal(lags, 0).astype(float)


@dataclass(frozen=True)
class Exponential(Kernel):
    """The correlation is c(t) = exp(−t/ξ), with ξ = `length`.

    A length of 0 makes the tokens independent.
    """

    length: float

    def __post_init__(self) -> None:
        object.__setattr__(self, "length", checks.number("the length", self.length, 0))

    def evaluate(self, lags: np.ndarray) -> np.ndarray:
        decay = math.exp(-1 / self.length) if self.length > 0 else 0.0
        return decay ** np.asarray(lags)


@dataclass(frozen=True)
class AR1(Kernel):
    """The correlation is c(t) = φᵗ, with φ = `coefficient` between −1 and 1."""

    coefficient: float

    def __post_init__(self) -> None:
        coefficient = checks.number("the coefficient", self.coefficient, -1, 1)
        object.__setattr__(self, "coefficient", coefficient)

    def evaluate(self, lags: np.ndarray) -> np.ndarray:
        return self.coefficient ** np.asarray(lags)


@dataclass(frozen=True)
class PowerLaw(Kernel):
    """The correlation is c(t) = (1 + t)^−γ, with γ = `power`."""

    power: float

    def __post_init__(self) -> None:
        object.__setattr__(self, "power", checks.number("the power", self.power, 0))

    def evaluate(self, lags: np.ndarray) -> np.ndarray:
        return (1.0 + np.asarray(lags)) ** -self.power


@dataclass(frozen=True)
class Constant(Kernel):
    """Any two tokens have the same `correlation`, however far apart they are."""

    correlation: float

    def __post_init__(self) -> None:
        correlation = checks.number("the correlation", self.correlation, -1, 1)
        object.__setattr__(self, "correlation", correlation)

    def evaluate(self, lags: np.ndarray) -> np.ndarray:
        return np.where(np.equal(lags, 0), 1.0, self.correlation)


@dataclass(frozen=True, init=False)
class Mixture(Kernel):
    """The correlation is a weighted average of kernels, c(t) = Σ_i p_i c_i(t).

    The arguments are pairs of a kernel and its weight p_i. The weights must sum to 1.
    Every prompt has this one kernel. With `mix={...}`, each draws its own.

    >>> import numpy as np
    >>> import iclab
    >>> shared = (iclab.kernels.Constant(1), 0.75)
    >>> own = (iclab.kernels.Independent(), 0.25)
    >>> iclab.kernels.Mixture(shared, own).evaluate(np.arange(3.0))
    array([1.  , 0.75, 0.75])
    """

    terms: tuple[tuple[Kernel, float], ...]

    def __init__(self, *terms: tuple[Kernel, float]) -> None:
        object.__setattr__(self, "terms", weighted_terms(Kernel, terms))
        _check_total_weight(sum(weight for _, weight in self.terms))

    def evaluate(self, lags: np.ndarray) -> np.ndarray:
        values = [kernel.evaluate(lags) for kernel, _ in self.terms]
        weights = [weight for _, weight in self.terms]
        return np.average(values, axis=0, weights=weights)


def _check_total_weight(total: float) -> None:
    if abs(total - 1) > _UNIT_TOLERANCE:
        raise InputError(
            "the weights of a mixture of kernels must sum to 1, and these sum to "
            f"{total:g}: write it like exponential:4@0.9+independent@0.1"
        )


class Lags(ArrayValue, Kernel):
    """The correlation is c(t) = `values[t]`, and 0 beyond the last value."""

    def __init__(self, values: ArrayLike) -> None:
        correlations = checks.real_array("the list of lag correlations", values)
        if correlations.ndim != 1:
            raise InputError(
                f"the lags have shape {correlations.shape}: "
                "give one column, or use matrix:FILE for a matrix"
            )
        if abs(correlations[0] - 1) > _UNIT_TOLERANCE:
            raise InputError(
                f"the correlation at lag 0 must be 1, not {correlations[0]:g}: "
                "start at lag 0, and divide covariances by the variance"
            )
        strongest = int(np.abs(correlations).argmax())
        if abs(correlations[strongest]) > 1 + _UNIT_TOLERANCE:
            raise InputError(
                "the kernel is not positive semi-definite: its correlation at lag "
                f"{strongest} is {correlations[strongest]:g}. "
                "Correlations lie between -1 and 1"
            )
        exact = np.concatenate([[1.0], correlations[1:].clip(-1, 1)])
        self._keep(np.trim_zeros(exact, "b"))

    def evaluate(self, lags: np.ndarray) -> np.ndarray:
        ending_in_zero = np.append(self.values, 0.0)
        indices = np.minimum(lags, len(self.values)).astype(int)
        return ending_in_zero[indices]


class Matrix(ArrayValue):
    """This is any joint correlation matrix of the ℓ context tokens and the query.

    It is (ℓ+1)×(ℓ+1) with a unit diagonal, and the query comes last. An independent
    query ignores the last row and column.
    """

    def __init__(self, values: ArrayLike) -> None:
        array = checks.real_array("the kernel matrix", values)
        matrix = symmetric_matrix("the kernel matrix", array)
        if np.abs(matrix.diagonal() - 1).max() > _UNIT_TOLERANCE:
            raise InputError(
                "the kernel matrix must have 1 on its diagonal: "
                "divide each row and column by its standard deviation"
            )
        np.fill_diagonal(matrix, 1.0)
        self._keep(matrix)
