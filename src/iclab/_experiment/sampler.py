"""Draw one block of prompts: their tokens, then their noise, tasks and labels.

This module defines what each setting of docs/experiments.md means. In shapes, n counts
prompts, ℓ is the context length, and d is the dimension.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
from numpy.typing import DTypeLike

from iclab import noise, tokens
from iclab._experiment import queries, spelling
from iclab._experiment.labelling import (
    LabelMemory,
    draw_tasks,
    label_memory,
    labels_of,
    one_task,
    require_lone_labels,
    run_process,
)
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
from iclab._support.memory import VALUES_IN_CACHE, require_memory
from iclab._support.randomness import normals
from iclab.tasks import Process

# This gives the generator of a named source of randomness, for one block. The name ""
# serves what every prompt needs. Each further setting has its own name, so turning it
# on leaves the other draws as they were.
Sources = Callable[[str], np.random.Generator]

# These two fix the size of a block, and so the prompts that a seed gives. A block's
# tasks may take a few times the room of its tokens.
_MAX_BLOCK_ROWS = 1024
_TASK_ROOM = 4

_BYTES_PER_TOKEN_VALUE = 48  # Drawing tokens is allowed six copies in float64.


class Prompts(NamedTuple):
    """This class holds a batch of n prompts.

    Attributes:
        x: The context's tokens, [n, ℓ, d].
        y: Their labels, [n, ℓ].
        x_query: The queries, [n, d].
        y_query: Their labels, [n].
        tasks: Each prompt's task, [n, ...]. A linear task is its vector w. If tasks
            drift, these are the queries' tasks.
    """

    x: np.ndarray
    y: np.ndarray
    x_query: np.ndarray
    y_query: np.ndarray
    tasks: np.ndarray


class Sequences(NamedTuple):
    """This class holds prompts that have a query after each j = 0 … ℓ tokens.

    The queries are `x_queries[n, ℓ+1, d]`, with the labels `y_queries[n, ℓ+1]`.
    """

    x: np.ndarray
    y: np.ndarray
    x_queries: np.ndarray
    y_queries: np.ndarray


@dataclass(frozen=True, kw_only=True)
class _PromptBlock:
    """This class holds all ℓ + 1 positions of some prompts, with the query last.

    Attributes:
        x: The tokens.
        x_as_queries: What each token would be as a correlated query. This is `x`
            itself, except for an orthant, whose queries stay plain.
        tasks: Each query's task.
        drifted: Each position's task, or None if tasks do not drift.
        noise: The noise on each label.
        y: The labels, with their noise.
        y_context: The context's labels, with any outliers.
    """

    x: np.ndarray
    x_as_queries: np.ndarray
    tasks: np.ndarray
    drifted: np.ndarray | None
    noise: np.ndarray
    y: np.ndarray
    y_context: np.ndarray


class _Drift(NamedTuple):
    """This class holds a drift's colouring, and its correlations with the query."""

    process: Colouring
    coupling: np.ndarray


