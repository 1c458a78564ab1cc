"""This module says where the simulator's arrays live: in NumPy, or on JAX's device.

The algorithms are written once, against a `Backend`. A function that a backend compiles
takes the array module as its first argument, `xp`.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache, partial
from types import ModuleType
from typing import Any

import numpy as np

from iclab._support.devices import chosen_devices, explaining_lack_of_memory
from iclab._support.randomness import normals
from iclab._support.threads import Mapper

# This is an array of either backend. The two libraries' types share no base.
Array = Any

# A larger block spends less on calls, and a smaller one stays in the cache.
_BLOCK_VALUES = 2**16
_FEWEST_BLOCK_ROWS = 1024
_DEVICE_BLOCK_ROWS = 16384


class Backend:
    """This backend computes with NumPy.

    Attributes:
        xp: The array module.
        cache_values: The most values that a chain of elementwise steps should touch.
        map: The function that spreads work on blocks over threads, in order.
    """

    xp: ModuleType = np
    cache_values = 2**17

    def __init__(self, mapper: Mapper = map) -> None:
        self.map = mapper

    @staticmethod
    def block_rows(dim: int) -> int:
        """Return how many prompts a block has.

        Each block has its own random stream, so this must not depend on the machine.
        """
        return max(_FEWEST_BLOCK_ROWS, _BLOCK_VALUES // dim)

    def normals(
        self, rng: np.random.Generator, shape: tuple[int, ...], dtype: type
    ) -> Array:
        """Return independent standard normals."""
        return normals(rng, shape).astype(dtype, copy=False)

    def compiled(self, function: Callable[..., Any]) -> Callable[..., Any]:
        """Return `function(xp, ...)` with this backend's array module filled in."""
        return partial(function, self.xp)


class JaxBackend(Backend):
    """This backend computes on JAX's default device, with JAX's random numbers.

    Use it within `activated`.
    """

    cache_values = 2**25

    def __init__(self) -> None:
        import jax

        super().__init__()
        chosen_devices()  # This says clearly if the device cannot start.
        self._jax = jax
        self.xp = jax.numpy

    @staticmethod
    def block_rows(dim: int) -> int:
        return _DEVICE_BLOCK_ROWS

    def normals(
        self, rng: np.random.Generator, shape: tuple[int, ...], dtype: type
    ) -> Array:
        key = self._jax.random.key(int(rng.integers(2**63)))
        return self._jax.random.normal(key, shape, np.float32).astype(dtype)

    def compiled(self, function: Callable[..., Any]) -> Callable[..., Any]:
        return _jitted(function)

    @contextmanager
    def activated(self) -> Iterator[None]:
        """Allow float64, and multiply float32 in its full precision.

        By default a GPU multiplies with a 10-bit mantissa, too coarse for the solver.
        """
        with (
            self._jax.enable_x64(True),
            self._jax.default_matmul_precision("highest"),
            explaining_lack_of_memory("use --backend numpy, or lower --dim or --tau"),
        ):
            yield


@cache
def _jitted(function: Callable[..., Any]) -> Callable[..., Any]:
    import jax

    return jax.jit(partial(function, jax.numpy))
