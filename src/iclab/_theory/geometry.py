"""The four covariances of an experiment as matrices on the range of Σ, so that a formula is written once.

A matrix fills the last two axes: r × r, or r × 1 if all commute and only eigenvalues are kept. A column `v`
then scales the rows of either as `v * A`.
"""

import math
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np

from iclab._experiment.covariance import Covariance
from iclab._experiment.experiment import Experiment
from iclab._experiment.prompts import feature_covariance, task_covariance
from iclab._support.errors import InputError
from iclab._support.running import require_memory

# A number, or an array with one entry for each point of a curve. A gradient's tape passes its own too.
Values = Any
_ROOM = [(..., *[None] * axes) for axes in range(4)]


def widened(values: Values, axes: int) -> Values:
    """Make room for some more axes at the end. A plain number needs none."""
    return values if isinstance(values, float) else values[_ROOM[axes]]


class Commuting:
    """Diagonal matrices. Directions that are alike are held once, with their share of d."""

    def __init__(self, shares: np.ndarray) -> None:
        self.shares, self.entries = shares, len(shares)

    def product(self, first: Values, second: Values) -> Values:
        return first * second

    def diagonal(self, column: Values) -> Values:
        return column

    def inverse(self, matrix: Values) -> Values:
        return 1 / matrix

    def transpose(self, matrix: Values) -> Values:
        return matrix

    def trace(self, matrix: Values) -> Values:
        """tr[A] = Tr(A)/d."""
        return matrix[..., 0] @ self.shares

    def inner(self, first: Values, second: Values) -> Values:
        """tr[A Bᵀ]."""
        return (first * second)[..., 0] @ self.shares

    def gram(self, first: Values, second: Values) -> Values:
        """tr[A_m B_nᵀ] for two stacks of matrices."""
        return (first[..., 0] * self.shares) @ second[..., 0].mT


class DenseAlgebra:
    """Full matrices, with the same methods."""

    def __init__(self, rank: int, dim: int) -> None:
        self._identity, self.entries, self._dim = np.eye(rank), rank * rank, dim

    def product(self, first: Values, second: Values) -> Values:
        return first @ second

    def diagonal(self, column: Values) -> Values:
        return column * self._identity

    def inverse(self, matrix: Values) -> Values:
        return np.linalg.inv(matrix)

    def transpose(self, matrix: Values) -> Values:
        return matrix.mT

    def trace(self, matrix: Values) -> Values:
        return self.inner(matrix, self._identity)

    def inner(self, first: Values, second: Values) -> Values:
        return (first * second).sum((-2, -1)) / self._dim

    def gram(self, first: Values, second: Values) -> Values:
        left, right = (
            stack.reshape((*stack.shape[:-2], self.entries))
            for stack in (first, second)
        )
        return left @ right.mT / self._dim


_TOLERANCE = 1e-10
_MAX_ENTRIES = 3 * 10**7  # in the resolvents of all levels
_ARRAYS_HELD = 14
_PANEL = (
    4.0  # of log s. Narrow panels keep the error small against each row's own size.
)


class Levels(NamedTuple):
    """The few ridges at which the resolvent is computed, in place of one for each row of G.

    Row i is Σ_m `weights`[m, i] times that row at the ridge λ̃ `scales`[m]. Its own ridge is λ̃/s_i, and its
    resolvent is analytic in log s_i within π of the real axis. So Chebyshev interpolation converges
    geometrically, and the levels needed grow with log(max s/min s), not with d.
    """

    scales: np.ndarray
    weights: np.ndarray


Panels = list[tuple[np.ndarray, np.ndarray]]


def _panels_for(variances: np.ndarray) -> Panels:
    """The rows of each panel, and its nodes in log s: the rows' own values, if those are no more."""
    logs = np.log(variances)
    count = max(1, math.ceil(np.ptp(logs) / _PANEL))
    panel_of = np.searchsorted(
        np.linspace(logs.min(), logs.max(), count + 1)[1:-1], logs
    )
    panels = []
    for panel in np.unique(panel_of):
        rows = np.flatnonzero(panel_of == panel)
        nodes = np.unique(logs[rows])
        if len(nodes) > 1:
            middle, half = (nodes[-1] + nodes[0]) / 2, (nodes[-1] - nodes[0]) / 2
            needed = math.ceil(-math.log(_TOLERANCE) / math.asinh(math.pi / half))
            if needed < len(nodes):
                nodes = middle + half * np.cos(
                    np.pi * (np.arange(needed) + 0.5) / needed
                )
        panels.append((rows, nodes))
    return panels


