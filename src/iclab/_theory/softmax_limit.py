"""This module computes the error of a softmax layer as d → ∞.

It follows the section "Softmax" of docs/mathematics.md. In the limit β = b√d, and b is
called a head's sharpness. For an independent query, the head's attention is
exp(b ζ_i − b²/2)/ℓ with ζ ~ N(0, K). Let Y = cK + ρN be the covariance of the labels,
and g = v/√d a head's gain. For heads h and h′,

    error = c + ρ − 2c g·b + Σ_hh′ g_h g_h′ [c b_h b_h′ + spread(b_h b_h′)/α]
    spread(t) = Σ_ij Y_ij exp(t K_ij)/ℓ

A query that attends to itself outweighs its context, by a factor exp(βr²) that varies
with its radius r. That multiplies the prediction by a lognormal number whose mean is 1
and whose mean square is exp(2b²).
"""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from iclab._experiment.correlation import StationaryArrays
from iclab._predictors.softmax_reduction import SoftmaxHeads, SoftmaxPrompts
from iclab._support import toeplitz
from iclab._support.caveats import Caveat
from iclab._theory.estimate import FormulaEstimate

FEW_STRETCHES = Caveat(
    "few-stretches",
    "The correlations span so much of the context that the limit of softmax is poor.",
    "Drop `--no-finite-size`.",
)

# The limit is doubted if the context holds fewer independent stretches than this.
_FEWEST_STRETCHES = 10
# Two opposite heads with this sharpness stand for linear attention.
_LINEAR_SHARPNESS = 1e-3
# Those two heads are nearly alike, so only rounding is cut off when solving for them.
_ROUNDING = 1e-15
# One head's sharpness is searched between these logarithms, to this tolerance.
_LOG_SHARPNESS_BOUNDS = (-7, 2)
_LOG_SHARPNESS_TOLERANCE = 1e-5


class _TokenPairs(NamedTuple):
    """This class describes all pairs i, j of context tokens, in groups.

    Attributes:
        correlations: The K_ij that the pairs of each group share.
        labels: The sum of Y_ij/ℓ over each group.
    """

    correlations: np.ndarray
    labels: np.ndarray

    @classmethod
    def of(cls, prompts: SoftmaxPrompts) -> "_TokenPairs":
        """Return the pairs of these prompts. Stationary kernels group them by lag."""
        length = prompts.tokens.length
        tokens = prompts.tokens.arrays()
        noise = prompts.noise.arrays()
        if isinstance(tokens, StationaryArrays) and isinstance(noise, StationaryArrays):
            reach = min(length, max(len(tokens.lags), len(noise.lags)))
            of_tokens = toeplitz.padded(tokens.lags, reach)
            of_noise = toeplitz.padded(noise.lags, reach)
            counts = np.append(length, 2 * (length - np.arange(1, reach)))
        else:
            of_tokens = tokens.context().ravel()
            of_noise = noise.context().ravel()
            counts = np.ones(1)
        covariances = prompts.signal * of_tokens + prompts.noise_var * of_noise
        return cls(of_tokens, covariances * counts / length)

    def spread(self, product: float) -> float:
        """Return Σ_ij Y_ij exp(t K_ij)/ℓ, for the product t of two sharpnesses."""
        return float(self.labels @ np.exp(product * self.correlations))


def has_limit(train: SoftmaxPrompts, test: SoftmaxPrompts, sees_itself: bool) -> bool:
    """Return whether the limit is known for this training and this test."""
    if _has_coupled_query(train) or _has_coupled_query(test):
        return False
    return not sees_itself or train.scale == test.scale


def _has_coupled_query(prompts: SoftmaxPrompts) -> bool:
    """Return whether the query's token or noise is correlated with the context's."""
    if prompts.tokens.arrays().coupling.any():
        return True
    return bool(prompts.noise_var and prompts.noise.arrays().coupling.any())


def _moments(
    prompts: SoftmaxPrompts, sharpness: np.ndarray, sees_itself: bool
) -> tuple[np.ndarray, np.ndarray]:
    """Return the vector A and the matrix B for which error = c + ρ − 2 g·A + gᵀBg."""
    pairs = _TokenPairs.of(prompts)
    products = np.outer(sharpness, sharpness)
    spreads = np.reshape([pairs.spread(each) for each in products.flat], products.shape)
    second = prompts.signal * products + spreads * prompts.dim / prompts.tokens.length
    if sees_itself:
        second = second * np.exp(2 * products)
    return prompts.signal * sharpness, second


