"""This module fits the description of `relation` to the first half of a record.

The fit maximises the marginal likelihood of a few windows of rows, under a weak prior,
as "The fitted description" in docs/backtest-methods.md says. It works on the logarithms
of the description's six numbers. K stands for the covariance of a window's labels.
"""

import math
from typing import NamedTuple

import numpy as np
from scipy.linalg import lapack
from scipy.optimize import minimize

from iclab._series.backtest.relation import JITTER, Relation
from iclab._series.backtest.timeline import Timeline

# A window costs the cube of its rows, but a longer one would show a slower drift.
_LONGEST_WINDOW = 128
_MOST_WINDOWS = 32

# The search starts here, and the prior is centred here.
_START = Relation(
    lasting_var=0.3,
    drifting_var=0.1,
    drift_length=50,
    slow_noise_var=0.1,
    noise_length=8,
    white_noise_var=0.05,
)
_LOWEST = Relation(
    lasting_var=1e-9,
    drifting_var=1e-9,
    drift_length=1,
    slow_noise_var=1e-9,
    noise_length=0.5,
    white_noise_var=1e-8,
)
_HIGHEST = Relation(
    lasting_var=1e4,
    drifting_var=1e4,
    drift_length=1e5,
    slow_noise_var=1e4,
    noise_length=1e5,
    white_noise_var=1e2,
)
# Each logarithm has the standard deviation 5 under the prior, which therefore settles
# only what the record leaves open.
_PRIOR_PRECISION = 1 / 5**2
_SEARCH_OPTIONS = {"ftol": 1e-8, "gtol": 1e-5, "maxfun": 150}


class FittedRelation(NamedTuple):
    """This class holds a fitted relation, and the covariance of its six logarithms."""

    relation: Relation
    covariance: np.ndarray


class FitWindows:
    """This class holds stretches of consecutive complete rows, and their likelihood.

    The windows are spread evenly over the first half, and do not overlap.

    Attributes:
        grams: For each window, z_a · z_b / d for every pair of its rows.
        labels: Each window's labels.
        distinct_lags: The distances in time that occur within any window.
        places: For each window and pair of rows, the place of their distance in
            `distinct_lags`.
    """

    def __init__(self, timeline: Timeline) -> None:
        count = math.ceil(timeline.fit_end / _LONGEST_WINDOW)
        length = timeline.fit_end // count
        starts = np.linspace(0, timeline.fit_end - length, min(count, _MOST_WINDOWS))
        rows = starts.astype(int)[:, None] + np.arange(length)
        x = timeline.x[rows]
        self.grams = x @ x.mT / timeline.dim
        self.labels = timeline.y[rows]
        times = timeline.times[rows]
        lags = np.abs(times[:, :, None] - times[:, None, :])
        self.distinct_lags = np.flatnonzero(np.bincount(lags.ravel()))
        self.places = np.searchsorted(self.distinct_lags, lags)

    def losses(self, logs: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return each window's negative log likelihood, and its gradient in `logs`.

        The loss leaves out a constant. With w = K⁻¹y, its derivative is
        tr((K⁻¹ − wwᵀ) ∂K)/2.
        """
        relation = Relation(*np.exp(logs))
        task, rest = relation.by_lag(self.distinct_lags)
        derivatives = relation.derivatives(self.distinct_lags)
        losses = []
        gradients = []
        windows = zip(self.grams, self.places, self.labels, strict=True)
        for gram, places, labels in windows:
            inverse, half_log_determinant = _inverted(gram, places, task, rest)
            weights = inverse @ labels
            losses.append(half_log_determinant + weights @ labels / 2)
            sensitivity = inverse - weights[:, None] * weights
            of_task = self._summed_by_lag(sensitivity * gram, places)
            of_rest = self._summed_by_lag(sensitivity, places)
            gradients.append(np.tensordot(derivatives, [of_task, of_rest]) / 2)
        return np.array(losses), np.array(gradients)

    def information(self, relation: Relation) -> np.ndarray:
        """Return the logarithms' Fisher information: Σ tr(K⁻¹ ∂K K⁻¹ ∂K)/2."""
        task, rest = relation.by_lag(self.distinct_lags)
        derivatives = relation.derivatives(self.distinct_lags)
        total = np.zeros((len(relation), len(relation)))
        for gram, places in zip(self.grams, self.places, strict=True):
            inverse, _ = _inverted(gram, places, task, rest)
            of_task = gram * derivatives[:, 0, places]
            of_rest = derivatives[:, 1, places]
            changes = inverse @ (of_task + of_rest)
            total += np.tensordot(changes, changes.mT, ((1, 2), (1, 2))) / 2
        return total

    def _summed_by_lag(self, matrix: np.ndarray, places: np.ndarray) -> np.ndarray:
        """Return the sum of a window's matrix over the pairs at each distinct lag."""
        return np.bincount(places.ravel(), matrix.ravel(), len(self.distinct_lags))


def fit_relation(timeline: Timeline) -> FittedRelation:
    """Return the description that fits the first half best, with its uncertainty."""
    windows = FitWindows(timeline)
    start = np.log(_START)
    rows = windows.labels.size

    def loss_and_gradient(logs: np.ndarray) -> tuple[float, np.ndarray]:
        """Return the negative log posterior for each row, and its gradient."""
        losses, gradients = windows.losses(logs)
        pull = _PRIOR_PRECISION * (logs - start)
        loss = losses.sum() + pull @ (logs - start) / 2
        gradient = gradients.sum(axis=0) + pull
        return loss / rows, gradient / rows

    best = minimize(
        loss_and_gradient,
        start,
        jac=True,
        method="L-BFGS-B",
        bounds=np.log(np.column_stack([_LOWEST, _HIGHEST])),
        options=_SEARCH_OPTIONS,
    )
    relation = Relation(*np.exp(best.x).tolist())
    prior_precision = _PRIOR_PRECISION * np.eye(len(relation))
    covariance = np.linalg.inv(windows.information(relation) + prior_precision)

    # Where the windows disagree more than the description allows, their scatter gives
    # wider variances than the information does. This is the sandwich estimate.
    _, gradients = windows.losses(best.x)
    scatter = np.square(gradients @ covariance).sum(axis=0)
    widening = np.sqrt(np.maximum(1, scatter / covariance.diagonal()))
    covariance *= widening[:, None] * widening
    # All windows show the same d lasting weights, so these measure their variance no
    # better than d samples do.
    covariance[0, 0] += 2 / timeline.dim
    return FittedRelation(relation, covariance)


def _inverted(
    gram: np.ndarray, places: np.ndarray, task: np.ndarray, rest: np.ndarray
) -> tuple[np.ndarray, float]:
    """Return K⁻¹ and (log det K)/2 for one window."""
    covariance = gram * task.take(places) + rest.take(places)
    diagonal = np.einsum("ii->i", covariance)
    diagonal *= 1 + JITTER
    factor = np.linalg.cholesky(covariance)
    root_of_inverse, _ = lapack.dtrtri(factor.T, lower=False)
    half_log_determinant = float(np.log(factor.diagonal()).sum())
    return root_of_inverse @ root_of_inverse.T, half_log_determinant
