"""This module draws a sweep's rows as curves, with a legend."""

import textwrap
from collections import Counter
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np

from iclab._predictors.scores import COVERAGE, NOMINAL_COVERAGE
from iclab._support.files import PathLike
from iclab._support.plotting import Look, drawing, literal, log_axis
from iclab._sweeps.columns import stderr_of
from iclab._sweeps.plot_axes import (
    LABEL_WIDTH,
    AxisScale,
    GroupNames,
    axis_label,
    panel_grid,
    spans_decades,
    spread_out,
)
from iclab._sweeps.plot_extras import Extras, draw_floors, draw_law, floor_column
from iclab._sweeps.plot_layout import PlotLayout, groups, is_numeric, panel_groups
from iclab._sweeps.plot_marks import (
    DIVERGED,
    NEUTRAL,
    SIMULATED,
    Style,
    diverged_rows,
    mark_entries,
    simulated_rows,
)
from iclab._sweeps.plot_styles import CONTROL, curve_colours, method_styles
from iclab._sweeps.stopping import CHOSEN_COLUMNS

if TYPE_CHECKING:
    import pandas as pd
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

GivenAxes: TypeAlias = "Axes | Sequence[Axes] | np.ndarray | None"

# A legend names at most this many values of the settings, and every method.
_MAX_LEGEND_VALUES = 12
# In a user's own panel, a legend with more lines than this goes beside the panel.
_MAX_LINES_INSIDE = 5
# These are the inches that a legend takes: its frame, and each character and line.
_LEGEND_FRAME = (0.9, 0.3)
_CHARACTER_WIDTH = 0.07
_LINE_HEIGHT = 0.2
# Arrows for diverged cells stand above a panel's data, in a stack where several
# coincide. This is the height of one, as a share of the panel's.
_ARROW_HEIGHT = 0.06
_MOST_STACKED_ARROWS = 4
_BAND: Style = {"alpha": 0.15, "linewidth": 0}
_NOMINAL: Style = {"color": "grey", "linestyle": "--", "linewidth": 1, "zorder": 0.9}


def draw_curves(
    layout: PlotLayout,
    y: str,
    path: PathLike | None,
    ax: GivenAxes,
    look: Look,
    extras: Extras,
) -> "Figure":
    """Draw a curve for each method and each combination of the layout's keys."""
    scale = AxisScale(layout.table, layout.x, look.get("xscale"))
    names = GroupNames(layout)
    styles = method_styles(layout, scale)
    colours = curve_colours(layout, names)
    entries = _entries(layout, styles, colours) | mark_entries(layout.table, y)
    if y == COVERAGE.keys.overall.mean:
        entries = entries | {"calibrated": _NOMINAL}
    legend = _Legend(entries | extras.entries(layout, y))
    panels = panel_groups(layout)
    grid = panel_grid(len(panels), *legend.inches())

    def colour_of(values: dict[str, Any]) -> Any:
        return colours.get(names.of(values), NEUTRAL)

    with drawing(path, ax, look, **grid) as (figure, all_axes):
        drawn = []
        for axes, (panel_values, table) in zip(all_axes, panels, strict=True):
            panel = _CurvePanel(axes, layout, scale, y)
            for values, rows in groups(table, [*layout.curves, "method"]):
                style = dict(styles[values.pop("method")])
                if colours:
                    style["color"] = colour_of(values)
                if values.get("control"):
                    style |= CONTROL
                panel.draw(rows, style)
                if extras.fit:
                    columns = (layout.x, y)
                    xlim = look.get("xlim")
                    draw_law(axes, rows, columns, xlim, scale, style["color"])
            if extras.floor:
                draw_floors(axes, table, layout, scale, y, colour_of)
            if y == COVERAGE.keys.overall.mean:
                axes.axhline(NOMINAL_COVERAGE, **_NOMINAL)
            axes.set_ylabel(axis_label(y))
            if panel_values:
                axes.set_title(literal(names.of(panel_values)))
            drawn.append(panel)

        heights = layout.table[[y, floor_column(y)] if extras.floor else [y]]
        is_wide = spans_decades(heights.min().min(), heights.max().max())
        for panel in drawn:
            panel.make_room_for_arrows()
            scale.mark(panel.axes, "x")
            if is_wide and "log_loss" not in y and "yscale" not in look:
                log_axis(panel.axes, "y")
        if ax is None:
            legend.draw_on_figure(figure)
        else:
            legend.draw_on_panel(all_axes[-1])
    return figure


