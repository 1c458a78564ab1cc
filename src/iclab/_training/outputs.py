"""This module says what a network's outputs mean, and which loss they are trained on.

A network gives one number for each query, or two along a last axis if it predicts a
variance. They are in scaled units, in which a label has a size of about 1.
docs/training.md describes the three kinds, under "The loss".
"""

import abc
import math
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from iclab._experiment.prompts import PromptDistribution, has_binary_labels
from iclab._predictors.prediction import Prediction
from iclab._predictors.scores import LOG_LOSS, SQUARED_ERROR, Score

# NumPy's arrays and JAX's have no common type.
_Array = Any

# A log variance stays within this of 0. The least standard deviation is then a few
# millionths of a label's size, which is close to the rounding of float32.
_WIDEST_LOG_VARIANCE = 25.0


@dataclass(frozen=True)
class Output(abc.ABC):
    """An output is one way to read the numbers that a network gives.

    Attributes:
        name: The name under which it is stored.
        loss_option: The value of `--loss` that asks for it.
        loss: The score that training minimises, and that validation measures.
        axis_label: What a plot calls that loss.
        has_variance: Whether there is a second number, which is a log variance.
    """

    name: ClassVar[str]
    loss_option: ClassVar[str]
    loss: ClassVar[Score]
    axis_label: ClassVar[str]
    has_variance: ClassVar[bool] = False

    @abc.abstractmethod
    def prediction(self, outputs: _Array, label_scale: float = 1.0) -> Prediction:
        """Return what the outputs say about labels of this size."""

    def mean(self, outputs: _Array, label_scale: float = 1.0) -> _Array:
        """Return only the predicted labels."""
        return self.prediction(outputs, label_scale).mean

    @abc.abstractmethod
    def unscaled_loss(self, loss: _Array, label_scale: float) -> _Array:
        """Return a loss on scaled labels as it would be on labels of this size."""

    def as_error(self, loss: _Array) -> _Array:
        """Return a positive size of the loss, so that a ratio of two has a meaning."""
        return loss

    @abc.abstractmethod
    def blind_loss(self, mean_square: float) -> float:
        """Return the loss of predicting zero, on labels with this mean square."""


class MeanOutput(Output):
    """The one number is the predicted label."""

    name = "mean"
    loss_option = "squared"
    loss = SQUARED_ERROR
    axis_label = "mean squared error"

    def prediction(self, outputs: _Array, label_scale: float = 1.0) -> Prediction:
        return Prediction(outputs * label_scale)

    def unscaled_loss(self, loss: _Array, label_scale: float) -> _Array:
        return loss * label_scale**2

    def blind_loss(self, mean_square: float) -> float:
        return mean_square


class GaussianOutput(Output):
    """The two numbers are the mean and the log variance of a normal distribution."""

    name = "gaussian"
    loss_option = "log"
    loss = LOG_LOSS
    axis_label = "log loss (nats)"
    has_variance = True

    def prediction(self, outputs: _Array, label_scale: float = 1.0) -> Prediction:
        xp = outputs.__array_namespace__()
        widest = _WIDEST_LOG_VARIANCE
        log_variance = xp.clip(outputs[..., 1], -widest, widest)
        return Prediction(
            mean=outputs[..., 0] * label_scale,
            variance=xp.exp(log_variance) * label_scale**2,
        )

    def unscaled_loss(self, loss: _Array, label_scale: float) -> _Array:
        return loss + math.log(label_scale)

    def as_error(self, loss: _Array) -> _Array:
        """Return the squared error of a calibrated prediction that has this loss."""
        with np.errstate(over="ignore"):
            return np.exp(2 * loss - 1) / (2 * math.pi)

    def blind_loss(self, mean_square: float) -> float:
        least = math.exp(-_WIDEST_LOG_VARIANCE)
        variance = mean_square if mean_square > 0 else least
        return (1 + math.log(2 * math.pi * variance)) / 2


class ProbabilityOutput(Output):
    """The one number is half the log-odds that the label is +1 rather than −1.

    The mean label is then its hyperbolic tangent. So a network that was trained on the
    squared error starts with nearly the same predictions. Such labels are not scaled.
    """

    name = "probability"
    loss_option = "log"
    loss = LOG_LOSS
    axis_label = "cross-entropy (nats)"

    def prediction(self, outputs: _Array, label_scale: float = 1.0) -> Prediction:
        return Prediction.from_log_odds(2 * outputs)

    def unscaled_loss(self, loss: _Array, label_scale: float) -> _Array:
        return loss

    def blind_loss(self, mean_square: float) -> float:
        return math.log(2)


MEAN = MeanOutput()
GAUSSIAN = GaussianOutput()
PROBABILITY = ProbabilityOutput()
OUTPUTS = {output.name: output for output in (MEAN, GAUSSIAN, PROBABILITY)}


def output_for(loss_option: str, prompts: PromptDistribution) -> Output:
    """Return the output that a value of `--loss` trains on these prompts."""
    if loss_option == MEAN.loss_option:
        return MEAN
    return PROBABILITY if has_binary_labels(prompts) else GAUSSIAN


def paired(mean: _Array, log_variance: _Array) -> _Array:
    """Return the outputs of a network that predicts a variance."""
    return mean.__array_namespace__().stack([mean, log_variance], axis=-1)
