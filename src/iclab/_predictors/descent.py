"""This module holds the baselines that descend on the context.

They are `gradient-descent`, `best-descent` and `gdpp`, which docs/attention.md
describes. Each is tuned on the training distribution, as the section "Depth" of
docs/mathematics.md explains.
"""

import abc
import math
from dataclasses import dataclass
from functools import cache

import numpy as np

from iclab import noise, tasks, tokens
from iclab._experiment.experiment import Experiment
from iclab._experiment.prompts import (
    PromptDistribution,
    by_size,
    feature_covariance,
    task_covariance,
)
from iclab._experiment.scope import PAPERS, Scope, anything, of_kind
from iclab._predictors import descent_rates, descent_whitening
from iclab._predictors.base import Baseline, Rule
from iclab._predictors.descent_steps import DescentSteps
from iclab._predictors.spectral.measure import SpectralMeasure, is_isotropic
from iclab._predictors.spectral.sampling import SpectralSampler, check_can_be_sampled
from iclab._support import checks
from iclab._support.caveats import Caveat
from iclab._support.errors import InputError

INFINITE_MEAN = Caveat(
    "infinite-mean",
    "Student tokens give a descent an infinite mean error. A finite number holds only "
    "without the rarest prompts.",
    "Take fewer steps, or tokens with more degrees of freedom.",
)

MAX_STEPS = 10**5
MAX_BEST_STEPS = 128
MAX_LAYERS = descent_whitening.MAX_LAYERS


def measure_scope(name: str, instead: str) -> Scope:
    """Return a scope of the settings that the spectral measure accounts for."""
    only = {
        "noise": of_kind(noise.Gaussian, noise.Student),
        "query": anything,
        "n_prompts": anything,
    }
    return Scope(name, instead, reads=(*PAPERS, "tokens"), only=only)


_TUNING = measure_scope("the tuning of best-descent and gdpp", "gradient-descent")


def _check_has_measure(prompts: PromptDistribution) -> None:
    """Refuse training prompts on which no sampled measure gives the error."""
    _TUNING.check(prompts)
    if not is_isotropic(task_covariance(prompts)):
        raise InputError(
            f"{_TUNING.name} needs training tasks that favour no direction: set "
            "--task-cov isotropic and shift --test-task-cov, or use gradient-descent"
        )
    check_can_be_sampled(prompts)


def _has_signal(prompts: PromptDistribution) -> bool:
    """Return whether neither the tasks nor the tokens are all 0."""
    covariances = (task_covariance(prompts), feature_covariance(prompts))
    return all(covariance.mean_variance > 0 for covariance in covariances)


class Descent(Baseline, abc.ABC):
    """This is the base of the descents, whose numbers are the best in training."""

    @abc.abstractmethod
    def _fit(self, measure: SpectralMeasure) -> DescentSteps:
        """Return the best steps for a flat measure in which something can be learnt."""

    @abc.abstractmethod
    def _degree(self) -> int:
        """Return the degree of the residual 1 − λp, as a polynomial in λ."""

    def _detail(self) -> int:
        """Return the degree of a polynomial as detailed as the residual."""
        return self._degree()

    def _check(self, prompts: PromptDistribution) -> None:
        """Refuse training prompts on which this descent cannot be tuned."""
        _check_has_measure(prompts)

    def _tuned(self, prompts: PromptDistribution) -> DescentSteps:
        """Return the best steps for these training prompts."""
        return fitted(self, SpectralSampler(prompts).training_measure())

    def _for(self, experiment: Experiment, seed: int) -> Rule:
        self._check(experiment.train)

        # Tuning waits for the first prompt, so that checking an experiment is cheap.
        @cache
        def steps() -> DescentSteps:
            return self._tuned(experiment.train)

        def predict(x: np.ndarray, y: np.ndarray, x_query: np.ndarray) -> np.ndarray:
            return steps().predict(x, y, x_query)

        return Rule(predict, warnings=infinite_mean_warnings(self, experiment))


def fitted(baseline: Descent, measure: SpectralMeasure) -> DescentSteps:
    """Return the steps that a descent chooses for a flat training measure."""
    if not measure.task_var or not measure.values.any():
        return DescentSteps((0.0,))
    with np.errstate(over="ignore", invalid="ignore"):
        return baseline._fit(measure)


def infinite_mean_warnings(
    baseline: Descent, experiment: Experiment
) -> tuple[str, ...]:
    """Return a warning if the test's tokens give a descent an infinite mean error.

    One token of great length s gives S an eigenvalue of the order s². A residual of the
    degree D then gives a squared error of the order s^4D. Student tokens have a mean of
    that only if they have more than 4D degrees of freedom.
    """
    trained_on = experiment.train.components
    if any(_has_signal(component.prompts) for component in trained_on):
        for component in experiment.test.components:
            warnings = _infinite_mean_on(baseline, component.prompts)
            if warnings:
                return warnings
    return ()


