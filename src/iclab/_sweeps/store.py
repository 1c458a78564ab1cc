"""A sweep's folder: one JSON file a cell, and the fits. The manual has the format."""

import errno
import json
import os
import re
import shutil
import uuid
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from functools import cached_property
from pathlib import Path
from typing import Any, TypeVar

from iclab._experiment.experiment import content
from iclab._method_options import TrainingOptions
from iclab._support import files
from iclab._support.errors import InputError
from iclab._support.identity import file_digest
from iclab._support.matrices import ArrayValue
from iclab._sweeps.cells import FORMAT_VERSION, Cell, digest_of, fit_key, key_of
from iclab._sweeps.methods import SimulationMethod, TrainingMethod, takes_folder

ERROR_COLUMNS = ("icl_error", "icl_stderr", "idg_error", "idg_stderr")
# What is stored for a cell: its identity, and either its `result` or its `failure`.
Outcome = dict[str, Any]
FileDigests = dict[str, str | None]

_CELL_FILE = re.compile(r"(\d+-)?[0-9a-f]{32}\.json")
_FILES_READ = ".files.json"  # in a fit for which a user's code read any
_Result = TypeVar("_Result")


class Store:
    """Results go in `cells/` and failures in `failed/`, so a failure can never replace a result."""

    def __init__(self, folder: files.PathLike, keep_models: bool = False) -> None:
        self.folder, self.keep_models = Path(folder).absolute(), keep_models
        self._digests: FileDigests = {}

    def __reduce__(self) -> tuple[Any, ...]:
        return Store, (self.folder, self.keep_models)

    def check_writable(self) -> None:
        files.check_writable(self._path("cells", "any"))

    def _path(self, kind: str, key: str) -> Path:
        return self.folder / f"{kind}/{key}.json"

    def listing(self, kind: str) -> tuple[set[str], list[str]]:
        """The keys of "cells" or "failed", and the names of whatever else lies there unhidden."""
        keys, strays = set(), []
        if (folder := self.folder / kind).is_dir():
            for entry in os.scandir(folder):
                if _CELL_FILE.fullmatch(entry.name) and entry.is_file():
                    keys.add(entry.name.removesuffix(".json"))
                elif entry.name[0] != ".":
                    strays.append(entry.name)
        return keys, strays

    def keys(self, kind: str) -> set[str]:
        return self.listing(kind)[0]

    def read(self, kind: str, key: str) -> Outcome | None:
        """The stored outcome in the current format, or None if it is absent, unreadable or damaged."""
        try:
            stored = json.loads(self._path(kind, key).read_bytes())
            if stored["format_version"] <= FORMAT_VERSION:
                outcome = upgrade(stored)
                is_named = key == (
                    key_of(stored) if outcome is stored else _first_key(stored)
                )
                return outcome if is_named and _is_whole(outcome, kind) else None
        except (
            OSError,
            ValueError,
            KeyError,
            TypeError,
            AttributeError,
            RecursionError,
        ):
            return None
        raise InputError(
            f"{self.folder} holds cells of format version {stored['format_version']}, and this iclab "
            f"reads up to {FORMAT_VERSION}: upgrade iclab"
        )

    @cached_property
    def upgraded(self) -> dict[str, Outcome]:
        """The cells of other formats, by the keys that they have in this one."""
        others = (
            key
            for key in self.keys("cells")
            if not key.startswith(f"{FORMAT_VERSION}-")
        )
        return {
            key_of(stored): stored
            for key in others
            if (stored := self.read("cells", key))
        }

    def finished(self, cell: Cell) -> Outcome | None:
        """The cell's stored result, if it still holds and lacks nothing that is asked for."""
        stored = self.read("cells", cell.key) or self.upgraded.get(cell.key)
        if stored is None or not all(name in stored["result"] for name in cell.needs):
            return None
        is_whole = not self._keeps(cell) or self.kept_model(cell) is not None
        return stored if is_whole and self._are_unchanged(stored["files"]) else None

    def _are_unchanged(self, read: FileDigests) -> bool:
        self._digests |= {
            name: file_digest(name) for name in read.keys() - self._digests.keys()
        }
        return all(self._digests[name] == digest for name, digest in read.items())

    def request(self, cell: Cell) -> str:
        """The cell's key, and all that `finished` asks of it besides."""
        return "+".join(
            [cell.key, *cell.needs, *(["model"] if self._keeps(cell) else [])]
        )

    def write(self, cell: Cell, outcome: Outcome) -> None:
        for key, label in cell.identity["experiment"].items():
            value = (
                content(cell.experiment)[key]
                if isinstance(label, str) and "#" in label
                else None
            )
            if (
                isinstance(value, ArrayValue)
                and not (self.folder / f"arrays/{value._digest}.npy").exists()
            ):
                files.write_npy(
                    self.folder / f"arrays/{value._digest}.npy", value.values
                )
        finished = "result" in outcome
        path = self._path("cells" if finished else "failed", cell.key)
        # A cell that a power cut damages is computed again, which for a quick one is cheaper than a sync.
        files.write_text(
            path,
            json.dumps(outcome, allow_nan=False) + "\n",
            durable=outcome.get("seconds", 0) > 0.1,
        )
        if finished:
            self.forget("failed", cell.key)

    def forget(self, kind: str, key: str) -> None:
        self._path(kind, key).unlink(missing_ok=True)

    def refresh(self) -> None:
        """Change the folders, which makes an NFS client drop what it has cached of them."""
        self._digests.clear()
        for kind in ("cells", "failed", "models"):
            if kind == "cells" or (self.folder / kind).is_dir():
                with files.atomic_path(
                    probe := self.folder / kind / ".probe", durable=False
                ) as scratch:
                    scratch.touch()
                probe.unlink(missing_ok=True)

    def _keeps(self, cell: Cell) -> bool:
        return self.keep_models and takes_folder(cell.method)

    def kept_model(self, cell: Cell) -> Path | None:
        """The folder of the cell's fit, which exists only once that is complete."""
        if cell.fit is None:
            return None
        if (folder := self.folder / "models" / cell.fit).is_dir():
            return folder if self._are_unchanged(_files_of_fit(folder)) else None
        return (
            self._upgraded_models.get(cell.fit)
            if isinstance(cell.method, TrainingMethod)
            else None
        )

    @cached_property
    def _upgraded_models(self) -> dict[str, Path]:
        """The networks that other formats kept, if training is still the same for them."""
        from iclab._training.checkpoint import is_current

        folders = {
            fit_key(stored, TrainingMethod.scoring): self.folder
            / "models"
            / stored["fit"]
            for stored in self.upgraded.values()
            if stored["kind"] == TrainingMethod.kind
        }
        return {
            fit: folder
            for fit, folder in folders.items()
            if folder.is_dir() and is_current(folder)
        }

    def with_model_folder(
        self, cell: Cell, work: Callable[[Path | None], _Result]
    ) -> _Result:
        """Call `work` with the folder in which the cell's fit lies, or is to be saved, if it has one."""
        if cell.fit is None or not takes_folder(cell.method):
            return work(None)
        if kept := self.kept_model(cell):
            return work(kept)
        if (
            kept := self.folder / "models" / cell.fit
        ).is_dir():  # of files that have changed since
            kept.rename(kept.with_name(f"{kept.name}.before-{uuid.uuid4().hex[:8]}"))
        checkpoints = self.folder / "checkpoints" / cell.fit
        if self.keep_models:
            return _resumably(work, checkpoints, kept, must_keep=True)
        if not cell.is_reusable or isinstance(cell.method, SimulationMethod):
            return work(None)
        # A network is small for the time that it takes, so another test or checkpoint need never train it.
        return _resumably(
            work, checkpoints, kept if isinstance(cell.method, TrainingMethod) else None
        )