def _least(function: Callable[[float], float]) -> tuple[float, float]:
    """Return the sharpness at which a function is least, and its value there."""
    from scipy.optimize import minimize_scalar

    found = minimize_scalar(
        lambda logarithm: function(math.exp(logarithm)),
        bounds=_LOG_SHARPNESS_BOUNDS,
        options={"xatol": _LOG_SHARPNESS_TOLERANCE},
    )
    return math.exp(found.x), float(found.fun)


def _best_single_sharpness(prompts: SoftmaxPrompts, sees_itself: bool) -> float:
    """Return the best sharpness for a layer with one head."""
    pairs = _TokenPairs.of(prompts)

    def waste(sharpness: float) -> float:
        """Return a prediction's variance over its signal, which raises the error."""
        square = sharpness * sharpness
        from_query = math.expm1(2 * square) if sees_itself else 0.0
        spread = (1 + from_query) * pairs.spread(square) * prompts.dim
        return from_query + spread / (prompts.tokens.length * prompts.signal * square)

    sharpness, _ = _least(waste)
    return sharpness


def _best_heads(
    prompts: SoftmaxPrompts, count: int, sees_itself: bool
) -> tuple[np.ndarray, np.ndarray]:
    """Return the sharpness and the gain of each useful head of the best layer.

    Only the part of exp(bζ) that is linear in ζ has any signal. Two heads can isolate
    it, so any further heads are idle.
    """
    if not prompts.signal:
        return np.zeros(1), np.zeros(1)
    if count > 1:
        sharpness = np.array([_LINEAR_SHARPNESS, -_LINEAR_SHARPNESS])
    else:
        sharpness = np.array([_best_single_sharpness(prompts, sees_itself)])
    first, second = _moments(prompts, sharpness, sees_itself)
    gains, *_ = np.linalg.lstsq(second, first, rcond=_ROUNDING)
    return sharpness, gains


def solved(
    train: SoftmaxPrompts, test: SoftmaxPrompts, count: int, sees_itself: bool
) -> tuple[SoftmaxHeads, FormulaEstimate]:
    """Return the best layer with `count` heads in the limit, and its test error."""
    sharpness, gains = _best_heads(train, count, sees_itself)
    root = math.sqrt(train.dim)
    train_scale = train.scale if train.scale else 1.0
    betas = sharpness * root / train_scale
    values = gains * root
    with np.errstate(over="ignore", invalid="ignore"):
        if sees_itself:
            # The context's share of the attention is small, and grows with its length.
            own_weight = np.exp(sharpness * root - 1.5 * sharpness**2)
            values = values * own_weight / train.tokens.length
            gains = gains * test.tokens.length / train.tokens.length
        test_sharpness = sharpness * test.scale / train_scale
        first, second = _moments(test, test_sharpness, sees_itself)
        change = float(gains @ (second @ gains - 2 * first))
    error = test.signal + test.noise_var + change

    idle = (0.0,) * (count - len(sharpness))
    heads = SoftmaxHeads(
        betas=(*betas.tolist(), *idle),
        values=(*values.tolist(), *idle),
        sees_itself=sees_itself,
    )
    return heads, FormulaEstimate(error, None, _stretch_warnings(train, test)).checked()


def _stretch_warnings(*distributions: SoftmaxPrompts) -> tuple[str, ...]:
    """Return a warning if any of these contexts holds few independent stretches."""
    stretches = math.inf
    for prompts in distributions:
        _, _, k2 = prompts.tokens.arrays().low_moments()
        stretches = min(stretches, prompts.tokens.length / k2)
    if stretches >= _FEWEST_STRETCHES:
        return ()
    text = (
        f"the context holds only about {stretches:.2g} independent stretches, and the "
        "limit of softmax needs many: leave out --no-finite-size"
    )
    return (FEW_STRETCHES(text),)


def effective_length(
    prompts: SoftmaxPrompts, count: int, sees_itself: bool
) -> float | None:
    """Return how many independent tokens give a layer the same error as these.

    Both errors are for d → ∞ and an independent query. The result is None if the labels
    have no signal, or the tokens' correlations cancel it.
    """
    pairs = _TokenPairs.of(prompts)
    label_var = prompts.signal + prompts.noise_var
    linear_spread = float(pairs.labels @ pairs.correlations)
    if not prompts.signal or linear_spread <= 0:
        return None
    if count > 1:
        return prompts.tokens.length * label_var / linear_spread
    sharpness, gains = _best_heads(prompts, count, sees_itself)
    found_share = float(gains @ sharpness)

    def negative_inverse_alpha(sharpness: float) -> float:
        """Return the −1/α at which independent tokens give this head that share."""
        square = sharpness * sharpness
        largest_share = math.exp(-2 * square) if sees_itself else 1
        room = largest_share / found_share - 1
        return -room * prompts.signal * square * math.exp(-square) / label_var

    _, least = _least(negative_inverse_alpha)
    return -prompts.dim / least
