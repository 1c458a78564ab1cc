"""This module reads one sheet of an Excel workbook, whose cells have types.

What remains to be found is the sheet, and where its table begins and ends. See the
section "Excel workbooks" of docs/files.md.
"""

import datetime
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd

from iclab._support import checks
from iclab._support.errors import InputError
from iclab._support.wording import listed, name_rows
from iclab._tables.cells import Kind, kind_of, without_flag
from iclab._tables.frames import as_text, typed_column
from iclab._tables.headertimes import has_times_along
from iclab._tables.names import unique_names
from iclab._tables.options import ReadOptions
from iclab._tables.sheets import Sheet, check_size
from iclab._tables.text.footers import without_footer
from iclab._tables.text.layout import SKIPPED_ROWS

# The section "Limits" of docs/files.md states this. A workbook is compressed, and takes
# about thirty times its size in memory.
MAX_WORKBOOK_BYTES = 100 * 10**6
# The header is sought in so many rows that are not empty.
_HEAD_ROWS = 200
# A stretch of this many rows with values is the table. A shorter one is metadata.
_FEWEST_TABLE_ROWS = 5


class _Grid(NamedTuple):
    """This class holds the cells of a sheet, whose rows have Excel's numbers.

    Attributes:
        cells: The cells. A merged one has its value at its top left only.
        merged: The first and the last cell of each merged one, as places from 0.
        is_hidden: Whether the workbook hides the sheet.
    """

    cells: pd.DataFrame
    merged: list[tuple[tuple[int, int], tuple[int, int]]]
    is_hidden: bool


def read_workbook(path: Path, options: ReadOptions) -> Sheet:
    """Return the table on the sheet that the user chose, or on the only one."""
    sheet = _chosen_sheet(_read_sheets(path, options.sheet))
    grid = _filled_down(sheet).iloc[options.skip_rows :]
    head = grid.dropna(how="all").head(_HEAD_ROWS)
    header, first = _header_and_first_row(head, options.header_rows)
    all_names = [""] * grid.shape[1]
    if header is not None:
        header_rows, all_names = _names_of(_filled_across(head, sheet), header)
        header = header_rows[0]
        first = max(first, header_rows[-1] + 1)
        head = head.drop(index=header_rows[1:])
    body = grid.loc[first:].iloc[: options.max_rows]
    # A column with a name and no values may hold formulas that were never computed.
    is_used = body.notna().any().to_numpy() | (np.array(all_names) != "")
    body = body.loc[:, is_used]
    written = [all_names[place] for place in body.columns]
    names = unique_names(written)

    def table_of(rows: pd.DataFrame) -> Sheet:
        columns = {}
        for name, (_, cells) in zip(names, rows.items(), strict=True):
            columns[name] = typed_column(name, cells, options.decimal)
        return Sheet(columns, labels=rows.index.to_numpy(), unit="row")

    # The words of a footer would hide a column's type, so the rest is typed again.
    trimmed = without_footer(table_of(body), written, uneven_lines=[])
    notes = (*_notes_on_head(head, header, first, options), *trimmed.notes)
    return table_of(body.loc[trimmed.labels])._replace(notes=notes)


def _read_sheets(path: Path, wanted: str | None) -> dict[str, _Grid]:
    """Return the cells of the wanted sheet, or of all."""
    from python_calamine import CalamineError, CalamineWorkbook, SheetVisibleEnum

    # The library cannot tell which cells of an OpenDocument file are merged.
    knows_merged = path.suffix.lower() != ".ods"
    grids = {}
    try:
        with CalamineWorkbook.from_path(path) as book:
            names = book.sheet_names
            visibility = {each.name: each.visible for each in book.sheets_metadata}
            for name in names if wanted is None else [_sheet_name(wanted, names)]:
                sheet = book.get_sheet_by_name(name, load_merged_cells=knows_merged)
                check_size(sheet.height, sheet.width)
                grid = pd.DataFrame(
                    sheet.to_python(skip_empty_area=False), dtype=object
                )
                grids[name] = _Grid(
                    cells=grid.mask(grid == "").set_axis(grid.index + 1),
                    merged=sheet.merged_cell_ranges if knows_merged else [],
                    is_hidden=visibility[name] != SheetVisibleEnum.Visible,
                )
    except CalamineError as error:
        raise InputError(
            f"cannot read {path} as a workbook ({error}): save it again without a "
            "password, or end its name in .csv if it is text"
        ) from None
    return grids


