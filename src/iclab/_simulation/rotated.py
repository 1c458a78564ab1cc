"""This module rotates what the model sees of a prompt, in place of the whole prompt.

A rotation acts on the model's input only through the two vectors x_q and Xᵀy. A uniform
one keeps their lengths and their angle, and puts them in a uniformly random plane. So
it costs O(d) for each prompt. See "Paths" in docs/simulator.md.
"""

import numpy as np

from iclab._experiment.labelling import Pool
from iclab._experiment.prompts import PromptDistribution
from iclab._simulation.backends import Backend
from iclab._simulation.blocks import BlockDrawer, BlockSampler, FeatureBlock, StreamKey
from iclab._support.randomness import normals, stream


class RotatedSampler(BlockSampler):
    """This sampler rotates each prompt that the sampler `unrotated` draws."""

    def __init__(self, prompts: PromptDistribution, unrotated: BlockSampler) -> None:
        super().__init__(prompts, unrotated.count)
        self.path = unrotated.path
        self._unrotated = unrotated

    def _drawer(
        self, backend: Backend, key: StreamKey, pool: Pool | None, dtype: type
    ) -> BlockDrawer:
        """Return the function that draws the blocks of one set."""
        draw_unrotated = self._unrotated._drawer(Backend(), key, pool, dtype)

        def draw(index: int, count: int) -> FeatureBlock:
            block = draw_unrotated(index, count)
            queries = block.queries.astype(float)
            along, across = _split(block.summaries[:, :-1], _units(queries))
            rng = stream(key.seed, f"{key.purpose} rotation", key.repeat, index)
            first, second = _random_planes(rng, count, self.basis.rank)
            sums = along * first + _norms(across) * second
            summaries = np.column_stack([sums, block.summaries[:, -1]])
            return FeatureBlock._make(
                backend.xp.asarray(each, dtype=dtype)
                for each in (_norms(queries) * first, summaries, block.labels)
            )

        return draw


def _norms(rows: np.ndarray) -> np.ndarray:
    return np.sqrt(np.vecdot(rows, rows))[:, None]


def _units(rows: np.ndarray) -> np.ndarray:
    """Return the rows with a norm of 1. A row of 0 stays as it is."""
    norms = _norms(rows)
    return rows / np.where(norms > 0, norms, 1)


def _split(rows: np.ndarray, units: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return each row's coordinate along its unit vector, and what is left of it."""
    along = np.vecdot(rows, units)[:, None]
    return along, rows - along * units


def _random_planes(
    rng: np.random.Generator, count: int, dim: int
) -> tuple[np.ndarray, np.ndarray]:
    """Draw pairs of orthonormal vectors uniformly. If d = 1, the second is 0."""
    first, second = normals(rng, (2, count, dim)).astype(float)
    first = _units(first)
    _, across = _split(second, first)
    return first, _units(across)
