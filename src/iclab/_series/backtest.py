"""Which context and predictor to use for a real target, how good they will be, and what they forecast."""

import dataclasses
import math
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
import pandas as pd

from iclab._series.backtest_result import Backtest, Backtests
from iclab._series.candidates import (
    LAGS,
    Backtester,
    Context,
    Forecast,
    Source,
    as_context,
    is_regressor,
    named_sources,
    needs_fit,
    thread_count,
)
from iclab._series.relation import summarise
from iclab._series.scoring import Comparison, half_widths
from iclab._series.timeline import Problem, pose
from iclab._support import checks
from iclab._support.errors import InputError
from iclab._support.records import Caveat
from iclab._support.running import Advance, Mapper, progress_bar, threaded
from iclab._support.wording import counted, each_kind_once, listed
from iclab._tables.layout import ReadOptions
from iclab._tables.measurements import Measurements, read_series

__all__ = ["Backtest", "Backtests", "backtest"]

FILLED_CONTEXT = Caveat(
    "filled-context",
    "A stride or season reaches back beyond the start of the record.",
    "Use more rows, or a shorter context.",
)
UNTESTED_LEAD = Caveat(
    "untested-lead",
    "A forecast lies further ahead than the record can test.",
    "Use more rows, or forecast less far.",
)
SKIPPED_SERIES = Caveat(
    "skipped-series",
    "Some series of a long table are too short or never vary.",
    "See `skipped`, and lengthen or drop them.",
)
MAX_CONTEXT_LENGTH, MAX_LEADS = 2048, 1000
_NORMAL_QUANTILE = 1.645  # of a 90% interval


def backtest(
    data: Any,
    *,
    target: Any,
    horizon: int | str | range = 0,
    known: str | Iterable[Any] | None = None,
    label_delay: int | None = None,
    context_length: int | None = None,
    predictor: Any = None,
    context: str | Iterable[str] | None = None,
    seed: int = 0,
    columns: str | Iterable[Any] | None = None,
    exclude: str | Iterable[Any] | None = None,
    series: str | Iterable[Any] | None = None,
    time_format: str | None = None,
    missing: float | str | Iterable[float | str] | None = None,
    separator: str | None = None,
    decimal: str | None = None,
    skip_rows: int | None = None,
    header_rows: int | None = None,
    max_rows: int | None = None,
    encoding: str | None = None,
    progress: bool = False,
) -> Backtest | Backtests:
    """Compare predictors and contexts on a real target, and recommend one.

    Row t has the features x_t and the label y_(t+h). It is predicted from a context of ℓ earlier rows whose
    labels are known by then. The first half of the complete rows fits and chooses; the second is scored.

    Args:
        data: A DataFrame, an array with a row for each time step, or a file that `iclab.diagnose` reads.
        target: The column to predict. An array's columns are called 0, 1, ….
        horizon: h, in rows. Above 0, the target's present value is a feature unless `exclude` names it.
            A range, as "1:24" or `range(1, 25)`, scores each lead and forecasts the path from the last row.
        known: Columns whose future is known, such as promotions. They also enter at the time of the label.
        label_delay: The age, in rows, at which a row's label is known: max(h, 1) by default, and no less.
        context_length: ℓ. By default 128, or less if the record is short.
        predictor: One, a list, or a dict by name. Each is "fitted-bayes", "stacked",
            "seasonal-naive:P" or anything that `iclab.evaluate` takes. The naive rules always enter.
        context: One or a list of "recent", "stride:S", "season:P", "random" and "nearest", or of mixtures
            such as "recent+nearest". Every predictor is tried on every context. "lags", for a regressor,
            is the whole known past with the lags and the calendar of "stacked". "chronos:MODEL" reads
            the whole known past in its order, or the last ℓ steps if "recent" is given.
        seed: Fixes the random contexts, and the random inputs of "stacked".
        columns: The features. By default, all other columns that hold numbers and do not tell the time.
        exclude: Columns that are no features.
        series: The column that says which series a row belongs to. It is found unless given; "none" for none.
        time_format: How the times are written, in the codes of `strptime`, if they cannot be read without.
        missing: Codes that stand for a missing value, such as -200.
        separator: For delimited text, like the next five, and as in `iclab.diagnose`.
        decimal: "." or ",".
        skip_rows: Lines to pass over at the top.
        header_rows: Lines in the header; 0 if there is none.
        max_rows: Lines of data to read.
        encoding: UTF-8 by default.
        progress: Show progress on standard error.

    Returns:
        A `Backtest`; or `Backtests`, for a table of several series or a range of horizons.

    Raises:
        InputError: If the table cannot be read, or the target cannot be tested. The message names the remedy.

    >>> x, noise = np.random.default_rng(0).standard_normal((2, 1000))
    >>> table = pd.DataFrame({"x": x, "y": 2 * x + noise})
    >>> result = backtest(table, target="y", predictor="ridge", context="recent")
    >>> result.recommended["predictor"], round(result.recommended["error"]), result.scored_rows
    ('ridge', 1, 500)
    """
    horizons, seed = _horizons(horizon), checks.seed(seed)
    is_range = isinstance(horizon, range) or ":" in str(horizon)
    delays = {each: _label_delay(label_delay, each) for each in reversed(horizons)}
    if context_length is not None:
        context_length = checks.integer(
            "context_length", context_length, 2, MAX_CONTEXT_LENGTH
        )
    sources = named_sources(predictor)
    contexts = _contexts(context, sources)
    if target is None:
        raise InputError("name the column to predict with --target")
    options = ReadOptions.checked(
        columns=columns,
        exclude=exclude,
        series=series,
        time_format=time_format,
        missing=missing,
        separator=separator,
        decimal=decimal,
        skip_rows=skip_rows,
        header_rows=header_rows,
        max_rows=max_rows,
        encoding=encoding,
    )
    others, ahead = (
        _without(options.exclude, str(target)),
        ReadOptions.checked(columns=known).columns or (),
    )
    table = read_series(
        data, dataclasses.replace(options, exclude=others), target=target, known=ahead
    )
    choices = {
        "asked": options.columns is not None,
        "uses_present": others == options.exclude,
    }
    future, skipped = _known_columns(table, ahead), dict[str, str]()

    def test_series(
        one: Measurements, apply: Mapper = map
    ) -> Backtest | Backtests | None:
        leads = []
        for (
            lead,
            delay,
        ) in delays.items():  # the longest first, as it is the first to be refused
            try:
                problem = pose(
                    one,
                    lead,
                    delay,
                    context_length,
                    known=future,
                    only_last=is_range,
                    **choices,
                )
            except InputError as error:
                if one.name is None:
                    raise
                skipped[one.name] = str(error)
                return None
            leads.append(_test(problem, sources, contexts, seed, apply, advance))
        return _of_leads(leads[::-1]) if is_range else leads[0]

    with (
        progress_bar("backtesting", len(table) * len(horizons), progress) as report,
        threaded(thread_count(sources.values())) as threads,
    ):
        advance = threads.stoppable(report)
        results = [*filter(None, (test_series(one, threads.map) for one in table))]
    if not results:
        name, reason = next(iter(skipped.items()))
        raise InputError(
            f"none of the {len(table):,} series can be tested. In {name}, {reason}"
        )
    return results[0] if table[0].name is None else _of_series(results, skipped)


