"""`iclab backtest`."""

from pathlib import Path
from typing import Annotated

from cyclopts import Parameter

import iclab
from iclab._cli.evaluate import find_predictor
from iclab._cli.fileflags import NO_FILE_FLAGS, FileFlags, SeriesFile
from iclab._cli.flags import Json, output
from iclab._cli.output import note, report
from iclab._series.candidates import OWN_NAMES, is_own
from iclab._support.files import check_export_path, check_writable
from iclab._support.plotting import check_plot_path

_HORIZON = "How many rows ahead, h. Default 0: from the same row. 1:24 scores each lead and forecasts the path."
_KNOWN = "A,B: columns whose future is known, such as promotions."
_PREDICTORS = (
    "fitted-bayes, stacked, seasonal-naive:P, or any that `iclab evaluate` takes. Repeatable. "
    "The naive rules always enter."
)
_CONTEXTS = (
    "recent, stride:S, season:P, random, nearest, a mixture such as recent+nearest, or for a regressor lags. "
    "Repeatable."
)


def backtest(
    file: SeriesFile,
    /,
    *,
    target: Annotated[str, Parameter(help="The column to predict.")],
    horizon: Annotated[str, Parameter(help=_HORIZON)] = "0",
    known: Annotated[list[str] | None, Parameter(help=_KNOWN, json_list=False)] = None,
    label_delay: Annotated[
        int | None,
        Parameter(
            help="The age, in rows, at which a row's label is known. Default max(h, 1)."
        ),
    ] = None,
    context_length: Annotated[
        int | None,
        Parameter(
            help="Rows in a context, ℓ. Default 128, or less if the record is short."
        ),
    ] = None,
    predictor: Annotated[
        list[str] | None, Parameter(help=_PREDICTORS, json_list=False)
    ] = None,
    context: Annotated[
        list[str] | None, Parameter(help=_CONTEXTS, json_list=False)
    ] = None,
    plot: Annotated[
        Path | None,
        output("--plot", "Draw the report to this .png, .pdf or .svg file."),
    ] = None,
    predictions: Annotated[
        Path | None,
        output(
            "--predictions",
            "Write the predictions and the forecast to .csv or .parquet.",
        ),
    ] = None,
    save_experiment: Annotated[
        Path | None,
        output(
            "--save-experiment", "Write the fitted description as an experiment file."
        ),
    ] = None,
    seed: Annotated[int, Parameter(help="Fixes all randomness. Default 0.")] = 0,
    reading: FileFlags = NO_FILE_FLAGS,
    as_json: Json = False,
) -> None:
    """Find the context and the predictor that work best for a column of your own series, and forecast it.

    The first half of the record fits and chooses, and the second half is scored.
    """
    outputs = {
        check_export_path: predictions,
        check_writable: save_experiment,
        check_plot_path: plot,
    }
    for check, path in outputs.items():
        if path:
            check(path)
    found = {
        name: name if is_own(name) else find_predictor(name, others=OWN_NAMES)
        for name in predictor or ()
    }
    result = iclab.backtest(
        file,
        target=target,
        horizon=horizon,
        known=known,
        label_delay=label_delay,
        context_length=context_length,
        predictor=found or None,
        context=context,
        seed=seed,
        **reading.given(),
        progress=True,
    )
    report(result, as_json)
    if predictions:
        result.save_predictions(predictions)
        note(f"wrote {predictions}")
    if plot:
        result.plot(plot)
        note(f"wrote {plot}")
    if save_experiment:
        result.experiment.save(save_experiment)
        is_delayed = isinstance(result, iclab.Backtest) and result.label_delay > 1
        unlike = (
            ", in which a query follows its context at once, with no label delay"
            if is_delayed
            else ""
        )
        note(f"wrote {save_experiment}{unlike}")
