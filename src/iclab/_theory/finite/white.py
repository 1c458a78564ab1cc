"""This module holds the problem that the correction solves, whose tokens are white.

If Σ is a multiple of I on a range of rank r, a change of scale turns the problem into
one with Σ = I in r dimensions. See "The correction for finite d" in
docs/mathematics.md.
"""

from typing import NamedTuple

import numpy as np

from iclab._theory.algebra import DiagonalAlgebra
from iclab._theory.contexts import ContextNumbers
from iclab._theory.fixed_point import Resolvent
from iclab._theory.pointwise import Mask, Pointwise

# This stands for an infinite τ or κ, whose reciprocal alone matters.
_HUGE = 1e30
# A count of prompts that is computed from τ is rounded to this many decimals.
_COUNT_DECIMALS = 3


def as_column(values: Pointwise) -> Pointwise:
    """Return the values with a last axis of length 1, to meet the nodes of `pool.py`.

    One number stays plain, which is far faster. It becomes NumPy's kind of float, so
    that a division by 0 spoils one point and raises no error.
    """
    if isinstance(values, np.ndarray) and values.ndim > 0:
        return values[..., None]
    return np.float64(values)


def from_column(values: Pointwise) -> Pointwise:
    """Return the values without the axis that `as_column` has added."""
    if isinstance(values, np.ndarray) and values.ndim > 0:
        return values[..., 0]
    return values


class WhiteProblem(NamedTuple):
    """This class holds a problem with Σ = I, and its solution in the limit.

    Each number that may vary along a curve has been through `as_column`.

    Attributes:
        dim: The dimension that the features span, which is called d from here on.
        variances: The distinct eigenvalues of C, before a link scales them.
        test_variances: The diagonal of C′ along them.
        shares: The share of the dimension that has each eigenvalue.
        train: The numbers of the training prompts.
        test: The numbers of the test prompts.
        kappa: κ.
        tau: τ.
        ridge: λ.
        g: The limit's g, which is called g0.
        effective_ridge: The limit's λ̃.
        intercept_ridge: The ridge on γ over that on G.
        test_rank: The effective rank of the test's tasks.
    """

    dim: int
    variances: np.ndarray
    test_variances: np.ndarray
    shares: np.ndarray
    train: ContextNumbers
    test: ContextNumbers
    kappa: Pointwise
    tau: Pointwise
    ridge: Pointwise
    g: Pointwise
    effective_ridge: Pointwise
    intercept_ridge: float
    test_rank: float

    @classmethod
    def of(cls, asymptotic: Resolvent) -> "WhiteProblem":
        """Return the white form of a solved problem whose geometry `is_white`."""
        problem = asymptotic.penalty.problem
        geometry = problem.geometry
        assert isinstance(geometry.algebra, DiagonalAlgebra)
        spanned = geometry.rank / problem.dim
        precision = geometry.precisions.item()
        ridge_scale = spanned * precision**2
        _, test_rank = problem.effective_ranks
        return cls(
            dim=geometry.rank,
            variances=spanned * geometry.tasks[:, 0],
            test_variances=spanned * geometry.test_tasks[:, 0],
            shares=geometry.algebra.shares / spanned,
            train=_in_span(problem.train, spanned),
            test=_in_span(problem.test, spanned),
            kappa=as_column(np.minimum(problem.kappa / spanned, _HUGE)),
            tau=as_column(np.minimum(problem.tau / spanned**2, _HUGE)),
            ridge=as_column(problem.ridge) * ridge_scale,
            g=as_column(asymptotic.g[..., 0]),
            effective_ridge=as_column(asymptotic.penalty.effective_ridge) * ridge_scale,
            intercept_ridge=1 / (spanned * precision),
            test_rank=max(test_rank, 1),
        )

    @property
    def n_tasks(self) -> Pointwise:
        return self.kappa * self.dim

    @property
    def past_peak(self) -> Pointwise:
        """Return n − d(d+1), the count of prompts beyond the parameters of Γ."""
        return np.round((self.tau - 1) * self.dim**2 - self.dim, _COUNT_DECIMALS)

    @property
    def diverges(self) -> Mask:
        """Return where the mean error is infinite.

        Without a ridge, the fit inverts a matrix much like a Wishart matrix. That
        inverse has no mean within one prompt of the peak.
        """
        is_near_peak = np.abs(from_column(self.past_peak)) <= 1
        return is_near_peak & (from_column(self.ridge) == 0)

    @property
    def test_power(self) -> Pointwise:
        """Return m′, the mean square of the test's feature yᵀy/ℓ over (c + ρ)².

        That feature varies with the squared length of the task, whose relative variance
        is 2 over the tasks' effective rank.
        """
        test = self.test
        slope_in_length = test.signal * (1 + test.signal_slope) + test.rest_slope
        variance = 2 * slope_in_length**2 / self.test_rank
        return (test.label_variance**2 + variance) / self.train.label_variance**2

    def centring(self, ridge: Pointwise) -> Pointwise:
        """Return f, which says how far the intercept γ centres the pool at this ridge.

        f(x) = g0 (c + ρ)²/(g0 (c + ρ)² + x), where x is the ridge on γ.
        """
        power = self.g * self.train.label_variance**2
        return power / (power + self.intercept_ridge * ridge)


def _in_span(context: ContextNumbers, spanned: float) -> ContextNumbers:
    """Return the numbers as columns, where the features span this share of d."""
    rescaled = context._replace(alpha=context.alpha / spanned)
    return ContextNumbers._make(map(as_column, rescaled))
