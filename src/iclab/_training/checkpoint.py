"""This module keeps a run in a folder, in the format of docs/formats.md.

`model.json` describes the run, and `seed-N.npz` holds all that seed N has reached. Each
file is replaced whole, and no seed's file depends on another's, so the folder is usable
at every moment.
"""

import dataclasses
import hashlib
import json
import os
import time
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

from iclab._experiment.experiment import Experiment, content_labels
from iclab._experiment.experiment_file import MAX_BYTES
from iclab._experiment.prompts import largest_dim, longest_context
from iclab._method_options import TrainingOptions
from iclab._support import checks, files
from iclab._support.caveats import Caveat
from iclab._support.errors import InputError
from iclab._training.architectures import registry
from iclab._training.architectures.base import MissingCode, Stored
from iclab._training.damage import DAMAGE, NewerFormat, cause_of, check_code_record
from iclab._training.plan import REVISION, RunPlan
from iclab._training.planning import protocol_options
from iclab._training.recognition import stored_probes
from iclab._training.seedfile import read_seed, write_seed
from iclab._training.state import SeedState
from iclab._training.upgrade import FORMAT_VERSION, upgrade, with_best_checkpoint

FORMAT = "iclab-model"
DESCRIPTION = "model.json"

# These options change no seed's training, so a saved run can take other values of them.
FREE_OPTIONS = ("seeds", "select", "test_prompts", "test_loops", "by_component")

_ID_DIGITS = 32
# A scratch file of this age belongs to a process that was killed while it saved.
_ABANDONED_SECONDS = 60
_SCRATCH_FILES = f".{'?' * 32}.partial"  # This is how `files.atomic_path` names them.

OUTDATED = Caveat(
    "outdated-training",
    "The saved run began under an earlier way of training.",
    "Train again with a new `--out`.",
)


def holds_run(path: Path) -> bool:
    """Say whether a run has been begun in the folder."""
    return (path / DESCRIPTION).exists()


@dataclass(frozen=True)
class RunFolder:
    """This is the folder of a run.

    Attributes:
        path: Where it lies.
        plan: The plan that its files are read and written for.
        stored: The content of `model.json`, in the present format.
    """

    path: Path
    plan: RunPlan
    stored: dict[str, Any]

    @classmethod
    def open(cls, path: Path, own: object = None) -> Self:
        """Read a saved run. `own` supplies any of the user's classes in its model."""
        file = path / DESCRIPTION
        if not file.is_file():
            raise InputError(
                f"{path} has no {DESCRIPTION}: "
                "give a folder that `iclab train --out` wrote"
            )
        text = files.read_text(file, MAX_BYTES)
        try:
            stored = json.loads(text)
            if stored["format"] != FORMAT:
                raise ValueError("it has another format")
            version = checks.integer("format_version", stored["format_version"])
            if version > FORMAT_VERSION:
                raise NewerFormat(file, version, FORMAT_VERSION)
            stored = upgrade(stored)
            _check_fields(stored)
            return cls(path, _stored_plan(stored, own), stored)
        except (MissingCode, NewerFormat):
            raise
        except DAMAGE as error:
            raise InputError(
                f"{file} is damaged, or is not an iclab model ({cause_of(error)}): "
                "restore it from a copy, or use another folder"
            ) from None

    @classmethod
    def create(cls, path: Path, plan: RunPlan) -> Self:
        """Describe a new run in the folder."""
        if path.exists() and not path.is_dir():
            raise InputError(f"{path} is a file: give --out the name of a folder")
        stored = {
            "format": FORMAT,
            "format_version": FORMAT_VERSION,
            "revision": REVISION,
            "run_id": _run_id(plan),
            "model": registry.stored_form(plan.architecture),
            "protocol": _stored_protocol(plan),
            "default_select": plan.options.select,
            "probes": stored_probes(plan.experiment),
            "experiment": plan.experiment.to_dict(),
        }
        folder = cls(path, plan, stored)
        # This refuses another run's files before anything is written beside them.
        folder.read_all()
        folder._write_description()
        return folder

    def taken_up(self, plan: RunPlan) -> Self:
        """Return the folder for a plan that differs from its own in free options."""
        self._remove_abandoned_files()
        saved = self.plan.options
        protocol = self.stored["protocol"] | {
            "seeds": max(saved.seeds, plan.options.seeds),
            "select": plan.options.select,
        }
        folder = type(self)(self.path, plan, self.stored | {"protocol": protocol})

        states = [folder._read_file(index) for index in range(plan.options.seeds)]
        has_work = any(state is None or state.step < saved.steps for state in states)
        # A finished run can be read in a folder that cannot be written.
        has_new_choice = plan.options.select != saved.select
        if has_work or (has_new_choice and os.access(self.path, os.W_OK)):
            folder._write_description()
        return folder

    def _remove_abandoned_files(self) -> None:
        for scratch in self.path.glob(_SCRATCH_FILES):
            with suppress(OSError):
                if time.time() - scratch.stat().st_mtime > _ABANDONED_SECONDS:
                    scratch.unlink()

    def _write_description(self) -> None:
        text = json.dumps(self.stored, indent=1, allow_nan=False) + "\n"
        if len(text) > MAX_BYTES:
            raise InputError(
                f"the experiment's arrays would make {DESCRIPTION} larger than "
                f"{MAX_BYTES / 1e6:.0f} MB: give a kernel by its lags, or train "
                "without --out"
            )
        files.write_text(files.check_writable(self.path / DESCRIPTION), text)

    def release_if_empty(self) -> None:
        """Free the folder for other settings, unless a seed has been saved in it."""
        if not any(self.path.glob("seed-*.npz")):
            (self.path / DESCRIPTION).unlink(missing_ok=True)

    def training_warnings(self) -> tuple[str, ...]:
        """Warn whoever takes this run for what its command would give by itself."""
        if self.stored["revision"] >= REVISION:
            return ()
        text = (
            f"{self.path} was begun by an earlier iclab, which trained in another way: "
            "use a new --out for what this command gives by itself"
        )
        return (OUTDATED(text),)

    # The seeds' files

    def _file(self, index: int) -> Path:
        return self.path / f"seed-{index}.npz"

    def _owner(self, index: int) -> str:
        return f"{self.stored['run_id']}/{index}"

    def write(self, index: int, state: SeedState) -> None:
        """Save what a seed has reached."""
        try:
            write_seed(self._file(index), self._owner(index), state)
        except OSError as error:
            cause = error if error.strerror is None else error.strerror
            raise OSError(
                f"cannot save {self._file(index)}: {cause}. Earlier saves are intact: "
                "mend the cause, and run the same command to resume"
            ) from error

    def read(self, index: int, select: str = "best") -> SeedState | None:
        """Return a seed's state, or None if it has not been saved yet.

        The state is sure to hold the checkpoint of `select`, and that of "fresh".
        """
        state = self._read_file(index)
        if state is None or select != "best":
            return state
        return with_best_checkpoint(state, self.plan, index)

    def read_all(self) -> list[SeedState | None]:
        """Return the whole state of each seed of the plan."""
        return [self.read(index) for index in range(self.plan.options.seeds)]

    def _read_file(self, index: int) -> SeedState | None:
        file = self._file(index)
        if not file.exists():
            return None
        try:
            return read_seed(file, self._owner(index), self.plan)
        except DAMAGE as error:
            raise InputError(
                f"cannot use {file} ({cause_of(error)}): restore it from a copy, "
                "or remove it and run the training command again"
            ) from None

    def no_weights_error(self, index: int) -> InputError:
        """Return the error for a seed that is needed but has not been saved."""
        return InputError(
            f"{self.path} holds no weights for seed {index} yet: "
            "run its training command again"
        )


