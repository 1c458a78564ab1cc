"""One layer of softmax attention with the best numbers, and the exact reduction that finds them.

A head predicts v Σ_i p_i y_i, with p = softmax_i(β x_i·x_q). For Σ = I, let r = |x_q| and u = X x_q/r. Then
d r² is χ² with d degrees of freedom, and u ~ N(r k, R/d) with R = K − kkᵀ. The other d − 1 directions do not
reach p, so they and the noise average out. With P = Σ_h v_h p_h over the heads,

    error = c E[(r − P·u)² + (1 − 1/d) PᵀRP] + ρ E[1 − 2 P·n + PᵀNP]

where N and n are the noise's K and k. No token is drawn, so d costs nothing.
"""

import abc
import itertools
import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache, lru_cache
from typing import Any, NamedTuple

import numpy as np

from iclab import noise
from iclab._experiment.correlation import StationaryArrays, TokenCorrelation
from iclab._experiment.experiment import Experiment
from iclab._experiment.process import token_process
from iclab._experiment.prompts import (
    PromptDistribution,
    feature_covariance,
    noise_correlation,
    task_covariance,
    token_correlation,
)
from iclab._experiment.scope import PAPERS, Scope, anything, of_kind
from iclab._predictors.base import Baseline, Predictor
from iclab._predictors.spectral import is_isotropic
from iclab._support import checks, toeplitz
from iclab._support.errors import InputError
from iclab._support.randomness import normals, stream

# What the reduction accounts for.
REDUCED: dict[str, Any] = {
    "reads": (*PAPERS, "noise_kernel"),
    "only": {"noise": of_kind(noise.Gaussian, noise.Student), "n_prompts": anything},
}
_TUNED = Scope(
    "the tuning of a softmax layer", "iclab train --model softmax", **REDUCED
)
_MAX_HEADS, _MAX_LENGTH = 8, 100_000
_MAX_OWN_SCORE = 300.0  # v must make up for exp(−β), and its square must be a float
_DENSE_LENGTH = 512
_FIT_VALUES, _CHUNK_VALUES = 1 << 18, 1 << 15


class Heads(NamedTuple):
    """β and v of each head. If the query `sees_itself`, its score β |x_q|² joins in, with the label 0."""

    betas: tuple[float, ...]
    values: tuple[float, ...]
    sees_itself: bool

    def predict(self, x: np.ndarray, y: np.ndarray, x_query: np.ndarray) -> np.ndarray:
        own = np.vecdot(x_query, x_query) if self.sees_itself else None
        attention = _attention(
            np.array(self.betas), (x @ x_query[:, :, None])[:, :, 0], own
        )
        return np.array(self.values) @ np.vecdot(attention, y)


def _attention(
    betas: np.ndarray, scores: np.ndarray, own: np.ndarray | None
) -> np.ndarray:
    """p[head, prompt, token], from the scores at β = 1."""
    odds = betas[:, None, None] * scores
    top = betas[:, None] * np.where(betas[:, None] > 0, scores.max(1), scores.min(1))
    odds -= top[:, :, None]
    np.exp(odds, out=odds)
    log_total = np.log(odds.sum(2))
    if own is not None:
        log_total = np.logaddexp(log_total, betas[:, None] * own - top)
    odds *= np.exp(-log_total)[:, :, None]
    return odds


class Process(NamedTuple):
    """All that the reduction reads. `signal` is c, the variance of x·w, and Σ = `scale` I."""

    dim: int
    tokens: TokenCorrelation
    noise: TokenCorrelation
    signal: float
    noise_var: float
    scale: float

    @classmethod
    def of(cls, prompts: PromptDistribution) -> "Process":
        scale = feature_covariance(prompts).mean_variance
        correlations = token_correlation(prompts), noise_correlation(prompts)
        signal = scale * task_covariance(prompts).mean_variance
        return cls(prompts.dim, *correlations, signal, prompts.noise_var, scale)


def check_length(prompts: PromptDistribution) -> None:
    if prompts.context_length > _MAX_LENGTH:
        raise InputError(
            f"a softmax layer is averaged over contexts of up to {_MAX_LENGTH:,} tokens: lower "
            "--context-length, or take the limit with `iclab theory --no-finite-size`"
        )


def check_isotropic(prompts: PromptDistribution) -> None:
    """Otherwise the best layer is no longer two numbers a head."""
    if not (
        is_isotropic(task_covariance(prompts))
        and is_isotropic(feature_covariance(prompts))
    ):
        raise InputError(
            "the tuning of a softmax layer needs training tasks and tokens that favour no direction: set "
            "--task-cov and --feature-cov isotropic and shift --test-task-cov, or use iclab train"
        )


