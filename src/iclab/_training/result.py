"""This module holds the result of `train`."""

import dataclasses
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import TYPE_CHECKING, Any, NamedTuple, Unpack

import numpy as np

from iclab._experiment.experiment import with_test
from iclab._experiment.prompts import PromptDistribution
from iclab._predictors.component_plot import draw_components
from iclab._predictors.floor import floor_scorer
from iclab._predictors.reports import ScoredResult, over_repeats, result_fields
from iclab._predictors.scores import COVERAGE, LOG_LOSS, SQUARED_ERROR
from iclab._predictors.scoring import Scorer
from iclab._support.caveats import code_of
from iclab._support.files import PathLike
from iclab._support.plotting import Look, drawing
from iclab._support.progress import Advance
from iclab._support.records import Tidy
from iclab._training import doubts
from iclab._training.fitted import FittedNetwork
from iclab._training.plan import RunPlan
from iclab._training.planning import given_options
from iclab._training.result_plot import draw_curves
from iclab._training.scoring import (
    CheckpointScores,
    SeedScores,
    score_seed,
)
from iclab._training.state import SeedState
from iclab._training.trained import TrainedModel

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

    from iclab._training.costs import RunCosts

# Counting these traces the network once more, so they are worked out on first use.
COST_NAMES = ("tokens_seen", "flops")

# These are in inches.
_PANEL_WIDTH = 6.4
_PANEL_HEIGHT = 4.2


class _FinishedRun(NamedTuple):
    """This is what another score of the same run starts from.

    Attributes:
        warnings: Those that concern the saved run or weights that it came from.
        idg: Each seed's scores on its pool, which no test changes.
    """

    plan: RunPlan
    states: Sequence[SeedState]
    warnings: tuple[str, ...]
    idg: Sequence[CheckpointScores]


