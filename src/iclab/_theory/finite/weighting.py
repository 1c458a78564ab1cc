"""This module gives the weights that a fit puts on prompts of unequal leverage.

A prompt whose leverage is s = 1 + δ times the mean has the weight ω = 1/(1 + ηδ). The
number η lies between 0 and 1, and is about the degrees of freedom for each prompt. This
module takes means of ω over a law of s, whose variance is v. It serves step 4 of "The
correction for finite d" in docs/mathematics.md.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from iclab._theory.pointwise import Pointwise, anywhere

# The continued fraction for the mean of 1/s stops at this depth. That keeps the mean
# finite where a gamma law, which only stands in for the true one, has too many small s.
_FRACTION_DEPTH = 12
_MAX_STEPS = 50
# Newton's method for η stops at a step of this size.
_LAST_STEP = 1e-13


def mean_inverse(
    share: Pointwise, variance: Pointwise, depth: int = _FRACTION_DEPTH
) -> Pointwise:
    """Return E 1/(1 − p + p g), for the share p of a gamma variable g of mean 1.

    The continued fraction rises towards the exact mean as its depth grows.
    """
    fixed_share = 1 - share
    per_level = share * variance
    tail: Pointwise = 1.0
    for level in range(depth, 0, -1):
        numerator = level * per_level
        tail = 1 + numerator / (fixed_share + (share + numerator) / tail)
    return 1 / (fixed_share + share / tail)


class Weighting(NamedTuple):
    """This class holds the means of the weight ω at one value of η.

    Attributes:
        eta: η.
        variance: v, the variance of s.
        lost: −E[ωδ]/v, which says how fast the weight falls as the leverage rises.
        total: N = E[ωs].
        square: E[ω²].
        square_slope: E[ω²δ]/v.
        square_curve: E[ω²δ²]/v.
    """

    eta: Pointwise
    variance: Pointwise
    lost: Pointwise
    total: Pointwise
    square: Pointwise
    square_slope: Pointwise
    square_curve: Pointwise

    @property
    def square_with_leverage(self) -> Pointwise:
        """Return E[ω²s], which is the slope of ηN in η."""
        return self.square + self.variance * self.square_slope

    @property
    def square_with_squared_leverage(self) -> Pointwise:
        """Return E[ω²s²], which is minus the slope of (1 − η) N in η."""
        return self.square + self.variance * (2 * self.square_slope + self.square_curve)


class LeverageLaw(NamedTuple):
    """This class is a law of s on three points, for which

        E[ω] = 1 + η² v/(1 + η skew − η² tail).

    Attributes:
        variance: v.
        skew: E[δ³]/v.
        tail: The number that gives the law the right mean of 1/s, which is E[ω] at
            η = 1. It is at least v, where the three points become two.
    """

    variance: Pointwise
    skew: Pointwise
    tail: Pointwise

    @classmethod
    def of(
        cls, variance: Pointwise, by_labels: Pointwise, share: Pointwise
    ) -> "LeverageLaw":
        """Return the law that matches s = g (1 − p + p g′), for gamma variables g, g′.

        The second factor comes from the context's labels. It has the variance
        `by_labels`, and p is its `share` that varies. The first has all other causes.
        """
        by_others = (variance - by_labels) / (1 + by_labels)
        cube_of_others = (1 + by_others) * (1 + 2 * by_others)
        cube_of_labels = 1 + 3 * by_labels + 2 * by_labels**2 / share
        skew = (cube_of_others * cube_of_labels - 1) / variance - 3

        inverse_of_others = mean_inverse(1.0, by_others)
        inverse_of_labels = mean_inverse(share, by_labels / share**2)
        tail = 1 + skew - variance / (inverse_of_others * inverse_of_labels - 1)
        return cls(variance=variance, skew=skew, tail=np.maximum(tail, variance))

    def at(self, eta: Pointwise) -> Weighting:
        """Return the means of ω at a given η. All follow from E[ω] and its slopes."""
        variance, skew, tail = self
        gain = 1 / (1 + eta * (skew - eta * tail))
        lost = eta * gain
        square_slope = -eta * (2 + eta * skew) * gain * gain
        return Weighting(
            eta=eta,
            variance=variance,
            lost=lost,
            total=1 - (1 - eta) * lost * variance,
            square=1 + eta * variance * (lost - square_slope),
            square_slope=square_slope,
            square_curve=(1 + eta * eta * tail) * gain * gain,
        )

    def fitting(self, freedom_per_prompt: Pointwise) -> Weighting:
        """Return the weighting at which ηN is the degrees of freedom of one prompt."""

        def newton_step(trial: Weighting) -> Pointwise:
            shortfall = freedom_per_prompt - trial.eta * trial.total
            return shortfall / trial.square_with_leverage

        return self._solved(freedom_per_prompt, newton_step)

    def shrinking(self, ridge_ratio: Pointwise) -> Weighting:
        """Return the weighting at which (1 − η) N is the ratio λ/λ̃."""

        def newton_step(trial: Weighting) -> Pointwise:
            excess = (1 - trial.eta) * trial.total - ridge_ratio
            return excess / trial.square_with_squared_leverage

        return self._solved(1 - ridge_ratio, newton_step)

    def _solved(
        self, eta: Pointwise, newton_step: Callable[[Weighting], Pointwise]
    ) -> Weighting:
        """Return the weighting where Newton's steps from `eta` end, within (0, 1]."""
        for _ in range(_MAX_STEPS):
            trial = self.at(eta)
            step = newton_step(trial)
            if not anywhere(np.abs(step) > _LAST_STEP):
                break
            eta = np.minimum(np.maximum(eta + step, eta / 2), 1)
        return trial
