"""Γ*, the least-norm minimiser of |y − HΓ|² + penalty ‖Γ‖², by whichever method is cheapest."""

import math
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from typing import Any, NamedTuple

import numpy as np
from scipy import linalg
from scipy.linalg import eigvalsh_tridiagonal

from iclab._simulation.blocks import OnProgress, unwatched
from iclab._simulation.leastsquares import (
    CUTOFF,
    FeatureMap,
    Passed,
    Whiteners,
    group_count,
    pass_messages,
)

# Direct solves, which win near the interpolation peak and for small problems.


_CHUNK_ROWS = 1024


def _cholesky_solve(gram: np.ndarray, right: np.ndarray) -> np.ndarray | None:
    """Solve in place from the lower triangle of a Fortran-ordered matrix. None if it is singular."""
    if gram.diagonal().min() <= 0:
        return None
    scale = gram.diagonal() ** -0.5
    gram *= scale[:, None]
    gram *= scale
    factor, failed = linalg.lapack.dpotrf(
        gram, lower=True, clean=False, overwrite_a=True
    )
    if failed or linalg.lapack.dpocon(factor, 1.0, uplo="L")[0] < CUTOFF / 100:
        return None
    return scale * linalg.cho_solve((factor, True), scale * right, check_finite=False)


def _least_norm_solve(
    gram: np.ndarray, right: np.ndarray, penalty: float
) -> np.ndarray:
    values, vectors = linalg.eigh(
        gram, lower=True, overwrite_a=True, check_finite=False, driver="evd"
    )
    kept = values > CUTOFF * values[-1]
    return vectors @ (kept * (right @ vectors) / np.where(kept, values + penalty, 1))


def _feature_gram(queries: np.ndarray, summaries: np.ndarray) -> np.ndarray:
    size = queries.shape[1] * summaries.shape[1]
    gram = np.zeros((size, size), order="F")
    for start in range(0, len(queries), _CHUNK_ROWS):
        rows = slice(start, start + _CHUNK_ROWS)
        features = (queries[rows, :, None] * summaries[rows, None, :]).reshape(-1, size)
        gram = linalg.blas.dsyrk(
            1.0, features.T, beta=1.0, c=gram, lower=True, overwrite_c=True
        )
    return gram


def _prompt_gram(queries: np.ndarray, summaries: np.ndarray) -> np.ndarray:
    gram = np.zeros((len(queries), len(queries)))
    for start in range(0, len(queries), _CHUNK_ROWS):
        rows = slice(start, start + _CHUNK_ROWS)
        gram[rows, start:] = (queries[rows] @ queries[start:].T) * (
            summaries[rows] @ summaries[start:].T
        )
    return gram.T


def solve_directly(
    queries: np.ndarray,
    summaries: np.ndarray,
    labels: np.ndarray,
    penalty: float,
    whiteners: Whiteners,
    dual: bool,
) -> np.ndarray:
    """The Γ of least norm that minimises |y − HΓ|² + `penalty` ‖Γ‖², in the primal or the dual."""
    if dual:
        gram = _prompt_gram(queries, summaries)
        gram[np.diag_indices_from(gram)] += penalty
        if (coefficients := _cholesky_solve(gram, labels)) is None:
            del gram
            coefficients = _least_norm_solve(
                _prompt_gram(queries, summaries), labels, penalty
            )
        return (queries.T * coefficients) @ summaries

    left, right = whiteners.left, whiteners.right
    correlation = (queries.T * labels) @ summaries
    gram = _feature_gram(queries * left, summaries @ right)
    gram[np.diag_indices_from(gram)] += penalty * whiteners.norms().ravel()
    if (
        white := _cholesky_solve(gram, (left[:, None] * correlation @ right).ravel())
    ) is not None:
        return left[:, None] * white.reshape(len(left), -1) @ right.T
    # Whitening would change which of many solutions has the least norm.
    del gram
    solution = _least_norm_solve(
        _feature_gram(queries, summaries), correlation.ravel(), penalty
    )
    return solution.reshape(correlation.shape)


# Preconditioned conjugate gradients.


# Over this many steps the updated residual stays close to the true one, even in float32.
_TRUSTED_STEPS = 30
_MAX_RESTARTS = 5
# The solution's relative error in the norm of A. Where A is ill-conditioned, a small residual hides it.
_MAX_ERROR = 1e-3


class LinearSystem(NamedTuple):
    """A x = `right`. `apply(x, exact)` is A x, in float64 if `exact`."""

    apply: Callable[[np.ndarray, bool], np.ndarray]
    precondition: Callable[[np.ndarray], np.ndarray]
    right: np.ndarray


class Iterated(NamedTuple):
    solution: np.ndarray
    residual: float
    iterations: int
    converged: bool


