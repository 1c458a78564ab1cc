"""Windows of the record, as arrays of row numbers, and sets of random rows to compare them with."""

import math
from collections.abc import Callable, Iterator

import numpy as np

from iclab._series.whitening import Whitened

_BATCH_CELLS = 2**18
_RESOLUTION = 1.2


def real_windows(present: np.ndarray, length: int, stride: int, count: int) -> np.ndarray:
    """About `count` windows from all over the record, each of `length` rows and the next one.

    A window steps over missing rows. The half with the shortest spans is kept, so all are free of
    gaps wherever most are.
    """
    places = np.concatenate([np.flatnonzero(present[at::stride]) * stride + at for at in range(stride)])
    choices = len(places) - length
    if choices <= count:
        starts = np.arange(choices)
    else:  # steps of the golden ratio spread evenly and meet no season
        starts = np.sort((np.arange(0.5, count) * (math.sqrt(5) - 1) / 2 % 1 * choices).astype(int))
    spans = places[starts + length] - places[starts]
    starts, spans = starts[spans % stride == 0], spans[spans % stride == 0]
    return places[starts[spans <= np.median(spans), None] + np.arange(length + 1)]


def random_rows(present: np.ndarray, length: int, count: int, rng: np.random.Generator) -> np.ndarray:
    """`count` sets of `length` different complete rows, dealt from shuffles so that all rows count alike."""
    places = np.flatnonzero(present)
    hands = len(places) // length
    deals = [rng.permutation(places)[: hands * length] for _ in range(math.ceil(count / hands))]
    return np.concatenate(deals).reshape(-1, length)[:count]


def batches(record: Whitened, windows: np.ndarray, cells: int = _BATCH_CELLS) -> Iterator[np.ndarray]:
    """The windows' tokens z/√d in float64, a few windows at a time."""
    step = max(1, cells // (windows.shape[1] * record.dim))
    for first in range(0, len(windows), step):
        yield np.multiply(record.z.take(windows[first : first + step], axis=0), record.dim**-0.5, dtype=float)


def equivalent_length(error: float, error_with: Callable[[int], float], length: int) -> float:
    """The number of random rows, at most `length`, with that error. NaN if even one row does better.

    `error_with(n)` is the error with n random rows. Searches share most of their n, so cache it.
    """
    if error <= error_with(length):
        return float(length)
    low = high = length
    while error_with(low) < error:
        if low == 1:
            return math.nan
        low, high = low // 2, low
    while high > max(low + 1, low * _RESOLUTION):
        middle = max(low + 1, round(math.sqrt(low * high)))
        low, high = (low, middle) if error_with(middle) < error else (middle, high)
    above, below = error_with(low), max(error_with(high), 1e-300)
    return low * (high / low) ** (math.log(above / error) / math.log(above / below))
