"""This module gives what a link adds to a context's Gaussian fluctuations.

The correction for finite d reads the variances and the covariance of two sums over a
context: s·y and yᵀKy. Here s holds the tokens' standardised components along the task,
y = f(s) the labels, and K the kernel. With a link these need sums over three and four
tokens, which are out of reach for a general K. So a block of equally correlated tokens
stands in for the kernel. See "Links" in docs/mathematics.md.
"""

import math
from typing import NamedTuple

import numpy as np

from iclab._theory.links import COARSE_CELLS, LEAST_LINEAR_SHARE, Outcomes, normal_rule

# The mean over the factor that a block's tokens share is smooth, and needs few cells.
_SHARED_CELLS = 96
# Tokens count as independent if Tr(K²)/ℓ exceeds 1 by less than this.
_LEAST_PAIRS = 1e-9
# At this correlation, a token's own part still spans a few cells of the coarse rule.
_MAX_CORRELATION = 0.99


class LabelSpread(NamedTuple):
    """This class holds the numbers y2, y3 and y4 that `ContextNumbers` defines."""

    y2: float
    y3: float
    y4: float


class TokenBlock(NamedTuple):
    """This class describes tokens with the kernel K = (1 − r) I + r σσᵀ, for signs σ.

    Given the one factor that they share, the tokens are independent, so any moment is
    a double integral. The block is exact for independent tokens and a constant kernel.

    Attributes:
        size: The count of tokens, which need not be whole.
        correlation: r.
        balance: The mean of the signs.
    """

    size: float
    correlation: float
    balance: float

    @classmethod
    def matching(cls, k2: float, k3: float, row_sum: float) -> "TokenBlock":
        """Return the block with k2 = Tr(K²)/ℓ, k3 = Tr(K³)/ℓ and `row_sum` = 1ᵀK1/ℓ.

        The last is matched as closely as a balance between 0 and 1 allows.
        """
        # A block has `pairs` = (size − 1) r² and `triangles` = (size − 2) r.
        pairs = k2 - 1
        if pairs < _LEAST_PAIRS:
            return cls(size=1.0, correlation=0.0, balance=1.0)
        triangles = (k3 - 1) / pairs - 3
        correlation = 2 * pairs / (math.sqrt(triangles**2 + 4 * pairs) + triangles)
        correlation = min(correlation, _MAX_CORRELATION)
        size = 1 + pairs / correlation**2
        squared_balance = (row_sum - 1 + correlation) / (correlation * size)
        balance = math.sqrt(min(max(squared_balance, 0), 1))
        return cls(size=size, correlation=correlation, balance=balance)

    def cumulants(self, outcomes: Outcomes) -> LabelSpread:
        """Return what a link adds to y2, y3 and y4, from its `Link.outcomes`.

        The base is Gaussian labels of the same mean and covariance.
        """
        sums = _SumsGivenFactor(self, outcomes)
        gaussian_y3, gaussian_y4 = self._gaussian_spread(outcomes, sums.label_means)
        _, factor_weights = normal_rule(_SHARED_CELLS)

        # The law of total covariance joins what varies with the factor and without it.
        mean_form = factor_weights @ sums.form_mean
        form_shift = sums.form_mean - mean_form
        dot_shift = sums.dot_mean - factor_weights @ sums.dot_mean
        form_variance = factor_weights @ (form_shift**2 + sums.form_variance())
        covariance = factor_weights @ (form_shift * dot_shift + sums.covariance())
        dot_variance = factor_weights @ (dot_shift**2 + sums.dot_variance())
        added_y4 = form_variance / (2 * self.size) - gaussian_y4

        nodes, weights = normal_rule(COARSE_CELLS)
        linear = weights @ (nodes * outcomes.means)
        if linear**2 <= LEAST_LINEAR_SHARE * (weights @ outcomes.mean_squares):
            return LabelSpread(y2=0.0, y3=0.0, y4=added_y4)
        gaussian_y2 = 1 + (self.size - 1) * self.correlation**2
        return LabelSpread(
            y2=(dot_variance - mean_form) / (self.size * linear**2) - gaussian_y2,
            y3=covariance / (2 * self.size * linear) - gaussian_y3,
            y4=added_y4,
        )

    def _gaussian_spread(
        self, outcomes: Outcomes, label_means: np.ndarray
    ) -> tuple[float, float]:
        """Return y3 and y4 for Gaussian labels with the link's mean and covariance.

        That covariance is Y = own·I + odd·σσᵀ + even·11ᵀ, where `odd` and `even` come
        from those parts of the link. `label_means` is that of `_SumsGivenFactor`.
        """
        _, weights = normal_rule(COARSE_CELLS)
        _, factor_weights = normal_rule(_SHARED_CELLS)
        squared_mean = (weights @ outcomes.means) ** 2
        positive, negative = label_means
        odd = factor_weights @ ((positive + negative) / 2) ** 2
        even = factor_weights @ ((positive - negative) / 2) ** 2 - squared_mean
        own = weights @ outcomes.mean_squares - squared_mean - odd - even

        # K and Y are 2 × 2 matrices in the plane of σ and 1.
        size, r, balance = self
        signs = math.sqrt(size) * np.array([1, 0])
        ones = math.sqrt(size) * np.array([balance, math.sqrt(1 - balance**2)])
        along_signs = np.outer(signs, signs)
        tokens = (1 - r) * np.eye(2) + r * along_signs
        labels = own * np.eye(2) + odd * along_signs + even * np.outer(ones, ones)
        product = tokens @ labels
        row_sums = tokens @ ones
        cubic = np.vdot(product, tokens) + squared_mean * (row_sums @ row_sums)
        quartic = np.vdot(product, product.T)
        quartic += 2 * squared_mean * (row_sums @ labels @ row_sums)

        # In the other directions they are multiples of I.
        cubic_elsewhere = (size - 2) * (1 - r) ** 2 * own
        cubic += cubic_elsewhere
        quartic += cubic_elsewhere * own
        return cubic / size, quartic / size


