"""This module computes the error of a softmax layer without drawing any token.

It follows the section "Softmax" of docs/mathematics.md. A head predicts v Σ_i p_i y_i,
with the attention p = softmax_i(β x_i·x_q). For Σ = I, let r = |x_q| be the query's
radius, and u = X x_q/r the tokens' projections on it. Then d r² is χ² with d degrees of
freedom, and u ~ N(r k, R/d) with R = K − kkᵀ. The other d − 1 directions do not reach
p, so they and the noise average out. With the weights P = Σ_h v_h p_h of the labels,

    error = c E[(r − P·u)² + (1 − 1/d) PᵀRP] + ρ E[1 − 2 P·n + PᵀNP]

Here N and n are the noise's K and k. Only r and u are sampled, so d costs nothing.
"""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from iclab._experiment.correlation import StationaryArrays, TokenCorrelation
from iclab._experiment.process import token_process
from iclab._experiment.prompts import (
    PromptDistribution,
    feature_covariance,
    noise_correlation,
    task_covariance,
    token_correlation,
)
from iclab._support import toeplitz
from iclab._support.randomness import normals, stream

# Up to this length a stationary kernel is applied as a matrix, and beyond it by Fourier
# transforms. The choice affects only the time.
_DENSE_LENGTH = 512
# Draws are handled in chunks of this many numbers, which fit in the cache.
_CHUNK_NUMBERS = 1 << 15


class SoftmaxHeads(NamedTuple):
    """This class holds the numbers of a softmax layer.

    Attributes:
        betas: The number β of each head, which multiplies its scores.
        values: The number v of each head, which multiplies its output.
        sees_itself: Whether the query's own score β|x_q|² joins the softmax, with the
            label 0.
    """

    betas: tuple[float, ...]
    values: tuple[float, ...]
    sees_itself: bool

    def predict(self, x: np.ndarray, y: np.ndarray, x_query: np.ndarray) -> np.ndarray:
        """Return the prediction for each prompt of a batch."""
        scores = (x @ x_query[:, :, None])[:, :, 0]
        own_scores = np.vecdot(x_query, x_query) if self.sees_itself else None
        attention = _attention(np.array(self.betas), scores, own_scores)
        return np.array(self.values) @ np.vecdot(attention, y)


def _attention(
    betas: np.ndarray, scores: np.ndarray, own_scores: np.ndarray | None
) -> np.ndarray:
    """Return the attention p, indexed by head, prompt and token.

    Args:
        betas: The number β of each head.
        scores: The score of each token of each prompt, at β = 1.
        own_scores: Each query's score for itself, or None if it has none.
    """
    betas = betas[:, None]
    # The largest exponent is taken off all of them, so that none overflows.
    largest = betas * np.where(betas > 0, scores.max(axis=1), scores.min(axis=1))
    odds = betas[:, :, None] * scores
    odds -= largest[:, :, None]
    np.exp(odds, out=odds)
    log_total = np.log(odds.sum(axis=2))
    if own_scores is not None:
        log_total = np.logaddexp(log_total, betas * own_scores - largest)
    odds *= np.exp(-log_total)[:, :, None]
    return odds


class SoftmaxPrompts(NamedTuple):
    """This class holds all of a distribution of prompts that a softmax layer sees.

    Attributes:
        dim: The dimension d.
        tokens: The correlation of the tokens.
        noise: The correlation of the noise.
        signal: The variance c of a label without its noise.
        noise_var: The variance ρ of the noise.
        scale: The variance of a feature, so that Σ is this times I.
    """

    dim: int
    tokens: TokenCorrelation
    noise: TokenCorrelation
    signal: float
    noise_var: float
    scale: float

    @classmethod
    def of(cls, prompts: PromptDistribution) -> "SoftmaxPrompts":
        """Return what a softmax layer sees of these prompts."""
        scale = feature_covariance(prompts).mean_variance
        return cls(
            dim=prompts.dim,
            tokens=token_correlation(prompts),
            noise=noise_correlation(prompts),
            signal=scale * task_covariance(prompts).mean_variance,
            noise_var=prompts.noise_var,
            scale=scale,
        )


class QueryDraws(NamedTuple):
    """This class holds draws of the radius r, and a row of projections u for each."""

    radii: np.ndarray
    projections: np.ndarray


