"""This module predicts with a network, on any number of prompts.

It takes prompts and gives its results in the user's units. Prompts are cut into calls
of one size, so that their number causes no new compilation.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import numpy as np
from jax import Array

from iclab._predictors.prediction import Prediction
from iclab._support.memory import require_memory
from iclab._training.architectures.base import (
    FLOAT_BYTES,
    Architecture,
    LayeredArchitecture,
    PositionalArchitecture,
)
from iclab._training.compiling import Compiled
from iclab._training.devices import group_size
from iclab._training.inputs import InputBuffer, NetworkInputs, QueryBatch
from iclab._training.outputs import paired

# A larger call spreads its fixed cost over more prompts, but wastes more on padding.
_CALL_BYTES = 4 * 2**20
MOST_PROMPTS_A_CALL = 256
_DENSE_PROMPTS_A_CALL = 16
_QUERIES_A_CALL = 256
_BLANKED_PROMPTS_A_CALL = 32  # `evaluate` asks about so many prompts at one position.

_LEAST_PADDED_LENGTH = 16  # Shorter contexts are too cheap to deserve a program each.

# A dense pass works on about so many copies of one prompt's maps at a time, and holds
# so many copies of each map that it returns.
_WORKING_MAPS = 8
_COPIES_OF_A_MAP = 3


def prompts_a_call(architecture: Architecture, length: int) -> int:
    """Return the one batch size that prediction is compiled for: a power of two."""
    fitting = _CALL_BYTES // architecture.prompt_bytes(length, queries=0)
    count = max(1, min(MOST_PROMPTS_A_CALL, fitting))
    return 2 ** (count.bit_length() - 1)


def predict_inputs(
    architecture: Architecture, weights: np.ndarray, inputs: NetworkInputs
) -> Prediction:
    """Return the predictions [n, m] for a multiple of `prompts_a_call` inputs."""
    length = inputs.context.shape[-1]
    size = prompts_a_call(architecture, length)
    predict = Compiled(_predict, architecture, group_size(architecture, length, size))
    parts = []
    for start in range(0, len(inputs.queries), size):
        rows = slice(start, start + size)
        call = NetworkInputs(inputs.context[rows], inputs.queries[rows])
        parts.append(predict(weights, call))
    return _as_prediction(architecture, np.concatenate(parts))


def predictions(
    architecture: Architecture, weights: np.ndarray, batch: QueryBatch
) -> Prediction:
    """Return all that the network says about the one query of each prompt."""
    call = partial(predict_inputs, architecture, weights)
    return _fast(call, architecture, batch).map(lambda array: array[:, 0])


def labels(
    architecture: Architecture, weights: np.ndarray, batch: QueryBatch
) -> np.ndarray:
    """Return the predicted label of the one query of each prompt."""
    return predictions(architecture, weights, batch).mean


def query_gradients(
    architecture: Architecture, weights: np.ndarray, batch: QueryBatch
) -> np.ndarray:
    """Return the gradient [n, d] of each prediction in its query."""

    def of_call(inputs: NetworkInputs) -> np.ndarray:
        length = inputs.context.shape[-1]
        group = group_size(architecture, length, len(inputs.queries))
        return Compiled(_query_gradients, architecture, group)(weights, inputs)

    gradients = _fast(of_call, architecture, batch)
    scales = architecture.scales
    return gradients.astype(float) * scales.labels / scales.features


def attention_maps(
    architecture: LayeredArchitecture, weights: np.ndarray, batch: QueryBatch
) -> dict[int, np.ndarray]:
    """Return the maps of each built-in mixing block, by the block's index."""
    count = len(batch.y)
    _require_room_for_maps(architecture, batch, returned=count)
    call = partial(Compiled(_dense_maps, architecture), weights)
    size = max(1, min(_DENSE_PROMPTS_A_CALL, count))
    return _in_calls(call, architecture, batch, size)


def labels_by_layer(
    architecture: LayeredArchitecture, weights: np.ndarray, batch: QueryBatch
) -> np.ndarray:
    """Return the readout [n, layer] of the query after each layer of each loop."""
    _require_room_for_maps(architecture, batch, returned=0)
    call = partial(Compiled(_dense_predictions, architecture), weights)
    readouts = _in_calls(call, architecture, batch, _DENSE_PROMPTS_A_CALL)
    return _as_prediction(architecture, readouts[:, :, 0]).mean


