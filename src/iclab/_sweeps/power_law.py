"""This module fits y = offset + scale × x^(−exponent) to one curve.

For a given exponent, the other two numbers follow from weighted least squares. The
exponent is the one with the least misfit, and its interval holds all that an F test
does not reject. docs/sweeps.md describes the fit under "Power laws".
"""

import math
from typing import NamedTuple

import numpy as np
from scipy import optimize, special

# The law has three numbers. Two more points are needed to see whether it holds.
LEAST_POINTS = 5
_UNKNOWNS = 3
_CONFIDENCE = 0.95
# A true power law is said to bend about this often.
_FALSE_ALARMS = 0.01
# A misfit below this share of the curve's own spread is no bend, however certain it is.
_HARMLESS_MISFIT = 0.01
# Where the noise is unknown, a few points cannot tell it from a bend. A misfit above
# this share then counts as one.
_GROSS_MISFIT = 0.15
# The search starts on this grid. Beyond its ends, a law is a step at the first or the
# last point, for all that a sweep can tell.
_EXPONENTS = np.linspace(-8, 8, 321)
# With this many points, a curve can spare another term to describe its shape.
_MANY_POINTS = 8


class FittedLaw(NamedTuple):
    """This class holds a fitted law.

    Attributes:
        exponent_low: The lower end of the exponent's 95% interval, which may be −∞.
        exponent_high: The upper end, which may be ∞.
        bends: Whether the curve bends too much for one power law. The other numbers
            then describe only the nearest law.
    """

    exponent: float
    exponent_low: float
    exponent_high: float
    scale: float
    offset: float
    bends: bool

    def at(self, x: np.ndarray) -> np.ndarray:
        """Return the law's values."""
        return self.offset + self.scale * x**-self.exponent


def fit_power_law(
    x: np.ndarray,
    y: np.ndarray,
    stderrs: np.ndarray | None = None,
    by_seed: np.ndarray | None = None,
) -> FittedLaw:
    """Fit the law to at least `LEAST_POINTS` points with positive, distinct x.

    Args:
        x: The places of the points.
        y: Their values.
        stderrs: Their standard errors, if known. They are all 0 for a formula.
        by_seed: The curves whose mean `y` is, in an array [point, seed]. Each strays as
            a whole, which the scatter of the points cannot show.
    """
    if by_seed is not None and by_seed.shape[1] > 1:
        stderrs = _stderrs_of_shape(by_seed)
    else:
        by_seed = None
    has_stderrs = stderrs is not None and bool((stderrs > 0).all())
    is_exact = stderrs is not None and not stderrs.any()
    noise = _noise_sizes(x, y, stderrs if has_stderrs else None)
    curve = _WeightedCurve(x, y, noise)
    exponent = curve.best_exponent()
    misfit = curve.misfit(exponent)

    variance = misfit / curve.spare_points
    allowance = variance * _t_quantile(curve.spare_points) ** 2
    if has_stderrs:
        # In these units the stated errors have a variance of 1. Points that lie closer
        # to the law than that do so by luck, or because they share their seed.
        allowance = max(allowance, _t_quantile(math.inf) ** 2)
    low, high = curve.exponents_within(exponent, misfit + allowance)
    if by_seed is not None:
        margin = _jackknife_margin(x, by_seed, noise)
        low = min(low, exponent - margin)
        high = max(high, exponent + margin)

    scale, offset = curve.scale_and_offset(exponent)
    return FittedLaw(
        exponent=exponent,
        exponent_low=low,
        exponent_high=high,
        scale=scale,
        offset=offset,
        bends=_bends(curve, exponent, has_stderrs, is_exact),
    )


def _bends(
    curve: "_WeightedCurve", exponent: float, has_stderrs: bool, is_exact: bool
) -> bool:
    """Tell whether the best law misses the curve by more than noise would."""
    misfit = curve.misfit(exponent)
    share = math.sqrt(misfit / curve.spread())
    if share <= _HARMLESS_MISFIT:
        return False
    if is_exact:
        return True
    if not has_stderrs:
        return share > _GROSS_MISFIT or curve.has_smooth_misfit(exponent)
    chance = special.chdtrc(curve.spare_points, misfit)
    # The standard errors are estimates, so a misfit that looks like noise must be far
    # beyond them.
    if chance < _FALSE_ALARMS**2:
        return True
    return bool(chance < _FALSE_ALARMS) and curve.has_smooth_misfit(exponent)


def _t_quantile(degrees_of_freedom: float) -> float:
    return float(special.stdtrit(degrees_of_freedom, (1 + _CONFIDENCE) / 2))


def _stderrs_of_shape(by_seed: np.ndarray) -> np.ndarray:
    """Return the mean's standard errors, without each seed's own offset and scale.

    Those two change neither the exponent nor the bend, and would hide the latter.
    """
    mean = by_seed.mean(axis=1)
    design = np.column_stack([np.ones(len(mean)), mean])
    residuals = by_seed - design @ np.linalg.lstsq(design, by_seed)[0]
    return residuals.std(axis=1, ddof=1) / math.sqrt(by_seed.shape[1])


