"""Check single values, with messages that name the setting and the remedy.

Each check returns the value in its standard type. Numbers may also be given as text,
which is how flags arrive.
"""

import difflib
import math
import numbers
from collections.abc import Collection, Iterable
from typing import Any

import numpy as np

from iclab._support.errors import InputError, UnknownKeyword

# This is room for 8,192 tokens and a query. Such a matrix takes 0.5 GB.
MAX_MATRIX_SIZE = 8193

# Variances and weights stay within these, so that their products cannot overflow.
MIN_SCALE = 1e-12
MAX_SCALE = 1e12

MAX_INTEGER = 10**18  # This is the largest power of ten that fits in 64 bits.

_MAX_SEED = 2**63 - 1
_MAX_DEGREES_OF_FREEDOM = 1e9

# These limits, in characters, keep an absurd input from making a long message or wait.
_MAX_SHOWN = 60
_MAX_DIGITS = 39
_MAX_MATCHED = 100


def shown(value: object) -> str:
    """Return a value as a message shows it, cut short if it is long."""
    if isinstance(value, np.generic):
        value = value.item()
    text = repr(value)
    if len(text) <= _MAX_SHOWN:
        return text
    return text[: _MAX_SHOWN - len("...")] + "..."


def flag(name: str) -> str:
    """Return the command line's flag for a keyword."""
    return "--" + name.replace("_", "-")


def _as_float(value: Any) -> float:
    """Return the value as a float, or NaN if it is no number."""
    if isinstance(value, bool | np.bool_):
        return math.nan
    try:
        return float(value)
    except (TypeError, ValueError, OverflowError):
        return math.nan


def number(
    name: str, value: object, low: float = -math.inf, high: float = math.inf
) -> float:
    """Return the value as a finite number from `low` to `high`."""
    result = _as_float(value)
    if not math.isfinite(result):
        raise InputError(
            f"{name} must be a finite number such as 0.5, not {shown(value)}"
        )
    if result < low:
        raise InputError(f"{name} must be at least {low:g}, not {result:g}")
    if result > high:
        raise InputError(f"{name} must be at most {high:g}, not {result:g}")
    return result + 0.0  # This turns -0.0 into 0.0, for they are one setting.


def positive(name: str, value: object, high: float = math.inf) -> float:
    """Return the value as a finite number above 0 and at most `high`."""
    result = number(name, value, high=high)
    if result <= 0:
        raise InputError(f"{name} must be above 0, not {result:g}")
    return result


def _as_integer(value: object) -> int | None:
    """Return the value as an integer, or None if it is not whole."""
    # Integers and their digits do not pass through a float, which would round them.
    if isinstance(value, numbers.Integral) and not isinstance(value, bool):
        return int(value)
    if isinstance(value, str) and value.isdecimal() and len(value) <= _MAX_DIGITS:
        return int(value)
    real = _as_float(value)
    return int(real) if real.is_integer() else None


def integer(name: str, value: object, low: int = 1, high: int = MAX_INTEGER) -> int:
    """Return the value as a whole number from `low` to `high`.

    1e6 and 32.0 are whole, while 2.5 and True are not.
    """
    result = _as_integer(value)
    if result is None:
        raise InputError(f"{name} must be a whole number, not {shown(value)}")
    if result < low:
        raise InputError(f"{name} must be at least {low:,}, not {shown(value)}")
    if result > high:
        raise InputError(f"{name} must be at most {high:,}, not {shown(value)}")
    return result


def seed(value: object) -> int:
    """Return the value as the seed of random streams."""
    return integer("seed", value, 0, _MAX_SEED)


def ridge(value: object) -> float:
    """Return the value as a ridge penalty."""
    return number("ridge", value, 0, MAX_SCALE)


def degrees_of_freedom(value: object) -> float:
    """Return the value as the degrees of freedom of a Student's t with a variance."""
    dof = number("the degrees of freedom", value, high=_MAX_DEGREES_OF_FREEDOM)
    if dof <= 2:
        raise InputError(
            f"Student's t with {dof:g} degrees of freedom has no variance: "
            "give more than 2"
        )
    return dof


def switch(name: str, value: object) -> bool:
    """Return the value if it is true or false. Numbers and text are refused."""
    if not isinstance(value, bool | np.bool_):
        raise InputError(f"{name} must be true or false, not {shown(value)}")
    return bool(value)


def unknown(kind: str, value: object, known: Iterable[str]) -> InputError:
    """Return the error for a name that is not `known`, which suggests the nearest."""
    names = list(known)
    typed = str(value)[:_MAX_MATCHED].lower()
    nearest = difflib.get_close_matches(typed, names, n=1)
    hint = f": did you mean {nearest[0]!r}?" if nearest else "."
    return InputError(
        f"unknown {kind} {shown(value)}{hint} Choose from {', '.join(names)}"
    )


def keywords(kind: str, given: Iterable[str], known: Collection[str]) -> None:
    """Refuse a keyword that is not `known`."""
    for name in given:
        if name not in known:
            raise UnknownKeyword(str(unknown(kind, name, known)))


def choice(kind: str, value: object, known: Iterable[str]) -> str:
    """Return the `known` name that the value spells, in any letter case."""
    names = list(known)
    if isinstance(value, str):
        name = value.strip().lower()
        if name in names:
            return name
    raise unknown(kind, value, names)


def real_array(name: str, values: object, *, gaps: bool = False) -> np.ndarray:
    """Return a read-only float64 copy of real values.

    They must all be finite, unless `gaps` is true.
    """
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
    if not gaps:
        _require_finite(name, array)
    array.flags.writeable = False
    return array


def _require_finite(name: str, array: np.ndarray) -> None:
    is_finite = np.isfinite(np.atleast_1d(array))
    if is_finite.all():
        return
    first = np.argwhere(~is_finite)[0]
    position = ", ".join(str(index + 1) for index in first)
    raise InputError(
        f"{name} holds NaN or infinity at position {position}: "
        "every entry must be finite"
    )


def returned(source: str, values: object, shape: tuple[int, ...]) -> np.ndarray:
    """Return what a user's code gave, if it is finite, real and of that shape.

    `source` names that code in the message.
    """
    array = np.asarray(values)
    is_real = array.dtype.kind in "biuf"
    if not is_real or array.shape != shape:
        found = f"shape {array.shape}" if is_real else shown(values)
        raise InputError(
            f"{source} returned {found}: return real numbers in shape {shape}"
        )
    if not np.isfinite(array).all():
        raise InputError(
            f"{source} returned NaN or infinity: every value must be finite"
        )
    return array if array.dtype.kind == "f" else array.astype(float)
