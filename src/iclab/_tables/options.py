"""This module holds what a user may say about a table, and checks it."""

import math
import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from iclab._support import checks
from iclab._support.errors import InputError

# As a separator, one space stands for any run of blanks.
SPACES = " "
# These options mean nothing for a table that has types of its own.
TEXT_ONLY = ("separator", "skip_rows", "header_rows", "max_rows", "encoding")

_SEPARATOR_NAMES = {"tab": "\t", r"\t": "\t", "space": SPACES}
# A separator is one mark that no word, number or quote needs, such as ";".
_SEPARATOR = re.compile(r'[^\w"\r\n.+-]')
_LEAST_ROWS = {"skip_rows": 0, "header_rows": 0, "max_rows": 1}


class NeedsOption(InputError):
    """This error says that a file can be read only with the help of an option.

    The cause and the remedy are kept apart, because the reader of arrays takes no
    options and must offer another remedy.
    """

    def __str__(self) -> str:
        return ": ".join(self.args)


@dataclass(frozen=True, kw_only=True)
class ReadOptions:
    """This class holds the options for reading a table, which `diagnose` documents.

    An option that is None is found from the table itself.
    """

    columns: tuple[str, ...] | None = None
    exclude: tuple[str, ...] = ()
    missing: tuple[float, ...] | None = None
    series: tuple[str, ...] | None = None
    time_format: str | None = None
    separator: str | None = None
    decimal: str | None = None
    skip_rows: int | None = None
    header_rows: int | None = None
    max_rows: int | None = None
    encoding: str | None = None

    @classmethod
    def checked(cls, **given: object) -> "ReadOptions":
        """Return the options that a user gave, or refuse one that makes no sense."""
        options: dict[str, Any] = {
            key: value for key, value in given.items() if value is not None
        }
        for key in ("columns", "exclude", "series"):
            if key in options:
                options[key] = _as_names(options[key])
        if "missing" in options:
            codes = _numeric_codes(options["missing"])
            options["missing"] = tuple(filter(math.isfinite, codes))
        if "time_format" in options:
            _check_time_format(options["time_format"])
        for key, least in _LEAST_ROWS.items():
            if key in options:
                options[key] = checks.integer(key, options[key], low=least)
        if "separator" in options:
            options["separator"] = _as_separator(options["separator"])
        if "decimal" in options:
            _check_decimal(options["decimal"])
        if "encoding" in options:
            _check_encoding(options["encoding"])
        return cls(**options)


def _as_names(names: object) -> tuple[str, ...]:
    """Return one name, or any collection of names, as a tuple of strings."""
    if np.iterable(names) and not isinstance(names, str):
        return tuple(map(str, names))
    return (str(names),)


def _numeric_codes(missing: object) -> list[float]:
    """Return the numbers among the user's codes for missing values.

    The codes may come in any collection. A word needs no code, because a word among
    numbers is read as a missing value in any case.
    """
    if isinstance(missing, Mapping):
        raise InputError(
            "missing takes codes for all columns, such as [-200, -999], not a mapping"
        )
    if np.iterable(missing) and not isinstance(missing, str | bytes):
        return [code for each in missing for code in _numeric_codes(each)]
    text = str(missing)
    try:
        return [float(text.replace("−", "-").replace(",", "."))]
    except ValueError:
        has_digit = any(map(str.isdigit, text))
        is_list = any(mark in text for mark in ",; ")
        if has_digit and is_list:
            raise InputError(
                f"missing takes one code at a time, not {missing!r}: repeat --missing"
            ) from None
        return []


def _check_time_format(time_format: object) -> None:
    if not isinstance(time_format, str) or "%" not in time_format:
        raise InputError(
            f"time_format must be like %d/%m/%Y %H:%M, not {checks.shown(time_format)}"
        )


def _as_separator(given: object) -> str:
    """Return the mark that the user typed, or that a name such as "tab" stands for."""
    mark = _SEPARATOR_NAMES.get(str(given), given)
    if not isinstance(mark, str) or not _SEPARATOR.fullmatch(mark):
        raise InputError(
            f"separator must be one mark such as ';', tab or space, not {mark!r}"
        )
    return mark


def _check_decimal(decimal: object) -> None:
    if decimal not in (".", ","):
        raise InputError(f"decimal must be '.' or ',', not {checks.shown(decimal)}")


def _check_encoding(encoding: str) -> None:
    try:
        "".encode(encoding)
    except (LookupError, TypeError, ValueError):
        raise InputError(
            f"unknown encoding {encoding!r}: try utf-8, cp1252, latin-1 or utf-16"
        ) from None
