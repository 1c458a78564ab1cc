"""Draw one block of prompts, each from a component of their distribution.

`plain_sampler.py` draws the prompts of one component. See "Mixtures" in
docs/experiments.md.
"""

import math
from collections.abc import Callable
from functools import cache

import numpy as np
from numpy.typing import DTypeLike

from iclab._experiment.batches import (
    Batch,
    Prompts,
    Sequences,
    with_components,
)
from iclab._experiment.labelling import Pool, one_task, pool_of
from iclab._experiment.plain_sampler import PlainSampler, Sources
from iclab._experiment.prompts import (
    PromptDistribution,
    largest_dim,
    longest_context,
    mixed_settings,
)
from iclab._support.memory import VALUES_IN_CACHE

# A mixture's block grows with its samplers, so that the fixed cost of drawing from
# one is spread over many prompts. This limits the memory that it takes.
_MAX_BLOCK_VALUES = 32 * VALUES_IN_CACHE


class Sampler:
    """This class draws blocks of `rows` prompts.

    Making one refuses what cannot be drawn. With a `pool`, each prompt takes one of its
    tasks at random, and otherwise a fresh one.
    """

    def __init__(
        self,
        prompts: PromptDistribution,
        pool: Pool | None = None,
        dtype: DTypeLike = np.float64,
    ) -> None:
        self._prompts = prompts
        self._dtype = dtype
        drawn, self._sampler_of, levels = _drawn_distributions(prompts)
        self._levels = levels.astype(dtype)
        self._samplers = []
        for each in drawn:
            own_pool = None if pool is None else pool_of(pool, each)
            self._samplers.append(PlainSampler(each, own_pool, dtype))
        self._weights = [component.weight for component in prompts.components]

        self.rows = min(sampler.rows for sampler in self._samplers)
        if len(self._samplers) > 1:
            token_values = (longest_context(prompts) + 1) * largest_dim(prompts)
            prompt_values = token_values + math.prod(self._task_shape())
            most_rows = max(1, _MAX_BLOCK_VALUES // prompt_values)
            self.rows = min(len(self._samplers) * self.rows, most_rows)

    def prompts(self, sources: Sources) -> Prompts:
        """Draw a block of prompts."""
        return self._draw(PlainSampler.prompts, self._empty_prompts, sources)

    def sequences(self, sources: Sources) -> Sequences:
        """Draw the same prompts, with a query of their kind at every position."""
        return self._draw(PlainSampler.sequences, self._empty_sequences, sources)

    def _empty_prompts(self) -> Prompts:
        length = longest_context(self._prompts)
        dim = largest_dim(self._prompts)
        return Prompts(
            x=self._empty(length, dim),
            y=self._empty(length),
            x_query=self._empty(dim),
            y_query=self._empty(),
            tasks=self._empty(*self._task_shape()),
        )

    def _empty_sequences(self) -> Sequences:
        length = longest_context(self._prompts)
        dim = largest_dim(self._prompts)
        return Sequences(
            x=self._empty(length, dim),
            y=self._empty(length),
            x_queries=self._empty(length + 1, dim),
            y_queries=self._empty(length + 1),
        )

    def _empty(self, *shape: int) -> np.ndarray:
        return np.empty((self.rows, *shape), self._dtype)

    def _task_shape(self) -> tuple[int, ...]:
        """Return the shape that all tasks share, or else room for any of them, flat."""
        shapes = {sampler.task_shape for sampler in self._samplers}
        if len(shapes) == 1:
            return shapes.pop()
        return (max(map(math.prod, shapes)),)

    def _draw(
        self,
        draw: Callable[[PlainSampler, Sources, int, np.ndarray | None], Batch],
        empty_block: Callable[[], Batch],
        sources: Sources,
    ) -> Batch:
        """Draw each row's component, and then all rows of one sampler at a time."""
        if not self._prompts.is_mixed:
            return draw(self._samplers[0], sources, self.rows, None)
        rng = sources("component")
        component = rng.choice(len(self._weights), self.rows, p=self._weights)
        levels = self._levels[component]
        if len(self._samplers) == 1:
            block = draw(self._samplers[0], sources, self.rows, levels)
            return with_components(block, component)

        block = empty_block()
        sampler_of_row = self._sampler_of[component]
        order = np.argsort(sampler_of_row, kind="stable")
        ends = np.cumsum(np.bincount(sampler_of_row))
        # The samplers take turns at the same generators, which are slow to make.
        shared = cache(sources)
        for index, rows in enumerate(np.split(order, ends[:-1])):
            if len(rows) == 0:
                continue
            part = draw(self._samplers[index], shared, len(rows), levels[rows])
            for target, values in zip(block, part, strict=True):
                _place(target, rows, values)
        return with_components(block, component)


def _drawn_distributions(
    prompts: PromptDistribution,
) -> tuple[list[PromptDistribution], np.ndarray, np.ndarray]:
    """Return the distributions to draw from, and each component's index and level.

    Components that differ only in `noise_var` share one distribution, with noise of
    variance 1. A component's level is the factor that gives it its own noise.
    """
    plain = [component.prompts for component in prompts.components]
    if "noise_var" not in mixed_settings(prompts):
        return plain, np.arange(len(plain)), np.ones(len(plain))
    places: dict[PromptDistribution, int] = {}
    indices = []
    for each in plain:
        indices.append(places.setdefault(each.replace(noise_var=1), len(places)))
    levels = np.sqrt([each.noise_var for each in plain])
    return list(places), np.array(indices), levels


def _place(target: np.ndarray, rows: np.ndarray, values: np.ndarray) -> None:
    """Write the values into these rows, and NaN into whatever room they leave."""
    if values.ndim != target.ndim:  # These are tasks, among others of another shape.
        values = values.reshape(len(rows), -1)
    if values.shape[1:] == target.shape[1:]:
        target[rows] = values
        return
    target[rows] = np.nan
    corner = (slice(None), *(slice(size) for size in values.shape[1:]))
    target[corner][rows] = values


def tasks_of(batch: Prompts, prompts: PromptDistribution, index: int) -> np.ndarray:
    """Return the tasks of one component's prompts, in the shape of their family."""
    shape = one_task(prompts.components[index].prompts).shape
    tasks = batch.tasks[batch.component == index]
    flat = tasks.reshape(len(tasks), math.prod(tasks.shape[1:]))
    return flat[:, : math.prod(shape)].reshape(len(tasks), *shape)
