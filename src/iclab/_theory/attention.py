"""This module solves the formula of reduced linear attention for one experiment."""

import math

from iclab._experiment.experiment import Experiment, check_experiment, with_test
from iclab._method_options import TheoryOptions
from iclab._support import checks
from iclab._theory import scopes
from iclab._theory.answer import PointwiseAnswer, converged_answer, pointwise_answer
from iclab._theory.best import with_best
from iclab._theory.finite.correction import corrected_errors
from iclab._theory.fixed_point import Penalty, Resolvent, solve_fixed_point
from iclab._theory.geometry import is_penalised
from iclab._theory.limit import LimitFormula
from iclab._theory.problem import AttentionProblem
from iclab._theory.result import FormulaResult


def problem_of(
    experiment: Experiment, ridge: float = 0.0, finite_size: bool = False
) -> AttentionProblem:
    """Reduce an experiment to the numbers that the formula reads, or refuse it."""
    ridge = checks.ridge(ridge)
    scopes.ATTENTION.check(check_experiment(experiment))
    penalised = is_penalised(experiment, ridge, experiment.tau, finite_size)
    return AttentionProblem.of(experiment, ridge, penalised)


def problem_with(experiment: Experiment, options: TheoryOptions) -> AttentionProblem:
    """Return the problem of an experiment and its options, before any is chosen."""
    if options.is_plain_fit:
        return problem_of(experiment, finite_size=options.finite_size)
    # Stopping early penalises the weights much as a ridge does.
    penalised = problem_of(experiment, ridge=1.0)
    return penalised._replace(
        ridge=options.given_ridge, training_time=options.given_time
    )


def home_problem(experiment: Experiment) -> AttentionProblem:
    """Return the problem on which a best ridge or time is chosen."""
    return problem_of(with_test(experiment, experiment.train), ridge=1.0)


def predict(experiment: Experiment, options: TheoryOptions) -> FormulaResult:
    """Solve the formula for one experiment."""
    untuned = problem_with(experiment, options)
    has_aid = untuned.train.k0 != 0 or untuned.test.k0 != 0
    finite_size = options.finite_size

    def tuned(problem: AttentionProblem) -> AttentionProblem:
        if options.to_choose is None:
            return problem
        home = home_problem(experiment)
        return with_best(problem, home, options.to_choose, finite_size)

    problem = tuned(untuned)
    if options.to_choose is None and options.training_time is None:
        answer, unaided_error = _converged(problem, finite_size, has_aid)
    else:
        answer = pointwise_answer(problem, finite_size)
        unaided = answer
        if has_aid:
            unaided_problem = tuned(untuned.with_independent_queries())
            unaided = pointwise_answer(unaided_problem, finite_size)
        unaided_error = float(unaided.icl)

    icl_error = float(answer.icl)
    query_gain = 0.0
    if has_aid:
        query_gain = unaided_error - icl_error if math.isfinite(icl_error) else math.nan
    time = problem.training_time
    return FormulaResult(
        icl_error=icl_error,
        idg_error=float(answer.idg),
        training_loss=float(answer.training_loss),
        asymptotic_icl_error=float(answer.asymptotic_icl),
        asymptotic_idg_error=float(answer.asymptotic_idg),
        scalar_error=float(answer.scalar),
        alignment_error=float(answer.alignment),
        query_gain=query_gain,
        effective_length=float(problem.train.effective_length(experiment.dim)),
        ridge=float(problem.ridge),
        training_time=None if time is None else float(time),
        neglected=float(answer.neglected) if finite_size else math.inf,
        warnings=tuple(finding.warning for finding in answer.findings),
    )


def _converged(
    problem: AttentionProblem, finite_size: bool, has_aid: bool
) -> tuple[PointwiseAnswer, float]:
    """Return the converged fit's answer, and its ICL error with independent queries.

    The resolvents do not depend on the queries, so both share them.
    """
    resolvent = solve_fixed_point(problem)
    formula = LimitFormula(resolvent)
    answer = converged_answer(resolvent, finite_size, formula)
    if not has_aid:
        return answer, float(answer.icl)
    unaided = problem.with_independent_queries()
    limit = formula.errors(unaided.train, unaided.test)
    if not finite_size:
        return answer, float(limit.icl)
    penalty = Penalty(unaided, resolvent.penalty.effective_ridge)
    corrected = corrected_errors(Resolvent(penalty, resolvent.g), limit)
    return answer, float(corrected.icl)
