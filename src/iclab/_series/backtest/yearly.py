"""This module forecasts the events that come once a year, from as little as one year.

No list of holidays is used. A step is an event if its sightings in earlier years stood
out: see `sightings`. The event is *confirmed* if two or more of them agree, and is then
forecast in full. If only last year shows it, then it may have been an outlier. Its
forecast is scaled by the *trust*, which is how often such events have come again, and
its interval covers both outcomes.

From a *long* record the predictors learn the year themselves. Its holidays are left in
it, and count only where too few like days show them. In a long record of weeks, only
the tallest peaks are events, since the predictors blur a peak over two weeks. See
"Events" in docs/backtest-methods.md.
"""

from typing import NamedTuple

import numpy as np

from iclab._series.backtest.drivers import Drivers
from iclab._series.backtest.sightings import (
    Anomalies,
    Way,
    find_anomalies,
    find_ways,
    like_medians,
)
from iclab._tables.timeaxis import TimeAxis

# A step stands out at the first of these many standard deviations, and agrees with one
# that does at the second. Lower bars would find smaller events, and more false ones.
_STANDS_OUT = 5
_AGREES = 2.5
# In a long record of weeks, both bars are this many times as high.
_STRICTNESS = 3
# Two sightings agree only if the larger is at most this many times the smaller.
_LARGEST_RATIO = 4
# An event on a positive target scales with its level, by up to this factor either way.
_LARGEST_GROWTH = 4
# An event may differ from an earlier one by at least this share of its size.
_SPREAD = 0.1
# The level at a step is the median of this many like steps before it.
_LEVEL_STEPS = 3
# The first trust counts as this many events. A day's steps count as one.
_FIRST_EVENTS = 2
# The predictors start to learn an event from the first of these many like days, and
# have learnt it after the second.
_SIGHTINGS_TO_START = 2
_SIGHTINGS_TO_LEARN = 3
# With less trust than the first number an event moves no forecast, and with less than
# the second it widens no interval.
_TRUST_TO_FORECAST = 0.25
_TRUST_TO_WIDEN = 0.05
_MONTHS = 12


class _Evidence(NamedTuple):
    """This class holds what one way shows of the steps that it takes for events.

    Attributes:
        steps: The steps.
        newest: For each, its newest sighting.
        typical: The sighting that it is expected to repeat.
        largest: The largest sighting that agrees with that one.
        like_count: How many of those that agree fell on the same kind of day.
        is_unlike: Whether just one of the step and its typical sighting is a weekend.
        is_confirmed: Whether several sightings agree.
        is_doubtful: Whether the record speaks against the event as much as for it.
    """

    steps: np.ndarray
    newest: np.ndarray
    typical: np.ndarray
    largest: np.ndarray
    like_count: np.ndarray
    is_unlike: np.ndarray
    is_confirmed: np.ndarray
    is_doubtful: np.ndarray


