"""This module gives the lines of linear attention.

They come from `iclab.asymptotics.curve`, which never simulates. A quick line is solved
a whole curve at a time, and a slow one is asked of the worker point by point.
"""

import math
from functools import lru_cache
from typing import NamedTuple

import iclab
from iclab._explorer.controls import BEST, CONVERGED, DEFAULTS
from iclab._explorer.points import ChartPoint, ChartPoints
from iclab._explorer.readings import Reading
from iclab._explorer.reasons import cause_of_roughness

# So many curves are kept. Several lines read one curve, and a slider often comes back.
_KEPT_CURVES = 256


class AttentionQuestion(NamedTuple):
    """This class asks for one field at one point, for the stated d or for the limit."""

    field: str
    point: ChartPoint
    finite_size: bool

    def reading(self) -> Reading:
        """Return the value, which may take a second or two."""
        return attention_readings(self.field, (self.point,), self.finite_size)[0]


def has_slow_training(point: ChartPoint) -> bool:
    """Return whether a curve of such points would hold up the sliders.

    A search for the best time costs about ten points. With uneven features, a point at
    any given time costs about thirty.
    """
    choices = point.choices
    if choices["training_time"] == CONVERGED:
        return False
    are_features_uneven = choices["feature_cov"] != DEFAULTS["feature_cov"]
    return are_features_uneven or choices["training_time"] == BEST


def attention_readings(
    field: str, points: ChartPoints, finite_size: bool
) -> list[Reading]:
    """Return one field of the formula at each point, for the stated d or the limit."""
    if field == "query_gain":
        return _query_gains(points, finite_size)
    if field == "effective_length":
        # The length is the same at any time, and the converged fit is the quickest.
        points = tuple(point.replace(training_time=CONVERGED) for point in points)
    curve = _curve(points, finite_size)
    if curve is not None:
        indices = range(len(points))
        return [_reading(curve, field, index, finite_size) for index in indices]
    if len(points) == 1:
        return [Reading.lacking("unsolved")]

    # Some point has no solution, so each is solved alone to keep the others.
    readings = []
    for point in points:
        readings += attention_readings(field, (point,), finite_size)
    return readings


@lru_cache(maxsize=_KEPT_CURVES)
def _curve(points: ChartPoints, finite_size: bool) -> "iclab.asymptotics.Curve | None":
    """Return the formula at these points, or None if one of them has no solution."""
    experiments = [point.experiment for point in points]
    ridges = [point.ridge for point in points]
    times = [point.training_time for point in points]
    # Only numbers can change along a curve.
    training_time = times if isinstance(times[0], float) else times[0]
    try:
        return iclab.asymptotics.curve(
            experiments,
            ridge=ridges,
            training_time=training_time,  # type: ignore[arg-type]
            finite_size=finite_size,
        )
    except iclab.ComputationError:
        return None


def _reading(
    curve: "iclab.asymptotics.Curve", field: str, index: int, finite_size: bool
) -> Reading:
    """Return one value of a curve, with the warnings that bear on its field."""
    if field == "training_time":
        return Reading(float(curve.points[field][index]))
    value = float(getattr(curve, field)[index])
    if field == "effective_length":
        # This field is exact, whatever holds for the errors.
        return Reading(value)
    codes = [code for code, mask in curve.warning_masks.items() if mask[index]]
    if "diverges" in codes and not math.isinf(value):
        # The warning is about another field.
        codes.remove("diverges")
    neglected = curve.neglected[index] if finite_size else 0.0
    cause = cause_of_roughness(curve.warnings)
    return Reading(value, codes=tuple(codes), neglected=neglected, cause=cause)


def _query_gains(points: ChartPoints, finite_size: bool) -> list[Reading]:
    """Return how much larger the error at each point is with an independent query."""
    independent = tuple(point.replace(query="independent") for point in points)
    if independent == points:
        # The gain is then exactly 0, however rough the error itself is.
        return [Reading(0.0)] * len(points)
    unaided_errors = attention_readings("icl_error", independent, finite_size)
    errors = attention_readings("icl_error", points, finite_size)
    gains = []
    for unaided, actual in zip(unaided_errors, errors, strict=True):
        rougher = max(actual, unaided, key=lambda reading: reading.neglected)
        gain = Reading(
            value=unaided.value - actual.value,
            codes=tuple(dict.fromkeys(actual.codes + unaided.codes)),
            neglected=rougher.neglected,
            cause=rougher.cause,
        )
        gains.append(gain)
    return gains
