"""One colour-blind-safe style for every picture, without pyplot, and with `rcParams` left as they were."""

import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, TypedDict

import numpy as np

from iclab._support import checks, files
from iclab._support.errors import InputError
from iclab._support.records import printable

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

# Okabe and Ito's palette, with the faint yellow last.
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
_STYLE: Any = {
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
    "pdf.fonttype": 42,
}
# Matplotlib brings no font for Chinese, Japanese or Korean. Linux, macOS and Windows have these.
_CJK_FONTS = (
    *("Noto Sans CJK JP", "WenQuanYi Micro Hei", "Hiragino Sans", "Arial Unicode MS"),
    *("Microsoft YaHei", "Yu Gothic", "Malgun Gothic"),
)
_RC_PARAMS = (
    threading.RLock()
)  # they belong to the process, so one thread draws at a time


class Look(TypedDict, total=False):
    """What the caller of a plot function may set. Each has the meaning that `Axes.set` gives it."""

    title: str
    xlabel: str
    ylabel: str
    xscale: Literal["linear", "log", "symlog"]
    yscale: Literal["linear", "log", "symlog"]
    xlim: tuple[float | None, float | None]
    ylim: tuple[float | None, float | None]


def check_plot_path(path: files.PathLike) -> Path:
    """Refuse a picture that cannot be written, before the work that it shows is done."""
    if Path(path).suffix.lower() not in _FORMATS:
        raise InputError(
            f"cannot draw {path}: end the name in one of {', '.join(_FORMATS)}"
        )
    return files.check_writable(path)


def check_look(look: Look) -> None:
    for name, value in look.items():
        if name not in Look.__annotations__:
            raise checks.unknown("argument of a plot", name, Look.__annotations__)
        if name.endswith("scale") and value not in (
            scales := ("linear", "log", "symlog")
        ):
            raise checks.unknown(name, value, scales)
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
    """Users' text for a label, kept from being read as TeX.

    `parse_math=False` would do for one `Text`, but legends and ticks make their own.
    """
    return printable(str(text)).replace("$", r"\$")


def log_axis(panel: "Axes", which: str) -> None:
    """Make "x" or "y" logarithmic, with plain numbers that do not collide. Call it after drawing."""
    getattr(panel, f"set_{which}scale")("log")
    plain_log_ticks(getattr(panel, f"{which}axis"))


def plain_log_ticks(axis: Any) -> None:
    from matplotlib.ticker import LogLocator, MaxNLocator, NullFormatter

    low, high = sorted(axis.get_view_interval())
    decades = LogLocator(subs=(1, 2, 5) if high < 2000 * low else (1,))
    axis.set_major_locator(
        decades if high > 5 * low else MaxNLocator(5, steps=[1, 2, 5, 10])
    )
    axis.set_major_formatter("{x:g}")
    axis.set_minor_formatter(NullFormatter())


@contextmanager
def house_style() -> Iterator[None]:
    import matplotlib
    from cycler import cycler
    from matplotlib.font_manager import fontManager

    with _RC_PARAMS:
        installed = set(fontManager.get_font_names())
        fonts = [
            *matplotlib.rcParams["font.family"],
            *(name for name in _CJK_FONTS if name in installed),
        ]
        with matplotlib.rc_context(
            _STYLE | {"axes.prop_cycle": cycler(color=COLOURS), "font.family": fonts}
        ):
            yield


@contextmanager
def styled_figure(width: float, height: float) -> Iterator["Figure"]:
    """A figure of that many inches. Draw on it inside the block."""
    from iclab._support.picture import Picture

    with house_style():
        yield Picture(figsize=(width, height), layout="constrained")


def save_figure(figure: "Figure", path: files.PathLike) -> None:
    target = check_plot_path(path)
    with house_style(), files.atomic_path(target) as scratch:
        figure.savefig(scratch, format=target.suffix[1:].lower(), dpi=150)


def _given_axes(ax: Any, count: int) -> list["Axes"]:
    from matplotlib.axes import Axes

    panels = list(np.ravel(np.array(ax, dtype=object)))
    if len(panels) != count or not all(isinstance(panel, Axes) for panel in panels):
        wanted = (
            "one Matplotlib Axes"
            if count == 1
            else f"{count} Matplotlib Axes, one for each panel"
        )
        raise InputError(
            f"ax must be {wanted}, as from plt.subplots, not {checks.shown(ax)}"
        )
    return panels


def _apply(look: Look, panel: "Axes") -> None:
    settings: dict[str, Any] = dict(look)
    # A scale comes before its limits, and the ticks of a logarithmic one after them.
    panel.set(
        **{
            name: settings.pop(name)
            for name in ("xscale", "yscale")
            if name in settings
        }
    )
    panel.set(**settings)
    for which in "xy":
        if (
            getattr(panel, f"get_{which}scale")() == "log"
            and {f"{which}scale", f"{which}lim"} & look.keys()
        ):
            log_axis(panel, which)


def _drop_inner_labels(
    axes: list["Axes"], columns: int, subplots: dict[str, Any]
) -> None:
    for index, panel in enumerate(axes):
        if subplots.get("sharex") is True and index + columns < len(axes):
            panel.set_xlabel("")
        if subplots.get("sharey") is True and index % columns:
            panel.set_ylabel("")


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
    """The frame of every plot function: yield the figure and its panels, then apply `look` and save.

    The panels are the caller's `ax`, in the caller's style, or else those of a new figure of `inches`.
    """
    check_look(look)
    columns = columns or panels
    if path is not None:
        check_plot_path(path)
    with _RC_PARAMS, styled_figure(*inches) if ax is None else nullcontext() as figure:
        if figure is None:
            axes = _given_axes(ax, panels)
            figure = axes[
                0
            ].figure.figure  # the whole one, if the panel lies in a subfigure
        else:
            axes = list(
                figure.subplots(
                    -(-panels // columns), columns, squeeze=False, **subplots
                ).flat
            )
            while len(axes) > panels:
                axes.pop().remove()
                axes[-columns].xaxis.set_tick_params(labelbottom=True)
        yield figure, axes
        shared = look.copy()
        if panels > 1 and "title" in look:  # each panel has its own
            axes[0].figure.suptitle(shared.pop("title"))
        for panel in axes:
            _apply(shared, panel)
        if ax is None:
            _drop_inner_labels(axes, columns, subplots)
        if path is not None:
            save_figure(figure, path)
