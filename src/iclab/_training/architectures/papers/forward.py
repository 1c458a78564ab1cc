"""This module computes the papers' networks of docs/networks.md.

The fast pass computes only what reaches the query's prediction. No context token sees
the query, so the two travel apart, and the last attention block updates the query
alone. Products of weights are formed once, in `fuse`, and not for each token. Tokens
lie along the last axis, where they fill a CPU's vector registers as d + 1 channels
would not.

Each stage maps a `context[n, channels, ℓ]` and a `query[n, channels]` to new ones. If
it is given `known[ℓ]`, the tokens where that is false are padding, and follow the rest.
In an einsum, b is the prompt, h the head, s a head's channel, c and w channels, and t,
i and j tokens.
"""

import itertools
import math

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from iclab._training.architectures.base import DensePass, NamedWeights
from iclab._training.architectures.operations import each_prompt
from iclab._training.architectures.stacks import StackWeights, stack_outputs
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

# Causal attention is computed in bands of rows, and each band skips the keys after it.
# More bands would skip more, but each takes its own time to compile.
_BAND_ROWS = 64
_MAX_BANDS = 4

_NORM_EPSILON = 1e-5  # This is the default of `jax.nn.standardize`.

_Tokens = tuple[Array, Array]  # These are the context and the query.


def _standardised(tokens: Array) -> Array:
    """Give each token mean 0 and variance 1 over its channels, which are axis 1."""
    variance = tokens.var(1, keepdims=True)
    return jax.nn.standardize(tokens, 1, variance=variance, epsilon=_NORM_EPSILON)


class _EmbeddingStage(eqx.Module):
    """This stage embeds the tokens, or the Gram matrix that stands for them."""

    matrix: Array
    of_gram: bool = eqx.field(static=True)

    def __call__(self, context: Array, query: Array, known: Array | None) -> _Tokens:
        context = each_prompt(self.matrix, context)
        if self.of_gram:
            context = context @ self.matrix.T
        return context, query @ self.matrix.T


class _BlockStage(eqx.Module):
    """This is the base of the blocks' stages.

    Attributes:
        query_only: No later stage reads the context, so it is not updated.
        layer_norm: The branch reads standardised tokens.
    """

    query_only: bool = eqx.field(static=True)
    layer_norm: bool = eqx.field(static=True)

    def normed(self, tokens: Array) -> Array:
        return _standardised(tokens) if self.layer_norm else tokens


class _MlpStage(_BlockStage):
    """This stage adds an MLP's branch to each token."""

    first: Array
    second: Array

    def __call__(self, context: Array, query: Array, known: Array | None) -> _Tokens:
        if not self.query_only:
            hidden = jax.nn.gelu(each_prompt(self.first, self.normed(context)))
            context += each_prompt(self.second, hidden)
        hidden = jax.nn.gelu(self.normed(query) @ self.first.T)
        return context, query + hidden @ self.second.T


class _LinearStage(_BlockStage):
    """This stage adds linear attention, through the context's Gram matrix G.

    Head h adds V_h G K_hᵀ Q_h times the token to its own channels. The three matrices
    are arrays [heads, head size, width].
    """

    queries: Array
    keys: Array
    values: Array
    of_gram: bool = eqx.field(static=True)

    def __call__(self, context: Array, query: Array, known: Array | None) -> _Tokens:
        if self.of_gram:
            gram = context
        else:
            tokens = self.normed(context)
            gram = _gram_matrix(tokens, known)
        if self.query_only:
            return context, query + self._query_gain(gram, self.normed(query))

        update = self._update_matrix(gram)
        query += jnp.einsum("bwc,bc->bw", update, self.normed(query))
        if self.of_gram:
            step = update + jnp.eye(gram.shape[-1], dtype=gram.dtype)
            return step @ gram @ step.mT, query
        return context + update @ tokens, query

    def _query_gain(self, gram: Array, query: Array) -> Array:
        """Return what the query gains, by products with vectors alone."""
        by_head = jnp.einsum("bc,hsc->bhs", query, self.queries)
        probes = jnp.einsum("bhs,hsc->bhc", by_head, self.keys)
        gains = jnp.einsum("bhc,hsc->bhs", probes @ gram, self.values)
        return _join_heads(gains, query.shape[1], 1)

    def _update_matrix(self, gram: Array) -> Array:
        """Return the matrix that maps any token of a prompt to what it gains."""
        width = self.values.shape[-1]
        mixed = each_prompt(self.values.reshape(-1, width), gram)
        by_head = mixed.reshape(-1, *self.values.shape)
        return _join_heads(by_head @ self.keys.mT @ self.queries, width, 1)


