"""This module computes the posterior under a mixture of prompts with Gaussian labels.

It follows "The posterior of a mixture" in docs/baselines.md. Each component's own
posterior counts by the component's weight, times the prompt's likelihood under it.
"""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from iclab import tasks, tokens
from iclab._experiment import spelling
from iclab._experiment.covariance import Covariance
from iclab._experiment.prompts import (
    PromptDistribution,
    drift_correlation,
    effective_task_covariance,
    feature_covariance,
    mixed_settings,
    noise_correlation,
    task_covariance,
    token_correlation,
)
from iclab._predictors.base import Rule, in_chunks, of_one_query
from iclab._predictors.bayes import gaussian_posterior
from iclab._predictors.gaussian_mixture import GaussianMixture
from iclab._predictors.label_evidence import LabelModel, LabelShape
from iclab._predictors.prediction import Prediction
from iclab._predictors.spectral.measure import is_isotropic
from iclab._predictors.token_evidence import JITTER, TokenModel
from iclab._support.errors import InputError

# These settings decide the distribution of a prompt's tokens.
_TOKEN_SETTINGS = ("kernel", "query", "feature_cov", "tokens", "rotation")

# The largest arrays of one chunk of prompts take at most 1 MB, and stay in the cache.
_CHUNK_VALUES = 2**17

# Two covariances of mean variance 1 are the same if they differ by no more than this.
_SAME_COVARIANCE = 1e-13

# This stands in for the typical variance of values that are all 0.
_TINY_VARIANCE = 1e-100

_REMEDY = "use oracle, whose error lies below the floor"


def posterior_rule(prompts: PromptDistribution) -> Rule:
    """Return the posterior for components of one size, whose labels are Gaussian."""
    if not prompts.is_mixed:
        return gaussian_posterior(prompts)
    components = [component.prompts for component in prompts.components]
    label_models, levels = _label_models(components)
    if not levels.any():
        # All components forecast alike, so it does not matter which one it is.
        return gaussian_posterior(components[0])
    posterior = _MixturePosterior(prompts, label_models, levels)
    return Rule(
        predict=partial(of_one_query, posterior.by_position),
        by_position=posterior.by_position,
        parts=len(components),
    )


