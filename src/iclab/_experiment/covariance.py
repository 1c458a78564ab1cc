"""Compute with a covariance in a given dimension. A diagonal one stays a vector.

The covariances are C, of the tasks, and Σ, of the features. See "Covariances" in
docs/experiments.md.
"""

from functools import cached_property, lru_cache

import numpy as np

from iclab import spectra
from iclab._experiment.spelling import AnyCovariance, portable_covariance
from iclab._support.errors import InputError
from iclab._support.matrices import check_semidefinite

# A computed eigenvalue below this share of the largest is the rounding error of a 0.
ZERO_EIGENVALUE = 1e-13

_IDENTITY_TOLERANCE = 1e-12  # Eigenvalues this near to 1 differ only by rounding.


class Covariance:
    """This class holds a covariance with its eigenvalues and eigenvectors.

    Attributes:
        values: The diagonal, or the full matrix.
        eigenvalues: For a diagonal these are its entries, in their own order.
        eigenvectors: These are columns, or None for a diagonal.
        mean_variance: The trace, divided by the dimension.
    """

    def __init__(self, values: np.ndarray) -> None:
        self.values = values
        self.dim = len(values)
        self.eigenvectors: np.ndarray | None = None
        eigenvalues = values
        cutoff = 0.0
        if values.ndim == 2:
            eigenvalues, self.eigenvectors = np.linalg.eigh(values)
            cutoff = ZERO_EIGENVALUE * eigenvalues.max()
        was_rounded = check_semidefinite("the covariance", values, eigenvalues)
        self.eigenvalues = np.where(eigenvalues > cutoff, eigenvalues, 0.0)
        if was_rounded:
            # All methods take the nearest valid matrix, so that they agree.
            self.values = self._with_eigenvalues(self.eigenvalues)
        self.mean_variance = float(self.eigenvalues.mean())

    def _with_eigenvalues(self, eigenvalues: np.ndarray) -> np.ndarray:
        """Return the matrix, or the diagonal, with these eigenvalues instead."""
        if self.eigenvectors is None:
            return eigenvalues
        return (self.eigenvectors * eigenvalues) @ self.eigenvectors.T

    @cached_property
    def is_identity(self) -> bool:
        """Whether this is the identity, up to rounding."""
        return bool((np.abs(self.eigenvalues - 1) < _IDENTITY_TOLERANCE).all())

    @property
    def effective_rank(self) -> float:
        """Tr(C)²/Tr(C²). It is infinite for C = 0, which crowds into no direction."""
        trace_of_square = float(self.eigenvalues @ self.eigenvalues)
        if trace_of_square == 0:
            return np.inf
        return (self.dim * self.mean_variance) ** 2 / trace_of_square

    @property
    def matrix(self) -> np.ndarray:
        """The full matrix, even for a diagonal."""
        return np.diag(self.values) if self.eigenvectors is None else self.values

    @cached_property
    def _root(self) -> np.ndarray:
        return self._with_eigenvalues(np.sqrt(self.eigenvalues))

    def colour(self, rows: np.ndarray) -> np.ndarray:
        """Give white rows this covariance, by multiplying with its symmetric root."""
        if self.is_identity:
            return rows
        root = self._root.astype(rows.dtype, copy=False)
        return rows * root if self.eigenvectors is None else rows @ root

    def seen_through(self, features: "Covariance") -> "Covariance":
        """Return Σ^½ C Σ^½, whose tasks give the same labels on white tokens."""
        if features.is_identity:
            return self
        if self.eigenvectors is None and features.eigenvectors is None:
            return Covariance(self.eigenvalues * features.eigenvalues)
        factor = features.colour(self.colour(np.eye(self.dim)))
        return Covariance(factor.T @ factor)

    def diagonal_in(self, other: "Covariance") -> np.ndarray:
        """Return this covariance's diagonal in the eigenbasis of the other."""
        basis = other.eigenvectors
        if other is self or (basis is None and self.eigenvectors is None):
            return self.eigenvalues
        if basis is None:
            return self.values.diagonal()
        if self.eigenvectors is None:
            return self.eigenvalues @ basis**2
        return np.einsum("ij,ij->j", basis, self.values @ basis)


def resolve_covariance(covariance: AnyCovariance, dim: int) -> Covariance:
    """Return the arrays of a covariance in this dimension, or refuse it."""
    return _resolve(portable_covariance(covariance, dim), dim)


@lru_cache(maxsize=32)
def _resolve(covariance: AnyCovariance, dim: int) -> Covariance:
    if isinstance(covariance, spectra.Spectrum):
        return Covariance(covariance.variances(dim))
    size = len(covariance.values)
    if size != dim:
        raise InputError(
            f"the covariance has dimension {size}, not {dim}: "
            f"set --dim {size} or give another"
        )
    return Covariance(covariance.values)
