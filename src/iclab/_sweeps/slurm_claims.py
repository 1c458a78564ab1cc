"""This module records which task of a Slurm job was given each cell.

The record is the file `slurm/JOB/tasks.json` in the sweep's folder. With it, a later
run of the same sweep finds the tasks that an earlier one submitted.
"""

import json
import re
import uuid
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from iclab._support import files
from iclab._sweeps.cells import AnswersByRole, Cell, agree, answers_of
from iclab._sweeps.identity import FORMAT_VERSION
from iclab._sweeps.jobs import Job
from iclab._sweeps.store import Store

_LISTING = "tasks.json"


class Claim(NamedTuple):
    """A claim names the task that was given a cell.

    Attributes:
        folder: The folder of the task's array, which has the job's name.
        task: The task's index in the array.
        clusters: The clusters that the job went to, or None for this one.
    """

    folder: Path
    task: int
    clusters: str | None


class Claims:
    """This class holds the claims of all jobs in a sweep's folder."""

    def __init__(self, store: Store) -> None:
        self._store = store
        # Each request has its claims, with the latest last.
        self._claims: dict[str, list[tuple[Claim, AnswersByRole]]] = {}
        listings = store.folder.glob(f"slurm/*/{_LISTING}")
        for listing in sorted(listings, key=lambda path: path.stat().st_mtime):
            if re.fullmatch(r"iclab-\w+", listing.parent.name):
                with suppress(OSError, ValueError, KeyError, TypeError, AttributeError):
                    self._read(listing.parent)

    def latest(self, cell: Cell) -> Claim | None:
        """Return the last task that was asked for all that this cell asks."""
        for claim, answers in reversed(self._claims.get(self._request(cell), [])):
            if agree(cell.behaviours, answers):
                return claim
        return None

    def add(self, tasks: list[list[Job]], clusters: str | None) -> Path:
        """Record the tasks of a new array, and return the folder for that array."""
        requests = []
        answers = {}
        for task in tasks:
            cells = [cell for job in task for cell in job.cells]
            requests.append([self._request(cell) for cell in cells])
            for cell in cells:
                if cell.behaviours:
                    answers[cell.key] = answers_of(cell.behaviours)
        listing = {
            "format_version": FORMAT_VERSION,
            "clusters": clusters,
            "tasks": requests,
            "answers": answers,
        }
        folder = self._store.folder / "slurm" / f"iclab-{uuid.uuid4().hex[:12]}"
        files.write_text(folder / _LISTING, json.dumps(listing))
        self._read(folder)
        return folder

    def _request(self, cell: Cell) -> str:
        """Return the cell's key, and all that a stored result must have besides."""
        parts = [cell.key, *cell.needed_columns]
        if self._store.fits.must_keep(cell):
            parts.append("model")
        if not cell.is_reusable:
            parts.append(cell.sweep)
        return "+".join(parts)

    def _read(self, folder: Path) -> None:
        listing = json.loads((folder / _LISTING).read_bytes())
        for task, requests in enumerate(listing["tasks"]):
            claim = Claim(folder, task, listing["clusters"])
            for request in requests:
                key = request.partition("+")[0]
                answers = dict(listing["answers"].get(key, {}))
                # A task that was asked for more also serves the bare key.
                for name in {request, key}:
                    self._claims.setdefault(name, []).append((claim, answers))
