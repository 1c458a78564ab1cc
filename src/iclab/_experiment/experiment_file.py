"""Read and write experiment files.

A file is flat TOML or JSON. Its keys are the flags' names, a table `[mix]` holds a
mixture, and `[vary]` a sweep. See "Experiment files" in docs/experiments.md.
"""

import json
import os
import tomllib
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from iclab._experiment.settings import EXPERIMENT_KEYS, MIX_KEYS, SETTINGS
from iclab._method_options import FILE_OPTIONS
from iclab._support import checks, files
from iclab._support.errors import InputError

# Every release has written this version, so the format needs no upgrade.
FORMAT_VERSION = 1

MAX_BYTES = 100 * 10**6
_TABLE_SUFFIXES = (".csv", ".tsv", ".parquet", ".xlsx")

# A file may also hold these flags. Each command takes its own and passes over the rest.
COMMAND_KEYS = (
    *FILE_OPTIONS,
    "model",
    "predictor",
    "versus",
    "target_error",
    "method",
    "vary",
    "control",
)
_KNOWN_KEYS = (*EXPERIMENT_KEYS, *COMMAND_KEYS, "format_version")

# These keys hold a table, in which a line such as this one may stand.
_TABLES = {"vary": "kappa = [1, 2]"} | dict.fromkeys(MIX_KEYS, "noise_var = [0.1, 0.9]")


def check_version(version: object) -> None:
    """Refuse a format that a later iclab wrote."""
    if checks.integer("format_version", version) > FORMAT_VERSION:
        raise InputError(
            f"the experiment has format version {version}, and this iclab reads up to "
            f"{FORMAT_VERSION}: upgrade iclab"
        )


def key_name(key: str) -> str:
    """Return a key's name in Python, such as `test_task_cov` for `--Test-Task-Cov`."""
    return key.strip().lstrip("-").replace("-", "_").lower()


def anchored(key: str, value: Any, folder: Path) -> Any:
    """Return a setting's value, with each file that it names looked for in `folder`."""
    setting = SETTINGS.get(key_name(key))
    if setting and setting.catalogue and isinstance(value, str):
        return setting.catalogue.anchored(value, folder)
    return value


def read_document(path: Path) -> dict[str, Any]:
    """Return a file's keys under their Python names.

    The files that its settings name are relative to it. The values in `vary` and in a
    mix are left as they are, for their readers to split and to anchor.
    """
    written = _parse_file(path)
    check_version(written.get("format_version", FORMAT_VERSION))
    document: dict[str, Any] = {}
    for key, value in written.items():
        name = key_name(key)
        if name not in _KNOWN_KEYS:
            raise checks.unknown(f"key in {path}", key, _KNOWN_KEYS)
        if name in document:
            raise InputError(f"{path} sets {name} twice: remove one")
        document[name] = anchored(name, value, path.parent)

    for name, example in _TABLES.items():
        if name not in document:
            continue
        if not isinstance(document[name], dict):
            raise InputError(
                f"{name} in {path} must be a table: "
                f"write [{name}], then lines such as {example}"
            )
        document[name] = dict(_dotted_items(document[name]))
    return document


def _is_json(path: Path) -> bool:
    return path.suffix.lower() == ".json"


def _parse_file(path: Path) -> dict[str, Any]:
    """Return the keys and values of a file as they are written."""
    if not path.suffix and not os.path.exists(path):
        raise InputError(
            f"there is no file {checks.shown(str(path))}. If that is a value, it needs "
            "its flag and holds no space, as in --dim 8 or --kernel exponential:5"
        )
    if path.suffix.lower() in _TABLE_SUFFIXES:
        raise InputError(
            f"{path} is a table, and this command takes an experiment file in TOML or "
            "JSON: give a table to `iclab diagnose` or `iclab backtest`"
        )
    text = files.read_text(path, MAX_BYTES)
    try:
        written = json.loads(text) if _is_json(path) else tomllib.loads(text)
    except (ValueError, RecursionError) as error:
        language = "JSON" if _is_json(path) else "TOML"
        raise InputError(
            f"{path} is not valid {language}: {error}. Text needs straight quotes, "
            'as in "exponential:4", and decimals need a point'
        ) from None
    if not isinstance(written, dict):
        raise InputError(f"{path} must hold one object of settings")
    if not written:
        raise InputError(
            f"{path} holds no settings: write some, such as dim = 32, "
            "or leave the file out"
        )
    return written


def _dotted_items(
    table: Mapping[str, Any], prefix: str = ""
) -> Iterator[tuple[str, Any]]:
    """Yield keys such as `kernel.length`, which TOML reads as a table in a table."""
    for key, value in table.items():
        if isinstance(value, dict):
            yield from _dotted_items(value, f"{prefix}{key}.")
        else:
            yield prefix + key, value


def write_document(path: Path, document: Mapping[str, Any]) -> None:
    """Write JSON if the path ends in `.json`, and TOML otherwise."""
    import tomli_w

    files.check_writable(path)
    if _is_json(path):
        text = json.dumps(document, allow_nan=False) + "\n"
    else:
        text = tomli_w.dumps(document)
    if len(text) > MAX_BYTES:
        raise InputError(
            f"the experiment's arrays would make {path} larger than "
            f"{MAX_BYTES / 1e6:.0f} MB: keep them in .npy files, and name those in an "
            "experiment file that you write yourself"
        )
    files.write_text(path, text)