def _test(
    problem: Problem,
    sources: dict[str, Source],
    contexts: list[Context] | None,
    seed: int,
    apply: Mapper,
    advance: Advance,
) -> Backtest:
    """One series at one horizon."""
    timeline = problem.timeline
    own = [
        place for place, name in enumerate(problem.features) if name == problem.target
    ]
    backtester = Backtester(timeline, problem.axis, problem.length, seed, own)
    forecasts = backtester.run(backtester.candidates(sources, contexts), apply, advance)
    comparison = Comparison(problem, forecasts, backtester.start)
    results, naive = comparison.rows(), comparison.row(comparison.best_naive)
    predictions, doubts = _predictions(
        problem, backtester, comparison.chosen.forecast, apply
    )
    scored = len(timeline.y) - timeline.split
    warnings = (
        *problem.warnings,
        *_filled(problem, contexts or []),
        *backtester.warnings,
    )
    return Backtest(
        name=problem.name,
        verdict=comparison.verdict(),
        recommended=results[0],
        results=results,
        last_label_error=comparison.last_label.error,
        beats_last_label=comparison.beats(comparison.last_label),
        best_naive=naive,
        beats_naive=comparison.beats(comparison.best_naive),
        coverage=results[0]["coverage"],
        fitted=summarise(backtester.fit)
        if any(map(needs_fit, sources.values()))
        else None,
        forecast=_forecast_rows(
            predictions, timeline.targets[len(timeline.y) :] - timeline.last_step
        ),
        seasons=backtester.seasons.shown,
        target=problem.target,
        horizon=timeline.horizon,
        label_delay=timeline.delay,
        context_length=problem.length,
        rows=len(timeline.values),
        complete_rows=len(timeline.y),
        scored_rows=scored,
        columns_used=tuple(problem.features),
        columns_dropped=problem.dropped,
        predictions=predictions,
        warnings=(*warnings, *comparison.warnings(), *doubts),
        _backtester=backtester,
    )


