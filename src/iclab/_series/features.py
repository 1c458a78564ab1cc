"""From a table to the whitened record, with an account of every row and column that is left out."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from iclab._series import oddities
from iclab._series.clock import Clock, clock_warnings, time_columns
from iclab._series.strayrows import stray_rows
from iclab._series.table import Table, counted, listed, name_rows
from iclab._series.whitening import Whitened, mean_and_covariance, whiten
from iclab._support import checks
from iclab._support.errors import InputError

MAX_FEATURES = 1024
_FEWEST_ROWS = 20
_DEPENDENT, _NEARLY_DEPENDENT = 1e-9, 1e-3  # shares of a column's variance that the others leave


@dataclass(frozen=True)
class Series:
    """The record, and the names that messages use for its rows and columns."""

    record: Whitened
    columns: list[str]
    dropped: dict[str, str]
    warnings: list[str]
    labels: np.ndarray
    unit: str
    clock: Clock | None

    def name_rows(self, rows: np.ndarray) -> str:
        named = name_rows(self.unit, self.labels[rows])
        if self.clock is None or not self.clock.is_dated:
            return named
        return f"{named} ({'from ' * (len(rows) > 1)}{self.clock.stamp(rows[0])})"


class _Selection:
    """The columns still in use, by place, and why the others are not."""

    def __init__(self, table: Table) -> None:
        self.names = [column.name for column in table.columns]
        self.values = {place: each.values for place, each in enumerate(table.columns) if not each.is_index}
        self.reasons: dict[int, str] = {}
        self.surprises: list[int] = []

    def drop(self, place: int, reason: str, *, warn: bool = True) -> None:
        del self.values[place]
        self.reasons[place] = reason
        self.surprises += [place] * warn

    def dropped(self) -> dict[str, str]:
        return {self.names[place]: reason for place, reason in sorted(self.reasons.items())}

    def require_some(self) -> None:
        if not self.values:
            reasons = listed(f"{name} ({reason})" for name, reason in self.dropped().items())
            raise InputError(
                f"no column is left to analyse{': ' * bool(reasons)}{reasons}. "
                "Give columns of numbers that vary; --columns overrides the choice"
            )

    def places(self, names: Any) -> list[int]:
        """Names as a list or as text with commas. Letter case matters only where it tells columns apart."""
        known = {self.names[place]: place for place in (*self.values, *self.reasons)}
        places = []
        for given in [names] if isinstance(names, str) or not np.iterable(names) else names:
            whole = " ".join(str(given).split())
            for name in [whole] if whole in known else filter(None, map(str.strip, whole.split(","))):
                alike = [name] if name in known else [each for each in known if each.lower() == name.lower()]
                if len(alike) != 1:
                    raise checks.unknown("column", name, list(known)[:200])
                places.append(known[alike[0]])
        return places


def prepare(
    table: Table,
    *,
    length: int,
    columns: Any,
    exclude: Any,
    missing: Sequence[float],
    difference: bool,
    header_is_given: bool,
) -> Series:
    """Choose the columns, mark the gaps, take differences and whiten."""
    if table.unit == "line" and not table.columns:
        hint = ". Found no rows of numbers: if there are some, set --separator, --skip-rows or --encoding"
        _require_rows(0, length, hint)
    time_reasons, clock = time_columns(table)
    stray, notes = stray_rows(table, list(time_reasons), clock, header_is_given)
    table = table.without(stray)
    clock = clock and clock._replace(times=clock.times[~stray])
    selection = _Selection(table)
    asked = None if columns is None else selection.places(columns)
    excluded = [] if exclude is None else selection.places(exclude)
    _require_rows(len(table.labels) - difference, length, "")

    for place in list(selection.values):
        if place in excluded:
            selection.drop(place, "excluded", warn=False)
        elif asked is None and place in time_reasons:
            selection.drop(place, time_reasons[place], warn=False)
        elif asked is not None and place not in asked:
            selection.drop(place, "not among the columns asked for", warn=False)
    notes += _blank_codes(selection, missing)
    _drop_unusable(selection, table, are_asked=asked is not None)
    if len(selection.values) > MAX_FEATURES:
        raise InputError(
            f"{len(selection.values):,} columns are over the limit of {MAX_FEATURES:,}: put time down the "
            "rows, and choose the columns that the regressor sees with --columns"
        )
    complete = np.logical_and.reduce([np.isfinite(values) for values in selection.values.values()])
    notes += oddities.gaps(table, selection.values, complete)
    notes += oddities.missing_codes(table, selection.values)
    notes += clock_warnings(table, clock, complete) if clock else []
    notes += [] if difference else oddities.trends(table, selection.values)
    present = complete[1:] & complete[:-1] if difference else complete
    gaps = f". {oddities.worst_columns(table, selection.values)}" if not complete.all() else ""
    _require_rows(count := int(np.count_nonzero(present)), length, gaps)

    matrix = _standardised(selection, present, difference)
    if count < 2 * matrix.shape[1]:
        raise InputError(
            f"{matrix.shape[1]:,} columns need at least {2 * matrix.shape[1]:,} complete rows, and there are "
            f"{count:,}: choose fewer with --columns or --exclude{gaps}"
        )
    matrix, close = _independent(selection, matrix, present)
    if close:
        notes.append(
            f"nearly collinear columns: {listed(close)}. Whitening magnifies the little that tells them "
            "apart; leave one out with --exclude"
        )
    if surprises := [
        f"{selection.names[place]} ({selection.reasons[place]})" for place in selection.surprises
    ]:
        notes.insert(0, f"left out {counted(len(surprises), 'column')}: {listed(surprises)}")
    return Series(
        record=whiten(matrix, present),
        columns=[selection.names[place] for place in selection.values],
        dropped=selection.dropped(),
        warnings=[*table.notes, *notes],
        labels=table.labels[int(difference) :],
        unit=table.unit,
        clock=clock and clock._replace(times=clock.times[int(difference) :]),
    )


def _require_rows(count: int, length: int, remark: str) -> None:
    if count < (needed := max(_FEWEST_ROWS, math.ceil(1.5 * length))):
        shorter = f", or --context-length {int(count / 1.5)} or less" if count >= _FEWEST_ROWS else ""
        raise InputError(
            f"a context length of {length:,} needs at least {needed:,} complete rows, and the series has "
            f"{max(0, count):,}: give a longer series{shorter}{remark}"
        )


def _blank_codes(selection: _Selection, codes: Sequence[float]) -> list[str]:
    notes = []
    for code in codes:
        single = float(np.float32(np.clip(code, -3e38, 3e38)))  # as a float32 source has it
        found = 0
        for place, values in selection.values.items():
            if (coded := (values == code) | (values == single)).any():
                selection.values[place], found = np.where(coded, np.nan, values), found + 1
        notes += [] if found else [f"the code {code:g} for missing values occurs in no column in use"]
    return notes


def _drop_unusable(selection: _Selection, table: Table, *, are_asked: bool) -> None:
    """Empty, textual and constant columns, and those that would cost most of the rows."""
    counts = {}
    for place, values in list(selection.values.items()):
        finite, unread = np.isfinite(values), np.flatnonzero(np.isinf(values))
        count = int(np.count_nonzero(finite))
        if len(unread) and count <= (0 if are_asked else len(unread)):
            cell = table.cell(table.labels[unread[0]], place)
            example = checks.shown(cell)
            if are_asked:
                raise InputError(
                    f"column {selection.names[place]} holds no numbers ({example} on "
                    f"{table.name_rows(unread[:1])}): leave it out of --columns, or check --decimal"
                )
            suspect = count > 0 or any(map(str.isdigit, cell))
            selection.drop(place, f"{'mostly ' * bool(count)}text, such as {example}", warn=suspect)
        elif not count:
            selection.drop(place, "empty", warn=are_asked or selection.names[place] != f"column{place + 1}")
        elif table.columns[place].kind == "category" and not are_asked:
            selection.drop(place, "categories", warn=False)
        elif (known := values[finite]).min() == known.max():
            selection.drop(place, "constant")
        else:
            counts[place] = count
    most = max(counts.values(), default=0)
    for place, count in counts.items():
        if count < most / 2 and not are_asked:
            selection.drop(place, f"{1 - count / len(table.labels):.0%} missing; --columns keeps it")
    selection.require_some()


def _standardised(selection: _Selection, present: np.ndarray, difference: bool) -> np.ndarray:
    """The columns with mean 0 and variance 1 over the present rows, and zero elsewhere."""
    matrix = np.zeros((len(selection.values), len(present)))
    kept = 0
    for place, values in list(selection.values.items()):
        scaled = np.where(np.isfinite(values), values, 0)
        scaled = np.ldexp(scaled, -np.frexp(np.abs(scaled).max())[1])  # exact, and safe to square
        rows = (np.diff(scaled) if difference else scaled)[present]
        if np.ptp(rows) <= 4 * np.finfo(float).eps * (1 if difference else np.abs(rows).max()):
            selection.drop(place, "constant changes" if difference else "constant in the complete rows")
            continue
        rows -= rows.mean()
        matrix[kept, present] = rows / rows.std()
        kept += 1
    selection.require_some()
    return matrix[:kept].T


def _independent(
    selection: _Selection, matrix: np.ndarray, present: np.ndarray
) -> tuple[np.ndarray, list[str]]:
    """Without the columns that earlier ones determine, and the names of those that the rest nearly do."""
    correlation = mean_and_covariance(matrix, present)[1]
    factor, kept = np.zeros_like(correlation), []
    for index, place in enumerate(list(selection.values)):  # Cholesky, passing over vanishing pivots
        residual = correlation[index] - factor[:index, index] @ factor[:index]
        if residual[index] > _DEPENDENT:
            factor[index] = residual / math.sqrt(residual[index])
            kept.append(index)
        else:
            selection.drop(place, "collinear with earlier columns")
    unexplained = 1 / np.linalg.inv(correlation[np.ix_(kept, kept)]).diagonal()
    names = [selection.names[place] for place in selection.values]
    close = [name for name, share in zip(names, unexplained, strict=True) if share < _NEARLY_DEPENDENT]
    return matrix if len(kept) == matrix.shape[1] else matrix[:, kept], close
