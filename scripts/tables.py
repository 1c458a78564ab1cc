"""Write the manual's pages of settings and of warnings from the tables in the code."""

import importlib
import pkgutil
from pathlib import Path

import iclab
from iclab._experiment.parameters import parameter_keys
from iclab._experiment.settings import PRETRAINING_SETTINGS, PROMPT_SETTINGS, described
from iclab._method_options import METHOD_OPTIONS
from iclab._method_options.training import MODEL_DEPENDENT_OPTIONS
from iclab._support.caveats import Caveat
from iclab._support.checks import flag
from iclab._training.planning import model_defaults

DOCS = Path(__file__).parents[1] / "docs"
COMMANDS = {
    "theory": "theory",
    "simulation": "simulate",
    "training": "train",
    "evaluation": "evaluate",
}
AREAS = {
    "_theory": "Theory",
    "_settling": "Theory",
    "_design": "Design",
    "_simulation": "Simulation",
    "_training": "Training",
    "_predictors": "Evaluation",
    "_sweeps": "Sweeps",
    "_tables": "Reading a record",
    "_series": "Diagnose and backtest",
}


def table(header, rows):
    """Return a Markdown table."""
    lines = []
    for row in [header, ["---"] * len(header), *rows]:
        cells = [cell.replace("|", "&#124;") for cell in row]
        lines.append(f"| {' | '.join(cells)} |")
    return "\n".join(lines)


def shown(default):
    """Return a default as its cell shows it. One that goes without saying is blank."""
    if default is None or default is False:
        return ""
    if isinstance(default, float):
        return f"{default:g}"
    if isinstance(default, str):
        return f"`{default}`"
    return str(default)


def parameters_of(name):
    """List the parameters of a setting that a sweep can vary."""
    prefix = f"{name}."
    keys = [key for key in parameter_keys() if key.startswith(prefix)]
    return ", ".join(f"`{key.removeprefix(prefix)}`" for key in keys)


def setting_row(setting):
    name = setting.name
    default = shown(setting.default)
    return f"`{flag(name)}`", default, described(setting), parameters_of(name)


def option_row(method, option):
    in_sweeps = "yes" if option.swept else ""
    default = shown(option.default)
    if method == "training" and option.name in MODEL_DEPENDENT_OPTIONS:
        default = ""
    return f"`{flag(option.name)}`", default, option.help, in_sweeps


def model_defaults_table():
    """Return the table of the defaults that depend on the model, one option a row."""
    header, *rows = zip(*model_defaults(), strict=True)
    return table(header, rows)


def settings_page():
    settings = [setting_row(each) for each in (*PROMPT_SETTINGS, *PRETRAINING_SETTINGS)]
    parts = [
        "# Settings and options",
        "This page lists the flags of the four main commands. In Python and in "
        "experiment files, a name has underscores in place of hyphens, so `--task-cov` "
        "is `task_cov`.",
        "## Settings",
        "The settings describe an [experiment](experiments.md). The last four concern "
        "pretraining alone. Each of the others, except `--dim`, has a second flag for "
        "the test, such as `--test-kernel`. The test has the value of pretraining "
        "unless you give that flag.",
        "A [sweep](sweeps.md) can vary any setting. It can also vary the parameters in "
        "the last column, as in `--vary kernel.length=1,2`. With `--mix`, each prompt "
        "[draws its own value](experiments.md#mixtures) of any setting but the last "
        "four.",
        table(("Flag", "Default", "Meaning", "Parameters"), settings),
    ]
    for method, options in METHOD_OPTIONS.items():
        rows = [option_row(method, option) for option in options.table()]
        parts.append(f"## Options of {COMMANDS[method]}")
        parts.append(table(("Flag", "Default", "Meaning", "In sweeps"), rows))
        if method == "training":
            parts += ["These defaults depend on the model:", model_defaults_table()]
    return "\n\n".join(parts) + "\n"


def caveats():
    """Return each kind of warning, with the heading of the area that defines it."""
    found = {}
    for area, heading in AREAS.items():
        package = importlib.import_module(f"{iclab.__name__}.{area}")
        for module in pkgutil.walk_packages(package.__path__, f"{package.__name__}."):
            loaded = importlib.import_module(module.name)
            source = Path(loaded.__file__).read_text(encoding="utf-8")
            for value in vars(loaded).values():
                if isinstance(value, Caveat) and f'"{value.code}"' in source:
                    found.setdefault(value, heading)
    return found


def warnings_page():
    parts = [
        "# Warnings",
        "When a number may not be trusted, iclab warns, and says what to do. A command "
        "prints its warnings after its answer. In Python they are the result's "
        "`warnings`. Their wording may change, so a program should test each one's "
        "`.code`, which JSON lists as `warning_codes`. This page lists every code, and "
        "[the glossary](glossary.md) explains the words.",
    ]
    found = caveats()
    for heading in dict.fromkeys(found.values()):
        rows = sorted(
            (f"`{each.code}`", each.meaning, each.remedy)
            for each in found
            if found[each] == heading
        )
        parts += [f"## {heading}", table(("Code", "Meaning", "Remedy"), rows)]
    return "\n\n".join(parts) + "\n"


PAGES = {"settings.md": settings_page, "warnings.md": warnings_page}

if __name__ == "__main__":
    for name, page in PAGES.items():
        (DOCS / name).write_text(page(), encoding="utf-8")
