"""This module draws the six scalars of a prompt that its labels decide.

It is step 1 of "Sampling without tokens" in docs/simulator.md. Along the direction of a
task w, the tokens form one scalar process s, with the value s_q at the query. The
labels are y = f(√v s) + ε, where v = |w|²/d is the task's strength and the noise ε has
variance ρ. K is the correlation of the context's tokens, and k their correlation with
the query. Each sampler here draws the scalars for a batch of strengths, exactly.
"""

import abc
import math
from functools import lru_cache
from types import ModuleType
from typing import NamedTuple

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
    token_correlation,
)
from iclab._simulation.backends import Array, Backend
from iclab._simulation.blocks import check_label_size
from iclab._support.randomness import normals

# A table of terms for each task of a pool may hold this many values.
_MOST_TABLE_VALUES = 2**23

# Below these shares of their scales, a variance, an eigenvalue of K and an entry of k
# are rounding. They count as 0, or a solver would fit them.
_ROUNDED_VARIANCE = 1e-12
_ROUNDED_EIGENVALUE = 1e-13
_ROUNDED_COUPLING = 1e-12

# Smaller entries of K count as 0, since subnormal numbers would slow products down.
_NEGLIGIBLE_CORRELATION = 1e-20

# K's eigenvectors pay for themselves on n prompts once ℓ is under about 10 √n. They are
# always used up to the first length, and past the second only if nothing else will do.
_LENGTH_PER_ROOT_PROMPT = 10
_SHORT_LENGTH = 512
_LONG_LENGTH = 4096


class LabelStatistics(NamedTuple):
    """These are the six scalars, each with one entry for each prompt.

    Attributes:
        yy: The sum of squares yᵀy.
        yky: The quadratic form yᵀKy.
        ky: The product k·y.
        sy: The product s·y.
        sq: The value s_q of the process at the query.
        yq: The query's label, less independent noise of the sampler's
            `query_noise_var`.
    """

    yy: Array
    yky: Array
    ky: Array
    sy: Array
    sq: Array
    yq: Array


class Strengths(NamedTuple):
    """These are the strengths of the tasks of some prompts.

    Attributes:
        v: The strength of each prompt's task.
        table: What `LabelSampler.tabulate` gave for the pool, if it was asked.
        chosen: Each prompt's row in that table.
    """

    v: np.ndarray
    table: "QueryTerms | None" = None
    chosen: Array = None


class QueryTerms(NamedTuple):
    """These are the parts of a correlated query that depend on the task alone.

    Attributes:
        loadings: The ratio k_a/√(vλ_a + ρ), for each eigenvalue λ_a of K.
        unexplained: The variance of s_q given the labels.
    """

    loadings: Array
    unexplained: Array


class LabelSampler(abc.ABC):
    """A label sampler draws the six scalars by one method.

    Attributes:
        query_noise_var: The variance of the noise that is still to be added to `yq`.
    """

    def __init__(self, tokens: TokenCorrelation, noise_var: float) -> None:
        self._length = tokens.length
        self._noise_var = noise_var
        self.query_noise_var = noise_var

    def tabulate(self, backend: Backend, v: np.ndarray) -> QueryTerms | None:
        """Return what depends on each task alone, if keeping it saves time."""
        return None

    @abc.abstractmethod
    def draw(
        self, backend: Backend, rng: np.random.Generator, strengths: Strengths
    ) -> LabelStatistics:
        """Draw one prompt for each strength, in its precision or a finer one."""


def label_sampler(prompts: PromptDistribution, n_prompts: int) -> LabelSampler:
    """Return the cheapest sampler for sets of `n_prompts` of these prompts."""
    tokens = token_correlation(prompts)
    if not has_normal_labels(prompts):
        return ProcessLabels(prompts, token_process(tokens))
    if tokens.arrays().is_white:
        return WhiteLabels(tokens, prompts.noise_var)
    paying_length = _LENGTH_PER_ROOT_PROMPT * math.sqrt(n_prompts)
    if tokens.length > min(_LONG_LENGTH, max(_SHORT_LENGTH, paying_length)):
        process = long_process(tokens)
        if process is not None:
            return SequentialLabels(prompts, process)
    check_dense_size(tokens.length)
    return SpectralLabels(tokens, prompts.noise_var)


