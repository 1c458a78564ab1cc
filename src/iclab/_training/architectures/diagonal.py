"""This module defines the diagonal model: linear attention with four numbers a layer.

A token is h = (√d x, y), and G is the mean of h hᵀ over the context. A layer turns each
token into A h, with A = I − Ω ∘ G, and so turns G into A G Aᵀ. No token needs to be
formed. docs/networks.md describes it, under "The diagonal model".
"""

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, ClassVar, Self

import numpy as np

from iclab._support import checks
from iclab._support.errors import InputError
from iclab._support.wording import counted
from iclab._training.architectures.base import (
    FLOAT_BYTES,
    CpuTuning,
    DensePass,
    LayeredArchitecture,
    NamedModel,
    NamedWeights,
    Network,
    OptionValues,
    PositionalArchitecture,
    Stored,
    joined,
    spelled_call,
)
from iclab._training.outputs import PROBABILITY, paired
from iclab.models import Diagonal

if TYPE_CHECKING:
    from jax import Array

# These are the starting weights, times the largest eigenvalue that G has for white
# tokens. The layers then begin as a cautious GD++.
_START = {"x_to_x": 0.12, "y_to_x": 0.0, "x_to_y": 0.44, "y_to_y": 0.0}

# Each layer cubes the size of tokens that have begun to grow, so one prompt in a
# million could make up the whole error. A layer therefore passes over a prompt if it
# would take the trace of G past this multiple of its start. A lower limit would bind on
# sound prompts too.
_MOST_GROWTH = 10

# The logarithms of the output's weights move this many times as fast as those weights.
# The layers' weights are small, and so is the learning rate that suits them.
_OUTPUT_SPEED = 4
# Each of the six terms of the variance starts with this factor, so their sum is near 1.
_VARIANCE_START = 0.2

_MATRICES_A_LAYER = 4  # The backward pass keeps about so many matrices like G.

# Every diagonal model has these shape options.
_FIXED_SHAPE = {"heads": 1, "width": None, "layer_norm": False, "positions": False}


@dataclass(frozen=True, kw_only=True)
class _NamedDiagonal(NamedModel):
    """This is the model that the name "diagonal" stands for."""

    def describe(self, shape: OptionValues) -> Diagonal:
        options = dict(shape)
        for name, fixed in _FIXED_SHAPE.items():
            if options.pop(name, fixed) != fixed:
                raise InputError(
                    "a diagonal layer is four numbers, and has no other shape: "
                    f"leave out {checks.flag(name)}"
                )
        return Diagonal(**options)


