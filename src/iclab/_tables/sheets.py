"""A table of any origin, as columns of floats that keep the text of their other cells."""

import glob
import io
import os
import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterable, Iterator
from itertools import chain, islice, zip_longest
from pathlib import Path
from typing import Any, Literal, NamedTuple

import numpy as np
import pandas as pd

from iclab._support import files
from iclab._support.errors import InputError
from iclab._support.records import Caveat, printable
from iclab._support.running import core_count, require_memory
from iclab._support.wording import name_rows
from iclab._tables.arrays import open_npy
from iclab._tables.dates import Zone, to_seconds
from iclab._tables.layout import (
    COMMENT,
    SKIPPED_ROWS,
    SPACES,
    TEXT_ONLY,
    Kind,
    Layout,
    NumberedLines,
    ReadOptions,
    Splitter,
    count_rows,
    decimal_marks,
    find_header,
    find_layout,
    kind_of,
    numbered_lines,
    numbers,
    read_head,
    two_tables,
)

SHORT_ROWS = Caveat(
    "short-rows",
    "Some rows have fewer cells than the table has columns.",
    "Mend those lines.",
)
THOUSANDS = Caveat(
    "thousands-mark",
    "A comma that may be a decimal mark was read as setting off thousands.",
    "Give `--decimal`.",
)

MAX_COLUMNS, MAX_ROWS, MAX_FILE_BYTES = 5000, 50_000_000, 20 * 10**9
_CASTS = dict.fromkeys(
    ("TIME WITH TIME ZONE", "TIME_NS"), "::TIME"
)  # DuckDB cannot hand these to pandas
_FOREIGN = (
    ".xlsx",
    ".xls",
    ".xlsm",
    ".ods",
    ".zip",
    ".npz",
    ".pkl",
    ".pickle",
    ".json",
    ".h5",
    ".feather",
)
_BATCH_CELLS, _MARK = 2**19, "\x1f"
_LARGEST_FOOTER = (
    12  # rows of numbers below a second header; more are a table of their own
)
_Seen = dict[
    str, list[int]
]  # line numbers, by "row" and "comment", and the "bare", "short" and "long" rows


class Column(NamedTuple):
    """`values` is NaN where a cell is empty, or `unread` because it has no finite number.

    `words` holds the text of the unread cells, and None elsewhere. A column whose type is a date or a time of
    day is in seconds. An index of a DataFrame may tell the time or the series, but is no feature.
    """

    values: np.ndarray
    unread: np.ndarray
    words: np.ndarray | None = None
    kind: Literal["number", "date", "time of day"] = "number"
    zone: Zone = None
    is_index: bool = False

    def take(self, rows: np.ndarray | slice) -> "Column":
        words = None if self.words is None else self.words[rows]
        return Column(self.values[rows], self.unread[rows], words, *self[3:])

    def text(self, row: int) -> str:
        """Of an unread cell."""
        return "" if self.words is None else self.words[row]

    def is_text(self) -> bool:
        return (
            self.words is not None
            and np.count_nonzero(self.unread) > np.isfinite(self.values).sum()
        )

    def levels(self) -> tuple[np.ndarray, list[str]]:
        """Each row's place among the different cells, or -1 if it is empty, and those cells."""
        held = (
            self.values
            if self.words is None
            else np.where(self.unread, self.words, self.values)
        )
        codes, distinct = pd.factorize(held)
        names = [
            clean_name(
                each
                if isinstance(each, str)
                else f"{each:.17g}"
                if each % 1 == 0
                else each
            )
            for each in distinct
        ]
        same, unique = pd.factorize(np.array([*names, None], object))
        return same[codes], unique.tolist()


class Sheet(NamedTuple):
    """`labels` are a text file's line numbers, or positions from 0."""

    columns: dict[str, Column]
    labels: np.ndarray
    unit: Literal["line", "row"]
    notes: tuple[str, ...] = ()

    def name_rows(self, rows: np.ndarray) -> str:
        return name_rows(self.unit, self.labels[rows])

    def without(self, rows: np.ndarray, note: str | None = None) -> "Sheet":
        """Leave out the marked rows. The note says so, with their names in place of {}."""
        if not rows.any():
            return self
        at = np.flatnonzero(~rows)
        kept = (
            slice(at[0], at[-1] + 1)
            if len(at) and at[-1] - at[0] == len(at) - 1
            else at
        )  # spares a copy
        columns = {name: column.take(kept) for name, column in self.columns.items()}
        notes = (
            [SKIPPED_ROWS(note.replace("{}", self.name_rows(rows), 1))] if note else []
        )
        return Sheet(columns, self.labels[kept], self.unit, (*self.notes, *notes))

    def has_number(self) -> np.ndarray:
        return ~np.logical_and.reduce(
            [np.isnan(column.values) for column in self.columns.values()]
        )


