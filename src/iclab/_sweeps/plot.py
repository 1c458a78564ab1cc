"""This module holds `iclab.plot_sweep`, which draws a sweep's table.

`plot_layout.py` gives each column its part in the picture. `plot_curves.py` or
`plot_heat_maps.py` then draws it.
"""

import warnings
from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Unpack

import numpy as np

from iclab._support import files
from iclab._support.errors import InputError
from iclab._support.plotting import Look
from iclab._sweeps.plot_curves import draw_curves
from iclab._sweeps.plot_heat_maps import draw_heat_maps
from iclab._sweeps.plot_layout import (
    PlotLayout,
    by_position,
    check_column,
    is_numeric,
    lay_out,
)
from iclab._sweeps.plot_marks import diverged_rows
from iclab._sweeps.reports import SweepWarning
from iclab._sweeps.table import with_versions_apart

if TYPE_CHECKING:
    import pandas as pd
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure


def plot_sweep(
    table: "pd.DataFrame",
    path: files.PathLike | None = None,
    *,
    x: str | None = None,
    y: str = "icl_error",
    panels: str | None = None,
    heatmap: str | None = None,
    clim: tuple[float | None, float | None] | None = None,
    ax: "Axes | Sequence[Axes] | np.ndarray | None" = None,
    **look: Unpack[Look],
) -> "Figure":
    """Draw a table from `sweep` or `load_sweep`, and return the figure.

    The theory is a solid line, with a diamond at each point that it had to simulate.
    Its asymptotic limit is dashed, and the other methods are points with one standard
    error. A method that does not read `x`, as a baseline does not read a ridge, is a
    level line. An arrow at the top stands for an error that diverged.

    Args:
        table: The rows to draw.
        path: Where to save the figure, as PNG, PDF or SVG.
        x: Any column. The default is the varied key that has the most values, and a
            numeric one if possible. After `by_position` it is "position". A result that
            only some methods give, such as `effective_length`, places the others too.
        y: Any column of numbers.
        panels: A column, each of whose values gets a panel.
        heatmap: A second setting. It goes up the side, and `y` becomes the colour.
        clim: The values at the ends of a heat map's colour scale.
        ax: Your own Matplotlib Axes to draw in, one for each panel.
        **look: `title`, `xlabel`, `ylabel`, `xscale`, `yscale`, `xlim` and `ylim`, as
            for `Axes.set`.
    """
    if table.empty:
        raise InputError("the table has no rows to plot: wait for some cells to finish")
    table = with_versions_apart(table)
    if "position_errors" in table and "position" not in table:
        names_position = "position" in (x, panels, heatmap)
        is_default_plot = x is None and heatmap is None and y == "icl_error"
        if names_position or is_default_plot:
            table = by_position(table)
        if is_default_plot and not names_position:
            x = "position"

    check_column(table, y)
    if not is_numeric(table[y]):
        raise InputError(
            f"{y} does not hold numbers: give y a column such as icl_error"
        )
    if clim is not None and (heatmap is None or np.array(clim).shape != (2,)):
        raise InputError(
            "clim gives the two ends of a heat map's colours: "
            "give two numbers, and heatmap"
        )
    layout = _without_blank_methods(lay_out(table, x, panels, heatmap), y)
    if heatmap is None:
        return draw_curves(layout, y, path, ax, look)
    return draw_heat_maps(layout, y, path, ax, look, upward=heatmap, clim=clim)


def _without_blank_methods(layout: PlotLayout, y: str) -> PlotLayout:
    """Leave out the methods that have no y, or no x although they move along it."""
    table = layout.table
    left_out = []
    for name, rows in layout.table.groupby("method", observed=True):
        has_y = rows[y].notna().any() or diverged_rows(rows, y).any()
        lacks_x = rows[layout.along].notna().any() and rows[layout.x].isna().all()
        if has_y and not lacks_x:
            continue
        table = table.drop(rows.index)
        # A method without a finished cell has been reported already.
        if "status" not in rows or (rows["status"] == "done").any():
            left_out.append(str(name))

    if table[layout.x].isna().all():
        raise InputError(
            f"no row has both {layout.x} and {y}: "
            "choose other columns, or other methods"
        )
    if left_out:
        names = ", ".join(left_out)
        message = f"the plot leaves out {names}, for lack of {layout.x} or {y}"
        warnings.warn(message, SweepWarning, stacklevel=3)
    return replace(layout, table=table)
