"""The spectral measure M, to which the error of every kind of descent reduces, sampled at finite d.

With S = (d/ℓ) XᵀX, descent predicts x_qᵀ p(S) (d/ℓ) Xᵀy for some function p. M puts the weight (x_q·u)² on
the eigenvalue of each eigenvector u of S. For tasks of variance c and white noise,

    error = ρ + ∫ [c (1 − λp)² + (ρ/α) λp²] dM(λ)

A deep p is huge just beyond the eigenvalues that it was fitted to, and a plain sample never shows the prompts
that lie there. So most Gaussian prompts are drawn with one feature stretched or shrunk, and are weighted.
"""

import math
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from iclab import tokens
from iclab._experiment.correlation import TokenCorrelation
from iclab._experiment.covariance import Covariance
from iclab._experiment.prompts import (
    PromptDistribution,
    feature_covariance,
    task_covariance,
    token_correlation,
)
from iclab._experiment.streams import prompt_blocks
from iclab._support.errors import InputError
from iclab._support.randomness import normals, stream

# Prompts rarer than this are left out of an error. A fit looks further, so that it cannot exploit the cut.
SCORED_RARITY, _FITTED_RARITY = 1e-9, 1e-10
_MAX_RANK, _MAX_VALUES, _MAX_CORRELATED = 512, 1 << 21, 4096
_CHUNK_VALUES = 1 << 18


class Measure(NamedTuple):
    """M as `masses` at `values`, with c, ρ and α. A sampled one has a row for each prompt."""

    values: np.ndarray
    masses: np.ndarray
    task_var: float
    noise_var: float
    alpha: float

    @classmethod
    def of(
        cls, prompts: PromptDistribution, values: np.ndarray, masses: np.ndarray
    ) -> "Measure":
        return cls(
            values,
            masses,
            task_covariance(prompts).mean_variance,
            prompts.noise_var,
            prompts.alpha,
        )

    @property
    def penalty(self) -> float:
        """ε = ρ/(αc), the ridge of the posterior mean."""
        return (
            self.noise_var / (self.alpha * self.task_var) if self.task_var else math.inf
        )

    def losses(self, response: np.ndarray) -> np.ndarray:
        """What each mass adds to the error, given p at its value."""
        missed = self.task_var * (1 - self.values * response) ** 2
        each = missed + self.noise_var / self.alpha * self.values * response**2
        return np.where(self.masses > 0, self.masses * each, 0.0)

    def best_response(self) -> np.ndarray:
        """p = 1/(λ + ε), which no other beats."""
        shifted = self.values + self.penalty
        return np.divide(1, shifted, out=np.zeros_like(shifted), where=self.values > 0)


class Sample(NamedTuple):
    """Prompts with their `weights`, and for each some `controls` whose true mean is 0."""

    values: np.ndarray
    masses: np.ndarray
    weights: np.ndarray
    controls: np.ndarray

    def rarities(self) -> np.ndarray:
        """For each prompt, the chance of a larger top eigenvalue than its own."""
        order = np.argsort(-self.values[:, -1])
        chances = np.empty(len(order))
        chances[order] = np.cumsum(self.weights[order]) / len(order)
        return chances

    def measure(self, prompts: PromptDistribution, rarity: float) -> Measure:
        kept = self.weights * (self.rarities() >= rarity) / len(self.weights)
        return Measure.of(
            prompts, self.values * (kept > 0)[:, None], self.masses * kept[:, None]
        )


def is_isotropic(covariance: Covariance) -> bool:
    return bool(np.ptp(covariance.eigenvalues) <= 1e-12 * covariance.mean_variance)


def is_rotation_invariant(prompts: PromptDistribution) -> bool:
    """Whether the tokens are Gaussian and favour no direction."""
    return (
        type(prompts.tokens) is tokens.Gaussian
        and prompts.query in ("independent", "correlated")
        and is_isotropic(feature_covariance(prompts))
    )


