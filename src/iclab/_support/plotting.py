"""One colour-blind-safe style for every picture, without pyplot or global state."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any

from iclab._support import files
from iclab._support.errors import InputError

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

# Okabe and Ito's palette, with the faint yellow last.
COLOURS = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#000000", "#F0E442")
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
}


def check_plot_path(path: files.PathLike) -> Path:
    """Refuse a picture that cannot be written, before the work that it shows is done."""
    if Path(path).suffix.lower() not in _FORMATS:
        raise InputError(f"cannot draw {path}: end the name in one of {', '.join(_FORMATS)}")
    return files.check_writable(path)


def literal(text: object) -> str:
    """Users' text for a label, kept from being read as TeX."""
    return str(text).replace("$", r"\$")


def log_axis(panel: "Axes", which: str) -> None:
    """Make "x" or "y" logarithmic, with plain numbers that do not collide. Call it after drawing."""
    from matplotlib.ticker import LogLocator, NullFormatter

    getattr(panel, f"set_{which}scale")("log")
    axis = getattr(panel, f"{which}axis")
    low, high = axis.get_view_interval()
    axis.set_major_locator(LogLocator(subs=(1, 2, 5) if high < 2000 * low else (1,)))
    axis.set_major_formatter("{x:g}")
    axis.set_minor_formatter(NullFormatter())


@contextmanager
def styled_figure(width: float, height: float) -> Iterator["Figure"]:
    """A figure of that many inches. Draw on it inside the block."""
    import matplotlib
    from cycler import cycler
    from matplotlib.figure import Figure

    with matplotlib.rc_context({**_STYLE, "axes.prop_cycle": cycler(color=COLOURS)}):
        yield Figure(figsize=(width, height), layout="constrained")


def save_figure(figure: "Figure", path: files.PathLike) -> None:
    import matplotlib

    target = check_plot_path(path)
    with matplotlib.rc_context({**_STYLE, "pdf.fonttype": 42}), files.atomic_path(target) as scratch:
        figure.savefig(scratch, format=target.suffix[1:].lower(), dpi=150)
