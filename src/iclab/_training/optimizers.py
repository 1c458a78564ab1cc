"""This module takes one step of plain descent, or of Optax's AdamW or Muon.

It also updates the moving average of the weights. docs/networks.md describes both,
under "Protocol".
"""

import math
from collections import defaultdict
from typing import NamedTuple

import jax.numpy as jnp
import optax
from jax import Array
from optax.contrib import MuonDimensionNumbers, scale_by_muon

from iclab._training.architectures.base import AnyArray, Architecture
from iclab._training.state import OptimizerState

MUON_MOMENTUM = 0.8  # This is below Optax's, as gradients turn quickly in a short run.
ADAM_SHARE = 0.5  # The weights that Muon leaves to Adam get this share of its rate.


class StepRates(NamedTuple):
    """These numbers steer a step. For several steps, each is an array along them.

    Attributes:
        done: The number of steps before this one.
        learning: The learning rate.
        decay: The weight decay.
        averaging: The share that the new weights get in the moving average.
    """

    done: AnyArray
    learning: AnyArray
    decay: AnyArray
    averaging: AnyArray


class _Direction(NamedTuple):
    """This is the direction of a step, with the moments after it."""

    direction: Array
    first_moment: Array
    second_moment: Array


def update(
    architecture: Architecture,
    optimizer: str,
    state: OptimizerState,
    gradient: Array,
    rates: StepRates,
) -> OptimizerState:
    """Return the state after one step."""
    longest = architecture.longest_gradient
    if longest is not None:
        gradient = optax.projections.projection_l2_ball(gradient, longest)
    if optimizer == "sgd":
        step = _Direction(gradient, state.first_moment, state.second_moment)
    elif optimizer == "muon":
        step = _muon(architecture, gradient, state, rates.done)
    else:
        step = _adam(gradient, state, rates.done)

    shrinkage = rates.decay * state.weights
    if architecture.code is not None:
        # A user's code may hold fixed arrays, such as those behind `stop_gradient`.
        shrinkage = jnp.where(gradient == 0, 0, shrinkage)
    weights = state.weights - rates.learning * (step.direction + shrinkage)

    average = optax.incremental_update(weights, state.average, rates.averaging)
    return OptimizerState(
        weights=weights,
        first_moment=step.first_moment,
        second_moment=step.second_moment,
        # Rounding must not move the average of a weight that has never moved.
        average=jnp.where(weights == state.average, weights, average),
    )


def _adam(gradient: Array, state: OptimizerState, done: Array) -> _Direction:
    before = optax.ScaleByAdamState(done, state.first_moment, state.second_moment)
    direction, after = optax.scale_by_adam().update(gradient, before)
    return _Direction(direction, after.mu, after.nu)


def _muon(
    architecture: Architecture, gradient: Array, state: OptimizerState, done: Array
) -> _Direction:
    """Return Muon's step for the hidden matrices, and Adam's for the other weights."""
    adam = _adam(gradient, state, done)
    directions = architecture.named(ADAM_SHARE * adam.direction)
    first_moments = architecture.named(adam.first_moment)
    second_moments = architecture.named(adam.second_moment)
    gradients = architecture.named(gradient)
    momenta = architecture.named(state.first_moment)

    # Matrices of one shape are orthogonalised together.
    names_by_shape = defaultdict(list)
    for name in architecture.hidden_matrices():
        names_by_shape[architecture.shapes[name]].append(name)
    for names in names_by_shape.values():
        new_directions, new_momenta = _orthogonalised(
            jnp.stack([gradients[name] for name in names]),
            jnp.stack([momenta[name] for name in names]),
            done,
        )
        for place, name in enumerate(names):
            directions[name] = new_directions[place]
            first_moments[name] = new_momenta[place]
            second_moments[name] = jnp.zeros_like(second_moments[name])

    return _Direction(
        direction=_as_vector(directions),
        first_moment=_as_vector(first_moments),
        second_moment=_as_vector(second_moments),
    )


def _orthogonalised(
    gradients: Array, momenta: Array, done: Array
) -> tuple[Array, Array]:
    """Return Muon's directions and its new momenta, for arrays [..., rows, columns]."""
    shape = gradients.shape
    rows, columns = shape[-2:]
    gradients = gradients.reshape(-1, rows, columns)
    axes = MuonDimensionNumbers(reduction_axis=2, output_axis=1)
    muon = scale_by_muon(beta=MUON_MOMENTUM, weight_dimension_numbers=axes)
    before = muon.init(gradients)._replace(
        count=done, mu=momenta.reshape(-1, *shape[-2:])
    )
    directions, after = muon.update(gradients, before)
    directions *= math.sqrt(max(1, rows / columns))
    return directions.reshape(shape), after.mu.reshape(shape)


def _as_vector(named: dict[str, Array]) -> Array:
    return jnp.concatenate([array.ravel() for array in named.values()])
