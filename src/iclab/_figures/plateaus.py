"""The figure `plateaus` shows that linear attention learns one direction at a time.

It follows Zhang, Singh, Latham and Saxe (2025).
"""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

import iclab
from iclab._experiment.experiment import Experiment
from iclab._experiment.prompts import PromptDistribution, feature_covariance
from iclab._figures.colours import MODEL_COLOURS, shades
from iclab._figures.drawing import Key, Style, error_line, legend
from iclab._figures.recipe import FRESH, Keywords, Recipe, grid
from iclab._sweeps.cells import Cell
from iclab._sweeps.methods import Method

if TYPE_CHECKING:
    import pandas as pd
    from matplotlib.figure import Figure

SETTINGS: Keywords = {
    "dim": 4,
    "context_length": 31,
    "noise_var": 0,
    "feature_cov": "linear",
}
# This is plain gradient descent from a small start, with nothing that smooths it.
_TRAINING: Keywords = {
    "optimizer": "sgd",
    "warm_up": 0,
    "weight_decay": 0,
    "averaging": 1,
    "init_scale": 0.04,
    "learning_rate": 0.3,
    "batch_size": 256,
    "checkpoints": "log:80",
    "seeds": 1,
}
# The curves are drawn from this step on, which is before their first drop.
_FIRST_STEP = 15
_MODELS = ("separate", "merged")
_LEVEL: Style = {"color": "0.5", "linestyle": "--"}


def plateau_losses(prompts: PromptDistribution) -> np.ndarray:
    """Return the loss once m = 0, 1, … d directions are learnt.

    Let λ_i be the falling eigenvalues of Σ/d, and T their sum. The loss is then
    T − Σ_(i ≤ m) λ_i/(1 + (1 + T/λ_i)/ℓ).
    """
    values = np.sort(feature_covariance(prompts).eigenvalues)[::-1] / prompts.dim
    total = values.sum()
    gains = values / (1 + (1 + total / values) / prompts.context_length)
    return total - np.append(0, gains.cumsum())


@dataclass(frozen=True)
class _LossCurve(Method):
    """This method trains one of the figure's models, and gives its loss at each step.

    Attributes:
        name: Whether the model's keys and queries are "separate" or "merged".
    """

    name: str
    version = 1

    def run(
        self, experiment: Experiment, *, steps: int = 10_000, seed: int = 0
    ) -> dict[str, Any]:
        """Return the curve of the training loss, and the final error."""
        # These models need JAX, which is optional and slow to load.
        from iclab._figures.plateau_models import MergedHeads, SeparateHeads

        model = MergedHeads if self.name == "merged" else SeparateHeads
        run = iclab.train(experiment, model, steps=steps, seed=seed, **_TRAINING)
        return {
            "position_step": run.curve_steps[1:],
            "position_loss": run.training_losses[0, 1:],
            "icl_error": run.icl_error,
        }


def _cells(quick: bool) -> list[Cell]:
    """Return a cell for each model and each seed."""
    vary = {"seed": range(1 if quick else 3)}
    methods = [_LossCurve(name) for name in _MODELS]
    return grid(FRESH | SETTINGS, vary, methods, steps=4000 if quick else 40_000)


def _draw(figure: "Figure", table: "pd.DataFrame") -> None:
    """Draw each run's loss against the step, over the levels of the formula."""
    axes = figure.subplots()
    prompts = PromptDistribution(**SETTINGS)
    levels = plateau_losses(prompts)
    for level in levels:
        axes.axhline(level, linewidth=0.8, **_LEVEL)
    colours = shades(MODEL_COLOURS["linear"], _MODELS)
    shown = table[table["position_step"] >= _FIRST_STEP]
    for (method, _), rows in shown.groupby(["method", "seed"], sort=False):
        style = {"color": colours[method]}
        error_line(axes, rows, "position_step", style, y="position_loss")
    axes.set(xscale="log", xlabel="step", ylabel="training loss", ylim=(0, 1.25))
    axes.set_title(f"d = {prompts.dim}, ℓ = {prompts.context_length}")
    axes.set_yticks([0, *levels], ["0", *(f"{level:.3g}" for level in levels)])

    key: Key = {
        f"{name} keys and queries": {"color": colour}
        for name, colour in colours.items()
    }
    legend(figure, key | {"formula": _LEVEL}, columns=3)


RECIPE = Recipe(cells=_cells, draw=_draw, inches=(6.4, 4.0))
