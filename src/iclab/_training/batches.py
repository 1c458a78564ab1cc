"""This module draws the batches that one seed trains on.

Any step's batch follows from the plan alone, so a resumed run meets the same ones.
"""

import itertools
import math
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import partial

import numpy as np

from iclab._experiment.batches import Sequences
from iclab._experiment.labelling import Pool, TaskPools, task_pool
from iclab._experiment.prompts import (
    PromptDistribution,
    feature_covariance,
    map_components,
)
from iclab._experiment.sampler import Sampler
from iclab._experiment.streams import prompt_blocks, sequence_blocks
from iclab._support.randomness import stream
from iclab._training.devices import to_device
from iclab._training.inputs import LabelledInputs, gather
from iclab._training.plan import RunPlan, Stage, size_purpose
from iclab.tasks import Sparse

# Epochs are shuffled together until they hold at least so many indices, since starting
# a random stream for each epoch of a small set would cost more than its steps.
_SHUFFLED_AT_ONCE = 2**14


class _StagePrompts:
    """This class draws one seed's training prompts for one stage of a run."""

    def __init__(self, plan: RunPlan, repeat: int, stage: Stage) -> None:
        prompts = plan.sizes[stage.size].prompts
        self._architecture = plan.architecture.for_dim(prompts.dim)
        self._size = stage.size
        self._seed = plan.options.seed
        self._repeat = repeat
        self._length = stage.length
        self._queries = plan.queries(stage.length)
        pool = task_pool(plan.experiment, self._seed, repeat)
        self.distribution, self._pool = _in_live_dimensions(prompts, pool, stage.dims)

    def blocks(
        self, count: float, purpose: str, first_block: int = 0
    ) -> Iterator[Sequences]:
        """Yield blocks of prompts, with the queries that the network learns from."""
        architecture = self._architecture
        purpose = size_purpose(purpose, self._size)
        needs_all_queries = self._queries > 1 or architecture.skips_blank_rows
        draw = sequence_blocks if needs_all_queries else prompt_blocks
        blocks = draw(
            self.distribution,
            count,
            self._seed,
            purpose,
            self._repeat,
            pool=self._pool,
            dtype=np.float32,
            first_block=first_block,
        )
        for index, block in zip(itertools.count(first_block), blocks):
            prompts = Sequences(*block[:4])
            if architecture.skips_blank_rows:
                rng = stream(self._seed, f"{purpose}/lengths", self._repeat, index)
                evenly = architecture.output.has_variance
                yield at_random_lengths(rng, prompts, self._queries, evenly)
            elif architecture.causal:
                yield _cut_short(prompts, self._length)
            else:
                yield prompts

    def gathered(self, blocks: Iterable[Sequences], room: int) -> LabelledInputs:
        """Return the blocks as inputs, in arrays with room for so many prompts."""
        return gather(self._architecture, blocks, room, self._length, self._queries)


class FixedBatches:
    """These are the batches of a finite training set, epoch after epoch."""

    def __init__(self, plan: RunPlan, repeat: int, stage: Stage, done: int) -> None:
        prompts = _StagePrompts(plan, repeat, stage)
        share = plan.sizes[stage.size].weight
        count = max(1, round(share * plan.experiment.n_prompts))
        options = plan.options
        self._data = to_device(
            prompts.gathered(prompts.blocks(count, "training"), count)
        )
        self._order = BatchOrder(count, options.batch_size, options.seed, repeat)
        self._done = done

    def take(self, steps: int) -> tuple[LabelledInputs, np.ndarray]:
        """Return prompts, and the indices of each of the next batches among them."""
        indices = self._order.batches(self._done, steps)
        self._done += steps
        return self._data, indices

    def draw_ahead(self, steps: int) -> None:
        """Do nothing, since the whole set is drawn at the start."""


