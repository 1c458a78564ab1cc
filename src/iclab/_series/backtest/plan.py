"""This module reads a table, and plans the backtest of each series at each horizon.

Planning is cheap, and is finished for the whole table before any candidate runs. So
whatever the table makes impossible is refused before time is spent on the rest.
"""

from collections.abc import Sequence
from dataclasses import dataclass

from iclab._series.backtest.backtester import Backtester
from iclab._series.backtest.candidates import Candidate, list_candidates
from iclab._series.backtest.ends import from_launch, require_known
from iclab._series.backtest.events import Events, find_events
from iclab._series.backtest.problem import (
    ForecastProblem,
    RequestedFeatures,
    TooShortError,
    first_half_end,
    pose,
    require_target,
)
from iclab._series.backtest.request import BacktestRequest
from iclab._series.backtest.seasons import (
    Seasons,
    find_seasons,
    misses_season,
    seasons_of_short,
)
from iclab._series.backtest.short import first_test_step, pose_short
from iclab._series.backtest.sources import asked_period, is_seasonal_naive
from iclab._series.backtest.timeline import Timeline
from iclab._support.errors import InputError
from iclab._support.progress import progress_bar
from iclab._support.threads import single_blas_thread
from iclab._support.wording import listed
from iclab._tables.measurements import Measurements, read_series
from iclab._tables.sources import TableSource
from iclab._tables.timeaxis import TimeAxis


@dataclass(frozen=True, kw_only=True)
class PlannedSeries:
    """This class holds what is needed to backtest one series at all its horizons.

    Attributes:
        backtesters: One for each horizon, with the shortest horizon first.
        candidates: The predictors on their contexts.
        base: The timeline on which whatever the leads share is computed. It reaches as
            far ahead as the last lead, and knows no more than any.
        seasons: The target's seasons.
        axis: The record's time axis.
    """

    backtesters: list[Backtester]
    candidates: list[Candidate]
    base: Timeline
    seasons: Seasons
    axis: TimeAxis


@dataclass(frozen=True, kw_only=True)
class BacktestPlan:
    """This class holds all the tests that a request makes of one table.

    Attributes:
        request: What was asked for.
        is_long_table: Whether the table tells its series apart by name.
        series: Each series that can be tested.
        skipped: The name of each other series, and why it cannot be tested.
    """

    request: BacktestRequest
    is_long_table: bool
    series: list[PlannedSeries]
    skipped: dict[str, str]

    @property
    def has_forecast(self) -> bool:
        """Whether any series has a row to forecast."""
        return any(len(series.base.leads) > 0 for series in self.series)


def plan_backtest(
    data: TableSource, request: BacktestRequest, *, progress: bool
) -> BacktestPlan:
    """Read the table, and return the plan of its tests.

    Raises:
        InputError: If the table cannot be read, if no series can be tested, or if a
            predictor cannot run on one of them.
    """
    table, choice = _read(data, request)
    is_long_table = table[0].name is not None
    planned = []
    skipped: dict[str, str] = {}
    with (
        progress_bar("planning", len(table), progress) as advance,
        # The matrices are small, so that more threads would only slow them down.
        single_blas_thread.held(),
    ):
        for series in table:
            try:
                problems = _problems(series, choice, request)
            except InputError as error:
                if series.name is None:
                    raise
                skipped[series.name] = str(error)
            else:
                planned.append(_planned(problems, request))
            advance(1)
    if not planned:
        name, reason = next(iter(skipped.items()))
        raise InputError(
            f"none of the {len(table):,} series can be tested. In {name}, {reason}"
        )
    return BacktestPlan(
        request=request, is_long_table=is_long_table, series=planned, skipped=skipped
    )


def _read(
    data: TableSource, request: BacktestRequest
) -> tuple[list[Measurements], RequestedFeatures]:
    """Return the table's series, and what the user said about their features."""
    table = read_series(
        data,
        request.reading,
        target=request.target,
        needs_target=True,
        forecasts=0 not in request.delays,
        known=request.known,
    )
    choice = RequestedFeatures(
        known=_known_features(table, request.known),
        is_explicit=request.reading.columns is not None,
        # An excluded target is still read. Only its present value is then no feature.
        uses_present=not table[0].target_is_excluded,
    )
    return table, choice


def _known_features(table: Sequence[Measurements], typed: tuple[str, ...]) -> list[str]:
    """Return the features that the names in `known` stand for, in any of the series."""
    features: list[str] = []
    for text in typed:
        matches: list[str] = []
        for series in table:
            matches += series.named([text])
        # A promotion that was never run, and is not planned, is no mistake.
        if not matches and not table[0].is_constant(text):
            raise InputError(
                f"--known {text} names no feature: it is left out, or it tells the time"
            )
        features += matches
    target = table[0].target
    if target in features:
        raise InputError(
            f"the future of the target {target} is not known: leave it out of --known"
        )
    return list(dict.fromkeys(features))


