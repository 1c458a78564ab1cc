"""This module runs the candidates of one series at each of its leads.

A record with two halves has one tester, and a short record another. They follow "Paths"
and "Short records" in docs/backtest-methods.md.
"""

from collections.abc import Sequence
from typing import Protocol

from iclab._series.backtest.backtester import Backtester, CandidateForecast
from iclab._series.backtest.candidates import Candidate
from iclab._series.backtest.comparison import first_half_choice
from iclab._series.backtest.intervals import half_widths, pooled_half_widths
from iclab._series.backtest.past import SeriesPast
from iclab._series.backtest.plan import PlannedSeries
from iclab._series.backtest.predictions import Ending, at_their_leads
from iclab._series.backtest.request import BacktestRequest
from iclab._series.backtest.scoring import LeadScores, ScoredForecast, pooled
from iclab._series.backtest.sources import SMOOTHING, STACKED
from iclab._support.progress import Advance
from iclab._support.threads import Mapper


class SeriesTester(Protocol):
    """A tester scores, chooses and forecasts for all the leads of one series."""

    def scores(self, advance: Advance) -> list[LeadScores]:
        """Return each lead's scores. `advance` gets shares that add up to 1."""

    def choice(self, scores: Sequence[LeadScores]) -> Candidate:
        """Return the one candidate that is recommended for all leads."""

    def endings(self, scored: Sequence[ScoredForecast]) -> list[Ending]:
        """Return each lead's forecast by the candidate that has these scores."""


class HalvesTester:
    """This class chooses on the first half of a record.

    Every candidate runs at the first lead, and only the finalists run at the others.
    """

    def __init__(
        self, series: PlannedSeries, request: BacktestRequest, apply: Mapper
    ) -> None:
        self._series = series
        self._request = request
        self._apply = apply
        with_shocks = series.backtesters[0].problem.with_shocks
        self._past = SeriesPast(series.base, series.seasons, series.axis, with_shocks)

    def scores(self, advance: Advance) -> list[LeadScores]:
        first, *others = self._series.backtesters
        candidates = self._series.candidates
        # Progress is counted in runs of a candidate that is no naive rule.
        first_runs = max(1, sum(not each.is_naive for each in candidates))
        later_runs = len(self._request.sources) if self._request.names_predictors else 1
        total = first_runs + later_runs * len(others)
        at_first = self._scored(first, candidates, advance, first_runs / total)
        if not others:
            return [at_first]

        share = later_runs / total
        finalists = self._finalists(at_first)
        at_last = self._scored(others[-1], finalists, advance, share)
        if not self._request.names_predictors:
            # A rival costs many times what `stacked` does, so it must win again.
            winner = self._best_of(_regressions(finalists), [at_last])
            finalists = [
                each
                for each in finalists
                if each.is_naive or each.source == STACKED or each == winner
            ]
        between = [
            self._scored(backtester, finalists, advance, share)
            for backtester in others[:-1]
        ]
        return [at_first, *between, at_last]

    def choice(self, scores: Sequence[LeadScores]) -> Candidate:
        return self._best_of(self._series.candidates, scores)

    def endings(self, scored: Sequence[ScoredForecast]) -> list[Ending]:
        found = []
        for backtester, each in zip(self._series.backtesters, scored, strict=True):
            forecast = each.forecast
            widths = each.widths
            if each.candidate.is_naive:
                [forecast] = backtester.without_events().run([each.candidate])
                widths = half_widths(backtester.timeline, forecast)
            ending = at_their_leads(
                backtester, self._past, forecast, widths, self._apply
            )
            found.append(ending)
        return found

    def _finalists(self, at_first: LeadScores) -> list[Candidate]:
        """Return the candidates that go on from the first lead.

        The naive rules and `stacked` always do. So does each predictor that the user
        named, on its best context unless those were named too. Of the default
        predictors, only the best goes on.
        """
        candidates = self._series.candidates
        request = self._request
        if request.names_predictors and request.contexts is not None:
            return candidates
        groups = [_regressions(candidates)]
        names = request.sources if request.names_predictors else [STACKED]
        for name in names:
            groups.append([each for each in groups[0] if each.name == name])
        winners = [self._best_of(group, [at_first]) for group in groups if group]
        return [each for each in candidates if each.is_naive or each in winners]

    def _best_of(
        self, candidates: Sequence[Candidate], scores: Sequence[LeadScores]
    ) -> Candidate:
        """Return which of the candidates the first half recommends at these leads."""
        base = self._series.base
        losses = pooled(scores, base.settled)
        entrants = [each for each in losses if each.candidate in candidates]
        return first_half_choice(entrants, base.delay)

    def _scored(
        self,
        backtester: Backtester,
        candidates: Sequence[Candidate],
        advance: Advance,
        share: float,
    ) -> LeadScores:
        """Run the candidates at one lead, which is this share of all the work."""
        forecasts = backtester.run(
            candidates, self._past, self._apply, lambda part: advance(share * part)
        )
        found = {}
        for forecast in forecasts:
            timeline = backtester.timeline_for(forecast.candidate)
            widths = half_widths(timeline, forecast)
            scored = ScoredForecast.of(forecast, widths, backtester.problem)
            found[forecast.candidate] = scored
        return found


def _regressions(candidates: Sequence[Candidate]) -> list[Candidate]:
    return [each for each in candidates if not each.is_naive]


class ShortTester:
    """This class tests smoothing and the naive rules on the few rows that there are.

    It chooses nothing, and the leads pool their misses to size their intervals.
    """

    def __init__(self, series: PlannedSeries) -> None:
        self._series = series
        self._past = SeriesPast(series.base, series.seasons, series.axis)
        self._deviations = [
            self._past.deviations(each.timeline) for each in series.backtesters
        ]

    def scores(self, advance: Advance) -> list[LeadScores]:
        backtesters = self._series.backtesters
        found: list[LeadScores] = [{} for _ in backtesters]
        for candidate in self._series.candidates:
            endings = self._run(candidate, backtesters)
            for scores, backtester, ending in zip(
                found, backtesters, endings, strict=True
            ):
                problem = backtester.problem
                scored = ScoredForecast.of(ending.forecast, ending.widths, problem)
                scores[candidate] = scored
        advance(1)
        return found

    def choice(self, scores: Sequence[LeadScores]) -> Candidate:
        # Without smoothing, the last candidate is the seasonal naive rule, if any is.
        last_label, *_, last = self._series.candidates
        if last.source == SMOOTHING or self._series.seasons.tried:
            return last
        return last_label

    def endings(self, scored: Sequence[ScoredForecast]) -> list[Ending]:
        candidate = scored[0].candidate
        if not candidate.is_naive:
            return [Ending(each.forecast, each.widths, []) for each in scored]
        backtesters = [each.without_events() for each in self._series.backtesters]
        return self._run(candidate, backtesters)

    def _run(
        self, candidate: Candidate, backtesters: Sequence[Backtester]
    ) -> list[Ending]:
        """Return one candidate's predictions and half widths at each lead."""
        forecasts = []
        for backtester, deviations in zip(backtesters, self._deviations, strict=True):
            [forecast] = backtester.run([candidate], self._past)
            forecasts.append(CandidateForecast(candidate, forecast.means, deviations))
        timelines = [each.timeline_for(candidate) for each in backtesters]
        widths = pooled_half_widths(timelines, forecasts)
        return [Ending(*pair, []) for pair in zip(forecasts, widths, strict=True)]
