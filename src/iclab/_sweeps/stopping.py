"""This module says where each fit of a sweep was stopped.

The reduced model converges unless it has a `training_time`, while a network is stopped
at a checkpoint. These are different estimators, and with few prompts their errors are
far apart. docs/sweeps.md has this under "Training time and early stopping".
"""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from iclab._method_options.fit import BEST
from iclab._support.errors import InputError
from iclab._sweeps.cells import Cell
from iclab._sweeps.identity import Identity
from iclab._sweeps.methods.simulation import SimulationMethod
from iclab._sweeps.methods.swept import NamedValues
from iclab._sweeps.methods.theory import THEORIES
from iclab._sweeps.methods.training import TrainingMethod

# These are the values of the column `stopping`.
CONVERGED = "converged"
GIVEN_TIME = "given time"
BEST_TIME = "best time"
CHECKPOINTS = {
    "best": "best checkpoint",
    "fresh": "best checkpoint on fresh tasks",
    "last": "last checkpoint",
}
# For each option that may be `best`, this has the column of the value that was chosen.
CHOSEN_COLUMNS = {"training_time": "best_training_time", "ridge": "best_ridge"}
# This begins the label of a theory that the command adds beside a network.
EARLY_STOPPED = "early-stopped "


def stopping_columns(identity: Identity, result: NamedValues) -> NamedValues:
    """Return the column `stopping`, and any value that `best` has chosen."""
    settings = identity["settings"]
    if identity["kind"] == TrainingMethod.kind:
        return {"stopping": CHECKPOINTS.get(settings["select"])}
    if not _is_reduced_model(identity):
        return {}
    columns: NamedValues = {"stopping": GIVEN_TIME}
    if "training_time" not in settings:
        columns["stopping"] = CONVERGED
    elif settings["training_time"] == BEST:
        columns["stopping"] = BEST_TIME
    for option, column in CHOSEN_COLUMNS.items():
        if settings.get(option) == BEST and option in result:
            # A result has no time if it is best to train for ever.
            columns[column] = "inf" if result[option] is None else result[option]
    return columns


def _is_reduced_model(identity: Identity) -> bool:
    """Tell whether a cell is the theory or the simulation of linear attention."""
    kind = identity["kind"]
    return kind in (*THEORIES, SimulationMethod.kind) and identity["method"] == kind


def _is_early_stopped_linear(identity: Identity) -> bool:
    """Tell whether a cell is the network that the reduced model stands for."""
    if (identity["kind"], identity["method"]) != (TrainingMethod.kind, "linear"):
        return False
    settings = identity["settings"]
    return settings["select"] != "last" and settings["layers"] == 1


def _mismatched(cells: Sequence[Cell]) -> list[Cell]:
    """Return the cells that converge by default beside an early-stopped `linear`."""
    if not any(_is_early_stopped_linear(cell.identity) for cell in cells):
        return []
    reduced = [cell for cell in cells if _is_reduced_model(cell.identity)]
    for cell in reduced:
        if "training_time" in cell.options or cell.identity["settings"]["ridge"] != 0:
            return []  # The user has said how to restrain the fit.
    # Unlimited prompts cannot be overfitted.
    return [cell for cell in reduced if cell.experiment.n_prompts != float("inf")]


def mismatch_warnings(cells: Sequence[Cell], remedy: str) -> list[str]:
    """Return a warning if converged fits stand beside an early-stopped network."""
    names = dict.fromkeys(cell.name for cell in _mismatched(cells))
    if not names:
        return []
    return [
        f"linear is stopped early, and the fits of {' and '.join(names)} have "
        f"converged, so they are different estimators: {remedy}"
    ]


def early_stopped_twins(cells: Sequence[Cell]) -> list[Cell]:
    """Return each theory that `mismatch_warnings` names, stopped at its best time."""
    twins = []
    for cell in _mismatched(cells):
        if cell.identity["kind"] not in THEORIES:
            continue
        stopped: dict[str, Any] = {"training_time": BEST}
        options = cell.options | stopped
        try:
            cell.method.check(cell.experiment, **options)
        except InputError:  # Nobody asked for this cell, so it must not stop the sweep.
            continue
        identity = cell.identity.copy()
        identity["settings"] = identity["settings"] | stopped
        label = EARLY_STOPPED + cell.label
        twins.append(replace(cell, options=options, identity=identity, label=label))
    return twins
