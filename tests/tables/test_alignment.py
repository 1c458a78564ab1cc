"""Each value comes under its own name, or the line at fault is named."""

import numpy as np
import pandas as pd
import pytest
from series.samples import days, measured, readings, warned

from iclab import InputError

FRAME = readings(120)
NAMES = list(FRAME)
SPACED = FRAME.to_csv(sep=" ", index=False, header=False)
COMMAS = FRAME.to_csv(index=False, header=False)
TABS = COMMAS.replace(",", "\t")


def assert_columns(found, frame, names=None):
    assert list(found.columns) == (names or list(frame))
    np.testing.assert_array_equal(found.matrix(), frame.to_numpy())


def left_aligned(frame):
    rows = [list(frame), *frame.to_numpy(object, na_value="")]
    return "".join(
        "".join(f"{cell!s:<10}" for cell in row).rstrip() + "\n" for row in rows
    )


ALIGNMENTS = {
    "right": lambda frame: frame.to_string(index=False, na_rep=""),
    "right, with an index": lambda frame: frame.to_string(na_rep=""),
    "right, with dates": lambda frame: frame.set_index(days(len(frame))).to_string(
        na_rep=""
    ),
    "right, with names of two words": lambda frame: frame.assign(
        site=np.resize(["New York", "Amsterdam"], len(frame))
    )[["site", *frame]].to_string(index=False, na_rep=""),
    "right, with times": lambda frame: frame.set_index(
        days(len(frame)) + pd.Timedelta("1h")
    ).to_string(na_rep=""),
    "left": left_aligned,
    "one space a cell": lambda frame: frame.to_csv(sep=" ", index=False),
}


@pytest.mark.parametrize("column", NAMES)
@pytest.mark.parametrize(
    "blank", [[0, 7, 60], range(1, 119, 2), range(5, 110), [700]], ids=len
)
@pytest.mark.parametrize("alignment", ALIGNMENTS)
def test_blank_cells_between_spaces(saved, alignment, blank, column):
    frame = readings(800) if max(blank) > 120 else FRAME.copy()
    frame.loc[list(blank), column] = np.nan
    assert_columns(measured(saved(ALIGNMENTS[alignment](frame)), columns=NAMES), frame)


@pytest.mark.parametrize("blank", [[30], range(3, 100)], ids=len)
def test_blank_cells_that_leave_no_trace_are_refused(saved, blank):
    frame = FRAME.copy()
    frame.loc[list(blank), "temp"] = np.nan
    lines = [
        " ".join(line.split())
        for line in frame.to_csv(sep=" ", index=False).splitlines()
    ]
    with pytest.raises(
        InputError,
        match=rf"fewer than the table's 3 cells on lines? {blank[0] + 2}\b.*NA",
    ):
        measured(saved("\n".join(lines)))


def test_last_line_of_a_running_log(saved):
    found = measured(saved("temp load count\n" + SPACED + "1.5 14"))
    assert_columns(found, FRAME)
    assert warned(found, "line 122")


def test_rows_without_their_last_cells_are_reported(saved):
    lines = COMMAS.splitlines()
    lines[9] = lines[9].rpartition(",")[0]
    found = measured(saved("\n".join(["temp,load,count", *lines])))
    assert np.argwhere(np.isnan(found.matrix())).tolist() == [[9, 2]]
    assert warned(found, "fewer", "line 11")


HEADERS = {
    "keyword": ("#! FIELDS temp load count\n#! SET min_temp -pi\n", SPACED),
    "keyword with a colon": ("#Software: logger 2\n#Fields: temp load count\n", SPACED),
    "keyword among tabs": (
        "#separator \\x09\n#fields\ttemp\tload\tcount\n#types\tdouble\tdouble\tint\n",
        TABS,
    ),
    "keyword among commas": ("# FIELDS,temp,load,count\n", COMMAS),
    "keyword and a list": ("# Columns: temp, load, count\n# made by hand\n", SPACED),
    "quoted variables": (
        'TITLE = "run 2"\nVARIABLES = "temp" "load" "count"\n',
        SPACED,
    ),
    "percent sign": ("% temp load count\n", SPACED),
    "slashes": ("// temp load count\n", SPACED),
    "below prose": ("# made by hand\n# temp load count\n# ---------\n", SPACED),
    "above units": ("#temp load count\n#°C kW 1/s\n", SPACED),
    "spaces above commas": ("# temp load count\n", COMMAS),
    "spaces above tabs": ("temp load count\n", TABS),
    "two tabs for one": ("temp\t\tload\tcount\n", TABS),
    "above comments": (
        "temp,load,count\n# tuned\n# step = 0.9\n# scales:\n# 1.5, 2.5, 3.5\n# a,b,c\n",
        COMMAS,
    ),
    "above many comments": ("temp load count\n" + "# nothing to say\n" * 600, SPACED),
    "attributes": (
        "% a b c\n@relation r\n@attribute temp real\n"
        "@ATTRIBUTE 'load' REAL\n@attribute count real\n@data\n",
        COMMAS,
    ),
    "legends": (
        '@ title "run"\n@ xaxis  label "temp"\n@TYPE xy\n'
        '@ s0 legend "load"\n@ s1 legend "count"\n',
        SPACED,
    ),
    "numbered": ("# Column 1: temp\n# Column 2: load\n# Column 3: count\n", SPACED),
    "numbered and described": (
        "#   1 temp   In the shade\n#   2 load   Mean\n#   3 count  Of cars\n",
        SPACED,
    ),
}


