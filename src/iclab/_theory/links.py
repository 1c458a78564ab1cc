"""This module splits the link f of a single-index task into a linear part and a rest.

A label is f(u), where the index u = x·w is normal with the variance c. By Stein's
lemma, a predictor that is linear in the labels sees the part a1·u, and all the rest
acts as noise. This module follows step 1 of "The limit" and "Links" in
docs/mathematics.md. He_j is the Hermite polynomial of degree j, and s is a standard
normal variable. For random labels of ±1, f is their mean, and their scatter around it
acts as white noise.
"""

import math
from collections.abc import Callable
from functools import cache, partial
from typing import NamedTuple

import numpy as np

from iclab import tasks
from iclab._support.errors import InputError

# Means over s use the midpoint rule, which takes the jumps of a link in its stride.
# The rule reaches this many standard deviations to each side.
_REACH = 12.0
_FINE_CELLS = 1 << 14
# The double integrals of `cumulants.py` can afford only this many cells for s.
COARSE_CELLS = 768
_HERMITE_TERMS = 200
# The series stops once it lacks less than this share of the link's mean square.
_SERIES_TOLERANCE = 1e-14
# The rule's outermost standard deviation may hold this share of the mean square.
_MAX_SHARE_IN_TAILS = 1e-6
# A linear part with less than this share of the mean square is only rounding.
LEAST_LINEAR_SHARE = 1e-24


class Growth(NamedTuple):
    """This class says how the parts of f(√c s) change with the index's variance c.

    That variance differs a little from task to task, and from query to query. The
    defaults are those of a linear task.

    Attributes:
        elasticity: The slope of log E f² in log c.
        signal_slope: The slope of log a1² in log c.
        rest_slope: The slope in log c of the rest's variance, E f² − (E s f)².
        signal_bend: c² times the second derivative of (E s f)² in c.
        rest_bend: The same for the rest's variance.
    """

    elasticity: float = 1.0
    signal_slope: float = 0.0
    rest_slope: float = 0.0
    signal_bend: float = 0.0
    rest_bend: float = 0.0


class Outcomes(NamedTuple):
    """This class holds the labels that each node s of a rule may give.

    Attributes:
        values: The labels, with a row for each outcome and a column for each node.
        chances: Their probabilities, which sum to 1 in each column.
    """

    values: np.ndarray
    chances: np.ndarray

    @property
    def means(self) -> np.ndarray:
        """The mean label f(√c s) at each node."""
        return (self.chances * self.values).sum(axis=0)

    @property
    def mean_squares(self) -> np.ndarray:
        """The mean of the squared label at each node."""
        return (self.chances * self.values**2).sum(axis=0)


class Link(NamedTuple):
    """This class holds the linear part of a link, and the rest that acts as noise.

    For two indices u and v of variance c and correlation r,

        E f(u) f(v) = a1² c r + rest(r).

    Attributes:
        share: a1².
        rest: The function above, which takes an array of correlations.
        growth: How both parts change with c.
        outcomes: The labels at the nodes of `normal_rule(COARSE_CELLS)`.
        scatter: The mean variance of a label given its index.
    """

    share: float
    rest: Callable[[np.ndarray], np.ndarray]
    growth: Growth = Growth()
    outcomes: Outcomes = Outcomes(np.zeros(0), np.zeros(0))
    scatter: float = 0.0


LINEAR = Link(share=1.0, rest=np.zeros_like)


@cache
def normal_rule(cells: int) -> tuple[np.ndarray, np.ndarray]:
    """Return the nodes and the weights of a mean over a standard normal variable."""
    nodes = _REACH * (2 * np.arange(cells) + 1 - cells) / cells
    weights = np.exp(-nodes * nodes / 2)
    return nodes, weights / weights.sum()


def link_of(task: tasks.Family, variance: float) -> Link:
    """Return the link of a task whose index x·w has the given variance."""
    if not isinstance(task, tasks.SingleIndex | tasks.Logistic):
        return LINEAR
    outcomes = _outcomes_at_nodes(task, variance, _FINE_CELLS)
    if type(task) is tasks.Relu:
        link = Link(share=0.5, rest=partial(_relu_rest, variance))
    elif type(task) is tasks.Sign and variance > 0:
        link = Link(share=2 / (math.pi * variance), rest=_sign_rest)
    else:
        link = _by_hermite_series(outcomes.means, variance)
    _, weights = normal_rule(_FINE_CELLS)
    return link._replace(
        growth=_growth(outcomes),
        outcomes=_outcomes_at_nodes(task, variance, COARSE_CELLS),
        scatter=float(weights @ (outcomes.mean_squares - outcomes.means**2)),
    )


