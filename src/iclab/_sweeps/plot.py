"""A sweep's table as a picture: theory as lines, everything sampled as points with error bars."""

from itertools import cycle
from typing import TYPE_CHECKING, Any

import numpy as np

from iclab._support import checks, files
from iclab._support.errors import InputError
from iclab._support.plotting import COLOURS, literal, log_axis, save_figure, styled_figure
from iclab._support.records import cell_text

if TYPE_CHECKING:
    import pandas as pd
    from matplotlib.figure import Figure

_LINES = {"theory": "--", "finite-size": "-"}
_MARKERS = "s^Dv<>PX*h"
_MAX_LEGEND = 16
_MAX_CURVES = 300


def _is_numeric(column: "pd.Series") -> bool:
    return column.dtype.kind in "iuf" and bool(np.isfinite(column).all())


def _is_geometric(values: np.ndarray) -> bool:
    """Whether sorted values span a wide range, and are more evenly spaced on a log scale."""
    if values[0] <= 0 or values[-1] < 20 * values[0]:
        return False
    gaps, log_gaps = np.diff(values), np.diff(np.log(values))
    return bool(log_gaps.max() / log_gaps.sum() < gaps.max() / gaps.sum())


def _style(method: str, marker: str, has_line: bool) -> dict[str, Any]:
    if method in _LINES:
        return {"linestyle": _LINES[method], "marker": "" if has_line else "_", "markersize": 14}
    if method == "simulate":
        return {"linestyle": "", "marker": "o"}
    return {"linestyle": ":", "marker": marker, "linewidth": 1}


def _draw(axes: Any, table: "pd.DataFrame", x: str, y: str, others: list[str]) -> list[Any]:
    """Colour tells the other keys apart, and the line's style the method. Returns the legend's entries."""
    from matplotlib import colormaps
    from matplotlib.lines import Line2D

    numeric = _is_numeric(table[x])
    if not numeric:
        names = list(dict.fromkeys(map(cell_text, table[x])))
        axes.set_xticks(range(len(names)), list(map(literal, names)), rotation=20 * (len(names) > 4))
        table = table.assign(**{x: [names.index(cell_text(value)) for value in table[x]]})
    has_line = numeric and table[x].nunique() > 1
    markers = dict(zip(table["method"].unique(), cycle(_MARKERS)))
    styles = {method: _style(method, marker, has_line) for method, marker in markers.items()}
    if not numeric:
        styles = {method: style | {"linestyle": ""} for method, style in styles.items()}

    groups = list(table.groupby(others or ["method"], sort=False, dropna=False))
    if len(groups) > _MAX_CURVES:
        raise InputError(
            f"the plot would have {len(groups):,} curves: vary fewer keys, or plot part of the table"
        )
    colours = (
        COLOURS if len(groups) < len(COLOURS) else colormaps["viridis"](np.linspace(0, 0.95, len(groups)))
    )
    handles = []
    for (values, group), colour in zip(groups, colours, strict=False):
        for method, rows in group.sort_values(x).groupby("method", sort=False):
            stderr = rows.get(y.replace("_error", "_stderr")) if y.endswith("_error") else None
            bars = None if stderr is None or stderr.isna().all() else stderr
            axes.errorbar(rows[x], rows[y], bars, color=colour, elinewidth=1, capsize=2, **styles[method])
        label = ", ".join(f"{key} = {cell_text(value)}" for key, value in zip(others, values, strict=False))
        look = {"linewidth": 5} if others else styles[values[0]]
        handles.append(Line2D([], [], color=colour, label=literal(label or values[0]), **look))
    handles = handles[:: -(-len(handles) // _MAX_LEGEND)]
    if others:
        handles += [
            Line2D([], [], color="0.25", label=literal(name), **style) for name, style in styles.items()
        ]
    return handles


def plot_sweep(
    table: "pd.DataFrame", path: files.PathLike | None = None, *, x: str | None = None, y: str = "icl_error"
) -> "Figure":
    """Draw a table from `sweep` or `load_sweep`, and save it if `path` is given (PNG, PDF or SVG).

    The asymptotic theory is dashed, the finite-size theory solid, and the rest are points with one
    standard error. `x` is by default the varied key, numeric if possible, that has the most values.
    """
    if table.empty:
        raise InputError("the table has no rows to plot: wait for some cells to finish")
    varied = [
        key for key in table.attrs.get("varied", []) if key in table and table[key].nunique(dropna=False) > 1
    ]
    if x is None:
        x = max(varied, key=lambda key: (_is_numeric(table[key]), table[key].nunique()), default="method")
    for column in {x, y} - set(table.columns):
        raise checks.unknown("column", column, table.columns)
    with styled_figure(7.6, 4.2) as figure:
        axes = figure.subplots()
        handles = _draw(axes, table.assign(**{" x": table[x]}), " x", y, [key for key in varied if key != x])
        axes.set(
            xlabel=literal(x), ylabel={"icl_error": "ICL error", "idg_error": "IDG error"}.get(y, literal(y))
        )
        if _is_numeric(table[x]) and _is_geometric(np.unique(table[x])):
            log_axis(axes, "x")
        if table[y].min() > 0 and table[y].max() > 30 * table[y].min():
            log_axis(axes, "y")
        figure.legend(handles=handles, loc="outside right upper")
        if path is not None:
            save_figure(figure, path)
    return figure
