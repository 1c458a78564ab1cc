"""This module gives the risk of weights G that are a function of the pool's R.

The risk is quadratic in G, and keeps its terms in 1/ℓ. This is step 2 of "The
correction for finite d" in docs/mathematics.md. Matrices are held as in `pool.py`.
"""

from collections.abc import Callable

import numpy as np

from iclab._theory.contexts import ContextNumbers
from iclab._theory.finite.pool import PoolSpectrum
from iclab._theory.pointwise import Pointwise


class QuadraticRisk:
    """This class is the function risk(G) = ρ + ⟨R⟩ + ⟨G H(G)⟩ − 2⟨G y⟩, where

        S = (1 + y2/ℓ) R + σ0        y = (1 + k0/ℓ) R + φ2 ⟨R⟩ + k·n/α
        H(G) = (S + (2 k0/ℓ + 4 k1/ℓ²) R + φ1/d) G
               + ψ (⟨G⟩ R + ⟨G R⟩) + (φ1 − f0 φ2² c/k) ⟨G⟩
        ψ = φ2 + k1/(αℓ).

    For the test's risk, C′ takes the place of R.

    Attributes:
        second_moment: S, the second moment of the context's estimate u.
        target: y, the moment of u with the query's label.
    """

    def __init__(
        self,
        pool: PoolSpectrum,
        tasks: np.ndarray,
        context: ContextNumbers,
        dim: int,
        centring_per_task: Pointwise,
    ) -> None:
        """`tasks` is R or C′. `centring_per_task` is f0/k, or 0 for the test."""
        length = context.alpha * dim
        signal = pool.trace(tasks)
        self._trace = pool.trace
        self._tasks = tasks
        self._label_variance = context.noise + signal

        self.second_moment = (1 + context.y2 / length) * tasks + context.sigma0
        through_query = context.phi2 * signal + context.n0 / context.alpha
        self.target = (1 + context.k0 / length) * tasks + through_query

        # These are the factors of the three terms of H(G), in their order.
        coupling = 2 * context.k0 / length + 4 * context.k1 / length**2
        self._entrywise = self.second_moment + coupling * tasks + context.phi1 / dim
        self._psi = context.phi2 + context.k1 / (context.alpha * length)
        centred_away = centring_per_task * context.phi2**2 * context.signal
        self._on_trace = context.phi1 - centred_away

    def __call__(self, weights: np.ndarray) -> Pointwise:
        integrand = weights * (self._hessian(weights) - 2 * self.target)
        return self._label_variance + self._trace(integrand)

    def half_gradient(self, weights: np.ndarray) -> np.ndarray:
        """Return H(G) − y, which is half the gradient of the risk."""
        return self._hessian(weights) - self.target

    def _hessian(self, weights: np.ndarray) -> np.ndarray:
        """Return H(G)."""
        trace = self._trace(weights)
        trace_with_tasks = self._trace(weights * self._tasks)
        constant = self._psi * trace_with_tasks + self._on_trace * trace
        return self._entrywise * weights + self._psi * trace * self._tasks + constant

    def solver(self, ridge: Pointwise) -> Callable[[np.ndarray], np.ndarray]:
        """Return the function that takes B to the Z with H(Z) + λ̃ Z = B.

        H acts entry by entry, except through the two traces ⟨Z⟩ and ⟨Z R⟩. So Z is the
        entrywise solution, less a response to each of them, and they solve a 2 × 2
        linear system.
        """
        trace = self._trace
        tasks = self._tasks
        inverse = np.reciprocal(self._entrywise + ridge)
        first_response = (self._psi * tasks + self._on_trace) * inverse
        second_response = self._psi * inverse

        top_left = 1 + trace(first_response)
        top_right = trace(second_response)
        bottom_left = trace(first_response * tasks)
        bottom_right = 1 + trace(second_response * tasks)
        determinant = top_left * bottom_right - top_right * bottom_left

        def solve(right_side: np.ndarray) -> np.ndarray:
            entrywise = right_side * inverse
            top = trace(entrywise) / determinant
            bottom = trace(entrywise * tasks) / determinant
            first = bottom_right * top - top_right * bottom  # ⟨Z⟩
            second = top_left * bottom - bottom_left * top  # ⟨Z R⟩
            return entrywise - first * first_response - second * second_response

        return solve
