"""Forecasts and their intervals on ordinary records. Nothing may see the future."""

import math

import numpy as np
import pandas as pd
import pytest
from scipy.stats import binom
from sklearn.linear_model import Ridge

from backtest.records import ar1, by_name, codes, daily, seasonal, with_gaps
from iclab import InputError, backtest

NAIVE = {"predictor": "last-label"}
STACKED = {"predictor": "stacked", "context_length": 16}
BOUNDS = ["prediction", "lower", "upper"]


def assert_blind(table, cuts, **options):
    """What follows a cut changes no earlier prediction, fit or first half's error."""
    before, late = (
        backtest(table, target="load", **options),
        options.get("label_delay", 1),
    )
    for now in before.predictions["time"].iloc[cuts]:
        changed, place = table.copy(), table.index.get_loc(now)
        changed.iloc[place + 1 :] = -1e6 * changed.iloc[place + 1 :].abs() ** 0.5
        if not options[
            "horizon"
        ]:  # the present label, and those that are still on their way
            changed.loc[changed.index[place + 1 - late :], "load"] -= 77
        if "known" in options:
            seen = changed.index[: place + 1 + options["horizon"]]
            changed.loc[seen, options["known"]] = table.loc[seen, options["known"]]
        after, made = (
            backtest(changed, target="load", **options),
            before.predictions["time"] <= now,
        )
        assert after.predictions[made][BOUNDS].equals(before.predictions[made][BOUNDS])
        assert not after.predictions[BOUNDS].equals(before.predictions[BOUNDS])
        assert (after.fitted, after.seasons) == (before.fitted, before.seasons)
        errors = [
            [(name, row["first_half_error"]) for name, row in by_name(each).items()]
            for each in (before, after)
        ]
        assert errors[0] == errors[1]
    return before


@pytest.mark.parametrize(
    "options",
    [
        {"horizon": 0, "label_delay": 4},
        {"horizon": 5, "known": "sensor"},
        {"horizon": 0},
    ],
)
def test_no_prediction_and_no_choice_sees_the_future(options):
    table = with_gaps(seasonal(400, period=6))
    result = assert_blind(table, [0, 100], context_length=16, **options)
    assert result.recommended["predictor"] == "stacked"


@pytest.mark.parametrize("predictor", ["last-label", Ridge()], ids=["naive", "lags"])
def test_naive_rules_and_a_regressor_on_lags_do_not_see_the_future(predictor):
    context = None if predictor == "last-label" else "lags"
    table = with_gaps(seasonal(300, period=6))
    table["load"] += 5 * table["sensor"].shift(8) * (predictor != "last-label")
    result = assert_blind(
        table, [0, 70], horizon=8, predictor=predictor, context=context
    )
    assert result.recommended["context"] == (context or "season:24")


