"""This module finds the shocks in a column, and measures what they add to it.

A *move* is the change from one value to the next, less the usual change at that point
of a season. A *shock* is a move far larger than the usual ones, which no season and no
other column explains. Its *excess* is what it adds to the column at each later step.
That is 0 again after an outlier, fades after a crisis, and stays after a shift of
level. The column less the excess has ordinary moves only, so no fit is misled by it.

What is said of a step depends on no later value, except that the steps up to `settled`
may depend on each other. See "Events" in docs/backtest-methods.md.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd

from iclab._series.backtest.drivers import LIKENESS, NEIGHBOURHOOD, Drivers, neighbours

# The usual size of a move is this quantile of the latest moves that are not 0.
_USUAL_QUANTILE = 0.8
_LATEST_MOVES = 100
_FEWEST_MOVES = 6
# It is at least this share of that quantile of the very latest, so that it keeps up
# where the moves grow.
_VERY_LATEST_MOVES = 12
_VERY_LATEST_SHARE = 0.75
# In a very short record it is at most this many times the median move.
_MOST_MEDIANS = 4
# A column that has stood still for this many values has no moves to go by. This share
# of its level then counts as a usual move.
_FEWEST_STILL_VALUES = 3
_SHARE_IF_STILL = 0.1
# A shock is this many usual moves, which is about six standard deviations of Gaussian
# ones. A lower bar would catch smaller outliers, but also take noise for them.
_SHOCK = 4.5
# A shock is also this many times each of the few moves before it. That tells it from
# quick growth, and from a restless spell.
_SUDDENNESS = 2
_MOVES_BEFORE = 3
# A shock leads away from the median of this many values before it, and not back to it.
_LEVEL_SPAN = 24
# A move is no shock if so many of this many moves around it are like it.
_MOST_ALIKE = 12
_CROWD = 200
# Nor is it one if so many of its neighbours have between these shares of its size. It
# then only ends a long tail, where an outlier would stand apart.
_MOST_SOMEWHAT_SMALLER = 4
_SOMEWHAT_SMALLER = (0.5, 0.85)
# Three moves come at regular times if their two distances differ by at most this many
# steps and by this share, as the lengths of months do.
_SPACING_STEPS = 3
_SPACING_SHARE = 0.11
# A season's usual change is the median over this many cycles.
_CYCLES = 5
_FEWEST_CYCLES = 3
# In a season of this many steps or more, an event may come a step early or late.
_SHORTEST_LOOSE_PERIOD = 12
# A season is taken out if it shrinks the usual move to this share or less.
_SEASON_GAIN = 0.8
# A move counts as usual up to this share of the column's plain changes, however exact
# the season is.
_LEAST_SHARE_OF_CHANGE = 0.05
# After a shock, a move is calm up to the first of these many usual moves, and the
# column has returned once it is within the second.
_CALM = 1.5
_RETURNED = 2.5
# It has also returned if no more than this share is left, and that would be no shock.
_LEFT_SHARE = 0.1
# A new level is accepted after this many moves that are calm or lead further away.
_STAYS = 3
# Before the record shows otherwise, a column with a long memory is expected to keep
# this share of a shock. One without memory is expected to keep none.
_KEPT_SHARE = 0.75
# A shock of this many times the largest earlier value is expected to be a slip.
_SLIP = 5


class Shocks(NamedTuple):
    """This class holds a column's shocks. Each array but `starts` has every step.

    Attributes:
        starts: The steps at which a shock came.
        excess: What the shocks so far add to the column.
        expected: What they are expected to add at later steps.
        least: The least that they may add at later steps.
        most: The most that they may add at later steps.
    """

    starts: np.ndarray
    excess: np.ndarray
    expected: np.ndarray
    least: np.ndarray
    most: np.ndarray


def find_shocks(
    values: np.ndarray,
    periods: Sequence[int],
    settled: int,
    *,
    drivers: Drivers | None = None,
    may_start: np.ndarray | None = None,
) -> Shocks:
    """Return the shocks of a column that has a value or NaN at each step.

    `periods` are the seasons that it may have. `drivers` are the columns that may
    explain a move. If `may_start` is given, a shock can come only at the steps that it
    marks.
    """
    seasonal_path = _seasonal_path(values, periods, settled)
    path = values - seasonal_path
    moves = changes(path)
    usual = _usual_sizes(moves, settled)
    if seasonal_path.any():
        plain = _usual_sizes(changes(values), settled)
        usual = np.fmax(usual, _LEAST_SHARE_OF_CHANGE * plain)
    usual = np.where(np.isnan(usual), _usual_if_still(values), usual)
    is_large = np.abs(moves) > _SHOCK * usual * np.sqrt(_steps_since_value(values))
    # A seasonal peak that is up to twice its usual height is no shock.
    is_large &= np.abs(moves) > np.abs(changes(values) - moves)
    if drivers is not None and is_large.any():
        drivers = drivers._replace(values=np.nan_to_num(changes(drivers.values)))

    tracker = _ShockTracker(values, path, moves, usual)
    resume = 0
    for step in np.flatnonzero(is_large).tolist():
        if step < resume:
            continue
        if tracker.is_undone_at(step):
            tracker.undo(step)
            continue
        if may_start is not None and not may_start[step]:
            continue
        newest = max(step, settled)
        if not _is_sudden(path, moves, step) or _recurs(moves, step, newest, periods):
            continue
        if drivers is None or not drivers.explain(moves, step, newest):
            resume = tracker.follow(step)
    return tracker.shocks(settled)


def changes(values: np.ndarray) -> np.ndarray:
    """Return each value less the last one before it, down the first axis, or NaN."""
    before = pd.DataFrame(values).ffill().shift().to_numpy()
    return values - before.reshape(values.shape)


class _ShockTracker:
    """This class follows a column after each of its shocks, oldest first.

    `path` is the column less its season, `moves` are the changes of that, and `usual`
    is their usual size at each step.
    """

    def __init__(
        self, values: np.ndarray, path: np.ndarray, moves: np.ndarray, usual: np.ndarray
    ) -> None:
        self._values = values
        self._path = path
        self._moves = moves
        self._usual = usual
        self._present = np.flatnonzero(np.isfinite(values))
        self._starts: list[int] = []
        # These are the shares of the earlier shocks that were left one step later.
        self._kept_shares: list[float] = []
        # This is the excess of the shifts of level that have been accepted.
        self._shift = 0.0
        # A row has the four arrays of `Shocks`, or NaN if it is like the row before.
        self._rows = np.full((len(values), 4), np.nan)
        self._rows[0] = 0

    def is_undone_at(self, step: int) -> bool:
        """Return whether this step's move takes back most of the accepted shifts."""
        left = self._shift + self._moves[step]
        return bool(abs(left) < LIKENESS * abs(self._shift))

    def undo(self, step: int) -> None:
        """Take this step's move off the accepted shifts."""
        self._shift += self._moves[step]
        if abs(self._shift) < _RETURNED * self._usual[step]:
            self._shift = 0.0
        self._rows[step] = self._shift

    def follow(self, start: int) -> int:
        """Follow a shock until it has gone or stayed, and return the next step."""
        self._starts.append(start)
        excess = self._moves[start]
        place = int(np.searchsorted(self._present, start))
        before = self._path[self._present[max(0, place - _LATEST_MOVES) : place]]
        memory = _memory(before)
        self._write(start, excess, self._expected_share(start, memory), unrest=0)
        later = self._present[place + 1 :]
        if len(later) > 0:
            self._kept_shares.append(np.clip(1 + self._moves[later[0]] / excess, 0, 1))

        # Without memory, single values are noisy, and means measure a shift better.
        noise_before = before[-1] - np.median(before[-_LEVEL_SPAN:])
        since_move = [self._path[start]]
        stays = 0
        for step in later:
            move = self._moves[step]
            if _has_returned(excess, move, self._usual[start]):
                self._rows[step] = self._shift
                return step + 1
            is_calm = abs(move) <= _CALM * self._usual[start]
            if is_calm or move * excess > 0:
                stays += 1
            if not is_calm:
                since_move.clear()
                excess += move
            since_move.append(self._path[step])
            if stays == _STAYS:
                noise_after = since_move[0] - np.mean(since_move)
                self._shift += excess + (1 - memory) * (noise_before - noise_after)
                self._rows[step] = self._shift
                return step + 1
            self._write(step, excess, share=1, unrest=0 if is_calm else abs(move))
        return len(self._values)

    def shocks(self, settled: int) -> Shocks:
        """Return the shocks that were followed."""
        rows = pd.DataFrame(self._rows).ffill().to_numpy()
        # The ordinary level is the one at which the settled steps mostly lie. That
        # matters where the very first value is the outlier.
        is_settled = self._present <= max(settled, self._present[0])
        usual_excess = np.quantile(
            rows[self._present[is_settled], 0], 0.5, method="lower"
        )
        excess, expected, least, most = (rows - usual_excess).T
        return Shocks(
            starts=np.array(self._starts, int),
            excess=excess,
            expected=expected,
            least=least,
            most=most,
        )

    def _write(self, step: int, excess: float, share: float, unrest: float) -> None:
        """Note a shock that may still go or stay, and move by `unrest` besides."""
        least = min(0, excess - unrest)
        most = max(0, excess + unrest)
        self._rows[step] = self._shift + np.array([excess, share * excess, least, most])

    def _expected_share(self, start: int, memory: float) -> float:
        """Return the share of a new shock that is expected to be left a step later."""
        size = abs(self._moves[start])
        if size > _SLIP * np.nanmax(np.abs(self._values[:start])):
            return 0.0
        return float(np.mean([_KEPT_SHARE * memory, *self._kept_shares]))


