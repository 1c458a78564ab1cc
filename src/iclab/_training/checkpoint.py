"""A run's folder: `model.json` describes it, and `seed-N.npz` holds all that seed N has reached.

Each file is replaced whole, and a seed's file does not depend on another's, so the folder is usable at
every moment. docs/formats.md has the format. Only the two `_upgrade` functions know of earlier ones.
"""

import dataclasses
import hashlib
import io
import json
import math
import os
import time
import zipfile
import zlib
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from iclab._experiment.experiment import MAX_BYTES, Experiment, content_labels
from iclab._experiment.probes import Answers, probe_experiment, same_answers
from iclab._method_options import TrainingOptions
from iclab._support import checks, files
from iclab._support.errors import InputError
from iclab._support.records import Caveat
from iclab._training.architectures import MissingCode, restored
from iclab._training.plan import REVISION, SHAPE_OPTIONS, RunPlan

FORMAT = "iclab-model"
FORMAT_VERSION = 3
DESCRIPTION = "model.json"
_DRAWS = 2  # it rises when a seed draws another training set
_FREE = (
    "seeds",
    "select",
    "test_prompts",
    "test_loops",
)  # they change no seed's training
_ABANDONED_SECONDS = 60
_HEADER_BYTES = 1024
_DAMAGE = (
    *(
        ValueError,
        KeyError,
        TypeError,
        AttributeError,
        EOFError,
        OverflowError,
        OSError,
        IndexError,
    ),
    *(RuntimeError, zipfile.BadZipFile, zlib.error),
)

CODE_CHANGED = Caveat(
    "model-code-changed",
    "Your block or module may not be the one that the weights were saved with.",
    "Restore the code, or train again.",
)
OUTDATED = Caveat(
    "outdated-training",
    "The saved run began under a way of training that has been corrected.",
    "Train again with a new `--out`.",
)


class OptimizerState(NamedTuple):
    """The weights, two moments and the weights' moving average, each as one vector.

    Where Muon acts, `first_moment` is its momentum and `second_moment` is not read.
    """

    weights: Any
    first_moment: Any
    second_moment: Any
    average: Any


class Curves(NamedTuple):
    """An entry for each checkpoint. The errors are on validation prompts, with tasks of the pool or fresh."""

    steps: np.ndarray
    training_loss: np.ndarray
    pool_error: np.ndarray
    fresh_error: np.ndarray
    pool_error_of_average: np.ndarray
    fresh_error_of_average: np.ndarray


class Checkpoint(NamedTuple):
    step: int
    weights: np.ndarray


class SeedState(NamedTuple):
    """All that one seed's training has reached.

    `kept` has the average at its lowest error so far: under "best" on the pool, and under "fresh" on fresh
    tasks. An upgraded run may lack the first. `snapshots` has the weights at each chosen step that is passed.
    """

    optimizer: OptimizerState
    curves: Curves
    kept: Mapping[str, Checkpoint]
    snapshots: tuple[np.ndarray, ...]

    @property
    def step(self) -> int:
        return int(self.curves.steps[-1])

    def chosen(self, select: str) -> Checkpoint:
        if select == "last":
            return Checkpoint(self.step, self.optimizer.average)
        if select not in self.kept:
            raise InputError(
                "this run was saved without validation on its pool of tasks: select fresh or last, "
                "or repeat its training command with --select best, which trains nothing again"
            )
        return self.kept[select]


