"""This module computes the causal networks of docs/networks.md.

A prompt is ℓ context tokens and then m queries, in an array [n, ℓ + m, width]. No token
sees a query but the query itself. Built-in blocks have fast paths here, and any other
block goes by its own definition.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from iclab._training.architectures.base import AnyArray, DensePass, NamedWeights
from iclab._training.architectures.causal.states import Writes, read, ridge_solved
from iclab._training.architectures.operations import (
    affine,
    overlaps,
    product,
    softmax,
    standardised,
)
from iclab._training.architectures.stacks import stack_outputs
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
    _unit_rows,
    _visibility,
)

_NORM_WEIGHTS = ("norm.gain", "norm.bias")
_MATRICES_THAT_READ = ("Q", "K", "V", "G", "B", "W1")
_FAST_BLOCKS = (FeedForward, CausalAttention, Gated, Delta, Mesa)


class _TokenLayout(NamedTuple):
    """A layout says what the queries of a prompt see.

    Attributes:
        length: The number of context tokens, ℓ.
        queries: The number of queries, m.
        seen: If this is None, the queries belong to the last m positions: all ℓ + 1 in
            training, and the last alone in a prediction. Otherwise every query sees the
            first `seen` tokens, and the rest of the context is padding.
    """

    length: int
    queries: int
    seen: Array | None = None

    @property
    def final_queries(self) -> int:
        """So many queries see the whole context."""
        return 1 if self.seen is None else self.queries

    def visible(self) -> AnyArray:
        """Return a matrix that says whether token i sees token j."""
        visible = _visibility(self.length, self.queries)
        if self.seen is None:
            return visible
        return jnp.asarray(visible).at[self.length :, : self.length].set(self._known())

    def without_padding(self, rows: Array) -> Array:
        """Return an array [..., ℓ, channels] with zeros in the rows of padding."""
        if self.seen is None:
            return rows
        return jnp.where(self._known()[:, None], rows, 0)

    def _known(self) -> Array:
        assert self.seen is not None
        return jnp.arange(self.length) < self.seen

    def position_vectors(self, positions: Array) -> Array:
        """Return the learned vector of each token's position."""
        if self.seen is None:
            end = self.length + 1
            of_queries = positions[end - self.queries : end]
        else:
            of_queries = jnp.tile(positions[self.seen], (self.queries, 1))
        return jnp.concatenate([positions[: self.length], of_queries])


class CausalNetwork(eqx.Module):
    """This is a causal stack with its weights.

    Attributes:
        stack: The blocks, with any loops unrolled.
        frame: The embeddings, any final norm, and the readout.
        by_block: The weights of each block, with those of its norm.
    """

    stack: Stack = eqx.field(static=True)
    frame: NamedWeights
    by_block: Sequence[NamedWeights]

    def __call__(self, context: Array, queries: Array) -> Array:
        layout = _TokenLayout(context.shape[-1], queries.shape[1])
        return self._predict(context, queries, layout)

    def answer_queries(self, context: Array, seen: Array, queries: Array) -> Array:
        """Predict all the queries from the first `seen` tokens of one context."""
        layout = _TokenLayout(context.shape[-1], len(queries), seen)
        return self._predict(context[None], queries[None], layout)[0]

    def _predict(self, context: Array, queries: Array, layout: _TokenLayout) -> Array:
        tokens = self._embedded(context, queries, layout)
        for index, block in enumerate(self.stack.blocks):
            # The last mixer updates only the queries, and the context is then dropped.
            first = layout.length if index == self.stack._last_mixer else 0
            kept = tokens[:, first:]
            tokens = kept + _branch(block, self.by_block[index], tokens, layout, first)
        return self._read_out(tokens)

    def dense_pass(self, context: Array, queries: Array) -> DensePass:
        """Return the predictions and maps by the blocks' own definitions."""
        layout = _TokenLayout(context.shape[-1], queries.shape[1])
        visible = jnp.asarray(layout.visible())

        def of_prompt(tokens: Array) -> DensePass:
            maps = {}
            queries_by_block = []
            for index, block in enumerate(self.stack.blocks):
                own = _without_norm(self.by_block[index])
                inputs = _normed(self.by_block[index], tokens)
                if isinstance(block, _Mixer):
                    maps[index] = block._maps(own, inputs, visible)
                tokens += block.branch(own, inputs, visible)
                queries_by_block.append(tokens[layout.length :])
            by_layer = [queries_by_block[end] for end in self.stack._layer_ends]
            return DensePass(self._read_out(jnp.stack(by_layer)), maps)

        return jax.lax.map(of_prompt, self._embedded(context, queries, layout))

    def _embedded(self, context: Array, queries: Array, layout: _TokenLayout) -> Array:
        """Return the tokens. Each x is multiplied by √d, to have entries of order 1."""
        dim = context.shape[1] - 1
        gains = np.append(np.full(dim, math.sqrt(dim)), 1).astype(context.dtype)

        kinds = self.frame["kinds"]
        context_marks = jnp.tile(kinds[0], (layout.length, 1))
        query_marks = jnp.tile(kinds[1], (layout.queries, 1))
        offsets = jnp.concatenate([context_marks, query_marks])
        if "positions" in self.frame:
            offsets += layout.position_vectors(self.frame["positions"])

        tokens = jnp.concatenate([context.mT, queries], 1)
        embedding = {"embedding": self.frame["embedding"] * gains}
        return _linear_map(embedding, "embedding", tokens) + offsets

    def _read_out(self, queries: Array) -> Array:
        normed = _normed(self.frame, queries)
        mean = normed @ self.frame["readout"] + self.frame["readout.bias"]
        return stack_outputs(self.frame, mean, normed)


