"""This module sends the user's objects to another process, with a copy of their code.

cloudpickle copies the code of scripts and notebooks. Here it is also told to copy the
user's own modules. A worker that imported one would run the file as it is by then, and
store the result under the fingerprint of the code that the sweep began with.

A parcel is only ever opened by a process that its own sweep started.
"""

import io
import linecache
import marshal
import pickle
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from types import CodeType, FunctionType, ModuleType
from typing import Any, NamedTuple

import cloudpickle

from iclab._support.errors import InputError
from iclab._sweeps.equinox_classes import is_equinox_class, reduce_equinox_class

# cloudpickle has one list of the modules to copy, which all threads share.
_REGISTRY = threading.Lock()
_PACKAGE_FOLDERS = ("site-packages", "dist-packages")
# A function that calls one of these may use globals that it does not name.
_LOOKUPS = {"globals", "eval"}


class Parcel(NamedTuple):
    """A parcel holds a value and all that another process needs to use it.

    Attributes:
        content: The pickled value, followed by the globals that it may look up.
        search_path: The sender's `sys.path`, for the modules that were not copied.
        sources: The lines of each file whose functions were copied. With them, a copy
            has the fingerprint of its original.
    """

    content: bytes
    search_path: list[str]
    sources: dict[str, list[str]]


def pack(value: object) -> Parcel:
    """Return a parcel with the value, or refuse a value that cannot be sent."""
    with _REGISTRY:
        try:
            with _copying_users_modules():
                return _parcel(value)
        except Exception:  # A module may hold what cannot be copied, such as a lock.
            pass
        try:
            return _parcel(value)
        except Exception as error:  # An object may raise anything to refuse.
            raise InputError(
                f"your code cannot be sent to another process ({error}): define it at "
                "the top of a module, or run without --workers and --slurm"
            ) from None


def unpack(parcel: Parcel) -> Any:
    """Return the value in a parcel."""
    sys.path += [folder for folder in parcel.search_path if folder not in sys.path]
    for filename, lines in parcel.sources.items():
        # An entry without a time of change is never compared with the file.
        linecache.cache[filename] = (sum(map(len, lines)), None, lines, filename)
    unpickler = pickle.Unpickler(io.BytesIO(parcel.content))
    value = unpickler.load()
    for function, entries in unpickler.load():
        function.__globals__.update(entries)
    return value


def _parcel(value: object) -> Parcel:
    """Pickle a value, with copies of the modules that are registered for that."""
    stream = io.BytesIO()
    pickler = _Pickler(stream)
    pickler.dump(value)
    # cloudpickle sends only the globals that a function names.
    lookups = [
        (function, _copyable_globals(function))
        for function in pickler.copied_functions
        if _LOOKUPS.intersection(function.__code__.co_names)
    ]
    pickler.dump(lookups)
    filenames = {function.__code__.co_filename for function in pickler.copied_functions}
    sources = {filename: linecache.getlines(filename) for filename in filenames}
    return Parcel(stream.getvalue(), search_path=list(sys.path), sources=sources)


def _copyable_globals(function: FunctionType) -> dict[str, object]:
    """Return the globals of a function's module that can be sent."""
    found = {}
    for name, value in function.__globals__.copy().items():
        if name.startswith("__"):
            continue
        try:
            _Pickler(io.BytesIO()).dump(value)
        except Exception:  # An object may raise anything to refuse.
            continue
        found[name] = value
    return found


class _Pickler(cloudpickle.Pickler):
    """This pickler knows Equinox and JAX too, and lists the functions it copies."""

    def __init__(self, stream: io.BytesIO) -> None:
        super().__init__(stream)
        self.copied_functions: list[FunctionType] = []

    def reducer_override(self, value: object) -> Any:
        """Return the recipe for a value, or NotImplemented for the usual one."""
        if isinstance(value, CodeType):
            # cloudpickle's copy would forget the file that its source is in.
            return marshal.loads, (marshal.dumps(value),)
        if _is_compiled_by_jax(value):
            return _reduce_compiled(value)
        recipe = super().reducer_override(value)
        if recipe is NotImplemented:  # The receiver imports it, or it is plain data.
            return recipe
        if isinstance(value, FunctionType):
            self.copied_functions.append(value)
        elif is_equinox_class(value):
            return reduce_equinox_class(value)
        return recipe


def _is_compiled_by_jax(value: object) -> bool:
    is_of_jax = str(type(value).__module__).startswith("jaxlib")
    return is_of_jax and hasattr(value, "__wrapped__")


def _reduce_compiled(compiled: Any) -> tuple[Any, ...]:
    """Return JAX's own recipe for a function from `jax.jit`, with what that leaves out.

    The copy would lack the attributes by which its fingerprint is found.
    """
    build, arguments, state, *_ = compiled.__reduce_ex__(pickle.DEFAULT_PROTOCOL)
    attributes = {
        name: value
        for name, value in vars(compiled).items()
        if name in ("__wrapped__", "__name__") or not name.startswith("_")
    }
    return build, arguments, (state, attributes), None, None, _restore_compiled


def _restore_compiled(compiled: Any, parts: tuple[Any, dict[str, Any]]) -> None:
    state, attributes = parts
    compiled.__setstate__(state)
    vars(compiled).update(attributes)


@contextmanager
def _copying_users_modules() -> Iterator[None]:
    """Make cloudpickle copy the user's modules within the block."""
    registered = cloudpickle.list_registry_pickle_by_value()
    modules = [
        module
        for name, module in sys.modules.copy().items()
        if name not in registered and _is_users_module(name, module)
    ]
    for module in modules:
        cloudpickle.register_pickle_by_value(module)
    try:
        yield
    finally:
        for module in modules:
            cloudpickle.unregister_pickle_by_value(module)


def _is_users_module(name: str, module: object) -> bool:
    """Tell whether a module is a source file that no installer put in its place."""
    package = name.partition(".")[0]
    if package == "iclab" or package in sys.stdlib_module_names:
        return False
    if not isinstance(module, ModuleType):
        return False
    # `getattr` would make a lazy module load itself.
    attributes = vars(module)
    file = attributes.get("__file__")
    if attributes.get("__name__") != name or not str(file).endswith(".py"):
        return False
    return not _is_installed(name, str(file))


@cache
def _is_installed(name: str, file: str) -> bool:
    """Tell whether a module was imported from a folder of installed packages."""
    path = Path(file).resolve()
    folder = path.parent
    depth = name.count(".")
    if path.name == "__init__.py":
        depth += 1
    for _ in range(depth):
        folder = folder.parent
    return _holds_packages(folder)


@cache
def _holds_packages(folder: Path) -> bool:
    """Tell whether an installer has put packages in a folder, wherever it lies."""
    if any(part in _PACKAGE_FOLDERS for part in folder.parts):
        return True
    return any(folder.glob("*.dist-info"))