def read_table(data: Any, options: ReadOptions) -> Sheet:
    if isinstance(data, str | os.PathLike):
        path = Path(data)
        files.check_readable(path, MAX_FILE_BYTES)
        if (suffix := path.suffix.lower()) in _FOREIGN:
            raise InputError(
                f"cannot read {suffix} files: save the table as CSV, Parquet or .npy"
            )
        if suffix not in (".npy", ".parquet", ".pq"):
            return _read_delimited(path, options)
    if given := [key for key in TEXT_ONLY if getattr(options, key) is not None]:
        raise InputError(f"{given[0]} applies to delimited text only: leave it out")
    if isinstance(data, str | os.PathLike):
        data = open_npy(path) if suffix == ".npy" else _read_parquet(path)
    return _from_frame(_as_frame(data), options)


def clean_name(name: object) -> str:
    return printable(" ".join(unicodedata.normalize("NFC", str(name)).split()))


def _unique_names(names: Iterable[object]) -> list[str]:
    """A column without a name is called by its place, and a repeated name gets its place added."""
    unique: dict[str, None] = {}
    for place, given in enumerate(names, 1):
        name = clean_name(given) or f"column{place}"
        while name in unique:
            name = f"{name}_{place}"
        unique[name] = None
    return list(unique)


def transposition_hint(rows: int, columns: int) -> str:
    hint = f". It has {columns:,} columns: if time runs along its rows, transpose it (data.T)"
    return hint if columns > max(rows, 19) else ""


def _check_size(rows: int, columns: int) -> None:
    if columns > MAX_COLUMNS:
        remedy = f"keep only those that the regressor sees{transposition_hint(rows, columns)}"
        raise InputError(
            f"the table is over the limit of {MAX_COLUMNS:,} columns: {remedy}"
        )
    if rows > MAX_ROWS:
        raise InputError(
            f"the table has over {MAX_ROWS:,} rows, which is the limit: give a part of it"
        )
    require_memory(
        (32 * columns + 100) * rows, "this table", "give fewer rows or columns"
    )


def _number_column(values: np.ndarray) -> Column:
    if not (unread := np.isinf(values)).any():
        return Column(values, unread)
    words = np.array([None, "inf", "-inf"])[
        np.where(unread, np.sign(values), 0).astype(int)
    ]
    return Column(np.where(unread, np.nan, values), unread, words)


def _text_column(held: pd.Series, mark: str | None) -> Column:
    """`mark` is the decimal mark, or None if the cells are dates, which need not be tried as numbers."""
    texts = np.array(
        [str(cell).strip() or None for cell in held.to_numpy(object, na_value="")],
        object,
    )
    is_empty = pd.isna(texts)
    values = np.full(len(texts), np.nan)
    if mark:
        values[~is_empty] = numbers(texts[~is_empty], mark)
    values[unread := ~np.isfinite(values) & ~is_empty] = np.nan
    return Column(
        values,
        unread,
        np.where(unread, texts, np.array(None)) if unread.any() else None,
    )


def _read_parquet(path: Path) -> pd.DataFrame:
    """By a DuckDB that reads local files and nothing else. It takes a path for a pattern, so escape it."""
    import duckdb

    source, arguments = (
        "read_parquet(?, hive_partitioning = false)",
        [glob.escape(str(path.absolute()))],
    )
    offline = {
        "autoinstall_known_extensions": False,
        "autoload_known_extensions": False,
    }
    with duckdb.connect(
        config={**offline, "threads": core_count(), "temp_directory": ""}
    ) as database:
        try:
            database.execute("SET enable_progress_bar = false")
            [(rows,)] = database.execute(
                f"SELECT count(*) FROM {source}", arguments
            ).fetchall()
            _check_size(
                rows,
                len(
                    types := database.execute(
                        f"DESCRIBE FROM {source}", arguments
                    ).fetchall()
                ),
            )
            picks = ", ".join(
                f"#{at}{_CASTS.get(kind, '')}"
                for at, (_, kind, *_) in enumerate(types, 1)
            )
            frame = database.execute(f"SELECT {picks} FROM {source}", arguments).df()
            return frame.set_axis([name for name, *_ in types], axis=1)
        except duckdb.OutOfMemoryException:
            raise MemoryError from None
        except (duckdb.Error, UnicodeError) as error:
            cause = str(error).splitlines()[0]
            raise InputError(
                f"cannot read the table ({cause}): give a complete Parquet file"
            ) from None


