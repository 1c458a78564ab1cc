"""Paths, short records, and the forecast that replaces a far worse one."""

import json
import math

import numpy as np
import pandas as pd
import pytest

from backtest.records import by_name, codes, daily, seasonal, with_gaps
from iclab import InputError, backtest
from iclab._series.backtest import backtester, past

BOUNDS = ["prediction", "lower", "upper"]
WEEK = np.array([100, 90, 95, 100, 120, 40, 30])
YEAR = np.array([80, 70, 90, 100, 110, 130, 150, 140, 110, 90, 80, 120])


def weekly(rows, seed=0):
    noise = np.random.default_rng(seed).normal(0, 3, rows)
    return daily(load=np.resize(WEEK, rows) + noise)


def monthly(values):
    months = pd.date_range("2000", periods=len(values), freq="MS")
    return pd.DataFrame({"load": values}, months)


def path_of(result):
    return result.to_frame("forecast")["prediction"].to_numpy()


def test_a_path_has_one_predictor_and_shares_its_work(monkeypatch):
    calls = []
    for module, name in [(past, "Smoothing"), (backtester, "fit_relation")]:
        real = getattr(module, name)

        def counted(*arguments, real=real, name=name):
            calls.append(name)
            return real(*arguments)

        monkeypatch.setattr(module, name, counted)
    result = backtest(weekly(210), horizon="1:14")
    assert sorted(calls) == ["Smoothing", "fit_relation"]
    assert {lead.recommended["predictor"] for lead in result.leads} == {"stacked"}
    assert len(result.leads[0].results) > len(result.leads[1].results) == 4
    # The mean of 30 weeks has a standard error of 3/√30.
    assert path_of(result) == pytest.approx(np.tile(WEEK, 2), abs=4 * 3 / math.sqrt(15))
    rows = result.predictions.dropna()
    miss = math.sqrt(((rows["truth"] - rows["prediction"]) ** 2).mean())
    assert result.recommended["typical_miss"] == pytest.approx(miss)
    assert f"typically misses by {miss:.3g}" in result.verdict


def test_a_lead_of_a_path_is_as_good_as_that_horizon_alone():
    table = seasonal(900)
    path = backtest(table, target="load", horizon="1:12", predictor="stacked")
    for lead in path.leads[::11]:
        alone = backtest(
            table, target="load", horizon=lead.horizon, predictor="stacked"
        )
        gaps = (lead.predictions["prediction"] - alone.predictions["prediction"]) ** 2
        assert gaps[: lead.scored_rows].mean() < 0.1 * alone.recommended["error"]


def test_each_named_predictor_runs_at_every_lead():
    result = backtest(weekly(150), horizon="1:3", predictor=["ridge", "smoothing"])
    for lead in result.leads:
        assert {"ridge", "smoothing"} <= {name for name, _ in by_name(lead)}


@pytest.mark.parametrize("rows", [40, 300], ids=["short", "long"])
def test_no_lead_and_no_choice_of_a_path_sees_the_future(rows):
    table = seasonal(rows, period=6)
    table[:-1] = with_gaps(table)[:-1]
    before = backtest(table, target="load", horizon="1:8")
    assert ("few-tests" in codes(before)) == (rows == 40)
    times = before.predictions["time"]
    for now in (times.min(), times.median()):
        changed = table.copy()
        changed[changed.index > now] *= -1000
        after = backtest(changed, target="load", horizon="1:8")
        made = times <= now
        assert after.predictions[made][BOUNDS].equals(before.predictions[made][BOUNDS])
        assert not after.predictions[BOUNDS].equals(before.predictions[BOUNDS])
        assert after.recommended["predictor"] == before.recommended["predictor"]


@pytest.mark.parametrize("horizon", [1, "1:3"])
def test_a_far_worse_predictor_does_not_make_the_forecast(horizon):
    # The mean of a context suits the first half's noise, and not the later walk.
    noise = np.random.default_rng(0).standard_normal(400)
    load = np.append(noise[:200], (0.3 + noise[200:]).cumsum())
    result = backtest(
        daily(load=load), horizon=horizon, predictor="zero", context="recent"
    )
    assert result.recommended["predictor"] != "last-label"
    assert result.forecaster["predictor"] == "last-label"
    assert result.verdict.endswith(
        "clearly worse, the forecast comes from the last known value."
    )
    assert path_of(result) == pytest.approx(load[-1])
    assert all(row["upper"] - row["lower"] < 12 for row in result.forecast)


