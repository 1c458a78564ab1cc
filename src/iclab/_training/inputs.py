"""This module scales prompts, and lays them out as a network reads them."""

import math
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np

from iclab._training.architectures.base import FLOAT_BYTES, AnyArray, Architecture

_ALIGNMENT = 64  # JAX on a CPU uses an array without a copy if it has this, in bytes.


class QueryBatch(NamedTuple):
    """These are contexts with their queries, which are [n, d] or [n, m, d]."""

    x: np.ndarray
    y: np.ndarray
    x_queries: np.ndarray

    @property
    def length(self) -> int:
        """This is the number of tokens in each context."""
        return self.y.shape[1]

    @property
    def queries(self) -> int:
        """This is the number of queries in each prompt."""
        return 1 if self.x_queries.ndim == 2 else self.x_queries.shape[1]


class NetworkInputs(NamedTuple):
    """These are scaled prompts, without the labels of their queries.

    Attributes:
        context: An array [n, d + 1, ℓ], with a token h in each column. For a network
            that reads only the Gram matrix, it is that matrix: Σ_j h_j h_jᵀ/ℓ.
        queries: An array [n, m, d + 1], in which each label is 0.
    """

    context: AnyArray
    queries: AnyArray


class LabelledInputs(NamedTuple):
    """These are inputs, and apart from them the scaled labels [n, m] of the queries."""

    inputs: NetworkInputs
    labels: AnyArray


class InputBuffer:
    """This buffer holds the inputs of `count` prompts, and is filled by `write`."""

    def __init__(
        self,
        architecture: Architecture,
        count: int,
        length: int,
        queries: int,
        as_gram: bool,
    ) -> None:
        channels = architecture.dim + 1
        self._scales = architecture.scales
        self._as_gram = as_gram
        self.inputs = NetworkInputs(
            context=_aligned_zeros(count, channels, channels if as_gram else length),
            queries=_aligned_zeros(count, queries, channels),
        )

    def write(
        self, start: int, x: np.ndarray, y: np.ndarray, x_queries: np.ndarray
    ) -> None:
        """Write prompts in the user's units, from row `start` on."""
        rows = slice(start, start + len(x))
        x = _divided(x, self._scales.features)
        y = _divided(y, self._scales.labels)
        x_queries = _divided(x_queries, self._scales.features)
        if x_queries.ndim == 2:
            x_queries = x_queries[:, None]
        self.inputs.queries[rows, :, :-1] = x_queries

        context = self.inputs.context[rows]
        if not self._as_gram:
            context[:, :-1] = x.mT
            context[:, -1] = y
            return
        tokens = np.concatenate([x, y[:, :, None]], axis=2, dtype=np.float32)
        # An overflow shows later, as a loss or a prediction that is not finite.
        with np.errstate(over="ignore", invalid="ignore"):
            np.matmul(tokens.mT, tokens / np.float32(y.shape[1]), out=context)


def gather(
    architecture: Architecture,
    blocks: Iterable[Sequence[np.ndarray]],
    count: int,
    length: int,
    queries: int = 1,
) -> LabelledInputs:
    """Gather blocks of prompts in arrays that have room for `count` of them.

    Each block begins with x, y, the queries' x and the queries' labels.
    """
    buffer = InputBuffer(architecture, count, length, queries, architecture.reads_gram)
    labels = _aligned_zeros(count, queries)
    start = 0
    for x, y, x_queries, y_queries, *_ in blocks:
        end = start + len(y)
        buffer.write(start, x, y, x_queries)
        scaled_labels = _divided(y_queries, architecture.scales.labels)
        labels[start:end] = scaled_labels.reshape(len(y), -1)
        start = end
    return LabelledInputs(buffer.inputs, labels)


def _divided(values: np.ndarray, scale: float) -> np.ndarray:
    """Return the values over the scale, with no pass over them if that is 1."""
    return values if scale == 1 else values / scale


def _aligned_zeros(*shape: int) -> np.ndarray:
    size = math.prod(shape)
    room = np.zeros(size + _ALIGNMENT // FLOAT_BYTES, np.float32)
    start = (-room.ctypes.data % _ALIGNMENT) // FLOAT_BYTES
    return room[start : start + size].reshape(shape)
