"""`iclab.theory`: the errors at one point, with what should be said of them."""

import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from importlib import import_module
from types import ModuleType
from typing import Any, NamedTuple, Unpack

import numpy as np

from iclab._experiment.experiment import Experiment, ExperimentResult, check_experiment
from iclab._experiment.prompts import PromptDistribution, token_correlation
from iclab._generated_keywords import TheoryKeywords
from iclab._method_options import TheoryOptions
from iclab._support import checks
from iclab._support.errors import ComputationError, InputError
from iclab._support.option_schema import takes
from iclab._theory import problem as scopes
from iclab._theory.finite import NO_CORRECTION, corrected_errors, finite_size_findings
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
from iclab._theory.regression import bayes_floor

# The module that has each baseline's formula. Its `check` refuses and solves nothing, and its `predict` gives
# a `Prediction`. Both take the experiment, the baseline and `finite_size`.
FORMULAS = {
    "ridge": "regression",
    "least-squares": "regression",
    "bayes-ridge": "regression",
    "paper-softmax": "softmax",
    "best-softmax": "softmax",
    "gradient-descent": "depth",
    "best-descent": "depth",
    "gdpp": "depth",
}


class Answer(NamedTuple):
    """`scalar` and `alignment` sum to the asymptotic ICL error, whether or not `icl` is corrected."""

    icl: Values
    idg: Values
    asymptotic_icl: Values
    asymptotic_idg: Values
    scalar: Values
    alignment: Values
    findings: list[Finding]
    neglected: Values = np.nan


def attention_answer(
    resolvent: Resolvent, finite_size: bool, formula: Formula | None = None
) -> Answer:
    problem = resolvent.penalty.problem
    raw = (formula or Formula(resolvent)).errors(problem.train, problem.test)
    icl, idg, scalar, _, stability = raw.or_infinity()
    alignment = np.where(stability > 0, raw.icl - raw.scalar, np.inf)
    if not finite_size:
        return Answer(
            icl,
            idg,
            icl,
            idg,
            scalar,
            alignment,
            asymptotic_findings(problem, stability),
        )
    corrected = corrected_errors(resolvent, raw)
    findings = finite_size_findings(problem, corrected)
    errors = (
        np.where(corrected.at_peak, np.inf, error)
        for error in (corrected.icl, corrected.idg)
    )
    return Answer(
        next(errors),
        next(errors),
        icl,
        idg,
        scalar,
        alignment,
        findings,
        corrected.doubt,
    )


@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class Theory(ExperimentResult):
    """What the theory predicts. An error that diverges is infinite.

    Only linear attention has a pool and a training set. For a baseline the fields that describe them are
    None, and the kernel's numbers are the test's.

    Attributes:
        icl_error: The mean squared error on test prompts with fresh tasks.
        icl_stderr: Its standard error, if the formula takes an integral by sampling. Otherwise None.
        idg_error: The error on training prompts with tasks from the pool.
        asymptotic_icl_error: The limit of `icl_error` as d → ∞ at fixed α, κ and τ, where it is known.
        asymptotic_idg_error: That of `idg_error`.
        scalar_error: The part of the asymptotic ICL error that sees only the trace of C′.
        alignment_error: The rest, e_align, which depends on how C′ lies against C.
        query_gain: `icl_error` with both queries made independent, minus the actual one.
        effective_length: The independent tokens that a training context is worth to this predictor. For
            linear attention, ℓ² (c + ρ)/Tr(KY).
        fitted: The numbers that a baseline chose on the training distribution, by name.
        k0: k·k, for the training prompts, as are the next three.
        k1: kᵀKk.
        k2: Tr(K²)/ℓ.
        concentration: Tr(K⁴)/Tr(K²)². The theory needs it small.
        ridge: The λ that was used.
        finite_size: Whether the errors are for the stated d, and not the limit.
        predictor: Whose errors these are.
    """

    icl_error: float
    icl_stderr: float | None = None
    idg_error: float | None = None
    asymptotic_icl_error: float | None
    asymptotic_idg_error: float | None = None
    scalar_error: float | None = None
    alignment_error: float | None = None
    query_gain: float | None
    effective_length: float | None
    fitted: Mapping[str, Any] | None = None
    k0: float
    k1: float
    k2: float
    concentration: float
    ridge: float | None = None
    finite_size: bool
    predictor: str = "attention"

    @property
    def bayes_error(self) -> float | None:
        """The ICL error of the posterior mean, which no predictor beats. It follows `finite_size`.

        It is None for nonlinear tasks, where its own formula is rough, and where it would take long.
        """
        return bayes_floor(self.experiment, self.finite_size)

    def _shown(self) -> dict[str, Any]:
        shown = {}
        for name, value in super()._shown().items():
            if value is not None or name not in ("icl_stderr", "fitted"):
                shown[name] = value
            if name == "idg_error":
                shown["bayes_error"] = self.bayes_error
        return shown


def is_attention(predictor: Any) -> bool:
    return predictor is None or (
        isinstance(predictor, str) and predictor.strip().lower() == "attention"
    )