class FreshBatches:
    """These are batches of prompts that are never met twice."""

    def __init__(self, plan: RunPlan, repeat: int, stage: Stage, done: int) -> None:
        self._plan = plan
        self._prompts = _StagePrompts(plan, repeat, stage)
        self._stream = self._blocks_after(done)
        self._ready: deque[Sequences] = deque()

    def take(self, steps: int) -> tuple[LabelledInputs, np.ndarray]:
        """Return prompts, and the indices of each of the next batches among them."""
        size = self._plan.options.batch_size
        blocks = self._next_prompts(steps * size)
        data = self._prompts.gathered(blocks, room=self._plan.capacity * size)
        return data, np.arange(steps * size).reshape(steps, size)

    def draw_ahead(self, steps: int) -> None:
        """Have the prompts of the next `steps` ready."""
        missing = steps * self._plan.options.batch_size
        missing -= sum(len(block.y) for block in self._ready)
        while missing > 0:
            block = next(self._stream)
            self._ready.append(block)
            missing -= len(block.y)

    def _blocks_after(self, done: int) -> Iterator[Sequences]:
        """Yield the stream of prompts, without those of the first `done` steps."""
        options = self._plan.options
        purpose = "training"
        if options.init is not None:
            # A run from saved weights must not meet the prompts that made them.
            purpose += options.init
        block_size = Sampler(self._prompts.distribution).rows
        first_block, used = divmod(done * options.batch_size, block_size)
        blocks = self._prompts.blocks(math.inf, purpose, first_block)
        yield _rows_of(next(blocks), slice(used, None))
        yield from blocks

    def _next_prompts(self, count: int) -> Iterator[Sequences]:
        """Yield the next `count` prompts, in blocks."""
        while count > 0:
            block = self._ready.popleft() if self._ready else next(self._stream)
            if len(block.y) > count:
                self._ready.appendleft(_rows_of(block, slice(count, None)))
                block = _rows_of(block, slice(count))
            count -= len(block.y)
            yield block


class BatchesBySize:
    """These are the batches of a mixture of sizes. Each size has its own prompts."""

    def __init__(self, plan: RunPlan, repeat: int, done: int) -> None:
        self._plan = plan
        self._done = done
        earlier = plan.sizes_at(np.arange(done))
        steps_by_size = np.bincount(earlier, minlength=len(plan.sizes))
        self._by_size = [
            _of_one_size(plan, repeat, plan.stage_after(done, size), steps)
            for size, steps in enumerate(steps_by_size.tolist())
        ]

    def take(self, steps: int) -> tuple[LabelledInputs, np.ndarray]:
        """Return prompts, and the indices of the next batch among them."""
        assert steps == 1  # This is the plan's capacity.
        batches = self._next_batches()
        self._done += steps
        return batches.take(steps)

    def draw_ahead(self, steps: int) -> None:
        """Have the prompts of the next step ready, unless `steps` is 0."""
        self._next_batches().draw_ahead(steps)

    def _next_batches(self) -> FixedBatches | FreshBatches:
        return self._by_size[int(self._plan.sizes_at(self._done))]


def batches_of(
    plan: RunPlan, repeat: int, stage: Stage, done: int
) -> FixedBatches | FreshBatches | BatchesBySize:
    """Return one seed's batches, from step `done` to the end of a stage."""
    if len(plan.sizes) > 1:
        return BatchesBySize(plan, repeat, done)
    return _of_one_size(plan, repeat, stage, done)


def _of_one_size(
    plan: RunPlan, repeat: int, stage: Stage, done: int
) -> FixedBatches | FreshBatches:
    if plan.fresh_prompts:
        return FreshBatches(plan, repeat, stage, done)
    return FixedBatches(plan, repeat, stage, done)


def _rows_of(block: Sequences, rows: slice) -> Sequences:
    return Sequences(*[part[rows] for part in block])


def _cut_short(prompts: Sequences, length: int) -> Sequences:
    return Sequences(
        x=prompts.x[:, :length],
        y=prompts.y[:, :length],
        x_queries=prompts.x_queries[:, : length + 1],
        y_queries=prompts.y_queries[:, : length + 1],
    )


def at_random_lengths(
    rng: np.random.Generator, prompts: Sequences, queries: int, evenly: bool
) -> Sequences:
    """Cut each prompt to its first k tokens, which follow ℓ − k blank rows.

    Each has the query of position k, and `queries` − 1 others. If `evenly`, k is
    uniform, which suits the log loss. Otherwise half the prompts keep their whole
    length, since the large squared errors of short contexts would drown the others.
    """
    count, length = prompts.y.shape
    most = length if evenly else 2 * length
    kept = np.minimum(length, rng.integers(1, most + 1, (count, 1)))
    each = np.arange(count)[:, None]
    rows = np.arange(length) - (length - kept)
    is_blank = rows < 0
    asked = (kept + np.arange(queries)) % (length + 1)
    return Sequences(
        x=np.where(is_blank[..., None], 0, prompts.x[each, rows]),
        y=np.where(is_blank, np.nan, prompts.y[each, rows]),
        x_queries=prompts.x_queries[each, asked],
        y_queries=prompts.y_queries[each, asked],
    )


