"""Cells in the groups in which they are computed, and their outcomes."""

import json
import platform
import sys
import time
from collections.abc import Iterable
from typing import Any

from iclab import __version__
from iclab._support.errors import ComputationError, InputError
from iclab._sweeps.cells import Cell

FORMAT_VERSION = 1
_INSTANT_CELLS = 250

Job = list[Cell]
# What is stored for a cell: its identity, and either its `result` or its `failure`.
Outcome = dict[str, Any]


def _fit(cell: Cell) -> str:
    """Equal for cells that one fit can serve."""
    if not cell.method.shares_fit:
        return cell.key
    training = {
        key: value for key, value in cell.identity["experiment"].items() if not key.startswith("test_")
    }
    return json.dumps([cell.method.name, cell.settings, training])


def _by_fit(cells: Iterable[Cell]) -> list[Job]:
    groups: dict[str, Job] = {}
    for cell in cells:
        groups.setdefault(_fit(cell), []).append(cell)
    return list(groups.values())


def plan_jobs(cells: list[Cell]) -> list[Job]:
    instant = [cell for cell in cells if cell.method.instant]
    packs = [instant[start : start + _INSTANT_CELLS] for start in range(0, len(instant), _INSTANT_CELLS)]
    return packs + _by_fit(cell for cell in cells if not cell.method.instant)


def outcome(cell: Cell, **fields: Any) -> Outcome:
    versions = {"iclab": __version__, "python": platform.python_version()}
    for name in ("numpy", "scipy", "jax", "equinox", "optax"):
        if version := getattr(sys.modules.get(name), "__version__", None):
            versions[name] = version
    return {
        "format_version": FORMAT_VERSION,
        **cell.identity,
        "varied": cell.varied,
        **fields,
        "versions": versions,
    }


def reason(error: BaseException) -> str:
    return (
        str(error) if isinstance(error, InputError | ComputationError) else f"{type(error).__name__}: {error}"
    )


def run_job(job: Job) -> list[Outcome]:
    """An outcome for each cell, in order. A cell that fails does not stop the others."""
    outcomes: dict[Cell, Outcome] = {}
    for waiting in _by_fit(job):
        while waiting:
            method, start, has_fit = waiting[0].method, time.perf_counter(), False
            try:
                for result in method.run([cell.experiment for cell in waiting], waiting[0].settings):
                    cell, has_fit, now = waiting.pop(0), True, time.perf_counter()
                    outcomes[cell], start = outcome(cell, result=result, seconds=round(now - start, 6)), now
            except Exception as error:
                # If the fit itself failed, so would each of its tests.
                failed, waiting = (waiting[:1], waiting[1:]) if has_fit else (waiting, [])
                outcomes.update({cell: outcome(cell, failure=reason(error)) for cell in failed})
    return [outcomes[cell] for cell in job]
