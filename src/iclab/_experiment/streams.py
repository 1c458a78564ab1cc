"""Draw streams of prompts block by block, and gather them into batches.

A stream is named by a seed, a purpose and a repeat. Each of its blocks has generators
of its own, so a block is the same whatever was drawn before it.
"""

import itertools
import math
from collections.abc import Callable, Iterable, Iterator
from functools import partial

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from iclab._experiment.batches import Batch, Prompts, arrays_of, batch_like, take_rows
from iclab._experiment.labelling import (
    Pool,
    check_pool,
    has_one_prior,
    one_task,
    seeded_pool,
)
from iclab._experiment.plain_sampler import Sources
from iclab._experiment.prompts import (
    PromptDistribution,
    can_pool,
    check_distribution,
    largest_dim,
    longest_context,
)
from iclab._experiment.sampler import Sampler
from iclab._experiment.seed_trial import require_seeded
from iclab._support import checks
from iclab._support.errors import InputError
from iclab._support.memory import prepare_for_temporaries, require_memory
from iclab._support.randomness import portable_stream, stream


def sample_tasks(
    prompts: PromptDistribution, n_tasks: int, *, seed: int = 0
) -> np.ndarray:
    """Draw a pool of tasks, with one at each index of the first axis.

    Linear tasks are rows from N(0, C). This is the pool that `simulate`, `train` and
    `evaluate` use for their first repeat with this seed.
    """
    check_distribution(prompts)
    n_tasks = checks.integer("n_tasks", n_tasks)
    _require_one_pool(prompts)
    require_seeded(prompts.components[0].prompts)
    pool = seeded_pool(prompts, n_tasks, checks.seed(seed), repeat=0)
    assert isinstance(pool, np.ndarray)
    return pool


def _require_one_pool(prompts: PromptDistribution) -> None:
    """Refuse a distribution whose tasks no single array can hold."""
    if not can_pool(prompts):
        raise InputError(
            "a gp task is drawn anew at the tokens of each prompt, so there is no pool "
            "of them: call sample_prompts or prompt_batches without tasks"
        )
    if not has_one_prior(prompts):
        raise InputError(
            "the components of this mixture draw their tasks differently, so no one "
            "array of tasks serves them all: take fresh tasks, or one component at a "
            "time, as in prompts.components[0].prompts"
        )


def sample_prompts(
    prompts: PromptDistribution,
    n_prompts: int,
    *,
    seed: int = 0,
    tasks: ArrayLike | None = None,
    dtype: DTypeLike = np.float64,
) -> Prompts:
    """Draw a batch of prompts. With one seed, a larger batch begins with a smaller one.

    For a mixture, the batch's `component` says which one each prompt has.

    Args:
        prompts: Their distribution, such as `experiment.train`.
        n_prompts: The number of prompts.
        seed: The seed that fixes all randomness.
        tasks: A pool as `sample_tasks` gives, from which each prompt draws uniformly
            with replacement. By default each prompt has a fresh task.
        dtype: float32 or float64.

    >>> import iclab
    >>> prompts = iclab.PromptDistribution(dim=3, context_length=5)
    >>> iclab.sample_prompts(prompts, 2).x.shape
    (2, 5, 3)
    """
    n_prompts = checks.integer("n_prompts", n_prompts)
    batches = prompt_batches(prompts, n_prompts, seed=seed, tasks=tasks, dtype=dtype)
    return next(batches)


def prompt_batches(
    prompts: PromptDistribution,
    batch_size: int,
    *,
    seed: int = 0,
    tasks: ArrayLike | None = None,
    dtype: DTypeLike = np.float32,
) -> Iterator[Prompts]:
    """Return an endless iterator of fresh batches, for a training loop of your own.

    They are the prompts of `sample_prompts` with the same arguments, in order, and
    never those on which `evaluate` tests. The memory in use does not grow. Each array
    is contiguous and writable, as `torch.from_numpy` wants it.

    >>> import iclab
    >>> prompts = iclab.PromptDistribution(dim=3, context_length=5)
    >>> batches = iclab.prompt_batches(prompts, 64)
    >>> next(batches).y.shape
    (64, 5)
    """
    batch_size = checks.integer("batch_size", batch_size)
    check_distribution(prompts)
    pool = None
    if tasks is not None:
        _require_one_pool(prompts)
        pool = check_pool(tasks, prompts)
    checks.choice("dtype", np.dtype(dtype).name, ("float32", "float64"))
    _require_room(prompts, batch_size, dtype)
    seed = checks.seed(seed)
    blocks = prompt_blocks(prompts, math.inf, seed, "prompts", pool=pool, dtype=dtype)
    return regrouped(blocks, batch_size)


