"""This module measures one prepared series, and assembles its diagnosis."""

from typing import Any

import numpy as np

from iclab import kernels
from iclab._experiment.correlation import StationaryArrays
from iclab._predictors.resolve import NamedPredictor
from iclab._series.diagnose.doubts import find_doubts
from iclab._series.diagnose.evidence import DiagnosisEvidence, WindowWorth
from iclab._series.diagnose.kernel import matches_k2, valid_kernel
from iclab._series.diagnose.moments import FourthMoments, Law, one_step_interval
from iclab._series.diagnose.predictor import PredictorWorth, measure_predictor
from iclab._series.diagnose.preparation import PreparedSeries
from iclab._series.diagnose.regression import WindowRegression
from iclab._series.diagnose.result import Diagnosis
from iclab._series.diagnose.strides import (
    StrideCurve,
    longest_stride,
    recommend_stride,
    seasonal_strides,
    stride_curves,
)
from iclab._series.diagnose.unusual import UnusualWindows
from iclab._series.diagnose.verdict import LawTrial
from iclab._support.caveats import Caveat
from iclab._support.errors import InputError
from iclab._support.progress import Advance
from iclab._support.wording import listed

SEASON = Caveat(
    "season",
    "Some strides meet a season, and are worth much less than their neighbours.",
    "Avoid those strides, as the recommended stride does.",
)
KERNEL_MISFIT = Caveat(
    "kernel-misfit",
    "No valid kernel near the measured correlations has the series' k2.",
    "Trust the measured lengths over the kernel.",
)

_MOST_STRIDES_SHOWN = 12
# The worth is traced from 1/128 of the context length to four times that length.
_LENGTH_FACTORS = 2.0 ** np.arange(-7, 3)


