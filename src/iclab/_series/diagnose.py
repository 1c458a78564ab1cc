"""How many independent rows a window of a real series is worth."""

import dataclasses
from collections.abc import Iterable
from contextlib import nullcontext
from functools import partial
from typing import Any

import numpy as np

from iclab._experiment.correlation import StationaryArrays
from iclab._predictors.resolve import NamedPredictor, resolve
from iclab._series import findings
from iclab._series.diagnosis import Diagnosis, Evidence
from iclab._series.findings import StrideCurve, Unusual, Worth
from iclab._series.lengths import (
    FourthMoments,
    Law,
    WindowRegression,
    measure_predictor,
    one_step_interval,
    valid_kernel,
)
from iclab._series.moments import PreparedSeries, prepare, require_rows
from iclab._support import checks
from iclab._support.errors import InputError
from iclab._support.records import Caveat
from iclab._support.running import (
    Advance,
    prepare_for_temporaries,
    progress_bar,
    single_blas_thread,
)
from iclab._support.wording import each_kind_once, listed
from iclab._tables.layout import ReadOptions
from iclab._tables.measurements import read_series

__all__ = ["Diagnosis", "diagnose"]

SHORT_SERIES = Caveat(
    "undiagnosed-series",
    "Some series of a long table are too short or flat to diagnose.",
    "Lengthen or drop them.",
)
SEASON = Caveat(
    "season",
    "Some strides meet a season, and are worth much less than their neighbours.",
    "Avoid those strides.",
)
KERNEL_MISFIT = Caveat(
    "kernel-misfit",
    "No valid kernel near the measured correlations has the series' k2.",
    "Trust the measured lengths over the kernel.",
)

_MAX_CONTEXT_LENGTH = 100_000


def diagnose(
    data: Any,
    *,
    context_length: int = 128,
    noise_var: float = 0.01,
    columns: str | Iterable[Any] | None = None,
    exclude: str | Iterable[Any] | None = None,
    missing: float | str | Iterable[float | str] | None = None,
    series: str | Iterable[Any] | None = None,
    time_format: str | None = None,
    difference: bool = False,
    predictor: Any = None,
    seed: int = 0,
    separator: str | None = None,
    decimal: str | None = None,
    skip_rows: int | None = None,
    header_rows: int | None = None,
    max_rows: int | None = None,
    encoding: str | None = None,
    progress: bool = False,
) -> Diagnosis:
    """How many independent rows a window of ℓ rows of a series is worth, and whether to space them.

    The columns are centred and whitened into rows z. Tokens are x = z/√d, and the tasks are synthetic and
    linear: y = x·w + ε with w ~ N(0, I). A window's *equivalent length* is the number of rows, drawn at
    random from the record, that give the same error. The law puts it at ℓ(1 + ρ)/(k2 + ρ), with
    k2 = Σ_(|t|<ℓ) (1 − |t|/ℓ) c(t)². It is also measured, for the one-step estimator and for ridge.

    Args:
        data: A DataFrame, an array with a row for each time step, or the path of delimited text
            (`.gz` too), Parquet or `.npy`.
        context_length: ℓ.
        noise_var: The variance ρ of the label noise ε.
        columns: The columns to use. By default, all that hold numbers and do not tell the time.
            An array's columns are called 0, 1, ….
        exclude: Columns to leave out.
        missing: Codes that stand for a missing value, such as -200. By default, plain ones such as -999.
        series: The columns that tell the series of a long table apart, or "none". By default they are found.
        time_format: How the times are written, such as "%d/%m/%Y %H:%M". By default it is found.
        difference: Analyse the changes from row to row in place of the levels.
        predictor: Anything that `iclab.evaluate` takes, to be measured as well.
        seed: Fixes the random rows, the predictor's tasks, and the Gaussian records that findings are
            tested against.
        separator: For delimited text, like the next five: one mark, "tab" or "space".
            All but the encoding are found from the file unless they are given.
        decimal: "." or ",".
        skip_rows: Lines to pass over at the top.
        header_rows: Lines in the header, of which the first holds the names; 0 if there is none.
        max_rows: Lines of data to read.
        encoding: UTF-8 by default.
        progress: Show progress on standard error.

    Raises:
        InputError: If the table cannot be read, is ambiguous or is too short. The message names the remedy.

    >>> import numpy as np
    >>> from scipy.signal import lfilter
    >>> shocks = np.random.default_rng(0).standard_normal((20_000, 4))
    >>> result = diagnose(lfilter([1], [1, -0.8], shocks, axis=0), context_length=64)
    >>> round(result.k2, 1), round(result.law_length), result.verdict[:13]
    (4.5, 14, 'The law holds')
    """
    length = checks.integer("context_length", context_length, 2, _MAX_CONTEXT_LENGTH)
    noise_var, seed = checks.number("noise_var", noise_var, 0, 1e6), checks.seed(seed)
    difference = checks.switch("difference", difference)
    options = ReadOptions.checked(
        columns=columns,
        exclude=exclude,
        missing=missing,
        series=series,
        time_format=time_format,
        separator=separator,
        decimal=decimal,
        skip_rows=skip_rows,
        header_rows=header_rows,
        max_rows=max_rows,
        encoding=encoding,
    )
    named = None if predictor is None else resolve(predictor)
    prepare_for_temporaries()
    with progress_bar("diagnosing", 1, progress) as advance:
        tables = read_series(
            data, options, require_rows=partial(require_rows, length, difference)
        )
        advance(reading := 0.5 / len(tables))
        results, refused = [], {}
        for table in tables:
            try:
                prepared = prepare(table, length, difference)
                with (
                    single_blas_thread.held()
                    if prepared.record.dim < 128
                    else nullcontext()
                ):
                    analysis = _Analysis(prepared, length, noise_var, seed)
                    result = analysis.diagnosis(
                        lambda share: advance(share * (1 - reading) / len(tables))
                    )
            except InputError as error:
                if table.name is None:
                    raise
                refused[table.name] = str(error)
                continue
            result = analysis.with_predictor(result, named) if named else result
            results.append(dataclasses.replace(result, name=table.name))
    return results[0] if tables[0].name is None else _of_long_table(results, refused)


