"""This module gives the errors of reduced linear attention from its formula.

It joins the limit d → ∞ of `limit.py` to the correction for the stated d of
`finite.py`. The manual's "Mathematics" derives both.
"""

import math
from typing import NamedTuple

import numpy as np

from iclab._experiment.experiment import Experiment, check_experiment
from iclab._support import checks
from iclab._theory import problem as scopes
from iclab._theory.finite import corrected_errors, finite_size_findings
from iclab._theory.geometry import Values, is_penalised
from iclab._theory.limit import (
    Finding,
    Formula,
    Penalty,
    Resolvent,
    asymptotic_findings,
    solve_fixed_point,
)
from iclab._theory.problem import Problem
from iclab._theory.result import FormulaResult


class Answer(NamedTuple):
    """This class holds the errors at one point, or at each point of an array.

    `scalar` and `alignment` sum to `asymptotic_icl`, whether or not `icl` is corrected.
    """

    icl: Values
    idg: Values
    asymptotic_icl: Values
    asymptotic_idg: Values
    scalar: Values
    alignment: Values
    findings: list[Finding]
    neglected: Values = np.nan


def problem_of(
    experiment: Experiment, ridge: float = 0.0, finite_size: bool = False
) -> Problem:
    """Reduce an experiment to the numbers that the formula reads, or refuse it."""
    ridge = checks.ridge(ridge)
    scopes.ATTENTION.check(check_experiment(experiment))
    penalised = is_penalised(experiment, ridge, experiment.tau, finite_size)
    return Problem.of(experiment, ridge, penalised)


def attention_answer(
    resolvent: Resolvent, finite_size: bool, formula: Formula | None = None
) -> Answer:
    """Return the errors that follow from a solved fixed point."""
    problem = resolvent.penalty.problem
    if formula is None:
        formula = Formula(resolvent)
    raw = formula.errors(problem.train, problem.test)
    limit = raw.or_infinity()
    answer = Answer(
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
    formula = Formula(resolvent)
    answer = attention_answer(resolvent, finite_size, formula)
    icl_error = float(answer.icl)

    if not (problem.train.k0 or problem.test.k0):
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


def _unaided_error(resolvent: Resolvent, formula: Formula, finite_size: bool) -> float:
    """Return the ICL error with independent queries, which share the same resolvent."""
    problem = resolvent.penalty.problem
    train = problem.train.with_independent_query()
    test = problem.test.with_independent_query()
    errors = formula.errors(train, test)
    if not finite_size:
        return float(errors.icl)
    unaided = problem._replace(train=train, test=test)
    penalty = Penalty(unaided, resolvent.penalty.effective_ridge)
    return float(corrected_errors(Resolvent(penalty, resolvent.g), errors).icl)