@pytest.mark.parametrize("header", HEADERS)
def test_names_wherever_the_file_gives_them(saved, header):
    assert_columns(measured(saved("".join(HEADERS[header]))), FRAME)


@pytest.mark.parametrize(
    ("header", "names"),
    [
        ("temp (deg C) load [kW] count", ["temp (deg C)", "load [kW]", "count"]),
        ("# temp (C) load (kW) count (1)", ["temp (C)", "load (kW)", "count (1)"]),
        ("air temp   load   car count", ["air temp", "load", "car count"]),
        ('"air temp" load "car count"', ["air temp", "load", "car count"]),
    ],
)
def test_names_of_several_words(saved, header, names):
    path = saved(f"{header}\n{SPACED}")
    assert_columns(measured(path), FRAME, names)
    assert_columns(measured(path, columns="load"), FRAME[["load"]], names[1:2])


@pytest.mark.parametrize(
    "text",
    [
        "temp K load kW count n\n" + SPACED,
        "temp load\n" + SPACED,
        "temp (C, mean),load,count\n" + COMMAS,
    ],
    ids=["units", "too few", "comma in a name"],
)
def test_header_that_does_not_fit_is_refused(saved, text):
    with pytest.raises(
        InputError,
        match=r"line 1 has \d names, but line 2 has 3 values.*--header-rows 0",
    ):
        measured(saved(text))
    assert_columns(
        measured(saved(text), header_rows=0), FRAME, ["column1", "column2", "column3"]
    )


def test_name_of_a_column_that_no_row_reaches(saved):
    assert_columns(
        measured(saved("temp,load,count,remark\n" + COMMAS), header_rows=1), FRAME
    )


@pytest.mark.parametrize(
    "comment",
    ["#L temp load count", "# temp K load kW count n", "# run: 5 March", "# a b"],
)
def test_comment_that_does_not_fit_leaves_the_columns_numbered(saved, comment):
    found = measured(saved(f"{comment}\n{SPACED}"))
    assert_columns(found, FRAME, ["column1", "column2", "column3"])
    assert warned(found, "numbered")


WHOLE = (FRAME.abs() % 900 + 100).astype(int)  # 123 456 789 could be one number
LOOKALIKES = {
    "three digits between spaces": (
        "Run log\n" + WHOLE.to_csv(index=False, sep=" "),
        WHOLE,
    ),
    "three digits between commas": ("Log\n" + WHOLE.to_csv(index=False), WHOLE),
    "a percent sign in a name": (
        "% temp,load,count\n" + COMMAS,
        FRAME.rename(columns={"temp": "% temp"}),
    ),
    "quoted times": (
        FRAME.set_index(days(120) + pd.Timedelta("1h")).to_csv(
            sep=" ", index_label="t"
        ),
        FRAME,
    ),
    "a rare remark": (
        "temp load count remark\n" + SPACED.replace("\n", " bad\n", 1),
        FRAME,
    ),
    "numbers for names": (
        pd.DataFrame(FRAME.to_numpy()).to_string(),
        FRAME.set_axis(list("012"), axis=1),
    ),
}


@pytest.mark.parametrize("case", LOOKALIKES)
def test_what_only_looks_like_something_else(saved, case):
    assert_columns(measured(saved(LOOKALIKES[case][0])), LOOKALIKES[case][1])


def test_date_and_time_under_one_name(saved):
    times = days(120).strftime("%Y-%m-%d %H:%M")
    rows = (
        f"{a} {time} {b} {c}\n"
        for time, (a, b, c) in zip(times, FRAME.to_numpy(), strict=True)
    )
    assert_columns(measured(saved("temp when load count\n" + "".join(rows))), FRAME)


def test_comments_among_the_rows_are_no_time_steps_but_a_row_made_a_comment_is(saved):
    lines = SPACED.splitlines()
    lines[50] = "#" + lines[50]
    found = measured(
        saved(
            "\n".join(
                ["temp load count", *lines[:2], "# restart at 5", *lines[2:], "# done"]
            )
        )
    )
    expected = FRAME.copy()
    expected.loc[50] = np.nan
    assert_columns(found, expected)
    assert warned(found, "comments on lines 4, 123")


@pytest.mark.parametrize(
    ("cell", "value"),
    [
        *[
            ("1,250.5", 1250.5),
            ("1.250,5", 1250.5),
            ("1 250,5", 1250.5),
            ("1'250.5", 1250.5),
            ("12,5", 12.5),
        ],
        *[
            ("1,250,000", 1.25e6),
            ("($1,250.50)", -1250.5),
            ("-€3", -3),
            ("12.5%", 0.125),
            ("1.5D-02", 0.015),
        ],
        *[
            ("1,25,000", np.nan),
            ("1.2.3", np.nan),
            ("5)", np.nan),
            ("1.#INF", np.nan),
            ("1e999", np.nan),
        ],
    ],
)
def test_spellings_of_a_number(saved, cell, value):
    found = measured(saved("a;b\n" + "0.5;1\n1.5;2\n" * 4 + f"{cell};3\n"), columns="a")
    np.testing.assert_array_equal(found.columns["a"][-1], value)


def test_commas_whose_reading_changes_only_the_unit_are_reported(saved):
    path = saved("a;b\n" + "1,250;3\n2,100;1\n1,900;7\n" * 3)
    assert measured(path).columns["a"][0] == 1250
    assert warned(measured(path), "1,250", "--decimal")
    assert measured(path, decimal=",").columns["a"][0] == 1.25
