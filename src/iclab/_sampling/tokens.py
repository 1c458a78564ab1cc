"""The token-level sampler."""

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from iclab._description.experiment import Experiment
from iclab._description.prompts import (
    PromptDistribution,
    check_distribution,
    feature_covariance,
    task_covariance,
    token_correlation,
)
from iclab._sampling.process import token_process
from iclab._support import checks
from iclab._support.errors import InputError
from iclab._support.randomness import normals, stream
from iclab._support.resources import prepare_for_temporaries, require_memory

_BLOCK_VALUES = 1 << 17  # a block of tokens stays in cache


class Prompts(NamedTuple):
    """A batch of prompts: `x[n, ℓ, d]`, `y[n, ℓ]`, `x_query[n, d]`, `y_query[n]` and `tasks[n, d]`."""

    x: np.ndarray
    y: np.ndarray
    x_query: np.ndarray
    y_query: np.ndarray
    tasks: np.ndarray


def sample_tasks(prompts: PromptDistribution, n_tasks: int, *, seed: int = 0) -> np.ndarray:
    """A pool of tasks from N(0, C), as rows.

    It is the pool that `simulate`, `train` and `evaluate` use for their first repeat with this seed.
    """
    return _pool(check_distribution(prompts), checks.integer("n_tasks", n_tasks), checks.seed(seed), 0)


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
        tasks: A pool, one task a row, from which each prompt draws uniformly with replacement.
            By default each prompt has a fresh task.
        dtype: float32 or float64.

    >>> sample_prompts(PromptDistribution(dim=3, context_length=5), 2).x.shape
    (2, 5, 3)
    """
    check_distribution(prompts)
    pool = None if tasks is None else check_tasks(tasks, prompts.dim)
    checks.choice("dtype", np.dtype(dtype).name, ("float32", "float64"))
    count = checks.integer("n_prompts", n_prompts)
    return draw_prompts(prompts, count, checks.seed(seed), "prompts", pool=pool, dtype=dtype)


def check_tasks(tasks: ArrayLike, dim: int) -> np.ndarray:
    pool = checks.real_array("tasks", tasks)
    if pool.ndim != 2 or pool.shape[1] != dim:
        raise InputError(f"tasks has shape {pool.shape}: give one row of {dim} numbers for each task")
    return pool


def _pool(prompts: PromptDistribution, n_tasks: int, seed: int, repeat: int) -> np.ndarray:
    require_memory(16 * n_tasks * prompts.dim, "the pool of tasks", "lower --n-tasks, or set it to inf")
    white = stream(seed, "pool", repeat).standard_normal((n_tasks, prompts.dim))
    return task_covariance(prompts).colour(white)


def task_pool(experiment: Experiment, seed: int, repeat: int = 0) -> np.ndarray | None:
    """The training tasks of one repeat, or None if every prompt has a fresh one."""
    if math.isinf(experiment.n_tasks):
        return None
    return _pool(experiment.train, int(experiment.n_tasks), seed, repeat)


def prompt_blocks(
    prompts: PromptDistribution,
    count: int,
    seed: int,
    purpose: str,
    repeat: int = 0,
    *,
    pool: np.ndarray | None = None,
    dtype: DTypeLike = np.float64,
) -> Iterator[Prompts]:
    """`count` prompts of the stream (seed, purpose, repeat), in small blocks whose size only d and ℓ set."""
    dim, length = prompts.dim, prompts.context_length
    require_memory(48 * dim * (length + 1), "the tokens of one prompt", "lower --dim or --context-length")
    prepare_for_temporaries()
    process = token_process(token_correlation(prompts))
    task_cov, feature_cov = task_covariance(prompts), feature_covariance(prompts)
    rows = max(1, min(1024, _BLOCK_VALUES // (dim * (length + 1))))
    for index, start in enumerate(range(0, count, rows)):
        rng = stream(seed, purpose, repeat, index)
        white = normals(rng, (rows, dim, process.noise_size)).astype(dtype, copy=False)
        noise = normals(rng, (rows, length + 1))
        x = feature_cov.colour(np.multiply(process.colour(white).swapaxes(1, 2), dim**-0.5, order="C"))
        if pool is None:
            tasks = task_cov.colour(normals(rng, (rows, dim)).astype(dtype))
        else:
            tasks = pool[rng.integers(len(pool), size=rows)].astype(dtype)
        y = (x @ tasks[:, :, None])[:, :, 0] + math.sqrt(prompts.noise_var) * noise
        yield Prompts(*(part[: count - start] for part in (x[:, :-1], y[:, :-1], x[:, -1], y[:, -1], tasks)))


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
    dim, length = prompts.dim, prompts.context_length
    require_memory(
        np.dtype(dtype).itemsize * count * (length + 2) * (dim + 1),
        f"holding the tokens of {count:,} prompts",
        "lower --n-prompts, --context-length or --dim",
    )
    batch = Prompts(
        *(np.empty((count, *shape), dtype) for shape in ((length, dim), (length,), (dim,), (), (dim,)))
    )
    start = 0
    for block in prompt_blocks(prompts, count, seed, purpose, repeat, pool=pool, dtype=dtype):
        for whole, part in zip(batch, block, strict=True):
            whole[start : start + len(part)] = part
        start += len(block.y)
    return batch
