"""This module says how quadratic forms in a training prompt covary across prompts.

A prompt has a task w, a query x_q, and an estimate u of the task from its context,
whose error is z = u − w. Its leverage and its squared residual are both *forms*:

    (A1, A2, A3)  stands for  |x_q|² (wᵀA1 w + 2 wᵀA2 z + zᵀA3 z)/d.

This is step 3 of "The correction for finite d" in docs/mathematics.md. Matrices are
held as in `pool.py`, and `ContextNumbers` defines y1 to y4.
"""

from typing import NamedTuple

import numpy as np

from iclab._theory.finite.pool import PoolSpectrum
from iclab._theory.finite.white import WhiteProblem
from iclab._theory.pointwise import Pointwise


class Form(NamedTuple):
    """This class holds what a covariance reads of a form. All of it is linear in that.

    Attributes:
        cross_matrix: A2.
        error_matrix: A3.
        task_slope: P, the slope in the task's squared length along each direction. It
            is (A1 + y1 b) R for linear labels.
        task_slope_mean: ⟨P⟩.
        query_slope: X, the slope in the query's squared length. It is m + σ0 ⟨A3⟩ for
            linear labels.
        task_trace: m = ⟨A1 R⟩.
        cross_trace: a = ⟨A2 R⟩.
        error_trace: b = ⟨A3⟩/α.
    """

    cross_matrix: np.ndarray
    error_matrix: np.ndarray
    task_slope: np.ndarray
    task_slope_mean: Pointwise
    query_slope: Pointwise
    task_trace: Pointwise
    cross_trace: Pointwise
    error_trace: Pointwise

    def plus(self, factor: Pointwise, other: "Form") -> "Form":
        """Return this form plus a multiple of another."""
        pairs = zip(self, other, strict=True)
        return Form._make([mine + factor * theirs for mine, theirs in pairs])

    def over(self, divisor: Pointwise) -> "Form":
        """Return this form divided by a number."""
        return Form._make([part / divisor for part in self])