def _stored_options(options: TrainingOptions) -> dict[str, Any]:
    """Return the options without the model's shape, and what only adds to a report."""
    stored = protocol_options(dataclasses.asdict(options))
    del stored["by_component"]
    return stored


def _stored_protocol(plan: RunPlan) -> dict[str, Any]:
    """Return the options as the folder holds them."""
    protocol = _stored_options(plan.options)
    protocol["test_loops"] = None  # A folder stands for the loops of training.
    return protocol


def _run_id(plan: RunPlan) -> str:
    """Return a digest of all that decides the training of a seed."""
    protocol = _stored_protocol(plan)
    for name in FREE_OPTIONS:
        protocol.pop(name, None)
    architecture = plan.architecture
    model = [architecture.settings(), architecture.scales, architecture.code]
    identity = json.dumps([model, protocol, content_labels(plan.experiment)])
    return hashlib.sha256(identity.encode()).hexdigest()[:_ID_DIGITS]


def _check_fields(stored: Stored) -> None:
    """Refuse a description whose fields beside the plan are missing or malformed."""
    for key, field_type in {"revision": int, "run_id": str, "probes": dict}.items():
        if not isinstance(stored[key], field_type):
            raise ValueError(f"{key} has the wrong type")
    for probe in stored["probes"].values():
        check_code_record(probe)
    TrainingOptions(select=stored["default_select"])


def _stored_plan(stored: Stored, own: object) -> RunPlan:
    experiment = Experiment.from_dict(stored["experiment"])
    dim = largest_dim(experiment.train)
    length = longest_context(experiment.train)
    architecture = registry.restored(stored["model"], dim, length, own)
    protocol = stored["protocol"]
    for name in _stored_options(TrainingOptions()):
        if name not in protocol:  # Today's default must not stand in for it.
            raise KeyError(name)
    options = TrainingOptions.of(protocol)
    if options.loss != architecture.output.loss_option:
        raise ValueError("its loss does not fit its model")
    return RunPlan(experiment, architecture, options)
