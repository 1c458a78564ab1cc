"""Show the progress of long work on standard error, and say how long it will take."""

import sys
import threading
import time
from collections import Counter, deque
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

from iclab._support.wording import duration_text, printable

# Work calls this with the amount that it has done since its last call.
Advance = Callable[[float], None]

# In a log, quick work prints nothing and long work prints a few lines a minute.
_FIRST_LINE_SECONDS = 2
_LINE_SECONDS = 15
# Work is announced if it will take longer than this.
_LONG_SECONDS = 60
# The progress is marked at most this often. A pace is trusted once it rests on so many
# marks and so many seconds, without the early share of the work that is done.
_MARK_SECONDS = 0.1
_FEWEST_MARKS = 3
_WATCHED_SECONDS = 3
_EARLY_SHARE = 0.3
# If this share of the work has taken this long, that is more than a slow start.
_LARGE_SHARE = 0.005
_SLOW_START_SECONDS = 30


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
    with _reporting(label, {"": total}, enabled) as advance:
        yield partial(advance, "")


@contextmanager
def progress_of_jobs(
    label: str, kinds: Iterable[str], enabled: bool
) -> Iterator[Callable[[str], None]]:
    """Do as `progress_bar` does, for jobs whose kinds differ much in their times.

    `kinds` has the kind of each job. The yielded function takes the kind of a job that
    has ended.
    """
    with _reporting(label, Counter(kinds), enabled) as advance:
        yield lambda kind: advance(kind, 1)


@contextmanager
def _reporting(
    label: str, totals: Mapping[str, float], enabled: bool
) -> Iterator[Callable[[str, float], None]]:
    """Yield a function that takes a kind of work, and how much more of it is done."""
    repetition = _repetition.get()
    if not enabled and repetition is None:
        yield lambda kind, amount: None
    elif not enabled:
        yield _Progress(label, totals, repetition=repetition).advance
    elif sys.stderr.isatty():
        from rich.console import Console
        from rich.progress import Progress

        progress = _Progress(label, totals)
        console = Console(stderr=True)
        with Progress(console=console, transient=True, redirect_stdout=False) as bar:
            task = bar.add_task(label, total=sum(totals.values()))

            def advance(kind: str, amount: float) -> None:
                bar.advance(task, amount)
                progress.advance(kind, amount)

            yield advance
    else:
        yield _Progress(label, totals, writes_lines=True).advance


class _Mark(NamedTuple):
    """This class says how much work was done after so many seconds."""

    done: float
    seconds: float


class _Pace:
    """This class estimates how long the rest of one kind of work will take.

    The early work also pays for starting up, such as compiling. So the pace is that of
    the later part of what is done, unless one long piece is all there is.
    """

    def __init__(self, total: float) -> None:
        self.total = total
        self.done = 0.0
        self._seconds = 0.0
        self._marks: deque[_Mark] = deque()

    def add(self, amount: float, seconds: float) -> None:
        """Note that so much more work was done, in so many seconds."""
        self.done += amount
        self._seconds += seconds
        marks = self._marks
        if not marks or self._seconds - marks[-1].seconds >= _MARK_SECONDS:
            marks.append(_Mark(self.done, self._seconds))
        while marks and marks[0].done < _EARLY_SHARE * self.done:
            marks.popleft()

    def seconds_left(self) -> float | None:
        """Return how long the rest will take, or None if it is too early to tell."""
        rest = self.total - self.done
        if rest <= 0:
            return 0.0
        if len(self._marks) >= _FEWEST_MARKS:
            later_done = self.done - self._marks[0].done
            later_seconds = self._seconds - self._marks[0].seconds
            if later_done <= 0 or later_seconds < _WATCHED_SECONDS:
                return None
            return rest * later_seconds / later_done
        is_under_way = self.done >= _LARGE_SHARE * self.total
        if is_under_way and self._seconds >= _SLOW_START_SECONDS:
            return rest * self._seconds / self.done
        return None


class _Progress:
    """This class announces long work, and may report its progress in plain lines."""

    def __init__(
        self,
        label: str,
        totals: Mapping[str, float],
        writes_lines: bool = False,
        repetition: Repetition | None = None,
    ) -> None:
        self._label = label
        self._paces = {kind: _Pace(total) for kind, total in totals.items()}
        self._writes_lines = writes_lines
        self._whole = Repetition("this", 1) if repetition is None else repetition
        self._is_part = repetition is not None
        self._start = time.monotonic()
        self._seconds = 0.0
        self._next_line_seconds: float = _FIRST_LINE_SECONDS
        self._lock = threading.Lock()

    def advance(self, kind: str, amount: float) -> None:
        with self._lock:
            seconds = time.monotonic() - self._start
            self._paces[kind].add(amount, seconds - self._seconds)
            self._seconds = seconds
            self._announce_if_long()
            if self._writes_lines and seconds >= self._next_line_seconds:
                self._next_line_seconds = seconds + _LINE_SECONDS
                self._write_line()

    def _time_left(self) -> tuple[str, float]:
        """Return the seconds left, after a word that says whether they are complete."""
        estimates = [pace.seconds_left() for pace in self._paces.values()]
        known = [seconds for seconds in estimates if seconds is not None]
        word = "about" if len(known) == len(estimates) else "at least"
        return word, sum(known)

    def _announce_if_long(self) -> None:
        if self._whole.is_announced:
            return
        word, left = self._time_left()
        seconds = (self._seconds + left) * self._whole.rounds
        if not left or seconds <= _LONG_SECONDS:
            return
        self._whole.is_announced = True
        estimate = f"{self._whole.subject} will take {word} {duration_text(seconds)}"
        if not self._is_part:
            _say(f"{self._label}: {estimate}")
        elif self._whole.rounds > 1:
            _say(f"{estimate}, judging by the first")
        else:
            _say(estimate)

    def _write_line(self) -> None:
        paces = self._paces.values()
        share = sum(pace.done for pace in paces) / sum(pace.total for pace in paces)
        line = f"{self._label}: {share:.0%} after {duration_text(self._seconds)}"
        word, left = self._time_left()
        if left:
            line += f", {word} {duration_text(left)} left"
        _say(line)


def _say(line: str) -> None:
    # A reader such as `head` may have left, which must not end the work.
    with suppress(OSError):
        print(printable(line), file=sys.stderr, flush=True)