@dataclass(frozen=True)
class RunFolder:
    """`stored` is the description, in the present format."""

    path: Path
    plan: RunPlan
    stored: dict[str, Any]

    @classmethod
    def open(cls, path: Path, own: Any = None) -> "RunFolder":
        """`own` supplies any classes of the user's that the model holds."""
        file = path / DESCRIPTION
        if not file.is_file():
            raise InputError(
                f"{path} has no {DESCRIPTION}: give a folder that `iclab train --out` wrote"
            )
        text = files.read_text(file, MAX_BYTES)
        try:
            stored = json.loads(text)
            if stored["format"] != FORMAT:
                raise ValueError("it has another format")
            version = checks.integer("format_version", stored["format_version"])
            if version <= FORMAT_VERSION:
                stored = _upgrade(stored)
                return cls(path, _stored_plan(stored, own), stored)
        except MissingCode:
            raise
        except _DAMAGE as error:
            raise InputError(
                f"{file} is damaged, or is not an iclab model ({_cause(error)}): "
                "restore it from a copy, or use another folder"
            ) from None
        raise InputError(
            f"{file} has format version {version}, and this iclab reads up to {FORMAT_VERSION}: upgrade iclab"
        )

    @classmethod
    def start(cls, path: Path, plan: RunPlan, select: str | None) -> "RunFolder":
        """Describe a new run in the folder, or take up the one there if it is the same.

        `select` is the option as the user gave it. The folder's `plan` has the one that holds.
        """
        if path.exists() and not path.is_dir():
            raise InputError(f"{path} is a file: give --out the name of a folder")
        probes = _probes(plan)
        if (path / DESCRIPTION).exists():
            return cls._taken_up(path, plan, probes, select)
        identity = json.dumps([_settings(plan), plan.architecture.fingerprints, probes])
        stored = {
            "format": FORMAT,
            "format_version": FORMAT_VERSION,
            "revision": REVISION,
            "draws": _DRAWS,
            "run_id": hashlib.sha256(identity.encode()).hexdigest()[:32],
            "model": plan.architecture.to_dict(),
            "protocol": _protocol(plan),
            "default_select": TrainingOptions().select,
            "probes": probes,
            "experiment": _with_counts(plan.experiment),
        }
        run = cls(path, plan, stored)
        for index in range(plan.options.seeds):
            run.read(
                index
            )  # refuses files of another run, before anything is written beside them
        run._describe()
        return run

    @classmethod
    def _taken_up(
        cls,
        path: Path,
        plan: RunPlan,
        probes: Mapping[str, Answers],
        select: str | None,
    ) -> "RunFolder":
        try:
            run = cls.open(path, plan.architecture.source)
        except MissingCode:
            raise _other_run(
                path, f"its model is not {plan.architecture.in_words()} as it is now"
            ) from None
        if differences := _differences(_settings(run.plan), _settings(plan)):
            raise _other_run(path, "; ".join(differences))
        run._check_own_code(plan, probes)
        for scratch in path.glob(
            f".{'?' * 32}.partial"
        ):  # of a process that was killed while saving
            with suppress(OSError):
                if time.time() - scratch.stat().st_mtime > _ABANDONED_SECONDS:
                    scratch.unlink()

        plan = replace(
            plan, architecture=run.plan.architecture
        )  # saved weights keep their layout
        plan, saved = (
            plan.with_options(select=select or run.stored["default_select"]),
            run.plan.options,
        )
        changes = {
            "seeds": max(saved.seeds, plan.options.seeds),
            "select": plan.options.select,
        }
        run = cls(
            path, plan, run.stored | {"protocol": run.stored["protocol"] | changes}
        )
        states = [run.read(index) for index in range(plan.options.seeds)]
        unfinished = [
            state for state in states if state is None or state.step < saved.steps
        ]
        if any(unfinished) and not plan.fresh_prompts and run.stored["draws"] < _DRAWS:
            run.stored["revision"] = 0  # a seed goes on with another training set
        if unfinished or (
            plan.options.select != saved.select and os.access(path, os.W_OK)
        ):
            run._describe()
        return run

    def _check_own_code(self, plan: RunPlan, probes: Mapping[str, Answers]) -> None:
        saved, given = (
            {**model, "shapes": None}
            for model in (self.stored["model"], plan.architecture.to_dict())
        )
        if plan.architecture.fingerprints and saved != given:
            raise _other_run(
                self.path, f"the code of {plan.architecture.in_words()} has changed"
            )
        for name, now in probes.items():
            if now is None or (then := self.stored["probes"].get(name)) is None:
                cause = (
                    "it answers the same question in two ways"
                    if now is None
                    else "no answers of it are saved"
                )
                raise InputError(
                    f"{self.path} holds a run that cannot be checked against your own {name}, since {cause}. "
                    "Its weights are intact: choose another --out, with --init to go on from them"
                )
            if not same_answers(then, now):
                raise _other_run(
                    self.path, f"your own {name} gives other answers than it did"
                )

    def _describe(self) -> None:
        text = json.dumps(self.stored, indent=1, allow_nan=False) + "\n"
        if len(text) > MAX_BYTES:
            raise InputError(
                f"the experiment's arrays would make {DESCRIPTION} larger than {MAX_BYTES / 1e6:.0f} MB: "
                "give a kernel by its lags, or train without --out"
            )
        files.write_text(files.check_writable(self.path / DESCRIPTION), text)

    def training_warnings(self) -> tuple[str, ...]:
        """For whoever takes this run for the result of a command."""
        if self.stored["revision"] >= REVISION:
            return ()
        text = (
            f"{self.path} was begun by an earlier iclab, which trained this run in another way: "
            "use a new --out for what this command gives by itself"
        )
        return (OUTDATED(text),)

    def code_warnings(self) -> tuple[str, ...]:
        """For whoever uses the saved weights with code of their own."""
        architecture, model = self.plan.architecture, self.stored["model"]
        if not architecture.fingerprints:
            return ()
        given = architecture.to_dict()
        then, now = (
            [part["code"] for part in (each, *each.get("blocks", ())) if "code" in part]
            for each in (model, given)
        )
        # A probe covers the start too, and a module's class may stand in for an instance with another.
        answers = (
            self.stored["probes"].get("model")
            if model.get("start") == given.get("start")
            else None
        )
        if then != now or (
            answers is not None and not same_answers(answers, architecture.answers)
        ):
            state = "differs from"
        elif answers is None and None in now:
            state = "cannot be compared with"
        else:
            return ()
        text = (
            f"the code of {architecture.in_words()} {state} the one that trained {self.path}: "
            "if it computes something else now, train again in a new folder"
        )
        return (CODE_CHANGED(text),)

    def release_if_empty(self) -> None:
        """Free the folder for other settings, unless a seed has been saved in it."""
        if not any(self.path.glob("seed-*.npz")):
            (self.path / DESCRIPTION).unlink(missing_ok=True)

    def _file(self, index: int) -> Path:
        return self.path / f"seed-{index}.npz"

    def write(self, index: int, state: SeedState) -> None:
        arrays: dict[str, Any] = {**state.optimizer._asdict(), **state.curves._asdict()}
        for rule, (step, weights) in state.kept.items():
            arrays |= {f"{rule}_step": np.array(step), f"{rule}_weights": weights}
        arrays |= {
            f"snapshot_{place}": weights
            for place, weights in enumerate(state.snapshots)
        }
        try:
            with (
                files.atomic_path(self._file(index)) as scratch,
                scratch.open("wb") as stream,
            ):
                np.savez(
                    stream, owner=np.array(f"{self.stored['run_id']}/{index}"), **arrays
                )
        except OSError as error:
            raise OSError(
                f"cannot save {self._file(index)}: {error.strerror or error}. Earlier saves are intact: "
                "mend the cause, and run the same command to resume"
            ) from error

    def read(self, index: int) -> SeedState | None:
        """The seed's state, or None if it has not been saved yet."""
        file = self._file(index)
        if not file.exists():
            return None
        try:
            if not file.is_file():
                raise ValueError("it is not a file")
            arrays = _read_arrays(
                file, max(64, self.plan.architecture.size, len(self.plan.checkpoints))
            )
            if arrays["owner"].tolist() != f"{self.stored['run_id']}/{index}":
                raise ValueError("it belongs to another run or seed")
            return _stored_state(_upgrade_seed(arrays, self.plan.has_pool), self.plan)
        except _DAMAGE as error:
            raise InputError(
                f"cannot use {file} ({_cause(error)}): restore it from a copy, "
                "or remove it and run the training command again"
            ) from None

    def saved(self, index: int) -> SeedState:
        if (state := self.read(index)) is None:
            raise InputError(
                f"{self.path} holds no weights for seed {index} yet: run its training command again"
            )
        return state


