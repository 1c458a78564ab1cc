"""Text among the numbers of a column is read, or asked about."""

import numpy as np
import pandas as pd
import pytest
from series.samples import days, measured, warned

from iclab import InputError
from iclab._tables.measurements import read_series

VALUES = np.random.default_rng(0).uniform(1, 9, 200).round(1)


def table_with(cells, rows):
    table = pd.DataFrame({"date": days(), "y": list(map(str, VALUES))}, dtype=object)
    table.loc[rows, "y"] = cells
    return table


@pytest.mark.parametrize("flag", [" p", " bep", "e", " (p)", " [r]", "*", " E"])
@pytest.mark.parametrize("layout", ["dated", "alone", "european", "frame", "all"])
def test_flagged_values_are_read(saved, flag, layout):
    rows = list(range(200)) if layout == "all" else [0, 50, 197, 198, 199]
    data = table_with([f"{value}{flag}" for value in VALUES[rows]], rows)
    if layout == "european":
        data = saved(data.to_csv(index=False, sep=";").replace(".", ","))
    elif layout == "alone":
        data = saved(data[["y"]].to_csv(index=False))
    elif layout != "frame":
        data = saved(data.to_csv(index=False))
    found = measured(data, "y")
    assert found.columns["y"].tolist() == VALUES.tolist()
    assert warned(found, f"{len(rows)} values", "flag")


@pytest.mark.parametrize("word", ["T", "<0.5", "closed", "-", "3 kg", "3 d", "9 s"])
def test_text_in_many_cells_of_the_target_needs_a_meaning(saved, word):
    rows = np.arange(5, 200, 10)
    path = saved(table_with(word, rows).to_csv(index=False))
    with pytest.raises(InputError, match=r"20 of 200 cells.*--replace.*--missing"):
        measured(path, "y")
    expected = VALUES.copy()
    for options, meaning in (
        ({"replace": f"{word}=0.25"}, 0.25),
        ({"replace": {word: 0}}, 0),
        ({"missing": word}, np.nan),
    ):
        expected[rows] = meaning
        found = measured(path, "y", **options)
        np.testing.assert_array_equal(found.columns["y"], expected)


@pytest.mark.parametrize(
    ("word", "count"), [("NA", 20), (":", 20), ("..", 20), ("\\N", 20), ("oops", 2)]
)
def test_plain_gaps_and_slips_need_no_question(saved, word, count):
    rows = 5 + 9 * np.arange(count)
    found = measured(saved(table_with(word, rows).to_csv(index=False)), "y")
    assert np.flatnonzero(np.isnan(found.columns["y"])).tolist() == rows.tolist()


def test_an_unread_newest_value_is_not_forecast():
    with pytest.raises(InputError, match=r"'4\.4 prov'"):
        measured(table_with("4.4 prov", [199]), "y")


def test_a_word_for_missing_values_leaves_the_plain_codes_in_force():
    table = table_with(["M", "-999", "-999"], [3, 7, 90])
    values = measured(table, "y", missing="M").columns["y"]
    assert np.flatnonzero(np.isnan(values)).tolist() == [3, 7, 90]


def test_replacements_of_numbers_and_of_nothing():
    found = measured(table_with("-1", [4]), "y", replace=["-1=0.05", "T=0"])
    assert found.columns["y"][4] == 0.05
    assert warned(found, "'T'", "occurs in no column")
    with pytest.raises(InputError, match=r"--replace T=0\.005"):
        measured(table_with("T", [4]), "y", replace="T")


def test_the_only_measurement_is_the_target():
    table = table_with([], [])
    assert read_series(table, needs_target=True)[0].target == "y"
    with pytest.raises(InputError, match=r"--target\. Choose from y, x"):
        read_series(table.assign(x=VALUES[::-1]), needs_target=True)


def test_a_trace_is_neither_true_nor_a_heading(saved):
    table = table_with("T", [0, 2, 3, 40, 41, 90, 150])
    dry = table.assign(y=table["y"].where(table["y"] == "T", "0"))
    for data in (dry, saved(table[["y"]].to_csv(index=False))):
        with pytest.raises(InputError, match="text in 7 of 200 cells"):
            measured(data, "y")


def test_days_and_seconds_are_told_from_flags():
    mixed = [f"{value} {'ds'[row % 2]}" for row, value in enumerate(VALUES)]
    with pytest.raises(InputError, match="holds no numbers"):
        measured(table_with(mixed, range(200)), "y")
    for cells, values in (
        (["4.4 d", "4.5 d", "4.1 s"], [4.4, 4.5, 4.1]),
        (["4 d", "5 d", "4 p"], [4, 5, 4]),
    ):
        found = measured(table_with(cells, [197, 198, 199]), "y")
        assert found.columns["y"][197:].tolist() == values
