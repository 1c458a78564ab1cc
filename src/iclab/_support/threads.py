"""Share work among threads, while BLAS starts no threads of its own."""

import os
import threading
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import CancelledError, ThreadPoolExecutor
from contextlib import AbstractContextManager, ExitStack, contextmanager
from contextvars import copy_context
from typing import Any, TypeVar

from threadpoolctl import ThreadpoolController

from iclab._support.memory import prepare_for_temporaries
from iclab._support.progress import Advance

_Item = TypeVar("_Item")
_Result = TypeVar("_Result")

# This is the type of the built-in `map`, and of `Threads.map`.
Mapper = Callable[[Callable[..., Any], Iterable[Any]], Iterable[Any]]


def core_count() -> int:
    """Return the number of cores to use. As in BLAS, `OMP_NUM_THREADS` caps it."""
    from loky import cpu_count

    cap = os.environ.get("OMP_NUM_THREADS", "")
    if cap.isdecimal() and int(cap) > 0:
        return min(cpu_count(), int(cap))
    return cpu_count()


class _BlasLimit:
    """This class limits BLAS to one thread for as long as anyone holds the limit.

    The limit holds for the whole process, so its holders are counted. Use it in place
    of `threadpool_limits`, whose overlapping calls can leave a limit on for good.
    """

    def __init__(self) -> None:
        self._controller = ThreadpoolController()
        self._lock = threading.Lock()
        self._holders = 0
        self._active_limit = ExitStack()

    def held(self) -> AbstractContextManager[None]:
        """Hold the limit within a block."""
        return self._with_more_holders(1)

    def lifted(self) -> AbstractContextManager[None]:
        """Give up one hold within a block, as for one large factorisation."""
        return self._with_more_holders(-1)

    @contextmanager
    def _with_more_holders(self, count: int) -> Iterator[None]:
        self._add_holders(count)
        try:
            yield
        finally:
            self._add_holders(-count)

    def _add_holders(self, count: int) -> None:
        with self._lock:
            was_held = self._holders > 0
            self._holders += count
            if self._holders <= 0:
                self._active_limit.close()
            elif not was_held:
                self._limit()

    def cover_new_libraries(self) -> None:
        """Extend the limit to any BLAS that was loaded since, as SciPy's own may be."""
        with self._lock:
            self._controller = ThreadpoolController()
            if self._holders > 0:
                self._limit()

    def _limit(self) -> None:
        limit = self._controller.limit(limits=1, user_api="blas")
        self._active_limit.enter_context(limit)


single_blas_thread = _BlasLimit()


class Threads:
    """This class is a pool of threads in which the first failure stops all the work."""

    def __init__(self, count: int) -> None:
        self._pool = ThreadPoolExecutor(count) if count > 1 else None
        self._failures: list[BaseException] = []

    def map(
        self, work: Callable[[_Item], _Result], items: Iterable[_Item]
    ) -> Iterable[_Result]:
        """Return the results in order. A pool of one works in the caller's thread."""
        if self._pool is None:
            return map(work, items)
        # The threads keep the caller's settings, such as its ceiling on memory.
        context = copy_context()

        def attempt(item: _Item) -> _Result:
            try:
                return context.copy().run(work, item)
            except BaseException as error:
                self._failures.append(error)
                # Later failures only say that the first one stopped their work.
                first = self._failures[0]
                raise first from first.__cause__

        return self._pool.map(attempt, items)

    def stoppable(self, advance: Advance) -> Advance:
        """Wrap a report of progress, so that unwanted work ends at its next report."""

        def advance_or_stop(amount: float) -> None:
            if self._failures:
                raise CancelledError
            advance(amount)

        return advance_or_stop

    def stop(self) -> None:
        """Cancel the work that is left, and wait for the threads to end."""
        self._failures.append(CancelledError())
        if self._pool is not None:
            self._pool.shutdown(cancel_futures=True)


@contextmanager
def threaded(count: int) -> Iterator[Threads]:
    """Yield a pool of `count` threads, whose work stops when the block is left."""
    prepare_for_temporaries()
    with single_blas_thread.held():
        threads = Threads(count)
        try:
            yield threads
        finally:
            threads.stop()
