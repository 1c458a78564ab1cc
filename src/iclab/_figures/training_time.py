"""The figure `training-time` shows that correlation makes early stopping pay sooner."""

from typing import TYPE_CHECKING

import numpy as np

import iclab
from iclab._figures.colours import REDUCED, shades
from iclab._figures.correlation import LENGTH
from iclab._figures.drawing import (
    SIMULATION_KEY,
    THEORY_LABELS,
    Key,
    Style,
    error_line,
    error_points,
    legend,
    select,
)
from iclab._figures.recipe import FINITE_SIZE, Keywords, Recipe, grid
from iclab._support.plotting import log_axis
from iclab._sweeps.cells import Cell

if TYPE_CHECKING:
    import pandas as pd
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

_TIME = "training_time"
_THEORY_TIMES = np.geomspace(0.01, 100, 49).tolist()
_SIMULATED_TIMES = _THEORY_TIMES[::6]

# The left panel varies ξ at this τ, and the right panel varies τ at this ξ.
_FIXED_TAU = 4
_FIXED_LENGTH = 2
_LENGTHS = [0, 2, 4, 10]
_TAUS = [0.5, 1, 2, 8]
# The errors near the interpolation peak grow without bound, so the axis stops here.
_HIGHEST_ERROR = 1.5

_STAR: Style = {
    "marker": "*",
    "markersize": 13,
    "markeredgecolor": "white",
    "markeredgewidth": 0.6,
    "linestyle": "",
    "zorder": 3,
}
_KEY: Key = {
    THEORY_LABELS[FINITE_SIZE]: {},
    **SIMULATION_KEY,
    "the theory's best time": _STAR,
}


def _cells(quick: bool) -> list[Cell]:
    """Return the cells of each curve in both panels."""
    dim = 12 if quick else 32
    cells = []
    for length in _LENGTHS:
        settings = {"dim": dim, "kernel": f"exponential:{length}", "tau": _FIXED_TAU}
        cells += _curve_cells(settings, {"panel": LENGTH, "curve": length})
    for tau in _TAUS:
        settings = {"dim": dim, "kernel": f"exponential:{_FIXED_LENGTH}", "tau": tau}
        cells += _curve_cells(settings, {"panel": "tau", "curve": tau})
    return cells


def _curve_cells(settings: Keywords, tags: Keywords) -> list[Cell]:
    """Return one experiment's theory, its simulated points and its best time."""
    experiment = iclab.Experiment(**settings)
    best = iclab.theory(experiment, training_time="best", formula_only=True)
    parts = {
        "line": (_THEORY_TIMES, FINITE_SIZE),
        "points": (_SIMULATED_TIMES, "simulate"),
        "best": ([best.training_time], FINITE_SIZE),
    }
    cells = []
    for part, (times, method) in parts.items():
        cells += grid(settings, {_TIME: times}, [method], tags | {"part": part})
    return cells


def _draw_panel(axes: "Axes", rows: "pd.DataFrame", symbol: str) -> None:
    """Draw the ICL error against time, with a shade for each value of `symbol`."""
    for value, colour in shades(REDUCED, rows["curve"].unique()).items():
        curve = select(rows, curve=value)
        line: Style = {"color": colour, "label": f"{symbol} = {value:g}"}
        error_line(axes, select(curve, part="line"), _TIME, line)
        error_points(axes, select(curve, part="points"), _TIME, colour)
        error_line(axes, select(curve, part="best"), _TIME, _STAR | {"color": colour})
    axes.set(xlabel="training time t", ylim=(0, _HIGHEST_ERROR))
    log_axis(axes, "x")
    axes.legend(loc="lower left")


def _draw(figure: "Figure", table: "pd.DataFrame") -> None:
    """Draw one panel for several correlation lengths, and one for several τ."""
    by_length, by_tau = figure.subplots(1, 2, sharey=True)
    _draw_panel(by_length, select(table, panel=LENGTH), "ξ")
    _draw_panel(by_tau, select(table, panel="tau"), "τ")
    by_length.set_title(f"Longer correlations, with τ = n/d² = {_FIXED_TAU}")
    by_tau.set_title(f"More training prompts, with ξ = {_FIXED_LENGTH}")
    by_length.set_ylabel("ICL error")
    legend(figure, _KEY, columns=3)


RECIPE = Recipe(cells=_cells, draw=_draw, inches=(9.6, 4.2))
