"""This module takes one step of plain descent, or of AdamW or Muon as in Optax.

It also updates the moving average of the weights. docs/networks.md describes both,
under "Protocol".
"""

import math
from collections import defaultdict
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax import Array

from iclab._training.architectures.base import AnyArray, Architecture
from iclab._training.state import OptimizerState

MUON_MOMENTUM = 0.8  # This is below Optax's, as gradients turn quickly in a short run.
ADAM_SHARE = 0.5  # The weights that Muon leaves to Adam get this share of its rate.

# Muon pads each side of a matrix to a multiple of this. A larger one leaves fewer
# shapes to compile, and wastes more arithmetic.
_SIDE_MULTIPLE = 32

# These are Optax's numbers for Muon's Newton–Schulz iteration.
_COEFFICIENTS = (3.4445, -4.775, 2.0315)
_ITERATIONS = 5
_LEAST_NORM = 1e-8

# From this ratio of its sides on, a matrix is cheaper to treat by its Gram matrix.
_LONG_MATRIX = 2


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
        # Without the barrier, XLA would stack the matrices anew for each use.
        stacked = jax.lax.optimization_barrier(jnp.stack(list(group.values())))
        stacked = _newton_schulz(stacked)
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
    """Bring the singular values of each wide matrix near 1, as Optax's Muon does.

    An iteration multiplies a matrix X by a polynomial of its Gram matrix X Xᵀ.
    """
    norms = jnp.linalg.matrix_norm(matrices, keepdims=True)
    matrices = matrices / (norms + _LEAST_NORM)
    rows, columns = matrices.shape[-2:]
    if columns >= _LONG_MATRIX * rows:
        # Rounding errors grow 100,000-fold on this way, too much for coarser products.
        with jax.default_matmul_precision("highest"):
            return _product_of_factors(matrices @ matrices.mT) @ matrices

    def iterate(_: Array, matrices: Array) -> Array:
        return _factor(matrices @ matrices.mT) @ matrices

    return jax.lax.fori_loop(0, _ITERATIONS, iterate, matrices)


def _factor(gram: Array) -> Array:
    constant, linear, quadratic = _COEFFICIENTS
    identity = jnp.eye(gram.shape[-1], dtype=gram.dtype)
    return constant * identity + linear * gram + quadratic * (gram @ gram)


def _product_of_factors(gram: Array) -> Array:
    """Return what all the iterations multiply X by, from its Gram matrix G alone.

    A factor F turns G into F G F, so no product has the long side of X.
    """

    def iterate(_: Array, carried: tuple[Array, Array]) -> tuple[Array, Array]:
        product, gram = carried
        factor = _factor(gram)
        return factor @ product, factor @ gram @ factor

    # The first iteration has no product to extend, and the last needs no new G.
    first = _factor(gram)
    start = (first, first @ gram @ first)
    product, gram = jax.lax.fori_loop(1, _ITERATIONS - 1, iterate, start)
    return _factor(gram) @ product
