"""A long table is several series, however it is sorted and whatever names them."""

import numpy as np
import pandas as pd
import pytest
from series.samples import ar1, days, warned

import iclab
from iclab import InputError
from iclab._tables.measurements import read_series
from iclab._tables.options import ReadOptions

VALUES = (ar1(120, 6, 0.7) + 10 * np.arange(6)).round(3)


def long_table(times=None, **ids):
    """Six series. Each keyword is a column, with its value in each of them."""
    times = days(120) if times is None else times
    parts = (
        {name: values[at] for name, values in ids.items()}
        | {"ds": times, "y": VALUES[:, at]}
        for at in range(6)
    )
    return pd.concat(map(pd.DataFrame, parts), ignore_index=True)


def by_name(data, **options):
    return {
        each.name: each.matrix().tolist()
        for each in read_series(data, ReadOptions.checked(**options), target="y")
    }


def expected(names):
    return {str(name): VALUES[:, [at]].tolist() for at, name in enumerate(names)}


IDS = {
    "text": ({"unique_id": list("abcdef")}, "abcdef"),
    "numbers": ({"store": range(1, 7)}, range(1, 7)),
    "numbers called id": ({"id": range(6)}, range(6)),
    "large numbers": (
        {"sku": (skus := [20240105, 10, 987654321012, 77, 5, 20240106])},
        skus,
    ),
    "like missing": (
        {"country": (codes := ["NA", "US", "DE", "NO", "SA", "null"])},
        codes,
    ),
    "like months": (
        {"name": (names := ["Jan", "May", "June", "April", "Marc", "Otto"])},
        names,
    ),
    "beside static columns": (
        {"area": [1.5, 2.5] * 3, "shop": list("abcdef"), "kind": list("xxxyyy")},
        "abcdef",
    ),
    "two columns": (
        {"store": [1, 1, 1, 2, 2, 2], "item": list("abcabc")},
        ["1/a", "1/b", "1/c", "2/a", "2/b", "2/c"],
    ),
}
ORDERS = {
    "by id": lambda table: table,
    "by date": lambda table: table.sort_values("ds", kind="stable"),
    "newest first": lambda table: table[::-1],
    "shuffled, with copies": lambda table: pd.concat([table, table[100:140]]).sample(
        frac=1, random_state=0
    ),
}


@pytest.mark.parametrize("order", ORDERS)
@pytest.mark.parametrize("kind", IDS)
def test_the_series_are_found(saved, kind, order):
    table = ORDERS[order](long_table(**IDS[kind][0]))
    assert (
        by_name(table)
        == by_name(saved(table.to_csv(index=False)))
        == expected(IDS[kind][1])
    )


@pytest.mark.parametrize("order", ["by id", "by date"])
@pytest.mark.parametrize(
    "times",
    [np.arange(1, 121), np.arange(1900, 2020), days(120).strftime("%d/%m/%y")],
    ids=["steps", "years", "text"],
)
def test_any_kind_of_time(times, order):
    table = long_table(times, unique_id=range(1, 7))
    table = (
        table
        if order == "by id"
        else table.iloc[np.arange(720).reshape(6, -1).T.ravel()]
    )
    assert by_name(table.reset_index(drop=True)) == expected(range(1, 7))


def test_an_index_may_name_series_and_time():
    assert by_name(
        long_table(shop=list("abcdef")).set_index(["shop", "ds"])
    ) == expected("abcdef")


def test_series_of_different_spans_and_columns():
    table = long_table(shop=list("abcdef")).assign(
        price=np.r_[np.ones(120), ar1(600, 1, 0)[:, 0]]
    )
    first, second, *_ = read_series(
        table.drop(index=[*range(120, 230), 235]), target="y"
    )
    assert (list(first.columns), first.dropped["price"]) == (
        ["y"],
        "constant in this series",
    )
    assert second.axis.stamps(np.arange(11)).tolist() == days(121)[110:].tolist()
    assert np.flatnonzero(np.isnan(second.columns["price"])).tolist() == [5]


def test_the_user_names_the_column_where_no_time_shows_it():
    table = long_table(shop=list("abcdef")).drop(columns="ds")
    assert (
        by_name(table, series="shop")
        == by_name(table.rename(columns={"shop": "unique_id"}))
        == expected("abcdef")
    )
    with pytest.raises(InputError, match="choose another column with --series"):
        read_series(table.assign(x=VALUES.ravel()), ReadOptions.checked(series="x"))


@pytest.mark.parametrize("order", ["by id", "by date"])
def test_several_series_without_names_are_refused(order):
    with pytest.raises(InputError, match="--series"):
        read_series(ORDERS[order](long_table()))


def test_a_category_of_one_series_is_a_feature_though_some_rows_come_twice():
    table = long_table()[:120].assign(shift=np.resize(["early", "late"], 120))
    [found] = read_series(pd.concat([table, table[-30:]]))
    assert (found.name, list(found.columns), len(found.axis)) == (
        None,
        ["y", "shift"],
        120,
    )


def test_diagnose_reports_each_series_and_the_one_in_the_middle(cli, saved):
    table = long_table(shop=list("abcdef"))[:370]
    result = iclab.diagnose(table, context_length=8)
    alone = [
        iclab.diagnose(VALUES[:, at], context_length=8).law_length for at in range(3)
    ]
    assert result.to_frame("series")[["name", "law_length"]].to_numpy().tolist() == [
        *map(list, zip("abc", alone, strict=True))
    ]
    assert result.law_length == np.median(alone)
    assert warned(result, "left out the series d", "needs at least 20")
    found = cli(
        "diagnose --json --context-length 8 --series shop", saved(table.to_csv())
    ).json
    assert [each["name"] for each in found["series"]] == list("abc")
    assert "3 series" in str(result)
    assert "series" not in result.series[0].to_dict()


def test_tokens_from_a_long_table_never_span_two_series(saved):
    path = saved(ORDERS["by date"](long_table(shop=list("abcdef"))).to_csv(index=False))
    rows = iclab.Experiment(
        dim=1, context_length=8, tokens=f"table:{path}"
    ).tokens.values[:, 0]
    np.testing.assert_array_equal(
        rows, np.vstack([VALUES, np.full(6, np.nan)]).T.ravel()[:-1]
    )


def test_names_that_differ_in_case_are_one_series_unless_they_share_a_time():
    table = long_table(shop=list("abcdef"))
    table.loc[[7, 130], "shop"] = "A", "b."
    assert by_name(table) == expected("abcdef")
    assert by_name(long_table(shop=list("aAbBcC"))) == expected("aAbBcC")


@pytest.mark.parametrize(("key", "dated"), [("unique_id", True), ("id", False)])
def test_a_column_named_for_it_tells_series_that_share_no_time(key, dated):
    table = pd.DataFrame(
        {key: np.repeat([1, 2, 3], 40), "y": np.random.default_rng(0).random(120)}
    )
    found = read_series(
        table.assign(ds=pd.date_range("2020", periods=120)) if dated else table
    )
    assert [each.name for each in found] == ["1", "2", "3"]
    np.testing.assert_array_equal(
        [each.columns["y"] for each in found], table["y"].to_numpy().reshape(3, 40)
    )