def _sheet_name(wanted: str, names: list[str]) -> str:
    """Return the sheet that the user means by a name, or else by a number from 1."""
    for name in names:
        if name.strip().lower() == wanted.strip().lower():
            return name
    if wanted.isdecimal() and 1 <= int(wanted) <= len(names):
        return names[int(wanted) - 1]
    raise checks.unknown("sheet", wanted, names)


def _chosen_sheet(grids: dict[str, _Grid]) -> _Grid:
    """Return the only sheet that has a table. A sheet of notes does not count."""
    counts = {
        name: _have_values(grid.cells.dropna(how="all").head(_HEAD_ROWS)).sum()
        for name, grid in grids.items()
    }
    enough = min(_FEWEST_TABLE_ROWS, max(counts.values(), default=0))
    if enough == 0:
        raise InputError(
            f"found no numbers on the sheet {listed(grids)}: choose another with "
            "--sheet, or save the workbook in Excel so that its formulas have values"
        )
    names = [name for name, count in counts.items() if count >= enough]
    shown = [name for name in names if not grids[name].is_hidden]
    if shown:
        names = shown
    if len(names) > 1:
        raise InputError(
            f"the workbook has tables on {len(names)} sheets ({listed(names)}): "
            f"choose one, as in --sheet {checks.shown(names[0])}"
        )
    return grids[names[0]]


def _filled_down(sheet: _Grid) -> pd.DataFrame:
    """Return the cells, with a label that is merged over several rows in each of them.

    A number is such a label only if it is whole, as a year is, and if all the columns
    on its left have merged cells too. To repeat an amount would count it twice.
    """
    cells = sheet.cells.to_numpy(copy=True)
    height, width = cells.shape
    tall = [(start, end) for start, end in sheet.merged if start[0] < end[0]]
    is_plain = sheet.cells.notna().any().to_numpy(copy=True)
    is_plain[[left for (_, left), _ in tall if left < width]] = False
    is_leading = ~np.logical_or.accumulate(is_plain)
    for (top, left), (bottom, _) in tall:
        if top >= height or left >= width:
            continue
        cell = cells[top, left]
        is_number = isinstance(cell, int | float)
        if not is_number or (is_leading[left] and cell % 1 == 0):
            cells[top : bottom + 1, left] = cell
    return pd.DataFrame(cells, index=sheet.cells.index, dtype=object)


def _filled_across(head: pd.DataFrame, sheet: _Grid) -> pd.DataFrame:
    """Return the first rows, with a heading in each column that it is merged over."""
    filled = head.copy()
    for (top, left), (_, right) in sheet.merged:
        if top + 1 in head.index and left < min(right, head.shape[1]):
            filled.loc[top + 1, left:right] = head.loc[top + 1, left]
    return filled


def _names_of(head: pd.DataFrame, header: int) -> tuple[list[int], list[str]]:
    """Return the numbers of the rows that give the names, and each column's name.

    Where names repeat, a neighbouring row may tell them apart, as "North" and "South"
    do above two columns of "units". The names then have both parts.
    """
    names = list(map(_text, head.loc[header]))
    if _are_different(names):
        return [header], names
    for rows in ([header - 1, header], [header, header + 1]):
        if not set(rows) <= set(head.index):
            continue
        if rows[1] != header and _have_values(head.loc[rows[1:]])[0]:
            continue
        joined = []
        for _, cells in head.loc[rows].items():
            parts = dict.fromkeys(map(_text, cells))
            joined.append(" ".join(parts).strip())
        if _are_different(joined):
            return rows, joined
    return [header], names


def _are_different(names: list[str]) -> bool:
    filled = [name for name in names if name]
    return len(set(filled)) == len(filled)


def _text(cell: object) -> str:
    """Return a cell as the name of a column."""
    if pd.isna(cell):
        return ""
    if isinstance(cell, datetime.datetime):
        return str(cell).removesuffix(" 00:00:00")
    return as_text(cell).strip()


