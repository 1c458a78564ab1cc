"""The kinds of network: each one's weights, start, stored form, and the way to its forward pass.

Planning a run and reading a saved one need no JAX, so the passes lie next door, in `papers`, `causal`
and `table`, and are imported when they are first asked for. A new kind of network subclasses `Architecture`.
"""

import abc
import copy
import dataclasses
import json
import math
import sys
import uuid
from collections.abc import Callable, Mapping
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any, ClassVar, Self

import numpy as np

from iclab._experiment.probes import Answers, probe_block, probe_module
from iclab._support import checks
from iclab._support.errors import InputError, require_extra
from iclab._support.identity import fingerprint, label_of
from iclab._support.running import require_memory
from iclab._training.own import (
    nudged,
    starting_weights,
    try_block,
    try_module,
    users_code,
)
from iclab.models import (
    MLP,
    Block,
    CausalAttention,
    Delta,
    FeedForward,
    Gated,
    LinearAttention,
    Mesa,
    SoftmaxAttention,
    Stack,
    Table,
    _Mixer,
)

if TYPE_CHECKING:
    from iclab._training.papers import DensePass

# One layer of each named model.
LAYERS: dict[str, tuple[Block, ...]] = {
    "linear": (LinearAttention(),),
    "softmax": (SoftmaxAttention(),),
    "softmax-noself": (SoftmaxAttention(attend_self=False),),
    "softmax-mlp": (SoftmaxAttention(), MLP()),
    "gpt": (CausalAttention(), FeedForward()),
    "gated": (Gated(), FeedForward()),
    "delta": (Delta(), FeedForward()),
    "mesa": (Mesa(),),
}
# The built-in blocks, as they are stored.
_KINDS: dict[str, Any] = {
    "linear": LinearAttention,
    "softmax": SoftmaxAttention,
    "mlp": MLP,
    "attention": CausalAttention,
    "gated-state": Gated,
    "delta-state": Delta,
    "mesa": Mesa,
    "feed-forward": FeedForward,
}
_KIND_NAMES = {kind: name for name, kind in _KINDS.items()}
_CAUSAL_WIDTH = 64

Named = Mapping[str, Any]  # weights, as arrays by their names
# A tree of arrays that maps `context[n, d + 1, ℓ]` and `queries[n, m, d + 1]` to predictions [n, m].
Network = Callable[[Any, Any], Any]


def require_jax() -> None:
    require_extra("train", "jax", "equinox", "optax")


