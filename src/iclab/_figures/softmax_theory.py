"""The figure `softmax-theory` shows one softmax layer, from theory and trained."""

from typing import TYPE_CHECKING, NamedTuple

from iclab._figures.colours import MODEL_COLOURS, shades
from iclab._figures.correlation import LENGTH, LENGTH_LABEL, QUERIES, both_queries
from iclab._figures.drawing import (
    TRAINED_KEY,
    error_line,
    error_points,
    legend,
    select,
    swatch,
)
from iclab._figures.recipe import FINITE_SIZE, FRESH, Recipe, annealed_options, tagged
from iclab._sweeps.cells import Cell

if TYPE_CHECKING:
    import pandas as pd
    from matplotlib.figure import Figure


class _SoftmaxKind(NamedTuple):
    """This class holds a layer's label, and the model that is trained to match it."""

    label: str
    model: str
    heads: int = 1


# The names are those of the baselines whose theory is drawn.
_LAYERS = {
    "paper-softmax": _SoftmaxKind(
        "one head, which attends to the query itself", "softmax"
    ),
    "best-softmax:1": _SoftmaxKind("one head, which does not", "softmax-noself"),
    "best-softmax:2": _SoftmaxKind(
        "two heads, which do not", "softmax-noself", heads=2
    ),
}


def _cells(quick: bool) -> list[Cell]:
    """Return cells for each layer's theory at many ξ, and its training at a few."""
    dim = 6 if quick else 16
    lengths = [0, 3] if quick else [0, 0.5, *range(1, 11)]
    trained_lengths = [0, 3] if quick else [0, 3, 10]
    settings = {"dim": dim, "kernel": "exponential:0", **FRESH}
    cells = []
    for name, layer in _LAYERS.items():
        options = annealed_options(quick, steps=3000) | {"learning_rate": 0.01}
        if layer.heads > 1:
            # Each head needs room for a whole token and its label.
            options |= {"heads": layer.heads, "width": layer.heads * (dim + 1)}
        theory = both_queries(settings, lengths, [f"{FINITE_SIZE}:{name}"])
        trained = both_queries(settings, trained_lengths, [layer.model], **options)
        cells += tagged(theory + trained, {"layer": name})
    return cells


def _draw(figure: "Figure", table: "pd.DataFrame") -> None:
    """Draw a panel for each kind of query, with a shade for each layer."""
    panels = figure.subplots(1, 2, sharey=True)
    colours = shades(MODEL_COLOURS["softmax"], _LAYERS)
    for axes, query in zip(panels, QUERIES, strict=True):
        for name, colour in colours.items():
            rows = select(table, curve=query, layer=name)
            is_theory = rows["method"] == f"{FINITE_SIZE}:{name}"
            error_line(axes, rows[is_theory], LENGTH, {"color": colour})
            error_points(axes, rows[~is_theory], LENGTH, colour)
        title = f"{query.capitalize()} query, d = {table['dim'].max()}"
        axes.set(title=title, xlabel=LENGTH_LABEL)
    panels[0].set(ylabel="ICL error", ylim=(0, 1.02))

    key = {_LAYERS[name].label: swatch(colour) for name, colour in colours.items()}
    key["theory"] = {"linestyle": "-"}
    legend(figure, key | TRAINED_KEY, columns=2)


RECIPE = Recipe(cells=_cells, draw=_draw, inches=(8.6, 4.3))
