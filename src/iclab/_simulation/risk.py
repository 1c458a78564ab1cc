"""Reduced linear attention with given weights Γ = [G, γ], and its exact mean squared error."""

from functools import cached_property, lru_cache
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from iclab._experiment.correlation import StationaryArrays, TokenCorrelation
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
from iclab._simulation.blocks import FeatureBasis, summarise
from iclab._support import toeplitz
from iclab._support.errors import InputError

# The exact mean squared error of any Γ = [G, γ], at any d, ℓ, kernel and noise kernel.
#
# For linear tasks and Gaussian prompts the squared error is a polynomial in normals, so Wick's theorem gives
# its mean. docs/mathematics.md has the terms, and docs/simulator.md those of the noise kernel.


EXACT_RISK = Scope(
    "the exact risk",
    "iclab.evaluate, which samples the error of any model",
    reads=(*PAPERS, "noise_kernel"),
    only={"n_prompts": anything},
)


class NoiseMoments(NamedTuple):
    """For noise of covariance N in the context, and n between it and the query."""

    overlap: float  # Tr(KN)/ℓ
    square: float  # Tr(N²)/ℓ
    along_query: float  # kᵀNk
    with_query: float  # k·n


@lru_cache(maxsize=256)
def _noise_moments(
    token_kernel: TokenCorrelation, noise_kernel: TokenCorrelation, rho: float
) -> NoiseMoments:
    tokens, noise, length = (
        token_kernel.arrays(),
        noise_kernel.arrays(),
        token_kernel.length,
    )
    if noise.is_white:
        return NoiseMoments(rho, rho**2, rho * token_kernel.moments().k0, 0.0)
    if isinstance(tokens, StationaryArrays) and isinstance(noise, StationaryArrays):
        reach = min(len(tokens.lags), len(noise.lags), length)
        overlap = 1 + 2 * (1 - np.arange(1, reach) / length) @ (
            tokens.lags[1:reach] * noise.lags[1:reach]
        )
        near = np.trim_zeros(tokens.coupling)
        along_query = near @ toeplitz.multiply(noise.lags, near) if len(near) else 0.0
    else:
        overlap = np.vdot(tokens.context(), noise.context()) / length
        along_query = tokens.coupling @ noise.context() @ tokens.coupling
    with_query = tokens.coupling @ noise.coupling
    return NoiseMoments(
        rho * overlap,
        rho**2 * noise.low_moments()[2],
        rho * along_query,
        rho * with_query,
    )


class TaskMoments(NamedTuple):
    """Means over the whitened tasks w, with v = |w|²/d. Odd ones vanish unless there is a `pool`."""

    outer: np.ndarray  # wwᵀ/d
    weighted_outer: np.ndarray  # v wwᵀ/d
    mean: np.ndarray  # w/d
    weighted_mean: np.ndarray  # v w/d
    pool: np.ndarray | None

    @classmethod
    def of_pool(cls, pool: np.ndarray, dim: int) -> "TaskMoments":
        v, share = np.vecdot(pool, pool) / dim, 1 / (dim * len(pool))
        outers = (pool.T @ pool * share, (pool.T * v) @ pool * share)
        return cls(*outers, pool.sum(axis=0) * share, v @ pool * share, pool)

    @classmethod
    def of_gaussian(cls, covariance: np.ndarray, dim: int) -> "TaskMoments":
        outer, zero = covariance / dim, np.zeros(len(covariance))
        return cls(outer, np.trace(outer) * outer + 2 * outer @ outer, zero, zero, None)


