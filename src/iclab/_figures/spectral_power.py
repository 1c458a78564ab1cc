"""The figure `spectral-power` shows which spectrum is the best to train on.

It is Figure 2 of the alignment paper.
"""

from typing import TYPE_CHECKING

from iclab._figures.drawing import THEORY_LABELS, Key, legend, select
from iclab._figures.recipe import THEORIES, Recipe, grid
from iclab._sweeps.cells import Cell

if TYPE_CHECKING:
    import pandas as pd
    from matplotlib.figure import Figure

_TEST_POWER = 0.9
# The colours span this many percent of the error, either way.
_COLOUR_RANGE = 25


def _cells(quick: bool) -> list[Cell]:
    """Return cells for both theories, over κ and the power in training."""
    step = 0.2 if quick else 0.1
    settings = {
        "dim": 100,
        "alpha": 1,
        "task_cov": "powerlaw:1",
        "test_task_cov": f"powerlaw:{_TEST_POWER}",
    }
    vary = {"kappa": f"0.1:2.2:{step}", "task_cov.power": f"0.5:2.9:{step}"}
    return grid(settings, vary, THEORIES)


def _percent_saved(rows: "pd.DataFrame") -> "pd.DataFrame":
    """Return the error saved against training on the test's power, by κ and power."""
    errors = rows.pivot(index="kappa", columns="task_cov.power", values="icl_error")
    return 100 * (1 - errors.div(errors[_TEST_POWER], axis=0))


def _draw(figure: "Figure", table: "pd.DataFrame") -> None:
    """Draw a map of the error saved for each theory, with the best power at each κ."""
    panels = figure.subplots(1, 2, sharey=True)
    for axes, (method, label) in zip(panels, THEORY_LABELS.items(), strict=True):
        saved = _percent_saved(select(table, method=method))
        mesh = axes.pcolormesh(saved.columns, saved.index, saved, cmap="PuOr")
        mesh.set_clim(-_COLOUR_RANGE, _COLOUR_RANGE)
        axes.axvline(_TEST_POWER, color="0.25", linestyle="--", linewidth=1)
        axes.plot(saved.idxmax(axis=1), saved.index, "k.")
        extremes = f"{saved.min(axis=None):+.0f}% to {saved.max(axis=None):+.0f}%"
        axes.set_title(f"{label.capitalize()}: {extremes}")
        axes.set_xlabel("power q of the pretraining spectrum")
        axes.grid(visible=False)
    panels[0].set_ylabel("task diversity κ")
    figure.colorbar(mesh, ax=panels, label="ICL error saved against q = p (%)")

    key: Key = {
        f"pretraining matches the test, q = p = {_TEST_POWER}": {"linestyle": "--"},
        "best q": {"marker": ".", "linestyle": "", "color": "k"},
    }
    legend(figure, key, columns=2)


RECIPE = Recipe(cells=_cells, draw=_draw, inches=(9.0, 4.2))
