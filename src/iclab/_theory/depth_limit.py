"""This module computes the spectral measure M of Gaussian tokens as d → ∞.

It follows the section "Depth" of docs/mathematics.md. Write μ for the eigenvalues of
the kernel K, and ω = −1/δ = x + iy. The equation of the resolvent is then

    λ = ω/α + mean of μω/(ω − μ)

Its right side is real, and M has a density at λ, where some y > 0 solves

    Σ pull/((x − μ)² + y²) = 1,    with pull = αμ²/ℓ for each μ

So the support of M is followed along x, and its edges are exact. That matters, because
a deep descent magnifies any false mass beyond them.
"""

import math
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from iclab._experiment.correlation import StationaryArrays, TokenCorrelation
from iclab._experiment.prompts import (
    PromptDistribution,
    feature_covariance,
    token_correlation,
)
from iclab._predictors.spectral.gaussian import kernel_modes
from iclab._predictors.spectral.measure import SpectralMeasure
from iclab._support.caveats import Caveat

SHORT_WINDOW = Caveat(
    "short-window",
    "The correlations last longer than the limit of a descent follows them.",
    "Drop `--no-finite-size`.",
)

# The spectrum of a stationary kernel settles as the context grows, so it is taken from
# at most this many tokens. Its cost grows as their cube.
_WINDOW = 1024
# A window is too short if it misses more than this share of the squared correlations.
_TOLERATED_MISS = 0.02

# The bands of the support share at least this many nodes, and each has a few more.
_NODES = 400
# With fewer nodes than its degree, a fitted polynomial could be small on them alone.
_NODES_PER_DEGREE = 1.5
_NODES_OF_EACH_BAND = 24
# Nodes are crowded towards 0 on a scale of no less than this share of their band. A
# logarithmic rule goes further, to where rounding would begin to show.
_FINEST_SCALE = 1e-6
_FINEST_LOGARITHMIC_SCALE = 1e-9

# Newton's method stops at these relative steps, or after this many.
_HEIGHT_TOLERANCE = 1e-11
_EDGE_TOLERANCE = 1e-13
_MOST_ITERATIONS = 60
# The search for y² starts from no less than this share of x², and never from 0.
_LEAST_HEIGHT = 1e-30
# The tokens span every dimension if they fall short of that only by this rounding.
_ROUNDING = 1e-12


class NodeRule(NamedTuple):
    """This class says how finely a measure is resolved.

    Attributes:
        nodes: About how many nodes the bands of the support share.
        is_logarithmic: Whether the nodes are crowded towards 0 on every scale. That
            suits ridge regression, whose error near α = 1 lies in tiny eigenvalues.
    """

    nodes: int
    is_logarithmic: bool = False

    @classmethod
    def for_degree(cls, degree: int, fewest_nodes: int = _NODES) -> "NodeRule":
        """Return a rule that integrates the square of a polynomial of this degree."""
        return cls(max(fewest_nodes, math.ceil(_NODES_PER_DEGREE * degree)))


RIDGE_RULE = NodeRule(_NODES, is_logarithmic=True)


def limit_measure(prompts: PromptDistribution, rule: NodeRule) -> SpectralMeasure:
    """Return the measure of Gaussian tokens with Σ ∝ I, as d → ∞ at the same α."""
    values, masses = _white_measure(_windowed(prompts), prompts.alpha, rule)
    scale = feature_covariance(prompts).mean_variance
    return SpectralMeasure.of(prompts, scale * values, scale * masses)


def window_warnings(*distributions: PromptDistribution) -> tuple[str, ...]:
    """Return a warning if the correlations of any of these outlast the window."""
    for prompts in distributions:
        _, _, whole = token_correlation(prompts).arrays().low_moments()
        _, _, seen = _windowed(prompts).arrays().low_moments()
        missed = 1 - seen / whole
        if missed > _TOLERATED_MISS:
            text = (
                f"the limit takes the kernel's spectrum from {_WINDOW:,} tokens, which "
                f"miss {missed:.0%} of the squared correlations. Check with "
                "`iclab evaluate`"
            )
            return (SHORT_WINDOW(text),)
    return ()


def _windowed(prompts: PromptDistribution) -> TokenCorrelation:
    """Return the tokens' correlation, cut to the window if it is stationary."""
    correlation = token_correlation(prompts)
    if not isinstance(correlation.arrays(), StationaryArrays):
        return correlation
    return correlation._replace(length=min(correlation.length, _WINDOW))


@lru_cache(maxsize=256)
def _white_measure(
    correlation: TokenCorrelation, alpha: float, rule: NodeRule
) -> tuple[np.ndarray, np.ndarray]:
    """Return the eigenvalues and the masses of the measure for Σ = I."""
    modes = kernel_modes(correlation)
    share = modes.repeats / correlation.length
    return quadrature(modes.variances, share, modes.couplings, alpha, rule)


