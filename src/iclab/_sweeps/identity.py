"""This module defines what tells one cell from another, and makes keys from that."""

import hashlib
import json
from collections.abc import Collection, Iterator
from itertools import count
from typing import Any, TypedDict

from iclab._experiment.mixed import Mixed
from iclab._support.fingerprints import DIGEST_LENGTH
from iclab._sweeps.methods.revisions import fit_revision, revision
from iclab._sweeps.methods.swept import NamedValues

FORMAT_VERSION = 3
KEY_PREFIX = f"{FORMAT_VERSION}-"
# A control has the experiment of the cell that it stands beside. These two settings
# hold the lengths that it ran on.
CONTROL_LENGTHS = ("control_length", "test_control_length")
# This is the label of a setting that differs between the components of a mixture.
MIXED_LABEL = Mixed(()).label()


class Identity(TypedDict):
    """This is everything that a cell's key is made of.

    Attributes:
        experiment: Every setting of the experiment, as a number or a short text.
        unset: The counts that the experiment leaves unset, if the method can tell.
        method: The method's name.
        kind: The method's entry in `methods/revisions.py`.
        revision: The revision of the method's numbers.
        settings: Every option of the method that the result depends on.
        code: The fingerprint of the user's object in the method, if there is one.
    """

    experiment: NamedValues
    unset: list[str]
    method: str
    kind: str
    revision: int
    settings: NamedValues
    code: str | None


def digest_of(content: Any) -> str:
    """Return a digest of anything that JSON can hold."""
    text = json.dumps(content, sort_keys=True)
    return hashlib.sha256(text.encode()).hexdigest()[:DIGEST_LENGTH]


def key_of(identity: Identity) -> str:
    """Return the key under which a folder keeps the cell with this identity."""
    return KEY_PREFIX + digest_of(identity)


def fit_key(identity: Identity, scoring_settings: Collection[str]) -> str:
    """Return the key of a cell's fit, which leaves out all that only scoring uses."""
    experiment = identity["experiment"]
    settings = identity["settings"]
    if "control_length" in settings:
        # A control shares its fit with a plain cell of the same independent prompts.
        experiment = experiment | independent_context(settings["control_length"])
    left_out = {*scoring_settings, *CONTROL_LENGTHS}

    fit = identity.copy()
    fit["revision"] = fit_revision(identity["kind"])
    fit["experiment"] = {
        key: value for key, value in experiment.items() if not key.startswith("test_")
    }
    fit["settings"] = {key: settings[key] for key in settings if key not in left_out}
    return key_of(fit)


def question_of(identity: Identity) -> str:
    """Return a digest of what a cell answers, whichever revision computed it."""
    parts = ("experiment", "method", "settings", "code")
    return digest_of([identity.get(name) for name in parts])


def question_by_name(identity: Identity) -> str:
    """Return the digest of `question_of`, with a user's objects known by name alone."""

    def by_name(values: NamedValues) -> NamedValues:
        return {key: _without_fingerprint(value) for key, value in values.items()}

    experiment = by_name(identity["experiment"])
    return digest_of([experiment, identity["method"], by_name(identity["settings"])])


def _without_fingerprint(value: object) -> object:
    """Return `own:NAME` for a label `own:NAME#FINGERPRINT`, and all else as it is."""
    if isinstance(value, str) and value.startswith("own:"):
        return value.rpartition("#")[0]
    return value


def is_outdated(identity: Identity) -> bool:
    """Tell whether the method's numbers have changed since the cell was computed."""
    return identity["revision"] < revision(identity["kind"])


def names_for(key: str) -> Iterator[str]:
    """Yield the names that files or folders with this key may have: KEY, KEY-2, ….

    A user's object can change its behaviour and keep its key. What each behaviour gave
    is then stored under a name of its own.
    """
    yield key
    for number in count(2):
        yield f"{key}-{number}"


def independent_context(length: int) -> NamedValues:
    """Return the settings of a control's context."""
    return {
        "context_length": length,
        "kernel": "independent",
        "noise_kernel": "independent",
    }
