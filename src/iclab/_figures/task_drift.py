"""The figure `task-drift` shows which models can forget a task that changes.

It sets three architectures against least squares and the Bayes floor.
"""

import math
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

import iclab
from iclab._experiment.batches import Prompts
from iclab._experiment.experiment import Experiment
from iclab._figures.colours import BASELINE, BEST, MODEL_COLOURS
from iclab._figures.drawing import Key, band, error_band, legend, select
from iclab._figures.recipe import FRESH, Recipe, causal_options, grid
from iclab._predictors.base import Predictor
from iclab._predictors.resolve import names_baseline, resolve
from iclab._sweeps.cells import Cell
from iclab._sweeps.methods import FittedMethod

if TYPE_CHECKING:
    import pandas as pd
    from matplotlib.figure import Figure

# A label's influence is found by moving it this far, in at most this many prompts.
_NUDGE = 0.05
_NUDGED_PROMPTS = 500

# This is the column that holds ξ, the number of tokens over which a task persists.
_PERSISTENCE = "task_drift.length"
# The influences are drawn at this ξ.
_SHOWN_PERSISTENCE = 8
_BASELINES = ("least-squares", "bayes-ridge")
_KEY: Key = {
    "gpt": {"color": MODEL_COLOURS["gpt"], "marker": "o", "linestyle": "-"},
    "delta": {"color": MODEL_COLOURS["delta"], "marker": "s", "linestyle": "-"},
    "softmax": {"color": MODEL_COLOURS["softmax"], "marker": "v", "linestyle": "-"},
    "least-squares": {"color": BASELINE, "marker": "", "linestyle": "--"},
    "bayes-ridge": {"color": BEST, "marker": "", "linestyle": ":"},
}


@dataclass(frozen=True)
class Influence(FittedMethod):
    """This method gives a predictor's error, and the influence of each context label.

    The influence of label j is the mean of |∂ŷ/∂y_j|.

    Attributes:
        name: A baseline, or a model to train.
        training: A model's options, as pairs of a name and a value.
    """

    name: str
    training: tuple[tuple[str, Any], ...] = ()
    version = 1

    def fit(
        self, experiment: Experiment, folder: Path | None = None
    ) -> "str | iclab.Training":
        """Return the baseline's name, or the run that trains the model."""
        if names_baseline(self.name):
            return self.name
        return iclab.train(experiment, self.name, out=folder, **dict(self.training))

    def score(
        self,
        fitted: "str | iclab.Training",
        experiment: Experiment,
        test_prompts: int = 10_000,
    ) -> dict[str, Any]:
        """Return the predictor's row, with the influences averaged over any seeds."""
        if isinstance(fitted, iclab.Training):
            row = fitted.to_dict()
            named = [resolve(model) for model in fitted.models]
        else:
            row = iclab.evaluate(
                experiment, fitted, test_prompts=test_prompts
            ).to_dict()
            named = [resolve(fitted)]
        count = min(test_prompts, _NUDGED_PROMPTS)
        prompts = iclab.sample_prompts(experiment.test, count)
        rules = [each.rule(experiment, 0) for each in named]
        influences = np.array([_influences(rule.predict, prompts) for rule in rules])
        degrees_of_freedom = max(1, len(influences) - 1)
        stderrs = influences.std(axis=0) / math.sqrt(degrees_of_freedom)
        row["position_influence"] = influences.mean(axis=0)
        row["position_influence_stderr"] = stderrs
        return row


def _influences(predict: Predictor, prompts: Prompts) -> np.ndarray:
    """Return the mean of |∂ŷ/∂y_j| for each context label j, by finite differences."""
    unmoved = predict(prompts.x, prompts.y, prompts.x_query)
    influences = []
    for one_label in np.eye(prompts.y.shape[1]):
        moved = predict(prompts.x, prompts.y + _NUDGE * one_label, prompts.x_query)
        influences.append(np.abs(moved - unmoved).mean() / _NUDGE)
    return np.array(influences)


def _cells(quick: bool) -> list[Cell]:
    """Return cells for each model and baseline, at several ξ."""
    dim = 3 if quick else 4
    length = 12 if quick else 32
    settings = FRESH | {"dim": dim, "context_length": length}
    settings["task_drift"] = "exponential:1"
    causal = causal_options(
        quick, steps=600, width=32, layers=2, batch_size=32, test_prompts=4000
    )
    test_prompts = causal["test_prompts"]
    one_layer = {
        "steps": 1000 if quick else 5000,
        "seeds": causal["seeds"],
        "select": "fresh",
        "test_prompts": test_prompts,
    }
    trainings = {"gpt": causal, "delta": causal, "softmax": one_layer}
    models = [Influence(name, tuple(own.items())) for name, own in trainings.items()]
    baselines = [Influence(name) for name in _BASELINES]

    # The baselines are cheap, so they are scored at every power of 2.
    coarse = [8, 64] if quick else [2, 8, 32, 128]
    fine = [8, 16, 32, 64] if quick else [2, 4, 8, 16, 32, 64, 128]
    return [
        *grid(settings, {_PERSISTENCE: coarse}, models, test_prompts=test_prompts),
        *grid(settings, {_PERSISTENCE: fine}, baselines, test_prompts=test_prompts),
    ]


def _draw(figure: "Figure", table: "pd.DataFrame") -> None:
    """Draw the error against ξ, and each label's influence against its age."""
    error_panel, memory_panel = figure.subplots(1, 2)
    length = table["position"].max() + 1
    for method, rows in table.groupby("method", sort=False):
        # Every position of a cell has the cell's error, so one position is enough.
        error_band(error_panel, select(rows, position=0), _PERSISTENCE, _KEY[method])
        shown = rows[rows[_PERSISTENCE] == _SHOWN_PERSISTENCE]
        ages = length - shown["position"]
        influences = shown["position_influence"]
        stderrs = shown["position_influence_stderr"]
        band(memory_panel, ages, influences, stderrs, _KEY[method])

    ticks = sorted(table[_PERSISTENCE].unique())
    error_panel.set_xscale("log", base=2)
    error_panel.set_xticks(ticks, ticks)
    error_panel.set(
        title=f"d = {table['dim'].max()}, ℓ = {length:.0f}",
        xlabel="tokens over which the task persists, ξ",
        ylabel="ICL error",
        ylim=(0, None),
    )
    memory_panel.set(
        title=f"What each predictor remembers, at ξ = {_SHOWN_PERSISTENCE}",
        xlabel="age of a label, in tokens",
        ylabel="mean |∂ŷ/∂y|",
        ylim=(0, None),
    )
    legend(figure, _KEY, columns=5)


RECIPE = Recipe(cells=_cells, draw=_draw, inches=(9.6, 4.0), keeps_models=True)
