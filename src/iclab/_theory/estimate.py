"""This module holds the estimates that the formulas of softmax and descent make.

At finite d they take an integral by sampling, and `sample_until_precise` decides how
many samples that needs.
"""

import math
from collections.abc import Callable
from typing import NamedTuple

from iclab._experiment.experiment import Experiment
from iclab._support.caveats import Caveat

IMPRECISE = Caveat(
    "imprecise",
    "A formula's sampled integral has a standard error above 1%.",
    "Read the error with its `icl_stderr`. Fewer steps, or a test nearer to "
    "training, make it more precise.",
)
OVERFLOWS = Caveat(
    "overflows",
    "A predictor's error on the test is too large to compute.",
    "Take fewer steps, or a test nearer to training.",
)

# Sampling stops once the standard error is this share of the error.
_TOLERANCE = 0.01
# An error below this share of the labels' signal is as good as 0.
NEGLIGIBLE = 1e-12
# This many batches bound the time that one answer takes.
MOST_BATCHES = 32
# If the tolerance would take more batches than this, no more are drawn at all.
_HOPELESS_BATCHES = 8 * MOST_BATCHES
# The number of batches needed is itself an estimate, so somewhat more are drawn.
_BATCH_MARGIN = 1.3


class FormulaEstimate(NamedTuple):
    """This class holds an error, and its standard error if it was sampled."""

    error: float
    stderr: float | None
    warnings: tuple[str, ...] = ()

    def checked(self) -> "FormulaEstimate":
        """Return this estimate, or infinity with a warning if it overflowed."""
        has_finite_stderr = self.stderr is None or math.isfinite(self.stderr)
        if math.isfinite(self.error) and has_finite_stderr:
            return self
        text = (
            "the predictor blows up on these test prompts: test on prompts that are "
            "more like training's"
        )
        return FormulaEstimate(math.inf, None, (OVERFLOWS(text),))


def sample_until_precise(
    estimate: Callable[[int], FormulaEstimate], signal: float, batches: int = 1
) -> FormulaEstimate:
    """Return an estimate with a standard error of 1%, or a warning that it has more.

    Args:
        estimate: A function that estimates the error from a number of batches.
        signal: The variance of a label without its noise.
        batches: The number of batches to start with.
    """
    while True:
        found = estimate(batches)
        if found.stderr is None:
            return found
        allowed = _TOLERANCE * found.error + NEGLIGIBLE * signal
        if found.stderr <= allowed or allowed <= 0:
            return found
        excess = found.stderr / allowed
        needed = batches * excess**2
        if batches >= MOST_BATCHES or needed > _HOPELESS_BATCHES:
            text = (
                "a few prompts decide this error, and its standard error is "
                f"{_TOLERANCE * excess:.1%}"
            )
            return found._replace(warnings=(*found.warnings, IMPRECISE(text)))
        batches = min(MOST_BATCHES, math.ceil(_BATCH_MARGIN * needed))


def query_gain(
    experiment: Experiment,
    found: FormulaEstimate,
    solve: Callable[[Experiment], FormulaEstimate],
) -> float | None:
    """Return how much higher the error would be with independent queries.

    Args:
        experiment: The experiment, with its own queries.
        found: The error in that experiment.
        solve: A function that tunes the predictor for an experiment and scores it.

    Returns:
        The difference, or None if either error is infinite.
    """
    if experiment.train.query == experiment.test.query == "independent":
        return 0.0
    unaided = experiment.replace(query="independent", test_query="independent")
    gain = solve(unaided).error - found.error
    return gain if math.isfinite(gain) else None
