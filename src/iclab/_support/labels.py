"""Name a user's object in tables, legends and messages."""

import dataclasses
import hashlib
import inspect
from collections.abc import Mapping, Sequence
from functools import partial
from types import FunctionType

import numpy as np

from iclab._support.fingerprints import closure_of, fingerprint

_MAX_LENGTH = 100  # In characters, so that a label fits on one line of a table.
_SHORT_DIGEST = 6  # In hexadecimal digits.


def label_of(value: object) -> str:
    """Return a short name that shows the object's parameters.

    A name that has to be cut ends in a digest, which keeps it distinct.

    >>> label_of(partial(np.full, fill_value=2))
    'full(fill_value=2)'
    """
    text = " ".join(_full_label(value).split())
    if len(text) <= _MAX_LENGTH:
        return text
    digest = hashlib.sha256(text.encode()).hexdigest()[:_SHORT_DIGEST]
    ending = f"...#{digest}"
    return text[: _MAX_LENGTH - len(ending)] + ending


def _full_label(value: object) -> str:
    """Return the label of a value, however long it is."""
    if isinstance(value, partial):
        return _as_call(_full_label(value.func), value.keywords, value.args)
    if inspect.isroutine(value) or isinstance(value, type | np.ufunc):
        return _function_label(value)
    if isinstance(value, np.ndarray):
        return f"array#{fingerprint(value)[:_SHORT_DIGEST]}"
    if dataclasses.is_dataclass(value):
        names = [field.name for field in dataclasses.fields(value) if field.repr]
    elif type(value).__repr__ is object.__repr__:
        attributes = getattr(value, "__dict__", {})
        names = [name for name in attributes if not name.startswith("_")]
    else:
        return repr(value)
    parameters = {name: getattr(value, name) for name in names}
    return _as_call(type(value).__name__, parameters)


def _function_label(function: object) -> str:
    """Return a function's name, with the numbers and texts that it closes over."""
    name = getattr(function, "__name__", "function").strip("<>")
    if not isinstance(function, FunctionType):
        return name
    parameters = {
        variable: value
        for variable, value in closure_of(function).items()
        if isinstance(value, int | float | str)
    }
    return _as_call(name, parameters) if parameters else name


def _as_call(
    name: str, keywords: Mapping[str, object], positional: Sequence[object] = ()
) -> str:
    arguments = [_full_label(value) for value in positional]
    arguments += [f"{key}={_full_label(value)}" for key, value in keywords.items()]
    return f"{name}({', '.join(arguments)})"