def _infinite_mean_on(baseline: Descent, test: PromptDistribution) -> tuple[str, ...]:
    """Return that warning for one component, given that the descent takes steps."""
    if type(test.tokens) is not tokens.Student:
        return ()
    predicts_zero = (
        test.query == "orthogonal"
        or not feature_covariance(test).mean_variance
        or not (_has_signal(test) or test.noise_var)
    )
    if predicts_zero:
        return ()
    moment = 4 * baseline._degree()
    if test.query == "repeated":
        moment += 2  # The query may be the long token.
    if type(test.task) is not tasks.Linear or not _has_signal(test):
        moment -= 2  # The token's label need not grow with it.
    if test.tokens.dof > moment:
        return ()
    text = (
        "the true mean error is infinite: these steps need Student tokens with more "
        f"than {moment:,} degrees of freedom, and the test's have {test.tokens.dof:g}. "
        "A finite number holds only without the rarest prompts, on which they diverge"
    )
    return (INFINITE_MEAN(text),)


@dataclass(frozen=True)
class GradientDescent(Descent):
    """This baseline takes that many `steps` of gradient descent, all at one rate.

    From w = 0, each step is w ← w + η (d/ℓ) Xᵀ(y − Xw), and the prediction is x_q·w.
    The rate η is the best on training prompts with fresh tasks, which may be of any
    kind.
    """

    steps: int = 10

    def __post_init__(self) -> None:
        name = "the steps of gradient descent"
        steps = checks.integer(name, self.steps, high=MAX_STEPS)
        object.__setattr__(self, "steps", steps)

    def _degree(self) -> int:
        return self.steps

    def _detail(self) -> int:
        # The residual (1 − ηλ)ⁿ is within 10⁻⁷ of a polynomial of the degree 6√n.
        return min(self.steps, math.ceil(6 * math.sqrt(self.steps)))

    def _check(self, prompts: PromptDistribution) -> None:
        """Accept any prompts of one size, because a sample of them can tune a rate."""
        if len(by_size(prompts)) > 1:
            raise InputError(
                "gradient-descent tunes its rate on training prompts of one size, and "
                "these mix dim or context_length: use ridge or least-squares"
            )

    def _tuned(self, prompts: PromptDistribution) -> DescentSteps:
        try:
            _check_has_measure(prompts)
        except InputError:
            rate = descent_rates.rate_on_prompts(prompts, self.steps)
            return DescentSteps((rate,), repeats=self.steps)
        return super()._tuned(prompts)

    def _fit(self, measure: SpectralMeasure) -> DescentSteps:
        rate = descent_rates.rate_on_measure(measure, self.steps)
        return DescentSteps((rate,), repeats=self.steps)


@dataclass(frozen=True)
class BestDescent(Descent):
    """This baseline takes that many `steps` of descent, each at its own best rate.

    From w = 0, step j is w ← w + η_j ((d/ℓ) Xᵀ(y − Xw) − εw) with ε = ρ/(αc), and the
    prediction is x_q·w. Together the steps give the best polynomial in XᵀX of their
    degree, which no stack of as many linear layers beats by changing only the labels.
    """

    steps: int = 10

    def __post_init__(self) -> None:
        name = "the steps of best-descent"
        steps = checks.integer(name, self.steps, high=MAX_BEST_STEPS)
        object.__setattr__(self, "steps", steps)

    def _degree(self) -> int:
        return self.steps

    def _fit(self, measure: SpectralMeasure) -> DescentSteps:
        rates = descent_rates.best_rates(measure, self.steps)
        return DescentSteps(rates, decay=measure.penalty)


@dataclass(frozen=True)
class GDPP(Descent):
    """This baseline is GD++ of von Oswald et al. (2023), with that many `layers`.

    Each layer takes a step of descent, and whitens the tokens. With S = (d/ℓ) XᵀX of
    the present tokens, it takes η (d/ℓ) x·Xᵀy off each label and γ Sx off each token,
    the query's too. The η and γ are the best that a local search finds.
    """

    layers: int = 3

    def __post_init__(self) -> None:
        layers = checks.integer("the layers of gdpp", self.layers, high=MAX_LAYERS)
        object.__setattr__(self, "layers", layers)

    def _degree(self) -> int:
        # Each layer triples the degree of the whitened eigenvalue: 1 + 3 + 9 + ….
        return (3**self.layers - 1) // 2

    def _fit(self, measure: SpectralMeasure) -> DescentSteps:
        return descent_whitening.best_layers(measure, self.layers)
