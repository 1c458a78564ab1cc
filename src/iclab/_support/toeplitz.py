"""Compute with a symmetric Toeplitz matrix K without forming it.

The matrix is given by its `size` and its `lags` c(0), c(1), …, with K_ab = c(|a − b|).
Lags beyond those given are 0, and the traces assume that c(0) = 1. For what is exact,
see "How it is computed, and what it costs" in docs/mathematics.md.
"""

import numpy as np

from iclab._support.matrices import PSD_TOLERANCE

# Both of these computations take time in proportion to the square of the size.
EXACT_FOURTH_POWER_SIZE = 4096
MAX_SCHUR_SIZE = 32_769

# Below these sizes, the direct computation is the faster one.
_MIN_FFT_SIZE = 1500
_MAX_DENSE_SQUARE_SIZE = 200


def padded(lags: np.ndarray, size: int) -> np.ndarray:
    """Return the first column of K."""
    column = np.zeros(size)
    column[: len(lags)] = lags[:size]
    return column


def _mirrored(lags: np.ndarray) -> np.ndarray:
    """Return …, c(2), c(1), c(0), c(1), c(2), …"""
    return np.concatenate([lags[:0:-1], lags])


def dense(lags: np.ndarray, size: int) -> np.ndarray:
    """Return K as a matrix."""
    both_sides = _mirrored(padded(lags, size))
    windows = np.lib.stride_tricks.sliding_window_view(both_sides, size)
    return windows[::-1].copy()


def convolve(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Return the full convolution of two vectors, by FFT if they are long."""
    size = len(first) + len(second) - 1
    if size < _MIN_FFT_SIZE:
        return np.convolve(first, second)
    fft_size = 2 ** size.bit_length()
    spectrum = np.fft.rfft(first, fft_size) * np.fft.rfft(second, fft_size)
    return np.fft.irfft(spectrum, fft_size)[:size]


def multiply(lags: np.ndarray, vector: np.ndarray) -> np.ndarray:
    """Return the product of K and a vector."""
    size = len(vector)
    lags = lags[:size]
    start = len(lags) - 1
    return convolve(_mirrored(lags), vector)[start : start + size]


def trace_of_square(lags: np.ndarray, size: int) -> float:
    """Return Tr K²."""
    off_diagonal = lags[1:size]
    pair_counts = size - np.arange(1, len(off_diagonal) + 1)
    return size + 2 * float(pair_counts @ off_diagonal**2)


def trace_of_cube(lags: np.ndarray, size: int) -> float:
    """Return Tr K³, which is a sum over triples of tokens.

    The triples of one token give `size`. The others are grouped by their span, which is
    the distance between their outer tokens, and each can be ordered in six ways.
    """
    off_diagonal = np.concatenate([[0.0], lags[1:size]])
    spans = np.arange(len(off_diagonal))
    # The third token is either one of the outer two, or lies between them.
    between = convolve(off_diagonal, off_diagonal)[: len(spans)]
    by_span = 6 * off_diagonal * (off_diagonal + between)
    return size + float((size - spans) @ by_span)


def trace_of_fourth_power(lags: np.ndarray, size: int) -> float:
    """Return Tr K⁴, which is exact if the matrix or its band is narrow."""
    lags = lags[:size]
    core_size = min(size, 2 * len(lags))
    if core_size > EXACT_FOURTH_POWER_SIZE:
        return _fourth_power_by_circulant(lags, size)
    # Beyond twice the bandwidth, each further token adds one full row of K².
    both_sides = _mirrored(lags)
    full_row = convolve(both_sides, both_sides)
    further_rows = (size - core_size) * float(full_row @ full_row)
    return _norm_of_square(lags, core_size) + further_rows


def _fourth_power_by_circulant(lags: np.ndarray, size: int) -> float:
    """Estimate Tr K⁴, with the ratio Tr K⁴/(Tr K²)² of the nearest circulant matrix."""
    column = padded(lags, size)
    wrapped = np.roll(column[::-1], 1)
    share = np.arange(size) / size
    circulant = (1 - share) * column + share * wrapped
    squares = np.fft.fft(circulant).real ** 2
    ratio = float(squares @ squares / squares.sum() ** 2)
    return ratio * trace_of_square(lags, size) ** 2


def _norm_of_square(lags: np.ndarray, size: int) -> float:
    """Return the sum of the squared entries of K²."""
    if size <= _MAX_DENSE_SQUARE_SIZE:
        matrix = dense(lags, size)
        return float(np.square(matrix @ matrix).sum())

    # `row` holds one row of K², from its diagonal rightwards. Each row is the one
    # above it, shifted, with one term gained and one lost.
    column = padded(lags, size)
    row = multiply(lags, column)
    total = 0.0
    for index in range(1, size + 1):
        total += 2 * (row @ row) - row[0] ** 2
        if index < size:
            gained = column[index] * column[index:]
            lost = column[-index] * column[-index:0:-1]
            row = row[:-1] + gained - lost
    return float(total)


def circulant_eigenvalues(lags: np.ndarray, size: int) -> np.ndarray:
    """Return half the spectrum of the circulant matrix that has K as its corner.

    That matrix has the order 2 (size − 1), and its other half mirrors this one.
    """
    column = padded(lags, max(size, 2))
    period = np.concatenate([column, column[-2:0:-1]])
    return np.fft.rfft(period).real


def is_semidefinite(lags: np.ndarray, size: int, allowance: float = 0.0) -> bool | None:
    """Return whether K + allowance · I is positive semi-definite.

    The result is None if the matrix is too large to tell.
    """
    # The corner of a semi-definite matrix is semi-definite too.
    circulant = circulant_eigenvalues(lags, size)
    slack = PSD_TOLERANCE * circulant.max() + allowance
    if circulant.min() >= -slack:
        return True

    column = padded(lags, min(size, MAX_SCHUR_SIZE))
    column[0] += slack
    if not _is_definite_by_schur(column):
        return False
    return True if size <= MAX_SCHUR_SIZE else None


def _is_definite_by_schur(column: np.ndarray) -> bool:
    """Run Schur's algorithm: K is definite if every reflection is below 1 in size."""
    forward = column[:-1]
    backward = column[1:]
    while len(backward):
        reflection = backward[0] / forward[0]
        if abs(reflection) >= 1:
            return False
        next_forward = forward - reflection * backward
        next_backward = backward - reflection * forward
        forward = next_forward[:-1]
        backward = next_backward[1:]
    return True
