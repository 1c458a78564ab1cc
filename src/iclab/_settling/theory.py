"""This module holds `iclab.theory`, which simulates where its formula is rough."""

import math
from dataclasses import replace
from typing import Unpack

from iclab._experiment.experiment import Experiment
from iclab._experiment.prompts import token_correlation
from iclab._generated_keywords import TheoryKeywords
from iclab._method_options import TheoryOptions
from iclab._settling.result import Theory
from iclab._support.caveats import code_of
from iclab._support.errors import ComputationError
from iclab._support.option_schema import takes
from iclab._theory.finite.findings import NO_CORRECTION, ROUGH
from iclab._theory.regression.formula import LONG_MEMORY
from iclab._theory.result import FormulaResult
from iclab._theory.theory import checked_options, solve_formula

# A formula that gives one of these warnings is replaced by a simulation.
_ROUGH_CODES = (ROUGH.code, NO_CORRECTION.code, LONG_MEMORY.code)


@takes(TheoryOptions)
def theory(
    experiment: Experiment, *, progress: bool = False, **options: Unpack[TheoryKeywords]
) -> Theory:
    """Give the error of reduced linear attention, or of a baseline, from a formula.

    The answer is for the stated d, and the papers' limit d → ∞ stands beside it. Where
    the formula may be over 3% off, or has no solution, a seeded simulation gives the
    answer. The result's `source` says which it was.

    Linear attention takes any covariances and kernels, correlated noise, and linear or
    single-index tasks.

    Args:
        experiment: What is trained and tested.
        progress: Show the progress of any simulation on standard error.
        **options

    Raises:
        InputError: If there is no formula, as for other tasks, tokens or noise.
        ComputationError: If the formula has no solution, and a simulation is not
            allowed or would take too long.

    >>> import iclab
    >>> experiment = iclab.Experiment(kernel="exponential:3", query="correlated")
    >>> result = iclab.theory(experiment)
    >>> result.source, round(result.icl_error, 2)
    ('formula', 0.54)
    >>> iclab.theory(experiment.replace(dim=8, kernel="exponential:20")).source
    'simulation'
    """
    checked = checked_options(options)
    result = _settled(experiment, checked, progress)
    if math.isnan(result.icl_error):
        raise ComputationError(_why_unsolved(result))
    return result


def _settled(experiment: Experiment, options: TheoryOptions, progress: bool) -> Theory:
    """Return the best answer that can be had. Its error is NaN if there is none."""
    formula = solve_formula(experiment, options)
    result = _from_formula(formula, experiment, options)
    is_rough = any(code_of(warning) in _ROUGH_CODES for warning in formula.warnings)
    if not (is_rough and options.may_simulate):
        return result

    # The simulator and the baselines are slow to load, and most answers need neither.
    from iclab._settling.sampling import has_infinite_variance, sampled_error

    if has_infinite_variance(experiment, options):
        return replace(result, warnings=_beside_the_peak(formula, options))
    sampled = sampled_error(experiment, options, progress)
    if sampled is None or not sampled.improves_on(formula):
        return result
    return replace(
        result,
        source="simulation",
        icl_error=sampled.icl_error,
        icl_stderr=sampled.icl_stderr,
        idg_error=sampled.idg_error,
        idg_stderr=sampled.idg_stderr,
        training_loss=sampled.training_loss,
        ridge=sampled.ridge,
        training_time=sampled.training_time,
        query_gain=_query_gain(experiment, options, sampled.icl_error, progress),
        warnings=sampled.warnings,
    )


def _beside_the_peak(formula: FormulaResult, options: TheoryOptions) -> tuple[str, ...]:
    """Return the warning on a rough error that no simulation could settle either."""
    caveat = NO_CORRECTION if math.isnan(formula.icl_error) else ROUGH
    if options.predictor == "attention":
        remedy = "give a --ridge or a --training-time, or another --n-prompts"
    else:
        remedy = "use --predictor ridge:PENALTY, or another --context-length"
    text = (
        "the fit is so near its interpolation peak that its error has no variance, and "
        f"neither the formula nor a simulation can be trusted for the mean: {remedy}"
    )
    return (caveat(text),)


def _from_formula(
    formula: FormulaResult, experiment: Experiment, options: TheoryOptions
) -> Theory:
    """Return the result that the formula gives by itself."""
    is_attention = options.predictor == "attention"
    prompts = experiment.train if is_attention else experiment.test
    kernel = token_correlation(prompts).moments()
    return Theory(
        icl_error=formula.icl_error,
        icl_stderr=formula.icl_stderr,
        source="formula",
        formula_icl_error=None if math.isnan(formula.icl_error) else formula.icl_error,
        idg_error=formula.idg_error,
        training_loss=formula.training_loss,
        asymptotic_icl_error=formula.asymptotic_icl_error,
        asymptotic_idg_error=formula.asymptotic_idg_error,
        scalar_error=formula.scalar_error,
        alignment_error=formula.alignment_error,
        query_gain=formula.query_gain,
        effective_length=formula.effective_length,
        fitted=formula.fitted,
        k0=kernel.k0,
        k1=kernel.k1,
        k2=kernel.k2,
        concentration=kernel.concentration,
        ridge=formula.ridge,
        training_time=formula.training_time,
        finite_size=options.finite_size,
        predictor=options.predictor,
        experiment=experiment,
        warnings=formula.warnings,
        _options=options,
    )


def _query_gain(
    experiment: Experiment, options: TheoryOptions, error: float, progress: bool
) -> float | None:
    """Return how much larger a simulated error would be with independent queries."""
    if experiment.train.query == experiment.test.query == "independent":
        return 0.0
    unaided = experiment.replace(query="independent", test_query="independent")
    gain = _settled(unaided, options, progress).icl_error - error
    return None if math.isnan(gain) else gain


def _why_unsolved(result: Theory) -> str:
    codes = [code_of(warning) for warning in result.warnings]
    return result.warnings[codes.index(NO_CORRECTION.code)]