def can_be_sampled(prompts: PromptDistribution) -> bool:
    dim, length = prompts.dim, prompts.context_length
    rank = min(dim, length) if is_rotation_invariant(prompts) else dim
    is_short = length <= _MAX_CORRELATED or token_correlation(prompts).arrays().is_white
    return rank <= _MAX_RANK and dim * length <= _MAX_VALUES and is_short


def check_can_be_sampled(prompts: PromptDistribution) -> None:
    if not can_be_sampled(prompts):
        raise InputError(
            f"the spectrum of a context is sampled for up to {_MAX_RANK} dimensions, {_MAX_CORRELATED:,} "
            f"correlated tokens and {_MAX_VALUES:,} numbers in a prompt: lower --dim or --context-length, "
            "or take the limit with `iclab theory --no-finite-size`"
        )


def sample(prompts: PromptDistribution, purpose: str, batches: int = 1) -> Sample:
    """The same prompts at every call. Those of another `purpose` are independent of them."""
    if is_rotation_invariant(prompts):
        parts = [
            _tilted(prompts.dim, token_correlation(prompts), purpose, at)
            for at in range(batches)
        ]
        scale = feature_covariance(prompts).mean_variance
    else:
        parts, scale = [_plain(prompts, purpose, at) for at in range(batches)], 1.0
    values, masses, weights, controls = map(np.concatenate, zip(*parts, strict=True))
    return Sample(scale * values, scale * masses, weights, controls)


def training_measure(prompts: PromptDistribution) -> Measure:
    """What rates are fitted to: a sample, spread over a fine grid so that p has no gap to grow in."""
    drawn = sample(prompts, "fit")
    measure = drawn.measure(prompts, _FITTED_RARITY)
    is_used = (measure.values > 0) & (measure.masses > 0)
    values, masses = measure.values[is_used], measure.masses[is_used]
    if not len(values):
        return measure._replace(values=values, masses=masses)
    if not is_rotation_invariant(
        prompts
    ):  # no prompt was stretched, so the tail is taken as exponential
        tenth, hundredth = np.quantile(drawn.values[:, -1], [0.9, 0.99])
        chances = np.geomspace(1 / len(drawn.weights), _FITTED_RARITY, 64)
        values = np.append(
            values, values.max() + (hundredth - tenth) * np.log10(chances[0] / chances)
        )
        masses = np.append(masses, -np.gradient(chances) * drawn.masses[:, -1].mean())
    order = np.argsort(-values)
    values, masses = values[order], masses[order]
    low, high = values[-1] * (1 - 1e-6), values[0] * (1 + 1e-6)
    crowded_at_ends = low + (high - low) * np.sin(np.linspace(0, np.pi / 2, 1536)) ** 2
    edges = np.unique([*crowded_at_ends, *np.geomspace(low, high, 512)])[::-1]
    above = np.interp(
        -edges, -values, masses.cumsum() - masses / 2, left=0, right=masses.sum()
    )
    middles, spread = (edges[1:] + edges[:-1]) / 2, np.diff(above)
    return measure._replace(values=middles[spread > 0], masses=spread[spread > 0])


def _batch_size(dim: int, length: int) -> int:
    return int(np.clip(16_384 / max(dim, dim * length / 256), 128, 2048))


def _without_rounding(values: np.ndarray) -> np.ndarray:
    return np.where(values > 1e-13 * values[:, -1:], values, 0.0)


def _plain(prompts: PromptDistribution, purpose: str, batch: int) -> Sample:
    """Any tokens and query, as the experiment draws them."""
    count, parts = _batch_size(prompts.dim, prompts.context_length), []
    for block in prompt_blocks(prompts, count, 0, f"measure/{purpose}", batch):
        values, vectors = np.linalg.eigh(block.x.mT @ block.x / prompts.alpha)
        parts.append(
            (_without_rounding(values), (block.x_query[:, None] @ vectors)[:, 0] ** 2)
        )
    values, masses = map(np.concatenate, zip(*parts, strict=True))
    return Sample(values, masses, np.ones(count), np.zeros((count, 0)))