def draw_prompts(
    prompts: PromptDistribution,
    count: int,
    seed: int,
    purpose: str,
    repeat: int = 0,
    *,
    pool: Pool | None = None,
    dtype: DTypeLike = np.float64,
) -> Prompts:
    """Return the first `count` prompts of a stream, as one batch."""
    _require_room(prompts, count, dtype)
    blocks = prompt_blocks(
        prompts, count, seed, purpose, repeat, pool=pool, dtype=dtype
    )
    return next(regrouped(blocks, count))


def portable_prompts(prompts: PromptDistribution, count: int) -> Prompts:
    """Return `count` fixed prompts, whose normals are the same on every processor."""
    _require_room(prompts, count, np.float64)
    sampler = Sampler(prompts)
    blocks = (
        sampler.prompts(partial(portable_stream, index=index))
        for index in itertools.count()
    )
    return next(regrouped(blocks, count))


def _require_room(prompts: PromptDistribution, count: int, dtype: DTypeLike) -> None:
    """Refuse a batch of `count` prompts that would not fit in memory."""
    tokens_and_labels = (longest_context(prompts) + 1) * (largest_dim(prompts) + 1)
    task_size = max(one_task(each.prompts).size for each in prompts.components)
    values = count * (tokens_and_labels + task_size)
    require_memory(
        np.dtype(dtype).itemsize * values,
        f"holding the tokens of {count:,} prompts",
        "lower --n-prompts, --context-length or --dim",
    )


def check_tasks(tasks: ArrayLike, dim: int) -> np.ndarray:
    """Return a user's pool as an array, if its tasks are vectors of this dimension."""
    pool = checks.real_array("tasks", tasks)
    if pool.ndim != 2 or pool.shape[1] != dim:
        raise InputError(
            f"tasks has shape {pool.shape}: give one row of {dim} numbers for each task"
        )
    return pool


def _blocks(
    draw: Callable[[Sampler, Sources], Batch],
    prompts: PromptDistribution,
    count: float,
    seed: int,
    purpose: str,
    repeat: int = 0,
    *,
    pool: Pool | None = None,
    dtype: DTypeLike = np.float64,
    first_block: int = 0,
) -> Iterator[Batch]:
    """Return `count` prompts of a stream in blocks, from its `first_block` on.

    The count may be infinite. Each block but the last has `Sampler(prompts).rows`
    prompts. What cannot be drawn is refused at once, before the first block.
    """
    sampler = Sampler(prompts, pool, dtype)
    prepare_for_temporaries()

    def source(index: int, name: str) -> np.random.Generator:
        full_name = f"{purpose}/{name}" if name else purpose
        return stream(seed, full_name, repeat, index)

    def generate() -> Iterator[Batch]:
        index = first_block
        left = count
        while left > 0:
            block = draw(sampler, partial(source, index))
            if left < sampler.rows:
                block = take_rows(block, slice(int(left)))
            yield block
            index += 1
            left -= sampler.rows

    return generate()


# These give a stream's prompts with one query, and with a query at every position.
prompt_blocks = partial(_blocks, Sampler.prompts)
sequence_blocks = partial(_blocks, Sampler.sequences)


def regrouped(
    blocks: Iterable[Batch], rows: int, period: float = math.inf
) -> Iterator[Batch]:
    """Yield the same prompts in batches of `rows`, and then those that are left.

    No batch spans a multiple of `period` prompts. The batches are copies, because in a
    block the context's labels share their memory with the query's.
    """
    batch: Batch
    filled = 0  # This counts the rows of `batch` that hold prompts.
    done = 0
    for block in blocks:
        start = 0
        while start < len(block.y):
            if filled == 0:
                size = int(min(rows, period - done % period))
                batch = _empty_batch(block, size)
            count = min(len(block.y) - start, size - filled)
            for target, source in zip(arrays_of(batch), arrays_of(block), strict=True):
                target[filled : filled + count] = source[start : start + count]
            start += count
            filled += count
            done += count
            if filled == size:
                yield batch
                filled = 0
    if filled > 0:
        yield batch_like(batch, [array[:filled].copy() for array in arrays_of(batch)])


def _empty_batch(like: Batch, rows: int) -> Batch:
    return batch_like(like, [_empty_rows(array, rows) for array in arrays_of(like)])


def _empty_rows(like: np.ndarray, rows: int) -> np.ndarray:
    return np.empty((rows, *like.shape[1:]), like.dtype)
