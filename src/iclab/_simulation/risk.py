"""This module computes the exact mean squared error of any weights Γ = [G, γ].

It holds at any d and ℓ, and for any kernel and noise kernel. For linear tasks and
Gaussian prompts the squared error is a polynomial in normals, so Wick's theorem gives
its mean. The terms and the symbols are those of "The exact risk of any Γ" in
docs/mathematics.md, and "The exact risk with correlated noise" in docs/simulator.md.
In short, v = |w|²/d is the strength of a task w, ρ is the noise's variance, K is the
correlation of the context's tokens, and k is their correlation with the query. The
kernel's moments are k0 = k·k, k1 = kᵀKk and k2 = Tr(K²)/ℓ.
"""

import abc
from functools import cached_property, lru_cache
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from iclab._experiment.correlation import StationaryArrays, TokenCorrelation
from iclab._experiment.labelling import Pool, pool_of
from iclab._experiment.prompts import (
    PromptDistribution,
    check_distribution,
    check_weights,
    noise_correlation,
    task_covariance,
    token_correlation,
)
from iclab._experiment.scope import PAPERS, Scope, anything
from iclab._experiment.streams import check_tasks
from iclab._predictors.base import FittedModel
from iclab._simulation.basis import FeatureBasis
from iclab._simulation.blocks import summarise
from iclab._support import toeplitz
from iclab._support.errors import InputError
from iclab._support.memory import VALUES_IN_CACHE

EXACT_RISK = Scope(
    "the exact risk",
    "iclab.evaluate, which samples the error of any model",
    reads=(*PAPERS, "noise_kernel"),
    only={"n_prompts": anything},
    mixtures=True,
)


# About this many arrays of the size of Γ are alive while a risk is found.
_TEMPORARIES = 4


class NoiseMoments(NamedTuple):
    """These are the moments of noise with covariance N in the context.

    Attributes:
        overlap: The trace Tr(KN)/ℓ.
        square: The trace Tr(N²)/ℓ.
        along_query: The quadratic form kᵀNk.
        with_query: The product k·n, where n is the covariance with the query's noise.
    """

    overlap: float
    square: float
    along_query: float
    with_query: float


@lru_cache(maxsize=256)
def _noise_moments(
    token_kernel: TokenCorrelation, noise_kernel: TokenCorrelation, rho: float
) -> NoiseMoments:
    """Return the moments of noise of variance `rho`, along these tokens."""
    tokens = token_kernel.arrays()
    noise = noise_kernel.arrays()
    length = token_kernel.length
    if noise.is_white:
        along_query = rho * token_kernel.moments().k0
        return NoiseMoments(
            overlap=rho, square=rho**2, along_query=along_query, with_query=0.0
        )
    if isinstance(tokens, StationaryArrays) and isinstance(noise, StationaryArrays):
        # Both matrices are Toeplitz, so sums over their lags stand for the products.
        reach = min(len(tokens.lags), len(noise.lags), length)
        share_of_pairs = 1 - np.arange(1, reach) / length
        products = tokens.lags[1:reach] * noise.lags[1:reach]
        overlap = 1 + 2 * share_of_pairs @ products
        near = np.trim_zeros(tokens.coupling)
        along_query = near @ toeplitz.multiply(noise.lags, near) if len(near) else 0.0
    else:
        overlap = np.vdot(tokens.context(), noise.context()) / length
        along_query = tokens.coupling @ noise.context() @ tokens.coupling
    return NoiseMoments(
        overlap=rho * overlap,
        square=rho**2 * noise.low_moments()[2],
        along_query=rho * along_query,
        with_query=rho * (tokens.coupling @ noise.coupling),
    )


