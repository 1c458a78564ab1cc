"""Names of series, categories and columns stay as they were written."""

import numpy as np
import pandas as pd
import pytest
from series.samples import days, measured, readings

from iclab._tables.measurements import read_series
from iclab._tables.options import ReadOptions
from iclab._tables.text import body

NAMES = [
    ["01", "1", "001"],
    ["5K", "5000", "10K"],
    ["11E2", "1100", "32E0134"],
    ["1_11", "11_1", "111"],
    ["1.1", "1.10", "1.2"],
    ["9007199254740993", "9007199254740992", "7"],
    ["+1", "1", "-0"],
    ["inf", "nan", "Infinity"],
    ["MAR1", "SEPT2", "DEC1"],
    ["2021-007", "2021-008", "2022-001"],
    ["20230101", "20230102", "20230105"],
    ["50%", "0.5", "(3)"],
]


def long_table(names, rows=40):
    """Series number i lies between 100 i and 100 i + 1."""
    noise = np.random.default_rng(0).random(rows * len(names)).round(3)
    return pd.DataFrame(
        {
            "date": np.tile(days(rows), len(names)),
            "code": np.repeat(np.array(names, object), rows),
            "y": np.repeat(100 * np.arange(len(names)), rows) + noise,
        }
    )


def levels(data, **options):
    table = read_series(data, ReadOptions.checked(**options), target="y")
    return {each.name: int(each.columns["y"].mean() // 100) for each in table}


@pytest.mark.parametrize("series", [None, "code"])
@pytest.mark.parametrize("names", NAMES, ids=str)
def test_names_that_look_like_numbers(saved, names, series):
    table = long_table(names)
    expected = {name: place for place, name in enumerate(names)}
    assert levels(table, series=series) == expected
    assert levels(saved(table.to_csv(index=False)), series=series) == expected


def test_names_survive_batches_comments_and_a_footer(saved, monkeypatch):
    monkeypatch.setattr(body, "_BATCH_CELLS", 1)
    names = ["1.10", "1.1", "01", "north"]
    lines = long_table(names, rows=300).to_csv(index=False).splitlines(keepends=True)
    lines[400:400] = ["# the second shop\n", "\n"]
    path = saved("".join([*lines, "Source: made up\n"]))
    assert levels(path) == {name: place for place, name in enumerate(names)}


def test_long_integers_of_a_typed_table_stay_apart():
    table = long_table([2**53, 2**53 + 1]).astype({"code": "int64"})
    assert levels(table) == {"9007199254740992": 0, "9007199254740993": 1}


def test_names_reach_the_predictions(cli, saved, tmp_path):
    path = saved(long_table(["01", "1.10", "11E2"], rows=80).to_csv(index=False))
    line = "backtest --target y --horizon 1 --predictor ridge --context recent"
    assert cli(line, path, "--predictions", tmp_path / "p.csv").status == 0
    written = pd.read_csv(tmp_path / "p.csv", dtype=str)
    assert written["series"].unique().tolist() == ["01", "1.10", "11E2"]


def test_categories_keep_their_text(saved):
    races = np.random.default_rng(0).choice(["05K", "5K", "half", "full", "ultra"], 200)
    found = measured(saved(readings().assign(race=races).to_csv(index=False)))
    assert found.named(["race"]) == ["race=5K", "race=full", "race=half", "race=ultra"]
    assert found.columns["race=5K"].tolist() == (races == "5K").tolist()


@pytest.mark.parametrize("separator", [",", ";", "\t"])
@pytest.mark.parametrize("is_quoted", [False, True])
def test_a_name_keeps_its_mark_for_inches(saved, separator, is_quoted):
    names = ['screen 15"', "load", 'pipe 2" wide']
    text = readings().set_axis(names, axis=1).to_csv(index=False, sep=separator)
    if not is_quoted:
        text = separator.join(names) + "\n" + text.partition("\n")[2]
    assert list(measured(saved(text), 'screen 15"').columns) == names


@pytest.mark.parametrize("exclude", ["load", "Load", "count,LOAD"])
def test_an_excluded_target_is_read_in_any_spelling(exclude):
    assert measured(readings(), "load", exclude=exclude).target_is_excluded
