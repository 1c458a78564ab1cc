"""This module computes the error of a descent of any depth.

It follows the section "Depth" of docs/mathematics.md. A descent is fitted to the
spectral measure of the training prompts, and scored on that of the test prompts. At
finite d the measures are sampled, by `_predictors/spectral`. As d → ∞ they come from
`depth_limit.py`.
"""

import math
from functools import cache, cached_property, partial

import numpy as np

from iclab._experiment.experiment import Experiment
from iclab._experiment.prompts import (
    PromptDistribution,
    feature_covariance,
    task_covariance,
    token_correlation,
)
from iclab._predictors.descent import (
    Descent,
    fitted,
    infinite_mean_warnings,
    measure_scope,
)
from iclab._predictors.descent_steps import DescentSteps
from iclab._predictors.spectral.measure import (
    SCORED_RARITY,
    SpectralMeasure,
    is_isotropic,
    is_rotation_invariant,
)
from iclab._predictors.spectral.sampling import SpectralSampler, check_can_be_sampled
from iclab._support.caveats import Caveat
from iclab._support.errors import InputError
from iclab._theory.depth_limit import (
    RIDGE_RULE,
    NodeRule,
    limit_measure,
    quadrature,
    window_warnings,
)
from iclab._theory.estimate import (
    MOST_BATCHES,
    NEGLIGIBLE,
    FormulaEstimate,
    query_gain,
    sample_until_precise,
)
from iclab._theory.result import FormulaResult

RARE_PROMPTS = Caveat(
    "rare-prompts",
    "Much of a predictor's error comes from prompts that few tests meet.",
    "Take fewer steps, and expect a sampled test to show less.",
)

_SCOPE = measure_scope(
    "the theory of descent", "iclab evaluate --predictor gradient-descent"
)

# A prompt is rare if the 10,000 prompts of a default test seldom include its like.
_RARE = 1e-4
# A warning is given if rare prompts make up more than this share of an error.
_TOLERATED_RARE_SHARE = 0.1
# Beyond this share, the sample of an infinite mean tells only where the rarest prompts
# were cut off. The answer is then infinity.
_DECISIVE_RARE_SHARE = 0.5

# An effective length is found to this relative tolerance, by a search that is kept
# quick by measures with few nodes.
_LENGTH_TOLERANCE = 1e-3
_LENGTH_NODES = 136
# Beyond these log odds, the missed or the found signal is lost in rounding.
_LARGEST_LOG_ODDS = 25


def check(experiment: Experiment, baseline: Descent, finite_size: bool) -> None:
    """Refuse an experiment that the theory of descent does not cover."""
    _SCOPE.check(experiment)
    train = experiment.train
    test = experiment.test
    if not is_isotropic(task_covariance(train)):
        raise _anisotropy_error("--task-cov")
    # Tokens that favour no direction see only the trace of the tasks' covariance.
    if not (is_isotropic(task_covariance(test)) or is_rotation_invariant(test)):
        raise _anisotropy_error("--test-task-cov")
    if finite_size:
        check_can_be_sampled(train)
        check_can_be_sampled(test)
    elif not _has_limit(experiment):
        raise InputError(
            "the limit of descent is known for Gaussian tokens, an isotropic "
            "--feature-cov, and an independent or correlated query: leave out "
            "--no-finite-size"
        )


def _anisotropy_error(flag: str) -> InputError:
    return InputError(
        f"{_SCOPE.name} needs {flag} isotropic. It takes any --test-task-cov only with "
        "Gaussian, isotropic test tokens and an independent or correlated query: "
        f"use {_SCOPE.instead}"
    )


def _has_limit(experiment: Experiment) -> bool:
    """Return whether the measures of training and test are known as d → ∞."""
    return all(map(is_rotation_invariant, (experiment.train, experiment.test)))


def predict(
    experiment: Experiment, baseline: Descent, finite_size: bool
) -> FormulaResult:
    """Return what the theory says of a descent, in an experiment that it covers."""
    steps, found = Depths(experiment, finite_size).solved(baseline)

    def error_in(other: Experiment, finite_size: bool = finite_size) -> FormulaEstimate:
        _, estimate = Depths(other, finite_size).solved(baseline)
        return estimate

    asymptotic_error = None
    effective_length = None
    if _has_limit(experiment):
        limit = error_in(experiment, finite_size=False) if finite_size else found
        asymptotic_error = limit.error
        effective_length = _effective_length(experiment.train, baseline)
    return FormulaResult(
        icl_error=found.error,
        icl_stderr=found.stderr,
        asymptotic_icl_error=asymptotic_error,
        query_gain=query_gain(experiment, found, error_in),
        effective_length=effective_length,
        fitted=steps.named(),
        warnings=found.warnings,
    )