def is_current(folder: Path) -> bool:
    """Whether the folder holds a run without code of the user's, which training would give today too."""
    try:
        run = RunFolder.open(folder)
    except InputError:
        return False
    return run.stored["revision"] == REVISION and '"own:' not in json.dumps(
        content_labels(run.plan.experiment)
    )


def _protocol(plan: RunPlan) -> dict[str, Any]:
    """The options, without those that shape the model."""
    options = dataclasses.asdict(plan.options) | {
        "test_loops": None
    }  # a folder stands for the trained loops
    return {name: value for name, value in options.items() if name not in SHAPE_OPTIONS}


def _with_counts(experiment: Experiment) -> dict[str, Any]:
    """Its settings, with the numbers of prompts and tasks stated even where they are the defaults."""
    settings = experiment.to_dict()
    for count, ratio in (("n_prompts", "tau"), ("n_tasks", "kappa")):
        if count not in settings:
            settings.setdefault(ratio, getattr(experiment, ratio))
    return settings


def _probes(plan: RunPlan) -> dict[str, Answers]:
    """Of all the user's code that training calls."""
    found = {
        key: answers
        for key, answers in probe_experiment(plan.experiment).items()
        if "test_" not in key
    }
    return found | (
        {"model": plan.architecture.answers} if plan.architecture.fingerprints else {}
    )


