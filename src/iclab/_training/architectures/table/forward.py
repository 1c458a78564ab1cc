"""This module computes the table model of docs/networks.md.

The rows are the context's and then the queries'. They lie along the last axis, where
they fill a CPU's vector registers. A context row whose label is NaN is blank, so that
one compiled program serves every length.
"""

import math
from typing import NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from iclab._training.architectures.base import DensePass, NamedWeights
from iclab._training.architectures.operations import each_prompt
from iclab._training.architectures.table.distances import Windows
from iclab._training.outputs import paired
from iclab.models import Table

# A row's position is given as exp(−lag/memory), for each of these memories in rows.
_MEMORIES = np.array([[1], [4], [16], [64]])

# A table that predicts a variance adds this to the sum of a context's squared labels.
# A few labels near 0 then cannot make it certain that the next is near 0 too.
_PRIOR_SQUARE = 0.1

# A small distance is a difference of large products, so a GPU must not round those.
_EXACT = jax.lax.Precision.HIGHEST


class _TableTokens(NamedTuple):
    """These are the three kinds of token.

    Attributes:
        cells: An array [n, channel, d, row].
        rows: An array [n, channel, row].
        columns: An array [n, d, channel].
    """

    cells: Array
    rows: Array
    columns: Array


class _PromptRows(NamedTuple):
    """These are the values of a batch of prompts, row by row.

    Attributes:
        x: The features times √d, in an array [n, d, row].
        y: The labels over `label_size`, [n, row], with 0 where they are unknown.
        known: Whether each row has a label.
        known_count: The number of such rows, in an array [n, 1], but at least 1.
        label_size: The root mean square of their labels, in the same shape.
        lags: How far each row lies from the query, or None if positions are unseen.
    """

    x: Array
    y: Array
    known: Array
    known_count: Array
    label_size: Array
    lags: np.ndarray | None


class TableNetwork(eqx.Module):
    """This is a table with its weights.

    Attributes:
        table: Its description.
        has_variance: Whether it predicts a log variance beside each label.
        frame: The embeddings and the readout.
        layers: The other weights, each with a first axis along the layers.
    """

    table: Table = eqx.field(static=True)
    has_variance: bool = eqx.field(static=True)
    frame: NamedWeights
    layers: NamedWeights

    def __call__(self, context: Array, queries: Array) -> Array:
        return self.dense_pass(context, queries).predictions[:, -1]

    def answer_queries(self, context: Array, seen: Array, queries: Array) -> Array:
        """Predict all the queries from the first `seen` tokens of one context."""
        length = context.shape[-1]
        labels = jnp.where(jnp.arange(length) < seen, context[-1], jnp.nan)
        # Blank rows go first, so that the others keep their distance from the query.
        context = jnp.roll(context.at[-1].set(labels), length - seen, axis=-1)
        return self(context[None], queries[None])[0]

    def dense_pass(self, context: Array, queries: Array) -> DensePass:
        """Return the readouts and the maps. XLA leaves out those that are not used."""
        length = context.shape[-1]
        prompts = self._prompt_rows(context, queries)
        is_other_row = ~np.eye(length, prompts.x.shape[-1], dtype=bool)
        visible = prompts.known[:, None, :length, None] & is_other_row

        def layer(
            tokens: _TableTokens, weights: NamedWeights
        ) -> tuple[_TableTokens, tuple[Array, Array]]:
            tokens = _pool_columns(weights, tokens, prompts.known / prompts.known_count)
            tokens = _read_columns(weights, tokens)
            scores = _row_scores(weights, tokens, self.table, prompts, length)
            tokens, attention = _attend(weights, tokens, scores, visible)
            outputs = self._outputs(tokens.rows[..., length:], prompts.label_size)
            return tokens, (outputs, attention)

        tokens = _embedded(self.frame, prompts)
        if self.has_variance:
            log_size = jnp.log(prompts.label_size)[:, None]
            rows = tokens.rows + self.frame["label_size"][:, None] * log_size
            tokens = tokens._replace(rows=rows)
        if self.table.distances:
            # Its layers are quicker to compute again for the gradient than to keep.
            layer = jax.checkpoint(layer, prevent_cse=False)
        _, by_layer = jax.lax.scan(layer, tokens, self.layers)
        predictions, attention = by_layer
        # No row attends to a query, so the queries' columns of the maps are 0.
        padding = [(0, 0)] * 4 + [(0, queries.shape[1])]
        maps = jnp.pad(attention.mT, padding)
        return DensePass(predictions.swapaxes(0, 1), dict(enumerate(maps)))

    def _outputs(self, rows: Array, label_size: Array) -> Array:
        """Read the outputs from the queries' rows, and give them the labels' size."""
        mean = self.frame["readout"] @ rows * label_size
        if not self.has_variance:
            return mean
        log_variance = self.frame["variance"] @ rows + self.frame["variance_bias"]
        return paired(mean, log_variance + 2 * jnp.log(label_size))

    def _prompt_rows(self, context: Array, queries: Array) -> _PromptRows:
        """Put the queries' rows after the context's, and bring the labels to size 1."""
        _, channels, length = context.shape
        known = ~jnp.isnan(context[:, -1])
        labels = jnp.where(known, context[:, -1], 0)
        count = jnp.maximum(1, known.sum(-1, keepdims=True)).astype(labels.dtype)
        squares = jnp.square(labels).sum(-1, keepdims=True)
        if self.has_variance:
            squares += _PRIOR_SQUARE
        label_size = jnp.sqrt(squares / count)
        labels = labels / jnp.where(label_size > 0, label_size, 1)

        x = jnp.concatenate([context[:, :-1], queries[..., :-1].mT], -1)
        lags = None
        if self.table.positions:
            lags = np.maximum(0, length - np.arange(x.shape[-1], dtype=np.float32))
        query_rows = ((0, 0), (0, queries.shape[1]))
        return _PromptRows(
            x=x * math.sqrt(channels - 1),
            y=jnp.pad(labels, query_rows),
            known=jnp.pad(known, query_rows),
            known_count=count,
            label_size=label_size,
            lags=lags,
        )


