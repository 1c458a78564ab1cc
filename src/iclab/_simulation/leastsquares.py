"""This module holds the least-squares problem whose solution is the reduced model.

Prompt i has the features x_q ⊗ u, which are row i of a matrix H. That matrix is never
formed: each product with it is a pass over the blocks of prompts. U is the matrix whose
rows are the summaries u. See "Solving" in docs/simulator.md.
"""

from bisect import bisect
from collections.abc import Callable, Iterable
from itertools import accumulate, pairwise
from types import ModuleType
from typing import NamedTuple

import numpy as np

from iclab._simulation.backends import Array, Backend
from iclab._simulation.blocks import FeatureBlock

# Eigenvalues of a Gram matrix below this share of the largest count as 0.
CUTOFF = 1e-12


class Whiteners(NamedTuple):
    """These are the factors that make the features about orthonormal.

    Attributes:
        left: A scale for each coordinate of x_q.
        right: A matrix for u. Its columns are orthogonal, and span the rows of U and no
            more. A solution within their span therefore has the least norm, also if U
            is singular.
        scales: A scale for each coordinate of u, which only gives it unit norm.
    """

    left: np.ndarray
    right: np.ndarray
    scales: np.ndarray

    @classmethod
    def from_moments(cls, variances: np.ndarray, gram: np.ndarray) -> "Whiteners":
        """Return the whiteners for these mean squares of x_q, and `gram` = UᵀU."""
        squares = gram.diagonal()
        norms = np.sqrt(np.where(squares > 0, squares, 1))[:, None]
        values, vectors = np.linalg.eigh(gram / norms / norms.T)
        is_kept = values > CUTOFF * values[-1]
        right = vectors[:, is_kept] / norms / np.sqrt(values[is_kept])
        if not is_kept.all():
            null_space = np.linalg.qr(vectors[:, ~is_kept] / norms).Q
            right -= null_space @ (null_space.T @ right)
        # This rotation makes the columns orthogonal, and keeps U white.
        right = right @ np.linalg.eigh(right.T @ right).eigenvectors
        return cls(left=variances**-0.5, right=right, scales=1 / norms[:, 0])

    @property
    def n_unknowns(self) -> int:
        """This is the number of whitened weights."""
        return len(self.left) * self.right.shape[1]

    def norms(self) -> np.ndarray:
        """Return ‖Γ‖² for a unit step in each whitened weight."""
        return np.outer(self.left**2, np.square(self.right).sum(axis=0))


class BlockPart(NamedTuple):
    """This is a run of prompts within one block, and their `rows` in H."""

    block: FeatureBlock
    rows: slice


