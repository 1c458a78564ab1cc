"""This module draws the learning curves of a run."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np

from iclab._experiment.prompts import by_size
from iclab._support.plotting import COLOURS, literal
from iclab._support.wording import counted, with_stderr
from iclab._training.outputs import GAUSSIAN, MEAN
from iclab._training.plan import RunPlan
from iclab._training.state import SeedState

if TYPE_CHECKING:
    from matplotlib.axes import Axes

    from iclab._training.result import Training

# Curves that span more than this factor get a logarithmic axis. A floor that lies more
# than this factor below them is left out, since it would flatten them.
_WIDE_RANGE = 10
_FLOOR_DECIMALS = 9  # A floor below this is only rounding, and is shown as 0.
# The palette's second colour, orange, stands for a correlated query in the manual.
_TRAINING_LOSS_COLOUR = COLOURS[3]


def draw_curves(
    axes: "Axes", run: "Training", plan: RunPlan, states: Sequence[SeedState]
) -> None:
    """Draw each seed's curves, its selected model, and the Bayes floor."""
    curves = _curves(run, plan)
    opacity = 1 if run.seeds == 1 else 0.6
    for label, (values, colour) in curves.items():
        lines = axes.plot(
            run.curve_steps, values.T, color=colour, alpha=opacity, lw=1.2
        )
        lines[0].set_label(label)
    _mark_models(axes, run, states)

    output = plan.architecture.output
    drawn = np.concatenate([values for values, _ in curves.values()])
    lowest = np.nanmin(drawn)
    floor = run.bayes_error if output == MEAN else run.bayes_log_loss
    # The curves follow the training distribution, and the floor follows the test.
    if floor is not None and run.experiment.test == run.experiment.train:
        is_near = output.as_error(floor) > output.as_error(lowest) / _WIDE_RANGE
        if is_near:
            axes.axhline(floor, color="grey", ls="--", lw=1, label="Bayes floor")
            lowest = floor
    # A Gaussian's log loss is a logarithm already, and may be negative.
    if output != GAUSSIAN and 0 < _WIDE_RANGE * lowest < np.nanmax(drawn):
        axes.set_yscale("log")

    axes.legend()
    if str(plan.options.checkpoints).startswith("log"):
        axes.set_xscale("log", nonpositive="mask")
    else:
        use_whole_steps(axes)
    axes.set(xlabel="step", ylabel=output.axis_label, title=_title(run))


def use_whole_steps(axes: "Axes") -> None:
    """Put the ticks of the horizontal axis at round numbers of steps."""
    from matplotlib.ticker import MaxNLocator

    axes.xaxis.set_major_locator(MaxNLocator(integer=True, steps=[1, 2, 5, 10]))


def _curves(run: "Training", plan: RunPlan) -> dict[str, tuple[np.ndarray, str]]:
    """Return the values and the colour of each kind of curve, by its label."""
    loss_label = "training loss"
    if plan.architecture.causal or plan.architecture.skips_blank_rows:
        loss_label += " (mean over positions)"
    curves = {
        loss_label: (run.training_losses, _TRAINING_LOSS_COLOUR),
        "validation, fresh tasks": (run.validation_errors, COLOURS[0]),
    }
    if plan.has_pool and not np.isnan(run.pool_validation_errors).all():
        curves["validation, the pool's tasks"] = (
            run.pool_validation_errors,
            COLOURS[2],
        )
    return curves


def _mark_models(axes: "Axes", run: "Training", states: Sequence[SeedState]) -> None:
    steps = [model.step for model in run.models]
    errors = []
    for state, step in zip(states, steps, strict=True):
        place = np.searchsorted(run.curve_steps, step)
        errors.append(state.curves.fresh_error_of_average[place])
    label = "the model (averaged weights), fresh tasks"
    axes.plot(steps, errors, "o", color="black", label=label)


def _span(values: Sequence[int]) -> str:
    low = min(values)
    high = max(values)
    return str(low) if low == high else f"{low} to {high}"


def _title(run: "Training") -> str:
    groups = [group.prompts for group in by_size(run.experiment.train)]
    dims = _span([prompts.dim for prompts in groups])
    lengths = _span([prompts.context_length for prompts in groups])
    sizes = f"d = {dims}, ℓ = {lengths}"
    seeds = counted(run.seeds, "seed")
    return f"{literal(run.model)}\n{sizes}, {seeds}: {_final_score(run)}"


def _final_score(run: "Training") -> str:
    """Return the log loss on the test, or else the ICL error, beside its floor."""
    if run.log_loss is None:
        text = f"ICL error {with_stderr(run.icl_error, run.icl_stderr)}"
        floor = run.bayes_error
    else:
        text = f"log loss {with_stderr(run.log_loss, run.log_loss_stderr)}"
        floor = run.bayes_log_loss
    if run.seeds == 1 and run.icl_stderr is not None:
        text += f" ({run.stderr_covers})"
    if floor is not None:
        text += f", floor {round(floor, _FLOOR_DECIMALS):.3g}"
    return text
