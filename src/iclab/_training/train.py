"""Training over several seeds, and its result."""

import inspect
import math
import time
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from iclab._description.experiment import Experiment, check_experiment, with_test
from iclab._description.prompts import PromptDistribution, effective_task_covariance, token_correlation
from iclab._description.result import ExperimentResult
from iclab._evaluation.tally import Tally
from iclab._sampling.process import token_process
from iclab._sampling.tokens import task_pool
from iclab._support import checks
from iclab._support.errors import ComputationError
from iclab._support.files import PathLike
from iclab._support.progress import Advance, progress_bar
from iclab._support.records import mean_and_stderr
from iclab._support.resources import require_memory
from iclab._training.checkpoint import RunFolder
from iclab._training.curves import draw_curves
from iclab._training.settings import MODEL_NAMES as MODEL_NAMES
from iclab._training.settings import Plan, Protocol, require_jax, resolve_model
from iclab._training.state import SeedState
from iclab._training.trained import TrainedModel, score
from iclab.models import MLP, Stack

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_SAVE_SECONDS = 1.0


@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class Training(ExperimentResult):
    """What `train` found. Each seed has its own tasks, prompts, starting weights and test prompts.

    Attributes:
        icl_error: The mean over seeds of the error on test prompts with fresh tasks.
        icl_stderr: Its standard error over seeds; None for one seed.
        idg_error: The same on new training prompts, with tasks from the pool.
        idg_stderr: Its standard error.
        best_steps: Each seed's checkpoint of lowest validation error, which the errors belong to.
        model: The architecture, in words.
        parameters: Its number of weights.
        steps: Steps taken by each seed.
        seeds: Their number.
        icl_errors: Each seed's ICL error.
        idg_errors: Each seed's IDG error.
        models: Each seed's `TrainedModel`.
        curve_steps: The steps of the checkpoints, from 0.
        training_losses: [seed, checkpoint]: the mean loss of the batches since the one before; NaN at 0.
        validation_errors: [seed, checkpoint]: the error of the averaged weights on validation prompts.
    """

    icl_error: float
    icl_stderr: float | None
    idg_error: float
    idg_stderr: float | None
    best_steps: tuple[int, ...]
    model: str
    parameters: int
    steps: int
    seeds: int
    icl_errors: np.ndarray = field(repr=False)
    idg_errors: np.ndarray = field(repr=False)
    models: tuple[TrainedModel, ...] = field(repr=False)
    curve_steps: np.ndarray = field(repr=False)
    training_losses: np.ndarray = field(repr=False)
    validation_errors: np.ndarray = field(repr=False)

    def score(self, test: PromptDistribution) -> "Training":
        """The same models on another test distribution, such as `experiment.test.replace(alpha=8)`."""
        experiment = with_test(self.experiment, test)
        from iclab._training.parallel import each_seed

        def work(repeat: int, advance: Advance) -> Tally:
            return score(self.models[repeat], test, "test", repeat, advance)

        tallies = each_seed(work, self.seeds, self.models[0]._plan.bytes_per_seed, lambda amount: None)
        kept = [text for text in self.warnings if "'s ICL error" not in text]
        warnings = (*kept, *_heavy_tails(tallies, "ICL"))
        return replace(self, experiment=experiment, warnings=warnings, **_summary(tallies, "icl"))

    def plot(self, path: PathLike | None = None) -> "Figure":
        """Draw the learning curves, and save them if `path` is given (PNG, PDF or SVG)."""
        return draw_curves(self, path)


