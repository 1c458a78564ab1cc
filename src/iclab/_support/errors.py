"""The ways in which a call fails, a missing extra among them."""

import importlib.util
import sys
from collections.abc import Iterator
from contextlib import contextmanager


class InputError(ValueError):
    """The request cannot be served as it stands. The message names the cause and the remedy."""


class ComputationError(RuntimeError):
    """A valid request whose computation failed, such as a diverging loss or a root that was not found."""


class UnknownKeyword(InputError, TypeError):
    """A misspelt keyword: bad input, and also what Python raises for one."""


@contextmanager
def about(subject: str) -> Iterator[None]:
    """Say which setting an error is about."""
    try:
        yield
    except InputError as error:
        raise InputError(f"{subject}: {error}") from None


def require_extra(extra: str, *modules: str) -> None:
    """Refuse, with the command that installs the extra, unless its `modules` can be imported.

    The command names the dependencies themselves, so it works however iclab was installed.
    """
    if all(importlib.util.find_spec(module) for module in modules):
        return
    from importlib.metadata import requires

    declared = [line.partition(";") for line in requires("iclab") or []]
    needed = [
        name.strip()
        for name, _, marker in declared
        if f"'{extra}'" in marker.replace('"', "'")
    ]
    # Double quotes are the ones that every shell takes, those of Windows too.
    python = f'"{sys.executable}"' if " " in sys.executable else sys.executable
    command = " ".join([python, "-m pip install", *(f'"{name}"' for name in needed)])
    raise InputError(f"this needs iclab's extra '{extra}'. Install it with: {command}")
