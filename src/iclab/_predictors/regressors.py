"""These baselines fit an estimator with `fit` and `predict` on each context."""

import abc
import copy
import inspect
import sys
from collections.abc import Callable
from dataclasses import KW_ONLY, dataclass
from functools import partial
from typing import Any, TypeGuard

import numpy as np

from iclab._experiment.experiment import Experiment
from iclab._predictors.base import Answerer, Baseline, Estimator
from iclab._predictors.logistic import require_binary_labels
from iclab._predictors.prediction import Prediction
from iclab._predictors.seeding import SEED_LIMIT, seeded
from iclab._support import checks
from iclab._support.errors import InputError, require_extra

_DEEPEST_TREE = 10**6

# This fits an estimator on one context's tokens and labels, and asks it one query.
_Asking = Callable[[Any, np.ndarray, np.ndarray, np.ndarray], Prediction]


def is_regressor(value: object) -> TypeGuard[Estimator]:
    """Say whether a value is an instance with the methods `fit` and `predict`."""
    if isinstance(value, type):
        return False
    return hasattr(value, "fit") and hasattr(value, "predict")


class EstimatorBaseline(Baseline):
    """This is the base of the baselines that fit an estimator on each context."""

    @abc.abstractmethod
    def _estimator(self, seed: int) -> Estimator:
        """Return an estimator that is ready to be fitted, and whose seed is fixed."""

    def _renewed(self, estimator: Estimator) -> Estimator:
        """Return the estimator to fit on the next prompt, given the unfitted one."""
        return copy.copy(estimator)

    def _for(self, experiment: Experiment, seed: int) -> Answerer:
        estimator = self._estimator(seed)
        ask = _ask_for_mean
        if _is_classifier(estimator):
            name = type(estimator).__name__
            require_binary_labels(experiment.test, name, "a regressor")
            ask = _ask_classifier
        elif _has_deviations(estimator):
            ask = _ask_for_deviation
        return partial(self._predict, estimator, ask)

    def _predict(
        self,
        estimator: Estimator,
        ask: _Asking,
        x: np.ndarray,
        y: np.ndarray,
        x_query: np.ndarray,
    ) -> Prediction:
        """Fit the estimator anew on each context, and return its answers."""
        answers = []
        for tokens, labels, query in zip(x, y, x_query, strict=True):
            try:
                answer = ask(self._renewed(estimator), tokens, labels, query[None])
            except InputError:
                raise
            except ValueError as error:
                reason = " ".join(str(error).split()).rstrip(".")
                raise _refusal(estimator, len(labels), reason) from error
            answers.append(answer.map(lambda part: np.squeeze(part)[None]))
        predictions = Prediction.joined(answers)
        if predictions.mean.dtype.kind == "f" and np.isnan(predictions.mean).any():
            raise _refusal(estimator, y.shape[1], "it predicts NaN")
        return predictions


def _is_classifier(estimator: object) -> bool:
    """Say whether it gives probabilities, or scikit-learn calls it a classifier."""
    if hasattr(estimator, "predict_proba"):
        return True
    sklearn_base = sys.modules.get("sklearn.base")
    if sklearn_base is None or not isinstance(estimator, sklearn_base.BaseEstimator):
        return False
    return sklearn_base.is_classifier(estimator)


def _has_deviations(estimator: Any) -> bool:
    """Say whether its `predict` takes `return_std`. A pipeline passes that on."""
    pipelines = sys.modules.get("sklearn.pipeline")
    if pipelines is not None and isinstance(estimator, pipelines.Pipeline):
        return _has_deviations(estimator[-1])
    try:
        return "return_std" in inspect.signature(estimator.predict).parameters
    except (AttributeError, TypeError, ValueError):  # It has no signature to read.
        return False


def _ask_for_mean(
    estimator: Any, x: np.ndarray, y: np.ndarray, query: np.ndarray
) -> Prediction:
    estimator.fit(x, y)
    return Prediction(np.asarray(estimator.predict(query)))


def _ask_for_deviation(
    estimator: Any, x: np.ndarray, y: np.ndarray, query: np.ndarray
) -> Prediction:
    estimator.fit(x, y)
    mean, deviation = estimator.predict(query, return_std=True)
    return Prediction(np.asarray(mean), np.square(deviation))


