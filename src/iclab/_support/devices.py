"""Keep a piece of work off the GPU."""

import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def on_cpu() -> Iterator[None]:
    """Make JAX compute on the CPU within the block, without starting a GPU.

    A process that only plans work must leave the GPU's memory to its workers. Blocks
    can be nested. If JAX has not been imported, this does nothing.
    """
    if sys.modules.get("jax") is None:
        yield
        return

    import jax
    from jax._src.xla_bridge import backends_are_initialized  # It has no public name.
    from jax.extend.backend import backends, clear_backends

    # The choice of platforms holds for all threads, so only the main one may change it.
    is_main_thread = threading.current_thread() is threading.main_thread()
    if backends_are_initialized() or not is_main_thread:
        # With `JAX_PLATFORMS=cuda` there is no CPU to compute on.
        with jax.default_device("cpu" if "cpu" in backends() else None):
            yield
        return

    # JAX starts all its platforms at its first computation, and then keeps them. So it
    # is offered only the CPU, and is afterwards made to start afresh.
    platforms = jax.config.values["jax_platforms"]
    jax.config.update("jax_platforms", "cpu")
    try:
        yield
    finally:
        jax.config.update("jax_platforms", platforms)
        if backends_are_initialized():
            clear_backends()
