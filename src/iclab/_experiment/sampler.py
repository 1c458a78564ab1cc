"""One block of prompts: tokens, then tasks, then labels. This is what each setting means."""

import math
from collections.abc import Callable
from functools import cached_property, partial
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from iclab import noise, tokens
from iclab._experiment import spelling
from iclab._experiment.experiment import Experiment
from iclab._experiment.process import (
    Colouring,
    noise_along,
    token_process,
    white_noise,
    with_outliers,
)
from iclab._experiment.prompts import (
    PromptDistribution,
    drift_correlation,
    feature_covariance,
    require_present,
    task_covariance,
    token_correlation,
)
from iclab._support import checks
from iclab._support.errors import InputError
from iclab._support.matrices import ridge_weights
from iclab._support.randomness import normals, stream
from iclab._support.running import require_memory
from iclab.tasks import Linear, Process, Sparse

# Calls to a family of tasks, with a check of what a user's own returns.


def draw_tasks(
    prompts: PromptDistribution,
    rng: np.random.Generator,
    count: int,
    vectors: Callable[[int], np.ndarray],
) -> np.ndarray:
    require_present({"task": prompts.task})
    tasks = prompts.task.draw(rng, count, prompts.dim, vectors)
    if not spelling.is_user_defined(prompts.task):
        return tasks
    source = f"{type(prompts.task).__name__}.draw"
    if not isinstance(tasks, np.ndarray):
        raise InputError(
            f"{source} returned a {type(tasks).__name__}: join a task's parts into one array"
        )
    return checks.returned(source, tasks, (count, *tasks.shape[1:]))


def labels_of(
    prompts: PromptDistribution, tasks: np.ndarray, x: np.ndarray
) -> np.ndarray:
    """f(x) for n tasks and `x[n, m, d]`."""
    if not spelling.is_user_defined(prompts.task):
        return prompts.task.label(tasks, x)
    labels = prompts.task.label(tasks.copy(), x.copy())  # it may write to them
    return checks.returned(
        f"{type(prompts.task).__name__}.label", labels, x.shape[:2]
    ).astype(x.dtype)


def _run_of(
    prompts: PromptDistribution, rng: np.random.Generator, tasks: np.ndarray
) -> list[np.ndarray]:
    """The ℓ + 1 tokens and labels of a `Process`."""
    family, shape = prompts.task, (len(tasks), prompts.context_length + 1, prompts.dim)
    assert isinstance(family, Process)
    found, source = (
        family.run(rng, tasks.copy(), *shape[1:]),
        f"{type(family).__name__}.run",
    )
    if not (isinstance(found, tuple | list) and len(found) == 2):
        raise InputError(
            f"{source} returned {checks.shown(found)}: return the pair (x, y)"
        )
    return [
        checks.returned(source, *each)
        for each in zip(found, (shape, shape[:2]), strict=True)
    ]