@lru_cache(maxsize=16)
def kernel_modes(correlation: TokenCorrelation) -> tuple[np.ndarray, np.ndarray]:
    """The nonzero eigenvalues μ of K, in rising order, and the square of k along each eigenvector."""
    arrays = correlation.arrays()
    if arrays.is_white:
        return np.ones(correlation.length), np.zeros(correlation.length)
    if correlation.correlated_query:
        variances, vectors = np.linalg.eigh(arrays.context())
        couplings = (arrays.coupling @ vectors) ** 2
    else:
        variances, couplings = (
            np.linalg.eigvalsh(arrays.context()),
            np.zeros(correlation.length),
        )
    kept = variances > 1e-12 * variances[-1]
    return variances[kept], couplings[kept]


def _spectra(
    dim: int,
    shares: np.ndarray,
    explained: np.ndarray,
    tilts: np.ndarray,
    rng: np.random.Generator,
) -> tuple[np.ndarray, np.ndarray]:
    """For each tilt θ, the eigenvalues of one S = Σ_j m_j z_j z_jᵀ with m = `shares`, and their masses.

    Its law is tilted by exp(θ S_11). Mode j explains `explained[j]` of the query's variance. The masses are
    averaged exactly over the rest of the query, and over the sign of each z_j, which S does not see.
    """
    rows = normals(rng, (len(tilts), len(shares), dim)) * np.sqrt(shares)[:, None]
    rows[:, :, 0] /= np.sqrt(1 - 2 * tilts[:, None] * shares)
    is_wide = len(shares) < dim
    gram = rows @ rows.mT if is_wide else rows.mT @ rows
    if explained.any():
        values, vectors = np.linalg.eigh(gram)
        pulls = explained / shares
        overlaps = (
            values * (pulls @ vectors**2) if is_wide else pulls @ (rows @ vectors) ** 2
        )
    else:
        values = np.linalg.eigvalsh(gram)
        overlaps = np.zeros_like(values)
    zeros = ((0, 0), (dim - values.shape[1], 0))
    masses = (np.pad(overlaps.clip(0), zeros) + max(0.0, 1 - explained.sum())) / dim
    return np.pad(_without_rounding(values), zeros), masses


def log_sphere_mean(exponents: np.ndarray) -> np.ndarray:
    """log E exp(Σ_j a_j v_j²) for v uniform on the sphere and each row a, to 0.002.

    It is Γ(d/2)/2πi times the integral of exp(z) Π (z − a_j)^−½ along a parabola around the a_j, whose
    vertex lies just beyond the saddle point.
    """
    top = exponents.max(1)
    gaps, vertex = top[:, None] - exponents, np.full(len(top), 0.5)
    for _ in range(4):  # Newton's method on a concave function, from below
        inverse = 1 / (vertex[:, None] + gaps)
        total = inverse.sum(1)
        vertex += total * (total / 2 - 1) / np.vecdot(inverse, inverse)
    vertex += 1.5
    inverse = 1 / (vertex[:, None] + gaps)
    nodes = (
        6 if gaps.shape[1] > 4 else 12
    )  # with few factors, the integrand is less smooth
    step = np.minimum(3, 4.2 / (vertex * np.sqrt(np.vecdot(inverse, inverse)))) / nodes
    paths = 1 + 1j * step[:, None] * (np.arange(nodes) + 0.5)
    moves = vertex[:, None] * (paths**2 - 1)
    single = inverse.astype(np.float32)[:, None]
    real, imaginary = (
        part.astype(np.float32)[:, :, None] * single
        for part in (moves.real, moves.imag)
    )
    real += 1
    logs = np.log(real * real + imaginary * imaginary).sum(2) / 2 + 1j * np.arctan2(
        imaginary, real
    ).sum(2)
    integral = (
        2 / np.pi * vertex * step * (paths * np.exp(moves - logs / 2)).real.sum(1)
    )
    return (
        math.lgamma(gaps.shape[1] / 2)
        + top
        + vertex
        + np.log(inverse).sum(1) / 2
        + np.log(integral)
    )


