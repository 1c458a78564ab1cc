"""The result of `train`: errors on new prompts, the floor, and the doubts that the curves raise."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any, NamedTuple, Unpack

import numpy as np

from iclab._experiment.experiment import ExperimentResult, with_test
from iclab._experiment.prompts import (
    PromptDistribution,
    drift_correlation,
    noise_correlation,
)
from iclab._experiment.sampler import task_pool
from iclab._experiment.streams import prompt_blocks, regrouped
from iclab._predictors.resolve import resolve
from iclab._predictors.scoring import Scores, Tally
from iclab._support.errors import ComputationError, InputError
from iclab._support.files import PathLike
from iclab._support.plotting import COLOURS, Look, drawing, literal
from iclab._support.records import Caveat, Tidy, code_of, mean_and_stderr
from iclab._support.running import Advance, single_blas_thread
from iclab._training.checkpoint import SeedState
from iclab._training.plan import VALIDATION_PROMPTS, RunPlan, given_options
from iclab._training.trained import TrainedModel

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

UNTRAINED = Caveat(
    "untrained",
    "No checkpoint beat the starting weights in validation.",
    "Change `--learning-rate`, or train on more data.",
)
WORSE_THAN_ZERO = Caveat(
    "worse-than-zero",
    "The trained model's error is over twice that of predicting zero.",
    "Raise `--steps`, add `--layer-norm`, or scale labels to order 1.",
)
STILL_FALLING = Caveat(
    "still-falling",
    "Training is unfinished: the validation error was still falling.",
    "Raise `--steps`.",
)
ABOVE_FLOOR = Caveat(
    "above-the-floor",
    "A causal model or a table with endless data ended far above the Bayes floor.",
    "Raise `--steps`, then `--layers` or `--width`.",
)
LAST_DIFFERS = Caveat(
    "last-checkpoint-differs",
    "In validation the last checkpoint is much worse than the best.",
    "Read `last_icl_error`, or train on more prompts.",
)
SHARED_START = Caveat(
    "shared-start",
    "Several seeds began from the same saved weights, so they are not independent.",
    "Give the run in `--init` more `--seeds`.",
)
FEW_CHECKPOINTS = Caveat(
    "few-checkpoints",
    "A run that was saved without validation on its pool holds few to select from.",
    "Train again with a new `--out`.",
)

_FLOOR_WORK = (
    1 << 28
)  # multiplications that the floor may take, unless that is fewer prompts than the next
_FLOOR_PROMPTS = 128
_FLOOR_LENGTH = (
    1024  # the longest context whose floor takes an ℓ×ℓ matrix for each prompt
)


class _Errors(NamedTuple):
    """Of one seed's selected checkpoint and its last, which is infinite if it overflows."""

    selected: Tally
    last: float


class _Evidence(NamedTuple):
    """What another score of the same run starts from. `warnings` concern the saved run that it came from."""

    plan: RunPlan
    states: Sequence[SeedState]
    warnings: tuple[str, ...]
    idg: Sequence[_Errors]


