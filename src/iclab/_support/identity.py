"""What tells one of a user's functions, classes or instances from another, and from its own later edits."""

import dis
import hashlib
import inspect
import os
import site
import sys
import sysconfig
import types
from collections import deque
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from functools import cache, cached_property
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np

from iclab._support.files import file_digest
from iclab._support.labels import label_of  # noqa: F401  # TEMPORARY: use labels.label_of

_MAX_PARTS = 1_000_000
_WRAPPERS = (staticmethod, classmethod, property, cached_property)


class _Unreadable(Exception):
    """Something that the object depends on cannot be read."""


def fingerprint(value: Any) -> str | None:
    """A digest of an object's code and data, or None if they cannot all be read.

    It follows the globals, closures and classes that the user's own code refers to, and the variables of
    the environment that it names. Installed packages count by name and version. A file that the code reads
    is not seen: `_experiment/probes.py` and `files_read` are for that.

    >>> scaled = lambda factor: lambda x: factor * x
    >>> fingerprint(scaled(2)) == fingerprint(scaled(2)) != fingerprint(scaled(3))
    True
    """
    digest, is_whole = readable_part(value)
    return digest if is_whole else None


def readable_part(value: Any) -> tuple[str, bool]:
    """A digest of as much as can be read, and whether that is all."""
    digest, walk = hashlib.sha256(), _Walk()
    try:
        for count, part in enumerate(walk.all_parts(value)):
            if count > _MAX_PARTS:
                raise _Unreadable
            digest.update(b"%d:%b" % (len(part), part))
    except (_Unreadable, RecursionError):
        walk.is_whole = False
    return digest.hexdigest()[:32], walk.is_whole


def looked_up_globals(value: Any) -> dict[int, dict[str, Any]]:
    """By the id of a namespace, the entries that an object's code may reach without naming them."""
    walk = _Walk()
    with suppress(RecursionError):
        deque(islice(walk.all_parts(value), _MAX_PARTS), maxlen=0)
    return walk.looked_up


def _closure(function: types.FunctionType) -> dict[str, Any]:
    cells = zip(function.__code__.co_freevars, function.__closure__ or (), strict=True)
    return {
        name: cell.cell_contents for name, cell in cells if cell != types.CellType()
    }


@cache
def package_folders() -> tuple[str, ...]:
    """Where the standard library and installed packages lie."""
    folders = (
        sysconfig.get_path("stdlib"),
        *site.getsitepackages(),
        site.getusersitepackages(),
    )
    return tuple(os.path.join(folder, "") for folder in folders)


@cache
def _installed(module: str | None) -> str | None:
    """The name and version of an installed package's module; None for a user's own."""
    top = (module or "").partition(".")[0]
    if top == "iclab" or top in sys.builtin_module_names:
        return top
    package = sys.modules.get(top)
    file = getattr(package, "__file__", None)
    if top == "__main__" or not file or not file.startswith(package_folders()):
        return None
    if top in sys.stdlib_module_names:
        return top
    # A package that states no version may be the user's own, installed again after each edit.
    version = vars(package).get("__version__")
    return None if version is None else f"{top} {version}"


def _codes(code: types.CodeType) -> Iterator[types.CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, types.CodeType):
            yield from _codes(constant)


