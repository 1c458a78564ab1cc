"""This module chooses the line, marker and colour of each curve in a sweep's plot."""

from itertools import cycle
from typing import TYPE_CHECKING, Any

import numpy as np

from iclab._support.plotting import COLOURS
from iclab._sweeps.plot_axes import AxisScale, GroupNames
from iclab._sweeps.plot_layout import PlotLayout, groups, is_trained, plain_method
from iclab._sweeps.plot_marks import NEUTRAL, Style
from iclab._sweeps.stopping import CHOSEN_COLUMNS

if TYPE_CHECKING:
    import pandas as pd

# A control is broad and pale, since it may lie right under its twin.
CONTROL: Style = {"linewidth": 4, "markersize": 8, "alpha": 0.45, "zorder": 1}

_CHOSEN: Style = {"linestyle": "", "marker": "*", "markersize": 13, "zorder": 4}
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


def method_styles(layout: PlotLayout, scale: AxisScale) -> dict[str, Style]:
    """Return the style of each method in the layout's table."""
    methods = {
        values["method"]: rows for values, rows in groups(layout.table, ["method"])
    }
    # A method may stand under several names, as when it is both converged and stopped.
    # Its usual style goes to the first that moves along x, or else to the first.
    usual: dict[str, str] = {}
    for name in sorted(methods, key=lambda name: methods[name][layout.x].isna().all()):
        usual.setdefault(plain_method(name), name)
    chooser = _StyleChooser(layout, scale, usual)
    return {name: chooser.next_style(name, rows) for name, rows in methods.items()}


class _StyleChooser:
    """This class hands out colours, markers and dashes, so that methods differ.

    `usual` has the name that gets each plain method's usual style.
    """

    def __init__(
        self, layout: PlotLayout, scale: AxisScale, usual: dict[str, str]
    ) -> None:
        self._x = scale.column
        self._is_over_training = layout.along == "step"
        self._has_lines = scale.is_ordered and len(scale.levels) > 1
        self._markers = cycle(_MARKERS)
        self._dashes = cycle(_DASHES)
        self._hues = cycle(_HUES)
        self._curve_lines = cycle(("-", "--", *_DASHES))
        self._simulation = usual.get("simulate")
        lines = dict(_THEORY_LINES)
        if "theory" in usual:
            lines["finite-size"] = _FORMULA_LINE
        self._theory_lines = {
            usual[kind]: line for kind, line in lines.items() if kind in usual
        }
        self._has_coloured_keys = bool(layout.curves)

    def next_style(self, name: str, rows: "pd.DataFrame") -> Style:
        colour = NEUTRAL if name in self._theory_lines else next(self._hues)
        return {"color": colour} | self._shape(name, rows)

    def _shape(self, name: str, rows: "pd.DataFrame") -> Style:
        """Return a method's line and marker. Only a trained model's is filled."""
        is_theory = plain_method(name).partition(":")[0] in _THEORY_LINES
        if rows[self._x].isna().all():  # It does not read x.
            return self._level_shape(name, rows, is_theory)
        if self._is_over_training:
            line = next(self._curve_lines) if self._has_coloured_keys else "-"
            return {"linestyle": line, "linewidth": 1.5}
        if is_theory:
            return self._theory_shape(name)
        if name == self._simulation:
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

    def _level_shape(self, name: str, rows: "pd.DataFrame", is_theory: bool) -> Style:
        """Return a star for a method that chose its own x, and else a level line."""
        chosen = CHOSEN_COLUMNS.get(self._x)
        if chosen in rows and rows[chosen].notna().any():
            return _CHOSEN if is_theory else _CHOSEN | {"markerfacecolor": "none"}
        # Beside learning curves, which are solid, every level is dashed.
        line = next(self._dashes) if self._is_over_training else self._line(name)
        return {"linestyle": line, "linewidth": 1.2}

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
    if list(layout.curves) == ["control"]:
        # As in the gallery, green is the effective length, and orange a kind of query.
        return dict(zip(labels, (COLOURS[0], COLOURS[2]), strict=False))
    if len(labels) <= len(_CLEAR_COLOURS):
        return dict(zip(labels, _CLEAR_COLOURS, strict=False))
    shades = colormaps["viridis"](np.linspace(0, _COLOUR_MAP_END, len(labels)))
    return dict(zip(labels, shades, strict=True))
