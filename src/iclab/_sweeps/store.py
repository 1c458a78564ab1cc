"""This module keeps the outcomes of cells in a sweep's folder, with one file for each.

docs/formats.md describes the folder under "A sweep's folder".
"""

import json
import os
import re
from collections.abc import Iterator
from functools import cached_property
from pathlib import Path
from typing import Any

from iclab._experiment.experiment import content
from iclab._support import files
from iclab._support.errors import InputError
from iclab._support.matrices import ArrayValue
from iclab._sweeps.cells import Cell, agree
from iclab._sweeps.fit_folders import FitFolders
from iclab._sweeps.identity import FORMAT_VERSION, KEY_PREFIX, key_of, names_for
from iclab._sweeps.outcomes import Outcome
from iclab._sweeps.upgrade import stored_key, upgrade, usable_fits

# Results and failures lie in two folders, so that a failure never replaces a result.
RESULTS = "cells"
FAILURES = "failed"

_CELL_FILE = re.compile(r"(\d+-)?[0-9a-f]{32}(-\d+)?\.json")
_SIGNS_OF_DAMAGE = (
    OSError,
    ValueError,
    KeyError,
    TypeError,
    AttributeError,
    RecursionError,
)
# A cell that a power cut damages is computed again. For a cell that took less than
# this many seconds, that costs less than waiting for the disk each time.
_SECONDS_WORTH_A_SYNC = 0.1