def _embedded(frame: NamedWeights, prompts: _PromptRows) -> _TableTokens:
    """Return the tokens that enter the first layer."""
    x = prompts.x
    y = prompts.y
    batch, dim, _ = x.shape
    count = prompts.known_count
    sizes = [jnp.log(count / dim), 2 * jax.lax.rsqrt(count), jnp.ones_like(count)]
    context_sizes = jnp.concatenate(sizes, 1)

    smooth_sign = jnp.tanh(jnp.exp(frame["sharpness"][0]) * x)
    values = jnp.stack([x, smooth_sign], 1)
    cell_inputs = [values, jnp.stack([x * x - 1, x * y[:, None]], 1)]
    row_inputs = [y, prompts.known.astype(x.dtype)]
    for size in context_sizes.T:
        row_inputs.append(jnp.broadcast_to(size[:, None], y.shape))
    for log_sharpness in frame["sharpness"][1:]:
        means, total = _means_over_like_rows(values, prompts, log_sharpness)
        cell_inputs.append(means)
        row_inputs.append(jnp.log(total) / 2)
    if prompts.lags is not None:
        for closeness in np.exp(-prompts.lags / _MEMORIES).astype(x.dtype):
            row_inputs.append(jnp.broadcast_to(closeness, y.shape))

    column = (context_sizes @ frame["columns"].T)[:, None]
    return _TableTokens(
        cells=_on_cells(frame["cells"], jnp.concatenate(cell_inputs, 1)),
        rows=each_prompt(frame["rows"], jnp.stack(row_inputs, 1)),
        columns=jnp.broadcast_to(column, (batch, dim, column.shape[-1])),
    )


