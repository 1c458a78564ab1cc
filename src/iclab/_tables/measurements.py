"""A table's series of measurements, with an account of every row and column that is left out."""

import re
import unicodedata
from collections.abc import Callable, Collection, Iterable
from itertools import takewhile
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from iclab._support import checks
from iclab._support.errors import InputError, about
from iclab._support.records import Caveat
from iclab._support.wording import counted, listed, name_rows
from iclab._tables.layout import Kind, ReadOptions, kind_of
from iclab._tables.sheets import (
    Column,
    Sheet,
    clean_name,
    read_table,
    transposition_hint,
)
from iclab._tables.timeaxis import Clock, TimeAxis, place_in_time
from iclab._tables.timecolumns import TimeRole, find_clock, find_series, time_roles

DROPPED_COLUMNS = Caveat(
    "dropped-columns",
    "Columns that may have been meant as measurements were left out.",
    "Mend their cells, or name them in `--columns`.",
)
MISSING_VALUES = Caveat(
    "missing-values",
    "Some rows lack a value. They keep their place in time, unused.",
    "Fill them, or `--exclude` a column that has many.",
)
UNREAD_CELLS = Caveat(
    "unread-cells",
    "Cells that hold text or infinity were treated as missing.",
    "Mend those cells, or give `--missing`.",
)
MISSING_CODE = Caveat(
    "missing-code",
    "A number is or may be a code for missing values, or a given one is absent.",
    "Give `--missing`.",
)

Columns = dict[str, np.ndarray]
MAX_SERIES = 100_000
_PLAIN = ReadOptions()
_NO_NUMBERS = ". Found no rows of numbers: if there are some, set --separator, --skip-rows or --encoding"
_EDGE = 12  # rows at either end that may have a word in place of a time
_MOST_LEVELS, _FEWEST_OF_A_LEVEL = 12, 5
_TRUTH = dict.fromkeys(
    ["true", "t", "yes", "y", "on", "ja", "wahr", "oui", "vrai", "si", "sí", "1"], 1.0
)
_TRUTH |= dict.fromkeys(
    ["false", "f", "no", "n", "off", "nein", "falsch", "non", "faux", "0"], 0.0
)
_NINES = re.compile(r"-9{2,}(\.9+)?|9{4,}(\.9+)?|999\.9")


class Measurements(NamedTuple):
    """One series. `columns` have a value for each step of the `axis`, NaN in a gap. Never change them.

    `name` tells it from the other series of a long table. `features` are what each column gave.
    """

    columns: Columns
    axis: TimeAxis
    name: str | None
    target: str | None
    features: dict[str, list[str]]
    dropped: dict[str, str]
    warnings: tuple[str, ...]

    def named(self, texts: Iterable[str]) -> list[str]:
        """The columns in use that come from those that the user names."""
        names = (
            each
            for name in _known(texts, self.features)
            for each in self.features[name]
        )
        return [name for name in dict.fromkeys(names) if name in self.columns]

    def matrix(self) -> np.ndarray:
        return np.column_stack(list(self.columns.values()))


def read_tokens(data: Any) -> tuple[np.ndarray, list[str]]:
    """Rows for `table:FILE`, and the warnings. A gap lies between two series, but not on a holiday."""
    series = read_series(data)
    found = [each for each in series if each.columns] or series
    names = [
        name for name in found[0].columns if all(name in each.columns for each in found)
    ]
    require_columns(len(names), found[0].dropped)
    parts = [
        np.column_stack([each.columns[name] for name in names])[~each.axis.holidays()]
        for each in found
    ]
    gap = np.full((1, len(names)), np.nan)
    warnings = dict.fromkeys(warning for each in found for warning in each.warnings)
    return np.concatenate([rows for part in parts for rows in (part, gap)][:-1]), list(
        warnings
    )[:20]


def _require_rows(count: int, remark: str) -> None:
    if count < 2:
        raise InputError(
            f"the table has {counted(count, 'row')}: give a row for each time step{remark}"
        )


