"""This module holds `iclab.simulate`, and its form for many ridges and times."""

import math
from collections.abc import Mapping, Sequence
from typing import Unpack

import numpy as np

from iclab._experiment.experiment import Experiment
from iclab._generated_keywords import SimulationKeywords
from iclab._method_options import SimulationOptions
from iclab._predictors.reports import result_fields
from iclab._predictors.scores import SQUARED_ERROR
from iclab._simulation.lanczos import EndPoint
from iclab._simulation.plan import options_along, plan_along
from iclab._simulation.result import RepeatSummary, Simulation, of_each_repeat
from iclab._simulation.simulator import RepeatOutcome, Simulator
from iclab._support.caveats import Caveat
from iclab._support.option_schema import takes
from iclab._support.records import mean_and_stderr

NOT_CONVERGED = Caveat(
    "solver-not-converged",
    "A simulation's least-squares solve or gradient flow fell short of its tolerance.",
    "Raise `--ridge`, lower `--training-time`, or move `--n-prompts` away from d(d+1).",
)
SEARCH_CUT_SHORT = Caveat(
    "search-cut-short",
    "A simulation could not try the longest times or the smallest ridges for `best`.",
    "Compare with the fit that has no `--training-time`, or with a few small ridges.",
)
AT_THE_PEAK = Caveat(
    "simulated-at-peak",
    "At n = d(d+1) without a ridge, the simulated error has no useful mean.",
    "Give a `--ridge`, or another `--n-prompts`.",
)

# A training set is at the interpolation peak if its size is within this many prompts
# or this share of it, and the ridge plus the inverse of the training time is below the
# last constant.
_PEAK_PROMPTS = 3
_PEAK_SHARE = 0.02
_PEAK_RIDGE = 1e-6


@takes(SimulationOptions)
def simulate(
    experiment: Experiment,
    *,
    progress: bool = False,
    **options: Unpack[SimulationKeywords],
) -> Simulation:
    """Fit reduced linear attention to sampled training sets, and find each fit's error.

    The fit Γ* minimises Σ (y − x_qᵀ Γ u)² + (n/d) λ ‖Γ‖². With a `training_time`,
    the fit is the state of gradient flow on that loss, from Γ = 0. Every experiment of
    one dimension is taken. The error is exact for linear tasks with Gaussian tokens and
    noise, and sampled otherwise; the result says which. A seed fixes it, whatever the
    number of cores.

    Args:
        experiment: What is trained and tested.
        progress: Show progress on standard error.
        **options

    >>> import iclab
    >>> result = iclab.simulate(iclab.Experiment(dim=8), repeats=5)
    >>> result.converged, result.weights.shape, result.icl_path
    (True, (5, 8, 9), 'exact')
    """
    (result,) = simulate_along(experiment, [options], progress=progress)
    return result


def simulate_along(
    experiment: Experiment,
    axis: Sequence[Mapping[str, object]],
    *,
    progress: bool = False,
) -> list[Simulation]:
    """Return what `simulate` gives for each of several sets of its options.

    They may differ only in `ridge` and `training_time`. Each repeat draws its prompts
    once, and one run of Lanczos's method serves all the fits. So a result equals that
    of `simulate` within the solver's tolerance, but its `solver`, `iterations` and
    `residual` are those of the shared run.
    """
    checked = options_along(axis)
    simulator = Simulator(experiment, plan_along(experiment, checked), progress)
    settled = [_end_point(simulator, options) for options in checked]
    outcomes = simulator.outcomes([point for point, _ in settled])
    results = []
    for (point, warnings), repeats in zip(settled, outcomes, strict=True):
        results.append(_result(simulator, point, repeats, warnings))
    return results


