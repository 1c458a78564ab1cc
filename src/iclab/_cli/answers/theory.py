"""This module words the answer of `iclab theory`."""

import math
from typing import TYPE_CHECKING

from iclab._cli.answers.common import laid_out, pretraining_size, prompt_size
from iclab._support.wording import rounded, with_stderr

if TYPE_CHECKING:
    from iclab._settling.result import Theory

# An effect of correlation below this share is not worth a sentence.
_NOTABLE_SHARE = 0.005


def theory_answer(result: "Theory") -> str:
    """Return the predicted error, with what helps to judge it."""
    is_attention = result.predictor == "attention"
    subject = "Linear attention" if is_attention else result.predictor
    findings = [error_sentence(subject, result.icl_error, result.icl_stderr)]
    if result.bayes_error is not None:
        findings.append(floor_sentence(result.bayes_error, result.bayes_stderr))
    findings += _correlation_sentences(result)
    findings += fit_sentences(result.ridge, result.training_time)

    background = [_source_sentence(result), prompt_size(result.experiment)]
    if is_attention:
        background.append(pretraining_size(result.experiment))
    return laid_out(findings, background)


def error_sentence(subject: str, error: float, stderr: float | None) -> str:
    """Return the sentence that gives a predictor's error on the test prompts."""
    if math.isinf(error):
        return f"{subject} has an infinite mean squared error."
    return f"{subject} has a mean squared error of {with_stderr(error, stderr)}."


def floor_sentence(error: float, stderr: float | None) -> str:
    """Return the sentence that gives the error of the best possible predictor."""
    return f"The best possible predictor has an error of {with_stderr(error, stderr)}."


def fit_sentences(ridge: float | None, training_time: float | None) -> list[str]:
    """Return a sentence for a ridge and for a training time, where they are used."""
    sentences = []
    if ridge:
        sentences.append(f"The model is fitted with a ridge of {rounded(ridge)}.")
    if training_time is not None:
        sentences.append(f"Training stops at the time {rounded(training_time)}.")
    return sentences


def _correlation_sentences(result: "Theory") -> list[str]:
    """Say what the correlations cost or bring, if there are any."""
    sentences = []
    worth = result.effective_length
    length = result.experiment.train.context_length
    if result.predictor != "attention":
        length = result.experiment.test.context_length
    if worth is not None and abs(worth - length) > _NOTABLE_SHARE * length:
        sentences.append(
            f"The {length:,} correlated examples are worth {rounded(worth)} "
            "independent ones."
        )
    gain = result.query_gain
    if gain is not None and _NOTABLE_SHARE * result.icl_error < abs(gain) < math.inf:
        verb = "lowers" if gain > 0 else "raises"
        sentences.append(
            f"The query's link to the examples {verb} the error by "
            f"{rounded(abs(gain))}."
        )
    return sentences


def _source_sentence(result: "Theory") -> str:
    """Say whether a formula or a simulation gave the error."""
    if not result.finite_size:
        return (
            "The error is the limit for many dimensions, at the ratios of these sizes."
        )
    if result.source == "formula":
        return "The error comes from a formula."
    if result.formula_icl_error is None:
        return "The error was simulated, since the formula has no solution here."
    formula = with_stderr(result.formula_icl_error, None)
    return f"The error was simulated, since the formula ({formula}) is rough here."
