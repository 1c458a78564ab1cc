"""A method's options as one dataclass, from which its keywords, flags, file keys and identity derive."""

import dataclasses
import inspect
import re
from collections.abc import Callable, Iterable, Mapping
from functools import cache
from typing import Any, NamedTuple, Self, TypeVar

from iclab._support import checks

Check = Callable[[str, Any], Any]
_Function = TypeVar("_Function", bound=Callable[..., Any])


class Option(NamedTuple):
    """One field of an `Options`.

    Attributes:
        check: Takes the name and a value or its text, and returns the value or refuses it.
        swept: A sweep takes it, and can vary it.
        in_files: An experiment file may set it.
    """

    name: str
    type: Any
    default: Any
    check: Check
    help: str
    swept: bool
    in_files: bool


def option(
    default: Any, check: Check, help: str, *, swept: bool = True, in_files: bool = True
) -> Any:
    """A field of an `Options`. A default of None is not checked, and `help` then says what it means."""
    about = {"check": check, "help": help, "swept": swept, "in_files": in_files}
    return dataclasses.field(default=default, metadata=about)


@dataclasses.dataclass(frozen=True, kw_only=True)
class Options:
    """Base of each method's options. An instance holds checked values."""

    def __post_init__(self) -> None:
        for each in self.table():
            if (
                value := getattr(self, each.name)
            ) is not None or each.default is not None:
                object.__setattr__(self, each.name, each.check(each.name, value))

    @classmethod
    def table(cls) -> tuple[Option, ...]:
        return _table(cls)  # type: ignore[arg-type]  # a class is hashable

    @classmethod
    def of(cls, given: Mapping[str, Any]) -> Self:
        """From a call's keywords. A misspelt one is refused, with the nearest suggested."""
        checks.keywords("option", given, [each.name for each in cls.table()])
        return cls(**given)


@cache
def _table(options: Any) -> tuple[Option, ...]:
    return tuple(
        Option(f.name, f.type, f.default, **f.metadata)
        for f in dataclasses.fields(options)
    )


def with_default(text: str, default: Any) -> str:
    """Help text, followed by the default unless that goes without saying."""
    if default is None or default is False:
        return text
    return (
        f"{text} Default {default:g}."
        if isinstance(default, float)
        else f"{text} Default {default}."
    )


def spelled_out(
    keywords: Iterable[tuple[str, Any, str]],
) -> Callable[[_Function], _Function]:
    """Show a function's `**keywords` by name, default and help, in `help()`, editors and the docs."""

    def decorate(function: _Function) -> _Function:
        signature = inspect.signature(function)
        *named, rest = signature.parameters.values()
        new = [row for row in keywords if row[0] not in signature.parameters]
        shown = [
            inspect.Parameter(name, rest.KEYWORD_ONLY, default=default)
            for name, default, _ in new
        ]
        function.__signature__ = signature.replace(parameters=[*named, *shown])  # type: ignore[attr-defined]
        function.__doc__ = function.__doc__ and re.sub(
            rf"^( *)\*\*{rest.name}$",
            lambda line: "\n".join(f"{line[1]}{name}: {text}" for name, _, text in new),
            function.__doc__,
            flags=re.MULTILINE,
        )
        return function

    return decorate


def takes(options: type[Options]) -> Callable[[_Function], _Function]:
    """For `def method(..., **options: Unpack[...Keywords])`. A docstring line `**options` lists them."""
    return spelled_out((each.name, each.default, each.help) for each in options.table())