def _means_over_like_rows(
    values: Array, prompts: _PromptRows, log_sharpness: Array
) -> tuple[Array, Array]:
    """Average each cell's column over the rows with a label like the cell's own.

    The second result is the total weight of those rows, or 1 if that is less.
    """
    batch, channels, dim, rows = values.shape
    gaps = jnp.square(prompts.y[:, :, None] - prompts.y[:, None])
    both_known = prompts.known[:, :, None] & prompts.known[:, None]
    likeness = both_known / jnp.square(1 + jnp.exp(2 * log_sharpness) * gaps)
    total = jnp.maximum(1, likeness.sum(-1)[:, None])
    means = values.reshape(batch, channels * dim, rows) @ likeness / total
    return means.reshape(values.shape), total[:, 0]


def _pool_columns(
    weights: NamedWeights, tokens: _TableTokens, shares: Array
) -> _TableTokens:
    """Let each column pool its cells times their rows, and see the mean column.

    `shares` is the weight of each row in a mean over the context.
    """
    batch, channels, dim, row_count = tokens.cells.shape
    flat_cells = tokens.cells.reshape(batch, channels * dim, row_count)
    from_rows = each_prompt(weights["row.pool"], _normed(tokens.rows, 1))
    pooled = flat_cells @ (from_rows * shares[:, None]).mT
    pooled = pooled.reshape(batch, channels, dim, -1).swapaxes(1, 2)
    columns = tokens.columns + pooled.reshape(batch, dim, -1) @ weights["column.pool"].T

    inputs = _normed(columns, 2)
    gates = inputs @ weights["column.gate"].T
    gates += inputs.mean(1, keepdims=True) @ weights["column.mean"].T
    hidden = inputs @ weights["column.up"].T * jnp.tanh(gates)
    return tokens._replace(columns=columns + hidden @ weights["column.down"].T)


def _read_columns(weights: NamedWeights, tokens: _TableTokens) -> _TableTokens:
    """Let each row read its cells times their columns, and each cell read both."""
    cells = tokens.cells
    batch, channels, dim, row_count = cells.shape
    flat_cells = cells.reshape(batch, channels * dim, row_count)
    columns = _normed(tokens.columns, 2)

    slopes = (columns @ weights["column.read"].T).reshape(batch, dim, channels, -1)
    slopes = slopes.transpose(0, 3, 2, 1).reshape(batch, -1, channels * dim)
    products = slopes @ flat_cells / math.sqrt(dim)
    rows = tokens.rows + each_prompt(weights["row.read"], products)

    gates = _on_cells(weights["cell.gate"], cells)
    gates += (columns @ weights["cell.column"].T).mT[..., None]
    gates += each_prompt(weights["cell.row"], _normed(rows, 1))[:, :, None]
    hidden = _on_cells(weights["cell.up"], cells) * jnp.tanh(gates)
    cells += _on_cells(weights["cell.down"], hidden)
    return tokens._replace(cells=cells, rows=rows)


class _RowAttention(NamedTuple):
    """This is what the rows' attention works on.

    Attributes:
        scores: An array [n, heads, key, row].
        values: What the scores weigh, in an array [n, heads, channel, row].
        windows: Where each head looks, if the table sees distances.
    """

    scores: Array
    values: Array
    windows: Windows | None


def _row_scores(
    weights: NamedWeights,
    tokens: _TableTokens,
    table: Table,
    prompts: _PromptRows,
    length: int,
) -> _RowAttention:
    """Score each row against each context row, with a sum over the columns."""
    batch, _, dim, row_count = tokens.cells.shape
    by_head = (batch, table.heads, -1, row_count)
    cell_probes = _on_cells(weights["cell.Q"], tokens.cells).reshape(by_head)
    cell_keys = _on_cells(weights["cell.K"], tokens.cells).reshape(by_head)
    rows = _normed(tokens.rows, 1)
    row_probes = each_prompt(weights["row.Q"], rows).reshape(by_head)
    row_keys = each_prompt(weights["row.K"], rows).reshape(by_head)
    values = each_prompt(weights["row.V"], rows).reshape(by_head)

    probes = [cell_probes / math.sqrt(dim), row_probes]
    keys = [cell_keys, row_keys]
    windows = None
    if table.distances:
        windows = _windows(weights, tokens.cells, rows, prompts.x)
        probes.append(windows.probes())
        keys.append(windows.keys())
    context_keys = jnp.concatenate(keys, 2)[..., :length]
    scores = jnp.einsum(
        "nhck,nhci->nhki", context_keys, jnp.concatenate(probes, 2), precision=_EXACT
    )
    lags = prompts.lags
    if lags is not None:
        log_distances = np.log1p(np.abs(lags[:length, None] - lags))
        scores -= weights["row.distance"][:, None, None] * log_distances
    return _RowAttention(scores, values, windows)