def _end_point(
    simulator: Simulator, options: SimulationOptions
) -> tuple[EndPoint, list[str]]:
    """Return the end point that the options name or leave to choose, and warnings."""
    time = math.inf if options.given_time is None else options.given_time
    given = EndPoint(options.given_ridge, time)
    name = options.to_choose
    if name is None:
        return given, []
    # The search needs SciPy's splines, which are slow to import.
    from iclab._simulation.best import best_value

    best = best_value(simulator, given, name)
    point = given.with_option(name, best.value)
    if best.is_sure:
        return point, []
    untried = "smallest ridges" if name == "ridge" else "longest training times"
    text = (
        f"the solver could not reach the {untried}, so one of those may be better than "
        f"{best.value:.3g}: compare with the fit that has no --ridge and no "
        "--training-time"
    )
    return point, [SEARCH_CUT_SHORT(text)]


def _result(
    simulator: Simulator,
    point: EndPoint,
    outcomes: Sequence[RepeatOutcome],
    search_warnings: list[str],
) -> Simulation:
    """Return the result of all the repeats, at one end point."""
    plan = simulator.plan
    fits = [fit for outcome in outcomes for fit in outcome.fits]
    weights = np.array([fit.weights for fit in fits])
    # The second axis has the fit to the whole, and then any fits to its halves.
    weights = weights.reshape(len(outcomes), -1, *weights.shape[1:])
    icl = RepeatSummary.of([each.icl for each in outcomes])
    idg = RepeatSummary.of([each.idg for each in outcomes], in_distribution=True)
    losses = of_each_repeat(SQUARED_ERROR, [each.training for each in outcomes])
    training_loss, training_loss_stderr = mean_and_stderr(losses)
    warnings = _convergence_warnings(point, outcomes) + search_warnings
    warnings += _peak_warnings(simulator, point)
    return Simulation(
        experiment=simulator.experiment,
        **result_fields(icl.report | idg.report),
        training_loss=training_loss,
        training_loss_stderr=training_loss_stderr,
        fit_path=simulator.fitter.path,
        icl_path=simulator.on_test.path,
        idg_path=simulator.on_train.path,
        extrapolated=plan.extrapolated,
        converged=all(fit.converged for fit in fits),
        residual=max(fit.residual for fit in fits),
        iterations=max(fit.iterations for fit in fits),
        solver=", ".join(sorted({fit.method for fit in fits})),
        ridge=point.ridge,
        training_time=point.time if math.isfinite(point.time) else None,
        repeats=plan.options.repeats,
        seed=plan.options.seed,
        backend=plan.options.backend,
        icl_errors=icl.errors,
        idg_errors=idg.errors,
        weights=weights[:, 0],
        warnings=(*warnings, *idg.warnings, *icl.warnings),
        _half_weights=weights[:, 1:] if plan.extrapolated else None,
        _test_warnings=icl.warnings,
    )


def _peak_warnings(simulator: Simulator, point: EndPoint) -> list[str]:
    """Return a warning if nothing restrains a fit of about one unknown a prompt."""
    rank = simulator.fitter.basis.rank
    peak = rank * (rank + 1)
    distance = abs(simulator.experiment.n_prompts - peak)
    is_near = distance <= max(_PEAK_PROMPTS, _PEAK_SHARE * peak)
    if not is_near or not point.time or point.ridge + 1 / point.time >= _PEAK_RIDGE:
        return []
    text = (
        f"n is at the interpolation peak, {peak}, where errors have so heavy a "
        "tail that their mean and standard error cannot be trusted: "
        "give a --ridge, or another --n-prompts"
    )
    return [AT_THE_PEAK(text)]


def _convergence_warnings(
    point: EndPoint, outcomes: Sequence[RepeatOutcome]
) -> list[str]:
    """Return a warning if any solve fell short of its tolerance."""
    failed = 0
    for outcome in outcomes:
        if not all(fit.converged for fit in outcome.fits):
            failed += 1
    if not failed:
        return []
    remedy = "give a larger --ridge, or move --n-prompts away from d(d+1)"
    if math.isfinite(point.time):
        remedy = "give a shorter --training-time, or leave it out to train to the end"
    text = (
        f"the solver did not converge in {failed} of {len(outcomes)} repeats, so the "
        f"errors cannot be trusted: {remedy}"
    )
    return [NOT_CONVERGED(text)]
