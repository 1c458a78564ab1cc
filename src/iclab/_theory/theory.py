"""This module finds a predictor's formula and solves it. It never simulates."""

from collections.abc import Iterable
from importlib import import_module
from typing import TYPE_CHECKING, Protocol, Unpack, cast

from iclab._experiment.experiment import Experiment, check_experiment
from iclab._generated_keywords import TheoryKeywords
from iclab._method_options import TheoryOptions
from iclab._support import checks
from iclab._support.errors import InputError
from iclab._theory import attention
from iclab._theory.floor import guarded
from iclab._theory.result import FormulaResult

if TYPE_CHECKING:
    from iclab._predictors.base import Baseline

# This table names the module in `_theory` that has each baseline's formula.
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


class BaselineFormula(Protocol):
    """Each module that `FORMULAS` names has these two functions."""

    def check(
        self, experiment: Experiment, baseline: "Baseline", finite_size: bool
    ) -> None:
        """Refuse an experiment that the formula does not cover, and solve nothing."""

    def predict(
        self, experiment: Experiment, baseline: "Baseline", finite_size: bool
    ) -> FormulaResult:
        """Solve the formula for an experiment that `check` has accepted."""


def is_attention(predictor: object) -> bool:
    """Say whether a predictor, as a user gave it, stands for linear attention."""
    if predictor is None:
        return True
    return isinstance(predictor, str) and predictor.strip().lower() == "attention"


def checked_options(given: TheoryKeywords) -> TheoryOptions:
    """Check the options, and spell the predictor in its one standard way.

    The predictor may be given as a name, or as one of `iclab.baselines`.
    """
    predictor = given.get("predictor")
    if is_attention(predictor):
        return TheoryOptions.of({**given, "predictor": "attention"})

    # The baselines are slow to load, and attention does not need them.
    from iclab._predictors.base import Baseline
    from iclab._predictors.resolve import names_baseline, resolve

    if names_baseline(predictor) or isinstance(predictor, Baseline):
        named = resolve(predictor)
        if named.is_built_in and _kind_of(named.label) in FORMULAS:
            return TheoryOptions.of({**given, "predictor": named.label})
        raise InputError(
            f"{_kind_of(named.label)} has no formula: score it with `iclab evaluate`, "
            f"or choose from attention, {', '.join(FORMULAS)}"
        )
    unknown = checks.unknown("predictor", predictor, ["attention", *FORMULAS])
    raise InputError(f"{unknown}. `iclab evaluate` scores any other")


def _kind_of(label: str) -> str:
    """Return a baseline's name without its parameters: `ridge` for `ridge:0.1`."""
    return label.partition(":")[0]


def formula_for(
    experiments: Iterable[Experiment], options: TheoryOptions
) -> tuple[BaselineFormula, "Baseline"]:
    """Return a baseline's formula and the baseline, or refuse an experiment."""
    from iclab._predictors.resolve import resolve

    module_name = FORMULAS[_kind_of(options.predictor)]
    formula = cast(BaselineFormula, import_module(f"iclab._theory.{module_name}"))
    baseline = cast("Baseline", resolve(options.predictor).source)
    for experiment in experiments:
        formula.check(check_experiment(experiment), baseline, options.finite_size)
    return formula, baseline


def check_theory(
    experiment: Experiment, **options: Unpack[TheoryKeywords]
) -> TheoryOptions:
    """Refuse what `iclab.theory` would refuse, without solving anything."""
    checked = checked_options(options)
    if checked.predictor == "attention":
        attention.problem_with(experiment, checked)
    else:
        formula_for([experiment], checked)
    return checked


def solve_formula(experiment: Experiment, options: TheoryOptions) -> FormulaResult:
    """Solve the formula of `options.predictor`. An impossible error becomes NaN."""
    if options.predictor == "attention":
        result = attention.predict(experiment, options)
    else:
        formula, baseline = formula_for([experiment], options)
        result = formula.predict(experiment, baseline, options.finite_size)
    return guarded(result, experiment, options.finite_size)
