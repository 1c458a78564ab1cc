"""The figure `diversity-threshold` shows when a small GPT stops memorising its pool.

It follows Raventós et al. (2023).
"""

from typing import TYPE_CHECKING

from iclab._figures.colours import BASELINE, BEST, MODEL_COLOURS
from iclab._figures.drawing import Key, band, legend, select
from iclab._figures.recipe import FRESH, Recipe, causal_options, grid
from iclab._sweeps.cells import Cell

if TYPE_CHECKING:
    import pandas as pd
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

# Each kind of error has a column of panels, which is about these tasks.
_TASKS = {"idg": "tasks from the pool", "icl": "fresh tasks"}
_MODEL_COLOUR = MODEL_COLOURS["gpt"]
# One of these predictors is ideal on the pool, and the other on fresh tasks.
_IDEAL_COLOURS = {"pool-posterior": BASELINE, "bayes-ridge": BEST}


def _cells(quick: bool) -> list[Cell]:
    """Return cells that compare the model with both ideals, for each pool."""
    sizes = (
        {"dim": 3, "context_length": 5} if quick else {"dim": 4, "context_length": 7}
    )
    settings = FRESH | sizes | {"noise_var": 0.25 / 8}
    powers = (1, 4, 8) if quick else (1, 2, 3, 4, 5, 6, 8, 10)
    vary = {"n_tasks": [2**power for power in powers], "versus": list(_IDEAL_COLOURS)}
    options = causal_options(quick, steps=2000, width=32, layers=2)
    return grid(settings, vary, ["gpt"], **options)


def _draw_column(
    error_panel: "Axes", gap_panel: "Axes", table: "pd.DataFrame", kind: str
) -> None:
    """Draw one kind of error, and the gaps between the model and each ideal."""
    prefix = "idg_" if kind == "idg" else ""
    for ideal, colour in _IDEAL_COLOURS.items():
        rows = select(table, versus=ideal)
        counts = rows["n_tasks"]
        error_panel.plot(counts, rows[f"{prefix}versus_error"], "--", color=colour)
        gaps = rows[f"{prefix}prediction_gap"]
        stderrs = rows[f"{prefix}prediction_gap_stderr"]
        style = {"color": colour, "linestyle": "-", "marker": "s"}
        band(gap_panel, counts, gaps, stderrs, style)

    # The model's own error is the same beside either ideal.
    rows = select(table, versus="bayes-ridge")
    counts = rows["n_tasks"]
    style = {"color": _MODEL_COLOUR, "linestyle": "-"}
    band(error_panel, counts, rows[f"{kind}_error"], rows[f"{kind}_stderr"], style)
    error_panel.set_title(f"On {_TASKS[kind]}, d = {table['dim'].max()}")
    gap_panel.set_xlabel("tasks in the pool k")
    gap_panel.set_xscale("log", base=2)
    gap_panel.set_xticks(counts, counts)


def _draw(figure: "Figure", table: "pd.DataFrame") -> None:
    """Draw the errors above and the gaps below, against the size of the pool."""
    error_panels, gap_panels = figure.subplots(2, 2, sharex=True, sharey="row")
    for column, kind in enumerate(_TASKS):
        _draw_column(error_panels[column], gap_panels[column], table, kind)
    error_panels[0].set(ylabel="error", ylim=(0, None))
    gap_panels[0].set(ylabel="squared gap of predictions", ylim=(0, None))

    key: Key = {"gpt": {"color": _MODEL_COLOUR, "marker": "o"}}
    for ideal, colour in _IDEAL_COLOURS.items():
        key[ideal] = {"color": colour, "linestyle": "--"}
    for ideal, colour in _IDEAL_COLOURS.items():
        key[f"gpt to {ideal}"] = {"color": colour, "marker": "s"}
    legend(figure, key, columns=5)


RECIPE = Recipe(cells=_cells, draw=_draw, inches=(9.0, 6.0), keeps_models=True)
