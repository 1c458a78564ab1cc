"""Matrices: the checks and rounding of those that a user gives, and the one solver of ridge regressions."""

import hashlib
from collections.abc import Sequence
from typing import Any

import numpy as np

from iclab._support import checks
from iclab._support.errors import InputError
from iclab._support.randomness import stream

# How far given numbers may lie from the ones that were meant, judged by the digits that they carry.
#
# The values alone tell, so an array gets one verdict from a file, from Python and from a stored experiment.


_COARSEST = 0.005  # of an entry's scale: fewer than two digits are typed, not rounded
_MOST_DIGITS = 9
_NEARLY_ALL = 0.9  # making a matrix symmetric gives some entries another digit
_SINGLE = 2.0**-21  # a few units in the last place of float32, as its sums leave
_BINARY = ((12, 2.0**-11), (27, _SINGLE))  # bits, and the relative error


def _are_whole(numbers: np.ndarray) -> bool:
    return bool(
        np.mean(np.abs(numbers - np.rint(numbers)) <= 1e-14 * numbers) >= _NEARLY_ALL
    )


def _leading_unit(numbers: np.ndarray) -> np.ndarray:
    return 10.0 ** np.floor(np.log10(np.abs(numbers).clip(min=1e-300)))


def _last_place(numbers: np.ndarray) -> float:
    """The power of ten of which all are multiples, or 0."""
    return next(
        (
            10.0**-digits
            for digits in range(_MOST_DIGITS + 1)
            if _are_whole(numbers * 10**digits)
        ),
        0.0,
    )


