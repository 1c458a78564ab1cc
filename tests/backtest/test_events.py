"""Outliers, shifts, late features and yearly events, in records of known truth."""

import numpy as np
import pandas as pd
import pytest

from backtest.records import codes
from iclab import InputError, backtest
from iclab._series.backtest.events import find_events
from iclab._series.backtest.lateeffects import LateEffects, Term
from iclab._tables.measurements import read_series

ROWS = 200
STEPS = np.arange(ROWS)


def noise(rows=ROWS, seed=0):
    return np.random.default_rng(seed).standard_normal(rows)


def table(y, freq="D", start="2021-01-01", **columns):
    dates = pd.date_range(start, periods=len(y), freq=freq, name="date")
    return pd.DataFrame({"y": y, **columns}, index=dates)


def changed(values, steps, new):
    values = np.array(values, float)
    values[steps] = new
    return values


def run(record, horizon=1, **options):
    options = {"predictor": "stacked"} | options
    return backtest(record, target="y", horizon=horizon, **options)


def last(record, horizon=1, **options):
    """Return the last forecast, and the two ends of its interval."""
    row = run(record, horizon, **options).forecast[-1]
    return row["prediction"], row["lower"], row["upper"]


def events_of(record, known=(), horizons=(1,)):
    [series] = read_series(record, target="y")
    return find_events(
        series, known=known, horizons=horizons, lateness=0, settled=len(record) // 2
    )


@pytest.mark.parametrize("rows", [20, ROWS])
@pytest.mark.parametrize(("level", "spike"), [(22, 200), (-50, -400), (500, 0)])
def test_after_a_last_spike_the_interval_covers_a_return_and_a_stay(rows, level, spike):
    values = changed(level + noise(rows), -1, spike)
    for row in run(table(values), "1:3").forecast:
        assert abs(row["prediction"] - level) < abs(spike - level) / 2
        assert row["lower"] <= min(level, spike)
        assert row["upper"] > max(level, spike)


def test_the_warning_names_the_line_of_the_spike(tmp_path):
    path = tmp_path / "record.csv"
    table(changed(22 + noise(120), -1, 200), "MS").to_csv(path)
    [warning] = [each for each in run(path).warnings if each.code == "open-shock"]
    assert "line 121 (2030-12-01)" in warning


@pytest.mark.parametrize("predictor", ["stacked", "ridge", "seasonal-naive:12"])
@pytest.mark.parametrize("step", [0, 30, 115, 118])
def test_a_typo_reaches_no_forecast_and_widens_no_interval(predictor, step):
    values = changed(22 + noise(120), step, 2200)
    for row in run(table(values, "MS"), range(1, 13, 3), predictor=predictor).forecast:
        assert row["prediction"] == pytest.approx(22, abs=4)
        assert row["upper"] - row["lower"] < 10


def test_a_typo_does_not_hand_a_trend_to_the_running_mean():
    values = 100 + 0.2 * STEPS + 0.1 * noise()
    values[170] *= 5
    assert last(table(values))[0] == pytest.approx(140, abs=0.5)


def test_a_shock_that_fades_is_predicted_as_well_as_by_the_last_label():
    crisis = np.where(STEPS >= 160, 10 * 0.85 ** (STEPS - 160.0), 0)
    values = 5 + 0.05 * noise().cumsum() + crisis
    rows = run(table(values, "MS")).predictions.dropna()
    last_label_error = np.square(np.diff(values)[-len(rows) :]).mean()
    error = np.square(rows["prediction"] - rows["truth"]).mean()
    assert error < 1.25 * last_label_error
    assert rows["prediction"].max() <= values.max()


@pytest.mark.parametrize("shift", [40, -40])
@pytest.mark.parametrize("ago", [2, 6, 60])
def test_a_shift_of_level_is_followed(shift, ago):
    values = 100 + noise() + shift * (ROWS - ago <= STEPS)
    prediction, lower, upper = last(table(values), 3)
    assert prediction == pytest.approx(100 + shift, abs=4)
    assert (lower < 100 < upper) == (ago == 2)


