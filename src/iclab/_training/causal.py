"""The causal networks' forward pass.

A prompt is ℓ context tokens and then m queries, which belong to the last m positions: all ℓ + 1 in
training, and only the last in a prediction. No token sees a query but the query itself.
"""

import math
from collections.abc import Mapping, Sequence

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from iclab._training.papers import DensePass
from iclab.models import (
    Block,
    CausalAttention,
    Delta,
    FeedForward,
    Gated,
    Mesa,
    Stack,
    _join_heads,
    _Mixer,
    _split_heads,
    _unit,
    _visibility,
)

_CHUNK = 16  # tokens that a matrix state takes in at once

_Weights = Mapping[str, Array]


class Network(eqx.Module):
    """`frame` has the embeddings, the last norm and the readout. A block's weights include its norm's."""

    stack: Stack = eqx.field(static=True)
    frame: _Weights
    by_block: Sequence[_Weights]

    def __call__(self, context: Array, queries: Array) -> Array:
        tokens, length = _embedded(self.frame, context, queries), context.shape[-1]
        for index, (block, weights) in enumerate(
            zip(self.stack.blocks, self.by_block, strict=True)
        ):
            first = length if index == self.stack._last_mixer else 0
            tokens = tokens[:, first:] + _branch(block, weights, tokens, length, first)
        return self._read_out(tokens)

    def dense_pass(self, context: Array, queries: Array) -> DensePass:
        """The predictions and attention maps by the blocks' own definitions, with every row formed."""
        length = context.shape[-1]
        visible = jnp.asarray(_visibility(length, queries.shape[1]))

        def of_prompt(tokens: Array) -> DensePass:
            maps, asked = {}, []
            for index, (block, weights) in enumerate(
                zip(self.stack.blocks, self.by_block, strict=True)
            ):
                arguments = (_without_norm(weights), _normed(weights, tokens), visible)
                if isinstance(block, _Mixer):
                    maps[index] = block._maps(*arguments)
                tokens += block.branch(*arguments)
                asked.append(tokens[length:])
            return DensePass(
                self._read_out(jnp.stack([asked[at] for at in self.stack._layer_ends])),
                maps,
            )

        return jax.lax.map(of_prompt, _embedded(self.frame, context, queries))

    def _read_out(self, queries: Array) -> Array:
        return (
            _normed(self.frame, queries) @ self.frame["readout"]
            + self.frame["readout.bias"]
        )


def _embedded(frame: _Weights, context: Array, queries: Array) -> Array:
    """[n, ℓ + m, width]. Each x is multiplied by √d, so that its entries are of order 1."""
    (channels, length), count = context.shape[1:], queries.shape[1]
    scales = np.append(np.full(channels - 1, math.sqrt(channels - 1)), 1).astype(
        context.dtype
    )
    offsets = jnp.concatenate(
        [
            jnp.tile(frame["kinds"][0], (length, 1)),
            jnp.tile(frame["kinds"][1], (count, 1)),
        ]
    )
    if (positions := frame.get("positions")) is not None:
        offsets += jnp.concatenate(
            [positions[:length], positions[length + 1 - count : length + 1]]
        )
    tokens = jnp.concatenate([context.mT, queries], 1)
    return _dense({"E": frame["embedding"] * scales}, "E", tokens) + offsets


def _branch(
    block: Block, weights: _Weights, tokens: Array, length: int, first: int
) -> Array:
    """What the tokens from `first` on gain. A block without a fast path here goes by its own definition."""
    if type(block) in (FeedForward, CausalAttention, Gated, Delta, Mesa):
        weights, tokens = _folded(weights, tokens)
        if isinstance(block, CausalAttention):
            return _attention(block.heads, weights, tokens, length, first)
        if isinstance(block, Gated):
            return _state(block, weights, tokens, length, first)
        return _dense(weights, "W2", jax.nn.gelu(_dense(weights, "W1", tokens)))
    tokens, own = _normed(weights, tokens), _without_norm(weights)
    visible = jnp.asarray(_visibility(length, tokens.shape[1] - length))
    return jax.vmap(lambda prompt: block.branch(own, prompt, visible))(tokens)[
        :, first:
    ]


def _standardised(tokens: Array) -> Array:
    centred = tokens - tokens.mean(-1, keepdims=True)
    return centred * jax.lax.rsqrt(jnp.square(centred).mean(-1, keepdims=True) + 1e-5)


def _normed(weights: _Weights, tokens: Array) -> Array:
    if "norm.gain" not in weights:
        return tokens
    return _standardised(tokens) * weights["norm.gain"] + weights["norm.bias"]