@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class Training(ExperimentResult):
    """What `train` found. Each seed has its own tasks, prompts, starting weights and test prompts.

    `to_frame` also has the parts "curves" and "seeds".

    Attributes:
        icl_error: The selected checkpoint's error on test prompts with fresh tasks, as a mean over seeds.
        icl_stderr: Its standard error over seeds; None for one seed.
        bayes_error: The floor under `icl_error`: that of `bayes-ridge`. None where no floor is known.
        bayes_stderr: Its standard error over the prompts.
        idg_error: The error on new training prompts, with tasks from the pool.
        idg_stderr: Its standard error.
        last_icl_error: `icl_error` at the last checkpoint, whichever is selected; infinite if it overflows.
        last_idg_error: `idg_error` at the last checkpoint.
        select: The rule that chose the checkpoint: "best", "fresh" or "last".
        best_steps: Each seed's checkpoint by the rule "best", or by "fresh" if that is selected.
        model: The architecture, in words.
        parameters: Its number of weights.
        steps: Steps taken by each seed.
        seeds: Their number.
        device: What JAX computed on: "cpu", or a platform and its kind of device.
        icl_errors: Each seed's ICL error.
        idg_errors: Each seed's IDG error.
        last_icl_errors: Each seed's ICL error at the last checkpoint.
        last_idg_errors: Each seed's IDG error at the last checkpoint.
        models: Each seed's `TrainedModel`.
        curve_steps: The steps of the checkpoints, from 0.
        training_losses: [seed, checkpoint]: the mean loss of the batches since the one before; NaN at 0.
        validation_errors: [seed, checkpoint]: the error of that step's weights on fresh tasks.
        pool_validation_errors: The same on new prompts with the pool's tasks.
    """

    icl_error: float
    icl_stderr: float | None
    bayes_error: float | None
    bayes_stderr: float | None
    idg_error: float
    idg_stderr: float | None
    last_icl_error: float
    last_idg_error: float
    select: str
    best_steps: tuple[int, ...]
    model: str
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
    _evidence: _Evidence = field(repr=False)
    _training_warnings: tuple[str, ...] = field(
        repr=False
    )  # those that hold for any test

    def score(
        self,
        test: PromptDistribution,
        *,
        select: str | None = None,
        test_prompts: int | None = None,
        test_loops: int | None = None,
    ) -> "Training":
        """The same run on another test, such as `experiment.test.replace(alpha=8)`, without training again.

        `select`, `test_prompts` and `test_loops` replace those options of `train`.
        """
        before, states, warnings, idg = self._evidence
        plan = replace(before, experiment=with_test(self.experiment, test))
        plan = plan.with_options(
            **given_options({"select": select, "test_prompts": test_prompts})
        )
        known_idg = idg if plan.options == before.options else ()
        plan = plan.with_options(**given_options({"test_loops": test_loops}))
        plan.tested.check_length(test.context_length, "--test-context-length")
        return scored(plan, states, warnings, lambda amount: None, known_idg)

    def plot(
        self,
        path: PathLike | None = None,
        *,
        ax: "Axes | None" = None,
        **look: Unpack[Look],
    ) -> "Figure":
        """Draw the learning curves, on `ax` if it is given, and save them if `path` is (PNG, PDF or SVG)."""
        with drawing(path, ax, look, (6.4, 4.2)) as (figure, (axes,)):
            _draw_curves(self, axes)
        return figure

    def _frames(self) -> dict[str, Tidy]:
        seeds, errors = (
            np.arange(self.seeds),
            ("icl_error", "idg_error", "last_icl_error", "last_idg_error"),
        )
        return super()._frames() | {
            "curves": {
                "seed": seeds.repeat(len(self.curve_steps)),
                "step": np.tile(self.curve_steps, self.seeds),
                "training_loss": self.training_losses.ravel(),
                "validation_error": self.validation_errors.ravel(),
                "pool_validation_error": self.pool_validation_errors.ravel(),
            },
            "seeds": {"seed": seeds, "best_step": self.best_steps}
            | {name: getattr(self, f"{name}s") for name in errors},
        }


def scored(
    plan: RunPlan,
    states: Sequence[SeedState],
    warnings: tuple[str, ...],
    advance: Advance,
    known_idg: Sequence[_Errors] = (),
) -> Training:
    """The result of a run whose seeds have all finished."""
    from iclab._training import engine

    experiment, options = plan.experiment, plan.options

    def score_seed(repeat: int, advance: Advance) -> tuple[_Errors, _Errors]:
        icl = _errors(
            plan, states[repeat], experiment.test, "test", repeat, None, advance
        )
        if known_idg:
            return icl, known_idg[repeat]
        if (
            experiment.test == experiment.train
            and plan.tested == plan.architecture
            and not plan.has_pool
        ):
            return icl, icl
        pool = task_pool(experiment, options.seed, repeat)
        return icl, _errors(
            plan, states[repeat], experiment.train, "idg", repeat, pool, advance
        )

    icl, idg = zip(
        *engine.each_seed(score_seed, len(states), plan.bytes_per_seed, advance),
        strict=True,
    )
    floor, doubts = (
        _floor(plan),
        (*warnings, *_doubts(plan, states), *_heavy_tails(idg, "IDG")),
    )
    short_of_floor = (
        ()
        if any(code_of(text) == STILL_FALLING.code for text in doubts)
        else _above_floor(plan, icl, floor)
    )
    return Training(
        experiment=experiment,
        **_summary(icl, "icl"),
        **_summary(idg, "idg"),
        bayes_error=floor.mean if floor else None,
        bayes_stderr=floor.stderr if floor else None,
        select=options.select,
        best_steps=tuple(state.kept[_rule(plan)].step for state in states),
        model=plan.tested.in_words(),
        parameters=plan.architecture.size,
        steps=options.steps,
        seeds=options.seeds,
        device=engine.device_name(),
        models=tuple(
            TrainedModel._of(plan, repeat, state) for repeat, state in enumerate(states)
        ),
        curve_steps=states[0].curves.steps,
        training_losses=np.array([state.curves.training_loss for state in states]),
        validation_errors=np.array([state.curves.fresh_error for state in states]),
        pool_validation_errors=np.array([state.curves.pool_error for state in states]),
        warnings=(*doubts, *short_of_floor, *_heavy_tails(icl, "ICL")),
        _evidence=_Evidence(plan, states, warnings, idg),
        _training_warnings=doubts,
    )


