"""This module recognises the user's objects in a sweep.

An object is known by its fingerprint, which goes into a cell's key, and by its answers
to a probe, which are stored beside the result. The section "Your own code and stored
cells" of docs/sweeps.md states the rules.
"""

import inspect
from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Any

from iclab._experiment import spelling
from iclab._experiment.experiment import Experiment
from iclab._experiment.mixed import values_of
from iclab._experiment.probing import Behaviour, probe_setting
from iclab._experiment.prompts import PromptDistribution
from iclab._support.errors import ComputationError
from iclab._support.fingerprints import fingerprint
from iclab._sweeps.cells import Cell
from iclab._sweeps.identity import MIXED_LABEL

if TYPE_CHECKING:
    from iclab._predictors.resolve import NamedPredictor, PredictorLike

# The label of a user's object has the form `own:TEXT#FINGERPRINT`.
USERS_PREFIX = "own:"


def users_label(text: str, code: str | None) -> str:
    """Return an object's label, which is the bare text if it has no fingerprint."""
    return text if code is None else f"{USERS_PREFIX}{text}#{code}"


def is_users_label(label: object) -> bool:
    """Tell whether a label stands for an object of the user's."""
    return isinstance(label, str) and label.startswith(USERS_PREFIX)


class Labeller:
    """This class labels the objects of one sweep, and reads each of them only once.

    Two objects can share a fingerprint and yet differ, as through the globals that they
    use. The second of such twins gets `-2` after its fingerprint, so that it has cells
    of its own.
    """

    def __init__(self) -> None:
        # Each object is kept beside its entry, so that no other can take over its id.
        self._codes: dict[int, tuple[object, str]] = {}
        self._setting_labels: dict[int, tuple[object, Any]] = {}
        self._rivals: dict[int, tuple[object, NamedPredictor]] = {}
        self._twins: dict[str, list[object]] = {}

    def code(self, value: object, take_fingerprint: Callable[[], str]) -> str:
        """Return the fingerprint of an object in a method, which is taken only once."""
        if id(value) not in self._codes:
            code = self._apart_from_twins(take_fingerprint(), value)
            self._codes[id(value)] = (value, code)
        return self._codes[id(value)][1]

    def setting(self, value: object) -> Any:
        """Return a setting's value as a number or a short text."""
        if id(value) not in self._setting_labels:
            label = spelling.label(value)
            if is_users_label(label):
                label = self._apart_from_twins(label, value)
            self._setting_labels[id(value)] = (value, label)
        return self._setting_labels[id(value)][1]

    def rival(self, given: "PredictorLike") -> "NamedPredictor":
        """Return the predictor that a value of `versus` stands for, with its label."""
        if id(given) not in self._rivals:
            from iclab._predictors.resolve import resolve  # It is slow to load.

            named = resolve(given)
            if not named.is_built_in:
                code = self.code(named.source, partial(fingerprint, named.source))
                label = users_label(named.label, code)
                named = resolve(named, label=label)
            self._rivals[id(given)] = (given, named)
        return self._rivals[id(given)][1]

    def _apart_from_twins(self, text: str, value: object) -> str:
        twins = self._twins.setdefault(text, [])
        earlier = 0
        while earlier < len(twins) and not _are_copies(twins[earlier], value):
            earlier += 1
        if earlier == len(twins):
            twins.append(value)
        return text if earlier == 0 else f"{text}-{earlier + 1}"


def _are_copies(one: object, other: object) -> bool:
    """Tell whether two objects with one fingerprint are sure to behave alike."""
    if one is other:
        return True
    is_code = isinstance(one, type | partial) or inspect.isroutine(one)
    if is_code or type(one) is not type(other):
        return False
    attributes = getattr(one, "__dict__", None)
    try:
        if one == other:
            return True
        return bool(attributes) and attributes == vars(other)
    except Exception:  # A user's `__eq__` may raise anything, as one on arrays does.
        return False


class SettingProber:
    """This class probes the user's tasks, tokens and noise, once for each size."""

    def __init__(self) -> None:
        self._known: dict[tuple[str, int, int], Behaviour] = {}

    def behaviours(
        self, experiment: Experiment, labels: Mapping[str, Any]
    ) -> dict[str, Behaviour]:
        """Return the behaviour of each such setting, given the labels of all."""
        found = {}
        for role, value, prompts in users_settings(experiment, labels):
            # Within one sweep, a mixture has the same objects under the same role.
            label = labels[role] if role in labels else spelling.label(value) + role
            question = (label, prompts.dim, prompts.context_length)
            if question not in self._known:
                behaviour = probe_setting(value, prompts.dim, prompts.context_length)
                # These inputs are not the cell's own, so a failure is not the cell's.
                self._known[question] = replace(behaviour, failure=None)
            found[role] = self._known[question]
        return found


def users_settings(
    experiment: Experiment, labels: Mapping[str, Any]
) -> Iterator[tuple[str, Any, PromptDistribution]]:
    """Yield the role of each user's task, tokens or noise, the object and its prompts.

    An object that a file has only named is left out.
    """
    for key, label in labels.items():
        if not (is_users_label(label) or label == MIXED_LABEL):
            continue
        prompts = experiment.test if key.startswith("test_") else experiment.train
        setting = prompts._content[key.removeprefix("test_")]
        seen = set()
        for index, value in enumerate(values_of(setting)):
            if spelling.is_user_defined(value) and id(value) not in seen:
                seen.add(id(value))
                role = f"{key}[{index}]" if label == MIXED_LABEL else key
                yield role, value, prompts.components[index].prompts


def check_unchanged(cell: Cell, prober: SettingProber) -> None:
    """Raise an error if a cell's objects do not do what they did as its sweep began.

    A file may have changed since then, or another process may not see the same things.
    """
    settings = cell.identity["settings"]
    weights = cell.method.weight_digests(cell.options)
    if any(settings.get(name) != digest for name, digest in weights.items()):
        raise ComputationError(
            "the pretrained model's files have changed since the sweep began: run again"
        )
    answered = {role: each for role, each in cell.behaviours.items() if each.answers}
    if not answered:
        return
    settings_now = prober.behaviours(cell.experiment, cell.identity["experiment"])
    probes = cell.method.probes(cell.experiment, cell.options)
    for role, before in answered.items():
        now = probes[role]() if role in probes else settings_now[role]
        if now.failure is not None:
            raise now.failure
        if not before.matches(now.answers):
            raise ComputationError(
                f"your {role} no longer answers as it did where the sweep began: keep "
                "the files and variables that it reads the same, in every process, and "
                "run again"
            )
