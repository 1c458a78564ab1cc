"""Optional dependencies."""

import importlib.util
import shlex
import sys

from iclab._support.errors import InputError


def require_extra(extra: str, *modules: str) -> None:
    """Refuse, with the command that installs the extra, unless its `modules` can be imported.

    The command names the dependencies themselves, so it works however iclab was installed.
    """
    if all(importlib.util.find_spec(module) for module in modules):
        return
    from importlib.metadata import requires

    declared = [line.partition(";") for line in requires("iclab") or []]
    needed = [name.strip() for name, _, marker in declared if f"'{extra}'" in marker.replace('"', "'")]
    command = shlex.join([sys.executable, "-m", "pip", "install", *needed])
    raise InputError(f"this needs iclab's extra '{extra}'. Install it with: {command}")
