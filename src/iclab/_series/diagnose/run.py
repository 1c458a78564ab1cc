"""This module holds `iclab.diagnose`, which reads a table and diagnoses each series."""

import dataclasses
from collections.abc import Iterable, Mapping
from contextlib import AbstractContextManager, nullcontext

from iclab._predictors.resolve import NamedPredictor, PredictorLike, resolve
from iclab._series.diagnose.analysis import SeriesAnalysis
from iclab._series.diagnose.preparation import prepare, require_rows
from iclab._series.diagnose.result import Diagnosis
from iclab._support import checks
from iclab._support.caveats import Caveat
from iclab._support.errors import InputError
from iclab._support.memory import prepare_for_temporaries
from iclab._support.progress import Advance, progress_bar
from iclab._support.threads import single_blas_thread
from iclab._support.wording import each_kind_once, listed
from iclab._tables.measurements import Measurements, read_series
from iclab._tables.options import ReadOptions
from iclab._tables.sources import TableSource

SHORT_SERIES = Caveat(
    "undiagnosed-series",
    "Some series of a long table are too short or flat to diagnose.",
    "Lengthen or drop them.",
)

_LONGEST_CONTEXT = 100_000
_LARGEST_NOISE_VAR = 1e6
# With fewer columns the matrices are small, and more threads only slow them down.
_FEWEST_COLUMNS_FOR_THREADS = 128
# The progress bar counts reading the table as this share of diagnosing one series.
_READING_SHARE = 0.5