def _as_frame(data: Any) -> pd.DataFrame:
    if isinstance(data, pd.DataFrame | pd.Series):
        return pd.DataFrame(data)
    try:
        array = np.asanyarray(data)
    except ValueError:
        raise InputError(
            "the rows have different lengths: give a value or NaN for every column"
        ) from None
    if array.ndim not in (1, 2):
        what = (
            f"an array of shape {array.shape}"
            if array.ndim
            else f"a {type(data).__name__}"
        )
        raise InputError(
            f"cannot read {what}: give a DataFrame, a file or an array of shape (rows, columns)"
        )
    _check_size(len(array), array.shape[1] if array.ndim == 2 else 1)
    if array.dtype.kind in "iuf":
        array = np.ma.filled(array.astype(float, copy=False), np.nan)
    names = getattr(data, "columns", None)  # the tables of other libraries
    return pd.DataFrame(
        array, columns=names if isinstance(names, list) else None, copy=False
    )


def _from_frame(frame: pd.DataFrame, options: ReadOptions) -> Sheet:
    _check_size(*frame.shape)
    is_plain = isinstance(frame.index, pd.RangeIndex) and frame.index.name is None
    levels = [] if is_plain else frame.index.names
    written = [
        " ".join(map(str, name)) if isinstance(name, tuple) else name for name in frame
    ]
    names = _unique_names([*written, *(name or "the index" for name in levels)])
    series = [frame.iloc[:, place] for place in range(len(written))]
    series += [
        pd.Series(frame.index.get_level_values(level)) for level in range(len(levels))
    ]
    columns = {
        name: _frame_column(name, series[place], options.decimal)._replace(
            is_index=place >= len(written)
        )
        for place, name in enumerate(names)
    }
    return Sheet(columns, np.arange(len(frame)), "row")


