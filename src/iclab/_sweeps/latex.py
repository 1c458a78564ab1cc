"""This module writes a sweep's table as a LaTeX `tabular` that needs no package."""

import math
import re
import unicodedata
from decimal import Decimal
from typing import TYPE_CHECKING, Any

from iclab._support.errors import InputError
from iclab._support.wording import printable
from iclab._sweeps.columns import (
    control_length_columns,
    has_heavy_tails,
    in_words,
    is_missing,
    stderr_of,
    telling_apart,
)
from iclab._sweeps.table import Row, with_versions_apart

if TYPE_CHECKING:
    import pandas as pd

_DAGGER = r"$^\dagger$"
_STDERR_DIGITS = 2
# A value without a standard error has four digits, and no value has more than ten.
_USUAL_DIGITS = 4
_MOST_DIGITS = 10
# A number whose exponent lies in this range is written without a power of ten.
_PLAIN_EXPONENTS = range(-4, 5)
# This puts each value of a trained model's `stderr_covers` in words.
_TRAINED_COVERAGE = {
    "seeds": "with several seeds, the bar covers both training and the test prompts",
    "test prompts": (
        "with one seed, the bar covers the test prompts only, and not training"
    ),
}


def _math_commands() -> dict[str, str]:
    """Return the command for each symbol that LaTeX has in mathematics."""
    commands = {"ℓ": r"\ell", "∞": r"\infty", "′": "'", "λ": r"\lambda"}
    # Unicode names the other letters as LaTeX does. It spells λ as "lamda".
    for letter in "αβγδεζηθικμνξπρστυφχψω":
        commands[letter] = "\\" + unicodedata.name(letter).split()[-1].lower()
    for letter in "γδθλξπσφψω":
        commands[letter.upper()] = commands[letter].title()
    return commands


def _text_escapes() -> dict[str, str]:
    """Return what stands in running text for each character that LaTeX would act on."""
    escapes = {mark: f"\\{mark}" for mark in "#$%&_{}"}
    escapes |= {mark: f"${command}$" for mark, command in _math_commands().items()}
    escapes |= {mark: f"${mark}$" for mark in "<>|"}
    # The end of the row before would take these for its own arguments.
    escapes |= {mark: f"{{{mark}}}" for mark in "[*"}
    escapes |= {mark: rf"\texttt{{\char{ord(mark)}}}" for mark in '"`'}
    escapes["\\"] = r"\textbackslash{}"
    escapes["^"] = r"\textasciicircum{}"
    escapes["~"] = r"\textasciitilde{}"
    return escapes


_IN_MATH = str.maketrans(_math_commands())
_IN_TEXT = str.maketrans(_text_escapes())


def as_latex(table: "pd.DataFrame") -> str:
    """Return a `tabular` of the varied keys, the method and the errors.

    Comments above it say what each standard error covers. A dagger marks a row that has
    a warning.
    """
    if "method" not in table or "icl_error" not in table:
        raise InputError(
            "a LaTeX table needs a sweep's columns method and icl_error: "
            "keep them, or write CSV"
        )
    rows: list[Any] = with_versions_apart(table).to_dict("records")
    keys, errors = _chosen_columns(table, rows)
    columns = [*keys, *errors]
    if any(row.get("status", "done") != "done" for row in rows):
        columns.append("status")

    lines = _notes_on_error_bars(rows, errors)
    lines.append(rf"\begin{{tabular}}{{{'l' * len(columns)}}}")
    lines += [r"\hline", _line([_header(column) for column in columns]), r"\hline"]
    for row in rows:
        entries = [_key_entry(row, key) for key in keys]
        entries += [_error_entry(row, name) for name in errors]
        if "status" in columns:
            entries.append(_text(row["status"]))
        lines.append(_line(entries))
    lines.append(r"\hline")
    codes = sorted({code for row in rows for code in _warning_codes(row)})
    if codes:
        note = f"{_DAGGER}Warnings: {_text(', '.join(codes))}"
        lines.append(rf"\multicolumn{{{len(columns)}}}{{l}}{{{note}}}")
    lines.append(r"\end{tabular}")
    return "\n".join(lines) + "\n"


def _chosen_columns(
    table: "pd.DataFrame", rows: list[Row]
) -> tuple[list[str], list[str]]:
    """Return the columns that tell the rows apart, and those of the errors."""
    filled = [
        name
        for name in table.columns
        if isinstance(name, str) and table[name].notna().any()
    ]
    varied = telling_apart(rows, table.attrs.get("varied", []))
    keys = dict.fromkeys([*varied, "method", *control_length_columns(rows)])
    if "stopping" in table and table["stopping"].nunique() > 1:
        keys["stopping"] = None
    numeric = [name for name in filled if table[name].dtype.kind in "iuf"]
    errors = [
        name
        for name in numeric
        if name in ("icl_error", "idg_error") or stderr_of(name) in table
    ]
    if "excess_error" in errors:  # It follows from two of the others.
        errors.remove("excess_error")
    if not has_heavy_tails(rows):
        errors = [name for name in errors if not name.endswith("median_error")]
    if "icl_error" not in errors and any(map(_has_diverged, rows)):
        errors.insert(0, "icl_error")
    return [key for key in keys if key in filled], errors