class DiagonalArchitecture(LayeredArchitecture, PositionalArchitecture):
    """This is the network that a `Diagonal` describes.

    Each of its four weights is a vector along the layers.
    """

    kind = "diagonal"
    named_models: ClassVar[Mapping[str, NamedModel]] = {
        "diagonal": _NamedDiagonal(width="d + 1")
    }
    defaults: ClassVar[OptionValues] = {
        "steps": 4000,
        "batch_size": 128,
        "learning_rate": 0.01,
        "seeds": 1,
        "schedule": "cosine",
    }
    cpu_tuning = CpuTuning(group_bytes=2 * 2**20, least_group=4, narrow=True)
    prefers_fresh_data = True
    reads_any_dim = True
    shares_context = True
    reads_gram = True
    # Rare prompts have long gradients. One of them would fill Adam's second moment, and
    # stall the next thousand steps.
    longest_gradient = 0.1

    def __init__(self, dim: int, source: Diagonal, length: int = 1) -> None:
        super().__init__(dim, source, length)
        self.loops = source.loops
        self.heads = [2] * source.layers  # One map moves x, and another moves y.
        self.shapes = dict.fromkeys(_START, (source.layers,))

    @classmethod
    def accepts(cls, source: object) -> bool:
        return isinstance(source, Diagonal)

    @classmethod
    def label(cls, source: Diagonal) -> str:
        return spelled_call(source, Diagonal())

    def settings(self) -> dict[str, Any]:
        return {"model": "diagonal", **_FIXED_SHAPE, **vars(self.source)}

    def in_words(self) -> str:
        depth = counted(self.source.layers, "layer")
        return ", ".join(["diagonal", depth, *self.loops_in_words()])

    def stored_fields(self) -> dict[str, Any]:
        return {"diagonal": dict(vars(self.source))}

    @classmethod
    def restore(cls, stored: Stored, dim: int, length: int, own: object) -> Self:
        return cls(dim, Diagonal(**stored["diagonal"]), length)

    def initial_weights(self, rng: np.random.Generator) -> np.ndarray:
        edge = (1 + math.sqrt(self.dim / self.length)) ** 2  # Marchenko and Pastur's.
        layers = self.source.layers
        of_layers = [np.full(layers, value / edge) for value in _START.values()]
        return joined([*of_layers, *self.output_start().values()])

    def output_start(self) -> dict[str, np.ndarray]:
        if self.output.has_variance:
            start = math.log(_VARIANCE_START) / _OUTPUT_SPEED
            return {"variance": np.full(6, start)}
        if self.output == PROBABILITY:
            # The layers fit labels of ±1, and log-odds may be far larger.
            return {"gain": np.zeros(1)}
        return {}

    def working_bytes(self, length: int) -> int:
        matrices = _MATRICES_A_LAYER * self.source.layers * self.loops
        return FLOAT_BYTES * matrices * (self.dim + 1) ** 2

    # Forward passes

    def network(self, named: NamedWeights) -> Network:
        from jax.tree_util import Partial

        return Partial(_predict, self._omegas(named), self._output_factors(named))

    def answer_queries(
        self, named: NamedWeights, context: "Array", seen: "Array", queries: "Array"
    ) -> "Array":
        return self.network(named)(context[None], queries[None])[0]

    def every_position(
        self, named: NamedWeights, context: "Array", queries: "Array"
    ) -> "Array":
        import jax
        import jax.numpy as jnp

        network = self.network(named)
        length = context.shape[-1]

        def at_position(seen: "Array") -> "Array":
            known = jnp.where(jnp.arange(length) < seen, context, 0)
            gram = known @ known.mT / jnp.maximum(1, seen)
            return network(gram, queries[:, seen, None])[:, 0]

        return jax.lax.map(at_position, jnp.arange(length + 1)).swapaxes(0, 1)

    def dense_pass(
        self, named: NamedWeights, context: "Array", queries: "Array"
    ) -> DensePass:
        import jax.numpy as jnp

        length = context.shape[-1]
        tokens = jnp.concatenate([context.mT, queries], axis=1) * _stretch(self.dim)
        is_context = jnp.arange(tokens.shape[1]) < length
        gram = tokens[:, :length].mT @ tokens[:, :length] / length
        factors = self._output_factors(named)
        readouts = []
        maps = {}
        for index, layer in enumerate(_layers(self._omegas(named), gram)):
            # The first row of Ω gives the scores that move x, and the last, y.
            rows = layer.omega[:, [0, -1]]
            scores = jnp.einsum("nic,nhc,njc->nhij", tokens, rows, tokens)
            maps[index] = jnp.where(is_context, -scores / length, 0)
            tokens = tokens @ layer.step.mT
            moved = tokens[:, length:]
            readouts.append(_outputs(factors, moved, gram, layer.gram))
        return DensePass(jnp.stack(readouts, axis=1), maps)

    def _output_factors(self, named: NamedWeights) -> NamedWeights:
        """Return the positive factors that the output's weights stand for."""
        import jax.numpy as jnp

        names = self.output_start()
        return {name: jnp.exp(_OUTPUT_SPEED * named[name]) for name in names}

    def _omegas(self, named: NamedWeights) -> "Array":
        """Return the Ω of each layer of each loop, as [layer, d + 1, d + 1]."""
        import jax.numpy as jnp

        is_label = np.arange(self.dim + 1) == self.dim

        def row(from_x: "Array", from_y: "Array") -> "Array":
            return jnp.where(is_label, from_y[:, None, None], from_x[:, None, None])

        to_x = row(named["x_to_x"], named["y_to_x"])
        to_y = row(named["x_to_y"], named["y_to_y"])
        omegas = jnp.where(is_label[:, None], to_y, to_x)
        return jnp.tile(omegas, (self.loops, 1, 1))


