"""This module chooses the devices that networks run on, and shares them among seeds."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from queue import SimpleQueue
from typing import NamedTuple, TypeVar

import jax

from iclab._support.devices import chosen_devices, explaining_lack_of_memory, is_on_cpu
from iclab._support.memory import available_memory
from iclab._support.progress import Advance
from iclab._support.threads import core_count, threaded
from iclab._training.architectures.base import FLOAT_BYTES, Architecture

_Result = TypeVar("_Result")
_Arrays = TypeVar("_Arrays")

# A group of prompts may take one part in so many of an accelerator's memory. The rest
# is for the training set, and for what the estimate of a prompt's size misses.
_MEMORY_PARTS = 4

# An accelerator that does not state its memory is taken for a small card. A low guess
# only makes the groups smaller.
_ASSUMED_MEMORY = 4 * 2**30

# XLA allocates one block for all the temporary arrays of a call. The C library of most
# Linux systems reuses a freed block only up to 32 MiB. A larger one comes anew from the
# system, whose page faults can take half of a step. This limit is on the estimate of a
# group's size, which is about a third too high.
_REUSED_BYTES = 36 * 2**20

# That block also holds the gradient of a group, and the sum over the groups so far.
_GRADIENT_COPIES = 2


class Placement(NamedTuple):
    """This is a choice of device and precision. JAX keeps both for one thread only."""

    device: jax.Device
    precision: str
    is_cpu: bool

    @classmethod
    def current(cls) -> "Placement":
        """Return the choice that holds in this thread."""
        precision = jax.config.values["jax_default_matmul_precision"]
        if precision is None:
            # Otherwise a GPU would round the factors of a product to 10 bits.
            precision = "highest"
        return cls(chosen_devices()[0], precision, is_on_cpu())

    @contextmanager
    def taken(self) -> Iterator[None]:
        """Make this choice hold within the block."""
        with (
            jax.default_device(self.device),
            jax.default_matmul_precision(self.precision),
        ):
            yield


def device_name() -> str:
    """Return "cpu", or the platform and the kind of the device."""
    device = chosen_devices()[0]
    return "cpu" if is_on_cpu() else f"{device.platform}: {device.device_kind}"


def to_device(arrays: _Arrays) -> _Arrays:
    """Return a tree of arrays as it lies on this thread's device."""
    return jax.device_put(arrays, chosen_devices()[0])


def group_size(architecture: Architecture, length: int, count: int) -> int:
    """Return how many of `count` prompts pass through the network together.

    It is the largest divisor of `count` for which the group is small enough.
    """
    prompt_bytes = architecture.working_bytes(length)
    if is_on_cpu():
        most = _largest_group_on_cpu(architecture, prompt_bytes)
    else:
        most = _accelerator_memory() // (_MEMORY_PARTS * prompt_bytes)
    size = max(1, min(most, count))
    while count % size:
        size -= 1
    return size


def _accelerator_memory() -> int:
    """Return the bytes that JAX may use on its device. Not every allocator tells."""
    statistics = chosen_devices()[0].memory_stats()
    if statistics is None or statistics.get("bytes_limit", 0) <= 0:
        return _ASSUMED_MEMORY
    return statistics["bytes_limit"]


def _largest_group_on_cpu(architecture: Architecture, prompt_bytes: int) -> int:
    """Return how many prompts suit the architecture, and the allocator of memory."""
    tuning = architecture.cpu_tuning
    if prompt_bytes > tuning.group_bytes:
        return 1
    most = max(tuning.group_bytes // prompt_bytes, tuning.least_group)
    room = _REUSED_BYTES - _GRADIENT_COPIES * FLOAT_BYTES * architecture.size
    if room < prompt_bytes:  # No group would be small enough to have its block reused.
        return most
    return min(most, room // prompt_bytes)


def each_seed(
    work: Callable[[int, Advance], _Result],
    seeds: int,
    bytes_a_seed: int,
    advance: Advance,
) -> list[_Result]:
    """Return `work(repeat, advance)` for each seed.

    One seed's matrices are too small to keep several cores busy. So seeds run side by
    side, one on each accelerator or core, as far as the memory has twice their room.
    """
    placement = Placement.current()
    devices = chosen_devices()
    places = core_count() if is_on_cpu() else len(devices)
    workers = min(seeds, places, available_memory() // (2 * bytes_a_seed))

    free_devices: SimpleQueue[jax.Device] = SimpleQueue()
    for worker in range(max(1, workers)):
        free_devices.put(devices[worker % len(devices)])

    def on_free_device(repeat: int) -> _Result:
        device = free_devices.get()
        try:
            with placement._replace(device=device).taken():
                return work(repeat, threads.stoppable(advance))
        finally:
            free_devices.put(device)

    smaller_job = "lower --batch-size or --context-length, or use a smaller model"
    with explaining_lack_of_memory(smaller_job), threaded(workers) as threads:
        return list(threads.map(on_free_device, range(seeds)))
