"""This module lays out a sweep's rows for a terminal."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from iclab._experiment.settings import MIX_KEYS
from iclab._predictors.reports import (
    IDG_PREDICTION_GAP,
    MEDIAN_ERROR,
    PREDICTION_GAP,
    component_columns,
    key_pairs,
)
from iclab._predictors.scores import SCORES, SQUARED_ERROR
from iclab._support.wording import cell_text, table_text, with_stderr
from iclab._sweeps.columns import (
    ERROR_COLUMNS,
    SIZE_COLUMNS,
    control_length_columns,
    has_heavy_tails,
    stderr_of,
)
from iclab._sweeps.components import component_axes, components_of
from iclab._sweeps.stopping import CHOSEN_COLUMNS, GIVEN_TIME
from iclab._sweeps.table import Row

if TYPE_CHECKING:
    import pandas as pd


def as_text(
    rows: list[Row],
    varied: list[str],
    with_folders: bool,
    wanted: Sequence[str] = (),
    full: bool = False,
) -> str:
    """Return the table of the rows, their common sizes, and any finer errors.

    With `with_folders`, the table says where the models lie. It shows the `wanted`
    columns too, if any row has them. Each result is rounded and followed by its
    standard error, unless `full` asks for six digits and a column for each.
    """
    sizes = _size_values(rows)
    keys = [key for key in varied if any(key in row for row in rows)]
    keys += [size for size, values in sizes.items() if len(values) > 1]
    keys = list(dict.fromkeys([*keys, "method"]))
    stoppings = {row["stopping"] for row in rows if "stopping" in row}
    if full or has_heavy_tails(rows):
        wanted = [*MEDIAN_ERROR, *wanted]
    results = _result_columns(rows, with_folders, wanted)
    if len(stoppings) > 1:
        results.insert(0, "stopping")
    columns = list(dict.fromkeys([*keys, *results]))
    text = _table(rows, keys, columns, full)

    fixed = {
        size: next(iter(values))
        for size, values in sizes.items()
        if len(values) == 1 and size not in varied
    }
    if fixed:
        text += f"\nsizes: {cell_text(fixed)}"
    text += _common_mixtures(rows)
    rivals = {row.get("versus") for row in rows} - {None}
    if len(rivals) == 1:
        text += f"\nversus: {cell_text(rivals.pop())}"
    if len(stoppings) == 1:
        text += f"\nstopping: {stoppings.pop()}"
    finer = [_component_table(rows, keys, full), _position_table(rows, keys, full)]
    for table in finer:
        if table is not None:
            text += f"\n\n{table}"
    return text


def _table(rows: list[Row], keys: list[str], columns: list[str], full: bool) -> str:
    """Return the rows in these columns, of which the `keys` are never rounded."""
    stderrs = {} if full else _stderr_columns()
    merged = {stderrs.get(column) for column in columns}
    columns = [column for column in columns if column not in merged]

    def entry(row: Row, column: str) -> Any:
        value = row.get(column)
        if column == "icl_error" and row.get("diverged"):
            return "diverged"
        if full or column in keys or not isinstance(value, float):
            return value
        return with_stderr(value, row.get(stderrs.get(column, stderr_of(column))))

    lines = [[entry(row, column) for column in columns] for row in rows]
    return table_text([columns, *lines])


def _stderr_columns() -> dict[str, str]:
    """Return the column of each score's standard error, by the column of the score."""
    return {pair.mean: pair.stderr for pair in key_pairs()}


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


def _component_table(rows: list[Row], keys: list[str], full: bool) -> str | None:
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
    return _table(lines, [*keys, *mixed], columns, full)


def fits_as_text(fits: "pd.DataFrame") -> str:
    """Return the table of `fit_power_laws`, under the law that its numbers are for."""
    x, y = fits.iloc[0][["x", "y"]]
    shown = fits.drop(columns=["x", "y"])
    table = table_text([list(shown.columns), *shown.itertuples(index=False)])
    return f"{y} = offset + scale * {x}^-exponent, with a 95% interval\n{table}"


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
    candidates += SQUARED_ERROR.keys.difference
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


def _position_table(rows: list[Row], keys: list[str], full: bool) -> str | None:
    """Return a table with a line for each position of each row, if any row has them."""
    candidates = []
    for score in SCORES:
        candidates += [*score.keys.positions, *score.keys.versus_positions]
    present = set().union(*rows)
    curves = [name for name in candidates if name in present]
    if not curves:
        return None

    lines = []
    for row in rows:
        own = {name: row[name] for name in curves if isinstance(row.get(name), list)}
        for position, values in enumerate(zip(*own.values(), strict=False)):
            at_position = dict(zip(own, values, strict=True))
            place = {key: row.get(key) for key in keys} | {"position": position}
            lines.append(place | at_position)
    return _table(lines, keys, [*keys, "position", *curves], full)