def train(
    experiment: Experiment,
    model: str | Stack = "softmax",
    *,
    layers: int = 1,
    heads: int = 1,
    width: int | None = None,
    layer_norm: bool = False,
    steps: int = 10_000,
    batch_size: int = 64,
    learning_rate: float = 1e-3,
    seeds: int = 5,
    seed: int = 0,
    test_prompts: int = 10_000,
    out: PathLike | None = None,
    progress: bool = False,
) -> Training:
    """Train an attention network on the experiment's n prompts, and score it. Needs the extra `train`.

    AdamW minimises the squared error on the query's label. A moving average of the weights is checked
    on validation prompts, which follow the training distribution with fresh tasks, and the best
    checkpoint is reported on separate test prompts. The defaults are the correlation paper's.

    Args:
        experiment: The training prompts and the test.
        model: "linear", "softmax" or "softmax-mlp"; several in turn, as in "linear+softmax"; or an
            `iclab.models.Stack`, which replaces the next four arguments.
        layers: How many times the named model is repeated.
        heads: Attention heads in each layer.
        width: Channels of a token, at least d + 1. By default the least that `heads` divides.
        layer_norm: Normalise the input of each residual branch.
        steps: Steps for each seed.
        batch_size: Prompts in a step.
        learning_rate: The rate after the warm-up, which takes the first tenth of the steps.
        seeds: How many independent runs.
        seed: Fixes all their randomness.
        test_prompts: Prompts behind each seed's ICL error, and as many behind its IDG error.
        out: A folder in which to save the run as it goes. If it holds this run, training resumes.
        progress: Show progress on standard error.

    Raises:
        ComputationError: If the loss diverges. The message names the step and a remedy.

    >>> experiment = Experiment(dim=3, context_length=12, n_prompts=500)
    >>> run = train(experiment, "linear", steps=500, seeds=1, test_prompts=2000)
    >>> run.icl_error < 0.5  # predicting zero scores 1.01
    True
    """
    plan, options = _plan(
        experiment,
        (model, layers, heads, width, layer_norm),
        Protocol(
            steps=steps,
            batch_size=batch_size,
            learning_rate=learning_rate,
            seeds=seeds,
            seed=seed,
            test_prompts=test_prompts,
        ),
    )
    require_jax()
    protocol = plan.protocol
    folder = None if out is None else RunFolder.start(Path(out), plan)
    saved = [folder.read(repeat) if folder else None for repeat in range(protocol.seeds)]
    from iclab._training.parallel import each_seed

    def work(repeat: int, advance: Advance) -> tuple[SeedState, TrainedModel, Tally, Tally]:
        state = _finish(plan, repeat, saved[repeat], folder, advance)
        trained, pool = TrainedModel(plan, state), task_pool(experiment, protocol.seed, repeat)

        def scored(count: float) -> None:
            advance(count / protocol.batch_size)

        icl = score(trained, experiment.test, "test", repeat, scored)
        return state, trained, icl, score(trained, experiment.train, "idg", repeat, scored, pool)

    scoring = 2 * protocol.test_prompts / protocol.batch_size  # progress is counted in batches
    total = sum(protocol.steps - (state.step if state else 0) + scoring for state in saved)
    try:
        with progress_bar("resuming" if any(saved) else "training", total, progress) as advance:
            results = each_seed(work, protocol.seeds, plan.bytes_per_seed, advance)
    except ComputationError:
        if folder:
            folder.release_if_empty()  # the remedy for divergence is another setting
        raise
    states, models, icl, idg = zip(*results, strict=True)

    return Training(
        experiment=experiment,
        **_summary(icl, "icl"),
        **_summary(idg, "idg"),
        best_steps=tuple(state.best_step for state in states),
        model=_in_words(plan, options),
        parameters=plan.architecture.size,
        steps=protocol.steps,
        seeds=protocol.seeds,
        models=models,
        curve_steps=states[0].steps,
        training_losses=np.array([state.training_loss for state in states]),
        validation_errors=np.array([state.validation_error for state in states]),
        warnings=(*_doubts(experiment, states), *_heavy_tails(idg, "IDG"), *_heavy_tails(icl, "ICL")),
    )


def check_training(experiment: Experiment, model: str | Stack = "softmax", **given: Any) -> dict[str, Any]:
    """Refuse what `train` would refuse, without importing JAX.

    Returns every option that affects the result, `model` included, with its default filled in.
    """
    defaults = {
        name: p.default for name, p in inspect.signature(train).parameters.items() if p.kind is p.KEYWORD_ONLY
    }
    for name in given.keys() - defaults.keys():
        raise checks.unknown("option of train", name, defaults)
    values = {name: value for name, value in (defaults | given).items() if name not in ("out", "progress")}
    shape = [values.pop(name) for name in ("layers", "heads", "width", "layer_norm")]
    options = _plan(experiment, (model, *shape), Protocol(**values))[1]
    require_jax()
    return options


