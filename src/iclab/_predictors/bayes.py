"""Posterior means: under the test's own description, from the labels alone, and over the training tasks."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cache, partial
from typing import NamedTuple

import numpy as np

from iclab import kernels, noise, tasks
from iclab._experiment import spelling
from iclab._experiment.correlation import StationaryArrays, TokenCorrelation
from iclab._experiment.experiment import Experiment
from iclab._experiment.prompts import (
    PromptDistribution,
    drift_correlation,
    effective_task_covariance,
    noise_correlation,
    task_covariance,
    token_correlation,
)
from iclab._experiment.sampler import (
    draw_pool,
    labels_by_each,
    require_lone_labels,
    task_pool,
)
from iclab._experiment.scope import PAPERS, Scope, anything, of_kind
from iclab._predictors.base import Baseline, Predictor, Rule
from iclab._predictors.simple import gaussian_forecasts, ridge_prediction, running_ridge
from iclab._support import checks, toeplitz
from iclab._support.errors import ComputationError, InputError
from iclab._support.randomness import stream
from iclab._support.records import Caveat
from iclab._support.running import require_memory

# A kernel along a prompt of any length, and forecasts of a process that follows it.


def joint_matrix(correlation: TokenCorrelation, length: int) -> np.ndarray:
    """The correlations of `length` positions and the next one."""
    require_memory(
        64 * length**2,
        "the covariance of a prompt's labels",
        "shorten --context-length",
    )
    kernel = correlation.kernel
    if not isinstance(kernel, kernels.Matrix):
        return toeplitz.dense(kernel.evaluate(np.arange(length + 1.0)), length + 1)
    if length > correlation.length:
        raise InputError(
            f"the kernel matrix covers {correlation.length} context tokens, and these prompts have {length}: "
            "shorten them, or give the kernel by its lags"
        )
    return kernel.values[: length + 1, : length + 1]


class Innovations(NamedTuple):
    """Row j of `forecasts[ℓ+1, ℓ]` predicts value j from those before it, with the error `spreads[j]`."""

    forecasts: np.ndarray
    spreads: np.ndarray

    @classmethod
    def of(cls, joint: np.ndarray) -> "Innovations":
        from scipy.linalg import solve_triangular

        length, scale = len(joint) - 1, joint[0, 0] or 1.0
        context = joint[:-1, :-1]
        try:
            root = np.linalg.cholesky(context + 1e-13 * scale * np.eye(length))
        except (
            np.linalg.LinAlgError
        ):  # semi-definite only within the tolerance that kernels are given
            slack = 2 * abs(np.linalg.eigvalsh(context)[0]) + 1e-13 * scale * length
            root = np.linalg.cholesky(context + slack * np.eye(length))
        inverse = solve_triangular(root, np.eye(length), lower=True)
        gains = np.vstack([np.tril(root, -1), inverse @ joint[-1, :-1]])
        return cls(gains @ inverse, root.diagonal())

    def whitened(self, values: np.ndarray) -> np.ndarray:
        """`values[..., ℓ]` less their forecasts, at variance 1."""
        return (values - values @ self.forecasts[:-1].T) / self.spreads


# E f(x) f(x′) over the tasks of a family: the kernel of its Gaussian process.


SAMPLED_TASKS = 4096
# Of `first[n, a, d]`, `second[n, b, d]` and the correlation `drift[a, b]` of their tasks, as [n, a, b].
Similarity = Callable[[np.ndarray, np.ndarray, np.ndarray | float], np.ndarray]


def _arc_cosine(cosine: np.ndarray, norms: np.ndarray) -> np.ndarray:
    return norms * (np.sqrt(1 - cosine**2) + np.arccos(-cosine) * cosine) / np.pi


def _arcsine(cosine: np.ndarray, norms: np.ndarray) -> np.ndarray:
    return np.arcsin(cosine) * (2 / np.pi)


_BY_ANGLE = {tasks.Relu: _arc_cosine, tasks.ReluNet: _arc_cosine, tasks.Sign: _arcsine}


def linear_similarity(prompts: PromptDistribution) -> Similarity:
    colour = task_covariance(prompts).colour
    return lambda first, second, drift: colour(first) @ colour(second).mT * drift


def exact_similarity(prompts: PromptDistribution) -> Similarity | None:
    """None for a family with no closed form."""
    family, dim, covariance = prompts.task, prompts.dim, task_covariance(prompts)
    linear = linear_similarity(prompts)

    def by_angle(
        first: np.ndarray, second: np.ndarray, drift: np.ndarray | float
    ) -> np.ndarray:
        left, right = (
            np.linalg.norm(covariance.colour(x), axis=2) for x in (first, second)
        )
        norms = left[:, :, None] * right[:, None]
        cosine = linear(first, second, drift) / np.maximum(norms, np.finfo(float).tiny)
        return _BY_ANGLE[type(family)](cosine.clip(-1, 1), norms)

    if type(family) in _BY_ANGLE:
        return by_angle
    if type(family) is tasks.Linear:
        return linear
    if type(family) is tasks.Quadratic:
        return lambda first, second, drift: dim / 3 * linear(first**2, second**2, drift)
    if type(family) is tasks.Sparse:
        both = (family.count - 1) / max(
            1, dim - 1
        )  # the chance of another coordinate, given one
        variances = (
            covariance.values
            if covariance.values.ndim == 1
            else covariance.values.diagonal()
        )
        return lambda a, b, drift: (
            both * linear(a, b, drift) + (1 - both) * (a * variances) @ b.mT
        )
    if (
        type(family) is tasks.Tree
    ):  # two tokens share a leaf if their signs agree at each split on the way
        return lambda a, b, drift: (
            ((_sides(a) @ _sides(b).mT / dim + 1) / 2) ** family.depth
        )
    return None


def _sides(x: np.ndarray) -> np.ndarray:
    return np.where(x > 0, 1.0, -1.0)


def sampled_similarity(prompts: PromptDistribution, seed: int) -> Similarity:
    pool = draw_pool(prompts, stream(seed, "similarity"), SAMPLED_TASKS)

    def of_one(first: np.ndarray, second: np.ndarray) -> np.ndarray:
        return (
            labels_by_each(prompts, pool, first).T
            @ labels_by_each(prompts, pool, second)
            / len(pool)
        )

    return lambda first, second, drift: np.array([*map(of_one, first, second)])


# The baselines.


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

_GIVEN_THE_TOKENS = (*PAPERS, "tokens", "task_drift", "noise_kernel")
POSTERIOR = Scope(
    "a posterior mean",
    "least-squares or ridge",
    (*_GIVEN_THE_TOKENS, "task", "noise"),
    {"query": anything},
)
_FLOOR = replace(
    POSTERIOR,
    only={
        "query": anything,
        "task": of_kind(tasks.Linear),
        "noise": of_kind(noise.Gaussian),
    },
)
_HELD_VALUES = 1 << 18


@dataclass(frozen=True)
class BayesRidge(Baseline):
    """The posterior mean of a linear task, whose labels have the covariance (XC′Xᵀ) ∘ D′ + V′ of the test.

    D′ is the drift and V′ the noise's covariance. For linear tasks and Gaussian noise, no predictor has
    a lower ICL error, whatever the tokens. For others, the result says that it is no floor.
    """

    def _for(self, experiment: Experiment, seed: int) -> Predictor:
        POSTERIOR.check(experiment.test)
        others = [
            f"{checks.flag(k)} {spelling.named(v)}"
            for k, v in _FLOOR.refused(experiment.test).items()
        ]
        text = (
            f"bayes-ridge assumes linear tasks and Gaussian noise, so with {' and '.join(others)} it is "
            "not the floor: others can beat it. gaussian-process is the best that is linear in the labels"
        )
        return replace(
            _linear_posterior(experiment.test),
            warnings=(NOT_THE_FLOOR(text),) * bool(others),
        )


@dataclass(frozen=True)
class GaussianProcess(Baseline):
    """The best predictor that is linear in the labels, from the test family's own E f(x) f(x′).

    That is the arc-cosine kernel for `relu` and `relu-net`, and the arcsine for `sign`. For a wide
    network it is nearly the floor, and for linear tasks it is `BayesRidge`.
    """

    def _for(self, experiment: Experiment, seed: int) -> Predictor:
        test = experiment.test
        POSTERIOR.check(test)
        outliers = test.noise.share if isinstance(test.noise, noise.Outliers) else 0.0
        if type(test.task) is tasks.Linear and not outliers:
            return _linear_posterior(test)
        if similarity := exact_similarity(test):
            return _Posterior(test, similarity, outliers).rule()
        require_lone_labels(test, "gaussian-process", "use ridge or nearest")
        if drift_correlation(test):
            raise InputError(
                "gaussian-process has no kernel for tasks of your own that drift: use ridge or nearest"
            )
        text = (
            f"gaussian-process samples this family's kernel on {SAMPLED_TASKS:,} tasks, so its error lies "
            f"above the best linear one, by a share of order {test.context_length}/{SAMPLED_TASKS:,}"
        )
        rule = _Posterior(test, sampled_similarity(test, seed), outliers).rule()
        return replace(rule, warnings=(SAMPLED_KERNEL(text),))


@dataclass(frozen=True)
class _Posterior:
    """Gaussian conditioning on the ℓ×ℓ covariance of each prompt's labels."""

    prompts: PromptDistribution
    similarity: Similarity
    outliers: float = 0.0

    def rule(self) -> Rule:
        joint_matrix(
            noise_correlation(self.prompts), self.prompts.context_length
        )  # refuses one too large
        return Rule(
            lambda x, y, x_query: self._in_parts(self._last, x, y, x_query[:, None]),
            partial(self._in_parts, lambda *moments: gaussian_forecasts(*moments)[0]),
        )

    @staticmethod
    def _last(covariance: np.ndarray, cross: np.ndarray, y: np.ndarray) -> np.ndarray:
        diagonal = np.einsum("nii->ni", covariance)
        diagonal += (
            1e-11 * diagonal.mean(axis=1, keepdims=True) + 1e-150
        )  # without noise it may be singular
        return np.vecdot(
            cross[:, :, 0], np.linalg.solve(covariance, y[:, :, None])[:, :, 0]
        )

    def _in_parts(
        self, forecast: Predictor, x: np.ndarray, y: np.ndarray, x_queries: np.ndarray
    ) -> np.ndarray:
        """The queries stand at the last positions: all ℓ + 1, or the last one."""
        length, asked = x.shape[1], slice(-x_queries.shape[1], None)
        correlation, drift = (
            noise_correlation(self.prompts),
            drift_correlation(self.prompts),
        )
        errors = self.prompts.noise_var * joint_matrix(correlation, length)[:-1]
        drifts = joint_matrix(drift, length)[:-1] if drift else np.ones_like(errors)
        kept, rows, parts = 1 - self.outliers, max(1, _HELD_VALUES // length**2), []
        for at in range(0, len(x), rows):
            part = slice(at, at + rows)
            covariance = (
                self.similarity(x[part], x[part], drifts[:, :-1]) + errors[:, :-1]
            )
            cross = self.similarity(x[part], x_queries[part], drifts[:, asked])
            cross = kept * (cross + correlation.correlated_query * errors[:, asked])
            if self.outliers:
                variances = (
                    kept * covariance.diagonal(axis1=1, axis2=2) + 25 * self.outliers
                )
                covariance *= kept**2
                np.einsum("nii->ni", covariance)[:] = variances
            parts.append(forecast(covariance, cross, y[part]))
        return np.concatenate(parts)


def _linear_posterior(prompts: PromptDistribution) -> Rule:
    """Without drift it is ridge regression once the noise is white, and no prompt needs an ℓ×ℓ matrix."""
    colour, noise_var, correlation = (
        task_covariance(prompts).colour,
        prompts.noise_var,
        noise_correlation(prompts),
    )
    if not drift_correlation(prompts) and (
        correlation.arrays().is_white or not noise_var
    ):
        return Rule(
            lambda x, y, x_query: ridge_prediction(
                noise_var, colour(x), y, colour(x_query)
            ),
            lambda x, y, x_queries: running_ridge(
                noise_var, colour(x), y, colour(x_queries)
            ),
        )
    innovations = cache(
        lambda length: Innovations.of(joint_matrix(correlation, length))
    )
    if (
        drift_correlation(prompts)
        or innovations(prompts.context_length).spreads.min() < 1e-3
    ):
        return _Posterior(prompts, linear_similarity(prompts)).rule()

    def predict(
        ridge: Predictor, x: np.ndarray, y: np.ndarray, x_queries: np.ndarray
    ) -> np.ndarray:
        chain, x = innovations(y.shape[1]), colour(x)
        # What the earlier noise says of the query's is known up to the task, which the tokens carry.
        ahead = correlation.correlated_query * chain.forecasts[-x_queries.shape[1] :]
        return y @ ahead.T + ridge(
            chain.whitened(x.mT).mT, chain.whitened(y), colour(x_queries) - ahead @ x
        )

    def last(x: np.ndarray, y: np.ndarray, x_queries: np.ndarray) -> np.ndarray:
        return ridge_prediction(noise_var, x, y, x_queries[:, 0])[:, None]

    return Rule(
        lambda x, y, x_query: predict(last, x, y, x_query[:, None])[:, 0],
        partial(predict, partial(running_ridge, noise_var)),
    )


LABELS_ONLY = Scope(
    "labels-only",
    "gaussian-process, which also reads the tokens",
    (*PAPERS, "task_drift", "noise_kernel"),
    {"noise": of_kind(noise.Gaussian, noise.Student)},
)
_DENSE_LENGTH = 1024


@dataclass(frozen=True)
class LabelsOnly(Baseline):
    """The best linear forecast from the labels alone, whose covariance in the test is c′ K′ ∘ D′ + V′.

    It shows how much of a correlated query's gain needs no regression at all.
    """

    def _for(self, experiment: Experiment, seed: int) -> Predictor:
        test = experiment.test
        LABELS_ONLY.check(test)
        weights = _last_forecast(test)

        @cache
        def every_forecast() -> np.ndarray:
            return (test.query == "correlated") * Innovations.of(
                _label_covariance(test)
            ).forecasts

        def fitting(y: np.ndarray) -> np.ndarray:
            if y.shape[1] != len(weights):
                raise InputError(
                    f"this forecast was made for {len(weights)} labels, and these prompts have {y.shape[1]}: "
                    f"set --test-context-length {y.shape[1]}"
                )
            return y

        return Rule(
            lambda x, y, _: np.vecdot(fitting(y), weights),
            lambda x, y, _: fitting(y) @ every_forecast().T,
        )


def _correlations(prompts: PromptDistribution) -> list[TokenCorrelation]:
    """Of the tokens, the tasks and the noise."""
    tokens = token_correlation(prompts)
    drift = drift_correlation(prompts) or tokens._replace(kernel=kernels.Constant(1))
    return [tokens, drift, noise_correlation(prompts)]


def _combined(
    prompts: PromptDistribution,
    tokens: np.ndarray,
    drift: np.ndarray,
    errors: np.ndarray,
) -> np.ndarray:
    return (
        effective_task_covariance(prompts).mean_variance * tokens * drift
        + prompts.noise_var * errors
    )


def _label_covariance(prompts: PromptDistribution) -> np.ndarray:
    return _combined(
        prompts,
        *(
            joint_matrix(each, prompts.context_length)
            for each in _correlations(prompts)
        ),
    )


def _last_forecast(prompts: PromptDistribution) -> np.ndarray:
    length, arrays = (
        prompts.context_length,
        [each.arrays() for each in _correlations(prompts)],
    )
    coupling = _combined(prompts, *(each.coupling for each in arrays))
    if not coupling.any():
        return np.zeros(length)
    stationary = [
        toeplitz.padded(each.lags, length)
        for each in arrays
        if isinstance(each, StationaryArrays)
    ]
    if length <= _DENSE_LENGTH or len(stationary) < len(arrays):
        return (
            np.linalg.pinv(
                _label_covariance(prompts)[:-1, :-1], rtol=1e-12, hermitian=True
            )
            @ coupling
        )

    from scipy.sparse.linalg import LinearOperator, cg

    lags = np.trim_zeros(_combined(prompts, *stationary), "b")
    operator = LinearOperator(
        (length, length), lambda v: toeplitz.multiply(lags, v), dtype=float
    )
    weights, failed = cg(
        operator, coupling, rtol=1e-9, maxiter=10 * math.isqrt(length) + 10_000
    )
    if failed:
        raise ComputationError(
            "labels-only cannot solve for its forecast, as the kernel is nearly singular: "
            f"raise --noise-var, or shorten --context-length to {_DENSE_LENGTH}"
        )
    return weights


POOL_POSTERIOR = Scope(
    "pool-posterior",
    "gaussian-process",
    (*PAPERS, "task", "tokens", "noise_kernel"),
    {"query": anything},
)
_POOL_VALUES = 1 << 18  # residuals held at once


@dataclass(frozen=True)
class PoolPosterior(Baseline):
    """ŷ = Σ_j p_j f_j(x_q) over the k training tasks, with p_j ∝ exp(−‖y − f_j(X)‖²/2ρ).

    This is pure memorisation (dMMSE). At ρ = 0 it takes the task that fits best. Under a noise kernel the
    residuals are whitened first, and forecast the noise of a correlated query.
    """

    def _for(self, experiment: Experiment, seed: int) -> Predictor:
        return self._over(experiment, task_pool(experiment, seed))

    def _over(self, experiment: Experiment, pool: np.ndarray | None) -> Rule:
        train = experiment.train
        POOL_POSTERIOR.check(train)
        require_lone_labels(train, "pool-posterior", "use ridge or nearest")
        if pool is None:
            raise InputError(
                "pool-posterior needs a finite pool of tasks: give --n-tasks or --kappa a number"
            )
        correlation = noise_correlation(train)
        is_white = correlation.arrays().is_white or not train.noise_var
        innovations = cache(
            lambda length: Innovations.of(joint_matrix(correlation, length))
        )

        def by_labels(
            x: np.ndarray, y: np.ndarray, x_queries: np.ndarray
        ) -> np.ndarray:
            """The queries stand at the last positions: all ℓ + 1, or the last one."""
            asked = slice(-x_queries.shape[1], None)
            residuals, answers = (
                y - labels_by_each(train, pool, x),
                labels_by_each(train, pool, x_queries),
            )
            if not is_white:
                chain = innovations(y.shape[1])
                answers += (
                    correlation.correlated_query * residuals @ chain.forecasts[asked].T
                )
                residuals = chain.whitened(residuals)
            misfit = np.pad(
                np.square(residuals).cumsum(axis=2), [(0, 0), (0, 0), (1, 0)]
            )[:, :, asked]
            return (_posterior(misfit, train.noise_var) * answers).sum(axis=0)

        def by_gram(x: np.ndarray, y: np.ndarray, x_queries: np.ndarray) -> np.ndarray:
            misfit = np.vecdot(
                pool @ (x.mT @ x) - 2 * y[:, None] @ x, pool
            )  # less ‖y‖²
            return np.vecdot(
                x_queries, (_posterior(misfit.T, train.noise_var).T @ pool)[:, None]
            )

        def in_parts(rule: Predictor, width: int, *batch: np.ndarray) -> np.ndarray:
            rows = max(1, _POOL_VALUES // (len(pool) * width))
            return np.concatenate(
                [
                    rule(*(part[at : at + rows] for part in batch))
                    for at in range(0, len(batch[0]), rows)
                ]
            )

        def predict(x: np.ndarray, y: np.ndarray, x_query: np.ndarray) -> np.ndarray:
            _, length, dim = x.shape
            has_gram = (
                is_white
                and length > dim
                and type(train.task) in (tasks.Linear, tasks.Sparse)
            )
            rule = (
                partial(in_parts, by_gram, dim)
                if has_gram
                else partial(in_parts, by_labels, length)
            )
            return rule(x, y, x_query[:, None])[:, 0]

        return Rule(
            predict,
            lambda x, y, x_queries: in_parts(by_labels, x.shape[1], x, y, x_queries),
        )


def _posterior(misfit: np.ndarray, noise_var: float) -> np.ndarray:
    """The probability of each task, along the first axis."""
    excess = misfit - misfit.min(axis=0)
    with np.errstate(over="ignore"):
        odds = (
            np.exp(-excess / (2 * noise_var))
            if noise_var
            else (excess == 0).astype(float)
        )
    return odds / odds.sum(axis=0)