class SeriesAnalysis:
    """This class holds the moments and the windows of one series.

    They are measured once, and serve every context length and stride.

    Raises:
        InputError: If the series has hardly any adjacent rows.
    """

    def __init__(
        self, series: PreparedSeries, length: int, noise_var: float, seed: int
    ) -> None:
        record = series.record
        self._series = series
        self._length = length
        self._noise_var = noise_var
        self._seed = seed
        self._regression = WindowRegression(record, length, noise_var, seed)
        self._longest_stride = longest_stride(record.complete, length)
        widest_window = (self._longest_stride + 1) * length
        reach = min(max(widest_window, self._regression.longest), len(record.z) - 1)
        self._law = Law.measure(record, reach)
        if 1 in self._law.unmeasured:
            raise InputError(
                "hardly any two complete rows are adjacent: remove the empty rows "
                "between the data"
            )
        self._moments = FourthMoments.measure(record, reach)
        ridge_errors = self._regression.ridge_errors(self._regression.windows)
        self._ridge_far_error, self._ridge_next_error = ridge_errors

    def worth_to(self, predictor: NamedPredictor) -> PredictorWorth:
        """Return what the series' windows are worth to a predictor."""
        record = self._series.record
        windows = self._regression.windows
        return measure_predictor(
            predictor, record, windows, self._noise_var, self._seed
        )

    def diagnosis(
        self, name: str | None, predictor: PredictorWorth | None, advance: Advance
    ) -> Diagnosis:
        """Return the series' diagnosis, with a predictor's worth if one is given.

        `advance` is called with shares of the work that add up to 1.
        """
        series = self._series
        record = series.record
        length = self._length
        k2 = self._law.k2(length)
        trial = self._law_trial(advance)
        verdict = trial.verdict()
        low, high = trial.interval

        strides = range(1, self._longest_stride + 1)
        by_stride = [self._worth(length, stride) for stride in strides]
        consecutive = by_stride[0]
        law_curve, one_step_curve = self._stride_curves()
        seasonal = seasonal_strides(law_curve, one_step_curve)
        stride, recommendation = recommend_stride(
            law_curve,
            one_step_curve,
            seasonal=seasonal,
            longest=self._longest_stride,
            law_is_off=verdict.law_is_off,
        )

        kernel = valid_kernel(self._law.correlations, length, k2)
        arrays = StationaryArrays(kernel, length, correlated_query=True)
        k0, k1, kernel_k2 = arrays.low_moments()

        warnings = [*series.warnings, *verdict.warnings, *self._doubts(trial.unusual)]
        warnings += _season_warnings(seasonal)
        warnings += _kernel_warnings(kernel_k2, k2)
        if predictor is not None:
            warnings += predictor.warnings
        return Diagnosis(
            name=name,
            law_length=consecutive.law_length,
            one_step_length=consecutive.one_step_length,
            one_step_interval=(min(low, float(length)), min(high, float(length))),
            ridge_length=consecutive.ridge_length,
            predictor_length=None if predictor is None else predictor.length,
            k2=k2,
            k0=k0,
            k1=k1,
            verdict=verdict.sentence,
            errors=self._errors(predictor),
            strides=tuple(_stride_row(worth, seasonal) for worth in by_stride),
            recommended_stride=stride,
            recommendation=recommendation,
            context_length=length,
            noise_var=self._noise_var,
            rows=len(record.z),
            complete_rows=record.complete,
            columns_used=tuple(series.columns),
            columns_dropped=series.dropped,
            kernel=kernel,
            warnings=tuple(warnings),
            _evidence=self._evidence(kernel, trial.unusual),
        )

    def _law_trial(self, advance: Advance) -> LawTrial:
        """Return all that is needed to judge the law."""
        record = self._series.record
        length = self._length
        k2 = self._law.k2(length)
        interval = one_step_interval(
            record, self._moments, k2, length, self._noise_var, advance
        )
        return LawTrial(
            record=record,
            law=self._law,
            moments=self._moments,
            interval=interval,
            unusual=UnusualWindows.tested(record, length, self._seed),
            length=length,
            noise_var=self._noise_var,
            seed=self._seed,
        )

    def _doubts(self, unusual: UnusualWindows) -> list[str]:
        windows = self._regression.windows
        return find_doubts(
            self._series, self._law, windows, unusual, self._noise_var, self._seed
        )

    def _one_step_length(self, length: int, stride: int) -> float:
        """Return the one-step length, cut at the number of rows in the window."""
        return min(float(length), self._moments.length(length, self._noise_var, stride))

    def _worth(self, length: int, stride: int) -> WindowWorth:
        """Return the lengths of windows of `length` rows that lie `stride` apart."""
        if length == self._length and stride == 1:
            ridge_length = self._regression.ridge_length(self._ridge_far_error, length)
        else:
            ridge_length = self._regression.rough_ridge_length(length, stride)
        return WindowWorth(
            context_length=length,
            stride=stride,
            law_length=self._law.length(length, self._noise_var, stride),
            one_step_length=self._one_step_length(length, stride),
            ridge_length=ridge_length,
        )

    def _by_length(self) -> list[WindowWorth]:
        """Return the worth of consecutive rows at doublings of the context length."""
        lengths = np.unique((self._length * _LENGTH_FACTORS).astype(int)).tolist()
        longest = self._regression.longest
        return [self._worth(rows, 1) for rows in lengths if 2 <= rows <= longest]

    def _stride_curves(self) -> tuple[StrideCurve, StrideCurve]:
        """Return the law's length and the one-step length at each stride."""
        length = self._length
        last = self._longest_stride
        if last > 1:
            # One stride more gives the longest two neighbours to be compared with.
            last += 1
        strides = range(1, last + 1)
        law = [self._law.length(length, self._noise_var, stride) for stride in strides]
        one_step = [self._one_step_length(length, stride) for stride in strides]
        return stride_curves(self._series.record, length, law, one_step)

    def _errors(self, predictor: PredictorWorth | None) -> dict[str, dict[str, float]]:
        """Return each predictor's errors, by the kind of window and of query."""
        length = self._length
        noise_var = self._noise_var
        moments = self._moments
        one_step = self._with_noise(
            far=moments.excess_error(length, noise_var, k2=moments.k2(length)),
            next=self._regression.one_step_next_error(),
            random=moments.excess_error(length, noise_var, k2=1),
        )
        ridge = self._with_noise(
            far=self._ridge_far_error,
            next=self._ridge_next_error,
            random=self._regression.ridge_error_with(length),
        )
        errors = {"one_step": one_step, "ridge": ridge}
        if predictor is not None:
            errors["predictor"] = self._with_noise(
                far=predictor.far_error,
                next=predictor.next_error,
                random=predictor.random_error,
            )
        return errors

    def _with_noise(self, **excess_errors: float) -> dict[str, float]:
        """Return each of these errors with the variance of the label noise added."""
        return {name: self._noise_var + error for name, error in excess_errors.items()}

    def _evidence(
        self, kernel: kernels.Lags, unusual: UnusualWindows
    ) -> DiagnosisEvidence:
        """Return the curves for the diagnosis' picture and tables."""
        axis = self._series.axis
        steps = self._series.steps[unusual.middles]
        if axis.is_dated:
            places = axis.local_dates(steps)
            unit = "time"
        else:
            places = axis.labels[steps]
            unit = axis.unit
        correlations = self._law.correlations[: self._length + 1]
        return DiagnosisEvidence(
            correlations=correlations,
            saved_kernel=kernel.evaluate(np.arange(len(correlations))),
            fourth_moments=self._moments.kernel[: self._length + 1],
            by_length=self._by_length(),
            unusual=unusual,
            places=np.asarray(places),
            unit=unit,
        )


def _stride_row(worth: WindowWorth, seasonal: list[int]) -> dict[str, Any]:
    """Return one stride's entry of `Diagnosis.strides`."""
    return {
        "stride": worth.stride,
        "law_length": worth.law_length,
        "one_step_length": worth.one_step_length,
        "ridge_length": worth.ridge_length,
        "meets_season": worth.stride in seasonal,
    }


def _season_warnings(seasonal: list[int]) -> list[str]:
    """Warn of the strides that meet a season, if there are any."""
    if not seasonal:
        return []
    strides = listed(seasonal, _MOST_STRIDES_SHOWN)
    return [SEASON(f"a season recurs at stride {strides}: avoid spacing the rows so")]


def _kernel_warnings(kernel_k2: float, k2: float) -> list[str]:
    """Warn if the saved kernel misses the series' k2."""
    if matches_k2(kernel_k2, k2):
        return []
    text = f"the nearest valid kernel has k2 = {kernel_k2:.3g}, and the series {k2:.3g}"
    return [KERNEL_MISFIT(text)]