class Architecture(abc.ABC):
    """A network for a dimension and a training context. Equal architectures share their compiled code."""

    dim: int
    source: Any  # the stack or the module that it was made from
    shapes: dict[str, tuple[int, ...]]  # the weights, in their stored order
    defaults: ClassVar[
        Mapping[str, Any]
    ] = {}  # options that suit it better than the papers' do
    causal = False  # it learns from a query at every position
    any_shape = False  # it reads any dimension, and learns from contexts that are cut to random lengths
    muon_rate = 0.01  # for 2,000 steps
    loops = 1  # passes through its layers
    reads_gram = False  # it sees the context only through its Gram matrix
    narrow = False  # it runs fastest on groups of prompts that stay in a CPU's cache
    longest: int | None = None  # the context that its learned positions reach
    fingerprints: tuple[
        str | None, ...
    ] = ()  # of the user's code in it; None where that cannot be read

    @abc.abstractmethod
    def initial_weights(self, rng: np.random.Generator) -> np.ndarray:
        """All of them, as one vector."""

    @abc.abstractmethod
    def network(self, named: Named) -> Network: ...

    @abc.abstractmethod
    def working_bytes(self, length: int) -> int:
        """About what one prompt occupies on its way through the network and back."""

    @abc.abstractmethod
    def to_dict(self) -> dict[str, Any]:
        """Its stored form."""

    @abc.abstractmethod
    def settings(self) -> dict[str, Any]:
        """What tells it from another, in the words of the options."""

    @abc.abstractmethod
    def in_words(self) -> str: ...

    @property
    def is_endless(self) -> bool:
        """Whether it takes fresh prompts and tasks, unless the experiment sets their number."""
        return self.causal or self.any_shape

    def for_dim(self, dim: int) -> Self:
        """The same weights on tokens of another dimension, if it can read them; otherwise itself."""
        return self._changed(dim=dim) if self.any_shape and dim != self.dim else self

    def with_loops(self, loops: int | None) -> Self:
        """The same weights, passed through another number of times."""
        if loops in (None, self.loops):
            return self
        if getattr(self.source, "loops", 1) == 1:
            raise InputError(
                "this model was not trained to loop: train it with --loops, or drop --test-loops"
            )
        return self._changed(
            loops=checks.integer("test_loops", loops, high=self.source._most_loops)
        )

    def _changed(self, **changes: Any) -> Self:
        changed = copy.copy(self)
        vars(changed).pop("_key", None)
        vars(changed).update(changes)
        return changed

    def hidden_matrices(self) -> list[str]:
        """The weights that Muon acts on, and that `init_scale` draws anew."""
        return [name for name, shape in self.shapes.items() if len(shape) == 2]

    def try_own_code(self) -> None:  # noqa: B027  (most networks hold none)
        """Refuse code of the user's that fails, or that looks ahead."""

    def _probe(self) -> Answers:
        return []

    @cached_property
    def answers(self) -> Answers:
        """What the user's code in it does on a fixed probe, which also sees the files that it reads."""
        if self.fingerprints:
            require_jax()
        return self._probe()

    @property
    def size(self) -> int:
        """The number of weights."""
        return sum(map(math.prod, self.shapes.values()))

    def named(self, weights: Any) -> dict[str, Any]:
        """Cut a vector of all the weights, of NumPy or JAX, into its arrays."""
        ends = np.cumsum([math.prod(shape) for shape in self.shapes.values()])
        parts = weights.__array_namespace__().split(weights, ends[:-1])
        return {
            name: part.reshape(shape)
            for (name, shape), part in zip(self.shapes.items(), parts, strict=True)
        }

    def prompt_bytes(self, length: int, queries: int) -> int:
        """Of one prompt's inputs and labels."""
        channels = self.dim + 1
        return 4 * (
            channels * ((channels if self.reads_gram else length) + queries) + queries
        )

    def check_length(self, length: int, flag: str) -> None:
        if self.longest is not None and length > self.longest:
            raise InputError(
                f"the model has learned positions for at most {self.longest:,} tokens, not {length:,}: "
                f"lower {flag}, train on a longer context, or use gated or delta, which have no positions"
            )

    def _stored_shapes(self) -> dict[str, list[int]]:
        return {name: list(shape) for name, shape in self.shapes.items()}

    @cached_property
    def _key(self) -> str:
        if None in self.fingerprints or self.answers is None:
            return uuid.uuid4().hex
        return json.dumps([self.dim, self.loops, self.to_dict(), self.answers])

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Architecture) and self._key == other._key

    def __hash__(self) -> int:
        return hash(self._key)


def is_user_defined(block: Block) -> bool:
    return type(block) not in _KIND_NAMES


def _block_name(block: Block) -> str:
    if is_user_defined(block):
        return label_of(block)
    if isinstance(block, SoftmaxAttention) and not block.attend_self:
        return "softmax-noself"
    hidden = getattr(block, "hidden", None)
    return _KIND_NAMES[type(block)] + (f"({hidden})" if hidden else "")


class LayeredArchitecture(Architecture):
    """A network whose layers iclab knows, so that it can look inside."""

    heads: list[int]  # of each built-in layer

    @abc.abstractmethod
    def dense_pass(self, named: Named, context: Any, queries: Any) -> "DensePass":
        """With every row formed. `context` is never a Gram matrix."""

    def _loops_in_words(self) -> list[str]:
        trained = [f"{self.source.loops} loops"] if self.source.loops > 1 else []
        return (
            trained
            if self.loops == self.source.loops
            else [*trained, f"tested with {self.loops}"]
        )


