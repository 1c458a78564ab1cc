"""This module names a plot's methods after the point at which their fits stopped.

The values `best` and `inf` have no place on an axis of times or ridges. Their rows
therefore become methods of their own, which do not read that key.
"""

import math
from collections.abc import Collection
from typing import TYPE_CHECKING

from iclab._method_options.fit import BEST
from iclab._sweeps.stopping import CHECKPOINTS, CHOSEN_COLUMNS, GIVEN_TIME
from iclab._sweeps.table import with_versions_apart

if TYPE_CHECKING:
    import pandas as pd

_NO_PLACE = {"training_time": [BEST, math.inf], "ridge": [BEST]}


def with_stopping_named(
    table: "pd.DataFrame", x: str | None, panels: str | None, heatmap: str | None
) -> "pd.DataFrame":
    """Return the table with method names such as `theory (converged)`.

    The arguments are those of `plot_sweep`. Outdated cells are named apart too.
    """
    if "stopping" not in table:
        return with_versions_apart(table)
    keys = [
        key
        for key in CHOSEN_COLUMNS
        if not _is_shown_by_name(table, key, x, panels, heatmap)
    ]
    table = with_versions_apart(table, _marks(table, keys))
    for key in keys:
        if key in table:
            numbers = table[key].mask(table[key].isin(_NO_PLACE[key]))
            table = table.assign(**{key: numbers.astype(float)})
    return table


def _is_shown_by_name(
    table: "pd.DataFrame",
    key: str,
    x: str | None,
    panels: str | None,
    heatmap: str | None,
) -> bool:
    """Tell whether titles or ticks will name each of a key's values."""
    if key not in table:
        return False
    if key == panels:
        return True
    if heatmap is not None:
        return bool(table[key].nunique() > 1)
    return key == x and bool(table[key].dropna().isin(_NO_PLACE[key]).all())


def _marks(table: "pd.DataFrame", keys: Collection[str]) -> list[list[str]]:
    """Return the phrases that go after each row's method, concerning these keys."""
    rows = table.reindex(columns=["method", "stopping", *CHOSEN_COLUMNS])
    is_network = rows["stopping"].isin(CHECKPOINTS.values())
    has_reduced_model = (rows["stopping"].notna() & ~is_network).any()
    times = rows["training_time"][rows["stopping"] == GIVEN_TIME].unique()
    at_time = f"stopped at t = {times[0]:g}" if len(times) == 1 else "stopped at t"

    stopping_counts = rows.groupby("method", observed=True)["stopping"].nunique()

    found = []
    for method, stopping, _, ridge in rows.itertuples(index=False):
        marks = []
        if stopping in CHECKPOINTS.values():
            # A varied `select` has its own entries in the legend.
            if has_reduced_model and stopping_counts[method] == 1:
                marks.append(stopping)
        elif isinstance(stopping, str):
            if "training_time" in keys:
                marks.append(at_time if stopping == GIVEN_TIME else stopping)
            if "ridge" in keys and ridge == BEST:
                marks.append("best ridge")
        found.append(marks)
    return found
