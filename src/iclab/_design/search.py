"""The best ridge, and the shortest context and the fewest steps of descent that reach a target error."""

import math
from bisect import bisect_left
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cache, cached_property
from typing import Any

import numpy as np

from iclab._design.estimates import (
    Estimate,
    Estimator,
    check_finite_error,
    is_affordable,
    refined_minimum,
)
from iclab._experiment import spelling
from iclab._experiment.correlation import TokenCorrelation
from iclab._experiment.experiment import Experiment, ExperimentResult, check_experiment
from iclab._experiment.prompts import PromptDistribution, effective_task_covariance
from iclab._predictors import descent
from iclab._support import checks, toeplitz
from iclab._support.errors import InputError
from iclab._support.records import Caveat
from iclab._theory.curves import attention_at_points, curve
from iclab._theory.depth import Depths, check
from iclab._theory.geometry import Values
from iclab._theory.limit import DIVERGES
from iclab._theory.problem import ContextNumbers, Labels, Problem, lags_of, pair_sums
from iclab._theory.theory import problem_of

ENDLESS_RIDGE = Caveat(
    "endless-ridge",
    "The error keeps falling as the ridge grows.",
    "Train nearer to the test, or on more data.",
)
UNREACHED = Caveat(
    "target-unreached",
    "No context length reaches the target error.",
    "Add tasks or prompts, or try `design ridge`.",
)

_RIDGE_FACTOR, _RIDGE_STEPS = (
    2.0,
    4,
)  # of the walk that simulation takes from the theory's best ridge
MAX_LENGTH = 10**6
_EVERY_LENGTH_UP_TO = 2048
_GROWTH = 0.005
_ANCHORS = (1, 2, 4, 8, 16, 32, 64, 128, 256, 1024, 8192)
_SIMULATED_LENGTHS = 7
_LARGE_CORRECTION = 0.15


def _resolution(problem: Problem, points: int, finite_size: bool) -> float:
    """The share of a grid of `points` that can be tried in a few seconds, and at least a fiftieth."""
    share = (
        1.0 if problem.geometry.is_white else 1e7 / (points * problem.geometry.entries)
    )
    return min(max(share, 0.02), 100 / points if finite_size else 1.0)


@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class RidgeDesign(ExperimentResult):
    """The best ridge, and what it saves.

    Attributes:
        ridge: The λ with the lowest ICL error.
        icl_error: That error.
        icl_stderr: Its standard error if it was simulated, and otherwise None.
        source: "theory" or "simulation", whichever gave `icl_error`.
        baseline_error: The error without a ridge.
        baseline_stderr: Its standard error, likewise.
        saving: `baseline_error − icl_error`.
        finite_size: Whether the errors are for the stated d, and not the limit.
    """

    ridge: float
    icl_error: float
    icl_stderr: float | None
    source: str
    baseline_error: float
    baseline_stderr: float | None
    saving: float
    finite_size: bool


def _ridge_exponents(problem: Problem, finite_size: bool) -> np.ndarray:
    # Each entry of G feels the ridge over two variances of the features.
    scale, precisions = (
        problem.train.signal + problem.train.sigma0,
        problem.geometry.precisions,
    )
    lowest = max(-150, math.log10(scale / precisions.max() ** 2) - 14)
    highest = min(
        11.9, math.log10(scale / min(1, problem.tau) / precisions.min() ** 2) + 6
    )
    count = max(20, round(200 * _resolution(problem, 200, finite_size)))
    return np.linspace(min(lowest, highest - 14), highest, count)


def _simulated_ridge(
    experiment: Experiment, start: float, estimator: Estimator
) -> tuple[float, Estimate]:
    """Walk downhill from `start`. The ridges meet the same training sets, so small differences show."""
    at = cache(
        lambda step: estimator.simulated(experiment, start * _RIDGE_FACTOR**step)
    )
    best, direction = 0, 1 if at(1).error < at(0).error else -1
    while abs(best) < _RIDGE_STEPS and at(best + direction).error < at(best).error:
        best += direction
    return start * _RIDGE_FACTOR**best, at(best)


