"""This module turns the columns of one series into a whitened record.

It leaves out the columns that add nothing, and refuses a series that is too short. See
the sections "Method" of docs/worth.md and "Limits" of docs/series.md.
"""

import math
from typing import NamedTuple

import numpy as np

from iclab._series.diagnose.whitening import Whitened, mean_and_covariance, whiten
from iclab._support.caveats import Caveat
from iclab._support.errors import InputError
from iclab._support.wording import listed
from iclab._tables.features import left_out, require_columns
from iclab._tables.measurements import Measurements
from iclab._tables.missing import worst_columns
from iclab._tables.sheets import Columns, transposition_hint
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

_MOST_COLUMNS = 1024
# A record needs this many complete rows in all, for each row of a window, and for each
# column.
_FEWEST_ROWS = 20
_ROWS_PER_WINDOW_ROW = 1.5
_ROWS_PER_COLUMN = 2
# A column is dependent, or nearly so, if the others leave this share of its variance.
_DEPENDENT = 1e-9
_NEARLY_DEPENDENT = 1e-3
# A column is constant if its range is at most this share of its size.
_ROUNDING = 4 * np.finfo(float).eps
# A column that moves only this often may go one way by chance.
_MOST_MOVES_BY_CHANCE = 10


class PreparedSeries(NamedTuple):
    """This class holds a whitened record, and what a report says of it.

    Attributes:
        record: The whitened rows.
        columns: The names of the columns in use.
        dropped: The name of each other column, and why it was left out.
        warnings: What was left out, and which columns are suspect.
        axis: The table's time axis.
        steps: The step of that axis on which each row of the record lies.
    """

    record: Whitened
    columns: list[str]
    dropped: dict[str, str]
    warnings: list[str]
    axis: TimeAxis
    steps: np.ndarray

    def name_rows(self, rows: np.ndarray) -> str:
        """Return these rows of the record as the user knows them, such as by date."""
        return self.axis.name_steps(self.steps[rows])


def prepare(table: Measurements, length: int, difference: bool) -> PreparedSeries:
    """Return the whitened levels of a series or, with `difference`, its changes.

    Raises:
        InputError: If the series is too short for windows of `length` rows, or for its
            number of columns.
    """
    steps, columns = _without_holidays(table)
    size_hint = transposition_hint(len(steps), len(columns))
    require_columns(len(columns), table.dropped)
    _require_few_columns(len(columns), size_hint)

    present = np.logical_and.reduce([np.isfinite(each) for each in columns.values()])
    gaps_hint = "" if present.all() else f". {worst_columns(columns)}"
    if difference:
        present = present[1:] & present[:-1]
        steps = steps[1:]
    count = int(np.count_nonzero(present))
    require_rows(length, count, gaps_hint)

    matrix, varying = _standardised(columns, present, difference)
    reason = "constant changes" if difference else "constant in the complete rows"
    dropped = {name: reason for name in columns if name not in varying}
    require_columns(len(varying), table.dropped | dropped)
    _require_rows_for_columns(
        len(varying), count, size_hint if size_hint else gaps_hint
    )

    kept, unexplained = _independent_columns(matrix, present)
    used = [varying[place] for place in kept]
    for name in varying:
        if name not in used:
            dropped[name] = "collinear with earlier columns"
    if len(used) < len(varying):
        matrix = matrix[:, kept]

    warnings = [*table.warnings, *left_out(dropped)]
    if not difference:
        warnings += _one_way_warnings(columns)
    warnings += _collinearity_warnings(used, unexplained)
    return PreparedSeries(
        record=whiten(matrix, present),
        columns=used,
        dropped=table.dropped | dropped,
        warnings=warnings,
        axis=table.axis,
        steps=steps,
    )


def require_rows(length: int, count: int, remark: str) -> None:
    """Refuse `count` complete rows if they are too few for windows of `length` rows.

    The `remark` is appended to the message.
    """
    needed = max(_FEWEST_ROWS, math.ceil(_ROWS_PER_WINDOW_ROW * length))
    if count >= needed:
        return
    remedy = "give a longer one"
    if count >= _FEWEST_ROWS:
        remedy += f", or --context-length {int(count / _ROWS_PER_WINDOW_ROW)} or less"
    raise InputError(
        f"a context length of {length:,} needs at least {needed:,} complete rows, and "
        f"the series has {max(0, count):,}: {remedy}{remark}"
    )


