"""This module words the answers to the four questions of `iclab design`."""

from typing import TYPE_CHECKING

from iclab._cli.answers.common import laid_out, pretraining_size, prompt_size
from iclab._support.wording import counted, listed, rounded, with_stderr

if TYPE_CHECKING:
    from iclab.design import DepthDesign, LengthDesign, RidgeDesign, SpectrumDesign

_LIMIT = "The errors are the limits for many dimensions."


def ridge_answer(result: "RidgeDesign") -> str:
    """Return the best ridge, and the errors with it and without it."""
    error = with_stderr(result.icl_error, result.icl_stderr)
    baseline = with_stderr(result.baseline_error, result.baseline_stderr)
    findings = [
        f"The best ridge is {rounded(result.ridge)}.",
        f"With it, linear attention has a mean squared error of {error}.",
        f"Without a ridge, it has {baseline}.",
    ]
    return laid_out(findings, _background(result))


def length_answer(result: "LengthDesign") -> str:
    """Return the shortest context that reaches the target, or say that none does."""
    target = f"a mean squared error of {result.target_error:g}"
    examples = counted(result.context_length, "example")
    error = with_stderr(result.icl_error, result.icl_stderr)
    if result.reached:
        findings = [
            f"Linear attention needs {examples} to reach {target}.",
            f"With that many, its error is {error}.",
        ]
    else:
        findings = [
            f"No context length lets linear attention reach {target}.",
            f"Its lowest error is {error}, with {examples}.",
        ]
    return laid_out(findings, _background(result))


def depth_answer(result: "DepthDesign") -> str:
    """Return the fewest steps that reach the target, or say that none do."""
    target = f"a mean squared error of {result.target_error:g}"
    if result.steps is None:
        first = f"No number of steps reaches {target}."
    else:
        first = f"It takes {counted(result.steps, 'step')} to reach {target}."
    error = with_stderr(result.icl_error, result.icl_stderr)
    findings = [
        first,
        f"The predictor {result.predictor} has {error}.",
        f"The best ridge regression has {rounded(result.floor)}, which no depth beats.",
    ]
    background = [prompt_size(result.experiment)]
    if not result.finite_size:
        background.insert(0, _LIMIT)
    return laid_out(findings, background)


def spectrum_answer(result: "SpectrumDesign") -> str:
    """Return the error of the best pretraining spectrum, beside two simpler ones."""
    error = with_stderr(result.icl_error, result.icl_stderr)
    baseline = with_stderr(result.baseline_error, None)
    power_law = with_stderr(result.power_law_error, None)
    findings = [
        f"The best pretraining tasks give a mean squared error of {error}.",
        f"Pretraining on tasks like the test's gives {baseline}.",
        f"The best power law, with the power {result.power:z.2f}, gives {power_law}.",
        f"The best variances are {listed(map(rounded, result.spectrum))}.",
    ]
    if result.simulated_error is not None and result.source != "simulation":
        best = with_stderr(result.simulated_error, result.simulated_stderr)
        matched = with_stderr(
            result.simulated_baseline_error, result.simulated_baseline_stderr
        )
        findings.append(f"A simulation finds {best} and {matched} for the first two.")
    return laid_out(findings, _background(result))


def _background(result: "RidgeDesign | LengthDesign | SpectrumDesign") -> list[str]:
    """Say where the errors came from, and how large the experiment is."""
    if not result.finite_size:
        source = _LIMIT
    elif result.source == "simulation":
        source = "The errors were simulated, since the formula is rough here."
    else:
        source = "The errors come from a formula."
    return [source, prompt_size(result.experiment), pretraining_size(result.experiment)]
