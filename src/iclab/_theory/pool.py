"""Step 1 of the finite-size correction: the spectrum of the task pool's covariance R.

Every matrix in the correction is a function of R. It is held as its values at complex nodes on a
contour around R's eigenvalues, so that products are elementwise and traces are weighted sums.
"""

import math

import numpy as np

from iclab._support.errors import ComputationError
from iclab._theory.problem import Directions, Problem, Values
from iclab._theory.resolvent import across, resolvent_entries, slope_of_g

_MAX_STEPS = 5000
_CHUNK_VALUES = 1 << 15  # nodes × directions that stay in cache


class PoolSpectrum:
    """`nodes` is R itself; `train` and `test` are C and C′ as they appear under a trace.

    With b the distance from 0 to the nearest pole of any function that will be traced:

        L = ½ log(1 + max c_i (1 + κ^−½)²/b)      θ_j = π (j + ½)/N − i asinh(1/L)
        R_j = b exp(L + L cos θ_j) − b            μ_j = mean[F̂_i] (R_j + b) L sin θ_j/(N i)
    """

    def __init__(self, problem: Problem, centring: float) -> None:
        directions, kernel = problem.directions, problem.train.kernel
        b = problem.train.sigma0 / (
            1 + (kernel.k2 + 2 * kernel.k0) / kernel.length + 4 * kernel.k1 / kernel.length**2
        )
        edge = max(directions.variances.max() * (1 + problem.kappa**-0.5) ** 2, 1e-6 * b)
        half_span = math.log1p(edge / b) / 2
        count = max(32, math.ceil(12 * half_span))  # the quadrature's error falls as exp(−2N/L)
        angles = np.pi * (np.arange(count) + 0.5) / count - 1j * math.asinh(1 / half_span)
        self.nodes = b * np.expm1(half_span * (1 + np.cos(angles)))

        chunks = min(count, math.ceil(count * len(directions.variances) / _CHUNK_VALUES))
        plain, with_train, with_test = np.hstack(
            [_corrected_traces(problem, -part, centring) for part in np.array_split(self.nodes, chunks)]
        )
        self._weights = plain * (self.nodes + b) * half_span * np.sin(angles) / (1j * count)
        self.train, self.test = with_train / plain, with_test / plain

    def trace(self, values: np.ndarray) -> Values:
        """⟨A⟩ = Re Σ_j μ_j A_j: the mean of tr A over pools."""
        return (values @ self._weights).real


def _corrected_traces(problem: Problem, sigma: np.ndarray, centring: float) -> np.ndarray:
    """The means of F̂, C F̂ and C′F̂, where F̂ is the resolvent to first order in 1/d.

    E_i = c_i (F_i + σ Ḟ_i)/k
    F̂_i = F_i + F_i E_i − c_i F_i² (σ mean[F_i E_i] − f0/d)/(κ + σ mean[c_i F_i²])
    """
    directions, kappa, dim = problem.directions, problem.kappa, problem.dim
    c = directions.variances
    g = _complex_g(directions, kappa, sigma)
    f = resolvent_entries(c, g, sigma)
    cf2 = c * f * f
    mean_cf2 = directions.mean(cf2)
    f_slope = -(across(slope_of_g(g, sigma, kappa, mean_cf2)) * cf2 + f * f)
    fe = f * c * (f + across(sigma) * f_slope) * (1 / (kappa * dim))
    shift = (
        (sigma * directions.mean(fe) - centring / dim) * (1 / kappa) / (1 + sigma * mean_cf2 * (1 / kappa))
    )
    corrected = f + fe - cf2 * across(shift)
    return np.array([directions.mean(corrected * factor) for factor in (1, c, directions.test_variances)])


def _complex_g(directions: Directions, kappa: float, sigma: np.ndarray) -> np.ndarray:
    """The fixed point of g ← 1/(1 + mean[c F]/κ) from g = 1, which picks the right branch."""
    weighted = directions.shares * directions.variances / kappa
    g = np.ones_like(sigma)
    for _ in range(_MAX_STEPS):
        f = resolvent_entries(directions.variances, g, sigma)
        mapped = 1 / (1 + f @ weighted)
        if (change := np.abs(mapped / g - 1)).max() < 1e-13:
            return mapped
        # Close to the fixed point, Newton's step gets there sooner.
        slope = mapped**2 * ((f * f) @ (weighted * directions.variances))
        g = np.where(change < 0.05 * np.abs(1 - slope) ** 2, g + (mapped - g) / (1 - slope), mapped)
    raise ComputationError(
        "the finite-size correction found no spectrum for the task pool: use `iclab simulate`"
    )
