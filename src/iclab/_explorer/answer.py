"""This module answers a view with all the numbers and words that the page shows.

The classes here describe the JSON that the page's scripts read.
"""

import math
from typing import TypedDict

from iclab._explorer.controls import BEST, CONVERGED
from iclab._explorer.curves import CurveRequest, compute_curves, is_slow
from iclab._explorer.exports import experiment_file, theory_commands
from iclab._explorer.lines import BEST_TIMES, LINES
from iclab._explorer.points import ChartAxis, ChartPoint, number_in
from iclab._explorer.readings import Reading, ReadingsByLine
from iclab._explorer.reasons import ChartNote, notes_for, reason
from iclab._explorer.settling import settled
from iclab._explorer.simulations import PointSet, point_sets
from iclab._explorer.view import View

# An answer waits so long for slow points. A longer wait would make the sliders drag.
_PATIENCE_SECONDS = 0.15
# The page's errors are about 1, so anything below this is what rounding left of 0.
_ROUNDING = 1e-14
# A best training time is shown to this many digits.
_TIME_DIGITS = 3


class ShownReading(TypedDict):
    """This class holds a reading. JSON has no infinity or NaN, so both become None."""

    value: float | None
    infinite: bool
    codes: tuple[str, ...]
    stderr: float | None
    pending: bool


class ExplainedReading(ShownReading):
    """This class holds a reading together with the words for its codes.

    `source` says why the value is simulated, or is empty if it is the formula's.
    """

    reasons: list[str]
    source: str


class ShownCurve(TypedDict):
    """This class holds the lines of a curve, with the place `x` of each point."""

    id: str
    x: list[float]
    lines: dict[str, list[ShownReading]]
    notes: list[ChartNote]


class ShownMark(TypedDict):
    """This class describes a grey line across the chart. Its label may be empty."""

    x: float
    label: str


class ShownAxis(TypedDict):
    """This class describes the horizontal axis.

    `chosen` is the value of the axis's own control, which is a word for a training time
    that is no number. The `marks` show where that value lies, if the axis reaches it.
    """

    key: str
    label: str
    logarithmic: bool
    numbers: list[float]
    chosen: float | str
    marks: list[ShownMark]


class PageAnswer(TypedDict):
    """This class holds the answer to a view.

    Attributes:
        axis: The horizontal axis.
        curve: The curve through the chosen point.
        pins: The curve of each pin, or None for a pin that has none on this axis.
        here: The value of each line at the chosen point.
        best_times: The words that give each best training time at that point.
        pending: The number of values that are not ready. The page asks again for them.
        point_sets: The kinds of simulated points that would check the ticked lines.
        command: The commands that give the ticked lines at the chosen point.
        file: The experiment file that gives the ticked lines.
    """

    axis: ShownAxis
    curve: ShownCurve
    pins: list[ShownCurve | None]
    here: dict[str, ExplainedReading]
    best_times: list[str]
    pending: int
    point_sets: list[PointSet]
    command: str
    file: str


def answer(view: View, patience: float | None = _PATIENCE_SECONDS) -> PageAnswer:
    """Return the answer to a view, with what is ready within `patience` seconds."""
    point = ChartPoint.of(view.choices)
    axis = ChartAxis.of(view.choices)
    pins = [ChartPoint.of(pin) for pin in view.pins]

    requests = [
        CurveRequest((point,), _lines_read_out(view, point)),
        CurveRequest((point,), view.best_times),
        CurveRequest(axis.through(point), view.lines),
    ]
    for pin in pins:
        keys = view.lines if axis.suits(pin) else ()
        requests.append(CurveRequest(axis.through(pin), keys))
    computed = compute_curves(view.choices, requests, patience)
    here, best_times, current, *pinned = computed
    best_marks = _best_marks(best_times)
    formulas = {key: readings[0] for key, readings in here.items()}
    # The wait for the curves has already used up the page's patience.
    at_point = settled(view, formulas, None if patience is None else 0)
    pending = sum(map(_count_pending, [best_times, current, *pinned]))
    pending += sum(reading.is_pending for reading in at_point.values())

    shown_pins = []
    for pin, lines in zip(pins, pinned, strict=True):
        shown_pins.append(_shown_curve(pin, axis, lines) if axis.suits(pin) else None)
    return PageAnswer(
        axis=_shown_axis(point, axis, best_marks),
        curve=_shown_curve(point, axis, current),
        pins=shown_pins,
        here={key: _explained(reading) for key, reading in at_point.items()},
        best_times=[mark["label"] for mark in best_marks],
        pending=pending,
        point_sets=point_sets(view),
        command="\n".join(theory_commands(view)),
        file=experiment_file(view),
    )


def _lines_read_out(view: View, point: ChartPoint) -> list[str]:
    """Return the keys of the lines with a listed value: the quick and the ticked."""
    quick = [key for key, line in LINES.items() if not is_slow(line, point)]
    return [key for key in LINES if key in view.lines or key in quick]


def _count_pending(lines: ReadingsByLine) -> int:
    return sum(reading.is_pending for line in lines.values() for reading in line)


def _best_marks(best_times: ReadingsByLine) -> list[ShownMark]:
    """Return a mark for each best training time that is known."""
    marks = []
    for key, (reading,) in best_times.items():
        if math.isfinite(reading.value):
            rounded = float(f"{reading.value:.{_TIME_DIGITS}g}")
            label = f"{BEST_TIMES[key].label}: {rounded:g}"
            marks.append(ShownMark(x=reading.value, label=label))
    return marks


def _shown_axis(
    point: ChartPoint, axis: ChartAxis, best_marks: list[ShownMark]
) -> ShownAxis:
    value = point.choices[axis.name]
    chosen: float | str = value
    if value == BEST:
        marks = best_marks
    elif value == CONVERGED:
        marks = []
    else:
        chosen = number_in(value)
        marks = [ShownMark(x=axis.place_of(point), label="")]
    return ShownAxis(
        key=axis.key,
        label=axis.label,
        logarithmic=axis.is_logarithmic,
        numbers=axis.numbers,
        chosen=chosen,
        marks=marks,
    )


def _shown_curve(
    point: ChartPoint, axis: ChartAxis, lines: ReadingsByLine
) -> ShownCurve:
    return ShownCurve(
        id=axis.curve_id(point),
        x=[axis.place_of(each) for each in axis.through(point)],
        lines={key: list(map(_shown, readings)) for key, readings in lines.items()},
        notes=notes_for(axis.numbers, lines),
    )


def _shown(reading: Reading) -> ShownReading:
    value = 0.0 if abs(reading.value) < _ROUNDING else reading.value
    return ShownReading(
        value=value if math.isfinite(value) else None,
        infinite=math.isinf(reading.value),
        codes=reading.codes,
        stderr=reading.stderr,
        pending=reading.is_pending,
    )


def _explained(reading: Reading) -> ExplainedReading:
    reasons = [reason(code, reading) for code in reading.codes]
    return ExplainedReading(**_shown(reading), reasons=reasons, source=_source(reading))


def _source(reading: Reading) -> str:
    """Return the words that say why a reading is simulated, if it is."""
    if reading.formula_value is None:
        return ""
    if math.isnan(reading.formula_value):
        return "This value is simulated, since the formula has no solution here."
    formula = f"{reading.formula_value:.4g}"
    return f"This value is simulated, since the formula ({formula}) is rough here."
