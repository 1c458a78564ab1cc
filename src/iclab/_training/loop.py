"""This module trains one seed.

It takes steps up to each checkpoint, validates there, and keeps the best weights.
"""

import math
import time
from collections.abc import Iterator

import numpy as np

from iclab._support.errors import DivergenceError
from iclab._support.progress import Advance
from iclab._support.randomness import stream
from iclab._training import stepping
from iclab._training.batches import batches_of
from iclab._training.checkpoint import RunFolder
from iclab._training.compiling import Compiled
from iclab._training.outputs import MEAN
from iclab._training.own import nudged
from iclab._training.plan import RunPlan, Stage
from iclab._training.state import (
    VALIDATED_RULES,
    Checkpoint,
    LearningCurves,
    OptimizerState,
    SeedState,
)
from iclab._training.validation import Validation
from iclab.models import Stack

# A loss has diverged at this many times the starting error, or that of predicting zero.
_DIVERGED = 1e6

_CALL_SECONDS = 1.0  # Compiled code cannot be interrupted, so it returns this often.
_SAVE_SECONDS = 1.0  # Checkpoints are saved at most this often.


def finish(
    plan: RunPlan,
    repeat: int,
    state: SeedState | None,
    folder: RunFolder | None,
    advance: Advance,
) -> SeedState:
    """Train one seed to its last step, from `state` or from the start.

    The first checkpoint is saved in the folder, and some later ones. So is the last one
    that is reached, even if the run then fails or is interrupted.
    """
    if state is not None and state.step == plan.options.steps:
        return state
    next_save = -math.inf
    unsaved = None
    try:
        for reached in _checkpoints(plan, repeat, state, advance):
            unsaved = reached
            if folder is not None and time.monotonic() >= next_save:
                unsaved = None
                folder.write(repeat, reached)
                next_save = time.monotonic() + _SAVE_SECONDS
    finally:
        if folder is not None and unsaved is not None:
            folder.write(repeat, unsaved)
    return reached


def work_until(plan: RunPlan, step: int) -> float:
    """Return the work of the first steps, in steps on contexts of the full length."""
    work = 0.0
    done = 0
    while done < step:
        stage = plan.stage_after(done)
        end = min(step, stage.end)
        work += (end - done) * _work_a_step(plan, stage)
        done = end
    return work


def _work_a_step(plan: RunPlan, stage: Stage) -> float:
    """Return the share of a full prompt's tokens that a stage of a curriculum has."""
    full_length = plan.sizes[stage.size].prompts.context_length
    return (stage.length + 1) / (full_length + 1)


def _checkpoints(
    plan: RunPlan, repeat: int, state: SeedState | None, advance: Advance
) -> Iterator[SeedState]:
    """Train from `state`, or from the start, and yield the state at each checkpoint."""
    validation = Validation(plan, repeat)
    if state is None:
        state = _starting_state(plan, repeat, validation)
    trainer = _SeedTrainer(plan, repeat, state, _ceiling(plan, state, validation))
    curves = state.curves
    kept = dict(state.kept)
    lowest = {rule: validation.errors(kept[rule].weights)[rule] for rule in kept}

    for step in plan.checkpoints[len(curves.steps) :].tolist():
        loss = trainer.train_until(step, advance)
        optimizer = trainer.optimizer_state()
        errors = validation.errors(optimizer.weights)
        errors_of_average = validation.errors(optimizer.average)
        point = _curves_at(step, loss, errors, errors_of_average)
        curves = LearningCurves(*map(np.append, curves, point))
        for rule in VALIDATED_RULES:
            if errors_of_average[rule] < lowest[rule]:
                lowest[rule] = errors_of_average[rule]
                kept[rule] = Checkpoint(step, optimizer.average)
        yield SeedState(optimizer, curves, dict(kept), trainer.snapshots)


def _ceiling(plan: RunPlan, state: SeedState, validation: Validation) -> float:
    """Return the loss of a batch above which training has diverged.

    A log loss only has to be finite. One surprising label can make it huge in a sound
    run, which the limit on the gradient lets go on.
    """
    if plan.architecture.output != MEAN:
        return math.inf
    return _DIVERGED * max(state.curves.fresh_error[0], validation.zero_error)


def _curves_at(
    step: int,
    loss: float,
    errors: dict[str, float],
    errors_of_average: dict[str, float],
) -> LearningCurves:
    """Return curves that hold one checkpoint."""
    return LearningCurves(
        steps=np.array([step]),
        training_loss=np.array([loss]),
        pool_error=np.array([errors["best"]]),
        fresh_error=np.array([errors["fresh"]]),
        pool_error_of_average=np.array([errors_of_average["best"]]),
        fresh_error_of_average=np.array([errors_of_average["fresh"]]),
    )


