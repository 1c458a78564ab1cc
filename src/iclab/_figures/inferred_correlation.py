"""The figure `inferred-correlation` asks whether a model can infer ξ from its prompt.

One model is trained on a mixture of correlation lengths ξ. At each ξ it is compared
with a specialist, which was trained on that ξ alone.
"""

from typing import TYPE_CHECKING

from iclab._figures.colours import BEST, MIXTURE, MODEL_COLOURS
from iclab._figures.correlation import LENGTH, LENGTH_LABEL
from iclab._figures.drawing import (
    ERROR_BAR,
    Key,
    error_line,
    error_points,
    legend,
    select,
)
from iclab._figures.recipe import (
    FRESH,
    Keywords,
    Recipe,
    annealed_options,
    causal_options,
    grid,
)
from iclab._sweeps.cells import Cell

if TYPE_CHECKING:
    import pandas as pd
    from matplotlib.figure import Figure

_LENGTHS = [0, 2, 8]
_MODELS = ("linear", "softmax", "gpt")
_FLOOR = "bayes"
_FLOOR_STYLE = {"color": BEST, "linestyle": ":"}
# These are the values of the column `curve`, with their labels.
_CURVES = {
    "mixture": "one model, trained on all three ξ",
    "specialist": "a model trained on this ξ alone",
}
_MARKERS = {"mixture": "o", "specialist": "x"}


def _training_options(model: str, quick: bool) -> Keywords:
    """Return the options that train a model for its mixture and its specialists."""
    if model == "gpt":
        return causal_options(quick, steps=4500, width=32, layers=3, batch_size=32)
    return annealed_options(quick, steps=3000) | {"learning_rate": 0.01}


def _cells(quick: bool) -> list[Cell]:
    """Return cells for each model's mixture and specialists, and for the floor."""
    sizes = {"dim": 3, "context_length": 8} if quick else {"dim": 6}
    settings = FRESH | {"context_length": 24, "query": "correlated"} | sizes
    settings["kernel"] = "exponential:0"
    mixed = settings | {"mix": {LENGTH: _LENGTHS}}

    cells = grid(settings, {LENGTH: _LENGTHS}, [_FLOOR], test_prompts=5000)
    for model in _MODELS:
        options = _training_options(model, quick)
        tags: Keywords = {"curve": "specialist"}
        cells += grid(settings, {LENGTH: _LENGTHS}, [model], tags, **options)
        for length in _LENGTHS:
            pinned = mixed | {"test_kernel": f"exponential:{length}"}
            tags = {"curve": "mixture", LENGTH: length}
            cells += grid(pinned, {}, [model], tags, **options)
    return cells


def _draw(figure: "Figure", table: "pd.DataFrame") -> None:
    """Draw a panel for each model, each on its own scale."""
    panels = figure.subplots(1, len(_MODELS))
    for axes, model in zip(panels, _MODELS, strict=True):
        colours = {"mixture": MIXTURE, "specialist": MODEL_COLOURS[model]}
        for curve, colour in colours.items():
            rows = select(table, method=model, curve=curve)
            error_points(axes, rows, LENGTH, colour, _MARKERS[curve])
        error_line(axes, select(table, method=_FLOOR), LENGTH, _FLOOR_STYLE)
        axes.set(title=model, xlabel=f"{LENGTH_LABEL} of the test", xticks=_LENGTHS)
        axes.set_ylim(bottom=0)
    panels[0].set_ylabel("ICL error")

    key: Key = {}
    for curve, label in _CURVES.items():
        key[label] = {"marker": _MARKERS[curve], "linestyle": ""}
    key[_CURVES["mixture"]]["color"] = MIXTURE
    key |= {"Bayes floor": _FLOOR_STYLE, "± 1 standard error": ERROR_BAR}
    legend(figure, key, columns=4)


RECIPE = Recipe(cells=_cells, draw=_draw, inches=(9.6, 3.8))
