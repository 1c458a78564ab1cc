"""This module gives the lines of linear attention, a whole curve at a time.

They come from `iclab.asymptotics.curve`, which never simulates.
"""

import math
from functools import lru_cache

import iclab
from iclab._explorer.points import ChartPoints
from iclab._explorer.readings import Reading

# So many curves are kept. Several lines read one curve, and a slider often comes back.
_KEPT_CURVES = 256


def attention_readings(
    field: str, points: ChartPoints, finite_size: bool
) -> list[Reading]:
    """Return one field of the formula at each point, for the stated d or the limit."""
    if field == "query_gain":
        return _query_gains(points, finite_size)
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
    try:
        return iclab.asymptotics.curve(
            experiments, ridge=ridges, finite_size=finite_size
        )
    except iclab.ComputationError:
        return None


def _reading(
    curve: "iclab.asymptotics.Curve", field: str, index: int, finite_size: bool
) -> Reading:
    """Return one value of a curve, with the warnings that bear on its field."""
    value = float(getattr(curve, field)[index])
    if field == "effective_length":
        # This field is exact, whatever holds for the errors.
        return Reading(value)
    codes = [code for code, mask in curve.warning_masks.items() if mask[index]]
    if "diverges" in codes and not math.isinf(value):
        # The warning is about another field.
        codes.remove("diverges")
    neglected = curve.neglected[index] if finite_size else 0.0
    return Reading(value, codes=tuple(codes), neglected=neglected)


def _query_gains(points: ChartPoints, finite_size: bool) -> list[Reading]:
    """Return how much larger the error at each point is with an independent query."""
    independent = tuple(point.replace(query="independent") for point in points)
    unaided_errors = attention_readings("icl_error", independent, finite_size)
    errors = attention_readings("icl_error", points, finite_size)
    gains = []
    for unaided, actual in zip(unaided_errors, errors, strict=True):
        gain = Reading(
            value=unaided.value - actual.value,
            codes=tuple(dict.fromkeys(actual.codes + unaided.codes)),
            neglected=max(actual.neglected, unaided.neglected),
        )
        gains.append(gain)
    return gains
