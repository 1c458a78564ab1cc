"""This module chooses the earlier rows from which a row is predicted.

The row to predict is the *query*, and the chosen rows are its *context*. The section
"Contexts" of docs/backtest-methods.md lists the kinds.
"""

from dataclasses import dataclass

import numpy as np

from iclab._series.backtest.timeline import Timeline
from iclab._support import checks
from iclab._support.errors import InputError
from iclab._support.randomness import stream

# This many successive queries form a group, whose contexts overlap enough to be
# solved together. A larger group saves factorisations, but shares fewer rows.
QUERIES_IN_GROUP = 24
# The nearest rows are sought among at most this many, to bound the time of a query.
NEAREST_POOL = 20_000

_SPELLINGS = {
    "recent": "recent",
    "stride": "stride:S",
    "season": "season:P",
    "random": "random",
    "nearest": "nearest",
    "lags": "lags",
}
_KINDS_WITH_STEP = ("stride", "season")
_LONGEST_STEP = 10**8
_SHORTEST_DEFAULT_STRIDE = 2
_LONGEST_DEFAULT_STRIDE = 7
# This stands for a row that the record is too short to supply.
_NO_ROW = -1
# Distances are computed for so many pairs at a time that they stay in the cache.
_DISTANCE_CELLS = 2**18
_FEWEST_QUERIES_IN_BATCH = 8
# A step of the record fits into this many bits, so that a phase can stand above it.
_STEP_BITS = 32


@dataclass(frozen=True)
class RowRule:
    """This class is one way to rank the rows that a query knows.

    Attributes:
        kind: A key of `_SPELLINGS`, or "all" for the whole known past.
        step: The stride or the period, for the kinds that have one.
    """

    kind: str
    step: int = 1

    def __str__(self) -> str:
        if self.kind in _KINDS_WITH_STEP:
            return f"{self.kind}:{self.step}"
        return self.kind

    def ranked(
        self, timeline: Timeline, queries: np.ndarray, length: int, seed: int
    ) -> np.ndarray:
        """Return `length` rows for each query, with the most wanted first."""
        if self.kind == "nearest":
            return _nearest_rows(timeline, queries, length)
        if self.kind == "random":
            rng = stream(seed, "context", int(queries[0]))
            return _random_rows(timeline.known[queries], length, rng)
        if self.kind in ("recent", "all"):
            return _recent_rows(timeline, queries, length)
        newest = timeline.cutoffs[queries] - timeline.horizon
        if self.kind == "season":
            # Go back to a step that lies whole periods before the query.
            newest -= (newest - timeline.times[queries]) % self.step
        return _spaced_rows(timeline, newest, self.step, length)


@dataclass(frozen=True)
class Context:
    """This class is a kind of context, made of rules that take turns to choose a row.

    The most recent rows fill what the rules leave open.
    """

    rules: tuple[RowRule, ...]

    @classmethod
    def of(cls, kind: str, step: int = 1) -> "Context":
        """Return the context that has one rule."""
        return cls((RowRule(kind, step),))

    def __str__(self) -> str:
        return "+".join(map(str, self.rules))

    @property
    def period(self) -> int | None:
        """The distance at which queries share most of their rows, if there is one."""
        if len(self.rules) > 1 or self.rules[0].kind == "nearest":
            return None
        return self.rules[0].step

    def reach(self, length: int) -> int:
        """Return about how many steps a context of `length` rows reaches back."""
        longest_step = max(rule.step for rule in self.rules)
        return longest_step * (length - 1) // len(self.rules)

    def rows(
        self, timeline: Timeline, queries: np.ndarray, length: int, seed: int = 0
    ) -> np.ndarray:
        """Return `length` different rows for each query, with the oldest first.

        The queries must be consecutive rows.
        """
        ranked = [rule.ranked(timeline, queries, length, seed) for rule in self.rules]
        in_turn = np.stack(ranked, axis=2).reshape(len(queries), -1)
        if len(ranked) > 1 or (in_turn == _NO_ROW).any():
            recent = _recent_rows(timeline, queries, length)
            in_turn = _first_distinct(np.hstack([in_turn, recent]), length)
        return np.sort(in_turn, axis=1)


RECENT = Context.of("recent")
# This is the whole known past, as lags for a regressor.
LAGS = Context.of("lags")
# This is the whole known past, for the running mean or a pretrained forecaster.
ALL = Context.of("all")


