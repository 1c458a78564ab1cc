"""The candidates of a backtest, each a predictor on a kind of context, and running them along a timeline."""

import copy
import itertools
import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from iclab._experiment.experiment import Experiment
from iclab._predictors.pretrained import NO_NUMBER, Chronos, Language, names_pretrained
from iclab._predictors.resolve import NamedPredictor, resolve
from iclab._predictors.simple import Ridge
from iclab._series import univariate
from iclab._series.relation import (
    GROUP,
    FittedRelation,
    Posterior,
    fit_relation,
    twin_of,
)
from iclab._series.stacking import Lags, Stacked, regressor_on_lags
from iclab._series.timeline import Timeline
from iclab._support import checks
from iclab._support.errors import InputError
from iclab._support.randomness import stream
from iclab._support.records import Caveat
from iclab._support.running import Advance, Mapper, core_count
from iclab._tables.timeaxis import TimeAxis

FEWER_ROWS = Caveat(
    "fewer-rows",
    "A language model has room for only the last rows of each context.",
    "Use fewer columns or decimals.",
)

NEAREST_POOL = 20_000
_DISTANCE_CELLS = 2**18
_SPELLINGS = {
    each.partition(":")[0]: each
    for each in ("recent", "stride:S", "season:P", "random", "nearest", "lags")
}
_NONE = -1  # in place of a row that the record is too short to supply

LAST_LABEL, SEASONAL_NAIVE, RUNNING_MEAN = NAIVE_RULES = (
    "last-label",
    "seasonal-naive",
    "running-mean",
)
FITTED_BAYES, STACKED = "fitted-bayes", "stacked"
OWN_NAMES = (*NAIVE_RULES, FITTED_BAYES, STACKED)
_DEFAULTS = ("ridge", FITTED_BAYES, STACKED)
_BATCH, _PROMPT_CELLS, _MOST_THREADS = 1024, 2**17, 8
_PRETRAINED_BATCH, _PRETRAINED_COST = 32, 1000  # of a row, against other predictors'

# One of `OWN_NAMES`, "seasonal-naive:P", or anything that `evaluate` takes.
Source = str | NamedPredictor
# From each query's rows, the queries and the context's period, to means and deviations, stacked.
_Reader = Callable[[np.ndarray, np.ndarray, int | None], np.ndarray]


@dataclass(frozen=True)
class RowRule:
    """One of `_SPELLINGS`. `step` is the stride or the period."""

    kind: str
    step: int = 1

    def __str__(self) -> str:
        return (
            f"{self.kind}:{self.step}"
            if self.kind in ("stride", "season")
            else self.kind
        )

    def ranked(
        self, timeline: Timeline, queries: np.ndarray, length: int, seed: int
    ) -> np.ndarray:
        """`length` rows for each query, the most wanted first."""
        if self.kind == "nearest":
            return _nearest(timeline, queries, length)
        if self.kind == "random":
            return _random(
                timeline.known[queries],
                length,
                stream(seed, "context", int(queries[0])),
            )
        if self.kind in ("recent", "all"):
            return timeline.known[queries, None] - 1 - np.arange(length)
        newest = timeline.cutoffs[queries] - timeline.horizon
        if self.kind == "season":
            newest -= (newest - timeline.times[queries]) % self.step
        return _spaced(timeline, newest, self.step, length)


@dataclass(frozen=True)
class Context:
    """Rules that take turns in choosing a row. The most recent rows fill what they leave open."""

    rules: tuple[RowRule, ...]

    def __str__(self) -> str:
        return "+".join(map(str, self.rules))

    @property
    def period(self) -> int | None:
        """Queries that lie this far apart share most of their rows. None if there are no such."""
        first, *others = self.rules
        return None if others or first.kind == "nearest" else first.step

    def rows(
        self, timeline: Timeline, queries: np.ndarray, length: int, seed: int = 0
    ) -> np.ndarray:
        """`length` different rows for each of the consecutive queries, the oldest first."""
        ranked = [rule.ranked(timeline, queries, length, seed) for rule in self.rules]
        wanted = np.stack(ranked, axis=2).reshape(len(queries), -1)
        if len(ranked) > 1 or (wanted == _NONE).any():
            recent = RowRule("recent").ranked(timeline, queries, length, seed)
            wanted = _first_distinct(np.hstack([wanted, recent]), length)
        return np.sort(wanted, axis=1)


