"""This module decides whether a user's code is the one that a run was saved with.

Code is known by its fingerprint, and by its answers to a probe, which are compared
within a tolerance. A stored fingerprint of None is unknown, and the answers then decide
alone.
"""

from typing import Any, Literal

from iclab._experiment.experiment import Experiment
from iclab._experiment.probing import Behaviour, probe_setting
from iclab._experiment.prompts import PromptDistribution, mixed_settings
from iclab._experiment.settings import PROMPT_KEYS
from iclab._experiment.spelling import is_user_defined
from iclab._support.caveats import Caveat
from iclab._support.fingerprints import fingerprint
from iclab._training.architectures.base import Architecture, Stored

CODE_CHANGED = Caveat(
    "model-code-changed",
    "Your block or module may not be the one that the weights were saved with.",
    "Restore the code, or train again.",
)

Verdict = Literal["same", "other code", "other answers", "unchecked"]


def compare(stored: Stored, code: str | None, behaviour: Behaviour) -> Verdict:
    """Compare an object with its stored `code` and `answers`."""
    knows_code = stored["code"] is not None
    if knows_code and stored["code"] != code:
        return "other code"
    if stored["answers"] is not None and behaviour.answers is not None:
        return "same" if behaviour.matches(stored["answers"]) else "other answers"
    # Without answers, only a `version` in the fingerprint can vouch for the object.
    if knows_code and behaviour.matches(stored["answers"]):
        return "same"
    return "unchecked"


def own_settings(experiment: Experiment) -> dict[str, tuple[str, Behaviour]]:
    """Return the fingerprint and behaviour of each of the user's training settings.

    A mixed setting is named with the first component that has it, as in "task[1]".
    """
    found = _own_objects(experiment.train)
    # The fingerprints come first, as a probe may fill a cache.
    codes = {name: fingerprint(value) for name, (value, _) in found.items()}
    own = {}
    for name, (value, prompts) in found.items():
        behaviour = probe_setting(value, prompts.dim, prompts.context_length)
        own[name] = (codes[name], behaviour)
    return own


def _own_objects(
    prompts: PromptDistribution,
) -> dict[str, tuple[Any, PromptDistribution]]:
    """Return each object of the user's by name, with a component that holds it."""
    mixed = mixed_settings(prompts)
    found = {}
    for name in PROMPT_KEYS:
        met: list[object] = []
        for index, component in enumerate(prompts.components):
            value = getattr(component.prompts, name)
            if is_user_defined(value) and not any(value is other for other in met):
                met.append(value)
                key = f"{name}[{index}]" if name in mixed else name
                found[key] = (value, component.prompts)
    return found


def stored_probes(experiment: Experiment) -> dict[str, dict[str, Any]]:
    """Return what a run stores of the user's tasks, tokens and noise."""
    return {
        name: {"code": code, "answers": behaviour.answers}
        for name, (code, behaviour) in own_settings(experiment).items()
    }


def code_warnings(
    stored: Stored, architecture: Architecture, source: object
) -> tuple[str, ...]:
    """Warn whoever uses the weights in `source` with another block or module."""
    if architecture.code is None:
        return ()
    verdict = compare(stored, architecture.code, architecture.behaviour)
    # The answers cover the starting weights too, and any start will do for loading.
    has_other_start = stored.get("start") not in (None, architecture.start_code)
    if verdict == "other answers" and has_other_start:
        return ()
    if verdict == "same" or (verdict == "unchecked" and stored["code"] is not None):
        return ()
    relation = "cannot be compared with" if verdict == "unchecked" else "differs from"
    text = (
        f"the code of {architecture.in_words()} {relation} the one that trained "
        f"{source}: if it computes something else now, train again in a new folder"
    )
    return (CODE_CHANGED(text),)
