"""This module defines the causal networks, which learn from a query at every position.

They have GPT-2's frame around any blocks. docs/networks.md gives their formulas and
their start, under "Causal models".
"""

import math
from collections.abc import Mapping
from functools import cached_property
from typing import TYPE_CHECKING, Any, ClassVar, Self

import numpy as np

from iclab._experiment.probing import Behaviour, probe_block
from iclab._support import checks
from iclab._support.errors import InputError
from iclab._support.fingerprints import fingerprint
from iclab._support.labels import label_of
from iclab._support.memory import require_memory
from iclab._training.architectures.base import (
    FLOAT_BYTES,
    DensePass,
    NamedModel,
    NamedWeights,
    OptionValues,
    Shapes,
    Stored,
    joined,
)
from iclab._training.architectures.papers import PapersArchitecture
from iclab._training.architectures.stacks import (
    NamedLayer,
    StackArchitecture,
    is_user_defined,
    restored_stack,
)
from iclab._training.own import joint_behaviour, starting_weights, try_block
from iclab.models import (
    MLP,
    Block,
    CausalAttention,
    Delta,
    FeedForward,
    Gated,
    Mesa,
    Stack,
    _TokenWise,
)

if TYPE_CHECKING:
    from jax import Array

    from iclab._training.architectures.causal.forward import CausalNetwork

_USUAL_WIDTH = 64  # This is the width of Garg et al.'s smallest model.
_MESA_SPARE_CHANNELS = 4  # Mesa stays narrow, since it costs the cube of the width.

# These starting scales were tuned for `gpt` at d = 5.
_EMBEDDING_SCALE = 0.5
_POSITION_SCALE = 0.1

# A block with a state looks at about so many values for each token and head, however
# long the context is.
_STATE_REACH = 64


def _layer(mixer: Block, layers: int) -> NamedLayer:
    return NamedLayer(
        blocks=(mixer, FeedForward()),
        width=f"max({_USUAL_WIDTH}, d + 1)",
        shape={"layers": layers, "heads": 2},
    )


