"""`iclab evaluate`."""

from collections.abc import Iterable
from pathlib import Path
from typing import Annotated, Any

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
from iclab._cli.output import note, report
from iclab._method_options import EvaluationOptions
from iclab._predictors.resolve import CHOICES, NamedPredictor, resolve_flag
from iclab._support import checks
from iclab._support.errors import InputError
from iclab._support.files import check_export_path
from iclab._support.plotting import check_plot_path
from iclab._training.compilecache import keep_compiled_programs


@option_flags(EvaluationOptions.table())
class EvaluationFlags(Flags):
    pass


_DEFAULTS = EvaluationFlags()


def evaluate(
    file: File = None,
    /,
    *,
    flags: ExperimentFlags = NO_FLAGS,
    predictor: Annotated[str | None, Parameter(help=f"{CHOICES}.")] = None,
    versus: Annotated[
        str | None,
        Parameter(help="A second predictor, to compare on the same prompts."),
    ] = None,
    own: EvaluationFlags = _DEFAULTS,
    plot: Annotated[
        Path | None,
        output("--plot", "Draw the error by position in this .png, .pdf or .svg."),
    ] = None,
    predictions: Annotated[
        Path | None,
        output(
            "--predictions", "Write each test prompt's prediction to .csv or .parquet."
        ),
    ] = None,
    as_json: Json = False,
) -> None:
    """Score a baseline, a saved model or your own predictor on test prompts.

    A saved model brings its own experiment, which the file and the flags override.
    Of several seeds, the folder stands for the first; FOLDER/seed-1.npz names another.
    """
    keep_compiled_programs()
    settings, options = gather(
        file, flags, predictor=predictor, versus=versus, **vars(own)
    )
    if "predictor" not in options:
        raise InputError(f"name what to score with --predictor: {CHOICES}")
    if predictions is not None:
        check_export_path(predictions)
    if plot is not None:
        check_plot_path(plot)
        if not options.setdefault("by_position", True):
            raise InputError("--plot draws the error by position: add --by-position")
    first, second = (
        find_predictor(options.pop(key), file if flag is None else None)
        if key in options
        else None
        for key, flag in (("predictor", predictor), ("versus", versus))
    )
    saved = [
        found.provenance for found in (first, second) if found and found.provenance
    ]
    saved.sort(key=lambda each: each.reads_any_dim)
    for each in saved:
        dim = checks.integer("dim", settings.get("dim", saved[0].experiment.dim))
        if dim != each.experiment.dim and not each.reads_any_dim:
            raise InputError(
                f"the model was trained in dimension {each.experiment.dim} and reads no other: "
                "leave out --dim, and compare only models of one dimension"
            )
    experiment = (
        saved[0].experiment.replace(**settings)
        if saved
        else iclab.Experiment(**settings)
    )
    result = iclab.evaluate(
        experiment,
        first,
        **options,
        versus=second,
        keep_predictions=predictions is not None,
        progress=True,
    )
    report(result, as_json)
    if predictions is not None:
        result.save_predictions(predictions)
        note(f"wrote {predictions}")
    if plot is not None:
        result.plot(plot)
        note(f"wrote {plot}")


def find_predictor(
    text: Any, file: Path | None = None, others: Iterable[str] = ()
) -> NamedPredictor:
    return resolve_flag(
        text, lambda *run: iclab.TrainedModel.load(*run), file=file, others=others
    )
