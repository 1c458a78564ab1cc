"""This module draws the blocks of a mixture, whose prompts differ in their settings.

See "Mixtures" in docs/simulator.md.
"""

from collections.abc import Sequence

import numpy as np

from iclab._experiment.labelling import Pool
from iclab._experiment.prompts import PromptDistribution, by_size
from iclab._simulation.backends import Backend
from iclab._simulation.blocks import (
    BlockDrawer,
    BlockSampler,
    FeatureBlock,
    StreamKey,
    TokenSampler,
)
from iclab._simulation.statistics import FAST_SAMPLER, StatisticsSampler
from iclab._support.randomness import stream


def block_sampler(prompts: PromptDistribution, count: int) -> BlockSampler:
    """Return the cheapest sampler of sets of `count` of these prompts."""
    is_fast = FAST_SAMPLER.covers(prompts)
    if is_fast and not prompts.is_mixed:
        return StatisticsSampler(prompts, count)

    parts: list[BlockSampler]
    if is_fast:
        weights = [component.weight for component in prompts.components]
        parts = [
            StatisticsSampler(each, round(weight * count))
            for each, weight, _ in prompts.components
        ]
    else:
        groups = by_size(prompts)
        if len(groups) == 1:
            return TokenSampler(prompts, count)
        weights = [group.weight for group in groups]
        parts = [TokenSampler(group.prompts, count) for group in groups]
    return MixtureSampler(prompts, count, parts, weights)


class MixtureSampler(BlockSampler):
    """This sampler draws each prompt from one of its `parts`, with these `weights`."""

    def __init__(
        self,
        prompts: PromptDistribution,
        count: int,
        parts: Sequence[BlockSampler],
        weights: Sequence[float],
    ) -> None:
        super().__init__(prompts, count)
        self.path = parts[0].path
        self._parts = parts
        self._weights = weights
        self._changes = [part.basis.change_to(self.basis) for part in parts]

    def _drawer(
        self, backend: Backend, key: StreamKey, pool: Pool | None, dtype: type
    ) -> BlockDrawer:
        """Return the function that draws a block, with its parts in random order."""
        # The parts' sizes change from block to block, and a device would compile each.
        host = Backend()
        drawers = []
        for number, part in enumerate(self._parts):
            own_key = key._replace(purpose=f"{key.purpose} part {number}")
            drawers.append(part._drawer(host, own_key, pool, dtype))
        rank = self.basis.rank

        def draw(index: int, count: int) -> FeatureBlock:
            rng = stream(key.seed, f"{key.purpose} parts", key.repeat, index)
            counts = rng.multinomial(count, self._weights)
            places = np.split(rng.permutation(count), np.cumsum(counts)[:-1])
            queries: np.ndarray = np.empty((count, rank), dtype)
            summaries: np.ndarray = np.empty((count, rank + 1), dtype)
            labels: np.ndarray = np.empty(count, dtype)
            for rows, drawer, change in zip(
                places, drawers, self._changes, strict=True
            ):
                if len(rows) == 0:
                    continue
                part = drawer(index, len(rows))
                queries[rows] = change.of_queries(part.queries)
                summaries[rows] = change.of_summaries(part.summaries)
                labels[rows] = part.labels
            return FeatureBlock._make(
                map(backend.xp.asarray, (queries, summaries, labels))
            )

        return draw
