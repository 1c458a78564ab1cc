"""Calendar columns, codes for missing values, targets, and tables of other origins."""

import datetime

import duckdb
import numpy as np
import pandas as pd
import pytest
from series.samples import ar1, measured, readings

from iclab import InputError, diagnose

FRAME = readings(400)
NAMES = list(FRAME)
TEN_MINUTES = pd.date_range("1999-12-30", periods=400, freq="10min")
EVENTS = pd.Timestamp("2024") + pd.to_timedelta(
    np.random.default_rng(0).integers(1, 4000, 400).cumsum(), "s"
)


def wandering(high):
    """Whole numbers from 0 to `high`, as a slow measurement gives them."""
    values = ar1(400, 1, 0.9, seed=high)[:, 0]
    return np.rint(high * (values - values.min()) / np.ptp(values))


@pytest.mark.parametrize("times", [None, "h", "D"])
@pytest.mark.parametrize(
    ("name", "high"),
    [
        ("DD", 360),
        ("SS", 40),
        ("mm", 12),
        ("HR", 24),
        ("Mn", 55),
        ("min", 30),
        ("dow", 7),
        ("time", 900),
        ("yy", 80),
    ],
)
def test_measurement_with_a_calendar_name_is_kept(name, high, times):
    frame = FRAME.assign(**{name: wandering(high)})
    if times:
        frame.insert(0, "when", pd.date_range("2024", periods=400, freq=times))
    found = measured(frame)
    assert list(found.columns) == [*NAMES, name]
    assert found.warnings == ()


def test_rain_in_mm_beside_the_parts_of_an_hourly_time():
    hours = pd.date_range("2024-01-25", periods=400, freq="h")
    parts = {
        "YYYY": hours.year,
        "MM": hours.month,
        "DD": hours.day,
        "hh": hours.hour,
        "mm": wandering(12),
    }
    found = measured(FRAME.assign(**parts))
    assert (list(found.columns), found.warnings) == ([*NAMES, "mm"], ())


@pytest.mark.parametrize(
    ("times", "spellings"),
    [
        (TEN_MINUTES, "YY=%Y MM=%m DD=%d hh=%H mm=%M"),
        (TEN_MINUTES, "YY=%y MM=%m DD=%d HH=%H MM=%M"),
        (TEN_MINUTES, "day=%d month=%m year=%Y hour=%H min=%M"),
        (TEN_MINUTES, "year=%Y doy=%j hour=%H minute=%M"),
        (TEN_MINUTES, "date=%Y%m%d time=%H%M"),
        (TEN_MINUTES, "date=%Y-%m-%d hh=%H mm=%M"),
        (EVENTS, "YYYY=%Y MM=%m DD=%d hh=%H mm=%M ss=%S"),
        (EVENTS, "when=%Y-%m-%dT%H:%M:%S hour=%H minute=%M second=%S weekday=%w"),
        (pd.date_range("1990", periods=400, freq="MS"), "month=%Y%m"),
        (pd.date_range("1990", periods=400, freq="MS"), "x=%Y%m"),
        (pd.date_range("1990", periods=400, freq="MS"), "Date=%Y.%m"),
        (pd.date_range("1990", periods=400, freq="MS"), "year=%Y month=%m"),
        (pd.date_range("1990-06", periods=400), "date=%Y%j"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_calendar_columns_give_the_time(saved, times, spellings):
    names, formats = zip(*(each.split("=") for each in spellings.split()), strict=True)
    frame = FRAME.set_index([times.strftime(each) for each in formats])
    found = measured(
        saved(",".join([*names, *NAMES]) + "\n" + frame.to_csv(header=False))
    )
    assert list(found.columns) == NAMES
    np.testing.assert_array_equal(
        found.axis.clock.times, (times - pd.Timestamp(0)).total_seconds()
    )
    assert times is EVENTS or found.warnings == ()


@pytest.mark.parametrize(
    "kind",
    ["TIME", "TIMETZ", "DATE", "TIMESTAMP", "TIMESTAMP_NS", "TIMESTAMPTZ", "VARCHAR"],
)
def test_parquet_with_a_time_column(tmp_path, kind):
    times = pd.date_range("2024", periods=400, freq="D" if kind == "DATE" else "min")
    rows = duckdb.from_df(FRAME.assign(t=times))
    rows.select(f"* REPLACE (t::TIMESTAMP::{kind} AS t)").write_parquet(
        str(tmp_path / "t.parquet")
    )
    found = measured(tmp_path / "t.parquet")
    assert (list(found.columns), found.warnings) == (NAMES, ())
    assert set(np.diff(found.axis.clock.times)) == {
        (times[1] - times[0]).total_seconds()
    }


def test_columns_of_python_objects():
    frame = FRAME.assign(
        day=[datetime.date(2024, 1, 1) + datetime.timedelta(row) for row in range(400)],
        label=pd.Categorical([None, *np.resize(["a", "b"], 399)]),
        lists=[[row] for row in range(400)],
        digits=pd.array([None, *map(str, wandering(50)[1:])], dtype="string"),
    )
    found = measured(frame)
    assert list(found.columns) == [*NAMES, "label", "digits"]
    np.testing.assert_array_equal(found.columns["digits"], [np.nan, *wandering(50)[1:]])


@pytest.mark.parametrize(
    "collect",
    [
        set,
        frozenset,
        iter,
        tuple,
        np.array,
        pd.Series,
        lambda codes: dict.fromkeys(codes).keys(),
    ],
)
def test_codes_for_missing_values_in_any_collection(collect):
    frame = FRAME.copy()
    frame.loc[[5, 60], "temp"] = [-200, -999]
    found = measured(frame, missing=collect([-200, -999]), columns=collect(NAMES))
    assert np.flatnonzero(np.isnan(found.columns["temp"])).tolist() == [5, 60]


def test_codes_by_column_are_refused():
    with pytest.raises(InputError, match="not a mapping"):
        diagnose(FRAME, missing={"temp": -200})


@pytest.mark.parametrize(
    "shape", [(1, 500), (7, 1000), (7, 6000), (200, 1000), (200, 1100)]
)
def test_array_with_time_along_its_rows_gets_a_hint(shape):
    with pytest.raises(InputError, match="transpose"):
        diagnose(np.random.default_rng(0).standard_normal(shape))


def test_target_is_kept_or_refused():
    frame = FRAME.assign(
        stuck=1, site="north", rare=np.where(np.arange(400) < 40, wandering(9), np.nan)
    )
    found = measured(frame, columns="load", target="TEMP")
    assert (found.target, list(found.columns)) == ("temp", ["temp", "load"])
    assert "rare" in measured(frame, target="rare").columns
    for target, message in (
        ("stuck", "is constant"),
        ("site", "no numbers"),
        ("tmp", "did you mean 'temp'"),
    ):
        with pytest.raises(InputError, match=message):
            measured(frame, target=target)
