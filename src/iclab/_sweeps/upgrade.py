"""This module reads the cells of every version of a sweep's folder.

It is the only one that knows of the earlier versions. Their files are never changed.
docs/formats.md says what each version holds.
"""

from collections.abc import Iterable, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from iclab._method_options import TrainingOptions
from iclab._sweeps.identity import FORMAT_VERSION, digest_of, fit_key, question_of
from iclab._sweeps.methods.revisions import USERS_KIND, fit_revision
from iclab._sweeps.methods.simulation import SimulationMethod
from iclab._sweeps.methods.swept import swept_options
from iclab._sweeps.outcomes import Outcome

Document = Mapping[str, Any]

# The key of a cell is a digest of these entries, in each version.
_KEY_PARTS = {
    1: ("experiment", "method", "settings"),
    2: ("experiment", "method", "kind", "revision", "settings", "code", "probes"),
    3: ("experiment", "unset", "method", "kind", "revision", "settings", "code"),
}

# Version 1 left out these settings and options while they had these values.
_VERSION_1_SETTINGS = {
    "task": "linear",
    "task_drift": "constant:1",
    "tokens": "gaussian",
    "noise": "gaussian",
    "noise_kernel": "independent",
}
_VERSION_1_TRAINING = {
    "optimizer": "adamw",
    "schedule": "constant",
    "weight_decay": 1e-4,
    "curriculum": False,
    # Its best checkpoint was the best on fresh tasks.
    "select": "fresh",
}
_VERSION_1_SHAPE = ("layers", "heads", "width", "layer_norm", "positions", "loops")
_VERSION_1_THEORIES = {"theory": "asymptotic", "finite-size": "theory"}

# The simulations that version 2 kept were fitted by this revision.
_VERSION_2_SIMULATED_FITS = 1
# In version 2, only these words in a failure said that a model had diverged.
_VERSION_2_DIVERGENCE = "overflow on some test prompts"


def stored_key(document: Document) -> str:
    """Return the key that a cell's own version gave it."""
    version = document["format_version"]
    digest = digest_of({name: document[name] for name in _KEY_PARTS[version]})
    return digest if version == 1 else f"{version}-{digest}"


def upgrade(document: Document) -> Outcome:
    """Return the outcome in a cell's parsed file, whatever its version."""
    if document["format_version"] == FORMAT_VERSION:
        return Outcome.from_document(document)
    if document["format_version"] == 1:
        document = _version_1_as_2(document)
    return _from_version_2(document)


def usable_fits(outcomes: Iterable[Outcome], models: Path) -> dict[str, Path]:
    """Return the fits of upgraded cells that would come out the same today.

    These are the simulations of version 2, since training has changed. Each folder is
    listed under the key that its fit has in the current version.
    """
    if fit_revision(SimulationMethod.kind) != _VERSION_2_SIMULATED_FITS:
        return {}
    found = {}
    for outcome in outcomes:
        if outcome.identity["kind"] != SimulationMethod.kind or outcome.digests:
            continue
        name = outcome.fit
        if name is not None and name.startswith("2-") and (models / name).is_dir():
            key = fit_key(outcome.identity, SimulationMethod.scoring_settings)
            found[key] = models / name
    return found


def _from_version_2(old: Document) -> Outcome:
    """Return the outcome of a cell of version 2.

    That version kept only digests of what a user's objects answered and read. Such a
    cell has no answers to compare, so it is listed but never reused.
    """
    document = {"result": None, "failure": None, "seconds": None, **old}
    document |= {"unset": [], "answers": {}, "diverged": _has_diverged(document)}
    replaced_by = old.get("replaced_by", {})
    if old["kind"] == "theory" and old["label"].startswith("finite-size"):
        # The two were one method, which gave the formula's value.
        document["kind"] = "finite-size"
        document["method"] = old["method"].replace("theory", "finite-size", 1)
    elif old["kind"] == "theory":
        replaced_by = {"seed": 0}  # The theory had no seed.

    outcome = Outcome.from_document(document)
    digests = dict(old["files"])
    if old["probes"]:
        digests[question_of(outcome.identity)] = digest_of(old["probes"])
    return replace(
        outcome,
        digests=digests,
        replaced_by=replaced_by,
        has_current_fingerprints=False,
    )


def _has_diverged(document: Document) -> bool:
    if document["result"] is None:
        return _VERSION_2_DIVERGENCE in document["failure"]
    # A built-in method lacked its error only where that was infinite.
    return document["kind"] != USERS_KIND and document["result"]["icl_error"] is None


def _version_1_as_2(old: Document) -> Document:
    """Return a cell of version 1 as version 2 would have held it."""
    settings = dict(old["settings"])
    code = settings.pop("fingerprint", None)
    kind, method = _version_1_method(old["method"], settings, is_users=bool(code))
    replaced_by = {}
    if kind == "train":
        if "select" not in settings:
            # Its command, run again, chooses another checkpoint. That replaces it too.
            replaced_by = {"select": "best"}
        settings = _version_1_training_settings(method, settings)

    tests = {f"test_{key}": value for key, value in _VERSION_1_SETTINGS.items()}
    pretraining = {
        key: value
        for key, value in old["experiment"].items()
        if not key.startswith("test_")
    }
    # The earliest cells have no codes for their warnings, and count as revision 0.
    has_warning_codes = "warning_codes" in old.get("result", ())
    return {
        **old,
        "format_version": 2,
        "experiment": _VERSION_1_SETTINGS | tests | old["experiment"],
        "method": method,
        "kind": kind,
        "revision": 1 if has_warning_codes else 0,
        "settings": settings,
        "code": code,
        "probes": {},
        "label": f"own:{method}#{code}" if code else method,
        "varied": _version_1_varied(old["varied"], settings),
        "fit": stored_key({**old, "experiment": pretraining}),
        "sweep": "",
        "files": {},
        "replaced_by": replaced_by,
    }


def _version_1_method(
    name: str, settings: Mapping[str, Any], is_users: bool
) -> tuple[str, str]:
    """Return a method's kind, which version 1 did not store, and its name today."""
    head, colon, predictor = name.partition(":")
    if not is_users and head in _VERSION_1_THEORIES:
        kind = _VERSION_1_THEORIES[head]
        return kind, kind + colon + predictor
    if {"batch_size", "learning_rate", "seeds"} <= settings.keys():
        return "train", name
    if settings.keys() == {"seed", "test_prompts"}:
        if not is_users and name == "nearest":
            return "evaluate", "nearest:3"
        return "evaluate", name
    if not is_users and name == "simulate":
        return "simulate", name
    return USERS_KIND, name


def _version_1_training_settings(method: str, stored: dict[str, Any]) -> dict[str, Any]:
    """Return a trained cell's settings, with the options that version 1 left out."""
    defaults = {each.name: each.default for each in TrainingOptions.table()}
    settings = {
        name: defaults[name]
        for name in swept_options(TrainingOptions)
        if name not in _VERSION_1_SHAPE
    }
    settings |= _VERSION_1_TRAINING | stored
    is_named_model = "layers" in stored
    if is_named_model:
        settings |= {"positions": "gpt" in method.split("+"), "loops": 1}
    return settings


def _version_1_varied(
    varied: Mapping[str, Any], settings: Mapping[str, Any]
) -> dict[str, Any]:
    """Blank the varied options that a cell's method never read."""
    training_options = [each.name for each in TrainingOptions.table()]
    unread = {"ridge", "repeats", "backend", *training_options} - settings.keys()
    return {key: None if key in unread else value for key, value in varied.items()}
