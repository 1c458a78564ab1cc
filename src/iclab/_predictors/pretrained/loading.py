"""This module opens networks and tokenizers with transformers, and no code of theirs.

The libraries are optional and slow to import, so their objects have the type `Any`.
"""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from typing import Any

from iclab._predictors.pretrained.files import (
    ModelCheckpoint,
    ModelDescription,
    first_line,
)
from iclab._support.errors import InputError

_HUB_KERNELS = "USE_HUB_KERNELS"


@contextmanager
def without_hub_kernels() -> Iterator[None]:
    """Keep an architecture from fetching a compiled kernel from the hub to run it."""
    before = os.environ.get(_HUB_KERNELS)
    os.environ[_HUB_KERNELS] = "NO"
    try:
        yield
    finally:
        if before is None:
            del os.environ[_HUB_KERNELS]
        else:
            os.environ[_HUB_KERNELS] = before


@cache
def load_network(network_class: Any, checkpoint: ModelCheckpoint) -> Any:
    """Return a checkpoint's network in float32, on a CUDA card if there is one."""
    import torch

    # In half precision, an answer would depend on the other prompts of its batch.
    network, report = _from_pretrained(
        network_class,
        checkpoint.folder,
        use_safetensors=True,
        dtype=torch.float32,
        output_loading_info=True,
    )
    # transformers fills the weights that it does not find with random numbers.
    if report["missing_keys"]:
        raise InputError(
            f"its files lack the weights {min(report['missing_keys'])}: "
            "choose a whole model of this kind"
        )
    return network.to("cuda" if torch.cuda.is_available() else "cpu")


@cache
def load_tokenizer(description: ModelDescription) -> Any:
    """Return a language model's tokenizer, if transformers knows its architecture."""
    from transformers import AutoConfig, AutoTokenizer

    config = _from_pretrained(AutoConfig, description.folder)
    return _from_pretrained(AutoTokenizer, description.folder, config=config)


def _from_pretrained(kind: Any, folder: Path, **options: Any) -> Any:
    """Return `kind.from_pretrained` of a folder, with no progress bars."""
    from transformers.utils import logging

    earlier_hook = logging.set_tqdm_hook(_hidden_bar)
    try:
        with without_hub_kernels():
            return kind.from_pretrained(
                str(folder), local_files_only=True, trust_remote_code=False, **options
            )
    except Exception as error:  # Each architecture refuses in its own way.
        raise InputError(
            "transformers cannot load it without code from the hub "
            f"({first_line(error)}): check its files, or choose another model"
        ) from None
    finally:
        logging.set_tqdm_hook(earlier_hook)


def _hidden_bar(bar: Any, arguments: tuple[Any, ...], options: dict[str, Any]) -> Any:
    return bar(*arguments, **{**options, "disable": True})
