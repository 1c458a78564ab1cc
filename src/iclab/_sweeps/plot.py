"""A sweep's table as a picture: which rows make which curve of which panel, and how each is drawn."""

import re
import textwrap
import warnings
from collections.abc import Callable, Iterable, Sequence
from itertools import cycle
from typing import TYPE_CHECKING, Any, NamedTuple, Unpack

import numpy as np

from iclab._experiment import sizes
from iclab._support import checks, files
from iclab._support.errors import InputError
from iclab._support.plotting import (
    COLOURS,
    Look,
    drawing,
    literal,
    log_axis,
    plain_log_ticks,
)
from iclab._support.records import cell_text
from iclab._sweeps.store import ERROR_COLUMNS
from iclab._sweeps.table import (
    SweepWarning,
    in_words,
    setting_columns,
    stderr_of,
    telling_apart,
    with_versions_apart,
)

if TYPE_CHECKING:
    import pandas as pd
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

MAX_CURVES = 300
MAX_PANELS = 36
_MAX_NUMBER_TICKS = 10
_MAX_NAME_TICKS = 40
_FIRST_METHODS = ("asymptotic", "theory", "finite-size", "simulate")
# The columns with a value for each position, and those that they stand for there.
_BY_POSITION = {
    "position_errors": "icl_error",
    "position_stderrs": "icl_stderr",
    "versus_position_errors": "versus_error",
    "versus_position_stderrs": "versus_stderr",
}


class Arrangement(NamedTuple):
    """A curve follows the setting `along`, which is `x` unless that is a result.

    The `curves` keys tell one method's curves apart, and the `panels` keys its panels.
    """

    table: "pd.DataFrame"
    x: str
    along: str
    curves: list[str]
    panels: list[str]


def is_numeric(column: "pd.Series") -> bool:
    return column.dtype.kind in "iuf"


def _rank(value: Any) -> tuple[Any, ...]:
    """Numbers first; then text, with the numbers within it in order too."""
    if isinstance(value, int | float | np.number):
        return 0, value
    parts = re.split(r"(\d+(?:\.\d+)?)", cell_text(value))
    return 1, [float(part) if index % 2 else part for index, part in enumerate(parts)]


def levels(table: "pd.DataFrame", key: str) -> list[Any]:
    """A column's distinct values in the order of drawing, which an ordered `Categorical` can choose."""
    found = list(table[key].dropna().unique())
    if table[key].dtype == "category":
        return [value for value in table[key].cat.categories if value in found]
    if key != "method":
        return sorted(found, key=_rank)
    trained = set(table["method"][table["steps"].notna()]) if "steps" in table else ()
    first = {
        name: index - len(_FIRST_METHODS) for index, name in enumerate(_FIRST_METHODS)
    }
    return sorted(
        found, key=lambda name: (first.get(name, name not in trained), _rank(name))
    )


def groups(
    table: "pd.DataFrame", keys: list[str]
) -> list[tuple[dict[str, Any], "pd.DataFrame"]]:
    """The rows of each combination of the keys, in order, with the values of those keys that they have."""
    if not keys:
        return [({}, table)]
    ranks = {
        key: {value: rank for rank, value in enumerate(levels(table, key))}
        for key in keys
    }
    found = [
        (
            {
                key: value
                for key, value in zip(keys, values, strict=True)
                if value in ranks[key]
            },
            rows,
        )
        for values, rows in table.groupby(keys, sort=False, dropna=False, observed=True)
    ]
    return sorted(
        found, key=lambda group: [ranks[key].get(group[0].get(key), -1) for key in keys]
    )


def panel_groups(layout: Arrangement) -> list[tuple[dict[str, Any], "pd.DataFrame"]]:
    """Rows that lack a panel's setting, as a baseline lacks a ridge, stand in each panel."""
    table, found = layout.table, groups(layout.table, layout.panels)
    whole = [
        values
        for values, _ in found
        if not any(values.items() < other.items() for other, _ in found)
    ]

    def rows_of(values: dict[str, Any]) -> "pd.DataFrame":
        return table.loc[
            [
                i
                for own, rows in found
                if own.items() <= values.items()
                for i in rows.index
            ]
        ]

    return [(values, rows_of(values)) for values in whole]


