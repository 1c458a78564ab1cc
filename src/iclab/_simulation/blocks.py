"""What the reduced model sees of a prompt, where those arrays live, and how to get them from the tokens."""

import abc
import math
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from functools import cache, partial
from typing import Any, ClassVar, NamedTuple, TypeVar

import numpy as np

from iclab._experiment.prompts import PromptDistribution, feature_covariance
from iclab._experiment.sampler import Prompts, Sampler
from iclab._experiment.streams import prompt_blocks
from iclab._support.errors import InputError
from iclab._support.randomness import normals
from iclab._support.running import Advance, Mapper

Array = Any


class Backend:
    """NumPy, with `mapper` to spread blocks over threads. The algorithms are written once, against this."""

    xp: Any = np
    cache_values = (
        1 << 17
    )  # the most values that a chain of elementwise steps should touch

    def __init__(self, mapper: Mapper = map) -> None:
        self.map = mapper

    @staticmethod
    def block_rows(dim: int) -> int:
        """Prompts in a block. It sets the random streams, so it must not depend on the machine."""
        return max(1024, (1 << 16) // dim)

    def normals(
        self, rng: np.random.Generator, shape: tuple[int, ...], dtype: type
    ) -> Array:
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

    def normals(
        self, rng: np.random.Generator, shape: tuple[int, ...], dtype: type
    ) -> Array:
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


OnProgress = Callable[[float], None]  # takes the share of a job that is done
PATH_COSTS = {
    "exact": 0.01,
    "statistics": 1.0,
    "tokens": 20.0,
}  # roughly, with a solve as 1


def unwatched(share: float) -> None:
    pass


class Stages:
    """One repeat's progress. `costs` weighs its stages by name, and together they advance the bar by 1."""

    def __init__(self, costs: Mapping[str, float], advance: Advance) -> None:
        self._shares = {
            name: cost / sum(costs.values()) for name, cost in costs.items()
        }
        self._done = dict.fromkeys(costs, 0.0)
        self._advance = advance

    def watch(self, name: str) -> OnProgress:
        def report(share: float) -> None:
            gain = max(0.0, share - self._done[name])
            self._done[name] += gain
            self._advance(self._shares[name] * gain)

        return report

    def finish(self) -> None:
        for name in self._done:
            self.watch(name)(1.0)


_Result = TypeVar("_Result")


class FeatureBlock(NamedTuple):
    """Some prompts, one a row: x_q, u = [(d/ℓ) Xᵀy; yᵀy/ℓ] and y_q."""

    queries: Array
    summaries: Array
    labels: Array


def check_label_size(labels: np.ndarray) -> None:
    """The fit takes their fourth power. Only a user's own code can make them so large."""
    if labels.dtype == np.float64 and (largest := np.abs(labels).max()) > 1e70:
        raise InputError(
            f"a label has size {largest:.0e}, too large to fit: rescale the task or the noise"
        )


def summarise(x: np.ndarray, y: np.ndarray) -> np.ndarray:
    """u for each context, `x[n, ℓ, d]` and `y[n, ℓ]`."""
    _, length, dim = x.shape
    return np.column_stack([dim * (y[:, None, :] @ x)[:, 0], np.vecdot(y, y)]) / length


class FeatureBasis:
    """The eigenvectors of Σ outside its null space. Fitting in them leaves the least norm as it is."""

    def __init__(self, prompts: PromptDistribution) -> None:
        features = feature_covariance(prompts)
        self._dim, self._kept = prompts.dim, np.flatnonzero(features.eigenvalues)
        self._vectors = (
            None
            if features.eigenvectors is None
            else features.eigenvectors[:, self._kept]
        )
        self.roots, self.rank = (
            np.sqrt(features.eigenvalues[self._kept]),
            len(self._kept),
        )

    def project(self, rows: np.ndarray) -> np.ndarray:
        return rows[..., self._kept] if self._vectors is None else rows @ self._vectors

    def whiten(self, tasks: np.ndarray) -> np.ndarray:
        """Σ^½ w, which labels white tokens as w labels these."""
        return self.project(tasks) * self.roots

    def reduce(self, weights: np.ndarray) -> np.ndarray:
        """Γ in this basis."""
        rows = self.project(weights.T).T
        return np.column_stack([self.project(rows[:, :-1]), rows[:, -1]])

    def restore(self, weights: np.ndarray) -> np.ndarray:
        """Γ in the experiment's own coordinates."""
        vectors = (
            np.eye(self._dim)[:, self._kept] if self._vectors is None else self._vectors
        )
        return vectors @ np.column_stack([weights[:, :-1] @ vectors.T, weights[:, -1]])


class StreamKey(NamedTuple):
    """Which set of prompts. Each of its blocks has a random stream of its own."""

    seed: int
    purpose: str
    repeat: int


BlockDrawer = Callable[
    [int, int], FeatureBlock
]  # from a block's index and its number of prompts


class BlockSampler(abc.ABC):
    """Draws sets of `count` prompts, as blocks in the `basis`. `path` names the method in results."""

    path: ClassVar[str]

    def __init__(self, prompts: PromptDistribution, count: int) -> None:
        self._prompts, self.count, self.basis = prompts, count, FeatureBasis(prompts)

    @abc.abstractmethod
    def _drawer(
        self, backend: Backend, key: StreamKey, pool: np.ndarray | None, dtype: type
    ) -> BlockDrawer: ...

    def draw(
        self,
        backend: Backend,
        key: StreamKey,
        pool: np.ndarray | None,
        dtype: type,
        on_progress: OnProgress = unwatched,
    ) -> list[FeatureBlock]:
        return self.map(lambda block: block, backend, key, pool, dtype, on_progress)

    def map(
        self,
        function: Callable[[FeatureBlock], _Result],
        backend: Backend,
        key: StreamKey,
        pool: np.ndarray | None,
        dtype: type,
        on_progress: OnProgress,
    ) -> list[_Result]:
        """`function` of each block, which is then let go."""
        draw, rows = (
            self._drawer(backend, key, pool, dtype),
            backend.block_rows(self._prompts.dim),
        )
        indices, results = range(math.ceil(self.count / rows)), []
        for result in backend.map(
            lambda at: function(draw(at, min(rows, self.count - at * rows))), indices
        ):
            results.append(result)
            on_progress(len(results) / len(indices))
        return results


def _reduced(chunk: Prompts) -> FeatureBlock:
    """The copies let go of the chunk, of which its queries are views."""
    check_label_size(chunk.y)
    return FeatureBlock(
        chunk.x_query.copy(), summarise(chunk.x, chunk.y), chunk.y_query.copy()
    )


class TokenSampler(BlockSampler):
    """Blocks from the tokens themselves, in O(ℓd) a prompt. Only a few prompts' tokens exist at a time."""

    path = "tokens"

    def __init__(self, prompts: PromptDistribution, count: int) -> None:
        super().__init__(prompts, count)
        Sampler(prompts)  # refuses what cannot be drawn, before any thread starts

    def _drawer(
        self, backend: Backend, key: StreamKey, pool: np.ndarray | None, dtype: type
    ) -> BlockDrawer:
        def draw(index: int, count: int) -> FeatureBlock:
            purpose = f"{key.purpose} tokens {index}"
            chunks = prompt_blocks(
                self._prompts,
                count,
                key.seed,
                purpose,
                key.repeat,
                pool=pool,
                dtype=dtype,
            )
            queries, summaries, labels = map(
                np.concatenate, zip(*map(_reduced, chunks), strict=True)
            )
            summaries = np.column_stack(
                [self.basis.project(summaries[:, :-1]), summaries[:, -1]]
            )
            block = (self.basis.project(queries), summaries, labels)
            return FeatureBlock(
                *(backend.xp.asarray(part, dtype=dtype) for part in block)
            )

        return draw
