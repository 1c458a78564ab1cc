"""This module gives the Bayes floor to the methods whose own results have none."""

from weakref import WeakKeyDictionary

from iclab._experiment.experiment import Experiment
from iclab._experiment.prompts import PromptDistribution, is_rotated
from iclab._method_options import EvaluationOptions, TheoryOptions
from iclab._support.records import Record
from iclab._sweeps.methods.swept import NamedValues, columns_of

FLOOR_COLUMNS = ("bayes_error", "bayes_stderr")

# Sampled floors are kept by seed as long as their prompts are, so that the cells of one
# test share them.
_sampled_columns: WeakKeyDictionary[PromptDistribution, dict[int, NamedValues]] = (
    WeakKeyDictionary()
)


def with_floor(
    result: Record | NamedValues, experiment: Experiment, seed: int
) -> NamedValues:
    """Return a result's columns, with `bayes_error` where that can be had.

    A rough formula is not settled here, since that could cost more than the cell, and
    the method `theory` does it. But no theory gives the floor of a mixture or of a
    rotation, so that one is sampled.
    """
    from iclab._settling.floor import settled_floor  # The theory is slow to load.

    columns = columns_of(result)
    floor = settled_floor(experiment, TheoryOptions(formula_only=True))
    test = experiment.test
    if floor.error is not None:
        columns["bayes_error"] = floor.error
    elif test.is_mixed or is_rotated(test):
        known = _sampled_columns.setdefault(test, {})
        if seed not in known:
            known[seed] = _sampled(test, seed)
        columns |= known[seed]
    return columns


def _sampled(test: PromptDistribution, seed: int) -> NamedValues:
    """Return the columns of the error of `bayes`, or none if it has none."""
    from iclab._predictors.floor import sampled_floor  # The baselines are slow to load.

    errors = sampled_floor(test, EvaluationOptions.test_prompts, seed)
    if errors is None:
        return {}
    return {"bayes_error": errors.mean, "bayes_stderr": errors.stderr}