class StackArchitecture(LayeredArchitecture):
    """What all stacks of blocks share. `stack` has its width settled, and weight W of block 2 is `2.W`."""

    def __init__(self, dim: int, stack: Stack) -> None:
        self.heads = [
            block.heads for block in stack.blocks if isinstance(block, _Mixer)
        ]
        usual = _CAUSAL_WIDTH if stack.causal else 0
        width = stack.width or (
            dim + 4 if stack._is_only_mesa else max(dim + 1, usual)
        )  # mesa costs width³
        if width <= dim:
            raise InputError(
                f"width must be at least dim + 1 = {dim + 1}, not {width}: raise it, or leave it out"
            )
        if (heads := max(self.heads, default=1)) > width:
            raise InputError(
                f"{heads} heads cannot share {width} channels: lower --heads, or raise --width to {heads}"
            )
        self.dim, self.source, self.width, self.loops = dim, stack, width, stack.loops
        self.stack = Stack(
            *stack.blocks,
            width=width,
            layer_norm=stack.layer_norm,
            positions=stack.positions,
            loops=stack.loops,
        )
        self.fingerprints = tuple(
            fingerprint(block) for block in stack.blocks if is_user_defined(block)
        )

    @property
    def unrolled(self) -> Stack:
        """With the blocks of every loop."""
        stack = self.stack
        return Stack(
            *stack.blocks * self.loops,
            width=self.width,
            layer_norm=stack.layer_norm,
            positions=stack.positions,
        )

    def _in_turn(self, named: Named) -> tuple[Stack, Named, list[Named]]:
        frame, by_block = self._by_block(named)
        return self.unrolled, frame, by_block * self.loops

    def _by_block(self, named: Named) -> tuple[Named, list[Named]]:
        """The weights that belong to no block, and those of each."""
        frame: dict[str, Any] = {}
        blocks: list[Any] = [{} for _ in self.stack.blocks]
        for name, array in named.items():
            index, _, rest = name.partition(".")
            if index.isdigit():
                blocks[int(index)][rest] = array
            else:
                frame[name] = array
        return frame, blocks

    def hidden_matrices(self) -> list[str]:
        """The blocks' matrices, but for their gates."""
        return [
            f"{index}.{name}"
            for index, shapes in enumerate(self._by_block(self.shapes)[1])
            for name, shape in shapes.items()
            if len(shape) == 2 and name not in self.stack.blocks[index]._gates
        ]

    @property
    def spelling(self) -> tuple[str, int]:
        """The blocks as `--model` and `--layers` would give them: the shortest pattern, and its repeats."""
        names: list[str] = []
        pairs = {
            tuple(map(_block_name, blocks)): name for name, blocks in LAYERS.items()
        }
        for name in map(_block_name, self.stack.blocks):
            kind, bracket, units = name.partition("(")
            if names and (names[-1], kind) in pairs:
                name = pairs[names.pop(), kind] + bracket + units
            names.append(name)
        period = next(
            size
            for size in range(1, len(names) + 1)
            if names[:size] * (len(names) // size) == names
        )
        return "+".join(names[:period]), len(names) // period

    def settings(self) -> dict[str, Any]:
        model, layers = self.spelling
        return {
            "model": model,
            "layers": layers,
            "heads": self.heads[0] if len(set(self.heads)) == 1 else self.heads,
            "width": self.width,
            "layer_norm": self.stack.layer_norm,
            "positions": self.longest,
            "loops": self.stack.loops,
        }

    def in_words(self) -> str:
        stack, heads, words = self.stack, sorted(set(self.heads)), [self.spelling[0]]
        if stack.layers > 1:
            words.append(f"{stack.layers} layers")
        if heads not in ([], [1]):
            words.append(f"{' and '.join(map(str, heads))} heads")
        if self.width != self.dim + 1:
            words.append(f"width {self.width}")
        if stack.layer_norm != (default := Stack(*stack.blocks)).layer_norm:
            words.append("layer norm" if stack.layer_norm else "no layer norm")
        if stack.positions != default.positions:
            words.append("positions" if stack.positions else "no positions")
        return ", ".join(words + self._loops_in_words())

    def to_dict(self) -> dict[str, Any]:
        codes = iter(self.fingerprints)
        blocks = [
            _stored_own(block, next(codes))
            if is_user_defined(block)
            else {"kind": _KIND_NAMES[type(block)], **vars(block)}
            for block in self.stack.blocks
        ]
        return {
            "blocks": blocks,
            "width": self.width,
            "layer_norm": self.stack.layer_norm,
            "positions": self.longest,
            "loops": self.stack.loops,
        }


def _stored_own(block: Block, code: str | None) -> dict[str, Any]:
    """Its `fields` are kept if they are plain values, so that its class is enough to make it again."""
    fields = None
    if dataclasses.is_dataclass(block):
        fields = {
            field.name: getattr(block, field.name)
            for field in dataclasses.fields(block)
            if field.init
        }
        if not all(map(_is_plain, fields.values())):
            fields = None
    name = type(block).__name__
    return {
        "kind": "own",
        "class": name,
        "fields": fields,
        "label": label_of(block),
        "code": code,
    }


def _is_plain(value: Any) -> bool:
    return type(value) in (bool, int, str, type(None)) or (
        type(value) is float and math.isfinite(value)
    )


class PapersArchitecture(StackArchitecture):
    """Linear and softmax attention and MLPs, which learn from the last query."""

    narrow = True

    def __init__(self, dim: int, stack: Stack, embedded: bool | None = None) -> None:
        super().__init__(dim, stack)
        linear = [isinstance(block, LinearAttention) for block in stack.blocks]
        # Without an embedding and a readout, only the head that holds the label's channel could predict.
        is_bare = (
            self.width == dim + 1
            and all(linear)
            and stack.loops == 1
            and (self.heads == [1] or stack.layers > 1)
        )
        self._embedded = (
            not is_bare if embedded is None else checks.switch("embedded", embedded)
        )
        self._depth = (
            stack.layers * stack.loops
        )  # each branch is divided by it, in any number of loops
        self._descends = stack.loops > 1 and all(linear) and not stack.layer_norm
        self.reads_gram = not stack.layer_norm and all(
            (linear * stack.loops)[: self.unrolled._last_mixer + 1]
        )
        width = self.width
        self.shapes = (
            {"embedding": (width, dim + 1), "readout": (width,)}
            if self._embedded
            else {}
        )
        for index, block in enumerate(stack.blocks):
            if isinstance(block, MLP):
                hidden = block.hidden or width
                self.shapes |= {
                    f"{index}.W1": (hidden, width),
                    f"{index}.W2": (width, hidden),
                }
            else:
                names = "QKV" if linear[index] else "QKVO"
                self.shapes |= {f"{index}.{name}": (width, width) for name in names}

    def initial_weights(self, rng: np.random.Generator) -> np.ndarray:
        """The correlation paper's start, with the width for d + 1 and the label in the last channel."""
        width, root = self.width, math.sqrt(self.width)
        weights = np.zeros(self.size, np.float32)
        named = self.named(weights)
        label = np.eye(width)[-1]
        if (
            self._descends
        ):  # every pass takes a step's fit off the labels, so the query's gathers −ŷ
            np.fill_diagonal(named["embedding"][: self.dim], 1)
            named["embedding"][-1, -1], named["readout"][-1] = 1, -root
        elif self._embedded:
            np.fill_diagonal(named["embedding"][: self.dim], 0.4 * math.sqrt(2) * root)
            named["embedding"][-1, -1] = named["readout"][-1] = 1
        inputs = 0.4 * root * (1 - label)
        diagonals = {
            "Q": inputs,
            "K": inputs,
            "V": 0.4 * root * label,
            "O": label,
            "W1": 1e-3,
            "W2": 1e-3,
        }
        shared: dict[
            Any, np.ndarray
        ] = {}  # softmax layers and MLPs all start from the same draw
        for name, matrix in named.items():
            index, _, letter = name.partition(".")
            if not letter:
                continue
            if isinstance(self.stack.blocks[int(index)], LinearAttention):
                matrix[:] = self._linear_start(
                    int(index), letter
                ) + 0.01 * rng.standard_normal(matrix.shape)
                continue
            if (key := (letter, matrix.shape)) not in shared:
                noise = 1e-3 * rng.standard_normal(matrix.shape)
                shared[key] = np.eye(*matrix.shape) * diagonals[letter] + noise
            matrix[:] = shared[key]
        return weights

    def _linear_start(self, index: int, letter: str) -> np.ndarray:
        """The identity; but without layer norm each such layer cubes the tokens' scale.

        So several start as gradient descent: each takes a step's fit off the labels, and the last predicts.
        """
        linear = [
            at
            for at, block in enumerate(self.stack.blocks)
            if isinstance(block, LinearAttention)
        ]
        if len(linear) * self.loops == 1 or self.stack.layer_norm:
            return np.eye(self.width)
        label = np.eye(self.width)[-1]
        gain = 2 * self.stack.layers if index == linear[-1] and self.loops == 1 else -1
        return np.diag(gain * label if letter == "V" else 1 - label)

    def network(self, named: Named) -> Network:
        from iclab._training import papers

        return papers.fuse(*self._in_turn(named), self._depth, self.reads_gram)

    def dense_pass(self, named: Named, context: Any, queries: Any) -> "DensePass":
        from iclab._training import papers

        return papers.dense_pass(*self._in_turn(named), self._depth, context, queries)

    def working_bytes(self, length: int) -> int:
        channels = self.dim + 1
        values = 2 * channels * (channels if self.reads_gram else length)
        columns = self.width if self.reads_gram else length
        stack = self.unrolled
        for index, block in enumerate(stack.blocks):
            heads, units = (
                getattr(block, "heads", 1),
                getattr(block, "hidden", None) or self.width,
            )
            values += 4 * (units + heads * (columns + self.width))  # the query's row
            if index < stack._last_mixer:
                scores = (
                    2 * heads * length**2 if isinstance(block, SoftmaxAttention) else 0
                )
                values += 5 * units * columns + scores
            elif index == stack._last_mixer and (index or stack.layer_norm):
                values += 2 * units * columns
        return 4 * values

    def to_dict(self) -> dict[str, Any]:
        return super().to_dict() | {"embedded": self._embedded}


class CausalArchitecture(StackArchitecture):
    """GPT-2's frame around any blocks, with a query at every position.

    Its norm before the readout limits precision, so only a stored model has that `final_norm`.
    """

    causal = True
    muon_rate = 0.02
    defaults: ClassVar[Mapping[str, Any]] = {
        "steps": 2000,
        "seeds": 1,
        "optimizer": "muon",
        "schedule": "linear",
    }
    _EMBEDDING, _POSITIONS = 0.5, 0.1  # starting scales

    def __init__(
        self, dim: int, stack: Stack, length: int, final_norm: bool = False
    ) -> None:
        super().__init__(dim, stack)
        self._final_norm = final_norm
        self._length, self.longest = length, length if stack.positions else None

    @cached_property
    def shapes(self) -> dict[str, tuple[int, ...]]:  # type: ignore[override]
        width, blocks = self.width, self.stack.blocks
        values = sum(
            4 * width * (getattr(block, "hidden", None) or width) for block in blocks
        )
        require_memory(
            8 * (values + width * (self.longest or 0)), "the model", "make it smaller"
        )
        return {
            name: array.shape
            for name, array in self._start(np.random.default_rng(0)).items()
        }

    def _start(self, rng: np.random.Generator) -> dict[str, np.ndarray]:
        width, channels = self.width, self.dim + 1
        norm = (
            {"norm.gain": np.ones(width), "norm.bias": np.zeros(width)}
            if self.stack.layer_norm
            else {}
        )
        start = {
            "embedding": self._EMBEDDING
            / math.sqrt(channels)
            * rng.standard_normal((width, channels)),
            "kinds": self._POSITIONS
            * rng.standard_normal((2, width)),  # for context and query
        }
        if self.longest:
            start["positions"] = self._POSITIONS * rng.standard_normal(
                (self.longest + 1, width)
            )
        for index, block in enumerate(self.stack.blocks):
            own = starting_weights(block, width, rng)
            if taken := own.keys() & norm.keys():
                raise InputError(
                    f"{_block_name(block)} names a weight {min(taken)!r}, as the stack does: rename it"
                )
            start |= {f"{index}.{name}": array for name, array in (norm | own).items()}
        start |= norm if self._final_norm else {}
        return start | {"readout": np.zeros(width), "readout.bias": np.zeros(1)}

    def initial_weights(self, rng: np.random.Generator) -> np.ndarray:
        return np.concatenate(
            [array.ravel() for array in self._start(rng).values()], dtype=np.float32
        )

    def network(self, named: Named) -> Any:
        from iclab._training import causal

        return causal.Network(*self._in_turn(named))

    def dense_pass(self, named: Named, context: Any, queries: Any) -> "DensePass":
        return self.network(named).dense_pass(context, queries)

    def _own_blocks(self) -> list[Block]:
        """Each of them once."""
        blocks = self.stack.blocks
        return [
            block
            for at, block in enumerate(blocks)
            if is_user_defined(block) and block not in blocks[:at]
        ]

    def try_own_code(self) -> None:
        for block in self._own_blocks():
            try_block(block, self.width, self._length)

    def _probe(self) -> Answers:
        found = [
            probe_block(block, self.width, self._length) for block in self._own_blocks()
        ]
        return (
            None
            if None in found
            else [number for answers in found for number in answers or ()]
        )

    def working_bytes(self, length: int) -> int:
        values = 0
        for block in self.stack.blocks:
            if type(block) in (MLP, FeedForward):
                values += 4 * self.width + 3 * (
                    getattr(block, "hidden", None) or 4 * self.width
                )
            else:
                heads = getattr(block, "heads", 1)
                seen = 64 if isinstance(block, Gated) else 2 * length
                values += (
                    12 * self.width
                    + 3 * heads * seen
                    + isinstance(block, Mesa) * self.width**2 // heads
                )
        return 4 * (2 * length + 1) * values * self.loops

    def to_dict(self) -> dict[str, Any]:
        return super().to_dict() | {"shapes": self._stored_shapes()}


class TableArchitecture(LayeredArchitecture):
    """A `Table`. A weight such as `row.V` has a first axis along the layers."""

    any_shape = narrow = True
    defaults = CausalArchitecture.defaults | {"batch_size": 16, "test_prompts": 4000}  # type: ignore[operator]
    _POOLED = 8  # channels of a row that a column pools, and that a row reads back

    def __init__(self, dim: int, table: Table) -> None:
        self.dim, self.source, self.loops, self.heads = (
            dim,
            table,
            table.loops,
            [table.heads] * table.layers,
        )
        require_memory(
            200 * table.layers * table.width**2, "the model", "make it smaller"
        )
        self.shapes = {
            name: array.shape
            for name, array in self._start(np.random.default_rng(0)).items()
        }

    def _start(self, rng: np.random.Generator) -> dict[str, np.ndarray]:
        table = self.source
        width, cell, half, pooled = (
            table.width,
            table.width // 4,
            table.width // 8,
            self._POOLED,
        )
        sizes = {  # rows, columns and scale
            "row.pool": (pooled, width, 1),
            "column.pool": (width, cell * pooled, 2),
            "column.up": (width, width, 1),
            "column.gate": (width, width, 1),
            "column.mean": (width, width, 0.3),
            "column.down": (width, width, 0.3),
            "column.read": (cell * pooled, width, 0.5),
            "row.read": (width, pooled, 0.3),
            "cell.up": (half, cell, 1),
            "cell.gate": (half, cell, 1),
            "cell.row": (half, width, 0.5),
            "cell.column": (half, width, 0.5),
            "cell.down": (cell, half, 0.2),
            "cell.Q": (half, cell, 0.5),
            "row.Q": (4 * table.heads, width, 0.3),
            "row.K": (4 * table.heads, width, 0.3),
            "row.V": (width // 2, width, 1),
            "row.O": (width, width // 2, 0.3),
            "row.up": (width, width, 1),
            "row.gate": (width, width, 1),
            "row.down": (width, width, 0.3),
        }

        def drawn(*shape: int) -> np.ndarray:
            return rng.standard_normal(shape) / math.sqrt(shape[-1])

        start = {
            name: scale * drawn(table.layers, *shape)
            for name, (*shape, scale) in sizes.items()
        }
        start["cell.K"] = start["cell.Q"]  # so rows first attend to those like them
        if table.positions:
            start["row.distance"] = np.tile(
                2.0 ** -np.arange(table.heads), (table.layers, 1)
            )
        return start | {
            "sharpness": np.array(
                [3.0, 5.0, 1.0]
            ),  # logarithms: of a cell's sign, and of two likenesses
            "cells": np.eye(cell, 8) if cell >= 8 else drawn(cell, 8),
            "rows": drawn(width, 7 + 4 * table.positions),
            "columns": drawn(width, 3) / 2,
            "readout": np.zeros(width),
        }

    def initial_weights(self, rng: np.random.Generator) -> np.ndarray:
        return np.concatenate(
            [array.ravel() for array in self._start(rng).values()], dtype=np.float32
        )

    def hidden_matrices(self) -> list[str]:
        return [name for name, shape in self.shapes.items() if len(shape) == 3]

    def network(self, named: Named) -> Any:
        from iclab._training import table

        turns = (
            np.tile(np.arange(self.source.layers), self.loops)
            if self.loops > 1
            else slice(None)
        )
        frame = {name: array for name, array in named.items() if "." not in name}
        return table.Network(
            self.source,
            frame,
            {name: named[name][turns] for name in named.keys() - frame},
        )

    def dense_pass(self, named: Named, context: Any, queries: Any) -> "DensePass":
        return self.network(named).dense_pass(context, queries)

    def working_bytes(self, length: int) -> int:
        table, rows = self.source, length + length // 4 + 8
        each = (
            table.width * (rows * self.dim + 12 * (rows + self.dim))
            + 2 * table.heads * rows**2
        )
        return 4 * (table.layers * self.loops + 2) * each

    def settings(self) -> dict[str, Any]:
        return {"model": "table", **vars(self.source)}

    def in_words(self) -> str:
        table, default = self.source, Table()
        words = ["table", f"{table.layers} layer{'s' if table.layers > 1 else ''}"]
        if table.heads != default.heads:
            words.append(f"{table.heads} head{'s' if table.heads > 1 else ''}")
        if table.width != default.width:
            words.append(f"width {table.width}")
        if table.positions:
            words.append("positions")
        return ", ".join(words + self._loops_in_words())

    def to_dict(self) -> dict[str, Any]:
        return {"table": vars(self.source), "shapes": self._stored_shapes()}


def is_module(model: Any) -> bool:
    """Whether it is a module's class, a `functools.partial` of that, or an instance."""
    equinox = sys.modules.get("equinox")
    return equinox is not None and issubclass(module_class(model), equinox.Module)


def module_class(model: Any) -> type:
    model = model.func if isinstance(model, partial) else model
    return model if isinstance(model, type) else type(model)


class ModuleArchitecture(Architecture):
    """A user's whole Equinox module, whose weights are its floating-point arrays."""

    def __init__(self, dim: int, source: Any, length: int) -> None:
        import equinox as eqx
        import jax

        self.dim, self.source, self._length = dim, source, length
        self._is_instance = isinstance(source, eqx.Module)
        self._name = module_class(source).__name__
        module = self._made(0)
        arrays, self._rest = eqx.partition(module, eqx.is_inexact_array)
        leaves, self._tree = jax.tree.flatten_with_path(arrays)
        self.shapes = {
            jax.tree_util.keystr(path).lstrip("."): array.shape
            for path, array in leaves
        }
        if not self.size or any(np.iscomplexobj(array) for _, array in leaves):
            raise InputError(
                f"{self._name} has no weights, or complex ones: give it real floating-point arrays"
            )
        # The first covers what it computes, and the second how it starts.
        self.fingerprints = (fingerprint(self._rest), fingerprint(source))
        self.causal = hasattr(module, "by_position")

    def _made(self, seed: int) -> Any:
        import jax

        if self._is_instance:
            return self.source
        return users_code(
            f"{self._name}(dim=..., key=...)",
            lambda: self.source(dim=self.dim, key=jax.random.key(seed)),
            "accept these two, and fix any other argument with functools.partial",
        )

    def initial_weights(self, rng: np.random.Generator) -> np.ndarray:
        import equinox as eqx
        import jax

        arrays = jax.tree.leaves(
            eqx.filter(self._made(int(rng.integers(2**31))), eqx.is_inexact_array)
        )
        return np.concatenate(
            [np.asarray(array, np.float32).ravel() for array in arrays]
        )

    def module(self, named: Named) -> Any:
        """The module with these weights."""
        import equinox as eqx
        import jax

        arrays = [jax.numpy.asarray(named[name]) for name in self.shapes]
        return eqx.combine(jax.tree.unflatten(self._tree, arrays), self._rest)

    def network(self, named: Named) -> Network:
        import jax

        def predict(named: Named, context: Any, queries: Any) -> Any:
            module, x, y, asked = (
                self.module(named),
                context[:, :-1].mT,
                context[:, -1],
                queries[..., :-1],
            )
            if asked.shape[1] > 1:
                return jax.vmap(module.by_position)(x, y, asked)
            return jax.vmap(lambda *prompt: module(*prompt))(x, y, asked[:, 0]).reshape(
                len(x), 1
            )

        return jax.tree_util.Partial(predict, named)

    def try_own_code(self) -> None:
        rng = np.random.default_rng(0)
        try_module(
            self.module(self.named(nudged(self.initial_weights(rng), rng))),
            self.dim,
            self._length,
        )

    def _probe(self) -> Answers:
        return probe_module(self.source, self.dim, self._length)

    def working_bytes(self, length: int) -> int:
        """A guess: each matrix acts on every token, and one of them attends."""
        outputs = sum(shape[0] for shape in self.shapes.values() if len(shape) > 1)
        return 4 * (length + 1) * (4 * max(outputs, _CAUSAL_WIDTH) + 4 * length)

    def in_words(self) -> str:
        return self._name if self._is_instance else label_of(self.source)

    def settings(self) -> dict[str, Any]:
        return {"model": self.in_words()}

    def to_dict(self) -> dict[str, Any]:
        code, start = self.fingerprints
        return {
            "module": self.in_words(),
            "code": code,
            "start": start,
            "shapes": self._stored_shapes(),
        }


class MissingCode(InputError):
    """The stored model holds a class of the user's, and it was not given."""

    def __init__(self, label: str, problem: str = "whose code is not stored") -> None:
        super().__init__(
            f"the saved model holds your own {label}, {problem}: in Python, give its class, or what "
            "train was given, as in TrainedModel.load(folder, model=...)"
        )


def restored(
    dim: int, length: int, stored: Mapping[str, Any], own: Any
) -> Architecture:
    """An architecture from its stored form. A user's code is never looked for.

    `own` hands that in: the model that was trained, or the class of each own block in it.
    """
    architecture: Architecture
    if "module" in stored:
        if not is_module(own):
            raise MissingCode(str(stored["module"])[:100])
        architecture = ModuleArchitecture(dim, own, length)
    elif "table" in stored:
        architecture = TableArchitecture(dim, Table(**stored["table"]))
    else:
        given = (
            own.blocks
            if isinstance(own, Stack)
            else own
            if isinstance(own, list | tuple)
            else [own]
        )
        longest = stored["positions"]
        stack = Stack(
            *(_restored_block(dict(block), given) for block in stored["blocks"]),
            width=stored["width"],
            layer_norm=stored["layer_norm"],
            positions=longest is not None,
            loops=stored["loops"],
        )
        if not stack.causal:
            return PapersArchitecture(dim, stack, stored["embedded"])
        length = checks.integer("positions", longest or length)
        architecture = CausalArchitecture(
            dim, stack, length, "norm.gain" in stored["shapes"]
        )
    if list(architecture._stored_shapes().items()) != list(stored["shapes"].items()):
        if not architecture.fingerprints:
            raise ValueError("its shapes do not fit its blocks")
        raise MissingCode(
            str(stored.get("module", "block"))[:100],
            "with other weights than the one given",
        )
    return architecture


def _restored_block(stored: dict[str, Any], given: Any) -> Block:
    kind = checks.choice("block", stored.pop("kind"), [*_KINDS, "own"])
    if kind != "own":
        return _KINDS[kind](**stored)
    for each in given:
        if isinstance(each, Block) and label_of(each) == stored["label"]:
            return each
    classes = {
        each.__name__: each
        for each in given
        if isinstance(each, type) and issubclass(each, Block)
    }
    if stored["class"] not in classes:
        raise MissingCode(str(stored["label"])[:100])
    if stored["fields"] is None:
        raise MissingCode(
            str(stored["label"])[:100], "whose class alone does not make it"
        )
    make = classes[stored["class"]]
    return users_code(
        stored["label"],
        lambda: make(**stored["fields"]),
        "give the class as it was trained",
    )