def _of_long_table(results: list[Diagnosis], refused: dict[str, str]) -> Diagnosis:
    """The series in the middle, with all the others. Each kind of warning comes once."""
    cause = next((f"in series {name}, {error}" for name, error in refused.items()), "")
    if not results:
        raise InputError(
            f"none of the {len(refused):,} series can be diagnosed: {cause}"
        )
    warnings: list[str] = (
        [SHORT_SERIES(f"left out the series {listed(refused)}: {cause}")]
        if refused
        else []
    )
    warnings += each_kind_once(
        {f"series {each.name}": each.warnings for each in results}
    )
    middle = sorted(results, key=lambda each: each.law_length)[(len(results) - 1) // 2]
    return dataclasses.replace(middle, series=tuple(results), warnings=tuple(warnings))


class _Analysis:
    """The moments and the windows of one series, which serve every context length and stride."""

    def __init__(
        self, series: PreparedSeries, length: int, noise_var: float, seed: int
    ) -> None:
        self._series, self._length, self._noise_var, self._seed = (
            series,
            length,
            noise_var,
            seed,
        )
        record = series.record
        self._regression = WindowRegression(record, length, noise_var, seed)
        self._longest_stride = findings.longest_stride(record.complete, length)
        reach = min(
            max((self._longest_stride + 1) * length, self._regression.longest),
            len(record.z) - 1,
        )
        self._law = Law.measure(record, reach)
        if 1 in self._law.unmeasured:
            raise InputError(
                "hardly any two complete rows are adjacent: remove the empty rows between the data"
            )
        self._one_step = FourthMoments.measure(record, reach)
        self._ridge_errors = self._regression.ridge_errors(self._regression.windows)

    def diagnosis(self, advance: Advance) -> Diagnosis:
        """`advance` is called with a total of 1."""
        series, length, noise_var, law = (
            self._series,
            self._length,
            self._noise_var,
            self._law,
        )
        record, k2 = series.record, law.k2(length)
        by_stride = [
            self._worth(length, stride) for stride in range(1, self._longest_stride + 1)
        ]
        main, curves = by_stride[0], self._stride_curves()
        seasonal = findings.seasonal_strides(*curves)
        low, high = one_step_interval(
            record, self._one_step, k2, length, noise_var, advance
        )
        kernel = valid_kernel(law.correlations, length, k2)
        k0, k1, kernel_k2 = StationaryArrays(
            kernel, length, correlated_query=True
        ).low_moments()
        unusual = Unusual.tested(record, length, self._seed)
        verdict = findings.find_verdict(
            record,
            law,
            self._one_step,
            (low, high),
            unusual,
            length,
            noise_var,
            self._seed,
        )
        recommended, recommendation = findings.recommend_stride(
            *curves, seasonal, len(by_stride), verdict.law_fails
        )

        doubts = findings.doubts(
            series, law, self._regression.windows, unusual, noise_var, self._seed
        )
        warnings = [*series.warnings, *verdict.warnings, *doubts]
        if seasonal:
            warnings.append(
                SEASON(
                    f"a season recurs at stride {listed(seasonal, 12)}: avoid spacing the rows so"
                )
            )
        if abs(kernel_k2 / k2 - 1) > 0.02:
            warnings.append(
                KERNEL_MISFIT(
                    f"the nearest valid kernel has k2 = {kernel_k2:.3g}, and the series {k2:.3g}"
                )
            )
        interval = (min(low, float(length)), min(high, float(length)))
        axis, steps = series.axis, series.steps[unusual.middles]
        evidence = Evidence(
            context_length=length,
            correlations=(correlations := law.correlations[: length + 1]),
            saved_kernel=kernel.evaluate(np.arange(len(correlations))),
            fourth_moments=self._one_step.kernel[: length + 1],
            by_length=self._by_length(),
            interval=interval,
            by_stride=by_stride,
            seasonal=seasonal,
            recommended_stride=recommended,
            unusual=unusual,
            places=np.asarray(
                axis.stamps(steps).tz_localize(None)
                if axis.is_dated
                else axis.labels[steps]
            ),
            unit="time" if axis.is_dated else axis.unit,
        )
        return Diagnosis(
            law_length=main.law_length,
            one_step_length=main.one_step_length,
            one_step_interval=interval,
            ridge_length=main.ridge_length,
            predictor_length=None,
            k2=k2,
            k0=k0,
            k1=k1,
            verdict=verdict.sentence,
            errors=self._estimator_errors(),
            strides=tuple(
                dict(
                    zip(Worth._fields[1:], row[1:], strict=True),
                    meets_season=row.stride in seasonal,
                )
                for row in by_stride
            ),
            recommended_stride=recommended,
            recommendation=recommendation,
            context_length=length,
            noise_var=noise_var,
            rows=len(record.z),
            complete_rows=record.complete,
            columns_used=tuple(series.columns),
            columns_dropped=series.dropped,
            kernel=kernel,
            warnings=tuple(warnings),
            _evidence=evidence,
        )

    def with_predictor(self, result: Diagnosis, predictor: NamedPredictor) -> Diagnosis:
        windows = self._regression.windows
        worth = measure_predictor(
            predictor, self._series.record, windows, self._noise_var, self._seed
        )
        errors = self._errors(worth.far_error, worth.next_error, worth.random_error)
        return dataclasses.replace(
            result,
            predictor_length=worth.length,
            errors={**result.errors, "predictor": errors},
            warnings=(*result.warnings, *worth.warnings),
        )

    def _law_and_one_step(self, length: int, stride: int) -> tuple[float, float]:
        one_step = self._one_step.length(length, self._noise_var, stride)
        return self._law.length(length, self._noise_var, stride), min(
            float(length), one_step
        )

    def _worth(self, length: int, stride: int) -> Worth:
        if (length, stride) == (self._length, 1):
            ridge = self._regression.ridge_length(self._ridge_errors[0], length)
        else:
            ridge = self._regression.rough_ridge_length(length, stride)
        return Worth(length, stride, *self._law_and_one_step(length, stride), ridge)

    def _stride_curves(self) -> tuple[StrideCurve, StrideCurve]:
        """One stride past the longest, so that the longest has two neighbours."""
        last = self._longest_stride + (self._longest_stride > 1)
        law, one_step = zip(
            *(self._law_and_one_step(self._length, s) for s in range(1, last + 1)),
            strict=True,
        )
        return findings.stride_curves(self._series.record, self._length, law, one_step)

    def _errors(self, far: float, following: float, random: float) -> dict[str, float]:
        excess = {"far": far, "next": following, "random": random}
        return {key: self._noise_var + error for key, error in excess.items()}

    def _estimator_errors(self) -> dict[str, dict[str, float]]:
        one_step, regression, length = self._one_step, self._regression, self._length
        far, random = (
            one_step.excess_error(length, self._noise_var, k2)
            for k2 in (one_step.k2(length), 1)
        )
        return {
            "one_step": self._errors(far, regression.one_step_next_error(), random),
            "ridge": self._errors(
                *self._ridge_errors, regression.ridge_error_with(length)
            ),
        }

    def _by_length(self) -> list[Worth]:
        doublings = sorted({self._length * 2**power // 128 for power in range(10)})
        return [
            self._worth(rows, 1)
            for rows in doublings
            if 2 <= rows <= self._regression.longest
        ]