def _is_whole(stored: Outcome, kind: str) -> bool:
    types = {
        "varied": dict,
        "versions": dict,
        "files": dict,
        "label": str,
        "sweep": str,
        "fit": str | None,
    }
    if not all(isinstance(stored[name], wanted) for name, wanted in types.items()):
        return False
    if kind == "failed":
        return isinstance(stored["failure"], str)
    result = stored["result"]
    has_numbers = all(
        isinstance(result.get(name), int | float | None) for name in ERROR_COLUMNS
    )
    return has_numbers and isinstance(result["warnings"], list)


def _files_of_fit(folder: Path) -> FileDigests:
    with suppress(FileNotFoundError, ValueError):
        return json.loads((folder / _FILES_READ).read_bytes())
    return {}


def with_files_of_fit(folder: Path, read: FileDigests) -> FileDigests:
    """Those that a user's code read to make the fit in a folder: just now, or when it was made."""
    if read and folder.is_dir() and not (folder / _FILES_READ).exists():
        files.write_text(folder / _FILES_READ, json.dumps(read))
    return read | _files_of_fit(folder)


def _resumably(
    work: Callable[[Path | None], _Result],
    checkpoints: Path,
    kept: Path | None,
    must_keep: bool = False,
) -> _Result:
    """Do the work in `checkpoints`, which then become `kept`, in one step, or else are removed."""
    resumes = checkpoints.exists()
    try:
        with _exclusively(checkpoints) as folder:
            result = work(folder)
            if kept and not kept.exists():
                for each in (
                    folder,
                    kept.parent,
                ):  # a user's fit may have saved nothing
                    each.mkdir(exist_ok=True)
                folder.rename(kept)
            shutil.rmtree(folder, ignore_errors=True)
            return result
    except (OSError, InputError) as error:
        is_damaged = isinstance(error, InputError) and resumes and kept is not None
        is_full = getattr(error.__cause__ or error, "errno", None) in (
            errno.ENOSPC,
            errno.EDQUOT,
            errno.EFBIG,
        )
        kept = kept if kept and kept.exists() else None
        if not (is_damaged or is_full or kept) or (must_keep and not kept):
            raise
    # Nobody asked for checkpoints, so a full disk or a damaged one must not cost the result.
    result = work(kept)
    shutil.rmtree(checkpoints, ignore_errors=True)
    return result


