"""This module finds the pretraining task covariance with the lowest ICL error."""

from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from iclab._design.estimates import (
    CandidateError,
    CandidateScorer,
    check_finite_error,
    should_simulate,
)
from iclab._design.grids import refined_minimum
from iclab._design.objective import SpectrumObjective
from iclab._design.spectrum_result import SpectrumDesign, power_law_like
from iclab._experiment.experiment import Experiment, check_experiment
from iclab._experiment.prompts import is_rotated
from iclab._simulation.plan import plan_simulation
from iclab._support import checks
from iclab._support.caveats import Caveat
from iclab._support.errors import InputError
from iclab._support.threads import single_blas_thread
from iclab._theory import scopes
from iclab._theory.attention import problem_of

NOT_STATIONARY = Caveat(
    "spectrum-unconverged",
    "The search for a spectrum stopped short of a minimum.",
    "Check the gain with `--verify`.",
)
UNCONFIRMED = Caveat(
    "gain-unconfirmed",
    "Simulation does not confirm that the designed spectrum is better.",
    "Raise `--repeats`, or keep the matched spectrum.",
)

_VERIFYING_REPEATS = 20

# The limit is cheap, so it tries many power laws and refines the best one fully.
_POWERS = np.linspace(-1, 8, 37)
_FINE_TOLERANCE = 1e-7
_OPTIMISER_OPTIONS = {"maxiter": 2000, "ftol": 1e-13, "gtol": 1e-9}
# The search has converged if a relative change of the spectrum changes the error by
# less than this share of it.
_STATIONARY = 1e-3
# A direction with a smaller share of the trace is set to exactly 0.
_NEGLIGIBLE_SHARE = 1e-14

# Below this correction, the limit's best spectrum is the best at the stated d too.
_SMALL_CORRECTION = 0.02
# The correction is slower, so it tries only these few changes to the limit's answers.
_STEEPNESSES = np.array([0.5, 1, 1.5, 2.5])
_MATCHED_SHARES = np.array([0, 0.1, 0.4, 1])
_POWER_CHANGES = np.linspace(-1, 1, 5)
_COARSE_TOLERANCE = 0.01

SpectrumCost = Callable[[np.ndarray], float]


class _OptimiserRun(NamedTuple):
    """This class holds where one run of the optimiser ended."""

    error: float
    spectrum: np.ndarray
    converged: bool


class _Proposal(NamedTuple):
    """This class holds the theory's best spectrum, and the power of its best law."""

    optimum: np.ndarray
    power: float
    converged: bool


