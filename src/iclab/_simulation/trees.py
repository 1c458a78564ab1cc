"""This module draws the blocks of tree tasks from the few coordinates that they read.

A token's label depends only on the coordinates that its path through the tree tests, so
only those are drawn. All its other coordinates are independent of the labels, and their
part of Xᵀy is one normal for each coordinate. This needs independent Gaussian tokens.
See "Trees" in docs/simulator.md. In shapes, n counts prompts.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from iclab import noise, tasks
from iclab._experiment.labelling import Pool, draw_pool, labels_of, pool_of
from iclab._experiment.process import noise_along, token_process, with_outliers
from iclab._experiment.prompts import (
    PromptDistribution,
    feature_covariance,
    noise_correlation,
)
from iclab._experiment.scope import PAPERS, Scope, anything, of_kind
from iclab._experiment.seed_trial import require_seeded
from iclab._simulation.backends import Backend
from iclab._simulation.blocks import (
    BlockDrawer,
    BlockSampler,
    FeatureBlock,
    StreamKey,
    check_label_size,
)
from iclab._support.randomness import normals, stream

_TREES = Scope(
    "the sampler of trees",
    "iclab simulate, which then draws the tokens",
    reads=(*(name for name in PAPERS if name != "kernel"), "noise", "noise_kernel"),
    only={"task": of_kind(tasks.Tree), "n_prompts": anything},
)

# Following a pattern of signs through one split costs as much as drawing this many
# coordinates of tokens.
_SPLIT_COST = 4

# The paths of a pool are found once if it has at most this many numbers.
_LARGEST_TABULATED_POOL = 2**17


def suits_tree_sampler(prompts: PromptDistribution) -> bool:
    """Say whether `TreeSampler` takes these prompts, and beats drawing their tokens."""
    if prompts.is_mixed or type(prompts.task) is not tasks.Tree:
        return False
    features = feature_covariance(prompts)
    if not _TREES.covers(prompts) or features.eigenvectors is not None:
        return False
    if not features.eigenvalues.all():
        return False
    depth = prompts.task.depth
    length = prompts.context_length
    return depth * (length + _SPLIT_COST * 2**depth) < length * prompts.dim


class _Paths(NamedTuple):
    """This class holds where each pattern of signs leads, in each of n trees.

    Bit k of a pattern is the sign of the coordinate that level k tests, unless an
    earlier level has tested that coordinate already.

    Attributes:
        coordinates: The coordinate that each level tests, [depth, n, patterns].
        is_new: Whether no earlier level has tested it, in the same shape.
        leaves: The value of the leaf that is reached, [n, patterns].
    """

    coordinates: np.ndarray
    is_new: np.ndarray
    leaves: np.ndarray


_TreeDrawer = Callable[[np.random.Generator, int], tuple[np.ndarray, _Paths]]


def _paths(trees: np.ndarray, depth: int) -> _Paths:
    """Follow every pattern of signs through each of the trees."""
    patterns = np.arange(2**depth)
    shape = (depth, len(trees), len(patterns))
    coordinates = np.empty(shape, np.intp)
    sides = np.empty(shape, bool)
    is_new = np.ones(shape, bool)
    tree_starts = trees.shape[1] * np.arange(len(trees))[:, None]
    nodes = np.zeros(shape[1:], np.intp)
    for level in range(depth):
        coordinates[level] = trees.take(tree_starts + nodes)
        sides[level] = (patterns >> level) & 1
        for earlier in range(level):
            is_repeated = coordinates[earlier] == coordinates[level]
            np.copyto(sides[level], sides[earlier], where=is_repeated)
            is_new[level] &= ~is_repeated
        nodes = 2 * nodes + 1 + sides[level]
    return _Paths(coordinates, is_new, trees.take(tree_starts + nodes))


class TreeSampler(BlockSampler):
    """This sampler draws x_q, u and y_q directly, from their exact distribution."""

    path = "statistics"

    def __init__(self, prompts: PromptDistribution, count: int) -> None:
        assert isinstance(prompts.task, tasks.Tree)
        super().__init__(prompts, count)
        self._depth = prompts.task.depth
        # These refuse what cannot be drawn, before any thread starts.
        require_seeded(prompts)
        token_process(noise_correlation(prompts))

    def _drawer(
        self, backend: Backend, key: StreamKey, pool: Pool | None, dtype: type
    ) -> BlockDrawer:
        """Return the function that draws the blocks of one set."""
        prompts = self._prompts
        draw_trees = self._tree_drawer(pool)
        prompt_values = self._depth * max(prompts.context_length, 2**self._depth)
        run_size = max(1, Backend.cache_values // prompt_values)

        def draw(index: int, count: int) -> FeatureBlock:
            rng = stream(key.seed, key.purpose, key.repeat, index)
            runs = []
            for start in range(0, count, run_size):
                trees, paths = draw_trees(rng, min(run_size, count - start))
                runs.append(self._draw_run(rng, trees, paths, dtype))
            return FeatureBlock._make(
                backend.xp.asarray(np.concatenate(column), dtype=dtype)
                for column in zip(*runs, strict=True)
            )

        return draw

    def _tree_drawer(self, pool: Pool | None) -> _TreeDrawer:
        """Return the function that draws some trees, and finds their paths."""
        own_pool = None if pool is None else pool_of(pool, self._prompts)
        table = None
        if own_pool is not None and own_pool.size <= _LARGEST_TABULATED_POOL:
            table = _paths(own_pool, self._depth)

        def draw(rng: np.random.Generator, count: int) -> tuple[np.ndarray, _Paths]:
            if own_pool is None:
                trees = draw_pool(self._prompts, rng, count)
                return trees, _paths(trees, self._depth)
            chosen = rng.integers(len(own_pool), size=count)
            trees = own_pool[chosen]
            if table is None:
                return trees, _paths(trees, self._depth)
            return trees, _Paths._make(each.take(chosen, axis=-2) for each in table)

        return draw

    def _draw_run(
        self, rng: np.random.Generator, trees: np.ndarray, paths: _Paths, dtype: type
    ) -> FeatureBlock:
        """Draw one prompt for each of the trees."""
        prompts = self._prompts
        errors = noise_along(prompts, rng, len(trees))
        leaves: np.ndarray = paths.leaves.astype(dtype)
        products, squares = self._draw_contexts(rng, leaves, errors[:, :-1])

        # A difference of these sums is often 0, which float32 would blur.
        squares = squares.astype(float)
        yy = squares.sum(axis=1)
        sums = _by_coordinate(paths, products, prompts.dim)
        untested_squares = yy[:, None] - _by_coordinate(paths, squares, prompts.dim)
        sums += np.sqrt(np.maximum(untested_squares, 0)) * normals(rng, sums.shape)

        deviations = self.basis.roots / np.sqrt(prompts.dim)
        deviations = deviations.astype(dtype)
        queries = normals(rng, sums.shape) * deviations
        labels = labels_of(prompts, trees, queries[:, None])[:, 0] + errors[:, -1]
        summaries = np.column_stack([prompts.dim * deviations * sums, yy])
        return FeatureBlock(queries, summaries / prompts.context_length, labels)

    def _draw_contexts(
        self, rng: np.random.Generator, leaves: np.ndarray, errors: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """Draw the tested coordinates z of each token, and sum them by their pattern.

        Returns:
            Σ z y as [depth, n, patterns], and Σ y² as [n, patterns].
        """
        count, n_patterns = leaves.shape
        tested = normals(rng, (self._depth, *errors.shape))
        patterns = np.zeros(errors.shape, np.min_scalar_type(n_patterns - 1))
        for values in tested[::-1]:
            patterns += patterns
            patterns += (values > 0).view(np.uint8)
        # A token's cell is its place in the table of all trees and their patterns.
        cells = patterns.astype(np.intp)
        cells += n_patterns * np.arange(count)[:, None]

        y = leaves.take(cells) + errors
        check_label_size(y)
        if isinstance(self._prompts.noise, noise.Outliers):
            y = with_outliers(self._prompts.noise, rng, y)
        products = [_summed(values * y, cells, leaves.shape) for values in tested]
        return np.array(products), _summed(y * y, cells, leaves.shape)


def _by_coordinate(paths: _Paths, sums: np.ndarray, dim: int) -> np.ndarray:
    """Add up the sums of the patterns that test each coordinate, as [n, d]."""
    count = len(paths.leaves)
    places = paths.coordinates + dim * np.arange(count)[:, None]
    return _summed(np.where(paths.is_new, sums, 0), places, (count, dim))


def _summed(
    terms: np.ndarray, places: np.ndarray, shape: tuple[int, ...]
) -> np.ndarray:
    """Return a table of this shape, with each term added at its flat place."""
    table = np.zeros(shape, terms.dtype)
    np.add.at(table.ravel(), places.ravel(), terms.ravel())
    return table
