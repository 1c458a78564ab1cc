"""The exact mean squared error of any Γ = [G, γ], at any d, ℓ and kernel. See docs/mathematics.md."""

import numpy as np
from numpy.typing import ArrayLike

from iclab._description.prompts import (
    PromptDistribution,
    effective_task_covariance,
    feature_covariance,
    token_correlation,
)
from iclab._description.weights import whitened_weights

_CHUNK_TASKS = 4096


class ExactRisk:
    """The risk of fixed weights on one distribution of tokens, for tasks that are given or Gaussian.

    For a task w: v = |w|²/d, h = γ·w/d, A = wᵀGw/d, B = wᵀG²w/d, P = |Gw|²/d and Q = |Gᵀw|²/d.
    """

    def __init__(self, weights: ArrayLike, prompts: PromptDistribution) -> None:
        self._square, self._intercept = whitened_weights(weights, prompts)
        self._prompts, self._kernel = prompts, token_correlation(prompts).moments()

    def _quadratic_forms(self, tasks: np.ndarray) -> np.ndarray:
        """A, B, P and Q for each row."""
        forward, backward = tasks @ self._square.T, tasks @ self._square
        pairs = ((tasks, forward), (forward, backward), (forward, forward), (backward, backward))
        return np.array([np.vecdot(*pair) for pair in pairs]) / self._prompts.dim

    def _even_part(self, forms: np.ndarray, v: float, v2: float, h2: float, h2v: float) -> float:
        """The terms even in w, which are linear in the means of A, B, P, Q, v, v², h² and h²v."""
        length, k0, k1, k2 = self._kernel[:4]
        square, rho = self._square, self._prompts.noise_var
        a, b, p, q = forms
        total, m = np.trace(square), k1 * v + rho * k0
        label_with_g = (1 + k0 / length) * a + k0 / length * total * v
        g_squared = (
            (1 + k2 / length) * p
            + ((k2 * v + rho) * np.vdot(square, square) + 2 * k0 * (total * a + b)) / length
            + (m * (total**2 + np.vdot(square, square.T)) + 2 * k1 * (total * a + b + q)) / length**2
        )
        label_power = v2 + 2 * v * rho + rho**2 + 2 * (k2 * v2 + 2 * v * rho + rho**2) / length
        gamma_squared = (
            self._intercept @ self._intercept / self._prompts.dim * label_power
            + 4 * k0 * (h2v + rho * h2) / length
            + 8 * (k1 * h2v + rho * k0 * h2) / length**2
        )
        return float(v + rho - 2 * label_with_g + g_squared + gamma_squared)

    def _odd_part(self, tasks: np.ndarray, v: np.ndarray, h: np.ndarray, a: np.ndarray) -> float:
        """2 E[ŷ1 ŷ2] − 2 E[y ŷ2], which vanishes for Gaussian tasks."""
        length, k0, k1, k2 = self._kernel[:4]
        square, intercept, rho, dim = (
            self._square,
            self._intercept,
            self._prompts.noise_var,
            self._prompts.dim,
        )
        label_with_gamma = h * (v + rho + 2 * k0 * v / length)
        g_with_gamma = (
            tasks @ (intercept @ square) / dim * (v + rho + 2 * (k2 * v + rho) / length)
            + (np.trace(square) * h + tasks @ (square @ intercept) / dim)
            * (k0 * (v + rho) / length + 2 * (k1 * v + rho * k0) / length**2)
            + h * a * (2 * k0 / length + 4 * k1 / length**2)
        )
        return 2 * float(np.mean(g_with_gamma - label_with_gamma))

    def on_pool(self, pool: np.ndarray) -> float:
        """The mean over the rows of `pool`."""
        dim, total = self._prompts.dim, 0.0
        for start in range(0, len(pool), _CHUNK_TASKS):
            tasks = feature_covariance(self._prompts).colour(pool[start : start + _CHUNK_TASKS])
            forms, v, h = (
                self._quadratic_forms(tasks),
                np.vecdot(tasks, tasks) / dim,
                tasks @ self._intercept / dim,
            )
            even = self._even_part(forms.mean(axis=1), *np.mean([v, v * v, h * h, h * h * v], axis=1))
            total += len(tasks) * (even + self._odd_part(tasks, v, h, forms[0]))
        return total / len(pool)

    def on_fresh_tasks(self) -> float:
        """The mean over w ~ N(0, C)."""
        tasks, dim = effective_task_covariance(self._prompts), self._prompts.dim
        forms = self._quadratic_forms(tasks.colour(np.eye(dim))).sum(axis=1)
        once = tasks.colour(self._intercept)
        twice, c = tasks.colour(once), tasks.mean_variance
        v2 = c**2 + 2 * (tasks.eigenvalues @ tasks.eigenvalues) / dim**2
        h2 = once @ once / dim**2
        return self._even_part(forms, c, v2, h2, c * h2 + 2 * (twice @ twice) / dim**3)
