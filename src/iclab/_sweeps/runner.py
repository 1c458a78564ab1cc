"""This module gets an outcome for each cell, from the folder or by computing it."""

import sys
from concurrent.futures import Executor, ThreadPoolExecutor
from contextlib import closing, suppress
from dataclasses import dataclass, replace
from typing import NamedTuple

from iclab._experiment.axes import is_setting
from iclab._support import checks
from iclab._support.devices import on_cpu
from iclab._support.errors import InputError
from iclab._support.files import PathLike
from iclab._support.memory import MemoryShortage, memory_ceiling
from iclab._support.progress import progress_bar, progress_of_jobs
from iclab._sweeps.cells import Cell, located
from iclab._sweeps.jobs import Job, announcing, plan_jobs
from iclab._sweeps.outcomes import Outcome, failed
from iclab._sweeps.shipping import pack
from iclab._sweeps.slurm import Slurm, memory_of
from iclab._sweeps.slurm_follow import on_slurm
from iclab._sweeps.slurm_submit import check_slurm
from iclab._sweeps.store import Store
from iclab._sweeps.table import Row, rows_of
from iclab._sweeps.workers import (
    FinishedJobs,
    in_local_processes,
    in_this_process,
    on_executor,
)

# A larger number of local processes is more likely a slip than a wish.
MAX_WORKERS = 512


class SweepResults(NamedTuple):
    """This class holds a row for each cell, and counts those that were reused."""

    rows: list[Row]
    reused: int


