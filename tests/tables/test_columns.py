"""Which columns become features, and what is said about the others."""

import numpy as np
import pandas as pd
import pytest
from series.samples import ar1, measured, read, readings, warned

from iclab import InputError

FRAME = readings(400)
NAMES = list(FRAME)
HOURS = pd.date_range("2023-12-25", periods=400, freq="h")
TIME_COLUMNS = {
    "timestamps": HOURS,
    "text dates": HOURS.strftime("%d/%m/%Y %H:%M"),
    "times of day": HOURS.strftime("%H.%M.%S"),
    "coded hours": HOURS.strftime("%Y%m%d%H").astype(int),
    "coded months": pd.date_range("1990", periods=400, freq="MS")
    .strftime("%Y%m")
    .astype(int),
    "unix seconds": 1.7e9 + np.cumsum(np.random.default_rng(0).integers(50, 70, 400)),
    "spreadsheet serials": (45000 + np.arange(400) / 24).round(6),
    "counter": np.arange(1, 401),
    "year": HOURS.year,
    "month": HOURS.month,
    "day": HOURS.day,
    "hour": HOURS.hour,
    "weekday": pd.date_range("2024", periods=400).day_of_week,
    "text": [f"remark {chr(65 + row % 26) * (row // 26)}" for row in range(400)],
}


@pytest.mark.parametrize("kind", TIME_COLUMNS)
def test_time_and_text_are_no_features_whatever_their_name(kind):
    series = read(FRAME.assign(extra=np.asarray(TIME_COLUMNS[kind])))
    assert series.columns == NAMES
    assert list(series.dropped) == ["extra"]


def test_calendar_parts_tell_the_time_together():
    parts = {name: getattr(HOURS, name) for name in ("year", "month", "day", "hour")}
    series = read(FRAME.assign(**parts).drop(index=100).reset_index(drop=True))
    assert series.columns == NAMES
    assert warned(series, "1 skipped timestamp")
    assert np.flatnonzero(~series.record.present).tolist() == [100]


def test_measurements_that_resemble_time_are_kept():
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(
        {
            "hr": rng.integers(55, 120, 400),
            "rating": rng.integers(1, 13, 400),
            "total": rng.exponential(size=400).cumsum(),
            "switch": np.arange(400) // 50 % 2,
        }
    )
    series = read(frame)
    assert series.columns == list(frame)
    assert warned(series, "total", "one way", "--difference")


def test_columns_and_exclude():
    frame = FRAME.assign(hour=HOURS.hour)
    assert read(frame, columns="temp, HOUR").columns == ["temp", "hour"]
    assert read(frame, exclude=["load"]).dropped == {
        "load": "excluded",
        "hour": "calendar column",
    }
    assert read(FRAME.to_numpy(), columns=[0, 2]).columns == ["0", "2"]
    with pytest.raises(InputError, match="did you mean 'load'"):
        read(frame, exclude="laod")
    with pytest.raises(InputError, match="column site holds no numbers"):
        read(frame.assign(site="north"), columns="site")


def test_code_for_missing_values():
    frame = FRAME.copy()
    frame.loc[[5, 60, 61, 300], "temp"] = -200
    assert warned(read(frame), "-200 occurs 4 times", "temp", "--missing=-200")
    series = read(frame, missing=[-200, -999])
    assert np.flatnonzero(~series.record.present).tolist() == [5, 60, 61, 300]
    assert warned(series, "-999", "occurs in no column")


def test_mostly_missing_column_is_left_out_unless_asked_for():
    frame = FRAME.assign(
        rare=np.where(np.arange(400) < 40, ar1(400, 1, 0, seed=1)[:, 0], np.nan)
    )
    assert warned(read(frame), "rare", "90% missing")
    assert read(frame, columns=list(frame)).record.complete == 40


def test_collinear_columns():
    total = FRAME.temp + FRAME.load
    assert read(FRAME.assign(both=total)).dropped == {
        "both": "collinear with earlier columns"
    }
    assert warned(
        read(FRAME.assign(both=total + ar1(400, 1, 0, seed=1)[:, 0])),
        "nearly collinear",
        "both",
    )


def test_differences_do_not_bridge_gaps():
    levels = FRAME.cumsum()
    levels.loc[100] = np.nan
    found, expected = (
        read(levels, difference=True).record,
        read(levels.diff()[1:]).record,
    )
    assert np.flatnonzero(~found.present).tolist() == [99, 100]
    np.testing.assert_allclose(found.z, expected.z, atol=1e-5)


def test_data_is_not_changed():
    values = ar1(100, 2, 0.5)
    values[3] = -200
    before = values.copy()
    read(values, missing=[-200], difference=True)
    np.testing.assert_array_equal(values, before)


SWITCH = (np.random.default_rng(1).random(400) < 0.2).astype(float)


def both_ways(saved, frame, **options):
    """As a DataFrame and as a file, which must agree."""
    found, other = (
        measured(each, **options) for each in (frame, saved(frame.to_csv(index=False)))
    )
    np.testing.assert_equal(found.columns, other.columns)
    return found


@pytest.mark.parametrize(
    "words",
    [
        (False, True),
        ("FALSE", "TRUE"),
        ("no", "Yes"),
        ("N", "Y"),
        ("off", "on"),
        ("", "x"),
        ("None", "Sale"),
        (None, 1),
    ],
    ids=str,
)
def test_two_words_are_a_column_of_0_and_1(saved, words):
    found = both_ways(saved, FRAME.assign(promo=[words[int(each)] for each in SWITCH]))
    assert (found.columns["promo"].tolist(), found.warnings) == (SWITCH.tolist(), ())


