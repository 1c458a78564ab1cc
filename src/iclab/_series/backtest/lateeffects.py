"""This module learns what the features' departures do to the target, step by step.

A *departure* is the part of a feature that the first half did not show, such as a first
promotion: see `departures`. The target is regressed on the departures, after a filter
has taken the level and the season out of both. The weights at a step come from the
values up to it, so a column is used from the time that it starts to vary. See "Events"
in docs/backtest-methods.md.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy.signal import lfilter

from iclab._series.backtest.drivers import delayed
from iclab._series.backtest.means import running_mean
from iclab._series.backtest.shocks import changes

# The filter leaves the misses of exponential smoothing, whose level and season keep
# these shares at each update. They are fixed here, between noise and a random walk.
_LEVEL_MEMORY = 0.6
_SEASON_MEMORY = 0.85
# A filter with a season is used once it has left this many values.
_FEWEST_SEASONAL_VALUES = 6
# The weight of a step halves over this many steps.
_HALF_LIFE = 2000
# An effect is used while it lies this many standard errors from 0. Effects that come
# with a lag are rarer and more are tried, so they need the second number.
_CLEAR_EFFECT = 3
_CLEAR_LAGGED_EFFECT = 4.5
# An effect that comes with a lag must rest on about this many changes. In a crisis all
# columns jump at once, and that one coincidence must not be extrapolated.
_FEWEST_LAGGED_CHANGES = 3
# The target answers a value if it changes by this many times its mean change.
_ANSWER = 5
# Only the first so many terms to show an effect are used, to bound the time.
_MOST_TERMS = 12
# A departure that is not known yet is guessed from about this many of its last values.
_GUESS_SPAN = 60
# A 90% interval reaches this many standard deviations to either side.
_NORMAL_QUANTILE = 1.645
# The noise counts as at least this share of an effect, so an exact fit is solvable.
_TINY = 1e-10


class Term(NamedTuple):
    """This class holds one departure as an input of the regression.

    Attributes:
        name: The name of its column.
        values: The departure at each step, or NaN.
        slips: The steps at which it changes too much for its effect to be trusted.
        lag: The number of steps after which it acts.
        is_known: Whether its future is known.
        first_slope: Its weight until it first moves, in the target's units.
    """

    name: str
    values: np.ndarray
    slips: np.ndarray
    lag: int
    is_known: bool
    first_slope: float


class _LearntTerm(NamedTuple):
    """This class holds a term with its weight at each step, in the target's units.

    Attributes:
        term: The term.
        weights: Its weight, from the values up to each step.
        variances: The variance of that weight.
        effects: What it has added to the target at each step.
    """

    term: Term
    weights: np.ndarray
    variances: np.ndarray
    effects: np.ndarray


class _Fit(NamedTuple):
    """This class holds a regression after one filter, for each step and each term.

    Attributes:
        weights: The term's weight, or 0 if its effect is not clear.
        variances: The variance of that weight, or ∞ if nothing has tried the term.
    """

    weights: np.ndarray
    variances: np.ndarray


class LateEffects:
    """This class holds the effects of some terms on a target.

    `periods` are the seasons that the target may have. A prediction knows the features
    up to `lateness` steps after the newest target that it knows. The steps up to
    `settled` share the weights of that step.

    Attributes:
        taken: What the terms together have added to the target at each step.
        first_uses: For each column that has shown an effect, the first step it did.
    """

    def __init__(
        self,
        target: np.ndarray,
        terms: Sequence[Term],
        periods: Sequence[int],
        lateness: int,
        settled: int,
    ) -> None:
        self._lateness = lateness
        terms = [_without_idle_slips(term, target) for term in terms]
        terms = [term for term in terms if _may_be_used(term)]
        self._learnt = _learn(target, terms, periods, settled) if terms else []
        self.taken = np.zeros(len(target))
        self.first_uses: dict[str, int] = {}
        for each in self._learnt:
            self.taken += each.effects
            if each.effects.any():
                first = int(np.flatnonzero(each.effects)[0])
                self.first_uses.setdefault(each.term.name, first)

    def forecast(
        self, cutoffs: np.ndarray, targets: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return what the terms add at these steps, and half its 90% interval."""
        added = np.zeros(cutoffs.shape)
        variances = np.zeros(cutoffs.shape)
        now = cutoffs.clip(0, len(self.taken) - 1)
        for term, weights, weight_vars, effects in self._learnt:
            later, guess_vars = self._value_or_guess(term, cutoffs, targets - term.lag)
            change = later - _acting(term)[now]
            added += np.where(later == 0, 0, effects[now] + weights[now] * change)
            variances += weight_vars[now] * change**2
            variances += weights[now] ** 2 * guess_vars
        return added, _NORMAL_QUANTILE * np.sqrt(variances)

    def _value_or_guess(
        self, term: Term, cutoffs: np.ndarray, steps: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return the term's departure at these steps, and the variance of any guess.

        A guess is the newest known value, shrunk to its recent mean as a first-order
        autoregression would shrink it.
        """
        values = term.values.copy()
        values[term.slips] = np.nan
        readable = steps
        if not term.is_known:
            readable = np.minimum(steps, cutoffs + self._lateness)
        measured = np.where(np.isfinite(values), np.arange(len(values)), 0)
        newest = np.maximum.accumulate(measured).take(readable, mode="clip")
        filled = _filled(values)
        if (newest == steps).all():
            return filled[newest], np.zeros(steps.shape)

        means = running_mean(filled, _GUESS_SPAN)[newest]
        squares = running_mean(filled**2, _GUESS_SPAN)[newest]
        variances = (squares - means**2).clip(0)
        change_vars = running_mean(np.diff(filled, prepend=0) ** 2, _GUESS_SPAN)[newest]
        forgotten = _ratio(change_vars, 2 * variances)
        kept = (1 - forgotten).clip(0, 1) ** (steps - newest).clip(0)
        guesses = kept * filled[newest] + (1 - kept) * means
        return guesses, variances * (1 - kept**2)


def _without_idle_slips(term: Term, target: np.ndarray) -> Term:
    """Return the term blank at each slip that the target did not answer with a jump.

    A regression would conclude from such a slip that the term has no effect.
    """
    sizes = np.nan_to_num(np.abs(changes(target)))
    values = term.values.copy()
    for slip in term.slips.tolist():
        is_answered = sizes[slip] > _ANSWER * sizes[:slip].mean()
        if term.lag > 0 or not is_answered:
            values[slip] = np.nan
    return term._replace(values=values)


def _may_be_used(term: Term) -> bool:
    """Return whether a term acts at once, or ever makes enough changes to act later."""
    if term.lag == 0:
        return True
    return bool(_has_many_changes(_acting(term) / _unit(term.values)).any())


def _learn(
    target: np.ndarray, terms: Sequence[Term], periods: Sequence[int], settled: int
) -> list[_LearntTerm]:
    """Return the terms that ever have a weight, with their weights at each step.

    A filter is tried without a season, and one with each period. At each step, a weight
    comes from the filter that measures it best.
    """
    inputs = np.column_stack([delayed(term.values, term.lag) for term in terms])
    inputs[np.isnan(target)] = np.nan
    present = target[np.isfinite(target)]
    # Small values can be squared in any unit. The scales cancel in the weights.
    target_unit = _unit(present - present[0])
    units = np.array([_unit(term.values) for term in terms])
    values = _filled(target - present[0]) / target_unit
    levels = _filled(inputs - _first_values(inputs)) / units
    is_lagged = np.array([term.lag > 0 for term in terms])
    is_present = np.isfinite(target)

    weights, variances = _fit(values, levels, is_present, is_lagged, None)
    for period in periods:
        seasonal = _fit(values, levels, is_present, is_lagged, period)
        weights = np.where(seasonal.variances < variances, seasonal.weights, weights)
        variances = np.minimum(seasonal.variances, variances)
    weights[:settled] = weights[settled]
    variances[:settled] = variances[settled]

    learnt = []
    for place, term in enumerate(terms):
        scale = target_unit / units[place]
        has_moved = np.isfinite(variances[:, place])
        own = np.where(has_moved, weights[:, place] * scale, term.first_slope)
        if own.any():
            effects = _effects(_acting(term), own)
            own_vars = np.where(weights[:, place] == 0, 0, variances[:, place])
            learnt.append(_LearntTerm(term, own, own_vars * scale**2, effects))
    return learnt


def _fit(
    values: np.ndarray,
    levels: np.ndarray,
    is_present: np.ndarray,
    is_lagged: np.ndarray,
    period: int | None,
) -> _Fit:
    """Regress the target's `values` on the terms' `levels`, after one filter."""
    is_present = is_present.copy()
    first_step = 0
    if period is not None:
        # The first cycle has none before it, and so tells nothing.
        first_step = int(is_present.argmax())
        is_present[: first_step + period + 1] = False
    y = _filtered(values[:, None], period, first_step)[:, 0]
    x = _filtered(levels, period, first_step)

    norms = _fading_sums(x**2)
    moments = _fading_sums(x * y[:, None])
    slopes = _ratio(moments, norms)
    explained = slopes * moments
    noise_vars = _noise_variances(x, y, slopes, is_present)
    noise_vars = noise_vars.clip(_TINY * explained)
    is_clear = explained > _CLEAR_EFFECT**2 * noise_vars
    is_clear_later = explained > _CLEAR_LAGGED_EFFECT**2 * noise_vars
    is_clear_later &= _has_many_changes(levels)
    is_clear = np.where(is_lagged, is_clear_later, is_clear)

    ever_clear = np.flatnonzero(is_clear.any(axis=0))
    by_first_step = np.argsort(is_clear[:, ever_clear].argmax(axis=0), kind="stable")
    used = ever_clear[by_first_step][:_MOST_TERMS]
    weights = np.zeros_like(x)
    if len(used) > 0:
        is_used = is_clear[:, used]
        # A weight is shrunk by its own share of noise, which also parts like terms.
        penalties = np.ones(is_used.shape)
        shrinkage = noise_vars[:, used] * norms[:, used]
        np.divide(shrinkage, explained[:, used], out=penalties, where=is_used)
        weights[:, used] = _joint_weights(
            x[:, used], moments[:, used], is_used, penalties
        )

    variances = np.where(norms > 0, _ratio(noise_vars, norms), np.inf)
    if period is not None:
        variances[is_present.cumsum() < _FEWEST_SEASONAL_VALUES] = np.inf
    return _Fit(weights, variances)


def _noise_variances(
    x: np.ndarray, y: np.ndarray, slopes: np.ndarray, is_present: np.ndarray
) -> np.ndarray:
    """Return at each step the variance of what each term alone leaves unexplained.

    It is the larger of two means of squares: the plain one, and one that weights each
    step by the term's square. The second guards against a term that merely moves when
    the target is restless.
    """
    y = y[:, None]
    counts = _fading_sums(is_present.astype(float))[:, None]
    squares = x**2
    norms = _fading_sums(squares)
    plain = (_fading_sums(y**2) - slopes**2 * norms) / (counts - 2).clip(1)
    weighted = _fading_sums(squares * y**2)
    weighted -= 2 * slopes * _fading_sums(squares * x * y)
    weighted += slopes**2 * _fading_sums(squares**2)
    return np.maximum(plain, _ratio(weighted, norms))


def _joint_weights(
    x: np.ndarray, moments: np.ndarray, is_used: np.ndarray, penalties: np.ndarray
) -> np.ndarray:
    """Return at each step the ridge weights of the terms that are used there."""
    grams = _fading_sums(x[:, :, None] * x[:, None, :])
    grams[~(is_used[:, :, None] & is_used[:, None, :])] = 0
    np.einsum("tii->ti", grams)[:] += penalties
    return np.linalg.solve(grams, np.where(is_used, moments, 0)[:, :, None])[:, :, 0]


def _effects(acting: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Return what a departure has added at each step, since it last was 0.

    Each change counts with the weight of its own time. A new weight therefore leaves
    the past as it was, and makes no jump in the ordinary target.
    """
    sums = np.cumsum(weights * np.diff(acting, prepend=0))
    return sums - _filled(np.where(acting == 0, sums, np.nan))


def _has_many_changes(levels: np.ndarray) -> np.ndarray:
    """Return at each step whether each column has made several changes of one size."""
    squares = np.diff(levels, axis=0, prepend=0) ** 2
    sums = squares.cumsum(axis=0)
    return sums**2 > _FEWEST_LAGGED_CHANGES * (squares**2).cumsum(axis=0)


def _ratio(above: np.ndarray, below: np.ndarray) -> np.ndarray:
    """Return the ratio, or 0 where the divisor is not positive."""
    return np.divide(above, below, out=np.zeros(above.shape), where=below > 0)


def _acting(term: Term) -> np.ndarray:
    """Return the departure that acts on the target at each step."""
    return _filled(delayed(term.values, term.lag))


def _filled(values: np.ndarray) -> np.ndarray:
    """Return the values with each gap filled by the last one, or by 0 at the start."""
    return pd.DataFrame(values).ffill().fillna(0).to_numpy().reshape(values.shape)


def _first_values(values: np.ndarray) -> np.ndarray:
    """Return the first value of each column that is not missing."""
    return values[np.isfinite(values).argmax(axis=0), np.arange(values.shape[1])]


def _unit(values: np.ndarray) -> float:
    """Return a power of 2 near the first value that is not 0, or else 1."""
    sizes = np.abs(values[np.abs(values) > 0])
    return float(2 ** np.round(np.log2(sizes[0]))) if len(sizes) > 0 else 1.0


def _filtered(values: np.ndarray, period: int | None, first_step: int) -> np.ndarray:
    """Return what exponential smoothing misses, down each column.

    With a period, each change is taken less its mean in the earlier cycles, which start
    after `first_step`. The first cycle then counts as 0.
    """
    moves = np.diff(values, axis=0, prepend=0)
    if period is not None:
        later = moves[first_step + 1 :]
        padded = np.pad(later, ((0, -len(later) % period), (0, 0)))
        cycles = pd.DataFrame(padded.reshape(-1, period * values.shape[1]))
        usual = cycles.ewm(alpha=1 - _SEASON_MEMORY).mean().shift()
        unusual = (cycles - usual).fillna(0).to_numpy().reshape(padded.shape)
        moves[: first_step + 1] = 0
        moves[first_step + 1 :] = unusual[: len(later)]
    return lfilter([1], [1, -_LEVEL_MEMORY], moves, axis=0)


def _fading_sums(values: np.ndarray) -> np.ndarray:
    """Return the sums so far down the first axis, in which older steps fade."""
    return lfilter([1], [1, -(0.5 ** (1 / _HALF_LIFE))], values, axis=0)
