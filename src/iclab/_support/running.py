"""Running a job on this machine: its memory and cores, the one pool of threads, and progress."""

import os
import sys
import threading
import time
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import CancelledError, ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, suppress
from contextvars import ContextVar, copy_context
from functools import cache
from pathlib import Path, PurePosixPath
from typing import Any

import numpy as np
from threadpoolctl import ThreadpoolController

from iclab._support.errors import InputError

_MEMBERSHIPS, _CGROUPS = Path("/proc/self/cgroup"), Path("/sys/fs/cgroup")
_NO_LIMIT = (
    1 << 60
)  # version 1 of cgroups writes about 2⁶³ where version 2 writes "max"
_ceiling: ContextVar[int | None] = ContextVar("ceiling", default=None)


# A loop keeps each of its arrays to about this many values, which stay in cache. The
# number also fixes the size of a block of prompts, and so what a seed draws.
VALUES_IN_CACHE = 2**17


class MemoryShortage(InputError):
    """A job that is refused only for its size, and that a larger machine could run."""

    needed: float = 0


def core_count() -> int:
    """Cores open to this process, capped by OMP_NUM_THREADS as in other numerical libraries."""
    from loky import cpu_count

    cap = os.environ.get("OMP_NUM_THREADS", "")
    return (
        min(cpu_count(), int(cap)) if cap.isdecimal() and int(cap) > 0 else cpu_count()
    )


def prepare_for_temporaries() -> None:
    """Spare loops over cache-sized arrays a page fault on every allocation, a third of their time.

    glibc returns freed memory to the system at once until it has seen a large block freed.
    """
    np.empty(1 << 24, np.uint8)


@cache
def _limited_cgroups() -> list[tuple[Path, int]]:
    """This process's control groups, and those above them, that limit memory; each with its limit."""
    found = []
    with suppress(OSError):  # not Linux
        for line in _MEMBERSHIPS.read_text().splitlines():
            _, controllers, path = line.split(":", 2)
            if controllers and "memory" not in controllers.split(","):
                continue
            name = "memory.limit_in_bytes" if controllers else "memory.max"
            for group in (PurePosixPath(path), *PurePosixPath(path).parents):
                folder = _CGROUPS / controllers / group.relative_to("/")
                with suppress(OSError, ValueError):  # outside the container, or "max"
                    if (limit := int((folder / name).read_text())) < _NO_LIMIT:
                        found.append((folder, limit))
    return found


def _held_by(group: Path) -> int:
    """The bytes of a control group's processes, less the cached files that the kernel would drop."""
    with suppress(OSError):
        counts = dict(
            line.split() for line in (group / "memory.stat").read_text().splitlines()
        )
        return int(counts.get("anon") or counts.get("total_rss") or 0)
    return 0


def available_memory() -> int:
    """Bytes still to be had, within the limits of a container, a Slurm job and `ulimit -v`."""
    import psutil

    process = psutil.Process()
    used = process.memory_info()
    room = [psutil.virtual_memory().available]
    room += [
        limit - (_held_by(group) or used.rss) for group, limit in _limited_cgroups()
    ]
    if (
        hasattr(psutil, "RLIMIT_AS")
        and (cap := process.rlimit(psutil.RLIMIT_AS)[0]) > 0
    ):
        room.append(cap - used.vms)
    if (ceiling := _ceiling.get()) is not None:
        room.append(ceiling)
    return max(0, min(room))


@contextmanager
def memory_ceiling(size: int | None) -> Iterator[None]:
    """Count on at most `size` bytes within the block, to check a job that is to run elsewhere."""
    token = _ceiling.set(size)
    try:
        yield
    finally:
        _ceiling.reset(token)


def require_memory(needed: float, job: str, remedy: str) -> None:
    """Refuse a job that needs more bytes than are available."""
    if needed > 50e6 and needed > (available := available_memory()):
        shortage = MemoryShortage(
            f"{job} needs about {needed / 1e9:,.1f} GB of memory and {available / 1e9:,.1f} GB "
            f"is available: {remedy}"
        )
        shortage.needed = needed
        raise shortage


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

        with Progress(
            console=Console(stderr=True), transient=True, redirect_stdout=False
        ) as bar:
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
                    line = f"{label}: {done / total:.0%} after {now - start:.0f} s"
                    with suppress(OSError):
                        print(line, file=sys.stderr)

        yield advance


Mapper = Callable[[Callable[..., Any], Iterable[Any]], Iterable[Any]]


class _BlasLimit:
    """One BLAS thread while anyone holds this. The limit is process-wide, so its holders are counted.

    Use it in place of `threadpool_limits`, whose overlapping calls restore each other's limit for good.
    """

    def __init__(self) -> None:
        self._controller = ThreadpoolController()
        self._lock, self._holders, self._restore = threading.Lock(), 0, ExitStack()

    def _count(self, change: int) -> None:
        with self._lock:
            was_held = self._holders > 0
            self._holders += change
            if self._holders <= 0:
                self._restore.close()
            elif not was_held:
                self._restore.enter_context(
                    self._controller.limit(limits=1, user_api="blas")
                )

    @contextmanager
    def held(self, change: int = 1) -> Iterator[None]:
        self._count(change)
        try:
            yield
        finally:
            self._count(-change)

    def lifted(self) -> Any:
        """Give up one hold, for one large factorisation."""
        return self.held(-1)


single_blas_thread = _BlasLimit()


class Threads:
    """What `threaded` yields. The first failure, or leaving the block, stops the other threads' work."""

    def __init__(self, pool: ThreadPoolExecutor | None) -> None:
        self._pool = pool
        self._failures: list[BaseException] = []

    def map(self, work: Callable[..., Any], items: Iterable[Any]) -> Iterable[Any]:
        """The results in order. With one thread, the work is done in the caller's."""
        context = copy_context()  # so that a sweep sees the files that any thread reads

        def attempt(item: Any) -> Any:
            try:
                return context.copy().run(work, item)
            except BaseException as error:
                self._failures.append(error)
                raise self._failures[0] from self._failures[0].__cause__

        return self._pool.map(attempt, items) if self._pool else map(work, items)

    def stoppable(self, advance: Advance) -> Advance:
        """Long work reports its progress through this, and ends there once it is not wanted."""

        def advance_or_stop(amount: float) -> None:
            if self._failures:
                raise CancelledError
            advance(amount)

        return advance_or_stop


@contextmanager
def threaded(count: int) -> Iterator[Threads]:
    prepare_for_temporaries()
    with single_blas_thread.held():
        threads = Threads(pool := ThreadPoolExecutor(count) if count > 1 else None)
        try:
            yield threads
        finally:
            threads._failures.append(CancelledError())
            if pool:
                pool.shutdown(cancel_futures=True)
