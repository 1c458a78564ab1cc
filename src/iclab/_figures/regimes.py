"""The figure `regimes` shows where the theory ends, as the correlation grows.

It is Figure 3 of the correlation paper.
"""

from typing import TYPE_CHECKING, Any

import numpy as np

import iclab
from iclab import asymptotics
from iclab._experiment.experiment import Experiment
from iclab._experiment.prompts import token_correlation
from iclab._figures.colours import BASELINE, REDUCED
from iclab._figures.drawing import THEORY_KEY, Key, band, legend, select, theory_lines
from iclab._figures.recipe import THEORIES, Recipe, grid
from iclab._support.records import mean_and_stderr
from iclab._sweeps.cells import Cell
from iclab._sweeps.methods import Method

if TYPE_CHECKING:
    import pandas as pd
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

# Each fit is also scored on this many sampled prompts.
_TEST_PROMPTS = 1000
# The theory is drawn only up to this concentration of the kernel.
_CONCENTRATION_LIMIT = 0.25
# The theory is a pale shade of the reduced model's colour, behind its measured risk.
_THEORY_COLOUR = f"{REDUCED}80"

# Each family of kernels has a row of panels, with this label for its parameter.
_FAMILIES = {
    "exponential": "correlation length ξ",
    "powerlaw": "power γ of (1 + lag)$^{−γ}$",
}
# These are the prefixes of the columns that hold each kind of error, by its label.
_PREFIXES = {
    "Lemma 1": "lemma1",
    "Lemma 2": "lemma2",
    "exact risk": "icl",
    "sampled test error": "sampled",
}
_KEY: Key = {
    "Lemma 1": {"color": BASELINE, "linestyle": "-", "marker": ""},
    "Lemma 2": {"color": BASELINE, "linestyle": "-.", "marker": ""},
    "exact risk": {"color": REDUCED, "linestyle": ":", "marker": ""},
    "sampled test error": {
        "color": REDUCED,
        "linestyle": "",
        "marker": "o",
        "markersize": 3,
    },
}


class _AllRisks(Method):
    """This method simulates, and scores each fit by both lemmas and by sampling."""

    name = "simulate-lemmas"
    version = 1

    def run(self, experiment: Experiment, /, repeats: int = 20) -> dict[str, Any]:
        """Return the simulation's row, with those errors and the concentration."""
        simulation = iclab.simulate(experiment, repeats=repeats)
        errors: dict[str, list[float]] = {"lemma1": [], "lemma2": [], "sampled": []}
        for weights in simulation.weights:
            errors["lemma1"].append(asymptotics.lemma1(weights, experiment.test))
            errors["lemma2"].append(asymptotics.lemma2(weights, experiment.test))
        for seed, model in enumerate(simulation.models):
            test = iclab.evaluate(
                experiment, model, seed=seed, test_prompts=_TEST_PROMPTS
            )
            errors["sampled"].append(test.icl_error)

        row = simulation.to_dict() | {"concentration": _concentration(experiment)}
        for prefix, values in errors.items():
            row[f"{prefix}_error"], row[f"{prefix}_stderr"] = mean_and_stderr(values)
        return row


def _concentration(experiment: Experiment) -> float:
    return token_correlation(experiment.train).moments().concentration


def _parameters(family: str, dim: int, count: int) -> list[float]:
    """Return a kernel's parameters, from nearly independent tokens to nearly equal."""
    largest = 50 * dim if family == "exponential" else 50
    return [float(f"{value:.6g}") for value in np.geomspace(0.01, largest, count)]


def _cells_at(family: str, dim: int, parameter: float, repeats: int) -> list[Cell]:
    """Return the cells of one point, with the theory only where it holds."""
    settings = {
        "dim": dim,
        "alpha": 1,
        "kappa": 0.5,
        "query": "correlated",
        "kernel": f"{family}:{parameter}",
    }
    methods: list[str | Method] = [_AllRisks()]
    if _concentration(Experiment.from_dict(settings)) <= _CONCENTRATION_LIMIT:
        methods += THEORIES
    tags = {"kernel": family, "dim": dim, "parameter": parameter}
    return grid(settings, {}, methods, tags, repeats=repeats)


def _cells(quick: bool) -> list[Cell]:
    """Return cells for each family of kernels, each d and each parameter."""
    dims = (16, 32) if quick else (16, 32, 64, 128)
    count = 10 if quick else 20
    repeats = 5 if quick else 20
    cells = []
    for family in _FAMILIES:
        for dim in dims:
            for parameter in _parameters(family, dim, count):
                cells += _cells_at(family, dim, parameter, repeats)
    return cells


def _draw_panel(above: "Axes", below: "Axes", rows: "pd.DataFrame") -> None:
    """Draw the errors of one kernel at one d above, and its concentration below."""
    theory_lines(above, rows, "parameter", _THEORY_COLOUR)
    simulated = select(rows, method=_AllRisks.name)
    parameters = simulated["parameter"]
    for label, prefix in _PREFIXES.items():
        errors = simulated[f"{prefix}_error"]
        band(above, parameters, errors, simulated[f"{prefix}_stderr"], _KEY[label])
    below.sharex(above)
    below.plot(parameters, simulated["concentration"], color="0.25")
    below.axhline(_CONCENTRATION_LIMIT, color="0.6", linewidth=0.8)
    above.set(xscale="log", ylim=(0, 1.6))
    above.tick_params(labelbottom=False)
    below.set(ylim=(0, 1.05), yticks=[_CONCENTRATION_LIMIT, 1])


def _draw(figure: "Figure", table: "pd.DataFrame") -> None:
    """Draw two rows of panels for each family of kernels, and a column for each d."""
    dims = table["dim"].unique()
    panels = figure.subplots(4, len(dims), sharey="row", height_ratios=[3, 1.1, 3, 1.1])
    for place, (family, label) in enumerate(_FAMILIES.items()):
        error_panels = panels[2 * place]
        strips = panels[2 * place + 1]
        for dim, above, below in zip(dims, error_panels, strips, strict=True):
            _draw_panel(above, below, select(table, kernel=family, dim=dim))
            above.set_title(f"d = ℓ = {dim}")
            below.set_xlabel(label)
        error_panels[0].set_ylabel("ICL error")
        strips[0].set_ylabel("concentration")

    key = dict(_KEY)
    for theory, style in THEORY_KEY.items():
        label = f"{theory}, where concentration ≤ {_CONCENTRATION_LIMIT}"
        key[label] = style | {"color": _THEORY_COLOUR}
    legend(figure, key, columns=3)


RECIPE = Recipe(cells=_cells, draw=_draw, inches=(10.4, 7.6))
