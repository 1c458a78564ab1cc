"""This module reduces an experiment on linear attention to what its formulas read.

"The reduced model" in docs/mathematics.md states the problem.
"""

from typing import NamedTuple

import numpy as np

from iclab._experiment.experiment import Experiment
from iclab._experiment.prompts import feature_covariance
from iclab._support.errors import InputError
from iclab._theory.contexts import ContextNumbers, contexts_of
from iclab._theory.geometry import Covariances, Geometry, geometry_of
from iclab._theory.pointwise import Pointwise, choose, widened

# This stands for an infinite τ where the formula would divide ∞ by ∞.
_LARGEST_TAU = 1e300


class AttentionProblem(NamedTuple):
    """This class holds one problem for the theory, or many that share a geometry.

    Attributes:
        dim: The dimension d.
        geometry: The covariances of features and tasks.
        train: The numbers of the training prompts.
        test: The numbers of the test prompts.
        kappa: κ, the tasks in the pool over d.
        tau: τ, the training prompts over d².
        ridge: λ.
        effective_ranks: Tr(C)²/Tr(C²) for the training tasks and for the test tasks,
            each as their own tokens see them.
        test_signal: tr[Σ′C′], before a link scales it.
        shifts_features: Whether the test's features have another covariance.
        training_time: The time at which gradient flow stops, or None if it converges.
    """

    dim: int
    geometry: Geometry
    train: ContextNumbers
    test: ContextNumbers
    kappa: Pointwise
    tau: Pointwise
    ridge: Pointwise
    effective_ranks: tuple[float, float]
    test_signal: float
    shifts_features: bool
    training_time: Pointwise | None = None

    @classmethod
    def of(
        cls, experiment: Experiment, ridge: Pointwise, penalised: bool
    ) -> "AttentionProblem":
        """Return the problem of an experiment.

        `penalised` is the answer of `is_penalised` for all the ridges and values of τ
        that will be put in this problem.
        """
        if feature_covariance(experiment.train).mean_variance == 0:
            raise InputError(
                "every training token is 0, so the theory is undefined: "
                "give another --feature-cov"
            )
        train, test, tasks, test_tasks = contexts_of(experiment)
        covariances = Covariances.of(experiment)
        return cls(
            dim=experiment.dim,
            geometry=geometry_of(covariances, penalised),
            train=train,
            test=test,
            kappa=experiment.kappa,
            tau=experiment.tau,
            ridge=ridge,
            effective_ranks=(tasks.effective_rank, test_tasks.effective_rank),
            test_signal=test_tasks.mean_variance,
            shifts_features=covariances.shift_features(),
        )

    def with_independent_queries(self) -> "AttentionProblem":
        """Return the same problem, with an independent query in training and test."""
        return self._replace(
            train=self.train.with_independent_query(),
            test=self.test.with_independent_query(),
        )

    def with_new_axis(self) -> "AttentionProblem":
        """Return the problem with room for one more axis after those of its points."""
        time = self.training_time
        return self._replace(
            train=self.train.with_new_axis(),
            test=self.test.with_new_axis(),
            kappa=widened(self.kappa, 1),
            tau=widened(self.tau, 1),
            ridge=widened(self.ridge, 1),
            training_time=None if time is None else widened(time, 1),
        )

    def curvature_range(self) -> tuple[Pointwise, Pointwise]:
        """Return roughly the least and the greatest curvature of the training loss.

        A ridge, or the inverse of a training time, matters within this range.
        """
        # Each weight's curvature is the summary's variance times two feature variances.
        summary_variance = self.train.signal + self.train.sigma0
        precisions = self.geometry.precisions
        least = summary_variance / precisions.max() ** 2
        # Few prompts concentrate the curvature in the directions that they span.
        greatest = summary_variance / np.minimum(1, self.tau) / precisions.min() ** 2
        return least, greatest

    @property
    def peak(self) -> float:
        """Return (r/d)², the τ with one prompt for each entry of G that matters."""
        return self.geometry.rank**2 / self.dim**2

    @property
    def margin(self) -> Pointwise:
        """Return 1 − `peak`/τ, in a form that is exact near the peak."""
        tau = choose(self.tau < _LARGEST_TAU, self.tau, _LARGEST_TAU)
        return (tau - self.peak) / tau
