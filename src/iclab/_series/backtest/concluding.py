"""This module turns the scores of one series into its result.

One predictor is recommended for all leads, and one makes the whole forecast. See "The
choice" and "Paths" in docs/backtest-methods.md.
"""

from typing import Any

from iclab._series.backtest.backtester import Backtester
from iclab._series.backtest.comparison import ForecastComparison
from iclab._series.backtest.doubts import context_doubts, length_doubts, score_doubts
from iclab._series.backtest.joining import join_leads
from iclab._series.backtest.plan import PlannedSeries
from iclab._series.backtest.predictions import (
    Ending,
    StepTimes,
    ending_band,
    prediction_table,
)
from iclab._series.backtest.request import BacktestRequest
from iclab._series.backtest.result import Backtest, Backtests
from iclab._series.backtest.scoring import LeadScores, pooled
from iclab._series.backtest.short import short_record_warning
from iclab._series.backtest.sources import needs_fit
from iclab._series.backtest.stale import guarded
from iclab._series.backtest.summary import summarise
from iclab._series.backtest.testers import SeriesTester
from iclab._support.progress import Advance


def conclude(
    series: PlannedSeries,
    tester: SeriesTester,
    request: BacktestRequest,
    advance: Advance,
) -> Backtest | Backtests:
    """Test one series, and return its result at its horizon or along its path."""
    base = series.base
    scores = tester.scores(advance)
    chosen = tester.choice(scores)
    whole = ForecastComparison(pooled(scores, base.settled), base.delay, chosen)
    forecaster = whole.forecaster.candidate
    endings = tester.endings([lead[forecaster] for lead in scores])

    times = StepTimes(series.axis, int(base.targets[-1]))
    doubts = _series_doubts(series, request)
    leads = [
        _lead_result(backtester, lead, ending, whole, times, doubts)
        for backtester, lead, ending in zip(
            series.backtesters, scores, endings, strict=True
        )
    ]
    return join_leads(leads, whole) if request.is_path else leads[0]


def _series_doubts(series: PlannedSeries, request: BacktestRequest) -> list[str]:
    """Return the warnings that hold for all leads of a series."""
    problems = [each.problem for each in series.backtesters]
    if series.base.is_short:
        return [short_record_warning(problems)]
    doubts = []
    if request.context_length is None:
        doubts += length_doubts(problems[0])
    if request.contexts is not None:
        doubts += context_doubts(problems[-1], request.contexts)
    return doubts


def _lead_result(
    backtester: Backtester,
    scores: LeadScores,
    ending: Ending,
    whole: ForecastComparison,
    times: StepTimes,
    series_doubts: list[str],
) -> Backtest:
    """Return the result at one lead. `whole` is the comparison over all leads."""
    problem = backtester.problem
    timeline = problem.timeline
    chosen = scores[whole.chosen.candidate]
    comparison = ForecastComparison(
        list(scores.values()),
        timeline.delay,
        chosen.candidate,
        whole.forecaster.candidate,
    )
    rows = comparison.rows
    ahead = ending_band(problem, ending)
    warnings = [*problem.warnings, *series_doubts, *backtester.warnings]
    if len(timeline.leads) > 0:
        ahead, changes = guarded(problem, ahead, ending.widths)
        warnings += changes
    predictions, forecast = prediction_table(problem, chosen.band, ahead, times)
    if not timeline.is_short:
        warnings += score_doubts(problem, scores[whole.forecaster.candidate])
    return Backtest(
        name=problem.name,
        verdict=comparison.verdict(),
        recommended=rows[chosen],
        forecaster=rows[comparison.forecaster],
        results=tuple(rows.values()),
        last_label_error=comparison.last_label.error,
        beats_last_label=comparison.beats(chosen, comparison.last_label),
        best_naive=rows[comparison.best_naive],
        beats_naive=comparison.beats(chosen, comparison.best_naive),
        coverage=rows[chosen]["coverage"],
        fitted=_fitted(backtester, scores),
        forecast=forecast,
        seasons=backtester.seasons.shown,
        target=problem.target,
        horizon=timeline.horizon,
        label_delay=timeline.delay,
        context_length=problem.length,
        rows=len(timeline.values),
        complete_rows=len(timeline.y),
        scored_rows=len(timeline.y) - timeline.split,
        columns_used=problem.columns_used,
        columns_dropped=problem.dropped,
        predictions=predictions,
        warnings=(*warnings, *ending.warnings),
        _backtester=backtester,
    )


def _fitted(backtester: Backtester, scores: LeadScores) -> dict[str, Any] | None:
    """Return `Backtest.fitted`, if a candidate at this lead may have used the fit."""
    for candidate in scores:
        is_own_code = not isinstance(candidate.source, str)
        may_use_fit = is_own_code or backtester.reads_context(candidate)
        if may_use_fit and needs_fit(candidate.source):
            return summarise(backtester.fit)
    return None
