"""This module defines the spectral measure M, which gives the error of any descent.

It follows the section "Depth" of docs/mathematics.md. With S = (d/ℓ) XᵀX, a descent
predicts x_qᵀ p(S) (d/ℓ) Xᵀy for some function p, which is called its response. For
each eigenvector u of S, the measure M puts the mass (x_q·u)² on the eigenvalue λ. For
tasks of variance c and white noise of variance ρ,

    error = ρ + ∫ [c (1 − λp)² + (ρ/α) λp²] dM(λ)

S has at most min(d, ℓ) eigenvalues that are not 0. All the others are held as a single
0 with their joint mass, so that no array grows with the larger of d and ℓ.
"""

import math
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from iclab import tokens
from iclab._experiment.covariance import Covariance
from iclab._experiment.prompts import (
    PromptDistribution,
    feature_covariance,
    task_covariance,
)

# The rarity of a prompt is the chance that another has a larger top eigenvalue.
# Prompts that are rarer than this are left out of an error.
SCORED_RARITY = 1e-9
# A fit looks ten times as far, so that it cannot exploit that cut.
FITTED_RARITY = 1e-10

# An eigenvalue below this share of the largest one is a rounded 0.
_ROUNDING = 1e-13
# Variances that differ by less than this share of their mean count as equal.
_EQUAL_VARIANCES = 1e-12

# A batch holds about this many eigenvalues, or this many random numbers if it then has
# fewer prompts. Both trade the time of one batch against its precision.
_BATCH_EIGENVALUES = 1 << 14
_BATCH_NUMBERS = 1 << 22
_FEWEST_PROMPTS = 128
_MOST_PROMPTS = 2048


class SpectralMeasure(NamedTuple):
    """This class holds the measure M, with what else the error of a descent reads.

    Attributes:
        values: The eigenvalues λ. A sampled measure has a row for each prompt.
        masses: The mass on each of them.
        task_var: The variance c of a task's coordinates.
        noise_var: The variance ρ of the noise.
        alpha: The ratio α = ℓ/d.
    """

    values: np.ndarray
    masses: np.ndarray
    task_var: float
    noise_var: float
    alpha: float

    @classmethod
    def of(
        cls, prompts: PromptDistribution, values: np.ndarray, masses: np.ndarray
    ) -> "SpectralMeasure":
        """Return these masses as the measure of a distribution of prompts."""
        return cls(
            values=values,
            masses=masses,
            task_var=task_covariance(prompts).mean_variance,
            noise_var=prompts.noise_var,
            alpha=prompts.alpha,
        )

    @property
    def penalty(self) -> float:
        """Return ε = ρ/(αc), which is the ridge of the posterior mean."""
        if not self.task_var:
            return math.inf
        return self.noise_var / (self.alpha * self.task_var)

    def losses(self, response: np.ndarray) -> np.ndarray:
        """Return what each mass adds to the error, given the response at its value."""
        missed_signal = self.task_var * (1 - self.values * response) ** 2
        fitted_noise = self.noise_var / self.alpha * self.values * response**2
        losses = self.masses * (missed_signal + fitted_noise)
        return np.where(self.masses > 0, losses, 0.0)

    def best_response(self) -> np.ndarray:
        """Return the response p = 1/(λ + ε), which no other beats."""
        shifted = self.values + self.penalty
        return np.divide(1, shifted, out=np.zeros_like(shifted), where=self.values > 0)


class SpectralSample(NamedTuple):
    """This class holds the spectra of sampled prompts, with a row for each prompt.

    Attributes:
        values: The eigenvalues of each prompt's S, in rising order.
        masses: The mass on each of them.
        weights: Each prompt's true density over the density that it was drawn from.
        controls: Some numbers for each prompt whose true mean is 0. What they explain
            of an error's noise can be taken off it.
    """

    values: np.ndarray
    masses: np.ndarray
    weights: np.ndarray
    controls: np.ndarray

    @classmethod
    def joined(cls, samples: Iterable["SpectralSample"]) -> "SpectralSample":
        """Return one sample with the prompts of all these."""
        fields = zip(*samples, strict=True)
        return cls(*map(np.concatenate, fields))

    @property
    def top_values(self) -> np.ndarray:
        """Return the largest eigenvalue of each prompt."""
        return self.values[:, -1]

    def chances_of_reaching(self, sizes: np.ndarray) -> np.ndarray:
        """Return, for a size of each prompt, the chance of one at least as large."""
        order = np.argsort(-sizes)
        chances = np.empty(len(order))
        chances[order] = np.cumsum(self.weights[order]) / len(order)
        return chances

    def measure(self, prompts: PromptDistribution, rarity: float) -> SpectralMeasure:
        """Return the measure of these prompts, without any rarer than `rarity`."""
        is_kept = self.chances_of_reaching(self.top_values) >= rarity
        chances = self.weights / len(self.weights)
        values = np.where(is_kept[:, None], self.values, 0.0)
        masses = np.where(is_kept[:, None], self.masses * chances[:, None], 0.0)
        return SpectralMeasure.of(prompts, values, masses)


def is_isotropic(covariance: Covariance) -> bool:
    """Return whether a covariance is a multiple of the identity."""
    spread = np.ptp(covariance.eigenvalues)
    return bool(spread <= _EQUAL_VARIANCES * covariance.mean_variance)


def is_rotation_invariant(prompts: PromptDistribution) -> bool:
    """Return whether the tokens and the query are Gaussian and favour no direction."""
    return (
        type(prompts.tokens) is tokens.Gaussian
        and prompts.query in ("independent", "correlated")
        and is_isotropic(feature_covariance(prompts))
    )


def without_rounding(values: np.ndarray) -> np.ndarray:
    """Return rows of rising eigenvalues, with 0 for those that are only rounding."""
    return np.where(values > _ROUNDING * values[:, -1:], values, 0.0)


def batch_size(rank: int, numbers: int) -> int:
    """Return how many prompts a batch has.

    Args:
        rank: The smaller of d and ℓ.
        numbers: How many random numbers are drawn for one prompt.
    """
    affordable = min(_BATCH_EIGENVALUES // rank, _BATCH_NUMBERS // numbers)
    return min(max(affordable, _FEWEST_PROMPTS), _MOST_PROMPTS)
