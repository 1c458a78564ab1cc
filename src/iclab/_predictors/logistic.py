"""This module holds the baseline `logistic`, which is logistic regression.

It follows `logistic` in docs/baselines.md. Newton's method fits all
the prompts of a chunk at once.
"""

from dataclasses import dataclass
from functools import partial

import numpy as np

from iclab._experiment import spelling
from iclab._experiment.experiment import Experiment
from iclab._experiment.prompts import PromptDistribution, has_binary_labels
from iclab._predictors.base import Baseline, Rule, in_chunks
from iclab._predictors.prediction import Prediction
from iclab._predictors.simple import LARGEST_PENALTY
from iclab._support import checks
from iclab._support.errors import DivergenceError, InputError

# Without a penalty, the weights are infinite whenever a plane separates the labels.
_SMALLEST_PENALTY = 1e-8

# The tokens of one chunk of prompts take at most 1 MB, and stay in the cache.
_CHUNK_VALUES = 2**17

# A fit ends after a step that promised to lower its objective by less than this share.
# Newton's method converges quadratically, so the next would promise its square.
_TOLERANCE = 1e-8

_MOST_STEPS = 200
_MOST_HALVINGS = 50


@dataclass(frozen=True)
class Logistic(Baseline):
    """This baseline is logistic regression on the context, for labels of ±1.

    It finds the w that minimises Σ log(1 + exp(−y x·w)) + (λ/2)‖w‖², and takes x_q·w as
    the log odds that the query's label is +1. That is scikit-learn's
    `LogisticRegression(C=1/λ, fit_intercept=False)`.

    Attributes:
        penalty: The weight λ. For the task `logistic:SLOPE`, λ = 1/SLOPE² gives the
            most probable w.
    """

    penalty: float = 0.1

    def __post_init__(self) -> None:
        name = "the logistic regression's penalty"
        penalty = checks.number(name, self.penalty, _SMALLEST_PENALTY, LARGEST_PENALTY)
        object.__setattr__(self, "penalty", penalty)

    def _for(self, experiment: Experiment, seed: int) -> Rule:
        require_binary_labels(experiment.test, "logistic", "ridge")
        rows = _CHUNK_VALUES // (experiment.test.context_length * experiment.test.dim)
        return Rule(partial(in_chunks, self._predict, rows))

    def _predict(self, x: np.ndarray, y: np.ndarray, x_query: np.ndarray) -> Prediction:
        _, length, dim = x.shape
        if length < dim:
            # The weights lie in the span of the tokens, so the fit needs no more.
            basis, coordinates = np.linalg.qr(x.mT)
            x = coordinates.mT
            x_query = (x_query[:, None] @ basis)[:, 0]
        weights = _fitted_weights(np.sign(y)[:, :, None] * x, self.penalty)
        return Prediction.from_log_odds(np.vecdot(x_query, weights))


def require_binary_labels(test: PromptDistribution, name: str, instead: str) -> None:
    """Refuse a test whose labels are not ±1, for the classifier of this name."""
    for component in test.components:
        if not has_binary_labels(component.prompts):
            raise InputError(
                f"{name} is a classifier, and the labels of the task "
                f"{spelling.named(component.prompts.task)} are not ±1: give --task "
                f"logistic or --task sign, or use {instead}"
            )


def _fitted_weights(signed: np.ndarray, penalty: float) -> np.ndarray:
    """Return each prompt's best weights, given its tokens times their labels."""
    count, _, dim = signed.shape
    weights = np.zeros((count, dim))
    objectives = _objectives(signed, weights, penalty)
    unsettled = np.arange(count)
    for _ in range(_MOST_STEPS):
        steps, promised = _newton_steps(signed, weights[unsettled], penalty)
        goes_on = promised > _TOLERANCE * objectives
        weights[unsettled[~goes_on]] += steps[~goes_on]
        if not goes_on.any():
            return weights
        unsettled = unsettled[goes_on]
        if not goes_on.all():
            signed = signed[goes_on]
        weights[unsettled], objectives = _descended(
            signed, weights[unsettled], steps[goes_on], objectives[goes_on], penalty
        )
    raise DivergenceError(
        "logistic regression did not converge on these prompts: raise its penalty, as "
        "in logistic:1"
    )


def _margins(signed: np.ndarray, weights: np.ndarray) -> np.ndarray:
    return (signed @ weights[:, :, None])[:, :, 0]


def _objectives(signed: np.ndarray, weights: np.ndarray, penalty: float) -> np.ndarray:
    margins = _margins(signed, weights)
    losses = np.maximum(-margins, 0) + np.log1p(np.exp(-np.abs(margins)))
    return losses.sum(axis=1) + penalty / 2 * np.vecdot(weights, weights)


def _newton_steps(
    signed: np.ndarray, weights: np.ndarray, penalty: float
) -> tuple[np.ndarray, np.ndarray]:
    """Return each prompt's step, and how far it promises to lower the objective."""
    with np.errstate(over="ignore"):
        of_wrong_label = 1 / (1 + np.exp(_margins(signed, weights)))
    downhill = (of_wrong_label[:, None] @ signed)[:, 0] - penalty * weights
    curvatures = of_wrong_label * (1 - of_wrong_label)
    hessians = signed.mT @ (curvatures[:, :, None] * signed)
    hessians += penalty * np.eye(weights.shape[1])
    steps = np.linalg.solve(hessians, downhill[:, :, None])[:, :, 0]
    return steps, np.vecdot(steps, downhill) / 2


def _descended(
    signed: np.ndarray,
    weights: np.ndarray,
    steps: np.ndarray,
    objectives: np.ndarray,
    penalty: float,
) -> tuple[np.ndarray, np.ndarray]:
    """Return the new weights and objectives, with each step halved until it gains."""
    for _ in range(_MOST_HALVINGS):
        reached = _objectives(signed, weights + steps, penalty)
        overshoots = reached > objectives
        if not overshoots.any():
            break
        steps[overshoots] /= 2
    return weights + steps, reached
