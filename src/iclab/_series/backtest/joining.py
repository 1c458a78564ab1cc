"""This module joins the backtests of several leads, or of several series, into one."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from iclab._series.backtest.result import Backtest, Backtests, single_backtests
from iclab._support.caveats import Caveat
from iclab._support.wording import counted, each_kind_once, listed

SKIPPED_SERIES = Caveat(
    "skipped-series",
    "Some series of a long table are too short or never vary.",
    "See `skipped`, and lengthen or drop them.",
)


def join_leads(leads: Sequence[Backtest]) -> Backtests:
    """Return the result for one series over a range of horizons."""
    forecast: list[dict[str, Any]] = []
    for lead in leads:
        forecast += lead.forecast
    warnings = {f"lead {lead.horizon}": lead.warnings for lead in leads}
    where = f"At {_wins(leads)} of {counted(len(leads), 'lead')}"
    return Backtests(
        name=leads[0].name,
        verdict=_verdict(where, leads),
        leads=tuple(leads),
        coverage=_coverage(leads),
        forecast=tuple(forecast),
        warnings=each_kind_once(warnings),
    )


def join_series(
    results: Sequence[Backtest | Backtests], skipped: dict[str, str]
) -> Backtests:
    """Return the result for a long table. `skipped` says why series are absent."""
    parts = single_backtests(results)
    among = f"{len(results):,} series"
    if len(parts) > len(results):
        among = f"{len(parts):,} leads of {among}"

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
        verdict=_verdict(f"In {_wins(parts)} of {among}", parts),
        series=tuple(results),
        skipped=skipped,
        coverage=_coverage(parts),
        forecast=tuple(forecast),
        warnings=tuple(warnings),
    )


def _wins(parts: Sequence[Backtest]) -> int:
    """Count the backtests that beat their best naive rule."""
    return sum(part.beats_naive for part in parts)


def _coverage(parts: Sequence[Backtest]) -> float:
    """Return the share of all scored labels that lie inside their intervals."""
    coverages = [part.coverage for part in parts]
    rows = [part.scored_rows for part in parts]
    return float(np.average(coverages, weights=rows))


def _typical_ratio(parts: Sequence[Backtest]) -> float:
    """Return the geometric mean of the recommended error over the best naive one.

    A backtest in which either error is 0 has no logarithm, and is left out.
    """
    ratios = []
    for part in parts:
        error = part.recommended["error"]
        naive_error = part.best_naive["error"]
        if error != 0 and naive_error != 0:
            ratios.append(error / naive_error)
    if not ratios:
        return 1.0
    return math.exp(np.log(ratios).mean())


def _verdict(where: str, parts: Sequence[Backtest]) -> str:
    """Return the summary of several backtests. `where` says in how many they won."""
    return (
        f"{where}, the recommended predictor beats the best naive rule beyond chance "
        f"(luck gives up to 1 in 40). Its error is {_typical_ratio(parts):.2f} times "
        "that rule's, as a geometric mean, and its 90% intervals held "
        f"{_coverage(parts):.1%} of the labels."
    )
