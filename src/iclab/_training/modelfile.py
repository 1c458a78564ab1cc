"""This module saves a fitted network as one file, in the format of docs/formats.md.

It is a safetensors file. Its tensors are the weights, and its metadata describe the
rest.
"""

import json
import math
from pathlib import Path

from iclab._experiment.experiment import Experiment
from iclab._experiment.experiment_file import MAX_BYTES
from iclab._experiment.prompts import largest_dim, longest_context
from iclab._support import checks, files
from iclab._support.caveats import CodedText, code_of
from iclab._support.errors import InputError
from iclab._training.architectures import registry
from iclab._training.architectures.base import MissingCode, Stored, joined
from iclab._training.damage import DAMAGE, NewerFormat, cause_of
from iclab._training.fitted import FittedNetwork
from iclab._training.seedfile import checked_weights

FORMAT = "iclab-network"
FORMAT_VERSION = 1
SUFFIX = ".safetensors"

# safetensors reads a header of up to 100 MB. Its quoting makes a description longer.
_MAX_DESCRIPTION = MAX_BYTES // 2


def is_model_file(path: Path) -> bool:
    """Say whether the path is meant as one model's file, and not as a run's folder."""
    return path.suffix.lower() == SUFFIX and not path.is_dir()


def write_model(path: Path, fitted: FittedNetwork) -> None:
    """Replace the file whole."""
    from safetensors.numpy import save

    if path.suffix.lower() != SUFFIX:
        raise InputError(f"cannot save a model as {path}: end the name in {SUFFIX}")
    files.check_writable(path)
    description = json.dumps(_description(fitted), allow_nan=False)
    if len(description) > _MAX_DESCRIPTION:
        raise InputError(
            f"the experiment's arrays would take over {_MAX_DESCRIPTION / 1e6:.0f} MB "
            f"in {path}: keep the model in its run's folder"
        )
    metadata = {
        "format": FORMAT,
        "format_version": str(FORMAT_VERSION),
        "description": description,
    }
    content = save(fitted.architecture.named(fitted.weights), metadata)
    with files.atomic_path(path) as scratch:
        scratch.write_bytes(content)


def _description(fitted: FittedNetwork) -> Stored:
    warnings = [{"code": code_of(text), "text": text} for text in fitted.warnings()]
    return {
        "model": registry.stored_form(fitted.architecture),
        "test_loops": fitted.test_loops,
        "step": fitted.step,
        "seed": fitted.seed,
        "repeat": fitted.repeat,
        "warnings": warnings,
        "experiment": fitted.experiment.to_dict(),
    }


def read_model(path: Path, own: object = None) -> FittedNetwork:
    """Read the file. `own` supplies any of the user's classes in its model."""
    from safetensors import SafetensorError, safe_open

    files.check_readable(path, limit=math.inf)
    try:
        with safe_open(path, framework="numpy") as opened:
            description = _checked_description(path, opened.metadata())
            names = opened.keys()
            tensors = {name: opened.get_tensor(name) for name in names}
        return _fitted_network(path, description, tensors, own)
    except (MissingCode, NewerFormat):
        raise
    except (SafetensorError, *DAMAGE) as error:
        raise InputError(
            f"{path} is damaged, or is not an iclab model ({cause_of(error)}): "
            "give a file that `model.save` wrote"
        ) from None


def _checked_description(path: Path, metadata: dict[str, str] | None) -> Stored:
    if metadata is None or metadata.get("format") != FORMAT:
        raise ValueError("it has another format")
    version = checks.integer("format_version", metadata["format_version"])
    if version > FORMAT_VERSION:
        raise NewerFormat(path, version, FORMAT_VERSION)
    return json.loads(metadata["description"])


def _fitted_network(
    path: Path, description: Stored, tensors: Stored, own: object
) -> FittedNetwork:
    """Check the content of a file, and return the network that it holds."""
    experiment = Experiment.from_dict(description["experiment"])
    dim = largest_dim(experiment.train)
    length = longest_context(experiment.train)
    architecture = registry.restored(description["model"], dim, length, own)
    shapes = architecture.shapes
    weights = joined(checked_weights(tensors[name], shapes[name]) for name in shapes)
    architecture.with_loops(description["test_loops"])  # This refuses a wrong number.
    remarks = [
        CodedText(each["text"], each["code"]) for each in description["warnings"]
    ]
    return FittedNetwork(
        architecture=architecture,
        weights=weights,
        step=checks.integer("step", description["step"], low=0),
        experiment=experiment,
        seed=checks.seed(description["seed"]),
        repeat=checks.integer("repeat", description["repeat"], low=0),
        test_loops=description["test_loops"],
        remarks=tuple(remarks),
        source=str(path),
        stored=description["model"],
    )
