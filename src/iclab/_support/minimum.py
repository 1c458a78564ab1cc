"""This module finds the minimum of a function that is cheap to take on whole grids."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

# Each later grid has this many points between the neighbours of the best so far.
_LATER_POINTS = 9
_LATER_GRIDS = 2
# A value within this share of the lowest counts as equally low.
AS_LOW = 1e-6


class Minimum(NamedTuple):
    """This class holds where a function is lowest, and its lowest value on a grid."""

    place: np.ndarray
    value: np.ndarray


def minimum_on_grids(
    function: Callable[[np.ndarray], np.ndarray], grid: np.ndarray
) -> Minimum:
    """Search an evenly spaced grid, and then finer ones around its best point.

    The grid lies along the last axis, and any other axes are separate searches. Values
    must not be negative, and NaN counts as infinite. Where the function is flat, the
    search takes the earliest of the points that are equally low.

    >>> found = minimum_on_grids(lambda x: 1 + (x - 0.3) ** 2, np.linspace(-2, 2, 5))
    >>> round(float(found.place), 6)
    0.3
    """
    for _ in range(_LATER_GRIDS + 1):
        values = function(grid)
        values = np.where(np.isnan(values), np.inf, values)
        lowest = values.min(axis=-1, keepdims=True)
        best = np.argmax(values <= lowest * (1 + AS_LOW), axis=-1, keepdims=True)
        neighbours = (best + np.array([-1, 0, 1])).clip(0, values.shape[-1] - 1)
        places = np.take_along_axis(np.broadcast_to(grid, values.shape), neighbours, -1)
        grid = np.linspace(places[..., 0], places[..., 2], _LATER_POINTS, axis=-1)
    heights = np.take_along_axis(values, neighbours, axis=-1)
    return Minimum(place=_vertex(places, heights), value=lowest[..., 0])


def _vertex(places: np.ndarray, heights: np.ndarray) -> np.ndarray:
    """Return the lowest point of the parabola through three evenly spaced points.

    Unless the middle one is strictly the lowest, return that point as it is.
    """
    before, middle, after = np.moveaxis(heights, -1, 0)
    is_valley = (middle < before) & (middle < after) & np.isfinite(before + after)
    with np.errstate(divide="ignore", invalid="ignore"):
        steps = (before - after) / (2 * (before - 2 * middle + after))
    spacing = (places[..., 2] - places[..., 0]) / 2
    return places[..., 1] + np.where(is_valley, steps, 0) * spacing
