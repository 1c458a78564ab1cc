"""This module gives two forms of matrix arithmetic, so that one formula serves both.

A matrix fills the last two axes of an array. Those are r × r for full matrices, and
r × 1 where all the matrices commute and only their eigenvalues are kept. In either
form, `column * matrix` scales the rows. As in docs/mathematics.md, tr is the trace
divided by the dimension d.
"""

import numpy as np


class DiagonalAlgebra:
    """This class computes with diagonal matrices, each held as a column.

    Attributes:
        shares: The share of the d directions that each entry stands for. Directions
            that are alike are held once.
        entries: The count of numbers in one matrix.
    """

    def __init__(self, shares: np.ndarray) -> None:
        self.shares = shares
        self.entries = len(shares)

    def product(self, first: np.ndarray, second: np.ndarray) -> np.ndarray:
        return first * second

    def diagonal(self, column: np.ndarray) -> np.ndarray:
        """Return the diagonal matrix whose entries are those of the column."""
        return column

    def inverse(self, matrix: np.ndarray) -> np.ndarray:
        return 1 / matrix

    def transpose(self, matrix: np.ndarray) -> np.ndarray:
        return matrix

    def trace(self, matrix: np.ndarray) -> np.ndarray:
        """Return tr[A]."""
        return matrix[..., 0] @ self.shares

    def inner(self, first: np.ndarray, second: np.ndarray) -> np.ndarray:
        """Return tr[A Bᵀ]."""
        return (first * second)[..., 0] @ self.shares

    def gram(self, first: np.ndarray, second: np.ndarray) -> np.ndarray:
        """Return the table of tr[A_m B_nᵀ] for two stacks of matrices."""
        return (first[..., 0] * self.shares) @ second[..., 0].mT


class DenseAlgebra:
    """This class computes with full matrices, by the methods of `DiagonalAlgebra`."""

    def __init__(self, rank: int, dim: int) -> None:
        self.entries = rank * rank
        self._identity = np.eye(rank)
        self._dim = dim

    def product(self, first: np.ndarray, second: np.ndarray) -> np.ndarray:
        return first @ second

    def diagonal(self, column: np.ndarray) -> np.ndarray:
        return column * self._identity

    def inverse(self, matrix: np.ndarray) -> np.ndarray:
        return np.linalg.inv(matrix)

    def transpose(self, matrix: np.ndarray) -> np.ndarray:
        return matrix.mT

    def trace(self, matrix: np.ndarray) -> np.ndarray:
        return self.inner(matrix, self._identity)

    def inner(self, first: np.ndarray, second: np.ndarray) -> np.ndarray:
        return (first * second).sum((-2, -1)) / self._dim

    def gram(self, first: np.ndarray, second: np.ndarray) -> np.ndarray:
        left = first.reshape((*first.shape[:-2], self.entries))
        right = second.reshape((*second.shape[:-2], self.entries))
        return left @ right.mT / self._dim


Algebra = DiagonalAlgebra | DenseAlgebra
