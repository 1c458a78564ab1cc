"""This module finds the least-squares fit in few passes, by passing messages.

It follows "Message passing" under "Solving" in docs/simulator.md. With p unknowns and n
prompts, conjugate gradients shrink the error by √q a pass, where q = p/n. No method
that visits all prompts at once does better on a random matrix. Here each group of
prompts sees the weights that the group before it left. In whitened coordinates, group b
of B replaces its residuals r and its message m_b:

    r   ← (y − HΓ + a r)/(1 + a)
    m_b ← c Γ/B + Hᵀr
    Γ   ← Σ_b m_b/(c + penalty)

A fixed point solves the normal equations whatever a and c are, so they only set the
speed. The number a is a prompt's leverage, which takes its own pull on Γ out of its
residual, and c is the mean curvature that is left. The squared error is then q times
its own mean over the last pass, so that at q = 1/4 the error shrinks by 0.31 a pass,
against 0.5. That holds for well-spread features only, so the caller checks the result.
"""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from iclab._simulation.blocks import FeatureBlock
from iclab._simulation.leastsquares import FeatureMap, Whiteners

_FEWEST_GROUPS = 4
_MOST_GROUPS = 16

# With fewer multiplications in a group's product, the calls cost more than they save.
_GROUP_PRODUCTS = 3e6

# Messages pay off between these ratios q of unknowns to prompts.
_LOWEST_RATIO = 0.08
_HIGHEST_RATIO = 0.7

# The curvature only sets the speed, so a few steps towards its fixed point will do.
_CURVATURE_STEPS = 4

# A step of twice the size of the solution has this squared size. It diverges, and
# going on would overflow.
_DIVERGING_CHANGE = 4

# The rate compares two passes. The first, from residuals of 0, says nothing of it.
_PASSES_BEFORE_A_RATE = 3


class Passed(NamedTuple):
    """This is the outcome of the passes. `weights` is None if they stalled."""

    weights: np.ndarray | None
    passes: int


def group_count(features: FeatureMap, whiteners: Whiteners) -> int:
    """Return how many groups to take in turn, or 0 if messages would not pay."""
    ratio = whiteners.n_unknowns / features.size
    if not features.on_host or not _LOWEST_RATIO <= ratio <= _HIGHEST_RATIO:
        return 0
    count = int(features.size * whiteners.n_unknowns / _GROUP_PRODUCTS)
    return min(count, _MOST_GROUPS) if count >= _FEWEST_GROUPS else 0


def pass_messages(
    features: FeatureMap,
    whiteners: Whiteners,
    penalty: float,
    target: np.ndarray,
    tolerance: float,
    on_pass: Callable[[float], None],
) -> Passed:
    """Solve (HᵀH + `penalty`) Γ = `target`, where `target` is Hᵀy.

    The passes end when the relative residual seems to be under `tolerance`. Each
    estimate of it goes to `on_pass`.
    """
    state = _MessageState(features, whiteners, penalty, target)
    n_groups = state.n_groups
    slowest_rate = (1 + math.sqrt(whiteners.n_unknowns / features.size)) / 2
    changes: list[float] = []
    while True:
        change = state.visit(len(changes) % n_groups)
        changes.append(change)
        passes = math.ceil(len(changes) / n_groups)
        # This comparison, like the next, also fails for NaN.
        if not change < _DIVERGING_CHANGE:
            return Passed(None, passes)
        if len(changes) < _PASSES_BEFORE_A_RATE * n_groups:
            continue
        latest = sum(changes[-n_groups:])
        earlier = sum(changes[-2 * n_groups : -n_groups])
        if not latest < earlier * slowest_rate**2:
            return Passed(None, passes)
        rate = math.sqrt(latest / earlier)
        # This formula is a fit to true residuals, which it gives to within a half.
        residual = math.sqrt(latest) * rate / math.sqrt(1 - rate)
        if residual < tolerance:
            return Passed(state.weights(), passes)
        on_pass(residual)


class _Messenger:
    """A messenger holds some prompts, with the residuals r that they last reported."""

    def __init__(self, block: FeatureBlock, leverages: np.ndarray) -> None:
        self._block = block
        self._share = 1 / (1 + leverages)
        self._residuals = np.zeros_like(leverages)

    def correlate(self, transposed: np.ndarray) -> np.ndarray:
        """Update r for the weights Γ = `transposed`ᵀ, and return Hᵀr."""
        queries, summaries, labels = self._block
        scratch = summaries @ transposed
        errors = labels - np.vecdot(scratch, queries)
        self._residuals += self._share * (errors - self._residuals)
        np.multiply(queries, self._residuals[:, None], out=scratch)
        return scratch.T @ summaries


class _MessageState:
    """This class holds the whitened weights, and each group's last message."""

    def __init__(
        self,
        features: FeatureMap,
        whiteners: Whiteners,
        penalty: float,
        target: np.ndarray,
    ) -> None:
        """Form the groups, and start from a shrunk estimate of the weights."""
        dtype = features.dtype
        self._map = features.map
        self._left = whiteners.left[:, None].astype(dtype)
        self._right = whiteners.right.astype(dtype)
        self.n_groups = group_count(features, whiteners)
        penalties = (penalty * whiteners.norms()).astype(dtype)

        norms = features.row_norms(whiteners.left, whiteners.scales).astype(dtype)
        norms *= penalties.size / norms.sum()
        curvature, variance = _curvature(norms, penalties)
        self._gain = 1 / (curvature + penalties)
        self._inertia = curvature / self.n_groups
        self._messengers = []
        for group in features.groups(self.n_groups):
            self._messengers.append(
                [_Messenger(block, variance * norms[rows]) for block, rows in group]
            )

        ratio = penalties.size / features.size
        white_target = self._left * (target.astype(dtype) @ self._right)
        # The start is shrunk, since it fits the noise too.
        self._white = white_target / ((1 + ratio) / (1 - ratio) + penalties)
        self._messages = [self._white / (self._gain * self.n_groups)] * self.n_groups
        # Changes are measured against this, which is about |HΓ|² at the end.
        size = float(np.vdot(white_target, white_target / (1 + ratio + penalties)))
        self._size = size if size else 1.0

    def visit(self, group: int) -> float:
        """Renew one group's message, and return the step's relative squared size."""
        transposed = self._right @ (self._left * self._white).T
        parts = self._map(
            lambda messenger: messenger.correlate(transposed), self._messengers[group]
        )
        correlation = self._left * (sum(parts) @ self._right)
        message = self._inertia * self._white + correlation
        change = message - self._messages[group]
        self._messages[group] = message
        step = self._gain * change
        self._white += step
        return float(np.vdot(change, step)) / self._size

    def weights(self) -> np.ndarray:
        """Return the weights Γ as they stand, in the coordinates of the blocks."""
        return ((self._left * self._white) @ self._right.T).astype(float)


def _curvature(norms: np.ndarray, penalties: np.ndarray) -> tuple[float, float]:
    """Return the curvature c, and the mean variance of a weight.

    That variance turns a prompt's squared norm, in `norms`, into its leverage.
    """
    curvature = 1 - penalties.size / len(norms)
    for _ in range(_CURVATURE_STEPS):
        variance = float(np.mean(1 / (curvature + penalties)))
        curvature = float(np.sum(norms / (1 + variance * norms))) / penalties.size
    return curvature, variance
