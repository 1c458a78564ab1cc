"""Draw a stationary Gaussian process jointly at the tokens of each prompt.

The covariance of two values is s² k(r/l), where r is the distance between their tokens,
l is the length and s the scale. In shapes, n counts prompts and m tokens.
"""

import math

import numpy as np

from iclab._support.memory import VALUES_IN_CACHE, require_memory

KERNELS = ("rbf", "matern", "matern32", "matern12")

# A smooth kernel's matrix is singular to rounding, so its diagonal gains this much.
# That acts like label noise whose standard deviation is 3e-6 of the function's.
_JITTER = 1e-11

# A squared distance is only rounding if it is below this share of a squared norm.
_ROUNDING_SHARE = 1e-13

# Beyond this exponent a correlation is 0 to rounding. Stopping here keeps products of
# correlations clear of the subnormal numbers, on which processors are slow.
_LARGEST_EXPONENT = 60.0

_BYTES_PER_ENTRY = 48  # One prompt's matrix is allowed six copies in float64.


def squared_distances(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Return the squared distances [..., a, b] between two sets of rows, in float64."""
    first = np.asarray(first, float)
    second = np.asarray(second, float)
    if first.shape[-1] == 1:
        gaps = first - second.mT
        return np.square(gaps, out=gaps)
    # With two more coordinates, one product gives |a|² + |b|² − 2 a·b.
    first_norms = np.vecdot(first, first)[..., None]
    second_norms = np.vecdot(second, second)[..., None]
    left = np.concatenate([-2 * first, first_norms, np.ones_like(first_norms)], -1)
    right = np.concatenate([second, np.ones_like(second_norms), second_norms], -1)
    distances = left @ right.mT
    np.copyto(distances, 0, where=distances < _ROUNDING_SHARE * first_norms)
    return distances


def correlation(kernel: str, squared: np.ndarray) -> np.ndarray:
    """Return k(r/l), given the squared distances r²/l²."""
    if kernel == "rbf":
        return _decay(0.5 * squared)
    if kernel == "matern12":
        return _decay(np.sqrt(squared))
    if kernel == "matern32":
        reach = np.minimum(np.sqrt(3 * squared), _LARGEST_EXPONENT)
        return (1 + reach) * np.exp(-reach)
    reach = np.minimum(np.sqrt(5 * squared), _LARGEST_EXPONENT)
    return (1 + reach + reach**2 / 3) * np.exp(-reach)


def _decay(exponents: np.ndarray) -> np.ndarray:
    """Return exp(−`exponents`), in their own memory."""
    np.clip(exponents, 0, _LARGEST_EXPONENT, out=exponents)
    np.negative(exponents, out=exponents)
    return np.exp(exponents, out=exponents)


def draw(rng: "np.random.Generator", kernel: str, x: np.ndarray) -> np.ndarray:
    """Draw a function of length 1 and scale 1 at each prompt's tokens `x[n, m, d]`.

    The factor of the covariance is triangular, and the normals are drawn token by
    token. So with one generator, further tokens leave the earlier values as they were.
    """
    count, length, _ = x.shape
    require_memory(
        _BYTES_PER_ENTRY * length**2,
        "the covariance of one prompt's labels",
        "lower --context-length",
    )
    white = rng.standard_normal((length, count)).T
    values = np.empty((count, length))
    prompts_at_once = math.ceil(VALUES_IN_CACHE / 4 / length**2)
    for start in range(0, count, prompts_at_once):
        rows = slice(start, start + prompts_at_once)
        matrices = correlation(kernel, squared_distances(x[rows], x[rows]))
        values[rows] = (_factors(matrices) @ white[rows, :, None])[:, :, 0]
    return values


def _factors(matrices: np.ndarray) -> np.ndarray:
    """Return the Cholesky factors, after adding to the diagonals as little as works."""
    diagonals = np.einsum("nii->ni", matrices)
    jitter = _JITTER
    while True:
        diagonals += jitter
        try:
            return np.linalg.cholesky(matrices)
        except np.linalg.LinAlgError:
            # Tokens that lie thousands of lengths from 0 have rougher distances.
            jitter *= 10
