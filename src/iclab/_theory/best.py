"""This module chooses the ridge or the training time with the lowest error.

The error is that on fresh tasks of the training distribution, so the choice never sees
the test. All the points of a curve are searched at once, on ever finer grids.
"""

import numpy as np

from iclab._method_options.fit import MAX_TRAINING_TIME
from iclab._support.checks import MAX_SCALE
from iclab._support.minimum import AS_LOW, minimum_on_grids
from iclab._theory.answer import pointwise_answer
from iclab._theory.flow.answer import RIDGE_TIMES_TIME
from iclab._theory.pointwise import Pointwise, widened
from iclab._theory.problem import AttentionProblem

# The first grid runs from this many decades below the smallest curvature of the
# training loss to this many above the largest.
_DECADES_BELOW = 5
_DECADES_ABOVE = 3
POINTS_PER_SEARCH = 17


def with_best(
    problem: AttentionProblem, home: AttentionProblem, name: str, finite_size: bool
) -> AttentionProblem:
    """Return the problem with the best value of one option.

    Args:
        problem: The problem to tune.
        home: The same experiment, with its training distribution as its test. Only its
            geometry is read, so it may stand at another point of a curve.
        name: The option, which is "ridge" or "training_time".
        finite_size: Whether to minimise the error at the stated d, and not the limit.
    """
    at_home = home._replace(
        train=problem.train,
        test=problem.train,
        kappa=problem.kappa,
        tau=problem.tau,
        ridge=problem.ridge,
        training_time=problem.training_time,
    )

    with_grid_axis = at_home.with_new_axis()

    def errors_at(exponents: np.ndarray) -> np.ndarray:
        candidates = _at_exponent(with_grid_axis, name, exponents)
        return np.asarray(pointwise_answer(candidates, finite_size).icl)

    # Both options are searched as the exponent of a ridge, from the largest down. So a
    # curve that ends flat gives the shortest time that is as good as any.
    best = minimum_on_grids(errors_at, _first_grid(at_home))
    exponent = best.place
    if name == "ridge":
        ridgeless = pointwise_answer(at_home._replace(ridge=0.0), finite_size).icl
        needs_none = np.isfinite(ridgeless) & (ridgeless <= best.value * (1 + AS_LOW))
        exponent = np.where(needs_none, -np.inf, exponent)
    return _at_exponent(problem, name, exponent[()])


def _at_exponent(
    problem: AttentionProblem, name: str, exponent: Pointwise
) -> AttentionProblem:
    """Return the problem with the ridge 10^exponent, or with the time most like it."""
    ridge = 10.0**exponent
    if name == "ridge":
        return problem._replace(ridge=np.minimum(ridge, MAX_SCALE))
    time = np.minimum(RIDGE_TIMES_TIME / ridge, MAX_TRAINING_TIME)
    return problem._replace(training_time=time)


def _first_grid(problem: AttentionProblem) -> np.ndarray:
    """Return falling exponents, from a ridge that stops all learning to a tiny one."""
    smallest, largest = problem.curvature_range()
    highest = widened(np.log10(largest) + _DECADES_ABOVE, 1)
    lowest = widened(np.log10(smallest) - _DECADES_BELOW, 1)
    return highest + (lowest - highest) * np.linspace(0, 1, POINTS_PER_SEARCH)
