"""One call of `train`: plan the run, open its folder, train each seed, and score the chosen checkpoints."""

import hashlib
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any, Unpack

from iclab._experiment.experiment import Experiment, check_experiment
from iclab._generated_keywords import TrainingKeywords
from iclab._method_options import TrainingOptions
from iclab._support.errors import ComputationError, InputError
from iclab._support.files import PathLike
from iclab._support.option_schema import takes
from iclab._support.running import Advance, progress_bar
from iclab._training.checkpoint import RunFolder, SeedState
from iclab._training.plan import (
    SHAPE_OPTIONS,
    RunPlan,
    architecture_of,
    given_options,
    plan_run,
)
from iclab._training.result import Training, scored


@takes(TrainingOptions)
def train(
    experiment: Experiment,
    model: Any = None,
    *,
    out: PathLike | None = None,
    progress: bool = False,
    **options: Unpack[TrainingKeywords],
) -> Training:
    """Train a network on the experiment's prompts, and score it. Needs the extra `train`.

    The loss is the squared error on the query's label, in a causal model at every position. The model is a
    moving average of the weights, at the checkpoint that does best on new prompts of the training
    distribution. It is reported on separate test prompts. The defaults shown are the correlation paper's.
    A causal model or a table has others, and takes fresh prompts and tasks unless their number is set.

    Args:
        experiment: The training prompts and the test.
        model: "linear", "softmax" (the default), "softmax-noself" or "softmax-mlp"; the causal "gpt",
            "gated", "delta" or "mesa"; several in turn, as in "gpt+delta"; "table"; an `iclab.models.Stack`
            or `Table`; or an Equinox module's class. With `init`, by default the model that is saved there.
        out: A folder in which to save the run as it goes. If it holds this run, training resumes.
        progress: Show progress on standard error.
        **options

    Raises:
        ComputationError: If the loss diverges. The message names the step and a remedy.

    >>> experiment = Experiment(dim=3, context_length=12, n_prompts=500)
    >>> run = train(experiment, "linear", steps=500, seeds=1, test_prompts=2000)
    >>> run.icl_error < 0.5  # predicting zero scores 1.01
    True
    """
    given, warnings = given_options(options), tuple[str, ...]()
    if "init" in given:
        plan, warnings = _from_saved_weights(check_experiment(experiment), model, given)
    else:
        plan = plan_run(experiment, model, given)
    plan.check()
    plan.architecture.try_own_code()
    from iclab._training import engine, loop  # these import JAX

    folder = None
    if out is not None:
        folder = RunFolder.start(
            Path(out), plan, plan.options.select if "select" in given else None
        )
        plan, warnings = folder.plan, warnings + folder.training_warnings()
    saved = [
        folder.read(repeat) if folder else None for repeat in range(plan.options.seeds)
    ]

    def train_seed(repeat: int, advance: Advance) -> SeedState:
        return loop.finish(plan, repeat, saved[repeat], folder, advance)

    scoring = (
        2 * plan.options.test_prompts / plan.options.batch_size
    )  # progress is counted in batches
    total = sum(
        plan.options.steps - (state.step if state else 0) + scoring for state in saved
    )
    with progress_bar(
        "resuming" if any(saved) else "training", total, progress
    ) as advance:
        try:
            states = engine.each_seed(
                train_seed, plan.options.seeds, plan.bytes_per_seed, advance
            )
        except ComputationError:
            if folder:
                folder.release_if_empty()  # the remedy for divergence is another setting
            raise
        return scored(plan, states, warnings, advance)


def _from_saved_weights(
    experiment: Experiment, model: Any, given: Mapping[str, Any]
) -> tuple[RunPlan, tuple[str, ...]]:
    """The saved model decides the architecture, and what is given of it must agree. Also its warnings."""
    source = RunFolder.open(Path(str(TrainingOptions(init=given["init"]).init)), model)
    architecture, saved = (
        source.plan.architecture.for_dim(experiment.dim),
        source.plan.options,
    )
    if architecture.dim != experiment.dim:
        raise InputError(
            f"the model in {source.path} reads dimension {architecture.dim}, not {experiment.dim}: "
            f"set --dim {architecture.dim}"
        )
    there = architecture.settings()
    shape = {name: given[name] for name in SHAPE_OPTIONS if name in given}
    here = {name: getattr(TrainingOptions(**shape), name) for name in shape}
    if isinstance(model, str):
        shape = (
            {name: there[name] for name in SHAPE_OPTIONS if name in there}
            | {"positions": bool(there.get("positions"))}
            | shape
        )
    if model is not None:
        here = architecture_of(
            experiment.dim, architecture.longest or 1, model, shape
        ).settings()
    for name, value in here.items():
        if (
            bool(there.get(name))
            if name == "positions" and model is None
            else there.get(name)
        ) != value:
            raise InputError(
                f"{source.path} holds another model: {name} is {there.get(name)} there and {value} here. "
                "With --init, leave out the options that shape the model"
            )
    # An interrupted run gives the seeds that it has begun.
    states = [*filter(None, map(source.read, range(saved.seeds)))] or [source.saved(0)]
    starts = tuple(state.chosen(saved.select).weights for state in states)
    digest = hashlib.sha256(b"".join(start.tobytes() for start in starts)).hexdigest()[
        :32
    ]
    options = {
        name: value for name, value in given.items() if name not in SHAPE_OPTIONS
    }
    plan = plan_run(
        experiment, architecture, {"seeds": len(starts), **options, "init": digest}
    )
    return replace(plan, starts=starts), source.code_warnings()
