"""Draw tasks from their family, and label tokens with them.

Every call to a family passes through here, which checks what a user's own one returns.
In shapes, n counts prompts, m tokens, k a pool's tasks, and d is the dimension.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal

import numpy as np
from numpy.typing import ArrayLike

from iclab._experiment import spelling
from iclab._experiment.combinations import takes_noise
from iclab._experiment.experiment import Experiment
from iclab._experiment.prompts import (
    PromptDistribution,
    drift_correlation,
    mixed_settings,
    require_present,
    task_covariance,
)
from iclab._support import checks
from iclab._support.errors import InputError
from iclab._support.memory import VALUES_IN_CACHE, require_memory
from iclab._support.randomness import stream
from iclab.tasks import Linear, Process, Sparse, Stochastic

# This is what a label depends on, beside its task and its own token: nothing else, the
# tokens before it, or the whole prompt.
LabelMemory = Literal["nothing", "past", "whole"]

_MAX_TRIAL_PROMPTS = 32  # `label_memory` tries a family on at most this many prompts.

# Labels count as the same within this share of the largest, which allows for float32.
_SAME_LABELS = 1e-5

_BYTES_PER_POOL_VALUE = 16  # This allows for two copies in float64.

# These settings decide how a task is drawn.
_PRIOR_SETTINGS = ("task", "task_cov", "dim")


@dataclass(frozen=True)
class TaskPools:
    """This class holds a pool for each prior, where a mixture's components differ."""

    priors: list[tuple[object, ...]]
    pools: list[np.ndarray]


Pool = np.ndarray | TaskPools


def _prior(prompts: PromptDistribution) -> tuple[object, ...]:
    return tuple(prompts._content[name] for name in _PRIOR_SETTINGS)


def has_one_prior(prompts: PromptDistribution) -> bool:
    """Return whether all components draw their tasks alike, and so share one pool."""
    return set(mixed_settings(prompts)).isdisjoint(_PRIOR_SETTINGS)


def pool_of(pool: Pool, prompts: PromptDistribution) -> np.ndarray:
    """Return the tasks that belong to one component."""
    if isinstance(pool, np.ndarray):
        return pool
    return pool.pools[pool.priors.index(_prior(prompts))]


def draw_tasks(
    prompts: PromptDistribution,
    rng: np.random.Generator,
    count: int,
    vectors: Callable[[int], np.ndarray],
) -> np.ndarray:
    """Draw `count` tasks. `vectors(n)` must give n rows from N(0, C)."""
    require_present({"task": prompts.task})
    tasks = prompts.task.draw(rng, count, prompts.dim, vectors)
    if not spelling.is_user_defined(prompts.task):
        return tasks
    source = f"{type(prompts.task).__name__}.draw"
    if not isinstance(tasks, np.ndarray):
        raise InputError(
            f"{source} returned a {type(tasks).__name__}: "
            "join a task's parts into one array"
        )
    return checks.returned(source, tasks, (count, *tasks.shape[1:]))


def draw_pool(
    prompts: PromptDistribution, rng: np.random.Generator, count: int
) -> np.ndarray:
    """Draw `count` tasks in full precision, as a pool holds them."""
    covariance = task_covariance(prompts)

    def vectors(rows: int) -> np.ndarray:
        return covariance.colour(rng.standard_normal((rows, prompts.dim)))

    return draw_tasks(prompts, rng, count, vectors)


def one_task(prompts: PromptDistribution) -> np.ndarray:
    """Return some task of the family, to show its shape."""
    return draw_pool(prompts, stream(0, "probe"), 1)[0]


def _owners_of_pools(prompts: PromptDistribution) -> list[PromptDistribution]:
    """Return the first component that has each prior."""
    priors = []
    owners = []
    for component in prompts.components:
        prior = _prior(component.prompts)
        if prior not in priors:
            priors.append(prior)
            owners.append(component.prompts)
    return owners


def pool_values(prompts: PromptDistribution, n_tasks: int) -> int:
    """Return how many numbers the pools of all priors hold together."""
    return n_tasks * sum(one_task(owner).size for owner in _owners_of_pools(prompts))


def seeded_pool(
    prompts: PromptDistribution, n_tasks: int, seed: int, repeat: int
) -> Pool:
    """Return the tasks that belong to a seed and a repeat: `n_tasks` for each prior."""
    needed = _BYTES_PER_POOL_VALUE * pool_values(prompts, n_tasks)
    require_memory(needed, "the pool of tasks", "lower --n-tasks, or set it to inf")
    owners = _owners_of_pools(prompts)
    if len(owners) == 1:
        return draw_pool(owners[0], stream(seed, "pool", repeat), n_tasks)
    pools = [
        draw_pool(owner, stream(seed, "pools", repeat, index), n_tasks)
        for index, owner in enumerate(owners)
    ]
    return TaskPools([_prior(owner) for owner in owners], pools)


def task_pool(experiment: Experiment, seed: int, repeat: int = 0) -> Pool | None:
    """Return one repeat's training tasks, or None if every prompt has a fresh one."""
    if math.isinf(experiment.n_tasks):
        return None
    return seeded_pool(experiment.train, int(experiment.n_tasks), seed, repeat)


def check_pool(tasks: ArrayLike, prompts: PromptDistribution) -> np.ndarray:
    """Return a user's pool as an array, if its tasks have their family's shape."""
    pool = checks.real_array("tasks", tasks)
    shape = one_task(prompts).shape
    if pool.ndim > 0 and pool.shape[1:] == shape:
        return pool
    wanted = f"array of shape {shape}"
    if len(shape) == 1:
        wanted = f"row of {shape[0]} numbers"
    raise InputError(f"tasks has shape {pool.shape}: give one {wanted} for each task")


