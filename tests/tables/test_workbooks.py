"""Excel workbooks as people lay them out."""

import datetime

import numpy as np
import openpyxl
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
