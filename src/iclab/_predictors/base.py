"""This module says what a predictor is, and holds the base class of the baselines."""

import abc
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, Protocol, TypeVar

import numpy as np
from numpy.typing import ArrayLike

from iclab._experiment.experiment import Experiment, check_experiment
from iclab._predictors.prediction import Answer, Prediction, as_prediction
from iclab._support import checks
from iclab._support.errors import InputError

# A predictor maps `(x[n, ℓ, d], y[n, ℓ], x_query[n, d])` to n predicted labels.
Predictor = Callable[[np.ndarray, np.ndarray, np.ndarray], np.ndarray]

# An answerer is a predictor that may return a `Prediction` in place of the labels.
Answerer = Callable[[np.ndarray, np.ndarray, np.ndarray], Answer]

_AnswerT = TypeVar("_AnswerT", np.ndarray, Prediction, Answer)

# These are NumPy's codes for booleans, integers and floats.
REAL_KINDS = "biuf"

# The parts of the mixtures that one call returns take about 4 MB an array.
_MIXTURE_VALUES = 2**19

# A predictor that needs a context is taken to say this without one.
_WITHOUT_CONTEXT = {"mean": 0.0, "probability": 0.5, "log_odds": 0.0}


class Estimator(Protocol):
    """An estimator is a regressor with scikit-learn's two methods."""

    def fit(self, x: np.ndarray, y: np.ndarray, /) -> object: ...

    def predict(self, x: np.ndarray, /) -> ArrayLike: ...


