"""This module turns a sweep's table into the rows that a plot draws or a fit uses."""

import warnings
from dataclasses import replace
from typing import TYPE_CHECKING

from iclab._predictors.scores import SCORES
from iclab._support.errors import InputError
from iclab._sweeps.components import by_component, component_axes_in, components_of
from iclab._sweeps.learning_curves import (
    holds_checkpoints,
    learning_curves,
    over_seeds,
    score_on_curves,
    with_levels,
)
from iclab._sweeps.plot_layout import (
    PlotLayout,
    by_position,
    check_column,
    is_numeric,
    lay_out,
)
from iclab._sweeps.plot_marks import diverged_rows
from iclab._sweeps.plot_stopping import with_stopping_named
from iclab._sweeps.reports import SweepWarning

if TYPE_CHECKING:
    import pandas as pd

# A warning from here skips this module's two functions, and the public one above them.
_USERS_FRAME = 4


def rows_to_draw(
    table: "pd.DataFrame",
    *,
    x: str | None,
    y: str,
    panels: str | None = None,
    heatmap: str | None = None,
) -> tuple[PlotLayout, str]:
    """Return the layout for these arguments of `plot_sweep`, and the column for `y`."""
    if table.empty:
        raise InputError("the table has no rows to plot: wait for some cells to finish")
    is_over_training = holds_checkpoints(table) or (x == "step" and x not in table)
    if is_over_training:
        table = _over_training(table)
        x = "step" if x is None else x
        y = score_on_curves(y, table)
    table = with_stopping_named(table, x, panels, heatmap)
    if "position_errors" in table and "position" not in table:
        names_position = "position" in (x, panels, heatmap)
        is_default_plot = (
            x is None and heatmap is None and y in _scores_by_position(table)
        )
        if names_position or is_default_plot:
            table = by_position(table)
        if is_default_plot and not names_position:
            x = "position"
    table, x = _with_components(table, x, y, [panels, heatmap])

    check_column(table, y)
    if not is_numeric(table[y]):
        raise InputError(
            f"{y} does not hold numbers: give y a column such as icl_error"
        )
    along = "step" if is_over_training else None
    layout = lay_out(table, x, panels, heatmap, along)
    return _without_blank_methods(layout, y), y


def _scores_by_position(table: "pd.DataFrame") -> list[str]:
    """Return the scores of the predictors that the table has for each position."""
    keys = [score.keys for score in SCORES]
    return [each.overall.mean for each in keys if each.positions.mean in table]


def _with_components(
    table: "pd.DataFrame", x: str | None, y: str, others: list[str | None]
) -> tuple["pd.DataFrame", str | None]:
    """Return a row for each component if the plot is of those, and the column for x.

    It is so if the plot names one of their keys, or leaves x open and they have y.
    """
    axes = component_axes_in(table)
    is_named = any(name in axes for name in (x, *others))
    if not axes or not (is_named or x is None):
        return table, x
    if "position" in table:
        if is_named:
            raise InputError(
                "a component has no errors by position: draw the positions or the "
                "components, or vary a test key in place of --by-component"
            )
        return table, x
    rows = table[["components"]].to_dict("records")
    has_y = any(y in component for row in rows for component in components_of(row))
    if not (is_named or has_y):
        return table, x
    unfolded = by_component(table)
    free = [key for key in axes if key not in others]
    if x is None and free:
        x = max(free, key=lambda key: unfolded[key].nunique())
    return unfolded, x


def _over_training(table: "pd.DataFrame") -> "pd.DataFrame":
    """Return a row for each checkpoint of a trained cell, and for each other cell."""
    if holds_checkpoints(table):
        means = over_seeds(table)
    else:
        means = over_seeds(learning_curves(table))
    means["stopping"] = None  # A curve shows every checkpoint.
    if holds_checkpoints(table):
        return means
    found = with_levels(means, table)
    left_out = set(table["method"]) - set(found["method"])
    if left_out:
        message = (
            f"the plot leaves out {', '.join(sorted(left_out))}, since the test is "
            "shifted and learning curves follow the training distribution"
        )
        warnings.warn(message, SweepWarning, stacklevel=_USERS_FRAME)
    return found


def _without_blank_methods(layout: PlotLayout, y: str) -> PlotLayout:
    """Leave out the methods that have no y, or no x although they move along it."""
    table = layout.table
    left_out: dict[str, list[str]] = {}  # The keys are the columns that they lack.
    for name, rows in layout.table.groupby("method", observed=True):
        has_y = rows[y].notna().any() or diverged_rows(rows, y).any()
        lacks_x = rows[layout.along].notna().any() and rows[layout.x].isna().all()
        if has_y and not lacks_x:
            continue
        table = table.drop(rows.index)
        # A method without a finished cell has been reported already.
        if "status" not in rows or (rows["status"] == "done").any():
            lacking = layout.x if has_y else y
            left_out.setdefault(lacking, []).append(str(name))

    if table[layout.x].isna().all():
        raise InputError(
            f"no row has both {layout.x} and {y}: "
            "choose other columns, or other methods"
        )
    for lacking, names in left_out.items():
        message = f"the plot leaves out {', '.join(names)}, for lack of {lacking}"
        warnings.warn(message, SweepWarning, stacklevel=_USERS_FRAME)
    return replace(layout, table=table)
