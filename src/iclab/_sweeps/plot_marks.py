"""This module finds the rows that a plot marks, and says how the marks look.

A mark shows that a theory's point was simulated, or that an error has diverged.
"""

from typing import TYPE_CHECKING, Any

import numpy as np

from iclab._predictors.reports import key_pairs

if TYPE_CHECKING:
    import pandas as pd

# This holds arguments of a Matplotlib line.
Style = dict[str, Any]

NEUTRAL = "0.2"
SIMULATED_LABEL = "theory, simulated here"
SIMULATED: Style = {
    "linestyle": "",
    "marker": "D",
    "markersize": 5,
    "markerfacecolor": "white",
    "zorder": 3,
}
DIVERGED_LABEL = "diverged"
DIVERGED: Style = {"linestyle": "", "marker": r"$\uparrow$", "markersize": 11}

# For each column that the theory may simulate, this has the one that says if it did.
_SOURCE_COLUMNS = {
    "icl_error": "source",
    "idg_error": "source",
    "query_gain": "source",
    "bayes_error": "bayes_source",
}


def simulated_rows(table: "pd.DataFrame", y: str) -> np.ndarray:
    """Return a mask of the rows of a theory whose `y` came from a simulation."""
    source = _SOURCE_COLUMNS.get(y)
    if source not in table:
        return np.zeros(len(table), bool)
    return (table[source].eq("simulation") & table[y].notna()).to_numpy()


def diverged_rows(table: "pd.DataFrame", y: str) -> np.ndarray:
    """Return a mask of the rows that lack the score `y` because they diverged."""
    scores = [pair.mean for pair in key_pairs()]
    if "diverged" not in table or y not in scores:
        return np.zeros(len(table), bool)
    return (table["diverged"].eq(True) & table[y].isna()).to_numpy()


def mark_entries(table: "pd.DataFrame", y: str) -> dict[str, Style]:
    """Return the legend's entries for the marks that these rows get."""
    entries = {}
    if simulated_rows(table, y).any():
        entries[SIMULATED_LABEL] = SIMULATED | {"color": NEUTRAL}
    if diverged_rows(table, y).any():
        entries[DIVERGED_LABEL] = DIVERGED | {"color": NEUTRAL}
    return entries
