"""This module holds two matrix products, with gradients that XLA computes quickly."""

import jax
import jax.numpy as jnp
from jax import Array

_Saved = tuple[Array, Array]


@jax.custom_vjp
def each_prompt(matrix: Array, columns: Array) -> Array:
    """Return the matrix times each prompt's columns, which are [n, channels, T].

    Left to itself, XLA would transpose the batch twice.
    """
    return jnp.broadcast_to(matrix, (len(columns), *matrix.shape)) @ columns


def _each_prompt_forward(matrix: Array, columns: Array) -> tuple[Array, _Saved]:
    return each_prompt(matrix, columns), (matrix, columns)


def _each_prompt_backward(saved: _Saved, gradient: Array) -> tuple[Array, Array]:
    """Transpose the one matrix.

    JAX's own rule would transpose each prompt's copy, at three times the cost.
    """
    matrix, columns = saved
    of_matrix = jnp.einsum("bit,bjt->bij", gradient, columns).sum(0)
    return of_matrix, each_prompt(matrix.T, gradient)


each_prompt.defvjp(_each_prompt_forward, _each_prompt_backward)


@jax.custom_vjp
def affine(rows: Array, matrix: Array, bias: Array) -> Array:
    """Return the matrix times each row, plus the bias."""
    return rows @ matrix.T + bias


def _affine_forward(rows: Array, matrix: Array, bias: Array) -> tuple[Array, _Saved]:
    return affine(rows, matrix, bias), (rows, matrix)


def _affine_backward(saved: _Saved, gradient: Array) -> tuple[Array, Array, Array]:
    """Find the bias's gradient as a product with rows of ones.

    XLA sums over rows several times more slowly. The barrier keeps it from turning the
    product back into a sum.
    """
    rows, matrix = saved
    ones = jax.lax.optimization_barrier(jnp.ones((2, len(rows)), rows.dtype))
    return gradient @ matrix, gradient.T @ rows, (ones @ gradient)[0]


affine.defvjp(_affine_forward, _affine_backward)
