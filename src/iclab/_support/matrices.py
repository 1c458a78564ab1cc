"""Hold and check the arrays that a user gives for kernels and covariances."""

import hashlib
from collections.abc import Sequence
from typing import TypeVar

import numpy as np

from iclab._support import checks
from iclab._support.errors import InputError
from iclab._support.files import DIGEST_LENGTH
from iclab._support.rounding import rounding_errors

_Term = TypeVar("_Term")

# An eigenvalue this far below zero, relative to the largest, is an error of arithmetic.
PSD_TOLERANCE = 1e-8

# A file's few digits may put an eigenvalue below zero by this share of the mean
# variance at most. A larger shift would change the experiment.
MAX_ROUNDING_SHIFT = 0.01

TOO_ROUNDED = "Rounding to its few digits can cause this: save it with more digits"

_MAX_TERMS = 100

# Mirrored entries may always differ by about twice this share of the largest entry.
_SYMMETRY_TOLERANCE = 1e-6

# With this share of the largest entry as their scale, rounding errors are forgiven from
# the fourth digit on.
_SYMMETRY_SCALE = 0.02

# This keeps a difference of exactly one rounding step within its bound.
_ROUNDING_MARGIN = 1.01


class ArrayValue:
    """This class is an immutable array that compares and hashes by its content."""

    _values: np.ndarray
    _digest: str

    def _keep(self, values: np.ndarray) -> None:
        """Store the array. A subclass calls this once, after its own checks."""
        self._values = values + 0.0  # This is a copy without negative zeros.
        self._values.flags.writeable = False
        content = repr(values.shape).encode() + self._values.astype("<f8").tobytes()
        self._digest = hashlib.sha256(content).hexdigest()[:DIGEST_LENGTH]

    @property
    def values(self) -> np.ndarray:
        """The array, which is read-only."""
        return self._values

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, ArrayValue):
            return False
        return type(other) is type(self) and other._digest == self._digest

    def __hash__(self) -> int:
        return hash(self._digest)

    def __repr__(self) -> str:
        shape = "×".join(map(str, self._values.shape))
        return f"{type(self).__name__}(<{shape} values>)"


def weighted_terms(
    base: type, terms: Sequence[tuple[_Term, float]]
) -> tuple[tuple[_Term, float], ...]:
    """Return a mixture's terms, if each is a pair of a `base` and its weight."""
    checks.integer("the number of terms", len(terms), high=_MAX_TERMS)
    for term in terms:
        is_pair = isinstance(term, tuple | list) and len(term) == 2
        if not (is_pair and isinstance(term[0], base)):
            raise InputError(
                f"{checks.shown(term)} is no term of a mixture: "
                f"give pairs ({base.__name__}, weight)"
            )
    return tuple(
        (part, checks.number("a weight", weight, 0, checks.MAX_SCALE))
        for part, weight in terms
    )


def symmetric_matrix(name: str, values: np.ndarray) -> np.ndarray:
    """Return a square matrix made exactly symmetric, if it is so up to rounding."""
    if values.ndim != 2 or values.shape[0] != values.shape[1]:
        raise InputError(f"{name} has shape {values.shape}: give a square matrix")
    checks.integer(f"the size of {name}", len(values), high=checks.MAX_MATRIX_SIZE)

    half = values / 2  # Halving first keeps the sums from overflowing.
    gaps = np.abs(half - half.T)
    tolerance = _SYMMETRY_TOLERANCE * np.abs(half).max()
    if gaps.max() > tolerance:
        errors = rounding_errors(values, _SYMMETRY_SCALE * np.abs(values).max())
        gaps[gaps <= _ROUNDING_MARGIN * errors] = 0
    if gaps.max() > tolerance:
        row, column = np.add(np.unravel_index(gaps.argmax(), gaps.shape), 1)
        raise InputError(
            f"{name} is not symmetric: "
            f"make entries ({row}, {column}) and ({column}, {row}) equal"
        )
    return half + half.T


def check_semidefinite(name: str, values: np.ndarray, eigenvalues: np.ndarray) -> bool:
    """Refuse a matrix or a diagonal with a negative eigenvalue.

    An eigenvalue that the matrix's rounding explains is forgiven. The result says
    whether that was needed.
    """
    lowest = eigenvalues.min()
    if lowest >= -PSD_TOLERANCE * np.abs(eigenvalues).max():
        return False

    remedy = "Clip negative eigenvalues at 0, and save it with full precision"
    if values.ndim == 2:  # No rounding changes the sign of a diagonal's variance.
        likely_shifts, worst_shifts = _eigenvalue_shifts(values)
        allowance = likely_shifts.clip(max=MAX_ROUNDING_SHIFT * eigenvalues.mean())
        lowest_allowed = np.linalg.eigvalsh(values + np.diag(allowance))[0]
        if lowest_allowed >= -PSD_TOLERANCE * eigenvalues.max():
            return True
        if -lowest <= worst_shifts.max():
            remedy = TOO_ROUNDED
    raise InputError(
        f"{name} is not positive semi-definite: "
        f"it has the eigenvalue {lowest:.3g}. {remedy}"
    )


def _eigenvalue_shifts(matrix: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return how far each row's rounding moves an eigenvalue: likely, and at worst.

    Independent errors move it by less than twice the row's norm. No errors move it by
    more than the row's sum.
    """
    deviations = np.sqrt(matrix.diagonal().clip(min=0))
    errors = rounding_errors(matrix, np.outer(deviations, deviations))
    norms = np.linalg.norm(errors, 2, axis=1)
    sums = np.linalg.norm(errors, 1, axis=1)
    return np.minimum(2 * norms, sums), sums
