"""This module finds the resolvents of the pool's covariance, and the effective ridge.

It solves the two equations of step 2 of "The limit" in docs/mathematics.md:

    1/g = 1 + tr[C̃F]/κ        λ̃ (1 − df1/τ) = λ.

The first gives the factor g by which a finite pool shrinks the task covariance C̃. The
second gives the effective ridge λ̃ that stands for a finite number of prompts. Both are
concave and increasing, so Newton's method from below rises to the root.

An array has the points of a curve first, then an axis for the levels of `levels.py`,
and then two for a matrix. `Penalty` and `Resolvent` use only plain arithmetic, which
lets `_design.gradient` differentiate this very code.
"""

from functools import cached_property
from typing import NamedTuple

import numpy as np

from iclab._support.errors import ComputationError
from iclab._theory.pointwise import Pointwise, anywhere, choose, widened
from iclab._theory.problem import AttentionProblem

_MAX_STEPS = 300
# Convergence is quadratic, so the error after a relative step of this size is rounding.
_LAST_STEP = 1e-7
# After such a step in g, a linear correction serves until λ̃ is close too.
_ROUGH_STEP = 1e-2
# A relative step of this size changes nothing, and is not taken.
_NEGLIGIBLE_STEP = 1e-14
# After so many steps, one that goes down is rounding.
_PATIENCE = 25
# An effective ridge below this counts as 0. As a trial value it keeps λ/λ̃ defined.
_LEAST_RIDGE = 1e-200
# One step may take at most this share away from λ̃, which so stays positive.
_LARGEST_FALL = 0.5
# The usual form of 1 − df1/τ loses digits in proportion to (r/d)²/τ. Where τ is under
# this share of (r/d)², df1 is summed directly.
_FEW_PROMPTS = 1e-3


class Penalty:
    """This class holds the parts of the resolvent that do not depend on g.

    Attributes:
        problem: The problem that is being solved.
        effective_ridge: A trial value of λ̃.
        tasks: C̃, scaled by the link's linear part.
        inverse_kappa: 1/κ.
        ridges: The diagonal of Λ = (λ̃/s) Σ⁻¹ at each level s.
        total: The diagonal of D = σ0 + Λ.
    """

    def __init__(self, problem: AttentionProblem, effective_ridge: Pointwise) -> None:
        self.problem = problem
        self.effective_ridge = effective_ridge
        geometry = problem.geometry
        self.tasks = widened(problem.train.linear_share, 3) * geometry.tasks[None]
        self.inverse_kappa = widened(1 / problem.kappa, 1)
        self.ridges = widened(effective_ridge, 3) * geometry.unit_ridges
        self.total = widened(problem.train.sigma0, 3) + self.ridges


class Freedom(NamedTuple):
    """This class holds the degrees of freedom, as differences that do not cancel.

    Attributes:
        removed: (r/d)² − df1, which the ridge takes away.
        partial: df1 − df2, which comes from directions that are only partly fitted.
    """

    removed: np.ndarray
    partial: np.ndarray


