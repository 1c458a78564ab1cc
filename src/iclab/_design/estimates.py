"""This module gives the error of a candidate design.

The error comes from the theory, or from a simulation where the theory is rough.
"""

import math
from typing import NamedTuple

import numpy as np

from iclab._experiment.experiment import Experiment
from iclab._method_options import SimulationOptions
from iclab._settling.effort import Goal, repeats_workload
from iclab._simulation.result import Simulation
from iclab._simulation.simulate import simulate
from iclab._support import checks
from iclab._support.caveats import CodedText, code_of
from iclab._support.errors import ComputationError, InputError
from iclab._theory.curves import curve
from iclab._theory.finite.findings import NO_CORRECTION, ROUGH
from iclab._theory.problem import AttentionProblem

# A design compares candidates, so it wants more precision than one answer does. It
# simulates several of them, so it spends less work on each.
_GOAL = Goal(precision=0.007, seconds=3.0)
# A candidate whose smallest simulation takes longer than this is left to the theory.
_MOST_SECONDS = 10.0
# A number of prompts, which is rebuilt from τ, counts as whole within this distance.
_ROUNDING = 1e-3


class CandidateError(NamedTuple):
    """This class holds the ICL error of one candidate.

    Attributes:
        error: The error. It is NaN where the theory has no solution.
        stderr: Its standard error if it was simulated, and otherwise None.
        warnings: What the theory or the simulation warned of.
        correction: The share of the theory's error that lies above the limit d → ∞.
        neglected: The share by which the theory may still be off.
    """

    error: float
    stderr: float | None = None
    warnings: tuple[str, ...] = ()
    correction: float = 0.0
    neglected: float = 0.0

    @property
    def is_rough(self) -> bool:
        """Whether the theory is too rough to be taken as it is."""
        rough_codes = (ROUGH.code, NO_CORRECTION.code)
        return any(code_of(warning) in rough_codes for warning in self.warnings)

    @property
    def source(self) -> str:
        """Where the error came from, as a design's result names it."""
        return "theory" if self.stderr is None else "simulation"

    @property
    def cost(self) -> float:
        """What a search minimises. A candidate without a solution is the worst."""
        return math.inf if math.isnan(self.error) else self.error

    @property
    def upper_bound(self) -> float:
        """The cost plus two standard errors, if it has any."""
        if self.stderr is None:
            return self.cost
        return self.cost + 2 * self.stderr

    def baseline_warnings(self) -> list[str]:
        """Return the warnings, reworded to say that they are about the baseline."""
        return [
            CodedText(f"for the baseline, {warning}", str(code_of(warning)))
            for warning in self.warnings
        ]

    def check_solved(self) -> None:
        """Raise an error if neither the theory nor a simulation gave a number."""
        if math.isnan(self.error):
            raise ComputationError(
                "the theory has no solution at this d, and these settings take too "
                "long to simulate unasked: use `iclab simulate`, or --no-finite-size "
                "for the limit d → ∞"
            )


def is_affordable(experiment: Experiment) -> bool:
    """Say whether a candidate is small enough to be simulated unasked."""
    return repeats_workload(experiment).fits_in(_MOST_SECONDS)


def should_simulate(experiment: Experiment, predicted: CandidateError) -> bool:
    """Say whether a simulation should replace what the theory predicted."""
    return predicted.is_rough and is_affordable(experiment)


class CandidateScorer:
    """This class gives the errors of one question's candidates, all from one seed."""

    def __init__(self, finite_size: bool, seed: int, progress: bool) -> None:
        self.finite_size = checks.switch("finite_size", finite_size)
        self._seed = SimulationOptions(seed=seed).seed
        self._progress = progress

    def predicted(self, experiment: Experiment, ridge: float) -> CandidateError:
        """Return the error that the formula gives."""
        point = curve(experiment, ridge=ridge, finite_size=self.finite_size)
        error = float(point.icl_error)
        limit = float(point.asymptotic_icl_error)
        return CandidateError(
            error=error,
            warnings=point.warnings,
            correction=1 - limit / error if error else 0.0,
            neglected=float(np.nan_to_num(point.neglected)),
        )

    def simulated(
        self, experiment: Experiment, ridge: float, repeats: int | None = None
    ) -> CandidateError:
        """Simulate the error. Without `repeats`, take as many as make it precise."""

        def draw(count: int) -> Simulation:
            return simulate(
                experiment,
                ridge=ridge,
                repeats=count,
                seed=self._seed,
                progress=self._progress,
            )

        if repeats is None:
            simulation = repeats_workload(experiment).sample(draw, [_GOAL])
        else:
            simulation = draw(repeats)
        return CandidateError(
            error=simulation.icl_error,
            stderr=simulation.icl_stderr,
            warnings=simulation.warnings,
        )

    def settled(self, experiment: Experiment, ridge: float) -> CandidateError:
        """Return the formula's error, or a simulated one where the formula is rough."""
        predicted = self.predicted(experiment, ridge)
        if should_simulate(experiment, predicted):
            return self.simulated(experiment, ridge)
        return predicted


def check_finite_error(problem: AttentionProblem, finite_size: bool) -> None:
    """Refuse to design for a fit that sits on its interpolation peak."""
    rank = problem.geometry.rank
    peak = rank * (rank + 1) if finite_size else rank * rank
    n_prompts = problem.tau * problem.dim**2
    # At the stated d, the mean error is infinite one prompt to either side too.
    width = 1 if finite_size else 0
    if problem.ridge == 0 and abs(n_prompts - peak) < width + _ROUNDING:
        raise InputError(
            f"every choice diverges near n = {peak} prompts without a ridge: "
            "give a --ridge, or another --tau"
        )
