"""This module settles the numbers at the chosen point, as `iclab.theory` does.

Where the formula of a ticked line is rough there, a simulation gives the number. That
takes seconds, so it has a worker of its own, and the curves do not wait for it.
"""

import math
from functools import lru_cache
from typing import NamedTuple

import iclab
from iclab._explorer.baselines import code_for_baseline
from iclab._explorer.lines import LINES, ChartLine
from iclab._explorer.points import ChartPoint
from iclab._explorer.readings import Reading
from iclab._explorer.reasons import codes_of
from iclab._explorer.view import View
from iclab._explorer.worker import Question, QuestionWorker

# A reading with one of these codes is one that `iclab.theory` may simulate.
_ROUGH_CODES = {
    "rough-correction",
    "regression-rough-correction",
    "no-correction",
    "long-memory",
    "unsolved",
}
# So many results are kept, because several lines read the fields of one.
_KEPT_RESULTS = 64

_WORKER = QuestionWorker()


class _SettledQuestion(NamedTuple):
    """This class asks what `iclab.theory` answers where the page has only a formula."""

    line: ChartLine
    predictor: str
    point: ChartPoint

    def reading(self) -> Reading:
        """Return the simulated value, or a NaN without codes if the formula stands."""
        result = _theory(self.predictor, self.point)
        if result is None or result.source != "simulation":
            return Reading(math.nan)
        value = getattr(result, self.line.field)
        if value is None:
            return Reading(math.nan)
        codes = codes_of(result.warnings)
        if not self.line.is_attention:
            codes = list(map(code_for_baseline, codes))
        stderr = getattr(result, self.line.stderr_field, None)
        return Reading(value, codes=tuple(codes), stderr=stderr)


@lru_cache(maxsize=_KEPT_RESULTS)
def _theory(predictor: str, point: ChartPoint) -> "iclab.Theory | None":
    """Return the library's answer, or None if it has none."""
    try:
        if predictor != "attention":
            return iclab.theory(point.experiment, predictor=predictor)
        return iclab.theory(
            point.experiment, ridge=point.ridge, training_time=point.training_time
        )
    except iclab.ComputationError:
        return None


def settled(
    view: View, readings: dict[str, Reading], patience: float | None
) -> dict[str, Reading]:
    """Return the readings at a view's point, with simulations in place of rough ones.

    A simulation that is not ready within `patience` seconds leaves its reading pending.
    """
    questions = _questions(view, readings)
    known = _WORKER.readings(list(questions.values()), patience)
    result = dict(readings)
    for key, question in questions.items():
        simulated = known[question]
        formula = readings[key]
        if simulated.is_pending:
            result[key] = formula._replace(is_pending=True)
        elif not math.isnan(simulated.value):
            result[key] = simulated._replace(formula_value=formula.value)
    return result


def _questions(view: View, readings: dict[str, Reading]) -> dict[str, Question]:
    """Return a question for each rough line whose predictor has a ticked rough line."""
    rough = {
        key: LINES[key]
        for key, reading in readings.items()
        if LINES[key].is_for_stated_d(view.choices)
        and not _ROUGH_CODES.isdisjoint(reading.codes)
    }
    ticked = {line.predictor for key, line in rough.items() if key in view.lines}
    point = ChartPoint.of(view.choices)
    return {
        key: _SettledQuestion(line, line.predictor_name(view.choices), point)
        for key, line in rough.items()
        if line.predictor in ticked
    }