class FeatureMap:
    """This is the map H from weights Γ to the n predictions x_qᵀ Γ u.

    Vectors go in and come out in float64 on the host. Products run in the precision of
    the blocks, or in float64 if a method is told to be `exact`. Blocks are summed in
    order, so the number of threads changes nothing.

    Attributes:
        map: The backend's function that spreads work over threads.
        on_host: Whether the blocks are NumPy's arrays.
        dtype: The precision of the blocks.
        labels: The labels y_q of all the prompts.
        size: The number n of prompts.
        dim: The number of coordinates of x_q.
    """

    def __init__(self, backend: Backend, blocks: list[FeatureBlock]) -> None:
        self._backend = backend
        self._blocks = blocks
        self._starts = [0, *accumulate(len(block.labels) for block in blocks)]
        self.map = backend.map
        self.on_host = backend.xp is np
        self.dtype = blocks[0].queries.dtype
        self.labels = np.concatenate([block.labels for block in blocks], dtype=float)
        self.size = len(self.labels)
        self.dim = blocks[0].queries.shape[1]
        # These are the weights of the latest normal product, and their predictions.
        self._latest: tuple[np.ndarray, list[Array]] | None = None

    def _each(
        self, function: Callable[..., Array], *arguments: Array
    ) -> Iterable[Array]:
        """Return `function(xp, block, *arguments)` for each block in order."""
        compiled = self._backend.compiled(function)
        return self.map(lambda block: compiled(block, *arguments), self._blocks)

    def _cast(self, values: np.ndarray, exact: bool = False) -> Array:
        dtype = np.float64 if exact else self.dtype
        return self._backend.xp.asarray(values, dtype=dtype)

    def predict(self, weights: np.ndarray, exact: bool = False) -> np.ndarray:
        """Return the predictions HΓ."""
        parts = self._each(_predict, self._cast(weights, exact))
        return np.concatenate(list(parts), dtype=float)

    def correlate(self, residuals: np.ndarray, exact: bool = False) -> np.ndarray:
        """Return Hᵀr, for the `residuals` r."""
        compiled = self._backend.compiled(_correlate)
        cast = self._cast(residuals, exact)

        def of_block(index: int) -> Array:
            rows = slice(self._starts[index], self._starts[index + 1])
            return compiled(self._blocks[index], cast[rows])

        parts = self.map(of_block, range(len(self._blocks)))
        return np.asarray(sum(parts), dtype=float)

    def normal_product(self, weights: np.ndarray, exact: bool = False) -> np.ndarray:
        """Return HᵀHΓ, from one pass over the prompts."""
        total = 0
        predictions = []
        for predicted, product in self._each(
            _normal_product, self._cast(weights, exact)
        ):
            predictions.append(predicted)
            total = total + product
        self._latest = (weights.copy(), predictions)
        return np.asarray(total, dtype=float)

    def loss(self, weights: np.ndarray) -> float:
        """Return the mean squared error of the weights.

        A solve often ends by checking its solution, and then this needs no pass.
        """
        if self._latest is not None and np.array_equal(self._latest[0], weights):
            predictions = np.concatenate(self._latest[1], dtype=float)
        else:
            predictions = self.predict(weights)
        return float(np.mean((self.labels - predictions) ** 2))

    def informative_prompts(self) -> int:
        """Return how many contexts have a label that is not 0.

        The noiseless labels of a ReLU can all be 0.
        """
        counts = [np.count_nonzero(block.summaries[:, -1]) for block in self._blocks]
        return int(sum(counts))

    def row_norms(
        self, left: np.ndarray | float = 1.0, right: np.ndarray | float = 1.0
    ) -> np.ndarray:
        """Return the diagonal of HHᵀ, with x_q scaled by `left` and u by `right`."""
        left_squares = self._cast(np.square(left) * np.ones(self.dim))
        right_squares = self._cast(np.square(right) * np.ones(self.dim + 1))
        parts = self._each(_row_norms, left_squares, right_squares)
        return np.concatenate(list(parts), dtype=float)

    def groups(self, count: int) -> list[list[BlockPart]]:
        """Split the prompts into `count` equal runs, each made of parts of blocks."""
        groups: list[list[BlockPart]] = [[] for _ in range(count)]
        group_starts = [self.size * index // count for index in range(count + 1)]
        cuts = sorted({*group_starts, *self._starts})
        for start, stop in pairwise(cuts):
            block_index = bisect(self._starts, start) - 1
            offset = self._starts[block_index]
            within = slice(start - offset, stop - offset)
            block = self._blocks[block_index]
            part = FeatureBlock._make(array[within] for array in block)
            group_index = bisect(group_starts, start) - 1
            groups[group_index].append(BlockPart(part, slice(start, stop)))
        return groups

    def factors(self) -> tuple[np.ndarray, np.ndarray]:
        """Return all the x_q and all the u as rows, for a direct solve."""
        blocks = self._blocks
        queries = np.concatenate([block.queries for block in blocks], dtype=float)
        summaries = np.concatenate([block.summaries for block in blocks], dtype=float)
        return queries, summaries

    def whiteners(self) -> Whiteners:
        """Return the whiteners of these prompts, from one pass over them."""
        return Whiteners.from_moments(*self.moments())

    def moments(self) -> tuple[np.ndarray, np.ndarray]:
        """Return the mean square of each coordinate of x_q, and UᵀU."""
        gram = np.zeros((self.dim + 1, self.dim + 1))
        squares = np.zeros(self.dim)
        for block_gram, block_squares in self._each(_second_moments):
            gram += np.asarray(block_gram)
            squares += np.asarray(block_squares)
        return squares / self.size, gram


# Each function below does for one block what a method of `FeatureMap` does for all.


def _predict(xp: ModuleType, block: FeatureBlock, weights: Array) -> Array:
    return xp.vecdot(block.summaries @ weights.T.copy(), block.queries)


def _correlate(xp: ModuleType, block: FeatureBlock, residuals: Array) -> Array:
    return (block.queries * residuals[:, None]).T @ block.summaries


def _normal_product(
    xp: ModuleType, block: FeatureBlock, weights: Array
) -> tuple[Array, Array]:
    predictions = _predict(xp, block, weights)
    return predictions, _correlate(xp, block, predictions)


def _second_moments(xp: ModuleType, block: FeatureBlock) -> tuple[Array, Array]:
    gram = block.summaries.T @ block.summaries
    squares = xp.einsum("ni,ni->i", block.queries, block.queries)
    return gram, squares


def _row_norms(xp: ModuleType, block: FeatureBlock, left: Array, right: Array) -> Array:
    return (xp.square(block.queries) @ left) * (xp.square(block.summaries) @ right)
