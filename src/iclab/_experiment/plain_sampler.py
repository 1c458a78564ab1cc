"""Draw prompts that share their settings: their tokens, then noise, tasks and labels.

This module defines what each setting of docs/experiments.md means. In shapes, n counts
prompts, ℓ is the context length, and d is the dimension.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, partial
from typing import NamedTuple

import numpy as np
from numpy.typing import DTypeLike

from iclab import noise, tokens
from iclab._experiment import queries, rotations, spelling
from iclab._experiment.batches import Prompts, Sequences
from iclab._experiment.labelling import (
    LabelMemory,
    check_binary,
    draw_labels,
    draw_tasks,
    label_memory,
    labels_of,
    one_task,
    require_lone_labels,
    run_process,
)
from iclab._experiment.process import (
    Colouring,
    token_process,
    white_noise,
    with_outliers,
)
from iclab._experiment.prompts import (
    PromptDistribution,
    drift_correlation,
    feature_covariance,
    noise_correlation,
    require_present,
    task_covariance,
    token_correlation,
)
from iclab._experiment.seed_trial import require_seeded
from iclab._experiment.sequence_trial import makes_own_sequence
from iclab._support import checks
from iclab._support.errors import InputError
from iclab._support.memory import VALUES_IN_CACHE, require_memory
from iclab._support.randomness import normals
from iclab.tasks import Process, Stochastic

# This gives the generator of a named source of randomness, for one block. The name ""
# serves what every prompt needs. Each further setting has its own name, so turning it
# on leaves the other draws as they were.
Sources = Callable[[str], np.random.Generator]

# These two fix the size of a block, and so the prompts that a seed gives. A block's
# tasks may take a few times the room of its tokens.
_MAX_BLOCK_ROWS = 1024
_TASK_ROOM = 4

_BYTES_PER_TOKEN_VALUE = 48  # Drawing tokens is allowed six copies in float64.


class RowSettings(NamedTuple):
    """This class holds what differs between the prompts of one draw.

    It lets one sampler serve many components of a mixture at once.

    Attributes:
        levels: The factor on all the noise of each prompt, [n].
        tasks: Each prompt's task, where its component fixes that, [n, ...].
    """

    levels: np.ndarray | None = None
    tasks: np.ndarray | None = None


class _Queries(NamedTuple):
    """This class holds a query for each position, and its label without noise."""

    x: np.ndarray
    signal: np.ndarray


@dataclass(frozen=True, kw_only=True)
class _PromptBlock:
    """This class holds all ℓ + 1 positions of some prompts, with the query last.

    Attributes:
        tokens: The tokens.
        tasks: Each query's task.
        drifted: Each position's task, or None if tasks do not drift.
        noise: The noise on each label.
        y: The labels, with their noise.
        y_context: The context's labels, with any outliers.
        spare_noise: The noise of the queries at earlier positions, if a user's
            distribution drew it together with the context's.
        queries: Those queries, if their labels were drawn together with the context's.
    """

    tokens: "_DrawnTokens"
    tasks: np.ndarray
    drifted: np.ndarray | None
    noise: np.ndarray
    y: np.ndarray
    y_context: np.ndarray
    spare_noise: np.ndarray | None
    queries: _Queries | None

    @property
    def x(self) -> np.ndarray:
        """The tokens of the context, and then the query."""
        return self.tokens.x


class _DrawnTokens(NamedTuple):
    """This class holds the tokens of a block.

    Attributes:
        x: The tokens of the context, and then the query.
        x_as_queries: What each token would be as a correlated query. This is `x`
            itself, except for an orthant, whose queries stay plain.
        spare: Standard tokens for the queries at earlier positions, if a user's
            distribution drew them together with the context.
    """

    x: np.ndarray
    x_as_queries: np.ndarray
    spare: np.ndarray | None = None


class _Drift(NamedTuple):
    """This class holds a drift's colouring, and its correlations with the query."""

    process: Colouring
    coupling: np.ndarray