def _frame_column(name: str, series: pd.Series, decimal: str | None) -> Column:
    if isinstance(series.dtype, pd.PeriodDtype):
        series = series.dt.to_timestamp()
    if (kind := series.dtype.kind) == "M":
        return _number_column(to_seconds(series))._replace(
            kind="date", zone=pd.DatetimeIndex(series).tz
        )
    if kind == "m":
        seconds = series.dt.total_seconds().to_numpy(float, na_value=np.nan)
        return _number_column(seconds)._replace(kind="time of day")
    if kind == "c":
        raise InputError(
            f"column {name} is complex: give its real and imaginary parts as two columns"
        )
    if kind in "biuf":
        return _number_column(series.to_numpy(float, na_value=np.nan))
    sample = [
        str(cell).strip() for cell in series.iloc[:: len(series) // 500 + 1].dropna()
    ]
    if sum(kind_of(cell) == Kind.DATE for cell in sample) > len(sample) / 2:
        return _text_column(series, None)
    return _text_column(series, decimal or decimal_marks([sample], "")[0][0])


def _read_delimited(path: Path, options: ReadOptions) -> Sheet:
    """Each row keeps its line number, so that every message can name it."""
    with numbered_lines(path, options) as lines:
        if (layout := find_layout(head := read_head(lines), options)) is None:
            return Sheet({}, np.zeros(0, dtype=int), "line")
        written, first, notes = find_header(layout, options.header_rows)
        _check_size(
            count_rows(path, options, first, MAX_ROWS),
            len(names := _unique_names(written)),
        )
        kinds = layout.kinds + [Kind.EMPTY] * (len(names) - len(layout.kinds))
        marks, doubt = _marks(path, options, layout, first, len(names))
        body = islice(
            chain((line for line in head if line[0] >= first), lines), options.max_rows
        )
        separator, seen = layout.split.separator, defaultdict[str, list[int]](list)
        joint = separator if separator != SPACES and separator.isascii() else _MARK
        rows = _rows(body, layout.split, joint, kinds, seen)
        columns = dict(zip(names, _columns(rows, joint, kinds, marks), strict=True))
    if doubt:
        notes.append(
            THOUSANDS(
                f"read the comma in {doubt} as setting off thousands; --decimal sets this"
            )
        )
    if seen["comment"]:
        notes.append(
            SKIPPED_ROWS(
                f"passed over comments on {name_rows('line', seen['comment'])}"
            )
        )
    table = Sheet(columns, np.array(seen["row"], dtype=int), "line", tuple(notes))
    table = _checked(
        _first_table(table, written, seen if separator == SPACES else {}),
        seen,
        separator,
    )
    return _without_spacing(table, np.isin(table.labels, seen["bare"]))


def _marks(
    path: Path, options: ReadOptions, layout: Layout, first: int, width: int
) -> tuple[list[str], str]:
    """The decimal marks, from the first rows that have a mark within a number, however late they come."""
    if options.decimal:
        return [options.decimal] * width, ""
    has_mark = re.compile(
        r'\d\.\d|"[^",]*\d,\d' if layout.split.separator == "," else r"\d[.,]\d"
    ).search
    with numbered_lines(path, options) as lines:
        body = islice(
            (line for number, line in lines if number >= first), options.max_rows
        )
        marked = (
            layout.split(line)
            for line in body
            if has_mark(line) and not COMMENT.match(line)
        )
        rows = [[""] * width, *islice(marked, 20 + 20_000 // width)]
    rows += [row.cells for row in layout.rows[:50] if row.number >= first]
    return decimal_marks(
        list(zip_longest(*rows, fillvalue=""))[:width], layout.split.separator
    )


def _rows(
    lines: NumberedLines, split: Splitter, joint: str, kinds: list[Kind], seen: _Seen
) -> Iterator[str]:
    """Lines with a cell for each column, between `joint`s. A row that was made a comment is a gap."""
    width, is_marked = len(kinds), joint == split.separator
    for number, line in lines:
        row: list[str] | None = None
        if mark := COMMENT.match(line):
            row, found = [], split(line[mark.end() :])
            if len(found) != width or kind_of(found[0].strip()) not in (
                Kind.NUMBER,
                Kind.DATE,
            ):
                seen["comment"].append(number)
                continue
        elif line.isspace() and split.separator not in line.strip(" "):
            seen["bare"].append(number)
            row = []
        elif (
            not is_marked
            or (len(split(line)) if '"' in line else line.count(joint) + 1) != width
        ):
            row = split(line.rstrip("\n"))
            if Kind.NUMBER in kinds[len(row) :] or "".join(row[width:]).strip():
                seen["short" if len(row) < width else "long"].append(number)
        if row is not None:
            row = row[:width] + [""] * (width - len(row))
            if '"' in line or _MARK in line:
                row = ['"' + cell.replace('"', '""') + '"' for cell in row]
            line = joint.join(row) + "\n"
        seen["row"].append(number)
        yield line


def _columns(
    rows: Iterator[str], joint: str, kinds: list[Kind], marks: list[str]
) -> Iterator[Column]:
    """A batch of rows at a time. pandas converts the columns of plain numbers, and leaves the rest."""
    parts = [[_number_column(np.zeros(0))] for _ in kinds]
    as_text = {
        at: object
        for at, kind in enumerate(kinds)
        if kind != Kind.NUMBER or marks[at] != marks[-1]
    }
    while batch := list(islice(rows, max(256, _BATCH_CELLS // len(kinds)))):
        try:
            frame = pd.read_csv(
                io.BytesIO("".join(batch).replace("\0", "?").encode(errors="replace")),
                sep=joint,
                names=range(len(kinds)),
                dtype=as_text,
                decimal=marks[-1],
                na_values=[""],
                keep_default_na=False,
                skipinitialspace=True,
                skip_blank_lines=False,
                low_memory=False,
            )
        except pd.errors.ParserError:
            frame = pd.DataFrame()
        if len(frame) != len(batch):
            raise InputError("a quote opens a cell and does not close it: remove it")
        for part, kind, mark, (_, held) in zip(
            parts, kinds, marks, frame.items(), strict=True
        ):
            if held.dtype.kind in "iuf":
                part.append(_number_column(held.to_numpy(float)))
            else:
                part.append(_text_column(held, None if kind == Kind.DATE else mark))
    while parts:
        values, unread, words, *_ = zip(*parts.pop(0), strict=True)
        column = Column(np.concatenate(values), np.concatenate(unread))
        if any(each is not None for each in words):
            whole = [
                np.full(len(v), None) if w is None else w
                for v, w in zip(values, words, strict=True)
            ]
            column = column._replace(words=np.concatenate(whole))
        yield column


def _shape(text: str) -> str:
    return re.sub(r"[^\W\d]+", "a", re.sub(r"\d+", "0", text))


def _first_table(table: Sheet, names: list[str], uneven: _Seen) -> Sheet:
    """Leave out a footer, and refuse a second table. Data has a number, a time or known categories."""
    labels, is_data, wordy = table.labels, table.has_number(), dict[int, set[str]]()
    texts = [
        column.words for column in table.columns.values() if column.words is not None
    ]
    usual = [_shape(words[is_data.argmax()] or "") for words in texts]
    categories = [{None, "", *words[is_data][-1000:]} for words in texts]
    for row in np.flatnonzero(~is_data) if texts else ():
        held = [
            (words[row], shape)
            for words, shape in zip(texts, usual, strict=True)
            if words[row]
        ]
        is_known = held and all(
            words[row] in known for words, known in zip(texts, categories, strict=True)
        )
        if (is_known and any(kind_of(word) == Kind.TEXT for word, _ in held)) or any(
            kind_of(word) == Kind.DATE or ("0" in shape and _shape(word) == shape)
            for word, shape in held
        ):
            is_data[row] = True
        elif words := {word for word, _ in held if kind_of(word) == Kind.TEXT}:
            wordy[labels[row]] = words
    is_filled = is_data.copy()
    if uneven:  # between spaces: a last line that was cut off, or "Copyright 2024"
        is_data[-_LARGEST_FOOTER:] &= ~np.isin(
            labels[-_LARGEST_FOOTER:], uneven["short"] + uneven["long"]
        )
    end = (data := labels[is_data]).max(initial=0)
    for label, words in wordy.items():
        if 0 < (place := int(np.searchsorted(data, label))) < len(data):
            set_apart = (
                len(names) == 1
                and len(wordy) < 3
                and label - 1 not in (data[place - 1], *wordy)
            )
            if len(words) > 1 or words == {*names} - {""} or set_apart:
                if len(data) - place > _LARGEST_FOOTER:
                    raise two_tables(labels[0], data[place - 1], label)
                end = data[place - 1]
                break
    footer = (labels > end) & (is_filled | np.isin(labels, list(wordy)))
    table = table.without(
        footer, "read {} as a footer, not as data; --max-rows sets where the table ends"
    )
    return table.without(table.labels > end)


def _checked(table: Sheet, seen: _Seen, separator: str) -> Sheet:
    """Every row of numbers must have a cell for each column, unless separators show which ones it has."""
    labels, quoting = table.labels, f"put quotes around cells that hold {separator!r}"
    for fault, what, remedy in (
        ("long", "more", quoting),
        ("short", "fewer", "write NA in the blank cells"),
    ):
        if len(
            at := labels[
                np.isin(labels, seen[fault]) & (table.has_number() | (fault == "long"))
            ]
        ):
            cause = f"found {what} than the table's {len(table.columns)} cells on {name_rows('line', at)}"
            if fault == "long" or separator == SPACES:
                raise InputError(
                    f"{cause}: {remedy}, or stop before with --max-rows {at[0] - labels[0]}"
                )
            return table._replace(
                notes=(
                    *table.notes,
                    SHORT_ROWS(f"{cause}: took the last ones for blank"),
                )
            )
    return table


def _without_spacing(table: Sheet, bare: np.ndarray) -> Sheet:
    """Lines without even a separator are layout if regular, or if rare in a table of several columns."""
    is_regular = len(set(np.diff(np.flatnonzero(~bare)).tolist())) == 1
    if is_regular or (
        len(table.columns) > 1 and bare.sum() <= max(2, 0.01 * len(bare))
    ):
        return table.without(
            bare, "passed over the empty {}; a missing row needs its separators"
        )
    return table