def _settings(plan: RunPlan) -> dict[str, Any]:
    """All that a run must share with the saved one."""
    settings = {
        **plan.architecture.settings(),
        **_protocol(plan),
        **content_labels(plan.experiment),
    }
    return {name: value for name, value in settings.items() if name not in _FREE}


def _differences(saved: Mapping[str, Any], asked: Mapping[str, Any]) -> list[str]:
    """In words. A test setting that only follows training is left out."""
    pairs = {key: (saved.get(key), asked.get(key)) for key in {**asked, **saved}}
    return [
        f"{key} is {'unset' if old is None else old} there and {'unset' if new is None else new} here"
        for key, (old, new) in pairs.items()
        if old != new
        and not (
            key.startswith("test_")
            and pairs.get(key.removeprefix("test_")) == (old, new)
        )
    ]


def _other_run(path: Path, differences: str) -> InputError:
    return InputError(
        f"{path} holds a run with other settings: {differences}. "
        "Repeat its settings to resume it, or choose another --out, with --init to go on from its weights"
    )


def _stored_plan(stored: Mapping[str, Any], own: Any) -> RunPlan:
    experiment = Experiment.from_dict(stored["experiment"])
    architecture = restored(
        experiment.dim, experiment.train.context_length, stored["model"], own
    )
    names = [
        each.name for each in TrainingOptions.table() if each.name not in SHAPE_OPTIONS
    ]
    options = TrainingOptions.of(
        {**stored["protocol"], **{name: stored["protocol"][name] for name in names}}
    )
    replace(options, select=stored["default_select"])  # refuses an unknown one
    for key, kind in (
        ("revision", int),
        ("draws", int),
        ("run_id", str),
        ("probes", dict),
    ):
        if not isinstance(stored[key], kind):
            raise ValueError(f"{key} has the wrong type")
    return RunPlan(experiment, architecture, options)


def _stored_state(arrays: Mapping[str, np.ndarray], plan: RunPlan) -> SeedState:
    def vector(name: str) -> np.ndarray:
        if (
            arrays[name].shape != (plan.architecture.size,)
            or arrays[name].dtype != np.float32
        ):
            raise ValueError("its weights do not fit the model")
        if not np.isfinite(arrays[name]).all():
            raise ValueError("its weights are not finite")
        return arrays[name]

    curves = Curves(*(arrays[name] for name in Curves._fields))
    steps = curves.steps
    in_order = len(steps) and np.array_equal(steps, plan.checkpoints[: len(steps)])
    if not in_order or any(
        curve.shape != steps.shape or curve.dtype.kind != "f" for curve in curves[1:]
    ):
        raise ValueError("its curves do not fit the protocol")
    rules = ["best", "fresh"] if "best_step" in arrays else ["fresh"]
    kept = {
        rule: Checkpoint(int(arrays[f"{rule}_step"]), vector(f"{rule}_weights"))
        for rule in rules
    }
    if any(each.step not in steps for each in kept.values()):
        raise ValueError("its chosen steps are no checkpoints")
    passed = sum(step <= steps[-1] for step in plan.options.snapshots or ())
    snapshots = tuple(vector(f"snapshot_{place}") for place in range(passed))
    return SeedState(
        OptimizerState(*map(vector, OptimizerState._fields)), curves, kept, snapshots
    )


def _read_arrays(file: Path, most: int) -> dict[str, np.ndarray]:
    """Each of at most `most` values. No size that the file claims is believed before it is checked."""
    arrays = {}
    with zipfile.ZipFile(file) as archive:
        if sum(entry.file_size for entry in archive.infolist()) > file.stat().st_size:
            raise ValueError("it is compressed, or claims too much")
        for entry in archive.infolist():
            name = entry.filename.removesuffix(".npy")
            if entry.file_size > 8 * most + _HEADER_BYTES:
                raise ValueError(f"{name} is too large")
            stream = io.BytesIO(archive.read(entry))
            np.lib.format.read_magic(stream)
            shape, _, dtype = np.lib.format.read_array_header_1_0(stream)
            if dtype.kind not in "Uif" or math.prod(shape) > most:
                raise ValueError(f"{name} has the wrong type or shape")
            arrays[name] = np.frombuffer(stream.read(), dtype).reshape(shape)
    return arrays


