"""This module lays out the points of a curve, from its arrays and experiments."""

import math
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from iclab._experiment.experiment import Experiment, follows_training_length
from iclab._method_options.fit import MAX_TRAINING_TIME
from iclab._support import checks
from iclab._support.errors import InputError
from iclab._theory.pointwise import Pointwise

MAX_POINTS = 10**7

# This table has the least and the greatest value of each axis of a curve.
_LIMITS = {
    "alpha": (1e-12, 1e12),
    "kappa": (1e-12, math.inf),
    "tau": (1e-12, math.inf),
    "ridge": (0, 1e12),
    "test_alpha": (1e-12, 1e12),
    "training_time": (0, MAX_TRAINING_TIME),
}

# Some points of a grid are named by their places in its flattened shape.
Points = slice | np.ndarray


class CurveGrid(NamedTuple):
    """This class holds the points of a curve, as arrays that broadcast to one shape.

    Attributes:
        experiments: The experiments, of which each point has one.
        which: The place in `experiments` of each point's experiment.
        axes: The values of α, κ, τ, λ, α′ and any training time, by the names of
            `curve`'s arguments.
        shape: The shape of the curve.
    """

    experiments: list[Experiment]
    which: np.ndarray
    axes: dict[str, np.ndarray]
    shape: tuple[int, ...]

    @classmethod
    def of(
        cls,
        experiments: list[Experiment],
        which: np.ndarray,
        given: Mapping[str, ArrayLike | None],
    ) -> "CurveGrid":
        """Return the grid of the given axes. One that is None is each experiment's."""
        all_follow = all(follows_training_length(each) for each in experiments)
        if given["test_alpha"] is None and all_follow:
            given = {**given, "test_alpha": given["alpha"]}
        axes = {}
        for name, values in given.items():
            if values is None:
                own_values = [getattr(each, name) for each in experiments]
                values = np.reshape(own_values, which.shape)
            axes[name] = _checked_axis(name, values)
        shape = _common_shape([which, *axes.values()])
        return cls(experiments=experiments, which=which, axes=axes, shape=shape)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    def axis_at(self, name: str, points: Points) -> Pointwise:
        """Return the values of an axis at some points.

        One value stays a plain number, so that what does not change along a curve is
        computed once.
        """
        values = self.axes[name]
        if values.size == 1:
            return values.item()
        return np.broadcast_to(values, self.shape).flat[points]

    def which_at(self, points: Points) -> int | np.ndarray:
        """Return the places of some points' experiments, or 0 if there is only one."""
        if self.which.size == 1:
            return 0
        return np.broadcast_to(self.which, self.shape).flat[points]

    def points_of_each_experiment(self) -> list[np.ndarray]:
        """Return the points of each experiment, in the order of `experiments`."""
        which = np.broadcast_to(self.which, self.shape).ravel()
        in_order = np.argsort(which, kind="stable")
        return np.split(in_order, len(self.experiments))


def _checked_axis(name: str, values: ArrayLike) -> np.ndarray:
    """Return an axis as an array of floats, unless it is empty or beyond its limits."""
    try:
        array = np.asarray(values, dtype=float)
    except (TypeError, ValueError):
        raise InputError(
            f"{name} must be a number or an array of numbers, "
            f"not {checks.shown(values)}"
        ) from None
    low, high = _LIMITS[name]
    is_within = (array >= low) & (array <= high)
    if array.size == 0 or not is_within.all():
        raise InputError(
            f"{name} must have one value or more, all between {low:g} and {high:g}"
        )
    return array


def _common_shape(arrays: list[np.ndarray]) -> tuple[int, ...]:
    """Return the shape to which the arrays broadcast, unless it has too many points."""
    try:
        shape = np.broadcast_shapes(*[array.shape for array in arrays])
    except ValueError:
        shapes = ", ".join(str(array.shape) for array in arrays if array.ndim > 0)
        raise InputError(
            f"the shapes {shapes} do not broadcast: for a grid, pass one as x[:, None]"
        ) from None
    checks.integer("the number of points", np.prod(shape, dtype=float), high=MAX_POINTS)
    return shape
