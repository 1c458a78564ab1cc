"""This module says what a figure consists of, and helps to list its cells."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

from iclab._sweeps.cells import Cell
from iclab._sweeps.grid import plan_grid
from iclab._sweeps.methods import Method

if TYPE_CHECKING:
    import pandas as pd
    from matplotlib.figure import Figure

# These are keywords of an experiment or of a method, which check their own values.
Keywords = dict[str, Any]

# A figure sets theory beside simulation, so its theory must never be simulated. These
# two methods are the formula alone, in the limit and at the stated d.
ASYMPTOTIC = "asymptotic"
FINITE_SIZE = "finite-size"
THEORIES = [ASYMPTOTIC, FINITE_SIZE]

# With these settings, every training prompt is new and has a new task.
FRESH: Keywords = {"n_prompts": math.inf, "n_tasks": math.inf}
# These options make the quick version of a `table` or a `mesa`.
QUICK_TRAINING: Keywords = {"steps": 200, "seeds": 1, "test_prompts": 500}


@dataclass(frozen=True, kw_only=True)
class Recipe:
    """This class holds what is needed to make one figure.

    Attributes:
        cells: A function that lists the work. Its argument asks for the quick version.
        draw: A function that draws the cells' table. It computes no error of its own.
        inches: The width and the height of the figure.
        keeps_models: Whether trained models stay in the folder, for other figures and
            for the user.
    """

    cells: Callable[[bool], list[Cell]]
    draw: Callable[["Figure", "pd.DataFrame"], None]
    inches: tuple[float, float]
    keeps_models: bool = False


def grid(
    settings: Mapping[str, Any],
    vary: Mapping[str, Any],
    methods: Sequence[str | Method],
    tags: Mapping[str, object] | None = None,
    **options: Any,
) -> list[Cell]:
    """Return the cells of a sweep, with any `tags` as further columns of their rows."""
    cells = plan_grid(settings, vary, list(methods), options).cells
    return tagged(cells, tags) if tags else list(cells)


def tagged(cells: Sequence[Cell], tags: Mapping[str, object]) -> list[Cell]:
    """Return these cells, with `tags` as further columns of their rows."""
    return [replace(cell, varied={**tags, **cell.varied}) for cell in cells]


def causal_options(quick: bool, **full_size: Any) -> Keywords:
    """Return the options that train a causal model, given those of the full size.

    The last checkpoint counts, because the best one would hide memorisation.
    """
    options: Keywords = {"seeds": 3, "select": "last", "test_prompts": 10_000}
    if not quick:
        return options | full_size
    small = {"seeds": 1, "steps": 300, "width": 32, "layers": 2, "test_prompts": 1000}
    return options | small


def annealed_options(quick: bool, steps: int) -> Keywords:
    """Return options that train a network near to its best, with a falling rate."""
    if quick:
        return {"schedule": "linear", "steps": 1000, "seeds": 2}
    return {"schedule": "linear", "steps": steps, "seeds": 3, "test_prompts": 20_000}
