"""This module holds common operations, with gradients that XLA computes quickly."""

import jax
import jax.numpy as jnp
from jax import Array

_NORM_EPSILON = 1e-5  # This is GPT-2's.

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
    return gradient @ matrix, _summed_outer(gradient, rows), (ones @ gradient)[0]


def _summed_outer(left: Array, right: Array) -> Array:
    """Return `left.T @ right`, which XLA takes twice as long over if it is tall.

    The barrier keeps XLA from merging the last transposition into the product.
    """
    if left.shape[1] <= right.shape[1]:
        return left.T @ right
    return jax.lax.optimization_barrier(right.T @ left).T


affine.defvjp(_affine_forward, _affine_backward)


def transposed(matrices: Array) -> Array:
    """Return a transposed copy of small matrices, to be the left factor of a product.

    Without the barrier XLA would merge the two, and fall back on a much slower product.
    """
    return jax.lax.optimization_barrier(matrices.mT)


@jax.custom_vjp
def overlaps(probes: Array, keys: Array) -> Array:
    """Return `probes @ keys.mT`, for two batches of small matrices."""
    return probes @ keys.mT


def _overlaps_forward(probes: Array, keys: Array) -> tuple[Array, _Saved]:
    return overlaps(probes, keys), (probes, keys)


def _overlaps_backward(saved: _Saved, gradient: Array) -> tuple[Array, Array]:
    probes, keys = saved
    return gradient @ keys, transposed(gradient) @ probes


overlaps.defvjp(_overlaps_forward, _overlaps_backward)


@jax.custom_vjp
def product(left: Array, right: Array) -> Array:
    """Return `left @ right`, for two batches of small matrices."""
    return left @ right


def _product_forward(left: Array, right: Array) -> tuple[Array, _Saved]:
    return product(left, right), (left, right)


def _product_backward(saved: _Saved, gradient: Array) -> tuple[Array, Array]:
    left, right = saved
    return gradient @ right.mT, transposed(left) @ gradient


product.defvjp(_product_forward, _product_backward)


@jax.custom_vjp
def softmax(scores: Array) -> Array:
    """Return the softmax along the last axis. Its gradient needs only this result."""
    odds = jnp.exp(scores - scores.max(-1, keepdims=True))
    return odds * (1 / odds.sum(-1, keepdims=True))


def _softmax_forward(scores: Array) -> tuple[Array, Array]:
    shares = softmax(scores)
    return shares, shares


def _softmax_backward(shares: Array, gradient: Array) -> tuple[Array]:
    return (shares * (gradient - (shares * gradient).sum(-1, keepdims=True)),)


softmax.defvjp(_softmax_forward, _softmax_backward)


@jax.custom_vjp
def standardised(tokens: Array) -> Array:
    """Bring each token to a mean of 0 and a variance of 1, as a layer norm does."""
    return _standardised_forward(tokens)[0]


def _standardised_forward(tokens: Array) -> tuple[Array, _Saved]:
    centred = tokens - tokens.mean(-1, keepdims=True)
    variance = jnp.square(centred).mean(-1, keepdims=True)
    scale = jax.lax.rsqrt(variance + _NORM_EPSILON)
    result = centred * scale
    return result, (result, scale)


def _standardised_backward(saved: _Saved, gradient: Array) -> tuple[Array]:
    """Remove the gradient's parts along a shift and along a stretch of the token."""
    result, scale = saved
    along_shift = gradient.mean(-1, keepdims=True)
    along_stretch = (gradient * result).mean(-1, keepdims=True)
    return (scale * (gradient - along_shift - result * along_stretch),)


standardised.defvjp(_standardised_forward, _standardised_backward)
