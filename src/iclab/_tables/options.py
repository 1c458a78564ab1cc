"""This module holds what a user may say about a table, and checks it."""

import math
import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from iclab._support import checks
from iclab._support.errors import InputError

# As a separator, one space stands for any run of blanks.
SPACES = " "
# Rows can be added up over these periods.
PERIODS = ("minute", "hour", "day", "week", "month", "quarter", "year")

_SEPARATOR_NAMES = {"tab": "\t", r"\t": "\t", "space": SPACES}
# A separator is one mark that no word, number or quote needs, such as ";".
_SEPARATOR = re.compile(r'[^\w"\r\n.+-]')
# This finds several codes in one text, as in "NA,-200" or "-200 -999". A comma between
# digits may be the decimal mark of one code, as in "<0,5".
_LIST_OF_CODES = re.compile(r";|(?<!\d),|,(?!\d)|\d,.*,|\d +-?\d")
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

    An option that is None is found from the table itself. The user's `missing` is held
    in two parts: its numbers stay there, and its words join `replace` with NaN.
    """

    columns: tuple[str, ...] | None = None
    exclude: tuple[str, ...] = ()
    missing: tuple[float, ...] | None = None
    replace: Mapping[str, float] = field(default_factory=dict)
    series: tuple[str, ...] | None = None
    time_format: str | None = None
    sum_by: str | None = None
    absent: str | None = None
    sheet: str | None = None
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
        options["replace"] = _as_replacements(options.get("replace", {}))
        if "missing" in options:
            options["missing"], words = _numbers_and_words(options["missing"])
            options["replace"] = dict.fromkeys(words, math.nan) | options["replace"]
        if "sum_by" in options:
            periods = (*PERIODS, "none")
            options["sum_by"] = checks.choice("sum_by", options["sum_by"], periods)
        if "absent" in options:
            meanings = ("zero", "unknown")
            options["absent"] = checks.choice("absent", options["absent"], meanings)
        if "sheet" in options:
            options["sheet"] = str(options["sheet"])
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


def as_number(text: str) -> float | None:
    """Return the number that a user typed, or None if the text is a word."""
    try:
        return float(text.replace("−", "-").replace(",", "."))
    except ValueError:
        return None


def _numbers_and_words(missing: object) -> tuple[tuple[float, ...] | None, list[str]]:
    """Return the numbers and the words among the user's codes for missing values.

    The numbers are None if the user gave only words, so that plain codes such as -999
    are still found. The word "none" says that no number is a code.
    """
    numbers = []
    words = []
    codes = _codes(missing)
    for code in codes:
        number = as_number(code)
        if number is not None and math.isfinite(number):
            numbers.append(number)
        elif code.lower() != "none":
            words.append(code)
    has_only_words = len(words) == len(codes) > 0
    return (None if has_only_words else tuple(numbers)), words


def _codes(missing: object) -> list[str]:
    """Return the text of each code for missing values, from any collection."""
    if isinstance(missing, Mapping):
        raise InputError(
            "missing takes codes for all columns, such as [-200, -999], not a mapping"
        )
    if np.iterable(missing) and not isinstance(missing, str | bytes):
        return [code for each in missing for code in _codes(each)]
    text = str(missing).strip()
    if as_number(text) is None and _LIST_OF_CODES.search(text):
        raise InputError(
            f"missing takes one code at a time, not {missing!r}: repeat --missing"
        )
    return [text]


def _as_replacements(given: object) -> dict[str, float]:
    """Return the number that each word stands for, from a mapping or from "T=0.005"."""
    if isinstance(given, Mapping):
        pairs = [(str(word), str(number)) for word, number in given.items()]
    else:
        parts = (text.rpartition("=") for text in _as_names(given))
        pairs = [(word, number) for word, _, number in parts]

    replacements = {}
    for word, text in pairs:
        number = as_number(text)
        if not word.strip() or number is None or math.isinf(number):
            raise InputError(
                "replace takes a cell's text and the number that it stands for, as in "
                f"--replace T=0.005, not {checks.shown(given)}"
            )
        replacements[word.strip()] = number
    return replacements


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
