"""This module sizes the grid of a search in one number, and refines its best point."""

from collections.abc import Callable

import numpy as np

from iclab._theory.problem import AttentionProblem

# The theory solves resolvents with about this many entries in all within seconds.
_AFFORDABLE_ENTRIES = 1e7
# The correction for finite d is slower than the limit, so it gets no more points.
_MOST_CORRECTED_POINTS = 100
_LEAST_SHARE = 0.02


def affordable_share(
    problem: AttentionProblem, points: int, finite_size: bool
) -> float:
    """Return the share of a grid's points that can be tried in a few seconds."""
    share = 1.0
    if not problem.geometry.is_white:
        share = _AFFORDABLE_ENTRIES / (points * problem.geometry.entries)
    largest_share = _MOST_CORRECTED_POINTS / points if finite_size else 1.0
    return min(max(share, _LEAST_SHARE), largest_share)


def refined_minimum(
    function: Callable[[float], float],
    grid: np.ndarray,
    values: np.ndarray,
    tolerance: float,
) -> float:
    """Return the best point of a grid, improved between its two neighbours.

    The `values` are those of the function on the grid, which finds the right valley.
    """
    from scipy.optimize import minimize_scalar

    best = int(np.argmin(np.where(np.isnan(values), np.inf, values)))
    left = grid[max(best - 1, 0)]
    right = grid[min(best + 1, len(grid) - 1)]
    # The function is infinite where the theory has no solution.
    with np.errstate(invalid="ignore"):
        refined = minimize_scalar(
            function,
            bounds=(left, right),
            method="bounded",
            options={"xatol": tolerance},
        )
    return float(refined.x if refined.fun < values[best] else grid[best])
