"""This module lays out a sweep's rows for a terminal."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from iclab._experiment.settings import MIX_KEYS
from iclab._predictors.reports import (
    IDG_PREDICTION_GAP,
    PREDICTION_GAP,
    component_columns,
)
from iclab._predictors.scores import SCORES
from iclab._support.wording import cell_text, table_text
from iclab._sweeps.columns import ERROR_COLUMNS, SIZE_COLUMNS, control_length_columns
from iclab._sweeps.components import component_axes, components_of
from iclab._sweeps.stopping import CHOSEN_COLUMNS, GIVEN_TIME
from iclab._sweeps.table import Row

if TYPE_CHECKING:
    import pandas as pd


def as_text(
    rows: list[Row], varied: list[str], with_folders: bool, wanted: Sequence[str] = ()
) -> str:
    """Return the table of the rows, their common sizes, and any finer errors.

    With `with_folders`, the table says where the models lie. It shows the `wanted`
    columns too, if any row has them.
    """
    sizes = _size_values(rows)
    keys = [key for key in varied if any(key in row for row in rows)]
    keys += [size for size, values in sizes.items() if len(values) > 1]
    keys = list(dict.fromkeys([*keys, "method"]))
    stoppings = {row["stopping"] for row in rows if "stopping" in row}
    results = _result_columns(rows, with_folders, wanted)
    if len(stoppings) > 1:
        results.insert(0, "stopping")
    columns = list(dict.fromkeys([*keys, *results]))
    lines = [[_entry(row, column) for column in columns] for row in rows]
    text = table_text([columns, *lines])

    fixed = {
        size: next(iter(values))
        for size, values in sizes.items()
        if len(values) == 1 and size not in varied
    }
    if fixed:
        text += f"\nsizes: {cell_text(fixed)}"
    text += _common_mixtures(rows)
    if len(stoppings) == 1:
        text += f"\nstopping: {stoppings.pop()}"
    for table in (_component_table(rows, keys), _position_table(rows, keys)):
        if table is not None:
            text += f"\n\n{table}"
    return text


def _common_mixtures(rows: list[Row]) -> str:
    """Return a line for the mixture that all rows have, and for another in the test."""
    common = {}
    for key in MIX_KEYS:
        labels = {row.get(key) for row in rows}
        if len(labels) == 1 and None not in labels:
            common[key] = labels.pop()
    if common.get("test_mix") == common.get("mix"):
        common.pop("test_mix", None)
    return "".join(f"\n{key}: {cell_text(label)}" for key, label in common.items())


def _component_table(rows: list[Row], keys: list[str]) -> str | None:
    """Return a table with a line for each component of each row, if any has them."""
    lines = []
    for row in rows:
        for component in components_of(row):
            lines.append({key: row.get(key) for key in keys} | component)
    if not lines:
        return None
    columns = component_columns(lines)
    # The rows may mix different keys, which all belong before the weight.
    mixed = [key for row in rows for key in component_axes(row)]
    columns = list(dict.fromkeys([*keys, *mixed, *columns]))
    return table_text(
        [columns, *([line.get(key) for key in columns] for line in lines)]
    )


def fits_as_text(fits: "pd.DataFrame") -> str:
    """Return the table of `fit_power_laws`, under the law that its numbers are for."""
    x, y = fits.iloc[0][["x", "y"]]
    shown = fits.drop(columns=["x", "y"])
    table = table_text([list(shown.columns), *shown.itertuples(index=False)])
    return f"{y} = offset + scale * {x}^-exponent, with a 95% interval\n{table}"


def _entry(row: Row, column: str) -> Any:
    if column == "icl_error" and row.get("diverged"):
        return "diverged"
    return row.get(column)


def _size_values(rows: list[Row]) -> dict[str, set[Any]]:
    """Return the values of each size, with the test's length only if it differs."""
    if not rows:
        return {}
    sizes = {size: {row[size] for row in rows} for size in SIZE_COLUMNS}
    if all(row["test_context_length"] == row["context_length"] for row in rows):
        del sizes["test_context_length"]
    return sizes


def _result_columns(
    rows: list[Row], with_folders: bool, wanted: Sequence[str]
) -> list[str]:
    """Return the columns after the method's that have something to show."""
    candidates = [*control_length_columns(rows), *CHOSEN_COLUMNS.values()]
    if any(row.get("stopping") == GIVEN_TIME for row in rows):
        candidates.append("training_time")
    candidates += ERROR_COLUMNS
    if any(row.get("source") == "simulation" for row in rows):
        candidates += ["source", "formula_icl_error"]
    for score in SCORES:
        candidates += [*score.keys.overall, score.keys.versus.mean]
    candidates += [*PREDICTION_GAP, IDG_PREDICTION_GAP.mean, *wanted, "behaviour"]
    if with_folders:
        candidates.append("model_folder")

    present = set().union(*rows)

    def is_filled(column: str) -> bool:
        return column in present and any(row.get(column) is not None for row in rows)

    columns = [
        column
        for column in dict.fromkeys(candidates)
        if column == "icl_error" or is_filled(column)
    ]
    if any(row.get("outdated") for row in rows):
        columns.append("outdated")
    if any(row["status"] != "done" for row in rows):
        columns.append("status")
    return columns


def _position_table(rows: list[Row], keys: list[str]) -> str | None:
    """Return a table with a line for each position of each row, if any row has them."""
    candidates = []
    for score in SCORES:
        candidates += [*score.keys.positions, score.keys.versus_positions.mean]
    present = set().union(*rows)
    curves = [name for name in candidates if name in present]
    if not curves:
        return None

    lines = []
    for row in rows:
        own = {name: row[name] for name in curves if isinstance(row.get(name), list)}
        for position, values in enumerate(zip(*own.values(), strict=False)):
            at_position = dict(zip(own, values, strict=True))
            lines.append([*map(row.get, keys), position, *map(at_position.get, curves)])
    return table_text([[*keys, "position", *curves], *lines])
