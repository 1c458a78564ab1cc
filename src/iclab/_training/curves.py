"""The picture of a run's learning curves."""

from typing import TYPE_CHECKING

import numpy as np

from iclab._support.files import PathLike
from iclab._support.plotting import COLOURS, save_figure, styled_figure

if TYPE_CHECKING:
    from matplotlib.figure import Figure

    from iclab._training.train import Training


def draw_curves(run: "Training", path: PathLike | None) -> "Figure":
    from matplotlib import ticker

    experiment = run.experiment
    with styled_figure(6.4, 4.2) as figure:
        axes = figure.subplots()
        faint = 1.0 if run.seeds == 1 else 0.6
        training = axes.plot(run.curve_steps, run.training_losses.T, color=COLOURS[1], alpha=faint, lw=1)
        validation = axes.plot(run.curve_steps, run.validation_errors.T, color=COLOURS[0], alpha=faint)
        chosen = axes.plot(run.best_steps, run.validation_errors.min(axis=1), "o", color="black")
        axes.legend(
            [training[0], validation[0], chosen[0]],
            ["training loss", "validation error (averaged weights, fresh tasks)", "chosen checkpoint"],
        )
        values = np.concatenate([run.training_losses[:, 1:], run.validation_errors], axis=1)
        if values.min() > 0 and values.max() > 10 * values.min():
            axes.set_yscale("log")
        axes.xaxis.set_major_locator(ticker.MaxNLocator(integer=True, steps=[1, 2, 5, 10]))
        spread = "" if run.icl_stderr is None else f" ± {run.icl_stderr:.2g}"
        axes.set(
            xlabel="step",
            ylabel="mean squared error",
            title=f"{run.model}\nd = {experiment.dim}, ℓ = {experiment.train.context_length}, "
            f"{run.seeds} seed{'s' * (run.seeds > 1)}: ICL error {run.icl_error:.3g}{spread}",
        )
        if path is not None:
            save_figure(figure, path)
    return figure
