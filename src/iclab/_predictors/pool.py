"""This module computes the posterior over the pool of training tasks.

It follows `pool-posterior` in docs/baselines.md.
"""

from dataclasses import dataclass
from functools import partial

import numpy as np

from iclab import tasks
from iclab._experiment import spelling
from iclab._experiment.experiment import Experiment
from iclab._experiment.labelling import (
    Pool,
    labels_by_each,
    pool_of,
    require_lone_labels,
    task_pool,
)
from iclab._experiment.prompts import (
    PromptDistribution,
    has_binary_labels,
    noise_correlation,
)
from iclab._experiment.scope import PAPERS, Scope, anything
from iclab._predictors.base import Baseline, Rule, in_chunks, of_one_query
from iclab._predictors.gaussian_mixture import GaussianMixture, log_total
from iclab._predictors.innovations import innovations_by_length
from iclab._predictors.prediction import Prediction, resolved
from iclab._predictors.token_evidence import running_totals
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
    whitened first, and forecast the noise of a correlated query. For `logistic` tasks,
    p_j is proportional to the probability of the labels under f_j.
    """

    def _for(self, experiment: Experiment, seed: int) -> Rule:
        return self._over(experiment, task_pool(experiment, seed))

    def _over(self, experiment: Experiment, pool: Pool | None) -> Rule:
        """Return the rule for one pool, which is None if the tasks are endless."""
        POOL_POSTERIOR.check(experiment.train)
        require_lone_labels(experiment.train, "pool-posterior", "use ridge or nearest")
        family = experiment.train.task
        is_logistic = type(family) is tasks.Logistic
        if isinstance(family, tasks.Stochastic) and not is_logistic:
            raise InputError(
                "pool-posterior has no likelihood for the random labels of "
                f"{spelling.named(family)}: use ridge or nearest"
            )
        if pool is None:
            raise InputError(
                "pool-posterior needs a finite pool of tasks: "
                "give --n-tasks or --kappa a number"
            )
        known = pool_of(pool, experiment.train)
        if isinstance(family, tasks.Logistic):
            by_position = partial(_logistic_posterior, family.slope * known)
            return Rule(partial(of_one_query, by_position), by_position)
        memory = _MemorisedPool(experiment.train, known)
        return Rule(memory.predict, memory.by_position, parts=len(known))


def _logistic_posterior(
    pool: np.ndarray, x: np.ndarray, y: np.ndarray, x_queries: np.ndarray
) -> Prediction:
    """Return the posterior, where x·w is the log odds under each task w of `pool`.

    The queries are those of all ℓ + 1 positions, or that of the last.
    """

    def posterior(x: np.ndarray, y: np.ndarray, x_queries: np.ndarray) -> Prediction:
        margins = np.sign(y)[:, :, None] * (x @ pool.T)
        log_likelihoods = running_totals(-np.logaddexp(0, -margins).mT).mT
        log_weights = log_likelihoods[:, -x_queries.shape[1] :]
        log_odds = x_queries @ pool.T
        of_plus = log_total(log_weights - np.logaddexp(0, -log_odds))
        of_minus = log_total(log_weights - np.logaddexp(0, log_odds))
        return Prediction.from_log_odds(of_plus - of_minus)

    rows = _RESIDUAL_VALUES // (len(pool) * x.shape[1])
    return in_chunks(posterior, rows, x, y, x_queries)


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

    def predict(self, x: np.ndarray, y: np.ndarray, x_query: np.ndarray) -> Prediction:
        _, length, dim = x.shape
        is_linear = type(self._prompts.task) in (tasks.Linear, tasks.Sparse)
        if is_linear and self._is_white and length > dim:
            rows = _RESIDUAL_VALUES // (len(self._pool) * dim)
            return in_chunks(self._from_gram_matrix, rows, x, y, x_query)
        return of_one_query(self.by_position, x, y, x_query)

    def by_position(
        self, x: np.ndarray, y: np.ndarray, x_queries: np.ndarray
    ) -> Prediction:
        """Return predictions for queries at all ℓ + 1 positions, or at the last one."""
        rows = _RESIDUAL_VALUES // (len(self._pool) * x.shape[1])
        return in_chunks(self._from_residuals, rows, x, y, x_queries)

    def _from_residuals(
        self, x: np.ndarray, y: np.ndarray, x_queries: np.ndarray
    ) -> Prediction:
        """Predict from each task's own labels. The arrays are [task, prompt, place]."""
        asked = slice(-x_queries.shape[1], None)
        residuals = y - labels_by_each(self._prompts, self._pool, x)
        answers = labels_by_each(self._prompts, self._pool, x_queries)
        new_noise = np.ones(x_queries.shape[1])
        if not self._is_white:
            innovations = self._innovations(y.shape[1])
            if self._noise.correlated_query:
                answers += residuals @ innovations.forecasts[asked].T
                new_noise = resolved(innovations.unexplained[asked], new_noise)
            residuals = innovations.whitened(residuals)
        misfits = np.square(residuals).cumsum(axis=2)
        # Before the first token, every task has a misfit of 0.
        misfits = np.pad(misfits, [(0, 0), (0, 0), (1, 0)])
        return self._weighed(misfits[:, :, asked], answers, new_noise)

    def _from_gram_matrix(
        self, x: np.ndarray, y: np.ndarray, x_query: np.ndarray
    ) -> Prediction:
        """Predict for linear tasks, whose misfit is wᵀXᵀXw − 2yᵀXw plus a constant."""
        pool = self._pool
        misfits = np.vecdot(pool @ (x.mT @ x) - 2 * y[:, None] @ x, pool)
        return self._weighed(misfits.T, pool @ x_query.T, np.ones(()))

    def _weighed(
        self, misfits: np.ndarray, answers: np.ndarray, new_noise: np.ndarray
    ) -> Prediction:
        """Return the posterior, from arrays that have the tasks on their first axis.

        `new_noise` is the share of a query's noise that the earlier noise leaves open.
        """
        noise_var = self._prompts.noise_var
        excess = misfits - misfits.min(axis=0)
        if noise_var:
            with np.errstate(over="ignore"):
                log_odds = -excess / (2 * noise_var)
        else:
            log_odds = np.where(excess == 0, 0, -np.inf)
        mixture = GaussianMixture.of(log_odds, answers, noise_var * new_noise)
        if has_binary_labels(self._prompts):
            return _of_classes(mixture)
        return Prediction.from_mixture(mixture)


def _of_classes(mixture: GaussianMixture) -> Prediction:
    """Return a mixture's mean, with the probability that a label is positive."""
    from scipy.special import log_ndtr

    with np.errstate(divide="ignore", over="ignore", invalid="ignore"):
        margins = mixture.means / np.sqrt(mixture.variances)
    margins[np.isnan(margins)] = 0  # A label of 0 without noise has no class.
    of_plus = log_total(mixture.log_weights + log_ndtr(margins))
    of_minus = log_total(mixture.log_weights + log_ndtr(-margins))
    mean, _ = mixture.moments()
    return Prediction.from_log_odds(of_plus - of_minus)._replace(mean=mean)
