"""Tables of pandas, polars, Arrow and Parquet keep their types."""

import datetime
import os
import subprocess
import sys
from decimal import Decimal

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from series.samples import days, measured

from iclab import InputError
from iclab._tables.measurements import read_series

RNG = np.random.default_rng(0)
Y = RNG.standard_normal(120).round(2)
SECONDS = RNG.integers(60, 80_000, 120)
CHOICES = RNG.integers(0, 3, 120)
BERLIN = pd.date_range("2024-03-01", periods=121, tz="Europe/Berlin")


def in_parquet(table, folder):
    path = folder / "t.parquet"
    if isinstance(table, pl.DataFrame):
        table.write_parquet(path)
    else:
        table.to_parquet(path)
    return path


def backed_by_arrow(frame):
    return pa.table(frame).to_pandas(types_mapper=pd.ArrowDtype, ignore_metadata=True)


SOURCES = {
    "pandas": lambda frame, folder: frame,
    "pandas on arrow": lambda frame, folder: backed_by_arrow(frame),
    "polars": lambda frame, folder: pl.from_pandas(frame),
    "arrow": lambda frame, folder: pa.table(frame),
    "parquet": in_parquet,
    "parquet of polars": lambda frame, folder: in_parquet(
        pl.from_pandas(frame), folder
    ),
}


@pytest.fixture(params=SOURCES)
def converted(request, tmp_path):
    return lambda **columns: SOURCES[request.param](pd.DataFrame(columns), tmp_path)


def with_gap(values):
    return [None if row == 5 else value for row, value in enumerate(values)]


def stamps(found):
    return found.axis.stamps(np.arange(len(found.axis) + 1))


def test_dates(converted):
    found = measured(converted(day=days(120).date, y=Y))
    assert (stamps(found).tolist(), found.warnings) == (days(121).tolist(), ())


def test_zoned_times_keep_their_zone(converted):
    found = measured(converted(day=BERLIN[:-1], y=Y))
    assert list(map(str, stamps(found))) == list(map(str, BERLIN))


def test_a_date_and_a_time_of_day(converted):
    hours = pd.date_range("2024", periods=121, freq="h")
    found = measured(converted(day=hours.date[:-1], at=hours.time[:-1], y=Y))
    assert stamps(found).tolist() == hours.tolist()


def test_measurements_of_every_type(converted):
    data = converted(
        day=days(120),
        time=pd.to_timedelta(with_gap(SECONDS), "s"),
        price=with_gap(Decimal(f"{value:.3f}") for value in Y),
        promo=with_gap((CHOICES == 0).tolist()),
        sky=pd.Categorical(with_gap(np.array(["01", "1", "1.0"])[CHOICES])),
        zip=with_gap(np.array(["01067", "02625", "10115"])[CHOICES].tolist()),
    )
    found = measured(data)
    assert stamps(found).tolist() == days(121).tolist()
    expected = {
        "time": SECONDS,
        "price": Y,
        "promo": CHOICES == 0,
        "sky=1": CHOICES == 1,
        "sky=1.0": CHOICES == 2,
        "zip=02625": CHOICES == 1,
        "zip=10115": CHOICES == 2,
    }
    with_gaps = {name: np.array(with_gap(v), float) for name, v in expected.items()}
    np.testing.assert_equal(found.columns, with_gaps)


@pytest.mark.parametrize("kind", [object, "category"])
def test_names_of_series(converted, kind):
    names = ["01", "1.10", "1.1"]
    code = pd.Series(np.repeat(names, 40), dtype=kind)
    table = read_series(converted(day=np.tile(days(40), 3), code=code, y=Y))
    assert [each.name for each in table] == names


@pytest.mark.parametrize("source", ["pandas", "arrow", "parquet"])
@pytest.mark.parametrize("frequency", ["M", "Q", "W", "D", "Y"])
@pytest.mark.parametrize("is_index", [False, True])
def test_periods(tmp_path, source, frequency, is_index):
    periods = pd.period_range("1990", periods=121, freq=frequency)
    frame = pd.DataFrame({"p": periods[:-1], "y": Y})
    found = measured(
        SOURCES[source](frame.set_index("p") if is_index else frame, tmp_path)
    )
    assert stamps(found).tolist() == periods.to_timestamp().tolist()


