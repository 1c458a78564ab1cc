"""Files as people save them give the clean record, or a message with the remedy."""

import gzip
import re

import duckdb
import numpy as np
import pandas as pd
import pytest
from series.samples import days, read, readings, warned

from iclab import InputError

FRAME = readings()
DATED = FRAME.set_index(days().rename("date"))
CLEAN = DATED.to_csv()
HEADER, *ROWS = CLEAN.splitlines(keepends=True)
BODY = "".join(ROWS)
EUROPEAN = DATED.to_csv(sep=";", decimal=",", date_format="%d.%m.%Y")
NOTED = DATED.assign(note="fine").to_csv()


def spelled(number, separator=","):
    return DATED.map(number).to_csv(sep=separator)


def assert_same(series, frame=FRAME):
    np.testing.assert_allclose(series.record.z, read(frame).record.z, atol=1e-5)


QUIET_LAYOUTS = {
    "clean": CLEAN,
    "semicolons and decimal commas": EUROPEAN,
    "tabs": DATED.to_csv(sep="\t"),
    "aligned with spaces": FRAME.to_string(index=False),
    "quoted decimal commas": DATED.to_csv(decimal=","),
    "all quoted": DATED.to_csv(quoting=1),
    "space after the separator": CLEAN.replace(",", ", "),
    "byte-order mark": "\ufeff" + FRAME.to_csv(index=False),
    "windows line ends": CLEAN.replace("\n", "\r\n"),
    "no final line end": CLEAN.rstrip(),
    "empty columns and last rows": EUROPEAN.replace("\n", ";;\n") + ";;;;;\n" * 30,
    "empty first column": "".join(f",{line}" for line in (HEADER, *ROWS)),
    "row counter": FRAME.to_csv(),
    "integer dates without a name": FRAME.set_index(days().strftime("%Y%m%d")).to_csv(),
    "commented header": "# " + FRAME.to_csv(index=False, sep=" "),
    "thousands commas": spelled("{:,}".format),
    "thousands points": spelled(lambda v: f"{v:,}".translate({44: 46, 46: 44}), ";"),
    "negatives in brackets": spelled(lambda v: f"({-v})" if v < 0 else v),
    "trailing minus": spelled(lambda v: f"{-v}-" if v < 0 else v),
    "typographic minus": spelled(lambda v: str(v).replace("-", "−")),
    "line break in a cell": NOTED.replace("fine", '"two\n\nlines, here"', 3),
    "line break in a name": CLEAN.replace("temp", '"temp\n"'),
    "empty row": HEADER + "".join([*ROWS[:9], ",,,\n", *ROWS[9:]]),
    "inch marks": NOTED.replace("fine", 'half" pipe', 3),
}


@pytest.mark.parametrize("layout", QUIET_LAYOUTS)
def test_ordinary_file_needs_no_options(saved, layout):
    series = read(saved(QUIET_LAYOUTS[layout]))
    assert_same(series)
    assert series.columns == ["temp", "load", "count"]
    assert series.warnings == []


REPORTED_LAYOUTS = {
    "title": ("Plant 7, hourly export\n\n" + CLEAN, "line 1 as a title"),
    "metadata table": (
        "lat,lon,height,zone\n52.5,13.4,38.0,0\n\n" + CLEAN,
        "lines 1-2 as a title",
    ),
    "metadata pairs": ("Station;12\nHeight;38,5\n" + EUROPEAN, "lines 1-2 as a title"),
    "units": (HEADER + "day,°C,kW,pieces\n" + BODY, "line 2 as a part of the header"),
    "labelled codes": (HEADER + "Transform:,5,5,2\n" + BODY, "--header-rows 2"),
    "codes without a date": (HEADER + ",5,5,2\n" + BODY, "--header-rows 2"),
    "totals": (CLEAN + "Total,1,2,3\n", "line 202"),
    "footer": (CLEAN + "\nCopyright 2024\n", "line 203 as a footer"),
    "empty line": (HEADER + "".join([*ROWS[:9], "\n", *ROWS[9:]]), "empty line 11"),
}


@pytest.mark.parametrize("layout", REPORTED_LAYOUTS)
def test_lines_that_are_no_data_are_reported(saved, layout):
    text, words = REPORTED_LAYOUTS[layout]
    series = read(saved(text))
    assert_same(series)
    assert series.columns == ["temp", "load", "count"]
    assert warned(series, words)


@pytest.mark.parametrize("mark", ["", "\ufeff"])
def test_no_header(saved, mark):
    series = read(saved(mark + FRAME.to_csv(index=False, header=False)))
    assert_same(series)
    assert series.columns == ["column1", "column2", "column3"]


def test_first_row_with_a_bad_cell_is_not_lost_silently(saved):
    path = saved("broken,1.5,2.5\n" + FRAME.to_csv(index=False, header=False))
    assert warned(read(path), "line 1 as names", "--header-rows 0")
    assert read(path, header_rows=0).record.present.tolist() == [False] + [True] * 200


@pytest.mark.parametrize(("separator", "decimal"), [(",", "."), (";", ",")])
def test_decimals_that_first_appear_late(saved, separator, decimal):
    frame = pd.DataFrame(
        np.random.default_rng(0).integers(0, 5, (25_000, 2)),
        columns=["a", "b"],
        dtype=float,
    )
    frame.iloc[-3] = [0.5, 2.25]
    assert_same(
        read(
            saved(
                frame.to_csv(
                    index=False, sep=separator, decimal=decimal, float_format="%g"
                )
            )
        ),
        frame,
    )


