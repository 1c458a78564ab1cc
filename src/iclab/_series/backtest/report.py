"""This module words the results of a backtest for a terminal.

The *answer* is what the command prints by default. The *report* is the answer followed
by the evidence, which `--full` and Python print.
"""

import itertools
import math
import textwrap
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from iclab._series.backtest.wording import candidate_title, has_context, miss_text
from iclab._series.facts import (
    Fact,
    dropped_columns_facts,
    facts_text,
    used_columns_fact,
)
from iclab._support.wording import counted, listed, printable, table_text

if TYPE_CHECKING:
    from iclab._series.backtest.result import Backtest, Backtests

_WIDTH = 79
# Of a longer forecast, only the beginning and the end are shown.
_MOST_FORECASTS = 48
# A forecast that needs more decimals, or is this large, is shown with an exponent.
_MOST_DECIMALS = 8
_LARGEST_PLAIN = 1e15

_RESULTS_HEADER = ("Predictor", "Context", "Typical miss", "95% interval", "First half")
_FORECAST_HEADER = ("Forecast for", "Forecast", "90% interval")
_MISS_FACT = (
    "Misses",
    "A typical miss is the root of the mean squared error, in the target's own units.",
)


def answer_on_one(result: "Backtest") -> str:
    """Return the verdict, and then the forecast or else the candidates' misses."""
    verdict = _paragraph(result.verdict + _coverage_sentence(result))
    if result.forecast:
        return _joined(verdict, _forecast_table(result.forecast))
    return _joined(verdict, _results_table(result))


def report_on_one(result: "Backtest") -> str:
    """Return the answer, the candidates' misses, and the facts."""
    sections = [answer_on_one(result)]
    if result.forecast:
        sections.append(_results_table(result))
    return _joined(*sections, facts_text(_facts(result), _WIDTH))


def answer_on_several(result: "Backtests") -> str:
    """Return the forecast and the verdict, or else the verdict and the misses."""
    verdict = _paragraph(result.verdict + _coverage_sentence(result))
    if not result.forecast:
        return _joined(verdict, _parts_table(result))
    opening = _paragraph(f"This is the forecast of {result.target}.")
    return _joined(opening, _forecast_table(result.forecast), verdict)


def report_on_several(result: "Backtests", parts: Sequence["Backtest"]) -> str:
    """Return the answer, the miss of each series or lead, and the facts."""
    sections = [answer_on_several(result)]
    if result.forecast:
        sections.append(_parts_table(result))
    facts = [_MISS_FACT, *_column_facts(parts)]
    return _joined(*sections, facts_text(facts, _WIDTH))


def _joined(*sections: str) -> str:
    return "\n\n".join(sections)


def _paragraph(text: str) -> str:
    return textwrap.fill(printable(text), _WIDTH, break_on_hyphens=False)


def _coverage_sentence(result: "Backtest | Backtests") -> str:
    """Return a sentence on how often the forecast's intervals held, if tested."""
    coverage = result.forecaster.get("coverage", result.coverage)
    if math.isnan(coverage):
        return ""
    return f" In the tests, the 90% intervals held {coverage:.0%} of the true values."


def _parts_table(result: "Backtests") -> str:
    """Return a table with a line for each series, or for each lead of one series."""
    scores = ["Typical miss", "Naive miss", "Beaten", "Coverage"]
    if not result.series:
        lines = [[str(lead.horizon), *_score_cells(lead)] for lead in result.leads]
        return table_text([["Lead", *scores], *lines])
    lines = []
    for series in result.series:
        chosen = series.recommended
        title = candidate_title(chosen["predictor"], chosen["context"])
        lines.append([str(series.name), title, *_score_cells(series)])
    return table_text([["Series", "Recommended", *scores], *lines])


