"""This module draws the results of a backtest."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from iclab._series.backtest.intervals import COVERAGE
from iclab._series.backtest.lengths import errors_by_length
from iclab._series.backtest.wording import candidate_title
from iclab._support.files import PathLike
from iclab._support.plotting import COLOURS, drawing, literal, log_axis
from iclab._support.wording import counted

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

    from iclab._series.backtest.result import Backtest

    GivenAxes = Sequence[Axes] | np.ndarray | None

_OTHER_COLOUR = COLOURS[0]
_CHOSEN_COLOUR = COLOURS[1]
_CURVE_COLOURS = COLOURS[2:]
_LEGEND: dict[str, Any] = {"frameon": True, "edgecolor": "none", "framealpha": 0.9}
_REFERENCE_LINE: dict[str, Any] = {"color": "grey", "linestyle": "--", "linewidth": 1}
_BAND: dict[str, Any] = {"color": _CHOSEN_COLOUR, "alpha": 0.2, "linewidth": 0}

_WIDTH_INCHES = 10
_PANEL_INCHES = 4
# The panel that lists the candidates grows with their number.
_LEAST_LIST_INCHES = 3
_CANDIDATES_IN_INCH = 4
# The last predictions span this many steps, and the forecast at most as many rows.
_STRETCH = 200
# A path is drawn after a past that is this many times as long.
_PASTS_IN_PATH = 3
# An axis of errors is logarithmic if they span more than this factor.
_WIDEST_LINEAR_RANGE = 5
# The histogram of coverage starts at this percentage, or lower if it must.
_LOWEST_PERCENT_SHOWN = 70


def plot_one(result: "Backtest", path: PathLike | None, ax: "GivenAxes") -> "Figure":
    """Draw the three panels of `Backtest.plot`."""
    list_inches = max(_LEAST_LIST_INCHES, len(result.results) / _CANDIDATES_IN_INCH)
    inches = (_WIDTH_INCHES, _PANEL_INCHES + list_inches)
    with drawing(path, ax, {}, inches, panels=3, columns=2) as (figure, panels):
        errors_panel, lengths_panel, predictions_panel = panels
        grid = predictions_panel.get_gridspec()
        if ax is None and grid is not None:
            # The predictions take the whole second row.
            predictions_panel.set_subplotspec(grid[1, :])
        _draw_errors(errors_panel, result)
        _draw_lengths(lengths_panel, result)
        _draw_last_predictions(predictions_panel, result)
    return figure


def plot_leads(
    leads: Sequence["Backtest"], path: PathLike | None, ax: "GivenAxes"
) -> "Figure":
    """Draw the error at each lead of one series, and its forecast."""
    inches = (_WIDTH_INCHES, _PANEL_INCHES)
    with drawing(path, ax, {}, inches, panels=2) as (figure, panels):
        _draw_errors_by_lead(panels[0], leads)
        _draw_forecast_path(panels[1], leads)
    return figure


def plot_series(
    parts: Sequence["Backtest"], path: PathLike | None, ax: "GivenAxes"
) -> "Figure":
    """Draw the errors and the coverage of all backtests of a long table."""
    inches = (_WIDTH_INCHES, _PANEL_INCHES)
    with drawing(path, ax, {}, inches, panels=2) as (figure, panels):
        _draw_against_naive(panels[0], parts)
        _draw_coverage(panels[1], parts)
    return figure


def _label_error_axis(panel: "Axes", which: str, errors: Sequence[float]) -> None:
    """Label the axis "x" or "y", and make it logarithmic if the errors differ much."""
    axis = panel.xaxis if which == "x" else panel.yaxis
    axis.set_label_text("mean squared error")
    if min(errors) > 0 and max(errors) > _WIDEST_LINEAR_RANGE * min(errors):
        log_axis(panel, which)


def _draw_errors(panel: "Axes", result: "Backtest") -> None:
    """Draw each candidate's error with its interval."""
    names = []
    for place, row in enumerate(result.results):
        colour = _CHOSEN_COLOUR if row is result.recommended else _OTHER_COLOUR
        panel.plot(row["interval"], [place, place], color=colour)
        panel.plot(row["error"], place, "o", color=colour)
        names.append(literal(candidate_title(row["predictor"], row["context"])))
    panel.set_yticks(range(len(names)), names)
    panel.set_ylim(len(names) - 0.5, -0.5)
    panel.axvline(result.best_naive["error"], **_REFERENCE_LINE)
    panel.set_title("Second half, with 95% intervals; the recommended first")
    _label_error_axis(panel, "x", [row["error"] for row in result.results])


def _draw_lengths(panel: "Axes", result: "Backtest") -> None:
    """Draw the error of two predictors against the length of their context."""
    curves = errors_by_length(result._backtester)
    for (name, curve), colour in zip(curves.items(), _CURVE_COLOURS, strict=False):
        panel.plot(list(curve), list(curve.values()), "o-", color=colour, label=name)
    naive = result.best_naive
    panel.axhline(naive["error"], label=naive["predictor"], **_REFERENCE_LINE)
    error = result.recommended["error"]
    panel.plot(
        result.context_length, error, "D", color=_CHOSEN_COLOUR, label="recommended"
    )
    lengths = list(curves["ridge"])
    panel.set_xscale("log")
    panel.set_xticks(lengths, [str(length) for length in lengths])
    panel.set_xticks([], minor=True)
    panel.set(title="Recent contexts of other lengths", xlabel="context length")
    _label_error_axis(panel, "y", [error, *curves["ridge"].values(), naive["error"]])
    panel.legend(**_LEGEND)


