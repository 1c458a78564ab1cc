"""This module samples the spectral measure of Gaussian tokens with Σ = I.

It follows the section "Depth" of docs/mathematics.md. In the eigenbasis of the kernel
K, the tokens are independent, and S = Σ_j m_j z_j z_jᵀ for standard normal vectors z_j.
The share m_j is the j-th eigenvalue of K over ℓ.

A deep descent has a huge error just beyond the eigenvalues that it was fitted to, and
a plain sample never shows the prompts that lie there. So most prompts are drawn with
their first feature stretched or shrunk, and are weighted. The tilt θ multiplies the
density of a prompt by exp(θ S_11).
"""

import math
from collections.abc import Iterator
from functools import lru_cache
from itertools import islice
from typing import NamedTuple

import numpy as np

from iclab._experiment.correlation import TokenCorrelation
from iclab._predictors.spectral.measure import (
    FITTED_RARITY,
    SpectralSample,
    batch_size,
    without_rounding,
)
from iclab._predictors.spectral.sphere import log_sphere_mean
from iclab._support.randomness import normals, stream

# An eigenvalue of K below this share of the largest one is a rounded 0.
_ROUNDED_MODE = 1e-12
# If one side of the tokens' matrix is this many times the other, a triangular factor
# is drawn in its place. Closer to a square, that would save little.
_LOPSIDED = 8
# Prompts are drawn in chunks of this many numbers, which fit in the cache.
_CHUNK_NUMBERS = 1 << 18

# These shares of a batch are stretched and shrunk, and the rest is drawn as it is.
_STRETCHED_SHARE = 0.6
_SHRUNK_SHARE = 0.15
# A ladder of tilts ends at the rung whose prompts are this rare, or at its last rung.
_STRETCHED_RARITY = FITTED_RARITY / 10
_SHRUNK_RARITY = 1e-6
_MOST_STRETCHES = 64
_MOST_SHRINKS = 8
# From rung to rung, S_11 moves by about two standard deviations, so their laws overlap.
_RUNG_SPACING = math.sqrt(4.5)
# This many prompts are drawn to judge how rare a rung is.
_PROBES = 3
# One stretched feature shows in the spectrum once the squares of its excess variances
# sum to about d. A rung that reaches less than this share of d would be wasted.
_VISIBLE_STRETCH = 0.1
# A likelihood ratio is capped at the exponential of this, so that it stays a float.
_LARGEST_LOG_RATIO = 600


class KernelModes(NamedTuple):
    """This class holds the spectrum of the context's kernel K.

    Attributes:
        variances: The eigenvalues of K that are not 0, in rising order.
        couplings: The square of the query's coupling k along each eigenvector.
        repeats: How many eigenvectors each entry stands for. Independent tokens have
            one entry that stands for all ℓ.
    """

    variances: np.ndarray
    couplings: np.ndarray
    repeats: int = 1


@lru_cache(maxsize=16)
def kernel_modes(correlation: TokenCorrelation) -> KernelModes:
    """Return the spectrum of a context's kernel."""
    arrays = correlation.arrays()
    if arrays.is_white:
        return KernelModes(np.ones(1), np.zeros(1), repeats=correlation.length)
    if correlation.correlated_query:
        variances, vectors = np.linalg.eigh(arrays.context())
        couplings = (arrays.coupling @ vectors) ** 2
    else:
        variances = np.linalg.eigvalsh(arrays.context())
        couplings = np.zeros(correlation.length)
    is_kept = variances > _ROUNDED_MODE * variances[-1]
    return KernelModes(variances[is_kept], couplings[is_kept])


