"""This module saves a simulation's fits in a folder, and loads them again.

The folder has a `.npy` file for each array of the `Simulation`, and `simulation.json`
for its other fields. docs/formats.md describes it.
"""

import dataclasses
import json
from pathlib import Path
from typing import Any

import numpy as np

import iclab
from iclab._experiment.experiment import Experiment
from iclab._support import files
from iclab._support.caveats import CodedText, code_of
from iclab._support.errors import InputError
from iclab._support.records import plain

_SUMMARY = "simulation.json"
_FORMAT_VERSION = 1
_SIGNS_OF_DAMAGE = (OSError, ValueError, KeyError, TypeError, AttributeError, EOFError)


def is_saved(folder: Path) -> bool:
    """Tell whether the folder holds a whole simulation."""
    return (folder / _SUMMARY).exists()


def save(simulation: "iclab.Simulation", folder: Path) -> None:
    """Write a simulation, without its experiment. The summary is written last."""
    arrays = []
    warnings = {}
    values = {}
    for name, field in _fields_by_stored_name().items():
        value = getattr(simulation, field)
        if isinstance(value, np.ndarray):
            files.write_npy(folder / f"{name}.npy", value)
            arrays.append(name)
        elif name.endswith("warnings"):
            warnings[name] = [(text, code_of(text)) for text in value]
        else:
            values[name] = plain(value)
    summary = {
        "format_version": _FORMAT_VERSION,
        "arrays": arrays,
        "warnings": warnings,
        "values": values,
    }
    files.write_text(folder / _SUMMARY, json.dumps(summary))


def load(folder: Path, experiment: Experiment) -> "iclab.Simulation":
    """Return the simulation that `save` wrote for this experiment."""
    try:
        return iclab.Simulation(experiment=experiment, **_read_fields(folder))
    except _SIGNS_OF_DAMAGE as error:
        raise InputError(
            f"cannot use the fits in {folder} ({error}): "
            "remove that folder, and run again"
        ) from None


def _fields_by_stored_name() -> dict[str, str]:
    """Return the stored fields. A private one is stored without its underscore."""
    return {
        field.name.lstrip("_"): field.name
        for field in dataclasses.fields(iclab.Simulation)
        if field.name != "experiment"
    }


def _read_fields(folder: Path) -> dict[str, Any]:
    """Return the values in the folder, under the names of their fields."""
    summary = json.loads((folder / _SUMMARY).read_bytes())
    if summary["format_version"] > _FORMAT_VERSION:
        raise ValueError("they need a newer iclab")
    fields = _fields_by_stored_name()
    values = summary["values"]
    # Only known names become paths, so that a summary cannot point at another file.
    for name in fields.keys() & summary["arrays"]:
        values[name] = np.load(folder / f"{name}.npy", allow_pickle=False)
    for name, pairs in summary["warnings"].items():
        values[name] = tuple(CodedText(text, code) for text, code in pairs)
    return {fields[name]: value for name, value in values.items()}