def labels_of(
    prompts: PromptDistribution, tasks: np.ndarray, x: np.ndarray
) -> np.ndarray:
    """Return the labels [n, m] without noise, for n tasks and their `x[n, m, d]`.

    For a `Stochastic` family these are the labels' means.
    """
    if not spelling.is_user_defined(prompts.task):
        return prompts.task.label(tasks, x)
    # A user's code gets copies, since it may write to them.
    labels = prompts.task.label(tasks.copy(), x.copy())
    source = f"{type(prompts.task).__name__}.label"
    return checks.returned(source, labels, x.shape[:2]).astype(x.dtype)


def draw_labels(
    prompts: PromptDistribution,
    rng: np.random.Generator,
    tasks: np.ndarray,
    x: np.ndarray,
) -> np.ndarray:
    """Draw the labels [n, m] of a `Stochastic` family, before any noise is added."""
    family = prompts.task
    assert isinstance(family, Stochastic)
    if not spelling.is_user_defined(family):
        return family.draw_labels(rng, tasks, x).astype(x.dtype, copy=False)
    labels = family.draw_labels(rng, tasks.copy(), x.copy())
    source = f"{type(family).__name__}.draw_labels"
    return checks.returned(source, labels, x.shape[:2]).astype(x.dtype)


def check_binary(prompts: PromptDistribution, labels: np.ndarray) -> None:
    """Refuse labels other than ±1 from a user's family that declares itself binary."""
    family = prompts.task
    if takes_noise(family) or not spelling.is_user_defined(family):
        return
    others = labels[np.abs(labels) != 1]
    if len(others) > 0:
        raise InputError(
            f"{type(family).__name__} has binary = True, but it gave the label "
            f"{others[0]:g}: return only -1 and 1, or remove that attribute"
        )


def labels_by_each(
    prompts: PromptDistribution, pool: np.ndarray, x: np.ndarray
) -> np.ndarray:
    """Return the labels [k, ...] that each task of a pool gives to `x[..., d]`."""
    tokens = x.reshape(-1, prompts.dim)
    shape = (len(pool), *x.shape[:-1])
    if type(prompts.task) in (Linear, Sparse):
        return (pool @ tokens.T).reshape(shape)

    tasks_at_once = max(1, VALUES_IN_CACHE // tokens.size)
    labels = []
    for start in range(0, len(pool), tasks_at_once):
        tasks = pool[start : start + tasks_at_once]
        same_tokens = np.broadcast_to(tokens, (len(tasks), *tokens.shape))
        labels.append(labels_of(prompts, tasks, same_tokens))
    return np.concatenate(labels).reshape(shape)


def run_process(
    prompts: PromptDistribution, rng: np.random.Generator, tasks: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return the tokens and labels of a `Process`, for the context and the query."""
    process = prompts.task
    assert isinstance(process, Process)
    steps = prompts.context_length + 1
    result = process.run(rng, tasks.copy(), steps, prompts.dim)

    source = f"{type(process).__name__}.run"
    if not (isinstance(result, tuple | list) and len(result) == 2):
        raise InputError(
            f"{source} returned {checks.shown(result)}: return the pair (x, y)"
        )
    x = checks.returned(source, result[0], (len(tasks), steps, prompts.dim))
    y = checks.returned(source, result[1], (len(tasks), steps))
    return x, y


def label_memory(prompts: PromptDistribution) -> LabelMemory:
    """Return what a label depends on. A user's own family is tried, to find out."""
    if isinstance(prompts.task, Process):
        return "past"
    if isinstance(prompts.task, Stochastic):  # Its tokens have no order.
        return "nothing"
    if not spelling.is_user_defined(prompts.task):
        return "nothing"

    # The trial watches the labels of the first half of some prompts.
    rng = stream(0, "probe")
    half = prompts.context_length // 2 + 1
    count = max(2, min(_MAX_TRIAL_PROMPTS, VALUES_IN_CACHE // (half * prompts.dim)))
    tasks = draw_pool(prompts, rng, count)
    shape = (count, prompts.context_length + 1, prompts.dim)
    x = rng.standard_normal(shape) / math.sqrt(prompts.dim)
    others = rng.standard_normal(shape) / math.sqrt(prompts.dim)
    expected = labels_of(prompts, tasks, x)[:, :half]
    tolerance = _SAME_LABELS * np.abs(expected).max()

    def keeps_labels(tokens: np.ndarray, where: slice) -> bool:
        labels = labels_of(prompts, tasks, tokens)[:, where]
        return bool(np.abs(labels - expected).max() <= tolerance)

    if not keeps_labels(x, slice(half)):  # `require_seeded` refuses such a family.
        return "nothing"
    after_others = np.concatenate([others[:, half:], x[:, :half]], axis=1)
    if keeps_labels(after_others, slice(-half, None)):
        return "nothing"
    if keeps_labels(x[:, :half], slice(half)):
        return "past"
    return "whole"


def require_lone_labels(prompts: PromptDistribution, subject: str, remedy: str) -> None:
    """Refuse labels that depend on other tokens than their own."""
    if label_memory(prompts) != "nothing":
        raise InputError(
            f"{subject} needs labels that depend on one token each, and those of "
            f"{spelling.named(prompts.task)} depend on the rest of the prompt: {remedy}"
        )


def shares_queries(prompts: PromptDistribution) -> bool:
    """Return whether the query of one position would serve at any other."""
    return all(
        each.query == "independent"
        and drift_correlation(each) is None
        and label_memory(each) == "nothing"
        for each, _, _ in prompts.components
    )
