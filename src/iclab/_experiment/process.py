"""The Gaussian process that tokens follow along a prompt, and the noise on its labels."""

import abc
import math
from functools import lru_cache

import numpy as np

from iclab import noise
from iclab._experiment.correlation import StationaryArrays, TokenCorrelation
from iclab._experiment.prompts import (
    PromptDistribution,
    noise_correlation,
    require_present,
)
from iclab._support import checks, toeplitz
from iclab._support.checks import MAX_MATRIX_SIZE
from iclab._support.errors import InputError
from iclab._support.matrices import PSD_TOLERANCE
from iclab._support.randomness import normals
from iclab._support.running import require_memory

_DENSE_LENGTH = 400  # up to here, one matrix product beats a recursion or an FFT


class Colouring(abc.ABC):
    """Turns `noise_size` white normals, along the last axis, into ℓ context values and the query's."""

    noise_size: int

    @abc.abstractmethod
    def colour(self, noise: np.ndarray) -> np.ndarray: ...


class White(Colouring):
    def __init__(self, length: int) -> None:
        self.noise_size = length + 1

    def colour(self, noise: np.ndarray) -> np.ndarray:
        return noise


class Dense(Colouring):
    """Any kernel, by the symmetric root of the joint matrix."""

    def __init__(self, tokens: TokenCorrelation) -> None:
        check_dense_size(tokens.length)
        arrays = tokens.arrays()
        joint = np.block(
            [[arrays.context(), arrays.coupling[:, None]], [arrays.coupling, 1.0]]
        )
        values, vectors = np.linalg.eigh(joint)
        root = (
            vectors * np.sqrt(np.where(values > 1e-13 * values[-1], values, 0))
        ) @ vectors.T
        root[np.abs(root) < 1e-20] = 0  # subnormal products are slow
        self.noise_size = tokens.length + 1
        self._roots = {root.dtype: root, np.dtype(np.float32): root.astype(np.float32)}

    def colour(self, noise: np.ndarray) -> np.ndarray:
        return (noise.reshape(-1, self.noise_size) @ self._roots[noise.dtype]).reshape(
            noise.shape
        )


class LongColouring(Colouring):
    """A stationary process that needs no ℓ×ℓ matrix."""

    @abc.abstractmethod
    def quadratic_form(self, rows: np.ndarray) -> np.ndarray:
        """yᵀKy for each row y."""


class Autoregression(LongColouring):
    """s_a = φ s_(a−1) + √(1 − φ²) z_a, in O(ℓ)."""

    def __init__(self, length: int, coefficient: float, correlated_query: bool) -> None:
        self.noise_size = length + 1
        self._coefficient, self._correlated_query = coefficient, correlated_query

    def _accumulate(self, rows: np.ndarray) -> np.ndarray:
        from scipy.signal import lfilter

        return lfilter([1.0], [1.0, -self._coefficient], rows)

    def colour(self, noise: np.ndarray) -> np.ndarray:
        shocks = noise * math.sqrt(1 - self._coefficient**2)
        shocks[..., 0] = noise[..., 0]
        values = self._accumulate(shocks).astype(noise.dtype, copy=False)
        if not self._correlated_query:
            values[..., -1] = noise[..., -1]
        return values

    def quadratic_form(self, rows: np.ndarray) -> np.ndarray:
        return np.vecdot(rows, 2 * self._accumulate(rows) - rows)


class Circulant(LongColouring):
    """A stretch of a periodic process with the same correlations, in O(ℓ log ℓ)."""

    def __init__(
        self, length: int, eigenvalues: np.ndarray, correlated_query: bool
    ) -> None:
        self._length, self._correlated_query = length, correlated_query
        self._period = 2 * (len(eigenvalues) - 1)
        self._roots = np.sqrt(
            np.where(eigenvalues > 1e-13 * eigenvalues.max(), eigenvalues, 0)
        )
        self.noise_size = self._period + 1

    def _times_root(self, rows: np.ndarray) -> np.ndarray:
        return np.fft.irfft(np.fft.rfft(rows, self._period) * self._roots, self._period)

    def colour(self, noise: np.ndarray) -> np.ndarray:
        values = self._times_root(noise[..., :-1])[..., : self._length + 1].astype(
            noise.dtype
        )
        if not self._correlated_query:
            values[..., -1] = noise[..., -1]
        return values

    def quadratic_form(self, rows: np.ndarray) -> np.ndarray:
        return np.square(self._times_root(rows)).sum(axis=-1)


def check_dense_size(length: int) -> None:
    if length >= MAX_MATRIX_SIZE:
        raise InputError(
            f"sampling this kernel needs its eigenvectors, which limits it to {MAX_MATRIX_SIZE - 1:,} "
            "tokens: shorten --context-length, or let the correlations decay to 0 sooner"
        )
    require_memory(48 * length**2, "decomposing the kernel", "shorten --context-length")


def long_process(tokens: TokenCorrelation) -> LongColouring | None:
    """The process without a matrix, if the kernel has one."""
    arrays = tokens.arrays()
    if not isinstance(arrays, StationaryArrays):
        return None
    if arrays.ar1_coefficient is not None:
        return Autoregression(
            tokens.length, arrays.ar1_coefficient, tokens.correlated_query
        )
    eigenvalues = toeplitz.circulant_eigenvalues(arrays.lags, tokens.length + 1)
    if eigenvalues.min() < -PSD_TOLERANCE * eigenvalues.max():
        return None
    return Circulant(tokens.length, eigenvalues, tokens.correlated_query)


@lru_cache(maxsize=8)
def token_process(tokens: TokenCorrelation) -> Colouring:
    if tokens.arrays().is_white:
        return White(tokens.length)
    return (tokens.length > _DENSE_LENGTH and long_process(tokens)) or Dense(tokens)


def white_noise(
    prompts: PromptDistribution, rng: np.random.Generator, shape: tuple[int, ...]
) -> np.ndarray:
    """Independent values of variance ρ."""
    require_present({"noise": prompts.noise})
    drawn = checks.returned(
        f"{type(prompts.noise).__name__}.draw", prompts.noise.draw(rng, shape), shape
    )
    return math.sqrt(prompts.noise_var) * drawn.astype(
        np.float32 if drawn.itemsize < 8 else float, copy=False
    )


def noise_along(
    prompts: PromptDistribution, rng: np.random.Generator, count: int
) -> np.ndarray:
    """The noise of `count` prompts, [count, ℓ + 1], with the query's last."""
    process = token_process(noise_correlation(prompts))
    return process.colour(white_noise(prompts, rng, (count, process.noise_size)))


def with_outliers(
    outliers: noise.Outliers, rng: np.random.Generator, context_labels: np.ndarray
) -> np.ndarray:
    shape = context_labels.shape
    return np.where(
        rng.random(shape) < outliers.share, 5 * normals(rng, shape), context_labels
    )
