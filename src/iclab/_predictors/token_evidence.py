"""This module computes how likely a prompt's Gaussian tokens are under one component.

It follows "The posterior of a mixture" in docs/baselines.md. The tokens have the
covariance K ⊗ Σ/d. In shapes, n counts prompts and q counts the queries of each, which
are those of all ℓ + 1 positions or that of the last.
"""

from functools import cache

import numpy as np

from iclab._experiment.prompts import (
    PromptDistribution,
    feature_covariance,
    token_correlation,
)
from iclab._predictors.innovations import Innovations, joint_matrix

# A singular covariance has no density, so every variance gains this share of a typical
# one. A component then gains eleven nats for each value that it rightly holds to be
# determined. A smaller share would let rounding decide.
JITTER = 1e-10


class TokenModel:
    """This class holds the distribution of the tokens of one or more components.

    Args:
        prompts: One such component.
        feature_jitter: What each eigenvalue of Σ gains, alike in all components.
    """

    def __init__(self, prompts: PromptDistribution, feature_jitter: float) -> None:
        features = feature_covariance(prompts)
        self._basis = features.eigenvectors
        self._spreads = np.sqrt((features.eigenvalues + feature_jitter) / prompts.dim)
        self._correlation = token_correlation(prompts)
        self._is_white = self._correlation.arrays().is_white
        # Any other query is made from the context, alike in all components.
        self._query_counts = prompts.query in ("independent", "correlated")
        self._innovations = cache(self._innovations_at)

    def _innovations_at(self, length: int) -> Innovations:
        """Return the forecasts and the spreads of `length` tokens and their query."""
        joint = joint_matrix(self._correlation, length) + JITTER * np.eye(length + 1)
        if not self._correlation.correlated_query:
            joint[-1, :-1] = 0
            joint[:-1, -1] = 0
        # The last value gets no spread, so an unrelated one follows the query.
        found = Innovations.of(np.pad(joint, (0, 1)))
        return found._replace(forecasts=found.forecasts[:-1, :-1])

    def log_likelihoods(self, x: np.ndarray, x_queries: np.ndarray) -> np.ndarray:
        """Return the log density [n, q] of each query with the tokens before it.

        It leaves out the powers of 2π, which all components share.
        """
        length = x.shape[1]
        asked = slice(-x_queries.shape[1], None)
        tokens = self._standardised(x)
        queries = self._standardised(x_queries)
        token_spreads = np.ones(length)
        query_spreads = np.ones(x_queries.shape[1])
        if not self._is_white:
            innovations = self._innovations(length)
            if self._correlation.correlated_query:
                queries = queries - innovations.forecasts[asked] @ tokens
                query_spreads = innovations.spreads[asked]
            tokens = tokens - innovations.forecasts[:-1] @ tokens
            token_spreads = innovations.spreads[:-1]

        of_context = running_totals(self._log_densities(tokens, token_spreads))
        if not self._query_counts:
            return of_context[:, asked]
        return of_context[:, asked] + self._log_densities(queries, query_spreads)

    def _standardised(self, x: np.ndarray) -> np.ndarray:
        """Return coordinates of the tokens that are independent, with variance 1."""
        along_axes = x if self._basis is None else x @ self._basis
        return along_axes / self._spreads

    def _log_densities(self, surprises: np.ndarray, spreads: np.ndarray) -> np.ndarray:
        """Return each token's log density, from the error of its forecast."""
        squares = np.vecdot(surprises, surprises) / spreads**2
        log_volumes = len(self._spreads) * np.log(spreads) + np.log(self._spreads).sum()
        return -squares / 2 - log_volumes


def running_totals(values: np.ndarray) -> np.ndarray:
    """Return the sums of the first 0, 1, … m of `values[..., m]`."""
    nothing = np.zeros((*values.shape[:-1], 1))
    return np.concatenate([nothing, values.cumsum(axis=-1)], axis=-1)
