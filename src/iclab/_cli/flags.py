"""This module makes flags from the tables of settings and options.

It also combines what was typed with what an experiment file holds.
"""

import dataclasses
import itertools
import typing
from collections.abc import Callable, Iterable, Mapping
from functools import cache
from pathlib import Path
from typing import Annotated, Any, NamedTuple, TypeVar

from cyclopts import Group, Parameter

from iclab._experiment import sizes
from iclab._experiment.experiment import Experiment, given_settings, settings_in_file
from iclab._experiment.experiment_file import read_document
from iclab._experiment.mix import Mix, is_pinned, overridden, read_mix
from iclab._experiment.settings import (
    MIX_HELP,
    MIX_KEYS,
    PRETRAINING_KEYS,
    PROMPT_KEYS,
    SETTINGS,
    TEST_KEYS,
    Setting,
    described,
)
from iclab._support import checks
from iclab._support.errors import InputError, about
from iclab._support.files import declare_output
from iclab._support.option_schema import Option, with_default
from iclab._support.references import referenced

_FlagsType = TypeVar("_FlagsType", bound="Flags")

# Help lists a command's own topics first, then its output, and then the experiment.
_topic_places = itertools.count(-100)


@cache
def topic(heading: str) -> Group:
    """Return the group of a command's flags with this heading.

    Help lists the topics in the order in which they were first asked for.
    """
    return Group(heading, sort_key=next(_topic_places))


OUTPUT = Group("Output", sort_key=1)
_SIZE = Group("Experiment: the size of a prompt", sort_key=2.0)
_TOKENS = Group("Experiment: the tokens x", sort_key=2.1)
_LABELS = Group("Experiment: the labels y", sort_key=2.2)
_VARIETY = Group("Experiment: prompts that differ", sort_key=2.3)
_PRETRAINING = Group("Experiment: the pretraining set", sort_key=2.4)
_TEST = Group("Experiment: the test, if it differs from pretraining", sort_key=2.5)

# A setting that is not listed here describes the labels.
_SETTING_GROUPS = {
    **dict.fromkeys(("dim", "context_length", "alpha"), _SIZE),
    **dict.fromkeys(("kernel", "query", "feature_cov", "tokens"), _TOKENS),
    "rotation": _VARIETY,
    **dict.fromkeys(PRETRAINING_KEYS, _PRETRAINING),
}

File = Annotated[
    Path | None, Parameter(help="An experiment file (TOML or JSON). Flags override it.")
]
_JSON_HELP = "Print the whole result as one JSON value, and nothing else."
Json = Annotated[bool, Parameter(name="--json", help=_JSON_HELP, group=OUTPUT)]
_FULL_HELP = "Print a table of every number, in place of the short answer."
Full = Annotated[bool, Parameter(help=_FULL_HELP, group=OUTPUT)]


class Flags:
    """This is the base of a group of flags. A flag that was not typed is None."""

    def given(self) -> dict[str, Any]:
        """Return the flags that were typed, by name."""
        return _without_none(vars(self))


class Flag(NamedTuple):
    """This class describes one flag, and the heading under which help lists it."""

    name: str
    type: object
    help: str
    group: Group | None

    def annotation(self) -> object:
        """Return the type annotation from which Cyclopts builds the flag."""
        types = typing.get_args(self.type)
        if not types:
            types = (self.type,)
        shown: dict[str, Any] = {"help": self.help}
        if self.group is not None:
            shown["group"] = self.group
        if self.type is Mix:
            repeated = Parameter(metavar="KEY=VALUES", negative=(), **shown)
            return Annotated[list[str] | None, repeated]
        if bool in types:
            # The negative form overrides a file that turns the switch on.
            negative = f"--no-{self.name.replace('_', '-')}"
            return Annotated[bool | None, Parameter(negative=negative, **shown)]
        # Numbers stay text, so that flags, files and Python share one validation.
        return Annotated[str | None, Parameter(metavar=_metavar(types), **shown)]


def _metavar(types: tuple[object, ...]) -> str:
    """Return the word that stands for a flag's value in help."""
    if int in types:
        return "INT"
    if float in types:
        return "FLOAT"
    return "STR"


def flag_group(flags: Iterable[Flag]) -> Callable[[type[_FlagsType]], type[_FlagsType]]:
    """Give a subclass of `Flags` these flags. A command takes it as one parameter."""

    def decorate(group: type[_FlagsType]) -> type[_FlagsType]:
        group.__annotations__ = {flag.name: flag.annotation() for flag in flags}
        for name in group.__annotations__:
            setattr(group, name, None)
        group = dataclasses.dataclass(frozen=True, kw_only=True)(group)
        # The name "*" tells Cyclopts to spell each field as a flag of its own.
        return Parameter(name="*")(group)

    return decorate


def option_flags(
    options: Iterable[Option], group: Group | None = None, *, defaults: bool = True
) -> Callable[[type[_FlagsType]], type[_FlagsType]]:
    """Give a subclass of `Flags` a flag for each of a method's options.

    Use it as in `@option_flags(TheoryOptions.table())`. With `defaults`, each flag's
    help ends with its default. An option's own topic takes the place of `group`.
    """
    flags = []
    for option in options:
        text = option.help.replace("`", "")
        if defaults:
            text = with_default(text, option.default)
        heading = group if option.topic is None else topic(option.topic)
        flags.append(Flag(option.name, option.type, text, heading))
    return flag_group(flags)


