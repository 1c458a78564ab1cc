"""This module gives the errors of reduced linear attention at the stated d.

It joins the steps of "The correction for finite d" in docs/mathematics.md.
"""

from typing import NamedTuple

import numpy as np

from iclab._theory.finite.expansion import Expansion
from iclab._theory.finite.fit import WeightedFit
from iclab._theory.finite.leverage import solve_leverage
from iclab._theory.finite.neglected import (
    Neglected,
    neglected_terms,
    of_borrowing,
    of_rescaling,
)
from iclab._theory.finite.sharing import sharing_term
from iclab._theory.finite.twin import white_twin
from iclab._theory.finite.white import WhiteProblem, from_column
from iclab._theory.fixed_point import Resolvent
from iclab._theory.limit import LimitErrors, errors_at
from iclab._theory.pointwise import Mask, Pointwise
from iclab._theory.problem import AttentionProblem

# An error may lie this share below the noise by rounding alone.
_ROUNDING = 1e-9


class CorrectedErrors(NamedTuple):
    """This class holds the errors at the stated d, which are NaN without a solution.

    Attributes:
        icl: The error on test prompts with fresh tasks.
        idg: The error on training prompts with tasks from the pool.
        training_loss: The error on the training prompts themselves.
        variance: The part of `icl` that the chance choice of n prompts causes.
        at_peak: The points where the errors diverge. There the fields mean nothing.
        neglected: Estimates of the terms that are left out.
    """

    icl: Pointwise
    idg: Pointwise
    training_loss: Pointwise
    variance: Pointwise
    at_peak: Mask
    neglected: Neglected

    @property
    def doubt(self) -> np.ndarray:
        """Return all that is neglected, as a share of the error from 0 to 1.

        An estimate that has no solution counts as 1. A point that has no finite error
        gets 0, since it has a warning of its own.
        """
        with np.errstate(invalid="ignore", over="ignore"):
            total = np.abs(sum(self.neglected))
        capped = np.where(total < 1, total, 1)
        return np.where(np.isnan(self.icl) | self.at_peak, 0, capped)


def corrected_errors(asymptotic: Resolvent, limit: LimitErrors) -> CorrectedErrors:
    """Return the errors at the stated d, from the solution and errors in the limit."""
    # A point that fails ends as NaN, and spoils no other.
    with np.errstate(all="ignore"):
        if asymptotic.penalty.problem.geometry.is_white:
            return _for_white_tokens(asymptotic)
        return _borrowed_from_twin(asymptotic, limit)


def _for_white_tokens(asymptotic: Resolvent) -> CorrectedErrors:
    """Return the errors from steps 1 to 6, for a problem whose geometry `is_white`."""
    problem = WhiteProblem.of(asymptotic)
    expansion = Expansion.of(problem)
    fit = WeightedFit(expansion, solve_leverage(expansion, problem.effective_ridge))
    in_test = sharing_term(fit, expansion.test)
    in_training = sharing_term(fit, expansion.train)
    icl = fit.icl + in_test.error
    idg = fit.idg + in_training.error

    is_solved = (fit.stability > 0) & _is_possible(problem, icl, idg)

    ranks = asymptotic.penalty.problem.effective_ranks
    neglected = neglected_terms(fit, in_test, in_training, ranks)
    return CorrectedErrors(
        icl=from_column(np.where(is_solved, icl, np.nan)),
        idg=from_column(np.where(is_solved, idg, np.nan)),
        training_loss=from_column(np.where(is_solved, fit.training_loss(idg), np.nan)),
        variance=from_column(fit.variance + in_test.error),
        at_peak=problem.diverges,
        neglected=Neglected._make(map(from_column, neglected)),
    )


def _borrowed_from_twin(asymptotic: Resolvent, limit: LimitErrors) -> CorrectedErrors:
    """Return the errors for tokens that are not white, from those of the white twin.

    The variance over training sets grows by the twin's factor. The rest of the error,
    which is called the bias here, grows by the twin's amount. The noise itself has no
    correction, so that amount is scaled down if less of the bias lies above the noise.
    """
    problem = asymptotic.penalty.problem
    twin = white_twin(asymptotic)
    twin_limit = errors_at(twin)
    twin_corrected = _for_white_tokens(twin)

    # Both have the same stability, so it is left out of these ratios of their errors.
    # Near the peak, its rounding would swamp them.
    idg_ratio = limit.idg_bias / twin_limit.idg_bias
    gain_ratio = limit.variance_gain / twin_limit.variance_gain
    idg = twin_corrected.idg * idg_ratio
    training_loss = twin_corrected.training_loss * idg_ratio
    limit_variance = limit.idg * limit.variance_gain
    borrowed_variance = twin_corrected.variance * idg_ratio * gain_ratio
    variance = np.where(twin_limit.variance_gain > 0, borrowed_variance, limit_variance)

    bias = limit.icl_bias
    twin_bias = twin_limit.icl_bias
    twin_change = twin_corrected.icl - twin_corrected.variance - twin_bias
    least = problem.test.least_error
    bias_change = twin_change * _share_of(bias - least, twin_bias - least)
    icl = bias + bias_change + variance
    is_solved = _is_possible(problem, icl, idg)

    off_by = of_borrowing(bias_change, bias / twin_bias, variance - limit_variance)
    off_by = off_by + of_rescaling(problem, bias, twin_bias)
    is_off = _differs_from_twin(problem) & (off_by > 0)
    features = np.where(is_off, off_by / icl, 0)
    return CorrectedErrors(
        icl=np.where(is_solved, icl, np.nan),
        idg=np.where(is_solved, idg, np.nan),
        training_loss=np.where(is_solved, training_loss, np.nan),
        variance=variance,
        at_peak=twin_corrected.at_peak,
        neglected=twin_corrected.neglected._replace(features=features),
    )


def _is_possible(
    problem: AttentionProblem | WhiteProblem, icl: Pointwise, idg: Pointwise
) -> Mask:
    """Return where neither error lies below the noise, which would show a failure."""
    icl_is_possible = icl >= (1 - _ROUNDING) * problem.test.least_error
    idg_is_possible = idg >= (1 - _ROUNDING) * problem.train.least_error
    return icl_is_possible & idg_is_possible


def _share_of(part: Pointwise, whole: Pointwise) -> np.ndarray:
    """Return `part` over `whole`, kept between 0 and 1."""
    positive_part = np.maximum(part, 0)
    return np.where(positive_part < whole, positive_part / whole, 1.0)


def _differs_from_twin(problem: AttentionProblem) -> Mask:
    """Return the points where Σ is more than a change of coordinates.

    A curve may hold other points too, which are their own twins.
    """
    rank = problem.geometry.rank
    takes_least_norm = problem.tau <= rank * (rank + 1) / problem.dim**2
    return problem.shifts_features | (problem.ridge > 0) | takes_least_norm