def _notes_on_error_bars(rows: list[Row], errors: list[str]) -> list[str]:
    """Return comments that say what the error bars cover, for a caption to use."""
    methods: dict[str, list[str]] = {}
    for row in rows:
        for name in errors:
            if _stderr_in(row, name):
                methods.setdefault(_coverage(row, name), []).append(str(row["method"]))
    if not methods:
        return ["% No entry has an error bar."]
    notes = ["% An error bar is one standard error. An entry without one has none."]
    for coverage, names in methods.items():
        listed = printable(", ".join(dict.fromkeys(names)))
        notes.append(f"% {listed}: {coverage}.")
    return notes


def _coverage(row: Row, column: str) -> str:
    """Say which random draws the standard error of one entry covers."""

    def has(name: str) -> bool:
        return not is_missing(row.get(name))

    if column.startswith("bayes_"):
        return "the bar of the Bayes floor covers the prompts that were sampled for it"
    if has("source"):
        if row["source"] == "simulation":
            return (
                "the bar covers the draws of the simulation that replaced the formula"
            )
        return (
            "the bar covers the sampled integral in the formula, not its other errors"
        )
    if has("repeats") and row["repeats"] > 1:
        return "the bar covers the training sets of the repeats, and any test prompts"
    if has("stderr_covers") and row["stderr_covers"] in _TRAINED_COVERAGE:
        return _TRAINED_COVERAGE[row["stderr_covers"]]
    if has("seeds"):
        return _TRAINED_COVERAGE["seeds" if row["seeds"] > 1 else "test prompts"]
    if has("repeats"):
        return "with one repeat, the bar covers the test prompts only, and not training"
    if has("test_prompts"):
        return "the bar covers the test prompts"
    return "the bar is the standard error that the method returned"


def _stderr_in(row: Row, column: str) -> float:
    """Return the standard error of an entry, or 0 if it has none."""
    stderr = row.get(stderr_of(column))
    if stderr is None or not math.isfinite(stderr):
        return 0
    return stderr


def _has_diverged(row: Row) -> bool:
    return row.get("diverged") is True


def _warning_codes(row: Row) -> list[str]:
    codes = row.get("warning_codes")
    if not isinstance(codes, list):
        return []
    return ["a method's own" if code is None else code for code in codes]


def _line(entries: list[str]) -> str:
    return " & ".join(entries) + r" \\"


def _header(column: str) -> str:
    words, symbol = in_words(column)
    if symbol:
        return f"${symbol.translate(_IN_MATH)}$"
    return _text(words)


def _key_entry(row: Row, key: str) -> str:
    entry = _setting(key, row[key])
    if key == "method" and _warning_codes(row):
        entry += _DAGGER
    return entry


def _error_entry(row: Row, column: str) -> str:
    if column == "icl_error" and _has_diverged(row):
        return "diverged"
    return _number(row[column], _stderr_in(row, column))


def _text(value: object) -> str:
    """Return text that LaTeX prints as it is, without commands or ligatures."""
    escaped = printable(str(value)).translate(_IN_TEXT)
    return re.sub(r"([-',])(?=\1)", r"\1{}", escaped)


def _setting(key: str, value: object) -> str:
    """Return the entry for the value of a setting, which is not rounded."""
    if value is None:
        return _not_finite(math.nan)
    if isinstance(value, bool):
        if key == "control":
            return "control" if value else "as stated"
        return "yes" if value else "no"
    if not isinstance(value, int | float):
        return _text(value)
    if not math.isfinite(value):
        return _not_finite(value)
    digits = f"{value:.{_MOST_DIGITS}g}"
    with_power = re.sub(r"e\+?(-?)0*(\d+)", r" \\times 10^{\1\2}", digits)
    return f"${with_power}$"


def _not_finite(value: float) -> str:
    if math.isnan(value):
        return "--"
    return r"$\infty$" if value > 0 else r"$-\infty$"


def _number(value: float, stderr: float) -> str:
    """Return a value with as many places as its standard error, if that is not 0."""
    if not math.isfinite(value):
        return _not_finite(value)
    stderr = float(f"{stderr:.{_STDERR_DIGITS}g}")
    first_place = _exponent(max(abs(value), stderr))
    if stderr:
        last_place = _exponent(stderr) - (_STDERR_DIGITS - 1)
        last_place = max(last_place, first_place - (_MOST_DIGITS - 1))
    else:
        last_place = first_place - (_USUAL_DIGITS - 1)
    power = 0 if first_place in _PLAIN_EXPONENTS else first_place
    decimals = power - last_place

    def digits(number: float) -> str:
        rounded = round(number / 10.0**power, decimals)
        return f"{rounded:.{max(0, decimals)}f}"

    text = digits(value)
    if stderr:
        text += rf" \pm {digits(stderr)}"
    if power == 0:
        return f"${text}$"
    if stderr:
        text = f"({text})"
    return rf"${text} \times 10^{{{power}}}$"


def _exponent(number: float) -> int:
    """Return the power of ten of a number's first digit, or 0 for the number 0."""
    if number == 0:
        return 0
    return Decimal(repr(float(number))).adjusted()
