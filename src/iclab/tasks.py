"""Families of tasks: how a task f is drawn, and how it labels a token, y = f(x) + ε.

Tokens have norm about 1 and w ~ N(0, C), so each built-in family has E f(x)² = 1 at the defaults.
Wherever a family is expected, its command-line text (`"sparse:3"`) serves as well.
"""

import abc
import math
from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np

from iclab._support import checks
from iclab._support.errors import InputError

__all__ = [
    "Autoregressive",
    "Family",
    "Linear",
    "Process",
    "Quadratic",
    "Relu",
    "ReluNet",
    "Sign",
    "SingleIndex",
    "Sparse",
    "Tree",
]

_Vectors = Callable[[int], np.ndarray]
_Link = Callable[[np.ndarray], np.ndarray]


class Family(abc.ABC):
    """To add a family, implement `label`, and `draw` too unless a task is one vector w ~ N(0, C).

    Make it a dataclass, and a sweep can vary its fields as `task.FIELD`.

    >>> @dataclass(frozen=True)
    ... class Wave(Family):
    ...     frequency: float = 1.0
    ...
    ...     def label(self, tasks, x):
    ...         return np.sin(self.frequency * np.vecdot(x, tasks[:, None]))
    >>> import iclab
    >>> iclab.sample_prompts(iclab.PromptDistribution(dim=3, task=Wave(2)), 5).y.shape
    (5, 12)
    """

    def draw(
        self, rng: "np.random.Generator", count: int, dim: int, vectors: _Vectors
    ) -> np.ndarray:
        """`count` tasks, as one array with a task at each index of its first axis.

        `vectors(n)` gives n rows from N(0, C). Take all other randomness from `rng`.
        """
        return vectors(count)

    @abc.abstractmethod
    def label(self, tasks: np.ndarray, x: np.ndarray) -> np.ndarray:
        """f(x) without noise, as [n, m], for n tasks and m tokens of each, `x[n, m, d]`.

        They come in the prompt's order, so a label may also depend on the tokens before it.
        """


class Process(Family):
    """A generator of whole prompts, whose tokens may depend on the task and on earlier labels.

    Implement `run`, and `draw` as for any `Family`. The query is the step after the context, unless it is
    set to "independent": then it comes from another run of the same task. Label noise is added afterwards.

    >>> class Rotation(Process):  # predict the first coordinate of a point that turns by the angle w_1
    ...     def run(self, rng, tasks, steps, dim):
    ...         angles = rng.uniform(0, 2 * np.pi, (len(tasks), 1)) + tasks[:, :1] * np.arange(steps + 1)
    ...         return np.stack([np.cos(angles), np.sin(angles)], 2)[:, :-1], np.cos(angles[:, 1:])
    >>> import iclab
    >>> iclab.sample_prompts(iclab.PromptDistribution(dim=2, task=Rotation()), 5).x.shape
    (5, 8, 2)
    """

    @abc.abstractmethod
    def run(
        self, rng: "np.random.Generator", tasks: np.ndarray, steps: int, dim: int
    ) -> tuple[np.ndarray, np.ndarray]:
        """For n tasks, consecutive tokens `x[n, steps, dim]` and their labels `y[n, steps]`."""

    def label(self, tasks: np.ndarray, x: np.ndarray) -> np.ndarray:
        """It has none for tokens that it did not make."""
        raise InputError(
            f"{type(self).__name__} makes its own tokens, and labels no others: call its run"
        )


def _projections(tasks: np.ndarray, x: np.ndarray) -> np.ndarray:
    return (
        np.vecdot(x, tasks[:, None])
        if x.shape[1] == 1
        else (x @ tasks[:, :, None])[:, :, 0]
    )


@dataclass(frozen=True)
class Linear(Family):
    """f(x) = x·w."""

    def label(self, tasks: np.ndarray, x: np.ndarray) -> np.ndarray:
        return _projections(tasks, x)


@dataclass(frozen=True)
class Sparse(Family):
    """f(x) = √(d/s) x·w on s = `count` coordinates, drawn anew for each task. A task is that scaled w."""

    count: int = 3

    def __post_init__(self) -> None:
        object.__setattr__(
            self, "count", checks.integer("the sparse task's count", self.count)
        )

    def draw(
        self, rng: "np.random.Generator", count: int, dim: int, vectors: _Vectors
    ) -> np.ndarray:
        dense, keys = vectors(count), rng.random((count, dim))
        kept = (
            keys <= np.partition(keys, self.count - 1, axis=1)[:, self.count - 1, None]
        )
        return dense * kept * math.sqrt(dim / self.count)

    def label(self, tasks: np.ndarray, x: np.ndarray) -> np.ndarray:
        return _projections(tasks, x)


@dataclass(frozen=True)
class SingleIndex(Family):
    """The label is `f`(x·w), for a function `f` that acts on each entry of an array. It is not rescaled."""

    f: _Link

    def __post_init__(self) -> None:
        if not callable(self.f):
            raise InputError(
                f"SingleIndex takes a function such as numpy.tanh, not {checks.shown(self.f)}"
            )

    def link(self, index: np.ndarray) -> np.ndarray:
        """`f` at each value of x·w."""
        return checks.returned(
            "the function of SingleIndex", self.f(index), np.shape(index)
        )

    def label(self, tasks: np.ndarray, x: np.ndarray) -> np.ndarray:
        return self.link(_projections(tasks, x))


def _rectified(index: np.ndarray) -> np.ndarray:
    return math.sqrt(2) * np.maximum(index, 0)


@dataclass(frozen=True)
class Relu(SingleIndex):
    """f(x) = √2 max(x·w, 0)."""

    f: _Link = field(default_factory=lambda: _rectified, init=False, repr=False)