class Depths:
    """This class tunes and scores descents of any kind and depth in one experiment.

    It keeps the measures of training and test, which serve all of them.
    """

    def __init__(self, experiment: Experiment, finite_size: bool) -> None:
        self._experiment = experiment
        self._test = experiment.test
        self._finite_size = finite_size
        feature_var = feature_covariance(self._test).mean_variance
        self._signal = task_covariance(self._test).mean_variance * feature_var
        self._train_sampler = SpectralSampler(experiment.train)
        self._test_sampler = self._train_sampler
        if experiment.test != experiment.train:
            self._test_sampler = SpectralSampler(experiment.test)

    @cached_property
    def _training_measure(self) -> SpectralMeasure:
        return self._train_sampler.training_measure()

    def solved(self, baseline: Descent) -> tuple[DescentSteps, FormulaEstimate]:
        """Return the steps that a descent chooses in training, and their test error."""
        if not self._finite_size:
            rule = NodeRule.for_degree(baseline._detail())
            steps = fitted(baseline, limit_measure(self._experiment.train, rule))
            return steps, self._limit_error(steps, rule)

        steps = fitted(baseline, self._training_measure)
        infinite_mean = infinite_mean_warnings(baseline, self._experiment)
        found = self._finite_error(steps, has_mean=not infinite_mean)
        if infinite_mean and math.isinf(found.error):
            return steps, found._replace(warnings=infinite_mean)
        return steps, found._replace(warnings=(*infinite_mean, *found.warnings))

    def floor(self) -> FormulaEstimate:
        """Return the test error of the best ridge regression, which no depth beats."""
        if self._finite_size:
            return self._finite_error(None, has_mean=True)
        return self._limit_error(None, RIDGE_RULE)

    def _limit_error(
        self, steps: DescentSteps | None, rule: NodeRule
    ) -> FormulaEstimate:
        """Return the test error as d → ∞. No steps stand for the best ridge."""
        loss = float(_loss(steps, limit_measure(self._test, rule)))
        warnings = window_warnings(self._experiment.train, self._test)
        return FormulaEstimate(self._test.noise_var + loss, None, warnings).checked()

    def _finite_error(
        self, steps: DescentSteps | None, has_mean: bool
    ) -> FormulaEstimate:
        """Return the test error at the stated d.

        Args:
            steps: The steps to score, or None for the best ridge regression.
            has_mean: Whether the true mean error is finite, as far as is known.
        """
        estimate = partial(self._sampled_error, steps, has_mean)
        found = sample_until_precise(estimate, self._signal)
        unseen = self._test_sampler.unseen(self._test_sampler.sample("score"))
        if _loss(steps, unseen) > _TOLERATED_RARE_SHARE * found.error:
            # A small sample seems precise only because it lacks the prompts that count.
            return sample_until_precise(estimate, self._signal, batches=MOST_BATCHES)
        return found

    def _sampled_error(
        self, steps: DescentSteps | None, has_mean: bool, batches: int
    ) -> FormulaEstimate:
        """Return what `_finite_error` does, from this many batches of prompts."""
        noise_var = self._test.noise_var
        sample = self._test_sampler.sample("score", batches)
        losses = _loss(steps, sample.measure(self._test, SCORED_RARITY))
        total = float(losses.sum())
        if total == 0 or total == math.inf:
            return FormulaEstimate(noise_var + total, 0.0).checked()
        # The losses are scaled to the mean 1, so that their squares cannot overflow.
        scaled = len(losses) * (losses / total)
        mean, stderr = _controlled_mean(scaled, sample.controls)
        error = noise_var + total * max(mean, 0.0)
        if error < NEGLIGIBLE * self._signal:
            return FormulaEstimate(error, total * stderr)

        is_rare = sample.chances_of_reaching(scaled / sample.weights) < _RARE
        rare_share = losses[is_rare].sum() / (noise_var + total)
        if not has_mean and rare_share > _DECISIVE_RARE_SHARE:
            return FormulaEstimate(math.inf, None)
        unseen_loss = _loss(steps, self._test_sampler.unseen(sample))
        warnings: tuple[str, ...] = ()
        if unseen_loss > _TOLERATED_RARE_SHARE * error:
            warnings = (_unseen_prompts_warning(len(losses)),)
        elif rare_share > _TOLERATED_RARE_SHARE:
            warnings = (_rare_prompts_warning(rare_share),)
        return FormulaEstimate(error, total * stderr, warnings).checked()


