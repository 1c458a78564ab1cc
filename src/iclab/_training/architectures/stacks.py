"""This module holds what all stacks of blocks share, the papers' and causal ones."""

import dataclasses
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from iclab._support import checks
from iclab._support.errors import InputError
from iclab._support.labels import label_of
from iclab._training.architectures.base import (
    AnyArray,
    LayeredArchitecture,
    MissingCode,
    NamedModel,
    NamedWeights,
    OptionValues,
    Stored,
    spelled_call,
)
from iclab._training.outputs import paired
from iclab._training.own import call_users_code, without_digests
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
    _Mixer,
    _TokenWise,
)

# These are the built-in blocks, by the names under which they are stored.
_BLOCKS: dict[str, type[Block]] = {
    "linear": LinearAttention,
    "softmax": SoftmaxAttention,
    "mlp": MLP,
    "attention": CausalAttention,
    "gated-state": Gated,
    "delta-state": Delta,
    "mesa": Mesa,
    "feed-forward": FeedForward,
}
_BLOCK_NAMES = {block_class: name for name, block_class in _BLOCKS.items()}

# The log variance moves this many times as fast as its bias. It has to fall by several
# units, which would take a small learning rate thousands of steps.
_VARIANCE_SPEED = 4
# The quadratic part of the variance starts at this size, since at 0 it has no gradient.
_QUADRATIC_START = 0.5


@dataclass(frozen=True, kw_only=True)
class NamedLayer(NamedModel):
    """A named layer is a run of blocks, which the option `layers` repeats."""

    blocks: tuple[Block, ...]
    shape: OptionValues = dataclasses.field(
        default_factory=lambda: {"layers": 1, "heads": 1}
    )

    def describe(self, shape: OptionValues) -> Stack:
        options = dict(shape)
        layers = options.pop("layers")
        heads = options.pop("heads")
        blocks = [_with_heads(block, heads) for block in self.blocks]
        if options.get("positions") and not Stack(*blocks).causal:
            raise InputError(
                "the linear and softmax models have no positions: leave out "
                "--positions, or use --model gpt"
            )
        return Stack(*blocks * layers, **options)

    def followed_by(self, other: "NamedLayer") -> "NamedLayer":
        """Return the layer that `+` makes of the two. By default it is not repeated."""
        heads = max(self.shape["heads"], other.shape["heads"])
        return NamedLayer(
            blocks=self.blocks + other.blocks,
            width=self.width,
            shape={"layers": 1, "heads": heads},
        )


def _with_heads(block: Block, heads: int) -> Block:
    if isinstance(block, _Mixer):
        return dataclasses.replace(block, heads=heads)
    return block


class StackWeights(NamedTuple):
    """These are a stack's weights, sorted by where they act.

    Attributes:
        frame: The weights that belong to no block, such as the embedding.
        by_block: The weights of each block, by their names within it.
    """

    frame: NamedWeights
    by_block: Sequence[NamedWeights]


