"""This module gives linear attention's errors at one point, or along a curve.

It joins the limit d → ∞ of `limit.py`, the errors during training of the folder `flow`,
and the correction for the stated d of the folder `finite`. docs/mathematics.md derives
all three.
"""

from typing import NamedTuple

import numpy as np

from iclab._theory.finite.correction import CorrectedErrors, corrected_errors
from iclab._theory.finite.findings import finite_size_findings
from iclab._theory.fixed_point import Resolvent, solve_fixed_point
from iclab._theory.flow.answer import (
    corrected_flow,
    fit_with_added_ridge,
    stopping_ridge,
)
from iclab._theory.flow.pairs import flow_errors
from iclab._theory.limit import LimitFormula
from iclab._theory.limit_warnings import asymptotic_findings
from iclab._theory.pointwise import Finding, Pointwise
from iclab._theory.problem import AttentionProblem

# A time of 0 is solved as this one, at which nothing has been learnt at any scale.
_SHORTEST_TIME = 1e-60


class PointwiseAnswer(NamedTuple):
    """This class holds a formula's errors at one point, or at each point of a curve.

    A field that the predictor does not have is NaN.

    Attributes:
        icl: The ICL error, at the stated d if that was asked for.
        asymptotic_icl: The ICL error in the limit d → ∞.
        findings: The warnings, each with the points that it applies to.
        idg: The IDG error.
        asymptotic_idg: The IDG error in the limit.
        training_loss: The mean squared error on the training prompts themselves.
        scalar: The part of `asymptotic_icl` that ignores how the test's tasks lie.
        alignment: The rest of `asymptotic_icl`.
        neglected: The share of `icl` that the correction for finite d may miss.
    """

    icl: Pointwise
    asymptotic_icl: Pointwise
    findings: list[Finding]
    idg: Pointwise = np.nan
    asymptotic_idg: Pointwise = np.nan
    training_loss: Pointwise = np.nan
    scalar: Pointwise = np.nan
    alignment: Pointwise = np.nan
    neglected: Pointwise = np.nan

    def corrected_by(
        self, corrected: CorrectedErrors, problem: AttentionProblem
    ) -> "PointwiseAnswer":
        """Return this answer for the limit, with the errors at the stated d put in."""
        return self._replace(
            icl=np.where(corrected.at_peak, np.inf, corrected.icl),
            idg=np.where(corrected.at_peak, np.inf, corrected.idg),
            # Near the peak, the fit passes through nearly every training prompt.
            training_loss=np.where(corrected.at_peak, 0.0, corrected.training_loss),
            findings=finite_size_findings(problem, corrected),
            neglected=corrected.doubt,
        )


def pointwise_answer(problem: AttentionProblem, finite_size: bool) -> PointwiseAnswer:
    """Return the errors of a problem, at its training time or else at convergence."""
    if problem.training_time is None:
        return converged_answer(solve_fixed_point(problem), finite_size)
    time = np.maximum(problem.training_time, _SHORTEST_TIME)
    return _answer_during_training(problem, time, finite_size)


def converged_answer(
    resolvent: Resolvent, finite_size: bool, formula: LimitFormula | None = None
) -> PointwiseAnswer:
    """Return the errors of the converged fit, from its solved fixed point.

    A caller who already has the `formula` of these resolvents may pass it.
    """
    problem = resolvent.penalty.problem
    if formula is None:
        formula = LimitFormula(resolvent)
    raw = formula.errors(problem.train, problem.test)
    limit = raw.or_infinity()
    answer = PointwiseAnswer(
        icl=limit.icl,
        idg=limit.idg,
        asymptotic_icl=limit.icl,
        asymptotic_idg=limit.idg,
        training_loss=limit.training_loss,
        scalar=limit.scalar,
        alignment=np.where(limit.stability > 0, raw.icl - raw.scalar, np.inf),
        findings=[],
    )
    if finite_size:
        return answer.corrected_by(corrected_errors(resolvent, raw), problem)
    return answer._replace(findings=asymptotic_findings(problem, limit.stability))


def _answer_during_training(
    problem: AttentionProblem, time: Pointwise, finite_size: bool
) -> PointwiseAnswer:
    """Return the errors of gradient flow at this time."""
    limit = flow_errors(problem, time)
    answer = PointwiseAnswer(
        icl=limit.icl,
        idg=limit.idg,
        asymptotic_icl=limit.icl,
        asymptotic_idg=limit.idg,
        training_loss=limit.training_loss,
        scalar=limit.scalar,
        alignment=limit.icl - limit.scalar,
        findings=[],
    )
    added_ridge = stopping_ridge(problem, time, limit)
    if finite_size:
        return answer.corrected_by(corrected_flow(problem, limit, added_ridge), problem)
    stability = fit_with_added_ridge(problem, added_ridge).stability
    return answer._replace(findings=asymptotic_findings(problem, stability))