def _windows(weights: NamedWeights, cells: Array, rows: Array, x: Array) -> Windows:
    """Let each row choose the width of its windows, and each cell move their centres.

    With more features, even the nearest rows lie far off, so the windows start wider.
    """
    dim = x.shape[1]
    log_precision = each_prompt(weights["row.focus"], rows)
    log_precision += weights["row.sharpness"][:, None] / dim
    return Windows(
        x=x[:, None] / math.sqrt(dim),
        sharpness=jnp.exp(log_precision / 2)[:, :, None],
        shifts=_on_cells(weights["cell.shift"], cells) / math.sqrt(dim),
    )


def _attend(
    weights: NamedWeights,
    tokens: _TableTokens,
    attention: _RowAttention,
    visible: Array,
) -> tuple[_TableTokens, Array]:
    """Let each row attend to the visible rows, or to nothing, which has the score 0.

    The second result is the weight that each row gives to each context row.
    """
    batch, heads, length, row_count = attention.scores.shape
    scores = jnp.where(visible, attention.scores, -jnp.inf)
    top = jax.lax.stop_gradient(scores.max(2, keepdims=True, initial=0))
    odds = jnp.exp(scores - top)

    # A value of 1 gives the sum of the odds, which XLA would take far longer over.
    channels = attention.values.shape[2]
    ones = jnp.ones((batch, heads, 1, row_count), odds.dtype)
    values = jnp.concatenate([attention.values, ones], 2)
    windows = attention.windows
    if windows is not None:
        values = jnp.concatenate([values, windows.values(values)], 2)
    sums = jnp.matmul(values[..., :length], odds, precision=_EXACT)
    total = sums[:, :, channels : channels + 1] + jnp.exp(-top)
    means = sums / total

    mixed = means[:, :, :channels].reshape(batch, -1, row_count)
    tokens = tokens._replace(rows=tokens.rows + each_prompt(weights["row.O"], mixed))
    if windows is not None:
        offsets, squares = windows.moments(*jnp.split(means, [channels + 1], 2))
        tokens = _read_moments(weights, tokens, offsets, squares)
    return tokens._replace(rows=_gated_rows(weights, tokens.rows)), odds / total


def _read_moments(
    weights: NamedWeights, tokens: _TableTokens, offsets: Array, squares: Array
) -> _TableTokens:
    """Give each cell the offsets along its column, and each row their sum."""
    dim = offsets.shape[2]
    moments = jnp.concatenate([offsets.sum(2) / math.sqrt(dim), squares], 1)
    return tokens._replace(
        cells=tokens.cells + _on_cells(weights["cell.offsets"], offsets),
        rows=tokens.rows + each_prompt(weights["row.moments"], moments),
    )


def _gated_rows(weights: NamedWeights, rows: Array) -> Array:
    """Return the rows after their gated linear units."""
    inputs = _normed(rows, 1)
    hidden = each_prompt(weights["row.up"], inputs)
    gates = each_prompt(weights["row.gate"], inputs)
    return rows + each_prompt(weights["row.down"], hidden * jnp.tanh(gates))


def _normed(tokens: Array, axis: int) -> Array:
    """Shrink large tokens. Small ones stay as they are, so a layer can be linear."""
    return tokens * jax.lax.rsqrt(jnp.square(tokens).mean(axis, keepdims=True) + 1)


def _on_cells(matrix: Array, cells: Array) -> Array:
    """Apply a matrix to the channels of each cell."""
    batch, channels, dim, row_count = cells.shape
    mapped = each_prompt(matrix, cells.reshape(batch, channels, dim * row_count))
    return mapped.reshape(batch, -1, dim, row_count)
