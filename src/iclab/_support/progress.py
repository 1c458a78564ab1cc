"""Show the progress of long work on standard error."""

import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress

# Work calls this with the amount that it has done since its last call.
Advance = Callable[[float], None]

# In a log, quick work prints nothing and long work prints a few lines a minute.
_FIRST_LINE_SECONDS = 2
_LINE_SECONDS = 15


@contextmanager
def progress_bar(label: str, total: float, enabled: bool) -> Iterator[Advance]:
    """Yield a function `advance(amount)`, which any thread may call.

    A terminal shows a bar, and a log gets a line now and then.
    """
    if not enabled:
        yield lambda amount: None
    elif sys.stderr.isatty():
        from rich.console import Console
        from rich.progress import Progress

        console = Console(stderr=True)
        with Progress(console=console, transient=True, redirect_stdout=False) as bar:
            task = bar.add_task(label, total=total)
            yield lambda amount: bar.advance(task, amount)
    else:
        yield _ProgressLines(label, total).advance


class _ProgressLines:
    """This class reports progress in plain lines, for output that is no terminal."""

    def __init__(self, label: str, total: float) -> None:
        self._label = label
        self._total = total
        self._done = 0.0
        self._start = time.monotonic()
        self._next_line_at = self._start + _FIRST_LINE_SECONDS
        self._lock = threading.Lock()

    def advance(self, amount: float) -> None:
        with self._lock:
            self._done += amount
            now = time.monotonic()
            if now < self._next_line_at:
                return
            self._next_line_at = now + _LINE_SECONDS
            share = self._done / self._total
            line = f"{self._label}: {share:.0%} after {now - self._start:.0f} s"
            # A reader such as `head` may have left, which must not end the work.
            with suppress(OSError):
                print(line, file=sys.stderr)
