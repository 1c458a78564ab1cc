"""This module holds the command `iclab backtest`."""

from pathlib import Path
from typing import Annotated

from cyclopts import Parameter

from iclab._cli.evaluate import find_predictor
from iclab._cli.fileflags import NO_FILE_FLAGS, FileFlags, ReportPlot, SeriesFile
from iclab._cli.flags import Json, output
from iclab._cli.output import note, report
from iclab._series.backtest.plan import plan_backtest
from iclab._series.backtest.request import BacktestRequest
from iclab._series.backtest.result import NO_SINGLE_TWIN, Backtest, Backtests
from iclab._series.backtest.run import run_plan
from iclab._series.backtest.sources import (
    BUILT_IN_FORECASTERS,
    Source,
    is_built_in_forecaster,
)
from iclab._support.errors import InputError
from iclab._support.files import check_export_path, check_writable
from iclab._support.plotting import check_plot_path
from iclab._tables.options import ReadOptions

_TARGET = Parameter(help="The column to predict.")
_HORIZON = Parameter(
    help="How many rows ahead to predict, h. The default of 0 predicts from the same "
    "row. A range such as 1:24 scores each lead and forecasts the path."
)
_KNOWN = Parameter(
    help="Columns whose future is known, such as promotions, written as A,B.",
    json_list=False,
)
_LABEL_DELAY = Parameter(
    help="The age, in rows, at which a row's label is known. Default max(h, 1)."
)
_CONTEXT_LENGTH = Parameter(
    help="The rows in a context, ℓ. Default 128, or less if the record is short."
)
_PREDICTOR = Parameter(
    help="A predictor to try: fitted-bayes, stacked, seasonal-naive:P, or any that "
    "`iclab evaluate` takes. Repeatable. The naive rules always enter.",
    json_list=False,
)
_CONTEXT = Parameter(
    help="A context to try: recent, stride:S, season:P, random, nearest, a mixture "
    "such as recent+nearest, or for a regressor lags. Repeatable.",
    json_list=False,
)
_PREDICTIONS = output(
    "--predictions", "Write the predictions and the forecast to .csv or .parquet."
)
_SAVE_EXPERIMENT = output(
    "--save-experiment",
    "Write the fitted description of one series at one horizon as an experiment file.",
)
_SEED = Parameter(help="Fixes all randomness. Default 0.")


def backtest(
    file: SeriesFile,
    /,
    *,
    target: Annotated[str, _TARGET],
    horizon: Annotated[str, _HORIZON] = "0",
    known: Annotated[list[str] | None, _KNOWN] = None,
    label_delay: Annotated[int | None, _LABEL_DELAY] = None,
    context_length: Annotated[int | None, _CONTEXT_LENGTH] = None,
    predictor: Annotated[list[str] | None, _PREDICTOR] = None,
    context: Annotated[list[str] | None, _CONTEXT] = None,
    plot: ReportPlot = None,
    predictions: Annotated[Path | None, _PREDICTIONS] = None,
    save_experiment: Annotated[Path | None, _SAVE_EXPERIMENT] = None,
    seed: Annotated[int, _SEED] = 0,
    reading: FileFlags = NO_FILE_FLAGS,
    as_json: Json = False,
) -> None:
    """Find the best context and predictor for a column of your series, and forecast it.

    The first half of the record fits and chooses, and the second half is scored.
    """
    if predictions is not None:
        check_export_path(predictions)
    if save_experiment is not None:
        check_writable(save_experiment)
    if plot is not None:
        check_plot_path(plot)
    request = BacktestRequest.checked(
        target=target,
        horizon=horizon,
        known=known,
        label_delay=label_delay,
        context_length=context_length,
        predictor=_find_predictors(predictor) if predictor else None,
        context=context,
        seed=seed,
        reading=ReadOptions.checked(**reading.given()),
    )
    if save_experiment is not None and request.is_path:
        raise InputError(
            f"--save-experiment got a range of horizons, but {NO_SINGLE_TWIN}"
        )
    plan = plan_backtest(file, request, progress=True)
    if save_experiment is not None and plan.is_long_table:
        raise InputError(f"--save-experiment got a long table, but {NO_SINGLE_TWIN}")
    result = run_plan(plan, progress=True)

    # The files come first, since printing fails if the reader of a pipe has left.
    notes = _write_files(result, predictions, save_experiment, plot)
    report(result, as_json)
    for text in notes:
        note(text)


def _find_predictors(names: list[str]) -> dict[str, Source]:
    """Return the predictor that each name stands for, such as a model in a folder."""
    found: dict[str, Source] = {}
    for name in names:
        if is_built_in_forecaster(name):
            found[name] = name
        else:
            found[name] = find_predictor(name, others=BUILT_IN_FORECASTERS)
    return found


def _write_files(
    result: Backtest | Backtests,
    predictions: Path | None,
    experiment: Path | None,
    plot: Path | None,
) -> list[str]:
    """Write each file that has a path, and return a note on each."""
    notes = []
    if predictions is not None:
        result.save_predictions(predictions)
        notes.append(f"wrote {predictions}")
    if experiment is not None:
        result.experiment.save(experiment)
        text = f"wrote {experiment}"
        if isinstance(result, Backtest) and result.label_delay > 1:
            text += (
                ", in which a query follows its context at once, with no label delay"
            )
        notes.append(text)
    if plot is not None:
        result.plot(plot)
        notes.append(f"wrote {plot}")
    return notes
