"""This module solves (A + t) z = b for many penalties t, from one reduction of A.

Reflections turn a symmetric A into a tridiagonal matrix, and b onto the first axis.
That is the first half of an eigendecomposition, at a fifth of its cost. Each penalty
then takes O(m) operations. In shapes, n counts matrices of size m, and k penalties.
"""

from typing import NamedTuple

import numpy as np


class ShiftedForms(NamedTuple):
    """This class holds four numbers for each penalty and matrix, as arrays [k, n].

    Attributes:
        quadratic: The form bᵀ(A + t)⁻¹b.
        bilinear: The form rᵀ(A + t)⁻¹b, for a second vector r.
        of_reader: The form rᵀ(A + t)⁻¹r.
        log_determinant: The logarithm of det(A + t).
    """

    quadratic: np.ndarray
    bilinear: np.ndarray
    of_reader: np.ndarray
    log_determinant: np.ndarray


class _Reduction(NamedTuple):
    """This class holds A, b and r in the basis in which A is tridiagonal.

    Attributes:
        diagonal: The diagonal of A, [m, n].
        couplings: Row 0 is b's one coordinate. Row i is A's entry between i − 1 and i.
        readers: The coordinates of r, [m, n].
    """

    diagonal: np.ndarray
    couplings: np.ndarray
    readers: np.ndarray


def shifted_forms(
    matrices: np.ndarray,
    targets: np.ndarray,
    readers: np.ndarray,
    penalties: np.ndarray,
) -> ShiftedForms:
    """Return the forms of semi-definite `matrices` A, `targets` b and `readers` r.

    The tridiagonal system is eliminated from its last row up, which leaves one equation
    for the first coordinate of the solution.
    """
    diagonal, couplings, coordinates = _reduced(matrices, targets, readers)
    shifts = penalties[:, None]
    shape = (len(penalties), len(matrices))
    log_determinant = np.zeros(shape)
    of_reader = np.zeros(shape)
    # These two are what the rows below have added to a row's pivot and to its reader.
    to_pivot = np.zeros(shape)
    to_reader = np.zeros(shape)
    # The steps work in place, which keeps their arrays in the cache.
    pivots = np.empty(shape)
    for row in reversed(range(len(diagonal))):
        np.subtract(diagonal[row], to_pivot, out=pivots)
        # Only rounding can make this negative, and it stays as small either way.
        np.abs(pivots, out=pivots)
        pivots += shifts
        gains = np.divide(couplings[row], pivots, out=to_pivot)
        np.subtract(coordinates[row], to_reader, out=to_reader)
        of_reader += np.square(to_reader) / pivots
        to_reader *= gains
        np.multiply(gains, couplings[row], out=to_pivot)
        log_determinant += np.log(pivots, out=pivots)
    return ShiftedForms(to_pivot, to_reader, of_reader, log_determinant)


def _reduced(
    matrices: np.ndarray, targets: np.ndarray, readers: np.ndarray
) -> _Reduction:
    """Reduce each A with b as its border, so that the first reflection aligns b."""
    from scipy.linalg.lapack import dsytrd

    count, size = targets.shape
    bordered = np.zeros((count, size + 1, size + 1))
    bordered[:, 0, 1:] = targets
    bordered[:, 1:, 1:] = matrices
    # LAPACK works in place on the lower half of the transpose. Row i then holds the
    # diagonal entry, the coupling, and the rest of the vector of reflection i. Keywords
    # would slow a small matrix by a quarter, so the arguments go by position.
    lower = overwrite = 1
    workspace = size + 1
    strengths = np.empty((count, 0))
    if size:
        found = [dsytrd(each, lower, workspace, overwrite)[3] for each in bordered.mT]
        strengths = np.concatenate(found).reshape(count, size)
    diagonal = bordered.diagonal(0, 1, 2).T[1:].copy()
    couplings = bordered.diagonal(1, 1, 2).T.copy()

    coordinates = readers.T.copy()
    for row in range(size):
        vectors = bordered[:, row, row + 1 :].T.copy()
        vectors[0] = 1
        overlaps = np.einsum("in,in->n", vectors, coordinates[row:])
        coordinates[row:] -= strengths[:, row] * overlaps * vectors
    return _Reduction(diagonal, couplings, coordinates)
