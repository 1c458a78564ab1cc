"""This module gives the spectrum of the pool's covariance R, to first order in 1/d.

Every matrix in the correction is a function of R. It is held as its values at complex
nodes on a contour around R's eigenvalues, along the last axis of an array. Products are
then taken entry by entry, and the mean trace ⟨A⟩ is a weighted sum. This is step 1 of
"The correction for finite d" in docs/mathematics.md.
"""

import math
from typing import NamedTuple

import numpy as np

from iclab._theory.finite.white import WhiteProblem
from iclab._theory.pointwise import Pointwise, anywhere, widened

# The quadrature's error falls as exp(−2N/L) with N nodes, so 12 L of them give 10⁻¹⁰.
_NODES_PER_HALF_SPAN = 12
_FEWEST_NODES = 32
# The contour encloses at least this multiple of the distance to the nearest pole.
_LEAST_SPAN = 1e-6
# This many nodes times directions stay in the processor's cache.
_CHUNK_VALUES = 1 << 14
# A link's slope a1 counts as the same for all tasks if `signal_slope` is under this.
_LEAST_SIGNAL_SLOPE = 1e-6

_MAX_STEPS = 5000
# Newton's method is tried from any distance in the first steps. Later it is tried only
# where the measure of distance in `_complex_g` is under `_NEAR_ROOT`.
_BOLD_STEPS = 20
_NEAR_ROOT = 0.05
# The search ends after a Newton step from this distance, or at this relative change.
_LAST_NEWTON_STEP = 1e-6
_LAST_PLAIN_STEP = 1e-13


class PoolSpectrum:
    """This class takes the mean over pools of the trace of any function of R.

    Attributes:
        nodes: R itself, that is, the nodes R_j.
        train: C as it appears under a trace, so that ⟨C A⟩ is `trace(train * A)`.
        test: The same for C′.
    """

    def __init__(self, problem: WhiteProblem) -> None:
        self.nodes, steps = _contour(problem)
        uncentred, slopes = _resolvent_means(problem, -self.nodes)
        centring = problem.centring(problem.effective_ridge)
        pairs = zip(uncentred, slopes, strict=True)
        plain, with_train, with_test = [
            mean + centring * slope for mean, slope in pairs
        ]
        self._weights = plain * steps
        self._conjugates = self._weights.conj()
        self.train = problem.train.linear_share * with_train / plain
        self.test = problem.test.linear_share * with_test / plain

    def trace(self, values: np.ndarray) -> Pointwise:
        """Return ⟨A⟩ = Re Σ_j μ_j A_j, the mean of tr A over pools, as a column."""
        if self._weights.ndim == 1:
            return widened(values.dot(self._weights).real, 1)
        # NumPy conjugates the first argument, which restores the weights.
        return np.vecdot(self._conjugates, values).real[..., None]


def _contour(problem: WhiteProblem) -> tuple[np.ndarray, np.ndarray]:
    """Return the nodes R_j, and the steps along the contour there, over πi.

    The contour is half an ellipse in log(R + b), where −b is the nearest pole of any
    function that will be traced. With N nodes,

        L = ½ log(1 + max c_i (1 + κ^−½)²/b)     θ_j = π (j + ½)/N − i asinh(1/L)
        R_j = b exp(L + L cos θ_j) − b           step_j = (R_j + b) L sin θ_j/(N i).
    """
    train = problem.train
    length = train.alpha * problem.dim
    # The denominators of `risk.py` are σ0 or more, plus at most this multiple of R.
    by_length = (np.abs(train.y2) + 2 * train.k0) / length
    steepest = 1 + by_length + 4 * train.k1 / length**2
    to_pole = train.sigma0 / steepest
    largest_variance = train.linear_share * problem.variances.max()
    upper_edge = largest_variance * (1 + problem.kappa**-0.5) ** 2
    half_span = np.log1p(np.maximum(upper_edge / to_pole, _LEAST_SPAN)) / 2

    count = max(_FEWEST_NODES, math.ceil(_NODES_PER_HALF_SPAN * half_span.max()))
    angles = np.pi * (np.arange(count) + 0.5) / count
    major_axis = np.hypot(half_span, 1)
    scaled_cosines = major_axis * np.cos(angles) + 1j * np.sin(angles)  # L cos θ
    scaled_sines = major_axis * np.sin(angles) - 1j * np.cos(angles)  # L sin θ
    nodes = to_pole * np.expm1(half_span + scaled_cosines)
    steps = (nodes + to_pole) * scaled_sines / (1j * count)
    return nodes, steps


