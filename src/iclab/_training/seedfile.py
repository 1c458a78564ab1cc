"""This module writes and reads `seed-N.npz`, which holds all that one seed has reached.

docs/formats.md lists its arrays.
"""

import io
import math
import zipfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from iclab._support import files
from iclab._training.plan import RunPlan
from iclab._training.state import Checkpoint, LearningCurves, OptimizerState, SeedState
from iclab._training.upgrade import upgrade_seed

# No array needs more than a header and so many bytes for each value. Even the smallest
# model has room for the text that names the file's owner.
_HEADER_BYTES = 1024
_VALUE_BYTES = 8
_LEAST_VALUES = 64


def write_seed(file: Path, owner: str, state: SeedState) -> None:
    """Replace the file whole. `owner` names the run and the seed that it belongs to."""
    arrays: dict[str, Any] = {"owner": np.array(owner)}
    arrays |= state.optimizer._asdict()
    arrays |= state.curves._asdict()
    for rule, checkpoint in state.kept.items():
        arrays[f"{rule}_step"] = np.array(checkpoint.step)
        arrays[f"{rule}_weights"] = checkpoint.weights
    for place, weights in enumerate(state.snapshots):
        arrays[f"snapshot_{place}"] = weights
    with files.atomic_path(file) as scratch, scratch.open("wb") as stream:
        np.savez(stream, **arrays)


def read_seed(file: Path, owner: str, plan: RunPlan) -> SeedState:
    """Return the state in the file. If it is damaged, raise one of `damage.DAMAGE`."""
    if not file.is_file():
        raise ValueError("it is not a file")
    most_values = max(_LEAST_VALUES, plan.architecture.size, len(plan.checkpoints))
    arrays = _read_arrays(file, most_values)
    if arrays["owner"].tolist() != owner:
        raise ValueError("it belongs to another run or seed")
    return _checked_state(upgrade_seed(arrays, plan.has_pool), plan)


def read_curves(file: Path, has_pool: bool) -> LearningCurves:
    """Return only the curves in the file, which needs none of the model's code.

    If the file is damaged, raise one of `damage.DAMAGE`.
    """
    # No array has more values than the file has bytes.
    arrays = upgrade_seed(_read_arrays(file, file.stat().st_size), has_pool)
    curves = LearningCurves(*[arrays[name] for name in LearningCurves._fields])
    for curve in curves:
        if curve.shape != (curves.steps.size,) or curve.dtype.kind not in "if":
            raise ValueError("its curves do not fit their steps")
    return curves


def _read_arrays(file: Path, most_values: int) -> dict[str, np.ndarray]:
    """Return the file's arrays. No size that it claims is believed before a check."""
    arrays = {}
    with zipfile.ZipFile(file) as archive:
        entries = archive.infolist()
        if sum(entry.file_size for entry in entries) > file.stat().st_size:
            raise ValueError("it is compressed, or claims too much")
        for entry in entries:
            name = entry.filename.removesuffix(".npy")
            if entry.file_size > _HEADER_BYTES + _VALUE_BYTES * most_values:
                raise ValueError(f"{name} is too large")
            stream = io.BytesIO(archive.read(entry))
            np.lib.format.read_magic(stream)
            shape, _, dtype = np.lib.format.read_array_header_1_0(stream)
            is_text_or_number = dtype.kind in "Uif"
            if not is_text_or_number or math.prod(shape) > most_values:
                raise ValueError(f"{name} has the wrong type or shape")
            arrays[name] = np.frombuffer(stream.read(), dtype).reshape(shape)
    return arrays


def _checked_state(arrays: Mapping[str, np.ndarray], plan: RunPlan) -> SeedState:
    """Return the state that the arrays hold, if they fit the plan."""

    def vector(name: str) -> np.ndarray:
        return checked_weights(arrays[name], (plan.architecture.size,))

    curves = _checked_curves(arrays, plan)
    kept = {}
    for rule in ["best", "fresh"] if "best_step" in arrays else ["fresh"]:
        step = int(arrays[f"{rule}_step"])
        kept[rule] = Checkpoint(step, vector(f"{rule}_weights"))
        if step not in curves.steps:
            raise ValueError("its chosen steps are no checkpoints")

    passed = [step for step in plan.snapshot_steps if step <= curves.steps[-1]]
    return SeedState(
        optimizer=OptimizerState(*map(vector, OptimizerState._fields)),
        curves=curves,
        kept=kept,
        snapshots=tuple(vector(f"snapshot_{place}") for place in range(len(passed))),
    )


def checked_weights(weights: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    """Return stored weights, if they are finite, float32, and of this shape."""
    if weights.shape != shape or weights.dtype != np.float32:
        raise ValueError("its weights do not fit the model")
    if not np.isfinite(weights).all():
        raise ValueError("its weights are not finite")
    return weights


def _checked_curves(arrays: Mapping[str, np.ndarray], plan: RunPlan) -> LearningCurves:
    curves = LearningCurves(*[arrays[name] for name in LearningCurves._fields])
    steps, *values = curves
    planned_steps = plan.checkpoints[: max(1, len(steps))]
    fits = np.array_equal(steps, planned_steps)
    for curve in values:
        if curve.shape != steps.shape or curve.dtype.kind != "f":
            fits = False
    if not fits:
        raise ValueError("its curves do not fit the protocol")
    return curves