def _longest(table: "pd.DataFrame", keys: Iterable[str]) -> str | None:
    return max(
        keys,
        key=lambda key: (is_numeric(table[key]), table[key].nunique()),
        default=None,
    )


def _moves_with(table: "pd.DataFrame", key: str, other: str) -> bool:
    """Whether the two are one axis: a size and its ratio, or keys that were varied as a pair."""
    pairs = table[[key, other]].dropna().drop_duplicates()
    one_to_one = 1 < len(pairs) == pairs[key].nunique() == pairs[other].nunique()
    return one_to_one or sizes.OTHER_FORM.get(key) == other


def _moves(table: "pd.DataFrame", key: str, result: str, varied: list[str]) -> bool:
    """Whether the result changes when only that key does."""
    rest = [
        other for other in varied if other != key and not _moves_with(table, other, key)
    ]
    return bool(
        (
            table.groupby(["method", *rest], dropna=False, observed=True)[
                result
            ].nunique()
            > 1
        ).any()
    )


def _with_borrowed(table: "pd.DataFrame", x: str, varied: list[str]) -> "pd.DataFrame":
    """Give the rows that lack `x` the theory's, or whichever method's has one, for the same settings."""
    givers, filled = table[table[x].notna()], table[x].copy()
    for _, rows in table[table[x].isna()].groupby("method", observed=True):
        if shared := [
            key
            for key in varied
            if rows[key].notna().all() and givers[key].notna().all()
        ]:
            offers = (
                givers[[*shared, x]]
                .drop_duplicates()
                .drop_duplicates(shared, keep=False)
            )
            filled[rows.index] = rows[shared].merge(offers, how="left")[x].to_numpy()
    return table.assign(**{x: filled})


def by_position(table: "pd.DataFrame") -> "pd.DataFrame":
    """A row for each position of a cell that has them. It holds the errors after that many tokens."""
    import pandas as pd

    rows = []
    for row in table.to_dict("records"):
        curves = {
            to: row[name]
            for name, to in _BY_POSITION.items()
            if isinstance(row.get(name), list)
        }
        points = enumerate(zip(*curves.values(), strict=True))
        rows += [
            row | dict(zip(curves, at, strict=True), position=index, key=None)
            for index, at in points
        ] or [row]
    found = pd.DataFrame(rows).astype({"method": table["method"].dtype})
    found.attrs["varied"] = [*table.attrs.get("varied", []), "position"]
    return found


def check_column(table: "pd.DataFrame", name: Any) -> None:
    if name not in list(table.columns):
        raise checks.unknown("column", name, map(str, table.columns))
    if table[name].dtype == object and any(
        isinstance(value, list | dict) for value in table[name]
    ):
        raise InputError(
            f"{name} holds several values in a row, so it cannot be drawn: name another column"
        )


def lay_out(
    table: "pd.DataFrame", x: str | None, panels: str | None, heatmap: str | None
) -> Arrangement:
    """Refuses a picture with too many parts. That needs only the settings, so it can precede the work."""
    named = [name for name in (x, panels, heatmap) if name is not None]
    for name in ("method", *named):
        check_column(table, name)
    if len(set(named)) < len(named):
        raise InputError("x, panels and heatmap each need a column of their own")
    varied = [key for key in table.attrs.get("varied", []) if key in table]
    table, settings = table.reset_index(drop=True), setting_columns(table.columns)
    varied += [
        name for name in (panels, heatmap) if name and name not in (*varied, "method")
    ]
    varied += [x] if x in settings and not varied else []
    varied = telling_apart(
        table[["method", *{*varied, *settings}]].to_dict("records"), varied
    )
    varied = [key for key in varied if table[key].nunique() > 1]

    taken = [name for name in (panels, heatmap) if name]
    free = [
        key
        for key in varied
        if not any(key == name or _moves_with(table, key, name) for name in taken)
    ]
    along = x = (
        x or _longest(table, free) or ("method" if panels != "method" else "dim")
    )
    if x not in (*varied, "method"):
        along = (
            _longest(table, (key for key in free if _moves(table, key, x, varied))) or x
        )
        table = table if x in ERROR_COLUMNS else _with_borrowed(table, x, varied)
    rest = [key for key in free if key != along and not _moves_with(table, key, along)]
    split = [panels] if panels else []
    if heatmap:
        table = table.dropna(subset=[x, heatmap])
        split, rest = list(dict.fromkeys([*split, *rest, "method"])), []
    for kind, keys, limit in (
        ("curves", rest, MAX_CURVES),
        ("panels", split, MAX_PANELS),
    ):
        if keys and (count := len(table[keys].drop_duplicates())) > limit:
            raise InputError(
                f"the plot would have {count:,} {kind}, one for each {' and '.join(keys)}, and the limit is "
                f"{limit}: vary fewer keys, draw two of them as a heat map, or plot part of the table"
            )
    return Arrangement(table, x, along, rest, split)