def _levels_for(variances: np.ndarray, panels: Panels) -> Levels:
    logs, scales, weights = np.log(variances), [], []
    for rows, nodes in panels:
        block = np.zeros((len(nodes), len(logs)))
        gaps = logs[rows] - nodes[:, None]
        if (on_node := gaps == 0).any(axis=0).all():
            block[:, rows] = on_node
        else:  # the barycentric formula for Chebyshev's nodes
            index = np.arange(len(nodes))[:, None]
            terms = (
                (-1) ** index
                * np.sin(np.pi * (index + 0.5) / len(nodes))
                / (gaps + 1e-100 * on_node)
            )
            block[:, rows] = terms / terms.sum(axis=0)
        scales.append(np.exp(-nodes))
        weights.append(block)
    return Levels(np.concatenate(scales), np.concatenate(weights))


Matrices = tuple[np.ndarray, np.ndarray, np.ndarray]


class Geometry(NamedTuple):
    """With T the pseudo-inverse of Σ^½.

    Attributes:
        tasks: C̃ = Σ^½ C Σ^½.
        test_tasks: W = TΣ′C′Σ′Tᵀ.
        test_features: P = TΣ′Tᵀ.
        precisions: The diagonal of Σ⁻¹ as a column, or one number if Σ acts as a multiple of I.
        unit_ridges: Λ/λ̃ at each level.
        row_weights: The weight of each level in each row.
        level_shares: The rows that each level stands for, over d. They sum to r/d.
        rank: r.
        is_white: Whether Σ′ = Σ, and Σ acts as a multiple of I on its range.
    """

    algebra: Commuting | DenseAlgebra
    tasks: Values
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
        """The numbers in the resolvents of one point, to which time and memory are tied."""
        return len(self.level_shares) * self.algebra.entries

    def own_rows(self, stack: Values) -> Values:
        """The matrix that takes each row from the level of that row."""
        if len(self.level_shares) == 1:
            return stack[..., 0, :, :]
        return (self.row_weights * stack).sum(-3)


class Covariances(NamedTuple):
    """Σ, C, Σ′ and C′."""

    features: Covariance
    tasks: Covariance
    test_features: Covariance
    test_tasks: Covariance

    @classmethod
    def of(cls, experiment: Experiment) -> "Covariances":
        train, test = experiment.train, experiment.test
        return cls(
            feature_covariance(train),
            task_covariance(train),
            feature_covariance(test),
            task_covariance(test),
        )

    def shift_features(self) -> bool:
        train, test = self.features, self.test_features
        if train is test or (train.is_identity and test.is_identity):
            return False
        return train.values.shape != test.values.shape or not np.allclose(
            train.values, test.values, 1e-12, 0
        )


class FeatureRange:
    """The directions in which the training tokens vary, and their variances s_i."""

    def __init__(self, features: Covariance) -> None:
        self._kept = (
            features.eigenvalues > 1e-50 * features.eigenvalues.max()
        )  # 1/s² must not overflow
        self._vectors = None if features.is_identity else features.eigenvectors
        self.variances = features.eigenvalues[self._kept]

    def acting_variances(self, penalised: bool) -> np.ndarray:
        """Unless the fit is `penalised`, Σ is only a change of coordinates, and acts as I."""
        if np.ptp(self.variances) > 1e-12 * self.variances.max() and penalised:
            return self.variances
        return np.full_like(self.variances, self.variances[0] if penalised else 1)

    def padded(self, values: np.ndarray) -> np.ndarray:
        """A number for each of these directions, and 0 for the others."""
        full = np.zeros(len(self._kept))
        full[self._kept] = values
        return full

    def restricted(self, rows: np.ndarray) -> np.ndarray:
        """The last axis, in these directions."""
        return (rows if self._vectors is None else rows @ self._vectors)[
            ..., self._kept
        ]

    def scaled(self, values: np.ndarray, power: float) -> np.ndarray:
        """Σ^power A Σ^power, for a diagonal or a full matrix A. It stays a diagonal if it can."""
        scales = self.variances**power
        if values.ndim == 1 and self._vectors is None:
            return values[self._kept] * scales**2
        return self.restricted(self.restricted(as_matrix(values)).T) * np.outer(
            scales, scales
        )


def as_matrix(values: np.ndarray) -> np.ndarray:
    return np.diag(values) if values.ndim == 1 else values


def _diagonal(values: np.ndarray) -> np.ndarray:
    return (values if values.ndim == 1 else values.diagonal()).clip(0)


def is_diagonal(values: np.ndarray) -> bool:
    if values.ndim == 1:
        return True
    roots = np.sqrt(_diagonal(values))
    rounding = 1e-12 * np.outer(roots, roots) + 1e-15 * roots.max() ** 2
    return bool((np.abs(values - np.diag(values.diagonal())) <= rounding).all())


def is_penalised(
    experiment: Experiment, ridge: Values, tau: Values, finite_size: bool = False
) -> bool:
    """Whether a ridge, or the choice of the least norm, shapes the fit at any of these points."""
    rank = len(FeatureRange(feature_covariance(experiment.train)).variances)
    return bool(
        np.logical_or(
            ridge > 0, tau <= rank * (rank + finite_size) / experiment.dim**2
        ).any()
    )


