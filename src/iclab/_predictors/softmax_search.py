"""This module searches for the best numbers β and v of a softmax layer.

It follows the section "Softmax" of docs/mathematics.md. For given β, the error is
c + ρ − 2 v·A + vᵀBv. So the best v is B⁻¹A, which lowers the error by the gain v·A, and
only the β are searched: first on a grid, and then by descent.
"""

import itertools
import math
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from iclab._predictors.softmax_reduction import (
    QueryDraws,
    SoftmaxHeads,
    SoftmaxPrompts,
    SoftmaxReduction,
)

# The fit draws about this many numbers, which trades its time against its precision.
_FIT_NUMBERS = 1 << 18
_FEWEST_PAIRS = 64
_MOST_PAIRS = 4096

# Scores that spread this widely put nearly all attention on one token.
_WIDEST_SPREAD = 40
# If the query attends to itself, v must make up for exp(−β), and v² must be a float.
_LARGEST_OWN_SCORE = 300.0
# A head with this share of the typical β is as good as linear.
_SMALLEST_SHARE = 1 / 100

_GRID_POINTS = 9
# This many heads are chosen from the grid together, and any others one at a time.
_CHOSEN_TOGETHER = 3
# With more chunks than this, every other one is enough to place one head on the grid.
_MANY_CHUNKS = 8
# The descent stops at gains that are small against the sample's own error.
_DESCENT_OPTIONS = {"ftol": 2e-5, "gtol": 1e-3, "maxfun": 30}

# This is added to B's scaled diagonal, so that heads which are alike can be solved for.
_RIDGE = 1e-11
# A head's mean square is taken to be at least this, so that it can be divided by.
_SMALLEST_SQUARE = 1e-300


class _BetaRange(NamedTuple):
    """This class holds a typical size of β, and the largest that is tried."""

    typical: float
    highest: float

    @classmethod
    def of(cls, prompts: SoftmaxPrompts, sees_itself: bool) -> "_BetaRange":
        """Return the range that suits these prompts.

        Scores spread by β/√d. A correlated query's neighbours stand out by β, at any d.
        """
        root = math.sqrt(prompts.dim)
        typical = 1.0 if prompts.tokens.correlated_query else root / 4
        highest = _WIDEST_SPREAD * root
        if sees_itself:
            highest = min(highest, _LARGEST_OWN_SCORE)
        return cls(typical / prompts.scale, highest / prompts.scale)

    def grid(self) -> np.ndarray:
        """Return positive β that span a factor of 20 or more, well inside the range."""
        lowest = min(self.typical, self.highest / 20)
        return np.geomspace(lowest / 4, self.highest / 4, _GRID_POINTS)


@lru_cache(maxsize=256)
def best_heads(prompts: SoftmaxPrompts, count: int, sees_itself: bool) -> SoftmaxHeads:
    """Return the best layer with `count` heads that the search finds."""
    if not prompts.scale:
        return SoftmaxHeads((0.0,) * count, (0.0,) * count, sees_itself)
    reduction = SoftmaxReduction(prompts, sees_itself)
    affordable = _FIT_NUMBERS // (2 * prompts.tokens.length)
    pairs = min(max(affordable, _FEWEST_PAIRS), _MOST_PAIRS)
    chunks = reduction.draw(pairs, "fit")

    beta_range = _BetaRange.of(prompts, sees_itself)
    grid = beta_range.grid()
    has_opposed_neighbours = prompts.tokens.arrays().coupling.min() < 0
    if not sees_itself and (count > 1 or has_opposed_neighbours):
        grid = np.concatenate([grid, -grid])
    start, gain = _best_on_grid(reduction, chunks, grid, count)
    betas = _refined(reduction, chunks, start, gain, beta_range)
    betas = np.sort(betas)[::-1]

    # The v need no search, so fitting them on twice the draws costs little.
    more_chunks = chunks + reduction.draw(pairs, "fit", 1)
    values = _best_values(*reduction.moments(betas, more_chunks))
    return SoftmaxHeads(tuple(betas.tolist()), tuple(values.tolist()), sees_itself)


def _best_values(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Return v = B⁻¹A from the moments A and B, for one layer or a stack of them.

    Heads may be of very different sizes, so B is first scaled to a diagonal of 1.
    """
    squares = np.diagonal(second, axis1=-2, axis2=-1)
    sizes = np.sqrt(squares.clip(_SMALLEST_SQUARE))
    scaled = second / sizes[..., None] / sizes[..., None, :]
    scaled += _RIDGE * np.eye(first.shape[-1])
    solution = np.linalg.solve(scaled, (first / sizes)[..., None])
    return solution[..., 0] / sizes


def _best_on_grid(
    reduction: SoftmaxReduction, chunks: list[QueryDraws], grid: np.ndarray, count: int
) -> tuple[np.ndarray, float]:
    """Return the best `count` of a grid's β, and their gain."""
    if count == 1 and len(chunks) > _MANY_CHUNKS:
        chunks = chunks[::2]
    first, second = reduction.moments(grid, chunks)
    chosen: tuple[int, ...] = ()
    while len(chosen) < count:
        free = [index for index in range(len(grid)) if index not in chosen]
        added_count = 1 if chosen else min(count, _CHOSEN_TOGETHER)
        additions = itertools.combinations(free, added_count)
        layers = np.array([chosen + added for added in additions])
        firsts = first[layers]
        seconds = second[layers[:, :, None], layers[:, None, :]]
        gains = np.vecdot(_best_values(firsts, seconds), firsts)
        chosen = tuple(layers[gains.argmax()])
    return grid[list(chosen)], float(gains.max())


def _refined(
    reduction: SoftmaxReduction,
    chunks: list[QueryDraws],
    start: np.ndarray,
    start_gain: float,
    beta_range: _BetaRange,
) -> np.ndarray:
    """Return the β that a descent in their logarithms reaches from a start."""
    from scipy.optimize import minimize

    count = len(start)
    unit = start_gain if start_gain else 1.0

    def loss_and_slopes(log_factors: np.ndarray) -> tuple[float, np.ndarray]:
        betas = start * np.exp(log_factors)
        first, second = reduction.moments(betas, chunks, with_slopes=True)
        values = _best_values(first[:count], second[:count])
        gain = values @ first[:count]
        # The v are at their best, so their own change adds nothing to the slopes.
        by_beta = 2 * values * (second[count:] @ values - first[count:])
        return -gain / unit, by_beta * betas / unit

    lowest = _SMALLEST_SHARE * beta_range.typical
    bounds = [
        (math.log(lowest / size), math.log(beta_range.highest / size))
        for size in np.abs(start)
    ]
    found = minimize(
        loss_and_slopes,
        np.zeros(count),
        jac=True,
        bounds=bounds,
        options=_DESCENT_OPTIONS,
    )
    return start * np.exp(found.x)
