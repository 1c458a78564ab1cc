"""The figure `alignment-measures` shows what predicts the error after a shift.

It is Figure 1 of the alignment paper. Row A is for the theory, and row B for a trained
network.
"""

from typing import TYPE_CHECKING, Any

import numpy as np

import iclab
from iclab import asymptotics
from iclab._experiment.experiment import Experiment
from iclab._figures.colours import BASELINE, MODEL_COLOURS, REDUCED, shades
from iclab._figures.drawing import DOTS, legend, select, swatch
from iclab._figures.recipe import FINITE_SIZE, Keywords, Recipe, grid
from iclab._sweeps.cells import Cell
from iclab._sweeps.methods import Method

if TYPE_CHECKING:
    import pandas as pd
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

# Each measure has a column of panels, with this label.
_MEASURES = {
    "alignment_error": "$e_\\mathrm{align}$",
    "inverse_trace": "tr[C′C$^{-1}$]",
    "inverse_cka": "1/CKA",
}
_NETWORK = "softmax-mlp"
_SOURCES = {"A": "theory", "B": "2-layer softmax + MLP"}
_SOURCE_COLOURS = {"A": REDUCED, "B": MODEL_COLOURS[_NETWORK]}


class _TheoryAndMeasures(Method):
    """This method gives the asymptotic theory, and the measures of alignment."""

    name = "theory-measures"
    version = 1

    def run(self, experiment: Experiment) -> dict[str, Any]:
        """Return both results as one row."""
        theory = iclab.theory(experiment, finite_size=False)
        measures = asymptotics.alignment(experiment)
        return theory.to_dict() | measures.to_dict() | {"inverse_cka": 1 / measures.cka}


def _row_cells(
    panel: str, dim: int, method: str, quick: bool, options: Keywords
) -> list[Cell]:
    """Return the cells of one row of panels, for 16 shifted tests at each κ."""
    power_laws = [f"powerlaw:{tenths / 10}" for tenths in range(4, 15)]
    low_ranks = [f"lowrank:{dim * fifths // 5}" for fifths in range(1, 6)]
    vary = {
        "kappa": [0.2, 1, 10] if quick else [0.2, 0.5, 1, 2, 10],
        "test_task_cov": power_laws + low_ranks,
    }
    settings = {"dim": dim, "alpha": 2, "task_cov": "powerlaw:0.9"}
    methods: list[str | Method] = [_TheoryAndMeasures(), method]
    return grid(settings, vary, methods, {"panel": panel}, **options)


def _cells(quick: bool) -> list[Cell]:
    """Return the cells of both rows of panels."""
    options: Keywords = {"layers": 2, "select": "fresh", "seeds": 8}
    if quick:
        options |= {"seeds": 2, "steps": 2000, "test_prompts": 5000}
    network_dim = 10 if quick else 20
    theory = _row_cells("A", 100, FINITE_SIZE, quick, {})
    return theory + _row_cells("B", network_dim, _NETWORK, quick, options)


def _by_test(rows: "pd.DataFrame", method: str) -> "pd.DataFrame":
    """Return one method's rows, indexed by the test's covariance."""
    return select(rows, method=method).set_index("test_task_cov")


def _draw_curve(
    axes: "Axes", rows: "pd.DataFrame", panel: str, measure: str, colour: str
) -> float:
    """Draw the errors at one κ against a measure, and return their rank correlation."""
    measures = _by_test(rows, _TheoryAndMeasures.name)
    measured = measures if panel == "A" else _by_test(rows, _NETWORK)
    x = measures[measure]
    errors = measured["icl_error"]
    stderrs = measured["icl_stderr"].fillna(0)
    axes.errorbar(
        x, errors, stderrs, fmt="o", color=colour, markersize=3, elinewidth=0.8
    )
    if panel == "A":
        corrected = _by_test(rows, FINITE_SIZE)["icl_error"]
        axes.plot(x, corrected, "+", color=colour, markeredgewidth=0.7)
    return x.rank().corr(errors.rank())


def _draw(figure: "Figure", table: "pd.DataFrame") -> None:
    """Draw a panel for each source of errors and each measure, with a shade for κ."""
    kappas = table["kappa"].unique()
    rows_of_panels = figure.subplots(2, 3, sharey="row")
    for panels, (panel, source) in zip(rows_of_panels, _SOURCES.items(), strict=True):
        rows = select(table, panel=panel)
        colours = shades(_SOURCE_COLOURS[panel], kappas)
        for axes, (measure, label) in zip(panels, _MEASURES.items(), strict=True):
            correlations = []
            for kappa, colour in colours.items():
                curve = select(rows, kappa=kappa)
                correlations.append(_draw_curve(axes, curve, panel, measure, colour))
            axes.set(xlabel=label, title=f"Spearman {np.mean(correlations):.2f}")
        dim = rows["dim"].max()
        panels[0].set_ylabel(f"{panel}: ICL error\n{source}, d = {dim:.0f}")

    greys = shades(BASELINE, kappas)
    key = {f"κ = {kappa:g}": swatch(grey) for kappa, grey in greys.items()}
    key["A: asymptotic; B: ± 1 standard error"] = DOTS
    key["A: finite-size"] = {"marker": "+", "linestyle": ""}
    legend(figure, key, columns=7)


RECIPE = Recipe(cells=_cells, draw=_draw, inches=(9.6, 6.2))