@contextmanager
def _exclusively(folder: Path) -> Iterator[Path]:
    """The folder; or a fresh one beside it, if another sweep is at work there.

    Where nothing can be locked, as on many clusters, sweeps share the folder: they write the same bytes.
    """
    folder.parent.mkdir(parents=True, exist_ok=True)
    with (lock := folder.with_suffix(".lock")).open("a") as stream:
        try:
            import fcntl

            fcntl.flock(stream, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            folder = folder.with_suffix(f".{uuid.uuid4().hex}")
        except (ImportError, OSError):
            pass
        yield folder
    if not lock.with_suffix("").exists():
        with suppress(OSError):
            lock.unlink()


# Format 1 left these out while they had their default. Its "best" checkpoint was the best on fresh tasks.
_FIRST_SETTINGS = {
    "task": "linear",
    "task_drift": "constant:1",
    "tokens": "gaussian",
    "noise": "gaussian",
    "noise_kernel": "independent",
}
_FIRST_TRAINING = {
    "optimizer": "adamw",
    "schedule": "constant",
    "weight_decay": 1e-4,
    "curriculum": False,
}
_RENAMED = {"theory": "asymptotic", "finite-size": "theory"}


def upgrade(stored: Outcome) -> Outcome:
    """A cell of any format, in the current one."""
    if stored["format_version"] == FORMAT_VERSION:
        return stored
    settings, (head, colon, rest) = (
        dict(stored["settings"]),
        stored["method"].partition(":"),
    )
    code, method = settings.pop("fingerprint", None), stored["method"]
    if not code and head in _RENAMED:
        kind, method = _RENAMED[head], _RENAMED[head] + colon + rest
    elif {"batch_size", "learning_rate", "seeds"} <= settings.keys():
        kind, shape = (
            "train",
            ("layers", "heads", "width", "layer_norm", "positions", "loops"),
        )
        if "layers" in settings:  # a named model
            settings |= {"positions": "gpt" in method.split("+"), "loops": 1}
        later = {
            each.name: each.default
            for each in TrainingOptions.table()
            if each.swept and each.name not in shape
        }
        settings = (
            later
            | _FIRST_TRAINING
            | settings
            | {"select": settings.get("select", "fresh")}
        )
    elif settings.keys() == {"seed", "test_prompts"}:
        kind, method = (
            "evaluate",
            "nearest:3" if method == "nearest" and not code else method,
        )
    else:
        kind = "simulate" if method == "simulate" and not code else "own"
    training = {
        key: value
        for key, value in stored["experiment"].items()
        if not key.startswith("test_")
    }
    tests = {f"test_{key}": value for key, value in _FIRST_SETTINGS.items()}
    # The earliest cells lack codes for their warnings, and note all the options that their sweep varied.
    unread = {
        "ridge",
        "repeats",
        "backend",
        *(each.name for each in TrainingOptions.table()),
    } - settings.keys()
    return stored | {
        "format_version": FORMAT_VERSION,
        "experiment": _FIRST_SETTINGS | tests | stored["experiment"],
        "method": method,
        "kind": kind,
        "revision": int("warning_codes" in stored.get("result", ())),
        "settings": settings,
        "code": code,
        "probes": {},
        "label": f"own:{method}#{code}" if code else method,
        "varied": {
            key: None if key in unread else value
            for key, value in stored["varied"].items()
        },
        "fit": _first_key(stored | {"experiment": training}),
        "sweep": "",
        # Its command, run again, chooses another checkpoint. That cell replaces it too.
        "replaced_by": {"select": "best"}
        if kind == "train" and "select" not in stored["settings"]
        else {},
        "files": {},
    }


def _first_key(stored: Mapping[str, Any]) -> str:
    return digest_of(
        {name: stored[name] for name in ("experiment", "method", "settings")}
    )
