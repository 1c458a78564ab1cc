"""The fast sampler: blocks in O(ℓ + d) a prompt, as the tokens never exist."""

import abc
import math
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np

from iclab import noise, tasks
from iclab._experiment.correlation import TokenCorrelation
from iclab._experiment.process import (
    Colouring,
    Dense,
    LongColouring,
    check_dense_size,
    long_process,
    noise_along,
    token_process,
    with_outliers,
)
from iclab._experiment.prompts import (
    PromptDistribution,
    noise_correlation,
    task_covariance,
    token_correlation,
)
from iclab._experiment.sampler import draw_tasks
from iclab._experiment.scope import PAPERS, Scope, anything, of_kind
from iclab._simulation.blocks import (
    Array,
    Backend,
    BlockDrawer,
    BlockSampler,
    FeatureBlock,
    StreamKey,
    check_label_size,
)
from iclab._support.randomness import normals, stream

# The six scalars of a prompt that its labels decide.
#
# Along the task's direction the tokens are one scalar process (s, s_q), and y = f(√v s) + ε with
# v = |w|²/d. Each sampler here draws the scalars for a batch of v, exactly.


_MAX_TABLE_VALUES = 1 << 23


class LabelStatistics(NamedTuple):
    yy: Array  # yᵀy
    yky: Array  # yᵀKy
    ky: Array  # k·y
    sy: Array  # s·y
    sq: Array  # s_q
    yq: Array  # y_q, less independent noise of the sampler's `query_noise_var`


def spread(xp: Any, variance: Array, scale: Array) -> Array:
    """The root of a variance that is a difference. Rounding counts as 0, or a solver would fit it."""
    return xp.sqrt(xp.where(variance > 1e-12 * scale, variance, 0))


class Strengths(NamedTuple):
    """v for each prompt. If the pool was tabulated, `chosen` gives each prompt's row in the `table`."""

    v: np.ndarray
    table: tuple[Array, ...] | None = None
    chosen: Array = None


class LabelSampler(abc.ABC):
    def __init__(self, tokens: TokenCorrelation, noise_var: float) -> None:
        self._length, self._noise_var, self.query_noise_var = (
            tokens.length,
            noise_var,
            noise_var,
        )

    def tabulate(self, backend: Backend, v: np.ndarray) -> tuple[Array, ...] | None:
        """What depends on the task alone, a row for each, if keeping it saves time."""
        return None

    @abc.abstractmethod
    def draw(
        self, backend: Backend, rng: np.random.Generator, strengths: Strengths
    ) -> LabelStatistics:
        """One prompt for each v, in its dtype or a finer one."""


