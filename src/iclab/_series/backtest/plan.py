"""This module reads a table, and plans the backtest of each series at each horizon.

Planning is cheap, and is finished for the whole table before any candidate runs. So
whatever the table makes impossible is refused before time is spent on the rest.
"""

import dataclasses
from collections.abc import Sequence
from dataclasses import dataclass

from iclab._series.backtest.backtester import Backtester
from iclab._series.backtest.candidates import Candidate, list_candidates
from iclab._series.backtest.problem import ForecastProblem, RequestedFeatures, pose
from iclab._series.backtest.request import BacktestRequest
from iclab._support.errors import InputError
from iclab._support.progress import progress_bar
from iclab._support.threads import single_blas_thread
from iclab._tables.measurements import Measurements, read_series
from iclab._tables.sources import TableSource


@dataclass(frozen=True, kw_only=True)
class PlannedTest:
    """This class holds what is needed to backtest one series at one horizon."""

    problem: ForecastProblem
    backtester: Backtester
    candidates: list[Candidate]


@dataclass(frozen=True, kw_only=True)
class BacktestPlan:
    """This class holds all the tests that a request makes of one table.

    Attributes:
        request: What was asked for.
        is_long_table: Whether the table tells its series apart by name.
        series: For each series that can be tested, a test for each horizon.
        skipped: The name of each other series, and why it cannot be tested.
    """

    request: BacktestRequest
    is_long_table: bool
    series: list[list[PlannedTest]]
    skipped: dict[str, str]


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
                planned.append([_planned(problem, request) for problem in problems])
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
    # An excluded target is still read. Only its present value is then no feature.
    excluded = _without(request.reading.exclude, str(request.target))
    reading = dataclasses.replace(request.reading, exclude=excluded)
    table = read_series(data, reading, target=request.target, known=request.known)
    choice = RequestedFeatures(
        known=_known_features(table, request.known),
        is_explicit=request.reading.columns is not None,
        uses_present=excluded == request.reading.exclude,
    )
    return table, choice


def _without(entries: tuple[str, ...], target: str) -> tuple[str, ...]:
    """Return the entries without the target. Each is a name, or names with commas."""
    kept = []
    for entry in entries:
        if entry != target:
            names = [name for name in entry.split(",") if name.strip() != target]
            kept.append(",".join(names))
    return tuple(kept)


def _known_features(table: Sequence[Measurements], typed: tuple[str, ...]) -> list[str]:
    """Return the features that the names in `known` stand for, in any of the series."""
    features: list[str] = []
    for text in typed:
        matches: list[str] = []
        for series in table:
            matches += series.named([text])
        if not matches:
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
    problems = []
    # The longest horizon is posed first, so that a refusal says what all of them need.
    for horizon, delay in reversed(request.delays.items()):
        problem = pose(
            series,
            choice,
            horizon=horizon,
            delay=delay,
            length=request.context_length,
            is_part_of_path=request.is_path,
        )
        problems.append(problem)
    return problems[::-1]


def _planned(problem: ForecastProblem, request: BacktestRequest) -> PlannedTest:
    """Return the test of one problem, with its candidates."""
    backtester = Backtester(problem, request.seed)
    candidates = list_candidates(
        request.sources,
        request.contexts,
        problem.timeline,
        problem.length,
        backtester.seasons,
    )
    return PlannedTest(problem=problem, backtester=backtester, candidates=candidates)