def axis_label(column: str) -> str:
    return "\n".join(
        map(literal, textwrap.wrap(" ".join(in_words(str(column))), _LABEL_WIDTH))
    )


def spans_decades(column: "pd.Series") -> bool:
    return bool(column.min() > 0 and column.max() > 30 * column.min())


def spread_out(count: int, most: int) -> list[int]:
    """At most `most` of `count` indices, with the first and the last."""
    step = -(-count // most)
    return [*range(0, count - step, step), count - 1]


def level_names(table: "pd.DataFrame", column: str) -> dict[Any, str]:
    """Each value in words. Fractions get three digits, or as many more as tell them apart."""
    values = levels(table, column)
    if column == "control" and table[column].dtype == bool:
        return {
            value: "independent, at the effective length" if value else "as stated"
            for value in values
        }
    for digits in range(3, 18):
        names = {
            value: f"{value:.{digits if abs(value) < 1000 else digits + 3}g}".replace(
                "inf", "∞"
            )
            if isinstance(value, float)
            else cell_text(value)
            for value in values
        }
        if len(set(names.values())) == len(names):
            break
    return names


def _is_geometric(values: np.ndarray) -> bool:
    """Whether sorted values span a wide range, and are more evenly spaced on a log scale."""
    if values[0] <= 0 or values[-1] < 20 * values[0]:
        return False
    gaps, log_gaps = np.diff(values), np.diff(np.log(values))
    return bool(log_gaps.max() / log_gaps.sum() < gaps.max() / gaps.sum())


class Scale:
    """Finite numbers lie at their value. Names, and numbers that include ∞, lie one step apart."""

    def __init__(
        self, table: "pd.DataFrame", column: str, wanted: str | None = None
    ) -> None:
        self._names = level_names(table, column)
        self.column, self.levels = column, list(self._names)
        self.is_ordered = is_numeric(table[column])
        self._is_real = self.is_ordered and bool(np.isfinite(self.levels).all())
        self.positions = np.array(
            self.levels if self._is_real else range(len(self.levels)), float
        )
        if wanted not in (None, "linear") and not self._is_real:
            raise InputError(
                f"{column} holds names or ∞, which have no {wanted} scale: leave out one or the other"
            )
        self._is_log = self._is_real and (
            wanted == "log" if wanted else _is_geometric(self.positions)
        )
        self._is_log &= bool(self.positions[0] > 0)
        self._places = dict(zip(self.levels, self.positions, strict=True))

    def place(self, rows: "pd.DataFrame") -> np.ndarray:
        """NaN for a row without a value."""
        return np.array(
            [self._places.get(value, np.nan) for value in rows[self.column]]
        )

    def edges(self) -> np.ndarray:
        """The borders of a heat map's tiles."""
        centres = np.log(self.positions) if self._is_log else self.positions
        halves = np.diff(centres) / 2 if len(centres) > 1 else np.array([0.5])
        edges = np.array(
            [centres[0] - halves[0], *(centres[:-1] + halves), centres[-1] + halves[-1]]
        )
        return np.exp(edges) if self._is_log else edges

    def mark(self, axes: "Axes", which: str) -> None:
        """Give "x" or "y" its label and ticks, after drawing."""
        axis: Any = getattr(axes, f"{which}axis")
        axis.set_label_text(axis_label(self.column))
        if self._is_log:
            log_axis(axes, which)
        elif not self._is_real:
            shown = spread_out(
                len(self.levels),
                _MAX_NUMBER_TICKS if self.is_ordered else _MAX_NAME_TICKS,
            )
            names = [literal(self._names[self.levels[index]]) for index in shown]
            slanted = which == "x" and sum(map(len, names)) > 40
            axis.set_ticks(
                shown, names, **{"rotation": 30, "ha": "right"} if slanted else {}
            )
            axis.set_view_interval(-0.5, len(self.levels) - 0.5, ignore=True)
            getattr(axes, f"set_autoscale{which}_on")(False)
        elif not (self.positions % 1).any() and axis.get_scale() == "linear":
            axes.locator_params(axis=which, integer=True)  # type: ignore[arg-type]


Style = dict[str, Any]
_THEORY_LINES = {"asymptotic": "--", "theory": "-", "finite-size": "-"}
_DASHES = (
    "-.",
    (0, (6, 1.5, 1, 1.5, 1, 1.5)),
    (0, (9, 2)),
    (0, (2, 2)),
    (0, (4, 4)),
    (0, (2, 1, 6, 1)),
)
_MARKERS = "s^Dv<>PX*hpd"
_HUES = (*COLOURS[:6], "#882255", "#999933", "#332288", "#44AA99", "#661100", "#888888")
_NEUTRAL = "0.2"
_CONTROL = {
    "linewidth": 4,
    "markersize": 8,
    "alpha": 0.45,
    "zorder": 1,
}  # it may lie right under its twin
_MAX_LEGEND = 12  # values of the settings; every method has an entry
_LABEL_WIDTH = 42


def _namer(layout: Arrangement) -> Callable[[dict[str, Any]], str]:
    """What puts the values of a curve's or a panel's keys in words."""
    names = {
        key: level_names(layout.table, key) for key in (*layout.curves, *layout.panels)
    }
    leads = {"method": "", "control": ""}
    for key in names.keys() - leads.keys():
        words, symbol = in_words(key)
        leads[key] = f"{symbol} = " if symbol else f"{words}: "
    return lambda values: ", ".join(
        leads[key] + names[key][value] for key, value in values.items()
    )


def _method_styles(table: "pd.DataFrame", scale: Scale) -> dict[str, Style]:
    """Trained models have filled markers and other predictors hollow ones. Levels differ by their dashes."""
    markers, dashes, hues = cycle(_MARKERS), cycle(_DASHES), cycle(_HUES)
    has_line, styles = scale.is_ordered and len(scale.levels) > 1, {}
    for values, rows in groups(table, ["method"]):
        name = values["method"]
        style: Style = {"color": _NEUTRAL if name in _THEORY_LINES else next(hues)}
        if rows[scale.column].isna().all():
            style |= {
                "linestyle": _THEORY_LINES.get(name) or next(dashes),
                "linewidth": 1.2,
            }
        elif re.split("[: ]", str(name))[0] in _THEORY_LINES:
            line = (_THEORY_LINES.get(name) or next(dashes)) if has_line else ""
            style |= {
                "linestyle": line,
                "marker": "" if has_line else "_",
                "markersize": 14,
            }
            style |= (
                {"marker": "x", "markersize": 7}
                if _THEORY_LINES.get(name) == "-" and not has_line
                else {}
            )
        elif name == "simulate":
            style |= {"linestyle": "", "marker": "o"}
        else:
            is_trained = "steps" in rows and rows["steps"].notna().any()
            style |= {
                "linestyle": ":" if has_line else "",
                "marker": next(markers),
                "linewidth": 1,
            }
            style |= {"markersize": 5} | (
                {} if is_trained else {"markerfacecolor": "none"}
            )
        styles[name] = style
    return styles


def _curve_colours(layout: Arrangement) -> dict[str, Any]:
    """By the words for each combination of the settings that tell curves apart."""
    from matplotlib import colormaps

    name_of = _namer(layout)
    names = [
        name_of(values) for values, _ in groups(layout.table, layout.curves) if values
    ]
    colours = (
        COLOURS
        if len(names) < 7
        else colormaps["viridis"](np.linspace(0, 0.95, len(names)))
    )
    return dict(zip(names, colours, strict=False))


def _draw_curve(
    axes: "Axes",
    rows: "pd.DataFrame",
    layout: Arrangement,
    scale: Scale,
    y: str,
    style: Style,
) -> None:
    stderr = stderr_of(y)
    if "key" in rows:  # ratios that round to one size share a cell
        rows = rows[rows["key"].isna() | ~rows["key"].duplicated()]
    if rows[layout.x].isna().all():
        level, spread = (
            rows[y].iloc[0],
            rows[stderr].iloc[0] if stderr in rows else np.nan,
        )
        axes.axhline(level, **style)
        if spread > 0:
            axes.axhspan(
                level - spread,
                level + spread,
                color=style["color"],
                alpha=0.15,
                linewidth=0,
            )
        return
    rows = rows.dropna(subset=layout.x)
    order = layout.along if is_numeric(rows[layout.along]) else layout.x
    rows = rows.iloc[np.argsort(Scale(rows, order).place(rows), kind="stable")]
    bars = rows[stderr] if stderr in rows and rows[stderr].notna().any() else None
    if len(rows) == 1 and not style.get("marker"):
        style = style | {"marker": "_"}
    axes.errorbar(scale.place(rows), rows[y], bars, elinewidth=1, capsize=2, **style)


def _drawable(layout: Arrangement, y: str) -> Arrangement:
    """Without the methods that have no y, or no x although they move along it."""
    table, lacking = layout.table, []
    for name, rows in layout.table.groupby("method", observed=True):
        moves = rows[layout.along].notna().any()
        if rows[y].isna().all() or (moves and rows[layout.x].isna().all()):
            table = table.drop(rows.index)
            lacking += (
                [name]
                if "status" not in rows or (rows["status"] == "done").any()
                else []
            )
    if table[layout.x].isna().all():
        raise InputError(
            f"no row has both {layout.x} and {y}: choose other columns, or other methods"
        )
    if lacking:
        names = ", ".join(map(str, lacking))
        warnings.warn(
            f"the plot leaves out {names}, for lack of {layout.x} or {y}",
            SweepWarning,
            stacklevel=3,
        )
    return layout._replace(table=table)


def _grid(count: int, extra_width: float, least_height: float) -> Style:
    columns = min(count, 2 if count == 4 else 3 if count <= 9 else 6)
    width, height = (
        (5.6, 4.2) if count == 1 else (3.4 * columns, 3.1 * -(-count // columns))
    )
    inches = width + extra_width, max(height, least_height)
    return {
        "inches": inches,
        "panels": count,
        "columns": columns,
        "sharex": True,
        "sharey": True,
    }


def _curves(layout: Arrangement, y: str, path: Any, ax: Any, look: Look) -> "Figure":
    from matplotlib.lines import Line2D

    scale, panels = (
        Scale(layout.table, layout.x, look.get("xscale")),
        panel_groups(layout),
    )
    name_of = _namer(layout)
    styles, colours = _method_styles(layout.table, scale), _curve_colours(layout)
    entries: dict[str, Style] = {
        name: style | ({"color": _NEUTRAL} if colours else {})
        for name, style in styles.items()
    }
    if colours:
        kept = [list(colours)[index] for index in spread_out(len(colours), _MAX_LEGEND)]
        is_named = "method" in (layout.x, *layout.panels)  # by the axis or the titles
        entries = {name: {"color": colours[name], "linewidth": 5} for name in kept} | (
            {} if is_named else entries
        )
    lines = {name: textwrap.wrap(str(name), _LABEL_WIDTH) for name in entries}
    every_line = [line for label in lines.values() for line in label]
    room = 0.9 + 0.07 * max(map(len, every_line)), 0.3 + 0.2 * len(every_line)
    with drawing(path, ax, look, **_grid(len(panels), *room)) as (figure, all_axes):
        for axes, (values, table) in zip(all_axes, panels, strict=True):
            for own, rows in groups(table, [*layout.curves, "method"]):
                style = styles[own.pop("method")]
                colour = (
                    {"color": colours.get(name_of(own), _NEUTRAL)} if colours else {}
                )
                _draw_curve(
                    axes,
                    rows,
                    layout,
                    scale,
                    y,
                    style | colour | (_CONTROL if own.get("control") else {}),
                )
            axes.set(
                ylabel=axis_label(y),
                **{"title": literal(name_of(values))} if values else {},
            )
        for axes in all_axes:
            scale.mark(axes, "x")
            if spans_decades(layout.table[y]) and "yscale" not in look:
                log_axis(axes, "y")
        handles = [
            Line2D([], [], label="\n".join(map(literal, lines[name])), **style)
            for name, style in entries.items()
        ]
        if ax is None:
            figure.legend(handles=handles, loc="outside right upper", handlelength=3)
        else:
            beside: Style = (
                {"loc": "upper left", "bbox_to_anchor": (1, 1)}
                if len(every_line) > 5
                else {}
            )
            all_axes[-1].legend(
                handles=handles,
                handlelength=3,
                fontsize="small",
                frameon=False,
                **beside,
            )
    return figure


def _heat_maps(
    layout: Arrangement, upward: str, y: str, clim: Any, path: Any, ax: Any, look: Look
) -> "Figure":
    from matplotlib.colors import LogNorm, Normalize

    table, panels, name_of = layout.table, panel_groups(layout), _namer(layout)
    across, up = (
        Scale(table, layout.x, look.get("xscale")),
        Scale(table, upward, look.get("yscale")),
    )
    ends = zip(clim or (None, None), (table[y].min(), table[y].max()), strict=True)
    low, high = (found if given is None else given for given, found in ends)
    norm = (LogNorm if low > 0 and high > 30 * low else Normalize)(low, high)
    with drawing(path, ax, look, **_grid(len(panels), 0.8, 0)) as (figure, all_axes):
        for axes, (values, rows) in zip(all_axes, panels, strict=True):
            tiles = np.full((len(up.levels), len(across.levels)), np.nan)
            tiles[
                tuple(
                    np.searchsorted(each.positions, each.place(rows))
                    for each in (up, across)
                )
            ] = rows[y]
            axes.grid(visible=False)
            mesh = axes.pcolormesh(
                across.edges(), up.edges(), tiles, norm=norm, rasterized=True
            )
            axes.set_title(literal(name_of(values)))
            across.mark(axes, "x")
            up.mark(axes, "y")
        bar = all_axes[0].figure.colorbar(mesh, ax=all_axes, label=axis_label(y))
        if isinstance(norm, LogNorm):
            plain_log_ticks(bar.ax.yaxis)
    return figure


def plot_sweep(
    table: "pd.DataFrame",
    path: files.PathLike | None = None,
    *,
    x: str | None = None,
    y: str = "icl_error",
    panels: str | None = None,
    heatmap: str | None = None,
    clim: tuple[float | None, float | None] | None = None,
    ax: "Axes | Sequence[Axes] | np.ndarray | None" = None,
    **look: Unpack[Look],
) -> "Figure":
    """Draw a table from `sweep` or `load_sweep`, and return the figure.

    The theory is solid, its asymptotic limit dashed, and the rest are points with one
    standard error. A method that does not read `x`, as a baseline does not read a ridge, is a level line.

    Args:
        table: The rows to draw.
        path: Where to save the figure, as PNG, PDF or SVG.
        x: Any column; by default the varied key, numeric if possible, that has the most values. A result
            that only some methods give, such as `effective_length`, places the others' rows too.
            After `by_position` it is "position" by default.
        y: Any column of numbers.
        panels: A column, each of whose values gets a panel.
        heatmap: A second setting. It goes up the side, and `y` becomes the colour.
        clim: The values at the ends of a heat map's colour scale.
        ax: Your own Matplotlib Axes to draw in, one for each panel.
        **look: `title`, `xlabel`, `ylabel`, `xscale`, `yscale`, `xlim` and `ylim`, as for `Axes.set`.
    """
    if table.empty:
        raise InputError("the table has no rows to plot: wait for some cells to finish")
    table = with_versions_apart(table)
    has_positions = "position_errors" in table and "position" not in table
    if has_positions and (
        "position" in (x, panels, heatmap)
        or (x, heatmap, y) == (None, None, "icl_error")
    ):
        table, x = (
            by_position(table),
            x or ("position" if "position" not in (panels, heatmap) else None),
        )
    check_column(table, y)
    if not is_numeric(table[y]):
        raise InputError(
            f"{y} does not hold numbers: give y a column such as icl_error"
        )
    if clim is not None and (heatmap is None or np.array(clim).shape != (2,)):
        raise InputError(
            "clim gives the two ends of a heat map's colours: give two numbers, and heatmap"
        )
    layout = _drawable(lay_out(table, x, panels, heatmap), y)
    if heatmap is None:
        return _curves(layout, y, path, ax, look)
    return _heat_maps(layout, heatmap, y, clim, path, ax, look)
