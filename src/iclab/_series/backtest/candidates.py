"""This module lists the candidates of a backtest, each a predictor on a context.

It follows the sections "Contexts" and "Predictors" of docs/backtest-methods.md.
"""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

from iclab._series.backtest import naive
from iclab._series.backtest.contexts import ALL, LAGS, RECENT, Context, default_contexts
from iclab._series.backtest.problem import ForecastProblem
from iclab._series.backtest.seasons import Seasons
from iclab._series.backtest.sources import (
    LAST_LABEL,
    NAIVE_RULES,
    RUNNING_MEAN,
    SEASONAL_NAIVE,
    SMOOTHING,
    STACKED,
    Source,
    asked_period,
    is_chronos,
    is_pretrained,
    is_regressor,
    is_seasonal_naive,
)
from iclab._series.backtest.timeline import Timeline
from iclab._support.errors import InputError


class Candidate(NamedTuple):
    """This class is a predictor on one context. `name` is its name in the report."""

    name: str
    source: Source
    context: Context

    @property
    def is_naive(self) -> bool:
        return self.source in NAIVE_RULES


def list_candidates(
    sources: dict[str, Source],
    contexts: Sequence[Context] | None,
    problems: Sequence[ForecastProblem],
    base: Timeline,
    seasons: Seasons,
) -> list[Candidate]:
    """Return the naive rules, and then each source on each of its contexts.

    The last label comes first. `contexts` are the user's, or None for the defaults.
    Those suit the first of the problems. `base` is the timeline that all leads share.
    A short record has smoothing in place of any source that is no naive rule.

    Raises:
        InputError: If a source cannot run on one of the problems.
    """
    found = [
        Candidate(LAST_LABEL, LAST_LABEL, RECENT),
        Candidate(RUNNING_MEAN, RUNNING_MEAN, ALL),
    ]
    for period in _naive_periods(sources.values(), base, seasons):
        season = Context.of("season", period)
        found.append(Candidate(SEASONAL_NAIVE, SEASONAL_NAIVE, season))
    if base.is_short:
        if not all(map(is_seasonal_naive, sources.values())):
            found.append(Candidate(SMOOTHING, SMOOTHING, ALL))
        return found

    first = problems[0]
    defaults = [*default_contexts(first.timeline, first.length, seasons.shown), LAGS]
    for name, source in sources.items():
        if is_seasonal_naive(source):
            continue
        for problem in problems:
            _require_dimension(name, source, problem.timeline.dim)
        for context in _contexts_of(source, contexts, defaults):
            found.append(Candidate(name, source, context))
    return found


def _contexts_of(
    source: Source, asked: Sequence[Context] | None, defaults: list[Context]
) -> Sequence[Context]:
    """Return the contexts on which one source runs."""
    if source == SMOOTHING:
        return [ALL]
    if is_chronos(source):
        # A forecaster reads the series in its order, which other contexts would break.
        return [RECENT] if asked is not None and RECENT in asked else [ALL]
    if asked is None and (source == STACKED or is_pretrained(source)):
        return [RECENT]
    contexts = defaults if asked is None else asked
    if is_regressor(source):
        return contexts
    return [context for context in contexts if context != LAGS]


def _naive_periods(
    sources: Iterable[Source], timeline: Timeline, seasons: Seasons
) -> list[int]:
    """Return the periods of the seasonal naive rules, in order.

    They are the seasons that the first half shows, the one whose last cycle predicts
    the first half best, and those that the user asked for.
    """
    periods = set(seasons.shown) & set(seasons.tried)
    if seasons.tried:
        periods.add(naive.best_period(timeline, seasons.tried))
    for source in sources:
        if not is_seasonal_naive(source):
            continue
        period = asked_period(source, longest=len(timeline.values))
        if period is not None:
            periods.add(period)
        elif not seasons.tried:
            raise InputError(
                "seasonal-naive finds no season here: give its period in rows, as in "
                "seasonal-naive:24"
            )
    return sorted(periods)


def _require_dimension(name: str, source: Source, dim: int) -> None:
    """Refuse a trained model that cannot read `dim` features."""
    if isinstance(source, str) or source.provenance is None:
        return
    trained_dim = source.provenance.experiment.dim
    if trained_dim != dim and not source.provenance.reads_any_dim:
        raise InputError(
            f"{name} was trained in dimension {trained_dim}, and the record has {dim} "
            "features: train it on the file that --save-experiment writes, or choose "
            "features with --columns"
        )
