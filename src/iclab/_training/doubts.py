"""This module finds the reasons to doubt a trained model's error."""

from collections.abc import Sequence

import numpy as np

from iclab._experiment.streams import prompt_blocks
from iclab._predictors.tally import Tally
from iclab._support.caveats import Caveat
from iclab._training.plan import RunPlan
from iclab._training.scoring import CheckpointScores, tests_as_it_trains
from iclab._training.state import SeedState

UNTRAINED = Caveat(
    "untrained",
    "No checkpoint beat the starting weights in validation.",
    "Change `--learning-rate`, or train on more data.",
)
WORSE_THAN_ZERO = Caveat(
    "worse-than-zero",
    "The trained model is far worse than predicting zero.",
    "Raise `--steps`, or add `--layer-norm`.",
)
STILL_FALLING = Caveat(
    "still-falling",
    "Training is unfinished: the loss in validation was still falling.",
    "Raise `--steps`.",
)
ABOVE_FLOOR = Caveat(
    "above-the-floor",
    "A model that is meant for endless data had it, and ended far above the floor.",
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

# A validation error is known to about 5%, and two checkpoints share their prompts. So
# the last error is still falling below the first of these ratios to an earlier one, and
# has risen above the second. A log loss counts as an error of the same worth.
_FALLEN = 0.95
_RISEN = 1.2
_LATE_SHARE = (
    0.9  # The end of a run begins once this share of the summed rate is spent.
)

# An error is far above the floor past this multiple of it, with a margin of so many
# standard errors, and of this share of the labels' variance for a floor near 0.
_FLOOR_MULTIPLE = 1.5
_FLOOR_STDERRS = 4
_FLOOR_SHARE = 1e-3

_ZERO_ERROR_PROMPTS = 512  # These give the labels' variance to about a tenth.


def selecting_rule(plan: RunPlan) -> str:
    """Return the validated rule by which the selected checkpoint is judged."""
    return "fresh" if plan.options.select == "fresh" else "best"


def training_doubts(plan: RunPlan, states: Sequence[SeedState]) -> list[str]:
    """Return the doubts that rest on validation, and so hold for any test."""
    review = _CurveReview(plan, states)
    return [
        *review.untrained(),
        *review.worse_than_zero(),
        *review.still_falling(),
        *review.last_differs(),
        *review.few_checkpoints(),
        *_shared_start(plan),
    ]


class _CurveReview:
    """This class reads the validation errors of each seed's averaged weights.

    Each of its methods returns one warning, or none.
    """

    def __init__(self, plan: RunPlan, states: Sequence[SeedState]) -> None:
        self._plan = plan
        self._states = states
        self._select = plan.options.select
        self._as_error = plan.architecture.output.as_error
        self._noun = plan.loss.noun
        fresh = np.array([state.curves.fresh_error_of_average for state in states])
        on_pool = np.array([state.curves.pool_error_of_average for state in states])

        if self._select == "fresh":
            self._has_gaps = np.zeros(len(states), bool)
            self._errors = fresh
            self._prompts = "on fresh tasks"
            self._more_data = "--n-tasks or --n-prompts"
        else:
            # A seed whose curve on the pool has gaps is judged on fresh tasks.
            self._has_gaps = np.isnan(on_pool).any(axis=1)
            self._errors = np.where(self._has_gaps[:, None], fresh, on_pool)
            self._prompts = "on new training prompts"
            self._more_data = "--n-prompts (inf gives fresh ones)"
        self._best = self._errors.min(axis=1)
        self._last = self._errors[:, -1]

    def _warning(self, caveat: Caveat, concerned: np.ndarray, text: str) -> list[str]:
        if not concerned.any():
            return []
        if len(concerned) > 1:
            text = f"in {concerned.sum()} of {len(concerned)} seeds {text}"
        return [caveat(text)]

    def untrained(self) -> list[str]:
        """Warn of seeds whose best checkpoint is their start."""
        plan = self._plan
        rule = selecting_rule(plan)
        is_start = np.array([state.kept[rule].step == 0 for state in self._states])
        remedy = "change --learning-rate"
        if not plan.fresh_prompts or (self._select == "fresh" and plan.has_pool):
            remedy = f"raise {self._more_data}, or {remedy}"
        text = f"no checkpoint beat the starting weights {self._prompts}"
        if self._select != "last":
            text += ", so the scores are those of the start"
        return self._warning(UNTRAINED, is_start, f"{text}: {remedy}")

    def worse_than_zero(self) -> list[str]:
        """Warn of seeds that did far worse than predicting zero."""
        blind = self._plan.architecture.output.blind_loss(_zero_error(self._plan))
        is_worse = self._as_error(self._best) > 2 * self._as_error(blind)
        text = (
            f"the best validation {self._noun} is far above that of predicting zero "
            f"({blind:.3g}): raise --steps"
        )
        if self._plan.lacks_layer_norm:
            text += ", or add --layer-norm"
        return self._warning(WORSE_THAN_ZERO, is_worse, text)

    def still_falling(self) -> list[str]:
        """Warn of seeds that were still learning at the end."""
        late = _late_checkpoint(self._plan)
        before = self._errors[:, : late + 1].min(axis=1)
        is_falling = self._as_error(self._last) < _FALLEN * self._as_error(before)
        if not is_falling.any():
            return []
        text = (
            f"training is unfinished: after step {self._plan.checkpoints[late]:,} the "
            f"validation {self._noun} still fell from {before[is_falling].mean():.3g} "
            f"to {self._last[is_falling].mean():.3g}, so the model can do better: "
            "raise --steps"
        )
        return self._warning(STILL_FALLING, is_falling, text)

    def last_differs(self) -> list[str]:
        """Warn of seeds whose error rose again."""
        has_risen = self._as_error(self._last) > _RISEN * self._as_error(self._best)
        has_risen &= ~self._has_gaps
        if not has_risen.any():
            return []
        remedies = {
            "best": "icl_error is that of the best: see last_icl_error, or raise "
            + self._more_data,
            "fresh": "icl_error is that of the best, which hides that: use --select "
            "best or last",
            "last": f"To prevent that, raise {self._more_data}",
        }
        best = self._best[has_risen].mean()
        last = self._last[has_risen].mean()
        text = (
            f"the {self._noun} {self._prompts} rose from {best:.3g} at the best "
            f"checkpoint to {last:.3g} at the last, as it does when a model memorises. "
            f"{remedies[self._select]}"
        )
        return self._warning(LAST_DIFFERS, has_risen, text)

    def few_checkpoints(self) -> list[str]:
        """Warn of seeds whose "best" could not be chosen among all checkpoints."""
        if self._select != "best":
            return []
        text = (
            "the run was saved without validation on its pool, so of the checkpoints "
            "until then only the best on fresh tasks and the last could be selected: "
            "use a new --out to select among all"
        )
        return self._warning(FEW_CHECKPOINTS, self._has_gaps, text)


def _late_checkpoint(plan: RunPlan) -> int:
    """Return the index of the checkpoint at which the end of the run begins.

    A falling rate flattens the end of any curve, so a share of the steps would not do.
    """
    steps = plan.checkpoints
    middles = (steps[:-1] + steps[1:] - 1) / 2
    spent = np.cumsum(np.diff(steps) * plan.learning_rates(middles))
    return int(np.searchsorted(spent, _LATE_SHARE * spent[-1], side="right"))


def _zero_error(plan: RunPlan) -> float:
    """Return the error of predicting zero, on training prompts with fresh tasks."""
    seed = plan.options.seed
    error = 0.0
    for group in plan.sizes:
        blocks = prompt_blocks(group.prompts, _ZERO_ERROR_PROMPTS, seed, "validation")
        labels = np.concatenate([block.y_query for block in blocks])
        error += group.weight * float(np.square(labels).mean())
    return error


def _shared_start(plan: RunPlan) -> list[str]:
    seeds = plan.options.seeds
    if not 0 < len(plan.starts) < seeds:
        return []
    text = (
        f"{seeds} seeds began from the {len(plan.starts)} saved in --init, so the "
        "standard errors are too small: give that run more --seeds"
    )
    return [SHARED_START(text)]


def above_floor(plan: RunPlan, error: float, floor: Tally) -> list[str]:
    """Warn if a model with endless data ended far above the Bayes floor.

    Such a model can sit on a plateau, where no curve falls, and little else stops it.
    """
    has_endless_data = plan.fresh_prompts and not plan.has_pool
    is_meant_for_it = plan.architecture.prefers_fresh_data
    if not (has_endless_data and is_meant_for_it and tests_as_it_trains(plan)):
        return []
    if floor.stderr is None:
        return []
    margin = _FLOOR_STDERRS * floor.stderr + _FLOOR_SHARE * _zero_error(plan)
    if error < _FLOOR_MULTIPLE * floor.mean + margin:
        return []
    text = (
        f"the error of {error:.3g} is far above the Bayes floor of {floor.mean:.3g}, "
        "so training is unfinished or the model too small: raise --steps, and then "
        "--layers, or --width if the model has one"
    )
    return [ABOVE_FLOOR(text)]


def score_doubts(by_seed: Sequence[CheckpointScores]) -> list[str]:
    """Warn of the first seed with a score that is absent, or that one prompt sways."""
    for seed, scores in enumerate(by_seed):
        warnings = scores.selected.warnings(f"seed {seed}'s")
        if warnings:
            return warnings
    return []