def ridge(
    experiment: Experiment,
    *,
    finite_size: bool = True,
    seed: int = 0,
    progress: bool = False,
) -> RidgeDesign:
    """The ridge λ ≥ 0 with the lowest ICL error. Where the theory is rough, simulation settles it.

    Args:
        experiment: What is trained and tested.
        finite_size: Answer for the stated d. Turned off, give the limit d → ∞.
        seed: For any simulation.
        progress: Show the progress of any simulation on standard error.

    >>> best = ridge(Experiment(tau=1.5))
    >>> round(best.icl_error, 2), round(best.baseline_error, 2)
    (0.45, 0.77)
    """
    estimator = Estimator(finite_size, seed, progress)
    exponents = _ridge_exponents(
        problem_of(experiment, ridge=1.0), estimator.finite_size
    )
    errors = curve(experiment, ridge=10**exponents, finite_size=finite_size).icl_error
    exponent = refined_minimum(
        lambda x: estimator.predicted(experiment, 10**x).cost, exponents, errors, 1e-5
    )
    chosen, is_endless = 10**exponent, exponent > exponents[-2]
    best, ridgeless = (
        estimator.predicted(experiment, chosen),
        estimator.predicted(experiment, 0.0),
    )
    if ridgeless.cost <= best.cost * (1 + 1e-12):
        # Simulation may yet find a gain, from a ridge that is large enough to matter.
        matters = errors > best.cost * 1.01
        chosen = (
            10 ** exponents[np.argmax(matters)] / _RIDGE_FACTOR
            if matters.any()
            else chosen
        )
        best = ridgeless
    if estimator.should_simulate(experiment, best):
        chosen, best = _simulated_ridge(experiment, min(chosen, 1e10), estimator)
    if estimator.should_simulate(experiment, ridgeless):
        ridgeless = estimator.simulated(experiment, 0.0)

    warnings: list[str] = []
    if ridgeless.cost <= best.cost:
        chosen, best = 0.0, ridgeless
    elif is_endless:
        text = "the error keeps falling as the ridge grows: on this test, predicting 0 beats every fit"
        warnings.append(ENDLESS_RIDGE(text))
    if math.isinf(ridgeless.error):
        warnings.append(
            DIVERGES(
                "the baseline diverges, as it sits on the interpolation peak with no ridge"
            )
        )
    elif best is not ridgeless:
        warnings += ridgeless.of_baseline()
    return RidgeDesign(
        ridge=chosen,
        icl_error=best.solved().error,
        icl_stderr=best.stderr,
        source=best.source,
        baseline_error=ridgeless.error,
        baseline_stderr=ridgeless.stderr,
        saving=ridgeless.error - best.error,
        finite_size=estimator.finite_size,
        experiment=experiment,
        warnings=(*warnings, *best.warnings),
    )


@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class LengthDesign(ExperimentResult):
    """The shortest context that reaches a target. Its `experiment` has that length.

    Attributes:
        context_length: That length or, if none reaches the target, the one with the lowest error.
        icl_error: The error at `context_length`.
        icl_stderr: Its standard error if it was simulated, and otherwise None.
        source: "theory" or "simulation", whichever gave `icl_error`.
        reached: Whether it meets `target_error`: by two standard errors, if it was simulated.
        target_error: As it was given.
        baseline_error: The error at the lengths that the experiment came with.
        baseline_stderr: Its standard error, likewise.
        finite_size: Whether the errors are for the stated d, and not the limit.
    """

    context_length: int
    icl_error: float
    icl_stderr: float | None
    source: str
    reached: bool
    target_error: float
    baseline_error: float
    baseline_stderr: float | None
    finite_size: bool


def _is_valid(tokens: TokenCorrelation) -> bool:
    try:
        tokens.check()
    except InputError:
        return False
    return True


def _longest_valid(correlation: TokenCorrelation) -> int:
    """Up to the limit, for as long as the kernel is positive semi-definite."""
    if _is_valid(correlation):
        return correlation.length
    lengths = range(1, toeplitz.MAX_SCHUR_SIZE)
    return bisect_left(
        lengths,
        True,
        key=lambda length: not _is_valid(correlation._replace(length=length)),
    )


