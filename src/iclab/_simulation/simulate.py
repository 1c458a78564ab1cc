"""`iclab.simulate`: plan, fit and score each repeat, and report."""

from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple, Unpack

import numpy as np

from iclab._experiment.experiment import Experiment, ExperimentResult, with_test
from iclab._experiment.prompts import PromptDistribution
from iclab._experiment.sampler import task_pool
from iclab._generated_keywords import SimulationKeywords
from iclab._method_options import SimulationOptions
from iclab._predictors.base import Provenance
from iclab._predictors.tally import HEAVY_TAILS
from iclab._simulation.blocks import PATH_COSTS, Backend, JaxBackend, Stages
from iclab._simulation.repeat import (
    Fitter,
    Scorer,
    Scores,
    SimulationPlan,
    plan_simulation,
)
from iclab._simulation.risk import ReducedModel
from iclab._simulation.solver import Fit
from iclab._support.option_schema import takes
from iclab._support.records import Caveat, mean_and_stderr
from iclab._support.running import core_count, progress_bar, threaded

LONG_EXTRAPOLATION = Caveat(
    "long-extrapolation",
    "A simulated error at τ = ∞ is far from that of the prompts drawn.",
    "Compare with a few large values of `--tau`.",
)


class RepeatErrors(NamedTuple):
    """The ICL or the IDG error of each repeat."""

    values: np.ndarray
    warnings: tuple[str, ...]

    @classmethod
    def of(cls, subject: str, scores: Sequence[Scores]) -> "RepeatErrors":
        """If halves were fitted too, their excess over the whole is the whole's excess over the limit."""
        errors, warnings = np.array([each.errors for each in scores]), []
        values = errors[:, 0]
        if errors.shape[1] > 1:
            excesses, fitted = errors[:, 1:].mean(axis=1) - values, values.mean()
            values = np.maximum(values - excesses, 0)
            excess, stderr = mean_and_stderr(excesses)
            if abs(excess) - 2 * (stderr or 0) > 0.15 * fitted > 1e-12:
                warnings.append(
                    LONG_EXTRAPOLATION(
                        f"the {subject} for endless prompts is extrapolated from {fitted:.3g}, too far "
                        "to be trusted: compare it with the errors at a few large values of --tau"
                    )
                )
        share = max(each.largest_loss for each in scores) / (
            sum(each.total_loss for each in scores) or 1
        )
        if share > 0.05:
            warnings.append(
                HEAVY_TAILS(
                    f"one test prompt makes up {share:.0%} of the {subject}: the losses have heavy tails, "
                    "so the error may be far larger, or infinite, and its standard error is unreliable. "
                    "Raise --repeats to see whether it settles"
                )
            )
        return cls(values, tuple(warnings))


@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class Simulation(ExperimentResult):
    """Errors of fitted reduced models, averaged over independent training sets.

    A path is "exact" (in closed form), "statistics" (sampled without tokens) or "tokens".

    `to_frame` gives the "summary" or the "repeats".

    Attributes:
        icl_error: The mean over repeats of the error on test prompts with fresh tasks.
        icl_stderr: Its standard error, from training sets and sampled tests alike; None for one repeat.
        idg_error: The same on training prompts with tasks from the repeat's pool.
        idg_stderr: Its standard error.
        fit_path: How the training loss was found. It is exact for endless prompts only.
        icl_path: How the ICL error of a fit was found.
        idg_path: The same for the IDG error.
        extrapolated: The errors for endless prompts are extrapolated from fits to finitely many. The
            `weights` are those fits, whose own errors are a few per cent higher.
        converged: Whether every solve reached its tolerance.
        residual: The largest relative residual of a solve.
        iterations: The most passes over its prompts that a solve took.
        solver: "primal", "dual", "direct" or "population"; several, if the repeats differed.
        ridge: The option, as it was used.
        repeats: The same.
        seed: The same.
        backend: The same.
        icl_errors: The ICL error of each repeat.
        idg_errors: The IDG error of each repeat.
        weights: The fitted Γ of each repeat, of shape (repeats, d, d + 1).
    """

    icl_error: float
    icl_stderr: float | None
    idg_error: float
    idg_stderr: float | None
    fit_path: str = "statistics"
    icl_path: str = "exact"
    idg_path: str = "exact"
    extrapolated: bool = False
    converged: bool
    residual: float
    iterations: int
    solver: str
    ridge: float
    repeats: int
    seed: int
    backend: str
    icl_errors: np.ndarray = field(repr=False)
    idg_errors: np.ndarray = field(repr=False)
    weights: np.ndarray = field(repr=False)
    _half_weights: np.ndarray | None = field(
        default=None, repr=False
    )  # (repeats, 2, d, d + 1)
    _test_warnings: tuple[str, ...] = field(
        default=(), repr=False
    )  # the last of `warnings`

    @property
    def models(self) -> tuple[ReducedModel, ...]:
        """Each repeat's fit, as a predictor."""
        models = tuple(map(ReducedModel, self.weights))
        for repeat, model in enumerate(models):
            model._provenance = Provenance(
                repr(model), self.experiment, self.seed, repeat
            )
        return models

    def _frames(self) -> dict[str, Any]:
        repeats = {
            "repeat": range(self.repeats),
            "icl_error": self.icl_errors,
            "idg_error": self.idg_errors,
        }
        return super()._frames() | {"repeats": repeats}

    def score(self, test: PromptDistribution) -> "Simulation":
        """The same fits on any other test distribution, without solving again."""
        experiment, stacks = with_test(self.experiment, test), self.weights[:, None]
        if self._half_weights is not None:
            stacks = np.concatenate([stacks, self._half_weights], axis=1)
        scorer = Scorer(test)
        with threaded(1 if scorer.path == "exact" else core_count()) as threads:
            scores = [
                scorer.score(stack, Backend(threads.map), self.seed, at)
                for at, stack in enumerate(stacks)
            ]
        icl = RepeatErrors.of("ICL error", scores)
        mean, stderr = mean_and_stderr(icl.values)
        return replace(
            self,
            experiment=experiment,
            icl_errors=icl.values,
            icl_error=mean,
            icl_stderr=stderr,
            icl_path=scorer.path,
            warnings=self.warnings[: len(self.warnings) - len(self._test_warnings)]
            + icl.warnings,
            _test_warnings=icl.warnings,
        )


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


