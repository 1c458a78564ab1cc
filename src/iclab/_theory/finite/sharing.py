"""This module gives what training prompts add to the error by sharing a task.

Each task has about n/k prompts, which fit the d numbers Γw among themselves. That is a
small regression inside the large one, with an interpolation peak of its own at θ = 1.
For each prompt, its chance size and its own finite d add

    Φ = κ/(2τd) (log(1 − θ) − θ/(1 − θ) + 2θ) − V θ/(2 (1 − θ))        θ = τ m²/κ

to the log-determinant of the fit. Here m is the leverage that a prompt has through its
task, and V is the variance of the whole leverage across the pool.

The training loss is the derivative of that log-determinant in a source ξ on the labels.
An error is the derivative of the loss in a source ξ′ on the test's risk. So the error
gains ∂²Φ/∂ξ∂ξ′. This is step 6 of "The correction for finite d" in docs/mathematics.md.
"""

from collections.abc import Callable
from typing import Generic, NamedTuple, TypeVar

import numpy as np

from iclab._theory.finite.fit import WeightedFit
from iclab._theory.finite.fluctuations import Form
from iclab._theory.finite.risk import QuadraticRisk
from iclab._theory.pointwise import Pointwise

_Quantity = TypeVar("_Quantity")


class _WithSlopes(NamedTuple, Generic[_Quantity]):
    """This class holds a quantity, and its derivatives in ξ, in ξ′ and in both."""

    value: _Quantity
    by_labels: _Quantity
    by_test: _Quantity
    by_both: _Quantity


class SharingTerm(NamedTuple):
    """This class holds what the sharing of tasks adds to one error.

    Attributes:
        error: ∂²Φ/∂ξ∂ξ′. It is NaN from θ = 1 on.
        spread: The relative variance of a task's distance from its own peak. The term
            holds only if this is small.
    """

    error: Pointwise
    spread: Pointwise


def sharing_term(fit: WeightedFit, risk: QuadraticRisk) -> SharingTerm:
    """Return what the sharing of tasks adds to the error on the given risk."""
    problem = fit.expansion.problem
    across_tasks = fit.expansion.fluctuations.across_tasks

    def theta_of(first: Form, second: Form) -> Pointwise:
        return problem.tau / problem.kappa * first.task_trace * second.task_trace

    def variance_of(first: Form, second: Form) -> Pointwise:
        return 2 / problem.dim * across_tasks(first, second)

    leverage = _leverage_under_sources(fit, risk)
    theta = _squared(theta_of, leverage)
    variance = _squared(variance_of, leverage)

    # Each of these four is −2 times a derivative of Φ.
    gain = 1 / np.where(theta.value < 1, 1 - theta.value, np.nan)
    tasks_per_prompt = problem.kappa / (problem.tau * problem.dim)
    by_chance_size = tasks_per_prompt * theta.value * (3 - 2 * theta.value)
    in_theta = (by_chance_size + variance.value) * gain**2
    in_theta_twice = tasks_per_prompt * (3 - theta.value) + 2 * variance.value
    in_theta_twice = in_theta_twice * gain**3
    in_variance = theta.value * gain
    in_both = gain**2

    # The chain rule takes them to the sources. Φ is linear in V.
    through_theta = in_theta * theta.by_both
    through_theta = through_theta + in_theta_twice * theta.by_labels * theta.by_test
    through_variance = in_variance * variance.by_both
    crossed = variance.by_labels * theta.by_test + variance.by_test * theta.by_labels
    return SharingTerm(
        error=-(through_theta + through_variance + in_both * crossed) / 2,
        spread=np.minimum(tasks_per_prompt, 1) * gain**2,
    )


def _squared(
    product: Callable[[Form, Form], Pointwise], form: _WithSlopes[Form]
) -> _WithSlopes[Pointwise]:
    """Return a symmetric bilinear product of a form with itself, with its slopes."""
    value, by_labels, by_test, by_both = form
    return _WithSlopes(
        value=product(value, value),
        by_labels=2 * product(value, by_labels),
        by_test=2 * product(value, by_test),
        by_both=2 * (product(value, by_both) + product(by_labels, by_test)),
    )


def _leverage_under_sources(fit: WeightedFit, risk: QuadraticRisk) -> _WithSlopes[Form]:
    """Return a prompt's leverage [F]/τ + ξ w res(G), with its slopes at ξ = ξ′ = 0.

    The sources scale the weight of every prompt by w, so that

        F = 1/(S + (λ̃ + ξ′S′)/w)        (1 − η) w = 1 − ⟨S F⟩/τ − ξ w risk(G).

    Below, a name such as `w_by_test` is the derivative of w in ξ′.
    """
    problem = fit.expansion.problem
    trace = fit.expansion.pool.trace
    fluctuations = fit.expansion.fluctuations
    train_moment = fit.expansion.train.second_moment
    test_moment = risk.second_moment
    ridge = fit.leverage.ridge
    resolvent = fit.leverage.resolvent
    squared = resolvent * resolvent

    w_by_labels = -fit.loss / fit.stability
    overlap = trace(train_moment * test_moment * squared)
    w_by_test = overlap / (problem.tau * fit.stability)
    ridge_by_test = test_moment - ridge * w_by_test  # That ridge is (λ̃ + ξ′S′)/w.
    pull_by_test = ridge * w_by_test * fit.weights - risk.half_gradient(fit.weights)
    weights_by_test = fit.solve(pull_by_test)

    # This is the mixed derivative of F, except for the part through that of w.
    damping = 2 * ridge * (w_by_test + resolvent * ridge_by_test)
    partly_by_both = w_by_labels * squared * (test_moment - damping)
    # This is the derivative of w risk(G) in ξ′. The risk's gradient is −2λ̃G.
    loss_by_test = w_by_test * fit.loss
    loss_by_test = loss_by_test - 2 * ridge * trace(fit.weights * weights_by_test)
    freedom_by_both = trace(train_moment * partly_by_both) / problem.tau
    w_by_both = -(freedom_by_both + loss_by_test) / fit.stability

    def leverage_of(matrix: np.ndarray) -> Form:
        return fluctuations.of_summary(matrix * (1 / problem.tau))

    # The intercept adds to the leverage that a prompt has through its task.
    value = leverage_of(resolvent)
    by_intercept = fit.leverage.centring / (problem.dim * problem.tau)
    value = value._replace(task_trace=value.task_trace + by_intercept)
    by_labels = leverage_of(ridge * w_by_labels * squared).plus(1.0, fit.residual)
    by_test = leverage_of(-squared * ridge_by_test)
    residual_by_test = fluctuations.residual_slope(fit.weights, weights_by_test)
    by_both = leverage_of(partly_by_both + ridge * w_by_both * squared)
    by_both = by_both.plus(w_by_test, fit.residual).plus(1.0, residual_by_test)
    return _WithSlopes(
        value=value, by_labels=by_labels, by_test=by_test, by_both=by_both
    )
