"""What the formula of a baseline gives, and how one that samples an integral reaches its precision."""

import math
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

from iclab._experiment.experiment import Experiment
from iclab._support.records import Caveat

IMPRECISE = Caveat(
    "imprecise",
    "A formula's sampled integral has a standard error above 1%.",
    "Check with `evaluate`.",
)
OVERFLOWS = Caveat(
    "overflows",
    "A predictor's error on the test is too large to compute.",
    "Take fewer steps, or a test nearer to training.",
)
_TOLERANCE, _MOST_BATCHES = 0.01, 32
_NEGLIGIBLE = 1e-12  # of the signal: an error that is as good as 0


class Prediction(NamedTuple):
    """The fields of `Theory` that a formula fills. What it leaves None is null there."""

    icl_error: float
    icl_stderr: float | None = None
    asymptotic_icl_error: float | None = None
    query_gain: float | None = None
    effective_length: float | None = None
    fitted: Mapping[str, Any] | None = None
    warnings: tuple[str, ...] = ()


class Estimate(NamedTuple):
    """An error, with its standard error if it was sampled."""

    error: float
    stderr: float | None
    warnings: tuple[str, ...] = ()

    def checked(self) -> "Estimate":
        if math.isfinite(self.error + (self.stderr or 0)):
            return self
        text = "the predictor blows up on these test prompts: test on prompts that are more like training's"
        return Estimate(math.inf, None, (OVERFLOWS(text),))


def settled(estimate: Callable[[int], Estimate], signal: float) -> Estimate:
    """`estimate(batches)`, with enough batches for a standard error of 1%, if that is within reach."""
    batches = 1
    while True:
        found = estimate(batches).checked()
        excess = (found.stderr or 0) / (
            _TOLERANCE * found.error + _NEGLIGIBLE * signal or 1
        )
        if excess <= 1:
            return found
        if batches >= _MOST_BATCHES or batches * excess**2 > 8 * _MOST_BATCHES:
            text = f"a few prompts decide this error, and its standard error is {_TOLERANCE * excess:.1%}"
            return found._replace(warnings=(*found.warnings, IMPRECISE(text)))
        batches = min(_MOST_BATCHES, math.ceil(1.3 * batches * excess**2))


def query_gain(
    experiment: Experiment, found: Estimate, solve: Callable[[Experiment], Estimate]
) -> float:
    """The error with both queries made independent, and the predictor tuned again, less the one `found`."""
    if experiment.train.query == experiment.test.query == "independent":
        return 0.0
    return (
        solve(experiment.replace(query="independent", test_query="independent")).error
        - found.error
    )