def _plan(experiment: Experiment, model: Sequence[Any], protocol: Protocol) -> tuple[Plan, dict[str, Any]]:
    architecture, options = resolve_model(check_experiment(experiment).dim, *model)
    plan = Plan(experiment, architecture, protocol)
    require_memory(
        plan.bytes_per_seed + 20 * protocol.seeds * architecture.size,
        f"training on the tokens of {experiment.n_prompts:,} prompts",
        "lower --n-prompts, --context-length or --dim, or make the model smaller",
    )
    checks.integer("n_prompts", experiment.n_prompts, high=2**31 - 1)
    for prompts in (experiment.train, experiment.test):
        token_process(token_correlation(prompts))  # refuses a kernel that cannot be sampled
    return plan, options | plan.options()


def _finish(
    plan: Plan, repeat: int, state: SeedState | None, folder: RunFolder | None, advance: Advance
) -> SeedState:
    """Train one seed to its last step, saving the first checkpoint, the last, and one a second between."""
    from iclab._training.loop import checkpoints

    if state is None or state.step < plan.protocol.steps:
        due = -math.inf
        for state in checkpoints(plan, repeat, state, advance):  # noqa: B020
            if folder and (time.monotonic() >= due or state.step == plan.protocol.steps):
                folder.write(repeat, state)
                due = time.monotonic() + _SAVE_SECONDS
    assert state is not None
    return state


def _summary(tallies: Sequence[Tally], kind: str) -> dict[str, Any]:
    errors = np.array([tally.mean for tally in tallies])
    mean, stderr = mean_and_stderr(errors)
    return {f"{kind}_error": mean, f"{kind}_stderr": stderr, f"{kind}_errors": errors}


def _heavy_tails(tallies: Sequence[Tally], kind: str) -> list[str]:
    """The warning of the first seed that has one."""
    found = [tally.warnings(f"seed {seed}'s {kind} error") for seed, tally in enumerate(tallies)]
    return next(filter(None, found), [])


def _doubts(experiment: Experiment, states: Sequence[SeedState]) -> list[str]:
    def falling(errors: np.ndarray) -> bool:
        return errors[-1] < 0.95 * errors[: -max(1, len(errors) // 10)].min()

    doubts = []
    if untrained := sum(state.best_step == 0 for state in states):
        doubts.append(
            f"in {untrained} of {len(states)} seeds no checkpoint beat the starting weights on fresh tasks, "
            "so the error is the untrained one: raise --n-tasks or --n-prompts, or change --learning-rate"
        )
    zero_error = effective_task_covariance(experiment.train).mean_variance + experiment.train.noise_var
    if useless := sum(state.validation_error.min() > 2 * zero_error for state in states):
        doubts.append(
            f"in {useless} of {len(states)} seeds the best validation error is over twice that of predicting "
            f"zero ({zero_error:.3g}): raise --steps, add --layer-norm, or scale the covariances and the "
            "noise so that labels are of order 1"
        )
    if unfinished := sum(falling(state.validation_error) for state in states):
        doubts.append(
            f"in {unfinished} of {len(states)} seeds the validation error fell by over 5% in the last tenth "
            "of the run, so the model can do better: raise --steps"
        )
    return doubts


def _in_words(plan: Plan, options: dict[str, Any]) -> str:
    stack = plan.architecture.stack
    name = options["model"] if isinstance(options["model"], str) else plan.architecture.spelling[0]
    heads = sorted({block.heads for block in stack.blocks if not isinstance(block, MLP)})
    details = [
        f"{stack.layers} layers" * (stack.layers > 1),
        f"{' and '.join(map(str, heads))} heads" * (heads != [1]),
        f"width {stack.width}" * (stack.width != plan.experiment.dim + 1),
        "layer norm" * stack.layer_norm,
    ]
    return ", ".join([name, *filter(None, details)])
