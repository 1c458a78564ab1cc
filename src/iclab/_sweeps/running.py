"""Getting an outcome for every cell: from the folder if it is there, and by computing it if not."""

from concurrent.futures import Executor
from contextlib import closing
from typing import Any, NamedTuple

from iclab._support import checks
from iclab._support.errors import InputError
from iclab._support.files import PathLike
from iclab._support.progress import progress_bar
from iclab._sweeps import workers as places
from iclab._sweeps.cells import Cell
from iclab._sweeps.jobs import Outcome, plan_jobs
from iclab._sweeps.slurm import Slurm, check_slurm, on_slurm
from iclab._sweeps.store import Store
from iclab._sweeps.table import Row, row_of

MAX_WORKERS = 512


class Runner(NamedTuple):
    """Where cells are computed and kept."""

    store: Store | None
    workers: int
    executor: Executor | Slurm | None
    progress: bool

    @classmethod
    def checked(cls, out: PathLike | None, workers: int, executor: Any, progress: bool) -> "Runner":
        workers = checks.integer("workers", workers, high=MAX_WORKERS)
        if executor is not None and workers > 1:
            raise InputError("give either --workers or --slurm (in Python, workers or executor), not both")
        if isinstance(executor, Slurm):
            if out is None:
                raise InputError("a sweep on Slurm needs a folder that the nodes can reach: give --out DIR")
            check_slurm(out)
        elif executor is not None and not hasattr(executor, "submit"):
            raise InputError("executor must be a concurrent.futures.Executor or an iclab.Slurm")
        store = None if out is None else Store(out)
        if store:
            store.check_writable()
        return cls(store, workers, executor, progress)

    def rows(self, cells: list[Cell]) -> list[Row]:
        """A row for each cell. Equal cells are computed once."""
        distinct = {cell.key: cell for cell in cells}
        outcomes: dict[str, Outcome] = {}
        if self.store:
            for key in self.store.keys("cells") & distinct.keys():
                if stored := self.store.read("cells", key):
                    outcomes[key] = stored
        if missing := [cell for key, cell in distinct.items() if key not in outcomes]:
            outcomes |= self._compute(missing)
        return [row_of(cell.varied, cell.method.name, outcomes.get(cell.key, {})) for cell in cells]

    def _compute(self, cells: list[Cell]) -> dict[str, Outcome]:
        if isinstance(self.executor, Slurm) and self.store:
            with progress_bar(f"{len(cells):,} cells on Slurm", len(cells), self.progress) as advance:
                return on_slurm(cells, self.store, self.executor, advance)
        jobs = plan_jobs(cells)
        finished: Any
        if self.executor is not None and not isinstance(self.executor, Slurm):
            finished = places.on_executor(jobs, self.executor)
        elif self.workers > 1:
            finished = places.in_local_processes(jobs, self.workers)
        else:
            finished = places.in_this_process(jobs)

        outcomes, unsaved = {}, []
        with progress_bar(f"{len(cells):,} cells", len(jobs), self.progress) as advance, closing(finished):
            for job, results in finished:
                for cell, result in zip(job, results, strict=True):
                    outcomes[cell.key] = result
                    if self._try_to_save(cell, result):
                        unsaved.append(cell)
                advance(1)
        # A full disk does not stop the work: the results are still returned, and there may be room by now.
        for cell in unsaved:
            if error := self._try_to_save(cell, outcomes[cell.key]):
                outcomes[cell.key] |= {"unsaved": f"not stored ({error.strerror}): make room and run again"}
        return outcomes

    def _try_to_save(self, cell: Cell, result: Outcome) -> OSError | None:
        try:
            if self.store:
                self.store.write(cell, result)
        except OSError as error:
            return error
        return None
