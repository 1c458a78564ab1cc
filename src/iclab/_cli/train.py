"""This module holds the command `iclab train`."""

import inspect
from pathlib import Path
from typing import Annotated

from cyclopts import Parameter

import iclab
from iclab._cli.answers.scored import training_answer
from iclab._cli.flags import (
    NO_FLAGS,
    ExperimentFlags,
    File,
    Flags,
    Full,
    Json,
    gather,
    option_flags,
    output,
    over_saved,
    topic,
)
from iclab._cli.output import report
from iclab._method_options.training import (
    MODEL_DEPENDENT_OPTIONS,
    MODEL_TOPIC,
    TrainingOptions,
)
from iclab._support.checks import flag
from iclab._support.option_schema import Option
from iclab._support.plotting import check_plot_path
from iclab._support.references import referenced
from iclab._support.wording import table_text
from iclab._training.architectures.registry import DEFAULT_MODEL, MODEL_NAMES
from iclab._training.compilecache import keep_compiled_programs
from iclab._training.inspection import check_inspectable
from iclab._training.planning import model_defaults

_MODEL_HELP = (
    f"The network is one of {', '.join(MODEL_NAMES)}. Join the layers of several with "
    "+, as in gpt+delta, or name your own Stack or Equinox module as "
    f"package.module:name. Default {DEFAULT_MODEL}."
)
_Model = Annotated[str | None, Parameter(help=_MODEL_HELP, group=topic(MODEL_TOPIC))]


def _as_shown(option: Option) -> Option:
    """Hide a default that holds only for some models, which the help lists apart."""
    if option.name in MODEL_DEPENDENT_OPTIONS:
        return option._replace(default=None)
    return option


@option_flags(map(_as_shown, TrainingOptions.table()))
class TrainingFlags(Flags):
    """These flags are the options of `iclab.train`."""


_NO_OPTIONS = TrainingFlags()

_Out = Annotated[
    Path | None,
    output("--out", "Save the run in this folder, or resume the one there."),
]
_Plot = Annotated[
    Path | None,
    output("--plot", "Draw the learning curves in this .png, .pdf or .svg file."),
]
_PlotInside = Annotated[
    Path | None,
    output(
        "--plot-inside",
        "Draw the attention of the first run's model, and the task that it acts on, "
        "in this file. Any snapshots are drawn too.",
    ),
]


def train(
    file: File = None,
    /,
    *,
    flags: ExperimentFlags = NO_FLAGS,
    model: _Model = None,
    options: TrainingFlags = _NO_OPTIONS,
    out: _Out = None,
    plot: _Plot = None,
    plot_inside: _PlotInside = None,
    as_json: Json = False,
    full: Full = False,
) -> None:
    """Train a network, and report its error beside the lowest possible one.

    To resume a run, repeat its command with the same --out. To train a saved
    model further, name it with --init: it brings its experiment, which flags
    override.

    The linear and softmax models train on a fixed set of prompts. The others
    draw new prompts and tasks at every step. --n-prompts and --n-tasks change
    that.
    """
    keep_compiled_programs()
    given_model = referenced(model, instance=False)
    settings, chosen = gather(file, flags, model=given_model, **vars(options))
    if "init" in chosen:
        saved = iclab.TrainedModel.load(chosen["init"], model=chosen.get("model"))
        experiment = iclab.Experiment(**over_saved(saved.experiment, settings))
    else:
        experiment = iclab.Experiment(**settings)
    for picture in (plot, plot_inside):
        if picture is not None:
            check_plot_path(picture)
    if plot_inside is not None:
        check_inspectable(experiment.test)

    run = iclab.train(experiment, **chosen, out=out, progress=True)
    # The pictures come first, as a closed pipe would end the command. But the result of
    # a long run is printed even if one of them fails.
    try:
        if plot is not None:
            run.plot(plot)
        if plot_inside is not None:
            run.models[0].inspect().plot(plot_inside)
    finally:
        report(run, as_json, full, training_answer)


def _models_help() -> str:
    """Return a table of the defaults, with a column for each kind of model.

    Models that share their defaults share a column. So that the table fits a terminal,
    the heading names only the first, and a sentence below names the others.
    """
    (_, *options), *kinds = model_defaults()
    columns = [["", *map(flag, options)]]
    notes = []
    for names, *values in kinds:
        first, *others = names.split(", ")
        columns.append([first, *(value.replace(" ", "") for value in values)])
        if others:
            notes.append(f"The column {first} also holds for {', '.join(others)}.")
    table = table_text(zip(*columns, strict=True))
    heading = "Each model has its own defaults, where d is the number of features:"
    return "\n\n".join([heading, table, "\n".join(notes)])


train.__doc__ = f"{inspect.getdoc(train)}\n\n{_models_help()}"
