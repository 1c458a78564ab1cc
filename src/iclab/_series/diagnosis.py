"""The report on one series, and its picture."""

import textwrap
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from iclab import kernels
from iclab._series.findings import Unusual, Worth
from iclab._support import files
from iclab._support.plotting import COLOURS, drawing, literal, log_axis
from iclab._support.records import Record, Tidy, table_text
from iclab._support.wording import listed, rounded
from iclab._tables.arrays import write_array

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure


_ROUND_STRIDES = (1, 2, 3, 4, 6, 8, 12, 16, 24, 32, 48, 64)
_WIDTH, _MOST_SERIES_SHOWN = 100, 40
_OF_A_SERIES = (
    "name",
    "complete_rows",
    "k2",
    "law_length",
    "one_step_length",
    "ridge_length",
)
_CURVES = (
    ("law_length", "law"),
    ("one_step_length", "one-step, measured"),
    ("ridge_length", "ridge, measured"),
)


class Evidence(NamedTuple):
    """What the picture shows. The kernels run over lags 0 to ℓ. `places` locate the `unusual` windows."""

    context_length: int
    correlations: np.ndarray
    saved_kernel: np.ndarray
    fourth_moments: np.ndarray
    by_length: list[Worth]
    interval: tuple[float, float]
    by_stride: list[Worth]
    seasonal: list[int]
    recommended_stride: int
    unusual: Unusual
    places: np.ndarray
    unit: str
    predictor_length: float | None = None