def test_the_command_prints_the_forecast_first_and_saves_it_alone(cli, tmp_path):
    (1e5 * weekly(210)).to_csv(tmp_path / "sales.csv")
    saved = tmp_path / "next.csv"
    line = f"backtest {tmp_path / 'sales.csv'} --horizon 1:7"
    lines = cli(f"{line} --forecast {saved} --full").out.splitlines()
    rows = pd.read_csv(saved)
    days = pd.date_range("2020-07-29", periods=7).astype(str).tolist()
    assert rows["target_time"].tolist() == days
    assert [line.split()[0] for line in lines[3:10]] == days
    assert lines[3].split()[1] == f"{rows['prediction'][0]:,.0f}"
    assert max(map(len, lines)) < 80
    assert not any("e+" in line for line in lines)


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        ("--forecast next.csv --context-length 2", "--horizon 1:7"),
        ("--horizon 18 --save-experiment twin.toml", "too short"),
    ],
)
def test_a_file_that_cannot_be_made_is_refused(
    cli, tmp_path, monkeypatch, flags, words
):
    monkeypatch.chdir(tmp_path)
    seasonal(60).to_csv("load.csv")
    assert cli(f"backtest load.csv --target load {flags}").refused(words)


@pytest.mark.parametrize(
    ("step", "cycle", "leads"),
    [
        ("MS", YEAR, 24),
        ("QS", YEAR[::3], 8),
        ("D", WEEK, 7),
        ("h", np.repeat(YEAR, 2), 2),
    ],
)
def test_two_seasons_are_enough(step, cycle, leads):
    rows = 2 * len(cycle)
    noise = np.random.default_rng(0).standard_normal(rows)
    times = pd.date_range("2001", periods=rows, freq=step)
    table = pd.DataFrame({"load": np.tile(cycle, 2) + noise}, times)
    result = backtest(table, horizon=f"1:{leads}")
    # The noise is 1, and the season has a standard deviation of 20 or more.
    assert path_of(result) == pytest.approx(np.resize(cycle, leads), abs=6)


def test_a_short_record_says_how_little_was_tested(tmp_path):
    table = monthly(np.resize(YEAR, 30) + np.arange(30.0)).assign(
        rain=np.sin(np.arange(30))
    )
    result = backtest(table, target="load", horizon="1:18")
    [warning] = result.warnings
    assert "only 15 forecasts at lead 1 could be tested" in warning
    assert "none beyond lead 15" in warning
    assert "makes no use of rain" in warning
    assert [lead.scored_rows for lead in result.leads] == [*range(15, 0, -1), 0, 0, 0]
    assert not any(lead.beats_naive for lead in result.leads)
    last = json.loads(json.dumps(result.to_dict(), allow_nan=False))["leads"][-1]
    assert last["recommended"]["error"] is None
    assert "could not be tested" in repr(result.leads[-1])
    result.plot(tmp_path / "path.png")
    result.leads[-1].plot(tmp_path / "lead.png")


def test_a_short_record_uses_a_column_whose_future_is_known():
    rng = np.random.default_rng(0)
    promo = np.append(rng.random(40) < 0.3, np.arange(10) == 4)
    load = 100 + 50 * promo + rng.standard_normal(50)
    table = daily(promo=promo, load=np.where(np.arange(50) < 40, load, np.nan))
    result = backtest(table, target="load", horizon="1:10", known="promo")
    assert "few-tests" in codes(result)
    assert path_of(result) == pytest.approx(100 + 50 * promo[40:], abs=5)


def test_the_intervals_of_short_walks_cover_what_they_say():
    rng = np.random.default_rng(0)
    coverages = []
    for _ in range(40):
        walk = 100 + rng.standard_normal(44).cumsum()
        rows = backtest(monthly(walk[:36]), horizon="1:8").to_frame("forecast")
        coverages.append(
            np.mean((rows["lower"] < walk[36:]) & (walk[36:] < rows["upper"]))
        )
    assert abs(np.mean(coverages) - 0.9) < 4 * pd.Series(coverages).sem()


@pytest.mark.parametrize(
    ("rows", "options", "message"),
    [
        (5, {}, "at least 6"),
        (20, {"horizon": 41}, "at most 40 rows"),
        (20, {"label_delay": 19}, "shorter --label-delay"),
        (20, {"predictor": "ridge"}, "need at least"),
    ],
)
def test_what_a_short_record_cannot_give_is_refused(rows, options, message):
    with pytest.raises(InputError, match=message):
        backtest(weekly(rows), **{"horizon": 2} | options)


def test_an_excluded_target_may_be_spelt_in_any_case():
    result = backtest(
        seasonal(100), target="load", exclude="Load", horizon=1, predictor="last-label"
    )
    assert result.columns_used == ("sensor",)


def test_every_scored_row_has_an_interval_in_a_record_that_is_barely_long_enough():
    result = backtest(weekly(130), horizon=18)
    assert "few-tests" not in codes(result)
    assert np.isfinite(result.predictions[BOUNDS]).all(axis=None)
