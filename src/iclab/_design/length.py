"""This module finds the shortest context with which linear attention meets a target."""

import math
from bisect import bisect_left
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from iclab._design.estimates import (
    CandidateError,
    CandidateScorer,
    check_finite_error,
    is_affordable,
)
from iclab._design.length_curve import MAX_LENGTH, LengthCurve
from iclab._experiment.experiment import Experiment, ExperimentResult
from iclab._support import checks
from iclab._support.caveats import Caveat
from iclab._theory.attention import problem_of

UNREACHED = Caveat(
    "target-unreached",
    "No context length reaches the target error.",
    "Add tasks or prompts, or try `design ridge`.",
)

# A target is widened by this share, so that a length's own error finds that length.
_ROUNDING = 1e-12
# A guess is polished with the exact formula if its error is within this factor of the
# target. The interpolated curve that gave the guess is better than that.
_NEAR_TARGET = 1.1
# A claim to reach a target needs more care than a warning does. So a length is also
# simulated where the correction for finite d is over this share of its error.
_LARGE_CORRECTION = 0.15

_MOST_SIMULATED_LENGTHS = 7
# The simulated search ends once it knows the length to within this share.
_LENGTH_PRECISION = 0.03
# After its nth miss, the search lengthens the context by at least this share times n².
_LEAST_STRIDE = 0.02
# It lengthens by no more than this factor, beyond which the theory's shape is no guide.
_LONGEST_STRIDE = 16


@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class LengthDesign(ExperimentResult):
    """This class holds the shortest context that reaches a target error.

    Its `experiment` has that length.

    Attributes:
        context_length: That length. If none reaches the target, it is the length with
            the lowest error.
        icl_error: The error at `context_length`.
        icl_stderr: Its standard error if it was simulated, and otherwise None.
        source: "theory" or "simulation", whichever gave `icl_error`.
        reached: Whether the error meets the target. A simulated error must meet it by
            two standard errors.
        target_error: The target, as it was given.
        baseline_error: The error at the lengths that the experiment came with.
        baseline_stderr: Its standard error if it was simulated, and otherwise None.
        finite_size: Whether the errors are for the stated d, and not for the limit.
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


def length(
    experiment: Experiment,
    *,
    target_error: float,
    ridge: float = 0.0,
    finite_size: bool = True,
    seed: int = 0,
    progress: bool = False,
) -> LengthDesign:
    """Find the shortest context, for training and test alike, that reaches a target.

    The error is not monotone in the length. So a grid of lengths up to a million is
    tried, and then every length around the answer. The answer leaves room for what the
    theory neglects. Where the theory is rough, simulation settles it.

    Args:
        experiment: What is trained and tested.
        target_error: The ICL error to reach.
        ridge: The penalty λ of pretraining.
        finite_size: Answer for the stated d. Turned off, give the limit d → ∞.
        seed: Fixes any simulation.
        progress: Show the progress of any simulation on standard error.

    >>> import iclab
    >>> iclab.design.length(iclab.Experiment(), target_error=0.2).context_length
    223
    """
    target = checks.positive("target_error", target_error)
    scorer = CandidateScorer(finite_size, seed, progress)
    search = _LengthSearch(experiment, ridge, scorer)
    enough = target * (1 + _ROUNDING)

    answer = search.by_theory(enough)
    best = search.predicted(answer)
    needs_check = best.is_rough or abs(best.correction) > _LARGE_CORRECTION
    if needs_check and is_affordable(search.experiment_at(answer)):
        answer, best = search.by_simulation(answer, enough)
    best.check_solved()
    baseline = scorer.settled(experiment, ridge)

    reached = best.upper_bound <= enough
    warnings = [*baseline.baseline_warnings(), *best.warnings]
    if not reached:
        warnings.insert(0, _unreached_warning(target, answer, best, search.longest))
    return LengthDesign(
        context_length=answer,
        icl_error=best.error,
        icl_stderr=best.stderr,
        source=best.source,
        reached=reached,
        target_error=target,
        baseline_error=baseline.error,
        baseline_stderr=baseline.stderr,
        finite_size=scorer.finite_size,
        experiment=search.experiment_at(answer),
        warnings=tuple(warnings),
    )


class _LengthSearch:
    """This class searches the lengths of one experiment, by theory or by simulation."""

    def __init__(
        self, experiment: Experiment, ridge: float, scorer: CandidateScorer
    ) -> None:
        base = problem_of(experiment, ridge, scorer.finite_size)
        check_finite_error(base, scorer.finite_size)
        self._experiment = experiment
        self._ridge = ridge
        self._scorer = scorer
        self._curve = LengthCurve(experiment, base, scorer.finite_size)
        self._predicted: dict[int, CandidateError] = {}
        self.longest = self._curve.longest

    def experiment_at(self, length: int) -> Experiment:
        """Return the experiment with this length in training and in the test."""
        return self._experiment.replace(
            context_length=length, test_context_length=length
        )

    def predicted(self, length: int) -> CandidateError:
        """Return the formula's error at one length, without any interpolation."""
        if length not in self._predicted:
            experiment = self.experiment_at(length)
            self._predicted[length] = self._scorer.predicted(experiment, self._ridge)
        return self._predicted[length]

    def by_theory(self, target: float) -> int:
        """Return the theory's answer, with room for what the theory neglects."""
        answer = self._first_reaching(target)
        predicted = self.predicted(answer)
        if predicted.is_rough or not predicted.neglected:
            return answer
        safe_target = target / (1 + predicted.neglected)
        longer = self._first_reaching(safe_target)
        return longer if self.predicted(longer).cost <= safe_target else answer

    def _first_reaching(self, target: float) -> int:
        def reaches(length: int) -> bool:
            return self.predicted(length).cost <= target

        guess = self._curve.first_reaching(target)
        is_interpolated = self._scorer.finite_size
        if is_interpolated and self.predicted(guess).cost < _NEAR_TARGET * target:
            return _polished(guess, self.longest, reaches)
        return guess

    def by_simulation(self, guess: int, target: float) -> tuple[int, CandidateError]:
        """Simulate a few lengths from a guess on, and return the best and its error.

        Each try lies between the longest length that missed and the shortest that
        reached. The theory, scaled to the latest simulation, suggests where.
        """
        tried: dict[int, CandidateError] = {}
        missed = 0
        reached: int | None = None
        while len(tried) < _MOST_SIMULATED_LENGTHS and guess not in tried:
            experiment = self.experiment_at(guess)
            if not is_affordable(experiment):
                break
            simulated = self._scorer.simulated(experiment, self._ridge)
            tried[guess] = simulated
            if simulated.upper_bound <= target:
                reached = guess
            else:
                missed = guess
            upper_end = self.longest + 1 if reached is None else reached
            if _is_narrow(missed, upper_end):
                break

            suggested = self._suggested_length(guess, simulated, target)
            if reached is None:
                guess = self._after_misses(guess, suggested, len(tried))
                missed = min(missed, guess - 1)
            elif guess == reached and _is_close(suggested, reached):
                break
            elif missed < suggested < reached:
                guess = suggested
            else:
                guess = round(math.sqrt(max(missed, 1) * reached))

        if reached is None:
            reached = min(tried, key=lambda length: tried[length].error)
        return reached, tried[reached]

    def _suggested_length(
        self, length: int, simulated: CandidateError, target: float
    ) -> int:
        """Return the theory's answer, once it is scaled to agree with a simulation."""
        predicted = self._curve.errors(np.array([length]))[0]
        if not math.isfinite(predicted):
            return 2 * length
        bound = simulated.upper_bound
        ratio = predicted / bound if bound else predicted
        return self._curve.first_reaching(target * ratio)

    def _after_misses(self, length: int, suggested: int, misses: int) -> int:
        """Return the next length while none has reached. Each miss strides further."""
        if suggested <= length:
            return suggested
        shortest = math.ceil(length * (1 + _LEAST_STRIDE * misses**2))
        longest = min(_LONGEST_STRIDE * length, self.longest)
        return min(max(suggested, shortest), longest)


