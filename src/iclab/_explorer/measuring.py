"""This module measures the values of lines at one point, without any formula."""

import math
from collections.abc import Iterable
from functools import cached_property
from typing import TypedDict

import iclab
from iclab._explorer.baselines import BaselineQuestion
from iclab._explorer.controls import Choices
from iclab._explorer.lines import ChartLine
from iclab._explorer.points import ChartPoint
from iclab._explorer.reasons import codes_of, reason

# Linear attention is fitted so many times at a point, and any other predictor is scored
# on so many prompts. More would give better evidence, after a longer wait.
REPEATS = 4
TEST_PROMPTS = 2000


class Measurement(TypedDict):
    """This class holds a mean and its standard error, and any doubts about them."""

    value: float | None
    stderr: float | None
    codes: list[str]
    reasons: list[str]


class PointMeasurer:
    """This class measures lines at a point. Those of attention share their fits."""

    def __init__(self, point: ChartPoint, choices: Choices) -> None:
        self._point = point
        self._choices = choices

    def measure(self, line: ChartLine) -> Measurement | None:
        """Return a line's measured value, or None where the line is not drawn."""
        if not line.is_attention:
            return self._baseline_error(line)
        if line.field == "query_gain":
            return self._query_gain()
        value = getattr(self._fits, line.field)
        stderr = getattr(self._fits, line.stderr_field)
        return _measurement(value, stderr, self._fits.warnings)

    @cached_property
    def _fits(self) -> "iclab.Simulation":
        return _simulation(self._point)

    def _query_gain(self) -> Measurement:
        """Return the mean of the differences between the fits with the two queries."""
        unaided = _simulation(self._point.replace(query="independent"))
        gains = unaided.icl_errors - self._fits.icl_errors
        stderr = gains.std(ddof=1) / math.sqrt(REPEATS)
        warnings = (*self._fits.warnings, *unaided.warnings)
        return _measurement(gains.mean(), stderr, warnings)

    def _baseline_error(self, line: ChartLine) -> Measurement | None:
        if BaselineQuestion.of(line, self._choices, self._point).refusal() is not None:
            return None
        predictor = line.predictor_name(self._choices)
        result = iclab.evaluate(
            self._point.experiment, predictor, test_prompts=TEST_PROMPTS
        )
        return _measurement(result.icl_error, result.icl_stderr, result.warnings)


def _simulation(point: ChartPoint) -> "iclab.Simulation":
    return iclab.simulate(
        point.experiment,
        ridge=point.ridge,
        training_time=point.training_time,
        repeats=REPEATS,
    )


def _measurement(
    value: float, stderr: float | None, warnings: Iterable[str]
) -> Measurement:
    codes = codes_of(warnings)
    return Measurement(
        value=_finite(value),
        stderr=_finite(stderr),
        codes=codes,
        reasons=[reason(code) for code in codes],
    )


def _finite(value: float | None) -> float | None:
    """Return a value as JSON can hold it."""
    if value is None or not math.isfinite(value):
        return None
    return float(value)
