"""Preconditioned conjugate gradients."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

# Over this many steps the updated residual stays close to the true one, even in float32.
_TRUSTED_STEPS = 30
_MAX_RESTARTS = 5


class Iterated(NamedTuple):
    solution: np.ndarray
    residual: float
    iterations: int


def conjugate_gradients(
    apply: Callable[[np.ndarray, bool], np.ndarray],
    precondition: Callable[[np.ndarray], np.ndarray],
    right: np.ndarray,
    tolerance: float,
    max_iterations: int,
    on_step: Callable[[float], None],
) -> Iterated:
    """Solve A x = `right` to a relative residual, measured in the preconditioner's norm.

    `apply(x, exact)` is A x. After a long run the residual is computed anew with `exact`, and the
    run restarts from it if rounding had flattered it.
    """
    solution, residual, iterations = np.zeros_like(right), right.copy(), 0
    direction = precondition(residual)
    energy = initial = np.vdot(residual, direction)
    for _ in range(_MAX_RESTARTS):
        while energy > tolerance**2 * initial and iterations < max_iterations:
            product = apply(direction, False)
            if not (curvature := np.vdot(direction, product)) > 0:
                break
            solution += energy / curvature * direction
            residual -= energy / curvature * product
            preconditioned, previous = precondition(residual), energy
            energy = np.vdot(residual, preconditioned)
            direction = preconditioned + energy / previous * direction
            iterations += 1
            on_step(np.sqrt(abs(energy) / initial))
        if iterations <= _TRUSTED_STEPS:
            break
        residual = right - apply(solution, True)
        direction = precondition(residual)
        energy = np.vdot(residual, direction)
        if energy <= tolerance**2 * initial or iterations >= max_iterations:
            break
    return Iterated(solution, float(np.sqrt(abs(energy) / initial)) if initial else 0.0, iterations)
