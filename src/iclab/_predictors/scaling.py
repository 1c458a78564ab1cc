"""This module brings a user's data into the units of a predictor, and back.

iclab's prompts have features and labels around 0. By default a token x has a length of
about 1, so each of its d features has a variance of 1/d. The regressor of a trained
model and the backtest both turn their contexts into such prompts with the code here.
"""

import math
from dataclasses import dataclass
from typing import NamedTuple, Protocol, Self, runtime_checkable

import numpy as np

from iclab._predictors.prediction import Prediction

# A column whose spread is below this share of its mean varies only by rounding.
_ROUNDING = 1e-12


class Units(NamedTuple):
    """These are the root mean squares of one feature and of a label, in a prompt."""

    feature: float
    label: float


@runtime_checkable
class _HasScales(Protocol):
    """Such a predictor knows the length of a token, and the size of a label."""

    @property
    def feature_scale(self) -> float: ...

    @property
    def label_scale(self) -> float: ...


def units_of(predictor: object, dim: int) -> Units:
    """Return the units that a predictor expects of prompts with `dim` features.

    A trained model expects those of its training, and any other the default ones.
    """
    if isinstance(predictor, _HasScales):
        return Units(predictor.feature_scale / math.sqrt(dim), predictor.label_scale)
    return Units(1 / math.sqrt(dim), 1.0)


@dataclass(frozen=True)
class Scaling:
    """A scaling centres each context on its own means, and changes its units.

    Attributes:
        centres: The mean features of each context, in an array [n, 1, d].
        levels: The mean label of each context, in an array [n, 1].
        feature_units: How much of each of the user's features makes 1 in a prompt.
        label_units: How much of the user's label makes 1 in a prompt.

    >>> x, y = np.array([[[10.0], [30.0]]]), np.array([[5.0, 7.0]])
    >>> scaling = Scaling.of(x, y, Units(feature=1, label=2))
    >>> scaling.features(x).ravel(), scaling.labels(y).ravel()
    (array([-1.,  1.]), array([-2.,  2.]))
    >>> scaling.restored(Prediction(np.array([[2.0]]))).mean
    array([[7.]])
    """

    centres: np.ndarray
    levels: np.ndarray
    feature_units: np.ndarray | float
    label_units: np.ndarray | float

    @classmethod
    def of(
        cls, x: np.ndarray, y: np.ndarray, units: Units, *, standardised: bool = False
    ) -> Self:
        """Return the scaling of the contexts `x[n, ℓ, d]` and `y[n, ℓ]`.

        Each column is measured in its standard deviation within the context. If the
        caller has `standardised` the columns over more rows than that, they are taken
        to have a standard deviation of 1.
        """
        length = y.shape[1]
        # A product of matrices is quicker than a mean over the middle axis.
        centres = np.full((1, length), 1 / length) @ x
        levels = y.mean(axis=1, keepdims=True)
        if standardised:
            return cls(centres, levels, 1 / units.feature, 1 / units.label)

        # A constant feature says nothing, so it becomes 0 in the queries too.
        spreads = _spreads(x, centres)
        feature_units = np.where(spreads > 0, spreads / units.feature, np.inf)
        return cls(centres, levels, feature_units, _spreads(y, levels) / units.label)

    def features(self, x: np.ndarray) -> np.ndarray:
        """Return the features [n, rows, d] of contexts or queries, for a prompt."""
        scaled = x - self.centres
        scaled /= self.feature_units
        return scaled

    def labels(self, y: np.ndarray) -> np.ndarray:
        """Return the labels [n, ℓ] of the contexts, for a prompt."""
        varies = np.greater(self.label_units, 0)
        return (y - self.levels) / np.where(varies, self.label_units, np.inf)

    def restored(self, prediction: Prediction) -> Prediction:
        """Return a prediction for queries [n, m] in the user's units."""
        mean = self.levels + self.label_units * prediction.mean
        if prediction.variance is None:
            return Prediction(mean)
        return Prediction(mean, np.square(self.label_units) * prediction.variance)


def varying_columns(x: np.ndarray) -> np.ndarray:
    """Return the indices of the columns of `x[rows, d]` that are not constant."""
    return np.flatnonzero(_spreads(x[None], x.mean(axis=0)))


def _spreads(values: np.ndarray, means: np.ndarray) -> np.ndarray:
    """Return the standard deviations along the rows, with 0 for a constant column."""
    # Each column is first brought near 1, so that its squares cannot overflow.
    peaks = np.abs(values).max(axis=1, keepdims=True)
    spreads = peaks * (values / np.where(peaks > 0, peaks, 1)).std(1, keepdims=True)
    return np.where(spreads > _ROUNDING * np.abs(means), spreads, 0)
