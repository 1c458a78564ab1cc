"""This module takes a stretch of training steps in compiled code."""

from functools import partial
from typing import TYPE_CHECKING

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax import Array

from iclab._predictors.scores import Score
from iclab._support.threads import threaded
from iclab._training.architectures.base import AnyArray, Architecture, Network
from iclab._training.compiling import Compiled
from iclab._training.devices import group_size, is_on_cpu, to_device
from iclab._training.inputs import LabelledInputs
from iclab._training.optimizers import StepRates, update
from iclab._training.state import OptimizerState

if TYPE_CHECKING:
    from iclab._training.plan import RunPlan

# A step that works on so many bytes is long enough to share between two threads.
_SHARED_BYTES = 40 * 2**20

# A run whose steps work on fewer bytes than this, all told, takes a second or two. That
# is too brief to repay the time that faster code would take to compile.
_BRIEF_RUN_BYTES = 5e9


def take_steps(
    plan: "RunPlan",
    state: OptimizerState,
    data: LabelledInputs,
    batches: np.ndarray,
    done: int,
) -> tuple[OptimizerState, AnyArray]:
    """Take a step for each row of `batches`, after `done` earlier steps.

    A row holds the indices of a batch's prompts in `data`, and there are at most
    `plan.capacity` rows. The call may return before the steps are taken. The new state
    stays on the device, as do the losses, which are padded at their end.
    """
    architecture = _reading(plan, data)
    count, batch_size = batches.shape
    length = data.inputs.context.shape[-1]
    group = group_size(architecture, length, batch_size)

    # The arrays are padded to one size, so that any number of steps shares a program.
    shape = (plan.capacity, batch_size // group, group)
    groups = np.resize(batches.astype(np.int32), shape)
    rates = _padded_rates(plan, done, count)

    is_heavy = batch_size * architecture.working_bytes(length) >= _SHARED_BYTES
    is_worth_sharing = is_heavy or architecture.cpu_tuning.always_two_threads
    has_halves = batch_size % (2 * group) == 0
    if is_worth_sharing and has_halves and is_on_cpu():
        return _steps_in_two_threads(
            plan, state, to_device(data), groups[:count], rates
        )

    arrays = (state, data, groups, np.int32(count), rates)
    optimizer = plan.options.optimizer
    steps = Compiled(
        _steps, architecture, plan.loss, optimizer, is_brief=_is_brief(plan)
    )
    return steps.program_for(*arrays)(*arrays)


def _is_brief(plan: "RunPlan") -> bool:
    prompts = plan.options.steps * plan.options.batch_size
    architecture = plan.architecture
    return prompts * architecture.working_bytes(architecture.length) < _BRIEF_RUN_BYTES


def _reading(plan: "RunPlan", data: LabelledInputs) -> Architecture:
    """Return the plan's architecture, for the dimension of these prompts."""
    channels = data.inputs.queries.shape[-1]
    return plan.architecture.for_dim(channels - 1)


def _padded_rates(plan: "RunPlan", done: int, count: int) -> StepRates:
    steps_before = np.resize(np.arange(done, done + count), plan.capacity)
    return StepRates(
        done=steps_before.astype(np.int32),
        learning=plan.learning_rates(steps_before).astype(np.float32),
        decay=np.full(plan.capacity, plan.options.weight_decay, np.float32),
        averaging=plan.averaging_shares(steps_before).astype(np.float32),
    )


def _rates_at(rates: StepRates, index: AnyArray) -> StepRates:
    return StepRates(*[values[index] for values in rates])


def _steps(
    architecture: Architecture,
    score: Score,
    optimizer: str,
    state: OptimizerState,
    data: LabelledInputs,
    groups: Array,
    count: Array,
    rates: StepRates,
) -> tuple[OptimizerState, Array]:
    """Take the first `count` steps in one compiled loop."""

    def step(
        index: Array, carried: tuple[OptimizerState, Array]
    ) -> tuple[OptimizerState, Array]:
        state, losses = carried
        loss, gradient = loss_and_gradient(
            architecture, score, state.weights, data, groups[index]
        )
        state = update(
            architecture, optimizer, state, gradient, _rates_at(rates, index)
        )
        return state, losses.at[index].set(loss)

    losses = jnp.zeros_like(rates.learning)
    return jax.lax.fori_loop(jnp.int32(0), count, step, (state, losses))


def _steps_in_two_threads(
    plan: "RunPlan",
    state: OptimizerState,
    data: LabelledInputs,
    groups: np.ndarray,
    rates: StepRates,
) -> tuple[OptimizerState, np.ndarray]:
    """Take the steps with half of each batch in each of two threads.

    XLA by itself keeps small groups on one core.
    """
    first_half, _ = np.split(groups[0], 2)
    compiled = partial(Compiled, is_brief=_is_brief(plan))
    gradient_of = compiled(loss_and_gradient, _reading(plan, data), plan.loss)
    # The program is chosen here, since the other threads do not know this one's device.
    program = gradient_of.program_for(state.weights, data, first_half)
    updated = compiled(update, plan.architecture, plan.options.optimizer)

    def of_half(half: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        return jax.device_get(program(state.weights, data, half))

    losses = np.empty(len(groups), np.float32)
    with threaded(2) as threads:
        for index, batch in enumerate(groups):
            halves = threads.map(of_half, np.split(batch, 2))
            half_losses, half_gradients = zip(*halves, strict=True)
            losses[index] = np.mean(half_losses)
            gradient = np.mean(half_gradients, axis=0)
            state = updated(state, gradient, _rates_at(rates, index))
    return state, losses


def loss_and_gradient(
    architecture: Architecture,
    score: Score,
    weights: Array,
    data: LabelledInputs,
    groups: Array,
) -> tuple[Array, Array]:
    """Return the mean score of some prompts, and its gradient in the weights.

    `groups` holds the prompts' indices in `data`, and each of its rows passes through
    the network in turn. The network is built from the weights only once.
    """
    network, pull_back = jax.vjp(partial(_network_of, architecture), weights)
    query_count = groups.size * data.labels.shape[1]

    @jax.value_and_grad
    def share_of(network: Network, group: Array) -> Array:
        inputs, labels = jax.tree.map(lambda array: _rows(array, group), data)
        outputs = network(inputs.context, inputs.queries)
        prediction = architecture.output.prediction(outputs)
        return score(prediction, labels).sum() / query_count

    def add_share(total: AnyArray, group: Array) -> tuple[AnyArray, None]:
        return optax.tree.add(total, share_of(network, group)), None

    if len(groups) == 1:
        total = share_of(network, groups[0])
    else:
        nothing = (jnp.zeros((), weights.dtype), optax.tree.zeros_like(network))
        total, _ = jax.lax.scan(add_share, nothing, groups)
    loss, network_gradient = total
    (gradient,) = pull_back(network_gradient)
    return loss, gradient


def _network_of(architecture: Architecture, weights: Array) -> Network:
    return architecture.network(architecture.named(weights))


def _rows(array: Array, indices: Array) -> Array:
    """Return `array[indices]`, which is faster with each row in one piece."""
    flat = array.reshape(len(array), -1)
    rows = flat.at[indices].get(mode="promise_in_bounds")
    return rows.reshape(-1, *array.shape[1:])
