"""This module describes a context in the eigenbasis of its correlation matrix K.

A regression decouples in that basis. Each eigenvector is called a mode. The symbols are
those of the section "Regressions on the context" of the manual's mathematics.
"""

from functools import lru_cache
from typing import NamedTuple

import numpy as np

from iclab import kernels
from iclab._experiment.correlation import TokenCorrelation
from iclab._theory.labels import Labels, joint_matrix, lags_of

# A long context is stood in for by a window of one of these lengths. The longest takes
# about a second to decompose.
_WINDOWS = (512, 1024, 2048)
# A window should hold the correlations this many times over, so that its ends matter
# little. A correlation counts until it has fallen below the second number.
_REACHES_PER_WINDOW = 8
_SMALLEST_CORRELATION = 1e-4
# This much white noise lets a singular noise kernel be whitened.
_JITTER = 1e-8
# An eigenvalue below this share of the largest is rounding error.
_ROUNDING = 1e-13


class Modes(NamedTuple):
    """This class holds a context's tokens and noise, mode by mode.

    Attributes:
        variances: The eigenvalues μ of K that are not 0.
        shares: The share of the context's length ℓ that each mode stands for.
        noise: The variance of the noise in each mode, which is the diagonal of N.
        coupling: The query's correlation k with the first modes. It is empty for an
            independent query.
        noise_coupling: The covariance n of the query's noise with those modes.
        noise_matrix: The noise's covariance N among them, or None if it is diagonal.
        query_variance: The variance K_qq of the query.
        scale: The unit of the query's squared label, which whitening changes.
    """

    variances: np.ndarray
    shares: np.ndarray
    noise: np.ndarray
    coupling: np.ndarray = np.zeros(0)
    noise_coupling: np.ndarray = np.zeros(0)
    noise_matrix: np.ndarray | None = None
    query_variance: float = 1.0
    scale: float = 1.0

    def times_noise(self, weights: np.ndarray) -> np.ndarray:
        """Return N p, for weights p along the first modes."""
        if self.noise_matrix is None:
            return weights * self.noise[: weights.shape[-1]]
        return weights @ self.noise_matrix


class _Eigenbasis(NamedTuple):
    """This class holds the eigenvalues of K that are not 0, and their vectors.

    `query_row` has the query's covariance with each token, and then its own variance.
    `scale` is that of `Modes`.
    """

    variances: np.ndarray
    vectors: np.ndarray
    query_row: np.ndarray
    scale: float


def window_of(labels: Labels, is_posterior: bool) -> int:
    """Return how many tokens must be decomposed to describe the whole context."""
    length = labels.tokens.length
    has_independent_tokens = isinstance(labels.tokens.kernel, kernels.Independent)
    if has_independent_tokens and not _whitens_noise(labels, is_posterior):
        return 1
    if length <= _WINDOWS[0] or not labels.is_stationary:
        return length
    reach = max(_last_correlated_lag(lags) for lags in _lag_sequences(labels))
    for window in _WINDOWS:
        if window >= _REACHES_PER_WINDOW * reach:
            return min(length, window)
    return min(length, _WINDOWS[-1])


def memory_beyond(labels: Labels, window: int) -> float:
    """Return the share of the squared correlations that a window does not hold."""
    if window in (1, labels.tokens.length):
        return 0.0
    shares = []
    for lags in _lag_sequences(labels):
        tail = lags[window // 2 :]
        shares.append(float(tail @ tail / (lags @ lags)))
    return max(shares)


def modes_of(labels: Labels, is_posterior: bool) -> Modes:
    """Return the modes of a context.

    For the posterior mean, the tokens are first filtered so that the noise is white.

    Once a stationary context is long, each further token adds the same to any trace.
    So the traces of a long context are extrapolated from a window and from its half,
    whose modes take shares of opposite sign.
    """
    length = labels.tokens.length
    window = window_of(labels, is_posterior)
    if window == 1 and length > 1:
        noise = np.array([labels.rest_variance])
        return Modes(variances=np.ones(1), shares=np.ones(1), noise=noise)
    whole = _modes_of_window(labels, is_posterior, window)
    if window == length:
        return whole
    half = _modes_of_window(labels, is_posterior, window // 2)
    beyond = 1 - window / length
    return whole._replace(
        variances=np.concatenate([whole.variances, half.variances]),
        shares=np.concatenate([(1 + beyond) * whole.shares, -beyond * half.shares]),
        noise=np.concatenate([whole.noise, half.noise]),
    )


def _whitens_noise(labels: Labels, is_posterior: bool) -> bool:
    return is_posterior and not labels.has_white_rest


def _lag_sequences(labels: Labels) -> list[np.ndarray]:
    """Return the correlations by lag of the tokens, and of any noise."""
    sequences = [lags_of(labels.tokens)]
    if labels.noise_var > 0:
        sequences.append(lags_of(labels.noise))
    return sequences


def _last_correlated_lag(lags: np.ndarray) -> int:
    return int(np.flatnonzero(np.abs(lags) > _SMALLEST_CORRELATION)[-1])


def _modes_of_window(labels: Labels, is_posterior: bool, length: int) -> Modes:
    """Return the modes of the last `length` tokens of the context."""
    whitened_by = labels.noise if _whitens_noise(labels, is_posterior) else None
    basis = eigenbasis_of(labels.tokens, whitened_by, length)
    coupled_count = len(basis.variances) if labels.tokens.correlated_query else 0
    coupled_vectors = basis.vectors[:, :coupled_count]
    coupling = basis.query_row[:-1] @ coupled_vectors
    shares = np.full(len(basis.variances), 1 / length)

    if is_posterior or labels.has_white_rest:
        return Modes(
            variances=basis.variances,
            shares=shares,
            noise=np.full(len(basis.variances), labels.rest_variance),
            coupling=coupling,
            noise_coupling=np.zeros_like(coupling),
            query_variance=basis.query_row[-1],
            scale=basis.scale,
        )

    _, noise = labels.matrices(length)
    noise_by_mode = basis.vectors.T @ noise[:-1, :-1] @ basis.vectors
    return Modes(
        variances=basis.variances,
        shares=shares,
        noise=noise_by_mode.diagonal(),
        coupling=coupling,
        noise_coupling=noise[-1, :-1] @ coupled_vectors,
        noise_matrix=noise_by_mode[:coupled_count, :coupled_count],
    )


@lru_cache(maxsize=4)
def eigenbasis_of(
    tokens: TokenCorrelation, whitened_by: TokenCorrelation | None, length: int
) -> _Eigenbasis:
    """Decompose K, after any filter that makes the noise `whitened_by` white."""
    joint = joint_matrix(tokens, length)
    scale = 1.0
    if whitened_by is not None:
        noise = joint_matrix(whitened_by, length) + _JITTER * np.eye(length + 1)
        factor = np.linalg.cholesky(noise)
        joint = np.linalg.solve(factor, np.linalg.solve(factor, joint).T)
        scale = factor[-1, -1] ** 2
    variances, vectors = np.linalg.eigh(joint[:-1, :-1])
    kept = variances > _ROUNDING * variances[-1]
    return _Eigenbasis(variances[kept], vectors[:, kept], joint[-1].copy(), scale)