@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class Training(ScoredResult):
    """This is what `train` found.

    Each seed has its own tasks, prompts, starting weights and test prompts. Any other
    score that applies is an attribute too, with its standard error: `accuracy` if the
    labels are classes, and `log_loss` and `coverage` after training on the log loss.
    `to_frame` also has the parts "curves" and "seeds", and any "components".

    Attributes:
        icl_error: The selected checkpoint's error on test prompts with fresh tasks, as
            a mean over the seeds.
        icl_stderr: Its standard error, or None for one seed with one test prompt.
        stderr_covers: What the model's standard errors are taken over. With "seeds"
            they cover all that is random in a run. One seed has only "test prompts",
            which leaves out that another seed would train another model.
        bayes_error: The floor under `icl_error`, which is the error of `bayes`.
            It is None where no floor is known.
        bayes_stderr: Its standard error over the prompts.
        bayes_log_loss: The log loss of `bayes`, in nats. It is None unless the model
            has a log loss too.
        bayes_log_loss_stderr: Its standard error over the prompts.
        bayes_coverage: The share of labels within the 90% intervals of `bayes`, or None
            in the same cases.
        bayes_coverage_stderr: Its standard error over the prompts.
        idg_error: The error on new training prompts, with tasks from the pool.
        idg_stderr: Its standard error.
        last_icl_error: The ICL error of the last checkpoint, whichever is selected. It
            is infinite if that overflows.
        last_idg_error: The IDG error of the last checkpoint.
        select: The rule that chose the checkpoint: "best", "fresh" or "last".
        best_steps: Each seed's checkpoint by the rule "best", or by "fresh" if that is
            selected.
        components: With `by_component`, a dictionary for each component of the test. It
            has the mixed keys, the `weight`, the number of `prompts` that drew it, and
            the scores on those, such as `icl_error` and `icl_stderr`.
        model: The architecture, in words.
        loss: The loss that it was trained on: "squared" or "log".
        parameters: Its number of weights.
        steps: The number of steps that each seed took.
        seeds: The number of seeds.
        device: What JAX computed on: "cpu", or a platform and its kind of device.
        icl_errors: Each seed's ICL error.
        idg_errors: Each seed's IDG error.
        last_icl_errors: Each seed's ICL error at the last checkpoint.
        last_idg_errors: Each seed's IDG error at the last checkpoint.
        models: Each seed's `TrainedModel`.
        curve_steps: The steps of the checkpoints, from 0.
        training_losses: The mean loss of the batches since the checkpoint before, in an
            array [seed, checkpoint]. It is NaN at step 0.
        validation_errors: The loss of each checkpoint's own weights on fresh tasks, in
            such an array. It is the squared error or the log loss, as `loss` says.
        pool_validation_errors: The same on new prompts with the pool's tasks.
    """

    icl_error: float
    icl_stderr: float | None
    stderr_covers: str
    bayes_error: float | None
    bayes_stderr: float | None
    bayes_log_loss: float | None = None
    bayes_log_loss_stderr: float | None = None
    bayes_coverage: float | None = None
    bayes_coverage_stderr: float | None = None
    idg_error: float
    idg_stderr: float | None
    last_icl_error: float
    last_idg_error: float
    select: str
    best_steps: tuple[int, ...]
    model: str
    loss: str
    parameters: int
    steps: int
    seeds: int
    device: str
    icl_errors: np.ndarray = field(repr=False)
    idg_errors: np.ndarray = field(repr=False)
    last_icl_errors: np.ndarray = field(repr=False)
    last_idg_errors: np.ndarray = field(repr=False)
    models: tuple[TrainedModel, ...] = field(repr=False)
    curve_steps: np.ndarray = field(repr=False)
    training_losses: np.ndarray = field(repr=False)
    validation_errors: np.ndarray = field(repr=False)
    pool_validation_errors: np.ndarray = field(repr=False)
    _run: _FinishedRun = field(repr=False)
    # These are the warnings that hold for any test.
    _training_warnings: tuple[str, ...] = field(repr=False)

    @cached_property
    def _costs(self) -> "RunCosts":
        from iclab._training.costs import run_costs  # It imports JAX.

        return run_costs(self._run.plan)

    @property
    def tokens_seen(self) -> int:
        """The number of tokens that one seed was trained on.

        Each prompt of each step has ℓ + 1, and counts each time that it is met.
        """
        return int(self.curve_tokens_seen[-1])

    @property
    def flops(self) -> float:
        """The arithmetic operations in one seed's forward and backward passes."""
        return float(self.curve_flops[-1])

    @property
    def curve_tokens_seen(self) -> np.ndarray:
        """What `tokens_seen` has reached at each checkpoint."""
        return self._costs.tokens_seen

    @property
    def curve_flops(self) -> np.ndarray:
        """What `flops` has reached at each checkpoint."""
        return self._costs.flops

    def _shown(self) -> dict[str, Any]:
        shown: dict[str, Any] = {}
        for name, value in super()._shown().items():
            if name == "device":
                shown |= {cost: getattr(self, cost) for cost in COST_NAMES}
            shown[name] = value
        return shown

    def score(
        self,
        test: PromptDistribution,
        *,
        select: str | None = None,
        test_prompts: int | None = None,
        test_loops: int | None = None,
        by_component: bool | None = None,
    ) -> "Training":
        """Return the same run on another test, without training again.

        The test may be `experiment.test.replace(alpha=8)`, for example. The keywords
        replace those options of `train`.
        """
        run = self._run
        plan = dataclasses.replace(
            run.plan, experiment=with_test(self.experiment, test)
        )
        changes = given_options({"select": select, "test_prompts": test_prompts})
        plan = plan.with_options(**changes)
        known_idg = run.idg if plan.options == run.plan.options else None
        if test_loops is not None:
            plan = plan.with_options(test_loops=test_loops)
        if by_component is not None:
            plan = plan.with_options(by_component=by_component)
        plan.tested.check_prompts(test, "--test-context-length")
        return result_of(plan, run.states, run.warnings, lambda amount: None, known_idg)

    def plot(
        self,
        path: PathLike | None = None,
        *,
        ax: "Axes | Sequence[Axes] | None" = None,
        **look: Unpack[Look],
    ) -> "Figure":
        """Draw the learning curves, on `ax` if it is given.

        With `by_component`, a second panel has each component's score, and `ax` is a
        pair. With a `path`, also save the figure as PNG, PDF or SVG.
        """
        count = 1 if self.components is None else 2
        inches = (count * _PANEL_WIDTH, _PANEL_HEIGHT)
        with drawing(path, ax, look, inches, count) as (figure, panels):
            draw_curves(panels[0], self, self._run.plan, self._run.states)
            if self.components is not None:
                score = SQUARED_ERROR if self.log_loss is None else LOG_LOSS
                draw_components(panels[1], self.components, [self.model], score=score)
        return figure

    def _frames(self) -> dict[str, Tidy]:
        """Add a table of the curves, and one with a row for each seed."""
        seeds = np.arange(self.seeds)
        curves = {
            "seed": seeds.repeat(len(self.curve_steps)),
            "step": np.tile(self.curve_steps, self.seeds),
            "training_loss": self.training_losses.ravel(),
            "validation_error": self.validation_errors.ravel(),
            "pool_validation_error": self.pool_validation_errors.ravel(),
        }
        by_seed = {
            "seed": seeds,
            "best_step": self.best_steps,
            "icl_error": self.icl_errors,
            "idg_error": self.idg_errors,
            "last_icl_error": self.last_icl_errors,
            "last_idg_error": self.last_idg_errors,
        }
        return super()._frames() | {"curves": curves, "seeds": by_seed}