def spectrum(
    experiment: Experiment,
    *,
    ridge: float = 0.0,
    finite_size: bool = True,
    verify: bool = False,
    repeats: int | None = None,
    seed: int = 0,
    progress: bool = False,
) -> SpectrumDesign:
    """Find the pretraining task covariance with the lowest ICL error on the test.

    The search covers covariances with the eigenvectors and the trace of the test's. It
    is not convex, so it follows the limit's exact gradient from three starts: the
    test's own spectrum, the best power law, and a steeper one. The optimum is then
    reshaped for the stated d. Where the theory is rough, simulation chooses between
    the optimum, the power law and the test's spectrum.

    Args:
        experiment: What is trained and tested. Its pretraining `task_cov` only serves
            as the default for the test's.
        ridge: The penalty λ of pretraining.
        finite_size: Answer for the stated d. Turned off, give the limit d → ∞.
        verify: Simulate the optimum and the baseline, even where the theory is good.
        repeats: Verify with this many training sets. `verify` alone takes 20.
        seed: Fixes any simulation.
        progress: Show the progress of any simulation on standard error.

    >>> import iclab
    >>> sizes = iclab.Experiment(dim=100, alpha=1, kappa=0.2)
    >>> few_tasks = sizes.replace(task_cov="powerlaw:0.9")
    >>> best = iclab.design.spectrum(few_tasks, finite_size=False)
    >>> round(best.baseline_error, 3), round(best.power_law_error, 3)
    (0.782, 0.645)
    >>> round(best.icl_error, 3)
    0.62
    """
    _check_has_formula(check_experiment(experiment))
    test_cov = experiment.test.task_cov
    matched = experiment.replace(task_cov=test_cov, test_task_cov=test_cov)
    scorer = CandidateScorer(finite_size, seed, progress)
    objective = _objective_of(matched, ridge, scorer.finite_size)
    repeats = _verifying_repeats(matched, ridge, verify, repeats)

    def pretrained_on(variances: np.ndarray) -> Experiment:
        return matched.replace(task_cov=objective.covariance(variances))

    def predicted(variances: np.ndarray) -> CandidateError:
        return scorer.predicted(pretrained_on(variances), ridge)

    def simulated(variances: np.ndarray) -> CandidateError:
        return scorer.simulated(pretrained_on(variances), ridge, repeats)

    with single_blas_thread.held():
        proposal = _best_in_the_limit(objective)
        if scorer.finite_size:
            proposal = _adapted_to_dim(proposal, objective.matched, predicted)
        candidates = {
            "optimum": proposal.optimum,
            "power law": power_law_like(objective.matched, proposal.power),
            "matched": objective.matched,
        }
        errors = {name: predicted(each) for name, each in candidates.items()}

    is_rough = any(should_simulate(matched, error) for error in errors.values())
    if is_rough:
        errors = {name: simulated(each) for name, each in candidates.items()}
    winner = min(errors, key=lambda name: errors[name].cost)
    best = errors[winner]
    best.check_solved()
    baseline = errors["matched"]

    design = SpectrumDesign(
        icl_error=best.error,
        icl_stderr=best.stderr,
        source="simulation" if is_rough else "theory",
        baseline_error=baseline.error,
        power_law_error=errors["power law"].error,
        power=proposal.power,
        spectrum=candidates[winner],
        converged=proposal.converged,
        finite_size=scorer.finite_size,
        test_spectrum=objective.matched,
        task_cov=objective.covariance(candidates[winner]),
        experiment=pretrained_on(candidates[winner]),
    )
    if is_rough:
        design = _with_simulation(design, best, baseline)
    else:
        design = _with_warnings(design, *best.warnings)
        if baseline.is_rough:
            design = _with_warnings(design, *baseline.baseline_warnings())
        if repeats is not None:
            simulated_best = simulated(candidates[winner])
            simulated_baseline = scorer.simulated(matched, ridge, repeats)
            design = _with_simulation(design, simulated_best, simulated_baseline)
    if not proposal.converged:
        text = (
            "the optimiser stopped short of a minimum, so a better spectrum may exist"
        )
        design = _with_warnings(design, NOT_STATIONARY(text))
    return design


def _check_has_formula(experiment: Experiment) -> None:
    """Refuse an experiment unless the theory covers it with any task covariance."""
    scopes.ATTENTION.check(experiment)
    if is_rotated(experiment.train):
        raise InputError(
            "the theory does not cover --rotation random with the covariances that a "
            "design tries: compare some with iclab simulate"
        )


def _objective_of(
    matched: Experiment, ridge: float, finite_size: bool
) -> SpectrumObjective:
    """Return the function to minimise, or refuse an experiment that has no optimum."""
    problem = problem_of(matched, ridge, finite_size)
    check_finite_error(problem, finite_size)
    if problem.test_signal == 0:
        raise InputError(
            "the test covariance is 0, so there is nothing to design: "
            "give a --test-task-cov"
        )
    if finite_size:
        # This puts the limit's interpolation peak at the true n = d(d+1).
        rank = problem.geometry.rank
        problem = problem._replace(tau=problem.tau * rank / (rank + 1))
    return SpectrumObjective(matched, problem)


def _verifying_repeats(
    matched: Experiment, ridge: float, verify: bool, repeats: int | None
) -> int | None:
    """Return the repeats of the simulation that was asked for, if there is one.

    Planning it now refuses one that cannot run, before the search has taken its time.
    """
    if checks.switch("verify", verify) and repeats is None:
        repeats = _VERIFYING_REPEATS
    if repeats is None:
        return None
    return plan_simulation(matched, ridge=ridge, repeats=repeats).options.repeats


def _best_in_the_limit(objective: SpectrumObjective) -> _Proposal:
    """Descend from three starts, and keep the best end."""
    matched = objective.matched
    power = _best_power(objective.error, matched, _POWERS, _FINE_TOLERANCE)
    steeper = max(power, 0) + 1
    starts = [matched, power_law_like(matched, power), power_law_like(matched, steeper)]
    descents = [_descend(objective, start) for start in starts]
    best = min(descents, key=lambda descent: descent.error)
    return _Proposal(optimum=best.spectrum, power=power, converged=best.converged)


