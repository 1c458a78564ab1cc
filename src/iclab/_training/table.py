"""The table model's forward pass.

Cells are [n, channel, d, row] and rows [n, channel, row], the context first and then the queries: along the
last axis they fill a CPU's vector registers. Columns are [n, d, channel]. A context row whose label is NaN is
blank, so that one compiled program serves every length.
"""

import math
from collections.abc import Mapping

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from iclab._training.papers import DensePass, each_prompt
from iclab.models import Table

_Weights = Mapping[str, Array]
_Tokens = tuple[Array, Array, Array]  # cells, rows and columns
_MEMORIES = np.array(
    [[1], [4], [16], [64]]
)  # a row's position is exp(−lag/memory) for each of these


class Network(eqx.Module):
    """`frame` has the embeddings and the readout. The weights in `layers` have a first axis of layers."""

    table: Table = eqx.field(static=True)
    frame: _Weights
    layers: _Weights

    def __call__(self, context: Array, queries: Array) -> Array:
        return self.dense_pass(context, queries).predictions[:, -1]

    def dense_pass(self, context: Array, queries: Array) -> DensePass:
        """The one pass. XLA leaves out the maps and the early readouts where they are not used."""
        length, known = context.shape[-1], ~jnp.isnan(context[:, -1])
        labels = jnp.where(known, context[:, -1], 0)
        count = jnp.maximum(1, known.sum(-1, keepdims=True)).astype(labels.dtype)
        scale = jnp.sqrt(jnp.square(labels).sum(-1, keepdims=True) / count)
        after = ((0, 0), (0, queries.shape[1]))
        labels, known = (
            jnp.pad(labels / jnp.where(scale > 0, scale, 1), after),
            jnp.pad(known, after),
        )
        x = jnp.concatenate([context[:, :-1], queries[..., :-1].mT], -1) * math.sqrt(
            context.shape[1] - 1
        )
        lags = (
            np.maximum(0, length - np.arange(x.shape[-1], dtype=np.float32))
            if self.table.positions
            else None
        )
        visible = known[:, None, :length, None] & ~np.eye(
            length, x.shape[-1], dtype=bool
        )

        def layer(
            tokens: _Tokens, weights: _Weights
        ) -> tuple[_Tokens, tuple[Array, Array]]:
            tokens = _across_columns(weights, tokens, known / count)
            tokens, attention = _across_rows(
                weights, tokens, visible, self.table.heads, lags
            )
            return tokens, (
                self.frame["readout"] @ tokens[1][..., length:] * scale,
                attention,
            )

        tokens = _embedded(self.frame, x, labels, known, count, lags)
        predictions, maps = jax.lax.scan(layer, tokens, self.layers)[1]
        maps = jnp.pad(maps.mT, ((0, 0), (0, 0), (0, 0), *after))
        return DensePass(predictions.swapaxes(0, 1), dict(enumerate(maps)))


def _embedded(
    frame: _Weights,
    x: Array,
    y: Array,
    known: Array,
    count: Array,
    lags: np.ndarray | None,
) -> _Tokens:
    """A cell starts from its value, and from its column's mean over the rows with a label like its own."""
    n, dim, size = x.shape
    own = jnp.stack([x, jnp.tanh(jnp.exp(frame["sharpness"][0]) * x)], 1)
    cells = [own, jnp.stack([x * x - 1, x * y[:, None]], 1)]
    sizes = jnp.concatenate(
        [jnp.log(count / dim), 2 * jax.lax.rsqrt(count), jnp.ones_like(count)], 1
    )
    rows = [
        y,
        known.astype(x.dtype),
        *(jnp.broadcast_to(each[:, None], y.shape) for each in sizes.T),
    ]
    gaps, pairs = (
        jnp.square(y[:, :, None] - y[:, None]),
        known[:, :, None] & known[:, None],
    )
    for sharpness in frame["sharpness"][1:]:
        near = pairs / jnp.square(1 + jnp.exp(2 * sharpness) * gaps)
        total = jnp.maximum(1, near.sum(-1)[:, None])
        means = own.reshape(n, 2 * dim, size) @ near / total
        cells.append(means.reshape(own.shape))
        rows.append(jnp.log(total[:, 0]) / 2)
    if lags is not None:
        rows += [
            jnp.broadcast_to(each, y.shape)
            for each in np.exp(-lags / _MEMORIES).astype(x.dtype)
        ]
    columns = jnp.broadcast_to(
        (sizes @ frame["columns"].T)[:, None], (n, dim, len(frame["columns"]))
    )
    return (
        _on_cells(frame["cells"], jnp.concatenate(cells, 1)),
        each_prompt(frame["rows"], jnp.stack(rows, 1)),
        columns,
    )