@np.errstate(over="ignore", invalid="ignore")
def _loss(steps: DescentSteps | None, measure: SpectralMeasure) -> np.ndarray:
    """Return what each row of a measure adds to the error of steps, or the best ridge.

    The loss is infinite where the steps overflow.
    """
    values = measure.values
    response = measure.best_response() if steps is None else steps.response(values)
    losses = measure.losses(response)
    return np.where(np.isnan(losses), math.inf, losses).sum(axis=-1)


def _controlled_mean(values: np.ndarray, controls: np.ndarray) -> tuple[float, float]:
    """Return the mean of a sample and its standard error, helped by control variates.

    The controls have the true mean 0. So the intercept of a regression on them is the
    mean, less the noise that they explain.
    """
    count = len(values)
    design = np.column_stack([np.ones(count), controls])
    coefficients, *_ = np.linalg.lstsq(design, values)
    residuals = values - design @ coefficients
    variance = residuals @ residuals / (count - design.shape[1])
    return float(coefficients[0]), math.sqrt(variance / count)


def _rare_prompts_warning(share: float) -> str:
    return RARE_PROMPTS(
        f"{share:.0%} of the error comes from prompts rarer than one in "
        f"{1 / _RARE:,.0f}, on which the steps overshoot or stall, so `iclab evaluate` "
        f"will mostly show less. Prompts rarer than one in {1 / SCORED_RARITY:,.0f} "
        "are left out"
    )


def _unseen_prompts_warning(count: int) -> str:
    return RARE_PROMPTS(
        f"the error is that of {count:,} prompts. By an extrapolation of their tail, "
        "the steps overshoot on rarer ones, so the true mean may be far larger, or "
        "infinite"
    )


def _log_odds_of_missing(
    baseline: Descent, measure: SpectralMeasure, signal: float
) -> float:
    """Return the logarithm of the signal that a descent misses over what it finds.

    This is nearly linear in log α, which makes a search for α quick.
    """
    response = fitted(baseline, measure).response(measure.values)
    missed = measure.losses(response).sum() / signal
    tiny = np.finfo(float).tiny
    return math.log(max(missed, tiny)) - math.log(max(1 - missed, tiny))


def _effective_length(prompts: PromptDistribution, baseline: Descent) -> float | None:
    """Return how many independent tokens give a descent the same error as these.

    Both errors are for d → ∞ and an independent query. The result is None if they are
    too close to the floor, or to that of predicting 0, to tell.
    """
    from scipy.optimize import brentq

    kernel = token_correlation(prompts).arrays()
    if kernel.is_white:
        return float(prompts.context_length)
    own_rule = NodeRule.for_degree(baseline._detail())
    white_rule = NodeRule.for_degree(baseline._detail(), _LENGTH_NODES)
    own = limit_measure(prompts.replace(query="independent"), own_rule)
    scale = feature_covariance(prompts).mean_variance
    signal = own.task_var * scale
    if not signal:
        return None
    goal = _log_odds_of_missing(baseline, own, signal)
    if abs(goal) > _LARGEST_LOG_ODDS:
        return None

    @cache
    def gap(log_alpha: float) -> float:
        """Return how far the log odds of independent tokens lie above the goal."""
        alpha = math.exp(log_alpha)
        values, masses = quadrature(np.ones(1), 1.0, np.zeros(1), alpha, white_rule)
        white = own._replace(values=scale * values, masses=scale * masses, alpha=alpha)
        return _log_odds_of_missing(baseline, white, signal) - goal

    # To one step the context is worth ℓ/k2 tokens, and to more steps up to about ℓ.
    # The search starts with a margin around both.
    _, _, k2 = kernel.low_moments()
    low = math.log(prompts.alpha / k2 / 1.5)
    high = math.log(prompts.alpha * 1.01)
    if not gap(low) > 0 > gap(high):
        return None
    return prompts.dim * math.exp(brentq(gap, low, high, xtol=_LENGTH_TOLERANCE))