@np.errstate(
    over="ignore", invalid="ignore"
)  # a sum that overflows is no total, and such a step no clock's
def read_series(
    data: Any,
    options: ReadOptions = _PLAIN,
    *,
    target: Any = None,
    known: Iterable[str] = (),
    require_rows: Callable[[int, str], None] = _require_rows,
) -> list[Measurements]:
    """From a path, a DataFrame or an array: one series, or each of a long table, as they first appear.

    The `target` is kept whatever the options choose, or refused. So are `known` columns, but for time.
    `require_rows(count, remark)` refuses a table that is too short, before its columns are judged.
    """
    table = read_table(data, options)
    if table.unit == "line" and not table.columns:
        require_rows(0, _NO_NUMBERS)
    names = [name for name, column in table.columns.items() if not column.is_index]
    asked, excluded = (
        _known(options.columns or (), names),
        _known(options.exclude, table.columns),
    )
    if target is not None:
        asked.append(target := _known_name(clean_name(target), names))
    is_one = options.series is not None and {*options.series} <= {"none"} - {
        *table.columns
    }
    keys = [] if is_one else _known(options.series or (), table.columns)
    table, clock, times, keys = _time_and_series(table, options, keys, target, excluded)
    asked += [
        name for name in _known(known, table.columns) if name not in (*times, *keys)
    ]
    require_rows(size := len(table.labels), transposition_hint(size, len(names)))

    unasked = {name: role.reason for name, role in times.items()}
    if options.columns is not None:
        unasked = dict.fromkeys(names, "not among the columns asked for")
    dropped = {name: reason for name, reason in unasked.items() if name not in asked}
    dropped |= dict.fromkeys(excluded, "excluded") | dict.fromkeys(
        keys, "names the series"
    )
    features: dict[str, list[str]] = {name: [] for name in table.columns}
    columns, unread, unusable = Columns(), Columns(), dict[str, str]()
    for name in (name for name in names if name not in dropped):
        column = table.columns[name]
        if name in times and column.is_text():
            column = Column(times[name].values, np.zeros(size, bool))
        if not (found := _indicators(name, column, only_truth=name == target)):
            if reason := _why_text(table, name, column, name in asked):
                unusable[name] = reason
                continue
            found, unread[name] = {name: column.values}, column.unread
        columns |= found
        features[name] = list(found)
    kept = {feature for name in asked for feature in features[name]}
    notes = _blank_codes(columns, options.missing)
    unusable |= _too_empty(columns, kept)
    dropped = {
        name: why
        for name in dict.fromkeys([*names, *columns])
        if (why := dropped.get(name) or unusable.get(name))
    }
    if target in dropped:
        raise InputError(
            f"the target {target} is {dropped[target]}: choose a column of numbers that vary"
        )
    require_columns(
        len(
            columns := {name: columns[name] for name in columns if name not in dropped}
        ),
        dropped,
    )

    missed = {
        name: why
        for name, why in unusable.items()
        if name in asked or not _is_expected(table, name, why)
    }
    notes = [
        *table.notes,
        *left_out(missed),
        *notes,
        *_unread_cells(table, {n: unread[n] for n in unread if n in columns}),
    ]
    whole = Measurements(
        columns,
        TimeAxis(table.labels, table.unit, clock),
        None,
        target,
        features,
        dropped,
        tuple(notes),
    )
    if not keys:
        return [_in_time(whole, slice(None), is_one)]
    series = []
    for name, rows in _split(table, keys, whole):
        with about(f"series {name}"):
            one = _in_time(whole, rows, is_one)
        unfit = {
            each: f"{why} in this series"
            for each, why in _too_empty(one.columns, kept).items()
            if each != target
        }
        series.append(
            one._replace(
                name=name,
                dropped=dropped | unfit,
                columns={n: v for n, v in one.columns.items() if n not in unfit},
            )
        )
    return series