@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class Diagnosis(Record):
    """What a window of a series is worth. A length is a number of rows drawn at random, at most ℓ.

    `to_frame` has the parts "summary", "strides", "lengths" (by context length) and "lags".

    Of a long table, `series` has the diagnosis of each series, and `to_frame("series")` a row for each.
    The other attributes are then those of the series in the middle, by `law_length`.

    Attributes:
        law_length: ℓ(1 + ρ)/(k2 + ρ), which holds for Gaussian columns that share one kernel.
        one_step_length: Measured for the estimator ŵ ∝ Xᵀy, which linear attention computes.
        one_step_interval: Its 95% interval, by a jackknife over ten blocks of the record, within 1 and ℓ.
            It reaches down to 1 where the record is too short to bound the length from below.
        ridge_length: Measured for ridge regression with the Bayes penalty.
        predictor_length: Measured for the given `predictor`. None without one, or if it has no length.
        k2: Σ_(|t|<ℓ) (1 − |t|/ℓ) c(t)², for the mean correlation c(t) of rows t apart.
        k0: k·k, where k holds the next row's correlations with the window.
        k1: kᵀKk, where K holds the correlations within the window. Both are those of `kernel`.
        verdict: On whether the law holds or the record cannot tell, and the likely cause of a gap.
        errors: Mean squared errors for labels of variance 1 + ρ, by "one_step", "ridge" and "predictor".
            Each has "far" (the query is any row of the record), "next" (the row after the window) and
            "random" (a far query, and ℓ random rows in place of the window).
        strides: For each stride from 1, a dict of `stride`, the three lengths and `meets_season`.
        recommended_stride: The shortest that meets no season and has 80% of the best length, if its gain
            is beyond chance. It holds for synthetic tasks only: `iclab.backtest` chooses for a real target.
        recommendation: The same in words.
        context_length: ℓ.
        noise_var: ρ.
        rows: The time steps of the record, with its gaps.
        complete_rows: Those with a value in every column used.
        columns_used: Their names.
        columns_dropped: The name of each other column, and why it was left out.
        kernel: c(t) as a kernel that is valid at every context length, and has this `k2` at ℓ.
        name: That of the series, in a long table. Otherwise None.
        series: In a long table, a `Diagnosis` of each series that is long enough. Otherwise empty.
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
    _evidence: Evidence = field(repr=False)

    def plot(self, path: files.PathLike | None = None, *, ax: Any = None) -> "Figure":
        """Draw the kernels, the worth by context length and by stride, and where the record is unusual.

        The figure is also saved if a `.png`, `.pdf` or `.svg` path is given. `ax` takes four Axes to draw on.
        """
        evidence = self._evidence._replace(predictor_length=self.predictor_length)
        with drawing(path, ax, {}, (10, 7), panels=4, columns=2) as (figure, panels):
            for panel, painter in zip(
                panels, (_kernels, _by_length, _by_stride, _in_time), strict=True
            ):
                painter(panel, evidence)
            if ax is None:
                names = listed(
                    (
                        literal(name[:24])[:32].rstrip("\\")
                        for name in self.columns_used
                    ),
                    5,
                )
                where = (
                    "" if self.name is None else f" in series {literal(self.name[:24])}"
                )
                figure.suptitle(
                    f"What {self.context_length:,} rows of {names} are worth{where}"
                )
        return figure

    def save_kernel(self, path: files.PathLike) -> None:
        """Write `kernel` for `--kernel lags:FILE`: as `.npy` if the name ends so, otherwise as text."""
        write_array(files.check_writable(path), self.kernel.values)

    def _shown(self) -> dict[str, Any]:
        return {
            key: value
            for key, value in super()._shown().items()
            if key not in ("name", "series") or value
        }

    def _frames(self) -> dict[str, Tidy]:
        evidence = self._evidence
        lags = {
            "lag": range(len(evidence.correlations)),
            "correlation": evidence.correlations,
            "kernel": evidence.saved_kernel,
            "fourth_moment": evidence.fourth_moments,
        }
        frames = super()._frames()
        frames["lengths"], frames["lags"] = (
            [row._asdict() for row in evidence.by_length],
            lags,
        )
        if self.series:
            frames["series"] = [
                {key: getattr(each, key) for key in _OF_A_SERIES}
                for each in self.series
            ]
            frames["summary"] = Record._frames(replace(self, series=()))["summary"]
        return frames

    def _table(self) -> str:
        parts = (
            self._lengths_text(),
            self._errors_text(),
            self._strides_text(),
            self._data_text(),
        )
        return "\n\n".join([self._series_text(), *parts] if self.series else parts)

    def _series_text(self) -> str:
        rows = [
            (
                f"  {each.name}",
                f"{each.complete_rows:,}",
                *(rounded(getattr(each, key)) for key in _OF_A_SERIES[2:]),
            )
            for each in self.series[:_MOST_SERIES_SHOWN]
        ]
        lines = [
            table_text([("Series", "rows", "k2", "law", "one-step", "ridge"), *rows])
        ]
        if len(self.series) > len(rows):
            lines.append(
                f"  and {len(self.series) - len(rows):,} more, which --json lists"
            )
        lengths = [each.law_length for each in self.series]
        summary = (
            f"By the law, a window is worth {rounded(min(lengths))} to {rounded(max(lengths))} rows in these "
            f"{len(lengths):,} series. The rest of this report, the picture and the kernel are those of "
            f"{self.name}, which lies in the middle."
        )
        return "\n".join([*lines, textwrap.fill(summary, _WIDTH)])

    def _lengths_text(self) -> str:
        low, high = map(rounded, self.one_step_interval)
        rows = [
            (
                "  by the law",
                rounded(self.law_length),
                f"k2 {rounded(self.k2)}, k0 {rounded(self.k0)}, k1 {rounded(self.k1)}",
            ),
            (
                "  one-step, measured",
                rounded(self.one_step_length),
                f"95% interval {low} to {high}",
            ),
            ("  ridge, measured", rounded(self.ridge_length), ""),
        ]
        if "predictor" in self.errors:
            rows.append(("  predictor, measured", rounded(self.predictor_length), ""))
        title = f"Independent rows that a window of {self.context_length:,} is worth, on synthetic linear tasks"
        return "\n".join([title, table_text(rows), textwrap.fill(self.verdict, _WIDTH)])

    def _errors_text(self) -> str:
        header = (
            f"Error (noise {self.noise_var:g})",
            "far query",
            "next row",
            "random rows",
        )
        rows = [
            (f"  {name.replace('_', '-')}", *map(rounded, errors.values()))
            for name, errors in self.errors.items()
        ]
        return table_text([header, *rows])

    def _strides_text(self) -> str:
        rows: list[tuple[str, ...]] = [("Stride", "law", "one-step", "ridge", "")]
        for row in self.strides:
            is_chosen = row["stride"] == self.recommended_stride
            if is_chosen or row["stride"] in (*_ROUND_STRIDES, len(self.strides)):
                lengths = (
                    rounded(row[f"{name}_length"])
                    for name in ("law", "one_step", "ridge")
                )
                remark = (
                    "recommended"
                    if is_chosen
                    else "meets a season"
                    if row["meets_season"]
                    else ""
                )
                rows.append((f"  {row['stride']}", *lengths, remark))
        return "\n".join([table_text(rows), textwrap.fill(self.recommendation, _WIDTH)])

    def _data_text(self) -> str:
        by_reason: dict[str, list[str]] = {}
        for name, reason in self.columns_dropped.items():
            by_reason.setdefault(reason, []).append(name)
        lines = [
            f"Rows      {self.rows:,}, of which {self.complete_rows:,} are complete",
            f"Columns   {len(self.columns_used)}: {listed(self.columns_used, 40)}",
            *(
                f"Left out  {listed(names, 40)}: {reason}"
                for reason, names in by_reason.items()
            ),
        ]
        return "\n".join(
            textwrap.fill(
                line, _WIDTH, subsequent_indent=" " * 10, break_on_hyphens=False
            )
            for line in lines
        )


def _kernels(panel: "Axes", evidence: Evidence) -> None:
    lags = np.arange(len(evidence.correlations))
    panel.plot(lags, evidence.correlations, color=COLOURS[5], label="correlation c(t)")
    panel.plot(
        lags,
        evidence.saved_kernel,
        ":",
        color="black",
        linewidth=1,
        label="saved kernel",
    )
    panel.plot(
        lags,
        evidence.correlations**2,
        color=COLOURS[0],
        label="c(t)², which the law sums",
    )
    panel.plot(
        lags,
        evidence.fourth_moments,
        color=COLOURS[1],
        label="fourth moment, which one-step sums",
    )
    panel.set(
        title="Correlation kernels", xlabel="lag t, in rows", ylabel="correlation"
    )
    panel.legend(frameon=True, edgecolor="none")


def _by_length(panel: "Axes", evidence: Evidence) -> None:
    rows = evidence.by_length
    lengths = [row.context_length for row in rows]
    panel.plot(
        lengths, lengths, "--", color="grey", linewidth=1, label="independent rows"
    )
    for (key, label), colour in zip(_CURVES, COLOURS, strict=False):
        panel.plot(
            lengths,
            [getattr(row, key) for row in rows],
            "o-",
            color=colour,
            label=label,
        )
    panel.vlines(
        evidence.context_length,
        *evidence.interval,
        color=COLOURS[1],
        linewidth=5,
        alpha=0.35,
        label="95% interval",
    )
    if evidence.predictor_length is not None:
        panel.plot(
            evidence.context_length,
            evidence.predictor_length,
            "D",
            color=COLOURS[3],
            label="predictor",
        )
    panel.set(
        title="Worth against context length",
        xlabel="context length ℓ",
        ylabel="equivalent rows",
    )
    log_axis(panel, "x")
    log_axis(panel, "y")
    panel.legend()


def _by_stride(panel: "Axes", evidence: Evidence) -> None:
    strides = [row.stride for row in evidence.by_stride]
    for (key, _), colour in zip(_CURVES, COLOURS, strict=False):
        panel.plot(
            strides,
            [getattr(row, key) for row in evidence.by_stride],
            ".-",
            color=colour,
        )
    for index, stride in enumerate(evidence.seasonal):
        label = None if index else "meets a season"
        panel.axvspan(
            stride - 0.5,
            stride + 0.5,
            color="grey",
            alpha=0.18,
            linewidth=0,
            label=label,
        )
    panel.axvline(
        evidence.recommended_stride,
        color="black",
        linestyle="--",
        linewidth=1,
        label="recommended",
    )
    panel.set(
        title="Worth against stride", xlabel="stride, in rows", ylabel="equivalent rows"
    )
    panel.set_ylim(0, 1.18 * evidence.context_length)
    panel.locator_params(axis="x", integer=True, min_n_ticks=1)
    panel.legend(
        loc="upper left", ncols=2, framealpha=1, frameon=True, edgecolor="none"
    )


def _in_time(panel: "Axes", evidence: Evidence) -> None:
    from matplotlib.dates import AutoDateLocator, ConciseDateFormatter

    unusual, places = evidence.unusual, evidence.places
    if places.dtype.kind == "M":
        panel.xaxis.set_major_locator(locator := AutoDateLocator(maxticks=8))
        panel.xaxis.set_major_formatter(ConciseDateFormatter(locator))
    panel.plot(places, unusual.scores, color=COLOURS[1], linewidth=0.8)
    if unusual.is_concentrated:
        top = unusual.scores >= np.quantile(unusual.scores, 0.99)
        share = f"top 1% of windows: {unusual.share:.0%} of the total"
        panel.plot(places[top], unusual.scores[top], ".", color="black", label=share)
        panel.legend(loc="upper left")
    panel.set(
        title="Where the record is unusual",
        xlabel=evidence.unit,
        ylabel="a window's ‖S − I‖², over the mean",
    )
    panel.set_ylim(0, 1.15 * unusual.scores.max())