def by_position(
    architecture: Architecture, weights: np.ndarray, batch: QueryBatch
) -> Prediction:
    """Return the predictions [n, ℓ + 1], where query j sees the first j tokens."""
    if architecture.causal:
        call = partial(predict_inputs, architecture, weights)
        return _fast(call, architecture, batch)
    if not isinstance(architecture, PositionalArchitecture):
        return _on_each_prefix(architecture, weights, batch)

    size = prompts_a_call(architecture, batch.length)
    if isinstance(architecture, LayeredArchitecture) and not architecture.reads_gram:
        _require_room_for_maps(architecture, batch, returned=0)
        size = _DENSE_PROMPTS_A_CALL
    at_each = partial(Compiled(_every_position, architecture), weights)
    return _as_prediction(architecture, _in_calls(at_each, architecture, batch, size))


def _on_each_prefix(
    architecture: Architecture, weights: np.ndarray, batch: QueryBatch
) -> Prediction:
    """Predict with a pass for each length. With no context, each output is 0."""
    zeros = np.zeros((len(batch.y), 1))
    outputs = paired(zeros, zeros) if architecture.output.has_variance else zeros
    columns = [_as_prediction(architecture, outputs)]
    for seen in range(1, batch.length + 1):
        query = batch.x_queries[:, seen : seen + 1]
        prefix = QueryBatch(batch.x[:, :seen], batch.y[:, :seen], query)
        columns.append(of_whole_contexts(architecture, weights, prefix, batch.length))
    return Prediction.joined(columns, axis=1)


def of_whole_contexts(
    architecture: Architecture, weights: np.ndarray, batch: QueryBatch, longest: int
) -> Prediction:
    """Return the predictions [n, m] for queries that each see all of their context.

    Only a network that `shares_context` takes more than one query. A caller that goes
    through many lengths gives the `longest` of them, so that they can share programs.
    """
    if not architecture.skips_blank_rows:
        call = partial(predict_inputs, architecture, weights)
        return _fast(call, architecture, batch)

    batch = _after_blank_rows(batch, longest)
    rows = batch.length + batch.queries
    _require_room_for_prompt(architecture, rows)
    size = group_size(architecture, rows, _BLANKED_PROMPTS_A_CALL)
    predict = partial(Compiled(_predict, architecture, size), weights)
    return _as_prediction(architecture, _in_calls(predict, architecture, batch, size))


def _after_blank_rows(batch: QueryBatch, longest: int) -> QueryBatch:
    """Return the batch with its contexts padded to `longest` rows, or to half of that.

    A third length would save less time than it takes to compile.
    """
    half = longest // 2
    is_short = batch.length <= half and half >= _LEAST_PADDED_LENGTH
    length = half if is_short else longest
    blanks = max(0, length - batch.length)
    x = np.pad(batch.x, ((0, 0), (blanks, 0), (0, 0)))
    y = np.pad(batch.y.astype(float), ((0, 0), (blanks, 0)), constant_values=np.nan)
    return QueryBatch(x, y, batch.x_queries)


def of_one_context(
    architecture: Architecture,
    weights: np.ndarray,
    x: np.ndarray,
    y: np.ndarray,
    x_queries: np.ndarray,
) -> Prediction:
    """Return the prediction for each of `x_queries[m, d]`, from `x[ℓ, d]` and `y[ℓ]`.

    The queries go in calls of one size. Where the network allows it, the context is
    padded to a power of two, so that many lengths share one program.
    """
    seen = len(y)
    if architecture.takes_padding and not architecture.reads_gram:
        padding = _padded_length(seen, most=architecture.longest) - seen
        x = np.pad(x, ((0, padding), (0, 0)))
        y = np.pad(y, (0, padding))
    length = len(y)
    _require_room_for_prompt(architecture, length)
    size = _QUERIES_A_CALL
    if not architecture.takes_padding:  # Its pass may hold the context for each query.
        size = group_size(architecture, length, size)

    buffer = InputBuffer(architecture, 1, length, size, architecture.reads_gram)
    answer = Compiled(_answer_queries, architecture)
    outputs = []
    # No queries take one call too, which gives the shape of the outputs.
    for start in range(0, max(1, len(x_queries)), size):
        queries = x_queries[start : start + size]
        count = len(queries)
        padded_queries = np.pad(queries, ((0, size - count), (0, 0)))
        buffer.write(0, x[None], y[None], padded_queries[None])
        outputs.append(answer(weights, buffer.inputs, np.int32(seen))[:count])
    return _as_prediction(architecture, np.concatenate(outputs))