@dataclass(frozen=True)
class Rule:
    """A rule is a predictor together with what else is known of it.

    Each of its three functions may return a `Prediction`, or the means alone.

    Attributes:
        predict: The predictor.
        by_position: A fast path that maps `(x, y, x_queries[n, ℓ+1, d])` to
            predictions of shape `[n, ℓ+1]`, whose entry j uses only j tokens.
        many_queries: A fast path that maps `(x, y, x_queries[n, m, d])` to predictions
            of shape `[n, m]`. A rule has one if a further query of a context costs far
            less than a further context.
        warnings: What `evaluate` should say about the predictor.
        of_components: A rule for each component of the test, if the predictor is to be
            told each prompt's. These then answer in its place.
        parts: How many parts its predictions have, if they are mixtures.
    """

    predict: Answerer
    by_position: Answerer | None = None
    many_queries: Answerer | None = None
    warnings: tuple[str, ...] = ()
    of_components: tuple["Rule", ...] = ()
    parts: int = 1

    def __call__(self, x: np.ndarray, y: np.ndarray, x_query: np.ndarray) -> Answer:
        return self.predict(x, y, x_query)

    def at_every_position(
        self, x: np.ndarray, y: np.ndarray, x_queries: np.ndarray
    ) -> Prediction:
        """Return the predictions after 0, 1, … ℓ tokens, by any fast path."""
        if self.by_position is None:
            return on_each_prefix(self.predict, x, y, x_queries)
        return as_prediction(self.by_position(x, y, x_queries))

    def at_each_query(
        self, x: np.ndarray, y: np.ndarray, x_queries: np.ndarray
    ) -> Prediction:
        """Return the predictions for `x_queries[n, m, d]`, by any fast path."""
        if self.many_queries is not None:
            return as_prediction(self.many_queries(x, y, x_queries))
        if x_queries.shape[1] == 1:
            only = as_prediction(self.predict(x, y, x_queries[:, 0].copy()))
            return only.map(lambda array: array[:, None])
        columns = []
        for x_query in x_queries.swapaxes(0, 1):
            answer = self.predict(x.copy(), y.copy(), x_query.copy())
            columns.append(as_prediction(answer).map(lambda array: array[:, None]))
        return Prediction.joined(columns, axis=1)

    def chunks(self, x_queries: np.ndarray) -> Iterator[slice]:
        """Yield slices of the prompts, so that each call's mixtures fit in memory."""
        count = len(x_queries)
        rows = max(1, count)
        if self.parts > 1:
            queries_each = x_queries[..., 0].size // rows
            rows = max(1, _MIXTURE_VALUES // max(1, self.parts * queries_each))
        for start in range(0, max(1, count), rows):
            yield slice(start, start + rows)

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


@dataclass(frozen=True)
class PointPredictor:
    """This class gives a rule's means as plain arrays, to callers that want no more.

    Attributes:
        rule: The rule.
        dim: The dimension that it was made for, if its arguments are to be checked.
    """

    rule: Rule
    dim: int | None = None

    def __call__(self, x: ArrayLike, y: ArrayLike, x_query: ArrayLike) -> np.ndarray:
        return self.predict(*self._arrays(x, y, x_query))

    @property
    def warnings(self) -> tuple[str, ...]:
        """These are what `evaluate` should say about the predictor."""
        return self.rule.warnings

    def predict(self, x: np.ndarray, y: np.ndarray, x_query: np.ndarray) -> np.ndarray:
        """Return the predicted labels, for arrays that need no checking."""
        return self._means(self.rule.predict, x, y, x_query)

    def by_position(
        self, x: np.ndarray, y: np.ndarray, x_queries: np.ndarray
    ) -> np.ndarray:
        """Return the predicted labels after 0, 1, … ℓ tokens."""
        return self._means(self.rule.at_every_position, x, y, x_queries)

    def distribution(
        self, x: ArrayLike, y: ArrayLike, x_query: ArrayLike
    ) -> Prediction:
        """Return the whole prediction, with any variance or probability."""
        return as_prediction(self.answer(x, y, x_query))

    def answer(self, x: ArrayLike, y: ArrayLike, x_query: ArrayLike) -> Answer:
        """Return the rule's answer as it is, after checking the arguments."""
        return self.rule.predict(*self._arrays(x, y, x_query))

    def _arrays(
        self, x: ArrayLike, y: ArrayLike, x_query: ArrayLike
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        if self.dim is not None:
            x, y, x_query = check_batch(x, y, x_query, self.dim)
        return np.asarray(x, float), np.asarray(y, float), np.asarray(x_query, float)

    def _means(
        self, ask: Answerer, x: np.ndarray, y: np.ndarray, x_queries: np.ndarray
    ) -> np.ndarray:
        means = []
        for rows in self.rule.chunks(x_queries):
            means.append(as_prediction(ask(x[rows], y[rows], x_queries[rows])).mean)
        return np.concatenate(means)


def _by_own_component(
    predictors: Sequence[Answerer],
    component: np.ndarray,
    x: np.ndarray,
    y: np.ndarray,
    x_queries: np.ndarray,
) -> Prediction:
    """Return each prompt's answers from the predictor of its component."""
    parts = []
    for index in np.unique(component):
        rows = component == index
        answer = predictors[index](x[rows], y[rows], x_queries[rows])
        parts.append(as_prediction(answer))
    places = np.argsort(np.argsort(component, kind="stable"))
    return Prediction.joined(parts).map(lambda array: array[places])


def on_each_prefix(
    predict: Answerer,
    x: np.ndarray,
    y: np.ndarray,
    x_queries: np.ndarray,
    positions: Sequence[int] | None = None,
    true_labels: np.ndarray | None = None,
) -> Prediction:
    """Return the predictions after 0, 1, … ℓ tokens, from one call for each length.

    With no context at all, the prediction is 0 and has no variance. It is NaN at a
    length on which the predictor fails, unless that is the whole context. If only some
    `positions` are wanted, they end with ℓ, and `x_queries` has a column for each.
    A mixture keeps only its moments, unless it can be read off at the `true_labels`.
    """
    if positions is None:
        positions = range(x_queries.shape[1])
    answers: dict[int, Prediction] = {}
    for column, seen in enumerate(positions):
        if not seen:
            continue
        # The predictor gets copies, since a view would lead it to the later labels.
        prefix = (x[:, :seen].copy(), y[:, :seen].copy(), x_queries[:, column].copy())
        try:
            answers[column] = as_prediction(predict(*prefix))
        except MemoryError:
            raise
        except Exception:  # A user's code may refuse a short context in any way.
            if seen == positions[-1]:
                raise
            continue
        if true_labels is not None:
            answers[column] = answers[column].given(true_labels[:, column])

    fields: dict[str, Any] = {}
    for name in answers[len(positions) - 1].arrays():
        values = np.full(x_queries.shape[:-1], np.nan)
        if positions[0] == 0:
            values[:, 0] = _WITHOUT_CONTEXT.get(name, np.nan)
        for column, answer in answers.items():
            values[:, column] = getattr(answer, name)
        fields[name] = values
    return Prediction(**fields)


def in_chunks(
    predict: Callable[[np.ndarray, np.ndarray, np.ndarray], _AnswerT],
    rows: int,
    x: np.ndarray,
    y: np.ndarray,
    x_query: np.ndarray,
) -> _AnswerT:
    """Return a predictor's answers, asking for `rows` prompts at a time, or for one."""
    rows = max(1, rows)
    answers: list[Any] = []
    for start in range(0, len(x), rows):
        chunk = slice(start, start + rows)
        answers.append(predict(x[chunk], y[chunk], x_query[chunk]))
    join: Any = np.concatenate
    if isinstance(answers[0], Prediction):
        join = Prediction.joined
    return join(answers)


def of_one_query(
    predict: Answerer, x: np.ndarray, y: np.ndarray, x_query: np.ndarray
) -> Prediction:
    """Return the prediction for one query a prompt, from a predictor of several."""
    prediction = as_prediction(predict(x, y, x_query[:, None]))
    return prediction.map(lambda array: array[:, 0])


# No method is abstract, since a subclass may implement either of the two.
class Baseline(abc.ABC):  # noqa: B024
    """A baseline gives a predictor once it knows the experiment.

    To add one, implement `predictor`. A predictor that need not know the experiment
    needs no class, since `iclab.evaluate` takes any function.

    >>> import numpy as np
    >>> import iclab
    >>> class ShrunkLastLabel(iclab.baselines.Baseline):
    ...     def predictor(self, experiment, *, seed=0):
    ...         gain = experiment.test.kernel.evaluate(np.ones(1))[0]
    ...         return lambda x, y, x_query: gain * y[:, -1]
    >>> experiment = iclab.Experiment(dim=2, kernel="ar1:0.9", query="correlated")
    >>> round(iclab.evaluate(experiment, ShrunkLastLabel()).icl_error, 1)
    0.2
    """

    def predictor(self, experiment: Experiment, *, seed: int = 0) -> Predictor:
        """Return the function `(x, y, x_query) -> y_query` for this experiment.

        `seed` fixes the pool of tasks, and any other randomness of the baseline. The
        function of a built-in baseline also has `distribution(x, y, x_query)`, which
        returns a `Prediction` with any variance or probability.
        """
        found = self._for(check_experiment(experiment), checks.seed(seed))
        rule = found if isinstance(found, Rule) else Rule(found)
        return PointPredictor(rule, experiment.test.dim)

    def _for(self, experiment: Experiment, seed: int) -> Answerer:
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

    def _rule(self, longest: int) -> Rule:
        """Return the model with its fast paths, and with all that it can predict.

        `longest` is the length of the longest context that it is likely to be given.
        """
        return Rule(predict=self, by_position=getattr(self, "by_position", None))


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
