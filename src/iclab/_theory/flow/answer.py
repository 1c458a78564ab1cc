"""This module carries the errors of gradient flow over from the limit to the stated d.

A flow that stops is much like the converged fit whose ridge leaves as many degrees of
freedom unlearnt. Each of the flow's errors is multiplied by the factor by which finite
d changes that fit's. See "At the stated d" under "The error during training" in
docs/mathematics.md.
"""

import numpy as np

from iclab._theory.finite.correction import CorrectedErrors, corrected_errors
from iclab._theory.fixed_point import Resolvent, solve_fixed_point
from iclab._theory.flow.pairs import FlowErrors
from iclab._theory.limit import errors_at
from iclab._theory.pointwise import Pointwise, anywhere
from iclab._theory.problem import AttentionProblem

# The ridge that stands for stopping at the time t is at most 1/t. It is typically the
# first of these numbers over t, and falls towards 0 as the flow converges.
RIDGE_TIMES_TIME = 0.5
_LEAST_RIDGE_TIMES_TIME = 1e-8
_MOST_NEWTON_STEPS = 30
_LAST_STEP = 1e-5
# The factors are taken again with that ridge so many times as large. Their change shows
# how much the choice of the ridge matters. The number was chosen against simulations.
_OTHER_RIDGE = 3.0


def stopping_ridge(
    problem: AttentionProblem, time: Pointwise, flow: FlowErrors
) -> Pointwise:
    """Return the added ridge with which a converged fit learns as much as the flow."""
    added = RIDGE_TIMES_TIME / time
    for _ in range(_MOST_NEWTON_STEPS):
        fit = fit_with_added_ridge(problem, added)
        # The chain rule passes through the logarithm of the effective ridge.
        _, condition_slope = fit.ridge_condition()
        slope = fit.freedom.partial / (fit.penalty.effective_ridge * condition_slope)
        step = (flow.unlearnt - fit.freedom.removed) / slope
        before = added
        moved = added + np.nan_to_num(step)
        added = np.clip(moved, _LEAST_RIDGE_TIMES_TIME / time, 1 / time)
        if not anywhere(np.abs(added - before) > _LAST_STEP * added):
            break
    return added


def fit_with_added_ridge(problem: AttentionProblem, added: Pointwise) -> Resolvent:
    """Solve the converged fit that has this much more ridge than the problem."""
    return solve_fixed_point(problem._replace(ridge=problem.ridge + added))


def corrected_flow(
    problem: AttentionProblem, flow: FlowErrors, added_ridge: Pointwise
) -> CorrectedErrors:
    """Return a flow's errors at the stated d, given its limit and `stopping_ridge`."""
    factors = _finite_size_factors(fit_with_added_ridge(problem, added_ridge))
    other_fit = fit_with_added_ridge(problem, _OTHER_RIDGE * added_ridge)
    other_factors = _finite_size_factors(other_fit)
    with np.errstate(invalid="ignore"):
        by_stopping = np.abs(other_factors.icl / factors.icl - 1)
    return factors._replace(
        icl=flow.icl * factors.icl,
        idg=flow.idg * factors.idg,
        training_loss=flow.training_loss * factors.training_loss,
        neglected=factors.neglected._replace(stopping=by_stopping),
    )


def _finite_size_factors(fit: Resolvent) -> CorrectedErrors:
    """Return a converged fit's errors at the stated d, each over its own limit."""
    limit = errors_at(fit)
    corrected = corrected_errors(fit, limit)
    return corrected._replace(
        icl=_ratio(corrected.icl, limit.icl),
        idg=_ratio(corrected.idg, limit.idg),
        training_loss=_ratio(corrected.training_loss, limit.training_loss),
    )


def _ratio(corrected: Pointwise, limit: Pointwise) -> np.ndarray:
    """Return `corrected` over `limit`, or 1 where there is no error to correct."""
    with np.errstate(divide="ignore", invalid="ignore"):
        return np.where(limit > 0, np.divide(corrected, limit), 1.0)
