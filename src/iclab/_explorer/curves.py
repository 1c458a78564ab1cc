"""This module computes the lines of several curves together.

Linear attention is computed at once, and the baselines are left to the worker.
"""

import math
from collections.abc import Collection
from typing import NamedTuple

from iclab._explorer.attention import attention_readings
from iclab._explorer.baselines import BaselineQuestion
from iclab._explorer.controls import Choices
from iclab._explorer.lines import LINES
from iclab._explorer.points import ChartPoints
from iclab._explorer.readings import ReadingsByLine
from iclab._explorer.worker import BaselineWorker

# A slow line gets every 16th point first, then every 8th, and so on. So its shape shows
# early.
_COARSEST_STRIDE = 16

_WORKER = BaselineWorker()


class CurveRequest(NamedTuple):
    """This class asks for the lines with these keys, along these points."""

    points: ChartPoints
    keys: Collection[str]


class _Turn(NamedTuple):
    """This class ranks a question. The one with the least turn is answered first."""

    is_slow: bool
    minus_stride: int
    place: int


def compute_curves(
    choices: Choices, requests: list[CurveRequest], patience: float | None
) -> list[ReadingsByLine]:
    """Return the readings for each request.

    A reading that is not ready within `patience` seconds is pending.
    """
    known = _WORKER.readings(_questions_in_turn(choices, requests), patience)
    curves = []
    for points, keys in requests:
        readings = {}
        for key in keys:
            line = LINES[key]
            if line.is_attention:
                finite_size = line.is_for_stated_d(choices)
                readings[key] = attention_readings(line.field, points, finite_size)
            else:
                questions = [BaselineQuestion.of(line, choices, at) for at in points]
                readings[key] = [known[question] for question in questions]
        curves.append(readings)
    return curves


def _questions_in_turn(
    choices: Choices, requests: list[CurveRequest]
) -> list[BaselineQuestion]:
    """Return the requests' questions about baselines, those of quick lines first."""
    turns: dict[BaselineQuestion, _Turn] = {}
    for points, keys in requests:
        baselines = [LINES[key] for key in keys if not LINES[key].is_attention]
        for line in baselines:
            for place, point in enumerate(points):
                stride = math.gcd(place, _COARSEST_STRIDE)
                turn = _Turn(is_slow=line.is_slow, minus_stride=-stride, place=place)
                turns.setdefault(BaselineQuestion.of(line, choices, point), turn)
    return sorted(turns, key=lambda question: turns[question])
