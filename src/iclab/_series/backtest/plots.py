"""This module draws the results of a backtest."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from iclab._series.backtest.intervals import COVERAGE
from iclab._series.backtest.lengths import errors_by_length
from iclab._series.backtest.sources import NAIVE_RULES
from iclab._series.backtest.wording import candidate_title
from iclab._support.files import PathLike
from iclab._support.plotting import COLOURS, drawing, literal, log_axis
from iclab._support.wording import counted

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

    from iclab._series.backtest.result import Backtest, Backtests

    GivenAxes = Sequence[Axes] | np.ndarray | None

_OTHER_COLOUR = COLOURS[0]
_CHOSEN_COLOUR = COLOURS[1]
_NAIVE_COLOUR = "grey"
_CURVE_COLOURS = COLOURS[2:]
_LEGEND: dict[str, Any] = {"frameon": True, "edgecolor": "none", "framealpha": 0.9}
_REFERENCE_LINE: dict[str, Any] = {
    "color": _NAIVE_COLOUR,
    "linestyle": "--",
    "linewidth": 1,
}
_BAND: dict[str, Any] = {"color": _CHOSEN_COLOUR, "alpha": 0.2, "linewidth": 0}

_WIDTH_INCHES = 10
_PANEL_INCHES = 4
# The panel that lists the candidates grows with their number.
_LEAST_LIST_INCHES = 3
_CANDIDATES_IN_INCH = 4
# The last predictions span this many steps, and the forecast at most as many rows.
_STRETCH = 200
# A path is drawn after a past that is this many times as long, or has so many steps.
_PASTS_IN_PATH = 4
_SHORTEST_PAST = 24
# An axis of errors is logarithmic if they span more than this factor.
_WIDEST_LINEAR_RANGE = 5
# The axis of misses by lead reaches this many times as high as the largest.
_MISS_ROOM = 1.3
# A legend above the lines takes this share of their height.
_LEGEND_ROOM = 0.12
# An axis of time has about this many labels. More would overlap in a narrow panel.
_FEWEST_DATES = 3
_MOST_DATES = 8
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
    parts: Sequence["Backtest | Backtests"], path: PathLike | None, ax: "GivenAxes"
) -> "Figure":
    """Draw the errors and the coverage of each series of a long table."""
    inches = (_WIDTH_INCHES, _PANEL_INCHES)
    with drawing(path, ax, {}, inches, panels=2) as (figure, panels):
        _draw_against_naive(panels[0], parts)
        _draw_coverage(panels[1], parts)
    return figure


def _title(row: dict[str, Any]) -> str:
    return candidate_title(row["predictor"], row["context"])


def _label_miss_axis(panel: "Axes", which: str, misses: Sequence[float]) -> None:
    """Label the axis "x" or "y", and make it logarithmic if the misses differ much."""
    axis = panel.xaxis if which == "x" else panel.yaxis
    axis.set_label_text("typical miss (root mean square)")
    tested = [miss for miss in misses if np.isfinite(miss)]
    if tested and 0 < _WIDEST_LINEAR_RANGE * min(tested) < max(tested):
        log_axis(panel, which)


def _draw_errors(panel: "Axes", result: "Backtest") -> None:
    """Draw each candidate's typical miss with its interval."""
    names = []
    for place, row in enumerate(result.results):
        colour = _OTHER_COLOUR
        if row is result.recommended:
            colour = _CHOSEN_COLOUR
        elif row["predictor"] in NAIVE_RULES:
            colour = _NAIVE_COLOUR
        panel.plot(np.sqrt(row["interval"]), [place, place], color=colour)
        panel.plot(row["typical_miss"], place, "o", color=colour)
        names.append(literal(_title(row)))
    panel.set_yticks(range(len(names)), names)
    panel.set_ylim(len(names) - 0.5, -0.5)
    panel.axvline(result.best_naive["typical_miss"], **_REFERENCE_LINE)
    panel.set_title("Misses in the tests, with 95% intervals")
    _label_miss_axis(panel, "x", [row["typical_miss"] for row in result.results])


def _draw_lengths(panel: "Axes", result: "Backtest") -> None:
    """Draw the typical miss of two predictors against the length of their context."""
    if result.context_length == 0:
        panel.set_axis_off()
        panel.text(0.5, 0.5, "The record is too short for contexts.", ha="center")
        return
    curves = errors_by_length(result._backtester)
    chosen_miss = result.recommended["typical_miss"]
    naive_miss = result.best_naive["typical_miss"]
    all_misses = [chosen_miss, naive_miss]
    for (name, curve), colour in zip(curves.items(), _CURVE_COLOURS, strict=False):
        misses = np.sqrt(list(curve.values())).tolist()
        panel.plot(list(curve), misses, "o-", color=colour, label=name)
        all_misses += misses
    panel.axhline(naive_miss, label="best naive rule", **_REFERENCE_LINE)
    length = result.context_length
    panel.plot(length, chosen_miss, "D", color=_CHOSEN_COLOUR, label="recommended")
    lengths = list(curves["ridge"])
    panel.set_xscale("log")
    panel.set_xticks(lengths, [str(length) for length in lengths])
    panel.set_xticks([], minor=True)
    panel.set(title="Recent contexts of other lengths", xlabel="rows in the context")
    _label_miss_axis(panel, "y", all_misses)
    panel.legend(**_LEGEND)


