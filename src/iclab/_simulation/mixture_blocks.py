"""This module chooses the sampler of some prompts, and draws the blocks of a mixture.

See "Paths" and "Mixtures" in docs/simulator.md.
"""

from collections.abc import Sequence

import numpy as np

from iclab._experiment.labelling import Pool
from iclab._experiment.prompts import (
    PromptDistribution,
    by_size,
    map_components,
    mixture_of,
)
from iclab._simulation.backends import Backend
from iclab._simulation.blocks import (
    BlockDrawer,
    BlockSampler,
    FeatureBlock,
    StreamKey,
    TokenSampler,
)
from iclab._simulation.rotated import RotatedSampler
from iclab._simulation.statistics import FAST_SAMPLER, StatisticsSampler
from iclab._simulation.trees import TreeSampler, suits_tree_sampler
from iclab._support.randomness import stream


def block_sampler(prompts: PromptDistribution, count: int) -> BlockSampler:
    """Return the cheapest sampler of sets of `count` of these prompts."""
    if not prompts.is_mixed:
        sampler = _without_tokens(prompts, count)
        return _by_tokens(prompts, count) if sampler is None else sampler

    parts: list[BlockSampler] = []
    weights = []
    by_tokens = []
    for component in prompts.components:
        sampler = _without_tokens(component.prompts, round(component.weight * count))
        if sampler is None:
            by_tokens.append(component)
        else:
            parts.append(sampler)
            weights.append(component.weight)
    if by_tokens:
        share = sum(component.weight for component in by_tokens)
        for group in by_size(mixture_of(by_tokens) if parts else prompts):
            parts.append(_by_tokens(group.prompts, count))
            weights.append(share * group.weight)
    if len(parts) == 1:
        return parts[0]
    return MixtureSampler(prompts, count, parts, weights)


def _without_tokens(prompts: PromptDistribution, count: int) -> BlockSampler | None:
    """Return a sampler that draws no tokens, or None if these prompts have none."""
    if prompts.rotation == "random":
        unrotated = _without_tokens(prompts.replace(rotation="none"), count)
        return None if unrotated is None else RotatedSampler(prompts, unrotated)
    if FAST_SAMPLER.covers(prompts):
        return StatisticsSampler(prompts, count)
    return TreeSampler(prompts, count) if suits_tree_sampler(prompts) else None


def _by_tokens(prompts: PromptDistribution, count: int) -> BlockSampler:
    """Return a sampler that draws the tokens of prompts of one size."""
    if all(each.prompts.rotation == "random" for each in prompts.components):
        unrotated = map_components(prompts, lambda each: each.replace(rotation="none"))
        return RotatedSampler(prompts, TokenSampler(unrotated, count))
    return TokenSampler(prompts, count)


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
        self.path = parts[-1].path  # Parts that draw tokens come last.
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
