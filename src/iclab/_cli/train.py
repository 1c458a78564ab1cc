"""`iclab train`."""

from pathlib import Path
from typing import Annotated

from cyclopts import Parameter

import iclab
from iclab._cli.options import NO_FLAGS, ExperimentFlags, File, Json, Seed, describe
from iclab._cli.output import report
from iclab._support.plotting import check_plot_path


def train(
    file: File = None,
    /,
    *,
    flags: ExperimentFlags = NO_FLAGS,
    model: Annotated[
        str | None,
        Parameter(help="linear, softmax (default) or softmax-mlp; or several in turn, as in linear+softmax."),
    ] = None,
    layers: Annotated[str | None, Parameter(help="How many times the model is repeated. Default 1.")] = None,
    heads: Annotated[str | None, Parameter(help="Attention heads in each layer. Default 1.")] = None,
    width: Annotated[
        str | None,
        Parameter(help="Channels of a token. Default d + 1, rounded up to a multiple of the heads."),
    ] = None,
    layer_norm: Annotated[bool | None, Parameter(help="Normalise the input of each residual branch.")] = None,
    steps: Annotated[str | None, Parameter(help="Steps for each seed. Default 10000.")] = None,
    batch_size: Annotated[str | None, Parameter(help="Prompts in a step. Default 64.")] = None,
    learning_rate: Annotated[str | None, Parameter(help="The rate after the warm-up. Default 0.001.")] = None,
    seeds: Annotated[str | None, Parameter(help="How many independent runs. Default 5.")] = None,
    seed: Seed = None,
    test_prompts: Annotated[str | None, Parameter(help="Test prompts for each seed. Default 10000.")] = None,
    out: Annotated[
        Path | None, Parameter(help="Save the run in this folder, or resume the one there.")
    ] = None,
    plot: Annotated[
        Path | None, Parameter(help="Draw the learning curves in this .png, .pdf or .svg.")
    ] = None,
    as_json: Json = False,
) -> None:
    """Train an attention network, and report its error at the best checkpoint."""
    experiment, options = describe(
        file,
        flags,
        model=model,
        layers=layers,
        heads=heads,
        width=width,
        layer_norm=layer_norm,
        steps=steps,
        batch_size=batch_size,
        learning_rate=learning_rate,
        seeds=seeds,
        seed=seed,
        test_prompts=test_prompts,
    )
    if plot is not None:
        check_plot_path(plot)
    run = iclab.train(experiment, **options, out=out, progress=True)
    report(run, as_json)
    if plot is not None:
        run.plot(plot)
