"""The resolvent of the task pool's covariance, and the effective ridge at which it is taken.

Both equations here are concave and increasing, so Newton's method from below rises to the root.
"""

from typing import NamedTuple

import numpy as np

from iclab._support.errors import ComputationError
from iclab._theory.problem import Directions, Problem, Values

_MAX_STEPS = 300
_LAST_STEP = 1e-9  # convergence is quadratic, so the error after such a step is rounding


def across(values: Values) -> np.ndarray:
    """Make room for the axis of directions."""
    return np.asarray(values)[..., None]


def resolvent_entries(variances: np.ndarray, g: Values, sigma: Values) -> np.ndarray:
    """F_i = 1/(g c_i + σ)."""
    return 1 / (across(g) * variances + across(sigma))


def slope_of_g(g: Values, sigma: Values, kappa: Values, mean_cf2: Values) -> Values:
    """ġ = mean[g c F²]/(κ + σ mean[c F²]), given mean[c F²]."""
    return g * mean_cf2 * (1 / kappa) / (1 + sigma * mean_cf2 * (1 / kappa))


def solve_g(directions: Directions, kappa: Values, sigma: Values, below: Values = 0.0) -> Values:
    """The g in (0, 1] with g = 1 − mean[g c F]/κ, from a lower bound."""
    g = np.maximum(below, 1 - 1 / kappa)
    for _ in range(_MAX_STEPS):
        entries = resolvent_entries(directions.variances, g, sigma)
        weighted = entries * directions.variances
        excess = g - 1 + g * directions.mean(weighted) / kappa
        step = excess / (1 + sigma * directions.mean(weighted * entries) / kappa)
        g = g - step
        if ((abs(step) <= _LAST_STEP * g) | (abs(excess) < 1e-15)).all():
            return g
    raise ComputationError("the pool's resolvent did not converge: use `iclab simulate` for these settings")


def ridge_condition(problem: Problem, effective_ridge: Values, mean_f: Values) -> Values:
    """λ̃ M − λτ/λ̃ − (1 − τ), which is 0 at the effective ridge."""
    return effective_ridge * mean_f - problem.ridge * problem.tau / effective_ridge + (problem.tau - 1)


class FixedPoint(NamedTuple):
    g: Values
    effective_ridge: Values


def solve_fixed_point(problem: Problem) -> FixedPoint:
    """g and λ̃, at σ = λ̃ + ρ2/α. Without a ridge, λ̃ is 0 for τ ≥ 1."""
    directions, sigma0, tau, ridge = problem.directions, problem.train.sigma0, problem.tau, problem.ridge
    g = solve_g(directions, problem.kappa, sigma0)
    # M falls with σ, so the root of the equation with M held at σ0 lies below λ̃.
    mean_f = directions.mean(resolvent_entries(directions.variances, g, sigma0))
    span = np.hypot(tau - 1, 2 * np.sqrt(mean_f * ridge * tau)) + abs(tau - 1)
    effective = np.where(tau > 1, 2 * ridge * tau / np.where(tau > 1, span, 1), span / (2 * mean_f))
    active = effective > 1e-200
    if not active.any():
        return FixedPoint(g, effective[()])
    trial = np.where(active, np.maximum(effective, ridge), 1e-200)[()]
    for _ in range(_MAX_STEPS):
        sigma = sigma0 + trial
        g = solve_g(directions, problem.kappa, sigma, g)
        entries = resolvent_entries(directions.variances, g, sigma)
        squares = entries * entries
        mean_f, mean_cf2 = directions.mean(entries), directions.mean(squares * directions.variances)
        g_slope = slope_of_g(g, sigma, problem.kappa, mean_cf2)
        # λ̃ d/dλ̃ of the condition, with M + λ̃Ṁ written free of cancellation
        slope = trial * ((g - trial * g_slope) * mean_cf2 + sigma0 * directions.mean(squares))
        excess = active * ridge_condition(problem, trial, mean_f)
        step = excess / (slope + ridge * tau / trial)
        trial = trial * (1 - step)
        if ((abs(step) <= _LAST_STEP) | (abs(excess) < 1e-15)).all():
            trial = trial * active
            return FixedPoint(solve_g(directions, problem.kappa, sigma0 + trial, g), trial)
    raise ComputationError("the effective ridge was not found: use `iclab simulate` for these settings")
