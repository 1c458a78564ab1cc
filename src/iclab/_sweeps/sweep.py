"""`iclab.sweep`."""

from collections.abc import Mapping, Sequence
from concurrent.futures import Executor
from typing import TYPE_CHECKING, Any

from iclab._description.experiment import Experiment, check_experiment
from iclab._support.files import PathLike
from iclab._sweeps.axes import parse_axes
from iclab._sweeps.cells import grid_cells
from iclab._sweeps.methods import as_methods
from iclab._sweeps.running import Runner
from iclab._sweeps.slurm import Slurm
from iclab._sweeps.table import as_frame

if TYPE_CHECKING:
    import pandas as pd


def sweep(
    experiment: Experiment,
    vary: Mapping[str, Any] | None = None,
    methods: str | Sequence[str] = "theory",
    *,
    out: PathLike | None = None,
    workers: int = 1,
    executor: Executor | Slurm | None = None,
    progress: bool = False,
    **options: Any,
) -> "pd.DataFrame":
    """Run each method on a grid of experiments, and return a row for each cell.

    Every cell is validated before any starts. One that then fails has the `status` "failed" and its
    reason in `failure`, and the others go on. All cells use the same seed.

    Args:
        experiment: The settings that are not varied. Ratios stay ratios when `dim` varies.
        vary: The values of each key: a setting ("kappa"), a parameter of one ("kernel.length") or an
            option ("ridge"). Values are any iterable, or text as for `--vary` ("0:10:2").
        methods: "theory", "finite-size", "simulate", or the names of models and baselines.
        out: A folder that keeps each cell. Cells found there are not computed again.
        workers: How many local processes.
        executor: In their place, any `concurrent.futures.Executor`, or a `Slurm`.
        progress: Show progress on standard error.
        **options: The methods' own arguments, such as `ridge`, `repeats`, `steps` and `seed`.

    >>> table = sweep(Experiment(kernel="exponential:1"), {"kernel.length": [0, 2]})
    >>> table[["kernel.length", "method", "icl_error"]].round(3)
       kernel.length  method  icl_error
    0              0  theory      0.290
    1              2  theory      0.492
    """
    runner, axes = Runner.checked(out, workers, executor, progress), parse_axes({} if vary is None else vary)
    cells = grid_cells(check_experiment(experiment)._given, axes, as_methods(methods), options)
    return as_frame(runner.rows(cells), axes)
