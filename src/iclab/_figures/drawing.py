"""This module holds the lines, points and legends that the figures share."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from iclab._figures.recipe import ASYMPTOTIC, FINITE_SIZE

if TYPE_CHECKING:
    import pandas as pd
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

# A style holds keywords of Matplotlib's `plot`. A key gives the style of each label.
Style = dict[str, Any]
Key = dict[str, Style]

LINE_WIDTH = 1.2
DOTS: Style = {"marker": "o", "linestyle": ""}
ERROR_BAR: Style = {"marker": "|", "markersize": 9, "linestyle": ""}
SIMULATION_KEY: Key = {"simulation, ± 1 standard error": DOTS}
TRAINED_KEY: Key = {"trained on fresh prompts, ± 1 standard error": DOTS}

THEORY_LABELS = {ASYMPTOTIC: "asymptotic theory", FINITE_SIZE: "finite-size theory"}
_THEORY_STYLES: Key = {ASYMPTOTIC: {"linestyle": "--"}, FINITE_SIZE: {"linestyle": "-"}}
THEORY_KEY: Key = {
    THEORY_LABELS[method]: style for method, style in _THEORY_STYLES.items()
}


def select(table: "pd.DataFrame", **values: object) -> "pd.DataFrame":
    """Return the rows of a table that have these values in these columns."""
    for column, value in values.items():
        table = table[table[column] == value]
    return table


def band(
    axes: "Axes", x: "pd.Series", mean: "pd.Series", spread: "pd.Series", style: Style
) -> None:
    """Draw points, or a line of this style, in a shaded band of ± `spread`."""
    axes.plot(x, mean, **(DOTS | style))
    if spread.notna().any():
        low = mean - spread
        high = mean + spread
        axes.fill_between(x, low, high, color=style["color"], alpha=0.2, linewidth=0)


def error_band(axes: "Axes", rows: "pd.DataFrame", x: str, style: Style) -> None:
    """Draw the ICL error against the column `x`, in a band of one standard error."""
    band(axes, rows[x], rows["icl_error"], rows["icl_stderr"], style)


def error_points(
    axes: "Axes", rows: "pd.DataFrame", x: str, colour: str, marker: str = "o"
) -> None:
    """Draw the ICL error against the column `x`, with bars of one standard error.

    Bars suit a few points, since a band between those would suggest a curve.
    """
    axes.errorbar(
        rows[x],
        rows["icl_error"],
        rows["icl_stderr"],
        fmt=marker,
        color=colour,
        capsize=4,
        markersize=3.5,
    )


def error_line(
    axes: "Axes", rows: "pd.DataFrame", x: str, style: Style, y: str = "icl_error"
) -> None:
    """Draw the column `y` against the column `x`, as a line."""
    style = {"linewidth": LINE_WIDTH, **style}
    axes.plot(rows[x], rows[y], **style)


def theory_lines(
    axes: "Axes", table: "pd.DataFrame", x: str, colour: str, y: str = "icl_error"
) -> None:
    """Draw the asymptotic and the finite-size theory that a table holds."""
    for method, style in _THEORY_STYLES.items():
        error_line(axes, select(table, method=method), x, style | {"color": colour}, y)


def swatch(colour: str) -> Style:
    """Return the style of a legend's entry that shows only a colour."""
    return {"color": colour, "linewidth": 5}


def legend(figure: "Figure", key: Mapping[str, Style], columns: int) -> None:
    """Draw a legend below the panels. An entry without a colour is grey."""
    from matplotlib.lines import Line2D

    grey: Style = {"color": "0.25"}
    handles = [
        Line2D([], [], label=label, **(grey | style)) for label, style in key.items()
    ]
    figure.legend(handles=handles, loc="outside lower center", ncols=columns)
