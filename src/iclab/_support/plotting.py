"""Give every picture one style, which is safe for colour-blind readers.

Nothing here uses pyplot, and Matplotlib's `rcParams` are left as they were.
"""

import math
import threading
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, nullcontext
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, TypedDict

import numpy as np

from iclab._support import checks, files
from iclab._support.errors import InputError
from iclab._support.wording import printable

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.axis import Axis
    from matplotlib.figure import Figure

# This is Okabe and Ito's palette, with the faint yellow last.
COLOURS = (
    "#0072B2",
    "#D55E00",
    "#009E73",
    "#CC79A7",
    "#E69F00",
    "#56B4E9",
    "#000000",
    "#F0E442",
)
_FORMATS = (".png", ".pdf", ".svg")
_SCALES = ("linear", "log", "symlog")
_DOTS_PER_INCH = 150
_STYLE = {
    "axes.grid": True,
    "axes.spines.right": False,
    "axes.spines.top": False,
    "axes.titlesize": 10,
    "font.size": 9.5,
    "grid.alpha": 0.25,
    "legend.fontsize": 8.5,
    "legend.frameon": False,
    "lines.linewidth": 1.5,
    "lines.markersize": 4,
    "pdf.fonttype": 42,  # This is TrueType.
}

# Matplotlib brings no font for Chinese, Japanese or Korean. Linux, macOS and Windows
# each have some of these.
_CJK_FONTS = (
    "Noto Sans CJK JP",
    "WenQuanYi Micro Hei",
    "Hiragino Sans",
    "Arial Unicode MS",
    "Microsoft YaHei",
    "Yu Gothic",
    "Malgun Gothic",
)

# The ticks of a logarithmic axis depend on the ratio of its ends. Up to the first ratio
# they are evenly spaced, and from the second on they are whole decades.
_NARROW_RATIO = 5
_WIDE_RATIO = 2000

# `rcParams` belong to the whole process, so only one thread draws at a time.
_STYLE_LOCK = threading.RLock()


class Look(TypedDict, total=False):
    """The caller of a plot function may set these, with their meaning in `Axes.set`."""

    title: str
    xlabel: str
    ylabel: str
    xscale: Literal["linear", "log", "symlog"]
    yscale: Literal["linear", "log", "symlog"]
    xlim: tuple[float | None, float | None]
    ylim: tuple[float | None, float | None]


def check_plot_path(path: files.PathLike) -> Path:
    """Refuse a picture that cannot be written, before the work that it shows."""
    if Path(path).suffix.lower() not in _FORMATS:
        raise InputError(
            f"cannot draw {path}: end the name in one of {', '.join(_FORMATS)}"
        )
    return files.check_writable(path)


def check_look(look: Look) -> None:
    """Refuse a look that Matplotlib could not apply."""
    for name, value in look.items():
        if name not in Look.__annotations__:
            raise checks.unknown("argument of a plot", name, Look.__annotations__)
        if name.endswith("scale") and value not in _SCALES:
            raise checks.unknown(name, value, _SCALES)
        if name.endswith("lim") and np.array(value).shape != (2,):
            raise InputError(
                f"{name} must be two numbers, the low and the high end, not {value!r}"
            )
        if name.endswith(("label", "title")) and "$" in str(value):
            _check_tex(name, str(value))


def _check_tex(name: str, text: str) -> None:
    with styled_figure(1, 1) as figure:
        try:
            figure.text(0, 0, text).get_window_extent()
        except ValueError:
            raise InputError(
                f"Matplotlib cannot read the TeX in the {name} {checks.shown(text)}: "
                r"mend it, or write \$ for a dollar sign"
            ) from None


def literal(text: object) -> str:
    """Return a user's text for a label, escaped so that it is not read as TeX.

    `parse_math=False` would do for one `Text`, but legends and ticks make their own.
    """
    return printable(str(text)).replace("$", r"\$")


def log_axis(panel: "Axes", which: str) -> None:
    """Make the axis "x" or "y" logarithmic, with plain ticks. Call it after drawing."""
    if which == "x":
        panel.set_xscale("log")
        plain_log_ticks(panel.xaxis)
    else:
        panel.set_yscale("log")
        plain_log_ticks(panel.yaxis)


def plain_log_ticks(axis: "Axis") -> None:
    """Label a logarithmic axis with plain numbers that do not collide."""
    from matplotlib.ticker import LogLocator, MaxNLocator, NullFormatter

    low, high = sorted(axis.get_view_interval())
    if high <= _NARROW_RATIO * low:
        axis.set_major_locator(MaxNLocator(5, steps=[1, 2, 5, 10]))
    elif high < _WIDE_RATIO * low:
        axis.set_major_locator(LogLocator(subs=(1, 2, 5)))
    else:
        axis.set_major_locator(LogLocator(subs=(1,)))
    axis.set_major_formatter("{x:g}")
    axis.set_minor_formatter(NullFormatter())


