"""This module gives the covariance of a prompt's labels, and sums over it.

The labels covary by Y = cK + V. K is the tokens' kernel, c the variance of the part of
a label that is linear in its token, and V the *rest*: the noise, and all of a link that
is not linear. Within the context the rest is N. Towards the query it is the vector n,
and the kernel is the vector k. See step 1 of "The limit" in docs/mathematics.md.
"""

from typing import Generic, NamedTuple, TypeVar

import numpy as np

from iclab import kernels
from iclab._experiment.correlation import StationaryArrays, TokenCorrelation
from iclab._experiment.prompts import (
    PromptDistribution,
    noise_correlation,
    token_correlation,
)
from iclab._support import toeplitz
from iclab._theory.cumulants import LabelSpread, TokenBlock
from iclab._theory.links import LINEAR, Link, link_of

# Up to this length, traces of three or four matrices are exact, at a cost of ℓ³.
_DENSE_LENGTH = 256
# Longer contexts use circulant matrices, of at most this size to bound the cost.
_LONGEST_CIRCULANT = 1 << 20

# A sum is one number, or an array with an entry for each length of the context.
_Sum = TypeVar("_Sum", float, np.ndarray)


class PairSums(NamedTuple, Generic[_Sum]):
    """This class holds the sums of a covariance, N and n, against the kernel.

    Attributes:
        query: k·n.
        through_query: kᵀNk.
        context: Tr(KN)/ℓ.
    """

    query: _Sum
    through_query: _Sum
    context: _Sum


def pair_sums(
    lags: np.ndarray, other: np.ndarray, lengths: np.ndarray
) -> PairSums[np.ndarray]:
    """Return the sums at each of the lengths, for a correlated query.

    K and N are stationary, with the entries `lags` and `other` at each lag. One more
    token adds one more term to each sum, so running sums serve all lengths.
    """
    # Entry t of these is the query's covariance with the token that is t steps back.
    to_query = np.concatenate([[0.0], lags[1:]])
    other_to_query = np.concatenate([[0.0], other[1:]])
    last_lag = np.minimum(lengths, len(lags) - 1)

    products = to_query * other_to_query
    query = np.cumsum(products)[last_lag]

    with_nearer_tokens = toeplitz.convolve(to_query, other_to_query)[: len(lags)]
    added_by_token = to_query * (other[0] * to_query + 2 * with_nearer_tokens)
    through_query = np.cumsum(added_by_token)[last_lag].clip(0)

    # A context has 2 (ℓ − t) pairs of tokens at the lag t.
    weighted_by_lag = np.cumsum(np.arange(len(lags)) * products)[last_lag]
    context = other[0] + 2 * (query - weighted_by_lag / lengths)
    return PairSums(query=query, through_query=through_query, context=context)


def lags_of(correlation: TokenCorrelation) -> np.ndarray:
    """Return a stationary kernel's correlations, from the lag 0 until they die out."""
    assert not isinstance(correlation.kernel, kernels.Matrix)
    return StationaryArrays(correlation.kernel, correlation.length, True).lags


def joint_matrix(correlation: TokenCorrelation, length: int) -> np.ndarray:
    """Return the correlations of the last `length` context tokens, and then the query.

    A kernel that is given as a matrix has its own length only.
    """
    if isinstance(correlation.kernel, kernels.Matrix):
        joint = correlation.kernel.values.copy()
    else:
        joint = toeplitz.dense(lags_of(correlation), length + 1)
    if not correlation.correlated_query:
        joint[-1, :-1] = 0
        joint[:-1, -1] = 0
    return joint


def _circulant_spectrum(lags: np.ndarray) -> np.ndarray:
    """Return the eigenvalues of the circulant matrix nearest to a stationary one."""
    wrapped_share = np.arange(len(lags)) / len(lags)
    wrapped_lags = np.roll(lags[::-1], 1)
    first_row = (1 - wrapped_share) * lags + wrapped_share * wrapped_lags
    return np.fft.fft(first_row).real


class _GaussianTraces(NamedTuple):
    """This class holds y3 and y4 as they would be for Gaussian labels, and 1ᵀK1/ℓ.

    For labels with the mean m and the covariance Y,

        ℓ y3 = Tr(K²Y) + m² 1ᵀK²1        ℓ y4 = Tr((KY)²) + 2 m² 1ᵀKYK1.
    """

    y3: float
    y4: float
    row_sum: float


