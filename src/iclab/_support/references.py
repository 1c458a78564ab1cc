"""A user's object, named as `package.module:name`. Only flags are read so: a file never runs code."""

import importlib
import os
import re
import sys
from collections.abc import Iterable
from functools import reduce
from typing import Any

from iclab._support import checks
from iclab._support.errors import InputError

_NAME = r"[^\W\d]\w*(?:\.[^\W\d]\w*)*"
_REFERENCE = re.compile(rf"({_NAME}):({_NAME})")


def is_reference(text: Any, built_in: Iterable[str] = ()) -> bool:
    """Whether it has that form. The `built_in` names, as `lags` in `lags:data.csv`, name no module."""
    found = isinstance(text, str) and _REFERENCE.fullmatch(text.strip())
    return bool(found and found[1].lower() not in {*built_in})


def referenced(
    text: Any, built_in: Iterable[str] = (), *, instance: bool = True
) -> Any:
    """The object that a flag names, or its text as it is if it names none.

    Modules are also looked for in the current folder. A class is called, unless `instance` is False.
    """
    known = list(built_in)
    if not is_reference(text, known):
        return text
    module, name = text.strip().split(":")
    if os.getcwd() not in sys.path:
        sys.path.append(os.getcwd())
    importlib.invalidate_caches()
    try:
        found = importlib.import_module(module)
    except Exception as error:  # the user's module may raise anything
        if isinstance(error, ModuleNotFoundError) and f"{module}.".startswith(
            f"{error.name}."
        ):
            others = (
                f", and it is an {checks.unknown('name', module, known)}"
                if known
                else ""
            )
            raise InputError(
                f"there is no module {module!r} here or among those installed{others}"
            ) from None
        raise InputError(
            f"importing {module} failed with {error!r}: mend the module"
        ) from error
    try:
        value = reduce(getattr, name.split("."), found)
    except AttributeError:
        raise checks.unknown(
            f"name in {module}", name, [n for n in vars(found) if n[0] != "_"]
        ) from None
    if not (instance and isinstance(value, type)):
        return value
    try:
        return value()
    except TypeError as error:
        raise InputError(
            f"cannot call {name}() ({error}): make an instance in {module}, and name that"
        ) from None
