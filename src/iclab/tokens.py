"""Distributions of the tokens. They give standard coordinates z, and a token is x = Σ^½ z/√d.

Wherever one is expected, its command-line text (`"student:5"`) serves as well, and an array is a `Table`.
"""

import abc
import math
from dataclasses import dataclass
from functools import cached_property, lru_cache

import numpy as np
from numpy.typing import ArrayLike

from iclab._support import checks
from iclab._support.errors import InputError
from iclab._support.matrices import ArrayValue

__all__ = ["Distribution", "Gaussian", "Orthant", "Student", "Table", "Uniform"]


class Distribution(abc.ABC):
    """To add one, implement `draw`. Make it a dataclass, and a sweep can vary its fields as `tokens.FIELD`.

    >>> class Binary(Distribution):
    ...     def draw(self, rng, gaussian):
    ...         return np.sign(gaussian)
    >>> import iclab
    >>> np.unique(iclab.sample_prompts(iclab.PromptDistribution(dim=4, tokens=Binary()), 5).x)
    array([-0.5,  0.5])
    """

    @abc.abstractmethod
    def draw(self, rng: "np.random.Generator", gaussian: np.ndarray) -> np.ndarray:
        """n runs of m consecutive tokens, as [n, m, d], with coordinates of variance 1.

        `gaussian` has that shape, and holds standard normals that follow the kernel along each run.
        A distribution that does not build on them takes no kernel. An independent query is a run of one.
        """


@dataclass(frozen=True)
class Gaussian(Distribution):
    """Standard normal coordinates."""

    def draw(self, rng: "np.random.Generator", gaussian: np.ndarray) -> np.ndarray:
        return gaussian


@dataclass(frozen=True)
class Student(Distribution):
    """Each Gaussian token times its own √((ν − 2)/χ²_ν), with ν = `dof` above 2. This weakens a kernel."""

    dof: float = 5.0

    def __post_init__(self) -> None:
        object.__setattr__(self, "dof", checks.degrees_of_freedom(self.dof))

    def draw(self, rng: "np.random.Generator", gaussian: np.ndarray) -> np.ndarray:
        scales = np.sqrt(
            (self.dof - 2) / rng.chisquare(self.dof, (*gaussian.shape[:2], 1))
        )
        return gaussian * scales.astype(gaussian.dtype)


@dataclass(frozen=True)
class Uniform(Distribution):
    """Each Gaussian coordinate z becomes √3 (2Φ(z) − 1), which is uniform with variance 1."""

    def draw(self, rng: "np.random.Generator", gaussian: np.ndarray) -> np.ndarray:
        # Abramowitz and Stegun's 7.1.26. It is exact to float32, and several times faster than SciPy's erf.
        z = gaussian.astype(np.float32)
        t = 1 / (1 + 0.3275911 * math.sqrt(0.5) * np.abs(z))
        tails = np.zeros_like(z)
        for coefficient in (
            1.061405429,
            -1.453152027,
            1.421413741,
            -0.284496736,
            0.254829592,
        ):
            tails += coefficient
            tails *= t
        tails *= np.exp(-0.5 * z * z)
        return np.copysign(math.sqrt(3) * (1 - tails), z)


@dataclass(frozen=True)
class Orthant(Distribution):
    """The context is |z| times one random sign vector a prompt. The query is a plain Gaussian token."""

    def draw(self, rng: "np.random.Generator", gaussian: np.ndarray) -> np.ndarray:
        signs = (
            rng.integers(2, size=(len(gaussian), 1, gaussian.shape[2]), dtype=np.int8)
            * 2
            - 1
        )
        return np.abs(gaussian) * signs.astype(gaussian.dtype)


class Table(ArrayValue, Distribution):
    """Consecutive complete rows of a table, centred and whitened as a whole.

    A correlated query is the next row, and an independent one any row. A row that is empty or holds NaN
    is a gap, which no context spans.
    """

    _doubts: tuple[
        str, ...
    ] = ()  # what its file's reader warned of, which results pass on

    def __init__(self, values: ArrayLike) -> None:
        if isinstance(values, list) and all(isinstance(row, list) for row in values):
            gap = [math.nan] * max(map(len, values), default=0)
            values = [row or gap for row in values]
        rows = checks.real_array("the table of tokens", values, gaps=True)
        if rows.ndim != 2:
            raise InputError(
                f"the table of tokens has shape {rows.shape}: give one row for each token"
            )
        self._keep(
            np.where(np.isfinite(rows).all(axis=1, keepdims=True), rows, math.nan)
        )

    @cached_property
    def _whitened(self) -> np.ndarray:
        complete = self.values[~np.isnan(self.values[:, 0])]
        count, dim = complete.shape
        if count <= dim:
            raise InputError(
                f"the table is too short: whitening {dim} columns needs over {dim} complete rows, "
                f"and it has {count}"
            )
        if (constant := np.flatnonzero(np.ptp(complete, axis=0) == 0)).size:
            raise InputError(
                f"column {constant[0] + 1} of the table is constant: leave it out"
            )
        mean, spread = complete.mean(axis=0), complete.std(axis=0)
        standard = (complete - mean) / spread
        variances, axes = np.linalg.eigh(standard.T @ standard / count)
        if variances[0] < 1e-10 * variances[-1]:
            raise InputError(
                f"column {np.abs(axes[:, 0]).argmax() + 1} of the table follows from the others: leave it out"
            )
        return (self.values - mean) / spread @ ((axes / np.sqrt(variances)) @ axes.T)

    def draw(self, rng: "np.random.Generator", gaussian: np.ndarray) -> np.ndarray:
        count, length, _ = gaussian.shape
        starts = rng.choice(_starts(self, length), count)
        return self._whitened[starts[:, None] + np.arange(length)]


@lru_cache(maxsize=8)
def _starts(table: Table, length: int) -> np.ndarray:
    """The rows at which `length` complete ones begin."""
    gaps = np.concatenate([[0], np.cumsum(np.isnan(table.values[:, 0]))])
    return np.flatnonzero(gaps[length:] == gaps[:-length])
