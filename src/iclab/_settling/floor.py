"""This module settles the Bayes floor that stands beside each answer of the theory."""

import math
from dataclasses import replace
from typing import NamedTuple
from weakref import WeakKeyDictionary

from iclab._experiment.experiment import Experiment
from iclab._experiment.prompts import PromptDistribution
from iclab._method_options import TheoryOptions
from iclab._theory.floor import floor_formula, is_sound


class Floor(NamedTuple):
    """This class holds the error of the posterior mean, and where it came from."""

    error: float | None = None
    stderr: float | None = None
    source: str | None = None
    formula_error: float | None = None


# Sampled floors are kept by seed as long as their prompts are, so that the cells of a
# sweep share them.
_sampled_floors: WeakKeyDictionary[PromptDistribution, dict[int, Floor]] = (
    WeakKeyDictionary()
)


def settled_floor(experiment: Experiment, options: TheoryOptions) -> Floor:
    """Return the floor from its formula, or from sampled prompts if that is rough."""
    formula = floor_formula(experiment, options.finite_size)
    if formula is None:
        return Floor()
    formula_error = None if math.isnan(formula.icl_error) else formula.icl_error
    if is_sound(formula):
        return Floor(error=formula_error, source="formula", formula_error=formula_error)
    if not options.may_simulate:
        return Floor(formula_error=formula_error)
    known = _sampled_floors.setdefault(experiment.test, {})
    if options.seed not in known:
        known[options.seed] = _sampled_floor(experiment, options)
    return known[options.seed]._replace(formula_error=formula_error)


def _sampled_floor(experiment: Experiment, options: TheoryOptions) -> Floor:
    # The simulator and the baselines are slow to load, and most answers need neither.
    from iclab._settling.sampling import sampled_error

    of_floor = replace(options, predictor="bayes-ridge", ridge=0.0, training_time=None)
    sampled = sampled_error(experiment, of_floor, progress=False)
    if sampled is None:
        return Floor()
    return Floor(
        error=sampled.icl_error, stderr=sampled.icl_stderr, source="simulation"
    )
