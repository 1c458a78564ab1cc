"""A run's folder: `model.json` describes it, and `seed-N.npz` holds all that seed N has reached.

Each file is replaced whole, and a seed's file does not depend on another's, so the folder is usable at
every moment.
"""

import hashlib
import io
import json
import math
import time
import zipfile
import zlib
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from iclab._description.experiment import Experiment, content_labels
from iclab._description.experimentfile import MAX_BYTES
from iclab._support import checks, files
from iclab._support.errors import InputError
from iclab._training.architecture import Architecture
from iclab._training.settings import Plan, Protocol
from iclab._training.state import Optimiser, SeedState
from iclab.models import MLP

FORMAT = "iclab-model"
FORMAT_VERSION = 1
DESCRIPTION = "model.json"
_ABANDONED_SECONDS = 60
_HEADER_BYTES = 1024
_DAMAGE = (
    *(ValueError, KeyError, TypeError, AttributeError, EOFError, OverflowError, OSError),
    *(RuntimeError, zipfile.BadZipFile, zlib.error),
)


@dataclass(frozen=True)
class RunFolder:
    path: Path
    plan: Plan
    run_id: str

    @classmethod
    def open(cls, path: Path) -> "RunFolder":
        file = path / DESCRIPTION
        if not file.is_file():
            raise InputError(f"{path} has no {DESCRIPTION}: give a folder that `iclab train --out` wrote")
        text = files.read_text(file, MAX_BYTES)
        try:
            stored = json.loads(text)
            if stored["format"] != FORMAT:
                raise ValueError("it has another format")
            version = checks.integer("format_version", stored["format_version"])
            if version <= FORMAT_VERSION:
                experiment = Experiment.from_dict(stored["experiment"])
                architecture = Architecture.from_dict(experiment.dim, stored["model"])
                plan = Plan(experiment, architecture, Protocol(**stored["protocol"]))
                return cls(path, plan, str(stored["run_id"]))
        except _DAMAGE as error:
            raise InputError(
                f"{file} is damaged, or is not an iclab model ({_cause(error)}): "
                "restore it from a copy, or use another folder"
            ) from None
        raise InputError(
            f"{file} has format version {version}, and this iclab reads up to {FORMAT_VERSION}: upgrade iclab"
        )

    @classmethod
    def start(cls, path: Path, plan: Plan) -> "RunFolder":
        """Describe a new run in the folder, or take up the one there if its settings are the same."""
        if path.exists() and not path.is_dir():
            raise InputError(f"{path} is a file: give --out the name of a folder")
        if (path / DESCRIPTION).exists():
            run = cls.open(path)
            _check_same(path, _settings(run.plan), _settings(plan))
            for scratch in path.glob(f".{'?' * 32}.partial"):  # of a process that was killed while saving
                with suppress(OSError):
                    if time.time() - scratch.stat().st_mtime > _ABANDONED_SECONDS:
                        scratch.unlink()
            return run
        run = cls(path, plan, hashlib.sha256(json.dumps(_settings(plan)).encode()).hexdigest()[:32])
        for index in range(plan.protocol.seeds):
            run.read(index)  # refuses files of another run, before anything is written beside them
        description = {
            "format": FORMAT,
            "format_version": FORMAT_VERSION,
            "run_id": run.run_id,
            "model": plan.architecture.to_dict(),
            "protocol": plan.options(),
            "experiment": plan.experiment.to_dict(),
        }
        text = json.dumps(description, indent=1, allow_nan=False) + "\n"
        if len(text) > MAX_BYTES:
            raise InputError(
                f"the experiment's arrays would make {DESCRIPTION} larger than {MAX_BYTES / 1e6:.0f} MB: "
                "give a kernel by its lags, or train without --out"
            )
        files.write_text(files.check_writable(path / DESCRIPTION), text)
        return run

    def release_if_empty(self) -> None:
        """Free the folder for other settings, unless a seed has been saved in it."""
        if not any(self.path.glob("seed-*.npz")):
            (self.path / DESCRIPTION).unlink(missing_ok=True)

    def _file(self, index: int) -> Path:
        return self.path / f"seed-{index}.npz"

    @cached_property
    def _checkpoints(self) -> np.ndarray:
        protocol = self.plan.protocol
        return np.append(np.arange(0, protocol.steps, protocol.stretch), protocol.steps)

    def write(self, index: int, state: SeedState) -> None:
        arrays: dict[str, Any] = {**state.optimiser._asdict(), **state._asdict()}
        del arrays["optimiser"]
        try:
            with files.atomic_path(self._file(index)) as scratch, scratch.open("wb") as stream:
                np.savez(stream, owner=np.array(f"{self.run_id}/{index}"), **arrays)
        except OSError as error:
            raise OSError(
                f"cannot save {self._file(index)}: {error.strerror or error}. Earlier saves are intact: "
                "mend the cause, and run the same command to resume"
            ) from error

    def read(self, index: int) -> SeedState | None:
        """The seed's state, or None if it has not been saved yet."""
        file, size = self._file(index), self.plan.architecture.size
        if not file.exists():
            return None
        try:
            if not file.is_file():
                raise ValueError("it is not a file")
            with zipfile.ZipFile(file) as archive:
                if _member(archive, "owner", "U", 64).tolist() != f"{self.run_id}/{index}":
                    raise ValueError("it belongs to another run or seed")
                vectors = [_member(archive, name, "f", size) for name in (*Optimiser._fields, "best")]
                steps = _member(archive, "steps", "i", len(self._checkpoints))
                curves = [_member(archive, name, "f", len(steps)) for name in SeedState._fields[-2:]]
            if any(vector.shape != (size,) or vector.dtype != np.float32 for vector in vectors):
                raise ValueError("its weights do not fit the model")
            if not all(np.isfinite(vector).all() for vector in vectors):
                raise ValueError("its weights are not finite")
            in_order = len(steps) and np.array_equal(steps, self._checkpoints[: len(steps)])
            if not in_order or any(curve.shape != steps.shape for curve in curves):
                raise ValueError("its curves do not fit the protocol")
        except _DAMAGE as error:
            raise InputError(
                f"cannot use {file} ({_cause(error)}): restore it from a copy, "
                "or remove it and run the training command again"
            ) from None
        return SeedState(Optimiser(*vectors[:-1]), vectors[-1], steps, *curves)