class BatchOrder:
    """This is an endless run of shuffled epochs of indices, cut into batches."""

    def __init__(self, n_prompts: int, batch_size: int, seed: int, repeat: int) -> None:
        self._batch_size = batch_size
        self._seed = seed
        self._repeat = repeat
        epochs = math.ceil(_SHUFFLED_AT_ONCE / n_prompts)
        self._in_order = np.broadcast_to(np.arange(n_prompts), (epochs, n_prompts))
        self._latest_block = -1
        self._latest_indices = np.empty(0)

    def batches(self, done: int, count: int) -> np.ndarray:
        """Return the indices of the `count` batches that follow the first `done`."""
        start = done * self._batch_size
        stop = start + count * self._batch_size
        block_size = self._in_order.size
        pieces = []
        for block in range(start // block_size, (stop - 1) // block_size + 1):
            offset = block * block_size
            pieces.append(self._shuffled(block)[max(0, start - offset) : stop - offset])
        return np.concatenate(pieces).reshape(count, self._batch_size)

    def _shuffled(self, block: int) -> np.ndarray:
        """Return the indices of one block of epochs."""
        if block != self._latest_block:
            rng = stream(self._seed, "order", self._repeat, block)
            self._latest_indices = rng.permuted(self._in_order, axis=1).reshape(-1)
            self._latest_block = block
        return self._latest_indices


def _in_live_dimensions(
    prompts: PromptDistribution, pool: Pool | None, dims: int
) -> tuple[PromptDistribution, Pool | None]:
    """Return the prompts and the pool, with tokens that are 0 past `dims` entries."""
    if dims == prompts.dim:
        return prompts, pool
    change = partial(_live_prompts, dims=dims, has_pool=pool is not None)
    live = map_components(prompts, change)
    if isinstance(pool, TaskPools):
        by_prior = zip(pool.priors, pool.pools, strict=True)
        pools = [_live_tasks(task, tasks, dims) for (task, *_), tasks in by_prior]
        return live, TaskPools(pool.priors, pools)
    return live, None if pool is None else _live_tasks(prompts.task, pool, dims)


def _live_prompts(
    prompts: PromptDistribution, dims: int, has_pool: bool
) -> PromptDistribution:
    """Return one component, with its tokens and any fresh tasks in `dims` entries."""
    covariance = feature_covariance(prompts).values
    is_live = np.arange(prompts.dim) < dims
    if covariance.ndim == 2:
        is_live = np.outer(is_live, is_live)
    prompts = prompts.replace(feature_cov=np.where(is_live, covariance, 0))
    if type(prompts.task) is Sparse and not has_pool:
        return prompts.replace(task=_LiveSparse(prompts.task.count, dims))
    return prompts


def _live_tasks(family: object, tasks: np.ndarray, dims: int) -> np.ndarray:
    """Return those tasks of a pool that take part while `dims` entries are live.

    A pool's supports are settled, so a sparse task waits for a live coordinate.
    """
    if type(family) is not Sparse:
        return tasks
    has_live_coordinate = tasks[:, :dims].any(axis=1)
    return tasks[has_live_coordinate] if has_live_coordinate.any() else tasks


@dataclass(frozen=True)
class _LiveSparse(Sparse):
    """This sparse task uses only the first `live` coordinates, as in Garg et al."""

    live: int = 1

    def draw(
        self,
        rng: np.random.Generator,
        count: int,
        dim: int,
        vectors: Callable[[int], np.ndarray],
    ) -> np.ndarray:
        def live_vectors(rows: int) -> np.ndarray:
            return vectors(rows)[:, : self.live]

        family = Sparse(min(self.count, self.live))
        tasks = family.draw(rng, count, self.live, live_vectors)
        tasks = tasks * math.sqrt(dim / self.live)  # This keeps the labels' variance.
        return np.pad(tasks, ((0, 0), (0, dim - self.live)))
