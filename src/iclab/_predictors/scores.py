"""This module defines the scores by which predictions are judged.

A score turns predictions and labels into one value for each prompt. Training,
validation, evaluation and simulation all use the objects here. To add a score, write
its class and list it in `SCORES`: every result then reports it wherever it applies.
"""

import abc
import math
from dataclasses import dataclass
from statistics import NormalDist
from typing import ClassVar, NamedTuple

import numpy as np

from iclab._experiment.prompts import PromptDistribution, has_binary_labels
from iclab._predictors.prediction import ArrayT, Prediction
from iclab._support import checks

# This share of the labels should lie within a predictor's central intervals.
NOMINAL_COVERAGE = 0.9


class KeyPair(NamedTuple):
    """These are the names under which a result holds a mean and its standard error."""

    mean: str
    stderr: str

    @classmethod
    def of(cls, name: str) -> "KeyPair":
        """Return the usual pair, such as `accuracy` and `accuracy_stderr`."""
        return cls(name, f"{name}_stderr")


class ScoreKeys(NamedTuple):
    """These are all the names under which results report one score.

    Attributes:
        overall: The score on test prompts.
        versus: The score of the rival on the same prompts.
        difference: The predictor's score less the rival's.
        idg: The score on new training prompts, with tasks from the pool.
        idg_versus: The score of the rival on those prompts.
        positions: The scores after 0, 1, … ℓ context tokens.
        versus_positions: The scores of the rival at those positions.
    """

    overall: KeyPair
    versus: KeyPair
    difference: KeyPair
    idg: KeyPair
    idg_versus: KeyPair
    positions: KeyPair
    versus_positions: KeyPair

    @classmethod
    def of(cls, name: str, plural: str) -> "ScoreKeys":
        """Return the usual names for a score with this name and this plural."""
        return cls(
            overall=KeyPair.of(name),
            versus=KeyPair.of(f"versus_{name}"),
            difference=KeyPair.of(f"{name}_difference"),
            idg=KeyPair.of(f"idg_{name}"),
            idg_versus=KeyPair.of(f"idg_versus_{name}"),
            positions=KeyPair(f"position_{plural}", f"position_{name}_stderrs"),
            versus_positions=KeyPair(
                f"versus_position_{plural}", f"versus_position_{name}_stderrs"
            ),
        )


@dataclass(frozen=True)
class Score(abc.ABC):
    """A score judges each prediction against its label.

    A score is hashable, so it can be a static argument of a compiled function.

    Attributes:
        noun: What a sentence calls the score.
        keys: The names under which results report it.
        lowest: The least value that a prompt can have.
        highest: The greatest value that a prompt can have.
        may_be_undefined: Whether a sound prediction can have no finite value, as the
            log loss has none at a variance of 0. The result then has None.
    """

    noun: ClassVar[str]
    keys: ClassVar[ScoreKeys]
    lowest: ClassVar[float] = -math.inf
    highest: ClassVar[float] = math.inf
    may_be_undefined: ClassVar[bool] = False

    @abc.abstractmethod
    def __call__(self, prediction: Prediction[ArrayT], labels: ArrayT) -> ArrayT:
        """Return the value of each prediction, for NumPy or JAX arrays of any shape."""

    @property
    def axis_label(self) -> str:
        """This is what a plot calls the score."""
        return self.noun

    def applies_to(self, prompts: PromptDistribution, prediction: Prediction) -> bool:
        """Say whether the score has a meaning for these prompts and this prediction."""
        return True


class SquaredError(Score):
    """The squared error is (ŷ − y)². Its mean on test prompts is the ICL error."""

    noun = "error"
    axis_label = "ICL error"
    lowest = 0.0
    keys = ScoreKeys(
        overall=KeyPair("icl_error", "icl_stderr"),
        versus=KeyPair("versus_error", "versus_stderr"),
        difference=KeyPair.of("difference"),
        idg=KeyPair("idg_error", "idg_stderr"),
        idg_versus=KeyPair("idg_versus_error", "idg_versus_stderr"),
        positions=KeyPair("position_errors", "position_stderrs"),
        versus_positions=KeyPair("versus_position_errors", "versus_position_stderrs"),
    )

    def __call__(self, prediction: Prediction[ArrayT], labels: ArrayT) -> ArrayT:
        return (prediction.mean - labels) ** 2


