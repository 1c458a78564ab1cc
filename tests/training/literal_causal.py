"""The causal networks as defined: each query alone, and states token by token."""

import math

import numpy as np
from scipy.special import expit, softmax

from iclab.models import (
    CausalAttention,
    Delta,
    FeedForward,
    Gated,
    LinearAttention,
    Mesa,
    SoftmaxAttention,
)


def by_position(stack, weights, x, y, x_queries):
    """[batch, ℓ + 1]"""
    return np.array(
        [
            [
                predict_one(stack, weights, tokens[:j], labels[:j], query)
                for j, query in enumerate(queries)
            ]
            for tokens, labels, queries in zip(x, y, x_queries, strict=True)
        ]
    )


def predict_one(stack, weights, x, y, x_query):
    length, dim = x.shape
    tokens = np.column_stack(
        [math.sqrt(dim) * np.vstack([x, x_query]), np.append(y, 0)]
    )
    h = tokens @ weights["embedding"].T + weights["kinds"][[0] * length + [1]]
    if stack.positions:
        h = h + weights["positions"][: length + 1]
    for index, block in [*enumerate(stack.blocks)] * stack.loops:
        own = {
            name.split(".", 1)[1]: value
            for name, value in weights.items()
            if name.startswith(f"{index}.")
        }
        h = h + _branch(block, own, _norm(own, h) if stack.layer_norm else h)
    return h[-1] @ weights["readout"] + weights["readout.bias"][0]


def _norm(own, h):
    standard = (h - h.mean(1, keepdims=True)) / np.sqrt(h.var(1, keepdims=True) + 1e-5)
    return standard * own["norm.gain"] + own["norm.bias"]


def _branch(block, own, h):
    rows, width = h.shape

    def affine(name, values=h):
        return values @ own[name].T + own.get(f"{name}.bias", 0)

    if "W1" in own:
        z = affine("W1")
        gelu = z * expit(math.sqrt(8 / math.pi) * (z + 0.044715 * z**3))
        return affine("W2", gelu) / (
            1 if type(block) is FeedForward else math.sqrt(width)
        )
    heads, seen = [], np.tri(rows, dtype=bool)
    for head, (q, k, v) in enumerate(
        zip(
            *(np.array_split(affine(name), block.heads, 1) for name in "QKV"),
            strict=True,
        )
    ):
        if isinstance(block, Mesa):
            ridge = np.array_split(np.exp(4 * own["ridge"]) + 1e-3, block.heads)[head]
            heads.append(
                _regressions(
                    q,
                    k,
                    v,
                    expit(affine("G")[:, head]),
                    expit(affine("B")[:, head]),
                    ridge,
                )
            )
        elif isinstance(block, Gated):
            betas = expit(affine("B")[:, head]) if type(block) is Delta else None
            heads.append(_recurrence(q, k, v, expit(affine("G")[:, head]), betas))
        elif type(block) is LinearAttention:
            heads.append((q @ k.T * seen) @ v / np.arange(1, rows + 1)[:, None])
        else:
            scale = {CausalAttention: 1, SoftmaxAttention: width}[type(block)]
            scores = q @ k.T / scale / math.sqrt(width / block.heads)
            heads.append(
                softmax(np.where(seen, scores, -np.inf), axis=1) @ v / math.sqrt(scale)
            )
    return affine("O", np.hstack(heads)) if "O" in own else np.hstack(heads)


def _recurrence(queries, keys, values, gates, betas):
    identity, found = np.eye(keys.shape[1]), []
    state = 0 * identity
    for at, (q, k, v, g) in enumerate(zip(queries, keys, values, gates, strict=True)):
        found.append(state @ q)
        k = k / math.sqrt(k @ k + 1e-6)
        if betas is None:
            state = g * state + np.outer(v, k)
        else:
            state = g * state @ (identity - betas[at] * np.outer(k, k)) + betas[
                at
            ] * np.outer(v, k)
    return np.array(found)


def _regressions(queries, keys, values, gates, betas, ridge):
    """Each token fits a weighted ridge regression to the tokens before it."""
    found = []
    for at, query in enumerate(queries):
        roots = np.sqrt(
            [betas[j] * gates[j + 1 : at].prod() for j in range(at)]
        ).reshape(at, 1)
        rows = np.vstack([roots * keys[:at], np.diag(np.sqrt(ridge))])
        targets = np.vstack(
            [roots * values[:at], np.zeros((len(ridge), values.shape[1]))]
        )
        found.append(query @ np.linalg.lstsq(rows, targets)[0])
    return np.array(found)