def output(flag: str, help: str, **more: Any) -> Parameter:
    """Describe a flag that names a file or folder to write.

    Use it as in `Annotated[Path | None, output("--plot", "…")]`. The path is refused if
    it is also an input, or another output.
    """

    def declare(annotation: object, path: Path | None) -> None:
        if path is not None:
            declare_output(flag, path)

    more.setdefault("group", OUTPUT)
    return Parameter(name=flag, help=help, validator=declare, **more)


def _setting_flag(setting: Setting) -> Flag:
    value_type = type(setting.example)
    text = described(setting)
    if setting.name in TEST_KEYS:
        return Flag(setting.name, value_type, text, _TEST)
    group = _SETTING_GROUPS.get(setting.name, _LABELS)
    return Flag(setting.name, value_type, with_default(text, setting.default), group)


_MIX_SPELLING = (
    "Give a list, as in noise_var=0.1,0.9, or a range, as in kernel.length=0:10:1. "
    "To draw two settings together, write A+B=1/2,3/4. To make some values likelier, "
    "write A+weight=1/3,2/1. Each further --mix is drawn independently."
)
_MIX_FLAGS = (
    Flag("mix", Mix, f"{MIX_HELP['mix']} {_MIX_SPELLING}", _VARIETY),
    Flag("test_mix", Mix, MIX_HELP["test_mix"], _TEST),
)


@flag_group([*map(_setting_flag, SETTINGS.values()), *_MIX_FLAGS])
class ExperimentFlags(Flags):
    """These flags describe an experiment."""


NO_FLAGS = ExperimentFlags()


def typed_setting(key: str, text: Any) -> Any:
    """Read a setting as typed, where `package.module:name` names a user's object."""
    if key not in SETTINGS:
        return text
    catalogue = SETTINGS[key].catalogue
    if catalogue is None:
        return text
    with about(key):
        return referenced(text, catalogue.kinds)


def gather(
    file: Path | None, flags: ExperimentFlags, **options: object
) -> tuple[dict[str, Any], dict[str, Any]]:
    """Return an experiment's settings and a command's options.

    Each comes from its flag, or else from the file. What neither gives is left out, so
    that the Python function's default applies.

    Args:
        file: An experiment file, if one was named.
        flags: The settings as they were typed.
        **options: Every option of the command, with None for those that were not typed.
            Pass a group of flags as `**vars(group)`.
    """
    document = {} if file is None else read_document(file)
    sizes.check_one_form(document)
    in_file = {} if file is None else settings_in_file(document, file)
    options_in_file = {key: document[key] for key in options if key in document}
    typed = {key: typed_setting(key, text) for key, text in flags.given().items()}
    for mix_key in MIX_KEYS:
        if mix_key in typed:
            typed[mix_key] = _typed_mix(checks.flag(mix_key), typed[mix_key])
        _check_moves_whole(mix_key, in_file, typed)
    return _on_top_of(in_file, typed), options_in_file | _without_none(options)


def key_and_values(flag: str, text: str) -> tuple[str, str]:
    """Split what follows `--vary` or `--mix` at its equals sign, or refuse it."""
    key, equals, values = text.partition("=")
    if not equals:
        raise InputError(f"write {flag} {text!r} as KEY=A,B,C or KEY=START:STOP:STEP")
    return key, values


def _typed_mix(flag: str, texts: list[str]) -> Mix:
    """Return the mix of a repeated flag, whose values may name a user's objects."""
    table = {}
    for text in texts:
        name, values = key_and_values(flag, text)
        if name in table:
            raise InputError(
                f"{flag} {name} is given twice: list all its values in one"
            )
        table[name] = values
    return read_mix(table, typed_setting)


def _check_moves_whole(
    mix_key: str, in_file: Mapping[str, Any], typed: Mapping[str, Any]
) -> None:
    """Refuse flags that set only some of the keys that a file's mix moves together."""
    taken = _keys_taken(mix_key, typed)
    for axis in read_mix(in_file.get(mix_key)).axes:
        if len({is_pinned(key, taken) for key in axis.keys}) > 1:
            raise InputError(
                f"the file's {mix_key} moves {'+'.join(axis.keys)} together, and a "
                "flag sets only some of them: set all, or none"
            )


def _keys_taken(mix_key: str, changes: Mapping[str, Any]) -> list[str]:
    """Return the keys of an earlier mix that these changes pin, or mix anew."""
    prefix = mix_key.removesuffix("mix")
    pinned = [key for key in PROMPT_KEYS if prefix + key in changes]
    return [*pinned, *read_mix(changes.get(mix_key)).keys]


def _on_top_of(
    earlier: Mapping[str, Any], changes: Mapping[str, Any]
) -> dict[str, Any]:
    """Return settings with changes on top. A changed mix joins the earlier one."""
    joined = dict(changes)
    for mix_key in MIX_KEYS:
        if mix_key in changes:
            kept = read_mix(earlier.get(mix_key)).without(_keys_taken(mix_key, changes))
            joined[mix_key] = kept.updated(read_mix(changes[mix_key]))
    return overridden(earlier, joined)


def over_saved(saved: Experiment, settings: Mapping[str, Any]) -> dict[str, Any]:
    """Return a saved model's settings, with those of a command on top."""
    return _on_top_of(given_settings(saved), settings)


def describe(
    file: Path | None, flags: ExperimentFlags, **options: object
) -> tuple[Experiment, dict[str, Any]]:
    """Do as `gather` does, and build the experiment from its settings."""
    settings, given = gather(file, flags, **options)
    return Experiment(**settings), given


def _without_none(values: dict[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in values.items() if value is not None}
