"""Compute the fingerprint that tells a user's object from others and from its edits.

A fingerprint is a digest of an object's name, its parameters and its definition.

| Object | Its parameters | Its definition |
|---|---|---|
| A function | Its defaults, closure and attributes | Its source (`definitions.py`) |
| A class | Its attributes and base classes | Its methods |
| Anything else | What a copy of it would be made from | Its class |

The last row covers instances, bound methods and `functools.partial`. Code from any
library counts as the user's own does, wherever it is installed. Only iclab's code and
Python's count by name alone.

A fingerprint does not see the helpers and globals that a definition names, the files
that it reads, or the content of a part that cannot be copied, such as an open file.
Those show in the object's answers to a probe: see `_experiment/probing.py`.
"""

import hashlib
import inspect
import sys
from collections.abc import Iterator
from enum import Enum
from functools import cached_property, partial, partialmethod
from types import FunctionType, MappingProxyType, MethodType, ModuleType
from typing import Any

import numpy as np

from iclab._support.definitions import definition_of
from iclab._support.files import DIGEST_LENGTH

_SCALARS = (type(None), type(...), bool, int, float, complex, str)
_METHOD_WRAPPERS = (staticmethod, classmethod, property, cached_property, partialmethod)

# Parts that are nested deeper count by their type, to keep within Python's own stack.
_MAX_DEPTH = 100


def fingerprint(value: object) -> str:
    """Return a digest of the object's name, parameters and definition.

    >>> scaled = lambda factor: lambda x: factor * x
    >>> fingerprint(scaled(2)) == fingerprint(scaled(2)) != fingerprint(scaled(3))
    True
    """
    return _Digester().digest((value, version_of(value)))


def version_of(value: object) -> object | None:
    """Return the attribute `version`, by which a user vouches for an object."""
    version = getattr(value, "version", None)
    if version is not None:
        return version
    if isinstance(value, partial):
        return version_of(value.func)
    if isinstance(value, MethodType):
        return version_of(value.__self__)
    return None


def closure_of(function: FunctionType) -> dict[str, object]:
    """Return the variables that a function took from the functions around it."""
    cells = function.__closure__
    if cells is None:
        return {}
    variables = {}
    for name, cell in zip(function.__code__.co_freevars, cells, strict=True):
        try:
            variables[name] = cell.cell_contents
        except ValueError:  # The variable has no value yet.
            continue
    return variables


class _Digester:
    """This class digests an object from the digests of its parts."""

    def __init__(self) -> None:
        self._depth = 0
        # Each object is kept beside its digest, so that no other can take over its id.
        self._known: dict[int, tuple[object, str]] = {}

    def digest(self, value: object) -> str:
        """Return a text that stands for the value. A scalar stands for itself."""
        if type(value) in _SCALARS:
            return ascii(value)
        if type(value) is bytes:
            return _hash(value)
        if id(value) in self._known:
            return self._known[id(value)][1]
        if self._depth > _MAX_DEPTH:
            return type(value).__qualname__

        # A part that leads back to this object finds the placeholder.
        self._known[id(value)] = (value, f"cycle {self._depth}")
        self._depth += 1
        digests = [self.digest(part) for part in _parts(value)]
        self._depth -= 1
        if type(value) in (set, frozenset):
            digests.sort()
        digest = _hash("\n".join(digests).encode())
        self._known[id(value)] = (value, digest)
        return digest