class Labels(NamedTuple):
    """This class describes the labels of one distribution of prompts.

    Attributes:
        tokens: The correlation of the tokens.
        noise: The correlation of the noise.
        noise_var: The variance of the noise, with that of random labels.
        index_variance: The variance of x·w.
        link: The function that turns x·w into a label.
    """

    tokens: TokenCorrelation
    noise: TokenCorrelation
    noise_var: float
    index_variance: float
    link: Link

    @classmethod
    def of(cls, prompts: PromptDistribution, index_variance: float) -> "Labels":
        # Labels that scatter take no noise kernel, so the sum below is white.
        link = link_of(prompts.task, index_variance)
        return cls(
            tokens=token_correlation(prompts),
            noise=noise_correlation(prompts),
            noise_var=prompts.noise_var + link.scatter,
            index_variance=index_variance,
            link=link,
        )

    @property
    def signal(self) -> float:
        """Return c, the variance of the part of a label that is linear in its token."""
        return self.link.share * self.index_variance

    @property
    def rest_variance(self) -> float:
        """Return the variance of the rest of a label, which includes the noise."""
        return self.noise_var + self._link_rest_at(1.0)

    @property
    def has_white_rest(self) -> bool:
        """Return whether the rest is Gaussian noise that is independent, or absent."""
        if self.link is not LINEAR:
            return False
        return self.noise_var == 0 or isinstance(self.noise.kernel, kernels.Independent)

    @property
    def is_stationary(self) -> bool:
        """Return whether both correlations depend on the lag alone."""
        both = (self.tokens.kernel, self.noise.kernel)
        return not any(isinstance(kernel, kernels.Matrix) for kernel in both)

    def rest_lags(self, count: int) -> np.ndarray:
        """Return the entries of V at the first `count` lags."""
        tokens = toeplitz.padded(lags_of(self.tokens), count)
        noise = toeplitz.padded(lags_of(self.noise), count)
        return self._rest(tokens, noise)

    def matrices(self, length: int) -> tuple[np.ndarray, np.ndarray]:
        """Return K and V for the last `length` context tokens, and then the query."""
        tokens = joint_matrix(self.tokens, length)
        noise = joint_matrix(self.noise, length)
        return tokens, self._rest(tokens, noise)

    def rest_sums(self) -> PairSums[float]:
        """Return the sums of the rest V against the kernel."""
        length = self.tokens.length
        if not self.is_stationary:
            tokens, rest = self.matrices(length)
            to_query = tokens[-1, :-1]
            rest_in_context = rest[:-1, :-1]
            return PairSums(
                query=to_query @ rest[-1, :-1],
                through_query=to_query @ rest_in_context @ to_query,
                context=np.vdot(tokens[:-1, :-1], rest_in_context) / length,
            )
        lags = lags_of(self.tokens)
        sums = pair_sums(lags, self.rest_lags(len(lags)), np.array(length))
        query, through_query, context = map(float, sums)
        if not self.tokens.correlated_query:
            return PairSums(query=0.0, through_query=0.0, context=context)
        return PairSums(query=query, through_query=through_query, context=context)

    def fluctuations(self) -> LabelSpread:
        """Return the numbers y2, y3 and y4, which say how contexts differ by chance."""
        kernel = self.tokens.moments()
        if self.has_white_rest:
            c = self.signal
            rho = self.noise_var
            return LabelSpread(
                y2=kernel.k2,
                y3=c * kernel.k3 + rho * kernel.k2,
                y4=c * c * kernel.k4 + rho * (2 * c * kernel.k3 + rho * kernel.k2),
            )

        if self.tokens.length <= _DENSE_LENGTH or not self.is_stationary:
            gaussian = self._exact_traces()
        else:
            gaussian = self._circulant_traces()
        if self.link is LINEAR:
            return LabelSpread(y2=kernel.k2, y3=gaussian.y3, y4=gaussian.y4)

        block = TokenBlock.matching(kernel.k2, kernel.k3, gaussian.row_sum)
        added = block.cumulants(self.link.outcomes)
        return LabelSpread(
            y2=kernel.k2 + added.y2,
            y3=gaussian.y3 + added.y3,
            y4=max(gaussian.y4 + added.y4, 0.0),
        )

    def _rest(self, tokens: np.ndarray, noise: np.ndarray) -> np.ndarray:
        """Return the entries of V where tokens and noise have these correlations."""
        return self.noise_var * noise + self.link.rest(tokens.clip(-1, 1))

    def _link_rest_at(self, correlation: float) -> float:
        """Return the link's rest at one correlation. At 0 it is the squared mean."""
        return float(self.link.rest(np.array([correlation]))[0])

    def _exact_traces(self) -> _GaussianTraces:
        """Return the traces from the full matrices of the context."""
        length = self.tokens.length
        joint_tokens, joint_rest = self.matrices(length)
        tokens = joint_tokens[:-1, :-1]
        squared_mean = self._link_rest_at(0.0)
        covariance = self.signal * tokens + joint_rest[:-1, :-1] - squared_mean

        product = tokens @ covariance
        row_sums = tokens.sum(axis=0)
        cubic = np.vdot(product, tokens) + squared_mean * (row_sums @ row_sums)
        quartic = np.vdot(product, product.T)
        quartic += 2 * squared_mean * (product.sum(axis=0) @ row_sums)
        return _GaussianTraces(
            y3=cubic / length, y4=quartic / length, row_sum=row_sums.sum() / length
        )

    def _circulant_traces(self) -> _GaussianTraces:
        """Return the traces from the circulant matrices nearest to K and Y."""
        size = min(self.tokens.length, _LONGEST_CIRCULANT)
        lags = toeplitz.padded(lags_of(self.tokens), size)
        squared_mean = self._link_rest_at(0.0)
        label_lags = self.signal * lags + self.rest_lags(size) - squared_mean
        tokens = _circulant_spectrum(lags)
        labels = _circulant_spectrum(label_lags)

        # The first eigenvalue of a circulant matrix belongs to the vector of ones.
        through_mean = squared_mean * tokens[0] ** 2
        return _GaussianTraces(
            y3=np.mean(tokens**2 * labels) + through_mean,
            y4=np.mean((tokens * labels) ** 2) + 2 * through_mean * labels[0],
            row_sum=tokens[0],
        )
