"""This module defines the result of `iclab.diagnose`."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any

import numpy as np

from iclab import kernels
from iclab._series.diagnose.evidence import DiagnosisEvidence
from iclab._series.diagnose.plots import plot_diagnosis
from iclab._series.diagnose.report import report_on
from iclab._support import files
from iclab._support.records import Record, Tidy
from iclab._tables.arrays import write_array

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure


@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class Diagnosis(Record):
    """This result says what a window of ℓ rows of a series is worth.

    A *length* is the number of rows, drawn at random from the record, that give the
    same error as the window. It is at most ℓ. The parts of `to_frame` are "summary",
    "strides", "lengths" (by context length) and "lags".

    For a long table, `series` has the diagnosis of each series, and
    `to_frame("series")` has a row for each. The other attributes are then those of the
    series in the middle, by `law_length`.

    Attributes:
        law_length: The law's length, ℓ(1 + ρ)/(k2 + ρ). It holds for Gaussian columns
            that share one kernel.
        one_step_length: The length measured for the estimator ŵ ∝ Xᵀy, which linear
            attention computes.
        one_step_interval: That length's 95% interval, by a jackknife over ten blocks
            of the record. It lies within 1 and ℓ, and reaches down to 1 where the
            record is too short to bound the length from below.
        ridge_length: The length measured for ridge regression with the Bayes penalty.
        predictor_length: The length measured for the given `predictor`. It is None
            without one, or if no number of random rows matches.
        k2: Σ_(|t|<ℓ) (1 − |t|/ℓ) c(t)², for the mean correlation c(t) of rows t apart.
        k0: k·k, where k holds the next row's correlations with the window, by `kernel`.
        k1: kᵀKk, where K holds the correlations within the window, by `kernel`.
        verdict: Whether the law holds or the record cannot tell, and the likely cause
            of a gap.
        errors: Mean squared errors for labels of variance 1 + ρ, by "one_step",
            "ridge" and "predictor". Each has "far" (the query is any row of the
            record), "next" (it is the row after the window) and "random" (a far query,
            and ℓ random rows in place of the window).
        strides: A dict for each stride from 1, with `stride`, the three lengths and
            `meets_season`. A window with the stride s takes every sth row.
        recommended_stride: The shortest stride that meets no season and has 80% of the
            best length, or 1 if its gain may be chance. It holds for synthetic tasks
            only: `iclab.backtest` chooses for a real target.
        recommendation: The same in words.
        context_length: The number ℓ of rows in a window.
        noise_var: The variance ρ of the label noise.
        rows: The number of time steps in the record, with its gaps.
        complete_rows: The number of those that have a value in every column used.
        columns_used: The names of those columns.
        columns_dropped: The name of each other column, and why it was left out.
        kernel: c(t) as a kernel that is valid at every context length, and that has
            this `k2` at ℓ.
        name: The name of the series in a long table, and otherwise None.
        series: In a long table, a `Diagnosis` of each series that is long enough.
            Otherwise it is empty.
        warnings: What was left out, and what makes a number doubtful.
    """

    law_length: float
    one_step_length: float
    one_step_interval: tuple[float, float]
    ridge_length: float
    predictor_length: float | None
    k2: float
    k0: float
    k1: float
    verdict: str
    errors: dict[str, dict[str, float]]
    strides: tuple[dict[str, Any], ...]
    recommended_stride: int
    recommendation: str
    context_length: int
    noise_var: float
    rows: int
    complete_rows: int
    columns_used: tuple[str, ...]
    columns_dropped: dict[str, str]
    name: str | None = None
    series: tuple["Diagnosis", ...] = ()
    kernel: kernels.Lags = field(repr=False)
    _evidence: DiagnosisEvidence = field(repr=False)

    def plot(
        self,
        path: files.PathLike | None = None,
        *,
        ax: "Sequence[Axes] | np.ndarray | None" = None,
    ) -> "Figure":
        """Draw the kernels, the worth by length and by stride, and unusual windows.

        The figure is also saved if a `.png`, `.pdf` or `.svg` path is given. `ax` takes
        four Axes to draw on.
        """
        return plot_diagnosis(self, path, ax)

    def save_kernel(self, path: files.PathLike) -> None:
        """Write `kernel` for `--kernel lags:FILE`.

        The file is text, unless its name ends in `.npy`.
        """
        write_array(files.check_writable(path), self.kernel.values)

    def _shown(self) -> dict[str, Any]:
        shown = super()._shown()
        if not self.name:
            del shown["name"]
        if not self.series:
            del shown["series"]
        return shown

    def _frames(self) -> dict[str, Tidy]:
        """Return the tables of `to_frame`, with the summary first."""
        evidence = self._evidence
        frames = super()._frames()
        frames["lengths"] = [worth._asdict() for worth in evidence.by_length]
        frames["lags"] = {
            "lag": range(len(evidence.correlations)),
            "correlation": evidence.correlations,
            "kernel": evidence.saved_kernel,
            "fourth_moment": evidence.fourth_moments,
        }
        if self.series:
            frames["series"] = [_series_row(each) for each in self.series]
            # The summary is one row, which has no room for the other series.
            frames["summary"] = replace(self, series=())._frames()["summary"]
        return frames

    def _table(self) -> str:
        return report_on(self)


def _series_row(result: Diagnosis) -> dict[str, Any]:
    """Return one series' row in the table "series" of a long table's diagnosis."""
    return {
        "name": result.name,
        "complete_rows": result.complete_rows,
        "k2": result.k2,
        "law_length": result.law_length,
        "one_step_length": result.one_step_length,
        "ridge_length": result.ridge_length,
    }
