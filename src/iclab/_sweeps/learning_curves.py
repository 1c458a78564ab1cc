"""This module keeps the learning curves of trained cells, and makes tables of them.

A trained cell's row has its curves in the column `curves`. docs/sweeps.md describes
them under "Learning curves".
"""

from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from iclab._support.errors import InputError
from iclab._support.records import plain
from iclab._sweeps.columns import setting_columns, stderr_of
from iclab._sweeps.methods.floor import FLOOR_COLUMNS

if TYPE_CHECKING:
    import pandas as pd


# Each of these has a list for every seed. It stands for the score of a whole cell that
# is named beside it.
SEED_CURVES = {
    "training_loss": "training_loss",
    "validation_error": "icl_error",
    "pool_validation_error": "idg_error",
    "validation_log_loss": "log_loss",
    "pool_validation_log_loss": "idg_log_loss",
}
# A run that minimises the log loss keeps that in its curves of validation errors. The
# table of checkpoints gives it columns of its own, so that the two are never confused.
_UNDER_LOG_LOSS = {
    "validation_error": "validation_log_loss",
    "pool_validation_error": "pool_validation_log_loss",
}
# Each of these has one list, which holds for all seeds.
_COST_CURVES = ("tokens_seen", "flops")
CURVE_SCORES = (*SEED_CURVES, "excess_error")
CURVE_COLUMNS = ("step", "run", *_COST_CURVES, *CURVE_SCORES)
# Besides its settings, a checkpoint's row has these columns of its cell.
_CELL_COLUMNS = ("method", "stopping", "outdated", "revision", "behaviour", "key")


def curves_in_folder(
    folder: Path, labels: Mapping[str, Any], seeds: int
) -> dict[str, Any] | None:
    """Return the column `curves` from a saved run, or None if that cannot be read.

    `labels` holds the settings of the cell's experiment.
    """
    from iclab._training.for_sweeps import saved_curves  # It is slow to load.

    by_seed = saved_curves(folder, seeds, has_pool=labels["n_tasks"] != "inf")
    if by_seed is None:
        return None
    tests = [key for key in labels if key.startswith("test_")]
    differences = [labels[key] != labels[key.removeprefix("test_")] for key in tests]
    curves = {
        "step": by_seed[0].steps,
        "training_loss": [each.training_loss for each in by_seed],
        "validation_error": [each.fresh_error for each in by_seed],
        "pool_validation_error": [each.pool_error for each in by_seed],
        "shifted_test": any(differences),
    }
    return plain(curves)


def learning_curves(table: "pd.DataFrame") -> "pd.DataFrame":
    """Return a row for each checkpoint of each seed of a sweep's trained cells.

    `plot_sweep`, `fit_power_laws` and `export_sweep` all take the result.

    Args:
        table: Rows from `sweep` or `load_sweep`.

    Returns:
        A table with each cell's settings, and these columns. `run` numbers the seeds
        from 0. `step`, `tokens_seen` and `flops` say how far training has come.
        `training_loss` is the mean since the checkpoint before. `validation_error` is
        on fresh tasks of the training distribution, and `pool_validation_error` is on
        the pool's tasks. `excess_error` is `validation_error` minus `bayes_error`, and
        both are empty if the cell's test is shifted. A model that is trained with
        `loss="log"` has `validation_log_loss` and `pool_validation_log_loss` in place
        of the errors.
    """
    import pandas as pd

    varied = [key for key in table.attrs.get("varied", []) if key in table]
    names = [*varied, *_CELL_COLUMNS, *setting_columns(table.columns)]
    names = [name for name in dict.fromkeys(names) if name in table]
    parts = []
    for row in table.to_dict("records"):
        if isinstance(row.get("curves"), dict):
            cell = {name: row[name] for name in names}
            parts.append(pd.DataFrame(cell | _checkpoint_columns(row)))
    if not parts:
        raise InputError(
            "no row has learning curves: sweep a model such as linear. A cell that an "
            "earlier iclab stored has them only if its folder in models/ was kept"
        )
    found = pd.concat(parts, ignore_index=True).dropna(axis=1, how="all")
    found = found.astype({"method": table["method"].dtype})
    first = [name for name in (*varied, "method", *CURVE_COLUMNS) if name in found]
    found = found[[*first, *found.columns.drop(first)]]
    found.attrs["varied"] = [key for key in varied if key in found]
    return found


