"""Blocks from which to compose a network for `iclab.train`. They are descriptions, and hold no weights.

A token is h = (x, y), with a query's label set to 0, and each block adds a residual branch to it. A block's
`heads` share the rows of its Q, K and V as evenly as they can, so they change no size.

One layer of a named model is:

- "linear": `LinearAttention()`
- "softmax": `SoftmaxAttention()`
- "softmax-noself": `SoftmaxAttention(attend_self=False)`
- "softmax-mlp": `SoftmaxAttention(), MLP()`
- "gpt": `CausalAttention(), FeedForward()`
- "gated": `Gated(), FeedForward()`
- "delta": `Delta(), FeedForward()`
- "mesa": `Mesa()`

The model "table" is no stack, but a `Table`.

>>> Stack(LinearAttention(), SoftmaxAttention(heads=2), MLP(), width=40, layer_norm=True).layers
2
"""

import abc
import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from iclab._support import checks
from iclab._support.errors import InputError

__all__ = [
    "MLP",
    "Block",
    "CausalAttention",
    "Delta",
    "FeedForward",
    "Gated",
    "LinearAttention",
    "Mesa",
    "SoftmaxAttention",
    "Stack",
    "Table",
]

_MAX_BLOCKS = 128
_MAX_WIDTH = 8192
# The starting scale of a matrix that reads the tokens, and of one that adds to them. Small ones learn sooner.
_INNER, _OUTER = 0.3, 0.1

_Weights = Mapping[str, Any]


class Block(abc.ABC):
    """A residual branch. Subclass it as a frozen dataclass, and put an instance in a `Stack`."""

    _gates: ClassVar[
        tuple[str, ...]
    ] = ()  # its matrices that do not act between hidden channels

    @abc.abstractmethod
    def weights(self, width: int, rng: np.random.Generator) -> dict[str, np.ndarray]:
        """The starting weights by name, for tokens with `width` channels."""

    @abc.abstractmethod
    def branch(self, weights: _Weights, tokens: Any, visible: Any) -> Any:
        """What each of one prompt's `tokens[T, width]` gains, computed with `jax.numpy`.

        Token i may depend on token j only where `visible[i, j]`. The context comes first, in order,
        and then the queries. Each token sees itself and the context tokens before it.
        """


def _matrix(
    rng: np.random.Generator, rows: int, columns: int, scale: float
) -> np.ndarray:
    return scale / math.sqrt(columns) * rng.standard_normal((rows, columns))


def _gelu(values: Any) -> Any:
    tanh = values.__array_namespace__().tanh
    return (
        values
        / 2
        * (1 + tanh(math.sqrt(2 / math.pi) * (values + 0.044715 * values**3)))
    )


def _sigmoid(values: Any) -> Any:
    xp = values.__array_namespace__()
    return xp.exp(-xp.logaddexp(0, -values))


def _softmax(scores: Any, visible: Any) -> Any:
    xp = scores.__array_namespace__()
    scores = xp.where(visible, scores, -xp.inf)
    odds = xp.exp(scores - scores.max(-1, keepdims=True))
    return odds / odds.sum(-1, keepdims=True)


def _unit(rows: Any) -> Any:
    return rows * ((rows * rows).sum(-1, keepdims=True) + 1e-6) ** -0.5


def _visibility(length: int, queries: int) -> np.ndarray:
    """Whether token i sees token j. The queries follow the context, and belong to its last positions."""
    visible = np.eye(length + queries, dtype=bool)
    visible[:length, :length] = np.tri(length)
    visible[length:, :length] = np.tri(queries, length, length - queries)
    return visible


def _in_use(width: int, heads: int) -> np.ndarray:
    """[heads, size of the largest]: which places hold a channel. The first heads take what is left over."""
    sizes = width // heads + (np.arange(heads) < width % heads)
    return np.arange(sizes[0]) < sizes[:, None]


