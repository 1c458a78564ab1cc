"""This module computes the posterior mean over the pool of training tasks.

It follows `pool-posterior` under "Baselines" in docs/evaluation.md.
"""

from dataclasses import dataclass

import numpy as np

from iclab import tasks
from iclab._experiment.experiment import Experiment
from iclab._experiment.labelling import (
    Pool,
    labels_by_each,
    pool_of,
    require_lone_labels,
    task_pool,
)
from iclab._experiment.prompts import PromptDistribution, noise_correlation
from iclab._experiment.scope import PAPERS, Scope, anything
from iclab._predictors.base import Baseline, Predictor, Rule, in_chunks
from iclab._predictors.innovations import innovations_by_length
from iclab._support.errors import InputError

POOL_POSTERIOR = Scope(
    "pool-posterior",
    "gaussian-process",
    reads=(*PAPERS, "task", "tokens", "noise_kernel"),
    only={"query": anything},
)

# The residuals of one chunk of prompts take at most 2 MB.
_RESIDUAL_VALUES = 2**18


@dataclass(frozen=True)
class PoolPosterior(Baseline):
    """This baseline predicts ŷ = Σ_j p_j f_j(x_q), over the k training tasks f_j.

    The weights are p_j ∝ exp(−‖y − f_j(X)‖²/2ρ), which is pure memorisation (dMMSE). At
    ρ = 0 it takes the task that fits best. Under a noise kernel the residuals are
    whitened first, and forecast the noise of a correlated query.
    """

    def _for(self, experiment: Experiment, seed: int) -> Predictor:
        return self._over(experiment, task_pool(experiment, seed))

    def _over(self, experiment: Experiment, pool: Pool | None) -> Rule:
        """Return the rule for one pool, which is None if the tasks are endless."""
        POOL_POSTERIOR.check(experiment.train)
        require_lone_labels(experiment.train, "pool-posterior", "use ridge or nearest")
        if pool is None:
            raise InputError(
                "pool-posterior needs a finite pool of tasks: "
                "give --n-tasks or --kappa a number"
            )
        memory = _MemorisedPool(experiment.train, pool_of(pool, experiment.train))
        return Rule(predict=memory.predict, by_position=memory.by_position)


class _MemorisedPool:
    """This class weighs each task of a pool by its misfit to a context.

    A misfit is the sum of a task's squared residuals.
    """

    def __init__(self, prompts: PromptDistribution, pool: np.ndarray) -> None:
        self._prompts = prompts
        self._pool = pool
        self._noise = noise_correlation(prompts)
        self._is_white = self._noise.arrays().is_white or not prompts.noise_var
        self._innovations = innovations_by_length(self._noise)

    def predict(self, x: np.ndarray, y: np.ndarray, x_query: np.ndarray) -> np.ndarray:
        _, length, dim = x.shape
        is_linear = type(self._prompts.task) in (tasks.Linear, tasks.Sparse)
        if is_linear and self._is_white and length > dim:
            rows = _RESIDUAL_VALUES // (len(self._pool) * dim)
            return in_chunks(self._from_gram_matrix, rows, x, y, x_query)
        return self.by_position(x, y, x_query[:, None])[:, 0]

    def by_position(
        self, x: np.ndarray, y: np.ndarray, x_queries: np.ndarray
    ) -> np.ndarray:
        """Return predictions for queries at all ℓ + 1 positions, or at the last one."""
        rows = _RESIDUAL_VALUES // (len(self._pool) * x.shape[1])
        return in_chunks(self._from_residuals, rows, x, y, x_queries)

    def _from_residuals(
        self, x: np.ndarray, y: np.ndarray, x_queries: np.ndarray
    ) -> np.ndarray:
        """Predict from each task's own labels. The arrays are [task, prompt, place]."""
        asked = slice(-x_queries.shape[1], None)
        residuals = y - labels_by_each(self._prompts, self._pool, x)
        answers = labels_by_each(self._prompts, self._pool, x_queries)
        if not self._is_white:
            innovations = self._innovations(y.shape[1])
            if self._noise.correlated_query:
                answers += residuals @ innovations.forecasts[asked].T
            residuals = innovations.whitened(residuals)
        misfits = np.square(residuals).cumsum(axis=2)
        # Before the first token, every task has a misfit of 0.
        misfits = np.pad(misfits, [(0, 0), (0, 0), (1, 0)])
        return (self._probabilities(misfits[:, :, asked]) * answers).sum(axis=0)

    def _from_gram_matrix(
        self, x: np.ndarray, y: np.ndarray, x_query: np.ndarray
    ) -> np.ndarray:
        """Predict for linear tasks, whose misfit is wᵀXᵀXw − 2yᵀXw plus a constant."""
        pool = self._pool
        misfits = np.vecdot(pool @ (x.mT @ x) - 2 * y[:, None] @ x, pool)
        mean_tasks = self._probabilities(misfits.T).T @ pool
        return np.vecdot(x_query, mean_tasks)

    def _probabilities(self, misfits: np.ndarray) -> np.ndarray:
        """Return the posterior probability of each task, along the first axis."""
        noise_var = self._prompts.noise_var
        excess = misfits - misfits.min(axis=0)
        if noise_var:
            with np.errstate(over="ignore"):
                odds = np.exp(-excess / (2 * noise_var))
        else:
            odds = (excess == 0).astype(float)
        return odds / odds.sum(axis=0)
