"""The error of a candidate design: from the theory, or by simulation where that is rough."""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from iclab._experiment.experiment import Experiment
from iclab._experiment.prompts import token_correlation
from iclab._method_options import SimulationOptions
from iclab._simulation.risk import EXACT_RISK
from iclab._simulation.simulate import simulate
from iclab._support import checks
from iclab._support.errors import ComputationError, InputError
from iclab._support.records import CodedText, code_of
from iclab._theory.curves import curve
from iclab._theory.finite import NO_CORRECTION, ROUGH
from iclab._theory.problem import Problem
from iclab.kernels import Independent

_PRECISION = 0.007  # the relative standard error that is sought
_FEWEST_REPEATS, _FIRST_REPEATS, _MOST_REPEATS = 8, 24, 600
# For one candidate, as `_seconds_per_repeat` reckons them.
_USUAL_SECONDS, _MOST_SECONDS = 3.0, 10.0


class Estimate(NamedTuple):
    """An ICL error, which is NaN where the theory has no solution. Only a simulated one has a `stderr`.

    `correction` is the share of the theory's error that lies above the limit.
    `neglected` is the share by which it may still be off.
    """

    error: float
    stderr: float | None = None
    warnings: tuple[str, ...] = ()
    correction: float = 0.0
    neglected: float = 0.0

    @property
    def is_rough(self) -> bool:
        return any(
            code_of(warning) in (ROUGH.code, NO_CORRECTION.code)
            for warning in self.warnings
        )

    @property
    def source(self) -> str:
        return "theory" if self.stderr is None else "simulation"

    @property
    def cost(self) -> float:
        """What a search minimises."""
        return math.inf if math.isnan(self.error) else self.error

    def of_baseline(self) -> list[str]:
        """Its warnings, where it is the error that a design is compared with."""
        return [
            CodedText(f"for the baseline, {text}", str(code_of(text)))
            for text in self.warnings
        ]

    def solved(self) -> "Estimate":
        if math.isnan(self.error):
            raise ComputationError(
                "the theory has no solution at this d, and these settings take too long to simulate unasked: "
                "use `iclab simulate`, or --no-finite-size for the limit d → ∞"
            )
        return self


def _seconds_per_repeat(experiment: Experiment) -> float:
    """Roughly, on one core. It is a formula and not a timing, so that a seed fixes the answer."""
    dim, train = experiment.dim, experiment.train
    is_exact = EXACT_RISK.covers(train) and EXACT_RISK.covers(experiment.test)
    endless = 0 if is_exact else 64 * dim**2
    fitted = experiment.n_prompts if math.isfinite(experiment.n_prompts) else endless
    scored = 0 if is_exact else 8 * dim**2 + 2000
    draws_labels = (
        not is_exact
        or token_correlation(train).moments().k2 > 1
        or not isinstance(train.noise_kernel, Independent)
    )
    length = (
        max(train.context_length, experiment.test.context_length) if draws_labels else 0
    )
    solving = fitted * dim**2 * (2e-8 if 0.6 < experiment.tau < 1.8 else 4e-9)
    return 2e-3 + solving + 1e-9 * dim**3 + 2e-8 * (fitted + scored) * (length + dim)


def is_affordable(experiment: Experiment) -> bool:
    return _FEWEST_REPEATS * _seconds_per_repeat(experiment) <= _MOST_SECONDS


class Estimator:
    """Estimates the errors of one question's candidates. All are simulated from one seed."""

    def __init__(self, finite_size: bool, seed: int, progress: bool) -> None:
        self.finite_size = checks.switch("finite_size", finite_size)
        self._seed, self._progress = SimulationOptions(seed=seed).seed, progress

    def predicted(self, experiment: Experiment, ridge: float) -> Estimate:
        found = curve(experiment, ridge=ridge, finite_size=self.finite_size)
        error, limit = float(found.icl_error), float(found.asymptotic_icl_error)
        correction = 1 - limit / error if error else 0.0
        return Estimate(
            error,
            None,
            found.warnings,
            correction,
            float(np.nan_to_num(found.neglected)),
        )

    def should_simulate(self, experiment: Experiment, predicted: Estimate) -> bool:
        return predicted.is_rough and is_affordable(experiment)

    def simulated(
        self, experiment: Experiment, ridge: float, repeats: int | None = None
    ) -> Estimate:
        """Unless `repeats` are given, they grow until the error is precise or the work is spent."""
        most = repeats or int(
            min(_USUAL_SECONDS / _seconds_per_repeat(experiment), _MOST_REPEATS)
        )
        count = repeats or max(_FEWEST_REPEATS, min(_FIRST_REPEATS, most))
        while True:
            found = simulate(
                experiment,
                ridge=ridge,
                repeats=count,
                seed=self._seed,
                progress=self._progress,
            )
            shortfall = (
                (found.icl_stderr or 0) / (_PRECISION * found.icl_error or 1)
            ) ** 2
            if shortfall < 1.5 or 1.5 * count > most:
                return Estimate(found.icl_error, found.icl_stderr, found.warnings)
            count = min(most, round(count * shortfall))

    def settled(self, experiment: Experiment, ridge: float) -> Estimate:
        predicted = self.predicted(experiment, ridge)
        return (
            self.simulated(experiment, ridge)
            if self.should_simulate(experiment, predicted)
            else predicted
        )


def check_finite_error(problem: Problem, finite_size: bool) -> None:
    rank = problem.geometry.rank
    peak = rank * (rank + 1) if finite_size else rank * rank
    if problem.ridge == 0 and abs(problem.tau * problem.dim**2 - peak) < 1e-3:
        raise InputError(
            f"every choice diverges at n = {peak} prompts without a ridge: give a --ridge, or another --tau"
        )


def refined_minimum(
    function: Callable[[float], float],
    grid: np.ndarray,
    values: np.ndarray,
    tolerance: float = 1e-7,
) -> float:
    """The best point of a grid, improved between its neighbours. The grid finds the right valley."""
    from scipy.optimize import minimize_scalar

    best = int(np.argmin(np.where(np.isnan(values), np.inf, values)))
    bounds = grid[max(best - 1, 0)], grid[min(best + 1, len(grid) - 1)]
    with np.errstate(invalid="ignore"):  # where the function is infinite
        found = minimize_scalar(
            function, bounds=bounds, method="bounded", options={"xatol": tolerance}
        )
    return float(found.x if found.fun < values[best] else grid[best])
