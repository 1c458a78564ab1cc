"""This module holds what all kinds of pretrained model share."""

import abc
import os
from dataclasses import dataclass
from typing import ClassVar

from iclab._predictors.base import Baseline
from iclab._predictors.pretrained.files import (
    ModelCheckpoint,
    ModelDescription,
    checkpoint_of,
    description_of,
)
from iclab._support.errors import InputError, about

# A network reads about this many tokens in one call, which bounds its memory. A patch
# of a series is one token too.
BATCH_TOKENS = 4096


@dataclass(frozen=True)
class Pretrained(Baseline):
    """This is the base of the baselines that others have trained.

    An answer costs up to a second, so fewer are asked for, and fewer at a time.

    Attributes:
        model: A folder, or a name on the Hugging Face hub. `OWNER/MODEL@REVISION` pins
            a branch, a tag or a commit.
    """

    model: str
    kind: ClassVar[str]

    def __post_init__(self) -> None:
        if not isinstance(self.model, str | os.PathLike) or not os.fspath(self.model):
            raise InputError(
                f"write {self.kind}:MODEL, with a name on the Hugging Face hub "
                "or a folder"
            )
        object.__setattr__(self, "model", os.fspath(self.model))

    @property
    def _label(self) -> str:
        return f"{self.kind}:{self.model}"

    @property
    def _description(self) -> ModelDescription:
        """These are the model's small files, which show it to be of this kind."""
        with about(self._label):
            description = description_of(self.model)
            self._check_kind(description)
        return description

    @property
    def _checkpoint(self) -> ModelCheckpoint:
        """This is the whole model. Its description is checked before it is fetched."""
        with about(self._label):
            self._check_kind(description_of(self.model))
            return checkpoint_of(self.model)

    @abc.abstractmethod
    def _check_kind(self, description: ModelDescription) -> None:
        """Refuse a model that is not of this kind."""

    @abc.abstractmethod
    def _capacity(self, dim: int) -> float:
        """Return the most examples of dimension `dim` that the model can read."""

    def _require_room(self, dim: int, length: int) -> None:
        """Refuse a context that the model cannot read whole."""
        most = self._capacity(dim)
        if length > most:
            raise InputError(
                f"{self._label} can read {most:,} examples of dimension {dim}, and a "
                f"prompt has {length:,}: lower --context-length or --dim, or choose a "
                "model with a longer context"
            )

    def _prepare(self, dim: int, length: int) -> None:
        """Refuse prompts that are too long, and only then fetch and check weights."""
        self._require_room(dim, length)
        _ = self._checkpoint
