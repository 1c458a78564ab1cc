"""Find a user's object from a reference, which is written `package.module:name`.

Only flags are read in this way. A file never runs code.
"""

import importlib
import os
import re
import sys
from collections.abc import Iterable
from operator import attrgetter
from types import ModuleType
from typing import Any

from iclab._support import checks
from iclab._support.errors import InputError

_IDENTIFIER = r"[^\W\d]\w*"
_DOTTED_NAME = rf"{_IDENTIFIER}(?:\.{_IDENTIFIER})*"
_REFERENCE = re.compile(rf"(?P<module>{_DOTTED_NAME}):{_DOTTED_NAME}")


def is_reference(text: object, built_in: Iterable[str] = ()) -> bool:
    """Return whether the text is a reference.

    A `built_in` name, such as `lags` in `lags:data.csv`, is never taken for a module.
    """
    if not isinstance(text, str):
        return False
    match = _REFERENCE.fullmatch(text.strip())
    return match is not None and match["module"].lower() not in set(built_in)


def referenced(
    text: Any, built_in: Iterable[str] = (), *, instance: bool = True
) -> Any:
    """Return the object that a flag names, or the flag's text if it is no reference.

    A module is also looked for in the current folder. A class is called without
    arguments, unless `instance` is false.
    """
    known = list(built_in)
    if not is_reference(text, known):
        return text
    module_name, name = text.strip().split(":")
    module = _import_module(module_name, known)
    try:
        value = attrgetter(name)(module)
    except AttributeError:
        public = [member for member in vars(module) if not member.startswith("_")]
        raise checks.unknown(f"name in {module_name}", name, public) from None

    if not (instance and isinstance(value, type)):
        return value
    try:
        return value()
    except TypeError as error:
        raise InputError(
            f"cannot call {name}() ({error}): "
            f"make an instance in {module_name}, and name that"
        ) from None


def _import_module(name: str, built_in: list[str]) -> ModuleType:
    """Import a module, or refuse it with the cause."""
    if os.getcwd() not in sys.path:
        sys.path.append(os.getcwd())
    importlib.invalidate_caches()
    try:
        return importlib.import_module(name)
    except Exception as error:  # The user's module may raise anything.
        if not _says_missing(error, name):
            raise InputError(
                f"importing {name} failed with {error!r}: mend the module"
            ) from error
    message = f"there is no module {name!r} here or among those installed"
    if built_in:
        message += f", and it is an {checks.unknown('name', name, built_in)}"
    raise InputError(message)


def _says_missing(error: Exception, module: str) -> bool:
    """Return whether the module itself is missing, and not one that it imports."""
    if not isinstance(error, ModuleNotFoundError):
        return False
    return module == error.name or module.startswith(f"{error.name}.")