def _hash(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()[:DIGEST_LENGTH]


def _parts(value: Any) -> list[object]:
    """Return the values that an object is known by."""
    kind = type(value)
    if kind in (tuple, list, set, frozenset):
        return [kind.__name__, *value]
    if kind in (dict, MappingProxyType):
        return ["dict", *value.items()]
    if kind is FunctionType:
        return _function_parts(value)
    if isinstance(value, type):
        return _class_parts(value)
    if isinstance(value, Enum):
        return [kind.__name__, value.name, value.value]
    if isinstance(value, ModuleType | np.ufunc):
        return [kind.__name__, value.__name__]
    if isinstance(value, _METHOD_WRAPPERS):
        names = ("__func__", "fget", "func", "args", "keywords")
        return [getattr(value, name, None) for name in names]
    try:
        return _instance_parts(value)
    except Exception:  # A class may raise anything to say that it cannot be copied.
        return [kind, _attributes(value, getattr(value, "__dict__", {}))]


def _is_known_by_name(module: object) -> bool:
    """Return whether the named module is part of iclab or of Python."""
    package = str(module).partition(".")[0]
    return package == "iclab" or package in sys.stdlib_module_names


def _module_of(function: FunctionType) -> str:
    # The globals tell where it was written, for `functools.wraps` changes `__module__`.
    return str(function.__globals__.get("__name__"))


def _is_class_known_by_name(kind: type) -> bool:
    """Return whether a class is part of iclab or of Python.

    A class that `exec` or `type` made can claim a module of Python's, so its methods
    are asked too.
    """
    methods = [each for each in vars(kind).values() if type(each) is FunctionType]
    modules = [kind.__module__, *map(_module_of, methods)]
    return all(map(_is_known_by_name, modules))


def _function_parts(function: FunctionType) -> list[object]:
    is_named = _is_known_by_name(_module_of(function))
    return [
        function.__qualname__ if is_named else definition_of(function),
        function.__defaults__,
        function.__kwdefaults__,
        closure_of(function),
        vars(function),
    ]


def _class_parts(kind: type) -> list[object]:
    # A class is read through its members, since one from a notebook has no source.
    if _is_class_known_by_name(kind):
        return ["class", kind.__name__]
    members = [
        (name, member)
        for name, member in sorted(vars(kind).items())
        if _is_part_of_definition(name, member)
    ]
    return ["class", kind.__name__, kind.__bases__, *members]


def _is_part_of_definition(name: str, member: Any) -> bool:
    """Return whether a class's author wrote this member, as code or as a constant."""
    if name.startswith("__") and name.endswith("__"):
        return _is_written_method(name, member)
    if inspect.ismemberdescriptor(member) or inspect.isgetsetdescriptor(member):
        return False
    if not name.startswith("_"):
        return True
    # Other private members, such as lists and dicts, are usually caches.
    is_constant = isinstance(member, (*_SCALARS, tuple, np.ndarray))
    return is_constant or callable(member) or isinstance(member, _METHOD_WRAPPERS)


def _is_written_method(name: str, member: Any) -> bool:
    """Return whether a special member is a method that Python did not generate."""
    if name.startswith("__annotate") or not callable(member):
        return False
    function = inspect.unwrap(member)
    if not isinstance(function, FunctionType):
        return False
    if function.__code__.co_qualname.startswith("__create_fn__"):  # From `dataclass`.
        return False
    module = _module_of(function)
    return not (module.startswith("namedtuple_") or _is_known_by_name(module))


def _instance_parts(value: Any) -> list[object]:
    """Return what a copy of an instance would be made from."""
    if hasattr(value, "__dlpack__") and not _holds_objects(value):
        return _array_parts(value)
    if isinstance(value, MethodType):
        return ["method", value.__func__, value.__self__]
    if callable(value) and hasattr(value, "__wrapped__"):
        # A wrapper, as from `jax.jit`, keeps its caches in its private attributes.
        public = {name: item for name, item in vars(value).items() if name[0] != "_"}
        return [type(value), value.__wrapped__, _attributes(value, public)]

    # This is the protocol of the module `copy`. Nothing is pickled.
    recipe = value.__reduce_ex__(4)
    if isinstance(recipe, str):
        return [type(value), recipe]
    parts: list[object] = []
    for part in recipe:
        if isinstance(part, Iterator):
            parts.append(list(part))
        elif isinstance(part, dict):
            parts.append(_attributes(value, part))
        else:
            parts.append(part)
    return parts


def _attributes(value: object, state: dict[Any, object]) -> list[tuple[Any, object]]:
    """Return an instance's attributes in order, less those that it caches."""
    attributes = []
    for name in sorted(state, key=str):
        if not isinstance(getattr(type(value), str(name), None), cached_property):
            attributes.append((name, state[name]))
    return attributes


def _holds_objects(array: object) -> bool:
    return isinstance(array, np.ndarray) and array.dtype.hasobject


def _array_parts(array: Any) -> list[object]:
    """Return the content of an array of NumPy, JAX or PyTorch, wherever it lies."""
    if hasattr(array, "detach"):
        array = array.detach().cpu()
    values = np.asarray(array)
    return ["array", values.dtype.str, values.shape, values.tobytes()]