def _outcomes_at_nodes(
    task: tasks.SingleIndex | tasks.Logistic, variance: float, cells: int
) -> Outcomes:
    """Return the labels that the task may give at the nodes of a rule."""
    nodes, _ = normal_rule(cells)
    means = np.asarray(task.link(math.sqrt(variance) * nodes), float)
    if isinstance(task, tasks.SingleIndex):
        return Outcomes(values=means[None], chances=np.ones((1, cells)))
    signs = np.outer([1, -1], np.ones(cells))
    return Outcomes(values=signs, chances=(1 + signs * means) / 2)


def _relu_rest(variance: float, correlation: np.ndarray) -> np.ndarray:
    sine = np.sqrt(1 - correlation * correlation)
    return variance * (sine + correlation * np.arcsin(correlation)) / np.pi


def _sign_rest(correlation: np.ndarray) -> np.ndarray:
    return 2 / np.pi * (np.arcsin(correlation) - correlation)


def _by_hermite_series(values: np.ndarray, variance: float) -> Link:
    """Return the link that has these values at the nodes of the fine rule.

    E f(u) f(v) is Σ_j f_j² r^j, where f_j is the coefficient of f on the normalised
    He_j. The term j = 1 is the linear part.
    """
    mean_square = _checked_mean_square(values)
    squares = _squared_coefficients(values, mean_square)
    signal = squares[1]
    squares[1] = 0
    rest = np.polynomial.Polynomial(squares).trim()
    if variance == 0 or signal <= LEAST_LINEAR_SHARE * mean_square:
        return Link(share=0.0, rest=rest)
    return Link(share=signal / variance, rest=rest)


def _checked_mean_square(values: np.ndarray) -> float:
    """Return E f², unless too much of it lies where the rule does not reach."""
    nodes, weights = normal_rule(_FINE_CELLS)
    is_outermost = np.abs(nodes) > _REACH - 1
    with np.errstate(over="ignore", invalid="ignore"):
        mean_square = weights @ values**2
        in_tails = (weights * values**2)[is_outermost].sum()
    if math.isfinite(mean_square) and in_tails <= _MAX_SHARE_IN_TAILS * mean_square:
        return mean_square
    raise InputError(
        "the function of SingleIndex grows so fast that the theory cannot find its "
        "variance: bound it, or scale --task-cov down"
    )


def _squared_coefficients(values: np.ndarray, mean_square: float) -> np.ndarray:
    """Return f_j² for each degree j.

    What the series leaves out shows only near the correlations ±1. The last two
    entries, one even and one odd, make the sum exact at both.
    """
    nodes, weights = normal_rule(_FINE_CELLS)
    weighted = weights * values
    squares = np.zeros(_HERMITE_TERMS + 2)
    previous = np.zeros_like(nodes)
    hermite = np.ones_like(nodes)
    for degree in range(_HERMITE_TERMS):
        squares[degree] = (weighted @ hermite) ** 2
        if mean_square - squares.sum() <= _SERIES_TOLERANCE * mean_square:
            return squares
        following = nodes * hermite - math.sqrt(degree) * previous
        previous = hermite
        hermite = following / math.sqrt(degree + 1)

    with_mirror_image = weights @ (values * values[::-1])
    even_left_out = (mean_square + with_mirror_image) / 2 - squares[::2].sum()
    odd_left_out = (mean_square - with_mirror_image) / 2 - squares[1::2].sum()
    squares[-2] = max(even_left_out, 0)
    squares[-1] = max(odd_left_out, 0)
    return squares


def _growth(outcomes: Outcomes) -> Growth:
    """Return the growth of the link that has these labels at the fine rule's nodes.

    The j-th derivative in c of E g(√c s) is E[g He_2j(s)]/(2c)^j.
    """
    nodes, weights = normal_rule(_FINE_CELLS)
    squared_nodes = nodes * nodes
    weighted_squares = weights * outcomes.mean_squares
    mean_square = weighted_squares.sum()
    if mean_square == 0:
        return Growth()

    # These are c and c² times the first and second derivatives of E f².
    hermite4 = squared_nodes * (squared_nodes - 6) + 3
    total_slope = weighted_squares @ (squared_nodes - 1) / 2
    total_bend = weighted_squares @ hermite4 / 4

    # These are E[f He_1], E[f He_3] and E[f He_5]. The signal is the first, squared.
    weighted_odd = weights * nodes * outcomes.means
    linear = weighted_odd.sum()
    cubic = weighted_odd @ (squared_nodes - 3)
    quintic = weighted_odd @ (squared_nodes * (squared_nodes - 10) + 15)
    signal_bend = 2 * linear * cubic + (cubic**2 + linear * quintic) / 2
    has_signal = linear**2 > LEAST_LINEAR_SHARE * mean_square
    return Growth(
        elasticity=total_slope / mean_square,
        signal_slope=cubic / linear if has_signal else 0.0,
        rest_slope=total_slope - linear * (linear + cubic),
        signal_bend=signal_bend,
        rest_bend=total_bend - signal_bend,
    )
