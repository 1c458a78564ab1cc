"""This module compares the probabilities that a predictor states with what happens.

For real labels, it counts how many lie in the central intervals of each probability.
For labels of ±1, it sorts the queries by their probability of +1, and counts the +1s.
"""

from collections.abc import Sequence
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from iclab._predictors.prediction import Prediction
from iclab._predictors.scores import covered
from iclab._predictors.tally import Tally, mean_of_last_axis
from iclab._support.plotting import literal

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_LEVELS = np.array([0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9, 0.95, 0.99])
_PROBABILITY_BINS = 10
_BAR_STDERRS = 2

# The share of +1 in a bin with fewer queries than this would be mostly chance.
_FEWEST_IN_A_BIN = 10


class Calibration(NamedTuple):
    """This class holds points of a calibration curve.

    Attributes:
        stated: The probabilities that the predictor stated.
        observed: How often each came true.
        stderr: The standard error of the gap between the two.
        is_of_classes: Whether they are probabilities of the label +1, and not of
            intervals.
    """

    stated: np.ndarray
    observed: np.ndarray
    stderr: np.ndarray
    is_of_classes: bool


class CalibrationTally:
    """This tally keeps the calibration of one predictor.

    Args:
        together: How many consecutive prompts share a random draw: see `Tally`.
    """

    def __init__(self, together: int = 1) -> None:
        self._tally = Tally(together)
        self._n_queries = 0
        self._is_of_classes = False

    def add(self, prediction: Prediction, labels: np.ndarray) -> None:
        """Take the predictions and `labels[n, m]` of n more prompts."""
        self._n_queries += labels.size
        probability = prediction.probability
        if probability is None:
            by_level = covered(prediction, labels, _LEVELS[:, None, None])
            self._tally.add(mean_of_last_axis(by_level).T)
            return
        self._is_of_classes = True
        bins = np.minimum(probability * _PROBABILITY_BINS // 1, _PROBABILITY_BINS - 1)
        is_in_bin = bins[:, :, None] == np.arange(_PROBABILITY_BINS)
        gaps = (labels > 0) - probability
        # Each bin sums these three over the queries that fall into it.
        terms = np.stack([np.ones_like(gaps), probability, gaps], axis=1)
        self._tally.add(terms @ is_in_bin / labels.shape[1])

    def calibration(self) -> Calibration | None:
        """Return the curve, or None if the predictions have no density."""
        means = self._tally.mean
        stderrs = self._tally.stderr
        if stderrs is None or np.isnan(means).any():
            return None
        if not self._is_of_classes:
            return Calibration(_LEVELS, means, stderrs, is_of_classes=False)
        is_filled = np.rint(means[0] * self._n_queries) >= _FEWEST_IN_A_BIN
        shares, probabilities, gaps = means[:, is_filled]
        return Calibration(
            stated=probabilities / shares,
            observed=(probabilities + gaps) / shares,
            stderr=stderrs[2, is_filled] / shares,
            is_of_classes=True,
        )


def draw_calibration(panel: "Axes", curves: Sequence[tuple[str, Calibration]]) -> None:
    """Draw each named curve with bars of two standard errors, over the diagonal."""
    panel.plot([0, 1], [0, 1], color="grey", linestyle="--", label="calibrated")
    for (label, curve), marker in zip(curves, "os", strict=False):
        panel.errorbar(
            curve.stated,
            curve.observed,
            _BAR_STDERRS * curve.stderr,
            marker=marker,
            markersize=4,
            elinewidth=1,
            capsize=2,
            label=literal(label),
        )
    if curves[0][1].is_of_classes:
        panel.set_xlabel("predicted probability of the label +1")
        panel.set_ylabel("share of labels that are +1")
    else:
        panel.set_xlabel("probability of the predicted interval")
        panel.set_ylabel("share of labels in the interval")
    panel.set(xlim=(0, 1), ylim=(0, 1))
    panel.legend()