class _SumsGivenFactor:
    """This class gives the moments of two sums over a block, given its shared factor.

    Each token and its label are multiplied by their sign σ, which makes all
    correlations positive. Call the results s and t, and let S = Σ t. The two sums are

        dot = s·y = Σ s t        form = yᵀKy = (1 − r) Σ t² + r S².

    A moment of one token has a row for each sign, and a column for each value of the
    factor. A moment of a sum has only the columns.

    Attributes:
        label_means: E t.
        dot_mean: The mean of s·y.
        form_mean: The mean of yᵀKy.
    """

    def __init__(self, block: TokenBlock, outcomes: Outcomes) -> None:
        size, r, balance = block
        s, _ = normal_rule(COARSE_CELLS)
        factor, _ = normal_rule(_SHARED_CELLS)
        density = np.exp(-((s - math.sqrt(r) * factor[:, None]) ** 2) / (2 * (1 - r)))
        density /= density.sum(axis=1, keepdims=True)

        self._correlation = r
        self._counts = size * np.array([1 + balance, 1 - balance]) / 2
        self._density = density.T
        # These have an axis for the sign, one for the outcome, and one for the node.
        values, chances = outcomes
        self._labels = np.array([values, -values[:, ::-1]])
        self._chances = np.array([chances, chances[:, ::-1]])
        self._squares = self._labels * self._labels
        self._products = s * self._labels

        self.label_means = self._mean(self._labels)
        self._square_means = self._mean(self._squares)
        self._sum_mean = self._counts @ self.label_means
        self._sum_variance = self._counts @ (self._square_means - self.label_means**2)
        self.dot_mean = self._counts @ self._mean(self._products)
        of_squares = self._counts @ self._square_means
        of_squared_sum = self._sum_mean**2 + self._sum_variance
        self.form_mean = (1 - r) * of_squares + r * of_squared_sum

    def dot_variance(self) -> np.ndarray:
        """Return the variance of s·y."""
        return self._between_sums(self._products, self._products)

    def covariance(self) -> np.ndarray:
        """Return the covariance of s·y with yᵀKy."""
        r = self._correlation
        with_squares = self._between_sums(self._products, self._squares)
        return (1 - r) * with_squares + r * self._with_squared_sum(self._products)

    def form_variance(self) -> np.ndarray:
        """Return the variance of yᵀKy."""
        r = self._correlation
        of_squares = (1 - r) ** 2 * self._between_sums(self._squares, self._squares)
        crossed = 2 * (1 - r) * r * self._with_squared_sum(self._squares)
        return of_squares + crossed + r * r * self._variance_of_squared_sum()

    def _mean(self, terms: np.ndarray) -> np.ndarray:
        """Return the mean of a function of one token, from its values at the nodes."""
        return (self._chances * terms).sum(axis=1) @ self._density

    def _between_sums(self, first: np.ndarray, second: np.ndarray) -> np.ndarray:
        """Return the covariance of two sums over the tokens, from their terms."""
        of_one = self._mean(first * second) - self._mean(first) * self._mean(second)
        return self._counts @ of_one

    def _with_squared_sum(self, terms: np.ndarray) -> np.ndarray:
        """Return the covariance of a sum over the tokens with S²."""
        mean = self._mean(terms)
        with_label = self._mean(terms * self._labels) - mean * self.label_means
        with_square = self._mean(terms * self._squares) - mean * self._square_means
        third_cumulant = with_square - 2 * self.label_means * with_label
        return self._counts @ (third_cumulant + 2 * self._sum_mean * with_label)

    def _variance_of_squared_sum(self) -> np.ndarray:
        """Return the variance of S², from the first four cumulants of S."""
        mean = self.label_means
        square = self._square_means
        cube = self._mean(self._labels * self._squares)
        fourth_power = self._mean(self._squares * self._squares)
        third_cumulant = cube - 3 * mean * square + 2 * mean**3
        fourth_central = fourth_power - 4 * mean * cube + 6 * mean**2 * square
        fourth_central -= 3 * mean**4
        fourth_cumulant = fourth_central - 3 * (square - mean**2) ** 2

        if_normal = 2 * self._sum_variance**2
        if_normal += 4 * self._sum_variance * self._sum_mean**2
        by_skew = 4 * self._sum_mean * (self._counts @ third_cumulant)
        return if_normal + by_skew + self._counts @ fourth_cumulant