class Store:
    """This class reads and writes a sweep's folder.

    Attributes:
        folder: The folder, as an absolute path.
        keep_models: Whether every fit is kept, and not only the trained networks.
        fits: The folders of the fits.
    """

    def __init__(self, folder: files.PathLike, keep_models: bool = False) -> None:
        self.folder = Path(folder).absolute()
        self.keep_models = keep_models
        self.fits = FitFolders(self.folder, keep_models, self._upgraded_fits)

    def __reduce__(self) -> tuple[Any, ...]:
        return Store, (self.folder, self.keep_models)

    def check_writable(self) -> None:
        """Refuse a folder that cannot take a cell."""
        files.check_writable(self._path(RESULTS, "any"))

    def _path(self, part: str, name: str) -> Path:
        return self.folder / f"{part}/{name}.json"

    def _listing(self, part: str) -> tuple[set[str], list[str]]:
        """Return the names of the cells in a part, and of its other visible files."""
        names = set()
        strays = []
        if (self.folder / part).is_dir():
            for entry in os.scandir(self.folder / part):
                if _CELL_FILE.fullmatch(entry.name) and entry.is_file():
                    names.add(entry.name.removesuffix(".json"))
                elif not entry.name.startswith("."):
                    strays.append(entry.name)
        return names, strays

    def names(self, part: str) -> set[str]:
        """Return the names of the files in `RESULTS` or `FAILURES`, without endings."""
        return self._listing(part)[0]

    def _read(self, part: str, name: str) -> Outcome | None:
        """Return a stored outcome, or None if it is absent, unreadable or damaged."""
        try:
            document = json.loads(self._path(part, name).read_bytes())
            version = document["format_version"]
            if version <= FORMAT_VERSION:
                outcome = upgrade(document)
                is_rightly_named = name.startswith(stored_key(document))
                is_rightly_placed = (outcome.failure is None) == (part == RESULTS)
                return outcome if is_rightly_named and is_rightly_placed else None
        except _SIGNS_OF_DAMAGE:
            return None
        raise InputError(
            f"{self.folder} holds cells of format version {version}, and this iclab "
            f"reads up to {FORMAT_VERSION}: upgrade iclab"
        )

    @cached_property
    def _upgraded(self) -> dict[str, Outcome]:
        """The results whose files are not named after their keys, by those keys."""
        found = {}
        for name in self.names(RESULTS):
            if not name.startswith(KEY_PREFIX):
                outcome = self._read(RESULTS, name)
                if outcome is not None:
                    found[key_of(outcome.identity)] = outcome
        return found

    def _upgraded_fits(self) -> dict[str, Path]:
        return usable_fits(self._upgraded.values(), self.fits.models)

    def _results(self, cell: Cell) -> Iterator[tuple[str, Outcome | None]]:
        """Yield each name that the cell's result may have, and what is stored there.

        It ends with the first name that is free.
        """
        for name in names_for(cell.key):
            outcome = self._read(RESULTS, name)
            yield name, outcome
            if outcome is None and not self._path(RESULTS, name).is_file():
                return

    def finished(self, cell: Cell) -> Outcome | None:
        """Return the cell's stored result, if it still holds and lacks nothing."""
        for _, outcome in self._results(cell):
            if outcome is not None and self._serves(outcome, cell):
                return outcome
        outcome = self._upgraded.get(cell.key)
        if outcome is not None and self._serves(outcome, cell):
            return outcome
        return None

    def all_finished(self, cells: list[Cell]) -> dict[str, Outcome]:
        """Return what `finished` does for many cells, by their keys."""
        present = self.names(RESULTS)
        if any(cell.key not in present for cell in cells):
            present |= self._upgraded.keys()
        found = {}
        for cell in cells:
            outcome = self.finished(cell) if cell.key in present else None
            if outcome is not None:
                found[cell.key] = outcome
        return found

    def _serves(self, outcome: Outcome, cell: Cell) -> bool:
        if outcome.result is None or not _belongs_to(outcome, cell):
            return False
        if not all(name in outcome.result for name in cell.needed_columns):
            return False
        return not self.fits.must_keep(cell) or self.fits.kept(cell) is not None

    def failure(self, cell: Cell) -> Outcome | None:
        """Return the cell's stored failure, if there is one."""
        outcome = self._read(FAILURES, cell.key)
        if outcome is not None and _belongs_to(outcome, cell):
            return outcome
        return None

    def everything(self) -> tuple[dict[str, Outcome], list[str]]:
        """Return all outcomes by their files' names, and the files that hold none."""
        results, strays = self._listing(RESULTS)
        failures = self.names(FAILURES) - results
        outcomes = {}
        damaged = [f"{RESULTS}/{name}" for name in sorted(strays)]
        for part, names in ((RESULTS, results), (FAILURES, failures)):
            for name in sorted(names):
                outcome = self._read(part, name)
                if outcome is None:
                    damaged.append(f"{part}/{name}.json")
                elif not _is_superseded(name, outcome, results):
                    outcomes[name] = outcome
        return outcomes, damaged

    def write(self, cell: Cell, outcome: Outcome) -> None:
        """Store a cell's outcome, and the arrays that its settings name."""
        self._write_arrays(cell)
        if outcome.result is None:
            path = self._path(FAILURES, cell.key)
        else:
            path = self._path(RESULTS, self._result_name(cell))
        is_costly = (
            outcome.seconds is not None and outcome.seconds > _SECONDS_WORTH_A_SYNC
        )
        files.write_text(path, outcome.to_json(), durable=is_costly)
        if outcome.result is not None:
            self.forget_failure(cell)

    def _result_name(self, cell: Cell) -> str:
        """Return the first name that holds no result of another behaviour."""
        if not cell.behaviours:
            return cell.key
        return next(
            name
            for name, outcome in self._results(cell)
            if outcome is None or agree(cell.behaviours, outcome.answers)
        )

    def _write_arrays(self, cell: Cell) -> None:
        for key, label in cell.identity["experiment"].items():
            if not isinstance(label, str) or "#" not in label:
                continue
            value = content(cell.experiment)[key]
            if isinstance(value, ArrayValue):
                path = self.folder / f"arrays/{value._digest}.npy"
                if not path.exists():
                    files.write_npy(path, value.values)

    def forget_failure(self, cell: Cell) -> None:
        """Remove the cell's stored failure, if there is one."""
        self._path(FAILURES, cell.key).unlink(missing_ok=True)

    def refresh(self) -> None:
        """Change each part, which makes an NFS client drop what it has cached of it."""
        others = [self.folder / FAILURES, self.fits.models, self.fits.answers]
        for part in [self.folder / RESULTS, *filter(Path.is_dir, others)]:
            marker = part / ".probe"
            with files.atomic_path(marker, durable=False) as scratch:
                scratch.touch()
            marker.unlink(missing_ok=True)


def _belongs_to(outcome: Outcome, cell: Cell) -> bool:
    """Tell whether an outcome with the cell's key came from its objects as they are.

    If a change to those could not be noticed, only the cell's own sweep is trusted.
    """
    if not cell.is_reusable and outcome.sweep != cell.sweep:
        return False
    return agree(cell.behaviours, outcome.answers)


def _is_superseded(name: str, outcome: Outcome, results: set[str]) -> bool:
    """Tell whether an upgraded outcome has since been stored under its present key."""
    return not name.startswith(KEY_PREFIX) and key_of(outcome.identity) in results