class _CurvePanel:
    """This class draws curves, and their marks, in one Matplotlib Axes."""

    def __init__(
        self, axes: "Axes", layout: PlotLayout, scale: AxisScale, y: str
    ) -> None:
        self.axes = axes
        self._layout = layout
        self._scale = scale
        self._y = y
        self._arrows: Counter[float] = Counter()

    def draw(self, rows: "pd.DataFrame", style: Style) -> None:
        """Draw the rows of one curve."""
        if "key" in rows:
            # Ratios that round to one size share a cell, which is drawn once.
            rows = rows[rows["key"].isna() | ~rows["key"].duplicated()]
        if rows[self._layout.x].isna().all():
            self._draw_without_x(rows.iloc[:1], style)
        elif self._layout.along == "step":
            self._draw_band(self._in_order(rows), style)
        else:
            self._draw_points(self._in_order(rows), style)

    def _in_order(self, rows: "pd.DataFrame") -> "pd.DataFrame":
        x = self._layout.x
        along = self._layout.along
        rows = rows.dropna(subset=x)
        moves_along = is_numeric(rows[along]) and rows[along].notna().any()
        column = along if moves_along else x
        order = np.argsort(AxisScale(rows, column).place(rows), kind="stable")
        return rows.iloc[order]

    def _stderrs(self, rows: "pd.DataFrame") -> "pd.Series | None":
        column = stderr_of(self._y)
        if column in rows and rows[column].notna().any():
            return rows[column]
        return None

    def _draw_points(self, rows: "pd.DataFrame", style: Style) -> None:
        if len(rows) == 1 and not style.get("marker"):
            style = style | {"marker": "_"}  # A line through one point would not show.
        places = self._scale.place(rows)
        stderrs = self._stderrs(rows)
        self.axes.errorbar(
            places, rows[self._y], stderrs, elinewidth=1, capsize=2, **style
        )
        self._mark(rows, places, style["color"])

    def _draw_band(self, rows: "pd.DataFrame", style: Style) -> None:
        """Draw a learning curve, in a band of one standard error."""
        places = self._scale.place(rows)
        means = rows[self._y]
        self.axes.plot(places, means, **style)
        stderrs = self._stderrs(rows)
        if stderrs is not None:
            band = _BAND | {"color": style["color"]}
            self.axes.fill_between(places, means - stderrs, means + stderrs, **band)

    def _draw_without_x(self, row: "pd.DataFrame", style: Style) -> None:
        """Draw a row at the x that `best` chose for it, or else as a level line."""
        column = CHOSEN_COLUMNS.get(self._layout.x)
        chosen = row[column].iloc[0] if column in row else np.nan
        if self._scale.has_place_for(chosen):
            self.axes.errorbar([chosen], row[self._y], self._stderrs(row), **style)
        elif np.isnan(chosen):
            self._draw_level(row, style)
        else:  # Its choice lies off the axis, so a star stands at the nearer end.
            end = 0 if chosen == 0 else 1
            self._draw_level(row, style | {"linestyle": ":", "markevery": [end]})

    def _draw_level(self, row: "pd.DataFrame", style: Style) -> None:
        """Draw the one row of a method that does not read x, as a level line."""
        level = row[self._y].iloc[0]
        stderrs = self._stderrs(row)
        if not np.isnan(level):
            self.axes.axhline(level, **style)
        if stderrs is not None and stderrs.iloc[0] > 0:
            low = level - stderrs.iloc[0]
            high = level + stderrs.iloc[0]
            self.axes.axhspan(low, high, color=style["color"], **_BAND)
        # Its marks hold at every x.
        places = self._scale.positions
        self._mark(row.iloc[[0] * len(places)], places, style["color"])

    def _mark(self, rows: "pd.DataFrame", places: np.ndarray, colour: Any) -> None:
        simulated = simulated_rows(rows, self._y)
        if simulated.any():
            values = rows[self._y][simulated]
            self.axes.plot(places[simulated], values, color=colour, **SIMULATED)
        diverged = places[diverged_rows(rows, self._y)]
        if len(diverged):
            heights = [self._next_arrow_height(place) for place in diverged]
            # With this transform, a height is a share of the panel's.
            on_panel = self.axes.get_xaxis_transform()
            self.axes.plot(
                diverged, heights, color=colour, transform=on_panel, **DIVERGED
            )

    def _next_arrow_height(self, place: float) -> float:
        above = self._arrows[place] % _MOST_STACKED_ARROWS
        self._arrows[place] += 1
        return 1 - (above + 0.5) * _ARROW_HEIGHT

    def make_room_for_arrows(self) -> None:
        """Widen the data's margin, so that no finite point lies among the arrows."""
        if self._arrows:
            stack = min(max(self._arrows.values()), _MOST_STACKED_ARROWS)
            share = (stack + 0.5) * _ARROW_HEIGHT
            self.axes.set_ymargin(share / (1 - 2 * share))


def _entries(
    layout: PlotLayout, styles: dict[str, Style], colours: dict[str, Any]
) -> dict[str, Style]:
    """Return the legend's entries for the settings' values and for the methods."""
    if not colours:
        return styles
    labels = list(colours)
    entries = {}
    for index in spread_out(len(labels), _MAX_LEGEND_VALUES):
        entries[labels[index]] = {"color": colours[labels[index]], "linewidth": 5}
    if "method" not in (layout.x, *layout.panels):  # Otherwise it has its label there.
        for name, style in styles.items():
            entries[name] = style | {"color": NEUTRAL}
    return entries


class _Legend:
    """This class measures and draws a legend, given the style of each label."""

    def __init__(self, entries: dict[str, Style]) -> None:
        self._entries = entries
        self._wrapped = {
            name: textwrap.wrap(str(name), LABEL_WIDTH) for name in entries
        }
        self._lines = [line for label in self._wrapped.values() for line in label]

    def inches(self) -> tuple[float, float]:
        """Return the legend's width and height."""
        width = _LEGEND_FRAME[0] + _CHARACTER_WIDTH * max(map(len, self._lines))
        height = _LEGEND_FRAME[1] + _LINE_HEIGHT * len(self._lines)
        return width, height

    def _handles(self) -> list[Any]:
        from matplotlib.lines import Line2D

        handles = []
        for name, style in self._entries.items():
            label = "\n".join(map(literal, self._wrapped[name]))
            handles.append(Line2D([], [], label=label, **style))
        return handles

    def draw_on_figure(self, figure: "Figure") -> None:
        figure.legend(
            handles=self._handles(), loc="outside right upper", handlelength=3
        )

    def draw_on_panel(self, axes: "Axes") -> None:
        place: Style = {}
        if len(self._lines) > _MAX_LINES_INSIDE:
            place = {"loc": "upper left", "bbox_to_anchor": (1, 1)}
        handles = self._handles()
        axes.legend(
            handles=handles, handlelength=3, fontsize="small", frameon=False, **place
        )
