"""This module computes the mean of exp(Σ_j a_j v_j²) over unit vectors v.

The mean gives the weights of the sampled prompts in the section "Depth" of
docs/mathematics.md. In d dimensions it is an inverse Laplace transform:

    Γ(d/2)/(2πi) ∫ exp(z) Π_j (z − a_j)^−½ dz

The path may be any that passes to the right of every a_j. Around the saddle point and
in units of its width, the integrand has nearly the same shape for all a and d. So one
short rule serves for all of them.
"""

import math

import numpy as np

# The path is a hyperbola that opens to the left, in units of the saddle's width. Its
# four numbers come from a search for the least worst error with six nodes, over
# integrands that have from one factor to a million.
_NODES = 6
_SPACING = 0.4
_VERTEX = 1.0
_HEIGHT = 2.5
_LEAN = 2.0

# The integral is the same through any point, so the saddle is needed only roughly.
_SADDLE_TOLERANCE = 0.02


def log_sphere_mean(exponents: np.ndarray, counts: np.ndarray) -> np.ndarray:
    """Return log E exp(Σ_j a_j v_j²) for v uniform on the unit sphere, to 0.002.

    Args:
        exponents: Rows of the numbers a_j. The result has an entry for each row.
        counts: How many coordinates of v share each column's a_j. Their sum is d.
    """
    top = exponents.max(axis=1)
    gaps = top[:, None] - exponents
    saddle = _saddle(gaps, counts)
    distances = saddle[:, None] + gaps
    log_peak = top + saddle - np.log(distances) @ counts / 2
    log_area = np.log(_area(1 / distances, counts))
    return math.lgamma(counts.sum() / 2) + log_peak + log_area


def _saddle(gaps: np.ndarray, counts: np.ndarray) -> np.ndarray:
    """Return how far beyond the largest a_j the sum of 1/(z − a_j) falls to 2.

    The inverse of that sum is concave, so Newton's method rises to the root from any
    start below it. Both ½ and d/2 less the mean gap are such starts.
    """
    dim = counts.sum()
    saddle = np.maximum(0.5, dim / 2 - gaps @ counts / dim)
    while True:
        inverses = 1 / (saddle[:, None] + gaps)
        total = inverses @ counts
        step = total * (total / 2 - 1) / (inverses**2 @ counts)
        saddle += step
        if not np.any(step > _SADDLE_TOLERANCE * np.sqrt(saddle)):
            return saddle


def _area(inverses: np.ndarray, counts: np.ndarray) -> np.ndarray:
    """Return the integral over 2πi, in units of the integrand at the saddle.

    Args:
        inverses: The values of 1/(z − a_j) at the saddle.
        counts: How many coordinates share each of them.
    """
    width = np.sqrt(2 / (inverses**2 @ counts))
    scaled = width[:, None] * inverses
    total = np.zeros(len(width))
    # The lower half of the path mirrors the upper half, which gives the real part.
    for place in _SPACING * (np.arange(_NODES) + 0.5):
        leftwards = _LEAN * (math.cosh(place) - 1)
        point = complex(_VERTEX - leftwards, _HEIGHT * math.sinh(place))
        direction = complex(_HEIGHT * math.cosh(place), _LEAN * math.sinh(place))
        # Two real functions are several times faster than the complex logarithm.
        real = 1 + point.real * scaled
        imaginary = point.imag * scaled
        log_size = np.log(real * real + imaginary * imaginary) @ counts / 2
        angle = np.arctan2(imaginary, real) @ counts
        integrand = np.exp(width * point - (log_size + 1j * angle) / 2)
        total += (integrand * direction).real
    return width * _SPACING * total / math.pi