class _AnyLength:
    """A distribution of prompts, at each length up to `longest`."""

    def __init__(
        self, prompts: PromptDistribution, context: ContextNumbers, finite_size: bool
    ) -> None:
        labels = Labels.of(prompts, effective_task_covariance(prompts).mean_variance)
        if not labels.is_stationary:
            raise InputError(
                "a matrix kernel exists at one length only: describe the correlation with lags:FILE"
            )
        tokens, noise = (
            labels.tokens._replace(
                kernel=spelling.portable_kernel(kernel, MAX_LENGTH), length=MAX_LENGTH
            )
            for kernel in (prompts.kernel, prompts.noise_kernel)
        )
        self.longest = min(_longest_valid(tokens), _longest_valid(noise))
        self._context, self._dim, self._correlated = (
            context,
            prompts.dim,
            tokens.correlated_query,
        )
        self._labels, self._finite_size = (
            labels._replace(tokens=tokens, noise=noise),
            finite_size,
        )
        lags = lags_of(tokens._replace(length=self.longest))
        rest, lengths = (
            self._labels.rest_lags(len(lags)),
            np.arange(1, self.longest + 1),
        )
        self._sums = *pair_sums(lags, lags, lengths), *pair_sums(lags, rest, lengths)

    @staticmethod
    def _units(context: ContextNumbers) -> list[Values]:
        """In these, y1 to y4 and `varying` change slowly with the length."""
        power = context.sigma0 * context.alpha + 1e-100
        return [context.k2, context.k2, context.k2 * power, context.k2 * power**2, 1.0]

    @cached_property
    def _anchors(self) -> tuple[np.ndarray, np.ndarray]:
        """A few lengths, and those five numbers there."""
        lengths, rows = np.unique(np.minimum(_ANCHORS, self.longest)).tolist(), []
        for length in lengths:
            tokens, noise = (each._replace(length=length) for each in self._labels[:2])
            at = ContextNumbers.of(
                self._labels._replace(tokens=tokens, noise=noise), self._dim
            )
            rows.append(
                np.divide([at.y1, at.y2, at.y3, at.y4, at.varying], self._units(at))
            )
        return np.log(lengths), np.transpose(rows)

    def at(self, lengths: np.ndarray) -> ContextNumbers:
        """What the limit reads is exact. The fluctuations that the correction reads are interpolated."""
        k0, k1, k2, n0, n1, n2 = (sums[lengths - 1] for sums in self._sums)
        context = self._context._replace(
            alpha=lengths / self._dim, k0=k0, k1=k1, k2=k2, n0=n0, n1=n1, n2=n2
        )
        if self._finite_size:
            logs, rows = self._anchors
            y1, y2, y3, y4, varying = (
                unit * np.interp(np.log(lengths), logs, row)
                for unit, row in zip(self._units(context), rows, strict=True)
            )
            context = context._replace(y1=y1, y2=y2, y3=y3, y4=y4, varying=varying)
        return context if self._correlated else context.with_independent_query()


class _Lengths:
    """The theory's errors for many lengths at once."""

    def __init__(
        self, experiment: Experiment, base: Problem, finite_size: bool
    ) -> None:
        self._base, self._finite_size = base, finite_size
        self._train = self._test = _AnyLength(experiment.train, base.train, finite_size)
        if experiment.test != experiment.train:
            self._test = _AnyLength(experiment.test, base.test, finite_size)
        self.longest = min(self._train.longest, self._test.longest)
        self._fineness = _resolution(base, 3300, finite_size)
        every, growth = (
            max(2, round(_EVERY_LENGTH_UP_TO * self._fineness)),
            1 + _GROWTH / self._fineness,
        )
        steps = np.minimum(
            every * growth ** np.arange(np.log(MAX_LENGTH) / np.log(growth)), MAX_LENGTH
        )
        lengths = np.unique(
            np.minimum([*range(1, every), *steps.astype(int)], self.longest)
        )
        self._first_pass = lengths, self.errors(lengths)

    def errors(self, lengths: np.ndarray) -> np.ndarray:
        """Infinite where there is no solution."""

        def problem_at(points: slice) -> Problem:
            return self._base._replace(
                train=self._train.at(lengths[points]),
                test=self._test.at(lengths[points]),
            )

        errors = attention_at_points(
            self._base, len(lengths), problem_at, self._finite_size
        ).errors[0]
        return np.where(np.isnan(errors), np.inf, errors)

    def first_reaching(self, target: float) -> int:
        """Or the length with the lowest error, if none does."""
        lengths, errors = self._first_pass
        while True:
            index = int(
                np.argmax(errors <= target)
                if errors.min() <= target
                else np.argmin(errors)
            )
            low, answer, high = (
                int(lengths[min(max(at, 0), len(lengths) - 1)])
                for at in (index - 1, index, index + 1)
            )
            if answer - low <= 1 and high - answer <= 1:
                return answer
            count = min(high - low + 1, max(7, round(10_000 * self._fineness**2)))
            lengths = np.unique(
                [answer, *np.linspace(low, high, count).round().astype(int)]
            )
            errors = self.errors(lengths)


def _polished(guess: int, longest: int, reaches: Callable[[int], bool]) -> int:
    """The nearby length that reaches the target where the one before does not, or else the guess."""
    low, high, step = guess - 1, guess, 1
    while not reaches(high):
        if step > 1 + guess / 4 or high == longest:
            return guess
        low, high, step = high, min(high + step, longest), 2 * step
    while low > 0 and reaches(low):
        low, high, step = max(low - step, 0), low, 2 * step
    return low + 1 + bisect_left(range(low + 1, high), True, key=reaches)


