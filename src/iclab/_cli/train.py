"""This module holds the command `iclab train`."""

import inspect
from pathlib import Path
from typing import Annotated

from cyclopts import Parameter

import iclab
from iclab._cli.flags import (
    NO_FLAGS,
    ExperimentFlags,
    File,
    Flags,
    Json,
    gather,
    option_flags,
    output,
    over_saved,
)
from iclab._cli.output import report
from iclab._method_options.training import MODEL_DEPENDENT_OPTIONS, TrainingOptions
from iclab._support.checks import flag
from iclab._support.option_schema import Option
from iclab._support.plotting import check_plot_path
from iclab._support.references import referenced
from iclab._training.architectures.registry import DEFAULT_MODEL, MODEL_NAMES
from iclab._training.compilecache import keep_compiled_programs
from iclab._training.inspection import check_inspectable
from iclab._training.planning import model_defaults

_MODEL_HELP = (
    f"One of {', '.join(MODEL_NAMES)}; several in turn, as in gpt+delta; or your own "
    f"Stack or Equinox module, as package.module:name. Default {DEFAULT_MODEL}."
)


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
    output("--plot", "Draw the learning curves in this .png, .pdf or .svg."),
]
_PlotInside = Annotated[
    Path | None,
    output(
        "--plot-inside",
        "Draw the first seed's attention and implied task, with its snapshots.",
    ),
]


def train(
    file: File = None,
    /,
    *,
    flags: ExperimentFlags = NO_FLAGS,
    model: Annotated[str | None, Parameter(help=_MODEL_HELP)] = None,
    options: TrainingFlags = _NO_OPTIONS,
    out: _Out = None,
    plot: _Plot = None,
    plot_inside: _PlotInside = None,
    as_json: Json = False,
) -> None:
    """Train a network, and report its error beside the Bayes floor.

    A causal, table or diagonal model takes fresh prompts and tasks by default.

    With --init, the saved model brings its experiment, which flags override.

    A run that resumes keeps the options that you do not give.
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
        report(run, as_json)


def _models_help() -> str:
    """Return a paragraph for each kind of model, with its defaults."""
    (_, *options), *rows = model_defaults()
    paragraphs = ["Models, with their defaults:"]
    for names, *values in rows:
        pairs = zip(map(flag, options), values, strict=True)
        paragraphs.append(f"{names}: {', '.join(map(' '.join, pairs))}.")
    return "\n\n".join(paragraphs)


train.__doc__ = f"{inspect.getdoc(train)}\n\n{_models_help()}"