def _predictions(
    problem: Problem, backtester: Backtester, forecast: Forecast, apply: Mapper
) -> tuple[pd.DataFrame, list[str]]:
    """Of the scored rows and the rows to forecast, in the target's units, and any warning about them."""
    timeline, means, widths = (
        problem.timeline,
        forecast.means.copy(),
        half_widths(problem.timeline, forecast),
    )
    future = slice(len(timeline.y), None)
    means[future], widths[future], warnings = _at_their_leads(
        backtester, forecast, widths[future], apply
    )
    widths = np.hypot(widths, _NORMAL_QUANTILE * np.sqrt(problem.guess_variances))
    means, widths = timeline.centre + timeline.scale * means, timeline.scale * widths
    floors, rows = (
        np.where(np.isfinite(timeline.floors()), 0, -np.inf),
        slice(timeline.split, None),
    )
    columns = {
        "time": problem.axis.stamps(timeline.times[rows]),
        "truth": problem.truth[rows],
        "prediction": np.maximum(means, floors)[rows],
        "lower": np.maximum(means - widths, floors)[rows],
        "upper": (means + widths)[rows],
        "target_time": problem.axis.stamps(timeline.targets[rows]),
    }
    return pd.DataFrame(columns), warnings


def _at_their_leads(
    backtester: Backtester, forecast: Forecast, widths: np.ndarray, apply: Mapper
) -> tuple[np.ndarray, np.ndarray, list[str]]:
    """The means and half widths of the rows to forecast, which may lie further ahead than the scored ones.

    The candidate runs again with labels 2, 4, 8, … times as late. A row takes the mean of the first run that
    is late enough, and a width between those of the runs on either side.
    """
    timeline, future = backtester.timeline, slice(len(backtester.timeline.y), None)
    leads, means = (
        timeline.targets[future] - timeline.last_step,
        forecast.means[future].copy(),
    )
    furthest, tested = int(leads.max(initial=0)), timeline.delay
    limit = min(furthest, (len(timeline.y) - backtester.length) // 5)
    while tested < limit:
        beyond, shorter, tested = leads > tested, tested, min(2 * tested, limit)
        later = backtester.changed(delay=tested)
        [again] = later.run([forecast.candidate], apply)
        share = (
            np.log(leads.clip(shorter, tested) / shorter) / math.log(tested / shorter)
        )[beyond]
        means[beyond] = again.means[future][beyond]
        widths[beyond] = (
            widths[beyond] ** (1 - share)
            * half_widths(later.timeline, again)[future][beyond] ** share
        )
    if furthest <= tested:
        return means, widths, []
    warning = UNTESTED_LEAD(
        f"the forecast reaches {furthest:,} rows ahead, and the record can test only {tested:,}: "
        "beyond that, intervals widen as a random walk's would"
    )
    return means, widths * np.sqrt(np.maximum(1, leads / tested)), [warning]


def _forecast_rows(
    predictions: pd.DataFrame, leads: np.ndarray
) -> tuple[dict[str, Any], ...]:
    times = predictions["target_time"]
    rows = predictions.tail(len(leads)).assign(lead=leads)
    if times.dtype.kind == "M":  # a date alone if all fall on midnight
        is_daily = times.dt.tz is None and (times == times.dt.normalize()).all()
        rows["target_time"] = [
            str(time.date() if is_daily else time) for time in rows["target_time"]
        ]
    return tuple(
        rows[["target_time", "lead", "prediction", "lower", "upper"]].to_dict("records")
    )


def _of_leads(leads: Sequence[Backtest]) -> Backtests:
    return Backtests(
        name=leads[0].name,
        verdict=_summary(leads, f"At {{}} of {counted(len(leads), 'lead')}"),
        leads=tuple(leads),
        coverage=_coverage(leads),
        forecast=tuple(row for each in leads for row in each.forecast),
        warnings=each_kind_once(
            {f"lead {each.horizon}": each.warnings for each in leads}
        ),
    )


def _of_series(
    results: Sequence[Backtest | Backtests], skipped: dict[str, str]
) -> Backtests:
    parts = [
        part
        for each in results
        for part in ([each] if isinstance(each, Backtest) else each.leads)
    ]
    among = f"{len(results):,} series"
    among = among if len(parts) == len(results) else f"{len(parts):,} leads of {among}"
    warnings = each_kind_once(
        {f"series {each.name}": each.warnings for each in results}
    )
    if skipped:
        name, reason = next(iter(skipped.items()))
        warnings += (
            SKIPPED_SERIES(
                f"skipped the series {listed(skipped)}. In {name}, {reason}"
            ),
        )
    return Backtests(
        verdict=_summary(parts, f"In {{}} of {among}"),
        series=tuple(results),
        skipped=skipped,
        coverage=_coverage(parts),
        forecast=tuple(
            {"series": each.name} | row for each in results for row in each.forecast
        ),
        warnings=warnings,
    )


def _coverage(parts: Sequence[Backtest]) -> float:
    return float(
        np.average(
            [part.coverage for part in parts],
            weights=[part.scored_rows for part in parts],
        )
    )


def _summary(parts: Sequence[Backtest], opening: str) -> str:
    """`opening` has a place for the number of parts that beat their best naive rule."""
    errors = np.array(
        [(part.recommended["error"], part.best_naive["error"]) for part in parts]
    )
    ratios = np.divide(*errors[errors.all(axis=1)].T)
    typical = math.exp(np.log(ratios).mean()) if len(ratios) else 1.0
    return (
        f"{opening.format(sum(part.beats_naive for part in parts))}, the recommended predictor beats the "
        f"best naive rule beyond chance (luck gives up to 1 in 40). Its error is {typical:.2f} times that "
        f"rule's, as a geometric mean, and its 90% intervals held {_coverage(parts):.1%} of the labels."
    )


def _horizons(given: Any) -> range:
    if isinstance(given, str) and ":" in given:
        first, last = (
            checks.integer("a lead of the horizon", end.strip())
            for end in given.split(":", 1)
        )
        given = range(first, last + 1)
    elif not isinstance(given, range):
        return range(horizon := checks.integer("horizon", given, 0), horizon + 1)
    if not (given and given.start > 0 and given.step > 0 and len(given) <= MAX_LEADS):
        raise InputError(
            f"a range of horizons rises from 1 or more, as 1:24 does, and has at most {MAX_LEADS:,}"
        )
    return given


def _known_columns(table: Sequence[Measurements], typed: tuple[str, ...]) -> list[str]:
    """The features that `known` stands for, in any of the series."""
    names = []
    for text in typed:
        if not (its_own := [name for one in table for name in one.named((text,))]):
            raise InputError(
                f"--known {text} names no feature: it is left out, or it tells the time"
            )
        names += its_own
    if table[0].target in names:
        raise InputError(
            f"the future of the target {table[0].target} is not known: leave it out of --known"
        )
    return list(dict.fromkeys(names))


def _label_delay(given: Any, horizon: int) -> int:
    least = max(horizon, 1)
    delay = least if given is None else checks.integer("label_delay", given, 0)
    if delay < least:
        raise InputError(
            f"a label delay of {delay:,} would use labels before they exist: give {least:,} or more. "
            "It is the age of the row, so it includes the horizon"
        )
    return delay


def _without(names: tuple[str, ...], target: str) -> tuple[str, ...]:
    """Each entry is one name, or several with commas."""
    return tuple(
        ",".join(part for part in entry.split(",") if part.strip() != target)
        for entry in names
        if entry != target
    )


def _contexts(given: Any, sources: dict[str, Source]) -> list[Context] | None:
    if given is None:
        return None
    spellings = [given] if isinstance(given, str) or not np.iterable(given) else given
    if not (contexts := list(dict.fromkeys(map(as_context, spellings)))):
        raise InputError(
            "the list of contexts is empty: name one, or leave it out for the default set"
        )
    others = [name for name, source in sources.items() if not is_regressor(source)]
    if LAGS in contexts and (
        len(others) == len(sources) or (others and len(contexts) == 1)
    ):
        raise InputError(
            f"the context lags is for regressors, and {listed(others) or 'a naive rule'} is none: give "
            "boosting or an object with fit and predict, and another context for the rest"
        )
    return contexts


def _filled(problem: Problem, contexts: list[Context]) -> list[str]:
    timeline = problem.timeline
    past = timeline.times[timeline.fit_end - 1] - timeline.times[0]
    return [
        FILLED_CONTEXT(
            f"{context} reaches back {reach:,} rows, and the first half has {past + 1:,}: "
            "where the past is too short, the most recent rows fill the context"
        )
        for context in contexts
        if (
            reach := max(rule.step for rule in context.rules)
            * (problem.length - 1)
            // len(context.rules)
        )
        > past
    ]