def _split_heads(array: Any, heads: int, axis: int) -> Any:
    """An axis of channels becomes two, [heads, size]. A head with a channel fewer is padded with zeros."""
    before, (width, *after) = array.shape[:axis], array.shape[axis:]
    if width % heads:
        used = _in_use(width, heads).ravel()
        array = array.take(used.cumsum() - 1, axis) * used.reshape(
            -1, *[1] * len(after)
        )
    return array.reshape(*before, heads, -(-width // heads), *after)


def _join_heads(array: Any, width: int, axis: int) -> Any:
    """The inverse of `_split_heads`."""
    before, (heads, size, *after) = array.shape[:axis], array.shape[axis:]
    array = array.reshape(*before, heads * size, *after)
    return (
        array.take(np.flatnonzero(_in_use(width, heads)), axis)
        if width % heads
        else array
    )


@dataclass(frozen=True, kw_only=True)
class _Mixer(Block):
    """In each head, token i gains Σ_j A_ij v_j. These definitions are dense; training has faster equals."""

    heads: int = 1

    def __post_init__(self) -> None:
        object.__setattr__(
            self, "heads", checks.integer("heads", self.heads, high=_MAX_WIDTH)
        )

    @abc.abstractmethod
    def _maps(self, weights: _Weights, tokens: Any, visible: Any) -> Any:
        """A[heads, T, T]."""

    def _by_head(self, weights: _Weights, name: str, tokens: Any) -> Any:
        rows = tokens @ weights[name].T + weights.get(f"{name}.bias", 0)
        return _split_heads(rows, self.heads, 1).swapaxes(0, 1)

    def branch(self, weights: _Weights, tokens: Any, visible: Any) -> Any:
        """See `Block.branch`."""
        mixed = self._maps(weights, tokens, visible) @ self._by_head(
            weights, "V", tokens
        )
        mixed = _join_heads(mixed.swapaxes(0, 1), tokens.shape[1], 1)
        return (
            mixed @ weights["O"].T + weights.get("O.bias", 0)
            if "O" in weights
            else mixed
        )


@dataclass(frozen=True, kw_only=True)
class LinearAttention(_Mixer):
    """Token i gains Σ_j (Qh_i·Kh_j) Vh_j/ℓ, over all context tokens j.

    In a causal stack, the mean is over the tokens that i sees.
    """

    def weights(self, width: int, rng: np.random.Generator) -> dict[str, np.ndarray]:
        """The start in a causal stack."""
        return {
            name: _matrix(rng, width, width, _OUTER if name == "V" else _INNER)
            for name in "QKV"
        }

    def _maps(self, weights: _Weights, tokens: Any, visible: Any) -> Any:
        scores = (
            self._by_head(weights, "Q", tokens) @ self._by_head(weights, "K", tokens).mT
        )
        return scores * visible / visible.sum(-1, keepdims=True).clip(1)


@dataclass(frozen=True, kw_only=True)
class SoftmaxAttention(_Mixer):
    """Token i gains O Σ_(j ≤ i) softmax_j(q_i·k_j/√s) v_j, with (q, k, v) = (Q, K, V) h/√width.

    Here s = width/heads. Without `attend_self` the sum is over j < i: a query gives no weight to its own
    label of 0, and the first token gains nothing.
    """

    attend_self: bool = True

    def __post_init__(self) -> None:
        super().__post_init__()
        object.__setattr__(
            self, "attend_self", checks.switch("attend_self", self.attend_self)
        )

    def weights(self, width: int, rng: np.random.Generator) -> dict[str, np.ndarray]:
        """The start in a causal stack."""
        inner = {
            name: _matrix(rng, width, width, _INNER * math.sqrt(width))
            for name in "QKV"
        }
        return inner | {"O": _matrix(rng, width, width, _OUTER)}

    def _by_head(self, weights: _Weights, name: str, tokens: Any) -> Any:
        return super()._by_head(weights, name, tokens) / math.sqrt(tokens.shape[1])

    def _maps(self, weights: _Weights, tokens: Any, visible: Any) -> Any:
        queries, keys = (self._by_head(weights, name, tokens) for name in "QK")
        scores = queries @ keys.mT / math.sqrt(tokens.shape[1] / self.heads)
        if self.attend_self:
            return _softmax(scores, visible)
        earlier = tokens.__array_namespace__().tril(visible, -1)
        return _softmax(scores, earlier | ~earlier.any(-1, keepdims=True)) * earlier


@dataclass(frozen=True, kw_only=True)
class CausalAttention(_Mixer):
    """GPT-2's attention: token i gains O Σ_(j ≤ i) softmax_j(q_i·k_j/√s) v_j, with (q, k, v) = (Q, K, V) h.

    Q, V and O add a bias; one on K would cancel. Here s = width/heads.
    """

    heads: int = 2

    def weights(self, width: int, rng: np.random.Generator) -> dict[str, np.ndarray]:
        """Q, K, V, O and the biases. O starts at 0."""
        matrices = {
            name: _matrix(rng, width, width, 0 if name == "O" else _INNER)
            for name in "QKVO"
        }
        return matrices | {f"{name}.bias": np.zeros(width) for name in "QVO"}

    def _maps(self, weights: _Weights, tokens: Any, visible: Any) -> Any:
        queries, keys = (self._by_head(weights, name, tokens) for name in "QK")
        return _softmax(
            queries @ keys.mT / math.sqrt(tokens.shape[1] / self.heads), visible
        )


@dataclass(frozen=True, kw_only=True)
class Gated(_Mixer):
    """Gated linear attention, in time linear in ℓ. Each head has a matrix state, which starts at 0.

    A token gains O S q, and then sets S ← g S + v kᵀ, where (q, k, v) = (Q, K, V) h, k is scaled to
    length 1, and g = sigmoid(G h + bias).
    """

    heads: int = 2
    _gates = ("G", "B")

    def weights(self, width: int, rng: np.random.Generator) -> dict[str, np.ndarray]:
        """Q, K, V, O and the gate, which starts at about 0.95."""
        matrices = {
            name: _matrix(rng, width, width, _OUTER if name == "O" else _INNER)
            for name in "QKVO"
        }
        return matrices | {
            "G": np.zeros((self.heads, width)),
            "G.bias": np.full(self.heads, 3.0),
        }

    def _reach(self, weights: _Weights, tokens: Any, visible: Any) -> tuple[Any, Any]:
        """The product of the gates between j and i, where j comes before i; and each token's own gate."""
        xp = tokens.__array_namespace__()
        earlier = xp.tril(visible, -1)
        logs = -xp.logaddexp(0, -self._by_head(weights, "G", tokens))
        before = earlier.astype(logs.dtype) @ logs
        return xp.exp(xp.where(earlier, before - (before + logs).mT, -xp.inf)), xp.exp(
            logs
        )

    def _maps(self, weights: _Weights, tokens: Any, visible: Any) -> Any:
        queries, keys = (self._by_head(weights, name, tokens) for name in "QK")
        return queries @ _unit(keys).mT * self._reach(weights, tokens, visible)[0]


@dataclass(frozen=True, kw_only=True)
class Delta(Gated):
    """The gated delta rule: as `Gated`, but S ← g S (I − β k kᵀ) + β v kᵀ, with β = sigmoid(B h + bias)."""

    def weights(self, width: int, rng: np.random.Generator) -> dict[str, np.ndarray]:
        """Those of `Gated`, and β, which starts at 1/2."""
        writing = {"B": np.zeros((self.heads, width)), "B.bias": np.zeros(self.heads)}
        return super().weights(width, rng) | writing

    def _maps(self, weights: _Weights, tokens: Any, visible: Any) -> Any:
        xp, keys = (
            tokens.__array_namespace__(),
            _unit(self._by_head(weights, "K", tokens)),
        )
        reach, gates = self._reach(weights, tokens, visible)
        betas, identity = (
            _sigmoid(self._by_head(weights, "B", tokens)),
            xp.eye(len(tokens)),
        )
        written = xp.linalg.solve(
            identity + betas * gates * reach * (keys @ keys.mT), betas * identity
        )
        return super()._maps(weights, tokens, visible) @ written


@dataclass(frozen=True, kw_only=True)
class Mesa(Gated):
    """Ridge regression of the values on the keys (von Oswald et al. 2025), in time linear in ℓ.

    A token gains O S (H + Λ)⁻¹ q, and then sets H ← g H + β k kᵀ and S ← g S + β v kᵀ. The gates are those of
    `Delta`, k keeps its length, and Λ is a trained diagonal. A head needs d channels for a linear task.
    """

    heads: int = 1

    def weights(self, width: int, rng: np.random.Generator) -> dict[str, np.ndarray]:
        """Those of `Delta`, with Q equal to K and a gate of 0.993; and log Λ."""
        start = Delta(heads=self.heads).weights(width, rng)
        keys = np.linalg.qr(start["K"])[0]
        return start | {
            "Q": keys,
            "K": keys,
            "G.bias": np.full(self.heads, 5.0),
            "ridge": np.zeros(width),
        }

    def _ridges(self, weights: _Weights) -> Any:
        """Λ[heads, size]. It falls four times as fast as its weight, and stops short of float32's reach."""
        return (
            _split_heads(
                weights["ridge"].__array_namespace__().exp(4 * weights["ridge"]),
                self.heads,
                0,
            )
            + 1e-3
        )

    def _maps(self, weights: _Weights, tokens: Any, visible: Any) -> Any:
        xp = tokens.__array_namespace__()
        queries, keys = (self._by_head(weights, name, tokens) for name in "QK")
        betas = _sigmoid(self._by_head(weights, "B", tokens))
        shares = self._reach(weights, tokens, visible)[0] * betas.mT
        grams = xp.einsum("hij,hjs,hjt->hist", shares, keys, keys)
        ridges = self._ridges(weights)[:, None, None] * xp.eye(keys.shape[-1])
        return (
            xp.linalg.solve(grams + ridges, queries[..., None])[..., 0]
            @ keys.mT
            * shares
        )


@dataclass(frozen=True, kw_only=True)
class _TokenWise(Block):
    hidden: int | None = None

    def __post_init__(self) -> None:
        if self.hidden is not None:
            object.__setattr__(
                self,
                "hidden",
                checks.integer("hidden", self.hidden, high=4 * _MAX_WIDTH),
            )


@dataclass(frozen=True, kw_only=True)
class MLP(_TokenWise):
    """Each token gains W2 gelu(W1 h)/√width, with `hidden` units: by default as many as the width."""

    def weights(self, width: int, rng: np.random.Generator) -> dict[str, np.ndarray]:
        """The start in a causal stack."""
        hidden, outer = self.hidden or width, _OUTER * math.sqrt(width)
        return {
            "W1": _matrix(rng, hidden, width, _INNER),
            "W2": _matrix(rng, width, hidden, outer),
        }

    def branch(self, weights: _Weights, tokens: Any, visible: Any) -> Any:
        """See `Block.branch`."""
        return (
            _gelu(tokens @ weights["W1"].T)
            @ weights["W2"].T
            / math.sqrt(tokens.shape[1])
        )


@dataclass(frozen=True, kw_only=True)
class FeedForward(_TokenWise):
    """GPT-2's: each token gains W2 gelu(W1 h), with biases. By default `hidden` is four times the width."""

    def weights(self, width: int, rng: np.random.Generator) -> dict[str, np.ndarray]:
        """W1, W2 and the biases. W2 starts at 0."""
        hidden = self.hidden or 4 * width
        matrices = {
            "W1": _matrix(rng, hidden, width, _INNER),
            "W2": np.zeros((width, hidden)),
        }
        return matrices | {"W1.bias": np.zeros(hidden), "W2.bias": np.zeros(width)}

    def branch(self, weights: _Weights, tokens: Any, visible: Any) -> Any:
        """See `Block.branch`."""
        return (
            _gelu(tokens @ weights["W1"].T + weights["W1.bias"]) @ weights["W2"].T
            + weights["W2.bias"]
        )


@dataclass(frozen=True, init=False)
class Stack:
    """Blocks applied in order, between a trained embedding and a trained readout of the query.

    With `LinearAttention`, `SoftmaxAttention` and `MLP` alone it is the papers' network, which learns
    from the last query. Any other block makes it causal: it then learns from a query at every position.

    Args:
        blocks: At least one of them lets tokens see each other.
        width: Channels of a token. By default d + 1, in a causal stack at least 64, for `Mesa` d + 4.
        layer_norm: Give the input of each branch mean 0 and variance 1 over its channels. It is on by
            default in a causal stack, which adds a trained gain and bias; but not for `Mesa` alone.
        positions: Learn a vector for each position of a causal stack, which then reads no context longer
            than it was trained on. It is on by default with `CausalAttention`.
        loops: How many times the tokens pass through all the blocks, with the same weights.
    """

    blocks: tuple[Block, ...]
    width: int | None
    layer_norm: bool
    positions: bool
    loops: int

    def __init__(
        self,
        *blocks: Block,
        width: int | None = None,
        layer_norm: bool | None = None,
        positions: bool | None = None,
        loops: int = 1,
    ) -> None:
        for block in blocks:
            if not isinstance(block, Block):
                raise InputError(
                    f"{checks.shown(block)} is no block: give instances, such as SoftmaxAttention() or one "
                    "of your own subclass of iclab.models.Block, each as an argument of its own"
                )
        checks.integer("the number of blocks", len(blocks), 0, _MAX_BLOCKS)
        object.__setattr__(self, "blocks", blocks)
        if not self.layers:
            raise InputError(
                "this stack cannot see the context: add LinearAttention() or SoftmaxAttention()"
            )
        object.__setattr__(
            self, "loops", checks.integer("loops", loops, high=self._most_loops)
        )
        if width is not None:
            width = checks.integer("width", width, high=_MAX_WIDTH)
        if positions is None:
            positions = any(isinstance(block, CausalAttention) for block in blocks)
        if layer_norm is None:
            layer_norm = self.causal and not self._is_only_mesa
        object.__setattr__(self, "width", width)
        object.__setattr__(self, "layer_norm", checks.switch("layer_norm", layer_norm))
        object.__setattr__(self, "positions", checks.switch("positions", positions))
        if positions and not self.causal:
            raise InputError(
                "only a causal stack has positions: add CausalAttention(), or leave them out"
            )

    @property
    def _mixers(self) -> list[int]:
        return [
            index
            for index, block in enumerate(self.blocks)
            if type(block) not in (MLP, FeedForward)
        ]

    @property
    def layers(self) -> int:
        """L, the number of blocks other than `MLP` and `FeedForward`."""
        return len(self._mixers)

    @property
    def _last_mixer(self) -> int:
        """From the block with this index on, only the queries' rows reach a prediction."""
        return self._mixers[-1]

    @property
    def _layer_ends(self) -> list[int]:
        """The index of each layer's last block."""
        return [index - 1 for index in [*self._mixers[1:], len(self.blocks)]]

    @property
    def _most_loops(self) -> int:
        return _MAX_BLOCKS // len(self.blocks)

    @property
    def _is_only_mesa(self) -> bool:
        return all(isinstance(block, Mesa) for block in self.blocks)

    @property
    def causal(self) -> bool:
        """Whether it learns from a query at every position."""
        return any(
            type(block) not in (LinearAttention, SoftmaxAttention, MLP)
            for block in self.blocks
        )


@dataclass(frozen=True, kw_only=True)
class Table:
    """A network with a token for each cell of the prompt, and one for each row and each column.

    No weight belongs to a row or a column. So a trained one reads any dimension and any length, answers the
    same under any order of the columns, and scales with the labels. docs/networks.md defines it.

    Args:
        layers: In each, the columns pool their cells, the cells and rows read that, and the rows attend.
        width: Channels of a row and of a column, a multiple of 16. A cell has a quarter as many.
        heads: Of the attention between rows. They share a cell's channels.
        positions: Tell each row how far it lies from the query. Without that, their order is unseen.
        loops: How many times the tokens pass through all the layers, with the same weights.
    """

    layers: int = 4
    width: int = 32
    heads: int = 2
    positions: bool = False
    loops: int = 1

    def __post_init__(self) -> None:
        for name, most in (("layers", _MAX_BLOCKS), ("width", 1024), ("heads", 128)):
            object.__setattr__(
                self, name, checks.integer(name, getattr(self, name), high=most)
            )
        object.__setattr__(
            self, "loops", checks.integer("loops", self.loops, high=self._most_loops)
        )
        object.__setattr__(
            self, "positions", checks.switch("positions", self.positions)
        )
        if self.width % (unit := math.lcm(16, 8 * self.heads)):
            raise InputError(
                f"a table with {self.heads} heads needs a width that is a multiple of {unit}, "
                f"not {self.width}: change --width or --heads"
            )

    @property
    def _most_loops(self) -> int:
        return _MAX_BLOCKS // self.layers