def _runs(backend: Backend, count: int, values_per_prompt: int) -> list[slice]:
    """Prompts that fit in cache together."""
    step = max(1, backend.cache_values // values_per_prompt)
    return [slice(start, start + step) for start in range(0, count, step)]


class WhiteLabels(LabelSampler):
    """K = I, in O(1): yᵀy is (v + ρ) χ²_ℓ, and s·y is normal given it."""

    def draw(
        self, backend: Backend, rng: np.random.Generator, strengths: Strengths
    ) -> LabelStatistics:
        v = strengths.v
        chi_square = rng.chisquare(self._length, len(v))
        first, second = rng.standard_normal((2, len(v)))
        yy = (v + self._noise_var) * chi_square
        sy = np.sqrt(v) * chi_square + np.sqrt(self._noise_var * chi_square) * first
        return LabelStatistics(
            yy, yy, np.zeros_like(yy), sy, second, np.sqrt(v) * second
        )


@lru_cache(maxsize=64)
def _spectrum(tokens: TokenCorrelation) -> tuple[np.ndarray, np.ndarray]:
    """The powers 0, 1 and 2 of K's eigenvalues, as rows, and k in its eigenbasis."""
    arrays = tokens.arrays()
    if tokens.correlated_query:
        eigenvalues, vectors = np.linalg.eigh(arrays.context())
        coupling = np.abs(
            arrays.coupling @ vectors
        )  # an eigenvector's sign is arbitrary
    else:
        eigenvalues, coupling = (
            np.linalg.eigvalsh(arrays.context()),
            np.zeros(tokens.length),
        )
    kept = eigenvalues > 1e-13 * eigenvalues[-1]
    powers = np.where(kept, eigenvalues, 0) ** np.arange(3)[:, None]
    return powers, np.where(kept & (coupling > 1e-12), coupling, 0)


class SpectralLabels(LabelSampler):
    """Any kernel, from ℓ normals: in K's eigenbasis the labels are independent, y_a = √(vλ_a + ρ) z_a.

    They are drawn first, and then the normal pair (s·y, s_q) given them.
    """

    def __init__(self, tokens: TokenCorrelation, noise_var: float) -> None:
        super().__init__(tokens, noise_var)
        self._powers, self._coupling = _spectrum(tokens)
        self._correlated_query = tokens.correlated_query

    def tabulate(self, backend: Backend, v: np.ndarray) -> tuple[Array, ...] | None:
        if not self._correlated_query or len(v) * self._length > _MAX_TABLE_VALUES:
            return None
        return self._query_terms(backend, v)

    def _query_terms(self, backend: Backend, v: np.ndarray) -> tuple[Array, ...]:
        powers, coupling = self._powers.astype(v.dtype), self._coupling.astype(v.dtype)
        return backend.compiled(_query_terms)(
            powers, coupling, v.dtype.type(self._noise_var), v
        )

    def draw(
        self, backend: Backend, rng: np.random.Generator, strengths: Strengths
    ) -> LabelStatistics:
        v, table, chosen = strengths
        dtype, powers, parts = v.dtype.type, self._powers.astype(v.dtype), []
        for run in _runs(backend, len(v), self._length):
            z = backend.normals(rng, (len(v[run]), self._length), dtype)
            sums = [*backend.normals(rng, (2, len(z)), dtype)]
            if self._correlated_query:
                if table is None:
                    terms = self._query_terms(backend, v[run])
                else:
                    terms = tuple(each.take(chosen[run], axis=0) for each in table)
                sums += backend.compiled(_query_sums)(powers, z, *terms)
            parts.append([*backend.compiled(_square_sums)(powers, z), *sums])
        columns = [
            backend.xp.concatenate(column) for column in zip(*parts, strict=True)
        ]
        return backend.compiled(_from_sums)(dtype(self._noise_var), v, *columns)


def _tiny(values: Array) -> float:
    return 1e-30 if values.dtype == np.float32 else 1e-300


def _query_terms(
    xp: Any, powers: Array, k: Array, rho: Array, v: Array
) -> tuple[Array, Array]:
    """k_a/√(vλ_a + ρ), and Var(s_q | y)."""
    variances = (
        xp.stack([v, xp.full_like(v, rho + _tiny(v))], axis=1) @ powers[1::-1].copy()
    )
    loadings = k / xp.sqrt(variances)
    return loadings, 1 - v * xp.vecdot(loadings, loadings)


def _query_sums(
    xp: Any, powers: Array, z: Array, loadings: Array, unexplained: Array
) -> list[Array]:
    """Σ λ^p k y/(vλ + ρ) for p = 0 and 1. Like `_square_sums`, it overwrites its last matrix."""
    loadings *= z
    return [loadings @ powers[0], loadings @ powers[1], unexplained]


def _square_sums(xp: Any, powers: Array, z: Array) -> list[Array]:
    """Σ λ^p z² for p = 0, 1 and 2. Three products with a vector beat one with so thin a matrix."""
    z *= z
    return [z @ power for power in powers]


def _from_sums(xp: Any, rho: Array, v: Array, *sums: Array) -> LabelStatistics:
    m0, m1, m2, first, second, *of_query = sums
    root_v = xp.sqrt(v)
    yy, yky, sy = (
        v * m1 + rho * m0,
        v * m2 + rho * m1,
        root_v * m1 + xp.sqrt(rho * m1) * first,
    )
    if not of_query:
        return LabelStatistics(yy, yky, xp.zeros_like(yy), sy, second, root_v * second)
    # E[s_q | y] is √v times the regression, and Cov(s_q, s·y | y) is ρ times it.
    regression, weighted, unexplained = of_query
    shared = regression * xp.sqrt(rho / (m1 + _tiny(v)))
    sq = (
        root_v * regression
        + shared * first
        + spread(xp, unexplained - shared**2, 1) * second
    )
    return LabelStatistics(
        yy, yky, v * weighted + rho * regression, sy, sq, root_v * sq
    )


class ProcessLabels(LabelSampler):
    """Any link f and any noise, from the process itself: ℓ + 1 values of s, and as many of ε."""

    def __init__(self, prompts: PromptDistribution, process: Colouring) -> None:
        tokens = token_correlation(prompts)
        super().__init__(tokens, prompts.noise_var)
        self._prompts, self._process, self.query_noise_var = prompts, process, 0.0
        token_process(
            noise_correlation(prompts)
        )  # made once, or refused, before any thread starts
        arrays = tokens.arrays()
        self._coupling = arrays.coupling
        self._context = None
        if isinstance(process, Dense):  # subnormal entries would slow the product down
            context = np.where(np.abs(arrays.context()) < 1e-20, 0, arrays.context())
            self._context = {
                np.dtype(each): context.astype(each)
                for each in (np.float32, np.float64)
            }

    def draw(
        self, backend: Backend, rng: np.random.Generator, strengths: Strengths
    ) -> LabelStatistics:
        runs = _runs(backend, len(strengths.v), self._process.noise_size)
        parts = [self._draw_run(rng, strengths.v[run]) for run in runs]
        return LabelStatistics(*map(np.concatenate, zip(*parts, strict=True)))

    def _draw_run(self, rng: np.random.Generator, v: np.ndarray) -> LabelStatistics:
        process = self._process
        dtype = (
            np.float64 if isinstance(process, LongColouring) else v.dtype
        )  # long sums gather rounding
        path = process.colour(
            normals(rng, (len(v), process.noise_size)).astype(dtype, copy=False)
        )
        y, yq = self._labelled(rng, np.sqrt(v, dtype=dtype)[:, None] * path)
        yy, sy, ky = (
            np.vecdot(y, y),
            np.vecdot(path[:, :-1], y),
            y @ self._coupling.astype(dtype, copy=False),
        )
        if isinstance(process, LongColouring):
            yky = process.quadratic_form(y)
        else:
            yky = (
                yy
                if self._context is None
                else np.vecdot(y @ self._context[y.dtype], y)
            )
        return LabelStatistics(yy, yky, ky, sy, path[:, -1].copy(), yq.copy())

    def _labelled(
        self, rng: np.random.Generator, indices: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """y and y_q, from x·w at each position."""
        prompts = self._prompts
        signal = (
            prompts.task.link(indices)
            if isinstance(prompts.task, tasks.SingleIndex)
            else indices
        )
        labels = np.add(
            signal, noise_along(prompts, rng, len(indices)), dtype=indices.dtype
        )
        check_label_size(labels)
        if isinstance(prompts.noise, noise.Outliers):
            return with_outliers(prompts.noise, rng, labels[:, :-1]), labels[:, -1]
        return labels[:, :-1], labels[:, -1]


class SequentialLabels(ProcessLabels):
    """Linear labels with white normal noise, where K's eigenvectors would cost more than the process."""

    def __init__(self, prompts: PromptDistribution, process: Colouring) -> None:
        super().__init__(prompts, process)
        self.query_noise_var = prompts.noise_var

    def _labelled(
        self, rng: np.random.Generator, indices: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        context = indices[:, :-1]
        return context + np.sqrt(self._noise_var) * normals(
            rng, context.shape
        ), indices[:, -1]


def has_normal_labels(prompts: PromptDistribution) -> bool:
    """Whether y = √v s + ε with white normal noise, which keeps the labels independent in K's eigenbasis."""
    is_linear = not isinstance(prompts.task, tasks.SingleIndex)
    return (
        is_linear
        and type(prompts.noise) is noise.Gaussian
        and noise_correlation(prompts).arrays().is_white
    )


def label_sampler(prompts: PromptDistribution, n_prompts: int) -> LabelSampler:
    """The cheapest sampler. An eigendecomposition pays for itself once ℓ² is under about 100 n."""
    tokens = token_correlation(prompts)
    if not has_normal_labels(prompts):
        return ProcessLabels(prompts, token_process(tokens))
    if tokens.arrays().is_white:
        return WhiteLabels(tokens, prompts.noise_var)
    if tokens.length > min(4096, max(512, 10 * n_prompts**0.5)) and (
        process := long_process(tokens)
    ):
        return SequentialLabels(prompts, process)
    check_dense_size(tokens.length)
    return SpectralLabels(tokens, prompts.noise_var)


# From those scalars to a block.
#
# This needs Gaussian tokens, and labels that see them only through x·w. Given the labels, each coordinate of
# (√d x_q, √d Xᵀy) orthogonal to the task is then an independent normal pair with covariance
# [[1, k·y], [k·y, yᵀKy]]; along the task the pair is (s_q, s·y).


FAST_SAMPLER = Scope(
    "the fast sampler",
    "iclab simulate, which then draws the tokens",
    reads=(*PAPERS, "noise", "noise_kernel"),
    only={
        "task": of_kind(
            tasks.Linear, tasks.Sparse, tasks.SingleIndex, tasks.Relu, tasks.Sign
        ),
        "n_prompts": anything,
    },
)


class StatisticsSampler(BlockSampler):
    path = "statistics"

    def __init__(self, prompts: PromptDistribution, count: int) -> None:
        FAST_SAMPLER.check(prompts)
        super().__init__(prompts, count)
        self._labels = label_sampler(prompts, count)

    def _polar(self, vectors: np.ndarray, dtype: type) -> tuple[np.ndarray, np.ndarray]:
        """v and the unit direction of each Σ^½ w. A task of 0 may take any direction."""
        whitened = self.basis.whiten(vectors)
        squares = np.vecdot(whitened, whitened)
        whitened[squares == 0, :1] = 1
        directions = whitened / np.sqrt(np.where(squares == 0, 1, squares))[:, None]
        return (squares / self._prompts.dim).astype(dtype), directions.astype(dtype)

    def _fresh_tasks(self, rng: np.random.Generator, count: int) -> np.ndarray:
        prompts, colour = self._prompts, task_covariance(self._prompts).colour
        return draw_tasks(
            prompts, rng, count, lambda rows: colour(normals(rng, (rows, prompts.dim)))
        )

    def _drawer(
        self, backend: Backend, key: StreamKey, pool: np.ndarray | None, dtype: type
    ) -> BlockDrawer:
        prompts = self._prompts
        scales: Array = (self.basis.roots / math.sqrt(prompts.dim)).astype(dtype)
        if len(set(scales)) == 1:  # one number multiplies three times as fast as a row
            scales = scales[0]
        constants: Array = np.array([prompts.dim, prompts.context_length], dtype)
        if pool is not None:
            pool_v, pool_directions = self._polar(pool, dtype)
            table = (
                self._labels.tabulate(backend, pool_v)
                if 2 * len(pool) < self.count
                else None
            )

        def draw(index: int, count: int) -> FeatureBlock:
            rng = stream(key.seed, key.purpose, key.repeat, index)
            if pool is None:
                v, directions = self._polar(self._fresh_tasks(rng, count), dtype)
                strengths = Strengths(v)
            else:
                chosen = rng.integers(len(pool), size=count)
                strengths = Strengths(pool_v[chosen], table, chosen)
                directions = pool_directions.take(chosen, axis=0)
            drawn = self._labels.draw(backend, rng, strengths)
            labels = LabelStatistics(
                *(backend.xp.asarray(each, dtype=dtype) for each in drawn)
            )
            shapes = (directions.shape, directions.shape, (count,))
            queries, sums, query_noise = (
                backend.normals(rng, shape, dtype) for shape in shapes
            )
            query_noise *= math.sqrt(self._labels.query_noise_var)
            return backend.compiled(_assemble)(
                constants, scales, directions, labels, queries, sums, query_noise
            )

        return draw


def _assemble(
    xp: Any,
    constants: Array,
    scales: Array,
    directions: Array,
    labels: LabelStatistics,
    queries: Array,
    sums: Array,
    query_noise: Array,
) -> FeatureBlock:
    """`queries` and `sums` arrive as white noise, and become √d x_q and √d Xᵀy in place."""
    dim, length = constants
    sums *= spread(xp, labels.yky - labels.ky**2, labels.yky)[:, None]
    sums += labels.ky[:, None] * queries
    sums += (labels.sy - xp.vecdot(directions, sums))[:, None] * directions
    queries += (labels.sq - xp.vecdot(directions, queries))[:, None] * directions
    queries *= scales
    sums *= scales * (dim / length)
    summaries = xp.concatenate([sums, (labels.yy / length)[:, None]], axis=1)
    return FeatureBlock(queries, summaries, labels.yq + query_noise)
