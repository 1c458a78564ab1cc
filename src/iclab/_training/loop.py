"""One seed's training: draw prompts, take steps, and at each checkpoint validate and keep the best."""

import itertools
import math
import os
import time
from collections import deque
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from iclab._experiment.prompts import PromptDistribution, feature_covariance
from iclab._experiment.sampler import Sampler, task_pool
from iclab._experiment.streams import prompt_blocks, sequence_blocks
from iclab._support.errors import ComputationError
from iclab._support.randomness import stream
from iclab._support.running import Advance
from iclab._training import engine
from iclab._training.checkpoint import (
    Checkpoint,
    Curves,
    OptimizerState,
    RunFolder,
    SeedState,
)
from iclab._training.engine import Labelled, gather
from iclab._training.plan import VALIDATION_PROMPTS, RunPlan, Stage
from iclab.models import Stack
from iclab.tasks import Sparse

_DIVERGED = 1e6  # times the larger of the starting error and the labels' variance
_CALL_SECONDS = (
    1.0  # compiled code cannot be interrupted, so it returns about this often
)
_SAVE_SECONDS = 1.0
_SHUFFLED_AT_ONCE = 1 << 14


def finish(
    plan: RunPlan,
    repeat: int,
    state: SeedState | None,
    folder: RunFolder | None,
    advance: Advance,
) -> SeedState:
    """Train one seed to its last step, saving the first checkpoint, the last, and one a second between."""
    if state is not None and "best" not in state.kept:
        state = _with_best_of_held(plan, repeat, state)
        if folder and plan.options.select == "best" and os.access(folder.path, os.W_OK):
            folder.write(repeat, state)
    if state is None or state.step < plan.options.steps:
        due = -math.inf
        for state in _checkpoints(plan, repeat, state, advance):  # noqa: B020
            if folder and (time.monotonic() >= due or state.step == plan.options.steps):
                folder.write(repeat, state)
                due = time.monotonic() + _SAVE_SECONDS
    assert state is not None
    return state


def _checkpoints(
    plan: RunPlan, repeat: int, state: SeedState | None, advance: Advance
) -> Iterator[SeedState]:
    """Train from `state`, or from the start, and yield the state at each later checkpoint."""
    options, wanted, validation = (
        plan.options,
        plan.options.snapshots or (),
        Validation(plan, repeat),
    )
    state = state or _start(plan, repeat, validation)
    moving, curves, kept, snapshots = (
        state  # `moving` stays on the device from one call to the next
    )
    lowest = {
        rule: validation.errors(each.weights)[rule] for rule, each in kept.items()
    }
    ceiling = _DIVERGED * max(curves.fresh_error[0], validation.zero_error)

    done, pace, stage = state.step, 1, None
    while done < options.steps:
        stop, losses = int(plan.checkpoints[len(curves.steps)]), []
        while done < stop:  # how a stretch is cut into calls changes no result
            if stage is None or done == stage.end:
                stage, pace = plan.stage_after(done), 1
                batches = Batches(plan, repeat, stage, done)
            until = min(stop, stage.end, *(step for step in wanted if step > done))
            count, began = min(pace, plan.capacity, until - done), time.monotonic()
            moving, pending = engine.take_steps(
                plan.architecture,
                options.optimizer,
                moving,
                *batches.take(count),
                plan.learning_rates(np.arange(done, done + count)),
                done=done,
                decay=options.weight_decay,
                forgetting=plan.forgetting,
                capacity=plan.capacity,
            )
            batches.draw_ahead(
                min(count, stage.end - done - count)
            )  # while the device takes those steps
            losses.append(np.asarray(pending)[:count])
            _check_losses(plan, repeat, done, losses[-1], ceiling)
            done, pace = (
                done + count,
                max(1, int(count * _CALL_SECONDS / (time.monotonic() - began + 1e-6))),
            )
            if done in wanted:
                snapshots += (np.asarray(moving.weights),)
            advance(count)
        optimizer = OptimizerState(*map(np.asarray, moving))
        if not all(np.isfinite(vector).all() for vector in optimizer):
            raise _diverged(plan, repeat, done, "its gradient overflowed")

        now, averaged = (
            validation.errors(optimizer.weights),
            validation.errors(optimizer.average),
        )
        row = (
            done,
            np.concatenate(losses).mean(dtype=float),
            *now.values(),
            *averaged.values(),
        )
        curves = Curves(*map(np.append, curves, row))
        for rule, error in averaged.items():
            if error < lowest[rule]:
                kept, lowest[rule] = (
                    {**kept, rule: Checkpoint(done, optimizer.average)},
                    error,
                )
        yield SeedState(optimizer, curves, kept, snapshots)


