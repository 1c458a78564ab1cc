"""This module brings a saved run of any earlier version into the present format.

No other module knows of earlier versions. docs/formats.md describes the present one.
"""

import math
from typing import Any

import numpy as np

from iclab._experiment.experiment import Experiment
from iclab._training.architectures.base import require_jax
from iclab._training.own import without_digests
from iclab._training.plan import RunPlan
from iclab._training.state import SeedState

FORMAT_VERSION = 4

# Version 3 added these options, or began to write them at their defaults too.
_OPTIONS_BEFORE_3 = {
    "optimizer": "adamw",
    "schedule": "constant",
    "weight_decay": 1e-4,
    "curriculum": False,
    "select": "best",
    "init": None,
    "snapshots": None,
    "test_loops": None,
    "warm_up": None,
    "averaging": None,
    "checkpoints": None,
    "init_scale": None,
}


def upgrade(stored: dict[str, Any]) -> dict[str, Any]:
    """Return the content of a run's `model.json` in the present version."""
    if stored["format_version"] < 3:
        stored = _to_version_3(stored)
    if stored["format_version"] < 4:
        stored = _to_version_4(stored)
    # A run that names no loss was trained on the squared error.
    return stored | {"protocol": {"loss": "squared", **stored["protocol"]}}


def _to_version_3(stored: dict[str, Any]) -> dict[str, Any]:
    """State all that versions 1 and 2 left implicit."""
    experiment = Experiment.from_dict(stored["experiment"])
    protocol = _OPTIONS_BEFORE_3 | stored["protocol"]
    if protocol["select"] == "best" and math.isfinite(experiment.n_tasks):
        protocol["select"] = "fresh"  # Their "best" was validated on fresh tasks.
    model = stored["model"]
    if "blocks" in model:
        model = _stack_in_version_3(model, experiment.dim)
    return stored | {
        "format_version": 3,
        "revision": 1,
        "model": model,
        "protocol": protocol,
        "default_select": protocol["select"],
        "probes": {},
    }


def _stack_in_version_3(stored: dict[str, Any], dim: int) -> dict[str, Any]:
    model: dict[str, Any] = {"positions": None, **stored, "loops": 1}
    model.pop("descent", None)  # This described only the starting weights.
    model["blocks"] = [dict(block) for block in stored["blocks"]]
    for block in model["blocks"]:
        if block["kind"] == "softmax":
            block["attend_self"] = True
    if "shapes" not in model:  # Only causal stacks listed their shapes.
        is_all_linear = all(block["kind"] == "linear" for block in model["blocks"])
        model["embedded"] = model["width"] > dim + 1 or not is_all_linear
    return model


def _to_version_4(stored: dict[str, Any]) -> dict[str, Any]:
    """Name the kind of model, and give it scales of 1.

    The digests of a user's code were computed in a way that cannot be repeated. They
    become unknown, which leaves the answers to the probes to go by.
    """
    answers = dict(stored["probes"])
    model = _model_in_version_4(stored["model"], answers.pop("model", None))
    probes = {name: {"code": None, "answers": answers[name]} for name in answers}
    upgraded = stored | {"format_version": 4, "model": model, "probes": probes}
    upgraded.pop("draws", None)
    return upgraded


def _model_in_version_4(
    stored: dict[str, Any], answers: list[float] | None
) -> dict[str, Any]:
    """Tell the model's kind from its fields, and add what version 4 has for it."""
    model = {"shapes": None, **stored, "scales": {"features": 1.0, "labels": 1.0}}
    has_own_code = False
    if "module" in stored:
        model["kind"] = "module"
        has_own_code = True
    elif "table" in stored:
        model["kind"] = "table"
    elif "shapes" in stored:
        model["kind"] = "causal"
        model["final_norm"] = "norm.gain" in stored["shapes"]
        model["blocks"] = [_block_in_version_4(block) for block in stored["blocks"]]
        has_own_code = any(block["kind"] == "own" for block in stored["blocks"])
    else:
        model["kind"] = "papers"
    if has_own_code:
        model |= {"code": None, "start": None, "answers": answers}
    return model


def _block_in_version_4(stored: dict[str, Any]) -> dict[str, Any]:
    if stored["kind"] != "own":
        return stored
    block = stored | {"label": without_digests(stored["label"])}
    del block["code"]
    return block


def upgrade_seed(
    arrays: dict[str, np.ndarray], has_pool: bool
) -> dict[str, np.ndarray]:
    """Return the arrays of a seed's file in the present version.

    Versions 1 and 2 had one validation curve and one kept checkpoint, both for fresh
    tasks. Where there is a pool, `with_best_checkpoint` has to supply the other.
    """
    if "validation_error" not in arrays:
        return arrays
    errors = arrays["validation_error"]
    on_pool = np.full(errors.shape, np.nan) if has_pool else errors
    upgraded = arrays | {
        "fresh_error": errors,
        "fresh_error_of_average": errors,
        "pool_error": on_pool,
        "pool_error_of_average": on_pool,
    }
    for rule in ["fresh"] if has_pool else ["best", "fresh"]:
        upgraded[f"{rule}_step"] = arrays["steps"][errors.argmin()]
        upgraded[f"{rule}_weights"] = arrays["best"]

    # They gave Muon some weights that Adam has now, and Adam needs a second moment.
    second = arrays["second_moment"]
    stand_in = np.square(arrays["first_moment"])
    upgraded["second_moment"] = np.where(second == 0, stand_in, second)
    return upgraded


def with_best_checkpoint(state: SeedState, plan: RunPlan, repeat: int) -> SeedState:
    """Give a seed that kept no checkpoint for "best" the better of the two it has."""
    if "best" in state.kept:
        return state
    require_jax()
    from iclab._training.validation import Validation

    validation = Validation(plan, repeat)
    held = [state.chosen("fresh"), state.chosen("last")]
    best = min(held, key=lambda each: validation.errors(each.weights)["best"])
    return state._replace(kept={"best": best, **state.kept})
