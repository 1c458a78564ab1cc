"""This module draws a sweep's rows as heat maps over two settings."""

from typing import TYPE_CHECKING

import numpy as np

from iclab._support.files import PathLike
from iclab._support.plotting import Look, drawing, literal, plain_log_ticks
from iclab._sweeps.plot_axes import (
    AxisScale,
    GroupNames,
    axis_label,
    panel_grid,
    spans_decades,
)
from iclab._sweeps.plot_curves import GivenAxes
from iclab._sweeps.plot_layout import PlotLayout, panel_groups
from iclab._sweeps.plot_marks import (
    DIVERGED,
    NEUTRAL,
    SIMULATED,
    diverged_rows,
    mark_entries,
    simulated_rows,
)

if TYPE_CHECKING:
    import pandas as pd
    from matplotlib.axes import Axes
    from matplotlib.colors import Normalize
    from matplotlib.figure import Figure

ColourLimits = tuple[float | None, float | None]

_COLOUR_BAR_INCHES = 0.8


def draw_heat_maps(
    layout: PlotLayout,
    y: str,
    path: PathLike | None,
    ax: GivenAxes,
    look: Look,
    *,
    upward: str,
    clim: ColourLimits | None,
) -> "Figure":
    """Draw a heat map in each panel, with `upward` up the side and `y` as colour."""
    from matplotlib.colors import LogNorm

    table = layout.table
    across = AxisScale(table, layout.x, look.get("xscale"))
    up = AxisScale(table, upward, look.get("yscale"))
    norm = _colour_scale(table[y], clim)
    names = GroupNames(layout)
    panels = panel_groups(layout)
    grid = panel_grid(len(panels), _COLOUR_BAR_INCHES, least_height=0)

    with drawing(path, ax, look, **grid) as (figure, all_axes):
        for axes, (values, rows) in zip(all_axes, panels, strict=True):
            tiles = _tiles(rows, y, across, up)
            axes.grid(visible=False)
            mesh = axes.pcolormesh(
                across.edges(), up.edges(), tiles, norm=norm, rasterized=True
            )
            _mark_tiles(axes, rows, y, across, up)
            axes.set_title(literal(names.of(values)))
            across.mark(axes, "x")
            up.mark(axes, "y")
        bar = all_axes[0].figure.colorbar(mesh, ax=all_axes, label=axis_label(y))
        if isinstance(norm, LogNorm):
            plain_log_ticks(bar.ax.yaxis)
        _explain_marks(figure if ax is None else all_axes[-1], table, y)
    return figure


def _colour_scale(values: "pd.Series", clim: ColourLimits | None) -> "Normalize":
    """Return the scale between the given limits, or else the ends of the values."""
    from matplotlib.colors import LogNorm, Normalize

    low, high = (None, None) if clim is None else clim
    if low is None:
        low = values.min()
    if high is None:
        high = values.max()
    if spans_decades(low, high):
        return LogNorm(low, high)
    return Normalize(low, high)


def _tiles(
    rows: "pd.DataFrame", y: str, across: AxisScale, up: AxisScale
) -> np.ndarray:
    """Return the value of each tile, with NaN where there is none."""
    tiles = np.full((len(up.levels), len(across.levels)), np.nan)
    tile_rows = np.searchsorted(up.positions, up.place(rows))
    tile_columns = np.searchsorted(across.positions, across.place(rows))
    tiles[tile_rows, tile_columns] = rows[y]
    return tiles


def _mark_tiles(
    axes: "Axes", rows: "pd.DataFrame", y: str, across: AxisScale, up: AxisScale
) -> None:
    marks = ((simulated_rows(rows, y), SIMULATED), (diverged_rows(rows, y), DIVERGED))
    for mask, style in marks:
        if mask.any():
            marked = rows[mask]
            axes.plot(across.place(marked), up.place(marked), color=NEUTRAL, **style)


def _explain_marks(owner: "Figure | Axes", table: "pd.DataFrame", y: str) -> None:
    """Add a legend for any marks, below a figure or inside a user's own panel."""
    from matplotlib.figure import Figure
    from matplotlib.lines import Line2D

    entries = mark_entries(table, y)
    if not entries:
        return
    handles = [Line2D([], [], label=name, **style) for name, style in entries.items()]
    if isinstance(owner, Figure):
        owner.legend(handles=handles, loc="outside lower center", ncols=len(handles))
    else:
        owner.legend(handles=handles, fontsize="small")
