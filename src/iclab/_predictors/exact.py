"""These baselines are exact posteriors, also of mixtures, or else they refuse.

They follow "The posterior of a mixture" in docs/baselines.md.
"""

from dataclasses import dataclass

import numpy as np

from iclab import noise, tasks
from iclab._experiment.experiment import Experiment
from iclab._experiment.prompts import PromptDistribution, by_size
from iclab._experiment.scope import PAPERS, Scope, anything, of_kind
from iclab._predictors.base import Baseline, Rule
from iclab._predictors.bayes import (
    check_known_basis,
    check_not_logistic,
    gaussian_posterior,
)
from iclab._predictors.mixture_posterior import posterior_rule
from iclab._support.errors import InputError

_EXACT = Scope(
    "the exact posterior",
    "gaussian-process, which is the best that is linear in the labels, with "
    "--test-* flags to pin any mixed keys",
    reads=(*PAPERS, "tokens", "task_drift", "noise_kernel", "rotation"),
    only={
        "query": anything,
        "task": of_kind(tasks.Linear, tasks.GaussianProcess),
        "noise": of_kind(noise.Gaussian),
    },
    mixtures=True,
)


def _check_gaussian(prompts: PromptDistribution) -> None:
    """Refuse prompts unless each component's labels are Gaussian, given its tokens."""
    for component in prompts.components:
        check_not_logistic(component.prompts, "the exact posterior")
    _EXACT.check(prompts)
    for component in prompts.components:
        check_known_basis(component.prompts)


def exact_posterior(prompts: PromptDistribution) -> Rule:
    """Return the posterior for prompts of one size, or refuse them."""
    _check_gaussian(prompts)
    if len(by_size(prompts)) > 1:
        raise InputError(
            "this predictor needs one dim and one context_length, and these prompts "
            "mix them: give each one value, or evaluate the predictor bayes, which "
            "takes each size in turn"
        )
    return posterior_rule(prompts)


@dataclass(frozen=True)
class Bayes(Baseline):
    """This baseline is the exact posterior of the test, which may be a mixture.

    No predictor has a lower ICL error or log loss, so its scores are the Bayes floor.
    It needs `linear` or `gp` tasks and Gaussian noise, and refuses a test whose
    posterior it cannot compute.

    >>> import iclab
    >>> experiment = iclab.Experiment(dim=4, alpha=2, mix={"noise_var": [0.01, 1]})
    >>> result = iclab.evaluate(experiment, iclab.baselines.Bayes(), versus="oracle")
    >>> 0 < result.prediction_gap < 0.01  # This is the cost of not being told.
    True
    """

    def _for(self, experiment: Experiment, seed: int) -> Rule:
        return exact_posterior(experiment.test)


@dataclass(frozen=True)
class TrainingBayes(Baseline):
    """This baseline is the exact posterior of training prompts with fresh tasks.

    A perfect model would become this after endless training. It does not know the test,
    so it shows what such a model would do on one component, or under a shift.
    """

    def _for(self, experiment: Experiment, seed: int) -> Rule:
        return exact_posterior(experiment.train)


@dataclass(frozen=True)
class Oracle(Baseline):
    """This baseline is told each prompt's component, and gives its posterior.

    Its error lies below the Bayes floor by what it costs to infer the component. On a
    test without a mixture it is `Bayes`.
    """

    def _for(self, experiment: Experiment, seed: int) -> Rule:
        test = experiment.test
        _check_gaussian(test)
        rules = tuple(gaussian_posterior(each.prompts) for each in test.components)
        if len(rules) == 1:
            return rules[0]
        return Rule(predict=_refuse_untold, of_components=rules)


def _refuse_untold(x: np.ndarray, y: np.ndarray, x_query: np.ndarray) -> np.ndarray:
    raise InputError(
        "oracle must be told each prompt's component, which these arrays do not hold: "
        "score it with iclab.evaluate, or use bayes"
    )
