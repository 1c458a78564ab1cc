"""The exact gradient of the asymptotic ICL error in the pretraining task covariance, in O(d).

The error depends on the eigenvalues through a few means, and on (g, λ̃) through two equations. A
complex step, which has no truncation or cancellation error, differentiates the formula in those
few numbers; the implicit function theorem and the chain rule do the rest.
"""

from typing import NamedTuple

import numpy as np

from iclab._theory.formula import Traces, errors, summands, traces_at
from iclab._theory.problem import Problem
from iclab._theory.resolvent import FixedPoint, ridge_condition, solve_fixed_point

_STEP = 1e-40


class Sensitivity(NamedTuple):
    """For each direction: ∂e/∂c_i, ∂e/∂C′_ii through the traces, and the slope of the latter in c_i."""

    icl_error: float
    to_variance: np.ndarray
    to_test_variance: np.ndarray
    mixed: np.ndarray


def sensitivity(problem: Problem) -> Sensitivity:
    point = solve_fixed_point(problem)
    # One complex step in each of g, λ̃, c and the traces, side by side.
    steps = 1j * _STEP * np.eye(3 + len(Traces._fields))
    moved = FixedPoint(point.g + steps[0], point.effective_ridge + steps[1])
    stepped = problem._replace(train=problem.train._replace(signal=problem.train.signal + steps[2]))
    traces = Traces(*(np.array(traces_at(stepped, moved)) + steps[3:]))
    icl = errors(stepped, moved, traces).icl

    has_ridge = point.effective_ridge > 1e-20
    conditions = [
        moved.g - 1 + moved.g * traces.cf * (1 / problem.kappa),
        ridge_condition(stepped, moved.effective_ridge, traces.f) if has_ridge else steps[1],
    ]
    partial, jacobian = icl.imag / _STEP, np.imag(conditions) / _STEP
    total = partial[2:] - np.linalg.solve(jacobian[:, :2].T, partial[:2]) @ jacobian[:, 2:]

    variances, shares, test_variances = problem.directions
    sigma = point.effective_ridge + problem.train.sigma0
    without_test, with_test = (
        total[1:] @ np.array(summands(variances + 1j * _STEP, level, point.g, sigma)) for level in (0.0, 1.0)
    )
    per_test = with_test - without_test
    slope = total[0] + (without_test.imag + test_variances * per_test.imag) / _STEP
    return Sensitivity(
        float(icl[0].real), shares * slope, shares * per_test.real, shares * per_test.imag / _STEP
    )
