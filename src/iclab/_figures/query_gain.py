"""The figure `query-gain` shows the error that a correlated query saves.

It is Figure 2 of the correlation paper. `query-gain-deep` adds that paper's model of
four layers.
"""

from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np

from iclab._figures.colours import BASELINE, BEST, MODEL_COLOURS
from iclab._figures.correlation import (
    LENGTH,
    LENGTH_LABEL,
    NETWORK_THEORY_KEY,
    STOPPED,
    STOPPED_STYLE,
    UNLIMITED,
    UNLIMITED_STYLE,
    both_queries,
    paper_setup,
    stopped_theory,
    with_stopped_method,
)
from iclab._figures.drawing import (
    ERROR_BAR,
    THEORY_KEY,
    Key,
    error_band,
    error_line,
    error_points,
    legend,
    select,
    theory_lines,
)
from iclab._figures.recipe import THEORIES, Recipe
from iclab._sweeps.cells import Cell

if TYPE_CHECKING:
    import pandas as pd
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

_NETWORKS = ["linear", "softmax", "softmax-mlp"]
_DEEP_LAYERS = 4
_DEEP = f"softmax-mlp, {_DEEP_LAYERS} layers"
_MARKERS = {
    "simulate": "o",
    "linear": "s",
    "softmax": "v",
    "softmax-mlp": "^",
    _DEEP: "D",
}
# The deep model has the colour of its layers, and a marker of its own.
_COLOURS = MODEL_COLOURS | {_DEEP: MODEL_COLOURS["softmax-mlp"]}
_BASELINES: Key = {
    "labels-only": {"color": BASELINE, "linestyle": "-."},
    "bayes-ridge": {"color": BEST, "linestyle": "-"},
}


def _cells(quick: bool) -> list[Cell]:
    """Return cells for the theories, baselines and networks, with both queries."""
    settings, lengths, trained_lengths, options = paper_setup(quick)
    untrained = [*THEORIES, UNLIMITED, "simulate"]
    test_prompts = 2000 if quick else 10_000
    cells = both_queries(settings, lengths, untrained)
    cells += stopped_theory(both_queries, settings, lengths)
    cells += both_queries(settings, lengths, [*_BASELINES], test_prompts=test_prompts)
    return cells + both_queries(settings, trained_lengths, _NETWORKS, **options)


def _deep_cells(quick: bool) -> list[Cell]:
    """Return the usual cells and a few for the deep model, which is very slow."""
    setup = paper_setup(quick)
    options = setup.options | {"layers": _DEEP_LAYERS}
    if quick:
        options |= {"steps": 1000, "seeds": 1}
    lengths = [0, 5] if quick else [0, 5, 10]
    deep = both_queries(setup.settings, lengths, ["softmax-mlp"], **options)
    return _cells(quick) + deep


def _gains(independent: "pd.DataFrame", correlated: "pd.DataFrame") -> "pd.DataFrame":
    """Return the rows of the independent query, with the gain as their error."""
    independent = independent.set_index(["method", LENGTH])
    correlated = correlated.set_index(["method", LENGTH])
    gains = independent.assign(
        icl_error=independent["icl_error"] - correlated["icl_error"],
        icl_stderr=np.hypot(independent["icl_stderr"], correlated["icl_stderr"]),
    )
    return gains.reset_index()


def _draw_panel(axes: "Axes", rows: "pd.DataFrame", models: list[str]) -> None:
    """Draw the theories, the models and the baselines against ξ."""
    theory_lines(axes, rows, LENGTH, _COLOURS["simulate"])
    stopped_style = STOPPED_STYLE | {"color": _COLOURS["linear"]}
    error_line(axes, select(rows, method=STOPPED), LENGTH, stopped_style)
    unlimited_style = UNLIMITED_STYLE | {"color": _COLOURS["softmax"]}
    error_line(axes, select(rows, method=UNLIMITED), LENGTH, unlimited_style)
    for model in models:
        measured = select(rows, method=model)
        error_points(axes, measured, LENGTH, _COLOURS[model], _MARKERS[model])
    for baseline, style in _BASELINES.items():
        line = style | {"marker": ""}
        error_band(axes, select(rows, method=baseline), LENGTH, line)


def _key(models: list[str]) -> Key:
    """Return the legend's entries, given the models that are drawn."""
    key = {
        label: style | {"color": _COLOURS["simulate"]}
        for label, style in THEORY_KEY.items()
    }
    networks = zip(NETWORK_THEORY_KEY.items(), ("linear", "softmax"), strict=True)
    for (label, style), network in networks:
        key[label] = style | {"color": _COLOURS[network]}
    for model in models:
        label = "reduced model, converged" if model == "simulate" else model
        key[label] = {
            "color": _COLOURS[model],
            "marker": _MARKERS[model],
            "linestyle": "",
        }
    return key | _BASELINES | {"± 1 standard error": ERROR_BAR}


def _draw(figure: "Figure", table: "pd.DataFrame") -> None:
    """Draw the gain, and the two errors behind it."""
    table = with_stopped_method(table)
    is_deep = table["layers"] == _DEEP_LAYERS
    table = table.assign(method=table["method"].mask(is_deep.fillna(False), _DEEP))
    models = [model for model in _MARKERS if model in set(table["method"])]
    independent = select(table, curve="independent")
    correlated = select(table, curve="correlated")
    contents = {
        "Gain from a correlated query": _gains(independent, correlated),
        "Error, independent query": independent,
        "Error, correlated query": correlated,
    }

    panels = figure.subplots(1, 3)
    panels[2].sharey(panels[1])
    for axes, (title, rows) in zip(panels, contents.items(), strict=True):
        _draw_panel(axes, rows, models)
        axes.set(title=title, xlabel=LENGTH_LABEL, ylabel="ICL error")
    panels[0].set_ylabel("ICL error saved")
    legend(figure, _key(models), columns=3)


RECIPE = Recipe(cells=_cells, draw=_draw, inches=(10.4, 4.5))
DEEP_RECIPE = replace(RECIPE, cells=_deep_cells)
