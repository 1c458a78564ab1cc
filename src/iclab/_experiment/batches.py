"""Hold batches of prompts, which know the component that each prompt came from.

In shapes, n counts prompts, ℓ is the context length, and d is the dimension.
"""

from collections.abc import Sequence
from typing import NamedTuple, TypeVar

import numpy as np


class Prompts(NamedTuple):
    """This class holds a batch of n prompts.

    If a mixture's components differ in ℓ or d, the smaller prompts end in NaN. If their
    tasks differ in shape, each is flattened, and the shorter ones end in NaN.

    Attributes:
        x: The context's tokens, [n, ℓ, d].
        y: Their labels, [n, ℓ].
        x_query: The queries, [n, d].
        y_query: Their labels, [n].
        tasks: Each prompt's task, [n, ...]. A linear task is its vector w. If tasks
            drift, these are the queries' tasks.
    """

    x: np.ndarray
    y: np.ndarray
    x_query: np.ndarray
    y_query: np.ndarray
    tasks: np.ndarray

    @property
    def component(self) -> np.ndarray:
        """Each prompt's index in its distribution's `components`, [n]."""
        return np.zeros(len(self.y), int)


class Sequences(NamedTuple):
    """This class holds prompts that have a query after each j = 0 … ℓ tokens.

    The queries are `x_queries[n, ℓ+1, d]`, with the labels `y_queries[n, ℓ+1]`.
    """

    x: np.ndarray
    y: np.ndarray
    x_queries: np.ndarray
    y_queries: np.ndarray

    @property
    def component(self) -> np.ndarray:
        """Each prompt's index in its distribution's `components`, [n]."""
        return np.zeros(len(self.y), int)


class _KnowsComponents:
    """This base keeps the components beside a tuple, which unpacks without them."""

    _component: np.ndarray

    @property
    def component(self) -> np.ndarray:
        """Each prompt's index in its distribution's `components`, [n]."""
        return self._component


class MixedPrompts(_KnowsComponents, Prompts):
    """This class holds the prompts of a mixture."""


class MixedSequences(_KnowsComponents, Sequences):
    """This class holds the sequences of a mixture."""


Batch = TypeVar("Batch", Prompts, Sequences)


def with_components(batch: Batch, component: np.ndarray) -> Batch:
    """Return the same arrays as a batch of a mixture."""
    mixed: MixedPrompts | MixedSequences
    if isinstance(batch, Prompts):
        mixed = MixedPrompts(*batch)
    else:
        mixed = MixedSequences(*batch)
    mixed._component = component
    return mixed


def arrays_of(batch: Prompts | Sequences) -> list[np.ndarray]:
    """Return all that a batch holds for each prompt, with any components last."""
    if isinstance(batch, _KnowsComponents):
        return [*batch, batch.component]
    return list(batch)


def batch_like(like: Batch, arrays: Sequence[np.ndarray]) -> Batch:
    """Return a batch of the same kind, from arrays in the order of `arrays_of`."""
    if isinstance(like, _KnowsComponents):
        return with_components(type(like)(*arrays[:-1]), arrays[-1])
    return type(like)(*arrays)


def take_rows(batch: Batch, rows: slice | np.ndarray) -> Batch:
    """Return some of a batch's prompts, with their components."""
    return batch_like(batch, [array[rows] for array in arrays_of(batch)])
