"""This module words a diagnosis for a terminal."""

import textwrap
from typing import TYPE_CHECKING

from iclab._series.facts import dropped_columns_facts, facts_text, used_columns_fact
from iclab._support.wording import rounded, table_text

if TYPE_CHECKING:
    from iclab._series.diagnose.result import Diagnosis

_WIDTH = 100
_MOST_SERIES_SHOWN = 40
# These strides are shown, besides the recommended and the longest one.
_ROUND_STRIDES = (1, 2, 3, 4, 6, 8, 12, 16, 24, 32, 48, 64)


def report_on(result: "Diagnosis") -> str:
    """Return the lengths, the errors, the strides and the facts of a diagnosis."""
    sections = [
        _lengths_text(result),
        _errors_text(result),
        _strides_text(result),
        _facts_text(result),
    ]
    if result.series:
        sections.insert(0, _series_text(result))
    return "\n\n".join(sections)


def _series_text(result: "Diagnosis") -> str:
    """Return a line for each series of a long table, and a summary of them."""
    rows = [("Series", "rows", "k2", "law", "one-step", "ridge")]
    for each in result.series[:_MOST_SERIES_SHOWN]:
        row = (
            f"  {each.name}",
            f"{each.complete_rows:,}",
            rounded(each.k2),
            rounded(each.law_length),
            rounded(each.one_step_length),
            rounded(each.ridge_length),
        )
        rows.append(row)
    lines = [table_text(rows)]
    hidden = len(result.series) - _MOST_SERIES_SHOWN
    if hidden > 0:
        lines.append(f"  and {hidden:,} more, which --json lists")
    lengths = [each.law_length for each in result.series]
    summary = (
        f"By the law, a window is worth {rounded(min(lengths))} to "
        f"{rounded(max(lengths))} rows in these {len(lengths):,} series. The rest of "
        f"this report, the picture and the kernel are those of {result.name}, which "
        "lies in the middle."
    )
    lines.append(textwrap.fill(summary, _WIDTH))
    return "\n".join(lines)


def _lengths_text(result: "Diagnosis") -> str:
    """Return the equivalent lengths, and the verdict on the law."""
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
    return "\n".join([title, table_text(rows), textwrap.fill(result.verdict, _WIDTH)])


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
    """Return the lengths at some of the strides, and the recommendation."""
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
    return "\n".join([table_text(rows), textwrap.fill(result.recommendation, _WIDTH)])


def _facts_text(result: "Diagnosis") -> str:
    """Return which rows and columns were used, and which were left out."""
    facts = [
        ("Rows", f"{result.rows:,}, of which {result.complete_rows:,} are complete"),
        used_columns_fact("Columns", result.columns_used),
        *dropped_columns_facts(result.columns_dropped.items()),
    ]
    return facts_text(facts, _WIDTH)
