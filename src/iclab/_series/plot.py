"""The picture of a diagnosis."""

from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from iclab._series.clock import Clock
from iclab._series.reliability import Unusual
from iclab._series.strides import Worth
from iclab._series.table import counted, listed
from iclab._support.plotting import COLOURS, literal, log_axis, styled_figure

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

    from iclab._series.result import Diagnosis

_CURVES = (
    ("law_length", "law"),
    ("one_step_length", "one-step, measured"),
    ("ridge_length", "ridge, measured"),
)


class Evidence(NamedTuple):
    """What only the picture shows. `places` and `clock` locate the windows of `unusual`."""

    correlations: np.ndarray
    fourth_moments: np.ndarray
    by_length: list[Worth]
    unusual: Unusual
    places: np.ndarray
    unit: str
    clock: Clock | None


def draw(result: "Diagnosis") -> "Figure":
    with styled_figure(10, 7) as figure:
        panels = figure.subplots(2, 2).ravel()
        for panel, painter in zip(panels, (_kernels, _by_length, _by_stride, _in_time), strict=True):
            painter(panel, result)
        figure.suptitle(literal(f"What {result.context_length:,} rows of {_subject(result)} are worth"))
    return figure


def _subject(result: "Diagnosis") -> str:
    """The columns' names, or their number if the font lacks a letter."""
    from matplotlib.font_manager import FontProperties, findfont, get_font

    names, font = listed((name[:24] for name in result.columns_used), 5), get_font(findfont(FontProperties()))
    is_drawable = all(font.get_char_index(ord(letter)) for letter in names)
    return names if is_drawable else counted(len(result.columns_used), "column")


def _kernels(panel: "Axes", result: "Diagnosis") -> None:
    evidence = result._evidence
    lags = np.arange(len(evidence.correlations))
    panel.plot(lags, evidence.correlations, color=COLOURS[5], label="correlation c(t)")
    panel.plot(lags, result.kernel.evaluate(lags), ":", color="black", linewidth=1, label="saved kernel")
    panel.plot(lags, evidence.correlations**2, color=COLOURS[0], label="c(t)², which the law sums")
    panel.plot(lags, evidence.fourth_moments, color=COLOURS[1], label="fourth moment, which one-step sums")
    panel.set(title="Correlation kernels", xlabel="lag t, in rows", ylabel="correlation")
    panel.legend(frameon=True, edgecolor="none")


def _by_length(panel: "Axes", result: "Diagnosis") -> None:
    rows = result._evidence.by_length
    lengths = [row.context_length for row in rows]
    panel.plot(lengths, lengths, "--", color="grey", linewidth=1, label="independent rows")
    for (key, label), colour in zip(_CURVES, COLOURS, strict=False):
        panel.plot(lengths, [getattr(row, key) for row in rows], "o-", color=colour, label=label)
    panel.vlines(
        result.context_length,
        *result.one_step_interval,
        color=COLOURS[1],
        linewidth=5,
        alpha=0.35,
        label="95% interval",
    )
    if result.predictor_length is not None:
        panel.plot(result.context_length, result.predictor_length, "D", color=COLOURS[3], label="predictor")
    panel.set(title="Worth against context length", xlabel="context length ℓ", ylabel="equivalent rows")
    log_axis(panel, "x")
    log_axis(panel, "y")
    panel.legend()


def _by_stride(panel: "Axes", result: "Diagnosis") -> None:
    strides = [row["stride"] for row in result.strides]
    for (key, _), colour in zip(_CURVES, COLOURS, strict=False):
        panel.plot(strides, [row[key] for row in result.strides], ".-", color=colour)
    seasonal = [row["stride"] for row in result.strides if row["meets_season"]]
    for index, stride in enumerate(seasonal):
        label = None if index else "meets a season"
        panel.axvspan(stride - 0.5, stride + 0.5, color="grey", alpha=0.18, linewidth=0, label=label)
    panel.axvline(result.recommended_stride, color="black", linestyle="--", linewidth=1, label="recommended")
    panel.set(title="Worth against stride", xlabel="stride, in rows", ylabel="equivalent rows")
    panel.set_ylim(0, 1.18 * result.context_length)
    panel.locator_params(axis="x", integer=True, min_n_ticks=1)
    panel.legend(loc="upper left", ncols=2, framealpha=1, frameon=True, edgecolor="none")


def _in_time(panel: "Axes", result: "Diagnosis") -> None:
    from matplotlib.dates import AutoDateLocator, ConciseDateFormatter

    unusual, places, label, clock = result._evidence[3:]
    if clock and clock.is_dated and (np.abs(clock.times) < 6e10).all() and (np.diff(clock.times) >= 0).all():
        places, label = (1000 * clock.times).astype(np.int64).astype("datetime64[ms]"), "time"
        panel.xaxis.set_major_locator(locator := AutoDateLocator(maxticks=8))
        panel.xaxis.set_major_formatter(ConciseDateFormatter(locator))
    panel.plot(places, unusual.scores, color=COLOURS[1], linewidth=0.8)
    if unusual.is_concentrated:
        top = unusual.scores >= np.quantile(unusual.scores, 0.99)
        share = f"top 1% of windows: {unusual.share:.0%} of the total"
        panel.plot(places[top], unusual.scores[top], ".", color="black", label=share)
        panel.legend(loc="upper left")
    panel.set(title="Where the record is unusual", xlabel=label, ylabel="a window's ‖S − I‖², over the mean")
    panel.set_ylim(0, 1.15 * unusual.scores.max())
