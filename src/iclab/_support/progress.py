"""Show the progress of long work on standard error, and say how long it will take."""

import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from dataclasses import dataclass

from iclab._support.wording import duration_text, printable

# Work calls this with the amount that it has done since its last call.
Advance = Callable[[float], None]

# In a log, quick work prints nothing and long work prints a few lines a minute.
_FIRST_LINE_SECONDS = 2
_LINE_SECONDS = 15
# Work is announced if it will take longer than this.
_LONG_SECONDS = 60
# A pace is trusted once it has been watched for this long.
_WATCHED_SECONDS = 3


@dataclass
class Repetition:
    """This class says that some quiet work is the first of several like it.

    A sweep learns how long a cell takes only when the cell ends. But the work within
    the cell knows its own pace in seconds, and so can speak for all such cells.

    Attributes:
        subject: What a sentence calls all of the work, such as "the 12 cells of gpt".
        rounds: How many times longer all of the work takes than this part.
        is_announced: Whether the estimate has been printed.
    """

    subject: str
    rounds: float
    is_announced: bool = False


_repetition: ContextVar[Repetition | None] = ContextVar("repetition", default=None)


@contextmanager
def repeated(repetition: Repetition | None) -> Iterator[None]:
    """Let work that shows no progress of its own announce this repetition's time."""
    token = _repetition.set(repetition)
    try:
        yield
    finally:
        _repetition.reset(token)


@contextmanager
def progress_bar(label: str, total: float, enabled: bool) -> Iterator[Advance]:
    """Yield a function `advance(amount)`, which any thread may call.

    A terminal shows a bar, and a log gets a line now and then. Either way, work that
    will take over a minute says so as soon as its pace is known.
    """
    repetition = _repetition.get()
    if not enabled and repetition is None:
        yield lambda amount: None
    elif not enabled:
        yield _Progress(label, total, repetition=repetition).advance
    elif sys.stderr.isatty():
        from rich.console import Console
        from rich.progress import Progress

        progress = _Progress(label, total)
        console = Console(stderr=True)
        with Progress(console=console, transient=True, redirect_stdout=False) as bar:
            task = bar.add_task(label, total=total)

            def advance(amount: float) -> None:
                bar.advance(task, amount)
                progress.advance(amount)

            yield advance
    else:
        yield _Progress(label, total, writes_lines=True).advance


class _Pace:
    """This class estimates from the work done so far how long the rest will take.

    The first piece of work also pays for starting up, such as compiling. So the pace
    is that of the pieces after it, unless the first is all that there is to go by.
    """

    def __init__(self, total: float) -> None:
        self._total = total
        self._start = time.monotonic()
        self._done = 0.0
        self._first_done = 0.0
        self._first_seconds = 0.0
        self.seconds = 0.0

    def add(self, amount: float) -> None:
        """Note that so much more work is done."""
        self.seconds = time.monotonic() - self._start
        if not self._done:
            self._first_done = amount
            self._first_seconds = self.seconds
        self._done += amount

    @property
    def share(self) -> float:
        """The share of the work that is done."""
        return self._done / self._total

    def seconds_left(self) -> float | None:
        """Return how long the rest will take, or None if it is too early to tell."""
        rest = max(0.0, self._total - self._done)
        later_done = self._done - self._first_done
        later_seconds = self.seconds - self._first_seconds
        if later_done > 0 and later_seconds >= _WATCHED_SECONDS:
            return rest * later_seconds / later_done
        if self._done > 0 and self._first_seconds >= _LONG_SECONDS:
            return rest * self.seconds / self._done
        return None


class _Progress:
    """This class announces long work, and may report its progress in plain lines."""

    def __init__(
        self,
        label: str,
        total: float,
        writes_lines: bool = False,
        repetition: Repetition | None = None,
    ) -> None:
        self._label = label
        self._pace = _Pace(total)
        self._writes_lines = writes_lines
        self._whole = Repetition("this", 1) if repetition is None else repetition
        self._is_part = repetition is not None
        self._next_line_seconds: float = _FIRST_LINE_SECONDS
        self._lock = threading.Lock()

    def advance(self, amount: float) -> None:
        with self._lock:
            self._pace.add(amount)
            self._announce_if_long()
            if self._writes_lines and self._pace.seconds >= self._next_line_seconds:
                self._next_line_seconds = self._pace.seconds + _LINE_SECONDS
                self._write_line()

    def _announce_if_long(self) -> None:
        left = self._pace.seconds_left()
        if left is None or self._whole.is_announced:
            return
        seconds = (self._pace.seconds + left) * self._whole.rounds
        if seconds <= _LONG_SECONDS or seconds == self._pace.seconds:
            return
        self._whole.is_announced = True
        estimate = f"{self._whole.subject} will take about {duration_text(seconds)}"
        if self._is_part:
            _say(f"{estimate}, judging by the first")
        else:
            _say(f"{self._label}: {estimate}")

    def _write_line(self) -> None:
        elapsed = duration_text(self._pace.seconds)
        line = f"{self._label}: {self._pace.share:.0%} after {elapsed}"
        left = self._pace.seconds_left()
        if left:
            line += f", about {duration_text(left)} left"
        _say(line)


def _say(line: str) -> None:
    # A reader such as `head` may have left, which must not end the work.
    with suppress(OSError):
        print(printable(line), file=sys.stderr, flush=True)