def _time_and_series(
    table: Sheet,
    options: ReadOptions,
    keys: list[str],
    target: str | None,
    excluded: list[str],
) -> tuple[Sheet, Clock | None, dict[str, TimeRole], list[str]]:
    """The table without its stray rows, its clock, and the columns that tell the time and the series."""
    times = time_roles(
        {name: column for name, column in table.columns.items() if name not in keys},
        options.time_format,
    )
    clock, sources = find_clock(table, times, excluded)
    stray, table = (
        table.labels,
        _without_stray_rows(table, times, clock, options.header_rows is not None),
    )
    if len(stray) > len(table.labels):
        rows = np.searchsorted(stray, table.labels)
        times = {
            name: role._replace(values=role.values[rows])
            for name, role in times.items()
        }
        clock = clock and clock._replace(times=clock.times[rows])
    if options.series is None:
        counters = [name for name, role in times.items() if role.part == "counter"]
        unfit = [
            target,
            *(name for name in sources if name not in counters),
            *(
                name
                for name, role in times.items()
                if role.doubt or role.part in ("date", "time")
            ),
        ]
        keys = find_series(
            table,
            clock,
            [name for name in table.columns if name not in unfit],
            counters,
        )
    return table, None if sources and sources[0] in keys else clock, times, keys


def _split(
    table: Sheet, keys: list[str], whole: Measurements
) -> list[tuple[str, np.ndarray]]:
    """The name and the rows of each series."""
    codes, levels = zip(*(table.columns[key].levels() for key in keys), strict=True)
    has_name = np.logical_and.reduce([each >= 0 for each in codes])
    has_value = np.logical_or.reduce(
        [~np.isnan(values) for values in whole.columns.values()]
    )
    if (nameless := has_value & ~has_name).any():
        raise InputError(
            f"{listed(keys)} names no series on {table.name_rows(nameless)}: fill in the names"
        )
    rows = np.flatnonzero(has_name)
    folded = [
        pd.factorize(np.array([*map(_folded, names)]))[0][at]
        for at, names in zip(codes, levels, strict=True)
    ]
    exact, groups = (
        pd.Series(rows)
        .groupby([at[rows] for at in each], sort=False)
        .ngroup()
        .to_numpy()
        for each in (codes, folded)
    )
    if (
        groups.max() < exact.max()
    ):  # North and north are one series, unless they share a time
        times = whole.axis.clock.times[rows] if whole.axis.clock else 0
        repeats = [
            pd.DataFrame({"series": each, "time": times}).duplicated().sum()
            for each in (exact, groups)
        ]
        groups = groups if repeats[0] == repeats[1] else exact
    if (count := groups.max() + 1) > min(MAX_SERIES, len(rows) / 2):
        raise InputError(
            f"{listed(keys)} would split {len(rows):,} rows into {count:,} series: "
            f"choose another column with --series, or give at most {MAX_SERIES:,} series"
        )
    parts = np.split(
        rows[np.argsort(groups, kind="stable")], np.cumsum(np.bincount(groups))[:-1]
    )
    return [
        (
            "/".join(
                names[at[part[0]]] for at, names in zip(codes, levels, strict=True)
            ),
            part,
        )
        for part in parts
    ]


def _in_time(
    whole: Measurements, rows: np.ndarray | slice, is_one: bool
) -> Measurements:
    """The series in these rows of the `whole` table, by time step."""
    columns, clock = (
        {name: values[rows] for name, values in whole.columns.items()},
        whole.axis.clock,
    )
    clock = clock and clock._replace(times=clock.times[rows])
    placed = place_in_time(
        clock, whole.axis.labels[rows], whole.axis.unit, list(columns.values()), is_one
    )
    columns, axis = (
        {name: placed.by_step(values) for name, values in columns.items()},
        placed.axis,
    )
    has_row = axis.labels >= 0
    if whole.target:  # the rows after its last value are there to be forecast
        has_row[len(axis) - np.isfinite(columns[whole.target])[::-1].argmax() :] = False
    warnings = [*whole.warnings, *placed.warnings]
    if (
        lacking := has_row
        & np.logical_or.reduce([np.isnan(values) for values in columns.values()])
    ).any():
        named = name_rows(axis.unit, np.sort(axis.labels[lacking]))
        where = f"{lacking.sum():,} of {has_row.sum():,} rows ({named})"
        worst = worst_columns(
            {name: values[has_row] for name, values in columns.items()}
        )
        warnings.append(
            MISSING_VALUES(
                f"missing values in {where}: these rows keep their place in time. {worst}"
            )
        )
    return whole._replace(columns=columns, axis=axis, warnings=tuple(warnings))


def left_out(reasons: dict[str, str]) -> list[str]:
    named = listed(f"{name} ({reason})" for name, reason in reasons.items())
    return (
        [DROPPED_COLUMNS(f"left out {counted(len(reasons), 'column')}: {named}")]
        if reasons
        else []
    )


