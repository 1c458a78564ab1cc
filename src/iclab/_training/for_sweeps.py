"""This module holds all that a sweep asks of training. Importing it loads no JAX."""

import dataclasses
from pathlib import Path
from typing import Any

from iclab._experiment.experiment import Experiment
from iclab._experiment.probing import Behaviour
from iclab._method_options.training import SHAPE_OPTIONS
from iclab._support.fingerprints import fingerprint
from iclab._training.architectures.base import OptionValues, require_jax
from iclab._training.architectures.module import ModuleArchitecture, code_fingerprint
from iclab._training.architectures.registry import MODEL_NAMES, is_model, model_label
from iclab._training.compile_clock import COMPILE_CLOCK
from iclab._training.damage import DAMAGE
from iclab._training.plan import REVISION
from iclab._training.planning import plan_run
from iclab._training.seedfile import read_curves
from iclab._training.state import LearningCurves
from iclab.models import Model

__all__ = [
    "MODEL_NAMES",
    "REVISION",
    "SHAPE_OPTIONS",
    "check_training",
    "is_model",
    "model_behaviour",
    "model_fingerprint",
    "model_label",
    "saved_curves",
    "settled",
    "start_jax",
]


def check_training(
    experiment: Experiment, model: Model | None = None, **options: object
) -> None:
    """Refuse what `train` would refuse."""
    plan = plan_run(experiment, model, options)
    plan.check_options()
    plan.check_feasible()


def start_jax() -> None:
    """Load JAX and start its device, on the clock that times compiling."""
    require_jax()
    with COMPILE_CLOCK.held():
        from iclab._training import devices, loop  # noqa: F401

        devices.device_name()


def saved_curves(
    folder: Path, seeds: int, has_pool: bool
) -> list[LearningCurves] | None:
    """Return each seed's curves in a finished run, or None if any cannot be read."""
    try:
        by_seed = [
            read_curves(folder / f"seed-{index}.npz", has_pool)
            for index in range(seeds)
        ]
    except (*DAMAGE, OSError):
        return None
    lengths = {len(curves.steps) for curves in by_seed}
    return by_seed if len(lengths) == 1 else None


def settled(
    experiment: Experiment, model: Model | None, options: OptionValues
) -> tuple[Experiment, dict[str, Any]]:
    """Return the experiment as it will be trained on, and the value of every option."""
    plan = plan_run(experiment, model, options)
    return plan.experiment, dataclasses.asdict(plan.options)


def model_fingerprint(model: Model) -> str:
    """Return a fingerprint of the model that is the same on every processor."""
    if ModuleArchitecture.accepts(model):
        return code_fingerprint(model)
    return fingerprint(model)


def model_behaviour(
    experiment: Experiment, model: Model, options: OptionValues
) -> Behaviour:
    """Probe the user's blocks or module. Without any, the answers are empty."""
    return plan_run(experiment, model, options).architecture.behaviour