def _errors(
    plan: RunPlan,
    state: SeedState,
    prompts: PromptDistribution,
    purpose: str,
    repeat: int,
    pool: np.ndarray | None,
    advance: Advance,
) -> _Errors:
    from iclab._training import engine

    architecture = plan.tested if purpose == "test" else plan.architecture
    options, chosen = plan.options, state.chosen(plan.options.select)
    last_overflows = False

    def selected(x: np.ndarray, y: np.ndarray, x_query: np.ndarray) -> np.ndarray:
        predictions = engine.labels(architecture, chosen.weights, (x, y, x_query))
        if not np.isfinite(predictions).all():
            raise ComputationError(
                f"the predictions of seed {repeat} overflow on some test prompts: "
                "use fewer layers, or --layer-norm, or covariances of a smaller scale"
            )
        return predictions

    def last(x: np.ndarray, y: np.ndarray, x_query: np.ndarray) -> np.ndarray:
        nonlocal last_overflows
        predictions = engine.labels(
            architecture, state.optimizer.average, (x, y, x_query)
        )
        last_overflows = last_overflows or not np.isfinite(predictions).all()
        return np.zeros_like(predictions) if last_overflows else predictions

    scores, predictors = (
        Scores(),
        [selected] if chosen.step == state.step else [selected, last],
    )
    blocks = prompt_blocks(
        prompts,
        options.test_prompts,
        options.seed,
        purpose,
        repeat,
        pool=pool,
        dtype=np.float32,
    )
    for batch in regrouped(
        blocks, engine.rows_per_call(architecture, prompts.context_length)
    ):
        scores.add(predictors, batch)
        advance(len(batch.y) / options.batch_size)
    return _Errors(
        scores.errors[0],
        math.inf if last_overflows else scores.errors[len(predictors) - 1].mean,
    )


def _summary(errors: Sequence[_Errors], kind: str) -> dict[str, Any]:
    selected, last = (
        np.array([each.selected.mean for each in errors]),
        np.array([each.last for each in errors]),
    )
    mean, stderr = mean_and_stderr(selected)
    summary = {
        f"{kind}_error": mean,
        f"{kind}_stderr": stderr,
        f"{kind}_errors": selected,
    }
    return summary | {
        f"last_{kind}_error": float(last.mean()),
        f"last_{kind}_errors": last,
    }