def _upper(estimate: Estimate) -> float:
    return estimate.cost + 2 * (estimate.stderr or 0)


def _simulated_length(
    guess: int,
    lengths: _Lengths,
    target: float,
    simulated: Callable[[int], Estimate | None],
) -> tuple[int, Estimate]:
    """Scale the theory to the latest simulation, and try the length that it then gives.

    Each try lies between the longest length that missed and the shortest that reached.
    """
    tried: dict[int, Estimate] = {}
    missed, reached = 0, lengths.longest + 1
    while (
        len(tried) < _SIMULATED_LENGTHS
        and guess not in tried
        and (found := simulated(guess))
    ):
        tried[guess] = found
        missed, reached = (
            (missed, guess) if _upper(found) <= target else (guess, reached)
        )
        if reached - missed <= max(1, 0.03 * missed):
            break
        ratio = lengths.errors(np.array([guess]))[0] / (_upper(found) or 1)
        following = (
            lengths.first_reaching(target * ratio)
            if math.isfinite(ratio)
            else 2 * guess
        )
        if reached <= lengths.longest:
            if abs(following - reached) <= 0.03 * reached and guess == reached:
                break
            guess = (
                following
                if missed < following < reached
                else round(math.sqrt(max(missed, 1) * reached))
            )
        else:  # each miss takes a longer stride, and none so long that the theory's shape no longer holds
            least = math.ceil(guess * (1 + 0.02 * len(tried) ** 2))
            guess = (
                following
                if following <= guess
                else min(max(following, least), 16 * guess, lengths.longest)
            )
            missed = min(missed, guess - 1)
    best = (
        reached
        if reached in tried
        else min(tried, key=lambda length: tried[length].error)
    )
    return best, tried[best]


def length(
    experiment: Experiment,
    *,
    target_error: float,
    ridge: float = 0.0,
    finite_size: bool = True,
    seed: int = 0,
    progress: bool = False,
) -> LengthDesign:
    """The shortest context, for training and test alike, whose ICL error is at most the target.

    The error is not monotone in the length, so a grid of lengths up to a million is tried, and then every
    length around the answer. It leaves room for what the theory neglects. Where the theory is rough,
    simulation settles it.

    Args:
        experiment: What is trained and tested.
        target_error: The ICL error to reach.
        ridge: λ.
        finite_size: Answer for the stated d. Turned off, give the limit d → ∞.
        seed: For any simulation.
        progress: Show the progress of any simulation on standard error.

    >>> length(Experiment(), target_error=0.2).context_length
    223
    """
    target, estimator = (
        checks.positive("target_error", target_error),
        Estimator(finite_size, seed, progress),
    )
    base = problem_of(experiment, ridge, estimator.finite_size)
    check_finite_error(base, estimator.finite_size)
    enough = target * (
        1 + 1e-12
    )  # so that the error of some length, given as the target, finds it
    lengths = _Lengths(experiment, base, estimator.finite_size)

    def at(length: int) -> Experiment:
        return experiment.replace(context_length=length, test_context_length=length)

    def simulated(length: int) -> Estimate | None:
        return (
            estimator.simulated(at(length), ridge)
            if is_affordable(at(length))
            else None
        )

    predicted = cache(lambda length: estimator.predicted(at(length), ridge))

    def first_below(bound: float) -> int:
        guess = lengths.first_reaching(bound)
        if estimator.finite_size and predicted(guess).cost < 1.1 * bound:
            return _polished(
                guess, lengths.longest, lambda length: predicted(length).cost <= bound
            )
        return guess

    answer = first_below(enough)
    if (
        predicted(answer).neglected and not predicted(answer).is_rough
    ):  # leave room for what the theory neglects
        safe = enough / (1 + predicted(answer).neglected)
        answer = (
            longer if predicted(longer := first_below(safe)).cost <= safe else answer
        )
    best = predicted(answer)
    # A claim to reach a target leaves less room than a warning does.
    if (best.is_rough or abs(best.correction) > _LARGE_CORRECTION) and is_affordable(
        at(answer)
    ):
        answer, best = _simulated_length(answer, lengths, enough, simulated)
    baseline = estimator.settled(experiment, ridge)

    warnings = baseline.of_baseline()
    if not (reached := _upper(best.solved()) <= enough):
        limit = (
            ""
            if lengths.longest == MAX_LENGTH
            else ", beyond which the kernel is not valid,"
        )
        searched = (
            f"no length up to {lengths.longest:,}{limit}"
            if best.stderr is None
            else "no simulated length"
        )
        text = (
            f"{searched} reaches {target:g}. The best is {best.error:.6g}, at {answer:,}: "
            "for less, add tasks or prompts, or try `iclab design ridge`"
        )
        warnings.insert(0, UNREACHED(text))
    return LengthDesign(
        context_length=answer,
        icl_error=best.error,
        icl_stderr=best.stderr,
        source=best.source,
        reached=reached,
        target_error=target,
        baseline_error=baseline.error,
        baseline_stderr=baseline.stderr,
        finite_size=estimator.finite_size,
        experiment=at(answer),
        warnings=(*warnings, *best.warnings),
    )


