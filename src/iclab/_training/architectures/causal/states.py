"""This module reads the matrix states of `Gated`, `Delta` and `Mesa`.

docs/networks.md gives their rules, under "Causal models". Each has the form
S_t = g_t S_(t−1) + u_t k_tᵀ. The gated rule writes u = v. The delta rule writes
u = β (v − g S_(t−1) k), which within a chunk of tokens is a triangular system.

A vector q that reads a state is called a probe here. The probes are an array
[n, heads, r ℓ + f, s], where s is a head's size. First come r rows of ℓ probes, in each
of which probe t reads the state before token t. Then come f probes of the final state.
"""

import math
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from iclab._training.architectures.operations import overlaps, product, transposed

# A state takes in so many tokens at once. A chunk costs the square of its size, and
# the chunks have to follow each other.
_CHUNK_TOKENS = 16


class Writes(NamedTuple):
    """This is what the context's tokens write into the states.

    Attributes:
        keys: The keys k, in an array [n, heads, ℓ, s].
        values: The values v, in the same shape.
        log_gates: The logarithms of the gates g, in an array [n, heads, ℓ, 1].
        betas: The delta rule's β in that shape, or None for the gated rule.
    """

    keys: Array
    values: Array
    log_gates: Array
    betas: Array | None = None


def read(probes: Array, finals: int, writes: Writes) -> Array:
    """Return S q for each probe q. The last `finals` probes read the final state."""
    count, heads, length, size = writes.keys.shape
    row_count = (probes.shape[2] - finals) // length
    rows = probes[:, :, :-finals].reshape(count, heads, row_count, length, size)
    chunk_count = math.ceil(length / _CHUNK_TOKENS)
    chunk_size = math.ceil(length / chunk_count)

    chunks = jax.tree.map(
        lambda array: _in_chunks(array, chunk_count, chunk_size), (rows, writes)
    )
    empty = jnp.zeros((count, heads, size, size), writes.keys.dtype)
    state, readings = jax.lax.scan(_read_chunk, empty, chunks)

    readings = readings.reshape(chunk_count, count, heads, row_count, chunk_size, size)
    readings = jnp.moveaxis(readings, 0, 3)
    readings = readings.reshape(count, heads, row_count, chunk_count * chunk_size, size)
    readings = readings[..., :length, :].reshape(count, heads, row_count * length, size)
    return jnp.concatenate([readings, product(probes[:, :, -finals:], state)], axis=2)


def _in_chunks(array: Array, chunk_count: int, chunk_size: int) -> Array:
    """Cut an array [..., ℓ, channels] into chunks of tokens, along a new first axis.

    The last chunk is filled with zeros, since such a token leaves the state as it is.
    """
    *batch, length, channels = array.shape
    padding = [(0, 0)] * array.ndim
    padding[-2] = (0, chunk_count * chunk_size - length)
    chunks = jnp.pad(array, padding).reshape(*batch, chunk_count, chunk_size, channels)
    return jnp.moveaxis(chunks, -3, 0)


def _read_chunk(state: Array, chunk: tuple[Array, Writes]) -> tuple[Array, Array]:
    """Return the state [..., key, value] after a chunk, and what its probes read."""
    probes, writes = chunk
    keys = writes.keys
    count, heads, tokens, size = keys.shape

    # These are the logarithms of the products of the gates, up to and with each token.
    before = jnp.tri(tokens, k=-1, dtype=writes.log_gates.dtype) @ writes.log_gates
    after = before + writes.log_gates
    is_earlier = np.tri(tokens, k=-1, dtype=bool)
    retained = jnp.exp(jnp.where(is_earlier, before - after.mT, -jnp.inf))

    written = writes.values
    if writes.betas is not None:
        gates = jnp.exp(writes.log_gates)
        lower = writes.betas * gates * retained * overlaps(keys, keys)
        inverse = _unit_lower_inverse(lower)
        residuals = writes.values - jnp.exp(after) * product(keys, state)
        written = product(inverse, writes.betas * residuals)

    row_count = probes.shape[2]
    probes = probes.reshape(count, heads, row_count * tokens, size)
    from_state = jnp.tile(jnp.exp(before), (row_count, 1)) * product(probes, state)
    scores = overlaps(probes, keys) * jnp.tile(retained, (row_count, 1))
    from_chunk = product(scores, written)

    total = after[..., -1:, :]
    added = product(transposed(keys * jnp.exp(total - after)), written)
    state = jnp.exp(total) * state + added
    return state, from_state + from_chunk


