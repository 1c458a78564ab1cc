"""This module words the results of a backtest for a terminal."""

import textwrap
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from iclab._series.backtest.wording import candidate_title, error_text, has_context
from iclab._series.facts import (
    Fact,
    dropped_columns_facts,
    facts_text,
    used_columns_fact,
)
from iclab._support.wording import counted, listed, printable, table_text

if TYPE_CHECKING:
    from iclab._series.backtest.result import Backtest

_WIDTH = 110
# Of a longer forecast, only the beginning and the end are shown.
_MOST_FORECASTS = 48
# A forecast that needs more decimals, or is this large, is shown with an exponent.
_MOST_DECIMALS = 8
_LARGEST_PLAIN = 1e12

_RESULTS_HEADER = (
    "Predictor",
    "Context",
    "Error",
    "95% interval",
    "Above the recommended",
    "First half",
)
_FORECAST_HEADER = ("Forecast for", "Forecast", "90% interval")


def report_on_one(result: "Backtest") -> str:
    """Return the verdict, the candidates' errors, the forecast and the facts."""
    sections = [printable(result.verdict), _results_table(result)]
    if result.forecast:
        sections.append(_forecast_table(result.forecast))
    sections.append(facts_text(_facts(result), _WIDTH))
    return "\n\n".join(sections)


def report_on_several(verdict: str, parts: Sequence["Backtest"]) -> str:
    """Return the verdict, a line for each backtest, and the facts about the columns."""
    rows = [_summary_cells(part) for part in parts]
    header = list(rows[0])
    if parts[0].name is None:
        header.remove("Series")
    if len({part.horizon for part in parts}) == 1:
        header.remove("Lead")
    if not any(part.forecast for part in parts):
        header = [name for name in header if name not in _FORECAST_HEADER]
    lines = [header]
    for row in rows:
        lines.append([row[name] for name in header])
    sections = [
        textwrap.fill(verdict, _WIDTH),
        table_text(lines),
        facts_text(_column_facts(parts), _WIDTH),
    ]
    return "\n\n".join(sections)


def _summary_cells(part: "Backtest") -> dict[str, str]:
    """Return one backtest's line among several, by the heading of each cell."""
    chosen = part.recommended
    cells = {
        "Series": str(part.name),
        "Lead": str(part.horizon),
        "Recommended": candidate_title(chosen["predictor"], chosen["context"]),
        "Error": error_text(chosen["error"]),
        "Best naive rule": part.best_naive["predictor"],
        "Its error": error_text(part.best_naive["error"]),
        "Beaten": "yes" if part.beats_naive else "no",
        "Coverage": f"{part.coverage:.0%}",
    }
    forecast = _forecast_cells(part.forecast[-1]) if part.forecast else ("", "", "")
    return cells | dict(zip(_FORECAST_HEADER, forecast, strict=True))


def _interval_text(ends: tuple[float, float]) -> str:
    low, high = ends
    return f"{error_text(low)} to {error_text(high)}"


def _results_table(result: "Backtest") -> str:
    """Return a table with a line for each candidate."""
    lines = [_RESULTS_HEADER]
    for row in result.results:
        difference = "recommended"
        if row is not result.recommended:
            interval = _interval_text(row["difference_interval"])
            difference = f"{error_text(row['difference'])} ({interval})"
        line = (
            row["predictor"],
            row["context"] if has_context(row["predictor"]) else "",
            error_text(row["error"]),
            _interval_text(row["interval"]),
            difference,
            error_text(row["first_half_error"]),
        )
        lines.append(line)
    return table_text(lines)


def _forecast_table(forecast: Sequence[dict[str, Any]]) -> str:
    """Return a table with a line for each row of the forecast."""
    lines = [_forecast_cells(row) for row in forecast]
    if len(lines) > _MOST_FORECASTS:
        half = _MOST_FORECASTS // 2
        lines = [*lines[:half], ("…", "", ""), *lines[-half:]]
    return table_text([_FORECAST_HEADER, *lines])


def _forecast_cells(row: dict[str, Any]) -> tuple[str, str, str]:
    """Return the time, the prediction and the interval of one row of a forecast."""
    style = _number_format(row)
    interval = f"{row['lower']:{style}} to {row['upper']:{style}}"
    return str(row["target_time"]), f"{row['prediction']:{style}}", interval


def _number_format(row: dict[str, Any]) -> str:
    """Return a format with enough decimals for three digits of the interval's width."""
    width = row["upper"] - row["lower"]
    largest = max(abs(row[name]) for name in ("prediction", "lower", "upper"))
    if width > 0 and largest < _LARGEST_PLAIN:
        decimals = 2 - int(np.floor(np.log10(width)))
        if decimals <= _MOST_DECIMALS:
            return f",.{max(0, decimals)}f"
    return ".6g"


def _facts(result: "Backtest") -> list[Fact]:
    """Return the facts that end the report on one backtest."""
    when = "at the time of the features"
    if result.horizon > 0:
        when = f"{counted(result.horizon, 'row')} ahead"
    typical_miss = error_text(result.recommended["error"] ** 0.5)
    target = (
        f"{result.target}, {when}, from contexts of {result.context_length:,} rows "
        f"that are at least {counted(result.label_delay, 'row')} old. Errors are mean "
        f"squares; the recommended one is typically off by {typical_miss} (root mean "
        "square)."
    )
    coverage = (
        f"Its 90% predictive intervals held {result.coverage:.1%} of the scored labels."
    )
    rows = (
        f"{result.rows:,}, with {result.complete_rows:,} complete and "
        f"{result.scored_rows:,} scored"
    )
    facts = [("Target", target), ("Coverage", coverage)]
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