def require_columns(count: int, dropped: dict[str, str]) -> None:
    if not count:
        reasons = listed(f"{name} ({reason})" for name, reason in dropped.items())
        remedy = "Give columns of numbers that vary; --columns overrides the choice"
        raise InputError(
            f"no column is left to analyse{reasons and ': '}{reasons}. {remedy}"
        )


def _known_name(name: str, names: Collection[str]) -> str:
    """Letter case matters only where it tells columns apart, and a unit in brackets may be left off."""
    alike = [
        n
        for n in names
        if name.lower() in (n.lower(), n.lower().replace("[", "(").split(" (")[0])
    ]
    if name not in names and len(alike) != 1:
        raise checks.unknown("column", name, list(names)[:200])
    return name if name in names else alike[0]


def _known(given: Iterable[str], names: Collection[str]) -> list[str]:
    """Each text is one name, or several with commas."""
    lists = [
        [text] if text in names else text.split(",") for text in map(clean_name, given)
    ]
    return [
        _known_name(name.strip(), names)
        for each in lists
        for name in each
        if name.strip()
    ]


def worst_columns(columns: Columns) -> str:
    counts = {
        name: np.count_nonzero(np.isnan(values)) for name, values in columns.items()
    }
    ranked = sorted(counts.items(), key=lambda pair: -pair[1])
    return "Missing by column: " + listed(
        f"{name} {count:,}" for name, count in ranked if count
    )


def _folded(level: str) -> str:
    """Without what a typist varies."""
    return unicodedata.normalize("NFKC", level).casefold().rstrip(".")


def _indicators(name: str, column: Column, only_truth: bool) -> Columns:
    """A column of yes and no, or of a few categories, as columns of 0 and 1. Empty for any other."""
    numbers = column.values[~np.isnan(column.values)]
    if not column.is_text() and len(numbers) and numbers.min() < numbers.max():
        return {}
    codes, levels = column.levels()
    if len(levels) > 200:
        return {}
    keys = list(map(_folded, levels))
    spellings = dict(zip(keys[::-1], levels[::-1], strict=True))
    keys = [
        "" if kind_of(level) == Kind.MISSING else key
        for key, level in zip(keys, levels, strict=True)
    ]
    names = sorted({"", *keys})
    codes = np.searchsorted(names, [*keys, ""])[codes]
    counts = np.bincount(
        codes, minlength=len(names)
    )  # the first name is that of the blank cells
    truths = [_TRUTH.get(key) for key in names[1:]]
    blank_is_level = (
        counts[0] > len(codes) / 2 and 0 not in truths and not only_truth
    )  # as where only holidays are marked
    if truths and None not in truths and (column.words is not None or blank_is_level):
        return {name: np.array([0 if blank_is_level else np.nan, *truths])[codes]}
    if (
        only_truth
        or column.words is None
        or (
            len(numbers) > 1
            and numbers.min() < numbers.max()
            and len(numbers) > counts[1:].sum() / 2
        )
    ):
        return {}
    common = [at for at in range(1, len(names)) if counts[at] >= _FEWEST_OF_A_LEVEL]
    groups = {spellings[names[at]]: [at] for at in common}
    if (
        counts[rare := sorted({*range(1, len(names))} - {*common})].sum()
        >= _FEWEST_OF_A_LEVEL
    ):
        groups["(other)"] = rare
    if len(groups) > _MOST_LEVELS or counts[rare].sum() > len(codes) / 5:
        if not (blank_is_level or counts[1:].max() > len(codes) * 0.8):
            return {}
        usual = 0 if blank_is_level else 1 + counts[1:].argmax()
        groups = {"any": [at for at in range(1, len(names)) if at != usual]}
    elif not blank_is_level:
        groups = dict(list(groups.items())[1:])
    gaps = np.where((codes == 0) & (not blank_is_level), np.nan, 0)
    return {
        name if len(groups) == 1 else f"{name}={level}": gaps + np.isin(codes, at)
        for level, at in groups.items()
    }