class TaskMoments(NamedTuple):
    """These are means over the whitened tasks w.

    Attributes:
        outer: The mean of wwᵀ/d.
        weighted_outer: The mean of v wwᵀ/d.
        mean: The mean of w/d, which vanishes for fresh tasks.
        weighted_mean: The mean of v w/d, which vanishes likewise.
        pool: The tasks as rows, or None if they are fresh.
    """

    outer: np.ndarray
    weighted_outer: np.ndarray
    mean: np.ndarray
    weighted_mean: np.ndarray
    pool: np.ndarray | None

    @classmethod
    def of_pool(cls, pool: np.ndarray, dim: int) -> "TaskMoments":
        """Return the means over the rows of `pool`."""
        v = np.vecdot(pool, pool) / dim
        share = 1 / (dim * len(pool))
        return cls(
            outer=pool.T @ pool * share,
            weighted_outer=(pool.T * v) @ pool * share,
            mean=pool.sum(axis=0) * share,
            weighted_mean=v @ pool * share,
            pool=pool,
        )

    @classmethod
    def of_gaussian(cls, covariance: np.ndarray, dim: int) -> "TaskMoments":
        """Return the means over normal tasks with this covariance."""
        outer = covariance / dim
        zero = np.zeros(len(covariance))
        return cls(
            outer=outer,
            weighted_outer=np.trace(outer) * outer + 2 * outer @ outer,
            mean=zero,
            weighted_mean=zero,
            pool=None,
        )


