"""This module gives the Bayes floor, and holds every formula's answer to it.

The floor is the error of the posterior mean, which no predictor beats. An answer below
it can only come from a formula that has failed.
"""

import math
from dataclasses import replace
from weakref import WeakKeyDictionary

from iclab._experiment.experiment import Experiment
from iclab._experiment.prompts import PromptDistribution, effective_task_covariance
from iclab._support.caveats import code_of
from iclab._theory import scopes
from iclab._theory.finite.findings import NO_CORRECTION, TOLERATED
from iclab._theory.limit_warnings import DIVERGES, NEAR_PEAK
from iclab._theory.pointwise import Pointwise
from iclab._theory.regression import Regression
from iclab._theory.result import FormulaResult
from iclab.kernels import Independent

# The floor comes with every answer, so it may decompose no larger matrix of tokens.
_CHEAP_WINDOW = 512
# A sampled formula lies this many standard errors below its mean once in 30,000 times.
_CHANCE = 4
# An error below this share of the labels' variance is as good as 0.
_NEGLIGIBLE = 1e-12
# These warnings explain an error that is truly infinite, or too large for a float.
# The last two are spelled out, since the modules that define them are slow to load.
_INFINITE_CODES = (DIVERGES.code, "overflows", "infinite-mean")

# A floor is kept as long as its prompts are, so that the cells of a sweep share it.
_floors: WeakKeyDictionary[PromptDistribution, dict[bool, FormulaResult | None]] = (
    WeakKeyDictionary()
)


def floor_formula(experiment: Experiment, finite_size: bool) -> FormulaResult | None:
    """Solve the floor's formula, or return None if it has none or would be slow."""
    if not scopes.BAYES.covers(experiment):
        return None
    known = _floors.setdefault(experiment.test, {})
    if finite_size not in known:
        known[finite_size] = _solved_floor(experiment.test, finite_size)
    return known[finite_size]


def _solved_floor(test: PromptDistribution, finite_size: bool) -> FormulaResult | None:
    posterior_mean = Regression(test, penalty=None)
    if posterior_mean.window > _CHEAP_WINDOW:
        return None
    return posterior_mean.result(finite_size)


def casts_doubt(warning: str) -> bool:
    """Say whether a warning of the floor's formula keeps it from being used."""
    # This warning says that the limit is far from the stated d. The limit itself holds.
    return code_of(warning) != NEAR_PEAK.code


def is_sound(floor: FormulaResult) -> bool:
    """Say whether the floor's formula can be taken as it is."""
    return not any(casts_doubt(warning) for warning in floor.warnings)


def least_possible_error(experiment: Experiment, finite_size: bool) -> float:
    """Return the floor where its formula is sound, and otherwise `noise_bound`."""
    floor = floor_formula(experiment, finite_size)
    if floor is not None and is_sound(floor):
        return floor.icl_error
    return noise_bound(experiment.test)


def noise_bound(test: PromptDistribution) -> float:
    """Return a bound below the floor: no predictor can foresee white noise."""
    return test.noise_var if isinstance(test.noise_kernel, Independent) else 0.0


def leeway_below(least: Pointwise, test: PromptDistribution) -> Pointwise:
    """Return how far a formula may lie below the least error without having failed."""
    return TOLERATED * least + negligible_error(test)


def guarded(
    result: FormulaResult, experiment: Experiment, finite_size: bool
) -> FormulaResult:
    """Return the result if it is possible, and otherwise mark it as having no solution.

    The formula and the floor may each be a little off. An error that lies below the
    floor by no more than that is raised to the floor.
    """
    error = result.icl_error
    codes = [code_of(warning) for warning in result.warnings]
    if NO_CORRECTION.code in codes:
        return result
    if error == math.inf and any(code in _INFINITE_CODES for code in codes):
        return result
    if not math.isfinite(error):
        return _unsolved(result, "gives no finite error")

    least = least_possible_error(experiment, finite_size)
    if error >= least:
        return result
    leeway = leeway_below(least, experiment.test)
    if result.icl_stderr is not None:
        leeway += _CHANCE * result.icl_stderr
    if error < least - leeway:
        return _unsolved(
            result, f"gives {error:.3g}, but no predictor gets below {least:.3g}"
        )
    if finite_size:
        return replace(result, icl_error=least)
    return replace(result, icl_error=least, asymptotic_icl_error=least)


def negligible_error(test: PromptDistribution) -> float:
    """Return an error so small, beside the test's labels, that it is as good as 0."""
    signal = effective_task_covariance(test).mean_variance
    return _NEGLIGIBLE * (signal + test.noise_var)


def _unsolved(result: FormulaResult, symptom: str) -> FormulaResult:
    warning = NO_CORRECTION(
        f"the formula fails for this experiment, as it {symptom}: "
        "use `iclab simulate`, or `iclab evaluate` for a baseline"
    )
    return replace(result, icl_error=math.nan, query_gain=None, warnings=(warning,))
