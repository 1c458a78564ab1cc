"""This module computes the error of the best softmax layer.

It follows the section "Softmax" of docs/mathematics.md. At finite d the error comes
from `_predictors/softmax_reduction.py`, and as d → ∞ from `softmax_limit.py`.
"""

import numpy as np

from iclab._experiment.experiment import Experiment
from iclab._experiment.prompts import feature_covariance, task_covariance
from iclab._predictors.softmax import SoftmaxLayer, check_length, reduction_scope
from iclab._predictors.softmax_reduction import (
    SoftmaxHeads,
    SoftmaxPrompts,
    SoftmaxReduction,
)
from iclab._predictors.softmax_search import best_heads
from iclab._predictors.spectral.measure import is_isotropic
from iclab._support.errors import InputError
from iclab._support.records import mean_and_stderr
from iclab._theory import softmax_limit
from iclab._theory.estimate import (
    FormulaEstimate,
    query_gain,
    sample_until_precise,
)
from iclab._theory.result import FormulaResult

_SCOPE = reduction_scope("the theory of softmax")

# Draws are stratified, so a standard error needs independent sets of them. A batch has
# this many sets.
_SETS_IN_BATCH = 16
# A set has about this many numbers, which trades its time against its precision.
_NUMBERS_IN_SET = 1 << 17
_FEWEST_PAIRS = 4
_MOST_PAIRS = 1024


def check(experiment: Experiment, baseline: SoftmaxLayer, finite_size: bool) -> None:
    """Refuse an experiment that the theory of softmax does not cover."""
    _SCOPE.check(experiment)
    covariances = {
        "--task-cov": task_covariance(experiment.train),
        "--feature-cov": feature_covariance(experiment.train),
        "--test-feature-cov": feature_covariance(experiment.test),
    }
    for flag, covariance in covariances.items():
        if not is_isotropic(covariance):
            raise InputError(
                f"{_SCOPE.name} needs {flag} isotropic, and takes any --test-task-cov: "
                f"use {_SCOPE.instead}"
            )
    if finite_size:
        check_length(experiment.train)
        check_length(experiment.test)
    elif not _has_limit(experiment, baseline):
        raise InputError(
            "softmax has no known limit for a correlated query, nor paper-softmax for "
            "test tokens of another scale: leave out --no-finite-size"
        )


def _has_limit(experiment: Experiment, baseline: SoftmaxLayer) -> bool:
    train = SoftmaxPrompts.of(experiment.train)
    test = SoftmaxPrompts.of(experiment.test)
    return softmax_limit.has_limit(train, test, baseline._sees_itself())


def predict(
    experiment: Experiment, baseline: SoftmaxLayer, finite_size: bool
) -> FormulaResult:
    """Return what the theory says of a softmax layer, in an experiment it covers."""
    heads, found = _solved(experiment, baseline, finite_size)

    def error_in(other: Experiment, finite_size: bool = finite_size) -> FormulaEstimate:
        _, estimate = _solved(other, baseline, finite_size)
        return estimate

    asymptotic_error = None
    if _has_limit(experiment, baseline):
        asymptotic_error = error_in(experiment, finite_size=False).error
    effective_length = softmax_limit.effective_length(
        SoftmaxPrompts.of(experiment.train),
        baseline._head_count(),
        baseline._sees_itself(),
    )
    return FormulaResult(
        icl_error=found.error,
        icl_stderr=found.stderr,
        asymptotic_icl_error=asymptotic_error,
        query_gain=query_gain(experiment, found, error_in),
        effective_length=effective_length,
        fitted={"beta": list(heads.betas), "v": list(heads.values)},
        warnings=found.warnings,
    )


def _solved(
    experiment: Experiment, baseline: SoftmaxLayer, finite_size: bool
) -> tuple[SoftmaxHeads, FormulaEstimate]:
    """Return the layer that is best in training, and its test error."""
    train = SoftmaxPrompts.of(experiment.train)
    test = SoftmaxPrompts.of(experiment.test)
    count = baseline._head_count()
    sees_itself = baseline._sees_itself()
    if not finite_size:
        return softmax_limit.solved(train, test, count, sees_itself)
    heads = best_heads(train, count, sees_itself)
    return heads, _sampled_error(heads, test)


def _sampled_error(heads: SoftmaxHeads, test: SoftmaxPrompts) -> FormulaEstimate:
    """Return the error of a layer at the stated d, from draws of the reduction."""
    reduction = SoftmaxReduction(test, heads.sees_itself)
    affordable = _NUMBERS_IN_SET // (2 * test.tokens.length)
    pairs = min(max(affordable, _FEWEST_PAIRS), _MOST_PAIRS)
    errors: list[float] = []

    @np.errstate(over="ignore", invalid="ignore")
    def estimate(batches: int) -> FormulaEstimate:
        for index in range(len(errors), _SETS_IN_BATCH * batches):
            draws = reduction.draw(pairs, "score", index)
            errors.append(reduction.error(heads, draws))
        return FormulaEstimate(*mean_and_stderr(errors)).checked()

    return sample_until_precise(estimate, test.signal)