class _TiltedSpectra:
    """This class draws the spectrum of S under any tilt, and gives its likelihood.

    Attributes:
        rank: The number of vectors z_j, which is the rank of K.
        counts: How many eigenvalues of S each column of a spectrum stands for.
        numbers: How many random numbers one prompt takes.
    """

    def __init__(self, dim: int, correlation: TokenCorrelation) -> None:
        modes = kernel_modes(correlation)
        self._dim = dim
        self._repeats = modes.repeats
        self._shares = modes.variances / correlation.length
        # Each z_j explains this much of the query's variance.
        self._explained = modes.couplings / modes.variances
        self.rank = modes.repeats * len(modes.variances)

        self.is_wide = self.rank < dim
        self.counts = np.ones(min(self.rank, dim))
        if self.is_wide:
            self.counts = np.append(dim - self.rank, self.counts)

        self._is_very_wide = dim > _LOPSIDED * self.rank
        self._is_very_tall = modes.repeats > _LOPSIDED * dim
        if self._is_very_wide or self._is_very_tall:
            self.numbers = min(self.rank, dim) ** 2
        else:
            self.numbers = dim * correlation.length

    def _standard_rows(self, count: int, rng: np.random.Generator) -> np.ndarray:
        """Return the z_j of `count` prompts, or smaller matrices that serve as well.

        With very many features, all but the first act only through the products of
        the tokens. Very many independent tokens act only through the products of the
        features. Either set of products can be drawn directly.
        """
        if self._is_very_wide:
            first = normals(rng, (count, self.rank, 1))
            others = _wishart_factors(rng, count, self.rank, self._dim - 1)
            return np.concatenate([first, others], axis=2)
        if self._is_very_tall:
            return _wishart_factors(rng, count, self._dim, self.rank).mT
        return normals(rng, (count, self.rank, self._dim))

    def draw(
        self, tilts: np.ndarray, rng: np.random.Generator
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return the eigenvalues and the masses of one prompt for each tilt.

        The masses are averaged exactly over the part of the query that the context
        does not explain, and over the sign of each z_j, which S does not see.
        """
        rows = self._standard_rows(len(tilts), rng) * np.sqrt(self._shares)[:, None]
        rows[:, :, 0] /= np.sqrt(1 - 2 * tilts[:, None] * self._shares)
        values, overlaps = self._decomposed(rows)
        if self.is_wide:
            one_in_front = ((0, 0), (1, 0))
            values = np.pad(values, one_in_front)
            overlaps = np.pad(overlaps, one_in_front)
        unexplained = max(0.0, 1 - self._explained.sum())
        masses = (overlaps.clip(0) + unexplained * self.counts) / self._dim
        return without_rounding(values), masses

    def _decomposed(self, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the eigenvalues, and d times the explained query's mass on each."""
        gram = rows @ rows.mT if self.is_wide else rows.mT @ rows
        if not self._explained.any():
            values = np.linalg.eigvalsh(gram)
            return values, np.zeros_like(values)
        values, vectors = np.linalg.eigh(gram)
        pulls = self._explained / self._shares
        if self.is_wide:
            return values, values * (pulls @ vectors**2)
        return values, pulls @ (rows @ vectors) ** 2

    def log_likelihood_ratio(self, values: np.ndarray, tilt: float) -> np.ndarray:
        """Return the logarithm of how much likelier a tilt makes each spectrum.

        Turning S does not change its spectrum, so the tilted feature may be taken to
        lie in any direction.
        """
        log_normaliser = self._repeats * np.log1p(-2 * tilt * self._shares).sum() / 2
        return log_sphere_mean(tilt * values, self.counts) + log_normaliser

    def _variances(self, tilt: float) -> np.ndarray:
        """Return the variance that each z_j adds to the tilted feature."""
        return self._shares / (1 - 2 * tilt * self._shares)

    def _mean(self, tilt: float) -> float:
        """Return the mean of S_11 under a tilt."""
        return self._repeats * self._variances(tilt).sum()

    def _tilt_with_mean(self, goal: float) -> float:
        """Return the tilt under which S_11 has this mean."""
        from scipy.optimize import brentq

        largest = self._shares[-1]
        # The mean is under half of the goal at one bound, and over twice at the other.
        lowest = -self.rank / goal
        highest = (1 - largest / (2 * goal + 2 * largest)) / (2 * largest)
        return brentq(lambda tilt: self._mean(tilt) - goal, lowest, highest)

    def rungs(self, power: int) -> Iterator[float]:
        """Yield ever stronger tilts, each `power` spacings from the one before."""
        tilt = 0.0
        while True:
            mean = self._mean(tilt)
            spread = math.sqrt(self._repeats * np.square(self._variances(tilt)).sum())
            factor = 1 + _RUNG_SPACING * spread / mean
            tilt = self._tilt_with_mean(mean * factor**power)
            yield tilt

    def is_visible(self, tilt: float) -> bool:
        """Return whether a stretch is strong enough to change the spectrum."""
        excess = self._variances(tilt) / self._shares - 1
        return self._repeats * (excess @ excess) > _VISIBLE_STRETCH * self._dim


def _wishart_factors(
    rng: np.random.Generator, count: int, size: int, columns: int
) -> np.ndarray:
    """Return `count` triangular matrices L for which LLᵀ is distributed as ZZᵀ.

    Z is a standard normal matrix with `size` rows and at least as many `columns`. This
    is Bartlett's decomposition.
    """
    factors = np.tril(normals(rng, (count, size, size))).astype(float)
    places = np.arange(size)
    factors[:, places, places] = np.sqrt(rng.chisquare(columns - places, (count, size)))
    return factors


def _ladder(
    spectra: _TiltedSpectra,
    rungs: Iterator[float],
    rarity: float,
    rng: np.random.Generator,
) -> list[float]:
    """Return the rungs up to the first whose typical prompt is rarer than `rarity`."""
    ladder = []
    for tilt in rungs:
        ladder.append(tilt)
        values, _ = spectra.draw(np.full(_PROBES, tilt), rng)
        if np.median(spectra.log_likelihood_ratio(values, tilt)) > -math.log(rarity):
            break
    return ladder


@lru_cache(maxsize=16)
def _ladders(
    dim: int, correlation: TokenCorrelation
) -> tuple[list[float], list[float]]:
    """Return the tilts that stretch a feature, and those that shrink it."""
    spectra = _TiltedSpectra(dim, correlation)
    rng = stream(0, "measure/tilts")
    visible = filter(spectra.is_visible, spectra.rungs(power=1))
    stretches = islice(visible, _MOST_STRETCHES)
    upwards = _ladder(spectra, stretches, _STRETCHED_RARITY, rng)
    if spectra.is_wide:
        # The other features would still span every token.
        return upwards, []
    shrinks = islice(spectra.rungs(power=-2), _MOST_SHRINKS)
    return upwards, _ladder(spectra, shrinks, _SHRUNK_RARITY, rng)


def _prompts_by_tilt(
    dim: int, correlation: TokenCorrelation, count: int
) -> dict[float, int]:
    """Return how many of `count` prompts are drawn under each tilt, starting with 0."""
    upwards, downwards = _ladders(dim, correlation._replace(correlated_query=False))
    tilted = {}
    for ladder, share in ((upwards, _STRETCHED_SHARE), (downwards, _SHRUNK_SHARE)):
        for tilt in ladder:
            tilted[tilt] = max(1, int(share * count / len(ladder)))
    return {0.0: count - sum(tilted.values()), **tilted}


def _weights(
    spectra: _TiltedSpectra, values: np.ndarray, prompts_by_tilt: dict[float, int]
) -> np.ndarray:
    """Return each spectrum's true density over that of the whole mixture of tilts."""
    density = np.zeros(len(values))
    for tilt, count in prompts_by_tilt.items():
        if tilt:
            log_ratio = spectra.log_likelihood_ratio(values, tilt)
            density += count * np.exp(log_ratio.clip(max=_LARGEST_LOG_RATIO))
        else:
            density += count
    return len(values) / density


def _known_moments(
    correlation: TokenCorrelation,
    counts: np.ndarray,
    values: np.ndarray,
    masses: np.ndarray,
) -> np.ndarray:
    """Return some moments of each prompt, each divided by its exact mean."""
    dim = counts.sum()
    k0, _, k2 = correlation.arrays().low_moments()
    mean_square = 1 + (dim + 1) * k2 / correlation.length
    moments = [
        np.ones(len(values)),
        values @ counts / dim,
        values**2 @ counts / dim / mean_square,
    ]
    if k0:
        mean_along_query = 1 + (dim + 1) * k0 / correlation.length
        moments.append(masses.sum(axis=1))
        moments.append(np.vecdot(masses, values) / mean_along_query)
    return np.column_stack(moments)


@lru_cache(maxsize=64)
def tilted_batch(
    dim: int, correlation: TokenCorrelation, purpose: str, batch: int
) -> SpectralSample:
    """Return one batch of weighted spectra, from the random stream of this purpose."""
    spectra = _TiltedSpectra(dim, correlation)
    count = batch_size(min(dim, correlation.length), spectra.numbers)
    prompts_by_tilt = _prompts_by_tilt(dim, correlation, count)
    tilts = np.repeat(list(prompts_by_tilt), list(prompts_by_tilt.values()))

    rng = stream(0, f"measure/{purpose}", batch)
    chunk_size = max(1, _CHUNK_NUMBERS // spectra.numbers)
    starts = range(0, count, chunk_size)
    chunks = [spectra.draw(tilts[start : start + chunk_size], rng) for start in starts]
    values, masses = map(np.concatenate, zip(*chunks, strict=True))

    weights = _weights(spectra, values, prompts_by_tilt)
    moments = _known_moments(correlation, spectra.counts, values, masses)
    controls = weights[:, None] * moments - 1
    return SpectralSample(values, masses, weights, controls)
