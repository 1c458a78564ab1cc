"""This module turns the outcomes of cells into rows, and rows into a DataFrame."""

import math
import re
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

from iclab._experiment.axes import holds_objects
from iclab._experiment.settings import MIX_KEYS
from iclab._sweeps.cells import Cell
from iclab._sweeps.columns import ERROR_COLUMNS, SIZE_COLUMNS, is_missing
from iclab._sweeps.excess import add_excess_errors
from iclab._sweeps.identity import MIXED_LABEL, Identity
from iclab._sweeps.outcomes import Outcome
from iclab._sweeps.stopping import stopping_columns
from iclab._sweeps.store import Store

if TYPE_CHECKING:
    import pandas as pd

Row = dict[str, Any]

# Each ratio is a size, over a power of the dimension.
RATIOS = {
    "alpha": ("context_length", 1),
    "kappa": ("n_tasks", 1),
    "tau": ("n_prompts", 2),
}
_LAST_COLUMNS = ("warnings", "warning_codes", "status", "failure")
_USERS_LABEL = re.compile(r"own:(?P<text>.*)#(?P<code>[\w-]+)", re.DOTALL)
# This many characters of a fingerprint tell apart two objects of one name.
_SHOWN_DIGITS = 6


def rows_of(
    cells: Sequence[Cell], outcomes: Mapping[str, Outcome], store: Store | None
) -> list[Row]:
    """Return a row for each cell. One without an outcome is pending."""
    has_models = store is not None and store.fits.models.is_dir()
    rows = []
    for cell in cells:
        leading = cell.varied | {"method": cell.label}
        row = make_row(leading, cell.identity, cell.key, outcomes.get(cell.key))
        if store is not None and has_models:
            folder = store.fits.kept(cell)
            if folder is not None:
                row["model_folder"] = str(folder)
        rows.append(row)
    add_excess_errors(rows, [cell.identity for cell in cells])
    shorten_labels(rows)
    return rows


def make_row(
    leading: Mapping[str, Any], identity: Identity, key: str, outcome: Outcome | None
) -> Row:
    """Return a cell's row: the `leading` columns, its result, settings and status."""
    result = {}
    if outcome is not None and outcome.result is not None:
        result = outcome.result
    details = dict.fromkeys(ERROR_COLUMNS) | result | identity["settings"]
    details |= stopping_columns(identity, result)
    labels = identity["experiment"]
    details |= _sizes_and_ratios(labels)
    details |= {key: labels[key] for key in MIX_KEYS if key in labels}

    row = {name: value for name, value in leading.items() if value is not None}
    for name, value in details.items():
        if name not in row and name not in _LAST_COLUMNS:
            row[name] = value
    if outcome is not None and outcome.diverged:
        row["diverged"] = True
    row["key"] = key
    row["warnings"] = result.get("warnings", [])
    row["warning_codes"] = result.get("warning_codes", [None] * len(row["warnings"]))
    row["status"], row["failure"] = _status_and_failure(outcome)
    return row


def _sizes_and_ratios(labels: Mapping[str, Any]) -> Row:
    columns = {name: labels[name] for name in SIZE_COLUMNS}
    for ratio, (size, power) in RATIOS.items():
        if labels[size] == "inf":
            columns[ratio] = "inf"
        elif MIXED_LABEL in (labels[size], labels["dim"]):
            columns[ratio] = None
        else:
            columns[ratio] = labels[size] / labels["dim"] ** power
    return columns


def _status_and_failure(outcome: Outcome | None) -> tuple[str, str | None]:
    if outcome is None:
        return "pending", None
    if outcome.failure is not None:
        return "failed", outcome.failure
    if outcome.unsaved is not None:
        return "unsaved", outcome.unsaved
    return "done", None


def shorten_labels(rows: list[Row]) -> None:
    """Drop the fingerprints from the labels of users' objects, in place.

    Where two objects in a column would then look alike, each keeps a few digits.
    """
    for column in set().union(*rows):
        if not (
            column == "method" or column.endswith("versus") or holds_objects(column)
        ):
            continue
        short = _short_labels({str(row.get(column)) for row in rows})
        if not short:
            continue
        for row in rows:
            if row.get(column) in short:
                row[column] = short[row[column]]


def _short_labels(labels: Iterable[str]) -> dict[str, str]:
    matches = [match for match in map(_USERS_LABEL.fullmatch, labels) if match]
    uses = Counter(match["text"] for match in matches)
    short = {}
    for match in matches:
        text = match["text"]
        if uses[text] > 1:
            text += "#" + match["code"][-_SHOWN_DIGITS:]
        short[match[0]] = text
    return short


def as_frame(rows: list[Row], varied: Iterable[str]) -> "pd.DataFrame":
    """Return the rows as a DataFrame, whose `attrs["varied"]` has the varied keys."""
    import pandas as pd

    if rows:
        frame = pd.DataFrame([_with_infinities(row) for row in rows])
    else:
        frame = pd.DataFrame(columns=["method", *ERROR_COLUMNS, "status"])
    if "diverged" in frame:
        frame["diverged"] = frame["diverged"].eq(True)
    keys = [key for key in varied if key in frame]
    first = [*keys, "method", *ERROR_COLUMNS]
    last = [name for name in _LAST_COLUMNS if name in frame]
    between = frame.columns.drop(first + last)
    frame = frame[[*first, *between, *last]]
    frame = frame.astype(dict.fromkeys(ERROR_COLUMNS, float))
    frame.attrs["varied"] = keys
    return frame


def _with_infinities(row: Row) -> Row:
    """Return a row in which the text "inf" of strict JSON is a number again."""
    return {key: math.inf if value == "inf" else value for key, value in row.items()}


def with_versions_apart(
    table: "pd.DataFrame", first_marks: Sequence[Sequence[str]] | None = None
) -> "pd.DataFrame":
    """Return the table with a method of their own for cells that are not comparable.

    Outdated cells, and each behaviour of a user's object, then get their own curves.
    `first_marks` has any other phrases that are to follow each row's method.
    """
    import pandas as pd

    if "method" not in table:
        return table
    if first_marks is None:
        first_marks = [()] * len(table)
    columns = ["method", "outdated", "revision", "behaviour"]
    rows = table.reindex(columns=columns).astype(object)
    outdated_rows = rows[rows["outdated"].eq(True)]
    revision_counts = outdated_rows.groupby("method")["revision"].nunique()

    names = []
    for row, given in zip(rows.itertuples(index=False), first_marks, strict=True):
        method, outdated, revision, behaviour = row
        marks = list(given)
        if outdated is True:
            has_several = revision_counts[method] > 1
            marks.append(f"outdated {revision:g}" if has_several else "outdated")
        if not is_missing(behaviour):
            marks.append(f"behaviour {behaviour:g}")
        names.append(f"{method} ({', '.join(marks)})" if marks else method)
    if table["method"].dtype != "category":
        return table.assign(method=names)
    # The new names keep the order that the user gave the methods.
    ranked = sorted(set(zip(table["method"].cat.codes, names, strict=True)))
    return table.assign(method=pd.Categorical(names, [name for _, name in ranked]))
