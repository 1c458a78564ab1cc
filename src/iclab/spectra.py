"""Covariances of the tasks (C) and of the features (Σ).

Wherever a covariance is expected, its command-line text (`"powerlaw:0.9"`), a vector of variances or a
full matrix serves as well.
"""

import abc
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from iclab._support import checks
from iclab._support.errors import InputError
from iclab._support.matrices import ArrayValue, symmetric_matrix, weighted_terms

__all__ = [
    "Explicit",
    "Isotropic",
    "Linear",
    "LowRank",
    "Mixture",
    "PowerLaw",
    "Spectrum",
    "Spike",
]


class Spectrum(abc.ABC):
    """A diagonal covariance in any dimension, scaled to trace d. To add one, implement `evaluate`.

    Make it a dataclass, and a sweep can vary its fields as `task_cov.FIELD`.

    >>> class Halving(Spectrum):
    ...     def evaluate(self, dim):
    ...         return 0.5 ** np.arange(dim)
    >>> Halving().variances(2).round(3)
    array([1.333, 0.667])
    """

    @abc.abstractmethod
    def evaluate(self, dim: int) -> np.ndarray:
        """The variance of each of the `dim` coordinates, up to a common factor."""

    def variances(self, dim: int) -> np.ndarray:
        """The diagonal of the covariance: `evaluate`, scaled to sum to `dim`."""
        name = f"the spectrum {type(self).__name__}"
        shape = checks.real_array(name, self.evaluate(dim))
        if shape.shape != (dim,) or shape.min() < 0 or shape.max() == 0:
            raise InputError(
                f"{name} must give {dim} variances, none negative and not all 0"
            )
        relative = shape / shape.max()
        return relative / relative.mean()


@dataclass(frozen=True)
class Isotropic(Spectrum):
    """The identity."""

    def evaluate(self, dim: int) -> np.ndarray:
        return np.ones(dim)


@dataclass(frozen=True)
class PowerLaw(Spectrum):
    """Variances ∝ j^−p for j = 1 … d, with p = `power`."""

    power: float

    def __post_init__(self) -> None:
        object.__setattr__(
            self, "power", checks.number("the spectrum's power", self.power, -50, 50)
        )

    def evaluate(self, dim: int) -> np.ndarray:
        return np.arange(1.0, dim + 1) ** -self.power


@dataclass(frozen=True)
class Linear(Spectrum):
    """Variances ∝ d, d − 1, … 1."""

    def evaluate(self, dim: int) -> np.ndarray:
        return np.arange(dim, 0.0, -1)


@dataclass(frozen=True)
class LowRank(Spectrum):
    """Equal variances on the first `rank` coordinates, and 0 on the rest."""

    rank: int

    def __post_init__(self) -> None:
        object.__setattr__(
            self, "rank", checks.integer("the spectrum's rank", self.rank)
        )

    def evaluate(self, dim: int) -> np.ndarray:
        if self.rank > dim:
            raise InputError(
                f"the rank {self.rank} exceeds the dimension {dim}: lower it or raise --dim"
            )
        return (np.arange(dim) < self.rank).astype(float)


@dataclass(frozen=True)
class Spike(Spectrum):
    """All the variance on one coordinate, `direction`, counted from 1."""

    direction: int

    def __post_init__(self) -> None:
        object.__setattr__(
            self, "direction", checks.integer("the spike's direction", self.direction)
        )

    def evaluate(self, dim: int) -> np.ndarray:
        if self.direction > dim:
            raise InputError(
                f"the direction {self.direction} exceeds the dimension {dim}: lower it or raise --dim"
            )
        return (np.arange(1, dim + 1) == self.direction).astype(float)


@dataclass(frozen=True, init=False)
class Mixture(Spectrum):
    """Σ_i p_i C_i, from pairs (spectrum, p_i). Its trace is d Σ_i p_i, so one pair scales a spectrum.

    >>> Mixture((Isotropic(), 9)).variances(2)
    array([9., 9.])
    """

    terms: tuple[tuple[Spectrum, float], ...]

    def __init__(self, *terms: tuple[Spectrum, float]) -> None:
        object.__setattr__(self, "terms", weighted_terms(Spectrum, terms))
        if (
            total := sum(weight for _, weight in self.terms)
        ) and not 1e-12 <= total <= 1e12:
            raise InputError(
                f"the covariance's weights sum to {total:g}: keep that between 1e-12 and 1e12"
            )

    def evaluate(self, dim: int) -> np.ndarray:
        return np.sum(
            [weight * spectrum.variances(dim) for spectrum, weight in self.terms],
            axis=0,
        )

    def variances(self, dim: int) -> np.ndarray:
        """The diagonal of the covariance, which is not scaled again."""
        return self.evaluate(dim)


class Explicit(ArrayValue):
    """A vector of variances or a full covariance matrix, taken as it is, without scaling."""

    def __init__(self, values: ArrayLike) -> None:
        array = checks.real_array("the covariance", values)
        if (largest := np.abs(array).max()) and not 1e-12 <= largest <= 1e12:
            raise InputError(
                f"the covariance's largest entry is {largest:g}: rescale it to between 1e-12 and 1e12"
            )
        if array.ndim != 1:
            array = symmetric_matrix("the covariance", array)
            if np.count_nonzero(array) == np.count_nonzero(array.diagonal()):
                array = array.diagonal()
        self._keep(array)
