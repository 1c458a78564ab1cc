"""This package puts prompts to models that others have trained.

PyTorch is imported only when a model is first asked, so naming one, or reusing its
cells in a sweep, costs little. docs/pretrained.md describes the models.
"""

import os
from pathlib import Path
from typing import TypeGuard

from iclab._predictors.pretrained.base import Pretrained
from iclab._predictors.pretrained.forecasters import Chronos
from iclab._predictors.pretrained.language import NO_NUMBER as NO_NUMBER
from iclab._predictors.pretrained.language import Language

PRETRAINED: dict[str, type[Pretrained]] = {"chronos": Chronos, "language": Language}


def names_pretrained(text: object) -> TypeGuard[str]:
    """Say whether a value is text that begins with `chronos` or `language`."""
    if not isinstance(text, str):
        return False
    return text.partition(":")[0].strip().lower() in PRETRAINED


def read_pretrained(text: str, folder: Path = Path()) -> Pretrained:
    """Return the model that `KIND:MODEL[@REVISION][@FORMAT.toml]` names.

    Only a language model takes a format. Relative paths start in `folder`.
    """
    name, _, model = text.partition(":")
    kind = PRETRAINED[name.strip().lower()]
    model = model.strip()
    has_format = "@" in model and model.lower().endswith(".toml")
    if kind is Language and has_format and not os.path.isdir(folder / model):
        model, _, file = model.rpartition("@")
        return Language(_located(model, folder), folder / os.path.expanduser(file))
    return kind(_located(model, folder))


def _located(model: str, folder: Path) -> str:
    """Return the path of a model that lies in `folder`, or else its name as it is."""
    if model and folder != Path() and os.path.isdir(folder / model):
        return str(folder / model)
    return model