class Sampler:
    """This class draws blocks of `rows` prompts.

    Making one refuses what cannot be drawn. With a `pool`, each prompt takes one of its
    tasks at random, and otherwise a fresh one.
    """

    def __init__(
        self,
        prompts: PromptDistribution,
        pool: np.ndarray | None = None,
        dtype: DTypeLike = np.float64,
    ) -> None:
        require_present(prompts._content)
        self._prompts = prompts
        self._pool = pool
        self._dtype = dtype
        self._dim = prompts.dim
        self._length = prompts.context_length

        token_values = self._dim * (self._length + 1)
        require_memory(
            _BYTES_PER_TOKEN_VALUE * token_values,
            "the tokens of one prompt",
            "lower --dim or --context-length",
        )
        self._task_cov = task_covariance(prompts)
        self._feature_cov = feature_covariance(prompts)
        self._token_process = token_process(token_correlation(prompts))
        self._drift = _drift_of(prompts, dtype)

        prompt_values = max(token_values, one_task(prompts).size // _TASK_ROOM)
        self.rows = max(1, min(_MAX_BLOCK_ROWS, VALUES_IN_CACHE // prompt_values))

    def prompts(self, sources: Sources) -> Prompts:
        """Draw a block of prompts."""
        block = self._draw_block(sources)
        return Prompts(
            x=block.x[:, :-1],
            y=block.y_context,
            x_query=block.x[:, -1],
            y_query=block.y[:, -1],
            tasks=block.tasks,
        )

    def sequences(self, sources: Sources) -> Sequences:
        """Draw the same prompts, with a query of their kind at every position."""
        block = self._draw_block(sources)
        if self._label_memory == "whole":
            raise InputError(
                f"the labels of {spelling.named(self._prompts.task)} depend on later "
                "tokens, so a shorter prompt is no part of a longer one: sweep "
                "--context-length, with a model or a score that reads the last query "
                "only"
            )
        if self._prompts.query == "correlated":
            x_queries, y_queries = self._next_tokens_as_queries(block)
        else:
            x_queries, y_queries = self._draw_queries(block, sources("positions"))
        return Sequences(
            x=block.x[:, :-1],
            y=block.y_context,
            x_queries=x_queries,
            y_queries=y_queries,
        )

    # The steps of one block follow. Their order fixes what a seed draws.

    def _draw_block(self, sources: Sources) -> _PromptBlock:
        """Draw the tokens, noise, tasks and labels of all positions."""
        rng = sources("")
        if isinstance(self._prompts.task, Process):
            label_noise = self._draw_noise(rng)
            tasks = self._draw_tasks(rng)
            drifted = None
            x, signal = self._draw_from_process(tasks, rng, sources)
            x_as_queries = x
        else:
            x, x_as_queries = self._draw_tokens(rng, sources)
            label_noise = self._draw_noise(rng)
            tasks = self._draw_tasks(rng)
            drifted = self._draw_drifted(tasks, sources)
            signal = self._signal(tasks, drifted, x)

        y = signal + label_noise
        y_context = y[:, :-1]
        distribution = self._prompts.noise
        if isinstance(distribution, noise.Outliers):
            y_context = with_outliers(distribution, sources("outliers"), y_context)
        return _PromptBlock(
            x=x,
            x_as_queries=x_as_queries,
            tasks=tasks,
            drifted=drifted,
            noise=label_noise,
            y=y,
            y_context=y_context,
        )

    def _cast(self, values: np.ndarray) -> np.ndarray:
        return values.astype(self._dtype, copy=False)

    def _draw_noise(self, rng: np.random.Generator) -> np.ndarray:
        return self._cast(noise_along(self._prompts, rng, self.rows))

    def _draw_normals_along(
        self, process: Colouring, rng: np.random.Generator, dtype: DTypeLike
    ) -> np.ndarray:
        """Draw standard normals [n, ℓ+1, d], whose coordinates follow the process."""
        white = normals(rng, (self.rows, self._dim, process.noise_size))
        coloured = process.colour(white.astype(dtype, copy=False))
        return coloured.swapaxes(1, 2)

    def _draw_tokens(
        self, rng: np.random.Generator, sources: Sources
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return the `x` and the `x_as_queries` of a block."""
        gaussian = self._draw_normals_along(self._token_process, rng, self._dtype)
        x = self._scale(self._standard_tokens(gaussian, sources))

        kind = self._prompts.query
        if kind == "orthogonal":
            x[:, -1] = queries.orthogonal(x[:, :-1], x[:, -1])
        elif kind == "repeated":
            chosen = sources("query").integers(self._length, size=self.rows)
            x[:, -1] = x[np.arange(self.rows), chosen]
        elif kind == "correlated" and self._is_orthant:
            return x, self._scale(gaussian)
        return x, x

    @property
    def _is_orthant(self) -> bool:
        return isinstance(self._prompts.tokens, tokens.Orthant)

    def _standard_tokens(self, gaussian: np.ndarray, sources: Sources) -> np.ndarray:
        """Turn the normals of whole prompts into standard tokens, of variance 1."""
        if type(self._prompts.tokens) is tokens.Gaussian:
            return gaussian
        rng = sources("tokens")
        if self._prompts.query == "correlated" and not self._is_orthant:
            return self._token_runs(rng, gaussian)
        context = self._token_runs(rng, gaussian[:, :-1])
        query = self._lone_tokens(rng, gaussian[:, -1:])
        return np.concatenate([context, query], axis=1)

    def _token_runs(self, rng: np.random.Generator, gaussian: np.ndarray) -> np.ndarray:
        """Turn normals into standard tokens, of which each row is one run."""
        distribution = self._prompts.tokens
        drawn = distribution.draw(rng, gaussian)
        if spelling.is_user_defined(distribution):
            source = f"{type(distribution).__name__}.draw"
            drawn = checks.returned(source, drawn, gaussian.shape)
        return self._cast(drawn)

    def _lone_tokens(
        self, rng: np.random.Generator, gaussian: np.ndarray
    ) -> np.ndarray:
        """Turn normals into standard tokens that continue no run."""
        if self._is_orthant:
            return gaussian
        runs_of_one = gaussian.reshape(-1, 1, self._dim)
        return self._token_runs(rng, runs_of_one).reshape(gaussian.shape)

    def _scale(self, standard: np.ndarray) -> np.ndarray:
        """Return the tokens x = Σ^½ z/√d, for standard tokens z."""
        shrunk = np.multiply(standard, self._dim**-0.5, order="C")
        return self._feature_cov.colour(shrunk)

    def _draw_tasks(self, rng: np.random.Generator) -> np.ndarray:
        if self._pool is not None:
            chosen = rng.integers(len(self._pool), size=self.rows)
            return self._cast(self._pool[chosen])

        def vectors(count: int) -> np.ndarray:
            white = self._cast(normals(rng, (count, self._dim)))
            return self._task_cov.colour(white)

        return self._cast(draw_tasks(self._prompts, rng, self.rows, vectors))

    def _draw_drifted(self, tasks: np.ndarray, sources: Sources) -> np.ndarray | None:
        """Draw each position's task, as [n, ℓ+1, d], given the query's."""
        if self._drift is None:
            return None
        # The normals have only the precision of float32, which halves the cost.
        process = self._drift.process
        free = self._draw_normals_along(process, sources("drift"), np.float32)
        drifted = self._task_cov.colour(free.astype(self._dtype, order="C"))
        # Conditioning on the query's task moves each position by its share of the gap.
        gap = tasks - drifted[:, -1]
        drifted += np.einsum("a,nd->nad", self._drift.coupling, gap)
        return drifted

    def _signal(
        self, tasks: np.ndarray, drifted: np.ndarray | None, x: np.ndarray
    ) -> np.ndarray:
        """Return the labels of `x[n, ℓ+1, d]` without their noise."""
        if drifted is None:
            return labels_of(self._prompts, tasks, x)
        task_of_each = drifted.reshape(-1, self._dim)
        lone_tokens = x.reshape(-1, 1, self._dim)
        return labels_of(self._prompts, task_of_each, lone_tokens).reshape(x.shape[:2])

    def _draw_from_process(
        self, tasks: np.ndarray, rng: np.random.Generator, sources: Sources
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return a process's tokens, and their labels without noise."""
        x, signal = self._run_process(tasks, rng)
        if self._prompts.query == "independent":
            other_x, other_signal = self._run_process(tasks, sources("query"))
            x[:, -1] = other_x[:, -1]
            signal[:, -1] = other_signal[:, -1]
        return x, signal

    def _run_process(
        self, tasks: np.ndarray, rng: np.random.Generator
    ) -> tuple[np.ndarray, np.ndarray]:
        x, signal = run_process(self._prompts, rng, tasks)
        return x.astype(self._dtype), signal.astype(self._dtype)  # These are copies.

    # The queries at earlier positions follow.

    @cached_property
    def _label_memory(self) -> LabelMemory:
        return label_memory(self._prompts)

    def _next_tokens_as_queries(
        self, block: _PromptBlock
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return each position's correlated query, and its label."""
        if block.x_as_queries is block.x:
            return block.x, block.y
        signal = self._query_signal(block, block.x_as_queries)
        return block.x_as_queries, signal + block.noise

    def _draw_queries(
        self, block: _PromptBlock, rng: np.random.Generator
    ) -> tuple[np.ndarray, np.ndarray]:
        """Draw a query of its own for each position, and return it with its label."""
        if isinstance(self._prompts.task, Process):
            x_queries, signal = self._run_process(block.tasks, rng)
        else:
            gaussian = self._cast(normals(rng, block.x.shape))
            fresh = self._scale(self._lone_tokens(rng, gaussian))
            context = block.x[:, :-1]
            kind = self._prompts.query
            x_queries = queries.at_every_position(kind, rng, context, fresh)
            signal = self._query_signal(block, x_queries)
        y_queries = signal + self._cast(white_noise(self._prompts, rng, block.y.shape))

        # The last query is the prompt's own.
        x_queries[:, -1] = block.x[:, -1]
        y_queries[:, -1] = block.y[:, -1]
        return x_queries, y_queries

    def _query_signal(self, block: _PromptBlock, x_queries: np.ndarray) -> np.ndarray:
        """Return each query's label without noise.

        Where labels depend on the past, query j follows the first j tokens of the
        context, and no other query.
        """
        if self._label_memory == "nothing":
            return self._signal(block.tasks, block.drifted, x_queries)
        signals = []
        for position in range(x_queries.shape[1]):
            query = x_queries[:, position, None]
            prompt = np.concatenate([block.x[:, :position], query], axis=1)
            signals.append(labels_of(self._prompts, block.tasks, prompt)[:, -1])
        return np.column_stack(signals)


def _drift_of(prompts: PromptDistribution, dtype: DTypeLike) -> _Drift | None:
    correlation = drift_correlation(prompts)
    if correlation is None:
        return None
    require_lone_labels(prompts, "a drifting task", "leave out --task-drift")
    process = token_process(correlation)
    coupling = np.append(correlation.arrays().coupling, 1)
    return _Drift(process, coupling.astype(dtype))
