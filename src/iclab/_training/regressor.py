"""This module lets a trained model serve as a scikit-learn regressor.

docs/networks.md describes it, under "A model as a regressor". Only `as_regressor`
imports this module, since scikit-learn is optional.
"""

import math
from typing import TYPE_CHECKING, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator, RegressorMixin
from sklearn.utils import check_random_state
from sklearn.utils.validation import check_is_fitted, validate_data

from iclab._experiment.prompts import longest_context
from iclab._predictors.prediction import Prediction
from iclab._predictors.scaling import Scaling, units_of, varying_columns
from iclab._support import checks
from iclab._support.errors import DivergenceError, InputError
from iclab._training.inputs import QueryBatch

if TYPE_CHECKING:
    from iclab._training.trained import TrainedModel

# Each context costs a pass over the queries, and the mean of more gains little.
MOST_CONTEXTS = 64


class InContextRegressor(RegressorMixin, BaseEstimator):
    """This regressor shows a trained model the rows that it is fitted on, as a context.

    Fitting changes no weight. It centres and scales each feature and the label, so the
    data may be in any units. Get one from `TrainedModel.as_regressor`.

    Args:
        model: The trained model.
        context_length: The most rows in one context. By default it is the length that
            the model was trained on. More rows are dealt at random into several
            contexts, whose predictions are averaged.
        max_contexts: The most contexts. Rows that they have no room for are left out.
        random_state: The seed with which rows are dealt into contexts.

    Attributes:
        contexts_: The indices of the rows in each context, in an array [contexts, ℓ].
    """

    def __init__(
        self,
        model: "TrainedModel",
        *,
        context_length: int | None = None,
        max_contexts: int = MOST_CONTEXTS,
        random_state: int | np.random.RandomState | None = 0,
    ) -> None:
        self.model = model
        self.context_length = context_length
        self.max_contexts = max_contexts
        self.random_state = random_state

    def fit(self, X: ArrayLike, y: ArrayLike) -> Self:
        """Keep the rows `X[n, d]` and their labels `y[n]`, and return the regressor."""
        x, labels = validate_data(self, X, y, dtype=np.float64, y_numeric=True)
        labels = labels.astype(float)
        self._columns = varying_columns(x)
        if len(self._columns) == 0:
            self._columns = np.arange(1)  # A prompt needs a feature, even if it is 0.
        self._architecture = self.model._architecture.for_dim(len(self._columns))
        self._check_features(len(self._columns))
        units = units_of(self.model, self._architecture.dim)
        self._scaling = Scaling.of(x[None][..., self._columns], labels[None], units)

        self.contexts_ = self._dealt(len(labels))
        self._x = self._as_tokens(x)[self.contexts_]
        self._y = self._scaling.labels(labels[None])[0, self.contexts_]
        return self

    def predict(self, X: ArrayLike, **options: object) -> np.ndarray:
        """Return the predicted label of each row of `X[m, d]`."""
        # Callers look for `return_std` in the signature, so it must not stand there.
        checks.keywords("option", options, ["return_std"])
        if options.get("return_std"):
            raise _no_variance_error()
        return self._prediction(X).mean

    def _check_features(self, count: int) -> None:
        dim = self._architecture.dim
        if count > dim:
            raise InputError(
                f"X has {count} features, and this model reads at most {dim}: train it "
                f"with --dim {count}, or use --model table, which reads any number"
            )

    def _dealt(self, rows: int) -> np.ndarray:
        """Return the rows of each context, in their given order.

        All contexts are full, so the last shares some rows with the first.
        """
        most = checks.integer("max_contexts", self.max_contexts)
        length = longest_context(self.model.experiment.train)
        if self.context_length is not None:
            length = checks.integer("context_length", self.context_length)
        length = min(length, rows)
        self._architecture.check_length(length, "context_length")
        count = min(most, math.ceil(rows / length))
        order = check_random_state(self.random_state).permutation(rows)
        return np.sort(np.resize(order, (count, length)), axis=1)

    def _as_tokens(self, x: np.ndarray) -> np.ndarray:
        """Return scaled rows, with zeros for any further features of the model."""
        (scaled,) = self._scaling.features(x[None][..., self._columns])
        missing = self._architecture.dim - len(self._columns)
        return np.pad(scaled, ((0, 0), (0, missing)))

    def _prediction(self, X: ArrayLike) -> Prediction:
        """Return the mean over the contexts of what the model says about each row."""
        check_is_fitted(self)
        queries = self._as_tokens(validate_data(self, X, dtype=np.float64, reset=False))
        parts = []
        for x, y in zip(self._x, self._y, strict=True):
            batch = QueryBatch(x[None], y[None], queries[None])
            part = self.model._of_one_context(self._architecture, batch)
            parts.append(part.map(lambda array: array[None]))
        averaged = _averaged(Prediction.joined(parts))
        if not np.isfinite(averaged.mean).all():
            raise DivergenceError(
                "the model's predictions overflow on some rows: look for outliers, "
                "or use --model table"
            )
        return self._scaling.restored(averaged).map(lambda array: array[0])


class GaussianInContextRegressor(InContextRegressor):
    """This is the regressor of a model that also predicts each label's variance."""

    def predict(  # type: ignore[override]
        self, X: ArrayLike, return_std: bool = False
    ) -> np.ndarray | tuple[np.ndarray, np.ndarray]:
        """Return the predicted label of each row of `X[m, d]`.

        With `return_std`, also return each label's standard deviation, which includes
        its noise.
        """
        prediction = self._prediction(X)
        if not return_std:
            return prediction.mean
        if prediction.variance is None:
            raise _no_variance_error()
        if not np.any(self._scaling.label_units):
            raise InputError(
                "the labels that it was fitted on are all equal, so they say nothing "
                "of a label's spread: fit on more rows, or leave out return_std"
            )
        return prediction.mean, np.sqrt(prediction.variance)


def _averaged(prediction: Prediction) -> Prediction:
    """Return the mean [1, m] of the contexts' predictions, with that mean's variance.

    The contexts' mean squared error is that of their mean, plus the variance among
    them. So the latter is taken off, but no more than independent errors would allow.
    """
    mean = prediction.mean.mean(axis=0, keepdims=True)
    if prediction.variance is None:
        return Prediction(mean)
    of_each = prediction.variance.mean(axis=0, keepdims=True)
    least = of_each / len(prediction.mean)
    return Prediction(mean, np.maximum(least, of_each - prediction.mean.var(axis=0)))


def _no_variance_error() -> InputError:
    return InputError(
        "this model predicts no variance: train it with --loss log, "
        "or leave out return_std"
    )
