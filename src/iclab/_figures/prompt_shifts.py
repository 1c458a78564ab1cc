"""The figure `prompt-shifts` shows where a small GPT breaks.

Its shifts of the test prompts follow Garg et al. (2022).
"""

from typing import TYPE_CHECKING

from iclab._figures.colours import BASELINE, MODEL_COLOURS
from iclab._figures.drawing import Key, Style, band, legend, select
from iclab._figures.recipe import FRESH, Keywords, Recipe, causal_options, grid
from iclab._support.plotting import log_axis
from iclab._sweeps.cells import Cell

if TYPE_CHECKING:
    import pandas as pd
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

_KEY: Key = {
    "gpt": {"color": MODEL_COLOURS["gpt"], "linestyle": "-"},
    "least-squares": {"color": BASELINE, "linestyle": "--"},
}
_STYLES: Key = _KEY | {"gpt": _KEY["gpt"] | {"linewidth": 2}}
_UNSHIFTED: Style = _KEY["gpt"] | {"linestyle": ":", "linewidth": 1.2}

# Two shifts scale a covariance. These are their titles, and the factors by label.
_SCALED = {"test_feature_cov": "Tokens scaled", "test_task_cov": "Tasks scaled"}
_SCALES = {"1/3": 1 / 3, "1/2": 1 / 2, "1": 1, "2": 2, "3": 3}


def _shifts(dim: int) -> dict[str, Keywords]:
    """Return the settings of each shift that is drawn by position, by its title."""
    return {
        "Skewed covariance": {"test_feature_cov": "powerlaw:2"},
        "Half of the dimensions": {"test_feature_cov": f"lowrank:{(dim + 1) // 2}"},
        "Noisy labels": {"test_noise_var": 0.05},
        "Context in one orthant": {"test_tokens": "orthant"},
        "Orthogonal query": {
            "test_query": "orthogonal",
            "test_context_length": dim - 1,
        },
        "Query from the context": {"test_query": "repeated"},
    }


def _cells(quick: bool) -> list[Cell]:
    """Return cells that test one trained model, and least squares, on each shift."""
    dim = 3 if quick else 8
    length = 12 if quick else 16
    settings = FRESH | {"dim": dim, "context_length": length, "noise_var": 0}
    options = causal_options(quick, steps=1500, test_prompts=2000)
    options |= {"by_position": True, "in_distribution": False}
    methods = list(_KEY)

    cells = grid(settings, {}, ["gpt"], {"shift": "none"}, **options)
    for title, test in _shifts(dim).items():
        cells += grid(settings | test, {}, methods, {"shift": title}, **options)
    for setting, title in _SCALED.items():
        for scale in _SCALES.values():
            test = {} if scale == 1 else {setting: f"isotropic@{scale**2:.6g}"}
            tags = {"shift": title, "scale": scale}
            cells += grid(settings | test, {}, methods, tags, **options)
    return cells


def _draw_by_position(
    axes: "Axes", table: "pd.DataFrame", unshifted: "pd.DataFrame"
) -> None:
    """Draw the errors under one shift against the number of tokens seen."""
    from matplotlib.ticker import MaxNLocator

    axes.plot(unshifted["position"], unshifted["position_errors"], **_UNSHIFTED)
    for method, rows in table.groupby("method", sort=False):
        line = _STYLES[method] | {"marker": ""}
        errors = rows["position_errors"]
        band(axes, rows["position"], errors, rows["position_stderrs"], line)
    right = table["position"].max() * 1.02
    axes.set(xlabel="context tokens seen", xlim=(0, right), ylim=(-0.03, 1.35))
    axes.xaxis.set_major_locator(MaxNLocator(6, integer=True, steps=[1, 2, 4, 8]))


def _draw_by_scale(axes: "Axes", table: "pd.DataFrame") -> None:
    """Draw the errors at the last position against the scale, over its square."""
    length = table["position"].max()
    for method, rows in select(table, position=length).groupby("method", sort=False):
        scales = rows["scale"]
        errors = rows["position_errors"] / scales**2
        stderrs = rows["position_stderrs"] / scales**2
        band(axes, scales, errors, stderrs, _STYLES[method])
    log_axis(axes, "x")
    axes.set_xticks(list(_SCALES.values()), list(_SCALES))
    axes.minorticks_off()
    axes.set(xlabel=f"scale, at {length:.0f} tokens", ylabel="ICL error / scale²")


def _draw(figure: "Figure", table: "pd.DataFrame") -> None:
    """Draw a panel for each shift."""
    panels = figure.subplots(2, 4)
    panels[1, 3].sharey(panels[1, 2])
    is_unshifted = table["shift"] == "none"
    shifts = table[~is_unshifted].groupby("shift", sort=False)
    for axes, (title, rows) in zip(panels.flat, shifts, strict=True):
        axes.set_title(title)
        if title in _SCALED.values():
            _draw_by_scale(axes, rows)
        else:
            _draw_by_position(axes, rows, table[is_unshifted])
    for axes in panels[:, 0]:
        axes.set_ylabel(f"ICL error, d = {table['dim'].max()}")
    legend(figure, _KEY | {"gpt with no shift": _UNSHIFTED}, columns=3)


RECIPE = Recipe(cells=_cells, draw=_draw, inches=(10.4, 5.6), keeps_models=True)