class Resolvent:
    """This class holds the resolvent F = (g C̃ + D)⁻¹ at each level, for a trial g.

    Attributes:
        penalty: The parts of F that do not depend on g.
        g: The trial value at each level.
        matrix: F.
        with_tasks: C̃F.
        lost: g tr[C̃F]/κ, which is 1 − g at the root.
        g_step: Newton's step from g towards that root.
    """

    def __init__(self, penalty: Penalty, g: np.ndarray) -> None:
        algebra = penalty.problem.geometry.algebra
        self._algebra = algebra
        self.penalty = penalty
        self.g = g
        shrunk_tasks = widened(g, 2) * penalty.tasks
        self.matrix = algebra.inverse(shrunk_tasks + algebra.diagonal(penalty.total))
        self.with_tasks = algebra.product(penalty.tasks, self.matrix)
        self.lost = g * algebra.trace(self.with_tasks) * penalty.inverse_kappa
        # This is the slope of g + `lost` in g.
        self._slope = 1 + self._sandwiched(penalty.total) * penalty.inverse_kappa
        self.g_step = (1 - g - self.lost) / self._slope

    def _sandwiched(self, diagonal: np.ndarray) -> np.ndarray:
        """Return tr[C̃FAF] for the diagonal matrix A."""
        scaled_columns = self.matrix * self._algebra.transpose(diagonal)
        return self._algebra.inner(self.with_tasks, scaled_columns)

    @cached_property
    def _sandwiched_ridges(self) -> np.ndarray:
        """Return tr[C̃FΛF], which is also the slope of df1 in g at one level."""
        return self._sandwiched(self.penalty.ridges)

    @cached_property
    def ridge_gain(self) -> np.ndarray:
        """Return γ(Λ) at each level, which is also the slope of g in log λ̃.

        The mean of FΛF over pools is F (Λ + γ(Λ) C̃) F.
        """
        inverse_kappa = self.penalty.inverse_kappa
        return self._sandwiched_ridges * self.g * inverse_kappa / self._slope

    @cached_property
    def freedom(self) -> Freedom:
        """Return the degrees of freedom of the fit, summed over the rows of G."""
        problem = self.penalty.problem
        shares = problem.geometry.level_shares
        with_ridges = self.penalty.ridges * self.matrix
        sigma0 = widened(problem.train.sigma0, 1)
        by_noise = sigma0 * self._algebra.inner(with_ridges, self.matrix)
        by_tasks = (self.g - self.ridge_gain) * self._sandwiched_ridges
        return Freedom(
            removed=self._algebra.trace(with_ridges) @ shares,
            partial=(by_tasks + by_noise) @ shares,
        )

    @cached_property
    def first_freedom(self) -> np.ndarray:
        """Return df1, from I − ΛF = (g C̃ + σ0) F. That holds even for a tiny df1."""
        problem = self.penalty.problem
        by_tasks = self.g * self._algebra.trace(self.with_tasks)
        by_noise = widened(problem.train.sigma0, 1) * self._algebra.trace(self.matrix)
        return (by_tasks + by_noise) @ problem.geometry.level_shares

    @property
    def spare_prompts(self) -> Pointwise:
        """Return 1 − df1/τ, the share of the prompts that the fit does not use up."""
        problem = self.penalty.problem
        exact_near_peak = problem.margin + self.freedom.removed / problem.tau
        has_few_prompts = problem.tau < _FEW_PROMPTS * problem.peak
        if not anywhere(has_few_prompts):
            return exact_near_peak
        direct = 1 - self.first_freedom / problem.tau
        return choose(has_few_prompts, direct, exact_near_peak)

    @property
    def stability(self) -> Pointwise:
        """Return 1 − df2/τ, which falls to 0 at the interpolation peak."""
        return self.spare_prompts + self.freedom.partial / self.penalty.problem.tau

    def ridge_condition(self) -> tuple[Pointwise, Pointwise]:
        """Return 1 − df1/τ − λ/λ̃, which is 0 at the root, and its slope in log λ̃.

        The value includes the first-order effect of the step that g has yet to take.
        """
        problem = self.penalty.problem
        shares = problem.geometry.level_shares
        freed_by_step = (self._sandwiched_ridges * self.g_step) @ shares
        ridge_ratio = problem.ridge / self.penalty.effective_ridge
        excess = self.spare_prompts - freed_by_step / problem.tau - ridge_ratio
        slope = self.freedom.partial / problem.tau + ridge_ratio
        return excess, slope


def resolvent_at(
    problem: AttentionProblem, effective_ridge: Pointwise, g: np.ndarray | None = None
) -> Resolvent:
    """Return the resolvents at a given λ̃, with g solved for.

    The search starts from `g`, which must lie below the root or close to it.
    """
    penalty = Penalty(problem, effective_ridge)
    if g is None:
        g = _least_g(penalty)
    found = _near_root(penalty, g, _LAST_STEP)
    if (abs(found.g_step) <= _NEGLIGIBLE_STEP * found.g).all():
        return found
    return Resolvent(penalty, found.g + found.g_step)