class Fluctuations:
    """This class builds the forms of one problem, and gives their covariances.

    In the symbols of `Form`, two forms A and B covary by

        cov(A, B) = (2/d) (X_A X_B + (1 + 2/d) I)
        I = ⟨P_A P_B⟩ − ⟨P_A⟩⟨P_B⟩/κ                                  across tasks
            + 2 σ0 ⟨A2 B2 R⟩ + σ0² ⟨A3 B3⟩                            by the error z
            + (2 y2 a_A a_B + 2 y3 (a_A b_B + b_A a_B) + y4 b_A b_B)/α     by the labels

    A link changes X and P, as its linear part and its rest need not grow in proportion
    to the squared length of the query or of the task.
    """

    def __init__(self, problem: WhiteProblem, pool: PoolSpectrum) -> None:
        train = problem.train
        self._problem = problem
        self._train = train
        self._sigma0 = train.sigma0
        self._phi2 = train.phi2
        self._tasks = pool.nodes
        self._trace = pool.trace
        self._signal = pool.trace(pool.nodes)
        # Labels without a linear part have no slope in the task's length.
        self._per_signal = np.where(train.signal > 0, 1 / train.signal, 0.0)[()]
        self._length_variance = 2 / problem.dim  # This is the variance of |x_q|².

    def of_summary(self, matrix: np.ndarray) -> Form:
        """Return the form [B] = (B, B, B), which stands for |x_q|² uᵀBu/d."""
        return self._form(matrix, matrix, matrix)

    def missed(self, weights: np.ndarray) -> np.ndarray:
        """Return D = 1 − G − φ2 ⟨G⟩, the part of a task that the weights G miss."""
        return 1 - self._phi2 * self._trace(weights) - weights

    def residual(self, weights: np.ndarray) -> Form:
        """Return the form res(G) = (D², −D G, G²), which is the squared residual."""
        train = self._train
        missed = self.missed(weights)
        missed_signal = self._trace(missed * self._tasks)
        return self._form(
            missed * missed,
            -missed * weights,
            weights * weights,
            added_task_slope=train.rest_slope,
            added_query_slope=train.rest_slope + train.signal_slope * missed_signal,
        )

    def residual_slope(self, weights: np.ndarray, change: np.ndarray) -> Form:
        """Return the derivative of res(G) as G moves along `change`."""
        missed = self.missed(weights)
        missed_change = -self._phi2 * self._trace(change) - change
        signal_change = self._trace(missed_change * self._tasks)
        return self._form(
            2 * missed * missed_change,
            -missed_change * weights - missed * change,
            2 * weights * change,
            added_query_slope=self._train.signal_slope * signal_change,
        )

    def covariance(self, first: Form, second: Form) -> Pointwise:
        """Return cov(A, B) over the training prompts."""
        sigma0 = self._sigma0
        crossed = self._trace(first.cross_matrix * second.cross_matrix * self._tasks)
        of_errors = self._trace(first.error_matrix * second.error_matrix)
        by_error = sigma0 * (2 * crossed + sigma0 * of_errors)
        by_labels = self.by_labels(first, second)
        by_context = self.across_tasks(first, second) + by_error + by_labels
        by_query = first.query_slope * second.query_slope
        variance = self._length_variance
        return variance * (by_query + (1 + variance) * by_context)

    def across_tasks(self, first: Form, second: Form) -> Pointwise:
        """Return the part of I that comes from which task of the pool a prompt has."""
        products = self._trace(first.task_slope * second.task_slope)
        means = first.task_slope_mean * second.task_slope_mean
        return products - means / self._problem.kappa

    def by_labels(self, first: Form, second: Form) -> Pointwise:
        """Return the part of I that comes from the labels of the context."""
        train = self._train
        along_task = first.cross_trace * second.cross_trace
        mixed = first.cross_trace * second.error_trace
        mixed = mixed + first.error_trace * second.cross_trace
        across_task = first.error_trace * second.error_trace
        total = 2 * (train.y2 * along_task + train.y3 * mixed) + train.y4 * across_task
        return total / train.alpha

    def residual_gradient(self, form: Form, weights: np.ndarray) -> np.ndarray:
        """Return the gradient in G of the covariance of a form with res(G)."""
        on_task, on_cross, on_error = self._covariance_factors(form)
        missed = self.missed(weights)
        # The chain rule through (D², −D G, G²) gives one term in D and one in G.
        by_link = form.query_slope * self._train.signal_slope * self._tasks
        in_missed = 2 * on_task * missed - on_cross * weights + by_link
        in_weights = 2 * on_error * weights - on_cross * missed
        through_missed = in_missed + self._phi2 * self._trace(in_missed)
        return self._length_variance * (in_weights - through_missed)

    def _covariance_factors(
        self, form: Form
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Return M1, M2 and M3 with cov(form, A) = (2/d) ⟨M1 A1 + M2 A2 + M3 A3⟩."""
        train = self._train
        tasks = self._tasks
        sigma0 = self._sigma0
        context_weight = 1 + self._length_variance
        centred_slope = form.task_slope - form.task_slope_mean / self._problem.kappa
        with_length = self._trace(centred_slope * tasks)

        by_link = with_length * train.signal_slope * self._per_signal
        task_factor = form.query_slope + context_weight * (centred_slope + by_link)

        labels_along = train.y2 * form.cross_trace + train.y3 * form.error_trace
        cross_factor = sigma0 * form.cross_matrix + labels_along / train.alpha

        labels_across = 2 * train.y3 * form.cross_trace + train.y4 * form.error_trace
        through_trace = with_length * train.y1 + labels_across / train.alpha
        error_factor = sigma0**2 * form.error_matrix + through_trace / train.alpha
        return (
            tasks * task_factor,
            2 * context_weight * tasks * cross_factor,
            form.query_slope * sigma0 + context_weight * error_factor,
        )

    def _form(
        self,
        task_matrix: np.ndarray,
        cross_matrix: np.ndarray,
        error_matrix: np.ndarray,
        added_task_slope: Pointwise = 0.0,
        added_query_slope: Pointwise = 0.0,
    ) -> Form:
        """Return the form (A1, A2, A3).

        The added slopes are those of the query's own label under a link, in the
        logarithm of the squared length of the task and of the query.
        """
        train = self._train
        with_tasks = task_matrix * self._tasks
        task_trace = self._trace(with_tasks)
        error_trace = self._trace(error_matrix) / train.alpha
        # The commonest forms are those like [B], which can save a trace.
        cross_trace = task_trace
        if cross_matrix is not task_matrix:
            cross_trace = self._trace(cross_matrix * self._tasks)

        by_link = train.signal_slope * task_trace + added_task_slope
        by_length = train.y1 * error_trace + by_link * self._per_signal
        mean = task_trace + self._sigma0 * train.alpha * error_trace
        return Form(
            cross_matrix=cross_matrix,
            error_matrix=error_matrix,
            task_slope=with_tasks + by_length * self._tasks,
            task_slope_mean=task_trace + by_length * self._signal,
            query_slope=mean + added_query_slope,
            task_trace=task_trace,
            cross_trace=cross_trace,
            error_trace=error_trace,
        )
