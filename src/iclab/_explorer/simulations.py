"""This module simulates points along a curve, to check the lines that are ticked.

The work is done in a process of its own, which can be stopped at once.
"""

import multiprocessing
import signal
import threading
from collections.abc import Generator, Iterator
from multiprocessing.connection import Connection
from typing import Literal, NotRequired, TypedDict

from iclab._explorer.lines import LINES, ChartLine
from iclab._explorer.measuring import Measurement, PointMeasurer
from iclab._explorer.points import ChartAxis, ChartPoint
from iclab._explorer.view import View
from iclab._explorer.worker import use_one_blas_thread

# A curve is simulated at so many points. More would give better evidence, after a
# longer wait.
POINTS = 7
# An event is sent at least this often, so the server soon finds that a page has left.
_PULSE_SECONDS = 0.2


class PointSet(TypedDict):
    """This class describes one kind of simulated points.

    Attributes:
        key: The key by which the page chooses their marker.
        name: The name under which a point holds their value. It has all that the value
            depends on besides the curve, such as the depth of a descent.
        label: What the page calls them.
    """

    key: str
    name: str
    label: str


class SimulatedPoint(TypedDict):
    """This class holds the values at the place `x`, by the names of their sets."""

    x: float
    values: dict[str, Measurement]


class SimulationEvent(TypedDict):
    """This class tells the page how its simulation stands, perhaps with a new point."""

    state: Literal["waiting", "running", "done", "failed"]
    point: NotRequired[SimulatedPoint]


def _checked_lines(view: View) -> dict[str, ChartLine]:
    """Return a line for each set of points that the ticked lines have, by its name."""
    wanted = {LINES[key].points for key in view.lines}
    checked: dict[str, ChartLine] = {}
    # A line for the stated d comes before its limit, and so gives the set its label.
    for line in LINES.values():
        if line.points is not None and line.points in wanted:
            name = f"{line.predictor_name(view.choices)} {line.field}"
            checked.setdefault(name, line)
    return checked


def point_sets(view: View) -> list[PointSet]:
    """Return the kinds of points that a simulation of this view gives."""
    return [
        PointSet(key=str(line.points), name=name, label=f"{line.label}, simulated")
        for name, line in _checked_lines(view).items()
    ]


class SimulationQueue:
    """This class runs one simulation at a time, however many tabs ask."""

    def __init__(self) -> None:
        self._turn = threading.Lock()

    def events(self, view: View) -> Generator[SimulationEvent, None, None]:
        """Simulate a view's ticked lines, and yield several events a second.

        The server closes this generator when the page has left, which stops the work.
        """
        while not self._turn.acquire(timeout=_PULSE_SECONDS):
            yield {"state": "waiting"}
        try:
            yield from _run_in_process(view)
        finally:
            self._turn.release()


def _run_in_process(view: View) -> Iterator[SimulationEvent]:
    """Start the process, yield events until it is done, and end it in any case."""
    context = multiprocessing.get_context("spawn")
    receiver, sender = context.Pipe(duplex=False)
    process = context.Process(target=_work, args=(view, sender), daemon=True)
    # With this end of the pipe closed here, the death of the process gives an EOFError.
    with sender:
        process.start()
    try:
        points_done = 0
        while points_done < POINTS:
            if receiver.poll(_PULSE_SECONDS):
                yield {"state": "running", "point": receiver.recv()}
                points_done += 1
            else:
                yield {"state": "running"}
        yield {"state": "done"}
    except EOFError:
        yield {"state": "failed"}
    finally:
        process.kill()
        process.join()
        receiver.close()


def _work(view: View, sender: Connection) -> None:
    """Simulate evenly spaced points of a curve, and send each as it is done."""
    # Ctrl-C is meant for the server, which then ends this process.
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    use_one_blas_thread()
    axis = ChartAxis.of(view.choices)
    points = axis.through(ChartPoint.of(view.choices))
    for step in range(POINTS):
        place = round(step * (len(points) - 1) / (POINTS - 1))
        simulated = _simulate(view, points[place], axis)
        try:
            sender.send(simulated)
        except BrokenPipeError:
            # The server was killed.
            return


def _simulate(view: View, point: ChartPoint, axis: ChartAxis) -> SimulatedPoint:
    measurer = PointMeasurer(point, view.choices)
    values = {}
    for name, line in _checked_lines(view).items():
        measurement = measurer.measure(line)
        if measurement is not None:
            values[name] = measurement
    return SimulatedPoint(x=axis.place_of(point), values=values)
