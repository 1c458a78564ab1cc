"""Keep a piece of work off the GPU, and explain the failures of JAX's device."""

import os
import re
import sys
import threading
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from typing import TYPE_CHECKING

from iclab._support.errors import ComputationError

if TYPE_CHECKING:
    from jax import Device

# JAX has no class for a lack of memory. These are the words of XLA, CUDA and cuBLAS.
_OUT_OF_MEMORY = re.compile(
    r"RESOURCE_EXHAUSTED|CUDA_ERROR_OUT_OF_MEMORY|_ALLOC_FAILED"
)

_PLATFORMS_VARIABLE = "JAX_PLATFORMS"


class DeviceMemoryError(ComputationError, MemoryError):
    """JAX's device ran out of memory."""


def chosen_devices() -> list["Device"]:
    """Return the device that `jax.default_device` names, or else all of them."""
    import jax

    chosen = jax.config.values["jax_default_device"]
    if not isinstance(chosen, str | None):
        return [chosen]
    try:
        return jax.local_devices(backend=chosen)
    except (RuntimeError, AssertionError) as error:
        # When JAX sees no card, it raises an `AssertionError` without a message.
        cause = str(error) if error.args else "it sees none"
        raise ComputationError(
            f"JAX cannot start on its device ({cause}): install iclab's extra 'cuda', "
            "and check that nvidia-smi lists a card with a driver of version 580 or "
            "later"
        ) from None


def is_on_cpu() -> bool:
    """Say whether JAX computes on a CPU in this thread."""
    return _is_cpu(chosen_devices()[0])


def _is_cpu(device: "Device") -> bool:
    return device.platform == "cpu"


@contextmanager
def explaining_lack_of_memory(smaller_job: str) -> Iterator[None]:
    """Raise a `DeviceMemoryError` if JAX's device runs out of memory in the block.

    `smaller_job` tells the user how to ask for less. JAX reports a failure only when a
    result is read, so the block must read its results too.
    """
    try:
        yield
    except (RuntimeError, ValueError) as error:
        if not _OUT_OF_MEMORY.search(str(error)):
            raise
        if is_on_cpu():
            message = (
                f"the machine ran out of memory: {smaller_job}, or close other programs"
            )
        else:
            message = (
                f"the GPU ran out of memory: {smaller_job}; or free the card, by "
                "ending the other programs that nvidia-smi lists or with fewer "
                f"--workers; or set {_PLATFORMS_VARIABLE}=cpu to compute on the CPU"
            )
        raise DeviceMemoryError(message) from error


def on_cpu() -> AbstractContextManager[object]:
    """Make JAX compute on the CPU within the block, without starting a GPU.

    A process that only plans work must leave the GPU's memory to its workers. Blocks
    can be nested. This does not import JAX, but it holds if the block does.
    """
    # The choice of platforms holds for all threads, so only the main one may change it.
    is_main_thread = threading.current_thread() is threading.main_thread()
    if sys.modules.get("jax") is None:
        return _importing_for_cpu() if is_main_thread else nullcontext()
    if is_main_thread and not _has_started():
        return _starting_only_cpu()

    import jax
    from jax.extend.backend import backends

    # With `JAX_PLATFORMS=cuda` there is no CPU to compute on.
    return jax.default_device("cpu" if "cpu" in backends() else None)


@contextmanager
def _importing_for_cpu() -> Iterator[None]:
    """Offer only the CPU to a JAX that the block may import."""
    platforms = os.environ.get(_PLATFORMS_VARIABLE)
    os.environ[_PLATFORMS_VARIABLE] = "cpu"
    try:
        yield
    finally:
        if platforms is None:
            del os.environ[_PLATFORMS_VARIABLE]
        else:
            os.environ[_PLATFORMS_VARIABLE] = platforms
        if sys.modules.get("jax") is not None:
            _start_afresh(platforms)


@contextmanager
def _starting_only_cpu() -> Iterator[None]:
    """Offer only the CPU to a JAX that has not yet computed anything."""
    import jax

    platforms = jax.config.values["jax_platforms"]
    jax.config.update("jax_platforms", "cpu")
    try:
        yield
    finally:
        _start_afresh(platforms)


def _start_afresh(platforms: str | None) -> None:
    """Offer JAX these platforms at its next computation.

    Left to itself, JAX would keep those that it started at its first computation.
    """
    import jax
    from jax.extend.backend import clear_backends

    jax.config.update("jax_platforms", platforms)
    if _has_started():
        clear_backends()


def _has_started() -> bool:
    from jax._src.xla_bridge import backends_are_initialized  # It has no public name.

    return backends_are_initialized()
