"""The flags that describe an experiment and a method's options, and how they combine with a file."""

import dataclasses
import typing
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Annotated, Any, TypeVar

from cyclopts import Group, Parameter

from iclab._experiment import sizes
from iclab._experiment.experiment import Experiment, read_document
from iclab._experiment.settings import (
    EXPERIMENT_KEYS,
    SETTINGS,
    TEST_KEYS,
    Setting,
    described,
)
from iclab._support.errors import about
from iclab._support.files import declare_output
from iclab._support.option_schema import Option, with_default
from iclab._support.references import referenced

_Group = TypeVar("_Group", bound="Flags")
Flag = tuple[str, Any, str, Group | None]  # name, type, help and heading


class Flags:
    """Base of a group of flags. Those that were not typed are None."""

    def given(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if value is not None}


def _annotation(name: str, kind: Any, text: str, group: Group | None) -> Any:
    kinds = typing.get_args(kind) or (kind,)
    shown: dict[str, Any] = {"help": text} | ({"group": group} if group else {})
    if bool in kinds:
        negative = f"--no-{name.replace('_', '-')}"  # overrides a file
        return Annotated[bool | None, Parameter(negative=negative, **shown)]
    # Numbers stay text, so that flags, files and Python share one validation and its messages.
    metavar = "INT" if int in kinds else "FLOAT" if float in kinds else "STR"
    return Annotated[str | None, Parameter(metavar=metavar, **shown)]


def flag_group(flags: Iterable[Flag]) -> Callable[[type[_Group]], type[_Group]]:
    """Give a subclass of `Flags` these flags. A command takes it as one parameter."""

    def decorate(group: type[_Group]) -> type[_Group]:
        group.__annotations__ = {flag[0]: _annotation(*flag) for flag in flags}
        for name in group.__annotations__:
            setattr(group, name, None)
        return Parameter(name="*")(
            dataclasses.dataclass(frozen=True, kw_only=True)(group)
        )

    return decorate


def option_flags(
    options: Iterable[Option], group: Group | None = None, *, defaults: bool = True
) -> Callable[[type[_Group]], type[_Group]]:
    """`flag_group` for a method's options, as in `@option_flags(TheoryOptions.table())`."""
    return flag_group(
        (
            each.name,
            each.type,
            with_default(
                each.help.replace("`", ""), each.default if defaults else None
            ),
            group,
        )
        for each in options
    )


def output(flag: str, help: str, **more: Any) -> Parameter:
    """A flag that names a file or folder to write: `Annotated[Path | None, output("--plot", "…")]`."""

    def declare(kind: Any, path: Path | None) -> None:
        if path is not None:
            declare_output(flag, path)

    return Parameter(name=flag, help=help, validator=declare, **more)


_TRAINING = Group("Pretraining", sort_key=1)
_TEST = Group("Test (as in pretraining unless given)", sort_key=2)

File = Annotated[
    Path | None, Parameter(help="An experiment file (TOML or JSON). Flags override it.")
]
Json = Annotated[
    bool, Parameter(name="--json", help="Print one JSON value and nothing else.")
]


def _flag(setting: Setting) -> Flag:
    if setting.name in TEST_KEYS:
        return setting.name, type(setting.example), described(setting), _TEST
    return (
        setting.name,
        type(setting.example),
        with_default(described(setting), setting.default),
        _TRAINING,
    )


@flag_group(map(_flag, SETTINGS.values()))
class ExperimentFlags(Flags):
    pass


NO_FLAGS = ExperimentFlags()


def typed_setting(key: str, text: Any) -> Any:
    """A setting as typed in a flag, where `package.module:name` stands for the user's object."""
    if key not in SETTINGS or (catalogue := SETTINGS[key].catalogue) is None:
        return text
    with about(key):
        return referenced(text, catalogue.kinds)


def gather(
    file: Path | None, flags: ExperimentFlags, **own: Any
) -> tuple[dict[str, Any], dict[str, Any]]:
    """The experiment's settings and the command's `own`, each from its flag or else from the file.

    What neither gives is left out, so that the Python function's default applies. Pass a group of
    option flags as `**vars(group)`.
    """
    document = {} if file is None else read_document(file)
    sizes.check_one_form(document)
    in_file = {key: document[key] for key in EXPERIMENT_KEYS if key in document}
    typed = {key: typed_setting(key, text) for key, text in flags.given().items()}
    options = {key: document[key] for key in own if key in document}
    return sizes.overridden(in_file, typed), options | {
        k: v for k, v in own.items() if v is not None
    }


def describe(
    file: Path | None, flags: ExperimentFlags, **own: Any
) -> tuple[Experiment, dict[str, Any]]:
    """`gather`, with the experiment built."""
    settings, options = gather(file, flags, **own)
    return Experiment(**settings), options