class _Walk:
    """Yields the bytes of an object, and of all that it refers to."""

    def __init__(self) -> None:
        self._path: list[int] = []
        self._code_seen: dict[int, tuple[int, Any]] = {}
        self._texts: set[str] = set()
        self._searched: list[
            Mapping[str, Any]
        ] = []  # in which code looks names up as it runs
        self.looked_up: dict[int, dict[str, Any]] = {}
        self.is_whole = True

    def all_parts(self, value: Any) -> Iterator[bytes]:
        """Its parts, and the entries that it may look up: those named by a text in it, or by its prefix."""
        yield from self.parts(value)
        for space in self._searched:
            prefixes = tuple(
                text for text in self._texts if text.endswith("_") and text[0] != "_"
            )
            named = (
                name
                for name in sorted(space)
                if name in self._texts or name.startswith(prefixes)
            )
            for name in [name for name in named if not name.startswith("__")]:
                if not isinstance(entry := space[name], types.ModuleType):
                    self.looked_up.setdefault(id(space), {})[name] = entry
                    yield from self.parts((name, entry))

    def parts(self, value: Any) -> Iterator[bytes]:
        if type(value) is str:
            self._texts.add(value)
        if (
            value is None
            or value is ...
            or type(value) in (bool, int, float, complex, str, bytes)
        ):
            yield repr(value).encode()
        elif id(value) in self._path:
            yield b"cycle %d" % self._path.index(id(value))
        elif id(value) in self._code_seen:
            yield b"again %d" % self._code_seen[id(value)][0]
        else:
            if isinstance(value, type | types.FunctionType):
                self._code_seen[id(value)] = len(self._code_seen), value
            self._path.append(id(value))
            content = []
            try:
                for item in self._content(value):
                    content.append(item)
            except _Unreadable:
                self.is_whole = False
            yield b"(%d" % len(content)
            for item in content:
                yield from (item,) if type(item) is bytes else self.parts(item)
            self._path.pop()

    def _content(self, value: Any) -> Iterator[Any]:
        if type(value) in (tuple, list):
            yield from (type(value).__name__, *value)
        elif type(value) in (dict, types.MappingProxyType):
            yield from ("dict", *value.items())
        elif type(value) in (set, frozenset):
            digests = [fingerprint(item) for item in value]
            if None in digests:
                raise _Unreadable
            yield from ("set", *sorted(map(str, digests)))
        elif type(value) is np.ndarray and not value.dtype.hasobject:
            yield from (value.dtype.str, value.shape, value.tobytes())
        elif isinstance(value, types.CodeType):
            yield from (
                value.co_code,
                value.co_consts,
                value.co_names,
                value.co_varnames,
            )
        elif isinstance(value, types.ModuleType):
            if not (package := _installed(value.__name__)):
                raise _Unreadable  # passed around whole, so any part of it may be used
            yield from (package, value.__name__)
        elif isinstance(value, types.FunctionType):
            yield from _function_content(value, self._searched)
        elif isinstance(value, type):
            yield from _class_content(value)
        elif isinstance(value, _WRAPPERS):
            yield from (
                getattr(value, name, None) for name in ("__func__", "fget", "func")
            )
        else:
            yield from _instance_content(value)


def _function_content(
    function: types.FunctionType, searched: list[Mapping[str, Any]]
) -> Iterator[Any]:
    # Its globals tell where it was written: `functools.wraps` changes `__module__`.
    if package := _installed(function.__globals__.get("__name__")):
        yield from (package, function.__qualname__, _closure(function))
        return
    yield from (function.__code__, function.__defaults__, function.__kwdefaults__)
    yield from (_closure(function), vars(function))
    codes = list(_codes(function.__code__))
    names = sorted({name for code in codes for name in code.co_names})
    steps = [step for code in codes for step in dis.get_instructions(code)]
    used = {
        step.argval for step in steps if step.opname in ("LOAD_GLOBAL", "LOAD_NAME")
    }
    yield from _named(function.__globals__, sorted(used), names, set())
    if {"environ", "getenv"} & {*names}:
        searched.append(os.environ)
    if {"globals", "eval"} & used:
        searched.append(function.__globals__)
    if {"getattr", "vars", "__dict__"} & {*names}:
        modules = (function.__globals__.get(name) for name in sorted(used))
        searched += [
            vars(m)
            for m in modules
            if isinstance(m, types.ModuleType) and not _installed(m.__name__)
        ]
    if any(
        step.opname == "IMPORT_NAME" and not _installed(step.argval) for step in steps
    ):
        raise _Unreadable


