"""A series keeps a name of its own, even if a part of it is blank or has a slash."""

import duckdb
import numpy as np
import pandas as pd
import pytest
from series.samples import days

from iclab import InputError
from iclab._tables.measurements import read_series

VALUES = np.random.default_rng(0).normal(size=(4, 30))


def long_table(pairs):
    parts = [
        pd.DataFrame({"country": country, "part": part, "date": days(30), "y": y})
        for (country, part), y in zip(pairs, VALUES, strict=True)
    ]
    return pd.concat(parts, ignore_index=True)


def test_a_country_without_provinces():
    table = long_table([("A", None), ("B", None), ("C", "x"), ("C", "y")])
    for data in (table, duckdb.from_df(table)):
        found = read_series(data, target="y")
        assert [each.name for each in found] == ["A/-", "B/-", "C/x", "C/y"]
        np.testing.assert_array_equal([each.columns["y"] for each in found], VALUES)


def test_a_name_that_pandas_took_for_missing():
    table = long_table([(None, "x"), ("ZA", "x"), ("BW", "x"), ("ZW", "x")])
    with pytest.raises(InputError, match=r"rows 0-29.*keep_default_na"):
        read_series(table, target="y")


def test_slashes_never_give_two_series_one_name():
    table = long_table([("a/b", "c"), ("a", "b/c"), ("a", "c"), ("a/b", "b/c")])
    assert len({each.name for each in read_series(table, target="y")}) == 4
