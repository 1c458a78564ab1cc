"""This module turns the arguments of `train` into a plan, with the model's defaults."""

import dataclasses
import math
from typing import Any

from iclab._experiment.experiment import (
    Experiment,
    check_experiment,
    fresh_unless_stated,
)
from iclab._experiment.prompts import largest_dim, longest_context
from iclab._method_options.training import (
    MODEL_DEPENDENT_OPTIONS,
    SHAPE_OPTIONS,
    TrainingOptions,
)
from iclab._support import checks
from iclab._training.architectures import registry
from iclab._training.architectures.base import Architecture, OptionValues
from iclab._training.architectures.stacks import shortest_pattern
from iclab._training.outputs import output_for
from iclab._training.plan import RunPlan
from iclab.models import Model

_SGD_RATE = 0.1

# An architecture gives Muon's rate for a run of this many steps. A high rate stalls a
# long run, so the rate falls with the root of the steps. It never exceeds the cap.
_MUON_STEPS = 2000
_MUON_CAP = 0.02


def given_options(options: OptionValues) -> dict[str, Any]:
    """Return the checked values of the options that are set, and not None."""
    checks.keywords("option", options, [each.name for each in TrainingOptions.table()])
    given = {name: value for name, value in options.items() if value is not None}
    checked = TrainingOptions.of(given)
    return {name: getattr(checked, name) for name in given}


def shape_options(options: OptionValues) -> dict[str, Any]:
    """Return those of the options that shape a model."""
    return {name: options[name] for name in SHAPE_OPTIONS if name in options}


def protocol_options(options: OptionValues) -> dict[str, Any]:
    """Return those of the options that do not shape a model."""
    return {name: options[name] for name in options if name not in SHAPE_OPTIONS}


def plan_run(
    experiment: Experiment, model: Model | None, options: OptionValues
) -> RunPlan:
    """Return the plan of a new run. Unset options take the defaults of its model."""
    given = given_options(options)
    length = longest_context(check_experiment(experiment).train)
    dim = largest_dim(experiment.train)
    if model is None:
        model = registry.DEFAULT_MODEL
    shape = shape_options(given)
    architecture = registry.architecture_of(dim, length, model, shape)
    if isinstance(model, str):
        # A model's settings count the repeats of its shortest pattern, not of its name.
        settled_shape = shape_options(architecture.settings())
        given = {**settled_shape, **registry.named_model(model).shape, **given}
    return plan_for(experiment, architecture, given)


def plan_for(
    experiment: Experiment, architecture: Architecture, given: OptionValues
) -> RunPlan:
    """Return the plan for a given architecture, with its defaults for unset options."""
    options = TrainingOptions.of({**architecture.defaults, **given})
    if "learning_rate" not in given:
        rate = _default_rate(architecture, options)
        options = dataclasses.replace(options, learning_rate=rate)
    architecture = architecture.with_output(output_for(options.loss, experiment.train))
    return RunPlan(as_trained_on(experiment, architecture), architecture, options)


def as_trained_on(experiment: Experiment, architecture: Architecture) -> Experiment:
    """Return the experiment with the numbers of prompts and tasks of this model."""
    if architecture.prefers_fresh_data:
        return fresh_unless_stated(experiment)
    return experiment


def _default_rate(architecture: Architecture, options: TrainingOptions) -> float:
    if options.optimizer == "sgd":
        return _SGD_RATE
    if options.optimizer == "muon":
        rate = architecture.muon_rate * math.sqrt(_MUON_STEPS / options.steps)
        return float(f"{min(_MUON_CAP, rate):.2g}")
    return options.learning_rate


def asked_settings(
    saved: Architecture, model: Model | None, given: OptionValues
) -> dict[str, Any]:
    """Return the settings of a saved model as the user's arguments would have them.

    Whatever the arguments leave open is as it was saved.
    """
    settings = saved.settings()
    shape = shape_options(given)
    if model is None:
        return settings | shape
    if not isinstance(model, str):
        return registry.architecture_of(
            saved.dim, saved.length, model, shape
        ).settings()

    pattern, repeats = shortest_pattern(registry.names_in(model))
    if "layers" in shape:
        shape["layers"] *= repeats
    elif settings.get("layers", 1) % repeats:
        shape["layers"] = repeats
    return settings | {"model": pattern} | shape


def model_defaults() -> list[list[str]]:
    """Return a table of the defaults that depend on the model, with its header first.

    Each row is for the names that share all of those defaults.
    """
    names_by_row: dict[tuple[str, ...], list[str]] = {}
    for name, model in registry.NAMED_MODELS.items():
        values = dataclasses.asdict(plan_run(Experiment(), name, {}).options)
        values["width"] = model.width
        row = tuple(_shown(values[option]) for option in MODEL_DEPENDENT_OPTIONS)
        names_by_row.setdefault(row, []).append(name)
    rows = [[", ".join(names), *row] for row, names in names_by_row.items()]
    return [["model", *MODEL_DEPENDENT_OPTIONS], *rows]


def _shown(value: object) -> str:
    if isinstance(value, bool | None):
        return "yes" if value else "no"
    return str(value)
