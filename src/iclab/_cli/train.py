"""`iclab train`."""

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
)
from iclab._cli.output import report
from iclab._method_options import TrainingOptions
from iclab._support.plotting import check_plot_path
from iclab._support.references import referenced
from iclab._training.compilecache import keep_compiled_programs

_MODELS = (
    "linear, softmax (default), softmax-noself or softmax-mlp; the causal gpt, gated, delta or mesa; "
    "several in turn, as in gpt+delta; table; or your own Stack or Equinox module, as package.module:name."
)


@option_flags(TrainingOptions.table())
class TrainingFlags(Flags):
    pass


_NO_OPTIONS = TrainingFlags()


def train(
    file: File = None,
    /,
    *,
    flags: ExperimentFlags = NO_FLAGS,
    model: Annotated[str | None, Parameter(help=_MODELS)] = None,
    options: TrainingFlags = _NO_OPTIONS,
    out: Annotated[
        Path | None,
        output("--out", "Save the run in this folder, or resume the one there."),
    ] = None,
    plot: Annotated[
        Path | None,
        output("--plot", "Draw the learning curves in this .png, .pdf or .svg."),
    ] = None,
    plot_inside: Annotated[
        Path | None,
        output(
            "--plot-inside",
            "Draw the first seed's attention and implied task, with its snapshots.",
        ),
    ] = None,
    as_json: Json = False,
) -> None:
    """Train a network, and report its error at the best checkpoint and at the last, beside the Bayes floor.

    A causal model or a table takes fresh prompts and tasks, unless you set their number.
    With --init, the saved model brings its experiment, which the file and the flags override.
    """
    keep_compiled_programs()
    settings, chosen = gather(
        file, flags, model=referenced(model, instance=False), **vars(options)
    )
    if "init" in chosen:
        saved = iclab.TrainedModel.load(chosen["init"], model=chosen.get("model"))
        experiment = saved.experiment.replace(**settings)
    else:
        experiment = iclab.Experiment(**settings)
    for picture in filter(None, (plot, plot_inside)):
        check_plot_path(picture)
    run = iclab.train(experiment, **chosen, out=out, progress=True)
    report(run, as_json)
    if plot is not None:
        run.plot(plot)
    if plot_inside is not None:
        run.models[0].inspect().plot(plot_inside)
