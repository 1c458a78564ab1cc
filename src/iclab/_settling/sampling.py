"""This module samples the error that a formula could not give reliably."""

import math
from dataclasses import dataclass, replace

from iclab._experiment.experiment import Experiment
from iclab._experiment.prompts import PromptDistribution, feature_covariance
from iclab._method_options import TheoryOptions
from iclab._predictors.evaluate import evaluate
from iclab._predictors.evaluation import Evaluation
from iclab._predictors.resolve import resolve
from iclab._settling.effort import (
    Goal,
    SampleCost,
    prompts_workload,
    repeats_workload,
)
from iclab._simulation.result import Simulation
from iclab._simulation.simulate import simulate
from iclab._support.caveats import Caveat
from iclab._support.errors import ComputationError, InputError
from iclab._theory.finite.findings import TOLERATED
from iclab._theory.floor import negligible_error
from iclab._theory.regression import Regression, penalty_of
from iclab._theory.result import FormulaResult
from iclab.baselines import LeastSquares, Ridge

NOISY_SIMULATION = Caveat(
    "noisy-simulation",
    "The simulation that replaced a rough formula has a standard error above 3%.",
    "Run `simulate` with more `--repeats`, or `evaluate` with more `--test-prompts`.",
)

# A standard error of 1% is taken where it is cheap. One of 1.5%, which is half of what
# a formula may be off without a warning, is worth a wait.
_GOALS = (Goal(precision=0.01, seconds=1.0), Goal(precision=0.015, seconds=15.0))

# A fit without a ridge inverts a Wishart matrix. The variance of that inverse is
# infinite unless the examples and the unknowns differ by more than this number.
_WISHART_MARGIN = 3


@dataclass(frozen=True, kw_only=True)
class SampledResult:
    """This class holds the fields of `Theory` that a simulation replaces.

    A baseline has only the ICL error and its standard error.
    """

    icl_error: float
    icl_stderr: float
    idg_error: float | None = None
    idg_stderr: float | None = None
    training_loss: float | None = None
    ridge: float | None = None
    training_time: float | None = None
    warnings: tuple[str, ...] = ()

    def improves_on(self, formula: FormulaResult) -> bool:
        """Say whether this error is likely to be nearer the truth than a formula's."""
        if math.isnan(formula.icl_error):
            return True
        if not math.isfinite(formula.neglected):
            return True
        return self.icl_stderr <= max(formula.neglected, TOLERATED) * self.icl_error


def sampled_error(
    experiment: Experiment, options: TheoryOptions, progress: bool
) -> SampledResult | None:
    """Sample the error of `options.predictor`, or return None if that is too slow."""
    if options.predictor == "attention":
        workload = repeats_workload(experiment, options.to_choose is not None)
        sample = _simulated
    else:
        workload = prompts_workload(experiment.test)
        sample = _evaluated
    if not workload.fits_in(_GOALS[-1].seconds):
        return None
    try:
        sampled = sample(experiment, options, workload, progress)
    except (InputError, ComputationError):
        # The formulas take some inputs that lie past the limits of sampling.
        return None
    return _with_noise_warning(sampled, negligible_error(experiment.test))


def has_infinite_variance(experiment: Experiment, options: TheoryOptions) -> bool:
    """Say whether the fit is so near its interpolation peak that no sample settles."""
    if options.predictor == "attention":
        rank = _feature_rank(experiment.train)
        distance = abs(experiment.n_prompts - rank * (rank + 1))
        return options.is_plain_fit and distance <= _WISHART_MARGIN
    test = experiment.test
    distance = abs(test.context_length - _feature_rank(test))
    if distance > _WISHART_MARGIN:
        return False
    baseline = resolve(options.predictor).source
    if not isinstance(baseline, LeastSquares | Ridge):
        return False
    return Regression(test, penalty_of(baseline)).is_noisy_least_squares


def _feature_rank(prompts: PromptDistribution) -> int:
    return int((feature_covariance(prompts).eigenvalues > 0).sum())


def _simulated(
    experiment: Experiment, options: TheoryOptions, workload: SampleCost, progress: bool
) -> SampledResult:
    """Fit linear attention to enough training sets."""

    def draw(repeats: int) -> Simulation:
        return simulate(
            experiment,
            ridge=options.ridge,
            training_time=options.training_time,
            repeats=repeats,
            seed=options.seed,
            progress=progress,
        )

    simulation = workload.sample(draw, _GOALS)
    assert simulation.icl_stderr is not None  # There is more than one repeat.
    return SampledResult(
        icl_error=simulation.icl_error,
        icl_stderr=simulation.icl_stderr,
        idg_error=simulation.idg_error,
        idg_stderr=simulation.idg_stderr,
        training_loss=simulation.training_loss,
        ridge=simulation.ridge,
        training_time=simulation.training_time,
        warnings=simulation.warnings,
    )


def _evaluated(
    experiment: Experiment, options: TheoryOptions, workload: SampleCost, progress: bool
) -> SampledResult:
    """Score a baseline on enough test prompts."""

    def draw(prompts: int) -> Evaluation:
        return evaluate(
            experiment,
            options.predictor,
            test_prompts=prompts,
            seed=options.seed,
            progress=progress,
        )

    evaluation = workload.sample(draw, _GOALS)
    assert evaluation.icl_stderr is not None  # There is more than one prompt.
    return SampledResult(
        icl_error=evaluation.icl_error,
        icl_stderr=evaluation.icl_stderr,
        warnings=evaluation.warnings,
    )


def _with_noise_warning(sampled: SampledResult, negligible: float) -> SampledResult:
    """Add a warning if the work ran out before the error was precise."""
    if sampled.icl_stderr <= TOLERATED * sampled.icl_error + negligible:
        return sampled
    share = sampled.icl_stderr / sampled.icl_error
    warning = NOISY_SIMULATION(
        f"the formula is rough here, and a short simulation has a standard error of "
        f"{share:.0%}: run `iclab simulate` with more --repeats, or for a baseline "
        "`iclab evaluate` with more --test-prompts"
    )
    return replace(sampled, warnings=(*sampled.warnings, warning))
