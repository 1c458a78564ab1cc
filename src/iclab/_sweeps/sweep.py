"""This module holds `iclab.sweep`, and the functions that load and export its table."""

import json
import warnings
from collections.abc import Iterable, Mapping
from concurrent.futures import Executor
from pathlib import Path
from typing import TYPE_CHECKING, Any, Unpack

from iclab._experiment.experiment import Experiment, check_experiment, given_settings
from iclab._generated_keywords import SweepKeywords
from iclab._support.errors import InputError
from iclab._support.files import PathLike, check_writable, export_table, write_text
from iclab._sweeps.collect import stored_rows
from iclab._sweeps.grid import plan_grid
from iclab._sweeps.latex import as_latex
from iclab._sweeps.methods.lookup import Methods
from iclab._sweeps.reports import (
    SweepWarning,
    damage_report,
    failures_of,
    reuse_warnings,
    unread_warnings,
    warnings_of,
)
from iclab._sweeps.runner import Runner
from iclab._sweeps.slurm import Slurm
from iclab._sweeps.stopping import mismatch_warnings
from iclab._sweeps.table import as_frame

if TYPE_CHECKING:
    import pandas as pd

    from iclab._predictors.resolve import PredictorLike

_MISMATCH_REMEDY = (
    'give training_time="best" to stop them alike, or training_time="inf" to keep this'
)


def sweep(
    experiment: Experiment,
    vary: Mapping[Any, Any] | None = None,
    methods: Methods = "theory",
    *,
    versus: "PredictorLike | None" = None,
    by_position: bool = False,
    by_component: bool = False,
    control: bool = False,
    out: PathLike | None = None,
    keep_models: bool = False,
    workers: int = 1,
    executor: Executor | Slurm | None = None,
    retry_failed: bool = False,
    progress: bool = False,
    **options: Unpack[SweepKeywords],
) -> "pd.DataFrame":
    """Run each method on a grid of experiments, and return a row for each cell.

    A cell is one method at one point of the grid. Every cell is validated before any
    starts, and all use the same seed. A cell that then fails has the `status` "failed"
    and its reason in `failure`, and the others go on. The cells' warnings and failures
    are also issued as a `SweepWarning`, once for each kind.

    Args:
        experiment: The settings that are not varied. Ratios stay ratios when `dim`
            varies.
        vary: The values of each key. A key is a setting ("kappa"), a parameter of one
            ("kernel.length"), an option ("ridge"), or an option or parameter of one
            method ("gpt.steps", "nearest.neighbours"). Its values are one value, any
            iterable, or text as for `--vary` ("0:10:2", "log:1:100:5"). Keys move
            together as in `{"dim+steps": [(8, 1000), (16, 4000)]}`.
        methods: One method or a list of them. A method is "theory", "finite-size" or
            "asymptotic", perhaps followed by ":PREDICTOR"; "simulate"; any model that
            `train` takes; any predictor that `evaluate` takes; or an instance of
            `iclab.methods.Method`. A dict gives its methods labels of your choice.
        versus: A predictor with which to compare each model and predictor.
        by_position: Also give their errors after 0, 1, … ℓ context tokens.
        by_component: Also give their errors on each component of the test's mixture, in
            the column `components`.
        control: Beside each cell, also run the independent prompts of the same
            effective length. Their row has the same settings, with `control` true and
            the number of tokens that it ran on in `control_length`.
        out: A folder that keeps each cell. Cells found there are not computed again,
            unless they are outdated. The table's `attrs["reused"]` counts them.
        keep_models: Keep every fit in that folder for other tests, and not only the
            trained networks. A row's `model_folder` says where its fit lies.
        workers: The number of local processes.
        executor: Any `concurrent.futures.Executor`, or a `Slurm`, in place of workers.
        retry_failed: With `Slurm(wait=False)`, submit failed cells again. Other sweeps
            always try them again.
        progress: Show progress on standard error.
        **options: The methods' own arguments, such as `ridge`, `training_time`,
            `repeats`, `steps` and `seed`.

    >>> import iclab
    >>> experiment = iclab.Experiment(kernel="exponential:1")
    >>> table = iclab.sweep(experiment, {"kernel.length": [0, 2]}, "asymptotic")
    >>> table[["kernel.length", "method", "icl_error"]].round(3)
       kernel.length      method  icl_error
    0              0  asymptotic      0.290
    1              2  asymptotic      0.492
    """
    runner = Runner.checked(
        out,
        workers,
        executor,
        progress,
        keep_models=keep_models,
        retry_failed=retry_failed,
    )
    given: dict[str, Any] = {**options, "versus": versus}
    if by_position:
        given["by_position"] = by_position
    if by_component:
        given["by_component"] = by_component
    settings = given_settings(check_experiment(experiment))
    vary = {} if vary is None else vary
    grid = plan_grid(settings, vary, methods, given, control=control)
    _warn(unread_warnings(grid.unread))
    _warn(mismatch_warnings(grid.cells, _MISMATCH_REMEDY))
    if out is not None:
        _warn(reuse_warnings(grid.cells))

    rows, reused = runner.run(grid.cells)
    _warn(warnings_of(rows, grid.varied))
    _warn(f"failed {text}" for text in failures_of(rows, grid.varied))
    table = as_frame(rows, grid.varied)
    table.attrs["reused"] = reused
    return table


def _warn(texts: Iterable[str]) -> None:
    """Issue warnings that point at the line which called `sweep`."""
    for text in texts:
        warnings.warn(text, SweepWarning, stacklevel=3)


def load_sweep(folder: PathLike) -> "pd.DataFrame":
    """Return a row, with all its settings, for every cell that a folder holds.

    A cell whose method iclab has corrected since is marked as `outdated`, until a sweep
    replaces it. Files that are damaged, or hold no cell, are left out with a
    `RuntimeWarning`.
    """
    rows, varied, damaged = stored_rows(folder)
    if damaged:
        warnings.warn(damage_report(folder, damaged), RuntimeWarning, stacklevel=2)
    return as_frame(rows, varied)


def export_sweep(table: "pd.DataFrame", path: PathLike) -> None:
    """Write a sweep's table to a file, in the format that the name's ending says.

    A `.csv` or `.parquet` file has every column, with lists joined by " | ". A `.tex`
    file is a LaTeX `tabular` of the varied keys, the method, and each score with its
    standard error. The column `curves` is left out: export `learning_curves(table)` for
    that. The column `components` is written as JSON text.
    """
    if check_export(path).suffix.lower() == ".tex":
        write_text(path, as_latex(table))
    else:
        flat = table.drop(columns="curves", errors="ignore")
        if "components" in flat:
            flat["components"] = flat["components"].map(json.dumps, na_action="ignore")
        export_table(flat, path)


def check_export(path: PathLike) -> Path:
    """Return the path of an export, or refuse one that could not be written."""
    if Path(path).suffix.lower() not in (".csv", ".parquet", ".tex"):
        raise InputError(
            f"cannot export to {path}: end the name in .csv, .parquet or .tex"
        )
    return check_writable(path)