def quadrature(
    variances: np.ndarray,
    share: float,
    couplings: np.ndarray,
    alpha: float,
    rule: NodeRule,
) -> tuple[np.ndarray, np.ndarray]:
    """Return the eigenvalues and the masses of a quadrature rule for M, with Σ = I.

    Args:
        variances: The eigenvalues μ of K that are not 0, in rising order.
        share: The share of the ℓ eigenvalues that each of them stands for.
        couplings: The square of the query's coupling k along each eigenvector.
        alpha: The ratio α = ℓ/d.
        rule: How finely the measure is resolved.
    """
    pulls = alpha * share * variances**2
    x, widths = _nodes(variances, pulls, rule)
    offsets = x[:, None] - variances
    y_squared = _squared_heights(x, offsets, pulls)
    omega_squared = x * x + y_squared
    # These are the values of 1/|ω − μ|².
    inverses = 1 / (offsets**2 + y_squared[:, None])
    values = omega_squared * share * (inverses @ variances)

    curvature = inverses**2 @ pulls
    skew = (offsets * inverses**2) @ pulls
    # This is α dλ/dx, which turns a width along x into one along λ.
    stretch = 2 * (y_squared * curvature + skew**2 / curvature)
    # A correlated query moves mass towards the eigenvalues that its neighbours make.
    query_factor = 1 + ((x[:, None] + offsets) * inverses) @ couplings
    density = np.sqrt(y_squared) / omega_squared * query_factor
    masses = (density * stretch * widths / np.pi).clip(0)

    spanned = alpha * share * len(variances)
    if spanned >= 1 - _ROUNDING:
        return values, masses / masses.sum()
    if not couplings.any():
        masses *= spanned / masses.sum()
    # The dimensions that the tokens do not span put the rest of the mass on 0.
    rest = max(0.0, 1 - masses.sum())
    return np.append(values, 0.0), np.append(masses, rest)


def _squared_heights(
    x: np.ndarray, offsets: np.ndarray, pulls: np.ndarray
) -> np.ndarray:
    """Return y² at each x, given the `offsets` x − μ.

    The inverse of the sum in the equation for y is concave in y². So Newton's method
    rises to the root from below, where the largest term alone is 1.
    """
    squares = offsets**2
    least = _LEAST_HEIGHT * x**2 + np.finfo(float).tiny
    y_squared = np.maximum((pulls - squares).max(axis=1), least)
    for _ in range(_MOST_ITERATIONS):
        inverses = 1 / (squares + y_squared[:, None])
        total = inverses @ pulls
        step = total * (total - 1).clip(0) / (inverses**2 @ pulls)
        y_squared += step
        if np.all(step <= _HEIGHT_TOLERANCE * y_squared):
            break
    return y_squared


def _edges(
    variances: np.ndarray, pulls: np.ndarray, modes: np.ndarray, direction: int
) -> np.ndarray:
    """Return the x at which y falls to 0, going outwards from some eigenvalues μ.

    There the sum of pull/(x − μ)² is 1. Its inverse root is concave between the μ, so
    Newton's method on that does not overshoot.

    Args:
        variances: The eigenvalues μ.
        pulls: The pull of each.
        modes: The indices of the eigenvalues to start from.
        direction: 1 to go upwards, or −1 to go downwards.

    Returns:
        An edge for each start, or NaN where the next eigenvalue comes first.
    """
    bounded = np.concatenate([[-np.inf], variances, [np.inf]])
    neighbours = bounded[modes + 1 + direction]
    x = variances[modes] + direction * np.sqrt(pulls[modes])
    for _ in range(_MOST_ITERATIONS):
        is_before_neighbour = direction * (neighbours - x) > 0
        x[~is_before_neighbour] = np.nan
        inverses = 1 / (x[:, None] - variances)
        squares = inverses**2
        total = squares @ pulls
        slope = (squares * inverses) @ pulls
        # Where the sum has begun to rise again, it never fell to 1.
        slope = np.where(direction * slope > 0, slope, np.nan)
        step = total * (np.sqrt(total) - 1) / slope
        x += step
        if not np.any(np.abs(step) > _EDGE_TOLERANCE * variances[modes]):
            break
    return x


def _bands(
    variances: np.ndarray, pulls: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return where each band of the support starts and ends, and its first mode."""
    # Two neighbouring eigenvalues can have a gap only if their own pulls allow one.
    roots = np.cbrt(pulls)
    may_have_gap = (roots[:-1] + roots[1:]) ** 3 < np.diff(variances) ** 2
    below_gaps = np.flatnonzero(may_have_gap)
    last_modes = np.append(below_gaps, len(variances) - 1)
    first_modes = np.append(0, below_gaps + 1)
    ends = _edges(variances, pulls, last_modes, direction=1)
    starts = _edges(variances, pulls, first_modes, direction=-1)
    is_gap = ends[:-1] < starts[1:]
    is_start = np.append(True, is_gap)
    is_end = np.append(is_gap, True)
    return starts[is_start], ends[is_end], first_modes[is_start]


def _nodes(
    variances: np.ndarray, pulls: np.ndarray, rule: NodeRule
) -> tuple[np.ndarray, np.ndarray]:
    """Return points x over the whole support, and the width of each."""
    starts, ends, first_modes = _bands(variances, pulls)
    shares_of_modes = np.diff(first_modes, append=len(variances)) / len(variances)
    shares_of_span = (ends - starts) / (ends[-1] - starts[0])
    shares = np.maximum(shares_of_modes, np.sqrt(shares_of_span))
    counts = _NODES_OF_EACH_BAND + (rule.nodes * shares).astype(int)
    if rule.is_logarithmic:
        units = _FINEST_LOGARITHMIC_SCALE * (ends - starts)
    else:
        units = np.maximum(_FINEST_SCALE * (ends - starts), variances[first_modes])
    bands = map(_nodes_of_band, starts, ends, units, counts)
    points, widths = map(np.concatenate, zip(*bands, strict=True))
    return points, widths


def _nodes_of_band(
    start: float, end: float, unit: float, count: int
) -> tuple[np.ndarray, np.ndarray]:
    """Return points in one band, and their widths.

    They are crowded at both edges, and spaced geometrically beyond `unit` from 0.
    """
    low = math.asinh(start / unit)
    high = math.asinh(end / unit)
    angles = np.pi * (np.arange(count) + 0.5) / count
    places = low + (high - low) * np.sin(angles / 2) ** 2
    place_widths = (high - low) * np.sin(angles) * np.pi / (2 * count)
    return unit * np.sinh(places), unit * np.cosh(places) * place_widths
