"""Γ*, the least-norm minimiser of |y − HΓ|² + penalty ‖Γ‖², by whichever method is cheapest."""

import math
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from typing import Any, NamedTuple

import numpy as np

from iclab._simulation.direct import solve_directly
from iclab._simulation.iterative import Iterated, conjugate_gradients
from iclab._simulation.leastsquares import Design

_TOLERANCE = 1e-4
_MAX_ITERATIONS = 20_000
_STEP_OVERHEAD_FLOPS = 5e6


class Fit(NamedTuple):
    weights: np.ndarray
    method: str
    iterations: int
    residual: float
    converged: bool


class Options(NamedTuple):
    """`tied` says that u is almost a multiple of x_q, a degeneracy that no preconditioner here sees."""

    penalty: float
    tied: bool
    direct_memory: float
    on_progress: Callable[[float], None] = lambda share: None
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
        return math.log(self.tolerance / 2) / math.log(self._rate) if self._rate < 1 else math.inf

    @property
    def direct_cost(self) -> float:
        """A direct solve, in steps of conjugate gradients."""
        n, p = self
        gram = 4 * n * n * math.sqrt(p) if n < p else n * p * p
        return (2 * (gram + min(self) ** 3 / 3) + 300 * min(self) ** 2) / (4 * n * p + _STEP_OVERHEAD_FLOPS)

    @property
    def direct_memory(self) -> float:
        """Enough for an eigendecomposition, should Cholesky's find the matrix singular."""
        return 26.0 * min(self) ** 2 + 40 * self.n_prompts * math.sqrt(self.n_unknowns)


def solve(design: Design, options: Options) -> Fit:
    left, right = design.whiteners()
    if right.shape[1] == 0:
        return Fit(np.zeros((design.dim, design.dim + 1)), "direct", 0, 0.0, True)
    load = Workload(design.size, design.dim * right.shape[1])
    # With fewer prompts than unknowns, a preconditioned primal solve would find the wrong norm's minimum.
    dual = design.size < load.n_unknowns or design.size <= design.dim
    may_factor = load.direct_memory <= options.direct_memory
    ridgeless = options.penalty < 1e-4 * design.size / design.dim
    hopeless = options.tied or load.direct_cost < (load.ridgeless_iterations if ridgeless else 10)

    iterations = 0
    if not (may_factor and hopeless):
        # float64 is kept for extreme settings, whose errors can be a tiny share of the labels' variance.
        tolerance = 1e-9 if options.tied else load.tolerance / (100 if design.dtype == np.float64 else 1)
        budget = min(_MAX_ITERATIONS, math.ceil(load.direct_cost)) if may_factor else _MAX_ITERATIONS
        use_dual = dual and not options.tied
        system = _dual_system(design, options) if use_dual else _primal_system(design, options, left, right)
        result = _iterate(system, tolerance, budget, options)
        iterations, converged = result.iterations, result.converged
        if converged or not may_factor:
            weights = design.correlate(result.solution, True) if use_dual else result.solution
            return Fit(weights, "dual" if use_dual else "primal", iterations, result.residual, converged)

    with options.around_direct():
        weights = solve_directly(*design.factors(), design.labels, options.penalty, (left, right), dual)
    target = design.correlate(design.labels, True)
    gradient = design.normal_product(weights, True) + options.penalty * weights - target
    residual = float(np.linalg.norm(gradient) / (np.linalg.norm(target) or 1))
    return Fit(weights, "direct", iterations, residual, residual <= _TOLERANCE)


class System(NamedTuple):
    apply: Callable[[np.ndarray, bool], np.ndarray]
    precondition: Callable[[np.ndarray], np.ndarray]
    right: np.ndarray


def _primal_system(design: Design, options: Options, left: np.ndarray, right: np.ndarray) -> System:
    """(HᵀH + penalty) Γ = Hᵀy, preconditioned as if x_q and u were independent."""
    rows = left[:, None] ** 2
    gain = rows / (1 + options.penalty * rows * np.square(right).sum(axis=0))
    return System(
        lambda weights, exact: design.normal_product(weights, exact) + options.penalty * weights,
        np.copy if options.tied else lambda residual: (gain * (residual @ right)) @ right.T,
        design.correlate(design.labels),
    )


def _dual_system(design: Design, options: Options) -> System:
    """(HHᵀ + penalty) a = y, with Γ = Hᵀa."""
    diagonal = design.row_norms() + options.penalty
    diagonal[diagonal == 0] = np.inf
    return System(
        lambda a, exact: design.predict(design.correlate(a, exact), exact) + options.penalty * a,
        lambda residual: residual / diagonal,
        design.labels,
    )


def _iterate(system: System, tolerance: float, budget: int, options: Options) -> Iterated:
    def on_step(residual: float) -> None:
        options.on_progress(math.log(max(residual, tolerance)) / math.log(tolerance))

    return conjugate_gradients(*system, tolerance, budget, on_step)
