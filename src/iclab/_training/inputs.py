"""Prompts in the form that a network reads, and the memory that they and the network take."""

import math
from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np

from iclab._sampling.tokens import Prompts
from iclab._training.architecture import Architecture
from iclab.models import SoftmaxAttention


class Inputs(NamedTuple):
    """`context[n, d + 1, ℓ]` has a token in each column, and `query[n, d + 1]` has the label 0.

    For a network that reads only the Gram matrix, `context` is that: Σ_j h_j h_jᵀ/ℓ.
    """

    context: Any
    query: Any


def context_shape(architecture: Architecture, length: int) -> tuple[int, int]:
    channels = architecture.dim + 1
    return channels, channels if architecture.reads_gram else length


def working_bytes(architecture: Architecture, length: int) -> int:
    """About what one prompt occupies on its way through the network and back."""
    channels, columns = context_shape(architecture, length)
    values = 2 * channels * columns
    if architecture.reads_gram:
        columns = architecture.width
    for index, block in enumerate(architecture.stack.blocks):
        heads, units = getattr(block, "heads", 1), getattr(block, "hidden", None) or architecture.width
        values += 4 * (units + heads * (columns + architecture.width))  # the query's row
        if index < architecture.last_attention:
            values += 5 * units * columns + 2 * heads * length**2 * isinstance(block, SoftmaxAttention)
        elif index == architecture.last_attention and (index or not architecture.reads_gram):
            values += 2 * units * columns * bool(index or architecture.stack.layer_norm)
    return 4 * values


def empty_inputs(architecture: Architecture, count: int, length: int) -> Inputs:
    """Zeros, aligned so that JAX on a CPU uses them without a copy."""
    shape = (count, *context_shape(architecture, length))
    room = np.zeros(math.prod(shape) + 16, np.float32)
    context = room[-room.ctypes.data % 64 // 4 :][: math.prod(shape)].reshape(shape)
    return Inputs(context, np.zeros(shape[:2], np.float32))


def fill(architecture: Architecture, inputs: Inputs, start: int, x: Any, y: Any, x_query: Any) -> None:
    """Write prompts into `inputs`, from row `start`."""
    rows = slice(start, start + len(x))
    inputs.query[rows, :-1] = x_query
    if architecture.reads_gram:
        tokens = np.concatenate([x, y[:, :, None]], axis=2, dtype=np.float32)
        with np.errstate(over="ignore", invalid="ignore"):  # shows as a loss that is not finite
            np.matmul(tokens.mT, tokens / np.float32(y.shape[1]), out=inputs.context[rows])
    else:
        inputs.context[rows, :-1] = x.mT
        inputs.context[rows, -1] = y


def gather(
    architecture: Architecture, blocks: Iterable[Prompts], count: int, length: int
) -> tuple[Inputs, np.ndarray]:
    """The inputs of `count` prompts, and apart from them the queries' labels."""
    inputs, labels = empty_inputs(architecture, count, length), np.empty(count, np.float32)
    start = 0
    for block in blocks:
        fill(architecture, inputs, start, block.x, block.y, block.x_query)
        labels[start : start + len(block.y)] = block.y_query
        start += len(block.y)
    return inputs, labels
