"""This module finds a pretrained model's files, and refuses those that could run code.

A model's description is all its files but the weights. It is small, so it is fetched
and checked before any weights are.
"""

import hashlib
import json
import os
import re
import threading
from collections.abc import Sequence
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

from iclab._support import checks
from iclab._support.errors import InputError, require_extra
from iclab._support.files import file_digest, read_text

_CONFIG = "config.json"
_SHARD_INDEX = "model.safetensors.index.json"
_VOCABULARIES = ("tokenizer.json", "vocab.*", "*.model")

# These patterns match all that is downloaded, and all that a model's identity is made
# of. None of it is code or a pickle.
_DESCRIPTION_FILES = (
    _CONFIG,
    _SHARD_INDEX,
    *_VOCABULARIES,
    "tokenizer_config.json",
    "merges.txt",
    "special_tokens_map.json",
    "added_tokens.json",
)
_ALL_FILES = (*_DESCRIPTION_FILES, "model*.safetensors")

# These keys of a config make transformers read other files, or fetch a compiled kernel
# from the hub, unless they have one of the plain values.
_REDIRECTING_KEY = re.compile(
    "transformers_weights|configuration_files|quantization_config"
    "|.*_implementation(_internal)?"
)
_PLAIN_VALUES = (None, "eager", "sdpa")

# Gemma sets this key. It is a setting of generation, and iclab replaces all of those.
_HARMLESS_KEY = "cache_implementation"

_HUB_NAME = re.compile(r"(?P<name>\w[\w.-]*(/\w[\w.-]*)?)(@(?P<revision>\w[\w./-]*))?")

_LARGEST_JSON_BYTES = 10**8
_LONGEST_QUOTATION = 200
_DIGEST_CHARACTERS = 16


class _FileStamp(NamedTuple):
    """A stamp tells cheaply whether a file has changed."""

    name: str
    size: int
    changed_ns: int


class ModelDescription(NamedTuple):
    """This is a folder with a model's checked config, and perhaps not yet its weights.

    It holds the stamps of its files, so that a cache can tell when they have changed.
    """

    folder: Path
    stamps: tuple[_FileStamp, ...]

    def config(self) -> dict[str, Any]:
        """Return the contents of config.json."""
        return _read_json(self.folder / _CONFIG)

    def has_tokenizer(self) -> bool:
        """Say whether the folder holds a vocabulary."""
        return bool(_stamps(self.folder, _VOCABULARIES))


class ModelCheckpoint(NamedTuple):
    """This is a folder that holds a whole model, and the digest of its files."""

    folder: Path
    digest: str


def description_of(model: str) -> ModelDescription:
    """Return the description of a model in a folder or on the hub, if it is safe."""
    require_extra("pretrained", "torch", "transformers", "chronos")
    _lock_bars_by_thread()
    folder = _local_folder(model)
    if folder is None:
        name, revision = _hub_address(model)
        folder = _download(name, revision, _DESCRIPTION_FILES)
    if not (folder / _CONFIG).is_file():
        raise _no_plain_weights()
    if (folder / "adapter_config.json").exists():
        raise InputError(
            "it is an adapter, which refers to other weights: "
            "merge them, and save the whole"
        )
    description = ModelDescription(folder, _stamps(folder, _DESCRIPTION_FILES))
    description.config()  # Reading it refuses the keys that could load code.
    return description


def checkpoint_of(model: str) -> ModelCheckpoint:
    """Return a whole model, whose weights are downloaded if it is on the hub."""
    folder = description_of(model).folder
    if _local_folder(model) is None:
        name, _ = _hub_address(model)
        # A snapshot's folder is named for its commit. Asking for that commit gets the
        # weights of the config that was checked, even if its branch has moved on.
        folder = _download(name, folder.name, _ALL_FILES)
    return _examined(folder, _stamps(folder, _ALL_FILES))


def short_digest(value: object) -> str:
    """Return a short hash of a value that JSON can hold."""
    return hashlib.sha256(json.dumps(value).encode()).hexdigest()[:_DIGEST_CHARACTERS]


def first_line(error: Exception) -> str:
    """Return the start of a library's error, to be quoted within a message."""
    line = str(error).strip().partition("\n")[0]
    return line[:_LONGEST_QUOTATION].rstrip(".")