def rounding_errors(values: np.ndarray, scale: np.ndarray | float) -> np.ndarray:
    """A bound for each entry, which is 0 for full double precision."""
    sample = np.unique(np.abs(values.ravel()[:: values.size // 5000 + 1]))
    if not len(sample := sample[sample > 1e-300]):
        return np.zeros(values.shape)
    largest = _leading_unit(sample[-1])
    decimals, digits = (
        _last_place(sample / largest),
        _last_place(sample / _leading_unit(sample)),
    )
    binary = [
        error
        for bits, error in _BINARY
        if _are_whole(np.ldexp(np.frexp(sample)[0], bits))
    ]
    relative = max(
        binary, default=_SINGLE * bool(digits)
    )  # so few digits may have come from float32
    errors = np.maximum(
        decimals * largest, digits * _leading_unit(values)
    ) / 2 + relative * np.abs(values)
    return np.minimum(errors, _COARSEST * scale)


# What kernels and covariances given as arrays have in common.


# Eigenvalues this far below zero, relative to the largest, are rounding.
PSD_TOLERANCE = 1e-8
# The most, relative to the mean variance, that an eigenvalue may fall below zero by a file's few digits.
HARMLESS = 0.01
TOO_ROUNDED = "Rounding to its few digits can cause this: save it with more digits"


class ArrayValue:
    """An immutable array that compares and hashes by content."""

    _values: np.ndarray
    _digest: str

    def _keep(self, values: np.ndarray) -> None:
        self._values = values + 0.0  # a copy, without negative zeros
        self._values.flags.writeable = False
        content = repr(values.shape).encode() + self._values.astype("<f8").tobytes()
        self._digest = hashlib.sha256(content).hexdigest()[:32]

    @property
    def values(self) -> np.ndarray:
        """The array, read-only."""
        return self._values

    def __eq__(self, other: Any) -> bool:
        return type(other) is type(self) and other._digest == self._digest

    def __hash__(self) -> int:
        return hash(self._digest)

    def __repr__(self) -> str:
        return (
            f"{type(self).__name__}(<{'×'.join(map(str, self._values.shape))} values>)"
        )


def weighted_terms(base: type, terms: Sequence[Any]) -> tuple[tuple[Any, float], ...]:
    """The pairs of a mixture, checked."""
    checks.integer("the number of terms", len(terms), high=100)
    for term in terms:
        if not (
            isinstance(term, tuple | list)
            and len(term) == 2
            and isinstance(term[0], base)
        ):
            raise InputError(
                f"{checks.shown(term)} is no term of a mixture: give pairs ({base.__name__}, weight)"
            )
    return tuple(
        (term, checks.number("a weight", weight, 0, 1e12)) for term, weight in terms
    )


def symmetric_matrix(name: str, values: np.ndarray) -> np.ndarray:
    """A square matrix, made exactly symmetric if it is so up to rounding in a fourth digit or later."""
    if values.ndim != 2 or values.shape[0] != values.shape[1]:
        raise InputError(f"{name} has shape {values.shape}: give a square matrix")
    checks.integer(f"the size of {name}", len(values), high=checks.MAX_MATRIX_SIZE)
    half = values / 2
    gap = np.abs(half - half.T)
    if gap.max() > (least := 1e-6 * np.abs(half).max()):
        gap[gap <= 1.01 * rounding_errors(values, 0.02 * np.abs(values).max())] = 0
    if gap.max() > least:
        row, column = (
            int(index) + 1 for index in np.unravel_index(gap.argmax(), gap.shape)
        )
        raise InputError(
            f"{name} is not symmetric: make entries ({row}, {column}) and ({column}, {row}) equal"
        )
    return half + half.T


def check_semidefinite(name: str, values: np.ndarray, eigenvalues: np.ndarray) -> bool:
    """Refuse a matrix or diagonal with a negative eigenvalue, unless its rounding explains it. Tell if so."""
    if (lowest := eigenvalues.min()) >= -PSD_TOLERANCE * np.abs(eigenvalues).max():
        return False
    cause = "Clip negative eigenvalues at 0, and save it with full precision"
    if values.ndim == 2:  # no rounding changes the sign of a variance
        sizes = np.sqrt(values.diagonal().clip(min=0))
        errors = rounding_errors(values, np.outer(sizes, sizes))
        # Independent errors move an eigenvalue by less than twice a row's norm, and none by over its sum.
        likely, worst = (np.linalg.norm(errors, order, axis=1) for order in (2, 1))
        allowance = np.minimum(2 * likely, worst).clip(
            max=HARMLESS * eigenvalues.mean()
        )
        if (
            np.linalg.eigvalsh(values + np.diag(allowance))[0]
            >= -PSD_TOLERANCE * eigenvalues.max()
        ):
            return True
        cause = TOO_ROUNDED if -lowest <= worst.max() else cause
    raise InputError(
        f"{name} is not positive semi-definite: it has the eigenvalue {lowest:.3g}. {cause}"
    )


_MAX_CONDITION = 1e8  # of the normal equations; beyond it they lose too many digits
_CUTOFF = 1e-12  # singular values this far below the largest are rounding


def ridge_weights(x: np.ndarray, y: np.ndarray, ridge: float) -> np.ndarray:
    """argmin ‖y − Xw‖² + ridge ‖w‖² for each prompt; at ridge 0, the solution of least norm.

    The normal equations of the smaller side are ten times faster than an SVD, which serves only
    the prompts that are too ill-conditioned for them.
    """
    tall = x.shape[1] >= x.shape[2]
    gram, target = (x.mT @ x, (y[:, None] @ x)[:, 0]) if tall else (x @ x.mT, y)
    size = gram.shape[-1]
    scale = np.trace(gram, axis1=1, axis2=2)
    gram += ridge * np.eye(size)
    # Solving for a generic vector as well estimates the norm of the inverse.
    probe = np.broadcast_to(stream(0, "probe").standard_normal(size), target.shape)
    try:
        solved = np.linalg.solve(gram, np.stack([target, probe], axis=-1))
    except np.linalg.LinAlgError:
        return _by_svd(x, y, ridge)
    doubtful = ~(scale * np.abs(solved[..., 1]).max(axis=1) < _MAX_CONDITION)
    solution = np.where(doubtful[:, None], 0, solved[..., 0])
    weights = solution if tall else (solution[:, None] @ x)[:, 0]
    if doubtful.any():
        weights[doubtful] = _by_svd(x[doubtful], y[doubtful], ridge)
    return weights


def _by_svd(x: np.ndarray, y: np.ndarray, ridge: float) -> np.ndarray:
    left, values, right = np.linalg.svd(x, full_matrices=False)
    kept = values > _CUTOFF * values[:, :1]
    gains = np.divide(values, values**2 + ridge, out=np.zeros_like(values), where=kept)
    return np.einsum("bkd,bk->bd", right, gains * np.einsum("blk,bl->bk", left, y))