def _padded_length(length: int, most: int | None) -> int:
    """Return the power of two that a context is padded to, but no more than `most`."""
    padded = max(_LEAST_PADDED_LENGTH, 2 ** (length - 1).bit_length())
    return padded if most is None else min(padded, most)


def _as_prediction(architecture: Architecture, outputs: np.ndarray) -> Prediction:
    """Return what a network's outputs say, in the units of the user's labels."""
    label_scale = architecture.scales.labels
    return architecture.output.prediction(outputs.astype(float), label_scale)


# Cutting a batch into calls


def _fast(
    call: Callable[[NetworkInputs], Any],
    architecture: Architecture,
    batch: QueryBatch,
) -> Any:
    """Apply a function of the fast pass to any batch."""
    _require_room_for_prompt(architecture, batch.length)
    size = prompts_a_call(architecture, batch.length)
    return _in_calls(call, architecture, batch, size, architecture.reads_gram)


def _in_calls(
    call: Callable[[NetworkInputs], Any],
    architecture: Architecture,
    batch: QueryBatch,
    size: int,
    as_gram: bool = False,
) -> Any:
    """Apply `call` to `size` prompts at a time. The last call is padded.

    It may return any tree of arrays that have a row for each prompt.
    """
    count = len(batch.y)
    buffer = InputBuffer(architecture, size, batch.length, batch.queries, as_gram)
    results = []
    # An empty batch takes one call too, which gives the shapes of the results.
    for start in range(0, max(1, count), size):
        rows = slice(start, start + size)
        buffer.write(0, batch.x[rows], batch.y[rows], batch.x_queries[rows])
        results.append(jax.tree.map(np.array, call(buffer.inputs)))
    return jax.tree.map(lambda *parts: np.concatenate(parts)[:count], *results)


def _require_room_for_prompt(architecture: Architecture, length: int) -> None:
    needed = architecture.working_bytes(length)
    require_memory(needed, "attention over one prompt", "shorten the context")


def _require_room_for_maps(
    architecture: LayeredArchitecture, batch: QueryBatch, returned: int
) -> None:
    """Refuse a dense pass that would not fit, with the maps of `returned` prompts."""
    maps = max(1, sum(architecture.heads)) * architecture.loops
    prompt_bytes = FLOAT_BYTES * maps * (batch.length + batch.queries) ** 2
    require_memory(
        prompt_bytes * (_WORKING_MAPS + _COPIES_OF_A_MAP * returned),
        "every token's attention",
        "give fewer prompts, or shorter ones",
    )


# The compiled functions


def _in_groups(inputs: NetworkInputs, group: int) -> NetworkInputs:
    return jax.tree.map(lambda part: part.reshape(-1, group, *part.shape[1:]), inputs)


def _predict(
    architecture: Architecture, group: int, weights: Array, inputs: NetworkInputs
) -> Array:
    network = architecture.network(architecture.named(weights))
    predictions = jax.lax.map(lambda part: network(*part), _in_groups(inputs, group))
    return predictions.reshape(-1, *predictions.shape[2:])


def _query_gradients(
    architecture: Architecture, group: int, weights: Array, inputs: NetworkInputs
) -> Array:
    network = architecture.network(architecture.named(weights))

    def of_group(part: NetworkInputs) -> Array:
        def total(queries: Array) -> Array:
            return architecture.output.mean(network(part.context, queries)).sum()

        return jax.grad(total)(part.queries)

    gradients = jax.lax.map(of_group, _in_groups(inputs, group))
    return gradients.reshape(len(inputs.queries), -1)[:, :-1]


def _answer_queries(
    architecture: Architecture, weights: Array, inputs: NetworkInputs, seen: Array
) -> Array:
    named = architecture.named(weights)
    return architecture.answer_queries(
        named, inputs.context[0], seen, inputs.queries[0]
    )


def _every_position(
    architecture: PositionalArchitecture, weights: Array, inputs: NetworkInputs
) -> Array:
    return architecture.every_position(architecture.named(weights), *inputs)


def _dense_predictions(
    architecture: LayeredArchitecture, weights: Array, inputs: NetworkInputs
) -> Array:
    return architecture.dense_pass(architecture.named(weights), *inputs).predictions


def _dense_maps(
    architecture: LayeredArchitecture, weights: Array, inputs: NetworkInputs
) -> dict[int, Array]:
    return architecture.dense_pass(architecture.named(weights), *inputs).maps
