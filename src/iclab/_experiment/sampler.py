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
from iclab._experiment.combinations import takes_noise
from iclab._experiment.labelling import Pool, pool_of
from iclab._experiment.plain_sampler import PlainSampler, RowSettings, Sources
from iclab._experiment.prompts import (
    PromptDistribution,
    largest_dim,
    longest_context,
    mixed_settings,
)
from iclab._generated_keywords import PromptKeywords
from iclab._support.memory import VALUES_IN_CACHE
from iclab.tasks import GaussianProcess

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
        drawn, self._sampler_of = _drawn_distributions(prompts)
        self._levels = _noise_levels(prompts).astype(dtype)
        self._fixed_tasks = _fixed_tasks(prompts).astype(dtype)
        self._has_fixed_tasks = [type(each.task) is GaussianProcess for each in drawn]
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
        draw: Callable[[PlainSampler, Sources, int, RowSettings], Batch],
        empty_block: Callable[[], Batch],
        sources: Sources,
    ) -> Batch:
        """Draw each row's component, and then all rows of one sampler at a time."""
        if not self._prompts.is_mixed:
            return draw(self._samplers[0], sources, self.rows, RowSettings())
        rng = sources("component")
        component = rng.choice(len(self._weights), self.rows, p=self._weights)
        if len(self._samplers) == 1:
            settings = self._row_settings(0, component)
            block = draw(self._samplers[0], sources, self.rows, settings)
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
            settings = self._row_settings(index, component[rows])
            part = draw(self._samplers[index], shared, len(rows), settings)
            for target, values in zip(block, part, strict=True):
                _place(target, rows, values)
        return with_components(block, component)

    def _row_settings(self, sampler: int, component: np.ndarray) -> RowSettings:
        """Return what tells these rows' components apart, within one sampler."""
        levels = self._levels[component]
        if self._has_fixed_tasks[sampler]:
            return RowSettings(levels, self._fixed_tasks[component])
        return RowSettings(levels)


def _drawn_distributions(
    prompts: PromptDistribution,
) -> tuple[list[PromptDistribution], np.ndarray]:
    """Return the distributions to draw from, and each component's index among them.

    Components share a distribution if they differ only in what `RowSettings` holds:
    the variance of the noise, and the length and scale of a Gaussian process.
    """
    mixed = mixed_settings(prompts)
    places: dict[PromptDistribution, int] = {}
    indices = []
    for each, _, _ in prompts.components:
        common: PromptKeywords = {}
        if "noise_var" in mixed and takes_noise(each.task):
            common["noise_var"] = 1
        if "task" in mixed and type(each.task) is GaussianProcess:
            common["task"] = GaussianProcess(kernel=each.task.kernel)
        shared = each.replace(**common) if common else each
        indices.append(places.setdefault(shared, len(places)))
    return list(places), np.array(indices)


def _noise_levels(prompts: PromptDistribution) -> np.ndarray:
    """Return the factor that gives each component its own noise."""
    if "noise_var" not in mixed_settings(prompts):
        return np.ones(len(prompts.components))
    return np.sqrt([each.prompts.noise_var for each in prompts.components])


def _fixed_tasks(prompts: PromptDistribution) -> np.ndarray:
    """Return the length and scale of each component that is a Gaussian process."""
    rows = np.full((len(prompts.components), 2), np.nan)
    for index, (each, _, _) in enumerate(prompts.components):
        if type(each.task) is GaussianProcess:
            rows[index] = (each.task.length, each.task.scale)
    return rows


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