def label_memory(prompts: PromptDistribution) -> str:
    """What a label depends on, beside its task and token: "nothing", the "past", or the "whole" prompt."""
    if isinstance(prompts.task, Process):
        return "past"
    if not spelling.is_user_defined(prompts.task):
        return "nothing"
    rng, half = stream(0, "probe"), prompts.context_length // 2 + 1
    count = max(2, min(32, _BLOCK_VALUES // (half * prompts.dim)))
    labels = partial(labels_of, prompts, draw_pool(prompts, rng, count))
    x, others = rng.standard_normal(
        (2, count, prompts.context_length + 1, prompts.dim)
    ) / math.sqrt(prompts.dim)
    first = labels(x)[:, :half]

    def is_same(found: np.ndarray) -> bool:
        return bool(np.abs(found - first).max() <= 1e-5 * np.abs(first).max())

    moved = np.concatenate([others[:, half:], x[:, :half]], axis=1)
    if is_same(labels(moved)[:, -half:]) or not is_same(
        labels(x)[:, :half]
    ):  # or it has noise of its own
        return "nothing"
    return "past" if is_same(labels(x[:, :half])) else "whole"


def require_lone_labels(prompts: PromptDistribution, subject: str, remedy: str) -> None:
    if label_memory(prompts) != "nothing":
        raise InputError(
            f"{subject} needs labels that depend on one token each, and those of "
            f"{spelling.named(prompts.task)} depend on the rest of the prompt: {remedy}"
        )


def shares_queries(prompts: PromptDistribution) -> bool:
    """Whether the query of one position would serve at any other."""
    return (
        prompts.query == "independent"
        and not drift_correlation(prompts)
        and label_memory(prompts) == "nothing"
    )


def one_task(prompts: PromptDistribution) -> np.ndarray:
    """Any task, for its shape."""
    return draw_pool(prompts, stream(0, "probe"), 1)[0]


def draw_pool(
    prompts: PromptDistribution, rng: np.random.Generator, count: int
) -> np.ndarray:
    colour = task_covariance(prompts).colour
    return draw_tasks(
        prompts,
        rng,
        count,
        lambda rows: colour(rng.standard_normal((rows, prompts.dim))),
    )


def seeded_pool(
    prompts: PromptDistribution, n_tasks: int, seed: int, repeat: int
) -> np.ndarray:
    require_memory(
        16 * n_tasks * one_task(prompts).size,
        "the pool of tasks",
        "lower --n-tasks, or set it to inf",
    )
    return draw_pool(prompts, stream(seed, "pool", repeat), n_tasks)


def task_pool(experiment: Experiment, seed: int, repeat: int = 0) -> np.ndarray | None:
    """The training tasks of one repeat, or None if every prompt has a fresh one."""
    if math.isinf(experiment.n_tasks):
        return None
    return seeded_pool(experiment.train, int(experiment.n_tasks), seed, repeat)


def check_pool(tasks: ArrayLike, prompts: PromptDistribution) -> np.ndarray:
    pool, shape = checks.real_array("tasks", tasks), one_task(prompts).shape
    if pool.ndim == 0 or pool.shape[1:] != shape:
        each = (
            f"row of {shape[0]} numbers"
            if len(shape) == 1
            else f"array of shape {shape}"
        )
        raise InputError(f"tasks has shape {pool.shape}: give one {each} for each task")
    return pool


def labels_by_each(
    prompts: PromptDistribution, pool: np.ndarray, x: np.ndarray
) -> np.ndarray:
    """f(x) of every task in a pool on the same tokens `x[..., d]`, as [k, ...]."""
    tokens = x.reshape(-1, prompts.dim)
    if type(prompts.task) in (Linear, Sparse):
        return (pool @ tokens.T).reshape(len(pool), *x.shape[:-1])
    step = max(1, (1 << 17) // tokens.size)
    parts = (pool[at : at + step] for at in range(0, len(pool), step))
    labels = [
        labels_of(prompts, part, np.broadcast_to(tokens, (len(part), *tokens.shape)))
        for part in parts
    ]
    return np.concatenate(labels).reshape(len(pool), *x.shape[:-1])


# Queries that are made from the context: orthogonal to it, or repeated from it.


def _rescaled(rest: np.ndarray, fresh: np.ndarray) -> np.ndarray:
    """`rest` with the norm of `fresh`; 0 where the token lay within the span, as a table's row can."""
    kept, whole = np.vecdot(rest, rest), np.vecdot(fresh, fresh)
    factors = np.divide(
        whole, kept, out=np.zeros_like(kept), where=kept > 1e-20 * whole
    )
    return (rest * np.sqrt(factors)[..., None]).astype(fresh.dtype)


def orthogonal(context: np.ndarray, fresh: np.ndarray) -> np.ndarray:
    """`fresh[n, d]`, projected off the span of `context[n, ℓ, d]` and given back its norm."""
    context = context.astype(float, copy=False)
    return _rescaled(
        fresh - ridge_weights(context, (context @ fresh[:, :, None])[:, :, 0], 0.0),
        fresh,
    )


def _nested_basis(context: np.ndarray) -> np.ndarray:
    """Orthonormal rows whose first j span the first j tokens. A token that adds no direction gives 0."""
    basis, rounding = context.astype(float), (100 * np.finfo(context.dtype).eps) ** 2
    for index in range(basis.shape[1]):
        earlier, row = basis[:, :index], basis[:, index : index + 1]
        whole = np.vecdot(row, row)
        for _ in range(2):  # the second pass removes the first one's rounding
            row -= row @ earlier.mT @ earlier
        kept = np.vecdot(row, row)
        row *= np.divide(
            1, np.sqrt(kept), out=np.zeros_like(kept), where=kept > rounding * whole
        )[..., None]
    return basis


def at_every_position(
    kind: str, rng: np.random.Generator, context: np.ndarray, fresh: np.ndarray
) -> np.ndarray:
    """The query after j = 0 … ℓ tokens, from independent ones, `fresh[n, ℓ+1, d]`. The first stays fresh."""
    count, length, _ = context.shape
    if kind == "orthogonal":
        basis = _nested_basis(context)
        return _rescaled(fresh - np.tril(fresh @ basis.mT, -1) @ basis, fresh)
    if kind == "repeated":
        chosen = rng.integers(np.arange(1, length + 1), size=(count, length))
        fresh[:, 1:] = context[np.arange(count)[:, None], chosen]
    return fresh


_BLOCK_VALUES = 1 << 17  # a block of tokens stays in cache
# The generator of one named source of randomness. "" serves what every prompt needs.
Sources = Callable[[str], np.random.Generator]


class Prompts(NamedTuple):
    """A batch of prompts: `x[n, ℓ, d]`, `y[n, ℓ]`, `x_query[n, d]`, `y_query[n]` and `tasks[n, ...]`.

    A linear task is its vector w. If tasks drift, these are the queries' tasks.
    """

    x: np.ndarray
    y: np.ndarray
    x_query: np.ndarray
    y_query: np.ndarray
    tasks: np.ndarray


class Sequences(NamedTuple):
    """Prompts with a query after each j = 0 … ℓ tokens: `x_queries[n, ℓ+1, d]` and `y_queries[n, ℓ+1]`."""

    x: np.ndarray
    y: np.ndarray
    x_queries: np.ndarray
    y_queries: np.ndarray


class _Run(NamedTuple):
    """The ℓ + 1 positions of each prompt, query last. `as_queries` differs from `x` for an orthant."""

    x: np.ndarray
    as_queries: np.ndarray
    tasks: np.ndarray
    drifted: np.ndarray | None
    noise: np.ndarray
    y: np.ndarray
    y_context: np.ndarray


class Sampler:
    """Draws blocks of `rows` prompts. Making one refuses what cannot be drawn."""

    def __init__(
        self,
        prompts: PromptDistribution,
        pool: np.ndarray | None = None,
        dtype: DTypeLike = np.float64,
    ) -> None:
        require_present(prompts._content)
        self._prompts, self._pool, self._dtype = prompts, pool, dtype
        self._dim, self._length = prompts.dim, prompts.context_length
        values = self._dim * (self._length + 1)
        require_memory(
            48 * values, "the tokens of one prompt", "lower --dim or --context-length"
        )
        self._task_cov, self._feature_cov = (
            task_covariance(prompts),
            feature_covariance(prompts),
        )
        self._token_process = token_process(token_correlation(prompts))
        drift = drift_correlation(prompts)
        if drift:
            require_lone_labels(prompts, "a drifting task", "leave out --task-drift")
        self._drift = drift and (
            token_process(drift),
            np.append(drift.arrays().coupling, 1).astype(dtype),
        )
        self.rows = max(
            1, min(1024, _BLOCK_VALUES // max(values, one_task(prompts).size // 4))
        )

    def prompts(self, sources: Sources) -> Prompts:
        run = self._run(sources)
        return Prompts(
            run.x[:, :-1], run.y_context, run.x[:, -1], run.y[:, -1], run.tasks
        )

    def sequences(self, sources: Sources) -> Sequences:
        """The same prompts, with a query of the same kind at every earlier position."""
        run, kind = self._run(sources), self._prompts.query
        context = run.x[:, :-1]
        if self._memory == "whole":
            raise InputError(
                f"the labels of {spelling.named(self._prompts.task)} depend on later tokens, so a shorter "
                "prompt is no part of a longer one: sweep --context-length, with a model or a score that "
                "reads the last query only"
            )
        if kind == "correlated":
            is_same = run.as_queries is run.x
            labels = (
                run.y
                if is_same
                else self._query_signal(run, run.as_queries) + run.noise
            )
            return Sequences(context, run.y_context, run.as_queries, labels)
        rng = sources("positions")
        if isinstance(self._prompts.task, Process):
            asked, labels = (
                each.astype(self._dtype)
                for each in _run_of(self._prompts, rng, run.tasks)
            )
        else:
            fresh = self._lone_tokens(
                rng, normals(rng, run.x.shape).astype(self._dtype, copy=False)
            )
            asked = at_every_position(kind, rng, context, self._scaled(fresh))
            labels = self._query_signal(run, asked)
        labels = labels + white_noise(self._prompts, rng, run.y.shape).astype(
            self._dtype
        )
        asked[:, -1], labels[:, -1] = run.x[:, -1], run.y[:, -1]
        return Sequences(context, run.y_context, asked, labels)

    @cached_property
    def _memory(self) -> str:
        return label_memory(self._prompts)

    def _query_signal(self, run: _Run, asked: np.ndarray) -> np.ndarray:
        """f of each query. Where labels remember, query j follows the first j tokens, and no other query."""
        if self._memory == "nothing":
            return self._signal(run.tasks, run.drifted, asked)
        prompts = (
            np.concatenate([run.x[:, :at], asked[:, at, None]], axis=1)
            for at in range(asked.shape[1])
        )
        return np.column_stack(
            [labels_of(self._prompts, run.tasks, x)[:, -1] for x in prompts]
        )

    def _run(self, sources: Sources) -> _Run:
        rng, is_process = sources(""), isinstance(self._prompts.task, Process)
        if not is_process:
            x, as_queries = self._tokens(
                self._along(self._token_process, rng, self._dtype), sources
            )
        errors = noise_along(self._prompts, rng, self.rows).astype(
            self._dtype, copy=False
        )
        tasks = self._tasks(rng)
        drifted = self._drifted(tasks, sources)
        if is_process:
            x, signal = (
                each.astype(self._dtype) for each in _run_of(self._prompts, rng, tasks)
            )
            if self._prompts.query == "independent":
                x[:, -1], signal[:, -1] = (
                    each[:, -1]
                    for each in _run_of(self._prompts, sources("query"), tasks)
                )
            as_queries = x
        else:
            signal = self._signal(tasks, drifted, x)
        y = signal + errors
        y_context = y[:, :-1]
        if isinstance(self._prompts.noise, noise.Outliers):
            y_context = with_outliers(
                self._prompts.noise, sources("outliers"), y_context
            )
        return _Run(x, as_queries, tasks, drifted, errors, y, y_context)

    def _along(
        self, process: Colouring, rng: np.random.Generator, dtype: DTypeLike
    ) -> np.ndarray:
        """Standard normals [n, ℓ+1, d], with each coordinate following the process."""
        white = normals(rng, (self.rows, self._dim, process.noise_size)).astype(
            dtype, copy=False
        )
        return process.colour(white).swapaxes(1, 2)

    def _tokens(
        self, gaussian: np.ndarray, sources: Sources
    ) -> tuple[np.ndarray, np.ndarray]:
        distribution, kind = self._prompts.tokens, self._prompts.query
        is_orthant = isinstance(distribution, tokens.Orthant)
        if type(distribution) is tokens.Gaussian:
            x = self._scaled(gaussian)
        elif kind == "correlated" and not is_orthant:
            x = self._scaled(self._token_runs(sources("tokens"), gaussian))
        else:
            rng = sources("tokens")
            context = self._token_runs(rng, gaussian[:, :-1])
            x = self._scaled(
                np.concatenate(
                    [context, self._lone_tokens(rng, gaussian[:, -1:])], axis=1
                )
            )
        if kind == "orthogonal":
            x[:, -1] = orthogonal(x[:, :-1], x[:, -1])
        elif kind == "repeated":
            x[:, -1] = x[
                np.arange(self.rows),
                sources("query").integers(self._length, size=self.rows),
            ]
        return x, self._scaled(gaussian) if is_orthant and kind == "correlated" else x

    def _token_runs(self, rng: np.random.Generator, gaussian: np.ndarray) -> np.ndarray:
        distribution = self._prompts.tokens
        drawn = distribution.draw(rng, gaussian)
        if spelling.is_user_defined(distribution):
            drawn = checks.returned(
                f"{type(distribution).__name__}.draw", drawn, gaussian.shape
            )
        return drawn.astype(self._dtype, copy=False)

    def _lone_tokens(
        self, rng: np.random.Generator, gaussian: np.ndarray
    ) -> np.ndarray:
        """Tokens that continue no run."""
        if isinstance(self._prompts.tokens, tokens.Orthant):
            return gaussian
        return self._token_runs(rng, gaussian.reshape(-1, 1, self._dim)).reshape(
            gaussian.shape
        )

    def _scaled(self, standard: np.ndarray) -> np.ndarray:
        return self._feature_cov.colour(
            np.multiply(standard, self._dim**-0.5, order="C")
        )

    def _tasks(self, rng: np.random.Generator) -> np.ndarray:
        if self._pool is not None:
            return self._pool[rng.integers(len(self._pool), size=self.rows)].astype(
                self._dtype
            )

        def vectors(count: int) -> np.ndarray:
            return self._task_cov.colour(
                normals(rng, (count, self._dim)).astype(self._dtype, copy=False)
            )

        return draw_tasks(self._prompts, rng, self.rows, vectors).astype(
            self._dtype, copy=False
        )

    def _drifted(self, tasks: np.ndarray, sources: Sources) -> np.ndarray | None:
        """Each position's task, [n, ℓ+1, d], given the query's."""
        if self._drift is None:
            return None
        process, coupling = self._drift
        # The normals have float32's precision anyway, and it halves the cost.
        free = self._along(process, sources("drift"), np.float32).astype(
            self._dtype, order="C"
        )
        drifted = self._task_cov.colour(free)
        drifted += np.einsum("a,nd->nad", coupling, tasks - drifted[:, -1])
        return drifted

    def _signal(
        self, tasks: np.ndarray, drifted: np.ndarray | None, x: np.ndarray
    ) -> np.ndarray:
        if drifted is None:
            return labels_of(self._prompts, tasks, x)
        each = labels_of(
            self._prompts, drifted.reshape(-1, self._dim), x.reshape(-1, 1, self._dim)
        )
        return each.reshape(x.shape[:2])