class CausalArchitecture(StackArchitecture):
    """This is a stack with any block that the papers' networks lack.

    Args:
        final_norm: Whether a layer norm comes before the readout. That limits the
            precision, so no option asks for it, but a stored model may have one.
    """

    kind = "causal"
    named_models: ClassVar[Mapping[str, NamedModel]] = {
        "gpt": _layer(CausalAttention(), layers=3),
        "gated": _layer(Gated(), layers=2),
        "delta": _layer(Delta(), layers=2),
        "mesa": NamedLayer(blocks=(Mesa(),), width=f"d + {_MESA_SPARE_CHANNELS}"),
    }
    defaults: ClassVar[OptionValues] = {
        "steps": 2000,
        "seeds": 1,
        "optimizer": "muon",
        "schedule": "linear",
    }
    muon_rate = 0.02
    causal = True
    prefers_fresh_data = True

    def __init__(
        self, dim: int, source: Stack, length: int = 1, final_norm: bool = False
    ) -> None:
        super().__init__(dim, source, length)
        self._final_norm = final_norm
        if source.positions:
            self.longest = length
        own_blocks = [block for block in source.blocks if is_user_defined(block)]
        if own_blocks:
            self.code = fingerprint([fingerprint(block) for block in own_blocks])

    def default_width(self) -> int:
        if self.source._is_only_mesa:
            return self.dim + _MESA_SPARE_CHANNELS
        return max(self.dim + 1, _USUAL_WIDTH)

    @classmethod
    def accepts(cls, source: object) -> bool:
        return isinstance(source, Stack) and source.causal

    @classmethod
    def known_layers(cls) -> Mapping[str, NamedModel]:
        return {**PapersArchitecture.named_models, **cls.named_models}

    def stored_fields(self) -> dict[str, Any]:
        return super().stored_fields() | {"final_norm": self._final_norm}

    @classmethod
    def restore(cls, stored: Stored, dim: int, length: int, own: object) -> Self:
        if stored["positions"] is not None:
            length = checks.integer("positions", stored["positions"])
        final_norm = checks.switch("final_norm", stored["final_norm"])
        return cls(dim, restored_stack(stored, own), length, final_norm)

    # Weights

    @cached_property
    def shapes(self) -> Shapes:  # type: ignore[override]
        """The shapes come from drawing a start, which is put off until it is needed."""
        self._require_room_to_draw()
        start = self._start(np.random.default_rng(0))
        return {name: array.shape for name, array in start.items()}

    def _require_room_to_draw(self) -> None:
        """Refuse a model whose start, about four matrices a block, would not fit."""
        width = self.width
        values = width * self.length if self.stack.positions else 0
        for block in self.stack.blocks:
            columns = block._units(width) if isinstance(block, _TokenWise) else width
            values += 4 * width * columns
        require_memory(
            2 * FLOAT_BYTES * values, "the model", "lower --width or --layers"
        )

    def initial_weights(self, rng: np.random.Generator) -> np.ndarray:
        return joined(self._start(rng).values())

    def _start(self, rng: np.random.Generator) -> dict[str, np.ndarray]:
        """Return the starting weights by name, in their stored order."""
        width = self.width
        channels = self.dim + 1
        embedding_scale = _EMBEDDING_SCALE / math.sqrt(channels)
        start = {"embedding": embedding_scale * rng.standard_normal((width, channels))}
        # One vector marks the context's tokens, and another the queries.
        start["kinds"] = _POSITION_SCALE * rng.standard_normal((2, width))
        if self.longest is not None:
            positions = rng.standard_normal((self.longest + 1, width))
            start["positions"] = _POSITION_SCALE * positions
        for index, block in enumerate(self.stack.blocks):
            for name, array in self._block_start(block, rng).items():
                start[f"{index}.{name}"] = array
        if self._final_norm:
            start |= self._norm_start()
        start["readout"] = np.zeros(width)
        start["readout.bias"] = np.zeros(1)
        return start | self.output_start()

    def _norm_start(self) -> dict[str, np.ndarray]:
        if not self.stack.layer_norm:
            return {}
        return {"norm.gain": np.ones(self.width), "norm.bias": np.zeros(self.width)}

    def _block_start(
        self, block: Block, rng: np.random.Generator
    ) -> dict[str, np.ndarray]:
        """Return the start of a block's norm, and then of the block itself."""
        norm = self._norm_start()
        own = starting_weights(block, self.width, rng)
        clashes = own.keys() & norm.keys()
        if clashes:
            raise InputError(
                f"{label_of(block)} names a weight {min(clashes)!r}, as the stack "
                "does: rename it"
            )
        return norm | own

    # Forward passes

    def network(self, named: NamedWeights) -> "CausalNetwork":
        from iclab._training.architectures.causal.forward import CausalNetwork

        frame, by_block = self.unrolled_weights(named)
        return CausalNetwork(self.unrolled, frame, by_block)

    def dense_pass(
        self, named: NamedWeights, context: "Array", queries: "Array"
    ) -> DensePass:
        return self.network(named).dense_pass(context, queries)

    def answer_queries(
        self, named: NamedWeights, context: "Array", seen: "Array", queries: "Array"
    ) -> "Array":
        return self.network(named).answer_queries(context, seen, queries)

    def working_bytes(self, length: int) -> int:
        tokens = 2 * length + 1
        values = sum(self._values_a_token(block, length) for block in self.stack.blocks)
        return FLOAT_BYTES * tokens * values * self.loops

    def _values_a_token(self, block: Block, length: int) -> int:
        """Count the values that a block keeps for each token, for the backward pass."""
        width = self.width
        if type(block) in (MLP, FeedForward):
            assert isinstance(block, _TokenWise)
            units = 4 * width if block.hidden is None else block.hidden
            return 4 * width + 3 * units
        heads = getattr(block, "heads", 1)
        reach = _STATE_REACH if isinstance(block, Gated) else 2 * length
        values = 12 * width + 3 * heads * reach
        if isinstance(block, Mesa):
            values += width**2 // heads
        return values

    # The user's blocks

    def _distinct_own_blocks(self) -> list[Block]:
        distinct: list[Block] = []
        for block in filter(is_user_defined, self.stack.blocks):
            if block not in distinct:
                distinct.append(block)
        return distinct

    def try_own_code(self) -> None:
        for block in self._distinct_own_blocks():
            try_block(block, self.width, self.length)

    def probe(self) -> Behaviour:
        blocks = self._distinct_own_blocks()
        parts = [probe_block(block, self.width, self.length) for block in blocks]
        return joint_behaviour(parts)
