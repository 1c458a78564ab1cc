"""The compiled programs: a stretch of steps, and predictions on any prompts.

Only the architecture, the optimizer and the arrays' shapes are fixed at compilation. Seeds, kernels,
rates and numbers of steps are data, so runs that differ in them share the code.
"""

import math
import threading
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from functools import cache, lru_cache, partial
from queue import SimpleQueue
from typing import Any, NamedTuple, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax import Array
from optax.contrib import MuonDimensionNumbers, scale_by_muon

from iclab._support.errors import ComputationError
from iclab._support.running import (
    Advance,
    available_memory,
    core_count,
    require_memory,
    threaded,
)
from iclab._training.architectures import (
    Architecture,
    LayeredArchitecture,
    Network,
    PapersArchitecture,
)
from iclab._training.checkpoint import OptimizerState
from iclab.models import LinearAttention

MUON_MOMENTUM = 0.8  # gradients turn quickly in a short run
ADAM_SHARE = 0.5  # of Muon's rate, for the weights that it leaves to Adam
_CACHE_BYTES = (
    3 << 19
)  # prompts go through the network in groups that stay in a CPU's cache
_LEAST_GROUP = (
    4  # smaller groups lose more to their fixed costs than they gain from the cache
)
_SHARED_BYTES = (
    40 << 20
)  # a step that works on so much is long enough to share between two threads
_WIDE_BYTES = (
    96 << 20
)  # a wide network gains more from large products than from the cache
_TABLE_BYTES = (
    21 << 20
)  # a table lies between the two. Two such groups are always worth two threads
_DEVICE_SHARE = 4  # a group may take one part in so many of an accelerator's memory
_CALL_BYTES = 4 << 20
_NARROW_OPTIONS = {
    "xla_cpu_prefer_vector_width": 512,
    "xla_cpu_experimental_ynn_fusion_type": "LIBRARY_FUSION_TYPE_INDIVIDUAL_DOT",
}
# A wide network's time goes into its products, so these shorten compiling and slow no step.
_WIDE_OPTIONS = {
    "xla_cpu_prefer_vector_width": 512,
    "xla_cpu_use_fusion_emitters": False,
    "xla_llvm_disable_expensive_passes": True,
}
_GPU_OPTIONS = {"xla_gpu_deterministic_ops": True}
_DENSE_ROWS = 16
_compiling = threading.Lock()

Batch = tuple[
    np.ndarray, np.ndarray, np.ndarray
]  # x, y, and the queries of the last position or of all
_Result = TypeVar("_Result")


class NetworkInputs(NamedTuple):
    """`context[n, d + 1, ℓ]` has a token in each column, and `queries[n, m, d + 1]` have the label 0.

    The queries are those of every position (m = ℓ + 1) or of the last (m = 1). For a network that reads
    only the Gram matrix, `context` is that: Σ_j h_j h_jᵀ/ℓ.
    """

    context: Any
    queries: Any


Labelled = tuple[NetworkInputs, Any]


def gather(
    architecture: Architecture,
    blocks: Iterable[Any],
    count: int,
    length: int,
    queries: int = 1,
) -> Labelled:
    """The inputs of `count` prompts, and apart from them the queries' labels[n, m]."""
    inputs = _empty_inputs(
        architecture.dim, architecture.reads_gram, count, length, queries
    )
    labels, start = _aligned_zeros(count, queries), 0
    for x, y, x_queries, y_queries, *_ in blocks:
        _fill(inputs, architecture.reads_gram, start, x, y, x_queries)
        labels[start : start + len(y)] = y_queries.reshape(len(y), -1)
        start += len(y)
    return inputs, labels