def _gram_matrix(tokens: Array, known: Array | None) -> Array:
    """Return the mean of h hᵀ over the known tokens h, or 0 if there are none."""
    if known is None:
        return tokens @ tokens.mT / tokens.shape[-1]
    return jnp.where(known, tokens, 0) @ tokens.mT / jnp.maximum(1, known.sum())


class _SoftmaxStage(_BlockStage):
    """This stage adds softmax attention.

    Attributes:
        queries: An array [heads, head size, channels], like the keys and the values.
        keys: None with one head, where the keys are folded into the queries.
        values: None with one head, where the values are folded into the output.
        output: The matrix O.
        skip: The embedding, if this is the first stage and has taken it in. It then
            remains only on the residual path.
        attend_self: Whether a token attends to itself.
    """

    queries: Array
    keys: Array | None
    values: Array | None
    output: Array
    skip: Array | None
    attend_self: bool = eqx.field(static=True)

    def __call__(self, context: Array, query: Array, known: Array | None) -> _Tokens:
        tokens = self.normed(context)
        gain = self._query_row(tokens, self.normed(query), known) @ self.output.T
        if self.skip is not None:
            query = query @ self.skip.T
        query = gain + query
        if self.query_only:
            return context, query

        gains = each_prompt(self.output, self._context_rows(tokens))
        if self.skip is not None:
            context = each_prompt(self.skip, context)
        return gains + context, query

    def _query_row(self, tokens: Array, query: Array, known: Array | None) -> Array:
        """Return the values that the query attends to, with its heads side by side.

        The keys act on the one query, and the values on the pooled tokens. So neither
        matrix is applied to each token.
        """
        probes = jnp.einsum("bc,hsc->bhs", query, self.queries)
        if self.keys is not None:
            probes = jnp.einsum("bhs,hsc->bhc", probes, self.keys)
        scores = probes @ tokens
        own_score = (probes * query[:, None]).sum(-1, keepdims=True)
        if known is not None:
            scores = jnp.where(known, scores, -jnp.inf)
        if not self.attend_self:
            own_score = jnp.full_like(own_score, -jnp.inf)

        top = jnp.maximum(scores.max(-1, keepdims=True), own_score)
        top = jax.lax.stop_gradient(top)
        odds = jnp.exp(scores - top)
        own_odds = jnp.exp(own_score - top)
        pooled = jnp.einsum("bht,bct->bhc", odds, tokens) + own_odds * query[:, None]
        pooled /= odds.sum(-1, keepdims=True) + own_odds
        if known is not None and not self.attend_self:
            pooled = jnp.where(known.any(), pooled, 0)
        if self.values is not None:
            pooled = jnp.einsum("bhc,hsc->bhs", pooled, self.values)
        return pooled.reshape(len(query), -1)

    def _context_rows(self, tokens: Array) -> Array:
        """Return the values that each context token attends to."""
        count, _, length = tokens.shape
        queries = _heads_as_prompts(self.queries, tokens)
        keys = _heads_as_prompts(self.keys, tokens)
        values = _heads_as_prompts(self.values, tokens)

        bands = []
        for start, stop in itertools.pairwise(_band_edges(length)):
            band_queries = queries[..., start:stop]
            scores = jnp.einsum("bsj,bsi->bji", keys[..., :stop], band_queries)
            latest = jnp.arange(start, stop)
            if not self.attend_self:
                latest = jnp.maximum(latest - 1, 0)
            visible = jnp.arange(stop)[:, None] <= latest
            scores = jnp.where(visible, scores, -jnp.inf)
            top = jax.lax.stop_gradient(scores.max(1, keepdims=True))
            odds = jnp.exp(scores - top)
            bands.append(values[..., :stop] @ odds / odds.sum(1, keepdims=True))

        mixed = jnp.concatenate(bands, axis=-1).reshape(count, -1, length)
        if self.attend_self:
            return mixed
        # The first token was allowed to see itself only to keep its softmax finite.
        return jnp.where(jnp.arange(length) > 0, mixed, 0)