class YearlyEvents:
    """This class holds the yearly events of a target, for its first `count` steps.

    An anomaly that the `drivers` explain is left to the predictors. `is_long` says
    whether they learn the year from this record.

    Attributes:
        taken: What the events have added to the target at each step of the record.
        is_event: For each step of the record, whether it is known to be a yearly event,
            so that a jump there is no shock.
    """

    def __init__(
        self,
        values: np.ndarray,
        axis: TimeAxis,
        count: int,
        settled: int,
        drivers: Drivers,
        *,
        is_long: bool,
    ) -> None:
        self._values = values
        self._last_step = int(np.flatnonzero(np.isfinite(values))[-1])
        self._stride = round(axis.seasons.get("week", 1))
        self._leaves_events = is_long and self._stride > 1
        self._strictness = _STRICTNESS if is_long and self._stride == 1 else 1
        self._may_slip = self._stride == 1 and axis.seasons["year"] > _MONTHS
        self._levels = like_medians(values, self._stride, _LEVEL_STEPS)
        self._is_positive = np.fmin.accumulate(values) >= 0
        year = axis.seasons["year"]
        self._anomalies = self._unexplained_anomalies(values, year, drivers)

        self._found: list[tuple[_Evidence, np.ndarray]] = []
        if (np.abs(self._anomalies.scores) > _STANDS_OUT).any():
            scores = np.full(count, np.nan)
            scores[: len(values)] = self._anomalies.scores
            ways = find_ways(axis, scores)
            steps_in_day = axis.seasons.get("day", 1)
            for way, evidence in zip(ways, self._evidence(ways, scores), strict=True):
                trust = self._trust(evidence, way.first_trust, steps_in_day)
                self._found.append((evidence, trust))
        self.taken = self._realised()
        self.is_event = self.taken != 0
        if self._leaves_events:
            self.taken = np.zeros(len(values))
            self.is_event = self._repeated_steps(settled)
        elif self._stride == 1:
            # The predictors may learn a year of weeks or months as a season. They would
            # add an event again if it were left in the first year.
            first = values[: settled + 1]
            anomalies = self._unexplained_anomalies(first, year, drivers)
            is_event = np.abs(anomalies.scores) > _STANDS_OUT
            steps = np.flatnonzero((is_event & anomalies.has_both_sides)[: round(year)])
            self.taken[steps] = first[steps] - anomalies.levels[steps]

    def forecast(self, cutoffs: np.ndarray, targets: np.ndarray) -> np.ndarray:
        """Return what the events add at these steps, then the least and the most.

        The three stand along a new first axis. Where several ways find an event, a
        confirmed one wins, and otherwise the largest.
        """
        found = np.zeros((3, len(targets)))
        is_settled = np.zeros(len(targets), bool)
        for evidence, trust in self._found:
            places = np.searchsorted(evidence.steps, targets)
            rows = np.flatnonzero(np.append(evidence.steps, -1)[places] == targets)
            now = cutoffs[rows].clip(0, self._last_step)
            own = _Evidence(*(each[places[rows]] for each in evidence))
            added, least, most = self._outcomes(own, now, trust[now])

            is_larger = np.abs(added) > np.abs(found[0, rows])
            is_confirmed = own.is_confirmed & (least < most)
            wins = np.where(is_confirmed == is_settled[rows], is_larger, is_confirmed)
            replaces = is_confirmed & wins
            joins = ~is_confirmed & ~is_settled[rows]
            found[0, rows[wins]] = added[wins]
            found[1:, rows[replaces]] = least[replaces], most[replaces]
            found[1, rows[joins]] = np.minimum(found[1, rows], least)[joins]
            found[2, rows[joins]] = np.maximum(found[2, rows], most)[joins]
            is_settled[rows] |= is_confirmed
        return found

    def lone_sightings(self, targets: np.ndarray) -> np.ndarray:
        """Return the sightings from which unconfirmed events at these steps come."""
        cutoffs = np.full(len(targets), self._last_step)
        _, least, most = self.forecast(cutoffs, targets)
        open_steps = targets[(least < most) & (least * most == 0)]
        sightings = [np.zeros(0, int)]
        for evidence, _ in self._found:
            is_lone = np.isin(evidence.steps, open_steps) & ~evidence.is_confirmed
            sightings.append(evidence.typical[is_lone])
        return np.unique(np.concatenate(sightings))

    def confirmed_sightings(self) -> np.ndarray:
        """Return the sightings from which confirmed events come."""
        sightings = [np.zeros(0, int)]
        for evidence, _ in self._found:
            sightings.append(evidence.typical[evidence.is_confirmed])
            sightings.append(evidence.largest[evidence.is_confirmed])
        return np.unique(np.concatenate(sightings))

    def _unexplained_anomalies(
        self, values: np.ndarray, year: float, drivers: Drivers
    ) -> Anomalies:
        """Return the anomalies, without a score where a driver explains a large one."""
        anomalies = find_anomalies(values, self._stride, year)
        anomalies.scores[:] /= self._strictness
        stands_out = np.flatnonzero(np.abs(anomalies.scores) > _STANDS_OUT)
        if len(stands_out) == 0 or drivers.values.shape[1] == 0:
            return anomalies
        drivers = drivers.less_usual(self._stride, round(year / 2))
        distances = values - anomalies.levels
        for step in stands_out.tolist():
            newest = min(anomalies.measured_at[step], len(values) - 1)
            if drivers.explain(distances, step, newest):
                anomalies.scores[step] = np.nan
        return anomalies

    def _evidence(self, ways: list[Way], scores: np.ndarray) -> list[_Evidence]:
        """Return what each way shows.

        A lone sighting counts for no way if it repeated an earlier one in some way.
        """
        scores = np.append(scores, np.nan)
        is_repeat = np.zeros(len(scores), bool)
        for way in ways:
            earlier = scores[way.sightings[:, 0]]
            is_repeat[:-1] |= earlier * np.sign(scores[:-1]) > _AGREES
        has_both_sides = self._anomalies.has_both_sides
        return [_weigh(way, scores, is_repeat, has_both_sides) for way in ways]

    def _trust(
        self, evidence: _Evidence, first_trust: float, steps_in_day: float
    ) -> np.ndarray:
        """Return at each step the share of unconfirmed events so far that did come."""
        is_past = ~evidence.is_confirmed & (evidence.steps <= self._last_step)
        past = _Evidence(*(each[is_past] for each in evidence))
        levels = self._level(past.steps - 1, past.steps)
        effects = self._effects(past.typical, levels, past.is_unlike)
        distances = self._values[past.steps] - levels
        days = (past.steps // steps_in_day).astype(int)
        weights = 1 / np.bincount(days)[days]
        is_tried = np.isfinite(distances) & (effects != 0)
        has_come = np.abs(distances - effects) < np.abs(distances)
        count = len(self._values)
        tried = np.bincount(past.steps[is_tried], weights[is_tried], count).cumsum()
        came = np.bincount(past.steps[has_come], weights[has_come], count).cumsum()
        return (_FIRST_EVENTS * first_trust + came) / (_FIRST_EVENTS + tried)

    def _outcomes(
        self, evidence: _Evidence, cutoffs: np.ndarray, trust: np.ndarray
    ) -> np.ndarray:
        """Return what one way's events are expected to add, the least and the most."""
        levels = self._level(cutoffs, evidence.steps)
        effects = self._effects(evidence.typical, levels, evidence.is_unlike)
        # An event may scale with the level, add a fixed amount, or on another kind of
        # day lead to the same value as before.
        seen = self._values[evidence.typical]
        # Among weeks, any event may slip into the next one.
        is_certain = evidence.is_confirmed & ~evidence.is_unlike & (not self._may_slip)
        on_any_day = np.zeros(len(levels), bool)
        possible = [
            (1 - _SPREAD) * effects,
            (1 + _SPREAD) * effects,
            self._effects(evidence.largest, levels, evidence.is_unlike),
            self._effects(evidence.typical, levels, on_any_day),
            seen - self._anomalies.levels[evidence.typical],
            np.where(evidence.is_unlike, seen - levels, effects),
            np.where(is_certain, effects, 0),
        ]
        shares = np.where(evidence.is_doubtful | (trust < _TRUST_TO_FORECAST), 0, trust)
        shares[evidence.is_confirmed] = 1
        if self._leaves_events:
            is_new = evidence.is_confirmed & (evidence.like_count < _SIGHTINGS_TO_START)
            shares[~is_new] = 0
            possible.append(shares * effects)
        least = np.fmin.reduce(possible)
        most = np.fmax.reduce(possible)

        known_at = self._anomalies.known_at.take(evidence.newest, mode="clip")
        counts = known_at.clip(max=self._last_step) <= cutoffs
        counts &= evidence.is_confirmed | (trust >= _TRUST_TO_WIDEN)
        if self._leaves_events:
            counts &= evidence.like_count < _SIGHTINGS_TO_LEARN
        return np.where(counts, [shares * effects, least, most], 0)

    def _level(self, cutoffs: np.ndarray, targets: np.ndarray) -> np.ndarray:
        """Return the ordinary value at these steps, from the like steps known."""
        strides_back = -((cutoffs - targets) // self._stride)
        return self._levels.take(targets - strides_back * self._stride, mode="clip")

    def _effects(
        self, sightings: np.ndarray, levels: np.ndarray, is_unlike: np.ndarray
    ) -> np.ndarray:
        """Return what these sightings would add to the present levels.

        On another kind of day, an event leads no further than to the value it had.
        A holiday that made a Monday look like a Sunday does nothing to a Sunday.
        """
        then = self._anomalies.levels[sightings]
        seen = self._values[sightings]
        scales = self._is_positive[sightings] & (then > 0) & (levels > 0)
        growth = np.divide(levels, then, out=np.ones(len(then)), where=scales)
        effects = (seen - then) * growth.clip(1 / _LARGEST_GROWTH, _LARGEST_GROWTH)
        to_same_value = np.nan_to_num(seen - levels)
        limited = effects.clip(to_same_value.clip(max=0), to_same_value.clip(min=0))
        return np.where(is_unlike, limited, effects)

    def _repeated_steps(self, settled: int) -> np.ndarray:
        """Return whether each step is known to repeat an event, or to be repeated."""
        is_repeated = np.zeros(len(self._values), bool)
        for evidence, _ in self._found:
            is_past = evidence.steps < len(is_repeated)
            is_repeated[evidence.steps[is_past]] = True
            is_repeated[evidence.newest[evidence.steps <= settled]] = True
        return is_repeated

    def _realised(self) -> np.ndarray:
        """Return what the events did add: as much of their range as the value shows."""
        steps = np.arange(len(self._values))
        added, least, most = self.forecast(steps - 1, steps)
        distances = self._values - self._level(steps - 1, steps)
        return np.where(np.isnan(distances), added, distances.clip(least, most))


def _weigh(
    way: Way, scores: np.ndarray, is_repeat: np.ndarray, has_both_sides: np.ndarray
) -> _Evidence:
    """Return the steps that one way takes for events, with their evidence.

    `scores` and `is_repeat` have an entry for each step, and one more for the step −1.
    """
    stands_out = np.abs(scores[way.sightings]) > _STANDS_OUT
    found = []
    for step in np.flatnonzero(stands_out.any(axis=1)).tolist():
        sightings = way.sightings[step]
        is_unlike = way.is_unlike[step]
        own_scores = scores[sightings]
        # A holiday may go unseen on another kind of day, which is no evidence.
        is_silent = is_unlike & (np.abs(own_scores) < _AGREES)
        years = np.flatnonzero(np.isfinite(own_scores) & ~is_silent)
        agreeing = _agreeing(own_scores, years, is_unlike)
        is_confirmed = way.can_confirm and len(agreeing) > 0
        if len(agreeing) == 0:
            is_lone = len(years) <= 2 and stands_out[step, years[0]]
            if not is_lone or is_repeat[sightings[years[0]]]:
                continue
            agreeing = years[:1]
        typical = agreeing[(len(agreeing) - 1) // 2]
        is_one_sided = not has_both_sides[sightings[typical]]
        event = (
            step,
            sightings[0],
            sightings[typical],
            sightings[agreeing[-1]],
            (~is_unlike[agreeing]).sum(),
            is_unlike[typical],
            is_confirmed,
            len(years) > len(agreeing) or is_one_sided,
        )
        found.append(event)
    columns = np.array(found, int).reshape(-1, len(_Evidence._fields)).T
    return _Evidence(*columns[:5], *columns[5:].astype(bool))


def _agreeing(
    scores: np.ndarray, years: np.ndarray, is_unlike: np.ndarray
) -> np.ndarray:
    """Return the years that confirm an event, with the weakest first, or none.

    They are most of the `years`, or else the newest two. If some of them fell on the
    same kind of day as the event, only those are returned.
    """
    for judged in (years, years[:2]):
        middle = np.median(scores[judged])
        strengths = scores[judged] * np.sign(middle)
        is_agreeing = strengths > max(_AGREES, abs(middle) / _LARGEST_RATIO)
        is_agreeing &= strengths < _LARGEST_RATIO * abs(middle)
        has_majority = is_agreeing.sum() > max(1, len(judged) / 2)
        if has_majority and strengths[is_agreeing].max() > _STANDS_OUT:
            agreeing = judged[is_agreeing]
            if not is_unlike[agreeing].all():
                agreeing = agreeing[~is_unlike[agreeing]]
            return agreeing[np.argsort(np.abs(scores[agreeing]))]
    return years[:0]