def _floor(plan: RunPlan) -> Tally | None:
    """The errors of `bayes-ridge` on the first seed's test prompts, where no predictor can beat it."""
    test, seed = plan.experiment.test, plan.options.seed
    length = test.context_length
    is_dense = drift_correlation(test) or not noise_correlation(test).arrays().is_white
    if is_dense and length > _FLOOR_LENGTH:
        return None
    try:
        rule = resolve("bayes-ridge").rule(plan.experiment, seed)
    except InputError:  # it does not cover these prompts
        return None
    if rule.warnings:  # it is not the floor
        return None
    work = length * (length if is_dense else min(length, test.dim)) ** 2
    count, scores = (
        min(plan.options.test_prompts, max(_FLOOR_PROMPTS, _FLOOR_WORK // work)),
        Scores(),
    )
    with single_blas_thread.held():
        for batch in prompt_blocks(test, count, seed, "test"):
            scores.add([rule.predict], batch)
    return scores.errors[0]


def _rule(plan: RunPlan) -> str:
    """The validation that the selected checkpoint is judged by."""
    return "fresh" if plan.options.select == "fresh" else "best"


def _doubts(plan: RunPlan, states: Sequence[SeedState]) -> list[str]:
    """They rest on the validation errors of the averaged weights, so they hold for any test."""
    select, seeds = plan.options.select, len(states)
    fresh = np.array([state.curves.fresh_error_of_average for state in states])
    on_pool = np.array([state.curves.pool_error_of_average for state in states])
    unvalidated = np.isnan(on_pool).any(axis=1)
    on_pool[unvalidated] = fresh[unvalidated]
    errors, prompts = (
        (fresh, "on fresh tasks")
        if select == "fresh"
        else (on_pool, "on new training prompts")
    )
    best, last, zero_error = errors.min(1), errors[:, -1], _zero_error(plan)
    more_data = (
        "--n-tasks or --n-prompts"
        if select == "fresh"
        else "--n-prompts (inf gives fresh ones)"
    )
    found: list[str] = []

    def doubt(caveat: Caveat, concerned: np.ndarray, text: str) -> None:
        if concerned.any():
            found.append(caveat(f"in {concerned.sum()} of {seeds} seeds {text}"))

    remedy = "change --learning-rate"
    if not plan.fresh_prompts or (select == "fresh" and plan.has_pool):
        remedy = f"raise {more_data}, or {remedy}"
    consequence = "" if select == "last" else ", so the error is that of the start"
    doubt(
        UNTRAINED,
        np.array([state.kept[_rule(plan)].step == 0 for state in states]),
        f"no checkpoint beat the starting weights {prompts}{consequence}: {remedy}",
    )
    doubt(
        WORSE_THAN_ZERO,
        best > 2 * zero_error,
        f"the best validation error is over twice that of predicting zero ({zero_error:.3g}): raise --steps, "
        "add --layer-norm, or scale the covariances and the noise so that labels are of order 1",
    )
    late = _late_checkpoint(plan)
    before = errors[:, : late + 1].min(1)
    if (falling := last < 0.95 * before).any():
        doubt(
            STILL_FALLING,
            falling,
            f"training is unfinished: after step {plan.checkpoints[late]:,} the validation error still fell "
            f"from {before[falling].mean():.3g} to {last[falling].mean():.3g}, "
            "so the model can do better: raise --steps",
        )
    # The two share their prompts, and each is known to about 5%.
    if (worse := (last > 1.2 * best) & ~(unvalidated & (select != "fresh"))).any():
        remedy = {
            "best": f"icl_error is that of the best: see last_icl_error, or raise {more_data}",
            "fresh": "icl_error is that of the best, which hides that: use --select best or last",
            "last": f"To prevent that, raise {more_data}",
        }[select]
        doubt(
            LAST_DIFFERS,
            worse,
            f"the error {prompts} rose from {best[worse].mean():.3g} at the best checkpoint to "
            f"{last[worse].mean():.3g} at the last, as it does when a model memorises. {remedy}",
        )
    doubt(
        FEW_CHECKPOINTS,
        unvalidated & (select == "best"),
        "the run was saved without validation on its pool, so of the checkpoints until then only the best on "
        "fresh tasks and the last could be selected: use a new --out to select among all",
    )
    if 0 < len(plan.starts) < seeds:
        text = f"{seeds} seeds began from the {len(plan.starts)} saved in --init"
        found.append(
            SHARED_START(
                f"{text}, so the standard errors are too small: give that run more --seeds"
            )
        )
    return found


def _late_checkpoint(plan: RunPlan) -> int:
    """The last one after which a tenth of the summed learning rate remains.

    A falling rate flattens the end of any curve, so the last tenth of the steps would not do.
    """
    steps = plan.checkpoints
    spent = np.cumsum(
        np.diff(steps) * plan.learning_rates((steps[:-1] + steps[1:] - 1) / 2)
    )
    return int(np.searchsorted(spent, 0.9 * spent[-1], side="right"))


def _zero_error(plan: RunPlan) -> float:
    blocks = prompt_blocks(
        plan.experiment.train, VALIDATION_PROMPTS // 2, plan.options.seed, "validation"
    )
    return float(np.square(np.concatenate([block.y_query for block in blocks])).mean())


def _above_floor(
    plan: RunPlan, icl: Sequence[_Errors], floor: Tally | None
) -> list[str]:
    """A causal model can sit on a plateau, where no curve falls. With endless data, little else stops it."""
    unlimited = (
        plan.architecture.is_endless and plan.fresh_prompts and not plan.has_pool
    )
    if not (
        floor
        and unlimited
        and plan.experiment.test == plan.experiment.train
        and plan.tested == plan.architecture
    ):
        return []
    error = float(np.mean([each.selected.mean for each in icl]))
    if error < 1.5 * floor.mean + 4 * (floor.stderr or math.inf) + 1e-3 * _zero_error(
        plan
    ):
        return []
    text = (
        f"the error of {error:.3g} is far above the Bayes floor of {floor.mean:.3g}, so training is "
        "unfinished or the model too small: raise --steps, and then --layers or --width"
    )
    return [ABOVE_FLOOR(text)]


def _heavy_tails(errors: Sequence[_Errors], kind: str) -> list[str]:
    """The warning of the first seed that has one."""
    found = (
        each.selected.warnings(f"seed {seed}'s {kind} error")
        for seed, each in enumerate(errors)
    )
    return next(filter(None, found), [])


def _draw_curves(run: Training, axes: "Axes") -> None:
    from matplotlib import ticker

    plan, states, *_ = run._evidence
    loss = (
        "training loss (mean over positions)"
        if plan.architecture.is_endless
        else "training loss"
    )
    curves = {
        loss: run.training_losses,
        "validation, fresh tasks": run.validation_errors,
    }
    if plan.has_pool and not np.isnan(run.pool_validation_errors).all():
        curves["validation, the pool's tasks"] = run.pool_validation_errors
    for (label, values), colour in zip(
        curves.items(), (COLOURS[1], COLOURS[0], COLOURS[2]), strict=False
    ):
        lines = axes.plot(
            run.curve_steps,
            values.T,
            color=colour,
            alpha=1 if run.seeds == 1 else 0.6,
            lw=1.2,
        )
        lines[0].set_label(label)
    steps = [model.step for model in run.models]
    marks = [
        state.curves.fresh_error_of_average[run.curve_steps == step][0]
        for state, step in zip(states, steps, strict=True)
    ]
    axes.plot(
        steps,
        marks,
        "o",
        color="black",
        label="the model (averaged weights), fresh tasks",
    )
    drawn = np.concatenate(list(curves.values()))
    low, high = np.nanmin(drawn), np.nanmax(drawn)
    # The curves follow the training distribution. A floor far below them would flatten them.
    if (
        run.bayes_error
        and run.experiment.test == run.experiment.train
        and run.bayes_error > low / 10
    ):
        axes.axhline(
            low := run.bayes_error, color="grey", ls="--", lw=1, label="Bayes floor"
        )
    if low > 0 and high > 10 * low:
        axes.set_yscale("log")
    axes.legend()
    if str(plan.options.checkpoints).startswith("log"):
        axes.set_xscale("log", nonpositive="mask")
    else:
        axes.xaxis.set_major_locator(
            ticker.MaxNLocator(integer=True, steps=[1, 2, 5, 10])
        )
    seeds = "1 seed" if run.seeds == 1 else f"{run.seeds} seeds"
    spread = "" if run.icl_stderr is None else f" ± {run.icl_stderr:.2g}"
    sizes = f"d = {run.experiment.dim}, ℓ = {run.experiment.train.context_length}"
    title = (
        f"{literal(run.model)}\n{sizes}, {seeds}: ICL error {run.icl_error:.3g}{spread}"
    )
    if run.bayes_error is not None:
        title += f", floor {round(run.bayes_error, 9):.2g}"
    axes.set(xlabel="step", ylabel="mean squared error", title=title)