class StackArchitecture(LayeredArchitecture):
    """This is the base of the architectures that a `Stack` describes.

    Its `stack` is that description with the width settled. The weight W of block 2 is
    named `2.W`.
    """

    takes_padding = True

    def __init__(self, dim: int, source: Stack, length: int = 1) -> None:
        super().__init__(dim, source, length)
        mixers = [block for block in source.blocks if isinstance(block, _Mixer)]
        self.heads = [mixer.heads for mixer in mixers]
        self.width = self.default_width() if source.width is None else source.width
        self._check_width()
        self.loops = source.loops
        self.stack = self._stack_of(source.blocks, source.loops)

    def default_width(self) -> int:
        """Return the width that it has unless the user sets one."""
        return self.dim + 1

    def _check_width(self) -> None:
        if self.width <= self.dim:
            raise InputError(
                f"width must be at least dim + 1 = {self.dim + 1}, not {self.width}: "
                f"raise --width to {self.dim + 1}, or leave it out"
            )
        heads = max(self.heads, default=1)
        if heads > self.width:
            raise InputError(
                f"{heads} heads cannot share {self.width} channels: lower --heads, "
                f"or raise --width to {heads}"
            )

    def _stack_of(self, blocks: Sequence[Block], loops: int) -> Stack:
        return Stack(
            *blocks,
            width=self.width,
            layer_norm=self.source.layer_norm,
            positions=self.source.positions,
            loops=loops,
        )

    @property
    def unrolled(self) -> Stack:
        """This stack has the blocks of every loop, one loop after another."""
        return self._stack_of(self.stack.blocks * self.loops, loops=1)

    def unrolled_weights(self, named: NamedWeights) -> StackWeights:
        """Sort the weights, with an entry for each block of `unrolled`."""
        frame = {}
        by_block: list[dict[str, Any]] = [{} for _ in self.stack.blocks]
        for name, array in named.items():
            index, _, inner_name = name.partition(".")
            if index.isdigit():
                by_block[int(index)][inner_name] = array
            else:
                frame[name] = array
        return StackWeights(frame, by_block * self.loops)

    def output_start(self) -> dict[str, np.ndarray]:
        if not self.output.has_variance:
            return {}
        diagonal = _QUADRATIC_START / math.sqrt(self.width)
        return {
            "variance": np.zeros(self.width),
            "variance.bias": np.zeros(1),
            "variance.quadratic": diagonal * np.eye(self.width),
        }

    def hidden_matrices(self) -> list[str]:
        """Return the names of the blocks' matrices, but for their gates."""
        names = []
        for name in super().hidden_matrices():
            index, _, inner_name = name.partition(".")
            if not index.isdigit():
                continue
            if inner_name not in self.stack.blocks[int(index)]._gates:
                names.append(name)
        return names

    def in_users_units(self, named: NamedWeights) -> dict[str, np.ndarray]:
        """Let the embedding divide by the scales, and the readout multiply."""
        weights = self._with_variance_in_users_units(named)
        weights["embedding"] = named["embedding"] / self.scales.of_channels(self.dim)
        for name in named.keys() & {"readout", "readout.bias"}:
            weights[name] = named[name] * self.scales.labels
        return weights

    def _with_variance_in_users_units(self, named: NamedWeights) -> dict[str, AnyArray]:
        weights = dict(named)
        if self.output.has_variance:
            shift = 2 * math.log(self.scales.labels) / _VARIANCE_SPEED
            weights["variance.bias"] = named["variance.bias"] + shift
        return weights

    @classmethod
    def label(cls, source: Stack) -> str:
        blocks = [_block_label(block) for block in source.blocks]
        return spelled_call(source, Stack(*source.blocks), *blocks)

    @classmethod
    def known_layers(cls) -> Mapping[str, NamedModel]:
        """Return the named models whose blocks may stand in such a stack."""
        return cls.named_models

    @property
    def spelling(self) -> tuple[str, int]:
        """These are the values of `--model` and `--layers` that give its blocks."""
        return shortest_pattern(_layer_names(self.stack.blocks, self.known_layers()))

    def settings(self) -> dict[str, Any]:
        model, layers = self.spelling
        has_even_heads = len(set(self.heads)) == 1
        return {
            "model": model,
            "layers": layers,
            "heads": self.heads[0] if has_even_heads else self.heads,
            "width": self.width,
            "layer_norm": self.stack.layer_norm,
            "positions": self.stack.positions,
            "loops": self.stack.loops,
        }

    def in_words(self) -> str:
        """Name its layers, and then each setting that is off its default."""
        stack = self.stack
        default = Stack(*stack.blocks)
        model, _ = self.spelling
        head_counts = sorted(set(self.heads))

        phrases = [model]
        if stack.layers > 1:
            phrases.append(f"{stack.layers} layers")
        if any(count > 1 for count in head_counts):
            phrases.append(f"{' and '.join(map(str, head_counts))} heads")
        if self.width != self.dim + 1:
            phrases.append(f"width {self.width}")
        if stack.layer_norm != default.layer_norm:
            phrases.append("layer norm" if stack.layer_norm else "no layer norm")
        if stack.positions != default.positions:
            phrases.append("positions" if stack.positions else "no positions")
        return ", ".join(phrases + self.loops_in_words())

    def stored_fields(self) -> dict[str, Any]:
        return {
            "blocks": [_stored_block(block) for block in self.stack.blocks],
            "width": self.width,
            "layer_norm": self.stack.layer_norm,
            "positions": self.longest,
            "loops": self.stack.loops,
        }


def stack_outputs(frame: NamedWeights, mean: AnyArray, queries: AnyArray) -> AnyArray:
    """Return a stack's outputs, from its readout and the queries' last tokens h.

    A stack that predicts a variance gives exp(4 b + w·h) (1 + |U h|²). The exact
    variance of linear regression is quadratic in the query, and a stack of linear
    blocks could not form that without U.
    """
    if "variance" not in frame:
        return mean
    xp = queries.__array_namespace__()
    linear = queries @ frame["variance"] + _VARIANCE_SPEED * frame["variance.bias"]
    quadratic = xp.square(queries @ frame["variance.quadratic"].T).sum(-1)
    return paired(mean, linear + xp.log1p(quadratic))


