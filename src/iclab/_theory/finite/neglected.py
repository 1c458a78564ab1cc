"""This module estimates the terms that the correction for finite d leaves out.

The form of each estimate follows from the step that it concerns. Most have a factor
that was fitted to simulations. See "What it neglects" in docs/mathematics.md.
"""

from typing import NamedTuple

import numpy as np

from iclab._theory.finite.fit import WeightedFit
from iclab._theory.finite.sharing import SharingTerm
from iclab._theory.finite.weighting import mean_inverse
from iclab._theory.pointwise import Pointwise, anywhere
from iclab._theory.problem import AttentionProblem

# These are the fitted factors.
_SECOND_ORDER_FACTOR = 1 / 14
_WEIGHTED_VARIANCE_FACTOR = 1 / 25
_MOVED_WEIGHTS_FACTOR = 1 / 3
_SHARING_FACTOR = 1.5
_FEW_TASKS_FACTOR = 1 / 2
_BORROWING_FACTOR = 1 / 4
# What is borrowed counts as off by this share even where the twin's error is the same.
_LEAST_MISMATCH = 1 / 4

# The mean of 1/s is taken again at this depth, to see what its usual depth cuts off.
# For a context of four tokens, this finds four fifths of that.
_CHECK_DEPTH = 72
# Under this variance of the labels' gamma factor, the cut loses less than 0.1%.
_LEAST_VARIANCE_TO_CUT = 0.15
# This stands for an error of 0, of which no share can be taken.
_LEAST_ERROR = 1e-300


class Neglected(NamedTuple):
    """This class holds the estimates, each as a share of the ICL error.

    Attributes:
        leverage: The higher orders in the spread of the prompts' leverage.
        short_contexts: The rare prompts whose labels are all small, which get the
            largest weights.
        sharing: The second order of what prompts add by sharing a task.
        few_tasks: The variation of the feature yᵀy/ℓ, which is taken to be constant.
        peak: The −1 in 1/(n − p − 1), for p parameters.
        link: The curvature of a link's variances in the task's length.
        features: The difference between the problem and its white twin.
        stopping: The difference between a flow that stops and the most similar ridge.
    """

    leverage: Pointwise
    short_contexts: Pointwise
    sharing: Pointwise
    few_tasks: Pointwise
    peak: Pointwise
    link: Pointwise
    features: Pointwise = 0.0
    stopping: Pointwise = 0.0


def neglected_terms(
    fit: WeightedFit,
    in_test: SharingTerm,
    in_training: SharingTerm,
    effective_ranks: tuple[float, float],
) -> Neglected:
    """Return the estimates for a problem with white tokens, as columns."""
    problem = fit.expansion.problem
    train_rank, test_rank = effective_ranks
    icl = np.maximum(fit.icl + in_test.error, _LEAST_ERROR)
    idg = fit.idg + in_training.error
    variance_share = np.abs(fit.variance) / icl

    shared_in_test = np.abs(in_test.error) / icl
    shared_in_training = np.abs(in_training.error) / idg
    shared = np.maximum(shared_in_test, shared_in_training)

    # The squared length of a task has the relative variance 2 over the effective rank.
    intercept_spread = 2 / train_rank + 2 / test_rank + 1 / problem.n_tasks
    by_intercept = fit.through_intercept / icl * intercept_spread

    prompts_from_peak = problem.tau * problem.dim**2 * fit.stability
    train_bend = problem.train.bend / max(train_rank, 1)
    test_bend = problem.test.bend / max(test_rank, 1)
    return Neglected(
        leverage=_of_leverage(fit, icl, variance_share),
        short_contexts=variance_share * _cut_weight(fit),
        sharing=_SHARING_FACTOR * in_test.spread * shared,
        few_tasks=_FEW_TASKS_FACTOR * (by_intercept + problem.n_tasks**-2),
        peak=variance_share / prompts_from_peak,
        link=np.maximum(train_bend, test_bend),
    )


def _of_leverage(
    fit: WeightedFit, icl: Pointwise, variance_share: Pointwise
) -> Pointwise:
    """Return the estimate of the higher orders in the leverage's variance v."""
    train = fit.expansion.problem.train
    weighting = fit.leverage.weighting
    v = fit.leverage.variance

    second_order = v * v * np.sqrt(variance_share)
    # Under a link that is not in proportion to its index, the first order is rough too.
    is_uneven_link = (train.signal_slope != 0) | (train.rest_slope != 0)
    second_order = second_order + np.where(is_uneven_link, v * variance_share, 0.0)
    added_weight = v * weighting.eta * weighting.lost / weighting.total  # (Eω − 1)/N
    return (
        _SECOND_ORDER_FACTOR * second_order
        + _WEIGHTED_VARIANCE_FACTOR * added_weight * variance_share
        + _MOVED_WEIGHTS_FACTOR * np.abs(fit.reweighting) / icl
    )


def _cut_weight(fit: WeightedFit) -> Pointwise:
    """Return the share of the mean weight that the law of the leverage cuts off.

    A context with few independent tokens now and then has labels that are all small.
    Its leverage is then near 0, but its residual is not, and it gets a weight of up to
    1/(1 − η). The variance of the fit is in proportion to the mean of that weight.
    """
    leverage = fit.leverage
    variance = leverage.by_labels / leverage.labels_share**2
    is_cut = variance > _LEAST_VARIANCE_TO_CUT
    if not anywhere(is_cut):
        return 0.0
    # For s = 1 − p + p g, the weight is 1/(1 − ηp + ηp g).
    share = leverage.weighting.eta * leverage.labels_share
    deeper = mean_inverse(share, variance, _CHECK_DEPTH)
    return np.where(is_cut, deeper / mean_inverse(share, variance) - 1, 0.0)


def of_rescaling(
    problem: AttentionProblem, bias: Pointwise, twin_bias: Pointwise
) -> Pointwise:
    """Return how far a link's scaling of the tasks may be off, if it is the twin's.

    A link whose a1² goes as |w|² to the power ζ moves the tasks' variances against each
    other by about ζ over their effective rank. The twin accounts for that only in the
    part of the bias that it shares with the problem. The biases are those of the limit.
    The result is an amount of error, and not yet a share.
    """
    train_rank, test_rank = problem.effective_ranks
    in_training = np.abs(problem.train.signal_slope) / max(train_rank, 1)
    in_test = np.abs(problem.test.signal_slope) / max(test_rank, 1)
    unshared = np.abs(bias - twin_bias)
    if problem.shifts_features:
        # The two tests then lie along other directions, even if their biases agree.
        unshared = unshared + _LEAST_MISMATCH * (bias - problem.test.least_error)
    return np.maximum(in_training, in_test) * unshared


def of_borrowing(
    bias_change: Pointwise, bias_ratio: Pointwise, variance_change: Pointwise
) -> Pointwise:
    """Return how far a correction that is borrowed from the white twin may be off.

    The changes are what is borrowed. `bias_ratio` is the problem's bias in the limit,
    over the twin's. The result is an amount of error, and not yet a share.
    """
    of_bias = np.abs(bias_change) * (np.abs(bias_ratio - 1) + _LEAST_MISMATCH)
    of_variance = np.abs(variance_change) * _LEAST_MISMATCH
    return _BORROWING_FACTOR * (of_bias + of_variance)
