"""These are the distributions of the label noise ε.

The noise has the variance ρ = `noise_var`, and follows `noise_kernel`. Wherever a
distribution is expected, its text on the command line (`"student:5"`) serves as well.
"""

import abc
import math
from dataclasses import dataclass

import numpy as np

from iclab._support import checks
from iclab._support.randomness import normals

__all__ = ["Distribution", "Gaussian", "Outliers", "Student"]


class Distribution(abc.ABC):
    """This is the base of all distributions of noise. To add one, implement `draw`.

    Make it a dataclass, and a sweep can vary its fields as `noise.FIELD`.

    >>> import iclab
    >>> class Laplace(iclab.noise.Distribution):
    ...     def draw(self, rng, shape):
    ...         return rng.laplace(scale=0.5**0.5, size=shape)
    >>> experiment = iclab.Experiment(dim=2, noise=Laplace(), noise_var=3)
    >>> round(iclab.evaluate(experiment, "zero").icl_error)
    4
    """

    @abc.abstractmethod
    def draw(self, rng: "np.random.Generator", shape: tuple[int, ...]) -> np.ndarray:
        """Draw uncorrelated values of mean 0 and variance 1, as [n, m].

        A row serves one prompt's context and its queries, so they share whatever you
        draw once for each row. Under a noise kernel the values are then mixed linearly,
        so that the noise has exactly that covariance.
        """


@dataclass(frozen=True)
class Gaussian(Distribution):
    """The noise is normal."""

    def draw(self, rng: "np.random.Generator", shape: tuple[int, ...]) -> np.ndarray:
        return normals(rng, shape)


@dataclass(frozen=True)
class Student(Distribution):
    """The noise is Student's t with ν = `dof` above 2, scaled to the variance ρ."""

    dof: float = 5.0

    def __post_init__(self) -> None:
        object.__setattr__(self, "dof", checks.degrees_of_freedom(self.dof))

    def draw(self, rng: "np.random.Generator", shape: tuple[int, ...]) -> np.ndarray:
        return math.sqrt(1 - 2 / self.dof) * rng.standard_t(self.dof, shape)


@dataclass(frozen=True)
class Outliers(Distribution):
    """The noise is normal, but some labels of the context are outliers.

    With the probability `share`, each of them is replaced by a draw from N(0, 25).
    """

    share: float = 0.05

    def __post_init__(self) -> None:
        share = checks.number("the share of outliers", self.share, 0, 1)
        object.__setattr__(self, "share", share)

    def draw(self, rng: "np.random.Generator", shape: tuple[int, ...]) -> np.ndarray:
        return normals(rng, shape)