class _SeedTrainer:
    """This class takes one seed's steps, and stops once a loss exceeds the `ceiling`.

    How it cuts the steps into compiled calls changes no result.
    """

    def __init__(
        self, plan: RunPlan, repeat: int, state: SeedState, ceiling: float
    ) -> None:
        self._plan = plan
        self._repeat = repeat
        self._ceiling = ceiling
        self._done = state.step
        self._optimizer = state.optimizer  # It stays on the device between calls.
        self.snapshots = state.snapshots
        self._begin_stage()

    def _begin_stage(self) -> None:
        self._stage = self._plan.stage_after(self._done)
        self._batches = batches_of(self._plan, self._repeat, self._stage, self._done)
        self._steps_a_call = 1

    def train_until(self, step: int, advance: Advance) -> float:
        """Take the steps up to this one, and return their mean loss."""
        losses = []
        while self._done < step:
            if self._done == self._stage.end:
                self._begin_stage()
            later_snapshots = [
                at for at in self._plan.snapshot_steps if at > self._done
            ]
            stop = min(step, self._stage.end, *later_snapshots)
            count = min(self._steps_a_call, self._plan.capacity, stop - self._done)
            losses.append(self._take(count))
            if self._done in self._plan.snapshot_steps:
                self.snapshots += (np.asarray(self._optimizer.weights),)
            advance(count * _work_a_step(self._plan, self._stage))
        return float(np.concatenate(losses).mean())

    def _take(self, count: int) -> np.ndarray:
        """Take steps in one call, and return their losses in the user's units."""
        began = time.monotonic()
        data, indices = self._batches.take(count)
        self._optimizer, pending_losses = stepping.take_steps(
            self._plan, self._optimizer, data, indices, self._done
        )
        # The next prompts are drawn while the device takes those steps.
        self._batches.draw_ahead(min(count, self._stage.end - self._done - count))
        scaled_losses = np.asarray(pending_losses, float)[:count]
        architecture = self._plan.architecture
        label_scale = architecture.scales.labels
        losses = architecture.output.unscaled_loss(scaled_losses, label_scale)
        self._check(losses)
        self._done += count

        seconds = max(time.monotonic() - began, 1e-6)  # A coarse clock may not move.
        self._steps_a_call = max(1, int(count * _CALL_SECONDS / seconds))
        return losses

    def optimizer_state(self) -> OptimizerState:
        """Return the optimizer's state as NumPy's arrays."""
        state = OptimizerState(*map(np.asarray, self._optimizer))
        if not all(np.isfinite(vector).all() for vector in state):
            raise self._divergence(self._done, "its gradient overflowed")
        return state

    def _check(self, losses: np.ndarray) -> None:
        is_sound = np.isfinite(losses) & (losses <= self._ceiling)
        if not is_sound.all():
            first = int(is_sound.argmin())
            step = self._done + first + 1
            raise self._divergence(step, f"it reached {losses[first]:.3g}")

    def _divergence(self, step: int, symptom: str) -> DivergenceError:
        """Return the error for a diverged loss, with the remedies that fit the run."""
        options = self._plan.options
        if step > 1:
            remedies = [f"lower --learning-rate from {options.learning_rate:g}"]
        elif options.init_scale is not None:
            remedies = [f"lower --init-scale from {options.init_scale:g}"]
        else:
            remedies = ["start from other weights"]
        stack = self._plan.architecture.source
        is_deep = isinstance(stack, Stack) and stack.layers * stack.loops > 1
        if is_deep and not stack.layer_norm:
            remedies.append("add --layer-norm")
        return DivergenceError(
            f"the loss of seed {self._repeat} diverged at step {step} ({symptom}): "
            f"{', or '.join(remedies)}"
        )


def _starting_state(plan: RunPlan, repeat: int, validation: Validation) -> SeedState:
    weights = _starting_weights(plan, repeat)
    errors = validation.errors(weights)
    return SeedState(
        optimizer=OptimizerState.at_start(weights),
        curves=_curves_at(0, math.nan, errors, errors),
        kept=dict.fromkeys(VALIDATED_RULES, Checkpoint(0, weights)),
        snapshots=(weights,) if 0 in plan.snapshot_steps else (),
    )


def _starting_weights(plan: RunPlan, repeat: int) -> np.ndarray:
    """Return the saved weights of `init`, or else draw the seed's own."""
    if plan.starts:
        return plan.starts[repeat % len(plan.starts)]
    architecture = plan.architecture
    rng = stream(plan.options.seed, "weights", repeat)
    weights = architecture.initial_weights(rng)
    scale = plan.options.init_scale
    if scale is None:
        return weights

    named = architecture.named(weights)
    is_trained = architecture.named(_trained_weights(plan, repeat, weights))
    for name in architecture.hidden_matrices():
        if is_trained[name].any():
            shape = named[name].shape
            named[name][:] = scale / math.sqrt(shape[-1]) * rng.standard_normal(shape)
    return weights


def _trained_weights(plan: RunPlan, repeat: int, weights: np.ndarray) -> np.ndarray:
    """Return which weights are trained. A user's code may keep gradients from some."""
    if plan.architecture.code is None:
        return np.ones(weights.shape, bool)
    last_stage = plan.stage_after(plan.options.steps)
    data, indices = batches_of(plan, repeat, last_stage, done=0).take(1)
    gradient_of = Compiled(stepping.loss_and_gradient, plan.architecture, plan.loss)
    moved = nudged(weights, np.random.default_rng(0))
    _, gradient = gradient_of(moved, data, indices.astype(np.int32).T)
    return gradient != 0