@dataclass(frozen=True)
class Sign(SingleIndex):
    """f(x) = sign(x·w)."""

    f: _Link = field(default_factory=lambda: np.sign, init=False, repr=False)


@dataclass(frozen=True)
class Quadratic(Family):
    """f(x) = √(d/3) Σ_j w_j x_j²."""

    def label(self, tasks: np.ndarray, x: np.ndarray) -> np.ndarray:
        return math.sqrt(x.shape[2] / 3) * _projections(tasks, np.square(x))


@dataclass(frozen=True)
class ReluNet(Family):
    """f(x) = √(2/h) Σ_j a_j max(u_j·x, 0) over h = `hidden` units, with u_j ~ N(0, C) and a_j ~ N(0, 1).

    A task has the h rows (u_j, a_j).
    """

    hidden: int = 100

    def __post_init__(self) -> None:
        object.__setattr__(
            self,
            "hidden",
            checks.integer("the hidden units", self.hidden, high=100_000),
        )

    def draw(
        self, rng: "np.random.Generator", count: int, dim: int, vectors: _Vectors
    ) -> np.ndarray:
        inner = vectors(count * self.hidden).reshape(count, self.hidden, dim)
        outer = rng.standard_normal((count, self.hidden, 1), np.float32)
        return np.concatenate([inner, outer], axis=2)

    def label(self, tasks: np.ndarray, x: np.ndarray) -> np.ndarray:
        inner, outer = tasks[:, :, :-1].mT, math.sqrt(2 / self.hidden) * tasks[:, :, -1]
        step = max(
            1, (1 << 17) // (len(x) * self.hidden)
        )  # tokens whose units stay in cache
        parts = [
            np.maximum(x[:, at : at + step] @ inner, 0) @ outer[..., None]
            for at in range(0, x.shape[1], step)
        ]
        return np.concatenate(parts, axis=1)[:, :, 0]


@dataclass(frozen=True)
class Tree(Family):
    """A full binary tree of that `depth`. Each node splits at 0 on a random coordinate; leaves are N(0, 1).

    A task lists the nodes level by level: each split's coordinate, counted from 0, and then the leaves.
    """

    depth: int = 4

    def __post_init__(self) -> None:
        if (depth := checks.integer("the tree's depth", self.depth)) > 20:
            raise InputError(
                f"each tree of depth {depth} would hold 2^{depth + 1} numbers in memory: "
                "lower the depth to 20 or less"
            )
        object.__setattr__(self, "depth", depth)

    def draw(
        self, rng: "np.random.Generator", count: int, dim: int, vectors: _Vectors
    ) -> np.ndarray:
        leaves = rng.standard_normal((count, 2**self.depth))
        return np.concatenate(
            [rng.integers(dim, size=(count, 2**self.depth - 1)), leaves], axis=1
        )

    def label(self, tasks: np.ndarray, x: np.ndarray) -> np.ndarray:
        count, length, dim = x.shape
        splits, is_positive = (
            tasks[:, : 2**self.depth - 1].astype(np.intp),
            (x > 0).ravel(),
        )
        trees, tokens = (
            np.arange(count)[:, None],
            np.arange(count * length).reshape(count, length) * dim,
        )
        node = np.zeros((count, length), np.intp)
        for _ in range(self.depth):
            node = (
                2 * node
                + 1
                + is_positive[tokens + splits.take(trees * splits.shape[1] + node)]
            )
        return np.take_along_axis(tasks, node, axis=1)


@dataclass(frozen=True)
class Autoregressive(Process):
    """A stationary AR(d) process of variance 1. A token is its last d values over √d, the newest first.

    The label is the next value. A task is the d partial autocorrelations π_j, uniform within ±a = `bound`,
    by default min(0.9, √(3/d)). Knowing the task leaves the error E Π(1 − π_j²) + ρ = (1 − a²/3)^d + ρ.
    """

    bound: float | None = None

    def __post_init__(self) -> None:
        if self.bound is not None:
            object.__setattr__(
                self,
                "bound",
                checks.number("the autoregression's bound", self.bound, 0, 1),
            )

    def draw(
        self, rng: "np.random.Generator", count: int, dim: int, vectors: _Vectors
    ) -> np.ndarray:
        bound = min(0.9, math.sqrt(3 / dim)) if self.bound is None else self.bound
        return rng.uniform(-bound, bound, (count, dim))

    def run(
        self, rng: "np.random.Generator", tasks: np.ndarray, steps: int, dim: int
    ) -> tuple[np.ndarray, np.ndarray]:
        # The lattice form, which starts stationary and which rounding cannot make unstable.
        # `backward[j]` is the error of predicting the value j steps back from the j after it.
        partial, backward = tasks.T.astype(float), np.zeros((dim + 1, len(tasks)))
        spreads = np.sqrt(
            np.cumprod(
                np.pad(1 - partial**2, ((1, 0), (0, 0)), constant_values=1), axis=0
            )
        )
        values = rng.standard_normal((dim + steps, len(tasks)))
        for step, value in enumerate(values):
            order = min(step, dim)
            terms = partial[:order] * backward[:order]
            forward = spreads[order] * value + np.cumsum(terms[::-1], axis=0)[::-1]
            backward[1 : order + 1] = backward[:order] - partial[:order] * forward
            value[:] = backward[0] = forward[0] if order else value
        windows = np.lib.stride_tricks.sliding_window_view(
            values.T[:, :-1], dim, axis=1
        )
        return windows[:, :, ::-1] / math.sqrt(dim), values.T[:, dim:]
