"""This module words the ways in which a saved file can turn out to be damaged."""

import zipfile
import zlib
from collections.abc import Mapping
from typing import Any

import numpy as np

from iclab._support.errors import InputError

# Reading a file whose content is not as the format says raises one of these.
DAMAGE = (
    AttributeError,
    EOFError,
    IndexError,
    KeyError,
    OSError,
    OverflowError,
    RuntimeError,
    TypeError,
    ValueError,
    zipfile.BadZipFile,
    zlib.error,
)

_MAX_CAUSE = 200  # The file's own text can get into the cause, so that is cut short.


def cause_of(error: Exception) -> str:
    """Return one short line that says what was wrong with the file."""
    text = f"{error} is missing" if isinstance(error, KeyError) else str(error)
    return " ".join(text.split())[:_MAX_CAUSE]


def check_code_record(record: Mapping[str, Any]) -> None:
    """Refuse a stored fingerprint and answers that are missing or of the wrong type."""
    if not isinstance(record["code"], str | None):
        raise ValueError("a digest of code has the wrong type")
    if record["answers"] is not None:
        np.fromiter(record["answers"], float)


class NewerFormat(InputError):
    """A file is whole, but a later iclab wrote it."""

    def __init__(self, file: object, version: int, latest: int) -> None:
        super().__init__(
            f"{file} has format version {version}, and this iclab reads up to "
            f"{latest}: upgrade iclab"
        )
