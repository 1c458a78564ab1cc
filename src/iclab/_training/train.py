"""This module holds `train`: it plans a run, trains each seed, and tests the result."""

import dataclasses
import sys
from pathlib import Path
from typing import NamedTuple, Unpack

from iclab._experiment.experiment import Experiment, check_experiment
from iclab._generated_keywords import TrainingKeywords
from iclab._method_options import TrainingOptions
from iclab._support import checks
from iclab._support.errors import ComputationError
from iclab._support.files import PathLike
from iclab._support.option_schema import takes
from iclab._support.progress import Advance, progress_bar
from iclab._support.wording import printable
from iclab._training import resuming
from iclab._training.architectures.base import OptionValues
from iclab._training.checkpoint import RunFolder, holds_run
from iclab._training.plan import RunPlan
from iclab._training.planning import given_options, plan_run
from iclab._training.result import Training, result_of
from iclab._training.scales import measured_scales
from iclab._training.state import SeedState
from iclab._training.warmstart import WarmStart
from iclab.models import Model


class _TrainingRequest(NamedTuple):
    """These are the checked arguments of `train`.

    Attributes:
        given: The options that the user set. There, `init` is the digest of `start`.
        start: The saved weights that `init` names, if any.
    """

    experiment: Experiment
    model: Model | None
    given: OptionValues
    start: WarmStart | None


# A batch of the test has one query and no backward pass, so for a deep model it takes
# about this share of a step's time. It serves only the estimate of the time left.
_STEPS_A_TEST_BATCH = 0.15


@takes(TrainingOptions)
def train(
    experiment: Experiment,
    model: Model | None = None,
    *,
    out: PathLike | None = None,
    progress: bool = False,
    **options: Unpack[TrainingKeywords],
) -> Training:
    """Train a network on the experiment's prompts, and score it.

    This needs the extra `train`. The loss is the squared error on the query's label,
    and in a causal model on a query at every position. With `loss="log"` it is the log
    loss, and the model also says how sure it is. The model is a moving average of the
    weights, at the checkpoint that does best on new prompts of the training
    distribution. It is then scored on separate test prompts. Features and labels may
    have any size, and all results are in their units.

    The defaults shown are those of the correlation paper's models. The manual's page
    "Settings and options" lists those of the others. A causal, table or diagonal model
    takes fresh prompts and tasks unless their number is set.

    Args:
        experiment: The training prompts and the test.
        model: A name, several names in turn as in "gpt+delta", an `iclab.models.Stack`
            or `Table` or `Diagonal`, or an Equinox module's class. The names are
            "linear", "softmax", "softmax-noself" and "softmax-mlp"; the causal "gpt",
            "gated", "delta" and "mesa"; "table"; and "diagonal". The default is the
            model that is saved in `out` or in `init`, or else "softmax".
        out: A folder in which to save the run as it goes. If it holds this run,
            training resumes, and the options that you do not give are those saved.
        progress: Show progress on standard error.
        **options

    Raises:
        ComputationError: If the loss diverges. The message names the step and a remedy.

    >>> import iclab
    >>> experiment = iclab.Experiment(dim=3, context_length=12, n_prompts=500)
    >>> run = iclab.train(experiment, "linear", steps=500, seeds=1, test_prompts=2000)
    >>> run.icl_error < 0.5  # Predicting zero scores 1.01.
    True
    """
    given = given_options(options)
    start = None
    if "init" in given:
        start = WarmStart.load(Path(given["init"]), model)
        given["init"] = start.digest
    request = _TrainingRequest(check_experiment(experiment), model, given, start)

    folder = None
    if out is not None and holds_run(Path(out)):
        folder = _resumed_run(Path(out), request)
        plan = folder.plan
        if progress:
            _say_what_is_inherited(folder, given)
    else:
        plan = _new_plan(request)
        if out is not None:
            folder = RunFolder.create(Path(out), plan)

    warnings = () if start is None else start.warnings_for(plan)
    if folder is not None:
        warnings += folder.training_warnings()
    return _finished(plan, folder, warnings, progress)


def _new_plan(request: _TrainingRequest) -> RunPlan:
    """Return the checked plan of a new run, with the scales of its prompts."""
    experiment, model, given, start = request
    make_plan = plan_run if start is None else start.plan
    plan = make_plan(experiment, model, given)
    plan.check_options()
    plan.check_feasible()
    plan.architecture.try_own_code()

    scales = measured_scales(plan.experiment.train)
    if start is not None:
        scales = start.scales_for(plan, scales)
    return dataclasses.replace(plan, architecture=plan.architecture.with_scales(scales))


def _resumed_run(path: Path, request: _TrainingRequest) -> RunFolder:
    """Return the folder with its checked plan, if the request stands for its run."""
    experiment, model, given, start = request
    saved = resuming.open_for_resuming(path, model)
    plan = resuming.resumed_plan(saved, experiment, model, given)
    if start is not None:
        plan = start.given_to(plan)
    plan.check_feasible()
    plan.architecture.try_own_code()
    return saved.taken_up(plan)


def _say_what_is_inherited(folder: RunFolder, given: OptionValues) -> None:
    """Name the options that come from the saved run, unless they are the defaults."""
    inherited = resuming.inherited_options(folder.plan, given)
    if inherited:
        flags = [f"{checks.flag(name)} {value}" for name, value in inherited.items()]
        text = f"taken from the run in {folder.path}: {', '.join(flags)}"
        print(printable(text), file=sys.stderr)


def _finished(
    plan: RunPlan, folder: RunFolder | None, warnings: tuple[str, ...], progress: bool
) -> Training:
    """Take each seed to its last step, and return the result."""
    from iclab._training import devices, loop

    options = plan.options
    saved: list[SeedState | None] = [None] * options.seeds
    if folder is not None:
        saved = folder.read_all()

    def train_seed(repeat: int, advance: Advance) -> SeedState:
        return loop.finish(plan, repeat, saved[repeat], folder, advance)

    # Progress is counted in steps, and each seed is tested on two kinds of prompts.
    test_batches = 2 * options.test_prompts / options.batch_size
    test_work = _STEPS_A_TEST_BATCH * test_batches
    steps_done = [state.step for state in saved if state is not None]
    total = options.seeds * (loop.work_until(plan, options.steps) + test_work)
    total -= sum(loop.work_until(plan, steps) for steps in steps_done)
    label = "resuming" if any(steps_done) else "training"
    with progress_bar(label, total, progress) as advance:
        try:
            states = devices.each_seed(
                train_seed, options.seeds, plan.bytes_per_seed, advance
            )
        except ComputationError:
            if folder is not None:
                # The remedy for divergence is another setting, in the same folder.
                folder.release_if_empty()
            raise

        def advance_test(batches: float) -> None:
            advance(_STEPS_A_TEST_BATCH * batches)

        return result_of(plan, states, warnings, advance_test)