def _score_cells(part: "Backtest | Backtests") -> list[str]:
    """Return how the recommended candidate did beside the best naive rule."""
    return [
        miss_text(part.recommended["error"]),
        miss_text(part.best_naive["error"]),
        "yes" if part.beats_naive else "no",
        "-" if math.isnan(part.coverage) else f"{part.coverage:.0%}",
    ]


def _results_table(result: "Backtest") -> str:
    """Return a table with a line for each candidate, and the recommended one first."""
    lines = [_RESULTS_HEADER]
    for row in result.results:
        low, high = row["interval"]
        line = (
            row["predictor"],
            row["context"] if has_context(row["predictor"]) else "",
            miss_text(row["error"]),
            "-" if math.isnan(low) else f"{miss_text(low)} to {miss_text(high)}",
            miss_text(row["first_half_error"]),
        )
        lines.append(line)
    return table_text(lines)


def _forecast_table(forecast: Sequence[dict[str, Any]]) -> str:
    """Return a table with a line for each row of the forecast."""
    has_series = "series" in forecast[0]
    header = ["Series", *_FORECAST_HEADER] if has_series else list(_FORECAST_HEADER)
    shown = forecast
    half = _MOST_FORECASTS // 2
    if len(forecast) > _MOST_FORECASTS:
        shown = [*forecast[:half], *forecast[-half:]]
    lines = []
    for series, rows in itertools.groupby(shown, lambda row: row.get("series")):
        name = [str(series)] if has_series else []
        lines += [[*name, *cells] for cells in _forecast_cells(list(rows))]
    if len(shown) == len(forecast):
        return table_text([header, *lines])
    lines.insert(half, ["…", *[""] * (len(header) - 1)])
    remark = f"The forecast has {len(forecast):,} rows, and --forecast saves them all."
    return f"{table_text([header, *lines])}\n{remark}"


def _forecast_cells(rows: Sequence[dict[str, Any]]) -> list[tuple[str, str, str]]:
    """Return the time, the prediction and the interval of each row of one series."""
    style = _number_format(rows)
    lines = []
    for row in rows:
        interval = f"{row['lower']:{style}} to {row['upper']:{style}}"
        prediction = f"{row['prediction']:{style}}"
        lines.append((str(row["target_time"]), prediction, interval))
    return lines


def _number_format(rows: Sequence[dict[str, Any]]) -> str:
    """Return a format with decimals for three digits of the narrowest interval."""
    width = min(row["upper"] - row["lower"] for row in rows)
    largest = max(max(-row["lower"], row["upper"]) for row in rows)
    if width > 0 and largest < _LARGEST_PLAIN:
        decimals = 2 - math.floor(math.log10(width))
        if decimals <= _MOST_DECIMALS:
            return f",.{max(0, decimals)}f"
    return ".6g"


def _facts(result: "Backtest") -> list[Fact]:
    """Return the facts that end the report on one backtest."""
    when = "at the time of the features"
    if result.horizon > 0:
        when = f"{counted(result.horizon, 'row')} ahead"
    target = f"{result.target}, {when}"
    if result.context_length > 0:
        target += (
            f", from contexts of {result.context_length:,} rows that are at least "
            f"{counted(result.label_delay, 'row')} old"
        )
    rows = (
        f"{result.rows:,}, with {result.complete_rows:,} complete and "
        f"{result.scored_rows:,} scored"
    )
    facts = [("Target", target), _MISS_FACT]
    if result.fitted is not None:
        facts.append(("Fitted", result.fitted["summary"]))
    if result.seasons:
        facts.append(("Seasons", f"{listed(result.seasons)} rows"))
    facts.append(("Rows", rows))
    return facts + _column_facts([result])


def _column_facts(parts: Sequence["Backtest"]) -> list[Fact]:
    """Return which columns any of the backtests used, and which they left out."""
    used: list[str] = []
    dropped: list[tuple[str, str]] = []
    for part in parts:
        used += part.columns_used
        dropped += part.columns_dropped.items()
    return [used_columns_fact("Features", used), *dropped_columns_facts(dropped)]
