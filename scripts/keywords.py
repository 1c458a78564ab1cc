"""Write `src/iclab/_generated_keywords.py` from the tables of settings and options.

That file lets type checkers and editors see keywords that exist only in those tables.
"""

import subprocess
import sys
import types
from pathlib import Path

from iclab._experiment import spelling
from iclab._experiment.settings import MIX_KEYS, PROMPT_SETTINGS, SETTINGS, TEST_KEYS
from iclab._method_options import METHOD_OPTIONS, SWEPT_OPTIONS

TARGET = Path(__file__).parents[1] / "src" / "iclab" / "_generated_keywords.py"
HEAD = '''"""This module shows the settings and options to type checkers.

`make docs` writes it from their tables, so do not edit it by hand.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, TypedDict

if TYPE_CHECKING:
    from collections.abc import Mapping

    from numpy.typing import ArrayLike

    from iclab._experiment.mix import Mix
    from iclab._experiment.spelling import (
        AnyCovariance, AnyKernel, CovarianceLike, KernelLike
    )
    from iclab.noise import Distribution as Noise
    from iclab.tasks import Family
    from iclab.tokens import Distribution as Tokens
'''
# For each catalogue, this gives the type that is held and the types that are accepted.
SPELLED = {
    spelling.KERNELS: ("AnyKernel", "KernelLike"),
    spelling.COVARIANCES: ("AnyCovariance", "CovarianceLike"),
    spelling.TASKS: ("Family", "Family | str"),
    spelling.TOKENS: ("Tokens", "Tokens | str | ArrayLike"),
    spelling.NOISES: ("Noise", "Noise | str"),
}


# These sizes also accept the text "inf".
ENDLESS_SIZES = ("n_prompts", "tau", "n_tasks", "kappa")
MIX_TYPE = "Mapping[Any, Any] | Mix | None"
PLAIN_TYPES = (bool, int, float, str, types.NoneType)


def held_type(setting):
    """Return the type of a setting as an attribute."""
    if setting.catalogue is None:
        return type(setting.example).__name__
    held, _ = SPELLED[setting.catalogue]
    return held


def accepted_type(setting):
    """Return the type of a setting as a keyword."""
    if setting.name in ENDLESS_SIZES:
        return "float | str"
    if setting.catalogue is None:
        return held_type(setting)
    _, accepted = SPELLED[setting.catalogue]
    return accepted


def optional(type_name):
    return type_name.removesuffix(" | None") + " | None"


def option_type(option):
    """Return the type of an option as a keyword."""
    members = (option.type,)
    if isinstance(option.type, types.UnionType):
        members = option.type.__args__
    if not all(member in PLAIN_TYPES for member in members):
        return "object"
    return " | ".join(member.__name__.removesuffix("Type") for member in members)


def class_source(head, summary, fields):
    lines = [f"\n{head}:", f'    """{summary}"""\n']
    lines += [f"    {name}: {type_name}" for name, type_name in fields.items()]
    return "\n".join(lines)


def keywords_source(name, subject, fields):
    head = f"class {name}Keywords(TypedDict, total=False)"
    return class_source(head, f"These are the keywords of {subject}.", fields)


def attribute_classes():
    """Return the source of the classes that declare attributes."""
    fields = {each.name: held_type(each) for each in PROMPT_SETTINGS}
    attributes = fields | {key: held_type(SETTINGS[key]) for key in TEST_KEYS}
    del fields["alpha"]  # It is a property, which follows from the length.
    return [
        class_source(
            "@dataclass(frozen=True, init=False, eq=False, repr=False)\n"
            "class PromptFields",
            "These are the fields of a distribution of prompts.",
            fields,
        ),
        class_source(
            "class ExperimentAttributes",
            "These are the attributes that an experiment takes from its prompts.",
            attributes,
        ),
    ]


def keyword_classes():
    """Return the source of the classes that declare keywords."""
    of_prompts = {}
    for setting in PROMPT_SETTINGS:
        accepted = accepted_type(setting)
        of_prompts[setting.name] = accepted if setting.parser else optional(accepted)
    of_experiment = {
        name: optional(accepted_type(setting)) for name, setting in SETTINGS.items()
    }
    of_prompts["mix"] = MIX_TYPE
    of_experiment |= dict.fromkeys(MIX_KEYS, MIX_TYPE)
    classes = [
        keywords_source("Prompt", "a distribution of prompts", of_prompts),
        keywords_source("Experiment", "an experiment", of_experiment),
    ]
    for method, options in METHOD_OPTIONS.items():
        fields = {option.name: option_type(option) for option in options.table()}
        classes.append(keywords_source(method.title(), method, fields))
    of_sweep = {
        name: optional(option_type(option)) for name, option in SWEPT_OPTIONS.items()
    }
    return [*classes, keywords_source("Sweep", "a sweep's methods", of_sweep)]


def source():
    """Return the text of the generated file, as Ruff formats it."""
    parts = [HEAD, *attribute_classes(), *keyword_classes()]
    command = [sys.executable, "-m", "ruff", "format", "--stdin-filename", str(TARGET)]
    formatter = subprocess.run(
        command, input="\n".join(parts), capture_output=True, text=True, check=True
    )
    return formatter.stdout


if __name__ == "__main__":
    TARGET.write_text(source(), encoding="utf-8")
