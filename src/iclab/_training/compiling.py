"""This module compiles the functions of training and prediction, and keeps them.

Only an architecture, a few fixed arguments and the arrays' shapes are compiled in.
Seeds, kernels, rates and numbers of steps are data, so runs that differ in them share
their code.
"""

from collections.abc import Callable, Hashable
from contextlib import suppress
from functools import cache, lru_cache, partial
from typing import Any

import jax

from iclab._support.devices import explaining_lack_of_memory
from iclab._training.architectures.base import Architecture
from iclab._training.compile_clock import COMPILE_CLOCK
from iclab._training.devices import Placement
from iclab._training.lapack import trace_without_deadlock

_NARROW_OPTIONS = {
    "xla_cpu_prefer_vector_width": 512,
    "xla_cpu_experimental_ynn_fusion_type": "LIBRARY_FUSION_TYPE_INDIVIDUAL_DOT",
}
# A wide network's time goes into its products, so these shorten compiling and slow no
# step.
_WIDE_OPTIONS = {
    "xla_cpu_prefer_vector_width": 512,
    "xla_cpu_use_fusion_emitters": False,
    "xla_llvm_disable_expensive_passes": True,
}
_GPU_OPTIONS = {"xla_gpu_deterministic_ops": True}

_KEPT_PROGRAMS = 64  # Keeping more would save compiling, and hold more memory.


class Compiled:
    """This is `function(architecture, *fixed, *arrays)`, as a function of the arrays.

    Threads that need the same program wait for one compilation.
    """

    def __init__(
        self, function: Callable[..., Any], architecture: Architecture, *fixed: Hashable
    ) -> None:
        self._function = function
        self._architecture = architecture
        self._fixed = fixed

    def program_for(self, *arrays: Any) -> Callable[..., Any]:
        """Return the program for such arrays, on this thread's device.

        A call of the program may return before its results are computed.
        """
        leaves, structure = jax.tree.flatten(arrays)
        types = tuple((leaf.shape, leaf.dtype) for leaf in leaves)
        with COMPILE_CLOCK.held():
            return _compile(
                self._function,
                self._architecture,
                self._fixed,
                structure,
                types,
                Placement.current(),
            )

    def __call__(self, *arrays: Any) -> Any:
        """Run the function, and return its results as NumPy's arrays."""
        with explaining_lack_of_memory("use a shorter context or a smaller model"):
            return jax.device_get(self.program_for(*arrays)(*arrays))


@lru_cache(maxsize=_KEPT_PROGRAMS)
def _compile(
    function: Callable[..., Any],
    architecture: Architecture,
    fixed: tuple[Hashable, ...],
    structure: Any,
    types: tuple[Any, ...],
    placement: Placement,
) -> Callable[..., Any]:
    # JAX's versions have no common name for the sharding of one device.
    sharding = jax.device_put(0, placement.device).sharding
    leaves = [jax.ShapeDtypeStruct(*each, sharding=sharding) for each in types]
    with placement.taken():
        of_arrays = partial(function, architecture, *fixed)
        arguments = jax.tree.unflatten(structure, leaves)
        options = _compiler_options(placement.device, architecture.cpu_tuning.narrow)
        if placement.is_cpu:
            traced = trace_without_deadlock(of_arrays, arguments, options)
        else:  # An accelerator cannot deadlock, and is fast only on whole batches.
            traced = jax.jit(of_arrays, compiler_options=options).trace(*arguments)
        return traced.lower().compile()


@cache
def _compiler_options(device: Any, narrow: bool) -> dict[str, Any]:
    """Return the tuning of the compiler, as far as this version has its options."""
    wanted: dict[str, Any] = _GPU_OPTIONS
    if device.platform == "cpu":
        wanted = _NARROW_OPTIONS if narrow else _WIDE_OPTIONS
    known = {}
    for name, value in wanted.items():
        with suppress(jax.errors.JaxRuntimeError):
            jax.jit(lambda: 0, compiler_options={name: value}).lower().compile()
            known[name] = value
    return known
