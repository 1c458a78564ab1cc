"""This module words a diagnosis for a terminal."""

import textwrap
from typing import TYPE_CHECKING

from iclab._series.facts import (
    dropped_columns_facts,
    facts_text,
    row_count,
    used_columns_fact,
)
from iclab._support.wording import printable, rounded, table_text

if TYPE_CHECKING:
    from iclab._series.diagnose.result import Diagnosis

_WIDTH = 100
_MOST_SERIES_SHOWN = 40
# These strides are shown, besides the recommended and the longest one.
_ROUND_STRIDES = (1, 2, 3, 4, 6, 8, 12, 16, 24, 32, 48, 64)


def answer_on(result: "Diagnosis") -> str:
    """Return what a window is worth in a few sentences, and what was read."""
    return "\n\n".join([*_answer_sections(result), _facts_text(result)])


def report_on(result: "Diagnosis") -> str:
    """Return the answer, and then the tables of lengths, errors and strides."""
    sections = [
        *_answer_sections(result),
        _lengths_text(result),
        _errors_text(result),
        _strides_text(result),
        _facts_text(result),
    ]
    return "\n\n".join(sections)


def _answer_sections(result: "Diagnosis") -> list[str]:
    """Return the paragraphs on a window's worth, on the law and on spacing the rows."""
    law = (
        "The law, a formula that uses only the correlations between rows, gives "
        f"{_rows(result.law_length)}. {result.verdict}"
    )
    paragraphs = [_worth_sentences(result), law, result.recommendation]
    sections = [textwrap.fill(paragraph, _WIDTH) for paragraph in paragraphs]
    if result.series:
        sections.insert(0, _series_text(result))
    return sections


def _worth_sentences(result: "Diagnosis") -> str:
    """Return the measured lengths in words."""
    low, high = map(row_count, result.one_step_interval)
    text = (
        f"A window of {result.context_length:,} consecutive rows is worth about "
        f"{_rows(result.one_step_length, 'independent row')} (95% interval: {low} to "
        f"{high}) to the one-step estimator, which is what linear attention computes. "
        "That number is the window's one-step length. The window is worth about "
        f"{_rows(result.ridge_length)} to ridge regression"
    )
    if result.predictor_length is not None:
        text += f", and about {_rows(result.predictor_length)} to your predictor"
    return f"{text}. The inputs are your rows, but the tasks are synthetic and linear."


def _rows(length: float, noun: str = "row") -> str:
    count = row_count(length)
    return f"1 {noun}" if count == "1" else f"{count} {noun}s"


def _series_text(result: "Diagnosis") -> str:
    """Return a summary of the series of a long table, and a line for each."""
    rows = [("Series", "rows", "worth by the law", "to one-step", "to ridge")]
    for each in result.series[:_MOST_SERIES_SHOWN]:
        row = (
            f"  {each.name}",
            f"{each.complete_rows:,}",
            row_count(each.law_length),
            row_count(each.one_step_length),
            row_count(each.ridge_length),
        )
        rows.append(row)
    lines = [table_text(rows)]
    hidden = len(result.series) - _MOST_SERIES_SHOWN
    if hidden > 0:
        lines.append(f"  and {hidden:,} more, which --json lists")
    lengths = [each.law_length for each in result.series]
    summary = (
        f"In these {len(lengths):,} series, a window of {result.context_length:,} rows "
        f"is worth {row_count(min(lengths))} to {row_count(max(lengths))} independent "
        "rows by the law. The rest of this report, the picture and the kernel are "
        f"those of {printable(str(result.name))}, which lies in the middle."
    )
    return "\n".join([textwrap.fill(summary, _WIDTH), *lines])


def _lengths_text(result: "Diagnosis") -> str:
    """Return a table of the equivalent lengths."""
    title = (
        f"Independent rows that a window of {result.context_length:,} is worth, on "
        "synthetic linear tasks"
    )
    sums = f"k2 {rounded(result.k2)}, k0 {rounded(result.k0)}, k1 {rounded(result.k1)}"
    low, high = result.one_step_interval
    interval = f"95% interval {rounded(low)} to {rounded(high)}"
    rows = [
        ("  by the law", rounded(result.law_length), sums),
        ("  one-step, measured", rounded(result.one_step_length), interval),
        ("  ridge, measured", rounded(result.ridge_length), ""),
    ]
    if "predictor" in result.errors:
        rows.append(("  predictor, measured", rounded(result.predictor_length), ""))
    return "\n".join([title, table_text(rows)])


def _errors_text(result: "Diagnosis") -> str:
    """Return a table of each estimator's errors."""
    rows = [
        (f"Error (noise {result.noise_var:g})", "far query", "next row", "random rows")
    ]
    for name, errors in result.errors.items():
        row = (
            f"  {name.replace('_', '-')}",
            rounded(errors["far"]),
            rounded(errors["next"]),
            rounded(errors["random"]),
        )
        rows.append(row)
    return table_text(rows)


def _strides_text(result: "Diagnosis") -> str:
    """Return the lengths at some of the strides."""
    shown = {*_ROUND_STRIDES, result.recommended_stride, len(result.strides)}
    rows = [("Stride", "law", "one-step", "ridge", "")]
    for entry in result.strides:
        if entry["stride"] not in shown:
            continue
        remark = ""
        if entry["stride"] == result.recommended_stride:
            remark = "recommended"
        elif entry["meets_season"]:
            remark = "meets a season"
        row = (
            f"  {entry['stride']}",
            rounded(entry["law_length"]),
            rounded(entry["one_step_length"]),
            rounded(entry["ridge_length"]),
            remark,
        )
        rows.append(row)
    return table_text(rows)


def _facts_text(result: "Diagnosis") -> str:
    """Return which rows and columns were used, and which were left out."""
    facts = [
        ("Rows", f"{result.rows:,}, of which {result.complete_rows:,} are complete"),
        used_columns_fact("Columns", result.columns_used),
        *dropped_columns_facts(result.columns_dropped.items()),
    ]
    return facts_text(facts, _WIDTH)