@dataclass(frozen=True)
class _DiagonalLayer:
    """This is what one layer does to n prompts. Its arrays are [n, d + 1, d + 1].

    Attributes:
        omega: The layer's Ω, or 0 for a prompt that it passes over.
        step: The matrix A, which multiplies each token.
        gram: The matrix G after the layer.
    """

    omega: "Array"
    step: "Array"
    gram: "Array"


def _stretch(dim: int) -> np.ndarray:
    """Return the factors that turn a token (x, y) into (√d x, y)."""
    return np.append(np.full(dim, math.sqrt(dim)), 1)


def _layers(omegas: "Array", gram: "Array") -> Iterator[_DiagonalLayer]:
    """Yield the layers in turn, for prompts that start with these Gram matrices."""
    import jax.numpy as jnp

    identity = jnp.eye(gram.shape[-1], dtype=gram.dtype)
    ceiling = _MOST_GROWTH * jnp.linalg.trace(gram)
    for omega in omegas:
        step = identity - omega * gram
        moved = step @ gram @ step.mT
        acts = (jnp.linalg.trace(moved) <= ceiling)[:, None, None]
        gram = jnp.where(acts, moved, gram)
        yield _DiagonalLayer(
            omega=jnp.where(acts, omega, 0),
            step=jnp.where(acts, step, identity),
            gram=gram,
        )


def _outputs(
    factors: NamedWeights, queries: "Array", first_gram: "Array", last_gram: "Array"
) -> "Array":
    """Return the outputs, from the `queries[n, m, d + 1]` as the layers leave them.

    A variance has the form a + b s, where s is the mean square of the query's remaining
    features. Each of a and b is a sum of three positive terms: a constant, and
    multiples of the context's mean squared label before the layers and after them.
    """
    import jax.numpy as jnp

    mean = -queries[..., -1]
    if "variance" not in factors:
        return mean * factors.get("gain", 1)
    before = first_gram[:, -1, -1]
    after = jnp.maximum(0, last_gram[:, -1, -1])  # Rounding may take it below 0.
    sizes = jnp.stack([jnp.ones_like(before), before, after], axis=1)
    constant, slope = factors["variance"].reshape(2, 3) @ sizes.T
    remaining = jnp.square(queries[..., :-1]).mean(axis=2)
    return paired(mean, jnp.log(constant[:, None] + slope[:, None] * remaining))


def _predict(
    omegas: "Array", factors: NamedWeights, gram: "Array", queries: "Array"
) -> "Array":
    """Predict `queries[n, m, d + 1]`, from the Gram matrices of the tokens (x, y).

    The prediction is linear in the query. Its coefficients are minus the last row of
    the product of the layers' matrices, and all queries of a prompt share them. A
    variance needs the whole product.
    """
    stretch = _stretch(gram.shape[-1] - 1)
    gram = gram * np.outer(stretch, stretch)
    *earlier, last = _layers(omegas, gram)
    if "variance" in factors:
        product = last.step
        for layer in reversed(earlier):
            product = product @ layer.step
        return _outputs(factors, (queries * stretch) @ product.mT, gram, last.gram)

    row = last.step[:, -1]
    for layer in reversed(earlier):
        row = (row[:, :, None] * layer.step).sum(axis=1)
    coefficients = -row * stretch * factors.get("gain", 1)
    return (queries * coefficients[:, None]).sum(axis=2)
