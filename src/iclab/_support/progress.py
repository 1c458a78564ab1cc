"""Progress on standard error: a bar in a terminal, an occasional line in a log."""

import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

Advance = Callable[[float], None]
_FIRST_LINE_SECONDS, _LINE_SECONDS = 2, 15


@contextmanager
def progress_bar(label: str, total: float, enabled: bool) -> Iterator[Advance]:
    """Yield `advance(amount)`, which any thread may call."""
    if not enabled:
        yield lambda amount: None
    elif sys.stderr.isatty():
        from rich.console import Console
        from rich.progress import Progress

        with Progress(console=Console(stderr=True), transient=True, redirect_stdout=False) as bar:
            task = bar.add_task(label, total=total)
            yield lambda amount: bar.advance(task, amount)
    else:
        lock, start = threading.Lock(), time.monotonic()
        done, due = 0.0, start + _FIRST_LINE_SECONDS

        def advance(amount: float) -> None:
            nonlocal done, due
            with lock:
                done += amount
                if (now := time.monotonic()) >= due:
                    due = now + _LINE_SECONDS
                    print(f"{label}: {done / total:.0%} after {now - start:.0f} s", file=sys.stderr)

        yield advance
