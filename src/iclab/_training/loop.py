"""One seed's training: a fixed set of prompts, stretches of steps, and validation between them."""

import math
import time
from collections.abc import Callable, Iterator

import numpy as np

from iclab._sampling.tokens import prompt_blocks, task_pool
from iclab._support.errors import ComputationError
from iclab._support.randomness import stream
from iclab._training import engine
from iclab._training.inputs import Inputs, gather
from iclab._training.settings import MAX_STRETCH, VALIDATION_PROMPTS, Plan, Protocol
from iclab._training.state import Optimiser, SeedState

_DIVERGED = 1e6  # times the larger of the starting error and the labels' variance
_CALL_SECONDS = 1.0  # compiled code cannot be interrupted, so it returns about this often
_SHUFFLED_AT_ONCE = 1 << 14


class BatchOrder:
    """Epoch after epoch of shuffled indices, cut into batches. Any step's batch can be looked up."""

    def __init__(self, n_prompts: int, batch_size: int, seed: int, repeat: int) -> None:
        self._batch_size, self._seed, self._repeat = batch_size, seed, repeat
        self._epochs = np.broadcast_to(np.arange(n_prompts), (-(-_SHUFFLED_AT_ONCE // n_prompts), n_prompts))
        self._held = (-1, np.empty(0))

    def _shuffled(self, block: int) -> np.ndarray:
        if self._held[0] != block:
            rng = stream(self._seed, "order", self._repeat, block)
            self._held = block, rng.permuted(self._epochs, axis=1).reshape(-1)
        return self._held[1]

    def batches(self, done: int, count: int) -> np.ndarray:
        start, stop, size = done * self._batch_size, (done + count) * self._batch_size, self._epochs.size
        pieces = [
            self._shuffled(block)[max(0, start - block * size) : stop - block * size]
            for block in range(start // size, -(-stop // size))
        ]
        return np.concatenate(pieces).reshape(count, self._batch_size)


def learning_rates(protocol: Protocol, done: int, count: int) -> np.ndarray:
    """The rate rises linearly over the first tenth of the run, and then stays."""
    steps = np.arange(done + 1, done + count + 1)
    return protocol.learning_rate * np.minimum(1, steps / math.ceil(protocol.steps / 10))


def _draw(
    plan: Plan, count: int, purpose: str, repeat: int, pool: np.ndarray | None
) -> tuple[Inputs, np.ndarray]:
    prompts = plan.experiment.train
    blocks = prompt_blocks(prompts, count, plan.protocol.seed, purpose, repeat, pool=pool, dtype=np.float32)
    return gather(plan.architecture, blocks, count, prompts.context_length)


def checkpoints(
    plan: Plan, repeat: int, state: SeedState | None, advance: Callable[[float], None]
) -> Iterator[SeedState]:
    """Train from `state`, or from the start, and yield the state at each later checkpoint."""
    experiment, architecture, protocol = plan.experiment, plan.architecture, plan.protocol
    pool = task_pool(experiment, protocol.seed, repeat)
    data = engine.to_device(_draw(plan, experiment.n_prompts, "training", repeat, pool))
    held_out, labels = _draw(plan, VALIDATION_PROMPTS, "validation", repeat, None)
    order = BatchOrder(experiment.n_prompts, protocol.batch_size, protocol.seed, repeat)

    def validate(weights: np.ndarray) -> float:
        error = np.square(engine.predict(architecture, weights, held_out).astype(float) - labels).mean()
        return float(error) if np.isfinite(error) else math.inf

    if state is None:
        start = architecture.initial_weights(stream(protocol.seed, "weights", repeat))
        optimiser = Optimiser(start, np.zeros_like(start), np.zeros_like(start), start)
        state = SeedState(optimiser, start, np.array([0]), np.array([math.nan]), np.array([validate(start)]))
    ceiling = _DIVERGED * max(state.validation_error[0], np.square(labels, dtype=float).mean())

    optimiser, done, pace = state.optimiser, state.step, 1
    while done < protocol.steps:
        stop, losses = min(protocol.steps, done + protocol.stretch), []
        while done < stop:  # how a stretch is cut into calls changes no result
            count, began = min(pace, stop - done), time.monotonic()
            optimiser, new = engine.take_steps(
                architecture,
                optimiser,
                data,
                order.batches(done, count),
                learning_rates(protocol, done, count),
                done=done,
                forgetting=protocol.forgetting,
                capacity=MAX_STRETCH,
            )
            _check_losses(plan, repeat, done, new, ceiling)
            losses.append(new)
            done, pace = done + count, max(1, int(count * _CALL_SECONDS / (time.monotonic() - began + 1e-6)))
            advance(count)
        if not all(np.isfinite(vector).all() for vector in optimiser):
            raise _diverged(plan, repeat, done, "its gradient overflowed")
        error = validate(optimiser.average)
        state = SeedState(
            optimiser,
            optimiser.average if error < state.validation_error.min() else state.best,
            np.append(state.steps, done),
            np.append(state.training_loss, np.concatenate(losses).mean(dtype=float)),
            np.append(state.validation_error, error),
        )
        yield state


def _check_losses(plan: Plan, repeat: int, done: int, losses: np.ndarray, ceiling: float) -> None:
    sound = np.isfinite(losses) & (losses.astype(float) <= ceiling)
    if not sound.all():
        first = int(sound.argmin())
        raise _diverged(plan, repeat, done + first + 1, f"it reached {losses[first]:.3g}")


def _diverged(plan: Plan, repeat: int, step: int, symptom: str) -> ComputationError:
    remedies = [f"lower --learning-rate from {plan.protocol.learning_rate:g}"] if step > 1 else []
    if plan.architecture.stack.layers > 1 and not plan.architecture.stack.layer_norm:
        remedies.append("add --layer-norm")
    remedies.append("scale the covariances and the noise so that labels are of order 1")
    return ComputationError(
        f"the loss of seed {repeat} diverged at step {step} ({symptom}): {', or '.join(remedies)}"
    )
