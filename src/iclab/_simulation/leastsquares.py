"""The least-squares problem in the features x_q ⊗ u, which are never formed, and passes over its prompts."""

import math
from bisect import bisect
from collections.abc import Callable
from itertools import accumulate, pairwise
from typing import Any, NamedTuple

import numpy as np

from iclab._simulation.blocks import Array, Backend, FeatureBlock

# Eigenvalues of a Gram matrix below this share of the largest count as 0.
CUTOFF = 1e-12


def _predict(xp: Any, block: FeatureBlock, weights: Array) -> Array:
    return xp.vecdot(block.summaries @ weights.T.copy(), block.queries)


def _correlate(xp: Any, block: FeatureBlock, residuals: Array) -> Array:
    return (block.queries * residuals[:, None]).T @ block.summaries


def _normal_product(xp: Any, block: FeatureBlock, weights: Array) -> Array:
    return _correlate(xp, block, _predict(xp, block, weights))


def _second_moments(xp: Any, block: FeatureBlock) -> Array:
    return block.summaries.T @ block.summaries, xp.einsum(
        "ni,ni->i", block.queries, block.queries
    )


def _row_norms(xp: Any, block: FeatureBlock, left: Array, right: Array) -> Array:
    return (xp.square(block.queries) @ left) * (xp.square(block.summaries) @ right)


class Whiteners(NamedTuple):
    """A scale for each coordinate of x_q, and a matrix for u, that make the features about orthonormal.

    The matrix has orthogonal columns that span the rows of U and no more. A solution within their span
    therefore has the least norm, also if U is singular. `scales` only gives each coordinate of u unit norm.
    """

    left: np.ndarray
    right: np.ndarray
    scales: np.ndarray

    @classmethod
    def from_moments(cls, variances: np.ndarray, gram: np.ndarray) -> "Whiteners":
        """From the mean squares of x_q, and UᵀU."""
        scale = np.sqrt(np.where(gram.diagonal() > 0, gram.diagonal(), 1))[:, None]
        values, vectors = np.linalg.eigh(gram / scale / scale.T)
        kept = values > CUTOFF * values[-1]
        right = vectors[:, kept] / scale / np.sqrt(values[kept])
        if not kept.all():
            null = np.linalg.qr(vectors[:, ~kept] / scale).Q
            right -= null @ (null.T @ right)
        right = right @ np.linalg.eigh(right.T @ right).eigenvectors
        return cls(variances**-0.5, right, 1 / scale[:, 0])

    def norms(self) -> np.ndarray:
        """‖Γ‖² for a unit step in each whitened weight."""
        return np.outer(self.left**2, np.square(self.right).sum(axis=0))