def _has_returned(excess: float, move: float, usual: float) -> bool:
    """Return whether a move leaves so little of an excess that it may be noise."""
    allowed = np.clip(_LEFT_SHARE * abs(excess), _RETURNED * usual, _SHOCK * usual)
    return bool(abs(excess + move) < allowed)


def _memory(path: np.ndarray) -> float:
    """Return the correlation of neighbouring values' ranks, or 0 if it is negative."""
    ranks = pd.Series(path).rank().to_numpy()
    if ranks.var() == 0:
        return 0.0
    return max(0.0, 1 - np.square(np.diff(ranks)).mean() / (2 * ranks.var()))


def _steps_since_value(values: np.ndarray) -> np.ndarray:
    """Return for each value how many steps ago the one before it was, or NaN."""
    return changes(np.where(np.isfinite(values), np.arange(len(values)), np.nan))


def _usual_sizes(moves: np.ndarray, settled: int) -> np.ndarray:
    """Return the usual size of the moves before each step, or NaN if they are too few.

    The first steps have few moves before them, so they borrow from the settled ones.
    """
    sizes = pd.Series(np.abs(moves))
    sizes = sizes[sizes > 0]
    latest = sizes.rolling(_LATEST_MOVES, min_periods=_FEWEST_MOVES)
    usual = latest.quantile(_USUAL_QUANTILE)
    very_latest = sizes.rolling(_VERY_LATEST_MOVES).quantile(_USUAL_QUANTILE)
    both = pd.concat([usual, _VERY_LATEST_SHARE * very_latest], axis=1)
    by_step = both.reindex(range(len(moves))).ffill().shift().to_numpy(copy=True)
    first_ones = usual.loc[:settled].head(_LATEST_MOVES)
    if len(first_ones) > 0:
        first_size = first_ones.iloc[-1]
        if len(first_ones) < _VERY_LATEST_MOVES:
            # Among so few moves, the two of an outlier would set the quantile.
            median = sizes.loc[:settled].median()
            first_size = min(first_size, _MOST_MEDIANS * median)
        by_step[: first_ones.index[-1] + 1, 0] = first_size
    return np.fmax(*by_step.T)


