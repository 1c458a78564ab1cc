"""This module compiles the functions of training and prediction, and keeps them.

Only an architecture, a few fixed arguments and the arrays' shapes are compiled in.
Seeds, kernels, rates and numbers of steps are data, so runs that differ in them share
their code. Only a very short run has a program of its own, which compiles sooner.
"""

from collections.abc import Callable, Hashable
from functools import cache, lru_cache, partial
from typing import Any

import jax

from iclab._support.devices import explaining_lack_of_memory
from iclab._training.architectures.base import Architecture
from iclab._training.compile_clock import COMPILE_CLOCK
from iclab._training.devices import Placement
from iclab._training.lapack import trace_without_deadlock

_CPU_OPTIONS = {
    "xla_cpu_prefer_vector_width": 512,
    "xla_cpu_experimental_ynn_fusion_type": "LIBRARY_FUSION_TYPE_INDIVIDUAL_DOT",
}
# These options compile in less than half the time. They slow a narrow network by a
# fifth or more, but no wide one, whose time goes into its products.
_QUICK_OPTIONS = _CPU_OPTIONS | {
    "xla_cpu_use_fusion_emitters": False,
    "xla_backend_optimization_level": 1,
}
_GPU_OPTIONS = {"xla_gpu_deterministic_ops": True}

_KEPT_PROGRAMS = 64  # Keeping more would save compiling, and hold more memory.


class Compiled:
    """This is `function(architecture, *fixed, *arrays)`, as a function of the arrays.

    Threads that need the same program wait for one compilation. A program that
    `is_brief` will not run for long, so it is compiled quickly rather than well.
    """

    def __init__(
        self,
        function: Callable[..., Any],
        architecture: Architecture,
        *fixed: Hashable,
        is_brief: bool = False,
    ) -> None:
        self._function = function
        self._architecture = architecture
        self._fixed = fixed
        self._is_quick = is_brief or not architecture.cpu_tuning.narrow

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
                self._is_quick,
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
    is_quick: bool,
) -> Callable[..., Any]:
    # JAX's versions have no common name for the sharding of one device.
    sharding = jax.device_put(0, placement.device).sharding
    leaves = [jax.ShapeDtypeStruct(*each, sharding=sharding) for each in types]
    with placement.taken():
        of_arrays = partial(function, architecture, *fixed)
        arguments = jax.tree.unflatten(structure, leaves)
        options = _compiler_options(placement.device, is_quick)
        if placement.is_cpu:
            traced = trace_without_deadlock(of_arrays, arguments, options)
        else:  # An accelerator cannot deadlock, and is fast only on whole batches.
            traced = jax.jit(of_arrays, compiler_options=options).trace(*arguments)
        return traced.lower().compile()


@cache
def _compiler_options(device: jax.Device, is_quick: bool) -> dict[str, Any]:
    """Return the tuning of the compiler, as far as this version has its options."""
    wanted: dict[str, Any] = _GPU_OPTIONS
    if device.platform == "cpu":
        wanted = _QUICK_OPTIONS if is_quick else _CPU_OPTIONS
    if _are_known(wanted):
        return wanted
    return {name: value for name, value in wanted.items() if _are_known({name: value})}


def _are_known(options: dict[str, Any]) -> bool:
    try:
        jax.jit(lambda: 0, compiler_options=options).lower().compile()
    except jax.errors.JaxRuntimeError:
        return False
    return True