def has_normal_labels(prompts: PromptDistribution) -> bool:
    """Say whether y = √v s + ε, with white normal noise.

    Such labels are independent in the eigenbasis of K.
    """
    if isinstance(prompts.task, tasks.SingleIndex | tasks.Stochastic):
        return False
    if type(prompts.noise) is not noise.Gaussian:
        return False
    return noise_correlation(prompts).arrays().is_white


def root_of_difference(xp: ModuleType, variance: Array, scale: Array) -> Array:
    """Return the root of a variance that is a difference of terms of size `scale`."""
    return xp.sqrt(xp.where(variance > _ROUNDED_VARIANCE * scale, variance, 0))


def _runs(backend: Backend, count: int, values_per_prompt: int) -> list[slice]:
    """Split `count` prompts into runs that fit in the cache."""
    step = max(1, backend.cache_values // values_per_prompt)
    return [slice(start, start + step) for start in range(0, count, step)]


class WhiteLabels(LabelSampler):
    """This sampler takes K = I, and costs O(1) for each prompt.

    There yᵀy is (v + ρ) χ²_ℓ, and s·y is normal given it.
    """

    def draw(
        self, backend: Backend, rng: np.random.Generator, strengths: Strengths
    ) -> LabelStatistics:
        v = strengths.v
        chi_square = rng.chisquare(self._length, len(v))
        normal, sq = rng.standard_normal((2, len(v)))
        yy = (v + self._noise_var) * chi_square
        sy = np.sqrt(v) * chi_square + np.sqrt(self._noise_var * chi_square) * normal
        return LabelStatistics(
            yy=yy, yky=yy, ky=np.zeros_like(yy), sy=sy, sq=sq, yq=np.sqrt(v) * sq
        )


class _SpectralSums(NamedTuple):
    """These are what each prompt needs of its ℓ normals z_a, and two more normals.

    Attributes:
        squares: The three sums Σ λ_a^p z_a², for p = 0, 1 and 2.
        normals: The normals that are left for s·y and for s_q.
        of_query: For a correlated query, the sums Σ λ_a^p k_a y_a/(vλ_a + ρ) for p = 0
            and 1, and the variance of s_q given the labels. Otherwise it is empty.
    """

    squares: list[Array]
    normals: list[Array]
    of_query: list[Array]


class SpectralLabels(LabelSampler):
    """This sampler takes any kernel, and draws ℓ normals z_a for each prompt.

    In the eigenbasis of K the labels are independent: y_a = √(vλ_a + ρ) z_a. They are
    drawn first, and then the normal pair (s·y, s_q) is drawn given them.
    """

    def __init__(self, tokens: TokenCorrelation, noise_var: float) -> None:
        super().__init__(tokens, noise_var)
        self._powers, self._coupling = _spectrum(tokens)
        self._correlated_query = tokens.correlated_query

    def tabulate(self, backend: Backend, v: np.ndarray) -> QueryTerms | None:
        if not self._correlated_query or len(v) * self._length > _MOST_TABLE_VALUES:
            return None
        return self._query_terms(backend, v)

    def _query_terms(self, backend: Backend, v: np.ndarray) -> QueryTerms:
        powers = self._powers.astype(v.dtype)
        coupling = self._coupling.astype(v.dtype)
        noise_var = v.dtype.type(self._noise_var)
        return backend.compiled(_query_terms)(powers, coupling, noise_var, v)

    def draw(
        self, backend: Backend, rng: np.random.Generator, strengths: Strengths
    ) -> LabelStatistics:
        v = strengths.v
        powers = self._powers.astype(v.dtype)
        runs = _runs(backend, len(v), self._length)
        parts = [self._draw_run(backend, rng, powers, strengths, run) for run in runs]
        sums = _SpectralSums(
            squares=_joined(backend, [part.squares for part in parts]),
            normals=_joined(backend, [part.normals for part in parts]),
            of_query=_joined(backend, [part.of_query for part in parts]),
        )
        return backend.compiled(_from_sums)(v.dtype.type(self._noise_var), v, sums)

    def _draw_run(
        self,
        backend: Backend,
        rng: np.random.Generator,
        powers: np.ndarray,
        strengths: Strengths,
        run: slice,
    ) -> _SpectralSums:
        """Draw the normals of one run of prompts, and return their sums."""
        v = strengths.v[run]
        z = backend.normals(rng, (len(v), self._length), v.dtype.type)
        two_more = backend.normals(rng, (2, len(v)), v.dtype.type)
        of_query = []
        if self._correlated_query:
            if strengths.table is None:
                terms = self._query_terms(backend, v)
            else:
                rows = strengths.chosen[run]
                terms = QueryTerms(
                    loadings=strengths.table.loadings.take(rows, axis=0),
                    unexplained=strengths.table.unexplained.take(rows, axis=0),
                )
            of_query = backend.compiled(_query_sums)(powers, z, *terms)
        # This comes last, since it overwrites z.
        squares = backend.compiled(_square_sums)(powers, z)
        return _SpectralSums(squares, list(two_more), of_query)


def _joined(backend: Backend, runs: list[list[Array]]) -> list[Array]:
    """Return whole columns, given the same columns for each of several runs."""
    return [backend.xp.concatenate(column) for column in zip(*runs, strict=True)]


@lru_cache(maxsize=64)
def _spectrum(tokens: TokenCorrelation) -> tuple[np.ndarray, np.ndarray]:
    """Return the powers 0, 1 and 2 of K's eigenvalues as rows, and k in its basis."""
    arrays = tokens.arrays()
    if tokens.correlated_query:
        eigenvalues, vectors = np.linalg.eigh(arrays.context())
        # The sign of an eigenvector is arbitrary.
        coupling = np.abs(arrays.coupling @ vectors)
    else:
        eigenvalues = np.linalg.eigvalsh(arrays.context())
        coupling = np.zeros(tokens.length)
    is_kept = eigenvalues > _ROUNDED_EIGENVALUE * eigenvalues[-1]
    powers = np.where(is_kept, eigenvalues, 0) ** np.arange(3)[:, None]
    is_coupled = is_kept & (coupling > _ROUNDED_COUPLING)
    return powers, np.where(is_coupled, coupling, 0)


def _tiny(values: Array) -> float:
    """Return a number that keeps a divisor above 0, in the precision of `values`."""
    return 1e-30 if values.dtype == np.float32 else 1e-300


def _query_terms(
    xp: ModuleType, powers: Array, coupling: Array, rho: Array, v: Array
) -> QueryTerms:
    """Return the terms of a correlated query for each strength in `v`."""
    # One matrix product gives vλ_a + ρ, from the rows of the powers 1 and 0.
    coefficients = xp.stack([v, xp.full_like(v, rho + _tiny(v))], axis=1)
    variances = coefficients @ powers[1::-1].copy()
    loadings = coupling / xp.sqrt(variances)
    return QueryTerms(loadings, 1 - v * xp.vecdot(loadings, loadings))


def _query_sums(
    xp: ModuleType, powers: Array, z: Array, loadings: Array, unexplained: Array
) -> list[Array]:
    """Return `_SpectralSums.of_query`. This overwrites `loadings`."""
    loadings *= z
    return [loadings @ powers[0], loadings @ powers[1], unexplained]


def _square_sums(xp: ModuleType, powers: Array, z: Array) -> list[Array]:
    """Return `_SpectralSums.squares`. This overwrites `z`."""
    z *= z
    # Three products with a vector are faster than one with so thin a matrix.
    return [z @ power for power in powers]


def _from_sums(
    xp: ModuleType, rho: Array, v: Array, sums: _SpectralSums
) -> LabelStatistics:
    """Return the six scalars of each prompt, given the sums over its normals."""
    zeroth, first, second = sums.squares
    sy_normal, sq_normal = sums.normals
    root_v = xp.sqrt(v)
    yy = v * first + rho * zeroth
    yky = v * second + rho * first
    sy = root_v * first + xp.sqrt(rho * first) * sy_normal
    if sums.of_query:
        # E[s_q | y] is √v times the regression, and Cov(s_q, s·y | y) is ρ times it.
        regression, weighted, unexplained = sums.of_query
        shared = regression * xp.sqrt(rho / (first + _tiny(v)))
        own = root_of_difference(xp, unexplained - shared**2, 1)
        sq = root_v * regression + shared * sy_normal + own * sq_normal
        ky = v * weighted + rho * regression
    else:
        sq = sq_normal
        ky = xp.zeros_like(yy)
    return LabelStatistics(yy=yy, yky=yky, ky=ky, sy=sy, sq=sq, yq=root_v * sq)


class ProcessLabels(LabelSampler):
    """This sampler takes any link f and any noise.

    It draws the process itself: ℓ + 1 values of s, and as many of ε.
    """

    def __init__(self, prompts: PromptDistribution, process: Colouring) -> None:
        tokens = token_correlation(prompts)
        super().__init__(tokens, prompts.noise_var)
        self._prompts = prompts
        self._process = process
        self.query_noise_var = 0.0
        # The noise's process is made once, or refused, before any thread starts.
        token_process(noise_correlation(prompts))
        arrays = tokens.arrays()
        self._coupling = arrays.coupling
        # This holds K in each precision, if the process is drawn by a dense matrix.
        self._dense: dict[np.dtype, np.ndarray] = {}
        if isinstance(process, Dense):
            context = arrays.context()
            context = np.where(np.abs(context) < _NEGLIGIBLE_CORRELATION, 0, context)
            for dtype in (np.float32, np.float64):
                self._dense[np.dtype(dtype)] = context.astype(dtype)

    def draw(
        self, backend: Backend, rng: np.random.Generator, strengths: Strengths
    ) -> LabelStatistics:
        runs = _runs(backend, len(strengths.v), self._process.noise_size)
        parts = [self._draw_run(rng, strengths.v[run]) for run in runs]
        columns = zip(*parts, strict=True)
        return LabelStatistics._make(np.concatenate(column) for column in columns)

    def _draw_run(self, rng: np.random.Generator, v: np.ndarray) -> LabelStatistics:
        """Draw the process and the labels for one run of prompts."""
        process = self._process
        # Long sums gather rounding, so a long process is drawn in float64.
        dtype = np.float64 if isinstance(process, LongColouring) else v.dtype
        white = normals(rng, (len(v), process.noise_size))
        s = process.colour(white.astype(dtype, copy=False))
        y, yq = self._labelled(rng, np.sqrt(v, dtype=dtype)[:, None] * s)
        yy = np.vecdot(y, y)
        if isinstance(process, LongColouring):
            yky = process.quadratic_form(y)
        elif self._dense:
            yky = np.vecdot(y @ self._dense[y.dtype], y)
        else:  # The tokens are independent.
            yky = yy
        return LabelStatistics(
            yy=yy,
            yky=yky,
            ky=y @ self._coupling.astype(dtype, copy=False),
            sy=np.vecdot(s[:, :-1], y),
            sq=s[:, -1].copy(),
            yq=yq.copy(),
        )

    def _labelled(
        self, rng: np.random.Generator, projections: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return the context's labels and the query's, from x·w at each position."""
        prompts = self._prompts
        if isinstance(prompts.task, tasks.Logistic):
            means = prompts.task.link(projections)
            labels = prompts.task.labels_with_mean(rng, means)
            return labels[:, :-1], labels[:, -1]
        signal = projections
        if isinstance(prompts.task, tasks.SingleIndex):
            signal = prompts.task.link(projections)
        errors = noise_along(prompts, rng, len(projections))
        labels = np.add(signal, errors, dtype=projections.dtype)
        check_label_size(labels)
        context = labels[:, :-1]
        if isinstance(prompts.noise, noise.Outliers):
            context = with_outliers(prompts.noise, rng, context)
        return context, labels[:, -1]


class SequentialLabels(ProcessLabels):
    """This sampler takes linear labels with white normal noise, on long contexts.

    There the eigenvectors of K would cost more than the process.
    """

    def __init__(self, prompts: PromptDistribution, process: Colouring) -> None:
        super().__init__(prompts, process)
        self.query_noise_var = prompts.noise_var

    def _labelled(
        self, rng: np.random.Generator, projections: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        context = projections[:, :-1]
        errors = np.sqrt(self._noise_var) * normals(rng, context.shape)
        return context + errors, projections[:, -1]
