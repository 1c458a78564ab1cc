"""This module gives the gradient of the limit's ICL error in the task covariances.

It differentiates the formula of the section "The limit" of the manual's mathematics.
There, C̃ is the training tasks' covariance as the tokens see it, and W is the test's.
"""

from typing import NamedTuple

import numpy as np

from iclab._design.tape import value_and_gradients
from iclab._theory.contexts import ContextNumbers
from iclab._theory.fixed_point import Penalty, Resolvent, solve_fixed_point
from iclab._theory.limit import errors_at
from iclab._theory.pointwise import Pointwise
from iclab._theory.problem import AttentionProblem


class Sensitivity(NamedTuple):
    """This class holds the error, its gradient in C̃ and, if asked for, that in W."""

    icl_error: float
    to_tasks: np.ndarray
    to_test_tasks: np.ndarray | None = None


def sensitivity(
    problem: AttentionProblem, slopes: ContextNumbers | None, in_test_too: bool
) -> Sensitivity:
    """Differentiate the limit's ICL error.

    The fixed point is found first, on plain arrays. One more Newton step from it
    changes no value, but carries the derivative of the implicit function theorem.

    Args:
        problem: The point at which to differentiate.
        slopes: How the training context's numbers change with tr[C̃]. Without them,
            those numbers are held fixed.
        in_test_too: Also differentiate in W.
    """
    root = solve_fixed_point(problem)
    geometry = problem.geometry

    def icl_error(
        tasks: np.ndarray, test_tasks: np.ndarray = geometry.test_tasks
    ) -> Pointwise:
        moved_geometry = geometry._replace(tasks=tasks, test_tasks=test_tasks)
        moved = problem._replace(geometry=moved_geometry)
        if slopes is not None:
            change = geometry.algebra.trace(tasks - geometry.tasks)
            moved = moved._replace(train=_moved_context(problem.train, slopes, change))
        return errors_at(_after_newton_step(moved, root)).icl

    inputs = [geometry.tasks]
    if in_test_too:
        inputs.append(geometry.test_tasks)
    error, gradients = value_and_gradients(icl_error, *inputs)
    return Sensitivity(error, *gradients)


def _moved_context(
    context: ContextNumbers, slopes: ContextNumbers, change: Pointwise
) -> ContextNumbers:
    """Move each number along its slope. One that has none stays off the tape."""
    moved = [
        number + slope * change if slope else number
        for number, slope in zip(context, slopes, strict=True)
    ]
    return ContextNumbers(*moved)


def _after_newton_step(problem: AttentionProblem, root: Resolvent) -> Resolvent:
    """Take one Newton step from a known root, in the effective ridge and then in g."""
    effective_ridge = root.penalty.effective_ridge
    if effective_ridge > 0:
        at_root = Resolvent(Penalty(problem, effective_ridge), root.g)
        excess, _ = at_root.ridge_condition()
        _, log_slope = root.ridge_condition()
        effective_ridge = effective_ridge - excess * (effective_ridge / log_slope)
    penalty = Penalty(problem, effective_ridge)
    return Resolvent(penalty, root.g + Resolvent(penalty, root.g).g_step)
