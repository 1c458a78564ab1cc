"""The two compiled programs: a stretch of AdamW steps, and prediction.

Only the architecture and the arrays' shapes are fixed at compilation. Seeds, kernels, rates and
numbers of steps are data, so runs that differ in them share the code.
"""

import functools
import threading
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax import Array

from iclab._training.architecture import Architecture
from iclab._training.inputs import Inputs, working_bytes
from iclab._training.network import Network, build
from iclab._training.state import Optimiser

WEIGHT_DECAY = 1e-4
_CACHE_BYTES = 3 << 19  # prompts go through the network in groups that stay in a CPU's cache
_LEAST_GROUP = 4  # smaller groups lose more to their fixed costs than they gain from the cache
_DEVICE_BYTES = 1 << 30
_CALL_BYTES = 4 << 20
_CPU_OPTIONS = {
    "xla_cpu_prefer_vector_width": 512,
    "xla_cpu_experimental_ynn_fusion_type": "LIBRARY_FUSION_TYPE_INDIVIDUAL_DOT",
}
_compiling = threading.Lock()


def on_cpu() -> bool:
    return jax.default_backend() == "cpu"


def to_device(arrays: Any) -> Any:
    return jax.device_put(arrays)


@functools.cache
def _options() -> dict[str, Any]:
    """The tuning of the compiler, if this version of it has these options."""
    try:
        jax.jit(lambda: 0, compiler_options=_CPU_OPTIONS).lower().compile()
    except jax.errors.JaxRuntimeError:
        return {}
    return _CPU_OPTIONS if on_cpu() else {}


@functools.lru_cache(maxsize=64)
def _compile(function: Callable[..., Any], fixed: tuple[Any, ...], tree: Any, shapes: tuple[Any, ...]) -> Any:
    program = jax.jit(functools.partial(function, *fixed), compiler_options=_options())
    return program.lower(*jax.tree.unflatten(tree, shapes)).compile()


def _run(function: Callable[..., Any], fixed: tuple[Any, ...], *arrays: Any) -> Any:
    """Call the compiled function. Threads that need the same program wait for one compilation."""
    leaves, tree = jax.tree.flatten(arrays)
    shapes = tuple(jax.ShapeDtypeStruct(leaf.shape, leaf.dtype) for leaf in leaves)
    with _compiling:
        program = _compile(function, fixed, tree, shapes)
    return jax.device_get(program(*arrays))


def _group_size(architecture: Architecture, length: int, count: int) -> int:
    """The largest divisor of `count` that makes a group small enough."""
    each = working_bytes(architecture, length)
    most = (_CACHE_BYTES if on_cpu() else _DEVICE_BYTES) // each
    if on_cpu() and each <= _CACHE_BYTES:
        most = max(most, _LEAST_GROUP)
    return next(size for size in range(max(1, min(most, count)), 0, -1) if count % size == 0)


def _rows(array: Array, indices: Array) -> Array:
    """`array[indices]`, which is faster with each row in one piece."""
    rows = array.reshape(len(array), -1).at[indices].get(mode="promise_in_bounds")
    return rows.reshape(-1, *array.shape[1:])


def loss_and_gradient(
    architecture: Architecture, weights: Array, inputs: Inputs, labels: Array, groups: Array
) -> tuple[Array, Array]:
    """The mean squared error on the prompts whose indices are in `groups`, a row at a time."""
    network, pull_back = jax.vjp(functools.partial(build, architecture), weights)

    @jax.value_and_grad
    def share(network: Network, group: Array) -> Array:
        chosen, targets = jax.tree.map(lambda array: _rows(array, group), (inputs, labels))
        return jnp.square(network(chosen) - targets).sum() / groups.size

    def add(total: Any, group: Array) -> tuple[Any, None]:
        return optax.tree.add(total, share(network, group)), None

    if len(groups) == 1:
        loss, gradient = share(network, groups[0])
    else:
        zero = (jnp.zeros((), weights.dtype), optax.tree.zeros_like(network))
        (loss, gradient), _ = jax.lax.scan(add, zero, groups)
    return loss, pull_back(gradient)[0]


def _steps(
    architecture: Architecture,
    optimiser: Optimiser,
    data: tuple[Inputs, Array],
    batches: Array,
    rates: Array,
    done: Array,
    count: Array,
    forgetting: Array,
) -> tuple[Optimiser, Array]:
    def step(index: Array, carried: tuple[Optimiser, Array]) -> tuple[Optimiser, Array]:
        (weights, mu, nu, average), losses = carried
        loss, gradient = loss_and_gradient(architecture, weights, *data, batches[index])
        adamw = optax.adamw(rates[index], weight_decay=WEIGHT_DECAY)
        moments = optax.tree.set(adamw.init(weights), count=done + index, mu=mu, nu=nu)
        change, moments = adamw.update(gradient, moments, weights)
        weights = optax.apply_updates(weights, change)
        average = optax.incremental_update(weights, average, forgetting)
        mu, nu = optax.tree.get(moments, "mu"), optax.tree.get(moments, "nu")
        return Optimiser(weights, mu, nu, average), losses.at[index].set(loss)

    return jax.lax.fori_loop(jnp.int32(0), count, step, (optimiser, jnp.zeros_like(rates)))


def take_steps(
    architecture: Architecture,
    optimiser: Optimiser,
    data: tuple[Inputs, Any],
    batches: np.ndarray,
    rates: np.ndarray,
    *,
    done: int,
    forgetting: float,
    capacity: int,
) -> tuple[Optimiser, np.ndarray]:
    """One step for each row of `batches`, at most `capacity`, after `done` earlier ones; and their losses."""
    count, batch_size = batches.shape
    group = _group_size(architecture, data[0].context.shape[-1], batch_size)
    groups = np.resize(batches.astype(np.int32), (capacity, batch_size // group, group))
    schedule = np.resize(rates.astype(np.float32), capacity)
    numbers = np.int32(done), np.int32(count), np.float32(forgetting)
    optimiser, losses = _run(_steps, (architecture,), optimiser, data, groups, schedule, *numbers)
    return optimiser, losses[:count]


def _predict(architecture: Architecture, group: int, weights: Array, inputs: Inputs) -> Array:
    groups = jax.tree.map(lambda part: part.reshape(-1, group, *part.shape[1:]), inputs)
    network = build(architecture, weights)
    return jax.lax.map(lambda chosen: network(chosen), groups).reshape(-1)


def rows_per_call(architecture: Architecture, length: int) -> int:
    """The one batch size that prediction is compiled for: a power of two, at most 256."""
    channels = architecture.dim + 1
    fit = _CALL_BYTES // (4 * channels * (channels if architecture.reads_gram else length))
    return 1 << (max(1, min(256, fit)).bit_length() - 1)


def predict(architecture: Architecture, weights: np.ndarray, inputs: Inputs) -> np.ndarray:
    """The predictions for a multiple of `rows_per_call` prompts."""
    length = inputs.context.shape[-1]
    rows = rows_per_call(architecture, length)
    fixed = (architecture, _group_size(architecture, length, rows))
    calls = (Inputs(*(part[at : at + rows] for part in inputs)) for at in range(0, len(inputs.query), rows))
    return np.concatenate([_run(_predict, fixed, weights, call) for call in calls])