def _heads_as_prompts(matrix: Array | None, tokens: Array) -> Array:
    """Apply a matrix to the tokens, and return an array [n × heads, head size, ℓ]."""
    if matrix is None:
        return tokens
    _, channels, length = tokens.shape
    rows = each_prompt(matrix.reshape(-1, channels), tokens)
    return rows.reshape(-1, matrix.shape[1], length)


def _band_edges(length: int) -> list[int]:
    """Return the edges of the bands. A rest of a quarter band joins the last one."""
    rows = _BAND_ROWS * math.ceil(length / (_BAND_ROWS * _MAX_BANDS))
    return [0, *range(rows, length - rows // 4, rows), length]


_Stage = _EmbeddingStage | _MlpStage | _LinearStage | _SoftmaxStage


class PapersNetwork(eqx.Module):
    """This is a stack's fast pass.

    Attributes:
        stages: The embedding and the blocks.
        frame: The readout and the weights of the variance, as far as it has them.
    """

    stages: tuple[_Stage, ...]
    frame: NamedWeights

    def __call__(self, context: Array, queries: Array) -> Array:
        return self._predict(context, queries[:, 0])[:, None]

    def _predict(
        self, context: Array, query: Array, known: Array | None = None
    ) -> Array:
        for stage in self.stages:
            context, query = stage(context, query, known)
        return _read_out(self.frame, query)

    def answer_queries(self, context: Array, seen: Array, queries: Array) -> Array:
        """Predict all the queries from the first `seen` tokens of one context.

        Only the query is mapped over, so the context passes through the stages once.
        """
        known = jnp.arange(context.shape[-1]) < seen

        def answer(query: Array) -> Array:
            return self._predict(context[None], query[None], known)[0]

        return jax.vmap(answer)(queries)

    def on_each_prefix(self, context: Array, queries: Array) -> Array:
        """Predict query j from the first j tokens, with a pass for each j."""
        length = context.shape[-1]

        def at_position(seen: Array) -> Array:
            return self._predict(context, queries[:, seen], jnp.arange(length) < seen)

        return jax.lax.map(at_position, jnp.arange(length + 1)).swapaxes(0, 1)

    def as_gram_grows(self, context: Array, queries: Array) -> Array:
        """Predict query j from the Gram matrix of the first j tokens."""
        count, channels, length = context.shape

        def at_position(total: Array, inputs: tuple[Array, ...]) -> tuple[Array, Array]:
            seen, token, query = inputs
            prediction = self._predict(total / jnp.maximum(1, seen), query)
            return total + token[:, :, None] * token[:, None], prediction

        seen = jnp.arange(length + 1, dtype=context.dtype)
        # The last position has a query, but no token to add.
        tokens = jnp.pad(jnp.moveaxis(context, 2, 0), ((0, 1), (0, 0), (0, 0)))
        empty = jnp.zeros((count, channels, channels), context.dtype)
        by_position = (seen, tokens, queries.swapaxes(0, 1))
        _, predictions = jax.lax.scan(at_position, empty, by_position)
        return predictions.swapaxes(0, 1)


def _read_out(frame: NamedWeights, queries: Array) -> Array:
    """Return the outputs. With no readout, the prediction is the last channel."""
    if "readout" in frame:
        mean = queries @ (frame["readout"] / math.sqrt(queries.shape[-1]))
    else:
        mean = queries[..., -1]
    return stack_outputs(frame, mean, queries)


def fuse(
    stack: Stack, weights: StackWeights, depth: int, reads_gram: bool
) -> PapersNetwork:
    """Return the fast network, with every constant factor multiplied into a matrix.

    Each branch is divided by `depth`.
    """
    assert stack.width is not None
    root = math.sqrt(stack.width)
    stages: list[_Stage] = []

    # A softmax block that reads the embedded tokens directly takes the embedding in.
    embedding = weights.frame.get("embedding")
    takes_it_in = isinstance(stack.blocks[0], SoftmaxAttention) and not stack.layer_norm
    if embedding is not None and not takes_it_in:
        stages.append(_EmbeddingStage(embedding, of_gram=reads_gram))
        embedding = None

    for index, block in enumerate(stack.blocks):
        own = weights.by_block[index]
        flags = {
            "query_only": index >= stack._last_mixer,
            "layer_norm": stack.layer_norm,
        }
        if isinstance(block, MLP):
            second = own["W2"] / (root * depth)
            stages.append(_MlpStage(**flags, first=own["W1"], second=second))
        elif isinstance(block, LinearAttention):
            stages.append(_linear_stage(block, own, flags, depth, reads_gram))
        else:
            assert isinstance(block, SoftmaxAttention)
            stages.append(_softmax_stage(block, own, flags, depth, embedding))
            embedding = None

    frame = dict(weights.frame)
    frame.pop("embedding", None)
    return PapersNetwork(tuple(stages), frame)


def _linear_stage(
    block: LinearAttention,
    own: NamedWeights,
    flags: dict[str, bool],
    depth: int,
    reads_gram: bool,
) -> _LinearStage:
    """Return the stage of linear attention, with its matrices split by head."""
    return _LinearStage(
        **flags,
        queries=_split_heads(own["Q"], block.heads, 0),
        keys=_split_heads(own["K"], block.heads, 0),
        values=_split_heads(own["V"], block.heads, 0) / depth,
        of_gram=reads_gram,
    )


def _softmax_stage(
    block: SoftmaxAttention,
    own: NamedWeights,
    flags: dict[str, bool],
    depth: int,
    embedding: Array | None,
) -> _SoftmaxStage:
    """Return the stage of softmax attention, with any embedding multiplied in."""
    width = len(own["O"])
    heads = block.heads
    queries = own["Q"]
    keys = own["K"]
    values = own["V"]
    if embedding is not None:
        queries = queries @ embedding
        keys = keys @ embedding
        values = values @ embedding
    queries = queries / (width * math.sqrt(width / heads))
    output = own["O"] / (math.sqrt(width) * depth)

    if heads == 1:
        return _SoftmaxStage(
            **flags,
            queries=(keys.T @ queries)[None],
            keys=None,
            values=None,
            output=output @ values,
            skip=embedding,
            attend_self=block.attend_self,
        )
    return _SoftmaxStage(
        **flags,
        queries=_split_heads(queries, heads, 0),
        keys=_split_heads(keys, heads, 0),
        values=_split_heads(values, heads, 0),
        output=_split_heads(output, heads, 1).reshape(width, -1),
        skip=embedding,
        attend_self=block.attend_self,
    )


def dense_pass(
    stack: Stack, weights: StackWeights, depth: int, context: Array, queries: Array
) -> DensePass:
    """Return the predictions and maps by the blocks' own definitions."""
    length = context.shape[-1]
    frame = weights.frame
    earlier = _visibility(length, queries.shape[1])
    # In linear attention a context token sees the whole context, and none sees a query.
    in_context = np.arange(len(earlier)) < length
    whole_context = (earlier | in_context[:, None]) & in_context

    def of_prompt(tokens: Array) -> DensePass:
        """Pass one prompt through the blocks."""
        if "embedding" in frame:
            tokens = tokens @ frame["embedding"].T
        maps = {}
        queries_by_block = []
        for index, block in enumerate(stack.blocks):
            own = weights.by_block[index]
            inputs = _standardised(tokens) if stack.layer_norm else tokens
            is_linear = isinstance(block, LinearAttention)
            visible = jnp.asarray(whole_context if is_linear else earlier)
            if isinstance(block, _Mixer):
                maps[index] = block._maps(own, inputs, visible)
            tokens += block.branch(own, inputs, visible) / depth
            queries_by_block.append(tokens[length:])

        by_layer = jnp.stack([queries_by_block[end] for end in stack._layer_ends])
        return DensePass(_read_out(frame, by_layer), maps)

    return jax.lax.map(of_prompt, jnp.concatenate([context.mT, queries], axis=1))