def _folded(weights: _Weights, tokens: Array) -> tuple[_Weights, Array]:
    """The norm's gain and bias move into the matrices that read the tokens, where they cost less."""
    if "norm.gain" not in weights:
        return weights, tokens
    folded = dict(weights)
    for name in [name for name in ("Q", "K", "V", "G", "B", "W1") if name in weights]:
        folded[name] = weights[name] * weights["norm.gain"]
        folded[f"{name}.bias"] = (
            weights.get(f"{name}.bias", 0) + weights[name] @ weights["norm.bias"]
        )
    return folded, _standardised(tokens)


def _without_norm(weights: _Weights) -> _Weights:
    return {
        name: array
        for name, array in weights.items()
        if name not in ("norm.gain", "norm.bias")
    }


@jax.custom_vjp
def _affine(rows: Array, matrix: Array, bias: Array) -> Array:
    return rows @ matrix.T + bias


def _affine_backward(
    saved: tuple[Array, Array], change: Array
) -> tuple[Array, Array, Array]:
    """XLA sums over rows several times more slowly than it multiplies by a row of ones."""
    rows, matrix = saved
    ones = jax.lax.optimization_barrier(jnp.ones((2, len(rows)), rows.dtype))
    return change @ matrix, change.T @ rows, (ones @ change)[0]


_affine.defvjp(
    lambda rows, matrix, bias: (_affine(rows, matrix, bias), (rows, matrix)),
    _affine_backward,
)


def _dense(weights: _Weights, name: str, tokens: Array) -> Array:
    matrix, rows = weights[name], tokens.reshape(-1, tokens.shape[-1])
    bias = weights.get(f"{name}.bias")
    rows = rows @ matrix.T if bias is None else _affine(rows, matrix, bias)
    return rows.reshape(*tokens.shape[:-1], len(matrix))


def _by_head(weights: _Weights, name: str, tokens: Array, heads: int) -> Array:
    return _split_heads(_dense(weights, name, tokens), heads, 2).swapaxes(1, 2)


def _joined(weights: _Weights, mixed: Array) -> Array:
    return _dense(weights, "O", _join_heads(mixed.swapaxes(1, 2), len(weights["O"]), 2))


def _attention(
    heads: int, weights: _Weights, tokens: Array, length: int, first: int
) -> Array:
    """Scores are formed against the context alone. A query's own is one more column."""
    probes = _by_head(weights, "Q", tokens[:, first:], heads)
    keys, values = (_by_head(weights, name, tokens, heads) for name in "KV")
    probes /= math.sqrt(tokens.shape[-1] / heads)
    earlier = np.tril(_visibility(length, tokens.shape[1] - length), -1)[
        first:, :length
    ]
    scores = jnp.where(earlier, probes @ keys[:, :, :length].mT, -jnp.inf)
    own_scores = (probes * keys[:, :, first:]).sum(-1, keepdims=True)
    top = jax.lax.stop_gradient(jnp.maximum(scores.max(-1, keepdims=True), own_scores))
    odds, own_odds = jnp.exp(scores - top), jnp.exp(own_scores - top)
    share = 1 / (odds.sum(-1, keepdims=True) + own_odds)
    return _joined(
        weights,
        (odds * share) @ values[:, :, :length]
        + own_odds * share * values[:, :, first:],
    )


def _state(
    block: Gated, weights: _Weights, tokens: Array, length: int, first: int
) -> Array:
    context, heads = tokens[:, :length], block.heads
    probes = _by_head(weights, "Q", tokens[:, first:], heads)
    keys, values, gates = (_by_head(weights, name, context, heads) for name in "KVG")
    logs = jax.nn.log_sigmoid(gates)
    betas = (
        jax.nn.sigmoid(_by_head(weights, "B", context, heads))
        if "B" in weights
        else None
    )
    if isinstance(block, Mesa):
        assert betas is not None
        probes = _solved(probes, keys, logs, betas, block._ridges(weights))
        return _joined(weights, _read(probes, keys, betas * values, logs, None))
    return _joined(weights, _read(probes, _unit(keys), values, logs, betas))


def _read(
    probes: Array, keys: Array, values: Array, logs: Array, betas: Array | None
) -> Array:
    """The context's probes, and all the queries' but the last, are rows of ℓ that read the same states."""
    count = (probes.shape[2] - 1) // keys.shape[2]
    rows = probes[:, :, :-1].reshape(*keys.shape[:2], count, *keys.shape[2:])
    return read_states(rows, probes[:, :, -1:], keys, values, logs, betas)