class ExactRisk:
    """The risk as a quadratic form, E y_q² − 2⟨Γ, `target`⟩ + ⟨Γ, `curvature`(Γ)⟩, in the `basis`.

    Tasks are the rows of `pool`, or fresh from N(0, C).
    """

    def __init__(
        self, prompts: PromptDistribution, pool: np.ndarray | None = None
    ) -> None:
        EXACT_RISK.check(prompts)
        self.basis, self._dim, self._rho = (
            FeatureBasis(prompts),
            prompts.dim,
            prompts.noise_var,
        )
        self._kernel = token_correlation(prompts).moments()
        self._noise = _noise_moments(
            token_correlation(prompts), noise_correlation(prompts), self._rho
        )
        if pool is None:
            factor = self.basis.whiten(
                task_covariance(prompts).colour(np.eye(self._dim))
            )
            self._tasks = TaskMoments.of_gaussian(factor.T @ factor, self._dim)
        else:
            self._tasks = TaskMoments.of_pool(self.basis.whiten(pool), self._dim)
        self._v, self._identity = (
            float(np.trace(self._tasks.outer)),
            np.eye(self.basis.rank),
        )
        # Γ times this predicts from white tokens what Γ predicts from these.
        self._colour = np.outer(self.basis.roots, np.append(self.basis.roots, 1))

    def __call__(self, weights: np.ndarray) -> float:
        """The risk of Γ, given in the experiment's own coordinates."""
        reduced = self.basis.reduce(weights)
        return (
            self._v
            + self._rho
            + float(np.vdot(reduced, self.curvature(reduced) - 2 * self.target))
        )

    @cached_property
    def target(self) -> np.ndarray:
        """E[y_q x_q uᵀ]."""
        (length, k0, *_), tasks, with_query = (
            self._kernel,
            self._tasks,
            self._noise.with_query,
        )
        square = (1 + k0 / length) * tasks.outer + (
            k0 * self._v + with_query
        ) / length * self._identity
        last = (1 + 2 * k0 / length) * tasks.weighted_mean + (
            self._rho + 2 * with_query / length
        ) * tasks.mean
        return self._colour * np.column_stack([square, last])

    def summary_moments(self) -> np.ndarray:
        """E[u uᵀ]."""
        scales = np.append(self.basis.roots, 1)
        return self._white_summary_moments * np.outer(scales, scales)

    def curvature(self, weights: np.ndarray) -> np.ndarray:
        """E[ŷ x_q uᵀ]."""
        white = self._colour * weights
        product = white @ self._white_summary_moments / self._dim
        if self._kernel.k0:
            product += self._through_the_query(white[:, :-1], white[:, -1])
        return self._colour * product

    @cached_property
    def _white_summary_moments(self) -> np.ndarray:
        length, k2, tasks, noise = (
            self._kernel.length,
            self._kernel.k2,
            self._tasks,
            self._noise,
        )
        dim, v, rho, v_squared = (
            self._dim,
            self._v,
            self._rho,
            np.trace(tasks.weighted_outer),
        )
        sums = dim * (
            (1 + k2 / length) * tasks.outer
            + (k2 * v + noise.overlap) / length * self._identity
        )
        mixed = dim * (
            (1 + 2 * k2 / length) * tasks.weighted_mean
            + (rho + 2 * noise.overlap / length) * tasks.mean
        )
        fluctuation = (
            2 * (k2 * v_squared + 2 * v * noise.overlap + noise.square) / length
        )
        power = v_squared + 2 * v * rho + rho**2 + fluctuation
        return np.block([[sums, mixed[:, None]], [mixed, power]])

    def _through_the_query(self, square: np.ndarray, last: np.ndarray) -> np.ndarray:
        """The terms of the curvature in which x_q pairs with the context, for G = `square` and γ = `last`."""
        (length, k0, k1, *_), tasks, dim = self._kernel, self._tasks, self._dim
        once, twice = k0 / length, k1 / length**2
        of_noise = once * self._rho + 2 * self._noise.along_query / length**2
        total, before, after = (
            np.trace(square),
            tasks.outer @ square,
            square @ tasks.outer,
        )
        identity, shared = (
            self._identity,
            twice * self._v + self._noise.along_query / length**2,
        )

        on_square = (
            (once + twice)
            * (np.trace(after) * identity + total * tasks.outer + before.T + after.T)
            + shared * (total * identity + square.T)
            + 2 * twice * before
        )
        on_last = (
            4
            * ((once + 2 * twice) * tasks.weighted_outer + of_noise * tasks.outer)
            @ last
            / dim
        )
        if (pool := tasks.pool) is not None:
            odd = (once + 2 * twice) * tasks.weighted_mean + of_noise * tasks.mean
            cubic = 2 * (once + 2 * twice) / (len(pool) * dim**2)
            on_square += (
                (last @ odd) * identity
                + np.outer(odd, last)
                + cubic * (pool.T * (pool @ last)) @ pool
            )
            on_last += (
                total * odd
                + odd @ square
                + cubic * np.vecdot(pool @ square, pool) @ pool
            )
        return np.column_stack([on_square, on_last])


# Reduced linear attention with given weights.


class ReducedModel(FittedModel):
    """The predictor ŷ = x_qᵀ Γ u, with u = [(d/ℓ) Xᵀy; yᵀy/ℓ] and Γ = `weights` of shape d×(d+1).

    >>> one_step = ReducedModel(np.eye(32, 33))
    >>> round(one_step.risk(PromptDistribution(noise_var=0)), 6)  # (d + 1)/ℓ
    0.257812
    """

    def __init__(self, weights: ArrayLike) -> None:
        self._weights = check_weights(weights)

    @property
    def weights(self) -> np.ndarray:
        """Γ, read-only."""
        return self._weights

    def __call__(self, x: np.ndarray, y: np.ndarray, x_query: np.ndarray) -> np.ndarray:
        if (dim := x.shape[2]) != len(self.weights):
            raise InputError(
                f"the model has dimension {len(self.weights)}, not {dim}: set --dim to match"
            )
        return np.vecdot(x_query @ self.weights, summarise(x, y))

    def risk(
        self, prompts: PromptDistribution, *, tasks: ArrayLike | None = None
    ) -> float:
        """The exact mean squared error on `prompts`, with fresh tasks or over the rows of `tasks`.

        It needs linear tasks and Gaussian tokens and noise, with any kernels and covariances. Other
        prompts are refused: `iclab.evaluate` samples the error on them.
        """
        EXACT_RISK.check(check_distribution(prompts, len(self.weights)))
        return ExactRisk(
            prompts, None if tasks is None else check_tasks(tasks, prompts.dim)
        )(self.weights)

    def __repr__(self) -> str:
        return f"ReducedModel(dim={len(self.weights)})"