@dataclass(frozen=True, kw_only=True)
class Runner:
    """A runner knows where cells are computed and kept.

    Attributes:
        store: The folder that keeps the cells, if any.
        workers: The number of local processes.
        executor: The user's executor, if it is to compute the cells.
        slurm: The Slurm job, if that is to compute them.
        progress: Whether to show progress on standard error.
        retry_failed: Whether a Slurm sweep that does not wait submits failed cells.
    """

    store: Store | None
    workers: int
    executor: Executor | None
    slurm: Slurm | None
    progress: bool
    retry_failed: bool

    @classmethod
    def checked(
        cls,
        out: PathLike | None,
        workers: int,
        executor: Executor | Slurm | None,
        progress: bool,
        *,
        keep_models: bool = False,
        retry_failed: bool = False,
    ) -> "Runner":
        """Return the runner for these arguments of `iclab.sweep`, or refuse them."""
        workers = checks.integer("workers", workers, high=MAX_WORKERS)
        if executor is not None and workers > 1:
            raise InputError(
                "give either --workers or --slurm (in Python, workers or executor), "
                "not both"
            )
        slurm = None
        if isinstance(executor, Slurm):
            slurm = executor
            executor = None
        if slurm is not None and out is None:
            raise InputError(
                "a sweep on Slurm needs a folder that the nodes can reach: "
                "give --out DIR"
            )
        if executor is not None and not hasattr(executor, "submit"):
            raise InputError(
                "executor must be a concurrent.futures.Executor or an iclab.Slurm"
            )
        keep_models = checks.switch("keep_models", keep_models)
        if keep_models and out is None:
            raise InputError(
                "--keep-models needs a folder to keep them in: give --out DIR"
            )
        retry_failed = checks.switch("retry_failed", retry_failed)
        if retry_failed and slurm is None:
            raise InputError(
                "--retry-failed is for Slurm: leave it out, since any other sweep "
                "tries failed cells again"
            )
        return cls(
            store=None if out is None else Store(out, keep_models),
            workers=workers,
            executor=executor,
            slurm=slurm,
            progress=progress,
            retry_failed=retry_failed,
        )

    def run(self, cells: list[Cell]) -> SweepResults:
        """Return a row for each cell. Cells with one key are computed only once."""
        distinct = _distinct(cells)
        outcomes = self._stored(distinct)
        reused = sum(cell.key in outcomes for cell in cells)
        missing = [cell for cell in distinct if cell.key not in outcomes]
        if missing:
            self._check(missing)
        if reused and self.progress:
            with suppress(BrokenPipeError):  # A reader that has left stops no work.
                print(f"reused {reused:,} of {len(cells):,} cells", file=sys.stderr)
        if missing and self.slurm is not None:
            outcomes |= self._compute_on_slurm(missing, self.slurm)
        elif missing:
            outcomes |= self._compute(missing)
        return SweepResults(rows_of(cells, outcomes, self.store), reused)

    def _stored(self, cells: list[Cell]) -> dict[str, Outcome]:
        if self.store is None:
            return {}
        outcomes = self.store.all_finished(cells)
        for cell in cells:
            if cell.key in outcomes:
                _relabel(cell, outcomes[cell.key], self.store)
        return outcomes

    def _check(self, cells: list[Cell]) -> None:
        """Refuse what could not be computed or stored, before any cell starts."""
        if self.store is not None:
            self.store.check_writable()
            if self.slurm is not None:
                check_slurm(self.store.folder)
        node_memory = None if self.slurm is None else memory_of(self.slurm)
        with memory_ceiling(node_memory), on_cpu():
            for cell in cells:
                try:
                    self._check_cell(cell, node_memory)
                except InputError as error:
                    raise located(error, cell.varied, cell.name) from None
        if self._uses_other_processes():
            one_for_each_method = {
                cell.label: cell for cell in cells if cell.behaviours
            }
            for cell in one_for_each_method.values():
                pack(cell)

    def _check_cell(self, cell: Cell, node_memory: int | None) -> None:
        """Refuse a cell that its method, or the Slurm job, could not compute."""
        try:
            cell.method.check(cell.experiment, **cell.options)
        except MemoryShortage as shortage:
            if self.slurm is None:
                raise
            # It may be only this machine that is too small.
            if node_memory is not None and shortage.needed > node_memory:
                raise InputError(
                    f"it needs about {shortage.needed / 1e9:,.1f} GB: raise --memory"
                ) from None
        if self.slurm is not None and not self.slurm.wait and not cell.is_reusable:
            cause = cell.failure
            if cause is None:
                cause = "a change to its code could not be noticed"
            raise InputError(
                f"{cause}, so a later run could not recognise its results: give it an "
                "attribute `version`, or leave out --no-wait"
            )

    def _uses_other_processes(self) -> bool:
        if self.executor is not None:
            return not isinstance(self.executor, ThreadPoolExecutor)
        return self.workers > 1 or self.slurm is not None

    def _compute_on_slurm(self, cells: list[Cell], slurm: Slurm) -> dict[str, Outcome]:
        """Submit even cells whose probe failed, as a node may have what they lack."""
        assert self.store is not None
        label = f"{len(cells):,} cells on Slurm"
        with progress_bar(label, len(cells), self.progress) as advance:
            return on_slurm(cells, self.store, slurm, self.retry_failed, advance)

    def _compute(self, cells: list[Cell]) -> dict[str, Outcome]:
        """Compute the cells, and store each as its job finishes."""
        outcomes = {
            cell.key: failed(cell, cell.failure) for cell in cells if cell.failure
        }
        remaining = [cell for cell in cells if not cell.failure]
        if not remaining:
            return outcomes
        planned = plan_jobs(remaining, self.store)
        if self.progress:
            planned = announcing(planned, self.workers)
        unsaved = []
        kinds = [job.cells[0].name for job in planned]
        bar = progress_of_jobs(f"{len(remaining):,} cells", kinds, self.progress)
        with bar as advance, closing(self._start(planned)) as finished:
            for job, results in finished:
                for cell, outcome in zip(job.cells, results, strict=True):
                    outcomes[cell.key] = outcome
                    if self._try_to_save(cell, outcome) is not None:
                        unsaved.append(cell)
                advance(job.cells[0].name)

        # A full disk does not stop the work, and there may be room by the end of it.
        for cell in unsaved:
            error = self._try_to_save(cell, outcomes[cell.key])
            if error is not None:
                reason = (
                    f"not stored ({error.strerror}): "
                    "make room in the folder's cells/, and run again"
                )
                outcomes[cell.key] = replace(outcomes[cell.key], unsaved=reason)
        return outcomes

    def _start(self, planned: list[Job]) -> FinishedJobs:
        if self.executor is not None:
            return on_executor(planned, self.executor)
        if self.workers > 1:
            return in_local_processes(planned, self.workers)
        return in_this_process(planned)

    def _try_to_save(self, cell: Cell, outcome: Outcome) -> OSError | None:
        """Store an outcome if there is a folder, and return any error in doing so."""
        if self.store is not None:
            try:
                self.store.write(cell, outcome)
            except OSError as error:
                return error
        return None


def _distinct(cells: list[Cell]) -> list[Cell]:
    """Return one cell for each key: the one that asks for the most columns."""
    by_key: dict[str, Cell] = {}
    for cell in cells:
        known = by_key.setdefault(cell.key, cell)
        if known is not cell and len(cell.needed_columns) > len(known.needed_columns):
            by_key[cell.key] = cell
    return list(by_key.values())


def _relabel(cell: Cell, stored: Outcome, store: Store) -> None:
    """Give a reused outcome this sweep's label, and the keys of its method.

    `collect` then draws it in this sweep's curve. It could not infer those keys, as it
    does the settings.
    """
    new = {}
    for key, value in cell.varied.items():
        is_known = key in stored.identity["settings"] or is_setting(key)
        if value is not None and not is_known and stored.varied.get(key) is None:
            new[key] = value
    if new or stored.label != cell.label:
        relabelled = replace(stored, label=cell.label, varied=stored.varied | new)
        with suppress(OSError):  # The folder may be read-only.
            store.write(cell, relabelled)