class Risk(abc.ABC):
    """The risk is the quadratic form E y_q² − 2⟨Γ, `target`⟩ + ⟨Γ, `curvature`(Γ)⟩.

    Attributes:
        basis: The coordinates of both those terms.
        of_zero: The risk E y_q² of predicting 0.
    """

    basis: FeatureBasis
    of_zero: float
    _pool_size: int  # This counts the values of the largest pool.

    @property
    @abc.abstractmethod
    def target(self) -> np.ndarray:
        """This is E[y_q x_q uᵀ]."""

    @abc.abstractmethod
    def summary_moments(self) -> np.ndarray:
        """Return E[u uᵀ]."""

    @abc.abstractmethod
    def curvature(self, weights: np.ndarray) -> np.ndarray:
        """Return E[ŷ x_q uᵀ], where ŷ is the prediction of one Γ or of a stack."""

    def __call__(self, weights: np.ndarray) -> float:
        """Return the risk of weights Γ that are in the experiment's own coordinates."""
        return float(self.in_basis(self.basis.reduce(weights)))

    def of_stack(self, stack: np.ndarray) -> np.ndarray:
        """Return the risk of each Γ in a stack, in the experiment's own coordinates."""
        values_for_one = max(stack[0].size, self._pool_size)
        step = max(1, VALUES_IN_CACHE // (_TEMPORARIES * values_for_one))
        runs = [stack[start : start + step] for start in range(0, len(stack), step)]
        return np.concatenate([self.in_basis(self.basis.reduce(run)) for run in runs])

    def in_basis(self, weights: np.ndarray) -> np.ndarray:
        """Return the risk of one Γ or of a stack, in the coordinates of `basis`."""
        slope = self.curvature(weights) - 2 * self.target
        return self.of_zero + np.vecdot(weights, slope).sum(axis=-1)


class ExactRisk(Risk):
    """This is the risk on prompts that mix nothing.

    Args:
        prompts: The distribution of the prompts.
        pool: The tasks, as rows. By default they are fresh from N(0, C).
    """

    def __init__(
        self, prompts: PromptDistribution, pool: np.ndarray | None = None
    ) -> None:
        EXACT_RISK.check(prompts)
        self.basis = FeatureBasis(prompts)
        self._dim = prompts.dim
        self._rho = prompts.noise_var
        tokens = token_correlation(prompts)
        self._kernel = tokens.moments()
        self._noise = _noise_moments(tokens, noise_correlation(prompts), self._rho)
        if pool is None:
            root = task_covariance(prompts).colour(np.eye(self._dim))
            factor = self.basis.whiten(root)
            self._tasks = TaskMoments.of_gaussian(factor.T @ factor, self._dim)
        else:
            self._tasks = TaskMoments.of_pool(self.basis.whiten(pool), self._dim)
        self._mean_v = float(np.trace(self._tasks.outer))
        self.of_zero = self._mean_v + self._rho
        self._pool_size = 0 if self._tasks.pool is None else self._tasks.pool.size
        self._identity = np.eye(self.basis.rank)
        self._summary_scales = np.append(self.basis.roots, 1)
        # Γ times this predicts from white tokens what Γ predicts from these.
        self._colour = np.outer(self.basis.roots, self._summary_scales)

    @cached_property
    def target(self) -> np.ndarray:
        """This is E[y_q x_q uᵀ]."""
        length = self._kernel.length
        k0 = self._kernel.k0
        tasks = self._tasks
        with_query = self._noise.with_query

        on_square = (1 + k0 / length) * tasks.outer
        on_square += (k0 * self._mean_v + with_query) / length * self._identity
        on_last = (1 + 2 * k0 / length) * tasks.weighted_mean
        on_last += (self._rho + 2 * with_query / length) * tasks.mean
        return self._colour * np.column_stack([on_square, on_last])

    def summary_moments(self) -> np.ndarray:
        """Return E[u uᵀ]."""
        scales = self._summary_scales
        return self._white_summary_moments * np.outer(scales, scales)

    def curvature(self, weights: np.ndarray) -> np.ndarray:
        """Return E[ŷ x_q uᵀ], where ŷ is the prediction of one Γ or of a stack."""
        white = self._colour * weights
        product = white @ self._white_summary_moments / self._dim
        if self._kernel.k0:
            product += self._through_the_query(white[..., :-1], white[..., -1:])
        return self._colour * product

    @cached_property
    def _white_summary_moments(self) -> np.ndarray:
        """This is E[u uᵀ] for white tokens."""
        length = self._kernel.length
        k2 = self._kernel.k2
        tasks = self._tasks
        noise = self._noise
        v = self._mean_v
        rho = self._rho

        # These pair (d/ℓ) Xᵀy with itself, and then with yᵀy/ℓ.
        sums = (1 + k2 / length) * tasks.outer
        sums += (k2 * v + noise.overlap) / length * self._identity
        sums *= self._dim
        mixed = (1 + 2 * k2 / length) * tasks.weighted_mean
        mixed += (rho + 2 * noise.overlap / length) * tasks.mean
        mixed *= self._dim

        # This is the mean square of yᵀy/ℓ.
        v_squared = np.trace(tasks.weighted_outer)
        variance = 2 * (k2 * v_squared + 2 * v * noise.overlap + noise.square) / length
        power = v_squared + 2 * v * rho + rho**2 + variance
        return np.block([[sums, mixed[:, None]], [mixed, power]])

    def _through_the_query(self, square: np.ndarray, last: np.ndarray) -> np.ndarray:
        """Return the terms of the curvature in which x_q pairs with the context.

        The weights are G = `square` and the column γ = `last`, for white tokens. Each
        term is half the gradient of a term with k0, k1 or m in the manual's E[ŷ²] =
        E[ŷ1²] + 2 E[ŷ1 ŷ2] + E[ŷ2²], and takes its whole factor from there.
        """
        length = self._kernel.length
        tasks = self._tasks
        identity = self._identity
        # The query pairs with the context once in k0/ℓ, and twice in m/ℓ², which is
        # `twice` v + `noise_twice`.
        once = self._kernel.k0 / length
        twice = self._kernel.k1 / length**2
        noise_twice = self._noise.along_query / length**2
        # The manual's k0 (v + ρ)/ℓ + 2m/ℓ² is `of_signal` v + `of_noise`.
        of_signal = once + 2 * twice
        of_noise = once * self._rho + 2 * noise_twice

        # These come from E[ŷ1²]: `with_task` from TA + B, `without_task` from
        # T² + Tr G², and `before` from Q.
        trace = _trace(square)
        before = tasks.outer @ square
        after = square @ tasks.outer
        with_task = _trace(after) * identity + trace * tasks.outer + (before + after).mT
        without_task = trace * identity + square.mT
        on_square = (once + twice) * with_task
        on_square += (twice * self._mean_v + noise_twice) * without_task
        on_square += 2 * twice * before
        # This comes from E[ŷ2²], where h² has 4 (`of_signal` v + `of_noise`).
        even = of_signal * tasks.weighted_outer + of_noise * tasks.outer
        on_last = 4 * even @ last / self._dim

        # These come from E[ŷ1 ŷ2]: `cubic` from hA, and `odd` from Th + wᵀGγ/d. They
        # are odd in w, so they vanish for fresh tasks.
        pool = tasks.pool
        if pool is not None:
            odd = (of_signal * tasks.weighted_mean + of_noise * tasks.mean)[:, None]
            cubic = 2 * of_signal / (len(pool) * self._dim**2)
            cubic_in_last = pool.T @ (cubic * (pool @ last) * pool)
            cubic_in_square = cubic * np.vecdot(pool @ square, pool) @ pool
            on_square += (last.mT @ odd) * identity + odd * last.mT + cubic_in_last
            on_last += trace * odd + square.mT @ odd + cubic_in_square[..., None]
        return np.concatenate([on_square, on_last], axis=-1)


class MixtureRisk(Risk):
    """This is the risk on a mixture, which is the weighted mean of its components'."""

    def __init__(self, prompts: PromptDistribution, pool: Pool | None = None) -> None:
        self.basis = FeatureBasis(prompts)
        self._terms = []
        for each, weight, _ in prompts.components:
            risk = exact_risk(each, pool)
            self._terms.append((weight, risk, risk.basis.change_to(self.basis)))
        self.of_zero = sum(weight * risk.of_zero for weight, risk, _ in self._terms)
        self._pool_size = max(risk._pool_size for _, risk, _ in self._terms)

    @cached_property
    def target(self) -> np.ndarray:
        total = np.zeros((self.basis.rank, self.basis.rank + 1))
        for weight, risk, change in self._terms:
            total += weight * change.of_weights(risk.target)
        return total

    def summary_moments(self) -> np.ndarray:
        total = np.zeros((self.basis.rank + 1, self.basis.rank + 1))
        for weight, risk, change in self._terms:
            changed_on_right = change.of_summaries(risk.summary_moments())
            total += weight * change.of_summaries(changed_on_right.T)
        return total

    def curvature(self, weights: np.ndarray) -> np.ndarray:
        total = np.zeros(weights.shape)
        for weight, risk, change in self._terms:
            total += weight * change.of_weights(risk.curvature(change.back(weights)))
        return total


def exact_risk(prompts: PromptDistribution, pool: Pool | None = None) -> Risk:
    """Return the risk on these prompts, whose tasks are a pool's or else fresh."""
    if prompts.is_mixed:
        return MixtureRisk(prompts, pool)
    return ExactRisk(prompts, None if pool is None else pool_of(pool, prompts))


def _trace(matrices: np.ndarray) -> np.ndarray:
    """Return the trace of a matrix, or of each in a stack, as a 1×1 matrix."""
    return np.linalg.trace(matrices)[..., None, None]


class ReducedModel(FittedModel):
    """This is the predictor ŷ = x_qᵀ Γ u, where u = [(d/ℓ) Xᵀy; yᵀy/ℓ].

    Args:
        weights: The matrix Γ, of shape d×(d+1).

    >>> import numpy as np
    >>> import iclab
    >>> one_step = iclab.ReducedModel(np.eye(32, 33))
    >>> round(one_step.risk(iclab.PromptDistribution(noise_var=0)), 6)  # (d + 1)/ℓ
    0.257812
    """

    def __init__(self, weights: ArrayLike) -> None:
        self._weights = check_weights(weights)

    @property
    def weights(self) -> np.ndarray:
        """This is the matrix Γ, which is read-only."""
        return self._weights

    def __call__(self, x: np.ndarray, y: np.ndarray, x_query: np.ndarray) -> np.ndarray:
        dim = x.shape[2]
        if dim != len(self.weights):
            raise InputError(
                f"the model has dimension {len(self.weights)}, not {dim}: "
                "set --dim to match"
            )
        return np.vecdot(x_query @ self.weights, summarise(x, y))

    def risk(
        self, prompts: PromptDistribution, *, tasks: ArrayLike | None = None
    ) -> float:
        """Return the exact mean squared error on `prompts`.

        The tasks are fresh, or else the rows of `tasks`. It needs linear tasks and
        Gaussian tokens and noise, with any kernels and covariances, or a mixture of
        such prompts. Others are refused: `iclab.evaluate` samples the error on them.
        """
        EXACT_RISK.check(check_distribution(prompts, len(self.weights)))
        pool = None if tasks is None else check_tasks(tasks, prompts.dim)
        risk = exact_risk(prompts, pool)
        return risk(self.weights)

    def __repr__(self) -> str:
        return f"ReducedModel(dim={len(self.weights)})"
