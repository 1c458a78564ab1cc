"""JAX's persistent cache of compiled programs, for a process that is iclab's own."""

import hashlib
import os
import platform
import sys
from contextlib import suppress
from pathlib import Path

_MOST_BYTES = 200_000_000


def keep_compiled_programs() -> None:
    """Call it before JAX is imported. JAX's own variables win, and without a safe folder nothing is kept.

    The entries are machine code, so the folder must be the user's alone, and is one for each processor.
    """
    if (
        "jax" in sys.modules
        or "JAX_COMPILATION_CACHE_DIR" in os.environ
        or not hasattr(os, "getuid")
    ):
        return
    with suppress(OSError, RuntimeError):  # no home, or one that cannot be written
        home = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
        folder = home / "iclab" / f"compiled-{_processor()}"
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        if (
            status := folder.stat()
        ).st_uid == os.getuid() and not status.st_mode & 0o077:
            _trim(folder)
            os.environ["JAX_COMPILATION_CACHE_DIR"] = str(folder)
            os.environ.setdefault("JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS", "0.1")


def _processor() -> str:
    """Machines may share a home. Linux lists the instruction sets; elsewhere the host stands for them."""
    features = platform.node()
    with suppress(OSError, StopIteration), open("/proc/cpuinfo") as lines:
        features = next(
            line for line in lines if line.startswith(("flags", "Features"))
        )
    return hashlib.sha256(features.encode()).hexdigest()[:12]


def _trim(folder: Path) -> None:
    """Keep the newest entries. Under JAX's own limit, one interrupted write makes all later ones fail."""
    total = 0
    for entry in sorted(
        folder.glob("*-cache"), key=lambda entry: -entry.stat().st_mtime
    ):
        total += entry.stat().st_size
        if total > _MOST_BYTES:
            entry.unlink(missing_ok=True)
