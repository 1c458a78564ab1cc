"""The cores and memory that this process may use."""

import os
from contextlib import suppress
from pathlib import Path

import numpy as np

from iclab._support.errors import InputError


def core_count() -> int:
    """Cores open to this process, capped by OMP_NUM_THREADS as in other numerical libraries."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    cap = os.environ.get("OMP_NUM_THREADS", "")
    return min(cores, int(cap)) if cap.isdecimal() and int(cap) > 0 else cores


def prepare_for_temporaries() -> None:
    """Spare loops over cache-sized arrays a page fault on every allocation, a third of their time.

    glibc returns freed memory to the system at once until it has seen a large block freed.
    """
    np.empty(1 << 24, np.uint8)


def available_memory() -> int:
    """Bytes still to be had, within a container's limit and `ulimit -v`."""
    import psutil

    process = psutil.Process()
    used = process.memory_info()
    room = [psutil.virtual_memory().available]
    with suppress(OSError, ValueError):  # absent, or "max"
        room.append(int(Path("/sys/fs/cgroup/memory.max").read_text()) - used.rss)
    if hasattr(psutil, "RLIMIT_AS") and (cap := process.rlimit(psutil.RLIMIT_AS)[0]) > 0:
        room.append(cap - used.vms)
    return max(0, min(room))


def require_memory(needed: float, job: str, remedy: str) -> None:
    """Refuse a job that needs more bytes than are available."""
    if needed > 50e6 and needed > (available := available_memory()):
        raise InputError(
            f"{job} needs about {needed / 1e9:,.1f} GB of memory and {available / 1e9:,.1f} GB "
            f"is available: {remedy}"
        )
