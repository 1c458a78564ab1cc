"""The figure `depth` shows that correlated tokens ask for more layers.

Its three panels have the paper's size, a small size at which stacks are trained, and
the size of Vladymyrov et al. (2024), whose values are drawn beside ours.
"""

from typing import TYPE_CHECKING

from iclab._figures.colours import MODEL_COLOURS, shades
from iclab._figures.correlation import LENGTH
from iclab._figures.drawing import (
    TRAINED_KEY,
    Key,
    Style,
    error_line,
    error_points,
    legend,
    select,
    swatch,
)
from iclab._figures.recipe import (
    FINITE_SIZE,
    FRESH,
    Keywords,
    Recipe,
    annealed_options,
    grid,
)
from iclab._support.plotting import log_axis
from iclab._sweeps.cells import Cell

if TYPE_CHECKING:
    import pandas as pd
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

_PANELS = ("large", "small", "published")
_DESCENTS: Key = {"best-descent": {"linestyle": "-"}, "gdpp": {"linestyle": "--"}}
_FLOOR: Style = {"linestyle": ":"}
_MOST_TRAINED_LAYERS = 3

# These are the losses without noise in Table 1 of Vladymyrov et al., for 1 to 4 layers.
# A loss of theirs is five times our error.
_PUBLISHED_LAYERS = [1, 2, 3, 4]
_PUBLISHED_UNIT = 5
_PUBLISHED_LOSSES = {
    "published GD++": [1.768, 0.341, 0.019, 9.91e-5],
    "published full layers": [1.768, 0.264, 0.012, 1.63e-4],
}
_BLACK_MARK: Style = {"color": "black", "linestyle": ""}
_PUBLISHED_KEY: Key = {
    "published GD++": _BLACK_MARK | {"marker": "x"},
    "published full layers": _BLACK_MARK | {"marker": "s", "fillstyle": "none"},
}


def _descents(
    settings: Keywords, panel: str, lengths: list[int], depths: dict[str, list[int]]
) -> list[Cell]:
    """Return cells for the theory of each kind of descent, at its own depths."""
    cells = []
    for kind, own_depths in depths.items():
        for depth in own_depths:
            tags = {"panel": panel, "curve": kind, "depth": depth}
            method = f"{FINITE_SIZE}:{kind}:{depth}"
            cells += grid(settings, {LENGTH: lengths}, [method], tags)
    return cells


def _floors(settings: Keywords, panel: str, lengths: list[int]) -> list[Cell]:
    tags = {"panel": panel, "curve": "floor"}
    return grid(settings, {LENGTH: lengths}, [f"{FINITE_SIZE}:bayes-ridge"], tags)


def _trained_stacks(
    settings: Keywords, lengths: list[int], depths: list[int], quick: bool
) -> list[Cell]:
    """Return cells that train a stack of linear layers at each depth."""
    # Under AdamW, one rare prompt can throw a deep linear stack off for good.
    options = {"optimizer": "muon", "learning_rate": 0.004, "batch_size": 256}
    options |= annealed_options(quick, steps=4000)
    vary = {LENGTH: lengths}
    cells = []
    for depth in depths:
        tags = {"panel": "small", "curve": "trained", "depth": depth}
        cells += grid(settings, vary, ["linear"], tags, layers=depth, **options)
    return cells


def _cells(quick: bool) -> list[Cell]:
    """Return the cells of all three panels."""
    small = {"dim": 8, "kernel": "exponential:0", **FRESH}
    large = small | {"dim": 16 if quick else 32}
    published = small | {"dim": 10, "context_length": 20, "noise_var": 0}
    small_lengths = [0, 5]
    if quick:
        large_lengths = [0, 5]
        few = [1, 2]
        deep = {"best-descent": [1, 2, 8], "gdpp": few}
    else:
        large_lengths = [0, 2, 5, 10]
        few = [1, 2, 3, 4]
        deep = {"best-descent": [*few, 6, 8, 12, 16, 24, 32], "gdpp": [*few, 5]}
    shallow = dict.fromkeys(_DESCENTS, few)
    return [
        *_descents(large, "large", large_lengths, deep),
        *_descents(small, "small", small_lengths, shallow),
        *_descents(published, "published", [0], shallow),
        *_floors(large, "large", large_lengths),
        *_floors(small, "small", small_lengths),
        *_trained_stacks(small, small_lengths, few[:_MOST_TRAINED_LAYERS], quick),
    ]


def _draw_curves(
    axes: "Axes", table: "pd.DataFrame", colours: dict[float, str]
) -> None:
    """Draw one panel's errors against the depth, with a shade for each ξ."""
    for (length, curve), rows in table.groupby([LENGTH, "curve"]):
        colour = colours[length]
        if curve == "floor":
            axes.axhline(rows["icl_error"].item(), color=colour, linewidth=1, **_FLOOR)
        elif curve == "trained":
            error_points(axes, rows, "depth", colour)
        else:
            error_line(axes, rows, "depth", _DESCENTS[curve] | {"color": colour})


def _label(axes: "Axes", panel: str, table: "pd.DataFrame") -> None:
    """Give one panel its title, its scales and its ticks."""
    dim = table["dim"].max()
    length = table["context_length"].max()
    noise_var = 0 if panel == "published" else 0.01
    axes.set(title=f"d = {dim}, ℓ = {length}, ρ = {noise_var}", xlabel="layers")
    log_axis(axes, "y")
    ticks = [1, 2, 3, 4]
    if panel == "large":
        axes.set(xscale="log", ylabel="ICL error")
        ticks = [tick for tick in (1, 2, 4, 8, 16, 32) if tick <= table["depth"].max()]
    axes.set_xticks(ticks, [str(tick) for tick in ticks])
    axes.set_xticks([], minor=True)


def _draw(figure: "Figure", table: "pd.DataFrame") -> None:
    """Draw the three panels, with the published values in the last."""
    colours = shades(MODEL_COLOURS["linear"], sorted(set(table[LENGTH])))
    for axes, panel in zip(figure.subplots(1, 3), _PANELS, strict=True):
        rows = select(table, panel=panel)
        _draw_curves(axes, rows, colours)
        if panel == "published":
            for label, losses in _PUBLISHED_LOSSES.items():
                errors = [loss / _PUBLISHED_UNIT for loss in losses]
                axes.plot(_PUBLISHED_LAYERS, errors, **_PUBLISHED_KEY[label])
        _label(axes, panel, rows)

    key = {f"ξ = {length:g}": swatch(colour) for length, colour in colours.items()}
    key |= _DESCENTS | {"Bayes floor": _FLOOR} | TRAINED_KEY | _PUBLISHED_KEY
    legend(figure, key, columns=5)


RECIPE = Recipe(cells=_cells, draw=_draw, inches=(10.4, 4.1))
