"""This module takes one step of plain descent, or of Optax's AdamW or Muon.

It also updates the moving average of the weights. docs/networks.md describes both,
under "Protocol".
"""

import math
from collections import defaultdict
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
import optax
from jax import Array
from optax.contrib import MuonDimensionNumbers, scale_by_muon

from iclab._training.architectures.base import AnyArray, Architecture
from iclab._training.state import OptimizerState

MUON_MOMENTUM = 0.8  # This is below Optax's, as gradients turn quickly in a short run.
ADAM_SHARE = 0.5  # The weights that Muon leaves to Adam get this share of its rate.

# Muon pads each side of a matrix to a multiple of this. A larger one leaves fewer
# shapes to compile, and wastes more arithmetic.
_SIDE_MULTIPLE = 32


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
    """Return Muon's step for the hidden matrices, and Adam's for the other weights.

    The moments are updated as whole vectors, since XLA would compile a function for
    each array that they were cut into.
    """
    adam = _adam(gradient, state, done)
    momentum = optax.tree.update_moment(gradient, state.first_moment, MUON_MOMENTUM, 1)
    ahead = architecture.named(_look_ahead(momentum, gradient, done))
    hidden = {name: ahead[name] for name in architecture.hidden_matrices()}
    directions = architecture.named(ADAM_SHARE * adam.direction)
    directions |= _orthogonalised(hidden)

    is_hidden = np.zeros(architecture.size, bool)
    for name, flags in architecture.named(is_hidden).items():
        flags[...] = name in hidden
    return _Direction(
        direction=jnp.concatenate([array.ravel() for array in directions.values()]),
        first_moment=jnp.where(is_hidden, momentum, adam.first_moment),
        second_moment=jnp.where(is_hidden, 0, adam.second_moment),
    )


def _look_ahead(momentum: Array, gradient: Array, done: Array) -> Array:
    """Return Nesterov's direction, corrected for the start at 0 as Optax's Muon is."""
    momentum = optax.tree.bias_correction(momentum, MUON_MOMENTUM, done + 2)
    gradient = optax.tree.bias_correction(gradient, MUON_MOMENTUM, done + 1)
    return MUON_MOMENTUM * momentum + (1 - MUON_MOMENTUM) * gradient


def _orthogonalised(matrices: dict[str, Array]) -> dict[str, Array]:
    """Return Muon's direction for each array [..., rows, columns].

    Those that have the same shape once they are wide and padded are treated together.
    """
    by_shape: defaultdict[tuple[int, ...], dict[str, Array]] = defaultdict(dict)
    for name, matrix in matrices.items():
        padded = _wide_and_padded(matrix)
        by_shape[padded.shape][name] = padded

    directions = {}
    for group in by_shape.values():
        stacked = _newton_schulz(jnp.stack(list(group.values())))
        for name, padded in zip(group, jnp.unstack(stacked), strict=True):
            rows, columns = matrices[name].shape[-2:]
            if rows > columns:
                padded = math.sqrt(rows / columns) * padded.mT
            directions[name] = padded[..., :rows, :columns]
    return directions


def _wide_and_padded(matrix: Array) -> Array:
    """Transpose a tall matrix, and pad it with zeros, which change no direction."""
    if matrix.shape[-2] > matrix.shape[-1]:
        matrix = matrix.mT
    padding = [(0, 0)] * (matrix.ndim - 2)
    padding += [(0, -side % _SIDE_MULTIPLE) for side in matrix.shape[-2:]]
    return jnp.pad(matrix, padding)


def _newton_schulz(matrices: Array) -> Array:
    """Bring the singular values of each matrix near 1, by Muon without momentum."""
    batch = matrices.reshape(-1, *matrices.shape[-2:])
    axes = MuonDimensionNumbers(reduction_axis=1, output_axis=2)
    muon = scale_by_muon(beta=0, nesterov=False, weight_dimension_numbers=axes)
    directions, _ = muon.update(batch, muon.init(batch))
    return directions.reshape(matrices.shape)
