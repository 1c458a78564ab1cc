"""A table whose times run along its header has a series in each row."""

import numpy as np
import pandas as pd
import pytest
from series.samples import days, warned

from iclab import InputError
from iclab._tables.measurements import read_series
from iclab._tables.options import ReadOptions

VALUES = np.random.default_rng(0).integers(100, 900, (6, 30))
NAMES = ["01", "1.10", "Land C", "Land D", "Land E", "Land F"]
YEARS = np.arange(1990, 2020)
MONTHS = pd.date_range("2020-01", periods=30, freq="MS")
QUARTERS = pd.period_range("2010Q1", periods=30, freq="Q")


def wide(header=YEARS):
    table = pd.DataFrame(VALUES, columns=header, dtype=object)
    table.insert(0, "name", NAMES)
    table.insert(1, "unit", "people")
    return table


def read(data, target=None, **options):
    options = ReadOptions.checked(**options)
    return read_series(data, options, target=target, needs_target=True)


def assert_all(table):
    assert [each.name for each in table] == NAMES
    np.testing.assert_array_equal([each.columns["value"] for each in table], VALUES)


@pytest.mark.parametrize(
    ("header", "following"),
    [
        (YEARS, 2020),
        ([f"{year} [YR{year}]" for year in YEARS], 2020),
        ([f"X{year}" for year in YEARS], 2020),
        (np.arange(1875, 2025, 5), 2025),
        (MONTHS.strftime("%Y-%m"), pd.Timestamp("2022-07")),
        (MONTHS.strftime("%Y%m"), pd.Timestamp("2022-07")),
        (MONTHS.strftime("%b-%y"), pd.Timestamp("2022-07")),
        (QUARTERS, pd.Timestamp("2017-07")),
        ([f"{year}.0" for year in YEARS], 2020),
        ([f"gdp_{year}" for year in YEARS], 2020),
        ([*YEARS[:-3], "2017 (p)", "2018*", "2019f"], 2020),
        (MONTHS.strftime("%Y %b"), pd.Timestamp("2022-07")),
        (MONTHS.strftime("%Y.%m"), pd.Timestamp("2022-07")),
        (MONTHS.strftime("%Y_%m"), pd.Timestamp("2022-07")),
        (MONTHS.strftime("%Y%m%d"), pd.Timestamp("2022-07")),
        (MONTHS.strftime("X%Y.%m.%d"), pd.Timestamp("2022-07")),
        (QUARTERS.strftime("Q%q %Y"), pd.Timestamp("2017-07")),
        (QUARTERS.strftime("%Y Q%q"), pd.Timestamp("2017-07")),
        (QUARTERS.strftime("%qQ%y"), pd.Timestamp("2017-07")),
        (days(30).strftime("%Y%m%d"), pd.Timestamp("2024-01-31")),
        (days(30), pd.Timestamp("2024-01-31")),
        (days(30).strftime("%m/%d/%y"), pd.Timestamp("2024-01-31")),
    ],
)
def test_times_along_the_header(saved, header, following):
    for data in (wide(header), saved(wide(header).to_csv(index=False))):
        table = read(data)
        assert_all(table)
        assert table[0].axis.stamps(np.array([30]))[0] == following


def test_newest_first_with_an_index_and_in_a_workbook(saved, tmp_path):
    assert_all(read(saved(wide()[["name", *YEARS[::-1]]].to_csv(index=False))))
    assert_all(read(wide().set_index("name")))
    wide().to_excel(tmp_path / "t.xlsx", index=False, startrow=2)
    assert_all(read(tmp_path / "t.xlsx"))


@pytest.mark.parametrize("row", [0, 2])
def test_a_row_without_values_is_a_series_and_no_heading(saved, row):
    table = wide()
    table.iloc[row, 2:] = None
    found = read(saved("Source,made up\n\n" + table.to_csv(index=False)))
    assert [each.name for each in found] == NAMES
    assert np.isnan(found[row].columns["value"]).all()
    assert found[-1].columns["value"].tolist() == VALUES[-1].tolist()


def test_flags_and_gaps_as_eurostat_writes_them(saved):
    table = wide()
    table.loc[0, YEARS[:4]] = ":"
    table.loc[0, 2000] = ": c"
    table[2019] = [f"{value} p" for value in VALUES[:, -1]]
    first, *_ = read(saved(table.to_csv(index=False, sep="\t")))
    expected = np.where(YEARS == 2000, np.nan, VALUES[0])[4:]
    np.testing.assert_array_equal(first.columns["value"], expected)
    assert first.axis.stamps(np.array([0])).tolist() == [1994]


def test_several_columns_name_the_series():
    table = wide().assign(name=list("aaabbb"), unit=["x", "y", None] * 2)
    names = [each.name for each in read(table)]
    assert names == ["a/x", "a/y", "a/-", "b/x", "b/y", "b/-"]


def test_a_year_as_the_target_is_explained():
    table = read(wide(), target=2019)
    assert_all(table)
    assert warned(table[0], "along the header", "no --target", "2019")
    with pytest.raises(InputError, match="leave out --target"):
        read(wide(), target="Land C")


def test_an_excluded_year_is_left_out():
    first, *_ = read(wide(), exclude="2019")
    assert first.columns["value"].tolist() == VALUES[0, :-1].tolist()


def test_tables_that_only_look_wide():
    [found] = read(wide(), target=2019, series="none")
    assert found.columns["2019"].tolist() == VALUES[:, -1].tolist()
    [found] = read(wide().assign(date=days(6)), target=2019)
    assert found.axis.name == "date"
    [found] = read(wide().assign(churn=[3.5, 1, 4, 1, 5, 9]), target="churn")
    assert len(found.axis) == 6
    [found] = read(wide(np.arange(1700, 2300, 20)), target=1900)
    assert len(found.axis) == 6


def test_words_name_the_series_rather_than_a_latitude():
    table = wide().assign(
        name=list("aaabbb"), unit=list("xyzxyz"), lat=np.arange(6) ** 0.5
    )
    assert read(table)[1].name == "a/y"


def test_years_that_sum_up_quarters_are_left_out():
    table = wide([*map(str, QUARTERS[:24]), *range(2010, 2016)])
    first, *_ = read(table)
    assert first.columns["value"].tolist() == VALUES[0, :24].tolist()
    assert warned(first, "left out", "2010, 2011")


def test_one_of_several_measurements_must_be_chosen():
    table = wide([f"{what}_{year}" for what in ("gdp", "pop") for year in YEARS[:15]])
    with pytest.raises(InputError, match="--target gdp_1990"):
        read(table)
    first, *_ = read(table, target="pop_2000")
    assert first.columns["value"].tolist() == VALUES[0, 15:].tolist()


def test_numbered_sensors_are_no_years():
    table = pd.DataFrame(VALUES.T, columns=[f"sensor_{n}" for n in range(2001, 2007)])
    [found] = read(table, target="sensor_2003")
    assert found.columns["sensor_2003"].tolist() == VALUES[2].tolist()