def checked_options(given: TheoryKeywords) -> TheoryOptions:
    """With the predictor in its one spelling. It may be given as one of `iclab.baselines` too."""
    if is_attention(predictor := given.get("predictor")):
        return TheoryOptions.of({**given, "predictor": "attention"})
    from iclab._predictors.base import Baseline  # the baselines are slow to load
    from iclab._predictors.resolve import names_baseline, resolve

    if names_baseline(predictor) or isinstance(predictor, Baseline):
        named = resolve(predictor)
        if named.is_built_in and named.label.partition(":")[0] in FORMULAS:
            return TheoryOptions.of({**given, "predictor": named.label})
    unknown = checks.unknown("predictor", predictor, ["attention", *FORMULAS])
    raise InputError(f"{unknown}. `iclab evaluate` scores any other")


def formula_for(
    experiments: Iterable[Experiment], options: TheoryOptions
) -> tuple[ModuleType, Any]:
    """The formula of a baseline, unless it refuses one of the experiments, and the baseline."""
    from iclab._predictors.resolve import resolve

    formula = import_module(
        f"iclab._theory.{FORMULAS[options.predictor.partition(':')[0]]}"
    )
    baseline = resolve(options.predictor).source
    for experiment in experiments:
        formula.check(check_experiment(experiment), baseline, options.finite_size)
    return formula, baseline


def problem_of(
    experiment: Experiment, ridge: float = 0.0, finite_size: bool = False
) -> Problem:
    """Attention's problem, unless there is no formula for it."""
    ridge = checks.ridge(ridge)
    scopes.ATTENTION.check(check_experiment(experiment))
    return Problem.of(
        experiment, ridge, is_penalised(experiment, ridge, experiment.tau, finite_size)
    )


def check_theory(
    experiment: Experiment, **options: Unpack[TheoryKeywords]
) -> TheoryOptions:
    """Refuse what `theory` would refuse, without solving anything."""
    checked = checked_options(options)
    if checked.predictor == "attention":
        problem_of(experiment, checked.ridge, checked.finite_size)
    else:
        formula_for([experiment], checked)
    return checked


def _kernel_numbers(prompts: PromptDistribution) -> dict[str, Any]:
    kernel = token_correlation(prompts).moments()
    return {
        "k0": kernel.k0,
        "k1": kernel.k1,
        "k2": kernel.k2,
        "concentration": kernel.concentration,
    }


def _unaided_error(resolvent: Resolvent, formula: Formula, finite_size: bool) -> float:
    """The ICL error with independent queries, on which the resolvent does not depend."""
    problem = resolvent.penalty.problem
    train, test = (
        problem.train.with_independent_query(),
        problem.test.with_independent_query(),
    )
    errors = formula.errors(train, test)
    if finite_size:
        penalty = Penalty(
            problem._replace(train=train, test=test), resolvent.penalty.effective_ridge
        )
        return float(corrected_errors(Resolvent(penalty, resolvent.g), errors).icl)
    return float(errors.icl)


def _of_attention(experiment: Experiment, options: TheoryOptions) -> Theory:
    problem = problem_of(experiment, options.ridge, options.finite_size)
    resolvent = solve_fixed_point(problem)
    formula = Formula(resolvent)
    answer = attention_answer(resolvent, options.finite_size, formula)
    warnings = tuple(finding.warning for finding in answer.findings)
    for warning in warnings:
        if warning.code == NO_CORRECTION.code:
            raise ComputationError(warning)
    gain = 0.0
    if problem.train.k0 or problem.test.k0:
        error = float(answer.icl)
        gain = (
            _unaided_error(resolvent, formula, options.finite_size) - error
            if error < math.inf
            else math.nan
        )
    return Theory(
        icl_error=float(answer.icl),
        idg_error=float(answer.idg),
        asymptotic_icl_error=float(answer.asymptotic_icl),
        asymptotic_idg_error=float(answer.asymptotic_idg),
        scalar_error=float(answer.scalar),
        alignment_error=float(answer.alignment),
        query_gain=gain,
        effective_length=float(problem.train.effective_length(experiment.dim)),
        **_kernel_numbers(experiment.train),
        ridge=options.ridge,
        finite_size=options.finite_size,
        experiment=experiment,
        warnings=warnings,
    )


def _of_baseline(experiment: Experiment, options: TheoryOptions) -> Theory:
    formula, baseline = formula_for([experiment], options)
    return Theory(
        **formula.predict(experiment, baseline, options.finite_size)._asdict(),
        **_kernel_numbers(experiment.test),
        finite_size=options.finite_size,
        predictor=options.predictor,
        experiment=experiment,
    )


@takes(TheoryOptions)
def theory(experiment: Experiment, **options: Unpack[TheoryKeywords]) -> Theory:
    """The error of reduced linear attention, or of a baseline, from a formula.

    The answer is for the stated d, with the papers' limit d → ∞ beside it. Linear attention takes any
    covariances and kernels, correlated noise, and linear or single-index tasks.

    Args:
        experiment: What is trained and tested.
        **options

    Raises:
        InputError: If there is no formula, as for other tasks, tokens or noise.
        ComputationError: If the finite-size correction has no solution.

    >>> result = theory(Experiment(kernel="exponential:10", query="correlated"))
    >>> round(result.icl_error, 2), round(result.asymptotic_icl_error, 2)
    (0.69, 0.64)
    """
    checked = checked_options(options)
    return (_of_attention if checked.predictor == "attention" else _of_baseline)(
        experiment, checked
    )
