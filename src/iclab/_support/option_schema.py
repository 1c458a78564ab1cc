"""Declare a method's options once, as a dataclass.

Its keywords, its flags, its keys in files and its part of a sweep's keys all derive
from that declaration. The declarations themselves are in `_method_options`.
"""

import dataclasses
import inspect
import re
from collections.abc import Callable, Iterable, Mapping
from functools import cache
from typing import Any, NamedTuple, Self, TypeVar

from iclab._support import checks

# A check takes a name, and a value or its text. It returns the value or refuses it.
Check = Callable[[str, Any], Any]

_Function = TypeVar("_Function", bound=Callable[..., Any])


class Option(NamedTuple):
    """This class describes one field of an `Options`.

    Attributes:
        swept: Whether a sweep takes the option, and can vary it.
        in_files: Whether an experiment file may set it.
        topic: The heading under which `--help` lists its flag, if it has one.
    """

    name: str
    type: Any
    default: Any
    check: Check
    help: str
    swept: bool
    in_files: bool
    topic: str | None = None


def option(
    default: Any,
    check: Check,
    help: str,
    *,
    swept: bool = True,
    in_files: bool = True,
    topic: str | None = None,
) -> Any:
    """Declare a field of an `Options`.

    A default of None is not checked, and `help` should then say what it means.
    """
    metadata = {
        "check": check,
        "help": help,
        "swept": swept,
        "in_files": in_files,
        "topic": topic,
    }
    return dataclasses.field(default=default, metadata=metadata)


@dataclasses.dataclass(frozen=True, kw_only=True)
class Options:
    """This is the base of each method's options. An instance holds checked values."""

    def __post_init__(self) -> None:
        for declared in self.table():
            value = getattr(self, declared.name)
            if value is None and declared.default is None:
                continue
            checked = declared.check(declared.name, value)
            object.__setattr__(self, declared.name, checked)

    @classmethod
    def table(cls) -> tuple[Option, ...]:
        """Return the declaration of each option."""
        return _table_of(cls)  # type: ignore[arg-type]  # A class is hashable.

    @classmethod
    def of(cls, given: Mapping[str, Any]) -> Self:
        """Make the options from a call's keywords, and refuse a misspelt one."""
        names = [declared.name for declared in cls.table()]
        checks.keywords("option", given, names)
        return cls(**given)


@cache
def _table_of(options: type[Options]) -> tuple[Option, ...]:
    return tuple(
        Option(field.name, type=field.type, default=field.default, **field.metadata)
        for field in dataclasses.fields(options)
    )


def with_default(text: str, default: object) -> str:
    """Return help text followed by the default, unless that goes without saying.

    Text that explains its own default, in the words "By default", gets no second one.
    """
    if default is None or default is False or "By default" in text:
        return text
    if isinstance(default, float):
        return f"{text} Default {default:g}."
    return f"{text} Default {default}."


def spelled_out(
    keywords: Iterable[tuple[str, object, str]],
) -> Callable[[_Function], _Function]:
    """Return a decorator that lists a function's `**keywords` in `help()` and the docs.

    Each keyword is a name, a default and its help. The names join the signature, and
    their help replaces the docstring's line `**keywords`.
    """

    def decorate(function: _Function) -> _Function:
        signature = inspect.signature(function)
        *parameters, catch_all = signature.parameters.values()
        help_lines = []
        for name, default, text in keywords:
            if name not in signature.parameters:
                kind = inspect.Parameter.KEYWORD_ONLY
                parameters.append(inspect.Parameter(name, kind, default=default))
                help_lines.append(f"{name}: {text}")

        listed = signature.replace(parameters=parameters)
        function.__signature__ = listed  # type: ignore[attr-defined]
        if function.__doc__:
            placeholder = f"**{catch_all.name}"
            function.__doc__ = _replace_line(function.__doc__, placeholder, help_lines)
        return function

    return decorate


def _replace_line(text: str, old_line: str, new_lines: list[str]) -> str:
    """Replace a line of the text by several, which keep its indentation."""

    def indented(match: re.Match[str]) -> str:
        return "\n".join(match[1] + line for line in new_lines)

    return re.sub(rf"^( *){re.escape(old_line)}$", indented, text, flags=re.MULTILINE)


def takes(options: type[Options]) -> Callable[[_Function], _Function]:
    """Return `spelled_out` for a function that takes these options as `**options`."""
    return spelled_out([(row.name, row.default, row.help) for row in options.table()])
