"""Estimate how far given numbers may lie from the ones that were meant.

A matrix that was saved with few digits can be slightly asymmetric or indefinite. The
checks of `matrices.py` forgive as much as its rounding explains. The estimate uses the
values alone, so an array gets one verdict whether it comes from a file, from Python or
from a stored experiment. See "Arrays" in docs/files.md.
"""

import numpy as np

# No error exceeds this share of an entry's scale: a number of fewer than two digits
# was typed, and not rounded.
_LARGEST_ERROR = 0.005

# Numbers with more decimal digits than this count as exact.
_MAX_DIGITS = 9

# This share of the entries must have a precision. It is below 1 because making a matrix
# symmetric gives some entries another digit.
_NEARLY_ALL = 0.9

# The relative error of float32 is a few units in its last place, as its sums leave.
_HALF_ERROR = 2.0**-11
_SINGLE_ERROR = 2.0**-21

# These are the significant bits of float16 and float32, with a few to spare.
_HALF_BITS = 12
_SINGLE_BITS = 27

_SAMPLE_SIZE = 5000  # The precision is judged from about this many entries.
_TINY = 1e-300  # Smaller numbers count as 0.
_DOUBLE_ERROR = 1e-14  # Scaling a float64 by powers of ten leaves this relative error.


def rounding_errors(values: np.ndarray, scale: np.ndarray | float) -> np.ndarray:
    """Return a bound on each entry's error, which is 0 at full double precision.

    `scale` is the size that each entry could have had, and it caps the bound.
    """
    stride = values.size // _SAMPLE_SIZE + 1
    sample = np.unique(np.abs(values.ravel()[::stride]))
    sample = sample[sample > _TINY]
    if not len(sample):
        return np.zeros(values.shape)

    # A file has either a fixed number of decimals, or one of significant digits.
    largest_unit = _leading_unit(sample[-1])
    decimals_step = _last_place(sample / largest_unit) * largest_unit
    last_digit = _last_place(sample / _leading_unit(sample))
    digits_step = last_digit * _leading_unit(values)
    decimal_errors = np.maximum(decimals_step, digits_step) / 2

    relative_error = _binary_error(sample, has_few_digits=last_digit > 0)
    errors = decimal_errors + relative_error * np.abs(values)
    return np.minimum(errors, _LARGEST_ERROR * scale)


def _binary_error(numbers: np.ndarray, has_few_digits: bool) -> float:
    """Return the relative error of the narrow float behind the numbers, or 0."""
    mantissas, _ = np.frexp(numbers)
    if _are_whole(np.ldexp(mantissas, _HALF_BITS)):
        return _HALF_ERROR
    # Numbers of few decimal digits may have been printed from float32.
    if has_few_digits or _are_whole(np.ldexp(mantissas, _SINGLE_BITS)):
        return _SINGLE_ERROR
    return 0.0


def _last_place(numbers: np.ndarray) -> float:
    """Return the power of ten of which the numbers are multiples, or 0 if none is."""
    for digits in range(_MAX_DIGITS + 1):
        if _are_whole(numbers * 10**digits):
            return 10.0**-digits
    return 0.0


def _leading_unit(numbers: np.ndarray) -> np.ndarray:
    """Return the power of ten of each number's first digit."""
    sizes = np.abs(numbers).clip(min=_TINY)
    return 10.0 ** np.floor(np.log10(sizes))


def _are_whole(numbers: np.ndarray) -> bool:
    """Return whether nearly all of these positive numbers are whole."""
    is_whole = np.abs(numbers - np.rint(numbers)) <= _DOUBLE_ERROR * numbers
    return bool(np.mean(is_whole) >= _NEARLY_ALL)
