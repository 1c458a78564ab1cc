"""The figure `effective-length` shows that correlated prompts act as shorter ones.

It is Figure 1 of the correlation paper.
"""

from typing import TYPE_CHECKING

from iclab._figures.correlation import (
    CURVES,
    LENGTH,
    LENGTH_LABEL,
    UNLIMITED,
    UNLIMITED_KEY,
    UNLIMITED_STYLE,
    both_queries,
    paper_setup,
    shorter_prompts,
)
from iclab._figures.drawing import (
    DOTS,
    THEORY_KEY,
    colours_of,
    error_line,
    error_points,
    legend,
    select,
    swatch,
    theory_lines,
)
from iclab._figures.recipe import THEORIES, Recipe
from iclab._sweeps.cells import Cell

if TYPE_CHECKING:
    import pandas as pd
    from matplotlib.figure import Figure

_TITLES = {
    "simulate": "Reduced linear attention",
    "linear": "Linear attention",
    "softmax-mlp": "Softmax + MLP",
}
_MARKERS = {"independent": "o", "correlated": "o", "effective": "x"}


def _cells(quick: bool) -> list[Cell]:
    """Return cells for both queries and for the shorter prompts, at each ξ."""
    setup = paper_setup(quick)
    untrained = [*THEORIES, *UNLIMITED.values(), "simulate"]
    trained = ["linear", "softmax-mlp"]
    groups = ((setup.lengths, untrained), (setup.trained_lengths, trained))
    cells = []
    for lengths, methods in groups:
        cells += both_queries(setup.settings, lengths, methods, **setup.options)
        cells += shorter_prompts(setup.settings, lengths, methods, **setup.options)
    return cells


def _draw(figure: "Figure", table: "pd.DataFrame") -> None:
    """Draw a panel for each model, with its theory as lines."""
    panels = figure.subplots(1, 3, sharey=True)
    reduced_panel, *network_panels = panels
    colours = colours_of(CURVES)
    for curve, colour in colours.items():
        rows = select(table, curve=curve)
        theory_lines(reduced_panel, rows, LENGTH, colour)
        style = UNLIMITED_STYLE | {"color": colour}
        for axes, method in zip(network_panels, UNLIMITED.values(), strict=True):
            error_line(axes, select(rows, method=method), LENGTH, style)
        for axes, method in zip(panels, _TITLES, strict=True):
            measured = select(rows, method=method)
            error_points(axes, measured, LENGTH, colour, _MARKERS[curve])

    for axes, title in zip(panels, _TITLES.values(), strict=True):
        axes.set(title=title, xlabel=LENGTH_LABEL)
    reduced_panel.set_ylabel("ICL error")
    key = {CURVES[curve]: swatch(colour) for curve, colour in colours.items()}
    key |= THEORY_KEY | UNLIMITED_KEY
    key["measured, ± 1 standard error"] = DOTS
    legend(figure, key, columns=3)


RECIPE = Recipe(cells=_cells, draw=_draw, inches=(9.6, 3.9))
