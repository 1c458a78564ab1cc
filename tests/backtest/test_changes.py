"""Events that multiply, small records with known columns, and changes at the end."""

import re

import numpy as np
import pandas as pd
import pytest

from backtest.records import codes
from backtest.test_events import (
    changed,
    is_christmas,
    last,
    noise,
    promotions,
    riders,
    run,
    table,
)
from iclab import InputError, backtest


def growing(rows):
    """Return a monthly level that grows by 1%, with a season of 30% of it."""
    steps = np.arange(rows)
    return 100 * np.exp(0.01 * steps) * (1 + 0.3 * np.sin(steps * np.pi / 6))


def column(result, name):
    return np.array([row[name] for row in result.forecast])


def holds(result, truth):
    return (column(result, "lower") < truth) & (truth < column(result, "upper"))


@pytest.mark.parametrize("factor", [3, 0.3])
def test_a_shift_multiplies_the_season_of_a_proportional_target(factor):
    truth = growing(246) * np.where(np.arange(246) >= 235, factor, 1)
    values = truth[:240] * (1 + 0.02 * noise(240))
    result = run(table(values, "MS"), "1:6")
    assert column(result, "prediction") == pytest.approx(truth[240:], rel=0.1)


def test_a_promotion_multiplies_a_proportional_target():
    promo = promotions(3, 300)
    truth = growing(300) * (1 + 0.6 * promo)
    values = changed(truth * (1 + 0.02 * noise(300)), -1, np.nan)
    prediction, _, _ = last(table(values, "MS", promo=promo), known="promo")
    assert prediction == pytest.approx(truth[-1], rel=0.06)


def test_the_interval_covers_a_promotion_that_may_multiply():
    promo = changed(np.zeros(64), [55, 63], 1)
    truth = growing(64) * (1 + 0.6 * promo)
    values = changed(truth * (1 + 0.01 * noise(64)), slice(60, None), np.nan)
    result = run(table(values, "MS", promo=promo), "1:4", known="promo")
    assert holds(result, truth[60:]).all()


def test_proportional_events_see_no_later_value():
    promo = promotions(3, 240)
    values = growing(240) * (1 + 0.6 * promo) * (1 + 0.02 * noise(240))
    values[170] *= 10
    other = changed(values, slice(172, None), -5)
    before, after = (
        run(table(each, "MS", promo=promo), known="promo").predictions
        for each in (values, other)
    )
    is_early = before["time"] < table(values, "MS").index[172]
    names = ["prediction", "lower", "upper"]
    pd.testing.assert_frame_equal(before[names][is_early], after[names][is_early])


@pytest.mark.parametrize("rows", [30, 64])
def test_a_small_record_uses_its_known_promotions(rows):
    promo = promotions(0, rows)
    usual = 100 + 40 * (np.arange(rows) % 7 > 4)
    values = changed(usual + 30 * promo + noise(rows), slice(-4, None), np.nan)
    record = table(values, promo=promo)
    result = backtest(record, target="y", horizon="1:4", known="promo")
    truth = (usual + 30 * promo)[-4:]
    assert column(result, "prediction") == pytest.approx(truth, abs=4)


def test_a_late_price_is_told_from_the_season():
    steps = np.arange(64)
    price = np.where((steps >= 52) & (steps < 62), 12, 10)
    truth = 250 + 40 * (steps % 7 > 4) - 15 * price
    values = changed(truth + noise(64), slice(60, None), np.nan)
    result = run(table(values, price=price), "1:4", known="price")
    assert column(result, "prediction") == pytest.approx(truth[60:], abs=4)


@pytest.mark.parametrize("shift", [5, -5])
def test_the_interval_covers_a_shift_that_is_too_small_for_a_shock(shift):
    values = 100 + noise(300) + shift * (np.arange(300) >= 297)
    result = run(table(values), "1:3")
    assert "lagging-forecast" in codes(result)
    assert holds(result, 100 + shift).all()


@pytest.mark.parametrize(("mean", "days"), [(3, 10), (30, 4)])
def test_a_discontinued_product_is_forecast_to_sell_nothing(mean, days):
    units = np.random.default_rng(0).poisson(mean, 300)
    result = run(table(changed(units, slice(-days, None), 0)), "1:3")
    assert "stopped" in codes(result)
    assert not column(result, "prediction").any()
    assert (column(result, "upper") > 0).all()


def test_a_pause_like_earlier_ones_is_no_stop():
    is_open = np.arange(96) % 12 < 8
    prediction, _, _ = last(table(is_open * (50 + noise(96)), "MS"))
    assert prediction == pytest.approx(50, abs=5)


@pytest.mark.parametrize("step", [5, 37])
def test_a_typo_in_a_constant_record_reaches_no_forecast(step):
    values = changed(np.full(40, 5), step, 500)
    assert last(table(values), "1:2") == pytest.approx((5, 5, 5), abs=0.1)


@pytest.mark.parametrize(("first_day", "lead"), [(25, 2), (19, 3)])
def test_a_weekly_peak_comes_once_and_may_slip(first_day, lead):
    dates = pd.date_range("2019-10-01", "2023-01-10", freq="W")
    is_peak = (dates.month == 12) & ((dates.day - first_day) // 7 == 0)
    truth = np.where(is_peak, 1500, 600)
    rows = np.flatnonzero(is_peak)[-1] + 1 - lead
    values = truth[:rows] + 15 * noise(rows)
    result = run(table(values, "W", dates[0]), "1:4")
    assert (column(result, "prediction") > 800).sum() == 1
    assert holds(result, truth[rows : rows + 4]).all()


def test_one_outlier_is_not_called_a_change_of_the_record():
    result = run(table(changed(22 + noise(120), 116, 2200), "MS"))
    assert "changed-error" not in codes(result)
    [warning] = [each for each in result.warnings if each.code == "wild-errors"]
    [miss] = re.findall(r"other rows it typically misses by ([\d.]+):", warning)
    # The root mean square of 59 standard normal numbers has the standard error 0.09.
    assert float(miss) == pytest.approx(1, abs=0.27)


def test_a_refusal_of_a_short_record_names_the_flag_to_leave_out():
    with pytest.raises(InputError, match="leave out --predictor"):
        run(table(noise(20), "MS"), 3, predictor="ridge")


def test_a_known_column_that_never_varies_is_left_out():
    record = table(changed(100 + noise(), -1, np.nan), promo=np.zeros(200))
    result = run(record, known="promo")
    assert result.columns_dropped == {"promo": "constant"}
    assert result.forecast[-1]["prediction"] == pytest.approx(100, abs=1)


def test_the_first_time_of_a_holiday_is_not_called_an_ignored_jump():
    record = riders("2021-06-01", "2023-12-22", is_christmas, 0.25)
    assert "shock" not in codes(run(record, 3))


def test_a_shift_is_measured_against_a_season_that_the_first_half_cannot_show():
    steps = np.arange(47)
    truth = 100 + 40 * (steps % 7 > 4) + 300 * (steps >= 33)
    result = run(table(truth[:44] + noise(44)), "1:3")
    assert column(result, "prediction") == pytest.approx(truth[44:], abs=4)
