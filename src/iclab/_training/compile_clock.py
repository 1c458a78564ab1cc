"""This module counts the time that a process spends in getting ready to train.

That is the time for loading JAX, and for tracing and compiling programs. Only the first
run of a network pays it, so a sweep leaves it out of a cell's `seconds`.
"""

import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager


class CompileClock:
    """This clock runs while a thread holds it, and only one thread at a time can.

    Attributes:
        seconds: The time for which it has run in this process.
    """

    def __init__(self) -> None:
        self.seconds = 0.0
        self._lock = threading.Lock()

    @contextmanager
    def held(self) -> Iterator[None]:
        """Wait for any other thread's turn to end, and then time the block."""
        with self._lock:
            began = time.perf_counter()
            try:
                yield
            finally:
                self.seconds += time.perf_counter() - began


COMPILE_CLOCK = CompileClock()