def test_categories_that_are_numbers_or_dates():
    frame = pd.DataFrame({"day": days(120), "kind": 10 * CHOICES}, dtype="category")
    found = measured(frame)
    assert (list(found.columns), found.axis.name) == (["kind=10", "kind=20"], "day")
    assert measured(frame, "kind").columns["kind"].tolist() == (10 * CHOICES).tolist()


def test_durations_that_tell_the_time():
    elapsed = pd.to_timedelta(np.delete(np.arange(121), 7), "h")
    assert len(measured(pd.DataFrame({"since": elapsed, "y": Y})).axis) == 121
    hours = pd.date_range("2024", periods=121, freq="h")
    parts = {"day": hours.normalize(), "at": hours - hours.normalize()}
    found = measured(pd.DataFrame(parts)[:-1].assign(y=Y))
    assert stamps(found).tolist() == hours.tolist()


@pytest.mark.parametrize("is_dated", [False, True])
@pytest.mark.parametrize("spelling", ["typed", "pandas", "clock"])
def test_a_measured_duration_moves_no_row(saved, spelling, is_dated):
    data = pd.DataFrame({"y": Y, "duration": pd.to_timedelta(SECONDS, "s")})
    if spelling == "clock":
        data["duration"] = [str(datetime.timedelta(0, int(s))) for s in SECONDS]
    if is_dated:
        data["day"] = days(120)
    if spelling != "typed":
        data = saved(data.to_csv(index=False))
    found = measured(data, "duration")
    np.testing.assert_equal(found.columns, {"y": Y, "duration": SECONDS})
    assert stamps(found).tolist() == list(days(121) if is_dated else range(121))


def test_other_objects_of_polars_and_arrow(tmp_path):
    frame = pl.DataFrame({"y": Y, "lists": [[1, 2]] * 120, "nothing": [None] * 120})
    views = pa.table({"y": Y, "note": pa.array(["a"] * 120, pa.string_view())})
    in_file = in_parquet(views.to_pandas(types_mapper=pd.ArrowDtype), tmp_path)
    for data in (frame, frame["y"], views.to_batches()[0], views["y"], in_file):
        assert measured(data).matrix().ravel().tolist() == Y.tolist()
    with pytest.raises(InputError, match="collect"):
        measured(frame.lazy())


WITHOUT_PYARROW = """
import sys
sys.modules["pyarrow"] = None
import numpy as np, pandas as pd, polars as pl
from iclab._tables.measurements import read_series
for path in sys.argv[1:]:
    for data in (path, pl.read_parquet(path)) if "zoned" in path else (path,):
        found = read_series(data)[-1]
        [following] = found.axis.stamps(np.array([120]))
        print(found.name, following, found.columns["wait"][0])
"""


def test_files_need_neither_pyarrow_nor_the_zone_of_the_machine(tmp_path):
    frame = pd.DataFrame({"day": BERLIN[:-1], "wait": pd.to_timedelta(SECONDS, "s")})
    frame = pd.concat([frame.assign(code="1"), frame.assign(code="01")])
    frame.to_parquet(tmp_path / "zoned.parquet", index=False)
    frame["day"] = frame["day"].dt.tz_localize(None).dt.to_period("D")
    frame.to_parquet(tmp_path / "periods.parquet", index=False)
    frame["wait"] = np.tile(SECONDS, 2)
    frame.to_csv(tmp_path / "t.csv", index=False)
    frame.astype({"day": str}).to_excel(tmp_path / "t.xlsx", index=False)
    files = ["zoned.parquet", "periods.parquet", "t.csv", "t.xlsx"]
    printed = subprocess.check_output(
        [sys.executable, "-c", WITHOUT_PYARROW, *files],
        cwd=tmp_path,
        env=os.environ | {"TZ": "Pacific/Auckland"},
        text=True,
    )
    zoned = f"01 2024-06-29 00:00:00+02:00 {SECONDS[0]}.0"
    assert printed.splitlines() == [zoned] * 2 + [zoned.replace("+02:00", "")] * 3