def _log_likelihood_ratio(
    values: np.ndarray, shares: np.ndarray, tilt: float
) -> np.ndarray:
    """Of a spectrum under a tilt. Turning S changes nothing here, so the tilted feature may lie anywhere."""
    return log_sphere_mean(tilt * values) + np.log1p(-2 * tilt * shares).sum() / 2


@lru_cache(maxsize=16)
def _tilts(dim: int, correlation: TokenCorrelation) -> tuple[list[float], list[float]]:
    """Ladders of tilts whose laws overlap: up to the rarest large eigenvalue, and down to small ones."""
    from scipy.optimize import brentq

    shares = kernel_modes(correlation)[0] / correlation.length
    rng = stream(0, "measure/tilts")

    def ladder(power: int, rarity: float, most: int) -> list[float]:
        tilts = [0.0]
        while len(tilts) <= most:
            variances = shares / (1 - 2 * tilts[-1] * shares)
            mean = variances.sum()
            goal = mean * (1 + math.sqrt(4.5 * variances @ variances) / mean) ** power
            bounds = (
                -len(shares) / goal,
                (1 - shares[-1] / (2 * goal + 2 * shares[-1])) / (2 * shares[-1]),
            )
            tilts.append(
                brentq(
                    lambda t, goal=goal: (shares / (1 - 2 * t * shares)).sum() - goal,
                    *bounds,
                )
            )
            values, _ = _spectra(dim, shares, 0 * shares, np.full(3, tilts[-1]), rng)
            if np.median(_log_likelihood_ratio(values, shares, tilts[-1])) > -math.log(
                rarity
            ):
                break
        return tilts[1:]

    return ladder(1, _FITTED_RARITY / 10, 64), ladder(
        -2, 1e-6, 8 if len(shares) >= dim else 0
    )


@lru_cache(maxsize=64)
def _tilted(
    dim: int, correlation: TokenCorrelation, purpose: str, batch: int
) -> Sample:
    """Gaussian tokens with Σ = I. A weight is a prompt's density over that of the whole mixture of tilts."""
    variances, couplings = kernel_modes(correlation)
    length, count = correlation.length, _batch_size(dim, correlation.length)
    shares = variances / length
    up, down = _tilts(dim, correlation._replace(correlated_query=False))
    counts = [
        max(1, int(share * count / len(side)))
        for side, share in ((up, 0.6), (down, 0.15))
        for _ in side
    ]
    tilts = np.repeat([0.0, *up, *down], [count - sum(counts), *counts])

    rng, step = (
        stream(0, f"measure/{purpose}", batch),
        max(1, _CHUNK_VALUES // (dim * length)),
    )
    chunks = (tilts[start : start + step] for start in range(0, count, step))
    parts = [
        _spectra(dim, shares, couplings / variances, chunk, rng) for chunk in chunks
    ]
    values, masses = map(np.concatenate, zip(*parts, strict=True))
    density = np.full(count, count - sum(counts), float)
    for tilt, drawn in zip([*up, *down], counts, strict=True):
        density += drawn * np.exp(
            _log_likelihood_ratio(values, shares, tilt).clip(max=600)
        )
    weights = count / density

    k0, _, k2 = correlation.arrays().low_moments()
    known = [
        (np.ones(count), 1.0),
        (values.mean(1), 1.0),
        ((values**2).mean(1), 1 + (dim + 1) * k2 / length),
    ]
    if k0:
        known += [
            (masses.sum(1), 1.0),
            (np.vecdot(masses, values), 1 + (dim + 1) * k0 / length),
        ]
    return Sample(
        values,
        masses,
        weights,
        np.column_stack([weights * each - mean for each, mean in known]),
    )
