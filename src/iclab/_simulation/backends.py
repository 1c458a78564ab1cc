"""Where the simulator's arrays live. The algorithms are written once, against `Backend`."""

import threading
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from functools import cache, partial
from typing import Any

import numpy as np
import scipy.linalg  # noqa: F401  (loads SciPy's BLAS, so that the thread limit covers it)
from threadpoolctl import ThreadpoolController

from iclab._support.randomness import normals

Array = Any
Mapper = Callable[[Callable[..., Any], Iterable[Any]], Iterable[Any]]


class Backend:
    """NumPy, with `mapper` to spread blocks of prompts over threads."""

    xp: Any = np
    cache_values = 1 << 16  # the most values that a chain of elementwise steps should touch

    def __init__(self, mapper: Mapper = map) -> None:
        self.map = mapper

    @staticmethod
    def block_rows(dim: int) -> int:
        """Prompts in a block. It sets the random streams, so it must not depend on the machine."""
        return max(1024, (1 << 16) // dim)

    def normals(self, rng: np.random.Generator, shape: tuple[int, ...], dtype: type) -> Array:
        return normals(rng, shape).astype(dtype, copy=False)

    def compiled(self, function: Callable[..., Any]) -> Callable[..., Any]:
        """`function(xp, ...)` with this backend's array module filled in."""
        return partial(function, self.xp)


class JaxBackend(Backend):
    """JAX's default device, with JAX's random numbers. Use it within `activated`."""

    cache_values = 1 << 25

    def __init__(self) -> None:
        import jax

        super().__init__()
        self._jax, self.xp = jax, jax.numpy

    @staticmethod
    def block_rows(dim: int) -> int:
        return 16384

    def normals(self, rng: np.random.Generator, shape: tuple[int, ...], dtype: type) -> Array:
        key = self._jax.random.key(int(rng.integers(2**63)))
        return self._jax.random.normal(key, shape, np.float32).astype(dtype)

    def compiled(self, function: Callable[..., Any]) -> Callable[..., Any]:
        return _jitted(function)

    @contextmanager
    def activated(self) -> Iterator[None]:
        # By default a GPU multiplies float32 with a 10-bit mantissa, too coarse for the solver.
        with self._jax.enable_x64(True), self._jax.default_matmul_precision("highest"):
            yield


@cache
def _jitted(function: Callable[..., Any]) -> Callable[..., Any]:
    import jax

    return jax.jit(partial(function, jax.numpy))


class _BlasLimit:
    """One BLAS thread while any simulation runs. The limit is process-wide, so its holders are counted."""

    def __init__(self) -> None:
        self._controller = ThreadpoolController()
        self._lock, self._holders, self._restore = threading.Lock(), 0, ExitStack()

    def _count(self, change: int) -> None:
        with self._lock:
            self._holders += change
            self._restore.close()
            if self._holders > 0:
                self._restore.enter_context(self._controller.limit(limits=1, user_api="blas"))

    @contextmanager
    def held(self, change: int = 1) -> Iterator[None]:
        self._count(change)
        try:
            yield
        finally:
            self._count(-change)

    def lifted(self) -> Any:
        """Give up this simulation's hold, for one large factorisation."""
        return self.held(-1)


single_blas_thread = _BlasLimit()