class _Repeat(NamedTuple):
    fits: list[Fit]
    icl: Scores
    idg: Scores


@takes(SimulationOptions)
def simulate(
    experiment: Experiment,
    *,
    progress: bool = False,
    **options: Unpack[SimulationKeywords],
) -> Simulation:
    """Fit reduced linear attention to sampled training sets, and compute each fit's error.

    Γ* minimises Σ (y − x_qᵀ Γ u)² + (n/d) λ ‖Γ‖². Every experiment is taken. The error is exact for
    linear tasks with Gaussian tokens and noise, and sampled otherwise; the result says which. A seed
    fixes it, whatever the number of cores.

    Args:
        experiment: What is trained and tested.
        progress: Show progress on standard error.
        **options

    >>> result = simulate(Experiment(dim=8), repeats=5)
    >>> result.converged, result.weights.shape, result.icl_path
    (True, (5, 8, 9), 'exact')
    """
    plan = plan_simulation(experiment, **options)
    seed, repeats = plan.options.seed, plan.options.repeats
    with ExitStack() as stack:
        advance = stack.enter_context(progress_bar("simulating", repeats, progress))
        threads = stack.enter_context(threaded(plan.threads))
        host = backend = Backend(map if plan.side_by_side else threads.map)
        if plan.options.backend == "jax":
            backend = JaxBackend()
            stack.enter_context(backend.activated())
        fitter, on_train = Fitter(experiment, plan, backend), Scorer(experiment.train)
        on_test = (
            on_train if experiment.test == experiment.train else Scorer(experiment.test)
        )
        costs = dict.fromkeys(fitter.purposes, PATH_COSTS[fitter.path])
        costs |= {
            "solve": 1.0,
            "icl": PATH_COSTS[on_test.path],
            "idg": PATH_COSTS[on_train.path],
        }

        def run(repeat: int) -> _Repeat:
            stages, pool = (
                Stages(costs, threads.stoppable(advance)),
                task_pool(experiment, seed, repeat),
            )
            fits = fitter.fits(repeat, pool, stages)
            weights = np.array([fit.weights for fit in fits])
            icl = idg = on_test.score(
                weights, host, seed, repeat, None, stages.watch("icl")
            )
            if pool is not None or on_test is not on_train:
                idg = on_train.score(
                    weights, host, seed, repeat, pool, stages.watch("idg")
                )
            stages.finish()
            return _Repeat(fits, icl, idg)

        outcomes = list(
            (threads.map if plan.side_by_side else map)(run, range(repeats))
        )

    fits = [fit for outcome in outcomes for fit in outcome.fits]
    weights = np.array([[fit.weights for fit in outcome.fits] for outcome in outcomes])
    icl = RepeatErrors.of("ICL error", [outcome.icl for outcome in outcomes])
    idg = RepeatErrors.of("IDG error", [outcome.idg for outcome in outcomes])
    (icl_error, icl_stderr), (idg_error, idg_stderr) = (
        mean_and_stderr(icl.values),
        mean_and_stderr(idg.values),
    )
    return Simulation(
        icl_error=icl_error,
        icl_stderr=icl_stderr,
        idg_error=idg_error,
        idg_stderr=idg_stderr,
        fit_path=fitter.path,
        icl_path=on_test.path,
        idg_path=on_train.path,
        extrapolated=plan.extrapolated,
        converged=all(fit.converged for fit in fits),
        residual=max(fit.residual for fit in fits),
        iterations=max(fit.iterations for fit in fits),
        solver=", ".join(sorted({fit.method for fit in fits})),
        ridge=plan.options.ridge,
        repeats=repeats,
        seed=seed,
        backend=plan.options.backend,
        icl_errors=icl.values,
        idg_errors=idg.values,
        weights=weights[:, 0],
        experiment=experiment,
        warnings=(
            *_fit_warnings(experiment, plan, fitter.basis.rank, outcomes),
            *idg.warnings,
            *icl.warnings,
        ),
        _half_weights=weights[:, 1:] if plan.extrapolated else None,
        _test_warnings=icl.warnings,
    )


def _fit_warnings(
    experiment: Experiment, plan: SimulationPlan, rank: int, outcomes: Sequence[_Repeat]
) -> list[str]:
    warnings: list[str] = []
    if failed := sum(
        not all(fit.converged for fit in outcome.fits) for outcome in outcomes
    ):
        warnings.append(
            NOT_CONVERGED(
                f"the solver did not converge in {failed} of {len(outcomes)} repeats, so the errors cannot "
                "be trusted: give a larger --ridge, or move --n-prompts away from d(d+1)"
            )
        )
    peak = rank * (rank + 1)
    if plan.options.ridge < 1e-6 and abs(experiment.n_prompts - peak) <= max(
        3, 0.02 * peak
    ):
        warnings.append(
            AT_THE_PEAK(
                f"n is at the interpolation peak, {peak}, where errors have so heavy a tail that their "
                "mean and standard error cannot be trusted: give a --ridge, or another --n-prompts"
            )
        )
    return warnings