def _draw_last_predictions(panel: "Axes", result: "Backtest") -> None:
    """Draw the last scored rows, and the forecast that follows them."""
    timeline = result._backtester.timeline
    steps = timeline.times[timeline.split :]
    last_scored_step = steps[result.scored_rows - 1]
    first = np.searchsorted(steps, last_scored_step - _STRETCH)
    rows = slice(first, result.scored_rows + _STRETCH)
    after_gaps = np.flatnonzero(np.diff(steps[rows]) > 1) + 1
    _draw_predictions(panel, result.predictions.iloc[rows], after_gaps)

    chosen = result.recommended
    name = candidate_title(chosen["predictor"], chosen["context"])
    title = f"The last predictions of {name}"
    if result.horizon > 0:
        title += f", {counted(result.horizon, 'row')} ahead"
    panel.set(title=literal(title), ylabel=literal(result.target))


def _draw_predictions(
    panel: "Axes", predictions: pd.DataFrame, after_gaps: np.ndarray
) -> None:
    """Draw the truth, the predictions and their intervals over time.

    `after_gaps` lists the rows that follow a gap, which no line crosses.
    """
    from matplotlib.dates import ConciseDateFormatter

    stamps = predictions["target_time"]
    is_dated = stamps.dtype.kind == "M"
    if is_dated:
        stamps = stamps.dt.tz_localize(None)
    times = stamps.to_numpy()
    times = np.insert(times, after_gaps, times[after_gaps])

    def broken(name: str) -> np.ndarray:
        return np.insert(predictions[name].to_numpy(), after_gaps, np.nan)

    lower, upper = broken("lower"), broken("upper")
    panel.fill_between(times, lower, upper, label="90% interval", **_BAND)
    truth = broken("truth")
    panel.plot(
        times, truth, ".-", color="black", linewidth=0.8, markersize=3, label="truth"
    )
    means = broken("prediction")
    panel.plot(times, means, color=_CHOSEN_COLOUR, linewidth=1.2, label="prediction")
    if is_dated:
        locator = panel.xaxis.get_major_locator()
        panel.xaxis.set_major_formatter(ConciseDateFormatter(locator))
    panel.set_xlabel("time")
    panel.legend(ncols=3, **_LEGEND)


def _draw_errors_by_lead(panel: "Axes", leads: Sequence["Backtest"]) -> None:
    """Draw the recommended error and the best naive one against the lead."""
    horizons = [lead.horizon for lead in leads]
    errors = [lead.recommended["error"] for lead in leads]
    naive_errors = [lead.best_naive["error"] for lead in leads]
    lower, upper = np.transpose([lead.recommended["interval"] for lead in leads])
    panel.fill_between(horizons, lower, upper, **_BAND)
    panel.plot(horizons, errors, ".-", color=_CHOSEN_COLOUR, label="recommended")
    panel.plot(horizons, naive_errors, "--", color="grey", label="best naive rule")
    panel.set(title="Second half, with 95% intervals", xlabel="lead, in rows")
    _label_error_axis(panel, "y", errors + naive_errors)
    panel.legend(**_LEGEND)


def _draw_forecast_path(panel: "Axes", leads: Sequence["Backtest"]) -> None:
    """Draw the last known values, and the forecast of each lead after them."""
    first = leads[0]
    scored = first.predictions[: first.scored_rows]
    past = scored[["target_time", "truth"]].tail(_PASTS_IN_PATH * leads[-1].horizon)
    path = [lead.predictions[lead.scored_rows :] for lead in leads]
    _draw_predictions(panel, pd.concat([past, *path]), after_gaps=np.array([], int))
    panel.set(title="The forecast from the last row", ylabel=literal(first.target))


def _draw_against_naive(panel: "Axes", parts: Sequence["Backtest"]) -> None:
    """Draw a point for each backtest: its recommended error over its best naive one."""
    errors = np.array([part.recommended["error"] for part in parts])
    naive_errors = np.array([part.best_naive["error"] for part in parts])
    wins = np.array([part.beats_naive for part in parts])
    groups = [
        (wins, _CHOSEN_COLOUR, "beyond chance"),
        (~wins, _OTHER_COLOUR, "within chance, or worse"),
    ]
    for members, colour, label in groups:
        x, y = naive_errors[members], errors[members]
        panel.plot(x, y, "o", color=colour, markersize=4, label=label)
    all_errors = [*errors, *naive_errors]
    ends = [min(all_errors), max(all_errors)]
    panel.plot(ends, ends, label="equal", **_REFERENCE_LINE)
    _label_error_axis(panel, "x", all_errors)
    _label_error_axis(panel, "y", all_errors)
    panel.set(
        title="Mean squared errors", xlabel="best naive rule", ylabel="recommended"
    )
    panel.legend(**_LEGEND)


def _draw_coverage(panel: "Axes", parts: Sequence["Backtest"]) -> None:
    """Draw a histogram of the backtests' coverage, with a bar for each percent."""
    percents = [100 * part.coverage for part in parts]
    lowest = int(min(_LOWEST_PERCENT_SHOWN, *percents))
    edges = np.arange(lowest - 0.5, 101).tolist()
    panel.hist(percents, edges, color=_OTHER_COLOUR)
    panel.locator_params("y", integer=True)
    panel.axvline(100 * COVERAGE, **_REFERENCE_LINE)
    panel.set(
        title="Coverage of the 90% intervals",
        xlabel="percent of labels",
        ylabel="backtests",
    )
