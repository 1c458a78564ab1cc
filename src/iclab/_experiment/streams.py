"""Streams of prompts, block by block, and the public functions that draw from them."""

import itertools
import math
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from typing import Any, TypeVar

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from iclab._experiment.prompts import PromptDistribution, check_distribution
from iclab._experiment.sampler import (
    Prompts,
    Sampler,
    Sequences,
    Sources,
    check_pool,
    one_task,
    seeded_pool,
)
from iclab._support import checks
from iclab._support.errors import InputError
from iclab._support.randomness import stream
from iclab._support.running import prepare_for_temporaries, require_memory

_Block = TypeVar("_Block", Prompts, Sequences)


def sample_tasks(
    prompts: PromptDistribution, n_tasks: int, *, seed: int = 0
) -> np.ndarray:
    """A pool of tasks, one at each index of the first axis. Linear ones are rows from N(0, C).

    It is the pool that `simulate`, `train` and `evaluate` use for their first repeat with this seed.
    """
    return seeded_pool(
        check_distribution(prompts),
        checks.integer("n_tasks", n_tasks),
        checks.seed(seed),
        0,
    )


def sample_prompts(
    prompts: PromptDistribution,
    n_prompts: int,
    *,
    seed: int = 0,
    tasks: ArrayLike | None = None,
    dtype: DTypeLike = np.float64,
) -> Prompts:
    """Draw prompts token by token. With one seed, a larger batch begins with the smaller one.

    Args:
        prompts: Their distribution, such as `experiment.train`.
        n_prompts: How many.
        seed: Fixes all randomness.
        tasks: A pool as `sample_tasks` gives, from which each prompt draws uniformly with replacement.
            By default each prompt has a fresh task.
        dtype: float32 or float64.

    >>> sample_prompts(PromptDistribution(dim=3, context_length=5), 2).x.shape
    (2, 5, 3)
    """
    return next(
        _batches(prompts, checks.integer("n_prompts", n_prompts), seed, tasks, dtype)
    )


def prompt_batches(
    prompts: PromptDistribution,
    batch_size: int,
    *,
    seed: int = 0,
    tasks: ArrayLike | None = None,
    dtype: DTypeLike = np.float32,
) -> Iterator[Prompts]:
    """Fresh batches without end, in flat memory, for a training loop of your own.

    They are the prompts of `sample_prompts` with the same arguments, in order, and never those on which
    `evaluate` tests. Each array is contiguous and writable, as `torch.from_numpy` wants it.

    >>> batches = prompt_batches(PromptDistribution(dim=3, context_length=5), 64)
    >>> next(batches).y.shape
    (64, 5)
    """
    return _batches(
        prompts, checks.integer("batch_size", batch_size), seed, tasks, dtype
    )


def _batches(
    prompts: Any, size: int, seed: Any, tasks: ArrayLike | None, dtype: DTypeLike
) -> Iterator[Prompts]:
    pool = None if tasks is None else check_pool(tasks, check_distribution(prompts))
    checks.choice("dtype", np.dtype(dtype).name, ("float32", "float64"))
    _require_room(check_distribution(prompts), size, dtype)
    return regrouped(
        prompt_blocks(
            prompts, math.inf, checks.seed(seed), "prompts", pool=pool, dtype=dtype
        ),
        size,
    )


def _require_room(prompts: PromptDistribution, count: int, dtype: DTypeLike) -> None:
    values = (prompts.context_length + 1) * (prompts.dim + 1) + one_task(prompts).size
    require_memory(
        np.dtype(dtype).itemsize * count * values,
        f"holding the tokens of {count:,} prompts",
        "lower --n-prompts, --context-length or --dim",
    )


def check_tasks(tasks: ArrayLike, dim: int) -> np.ndarray:
    """A pool of tasks that are vectors."""
    pool = checks.real_array("tasks", tasks)
    if pool.ndim != 2 or pool.shape[1] != dim:
        raise InputError(
            f"tasks has shape {pool.shape}: give one row of {dim} numbers for each task"
        )
    return pool


def _blocks(
    draw: Callable[[Sampler, Sources], _Block],
    prompts: PromptDistribution,
    count: float,
    seed: int,
    purpose: str,
    repeat: int = 0,
    *,
    pool: np.ndarray | None = None,
    dtype: DTypeLike = np.float64,
    first_block: int = 0,
) -> Iterator[_Block]:
    """`count` prompts, or endless ones, of the stream (seed, purpose, repeat), from `first_block` on.

    A block has `Sampler(prompts).rows` prompts, whatever the count.
    """
    sampler = Sampler(prompts, pool, dtype)
    prepare_for_temporaries()

    def source(index: int, name: str) -> np.random.Generator:
        return stream(seed, f"{purpose}/{name}" if name else purpose, repeat, index)

    def generate(left: float) -> Iterator[_Block]:
        for index in itertools.count(first_block):
            if left <= 0:
                return
            block = draw(sampler, partial(source, index))
            yield (
                block
                if left >= sampler.rows
                else type(block)(*(part[: int(left)] for part in block))
            )
            left -= sampler.rows

    return generate(count)


prompt_blocks = partial(_blocks, Sampler.prompts)
sequence_blocks = partial(_blocks, Sampler.sequences)


def _empty_like(parts: Iterable[np.ndarray], rows: int) -> list[np.ndarray]:
    return [np.empty((rows, *part.shape[1:]), part.dtype) for part in parts]


def regrouped(
    blocks: Iterable[_Block], rows: int, period: float = math.inf
) -> Iterator[_Block]:
    """The same prompts, `rows` at a time and then the rest. No batch spans a multiple of `period`.

    They are copies: in a block, the context's labels share their memory with the query's.
    """
    batch: _Block
    held = done = 0
    for block in blocks:
        start = 0
        while start < len(block.y):
            if not held:
                size = int(min(rows, period - done % period))
                batch = type(block)(*_empty_like(block, size))
            count = min(len(block.y) - start, size - held)
            for whole, part in zip(batch, block, strict=True):
                whole[held : held + count] = part[start : start + count]
            held, start, done = (held + count) % size, start + count, done + count
            if not held:
                yield batch
    if held:
        yield type(batch)(*(part[:held].copy() for part in batch))


def draw_prompts(
    prompts: PromptDistribution,
    count: int,
    seed: int,
    purpose: str,
    repeat: int = 0,
    *,
    pool: np.ndarray | None = None,
    dtype: DTypeLike = np.float64,
) -> Prompts:
    """`prompt_blocks`, gathered into one batch."""
    _require_room(prompts, count, dtype)
    return next(
        regrouped(
            prompt_blocks(
                prompts, count, seed, purpose, repeat, pool=pool, dtype=dtype
            ),
            count,
        )
    )
