"""The papers' networks, in a pass that computes only what reaches the query's prediction.

No context token sees the query, so the two travel apart, and the last attention block updates the
query alone. Products of weights are formed once, in `fuse`, and not for each token. Tokens lie along
the last axis, where they fill a CPU's vector registers as d + 1 channels would not.
"""

import itertools
import math
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from iclab.models import (
    MLP,
    LinearAttention,
    SoftmaxAttention,
    Stack,
    _join_heads,
    _Mixer,
    _split_heads,
    _visibility,
)

_BAND = 64  # rows of causal attention taken together; each band skips the keys after it
_MAX_BANDS = 4

_Weights = Mapping[str, Array]


class DensePass(NamedTuple):
    """`predictions[n, layer, m]` as read out after each layer, and attention `maps` by the block's index."""

    predictions: Array
    maps: dict[int, Array]


@jax.custom_vjp
def each_prompt(matrix: Array, columns: Array) -> Array:
    """`matrix` times each prompt's columns. Left to itself, XLA would transpose the batch twice."""
    return jnp.broadcast_to(matrix, (len(columns), *matrix.shape)) @ columns


def _each_backward(saved: tuple[Array, Array], gradient: Array) -> tuple[Array, Array]:
    """Transposes the one matrix. The derived rule would transpose each prompt's copy, at thrice the cost."""
    matrix, columns = saved
    return jnp.einsum("bit,bjt->bij", gradient, columns).sum(0), each_prompt(
        matrix.T, gradient
    )


each_prompt.defvjp(
    lambda matrix, columns: (each_prompt(matrix, columns), (matrix, columns)),
    _each_backward,
)


def _standardised(tokens: Array) -> Array:
    return jax.nn.standardize(
        tokens, 1, variance=tokens.var(1, keepdims=True), epsilon=1e-5
    )


class _Block(eqx.Module):
    """`query_only` says that nothing later reads the context."""

    query_only: bool = eqx.field(static=True)
    layer_norm: bool = eqx.field(static=True)

    def normed(self, tokens: Array) -> Array:
        return _standardised(tokens) if self.layer_norm else tokens


class _Embedding(eqx.Module):
    matrix: Array
    of_gram: bool = eqx.field(static=True)

    def __call__(self, context: Array, query: Array) -> tuple[Array, Array]:
        context = each_prompt(self.matrix, context)
        return (
            context @ self.matrix.T if self.of_gram else context,
            query @ self.matrix.T,
        )


class _Mlp(_Block):
    first: Array
    second: Array

    def __call__(self, context: Array, query: Array) -> tuple[Array, Array]:
        if not self.query_only:
            context += each_prompt(
                self.second, jax.nn.gelu(each_prompt(self.first, self.normed(context)))
            )
        return context, query + jax.nn.gelu(
            self.normed(query) @ self.first.T
        ) @ self.second.T


class _Linear(_Block):
    """With G the context's Gram matrix, head h adds V_h G K_hᵀ Q_h times the token to its channels."""

    queries: Array  # [heads, head size, width], like the next two
    keys: Array
    values: Array
    of_gram: bool = eqx.field(static=True)

    def __call__(self, context: Array, query: Array) -> tuple[Array, Array]:
        gram, width = context, query.shape[1]
        if not self.of_gram:
            tokens = self.normed(context)
            gram = tokens @ tokens.mT / tokens.shape[-1]
        if self.query_only:
            probes = jnp.einsum(
                "bhs,hsc->bhc",
                jnp.einsum("bc,hsc->bhs", self.normed(query), self.queries),
                self.keys,
            )
            gains = jnp.einsum("bhc,hsc->bhs", probes @ gram, self.values)
            return context, query + _join_heads(gains, width, 1)
        mixed = each_prompt(self.values.reshape(-1, width), gram).reshape(
            -1, *self.values.shape
        )
        update = _join_heads(mixed @ self.keys.mT @ self.queries, width, 1)
        query += jnp.einsum("bwc,bc->bw", update, self.normed(query))
        if self.of_gram:
            step = update + jnp.eye(gram.shape[-1], dtype=gram.dtype)
            return step @ gram @ step.mT, query
        return context + update @ tokens, query


