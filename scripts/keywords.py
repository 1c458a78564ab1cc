"""Write `src/iclab/_generated_keywords.py`, which shows type checkers the tables of settings and options."""

import subprocess
import sys
import types
from pathlib import Path

from iclab._experiment import spelling
from iclab._experiment.settings import PROMPT_SETTINGS, SETTINGS, TEST_KEYS
from iclab._method_options import METHOD_OPTIONS, SWEPT_OPTIONS

TARGET = Path(__file__).parents[1] / "src" / "iclab" / "_generated_keywords.py"
HEAD = '''"""The settings and options, for type checkers. `make docs` writes this file from their tables."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING, TypedDict

if TYPE_CHECKING:
    from numpy.typing import ArrayLike

    from iclab._experiment.spelling import AnyCovariance, AnyKernel, CovarianceLike, KernelLike
    from iclab.noise import Distribution as Noise
    from iclab.tasks import Family
    from iclab.tokens import Distribution as Tokens
'''
# What each is held as, and what may be given for it.
SPELLED = {
    spelling.KERNELS: ("AnyKernel", "KernelLike"),
    spelling.COVARIANCES: ("AnyCovariance", "CovarianceLike"),
    spelling.TASKS: ("Family", "Family | str"),
    spelling.TOKENS: ("Tokens", "Tokens | str | ArrayLike"),
    spelling.NOISES: ("Noise", "Noise | str"),
}


def held(setting):
    return (
        SPELLED[setting.catalogue][0]
        if setting.catalogue
        else type(setting.example).__name__
    )


def accepted(setting):
    if setting.name in ("n_prompts", "tau", "n_tasks", "kappa"):
        return "float | str"
    return SPELLED[setting.catalogue][1] if setting.catalogue else held(setting)


def option_type(option):
    kinds = (
        option.type.__args__
        if isinstance(option.type, types.UnionType)
        else (option.type,)
    )
    if all(kind in (bool, int, float, str, types.NoneType) for kind in kinds):
        return " | ".join(kind.__name__.removesuffix("Type") for kind in kinds)
    return "object"


def block(head, fields):
    return "\n".join([f"\n{head}:", *(f"    {name}: {kind}" for name, kind in fields)])


def keywords(name, fields):
    return block(f"class {name}Keywords(TypedDict, total=False)", fields)


def source():
    fields = [
        (each.name, held(each)) for each in PROMPT_SETTINGS if each.name != "alpha"
    ]
    attributes = [*PROMPT_SETTINGS, *(SETTINGS[key] for key in TEST_KEYS)]
    parts = [
        HEAD,
        block(
            "@dataclass(frozen=True, init=False, eq=False, repr=False)\nclass PromptFields",
            fields,
        ),
        block(
            "class ExperimentAttributes",
            [(each.name, held(each)) for each in attributes],
        ),
        keywords(
            "Prompt",
            [
                (s.name, accepted(s) + " | None" * (not s.parser))
                for s in PROMPT_SETTINGS
            ],
        ),
        keywords(
            "Experiment", [(s.name, f"{accepted(s)} | None") for s in SETTINGS.values()]
        ),
        *(
            keywords(
                method.title(),
                [(each.name, option_type(each)) for each in options.table()],
            )
            for method, options in METHOD_OPTIONS.items()
        ),
        keywords(
            "Sweep",
            [
                (name, f"{option_type(o).removesuffix(' | None')} | None")
                for name, o in SWEPT_OPTIONS.items()
            ],
        ),
    ]
    command = [sys.executable, "-m", "ruff", "format", "--stdin-filename", str(TARGET)]
    return subprocess.run(
        command, input="\n".join(parts), capture_output=True, text=True, check=True
    ).stdout


if __name__ == "__main__":
    TARGET.write_text(source(), encoding="utf-8")
