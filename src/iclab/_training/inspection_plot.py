"""This module draws what an inspection found."""

import math
from typing import TYPE_CHECKING

import numpy as np

from iclab._support.files import PathLike
from iclab._support.plotting import (
    Look,
    check_plot_path,
    drawing,
    literal,
    save_figure,
    styled_figure,
)
from iclab._training.result_plot import use_whole_steps

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure, SubFigure

    from iclab._training.inspection import Inspection

# More matrices than these would be too small to read.
_MOST_STEPS = 6
_MOST_ROWS = 8
_SIDE_BY_SIDE = 4  # With a single step, so many matrices share a line.

# These sizes are in inches.
_PLAIN_SIZE = (6.4, 4.2)
_CURVES_HEIGHT = 2.8
_MATRIX_WIDTH = 1.6
_MATRIX_HEIGHT = 1.8
_MARGIN = 1

_COLOUR_QUANTILE = 0.99  # The few entries beyond this do not set the scale of colours.
_COSINE_LABEL = "cosine with the implied task"


def draw_inspection(
    inside: "Inspection", path: PathLike | None, ax: "Axes | None", look: Look
) -> "Figure":
    """Draw the curves above the matrices, or the cosines alone, and save the figure."""
    rows = _matrix_rows(inside)
    if ax is not None or not rows:
        with drawing(path, ax, look, _PLAIN_SIZE) as (figure, (axes,)):
            _draw_cosines(axes, inside)
        return figure
    if path is not None:
        check_plot_path(path)

    lines, columns = _grid_shape(inside, min(len(rows), _MOST_ROWS))
    heights = [_CURVES_HEIGHT, _MATRIX_HEIGHT * lines]
    width = max(_PLAIN_SIZE[0], _MATRIX_WIDTH * columns + _MARGIN)
    with styled_figure(width, sum(heights)) as figure:
        above, below = figure.subfigures(2, height_ratios=heights, squeeze=False).flat
        _draw_curves(above, inside, look)
        _draw_grid(below, inside, rows, (lines, columns))
        if path is not None:
            save_figure(figure, path)
    return figure


def _matrix_rows(inside: "Inspection") -> dict[str, np.ndarray]:
    """Return each matrix that can be shown, at every step, by its name."""
    rows = {}
    if inside.effective_matrices is not None:
        rows["effective matrix"] = inside.effective_matrices
    for block, maps in inside.attention.items():
        for head in range(maps.shape[1]):
            rows[f"block {block}, head {head}"] = maps[:, head]
    return rows


def _shown_places(inside: "Inspection") -> np.ndarray:
    """Return the indices of the steps whose matrices are shown."""
    places = np.linspace(0, len(inside.steps) - 1, _MOST_STEPS)
    return np.unique(places.round().astype(int))


def _panels_a_row(inside: "Inspection") -> int:
    steps = len(_shown_places(inside))
    return steps if inside.optimal_matrix is None else steps + 1


def _grid_shape(inside: "Inspection", row_count: int) -> tuple[int, int]:
    """Return the numbers of lines and of columns in the grid of matrices."""
    if _panels_a_row(inside) > 1:
        return row_count, _panels_a_row(inside)
    return math.ceil(row_count / _SIDE_BY_SIDE), min(_SIDE_BY_SIDE, row_count)


def _draw_curves(figure: "SubFigure", inside: "Inspection", look: Look) -> None:
    """Draw the cosines, and beside them the errors by layer if there are several."""
    error_count = sum(map(len, inside.layer_errors.values()))
    panels = figure.subplots(1, 2 if error_count > 1 else 1, squeeze=False)[0]
    with drawing(None, panels[0], look, _PLAIN_SIZE) as (_, (axes,)):
        _draw_cosines(axes, inside)
    if error_count > 1:
        _draw_layers(panels[1], inside)


def _draw_cosines(axes: "Axes", inside: "Inspection") -> None:
    curves = inside.cosine_curves
    if len(inside.steps) == 1:
        bars = axes.barh(list(curves), [curve[0] for curve in curves.values()])
        axes.bar_label(bars, fmt="%.3f", padding=3)
        axes.set(xlabel=_COSINE_LABEL, xlim=(min(0, *axes.get_xlim()), 1.1))
    else:
        for rule, style in zip(curves, ("o-", "x--", "^-"), strict=True):
            axes.plot(inside.steps, curves[rule], style, fillstyle="none", label=rule)
        use_whole_steps(axes)
        axes.set(xlabel="step", ylabel=_COSINE_LABEL)
        axes.legend()
    axes.set_title(literal(inside.model))


def _draw_layers(axes: "Axes", inside: "Inspection") -> None:
    for name, errors in inside.layer_errors.items():
        layers = np.arange(1, len(errors) + 1)
        style = "o-" if name == "readout" else ".--"
        stderrs = inside.layer_stderrs[name]
        axes.errorbar(layers, errors, stderrs, fmt=style, label=literal(name))
    axes.locator_params("x", integer=True, min_n_ticks=1)
    axes.set(xlabel="layers passed", ylabel="ICL error", yscale="log")
    axes.legend()


def _draw_grid(
    figure: "SubFigure",
    inside: "Inspection",
    rows: dict[str, np.ndarray],
    shape: tuple[int, int],
) -> None:
    """Draw each matrix at the shown steps, and the optimum beside the first."""
    panels_a_row = _panels_a_row(inside)
    grid = figure.subplots(*shape, squeeze=False).reshape(-1, panels_a_row)
    for panel in grid.flat:
        panel.set_axis_off()
    for index, name in enumerate(list(rows)[:_MOST_ROWS]):
        matrices = {}
        for place in _shown_places(inside):
            matrices[f"step {inside.steps[place]:,}"] = rows[name][place]
        if index == 0 and inside.optimal_matrix is not None:
            matrices["optimum"] = inside.optimal_matrix
        has_titles = index == 0 and panels_a_row > 1
        _draw_matrices(grid[index], name, matrices, has_titles)

    note = (
        "A map shows what each token (row) takes from each (column); the query is last."
    )
    if len(rows) > _MOST_ROWS:
        note += f" The first {_MOST_ROWS} of {len(rows)} rows."
    figure.supxlabel(note, size=8)


def _draw_matrices(
    panels: np.ndarray, name: str, matrices: dict[str, np.ndarray], has_titles: bool
) -> None:
    """Draw one row of matrices on one scale of colours."""
    values = np.array(list(matrices.values()))
    reach = 1.0
    if values.any():
        reach = float(np.quantile(np.abs(values[values != 0]), _COLOUR_QUANTILE))
    colours = {"cmap": "Reds", "vmin": 0, "vmax": reach}
    if values.min() < 0:
        colours = {"cmap": "RdBu_r", "vmin": -reach, "vmax": reach}

    for panel, (title, matrix) in zip(panels, matrices.items(), strict=False):
        image = panel.imshow(matrix, **colours)
        panel.set_axis_on()
        panel.set(xticks=[], yticks=[], title=title if has_titles else "")
        panel.spines[:].set_visible(True)
    panels[0].set_ylabel(name)
    panel.figure.colorbar(image, cax=panel.inset_axes((1.05, 0, 0.06, 1)))
