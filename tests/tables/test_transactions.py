"""Rows of single events are added up, and days without a row are asked about."""

import numpy as np
import pandas as pd
import pytest
from series.samples import days, measured, warned

from iclab import InputError
from iclab._tables.measurements import read_series
from iclab._tables.options import ReadOptions


def orders(count=900, zone=None):
    """Orders at random moments of 2024's first 182 days, which end on a Sunday."""
    rng = np.random.default_rng(0)
    seconds = np.sort(
        np.r_[0, rng.integers(0, 181 * 86_400, count), 182 * 86_400 - 3601]
    )
    times = pd.Timestamp("2024", tz=zone) + pd.to_timedelta(seconds, "s")
    return pd.DataFrame({"when": times, "amount": rng.integers(1, 4, count + 2) * 2.5})


def sales(rate=0.8, seed=0):
    units = np.random.default_rng(seed).poisson(rate, 300)
    units[[0, -1]] = 1
    return pd.DataFrame({"date": days(300), "units": units})


@pytest.mark.parametrize("form", ["moments", "dates", "shuffled"])
def test_transactions_are_refused(form):
    table = orders()
    if form != "moments":
        table["when"] = table["when"].dt.normalize()
    if form == "shuffled":
        table = table.sample(frac=1, random_state=0).reset_index(drop=True)
    with pytest.raises(InputError, match="--sum-by day"):
        measured(table, "amount")


def test_rows_may_be_taken_as_they_are():
    assert len(measured(orders(), "amount", sum_by="none").axis) == 902
    [found] = read_series(orders(), target="amount", forecasts=False)
    assert len(found.axis) == 902


def test_a_logger_that_jitters_has_no_transactions():
    seconds = np.random.default_rng(0).integers(200, 400, 300).cumsum()
    table = sales().assign(date=pd.Timestamp("2024") + pd.to_timedelta(seconds, "s"))
    assert len(measured(table, "units").axis) == 300


@pytest.mark.parametrize("zone", [None, "Europe/Berlin", "Asia/Kolkata"])
@pytest.mark.parametrize(
    ("period", "rule"),
    [("hour", "h"), ("day", "D"), ("week", "W-MON"), ("month", "MS")],
)
def test_sums_agree_with_pandas(period, rule, zone):
    table = orders(zone=zone)
    bins = table.resample(rule, on="when", label="left", closed="left")
    if period == "week":
        local_days = table.assign(when=table["when"].dt.normalize())
        bins = local_days.resample(rule, on="when", label="left", closed="left")
    expected = bins["amount"].sum()
    found = measured(table[::-1].reset_index(drop=True), "amount", sum_by=period)
    assert found.columns["amount"].tolist() == expected.tolist()
    assert found.axis.stamps(np.arange(len(expected))).tolist() == list(expected.index)


