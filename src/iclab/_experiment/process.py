"""Draw values that correlate along a prompt, for its tokens and for its label noise.

Independent normals are called white, and giving them a kernel's correlations is called
colouring them. K is the kernel's matrix, and ℓ is the context length. See "Kernels" and
"Tokens, queries and noise" in docs/experiments.md.
"""

import abc
import math
from functools import lru_cache

import numpy as np

from iclab import noise
from iclab._experiment.correlation import StationaryArrays, TokenCorrelation
from iclab._experiment.covariance import ZERO_EIGENVALUE
from iclab._experiment.prompts import (
    PromptDistribution,
    noise_correlation,
    require_present,
)
from iclab._support import checks, toeplitz
from iclab._support.errors import InputError
from iclab._support.matrices import PSD_TOLERANCE
from iclab._support.memory import require_memory
from iclab._support.randomness import normals

_MAX_DENSE_LENGTH = 400  # Up to here, one matrix product beats a recursion or an FFT.

# Smaller entries of a root are set to 0, since subnormal products are slow.
_SMALLEST_ROOT_ENTRY = 1e-20

_BYTES_PER_ENTRY = 48  # Decomposing a matrix is allowed six copies in float64.

_OUTLIER_DEVIATION = 5  # This is the N(0, 25) of `noise.Outliers`.


class Colouring(abc.ABC):
    """This class turns white values into ones that follow a kernel.

    Attributes:
        noise_size: The number of white values that one prompt needs.
    """

    noise_size: int

    @abc.abstractmethod
    def colour(self, noise: np.ndarray) -> np.ndarray:
        """Turn `noise[..., noise_size]` into ℓ context values and the query's."""


class White(Colouring):
    """This colouring is for independent tokens, and changes nothing."""

    def __init__(self, length: int) -> None:
        self.noise_size = length + 1

    def colour(self, noise: np.ndarray) -> np.ndarray:
        return noise


class Dense(Colouring):
    """This colouring serves any kernel, by the symmetric root of its joint matrix."""

    def __init__(self, tokens: TokenCorrelation) -> None:
        check_dense_size(tokens.length)
        self.noise_size = tokens.length + 1
        arrays = tokens.arrays()
        joint = np.block(
            [[arrays.context(), arrays.coupling[:, None]], [arrays.coupling, 1.0]]
        )
        eigenvalues, eigenvectors = np.linalg.eigh(joint)
        root = (eigenvectors * _roots_of(eigenvalues)) @ eigenvectors.T
        root[np.abs(root) < _SMALLEST_ROOT_ENTRY] = 0
        self._root_by_dtype = {
            np.dtype(np.float64): root,
            np.dtype(np.float32): root.astype(np.float32),
        }

    def colour(self, noise: np.ndarray) -> np.ndarray:
        rows = noise.reshape(-1, self.noise_size)  # One large product is the fastest.
        return (rows @ self._root_by_dtype[noise.dtype]).reshape(noise.shape)


class LongColouring(Colouring):
    """This is the base of the colourings that need no ℓ×ℓ matrix."""

    @abc.abstractmethod
    def quadratic_form(self, rows: np.ndarray) -> np.ndarray:
        """Return yᵀKy for each row y."""


class Autoregression(LongColouring):
    """This colouring runs s_a = φ s_(a−1) + √(1 − φ²) z_a on white z, in time O(ℓ)."""

    def __init__(self, length: int, coefficient: float, correlated_query: bool) -> None:
        self.noise_size = length + 1
        self._coefficient = coefficient
        self._correlated_query = correlated_query

    def _accumulate(self, rows: np.ndarray) -> np.ndarray:
        """Return s with s_a = φ s_(a−1) + rows_a."""
        from scipy.signal import lfilter

        return lfilter([1.0], [1.0, -self._coefficient], rows)

    def colour(self, noise: np.ndarray) -> np.ndarray:
        shocks = noise * math.sqrt(1 - self._coefficient**2)
        shocks[..., 0] = noise[..., 0]  # The first value has the full variance.
        values = self._accumulate(shocks).astype(noise.dtype, copy=False)
        if not self._correlated_query:
            values[..., -1] = noise[..., -1]
        return values

    def quadratic_form(self, rows: np.ndarray) -> np.ndarray:
        # Accumulating multiplies by the lower triangle of K, with its diagonal.
        return np.vecdot(rows, 2 * self._accumulate(rows) - rows)