def _usual_if_still(values: np.ndarray) -> np.ndarray:
    """Return a usual size for the moves of a column that has hardly moved, or NaN.

    It is a share of the column's level, so a column that stands at 0 has none.
    """
    before = pd.Series(values).ffill().shift()
    windows = before.rolling(_LEVEL_SPAN, min_periods=_FEWEST_STILL_VALUES)
    levels = windows.median().abs()
    moves = before.diff().abs().rolling(_LEVEL_SPAN, min_periods=1)
    is_still = (moves.median() == 0) & (levels > 0)
    return (_SHARE_IF_STILL * levels).where(is_still).to_numpy()


def _seasonal_path(
    values: np.ndarray, periods: Sequence[int], settled: int
) -> np.ndarray:
    """Return the sum of the usual changes so far, which is 0 if no period helps.

    The period is the one that explains the settled changes best. If these are too few
    to judge a period, it is judged as soon as it can be, and counts from then on.
    """
    plain = np.diff(values, prepend=np.nan)
    best_changes = np.zeros(len(values))
    for period in periods:
        warm_up = _FEWEST_CYCLES * period
        judged_at = max(settled, warm_up + _FEWEST_MOVES)
        judged = slice(warm_up + 1, judged_at + 1)
        if np.isfinite(plain[judged]).sum() < _FEWEST_MOVES:
            continue
        usual_changes = _usual_changes(plain, period)
        so_far = np.nanquantile(np.abs(plain - best_changes)[judged], _USUAL_QUANTILE)
        left = np.nanquantile(np.abs(plain - usual_changes)[judged], _USUAL_QUANTILE)
        if left < _SEASON_GAIN * so_far:
            first = 0 if judged_at == settled else judged_at + 1
            best_changes[first:] = usual_changes[first:]
    return best_changes.cumsum()


