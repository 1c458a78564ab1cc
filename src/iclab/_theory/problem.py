"""An experiment reduced to the numbers that the formulas read."""

from typing import Any, NamedTuple

import numpy as np

from iclab._description.correlation import KernelMoments
from iclab._description.covariance import Covariance
from iclab._description.experiment import Experiment
from iclab._description.prompts import (
    PromptDistribution,
    effective_task_covariance,
    feature_covariance,
    token_correlation,
)
from iclab._support.errors import InputError

# A number, or an array with one entry for each point of a curve. Complex while differentiating.
Values = Any


class Directions(NamedTuple):
    """The distinct eigenvalues c_i of C, their shares of d, and the diagonal C′_ii along them."""

    variances: np.ndarray
    shares: np.ndarray
    test_variances: np.ndarray

    @classmethod
    def of(cls, train: Covariance, test: Covariance) -> "Directions":
        variances, groups, counts = np.unique(train.eigenvalues, return_inverse=True, return_counts=True)
        return cls(variances, counts / train.dim, np.bincount(groups, test.diagonal_in(train)) / counts)

    def mean(self, values: np.ndarray) -> Values:
        """The mean over all d directions, which run along the last axis."""
        return values @ self.shares


class Context(NamedTuple):
    """One distribution of prompts: α, ρ, c = tr[C] and the kernel's summaries."""

    alpha: Values
    noise: float
    signal: Values
    kernel: KernelMoments

    @classmethod
    def of(cls, prompts: PromptDistribution, tasks: Covariance) -> "Context":
        return cls(
            prompts.alpha, prompts.noise_var, tasks.mean_variance, token_correlation(prompts).moments()
        )

    @property
    def sigma0(self) -> Values:
        """ρ2/α: the variance of each coordinate of the context's estimate of the task."""
        return (self.kernel.k2 * self.signal + self.noise) / self.alpha

    @property
    def phi1(self) -> Values:
        return (self.kernel.k1 * self.signal + self.noise * self.kernel.k0) / self.alpha**2

    @property
    def phi2(self) -> Values:
        return self.kernel.k0 / self.alpha

    @property
    def effective_length(self) -> float:
        return self.kernel.length * (self.signal + self.noise) / (self.kernel.k2 * self.signal + self.noise)

    def with_independent_query(self) -> "Context":
        return self._replace(kernel=self.kernel._replace(k0=0.0, k1=0.0))


class Problem(NamedTuple):
    dim: int
    directions: Directions
    train: Context
    test: Context
    kappa: Values
    tau: Values
    ridge: Values
    effective_ranks: tuple[float, float]

    @classmethod
    def of(cls, experiment: Experiment, ridge: float) -> "Problem":
        tasks = effective_task_covariance(experiment.train)
        same = experiment.test is experiment.train
        test_tasks = tasks if same else effective_task_covariance(experiment.test)
        if tasks.mean_variance + experiment.train.noise_var < 1e-30:
            raise InputError(
                "every training label is 0, so the theory is undefined: "
                "give --noise-var above 0 or a --task-cov that is not 0"
            )
        train, test = Context.of(experiment.train, tasks), Context.of(experiment.test, test_tasks)
        directions = Directions.of(tasks, test_tasks)
        ranks = tasks.effective_rank, test_tasks.effective_rank
        return cls(experiment.dim, directions, train, test, experiment.kappa, experiment.tau, ridge, ranks)


def check_features(experiment: Experiment, ridge: Values, beyond_peak: Values, peak: str = "τ > 1") -> None:
    """Refuse a feature covariance unless it can be absorbed into the tasks."""
    train, test = feature_covariance(experiment.train), feature_covariance(experiment.test)
    if train.is_identity and test.is_identity:
        return
    if train.values.shape != test.values.shape or not np.allclose(train.values, test.values, 1e-12, 0):
        cause = "differs between training and test"
    elif train.eigenvalues.min() == 0:
        cause = "is singular"
    elif np.any(ridge):
        cause = "comes with a ridge"
    elif not np.all(beyond_peak):
        cause = f"comes without {peak}"
    else:
        return
    raise InputError(f"there is no formula for a --feature-cov that {cause}: use `iclab simulate`")