def _product_with(correlation: TokenCorrelation) -> Callable[[np.ndarray], np.ndarray]:
    """Return a function that multiplies rows by the context's kernel K."""
    arrays = correlation.arrays()
    length = correlation.length
    if arrays.is_white:
        return lambda rows: rows
    if length <= _DENSE_LENGTH or not isinstance(arrays, StationaryArrays):
        matrix = arrays.context()
        return lambda rows: (rows.reshape(-1, length) @ matrix).reshape(rows.shape)

    from scipy import fft

    # The period is even, and long enough that no correlation wraps around.
    reach = min(length, len(arrays.lags))
    half_period = fft.next_fast_len((length + reach) // 2 + 1, real=True)
    period = 2 * half_period
    spectrum = toeplitz.circulant_eigenvalues(arrays.lags[:length], half_period + 1)

    def by_fourier_transform(rows: np.ndarray) -> np.ndarray:
        product = fft.irfft(fft.rfft(rows, period) * spectrum, period)
        return product[..., :length]

    return by_fourier_transform


class SoftmaxReduction:
    """This class draws r and u, and gives the error of any heads on those draws."""

    def __init__(self, prompts: SoftmaxPrompts, sees_itself: bool) -> None:
        self._prompts = prompts
        self._sees_itself = sees_itself
        self._coupling = prompts.tokens.arrays().coupling
        self._noise_coupling = prompts.noise.arrays().coupling
        self._times_tokens = _product_with(prompts.tokens)
        self._times_noise = _product_with(prompts.noise)
        # This much of the signal lies in the d − 1 directions across the query.
        self._signal_across = prompts.signal * (1 - 1 / prompts.dim)

    def draw(self, pairs: int, purpose: str, index: int = 0) -> list[QueryDraws]:
        """Return that many pairs of draws, in chunks, from one random stream.

        The radii are stratified. The two draws of a pair share their radius, and their
        projections deviate from the mean in opposite ways.
        """
        from scipy.special import gammaincinv

        dim = self._prompts.dim
        rng = stream(0, f"softmax/{purpose}", index)
        quantiles = (np.arange(pairs) + rng.random(pairs)) / pairs
        all_radii = np.sqrt(gammaincinv(dim / 2, quantiles) * (2 / dim))

        process = token_process(self._prompts.tokens)
        numbers = 2 * pairs * self._prompts.tokens.length
        chunk_count = min(pairs, math.ceil(numbers / _CHUNK_NUMBERS))
        chunks = []
        for radii in np.array_split(all_radii, chunk_count):
            joint = process.colour(normals(rng, (len(radii), process.noise_size)))
            # Without what the query's entry explains, the context has the covariance R.
            unexplained = joint[:, :-1] - joint[:, -1:] * self._coupling
            deviations = unexplained / math.sqrt(dim)
            means = radii[:, None] * self._coupling
            projections = np.concatenate([means + deviations, means - deviations])
            chunks.append(QueryDraws(np.tile(radii, 2), projections))
        return chunks

    def _attend(self, betas: np.ndarray, draws: QueryDraws) -> np.ndarray:
        """Return the attention at these β, indexed by head, draw and token."""
        radii, projections = draws
        scores = radii[:, None] * projections
        own_scores = radii * radii if self._sees_itself else None
        return _attention(betas * self._prompts.scale, scores, own_scores)

    def error(self, heads: SoftmaxHeads, chunks: list[QueryDraws]) -> float:
        """Return the mean error of these heads over the draws."""
        total = 0.0
        count = 0
        for draws in chunks:
            attention = self._attend(np.array(heads.betas), draws)
            weights = np.tensordot(heads.values, attention, 1)
            total += self._errors(weights, draws).sum()
            count += len(weights)
        return float(total / count)

    def _errors(self, weights: np.ndarray, draws: QueryDraws) -> np.ndarray:
        """Return the error of each draw, given the weights P of its labels.

        Each of the three parts is a variance. They are kept apart, so that the rounding
        of a large part cannot make the whole smaller than another part.
        """
        along = (draws.radii - np.vecdot(weights, draws.projections)) ** 2
        across = np.vecdot(weights, self._times_tokens(weights))
        across -= (weights @ self._coupling) ** 2
        noise = np.vecdot(weights, self._times_noise(weights))
        noise += 1 - 2 * (weights @ self._noise_coupling)
        return (
            self._prompts.signal * along
            + self._signal_across * across.clip(0)
            + self._prompts.noise_var * noise.clip(0)
        )

    def moments(
        self, betas: np.ndarray, chunks: list[QueryDraws], with_slopes: bool = False
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return the vector A and the matrix B for which error = c + ρ − 2 v·A + vᵀBv.

        Args:
            betas: The number β of each head.
            chunks: The draws to average over.
            with_slopes: Give A and B as many rows again, in which a head's attention
                is replaced by its derivative in β.
        """
        row_count = 2 * len(betas) if with_slopes else len(betas)
        first = np.zeros(row_count)
        second = np.zeros((row_count, len(betas)))
        count = 0
        for draws in chunks:
            attention = self._attend(betas, draws)
            rows = attention
            if with_slopes:
                rows = np.concatenate([attention, self._slopes(attention, draws)])
            rows = rows.reshape(row_count, -1)
            products = self._times_labels(attention, draws.projections)
            first += rows @ self._towards_query(draws).ravel()
            second += rows @ products.reshape(len(betas), -1).T
            count += len(draws.radii)
        return first / count, second / count

    def _slopes(self, attention: np.ndarray, draws: QueryDraws) -> np.ndarray:
        """Return the derivative of each head's attention in its β."""
        radii, projections = draws
        scale = self._prompts.scale
        scores = scale * radii[:, None] * projections
        mean_scores = np.vecdot(attention, scores)
        if self._sees_itself:
            own_attention = 1 - attention.sum(axis=2)
            mean_scores += own_attention * scale * radii * radii
        return attention * (scores - mean_scores[:, :, None])

    def _times_labels(self, weights: np.ndarray, projections: np.ndarray) -> np.ndarray:
        """Return weights times the covariance of the context's labels, given u."""
        product = self._signal_across * self._times_tokens(weights)
        product += self._prompts.noise_var * self._times_noise(weights)
        along = self._prompts.signal * np.vecdot(weights, projections)
        product += along[..., None] * projections
        if self._prompts.tokens.correlated_query:
            explained = self._signal_across * (weights @ self._coupling)
            product -= explained[..., None] * self._coupling
        return product

    def _towards_query(self, draws: QueryDraws) -> np.ndarray:
        """Return the covariance of each context label with the query's label."""
        from_signal = self._prompts.signal * draws.radii[:, None] * draws.projections
        return from_signal + self._prompts.noise_var * self._noise_coupling
