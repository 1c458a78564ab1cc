"""This module sets up JAX's cache of compiled programs, in a process of iclab's own."""

import hashlib
import importlib
import os
import platform
import stat
import sys
from contextlib import suppress
from pathlib import Path

_MOST_BYTES = 200_000_000
_LEAST_COMPILE_SECONDS = "0.1"  # Quicker programs are not worth a file.
_ENTRIES = "*-cache"

# This file's time says up to when the entries have been checked.
_CHECKED = "checked"

# JAX compresses an entry with the first of these that is installed, or else with zlib.
_ZSTD_MODULES = ("compression.zstd", "zstandard")
_ZSTD_MAGIC = b"\x28\xb5\x2f\xfd"


def keep_compiled_programs() -> None:
    """Turn the cache on. Call this before JAX is imported.

    JAX's own variables take precedence. The entries are machine code, so there is one
    folder for each processor, and nothing is kept unless that is the user's alone.
    """
    if "jax" in sys.modules or "JAX_COMPILATION_CACHE_DIR" in os.environ:
        return
    if not hasattr(os, "getuid"):  # Windows has no such owners.
        return
    with suppress(OSError, RuntimeError):  # There may be no home that can be written.
        folder = _cache_home() / "iclab" / f"compiled-{_processor_digest()}"
        folder.mkdir(mode=stat.S_IRWXU, parents=True, exist_ok=True)
        if not _is_private(folder):
            return
        _remove_oldest(folder)
        _remove_truncated(folder)
        os.environ["JAX_COMPILATION_CACHE_DIR"] = str(folder)
        os.environ.setdefault(
            "JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS", _LEAST_COMPILE_SECONDS
        )


def _cache_home() -> Path:
    chosen = os.environ.get("XDG_CACHE_HOME")
    return Path(chosen) if chosen else Path.home() / ".cache"


def _is_private(folder: Path) -> bool:
    status = folder.stat()
    is_open_to_others = status.st_mode & (stat.S_IRWXG | stat.S_IRWXO)
    return status.st_uid == os.getuid() and not is_open_to_others


def _processor_digest() -> str:
    """Return a name for this kind of processor, since machines may share a home.

    Linux lists the instruction sets. Elsewhere the host's name stands for them.
    """
    features = platform.node()
    with suppress(OSError), open("/proc/cpuinfo") as lines:
        for line in lines:
            if line.startswith(("flags", "Features")):
                features = line
                break
    return hashlib.sha256(features.encode()).hexdigest()[:12]


def _remove_oldest(folder: Path) -> None:
    """Keep the newest entries that fit.

    JAX has a limit of its own, but under it one interrupted write makes all later
    writes fail.
    """
    total = 0
    newest_first = sorted(folder.glob(_ENTRIES), key=os.path.getmtime, reverse=True)
    for entry in newest_first:
        total += entry.stat().st_size
        if total > _MOST_BYTES:
            entry.unlink(missing_ok=True)


def _remove_truncated(folder: Path) -> None:
    """Remove the entries that an interrupted write has left unfinished.

    JAX would warn of such an entry in every later run, and never replace it. Only the
    entries that have changed since the last check are read.
    """
    checked = folder / _CHECKED
    last_check = checked.stat().st_mtime_ns if checked.exists() else 0
    # The new mark is made first, so that it misses nothing written during this check.
    mark = folder / f"{_CHECKED}-{os.getpid()}"
    mark.touch()
    for entry in folder.glob(_ENTRIES):
        if entry.stat().st_mtime_ns >= last_check and not _is_whole(entry.read_bytes()):
            entry.unlink(missing_ok=True)
    mark.replace(checked)


def _is_whole(entry: bytes) -> bool:
    """Say whether the entry can be decompressed here."""
    for name in _ZSTD_MODULES if entry.startswith(_ZSTD_MAGIC) else ["zlib"]:
        # Each library has its own error, and one that is absent cannot read the entry.
        with suppress(Exception):
            importlib.import_module(name).decompress(entry)
            return True
    return False
