"""This module splits each feature into an ordinary part and its departures from that.

The predictors take a feature's scale from the *settled* steps, which are the first half
of the record. They cannot use a column that is constant there, and a value far outside
its range there would magnify any error in its weight. So they see the ordinary part
alone, and `lateeffects` learns what the departures do. See "Events" in
docs/backtest-methods.md.
"""

from collections.abc import Collection, Mapping
from typing import NamedTuple

import numpy as np
import pandas as pd

from iclab._series.backtest.drivers import delayed
from iclab._series.backtest.shocks import changes, find_shocks
from iclab._series.backtest.timeline import mean_and_scale
from iclab._tables.sheets import Columns

# A value is wild if it lies this many standard deviations beyond the settled range.
_WILD = 5
# A change is a leap if it is this many times the largest settled one.
_LEAP = 2
# A feature that acts at once is followed up to this many times its largest change.
_SLIP = 10
# With fewer settled values than this, a column's range is not known.
_FEWEST_VALUES = 8
# The largest or smallest settled value does not count for the range if it lies this
# many times the range of the others beyond them.
_LONE = 3
# An effect is clear at this many standard errors, which chance rarely gives even
# among a thousand features.
_CLEAR_EFFECT = 5
# This small penalty keeps the regression on changes solvable with collinear features.
_CHANGES_PENALTY = 1e-3
# The target's changes are cut at this many times this quantile of their sizes, so that
# an outlier hides no effect.
_LARGEST_CHANGE = 3
_CHANGE_QUANTILE = 0.95


class SplitFeatures(NamedTuple):
    """This class holds the two parts of the features, by name and at every step.

    Attributes:
        ordinary: The part that the predictors see. A column that is constant on the
            settled steps has none.
        departures: The rest, for each column that has any.
        slopes: If any value is wild, the effect of each feature that clearly has one,
            in units of the target for one of its own.
    """

    ordinary: Columns
    departures: Columns
    slopes: dict[str, float]

    def first_steps(self) -> dict[str, int]:
        """Return the step at which each feature first departs, if it does."""
        firsts = {}
        for name, departure in self.departures.items():
            steps = np.flatnonzero(np.nan_to_num(departure))
            if len(steps) > 0:
                firsts[name] = int(steps[0])
        return firsts


def split_features(
    features: Columns, target: np.ndarray, lags: Mapping[str, int], settled: int
) -> SplitFeatures:
    """Return the features' parts. `lags` says how many steps later each one acts.

    A wild value of a feature without a clear effect is replaced by its last ordinary
    one. A feature with a clear effect may drift anywhere, and loses only its shocks.
    A feature that acts later also loses a shock within its range, as in a crisis.
    """
    ordinary: Columns = {}
    departures: Columns = {}
    wild: dict[str, np.ndarray] = {}
    for name, values in features.items():
        usual = _without_lone_extremes(values[: settled + 1])
        if len(usual) > 0 and usual[0] == usual[-1]:
            departures[name] = values - usual[0]
            continue
        wild[name] = _is_wild(values, usual)
        ordinary[name] = _held(values, wild[name])

    last_step = int(np.flatnonzero(np.isfinite(target))[-1])
    slopes: dict[str, float] = {}
    if any(is_wild.any() for is_wild in wild.values()):
        slopes = _clear_slopes(ordinary, target, lags, settled)
    for name, is_wild in wild.items():
        may_jump = np.zeros(len(target), bool)
        if name in slopes:
            ordinary[name] = features[name]
            may_jump |= is_wild
        if lags[name] > 0:
            may_jump |= _is_leap(ordinary[name], settled)
        if may_jump.any():
            shocks = find_shocks(ordinary[name], [], settled, may_start=may_jump)
            ordinary[name] = ordinary[name] - shocks.excess
        departure = features[name] - ordinary[name]
        if np.nan_to_num(departure).any():
            departures[name] = departure
        if lags[name] > 0 and name in slopes and _jumps_at(departure, last_step):
            # Nobody knows what this value would have been, so it is left to a guess.
            ordinary[name] = ordinary[name].copy()
            ordinary[name][last_step] = np.nan
    return SplitFeatures(ordinary, departures, slopes)


def find_slips(split: SplitFeatures, name: str, lag: int, settled: int) -> np.ndarray:
    """Return the steps at which a departure changes too much for its effect to hold.

    Such a value is probably a slip of the pen. If it is true and stays, then the next
    step is no slip.
    """
    sizes = np.nan_to_num(np.abs(changes(split.departures[name])))
    largest = np.append(0, np.maximum.accumulate(sizes)[:-1])
    allowed = largest * (_LEAP if lag > 0 else _SLIP)
    if name in split.slopes and lag == 0:
        usual = split.ordinary[name][: settled + 1]
        allowed = allowed.clip(_SLIP * (np.nanmax(usual) - np.nanmin(usual)))
    return np.flatnonzero((sizes > allowed) & (allowed > 0))


