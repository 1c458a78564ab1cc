"""A stack of blocks in a given dimension: its weights' names, shapes and starting values."""

import dataclasses
import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from iclab._support import checks
from iclab._support.errors import InputError
from iclab.models import MLP, LinearAttention, SoftmaxAttention, Stack

_KINDS: dict[str, type] = {"linear": LinearAttention, "softmax": SoftmaxAttention, "mlp": MLP}
_KIND_NAMES = {kind: name for name, kind in _KINDS.items()}


@dataclass(frozen=True)
class Architecture:
    """`stack` with its width settled. Equal architectures share their compiled code."""

    dim: int
    stack: Stack

    def __post_init__(self) -> None:
        multiple = math.lcm(*(getattr(block, "heads", 1) for block in self.stack.blocks))
        width = self.stack.width or multiple * math.ceil((self.dim + 1) / multiple)
        if width <= self.dim or width % multiple:
            nearest = multiple * math.ceil(max(width, self.dim + 1) / multiple)
            raise InputError(
                f"width must be at least dim + 1 = {self.dim + 1} and a multiple of the number of heads, "
                f"not {width}: set it to {nearest}, or leave it out"
            )
        stack = Stack(*self.stack.blocks, width=width, layer_norm=self.stack.layer_norm)
        object.__setattr__(self, "stack", stack)

    @property
    def width(self) -> int:
        assert self.stack.width is not None
        return self.stack.width

    @property
    def embedded(self) -> bool:
        """Whether there are an embedding and a readout."""
        return self.width > self.dim + 1 or not all(isinstance(b, LinearAttention) for b in self.stack.blocks)

    @property
    def last_attention(self) -> int:
        """From this block on, only the query's row reaches the prediction."""
        return max(index for index, block in enumerate(self.stack.blocks) if not isinstance(block, MLP))

    @property
    def reads_gram(self) -> bool:
        """Whether the network sees the context only through its Gram matrix."""
        readers = self.stack.blocks[: self.last_attention + 1]
        return not self.stack.layer_norm and all(isinstance(block, LinearAttention) for block in readers)

    @property
    def spelling(self) -> tuple[str, int]:
        """The blocks as `--model` and `--layers` would give them: the shortest pattern, and its repeats."""
        names = [
            _KIND_NAMES[type(block)]
            + (f"({block.hidden})" if isinstance(block, MLP) and block.hidden else "")
            for block in self.stack.blocks
        ]
        names = "+".join(names).replace("softmax+mlp", "softmax-mlp").split("+")
        period = next(
            size for size in range(1, len(names) + 1) if names[:size] * (len(names) // size) == names
        )
        return "+".join(names[:period]), len(names) // period

    @property
    def shapes(self) -> dict[str, tuple[int, ...]]:
        """The weights in their stored order. A matrix acts on a column from the left."""
        width = self.width
        shapes: dict[str, tuple[int, ...]] = {}
        if self.embedded:
            shapes = {"embedding": (width, self.dim + 1), "readout": (width,)}
        for index, block in enumerate(self.stack.blocks):
            if isinstance(block, MLP):
                hidden = block.hidden or width
                shapes |= {f"{index}.W1": (hidden, width), f"{index}.W2": (width, hidden)}
            else:
                names = "QKV" if isinstance(block, LinearAttention) else "QKVO"
                shapes |= {f"{index}.{name}": (width, width) for name in names}
        return shapes

    @property
    def size(self) -> int:
        """The number of weights."""
        return sum(map(math.prod, self.shapes.values()))

    def named(self, weights: Any) -> dict[str, Any]:
        """Cut a vector of all the weights, of NumPy or JAX, into its matrices."""
        ends = np.cumsum([math.prod(shape) for shape in self.shapes.values()])
        parts = weights.__array_namespace__().split(weights, ends[:-1])
        return {
            name: part.reshape(shape) for (name, shape), part in zip(self.shapes.items(), parts, strict=True)
        }

    def initial_weights(self, rng: np.random.Generator) -> np.ndarray:
        """The correlation paper's start, with the width for d + 1 and the label in the last channel."""
        width, root = self.width, math.sqrt(self.width)
        weights = np.zeros(self.size, np.float32)
        named = self.named(weights)
        label = np.eye(width)[-1]
        if self.embedded:
            np.fill_diagonal(named["embedding"][: self.dim], 0.4 * math.sqrt(2) * root)
            named["embedding"][-1, -1] = named["readout"][-1] = 1
        inputs = 0.4 * root * (1 - label)
        diagonals = {"Q": inputs, "K": inputs, "V": 0.4 * root * label, "O": label, "W1": 1e-3, "W2": 1e-3}
        shared: dict[Any, np.ndarray] = {}  # softmax layers and MLPs all start from the same draw
        for name, matrix in named.items():
            index, _, letter = name.partition(".")
            if not letter:
                continue
            if isinstance(self.stack.blocks[int(index)], LinearAttention):
                matrix[:] = np.eye(width) + 0.01 * rng.standard_normal(matrix.shape)
                continue
            if (key := (letter, matrix.shape)) not in shared:
                noise = 1e-3 * rng.standard_normal(matrix.shape)
                shared[key] = np.eye(*matrix.shape) * diagonals[letter] + noise
            matrix[:] = shared[key]
        return weights

    def to_dict(self) -> dict[str, Any]:
        blocks = [{"kind": _KIND_NAMES[type(b)], **dataclasses.asdict(b)} for b in self.stack.blocks]
        return {"blocks": blocks, "width": self.width, "layer_norm": self.stack.layer_norm}

    @classmethod
    def from_dict(cls, dim: int, stored: Mapping[str, Any]) -> "Architecture":
        fields = [dict(block) for block in stored["blocks"]]
        blocks = [_KINDS[checks.choice("block", block.pop("kind"), _KINDS)](**block) for block in fields]
        return cls(dim, Stack(*blocks, width=stored["width"], layer_norm=stored["layer_norm"]))
