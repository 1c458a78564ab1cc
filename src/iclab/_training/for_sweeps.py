"""This module holds all that a sweep asks of training. It does not import JAX."""

import dataclasses
from typing import Any

from iclab._experiment.experiment import Experiment
from iclab._experiment.probing import Behaviour
from iclab._method_options.training import SHAPE_OPTIONS
from iclab._support.fingerprints import fingerprint
from iclab._training.architectures.base import OptionValues
from iclab._training.architectures.module import ModuleArchitecture, code_fingerprint
from iclab._training.architectures.registry import MODEL_NAMES, is_model, model_label
from iclab._training.plan import REVISION
from iclab._training.planning import plan_run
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
    "settled",
]


def check_training(
    experiment: Experiment, model: Model | None = None, **options: object
) -> None:
    """Refuse what `train` would refuse."""
    plan = plan_run(experiment, model, options)
    plan.check_options()
    plan.check_feasible()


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
