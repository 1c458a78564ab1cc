"""This module places a column's values along an axis, and puts them in words."""

import math
import textwrap
from typing import TYPE_CHECKING, Any, Literal

import numpy as np

from iclab._support.errors import InputError
from iclab._support.plotting import literal, log_axis
from iclab._support.wording import cell_text
from iclab._sweeps.columns import in_words
from iclab._sweeps.plot_layout import PlotLayout, is_numeric, levels

if TYPE_CHECKING:
    import pandas as pd
    from matplotlib.axes import Axes

# The following limits keep text from colliding in a figure of the usual size. Those on
# widths count characters.
LABEL_WIDTH = 42
_UPRIGHT_TICKS_WIDTH = 40
_MAX_NUMBER_TICKS = 10
_MAX_NAME_TICKS = 40
_MAX_POWER_TICKS = 7
_SLANT = {"rotation": 30, "ha": "right"}
# A result, or a setting, gets a logarithmic scale if it spans more than this factor.
_WIDE_RESULT = 30
_WIDE_SETTING = 20
# These columns often hold 0 beside values in equal ratios.
_LOG_FROM_ZERO = ("training_time", "ridge", "step", "tokens_seen", "flops")
# Labels start with three digits, and 17 tell any two floats apart.
_LABEL_DIGITS = range(3, 18)

# These sizes are in inches, as width and height.
_ONE_PANEL = (5.6, 4.2)
_EACH_PANEL = (3.4, 3.1)


def axis_label(column: str) -> str:
    """Return a column's words and symbol, in lines that fit along an axis."""
    lines = textwrap.wrap(" ".join(in_words(str(column))), LABEL_WIDTH)
    return "\n".join(map(literal, lines))


def spans_decades(low: float, high: float) -> bool:
    """Tell whether results between these ends are best shown on a logarithmic scale."""
    return bool(low > 0 and high > _WIDE_RESULT * low)


def spread_out(count: int, most: int) -> list[int]:
    """Return at most `most` of `count` indices, with the first and the last."""
    step = math.ceil(count / most)
    return [*range(0, count - step, step), count - 1]


def panel_grid(count: int, extra_width: float, least_height: float) -> dict[str, Any]:
    """Return the arguments of `drawing` for this many panels, with sizes in inches."""
    if count == 4:
        columns = 2
    elif count <= 9:
        columns = min(count, 3)
    else:
        columns = 6
    width, height = _ONE_PANEL
    if count > 1:
        width = _EACH_PANEL[0] * columns
        height = _EACH_PANEL[1] * math.ceil(count / columns)
    return {
        "inches": (width + extra_width, max(height, least_height)),
        "panels": count,
        "columns": columns,
        "sharex": True,
        "sharey": True,
    }


def level_names(table: "pd.DataFrame", column: str) -> dict[Any, str]:
    """Return each value of a column in words, with enough digits to tell them apart."""
    values = levels(table, column)
    if column == "control" and table[column].dtype == bool:
        words = {True: "independent, at the effective length", False: "as stated"}
        return {value: words[value] for value in values}
    for digits in _LABEL_DIGITS:
        names = {value: _level_name(value, digits) for value in values}
        if len(set(names.values())) == len(names):
            break
    return names


def _level_name(value: object, digits: int) -> str:
    if not isinstance(value, float):
        return cell_text(value)
    if abs(value) >= 1000:
        digits += 3  # Thousands read better without an exponent.
    return f"{value:.{digits}g}".replace("inf", "∞")


class GroupNames:
    """This class puts the values of a curve's or a panel's keys in words."""

    def __init__(self, layout: PlotLayout) -> None:
        keys = (*layout.curves, *layout.panels)
        self._names = {key: level_names(layout.table, key) for key in keys}

    def of(self, values: dict[str, Any]) -> str:
        """Return text such as `κ = 2, query: correlated`."""
        parts = [_lead(key) + self._names[key][value] for key, value in values.items()]
        return ", ".join(parts)


def _lead(key: str) -> str:
    """Return what stands before a key's value in a legend or a title."""
    if key in ("method", "control"):
        return ""
    words, symbol = in_words(key)
    return f"{symbol} = " if symbol else f"{words}: "


