"""This module sums a function of two rows over all pairs that lie t rows apart.

Each function returns one sum for each lag t from 0 to `reach`. The rows are called
z_a, and a row that is missing must be zero, so that it adds to no sum. These sums are
the raw material of the section "Method" in docs/worth.md, and of the backtest's
search for seasons.
"""

from collections.abc import Callable, Iterator

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

# A function of two rows a and b is summed by Fourier transforms if it can be written
# as Σ_k u_k(a) u_k(b). Each u_k is a channel. A `Channels` function takes the columns
# of the record, and yields their channels a few at a time.
Channels = Callable[[np.ndarray], Iterator[np.ndarray]]

# These sizes trade the cost of many small calls against staying in the cache.
_CHANNELS_IN_BATCH = 8
_SEGMENT_ROWS = 2**15
_TILE_CELLS = 2**18
_SMALL_TILE_ROWS = 32
_LARGE_TILE_ROWS = 128
_REACH_FOR_LARGE_TILES = 1024
# A segment is at least this many times the reach, so that its overhang costs little.
_REACHES_IN_SEGMENT = 14
# A Fourier transform is fast if its size is one of these times a power of two.
_FAST_ODD_FACTORS = (1, 3, 5, 9, 15)


def products(
    z: np.ndarray, reach: int, start: int = 0, stop: int | None = None
) -> np.ndarray:
    """Return Σ_a z_a · z_(a+t) for each lag t, summed over start ≤ a < stop."""
    if stop is None:
        stop = len(z)
    return _by_fourier(_coordinates, z, reach, start, stop)


def pair_counts(
    present: np.ndarray, reach: int, start: int = 0, stop: int | None = None
) -> np.ndarray:
    """Return the number of pairs of present rows at each lag.

    Only the pairs whose first row a has start ≤ a < stop are counted.
    """
    if stop is None:
        stop = len(present)
    if present.all():
        lags = np.arange(reach + 1.0)
        return np.clip(len(present) - start - lags, 0, stop - start)
    return np.rint(products(present[:, None], reach, start, stop))


def autocorrelation(values: np.ndarray, reach: int) -> tuple[np.ndarray, np.ndarray]:
    """Return one column's correlation at each lag, and the pairs that measure it.

    A pair that holds a NaN is left out. A constant column has the correlation 0.
    """
    present = np.isfinite(values)
    centred = np.where(present, values - values[present].mean(), 0)
    pairs = pair_counts(present, reach).clip(1)
    covariances = products(centred[:, None], reach) / pairs
    variance = covariances[0]
    if variance == 0:
        return covariances, pairs
    return covariances / variance, pairs


def squared_products(z: np.ndarray, reach: int) -> np.ndarray:
    """Return Σ_a (z_a · z_(a+t))² for each lag t, by whichever way costs less.

    With d columns, a row costs O(d² log reach) by Fourier transforms, and O(d reach)
    by products of tiles.
    """
    dim = z.shape[1]
    # Both costs are nanoseconds for a row, and their coefficients were measured.
    fourier_cost = 2 * dim * (dim + 1)
    tiles_cost = (reach + _SMALL_TILE_ROWS) * (0.3 + dim / 30)
    if fourier_cost < tiles_cost:
        return _by_fourier(_coordinate_pairs, z, reach, 0, len(z))
    return _by_tiles(z, reach)


def _coordinates(columns: np.ndarray) -> Iterator[np.ndarray]:
    """Yield the channels of z_a · z_b, which are the columns themselves."""
    for first in range(0, len(columns), _CHANNELS_IN_BATCH):
        yield columns[first : first + _CHANNELS_IN_BATCH].astype(float)


def _coordinate_pairs(columns: np.ndarray) -> Iterator[np.ndarray]:
    """Yield the channels of (z_a · z_b)², which are the products of two columns.

    The product of two different columns occurs twice in the square, so it is yielded
    once and scaled by √2.
    """
    for first in range(0, len(columns), _CHANNELS_IN_BATCH):
        yield np.square(columns[first : first + _CHANNELS_IN_BATCH])
    for index, column in enumerate(columns[:-1]):
        scaled = column * 2**0.5
        for first in range(index + 1, len(columns), _CHANNELS_IN_BATCH):
            yield columns[first : first + _CHANNELS_IN_BATCH] * scaled


def _by_fourier(
    channels: Channels, z: np.ndarray, reach: int, start: int, stop: int
) -> np.ndarray:
    """Return the sums by lag over start ≤ a < stop, one segment of rows at a time.

    A segment's overhang is the `reach` rows after it. The pairs that begin in a
    segment are those within it and its overhang, less those within the overhang.
    """
    total = np.zeros(reach + 1)
    segment_rows = max(_REACHES_IN_SEGMENT * reach, _SEGMENT_ROWS - 2 * reach)
    for first in range(start, stop, segment_rows):
        end = min(first + segment_rows, stop)
        total += _sums_within(channels, z[first : end + reach], reach)
        total -= _sums_within(channels, z[end : end + reach], reach)
    return total


def _sums_within(channels: Channels, rows: np.ndarray, reach: int) -> np.ndarray:
    """Return the sums by lag over all pairs among `rows`, from their power spectrum."""
    if len(rows) == 0:
        return np.zeros(reach + 1)
    # The padding with zeros keeps the transform from wrapping a pair around the end.
    size = _fast_size(len(rows) + reach)
    columns = np.zeros((rows.shape[1], size), dtype=rows.dtype)
    columns[:, : len(rows)] = rows.T
    frequencies = size // 2 + 1
    # The real and the imaginary part of each frequency lie side by side.
    squared_parts = np.zeros(2 * frequencies)
    for batch in channels(columns):
        # With any other norm, or with its own padding, NumPy takes several times as
        # long on float32.
        parts = np.fft.rfft(batch, norm="ortho").view(batch.dtype)
        squared_parts += np.einsum("kf,kf->f", parts, parts)
    power = squared_parts[::2] + squared_parts[1::2]
    return size * np.fft.irfft(power, size)[: reach + 1]


def _fast_size(least: int) -> int:
    """Return the smallest size from `least` on at which a transform is fast."""
    sizes = []
    for factor in _FAST_ODD_FACTORS:
        doublings = ((least - 1) // factor).bit_length()
        sizes.append(factor * 2**doublings)
    return min(sizes)


def _by_tiles(z: np.ndarray, reach: int) -> np.ndarray:
    """Return Σ_a (z_a · z_(a+t))² for each lag t, by products of matrices.

    A tile is a few consecutive rows. It is multiplied with itself and the rows that
    follow it, and the squared products are summed along their diagonals.
    """
    tile = _SMALL_TILE_ROWS if reach < _REACH_FOR_LARGE_TILES else _LARGE_TILE_ROWS
    width = tile + reach
    batch_rows = tile * max(1, _TILE_CELLS // (tile * width))
    squares = np.zeros((tile, width))
    for first in range(0, len(z), batch_rows):
        rows = z[first : first + batch_rows + reach]
        lacking = batch_rows + reach - len(rows)
        if lacking > 0:
            rows = np.pad(rows, [(0, lacking), (0, 0)])
        columns = rows.T
        if batch_rows > reach:
            columns = np.ascontiguousarray(columns)
        tiles = rows[:batch_rows].reshape(-1, tile, z.shape[1])
        following = sliding_window_view(columns, width, axis=1)[:, ::tile]
        gram = tiles @ following.swapaxes(0, 1)
        squares += np.einsum("bij,bij->ij", gram, gram)
    by_lag = [row[index : index + reach + 1] for index, row in enumerate(squares)]
    return np.sum(by_lag, axis=0)