def diagnose(
    data: TableSource,
    *,
    context_length: int = 128,
    noise_var: float = 0.01,
    columns: str | Iterable[str | int] | None = None,
    exclude: str | Iterable[str | int] | None = None,
    missing: float | str | Iterable[float | str] | None = None,
    replace: Mapping[str, float] | str | Iterable[str] | None = None,
    series: str | Iterable[str | int] | None = None,
    time_format: str | None = None,
    sum_by: str | None = None,
    absent: str | None = None,
    difference: bool = False,
    predictor: PredictorLike | None = None,
    seed: int = 0,
    sheet: str | int | None = None,
    separator: str | None = None,
    decimal: str | None = None,
    skip_rows: int | None = None,
    header_rows: int | None = None,
    max_rows: int | None = None,
    encoding: str | None = None,
    progress: bool = False,
) -> Diagnosis:
    """Say how many independent rows a window of a series is worth.

    The d columns are centred and whitened into rows z. Tokens are x = z/√d, and the
    tasks are synthetic and linear: y = x·w + ε with w ~ N(0, I). The *equivalent
    length* of a window of ℓ rows is the number of rows, drawn at random from the
    record, that give the same error. The law puts it at ℓ(1 + ρ)/(k2 + ρ), where
    k2 = Σ_(|t|<ℓ) (1 − |t|/ℓ) c(t)² and c(t) is the correlation of rows t apart. It is
    also measured, for the one-step estimator and for ridge. The result says too
    whether spacing the rows would help.

    Args:
        data: A table of pandas, polars or Arrow, an array with a row for each time
            step, or the path of delimited text (`.gz` too), an Excel workbook, Parquet
            or `.npy`.
        context_length: The number ℓ of rows in a window.
        noise_var: The variance ρ of the label noise ε.
        columns: The columns to use. By default they are all that hold numbers and do
            not tell the time. An array's columns are called 0, 1, ….
        exclude: Columns to leave out.
        missing: Numbers or words that stand for a missing value, such as -200. By
            default they are the plain ones, such as -999 and NA.
        replace: The numbers that words in the cells stand for, such as `{"T": 0.005}`.
        series: The columns that tell the series of a long table apart, or "none". They
            are found unless they are given.
        time_format: How the times are written, such as "%d/%m/%Y %H:%M". It is found
            unless it is given.
        sum_by: The period over which rows of transactions are added up. It is "minute",
            "hour", "day", "week", "month", "quarter" or "year". With "none", each row
            is one step.
        absent: What a time step without a row means, which is "zero" or "unknown".
        difference: Whether to analyse the changes from row to row in place of the
            levels.
        predictor: Anything that `iclab.evaluate` takes, to be measured as well.
        seed: Fixes the random rows, the predictor's tasks, and the Gaussian records
            that findings are tested against.
        sheet: The sheet of a workbook, by its name or by its number from 1.
        separator: The mark between the cells of a text file, or "tab" or "space". It
            and the next four options are found from the file unless they are given.
        decimal: The decimal mark, "." or ",".
        skip_rows: The number of lines to pass over at the top.
        header_rows: The number of lines in the header, or 0 if there is none. The
            first of them holds the names.
        max_rows: The number of lines of data to read.
        encoding: The text's encoding, which is UTF-8 by default.
        progress: Whether to show progress on standard error.

    Raises:
        InputError: If the table cannot be read, is ambiguous or is too short. The
            message names the remedy.

    >>> import iclab
    >>> import numpy as np
    >>> from scipy.signal import lfilter
    >>> shocks = np.random.default_rng(0).standard_normal((20_000, 4))
    >>> series = lfilter([1], [1, -0.8], shocks, axis=0)
    >>> result = iclab.diagnose(series, context_length=64)
    >>> round(result.k2, 1), round(result.law_length), result.verdict[:13]
    (4.5, 14, 'The law holds')
    """
    request = _DiagnosisRequest(
        length=checks.integer("context_length", context_length, 2, _LONGEST_CONTEXT),
        noise_var=checks.number("noise_var", noise_var, 0, _LARGEST_NOISE_VAR),
        seed=checks.seed(seed),
        difference=checks.switch("difference", difference),
        predictor=None if predictor is None else resolve(predictor),
    )
    reading = ReadOptions.checked(
        columns=columns,
        exclude=exclude,
        missing=missing,
        series=series,
        replace=replace,
        time_format=time_format,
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
    prepare_for_temporaries()
    with progress_bar("diagnosing", 1, progress) as advance:
        table = read_series(data, reading, require_rows=request.require_table_rows)
        return _diagnose_table(table, request, advance)


@dataclasses.dataclass(frozen=True, kw_only=True)
class _DiagnosisRequest:
    """This class holds the checked arguments that apply to each series of a table."""

    length: int
    noise_var: float
    seed: int
    difference: bool
    predictor: NamedPredictor | None

    def require_table_rows(self, count: int, remark: str) -> None:
        """Refuse a table of `count` rows if it is too short even without gaps."""
        usable = count - 1 if self.difference else count
        require_rows(self.length, usable, remark)


def _diagnose_table(
    table: list[Measurements], request: _DiagnosisRequest, advance: Advance
) -> Diagnosis:
    """Return the diagnosis of a table's one series, or of a long table."""
    reading_share = _READING_SHARE / len(table)
    series_share = (1 - reading_share) / len(table)
    advance(reading_share)
    results = []
    skipped: dict[str, str] = {}
    for series in table:
        try:
            prepared = prepare(series, request.length, request.difference)
            with _thread_limit(prepared.record.dim):
                analysis = SeriesAnalysis(
                    prepared, request.length, request.noise_var, request.seed
                )
        except InputError as error:
            if series.name is None:
                raise
            skipped[series.name] = str(error)
            continue
        # The predictor goes first, so that one which refuses its prompts wastes little.
        worth = None
        if request.predictor is not None:
            worth = analysis.worth_to(request.predictor)
        with _thread_limit(prepared.record.dim):
            result = analysis.diagnosis(
                series.name, worth, lambda share: advance(share * series_share)
            )
        results.append(result)
    if table[0].name is None:
        return results[0]
    return _of_long_table(results, skipped)


def _thread_limit(dim: int) -> AbstractContextManager[None]:
    """Return a context that keeps BLAS to one thread, unless the record is wide."""
    if dim < _FEWEST_COLUMNS_FOR_THREADS:
        return single_blas_thread.held()
    return nullcontext()


def _of_long_table(results: list[Diagnosis], skipped: dict[str, str]) -> Diagnosis:
    """Return the diagnosis of the series in the middle, with all the others in it.

    `skipped` says why other series are absent. Each kind of warning comes once.
    """
    warnings: list[str] = []
    if skipped:
        name, reason = next(iter(skipped.items()))
        cause = f"in series {name}, {reason}"
        if not results:
            raise InputError(
                f"none of the {len(skipped):,} series can be diagnosed: {cause}"
            )
        warnings.append(SHORT_SERIES(f"left out the series {listed(skipped)}: {cause}"))
    by_series = {f"series {result.name}": result.warnings for result in results}
    warnings += each_kind_once(by_series)
    ranked = sorted(results, key=lambda result: result.law_length)
    middle = ranked[(len(ranked) - 1) // 2]
    return dataclasses.replace(middle, series=tuple(results), warnings=tuple(warnings))
