"""These are the covariances of the tasks (C) and of the features (Σ).

Wherever a covariance is expected, its text on the command line (`"powerlaw:0.9"`), a
vector of variances or a full matrix serves as well.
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

# Up to this power, j^±p stays within float64 in the largest dimension, 10⁶.
_MAX_POWER = 50


class Spectrum(abc.ABC):
    """This is the base of the diagonal covariances that exist in any dimension d.

    A spectrum is scaled to the trace d. To add one, implement `evaluate`. Make it a
    dataclass, and a sweep can vary its fields as `task_cov.FIELD`.

    >>> import numpy as np
    >>> import iclab
    >>> class Halving(iclab.spectra.Spectrum):
    ...     def evaluate(self, dim):
    ...         return 0.5 ** np.arange(dim)
    >>> Halving().variances(2).round(3)
    array([1.333, 0.667])
    """

    @abc.abstractmethod
    def evaluate(self, dim: int) -> np.ndarray:
        """Return the variance of each of `dim` coordinates, up to a common factor."""

    def variances(self, dim: int) -> np.ndarray:
        """Return the covariance's diagonal, which is `evaluate` scaled to sum to d."""
        name = f"the spectrum {type(self).__name__}"
        values = checks.real_array(name, self.evaluate(dim))
        if values.shape != (dim,) or values.min() < 0 or values.max() == 0:
            raise InputError(
                f"{name} must give {dim} variances, none negative and not all 0"
            )
        relative = values / values.max()  # This keeps their sum from overflowing.
        return relative / relative.mean()


@dataclass(frozen=True)
class Isotropic(Spectrum):
    """The covariance is the identity."""

    def evaluate(self, dim: int) -> np.ndarray:
        return np.ones(dim)


@dataclass(frozen=True)
class PowerLaw(Spectrum):
    """The variance of coordinate j = 1 … d is proportional to j^−p, for p = `power`."""

    power: float

    def __post_init__(self) -> None:
        name = "the spectrum's power"
        power = checks.number(name, self.power, -_MAX_POWER, _MAX_POWER)
        object.__setattr__(self, "power", power)

    def evaluate(self, dim: int) -> np.ndarray:
        return np.arange(1.0, dim + 1) ** -self.power


@dataclass(frozen=True)
class Linear(Spectrum):
    """The variances are proportional to d, d − 1, …, 1."""

    def evaluate(self, dim: int) -> np.ndarray:
        return np.arange(dim, 0.0, -1)


@dataclass(frozen=True)
class LowRank(Spectrum):
    """The first `rank` coordinates have equal variances, and the others have none."""

    rank: int

    def __post_init__(self) -> None:
        rank = checks.integer("the spectrum's rank", self.rank)
        object.__setattr__(self, "rank", rank)

    def evaluate(self, dim: int) -> np.ndarray:
        if self.rank > dim:
            raise InputError(
                f"the rank {self.rank} exceeds the dimension {dim}: "
                "lower it or raise --dim"
            )
        return (np.arange(dim) < self.rank).astype(float)


@dataclass(frozen=True)
class Spike(Spectrum):
    """All the variance lies on the coordinate `direction`, which counts from 1."""

    direction: int

    def __post_init__(self) -> None:
        direction = checks.integer("the spike's direction", self.direction)
        object.__setattr__(self, "direction", direction)

    def evaluate(self, dim: int) -> np.ndarray:
        if self.direction > dim:
            raise InputError(
                f"the direction {self.direction} exceeds the dimension {dim}: "
                "lower it or raise --dim"
            )
        return (np.arange(1, dim + 1) == self.direction).astype(float)


@dataclass(frozen=True, init=False)
class Mixture(Spectrum):
    """The covariance is a weighted sum of spectra, Σ_i p_i C_i.

    The arguments are pairs of a spectrum and its weight p_i. The trace is d Σ_i p_i, so
    a single pair scales a spectrum. Every prompt has this one covariance. With
    `mix={...}`, each draws its own.

    >>> import iclab
    >>> iclab.spectra.Mixture((iclab.spectra.Isotropic(), 9)).variances(2)
    array([9., 9.])
    """

    terms: tuple[tuple[Spectrum, float], ...]

    def __init__(self, *terms: tuple[Spectrum, float]) -> None:
        object.__setattr__(self, "terms", weighted_terms(Spectrum, terms))
        total = sum(weight for _, weight in self.terms)
        if not _is_usable_scale(total):
            raise InputError(
                f"the covariance's weights sum to {total:g}: "
                "keep that between 1e-12 and 1e12"
            )

    def evaluate(self, dim: int) -> np.ndarray:
        terms = [weight * spectrum.variances(dim) for spectrum, weight in self.terms]
        return np.sum(terms, axis=0)

    def variances(self, dim: int) -> np.ndarray:
        """Return the covariance's diagonal, which is not scaled again."""
        return self.evaluate(dim)


class Explicit(ArrayValue):
    """This is a vector of variances or a full covariance matrix, without scaling."""

    def __init__(self, values: ArrayLike) -> None:
        array = checks.real_array("the covariance", values)
        largest = np.abs(array).max()
        if not _is_usable_scale(largest):
            raise InputError(
                f"the covariance's largest entry is {largest:g}: "
                "rescale it to between 1e-12 and 1e12"
            )
        if array.ndim != 1:
            array = symmetric_matrix("the covariance", array)
            is_diagonal = np.count_nonzero(array) == np.count_nonzero(array.diagonal())
            if is_diagonal:
                array = array.diagonal()
        self._keep(array)


def _is_usable_scale(scale: float) -> bool:
    return scale == 0 or checks.MIN_SCALE <= scale <= checks.MAX_SCALE
