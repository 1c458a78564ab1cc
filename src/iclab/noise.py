"""Distributions of the label noise ε. It has variance ρ = `noise_var`, and follows `noise_kernel`.

Wherever one is expected, its command-line text (`"student:5"`) serves as well.
"""

import abc
import math
from dataclasses import dataclass

import numpy as np

from iclab._support import checks
from iclab._support.randomness import normals

__all__ = ["Distribution", "Gaussian", "Outliers", "Student"]


class Distribution(abc.ABC):
    """To add one, implement `draw`. Make it a dataclass, and a sweep can vary its fields as `noise.FIELD`.

    >>> class Laplace(Distribution):
    ...     def draw(self, rng, shape):
    ...         return rng.laplace(scale=0.5**0.5, size=shape)
    >>> import iclab
    >>> round(iclab.evaluate(iclab.Experiment(dim=2, noise=Laplace(), noise_var=3), "zero").icl_error)
    4
    """

    @abc.abstractmethod
    def draw(self, rng: "np.random.Generator", shape: tuple[int, ...]) -> np.ndarray:
        """Independent values of mean 0 and variance 1.

        Under a noise kernel they are mixed linearly, so that the noise has exactly that covariance.
        """


@dataclass(frozen=True)
class Gaussian(Distribution):
    """Normal noise."""

    def draw(self, rng: "np.random.Generator", shape: tuple[int, ...]) -> np.ndarray:
        return normals(rng, shape)


@dataclass(frozen=True)
class Student(Distribution):
    """Student's t with ν = `dof` above 2, scaled to variance ρ."""

    dof: float = 5.0

    def __post_init__(self) -> None:
        object.__setattr__(self, "dof", checks.degrees_of_freedom(self.dof))

    def draw(self, rng: "np.random.Generator", shape: tuple[int, ...]) -> np.ndarray:
        return math.sqrt(1 - 2 / self.dof) * rng.standard_t(self.dof, shape)


@dataclass(frozen=True)
class Outliers(Distribution):
    """Normal noise; then each context label is replaced by a N(0, 25) draw with probability `share`."""

    share: float = 0.05

    def __post_init__(self) -> None:
        object.__setattr__(
            self, "share", checks.number("the share of outliers", self.share, 0, 1)
        )

    def draw(self, rng: "np.random.Generator", shape: tuple[int, ...]) -> np.ndarray:
        return normals(rng, shape)