def _product_with(correlation: TokenCorrelation) -> Callable[[np.ndarray], np.ndarray]:
    """Multiplies rows by the context's K."""
    arrays, length = correlation.arrays(), correlation.length
    if arrays.is_white:
        return lambda rows: rows
    if length <= _DENSE_LENGTH or not isinstance(arrays, StationaryArrays):
        matrix = arrays.context()
        return lambda rows: (rows.reshape(-1, length) @ matrix).reshape(rows.shape)
    from scipy import fft

    period = 2 * fft.next_fast_len(
        (length + min(length, len(arrays.lags))) // 2 + 1, real=True
    )
    spectrum = toeplitz.circulant_eigenvalues(arrays.lags[:length], period // 2 + 1)
    return lambda rows: fft.irfft(fft.rfft(rows, period) * spectrum, period)[
        ..., :length
    ]


class Reduction:
    """The error of any heads on draws of r and u."""

    def __init__(self, process: Process, sees_itself: bool) -> None:
        self._process, self._sees_itself = process, sees_itself
        self._coupling = process.tokens.arrays().coupling
        self._noise_coupling = process.noise_var * process.noise.arrays().coupling
        self._times_tokens, self._times_noise = (
            _product_with(process.tokens),
            _product_with(process.noise),
        )

    def draw(
        self, pairs: int, purpose: str, index: int = 0
    ) -> list[tuple[np.ndarray, np.ndarray]]:
        """Chunks of r and u. The r are stratified, and each has two u with opposite deviations."""
        from scipy.special import gammaincinv

        dim, rng = self._process.dim, stream(0, f"softmax/{purpose}", index)
        source, chunks = token_process(self._process.tokens), []
        radii = np.sqrt(
            gammaincinv(dim / 2, (np.arange(pairs) + rng.random(pairs)) / pairs)
            * (2 / dim)
        )
        for r in np.array_split(
            radii,
            min(pairs, math.ceil(2 * pairs * len(self._coupling) / _CHUNK_VALUES)),
        ):
            joint = source.colour(normals(rng, (len(r), source.noise_size)))
            deviations = (joint[:, :-1] - joint[:, -1:] * self._coupling) / math.sqrt(
                dim
            )
            mean = r[:, None] * self._coupling
            chunks.append(
                (np.tile(r, 2), np.concatenate([mean + deviations, mean - deviations]))
            )
        return chunks

    def _attend(self, betas: np.ndarray, r: np.ndarray, u: np.ndarray) -> np.ndarray:
        return _attention(
            betas * self._process.scale,
            r[:, None] * u,
            r * r if self._sees_itself else None,
        )

    def _times_labels(self, weights: np.ndarray, u: np.ndarray) -> np.ndarray:
        """Times the covariance of the context's labels, given r and u."""
        dim, _, _, signal, noise_var, _ = self._process
        product = signal * (1 - 1 / dim) * self._times_tokens(weights)
        product += noise_var * self._times_noise(weights)
        product += signal * np.vecdot(weights, u)[..., None] * u
        if self._process.tokens.correlated_query:
            product -= (
                signal
                * (1 - 1 / dim)
                * (weights @ self._coupling)[..., None]
                * self._coupling
            )
        return product

    def _towards_query(self, r: np.ndarray, u: np.ndarray) -> np.ndarray:
        """The covariance of the context's labels with the query's."""
        return self._process.signal * r[:, None] * u + self._noise_coupling

    def error(self, heads: Heads, chunks: list[tuple[np.ndarray, np.ndarray]]) -> float:
        total, count = 0.0, 0
        for r, u in chunks:
            weights = np.tensordot(
                heads.values, self._attend(np.array(heads.betas), r, u), 1
            )
            total += np.vdot(
                weights, self._times_labels(weights, u) - 2 * self._towards_query(r, u)
            )
            total, count = total + self._process.signal * r @ r, count + len(r)
        return float(total / count + self._process.noise_var)

    def moments(
        self,
        betas: np.ndarray,
        chunks: list[tuple[np.ndarray, np.ndarray]],
        slopes: bool = False,
    ) -> tuple[np.ndarray, np.ndarray]:
        """A and B, for which error = c + ρ − 2 v·A + vᵀBv.

        With `slopes` they have as many rows again, in which p is replaced by its slope in β.
        """
        first, second, count = 0.0, 0.0, 0
        for r, u in chunks:
            rows = attention = self._attend(betas, r, u)
            if slopes:
                scores = self._process.scale * r[:, None] * u
                mean = np.vecdot(attention, scores)
                if self._sees_itself:
                    mean += (1 - attention.sum(2)) * self._process.scale * r * r
                rows = np.concatenate(
                    [attention, attention * (scores - mean[:, :, None])]
                )
            rows = rows.reshape(len(rows), -1)
            first += rows @ self._towards_query(r, u).ravel()
            second += rows @ self._times_labels(attention, u).reshape(len(betas), -1).T
            count += len(r)
        return np.asarray(first) / count, np.asarray(second) / count


def _best_values(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """B⁻¹A, for one pair or a stack. Heads may be nearly alike, and of very different sizes."""
    sizes = np.sqrt(np.diagonal(second, axis1=-2, axis2=-1).clip(1e-300))
    unit = second / sizes[..., None] / sizes[..., None, :] + 1e-11 * np.eye(
        first.shape[-1]
    )
    return np.linalg.solve(unit, (first / sizes)[..., None])[..., 0] / sizes


@lru_cache(maxsize=256)
def best_heads(process: Process, count: int, sees_itself: bool) -> Heads:
    """The best β of a grid, improved by descent. The v follow from them."""
    from scipy.optimize import minimize

    if not process.scale:
        return Heads((0.0,) * count, (0.0,) * count, sees_itself)
    reduction, root = Reduction(process, sees_itself), math.sqrt(process.dim)
    pairs = int(np.clip(_FIT_VALUES // (2 * process.tokens.length), 64, 4096))
    chunks = reduction.draw(pairs, "fit")
    # Scores spread by β/√d. A correlated query's neighbours stand out by β, at any d.
    unit = (1.0 if process.tokens.correlated_query else root / 4) / process.scale
    highest = (
        min(40 * root, _MAX_OWN_SCORE if sees_itself else math.inf) / process.scale
    )
    grid = np.geomspace(min(unit, highest / 20) / 4, highest / 4, 9)
    is_signed = not sees_itself and (
        count > 1 or process.tokens.arrays().coupling.min() < 0
    )
    grid = np.concatenate([grid, -grid]) if is_signed else grid
    first, second = reduction.moments(
        grid, chunks[:: 1 + (len(chunks) > 8 and count == 1)]
    )
    chosen: tuple[int, ...] = ()
    while len(chosen) < count:  # the first three together, and then one at a time
        free = [index for index in range(len(grid)) if index not in chosen]
        added = itertools.combinations(free, 1 if chosen else min(count, 3))
        sets = np.array([chosen + each for each in added])
        values = _best_values(first[sets], second[sets[:, :, None], sets[:, None, :]])
        chosen = tuple(sets[np.vecdot(values, first[sets]).argmax()])

    start = grid[list(chosen)]
    size = float(np.vecdot(values, first[sets]).max()) or 1.0

    def loss(places: np.ndarray) -> tuple[float, np.ndarray]:
        first, second = reduction.moments(start * np.exp(places), chunks, slopes=True)
        values = _best_values(first[:count], second[:count])
        slopes = (
            2
            * values
            * (second[count:] @ values - first[count:])
            * start
            * np.exp(places)
        )
        return -values @ first[:count] / size, slopes / size

    bounds = [
        (math.log(unit / 100 / abs(beta)), math.log(highest / abs(beta)))
        for beta in start
    ]
    options = {"ftol": 2e-5, "gtol": 1e-3, "maxfun": 30}
    betas = start * np.exp(
        minimize(loss, np.zeros(count), jac=True, bounds=bounds, options=options).x
    )
    betas = np.sort(betas)[::-1]
    values = _best_values(
        *reduction.moments(betas, chunks + reduction.draw(pairs, "fit", 1))
    )
    return Heads(tuple(betas.tolist()), tuple(values.tolist()), sees_itself)


class SoftmaxLayer(Baseline, abc.ABC):
    """A layer whose β and v are the best for the training prompts."""

    @abc.abstractmethod
    def _shape(self) -> tuple[int, bool]:
        """The number of heads, and whether the query attends to itself."""

    def _check(self, prompts: PromptDistribution) -> None:
        _TUNED.check(prompts)
        check_isotropic(prompts)
        check_length(prompts)

    def _for(self, experiment: Experiment, seed: int) -> Predictor:
        self._check(experiment.train)
        heads = cache(lambda: best_heads(Process.of(experiment.train), *self._shape()))
        return lambda x, y, x_query: heads().predict(x, y, x_query)


@dataclass(frozen=True)
class PaperSoftmax(SoftmaxLayer):
    """ŷ = v Σ_i p_i y_i, where p is the softmax of β x·x_q over the context and the query itself.

    It is the correlation paper's `softmax` layer after unlimited pretraining, with the best v and β > 0.
    """

    def _shape(self) -> tuple[int, bool]:
        return 1, True


@dataclass(frozen=True)
class BestSoftmax(SoftmaxLayer):
    """ŷ = Σ_h v_h Σ_i softmax_i(β_h x_i·x_q) y_i over that many `heads`, with the best β and v.

    The query does not attend to itself, as in the model `softmax-noself`.
    """

    heads: int = 1

    def __post_init__(self) -> None:
        heads = checks.integer("the heads of best-softmax", self.heads, high=_MAX_HEADS)
        object.__setattr__(self, "heads", heads)

    def _shape(self) -> tuple[int, bool]:
        return self.heads, False
