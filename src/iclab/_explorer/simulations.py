"""This module simulates points along a curve.

The work is done in a process of its own, which can be stopped at once.
"""

import multiprocessing
import signal
import threading
from collections.abc import Generator, Iterator
from multiprocessing.connection import Connection
from typing import Literal, NotRequired, TypedDict

import iclab
from iclab._explorer.points import ChartAxis, ChartPoint
from iclab._explorer.reasons import codes_of, reason

# A curve is simulated at so many points, with so many models at each. More would give
# better evidence, after a longer wait.
POINTS = 7
REPEATS = 4
# An event is sent at least this often, so the server soon finds that a page has left.
_PULSE_SECONDS = 0.2


class SimulatedError(TypedDict):
    """This class holds a mean error and its standard error."""

    value: float | None
    stderr: float | None


class SimulatedPoint(TypedDict):
    """This class holds the errors at the place `x`, with any reasons to doubt them."""

    x: float
    icl: SimulatedError
    idg: SimulatedError
    training_loss: SimulatedError
    codes: list[str]
    reasons: list[str]


class SimulationEvent(TypedDict):
    """This class tells the page how its simulation stands, perhaps with a new point."""

    state: Literal["waiting", "running", "done", "failed"]
    point: NotRequired[SimulatedPoint]


class SimulationQueue:
    """This class runs one simulation at a time, however many tabs ask."""

    def __init__(self) -> None:
        self._turn = threading.Lock()

    def events(
        self, point: ChartPoint, axis: ChartAxis
    ) -> Generator[SimulationEvent, None, None]:
        """Simulate the curve through a point, and yield several events a second.

        The server closes this generator when the page has left, which stops the work.
        """
        while not self._turn.acquire(timeout=_PULSE_SECONDS):
            yield {"state": "waiting"}
        try:
            yield from _run_in_process(point, axis)
        finally:
            self._turn.release()


def _run_in_process(point: ChartPoint, axis: ChartAxis) -> Iterator[SimulationEvent]:
    """Start the process, yield events until it is done, and end it in any case."""
    context = multiprocessing.get_context("spawn")
    receiver, sender = context.Pipe(duplex=False)
    process = context.Process(target=_work, args=(point, axis, sender), daemon=True)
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


def _work(point: ChartPoint, axis: ChartAxis, sender: Connection) -> None:
    """Simulate evenly spaced points of a curve, and send each as it is done."""
    # Ctrl-C is meant for the server, which then ends this process.
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    points = axis.through(point)
    for step in range(POINTS):
        place = round(step * (len(points) - 1) / (POINTS - 1))
        simulated = _simulate(points[place], axis)
        try:
            sender.send(simulated)
        except BrokenPipeError:
            # The server was killed.
            return


def _simulate(point: ChartPoint, axis: ChartAxis) -> SimulatedPoint:
    result = iclab.simulate(
        point.experiment,
        ridge=point.ridge,
        training_time=point.training_time,
        repeats=REPEATS,
    )
    codes = codes_of(result.warnings)
    return SimulatedPoint(
        x=axis.place_of(point),
        icl=SimulatedError(value=result.icl_error, stderr=result.icl_stderr),
        idg=SimulatedError(value=result.idg_error, stderr=result.idg_stderr),
        training_loss=SimulatedError(
            value=result.training_loss, stderr=result.training_loss_stderr
        ),
        codes=codes,
        reasons=[reason(code) for code in codes],
    )