def as_departures(
    features: Columns, names: Collection[str], settled: int
) -> SplitFeatures:
    """Return the named features as nothing but departures from their usual values.

    The usual value is the median of the settled ones, or else the first there is.
    """
    departures = {}
    for name, values in features.items():
        if name in names:
            first_step = int(np.isfinite(values).argmax())
            first = values[: max(settled, first_step) + 1]
            departures[name] = values - np.nanquantile(first, 0.5, method="lower")
    return SplitFeatures({}, departures, {})


def with_departures(split: SplitFeatures, more: SplitFeatures) -> SplitFeatures:
    """Return the parts of `split`, with the departures of other columns besides."""
    return split._replace(departures=split.departures | more.departures)


def from_first_departure(features: Columns, split: SplitFeatures) -> SplitFeatures:
    """Return the features as ordinary ones, but blank until one of them departs."""
    # The step before is kept, so that the first change can explain the target's.
    start = max(0, min(split.first_steps().values(), default=0) - 1)
    ordinary = {name: values.copy() for name, values in features.items()}
    for values in ordinary.values():
        values[:start] = np.nan
    return SplitFeatures(ordinary, {}, {})


def _without_lone_extremes(values: np.ndarray) -> np.ndarray:
    """Return the values that exist in order, less an extreme one far from the rest."""
    ordered = np.sort(values[np.isfinite(values)])
    if len(ordered) < _FEWEST_VALUES:
        return ordered
    margin = _LONE * (ordered[-2] - ordered[1])
    is_near = (ordered >= ordered[1] - margin) & (ordered <= ordered[-2] + margin)
    return ordered[is_near]


def _is_wild(values: np.ndarray, usual: np.ndarray) -> np.ndarray:
    """Return whether each value lies far beyond the `usual` ones, which are sorted."""
    if len(usual) < _FEWEST_VALUES:
        return np.zeros(len(values), bool)
    _, deviation = mean_and_scale(usual)
    margin = _WILD * deviation
    return (values < usual[0] - margin) | (values > usual[-1] + margin)


def _is_leap(values: np.ndarray, settled: int) -> np.ndarray:
    """Return whether each step's change is far larger than any settled one."""
    sizes = np.nan_to_num(np.abs(np.diff(values, prepend=np.nan)))
    return sizes > _LEAP * sizes[: settled + 1].max()


def _jumps_at(departure: np.ndarray, step: int) -> bool:
    """Return whether a departure has just come or changed at this step."""
    return bool(departure[step] != 0 and not np.isclose(*departure[[step - 1, step]]))


def _held(values: np.ndarray, is_wild: np.ndarray) -> np.ndarray:
    """Return the values with each wild one replaced by the last that is not."""
    if not is_wild.any():
        return values
    nearest = pd.Series(values).mask(is_wild).ffill().bfill().to_numpy()
    return np.where(is_wild, nearest, values)


def _clear_slopes(
    features: Columns, target: np.ndarray, lags: Mapping[str, int], settled: int
) -> dict[str, float]:
    """Return the slope of each feature whose settled changes the target's follow.

    The effect may show for the feature alone, or in a regression on all features if
    there are enough steps for one.
    """
    aligned = [delayed(values, lags[name]) for name, values in features.items()]
    x = np.nan_to_num(changes(np.column_stack(aligned)[: settled + 1]))
    y = changes(target[: settled + 1])
    x, y = x[np.isfinite(y)], y[np.isfinite(y)]
    if not y.any():
        return {}
    largest = _LARGEST_CHANGE * np.quantile(np.abs(y[y != 0]), _CHANGE_QUANTILE)
    y = y.clip(-largest, largest) / largest
    units = np.abs(x).max(axis=0)
    units[units == 0] = 1
    x = x / units

    rows, dim = x.shape
    threshold = _CLEAR_EFFECT**2
    norms = np.square(x).sum(axis=0) + _CHANGES_PENALTY
    slopes = y @ x / norms
    is_clear = rows * slopes**2 * norms > threshold * (y @ y)
    if rows > 2 * dim:
        inverse = np.linalg.inv(x.T @ x + _CHANGES_PENALTY * np.eye(dim))
        slopes = inverse @ (y @ x)
        noise_var = np.square(y - x @ slopes).sum() / (rows - dim)
        is_clear |= slopes**2 > threshold * noise_var * inverse.diagonal()
    slopes *= largest / units
    names = list(features)
    return {names[place]: float(slopes[place]) for place in np.flatnonzero(is_clear)}
