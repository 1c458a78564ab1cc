"""This module defines the papers' networks, which learn from the last query.

They are stacks of linear attention, softmax attention and MLPs. docs/networks.md gives
their formulas and their start, under "The papers' networks".
"""

import math
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, ClassVar, Self

import numpy as np

from iclab._support import checks
from iclab._training.architectures.base import (
    FLOAT_BYTES,
    CpuTuning,
    DensePass,
    NamedModel,
    NamedWeights,
    PositionalArchitecture,
    Shapes,
    Stored,
)
from iclab._training.architectures.stacks import (
    NamedLayer,
    StackArchitecture,
    restored_stack,
)
from iclab.models import MLP, Block, LinearAttention, SoftmaxAttention, Stack, _Mixer

if TYPE_CHECKING:
    from jax import Array

    from iclab._training.architectures.papers.forward import PapersNetwork

# These constants of the start are the correlation paper's.
_START_GAIN = 0.4
_MLP_START = 1e-3
_LINEAR_NOISE = 0.01
_SOFTMAX_NOISE = 1e-3


def _layer(*blocks: Block) -> NamedLayer:
    return NamedLayer(blocks=blocks, width="d + 1")


class PapersArchitecture(StackArchitecture, PositionalArchitecture):
    """This is a stack of the papers' blocks.

    Args:
        embedded: Whether it has an embedding and a readout. By default it has them
            unless the query's last channel can serve as the prediction.
    """

    kind = "papers"
    named_models: ClassVar[Mapping[str, NamedModel]] = {
        "linear": _layer(LinearAttention()),
        "softmax": _layer(SoftmaxAttention()),
        "softmax-noself": _layer(SoftmaxAttention(attend_self=False)),
        "softmax-mlp": _layer(SoftmaxAttention(), MLP()),
    }
    # Groups of 1.5 MB stay in a CPU's cache. A group of under four prompts loses more
    # to its fixed costs than it gains from that.
    cpu_tuning = CpuTuning(group_bytes=3 * 2**19, least_group=4, narrow=True)

    def __init__(
        self, dim: int, source: Stack, length: int = 1, embedded: bool | None = None
    ) -> None:
        super().__init__(dim, source, length)
        self._is_all_linear = all(map(_is_linear, source.blocks))
        self._embedded = self._needs_embedding() if embedded is None else embedded
        # Each branch is divided by this, however many loops a test takes.
        self._depth = source.layers * source.loops

        unrolled = self.unrolled
        reading_context = unrolled.blocks[: unrolled._last_mixer + 1]
        is_linear_in_context = all(map(_is_linear, reading_context))
        self.reads_gram = is_linear_in_context and not source.layer_norm
        self.shapes = self._shapes()

    @classmethod
    def accepts(cls, source: object) -> bool:
        return isinstance(source, Stack) and not source.causal

    def stored_fields(self) -> dict[str, Any]:
        return super().stored_fields() | {"embedded": self._embedded}

    @classmethod
    def restore(cls, stored: Stored, dim: int, length: int, own: object) -> Self:
        stack = restored_stack(stored, own)
        if not cls.accepts(stack):
            raise ValueError("its blocks do not fit its kind")
        return cls(dim, stack, length, checks.switch("embedded", stored["embedded"]))

    def _needs_embedding(self) -> bool:
        if self.width > self.dim + 1 or not self._is_all_linear or self.is_looped:
            return True
        # Without a readout, only the head that holds the label's channel could predict.
        return self.stack.layers == 1 and self.heads != [1]

    def _shapes(self) -> Shapes:
        """Return the shapes of any embedding and readout, and then of the blocks."""
        width = self.width
        shapes: Shapes = {}
        if self._embedded:
            shapes["embedding"] = (width, self.dim + 1)
            shapes["readout"] = (width,)
        for index, block in enumerate(self.stack.blocks):
            if isinstance(block, MLP):
                shapes[f"{index}.W1"] = (block._units(width), width)
                shapes[f"{index}.W2"] = (width, block._units(width))
                continue
            for letter in "QKV" if _is_linear(block) else "QKVO":
                shapes[f"{index}.{letter}"] = (width, width)
        return shapes

    # The start

    def initial_weights(self, rng: np.random.Generator) -> np.ndarray:
        """Return the correlation paper's start, with the width in place of d + 1."""
        weights = np.zeros(self.size, np.float32)
        named = self.named(weights)
        if self._embedded:
            self._fill_frame(named.pop("embedding"), named.pop("readout"))
        for name, start in self.output_start().items():
            named.pop(name)[:] = start

        # Softmax layers and MLPs all start from the same draw.
        drawn: dict[tuple[str, tuple[int, ...]], np.ndarray] = {}
        for name, matrix in named.items():
            index, _, letter = name.partition(".")
            if _is_linear(self.stack.blocks[int(index)]):
                noise = _LINEAR_NOISE * rng.standard_normal(matrix.shape)
                matrix[:] = self._linear_start(int(index), letter) + noise
                continue
            key = (letter, matrix.shape)
            if key not in drawn:
                noise = _SOFTMAX_NOISE * rng.standard_normal(matrix.shape)
                drawn[key] = np.eye(*matrix.shape) * self._diagonal(letter) + noise
            matrix[:] = drawn[key]
        return weights

    def _fill_frame(self, embedding: np.ndarray, readout: np.ndarray) -> None:
        """Write the start of the embedding and the readout. The label goes last."""
        root = math.sqrt(self.width)
        embedding[-1, -1] = 1
        if self.is_looped and self._is_all_linear and not self.stack.layer_norm:
            # Every pass takes a step's fit off the labels, so the query's gathers −ŷ.
            np.fill_diagonal(embedding[: self.dim], 1)
            readout[-1] = -root
        else:
            np.fill_diagonal(embedding[: self.dim], _START_GAIN * math.sqrt(2) * root)
            readout[-1] = 1

    def _diagonal(self, letter: str) -> np.ndarray | float:
        """Return the starting diagonal of a matrix of softmax attention or an MLP."""
        label_channel = np.eye(self.width)[-1]
        gain = _START_GAIN * math.sqrt(self.width)
        if letter in ("Q", "K"):
            return gain * (1 - label_channel)
        if letter == "V":
            return gain * label_channel
        if letter == "O":
            return label_channel
        return _MLP_START

    def _linear_start(self, index: int, letter: str) -> np.ndarray:
        """Return the start of a matrix of the linear attention at this index.

        It is the identity where that is safe. But without layer norm each such layer
        cubes the tokens' scale. So several start as gradient descent: each takes a
        step's fit off the labels, and the last predicts.
        """
        blocks = self.stack.blocks
        linear = [place for place, block in enumerate(blocks) if _is_linear(block)]
        if len(linear) * self.loops == 1 or self.stack.layer_norm:
            return np.eye(self.width)
        label_channel = np.eye(self.width)[-1]
        if letter != "V":
            return np.diag(1 - label_channel)
        if index == linear[-1] and self.loops == 1:
            return np.diag(2 * self.stack.layers * label_channel)
        return np.diag(-label_channel)

    def in_users_units(self, named: NamedWeights) -> dict[str, np.ndarray]:
        if self._embedded:
            return super().in_users_units(named)
        if self.stack.layer_norm:  # The norm reads the tokens before any weight does.
            return dict(named)
        scales = self.scales.of_channels(self.dim)
        weights = self._with_variance_in_users_units(named)
        for name in named.keys() - {"variance.bias"}:
            weights[name] = named[name] / scales
            if name.endswith(".V"):
                weights[name] *= scales[:, None]
        return weights

    # Forward passes

    def network(self, named: NamedWeights) -> "PapersNetwork":
        from iclab._training.architectures.papers import forward

        weights = self.unrolled_weights(named)
        return forward.fuse(self.unrolled, weights, self._depth, self.reads_gram)

    def dense_pass(
        self, named: NamedWeights, context: "Array", queries: "Array"
    ) -> DensePass:
        from iclab._training.architectures.papers import forward

        weights = self.unrolled_weights(named)
        return forward.dense_pass(self.unrolled, weights, self._depth, context, queries)

    def answer_queries(
        self, named: NamedWeights, context: "Array", seen: "Array", queries: "Array"
    ) -> "Array":
        return self.network(named).answer_queries(context, seen, queries)

    def every_position(
        self, named: NamedWeights, context: "Array", queries: "Array"
    ) -> "Array":
        if self.reads_gram:
            return self.network(named).as_gram_grows(context, queries)
        # Linear attention lets later tokens change earlier ones. So one pass serves
        # all positions only if no such block comes before the last mixer.
        unrolled = self.unrolled
        if any(map(_is_linear, unrolled.blocks[: unrolled._last_mixer])):
            return self.network(named).on_each_prefix(context, queries)
        return self.dense_pass(named, context, queries).predictions[:, -1]

    def working_bytes(self, length: int) -> int:
        """Count the arrays that each block keeps for the backward pass."""
        channels = self.dim + 1
        values = 2 * channels * (channels if self.reads_gram else length)
        columns = self.width if self.reads_gram else length
        stack = self.unrolled
        for index, block in enumerate(stack.blocks):
            heads = block.heads if isinstance(block, _Mixer) else 1
            units = block._units(self.width) if isinstance(block, MLP) else self.width
            values += 4 * (units + heads * (columns + self.width))  # The query's row.
            if index < stack._last_mixer:  # The block updates the context too.
                values += 5 * units * columns
                if isinstance(block, SoftmaxAttention):
                    values += 2 * heads * length**2
            elif index == stack._last_mixer and (index > 0 or stack.layer_norm):
                values += 2 * units * columns
        return FLOAT_BYTES * values


def _is_linear(block: Block) -> bool:
    return isinstance(block, LinearAttention)