def _problems(
    series: Measurements, choice: RequestedFeatures, request: BacktestRequest
) -> list[ForecastProblem]:
    """Return one series' problem at each horizon, with the shortest horizon first."""
    require_target(series)
    series = from_launch(series)
    if 0 not in request.delays and (request.is_path or choice.uses_present):
        require_known(series, choice.known, max(_latenesses(request)))
    needs_halves = request.needs_halves or not choice.uses_present
    try:
        settled = _first_half_end(series, request)
        # A choice that cannot see the season is worse than none, unless it may find
        # a feature that matters.
        is_blind = misses_season(series.axis, settled + 1, len(series.axis))
        if needs_halves or not is_blind or len(series.columns) > 1:
            return _problems_with_halves(series, choice, request, settled)
    except TooShortError as error:
        if needs_halves:
            raise TooShortError(f"{error}{_short_route(choice, request)}") from None
    return _short_problems(series, choice, request)


def _short_route(choice: RequestedFeatures, request: BacktestRequest) -> str:
    """Return a sentence on how to have a short record forecast by smoothing."""
    if 0 in request.delays:
        return ". With --horizon 1, exponential smoothing forecasts a short record"
    given = {
        "--predictor": request.names_predictors,
        "--context": request.contexts is not None,
        "--context-length": request.context_length is not None,
        "the target's --exclude": not choice.uses_present,
    }
    flags = listed(flag for flag, is_given in given.items() if is_given)
    return f". Or leave out {flags}, and exponential smoothing forecasts the record"


def _longest_first(request: BacktestRequest) -> list[tuple[int, int]]:
    """Return each horizon and its delay, so that a refusal says what all need."""
    return list(reversed(request.delays.items()))


def _first_half_end(series: Measurements, request: BacktestRequest) -> int:
    """Return the last step of the shortest first half, if no feature has a gap."""
    return min(
        first_half_end(series, horizon, delay, request.context_length)
        for horizon, delay in _longest_first(request)
    )


def _problems_with_halves(
    series: Measurements,
    choice: RequestedFeatures,
    request: BacktestRequest,
    settled: int,
) -> list[ForecastProblem]:
    """Return the problems of a record whose first half ends by the step `settled`."""
    while True:
        events = _events(series, choice, request, settled, is_short=False)
        problems = []
        for horizon, delay in _longest_first(request):
            problem = pose(
                series,
                events,
                choice,
                horizon=horizon,
                delay=delay,
                length=request.context_length,
                is_part_of_path=request.is_path,
                is_later_lead=horizon > min(request.delays),
            )
            problems.append(problem)
        # Gaps in the features may end a first half before the events were settled.
        earliest = min(problem.timeline.settled for problem in problems)
        if earliest >= settled:
            return problems[::-1]
        settled = earliest


def _short_problems(
    series: Measurements, choice: RequestedFeatures, request: BacktestRequest
) -> list[ForecastProblem]:
    """Return the problems of a record that is too short for two halves."""
    settled = first_test_step(series, request.delays)
    # Only a column whose future is known can act, as an event does.
    usable = [series.target, *choice.known]
    columns = {name: each for name, each in series.columns.items() if name in usable}
    narrowed = series._replace(columns=columns)
    events = _events(narrowed, choice, request, settled, is_short=True)
    problems = []
    for horizon, delay in request.delays.items():
        problem = pose_short(
            series,
            events,
            horizon=horizon,
            delay=delay,
            settled=settled,
            is_part_of_path=request.is_path,
        )
        problems.append(problem)
    return problems


def _latenesses(request: BacktestRequest) -> list[int]:
    """Return for each horizon how many of the target's newest values are unknown."""
    return [delay - horizon for horizon, delay in request.delays.items()]


def _events(
    series: Measurements,
    choice: RequestedFeatures,
    request: BacktestRequest,
    settled: int,
    *,
    is_short: bool,
) -> Events:
    """Return the events of a series, for all the request's horizons."""
    return find_events(
        series,
        known=choice.known,
        horizons=list(request.delays),
        lateness=min(_latenesses(request)),
        settled=settled,
        is_short=is_short,
        may_take_known=choice.uses_present and not request.needs_halves,
    )


def _planned(
    problems: list[ForecastProblem], request: BacktestRequest
) -> PlannedSeries:
    """Return the plan of one series, with its seasons and its candidates."""
    axis = problems[0].axis
    settled = min(problem.timeline.settled for problem in problems)
    base = problems[-1].timeline.settled_by(settled)
    if base.is_short:
        seasons = seasons_of_short(base, axis, _asked_periods(request, base))
    else:
        seasons = find_seasons(base, axis)
    backtesters = []
    for problem in problems:
        # A path cannot afford `fitted-bayes` at each lead, unless the user asks for it.
        on_context = not problem.timeline.is_later_lead or request.contexts is not None
        backtesters.append(
            Backtester(problem, seasons, request.seed, stacks_on_context=on_context)
        )
    candidates = list_candidates(
        request.sources, request.contexts, problems, base, seasons
    )
    return PlannedSeries(
        backtesters=backtesters,
        candidates=candidates,
        base=base,
        seasons=seasons,
        axis=axis,
    )


def _asked_periods(request: BacktestRequest, timeline: Timeline) -> list[int]:
    """Return each period P that the user gave as "seasonal-naive:P"."""
    rules = filter(is_seasonal_naive, request.sources.values())
    periods = [asked_period(rule, longest=len(timeline.values)) for rule in rules]
    return [period for period in periods if period is not None]