def _best_power(
    cost: SpectrumCost, matched: np.ndarray, powers: np.ndarray, tolerance: float
) -> float:
    """Return the power of the power law with the lowest cost."""

    def cost_of(power: float) -> float:
        return cost(power_law_like(matched, power))

    return _minimum_near(cost_of, powers, tolerance)


def _minimum_near(
    function: Callable[[float], float], grid: np.ndarray, tolerance: float
) -> float:
    values = np.array([function(point) for point in grid])
    return refined_minimum(function, grid, values, tolerance)


def _descend(objective: SpectrumObjective, start: np.ndarray) -> _OptimiserRun:
    """Minimise by L-BFGS over x, where the spectrum is trace · x²/|x|².

    That form keeps the trace, keeps the variances from going negative, and lets them
    reach 0.
    """
    from scipy.optimize import minimize

    trace = start.sum()
    start_error = objective.error(start)

    def relative_error_and_gradient(x: np.ndarray) -> tuple[float, np.ndarray]:
        shares = x * x / (x @ x)
        error, gradient = objective(trace * shares)
        at_fixed_trace = gradient - gradient @ shares
        gradient_in_x = 2 * trace * x / (x @ x) * at_fixed_trace
        return error / start_error, gradient_in_x / start_error

    end = minimize(
        relative_error_and_gradient,
        np.sqrt(start / trace),
        jac=True,
        method="L-BFGS-B",
        options=_OPTIMISER_OPTIONS,
    )
    shares = end.x**2 / (end.x @ end.x)
    slope = np.linalg.norm(end.jac) * np.linalg.norm(end.x)
    return _OptimiserRun(
        error=end.fun * start_error,
        spectrum=trace * np.where(shares > _NEGLIGIBLE_SHARE, shares, 0),
        converged=bool(slope < _STATIONARY),
    )


def _adapted_to_dim(
    proposal: _Proposal,
    matched: np.ndarray,
    predicted: Callable[[np.ndarray], CandidateError],
) -> _Proposal:
    """Adapt the limit's answers to the stated d.

    The optimum is made steeper or flatter, and is then mixed with the test's spectrum.
    Two numbers are too few for the search to exploit what the correction neglects.
    """
    if abs(predicted(proposal.optimum).correction) < _SMALL_CORRECTION:
        return proposal

    def cost(variances: np.ndarray) -> float:
        return predicted(variances).cost

    def best_of(family: Callable[[float], np.ndarray], grid: np.ndarray) -> np.ndarray:
        best = _minimum_near(lambda x: cost(family(x)), grid, _COARSE_TOLERANCE)
        return family(best)

    def bent(steepness: float) -> np.ndarray:
        variances = (proposal.optimum / proposal.optimum.max()) ** steepness
        return variances * (matched.sum() / variances.sum())

    best_bent = best_of(bent, _STEEPNESSES)

    def mixed(matched_share: float) -> np.ndarray:
        return best_bent + matched_share * (matched - best_bent)

    powers = proposal.power + _POWER_CHANGES
    return proposal._replace(
        optimum=best_of(mixed, _MATCHED_SHARES),
        power=_best_power(cost, matched, powers, _COARSE_TOLERANCE),
    )


def _with_warnings(design: SpectrumDesign, *warnings: str) -> SpectrumDesign:
    return replace(design, warnings=(*design.warnings, *warnings))


def _with_simulation(
    design: SpectrumDesign, best: CandidateError, baseline: CandidateError
) -> SpectrumDesign:
    """Add the simulated errors to a design, and warn unless they confirm its gain."""
    warnings = [*best.warnings, *baseline.baseline_warnings()]
    gain = baseline.error - best.error
    # A single repeat has no standard error.
    stderrs = [each.stderr for each in (best, baseline) if each.stderr is not None]
    if gain < 2 * np.linalg.norm(stderrs):
        text = (
            "simulation does not confirm a gain over matched pretraining, "
            "at two standard errors"
        )
        warnings.append(UNCONFIRMED(text))
    return replace(
        _with_warnings(design, *warnings),
        simulated_error=best.error,
        simulated_stderr=best.stderr,
        simulated_baseline_error=baseline.error,
        simulated_baseline_stderr=baseline.stderr,
    )
