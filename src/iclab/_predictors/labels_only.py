"""This module forecasts a query's label from the earlier labels alone.

It follows `labels-only` in docs/baselines.md.
"""

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from iclab import kernels, noise
from iclab._experiment.correlation import StationaryArrays, TokenCorrelation
from iclab._experiment.experiment import Experiment
from iclab._experiment.prompts import (
    PromptDistribution,
    drift_correlation,
    effective_task_covariance,
    noise_correlation,
    token_correlation,
)
from iclab._experiment.scope import PAPERS, Scope, of_kind
from iclab._predictors.base import Baseline, Rule
from iclab._predictors.bayes import check_unmixed
from iclab._predictors.innovations import Innovations, joint_matrix
from iclab._support import toeplitz
from iclab._support.errors import ComputationError, InputError

LABELS_ONLY = Scope(
    "labels-only",
    "gaussian-process, which also reads the tokens",
    reads=(*PAPERS, "task_drift", "noise_kernel", "rotation"),
    only={"noise": of_kind(noise.Gaussian, noise.Student)},
)

# A dense solve costs ℓ³, so a longer stationary context is solved by iterations.
_LONGEST_DENSE = 1024

# In the dense solve, eigenvalues below this share of the largest count as 0.
_CUTOFF = 1e-12

# The iterations stop at this relative residual, or fail after so many steps.
_TOLERANCE = 1e-9
_STEPS_PER_ROOT_LENGTH = 10
_SPARE_STEPS = 10_000


@dataclass(frozen=True)
class LabelsOnly(Baseline):
    """This baseline is the best linear forecast from the labels alone.

    It takes them to have the test's covariance c′ K′ ∘ D′ + V′. It shows how much of a
    correlated query's gain needs no regression at all.
    """

    def _for(self, experiment: Experiment, seed: int) -> Rule:
        check_unmixed(experiment.test, "labels-only")
        LABELS_ONLY.check(experiment.test)
        forecast = _LabelForecast(experiment.test)
        return Rule(predict=forecast.predict, by_position=forecast.by_position)


class _LabelForecast:
    """This class holds the weights by which the labels of a context are summed."""

    def __init__(self, prompts: PromptDistribution) -> None:
        self._prompts = prompts
        self._correlations = _correlations(prompts)
        self._weights = self._last_weights()

    def predict(self, x: np.ndarray, y: np.ndarray, x_query: np.ndarray) -> np.ndarray:
        self._check_length(y)
        return np.vecdot(y, self._weights)

    def by_position(
        self, x: np.ndarray, y: np.ndarray, x_queries: np.ndarray
    ) -> np.ndarray:
        self._check_length(y)
        if self._prompts.query != "correlated":
            return np.zeros(x_queries.shape[:2])
        return y @ self._weights_by_position.T

    def _check_length(self, y: np.ndarray) -> None:
        length = y.shape[1]
        if length != len(self._weights):
            raise InputError(
                f"this forecast was made for {len(self._weights)} labels, and these "
                f"prompts have {length}: set --test-context-length {length}"
            )

    @cached_property
    def _weights_by_position(self) -> np.ndarray:
        return Innovations.of(self._joint_covariance()).forecasts

    def _covariance_from(
        self, of_tokens: np.ndarray, of_tasks: np.ndarray, of_noise: np.ndarray
    ) -> np.ndarray:
        """Return the labels' covariances, from three correlations at like places."""
        signal = effective_task_covariance(self._prompts).mean_variance
        return signal * of_tokens * of_tasks + self._prompts.noise_var * of_noise

    def _joint_covariance(self) -> np.ndarray:
        """Return the covariance of the ℓ labels and the next one."""
        length = self._prompts.context_length
        matrices = [joint_matrix(each, length) for each in self._correlations]
        return self._covariance_from(*matrices)

    def _last_weights(self) -> np.ndarray:
        """Return the weights that forecast the query's label from all ℓ labels."""
        length = self._prompts.context_length
        arrays = [each.arrays() for each in self._correlations]
        coupling = self._covariance_from(*(each.coupling for each in arrays))
        if not coupling.any():
            return np.zeros(length)
        stationary = [each for each in arrays if isinstance(each, StationaryArrays)]
        if length <= _LONGEST_DENSE or len(stationary) < len(arrays):
            covariance = self._joint_covariance()[:-1, :-1]
            return np.linalg.pinv(covariance, rtol=_CUTOFF, hermitian=True) @ coupling
        lags = [toeplitz.padded(each.lags, length) for each in stationary]
        return _solve_stationary(self._covariance_from(*lags), coupling)


def _correlations(prompts: PromptDistribution) -> list[TokenCorrelation]:
    """Return the correlations along a prompt of the tokens, the tasks and the noise."""
    of_tokens = token_correlation(prompts)
    of_tasks = drift_correlation(prompts)
    if of_tasks is None:
        of_tasks = of_tokens._replace(kernel=kernels.Constant(1))
    return [of_tokens, of_tasks, noise_correlation(prompts)]


def _solve_stationary(lags: np.ndarray, coupling: np.ndarray) -> np.ndarray:
    """Return T⁻¹ `coupling`, where the symmetric Toeplitz matrix T has these `lags`."""
    from scipy.sparse.linalg import LinearOperator, cg

    length = len(coupling)
    lags = np.trim_zeros(lags, "b")
    operator = LinearOperator(
        (length, length), lambda vector: toeplitz.multiply(lags, vector), dtype=float
    )
    most_steps = _STEPS_PER_ROOT_LENGTH * math.isqrt(length) + _SPARE_STEPS
    weights, failed = cg(operator, coupling, rtol=_TOLERANCE, maxiter=most_steps)
    if failed:
        raise ComputationError(
            "labels-only cannot solve for its forecast, as the kernel is nearly "
            "singular: raise --noise-var, or shorten --context-length to "
            f"{_LONGEST_DENSE}"
        )
    return weights