class Validation:
    """New prompts of the training distribution, so that a shifted test never steers training."""

    def __init__(self, plan: RunPlan, repeat: int) -> None:
        self._architecture, prompts, seed = (
            plan.architecture,
            plan.experiment.train,
            plan.options.seed,
        )
        pools = (
            [task_pool(plan.experiment, seed, repeat), None]
            if plan.has_pool
            else [None]
        )
        self._sets = [
            gather(
                plan.architecture,
                prompt_blocks(
                    prompts,
                    VALIDATION_PROMPTS,
                    seed,
                    "validation",
                    repeat,
                    pool=pool,
                    dtype=np.float32,
                ),
                VALIDATION_PROMPTS,
                prompts.context_length,
            )
            for pool in pools
        ]
        self.zero_error = float(np.square(self._sets[-1][1], dtype=float).mean())

    def errors(self, weights: np.ndarray) -> dict[str, float]:
        """By the rule that selects on them: "best" with the pool's tasks, and "fresh" with fresh ones."""
        found = []
        for inputs, labels in self._sets:
            error = np.square(
                engine.predict(self._architecture, weights, inputs).astype(float)
                - labels
            ).mean()
            found.append(float(error) if np.isfinite(error) else math.inf)
        return {"best": found[0], "fresh": found[-1]}


def _start(plan: RunPlan, repeat: int, validation: Validation) -> SeedState:
    if plan.starts:
        start = plan.starts[repeat % len(plan.starts)]
    else:
        rng = stream(plan.options.seed, "weights", repeat)
        start = plan.architecture.initial_weights(rng)
        if scale := plan.options.init_scale:
            named = plan.architecture.named(start)
            for matrix in (named[name] for name in plan.architecture.hidden_matrices()):
                matrix[:] = (
                    scale
                    / math.sqrt(matrix.shape[-1])
                    * rng.standard_normal(matrix.shape)
                )
    errors = validation.errors(start)
    return SeedState(
        OptimizerState(start, np.zeros_like(start), np.zeros_like(start), start),
        Curves(
            *(
                np.array([value])
                for value in (0, math.nan, *errors.values(), *errors.values())
            )
        ),
        dict.fromkeys(errors, Checkpoint(0, start)),
        (start,) if 0 in (plan.options.snapshots or ()) else (),
    )


def _with_best_of_held(plan: RunPlan, repeat: int, state: SeedState) -> SeedState:
    """For a run that kept no checkpoint for "best": of the two that it has, the better on the pool."""
    validation, held = (
        Validation(plan, repeat),
        [state.chosen("fresh"), state.chosen("last")],
    )
    best = min(held, key=lambda each: validation.errors(each.weights)["best"])
    return state._replace(kept={"best": best, **state.kept})


def _check_losses(
    plan: RunPlan, repeat: int, done: int, losses: np.ndarray, ceiling: float
) -> None:
    sound = np.isfinite(losses) & (losses.astype(float) <= ceiling)
    if not sound.all():
        first = int(sound.argmin())
        raise _diverged(
            plan, repeat, done + first + 1, f"it reached {losses[first]:.3g}"
        )


