"""This module holds the blocks from which you compose a network for `iclab.train`.

Blocks are descriptions, and hold no weights. A token is h = (x, y), with a query's
label set to 0, and each block adds a residual branch to it. A block's `heads` share the
rows of its Q, K and V as evenly as they can, so they change no size. The manual's page
"Networks" defines how the blocks are joined.

One layer of a named model is:

- "linear": `LinearAttention()`
- "softmax": `SoftmaxAttention()`
- "softmax-noself": `SoftmaxAttention(attend_self=False)`
- "softmax-mlp": `SoftmaxAttention(), MLP()`
- "gpt": `CausalAttention(), FeedForward()`
- "gated": `Gated(), FeedForward()`
- "delta": `Delta(), FeedForward()`
- "mesa": `Mesa()`

The models "table" and "diagonal" are no stacks, but a `Table` and a `Diagonal`.

>>> Stack(LinearAttention(), SoftmaxAttention(heads=2), MLP(), width=40).layers
2
"""

import abc
import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, ClassVar, Protocol

import numpy as np

from iclab._support import checks
from iclab._support.errors import InputError

__all__ = [
    "MLP",
    "Block",
    "CausalAttention",
    "Delta",
    "Diagonal",
    "FeedForward",
    "Gated",
    "LinearAttention",
    "Mesa",
    "Module",
    "ModuleMaker",
    "SoftmaxAttention",
    "Stack",
    "Table",
]

# These limits refuse a mistyped size before memory or compile time is spent on it.
_MAX_BLOCKS = 128
_MAX_WIDTH = 8192
_MAX_TABLE_WIDTH = 1024
_MAX_TABLE_HEADS = 128

# These are the starting scales of a matrix that reads the tokens, and of one that adds
# to them. They were tuned for `gpt`, where small ones learn sooner.
_READING_SCALE = 0.3
_ADDING_SCALE = 0.1

_GELU_CUBIC = 0.044715  # This is the coefficient in `jax.nn.gelu`.
_FEED_FORWARD_RATIO = 4  # GPT-2 has so many hidden units for each channel.
_LEAST_SQUARED_NORM = 1e-6  # This keeps a key of zeros from being divided by zero.

# The sigmoids of these are the starting gates: 0.95, and 0.993 for `Mesa`.
_GATE_BIAS = 3.0
_MESA_GATE_BIAS = 5.0

# The logarithm of a ridge of `Mesa` moves this many times as fast as its weight. The
# ridge stops at a floor, below which float32 could no longer factor the matrix.
_RIDGE_SPEED = 4
_LEAST_RIDGE = 1e-3

# The blocks compute alike with NumPy's arrays and JAX's, which have no common type.
_Array = Any
_Weights = Mapping[str, _Array]


class Block(abc.ABC):
    """A block is a residual branch.

    To write one, subclass it as a frozen dataclass, and put an instance in a `Stack`.
    """

    # These are the names of its matrices that do not act between hidden channels.
    _gates: ClassVar[tuple[str, ...]] = ()

    @abc.abstractmethod
    def weights(self, width: int, rng: np.random.Generator) -> dict[str, np.ndarray]:
        """Return the starting weights by name, for tokens with `width` channels."""

    @abc.abstractmethod
    def branch(self, weights: _Weights, tokens: _Array, visible: _Array) -> _Array:
        """Return what each of one prompt's `tokens[T, width]` gains.

        Compute it with `jax.numpy`. Token i may depend on token j only where
        `visible[i, j]`. The context comes first, in order, and then the queries. Each
        token sees itself and the context tokens before it.
        """


def _set_field(description: object, name: str, value: object) -> None:
    """Set a field of a frozen dataclass while it is being made."""
    object.__setattr__(description, name, value)


def _random_matrix(
    rng: np.random.Generator, rows: int, columns: int, scale: float
) -> np.ndarray:
    """Return a matrix whose entries are normal, with the variance scale²/columns."""
    return scale / math.sqrt(columns) * rng.standard_normal((rows, columns))


def _gelu(values: _Array) -> _Array:
    xp = values.__array_namespace__()
    inner = math.sqrt(2 / math.pi) * (values + _GELU_CUBIC * values**3)
    return values / 2 * (1 + xp.tanh(inner))


def _log_sigmoid(values: _Array) -> _Array:
    xp = values.__array_namespace__()
    return -xp.logaddexp(0, -values)


def _sigmoid(values: _Array) -> _Array:
    xp = values.__array_namespace__()
    return xp.exp(_log_sigmoid(values))


