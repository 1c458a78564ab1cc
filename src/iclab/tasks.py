"""A family of tasks says how a task f is drawn, and how it labels a token x.

The label is y = f(x) + ε, where ε is the noise. Tokens have a norm of about 1, and w is
drawn from N(0, C), so each built-in family has E f(x)² = 1 at the defaults. Wherever a
family is expected, its text on the command line (`"sparse:3"`) serves as well.
"""

import abc
import math
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import ClassVar

import numpy as np

from iclab._support import checks, gaussian_fields
from iclab._support.autoregression import autoregress
from iclab._support.errors import InputError
from iclab._support.memory import VALUES_IN_CACHE

__all__ = [
    "Autoregressive",
    "Family",
    "GaussianProcess",
    "Linear",
    "Logistic",
    "Process",
    "Quadratic",
    "Relu",
    "ReluNet",
    "Sign",
    "SingleIndex",
    "Sparse",
    "Stochastic",
    "Tree",
]

_Vectors = Callable[[int], np.ndarray]
_Link = Callable[[np.ndarray], np.ndarray]

# These limits keep one task to some millions of numbers.
_MAX_HIDDEN_UNITS = 100_000
_MAX_TREE_DEPTH = 20

# In few dimensions, this keeps an autoregression's default well short of a unit root.
_MAX_DEFAULT_BOUND = 0.9

_SHORTEST_LENGTH = 1e-12  # A Gaussian process's distances stay finite above this.


class Family(abc.ABC):
    """This is the base of all families of tasks.

    To add one, implement `label`. Implement `draw` too, unless a task is one vector
    w ~ N(0, C). Make it a dataclass, and a sweep can vary its fields as `task.FIELD`.

    >>> from dataclasses import dataclass
    >>> import numpy as np
    >>> import iclab
    >>> @dataclass(frozen=True)
    ... class Wave(iclab.tasks.Family):
    ...     frequency: float = 1.0
    ...
    ...     def label(self, tasks, x):
    ...         return np.sin(self.frequency * np.vecdot(x, tasks[:, None]))
    >>> prompts = iclab.PromptDistribution(dim=3, task=Wave(2))
    >>> iclab.sample_prompts(prompts, 5).y.shape
    (5, 12)

    Attributes:
        binary: Set this to True if every label is −1 or +1. The family then takes no
            label noise, and predictions are scored as those of a classifier.
    """

    binary: ClassVar[bool] = False

    def draw(
        self, rng: "np.random.Generator", count: int, dim: int, vectors: _Vectors
    ) -> np.ndarray:
        """Draw `count` tasks, as one array with a task at each index of its first axis.

        `vectors(n)` gives n rows from N(0, C). Take all other randomness from `rng`.
        """
        return vectors(count)

    @abc.abstractmethod
    def label(self, tasks: np.ndarray, x: np.ndarray) -> np.ndarray:
        """Return the noiseless labels f(x) as [n, m], for n tasks and `x[n, m, d]`.

        Each task has m tokens. They come in the prompt's order, so a label may also
        depend on the tokens before it. The same arguments must give the same labels.
        For random ones, subclass `Stochastic`.
        """


class Stochastic(Family):
    """This is the base of families whose labels are random, given task and tokens.

    Implement `draw_labels`, and `draw` as for any `Family`. If you know the labels'
    mean, return it from `label`, since some baselines need it.

    In this example, each label is the sign of x·w, flipped one time in ten.

    >>> import numpy as np
    >>> import iclab
    >>> class Flipped(iclab.tasks.Stochastic):
    ...     binary = True
    ...
    ...     def draw_labels(self, rng, tasks, x):
    ...         signs = np.where(np.vecdot(x, tasks[:, None]) > 0, 1, -1)
    ...         return np.where(rng.random(signs.shape) < 0.1, -signs, signs)
    >>> prompts = iclab.PromptDistribution(dim=3, task=Flipped())
    >>> np.unique(iclab.sample_prompts(prompts, 5).y)
    array([-1.,  1.])
    """

    @abc.abstractmethod
    def draw_labels(
        self, rng: "np.random.Generator", tasks: np.ndarray, x: np.ndarray
    ) -> np.ndarray:
        """Draw the labels as [n, m], for n tasks and `x[n, m, d]`.

        Take all randomness from `rng`. Each row holds a prompt's context and then all
        its queries, so their labels may be correlated. The order of the tokens must not
        matter: where labels depend on the past, write a `Process`.
        """

    def label(self, tasks: np.ndarray, x: np.ndarray) -> np.ndarray:
        """Return the mean of the labels as [n, m]. By default this refuses."""
        raise InputError(
            f"the labels of {type(self).__name__} are random, and this method needs "
            "their mean: give the class a method label(tasks, x) that returns it, or "
            "use a predictor such as ridge or nearest"
        )