RECENT = Context((RowRule("recent"),))
# These two are the whole known past, for a regressor on lags, and for the running mean or a forecaster.
LAGS, ALL = Context((RowRule("lags"),)), Context((RowRule("all"),))


def default_contexts(
    timeline: Timeline, length: int, seasons: tuple[int, ...]
) -> list[Context]:
    """With a stride and a season that the first half is long enough for."""
    contexts = [
        RECENT,
        Context((RowRule("stride", min(7, max(2, timeline.fit_end // length))),)),
    ]
    for period in [
        period for period in seasons if period * length <= 4 * timeline.fit_end
    ][-1:]:
        # Where recent rows would fill much of it in the first half, they stay in it. Otherwise it would
        # be chosen on their merit, and scored without them.
        recent = RECENT.rules if 2 * period * length > timeline.fit_end else ()
        contexts.append(Context((*recent, RowRule("season", period))))
    return [*contexts, Context((RowRule("random"),)), Context((RowRule("nearest"),))]


def as_context(spelling: Any) -> Context:
    if not isinstance(spelling, str):
        raise InputError(
            f"{checks.shown(spelling)} is no context: give {', '.join(_SPELLINGS.values())}"
        )
    context = Context(tuple(dict.fromkeys(map(_as_rule, spelling.split("+")))))
    if context != LAGS and LAGS.rules[0] in context.rules:
        raise InputError(
            "the context lags is the whole past, so it joins no mixture: give it by itself"
        )
    return context


def _as_rule(spelling: str) -> RowRule:
    kind, colon, step = spelling.strip().lower().partition(":")
    if kind not in _SPELLINGS:
        raise checks.unknown("context", spelling, _SPELLINGS.values())
    if bool(colon) != (":" in _SPELLINGS[kind]):
        example = (
            f"{kind}:24"
            if not colon
            else f"{kind}, and set its size with --context-length"
        )
        raise InputError(
            f"the context {checks.shown(spelling)} is misspelt: write {example}"
        )
    return RowRule(
        kind, checks.integer(f"the {kind}", step.strip(), 1, 10**8) if colon else 1
    )


def _first_distinct(wanted: np.ndarray, length: int) -> np.ndarray:
    width = wanted.shape[1]
    rows, ranks = np.divmod(np.sort(wanted * width + np.arange(width), axis=1), width)
    ranks[np.diff(rows, axis=1, prepend=_NONE) == 0] = width
    return np.take_along_axis(wanted, np.sort(ranks, axis=1)[:, :length], axis=1)


def _spaced(
    timeline: Timeline, newest: np.ndarray, step: int, length: int
) -> np.ndarray:
    """The last complete rows among the times `newest`, `newest - step`, …."""
    times, reach = timeline.times[: len(timeline.y)], 2 * step * length
    end = np.searchsorted(times, newest.max(), side="right")
    while True:  # look back no further than the gaps require, so that a batch costs the same anywhere
        start = np.searchsorted(times, newest.min() - reach)
        phases = times[start:end] % step
        order = np.argsort(phases, kind="stable")
        keys, phase = (phases << 32 | times[start:end])[order], newest % step << 32
        places = (
            np.searchsorted(keys, phase + newest, side="right")[:, None]
            - 1
            - np.arange(length)
        )
        exists = places >= np.searchsorted(keys, phase)[:, None]
        if start == 0 or exists.all():
            return np.append(start + order, _NONE)[np.where(exists, places, -1)]
        reach *= 4


def _random(known: np.ndarray, length: int, rng: np.random.Generator) -> np.ndarray:
    """Each a uniform sample of its past: drawn anew for each group, and within it kept up as a reservoir."""
    rows = np.empty((len(known), length), int)
    for query, count in enumerate(known):
        if query % GROUP == 0:
            rows[query] = rng.choice(count, length, replace=False)
            continue
        rows[query] = rows[query - 1]
        for row in range(known[query - 1], count):
            if (slot := rng.integers(row + 1)) < length:
                rows[query, slot] = row
    return rows


def _nearest(timeline: Timeline, queries: np.ndarray, length: int) -> np.ndarray:
    """Exact among `NEAREST_POOL` rows. Of a longer past, the older rows are thinned to keep that size."""
    known, half = timeline.known[queries], max(NEAREST_POOL // 2, length)
    older = max(0, int(known[0]) - half)
    pool = np.concatenate(
        [
            np.arange(min(older, half)) * max(older, half) // half,
            np.arange(older, known[-1]),
        ]
    )
    counts, points = np.searchsorted(pool, known), timeline.x[pool]
    # |p|² − 2q·p orders the points as their distance from q does.
    points = np.vstack([-2 * points.T, np.vecdot(points, points)])
    asked = np.column_stack([timeline.x[queries], np.ones(len(queries))])
    found, size = (
        np.empty((len(queries), length), int),
        max(8, _DISTANCE_CELLS // len(pool)),
    )
    for start in range(0, len(queries), size):
        part = slice(start, start + size)
        fewest, most = counts[part][[0, -1]]
        distances = asked[part] @ points[:, :most]
        distances[:, fewest:][np.arange(fewest, most) >= counts[part, None]] = np.inf
        near = np.argpartition(distances, length - 1, axis=1)[:, :length]
        found[part] = np.take_along_axis(
            near, np.take_along_axis(distances, near, 1).argsort(axis=1), 1
        )
    return pool[found]


class Candidate(NamedTuple):
    """A predictor, by its name in the report, on one context."""

    name: str
    source: Source
    context: Context

    @property
    def is_naive(self) -> bool:
        return self.source in NAIVE_RULES


class Forecast(NamedTuple):
    """A candidate's standardised predictions for every row, and the relative widths of their intervals."""

    candidate: Candidate
    means: np.ndarray
    deviations: np.ndarray


def is_own(predictor: Any) -> bool:
    """Whether this names a predictor that only a backtest has."""
    name = predictor.strip().lower() if isinstance(predictor, str) else ""
    return name in OWN_NAMES or name.startswith(f"{SEASONAL_NAIVE}:")


def named_sources(given: Any) -> dict[str, Source]:
    """From one predictor, a list of them or a dict by name. Each gets a name of its own."""
    listed = (
        _DEFAULTS
        if given is None
        else given
        if isinstance(given, list | tuple)
        else [given]
    )
    pairs = (
        given.items()
        if isinstance(given, Mapping)
        else [(None, each) for each in listed]
    )
    if not pairs:
        raise InputError(
            "the list of predictors is empty: name one, or leave it out for the default set"
        )
    named: dict[str, Source] = {}
    for key, each in pairs:
        typed = (
            each.strip().lower()
            if isinstance(each, str) and not names_pretrained(each)
            else None
        )
        source = str(typed) if is_own(each) else resolve(each, others=OWN_NAMES)
        if isinstance(source, str) and source.startswith(SEASONAL_NAIVE):
            named[source] = source
        elif source not in NAIVE_RULES and not (key is None and typed in named):
            name = free = (
                str(key) if key is not None else typed or resolve(source).label
            )
            copies = 1
            while (
                free in named
                or free in NAIVE_RULES
                or (is_own(free) and not is_own(each))
            ):
                free = f"{name} ({(copies := copies + 1)})"
            named[free] = source
    return named


def is_regressor(source: Source) -> bool:
    return isinstance(source, NamedPredictor) and source.estimator(0) is not None


def _is_pretrained(source: Source) -> bool:
    return isinstance(source, NamedPredictor) and source.is_pretrained


def thread_count(sources: Iterable[Source] = ()) -> int:
    """One if any of them runs the user's code, a regressor or a pretrained model."""
    named = [each for each in sources if not isinstance(each, str)]
    is_safe = all(
        each.is_built_in and not (is_regressor(each) or each.is_pretrained)
        for each in named
    )
    return min(_MOST_THREADS, core_count()) if is_safe else 1


def needs_fit(source: Source) -> bool:
    """Whether it is `fitted-bayes`, builds on that, or may be made for the twin."""
    if isinstance(source, str):
        return source in (FITTED_BAYES, STACKED)
    return not (isinstance(source.source, Ridge) or source.is_pretrained)


class Backtester:
    """Runs candidates along a timeline. It keeps the seasons and the relation that the first half shows.

    `own` lists the feature that is the target's present value, if there is one.
    """

    def __init__(
        self,
        timeline: Timeline,
        axis: TimeAxis,
        length: int,
        seed: int,
        own: Sequence[int] = (),
    ) -> None:
        self.timeline, self.axis, self.length, self.seed, self.own = (
            timeline,
            axis,
            length,
            seed,
            list(own),
        )
        self.start = timeline.first_with(length)  # the first row that is predicted
        self.seasons = univariate.find_seasons(timeline, axis)
        self.warnings: dict[str, None] = {}  # those that the predictors carry
        self._fit: FittedRelation | None = None

    @property
    def fit(self) -> FittedRelation:
        self._fit = self._fit or fit_relation(self.timeline)
        return self._fit

    @property
    def twin(self) -> Experiment:
        return twin_of(self.fit.relation, self.timeline, self.length)

    def changed(
        self, *, delay: int = 0, length: int = 0, start: int = 0
    ) -> "Backtester":
        """With the same seasons and fit, but later labels, contexts of another length, or a later start."""
        other = copy.copy(self)
        other.timeline = self.timeline.delayed(delay) if delay else self.timeline
        other.length = length or self.length
        other.start = max(start, other.timeline.first_with(other.length))
        return other

    def candidates(
        self, sources: dict[str, Source], contexts: Sequence[Context] | None
    ) -> list[Candidate]:
        """The naive rules, the last label first, and each predictor on the user's contexts or its own."""
        found = [
            Candidate(LAST_LABEL, LAST_LABEL, RECENT),
            Candidate(RUNNING_MEAN, RUNNING_MEAN, ALL),
        ]
        seasonal = [
            name for name in sources if is_own(name) and name.startswith(SEASONAL_NAIVE)
        ]
        for period in self._naive_periods(
            [name.partition(":")[2] for name in seasonal]
        ):
            found.append(
                Candidate(
                    SEASONAL_NAIVE,
                    SEASONAL_NAIVE,
                    Context((RowRule("season", period),)),
                )
            )
        usual = [
            *default_contexts(self.timeline, self.length, self.seasons.shown),
            LAGS,
        ]
        for name in (name for name in sources if name not in seasonal):
            source = sources[name]
            wanted = contexts or (
                [RECENT] if source == STACKED or _is_pretrained(source) else usual
            )
            if isinstance(
                getattr(source, "source", None), Chronos
            ):  # other contexts would break the series
                wanted = [RECENT if RECENT in (contexts or ()) else ALL]
            wanted = [
                context for context in wanted if context != LAGS or is_regressor(source)
            ]
            found += [Candidate(name, source, context) for context in wanted]
        return found

    def _naive_periods(self, asked: list[str]) -> list[int]:
        """The seasons shown, the one whose last cycle predicts the first half best, and those asked for."""
        timeline, best = self.timeline, list(self.seasons.tried[:1])
        for period in self.seasons.tried[1:]:
            rows = np.flatnonzero(
                univariate.last_alike(timeline, period)[: timeline.fit_end] >= 0
            )
            misses = [
                (univariate.seasonal_naive(timeline, each)[rows] - timeline.y[rows])
                for each in (period, *best)
            ]
            best = (
                [period]
                if np.nansum(misses[0] ** 2) < np.nansum(misses[1] ** 2)
                else best
            )
        if "" in asked and not best:
            raise InputError(
                "seasonal-naive finds no season here: give its period in rows, as in seasonal-naive:24"
            )
        given = [
            checks.integer(
                "the period of seasonal-naive", each.strip(), 2, len(timeline.values)
            )
            for each in asked
            if each
        ]
        return sorted(
            {
                *best,
                *given,
                *(each for each in self.seasons.shown if each in self.seasons.tried),
            }
        )

    def run(
        self,
        candidates: Sequence[Candidate],
        apply: Mapper = map,
        advance: Advance = lambda amount: None,
    ) -> list[Forecast]:
        """`apply` may spread batches of rows over threads. `advance` gets shares that add up to 1."""
        timeline = self.timeline
        reading = (
            0.99 if any(_is_pretrained(each.source) for each in candidates) else 0.8
        )
        answers = self._read_contexts(
            candidates, apply, lambda amount: advance(reading * amount)
        )
        needs_lags = any(
            each.source == STACKED or each.context == LAGS for each in candidates
        )
        lags = Lags(timeline, self.seasons, self.axis) if needs_lags else None
        floors, found = timeline.floors(), []
        for candidate in candidates:
            source, context, deviations = (
                candidate.source,
                candidate.context,
                np.ones(len(timeline.x)),
            )
            if candidate.is_naive:
                means = self._naive(candidate)
            elif lags and context == LAGS and isinstance(source, NamedPredictor):
                means = regressor_on_lags(
                    partial(source.estimator, self.seed), timeline, lags, self.start
                )
            else:
                means, deviations = answers[context][_reading(source)]
                if lags and source == STACKED:
                    means = Stacked(
                        timeline, lags, means, self.start, self.seed
                    ).predictions()
                elif isinstance(source, NamedPredictor) and source.may_not_answer:
                    means = self._answered(candidate, means)
            found.append(Forecast(candidate, np.maximum(means, floors), deviations))
            advance((1 - reading) / len(candidates))
        return found

    def _answered(self, candidate: Candidate, means: np.ndarray) -> np.ndarray:
        is_gap = np.isnan(means) & (np.arange(len(means)) >= self.start)
        if is_gap.any():
            share = f"{is_gap.sum():,} of the {len(means) - self.start:,} answers of {candidate.name}"
            text = f"{share} on {candidate.context} were no number, so the running mean stands in for them"
            self.warnings[NO_NUMBER(f"{text}: try another format or model")] = None
        return np.where(is_gap, univariate.mean_label(self.timeline), means)

    def _naive(self, candidate: Candidate) -> np.ndarray:
        if candidate.source == SEASONAL_NAIVE:
            period = candidate.context.rules[0].step
            shorter = [each for each in self.seasons.tried if each < period]
            return univariate.seasonal_naive(self.timeline, period, shorter)
        return (
            univariate.last_label
            if candidate.source == LAST_LABEL
            else univariate.mean_label
        )(self.timeline)

    def _read_contexts(
        self, candidates: Sequence[Candidate], apply: Mapper, advance: Advance
    ) -> dict[Context, dict[Source, np.ndarray]]:
        """Means and deviations, NaN before `start`. A context is chosen once, and read once by a source."""
        count, start = len(self.timeline.x), self.start
        answers: dict[Context, dict[Source, np.ndarray]] = {}
        readers: dict[Source, _Reader] = {}
        for name, source, context in (
            each for each in candidates if not each.is_naive and each.context != LAGS
        ):
            source = _reading(source)
            readers[source] = readers.get(source) or self._reader(name, source, context)
            answers.setdefault(context, {})[source] = np.full((2, count), np.nan)
        costs = {
            source: _PRETRAINED_COST if _is_pretrained(source) else 1
            for source in readers
        }
        total = (count - start) * sum(
            costs[source] for sources in answers.values() for source in sources
        )

        def read_batch(batch: tuple[Context, int]) -> None:
            context, queries = (
                batch[0],
                np.arange(batch[1], min(count, batch[1] + _BATCH)),
            )
            rows = context.rows(self.timeline, queries, self.length, self.seed)
            for source, answer in answers[context].items():
                size = _PRETRAINED_BATCH if _is_pretrained(source) else _BATCH
                for part in (
                    slice(first, first + size) for first in range(0, len(queries), size)
                ):
                    answer[:, queries[part]] = readers[source](
                        rows[part], queries[part], context.period
                    )
                    advance(len(queries[part]) * costs[source] / total)

        list(apply(read_batch, itertools.product(answers, range(start, count, _BATCH))))
        return answers

    def _reader(self, name: str, source: Source, context: Context) -> _Reader:
        """What `evaluate` takes gets prompts like the twin's: centred, with tokens of norm about 1."""
        if isinstance(source, str):
            return Posterior(self.fit.relation, self.timeline)
        if isinstance(source.source, Chronos):
            self.warnings |= dict.fromkeys(
                source.source._warnings() if self.timeline.dim > len(self.own) else ()
            )
            return _forecaster(
                source.source,
                self.timeline,
                self.own,
                math.inf if context == ALL else self.length,
            )
        x, y, dim = (
            self.timeline.x / math.sqrt(self.timeline.dim),
            self.timeline.y,
            self.timeline.dim,
        )
        if (
            (saved := source.provenance)
            and not saved.reads_any_dim
            and (made_for := saved.experiment.dim) != dim
        ):
            raise InputError(
                f"{name} was trained in dimension {made_for}, and the record has {dim} features: "
                "train it on the file that --save-experiment writes, or choose features with --columns"
            )
        length = self.length
        if (
            isinstance(source.source, Language)
            and 2 <= (most := source.source._capacity(dim)) < length
        ):
            text = f"{name} has room for only the last {most:,} of the {length:,} rows of a context"
            self.warnings[
                FEWER_ROWS(
                    f"{text}: choose fewer --columns, or a model that reads more"
                )
            ] = None
            length = int(most)
        experiment = (
            self.twin
            if needs_fit(source)
            else Experiment(dim=dim, context_length=length)
        )
        rule = source.rule(experiment, self.seed, gaps=True)
        self.warnings |= dict.fromkeys(rule.warnings)

        def read(
            rows: np.ndarray, queries: np.ndarray, period: int | None
        ) -> np.ndarray:
            rows = rows[:, -length:]
            answers, size = (
                np.ones((2, len(queries))),
                max(4, _PROMPT_CELLS // (rows.shape[1] * dim)),
            )
            for part in (
                slice(first, first + size) for first in range(0, len(queries), size)
            ):
                tokens, labels = x.take(rows[part], axis=0), y[rows[part]]
                centres, levels = (
                    np.full(rows.shape[1], 1 / rows.shape[1]) @ tokens,
                    labels.mean(axis=1),
                )
                tokens -= centres[:, None]
                answers[0, part] = levels + rule.predict(
                    tokens, labels - levels[:, None], x[queries[part]] - centres
                )
            return answers

        return read


def _forecaster(
    model: Chronos, timeline: Timeline, own: list[int], length: float
) -> _Reader:
    """It gets the target at every step up to the last that a row may know, with its gaps left open.

    Each row's features stand at the step of its label, so up to a query's label none is newer than the query.
    """
    features, steps = (
        np.delete(timeline.x, own, axis=1),
        np.flatnonzero(np.isfinite(timeline.values)),
    )
    covariates = np.full((timeline.targets[-1] + 1, features.shape[1]), np.nan)
    covariates[timeline.targets] = features
    ends = steps[np.searchsorted(steps, timeline.cutoffs, side="right") - 1] + 1
    starts = np.maximum(
        steps[0], ends - int(min(length, model._capacity(timeline.dim)))
    )
    leads = timeline.targets + 1 - ends

    def read(rows: np.ndarray, queries: np.ndarray, period: int | None) -> np.ndarray:
        answers = np.ones((2, len(queries)))
        for lead in np.unique(leads[queries]).tolist():
            alike = leads[queries] == lead
            spans = list(zip(starts[queries[alike]], ends[queries[alike]], strict=True))
            answers[0, alike] = model._forecast(
                [timeline.values[start:end] for start, end in spans],
                [covariates[start : end + lead] for start, end in spans],
                lead,
            )
        return answers

    return read


def _reading(source: Source) -> Source:
    """What reads the context for it."""
    return FITTED_BAYES if source == STACKED else source
