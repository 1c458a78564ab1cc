"""Symmetric Toeplitz matrices, given by their lags c(0), c(1), … (zero beyond), without forming them."""

import numpy as np

from iclab._support.matrices import PSD_TOLERANCE

EXACT_FOURTH_POWER_SIZE = 4096
MAX_SCHUR_SIZE = 32_769


def padded(lags: np.ndarray, size: int) -> np.ndarray:
    column = np.zeros(size)
    column[: len(lags)] = lags[:size]
    return column


def dense(lags: np.ndarray, size: int) -> np.ndarray:
    column = padded(lags, size)
    return np.lib.stride_tricks.sliding_window_view(
        np.concatenate([column[:0:-1], column]), size
    )[::-1].copy()


def convolve(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    size = len(first) + len(second) - 1
    if size < 1500:
        return np.convolve(first, second)
    fast = 1 << size.bit_length()
    return np.fft.irfft(np.fft.rfft(first, fast) * np.fft.rfft(second, fast), fast)[
        :size
    ]


def multiply(lags: np.ndarray, vector: np.ndarray) -> np.ndarray:
    lags = lags[: len(vector)]
    return convolve(np.concatenate([lags[:0:-1], lags]), vector)[len(lags) - 1 :][
        : len(vector)
    ]


def trace_of_square(lags: np.ndarray, size: int) -> float:
    beyond = lags[1:size]
    return size + 2 * float((size - np.arange(1, len(beyond) + 1)) @ beyond**2)


def trace_of_cube(lags: np.ndarray, size: int) -> float:
    """Sum over triples of tokens: all alike, two alike, and distinct with gaps a and b."""
    beyond = np.concatenate([[0.0], lags[1:size]])
    by_span = 6 * beyond * (beyond + convolve(beyond, beyond)[: len(beyond)])
    return size + float((size - np.arange(len(beyond))) @ by_span)


def trace_of_fourth_power(lags: np.ndarray, size: int) -> float:
    """Exact if the matrix or its band is narrow; otherwise from the nearest circulant matrix."""
    lags = lags[:size]
    if (core := min(size, 2 * len(lags))) <= EXACT_FOURTH_POWER_SIZE:
        # Beyond twice the bandwidth, each further token adds one full row of K².
        both_sides = np.concatenate([lags[:0:-1], lags])
        full_row = convolve(both_sides, both_sides)
        return _norm_of_square(lags, core) + (size - core) * float(full_row @ full_row)
    column, share = padded(lags, size), np.arange(size) / size
    squares = (
        np.fft.fft((1 - share) * column + share * np.roll(column[::-1], 1)).real ** 2
    )
    return (
        float(squares @ squares / squares.sum() ** 2) * trace_of_square(lags, size) ** 2
    )


def _norm_of_square(lags: np.ndarray, size: int) -> float:
    """‖K²‖², row by row: each row of K² is the one above, shifted, plus a term at either end."""
    if size <= 200:
        matrix = dense(lags, size)
        return float(np.square(matrix @ matrix).sum())
    column = padded(lags, size)
    row = multiply(lags, column)  # from the diagonal rightwards
    total = 0.0
    for index in range(1, size + 1):
        total += 2 * (row @ row) - row[0] ** 2
        if index < size:
            row = (
                row[:-1]
                + column[index] * column[index:]
                - column[-index] * column[-index:0:-1]
            )
    return float(total)


def circulant_eigenvalues(lags: np.ndarray, size: int) -> np.ndarray:
    """Half the spectrum of the circulant matrix of even order whose corner of `size` is K."""
    column = padded(lags, max(size, 2))
    return np.fft.rfft(np.concatenate([column, column[-2:0:-1]])).real


def is_semidefinite(lags: np.ndarray, size: int, allowance: float = 0.0) -> bool | None:
    """Whether K + allowance · I is positive semi-definite, or None if it is too large to tell."""
    circulant = circulant_eigenvalues(lags, size)
    slack = PSD_TOLERANCE * circulant.max() + allowance
    if circulant.min() >= -slack:
        return True
    # Schur's algorithm: K is definite if and only if every reflection coefficient is below 1.
    forward = padded(lags, min(size, MAX_SCHUR_SIZE))
    forward[0] += slack
    forward, backward = forward[:-1], forward[1:]
    while len(backward):
        reflection = backward[0] / forward[0]
        if abs(reflection) >= 1:
            return False
        forward, backward = (
            (forward - reflection * backward)[:-1],
            (backward - reflection * forward)[1:],
        )
    return True if size <= MAX_SCHUR_SIZE else None