class Circulant(LongColouring):
    """This colouring cuts a prompt from a periodic process, in time O(ℓ log ℓ).

    `eigenvalues` are those of `toeplitz.circulant_eigenvalues`.
    """

    def __init__(
        self, length: int, eigenvalues: np.ndarray, correlated_query: bool
    ) -> None:
        self._length = length
        self._correlated_query = correlated_query
        self._period = 2 * (len(eigenvalues) - 1)
        self._roots = _roots_of(eigenvalues)
        self.noise_size = self._period + 1  # The last one is for an independent query.

    def _times_root(self, rows: np.ndarray) -> np.ndarray:
        spectrum = np.fft.rfft(rows, self._period)
        return np.fft.irfft(spectrum * self._roots, self._period)

    def colour(self, noise: np.ndarray) -> np.ndarray:
        whole_period = self._times_root(noise[..., :-1])
        values = whole_period[..., : self._length + 1].astype(noise.dtype)
        if not self._correlated_query:
            values[..., -1] = noise[..., -1]
        return values

    def quadratic_form(self, rows: np.ndarray) -> np.ndarray:
        return np.square(self._times_root(rows)).sum(axis=-1)


def _roots_of(eigenvalues: np.ndarray) -> np.ndarray:
    """Return the eigenvalues' square roots, with 0 for those that are only rounding."""
    is_kept = eigenvalues > ZERO_EIGENVALUE * eigenvalues.max()
    return np.sqrt(np.where(is_kept, eigenvalues, 0))


def check_dense_size(length: int) -> None:
    """Refuse a context that is too long for its kernel's matrix to be decomposed."""
    if length >= checks.MAX_MATRIX_SIZE:
        raise InputError(
            "sampling this kernel needs its eigenvectors, which limits it to "
            f"{checks.MAX_MATRIX_SIZE - 1:,} tokens: shorten --context-length, "
            "or let the correlations decay to 0 sooner"
        )
    needed = _BYTES_PER_ENTRY * length**2
    require_memory(needed, "decomposing the kernel", "shorten --context-length")


def long_process(tokens: TokenCorrelation) -> LongColouring | None:
    """Return a colouring that needs no matrix, or None if the kernel has none."""
    arrays = tokens.arrays()
    if not isinstance(arrays, StationaryArrays):
        return None
    coefficient = arrays.ar1_coefficient
    if coefficient is not None:
        return Autoregression(tokens.length, coefficient, tokens.correlated_query)
    eigenvalues = toeplitz.circulant_eigenvalues(arrays.lags, tokens.length + 1)
    if eigenvalues.min() < -PSD_TOLERANCE * eigenvalues.max():
        return None
    return Circulant(tokens.length, eigenvalues, tokens.correlated_query)


@lru_cache(maxsize=8)
def token_process(tokens: TokenCorrelation) -> Colouring:
    """Return the fastest colouring for a kernel."""
    if tokens.arrays().is_white:
        return White(tokens.length)
    if tokens.length > _MAX_DENSE_LENGTH:
        process = long_process(tokens)
        if process is not None:
            return process
    return Dense(tokens)


def white_noise(
    prompts: PromptDistribution, rng: np.random.Generator, shape: tuple[int, ...]
) -> np.ndarray:
    """Draw independent values of the label noise, with the variance `noise_var`."""
    require_present({"noise": prompts.noise})
    source = f"{type(prompts.noise).__name__}.draw"
    drawn = checks.returned(source, prompts.noise.draw(rng, shape), shape)
    # A colouring takes only float32 and float64.
    is_narrow = drawn.itemsize < np.dtype(np.float64).itemsize
    drawn = drawn.astype(np.float32 if is_narrow else np.float64, copy=False)
    return math.sqrt(prompts.noise_var) * drawn


def noise_along(
    prompts: PromptDistribution, rng: np.random.Generator, count: int
) -> np.ndarray:
    """Draw the noise of `count` prompts as [count, ℓ + 1], with the query's last."""
    process = token_process(noise_correlation(prompts))
    white = white_noise(prompts, rng, (count, process.noise_size))
    return process.colour(white)


def with_outliers(
    outliers: noise.Outliers, rng: np.random.Generator, context_labels: np.ndarray
) -> np.ndarray:
    """Return the labels with a random share of them replaced by outliers."""
    is_outlier = rng.random(context_labels.shape) < outliers.share
    replacements = _OUTLIER_DEVIATION * normals(rng, context_labels.shape)
    return np.where(is_outlier, replacements, context_labels)