def _softmax(scores: _Array, visible: _Array) -> _Array:
    """Return the softmax of each row over its visible entries."""
    xp = scores.__array_namespace__()
    scores = xp.where(visible, scores, -xp.inf)
    odds = xp.exp(scores - scores.max(-1, keepdims=True))
    return odds / odds.sum(-1, keepdims=True)


def _unit_rows(rows: _Array) -> _Array:
    """Return the rows scaled to length 1."""
    squared_norms = (rows * rows).sum(-1, keepdims=True)
    return rows * (squared_norms + _LEAST_SQUARED_NORM) ** -0.5


def _visibility(length: int, queries: int) -> np.ndarray:
    """Return a matrix that says whether token i sees token j.

    The queries follow the context. They belong to its last positions, so the last query
    sees the whole context, and the one before it sees all but one token.
    """
    visible = np.eye(length + queries, dtype=bool)
    visible[:length, :length] = np.tri(length)
    visible[length:, :length] = np.tri(queries, length, length - queries)
    return visible


def _places_in_use(width: int, heads: int) -> np.ndarray:
    """Return which places of an array [heads, size of the largest] hold a channel.

    The first heads each take one of the channels that are left over.
    """
    sizes = np.full(heads, width // heads)
    sizes[: width % heads] += 1
    return np.arange(sizes[0]) < sizes[:, None]


def _split_heads(array: _Array, heads: int, axis: int) -> _Array:
    """Turn an axis of channels into the two axes [heads, size].

    A head that has a channel fewer than the largest is padded with zeros.
    """
    before = array.shape[:axis]
    width = array.shape[axis]
    after = array.shape[axis + 1 :]
    if width % heads:
        in_use = _places_in_use(width, heads).ravel()
        repeated = array.take(in_use.cumsum() - 1, axis)
        array = repeated * in_use.reshape(-1, *[1] * len(after))
    return array.reshape(*before, heads, math.ceil(width / heads), *after)


def _join_heads(array: _Array, width: int, axis: int) -> _Array:
    """Turn the two axes [heads, size] back into one axis of `width` channels."""
    before = array.shape[:axis]
    heads, size = array.shape[axis : axis + 2]
    after = array.shape[axis + 2 :]
    array = array.reshape(*before, heads * size, *after)
    if width % heads:
        return array.take(np.flatnonzero(_places_in_use(width, heads)), axis)
    return array


@dataclass(frozen=True, kw_only=True)
class _Mixer(Block):
    """A mixer lets tokens see each other: in each head, token i gains Σ_j A_ij v_j.

    The definitions here form the whole matrix A. Training has faster equals.
    """

    heads: int = 1

    def __post_init__(self) -> None:
        _set_field(self, "heads", checks.integer("heads", self.heads, high=_MAX_WIDTH))

    @abc.abstractmethod
    def _maps(self, weights: _Weights, tokens: _Array, visible: _Array) -> _Array:
        """Return the matrix A of each head, in an array [heads, T, T]."""

    def _by_head(self, weights: _Weights, name: str, tokens: _Array) -> _Array:
        """Apply the named matrix and its bias, and return an array [heads, T, size]."""
        rows = tokens @ weights[name].T + weights.get(f"{name}.bias", 0)
        return _split_heads(rows, self.heads, 1).swapaxes(0, 1)

    def _scores(self, weights: _Weights, tokens: _Array) -> _Array:
        """Return the products q_i·k_j of each head."""
        queries = self._by_head(weights, "Q", tokens)
        keys = self._by_head(weights, "K", tokens)
        return queries @ keys.mT

    def _scaled_scores(self, weights: _Weights, tokens: _Array) -> _Array:
        """Return the products q_i·k_j over the root of a head's size."""
        head_size = tokens.shape[1] / self.heads
        return self._scores(weights, tokens) / math.sqrt(head_size)

    def branch(self, weights: _Weights, tokens: _Array, visible: _Array) -> _Array:
        """Return what each token gains, as `Block.branch` describes."""
        maps = self._maps(weights, tokens, visible)
        by_head = maps @ self._by_head(weights, "V", tokens)
        mixed = _join_heads(by_head.swapaxes(0, 1), tokens.shape[1], 1)
        if "O" not in weights:
            return mixed
        return mixed @ weights["O"].T + weights.get("O.bias", 0)


@dataclass(frozen=True, kw_only=True)
class LinearAttention(_Mixer):
    """Token i gains Σ_j (Qh_i·Kh_j) Vh_j/ℓ, over all context tokens j.

    In a causal stack, the mean is over the tokens that i sees.
    """

    def weights(self, width: int, rng: np.random.Generator) -> dict[str, np.ndarray]:
        """Return Q, K and V as they start in a causal stack."""
        return {
            "Q": _random_matrix(rng, width, width, _READING_SCALE),
            "K": _random_matrix(rng, width, width, _READING_SCALE),
            "V": _random_matrix(rng, width, width, _ADDING_SCALE),
        }

    def _maps(self, weights: _Weights, tokens: _Array, visible: _Array) -> _Array:
        counts = visible.sum(-1, keepdims=True).clip(1)
        return self._scores(weights, tokens) * visible / counts


@dataclass(frozen=True, kw_only=True)
class SoftmaxAttention(_Mixer):
    """Token i gains O Σ_(j ≤ i) softmax_j(q_i·k_j/√s) v_j.

    Here (q, k, v) = (Q, K, V) h/√width, and s = width/heads. Without `attend_self` the
    sum is over j < i: a query gives no weight to its own label of 0, and the first
    token gains nothing.
    """

    attend_self: bool = True

    def __post_init__(self) -> None:
        super().__post_init__()
        _set_field(self, "attend_self", checks.switch("attend_self", self.attend_self))

    def weights(self, width: int, rng: np.random.Generator) -> dict[str, np.ndarray]:
        """Return Q, K, V and O as they start in a causal stack."""
        scale = _READING_SCALE * math.sqrt(width)
        start = {name: _random_matrix(rng, width, width, scale) for name in "QKV"}
        start["O"] = _random_matrix(rng, width, width, _ADDING_SCALE)
        return start

    def _by_head(self, weights: _Weights, name: str, tokens: _Array) -> _Array:
        return super()._by_head(weights, name, tokens) / math.sqrt(tokens.shape[1])

    def _maps(self, weights: _Weights, tokens: _Array, visible: _Array) -> _Array:
        scores = self._scaled_scores(weights, tokens)
        if self.attend_self:
            return _softmax(scores, visible)
        earlier = tokens.__array_namespace__().tril(visible, -1)
        # A softmax over nothing is undefined, so such a row is cleared afterwards.
        sees_nothing = ~earlier.any(-1, keepdims=True)
        return _softmax(scores, earlier | sees_nothing) * earlier


@dataclass(frozen=True, kw_only=True)
class CausalAttention(_Mixer):
    """In GPT-2's attention, token i gains O Σ_(j ≤ i) softmax_j(q_i·k_j/√s) v_j.

    Here (q, k, v) = (Q, K, V) h, and s = width/heads. Q, V and O add a bias. One on K
    would cancel.
    """

    heads: int = 2

    def weights(self, width: int, rng: np.random.Generator) -> dict[str, np.ndarray]:
        """Return the starting Q, K, V, O and biases. O starts at 0."""
        start = {
            name: _random_matrix(rng, width, width, _READING_SCALE) for name in "QKV"
        }
        start["O"] = _random_matrix(rng, width, width, scale=0)
        for name in "QVO":
            start[f"{name}.bias"] = np.zeros(width)
        return start

    def _maps(self, weights: _Weights, tokens: _Array, visible: _Array) -> _Array:
        return _softmax(self._scaled_scores(weights, tokens), visible)


@dataclass(frozen=True, kw_only=True)
class Gated(_Mixer):
    """Gated linear attention takes time linear in ℓ.

    Each head has a matrix state S, which starts at 0. A token gains O S q, and then
    sets S ← g S + v kᵀ, where (q, k, v) = (Q, K, V) h, k is scaled to length 1, and
    g = sigmoid(G h + bias).
    """

    heads: int = 2
    _gates = ("G", "B")

    def weights(self, width: int, rng: np.random.Generator) -> dict[str, np.ndarray]:
        """Return the starting Q, K, V, O and gate. The gate starts at about 0.95."""
        start = {
            name: _random_matrix(rng, width, width, _READING_SCALE) for name in "QKV"
        }
        start["O"] = _random_matrix(rng, width, width, _ADDING_SCALE)
        start["G"] = np.zeros((self.heads, width))
        start["G.bias"] = np.full(self.heads, _GATE_BIAS)
        return start

    def _log_gates(self, weights: _Weights, tokens: _Array) -> _Array:
        return _log_sigmoid(self._by_head(weights, "G", tokens))

    def _retained(self, weights: _Weights, tokens: _Array, visible: _Array) -> _Array:
        """Return the share of what token j wrote that is left when token i reads.

        That is the product of the gates between the two, or 0 unless j comes before i.
        """
        xp = tokens.__array_namespace__()
        earlier = xp.tril(visible, -1)
        log_gates = self._log_gates(weights, tokens)
        before = earlier.astype(log_gates.dtype) @ log_gates
        after = before + log_gates
        return xp.exp(xp.where(earlier, before - after.mT, -xp.inf))

    def _maps(self, weights: _Weights, tokens: _Array, visible: _Array) -> _Array:
        queries = self._by_head(weights, "Q", tokens)
        keys = _unit_rows(self._by_head(weights, "K", tokens))
        return queries @ keys.mT * self._retained(weights, tokens, visible)


@dataclass(frozen=True, kw_only=True)
class Delta(Gated):
    """The gated delta rule is like `Gated`, but sets S ← g S (I − β k kᵀ) + β v kᵀ.

    Here β = sigmoid(B h + bias).
    """

    def weights(self, width: int, rng: np.random.Generator) -> dict[str, np.ndarray]:
        """Return the starting weights of `Gated`, and B, with which β starts at 1/2."""
        start = super().weights(width, rng)
        start["B"] = np.zeros((self.heads, width))
        start["B.bias"] = np.zeros(self.heads)
        return start

    def _maps(self, weights: _Weights, tokens: _Array, visible: _Array) -> _Array:
        xp = tokens.__array_namespace__()
        keys = _unit_rows(self._by_head(weights, "K", tokens))
        gates = xp.exp(self._log_gates(weights, tokens))
        betas = _sigmoid(self._by_head(weights, "B", tokens))
        retained = self._retained(weights, tokens, visible)

        # A token writes its value less what the state already holds for its key.
        identity = xp.eye(len(tokens))
        overlaps = betas * gates * retained * (keys @ keys.mT)
        written = xp.linalg.solve(identity + overlaps, betas * identity)
        return super()._maps(weights, tokens, visible) @ written


@dataclass(frozen=True, kw_only=True)
class Mesa(Gated):
    """This block regresses the values on the keys (von Oswald et al. 2025).

    A token gains O S (H + Λ)⁻¹ q, and then sets H ← g H + β k kᵀ and S ← g S + β v kᵀ,
    in time linear in ℓ. The gates are those of `Delta`, k keeps its length, and the
    ridge Λ is a trained diagonal. A head needs d channels for a linear task.
    """

    heads: int = 1

    def weights(self, width: int, rng: np.random.Generator) -> dict[str, np.ndarray]:
        """Return the starting weights of `Delta`, and one that sets the ridge.

        Q and K start as one orthogonal matrix, and the gate at 0.993.
        """
        start = Delta(heads=self.heads).weights(width, rng)
        orthogonal, _ = np.linalg.qr(start["K"])
        start["Q"] = orthogonal
        start["K"] = orthogonal
        start["G.bias"] = np.full(self.heads, _MESA_GATE_BIAS)
        start["ridge"] = np.zeros(width)
        return start

    def _ridges(self, weights: _Weights) -> _Array:
        """Return the diagonal of Λ, in an array [heads, size]."""
        xp = weights["ridge"].__array_namespace__()
        ridges = xp.exp(_RIDGE_SPEED * weights["ridge"])
        return _split_heads(ridges, self.heads, 0) + _LEAST_RIDGE

    def _maps(self, weights: _Weights, tokens: _Array, visible: _Array) -> _Array:
        xp = tokens.__array_namespace__()
        queries = self._by_head(weights, "Q", tokens)
        keys = self._by_head(weights, "K", tokens)
        betas = _sigmoid(self._by_head(weights, "B", tokens))
        shares = self._retained(weights, tokens, visible) * betas.mT
        grams = xp.einsum("hij,hjs,hjt->hist", shares, keys, keys)
        ridges = self._ridges(weights)[:, None, None] * xp.eye(keys.shape[-1])
        solved = xp.linalg.solve(grams + ridges, queries[..., None])[..., 0]
        return solved @ keys.mT * shares


@dataclass(frozen=True, kw_only=True)
class _TokenWise(Block):
    """A token-wise block acts on each token alone, through one hidden layer."""

    hidden: int | None = None

    def __post_init__(self) -> None:
        if self.hidden is not None:
            most = _FEED_FORWARD_RATIO * _MAX_WIDTH
            _set_field(self, "hidden", checks.integer("hidden", self.hidden, high=most))

    def _units(self, width: int) -> int:
        """Return the number of hidden units, for tokens with `width` channels."""
        return width if self.hidden is None else self.hidden


@dataclass(frozen=True, kw_only=True)
class MLP(_TokenWise):
    """Each token gains W2 gelu(W1 h)/√width.

    There are `hidden` units, by default as many as the width.
    """

    def weights(self, width: int, rng: np.random.Generator) -> dict[str, np.ndarray]:
        """Return W1 and W2 as they start in a causal stack."""
        units = self._units(width)
        return {
            "W1": _random_matrix(rng, units, width, _READING_SCALE),
            "W2": _random_matrix(rng, width, units, _ADDING_SCALE * math.sqrt(width)),
        }

    def branch(self, weights: _Weights, tokens: _Array, visible: _Array) -> _Array:
        """Return what each token gains, as `Block.branch` describes."""
        hidden = _gelu(tokens @ weights["W1"].T)
        return hidden @ weights["W2"].T / math.sqrt(tokens.shape[1])


@dataclass(frozen=True, kw_only=True)
class FeedForward(_TokenWise):
    """As in GPT-2, each token gains W2 gelu(W1 h), with biases.

    There are `hidden` units, by default four times the width.
    """

    def _units(self, width: int) -> int:
        return super()._units(_FEED_FORWARD_RATIO * width)

    def weights(self, width: int, rng: np.random.Generator) -> dict[str, np.ndarray]:
        """Return the starting W1, W2 and biases. W2 starts at 0."""
        units = self._units(width)
        return {
            "W1": _random_matrix(rng, units, width, _READING_SCALE),
            "W2": np.zeros((width, units)),
            "W1.bias": np.zeros(units),
            "W2.bias": np.zeros(width),
        }

    def branch(self, weights: _Weights, tokens: _Array, visible: _Array) -> _Array:
        """Return what each token gains, as `Block.branch` describes."""
        hidden = _gelu(tokens @ weights["W1"].T + weights["W1.bias"])
        return hidden @ weights["W2"].T + weights["W2.bias"]


@dataclass(frozen=True, init=False)
class Stack:
    """A stack applies blocks in order, between a trained embedding and a readout.

    With `LinearAttention`, `SoftmaxAttention` and `MLP` alone it is the papers'
    network, which learns from the last query. Any other block makes it causal: it then
    learns from a query at every position.

    Args:
        blocks: At least one of them lets tokens see each other.
        width: The number of channels in a token. By default it is d + 1, in a causal
            stack at least 64, and for `Mesa` alone d + 4.
        layer_norm: Give the input of each branch mean 0 and variance 1 over its
            channels. A causal stack adds a trained gain and bias, and has the norm by
            default, unless it holds `Mesa` alone.
        positions: Learn a vector for each position of a causal stack, which then reads
            no context longer than it was trained on. It is on by default with
            `CausalAttention`.
        loops: How many times the tokens pass through all the blocks, with the same
            weights.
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
        _check_blocks(blocks)
        _set_field(self, "blocks", blocks)
        if not self.layers:
            raise InputError(
                "this stack cannot see the context: "
                "add LinearAttention() or SoftmaxAttention()"
            )
        _set_field(self, "loops", checks.integer("loops", loops, high=self._most_loops))
        if width is not None:
            width = checks.integer("width", width, high=_MAX_WIDTH)
        if positions is None:
            positions = any(isinstance(block, CausalAttention) for block in blocks)
        if layer_norm is None:
            layer_norm = self.causal and not self._is_only_mesa
        _set_field(self, "width", width)
        _set_field(self, "layer_norm", checks.switch("layer_norm", layer_norm))
        _set_field(self, "positions", checks.switch("positions", positions))
        if positions and not self.causal:
            raise InputError(
                "only a causal stack has positions: "
                "add CausalAttention(), or leave them out"
            )

    @property
    def layers(self) -> int:
        """L is the number of blocks other than `MLP` and `FeedForward`."""
        return len(self._layer_starts)

    @property
    def causal(self) -> bool:
        """A causal stack learns from a query at every position."""
        papers_blocks = (LinearAttention, SoftmaxAttention, MLP)
        return any(type(block) not in papers_blocks for block in self.blocks)

    @property
    def _layer_starts(self) -> list[int]:
        """These are the indices of the blocks that may let tokens see each other."""
        return [
            index
            for index, block in enumerate(self.blocks)
            if type(block) not in (MLP, FeedForward)
        ]

    @property
    def _layer_ends(self) -> list[int]:
        """These are the indices of the last block of each layer."""
        following = [*self._layer_starts[1:], len(self.blocks)]
        return [index - 1 for index in following]

    @property
    def _last_mixer(self) -> int:
        """From the block with this index on, only the queries reach a prediction."""
        return self._layer_starts[-1]

    @property
    def _most_loops(self) -> int:
        return _MAX_BLOCKS // len(self.blocks)

    @property
    def _is_only_mesa(self) -> bool:
        return all(isinstance(block, Mesa) for block in self.blocks)


def _check_blocks(blocks: tuple[object, ...]) -> None:
    for block in blocks:
        if not isinstance(block, Block):
            raise InputError(
                f"{checks.shown(block)} is no block: give instances, such as "
                "SoftmaxAttention() or one of your own subclass of iclab.models.Block, "
                "each as an argument of its own"
            )
    checks.integer("the number of blocks", len(blocks), 0, _MAX_BLOCKS)


@dataclass(frozen=True, kw_only=True)
class Table:
    """A table is a network with a token for each cell, row and column of the prompt.

    No weight belongs to a row or a column. So a trained one reads any dimension and any
    length, answers the same under any order of the columns, and scales with the labels.
    The manual's page "Networks" defines it.

    Args:
        layers: In each, the columns pool their cells, the cells and rows read that, and
            the rows attend to each other.
        width: The number of channels in a row and in a column, a multiple of 16. A cell
            has a quarter as many.
        heads: The number of heads in the attention between rows. They share a cell's
            channels.
        positions: Tell each row how far it lies from the query. Without that, their
            order is unseen.
        loops: How many times the tokens pass through all the layers, with the same
            weights.
        distances: Let the attention between rows see how far apart their features lie,
            and in which direction. This suits smooth functions of a few features.
    """

    layers: int = 4
    width: int = 32
    heads: int = 2
    positions: bool = False
    loops: int = 1
    distances: bool = False

    def __post_init__(self) -> None:
        self._check_count("layers", _MAX_BLOCKS)
        self._check_count("width", _MAX_TABLE_WIDTH)
        self._check_count("heads", _MAX_TABLE_HEADS)
        self._check_count("loops", self._most_loops)
        _set_field(self, "positions", checks.switch("positions", self.positions))
        _set_field(self, "distances", checks.switch("distances", self.distances))

        # The heads share the hidden units of a cell, which are an eighth of the width.
        unit = math.lcm(16, 8 * self.heads)
        if self.width % unit:
            raise InputError(
                f"a table with {self.heads} heads needs a width that is a multiple of "
                f"{unit}, not {self.width}: change --width or --heads"
            )

    def _check_count(self, name: str, most: int) -> None:
        _set_field(self, name, checks.integer(name, getattr(self, name), high=most))

    @property
    def _most_loops(self) -> int:
        return _MAX_BLOCKS // self.layers


@dataclass(frozen=True, kw_only=True)
class Diagonal:
    """A diagonal model is linear attention with four numbers in each layer.

    Vladymyrov et al. (2024) show that it can infer a prompt's level of noise. No weight
    belongs to a feature, so a trained one reads any dimension. The manual's page
    "Networks" defines it.

    Args:
        layers: The number of layers.
        loops: How many times the tokens pass through all the layers, with the same
            weights.
    """

    layers: int = 7
    loops: int = 1

    def __post_init__(self) -> None:
        layers = checks.integer("layers", self.layers, high=_MAX_BLOCKS)
        _set_field(self, "layers", layers)
        loops = checks.integer("loops", self.loops, high=self._most_loops)
        _set_field(self, "loops", loops)

    @property
    def _most_loops(self) -> int:
        return _MAX_BLOCKS // self.layers


class Module(Protocol):
    """This is the type of an Equinox module of your own, as `iclab.train` takes it."""

    def __call__(self, x: _Array, y: _Array, x_query: _Array, /) -> _Array:
        """Predict the label of `x_query[d]` from one context, `x[ℓ, d]` and `y[ℓ]`."""


class ModuleMaker(Protocol):
    """This is the type of a `Module`'s class, or of a `functools.partial` of that."""

    def __call__(self, *, dim: int, key: _Array) -> Module:
        """Return a module for `dim` features, with weights drawn from a JAX key."""


# This is what `iclab.train` takes as its model.
Model = str | Stack | Table | Diagonal | Module | ModuleMaker
