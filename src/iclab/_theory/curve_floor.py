"""This module holds each error of a curve to the Bayes floor.

The rule is that of `floor.py`, applied to arrays whose points may differ in α′.
"""

import numpy as np

from iclab._experiment.experiment import Experiment
from iclab._theory.floor import (
    casts_doubt,
    floor_formula,
    least_possible_error,
    leeway_below,
    noise_bound,
)
from iclab._theory.pointwise import Pointwise, everywhere
from iclab._theory.regression import Regression

# The floor is first solved at about this many values of α′, to rule most points out.
_SCREENED_ALPHAS = 16
# The floor is solved for this many points times entries at once, to bound the memory.
_CHUNK_VALUES = 1 << 18


def held_to_floor(
    errors: np.ndarray, experiment: Experiment, test_alpha: Pointwise, finite_size: bool
) -> np.ndarray:
    """Return the ICL errors of some points of one experiment, if they are possible.

    An error just below the floor is raised to it, and one further below becomes NaN.
    """
    least: Pointwise
    if everywhere(test_alpha == experiment.test.alpha):
        least = least_possible_error(experiment, finite_size)
    else:
        alphas = np.broadcast_to(test_alpha, errors.shape)
        least = _lower_bounds(errors, experiment, alphas, finite_size)
    leeway = leeway_below(least, experiment.test)
    return np.where(errors >= least - leeway, np.maximum(errors, least), np.nan)


def _lower_bounds(
    errors: np.ndarray, experiment: Experiment, alphas: np.ndarray, finite_size: bool
) -> np.ndarray:
    """Return the floor at each point whose error may be below it, and else the noise.

    A longer context never raises the floor. So an error needs no floor of its own if it
    lies above that of a shorter context.
    """
    test = experiment.test
    bounds = np.full(len(errors), noise_bound(test))
    if floor_formula(experiment, finite_size) is None:
        return bounds

    posterior_mean = Regression(test, penalty=None)
    distinct = np.unique(alphas)
    screened = distinct[:: max(1, len(distinct) // _SCREENED_ALPHAS)]
    next_shorter = np.searchsorted(screened, alphas, side="right") - 1
    shorter_floors = _sound_floors(posterior_mean, screened, finite_size)[next_shorter]
    is_suspect = np.isnan(shorter_floors) | (errors < shorter_floors)

    floors = _sound_floors(posterior_mean, alphas[is_suspect], finite_size)
    bounds[is_suspect] = np.where(np.isnan(floors), bounds[is_suspect], floors)
    return bounds


def _sound_floors(
    posterior_mean: Regression, alphas: np.ndarray, finite_size: bool
) -> np.ndarray:
    """Return the floor at each α′, or NaN where its own formula is in doubt."""
    floors = np.empty(len(alphas))
    chunk_size = max(1, _CHUNK_VALUES // posterior_mean.entries)
    for start in range(0, len(alphas), chunk_size):
        chunk = slice(start, start + chunk_size)
        solved = posterior_mean.errors(alphas[chunk], finite_size)
        floors[chunk] = solved.icl
        for warning, where in solved.findings:
            if casts_doubt(warning):
                floors[chunk] = np.where(where, np.nan, floors[chunk])
    return floors