def _is_value(cell: object) -> bool:
    """Return whether a cell is a number or a time, even one that is stored as text."""
    if isinstance(cell, str):
        return kind_of(without_flag(cell.strip())) in (Kind.NUMBER, Kind.DATE)
    return not pd.isna(cell)


def _have_values(rows: pd.DataFrame) -> np.ndarray:
    """Return whether each row has a number or a time."""
    return np.array([any(map(_is_value, row)) for row in rows.to_numpy()], bool)


def _header_and_first_row(
    head: pd.DataFrame, header_rows: int | None
) -> tuple[int | None, int]:
    """Return the number of the row with the names, if any, and of the first below it.

    `head` has the first rows that are not empty. `header_rows` is the user's count of
    the header's rows.
    """
    has_value = _have_values(head)
    if not has_value.any():
        raise InputError("found no rows of numbers: check --skip-rows")
    numbers = head.index
    if header_rows == 0:
        return None, numbers[has_value.argmax()]

    height = 1 if header_rows is None else header_rows
    for place in np.flatnonzero(has_value[:-1])[:_FEWEST_TABLE_ROWS]:
        row = map(_text, head.iloc[place])
        following = map(_text, head.iloc[place + 1])
        if has_times_along(row) and not has_times_along(following):
            return numbers[place], numbers[place] + height

    start = _start_of_data(head)
    header = _place_of_names(head, start)
    if header_rows is None:
        return (None if header is None else numbers[header]), numbers[start]
    if header is None:
        header = start
    return numbers[header], numbers[header] + header_rows


def _start_of_data(head: pd.DataFrame) -> int:
    """Return the place of the first row of the first long stretch of data.

    A row of data has a value, and no more words than values in the columns that mostly
    hold values. A first row with any word there is a header such as "date, 1, 2".
    """
    is_value = head.map(_is_value).to_numpy(bool)
    is_word = head.notna().to_numpy() & ~is_value
    has_value = is_value.any(axis=1)
    holds_values = is_value[has_value].sum(axis=0) > is_word[has_value].sum(axis=0)
    words = is_word[:, holds_values].sum(axis=1)
    is_data = has_value & (words <= is_value.sum(axis=1))

    edges = np.flatnonzero(np.diff(np.r_[False, is_data, False]))
    if not len(edges):
        return int(has_value.argmax())
    starts = edges[::2]
    lengths = edges[1::2] - starts
    stretch = np.argmax(lengths >= min(_FEWEST_TABLE_ROWS, lengths.max()))
    start = int(starts[stretch])
    first_column = holds_values.argmax()
    if is_word[start, first_column] and lengths[stretch] > 1:
        return start + 1
    return start


def _place_of_names(head: pd.DataFrame, start: int) -> int | None:
    """Return the place of the row above the data that best names the columns.

    Of neighbouring rows that name equally many, the upper has the names and the lower
    has units. In a table of one column, the upper is a title.
    """
    is_used = head.iloc[start:].notna().mean().to_numpy() > 1 / 2
    best = None
    most = is_used.sum() / 2
    for place in reversed(range(start)):
        count = head.iloc[place, is_used].nunique()
        is_just_above = best is not None and head.index[best] == head.index[place] + 1
        wins_tie = best is None or (is_just_above and count > 1)
        if count > most or (count == most and wins_tie):
            best = place
            most = count
    if best is not None:
        return best
    # Under headings such as "North" and "South", a few names come again and again.
    for place in reversed(range(start)):
        cells = head.iloc[place, is_used]
        if cells.count() > most and cells.nunique() > 1:
            return place
    return None


def _notes_on_head(
    head: pd.DataFrame, header: int | None, first: int, options: ReadOptions
) -> list[str]:
    """Return warnings about the rows above the data that gave no names."""
    numbers = head.index.to_numpy()
    top = first if header is None else header
    passed_over = {"a title or metadata; --skip-rows sets this": numbers[numbers < top]}
    if options.header_rows is None:
        between = numbers[(numbers > top) & (numbers < first)]
        passed_over["a part of the header; --header-rows sets this"] = between
    return [
        SKIPPED_ROWS(f"read {name_rows('row', rows)} as {what}")
        for what, rows in passed_over.items()
        if len(rows)
    ]
