"""The shortest context that reaches a target error."""

from bisect import bisect_left
from dataclasses import dataclass
from typing import Any

import numpy as np

from iclab import kernels
from iclab._description import spelling, toeplitz
from iclab._description.correlation import KernelMoments, StationaryArrays, TokenCorrelation
from iclab._description.experiment import Experiment
from iclab._description.prompts import PromptDistribution
from iclab._description.result import ExperimentResult
from iclab._design.search import check_finite_error
from iclab._support import checks
from iclab._support.errors import InputError
from iclab._theory.curves import errors_at_points
from iclab._theory.predict import check_theory, theory
from iclab._theory.problem import Context, Problem

MAX_LENGTH = 10**6
_EVERY_LENGTH_UP_TO = 2048
_GROWTH = 1.005


@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class LengthDesign(ExperimentResult):
    """The shortest context that reaches a target. Its `experiment` has that length.

    Attributes:
        context_length: That length or, if none reaches the target, the one with the lowest error.
        icl_error: The error at `context_length`.
        reached: Whether it meets `target_error`.
        baseline_error: The error at the lengths that the experiment came with.
    """

    context_length: int
    icl_error: float
    reached: bool
    target_error: float
    baseline_error: float


def _is_valid(tokens: TokenCorrelation) -> bool:
    try:
        tokens.check()
    except InputError:
        return False
    return True


def _moments_by_length(prompts: PromptDistribution) -> np.ndarray:
    """k0, k1 and k2 at the lengths 1, 2, … for as long as the kernel is positive semi-definite."""
    kernel, correlated = spelling.portable_kernel(prompts.kernel, MAX_LENGTH), prompts.query == "correlated"
    if isinstance(kernel, kernels.Matrix):
        raise InputError("a matrix kernel exists at one length only: describe the correlation with lags:FILE")
    longest = MAX_LENGTH
    if not _is_valid(TokenCorrelation(kernel, longest, correlated)):
        lengths = range(1, toeplitz.MAX_SCHUR_SIZE)
        longest = bisect_left(
            lengths, True, key=lambda n: not _is_valid(TokenCorrelation(kernel, n, correlated))
        )
    moments = toeplitz.low_moments_by_size(StationaryArrays(kernel, longest, True).lags, longest)
    moments[:2] *= correlated
    return moments


def _errors(base: Problem, train: np.ndarray, test: np.ndarray, lengths: np.ndarray) -> np.ndarray:
    def context(given: Context, moments: np.ndarray, chosen: Any) -> Context:
        k0, k1, k2 = moments[:, chosen - 1]
        return given._replace(
            alpha=chosen / base.dim, kernel=KernelMoments(chosen, k0, k1, k2, np.nan, np.nan)
        )

    def problem_at(points: slice) -> Problem:
        chosen = lengths[points]
        return base._replace(train=context(base.train, train, chosen), test=context(base.test, test, chosen))

    return errors_at_points(base, len(lengths), problem_at).icl


def length(experiment: Experiment, *, target_error: float, ridge: float = 0.0) -> LengthDesign:
    """The shortest context, for training and test alike, whose asymptotic ICL error is at most the target.

    The error is not monotone in the length, so every length up to 2,048 is tried, and then steps of
    0.5% up to a million, with every length around the answer.

    >>> length(Experiment(), target_error=0.2).context_length
    206
    """
    target, base = checks.positive("target_error", target_error), check_theory(experiment, ridge)
    check_finite_error(base)
    enough = target * (1 + 1e-12)  # so that the error of some length, given as the target, finds it
    train, test = _moments_by_length(experiment.train), _moments_by_length(experiment.test)
    longest = min(train.shape[1], test.shape[1])
    steps = _EVERY_LENGTH_UP_TO * _GROWTH ** np.arange(np.log(MAX_LENGTH) / np.log(_GROWTH))
    lengths = np.unique(np.minimum([*range(1, _EVERY_LENGTH_UP_TO), *steps.astype(int)], longest))

    def chosen_from(candidates: np.ndarray) -> int:
        errors = _errors(base, train, test, candidates)
        return int(np.argmax(errors <= enough) if errors.min() <= enough else np.argmin(errors))

    index = chosen_from(lengths)
    nearby = np.arange(lengths[max(index - 1, 0)], lengths[min(index + 1, len(lengths) - 1)] + 1)
    answer = int(nearby[chosen_from(nearby)])
    best = theory(experiment.replace(context_length=answer, test_context_length=answer), ridge=ridge)

    warnings = []
    if not (reached := best.icl_error <= enough):
        limit = "" if longest == MAX_LENGTH else ", beyond which the kernel is not valid,"
        warnings.append(
            f"no length up to {longest:,}{limit} reaches {target:g}. The best is {best.icl_error:.6g}, at "
            f"{answer:,}: for less, add tasks or prompts, or try `iclab design ridge`"
        )
    return LengthDesign(
        context_length=answer,
        icl_error=best.icl_error,
        reached=reached,
        target_error=target,
        baseline_error=theory(experiment, ridge=ridge).icl_error,
        experiment=best.experiment,
        warnings=(*warnings, *best.warnings),
    )
