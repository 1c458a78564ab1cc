"""The figure `noise-correlation` shows that correlated noise can help or hurt."""

from typing import TYPE_CHECKING

import numpy as np

from iclab._figures.colours import REDUCED, shades
from iclab._figures.drawing import (
    SIMULATION_KEY,
    THEORY_KEY,
    Key,
    legend,
    select,
    swatch,
    theory_lines,
)
from iclab._figures.recipe import ASYMPTOTIC, THEORIES, Keywords, Recipe, grid
from iclab._support.plotting import log_axis
from iclab._sweeps.cells import Cell

if TYPE_CHECKING:
    import pandas as pd
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

_ALPHA = 8
_NOISE_VAR = 2
_REPEATS = 10
# Tokens and noise are both AR(1). These are their correlations at lag 1.
_TOKEN_CORRELATIONS = (0, 0.3, 0.6, 0.8)
_STRONGEST_NOISE_PERCENT = 90
_SIMULATED_POINTS = 7


def _noise_correlations(count: int) -> list[float]:
    """Return evenly spaced correlations, computed in percent to keep them round."""
    percents = np.linspace(-_STRONGEST_NOISE_PERCENT, _STRONGEST_NOISE_PERCENT, count)
    return (percents / 100).tolist()


def _correlated_cells(settings: Keywords, methods: list[str], count: int) -> list[Cell]:
    """Return cells for each correlation of the tokens, and `count` of the noise."""
    cells = []
    for tokens in _TOKEN_CORRELATIONS:
        for noise in _noise_correlations(count):
            kernels = {"kernel": f"ar1:{tokens}", "noise_kernel": f"ar1:{noise}"}
            tags = {
                "curve": "correlated",
                "token_correlation": tokens,
                "noise_correlation": noise,
            }
            cells += grid(settings | kernels, {}, methods, tags, repeats=_REPEATS)
    return cells


def _cells(quick: bool) -> list[Cell]:
    """Return cells for the theory, the simulation and uncorrelated prompts."""
    dim = 16 if quick else 48
    settings = {"dim": dim, "alpha": _ALPHA, "noise_var": _NOISE_VAR, "tau": 8}
    theory = _correlated_cells(settings, THEORIES, 19 if quick else 37)
    simulated = _correlated_cells(settings, ["simulate"], _SIMULATED_POINTS)
    # Uncorrelated prompts of many lengths turn a simulated error into a length.
    lengths = np.geomspace(1 / 8, 2, 13) * _ALPHA * dim
    vary = {"context_length": [round(length) for length in lengths]}
    white = grid(settings, vary, ["simulate"], {"curve": "white"}, repeats=_REPEATS)
    return theory + simulated + white


def equivalent_length(errors: "pd.Series", white: "pd.DataFrame") -> np.ndarray:
    """Return the length of the uncorrelated prompts that have each of these errors.

    The lengths are interpolated in the rows `white`, and are NaN beyond them.
    """
    white = white.sort_values("icl_error")
    known = np.log(white["context_length"])
    log_lengths = np.interp(
        errors, white["icl_error"], known, left=np.nan, right=np.nan
    )
    return np.exp(log_lengths)


def _draw_lengths(
    axes: "Axes", rows: "pd.DataFrame", white: "pd.DataFrame", length: int, colour: str
) -> None:
    """Draw the effective length over ℓ, from the theory and from simulated errors."""
    theory = select(rows, method=ASYMPTOTIC)
    shares = theory["effective_length"] / length
    axes.plot(theory["noise_correlation"], shares, "--", color=colour)

    simulated = select(rows, method="simulate")
    errors = simulated["icl_error"]
    stderrs = np.hypot(simulated["icl_stderr"], white["icl_stderr"].mean())
    middle = equivalent_length(errors, white) / length
    shortest = equivalent_length(errors + stderrs, white) / length
    longest = equivalent_length(errors - stderrs, white) / length
    bars = [middle - shortest, longest - middle]
    axes.errorbar(simulated["noise_correlation"], middle, bars, fmt="o", color=colour)


def _draw_errors(axes: "Axes", rows: "pd.DataFrame", colour: str) -> None:
    theory_lines(axes, rows, "noise_correlation", colour)
    simulated = select(rows, method="simulate")
    x = simulated["noise_correlation"]
    errors = simulated["icl_error"]
    axes.errorbar(x, errors, simulated["icl_stderr"], fmt="o", color=colour)


def _draw(figure: "Figure", table: "pd.DataFrame") -> None:
    """Draw what a context is worth, and the error, against the noise's correlation."""
    length_panel, error_panel = figure.subplots(1, 2)
    dim = table["dim"].max()
    length = _ALPHA * dim
    white = select(table, curve="white")
    key: Key = {}
    for tokens, colour in shades(REDUCED, _TOKEN_CORRELATIONS).items():
        rows = select(table, token_correlation=tokens)
        _draw_lengths(length_panel, rows, white, length, colour)
        _draw_errors(error_panel, rows, colour)
        label = f"tokens ar1:{tokens:g}" if tokens else "independent tokens"
        key[label] = swatch(colour)

    length_panel.set(ylabel="effective length / ℓ", title="What the context is worth")
    log_axis(length_panel, "y")
    length_panel.set_yticks([0.2, 0.3, 0.5, 0.7, 1, 1.4])
    title = f"d = {dim}, ℓ = {length}, ρ = {_NOISE_VAR}"
    error_panel.set(ylabel="ICL error", title=title)
    for axes in (length_panel, error_panel):
        axes.set_xlabel("lag-1 correlation of the noise")
        axes.set_xticks(_noise_correlations(_SIMULATED_POINTS))
    legend(figure, key | THEORY_KEY | SIMULATION_KEY, columns=4)


RECIPE = Recipe(cells=_cells, draw=_draw, inches=(9.6, 4.2))
