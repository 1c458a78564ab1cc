"""This module draws a diagnosis."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np

from iclab._series.diagnose.evidence import DiagnosisEvidence
from iclab._series.diagnose.unusual import WINDOWS_FOR_ONE_TOP
from iclab._support.files import PathLike
from iclab._support.plotting import COLOURS, drawing, literal, log_axis
from iclab._support.wording import listed

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

    from iclab._series.diagnose.result import Diagnosis

_INCHES = (10, 7)
_LAW_COLOUR = COLOURS[0]
_ONE_STEP_COLOUR = COLOURS[1]
_RIDGE_COLOUR = COLOURS[2]
_PREDICTOR_COLOUR = COLOURS[3]
_CORRELATION_COLOUR = COLOURS[5]
# Each kind of length has its key, its label and its colour.
_CURVES = (
    ("law_length", "law", _LAW_COLOUR),
    ("one_step_length", "one-step, measured", _ONE_STEP_COLOUR),
    ("ridge_length", "ridge, measured", _RIDGE_COLOUR),
)
# The title shows so many names, of so many characters before and after escaping.
_MOST_NAMES = 5
_LONGEST_NAME = 24
_LONGEST_ESCAPED_NAME = 32
# A panel's axis reaches this many times its highest value, to make room for a legend.
_HEADROOM_OF_STRIDES = 1.18
_HEADROOM_OF_SCORES = 1.15
_MOST_DATE_TICKS = 8


def plot_diagnosis(
    result: "Diagnosis",
    path: PathLike | None,
    ax: "Sequence[Axes] | np.ndarray | None",
) -> "Figure":
    """Draw the four panels of `Diagnosis.plot`."""
    with drawing(path, ax, {}, _INCHES, panels=4, columns=2) as (figure, panels):
        _draw_kernels(panels[0], result._evidence)
        _draw_by_length(panels[1], result)
        _draw_by_stride(panels[2], result)
        _draw_unusual_windows(panels[3], result._evidence)
        if ax is None:
            figure.suptitle(_title(result))
    return figure


def _title(result: "Diagnosis") -> str:
    """Return the figure's title, which names the columns and the series."""
    names = listed([_short_name(name) for name in result.columns_used], _MOST_NAMES)
    title = f"What {result.context_length:,} rows of {names} are worth"
    if result.name is not None:
        title += f" in series {literal(result.name[:_LONGEST_NAME])}"
    return title


def _short_name(name: str) -> str:
    """Return the escaped beginning of a name, without half an escape at its end."""
    escaped = literal(name[:_LONGEST_NAME])
    return escaped[:_LONGEST_ESCAPED_NAME].rstrip("\\")


def _draw_kernels(panel: "Axes", evidence: DiagnosisEvidence) -> None:
    """Draw the correlations, and what each kind of length sums, against the lag."""
    correlations = evidence.correlations
    lags = np.arange(len(correlations))
    panel.plot(lags, correlations, color=_CORRELATION_COLOUR, label="correlation c(t)")
    saved = evidence.saved_kernel
    panel.plot(lags, saved, ":", color="black", linewidth=1, label="saved kernel")
    squares = correlations**2
    panel.plot(lags, squares, color=_LAW_COLOUR, label="c(t)², which the law sums")
    label = "fourth moment, which one-step sums"
    panel.plot(lags, evidence.fourth_moments, color=_ONE_STEP_COLOUR, label=label)
    panel.set(
        title="Correlation kernels", xlabel="lag t, in rows", ylabel="correlation"
    )
    panel.legend(frameon=True, edgecolor="none")


def _draw_by_length(panel: "Axes", result: "Diagnosis") -> None:
    """Draw the equivalent lengths against the context length."""
    by_length = result._evidence.by_length
    rows = [worth.context_length for worth in by_length]
    panel.plot(rows, rows, "--", color="grey", linewidth=1, label="independent rows")
    for key, label, colour in _CURVES:
        lengths = [getattr(worth, key) for worth in by_length]
        panel.plot(rows, lengths, "o-", color=colour, label=label)
    low, high = result.one_step_interval
    panel.vlines(
        result.context_length,
        low,
        high,
        color=_ONE_STEP_COLOUR,
        linewidth=5,
        alpha=0.35,
        label="95% interval",
    )
    if result.predictor_length is not None:
        point = (result.context_length, result.predictor_length)
        panel.plot(*point, "D", color=_PREDICTOR_COLOUR, label="predictor")
    panel.set(
        title="Worth against context length",
        xlabel="context length ℓ",
        ylabel="equivalent rows",
    )
    log_axis(panel, "x")
    log_axis(panel, "y")
    panel.legend()


def _draw_by_stride(panel: "Axes", result: "Diagnosis") -> None:
    """Draw the equivalent lengths against the stride, and mark the seasons."""
    strides = [entry["stride"] for entry in result.strides]
    for key, _, colour in _CURVES:
        lengths = [entry[key] for entry in result.strides]
        panel.plot(strides, lengths, ".-", color=colour)
    seasonal = [entry["stride"] for entry in result.strides if entry["meets_season"]]
    for stride in seasonal:
        label = "meets a season" if stride == seasonal[0] else None
        left, right = stride - 0.5, stride + 0.5
        panel.axvspan(left, right, color="grey", alpha=0.18, linewidth=0, label=label)
    panel.axvline(
        result.recommended_stride,
        color="black",
        linestyle="--",
        linewidth=1,
        label="recommended",
    )
    panel.set(
        title="Worth against stride", xlabel="stride, in rows", ylabel="equivalent rows"
    )
    panel.set_ylim(0, _HEADROOM_OF_STRIDES * result.context_length)
    panel.locator_params(axis="x", integer=True, min_n_ticks=1)
    panel.legend(
        loc="upper left", ncols=2, framealpha=1, frameon=True, edgecolor="none"
    )


def _draw_unusual_windows(panel: "Axes", evidence: DiagnosisEvidence) -> None:
    """Draw each window's score over time, and mark the top ones if they dominate."""
    from matplotlib.dates import AutoDateLocator, ConciseDateFormatter

    unusual = evidence.unusual
    places = evidence.places
    if places.dtype.kind == "M":
        locator = AutoDateLocator(maxticks=_MOST_DATE_TICKS)
        panel.xaxis.set_major_locator(locator)
        panel.xaxis.set_major_formatter(ConciseDateFormatter(locator))
    panel.plot(places, unusual.scores, color=_ONE_STEP_COLOUR, linewidth=0.8)
    if unusual.is_concentrated:
        least_top_score = np.quantile(unusual.scores, 1 - 1 / WINDOWS_FOR_ONE_TOP)
        top = unusual.scores >= least_top_score
        label = f"top 1% of windows: {unusual.top_share:.0%} of the total"
        panel.plot(places[top], unusual.scores[top], ".", color="black", label=label)
        panel.legend(loc="upper left")
    panel.set(
        title="Where the record is unusual",
        xlabel=evidence.unit,
        ylabel="a window's ‖S − I‖², over the mean",
    )
    panel.set_ylim(0, _HEADROOM_OF_SCORES * unusual.scores.max())
