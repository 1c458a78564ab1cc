"""This module chooses the ridge or the training time with the lowest simulated error.

One value serves all repeats. It minimises their mean error on fresh tasks of the
training distribution, so the choice never sees the test. Each repeat scores one common
grid of candidates, and keeps only those scores. See "The best time or ridge" in
docs/simulator.md.
"""

import math
from typing import NamedTuple

import numpy as np
from scipy.interpolate import CubicSpline

from iclab._method_options.fit import MAX_TRAINING_TIME
from iclab._simulation.lanczos import EndPoint
from iclab._simulation.plan import MOST_CANDIDATES
from iclab._simulation.simulator import Simulator
from iclab._support.checks import MAX_SCALE
from iclab._support.minimum import AS_LOW, Minimum, minimum_on_grids

# Both options are searched by the exponent of a horizon, which is the time or the
# inverse of the ridge. The grid runs from this many decades before the fastest weights
# are learned, to this many after the slowest are.
_DECADES_BEFORE = 3
_DECADES_AFTER = 6
_POINTS_PER_DECADE = 6

# The search may end before the grid does, once it has seen this many decades beyond
# both its best horizon and the one at which the slowest weights are learned.
_DECADES_TO_BE_SURE = 1

# Long horizons take many steps, so the first round allows few. Each further round
# allows this many times more.
_FIRST_STEPS = 100
_STEP_GROWTH = 4


class BestValue(NamedTuple):
    """This is a chosen value, and whether the search saw far enough to be sure."""

    value: float
    is_sure: bool


def best_value(simulator: Simulator, given: EndPoint, name: str) -> BestValue:
    """Return the best value of the option "ridge" or "training_time".

    The other option keeps its value in `given`.
    """
    curvatures = simulator.curvature_range()
    if curvatures is None:  # The features are all 0, so every value is as good.
        return BestValue(0.0, is_sure=True)
    smallest, largest = curvatures
    slowest = -math.log10(smallest)
    grid = _grid(-math.log10(largest), slowest, name)
    candidates = [given.with_option(name, _value(name, each)) for each in grid]

    most_steps = simulator.plan.most_steps
    steps = min(_FIRST_STEPS, most_steps)
    while True:
        errors = simulator.validation_errors(candidates, steps)
        best = _lowest(grid, errors)
        unseen = grid[np.isnan(errors)]
        far_enough = max(float(best.place), slowest) + _DECADES_TO_BE_SURE
        is_sure = bool(np.all(unseen > far_enough))
        if is_sure or steps == most_steps:
            break
        steps = min(_STEP_GROWTH * steps, most_steps)
    if name == "ridge" and errors[-1] <= best.value * (1 + AS_LOW):
        return BestValue(0.0, is_sure)
    return BestValue(_value(name, float(best.place)), is_sure)


def _grid(fastest: float, slowest: float, name: str) -> np.ndarray:
    """Return rising exponents of horizons, which stay within the option's bounds."""
    ends = np.array([fastest - _DECADES_BEFORE, slowest + _DECADES_AFTER])
    if name == "ridge":
        first, last = ends.clip(min=-math.log10(MAX_SCALE))
    else:
        first, last = ends.clip(max=math.log10(MAX_TRAINING_TIME))
    count = 1 + math.ceil(_POINTS_PER_DECADE * (last - first))
    return np.linspace(first, last, min(count, MOST_CANDIDATES))


def _lowest(grid: np.ndarray, errors: np.ndarray) -> Minimum:
    """Return the minimum of a spline through the errors, up to the first NaN."""
    n_seen = np.logical_and.accumulate(~np.isnan(errors)).sum()
    if n_seen <= 1:
        return Minimum(place=grid[0], value=errors[0])
    # The spline is of logarithms, so that it cannot swing below 0.
    logarithms = np.log(errors[:n_seen].clip(min=np.finfo(float).tiny))
    spline = CubicSpline(grid[:n_seen], logarithms)
    return minimum_on_grids(lambda places: np.exp(spline(places)), grid[:n_seen])


def _value(name: str, exponent: float) -> float:
    """Return the option's value whose horizon is 10^exponent."""
    return float(10.0 ** (-exponent if name == "ridge" else exponent))
