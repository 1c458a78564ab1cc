"""This module solves one equation at every point of a curve at once.

With `scipy.optimize.elementwise` in its place, a point of the theory takes 1.7 times as
long, and the import doubles the time of the command.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from iclab._theory.pointwise import Mask, Pointwise, anywhere

# A bracket grows by these steps, which together reach about 250 from the start.
_WIDTHS = 0.25 * 2.0 ** np.arange(10)
_MAX_STEPS = 200


class _Bracket(NamedTuple):
    """This class holds the two latest trial points, and the function's values there."""

    older: Pointwise
    at_older: Pointwise
    newer: Pointwise
    at_newer: Pointwise


def increasing_root(
    function: Callable[[Pointwise], Pointwise],
    start: Pointwise,
    tolerance: float,
    wanted: Mask = True,
) -> np.ndarray:
    """Return the root of an increasing function that is nearest to `start`.

    A bracket widens from `start`, and then closes until a step is under `tolerance`.
    The result is NaN where no root lies within about 250 of the start. Points that are
    not `wanted` stay at the start.
    """
    bracket, is_open = _widened_bracket(function, start, wanted)
    root, is_unfinished = _closed_bracket(
        function, bracket, tolerance, wanted & ~is_open
    )
    return np.where(is_open | is_unfinished, np.nan, root)


def _widened_bracket(
    function: Callable[[Pointwise], Pointwise], start: Pointwise, wanted: Mask
) -> tuple[_Bracket, np.ndarray]:
    """Return a bracket of each root, and the points at which none was found."""
    at_older = at_newer = function(start)
    older = newer = start + np.zeros_like(at_newer)
    searching = np.logical_and(wanted, at_newer != 0)
    for width in _WIDTHS:
        if not anywhere(searching):
            break
        older = np.where(searching, newer, older)
        at_older = np.where(searching, at_newer, at_older)
        towards_root = np.where(at_newer > 0, -1, 1)
        newer = np.where(searching, newer + width * towards_root, newer)
        at_newer = function(newer)
        has_crossed = np.sign(at_newer) * np.sign(at_older) <= 0
        searching = searching & ~has_crossed
    bracket = _Bracket(older=older, at_older=at_older, newer=newer, at_newer=at_newer)
    return bracket, searching


def _closed_bracket(
    function: Callable[[Pointwise], Pointwise],
    bracket: _Bracket,
    tolerance: float,
    wanted: Mask,
) -> tuple[Pointwise, Mask]:
    """Return the roots by the Illinois method, and the points that did not converge.

    The method takes secant steps, and halves the value at an end that stays in place.
    """
    older, at_older, newer, at_newer = bracket
    closing = wanted & (at_newer != 0)
    for _ in range(_MAX_STEPS):
        if not anywhere(closing):
            break
        width = newer - older
        secant = at_newer * width / np.where(closing, at_newer - at_older, 1)
        secant_or_half = np.where(np.isfinite(secant), secant, width / 2)
        step = np.where(closing, secant_or_half, 0)
        trial = newer - step
        at_trial = function(trial)

        has_crossed = np.sign(at_trial) != np.sign(at_newer)
        older = np.where(has_crossed, newer, older)
        at_older = np.where(has_crossed, at_newer, at_older / 2)
        newer = trial
        at_newer = at_trial
        closing = closing & (np.abs(step) > tolerance) & (at_newer != 0)
    return newer, closing
