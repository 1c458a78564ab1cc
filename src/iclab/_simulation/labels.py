"""The five scalars of a prompt that its labels decide.

Along the task's direction the tokens are one scalar process (s, s_q), and y = √v s + ε with
v = |w|²/d. Each sampler here draws the scalars for a batch of v, exactly.
"""

import abc
from typing import Any, NamedTuple

import numpy as np

from iclab._description.correlation import TokenCorrelation
from iclab._sampling.process import LongProcess, check_dense_size, long_process
from iclab._simulation.backends import Array, Backend
from iclab._support.randomness import normals


class LabelStatistics(NamedTuple):
    yy: Array  # yᵀy
    yky: Array  # yᵀKy
    ky: Array  # k·y
    sy: Array  # s·y
    sq: Array  # s_q


def spread(xp: Any, variance: Array, scale: Array) -> Array:
    """The root of a variance that is a difference. Rounding counts as 0, or a solver would fit it."""
    return xp.sqrt(xp.where(variance > 1e-12 * scale, variance, 0))


class LabelSampler(abc.ABC):
    values_per_prompt = 1

    def __init__(self, tokens: TokenCorrelation, noise_var: float) -> None:
        self._length, self._noise_var = tokens.length, noise_var

    @abc.abstractmethod
    def draw(self, backend: Backend, rng: np.random.Generator, v: np.ndarray) -> LabelStatistics:
        """One prompt for each entry of `v`, in its dtype or a finer one."""


class WhiteLabels(LabelSampler):
    """K = I, in O(1): yᵀy is (v + ρ) χ²_ℓ, and s·y is normal given it."""

    def draw(self, backend: Backend, rng: np.random.Generator, v: np.ndarray) -> LabelStatistics:
        chi_square = rng.chisquare(self._length, len(v))
        first, second = rng.standard_normal((2, len(v)))
        yy = (v + self._noise_var) * chi_square
        sy = np.sqrt(v) * chi_square + np.sqrt(self._noise_var * chi_square) * first
        return LabelStatistics(yy, yy, np.zeros_like(yy), sy, second)


class SpectralLabels(LabelSampler):
    """Any kernel, from ℓ normals: in K's eigenbasis the labels are independent, y_a = √(vλ_a + ρ) z_a.

    They are drawn first, and then the normal pair (s·y, s_q) given them.
    """

    def __init__(self, tokens: TokenCorrelation, noise_var: float) -> None:
        super().__init__(tokens, noise_var)
        self.values_per_prompt = tokens.length
        arrays = tokens.arrays()
        if tokens.correlated_query:
            eigenvalues, vectors = np.linalg.eigh(arrays.context())
            coupling = np.abs(arrays.coupling @ vectors)  # an eigenvector's sign is arbitrary
        else:
            eigenvalues, coupling = np.linalg.eigvalsh(arrays.context()), np.zeros(tokens.length)
        kept = eigenvalues > 1e-13 * eigenvalues[-1]
        self._powers = np.where(kept, eigenvalues, 0) ** np.arange(3)[:, None]
        self._coupling = np.where(kept & (coupling > 1e-12), coupling, 0)
        self._correlated_query = tokens.correlated_query

    def draw(self, backend: Backend, rng: np.random.Generator, v: np.ndarray) -> LabelStatistics:
        dtype = v.dtype.type
        z = backend.normals(rng, (len(v), self._length), dtype)
        extra = backend.normals(rng, (2, len(v)), dtype)
        coupling = self._coupling.astype(dtype) if self._correlated_query else None
        powers = self._powers.astype(dtype)
        return backend.compiled(_from_spectrum)(powers, coupling, dtype(self._noise_var), v, z, extra)


def _from_spectrum(xp: Any, powers: Array, k: Array, rho: Array, v: Array, z: Array, extra: Array) -> Any:
    m0, m1, m2 = powers @ (z * z).T  # Σ λ^p z²
    root_v, tiny = xp.sqrt(v), 1e-30 if z.dtype == np.float32 else 1e-300
    sy = root_v * m1 + xp.sqrt(rho * m1) * extra[0]
    yy, yky = v * m1 + rho * m0, v * m2 + rho * m1
    if k is None:
        return LabelStatistics(yy, yky, xp.zeros_like(yy), sy, extra[1])
    variances = xp.stack([v, xp.full_like(v, rho + tiny)], axis=1) @ xp.stack([powers[1], powers[0]])
    y = xp.sqrt(variances)
    y *= z
    precisions = xp.reciprocal(variances)
    unexplained = 1 - v * (precisions @ (k * k))  # Var(s_q | y)
    precisions *= y
    regression = precisions @ k  # E[s_q | y] is √v times this, and Cov(s_q, s·y | y) is ρ times it
    shared = regression * xp.sqrt(rho / (m1 + tiny))
    sq = root_v * regression + shared * extra[0] + spread(xp, unexplained - shared**2, 1) * extra[1]
    return LabelStatistics(yy, yky, y @ k, sy, sq)


class SequentialLabels(LabelSampler):
    """A long stationary kernel, whose eigenvectors would cost more than the process itself."""

    def __init__(self, tokens: TokenCorrelation, noise_var: float, process: LongProcess) -> None:
        super().__init__(tokens, noise_var)
        self.values_per_prompt = process.noise_size
        self._process, self._coupling = process, tokens.arrays().coupling

    def draw(self, backend: Backend, rng: np.random.Generator, v: np.ndarray) -> LabelStatistics:
        path = self._process.colour(normals(rng, (len(v), self._process.noise_size)).astype(float))
        s = path[:, :-1]
        y = np.sqrt(v, dtype=float)[:, None] * s + np.sqrt(self._noise_var) * normals(rng, s.shape)
        yky = self._process.quadratic_form(y)
        return LabelStatistics(np.vecdot(y, y), yky, y @ self._coupling, np.vecdot(s, y), path[:, -1].copy())


def label_sampler(tokens: TokenCorrelation, noise_var: float, n_prompts: int) -> LabelSampler:
    """The cheapest sampler. An eigendecomposition pays for itself once ℓ² is under about 100 n."""
    if tokens.arrays().is_white:
        return WhiteLabels(tokens, noise_var)
    if tokens.length > min(4096, max(512, 10 * n_prompts**0.5)) and (process := long_process(tokens)):
        return SequentialLabels(tokens, noise_var, process)
    check_dense_size(tokens.length)
    return SpectralLabels(tokens, noise_var)