BELOW_FLOOR = Caveat(
    "below-floor",
    "The target is below the floor, so no depth reaches it.",
    "Raise the target, or lengthen the context.",
)
TOO_DEEP = Caveat(
    "too-deep",
    "The target needs more steps than the predictor can have.",
    "Raise the target, or try `gdpp`.",
)

_KINDS: dict[str, tuple[Any, int]] = {
    "best-descent": (descent.BestDescent, descent.MAX_BEST_STEPS),
    "gradient-descent": (descent.GradientDescent, descent.MAX_STEPS),
    "gdpp": (descent.GDPP, descent.MAX_LAYERS),
}
_EVERY_DEPTH_UP_TO = 32


@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class DepthDesign(ExperimentResult):
    """The fewest steps that reach a target.

    Attributes:
        steps: Their number, or None if no depth reaches the target.
        reached: Whether one does.
        target_error: As it was given.
        icl_error: The error at that depth or, if there is none, the lowest that was found.
        icl_stderr: Its standard error; None in the limit.
        floor: The error of the best ridge regression, which no depth beats.
        predictor: The baseline that has `icl_error`, as `evaluate` and `theory` spell it.
        fitted: Its numbers.
        finite_size: Whether the errors are for the stated d, and not the limit.
    """

    steps: int | None
    reached: bool
    icl_error: float
    icl_stderr: float | None
    target_error: float
    floor: float
    predictor: str
    fitted: Mapping[str, Any]
    finite_size: bool


def depth(
    experiment: Experiment,
    *,
    target_error: float,
    predictor: str = "best-descent",
    finite_size: bool = True,
) -> DepthDesign:
    """The fewest steps, or layers, whose ICL error is at most the target. Each depth is tuned in training.

    Every depth up to 32 is tried. Beyond that the depth is doubled, and then bisected.

    Args:
        experiment: What is trained and tested. Its pool and number of prompts play no part.
        target_error: The ICL error to reach.
        predictor: best-descent, gradient-descent or gdpp.
        finite_size: Answer for the stated d. Turned off, give the limit d → ∞.

    >>> depth(Experiment(dim=8), target_error=0.05).steps
    3
    """
    target, name = (
        checks.positive("target_error", target_error),
        checks.choice("predictor", predictor, _KINDS),
    )
    kind, most = _KINDS[name]
    check(
        check_experiment(experiment), kind(1), checks.switch("finite_size", finite_size)
    )
    depths, enough = Depths(experiment, finite_size), target * (1 + 1e-12)
    solved, floor = (
        cache(lambda steps: depths.solved(kind(steps))),
        depths.floor().error,
    )

    def reaches(steps: int) -> bool:
        return solved(steps)[1].error <= enough

    tried = [*range(1, min(most, _EVERY_DEPTH_UP_TO) + 1)]
    while tried[-1] < most:
        tried.append(min(2 * tried[-1], most))
    steps, warnings = None, []
    if floor > enough:
        text = (
            f"no depth reaches {target:g}: the floor is {floor:.4g}, which ridge regression attains. "
            "For less, lengthen the context or lower the noise"
        )
        tried, warnings = tried[-1:], [BELOW_FLOOR(text)]
    elif (
        at := next((at for at, each in enumerate(tried) if reaches(each)), None)
    ) is not None:
        between = range(tried[at - 1] + 1 if at else 1, tried[at] + 1)
        steps = between[bisect_left(between, True, key=reaches)]
    else:
        text = f"the floor of {floor:.4g} allows {target:g}, but {name} does not reach it in {most:,} steps"
        warnings = [TOO_DEEP(text)]
    shown = steps or min(tried, key=lambda each: solved(each)[1].error)
    numbers, found = solved(shown)
    return DepthDesign(
        steps=steps,
        reached=steps is not None,
        icl_error=found.error,
        icl_stderr=found.stderr,
        target_error=target,
        floor=floor,
        predictor=f"{name}:{shown}",
        fitted=numbers.named(),
        finite_size=finite_size,
        experiment=experiment,
        warnings=(*warnings, *found.warnings),
    )
