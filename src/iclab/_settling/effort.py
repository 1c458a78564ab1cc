"""This module decides how much to simulate for an error of a given precision.

Work is counted in seconds of one core. They come from the problem's size and never
from a clock, so that a seed fixes the answer on any machine. The constants below were
fitted to timings at d = 4 to 200, and are good to a factor of about three.
"""

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple, Protocol, TypeVar

from iclab._experiment.experiment import Experiment
from iclab._experiment.prompts import (
    PromptDistribution,
    token_correlation,
)
from iclab._simulation.risk import EXACT_RISK
from iclab._theory.floor import negligible_error
from iclab.kernels import Independent

_SECONDS_TO_START_A_REPEAT = 2e-3
_SECONDS_PER_DRAWN_NUMBER = 2e-8
_SECONDS_PER_POOL_NUMBER = 5e-8
_SECONDS_PER_CUBED_DIM = 4e-9
# An iterative fit takes this long for each prompt and each weight, times the square
# root of its condition number. Near the interpolation peak the simulator solves
# directly instead, which takes the second time for each of d⁶ operations.
_SECONDS_PER_SOLVED_NUMBER = 5e-10
_SECONDS_PER_DIRECT_OPERATION = 4e-11
# Choosing a ridge or a time makes a repeat about this many times as much work.
_COST_OF_CHOOSING = 3

_SECONDS_TO_START_A_PROMPT = 2e-6
_SECONDS_PER_MULTIPLICATION = 1e-10

# The first sample is at most this much work. It shows how large the final one must be.
# A small one would often miss the rare bad fits, and then look more precise than it is.
_TRIAL_SECONDS = 1.5
# A sample is drawn this much larger than its trial asks for, as the trial is noisy too.
_MARGIN = 1.2


class Goal(NamedTuple):
    """A relative standard error to aim at, and the seconds that it is worth."""

    precision: float
    seconds: float


class Sampled(Protocol):
    """A result whose error was sampled, such as that of `simulate` or `evaluate`."""

    @property
    def icl_error(self) -> float: ...

    @property
    def icl_stderr(self) -> float | None: ...


_Result = TypeVar("_Result", bound=Sampled)


class SampleCost(NamedTuple):
    """A kind of sample, made of units that are repeats of a fit or test prompts.

    Attributes:
        seconds_each: The work for one unit.
        fewest: The fewest units that give a usable standard error.
        trial: The units of a first sample, if they are cheap enough.
        most: The most units that are ever drawn.
        negligible_error: A standard error that is as good as 0.
    """

    seconds_each: float
    fewest: int
    trial: int
    most: int
    negligible_error: float

    def fits_in(self, seconds: float) -> bool:
        """Say whether the smallest usable sample takes no more work than this."""
        return self.fewest * self.seconds_each <= seconds

    def units_in(self, seconds: float) -> int:
        """Return the size of the sample that takes about this much work."""
        units = int(seconds / self.seconds_each)
        return max(self.fewest, min(units, self.most))

    def sample(self, draw: Callable[[int], _Result], goals: Sequence[Goal]) -> _Result:
        """Call `draw(size)` with growing sizes, until each goal is met or too dear."""
        most_seconds = max(goal.seconds for goal in goals)
        size = min(self.trial, self.units_in(min(_TRIAL_SECONDS, most_seconds)))
        while True:
            result = draw(size)
            wanted = max(self._size_for(goal, result, size) for goal in goals)
            if wanted <= _MARGIN * size:
                return result
            size = wanted

    def _size_for(self, goal: Goal, result: Sampled, size: int) -> int:
        """Return the size that a goal asks for, given the result at this size."""
        if result.icl_stderr is None or not math.isfinite(result.icl_stderr):
            return size
        allowed = goal.precision * result.icl_error + self.negligible_error
        if result.icl_stderr <= allowed:
            return size
        needed = _MARGIN * size * (result.icl_stderr / allowed) ** 2
        return math.ceil(min(needed, self.units_in(goal.seconds)))


def repeats_workload(experiment: Experiment, chooses: bool = False) -> SampleCost:
    """Return the workload of `simulate`, whose unit is one fit of linear attention.

    `chooses` says whether the simulation also searches for a best ridge or time.
    """
    seconds = _seconds_per_repeat(experiment)
    if chooses:
        seconds *= _COST_OF_CHOOSING
    return SampleCost(
        seconds_each=seconds,
        fewest=8,
        trial=300,
        most=5000,
        negligible_error=negligible_error(experiment.test),
    )


def prompts_workload(test: PromptDistribution) -> SampleCost:
    """Return the workload of `evaluate` for a baseline, whose unit is one prompt."""
    numbers = test.context_length * test.dim
    multiplications = numbers * min(test.context_length, test.dim)
    seconds = (
        _SECONDS_TO_START_A_PROMPT
        + _SECONDS_PER_DRAWN_NUMBER * numbers
        + _SECONDS_PER_MULTIPLICATION * multiplications
    )
    return SampleCost(
        seconds_each=seconds,
        fewest=2000,
        trial=20_000,
        most=2_000_000,
        negligible_error=negligible_error(test),
    )


def _seconds_per_repeat(experiment: Experiment) -> float:
    """Estimate the work of drawing one training set, fitting it and scoring the fit."""
    dim = experiment.dim
    train = experiment.train
    test = experiment.test
    has_exact_risk = EXACT_RISK.covers(train) and EXACT_RISK.covers(test)

    # Without an exact risk, the simulator samples its test, and it extrapolates
    # endless pretraining from finite training sets.
    scored_prompts = 0 if has_exact_risk else 8 * dim**2 + 2000
    if math.isfinite(experiment.n_prompts):
        fitted_prompts = experiment.n_prompts
    else:
        fitted_prompts = 0 if has_exact_risk else 64 * dim**2

    # A prompt of independent tokens with linear labels is summed up by d numbers.
    numbers_per_prompt = dim
    has_correlated_tokens = token_correlation(train).moments().k2 > 1
    has_correlated_noise = not isinstance(train.noise_kernel, Independent)
    if has_correlated_tokens or has_correlated_noise or not has_exact_risk:
        numbers_per_prompt += max(train.context_length, test.context_length)
    drawn_numbers = (fitted_prompts + scored_prompts) * numbers_per_prompt

    pool_numbers = 0.0
    if math.isfinite(experiment.n_tasks):
        pool_numbers = experiment.n_tasks * dim

    return (
        _SECONDS_TO_START_A_REPEAT
        + _SECONDS_PER_DRAWN_NUMBER * drawn_numbers
        + _SECONDS_PER_POOL_NUMBER * pool_numbers
        + _SECONDS_PER_CUBED_DIM * dim**3
        + _seconds_to_solve(fitted_prompts, dim)
    )


def _seconds_to_solve(prompts: float, dim: int) -> float:
    """Estimate the work of fitting the d(d+1) weights to so many prompts."""
    weights = dim * (dim + 1)
    one_pass = _SECONDS_PER_SOLVED_NUMBER * prompts * weights
    direct = one_pass + _SECONDS_PER_DIRECT_OPERATION * weights**3
    if prompts == weights:
        return direct
    # The Marchenko–Pastur law gives the square root of the condition number.
    root_ratio = math.sqrt(prompts / weights)
    iterative = one_pass * (1 + root_ratio) / abs(1 - root_ratio)
    return min(iterative, direct)