def assembled(
    dim: int,
    variances: np.ndarray,
    tasks: np.ndarray,
    test_tasks: np.ndarray,
    test_features: np.ndarray,
) -> Geometry:
    """From s, C̃, W and P, each a diagonal or a matrix. A diagonal C̃ and P take the fast path."""
    rank, alike = len(variances), np.ptp(variances) == 0
    algebra: Commuting | DenseAlgebra
    if tasks.ndim == test_features.ndim == 1:
        algebra = Commuting(np.full(rank, 1 / dim))
        matrices = (
            tasks[:, None],
            _diagonal(test_tasks)[:, None],
            test_features[:, None],
        )
    else:
        _check_size(1, rank * rank)
        algebra, matrices = (
            DenseAlgebra(rank, dim),
            (as_matrix(tasks), as_matrix(test_tasks), as_matrix(test_features)),
        )
    if alike:
        return _with_one_level(algebra, matrices, variances[0], rank, dim)
    panels = _panels_for(variances)
    _check_size(sum(len(nodes) for _, nodes in panels), algebra.entries)
    (scales, weights), precisions = (
        _levels_for(variances, panels),
        1 / variances[:, None],
    )
    unit_ridges, shares = scales[:, None, None] * precisions, weights.sum(axis=1) / dim
    return Geometry(
        algebra, *matrices, precisions, unit_ridges, weights[..., None], shares, rank
    )


def _with_one_level(
    algebra: Commuting | DenseAlgebra,
    matrices: Matrices,
    variance: float,
    rank: int,
    dim: int,
) -> Geometry:
    precision, one = np.full((1, 1), 1 / variance), np.ones((1, 1, 1))
    return Geometry(
        algebra,
        *matrices,
        precision,
        one * precision**2,
        one,
        np.array([rank / dim]),
        rank,
    )


def _check_size(levels: int, entries: int) -> None:
    remedy = "lower --dim, which changes the theory little at fixed ratios"
    if levels * entries > _MAX_ENTRIES:
        raise InputError(
            f"for these covariances the theory needs resolvents with {levels * entries:,} entries, "
            f"over its limit of {_MAX_ENTRIES:,}: {remedy}"
        )
    require_memory(8 * _ARRAYS_HELD * levels * entries, "the theory", remedy)


def isotropic(
    dim: int, tasks: np.ndarray, test_tasks: np.ndarray, variance: float = 1.0
) -> Geometry:
    """Σ = Σ′ = `variance` I on its range, from the eigenvalues of C̃ and the diagonal of W along them."""
    distinct, groups, counts = np.unique(tasks, return_inverse=True, return_counts=True)
    along = np.bincount(groups, test_tasks) / counts
    matrices = distinct[:, None], along[:, None], np.ones((len(distinct), 1))
    return _with_one_level(
        Commuting(counts / dim), matrices, variance, len(tasks), dim
    )._replace(is_white=True)


def unaligned_matrices(given: Covariances, span: FeatureRange) -> list[np.ndarray]:
    """C̃, W and P in the eigenbasis of Σ."""
    _, tasks, features, test_tasks = given
    if not given.shift_features():
        return [
            span.scaled(tasks.values, 0.5),
            span.scaled(test_tasks.values, 0.5),
            np.ones_like(span.variances),
        ]
    if features.values.ndim == test_tasks.values.ndim == 1:
        seen = features.values**2 * test_tasks.values
    else:
        seen = features.matrix @ test_tasks.matrix @ features.matrix
    return [
        span.scaled(tasks.values, 0.5),
        span.scaled(seen, -0.5),
        span.scaled(features.values, -0.5),
    ]


@lru_cache(maxsize=2)
def geometry_of(given: Covariances, penalised: bool) -> Geometry:
    """In the cheapest form that holds."""
    span, dim = FeatureRange(given.features), given.features.dim
    variances, shifted = span.acting_variances(penalised), given.shift_features()
    alike = np.ptp(variances) == 0
    if alike and not shifted and len(variances) == dim:
        train, test = (
            each.seen_through(given.features)
            for each in (given.tasks, given.test_tasks)
        )
        return isotropic(dim, train.eigenvalues, test.diagonal_in(train), variances[0])

    tasks, test_tasks, test_features = unaligned_matrices(given, span)
    if alike and not is_diagonal(tasks):  # every basis is then an eigenbasis of Σ
        tasks, basis = np.linalg.eigh(tasks)
        test_tasks, test_features = (
            basis.T @ as_matrix(each) @ basis for each in (test_tasks, test_features)
        )
    if is_diagonal(tasks) and is_diagonal(test_features):
        tasks, test_features = _diagonal(tasks), _diagonal(test_features)
        if alike and not shifted:
            return isotropic(dim, tasks, _diagonal(test_tasks), variances[0])
    return assembled(dim, variances, tasks, test_tasks, test_features)
