"""The figure `algorithm-selection` shows a model that infers each prompt's noise.

It follows Bai et al. (2023), at the sizes of Vladymyrov et al. (2024).
"""

from typing import TYPE_CHECKING

from iclab._figures.colours import BASELINE, BEST, MIXTURE, MODEL_COLOURS, shades
from iclab._figures.drawing import (
    Key,
    Style,
    error_band,
    legend,
    select,
)
from iclab._figures.recipe import FRESH, Keywords, Recipe, grid
from iclab._support.plotting import log_axis
from iclab._sweeps.cells import Cell

if TYPE_CHECKING:
    import pandas as pd
    from matplotlib.figure import Figure

_NOISE = "test_noise_var"
_TRAINED_NOISES = [0.1, 0.9, 2.5]
_TEST_NOISES = [0.025, 0.05, 0.1, 0.2, 0.4, 0.9, 1.6, 2.5, 4]

_MIXTURE = "trained on all three"
_SINGLES = {noise: f"trained on ρ = {noise:g}" for noise in _TRAINED_NOISES}
# The posterior mean of the training mixture does not know the test's noise level.
_POSTERIOR = "training-bayes"
_LABELS = {_POSTERIOR: "bayes, for the mixture", "oracle": "oracle, told the test's ρ"}


def _key() -> Key:
    """Return the style of each curve, by its label."""
    of_singles = shades(MODEL_COLOURS["diagonal"], _SINGLES.values())
    key: Key = {}
    for name, colour in ({_MIXTURE: MIXTURE} | of_singles).items():
        key[name] = {"color": colour, "marker": "o", "markersize": 3, "linestyle": "-"}
    key[_LABELS[_POSTERIOR]] = {"color": BASELINE, "marker": "", "linestyle": "--"}
    key[_LABELS["oracle"]] = {"color": BEST, "marker": "", "linestyle": ":"}
    return key


def _cells(quick: bool) -> list[Cell]:
    """Return cells for each model and baseline, at each noise level of the test."""
    sizes = {"dim": 4, "context_length": 8} if quick else {"dim": 10}
    settings = FRESH | {"context_length": 20} | sizes
    mixed = settings | {"mix": {"noise_var": _TRAINED_NOISES}}
    scoring: Keywords = {"test_prompts": 500 if quick else 10_000}
    training = scoring | {"seeds": 3, "select": "last", "learning_rate": 0.03}
    if quick:
        training |= {"seeds": 1, "layers": 2, "steps": 200}

    def curve(name: str, own: Keywords, method: str, options: Keywords) -> list[Cell]:
        vary = {_NOISE: _TEST_NOISES}
        return grid(own, vary, [method], {"curve": name}, versus="oracle", **options)

    cells = curve(_MIXTURE, mixed, "diagonal", training)
    for noise, name in _SINGLES.items():
        cells += curve(name, settings | {"noise_var": noise}, "diagonal", training)
    for method, name in _LABELS.items():
        cells += curve(name, mixed, method, scoring)
    return cells


def _draw(figure: "Figure", table: "pd.DataFrame") -> None:
    """Draw the error, and its excess over the oracle's."""
    whole, excess = figure.subplots(1, 2)
    # The excess over the oracle is the mean squared gap between the two predictions,
    # which is far less noisy than the difference of their errors.
    gaps = table.assign(
        icl_error=table["prediction_gap"], icl_stderr=table["prediction_gap_stderr"]
    )
    key = _key()
    for name, key_style in key.items():
        style: Style = key_style | {"linewidth": 1.2}
        error_band(whole, select(table, curve=name), _NOISE, style)
        if name != _LABELS["oracle"]:
            error_band(excess, select(gaps, curve=name), _NOISE, style)

    whole.set_ylabel("ICL error")
    excess.set_ylabel("ICL error above the oracle's")
    for axes in (whole, excess):
        axes.set_xlabel("noise variance ρ of the test")
        log_axis(axes, "x")
        log_axis(axes, "y")
    legend(figure, key, columns=3)


RECIPE = Recipe(cells=_cells, draw=_draw, inches=(9.6, 4.2))