def _is_narrow(missed: int, reached: int) -> bool:
    return reached - missed <= max(1, _LENGTH_PRECISION * missed)


def _is_close(length: int, other: int) -> bool:
    return abs(length - other) <= _LENGTH_PRECISION * other


def _polished(guess: int, longest: int, reaches: Callable[[int], bool]) -> int:
    """Return the nearby length that reaches a target where the one before does not.

    If no length within about a quarter more than the guess reaches it, keep the guess.
    """
    # Widen the bracket with doubling steps, until it holds the first that reaches.
    low = guess - 1
    high = guess
    step = 1
    while not reaches(high):
        if step > 1 + guess / 4 or high == longest:
            return guess
        low = high
        high = min(high + step, longest)
        step *= 2
    while low > 0 and reaches(low):
        high = low
        low = max(low - step, 0)
        step *= 2
    return low + 1 + bisect_left(range(low + 1, high), True, key=reaches)


def _unreached_warning(
    target: float, best_length: int, best: CandidateError, longest: int
) -> str:
    if best.stderr is not None:
        searched = "no simulated length"
    elif longest == MAX_LENGTH:
        searched = f"no length up to {longest:,}"
    else:
        searched = f"no length up to {longest:,}, beyond which the kernel is not valid,"
    return UNREACHED(
        f"{searched} reaches {target:g}. The best is {best.error:.6g}, at "
        f"{best_length:,}: for less, add tasks or prompts, or try `iclab design ridge`"
    )
