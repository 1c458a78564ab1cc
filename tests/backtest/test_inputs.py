"""Targets, gaps, timestamps and predictors as users bring them."""

import pickle

import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import Ridge

import iclab
from backtest.records import by_name, codes, described, seasonal, with_gaps
from iclab import InputError

TABLE = described(300)
HOURLY = seasonal(400)


def quick(table=TABLE, **options):
    defaults = {
        "target": table.columns[-1],
        "predictor": "ridge",
        "context": "recent",
        "context_length": 16,
    }
    return iclab.backtest(table, **defaults | options)


@pytest.mark.parametrize(("horizon", "delay"), [(0, 1), (0, 6), (4, 4), (4, 9)])
def test_the_protocol_row_by_row(horizon, delay):
    table = with_gaps(TABLE)
    result = quick(table, horizon=horizon, label_delay=delay)
    x = (
        table.assign(y=table["y"].shift(delay - horizon))
        if horizon
        else table.drop(columns="y")
    )
    y = table["y"].shift(-horizon)
    complete = table.index[x.notna().all(axis=1) & y.notna()]
    scored, plain, ridge = complete[len(complete) // 2 :], [], []
    scales = x.loc[complete[complete <= scored[0] - delay]].std(ddof=0).to_numpy()
    for now in scored:
        rows = complete[complete <= now - delay][-16:]
        context = x.loc[rows].to_numpy()
        z = (np.vstack([context, x.loc[now]]) - context.mean(axis=0)) / scales
        weights = np.linalg.solve(
            z[:-1].T @ z[:-1] + 0.1 * 16 * np.eye(x.shape[1]),
            z[:-1].T @ y[rows].to_numpy(),
        )
        plain.append(table["y"][: now + horizon - delay + 1].dropna().iloc[-1] - y[now])
        ridge.append(y[rows].mean() + z[-1] @ weights - y[now])
    assert result.scored_rows == len(scored)
    assert result.last_label_error == pytest.approx(np.mean(np.square(plain)))
    assert by_name(result)["ridge", "recent"]["error"] == pytest.approx(
        np.mean(np.square(ridge))
    )


def test_the_present_target_can_be_left_out():
    assert quick(horizon=2).columns_used == ("x0", "x1", "x2", "x3", "y")
    result = quick(horizon=2, label_delay=5, exclude="x1,y")
    assert result.columns_used == ("x0", "x2", "x3")
    assert not result.warnings


@pytest.mark.parametrize(("factor", "shift"), [(1e-20, 0), (1e20, 0), (1, 1e8)])
def test_units_do_not_matter(factor, shift):
    options = {"predictor": ["ridge", "stacked"]}
    plain, moved = (
        by_name(quick(**options)),
        by_name(quick(TABLE * factor + shift, **options)),
    )
    assert [row["error"] / factor**2 for row in moved.values()] == pytest.approx(
        [row["error"] for row in plain.values()], rel=1e-3
    )


def test_every_predictor_of_evaluate_can_enter():
    predictors = {
        "regressor": Ridge(3 * 16 / 4),
        "spelt": "ridge:3",
        "object": iclab.baselines.Ridge(3),
    }
    predictors |= {"newest": lambda x, y, x_query: y[:, -1]}
    predictors |= {
        "mean": "zero",
        "all neighbours": iclab.baselines.Nearest(16),
        "twin": "bayes-ridge",
    }
    result = quick(predictor=predictors)
    errors = {row["predictor"]: row["error"] for row in result.results}
    assert errors["spelt"] == errors["object"] == pytest.approx(errors["regressor"])
    assert errors["newest"] == pytest.approx(result.last_label_error)
    assert errors["mean"] == pytest.approx(errors["all neighbours"])
    assert errors["twin"] < errors["mean"]


def test_predictors_of_one_name_stay_apart():
    def ridge(x, y, x_query):
        return y[:, 0]

    result = quick(predictor=["ridge", "Ridge", ridge, ridge, "last-label"])
    assert sorted(row["predictor"] for row in result.results) == [
        "last-label",
        "ridge",
        "ridge (2)",
        "ridge (3)",
        "running-mean",
    ]
    assert "Only naive rules ran" in quick(predictor="last-label").verdict


def test_a_result_can_return_from_a_worker_process():
    result = quick(predictor=["fitted-bayes", lambda x, y, x_query: y[:, 0]])
    assert pickle.loads(pickle.dumps(result)).to_dict() == result.to_dict()


def test_the_last_rows_are_forecast():
    rows = quick(HOURLY, horizon=5).predictions
    assert rows["truth"].isna().tolist()[-6:] == [False] + [True] * 5
    assert rows.drop(columns="truth").notna().all(axis=None)
    assert rows["time"].iloc[-1] == HOURLY.index[-1]
    assert (rows["target_time"] - rows["time"] == pd.Timedelta(hours=5)).all()
    assert (
        rows["truth"][:-5].tolist() == HOURLY["load"][rows["target_time"][:-5]].tolist()
    )
    unlabelled = quick(TABLE.assign(y=TABLE["y"][:-3])).predictions
    assert unlabelled["time"][unlabelled["truth"].isna()].tolist() == [297, 298, 299]


@pytest.mark.parametrize("rule", ["MS", "BME", "QS", "B", "W", "10s"])
def test_forecasts_are_dated_by_the_calendar(rule):
    dates = pd.date_range("1990-01-01", periods=303, freq=rule)
    result = quick(TABLE.set_axis(dates[:300]), horizon=3)
    assert result.predictions["target_time"].tolist()[-3:] == dates[300:].tolist()
    assert result.rows == 300


@pytest.mark.parametrize(
    "index",
    [
        HOURLY.index,
        pd.date_range("1980", periods=400, freq="MS"),
        pd.Index(list(range(0, 2000, 5))),
    ],
    ids=["hours", "months", "counter"],
)
def test_skipped_timestamps_are_gaps(index):
    blanked = HOURLY.set_axis(index)
    blanked.iloc[[*range(100, 130), 250, 251, 333]] = np.nan
    expected, result = (
        quick(table, horizon=2) for table in (blanked, blanked.dropna())
    )
    assert result.results == expected.results
    assert result.predictions.equals(expected.predictions)
    assert "33 skipped timestamps" in result.warnings[0]


@pytest.mark.parametrize(
    "table",
    [HOURLY[::-1], HOURLY.sample(frac=1, random_state=0)],
    ids=["back", "mixed"],
)
def test_rows_are_put_in_order_of_time(table):
    result = quick(table, horizon=2)
    assert result.results == quick(HOURLY, horizon=2).results
    assert codes(result) == ["rearranged-rows"]


@pytest.mark.parametrize(
    "disguise", [lambda y: y, lambda y: (1.8 * y + 32).round(2), lambda y: np.exp(-y)]
)
@pytest.mark.parametrize("horizon", [0, 2])
def test_a_feature_that_is_the_target_in_disguise(disguise, horizon):
    table = TABLE.assign(copy=disguise(TABLE["y"].shift(-horizon)))
    result = quick(table, target="y", horizon=horizon)
    assert result.results == quick(horizon=horizon).results
    assert result.columns_dropped == {"copy": "the target in disguise"}
    assert any(
        text.startswith("copy is the target in disguise") for text in result.warnings
    )
    kept = quick(table, target="y", horizon=horizon, columns="x0,copy")
    assert "copy" in kept.columns_used
    assert "disguised-target" in codes(kept)


@pytest.mark.parametrize(
    "total",
    [
        lambda x: 2 * x["x0"] + x["x2"],
        lambda x: (x["x0"] - x["x2"]).round(1),
        lambda x: x["x0"] + x["x2"] + (x.index % 50 == 7),
    ],
    ids=["weighted", "rounded", "with slips"],
)
def test_features_that_sum_to_the_label_are_left_out(total):
    table = TABLE.assign(y=total(TABLE))
    result = quick(table)
    assert list(result.columns_dropped) == ["x0", "x2"]
    assert result.results == quick(table, exclude="x0,x2").results
    assert "disguised-target" in codes(result)


def test_a_shared_trend_and_a_close_fit_are_no_disguise():
    assert "disguised-target" not in codes(quick(np.exp(TABLE).cumsum()))
    assert "disguised-target" not in codes(
        quick(TABLE.assign(y=0.01 * TABLE["y"] + 2.5 * TABLE["x0"] + TABLE["x1"]))
    )


@pytest.mark.parametrize(
    "before",
    [lambda rng: 0.1 * (rng.random(300) < 0.02), lambda rng: 0.01 * rng.random(300)],
)
@pytest.mark.parametrize("horizon", [0, 1])
def test_a_nearly_constant_feature_that_jumps_does_no_harm(before, horizon):
    options = {
        "target": "y",
        "predictor": ["ridge", "fitted-bayes", "stacked"],
        "horizon": horizon,
    }
    table = TABLE.assign(
        price=50 + before(np.random.default_rng(0)) + 16 * (TABLE.index > 250)
    )
    result, plain = quick(table, **options), by_name(quick(**options))
    for name, row in by_name(result).items():
        assert row["error"] < plain[name]["interval"][1]
    assert "jumping-feature" in codes(result)


def test_a_feature_that_matters_is_followed_out_of_its_range():
    table = TABLE.assign(x0=TABLE["x0"] + 30 * (TABLE.index > 250))
    result = quick(
        table.assign(y=TABLE["y"] + 10 * table["x0"]), predictor="fitted-bayes"
    )
    assert "jumping-feature" not in codes(result)
    assert result.recommended["error"] < 0.1 * result.last_label_error


def test_a_feature_that_starts_late_and_has_no_effect_is_left_out():
    noise = np.random.default_rng(0).standard_normal(len(TABLE))
    result = quick(TABLE.assign(late=noise * (TABLE.index > 200)), target="y")
    assert result.results == quick().results
    assert result.columns_dropped == {"late": "without a clear effect"}


def test_a_short_and_wide_record_gets_a_shorter_context():
    result = iclab.backtest(described(90, dim=60), target="y", horizon=1)
    assert result.context_length == 14
    assert "shortened-context" in codes(result)
    assert np.isfinite([row["interval"] for row in result.results]).all()


@pytest.mark.parametrize(
    ("table", "options", "code"),
    [
        (TABLE, {"context": "stride:20"}, "filled-context"),
        (TABLE, {"horizon": 20}, "few-horizons"),
        (TABLE.assign(y=TABLE["y"] + 1000 * (TABLE.index == 299)), {}, "wild-errors"),
        (
            TABLE[:80].assign(
                y=TABLE["y"][:80] * 1.05 ** (np.arange(80) - 40).clip(0) ** 2
            ),
            {},
            "missed-coverage",
        ),
    ],
)
def test_doubtful_numbers_say_so(table, options, code):
    assert code in codes(quick(table, **options))
    assert code not in codes(quick())


@pytest.mark.parametrize(
    ("table", "options", "message"),
    [
        (HOURLY, {"target": "laod"}, "did you mean 'load'"),
        (HOURLY.reset_index(), {"target": "time"}, "tells the time"),
        (TABLE, {"target": None}, "--target"),
        (TABLE.assign(y=3.0), {}, "target y is constant"),
        (TABLE.assign(y="high"), {}, "y holds no numbers"),
        (
            TABLE.assign(y=TABLE["y"][::3]),
            {},
            "mostly missing, with values in 100 of 300",
        ),
        (TABLE, {"horizon": 300}, "beyond the record"),
        (TABLE, {"horizon": 100}, "a shorter --horizon"),
        (TABLE, {"horizon": -1}, "at least 0"),
        (TABLE, {"horizon": 4, "label_delay": 3}, "before they exist"),
        (
            TABLE,
            {"context_length": 135},
            "need at least 302 complete rows.*--context-length 134 or less",
        ),
        (TABLE[:20], {"context_length": None}, "need at least 36 complete rows"),
        (TABLE[["y"]], {}, "--horizon 1"),
        (TABLE[["y"]].assign(z=TABLE["y"]), {}, "the target in disguise"),
        (TABLE.assign(y=TABLE["y"].where(TABLE.index < 299, 1e99)), {}, "--missing"),
        (TABLE * 1e200, {}, "other units"),
        (pd.concat([HOURLY, HOURLY + 1]), {}, "series"),
        (TABLE, {"horizon": "3:1"}, "rises from 1"),
        (TABLE, {"horizon": "0:3"}, "at least 1"),
        (TABLE, {"horizon": "1:3", "label_delay": 2}, "give 3 or more"),
        (TABLE, {"horizon": 1, "known": "y"}, "future of the target"),
        (TABLE, {"horizon": 1, "known": "x7"}, "unknown column"),
        (TABLE, {"horizon": 1, "known": "x0", "exclude": "x0"}, "names no feature"),
        (TABLE, {"predictor": "seasonal-naive"}, "give its period"),
        (TABLE, {"predictor": "seasonal-naive:1"}, "at least 2"),
        (TABLE, {"context": "lags"}, "is for regressors, and ridge is none"),
        (TABLE, {"context": "lags+recent"}, "joins no mixture"),
        (TABLE, {"context": "neerest"}, "did you mean 'nearest'"),
        (TABLE, {"context": "stride"}, "write stride:24"),
        (TABLE, {"context": "recent:5"}, "--context-length"),
        (TABLE, {"context": "stride:0"}, "at least 1"),
        (TABLE, {"context": 7}, "is no context"),
        (TABLE, {"context": []}, "empty"),
        (TABLE, {"predictor": []}, "empty"),
        (TABLE, {"predictor": "ridge:-1"}, "penalty"),
        (TABLE, {"predictor": "fited-bayes"}, "did you mean 'fitted-bayes'"),
    ],
)
def test_refusals(table, options, message):
    with pytest.raises(InputError, match=message):
        quick(table, **options)


def test_the_longest_context_that_a_refusal_offers_works():
    assert quick(context_length=134).context_length == 134


def test_one_spelling_is_one_estimator():
    result = quick(predictor={"typed": "ridge:10", "made": iclab.baselines.Ridge(10)})
    assert (
        by_name(result)["typed", "recent"]["error"]
        == by_name(result)["made", "recent"]["error"]
    )