def test_empty_lines_of_a_single_column_are_gaps(saved):
    cells = [
        f"{value}\n" if row not in (20, 21, 77) else "\n"
        for row, value in enumerate(FRAME.temp)
    ]
    assert np.flatnonzero(
        ~read(saved("".join(["temp\n", *cells]))).record.present
    ).tolist() == [20, 21, 77]


def test_codes_among_small_numbers_and_the_option_that_settles_them(saved):
    frame = (FRAME - FRAME.mean()) / FRAME.std()
    path = saved("a,b,c\n1,1,2\n" + frame.to_csv(index=False, header=False))
    assert warned(read(path), "line 2", "row of codes", "--header-rows 1")
    assert len(read(path, header_rows=1).axis) == 201
    assert_same(confirmed := read(path, header_rows=2))
    assert confirmed.warnings == []


def test_second_table_names_options_that_read_each(saved):
    second = readings(60)[["load", "temp"]]
    path = saved(CLEAN + "\nAnnual figures\n" + second.to_csv(index=False))
    with pytest.raises(InputError, match="second table begins at line 204") as refusal:
        read(path)
    rows, skipped = re.search(
        r"--max-rows (\d+).*--skip-rows (\d+)", str(refusal.value)
    ).groups()
    assert_same(read(path, max_rows=rows))
    assert_same(read(path, skip_rows=skipped), second)


@pytest.mark.parametrize(
    ("separator", "mark", "decimal"), [(",", ",", "."), (";", ".", ",")]
)
def test_mark_that_may_set_off_thousands(saved, separator, mark, decimal):
    frame = FRAME[["load", "count"]].astype(int)
    path = saved(
        frame.map(lambda v: f"{v:,}".replace(",", mark)).to_csv(
            index=False, sep=separator
        )
    )
    with pytest.raises(InputError, match="--decimal"):
        read(path)
    assert_same(read(path, decimal=decimal), frame)


def test_one_decimal_comma_or_two_columns(saved):
    path = saved(FRAME.temp.to_csv(index=False, header=False, sep=";", decimal=","))
    with pytest.raises(InputError, match="--separator , or --decimal ,"):
        read(path)
    assert_same(read(path, decimal=","), FRAME.temp)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (NOTED.replace("fine", '"oops', 1), "quote opens a cell on line 2"),
        (NOTED.replace("fine", '"oops', 2), "quote opens a cell on line 2"),
        (CLEAN.replace(ROWS[50], ROWS[50].rstrip() + ",,,,7\n"), "4 cells on line 52"),
        ("temp,load\n" + BODY, "line 1 has 2 names"),
        ("only words\nand more words\n", "no rows of numbers"),
    ],
    ids=["open quote", "two open quotes", "long row", "few names", "prose"],
)
def test_broken_file_is_refused(saved, text, message):
    with pytest.raises(InputError, match=message):
        read(saved(text))


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16"])
def test_encoding_is_asked_for(saved, encoding):
    path = saved(CLEAN.replace("temp", "température"), encoding=encoding)
    with pytest.raises(InputError, match="--encoding"):
        read(path)
    assert read(path, encoding=encoding).columns[0] == "température"


def test_gzip_parquet_and_npy(tmp_path):
    (tmp_path / "t.csv.gz").write_bytes(gzip.compress(EUROPEAN.encode()))
    duckdb.from_df(DATED.reset_index()).write_parquet(str(tmp_path / "t.parquet"))
    np.save(tmp_path / "t.npy", FRAME.to_numpy())
    for name in ("t.csv.gz", "t.parquet", "t.npy"):
        assert_same(read(tmp_path / name))


@pytest.mark.parametrize("name", ["t.csv.gz", "t.parquet", "t.npy", "t.xlsx", "t.pkl"])
def test_other_content_than_the_name_says(cli, saved, name):
    assert cli("diagnose", saved(CLEAN, name)).refused()


def test_pickled_npy_is_refused(tmp_path):
    np.save(tmp_path / "t.npy", FRAME.to_numpy().astype(object), allow_pickle=True)
    with pytest.raises(InputError, match=r"not a plain \.npy"):
        read(tmp_path / "t.npy")


def test_names_stay_text(saved):
    names = ['a"); DROP TABLE t; --', "it's {x} ? $1", "line"]
    path = saved(FRAME.set_axis(names, axis=1).to_csv(index=False))
    assert read(path).columns == names
    assert_same(read(path, columns=names[:2]), FRAME[["temp", "load"]])


@pytest.mark.parametrize("name", ["it's; --", "t[12]", "t*", "t?"])
def test_paths_stay_text(tmp_path, name):
    folder = tmp_path / "year=2024"
    folder.mkdir()
    duckdb.from_df(readings(50)).write_parquet(str(folder / "t1.parquet"))
    duckdb.from_df(FRAME).write_parquet(str(tmp_path / "scratch"))
    series = read((tmp_path / "scratch").rename(folder / f"{name}.parquet"))
    assert_same(series)
    assert series.dropped == {}
