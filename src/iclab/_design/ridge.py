"""This module finds the ridge λ that gives linear attention its lowest ICL error."""

import math
from dataclasses import dataclass
from functools import cache

import numpy as np

from iclab._design.estimates import CandidateError, CandidateScorer, should_simulate
from iclab._design.grids import affordable_share, refined_minimum
from iclab._experiment.experiment import Experiment, ExperimentResult
from iclab._support.caveats import Caveat
from iclab._theory.attention import problem_of
from iclab._theory.curves import curve
from iclab._theory.limit_warnings import DIVERGES
from iclab._theory.problem import AttentionProblem

ENDLESS_RIDGE = Caveat(
    "endless-ridge",
    "The error keeps falling as the ridge grows.",
    "Make the pretraining tasks more like the test's, or use more of them.",
)

# The grid holds exponents of ten. It runs from where a ridge is lost in rounding to
# where it has shrunk every weight away, within the range that the theory accepts.
_GRID_POINTS = 200
_FEWEST_GRID_POINTS = 20
_DECADES_BELOW = 14
_DECADES_ABOVE = 6
_LOWEST_EXPONENT = -150
_HIGHEST_EXPONENT = 11.9
_EXPONENT_TOLERANCE = 1e-5

# Simulation walks from the theory's best ridge by this factor, at most so many times.
_WALK_FACTOR = 2.0
_MOST_WALK_STEPS = 4
# A walk from here stays below the largest ridge that a simulation accepts.
_HIGHEST_WALK_START = 1e10
# A ridge matters once it changes the error by this factor.
_NOTICEABLE = 1.01
_ROUNDING = 1e-12


@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class RidgeDesign(ExperimentResult):
    """This class holds the best ridge, and what it saves.

    Attributes:
        ridge: The λ with the lowest ICL error.
        icl_error: That error.
        icl_stderr: Its standard error if it was simulated, and otherwise None.
        source: "theory" or "simulation", whichever gave `icl_error`.
        baseline_error: The error without a ridge.
        baseline_stderr: Its standard error if it was simulated, and otherwise None.
        saving: The difference `baseline_error − icl_error`.
        finite_size: Whether the errors are for the stated d, and not for the limit.
    """

    ridge: float
    icl_error: float
    icl_stderr: float | None
    source: str
    baseline_error: float
    baseline_stderr: float | None
    saving: float
    finite_size: bool


def ridge(
    experiment: Experiment,
    *,
    finite_size: bool = True,
    seed: int = 0,
    progress: bool = False,
) -> RidgeDesign:
    """Find the ridge λ ≥ 0 with the lowest ICL error.

    Where the theory is rough, simulation settles the answer.

    Args:
        experiment: What is trained and tested.
        finite_size: Answer for the stated d. Turned off, give the limit d → ∞.
        seed: Fixes any simulation.
        progress: Show the progress of any simulation on standard error.

    >>> import iclab
    >>> best = iclab.design.ridge(iclab.Experiment(tau=1.5))
    >>> round(best.icl_error, 2), round(best.baseline_error, 2)
    (0.45, 0.77)
    """
    scorer = CandidateScorer(finite_size, seed, progress)
    exponents = _exponent_grid(problem_of(experiment, ridge=1.0), scorer.finite_size)
    errors = curve(experiment, ridge=10**exponents, finite_size=finite_size).icl_error

    def cost_of(exponent: float) -> float:
        return scorer.predicted(experiment, 10**exponent).cost

    exponent = refined_minimum(cost_of, exponents, errors, _EXPONENT_TOLERANCE)
    chosen = 10**exponent
    best = scorer.predicted(experiment, chosen)
    ridgeless = scorer.predicted(experiment, 0.0)

    if ridgeless.cost <= best.cost * (1 + _ROUNDING):
        # Simulation may yet find a gain, from a ridge that is large enough to matter.
        matters = errors > best.cost * _NOTICEABLE
        if matters.any():
            chosen = 10 ** exponents[np.argmax(matters)] / _WALK_FACTOR
        best = ridgeless
    if should_simulate(experiment, best):
        start = min(chosen, _HIGHEST_WALK_START)
        chosen, best = _simulated_walk(experiment, start, scorer)
    if should_simulate(experiment, ridgeless):
        ridgeless = scorer.simulated(experiment, 0.0)
    if ridgeless.cost <= best.cost:
        chosen = 0.0
        best = ridgeless
    best.check_solved()

    is_endless = chosen > 0 and exponent > exponents[-2]
    return RidgeDesign(
        ridge=chosen,
        icl_error=best.error,
        icl_stderr=best.stderr,
        source=best.source,
        baseline_error=ridgeless.error,
        baseline_stderr=ridgeless.stderr,
        saving=ridgeless.error - best.error,
        finite_size=scorer.finite_size,
        experiment=experiment,
        warnings=_warnings(best, ridgeless, is_endless),
    )


def _exponent_grid(problem: AttentionProblem, finite_size: bool) -> np.ndarray:
    """Return the exponents of ten of the ridges that the theory tries."""
    smallest, largest = problem.curvature_range()
    highest = min(_HIGHEST_EXPONENT, math.log10(largest) + _DECADES_ABOVE)
    lowest = max(_LOWEST_EXPONENT, math.log10(smallest) - _DECADES_BELOW)
    lowest = min(lowest, highest - _DECADES_BELOW)
    share = affordable_share(problem, _GRID_POINTS, finite_size)
    count = max(_FEWEST_GRID_POINTS, round(_GRID_POINTS * share))
    return np.linspace(lowest, highest, count)


def _simulated_walk(
    experiment: Experiment, start: float, scorer: CandidateScorer
) -> tuple[float, CandidateError]:
    """Walk downhill from a ridge by simulation, and return the last ridge and error.

    Every ridge meets the same training sets, so that small differences show.
    """

    @cache
    def at(step: int) -> CandidateError:
        return scorer.simulated(experiment, start * _WALK_FACTOR**step)

    direction = 1 if at(1).error < at(0).error else -1
    step = 0
    while abs(step) < _MOST_WALK_STEPS and at(step + direction).error < at(step).error:
        step += direction
    return start * _WALK_FACTOR**step, at(step)


def _warnings(
    best: CandidateError, ridgeless: CandidateError, is_endless: bool
) -> tuple[str, ...]:
    """Gather the warnings about the best ridge and about the fit without one."""
    warnings: list[str] = []
    if is_endless:
        text = (
            "the error keeps falling as the ridge grows: "
            "on this test, predicting 0 beats every fit"
        )
        warnings.append(ENDLESS_RIDGE(text))
    if math.isinf(ridgeless.error):
        text = (
            "the baseline diverges, as it sits on the interpolation peak with no ridge"
        )
        warnings.append(DIVERGES(text))
    elif best is not ridgeless:
        warnings += ridgeless.baseline_warnings()
    return (*warnings, *best.warnings)
