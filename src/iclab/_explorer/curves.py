"""This module computes the lines of several curves together.

Linear attention is computed at once where that is quick. Its slow points, and all the
baselines, are left to the worker.
"""

import math
from collections.abc import Collection
from typing import NamedTuple

from iclab._explorer.attention import (
    AttentionQuestion,
    attention_readings,
    has_slow_training,
)
from iclab._explorer.baselines import BaselineQuestion
from iclab._explorer.controls import Choices
from iclab._explorer.lines import BEST_TIMES, LINES, ChartLine
from iclab._explorer.points import ChartPoint, ChartPoints
from iclab._explorer.readings import ReadingsByLine
from iclab._explorer.worker import Question, QuestionWorker

# A slow line gets every 16th point first, then every 8th, and so on. So its shape shows
# early.
_COARSEST_STRIDE = 16

_ALL_LINES = LINES | BEST_TIMES
_WORKER = QuestionWorker()


class CurveRequest(NamedTuple):
    """This class asks for the lines with these keys, along these points."""

    points: ChartPoints
    keys: Collection[str]


class _Turn(NamedTuple):
    """This class ranks a question. The one with the least turn is answered first."""

    is_slow: bool
    minus_stride: int
    place: int


def is_slow(line: ChartLine, point: ChartPoint) -> bool:
    """Return whether a line through this point is too slow to compute unless ticked."""
    return line.is_slow or (line.is_trained and has_slow_training(point))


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
            line = _ALL_LINES[key]
            questions = _questions(line, choices, points)
            if questions:
                readings[key] = [known[question] for question in questions]
            else:
                finite_size = line.is_for_stated_d(choices)
                readings[key] = attention_readings(line.field, points, finite_size)
        curves.append(readings)
    return curves


def _questions(
    line: ChartLine, choices: Choices, points: ChartPoints
) -> list[Question]:
    """Return the worker's question at each point, or none for a line solved at once."""
    if not line.is_attention:
        return [BaselineQuestion.of(line, choices, point) for point in points]
    # The points of one curve are either all slow or all quick.
    if not is_slow(line, points[0]):
        return []
    finite_size = line.is_for_stated_d(choices)
    return [AttentionQuestion(line.field, point, finite_size) for point in points]


def _questions_in_turn(
    choices: Choices, requests: list[CurveRequest]
) -> list[Question]:
    """Return the requests' questions for the worker, those of quick lines first."""
    turns: dict[Question, _Turn] = {}
    for points, keys in requests:
        for key in keys:
            line = _ALL_LINES[key]
            is_slow_line = is_slow(line, points[0])
            for place, question in enumerate(_questions(line, choices, points)):
                stride = math.gcd(place, _COARSEST_STRIDE)
                turn = _Turn(is_slow=is_slow_line, minus_stride=-stride, place=place)
                turns.setdefault(question, turn)
    return sorted(turns, key=lambda question: turns[question])