def _diverged(plan: RunPlan, repeat: int, step: int, symptom: str) -> ComputationError:
    remedies = (
        [f"lower --learning-rate from {plan.options.learning_rate:g}"]
        if step > 1
        else []
    )
    stack = plan.architecture.source
    if (
        isinstance(stack, Stack)
        and stack.layers * stack.loops > 1
        and not stack.layer_norm
    ):
        remedies.append("add --layer-norm")
    remedies.append("scale the covariances and the noise so that labels are of order 1")
    return ComputationError(
        f"the loss of seed {repeat} diverged at step {step} ({symptom}): {', or '.join(remedies)}"
    )


class Batches:
    """One seed's batches from step `done` to the end of a stage: of a fixed set in epochs, or fresh ones."""

    def __init__(self, plan: RunPlan, repeat: int, stage: Stage, done: int) -> None:
        self._plan, self._repeat, self._stage, self._done = plan, repeat, stage, done
        pool = task_pool(plan.experiment, plan.options.seed, repeat)
        self._prompts, self._pool = _in_live_dimensions(
            plan.experiment.train, pool, stage.dims
        )
        if plan.fresh_prompts:
            self._stream = self._from_step(done)
            self._drawn = deque[list[np.ndarray]]()
        else:
            count = int(plan.experiment.n_prompts)
            self._set = engine.to_device(
                self._gathered(self._blocks(count, "training"), count)
            )
            self._order = BatchOrder(
                count, plan.options.batch_size, plan.options.seed, repeat
            )

    def take(self, steps: int) -> tuple[Labelled, np.ndarray]:
        """Prompts, and for each of the next `steps` the indices of its batch among them."""
        done, size = self._done, self._plan.options.batch_size
        self._done += steps
        if not self._plan.fresh_prompts:
            return self._set, self._order.batches(done, steps)
        fresh = self._gathered(self._next(steps * size), self._plan.capacity * size)
        return fresh, np.arange(steps * size).reshape(steps, size)

    def draw_ahead(self, steps: int) -> None:
        """Have the fresh prompts of the next `steps` ready."""
        if self._plan.fresh_prompts:
            missing = steps * self._plan.options.batch_size - sum(
                len(block[0]) for block in self._drawn
            )
            while missing > 0:
                self._drawn.append(next(self._stream))
                missing -= len(self._drawn[-1][0])

    def _gathered(self, blocks: Iterator[list[np.ndarray]], room: int) -> Labelled:
        length = self._stage.length
        return gather(
            self._plan.architecture, blocks, room, length, self._plan.queries(length)
        )

    def _blocks(
        self, count: float, purpose: str, first_block: int = 0
    ) -> Iterator[list[np.ndarray]]:
        """A stage with a shorter context has the same prompts, cut short."""
        architecture, length, seed = (
            self._plan.architecture,
            self._stage.length,
            self._plan.options.seed,
        )
        draw: Any = sequence_blocks if architecture.is_endless else prompt_blocks
        blocks = draw(
            self._prompts,
            count,
            seed,
            purpose,
            self._repeat,
            pool=self._pool,
            dtype=np.float32,
            first_block=first_block,
        )
        for index, (x, y, *queries) in zip(itertools.count(first_block), blocks):
            if architecture.any_shape:
                rng = stream(seed, f"{purpose}/lengths", self._repeat, index)
                yield at_random_lengths(
                    rng, x, y, queries[0], queries[1], self._plan.queries(length)
                )
            else:
                asked = (
                    part[:, : length + 1] if architecture.causal else part
                    for part in queries[:2]
                )
                yield [x[:, :length], y[:, :length], *asked]

    def _from_step(self, done: int) -> Iterator[list[np.ndarray]]:
        # A run that goes on from saved weights must not meet the prompts that made them.
        purpose = f"training{self._plan.options.init or ''}"
        first_block, passed = divmod(
            done * self._plan.options.batch_size, Sampler(self._prompts).rows
        )
        blocks = self._blocks(math.inf, purpose, first_block)
        yield [part[passed:] for part in next(blocks)]
        yield from blocks

    def _next(self, count: int) -> Iterator[list[np.ndarray]]:
        while count:
            block = self._drawn.popleft() if self._drawn else next(self._stream)
            if (taken := min(count, len(block[0]))) < len(block[0]):
                self._drawn.appendleft([part[taken:] for part in block])
            count -= taken
            yield [part[:taken] for part in block]


