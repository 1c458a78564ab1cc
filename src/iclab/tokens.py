"""These are the distributions of the tokens.

A distribution gives standard coordinates z, of variance 1, and a token is x = Σ^½ z/√d.
Wherever one is expected, its text on the command line (`"student:5"`) serves as well,
and an array stands for a `Table`.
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

# These are the constants of Abramowitz and Stegun's formula 7.1.26 for the error
# function, with the highest power first. It is exact to float32, and several times
# faster than SciPy's `erf`.
_ERF_SCALE = 0.3275911
_ERF_COEFFICIENTS = (1.061405429, -1.453152027, 1.421413741, -0.284496736, 0.254829592)

# A table's columns count as dependent if some direction has less than this share of the
# largest variance, for whitening would then blow up its rounding errors.
_LEAST_VARIANCE = 1e-10


class Distribution(abc.ABC):
    """This is the base of all distributions of tokens. To add one, implement `draw`.

    Make it a dataclass, and a sweep can vary its fields as `tokens.FIELD`.

    >>> import numpy as np
    >>> import iclab
    >>> class Binary(iclab.tokens.Distribution):
    ...     def draw(self, rng, gaussian):
    ...         return np.sign(gaussian)
    >>> prompts = iclab.PromptDistribution(dim=4, tokens=Binary())
    >>> np.unique(iclab.sample_prompts(prompts, 5).x)
    array([-0.5,  0.5])
    """

    @abc.abstractmethod
    def draw(self, rng: "np.random.Generator", gaussian: np.ndarray) -> np.ndarray:
        """Draw n runs of m consecutive tokens, as [n, m, d] with variance 1.

        `gaussian` has that shape, and holds standard normals that follow the kernel
        along each run. A distribution that does not build on them takes no kernel.

        A run holds one prompt's context and then its queries, so they share whatever
        you draw once for each run. But if you make tokens depend on their neighbours
        yourself, a query that is not correlated is a run of one token.
        """


@dataclass(frozen=True)
class Gaussian(Distribution):
    """The coordinates are standard normal."""

    def draw(self, rng: "np.random.Generator", gaussian: np.ndarray) -> np.ndarray:
        return gaussian


@dataclass(frozen=True)
class Student(Distribution):
    """Each Gaussian token is multiplied by its own √((ν − 2)/χ²_ν).

    Here ν = `dof`, which must be above 2. These factors weaken a kernel.
    """

    dof: float = 5.0

    def __post_init__(self) -> None:
        object.__setattr__(self, "dof", checks.degrees_of_freedom(self.dof))

    def draw(self, rng: "np.random.Generator", gaussian: np.ndarray) -> np.ndarray:
        count, length, _ = gaussian.shape
        chi_square = rng.chisquare(self.dof, (count, length, 1))
        scales = np.sqrt((self.dof - 2) / chi_square)
        return gaussian * scales.astype(gaussian.dtype)


@dataclass(frozen=True)
class Uniform(Distribution):
    """Each Gaussian coordinate z becomes √3 (2Φ(z) − 1), which is uniform."""

    def draw(self, rng: "np.random.Generator", gaussian: np.ndarray) -> np.ndarray:
        normal = gaussian.astype(np.float32)
        # `tails` becomes the probability 2Φ(−|z|) of a larger normal value.
        variable = 1 / (1 + _ERF_SCALE * math.sqrt(0.5) * np.abs(normal))
        tails = np.zeros_like(normal)
        for coefficient in _ERF_COEFFICIENTS:
            tails += coefficient
            tails *= variable
        tails *= np.exp(-0.5 * normal * normal)
        return np.copysign(math.sqrt(3) * (1 - tails), normal)


@dataclass(frozen=True)
class Orthant(Distribution):
    """A prompt's context is |z| times one random vector of signs.

    The query is a plain Gaussian token.
    """

    def draw(self, rng: "np.random.Generator", gaussian: np.ndarray) -> np.ndarray:
        count, _, dim = gaussian.shape
        bits = rng.integers(2, size=(count, 1, dim), dtype=np.int8)
        signs = 2 * bits - 1
        return np.abs(gaussian) * signs.astype(gaussian.dtype)


class Table(ArrayValue, Distribution):
    """The tokens are consecutive rows of a table, which is centred and whitened.

    A correlated query is the next row, and an independent one is any row. A row that is
    empty or holds NaN is a gap, which no context spans.
    """

    # Results pass on these warnings, which arose in reading the table's file.
    _reading_warnings: tuple[str, ...] = ()

    def __init__(self, values: ArrayLike) -> None:
        if isinstance(values, list) and all(isinstance(row, list) for row in values):
            gap = [math.nan] * max(map(len, values), default=0)
            values = [gap if row == [] else row for row in values]
        rows = checks.real_array("the table of tokens", values, gaps=True)
        if rows.ndim != 2:
            raise InputError(
                f"the table of tokens has shape {rows.shape}: "
                "give one row for each token"
            )
        is_complete = np.isfinite(rows).all(axis=1, keepdims=True)
        self._keep(np.where(is_complete, rows, math.nan))

    @property
    def _is_gap(self) -> np.ndarray:
        return np.isnan(self.values[:, 0])

    @cached_property
    def _longest_run(self) -> int:
        """The largest number of complete rows that follow each other."""
        with_ends = np.pad(self._is_gap, 1, constant_values=True)
        return int(np.diff(np.flatnonzero(with_ends)).max()) - 1

    @cached_property
    def _whitened(self) -> np.ndarray:
        """The table, transformed so that its complete rows are white."""
        complete = self.values[~self._is_gap]
        count, dim = complete.shape
        if count <= dim:
            raise InputError(
                f"the table is too short: whitening {dim} columns needs over {dim} "
                f"complete rows, and it has {count}"
            )
        constant_columns = np.flatnonzero(np.ptp(complete, axis=0) == 0)
        if len(constant_columns):
            column = constant_columns[0] + 1
            raise InputError(f"column {column} of the table is constant: leave it out")

        mean = complete.mean(axis=0)
        deviation = complete.std(axis=0)
        standard = (complete - mean) / deviation
        variances, axes = np.linalg.eigh(standard.T @ standard / count)
        if variances[0] < _LEAST_VARIANCE * variances[-1]:
            column = np.abs(axes[:, 0]).argmax() + 1
            raise InputError(
                f"column {column} of the table follows from the others: leave it out"
            )
        inverse_root = (axes / np.sqrt(variances)) @ axes.T
        return ((self.values - mean) / deviation) @ inverse_root

    def draw(self, rng: "np.random.Generator", gaussian: np.ndarray) -> np.ndarray:
        count, length, _ = gaussian.shape
        starts = rng.choice(_run_starts(self, length), count)
        return self._whitened[starts[:, None] + np.arange(length)]


@lru_cache(maxsize=8)
def _run_starts(table: Table, length: int) -> np.ndarray:
    """Return the rows at which a run of `length` complete rows begins."""
    gaps_before = np.concatenate([[0], np.cumsum(table._is_gap)])
    return np.flatnonzero(gaps_before[length:] == gaps_before[:-length])
