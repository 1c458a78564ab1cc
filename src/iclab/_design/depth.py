"""This module finds the fewest steps of descent that reach a target error."""

from bisect import bisect_left
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cache

from iclab._experiment.experiment import Experiment, ExperimentResult, check_experiment
from iclab._predictors import descent
from iclab._support import checks
from iclab._support.caveats import Caveat
from iclab._theory.depth import Depths, check
from iclab._theory.result import FittedValue

BELOW_FLOOR = Caveat(
    "below-floor",
    "The target is below the error of the best ridge regression, so no depth reaches "
    "it.",
    "Raise the target, or lengthen the context.",
)
TOO_DEEP = Caveat(
    "too-deep",
    "The target needs more steps than the predictor can have.",
    "Raise the target, or try `gdpp`.",
)

# This table has each descent's baseline, and the most steps that it can take.
_DESCENTS: dict[str, tuple[Callable[[int], descent.Descent], int]] = {
    "best-descent": (descent.BestDescent, descent.MAX_BEST_STEPS),
    "gradient-descent": (descent.GradientDescent, descent.MAX_STEPS),
    "gdpp": (descent.GDPP, descent.MAX_LAYERS),
}
_EVERY_DEPTH_UP_TO = 32
# A target is widened by this share, so that a depth's own error finds that depth.
_ROUNDING = 1e-12


@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class DepthDesign(ExperimentResult):
    """This class holds the fewest steps that reach a target error.

    Attributes:
        steps: Their number, or None if no depth reaches the target.
        reached: Whether any depth reaches it.
        icl_error: The error at that depth. If there is none, it is the lowest error
            that was found.
        icl_stderr: Its standard error, which is None in the limit.
        target_error: The target, as it was given.
        floor: The error of the best ridge regression, which no depth beats.
        predictor: The baseline that has `icl_error`, as `evaluate` and `theory` spell
            it.
        fitted: The numbers that this baseline chose in training, by name.
        finite_size: Whether the errors are for the stated d, and not for the limit.
    """

    steps: int | None
    reached: bool
    icl_error: float
    icl_stderr: float | None
    target_error: float
    floor: float
    predictor: str
    fitted: Mapping[str, FittedValue]
    finite_size: bool


def depth(
    experiment: Experiment,
    *,
    target_error: float,
    predictor: str = "best-descent",
    finite_size: bool = True,
) -> DepthDesign:
    """Find the fewest steps, or layers, whose ICL error is at most the target.

    Each depth is tuned on the training distribution. Every depth up to 32 is tried.
    Beyond that, the depth is doubled and then bisected.

    Args:
        experiment: What is trained and tested. Its pool of tasks and its number of
            prompts play no part.
        target_error: The ICL error to reach.
        predictor: The kind of descent: best-descent, gradient-descent or gdpp.
        finite_size: Answer for the stated d. Turned off, give the limit d → ∞.

    >>> import iclab
    >>> iclab.design.depth(iclab.Experiment(dim=8), target_error=0.05).steps
    3
    """
    target = checks.positive("target_error", target_error)
    name = checks.choice("predictor", predictor, _DESCENTS)
    finite_size = checks.switch("finite_size", finite_size)
    baseline_with, most_steps = _DESCENTS[name]
    check(check_experiment(experiment), baseline_with(1), finite_size)

    depths = Depths(experiment, finite_size)
    solved = cache(lambda steps: depths.solved(baseline_with(steps)))
    floor = depths.floor().error
    enough = target * (1 + _ROUNDING)
    candidates = _depths_to_try(most_steps)

    def error_at(steps: int) -> float:
        _, found = solved(steps)
        return found.error

    warnings = []
    if floor > enough:
        steps = None
        shown_steps = most_steps
        text = (
            f"no depth reaches {target:g}: the floor is {floor:.4g}, which ridge "
            "regression attains. For less, lengthen the context or lower the noise"
        )
        warnings.append(BELOW_FLOOR(text))
    else:
        steps = _first_reaching(candidates, lambda steps: error_at(steps) <= enough)
        if steps is not None:
            shown_steps = steps
        else:
            shown_steps = min(candidates, key=error_at)
            text = (
                f"the floor of {floor:.4g} allows {target:g}, "
                f"but {name} does not reach it in {most_steps:,} steps"
            )
            warnings.append(TOO_DEEP(text))

    fitted, found = solved(shown_steps)
    return DepthDesign(
        steps=steps,
        reached=steps is not None,
        icl_error=found.error,
        icl_stderr=found.stderr,
        target_error=target,
        floor=floor,
        predictor=f"{name}:{shown_steps}",
        fitted=fitted.named(),
        finite_size=finite_size,
        experiment=experiment,
        warnings=(*warnings, *found.warnings),
    )


def _depths_to_try(most_steps: int) -> list[int]:
    """Return every small depth, and then depths that double up to the largest."""
    depths = list(range(1, min(most_steps, _EVERY_DEPTH_UP_TO) + 1))
    while depths[-1] < most_steps:
        depths.append(min(2 * depths[-1], most_steps))
    return depths


def _first_reaching(
    candidates: list[int], reaches: Callable[[int], bool]
) -> int | None:
    """Return the first depth that reaches the target, bisecting between candidates."""
    last_missed = 0
    for candidate in candidates:
        if reaches(candidate):
            between = range(last_missed + 1, candidate + 1)
            return between[bisect_left(between, True, key=reaches)]
        last_missed = candidate
    return None
