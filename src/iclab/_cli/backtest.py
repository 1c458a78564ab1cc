"""This module holds the command `iclab backtest`."""

from pathlib import Path
from typing import Annotated

from cyclopts import Parameter

from iclab._cli.evaluate import find_predictor
from iclab._cli.fileflags import NO_FILE_FLAGS, FileFlags, ReportPlot, SeriesFile
from iclab._cli.flags import Full, Json, output, topic
from iclab._cli.output import note, report
from iclab._series.backtest.backtester import NO_SHORT_TWIN
from iclab._series.backtest.plan import plan_backtest
from iclab._series.backtest.report import answer_on_one, answer_on_several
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

_QUESTION = topic("What to predict")
_CANDIDATES = topic("What to compare")

_TARGET = Parameter(
    help="The column to predict. You can leave it out if the table has only one column "
    "of numbers, or has its times along the header.",
    group=_QUESTION,
)
_HORIZON = Parameter(
    help="How many rows ahead to predict. A range such as 1:7 forecasts each of the "
    "next seven rows. With 0, the target is predicted from the other columns of its "
    "own row. That is the default.",
    group=_QUESTION,
)
_KNOWN = Parameter(
    help="The columns whose future you know, such as promotions, written as A,B. Give "
    "their future values in rows at the end of the table, with a blank target.",
    json_list=False,
    group=_QUESTION,
)
_LABEL_DELAY = Parameter(
    help="How many rows pass before you learn the value that a row predicts. Give it "
    "if the target is published late. The default is the horizon, or 1 at horizon 0.",
    group=_QUESTION,
)
_PREDICTOR = Parameter(
    help="A predictor to try: stacked, smoothing, fitted-bayes, seasonal-naive:P, or "
    "any that `iclab evaluate` takes. Repeat the flag for several. The defaults are "
    "stacked, fitted-bayes and ridge, and the naive rules are always tried too.",
    json_list=False,
    group=_CANDIDATES,
)
_CONTEXT = Parameter(
    help="Which earlier rows a predictor learns from: recent, stride:S, season:P, "
    "random, nearest, a mixture such as recent+nearest, or for a regressor lags. "
    "Repeat the flag for several. By default, one of each kind is tried.",
    json_list=False,
    group=_CANDIDATES,
)
_CONTEXT_LENGTH = Parameter(
    help="The number of rows in a context. The default is 128, or fewer if the record "
    "is short.",
    group=_CANDIDATES,
)
_SEED = Parameter(help="The seed of all random choices. Default 0.", group=_CANDIDATES)
_FORECAST = output("--forecast", "Write only the forecast to a .csv or .parquet file.")
_PREDICTIONS = output(
    "--predictions",
    "Write every tested prediction, and the forecast, to a .csv or .parquet file.",
)
_SAVE_EXPERIMENT = output(
    "--save-experiment",
    "Write an experiment file whose synthetic prompts resemble the record. It needs "
    "one series and one horizon.",
)


def backtest(
    file: SeriesFile,
    /,
    *,
    target: Annotated[str | None, _TARGET] = None,
    horizon: Annotated[str, _HORIZON] = "0",
    known: Annotated[list[str] | None, _KNOWN] = None,
    label_delay: Annotated[int | None, _LABEL_DELAY] = None,
    context_length: Annotated[int | None, _CONTEXT_LENGTH] = None,
    predictor: Annotated[list[str] | None, _PREDICTOR] = None,
    context: Annotated[list[str] | None, _CONTEXT] = None,
    forecast: Annotated[Path | None, _FORECAST] = None,
    plot: ReportPlot = None,
    predictions: Annotated[Path | None, _PREDICTIONS] = None,
    save_experiment: Annotated[Path | None, _SAVE_EXPERIMENT] = None,
    seed: Annotated[int, _SEED] = 0,
    reading: FileFlags = NO_FILE_FLAGS,
    full: Full = False,
    as_json: Json = False,
) -> None:
    """Forecast a column of your table, with the predictor that did best on its past.

    The first half of the record chooses a predictor, and the second half tests it.
    For the next seven rows, give --horizon 1:7.
    """
    for table_path in (forecast, predictions):
        if table_path is not None:
            check_export_path(table_path)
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
    if save_experiment is not None and plan.series[0].base.is_short:
        raise InputError(f"--save-experiment cannot be used, since {NO_SHORT_TWIN}")
    if forecast is not None and not plan.has_forecast:
        raise InputError(
            "--forecast has nothing to write, since every row has its target: give "
            "--horizon 1:7 for the next seven rows, or append rows with a blank target"
        )
    result = run_plan(plan, progress=True)

    # The files come first, since printing fails if the reader of a pipe has left.
    notes = _write_files(result, forecast, predictions, save_experiment, plot)
    report(result, as_json, full, _answer)
    for text in notes:
        note(text)


def _answer(result: Backtest | Backtests) -> str:
    if isinstance(result, Backtest):
        return answer_on_one(result)
    return answer_on_several(result)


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
    forecast: Path | None,
    predictions: Path | None,
    experiment: Path | None,
    plot: Path | None,
) -> list[str]:
    """Write each file that has a path, and return a note on each."""
    notes = []
    if forecast is not None:
        result.save_forecast(forecast)
        notes.append(f"wrote {forecast}")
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
