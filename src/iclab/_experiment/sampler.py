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
    take_rows,
    with_components,
)
from iclab._experiment.labelling import Pool, one_task, pool_of
from iclab._experiment.plain_sampler import PlainSampler, Sources
from iclab._experiment.prompts import (
    PromptDistribution,
    largest_dim,
    longest_context,
)

__all__ = ["Prompts", "Sampler", "Sequences", "Sources", "take_rows", "tasks_of"]

# A mixture's block grows with its components, so that the fixed cost of drawing from
# one is spread over many prompts. This limits it to that many plain blocks.
_MAX_BLOCK_GROWTH = 32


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
        self._samplers = []
        for component in prompts.components:
            own_pool = None if pool is None else pool_of(pool, component.prompts)
            self._samplers.append(PlainSampler(component.prompts, own_pool, dtype))
        self._weights = [component.weight for component in prompts.components]

        growth = min(len(self._samplers), _MAX_BLOCK_GROWTH)
        self.rows = growth * min(sampler.rows for sampler in self._samplers)

    def prompts(self, sources: Sources) -> Prompts:
        """Draw a block of prompts."""
        if not self._prompts.is_mixed:
            return self._samplers[0].prompts(sources, self.rows)
        length = longest_context(self._prompts)
        dim = largest_dim(self._prompts)
        block = Prompts(
            x=self._empty(length, dim),
            y=self._empty(length),
            x_query=self._empty(dim),
            y_query=self._empty(),
            tasks=self._empty(*self._task_shape()),
        )
        return self._fill(block, PlainSampler.prompts, sources)

    def sequences(self, sources: Sources) -> Sequences:
        """Draw prompts with a query of their kind at every position."""
        if not self._prompts.is_mixed:
            return self._samplers[0].sequences(sources, self.rows)
        length = longest_context(self._prompts)
        dim = largest_dim(self._prompts)
        block = Sequences(
            x=self._empty(length, dim),
            y=self._empty(length),
            x_queries=self._empty(length + 1, dim),
            y_queries=self._empty(length + 1),
        )
        return self._fill(block, PlainSampler.sequences, sources)

    def _empty(self, *shape: int) -> np.ndarray:
        return np.empty((self.rows, *shape), self._dtype)

    def _task_shape(self) -> tuple[int, ...]:
        """Return the shape that all tasks share, or else room for any of them, flat."""
        shapes = {sampler.task_shape for sampler in self._samplers}
        if len(shapes) == 1:
            return shapes.pop()
        return (max(map(math.prod, shapes)),)

    def _fill(
        self,
        block: Batch,
        draw: Callable[[PlainSampler, Sources, int], Batch],
        sources: Sources,
    ) -> Batch:
        """Draw each row's component, and then all rows of one component at a time."""
        rng = sources("component")
        component = rng.choice(len(self._samplers), self.rows, p=self._weights)
        order = np.argsort(component, kind="stable")
        ends = np.cumsum(np.bincount(component))
        # The components take turns at the same generators, which are slow to make.
        shared = cache(sources)
        for index, rows in enumerate(np.split(order, ends[:-1])):
            if len(rows) == 0:
                continue
            part = draw(self._samplers[index], shared, len(rows))
            for target, values in zip(block, part, strict=True):
                _place(target, rows, values)
        return with_components(block, component)


def _place(target: np.ndarray, rows: np.ndarray, values: np.ndarray) -> None:
    """Write the values into these rows, and NaN into whatever room they leave."""
    if values.ndim != target.ndim:  # These are tasks, among others of another shape.
        values = values.reshape(len(rows), -1)
    if values.shape[1:] == target.shape[1:]:
        target[rows] = values
        return
    target[rows] = np.nan
    target[(rows, *map(slice, values.shape[1:]))] = values


def tasks_of(batch: Prompts, prompts: PromptDistribution, index: int) -> np.ndarray:
    """Return the tasks of one component's prompts, in the shape of their family."""
    shape = one_task(prompts.components[index].prompts).shape
    tasks = batch.tasks[batch.component == index]
    flat = tasks.reshape(len(tasks), math.prod(tasks.shape[1:]))
    return flat[:, : math.prod(shape)].reshape(len(tasks), *shape)