@pytest.mark.parametrize("kind", ["boolean", object, "category"])
def test_a_blank_among_true_and_false_is_a_gap_even_in_the_target(saved, kind):
    promo = (
        pd.Series(SWITCH == 1, dtype="boolean").mask(np.arange(400) == 9).astype(kind)
    )
    found = both_ways(saved, FRAME.assign(promo=promo), target="promo")
    np.testing.assert_array_equal(
        found.columns["promo"], np.where(np.arange(400) == 9, np.nan, SWITCH)
    )


@pytest.mark.parametrize(
    "name", ["holiday", "workingday", "weekend", "is_weekend", "season", "day"]
)
@pytest.mark.parametrize(
    "values",
    [SWITCH, np.arange(400) % 7 // 5, np.arange(400) // 300],
    ids=["random", "weekly", "once"],
)
def test_a_switch_is_a_feature_whatever_its_name(name, values):
    found = measured(
        FRAME.assign(date=pd.date_range("2024", periods=400), **{name: values})
    )
    assert list(found.columns) == [*NAMES, name]


def test_a_few_categories_are_indicators(saved):
    sky = (
        np.random.default_rng(0)
        .choice(["sun", "rain", "Cloud", "cloud "], 400)
        .astype(object)
    )
    sky[[3, 4]] = None, "hail"
    found = both_ways(saved, FRAME.assign(sky=sky))
    assert found.named(["SKY"]) == ["sky=rain", "sky=sun"]
    np.testing.assert_array_equal(
        found.columns["sky=rain"], np.where(np.arange(400) == 3, np.nan, sky == "rain")
    )
    assert list(measured(FRAME.assign(sky=sky), exclude="sky").columns) == NAMES
    with pytest.raises(InputError, match="sky holds no numbers"):
        measured(FRAME.assign(sky=sky), "sky")


@pytest.mark.parametrize("usual", ["", "None", "0", "ordinary"])
def test_rare_events_of_many_names_are_one_feature(saved, usual):
    events = [
        usual if row % 20 else f"feast {chr(65 + row // 20)}" for row in range(400)
    ]
    assert both_ways(saved, FRAME.assign(event=events)).columns["event"].tolist() == [
        row % 20 == 0 for row in range(400)
    ]


@pytest.mark.parametrize(
    "levels", [["10-19", "20-29", "11-12"], ["1-0", "2-1", "0-3"], ["Q1", "Q2", "Q3"]]
)
def test_categories_that_resemble_dates_do_not_sort_the_rows(levels):
    found = measured(FRAME.assign(group=np.random.default_rng(0).choice(levels, 400)))
    assert (len(found.named(["group"])), found.columns["temp"].tolist()) == (
        2,
        FRAME.temp.tolist(),
    )


@pytest.mark.parametrize(
    ("cells", "values"),
    [
        (["1.04K", "980", "2.5M", "1.2B"], [1040, 980, 2.5e6, 1.2e9]),
        (["1,04 k", "980", "-2,5k", "3bn"], [1040, 980, -2500, 3e9]),
        (["$1.5K", "($2.25M)", "$980", "$1,250.50"], [1500, -2.25e6, 980, 1250.5]),
        (["1.5K", "2K", "30K", "1.125K"], [1500, 2000, 30_000, 1125]),
    ],
)
def test_numbers_with_a_scale(saved, cells, values):
    assert (
        both_ways(saved, FRAME.assign(volume=cells * 100)).columns["volume"].tolist()
        == values * 100
    )


@pytest.mark.parametrize("names", [["1M", "3M", "6M"], ["1M", "3M", "1Y"]])
@pytest.mark.parametrize("dated", [False, True])
def test_names_that_look_like_numbers_with_a_scale(saved, names, dated):
    found = measured(
        saved(
            FRAME.set_axis(names, axis=1)
            .set_axis(HOURS.rename("date"))
            .to_csv(index=dated)
        )
    )
    assert (list(found.columns), len(found.axis), found.warnings) == (names, 400, ())


@pytest.mark.parametrize(
    ("code", "names"), [(-999, ["temp"]), (99999, ["load"]), (-200, ["temp", "load"])]
)
def test_a_plain_code_for_missing_values_needs_no_flag(code, names):
    frame = FRAME.copy()
    frame.loc[[5, 60, 300], names] = code
    assert np.flatnonzero(~(series := read(frame)).record.present).tolist() == [
        5,
        60,
        300,
    ]
    assert warned(series, "--missing none")
    assert read(frame, missing="none").record.present.all()


def test_a_holiday_of_a_business_is_no_gap_in_a_window():
    frame = FRAME.set_axis(
        pd.bdate_range("2020", periods=410).delete(range(20, 410, 40))
    )
    assert (len(measured(frame).axis), read(frame).record.present.tolist()) == (
        410,
        [True] * 400,
    )


def test_full_width_digits_are_numbers(saved):
    wide = [
        cell.translate({code: code + 0xFEE0 for code in range(128)})
        for cell in ("-1.5", "12")
    ]
    table = FRAME.assign(volume=[*wide, "2", "3"] * 100)
    assert both_ways(saved, table).columns["volume"].tolist() == [-1.5, 12, 2, 3] * 100
