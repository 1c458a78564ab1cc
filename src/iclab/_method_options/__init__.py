"""This package lists the options of each method.

It lies below the methods, so that an experiment file can be checked without loading
any of them.
"""

from iclab._method_options.evaluation import EvaluationOptions
from iclab._method_options.simulation import SimulationOptions
from iclab._method_options.theory import TheoryOptions
from iclab._method_options.training import TrainingOptions
from iclab._support.option_schema import Option, Options

METHOD_OPTIONS: dict[str, type[Options]] = {
    "theory": TheoryOptions,
    "simulation": SimulationOptions,
    "training": TrainingOptions,
    "evaluation": EvaluationOptions,
}


def _all_options() -> list[Option]:
    return [option for options in METHOD_OPTIONS.values() for option in options.table()]


# Where two methods share a name, it means the same, and only its default may differ.
SWEPT_OPTIONS = {option.name: option for option in _all_options() if option.swept}
FILE_OPTIONS = tuple(
    dict.fromkeys(option.name for option in _all_options() if option.in_files)
)
