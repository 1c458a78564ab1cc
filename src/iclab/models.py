"""Blocks from which to compose a network for `iclab.train`. They are descriptions, and hold no weights.

A token is h = (x, y), with the query's label set to 0. Each block adds a residual branch, scaled by
1/L in a stack with L attention blocks. The named models are `Stack(LinearAttention())`,
`Stack(SoftmaxAttention())` and `Stack(SoftmaxAttention(), MLP())`, repeated for each layer.

>>> Stack(LinearAttention(), SoftmaxAttention(heads=2), MLP(), width=40, layer_norm=True).layers
2
"""

from dataclasses import dataclass

from iclab._support import checks
from iclab._support.errors import InputError

__all__ = ["MLP", "LinearAttention", "SoftmaxAttention", "Stack"]

_MAX_BLOCKS = 128
_MAX_WIDTH = 8192


@dataclass(frozen=True, kw_only=True)
class _Attention:
    heads: int = 1

    def __post_init__(self) -> None:
        object.__setattr__(self, "heads", checks.integer("heads", self.heads, high=_MAX_WIDTH))


@dataclass(frozen=True, kw_only=True)
class LinearAttention(_Attention):
    """Token i gains Σ_j (Qh_i·Kh_j) Vh_j/ℓ, over all context tokens j.

    Each of the `heads` takes an equal share of the rows of Q, K and V.
    """


@dataclass(frozen=True, kw_only=True)
class SoftmaxAttention(_Attention):
    """Token i gains O Σ_(j ≤ i) softmax_j(q_i·k_j/√s) v_j, with (q, k, v) = (Q, K, V) h/√width.

    Each of the `heads` takes s = width/heads rows of Q, K and V.
    """


@dataclass(frozen=True, kw_only=True)
class MLP:
    """Each token gains W2 gelu(W1 h)/√width, with `hidden` units: by default as many as the width."""

    hidden: int | None = None

    def __post_init__(self) -> None:
        if self.hidden is not None:
            object.__setattr__(self, "hidden", checks.integer("hidden", self.hidden, high=4 * _MAX_WIDTH))


_Block = LinearAttention | SoftmaxAttention | MLP


@dataclass(frozen=True, init=False)
class Stack:
    """Blocks applied in order, between a trained embedding and a trained readout of the query.

    A stack of linear attention alone at width d + 1 has neither: it predicts the query's last channel.

    Args:
        blocks: At least one of them is attention.
        width: Channels of a token, at least d + 1. By default the least that all heads divide.
        layer_norm: Give the input of each branch mean 0 and variance 1 over its channels.
    """

    blocks: tuple[_Block, ...]
    width: int | None
    layer_norm: bool

    def __init__(self, *blocks: _Block, width: int | None = None, layer_norm: bool = False) -> None:
        for block in blocks:
            if type(block) not in (LinearAttention, SoftmaxAttention, MLP):
                raise InputError(
                    f"{checks.shown(block)} is no block: give LinearAttention(), SoftmaxAttention() "
                    "or MLP(), each as an argument of its own"
                )
        checks.integer("the number of blocks", len(blocks), 0, _MAX_BLOCKS)
        vars(self).update(
            blocks=blocks,
            width=None if width is None else checks.integer("width", width, high=_MAX_WIDTH),
            layer_norm=checks.switch("layer_norm", layer_norm),
        )
        if not self.layers:
            raise InputError("this stack cannot see the context: add LinearAttention() or SoftmaxAttention()")

    @property
    def layers(self) -> int:
        """L, the number of attention blocks."""
        return sum(isinstance(block, _Attention) for block in self.blocks)
