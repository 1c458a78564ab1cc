"""This module turns an experiment's four covariances into the limit's matrices.

The features have the covariance Σ and the tasks C, with primes for the test. This
module moves them to the eigenbasis of Σ, restricted to its range, and picks the
cheapest form that holds them. It follows steps 2 and 5 of "The limit" in
docs/mathematics.md.
"""

from functools import lru_cache
from typing import NamedTuple

import numpy as np

from iclab._experiment.covariance import Covariance
from iclab._experiment.experiment import Experiment
from iclab._experiment.prompts import feature_covariance, task_covariance
from iclab._support.errors import InputError
from iclab._support.memory import require_memory
from iclab._theory.algebra import Algebra, DenseAlgebra, DiagonalAlgebra
from iclab._theory.levels import levels_for, panels_for
from iclab._theory.pointwise import Pointwise, anywhere

# The resolvents of all levels together may have this many entries.
_MAX_ENTRIES = 3 * 10**7
# The formula holds about this many arrays of that size at once.
_ARRAYS_HELD = 14
_BYTES_PER_ENTRY = 8
# Numbers that agree to this relative precision count as equal.
_ROUNDING = 1e-12
# An entry this far below a matrix's largest is lost in the rounding of that one.
_ROUNDING_OF_LARGEST = 1e-15
# A variance this far below the largest counts as 0, so that 1/s² cannot overflow.
_LEAST_VARIANCE = 1e-50


class Geometry(NamedTuple):
    """This class holds the covariances in the coordinates where the tokens are white.

    T is the pseudo-inverse of Σ^½. `levels.py` explains the levels.

    Attributes:
        algebra: The arithmetic of the matrices below, which are diagonal or full.
        tasks: C̃ = Σ^½ C Σ^½.
        test_tasks: W = TΣ′C′Σ′Tᵀ.
        test_features: P = TΣ′Tᵀ.
        precisions: The diagonal of Σ⁻¹ as a column. It has one entry if Σ acts as a
            multiple of I.
        unit_ridges: Λ/λ̃ at each level.
        row_weights: The weight of each level in each row.
        level_shares: The rows that each level stands for, over d. They sum to r/d.
        rank: r, the rank of Σ.
        is_white: Whether Σ′ = Σ, and Σ acts as a multiple of I on its range.
    """

    algebra: Algebra
    tasks: np.ndarray
    test_tasks: np.ndarray
    test_features: np.ndarray
    precisions: np.ndarray
    unit_ridges: np.ndarray
    row_weights: np.ndarray
    level_shares: np.ndarray
    rank: int
    is_white: bool = False

    @property
    def entries(self) -> int:
        """Return the size of one point's resolvents, which sets time and memory."""
        return len(self.level_shares) * self.algebra.entries

    def own_rows(self, stack: np.ndarray) -> np.ndarray:
        """Return the matrix that has each row at that row's own ridge.

        The stack has one matrix for each level.
        """
        if len(self.level_shares) == 1:
            return stack[..., 0, :, :]
        return (self.row_weights * stack).sum(-3)


class Covariances(NamedTuple):
    """This class holds Σ, C, Σ′ and C′, as the experiment gives them."""

    features: Covariance
    tasks: Covariance
    test_features: Covariance
    test_tasks: Covariance

    @classmethod
    def of(cls, experiment: Experiment) -> "Covariances":
        return cls(
            features=feature_covariance(experiment.train),
            tasks=task_covariance(experiment.train),
            test_features=feature_covariance(experiment.test),
            test_tasks=task_covariance(experiment.test),
        )

    def shift_features(self) -> bool:
        """Return whether the test's features have another covariance, Σ′ ≠ Σ."""
        train = self.features
        test = self.test_features
        if train is test or (train.is_identity and test.is_identity):
            return False
        if train.values.shape != test.values.shape:
            return True
        return not np.allclose(train.values, test.values, rtol=_ROUNDING, atol=0)


