"""Estimates of the terms that the correction for finite d leaves out.

The form of each estimate follows from the step that it concerns. The factors below
were fitted to simulations. See "What it neglects" in docs/mathematics.md.
"""

from typing import NamedTuple

import numpy as np

from iclab._theory.finite.fit import WeightedFit
from iclab._theory.finite.sharing import SharingTerm
from iclab._theory.pointwise import Pointwise

_SECOND_ORDER_FACTOR = 1 / 14
_WEIGHTED_VARIANCE_FACTOR = 1 / 25
_MOVED_WEIGHTS_FACTOR = 1 / 3
_SHARING_FACTOR = 1.5
_FEW_TASKS_FACTOR = 1 / 2
_PEAK_FACTOR = 0.6
_BORROWING_FACTOR = 1 / 4
# What is borrowed counts as off by this share even where the twin's error is the same.
_LEAST_MISMATCH = 1 / 4

# This stands for an error of 0, of which no share can be taken.
_LEAST_ERROR = 1e-300


class Neglected(NamedTuple):
    """This class holds the estimates, each as a share of the ICL error.

    Attributes:
        leverage: The higher orders in the spread of the prompts' leverage.
        sharing: The second order of what prompts add by sharing a task.
        few_tasks: The variation of the feature yᵀy/ℓ, which is taken to be constant.
        peak: The −1 in 1/(n − p − 1), for p parameters.
        link: The curvature of a link's variances in the task's length.
        features: The difference between the problem and its white twin.
    """

    leverage: Pointwise
    sharing: Pointwise
    few_tasks: Pointwise
    peak: Pointwise
    link: Pointwise
    features: Pointwise = 0.0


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
        sharing=_SHARING_FACTOR * in_test.spread * shared,
        few_tasks=_FEW_TASKS_FACTOR * (by_intercept + problem.n_tasks**-2),
        peak=_PEAK_FACTOR * variance_share / prompts_from_peak,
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
