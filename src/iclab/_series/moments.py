"""A series as a whitened record whose gaps keep their place, and its sums over pairs of rows at each lag."""

import math
from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from iclab._support.errors import InputError
from iclab._support.records import Caveat
from iclab._support.wording import listed
from iclab._tables.measurements import (
    Columns,
    Measurements,
    left_out,
    require_columns,
    worst_columns,
)
from iclab._tables.sheets import transposition_hint
from iclab._tables.timeaxis import TimeAxis

ONE_WAY = Caveat(
    "one-way-column",
    "A column only rises or only falls, like a clock or a running total.",
    "`--exclude` it, or use `--difference`.",
)
COLLINEAR = Caveat(
    "nearly-collinear",
    "The other columns explain over 99.9% of a column's variance.",
    "`--exclude` that column.",
)

_MAX_FEATURES = 1024
_FEWEST_ROWS = 20
_DEPENDENT, _NEARLY_DEPENDENT = (
    1e-9,
    1e-3,
)  # shares of a column's variance that the others leave
_CHUNK_CELLS = 2**18
_RANK_TOLERANCE = 1e-11

_CACHE_CELLS = 2**18
# Channels u with Σ_k u_k(a) u_k(b) equal to the wanted function of rows a and b, in batches.
Channels = Callable[[np.ndarray], Iterator[np.ndarray]]