class FeatureRange:
    """This class holds the directions in which the training tokens vary.

    Attributes:
        variances: The tokens' variance s_i in each of those directions.
    """

    def __init__(self, features: Covariance) -> None:
        eigenvalues = features.eigenvalues
        self._kept = eigenvalues > _LEAST_VARIANCE * eigenvalues.max()
        self._vectors = None if features.is_identity else features.eigenvectors
        self.variances = eigenvalues[self._kept]

    def acting_variances(self, penalised: bool) -> np.ndarray:
        """Return the variances that set the ridge of each row of G.

        Unless the fit is `penalised`, Σ is only a change of coordinates, and acts as
        I. Variances that differ by rounding alone are made equal.
        """
        if not penalised:
            return np.ones_like(self.variances)
        if np.ptp(self.variances) > _ROUNDING * self.variances.max():
            return self.variances
        return np.full_like(self.variances, self.variances[0])

    def padded(self, values: np.ndarray) -> np.ndarray:
        """Return the values in these directions, with 0 in all the other ones."""
        full = np.zeros(len(self._kept))
        full[self._kept] = values
        return full

    def restricted(self, rows: np.ndarray) -> np.ndarray:
        """Return the coordinates of each row along these directions."""
        if self._vectors is not None:
            rows = rows @ self._vectors
        return rows[..., self._kept]

    def scaled(self, values: np.ndarray, power: float) -> np.ndarray:
        """Return Σ^power A Σ^power, where `values` is A or its diagonal.

        The result is a diagonal if both A and Σ are.
        """
        scales = self.variances**power
        if values.ndim == 1 and self._vectors is None:
            return values[self._kept] * scales**2
        on_one_side = self.restricted(as_matrix(values))
        on_both_sides = self.restricted(on_one_side.T)
        return on_both_sides * np.outer(scales, scales)


def as_matrix(values: np.ndarray) -> np.ndarray:
    """Return the full form of a matrix that may be held as its diagonal."""
    return np.diag(values) if values.ndim == 1 else values


def _diagonal(values: np.ndarray) -> np.ndarray:
    """Return a covariance's diagonal, with 0 where rounding has made it negative."""
    diagonal = values if values.ndim == 1 else values.diagonal()
    return diagonal.clip(0)


def is_diagonal(values: np.ndarray) -> bool:
    """Return whether a covariance is diagonal, up to rounding."""
    if values.ndim == 1:
        return True
    roots = np.sqrt(_diagonal(values))
    rounding = _ROUNDING * np.outer(roots, roots)
    rounding += _ROUNDING_OF_LARGEST * roots.max() ** 2
    off_diagonal = values - np.diag(values.diagonal())
    return bool((np.abs(off_diagonal) <= rounding).all())


def is_penalised(
    experiment: Experiment, ridge: Pointwise, tau: Pointwise, finite_size: bool = False
) -> bool:
    """Return whether a ridge, or the choice of least norm, shapes the fit at any point.

    The least norm matters until the prompts outnumber the weights. At finite size
    those include γ, which is one more column.
    """
    rank = len(FeatureRange(feature_covariance(experiment.train)).variances)
    columns = rank + 1 if finite_size else rank
    peak = rank * columns / experiment.dim**2
    return anywhere(ridge > 0) or anywhere(tau <= peak)


def _check_size(levels: int, entries: int) -> None:
    """Refuse resolvents that are over the limit, or too large for the free memory."""
    remedy = "lower --dim, which changes the theory little at fixed ratios"
    total = levels * entries
    if total > _MAX_ENTRIES:
        raise InputError(
            f"for these covariances the theory needs resolvents with {total:,} "
            f"entries, over its limit of {_MAX_ENTRIES:,}: {remedy}"
        )
    require_memory(_BYTES_PER_ENTRY * _ARRAYS_HELD * total, "the theory", remedy)


def assembled(
    dim: int,
    variances: np.ndarray,
    tasks: np.ndarray,
    test_tasks: np.ndarray,
    test_features: np.ndarray,
) -> Geometry:
    """Return the geometry with the variances s and the matrices C̃, W and P.

    Each matrix may be given as its diagonal. If C̃ and P are, the formulas read only
    the diagonal of W, and take the fast path.
    """
    rank = len(variances)
    algebra: Algebra
    if tasks.ndim == test_features.ndim == 1:
        algebra = DiagonalAlgebra(np.full(rank, 1 / dim))
        tasks = tasks[:, None]
        test_tasks = _diagonal(test_tasks)[:, None]
        test_features = test_features[:, None]
    else:
        _check_size(levels=1, entries=rank * rank)
        algebra = DenseAlgebra(rank, dim)
        tasks = as_matrix(tasks)
        test_tasks = as_matrix(test_tasks)
        test_features = as_matrix(test_features)

    if np.ptp(variances) == 0:
        ridges = _equal_ridges(variances[0], rank, dim)
    else:
        ridges = _interpolated_ridges(variances, algebra.entries, dim)
    return Geometry(
        algebra=algebra,
        tasks=tasks,
        test_tasks=test_tasks,
        test_features=test_features,
        rank=rank,
        **ridges._asdict(),
    )