def _member(archive: zipfile.ZipFile, name: str, kind: str, most: int) -> np.ndarray:
    """An array of at most `most` values. No size that the file claims is believed before it is checked."""
    entry = archive.getinfo(f"{name}.npy")
    if entry.file_size > 8 * most + _HEADER_BYTES or entry.compress_type != zipfile.ZIP_STORED:
        raise ValueError(f"{name} is too large, or compressed")
    stream = io.BytesIO(archive.read(entry))
    np.lib.format.read_magic(stream)
    shape, _, dtype = np.lib.format.read_array_header_1_0(stream)
    if dtype.kind != kind or math.prod(shape) > most:
        raise ValueError(f"{name} has the wrong type or shape")
    return np.frombuffer(stream.read(), dtype).reshape(shape)


def _cause(error: Exception) -> str:
    return f"{error} is missing"[:200] if isinstance(error, KeyError) else " ".join(str(error).split())[:200]


def _settings(plan: Plan) -> dict[str, Any]:
    stack, (model, layers) = plan.architecture.stack, plan.architecture.spelling
    heads = [block.heads for block in stack.blocks if not isinstance(block, MLP)]
    return {
        "model": model,
        "layers": layers,
        "heads": heads[0] if len(set(heads)) == 1 else heads,
        "width": stack.width,
        "layer_norm": stack.layer_norm,
        **plan.options(),
        **content_labels(plan.experiment),
    }


def _check_same(path: Path, saved: dict[str, Any], asked: dict[str, Any]) -> None:
    changes = {key: (saved[key], value) for key, value in asked.items() if saved[key] != value}
    named = [
        f"{key} is {old} there and {new} here"
        for key, (old, new) in changes.items()
        if not (key.startswith("test_") and changes.get(key.removeprefix("test_")) == (old, new))
    ]
    if named:
        raise InputError(
            f"{path} holds a run with other settings: {'; '.join(named)}. "
            "Repeat its settings to resume it, or choose another --out"
        )