def _checkpoint_columns(row: Mapping[Any, Any]) -> dict[str, Any]:
    """Return the curves of one cell as columns, with one seed after another."""
    curves = row["curves"]
    seeds = len(curves["validation_error"])
    columns: dict[str, Any] = {"run": np.arange(seeds).repeat(len(curves["step"]))}
    for name in ("step", *_COST_CURVES):
        columns[name] = np.tile(curves[name], seeds) if name in curves else np.nan
    if row.get("loss") == "log":
        curves = {_UNDER_LOG_LOSS.get(name, name): curves[name] for name in curves}
    for name in SEED_CURVES:
        columns[name] = np.nan
        if name in curves:
            columns[name] = np.array(curves[name], float).ravel()
    # The floor is that of the test, while the curves follow the training distribution.
    for name in FLOOR_COLUMNS:
        is_known = row.get(name) is not None and not curves["shifted_test"]
        columns[name] = row[name] if is_known else np.nan
    columns["excess_error"] = columns["validation_error"] - columns["bayes_error"]
    return columns


def holds_checkpoints(table: "pd.DataFrame") -> bool:
    """Tell whether a table came from `learning_curves`."""
    return "step" in table and "run" in table


def score_on_curves(y: str, checkpoints: "pd.DataFrame") -> str:
    """Return the curve that stands for a cell's score, or else `y` itself.

    If every model was trained on the log loss, that takes the place of the error.
    """
    trained = checkpoints[checkpoints["step"].notna()]
    if y == "icl_error" and "loss" in trained and trained["loss"].eq("log").all():
        y = "log_loss"
    for curve, score in SEED_CURVES.items():
        if y == score:
            return curve
    return y


def over_seeds(checkpoints: "pd.DataFrame") -> "pd.DataFrame":
    """Return a row for each checkpoint of each cell, with means over the seeds.

    Each score gets its standard error, and its seeds' values in `SCORE_by_seed`.
    """
    varied = checkpoints.attrs.get("varied", [])
    keys = [name for name in (*varied, "method", "key", "step") if name in checkpoints]
    grouped = checkpoints.groupby(keys, sort=False, dropna=False, observed=True)
    found = grouped.head(1).drop(columns="run").reset_index(drop=True)
    for name in CURVE_SCORES:
        if name in checkpoints:
            found[name] = grouped[name].mean(skipna=False).to_numpy()
            found[stderr_of(name)] = grouped[name].sem().to_numpy()
            found[f"{name}_by_seed"] = grouped[name].agg(list).to_numpy()
    # Plots draw the rows that share a key only once.
    found["key"] = None
    found.attrs["varied"] = [*varied, "step"]
    return found


def with_levels(means: "pd.DataFrame", table: "pd.DataFrame") -> "pd.DataFrame":
    """Add the cells of a sweep that were not trained to the means of its curves.

    Their scores are on the test, so they are added only if that is not shifted.
    """
    import pandas as pd

    has_curves = table["curves"].map(lambda each: isinstance(each, dict))
    is_shifted = any(each["shifted_test"] for each in table["curves"][has_curves])
    if is_shifted or has_curves.all():
        return means
    others = table[~has_curves].drop(columns=list(_COST_CURVES), errors="ignore")
    for curve, score in SEED_CURVES.items():
        for name, source in ((curve, score), (stderr_of(curve), stderr_of(score))):
            if source in others:
                others[name] = others[source]
    found = pd.concat([means, others.dropna(axis=1, how="all")], ignore_index=True)
    varied = [*table.attrs.get("varied", []), "step"]
    found.attrs["varied"] = varied
    return found
