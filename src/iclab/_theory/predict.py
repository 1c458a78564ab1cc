"""`iclab.theory`."""

import math
from dataclasses import dataclass

from iclab._description.experiment import Experiment, check_experiment
from iclab._description.result import ExperimentResult
from iclab._support import checks
from iclab._theory.finitesize import corrected_errors
from iclab._theory.formula import errors_or_infinity, traces_at
from iclab._theory.problem import Problem, check_features
from iclab._theory.resolvent import solve_fixed_point
from iclab._theory.validity import asymptotic_warnings


@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class Theory(ExperimentResult):
    """What the theory predicts. An error that diverges is infinite, with a warning.

    Attributes:
        icl_error: The mean squared error on test prompts with fresh tasks.
        idg_error: The same on training prompts with tasks from the pool.
        scalar_error: The part of the asymptotic ICL error that sees only the trace of C′.
        alignment_error: The rest, e_align, which depends on how C′ lies against C.
        query_gain: The asymptotic ICL error with both queries made independent, minus the actual one.
        effective_length: ℓ (c + ρ)/(k2 c + ρ), the independent tokens that a training context is worth.
        k0: k·k, for the training prompts, as are the next three.
        k1: kᵀKk.
        k2: Tr(K²)/ℓ.
        concentration: Tr(K⁴)/Tr(K²)². The theory needs it small.
        ridge: The λ that was used.
        finite_size: Whether `icl_error` and `idg_error` are corrected for finite d.
    """

    icl_error: float
    idg_error: float
    scalar_error: float
    alignment_error: float
    query_gain: float
    effective_length: float
    k0: float
    k1: float
    k2: float
    concentration: float
    ridge: float
    finite_size: bool


def check_theory(experiment: Experiment, ridge: float = 0.0, finite_size: bool = False) -> Problem:
    """The problem to solve, unless there is no formula for it."""
    ridge, dim = checks.ridge(ridge), check_experiment(experiment).dim
    if checks.switch("finite_size", finite_size):
        check_features(experiment, ridge, experiment.n_prompts > dim * (dim + 1), "n > d(d+1)")
    else:
        check_features(experiment, ridge, experiment.tau > 1)
    return Problem.of(experiment, ridge)


def theory(experiment: Experiment, *, ridge: float = 0.0, finite_size: bool = False) -> Theory:
    """The error of reduced linear attention in closed form, as d → ∞ at fixed α, κ and τ.

    Args:
        experiment: What is trained and tested.
        ridge: λ in the penalty (n/d) λ ‖Γ‖². 0 gives the solution of least norm.
        finite_size: Correct `icl_error` and `idg_error` to first order in 1/d.

    Raises:
        InputError: If there is no formula, as for most feature covariances.
        ComputationError: If the finite-size correction has no solution.

    >>> round(theory(Experiment(kernel="exponential:10", query="correlated")).icl_error, 4)
    0.6418
    """
    problem = check_theory(experiment, ridge, finite_size)
    point = solve_fixed_point(problem)
    traces = traces_at(problem, point)
    errors = errors_or_infinity(problem, point, traces)
    icl, idg, gain = float(errors.icl), float(errors.idg), 0.0
    if problem.train.kernel.k0 or problem.test.kernel.k0:
        unaided = problem._replace(
            train=problem.train.with_independent_query(), test=problem.test.with_independent_query()
        )
        gain = float(errors_or_infinity(unaided, point, traces).icl) - icl if math.isfinite(icl) else math.nan
    if finite_size:
        icl, idg, warnings = corrected_errors(problem, point, experiment.n_prompts)
        if errors.stability <= 0:
            warnings.append(
                "the scalar and alignment parts are asymptotic, and diverge at τ = 1 without a ridge"
            )
    else:
        warnings = asymptotic_warnings(problem, errors.stability)
    kernel = problem.train.kernel
    return Theory(
        icl_error=icl,
        idg_error=idg,
        scalar_error=float(errors.scalar),
        alignment_error=float(errors.alignment),
        query_gain=gain,
        effective_length=problem.train.effective_length,
        k0=kernel.k0,
        k1=kernel.k1,
        k2=kernel.k2,
        concentration=kernel.concentration,
        ridge=problem.ridge,
        finite_size=finite_size,
        experiment=experiment,
        warnings=tuple(warnings),
    )
