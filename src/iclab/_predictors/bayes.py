"""These baselines compute Gaussian posteriors under the test's own description.

They follow `bayes-ridge` and `gaussian-process` in
docs/baselines.md. C′ is the covariance of the test's tasks, D′ their drift, and V′ the
covariance of the noise.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from iclab import noise, tasks
from iclab._experiment import spelling
from iclab._experiment.experiment import Experiment
from iclab._experiment.labelling import require_lone_labels
from iclab._experiment.prompts import (
    PromptDistribution,
    drift_correlation,
    noise_correlation,
    task_covariance,
)
from iclab._experiment.scope import PAPERS, Scope, anything, of_kind
from iclab._predictors.base import Baseline, Rule, in_chunks, of_one_query
from iclab._predictors.innovations import (
    LEAST_SPREAD,
    innovations_by_length,
    joint_matrix,
)
from iclab._predictors.prediction import Prediction, resolved
from iclab._predictors.running import (
    Forecasts,
    ridge_posterior,
    running_ridge,
    whitened,
)
from iclab._predictors.similarity import (
    SAMPLED_TASKS,
    Drift,
    Similarity,
    exact_similarity,
    linear_similarity,
    sampled_similarity,
)
from iclab._predictors.spectral.measure import is_isotropic
from iclab._support import checks
from iclab._support.caveats import Caveat
from iclab._support.errors import InputError
from iclab._support.threads import single_blas_thread

NOT_THE_FLOOR = Caveat(
    "not-the-floor",
    "`bayes-ridge` assumes linear tasks and Gaussian noise, and the test has others.",
    "Compare with `gaussian-process` too.",
)
SAMPLED_KERNEL = Caveat(
    "sampled-kernel",
    "`gaussian-process` has no formula for this family, and samples its kernel.",
    "Read its error as an upper bound.",
)

POSTERIOR = Scope(
    "a posterior mean",
    "least-squares or ridge",
    reads=(*PAPERS, "tokens", "task_drift", "noise_kernel", "task", "noise"),
    only={"query": anything},
)
# `BayesRidge` also takes a rotation, where that leaves its prior as it is.
_LINEAR_POSTERIOR = replace(POSTERIOR, reads=(*POSTERIOR.reads, "rotation"))
# On these prompts, no predictor has a lower error than `BayesRidge`.
_FLOOR = replace(
    _LINEAR_POSTERIOR,
    only={
        "query": anything,
        "task": of_kind(tasks.Linear),
        "noise": of_kind(noise.Gaussian),
    },
)

# The covariances of one chunk of prompts take at most 1 MB.
_COVARIANCE_VALUES = 2**17

# Without noise a covariance may be singular. Its diagonal gains this share of its mean,
# and a tiny amount in case that is 0.
_JITTER = 1e-11
_TINY_VARIANCE = 1e-150

# `noise.Outliers` replaces labels with draws of this variance.
_OUTLIER_VARIANCE = 25

# This maps the noise's variance and some prompts to the posteriors of their signals.
_Regression = Callable[[float, np.ndarray, np.ndarray, np.ndarray], Prediction]


@dataclass(frozen=True)
class BayesRidge(Baseline):
    """This baseline gives the posterior of a linear task.

    It takes the labels to have the test's covariance (XC′Xᵀ) ∘ D′ + V′, where D′ is the
    drift and V′ the noise's covariance. For linear tasks and Gaussian noise, no
    predictor has a lower ICL error, whatever the tokens. For others, the result says
    that it is no floor.
    """

    def _for(self, experiment: Experiment, seed: int) -> Rule:
        """Return the rule, with a warning where it is no floor."""
        check_unmixed(experiment.test, "bayes-ridge")
        _LINEAR_POSTERIOR.check(experiment.test)
        check_known_basis(experiment.test)
        rule = linear_posterior(experiment.test)
        refused = _FLOOR.refused(experiment.test)
        if not refused:
            return rule
        settings = " and ".join(
            f"{checks.flag(name)} {spelling.named(value)}"
            for name, value in refused.items()
        )
        better = "gaussian-process is the best that is linear in the labels"
        if isinstance(experiment.test.task, tasks.Logistic):
            better = "Compare with logistic"
        text = (
            f"bayes-ridge assumes linear tasks and Gaussian noise, so with {settings} "
            f"it is not the floor: others can beat it. {better}"
        )
        return replace(rule, warnings=(NOT_THE_FLOOR(text),))


@dataclass(frozen=True)
class GaussianProcess(Baseline):
    """This baseline is the best predictor that is linear in the labels.

    Its kernel is the test family's own E f(x) f(x′). That is the arc-cosine kernel for
    `relu` and `relu-net`, and the arcsine for `sign`. For a wide network it is nearly
    the floor. For `gp` tasks it is the floor, and for linear tasks it is `BayesRidge`.
    Its variance is that of a Gaussian process with this kernel.
    """

    def _for(self, experiment: Experiment, seed: int) -> Rule:
        """Return the rule, whose kernel is sampled if the family has no formula."""
        test = experiment.test
        check_unmixed(test, "gaussian-process")
        POSTERIOR.check(test)
        outliers = test.noise.share if isinstance(test.noise, noise.Outliers) else 0.0
        if type(test.task) is tasks.Linear and not outliers:
            return linear_posterior(test)
        similarity = exact_similarity(test)
        if similarity is not None:
            return _KernelPosterior(test, similarity, outliers).sharing_rule()
        check_not_logistic(test, "gaussian-process")
        if isinstance(test.task, tasks.Stochastic):
            raise InputError(
                "gaussian-process has no kernel for the random labels of "
                f"{spelling.named(test.task)}: use ridge or nearest"
            )
        require_lone_labels(test, "gaussian-process", "use ridge or nearest")
        if drift_correlation(test):
            raise InputError(
                "gaussian-process has no kernel for tasks of your own that drift: "
                "use ridge or nearest"
            )
        text = (
            f"gaussian-process samples this family's kernel on {SAMPLED_TASKS:,} "
            "tasks, so its error lies above the best linear one, by a share of order "
            f"{test.context_length}/{SAMPLED_TASKS:,}"
        )
        similarity = sampled_similarity(test, seed)
        rule = _KernelPosterior(test, similarity, outliers).sharing_rule()
        return replace(rule, warnings=(SAMPLED_KERNEL(text),))


def check_unmixed(test: PromptDistribution, name: str) -> None:
    """Refuse a mixture, for the baseline of this name."""
    if test.is_mixed:
        raise InputError(
            f"{name} assumes the same settings in every prompt, and the test is a "
            "mixture: use bayes for linear or gp tasks, or pin the mixed keys with "
            "--test-* flags"
        )


def check_not_logistic(prompts: PromptDistribution, name: str) -> None:
    """Refuse logistic tasks, for the predictor of this name."""
    if isinstance(prompts.task, tasks.Logistic):
        raise InputError(
            f"{name} has no formula for --task {spelling.named(prompts.task)}, whose "
            "labels are not Gaussian: use the baseline logistic"
        )


def check_known_basis(prompts: PromptDistribution) -> None:
    """Refuse a rotation that hides the directions which the tasks favour."""
    if prompts.rotation != "none" and not is_isotropic(task_covariance(prompts)):
        raise InputError(
            f"under --rotation {prompts.rotation}, tasks from --task-cov "
            f"{spelling.named(prompts.task_cov)} are not Gaussian, so their posterior "
            "has no formula: use ridge. Without the rotation, the error of bayes is a "
            "lower bound"
        )


@dataclass(frozen=True)
class _KernelPosterior:
    """This class conditions on the ℓ×ℓ covariance of each prompt's labels.

    Attributes:
        prompts: The distribution of the prompts.
        similarity: The covariance of two noiseless labels, given their tokens.
        outliers: The chance that a label of the context is replaced by an outlier.
    """

    prompts: PromptDistribution
    similarity: Similarity
    outliers: float = 0.0

    def rule(self) -> Rule:
        """Return the rule, unless memory would not hold a prompt's covariance."""
        joint_matrix(noise_correlation(self.prompts), self.prompts.context_length)
        return Rule(
            predict=partial(of_one_query, self._forecasts),
            by_position=partial(self._forecasts, by_position=True),
        )

    def sharing_rule(self) -> Rule:
        """Return the rule, with a fast path for many queries of one context."""
        return replace(self.rule(), many_queries=self._forecasts)

    def _forecasts(
        self,
        x: np.ndarray,
        y: np.ndarray,
        x_queries: np.ndarray,
        by_position: bool = False,
    ) -> Prediction:
        """Return forecasts for queries at the last position, or for one at each."""
        length = x.shape[1]
        asked = slice(None) if by_position else slice(-1, None)
        # These two have a row for each label, and a column for each position.
        correlation = noise_correlation(self.prompts)
        of_noise = self.prompts.noise_var * joint_matrix(correlation, length)[:-1]
        drift = drift_correlation(self.prompts)
        among_labels: Drift = 1.0
        with_queries: Drift = 1.0
        if drift:
            drifts = joint_matrix(drift, length)[:-1]
            among_labels = drifts[:, :-1]
            with_queries = drifts[:, asked]

        def forecast(x: np.ndarray, y: np.ndarray, x_queries: np.ndarray) -> Prediction:
            covariance = self.similarity(x, x, among_labels)
            covariance += of_noise[:, :-1]
            cross = self.similarity(x, x_queries, with_queries)
            if correlation.correlated_query:
                cross += of_noise[:, asked]
            if self.outliers:
                self._mix_in_outliers(covariance, cross)
            means, explained = _conditioned(covariance, cross, y, by_position)
            prior = self._prior_variances(x_queries)
            return Prediction(means, resolved(prior - explained, prior))

        # The matrices are small, so threads would mostly wait for each other.
        with single_blas_thread.held():
            return in_chunks(forecast, _COVARIANCE_VALUES // length**2, x, y, x_queries)

    def _prior_variances(self, x_queries: np.ndarray) -> np.ndarray:
        """Return the variance of each query's label, before any context."""
        alone = x_queries.reshape(-1, 1, x_queries.shape[2])
        signal = self.similarity(alone, alone, 1.0).reshape(x_queries.shape[:2])
        return signal + self.prompts.noise_var

    def _mix_in_outliers(self, covariance: np.ndarray, cross: np.ndarray) -> None:
        """Change both covariances in place, for labels that outliers may replace."""
        kept = 1 - self.outliers
        variances = kept * _diagonals(covariance) + _OUTLIER_VARIANCE * self.outliers
        covariance *= kept**2
        _diagonals(covariance)[:] = variances
        cross *= kept


def _diagonals(matrices: np.ndarray) -> np.ndarray:
    """Return a writable view of the diagonal of each matrix."""
    return np.einsum("nii->ni", matrices)


def _conditioned(
    covariance: np.ndarray, cross: np.ndarray, y: np.ndarray, by_position: bool
) -> Forecasts:
    """Return each query's forecast, from all the labels or from those before it."""
    variances = _diagonals(covariance)
    variances += _JITTER * variances.mean(axis=1, keepdims=True) + _TINY_VARIANCE
    # The jitter makes every label new. Passing over those that are almost determined
    # would be unstable for a smooth kernel.
    white, _ = whitened(covariance, y, cross, np.zeros_like(y))
    return Forecasts.of(white, by_position)


def gaussian_posterior(prompts: PromptDistribution) -> Rule:
    """Return the posterior for prompts that mix nothing, of `linear` or `gp` tasks."""
    if type(prompts.task) is tasks.Linear:
        return linear_posterior(prompts)
    similarity = exact_similarity(prompts)
    assert similarity is not None
    return _KernelPosterior(prompts, similarity).rule()


def linear_posterior(prompts: PromptDistribution) -> Rule:
    """Return the posterior of a linear task, by the cheapest way that applies.

    Without drift it is ridge regression once the noise is white, and then no prompt
    needs an ℓ×ℓ matrix.
    """
    if not drift_correlation(prompts):
        ridge = _WhitenedRidge(prompts)
        if ridge.is_stable():
            return ridge.rule()
    return _KernelPosterior(prompts, linear_similarity(prompts)).rule()


class _WhitenedRidge:
    """This class makes the noise white, if it is not, and applies ridge regression.

    The regression is on the tokens C′^½ x, with the noise's variance as its penalty.
    """

    def __init__(self, prompts: PromptDistribution) -> None:
        self._prompts = prompts
        self._colour = task_covariance(prompts).colour
        self._correlation = noise_correlation(prompts)
        self._is_white = self._correlation.arrays().is_white or not prompts.noise_var
        self._innovations = innovations_by_length(self._correlation)

    def is_stable(self) -> bool:
        """Say whether each value of the noise is new enough to be whitened."""
        if self._is_white:
            return True
        spreads = self._innovations(self._prompts.context_length).spreads
        return spreads.min() >= LEAST_SPREAD

    def rule(self) -> Rule:
        at_last = partial(self._posterior, _ridge_at_last)
        return Rule(
            predict=partial(of_one_query, at_last),
            by_position=partial(self._posterior, running_ridge),
        )

    def _posterior(
        self, regress: _Regression, x: np.ndarray, y: np.ndarray, x_queries: np.ndarray
    ) -> Prediction:
        """Return predictions for queries at all ℓ + 1 positions, or at the last one.

        The earlier noise y − Xw forecasts that of a correlated query. The forecast's
        part in y is added to the prediction, and its part in Xw is taken off the query.
        """
        noise_var = self._prompts.noise_var
        x = self._colour(x)
        x_queries = self._colour(x_queries)
        prior = np.vecdot(x_queries, x_queries) + noise_var
        carried = np.zeros(x_queries.shape[:2])
        new_noise = np.full(x_queries.shape[1], noise_var, float)
        if not self._is_white:
            innovations = self._innovations(y.shape[1])
            if self._correlation.correlated_query:
                asked = slice(-x_queries.shape[1], None)
                carried = y @ innovations.forecasts[asked].T
                x_queries = x_queries - innovations.forecasts[asked] @ x
                new_noise *= innovations.unexplained[asked]
            x = innovations.whitened(x.mT).mT
            y = innovations.whitened(y)
        signal = regress(noise_var, x, y, x_queries)
        assert signal.variance is not None
        variance = resolved(signal.variance + new_noise, prior)
        return Prediction(signal.mean + carried, variance)


def _ridge_at_last(
    noise_var: float, x: np.ndarray, y: np.ndarray, x_queries: np.ndarray
) -> Prediction:
    posterior = ridge_posterior(noise_var, x, y, x_queries[:, 0])
    return posterior.map(lambda array: array[:, None])