def _cause(error: Exception) -> str:
    return (
        f"{error} is missing"[:200]
        if isinstance(error, KeyError)
        else " ".join(str(error).split())[:200]
    )


def _upgrade(stored: dict[str, Any]) -> dict[str, Any]:
    """A description of any version, in the present one."""
    if stored["format_version"] == FORMAT_VERSION:
        return stored
    # Versions 1 and 2 left out what had these values.
    protocol = {
        "optimizer": "adamw",
        "schedule": "constant",
        "weight_decay": 1e-4,
        "curriculum": False,
    }
    protocol |= {"select": "best", "init": None, "snapshots": None} | stored["protocol"]
    protocol |= dict.fromkeys(
        ["test_loops", "warm_up", "averaging", "checkpoints", "init_scale"]
    )
    model, settings = dict(stored["model"]), stored["experiment"]
    if "module" not in model:
        added = {"softmax": {"attend_self": True}}
        model["blocks"] = [
            block | added.get(block["kind"], {}) for block in model["blocks"]
        ]
        model = {"positions": None, **model, "loops": 1}
    experiment = Experiment.from_dict(settings)
    if protocol["select"] == "best" and math.isfinite(experiment.n_tasks):
        protocol["select"] = "fresh"  # their "best" validated on fresh tasks

    # Revision 1 started deep linear stacks from I, chose Muon's matrices by their shapes, drew a sparse
    # task's support among a curriculum's dead dimensions too, read out only one head of a linear layer, and
    # gave every causal stack a final norm.
    blocks, dim = model.get("blocks", []), experiment.dim
    is_deep = (
        sum(block["kind"] == "linear" for block in blocks) > 1 and "shapes" not in model
    )
    from_identity = (
        not model.pop("descent", False) and is_deep and not model["layer_norm"]
    )
    if "shapes" not in model:
        model["embedded"] = model["width"] > dim + 1 or any(
            block["kind"] != "linear" for block in blocks
        )
    idle_heads = (
        model.get("embedded") is False and len(blocks) == 1 and blocks[0]["heads"] > 1
    )
    shapes = dict(model.get("shapes", {}))
    for index, block in enumerate(blocks):
        if block["kind"] == "mlp" and block["hidden"]:
            sizes = [block["hidden"], model["width"]]
            shapes |= {f"{index}.W1": sizes, f"{index}.W2": sizes[::-1]}
    regrouped = any(
        (
            shape[0] == shape[1] > 1
            or (min(shape) >= 8 and shape[1] not in (dim, dim + 1))
        )
        == name.endswith((".G", ".B"))
        for name, shape in shapes.items()
        if len(shape) == 2 and name not in ("embedding", "kinds", "positions")
    )
    is_corrected = (
        (from_identity and not protocol["init"])
        or idle_heads
        or (blocks and "shapes" in model)
        or (regrouped and protocol["optimizer"] == "muon")
        or (protocol["curriculum"] and str(settings.get("task")).startswith("sparse"))
    )
    plain_noise = (
        settings.get("noise", "gaussian") == "gaussian"
        and "noise_kernel" not in settings
    )
    return stored | {
        "format_version": FORMAT_VERSION,
        "revision": 1 if is_corrected else 2,
        "draws": 2 if plain_noise else 1,
        "model": model,
        "protocol": protocol,
        "default_select": protocol["select"],
        "probes": {},
    }


def _upgrade_seed(
    arrays: dict[str, np.ndarray], has_pool: bool
) -> dict[str, np.ndarray]:
    """A seed's arrays of any version, in the present one. Versions 1 and 2 had one curve and one choice."""
    if "validation_error" not in arrays:
        return arrays
    errors, second = arrays["validation_error"], arrays["second_moment"]
    on_pool = np.full(errors.shape, np.nan) if has_pool else errors
    upgraded = arrays | {"fresh_error": errors, "fresh_error_of_average": errors}
    upgraded |= {"pool_error": on_pool, "pool_error_of_average": on_pool}
    for rule in ["fresh"] if has_pool else ["best", "fresh"]:
        upgraded |= {
            f"{rule}_step": arrays["steps"][errors.argmin()],
            f"{rule}_weights": arrays["best"],
        }
    # A gate that passes from Muon to Adam needs a second moment.
    return upgraded | {
        "second_moment": np.where(
            second == 0, np.square(arrays["first_moment"]), second
        )
    }