def _across_columns(weights: _Weights, tokens: _Tokens, shares: Array) -> _Tokens:
    """Columns pool cells times rows over the context. Rows read cells times columns, and cells read both."""
    cells, rows, columns = tokens
    n, channels, dim, size = cells.shape
    flat, normed = cells.reshape(n, channels * dim, size), _normed(rows, 1)
    pooled = flat @ (each_prompt(weights["row.pool"], normed) * shares[:, None]).mT
    columns += (
        pooled.reshape(n, channels, dim, -1).swapaxes(1, 2).reshape(n, dim, -1)
        @ weights["column.pool"].T
    )
    inputs = _normed(columns, 2)
    gates = (
        inputs @ weights["column.gate"].T
        + inputs.mean(1, keepdims=True) @ weights["column.mean"].T
    )
    columns += (inputs @ weights["column.up"].T * jnp.tanh(gates)) @ weights[
        "column.down"
    ].T
    inputs = _normed(columns, 2)
    slopes = (
        (inputs @ weights["column.read"].T)
        .reshape(n, dim, channels, -1)
        .transpose(0, 3, 2, 1)
    )
    rows += each_prompt(
        weights["row.read"],
        slopes.reshape(n, -1, channels * dim) @ flat / math.sqrt(dim),
    )
    gates = (
        _on_cells(weights["cell.gate"], cells)
        + (inputs @ weights["cell.column"].T).mT[..., None]
    )
    gates += each_prompt(weights["cell.row"], _normed(rows, 1))[:, :, None]
    cells += _on_cells(
        weights["cell.down"], _on_cells(weights["cell.up"], cells) * jnp.tanh(gates)
    )
    return cells, rows, columns


def _across_rows(
    weights: _Weights,
    tokens: _Tokens,
    visible: Array,
    heads: int,
    lags: np.ndarray | None,
) -> tuple[_Tokens, Array]:
    """Rows attend to the other rows of the context, or to nothing. Scores are summed over the columns."""
    cells, rows, columns = tokens
    (n, _, dim, size), length = cells.shape, visible.shape[2]
    probes, keys = (
        _on_cells(weights[name], cells).reshape(n, heads, -1, size)
        for name in ("cell.Q", "cell.K")
    )
    normed = _normed(rows, 1)
    row_probes, row_keys, values = (
        each_prompt(weights[name], normed).reshape(n, heads, -1, size)
        for name in ("row.Q", "row.K", "row.V")
    )
    probes = jnp.concatenate([probes / math.sqrt(dim), row_probes], 2)
    keys = jnp.concatenate([keys, row_keys], 2)[..., :length]
    scores = jnp.einsum("nhck,nhci->nhki", keys, probes)
    if lags is not None:
        scores -= weights["row.distance"][:, None, None] * np.log1p(
            np.abs(lags[:length, None] - lags)
        )
    scores = jnp.where(visible, scores, -jnp.inf)
    top = jax.lax.stop_gradient(scores.max(2, keepdims=True, initial=0))
    odds = jnp.exp(scores - top)
    # A row of ones among the values gives the sum of the odds, which XLA would take far longer over.
    mixed = (
        jnp.concatenate(
            [values[..., :length], jnp.ones((n, heads, 1, length), odds.dtype)], 2
        )
        @ odds
    )
    total = mixed[:, :, -1:] + jnp.exp(-top)
    rows += each_prompt(
        weights["row.O"], (mixed[:, :, :-1] / total).reshape(n, -1, size)
    )
    hidden, gates = (
        each_prompt(weights[name], _normed(rows, 1)) for name in ("row.up", "row.gate")
    )
    rows += each_prompt(weights["row.down"], hidden * jnp.tanh(gates))
    return (cells, rows, columns), odds / total


def _normed(tokens: Array, axis: int) -> Array:
    """It leaves a small token as it is, so that a layer can be linear."""
    return tokens * jax.lax.rsqrt(jnp.square(tokens).mean(axis, keepdims=True) + 1)


def _on_cells(matrix: Array, cells: Array) -> Array:
    return each_prompt(matrix, cells.reshape(*cells.shape[:2], -1)).reshape(
        len(cells), -1, *cells.shape[2:]
    )