def _named(
    space: Mapping[str, Any], wanted: list[str], names: list[str], seen: set[str]
) -> Iterator[Any]:
    """The `wanted` entries of a namespace. Of a user's module, the attributes among `names` count."""
    for name in wanted:
        value = space.get(name)
        if not isinstance(value, types.ModuleType) or _installed(value.__name__):
            yield from (name, value) if name in space else ()
        elif value.__name__ not in seen:
            yield from _named(vars(value), names, names, seen | {value.__name__})


def _class_content(kind: type) -> Iterator[Any]:
    yield kind.__qualname__
    if package := _installed(kind.__module__):
        yield package
        return
    yield kind.__bases__
    for name, member in sorted(vars(kind).items()):
        if name.startswith("__") and name.endswith("__"):
            # Of special methods, only those that the user wrote, not a dataclass's or those of annotations.
            code = (
                getattr(inspect.unwrap(member), "__code__", None)
                if callable(member)
                else None
            )
            if (
                code is None
                or code.co_qualname.startswith("__create_fn")
                or name.startswith("__annotate")
            ):
                continue
        elif name == "_abc_impl" or inspect.ismemberdescriptor(member):
            continue
        yield from (name, member)


def _instance_content(value: Any) -> Iterator[Any]:
    """What a copy of it would be made from."""
    if isinstance(value, np.ufunc):
        if getattr(np, value.__name__, None) is not value and "O" in "".join(
            value.types
        ):
            raise _Unreadable  # it wraps a Python function
        yield value.__name__
        return
    if callable(value) and hasattr(value, "__wrapped__"):  # compiled or cached
        yield from (type(value), value.__wrapped__)
        return
    try:
        recipe = value.__reduce_ex__(4)
    except Exception:  # whatever a class raises to say that it cannot be copied
        raise _Unreadable from None
    if isinstance(recipe, str):
        yield from (type(value), recipe)
        return
    build, arguments, state, *items = list[Any]((*recipe, None))
    if isinstance(state, dict):
        cached = {
            k
            for k in state
            if isinstance(getattr(type(value), str(k), None), cached_property)
        }
        state = {name: item for name, item in state.items() if name not in cached}
    yield from (
        build,
        arguments,
        state,
        *(list(each) for each in items if isinstance(each, Iterator)),
    )


_opened: ContextVar[list[tuple[str, int, int]] | None] = ContextVar(
    "opened", default=None
)


@contextmanager
def files_read(but: Path | None = None) -> Iterator[dict[str, str | None]]:
    """By the block's end, the `file_digest` of each file of the user's that it opened, and only to read.

    Those in the folder `but` are left out. One that changed after it was opened matches no digest.
    """
    _listen_for_files()
    found: dict[str, str | None] = {}
    opened: list[tuple[str, int, int]] = []
    token = _opened.set(opened)
    try:
        yield found
    finally:
        _opened.reset(token)
    written = {name for name, flags, _ in opened if flags & (os.O_WRONLY | os.O_RDWR)}
    others = (
        *package_folders(),
        "/proc/",
        "/sys/",
        *(f"{each}{os.sep}" for each in (but, Path.home() / ".cache")),
    )
    for name, changed_at in {
        name: changed_at for name, _, changed_at in reversed(opened)
    }.items():
        is_data = not name.endswith((".py", ".pyc")) and not os.path.abspath(
            name
        ).startswith(others)
        is_scratch = name in written or (changed_at and not os.path.exists(name))
        if is_data and not is_scratch:
            found[name] = (
                file_digest(name) if _changed_at(name) == changed_at else "changed"
            )


def _changed_at(name: str) -> int:
    return os.stat(name).st_mtime_ns if os.path.isfile(name) else 0


@cache
def _listen_for_files() -> None:
    def listen(event: str, arguments: tuple[Any, ...]) -> None:
        if (
            event == "open"
            and (opened := _opened.get()) is not None
            and not isinstance(arguments[0], int)
        ):
            name = os.fsdecode(arguments[0])
            opened.append((name, arguments[2], _changed_at(name)))

    sys.addaudithook(listen)
