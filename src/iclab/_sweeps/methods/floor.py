"""This module gives the Bayes floor to the methods whose own results have none."""

from iclab._experiment.experiment import Experiment
from iclab._method_options import TheoryOptions
from iclab._support.records import Record
from iclab._sweeps.methods.swept import NamedValues, columns_of


def with_floor(result: Record | NamedValues, experiment: Experiment) -> NamedValues:
    """Return a result's columns, with `bayes_error` where its formula is sound.

    The floor is never sampled here, since that could cost more than the cell itself.
    """
    from iclab._settling.floor import settled_floor  # The theory is slow to load.

    columns = columns_of(result)
    floor = settled_floor(experiment, TheoryOptions(formula_only=True))
    if floor.error is not None:
        columns["bayes_error"] = floor.error
    return columns