@contextmanager
def house_style() -> Iterator[None]:
    """Apply iclab's style within the block."""
    import matplotlib
    from cycler import cycler
    from matplotlib.font_manager import fontManager

    with _STYLE_LOCK:
        installed = set(fontManager.get_font_names())
        fallbacks = [name for name in _CJK_FONTS if name in installed]
        style: dict[Any, Any] = {
            **_STYLE,
            "axes.prop_cycle": cycler(color=COLOURS),
            "font.family": [*matplotlib.rcParams["font.family"], *fallbacks],
        }
        with matplotlib.rc_context(style):
            yield


@contextmanager
def styled_figure(width: float, height: float) -> Iterator["Figure"]:
    """Yield a figure of that many inches. Draw on it inside the block."""
    from iclab._support.picture import Picture

    with house_style():
        yield Picture(figsize=(width, height), layout="constrained")


def save_figure(figure: "Figure", path: files.PathLike) -> None:
    """Write the figure in the format that the path's ending names."""
    target = check_plot_path(path)
    file_format = target.suffix.removeprefix(".").lower()
    with house_style(), files.atomic_path(target) as scratch:
        figure.savefig(scratch, format=file_format, dpi=_DOTS_PER_INCH)


@contextmanager
def drawing(
    path: files.PathLike | None,
    ax: "Axes | Sequence[Axes] | np.ndarray | None",
    look: Look,
    inches: tuple[float, float],
    panels: int = 1,
    columns: int | None = None,
    **subplots: Any,
) -> Iterator[tuple["Figure", list["Axes"]]]:
    """Yield a figure and its panels to draw on, and then apply `look` and save it.

    Every plot function draws inside this block.

    Args:
        path: Where to save the figure, if anywhere.
        ax: The caller's own panels, which keep the caller's style. If this is None, a
            new figure is made.
        look: The caller's titles, scales and limits.
        inches: The width and height of a new figure.
        panels: The number of panels.
        columns: The number of panels in a row. By default all are in one row.
        subplots: Further arguments of `Figure.subplots`.
    """
    check_look(look)
    if path is not None:
        check_plot_path(path)
    if not columns:
        columns = panels

    new_figure = styled_figure(*inches) if ax is None else nullcontext()
    with _STYLE_LOCK, new_figure as figure:
        if figure is None:
            axes = _given_panels(ax, panels)
            # A panel may lie in a subfigure, whose own `figure` is the whole one.
            figure = axes[0].figure.figure
        else:
            axes = _new_panels(figure, panels, columns, subplots)
        yield figure, axes

        _apply_to_all(look, axes)
        if ax is None:
            _drop_inner_labels(axes, columns, subplots)
        if path is not None:
            save_figure(figure, path)


def _given_panels(ax: object, count: int) -> list["Axes"]:
    """Return the caller's `ax` as a list, if it is `count` panels."""
    from matplotlib.axes import Axes

    panels = list(np.ravel(np.array(ax, dtype=object)))
    if len(panels) == count and all(isinstance(panel, Axes) for panel in panels):
        return panels
    wanted = f"{count} Matplotlib Axes, one for each panel"
    if count == 1:
        wanted = "one Matplotlib Axes"
    raise InputError(
        f"ax must be {wanted}, as from plt.subplots, not {checks.shown(ax)}"
    )


def _new_panels(
    figure: "Figure", count: int, columns: int, subplots: Mapping[str, Any]
) -> list["Axes"]:
    """Add `count` panels to the figure, in rows of which the last may be short."""
    rows = math.ceil(count / columns)
    panels = list(figure.subplots(rows, columns, squeeze=False, **subplots).flat)
    while len(panels) > count:
        panels.pop().remove()
        panel_above = panels[-columns]
        panel_above.xaxis.set_tick_params(labelbottom=True)
    return panels


def _apply_to_all(look: Look, panels: list["Axes"]) -> None:
    shared = look.copy()
    # Where there are several panels, each has a title of its own already.
    if len(panels) > 1 and "title" in shared:
        panels[0].figure.suptitle(shared.pop("title"))
    for panel in panels:
        _apply(shared, panel)


def _apply(look: Look, panel: "Axes") -> None:
    # A scale is set before its limits, and the ticks of a logarithmic one after them.
    scales = {name: value for name, value in look.items() if name.endswith("scale")}
    others = {name: value for name, value in look.items() if name not in scales}
    panel.set(**scales)
    panel.set(**others)
    for which, scale in (("x", panel.get_xscale()), ("y", panel.get_yscale())):
        has_changed = f"{which}scale" in look or f"{which}lim" in look
        if scale == "log" and has_changed:
            log_axis(panel, which)


def _drop_inner_labels(
    panels: list["Axes"], columns: int, subplots: Mapping[str, Any]
) -> None:
    """Leave the label of a shared axis only on the panels at the figure's edge."""
    for index, panel in enumerate(panels):
        has_panel_below = index + columns < len(panels)
        has_panel_to_left = index % columns > 0
        if subplots.get("sharex") is True and has_panel_below:
            panel.set_xlabel("")
        if subplots.get("sharey") is True and has_panel_to_left:
            panel.set_ylabel("")
