"""This module chooses the line, marker and colour of each curve in a sweep's plot."""

import re
from itertools import cycle
from typing import TYPE_CHECKING, Any

import numpy as np

from iclab._support.plotting import COLOURS
from iclab._sweeps.plot_axes import AxisScale, GroupNames
from iclab._sweeps.plot_layout import PlotLayout, groups, is_trained
from iclab._sweeps.plot_marks import NEUTRAL, Style

if TYPE_CHECKING:
    import pandas as pd

# A control is broad and pale, since it may lie right under its twin.
CONTROL: Style = {"linewidth": 4, "markersize": 8, "alpha": 0.45, "zorder": 1}

_THEORY_LINES = {"asymptotic": "--", "theory": "-", "finite-size": "-"}
# Beside the settled theory, the bare formula needs a line of its own.
_FORMULA_LINE = ":"
_DASHES = (
    "-.",
    (0, (6, 1.5, 1, 1.5, 1, 1.5)),
    (0, (9, 2)),
    (0, (2, 2)),
    (0, (4, 4)),
    (0, (2, 1, 6, 1)),
)
_MARKERS = "s^Dv<>PX*hpd"
# These are the palette's colours without its black and its faint yellow.
_CLEAR_COLOURS = COLOURS[:6]
_HUES = (
    *_CLEAR_COLOURS,
    *("#882255", "#999933", "#332288", "#44AA99", "#661100", "#888888"),
)
# The colour map ends in a yellow that is too faint for a line.
_COLOUR_MAP_END = 0.95


def method_styles(table: "pd.DataFrame", scale: AxisScale) -> dict[str, Style]:
    """Return the style of each method in the table."""
    chooser = _StyleChooser(scale, has_theory="theory" in set(table["method"]))
    return {
        values["method"]: chooser.next_style(values["method"], rows)
        for values, rows in groups(table, ["method"])
    }


class _StyleChooser:
    """This class hands out colours, markers and dashes, so that methods differ."""

    def __init__(self, scale: AxisScale, has_theory: bool) -> None:
        self._x = scale.column
        self._has_lines = scale.is_ordered and len(scale.levels) > 1
        self._markers = cycle(_MARKERS)
        self._dashes = cycle(_DASHES)
        self._hues = cycle(_HUES)
        self._theory_lines = dict(_THEORY_LINES)
        if has_theory:
            self._theory_lines["finite-size"] = _FORMULA_LINE

    def next_style(self, name: str, rows: "pd.DataFrame") -> Style:
        colour = NEUTRAL if name in _THEORY_LINES else next(self._hues)
        return {"color": colour} | self._shape(name, rows)

    def _shape(self, name: str, rows: "pd.DataFrame") -> Style:
        """Return a method's line and marker. Only a trained model's is filled."""
        if rows[self._x].isna().all():  # It does not read x, so it is a level line.
            return {"linestyle": self._line(name), "linewidth": 1.2}
        first_word = re.split("[: ]", str(name))[0]
        if first_word in _THEORY_LINES:
            return self._theory_shape(name)
        if name == "simulate":
            return {"linestyle": "", "marker": "o"}
        shape: Style = {
            "linestyle": ":" if self._has_lines else "",
            "linewidth": 1,
            "marker": next(self._markers),
            "markersize": 5,
        }
        if not is_trained(rows):
            shape["markerfacecolor"] = "none"
        return shape

    def _line(self, name: str) -> Any:
        if name in self._theory_lines:
            return self._theory_lines[name]
        return next(self._dashes)

    def _theory_shape(self, name: str) -> Style:
        if self._has_lines:
            return {"linestyle": self._line(name), "marker": "", "markersize": 14}
        # Without lines, a cross stands for the solid one and a dash for most others.
        line = self._theory_lines.get(name)
        if line == "-":
            return {"linestyle": "", "marker": "x", "markersize": 7}
        if line == _FORMULA_LINE:
            return {"linestyle": "", "marker": "+", "markersize": 9}
        return {"linestyle": "", "marker": "_", "markersize": 14}


def curve_colours(layout: PlotLayout, names: GroupNames) -> dict[str, Any]:
    """Return a colour for each combination of the keys that tell curves apart."""
    from matplotlib import colormaps

    combinations = [values for values, _ in groups(layout.table, layout.curves)]
    labels = [names.of(values) for values in combinations if values]
    if len(labels) <= len(_CLEAR_COLOURS):
        return dict(zip(labels, _CLEAR_COLOURS, strict=False))
    shades = colormaps["viridis"](np.linspace(0, _COLOUR_MAP_END, len(labels)))
    return dict(zip(labels, shades, strict=True))