def _why_text(table: Sheet, name: str, column: Column, is_asked: bool) -> str | None:
    """Why the column cannot serve, if its cells are mostly no numbers."""
    count, unread = np.isfinite(column.values).sum(), np.flatnonzero(column.unread)
    if not len(unread) or count > (0 if is_asked else len(unread)):
        return None
    example = checks.shown(column.text(unread[0]))
    if is_asked:
        cause = f"column {name} holds no numbers ({example} on {table.name_rows(unread[:1])})"
        raise InputError(f"{cause}: choose another, or check --decimal")
    return f"{'mostly text' if count else 'text'}, such as {example}"


def _is_expected(table: Sheet, name: str, reason: str) -> bool:
    """Whether nobody will miss the column: it is plain text, or has neither a name nor a value."""
    is_nameless = (
        name in table.columns and name == f"column{list(table.columns).index(name) + 1}"
    )
    return (reason.startswith("text") and not re.search(r"\d", reason)) or (
        is_nameless and reason == "empty"
    )


def _too_empty(columns: Columns, kept: Collection[str]) -> dict[str, str]:
    """Why columns say nothing, or would cost most of the rows."""
    reasons, counts = {}, {}
    for name, values in columns.items():
        if not len(known := values[~np.isnan(values)]) or known.min() == known.max():
            reasons[name] = "constant" if len(known) else "empty"
        else:
            counts[name] = len(known)
    most = max(counts.values(), default=0)
    for name in (
        name for name, count in counts.items() if count < most / 2 and name not in kept
    ):
        reasons[name] = (
            f"{1 - counts[name] / len(columns[name]):.0%} missing; --columns keeps it"
        )
    return reasons


def _unread_cells(table: Sheet, marks: Columns) -> list[str]:
    if not (
        unread := {
            name: rows for name in marks if len(rows := np.flatnonzero(marks[name]))
        }
    ):
        return []
    name, rows = min(unread.items(), key=lambda item: item[1][0])
    counts = listed(f"{name} {len(rows):,}" for name, rows in unread.items())
    cells = f"{counted(sum(map(len, unread.values())), 'cell')} without a finite number"
    first = f"{checks.shown(table.columns[name].text(rows[0]))} in column {name} on {table.name_rows(rows[:1])}"
    return [UNREAD_CELLS(f"treated {cells} as missing ({counts}), first {first}")]


def _blank_codes(columns: Columns, given: tuple[float, ...] | None) -> list[str]:
    """Replace each column that holds a code for missing values by a copy with gaps there.

    Unless the user gives the codes, one is plain if it is all nines, or negative and in several columns.
    """
    notes: list[str] = [
        MISSING_CODE(f"the code {code:g} for missing values occurs in no column in use")
        for code in given or ()
        if not _blank(columns, code, list(columns))
    ]
    suspects, ends = dict[float, list[str]](), {}
    for name, values in columns.items():
        known = values[~np.isnan(values)]
        ends[name] = (known.min(), known.max()) if len(known) else ()
        for end in ends[name]:
            if _stands_apart(known, end):
                suspects.setdefault(float(end), []).append(name)
    for code in sorted(suspects, key=abs, reverse=True)[:5]:
        names = suspects[code]
        count = sum(np.count_nonzero(columns[name] == code) for name in names)
        seen = f"the extreme value {code:.7g} occurs {counted(count, 'time')}, in {listed(names)}"
        if given is None and (
            _NINES.fullmatch(f"{code:.7g}") or (code < -1 and len(names) > 1)
        ):
            _blank(
                columns,
                code,
                [name for name, each in ends.items() if code in each]
                if code < 0
                else names,
            )
            notes.append(
                MISSING_CODE(
                    f"{seen}: took it for a missing value. --missing none keeps it"
                )
            )
        elif given != ():
            notes.append(
                MISSING_CODE(
                    f"{seen}: if it stands for a missing value, pass --missing={code:.12g}"
                )
            )
    return notes


def _blank(columns: Columns, code: float, names: list[str]) -> bool:
    single = float(np.float32(np.clip(code, -3e38, 3e38)))  # as a float32 source has it
    marks = {
        name: coded
        for name in names
        if (coded := (columns[name] == code) | (columns[name] == single)).any()
    }
    columns |= {
        name: np.where(coded, np.nan, columns[name]) for name, coded in marks.items()
    }
    return bool(marks)