def _smallest_eigenvalue(steps: list[tuple[float, float]]) -> float:
    """Of the preconditioned matrix, as far as a run has seen it: its steps make Lanczos's matrix."""
    sizes, ratios = np.array(steps).T
    diagonal = 1 / sizes
    diagonal[1:] += (ratios / sizes)[:-1]
    beside = (np.sqrt(np.abs(ratios)) / sizes)[:-1]
    return float(
        eigvalsh_tridiagonal(diagonal, beside, select="i", select_range=(0, 0))[0]
    )


def conjugate_gradients(
    system: LinearSystem,
    tolerance: float,
    max_iterations: int,
    on_step: Callable[[float], None],
    start: np.ndarray | None = None,
) -> Iterated:
    """Solve to a relative residual, in the preconditioner's norm, and to `_MAX_ERROR`, from `start` or 0.

    After a long run the residual is computed anew in float64, and the run restarts from it if rounding
    had flattered it.
    """
    apply, precondition, right = system
    initial = np.vdot(right, precondition(right))
    if start is None:
        solution, residual = np.zeros_like(right), right.copy()
    else:
        solution, residual = start.copy(), right - apply(start, False)
    direction = precondition(residual)
    energy, target = np.vdot(residual, direction), tolerance**2 * initial
    iterations, eigenvalues = 0, []
    for _ in range(_MAX_RESTARTS):
        steps = []
        while energy > target and iterations < max_iterations:
            product = apply(direction, False)
            if not (curvature := np.vdot(direction, product)) > 0:
                break
            solution += energy / curvature * direction
            residual -= energy / curvature * product
            preconditioned, previous = precondition(residual), energy
            energy = np.vdot(residual, preconditioned)
            direction = preconditioned + energy / previous * direction
            steps.append((previous / curvature, energy / previous))
            iterations += 1
            on_step(np.sqrt(abs(energy) / initial))
            if (
                energy <= target
            ):  # the squared error is at most the energy over the smallest eigenvalue
                eigenvalues.append(_smallest_eigenvalue(steps))
                target = min(
                    target, _MAX_ERROR**2 * min(eigenvalues) * np.vdot(solution, right)
                )
        if iterations <= _TRUSTED_STEPS:
            break
        residual = right - apply(solution, True)
        direction = precondition(residual)
        energy = np.vdot(residual, direction)
        if energy <= target or iterations >= max_iterations:
            break
    relative = float(np.sqrt(abs(energy) / initial)) if initial else 0.0
    return Iterated(solution, relative, iterations, bool(energy <= target))


# The choice of a method.


_TOLERANCE = 1e-4
PLAIN_TOLERANCE = 1e-9
MAX_ITERATIONS = 20_000
_STEP_OVERHEAD_FLOPS = 5e6


class Fit(NamedTuple):
    weights: np.ndarray
    method: str
    iterations: int
    residual: float
    converged: bool


class SolverSetup(NamedTuple):
    """How to solve. A preconditioner that misses a degeneracy of the features finds the wrong least norm.

    Attributes:
        tied: u is almost a multiple of x_q, which is such a degeneracy.
        opaque: There may be others, as when the query is orthogonal to the context.
    """

    penalty: float
    tied: bool
    direct_memory: float
    opaque: bool = False
    on_progress: OnProgress = unwatched
    around_direct: Callable[[], AbstractContextManager[Any]] = nullcontext


class Workload(NamedTuple):
    """What n prompts and p unknowns imply for the cost of a solve."""

    n_prompts: int
    n_unknowns: int

    @property
    def _rate(self) -> float:
        """The factor by which a step shrinks the residual, from the Marchenko-Pastur law."""
        return math.sqrt(min(self) / max(self))

    @property
    def tolerance(self) -> float:
        """Tighter towards the peak, where the smallest eigenvalue, (1 − rate)², magnifies the residual."""
        return _TOLERANCE * min(1, max(0.01, 4 * (1 - self._rate) ** 2))

    @property
    def ridgeless_iterations(self) -> float:
        return (
            math.log(self.tolerance / 2) / math.log(self._rate)
            if self._rate < 1
            else math.inf
        )

    @property
    def direct_cost(self) -> float:
        """A direct solve, in steps of conjugate gradients."""
        n, p = self
        gram = 4 * n * n * math.sqrt(p) if n < p else n * p * p
        return (2 * (gram + min(self) ** 3 / 3) + 300 * min(self) ** 2) / (
            4 * n * p + _STEP_OVERHEAD_FLOPS
        )

    @property
    def direct_memory(self) -> float:
        """Enough for an eigendecomposition, should Cholesky's find the matrix singular."""
        return 26.0 * min(self) ** 2 + 40 * self.n_prompts * math.sqrt(self.n_unknowns)


