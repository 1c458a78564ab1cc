"""This module changes to the coordinates in which the features are independent.

See the end of "The exact risk of any Γ" in docs/mathematics.md.
"""

import numpy as np

from iclab._experiment.covariance import Covariance
from iclab._experiment.prompts import (
    PromptDistribution,
    feature_covariance,
    is_rotated,
    mixed_settings,
)


def _mean_feature_covariance(prompts: PromptDistribution) -> Covariance:
    """Return Σ, as its mean over the components and the rotations of the prompts."""
    if "feature_cov" not in mixed_settings(prompts) and not is_rotated(prompts):
        return feature_covariance(prompts)
    terms = []
    for each, weight, _ in prompts.components:
        features = feature_covariance(each)
        if each.rotation == "random":
            terms.append(weight * np.full(each.dim, features.mean_variance))
        else:
            terms.append(weight * features.values)
    if any(term.ndim == 2 for term in terms):
        terms = [term if term.ndim == 2 else np.diag(term) for term in terms]
    return Covariance(np.sum(terms, axis=0))


class BasisChange:
    """This class takes coordinates from one basis to another, which spans it.

    `matrix` has the first basis as its rows, in the coordinates of the second. It is
    None if the two are the same.
    """

    def __init__(self, matrix: np.ndarray | None) -> None:
        self._on_queries = matrix
        self._on_summaries = None
        if matrix is not None:  # The last number of a summary stays as it is.
            self._on_summaries = np.pad(matrix, (0, 1))
            self._on_summaries[-1, -1] = 1

    def of_queries(self, rows: np.ndarray) -> np.ndarray:
        """Return rows such as x_q in the second basis."""
        return rows if self._on_queries is None else rows @ self._on_queries

    def of_summaries(self, rows: np.ndarray) -> np.ndarray:
        """Return rows such as u in the second basis."""
        return rows if self._on_summaries is None else rows @ self._on_summaries

    def of_weights(self, weights: np.ndarray) -> np.ndarray:
        """Return one Γ, or a stack, in the second basis."""
        return self.of_summaries(self.of_queries(weights.mT).mT)

    def back(self, weights: np.ndarray) -> np.ndarray:
        """Return the part of Γ that acts within the first basis, in its coordinates."""
        if self._on_queries is None or self._on_summaries is None:
            return weights
        return self._on_queries @ weights @ self._on_summaries.T


class FeatureBasis:
    """This basis holds the eigenvectors of the features' covariance Σ that it spans.

    It is orthonormal, so the fit of least norm in it is the fit of least norm. Where
    prompts differ in Σ, the basis is that of their mean, which spans them all.

    Attributes:
        roots: The square root of each eigenvalue that is not 0.
        rank: Their number.
    """

    def __init__(self, prompts: PromptDistribution) -> None:
        features = _mean_feature_covariance(prompts)
        self._dim = prompts.dim
        self._kept = np.flatnonzero(features.eigenvalues)
        # A diagonal Σ has no stored eigenvectors, since they are the axes.
        self._vectors = None
        if features.eigenvectors is not None:
            self._vectors = features.eigenvectors[:, self._kept]
        self.roots = np.sqrt(features.eigenvalues[self._kept])
        self.rank = len(self._kept)
        # A basis of all the axes changes nothing.
        self._is_whole = self._vectors is None and self.rank == self._dim

    def project(self, rows: np.ndarray) -> np.ndarray:
        """Return the coordinates of each row in this basis."""
        if self._vectors is None:
            return rows[..., self._kept]
        return rows @ self._vectors

    def change_to(self, other: "FeatureBasis") -> BasisChange:
        """Return the change of coordinates to a basis that spans this one."""
        if self._is_whole and other._is_whole:
            return BasisChange(None)
        own_vectors = self.project(np.eye(self._dim)).T
        return BasisChange(other.project(own_vectors))

    def project_summaries(self, rows: np.ndarray) -> np.ndarray:
        """Return rows of d + 1 numbers in this basis. Their last number stays."""
        return np.concatenate([self.project(rows[..., :-1]), rows[..., -1:]], axis=-1)

    def whiten(self, tasks: np.ndarray) -> np.ndarray:
        """Return Σ^½ w, which labels white tokens as the task w labels these."""
        return self.project(tasks) * self.roots

    def reduce(self, weights: np.ndarray) -> np.ndarray:
        """Return the weights Γ in this basis. They may be a stack."""
        if self._is_whole:
            return weights
        return self.project_summaries(self.project(weights.mT).mT)

    def restore(self, weights: np.ndarray) -> np.ndarray:
        """Return the weights Γ in the experiment's own coordinates."""
        if self._is_whole:
            return weights
        vectors = self._vectors
        if vectors is None:
            vectors = np.eye(self._dim)[:, self._kept]
        return vectors @ np.column_stack([weights[:, :-1] @ vectors.T, weights[:, -1]])
