"""This module reduces prompts to what the reduced model sees of them, block by block.

The model sees the query x_q, and the summary u = [(d/ℓ) Xᵀy; yᵀy/ℓ] of the context. See
"The reduced model" in docs/mathematics.md, and "Paths" in docs/simulator.md.
"""

import abc
import math
from collections.abc import Callable
from typing import NamedTuple, TypeVar

import numpy as np

from iclab._experiment.batches import Prompts
from iclab._experiment.labelling import Pool
from iclab._experiment.prompts import PromptDistribution
from iclab._experiment.sampler import Sampler
from iclab._experiment.streams import prompt_blocks
from iclab._simulation.backends import Array, Backend
from iclab._simulation.basis import FeatureBasis
from iclab._simulation.stages import OnProgress, unwatched
from iclab._support.errors import InputError

_Result = TypeVar("_Result")

# The fit takes the fourth power of a label, which must stay within float64.
_LARGEST_LABEL = 1e70


class FeatureBlock(NamedTuple):
    """A block holds x_q, u and y_q for some prompts, with one row for each."""

    queries: Array
    summaries: Array
    labels: Array


class StreamKey(NamedTuple):
    """A key names one set of prompts, each of whose blocks has its random stream."""

    seed: int
    purpose: str
    repeat: int


# A drawer makes a block, given its index and its number of prompts.
BlockDrawer = Callable[[int, int], FeatureBlock]


def check_label_size(labels: np.ndarray) -> None:
    """Refuse labels that are too large to fit, as only a user's own code can give."""
    if labels.dtype != np.float64:
        return
    largest = np.abs(labels).max()
    if largest > _LARGEST_LABEL:
        raise InputError(
            f"a label has size {largest:.0e}, too large to fit: "
            "rescale the task or the noise"
        )


def summarise(x: np.ndarray, y: np.ndarray) -> np.ndarray:
    """Return the summary u of each context in `x[n, ℓ, d]` and `y[n, ℓ]`."""
    _, length, dim = x.shape
    sums = (y[:, None, :] @ x)[:, 0]
    return np.column_stack([dim * sums, np.vecdot(y, y)]) / length


class BlockSampler(abc.ABC):
    """A block sampler draws sets of prompts, as blocks.

    Attributes:
        path: The name of its method in results.
        count: How many prompts a set has.
        basis: The coordinates of the blocks.
    """

    path: str

    def __init__(self, prompts: PromptDistribution, count: int) -> None:
        self._prompts = prompts
        self.count = count
        self.basis = FeatureBasis(prompts)

    @abc.abstractmethod
    def _drawer(
        self, backend: Backend, key: StreamKey, pool: Pool | None, dtype: type
    ) -> BlockDrawer:
        """Return the function that draws the blocks of one set."""

    def draw(
        self,
        backend: Backend,
        key: StreamKey,
        pool: Pool | None,
        dtype: type,
        on_progress: OnProgress = unwatched,
    ) -> list[FeatureBlock]:
        """Return one set, whose tasks come from `pool`, or are fresh if it is None."""
        return self.map(lambda block: block, backend, key, pool, dtype, on_progress)

    def map(
        self,
        function: Callable[[FeatureBlock], _Result],
        backend: Backend,
        key: StreamKey,
        pool: Pool | None,
        dtype: type,
        on_progress: OnProgress,
    ) -> list[_Result]:
        """Return `function` of each block of one set, without keeping the blocks."""
        draw = self._drawer(backend, key, pool, dtype)
        rows = backend.block_rows(self._prompts.dim)
        n_blocks = math.ceil(self.count / rows)

        def of_block(index: int) -> _Result:
            count = min(rows, self.count - index * rows)
            return function(draw(index, count))

        results = []
        for result in backend.map(of_block, range(n_blocks)):
            results.append(result)
            on_progress(len(results) / n_blocks)
        return results


class TokenSampler(BlockSampler):
    """This sampler draws the tokens themselves, in O(ℓd) for each prompt.

    Only the tokens of a few prompts exist at a time.
    """

    path = "tokens"

    def __init__(self, prompts: PromptDistribution, count: int) -> None:
        super().__init__(prompts, count)
        # This refuses what cannot be drawn, before any thread starts.
        Sampler(prompts)

    def _drawer(
        self, backend: Backend, key: StreamKey, pool: Pool | None, dtype: type
    ) -> BlockDrawer:
        """Return the function that draws a block, from a stream named for its index."""

        def draw(index: int, count: int) -> FeatureBlock:
            chunks = prompt_blocks(
                self._prompts,
                count,
                key.seed,
                f"{key.purpose} tokens {index}",
                key.repeat,
                pool=pool,
                dtype=dtype,
            )
            parts = [_without_tokens(chunk) for chunk in chunks]
            queries = np.concatenate([part.queries for part in parts])
            summaries = np.concatenate([part.summaries for part in parts])
            labels = np.concatenate([part.labels for part in parts])
            queries = self.basis.project(queries)
            summaries = self.basis.project_summaries(summaries)
            return FeatureBlock(
                queries=backend.xp.asarray(queries, dtype=dtype),
                summaries=backend.xp.asarray(summaries, dtype=dtype),
                labels=backend.xp.asarray(labels, dtype=dtype),
            )

        return draw


def _without_tokens(chunk: Prompts) -> FeatureBlock:
    """Return what the model sees of some prompts, in the experiment's coordinates."""
    check_label_size(chunk.y)
    # The queries are views of all the tokens, so copying them lets the tokens go.
    return FeatureBlock(
        queries=chunk.x_query.copy(),
        summaries=summarise(chunk.x, chunk.y),
        labels=chunk.y_query.copy(),
    )
