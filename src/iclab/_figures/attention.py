"""`softmax-theory` and `depth`: the theories of the best layers, beside trained networks."""

from dataclasses import replace
from typing import TYPE_CHECKING, Any

from iclab._figures.correlation import LENGTH, LENGTH_LABEL, both_queries, points
from iclab._figures.recipe import FRESH, Recipe, grid, legend, swatch
from iclab._support.plotting import COLOURS, log_axis
from iclab._sweeps.cells import Cell

if TYPE_CHECKING:
    import pandas as pd
    from matplotlib.figure import Figure

_LAYERS = {
    "paper-softmax": "one head, which attends to the query itself",
    "best-softmax:1": "one head, which does not",
    "best-softmax:2": "two heads, which do not",
}
_TRAINED_KEY = {
    "trained on fresh prompts, ± 1 standard error": {"marker": "o", "linestyle": ""}
}
_DESCENTS: dict[str, dict[str, Any]] = {
    "best-descent": {"linestyle": "-"},
    "gdpp": {"linestyle": "--"},
}
_FLOOR: dict[str, Any] = {"linestyle": ":"}
# Vladymyrov et al. (2024), Table 1, without noise, for 1 to 4 layers. Divided by 5, these are in our units.
_PUBLISHED: dict[str, tuple[list[float], dict[str, Any]]] = {
    "published GD++": ([1.768, 0.341, 0.019, 9.91e-5], {"marker": "x"}),
    "published full layers": (
        [1.768, 0.264, 0.012, 1.63e-4],
        {"marker": "s", "fillstyle": "none"},
    ),
}


def _training(quick: bool, steps: int) -> dict[str, Any]:
    sizes = (
        {"steps": 1000, "seeds": 2}
        if quick
        else {"steps": steps, "seeds": 3, "test_prompts": 20_000}
    )
    return {"schedule": "linear", **sizes}


def _softmax_cells(quick: bool) -> list[Cell]:
    dim = 6 if quick else 16
    settings = {"dim": dim, "kernel": "exponential:0", **FRESH}
    every, trained = (
        ([0, 3], [0, 3]) if quick else ([0, 0.5, *range(1, 11)], [0, 3, 10])
    )
    # Each of two heads needs room for a whole token.
    networks = [
        ("softmax", {}),
        ("softmax-noself", {}),
        ("softmax-noself", {"heads": 2, "width": 2 * dim + 2}),
    ]
    cells = []
    for layer, (model, shape) in zip(_LAYERS, networks, strict=True):
        own = both_queries(settings, every, [f"theory:{layer}"])
        own += both_queries(
            settings,
            trained,
            [model],
            learning_rate=0.01,
            **shape,
            **_training(quick, 3000),
        )
        cells += [replace(cell, varied={"layer": layer, **cell.varied}) for cell in own]
    return cells


def _draw_softmax(figure: "Figure", table: "pd.DataFrame") -> None:
    panels = figure.subplots(1, 2, sharey=True)
    for axes, query in zip(panels, ("independent", "correlated"), strict=True):
        for layer, colour in zip(_LAYERS, COLOURS, strict=False):
            rows = table[(table["curve"] == query) & (table["layer"] == layer)]
            is_theory = rows["method"] == f"theory:{layer}"
            axes.plot(
                rows.loc[is_theory, LENGTH],
                rows.loc[is_theory, "icl_error"],
                color=colour,
                lw=1.2,
            )
            points(axes, rows[~is_theory], LENGTH, colour)
        axes.set(
            title=f"{query.capitalize()} query, d = {table['dim'].max()}",
            xlabel=LENGTH_LABEL,
        )
    panels[0].set(ylabel="ICL error", ylim=(0, 1.02))
    entries = {
        label: swatch(colour)
        for label, colour in zip(_LAYERS.values(), COLOURS, strict=False)
    }
    legend(figure, entries | {"theory": {"linestyle": "-"}} | _TRAINED_KEY, 2)


