"""Define the errors that iclab raises, and two helpers that word them."""

import importlib.util
import sys
from collections.abc import Iterator
from contextlib import contextmanager


class InputError(ValueError):
    """The request cannot be served. The message names the cause and the remedy."""


class ComputationError(RuntimeError):
    """The request was valid but its computation failed, as when a loss diverges."""


class DivergenceError(ComputationError):
    """A model's predictions on some prompts were not finite."""


class UnknownKeyword(InputError, TypeError):
    """A keyword is misspelt. This is also a `TypeError`, as Python's own would be."""


@contextmanager
def about(subject: str) -> Iterator[None]:
    """Put a subject, such as a setting's name, before any `InputError` of the block."""
    try:
        yield
    except InputError as error:
        raise InputError(f"{subject}: {error}") from None


def require_extra(extra: str, *modules: str) -> None:
    """Refuse to go on unless the `modules` of one of iclab's extras can be imported.

    The error gives a command that installs them. That command names the dependencies
    themselves, so it works however iclab was installed.
    """
    if all(importlib.util.find_spec(module) for module in modules):
        return
    # Double quotes are the ones that every shell takes, those of Windows too.
    python = f'"{sys.executable}"' if " " in sys.executable else sys.executable
    packages = [f'"{requirement}"' for requirement in _requirements_of(extra)]
    command = " ".join([python, "-m pip install", *packages])
    raise InputError(f"this needs iclab's extra '{extra}'. Install it with: {command}")


def _requirements_of(extra: str) -> list[str]:
    from importlib.metadata import requires

    declared = requires("iclab")
    if declared is None:
        return []
    requirements = []
    for line in declared:
        requirement, _, marker = line.partition(";")
        if f"'{extra}'" in marker.replace('"', "'"):
            requirements.append(requirement.strip())
    return requirements
