"""This module runs candidates along a timeline, and so predicts each of its rows."""

import copy
import itertools
import math
from collections.abc import Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np

from iclab._experiment.experiment import Experiment
from iclab._predictors.pretrained.language import NO_NUMBER
from iclab._predictors.resolve import NamedPredictor
from iclab._predictors.scaling import units_of
from iclab._series.backtest import naive
from iclab._series.backtest.candidates import Candidate
from iclab._series.backtest.contexts import ALL, LAGS, Context
from iclab._series.backtest.fitting import FittedRelation, fit_relation
from iclab._series.backtest.lags import LagInputs, regressor_on_lags
from iclab._series.backtest.past import SeriesPast
from iclab._series.backtest.posterior import RelationPosterior
from iclab._series.backtest.problem import ForecastProblem
from iclab._series.backtest.readers import ChronosReader, ContextReader, PromptReader
from iclab._series.backtest.seasons import Seasons
from iclab._series.backtest.sources import (
    FITTED_BAYES,
    LAST_LABEL,
    RUNNING_MEAN,
    SMOOTHING,
    STACKED,
    Source,
    is_pretrained,
    is_regressor,
    needs_fit,
)
from iclab._series.backtest.stacking import Stacked
from iclab._series.backtest.timeline import Timeline
from iclab._series.backtest.twin import twin_of
from iclab._support.caveats import Caveat
from iclab._support.errors import InputError
from iclab._support.progress import Advance
from iclab._support.threads import Mapper
from iclab.baselines import Chronos, Language

FEWER_ROWS = Caveat(
    "fewer-rows",
    "A language model has room for only the last rows of each context.",
    "Use fewer columns or decimals.",
)

NO_SHORT_TWIN = (
    "the record is too short to fit a twin: give a longer one, or a shorter --horizon"
)

# One thread reads this many queries at a time.
_BATCH = 1024
# A pretrained model or a regressor is slow, so it reports progress after fewer queries.
_SLOW_BATCH = 32
# The next three numbers are rough costs, and serve only the progress bar. A pretrained
# model's row costs this many rows of another predictor.
_PRETRAINED_COST = 1000
# Reading the contexts takes these shares of a run.
_READING_SHARE = 0.8
_READING_SHARE_IF_PRETRAINED = 0.99

# This holds what each reading source made of each context: every row's mean and
# deviation, in shape (2, rows).
_Readings = dict[Context, dict[Source, np.ndarray]]


class CandidateForecast(NamedTuple):
    """This class holds one candidate's predictions for every row of a timeline.

    Attributes:
        candidate: The predictor and its context.
        means: The standardised predictions, which may be NaN before the first row that
            has a whole context.
        deviations: How uncertain each prediction is, relative to the others.
    """

    candidate: Candidate
    means: np.ndarray
    deviations: np.ndarray