class Accuracy(Score):
    """The accuracy is 1 where a prediction has its label's sign, and otherwise 0.

    A prediction of exactly 0 counts as half.
    """

    noun = "accuracy"
    lowest = 0.0
    highest = 1.0
    keys = ScoreKeys.of("accuracy", "accuracies")

    def __call__(self, prediction: Prediction[ArrayT], labels: ArrayT) -> ArrayT:
        sign = prediction.mean.__array_namespace__().sign
        agreement = sign(prediction.mean) * sign(labels)
        return (1 + agreement) / 2

    def applies_to(self, prompts: PromptDistribution, prediction: Prediction) -> bool:
        return has_binary_labels(prompts)


class LogLoss(Score):
    """The log loss is minus the logarithm of a label's predicted density, in nats.

    For labels of ±1 it takes the label's probability, and is the cross-entropy. If
    such labels have noise, their signs are scored.
    """

    noun = "log loss"
    axis_label = "log loss (nats)"
    may_be_undefined = True
    keys = ScoreKeys.of("log_loss", "log_losses")

    def __call__(self, prediction: Prediction[ArrayT], labels: ArrayT) -> ArrayT:
        xp = prediction.mean.__array_namespace__()
        if prediction.log_odds is not None:
            return xp.logaddexp(0, -xp.sign(labels) * prediction.log_odds)
        if prediction.probability is not None:
            of_plus = prediction.probability
            return -xp.log(xp.where(labels > 0, of_plus, 1 - of_plus))
        log_density = prediction.given(labels).log_density
        if log_density is not None:
            return -log_density
        assert prediction.variance is not None
        surprise = (labels - prediction.mean) ** 2 / prediction.variance
        return (surprise + xp.log(2 * math.pi * prediction.variance)) / 2

    def applies_to(self, prompts: PromptDistribution, prediction: Prediction) -> bool:
        if has_binary_labels(prompts):
            return prediction.probability is not None
        return _has_density(prediction)


class Coverage(Score):
    """The coverage is 1 where a label lies in its central 90% interval, or else 0."""

    noun = "coverage"
    axis_label = "coverage of 90% intervals"
    lowest = 0.0
    highest = 1.0
    may_be_undefined = True
    keys = ScoreKeys.of("coverage", "coverages")

    def __call__(self, prediction: Prediction[ArrayT], labels: ArrayT) -> ArrayT:
        return covered(prediction, labels, NOMINAL_COVERAGE)

    def applies_to(self, prompts: PromptDistribution, prediction: Prediction) -> bool:
        return _has_density(prediction) and not has_binary_labels(prompts)


def covered(
    prediction: Prediction[ArrayT], labels: ArrayT, level: float | np.ndarray
) -> ArrayT:
    """Return 1 where a label lies in its central interval of this probability, or 0.

    The value is NaN where the prediction has no density. An array of levels is
    broadcast against the labels.
    """
    xp = prediction.mean.__array_namespace__()
    rank = prediction.given(labels).rank
    if rank is not None:
        return xp.where(xp.isnan(rank), math.nan, abs(2 * rank - 1) <= level)
    assert prediction.variance is not None
    quantiles = [NormalDist().inv_cdf((1 + each) / 2) for each in np.ravel(level)]
    deviations = np.reshape(quantiles, np.shape(level))
    is_inside = (labels - prediction.mean) ** 2 <= deviations**2 * prediction.variance
    return xp.where(prediction.variance > 0, is_inside, math.nan)


def _has_density(prediction: Prediction) -> bool:
    return prediction.variance is not None and prediction.probability is None


SQUARED_ERROR = SquaredError()
ACCURACY = Accuracy()
LOG_LOSS = LogLoss()
COVERAGE = Coverage()
SCORES: tuple[Score, ...] = (SQUARED_ERROR, ACCURACY, LOG_LOSS, COVERAGE)


def scores_for(prompts: PromptDistribution, prediction: Prediction) -> list[Score]:
    """Return the scores that apply, with the squared error first."""
    return [score for score in SCORES if score.applies_to(prompts, prediction)]


def score_named(key: str) -> Score:
    """Return the score whose overall mean a result holds under this key."""
    by_key = {score.keys.overall.mean: score for score in SCORES}
    return by_key[checks.choice("score", key, tuple(by_key))]
