"""`double-descent`: the error against the number of prompts, after Lu et al. (2025)."""

from typing import TYPE_CHECKING

from iclab._figures.recipe import THEORIES, THEORY_KEY, Recipe, grid, legend, swatch, theory_lines
from iclab._support.plotting import COLOURS, log_axis
from iclab._sweeps.cells import Cell

if TYPE_CHECKING:
    import pandas as pd
    from matplotlib.figure import Figure


def _cells(quick: bool) -> list[Cell]:
    settings, alphas = {"dim": 30 if quick else 100, "kappa": 0.5}, {"alpha": [1, 10, 100]}
    simulated = alphas | {"tau": [0.2, 0.35, 0.5, 0.65, 0.8, 0.9, 1.1, 1.25, 1.5, 1.75, 2]}
    return grid(settings, simulated, ["simulate"], repeats=5) + grid(
        settings, alphas | {"tau": "0.2:2:0.02"}, THEORIES
    )


def _draw(figure: "Figure", table: "pd.DataFrame") -> None:
    entries = {}
    for axes, kind in zip(figure.subplots(1, 2), ("icl", "idg"), strict=True):
        for (alpha, rows), colour in zip(table.groupby("alpha"), COLOURS, strict=False):
            theory_lines(axes, rows, "tau", colour, f"{kind}_error")
            own = rows[rows["method"] == "simulate"]
            axes.errorbar(
                own["tau"], own[f"{kind}_error"], own[f"{kind}_stderr"], fmt="o", color=colour, capsize=2
            )
            entries[f"α = {alpha:g}"] = swatch(colour)
        axes.set(xlabel="training prompts τ = n/d²", ylabel=f"{kind.upper()} error")
        log_axis(axes, "y")
        axes.set_title(f"d = {table['dim'].max():.0f}, κ = 0.5")
    legend(
        figure, entries | THEORY_KEY | {"simulation, ± 1 standard error": {"marker": "o", "linestyle": ""}}, 6
    )


DOUBLE_DESCENT = Recipe(_cells, _draw, (9.6, 4.0))