class Backtester:
    """This class runs candidates along the timeline of one problem.

    It keeps the relation that the first half shows. `seed` fixes the random contexts,
    the folds of `stacked`, and the randomness of a regressor. `stacks_on_context` says
    whether `stacked` also builds on `fitted-bayes`, which takes most of its time.

    Attributes:
        problem: One series at one horizon.
        timeline: The rows to predict.
        length: The number of rows in a context.
        start: The first row that is predicted.
        seasons: The target's seasons.
        warnings: What the predictors have warned of so far, each once.
    """

    def __init__(
        self,
        problem: ForecastProblem,
        seasons: Seasons,
        seed: int,
        *,
        stacks_on_context: bool,
    ) -> None:
        self.problem = problem
        self.timeline = problem.timeline
        self.length = problem.length
        self.start = problem.start
        self.seasons = seasons
        self.warnings: list[str] = []
        self._literal = problem.literal
        self._seed = seed
        self._stacks_on_context = stacks_on_context
        self._target_features = [
            place
            for place, name in enumerate(problem.features)
            if name == problem.target
        ]

    @cached_property
    def fit(self) -> FittedRelation:
        """The description that fits the first half."""
        return fit_relation(self.timeline)

    @property
    def twin(self) -> Experiment:
        """The fitted description as an experiment."""
        if self.timeline.is_short:
            raise InputError(NO_SHORT_TWIN)
        return twin_of(self.fit.relation, self.timeline, self.length)

    def timeline_for(self, candidate: Candidate) -> Timeline:
        """Return the rows that a candidate sees. Only a naive rule sees the events."""
        return self._literal if candidate.is_naive else self.timeline

    def reads_context(self, candidate: Candidate) -> bool:
        """Return whether the candidate predicts from a context of `length` rows."""
        if candidate.source == STACKED:
            return self._stacks_on_context
        has_no_context = candidate.source == SMOOTHING or candidate.context == LAGS
        return not (candidate.is_naive or has_no_context)

    def without_events(self) -> "Backtester":
        """Return a copy whose naive rules do not see the events either."""
        other = copy.copy(self)
        other._literal = self.timeline
        return other

    def with_delay(self, delay: int) -> "Backtester":
        """Return a copy without events, whose labels arrive later.

        It shares the list of warnings.
        """
        other = copy.copy(self)
        other.timeline = self.timeline.delayed(delay)
        other._literal = other.timeline
        other.start = other.timeline.first_with(self.length)
        return other

    def on_second_half(self, length: int) -> "Backtester":
        """Return a copy that predicts only the second half, from `length` rows."""
        other = copy.copy(self)
        other.length = length
        other.start = max(self.timeline.split, self.timeline.first_with(length))
        return other

    def run(
        self,
        candidates: Sequence[Candidate],
        past: SeriesPast | None = None,
        apply: Mapper = map,
        advance: Advance = lambda share: None,
    ) -> list[CandidateForecast]:
        """Return each candidate's predictions.

        `past` is needed by the candidates that read the whole known past. `apply` may
        spread batches of rows over threads. `advance` is called with shares of the
        work that add up to 1.
        """
        reading_share = _READING_SHARE
        if any(is_pretrained(each.source) for each in candidates):
            reading_share = _READING_SHARE_IF_PRETRAINED
        readings = self._read_contexts(
            candidates, apply, lambda share: advance(reading_share * share)
        )
        lags = None
        if any(each.source == STACKED or each.context == LAGS for each in candidates):
            assert past is not None
            lags = LagInputs(self.timeline, past)

        floors = self.problem.event_effects.without(self.problem.literal.floors)
        forecasts = []
        for candidate in candidates:
            means, deviations = self._predict(candidate, readings, past, lags)
            if not candidate.is_naive:
                means = np.maximum(means, floors)
            forecasts.append(CandidateForecast(candidate, means, deviations))
            advance((1 - reading_share) / len(candidates))
        return forecasts

    def _predict(
        self,
        candidate: Candidate,
        readings: _Readings,
        past: SeriesPast | None,
        lags: LagInputs | None,
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return one candidate's means and deviations for every row."""
        timeline = self.timeline
        source = candidate.source
        even_deviations = np.ones(len(timeline.x))
        if candidate.is_naive:
            return self._naive_means(candidate), even_deviations
        if source == SMOOTHING:
            assert past is not None
            return past.smoothed(timeline), even_deviations
        if candidate.context == LAGS:
            assert lags is not None
            assert isinstance(source, NamedPredictor)
            means = regressor_on_lags(source, timeline, lags, self.start, self._seed)
            return means, even_deviations

        if source == STACKED:
            assert lags is not None
            from_context = None
            deviations = even_deviations
            if self._stacks_on_context:
                from_context, deviations = readings[candidate.context][FITTED_BAYES]
            stacked = Stacked(timeline, lags, from_context, self.start, self._seed)
            return stacked.predictions(), deviations

        means, deviations = readings[candidate.context][source]
        if isinstance(source, NamedPredictor) and source.may_not_answer:
            means = self._with_gaps_filled(candidate, means)
        return means, deviations

    def _naive_means(self, candidate: Candidate) -> np.ndarray:
        """Return the predictions of a naive rule."""
        timeline = self.timeline_for(candidate)
        if candidate.source == LAST_LABEL:
            return naive.last_label(timeline)
        if candidate.source == RUNNING_MEAN:
            return naive.mean_label(timeline)
        period = candidate.context.rules[0].step
        shorter = [each for each in self.seasons.tried if each < period]
        return naive.seasonal_naive(timeline, period, shorter)

    def _with_gaps_filled(self, candidate: Candidate, means: np.ndarray) -> np.ndarray:
        """Put the running mean where a language model gave no number, and warn."""
        is_gap = np.isnan(means)
        is_gap[: self.start] = False
        if is_gap.any():
            text = (
                f"{is_gap.sum():,} of the {len(means) - self.start:,} answers of "
                f"{candidate.name} on {candidate.context} were no number, so the "
                "running mean stands in for them: try another format or model"
            )
            self._warn(NO_NUMBER(text))
        return np.where(is_gap, naive.mean_label(self.timeline), means)

    def _read_contexts(
        self, candidates: Sequence[Candidate], apply: Mapper, advance: Advance
    ) -> _Readings:
        """Return what the candidates make of their contexts, with NaN before `start`.

        Each context's rows are chosen once, and each source reads them once.
        """
        count = len(self.timeline.x)
        readings: _Readings = {}
        readers: dict[Source, ContextReader] = {}
        for candidate in candidates:
            if not self.reads_context(candidate):
                continue
            source = _reading_source(candidate.source)
            if source not in readers:
                readers[source] = self._reader(candidate)
            by_source = readings.setdefault(candidate.context, {})
            by_source[source] = np.full((2, count), np.nan)
        if not readings:
            advance(1)
            return readings
        all_sources = itertools.chain.from_iterable(readings.values())
        total_cost = (count - self.start) * sum(map(_cost_of_row, all_sources))

        def read_batch(batch: tuple[Context, int]) -> None:
            """Fill in the readings of one context, for the batch from this query on."""
            context, first_query = batch
            queries = np.arange(first_query, min(count, first_query + _BATCH))
            rows = context.rows(self.timeline, queries, self.length, self._seed)
            for source, reading in readings[context].items():
                read = readers[source]
                is_slow = is_pretrained(source) or is_regressor(source)
                size = _SLOW_BATCH if is_slow else _BATCH
                for first in range(0, len(queries), size):
                    part = slice(first, first + size)
                    asked = queries[part]
                    reading[:, asked] = read(rows[part], asked, context.period)
                    advance(len(asked) * _cost_of_row(source) / total_cost)

        batches = itertools.product(readings, range(self.start, count, _BATCH))
        list(apply(read_batch, batches))
        return readings

    def _reader(self, candidate: Candidate) -> ContextReader:
        """Return what reads the contexts of a candidate that is no naive rule."""
        timeline = self.timeline
        source = candidate.source
        if isinstance(source, str):
            return RelationPosterior(self.fit.relation, timeline)
        if isinstance(source.source, Chronos):
            return self._chronos_reader(source.source, candidate.context)

        length = self.length
        if isinstance(source.source, Language):
            length = self._rows_that_fit(source.source, candidate.name)
        rule = source.rule(self._experiment_for(source, length), self._seed, gaps=True)
        self._warn(*rule.warnings)
        units = units_of(source.source, timeline.dim)
        return PromptReader(rule.predict, units, timeline, length)

    def _experiment_for(self, source: NamedPredictor, length: int) -> Experiment:
        """Return the twin, or a plain experiment if the source needs only the sizes."""
        if needs_fit(source):
            return self.twin
        return Experiment(dim=self.timeline.dim, context_length=length)

    def _chronos_reader(self, model: Chronos, context: Context) -> ChronosReader:
        """Return the reader of a pretrained forecaster, and pass on its warnings."""
        has_covariates = self.timeline.dim > len(self._target_features)
        if has_covariates:
            self._warn(*model._warnings())
        length = math.inf if context == ALL else self.length
        return ChronosReader(model, self.timeline, self._target_features, length)

    def _rows_that_fit(self, model: Language, name: str) -> int:
        """Return how many rows of a context a language model gets, and warn if fewer.

        A model without room for two rows is given them all, and then refuses them.
        """
        capacity = model._capacity(self.timeline.dim)
        if not 2 <= capacity < self.length:
            return self.length
        text = (
            f"{name} has room for only the last {capacity:,} of the {self.length:,} "
            "rows of a context: choose fewer --columns, or a model that reads more"
        )
        self._warn(FEWER_ROWS(text))
        return int(capacity)

    def _warn(self, *warnings: str) -> None:
        for warning in warnings:
            if warning not in self.warnings:
                self.warnings.append(warning)


def _reading_source(source: Source) -> Source:
    """Return the source that reads contexts for this one, which is usually itself."""
    return FITTED_BAYES if source == STACKED else source


def _cost_of_row(source: Source) -> int:
    return _PRETRAINED_COST if is_pretrained(source) else 1