def test_equal_orders_all_count_and_quiet_days_may_be_unknown():
    table = pd.DataFrame(
        {"date": days(40).repeat(3), "amount": np.arange(120) // 3 % 7}
    )
    table = table.drop(index=[30, 31, 32]).reset_index(drop=True)
    expected = 3.0 * (np.arange(40) % 7)
    for absent, value in ((None, 0), ("unknown", np.nan)):
        expected[10] = value
        found = measured(table, "amount", sum_by="day", absent=absent)
        np.testing.assert_array_equal(found.columns["amount"], expected)


def test_a_part_of_a_month_is_left_out_but_a_working_week_is_whole():
    table = sales()[10:].reset_index(drop=True)
    found = measured(table, "units", sum_by="month")
    by_month = table.groupby(table["date"].dt.month)["units"].sum()
    assert found.columns["units"].tolist() == by_month.loc[2:9].tolist()
    assert warned(found, "month from 2024-01-01", "month from 2024-10-01", "in part")
    working = sales().assign(date=pd.bdate_range("2024-01-01", periods=300))
    assert len(measured(working, "units", sum_by="week").axis) == 60


def test_a_known_column_is_averaged_and_keeps_its_future():
    promo = np.arange(42) % 3 == 0
    table = pd.DataFrame(
        {"date": days(42), "promo": promo, "amount": np.arange(42) % 5}
    )
    table["amount"] = table["amount"].where(table.index < 40)
    table = table.loc[table.index.repeat(1 + table.index % 4)].reset_index(drop=True)
    options = ReadOptions.checked(sum_by="day")
    [found] = read_series(table, options, target="amount", known=["promo"])
    assert found.columns["promo"].tolist() == promo.tolist()
    assert np.flatnonzero(np.isnan(found.columns["amount"])).tolist() == [40, 41]


@pytest.mark.parametrize(
    ("table", "options", "message"),
    [
        (sales(), {"sum_by": "hour"}, "a longer period"),
        (sales(), {"sum_by": "fortnight"}, "Choose from minute"),
        (sales()[["units"]], {"sum_by": "day"}, "needs a column of dates"),
        (sales()[["units"]], {"absent": "zero"}, "needs a column of times"),
        (sales(), {"absent": "0"}, "zero, unknown"),
    ],
)
def test_options_that_cannot_apply(table, options, message):
    with pytest.raises(InputError, match=message):
        measured(table, "units", **options)


@pytest.mark.parametrize("rate", [0.05, 0.8, 2.5])
def test_counts_without_zeros_are_asked_about(rate):
    full = sales(rate)
    table = full[full["units"] > 0].reset_index(drop=True)
    with pytest.raises(InputError, match=r"--absent zero.*--absent unknown"):
        measured(table, "units")
    filled = measured(table, "units", absent="zero").columns["units"]
    assert filled.tolist() == full["units"].tolist()
    unknown = measured(table, "units", absent="unknown").columns["units"]
    assert np.nanmean(unknown) == table["units"].mean()


def test_gaps_that_hide_no_zeros_need_no_question():
    table = sales()
    is_kept = np.random.default_rng(1).random(300) < 0.7
    for each in (
        table[is_kept],
        table.assign(units=table["units"] + 1000)[is_kept],
        table.assign(units=table["units"] + 1).drop(index=range(100, 160)),
        table.assign(units=table["units"] + 1)[table["date"].dt.day_of_week < 5],
    ):
        found = measured(each.reset_index(drop=True), "units")
        assert np.nansum(found.columns["units"]) == each["units"].sum()


def test_zeros_run_to_the_end_of_a_long_table():
    first = sales().assign(item="a", price=2.0 + np.arange(300) // 100 % 2)
    second = sales(seed=1).assign(item="b", price=5.0)
    second.loc[280:, "units"] = 0
    table = pd.concat([first, second]).query("units > 0").reset_index(drop=True)
    found = read_series(table, ReadOptions.checked(absent="zero"), target="units")
    assert found[0].columns["units"].tolist() == first["units"].tolist()
    assert found[1].columns["units"].tolist() == second["units"].tolist()
    prices = first["price"].where(first["units"] > 0).ffill()
    assert found[0].columns["price"].tolist() == prices.tolist()


def test_a_column_of_ones_counts_the_rows():
    full = sales()
    table = full.loc[full.index.repeat(full["units"])].assign(units=1)
    found = measured(table.reset_index(drop=True), "units", sum_by="day")
    assert found.columns["units"].tolist() == full["units"].tolist()


@pytest.mark.parametrize("kind", ["hours", "revenue", "one price", "a return"])
def test_other_records_that_skip_their_zeros(kind):
    full = sales(0.4)
    if kind == "hours":
        full["date"] = pd.date_range("2024", periods=300, freq="h")
    elif kind == "one price":
        full["units"] *= 19.99
    elif kind == "a return":
        full.loc[100, "units"] = -1
    else:
        full["units"] *= np.random.default_rng(0).gamma(2, 20, 300)
    table = full[full["units"] != 0].reset_index(drop=True)
    with pytest.raises(InputError, match="--absent zero"):
        measured(table, "units")
    filled = measured(table, "units", absent="zero").columns["units"]
    assert filled.tolist() == full["units"].tolist()


@pytest.mark.parametrize("kind", ["holidays", "humidity", "visits", "on change"])
def test_ordinary_records_need_no_question(kind):
    rng = np.random.default_rng(0)
    if kind == "holidays":
        times = pd.bdate_range("2020", periods=700).delete(np.arange(9, 700, 26))
        values = rng.poisson(4, len(times)) + 1
    elif kind == "humidity":
        times = days(400)[rng.random(400) < 0.8]
        values = rng.integers(30, 100, len(times))
    elif kind == "visits":
        times = days(4000)[rng.integers(20, 45, 80).cumsum()]
        values = rng.lognormal(0, 1, 80)
    else:
        seconds = rng.exponential(300, 400).cumsum()
        times = pd.Timestamp("2024") + pd.to_timedelta(seconds, "s")
        values = 20 + rng.normal(0, 0.1, 400).cumsum()
    found = measured(pd.DataFrame({"time": times, "y": values}), "y").columns["y"]
    assert found[~np.isnan(found)].tolist() == values.tolist()


def test_closed_weekdays_get_no_sums():
    table = orders().query("when.dt.day_of_week < 5").reset_index(drop=True)
    expected = table.resample("B", on="when")["amount"].sum()
    found = measured(table, "amount", sum_by="day")
    assert found.columns["amount"].tolist() == expected.tolist()
    assert found.axis.stamps(np.array([len(expected)]))[0] == pd.Timestamp("2024-07-01")


def test_a_sum_that_lacks_many_amounts_is_a_gap():
    table = sales()[:182].astype({"units": float})
    expected = table.groupby(table["date"].dt.month)["units"].sum().to_numpy(copy=True)
    table.loc[40:50, "units"] = np.nan
    expected[1] = np.nan
    found = measured(table, "units", sum_by="month")
    np.testing.assert_array_equal(found.columns["units"], expected)


def test_a_last_day_with_an_early_last_order_is_whole():
    hours = np.tile([9.0, 17.0], 200)
    hours[41::40] = 13
    hours[-1] = 14
    when = days(200).repeat(2) + pd.to_timedelta(hours, "h")
    table = pd.DataFrame({"when": when, "amount": np.arange(400) % 7})
    assert len(measured(table, "amount", sum_by="day").axis) == 200


def test_the_column_of_dates_can_be_chosen():
    table = sales()
    table.insert(0, "due", table["date"] + pd.Timedelta(days=30))
    assert measured(table, "units").axis.name == "due"
    assert measured(table, "units", exclude="due").axis.name == "date"
    stored = table.rename(columns={"due": "loaded_at"})
    assert measured(stored, "units").axis.name == "date"
