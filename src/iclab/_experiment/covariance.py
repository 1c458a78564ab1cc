"""A covariance in a given dimension, as arrays. Diagonal ones never become matrices."""

from functools import cached_property, lru_cache

import numpy as np

from iclab import spectra
from iclab._experiment.spelling import AnyCovariance, portable_covariance
from iclab._support.errors import InputError
from iclab._support.matrices import check_semidefinite


class Covariance:
    """`values` is the diagonal or the full matrix. `eigenvectors` is None for a diagonal."""

    def __init__(self, values: np.ndarray) -> None:
        self.values = values
        self.dim = len(values)
        self.eigenvectors: np.ndarray | None = None
        eigenvalues = values
        if values.ndim == 2:
            eigenvalues, self.eigenvectors = np.linalg.eigh(values)
        is_rounded = check_semidefinite("the covariance", values, eigenvalues)
        rounding = 0 if values.ndim == 1 else 1e-13 * eigenvalues.max()
        self.eigenvalues = np.where(eigenvalues > rounding, eigenvalues, 0.0)
        if (
            is_rounded and self.eigenvectors is not None
        ):  # the nearest valid matrix, so that all methods agree
            self.values = (self.eigenvectors * self.eigenvalues) @ self.eigenvectors.T
        self.mean_variance = float(self.eigenvalues.mean())

    @cached_property
    def is_identity(self) -> bool:
        return bool((np.abs(self.eigenvalues - 1) < 1e-12).all())

    @property
    def effective_rank(self) -> float:
        """Tr(C)²/Tr(C²). It counts as infinite for 0, which crowds into no direction."""
        squares = float(self.eigenvalues @ self.eigenvalues)
        return (self.dim * self.mean_variance) ** 2 / squares if squares else np.inf

    @property
    def matrix(self) -> np.ndarray:
        return np.diag(self.values) if self.eigenvectors is None else self.values

    @cached_property
    def _root(self) -> np.ndarray:
        roots = np.sqrt(self.eigenvalues)
        return (
            roots
            if self.eigenvectors is None
            else (self.eigenvectors * roots) @ self.eigenvectors.T
        )

    def colour(self, rows: np.ndarray) -> np.ndarray:
        """Multiply the last axis by the symmetric root, which gives white rows this covariance."""
        if self.is_identity:
            return rows
        root = self._root.astype(rows.dtype, copy=False)
        return rows * root if self.eigenvectors is None else rows @ root

    def seen_through(self, features: "Covariance") -> "Covariance":
        """Σ^½ C Σ^½: the task covariance that gives the same labels on white tokens."""
        if features.is_identity:
            return self
        if self.eigenvectors is None and features.eigenvectors is None:
            return Covariance(self.eigenvalues * features.eigenvalues)
        factor = features.colour(self.colour(np.eye(self.dim)))
        return Covariance(factor.T @ factor)

    def diagonal_in(self, other: "Covariance") -> np.ndarray:
        """This covariance's diagonal in the eigenbasis of `other`."""
        basis = other.eigenvectors
        if other is self or (basis is None and self.eigenvectors is None):
            return self.eigenvalues
        if basis is None:
            return self.values.diagonal()
        if self.eigenvectors is None:
            return self.eigenvalues @ basis**2
        return np.einsum("ij,ij->j", basis, self.values @ basis)


def resolve_covariance(covariance: AnyCovariance, dim: int) -> Covariance:
    return _resolve(portable_covariance(covariance, dim), dim)


@lru_cache(maxsize=32)
def _resolve(covariance: AnyCovariance, dim: int) -> Covariance:
    if isinstance(covariance, spectra.Spectrum):
        return Covariance(covariance.variances(dim))
    if (size := len(covariance.values)) != dim:
        raise InputError(
            f"the covariance has dimension {size}, not {dim}: set --dim {size} or give another"
        )
    return Covariance(covariance.values)
