"""This module holds `iclab.plot_sweep`, which draws a sweep's table.

`plot_rows.py` makes the rows to draw, and `plot_layout.py` gives each column its part
in the picture. `plot_curves.py` or `plot_heat_maps.py` then draws it.
"""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Unpack

import numpy as np

from iclab._support import files
from iclab._support.errors import InputError
from iclab._support.plotting import Look
from iclab._sweeps.plot_curves import draw_curves
from iclab._sweeps.plot_extras import Extras
from iclab._sweeps.plot_heat_maps import draw_heat_maps
from iclab._sweeps.plot_rows import rows_to_draw

if TYPE_CHECKING:
    import pandas as pd
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure


def plot_sweep(
    table: "pd.DataFrame",
    path: files.PathLike | None = None,
    *,
    x: str | None = None,
    y: str = "icl_error",
    panels: str | None = None,
    heatmap: str | None = None,
    clim: tuple[float | None, float | None] | None = None,
    floor: bool = False,
    fit: str | None = None,
    ax: "Axes | Sequence[Axes] | np.ndarray | None" = None,
    **look: Unpack[Look],
) -> "Figure":
    """Draw a table from `sweep` or `load_sweep`, and return the figure.

    The theory is a solid line, with a diamond at each point that it had to simulate.
    Its asymptotic limit is dashed, and the other methods are points with one standard
    error. A method that does not read `x`, as a baseline does not read a ridge, is a
    level line. An arrow at the top stands for an error that diverged. On an axis of
    training times or ridges, a star marks `best`.

    Args:
        table: The rows to draw. They may also come from `learning_curves`.
        path: Where to save the figure, as PNG, PDF or SVG.
        x: Any column. The default is the varied key that has the most values, and a
            numeric one if possible. After `by_position` it is "position", and after
            `by_component` a mixed key of the test, such as "test_noise_var". A result
            that only some methods give, such as `effective_length`, places the others
            too. With "step", each trained cell is drawn as its learning curve, in a
            band of one standard error over the seeds.
        y: Any column of numbers.
        panels: A column, each of whose values gets a panel.
        heatmap: A second setting. It goes up the side, and `y` becomes the colour.
        clim: The values at the ends of a heat map's colour scale.
        floor: Also draw the Bayes floor.
        fit: With "power", also draw the laws that `fit_power_laws` finds within `xlim`.
        ax: Your own Matplotlib Axes to draw in, one for each panel.
        **look: `title`, `xlabel`, `ylabel`, `xscale`, `yscale`, `xlim` and `ylim`, as
            for `Axes.set`.
    """
    if clim is not None and (heatmap is None or np.array(clim).shape != (2,)):
        raise InputError(
            "clim gives the two ends of a heat map's colours: "
            "give two numbers, and heatmap"
        )
    extras = Extras.checked(floor, fit, is_heat_map=heatmap is not None)
    layout, y = rows_to_draw(table, x=x, y=y, panels=panels, heatmap=heatmap)
    if heatmap is None:
        return draw_curves(layout, y, path, ax, look, extras)
    return draw_heat_maps(layout, y, path, ax, look, upward=heatmap, clim=clim)
