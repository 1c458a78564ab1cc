"""Simulated points along a curve. They come from a process of their own, which can be stopped at once."""

import multiprocessing
import signal
import threading
from collections.abc import Generator, Iterator
from multiprocessing.connection import Connection
from typing import Any

import iclab
from iclab._explorer.answer import Axis, Point, reason

POINTS = 7
REPEATS = 4
_PULSE_SECONDS = 0.2
Event = dict[str, Any]


def _simulated(point: Point, axis: Axis) -> Event:
    result = iclab.simulate(point.experiment, ridge=point.ridge, repeats=REPEATS)
    codes = list(dict.fromkeys(warning.code for warning in result.warnings))  # type: ignore[attr-defined]
    return {
        "x": axis.place_of(point),
        "icl": {"value": result.icl_error, "stderr": result.icl_stderr},
        "idg": {"value": result.idg_error, "stderr": result.idg_stderr},
        "codes": codes,
        "reasons": [*map(reason, codes)],
    }


def _work(point: Point, axis: Axis, sender: Connection) -> None:
    signal.signal(
        signal.SIGINT, signal.SIG_IGN
    )  # Ctrl-C is the server's, which then ends this process
    points = axis.through(point)
    try:
        for step in range(POINTS):
            sender.send(
                _simulated(points[round(step * (len(points) - 1) / (POINTS - 1))], axis)
            )
    except BrokenPipeError:  # the server was killed
        pass


def _running(point: Point, axis: Axis) -> Iterator[Event]:
    context = multiprocessing.get_context("spawn")
    receiver, sender = context.Pipe(duplex=False)
    worker = context.Process(target=_work, args=(point, axis, sender), daemon=True)
    with sender:
        worker.start()
    try:
        done = 0
        while done < POINTS:
            if receiver.poll(_PULSE_SECONDS):
                yield {"state": "running", "point": receiver.recv()}
                done += 1
            else:
                yield {"state": "running"}
        yield {"state": "done"}
    except EOFError:
        yield {"state": "failed"}
    finally:
        worker.kill()
        worker.join()
        receiver.close()


class Simulations:
    """Runs one at a time, however many tabs ask."""

    def __init__(self) -> None:
        self._turn = threading.Lock()

    def events(self, point: Point, axis: Axis) -> Generator[Event, None, None]:
        """Each has a `state`: waiting, running (perhaps with a `point`), and at last done or failed.

        They come several times a second, so a server soon finds that the reader has left. It then
        closes this generator, which stops the work.
        """
        while not self._turn.acquire(timeout=_PULSE_SECONDS):
            yield {"state": "waiting"}
        try:
            yield from _running(point, axis)
        finally:
            self._turn.release()
