"""This module joins the backtests of several leads, or of several series, into one."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from iclab._series.backtest.comparison import ForecastComparison
from iclab._series.backtest.result import Backtest, Backtests, single_backtests
from iclab._support.caveats import Caveat
from iclab._support.wording import each_kind_once, listed

SKIPPED_SERIES = Caveat(
    "skipped-series",
    "Some series of a long table are too short or never vary.",
    "See `skipped`, and lengthen or drop them.",
)


def join_leads(leads: Sequence[Backtest], whole: ForecastComparison) -> Backtests:
    """Return the result for one series' path. `whole` compares over all its leads."""
    forecast: list[dict[str, Any]] = []
    for lead in leads:
        forecast += lead.forecast
    warnings = {f"lead {lead.horizon}": lead.warnings for lead in leads}
    return Backtests(
        name=leads[0].name,
        target=leads[0].target,
        verdict=whole.verdict(),
        recommended=whole.rows[whole.chosen],
        forecaster=whole.rows[whole.forecaster],
        best_naive=whole.rows[whole.best_naive],
        beats_naive=whole.beats(whole.chosen, whole.best_naive),
        leads=tuple(leads),
        coverage=_coverage(leads),
        forecast=tuple(forecast),
        warnings=each_kind_once(warnings),
    )


def join_series(
    results: Sequence[Backtest | Backtests], skipped: dict[str, str]
) -> Backtests:
    """Return the result for a long table. `skipped` says why series are absent."""
    forecast: list[dict[str, Any]] = []
    for result in results:
        forecast += [{"series": result.name} | row for row in result.forecast]

    by_series = {f"series {result.name}": result.warnings for result in results}
    warnings = list(each_kind_once(by_series))
    if skipped:
        name, reason = next(iter(skipped.items()))
        text = f"skipped the series {listed(skipped)}. In {name}, {reason}"
        warnings.append(SKIPPED_SERIES(text))
    return Backtests(
        target=results[0].target,
        verdict=_verdict(results),
        series=tuple(results),
        skipped=skipped,
        coverage=_coverage(single_backtests(results)),
        forecast=tuple(forecast),
        warnings=tuple(warnings),
    )


def _coverage(parts: Sequence[Backtest]) -> float:
    """Return the share of all scored labels that lie inside their intervals."""
    tested = [part for part in parts if part.scored_rows > 0]
    if not tested:
        return math.nan
    coverages = [part.coverage for part in tested]
    rows = [part.scored_rows for part in tested]
    return float(np.average(coverages, weights=rows))


def _verdict(results: Sequence[Backtest | Backtests]) -> str:
    """Return in how many series the naive rules were beaten, and by how much."""
    wins = sum(bool(result.beats_naive) for result in results)
    verdict = (
        f"In {wins:,} of {len(results):,} series, the recommended predictor beats the "
        "best naive rule beyond chance. Luck alone would give up to 1 such win in 40."
    )
    # A miss that is 0, or that could not be tested, has no logarithm.
    ratios = []
    for result in results:
        miss = result.recommended["typical_miss"]
        naive_miss = result.best_naive["typical_miss"]
        if miss > 0 and naive_miss > 0:
            ratios.append(miss / naive_miss)
    if not ratios:
        return verdict
    ratio = math.exp(np.log(ratios).mean())
    return (
        f"{verdict} On average, the predictor's typical miss is {ratio:.2f} times the "
        "naive rule's."
    )
