"""This module draws blocks in O(ℓ + d) for each prompt, as the tokens never exist.

It is step 2 of "Sampling without tokens" in docs/simulator.md, and `labels.py` defines
its symbols. It needs Gaussian tokens, and labels that see them only through x·w. Given
the labels, each coordinate of (√d x_q, √d Xᵀy) that is orthogonal to the task is then
an independent normal pair, with covariance [[1, k·y], [k·y, yᵀKy]]. Along the task the
pair is (s_q, s·y).
"""

import math
from collections.abc import Callable
from types import ModuleType
from typing import NamedTuple

import numpy as np

from iclab import tasks
from iclab._experiment.labelling import Pool, draw_tasks, pool_of
from iclab._experiment.prompts import PromptDistribution, task_covariance
from iclab._experiment.scope import PAPERS, Scope, anything, of_kind
from iclab._experiment.seed_trial import require_seeded
from iclab._simulation.backends import Array, Backend
from iclab._simulation.blocks import BlockDrawer, BlockSampler, FeatureBlock, StreamKey
from iclab._simulation.labels import (
    LabelStatistics,
    Strengths,
    label_sampler,
    root_of_difference,
)
from iclab._support.randomness import normals, stream

_TASKS_OF_ONE_DIRECTION = of_kind(
    tasks.Linear,
    tasks.Sparse,
    tasks.SingleIndex,
    tasks.Relu,
    tasks.Sign,
    tasks.Logistic,
)
FAST_SAMPLER = Scope(
    "the fast sampler",
    "iclab simulate, which then draws the tokens",
    reads=(*PAPERS, "noise", "noise_kernel"),
    only={"task": _TASKS_OF_ONE_DIRECTION, "n_prompts": anything},
    mixtures=True,
)

# A pool's terms are tabulated if each task serves more prompts than this, on average.
_USES_WORTH_A_TABLE = 2

# This draws the tasks of some prompts, as their strengths and their unit directions.
_TaskDrawer = Callable[[np.random.Generator, int], tuple[Strengths, np.ndarray]]


class _BlockScales(NamedTuple):
    """These are the constants that scale a block, in the block's precision.

    Attributes:
        sizes: The dimension d and the context's length ℓ.
        deviations: The standard deviation of each coordinate of a token, or of all.
    """

    sizes: Array
    deviations: Array


class StatisticsSampler(BlockSampler):
    """This sampler draws x_q, u and y_q directly, from their exact distribution.

    It takes one component of a mixture at a time.
    """

    path = "statistics"

    def __init__(self, prompts: PromptDistribution, count: int) -> None:
        FAST_SAMPLER.check(prompts)
        assert not prompts.is_mixed
        require_seeded(prompts)
        super().__init__(prompts, count)
        self._labels = label_sampler(prompts, count)

    def _drawer(
        self, backend: Backend, key: StreamKey, pool: Pool | None, dtype: type
    ) -> BlockDrawer:
        """Return the function that draws the blocks of one set."""
        scales = self._scales(dtype)
        if pool is None:
            draw_tasks_of = self._fresh_task_drawer(dtype)
        else:
            own_pool = pool_of(pool, self._prompts)
            draw_tasks_of = self._pool_task_drawer(backend, own_pool, dtype)

        def draw(index: int, count: int) -> FeatureBlock:
            rng = stream(key.seed, key.purpose, key.repeat, index)
            strengths, directions = draw_tasks_of(rng, count)
            drawn = self._labels.draw(backend, rng, strengths)
            labels = LabelStatistics._make(
                backend.xp.asarray(each, dtype=dtype) for each in drawn
            )
            queries = backend.normals(rng, directions.shape, dtype)
            sums = backend.normals(rng, directions.shape, dtype)
            query_noise = backend.normals(rng, (count,), dtype)
            query_noise *= math.sqrt(self._labels.query_noise_var)
            assemble = backend.compiled(_assemble)
            return assemble(scales, directions, labels, queries, sums, query_noise)

        return draw

    def _scales(self, dtype: type) -> _BlockScales:
        prompts = self._prompts
        deviations: Array = (self.basis.roots / math.sqrt(prompts.dim)).astype(dtype)
        if len(set(deviations)) == 1:
            # One number multiplies three times as fast as a row.
            deviations = deviations[0]
        sizes: Array = np.array([prompts.dim, prompts.context_length], dtype)
        return _BlockScales(sizes, deviations)

    def _fresh_task_drawer(self, dtype: type) -> _TaskDrawer:
        """Return the function that draws a new task for each prompt."""
        prompts = self._prompts
        colour = task_covariance(prompts).colour

        def draw(rng: np.random.Generator, count: int) -> tuple[Strengths, np.ndarray]:
            def gaussian_vectors(rows: int) -> np.ndarray:
                return colour(normals(rng, (rows, prompts.dim)))

            vectors = draw_tasks(prompts, rng, count, gaussian_vectors)
            v, directions = self._polar(vectors, dtype)
            return Strengths(v), directions

        return draw

    def _pool_task_drawer(
        self, backend: Backend, pool: np.ndarray, dtype: type
    ) -> _TaskDrawer:
        """Return the function that draws each prompt's task from a pool."""
        v, directions = self._polar(pool, dtype)
        table = None
        if self.count > _USES_WORTH_A_TABLE * len(pool):
            table = self._labels.tabulate(backend, v)

        def draw(rng: np.random.Generator, count: int) -> tuple[Strengths, np.ndarray]:
            chosen = rng.integers(len(pool), size=count)
            return Strengths(v[chosen], table, chosen), directions.take(chosen, axis=0)

        return draw

    def _polar(self, vectors: np.ndarray, dtype: type) -> tuple[np.ndarray, np.ndarray]:
        """Return the strength v and the unit direction of Σ^½ w, for each task w."""
        whitened = self.basis.whiten(vectors)
        squares = np.vecdot(whitened, whitened)
        # A task of 0 may take any direction, so it takes the first axis.
        is_zero = squares == 0
        whitened[is_zero, :1] = 1
        norms = np.sqrt(np.where(is_zero, 1, squares))
        directions = whitened / norms[:, None]
        v = squares / self._prompts.dim
        return v.astype(dtype), directions.astype(dtype)


def _assemble(
    xp: ModuleType,
    scales: _BlockScales,
    directions: Array,
    labels: LabelStatistics,
    queries: Array,
    sums: Array,
    query_noise: Array,
) -> FeatureBlock:
    """Return a block. `queries` and `sums` arrive as white noise, and are overwritten.

    They first become √d x_q and √d Xᵀy, and are then scaled.
    """
    # Each coordinate gets the covariance that holds orthogonally to the task.
    sums *= root_of_difference(xp, labels.yky - labels.ky**2, labels.yky)[:, None]
    sums += labels.ky[:, None] * queries
    # The components along the task are replaced by those that made the labels.
    sums += (labels.sy - xp.vecdot(directions, sums))[:, None] * directions
    queries += (labels.sq - xp.vecdot(directions, queries))[:, None] * directions
    dim, length = scales.sizes
    queries *= scales.deviations
    sums *= scales.deviations * (dim / length)
    summaries = xp.concatenate([sums, (labels.yy / length)[:, None]], axis=1)
    return FeatureBlock(queries, summaries, labels.yq + query_noise)
