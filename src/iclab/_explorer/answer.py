"""This module answers a view with all the numbers and words that the page shows.

The classes here describe the JSON that the page's scripts read.
"""

import math
from typing import TypedDict

from iclab._explorer.controls import BEST, CONVERGED
from iclab._explorer.curves import CurveRequest, compute_curves, is_slow
from iclab._explorer.exports import experiment_file, theory_command
from iclab._explorer.lines import BEST_TIMES, LINES
from iclab._explorer.points import ChartAxis, ChartPoint, number_in
from iclab._explorer.readings import Reading, ReadingsByLine
from iclab._explorer.reasons import ChartNote, notes_for, reason
from iclab._explorer.view import View

# An answer waits so long for slow points. A longer wait would make the sliders drag.
_PATIENCE_SECONDS = 0.15
# A pinned curve shows those of these lines that are ticked, or else the first.
_PINNED_LINES = ("icl_finite", "icl")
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
    """This class holds a reading together with the words for its codes."""

    reasons: list[str]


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
        command: The command that gives the chosen point.
        file: The experiment file that gives the ticked lines.
    """

    axis: ShownAxis
    curve: ShownCurve
    pins: list[ShownCurve | None]
    here: dict[str, ExplainedReading]
    best_times: list[str]
    pending: int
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
        keys = _lines_of_pins(view) if axis.suits(pin) else []
        requests.append(CurveRequest(axis.through(pin), keys))
    computed = compute_curves(view.choices, requests, patience)
    here, best_times, current, *pinned = computed
    best_marks = _best_marks(best_times)

    shown_pins = []
    for pin, lines in zip(pins, pinned, strict=True):
        shown_pins.append(_shown_curve(pin, axis, lines) if axis.suits(pin) else None)
    return PageAnswer(
        axis=_shown_axis(point, axis, best_marks),
        curve=_shown_curve(point, axis, current),
        pins=shown_pins,
        here={key: _explained(readings[0]) for key, readings in here.items()},
        best_times=[mark["label"] for mark in best_marks],
        pending=sum(map(_count_pending, computed)),
        command=theory_command(view),
        file=experiment_file(view),
    )


def _lines_read_out(view: View, point: ChartPoint) -> list[str]:
    """Return the keys of the lines with a listed value: the quick and the ticked."""
    quick = [key for key, line in LINES.items() if not is_slow(line, point)]
    return [key for key in LINES if key in view.lines or key in quick]


def _lines_of_pins(view: View) -> list[str]:
    ticked = [key for key in _PINNED_LINES if key in view.lines]
    return ticked if ticked else [_PINNED_LINES[0]]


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
    return ShownReading(
        value=reading.value if math.isfinite(reading.value) else None,
        infinite=math.isinf(reading.value),
        codes=reading.codes,
        stderr=reading.stderr,
        pending=reading.is_pending,
    )


def _explained(reading: Reading) -> ExplainedReading:
    reasons = [reason(code, reading.neglected) for code in reading.codes]
    return ExplainedReading(**_shown(reading), reasons=reasons)
