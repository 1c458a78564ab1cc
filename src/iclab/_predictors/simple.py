"""These are the simplest baselines, which know nothing of the experiment."""

from dataclasses import dataclass
from functools import partial

import numpy as np

from iclab._experiment.experiment import Experiment
from iclab._predictors.base import Baseline, Predictor, Rule
from iclab._predictors.running import ridge_prediction, running_ridge
from iclab._support import checks

LARGEST_PENALTY = 1e12


@dataclass(frozen=True)
class Zero(Baseline):
    """This baseline predicts ŷ = 0.

    Its error is the mean square of a label, which is c + ρ for linear tasks.
    """

    def _for(self, experiment: Experiment, seed: int) -> Rule:
        return Rule(predict=_zeros, by_position=_zeros)


def _zeros(x: np.ndarray, y: np.ndarray, x_queries: np.ndarray) -> np.ndarray:
    return np.zeros(x_queries.shape[:-1])


@dataclass(frozen=True)
class LeastSquares(Baseline):
    """This baseline predicts ŷ = x_q·X⁺y, by least squares on the context.

    Where several solutions fit equally well, it takes the one of least norm.
    """

    def _for(self, experiment: Experiment, seed: int) -> Rule:
        return Rule(
            predict=partial(ridge_prediction, 0.0),
            by_position=_running_least_squares,
        )


def _running_least_squares(
    x: np.ndarray, y: np.ndarray, x_queries: np.ndarray
) -> np.ndarray:
    return running_ridge(0.0, x, y, x_queries).mean


@dataclass(frozen=True)
class Ridge(Baseline):
    """This baseline predicts ŷ = x_q·w, where w minimises (d/ℓ)‖y − Xw‖² + λ‖w‖².

    Attributes:
        penalty: The weight λ of the squared norm.
    """

    penalty: float = 0.1

    def __post_init__(self) -> None:
        penalty = checks.number("the ridge's penalty", self.penalty, 0, LARGEST_PENALTY)
        object.__setattr__(self, "penalty", penalty)

    def _for(self, experiment: Experiment, seed: int) -> Predictor:
        return self._predict

    def _predict(self, x: np.ndarray, y: np.ndarray, x_query: np.ndarray) -> np.ndarray:
        _, length, dim = x.shape
        return ridge_prediction(self.penalty * length / dim, x, y, x_query)


@dataclass(frozen=True)
class Nearest(Baseline):
    """This baseline predicts the mean label of the tokens nearest to the query.

    Attributes:
        neighbours: How many tokens it takes. Of a shorter context it takes all.
    """

    neighbours: int = 3

    def __post_init__(self) -> None:
        neighbours = checks.integer("neighbours", self.neighbours)
        object.__setattr__(self, "neighbours", neighbours)

    def _for(self, experiment: Experiment, seed: int) -> Predictor:
        return self._predict

    def _predict(self, x: np.ndarray, y: np.ndarray, x_query: np.ndarray) -> np.ndarray:
        count = min(self.neighbours, y.shape[1])
        offsets = x - x_query[:, None]
        squared_distances = np.vecdot(offsets, offsets)
        nearest = np.argpartition(squared_distances, count - 1, axis=1)[:, :count]
        return np.take_along_axis(y, nearest, axis=1).mean(axis=1)
