"""The figure `effective-length` shows that correlated prompts act as shorter ones.

It is Figure 1 of the correlation paper.
"""

from typing import TYPE_CHECKING

from iclab._figures.colours import PROMPT_COLOURS
from iclab._figures.correlation import (
    CURVES,
    LENGTH,
    LENGTH_LABEL,
    NETWORK_THEORY_KEY,
    STOPPED,
    STOPPED_STYLE,
    UNLIMITED,
    UNLIMITED_STYLE,
    both_queries,
    paper_setup,
    shorter_prompts,
    stopped_theory,
    with_stopped_method,
)
from iclab._figures.drawing import (
    DOTS,
    THEORY_KEY,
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
    "simulate": "Reduced model, converged",
    "linear": "Linear attention, stopped early",
    "softmax-mlp": "Softmax + MLP, stopped early",
}
_MARKERS = {"independent": "o", "correlated": "o", "effective": "x"}


def _cells(quick: bool) -> list[Cell]:
    """Return cells for both queries and for the shorter prompts, at each ξ."""
    setup = paper_setup(quick)
    untrained = [*THEORIES, UNLIMITED, "simulate"]
    trained = ["linear", "softmax-mlp"]
    groups = ((setup.lengths, untrained), (setup.trained_lengths, trained))
    cells = []
    for lengths, methods in groups:
        cells += both_queries(setup.settings, lengths, methods, **setup.options)
        cells += shorter_prompts(setup.settings, lengths, methods, **setup.options)
    cells += stopped_theory(both_queries, setup.settings, setup.lengths)
    return cells + stopped_theory(shorter_prompts, setup.settings, setup.lengths)


def _draw(figure: "Figure", table: "pd.DataFrame") -> None:
    """Draw a panel for each model, with its theory as lines."""
    panels = figure.subplots(1, 3, sharey=True)
    reduced_panel, linear_panel, softmax_panel = panels
    table = with_stopped_method(table)
    for curve, colour in PROMPT_COLOURS.items():
        rows = select(table, curve=curve)
        theory_lines(reduced_panel, rows, LENGTH, colour)
        coloured = {"color": colour}
        stopped = select(rows, method=STOPPED)
        error_line(linear_panel, stopped, LENGTH, STOPPED_STYLE | coloured)
        unlimited = select(rows, method=UNLIMITED)
        error_line(softmax_panel, unlimited, LENGTH, UNLIMITED_STYLE | coloured)
        for axes, method in zip(panels, _TITLES, strict=True):
            measured = select(rows, method=method)
            error_points(axes, measured, LENGTH, colour, _MARKERS[curve])

    for axes, title in zip(panels, _TITLES.values(), strict=True):
        axes.set(title=title, xlabel=LENGTH_LABEL)
    reduced_panel.set_ylabel("ICL error")
    key = {CURVES[curve]: swatch(colour) for curve, colour in PROMPT_COLOURS.items()}
    key["measured, ± 1 standard error"] = DOTS
    legend(figure, key | THEORY_KEY | NETWORK_THEORY_KEY, columns=2)


RECIPE = Recipe(cells=_cells, draw=_draw, inches=(9.6, 4.1))
