"""This module holds a predictive distribution that is a mixture of Gaussians.

The posterior under a mixture of prompts, or over a pool of tasks, is one. Its density
and its intervals differ from those of one Gaussian with the same mean and variance.
"""

import math
from typing import NamedTuple

import numpy as np

# A part with less weight than this changes no interval, and is not worth its cost.
_NEGLIGIBLE_LOG_WEIGHT = math.log(1e-10)

# The exponential is slow where it underflows, so its argument is kept above this.
_LEAST_EXPONENT = -600.0


class GaussianMixture(NamedTuple):
    """This class holds k Gaussian parts for each query, along the last axis.

    Attributes:
        log_weights: The logarithm of each part's probability.
        means: Each part's mean.
        variances: Each part's variance. It is 0 if the part determines the label.
    """

    log_weights: np.ndarray
    means: np.ndarray
    variances: np.ndarray

    @classmethod
    def of(
        cls, log_odds: np.ndarray, means: np.ndarray, variances: np.ndarray
    ) -> "GaussianMixture":
        """Return the mixture of parts that lie along the first axis of these arrays.

        The `log_odds` may differ from the log weights by a constant for each query.
        """
        parts = np.broadcast_arrays(log_odds, means, variances)
        log_odds, means, variances = (np.moveaxis(part, 0, -1) for part in parts)
        return cls(log_odds - log_total(log_odds)[..., None], means, variances)

    def moments(self) -> tuple[np.ndarray, np.ndarray]:
        """Return the mean and the variance of each query's label."""
        weights = _exp(self.log_weights)
        mean = _sum_of_products(weights, self.means)
        spreads = np.square(self.means - mean[..., None]) + self.variances
        return mean, _sum_of_products(weights, spreads)

    def readings(self, labels: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return each label's log density, and the probability of a lower label.

        Both are NaN where a part that counts has the variance 0, since the
        distribution then has no density.
        """
        from scipy.special import ndtr

        counts = self.log_weights > _NEGLIGIBLE_LOG_WEIGHT
        variances = _without_repeats(self.variances)
        is_point = variances <= 0
        variances = np.where(is_point, np.inf, variances)
        deviations = (labels[..., None] - self.means) / np.sqrt(variances)
        deviances = np.square(deviations) + np.log(2 * math.pi * variances)
        log_density = log_total(self.log_weights - deviances / 2)

        below = np.zeros_like(deviations)
        below[counts] = np.exp(self.log_weights[counts]) * ndtr(deviations[counts])
        rank = below.sum(axis=-1)

        if is_point.any():
            has_no_density = (counts & is_point).any(axis=-1)
            log_density[has_no_density] = np.nan
            rank[has_no_density] = np.nan
        return log_density, rank


def log_total(logarithms: np.ndarray) -> np.ndarray:
    """Return the logarithm of the sum of their exponentials, along the last axis."""
    largest = logarithms.max(axis=-1)
    shift = np.where(np.isfinite(largest), largest, 0)
    return largest + np.log(_exp(logarithms - shift[..., None]).sum(axis=-1))


def _without_repeats(values: np.ndarray) -> np.ndarray:
    """Return a view with one entry along each axis that was only broadcast."""
    kept = [slice(None) if stride else slice(1) for stride in values.strides]
    return values[tuple(kept)]


def _exp(exponents: np.ndarray) -> np.ndarray:
    return np.exp(np.maximum(exponents, _LEAST_EXPONENT))


def _sum_of_products(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    return (first * second).sum(axis=-1)