class AxisScale:
    """This class places the values of one column along an axis.

    Finite numbers lie at their values. Names, and numbers that include ∞, lie one step
    apart.

    Args:
        table: The rows.
        column: The column.
        wanted: The scale that the user asked for, such as "log", if any.

    Attributes:
        levels: The column's distinct values, in order.
        positions: The place of each of those on the axis.
        is_ordered: Whether the values are numbers, which a line may join.
        is_real: Whether they are finite numbers, which lie at their values.
    """

    def __init__(
        self, table: "pd.DataFrame", column: str, wanted: str | None = None
    ) -> None:
        self.column = column
        self._names = level_names(table, column)
        self.levels = list(self._names)
        self.is_ordered = is_numeric(table[column])
        self.is_real = self.is_ordered and bool(np.isfinite(self.levels).all())
        if wanted not in (None, "linear") and not self.is_real:
            raise InputError(
                f"{column} holds names or ∞, which have no {wanted} scale: "
                "leave out one or the other"
            )
        if self.is_real:
            self.positions = np.array(self.levels, float)
        else:
            self.positions = np.arange(len(self.levels), dtype=float)
        self._is_log = self.is_real and _suits_log(self.positions, wanted)
        self._is_log_from_zero = (
            wanted is None
            and column in _LOG_FROM_ZERO
            and self.is_real
            and len(self.levels) > 2
            and self.positions[0] == 0
            and _suits_log(self.positions[1:], wanted)
        )
        self._places = dict(zip(self.levels, self.positions, strict=True))

    def place(self, rows: "pd.DataFrame") -> np.ndarray:
        """Return the position of each row, or NaN for one without a value."""
        return np.array([self._places.get(each, np.nan) for each in rows[self.column]])

    def has_place_for(self, value: float) -> bool:
        """Tell whether a number that is none of the levels can stand on the axis."""
        if not self.is_real or not math.isfinite(value):
            return False
        return value > 0 or not self._is_log

    def edges(self) -> np.ndarray:
        """Return the borders of a heat map's tiles."""
        centres = np.log(self.positions) if self._is_log else self.positions
        halves = np.diff(centres) / 2 if len(centres) > 1 else np.array([0.5])
        between = centres[:-1] + halves
        edges = np.array([centres[0] - halves[0], *between, centres[-1] + halves[-1]])
        return np.exp(edges) if self._is_log else edges

    def mark(self, axes: "Axes", which: Literal["x", "y"]) -> None:
        """Give an axis its label and its ticks. Call this after drawing."""
        axis = getattr(axes, f"{which}axis")
        axis.set_label_text(axis_label(self.column))
        are_whole = not (self.positions % 1).any()
        if self._is_log:
            log_axis(axes, which)
        elif self._is_log_from_zero and which == "x":
            self._make_log_from_zero(axes)
        elif not self.is_real:
            self._name_the_steps(axes, which)
        elif are_whole and axis.get_scale() == "linear":
            axes.locator_params(axis=which, integer=True)

    def _make_log_from_zero(self, axes: "Axes") -> None:
        """Make the bottom logarithmic, except below its first power of ten."""
        first = math.floor(math.log10(self.positions[1]))
        last = math.floor(math.log10(self.positions[-1]))
        powers = 10.0 ** np.arange(first, last + 1)
        axes.set_xscale("symlog", linthresh=powers[0], linscale=0.7)
        ticks = [0, *powers[spread_out(len(powers), _MAX_POWER_TICKS)]]
        axes.set_xticks(ticks, [f"{tick:g}" for tick in ticks])
        axes.autoscale_view()

    def _name_the_steps(self, axes: "Axes", which: Literal["x", "y"]) -> None:
        most = _MAX_NUMBER_TICKS if self.is_ordered else _MAX_NAME_TICKS
        shown = spread_out(len(self.levels), most)
        names = [literal(self._names[self.levels[index]]) for index in shown]
        is_crowded = which == "x" and sum(map(len, names)) > _UPRIGHT_TICKS_WIDTH
        slant = _SLANT if is_crowded else {}
        axis = getattr(axes, f"{which}axis")
        axis.set_ticks(shown, names, **slant)
        axis.set_view_interval(-0.5, len(self.levels) - 0.5, ignore=True)
        getattr(axes, f"set_autoscale{which}_on")(False)


def _suits_log(values: np.ndarray, wanted: str | None) -> bool:
    """Tell whether sorted values get a logarithmic scale.

    Unasked, they do if they span a wide range and are more evenly spaced on that scale.
    """
    if values[0] <= 0:
        return False
    if wanted is not None:
        return wanted == "log"
    if values[-1] < _WIDE_SETTING * values[0]:
        return False
    gaps = np.diff(values)
    log_gaps = np.diff(np.log(values))
    return bool(log_gaps.max() / log_gaps.sum() < gaps.max() / gaps.sum())
