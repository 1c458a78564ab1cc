"""What a figure consists of, and the pieces that the figures share."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any, NamedTuple

from iclab._sweeps.cells import Cell
from iclab._sweeps.grid import plan_grid
from iclab._sweeps.methods import Method

if TYPE_CHECKING:
    import pandas as pd
    from matplotlib.figure import Figure

THEORIES = ["asymptotic", "theory"]
THEORY_KEY: dict[str, dict[str, Any]] = {
    "asymptotic theory": {"linestyle": "--"},
    "finite-size theory": {"linestyle": "-"},
}
FRESH = {"n_prompts": math.inf, "n_tasks": math.inf}


class Recipe(NamedTuple):
    """`cells(quick)` lists the work, and `draw(figure, table)` computes nothing that is not in the table.

    With `keeps_models` the trained models stay in the folder, for other figures and for the user.
    """

    cells: Callable[[bool], list[Cell]]
    draw: Callable[["Figure", "pd.DataFrame"], None]
    inches: tuple[float, float]
    keeps_models: bool = False


def grid(
    settings: Mapping[str, Any],
    vary: Mapping[str, Any],
    methods: Sequence[str | Method],
    tags: Mapping[str, Any] | None = None,
    **options: Any,
) -> list[Cell]:
    """A sweep's cells, with `tags` as further columns."""
    cells = plan_grid(settings, vary, list(methods), options).cells
    return [replace(cell, varied={**(tags or {}), **cell.varied}) for cell in cells]


def causal_options(quick: bool, **full: Any) -> dict[str, Any]:
    """The options of a causal model. The last checkpoint counts, since the best one hides memorisation."""
    sizes = (
        {"steps": 300, "width": 32, "layers": 2, "test_prompts": 1000}
        if quick
        else full
    )
    return {
        "seeds": 1 if quick else 3,
        "select": "last",
        "test_prompts": 10_000,
    } | sizes


def band(axes: Any, x: Any, mean: Any, spread: Any, colour: str, **style: Any) -> None:
    """Points with a shaded band of ± `spread`."""
    axes.plot(x, mean, color=colour, **{"marker": "o", "linestyle": "", **style})
    if spread.notna().any():
        axes.fill_between(
            x, mean - spread, mean + spread, color=colour, alpha=0.2, linewidth=0
        )


def theory_lines(
    axes: Any, table: "pd.DataFrame", x: str, colour: str, y: str = "icl_error"
) -> None:
    for method, style in zip(THEORIES, THEORY_KEY.values(), strict=True):
        rows = table[table["method"] == method]
        axes.plot(rows[x], rows[y], color=colour, linewidth=1.2, **style)


def legend(
    figure: "Figure", entries: Mapping[str, Mapping[str, Any]], columns: int
) -> None:
    """A legend below the panels, from each label's line style."""
    from matplotlib.lines import Line2D

    handles = [
        Line2D([], [], label=label, **{"color": "0.25", **style})
        for label, style in entries.items()
    ]
    figure.legend(handles=handles, loc="outside lower center", ncols=columns)


def swatch(colour: str) -> dict[str, Any]:
    return {"color": colour, "linewidth": 5}