def test_holidays_are_learnt_from_earlier_years_alone():
    table = daily(load=100 + np.random.default_rng(0).standard_normal(6 * 365))
    days = table.index
    is_holiday = (days.day == 4) & (days.month == 7) & (days.day_of_week < 5)
    is_holiday |= (
        (days.month == 11) & (days.day_of_week == 3) & ((days.day - 1) // 7 == 3)
    )
    table["load"] -= 30 * is_holiday + 10 * (days.day_of_week > 4)
    rows = assert_blind(table, [0], horizon=7, **STACKED).predictions
    misses = (rows["prediction"] - rows["truth"])[
        rows["target_time"].isin(days[is_holiday])
    ]
    assert len(misses) == 6
    assert misses[1:].abs().max() < 5  # five times the noise, and a sixth of the effect


def test_no_random_walk_is_beaten_more_often_than_chance_allows():
    beaten = []
    for seed in range(24):
        rng = np.random.default_rng(seed)
        table = daily(
            load=rng.standard_normal(240).cumsum(),
            other=rng.standard_normal(240).cumsum(),
        )
        table = [table, table[rng.random(240) > 0.25], with_gaps(table, 0.3, seed)][
            seed % 3
        ]
        table = table.loc[: table["load"].last_valid_index()]
        result = backtest(
            table, target="load", horizon=(1, 1, 0, 3)[seed % 4], context_length=16
        )
        beaten.append(
            result.beats_last_label or not result.verdict.startswith("Nothing beats")
        )
    assert sum(beaten) <= binom.isf(1e-3, len(beaten), 0.05)


def test_the_naive_rules_use_the_newest_known_values():
    load = with_gaps(seasonal(400), share=0.4)["load"]
    result = backtest(
        load.to_frame(), target="load", horizon=30, predictor="seasonal-naive:7"
    )
    rows, values = result.predictions.dropna(), load.to_numpy()
    origins = load.index.get_indexer(rows["time"])
    rules = {
        ("last-label", "recent"): lambda now: values[now],
        ("running-mean", "all"): lambda now: np.nanmean(values[: now + 1]),
        ("seasonal-naive", "season:7"): lambda now: next(
            filter(np.isfinite, values[now + 30 - 35 :: -7])
        ),
    }
    for name, rule in rules.items():
        error = np.mean([(rule(now) - values[now + 30]) ** 2 for now in origins])
        assert by_name(result)[name]["error"] == pytest.approx(error)
    assert result.best_naive["error"] == min(row["error"] for row in result.results)


@pytest.mark.parametrize("weeks", [4, 6])
def test_a_few_weeks_of_hours_show_the_week(weeks):
    hours = pd.date_range("2024-03-04", periods=168 * weeks, freq="h")
    load = 60 * (hours.hour > 7) * (
        1 + (hours.day_of_week < 5)
    ) + 5 * np.random.default_rng(weeks).standard_normal(len(hours))
    result = backtest(
        pd.DataFrame({"load": load}, hours), target="load", horizon=24, **STACKED
    )
    assert result.seasons == (24, 168)
    assert (result.best_naive["predictor"], result.best_naive["context"]) == (
        "seasonal-naive",
        "season:168",
    )
    assert result.recommended["error"] <= result.best_naive["interval"][1]
    assert "seasonal naive rule" in result.verdict


def test_a_growing_season_is_forecast_and_covered():
    rng, months = np.random.default_rng(0), np.arange(240)
    mean = np.exp(0.01 * months + 0.2 * np.resize(rng.standard_normal(12), 240))
    table = pd.DataFrame(
        {"load": mean * (1 + 0.02 * rng.standard_normal(240))},
        pd.date_range("2000", periods=240, freq="MS"),
    )
    result = backtest(table, target="load", horizon=12, **STACKED)
    assert result.recommended["interval"][0] < 1.5 * np.mean(
        (0.02 * mean[-result.scored_rows :]) ** 2
    )
    assert result.coverage > 0.9 - 3 * math.sqrt(0.09 / result.scored_rows)


@pytest.mark.parametrize("rate", [1.3, 0.04])
def test_the_intervals_of_counts_are_not_negative_and_have_width(rate):
    table = daily(load=np.random.default_rng(0).poisson(rate, 400))
    for options in (NAIVE, STACKED):
        result = backtest(table, target="load", horizon=1, **options)
        rows = result.predictions
        assert (rows["lower"] >= 0).all()
        assert (rows["upper"] > rows["lower"]).all()
        assert rows["prediction"].between(rows["lower"], rows["upper"]).all()
        assert result.recommended["error"] < result.last_label_error
        assert result.verdict.startswith(
            "Only naive" if options is NAIVE else "Nothing beats the running mean"
        )


@pytest.mark.parametrize("predictor", ["last-label", "stacked"])
def test_appended_rows_get_the_interval_of_their_own_lead(predictor):
    rng = np.random.default_rng(0)
    heat, walk = rng.standard_normal(1012), rng.standard_normal(1012).cumsum()
    table = daily(heat=heat, load=walk + 5 * heat * (predictor == "stacked"))
    table.iloc[-12:, 1] = np.nan
    result = backtest(table, target="load", predictor=predictor, context_length=16)
    rows = pd.DataFrame(result.forecast)
    assert (result.recommended["predictor"], rows["lead"].tolist()) == (
        predictor,
        [*range(1, 13)],
    )
    ratios = (rows["upper"] - rows["prediction"]) / (1.645 * np.sqrt(rows["lead"]))
    assert ratios.between(
        1 / 2, 2
    ).all()  # a recent size rests on about 20 independent misses
    assert rows["upper"].iloc[-1] - rows["lower"].iloc[-1] > 2 * (
        rows["upper"][0] - rows["lower"][0]
    )


def test_a_lead_beyond_what_the_record_can_test_says_so():
    table = daily(
        heat=np.random.default_rng(1).random(400),
        load=np.random.default_rng(0).standard_normal(400).cumsum(),
    )
    table.iloc[150:, 1] = np.nan
    result = backtest(table, target="load", **NAIVE)
    widths = [row["upper"] - row["lower"] for row in result.forecast]
    assert widths[249] / widths[99] == pytest.approx(math.sqrt(250 / 100))
    assert "untested-lead" in codes(result)


@pytest.fixture(scope="module")
def promotions():
    """The last three days have their promotions, and no load yet."""
    rng = np.random.default_rng(0)
    promo = np.append(rng.random(400) < 0.2, [False, True, False])
    load = 100 + 50 * promo + 5 * rng.standard_normal(403)
    return daily(
        promo=promo,
        heat=ar1(rng, 5, 403),
        load=np.where(np.arange(403) < 400, load, np.nan),
    )


def test_a_range_scores_each_lead_and_forecasts_the_path(promotions):
    options = {
        "target": "load",
        "known": "promo",
        "predictor": "fitted-bayes",
        "context": "recent",
    }
    promotions = promotions.assign(heat=promotions["heat"][:-3])
    result = backtest(promotions, horizon="1:3", **options)
    alone = backtest(promotions, horizon=2, **options)
    # The last rows are solved together with the forecast's, so rounding may differ.
    for row, expected in zip(result.leads[1].results, alone.results, strict=True):
        for key, value in expected.items():
            is_text = isinstance(value, str)
            assert row[key] == (value if is_text else pytest.approx(value, rel=1e-12))
    assert all(
        lead.recommended["error"] < 25 * (1 + 4 * math.sqrt(2 / 200))
        for lead in result.leads
    )
    assert [row["target_time"] for row in result.forecast] == promotions.index[
        -3:
    ].astype(str).tolist()
    assert [row["prediction"] for row in result.forecast] == pytest.approx(
        [100, 150, 100], abs=5
    )
    assert "guessed-feature" not in codes(result)


@pytest.mark.parametrize("options", [{"horizon": 0}, {"horizon": 1, "known": "promo"}])
def test_a_blank_feature_widens_the_forecast_as_much_as_it_matters(promotions, options):
    def width(blank):
        table = promotions[:401].astype(float)
        if options["horizon"] > 0:
            table["heat"] = table["heat"][:-1]
        table.loc[table.index[-1 - options["horizon"] * (blank == "heat")], blank] = (
            np.nan
        )
        result = backtest(
            table, target="load", predictor="fitted-bayes", context="recent", **options
        )
        assert "guessed-feature" in codes(result)
        [row] = result.forecast
        return (row["upper"] - row["lower"]) / (2 * 1.645)

    assert width("heat") == pytest.approx(5, rel=0.4)
    assert width("promo") == pytest.approx(math.hypot(5, 50 * 0.4), rel=0.2)


def test_a_regressor_gets_lags_and_the_calendar_by_default():
    result = backtest(
        seasonal(160, period=6),
        target="load",
        horizon=2,
        predictor={"mine": Ridge()},
        context_length=40,
        context=None,
    )
    assert (result.recommended["predictor"], result.recommended["context"]) == (
        "mine",
        "lags",
    )
    assert by_name(result)["mine", "recent"]["error"] > 2 * result.recommended["error"]


def test_each_series_of_a_long_table_is_tested_by_itself():
    parts = {
        name: seasonal(rows, seed=rows)
        for name, rows in {"a": 200, "short": 20, "b": 150}.items()
    }
    table = (
        pd.concat(parts, names=["unique_id"])
        .reset_index()
        .sort_values("time", kind="stable")
    )
    options = {
        "target": "load",
        "horizon": 1,
        "predictor": "ridge",
        "context": "recent",
    }
    result = backtest(table, **options)
    assert (
        [each["name"] for each in result.to_dict()["series"]]
        == result.to_frame()["series"].tolist()
        == ["a", "b"]
    )
    for each in result.series:
        alone = backtest(parts[each.name], **options)
        assert (each.results, each.forecast) == (alone.results, alone.forecast)
    assert list(result.skipped) == ["short"]
    assert (
        codes(result).count("shortened-context")
        == codes(result).count("skipped-series")
        == 1
    )
    assert result.coverage == pytest.approx(
        result.predictions.dropna().eval("lower <= truth <= upper").mean()
    )
    with pytest.raises(InputError, match="none of the 3 series can be tested"):
        backtest(table, context_length=128, **options)


def test_a_months_working_days_are_learnt_from_earlier_months_alone():
    months = pd.date_range("2000", periods=241, freq="MS")
    days = np.busday_count(months[:-1].to_numpy("M8[D]"), months[1:].to_numpy("M8[D]"))
    load = 100 * days + 20 * np.random.default_rng(0).standard_normal(240)
    result = assert_blind(
        pd.DataFrame({"load": load}, months[:-1]), [0, 60], horizon=3, **STACKED
    )
    unexplained = (
        pd.Series(100 * days).groupby(months[:-1].month).var().mean()
    )  # by any season
    assert result.recommended["interval"][1] < unexplained / 4


def test_a_walk_that_falls_through_zero_is_followed():
    walk = np.random.default_rng(0).standard_normal(500).cumsum()
    walk += np.interp(np.arange(500), [0, 250, 499], [60, 20, -30]) - np.interp(
        np.arange(500), [0, 250, 499], walk[[0, 250, 499]]
    )
    result = backtest(daily(load=walk), target="load", horizon=1, **STACKED)
    assert (
        by_name(result)["stacked", "recent"]["error"] < result.best_naive["interval"][1]
    )


@pytest.mark.parametrize(("weeks", "horizon"), [(6, 1), (10, 7)])
def test_a_few_weeks_of_days_need_no_flag(weeks, horizon):
    load = np.resize(
        [100, 90, 95, 100, 120, 40, 30], 7 * weeks
    ) + np.random.default_rng(0).normal(0, 3, 7 * weeks)
    result = backtest(daily(load=load), target="load", horizon=horizon)
    assert (
        result.best_naive["interval"][0] < 2 * 3**2 < result.best_naive["interval"][1]
    )
    assert result.recommended["error"] <= result.best_naive["interval"][1]