def _usual_changes(plain: np.ndarray, period: int) -> np.ndarray:
    """Return at each step the median change at that point of the cycles before.

    The first cycles have too few before them, so they share their own median.
    """
    padding = np.full(-len(plain) % period, np.nan)
    cycles = pd.DataFrame(np.append(plain, padding).reshape(-1, period))
    medians = cycles.rolling(_CYCLES, min_periods=1).median().shift()
    medians.iloc[:_FEWEST_CYCLES] = medians.iloc[_FEWEST_CYCLES].to_numpy()
    return np.nan_to_num(medians.to_numpy().ravel()[: len(plain)])


def _is_sudden(path: np.ndarray, moves: np.ndarray, step: int) -> bool:
    """Return whether a move comes out of the blue, and leads away from the level."""
    move = moves[step]
    just_before = np.abs(moves[max(0, step - _MOVES_BEFORE) : step])
    if (_SUDDENNESS * just_before > abs(move)).any():
        return False
    before = path[max(0, step - NEIGHBOURHOOD) : step]
    before = before[np.isfinite(before)][-_LEVEL_SPAN:]
    if len(before) == 0:
        return False
    return bool((path[step] - np.median(before)) / move > LIKENESS)


def _recurs(moves: np.ndarray, step: int, newest: int, periods: Sequence[int]) -> bool:
    """Return whether moves like this one are common, seasonal or regular.

    No step after `newest` is read. A move counts as seasonal as long as no other cycle
    can be read to tell.
    """
    crowd = moves[neighbours(step, newest, _CROWD)] / moves[step]
    if (np.abs(crowd) > LIKENESS).sum() > _MOST_ALIKE:
        return True
    sizes = np.abs(moves[neighbours(step, newest)] / moves[step])
    smallest, largest = _SOMEWHAT_SMALLER
    if ((sizes > smallest) & (sizes < largest)).sum() > _MOST_SOMEWHAT_SMALLER:
        return True

    cycles = np.arange(1, _FEWEST_CYCLES + 1)
    for period in periods:
        steps = step + period * np.append(-cycles, cycles)
        if period >= _SHORTEST_LOOSE_PERIOD:
            steps = np.concatenate([steps - 1, steps, steps + 1])
        steps = steps[(steps >= 0) & (steps <= newest)]
        shares = moves[steps] / moves[step]
        if np.isnan(shares).all() or (shares > LIKENESS).any():
            return True

    steps = neighbours(step, newest)
    alike = steps[moves[steps] / moves[step] > LIKENESS]
    place = int(np.searchsorted(alike, step))
    distances = np.diff(alike[max(0, place - 2) : place + 3])
    allowed = np.minimum(_SPACING_STEPS, _SPACING_SHARE * distances[1:])
    return bool((np.abs(np.diff(distances)) <= allowed).any())
