"""The networks as defined: every row of every layer, one prompt at a time."""

import math

import jax
import jax.numpy as jnp

from iclab.models import MLP, LinearAttention


def tokens(x, y, x_query):
    """[batch, ℓ + 1, d + 1], with the query last and its label 0."""
    inputs = jnp.concatenate([x, x_query[:, None]], axis=1)
    return jnp.concatenate([inputs, jnp.pad(y, ((0, 0), (0, 1)))[:, :, None]], axis=2)


def predict(stack, weights, tokens, loops=None):
    return jax.vmap(
        lambda prompt: _predict_one(stack, weights, prompt, loops or stack.loops)
    )(tokens)


def _predict_one(stack, weights, h, loops):
    if "embedding" in weights:
        h = h @ weights["embedding"].T
    for index, block in [*enumerate(stack.blocks)] * loops:
        own = {
            name.split(".")[1]: value
            for name, value in weights.items()
            if name.startswith(f"{index}.")
        }
        seen = h
        if stack.layer_norm:
            seen = (h - h.mean(axis=1, keepdims=True)) / jnp.sqrt(
                h.var(axis=1, keepdims=True) + 1e-5
            )
        h = h + _branch(block, own, seen) / (stack.layers * stack.loops)
    return (
        h[-1] @ weights["readout"] / math.sqrt(h.shape[1])
        if "readout" in weights
        else h[-1, -1]
    )


def _branch(block, own, h):
    rows, width = h.shape
    if isinstance(block, MLP):
        return jax.nn.gelu(h @ own["W1"].T) @ own["W2"].T / math.sqrt(width)
    by_head = zip(
        *(jnp.array_split(h @ own[name].T, block.heads, axis=1) for name in "QKV"),
        strict=True,
    )
    if isinstance(block, LinearAttention):
        return jnp.hstack([(q @ k[:-1].T) @ v[:-1] / (rows - 1) for q, k, v in by_head])
    heads = []
    for head in by_head:
        q, k, v = (part / math.sqrt(width) for part in head)
        first = (
            0 if block.attend_self else 1
        )  # the first row that has anything to attend to
        seen = jnp.tri(rows, k=-first, dtype=bool)
        scores = jnp.where(seen, q @ k.T / math.sqrt(width / block.heads), -jnp.inf)[
            first:
        ]
        heads.append(jnp.pad(jax.nn.softmax(scores) @ v, ((first, 0), (0, 0))))
    return jnp.hstack(heads) @ own["O"].T