def _draw_last_predictions(panel: "Axes", result: "Backtest") -> None:
    """Draw the last scored rows, and the forecast that follows them."""
    timeline = result._backtester.timeline
    steps = timeline.times[timeline.split :]
    last_scored_step = steps[max(0, result.scored_rows - 1)]
    first = np.searchsorted(steps, last_scored_step - _STRETCH)
    rows = slice(first, result.scored_rows + _STRETCH)
    after_gaps = np.flatnonzero(np.diff(steps[rows]) > 1) + 1
    _draw_predictions(panel, result.predictions.iloc[rows], after_gaps)

    title = f"The last predictions of {_title(result.recommended)}"
    if result.horizon > 0:
        title += f", {counted(result.horizon, 'row')} ahead"
    if result.forecast and result.forecaster is not result.recommended:
        title += f", and the forecast by {_title(result.forecaster)}"
    panel.set(title=literal(title), ylabel=literal(result.target))


def _draw_predictions(
    panel: "Axes", predictions: pd.DataFrame, after_gaps: np.ndarray
) -> None:
    """Draw the truth, the predictions and their intervals over time.

    `after_gaps` lists the rows that follow a gap, which no line crosses.
    """
    from matplotlib.dates import AutoDateLocator, ConciseDateFormatter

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
        locator = AutoDateLocator(minticks=_FEWEST_DATES, maxticks=_MOST_DATES)
        panel.xaxis.set_major_locator(locator)
        panel.xaxis.set_major_formatter(ConciseDateFormatter(locator))
    panel.set_xlabel("time")
    # The legend gets room of its own above the lines.
    bottom, top = panel.get_ylim()
    panel.set_ylim(bottom, top + _LEGEND_ROOM * (top - bottom))
    panel.legend(ncols=3, loc="upper left", **_LEGEND)


def _draw_errors_by_lead(panel: "Axes", leads: Sequence["Backtest"]) -> None:
    """Draw the recommended candidate's miss and the best naive one against the lead."""
    horizons = [lead.horizon for lead in leads]
    misses = [lead.recommended["typical_miss"] for lead in leads]
    naive_misses = [lead.best_naive["typical_miss"] for lead in leads]
    lower, upper = np.sqrt([lead.recommended["interval"] for lead in leads]).T
    name = literal(_title(leads[0].recommended))
    panel.plot(horizons, misses, ".-", color=_CHOSEN_COLOUR, label=name)
    panel.plot(horizons, naive_misses, label="best naive rule", **_REFERENCE_LINE)
    # An interval from a few tests can be vast, so it does not set the axis.
    _label_miss_axis(panel, "y", misses + naive_misses)
    bottom, top = panel.get_ylim()
    panel.vlines(horizons, lower, upper, color=_CHOSEN_COLOUR, alpha=0.5)
    panel.set_ylim(bottom if panel.get_yscale() == "log" else 0, _MISS_ROOM * top)
    panel.locator_params("x", integer=True)
    panel.set(title="Misses in the tests, with 95% intervals", xlabel="lead, in rows")
    panel.legend(**_LEGEND)


def _draw_forecast_path(panel: "Axes", leads: Sequence["Backtest"]) -> None:
    """Draw the last known values, and the forecast of each lead after them."""
    problem = leads[0]._backtester.problem
    timeline = problem.literal
    length = max(_SHORTEST_PAST, _PASTS_IN_PATH * leads[-1].horizon)
    steps = np.arange(timeline.last_step + 1)[-length:]
    values = timeline.centre + timeline.scale * timeline.values[steps]
    past = pd.DataFrame({"target_time": problem.axis.stamps(steps), "truth": values})
    path = [lead.predictions[lead.scored_rows :] for lead in leads]
    _draw_predictions(panel, pd.concat([past, *path]), after_gaps=np.array([], int))
    title = f"The forecast by {_title(leads[0].forecaster)}"
    panel.set(title=literal(title), ylabel=literal(problem.target))


def _draw_against_naive(panel: "Axes", parts: Sequence["Backtest | Backtests"]) -> None:
    """Draw a point for each series: its recommended miss over its best naive one."""
    misses = np.array([part.recommended["typical_miss"] for part in parts])
    naive_misses = np.array([part.best_naive["typical_miss"] for part in parts])
    wins = np.array([part.beats_naive for part in parts])
    groups = [
        (wins, _CHOSEN_COLOUR, "better beyond chance"),
        (~wins, _OTHER_COLOUR, "within chance, or worse"),
    ]
    for members, colour, label in groups:
        x, y = naive_misses[members], misses[members]
        panel.plot(x, y, "o", color=colour, markersize=4, label=label)
    all_misses = sorted(filter(np.isfinite, [*misses, *naive_misses]))
    panel.plot(all_misses, all_misses, label="equal", **_REFERENCE_LINE)
    _label_miss_axis(panel, "x", all_misses)
    _label_miss_axis(panel, "y", all_misses)
    panel.set(
        title="The typical miss in each series",
        xlabel="best naive rule",
        ylabel="recommended",
    )
    panel.legend(**_LEGEND)


def _draw_coverage(panel: "Axes", parts: Sequence["Backtest | Backtests"]) -> None:
    """Draw a histogram of the series' coverage, with a bar for each percent."""
    percents = [100 * part.coverage for part in parts if np.isfinite(part.coverage)]
    lowest = int(min([_LOWEST_PERCENT_SHOWN, *percents]))
    edges = np.arange(lowest - 0.5, 101).tolist()
    panel.hist(percents, edges, color=_OTHER_COLOUR)
    panel.locator_params("y", integer=True)
    panel.axvline(100 * COVERAGE, **_REFERENCE_LINE)
    panel.set(
        title="Coverage of the 90% intervals",
        xlabel="percent of true values inside",
        ylabel="series",
    )
