"""`iclab.sweep`: an outcome for every cell, from the folder or by computing it."""

import os
import sys
import warnings
from collections.abc import Callable, Iterable, Iterator, Mapping
from concurrent.futures import Executor, ThreadPoolExecutor
from contextlib import closing, suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple, Unpack

from iclab._experiment.experiment import Experiment, check_experiment
from iclab._generated_keywords import SweepKeywords
from iclab._support import checks
from iclab._support.errors import InputError
from iclab._support.files import PathLike, check_writable, export_table, write_text
from iclab._support.running import MemoryShortage, memory_ceiling, progress_bar
from iclab._sweeps import jobs
from iclab._sweeps.cells import Cell, located
from iclab._sweeps.grid import Grid, Resolve, is_setting, plan_grid
from iclab._sweeps.jobs import packed
from iclab._sweeps.slurm import Slurm, check_slurm, memory_of, on_slurm
from iclab._sweeps.store import Outcome, Store
from iclab._sweeps.table import (
    Row,
    SweepWarning,
    as_frame,
    as_latex,
    damage_report,
    failures_of,
    rows_of,
    stored_rows,
    warnings_of,
)

if TYPE_CHECKING:
    import pandas as pd

MAX_WORKERS = 512


def sweep(
    experiment: Experiment,
    vary: Mapping[Any, Any] | None = None,
    methods: Any = "theory",
    *,
    versus: Any = None,
    by_position: bool = False,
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

    Every cell is validated before any starts. One that then fails has the `status` "failed" and its
    reason in `failure`, and the others go on. All cells use the same seed. Their warnings and failures
    are also issued, once for each kind, as a `SweepWarning`.

    Args:
        experiment: The settings that are not varied. Ratios stay ratios when `dim` varies.
        vary: The values of each key: a setting ("kappa"), a parameter of one ("kernel.length"), an option
            ("ridge"), or an option or parameter of one method ("gpt.steps", "nearest.neighbours").
            Values are one value, any iterable, or text as for `--vary` ("0:10:2", "log:1:100:5").
            Keys move together as in `{"dim+steps": [(8, 1000), (16, 4000)]}`.
        methods: One or a list of: "theory", "asymptotic", "theory:PREDICTOR", "simulate", any model that
            `train` takes, any predictor that `evaluate` takes, and instances of `iclab.methods.Method`.
            A dict gives its methods labels of your choice.
        versus: A predictor with which to compare each model and predictor, prompt by prompt.
        by_position: Also give their errors after 0, 1, … ℓ context tokens.
        control: Beside each cell, also run the independent prompts of the same effective length. Their row
            has the same settings, with `control` true and the tokens that it ran on in `control_length`.
        out: A folder that keeps each cell. Cells found there are not computed again, unless they are
            outdated, and the table's `attrs["reused"]` counts them.
        keep_models: Keep every fit there for other tests, and not only the trained networks. A row's
            `model_folder` has its own.
        workers: How many local processes.
        executor: In their place, any `concurrent.futures.Executor`, or a `Slurm`.
        retry_failed: With `Slurm(wait=False)`, submit failed cells again. Other sweeps always try them.
        progress: Show progress on standard error.
        **options: The methods' own arguments, such as `ridge`, `repeats`, `steps` and `seed`.

    >>> table = sweep(Experiment(kernel="exponential:1"), {"kernel.length": [0, 2]}, "asymptotic")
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
    asked = {**options, "versus": versus, "by_position": by_position or None}
    rows, varied, reused = run_sweep(
        check_experiment(experiment)._given,
        {} if vary is None else vary,
        methods,
        asked,
        control=control,
        runner=runner,
        before=lambda grid: _warn(unread_warnings(grid.unread), depth=2),
    )
    _warn(
        [
            *warnings_of(rows, varied),
            *(f"failed {text}" for text in failures_of(rows, varied)),
        ]
    )
    table = as_frame(rows, varied)
    table.attrs["reused"] = reused
    return table


def run_sweep(
    settings: Mapping[str, Any],
    vary: Mapping[Any, Any],
    methods: Any,
    options: Mapping[str, Any],
    *,
    control: bool,
    runner: "Runner",
    before: Callable[[Grid], None],
    resolvers: Mapping[Any, Resolve] | None = None,
) -> tuple[list[Row], list[str], int]:
    """The rows, their varied keys, and how many were reused. `before` sees the grid ahead of any work.

    The command calls this and not `sweep`, since pandas takes as long to load as a small sweep to run.
    """
    if (
        runner.workers > 1 or runner.executor
    ):  # probing a user's model here must leave the GPU to the workers
        os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
    grid = plan_grid(settings, vary, methods, options, resolvers, control)
    before(grid)
    rows, reused = runner.run(grid.cells)
    return rows, grid.varied, reused


def _warn(texts: Iterable[str], depth: int = 0) -> None:
    for text in texts:
        warnings.warn(text, SweepWarning, stacklevel=3 + depth)


def load_sweep(folder: PathLike) -> "pd.DataFrame":
    """Every cell that sweeps have stored in a folder, one a row, with all its settings.

    A cell whose method iclab has corrected since is marked as `outdated`, until a sweep replaces it.
    Files that are damaged, or are no cells, are left out with a `RuntimeWarning`.
    """
    rows, varied, damaged = stored_rows(folder)
    if damaged:
        warnings.warn(damage_report(folder, damaged), RuntimeWarning, stacklevel=2)
    return as_frame(rows, varied)


def export_sweep(table: "pd.DataFrame", path: PathLike) -> None:
    """Write a sweep's table, by the name's ending.

    CSV and Parquet have every column, with lists joined by " | ". A `.tex` file is a LaTeX `tabular` of the
    varied keys, the method, and each error ± its standard error.
    """
    if check_export(path).suffix.lower() == ".tex":
        write_text(path, as_latex(table))
    else:
        export_table(table, path)


def check_export(path: PathLike) -> Path:
    if Path(path).suffix.lower() not in (".csv", ".parquet", ".tex"):
        raise InputError(
            f"cannot export to {path}: end the name in .csv, .parquet or .tex"
        )
    return check_writable(path)


def unread_warnings(names: Iterable[str]) -> Iterator[str]:
    for name in names:
        yield f"{name} has no effect, since none of the methods reads it: leave it out, or add one that does"


class Results(NamedTuple):
    """A row for each cell, and how many of them the folder already held."""

    rows: list[Row]
    reused: int


class Runner(NamedTuple):
    """Where cells are computed and kept."""

    store: Store | None
    workers: int
    executor: Executor | Slurm | None
    progress: bool
    retry_failed: bool

    @classmethod
    def checked(
        cls,
        out: PathLike | None,
        workers: int,
        executor: Any,
        progress: bool,
        *,
        keep_models: bool = False,
        retry_failed: bool = False,
    ) -> "Runner":
        workers = checks.integer("workers", workers, high=MAX_WORKERS)
        if executor is not None and workers > 1:
            raise InputError(
                "give either --workers or --slurm (in Python, workers or executor), not both"
            )
        if isinstance(executor, Slurm) and out is None:
            raise InputError(
                "a sweep on Slurm needs a folder that the nodes can reach: give --out DIR"
            )
        if not (
            executor is None
            or isinstance(executor, Slurm)
            or hasattr(executor, "submit")
        ):
            raise InputError(
                "executor must be a concurrent.futures.Executor or an iclab.Slurm"
            )
        if checks.switch("keep_models", keep_models) and out is None:
            raise InputError(
                "--keep-models needs a folder to keep them in: give --out DIR"
            )
        if checks.switch("retry_failed", retry_failed) and not isinstance(
            executor, Slurm
        ):
            raise InputError(
                "--retry-failed is for Slurm: leave it out, since any other sweep tries failed cells again"
            )
        store = None if out is None else Store(out, keep_models)
        return cls(store, workers, executor, progress, retry_failed)

    def run(self, cells: list[Cell]) -> Results:
        """Equal cells are computed once."""
        distinct: dict[str, Cell] = {}
        for cell in cells:
            first = distinct.setdefault(cell.key, cell)
            if cell.needs > first.needs:
                distinct[cell.key] = cell
        outcomes = self._stored(distinct, self.store) if self.store else {}
        reused = sum(cell.key in outcomes for cell in cells)
        if missing := [cell for key, cell in distinct.items() if key not in outcomes]:
            self._check(missing)
        if reused and self.progress:
            print(f"reused {reused:,} of {len(cells):,} cells", file=sys.stderr)
        if not isinstance(
            self.executor, Slurm
        ):  # a node may have what this machine lacks
            outcomes |= {
                cell.key: jobs.outcome(cell, failure=cell.failure)
                for cell in missing
                if cell.failure
            }
        if missing := [cell for cell in missing if cell.key not in outcomes]:
            outcomes |= self._compute(missing)
        return Results(rows_of(cells, outcomes, self.store), reused)

    @staticmethod
    def _stored(cells: Mapping[str, Cell], store: Store) -> dict[str, Outcome]:
        present, found = store.keys("cells"), {}
        if cells.keys() - present:
            present |= store.upgraded.keys()
        for key in present & cells.keys():
            if stored := store.finished(cell := cells[key]):
                found[key] = stored
                _relabel(cell, stored, store)
        return found

    def _check(self, cells: list[Cell]) -> None:
        """Refuse what could not be computed or stored, before any cell starts."""
        slurm = self.executor if isinstance(self.executor, Slurm) else None
        if self.store:
            self.store.check_writable()
        if slurm and self.store:
            check_slurm(self.store.folder)
        memory = memory_of(slurm) if slurm else None
        with memory_ceiling(memory):
            for cell in cells:
                try:
                    cell.method.check(cell.experiment, **cell.options)
                    if slurm and not slurm.wait and not cell.is_reusable:
                        raise InputError(
                            f"{cell.failure or 'a change to its code could not be noticed'}, so a later "
                            "run could not recognise its results: give it an attribute `version`, or leave "
                            "out --no-wait"
                        )
                except InputError as error:
                    if not (slurm and isinstance(error, MemoryShortage)):
                        raise located(error, cell.varied, cell.name) from None
                    if (
                        memory and error.needed > memory
                    ):  # otherwise only this machine is too small
                        need = InputError(
                            f"it needs about {error.needed / 1e9:,.1f} GB: raise --memory"
                        )
                        raise located(need, cell.varied, cell.name) from None
        if self.workers > 1 or not isinstance(self.executor, ThreadPoolExecutor | None):
            for cell in {
                cell.label: cell for cell in cells if cell.identity["probes"]
            }.values():
                packed(cell, cell.own_objects)

    def _compute(self, cells: list[Cell]) -> dict[str, Outcome]:
        if isinstance(self.executor, Slurm) and self.store:
            with progress_bar(
                f"{len(cells):,} cells on Slurm", len(cells), self.progress
            ) as advance:
                return on_slurm(
                    cells, self.store, self.executor, self.retry_failed, advance
                )
        planned = jobs.plan_jobs(cells, self.store)
        finished: Any
        if self.executor is not None and not isinstance(self.executor, Slurm):
            finished = jobs.on_executor(planned, self.executor)
        elif self.workers > 1:
            finished = jobs.in_local_processes(planned, self.workers)
        else:
            finished = jobs.in_this_process(planned)

        outcomes, unsaved = {}, []
        with (
            progress_bar(
                f"{len(cells):,} cells", len(planned), self.progress
            ) as advance,
            closing(finished),
        ):
            for job, results in finished:
                for cell, result in zip(job, results, strict=True):
                    outcomes[cell.key] = result
                    if self._try_to_save(cell, result):
                        unsaved.append(cell)
                advance(1)
        # A full disk does not stop the work: the results are still returned, and there may be room by now.
        for cell in unsaved:
            if error := self._try_to_save(cell, outcomes[cell.key]):
                text = f"not stored ({error.strerror}): make room in the folder's cells/, and run again"
                outcomes[cell.key] |= {"unsaved": text}
        return outcomes

    def _try_to_save(self, cell: Cell, result: Outcome) -> OSError | None:
        try:
            if self.store and cell.is_reusable:
                self.store.write(cell, result)
        except OSError as error:
            return error
        return None


def _relabel(cell: Cell, stored: Outcome, store: Store) -> None:
    """So that `collect` draws a reused cell in this sweep's curve: it cannot infer a method's own keys."""
    known = {
        *stored["settings"],
        *(key for key, value in stored["varied"].items() if value is not None),
    }
    new = {
        k: v
        for k, v in cell.varied.items()
        if not (v is None or k in known or is_setting(k))
    }
    if stored["sweep"] and (
        new or stored["label"] != cell.label
    ):  # older formats are left as they are
        with suppress(OSError):
            store.write(
                cell, stored | {"label": cell.label, "varied": stored["varied"] | new}
            )