class PlainSampler:
    """This class draws prompts that mix nothing. `rows` of them fit in the cache.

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
        # At earlier positions, a correlated query is the context's next token.
        self._spare_queries = 0 if prompts.query == "correlated" else self._length

        token_values = self._dim * (self._length + 1)
        require_memory(
            _BYTES_PER_TOKEN_VALUE * token_values,
            "the tokens of one prompt",
            "lower --dim or --context-length",
        )
        require_seeded(prompts)
        self._task_cov = task_covariance(prompts)
        self._feature_cov = feature_covariance(prompts)
        self._token_process = token_process(token_correlation(prompts))
        self._noise_process = token_process(noise_correlation(prompts))
        self._drift = _drift_of(prompts, dtype)

        task = one_task(prompts)
        self.task_shape = task.shape
        prompt_values = max(token_values, task.size // _TASK_ROOM)
        if prompts.rotation == "random":
            rotations.require_room(self._dim)
            prompt_values = max(prompt_values, self._dim**2 // _TASK_ROOM)
        self.rows = max(1, min(_MAX_BLOCK_ROWS, VALUES_IN_CACHE // prompt_values))

    def prompts(self, sources: Sources, rows: int, settings: RowSettings) -> Prompts:
        """Draw a block of prompts."""
        block = self._draw_block(sources, rows, settings, every_position=False)
        x = block.x
        tasks = block.tasks
        if self._prompts.rotation == "random":
            rotation = self._draw_rotations(sources, rows)
            x = x @ rotation
            tasks = rotations.rotated_tasks(self._prompts.task, tasks, rotation)
        return Prompts(
            x=x[:, :-1],
            y=block.y_context,
            x_query=x[:, -1],
            y_query=block.y[:, -1],
            tasks=tasks,
        )

    def sequences(
        self, sources: Sources, rows: int, settings: RowSettings
    ) -> Sequences:
        """Draw the same prompts, with a query of their kind at every position."""
        block = self._draw_block(sources, rows, settings, every_position=True)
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
            x_queries, y_queries = self._draw_queries(
                block, sources("positions"), settings.levels
            )
        x = block.x[:, :-1]
        if self._prompts.rotation == "random":
            rotation = self._draw_rotations(sources, rows)
            x = x @ rotation
            x_queries = x_queries @ rotation
        return Sequences(
            x=x,
            y=block.y_context,
            x_queries=x_queries,
            y_queries=y_queries,
        )

    # The steps of one block follow. Their order fixes what a seed draws.

    def _draw_block(
        self, sources: Sources, rows: int, settings: RowSettings, every_position: bool
    ) -> _PromptBlock:
        """Draw the tokens, noise, tasks and labels of all positions.

        A user's distribution may draw something once for each prompt. So it is asked
        for all of a prompt in one call, with the queries of earlier positions at the
        end. It is asked for those even if they go unused, so that a seed gives the same
        prompts either way.
        """
        rng = sources("")
        labelled_queries = None
        if isinstance(self._prompts.task, Process):
            label_noise, spare_noise = self._draw_noise(rng, rows)
            tasks = self._draw_tasks(rng, rows)
            drifted = None
            x, signal = self._draw_from_process(tasks, rng, sources)
            drawn = _DrawnTokens(x, x)
        else:
            drawn = self._draw_tokens(rng, sources, rows)
            label_noise, spare_noise = self._draw_noise(rng, rows)
            if settings.tasks is None:
                tasks = self._draw_tasks(rng, rows)
            else:
                tasks = settings.tasks
            drifted = self._draw_drifted(tasks, sources)
            if isinstance(self._prompts.task, Stochastic):
                signal, labelled_queries = self._draw_random_labels(
                    sources("labels"), tasks, drifted, drawn, every_position
                )
            else:
                signal = self._signal(tasks, drifted, drawn.x)
        check_binary(self._prompts, signal)

        label_noise = _at_levels(label_noise, settings.levels)
        y = signal + label_noise
        y_context = y[:, :-1]
        distribution = self._prompts.noise
        if isinstance(distribution, noise.Outliers):
            y_context = with_outliers(distribution, sources("outliers"), y_context)
        return _PromptBlock(
            tokens=drawn,
            tasks=tasks,
            drifted=drifted,
            noise=label_noise,
            y=y,
            y_context=y_context,
            spare_noise=spare_noise,
            queries=labelled_queries,
        )

    def _cast(self, values: np.ndarray) -> np.ndarray:
        return values.astype(self._dtype, copy=False)

    def _draw_rotations(self, sources: Sources, rows: int) -> np.ndarray:
        return self._cast(rotations.draw(sources("rotation"), rows, self._dim))

    def _draw_noise(
        self, rng: np.random.Generator, rows: int
    ) -> tuple[np.ndarray, np.ndarray | None]:
        """Return the `noise` and the `spare_noise` of a block."""
        process = self._noise_process
        size = process.noise_size
        if not (self._spare_queries and spelling.is_user_defined(self._prompts.noise)):
            white = white_noise(self._prompts, rng, (rows, size))
            return self._cast(process.colour(white)), None
        white = white_noise(self._prompts, rng, (rows, size + self._spare_queries))
        return self._cast(process.colour(white[:, :size])), white[:, size:]

    def _draw_normals_along(
        self, process: Colouring, rng: np.random.Generator, rows: int, dtype: DTypeLike
    ) -> np.ndarray:
        """Draw standard normals [n, ℓ+1, d], whose coordinates follow the process."""
        white = normals(rng, (rows, self._dim, process.noise_size))
        coloured = process.colour(white.astype(dtype, copy=False))
        return coloured.swapaxes(1, 2)

    def _draw_tokens(
        self, rng: np.random.Generator, sources: Sources, rows: int
    ) -> _DrawnTokens:
        gaussian = self._draw_normals_along(self._token_process, rng, rows, self._dtype)
        spare = None
        if self._spare_queries and self._draws_prompt_whole:
            shape = (rows, self._spare_queries, self._dim)
            more = self._cast(normals(sources("spare"), shape))
            joined = np.concatenate([gaussian, more], axis=1)
            standard = self._token_runs(sources("tokens"), joined)
            standard, spare = np.split(standard, [self._length + 1], axis=1)
        else:
            standard = self._standard_tokens(gaussian, sources)
        x = self._scale(standard)

        kind = self._prompts.query
        if kind == "orthogonal":
            x[:, -1] = queries.orthogonal(x[:, :-1], x[:, -1])
        elif kind == "repeated":
            chosen = sources("query").integers(self._length, size=rows)
            x[:, -1] = x[np.arange(rows), chosen]
        elif kind == "correlated" and self._is_orthant:
            return _DrawnTokens(x, self._scale(gaussian))
        return _DrawnTokens(x, x, spare)

    @cached_property
    def _draws_prompt_whole(self) -> bool:
        """Whether queries that continue no run are drawn in the context's call."""
        distribution = self._prompts.tokens
        if not spelling.is_user_defined(distribution) or self._is_orthant:
            return False
        return not makes_own_sequence(distribution, self._dim)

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

    def _draw_tasks(self, rng: np.random.Generator, rows: int) -> np.ndarray:
        if self._pool is not None:
            chosen = rng.integers(len(self._pool), size=rows)
            return self._cast(self._pool[chosen])

        def vectors(count: int) -> np.ndarray:
            white = self._cast(normals(rng, (count, self._dim)))
            return self._task_cov.colour(white)

        return self._cast(draw_tasks(self._prompts, rng, rows, vectors))

    def _draw_drifted(self, tasks: np.ndarray, sources: Sources) -> np.ndarray | None:
        """Draw each position's task, as [n, ℓ+1, d], given the query's."""
        if self._drift is None:
            return None
        # The normals have only the precision of float32, which halves the cost.
        process = self._drift.process
        free = self._draw_normals_along(
            process, sources("drift"), len(tasks), np.float32
        )
        drifted = self._task_cov.colour(free.astype(self._dtype, order="C"))
        # Conditioning on the query's task moves each position by its share of the gap.
        gap = tasks - drifted[:, -1]
        drifted += np.einsum("a,nd->nad", self._drift.coupling, gap)
        return drifted

    def _signal(
        self, tasks: np.ndarray, drifted: np.ndarray | None, x: np.ndarray
    ) -> np.ndarray:
        """Return the labels of `x[n, ℓ+1, d]` without their noise."""
        return _labelled(partial(labels_of, self._prompts), tasks, drifted, x)

    def _draw_random_labels(
        self,
        rng: np.random.Generator,
        tasks: np.ndarray,
        drifted: np.ndarray | None,
        drawn: _DrawnTokens,
        every_position: bool,
    ) -> tuple[np.ndarray, _Queries | None]:
        """Draw a `Stochastic` family's labels, jointly at the context and all queries.

        A built-in family gives the context the same labels whether or not the queries
        of earlier positions follow it, so it is spared those where they go unused.
        """
        # Each draw has generators of its own, so that its size changes no later one.
        label_rng, query_rng = rng.spawn(2)
        label = partial(draw_labels, self._prompts, label_rng)
        has_other_queries = self._spare_queries or drawn.x_as_queries is not drawn.x
        needs_them = every_position or spelling.is_user_defined(self._prompts.task)
        if not (has_other_queries and needs_them):
            return _labelled(label, tasks, drifted, drawn.x), None

        x_queries = self._query_tokens(drawn, query_rng)
        x = np.concatenate([drawn.x, x_queries[:, :-1]], axis=1)
        if drifted is not None:
            drifted = np.concatenate([drifted, drifted[:, :-1]], axis=1)
        labels = _labelled(label, tasks, drifted, x)
        signal, earlier = np.split(labels, [self._length + 1], axis=1)
        query_signal = np.concatenate([earlier, signal[:, -1:]], axis=1)
        return signal, _Queries(x_queries, query_signal)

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
        x_queries = block.tokens.x_as_queries
        if x_queries is block.x:
            return block.x, block.y
        if block.queries is None:
            signal = self._query_signal(block, x_queries)
        else:
            signal = block.queries.signal
        return x_queries, signal + block.noise

    def _draw_queries(
        self, block: _PromptBlock, rng: np.random.Generator, levels: np.ndarray | None
    ) -> tuple[np.ndarray, np.ndarray]:
        """Draw a query of its own for each position, and return it with its label."""
        if isinstance(self._prompts.task, Process):
            x_queries, signal = self._run_process(block.tasks, rng)
        elif block.queries is None:
            x_queries = self._query_tokens(block.tokens, rng)
            signal = self._query_signal(block, x_queries)
        else:
            x_queries, signal = block.queries
        if block.spare_noise is None:
            query_noise = white_noise(self._prompts, rng, block.y.shape)
        else:
            query_noise = _with_room_for_last(block.spare_noise)
        y_queries = signal + _at_levels(self._cast(query_noise), levels)

        # The last query is the prompt's own.
        x_queries[:, -1] = block.x[:, -1]
        y_queries[:, -1] = block.y[:, -1]
        return x_queries, y_queries

    def _query_tokens(
        self, drawn: _DrawnTokens, rng: np.random.Generator
    ) -> np.ndarray:
        """Return the token of each position's query, as [n, ℓ+1, d]."""
        kind = self._prompts.query
        if kind == "correlated":
            return drawn.x_as_queries
        if drawn.spare is None:
            standard = self._lone_tokens(rng, self._cast(normals(rng, drawn.x.shape)))
        else:
            standard = _with_room_for_last(drawn.spare)
        fresh = self._scale(standard)
        return queries.at_every_position(kind, rng, drawn.x[:, :-1], fresh)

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