class Process(Family):
    """A process makes whole prompts, whose tokens may depend on the task and on labels.

    Implement `run`, and `draw` as for any `Family`. The query is the step after the
    context. If it is set to "independent", it comes from another run of the same task.
    Label noise is added afterwards.

    This example predicts the first coordinate of a point that turns by the angle w_1.

    >>> import numpy as np
    >>> import iclab
    >>> class Rotation(iclab.tasks.Process):
    ...     def run(self, rng, tasks, steps, dim):
    ...         start = rng.uniform(0, 2 * np.pi, (len(tasks), 1))
    ...         angles = start + tasks[:, :1] * np.arange(steps + 1)
    ...         points = np.stack([np.cos(angles), np.sin(angles)], axis=2)
    ...         return points[:, :-1], points[:, 1:, 0]
    >>> prompts = iclab.PromptDistribution(dim=2, task=Rotation())
    >>> iclab.sample_prompts(prompts, 5).x.shape
    (5, 8, 2)
    """

    @abc.abstractmethod
    def run(
        self, rng: "np.random.Generator", tasks: np.ndarray, steps: int, dim: int
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return the tokens `x[n, steps, dim]` and labels `y[n, steps]` of n tasks."""

    def label(self, tasks: np.ndarray, x: np.ndarray) -> np.ndarray:
        """Refuse, since a process has no labels for tokens that it did not make."""
        raise InputError(
            f"{type(self).__name__} makes its own tokens, and labels no others: "
            "call its run"
        )


def _projections(tasks: np.ndarray, x: np.ndarray) -> np.ndarray:
    """Return x·w as [n, m], for the vectors `tasks[n, d]` and `x[n, m, d]`."""
    if x.shape[1] == 1:  # For lone tokens this is faster than a matrix product.
        return np.vecdot(x, tasks[:, None])
    return (x @ tasks[:, :, None])[:, :, 0]


@dataclass(frozen=True)
class Linear(Family):
    """The label is f(x) = x·w."""

    def label(self, tasks: np.ndarray, x: np.ndarray) -> np.ndarray:
        return _projections(tasks, x)


@dataclass(frozen=True)
class Sparse(Family):
    """The label is f(x) = √(d/s) x·w, where w keeps only s = `count` coordinates.

    Those are drawn anew for each task. A task is the vector w with its factor.
    """

    count: int = 3

    def __post_init__(self) -> None:
        count = checks.integer("the sparse task's count", self.count)
        object.__setattr__(self, "count", count)

    def draw(
        self, rng: "np.random.Generator", count: int, dim: int, vectors: _Vectors
    ) -> np.ndarray:
        dense = vectors(count)
        # The coordinates with the s smallest random keys are kept.
        keys = rng.random((count, dim))
        last = self.count - 1
        threshold = np.partition(keys, last, axis=1)[:, last, None]
        mask = keys <= threshold
        return dense * mask * math.sqrt(dim / self.count)

    def label(self, tasks: np.ndarray, x: np.ndarray) -> np.ndarray:
        return _projections(tasks, x)


@dataclass(frozen=True)
class SingleIndex(Family):
    """The label is `f`(x·w), for a function `f` that acts on each entry of an array.

    The label is not rescaled.
    """

    f: _Link

    def __post_init__(self) -> None:
        if not callable(self.f):
            raise InputError(
                "SingleIndex takes a function such as numpy.tanh, "
                f"not {checks.shown(self.f)}"
            )

    def link(self, index: np.ndarray) -> np.ndarray:
        """Return `f` at each value of x·w."""
        values = self.f(index)
        return checks.returned("the function of SingleIndex", values, np.shape(index))

    def label(self, tasks: np.ndarray, x: np.ndarray) -> np.ndarray:
        return self.link(_projections(tasks, x))


def _rectified(index: np.ndarray) -> np.ndarray:
    return math.sqrt(2) * np.maximum(index, 0)


@dataclass(frozen=True)
class Relu(SingleIndex):
    """The label is f(x) = √2 max(x·w, 0)."""

    f: _Link = field(default_factory=lambda: _rectified, init=False, repr=False)


@dataclass(frozen=True)
class Sign(SingleIndex):
    """The label is f(x) = sign(x·w).

    This is the one binary family that takes label noise. A label's class is its sign.
    """

    binary: ClassVar[bool] = True
    f: _Link = field(default_factory=lambda: np.sign, init=False, repr=False)


@dataclass(frozen=True)
class Logistic(Stochastic):
    """The label is +1 with probability 1/(1 + exp(−s x·w)), and otherwise −1.

    The `slope` s multiplies x·w, which has variance 1 at the defaults. So s is the
    standard deviation of the log odds.
    """

    binary: ClassVar[bool] = True
    slope: float = 1.0

    def __post_init__(self) -> None:
        slope = checks.positive("the logistic slope", self.slope, checks.MAX_SCALE)
        object.__setattr__(self, "slope", slope)

    def link(self, index: np.ndarray) -> np.ndarray:
        """Return the mean label at each value of x·w, which is tanh(s x·w/2)."""
        return np.tanh(self.slope / 2 * index)

    def label(self, tasks: np.ndarray, x: np.ndarray) -> np.ndarray:
        """Return the mean of the labels."""
        return self.link(_projections(tasks, x))

    def draw_labels(
        self, rng: "np.random.Generator", tasks: np.ndarray, x: np.ndarray
    ) -> np.ndarray:
        return self.labels_with_mean(rng, self.label(tasks, x))

    @staticmethod
    def labels_with_mean(rng: "np.random.Generator", means: np.ndarray) -> np.ndarray:
        """Draw labels of ±1, given their `means[n, m]`."""
        # Drawing token by token lets further tokens leave earlier labels as they were.
        thresholds = rng.uniform(-1, 1, means.shape[::-1]).T
        return np.copysign(1, means - thresholds).astype(means.dtype)


@dataclass(frozen=True)
class GaussianProcess(Stochastic):
    """Each prompt has a new function f, drawn from a Gaussian process with mean 0.

    Two values have the covariance `scale`² k(r/`length`), where r is the distance
    between their tokens. With the `kernel` "rbf", k(t) = exp(−t²/2). The Matérn kernels
    "matern", "matern32" and "matern12" have the smoothness 5/2, 3/2 and 1/2.

    The function is drawn jointly at a prompt's tokens and nowhere else, so no pool can
    hold it. In a batch, a task is the row (length, scale).

    >>> import numpy as np
    >>> import iclab
    >>> x = np.array([[0.0], [0.5]])
    >>> iclab.tasks.GaussianProcess(length=0.5, scale=2).covariance(x, x).round(2)
    array([[4.  , 2.43],
           [2.43, 4.  ]])
    """

    length: float = 1.0
    kernel: str = "rbf"
    scale: float = 1.0

    def __post_init__(self) -> None:
        most = checks.MAX_SCALE
        name = "the Gaussian process's length"
        length = checks.positive(name, self.length, most)
        checks.number(name, length, low=_SHORTEST_LENGTH)
        known = gaussian_fields.KERNELS
        kernel = checks.choice("kernel of a Gaussian process", self.kernel, known)
        scale = checks.positive("the Gaussian process's scale", self.scale, most)
        object.__setattr__(self, "length", length)
        object.__setattr__(self, "kernel", kernel)
        object.__setattr__(self, "scale", scale)

    def covariance(self, first: np.ndarray, second: np.ndarray) -> np.ndarray:
        """Return E f(x) f(x′) as [..., a, b], for rows [..., a, d] and [..., b, d]."""
        squared = gaussian_fields.squared_distances(first, second) / self.length**2
        return self.scale**2 * gaussian_fields.correlation(self.kernel, squared)

    def draw(
        self, rng: "np.random.Generator", count: int, dim: int, vectors: _Vectors
    ) -> np.ndarray:
        return np.tile([self.length, self.scale], (count, 1))

    def draw_labels(
        self, rng: "np.random.Generator", tasks: np.ndarray, x: np.ndarray
    ) -> np.ndarray:
        lengths, scales = tasks.astype(float).T
        in_lengths = x / lengths[:, None, None]
        return scales[:, None] * gaussian_fields.draw(rng, self.kernel, in_lengths)

    def label(self, tasks: np.ndarray, x: np.ndarray) -> np.ndarray:
        """Refuse, since a function has no values beyond the prompt that drew it."""
        raise InputError(
            "a gp task exists only at the tokens of its own prompt, so it labels no "
            "others: use the predictor gaussian-process or bayes"
        )


@dataclass(frozen=True)
class Quadratic(Family):
    """The label is f(x) = √(d/3) Σ_j w_j x_j²."""

    def label(self, tasks: np.ndarray, x: np.ndarray) -> np.ndarray:
        return math.sqrt(x.shape[2] / 3) * _projections(tasks, np.square(x))


@dataclass(frozen=True)
class ReluNet(Family):
    """The label is f(x) = √(2/h) Σ_j a_j max(u_j·x, 0), over h = `hidden` units.

    A task has the h rows (u_j, a_j), with u_j ~ N(0, C) and a_j ~ N(0, 1).
    """

    hidden: int = 100

    def __post_init__(self) -> None:
        hidden = checks.integer("the hidden units", self.hidden, high=_MAX_HIDDEN_UNITS)
        object.__setattr__(self, "hidden", hidden)

    def draw(
        self, rng: "np.random.Generator", count: int, dim: int, vectors: _Vectors
    ) -> np.ndarray:
        inner = vectors(count * self.hidden).reshape(count, self.hidden, dim)
        outer = rng.standard_normal((count, self.hidden, 1), np.float32)
        return np.concatenate([inner, outer], axis=2)

    def label(self, tasks: np.ndarray, x: np.ndarray) -> np.ndarray:
        count, length, _ = x.shape
        inner = tasks[:, :, :-1].mT
        outer = math.sqrt(2 / self.hidden) * tasks[:, :, -1:]
        tokens_at_once = max(1, VALUES_IN_CACHE // (count * self.hidden))
        labels = []
        for start in range(0, length, tokens_at_once):
            tokens = x[:, start : start + tokens_at_once]
            labels.append(np.maximum(tokens @ inner, 0) @ outer)
        return np.concatenate(labels, axis=1)[:, :, 0]


@dataclass(frozen=True)
class Tree(Family):
    """The label is the leaf that a token reaches in a full binary tree of that `depth`.

    Each node splits at 0 on a random coordinate, and each leaf is drawn from N(0, 1). A
    task lists the nodes level by level: each split's coordinate, counted from 0, and
    then the leaves.
    """

    depth: int = 4

    def __post_init__(self) -> None:
        depth = checks.integer("the tree's depth", self.depth)
        if depth > _MAX_TREE_DEPTH:
            raise InputError(
                f"each tree of depth {depth} would hold 2^{depth + 1} numbers in "
                f"memory: lower the depth to {_MAX_TREE_DEPTH} or less"
            )
        object.__setattr__(self, "depth", depth)

    def draw(
        self, rng: "np.random.Generator", count: int, dim: int, vectors: _Vectors
    ) -> np.ndarray:
        leaf_count = 2**self.depth
        leaves = rng.standard_normal((count, leaf_count))
        splits = rng.integers(dim, size=(count, leaf_count - 1))
        return np.concatenate([splits, leaves], axis=1)

    def label(self, tasks: np.ndarray, x: np.ndarray) -> np.ndarray:
        count, length, dim = x.shape

        # Flat arrays are the fastest to index. The starts locate each tree and token.
        tree_starts = tasks.shape[1] * np.arange(count)[:, None]
        entries = tasks.ravel()
        is_positive = (x > 0).ravel()
        token_starts = dim * np.arange(count * length).reshape(count, length)

        # The children of node i are 2i + 1 and, for a positive coordinate, 2i + 2.
        nodes = np.zeros((count, length), np.intp)
        for _ in range(self.depth):
            coordinates = entries.take(tree_starts + nodes).astype(np.intp)
            nodes = 2 * nodes + 1 + is_positive.take(token_starts + coordinates)
        return entries.take(tree_starts + nodes)


@dataclass(frozen=True)
class Autoregressive(Process):
    """The prompt comes from a stationary AR(d) series of variance 1.

    A token is the series' last d values over √d, with the newest first, and its label
    is the next value. A task is the d partial autocorrelations π_j. They are uniform
    within ±a, where a = `bound` is min(0.9, √(3/d)) by default. Knowing the task leaves
    the error E Π(1 − π_j²) + ρ = (1 − a²/3)^d + ρ.
    """

    bound: float | None = None

    def __post_init__(self) -> None:
        if self.bound is not None:
            bound = checks.number("the autoregression's bound", self.bound, 0, 1)
            object.__setattr__(self, "bound", bound)

    def draw(
        self, rng: "np.random.Generator", count: int, dim: int, vectors: _Vectors
    ) -> np.ndarray:
        bound = self.bound
        if bound is None:
            bound = min(_MAX_DEFAULT_BOUND, math.sqrt(3 / dim))
        return rng.uniform(-bound, bound, (count, dim))

    def run(
        self, rng: "np.random.Generator", tasks: np.ndarray, steps: int, dim: int
    ) -> tuple[np.ndarray, np.ndarray]:
        shocks = rng.standard_normal((dim + steps, len(tasks)))
        series = autoregress(tasks.T.astype(float), shocks).T.copy()
        windows = np.lib.stride_tricks.sliding_window_view(series[:, :-1], dim, axis=1)
        newest_first = windows[:, :, ::-1]
        return newest_first / math.sqrt(dim), series[:, dim:]
