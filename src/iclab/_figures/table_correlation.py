"""The figure `table-correlation` tests the effective length on the model `table`."""

from typing import TYPE_CHECKING

from iclab._figures.colours import BEST, MODEL_COLOURS
from iclab._figures.correlation import LENGTH_LABEL, effective_length
from iclab._figures.drawing import Key, error_band, legend
from iclab._figures.recipe import FRESH, QUICK_TRAINING, Keywords, Recipe, grid
from iclab._sweeps.cells import Cell

if TYPE_CHECKING:
    import pandas as pd
    from matplotlib.figure import Figure

_NOISE_VAR = 0.1
_COLOURS = {"table": MODEL_COLOURS["table"], "bayes-ridge": BEST}
_MARKERS = {"table": "o", "bayes-ridge": ""}
# A control has independent tokens, as many as the effective length.
_LINES = {"correlated": "-", "control": "--"}


def _cells(quick: bool) -> list[Cell]:
    """Return cells for correlated prompts and for their controls, at each ξ."""
    dim = 3 if quick else 8
    sizes = {"dim": dim, "context_length": 4 * dim, "noise_var": _NOISE_VAR}
    correlation_lengths = (0, 4) if quick else (0, 2, 4, 8)
    options: Keywords = {"layers": 3, "steps": 600, "seeds": 3, "select": "last"}
    options["in_distribution"] = False
    if quick:
        options |= QUICK_TRAINING

    cells = []
    for xi in correlation_lengths:
        kernel = f"exponential:{xi}" if xi else "independent"
        # A table serves every length, so one of independent tokens is every control.
        contexts: dict[str, Keywords] = {
            "correlated": {"kernel": kernel},
            "control": {"test_context_length": effective_length(sizes, xi)},
        }
        for context, changes in contexts.items():
            tags = {"xi": xi, "context": context}
            cells += grid(FRESH | sizes | changes, {}, list(_COLOURS), tags, **options)
    return cells


def _draw(figure: "Figure", table: "pd.DataFrame") -> None:
    """Draw each predictor's error against ξ, and that of its controls."""
    axes = figure.subplots()
    for (method, context), rows in table.groupby(["method", "context"], sort=False):
        style = {
            "color": _COLOURS[method],
            "marker": _MARKERS[method],
            "linestyle": _LINES[context],
        }
        error_band(axes, rows, "xi", style)
    axes.set(xlabel=LENGTH_LABEL, ylabel="ICL error", ylim=(0, None))
    length = table["context_length"].max()
    axes.set_title(f"d = {table['dim'].max()}, ℓ = {length}, ρ = {_NOISE_VAR}")

    key: Key = {method: {"color": colour} for method, colour in _COLOURS.items()}
    key["independent tokens of the effective length"] = {"linestyle": _LINES["control"]}
    legend(figure, key, columns=3)


RECIPE = Recipe(cells=_cells, draw=_draw, inches=(6.4, 4.0), keeps_models=True)
