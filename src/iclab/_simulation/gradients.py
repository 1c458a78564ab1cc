"""This module solves a symmetric linear system by preconditioned conjugate gradients.

Its rule for stopping is under "Tolerances" in docs/simulator.md.
"""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy.linalg import eigvalsh_tridiagonal

# Over this many steps the updated residual stays close to the true one, even in
# float32. A longer run is checked, and restarted if rounding had flattered it.
_TRUSTED_STEPS = 30
_MOST_RUNS = 5

# This bounds the solution's relative error in the norm of A. Where A is
# ill-conditioned, a small residual would hide that error.
_LARGEST_ERROR = 1e-3


class LinearSystem(NamedTuple):
    """This is the system A x = b.

    Attributes:
        apply: A function `(x, exact)` that returns A x, in float64 if `exact`.
        precondition: A function that applies an approximate inverse of A.
        right: The right-hand side b.
    """

    apply: Callable[[np.ndarray, bool], np.ndarray]
    precondition: Callable[[np.ndarray], np.ndarray]
    right: np.ndarray


class Iterated(NamedTuple):
    """This is where the iterations ended. `residual` is relative to that of x = 0."""

    solution: np.ndarray
    residual: float
    iterations: int
    converged: bool


def conjugate_gradients(
    system: LinearSystem,
    tolerance: float,
    max_iterations: int,
    on_step: Callable[[float], None],
    start: np.ndarray | None = None,
) -> Iterated:
    """Solve a system, from `start` or from 0.

    The iterations end when the relative residual, in the preconditioner's norm, is
    under `tolerance`, and the solution's own error is small too. `on_step` gets that
    residual after each step.
    """
    state = _GradientState(system, tolerance, start)
    for _ in range(_MOST_RUNS):
        while state.is_short() and state.iterations < max_iterations:
            if not state.step():
                break
            on_step(state.relative_residual())
        if state.iterations <= _TRUSTED_STEPS:
            break
        state.restart(system.right - system.apply(state.solution, True))
        if state.has_converged() or state.iterations >= max_iterations:
            break
    return Iterated(
        solution=state.solution,
        residual=state.relative_residual(),
        iterations=state.iterations,
        converged=state.has_converged(),
    )


class _GradientState:
    """This class holds the iterates.

    The energy is the squared norm of the residual, as the preconditioner measures it.
    """

    def __init__(
        self, system: LinearSystem, tolerance: float, start: np.ndarray | None
    ) -> None:
        self._system = system
        self._energy_of_zero = np.vdot(system.right, system.precondition(system.right))
        self._target_energy = tolerance**2 * self._energy_of_zero
        self.iterations = 0
        self._smallest_eigenvalue = math.inf
        if start is None:
            self.solution = np.zeros_like(system.right)
            self.restart(system.right.copy())
        else:
            self.solution = start.copy()
            self.restart(system.right - system.apply(start, False))

    def restart(self, residual: np.ndarray) -> None:
        """Begin a run from the present solution, whose residual this is."""
        self._residual = residual
        self._direction = self._system.precondition(residual)
        self._energy = np.vdot(residual, self._direction)
        self._step_sizes: list[float] = []
        self._energy_ratios: list[float] = []

    def is_short(self) -> bool:
        """Say whether more steps are needed. None can help if the energy is NaN."""
        return bool(self._energy > self._target_energy)

    def has_converged(self) -> bool:
        return bool(self._energy <= self._target_energy)

    def relative_residual(self) -> float:
        if not self._energy_of_zero:
            return 0.0
        return float(np.sqrt(abs(self._energy) / self._energy_of_zero))

    def step(self) -> bool:
        """Take one step, or return False if A has no curvature in its direction."""
        product = self._system.apply(self._direction, False)
        curvature = np.vdot(self._direction, product)
        if not curvature > 0:
            return False
        size = self._energy / curvature
        self.solution += size * self._direction
        self._residual -= size * product
        preconditioned = self._system.precondition(self._residual)
        energy = np.vdot(self._residual, preconditioned)
        ratio = energy / self._energy
        self._direction = preconditioned + ratio * self._direction
        self._energy = energy
        self._step_sizes.append(size)
        self._energy_ratios.append(ratio)
        self.iterations += 1
        if self.has_converged():
            self._tighten_target()
        return True

    def _tighten_target(self) -> None:
        """Lower the target until it bounds the solution's own error too.

        That error's square is at most the energy over the smallest eigenvalue.
        """
        seen = _smallest_eigenvalue(self._step_sizes, self._energy_ratios)
        self._smallest_eigenvalue = min(self._smallest_eigenvalue, seen)
        squared_size = np.vdot(self.solution, self._system.right)
        allowed = _LARGEST_ERROR**2 * self._smallest_eigenvalue * squared_size
        self._target_energy = min(self._target_energy, allowed)


def _smallest_eigenvalue(step_sizes: list[float], energy_ratios: list[float]) -> float:
    """Return the preconditioned matrix's smallest eigenvalue, as far as a run saw it.

    The steps of a run give the entries of Lanczos's tridiagonal matrix.
    """
    sizes = np.array(step_sizes)
    ratios = np.array(energy_ratios)
    diagonal = 1 / sizes
    diagonal[1:] += (ratios / sizes)[:-1]
    off_diagonal = (np.sqrt(np.abs(ratios)) / sizes)[:-1]
    (smallest,) = eigvalsh_tridiagonal(
        diagonal, off_diagonal, select="i", select_range=(0, 0)
    )
    return float(smallest)