def _solved(
    probes: Array, keys: Array, logs: Array, betas: Array, ridges: Array
) -> Array:
    """(H + Λ)⁻¹ times each probe, with the H that it reads. Gradients need only products with H."""
    (*batch, length, size), rows = keys.shape, (probes.shape[2] - 1) // keys.shape[2]

    def grown(gram: Array, token: tuple[Array, ...]) -> tuple[Array, Array]:
        key, log, beta = token
        return jnp.exp(log[..., None]) * gram + (beta * key)[..., None] * key[
            ..., None, :
        ], gram

    along = jax.lax.stop_gradient(
        tuple(jnp.moveaxis(each, 2, 0) for each in (keys, logs, betas))
    )
    last, earlier = jax.lax.scan(
        grown, jnp.zeros((*batch, size, size), keys.dtype), along
    )
    diagonal = jax.lax.stop_gradient(ridges)[:, None] * jnp.eye(size, dtype=keys.dtype)
    factors = [
        jax.lax.linalg.cholesky(each + diagonal, symmetrize_input=False)
        for each in (earlier, last)
    ]

    def solve(_: object, right: Array) -> Array:
        found = jax.scipy.linalg.cho_solve(
            (factors[1], True), right[:, :, -1, :, None]
        ).mT
        if not rows:
            return found
        columns = (
            right[:, :, :-1]
            .reshape(*batch, rows, length, size)
            .transpose(3, 0, 1, 4, 2)
        )
        columns = jax.scipy.linalg.cho_solve((factors[0], True), columns).transpose(
            1, 2, 4, 0, 3
        )
        return jnp.concatenate([columns.reshape(*batch, -1, size), found], 2)

    def product(vectors: Array) -> Array:
        return (
            _read(vectors, keys, betas * keys, logs, None) + ridges[:, None] * vectors
        )

    return jax.lax.custom_linear_solve(product, probes, solve, symmetric=True)


def read_states(
    rows: Array,
    last: Array,
    keys: Array,
    values: Array,
    logs: Array,
    betas: Array | None,
) -> Array:
    """What probes read: `rows[n, heads, r, t]` the state before token t, and `last` the final one.

    `keys` and `values` are [n, heads, ℓ, s], and the gates' `logs` and `betas` [n, heads, ℓ, 1].
    Both rules are S_t = g_t S_(t−1) + u_t k_tᵀ. The gated rule writes u = v, and the delta rule
    u = β (v − g S_(t−1) k), which within a chunk of tokens is a triangular system.
    Returns [n, heads, r ℓ + 1, s].
    """
    *batch, length, channels = keys.shape
    count = math.ceil(length / _CHUNK)
    size = math.ceil(length / count)

    def chunks(array: Array) -> Array:
        """A token of zeros leaves the state as it is."""
        padded = jnp.pad(
            array, [(0, 0)] * (array.ndim - 2) + [(0, count * size - length), (0, 0)]
        )
        return jnp.moveaxis(
            padded.reshape(*array.shape[:-2], count, size, array.shape[-1]), -3, 0
        )

    start = jnp.zeros((*batch, channels, channels), keys.dtype)
    state, found = jax.lax.scan(
        _chunk, start, jax.tree.map(chunks, (rows, keys, values, logs, betas))
    )
    found = jnp.moveaxis(found.reshape(count, *rows.shape[:3], size, channels), 0, 3)
    found = found.reshape(*rows.shape[:3], count * size, channels)[..., :length, :]
    return jnp.concatenate(
        [found.reshape(*batch, rows.shape[2] * length, channels), last @ state], axis=2
    )


def _chunk(
    state: Array, chunk: tuple[Array, Array, Array, Array, Array | None]
) -> tuple[Array, Array]:
    """`state[..., key, value]` after a chunk, and what its probes read on the way."""
    probes, keys, values, logs, betas = chunk
    size = keys.shape[-2]
    before = jnp.tri(size, k=-1, dtype=logs.dtype) @ logs
    after = before + logs
    reach = jnp.exp(
        jnp.where(np.tri(size, k=-1, dtype=bool), before - after.mT, -jnp.inf)
    )
    if betas is not None:
        overlap = betas * jnp.exp(logs) * reach * (keys @ keys.mT)
        values = _inverse(overlap) @ (
            betas * (values - jnp.exp(after) * (keys @ state))
        )
    rows = probes.shape[2]
    probes = probes.reshape(*keys.shape[:2], rows * size, keys.shape[-1])
    found = jnp.tile(jnp.exp(before), (rows, 1)) * (probes @ state)
    found += (probes @ keys.mT * jnp.tile(reach, (rows, 1))) @ values
    total = after[..., -1:, :]
    return jnp.exp(total) * state + (keys * jnp.exp(total - after)).mT @ values, found


@jax.custom_vjp
def _inverse(lower: Array) -> Array:
    """(I + lower)⁻¹ for a strictly lower triangle, from diagonal blocks of doubling size."""
    size = lower.shape[-1]
    levels = np.arange(size)[:, None] ^ np.arange(size)
    inverse = jnp.eye(size, dtype=lower.dtype) - lower * (levels == 1)
    for level in range(1, (size - 1).bit_length()):
        inverse -= inverse @ (lower * (levels >> level == 1)) @ inverse
    return inverse


_inverse.defvjp(
    lambda lower: (_inverse(lower),) * 2,
    lambda inverse, change: (-inverse.mT @ change @ inverse.mT,),
)