# Names


def is_user_defined(block: Block) -> bool:
    """Say whether the block is of a class that the user wrote."""
    return type(block) not in _BLOCK_NAMES


def _block_label(block: Block) -> str:
    if is_user_defined(block):
        return label_of(block)
    return spelled_call(block, type(block)())


def _block_name(block: Block) -> str:
    """Return the name of the block's kind, without its heads or hidden units."""
    if is_user_defined(block):
        return label_of(block)
    if isinstance(block, SoftmaxAttention) and not block.attend_self:
        return "softmax-noself"
    return _BLOCK_NAMES[type(block)]


def _layer_names(blocks: Sequence[Block], known: Mapping[str, NamedModel]) -> list[str]:
    """Return the names of the blocks, with one for each pair that is a named layer."""
    named_layers = {
        tuple(map(_block_name, model.blocks)): name
        for name, model in known.items()
        if isinstance(model, NamedLayer)
    }
    names: list[str] = []
    for block in blocks:
        name = _block_name(block)
        if names and (names[-1], name) in named_layers:
            name = named_layers[names.pop(), name]
        is_built_in = not is_user_defined(block)
        if is_built_in and isinstance(block, _TokenWise) and block.hidden:
            name += f"({block.hidden})"
        names.append(name)
    return names


def shortest_pattern(names: list[str]) -> tuple[str, int]:
    """Return the shortest run of names that repeats to give all, and its repeats.

    >>> shortest_pattern(["gpt", "delta", "gpt", "delta"])
    ('gpt+delta', 2)
    """
    for period in range(1, len(names)):
        repeats = len(names) // period
        if names[:period] * repeats == names:
            return "+".join(names[:period]), repeats
    return "+".join(names), 1


# The stored form


def _stored_block(block: Block) -> dict[str, Any]:
    if not is_user_defined(block):
        return {"kind": _BLOCK_NAMES[type(block)], **vars(block)}
    return {
        "kind": "own",
        "class": type(block).__name__,
        "fields": _plain_fields(block),
        "label": label_of(block),
    }


def _plain_fields(block: Block) -> dict[str, Any] | None:
    """Return the arguments that make a user's block again, if JSON can hold them."""
    if not dataclasses.is_dataclass(block):
        return None
    names = [field.name for field in dataclasses.fields(block) if field.init]
    fields = {name: getattr(block, name) for name in names}
    return fields if all(map(_is_plain, fields.values())) else None


def _is_plain(value: object) -> bool:
    if type(value) is float:
        return math.isfinite(value)
    return type(value) in (bool, int, str, type(None))


def restored_stack(stored: Stored, own: object) -> Stack:
    """Make a stack again from its stored fields.

    `own` is the stack that was trained, or the class of each of the user's blocks.
    """
    given: Sequence[object] = [own]
    if isinstance(own, Stack):
        given = own.blocks
    elif isinstance(own, list | tuple):
        given = own
    blocks = []
    for place, block in enumerate(stored["blocks"]):
        # Two blocks may share a label, so the one in the same place is tried first.
        candidates = [*given[place : place + 1], *given]
        blocks.append(_restored_block(block, candidates))
    return Stack(
        *blocks,
        width=stored["width"],
        layer_norm=stored["layer_norm"],
        positions=stored["positions"] is not None,
        loops=stored["loops"],
    )


def _restored_block(stored: Stored, given: Sequence[object]) -> Block:
    """Make a built-in block again, or find the user's among the `given` objects."""
    fields = dict(stored)
    kind = checks.choice("block", fields.pop("kind"), [*_BLOCKS, "own"])
    if kind != "own":
        return _BLOCKS[kind](**fields)

    for block in given:
        if isinstance(block, Block):
            label = label_of(block)
            if stored["label"] in (label, without_digests(label)):
                return block
    for block_class in given:
        if not isinstance(block_class, type) or not issubclass(block_class, Block):
            continue
        if block_class.__name__ == stored["class"]:
            return _made_from_fields(block_class, stored)
    raise MissingCode(stored["label"])


def _made_from_fields(block_class: type[Block], stored: Stored) -> Block:
    if stored["fields"] is None:
        raise MissingCode(stored["label"], "whose class alone does not make it")
    return call_users_code(
        stored["label"],
        lambda: block_class(**stored["fields"]),
        remedy="give the class as it was trained",
    )
