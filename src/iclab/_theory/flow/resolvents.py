"""This module solves the fixed point of `fixed_point.py` at the flow's complex ridges.

The equations have several complex roots. The right one continues the root for a real,
positive ridge. So each ridge starts on the real axis, at its own modulus, and is turned
to its place in a few steps, with Newton's method after each.

An array has the points of a curve first, and then an axis for the ridges.
"""

import numpy as np

from iclab._theory.fixed_point import Penalty, Resolvent, solve_fixed_point
from iclab._theory.flow.contour import UPPER_POINTS, with_mirror_image
from iclab._theory.pointwise import Pointwise, widened
from iclab._theory.problem import AttentionProblem

# The resolvents are singular only on the negative real axis. With so many turns, each
# covers about a quarter of the angle that is left to that axis.
_TURNS = 6
_MOST_NEWTON_STEPS = 20
# Convergence is quadratic, so the error after a relative step of this size is rounding.
_LAST_STEP = 1e-7
# On the way, a root need only be close enough for the next turn to start from.
_ROUGH_STEP = 0.1
# This stands for an infinite τ, by which complex numbers cannot be divided.
_ENDLESS_TAU = 1e100


def flow_resolvents(problem: AttentionProblem, time: Pointwise) -> Resolvent:
    """Return the resolvents at all the ridges of a flow that lasts this long.

    Wherever Newton's method fails, they are NaN.
    """
    ridges = widened(problem.ridge, 1) + UPPER_POINTS / widened(time, 1)
    problem = problem._replace(tau=np.minimum(problem.tau, _ENDLESS_TAU))
    on_axis = problem.with_new_axis()._replace(ridge=np.abs(ridges))
    found = solve_fixed_point(on_axis)

    # The angle to the negative real axis shrinks by the same factor at each turn.
    share_left = 1 - np.angle(ridges) / np.pi
    for turn in range(1, _TURNS):
        angles = np.pi * (1 - share_left ** (turn / _TURNS))
        found = _followed(found, np.abs(ridges) * np.exp(1j * angles), _ROUGH_STEP)
    found = _followed(found, ridges, _LAST_STEP)

    all_ridges = on_axis._replace(ridge=with_mirror_image(ridges, axis=-1))
    effective_ridges = np.asarray(found.penalty.effective_ridge)
    penalty = Penalty(all_ridges, with_mirror_image(effective_ridges, axis=-1))
    return Resolvent(penalty, with_mirror_image(found.g, axis=-2))


def _followed(start: Resolvent, ridges: np.ndarray, tolerance: float) -> Resolvent:
    """Follow a solved fixed point to nearby ridges, by Newton's method in log λ̃."""
    before = start.penalty.problem
    problem = before._replace(ridge=ridges)

    # The first step follows the tangent, which is the slope of log λ̃ in log λ.
    _, slope = start.ridge_condition()
    tangent = before.ridge / start.penalty.effective_ridge / slope
    found = _stepped(start, problem, tangent * np.log(ridges / before.ridge))

    for _ in range(_MOST_NEWTON_STEPS):
        excess, slope = found.ridge_condition()
        step = -excess / slope
        g_step = np.abs(found.g_step / found.g).max(axis=-1)
        is_moving = np.maximum(np.abs(step), g_step) > tolerance
        found = _stepped(found, problem, step)
        if not is_moving.any():
            return found
    return _stepped(found, problem, np.where(is_moving, np.nan, 0))


def _stepped(
    found: Resolvent, problem: AttentionProblem, log_step: Pointwise
) -> Resolvent:
    """Return the resolvents after a step in log λ̃, with g following it."""
    effective_ridge = found.penalty.effective_ridge * np.exp(log_step)
    g_change = found.g_step + found.ridge_gain * widened(log_step, 1)
    # Where the pool is small, g is in proportion to λ̃, so it too moves by a factor.
    g = found.g * np.exp(g_change / found.g)
    return Resolvent(Penalty(problem, effective_ridge), g)