def _require_few_columns(count: int, remark: str) -> None:
    if count > _MOST_COLUMNS:
        raise InputError(
            f"{count:,} columns are over the limit of {_MOST_COLUMNS:,}: choose those "
            f"that the regressor sees with --columns{remark}"
        )


def _require_rows_for_columns(columns: int, rows: int, remark: str) -> None:
    needed = _ROWS_PER_COLUMN * columns
    if rows < needed:
        raise InputError(
            f"{columns:,} columns need at least {needed:,} complete rows, and there "
            f"are {rows:,}: choose fewer with --columns{remark}"
        )


def _without_holidays(table: Measurements) -> tuple[np.ndarray, Columns]:
    """Return the steps and the columns without a business's holidays.

    A holiday is no gap, since nothing was there to be measured.
    """
    steps = np.flatnonzero(~table.axis.holidays())
    if len(steps) == len(table.axis):
        return steps, table.columns
    return steps, {name: values[steps] for name, values in table.columns.items()}


def _standardised(
    columns: Columns, present: np.ndarray, difference: bool
) -> tuple[np.ndarray, list[str]]:
    """Return the columns that vary as a matrix, and their names.

    Each has mean 0 and variance 1 on the present rows, and is 0 on the others.
    """
    by_column = np.zeros((len(columns), len(present)))
    names: list[str] = []
    for name, values in columns.items():
        filled = np.where(np.isfinite(values), values, 0)
        # Scaling by a power of two is exact, and makes the values safe to square.
        _, exponent = np.frexp(np.abs(filled).max())
        scaled = np.ldexp(filled, -exponent)
        if difference:
            rows = np.diff(scaled)[present]
            # Changes carry the rounding errors of the levels, whose size is about 1.
            size = 1.0
        else:
            rows = scaled[present]
            size = np.abs(rows).max()
        if np.ptp(rows) > _ROUNDING * size:
            rows -= rows.mean()
            by_column[len(names), present] = rows / rows.std()
            names.append(name)
    return by_column[: len(names)].T, names


def _independent_columns(
    matrix: np.ndarray, present: np.ndarray
) -> tuple[list[int], np.ndarray]:
    """Return the places of the columns that earlier ones do not determine.

    Also return, for each of them, the share of its variance that the rest leave.
    """
    _, correlation = mean_and_covariance(matrix, present)
    # This is a Cholesky factorisation that passes over the pivots which vanish.
    factor = np.zeros_like(correlation)
    kept = []
    for place in range(len(correlation)):
        residual = correlation[place] - factor[:place, place] @ factor[:place]
        if residual[place] > _DEPENDENT:
            factor[place] = residual / math.sqrt(residual[place])
            kept.append(place)
    precision = np.linalg.inv(correlation[np.ix_(kept, kept)])
    return kept, 1 / precision.diagonal()


def _collinearity_warnings(names: list[str], unexplained: np.ndarray) -> list[str]:
    """Warn of the columns of whose variance the others leave almost nothing."""
    close = [names[place] for place in np.flatnonzero(unexplained < _NEARLY_DEPENDENT)]
    if not close:
        return []
    text = (
        f"nearly collinear columns: {listed(close)}. Whitening magnifies the little "
        "that tells them apart; leave one out with --exclude"
    )
    return [COLLINEAR(text)]


def _one_way_warnings(columns: Columns) -> list[str]:
    """Warn of the columns that only rise or only fall."""
    names = [name for name, values in columns.items() if _moves_one_way(values)]
    if not names:
        return []
    text = (
        f"the values of {listed(names)} only ever move one way: leave out a clock with "
        "--exclude, or analyse the changes of a running total with --difference"
    )
    return [ONE_WAY(text)]


def _moves_one_way(values: np.ndarray) -> bool:
    measured = values[~np.isnan(values)]
    rises = np.count_nonzero(measured[1:] > measured[:-1])
    falls = np.count_nonzero(measured[1:] < measured[:-1])
    return bool(min(rises, falls) == 0 and rises + falls > _MOST_MOVES_BY_CHANCE)
