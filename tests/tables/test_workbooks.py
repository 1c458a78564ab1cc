"""Excel workbooks as people lay them out."""

import datetime
from pathlib import Path

import numpy as np
import openpyxl
import pandas as pd
import pytest
from series.samples import days, measured, readings, warned

from iclab import InputError
from iclab._tables.measurements import read_series

FRAME = readings(60)
HEADER = ["date", *FRAME]
ROWS = [
    [day, *values] for day, values in zip(days(60), FRAME.values.tolist(), strict=True)
]


@pytest.fixture
def workbook(tmp_path):
    def save(**sheets):
        book = openpyxl.Workbook(write_only=True)
        for name, rows in sheets.items():
            sheet = book.create_sheet(name)
            for row in rows:
                sheet.append(row)
        book.save(tmp_path / "t.xlsx")
        return tmp_path / "t.xlsx"

    return save


def assert_whole(found):
    assert list(found.columns) == list(FRAME)
    np.testing.assert_array_equal(found.matrix(), FRAME)
    assert found.axis.stamps(np.arange(60)).tolist() == days(60).tolist()


LAYOUTS = {
    "plain": ([HEADER, *ROWS], None),
    "indented": ([[], *([None, *row] for row in [HEADER, *ROWS])], None),
    "empty rows": ([HEADER, [], *ROWS[:2], [], [], *ROWS[2:]], None),
    "stored as text": ([HEADER, *(list(map(str, row)) for row in ROWS)], None),
    "title": ([["Plant 7"], [], HEADER, *ROWS], "row 1 as a title"),
    "metadata": ([["Station", 12], ["Year", 2024], HEADER, *ROWS], "rows 1-2"),
    "groups": ([[None, "Weather", "Plant"], HEADER, *ROWS], "row 1 as a title"),
    "units": ([HEADER, ["day", "°C", "kW", "pieces"], *ROWS], "row 2 as a part"),
    "totals": ([HEADER, *ROWS, ["Total", 1, 2, 3]], "row 62"),
    "footer": ([HEADER, *ROWS, [], ["Source: made up"]], "row 63 as a footer"),
}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_layouts(workbook, layout):
    rows, words = LAYOUTS[layout]
    found = measured(workbook(data=rows))
    assert_whole(found)
    assert found.warnings == () if words is None else warned(found, words)


def test_one_column_no_header_and_names_that_are_numbers(workbook):
    alone = [["Plant 7"], ["temp"], *(row[1:2] for row in ROWS)]
    assert list(measured(workbook(data=alone)).columns) == ["temp"]
    assert len(measured(workbook(data=ROWS)).axis) == 60
    numbered = measured(workbook(data=[["date", 1, 2, 3], *ROWS]))
    assert (list(numbered.columns), len(numbered.axis)) == (["1", "2", "3"], 60)


def test_sheets(workbook):
    notes = [["About"], ["Updated", 2024]]
    assert_whole(measured(workbook(notes=notes, data=[HEADER, *ROWS], blank=[])))
    path = workbook(old=[HEADER, *ROWS[:30]], new=[HEADER, *ROWS], blank=[])
    with pytest.raises(InputError, match=r"2 sheets \(old, new\).*--sheet"):
        measured(path)
    assert_whole(measured(path, sheet="New"))
    assert_whole(measured(path, sheet=2))
    with pytest.raises(InputError, match="Choose from old, new"):
        measured(path, sheet="3rd")
    with pytest.raises(InputError, match="no numbers on the sheet blank"):
        measured(path, sheet="blank")
    with pytest.raises(InputError, match="workbooks only"):
        measured(FRAME, sheet="new")


def test_two_tables_on_a_sheet(workbook):
    path = workbook(data=[HEADER, *ROWS, [], HEADER, *ROWS])
    with pytest.raises(InputError, match="--max-rows 60 or --skip-rows 62"):
        measured(path)
    assert_whole(measured(path, max_rows=60))
    assert_whole(measured(path, skip_rows=62))


