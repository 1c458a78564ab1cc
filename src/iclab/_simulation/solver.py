"""This module fits the weights Γ*, by whichever method is cheapest.

Γ* is the minimiser of |y − HΓ|² + penalty ‖Γ‖² that has the least norm. With n prompts
and p unknowns, the interpolation peak is at n = p. See "Solving" in docs/simulator.md.
"""

import math
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from typing import NamedTuple

import numpy as np

from iclab._simulation.direct import factor_the_dual, factor_the_primal
from iclab._simulation.gradients import Iterated, LinearSystem, conjugate_gradients
from iclab._simulation.leastsquares import FeatureMap, Whiteners
from iclab._simulation.messages import Passed, group_count, pass_messages
from iclab._simulation.risk import Risk
from iclab._simulation.stages import OnProgress, unwatched

# These are the relative residuals at which iterations stop, with a preconditioner and
# without one.
_TOLERANCE = 1e-4
_PLAIN_TOLERANCE = 1e-9
MAX_ITERATIONS = 20_000

# Near the peak the tolerance falls to this share of the usual one, at the least.
_TIGHTEST_SHARE = 0.01

# float64 is kept for extreme settings, whose errors can be a tiny share of the labels'
# variance. Their tolerance is tighter by this factor.
FLOAT64_TIGHTENING = 100

# Above this ridge λ, the iterations are taken to be this few wherever n lies.
_EFFECTIVE_RIDGE = 1e-4
_ITERATIONS_WITH_RIDGE = 10

# These constants of the cost model count overheads as floating-point operations: that
# of one step of conjugate gradients, and that of each entry of a Gram matrix.
_STEP_OVERHEAD = 5e6
_ENTRY_OVERHEAD = 300

# A direct solve holds about three Gram matrices, and five copies of each x_q or u.
_BYTES_PER_GRAM_ENTRY = 26.0
_BYTES_PER_COORDINATE = 40


class Fit(NamedTuple):
    """This class holds fitted weights Γ, and how their solve went.

    The training loss has no penalty. It is NaN until an `Objective` fills it in.
    """

    weights: np.ndarray
    method: str
    iterations: int
    residual: float
    converged: bool
    training_loss: float = math.nan

    @classmethod
    def of(cls, method: str, iterated: Iterated) -> "Fit":
        """Return the fit whose weights are the solution of some iterations."""
        return cls(
            weights=iterated.solution,
            method=method,
            iterations=iterated.iterations,
            residual=iterated.residual,
            converged=iterated.converged,
        )

    @classmethod
    def of_nothing(cls, dim: int) -> "Fit":
        """Return the fit to features that are all 0."""
        weights = np.zeros((dim, dim + 1))
        return cls(weights, "direct", iterations=0, residual=0.0, converged=True)


class SolverSetup(NamedTuple):
    """A setup says what to solve for, and what is known of the features.

    A preconditioner that misses a degeneracy of the features finds the wrong least
    norm, so none is used where there may be one.

    Attributes:
        penalty: The weight of ‖Γ‖².
        tied: Whether u is almost a multiple of x_q, which is such a degeneracy.
        direct_memory: How many bytes a direct solve may take.
        opaque: Whether there may be other degeneracies, as when the query is orthogonal
            to the context.
        on_progress: The function that is told how far the iterations have come.
        around_direct: The context in which a direct solve runs.
    """

    penalty: float
    tied: bool
    direct_memory: float
    opaque: bool = False
    on_progress: OnProgress = unwatched
    around_direct: Callable[[], AbstractContextManager[object]] = nullcontext


