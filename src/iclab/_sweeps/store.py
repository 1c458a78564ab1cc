"""A sweep's folder: one JSON file a cell, each written atomically. docs/sweeps.md has the format."""

import json
import os
from pathlib import Path

import numpy as np

from iclab._description.experiment import content
from iclab._description.explicit import ArrayValue
from iclab._support import files
from iclab._support.errors import InputError
from iclab._sweeps.cells import Cell, key_of
from iclab._sweeps.jobs import FORMAT_VERSION, Outcome


class Store:
    """Results go in `cells/` and failures in `failed/`, so a failure can never replace a result."""

    def __init__(self, folder: files.PathLike) -> None:
        self.folder = Path(folder).absolute()

    def check_writable(self) -> None:
        files.check_writable(self._path("cells", "any"))

    def _path(self, kind: str, key: str) -> Path:
        return self.folder / kind / f"{key}.json"

    def keys(self, kind: str) -> set[str]:
        folder = self.folder / kind
        names = os.listdir(folder) if folder.is_dir() else []
        return {name.removesuffix(".json") for name in names if name.endswith(".json") and name[0] != "."}

    def read(self, kind: str, key: str) -> Outcome | None:
        """The stored outcome, or None if it is absent or damaged."""
        try:
            stored = json.loads(self._path(kind, key).read_bytes())
            is_newer = stored["format_version"] > FORMAT_VERSION
            whole = is_newer or (
                key_of(stored) == key
                and isinstance(stored["varied"] | stored["versions"], dict)
                and ("icl_error" in stored["result"] if kind == "cells" else "failure" in stored)
            )
        except (FileNotFoundError, ValueError, KeyError, TypeError, RecursionError):
            return None
        if is_newer:
            raise InputError(
                f"{self.folder} holds cells of format version {stored['format_version']}, and this iclab "
                f"reads up to {FORMAT_VERSION}: upgrade iclab"
            )
        return stored if whole else None

    def write(self, cell: Cell, outcome: Outcome) -> None:
        for value in content(cell.experiment).values():
            if isinstance(value, ArrayValue):
                self._write_array(value)
        finished = "result" in outcome
        path = self._path("cells" if finished else "failed", cell.key)
        # A cell that a power cut damages is computed again, which for an instant one is cheaper than a sync.
        files.write_text(path, json.dumps(outcome, allow_nan=False) + "\n", durable=not cell.method.instant)
        if finished:
            self.forget_failure(cell.key)

    def _write_array(self, value: ArrayValue) -> None:
        if not (path := self.folder / "arrays" / f"{value._digest}.npy").exists():
            with files.atomic_path(path) as scratch, scratch.open("wb") as stream:
                np.save(stream, value.values, allow_pickle=False)

    def forget_failure(self, key: str) -> None:
        self._path("failed", key).unlink(missing_ok=True)
