"""The figure `task-diversity` shows that more tasks can hurt.

It is Figure 3 of the alignment paper.
"""

from typing import TYPE_CHECKING

import numpy as np

from iclab._figures.colours import BASELINE, REDUCED, shades
from iclab._figures.drawing import (
    DOTS,
    THEORY_KEY,
    Key,
    legend,
    select,
    swatch,
    theory_lines,
)
from iclab._figures.recipe import THEORIES, Recipe, grid
from iclab._sweeps.cells import Cell

if TYPE_CHECKING:
    import pandas as pd
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

_TASK_COV = "linear"
_RIDGE = 1e-6


def _cells(quick: bool) -> list[Cell]:
    """Return cells for each test, with more values of κ for the theory."""
    dim = 40 if quick else 120
    directions = (1, 26, 33, 36, 40) if quick else (1, 79, 99, 109, 120)
    repeats = 10 if quick else 30
    settings = {"dim": dim, "alpha": 2, "task_cov": _TASK_COV}
    tests = [_TASK_COV, *(f"spike:{direction}" for direction in directions)]
    coarse = {"test_task_cov": tests, "kappa": "0.1,0.2,0.3:2.1:0.2"}
    fine = {"test_task_cov": tests, "kappa": "0.1:2.1:0.05"}
    simulated = grid(settings, coarse, ["simulate"], ridge=_RIDGE, repeats=repeats)
    return simulated + grid(settings, fine, THEORIES, ridge=_RIDGE)


def _draw_simulation(axes: "Axes", rows: "pd.DataFrame", colour: str) -> None:
    """Draw simulated errors, in a band of one standard deviation among the repeats."""
    kappas = rows["kappa"]
    errors = rows["icl_error"]
    deviations = rows["icl_stderr"] * np.sqrt(rows["repeats"])
    axes.plot(kappas, errors, "o", color=colour)
    low = errors - deviations
    high = errors + deviations
    axes.fill_between(kappas, low, high, color=colour, alpha=0.15, linewidth=0)


def _label(test: str) -> str:
    if test == _TASK_COV:
        return "test on C itself"
    return f"spike in direction {test.removeprefix('spike:')}"


def _draw(figure: "Figure", table: "pd.DataFrame") -> None:
    """Draw the error against κ, with a shade for each test."""
    axes = figure.subplots()
    key: Key = {}
    spikes = [test for test in table["test_task_cov"].unique() if test != _TASK_COV]
    # The unshifted test is the reference for the others, and so is grey.
    colours = {_TASK_COV: BASELINE} | shades(REDUCED, spikes)
    for test, colour in colours.items():
        rows = select(table, test_task_cov=test)
        theory_lines(axes, rows, "kappa", colour)
        _draw_simulation(axes, select(rows, method="simulate"), colour)
        key[_label(test)] = swatch(colour)
    title = f"C ∝ (d, d − 1, … 1), d = {table['dim'].max():.0f}"
    axes.set(xlabel="task diversity κ", ylabel="ICL error", title=title)

    key |= THEORY_KEY
    key["simulation, ± 1 standard deviation"] = DOTS
    legend(figure, key, columns=3)


RECIPE = Recipe(cells=_cells, draw=_draw, inches=(7.0, 5.2))
