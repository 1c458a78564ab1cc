"""This module says what a predictor is, and holds the base class of the baselines."""

import abc
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Protocol

import numpy as np
from numpy.typing import ArrayLike

from iclab._experiment.experiment import Experiment, check_experiment
from iclab._support import checks
from iclab._support.errors import InputError

# A predictor maps `(x[n, ℓ, d], y[n, ℓ], x_query[n, d])` to n predicted labels.
Predictor = Callable[[np.ndarray, np.ndarray, np.ndarray], np.ndarray]

# These are NumPy's codes for booleans, integers and floats.
REAL_KINDS = "biuf"


class Estimator(Protocol):
    """An estimator is a regressor with scikit-learn's two methods."""

    def fit(self, x: np.ndarray, y: np.ndarray, /) -> object: ...

    def predict(self, x: np.ndarray, /) -> ArrayLike: ...


@dataclass(frozen=True)
class Rule:
    """A rule is a predictor together with what else is known of it.

    Attributes:
        predict: The predictor.
        by_position: A fast path that maps `(x, y, x_queries[n, ℓ+1, d])` to
            predictions of shape `[n, ℓ+1]`, whose entry j uses only j tokens.
        warnings: What `evaluate` should say about the predictor.
        dim: The dimension that it was made for, if its arguments are to be checked.
        of_components: A rule for each component of the test, if the predictor is to be
            told each prompt's. These then answer in its place.
    """

    predict: Predictor
    by_position: Predictor | None = None
    warnings: tuple[str, ...] = ()
    dim: int | None = None
    of_components: tuple["Rule", ...] = ()

    def __call__(self, x: ArrayLike, y: ArrayLike, x_query: ArrayLike) -> np.ndarray:
        if self.dim is not None:
            x, y, x_query = check_batch(x, y, x_query, self.dim)
        return self.predict(
            np.asarray(x, float), np.asarray(y, float), np.asarray(x_query, float)
        )

    def at_every_position(
        self, x: np.ndarray, y: np.ndarray, x_queries: np.ndarray
    ) -> np.ndarray:
        """Return the predictions after 0, 1, … ℓ tokens, by any fast path."""
        if self.by_position is None:
            return on_each_prefix(self.predict, x, y, x_queries)
        return self.by_position(x, y, x_queries)

    def told(self, component: np.ndarray) -> "Rule":
        """Return the rule for one batch, whose prompts have these components."""
        if not self.of_components:
            return self
        at_last = [rule.predict for rule in self.of_components]
        at_each = [rule.at_every_position for rule in self.of_components]
        return Rule(
            predict=partial(_by_own_component, at_last, component),
            by_position=partial(_by_own_component, at_each, component),
        )


def _by_own_component(
    predictors: Sequence[Predictor],
    component: np.ndarray,
    x: np.ndarray,
    y: np.ndarray,
    x_queries: np.ndarray,
) -> np.ndarray:
    """Return each prompt's answers from the predictor of its component."""
    answers = np.empty(x_queries.shape[:-1])
    for index in np.unique(component):
        rows = component == index
        answers[rows] = predictors[index](x[rows], y[rows], x_queries[rows])
    return answers


def on_each_prefix(
    predict: Predictor, x: np.ndarray, y: np.ndarray, x_queries: np.ndarray
) -> np.ndarray:
    """Return the predictions after 0, 1, … ℓ tokens, from one call for each length.

    With no context at all, the prediction is 0. It is NaN at a length on which the
    predictor fails, unless that is the whole context.
    """
    length = x_queries.shape[1] - 1
    predictions = np.zeros(x_queries.shape[:2])
    for seen in range(1, length + 1):
        # The predictor gets copies, since a view would lead it to the later labels.
        tokens = x[:, :seen].copy()
        labels = y[:, :seen].copy()
        try:
            predictions[:, seen] = predict(tokens, labels, x_queries[:, seen].copy())
        except MemoryError:
            raise
        except Exception:  # A user's code may refuse a short context in any way.
            if seen == length:
                raise
            predictions[:, seen] = np.nan
    return predictions


def in_chunks(
    predict: Predictor, rows: int, x: np.ndarray, y: np.ndarray, x_query: np.ndarray
) -> np.ndarray:
    """Return a predictor's answers, asking for `rows` prompts at a time, or for one."""
    rows = max(1, rows)
    answers = []
    for start in range(0, len(x), rows):
        chunk = slice(start, start + rows)
        answers.append(predict(x[chunk], y[chunk], x_query[chunk]))
    return np.concatenate(answers)


# No method is abstract, since a subclass may implement either of the two.
class Baseline(abc.ABC):  # noqa: B024
    """A baseline gives a predictor once it knows the experiment.

    To add one, implement `predictor`. A predictor that need not know the experiment
    needs no class, since `iclab.evaluate` takes any function.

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
        """Return the function `(x, y, x_query) -> y_query` for this experiment.

        `seed` fixes the pool of tasks, and any other randomness of the baseline.
        """
        found = self._for(check_experiment(experiment), checks.seed(seed))
        rule = found if isinstance(found, Rule) else Rule(found)
        return replace(rule, dim=experiment.test.dim)

    def _for(self, experiment: Experiment, seed: int) -> Predictor:
        """Return the bare predictor, whose arguments `predictor` will have checked.

        The built-in baselines implement this method.
        """
        raise InputError(
            f"{type(self).__name__} needs the method "
            "predictor(self, experiment, *, seed=0)"
        )


@dataclass(frozen=True)
class Provenance:
    """A provenance says where a fitted model came from.

    Attributes:
        label: The model's name in tables and legends.
        experiment: The experiment that it was fitted on.
        seed: The seed of its run.
        repeat: Which of that run's repeats it is, from 0.
        warnings: What `evaluate` should say about it.
        reads_any_dim: Whether it takes prompts of another dimension than its own.
    """

    label: str
    experiment: Experiment
    seed: int
    repeat: int
    warnings: tuple[str, ...] = ()
    reads_any_dim: bool = False


class FittedModel(abc.ABC):
    """This is the base of the predictors that iclab itself fits.

    One that is made from bare weights has no provenance.
    """

    _provenance: Provenance | None = None

    @abc.abstractmethod
    def __call__(self, x: np.ndarray, y: np.ndarray, x_query: np.ndarray) -> np.ndarray:
        """Return the predicted label of each prompt's query."""


def check_batch(
    x: ArrayLike, y: ArrayLike, x_query: ArrayLike, dim: int
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the three as arrays, if they are prompts of dimension `dim`."""
    x = np.asarray(x)
    y = np.asarray(y)
    x_query = np.asarray(x_query)
    if not _are_prompt_shapes(x, y, x_query):
        raise InputError(
            f"x, y and x_query have shapes {x.shape}, {y.shape} and {x_query.shape}: "
            "give (batch, ℓ, d), (batch, ℓ) and (batch, d), with ℓ at least 1"
        )
    if any(part.dtype.kind not in REAL_KINDS for part in (x, y, x_query)):
        raise InputError(
            f"x, y and x_query hold {x.dtype}, {y.dtype} and {x_query.dtype}: "
            "give real numbers"
        )
    if x.shape[2] != dim:
        raise InputError(
            f"the predictor was made for dimension {dim}, and these prompts have "
            f"{x.shape[2]}: set --dim {dim}"
        )
    return x, y, x_query


def _are_prompt_shapes(x: np.ndarray, y: np.ndarray, x_query: np.ndarray) -> bool:
    if x.ndim != 3:
        return False
    count, length, dim = x.shape
    return length > 0 and y.shape == (count, length) and x_query.shape == (count, dim)
