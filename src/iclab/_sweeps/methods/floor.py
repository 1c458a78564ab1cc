"""This module gives the Bayes floor to the methods whose own results have none."""

from weakref import WeakKeyDictionary

from iclab import tasks
from iclab._experiment.experiment import Experiment
from iclab._experiment.prompts import PromptDistribution, is_rotated
from iclab._method_options import EvaluationOptions, TheoryOptions
from iclab._predictors.scores import LOG_LOSS, SQUARED_ERROR, Score
from iclab._support.records import Record
from iclab._sweeps.methods.swept import NamedValues, columns_of

_LOG_LOSS_COLUMNS = ("bayes_log_loss", "bayes_log_loss_stderr")
FLOOR_COLUMNS = ("bayes_error", "bayes_stderr", *_LOG_LOSS_COLUMNS)

# Sampled floors are kept by seed as long as their prompts are, so that the cells of one
# test share them.
_sampled_reports: WeakKeyDictionary[PromptDistribution, dict[int, NamedValues]] = (
    WeakKeyDictionary()
)


def with_floor(
    result: Record | NamedValues, experiment: Experiment, seed: int
) -> NamedValues:
    """Return a result's columns, with `bayes_error` where that can be had.

    A rough formula is not settled here, since that could cost more than the cell, and
    the method `theory` does it. But no theory gives the floor of a mixture, a
    rotation, a Gaussian process or a log loss, so those are sampled.
    """
    from iclab._settling.floor import settled_floor  # The theory is slow to load.

    columns = columns_of(result)
    floor = settled_floor(experiment, TheoryOptions(formula_only=True))
    test = experiment.test
    if floor.error is not None:
        columns["bayes_error"] = floor.error
    elif test.is_mixed or is_rotated(test) or type(test.task) is tasks.GaussianProcess:
        columns |= _sampled(test, seed, SQUARED_ERROR, ("bayes_error", "bayes_stderr"))
    if columns.get("log_loss") is not None:
        columns |= _sampled(test, seed, LOG_LOSS, _LOG_LOSS_COLUMNS)
    return columns


def _sampled(
    test: PromptDistribution, seed: int, score: Score, names: tuple[str, str]
) -> NamedValues:
    """Return a score of `bayes` and its standard error by these names, if known."""
    from iclab._predictors.floor import floor_scorer  # The baselines are slow to load.

    known = _sampled_reports.setdefault(test, {})
    if seed not in known:
        scorer = floor_scorer(test, EvaluationOptions.test_prompts, seed)
        known[seed] = {} if scorer is None else scorer.report()
    values = [known[seed].get(key) for key in score.keys.overall]
    return {} if values[0] is None else dict(zip(names, values, strict=True))
