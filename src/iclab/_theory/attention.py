"""The errors of reduced linear attention, from its formula.

This module joins the limit d → ∞ of `limit.py` to the correction for the stated d in
the folder `finite`. docs/mathematics.md derives both.
"""

import math
from typing import NamedTuple

import numpy as np

from iclab._experiment.experiment import Experiment, check_experiment
from iclab._support import checks
from iclab._theory import scopes
from iclab._theory.finite.correction import corrected_errors
from iclab._theory.finite.findings import finite_size_findings
from iclab._theory.fixed_point import Penalty, Resolvent, solve_fixed_point
from iclab._theory.geometry import is_penalised
from iclab._theory.limit import LimitFormula
from iclab._theory.limit_warnings import asymptotic_findings
from iclab._theory.pointwise import Finding, Pointwise
from iclab._theory.problem import AttentionProblem
from iclab._theory.result import FormulaResult


class PointwiseAnswer(NamedTuple):
    """This class holds a formula's errors at one point, or at each point of a curve.

    A field that the predictor does not have is NaN.

    Attributes:
        icl: The ICL error, at the stated d if that was asked for.
        asymptotic_icl: The ICL error in the limit d → ∞.
        findings: The warnings, each with the points that it applies to.
        idg: The IDG error.
        asymptotic_idg: The IDG error in the limit.
        scalar: The part of `asymptotic_icl` that ignores how the test's tasks lie.
        alignment: The rest of `asymptotic_icl`.
        neglected: The share of `icl` that the correction for finite d may miss.
    """

    icl: Pointwise
    asymptotic_icl: Pointwise
    findings: list[Finding]
    idg: Pointwise = np.nan
    asymptotic_idg: Pointwise = np.nan
    scalar: Pointwise = np.nan
    alignment: Pointwise = np.nan
    neglected: Pointwise = np.nan


def problem_of(
    experiment: Experiment, ridge: float = 0.0, finite_size: bool = False
) -> AttentionProblem:
    """Reduce an experiment to the numbers that the formula reads, or refuse it."""
    ridge = checks.ridge(ridge)
    scopes.ATTENTION.check(check_experiment(experiment))
    penalised = is_penalised(experiment, ridge, experiment.tau, finite_size)
    return AttentionProblem.of(experiment, ridge, penalised)


def attention_answer(
    resolvent: Resolvent, finite_size: bool, formula: LimitFormula | None = None
) -> PointwiseAnswer:
    """Return the errors that follow from a solved fixed point.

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
        scalar=limit.scalar,
        alignment=np.where(limit.stability > 0, raw.icl - raw.scalar, np.inf),
        findings=[],
    )
    if not finite_size:
        return answer._replace(findings=asymptotic_findings(problem, limit.stability))
    corrected = corrected_errors(resolvent, raw)
    return answer._replace(
        icl=np.where(corrected.at_peak, np.inf, corrected.icl),
        idg=np.where(corrected.at_peak, np.inf, corrected.idg),
        findings=finite_size_findings(problem, corrected),
        neglected=corrected.doubt,
    )


def predict(experiment: Experiment, ridge: float, finite_size: bool) -> FormulaResult:
    """Solve the formula for one experiment."""
    problem = problem_of(experiment, ridge, finite_size)
    resolvent = solve_fixed_point(problem)
    formula = LimitFormula(resolvent)
    answer = attention_answer(resolvent, finite_size, formula)
    icl_error = float(answer.icl)

    if problem.train.k0 == 0 and problem.test.k0 == 0:
        query_gain = 0.0
    elif math.isfinite(icl_error):
        query_gain = _unaided_error(resolvent, formula, finite_size) - icl_error
    else:
        query_gain = math.nan

    return FormulaResult(
        icl_error=icl_error,
        idg_error=float(answer.idg),
        asymptotic_icl_error=float(answer.asymptotic_icl),
        asymptotic_idg_error=float(answer.asymptotic_idg),
        scalar_error=float(answer.scalar),
        alignment_error=float(answer.alignment),
        query_gain=query_gain,
        effective_length=float(problem.train.effective_length(experiment.dim)),
        neglected=float(answer.neglected) if finite_size else math.inf,
        warnings=tuple(finding.warning for finding in answer.findings),
    )


def _unaided_error(
    resolvent: Resolvent, formula: LimitFormula, finite_size: bool
) -> float:
    """Return the ICL error with independent queries, which share the same resolvent."""
    problem = resolvent.penalty.problem
    train = problem.train.with_independent_query()
    test = problem.test.with_independent_query()
    limit = formula.errors(train, test)
    if not finite_size:
        return float(limit.icl)
    unaided = problem._replace(train=train, test=test)
    penalty = Penalty(unaided, resolvent.penalty.effective_ridge)
    return float(corrected_errors(Resolvent(penalty, resolvent.g), limit).icl)
