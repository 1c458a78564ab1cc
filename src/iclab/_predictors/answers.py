"""This module checks what a predictor returns, and reads it as a `Prediction`."""

import numpy as np

from iclab._predictors.base import REAL_KINDS, Answerer
from iclab._predictors.prediction import Prediction
from iclab._support import checks
from iclab._support.errors import DivergenceError, InputError


class AnswerChecker:
    """This class refuses the answers of one predictor that could not be scored.

    Args:
        allow_nan: Whether a mean may be NaN, as where a language model gave no number.
    """

    def __init__(self, allow_nan: bool = False) -> None:
        self._allow_nan = allow_nan
        self._fields: list[str] | None = None

    def checked(self, predict: Answerer) -> Answerer:
        """Return a function that predicts as this one does, and checks each answer."""

        def checked(x: np.ndarray, y: np.ndarray, x_query: np.ndarray) -> Prediction:
            shape = x_query.shape[:-1]
            prediction = _read(predict(x, y, x_query))
            for name, values in prediction.arrays().items():
                _check_shape(name, values, shape)
            self._check_like_the_first(prediction)
            if not self._allow_nan:
                _check_values(prediction)
            return prediction

        return checked

    def _check_like_the_first(self, prediction: Prediction) -> None:
        """Refuse a variance or probability that only some prompts have."""
        fields = list(prediction.arrays())
        if self._fields is None:
            self._fields = fields
        if fields != self._fields:
            raise InputError(
                f"the predictor returned its {' and '.join(self._fields)} in one call, "
                f"and its {' and '.join(fields)} in another: return the same from "
                "every call, and from by_position"
            )


def _read(answer: object) -> Prediction:
    """Return an array, a pair of means and variances, or a prediction, in floats."""
    if isinstance(answer, Prediction):
        arrays = answer._replace(mixture=None).map(_real_array)
        return arrays._replace(mixture=answer.mixture)
    if isinstance(answer, tuple) and len(answer) == 2:
        mean, variance = map(_real_array, answer)
        if mean.ndim:  # Otherwise these are the labels of two prompts.
            if not variance.ndim:  # One variance serves every query.
                variance = np.full_like(mean, variance)
            return Prediction(mean, variance)
    return Prediction(_real_array(answer))


def _real_array(answer: object) -> np.ndarray:
    """Return part of an answer as a new array of floats, if it holds numbers."""
    try:
        values = np.asarray(answer)
    except (ValueError, TypeError, RuntimeError):  # It is ragged, or a live tensor.
        values = None
    if values is None or values.dtype.kind not in REAL_KINDS:
        raise InputError(
            f"the predictor returned {checks.shown(answer)}: "
            "return an array of real numbers, or a tuple (mean, variance) of two"
        )
    return values.astype(float)


def _check_shape(name: str, values: np.ndarray, shape: tuple[int, ...]) -> None:
    if values.shape == shape:
        return
    found = "shape" if name == "mean" else f"a {name} of shape"
    message = (
        f"the predictor returned {found} {values.shape} for {shape[0]} prompts: "
        f"return one number for each query, in shape {shape}"
    )
    if values.shape in ((*shape, 2), (2, *shape)):
        message += ", or a tuple (mean, variance) of two such arrays"
    raise InputError(message)


def _check_values(prediction: Prediction) -> None:
    """Refuse numbers that are not finite, and those that their meaning rules out."""
    # Infinite log odds stand for a probability of 0 or 1.
    finite_parts = prediction._replace(log_odds=None).arrays().values()
    if not all(np.isfinite(values).all() for values in finite_parts):
        raise DivergenceError(
            "the predictor returned NaN or infinity, so it has no finite error on "
            "these prompts: check it on a few from "
            "iclab.sample_prompts(experiment.test, 10)"
        )
    variance = prediction.variance
    if variance is not None and np.any(variance < 0):
        raise InputError(
            f"the predictor returned the variance {variance.min():.3g}: return the "
            "variance itself, which is never negative, and not its logarithm"
        )
    probability = prediction.probability
    if probability is not None and np.any(np.abs(probability - 0.5) > 0.5):
        raise InputError(
            "the predictor returned a probability outside 0 to 1: for logits, return "
            "iclab.Prediction.from_log_odds(logits)"
        )
