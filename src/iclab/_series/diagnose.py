"""How many independent rows a window of a real series is worth."""

import math
from collections.abc import Iterable
from typing import Any

import numpy as np
from threadpoolctl import threadpool_limits

from iclab._description.correlation import StationaryArrays
from iclab._series import reliability, strides
from iclab._series.features import Series, prepare
from iclab._series.kernelfit import valid_kernel
from iclab._series.layout import TextOptions
from iclab._series.lengths import Law, OneStep, jackknife_factor
from iclab._series.plot import Evidence
from iclab._series.predictor import measure_predictor
from iclab._series.regression import WindowRegression
from iclab._series.result import Diagnosis
from iclab._series.sources import read_table
from iclab._series.strides import Worth
from iclab._series.table import listed
from iclab._support import checks
from iclab._support.errors import InputError
from iclab._support.progress import Advance, progress_bar

__all__ = ["Diagnosis", "diagnose"]

MAX_CONTEXT_LENGTH = 100_000


def diagnose(
    data: Any,
    *,
    context_length: int = 128,
    noise_var: float = 0.01,
    columns: str | Iterable[Any] | None = None,
    exclude: str | Iterable[Any] | None = None,
    missing: float | str | Iterable[float | str] | None = None,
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
        missing: Codes that stand for a missing value, such as -200.
        difference: Analyse the changes from row to row in place of the levels.
        predictor: Anything that `iclab.evaluate` takes, to be measured as well.
        seed: Fixes the random rows, and the predictor's tasks.
        separator: For delimited text, like the next five: one mark, "tab" or "space".
            All but the encoding are found from the file unless they are given.
        decimal: "." or ",".
        skip_rows: Lines to pass over at the top.
        header_rows: Lines in the header, of which the first holds the names; 0 if there is none.
        max_rows: Lines of data to read.
        encoding: UTF-8 by default.
        progress: Show progress on standard error.

    >>> from scipy.signal import lfilter
    >>> shocks = np.random.default_rng(0).standard_normal((20_000, 4))
    >>> result = diagnose(lfilter([1], [1, -0.8], shocks, axis=0), context_length=64)
    >>> round(result.k2, 1), round(result.law_length), result.verdict[:13]
    (4.4, 15, 'The law holds')
    """
    length = checks.integer("context_length", context_length, 2, MAX_CONTEXT_LENGTH)
    noise_var, seed = checks.number("noise_var", noise_var, 0, 1e6), checks.seed(seed)
    codes, difference = _missing_codes(missing), checks.switch("difference", difference)
    options = TextOptions.checked(
        separator=separator,
        decimal=decimal,
        skip_rows=skip_rows,
        header_rows=header_rows,
        max_rows=max_rows,
        encoding=encoding,
    )
    with progress_bar("diagnosing", 5, progress) as advance:
        series = prepare(
            read_table(data, options),
            length=length,
            columns=columns,
            exclude=exclude,
            missing=codes,
            difference=difference,
            header_is_given=header_rows is not None,
        )
        advance(2)
        regression = WindowRegression(series.record, length, noise_var, seed)
        with threadpool_limits(1 if series.record.dim < 128 else None):  # small products gain nothing
            found = _measure(series, regression, length, noise_var, seed, advance)
        if predictor is not None:
            worth = measure_predictor(predictor, series.record, regression.windows, noise_var, seed)
            found["errors"]["predictor"] = _errors(
                noise_var, worth.far_error, worth.next_error, worth.random_error
            )
            found |= {"predictor_length": worth.length, "warnings": (*found["warnings"], *worth.warnings)}
    return Diagnosis(**found)


def _missing_codes(missing: Any) -> list[float]:
    """The codes that are numbers. Text counts as missing in any case."""
    codes = []
    for code in [] if missing is None else np.ravel(np.array(missing, dtype=object)):
        try:
            codes.append(float(str(code).replace("−", "-").replace(",", ".")))
        except ValueError:
            if any(map(str.isdigit, str(code))) and "," in str(code):
                raise InputError(
                    f"missing takes one code at a time, not {code!r}: repeat --missing"
                ) from None
    return [code for code in codes if math.isfinite(code)]


def _errors(noise_var: float, far: float, following: float, random: float) -> dict[str, float]:
    return {"far": noise_var + far, "next": noise_var + following, "random": noise_var + random}


def _measure(
    series: Series, regression: WindowRegression, length: int, noise_var: float, seed: int, advance: Advance
) -> dict[str, Any]:
    """The fields of a `Diagnosis`."""
    record = series.record
    longest_stride = strides.longest_stride(record.complete, length)
    reach = min(max((longest_stride + 1) * length, regression.longest), len(record.z) - 1)
    law = Law.measure(record, reach)
    if 1 in law.unmeasured:
        raise InputError("hardly any two complete rows are adjacent: remove the empty rows between the data")
    moments = OneStep.measure(record, reach)
    advance(1)
    factor = jackknife_factor(record, length, noise_var, advance)
    ridge_far, ridge_next = regression.ridge_errors(regression.windows)

    def by_moments(rows: int, stride: int) -> tuple[float, float]:
        return law.length(rows, noise_var, stride), min(float(rows), moments.length(rows, noise_var, stride))

    def worth(rows: int, stride: int) -> Worth:
        is_main = (rows, stride) == (length, 1)
        ridge = (
            regression.ridge_length(ridge_far, rows)
            if is_main
            else regression.rough_ridge_length(rows, stride)
        )
        return Worth(rows, stride, *by_moments(rows, stride), ridge)

    by_stride = [worth(length, stride) for stride in range(1, longest_stride + 1)]
    doublings = {length * 2**power // 128 for power in range(10)}
    by_length = [worth(rows, 1) for rows in sorted(doublings) if 2 <= rows <= regression.longest]
    tried = range(1, longest_stride + 2) if longest_stride > 1 else [1]
    seasonal = strides.seasonal_strides(*zip(*(by_moments(length, stride) for stride in tried), strict=True))
    recommended, recommendation = strides.recommend(by_stride, seasonal)
    main, uncapped, k2 = by_stride[0], moments.length(length, noise_var), law.k2(length)
    kernel = valid_kernel(law.correlations, length, k2)
    k0, k1, kernel_k2 = StationaryArrays(kernel, length, correlated_query=True).low_moments()
    unusual = reliability.Unusual.measure(record, length)
    advance(0.5)

    warnings = [
        *series.warnings,
        *reliability.length_warnings(main.law_length, uncapped, factor, moments, length),
        *reliability.record_warnings(series, unusual, law, length, noise_var),
    ]
    if (span := float(np.mean(regression.windows[:, -1] - regression.windows[:, 0]))) > 1.02 * length:
        warnings.append(
            f"few windows are free of gaps, so those for ridge and the next row step over missing rows and "
            f"span {span:,.0f} rows on average: this flatters ridge's length a little"
        )
    if seasonal:
        warnings.append(f"a season recurs at stride {listed(seasonal, 12)}: avoid spacing the rows so")
    if abs(kernel_k2 / k2 - 1) > 0.02:
        warnings.append(f"the nearest valid kernel has k2 = {kernel_k2:.3g}, and the series {k2:.3g}")
    one_step_far, one_step_random = (
        moments.excess_error(length, noise_var, each) for each in (moments.k2(length), 1)
    )
    clock = series.clock and series.clock._replace(times=series.clock.times[unusual.middles])
    return {
        "law_length": main.law_length,
        "one_step_length": main.one_step_length,
        "one_step_interval": (
            min(main.one_step_length, uncapped / factor),
            min(float(length), uncapped * factor),
        ),
        "ridge_length": main.ridge_length,
        "predictor_length": None,
        "k2": k2,
        "k0": k0,
        "k1": k1,
        "verdict": reliability.verdict(
            series, unusual, main.law_length, main.one_step_length, length, noise_var, seed
        ),
        "errors": {
            "one_step": _errors(noise_var, one_step_far, regression.one_step_next_error(), one_step_random),
            "ridge": _errors(noise_var, ridge_far, ridge_next, regression.ridge_error_with(length)),
        },
        "strides": tuple(
            dict(zip(Worth._fields[1:], row[1:], strict=True), meets_season=row.stride in seasonal)
            for row in by_stride
        ),
        "recommended_stride": recommended,
        "recommendation": recommendation,
        "context_length": length,
        "noise_var": noise_var,
        "rows": len(record.z),
        "complete_rows": record.complete,
        "columns_used": tuple(series.columns),
        "columns_dropped": series.dropped,
        "kernel": kernel,
        "warnings": tuple(warnings),
        "_evidence": Evidence(
            law.correlations[: length + 1],
            moments.kernel[: length + 1],
            by_length,
            unusual,
            series.labels[unusual.middles],
            series.unit,
            clock,
        ),
    }
