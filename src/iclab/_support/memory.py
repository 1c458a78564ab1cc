"""Find how much memory is left, and refuse a job that would not fit in it.

On Linux, containers and Slurm jobs limit memory through control groups (cgroups). The
machine's free memory does not show those limits, so they are read too.
"""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from functools import cache
from pathlib import Path, PurePosixPath

import numpy as np

from iclab._support.errors import InputError

# A loop keeps each of its arrays to about this many values, which stay in cache. The
# number also fixes the size of a block of prompts, and so what a seed draws.
VALUES_IN_CACHE = 2**17

_MEMBERSHIPS = Path("/proc/self/cgroup")
_CGROUPS = Path("/sys/fs/cgroup")

# For no limit, version 1 of cgroups writes about 2⁶³, where version 2 writes "max".
_NO_LIMIT = 2**60

# A job of at most this many bytes is not checked, which spares the call to the system.
_SMALL_JOB = 50e6

# This is above the size of any temporary array that fits in cache, and below the 32 MiB
# up to which glibc adjusts its threshold.
_LARGE_BLOCK = 2**24

_ceiling: ContextVar[int | None] = ContextVar("ceiling", default=None)


class MemoryShortage(InputError):
    """A job is refused only for its size, so a larger machine could run it."""

    needed: float = 0  # In bytes.


def require_memory(needed: float, job: str, remedy: str) -> None:
    """Refuse a job that needs more bytes than are available."""
    if needed <= _SMALL_JOB:
        return
    available = available_memory()
    if needed > available:
        shortage = MemoryShortage(
            f"{job} needs about {needed / 1e9:,.1f} GB of memory and "
            f"{available / 1e9:,.1f} GB is available: {remedy}"
        )
        shortage.needed = needed
        raise shortage


def available_memory() -> int:
    """Return the bytes that are left, within cgroups, `ulimit -v` and any ceiling."""
    import psutil

    process = psutil.Process()
    used = process.memory_info()
    room = [psutil.virtual_memory().available]
    for group, limit in _limited_cgroups():
        held = _bytes_held_by(group)
        room.append(limit - (held if held else used.rss))
    if hasattr(psutil, "RLIMIT_AS"):
        address_limit, _ = process.rlimit(psutil.RLIMIT_AS)
        if address_limit > 0:
            room.append(address_limit - used.vms)
    ceiling = _ceiling.get()
    if ceiling is not None:
        room.append(ceiling)
    return max(0, min(room))


@contextmanager
def memory_ceiling(size: int | None) -> Iterator[None]:
    """Count on at most `size` bytes in the block, to check a job for elsewhere."""
    token = _ceiling.set(size)
    try:
        yield
    finally:
        _ceiling.reset(token)


def prepare_for_temporaries() -> None:
    """Make the allocator keep freed memory, for a loop over arrays that fit in cache.

    Until glibc has seen a large block freed, it returns freed memory to the system at
    once. Each allocation then meets a page fault, which takes a third of such a loop.
    """
    np.empty(_LARGE_BLOCK, np.uint8)


@cache
def _limited_cgroups() -> list[tuple[Path, int]]:
    """Return each control group that limits this process's memory, with its limit."""
    try:
        memberships = _MEMBERSHIPS.read_text().splitlines()
    except OSError:  # This is not Linux.
        return []
    limited = []
    for membership in memberships:
        # Version 1 names a group's controllers, and version 2 leaves that field empty.
        _, controllers, path = membership.split(":", 2)
        if controllers and "memory" not in controllers.split(","):
            continue
        limit_file = "memory.limit_in_bytes" if controllers else "memory.max"
        own_group = PurePosixPath(path)
        for group in (own_group, *own_group.parents):
            folder = _CGROUPS / controllers / group.relative_to("/")
            # The group may lie outside the container, or its limit may be "max".
            with suppress(OSError, ValueError):
                limit = int((folder / limit_file).read_text())
                if limit < _NO_LIMIT:
                    limited.append((folder, limit))
    return limited


def _bytes_held_by(group: Path) -> int:
    """Return what a group holds, less cached files, or 0 if that cannot be read."""
    try:
        lines = (group / "memory.stat").read_text().splitlines()
    except OSError:
        return 0
    counts = dict(line.split() for line in lines)
    # Version 2 calls it "anon", and version 1 "total_rss".
    return int(counts.get("anon", counts.get("total_rss", 0)))
