"""The figure `double-descent` shows that more training prompts can hurt.

It follows Lu et al. (2025).
"""

from typing import TYPE_CHECKING

from iclab._figures.colours import REDUCED, shades
from iclab._figures.drawing import (
    SIMULATION_KEY,
    THEORY_KEY,
    legend,
    select,
    swatch,
    theory_lines,
)
from iclab._figures.recipe import THEORIES, Recipe, grid
from iclab._support.plotting import log_axis
from iclab._sweeps.cells import Cell

if TYPE_CHECKING:
    import pandas as pd
    from matplotlib.figure import Figure

_KAPPA = 0.5
_ALPHAS = [1, 10, 100]
# The simulation leaves out the peak itself, at τ = 1.
_SIMULATED_TAUS = [0.2, 0.35, 0.5, 0.65, 0.8, 0.9, 1.1, 1.25, 1.5, 1.75, 2]


def _cells(quick: bool) -> list[Cell]:
    """Return cells for each α, with more values of τ for the theory."""
    settings = {"dim": 30 if quick else 100, "kappa": _KAPPA}
    coarse = {"alpha": _ALPHAS, "tau": _SIMULATED_TAUS}
    fine = {"alpha": _ALPHAS, "tau": "0.2:2:0.02"}
    simulated = grid(settings, coarse, ["simulate"], repeats=5)
    return simulated + grid(settings, fine, THEORIES)


def _draw(figure: "Figure", table: "pd.DataFrame") -> None:
    """Draw the ICL and the IDG error against τ, with a shade for each α."""
    colours = shades(REDUCED, _ALPHAS)
    for axes, kind in zip(figure.subplots(1, 2), ("icl", "idg"), strict=True):
        for alpha, colour in colours.items():
            rows = select(table, alpha=alpha)
            theory_lines(axes, rows, "tau", colour, y=f"{kind}_error")
            simulated = select(rows, method="simulate")
            taus = simulated["tau"]
            errors = simulated[f"{kind}_error"]
            stderrs = simulated[f"{kind}_stderr"]
            axes.errorbar(taus, errors, stderrs, fmt="o", color=colour, capsize=2)
        axes.set(xlabel="training prompts τ = n/d²", ylabel=f"{kind.upper()} error")
        log_axis(axes, "y")
        axes.set_title(f"d = {table['dim'].max():.0f}, κ = {_KAPPA}")

    key = {f"α = {alpha:g}": swatch(colour) for alpha, colour in colours.items()}
    legend(figure, key | THEORY_KEY | SIMULATION_KEY, columns=6)


RECIPE = Recipe(cells=_cells, draw=_draw, inches=(9.6, 4.0))
