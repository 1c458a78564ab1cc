"""This module draws windows and random rows from a record, and compares their errors.

A window's *equivalent length* is the number of random rows that give the same error.
See "What it reports" in docs/worth.md.
"""

import math
from collections.abc import Callable, Iterator

import numpy as np

from iclab._series.diagnose.whitening import Whitened

# So many entries of tokens are built at a time that they stay in the cache.
_BATCH_CELLS = 2**18
# An equivalent length is interpolated between numbers of rows within this factor.
_RESOLUTION = 1.2
# This keeps a logarithm finite where an error is 0.
_TINY = 1e-300


def real_windows(
    present: np.ndarray, length: int, stride: int, count: int
) -> np.ndarray:
    """Return the rows of about `count` windows from all over the record.

    Each window has `length` rows that lie `stride` apart, and the next such row. It
    steps over missing rows. Only the half with the shortest spans is kept, so all are
    free of gaps wherever most are.
    """
    by_phase = [
        np.flatnonzero(present[phase::stride]) * stride + phase
        for phase in range(stride)
    ]
    places = np.concatenate(by_phase)
    starts = _spread_evenly(count, len(places) - length)
    spans = places[starts + length] - places[starts]
    # A window that runs from one phase into the next is no window.
    is_in_phase = spans % stride == 0
    starts = starts[is_in_phase]
    spans = spans[is_in_phase]
    starts = starts[spans <= np.median(spans)]
    return places[starts[:, None] + np.arange(length + 1)]


def _spread_evenly(count: int, choices: int) -> np.ndarray:
    """Return up to `count` of the numbers below `choices`, in order.

    Steps of the golden ratio spread them evenly, and meet no season.
    """
    if choices <= count:
        return np.arange(choices)
    turns = np.arange(0.5, count) * (math.sqrt(5) - 1) / 2
    return np.sort((turns % 1 * choices).astype(int))


def random_rows(
    present: np.ndarray, length: int, count: int, rng: np.random.Generator
) -> np.ndarray:
    """Return `count` sets of `length` different complete rows.

    The sets are dealt from shuffles of all rows, so that all rows count alike.
    """
    places = np.flatnonzero(present)
    sets_in_shuffle = len(places) // length
    shuffles = math.ceil(count / sets_in_shuffle)
    dealt = [
        rng.permutation(places)[: sets_in_shuffle * length] for _ in range(shuffles)
    ]
    return np.concatenate(dealt).reshape(-1, length)[:count]


def token_batches(
    record: Whitened, windows: np.ndarray, cells: int = _BATCH_CELLS
) -> Iterator[np.ndarray]:
    """Yield the windows' tokens z/√d in float64, about `cells` entries at a time."""
    size = max(1, cells // (windows.shape[1] * record.dim))
    for first in range(0, len(windows), size):
        rows = record.z.take(windows[first : first + size], axis=0)
        yield np.multiply(rows, record.dim**-0.5, dtype=float)


def equivalent_length(
    error: float, error_with: Callable[[int], float], length: int
) -> float:
    """Return the number of random rows, at most `length`, that give this error.

    The result is NaN if even one row does better. `error_with(n)` is the error with n
    random rows. It is asked for the same n several times, so it should be cached.
    """
    if error <= error_with(length):
        return float(length)
    # The answer is bracketed by halving, and the bracket is then narrowed.
    few = length
    many = length
    while error_with(few) < error:
        if few == 1:
            return math.nan
        many = few
        few //= 2
    while many > max(few + 1, few * _RESOLUTION):
        middle = max(few + 1, round(math.sqrt(few * many)))
        if error_with(middle) < error:
            many = middle
        else:
            few = middle
    # Within the bracket, the error is taken to be a power of the number of rows.
    larger_error = error_with(few)
    smaller_error = max(error_with(many), _TINY)
    share = math.log(larger_error / error) / math.log(larger_error / smaller_error)
    return few * (many / few) ** share