def default_contexts(
    timeline: Timeline, length: int, seasons: tuple[int, ...]
) -> list[Context]:
    """Return the usual contexts, with a stride and a season that fit the first half."""
    stride = max(_SHORTEST_DEFAULT_STRIDE, timeline.fit_end // length)
    stride = min(_LONGEST_DEFAULT_STRIDE, stride)
    contexts = [RECENT, Context.of("stride", stride)]

    # A season needs enough cycles in the first half to supply a quarter of a context.
    periods = [each for each in seasons if each * length <= 4 * timeline.fit_end]
    if periods:
        period = periods[-1]
        season = Context.of("season", period)
        # Where recent rows would fill much of this context in the first half, they
        # stay in it. Otherwise it would be chosen on their merit, and scored without
        # them.
        if 2 * period * length > timeline.fit_end:
            season = Context(RECENT.rules + season.rules)
        contexts.append(season)
    return [*contexts, Context.of("random"), Context.of("nearest")]


def as_context(spelling: object) -> Context:
    """Return the context that a spelling such as "recent+season:24" names."""
    if not isinstance(spelling, str):
        choices = ", ".join(_SPELLINGS.values())
        raise InputError(f"{checks.shown(spelling)} is no context: give {choices}")
    rules = [_as_rule(part) for part in spelling.split("+")]
    context = Context(tuple(dict.fromkeys(rules)))
    if context != LAGS and LAGS.rules[0] in context.rules:
        raise InputError(
            "the context lags is the whole past, so it joins no mixture: give it by "
            "itself"
        )
    return context


def _as_rule(spelling: str) -> RowRule:
    """Return the rule that one part of a context's spelling names."""
    kind, colon, step = spelling.strip().lower().partition(":")
    if kind not in _SPELLINGS:
        raise checks.unknown("context", spelling, _SPELLINGS.values())
    misspelt = f"the context {checks.shown(spelling)} is misspelt"
    if kind in _KINDS_WITH_STEP:
        if not colon:
            raise InputError(f"{misspelt}: write {kind}:24")
        steps = checks.integer(f"the {kind}", step.strip(), 1, _LONGEST_STEP)
        return RowRule(kind, steps)
    if colon:
        raise InputError(
            f"{misspelt}: write {kind}, and set its size with --context-length"
        )
    return RowRule(kind)


def _first_distinct(wanted: np.ndarray, length: int) -> np.ndarray:
    """Return the first `length` different rows that each query wants."""
    width = wanted.shape[1]
    # One sort of these keys orders the entries by row, and equal rows by their rank.
    keys = np.sort(wanted * width + np.arange(width), axis=1)
    rows, ranks = np.divmod(keys, width)
    # `_NO_ROW` sorts first, so that putting one in front makes each of them a repeat.
    is_repeat = np.diff(rows, axis=1, prepend=_NO_ROW) == 0
    ranks[is_repeat] = width
    best_ranks = np.sort(ranks, axis=1)[:, :length]
    return np.take_along_axis(wanted, best_ranks, axis=1)


def _recent_rows(timeline: Timeline, queries: np.ndarray, length: int) -> np.ndarray:
    """Return the last rows that each query knows, with the newest first."""
    return timeline.known[queries, None] - 1 - np.arange(length)


def _spaced_rows(
    timeline: Timeline, newest: np.ndarray, step: int, length: int
) -> np.ndarray:
    """Return the last complete rows at the times `newest`, `newest − step`, and so on.

    The search looks back no further than the gaps require, so that a batch of queries
    costs the same anywhere in the record.
    """
    times = timeline.times[: len(timeline.y)]
    end = np.searchsorted(times, newest.max(), side="right")
    # A time's phase is its remainder by the step. A key has the phase above the time,
    # so that sorted keys list the rows of each phase together and in order.
    phase_keys = (newest % step) << _STEP_BITS
    reach = 2 * step * length
    while True:
        start = np.searchsorted(times, newest.min() - reach)
        phases = times[start:end] % step
        order = np.argsort(phases, kind="stable")
        keys = ((phases << _STEP_BITS) | times[start:end])[order]
        first_places = np.searchsorted(keys, phase_keys)
        last_places = np.searchsorted(keys, phase_keys + newest, side="right") - 1
        places = last_places[:, None] - np.arange(length)
        exists = places >= first_places[:, None]
        if start == 0 or exists.all():
            rows = np.append(start + order, _NO_ROW)
            return rows[np.where(exists, places, len(rows) - 1)]
        reach *= 4


def _random_rows(
    known: np.ndarray, length: int, rng: np.random.Generator
) -> np.ndarray:
    """Return for each query a uniform sample of the rows that it knows.

    `known` counts those rows. The sample is drawn anew for each group of queries.
    Within a group it is kept up by reservoir sampling, so that the contexts overlap.
    """
    rows = np.empty((len(known), length), int)
    for query, count in enumerate(known):
        if query % QUERIES_IN_GROUP == 0:
            rows[query] = rng.choice(count, length, replace=False)
            continue
        rows[query] = rows[query - 1]
        for new_row in range(known[query - 1], count):
            slot = rng.integers(new_row + 1)
            if slot < length:
                rows[query, slot] = new_row
    return rows


def _nearest_pool(known: np.ndarray, length: int) -> np.ndarray:
    """Return the rows among which queries that know so many rows seek the nearest.

    Half of the pool is for the newest rows. The older rows are thinned evenly, if
    that is needed to fit them into the other half.
    """
    half = max(NEAREST_POOL // 2, length)
    older = max(0, int(known[0]) - half)
    thinned = np.arange(min(older, half)) * max(older, half) // half
    return np.concatenate([thinned, np.arange(older, known[-1])])


def _nearest_rows(timeline: Timeline, queries: np.ndarray, length: int) -> np.ndarray:
    """Return the known rows whose features are nearest to each query's, in order."""
    known = timeline.known[queries]
    pool = _nearest_pool(known, length)
    known_in_pool = np.searchsorted(pool, known)
    # |p|² − 2q·p orders the points p as their distance from a query q does, and it
    # takes one product of matrices.
    points = timeline.x[pool]
    point_terms = np.vstack([-2 * points.T, np.vecdot(points, points)])
    query_terms = np.column_stack([timeline.x[queries], np.ones(len(queries))])

    found = np.empty((len(queries), length), int)
    batch_size = max(_FEWEST_QUERIES_IN_BATCH, _DISTANCE_CELLS // len(pool))
    for start in range(0, len(queries), batch_size):
        batch = slice(start, start + batch_size)
        counts = known_in_pool[batch]
        fewest = counts[0]
        most = counts[-1]
        distances = query_terms[batch] @ point_terms[:, :most]
        is_unknown = np.arange(fewest, most) >= counts[:, None]
        distances[:, fewest:][is_unknown] = np.inf
        near = np.argpartition(distances, length - 1, axis=1)[:, :length]
        order = np.take_along_axis(distances, near, axis=1).argsort(axis=1)
        found[batch] = np.take_along_axis(near, order, axis=1)
    return pool[found]