@cache
def _lock_bars_by_thread() -> None:
    """Give the libraries' progress bars a lock of threads.

    They would otherwise make a semaphore, which a sweep's workers leak as they end.
    """
    from tqdm import tqdm

    tqdm.set_lock(threading.RLock())


def _local_folder(model: str) -> Path | None:
    folder = Path(model).expanduser().absolute()
    return folder if os.path.isdir(folder) else None


def _hub_address(model: str) -> tuple[str, str | None]:
    """Return the name and any revision in `OWNER/MODEL[@REVISION]`."""
    before, _, after = model.rpartition("@")
    if before and _local_folder(before) is not None:
        raise InputError(
            f"{before} is a folder, which has no revisions: leave out @{after}. "
            "A language model's format must be a .toml file"
        )
    address = _HUB_NAME.fullmatch(model)
    if address is None:
        raise InputError(
            "there is no such folder: give one, or a name on the Hugging Face hub, "
            "OWNER/MODEL or OWNER/MODEL@REVISION"
        )
    return address["name"], address["revision"]


@cache
def _download(name: str, revision: str | None, patterns: tuple[str, ...]) -> Path:
    """Return the folder of a snapshot from the hub, with the files that match."""
    import huggingface_hub as hub

    def passing_bar(*arguments: Any, **options: Any) -> Any:
        # With `disable=None`, the bar shows only on a terminal.
        options.update(disable=None, leave=False)
        return hub.utils.tqdm(*arguments, **options)

    try:
        folder = hub.snapshot_download(
            name,
            revision=revision,
            allow_patterns=list(patterns),
            ignore_patterns="*/*",
            tqdm_class=passing_bar,
        )
    except Exception as error:  # The errors of its HTTP client share no base.
        raise InputError(
            "it is no folder, and the Hugging Face hub did not give it "
            f"({first_line(error)}): check the name, any revision, your network and "
            "your access, or give a folder that holds the model"
        ) from None
    return Path(folder)


def _stamps(folder: Path, patterns: Sequence[str]) -> tuple[_FileStamp, ...]:
    """Return the stamps of the files that match, in the order of their names."""
    paths = {path for pattern in patterns for path in folder.glob(pattern)}
    stamps = []
    for path in paths:
        if path.is_file():
            status = path.stat()
            stamps.append(_FileStamp(path.name, status.st_size, status.st_ctime_ns))
    return tuple(sorted(stamps))


@cache
def _examined(folder: Path, stamps: tuple[_FileStamp, ...]) -> ModelCheckpoint:
    """Return the checkpoint, unless transformers would read weights without a stamp."""
    names = [stamp.name for stamp in stamps]
    weights = {name for name in names if name.endswith(".safetensors")}
    shards = ["model.safetensors"]
    if _SHARD_INDEX in names:
        index = _read_json(folder / _SHARD_INDEX)
        shards = index.get("weight_map", {}).values()
    if not weights.issuperset(shards):
        raise _no_plain_weights()
    digests = [(name, file_digest(str(folder / name))) for name in names]
    return ModelCheckpoint(folder, short_digest(digests))


def _no_plain_weights() -> InputError:
    return InputError(
        "it needs config.json and weights in model.safetensors, since other formats "
        "can run code: save it with save_pretrained, and give that folder"
    )


def _read_json(path: Path) -> dict[str, Any]:
    """Return the object in a file, unless a key at any depth could load code."""
    text = read_text(path, _LARGEST_JSON_BYTES)
    try:
        return dict(json.loads(text, object_hook=_check_keys))
    except (json.JSONDecodeError, TypeError):
        raise InputError(
            f"{path} is damaged: save or download the model again"
        ) from None


def _check_keys(config: dict[str, Any]) -> dict[str, Any]:
    for key, value in config.items():
        if key == _HARMLESS_KEY or value in _PLAIN_VALUES:
            continue
        if _REDIRECTING_KEY.fullmatch(key):
            raise InputError(
                f"its config.json sets {checks.shown(key)}, which can load code or "
                "other weights: give a folder with plain weights, and without that key"
            )
    return config
