"""This module lets one formula serve a single point, or all points of a curve.

The points of a curve fill the leading axes of an array. A number that is the same at
every point stays a plain float, on which arithmetic is far faster.
"""

from typing import NamedTuple, overload

import numpy as np

from iclab._support.caveats import CodedText

# This is one number, or an array with an entry for each point of a curve.
Pointwise = float | np.ndarray
# This is a condition that holds or fails at each point.
Mask = bool | np.bool_ | np.ndarray

# Entry i is the index that adds i axes of length 1 at the end of an array.
_NEW_AXES = [(..., *[None] * axes) for axes in range(5)]


class Finding(NamedTuple):
    """This class holds a warning and the points that it applies to.

    Any numbers in the warning's text are those of the worst point.
    """

    warning: CodedText
    where: Mask


@overload
def widened(values: np.ndarray, axes: int) -> np.ndarray: ...
@overload
def widened(values: Pointwise, axes: int) -> Pointwise: ...
def widened(values: Pointwise, axes: int) -> Pointwise:
    """Return the values with more axes of length 1 at the end, ready to broadcast.

    A plain number broadcasts as it is, and comes back unchanged.
    """
    if isinstance(values, float | int):
        return values
    return values[_NEW_AXES[axes]]


def anywhere(where: Mask) -> bool:
    """Return whether a condition holds at one point or more."""
    if isinstance(where, np.ndarray):
        return bool(where.any())
    return bool(where)


def everywhere(where: Mask) -> bool:
    """Return whether a condition holds at every point."""
    if isinstance(where, np.ndarray):
        return bool(where.all())
    return bool(where)


def choose(where: Mask, if_true: Pointwise, if_false: Pointwise) -> Pointwise:
    """Return at each point one of two values, as `np.where` does.

    A condition on a single point picks the value itself. That is far faster, and leaves
    a plain number plain.
    """
    if isinstance(where, np.ndarray):
        return np.where(where, if_true, if_false)
    return if_true if where else if_false