def result_of(
    plan: RunPlan,
    states: Sequence[SeedState],
    warnings: tuple[str, ...],
    advance: Advance,
    known_idg: Sequence[CheckpointScores] | None = None,
) -> Training:
    """Score a run whose seeds have all finished, and return its result."""
    from iclab._training import devices

    def score(repeat: int, advance: Advance) -> SeedScores:
        known = None if known_idg is None else known_idg[repeat]
        return score_seed(plan, states[repeat], repeat, known, advance)

    by_seed = devices.each_seed(score, len(states), plan.bytes_per_seed, advance)
    icl = [scores.icl for scores in by_seed]
    idg = [scores.idg for scores in by_seed]
    errors = _error_fields(icl, idg)
    options = plan.options
    floor = floor_scorer(plan.experiment.test, options.test_prompts, options.seed)

    for_any_test = [*warnings, *doubts.training_doubts(plan, states)]
    for_any_test += doubts.score_doubts(idg)
    for_this_test = []
    is_unfinished = doubts.STILL_FALLING.code in map(code_of, for_any_test)
    if floor is not None and not is_unfinished:
        for_this_test += doubts.above_floor(plan, errors["icl_error"], floor.overall())
    for_this_test += doubts.score_doubts(icl)
    for_this_test += icl[0].selected.unscored_warnings("the model")

    return Training(
        **errors,
        **_run_fields(plan, states),
        **_floor_fields(floor, icl[0].selected),
        device=devices.device_name(),
        warnings=(*for_any_test, *for_this_test),
        _run=_FinishedRun(plan, states, warnings, idg),
        _training_warnings=tuple(for_any_test),
    )


def _error_fields(
    icl: Sequence[CheckpointScores], idg: Sequence[CheckpointScores]
) -> dict[str, Any]:
    """Return the fields of a `Training` that hold its scores."""
    report = over_repeats([scores.selected.report() for scores in icl])
    report |= over_repeats([scores.selected.report() for scores in idg])
    fields = result_fields(report)
    fields["stderr_covers"] = "seeds" if len(icl) > 1 else "test prompts"
    for kind, by_seed in {"icl": icl, "idg": idg}.items():
        errors = [scores.selected.overall().mean for scores in by_seed]
        last_errors = np.array([scores.last_error for scores in by_seed])
        fields[f"{kind}_errors"] = np.array(errors)
        fields[f"last_{kind}_errors"] = last_errors
        fields[f"last_{kind}_error"] = float(last_errors.mean())
    return fields


def _floor_fields(floor: Scorer | None, model: Scorer) -> dict[str, Any]:
    """Return the scores of `bayes` that stand beside those of the model."""
    of_floor = {} if floor is None else floor.report()
    keys = SQUARED_ERROR.keys.overall
    fields = {
        "bayes_error": of_floor.get(keys.mean),
        "bayes_stderr": of_floor.get(keys.stderr),
    }
    of_model = model.report()
    for key in (*LOG_LOSS.keys.overall, *COVERAGE.keys.overall):
        if key in of_model:
            fields[f"bayes_{key}"] = of_floor.get(key)
    return fields


def _run_fields(plan: RunPlan, states: Sequence[SeedState]) -> dict[str, Any]:
    """Return the fields of a `Training` that describe its models and its curves."""
    rule = doubts.selecting_rule(plan)
    models = [
        TrainedModel(FittedNetwork.of_seed(plan, repeat, state))
        for repeat, state in enumerate(states)
    ]
    curves = [state.curves for state in states]
    return {
        "experiment": plan.experiment,
        "select": plan.options.select,
        "best_steps": tuple(state.kept[rule].step for state in states),
        "model": plan.tested.in_words(),
        "loss": plan.options.loss,
        "parameters": plan.architecture.size,
        "steps": plan.options.steps,
        "seeds": plan.options.seeds,
        "models": tuple(models),
        "curve_steps": curves[0].steps,
        "training_losses": np.array([each.training_loss for each in curves]),
        "validation_errors": np.array([each.fresh_error for each in curves]),
        "pool_validation_errors": np.array([each.pool_error for each in curves]),
    }