def at_random_lengths(
    rng: np.random.Generator,
    x: np.ndarray,
    y: np.ndarray,
    x_queries: np.ndarray,
    y_queries: np.ndarray,
    queries: int,
) -> list[np.ndarray]:
    """Each prompt's first k tokens after ℓ − k blank rows, with query k and `queries` − 1 others.

    Half keep their whole length, and for the rest k is uniform.
    """
    count, length = y.shape
    prompts, kept = (
        np.arange(count)[:, None],
        np.minimum(length, rng.integers(1, 2 * length + 1, (count, 1))),
    )
    rows, asked = (
        np.arange(length) - (length - kept),
        (kept + np.arange(queries)) % (length + 1),
    )
    blank = rows < 0
    context = (
        np.where(blank[..., None], 0, x[prompts, rows]),
        np.where(blank, np.nan, y[prompts, rows]),
    )
    return [*context, x_queries[prompts, asked], y_queries[prompts, asked]]


class BatchOrder:
    """Epoch after epoch of shuffled indices, cut into batches. Any step's batch can be looked up."""

    def __init__(self, n_prompts: int, batch_size: int, seed: int, repeat: int) -> None:
        self._batch_size, self._seed, self._repeat = batch_size, seed, repeat
        self._epochs = np.broadcast_to(
            np.arange(n_prompts), (-(-_SHUFFLED_AT_ONCE // n_prompts), n_prompts)
        )
        self._held = (-1, np.empty(0))

    def _shuffled(self, block: int) -> np.ndarray:
        if self._held[0] != block:
            rng = stream(self._seed, "order", self._repeat, block)
            self._held = block, rng.permuted(self._epochs, axis=1).reshape(-1)
        return self._held[1]

    def batches(self, done: int, count: int) -> np.ndarray:
        start, stop, size = (
            done * self._batch_size,
            (done + count) * self._batch_size,
            self._epochs.size,
        )
        pieces = [
            self._shuffled(block)[max(0, start - block * size) : stop - block * size]
            for block in range(start // size, -(-stop // size))
        ]
        return np.concatenate(pieces).reshape(count, self._batch_size)


def _in_live_dimensions(
    prompts: PromptDistribution, pool: np.ndarray | None, dims: int
) -> tuple[PromptDistribution, np.ndarray | None]:
    """The prompts and the pool of a stage, in which all but the first `dims` coordinates of a token are 0."""
    if dims == prompts.dim:
        return prompts, pool
    values, live = feature_covariance(prompts).values, np.arange(prompts.dim) < dims
    prompts = prompts.replace(
        feature_cov=values * (live if values.ndim == 1 else np.outer(live, live))
    )
    if type(prompts.task) is not Sparse:
        return prompts, pool
    if pool is None:
        return prompts.replace(task=_LiveSparse(prompts.task.count, dims)), None
    # A pool's supports are settled, so a task waits until one of its coordinates is live.
    seen = pool[:, :dims].any(axis=1)
    return prompts, pool[seen] if seen.any() else pool


@dataclass(frozen=True)
class _LiveSparse(Sparse):
    """A sparse task whose support lies among the first `live` coordinates, as in Garg et al.'s curriculum."""

    live: int = 1

    def draw(
        self,
        rng: np.random.Generator,
        count: int,
        dim: int,
        vectors: Callable[[int], np.ndarray],
    ) -> np.ndarray:
        family = Sparse(min(self.count, self.live))
        tasks = family.draw(
            rng, count, self.live, lambda rows: vectors(rows)[:, : self.live]
        )
        return np.pad(
            tasks * math.sqrt(dim / self.live), ((0, 0), (0, dim - self.live))
        )