class FeatureMap:
    """The map H from weights Γ to the n predictions x_qᵀ Γ u.

    Vectors go in and come out in float64 on the host. Products run in the blocks' precision, or in
    float64 if `exact`. Blocks are summed in order, so the number of threads changes nothing.
    """

    def __init__(self, backend: Backend, blocks: list[FeatureBlock]) -> None:
        self._backend, self._blocks, self.map = backend, blocks, backend.map
        self.on_host = backend.xp is np
        self._starts = [0, *accumulate(len(block.labels) for block in blocks)]
        self.dtype = blocks[0].queries.dtype
        self.labels = np.concatenate([block.labels for block in blocks], dtype=float)
        self.size, self.dim = len(self.labels), blocks[0].queries.shape[1]

    def _each(self, function: Callable[..., Array], *arguments: Array) -> Any:
        compiled = self._backend.compiled(function)
        return self._backend.map(
            lambda block: compiled(block, *arguments), self._blocks
        )

    def _cast(self, values: np.ndarray, exact: bool) -> Array:
        return self._backend.xp.asarray(
            values, dtype=np.float64 if exact else self.dtype
        )

    def predict(self, weights: np.ndarray, exact: bool = False) -> np.ndarray:
        """HΓ."""
        return np.concatenate(
            list(self._each(_predict, self._cast(weights, exact))), dtype=float
        )

    def correlate(self, residuals: np.ndarray, exact: bool = False) -> np.ndarray:
        """Hᵀr."""
        compiled, cast, starts = (
            self._backend.compiled(_correlate),
            self._cast(residuals, exact),
            self._starts,
        )
        parts = self._backend.map(
            lambda i: compiled(self._blocks[i], cast[starts[i] : starts[i + 1]]),
            range(len(self._blocks)),
        )
        return np.asarray(sum(parts), dtype=float)

    def normal_product(self, weights: np.ndarray, exact: bool = False) -> np.ndarray:
        """HᵀHΓ, in one pass over the prompts."""
        return np.asarray(
            sum(self._each(_normal_product, self._cast(weights, exact))), dtype=float
        )

    def informative_prompts(self) -> int:
        """How many have a label that is not 0. Noiseless ReLU labels can all be."""
        return sum(
            int(np.count_nonzero(block.summaries[:, -1])) for block in self._blocks
        )

    def row_norms(
        self, left: np.ndarray | float = 1.0, right: np.ndarray | float = 1.0
    ) -> np.ndarray:
        """The diagonal of HHᵀ, with the coordinates of x_q and of u scaled."""
        squares = (
            np.square(left) * np.ones(self.dim),
            np.square(right) * np.ones(self.dim + 1),
        )
        weights = (self._cast(values, False) for values in squares)
        return np.concatenate(list(self._each(_row_norms, *weights)), dtype=float)

    def groups(self, count: int) -> list[list[tuple[FeatureBlock, slice]]]:
        """The prompts in `count` equal runs. Each is a list of parts of blocks, with their rows in H."""
        groups: list[list[tuple[FeatureBlock, slice]]] = [[] for _ in range(count)]
        ends = [self.size * index // count for index in range(count + 1)]
        for start, stop in pairwise(sorted({*ends, *self._starts})):
            index = bisect(self._starts, start) - 1
            within = slice(start - self._starts[index], stop - self._starts[index])
            part = FeatureBlock(*(array[within] for array in self._blocks[index]))
            groups[bisect(ends, start) - 1].append((part, slice(start, stop)))
        return groups

    def factors(self) -> tuple[np.ndarray, np.ndarray]:
        """All the x_q and all the u, as rows, for a direct solve."""
        queries = np.concatenate([block.queries for block in self._blocks], dtype=float)
        return queries, np.concatenate(
            [block.summaries for block in self._blocks], dtype=float
        )

    def whiteners(self) -> Whiteners:
        gram, squares = np.zeros((self.dim + 1, self.dim + 1)), np.zeros(self.dim)
        for block_gram, block_squares in self._each(_second_moments):
            gram += np.asarray(block_gram)
            squares += np.asarray(block_squares)
        return Whiteners.from_moments(squares / self.size, gram)


# Message passing over groups of prompts in turn: the least-squares fit in fewer passes over them.
#
# Conjugate gradients shrink the error by √q a pass, with q = p/n, and no method that visits all prompts at
# once does better on a random matrix. Here each group of prompts sees the weights that the group before it
# left. In whitened coordinates, group b of B replaces its residuals and its message,
#
#     r ← (y − HΓ + a r)/(1 + a)        m_b ← c Γ/B + Hᵀr        Γ ← Σ_b m_b/(c + penalty)
#
# A fixed point solves the normal equations whatever a and c are. They only set the speed: a is a prompt's
# leverage, which takes its own pull on Γ out of its residual, and c is the mean curvature that is left. The
# squared error is then q times its own mean over the last pass, so that at q = 1/4 the error shrinks by 0.31
# a pass, against 0.5. That holds for well-spread features only, so the caller checks the result.


_MIN_GROUPS, _MAX_GROUPS = 4, 16
_GROUP_PRODUCTS = 3e6  # multiplications in a group's product, below which the calls cost more than they save
_MIN_RATIO, _MAX_RATIO = 0.08, 0.7  # of unknowns to prompts


class Passed(NamedTuple):
    """`weights` is None if the passes stalled."""

    weights: np.ndarray | None
    passes: int


class _Messenger:
    """Some prompts, with the residuals that they last reported."""

    def __init__(self, block: FeatureBlock, leverages: np.ndarray) -> None:
        self._block, self._share = block, 1 / (1 + leverages)
        self._residuals = np.zeros_like(leverages)

    def correlate(self, transposed: np.ndarray) -> np.ndarray:
        """Hᵀr, after updating r for the weights Γ = `transposed`ᵀ."""
        queries, summaries, labels = self._block
        scratch = summaries @ transposed
        self._residuals += self._share * (
            labels - np.vecdot(scratch, queries) - self._residuals
        )
        return np.multiply(queries, self._residuals[:, None], out=scratch).T @ summaries


def group_count(features: FeatureMap, whiteners: Whiteners) -> int:
    """How many groups to take in turn; 0 where conjugate gradients should work alone."""
    n_unknowns = features.dim * whiteners.right.shape[1]
    count = min(_MAX_GROUPS, int(features.size * n_unknowns / _GROUP_PRODUCTS))
    pays = (
        features.on_host
        and count >= _MIN_GROUPS
        and _MIN_RATIO <= n_unknowns / features.size <= _MAX_RATIO
    )
    return count if pays else 0


def _curvature(norms: np.ndarray, penalties: np.ndarray) -> tuple[float, float]:
    """c, and the mean variance of a weight, which turns a prompt's squared norm into its leverage."""
    curvature = 1 - penalties.size / len(norms)
    for _ in range(4):
        variance = float(np.mean(1 / (curvature + penalties)))
        curvature = float(np.sum(norms / (1 + variance * norms))) / penalties.size
    return curvature, variance


def pass_messages(
    features: FeatureMap,
    whiteners: Whiteners,
    penalty: float,
    target: np.ndarray,
    tolerance: float,
    on_pass: Callable[[float], None],
) -> Passed:
    """Solve (HᵀH + `penalty`) Γ = `target` = Hᵀy, until the relative residual seems under `tolerance`."""
    left, right = (
        whiteners.left[:, None].astype(features.dtype),
        whiteners.right.astype(features.dtype),
    )
    penalties = (penalty * whiteners.norms()).astype(features.dtype)
    ratio = penalties.size / features.size
    groups = features.groups(group_count(features, whiteners))
    norms = features.row_norms(whiteners.left, whiteners.scales).astype(features.dtype)
    norms *= penalties.size / norms.sum()
    curvature, variance = _curvature(norms, penalties)
    messengers = [
        [_Messenger(block, variance * norms[rows]) for block, rows in group]
        for group in groups
    ]

    gain, inertia = 1 / (curvature + penalties), curvature / len(groups)
    white_target = left * (target.astype(features.dtype) @ right)
    white = white_target / (
        (1 + ratio) / (1 - ratio) + penalties
    )  # shrunk, as it fits the noise too
    scale = float(
        np.vdot(white_target, white_target / (1 + ratio + penalties))
    )  # about |HΓ|² at the end
    messages = [white / (gain * len(groups))] * len(groups)
    changes: list[float] = []
    slowest_rate = (1 + math.sqrt(ratio)) / 2
    while True:
        index = len(changes) % len(groups)
        transposed = right @ (left * white).T
        correlation = sum(
            features.map(
                lambda one, at=transposed: one.correlate(at), messengers[index]
            )
        )
        message = inertia * white + left * (correlation @ right)
        change, messages[index] = message - messages[index], message
        step = gain * change
        white += step
        changes.append(float(np.vdot(change, step)) / (scale or 1))
        passes = math.ceil(len(changes) / len(groups))
        if (
            not changes[-1] < 4
        ):  # a step twice the size of the solution: it diverges, and would overflow
            return Passed(None, passes)
        if len(changes) < 3 * len(
            groups
        ):  # the first pass, from residuals of 0, says nothing of the rate
            continue
        latest, earlier = (
            sum(changes[-len(groups) :]),
            sum(changes[-2 * len(groups) : -len(groups)]),
        )
        if not latest < earlier * slowest_rate**2:
            return Passed(None, passes)
        rate = math.sqrt(latest / earlier)
        residual = (
            math.sqrt(latest) * rate / math.sqrt(1 - rate)
        )  # a fit to true residuals, within a half
        if residual < tolerance:
            return Passed(((left * white) @ right.T).astype(float), passes)
        on_pass(residual)
