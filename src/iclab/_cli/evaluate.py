"""This module holds the command `iclab evaluate`."""

from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Annotated, Any

from cyclopts import Parameter

import iclab
from iclab._cli.answers.scored import evaluation_answer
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
)
from iclab._cli.output import note, report
from iclab._experiment.experiment import Experiment
from iclab._method_options import EvaluationOptions
from iclab._predictors.base import FittedModel
from iclab._predictors.resolve import CHOICES, NamedPredictor, resolve_flag
from iclab._predictors.scores import SQUARED_ERROR, score_named
from iclab._support import checks
from iclab._support.errors import InputError
from iclab._support.files import check_export_path
from iclab._support.plotting import check_plot_path
from iclab._training.compilecache import keep_compiled_programs


@option_flags(EvaluationOptions.table())
class EvaluationFlags(Flags):
    """This class has one flag for each option of `iclab.evaluate`."""


_NO_OPTIONS = EvaluationFlags()
_PREDICTOR = Parameter(help=f"What to score: {CHOICES}.")
_VERSUS = Parameter(help="A second predictor, to compare on the same prompts.")
_PLOT = output(
    "--plot", "Draw a score by position, or by component, in this .png, .pdf or .svg."
)
_SCORE = Parameter(
    help="The score that `--plot` draws: icl_error (the default), log_loss, coverage "
    "or accuracy."
)
_CALIBRATION = output(
    "--calibration",
    "Draw how often the predictor's intervals or probabilities come true, in this "
    ".png, .pdf or .svg.",
)
_PREDICTIONS = output(
    "--predictions", "Write each test prompt's prediction to .csv or .parquet."
)


def evaluate(
    file: File = None,
    /,
    *,
    flags: ExperimentFlags = NO_FLAGS,
    predictor: Annotated[str | None, _PREDICTOR] = None,
    versus: Annotated[str | None, _VERSUS] = None,
    own: EvaluationFlags = _NO_OPTIONS,
    plot: Annotated[Path | None, _PLOT] = None,
    y: Annotated[str | None, _SCORE] = None,
    calibration: Annotated[Path | None, _CALIBRATION] = None,
    predictions: Annotated[Path | None, _PREDICTIONS] = None,
    as_json: Json = False,
    full: Full = False,
) -> None:
    """Score a baseline, a saved model or your own predictor on test prompts.

    A saved model brings its own experiment, which the file and the flags override.
    Of several seeds, the folder stands for the first; FOLDER/seed-1.npz names another.
    """
    keep_compiled_programs()
    typed = {"predictor": predictor, "versus": versus}
    settings, options = gather(file, flags, **typed, **vars(own))
    if "predictor" not in options:
        raise InputError(f"name what to score with --predictor: {CHOICES}")
    if predictions is not None:
        check_export_path(predictions)
    if plot is not None:
        check_plot_path(plot)
        _ask_for_curve(options)
    elif y is not None:
        raise InputError("--y chooses the score of a plot: add --plot FILE")
    drawn = SQUARED_ERROR if y is None else score_named(y)
    if calibration is not None:
        check_plot_path(calibration)

    named = {}
    for key, flag in typed.items():
        if key in options:
            named_in = file if flag is None else None
            named[key] = find_predictor(options.pop(key), named_in)
    result = iclab.evaluate(
        _experiment_for(list(named.values()), settings),
        named["predictor"],
        versus=named.get("versus"),
        keep_predictions=predictions is not None,
        progress=True,
        **options,
    )

    # The files come first, since a reader of the output may leave early.
    try:
        if predictions is not None:
            result.save_predictions(predictions)
            note(f"wrote {predictions}")
        if plot is not None:
            result.plot(plot, y=drawn.keys.overall.mean)
            note(f"wrote {plot}")
        if calibration is not None:
            result.plot_calibration(calibration)
            note(f"wrote {calibration}")
    finally:
        report(result, as_json, full, evaluation_answer)


def _ask_for_curve(options: dict[str, Any]) -> None:
    """Have the evaluation go by position, unless it has components to draw."""
    if checks.switch("by_component", options.get("by_component", False)):
        return
    options.setdefault("by_position", True)
    if not options["by_position"]:
        raise InputError(
            "--plot draws a score by position or by component: add --by-position or "
            "--by-component"
        )


def _experiment_for(
    named: Sequence[NamedPredictor], settings: Mapping[str, Any]
) -> Experiment:
    """Return the experiment that `settings` describe, on top of any saved model's."""
    saved = [each.provenance for each in named if each.provenance is not None]
    if not saved:
        return Experiment(**settings)
    # A model that reads only its own dimension has the first say.
    of_fixed_dim = [each for each in saved if not each.reads_any_dim]
    leading = of_fixed_dim[0] if of_fixed_dim else saved[0]
    for each in of_fixed_dim:
        dim = checks.integer("dim", settings.get("dim", leading.experiment.dim))
        if each.experiment.dim != dim:
            raise InputError(
                f"the model was trained in dimension {each.experiment.dim} and reads "
                "no other: leave out --dim, and compare only models of one dimension"
            )
    return Experiment(**over_saved(leading.experiment, settings))


def find_predictor(
    text: object, file: Path | None = None, others: Iterable[str] = ()
) -> NamedPredictor:
    """Return the predictor that a flag names, or a key of the experiment `file`.

    `others` are further names that the caller knows, for the message about a wrong one.
    """
    try:
        return resolve_flag(text, _load_model, file=file, others=others)
    except InputError:
        from iclab._training.architectures.registry import MODEL_NAMES

        if text in MODEL_NAMES and not Path(str(text)).exists():
            raise InputError(
                f"{text} must be trained first: run `iclab train --model {text} --out "
                "FOLDER`, and then name that folder"
            ) from None
        raise


def _load_model(path: Path, index: int) -> FittedModel:
    # Training's modules are imported only here, when a saved model is named.
    return iclab.TrainedModel.load(path, index)