def test_cells_keep_their_types(workbook):
    rows = [["date", "code", "wait", "open", "y"]]
    for code in ("01", "1", "1.10"):
        for place, (day, y, *_) in enumerate(ROWS):
            wait = datetime.timedelta(hours=place * 7 % 30)
            cell = f"{y} p" if place == 59 else y
            rows.append([day.date(), code, wait, place % 3 == 0, cell])
    table = read_series(workbook(data=rows), target="y")
    assert [each.name for each in table] == ["01", "1", "1.10"]
    places = np.arange(60)
    expected = {
        "wait": places * 7 % 30 * 3600,
        "open": places % 3 == 0,
        "y": FRAME.temp,
    }
    for name, values in expected.items():
        assert table[2].columns[name].tolist() == values.tolist()


def test_the_command_reads_a_sheet(cli, workbook):
    path = workbook(old=[HEADER, *ROWS[:30]], new=[HEADER, *ROWS])
    answer = cli("diagnose --json --context-length 8 --sheet new", path)
    assert answer.json["rows"] == 60


@pytest.mark.parametrize("suffix", ["xls", "ods"])
def test_other_formats(suffix):
    """The files were written by xlwt, with merged codes, and by odfpy."""
    path = Path(__file__).parent / "workbooks" / f"sales.{suffix}"
    first, second = read_series(path, target="y")
    assert (first.name, second.name) == ("01", "1")
    assert second.columns["y"].tolist() == (100.5 + np.arange(12) * 7 % 11).tolist()
    assert second.axis.stamps(np.arange(12)).tolist() == days(12).tolist()


@pytest.mark.parametrize("index", [["shop", "date"], ["date", "shop"]])
@pytest.mark.parametrize("shops", [["01", "NA"], [101, 7]])
def test_merged_labels_hold_for_all_their_rows(tmp_path, index, shops):
    parts = [FRAME.assign(date=days(60), shop=shop) for shop in shops]
    table = pd.concat(parts).sort_values(index[0], kind="stable")
    table.set_index(index).to_excel(tmp_path / "t.xlsx")
    found = read_series(tmp_path / "t.xlsx", target="temp")
    assert {each.name for each in found} == set(map(str, shops))
    assert_whole(found[1])


def test_a_merged_amount_counts_once(workbook):
    path = workbook(data=[["date", "y"], *([day, 3] for day in days(30).repeat(2))])
    book = openpyxl.load_workbook(path)
    book.active.merge_cells("B4:B5")
    book.save(path)
    sums = measured(path, "y", sum_by="week").columns["y"]
    assert sums.tolist() == [39, 42, 42, 42]


def test_headings_that_are_merged_over_columns(tmp_path):
    table = FRAME.iloc[:, [0, 1, 2, 0]].set_axis(days(60))
    table.columns = pd.MultiIndex.from_product([["North", "South"], ["a", "b"]])
    table.to_excel(tmp_path / "t.xlsx")
    found = measured(tmp_path / "t.xlsx", "South a")
    assert found.columns["South a"].tolist() == FRAME.iloc[:, 2].tolist()


def test_a_hidden_sheet_is_not_chosen(workbook):
    path = workbook(data=[HEADER, *ROWS], lookup=[HEADER, *ROWS[:30]])
    book = openpyxl.load_workbook(path)
    book["lookup"].sheet_state = "hidden"
    book.save(path)
    assert_whole(measured(path))
    assert len(measured(path, sheet="lookup").axis) == 30


def test_formulas_that_were_never_computed(workbook):
    path = workbook(data=[[*HEADER, "y"], *([*row, "=B2*2"] for row in ROWS)])
    with pytest.raises(InputError, match="save that in Excel"):
        measured(path, "y")


def test_text_with_a_comma_among_numbers_is_in_doubt(workbook):
    rows = [[day, y] for day, y, *_ in ROWS]
    rows[7][1] = "4,599"
    path = workbook(data=[["date", "y"], *rows])
    with pytest.raises(InputError, match="--decimal"):
        measured(path)
    assert measured(path, decimal=",").columns["y"][7] == 4.599


def test_dates_with_day_and_month_swapped_are_refused(workbook):
    rows = []
    for day, *values in ROWS:
        if day.day > 12:
            rows.append([f"{day:%d/%m/%Y}", *values])
        else:
            rows.append([datetime.date(day.year, day.day, day.month), *values])
    with pytest.raises(InputError, match="swapped"):
        measured(workbook(data=[HEADER, *rows]))