@pytest.mark.parametrize(
    "record",
    [
        table(noise(700)),
        table(noise(700).cumsum()),
        table(1.15 ** np.arange(70) * (1 + 0.01 * noise(70)), "QS"),
        table(noise(96) + np.resize([0] * 11 + [80], 96), "MS"),
        pd.DataFrame({"y": noise(400) + 40 * (np.arange(400) % 50 == 49)}),
        table(noise() + 80 * (STEPS % 61 == 7), promo=1.0 * (STEPS % 61 == 7)),
        table(np.random.default_rng(0).poisson(0.2, 700)),
    ],
    ids=["noise", "walk", "growth", "december", "regular", "promotion", "counts"],
)
def test_an_ordinary_record_is_left_as_it_is(record):
    events = events_of(record, known=["promo"])
    assert events.warnings == ()
    assert np.array_equal(events.series.columns["y"], record["y"])


@pytest.mark.parametrize("step", [40, 190])
def test_a_typo_in_a_known_feature_spoils_no_forecast(step):
    heat = changed(noise(seed=1), -1, 2)
    values = changed(10 + 3 * heat + 0.3 * noise(), -1, np.nan)
    record = table(values, heat=changed(heat, step, 999))
    assert last(record, known="heat")[0] == pytest.approx(16, abs=1.2)


def test_a_typo_in_the_last_value_of_a_leading_feature_is_not_extrapolated():
    heat = noise(seed=1)
    values = 10 + 3 * np.roll(heat, 1) + 0.3 * noise()
    prediction, lower, upper = last(table(values, heat=changed(heat, -1, 999)))
    assert prediction == pytest.approx(10, abs=3)
    # The true feature is unknown, and its effect has the standard deviation 3.
    assert (upper - lower) / 2 == pytest.approx(1.645 * 3, rel=0.3)


def promotions(start, rows=ROWS):
    """Return a promotion on the last day, and on a fourth of those from `start` on."""
    is_on = np.random.default_rng(2).random(rows) < 0.25
    return changed(is_on & (np.arange(rows) >= start), [start, -1], 1)


@pytest.mark.parametrize(
    ("rows", "start", "effect"), [(200, 120, 60), (200, 194, -30), (24, 14, 40)]
)
def test_a_promotion_that_starts_late_is_used(rows, start, effect):
    promo = promotions(start, rows)
    values = changed(100 + effect * promo + noise(rows), -1, np.nan)
    result = run(table(values, promo=promo), known="promo")
    assert result.forecast[-1]["prediction"] == pytest.approx(100 + effect, abs=4)
    assert "promo" in result.columns_used


@pytest.mark.parametrize("others", [{}, {"heat": noise(seed=1)}])
def test_a_late_promotion_is_used_without_a_horizon(others):
    promo = promotions(110)
    values = changed(100 + 30 * promo + noise(), -1, np.nan)
    record = table(values, promo=promo, **others)
    assert last(record, 0)[0] == pytest.approx(130, abs=4)


def test_a_price_is_not_held_still():
    price = np.where(STEPS < 50, 4.95, 4.99)
    price[130:] = np.resize(np.repeat([2.99, 4.99, 3.49], 6), 70)
    price[-3:] = 4.99, 2.99, 4.99
    values = changed(250 - 30 * price + noise(), [150, -3, -2, -1], np.nan)
    values[150] = 9000
    forecast = run(table(values, price=price), "1:3", known="price").forecast
    predictions = [row["prediction"] for row in forecast]
    assert predictions == pytest.approx([100.3, 160.3, 100.3], abs=4)


def test_a_leading_feature_that_starts_late_is_used():
    spend = changed(noise(seed=1) * (STEPS > 120), -1, 2)
    values = 50 + 8 * np.append([0, 0], spend[:-2]) + noise()
    assert last(table(values, spend=spend), 2)[0] == pytest.approx(66, abs=4)


@pytest.mark.parametrize(("start", "planned"), [(199, 1), (120, 100)])
def test_a_planned_value_that_was_never_tried_says_so(start, planned):
    promo = promotions(start)
    values = changed(100 + 30 * promo + noise(), -1, np.nan)
    result = run(table(values, promo=changed(promo, -1, planned)), known="promo")
    assert "untried-feature" in codes(result)
    assert result.forecast[-1]["prediction"] < 130