class _Nodes(NamedTuple):
    """This class holds the numbers that differ between nodes, with a row for each.

    Attributes:
        sigma: σ = −R_j, where the resolvent (R + σ)⁻¹ is taken.
        inverse_kappa: 1/κ.
        scale: The link's a1², which turns the problem's variances into the c_i.
        signal_slope: The slope of log a1² in a training task's log squared length.
        test_signal_slope: The same for the test's link.
    """

    sigma: np.ndarray
    inverse_kappa: np.ndarray
    scale: np.ndarray
    signal_slope: np.ndarray
    test_signal_slope: np.ndarray


def _resolvent_means(problem: WhiteProblem, sigma: np.ndarray) -> np.ndarray:
    """Return the results of `_means_at` in a 2 × 3 stack, each shaped like the nodes.

    The nodes of all points are lined up, and taken a chunk at a time. The centring f0
    stays out of them, so that a curve along τ or λ has only one point's nodes to solve.
    """
    fields = np.broadcast_arrays(
        sigma,
        1 / problem.kappa,
        problem.train.linear_share,
        problem.train.signal_slope,
        problem.test.signal_slope,
    )
    shape = fields[0].shape
    means = np.empty((math.prod(shape), 6), complex)
    chunk_size = max(1, _CHUNK_VALUES // len(problem.shares))
    for start in range(0, len(means), chunk_size):
        chunk = slice(start, start + chunk_size)
        nodes = _Nodes._make(field.flat[chunk][:, None] for field in fields)
        means[chunk] = _means_at(problem, nodes)
    return means.T.reshape(2, 3, *shape)


def _means_at(problem: WhiteProblem, nodes: _Nodes) -> np.ndarray:
    """Return the means over directions of F̂, C F̂ and C′F̂, in six columns.

    The first three are those at f0 = 0, and the others are their slopes in f0.
    F_i = 1/(g c_i + σ) is the limit's resolvent, and F̂ includes the order 1/d:

        E_i = c_i (F_i + σ Ḟ_i)/k
        F̂_i = F_i + F_i E_i − c_i F_i² (σ mean[F E] − f0/d)/(κ + σ mean[c F²]).

    A dot is the slope in σ. C and C′ are taken before a link scales them.
    """
    sigma = nodes.sigma
    inverse_kappa = nodes.inverse_kappa
    scale = nodes.scale
    variances = problem.variances
    g = _complex_g(variances, problem.shares, nodes)
    resolvent = np.reciprocal(g * scale * variances + sigma)
    squares = resolvent * resolvent
    cubes = squares * resolvent

    # A product with these takes the three means at once. The first is the plain one.
    factors = np.array([np.ones_like(variances), variances, problem.test_variances])
    averaging = (problem.shares * factors).T.astype(complex)
    averaging_with_c = averaging * variances[:, None]
    c_f2 = scale * (squares @ averaging_with_c)
    c_f3 = scale * (cubes @ averaging_with_c)
    c2_f3 = scale**2 * (cubes @ (averaging_with_c * variances[:, None]))

    # This is 1/(κ + σ mean[c F²]). Below, Ḟ_i = −F_i² (1 + ġ c_i).
    gain = inverse_kappa / (1 + sigma * c_f2[:, :1] * inverse_kappa)
    g_slope = g * c_f2[:, :1] * gain
    f_e = (c_f2 - sigma * (c_f3 + g_slope * c2_f3)) * (inverse_kappa / problem.dim)
    g_change = sigma * f_e[:, :1] * gain
    means = resolvent @ averaging + f_e - c_f2 * g_change

    largest_slope = np.maximum(abs(nodes.signal_slope), abs(nodes.test_signal_slope))
    if anywhere(largest_slope > _LEAST_SIGNAL_SLOPE):
        means += _rescaling_change(problem, nodes, g, gain, resolvent) @ averaging
        means[:, 1:] += _rescaled_covariances(problem, nodes, resolvent)
    return np.hstack([means, c_f2 * (gain / problem.dim)])


def _length_coupling(
    problem: WhiteProblem, variances: np.ndarray
) -> tuple[np.ndarray, float]:
    """Return how a task's squared length follows each coordinate, and its variance.

    The coupling x_i = 2 c_i/Tr C is the relative covariance of |w|² with w_i². Its mean
    x̄, weighted by c_i, is the relative variance of |w|². A multiple of x_i/(1 + x_i)
    stands in for x_i. That is the same to first order, and under `sign` it keeps every
    variance positive.
    """
    mean_variance = problem.shares @ variances
    if mean_variance == 0:
        return np.zeros_like(variances), 0.0
    weights = problem.shares * variances / mean_variance
    first_order = 2 * variances / (problem.dim * mean_variance)
    saturated = first_order / (1 + first_order)
    coupling = saturated / (1 - weights @ saturated)
    return coupling, weights @ coupling


def _rescaling_change(
    problem: WhiteProblem,
    nodes: _Nodes,
    g: np.ndarray,
    gain: np.ndarray,
    resolvent: np.ndarray,
) -> np.ndarray:
    """Return what a link adds to F̂_i by scaling each task according to its length.

    A predictor sees the task a1 w, and a1² goes as |w|² to the power ζ, which is the
    `signal_slope`. So `sign`, with ζ = −1, gives every task the same length. The
    scaling moves g c_i by

        Δ_i = g² ζ c_i (x_i − x̄ − (1 − g) ζ x̄ − 2 g mean[c x F]/κ),

    with the x and x̄ of `_length_coupling`. `gain` is 1/(κ + σ mean[c F²]). See
    "Links" in docs/mathematics.md.
    """
    power = nodes.signal_slope
    c = nodes.scale * problem.variances
    coupling, length_variance = _length_coupling(problem, problem.variances)

    def mean(values: np.ndarray) -> np.ndarray:
        return (values @ problem.shares)[:, None]

    with_leverage = nodes.inverse_kappa * mean(c * coupling * resolvent)
    common = length_variance * (1 + (1 - g) * power) + 2 * g * with_leverage
    moved = g * g * power * c * (coupling - common)  # Δ
    squares = resolvent * resolvent
    g_change = g * gain * mean(c * squares * moved)
    return -squares * (moved + c * g_change)


def _rescaled_covariances(
    problem: WhiteProblem, nodes: _Nodes, resolvent: np.ndarray
) -> np.ndarray:
    """Return what that scaling adds to the means of C F and C′F, in two columns.

    It multiplies c_i by 1 + ζ (x_i − x̄), since long tasks lie along the large c_i.
    """
    sides = (
        (problem.variances, nodes.signal_slope),
        (problem.test_variances, nodes.test_signal_slope),
    )
    columns = []
    for variances, power in sides:
        coupling, length_variance = _length_coupling(problem, variances)
        tilt = problem.shares * variances * (coupling - length_variance)
        columns.append(power * (resolvent @ tilt)[:, None])
    return np.hstack(columns)


def _complex_g(variances: np.ndarray, shares: np.ndarray, nodes: _Nodes) -> np.ndarray:
    """Return the root of g = 1/(1 + mean[c F]/κ) at each node, or NaN without one.

    The wanted root has g/σ and σ in opposite half planes. There is one such root, and
    plain iteration finds it. Newton's step is taken instead where it stays in that half
    plane: always at first, and later only close to the root.
    """
    with_c = (shares * variances).astype(complex)
    with_c2 = (shares * variances * variances).astype(complex)
    mean_variance = nodes.scale * (shares @ variances)
    g = _isotropic_g(mean_variance, nodes.sigma, nodes.inverse_kappa)
    unsolved = np.arange(len(g))
    for count in range(_MAX_STEPS):
        trial = g[unsolved]
        sigma = nodes.sigma[unsolved]
        scale = nodes.scale[unsolved]
        scale_over_kappa = scale * nodes.inverse_kappa[unsolved]

        resolvent = np.reciprocal(trial * scale * variances + sigma)
        iterated = 1 / (1 + scale_over_kappa * (resolvent @ with_c)[:, None])
        c2_f2 = ((resolvent * resolvent) @ with_c2)[:, None]
        slope = iterated**2 * scale_over_kappa * scale * c2_f2
        newton = trial + (iterated - trial) / (1 - slope)

        change = np.abs(iterated / trial - 1)
        distance = change / np.abs(1 - slope) ** 2
        takes_newton = (newton / sigma).imag * sigma.imag <= 0
        if count >= _BOLD_STEPS:
            takes_newton &= distance < _NEAR_ROOT
        g[unsolved] = np.where(takes_newton, newton, iterated)

        newton_is_done = takes_newton & (distance < _LAST_NEWTON_STEP)
        is_done = newton_is_done | (change < _LAST_PLAIN_STEP)
        unsolved = unsolved[~is_done[:, 0]]
        if len(unsolved) == 0:
            return g
    g[unsolved] = np.nan
    return g


def _isotropic_g(
    c: np.ndarray, sigma: np.ndarray, inverse_kappa: np.ndarray
) -> np.ndarray:
    """Return g if all eigenvalues are c, from c g² + (σ + c/κ − c) g − σ = 0."""
    middle = sigma + c * (inverse_kappa - 1)
    lower_edge = c * (1 - np.sqrt(inverse_kappa)) ** 2
    upper_edge = c * (1 + np.sqrt(inverse_kappa)) ** 2
    # Two separate square roots put the branch cut on the spectrum, between its edges.
    root = np.sqrt(sigma + lower_edge) * np.sqrt(sigma + upper_edge)
    # Of the two forms of the solution, take the one that is free of cancellation.
    sum_cancels = (middle * root.conj()).real < 0
    numerator = np.where(sum_cancels, root - middle, 2 * sigma)
    return numerator / np.where(sum_cancels, 2 * c, middle + root)
