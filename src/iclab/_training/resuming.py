"""This module takes up a saved run, if the arguments of `train` stand for it.

The options that the user does not give come from the saved run. So it resumes even
after a default has changed.
"""

import dataclasses
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from iclab._experiment.experiment import Experiment, content_labels, unset_counts
from iclab._experiment.probing import Behaviour
from iclab._support.errors import InputError
from iclab._training import recognition
from iclab._training.architectures.base import MissingCode, OptionValues, Stored
from iclab._training.checkpoint import FREE_OPTIONS, RunFolder
from iclab._training.own import without_digests
from iclab._training.plan import RunPlan
from iclab._training.planning import (
    as_trained_on,
    asked_settings,
    plan_for,
    protocol_options,
)
from iclab.models import Model


def open_for_resuming(path: Path, model: Model | None) -> RunFolder:
    """Open the run in the folder, with the user's classes that `model` holds."""
    try:
        return RunFolder.open(path, model)
    except MissingCode:
        if model is None:
            raise InputError(
                f"{path} holds a run of your own block or module, whose code is not "
                "stored: give that model again, or choose another --out"
            ) from None
        raise _other_run(path, "its model is not the one given here") from None


def resumed_plan(
    saved: RunFolder, experiment: Experiment, model: Model | None, given: OptionValues
) -> RunPlan:
    """Return the saved run's plan, with the user's experiment and free options.

    Any other difference between the arguments and the saved run is refused.
    """
    architecture = saved.plan.architecture
    experiment = _with_saved_counts(experiment, saved.plan.experiment)
    experiment = as_trained_on(experiment, architecture)
    saved_options = protocol_options(dataclasses.asdict(saved.plan.options))
    # Only a digest of `init` is stored, so that option has to be given again.
    options = saved_options | {"select": saved.stored["default_select"], "init": None}
    options |= protocol_options(given)

    asked_model = asked_settings(architecture, model, given)
    differences = _differences(architecture.settings(), asked_model)
    differences += _differences(_binding(saved_options), _binding(options))
    if not differences:  # Another model may stand for other numbers of prompts.
        differences = _differences(_labels(saved.plan.experiment), _labels(experiment))
    if differences:
        raise _other_run(saved.path, "; ".join(differences))
    _check_own_code(saved, experiment)
    return plan_for(experiment, architecture, options)


def _with_saved_counts(experiment: Experiment, saved: Experiment) -> Experiment:
    """State the unset numbers of prompts and tasks, where the run has the usual ones.

    Whether an unset number means the usual one or fresh data is a default of the model,
    and the saved run has settled that.
    """
    counts: dict[str, Any] = {}
    for name in set(unset_counts(experiment)) - set(unset_counts(saved)):
        if getattr(experiment, name) == getattr(saved, name):
            counts[name] = getattr(saved, name)
    return experiment.replace(**counts) if counts else experiment


def inherited_options(plan: RunPlan, given: OptionValues) -> dict[str, Any]:
    """Return the options of a resumed plan that a new run would not have had."""
    fresh = plan_for(plan.experiment, plan.architecture, protocol_options(given))
    defaults = dataclasses.asdict(fresh.options)
    options = dataclasses.asdict(plan.options)
    return {name: value for name, value in options.items() if value != defaults[name]}


def _binding(options: OptionValues) -> dict[str, Any]:
    """Return the options that a run must share with the saved one."""
    return {name: options[name] for name in options if name not in FREE_OPTIONS}


def _labels(experiment: Experiment) -> dict[str, Any]:
    """Return the settings as numbers and text. A user's object counts by its name."""
    labels = content_labels(experiment)
    for name, label in labels.items():
        if isinstance(label, str) and label.startswith("own:"):
            labels[name] = without_digests(label)
    return labels


def _differences(saved: Mapping[str, Any], asked: Mapping[str, Any]) -> list[str]:
    """Describe each difference, but for a test setting that only follows training."""
    pairs = {name: (saved.get(name), asked.get(name)) for name in {**asked, **saved}}
    differences = []
    for name, (there, here) in pairs.items():
        twin = name.removeprefix("test_")
        follows_training = twin != name and pairs.get(twin) == (there, here)
        if there != here and not follows_training:
            differences.append(
                f"{name} is {_shown(there)} there and {_shown(here)} here"
            )
    return differences


def _shown(value: object) -> str:
    return "unset" if value is None else str(value)


def _check_own_code(saved: RunFolder, experiment: Experiment) -> None:
    """Refuse a block, module or setting of the user's that is not the saved one."""
    architecture = saved.plan.architecture
    if architecture.code is not None:
        stored = saved.stored["model"]
        name = architecture.in_words()
        if without_digests(stored.get("module", name)) != without_digests(name):
            difference = f"model is {stored['module']} there and {name} here"
            raise _other_run(saved.path, difference)
        _check_same(
            saved.path, "model", stored, architecture.code, architecture.behaviour
        )

    unknown = {"code": None, "answers": None}
    for name, (code, behaviour) in recognition.own_settings(experiment).items():
        stored = saved.stored["probes"].get(name, unknown)
        _check_same(saved.path, name, stored, code, behaviour)


def _check_same(
    path: Path, name: str, stored: Stored, code: str, behaviour: Behaviour
) -> None:
    """Refuse one object of the user's, unless it is known to be the stored one."""
    verdict = recognition.compare(stored, code, behaviour)
    if verdict == "other code":
        raise _other_run(path, f"the code of your own {name} has changed")
    if verdict == "other answers":
        raise _other_run(path, f"your own {name} gives other answers than it did")
    if verdict == "unchecked":
        cause = "no answers of it are saved"
        if behaviour.answers is None:
            cause = (
                "it does not answer the same question in one way, and has no version"
            )
        raise InputError(
            f"{path} holds a run that cannot be checked against your own {name}, since "
            f"{cause}. Its weights are intact: choose another --out, with --init to go "
            "on from them"
        )


def _other_run(path: Path, differences: str) -> InputError:
    return InputError(
        f"{path} holds a run with other settings: {differences}. Repeat its settings "
        "to resume it, or choose another --out, with --init to go on from its weights"
    )