class SolverWorkload(NamedTuple):
    """A workload says what n prompts and p unknowns imply for the cost of a solve."""

    n_prompts: int
    n_unknowns: int

    @property
    def _gram_size(self) -> int:
        """This is the side of the smaller of the two Gram matrices."""
        return min(self.n_prompts, self.n_unknowns)

    @property
    def _rate(self) -> float:
        """A step shrinks the residual by this factor, by the Marchenko-Pastur law."""
        return math.sqrt(self._gram_size / max(self.n_prompts, self.n_unknowns))

    @property
    def tolerance(self) -> float:
        """This is the relative residual at which a solve may stop.

        The weights' error is the residual over the smallest eigenvalue, which is about
        (1 − rate)² and vanishes at the interpolation peak. So wherever that eigenvalue
        is below 1/4, the tolerance shrinks in proportion to it.
        """
        share = 4 * (1 - self._rate) ** 2
        return _TOLERANCE * min(1, max(_TIGHTEST_SHARE, share))

    @property
    def ridgeless_iterations(self) -> float:
        """This is how many steps conjugate gradients should need without a ridge."""
        if self._rate >= 1:
            return math.inf
        return math.log(self.tolerance / 2) / math.log(self._rate)

    @property
    def direct_cost(self) -> float:
        """This is the cost of a direct solve, in steps of conjugate gradients."""
        n = self.n_prompts
        p = self.n_unknowns
        forming = 4 * n * n * math.sqrt(p) if n < p else n * p * p
        factoring = self._gram_size**3 / 3
        direct = 2 * (forming + factoring) + _ENTRY_OVERHEAD * self._gram_size**2
        step = 4 * n * p + _STEP_OVERHEAD
        return direct / step

    @property
    def direct_memory(self) -> float:
        """These bytes suffice for an eigendecomposition, should Cholesky's fail."""
        of_gram = _BYTES_PER_GRAM_ENTRY * self._gram_size**2
        of_prompts = _BYTES_PER_COORDINATE * self.n_prompts * math.sqrt(self.n_unknowns)
        return of_gram + of_prompts


def solve(features: FeatureMap, setup: SolverSetup) -> Fit:
    """Return the fit to a training set, by iterations or by a direct solve."""
    whiteners = features.whiteners()
    if whiteners.n_unknowns == 0:
        return Fit.of_nothing(features.dim)
    load = SolverWorkload(features.size, whiteners.n_unknowns)
    if load.direct_memory > setup.direct_memory:
        return _iterate(features, whiteners, setup, load, MAX_ITERATIONS)

    has_ridge = setup.penalty >= _EFFECTIVE_RIDGE * features.size / features.dim
    expected_steps = _ITERATIONS_WITH_RIDGE if has_ridge else load.ridgeless_iterations
    if setup.tied or load.direct_cost < expected_steps:
        return _solve_directly(features, whiteners, setup)

    # The iterations may spend what the direct solve would cost.
    budget = min(MAX_ITERATIONS, math.ceil(load.direct_cost))
    fit = _iterate(features, whiteners, setup, load, budget)
    if fit.converged:
        return fit
    direct = _solve_directly(features, whiteners, setup)
    return direct._replace(iterations=fit.iterations)


def minimise_risk(risk: Risk, dim: int, ridge: float, tied: bool) -> Fit:
    """Return Γ* for endless prompts, which minimises the risk plus (λ/d) ‖Γ‖².

    A step costs O(d³ + kd²) for a pool of k tasks. `tied` is as in `SolverSetup`.
    """
    penalty = ridge / dim
    variances = risk.basis.roots**2 / dim
    whiteners = Whiteners.from_moments(variances, risk.summary_moments())

    def apply(weights: np.ndarray, exact: bool) -> np.ndarray:
        return risk.curvature(weights) + penalty * weights

    precondition = np.copy if tied else _preconditioner(whiteners, penalty)
    system = LinearSystem(apply, precondition, risk.target)
    iterated = conjugate_gradients(system, _PLAIN_TOLERANCE, MAX_ITERATIONS, unwatched)
    return Fit.of("population", iterated)


def _has_few_prompts(features: FeatureMap, whiteners: Whiteners) -> bool:
    """Say whether the problem is best solved in the dual, over its prompts."""
    return features.size < whiteners.n_unknowns or features.size <= features.dim


def _solve_directly(
    features: FeatureMap, whiteners: Whiteners, setup: SolverSetup
) -> Fit:
    """Factor the smaller Gram matrix, and check the solution's residual."""
    with setup.around_direct():
        if _has_few_prompts(features, whiteners):
            weights = factor_the_dual(features, setup.penalty)
        else:
            weights = factor_the_primal(features, whiteners, setup.penalty)
    target = features.correlate(features.labels, exact=True)
    reached = features.normal_product(weights, exact=True) + setup.penalty * weights
    residual = float(np.linalg.norm(reached - target))
    target_norm = float(np.linalg.norm(target))
    if target_norm:
        residual /= target_norm
    converged = residual <= _TOLERANCE
    return Fit(weights, "direct", iterations=0, residual=residual, converged=converged)