class _MixturePosterior:
    """This class weighs the forecasts of the components.

    Args:
        prompts: The mixture.
        label_models: The models of its labels.
        levels: The place of each component among the levels of all those models.
    """

    def __init__(
        self,
        prompts: PromptDistribution,
        label_models: Sequence[LabelModel],
        levels: np.ndarray,
    ) -> None:
        self._label_models = label_models
        self._levels = levels
        self._token_models, self._token_model_of = _token_models(prompts)
        self._log_priors = np.log([each.weight for each in prompts.components])

    def by_position(
        self, x: np.ndarray, y: np.ndarray, x_queries: np.ndarray
    ) -> Prediction:
        """Return predictions for queries at all ℓ + 1 positions, or at the last one."""
        length = x.shape[1]
        n_queries = x_queries.shape[1]
        sizes = [n_queries * len(self._levels)]
        for model in self._label_models:
            sizes.append(model.values_for_each_prompt(length, n_queries))
        return in_chunks(self._weighed, _CHUNK_VALUES // max(sizes), x, y, x_queries)

    def _weighed(
        self, x: np.ndarray, y: np.ndarray, x_queries: np.ndarray
    ) -> Prediction:
        """Return the predictions, from arrays that are [component, prompt, query]."""
        fits = [model.fits(x, y, x_queries) for model in self._label_models]
        forecasts = np.concatenate([each.forecasts for each in fits])
        variances = np.concatenate([each.variances for each in fits])
        of_labels = np.concatenate([each.log_likelihoods for each in fits])
        log_odds = self._log_priors[:, None, None] + of_labels[self._levels]
        if self._token_models:
            of_tokens = [
                model.log_likelihoods(x, x_queries) for model in self._token_models
            ]
            log_odds += np.stack(of_tokens)[self._token_model_of]
        mixture = GaussianMixture.of(
            log_odds, forecasts[self._levels], variances[self._levels]
        )
        return Prediction.from_mixture(mixture)


def _label_models(
    components: Sequence[PromptDistribution],
) -> tuple[list[LabelModel], np.ndarray]:
    """Return a model for each shape of labels, and the place of each one's level."""
    covariances: list[Covariance] = []
    # Each shape has its levels, and each level the components that have it.
    shapes: dict[LabelShape, dict[tuple[float, float], list[int]]] = {}
    for index, prompts in enumerate(components):
        signal, scale = _signal_and_scale(prompts, covariances)
        noise = noise_correlation(prompts)
        is_white = noise.arrays().is_white or not prompts.noise_var
        shape = LabelShape(
            signal=signal,
            drift=drift_correlation(prompts),
            noise=None if is_white else noise,
        )
        level = (scale, prompts.noise_var)
        shapes.setdefault(shape, {}).setdefault(level, []).append(index)

    signals = map(_typical_signal, components)
    jitter = JITTER * max(*signals, _TINY_VARIANCE)
    models = [LabelModel(shape, levels, jitter) for shape, levels in shapes.items()]
    members = [each for levels in shapes.values() for each in levels.values()]
    return models, _places(members)


def _signal_and_scale(
    prompts: PromptDistribution, known: list[Covariance]
) -> tuple[Covariance | tasks.GaussianProcess, float]:
    """Return a component's tasks at a variance of 1, and their own variance."""
    if isinstance(prompts.task, tasks.GaussianProcess):
        return replace(prompts.task, scale=1), prompts.task.scale**2
    task_cov = task_covariance(prompts)
    return _normalised(task_cov, known), task_cov.mean_variance


def _typical_signal(prompts: PromptDistribution) -> float:
    """Return the mean variance of a component's labels, without their noise."""
    if isinstance(prompts.task, tasks.GaussianProcess):
        return prompts.task.scale**2
    return effective_task_covariance(prompts).mean_variance


def _normalised(covariance: Covariance, known: list[Covariance]) -> Covariance:
    """Return the covariance at a mean variance of 1, and keep it among the `known`."""
    values = np.ones(covariance.dim)
    if covariance.mean_variance:
        values = covariance.values / covariance.mean_variance
    for other in known:
        is_alike = other.values.shape == values.shape
        if is_alike and np.abs(other.values - values).max() <= _SAME_COVARIANCE:
            return other
    known.append(Covariance(values))
    return known[-1]


def _places(members: Sequence[list[int]]) -> np.ndarray:
    """Return the place of the list that each component is a member of."""
    places = np.empty(sum(map(len, members)), int)
    for place, indices in enumerate(members):
        places[indices] = place
    return places


def _token_models(prompts: PromptDistribution) -> tuple[list[TokenModel], np.ndarray]:
    """Return the distinct models of the tokens, and the place of each component's.

    There are none if the tokens say nothing of the component.
    """
    mixed = [name for name in mixed_settings(prompts) if name in _TOKEN_SETTINGS]
    if not mixed:
        return [], np.empty(0, int)
    components = [component.prompts for component in prompts.components]
    members: dict[object, list[int]] = {}
    for index, each in enumerate(components):
        _check_has_density(each, mixed)
        key = (token_correlation(each), each._content["feature_cov"])
        members.setdefault(key, []).append(index)

    variances = [feature_covariance(each).mean_variance for each in components]
    jitter = JITTER * max(*variances, _TINY_VARIANCE)
    models = [TokenModel(components[each[0]], jitter) for each in members.values()]
    return models, _places(list(members.values()))


def _check_has_density(prompts: PromptDistribution, mixed: Sequence[str]) -> None:
    """Refuse a component whose tokens' likelihood counts, and has no formula."""
    is_turned = prompts.rotation != "none"
    is_from_context = prompts.query not in ("independent", "correlated")
    if type(prompts.tokens) is not tokens.Gaussian:
        cause = f"--tokens {spelling.named(prompts.tokens)}"
    elif is_turned and not is_isotropic(feature_covariance(prompts)):
        cause = f"a rotated --feature-cov {spelling.named(prompts.feature_cov)}"
    elif is_from_context and "query" in mixed:
        cause = f"--query {prompts.query} beside other queries"
    elif prompts.query == "orthogonal" and "feature_cov" in mixed:
        cause = "--query orthogonal"
    else:
        return
    raise InputError(
        f"with {' and '.join(mixed)} mixed, the exact posterior needs the likelihood "
        f"of the tokens, and has none for {cause}: {_REMEDY}"
    )
