"""This module writes a prompt as text, and reads a number from a model's answer.

See "The text of a prompt" in docs/pretrained.md.
"""

import os
import re
import tomllib
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from iclab._support import checks
from iclab._support.errors import InputError
from iclab._support.files import PathLike, read_text

_LARGEST_FORMAT_BYTES = 10**6
_MOST_DECIMALS = 12

# A larger number counts as no answer, so that its square cannot swamp a mean.
_LARGEST_ANSWER = 1e30

# The quantifiers are possessive, so that no part of a longer number can match.
_LEADING_NUMBER = re.compile(
    r"""
    \s*
    (
        [-+]?
        (?: \d++ (?: \.\d++ )?+ | \.\d++ )
        (?: [eE] [-+]? \d++ )?+
    )
    (?! [.:/]\d | \Z )  # It is no version, time or fraction, and was not cut off.
    """,
    re.ASCII | re.VERBOSE,
)
_UNFINISHED_NUMBER = re.compile(r"\s*[-+−\d.eE:/]*")


class TextFormat(NamedTuple):
    """A format says how examples are written.

    `{value}` and a feature's `{index}` are replaced, and all the rest is plain text.
    """

    instruction: str = "Estimate the last output from the examples before it.\n\n"
    feature: str = "Feature {index}: {value}\n"
    label: str = "Output: {value}\n\n"
    decimals: int = 2

    def text(self, x: np.ndarray, y: np.ndarray, x_query: np.ndarray) -> str:
        """Return one prompt as text, up to the place of the query's label."""
        parts = [self.instruction]
        for token, label in zip(x, y, strict=True):
            parts.append(self._features(token))
            parts.append(self._filled(self.label, label))
        parts.append(self._features(x_query))
        parts.append(self.label.partition("{value}")[0])
        # A space before the label belongs to the first token of the answer.
        return "".join(parts).rstrip(" ")

    def _features(self, token: np.ndarray) -> str:
        lines = []
        for index, value in enumerate(token):
            template = self.feature.replace("{index}", str(index))
            lines.append(self._filled(template, value))
        return "".join(lines)

    def _filled(self, template: str, value: float) -> str:
        return template.replace("{value}", f"{value:z.{self.decimals}f}")


FormatLike = TextFormat | Mapping[str, str | int] | PathLike | None


def check_format(given: FormatLike) -> TextFormat:
    """Return the format that a dict or a TOML file gives, or the default for None."""
    settings = _settings_in(given)
    checks.keywords("key of the format", settings, TextFormat._fields)
    form = TextFormat(**settings)
    for name in ("instruction", "feature", "label"):
        text = getattr(form, name)
        if not isinstance(text, str):
            raise InputError(
                f"the format's {name} must be text, not {checks.shown(text)}"
            )
        if name != "instruction" and text.count("{value}") != 1:
            raise InputError(
                f"the format's {name} is {checks.shown(text)}: "
                "write {value} in it once"
            )
    name = "the format's decimals"
    decimals = checks.integer(name, form.decimals, 0, _MOST_DECIMALS)
    return form._replace(decimals=decimals)


def _settings_in(given: FormatLike) -> Mapping[str, Any]:
    if given is None:
        return {}
    if isinstance(given, TextFormat):
        return given._asdict()
    if isinstance(given, str | os.PathLike):
        return _read_settings(Path(given).expanduser())
    if isinstance(given, Mapping):
        return given
    raise InputError(
        f"the format must be a dict or a TOML file, not {checks.shown(given)}"
    )


def _read_settings(path: Path) -> dict[str, Any]:
    try:
        settings = tomllib.loads(read_text(path, _LARGEST_FORMAT_BYTES))
    except tomllib.TOMLDecodeError as error:
        raise InputError(
            f'{path} is not TOML ({error}): write lines like label = "y={{value}}\\n"'
        ) from None
    if not settings:
        keys = ", ".join(TextFormat._fields)
        raise InputError(f"{path} is empty: set any of {keys} in it")
    return settings


def read_number(answer: str) -> float:
    """Return the number that an answer begins with, or NaN if there is none.

    A number that runs to the end of the answer was cut off, and does not count.
    """
    found = _LEADING_NUMBER.match(answer.replace("−", "-"))
    if found is None:
        return np.nan
    value = float(found[1])
    return value if abs(value) < _LARGEST_ANSWER else np.nan


def is_unfinished(answer: str) -> bool:
    """Say whether more text could change the number that an answer begins with."""
    return _UNFINISHED_NUMBER.fullmatch(answer) is not None