def test_late_weights_are_a_regression_on_the_misses_of_smoothing(monkeypatch):
    monkeypatch.setattr("iclab._series.backtest.lateeffects._HALF_LIFE", np.inf)
    promo = promotions(120)
    values = 100 + 20 * promo + noise()

    def misses(column):
        level, found = column[0], []
        for value in column:
            found.append(value - level)
            level += 0.4 * (value - level)
        return np.array(found)

    term = Term("promo", promo, slips=STEPS[:0], lag=0, is_known=True, first_slope=0)
    late = LateEffects(values, [term], [], 0, 0)
    cutoff = np.flatnonzero(promo == 0)[-1]
    x, y = misses(promo)[: cutoff + 1], misses(values)[: cutoff + 1]
    added, half_width = late.forecast(np.array([cutoff]), np.array([ROWS - 1]))
    slope = x @ y / (x @ x)
    stderr = np.std(y - slope * x) / np.sqrt(x @ x)
    assert added == pytest.approx([slope], rel=1e-3)
    assert half_width == pytest.approx([1.645 * stderr], rel=0.3)


def test_appended_values_of_a_column_that_is_not_known_are_refused():
    promo = promotions(0)
    record = table(changed(100 + 30 * promo + noise(), -1, np.nan), promo=promo)
    with pytest.raises(InputError, match="give --known promo"):
        run(record)
    assert run(record, exclude="promo").forecast


@pytest.mark.parametrize("ago", [90, 10])
def test_a_product_that_launches_late_is_forecast(ago):
    units = 30 + noise()
    old = table(units).assign(product="old")
    new = table(units * (ROWS - ago <= STEPS)).assign(product="new")
    result = run(pd.concat([old, new]).reset_index())
    assert [row["series"] for row in result.forecast] == ["old", "new"]
    assert result.forecast[1]["prediction"] == pytest.approx(30, abs=3)


def riders(start, end, is_event, factor):
    """Return 1,000 on working days and 700 on weekends, times a factor on events."""
    days = pd.date_range(start, end)
    usual = np.where(days.day_of_week < 5, 1000, 700)
    values = usual * np.where(is_event(days), factor, 1) + 15 * noise(len(days))
    return table(values, start=start)


def is_christmas(days):
    return (days.month == 12) & (days.day == 25)