def _stands_apart(values: np.ndarray, extreme: float) -> bool:
    """Whether the extreme value repeats or is -999 or the like, and lies well away from the others."""
    least = 1 if extreme <= -999 and _NINES.fullmatch(f"{extreme:.7g}") else 3
    if (
        np.count_nonzero(values == extreme) < least
        or len(levels := np.unique(others := values[values != extreme])) < 3
    ):
        return False
    gap, spread = (
        np.abs(levels - extreme).min(),
        np.subtract(*np.quantile(others, [0.84, 0.16])),
    )
    return bool(
        gap
        > max(spread / 4 if least == 3 else 3 * spread, 10 * np.median(np.diff(levels)))
    )


def _without_stray_rows(
    table: Sheet, times: dict[str, TimeRole], clock: Clock | None, header_is_given: bool
) -> Sheet:
    """Leave out a row of codes under the header, and totals below the data."""
    if (
        not table.columns
        or len(filled := np.flatnonzero(table.has_number())) < 2 * _EDGE
    ):
        return table
    measured = [
        column.values for name, column in table.columns.items() if name not in times
    ]
    measured = [
        values for values in measured if np.isfinite(values[filled[:_EDGE]]).any()
    ]

    def labelled(rows: np.ndarray) -> tuple[list[int], str]:
        """The first of these rows, as long as they have text in place of a time."""
        if not clock:
            return [], ""
        column = table.columns[clock.name]
        unread = takewhile(
            lambda row: column.unread[row] and np.isnan(times[clock.name].values[row]),
            rows,
        )
        texts = {
            row: cell
            for row in unread
            if kind_of(cell := column.text(row)) != Kind.MISSING
        }
        return list(
            texts
        ), f"{checks.shown(texts[min(texts)])} is no time" if texts else ""

    (codes, sign), (totals, total_sign) = (
        labelled(filled[:_EDGE]),
        labelled(filled[: -_EDGE - 1 : -1]),
    )
    if not codes and table.unit == "line" and _holds_codes(measured, filled, clock):
        codes, sign = [filled[0]], "whole numbers above fractions"
    if not totals and _holds_totals(measured, filled[-1]):
        totals, total_sign = [filled[-1]], "it is the sum of the rows above"
    option = f": --header-rows {len(codes) + 1} confirms this, and --header-rows 1 reads it as data"
    stray = {f"a summary below the data ({total_sign})": table.labels[totals]}
    if not header_is_given:
        stray[
            f"a row of codes under the header ({sign}){option if table.unit == 'line' else ''}"
        ] = table.labels[codes]
    for note, labels in reversed(stray.items()):
        table = table.without(np.isin(table.labels, labels), "left out {} as " + note)
    return table


def _holds_codes(
    columns: list[np.ndarray], rows: np.ndarray, clock: Clock | None
) -> bool:
    """Whether the first row is whole numbers above fractions: undated, too many for chance, or far off."""
    top = np.array([values[rows[: 2 * _EDGE]] for values in columns]).reshape(
        -1, 2 * _EDGE
    )
    top = top[np.isfinite(top).all(axis=1)]
    first, below = top[:, 0], top[:, 1:]
    if len(top) < 2 or (first % 1).any() or np.mean(below % 1 != 0) < 0.3:
        return False
    if clock is not None and clock.is_dated:
        return bool(np.isnan(clock.times[rows[0]]))
    chance = (
        np.prod(np.mean(top % 1 == 0, axis=1)) if first.any() else 1
    )  # many series start from zeros
    return bool(
        chance < 1e-4
        or np.mean(np.abs(first - below[:, 0]) > 3 * np.ptp(below, axis=1)) >= 0.5
    )


def _holds_totals(columns: list[np.ndarray], last: int) -> bool:
    matches = [
        np.isclose(
            values[last],
            values[:last].sum(where=np.isfinite(values[:last])),
            rtol=1e-3,
            atol=0,
        )
        for values in columns
        if np.isfinite(values[last])
        and abs(values[last]) > 2 * np.abs(values[last - _EDGE : last]).min()
    ]
    return sum(matches) >= max(1, len(columns) / 2) and sum(matches) >= min(
        2, len(columns)
    )
