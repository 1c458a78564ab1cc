"""Validation of single values, with messages that name the setting and the remedy."""

import difflib
import math
import numbers
from collections.abc import Collection, Iterable
from typing import Any

import numpy as np

from iclab._support.errors import InputError, UnknownKeyword

MAX_MATRIX_SIZE = 8193


def shown(value: Any) -> str:
    """A value for a message, cut short if it is long."""
    text = repr(value.item() if isinstance(value, np.generic) else value)
    return text if len(text) <= 60 else text[:57] + "..."


def _real(value: Any) -> float:
    """NaN for what is no number."""
    try:
        return math.nan if isinstance(value, bool | np.bool_) else float(value)
    except (TypeError, ValueError, OverflowError):
        return math.nan


def flag(name: str) -> str:
    return "--" + name.replace("_", "-")


def number(
    name: str, value: Any, low: float = -math.inf, high: float = math.inf
) -> float:
    """A finite number in [low, high], given as a number or as its text."""
    if not math.isfinite(result := _real(value)):
        raise InputError(
            f"{name} must be a finite number such as 0.5, not {shown(value)}"
        )
    if result < low:
        raise InputError(f"{name} must be at least {low:g}, not {result:g}")
    if result > high:
        raise InputError(f"{name} must be at most {high:g}, not {result:g}")
    return result + 0.0  # -0.0 and 0.0 are one setting


def positive(name: str, value: Any, high: float = math.inf) -> float:
    """A finite number in (0, high]."""
    result = number(name, value, high=high)
    if result <= 0:
        raise InputError(f"{name} must be above 0, not {result:g}")
    return result


def integer(name: str, value: Any, low: int = 1, high: int = 10**18) -> int:
    """A whole number in [low, high]. 1e6 and 32.0 are whole; 2.5 and True are not."""
    is_digits = isinstance(value, str) and value.isdecimal() and len(value) < 40
    if is_digits or (
        isinstance(value, numbers.Integral) and not isinstance(value, bool)
    ):
        result = int(value)
    elif (real := _real(value)).is_integer():
        result = int(real)
    else:
        raise InputError(f"{name} must be a whole number, not {shown(value)}")
    if result < low:
        raise InputError(f"{name} must be at least {low:,}, not {shown(value)}")
    if result > high:
        raise InputError(f"{name} must be at most {high:,}, not {shown(value)}")
    return result


def seed(value: Any) -> int:
    return integer("seed", value, 0, 2**63 - 1)


def ridge(value: Any) -> float:
    return number("ridge", value, 0, 1e12)


def degrees_of_freedom(value: Any) -> float:
    if (dof := number("the degrees of freedom", value, high=1e9)) <= 2:
        raise InputError(
            f"Student's t with {dof:g} degrees of freedom has no variance: give more than 2"
        )
    return dof


def switch(name: str, value: Any) -> bool:
    if not isinstance(value, bool | np.bool_):
        raise InputError(f"{name} must be true or false, not {shown(value)}")
    return bool(value)


def unknown(kind: str, value: Any, known: Iterable[str]) -> InputError:
    """The error for a name that is not among `known`, with the nearest one suggested."""
    names = list(known)
    nearest = difflib.get_close_matches(str(value)[:100].lower(), names, n=1)
    hint = f"did you mean {nearest[0]!r}? " if nearest else ""
    return InputError(
        f"unknown {kind} {shown(value)}: {hint}Choose from {', '.join(names)}"
    )


def keywords(kind: str, given: Iterable[str], known: Collection[str]) -> None:
    """Refuse a keyword that is not `known`."""
    for name in given:
        if name not in known:
            raise UnknownKeyword(str(unknown(kind, name, known)))


def choice(kind: str, value: Any, known: Iterable[str]) -> str:
    """One of the `known` names, in any letter case."""
    names = list(known)
    if isinstance(value, str) and value.strip().lower() in names:
        return value.strip().lower()
    raise unknown(kind, value, names)


def real_array(name: str, values: Any, *, gaps: bool = False) -> np.ndarray:
    """A read-only float64 copy of real values, all finite unless there may be `gaps`."""
    try:
        given = np.asarray(values)
    except ValueError:
        raise InputError(
            f"{name} has rows of different lengths: give a vector or a matrix"
        ) from None
    if given.dtype.kind not in "iuf":
        raise InputError(f"{name} must hold real numbers, not {shown(values)}")
    if given.size == 0:
        raise InputError(f"{name} is empty: give at least one number")
    array = np.array(given, dtype=float, order="C")
    if not gaps and not np.isfinite(array).all():
        place = ", ".join(
            str(index + 1)
            for index in np.argwhere(~np.isfinite(np.atleast_1d(array)))[0]
        )
        raise InputError(
            f"{name} holds NaN or infinity at position {place}: every entry must be finite"
        )
    array.flags.writeable = False
    return array


def returned(source: str, values: Any, shape: tuple[int, ...]) -> np.ndarray:
    """What a user's code returned, if it is an array of that shape with finite, real values."""
    array = np.asarray(values)
    if array.dtype.kind not in "biuf" or array.shape != shape:
        found = f"shape {array.shape}" if array.dtype.kind in "biuf" else shown(values)
        raise InputError(
            f"{source} returned {found}: return real numbers in shape {shape}"
        )
    if not np.isfinite(array).all():
        raise InputError(
            f"{source} returned NaN or infinity: every value must be finite"
        )
    return array if array.dtype.kind == "f" else array.astype(float)