def _noise_sizes(
    x: np.ndarray, y: np.ndarray, stderrs: np.ndarray | None
) -> np.ndarray:
    """Return the size of each point's noise, up to a factor if there are no `stderrs`.

    Standard errors from a few seeds are noisy themselves, and a point whose error came
    out small would rule the fit. They are therefore smoothed along the curve.
    """
    if stderrs is None:
        return y if (y > 0).all() else np.ones(len(y))
    degree = 2 if len(x) >= _MANY_POINTS else 1
    trend = np.polynomial.Polynomial.fit(np.log(x), np.log(stderrs), degree)
    smooth = np.exp(trend(np.log(x)))
    return smooth * np.sqrt(np.mean((stderrs / smooth) ** 2))


def _jackknife_margin(x: np.ndarray, by_seed: np.ndarray, noise: np.ndarray) -> float:
    """Return half the exponent's interval, from fits that each leave out one seed."""
    seeds = by_seed.shape[1]
    exponents = []
    for seed in range(seeds):
        mean = np.delete(by_seed, seed, axis=1).mean(axis=1)
        exponents.append(_WeightedCurve(x, mean, noise).best_exponent())
    stderr = math.sqrt((seeds - 1) * np.var(exponents))
    return _t_quantile(seeds - 1) * stderr


class _WeightedCurve:
    """This class measures the misfit of laws to points, in units of their noise."""

    def __init__(self, x: np.ndarray, y: np.ndarray, noise: np.ndarray) -> None:
        self._middle = np.log(x).mean()
        self._log_x = np.log(x) - self._middle
        self._y = y
        self.spare_points = len(y) - _UNKNOWNS
        self._weights = noise**-2.0

    def _centred(self, values: np.ndarray) -> np.ndarray:
        """Return values less their weighted mean, in units of the noise."""
        mean = values @ self._weights / self._weights.sum()
        return (values - mean[..., None]) * np.sqrt(self._weights)

    def _shapes(self, exponents: np.ndarray) -> np.ndarray:
        """Return (1 − x^(−exponent))/exponent, which is log x at an exponent of 0."""
        return self._log_x * special.exprel(-np.multiply.outer(exponents, self._log_x))

    def spread(self) -> float:
        """Return the misfit of a constant."""
        return float(np.sum(self._centred(self._y) ** 2))

    def _misfits(self, exponents: np.ndarray) -> np.ndarray:
        shapes = self._centred(self._shapes(exponents))
        target = self._centred(self._y)
        slopes = shapes @ target / np.sum(shapes**2, axis=1)
        return np.sum((target - slopes[:, None] * shapes) ** 2, axis=1)

    def misfit(self, exponent: float) -> float:
        """Return the sum of squared residuals of the best law with this exponent."""
        return float(self._misfits(np.array([exponent]))[0])

    def best_exponent(self) -> float:
        """Return the exponent with the least misfit."""
        index = int(self._misfits(_EXPONENTS).argmin())
        around = _EXPONENTS[max(0, index - 1) : index + 2]
        found = optimize.minimize_scalar(
            self.misfit, bounds=(around[0], around[-1]), options={"xatol": 1e-9}
        )
        return float(found.x)

    def exponents_within(self, best: float, limit: float) -> tuple[float, float]:
        """Return the least and the greatest exponent whose misfit is within a limit."""
        inside = [best, *_EXPONENTS[self._misfits(_EXPONENTS) <= limit]]
        below = _EXPONENTS[min(inside) > _EXPONENTS]
        above = _EXPONENTS[max(inside) < _EXPONENTS]

        def excess(exponent: float) -> float:
            return self.misfit(exponent) - limit

        low = -math.inf
        if len(below):
            low = optimize.brentq(excess, below[-1], min(inside))
        high = math.inf
        if len(above):
            high = optimize.brentq(excess, max(inside), above[0])
        return low, high

    def scale_and_offset(self, exponent: float) -> tuple[float, float]:
        """Return the other two numbers of the best law with this exponent."""
        powers = np.exp(-exponent * self._log_x)
        shape = self._centred(powers)
        slope = shape @ self._centred(self._y) / (shape @ shape)
        offset = np.average(self._y - slope * powers, weights=self._weights)
        return float(slope * np.exp(exponent * self._middle)), float(offset)

    def has_smooth_misfit(self, exponent: float) -> bool:
        """Tell whether a law whose exponent drifts with log x fits clearly better."""
        added = 2 if len(self._y) >= _MANY_POINTS else 1
        shape = self._shapes(np.array([exponent]))[0]
        powers = np.exp(-exponent * self._log_x)
        terms = [shape] + [
            powers * self._log_x**degree for degree in range(1, added + 2)
        ]
        design = self._centred(np.array(terms)).T
        design /= np.linalg.norm(design, axis=0)
        target = self._centred(self._y)
        residuals = target - design @ np.linalg.lstsq(design, target)[0]
        left = residuals @ residuals
        spare_points = self.spare_points - added
        critical = special.fdtri(added, spare_points, 1 - _FALSE_ALARMS)
        gain = self.misfit(exponent) - left
        return bool(gain / added > critical * left / spare_points)