def is_thanksgiving(days):
    return (days.month == 11) & (days.day_of_week == 3) & ((days.day - 1) // 7 == 3)


@pytest.mark.parametrize(
    ("start", "end", "is_event", "factor"),
    [
        ("2021-06-01", "2023-12-22", is_christmas, 0.25),
        ("2020-08-01", "2022-11-21", is_thanksgiving, 3),
    ],
)
def test_a_holiday_that_was_seen_twice_is_forecast(start, end, is_event, factor):
    prediction, lower, upper = last(riders(start, end, is_event, factor), 3)
    assert prediction == pytest.approx(1000 * factor, abs=120)
    assert lower < 1000 * factor < upper


@pytest.mark.parametrize(
    ("start", "end", "is_event", "factor"),
    [
        ("2022-10-01", "2023-12-22", is_christmas, 0.25),
        ("2021-08-01", "2022-11-21", is_thanksgiving, 3),
    ],
)
def test_a_holiday_that_was_seen_once_may_come_or_not(start, end, is_event, factor):
    result = run(riders(start, end, is_event, factor), 3)
    eve, holiday = result.forecast[0], result.forecast[-1]
    low, high = sorted([1000, 1000 * factor])
    assert holiday["lower"] < low < holiday["prediction"] < high < holiday["upper"]
    assert eve["upper"] - eve["lower"] < 100
    assert "lone-event" in codes(result)


@pytest.mark.parametrize("weeks", [55, 92, 125])
def test_a_weekly_peak_is_reached(weeks):
    dates = pd.date_range(end="2023-12-30", periods=weeks + 3, freq="W-SAT")
    truth = np.where((dates.month == 12) & (dates.day >= 25), 1600, 1000)
    values = (truth + 15 * noise(weeks + 3))[:weeks]
    prediction, lower, upper = last(table(values, "W-SAT", dates[0]), "1:3")
    assert 1300 < prediction < 1700
    assert lower < 1600 < upper


def test_a_peak_in_a_record_of_twenty_months_is_reached():
    values = changed(100 + noise(20), 11, 250)
    prediction, lower, upper = last(table(values, "MS"), 4)
    assert lower < 100 < 175 < prediction < 250 < upper


def test_a_holiday_that_a_known_column_marks_is_not_counted_twice():
    record = riders("2021-06-01", "2023-12-25", is_christmas, 0.25)
    record["closed"] = is_christmas(record.index) | (record.index.day_of_year % 97 == 0)
    record.loc[record["closed"], "y"] = 250
    events = events_of(record.astype(float), known=["closed"])
    assert np.array_equal(events.series.columns["y"], record["y"])


@pytest.mark.parametrize(("freq", "rows"), [("D", 900), ("W", 140), ("MS", 23)])
def test_no_event_sees_a_later_value(freq, rows):
    rng = np.random.default_rng(0)
    steps = np.arange(rows)
    year = {"D": 365, "W": 52, "MS": 12}[freq]
    promo = promotions(rows // 2 + 2, rows)
    spend = rng.standard_normal(rows) * (steps > 0.6 * rows)
    values = 100 + noise(rows) + 20 * promo + 9 * np.roll(spend, 1)
    values += 150 * (steps % year == 5) + 90 * (steps > 0.8 * rows)
    values[[rows // 5, -4]] = 900
    record = table(values, freq, promo=promo, spend=spend, heat=noise(rows, 3))
    record.iloc[-6, -1] = 500
    before = events_of(record, ["promo"], (1, 2))
    assert before.effects(steps[:-1], steps[1:]).terms.any()

    for cutoff in np.linspace(rows // 2, rows - 3, 6).astype(int):
        other = record.copy()
        other.iloc[cutoff + 1 :, [0, 2, 3]] *= -7
        other.iloc[cutoff + 3 :, 1] = 5
        after = events_of(other, ["promo"], (1, 2))
        for name, column in before.series.columns.items():
            expected = pytest.approx(column[: cutoff + 1])
            assert after.series.columns[name][: cutoff + 1] == expected
        known = np.repeat(steps[rows // 2 : cutoff + 1], 2)
        targets = known + np.resize([1, 2], len(known))
        expected = np.vstack(before.effects(known, targets))
        assert np.vstack(after.effects(known, targets)) == pytest.approx(expected)


@pytest.mark.parametrize("before", [np.nan, 0])
def test_a_launch_may_follow_blanks_or_trial_sales(before):
    values = changed(np.where(STEPS < 130, before, 30 + noise()), [20, 70], before + 1)
    prediction, lower, upper = last(table(values, price=5 + noise(seed=1)))
    assert prediction == pytest.approx(30, abs=2)
    assert upper - lower < 6


def test_one_outlier_does_not_hand_the_forecast_to_a_naive_rule():
    values = changed(100 + 0.2 * STEPS[:60] + 0.1 * noise(60), 51, 0)
    assert last(table(values, "MS"))[0] == pytest.approx(112, abs=0.5)


def test_a_typo_in_the_first_cycle_of_a_short_record_is_no_season():
    values = changed(100 + noise(26), 3, 5000)
    for row in run(table(values, "MS"), "1:3").forecast:
        assert 90 < row["lower"] < row["upper"] < 110


def test_a_holiday_that_is_new_in_a_long_record_is_forecast():
    def is_new_holiday(days):
        return (days.year > 2020) & (days.month == 6) & (days.day == 19)

    record = riders("2019-01-01", "2023-06-16", is_new_holiday, 0.3)
    assert last(record, 3)[0] == pytest.approx(300, abs=120)


def test_frequent_promotions_are_no_yearly_events():
    promo = 1.0 * (np.random.default_rng(0).random(600) < 0.2)
    record = table(100 + 50 * promo + noise(600), promo=promo)
    events = events_of(record, known=["promo"])
    assert np.array_equal(events.series.columns["y"], record["y"])