def _branch(
    block: Block, weights: NamedWeights, tokens: Array, layout: _TokenLayout, first: int
) -> Array:
    """Return what the tokens from index `first` on gain from a block."""
    if type(block) not in _FAST_BLOCKS:
        return _by_definition(block, weights, tokens, layout)[:, first:]
    if "norm.gain" in weights:
        weights = _with_norm_folded_in(weights)
        tokens = standardised(tokens)
    if isinstance(block, CausalAttention):
        return _attention(block.heads, weights, tokens, layout, first)
    if isinstance(block, Gated):
        return _recurrence(block, weights, tokens, layout, first)
    # GELU is computed again on the way back, which is quicker than to store its parts.
    hidden = jax.checkpoint(jax.nn.gelu)(_linear_map(weights, "W1", tokens))
    return _linear_map(weights, "W2", hidden)


def _by_definition(
    block: Block, weights: NamedWeights, tokens: Array, layout: _TokenLayout
) -> Array:
    own = _without_norm(weights)
    if tokens.shape[1] == layout.queries:
        # Only a token-wise block comes after the context has been dropped.
        visible = jnp.eye(layout.queries, dtype=bool)
    else:
        visible = jnp.asarray(layout.visible())

    def of_prompt(prompt: Array) -> Array:
        return block.branch(own, prompt, visible)

    return jax.vmap(of_prompt)(_normed(weights, tokens))


# Layer norm


def _normed(weights: NamedWeights, tokens: Array) -> Array:
    """Apply the layer norm that is among the weights, if there is one."""
    if "norm.gain" not in weights:
        return tokens
    return standardised(tokens) * weights["norm.gain"] + weights["norm.bias"]


def _with_norm_folded_in(weights: NamedWeights) -> NamedWeights:
    """Move the norm's gain and bias into the matrices, where they cost less."""
    folded = dict(weights)
    for name in _MATRICES_THAT_READ:
        if name in weights:
            bias = weights.get(f"{name}.bias", 0)
            folded[name] = weights[name] * weights["norm.gain"]
            folded[f"{name}.bias"] = bias + weights[name] @ weights["norm.bias"]
    return folded


def _without_norm(weights: NamedWeights) -> NamedWeights:
    return {name: array for name, array in weights.items() if name not in _NORM_WEIGHTS}


# Matrices and heads


def _linear_map(weights: NamedWeights, name: str, tokens: Array) -> Array:
    """Apply the named matrix, and its bias if it has one, to each token."""
    matrix = weights[name]
    bias = weights.get(f"{name}.bias")
    rows = tokens.reshape(-1, tokens.shape[-1])
    mapped = rows @ matrix.T if bias is None else affine(rows, matrix, bias)
    return mapped.reshape(*tokens.shape[:-1], len(matrix))


def _by_head(weights: NamedWeights, name: str, tokens: Array, heads: int) -> Array:
    """Apply the named matrix, and return an array [n, heads, tokens, head size]."""
    return _split_heads(_linear_map(weights, name, tokens), heads, 2).swapaxes(1, 2)


def _output(weights: NamedWeights, by_head: Array) -> Array:
    """Join the heads, and apply the matrix O."""
    joined = _join_heads(by_head.swapaxes(1, 2), len(weights["O"]), 2)
    return _linear_map(weights, "O", joined)


# The mixers


def _attention(
    heads: int, weights: NamedWeights, tokens: Array, layout: _TokenLayout, first: int
) -> Array:
    """Return the branch of softmax attention.

    Scores are formed against the context alone. A token's own score is one more column.
    """
    length = layout.length
    probes = _by_head(weights, "Q", tokens[:, first:], heads)
    keys = _by_head(weights, "K", tokens, heads)
    values = _by_head(weights, "V", tokens, heads)

    is_other = ~np.eye(tokens.shape[1], dtype=bool)
    earlier = (layout.visible() & is_other)[first:, :length]
    scores = jnp.where(earlier, overlaps(probes, keys[:, :, :length]), -jnp.inf)
    own_scores = (probes * keys[:, :, first:]).sum(-1, keepdims=True)
    scores = jnp.concatenate([scores, own_scores], -1)

    shares = softmax(scores / math.sqrt(tokens.shape[-1] / heads))
    from_context = product(shares[..., :length], values[:, :, :length])
    from_itself = shares[..., length:] * values[:, :, first:]
    return _output(weights, from_context + from_itself)


def _recurrence(
    block: Gated, weights: NamedWeights, tokens: Array, layout: _TokenLayout, first: int
) -> Array:
    """Return the branch of a block that keeps a matrix state."""
    heads = block.heads
    context = tokens[:, : layout.length]
    finals = layout.final_queries
    probes = _by_head(weights, "Q", tokens[:, first:], heads)
    # A token with a key of 0 and a gate of 1 leaves the state as it is.
    keys = layout.without_padding(_by_head(weights, "K", context, heads))
    values = _by_head(weights, "V", context, heads)
    log_gates = jax.nn.log_sigmoid(_by_head(weights, "G", context, heads))
    log_gates = layout.without_padding(log_gates)
    betas = None
    if "B" in weights:
        betas = jax.nn.sigmoid(_by_head(weights, "B", context, heads))

    if isinstance(block, Mesa):
        assert betas is not None
        ridges = block._ridges(weights)
        probes = ridge_solved(probes, finals, keys, log_gates, betas, ridges)
        writes = Writes(keys, betas * values, log_gates)
    else:
        writes = Writes(_unit_rows(keys), values, log_gates, betas)
    return _output(weights, read(probes, finals, writes))
