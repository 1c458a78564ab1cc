"""This module draws what a plot may have besides its rows: the floor, and fits."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from iclab._support import checks
from iclab._support.errors import InputError
from iclab._sweeps.columns import stderr_of
from iclab._sweeps.fitting import LAWS, Limits, check_fit, law_through, usable_points
from iclab._sweeps.plot_axes import AxisScale
from iclab._sweeps.plot_layout import PlotLayout, groups
from iclab._sweeps.plot_marks import NEUTRAL, Style

if TYPE_CHECKING:
    import pandas as pd
    from matplotlib.axes import Axes

    from iclab._sweeps.power_law import FittedLaw

_FLOOR: Style = {"color": "0.75", "linewidth": 3, "zorder": 0.9}
_FIT: Style = {"linewidth": 6, "alpha": 0.25, "zorder": 0.8}
_POINTS_ON_FIT = 100
_TINT = 0.35  # A floor of one curve has that curve's colour, at this opacity.
# These are the columns that a floor lies under, each with the column of its floor.
_FLOOR_UNDER = {
    "icl_error": "bayes_error",
    "formula_icl_error": "bayes_error",
    "last_icl_error": "bayes_error",
    "validation_error": "bayes_error",
    "log_loss": "bayes_log_loss",
    "validation_log_loss": "bayes_log_loss",
}


@dataclass(frozen=True, kw_only=True)
class Extras:
    """This class says whether to draw the Bayes floor, and a law through each curve."""

    floor: bool
    fit: bool

    @classmethod
    def checked(cls, floor: object, fit: object, is_heat_map: bool) -> Self:
        """Return the extras for these arguments of `plot_sweep`, or refuse them."""
        if fit is not None:
            checks.choice("fit", fit, LAWS)
        extras = cls(floor=checks.switch("floor", floor), fit=fit is not None)
        if is_heat_map and (extras.floor or extras.fit):
            raise InputError(
                "a heat map has no curves for --floor or --fit: leave out one or the "
                "other"
            )
        return extras

    def entries(self, layout: PlotLayout, y: str) -> dict[str, Style]:
        """Return the legend's entries, or refuse extras that the rows do not allow."""
        entries = {}
        if self.floor:
            if _rows_with_floor(layout.table, floor_column(y)).empty:
                raise InputError(
                    "no row has a Bayes floor to draw: leave out --floor. It is known "
                    "only for linear and gp tasks with Gaussian noise, and may need "
                    "the method theory beside the others"
                )
            entries["Bayes floor"] = _FLOOR
        if self.fit:
            check_fit(layout)
            entries["power law, with its exponent"] = _FIT | {"color": NEUTRAL}
        return entries


def floor_column(y: str) -> str:
    """Return the column of the floor under a score, or refuse a score without one."""
    if y not in _FLOOR_UNDER:
        raise InputError(
            f"the Bayes floor lies under icl_error or log_loss, not under {y}: leave "
            "out --floor"
        )
    return _FLOOR_UNDER[y]


def _rows_with_floor(table: "pd.DataFrame", floor: str) -> "pd.DataFrame":
    """Return the rows that have a floor, with the most trustworthy floors first.

    The floor for the stated d beats the limit's, and a formula beats a sample.
    """
    known = table.reindex(columns=[floor, stderr_of(floor), "finite_size"])
    is_limit = known["finite_size"].eq(False)
    is_sampled = known[stderr_of(floor)].notna()
    order = np.lexsort([is_sampled, is_limit])
    return table.iloc[order][known[floor].notna().iloc[order]]


def draw_floors(
    axes: "Axes",
    table: "pd.DataFrame",
    layout: PlotLayout,
    scale: AxisScale,
    y: str,
    colour_of: Callable[[dict[str, Any]], Any],
) -> None:
    """Draw the floor of each combination of the keys that tell curves apart.

    Floors that differ get the colours of their curves, and a common one is grey.
    """
    floor = floor_column(y)
    known = [
        (values, _rows_with_floor(rows, floor))
        for values, rows in groups(table, layout.curves)
    ]
    known = [(values, rows) for values, rows in known if not rows.empty]
    are_alike = len({frozenset(rows[floor]) for _, rows in known}) == 1
    for values, rows in known:
        style = _FLOOR
        if values and not are_alike:
            style = _FLOOR | {"color": colour_of(values), "alpha": _TINT}
        placed = rows.dropna(subset=layout.x).drop_duplicates(layout.x)
        # The floor does not move with a key that some of its methods do not read.
        is_level = len(placed) < 2 or rows[layout.x].isna().any()
        if is_level or layout.x == "method":
            axes.axhline(rows[floor].iloc[0], **style)
            continue
        places = scale.place(placed)
        order = np.argsort(places)
        axes.plot(places[order], placed[floor].iloc[order], **style)


def draw_law(
    axes: "Axes",
    rows: "pd.DataFrame",
    columns: tuple[str, str],
    xlim: Limits | None,
    scale: AxisScale,
    colour: Any,
) -> None:
    """Draw the power law through one curve, whose `columns` are x and y."""
    x, y = columns
    points = usable_points(rows, x, y, xlim)
    law = law_through(points, x, y)
    if law is None:
        return
    values = points[x].to_numpy(float)
    places = scale.place(points)
    if scale.is_real:
        values = np.geomspace(values[0], values[-1], _POINTS_ON_FIT)
        places = values
    heights = law.at(values)
    axes.plot(places, heights, color=colour, **_FIT)
    axes.annotate(
        _exponent_in_words(law),
        (places[-1], heights[-1]),
        xytext=(0, 16),
        textcoords="offset points",
        horizontalalignment="right",
        fontsize="small",
        color=colour,
        bbox={"facecolor": "white", "alpha": 0.7, "linewidth": 0, "pad": 1},
    )


def _exponent_in_words(law: "FittedLaw") -> str:
    if law.bends:
        return "bends"
    if math.isinf(law.exponent_high - law.exponent_low):
        return "undetermined"
    return f"{law.exponent:.2f} ({law.exponent_low:.2f} to {law.exponent_high:.2f})"