def solve_fixed_point(problem: AttentionProblem) -> Resolvent:
    """Return the resolvents with both λ̃ and g solved for.

    Without a ridge, λ̃ is 0 for τ ≥ (r/d)².
    """
    no_penalty = Penalty(problem, 0.0)
    found = _near_root(no_penalty, _least_g(no_penalty), _ROUGH_STEP)
    g = found.g + found.g_step
    lower_bound = _ridge_from_below(found)
    has_ridge = lower_bound > _LEAST_RIDGE
    if not anywhere(has_ridge):
        return resolvent_at(problem, 0.0, g)

    # Indexing by () turns an array without axes into a plain number, which is faster.
    start = np.maximum(lower_bound, problem.ridge)
    trial = np.where(has_ridge, start, _LEAST_RIDGE)[()]
    settled = ~has_ridge
    for count in range(_MAX_STEPS):
        found = _near_root(Penalty(problem, trial), g, _ROUGH_STEP)
        relative_step = _relative_ridge_step(found, settled)
        trial = trial * (1 + relative_step)
        # g follows λ̃, and this form of its step keeps it below its root.
        g_follows = found.ridge_gain * widened(relative_step / (1 + relative_step), 1)
        g = found.g + found.g_step + g_follows

        g_has_settled = _is_last(found.g_step, _LAST_STEP * g, count).all(axis=-1)
        ridge_has_settled = _is_last(relative_step, _LAST_STEP, count)
        settled = settled | (g_has_settled & ridge_has_settled)
        if settled.all():
            return resolvent_at(problem, np.where(has_ridge, trial, 0.0)[()], g)
    raise ComputationError(
        "the effective ridge was not found: use `iclab simulate` for these settings"
    )


def _relative_ridge_step(found: Resolvent, settled: np.ndarray) -> np.ndarray:
    """Return Newton's step in λ̃ as a share of λ̃, or 0 where it has settled."""
    excess, slope = found.ridge_condition()
    if anywhere(settled):
        excess = np.where(settled, 0.0, excess)
        slope = np.where(settled, 1.0, slope)
    return np.maximum(-excess / slope, -_LARGEST_FALL)


def _is_last(step: np.ndarray, tolerance: Pointwise, count: int) -> np.ndarray:
    """Return where Newton's step number `count` is small enough to be the last."""
    if count < _PATIENCE:
        return abs(step) <= tolerance
    return step <= tolerance


def _least_g(penalty: Penalty) -> np.ndarray:
    """Return a lower bound on g at each level of each point."""
    bound = np.maximum(0, 1 - penalty.inverse_kappa)
    return bound + np.zeros(penalty.total.shape[:-2])


def _near_root(penalty: Penalty, g: np.ndarray, tolerance: float) -> Resolvent:
    """Return the resolvents at a g whose next step is under `tolerance` times g."""
    settled: np.ndarray | np.bool_ = np.False_
    for count in range(_MAX_STEPS):
        found = Resolvent(penalty, g)
        g = g + found.g_step
        settled = settled | _is_last(found.g_step, tolerance * g, count)
        if settled.all():
            return found
    raise ComputationError(
        "the pool's resolvent did not converge: use `iclab simulate` for these settings"
    )


def _ridge_from_below(without_ridge: Resolvent) -> np.ndarray:
    """Return a lower bound on λ̃, from the resolvents at λ̃ = 0.

    df1 is convex in λ̃, so its tangent at 0 gives one. The bound is the positive root
    of λ̃ (margin + slope λ̃) = λ.
    """
    problem = without_ridge.penalty.problem
    geometry = problem.geometry
    at_levels = geometry.algebra.trace(geometry.unit_ridges * without_ridge.matrix)
    slope = at_levels @ geometry.level_shares / problem.tau
    margin = problem.margin
    # Each sign of the margin has its own form of the root that is free of cancellation.
    span = np.hypot(margin, 2 * np.sqrt(slope * problem.ridge)) + abs(margin)
    is_past_peak = margin > 0
    numerator = np.where(is_past_peak, 2 * problem.ridge, span)
    return numerator / np.where(is_past_peak, span, 2 * slope)