class _Softmax(_Block):
    """One head needs no `keys` or `values`: they are folded into `queries` and `output`.

    The first block may take in the embedding too, which then remains only on the `skip` path.
    """

    queries: Array  # [heads, head size, channels], like the next two
    keys: Array | None
    values: Array | None
    output: Array
    skip: Array | None
    attend_self: bool = eqx.field(static=True)

    def __call__(self, context: Array, query: Array) -> tuple[Array, Array]:
        tokens = self.normed(context)
        gain = self._query_row(tokens, self.normed(query)) @ self.output.T
        query = gain + (query if self.skip is None else query @ self.skip.T)
        if not self.query_only:
            gains = each_prompt(self.output, self._context_rows(tokens))
            context = gains + (
                context if self.skip is None else each_prompt(self.skip, context)
            )
        return context, query

    def _query_row(self, tokens: Array, query: Array) -> Array:
        probes = jnp.einsum("bc,hsc->bhs", query, self.queries)
        if self.keys is not None:
            probes = jnp.einsum("bhs,hsc->bhc", probes, self.keys)
        scores, own_score = (
            probes @ tokens,
            (probes * query[:, None]).sum(-1, keepdims=True),
        )
        if not self.attend_self:
            own_score = jnp.full_like(own_score, -jnp.inf)
        top = jax.lax.stop_gradient(
            jnp.maximum(scores.max(-1, keepdims=True), own_score)
        )
        odds, own_odds = jnp.exp(scores - top), jnp.exp(own_score - top)
        pooled = jnp.einsum("bht,bct->bhc", odds, tokens) + own_odds * query[:, None]
        pooled /= odds.sum(-1, keepdims=True) + own_odds
        if self.values is not None:
            pooled = jnp.einsum("bhc,hsc->bhs", pooled, self.values)
        return pooled.reshape(len(query), -1)

    def _context_rows(self, tokens: Array) -> Array:
        count, channels, length = tokens.shape

        def by_head(matrix: Array | None) -> Array:
            if matrix is None:
                return tokens
            return each_prompt(matrix.reshape(-1, channels), tokens).reshape(
                -1, matrix.shape[1], length
            )

        queries, keys, values = (
            by_head(self.queries),
            by_head(self.keys),
            by_head(self.values),
        )
        band = _BAND * math.ceil(length / (_BAND * _MAX_BANDS))
        pooled = []
        for start, stop in itertools.pairwise(
            [0, *range(band, length - band // 4, band), length]
        ):
            scores = jnp.einsum(
                "bsj,bsi->bji", keys[..., :stop], queries[..., start:stop]
            )
            rows = jnp.arange(start, stop)
            latest = rows if self.attend_self else jnp.maximum(rows - 1, 0)
            scores = jnp.where(jnp.arange(stop)[:, None] <= latest, scores, -jnp.inf)
            odds = jnp.exp(scores - jax.lax.stop_gradient(scores.max(1, keepdims=True)))
            pooled.append(values[..., :stop] @ odds / odds.sum(1, keepdims=True))
        mixed = jnp.concatenate(pooled, axis=-1).reshape(count, -1, length)
        return mixed if self.attend_self else mixed * (jnp.arange(length) > 0)


class _Network(eqx.Module):
    stages: tuple[_Embedding | _Mlp | _Linear | _Softmax, ...]
    readout: Array | None

    def __call__(self, context: Array, queries: Array) -> Array:
        query = queries[:, 0]
        for stage in self.stages:
            context, query = stage(context, query)
        return (query[:, -1] if self.readout is None else query @ self.readout)[:, None]


def fuse(
    stack: Stack,
    frame: _Weights,
    by_block: Sequence[_Weights],
    depth: int,
    reads_gram: bool,
) -> _Network:
    """The network, with every constant factor multiplied in. `frame` has any embedding and readout."""
    embedding, root = frame.get("embedding"), math.sqrt(stack.width or 0)
    stages: list[_Embedding | _Mlp | _Linear | _Softmax] = []
    if embedding is not None and (
        stack.layer_norm or isinstance(stack.blocks[0], MLP | LinearAttention)
    ):
        stages.append(_Embedding(embedding, reads_gram))
        embedding = None
    for index, (block, own) in enumerate(zip(stack.blocks, by_block, strict=True)):
        flags = (index >= stack._last_mixer, stack.layer_norm)
        if isinstance(block, MLP):
            stages.append(_Mlp(*flags, own["W1"], own["W2"] / (root * depth)))
        elif isinstance(block, LinearAttention):
            queries, keys, values = (
                _split_heads(own[name], block.heads, 0) for name in "QKV"
            )
            stages.append(_Linear(*flags, queries, keys, values / depth, reads_gram))
        else:
            assert isinstance(block, SoftmaxAttention)
            stages.append(_softmax(flags, own, block, depth, embedding))
            embedding = None
    return _Network(tuple(stages), frame["readout"] / root if frame else None)


def _softmax(
    flags: tuple[bool, bool],
    own: _Weights,
    block: SoftmaxAttention,
    layers: int,
    embedding: Array | None,
) -> _Softmax:
    width, heads = len(own["O"]), block.heads
    queries, keys, values = (
        own[name] if embedding is None else own[name] @ embedding for name in "QKV"
    )
    queries, output = (
        queries / (width * math.sqrt(width / heads)),
        own["O"] / (math.sqrt(width) * layers),
    )
    if heads == 1:
        folded = (keys.T @ queries)[None]
        return _Softmax(
            *flags, folded, None, None, output @ values, embedding, block.attend_self
        )
    queries, keys, values = (
        _split_heads(matrix, heads, 0) for matrix in (queries, keys, values)
    )
    output = _split_heads(output, heads, 1).reshape(width, -1)
    return _Softmax(*flags, queries, keys, values, output, embedding, block.attend_self)


def dense_pass(
    stack: Stack,
    frame: _Weights,
    by_block: Sequence[_Weights],
    depth: int,
    context: Array,
    queries: Array,
) -> DensePass:
    """The predictions and attention maps by the blocks' own definitions, with every row formed."""
    length = context.shape[-1]
    earlier = _visibility(length, queries.shape[1])
    in_context = np.arange(len(earlier)) < length
    whole_context = (earlier | in_context[:, None]) & in_context

    def of_prompt(tokens: Array) -> DensePass:
        maps, asked = {}, []
        if frame:
            tokens = tokens @ frame["embedding"].T
        for index, (block, own) in enumerate(zip(stack.blocks, by_block, strict=True)):
            seen = _standardised(tokens) if stack.layer_norm else tokens
            visible = jnp.asarray(
                whole_context if isinstance(block, LinearAttention) else earlier
            )
            if isinstance(block, _Mixer):
                maps[index] = block._maps(own, seen, visible)
            tokens += block.branch(own, seen, visible) / depth
            asked.append(tokens[length:])
        ends = jnp.stack([asked[index] for index in stack._layer_ends])
        return DensePass(
            ends @ frame["readout"] / math.sqrt(ends.shape[2])
            if frame
            else ends[..., -1],
            maps,
        )

    return jax.lax.map(of_prompt, jnp.concatenate([context.mT, queries], axis=1))