def _labelled(
    label: Callable[[np.ndarray, np.ndarray], np.ndarray],
    tasks: np.ndarray,
    drifted: np.ndarray | None,
    x: np.ndarray,
) -> np.ndarray:
    """Call `label` with each prompt's task, or with each token's own if tasks drift."""
    if drifted is None:
        return label(tasks, x)
    dim = x.shape[2]
    # Tokens go position by position, so that further ones come at the very end.
    task_of_each = drifted.swapaxes(0, 1).reshape(-1, dim)
    lone_tokens = x.swapaxes(0, 1).reshape(-1, 1, dim)
    return label(task_of_each, lone_tokens).reshape(x.shape[1], len(x)).T


def _at_levels(noise: np.ndarray, levels: np.ndarray | None) -> np.ndarray:
    return noise if levels is None else noise * levels[:, None]


def _with_room_for_last(spare: np.ndarray) -> np.ndarray:
    """Repeat the last position, whose place the prompt's own query will take."""
    return np.concatenate([spare, spare[:, -1:]], axis=1)


def _drift_of(prompts: PromptDistribution, dtype: DTypeLike) -> _Drift | None:
    correlation = drift_correlation(prompts)
    if correlation is None:
        return None
    require_lone_labels(prompts, "a drifting task", "leave out --task-drift")
    process = token_process(correlation)
    coupling = np.append(correlation.arrays().coupling, 1)
    return _Drift(process, coupling.astype(dtype))
