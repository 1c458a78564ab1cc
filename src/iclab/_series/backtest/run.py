"""This module holds `iclab.backtest`, which plans a backtest and carries it out."""

from collections.abc import Iterable, Mapping

from iclab._series.backtest.concluding import conclude
from iclab._series.backtest.joining import join_series
from iclab._series.backtest.plan import BacktestPlan, plan_backtest
from iclab._series.backtest.request import BacktestRequest
from iclab._series.backtest.result import Backtest, Backtests
from iclab._series.backtest.sources import Predictors, thread_count
from iclab._series.backtest.testers import HalvesTester, SeriesTester, ShortTester
from iclab._support.progress import progress_bar
from iclab._support.threads import single_blas_thread, threaded
from iclab._tables.options import ReadOptions
from iclab._tables.sources import TableSource

# The imports above load SciPy's own BLAS, whose threads would slow small solves down.
single_blas_thread.cover_new_libraries()


def backtest(
    data: TableSource,
    *,
    target: str | int | None = None,
    horizon: int | str | range = 0,
    known: str | Iterable[str | int] | None = None,
    label_delay: int | None = None,
    context_length: int | None = None,
    predictor: Predictors | None = None,
    context: str | Iterable[str] | None = None,
    seed: int = 0,
    columns: str | Iterable[str | int] | None = None,
    exclude: str | Iterable[str | int] | None = None,
    series: str | Iterable[str | int] | None = None,
    time_format: str | None = None,
    missing: float | str | Iterable[float | str] | None = None,
    replace: Mapping[str, float] | str | Iterable[str] | None = None,
    sum_by: str | None = None,
    absent: str | None = None,
    sheet: str | int | None = None,
    separator: str | None = None,
    decimal: str | None = None,
    skip_rows: int | None = None,
    header_rows: int | None = None,
    max_rows: int | None = None,
    encoding: str | None = None,
    progress: bool = False,
) -> Backtest | Backtests:
    """Forecast a column of a table, with the predictor that did best on its past.

    The first half of the record chooses a predictor, and the second half tests it. Row
    t has the features x_t and the label y_(t+h), where h is the horizon. Its prediction
    uses only the labels that are known by then. A record that is too short for two
    halves is forecast by exponential smoothing, with a warning.

    Args:
        data: A table of pandas, polars or Arrow, an array with a row for each time
            step, or a file that `iclab.diagnose` reads.
        target: The column to predict. An array's columns are called 0, 1, …. It may be
            left out if the table has one column of numbers, or has its times along
            the header.
        horizon: The number h of rows from the features to the label. Above 0, the
            target's present value is a feature unless `exclude` names it. A range,
            such as "1:7" or `range(1, 8)`, forecasts each of the next seven rows with
            one predictor.
        known: Columns whose future is known, such as promotions. They also enter at
            the time of the label.
        label_delay: The age, in rows, at which a row's label is known. It is max(h, 1)
            by default, and cannot be less.
        context_length: The number ℓ of rows in a context. It is 128 by default, or
            less if the record is short.
        predictor: One predictor, a list, or a dict by name. Each is "stacked",
            "smoothing", "fitted-bayes", "seasonal-naive:P" or anything that
            `iclab.evaluate` takes. The naive rules always enter.
        context: One or a list of "recent", "stride:S", "season:P", "random" and
            "nearest", or of mixtures such as "recent+nearest". Every predictor is
            tried on every context. The context "lags" gives a regressor the whole
            known past, with the lags and the calendar of "stacked". The predictor
            "chronos:MODEL" reads the whole known past in its order, or the last ℓ
            steps if "recent" is given.
        seed: Fixes the random contexts, the random inputs of "stacked", and a
            regressor whose `random_state` is None.
        columns: The features. By default they are all other columns that hold numbers
            and do not tell the time.
        exclude: Columns that are no features.
        series: The column that says which series a row belongs to, or "none". It is
            found unless it is given.
        time_format: How the times are written, in the codes of `strptime`. It is
            found unless it is given.
        missing: Codes that stand for a missing value, such as -200.
        replace: The numbers that words in the cells stand for, such as `{"T": 0.005}`.
        sum_by: The period over which rows of transactions are added up. It is "minute",
            "hour", "day", "week", "month", "quarter" or "year". With "none", each row
            is one step.
        absent: What a time step without a row means, which is "zero" or "unknown".
        sheet: The sheet of a workbook, by its name or by its number from 1.
        separator: The mark between cells. It and the next five options are for
            delimited text, and work as in `iclab.diagnose`.
        decimal: The decimal mark, "." or ",".
        skip_rows: The number of lines to pass over at the top.
        header_rows: The number of lines in the header, or 0 if there is none.
        max_rows: The number of lines of data to read.
        encoding: The text's encoding, which is UTF-8 by default.
        progress: Whether to show progress on standard error.

    Returns:
        A `Backtest`, or `Backtests` for a long table or a range of horizons.

    Raises:
        InputError: If the table cannot be read, or the target cannot be tested. The
            message names the remedy.

    >>> import iclab
    >>> import numpy as np
    >>> import pandas as pd
    >>> x, noise = np.random.default_rng(0).standard_normal((2, 1000))
    >>> table = pd.DataFrame({"x": x, "y": 2 * x + noise})
    >>> result = iclab.backtest(table, target="y", predictor="ridge")
    >>> result.recommended["predictor"], round(result.recommended["error"])
    ('ridge', 1)
    >>> result.scored_rows
    500
    """
    reading = ReadOptions.checked(
        columns=columns,
        exclude=exclude,
        series=series,
        time_format=time_format,
        missing=missing,
        replace=replace,
        sum_by=sum_by,
        absent=absent,
        sheet=sheet,
        separator=separator,
        decimal=decimal,
        skip_rows=skip_rows,
        header_rows=header_rows,
        max_rows=max_rows,
        encoding=encoding,
    )
    request = BacktestRequest.checked(
        target=target,
        horizon=horizon,
        known=known,
        label_delay=label_delay,
        context_length=context_length,
        predictor=predictor,
        context=context,
        seed=seed,
        reading=reading,
    )
    plan = plan_backtest(data, request, progress=progress)
    return run_plan(plan, progress=progress)


def run_plan(plan: BacktestPlan, *, progress: bool) -> Backtest | Backtests:
    """Run every test of a plan, and return the result that `backtest` returns."""
    request = plan.request
    by_series: list[Backtest | Backtests] = []
    with (
        progress_bar("backtesting", len(plan.series), progress) as show_progress,
        threaded(thread_count(request.sources.values())) as threads,
    ):
        advance = threads.stoppable(show_progress)
        for series in plan.series:
            tester: SeriesTester
            if series.base.is_short:
                tester = ShortTester(series)
            else:
                tester = HalvesTester(series, request, threads.map)
            by_series.append(conclude(series, tester, request, advance))
    if plan.is_long_table:
        return join_series(by_series, plan.skipped)
    return by_series[0]