def _descents(
    settings: dict[str, Any], panel: str, lengths: list[int], *depths: list[int]
) -> list[Cell]:
    """The theory of each descent at its `depths`."""
    cells = []
    for kind, own in zip(_DESCENTS, depths, strict=True):
        for depth in own:
            tags = {"panel": panel, "curve": kind, "depth": depth}
            cells += grid(settings, {LENGTH: lengths}, [f"theory:{kind}:{depth}"], tags)
    return cells


def _depth_cells(quick: bool) -> list[Cell]:
    small = {"dim": 8, "kernel": "exponential:0", **FRESH}
    large, published = (
        small | {"dim": 16 if quick else 32},
        small | {"dim": 10, "context_length": 20},
    )
    every, trained = ([0, 5], [0, 5]) if quick else ([0, 2, 5, 10], [0, 5])
    few, many = (
        ([1, 2], [1, 2, 8])
        if quick
        else ([1, 2, 3, 4], [1, 2, 3, 4, 6, 8, 12, 16, 24, 32])
    )
    cells = _descents(large, "large", every, many, few if quick else [*few, 5])
    cells += _descents(small, "small", trained, few, few)
    cells += _descents(published | {"noise_var": 0}, "published", [0], few, few)
    for panel, settings, lengths in (
        ("large", large, every),
        ("small", small, trained),
    ):
        cells += grid(
            settings,
            {LENGTH: lengths},
            ["theory:bayes-ridge"],
            {"panel": panel, "curve": "floor"},
        )
    # Under AdamW one rare prompt can throw a deep linear stack off for good.
    options = {
        "optimizer": "muon",
        "learning_rate": 0.004,
        "batch_size": 256,
    } | _training(quick, 4000)
    for depth in few[:3]:
        tags = {"panel": "small", "curve": "trained", "depth": depth}
        cells += grid(
            small, {LENGTH: trained}, ["linear"], tags, layers=depth, **options
        )
    return cells


def _draw_depth(figure: "Figure", table: "pd.DataFrame") -> None:
    panels = dict(
        zip(("large", "small", "published"), figure.subplots(1, 3), strict=True)
    )
    colours = dict(zip(sorted(set(table[LENGTH])), COLOURS, strict=False))
    for (panel, length, curve), rows in table.groupby(["panel", LENGTH, "curve"]):
        axes, colour = panels[str(panel)], colours[length]
        if curve == "floor":
            axes.axhline(rows["icl_error"].item(), color=colour, lw=1, **_FLOOR)
        elif curve == "trained":
            points(axes, rows, "depth", colour)
        else:
            axes.plot(
                rows["depth"],
                rows["icl_error"],
                color=colour,
                lw=1.2,
                **_DESCENTS[str(curve)],
            )
    marks = {
        label: look | {"color": "black", "linestyle": ""}
        for label, (_, look) in _PUBLISHED.items()
    }
    for label, (losses, _) in _PUBLISHED.items():
        panels["published"].plot(
            [1, 2, 3, 4], [loss / 5 for loss in losses], **marks[label]
        )
    for panel, axes in panels.items():
        dim, length = table.loc[
            table["panel"] == panel, ["dim", "context_length"]
        ].max()
        axes.set(
            title=f"d = {dim}, ℓ = {length}, ρ = {0 if panel == 'published' else 0.01}",
            xlabel="layers",
        )
        log_axis(axes, "y")
        ticks = [1, 2, 3, 4]
        if panel == "large":
            axes.set(xscale="log", ylabel="ICL error")
            ticks = [
                tick for tick in (1, 2, 4, 8, 16, 32) if tick <= table["depth"].max()
            ]
        axes.set_xticks(ticks, map(str, ticks))
        axes.set_xticks([], minor=True)
    entries = {f"ξ = {length:g}": swatch(colour) for length, colour in colours.items()}
    legend(
        figure, entries | _DESCENTS | {"Bayes floor": _FLOOR} | _TRAINED_KEY | marks, 5
    )


SOFTMAX_THEORY = Recipe(_softmax_cells, _draw_softmax, (8.6, 4.3))
DEPTH = Recipe(_depth_cells, _draw_depth, (10.4, 4.1))