class Whitened(NamedTuple):
    """The rows z in float32. A row that is not `present` is zero, so that it adds to no sum."""

    z: np.ndarray
    present: np.ndarray

    @property
    def dim(self) -> int:
        return self.z.shape[1]

    @property
    def complete(self) -> int:
        return int(np.count_nonzero(self.present))

    def block_edges(self, blocks: int) -> list[int]:
        """Where to cut the record into blocks with equally many complete rows."""
        places = np.flatnonzero(self.present)
        return [
            0,
            *places[len(places) * np.arange(1, blocks) // blocks].tolist(),
            len(self.z),
        ]


class PreparedSeries(NamedTuple):
    """The record, its columns, and the step of the time axis that each of its rows lies on."""

    record: Whitened
    columns: list[str]
    dropped: dict[str, str]
    warnings: list[str]
    axis: TimeAxis
    steps: np.ndarray

    def name_rows(self, rows: np.ndarray) -> str:
        return self.axis.name_steps(self.steps[rows])


def prepare(table: Measurements, length: int, difference: bool) -> PreparedSeries:
    """Take differences and whiten. A business's holidays are no gaps."""
    steps, columns = np.flatnonzero(~table.axis.holidays()), table.columns
    if len(steps) < len(table.axis):
        columns = {name: values[steps] for name, values in columns.items()}
    hint = transposition_hint(len(steps), len(columns))
    require_columns(len(columns), table.dropped)
    if len(columns) > _MAX_FEATURES:
        remedy = f"choose those that the regressor sees with --columns{hint}"
        raise InputError(
            f"{len(columns):,} columns are over the limit of {_MAX_FEATURES:,}: {remedy}"
        )
    complete = np.logical_and.reduce(
        [np.isfinite(values) for values in columns.values()]
    )
    present = complete[1:] & complete[:-1] if difference else complete
    gaps = f". {worst_columns(columns)}" if not complete.all() else ""
    require_rows(length, False, count := int(np.count_nonzero(present)), gaps)

    matrix, names = _standardised(columns, present, difference)
    constant = "constant changes" if difference else "constant in the complete rows"
    dropped = {name: constant for name in columns if name not in names}
    require_columns(len(names), table.dropped | dropped)
    if count < 2 * len(names):
        need = f"{len(names):,} columns need at least {2 * len(names):,} complete rows"
        raise InputError(
            f"{need}, and there are {count:,}: choose fewer with --columns{hint or gaps}"
        )
    unexplained = _independent(matrix, present)
    dropped |= {
        n: "collinear with earlier columns"
        for i, n in enumerate(names)
        if i not in unexplained
    }
    warnings = [
        *table.warnings,
        *left_out(dropped),
        *([] if difference else _trends(columns)),
    ]
    if close := [
        names[index]
        for index, share in unexplained.items()
        if share < _NEARLY_DEPENDENT
    ]:
        remedy = "Whitening magnifies the little that tells them apart; leave one out with --exclude"
        warnings.append(
            COLLINEAR(f"nearly collinear columns: {listed(close)}. {remedy}")
        )
    record = whiten(
        matrix if len(unexplained) == len(names) else matrix[:, list(unexplained)],
        present,
    )
    used = [names[index] for index in unexplained]
    return PreparedSeries(
        record,
        used,
        table.dropped | dropped,
        warnings,
        table.axis,
        steps[int(difference) :],
    )


def require_rows(length: int, difference: bool, count: int, remark: str) -> None:
    if (count := count - difference) < (
        needed := max(_FEWEST_ROWS, math.ceil(1.5 * length))
    ):
        shorter = (
            f", or --context-length {int(count / 1.5)} or less"
            if count >= _FEWEST_ROWS
            else ""
        )
        need = f"a context length of {length:,} needs at least {needed:,} complete rows"
        raise InputError(
            f"{need}, and the series has {max(0, count):,}: give a longer one{shorter}{remark}"
        )


def _trends(columns: Columns) -> list[str]:
    changes = (
        (name, np.diff(values[~np.isnan(values)] / 2))
        for name, values in columns.items()
    )
    names = [
        name
        for name, each in changes
        if np.count_nonzero(each) == abs(np.sign(each).sum()) > 10
    ]
    remedy = "leave out a clock with --exclude, or analyse the changes of a running total with --difference"
    return (
        [ONE_WAY(f"the values of {listed(names)} only ever move one way: {remedy}")]
        if names
        else []
    )


def _standardised(
    columns: Columns, present: np.ndarray, difference: bool
) -> tuple[np.ndarray, list[str]]:
    """Those that vary, with mean 0 and variance 1 on the present rows and 0 elsewhere, and their names."""
    matrix, names = np.zeros((len(columns), len(present))), list[str]()
    for name, values in columns.items():
        scaled = np.where(np.isfinite(values), values, 0)
        scaled = np.ldexp(
            scaled, -np.frexp(np.abs(scaled).max())[1]
        )  # exact, and safe to square
        rows = (np.diff(scaled) if difference else scaled)[present]
        if np.ptp(rows) > 4 * np.finfo(float).eps * (
            1 if difference else np.abs(rows).max()
        ):
            rows -= rows.mean()
            matrix[len(names), present] = rows / rows.std()
            names.append(name)
    return matrix[: len(names)].T, names


def _independent(matrix: np.ndarray, present: np.ndarray) -> dict[int, float]:
    """The columns that earlier ones do not determine, each with the share of it that the rest leave."""
    correlation = _mean_and_covariance(matrix, present)[1]
    factor, kept = np.zeros_like(correlation), []
    for index in range(len(correlation)):  # Cholesky, passing over vanishing pivots
        residual = correlation[index] - factor[:index, index] @ factor[:index]
        if residual[index] > _DEPENDENT:
            factor[index] = residual / math.sqrt(residual[index])
            kept.append(index)
    return dict(
        zip(
            kept,
            1 / np.linalg.inv(correlation[np.ix_(kept, kept)]).diagonal(),
            strict=True,
        )
    )


def _chunks(values: np.ndarray) -> list[slice]:
    step = max(1024, _CHUNK_CELLS // values.shape[1])
    return [slice(start, start + step) for start in range(0, len(values), step)]


def _mean_and_covariance(
    values: np.ndarray, present: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Of the present rows, in float64. The values should be centred roughly already."""
    total, gram = np.zeros(values.shape[1]), np.zeros((values.shape[1],) * 2)
    for chunk in _chunks(values):
        rows = values[chunk][present[chunk]].astype(float, copy=False)
        total += np.ones(len(rows)) @ rows
        gram += rows.T @ rows
    mean = total / (count := np.count_nonzero(present))
    return mean, gram / count - np.outer(mean, mean)


def whiten(values: np.ndarray, present: np.ndarray) -> Whitened:
    """Whiten by the symmetric root, which keeps each coordinate closest to its column.

    Directions in which the present rows do not vary are removed.
    """
    mean, covariance = _mean_and_covariance(values, present)
    variances, axes = np.linalg.eigh(covariance)
    kept = variances > _RANK_TOLERANCE * max(variances[-1], mean @ mean)
    transform = axes[:, kept] / np.sqrt(variances[kept])
    if kept.all():
        transform = transform @ axes.T
    z = np.empty((len(values), transform.shape[1]), dtype=np.float32)
    for chunk in _chunks(values):
        z[chunk] = (values[chunk] - mean) @ transform
    z[~present] = 0
    return Whitened(z, present)


def products(
    z: np.ndarray, reach: int, start: int = 0, stop: int | None = None
) -> np.ndarray:
    """Σ_a z_a · z_(a+t), over start ≤ a < stop."""
    return _by_fourier(_coordinates, z, reach, start, len(z) if stop is None else stop)


def pair_counts(
    present: np.ndarray, reach: int, start: int = 0, stop: int | None = None
) -> np.ndarray:
    """How many pairs of present rows lie at each distance."""
    if present.all():
        return np.clip(
            len(present) - start - np.arange(reach + 1.0),
            0,
            (stop or len(present)) - start,
        )
    return np.rint(products(present[:, None], reach, start, stop))


def autocorrelation(values: np.ndarray, longest: int) -> tuple[np.ndarray, np.ndarray]:
    """At the lags 0 to `longest`, from the pairs that have no NaN, and the number of those pairs."""
    present = np.isfinite(values)
    centred = np.where(present, values - values[present].mean(), 0)
    pairs = pair_counts(present, longest).clip(1)
    covariances = products(centred[:, None], longest) / pairs
    return covariances / (covariances[0] or 1), pairs


def squared_products(z: np.ndarray, reach: int) -> np.ndarray:
    """Σ_a (z_a · z_(a+t))², by whichever way costs less: O(d² log reach) or O(d reach) a row."""
    dim = z.shape[1]
    if 2 * dim * (dim + 1) < (reach + 32) * (
        0.3 + dim / 30
    ):  # nanoseconds a row, as measured
        return _by_fourier(_coordinate_pairs, z, reach, 0, len(z))
    return _by_tiles(z, reach)


def _coordinates(columns: np.ndarray) -> Iterator[np.ndarray]:
    for first in range(0, len(columns), 8):
        yield columns[first : first + 8].astype(float)


def _coordinate_pairs(columns: np.ndarray) -> Iterator[np.ndarray]:
    """(z_a · z_b)² = Σ_ij (z_i z_j)(a) (z_i z_j)(b), in which each i < j comes twice."""
    for first in range(0, len(columns), 8):
        yield np.square(columns[first : first + 8])
    for index, column in enumerate(columns[:-1]):
        doubled = column * 2**0.5
        for first in range(index + 1, len(columns), 8):
            yield columns[first : first + 8] * doubled


def _within(channels: Channels, rows: np.ndarray, reach: int) -> np.ndarray:
    if not len(rows):
        return np.zeros(reach + 1)
    size = min(
        odd << ((len(rows) + reach - 1) // odd).bit_length() for odd in (1, 3, 5, 9, 15)
    )
    columns = np.zeros((rows.shape[1], size), dtype=rows.dtype)
    columns[:, : len(rows)] = rows.T
    power = np.zeros(2 * (size // 2 + 1))
    for batch in channels(columns):
        # With any other norm or with its own padding, NumPy takes several times as long on float32.
        parts = np.fft.rfft(batch, norm="ortho").view(batch.dtype)
        power += np.einsum("kf,kf->f", parts, parts)
    return size * np.fft.irfft(power[::2] + power[1::2], size)[: reach + 1]


def _by_fourier(
    channels: Channels, z: np.ndarray, reach: int, start: int, stop: int
) -> np.ndarray:
    """The pairs that begin in a segment are those within it and its overhang, less the overhang's own."""
    total, step = np.zeros(reach + 1), max(14 * reach, 2**15 - 2 * reach)
    for first in range(start, stop, step):
        last = min(first + step, stop)
        total += _within(channels, z[first : last + reach], reach)
        total -= _within(channels, z[last : last + reach], reach)
    return total


def _by_tiles(z: np.ndarray, reach: int) -> np.ndarray:
    """Multiply each tile of rows with the rows that follow it, and sum the squares along diagonals."""
    tile = 32 if reach < 1024 else 128
    width = tile + reach
    step = tile * max(1, _CACHE_CELLS // (tile * width))
    squares = np.zeros((tile, width))
    for first in range(0, len(z), step):
        rows = z[first : first + step + reach]
        if len(rows) < step + reach:
            rows = np.pad(rows, [(0, step + reach - len(rows)), (0, 0)])
        following = sliding_window_view(
            np.ascontiguousarray(rows.T) if step > reach else rows.T, width, axis=1
        )
        gram = rows[:step].reshape(-1, tile, z.shape[1]) @ following[
            :, ::tile
        ].swapaxes(0, 1)
        squares += np.einsum("bij,bij->ij", gram, gram)
    return np.sum(
        [row[index : index + reach + 1] for index, row in enumerate(squares)], axis=0
    )