def isotropic(
    dim: int, tasks: np.ndarray, test_tasks: np.ndarray, variance: float = 1.0
) -> Geometry:
    """Return the geometry in which Σ and Σ′ are `variance` times I on their range.

    `tasks` holds the eigenvalues of C̃, and `test_tasks` the diagonal of W along them.
    Directions with equal eigenvalues are merged.
    """
    rank = len(tasks)
    distinct, groups, counts = np.unique(tasks, return_inverse=True, return_counts=True)
    test_means = np.bincount(groups, test_tasks) / counts
    return Geometry(
        algebra=DiagonalAlgebra(counts / dim),
        tasks=distinct[:, None],
        test_tasks=test_means[:, None],
        test_features=np.ones((len(distinct), 1)),
        rank=rank,
        is_white=True,
        **_equal_ridges(variance, rank, dim)._asdict(),
    )


class _RowRidges(NamedTuple):
    """This class holds the fields of `Geometry` that give each row of G its ridge."""

    precisions: np.ndarray
    unit_ridges: np.ndarray
    row_weights: np.ndarray
    level_shares: np.ndarray


def _equal_ridges(variance: float, rank: int, dim: int) -> _RowRidges:
    """Return the one level that serves every row if all the variances are equal."""
    precision = np.full((1, 1), 1 / variance)
    return _RowRidges(
        precisions=precision,
        unit_ridges=precision[None] ** 2,
        row_weights=np.ones((1, 1, 1)),
        level_shares=np.array([rank / dim]),
    )


def _interpolated_ridges(variances: np.ndarray, entries: int, dim: int) -> _RowRidges:
    """Return the levels for unequal variances, where a matrix has so many `entries`."""
    panels = panels_for(variances)
    _check_size(sum(len(panel.nodes) for panel in panels), entries)
    levels = levels_for(variances, panels)
    precisions = 1 / variances[:, None]
    return _RowRidges(
        precisions=precisions,
        unit_ridges=levels.scales[:, None, None] * precisions,
        row_weights=levels.weights[..., None],
        level_shares=levels.weights.sum(axis=1) / dim,
    )


def unaligned_matrices(given: Covariances, span: FeatureRange) -> list[np.ndarray]:
    """Return C̃, W and P in the eigenbasis of Σ, each as a diagonal if it can be."""
    tasks = span.scaled(given.tasks.values, 0.5)
    if not given.shift_features():
        test_tasks = span.scaled(given.test_tasks.values, 0.5)
        return [tasks, test_tasks, np.ones_like(span.variances)]

    features = given.test_features
    if features.values.ndim == given.test_tasks.values.ndim == 1:
        sandwiched = features.values**2 * given.test_tasks.values
    else:
        sandwiched = features.matrix @ given.test_tasks.matrix @ features.matrix
    return [tasks, span.scaled(sandwiched, -0.5), span.scaled(features.values, -0.5)]


@lru_cache(maxsize=2)
def geometry_of(given: Covariances, penalised: bool) -> Geometry:
    """Return the geometry of these covariances, in the cheapest form that holds.

    `penalised` is the answer of `is_penalised`.
    """
    dim = given.features.dim
    span = FeatureRange(given.features)
    variances = span.acting_variances(penalised)
    has_equal_variances = np.ptp(variances) == 0
    is_white = has_equal_variances and not given.shift_features()
    if is_white and len(variances) == dim:
        train = given.tasks.seen_through(given.features)
        test = given.test_tasks.seen_through(given.features)
        return isotropic(dim, train.eigenvalues, test.diagonal_in(train), variances[0])

    tasks, test_tasks, test_features = unaligned_matrices(given, span)
    if has_equal_variances and not is_diagonal(tasks):
        # Every basis is then an eigenbasis of Σ, so that of C̃ serves.
        tasks, basis = np.linalg.eigh(tasks)
        test_tasks = basis.T @ as_matrix(test_tasks) @ basis
        test_features = basis.T @ as_matrix(test_features) @ basis
    if is_diagonal(tasks) and is_diagonal(test_features):
        tasks = _diagonal(tasks)
        test_features = _diagonal(test_features)
        if is_white:
            return isotropic(dim, tasks, _diagonal(test_tasks), variances[0])
    return assembled(dim, variances, tasks, test_tasks, test_features)