def _aligned_zeros(*shape: int) -> np.ndarray:
    """JAX on a CPU uses these without a copy."""
    room = np.zeros(math.prod(shape) + 16, np.float32)
    return room[-room.ctypes.data % 64 // 4 :][: math.prod(shape)].reshape(shape)


def _empty_inputs(
    dim: int, as_gram: bool, count: int, length: int, queries: int
) -> NetworkInputs:
    context = _aligned_zeros(count, dim + 1, dim + 1 if as_gram else length)
    return NetworkInputs(context, _aligned_zeros(count, queries, dim + 1))


def _fill(
    inputs: NetworkInputs, as_gram: bool, start: int, x: Any, y: Any, x_queries: Any
) -> None:
    """Write prompts into `inputs`, from row `start`."""
    rows = slice(start, start + len(x))
    inputs.queries[rows, :, :-1] = (
        x_queries[:, None] if x_queries.ndim == 2 else x_queries
    )
    if as_gram:
        tokens = np.concatenate([x, y[:, :, None]], axis=2, dtype=np.float32)
        with np.errstate(
            over="ignore", invalid="ignore"
        ):  # shows as a loss that is not finite
            np.matmul(
                tokens.mT, tokens / np.float32(y.shape[1]), out=inputs.context[rows]
            )
    else:
        inputs.context[rows, :-1] = x.mT
        inputs.context[rows, -1] = y


class _Place(NamedTuple):
    """The user's choice of device and precision. JAX keeps both for one thread only."""

    device: Any
    precision: Any

    @classmethod
    def here(cls) -> "_Place":
        # Unless told otherwise, a GPU would round the factors of a product to 10 bits.
        return cls(_devices()[0], jax.config.jax_default_matmul_precision or "highest")  # type: ignore[attr-defined]

    @contextmanager
    def taken(self) -> Iterator[None]:
        with (
            jax.default_device(self.device),
            jax.default_matmul_precision(self.precision),
        ):
            yield


def _devices() -> list[Any]:
    """The one that `jax.default_device` names, or else all."""
    chosen = jax.config.jax_default_device  # type: ignore[attr-defined]
    try:
        return (
            jax.local_devices(backend=chosen)
            if isinstance(chosen, str | None)
            else [chosen]
        )
    except (
        RuntimeError,
        AssertionError,
    ) as error:  # the second is what JAX raises when it sees no card
        raise ComputationError(
            f"JAX cannot start on its device ({str(error) or 'it sees none'}): install iclab's extra 'cuda', "
            "and check that nvidia-smi lists a card with a driver of version 580 or later"
        ) from None


def on_cpu() -> bool:
    return _devices()[0].platform == "cpu"


def device_name() -> str:
    """Either "cpu", or the platform with the kind of device."""
    device = _devices()[0]
    return "cpu" if on_cpu() else f"{device.platform}: {device.device_kind}"


def to_device(arrays: Any) -> Any:
    return jax.device_put(arrays, _devices()[0])


def each_seed(
    work: Callable[[int, Advance], _Result], seeds: int, size: int, advance: Advance
) -> list[_Result]:
    """`work(repeat, advance)` for each seed: one on each accelerator or core, given room for `size` bytes.

    One seed's matrices are too small to keep several cores busy.
    """
    place, devices = _Place.here(), _devices()
    workers = min(
        seeds,
        core_count() if on_cpu() else len(devices),
        available_memory() // (2 * size),
    )
    free: SimpleQueue[Any] = SimpleQueue()
    for index in range(max(1, workers)):
        free.put(devices[index % len(devices)])

    def on_free_device(repeat: int) -> _Result:
        device = free.get()
        try:
            with place._replace(device=device).taken():
                return work(repeat, threads.stoppable(advance))
        finally:
            free.put(device)

    with threaded(workers) as threads:
        return list(threads.map(on_free_device, range(seeds)))


@cache
def _options(device: Any, narrow: bool) -> dict[str, Any]:
    """The tuning of the compiler, as far as this version of it has these options."""
    wanted = (
        _GPU_OPTIONS
        if device.platform != "cpu"
        else _NARROW_OPTIONS
        if narrow
        else _WIDE_OPTIONS
    )
    known = {}
    for name, value in wanted.items():
        with suppress(jax.errors.JaxRuntimeError):
            jax.jit(lambda: 0, compiler_options={name: value}).lower().compile()
            known[name] = value
    return known


@lru_cache(maxsize=64)
def _compile(
    function: Callable[..., Any],
    fixed: tuple[Any, ...],
    tree: Any,
    shapes: tuple[Any, ...],
    place: _Place,
) -> Any:
    sharding = jax.sharding.SingleDeviceSharding(place.device)
    arrays = [jax.ShapeDtypeStruct(*each, sharding=sharding) for each in shapes]
    with place.taken():
        program = jax.jit(
            partial(function, *fixed),
            compiler_options=_options(place.device, fixed[0].narrow),
        )
        return program.lower(*jax.tree.unflatten(tree, arrays)).compile()


def _program(function: Callable[..., Any], fixed: tuple[Any, ...], *arrays: Any) -> Any:
    """The function, compiled for such arrays. Threads that need the same program wait for one compilation."""
    leaves, tree = jax.tree.flatten(arrays)
    with _compiling:
        return _compile(
            function,
            fixed,
            tree,
            tuple((leaf.shape, leaf.dtype) for leaf in leaves),
            _Place.here(),
        )


def _run(function: Callable[..., Any], fixed: tuple[Any, ...], *arrays: Any) -> Any:
    return jax.device_get(_program(function, fixed, *arrays)(*arrays))


def group_size(architecture: Architecture, length: int, count: int) -> int:
    """The largest divisor of `count` that makes a group small enough."""
    each = architecture.working_bytes(length)
    if not on_cpu():
        most = _devices()[0].memory_stats()["bytes_limit"] // (_DEVICE_SHARE * each)
    elif architecture.any_shape:
        most = _TABLE_BYTES // each
    elif architecture.narrow:
        most = max(_CACHE_BYTES // each, _LEAST_GROUP * (each <= _CACHE_BYTES))
    else:
        most = _WIDE_BYTES // each
    return next(
        size for size in range(max(1, min(most, count)), 0, -1) if count % size == 0
    )


class Rates(NamedTuple):
    """Of one step, which has `done` steps before it."""

    done: Any
    learning: Any
    decay: Any
    forgetting: Any


def take_steps(
    architecture: Architecture,
    optimizer: str,
    state: OptimizerState,
    data: Labelled,
    batches: np.ndarray,
    learning_rates: np.ndarray,
    *,
    done: int,
    decay: float,
    forgetting: float,
    capacity: int,
) -> tuple[OptimizerState, Any]:
    """One step for each row of `batches`, at most `capacity`, after `done` earlier ones.

    It may return before they are taken. The state stays on the device, as do the losses, padded.
    """
    count, batch_size = batches.shape
    length = data[0].context.shape[-1]
    group = group_size(architecture, length, batch_size)
    groups = np.resize(batches.astype(np.int32), (capacity, batch_size // group, group))
    schedule = np.resize(learning_rates.astype(np.float32), capacity)
    rates = Rates(np.int32(done), schedule, np.float32(decay), np.float32(forgetting))
    heavy = (
        architecture.any_shape
        or batch_size * architecture.working_bytes(length) >= _SHARED_BYTES
    )
    if heavy and on_cpu() and batch_size % (2 * group) == 0:
        return _shared_steps(
            architecture, optimizer, state, to_device(data), groups[:count], rates
        )
    arrays = (state, data, groups, np.int32(count), rates)
    return _program(_steps, (architecture, optimizer), *arrays)(*arrays)


def _steps(
    architecture: Architecture,
    optimizer: str,
    state: OptimizerState,
    data: Labelled,
    batches: Array,
    count: Array,
    rates: Rates,
) -> tuple[OptimizerState, Array]:
    def step(
        index: Array, carried: tuple[OptimizerState, Array]
    ) -> tuple[OptimizerState, Array]:
        state, losses = carried
        loss, gradient = loss_and_gradient(
            architecture, state.weights, *data, batches[index]
        )
        now = rates._replace(done=rates.done + index, learning=rates.learning[index])
        return update(architecture, optimizer, state, gradient, now), losses.at[
            index
        ].set(loss)

    return jax.lax.fori_loop(
        jnp.int32(0), count, step, (state, jnp.zeros_like(rates.learning))
    )


def _shared_steps(
    architecture: Architecture,
    optimizer: str,
    state: OptimizerState,
    data: Labelled,
    batches: np.ndarray,
    rates: Rates,
) -> tuple[OptimizerState, np.ndarray]:
    """`_steps`, with half of each batch in each of two threads. XLA keeps small groups on one core."""
    losses = np.empty(len(batches), np.float32)
    program = _program(
        loss_and_gradient,
        (architecture,),
        state.weights,
        *data,
        np.split(batches[0], 2)[0],
    )

    def of_half(groups: np.ndarray) -> Any:
        return jax.device_get(program(state.weights, *data, groups))

    with threaded(2) as threads:
        for index, groups in enumerate(batches):
            halves = threads.map(of_half, np.split(groups, 2))
            losses[index], gradient = (
                np.mean(pair, axis=0) for pair in zip(*halves, strict=True)
            )
            now = rates._replace(
                done=rates.done + np.int32(index), learning=rates.learning[index]
            )
            state = _run(update, (architecture, optimizer), state, gradient, now)
    return state, losses


def loss_and_gradient(
    architecture: Architecture,
    weights: Array,
    inputs: NetworkInputs,
    labels: Array,
    groups: Array,
) -> tuple[Array, Array]:
    """The mean squared error on the prompts whose indices are in `groups`, a row at a time."""
    network, pull_back = jax.vjp(partial(_network, architecture), weights)

    @jax.value_and_grad
    def share(network: Network, group: Array) -> Array:
        chosen, targets = jax.tree.map(
            lambda array: _rows(array, group), (inputs, labels)
        )
        return jnp.square(network(*chosen) - targets).sum() / (
            groups.size * labels.shape[1]
        )

    def add(total: Any, group: Array) -> tuple[Any, None]:
        return optax.tree.add(total, share(network, group)), None

    if len(groups) == 1:
        loss, gradient = share(network, groups[0])
    else:
        nothing = (jnp.zeros((), weights.dtype), optax.tree.zeros_like(network))
        loss, gradient = jax.lax.scan(add, nothing, groups)[0]
    return loss, pull_back(gradient)[0]


def _network(architecture: Architecture, weights: Array) -> Network:
    return architecture.network(architecture.named(weights))


def _rows(array: Array, indices: Array) -> Array:
    """`array[indices]`, which is faster with each row in one piece."""
    rows = array.reshape(len(array), -1).at[indices].get(mode="promise_in_bounds")
    return rows.reshape(-1, *array.shape[1:])


def update(
    architecture: Architecture,
    optimizer: str,
    state: OptimizerState,
    gradient: Array,
    rates: Rates,
) -> OptimizerState:
    """One step of plain descent or of Optax's AdamW or Muon, and of the moving average."""
    direction, first, second = gradient, state.first_moment, state.second_moment
    if optimizer != "sgd":
        rule = partial(_muon, architecture) if optimizer == "muon" else _adam
        direction, first, second = rule(gradient, first, second, rates.done)
    weights = state.weights - rates.learning * (direction + rates.decay * state.weights)
    average = optax.incremental_update(weights, state.average, rates.forgetting)
    return OptimizerState(weights, first, second, average)


def _adam(
    gradient: Array, first: Array, second: Array, done: Array
) -> tuple[Array, Array, Array]:
    direction, moments = optax.scale_by_adam().update(
        gradient, optax.ScaleByAdamState(done, first, second)
    )
    return direction, moments.mu, moments.nu


def _muon(
    architecture: Architecture,
    gradient: Array,
    first: Array,
    second: Array,
    done: Array,
) -> tuple[Array, Array, Array]:
    gradients, momenta = architecture.named(gradient), architecture.named(first)
    directions, firsts, seconds = map(
        architecture.named, _adam(gradient, first, second, done)
    )
    directions = {
        name: ADAM_SHARE * direction for name, direction in directions.items()
    }
    muon = scale_by_muon(
        beta=MUON_MOMENTUM, weight_dimension_numbers=MuonDimensionNumbers(2, 1)
    )
    by_shape = defaultdict(list)  # matrices of one shape are orthogonalised together
    for name in architecture.hidden_matrices():
        by_shape[architecture.shapes[name]].append(name)
    for (*_, rows, columns), names in by_shape.items():
        stacked, momentum = (
            jnp.stack([named[name] for name in names]).reshape(-1, rows, columns)
            for named in (gradients, momenta)
        )
        found, state = muon.update(
            stacked, muon.init(stacked)._replace(count=done, mu=momentum)
        )
        found *= math.sqrt(max(1, rows / columns))
        for name, *parts in zip(
            names,
            *(jnp.split(each, len(names)) for each in (found, state.mu)),
            strict=True,
        ):
            directions[name], firsts[name] = parts
            seconds[name] = jnp.zeros_like(seconds[name])
    direction, first, second = (
        jnp.concatenate([part.ravel() for part in named.values()])
        for named in (directions, firsts, seconds)
    )
    return direction, first, second


def rows_per_call(architecture: Architecture, length: int) -> int:
    """The one batch size that prediction is compiled for: a power of two, at most 256."""
    fit = _CALL_BYTES // architecture.prompt_bytes(length, 0)
    return 1 << (max(1, min(256, fit)).bit_length() - 1)


def predict(
    architecture: Architecture, weights: np.ndarray, inputs: NetworkInputs
) -> np.ndarray:
    """The predictions[n, m] for a multiple of `rows_per_call` prompts."""
    length = inputs.context.shape[-1]
    rows = rows_per_call(architecture, length)
    fixed = (architecture, group_size(architecture, length, rows))
    calls = (
        NetworkInputs(*(part[at : at + rows] for part in inputs))
        for at in range(0, len(inputs.queries), rows)
    )
    return np.concatenate([_run(_predict, fixed, weights, call) for call in calls])


def _grouped(inputs: NetworkInputs, group: int) -> NetworkInputs:
    return NetworkInputs(*(part.reshape(-1, group, *part.shape[1:]) for part in inputs))


def _predict(
    architecture: Architecture, group: int, weights: Array, inputs: NetworkInputs
) -> Array:
    network = _network(architecture, weights)
    return jax.lax.map(
        lambda chosen: network(*chosen), _grouped(inputs, group)
    ).reshape(inputs.queries.shape[:2])


def labels(architecture: Architecture, weights: np.ndarray, batch: Batch) -> np.ndarray:
    """The predictions for any batch of prompts. Like the next three, it cuts that into calls of one size."""
    return _fast(predict, architecture, weights, batch)[:, 0]


def query_gradients(
    architecture: Architecture, weights: np.ndarray, batch: Batch
) -> np.ndarray:
    return _fast(_gradients_of_call, architecture, weights, batch)


def attention_maps(
    architecture: LayeredArchitecture, weights: np.ndarray, batch: Batch
) -> dict[int, np.ndarray]:
    return _dense(_dense_maps, architecture, weights, batch, len(batch[0]))


def labels_by_layer(
    architecture: LayeredArchitecture, weights: np.ndarray, batch: Batch
) -> np.ndarray:
    """[n, layer]: what the readout makes of the query after each layer of each loop."""
    return _dense(_dense_predictions, architecture, weights, batch, 0)[:, :, 0].astype(
        float
    )


def labels_by_position(
    architecture: Architecture, weights: np.ndarray, batch: Batch
) -> np.ndarray:
    if architecture.causal:
        return _fast(predict, architecture, weights, batch)
    if architecture.reads_gram:
        rows = rows_per_call(architecture, 1)
        return _in_calls(
            partial(_run, _predict_as_gram_grows, (architecture,), weights),
            batch,
            rows,
            False,
        ).astype(float)
    x, y, x_queries = batch
    found = np.zeros(x_queries.shape[:2])
    if architecture.any_shape:  # blank rows spare a compilation for each length
        padded = (
            np.concatenate([np.zeros_like(x), x], 1),
            np.concatenate([np.full(y.shape, np.nan), y], 1),
        )
        for seen in range(1, y.shape[1] + 1):
            stop, size = (
                y.shape[1] + seen,
                min(y.shape[1], max(16, 1 << (seen - 1).bit_length())),
            )
            x, y_seen = (part[:, stop - size : stop] for part in padded)
            found[:, seen] = labels(
                architecture, weights, (x, y_seen, x_queries[:, seen])
            )
        return found
    if isinstance(architecture, PapersArchitecture):
        found[:] = _dense(_dense_predictions, architecture, weights, batch, 0)[:, -1]
        # Linear attention lets later tokens change earlier ones, so one pass serves only if it comes last.
        stack = architecture.unrolled
        if not any(
            isinstance(block, LinearAttention)
            for block in stack.blocks[: stack._last_mixer]
        ):
            return found
    for length in range(1, y.shape[1] + 1):
        found[:, length] = labels(
            architecture, weights, (x[:, :length], y[:, :length], x_queries[:, length])
        )
    return found


def _query_gradients(
    architecture: Architecture, group: int, weights: Array, inputs: NetworkInputs
) -> Array:
    network = _network(architecture, weights)

    def of_group(chosen: NetworkInputs) -> Array:
        return jax.grad(lambda queries: network(chosen.context, queries).sum())(
            chosen.queries
        )

    return jax.lax.map(of_group, _grouped(inputs, group)).reshape(
        len(inputs.queries), -1
    )[:, :-1]


def _gradients_of_call(
    architecture: Architecture, weights: np.ndarray, inputs: NetworkInputs
) -> np.ndarray:
    """Of each prediction with respect to its query's x, for `rows_per_call` prompts."""
    group = group_size(architecture, inputs.context.shape[-1], len(inputs.queries))
    return _run(_query_gradients, (architecture, group), weights, inputs)


def _predict_as_gram_grows(
    architecture: Architecture, weights: Array, inputs: NetworkInputs
) -> Array:
    """The predictions at every position of a network that reads the Gram matrix, from tokens."""
    network, (count, channels, length) = (
        _network(architecture, weights),
        inputs.context.shape,
    )

    def position(total: Array, now: tuple[Array, Array, Array]) -> tuple[Array, Array]:
        seen, token, query = now
        found = network(total / jnp.maximum(1, seen), query[:, None])[:, 0]
        return total + token[:, :, None] * token[:, None], found

    tokens = jnp.pad(jnp.moveaxis(inputs.context, 2, 0), ((0, 1), (0, 0), (0, 0)))
    along = (
        jnp.arange(length + 1, dtype=weights.dtype),
        tokens,
        inputs.queries.swapaxes(0, 1),
    )
    return jax.lax.scan(
        position, jnp.zeros((count, channels, channels), weights.dtype), along
    )[1].T


def _dense_predictions(
    architecture: LayeredArchitecture, weights: Array, inputs: NetworkInputs
) -> Array:
    return architecture.dense_pass(architecture.named(weights), *inputs)[0]


def _dense_maps(
    architecture: LayeredArchitecture, weights: Array, inputs: NetworkInputs
) -> dict[int, Array]:
    return architecture.dense_pass(architecture.named(weights), *inputs)[1]


def _fast(
    call: Callable[..., np.ndarray],
    architecture: Architecture,
    weights: np.ndarray,
    batch: Batch,
) -> np.ndarray:
    length = batch[1].shape[1]
    require_memory(
        architecture.working_bytes(length),
        "attention over one prompt",
        "shorten the context",
    )
    rows = rows_per_call(architecture, length)
    found = _in_calls(
        partial(call, architecture, weights), batch, rows, architecture.reads_gram
    )
    return found.astype(float)


def _dense(
    function: Callable[..., Any],
    architecture: LayeredArchitecture,
    weights: np.ndarray,
    batch: Batch,
    kept: int,
) -> Any:
    tokens = batch[1].shape[1] + (1 if batch[2].ndim == 2 else batch[2].shape[1])
    size = 4 * max(1, sum(architecture.heads)) * architecture.loops * tokens**2
    require_memory(
        size * (8 + 3 * kept),
        "every token's attention",
        "give fewer prompts, or shorter ones",
    )
    rows = min(_DENSE_ROWS, kept) if kept else _DENSE_ROWS
    return _in_calls(
        partial(_run, function, (architecture,), weights), batch, rows, False
    )


def _in_calls(
    call: Callable[[NetworkInputs], Any], batch: Batch, rows: int, as_gram: bool
) -> Any:
    """The last call is padded, and `call` may return any tree of arrays with a row for each prompt."""
    (count, length, dim), queries = (
        batch[0].shape,
        1 if batch[2].ndim == 2 else batch[2].shape[1],
    )
    inputs, found = _empty_inputs(dim, as_gram, rows, length, queries), []
    for start in range(0, max(1, count), rows):
        _fill(inputs, as_gram, 0, *(part[start : start + rows] for part in batch))
        found.append(jax.tree.map(np.array, call(inputs)))
    return jax.tree.map(lambda *parts: np.concatenate(parts)[:count], *found)
