"""This module holds `iclab.simulate`, which fits and scores each repeat in turn."""

from collections.abc import Sequence
from contextlib import ExitStack
from typing import NamedTuple, Unpack

import numpy as np

from iclab._experiment.experiment import Experiment
from iclab._experiment.sampler import task_pool
from iclab._generated_keywords import SimulationKeywords
from iclab._method_options import SimulationOptions
from iclab._predictors.reports import result_fields
from iclab._simulation.backends import Backend, JaxBackend
from iclab._simulation.plan import SimulationPlan, plan_simulation
from iclab._simulation.repeat import Fitter, RepeatScores, WeightsScorer
from iclab._simulation.result import RepeatSummary, Simulation
from iclab._simulation.solver import Fit
from iclab._simulation.stages import PATH_COSTS, SOLVE_COST, Stages
from iclab._support.option_schema import takes
from iclab._support.records import Caveat
from iclab._support.running import Advance, progress_bar, threaded

NOT_CONVERGED = Caveat(
    "solver-not-converged",
    "A simulation's least-squares solve fell short of its tolerance.",
    "Raise `--ridge`, or move `--n-prompts` away from d(d+1).",
)
AT_THE_PEAK = Caveat(
    "simulated-at-peak",
    "At n = d(d+1) without a ridge, the simulated error has no useful mean.",
    "Give a `--ridge`, or another `--n-prompts`.",
)

# A training set is at the interpolation peak if its size is within this many prompts
# or this share of it, and the ridge is below the last constant.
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

    The fit Γ* minimises Σ (y − x_qᵀ Γ u)² + (n/d) λ ‖Γ‖². Every experiment is taken.
    The error is exact for linear tasks with Gaussian tokens and noise, and sampled
    otherwise; the result says which. A seed fixes it, whatever the number of cores.

    Args:
        experiment: What is trained and tested.
        progress: Show progress on standard error.
        **options

    >>> result = simulate(Experiment(dim=8), repeats=5)
    >>> result.converged, result.weights.shape, result.icl_path
    (True, (5, 8, 9), 'exact')
    """
    plan = plan_simulation(experiment, **options)
    repeats = plan.options.repeats
    with ExitStack() as stack:
        advance = stack.enter_context(progress_bar("simulating", repeats, progress))
        threads = stack.enter_context(threaded(plan.threads))
        over_repeats = threads.map if plan.side_by_side else map
        over_blocks = map if plan.side_by_side else threads.map
        host = Backend(over_blocks)
        device = host
        if plan.options.backend == "jax":
            device = JaxBackend()
            stack.enter_context(device.activated())
        simulator = _Simulator(
            experiment, plan, host, device, threads.stoppable(advance)
        )
        outcomes = list(over_repeats(simulator.run, range(repeats)))
    return simulator.result(outcomes)


class _RepeatOutcome(NamedTuple):
    """These are one repeat's fits, and their scores on the test and on the pool."""

    fits: list[Fit]
    icl: RepeatScores
    idg: RepeatScores


class _Simulator:
    """A simulator holds what the repeats of one simulation share.

    Args:
        experiment: What is trained and tested.
        plan: The choices that hold for every repeat.
        host: The backend that scores.
        device: The backend that draws the training sets and solves.
        advance: The function that moves the progress bar, by 1 for each repeat.
    """

    def __init__(
        self,
        experiment: Experiment,
        plan: SimulationPlan,
        host: Backend,
        device: Backend,
        advance: Advance,
    ) -> None:
        self._experiment = experiment
        self._plan = plan
        self._host = host
        self._advance = advance
        self._fitter = Fitter(experiment, plan, device)
        self._on_train = WeightsScorer(experiment.train)
        self._on_test = self._on_train
        if experiment.test != experiment.train:
            self._on_test = WeightsScorer(experiment.test)

    def run(self, repeat: int) -> _RepeatOutcome:
        """Draw one repeat's pool and training set, fit them, and score the fits."""
        seed = self._plan.options.seed
        stages = Stages(self._stage_costs(), self._advance)
        pool = task_pool(self._experiment, seed, repeat)
        fits = self._fitter.fits(repeat, pool, stages)
        weights = np.array([fit.weights for fit in fits])
        icl = self._on_test.score(
            weights, self._host, seed, repeat, None, stages.watch("icl")
        )
        idg = icl
        if pool is not None or self._on_test is not self._on_train:
            idg = self._on_train.score(
                weights, self._host, seed, repeat, pool, stages.watch("idg")
            )
        stages.finish()
        return _RepeatOutcome(fits, icl, idg)

    def _stage_costs(self) -> dict[str, float]:
        costs = dict.fromkeys(self._fitter.purposes, PATH_COSTS[self._fitter.path])
        costs["solve"] = SOLVE_COST
        costs["icl"] = PATH_COSTS[self._on_test.path]
        costs["idg"] = PATH_COSTS[self._on_train.path]
        return costs

    def result(self, outcomes: Sequence[_RepeatOutcome]) -> Simulation:
        """Return the result of all the repeats."""
        plan = self._plan
        fits = [fit for outcome in outcomes for fit in outcome.fits]
        weights = np.array([fit.weights for fit in fits])
        # The second axis has the fit to the whole, and then any fits to its halves.
        weights = weights.reshape(len(outcomes), -1, *weights.shape[1:])
        icl = RepeatSummary.of([each.icl for each in outcomes])
        idg = RepeatSummary.of([each.idg for each in outcomes], in_distribution=True)
        warnings = _convergence_warnings(outcomes) + self._peak_warnings()
        return Simulation(
            experiment=self._experiment,
            **result_fields(icl.report | idg.report),
            fit_path=self._fitter.path,
            icl_path=self._on_test.path,
            idg_path=self._on_train.path,
            extrapolated=plan.extrapolated,
            converged=all(fit.converged for fit in fits),
            residual=max(fit.residual for fit in fits),
            iterations=max(fit.iterations for fit in fits),
            solver=", ".join(sorted({fit.method for fit in fits})),
            ridge=plan.options.ridge,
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

    def _peak_warnings(self) -> list[str]:
        """Return a warning if there are about as many prompts as unknowns."""
        rank = self._fitter.basis.rank
        peak = rank * (rank + 1)
        distance = abs(self._experiment.n_prompts - peak)
        is_near = distance <= max(_PEAK_PROMPTS, _PEAK_SHARE * peak)
        if not is_near or self._plan.options.ridge >= _PEAK_RIDGE:
            return []
        text = (
            f"n is at the interpolation peak, {peak}, where errors have so heavy a "
            "tail that their mean and standard error cannot be trusted: "
            "give a --ridge, or another --n-prompts"
        )
        return [AT_THE_PEAK(text)]


def _convergence_warnings(outcomes: Sequence[_RepeatOutcome]) -> list[str]:
    """Return a warning if any solve fell short of its tolerance."""
    failed = 0
    for outcome in outcomes:
        if not all(fit.converged for fit in outcome.fits):
            failed += 1
    if not failed:
        return []
    text = (
        f"the solver did not converge in {failed} of {len(outcomes)} repeats, so the "
        "errors cannot be trusted: give a larger --ridge, or move --n-prompts away "
        "from d(d+1)"
    )
    return [NOT_CONVERGED(text)]