def _iterate(
    features: FeatureMap,
    whiteners: Whiteners,
    setup: SolverSetup,
    load: SolverWorkload,
    budget: int,
) -> Fit:
    """Take at most `budget` steps, by a method that finds the least norm."""
    if setup.tied or setup.opaque:
        return _iterate_plainly(features, setup, budget)
    tolerance = load.tolerance
    if features.dtype == np.float64:
        tolerance /= FLOAT64_TIGHTENING
    # With fewer equations than unknowns, a preconditioned primal solve would minimise
    # the wrong norm.
    has_few_equations = features.informative_prompts() < load.n_unknowns
    if has_few_equations or _has_few_prompts(features, whiteners):
        return _iterate_in_the_dual(features, setup, tolerance, budget)
    return _iterate_in_the_primal(features, whiteners, setup, tolerance, budget)


def _iterate_plainly(features: FeatureMap, setup: SolverSetup, budget: int) -> Fit:
    """Iterate with no preconditioner, so that each step lies in the features' span."""
    system = _normal_equations(features, setup.penalty, np.copy)
    on_step = _progress(setup, _PLAIN_TOLERANCE)
    iterated = conjugate_gradients(system, _PLAIN_TOLERANCE, budget, on_step)
    return Fit.of("primal", iterated)


def _iterate_in_the_primal(
    features: FeatureMap,
    whiteners: Whiteners,
    setup: SolverSetup,
    tolerance: float,
    budget: int,
) -> Fit:
    """Pass messages where that pays, and let conjugate gradients check and finish."""
    precondition = _preconditioner(whiteners, setup.penalty)
    system = _normal_equations(features, setup.penalty, precondition)
    on_step = _progress(setup, tolerance)
    passed = Passed(weights=None, passes=0)
    if group_count(features, whiteners):
        passed = pass_messages(
            features, whiteners, setup.penalty, system.right, tolerance, on_step
        )
    iterated = conjugate_gradients(system, tolerance, budget, on_step, passed.weights)
    fit = Fit.of("primal", iterated)
    return fit._replace(iterations=passed.passes + fit.iterations)


def _iterate_in_the_dual(
    features: FeatureMap, setup: SolverSetup, tolerance: float, budget: int
) -> Fit:
    """Solve (HHᵀ + penalty) a = y, and return Γ = Hᵀa."""
    diagonal = features.row_norms() + setup.penalty
    inverse = np.divide(1, diagonal, out=np.zeros_like(diagonal), where=diagonal > 0)

    def apply(coefficients: np.ndarray, exact: bool) -> np.ndarray:
        weights = features.correlate(coefficients, exact)
        return features.predict(weights, exact) + setup.penalty * coefficients

    system = LinearSystem(apply, lambda residual: inverse * residual, features.labels)
    on_step = _progress(setup, tolerance)
    iterated = conjugate_gradients(system, tolerance, budget, on_step)
    weights = features.correlate(iterated.solution, exact=True)
    return Fit.of("dual", iterated._replace(solution=weights))


def _normal_equations(
    features: FeatureMap,
    penalty: float,
    precondition: Callable[[np.ndarray], np.ndarray],
) -> LinearSystem:
    """Return the system (HᵀH + `penalty`) Γ = Hᵀy."""

    def apply(weights: np.ndarray, exact: bool) -> np.ndarray:
        return features.normal_product(weights, exact) + penalty * weights

    return LinearSystem(apply, precondition, features.correlate(features.labels))


def _preconditioner(
    whiteners: Whiteners, penalty: float
) -> Callable[[np.ndarray], np.ndarray]:
    """Return the inverse of HᵀH + `penalty`, as if x_q and u were independent."""
    gain = whiteners.left[:, None] ** 2 / (1 + penalty * whiteners.norms())
    right = whiteners.right
    return lambda residual: (gain * (residual @ right)) @ right.T


def _progress(setup: SolverSetup, tolerance: float) -> Callable[[float], None]:
    """Return a function that reports a residual as the share of its digits won."""

    def report(residual: float) -> None:
        setup.on_progress(math.log(max(residual, tolerance)) / math.log(tolerance))

    return report
