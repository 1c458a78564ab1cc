"""This module groups cells into jobs, and computes the cells of a job.

A job is the unit of work that one process is given.
"""

import math
import time
from collections import Counter
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

from iclab._support.progress import Repetition, repeated
from iclab._sweeps.cells import Cell
from iclab._sweeps.outcomes import Outcome, failed, succeeded
from iclab._sweeps.recognition import SettingProber, check_unchanged
from iclab._sweeps.shipping import Parcel, pack, unpack
from iclab._sweeps.store import Store
from iclab._training.compile_clock import COMPILE_CLOCK

# Quick cells are packed into about this many jobs, so that several workers get some.
_WANTED_PACKS = 8
# A pack has at least this many cells, since sending it takes longer than one cell does.
_SMALLEST_PACK = 4


@dataclass(frozen=True)
class Job:
    """A job holds cells that one process computes in turn.

    Attributes:
        cells: The cells.
        store: The folder for their fits, if the sweep is stored.
        is_copy: Whether the user's objects in the cells came from another process.
        repetition: The work whose time this job should announce, if any.
    """

    cells: list[Cell]
    store: Store | None
    is_copy: bool = False
    repetition: Repetition | None = None

    def __reduce__(self) -> tuple[Any, ...]:
        if any(cell.behaviours for cell in self.cells):
            return _unpacked_job, (pack(self.cells), self.store, self.repetition)
        return Job, (self.cells, self.store, False, self.repetition)


def _unpacked_job(
    parcel: Parcel, store: Store | None, repetition: Repetition | None
) -> Job:
    return Job(unpack(parcel), store, is_copy=True, repetition=repetition)


def plan_jobs(cells: list[Cell], store: Store | None) -> list[Job]:
    """Return packs of the quick cells, and then a job for each run or other cell."""
    groups = _sharing_run(cells)
    quick = [group for group in groups if group[0].method.most_cells_per_job > 1]
    slow = [group for group in groups if group[0].method.most_cells_per_job == 1]
    return [Job(each, store) for each in _packs(quick) + slow]


def announcing(jobs: list[Job], workers: int) -> list[Job]:
    """Return the jobs, where each slow method's first will announce the time of all."""
    n_jobs: Counter[str] = Counter()
    n_cells: Counter[str] = Counter()
    for job in jobs:
        if job.cells[0].method.most_cells_per_job == 1:
            n_jobs[job.cells[0].name] += 1
            n_cells[job.cells[0].name] += len(job.cells)

    announced = []
    for job in jobs:
        label = job.cells[0].name
        if label not in n_jobs:
            announced.append(job)
            continue
        cells = "cell" if n_cells[label] == 1 else f"{n_cells[label]:,} cells"
        rounds = math.ceil(n_jobs.pop(label) / workers)
        repetition = Repetition(f"the {cells} of {label}", rounds)
        announced.append(replace(job, repetition=repetition))
    return announced


def _packs(groups: list[list[Cell]]) -> list[list[Cell]]:
    """Join groups of quick cells into packs."""
    limits = [group[0].method.most_cells_per_job for group in groups]
    size = min([len(groups) // _WANTED_PACKS + _SMALLEST_PACK, *limits])
    packs: list[list[Cell]] = []
    for group in groups:
        if not packs or len(packs[-1]) >= size:
            packs.append([])
        packs[-1] += group
    return packs


def _sharing_run(cells: Iterable[Cell]) -> list[list[Cell]]:
    """Group the cells whose fits can come from one run."""
    return _grouped(cells, lambda cell: cell.joint_key)


def _sharing_fit(cells: Iterable[Cell]) -> list[list[Cell]]:
    """Group the cells that share a fit. Any other cell is a group by itself."""
    return _grouped(cells, lambda cell: cell.key if cell.fit is None else cell.fit)


def _grouped(cells: Iterable[Cell], key: Callable[[Cell], str]) -> list[list[Cell]]:
    groups: dict[str, list[Cell]] = {}
    for cell in cells:
        groups.setdefault(key(cell), []).append(cell)
    return list(groups.values())


class _ReadyFit(NamedTuple):
    """This class holds one fit of a joint run, and its share of that run's time."""

    product: object
    seconds: float


def run_job(job: Job) -> list[Outcome]:
    """Return an outcome for each cell, in order. A failure does not stop the others."""
    with repeated(job.repetition):
        return _outcomes_of(job)


def _outcomes_of(job: Job) -> list[Outcome]:
    outcomes: dict[Cell, Outcome] = {}
    for joined in _sharing_run(job.cells):
        groups = _sharing_fit(joined)
        ready = _joint_fits([cells[0] for cells in groups], job.store)
        for cells in groups:
            try:
                found = _run_group(cells, job, ready.get(cells[0]))
            except Exception as error:  # The shared work failed, and so does each cell.
                found = [failed(cell, error) for cell in cells]
            outcomes.update(zip(cells, found, strict=True))
    return [outcomes[cell] for cell in job.cells]


def _joint_fits(cells: list[Cell], store: Store | None) -> dict[Cell, _ReadyFit]:
    """Make in one run the fits of these cells that the folder does not have."""
    if len(cells) > 1 and store is not None:
        cells = [cell for cell in cells if store.fits.kept(cell) is None]
    if len(cells) < 2:
        return {}
    is_kept = store is not None and store.keep_models
    start = _working_time()
    try:
        products = cells[0].method.joint_work(cells, is_kept)
    except Exception:  # Apart, they need less memory, and each fails for itself.
        return {}
    seconds = (_working_time() - start) / len(cells)
    return {
        cell: _ReadyFit(product, seconds)
        for cell, product in zip(cells, products, strict=True)
    }


def _run_group(cells: list[Cell], job: Job, ready: _ReadyFit | None) -> list[Outcome]:
    """Compute cells that share their work, in the folder of their fit if it has one."""
    first = cells[0]
    if job.is_copy:
        # Each result is checked too, but this way no long fit is wasted.
        check_unchanged(first, SettingProber())
    if job.store is None or first.fit is None:
        return _compute(cells, ready, None)
    outcomes = job.store.fits.work_on(first, partial(_compute, cells, ready))
    fit = job.store.fits.stored_name(first)
    return [replace(each, fit=fit) if each.result else each for each in outcomes]


def _compute(
    cells: list[Cell], ready: _ReadyFit | None, folder: Path | None
) -> list[Outcome]:
    """Do the shared work, whose time the first cell gets, and then each cell's own."""
    method = cells[0].method
    start = _working_time()
    if ready is None:
        shared = method.shared_work(cells, folder)
    else:
        shared = ready.product
        start -= ready.seconds
        if folder is not None:
            method.keep_work(shared, folder)
    prober = SettingProber()
    outcomes = []
    for cell in cells:
        try:
            result = method.result_of(cell, shared)
            check_unchanged(cell, prober)
            # Among threads, the clock also stands still while another cell compiles.
            seconds = max(0, _working_time() - start)
            outcomes.append(succeeded(cell, result, seconds))
        except Exception as error:  # A user's code may raise anything.
            outcomes.append(failed(cell, error))
        start = _working_time()
    return outcomes


def _working_time() -> float:
    """Return the seconds on a clock that stands still while networks are compiled."""
    return time.perf_counter() - COMPILE_CLOCK.seconds
