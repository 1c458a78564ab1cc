"""This module draws what a plot may have besides its rows: the floor, and fits."""

import math
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from iclab._support import checks
from iclab._support.errors import InputError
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
# These are the columns that the floor lies under.
_ABOVE_FLOOR = ("icl_error", "formula_icl_error", "last_icl_error", "validation_error")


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
            check_floor_column(y)
            if _rows_with_floor(layout.table).empty:
                raise InputError(
                    "no row has a Bayes floor to draw: leave out --floor. It is known "
                    "only for linear tasks with Gaussian noise, and may need the "
                    "method theory beside the others"
                )
            entries["Bayes floor"] = _FLOOR
        if self.fit:
            check_fit(layout)
            entries["power law, with its exponent"] = _FIT | {"color": NEUTRAL}
        return entries


def check_floor_column(y: str) -> None:
    """Refuse to draw the floor under anything but the error that it bounds."""
    if y not in _ABOVE_FLOOR:
        raise InputError(
            f"the Bayes floor lies under icl_error, not under {y}: leave out --floor"
        )


def _rows_with_floor(table: "pd.DataFrame") -> "pd.DataFrame":
    """Return the rows that have a floor, with the most trustworthy floors first.

    The floor for the stated d beats the limit's, and a formula beats a sample.
    """
    known = table.reindex(columns=["bayes_error", "bayes_stderr", "finite_size"])
    is_limit = known["finite_size"].eq(False)
    is_sampled = known["bayes_stderr"].notna()
    order = np.lexsort([is_sampled, is_limit])
    return table.iloc[order][known["bayes_error"].notna().iloc[order]]


def draw_floors(
    axes: "Axes", table: "pd.DataFrame", layout: PlotLayout, scale: AxisScale
) -> None:
    """Draw the floor of each combination of the keys that tell curves apart."""
    for _, rows in groups(table, layout.curves):
        rows = _rows_with_floor(rows)
        if rows.empty:
            continue
        placed = rows.dropna(subset=layout.x).drop_duplicates(layout.x)
        # The floor does not move with a key that some of its methods do not read.
        is_level = len(placed) < 2 or rows[layout.x].isna().any()
        if is_level or layout.x == "method":
            axes.axhline(rows["bayes_error"].iloc[0], **_FLOOR)
            continue
        places = scale.place(placed)
        order = np.argsort(places)
        axes.plot(places[order], placed["bayes_error"].iloc[order], **_FLOOR)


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
