"""What a predictor is, and the seam for baselines."""

import abc
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Protocol

import numpy as np
from numpy.typing import ArrayLike

from iclab._experiment.experiment import Experiment, check_experiment
from iclab._support import checks
from iclab._support.errors import InputError

Predictor = Callable[[np.ndarray, np.ndarray, np.ndarray], np.ndarray]


class Estimator(Protocol):
    """An estimator is a regressor with scikit-learn's two methods."""

    def fit(self, x: np.ndarray, y: np.ndarray, /) -> object: ...

    def predict(self, x: np.ndarray, /) -> ArrayLike: ...


@dataclass(frozen=True)
class Rule:
    """A predictor, with what else is known of it.

    Attributes:
        predict: `(x[n, ℓ, d], y[n, ℓ], x_query[n, d]) -> [n]`.
        by_position: A fast path for `(x, y, x_queries[n, ℓ+1, d]) -> [n, ℓ+1]`, whose entry j uses j tokens.
        warnings: `evaluate` passes them on.
        dim: The dimension that it was made for, if the arguments are to be checked.
    """

    predict: Predictor
    by_position: Predictor | None = None
    warnings: tuple[str, ...] = ()
    dim: int | None = None

    def __call__(self, x: ArrayLike, y: ArrayLike, x_query: ArrayLike) -> np.ndarray:
        batch = (
            (x, y, x_query)
            if self.dim is None
            else check_batch(x, y, x_query, self.dim)
        )
        return self.predict(*(np.asarray(part, float) for part in batch))

    def at_every_position(
        self, x: np.ndarray, y: np.ndarray, x_queries: np.ndarray
    ) -> np.ndarray:
        if self.by_position is None:
            return on_each_prefix(self.predict, x, y, x_queries)
        return self.by_position(x, y, x_queries)


def on_each_prefix(
    predict: Predictor, x: np.ndarray, y: np.ndarray, x_queries: np.ndarray
) -> np.ndarray:
    """`by_position` for any predictor. With no context at all, the prediction is 0."""
    predictions = np.zeros(x_queries.shape[:2])
    for seen in range(
        1, x_queries.shape[1]
    ):  # copies, since a view would lead to the later labels
        predictions[:, seen] = predict(
            x[:, :seen].copy(), y[:, :seen].copy(), x_queries[:, seen].copy()
        )
    return predictions


class Baseline(abc.ABC):  # noqa: B024  (either of its two methods may be the one)
    """A rule that gives a predictor once it knows the experiment. To add one, implement `predictor`.

    A predictor that need not know the experiment needs no class: `iclab.evaluate` takes any function.

    >>> class ShrunkLastLabel(Baseline):
    ...     def predictor(self, experiment, *, seed=0):
    ...         gain = experiment.test.kernel.evaluate(np.ones(1))[0]
    ...         return lambda x, y, x_query: gain * y[:, -1]
    >>> import iclab
    >>> experiment = iclab.Experiment(dim=2, kernel="ar1:0.9", query="correlated")
    >>> round(iclab.evaluate(experiment, ShrunkLastLabel()).icl_error, 1)
    0.2
    """

    def predictor(self, experiment: Experiment, *, seed: int = 0) -> Predictor:
        """The function `(x, y, x_query) -> y_query` for this experiment. `seed` fixes the task pool."""
        rule = self._for(check_experiment(experiment), checks.seed(seed))
        return replace(
            rule if isinstance(rule, Rule) else Rule(rule), dim=experiment.dim
        )

    def _for(self, experiment: Experiment, seed: int) -> Predictor:
        """What the built-in baselines implement, to have their arguments checked."""
        raise InputError(
            f"{type(self).__name__} needs the method predictor(self, experiment, *, seed=0)"
        )


@dataclass(frozen=True)
class Provenance:
    """Where a fitted model came from: it is the `repeat`-th run of `seed` on `experiment`."""

    label: str
    experiment: Experiment
    seed: int
    repeat: int
    warnings: tuple[str, ...] = ()
    reads_any_dim: bool = False


class FittedModel(abc.ABC):
    """Base of the predictors that iclab itself fits. One made from bare weights has no provenance."""

    _provenance: Provenance | None = None

    @abc.abstractmethod
    def __call__(
        self, x: np.ndarray, y: np.ndarray, x_query: np.ndarray
    ) -> np.ndarray: ...


def check_batch(
    x: ArrayLike, y: ArrayLike, x_query: ArrayLike, dim: int
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The three as arrays, if they are prompts for a predictor of dimension `dim`."""
    x, y, x_query = np.asarray(x), np.asarray(y), np.asarray(x_query)
    if (
        x.ndim != 3
        or y.shape != x.shape[:2]
        or x_query.shape != x.shape[::2]
        or not x.shape[1]
    ):
        raise InputError(
            f"x, y and x_query have shapes {x.shape}, {y.shape} and {x_query.shape}: "
            "give (batch, ℓ, d), (batch, ℓ) and (batch, d), with ℓ at least 1"
        )
    if any(part.dtype.kind not in "biuf" for part in (x, y, x_query)):
        raise InputError(
            f"x, y and x_query hold {x.dtype}, {y.dtype} and {x_query.dtype}: give real numbers"
        )
    if x.shape[2] != dim:
        raise InputError(
            f"the predictor was made for dimension {dim}, and these prompts have {x.shape[2]}: "
            f"set --dim {dim}"
        )
    return x, y, x_query