def _ask_classifier(
    estimator: Any, x: np.ndarray, y: np.ndarray, query: np.ndarray
) -> Prediction:
    """Return a classifier's probability if it gives one, and otherwise its class.

    Most classifiers refuse a context of one class. Such a context therefore predicts
    that class, with the probability (ℓ + 1)/(ℓ + 2) of Laplace's rule of succession.
    """
    classes = np.where(y > 0, 1, -1)
    has_probabilities = hasattr(estimator, "predict_proba")
    if np.ptp(classes) == 0:
        if not has_probabilities:
            return Prediction(classes[:1])
        counts = np.array([np.sum(classes < 0), np.sum(classes > 0)])
        return _of_both_classes((counts[None] + 1) / (len(y) + 2))
    if not has_probabilities:
        return _ask_for_mean(estimator, x, classes, query)
    estimator.fit(x, classes)
    probabilities = np.asarray(estimator.predict_proba(query), float)
    if probabilities.shape != (1, 2):
        raise InputError(
            f"{type(estimator).__name__}.predict_proba returned the shape "
            f"{probabilities.shape} for one query: return a row with the probabilities "
            "of −1 and of +1, in the shape (1, 2)"
        )
    return _of_both_classes(probabilities)


def _of_both_classes(probabilities: np.ndarray) -> Prediction:
    """Return the prediction from rows with the probabilities of −1 and of +1.

    The log odds take both, since a tiny probability is lost in 1 minus the other.
    """
    of_minus, of_plus = probabilities.T
    with np.errstate(divide="ignore", invalid="ignore"):
        log_odds = np.log(of_plus) - np.log(of_minus)
    return Prediction.from_probability(of_plus)._replace(log_odds=log_odds)


def _refusal(estimator: Estimator, length: int, reason: str) -> InputError:
    return InputError(
        f"{type(estimator).__name__} refuses a context of length {length} ({reason}): "
        "change its parameters, or raise --context-length"
    )


@dataclass(frozen=True)
class Regressor(EstimatorBaseline):
    """This baseline fits any estimator on each context. `evaluate` also takes one bare.

    A regressor whose `predict` takes `return_std` gives its variance too. A classifier
    needs labels of ±1, and gives its probability if it has `predict_proba`.

    The seed reaches every `random_state` that is None, in nested estimators too. It is
    set on a copy, so the given estimator keeps its parameters.

    Attributes:
        estimator: An object with `fit` and `predict`.
        clone: Whether a scikit-learn estimator is cloned for each prompt. If not, one
            instance is fitted again, which spares a pretrained model from being
            constructed each time. Its `fit` must then forget the previous prompt.
    """

    estimator: Estimator
    _: KW_ONLY
    clone: bool = True

    def __post_init__(self) -> None:
        checks.switch("clone", self.clone)
        if not is_regressor(self.estimator):
            raise InputError(
                f"{checks.shown(self.estimator)} is no regressor: "
                "give an instance with fit and predict"
            )
        if not self.clone and getattr(self.estimator, "warm_start", False):
            raise InputError(
                "with warm_start and no cloning, each prompt would learn from the "
                "last: turn one off"
            )

    def _estimator(self, seed: int) -> Estimator:
        return seeded(self._renewed(self.estimator), seed)

    def _renewed(self, estimator: Estimator) -> Estimator:
        # If the estimator is one of scikit-learn's, that module has been loaded.
        sklearn_base = sys.modules.get("sklearn.base")
        if not self.clone or sklearn_base is None:
            return estimator
        if isinstance(estimator, sklearn_base.BaseEstimator):
            return sklearn_base.clone(estimator)
        return estimator


@dataclass(frozen=True)
class GreedyTree(EstimatorBaseline):
    """This baseline is scikit-learn's regression tree. It needs the extra `trees`.

    Attributes:
        depth: The most splits on the way to a leaf.
    """

    depth: int = 2

    def __post_init__(self) -> None:
        name = "the greedy tree's depth"
        depth = checks.integer(name, self.depth, high=_DEEPEST_TREE)
        object.__setattr__(self, "depth", depth)

    def _estimator(self, seed: int) -> Estimator:
        require_extra("trees", "sklearn")
        from sklearn.tree import DecisionTreeRegressor

        return DecisionTreeRegressor(
            max_depth=self.depth, random_state=seed % SEED_LIMIT
        )


@dataclass(frozen=True)
class Boosting(EstimatorBaseline):
    """This baseline is scikit-learn's gradient boosting. It needs the extra `trees`.

    It fits 50 trees of depth 4, at the rate 0.1.
    """

    def _estimator(self, seed: int) -> Estimator:
        require_extra("trees", "sklearn")
        from sklearn.ensemble import GradientBoostingRegressor

        return GradientBoostingRegressor(
            n_estimators=50,
            max_depth=4,
            learning_rate=0.1,
            random_state=seed % SEED_LIMIT,
        )
