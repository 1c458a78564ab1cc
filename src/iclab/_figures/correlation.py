"""This module holds what the figures that vary the correlation length ξ share."""

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import iclab
from iclab._figures.drawing import Key, Style
from iclab._figures.recipe import FINITE_SIZE, Keywords, grid, tagged
from iclab._sweeps.cells import Cell

if TYPE_CHECKING:
    import pandas as pd

# This is the column that holds ξ, and the label of its axis.
LENGTH = "kernel.length"
LENGTH_LABEL = "correlation length ξ"

QUERIES = ("independent", "correlated")
# These are the values of the column `curve`, with their labels.
CURVES = {
    "independent": "independent query",
    "correlated": "correlated query",
    "effective": "independent tokens at the effective length",
}

# Trained linear attention is stopped early. It is set beside the reduced model at its
# best training time, whose rows `with_stopped_method` gives this name.
STOPPED = "stopped"
STOPPED_STYLE: Style = {"linestyle": (0, (1, 1)), "linewidth": 1.8}
# Softmax has no theory of a finite training set. Unlimited pretraining bounds it.
UNLIMITED = f"{FINITE_SIZE}:paper-softmax"
UNLIMITED_STYLE: Style = {"linestyle": (0, (5, 1, 1, 1, 1, 1)), "linewidth": 1.4}
NETWORK_THEORY_KEY: Key = {
    "theory of the reduced model, stopped at its best time": STOPPED_STYLE,
    "lower limit for softmax alone, with unlimited pretraining": UNLIMITED_STYLE,
}


class PaperSetup(NamedTuple):
    """This class holds the sizes of Figures 1 and 2 of the correlation paper.

    Attributes:
        settings: The experiment.
        lengths: The correlation lengths of the theory and the simulation.
        trained_lengths: The correlation lengths at which networks are trained.
        options: The options of that training.
    """

    settings: Keywords
    lengths: list[int]
    trained_lengths: list[int]
    options: Keywords


def paper_setup(quick: bool) -> PaperSetup:
    """Return the paper's sizes, or smaller ones for a quick version."""
    if quick:
        return PaperSetup(
            settings={"dim": 12, "kernel": "exponential:0"},
            lengths=[0, 2, 5],
            trained_lengths=[0, 2, 5],
            options={"select": "fresh", "steps": 2000, "seeds": 2},
        )
    return PaperSetup(
        settings={"dim": 32, "kernel": "exponential:0"},
        lengths=list(range(11)),
        trained_lengths=[0, 1, 4, 10],
        options={"select": "fresh", "seeds": 3},
    )


def both_queries(
    settings: Keywords, lengths: Sequence[float], methods: list[str], **options: Any
) -> list[Cell]:
    """Return the cells at each correlation length, for both kinds of query.

    The column `curve` tells the kinds apart.
    """
    cells = []
    for curve in QUERIES:
        for length in lengths:
            # At ξ = 0 the two queries make one experiment, and so share a cell.
            query = curve if length else "independent"
            own = settings | {"query": query}
            cells += grid(own, {LENGTH: [length]}, methods, {"curve": curve}, **options)
    return cells


def effective_length(settings: Keywords, length: float) -> int:
    """Return how many independent tokens a context is worth, if ξ is `length`."""
    correlated = iclab.Experiment(**settings).replace(kernel=f"exponential:{length}")
    worth = iclab.theory(correlated, finite_size=False).effective_length
    assert worth is not None  # Linear attention always has one.
    return round(worth)


def shorter_prompts(
    settings: Keywords, lengths: Sequence[float], methods: list[str], **options: Any
) -> list[Cell]:
    """Return cells with independent tokens, of the effective length at each ξ."""
    cells = []
    for length in lengths:
        shorter = settings | {"context_length": effective_length(settings, length)}
        tags = {"curve": "effective", LENGTH: length}
        cells += grid(shorter, {}, methods, tags, **options)
    return cells


def stopped_theory(
    cells_of: Callable[..., list[Cell]], settings: Keywords, lengths: Sequence[float]
) -> list[Cell]:
    """Return the formula's cells at the best training time.

    `cells_of` is `both_queries` or `shorter_prompts`.
    """
    cells = cells_of(settings, lengths, [FINITE_SIZE], training_time="best")
    return tagged(cells, {STOPPED: True})


def with_stopped_method(table: "pd.DataFrame") -> "pd.DataFrame":
    """Return the table with a method of their own for the rows of `stopped_theory`."""
    return table.assign(method=table["method"].mask(table[STOPPED].notna(), STOPPED))