def solve(features: FeatureMap, setup: SolverSetup) -> Fit:
    whiteners = features.whiteners()
    if whiteners.right.shape[1] == 0:
        return Fit(np.zeros((features.dim, features.dim + 1)), "direct", 0, 0.0, True)
    load = Workload(features.size, features.dim * whiteners.right.shape[1])
    dual = features.size < load.n_unknowns or features.size <= features.dim
    may_factor = load.direct_memory <= setup.direct_memory
    ridgeless = setup.penalty < 1e-4 * features.size / features.dim
    hopeless = setup.tied or load.direct_cost < (
        load.ridgeless_iterations if ridgeless else 10
    )

    iterations = 0
    if not (may_factor and hopeless):
        budget = (
            min(MAX_ITERATIONS, math.ceil(load.direct_cost))
            if may_factor
            else MAX_ITERATIONS
        )
        # float64 is kept for extreme settings, whose errors can be a tiny share of the labels' variance.
        tolerance = load.tolerance / (100 if features.dtype == np.float64 else 1)
        if setup.tied or setup.opaque:
            fit = _iterate_plainly(features, setup, budget)
        elif dual or features.informative_prompts() < load.n_unknowns:
            # With fewer equations than unknowns, a preconditioned primal solve minimises the wrong norm.
            fit = _iterate_in_the_dual(features, setup, tolerance, budget)
        else:
            fit = _iterate_in_the_primal(features, whiteners, setup, tolerance, budget)
        if fit.converged or not may_factor:
            return fit
        iterations = fit.iterations

    with setup.around_direct():
        weights = solve_directly(
            *features.factors(), features.labels, setup.penalty, whiteners, dual
        )
    target = features.correlate(features.labels, True)
    gradient = features.normal_product(weights, True) + setup.penalty * weights - target
    residual = float(np.linalg.norm(gradient) / (np.linalg.norm(target) or 1))
    return Fit(weights, "direct", iterations, residual, residual <= _TOLERANCE)


def preconditioner(
    whiteners: Whiteners, penalty: float
) -> Callable[[np.ndarray], np.ndarray]:
    """The inverse of HᵀH + `penalty`, as if x_q and u were independent."""
    gain, right = (
        whiteners.left[:, None] ** 2 / (1 + penalty * whiteners.norms()),
        whiteners.right,
    )
    return lambda residual: (gain * (residual @ right)) @ right.T


def _normal_equations(
    features: FeatureMap,
    penalty: float,
    precondition: Callable[[np.ndarray], np.ndarray],
) -> LinearSystem:
    """(HᵀH + penalty) Γ = Hᵀy."""
    return LinearSystem(
        lambda weights, exact: (
            features.normal_product(weights, exact) + penalty * weights
        ),
        precondition,
        features.correlate(features.labels),
    )


def _iterate_in_the_primal(
    features: FeatureMap,
    whiteners: Whiteners,
    setup: SolverSetup,
    tolerance: float,
    budget: int,
) -> Fit:
    """Message passing where it pays. Conjugate gradients check its result, and do whatever is left."""
    system = _normal_equations(
        features, setup.penalty, preconditioner(whiteners, setup.penalty)
    )
    on_step, passed = _progress(setup, tolerance), Passed(None, 0)
    if group_count(features, whiteners):
        passed = pass_messages(
            features, whiteners, setup.penalty, system.right, tolerance, on_step
        )
    result = conjugate_gradients(system, tolerance, budget, on_step, passed.weights)
    return Fit(
        result.solution,
        "primal",
        passed.passes + result.iterations,
        result.residual,
        result.converged,
    )


def _iterate_plainly(features: FeatureMap, setup: SolverSetup, budget: int) -> Fit:
    """Without a preconditioner every step lies in the span of the features, so the norm is the least."""
    system = _normal_equations(features, setup.penalty, np.copy)
    result = conjugate_gradients(
        system, PLAIN_TOLERANCE, budget, _progress(setup, PLAIN_TOLERANCE)
    )
    return Fit(
        result.solution, "primal", result.iterations, result.residual, result.converged
    )


def _iterate_in_the_dual(
    features: FeatureMap, setup: SolverSetup, tolerance: float, budget: int
) -> Fit:
    """(HHᵀ + penalty) a = y, with Γ = Hᵀa."""
    diagonal = features.row_norms() + setup.penalty
    inverse = np.divide(1, diagonal, out=np.zeros_like(diagonal), where=diagonal > 0)
    system = LinearSystem(
        lambda a, exact: (
            features.predict(features.correlate(a, exact), exact) + setup.penalty * a
        ),
        lambda residual: inverse * residual,
        features.labels,
    )
    result = conjugate_gradients(system, tolerance, budget, _progress(setup, tolerance))
    weights = features.correlate(result.solution, True)
    return Fit(weights, "dual", result.iterations, result.residual, result.converged)


def _progress(setup: SolverSetup, tolerance: float) -> Callable[[float], None]:
    return lambda residual: setup.on_progress(
        math.log(max(residual, tolerance)) / math.log(tolerance)
    )