@jax.custom_vjp
def _unit_lower_inverse(lower: Array) -> Array:
    """Return (I + lower)⁻¹ for a strictly lower triangle.

    It is built up from diagonal blocks of doubling size. Entry (i, j) first falls
    within a block at the level of the highest bit in which i and j differ.
    """
    size = lower.shape[-1]
    differing_bits = np.arange(size)[:, None] ^ np.arange(size)

    def entries_at(level: int) -> Array:
        return jnp.where(differing_bits >> level == 1, lower, 0)

    inverse = jnp.eye(size, dtype=lower.dtype) - entries_at(0)
    for level in range(1, (size - 1).bit_length()):
        inverse -= inverse @ entries_at(level) @ inverse
    return inverse


def _inverse_forward(lower: Array) -> tuple[Array, Array]:
    inverse = _unit_lower_inverse(lower)
    return inverse, inverse


def _inverse_backward(inverse: Array, gradient: Array) -> tuple[Array]:
    return (-(transposed(inverse) @ gradient @ inverse.mT),)


_unit_lower_inverse.defvjp(_inverse_forward, _inverse_backward)


def ridge_solved(
    probes: Array,
    finals: int,
    keys: Array,
    log_gates: Array,
    betas: Array,
    ridges: Array,
) -> Array:
    """Return (H + Λ)⁻¹ q for each probe q of `Mesa`, with the H that it reads.

    `ridges` is the diagonal of Λ. Gradients need only products with H + Λ, so none
    passes through the factorisation.
    """
    constants = jax.lax.stop_gradient((keys, log_gates, betas, ridges))
    factors_before, final_factors = _cholesky_factors(*constants)

    def times_matrix(vectors: Array) -> Array:
        with_gram = read(vectors, finals, Writes(keys, betas * keys, log_gates))
        return with_gram + ridges[:, None] * vectors

    def solve(_: object, vectors: Array) -> Array:
        of_finals = _cholesky_solved(final_factors, vectors[:, :, -finals:].mT).mT
        if vectors.shape[2] == finals:
            return of_finals
        of_rows = _solved_by_position(factors_before, vectors[:, :, :-finals])
        return jnp.concatenate([of_rows, of_finals], 2)

    return jax.lax.custom_linear_solve(times_matrix, probes, solve, symmetric=True)


def _cholesky_factors(
    keys: Array, log_gates: Array, betas: Array, ridges: Array
) -> tuple[Array, Array]:
    """Factor H + Λ before each token, [ℓ, n, heads, s, s], and after the last one."""
    count, heads, _, size = keys.shape

    def add_token(gram: Array, token: list[Array]) -> tuple[Array, Array]:
        key, log_gate, beta = token
        kept = jnp.exp(log_gate[..., None]) * gram
        return kept + (beta * key)[..., None] * key[..., None, :], gram

    by_token = [jnp.moveaxis(array, 2, 0) for array in (keys, log_gates, betas)]
    empty = jnp.zeros((count, heads, size, size), keys.dtype)
    final_gram, grams_before = jax.lax.scan(add_token, empty, by_token)

    diagonal = ridges[:, None] * jnp.eye(size, dtype=keys.dtype)
    return (
        jax.lax.linalg.cholesky(grams_before + diagonal, symmetrize_input=False),
        jax.lax.linalg.cholesky(final_gram + diagonal, symmetrize_input=False),
    )


def _solved_by_position(factors: Array, vectors: Array) -> Array:
    """Solve for rows of ℓ vectors, each vector with the factor of its position."""
    length, count, heads, size, _ = factors.shape
    rows = vectors.reshape(count, heads, -1, length, size)
    columns = rows.transpose(3, 0, 1, 4, 2)  # This is [ℓ, n, heads, s, r].
    solved = _cholesky_solved(factors, columns).transpose(1, 2, 4, 0, 3)
    return solved.reshape(vectors.shape)


def _cholesky_solved(lower_factors: Array, columns: Array) -> Array:
    return jax.scipy.linalg.cho_solve((lower_factors, True), columns)
