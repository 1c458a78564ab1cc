"""`iclab backtest`, and the files that it writes."""

import numpy as np
import pandas as pd
import pytest
from series.samples import closed_pipe
from sklearn.tree import ExtraTreeRegressor

import iclab
from backtest.records import seasonal
from iclab._series.backtest.backtester import Backtester

QUICK = "backtest load.csv --target load --context-length 16"


@pytest.fixture(autouse=True)
def load(monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    table = seasonal(400, period=6).round(3)
    table.iloc[390, 0] = -200
    table.to_csv("load.csv")


def test_the_default_run(cli):
    found = cli(f"{QUICK} --horizon 2 --missing=-200 --json").json
    contexts = ["recent", "stride:7", "recent+season:24", "random", "nearest"]
    expected = {
        (name, context) for name in ("ridge", "fitted-bayes") for context in contexts
    }
    assert {
        (row["predictor"], row["context"]) for row in found["results"]
    } == expected | {
        ("last-label", "recent"),
        ("seasonal-naive", "season:24"),
        ("running-mean", "all"),
        ("stacked", "recent"),
    }
    assert found["recommended"] in found["results"]
    assert all(
        row["interval"][0] < row["error"] < row["interval"][1]
        for row in found["results"]
    )
    assert found.keys() >= {
        "last_label_error",
        "coverage",
        "fitted",
        "scored_rows",
        "warnings",
    }
    assert (
        found
        == iclab.backtest(
            "load.csv", target="load", horizon=2, context_length=16, missing=-200
        ).to_dict()
    )


def test_the_report_and_its_files(cli, tmp_path):
    outcome = cli(
        f"{QUICK} --horizon 2 --missing=-200 --plot a.png --predictions a.csv "
        "--save-experiment a.toml"
    )
    assert outcome.out.startswith("Use ")
    assert (tmp_path / "a.png").read_bytes().startswith(b"\x89PNG")
    rows = pd.read_csv("a.csv")
    assert list(rows) == [
        "time",
        "truth",
        "prediction",
        "lower",
        "upper",
        "target_time",
    ]
    assert rows["target_time"].iloc[-1] == "2024-01-17 17:00:00"
    [printed] = (
        line.split()
        for line in outcome.out.splitlines()
        if line.startswith("2024-01-17 17:00:00")
    )
    assert float(printed[2]) == pytest.approx(rows["prediction"].iloc[-1], abs=0.05)
    twin = cli("evaluate a.toml --predictor bayes-ridge --test-prompts 100 --json").json
    assert (twin["dim"], twin["context_length"]) == (2, 16)


def test_several_series_and_leads(cli, tmp_path):
    table = pd.read_csv("load.csv")
    pd.concat(
        [table.assign(shop="a"), table.assign(shop="b", load=2 * table["load"])]
    ).to_csv("long.csv", index=False)
    flags = (
        "--target load --missing=-200 --predictor ridge --context recent --horizon 1:2 "
        "--known sensor"
    )
    found = cli(
        f"backtest long.csv {flags} --series shop --json --predictions long-out.csv "
        "--plot long.png"
    ).json
    assert [
        (each["name"], [lead["horizon"] for lead in each["leads"]])
        for each in found["series"]
    ] == [
        ("a", [1, 2]),
        ("b", [1, 2]),
    ]
    rows = pd.read_csv("long-out.csv")
    assert rows[rows["truth"].isna()][["series", "lead"]].to_numpy().tolist() == [
        ["a", 1],
        ["a", 2],
        ["b", 1],
        ["b", 2],
    ]
    report = cli(f"backtest load.csv {flags} --plot path.png --full").out
    _, forecast, _, misses, _ = report.split("\n\n")
    assert [line.split()[0] for line in misses.splitlines()] == ["Lead", "1", "2"]
    assert forecast.splitlines()[-1].startswith("2024-01-17 17:00:00")
    assert all(
        (tmp_path / name).read_bytes().startswith(b"\x89PNG")
        for name in ("long.png", "path.png")
    )


def test_the_curve_over_lengths_is_what_other_runs_give():
    options = {
        "target": "load",
        "predictor": "ridge",
        "context": "recent",
        "missing": -200,
    }
    result = iclab.backtest("load.csv", context_length=16, **options)
    curve = dict(result.plot().axes[1].lines[0].get_xydata())
    errors = (
        iclab.backtest("load.csv", context_length=8, **options)
        .to_frame()
        .set_index("predictor")["typical_miss"]
    )
    assert curve[8] == pytest.approx(errors["ridge"])
    assert result.to_frame("predictions").equals(result.predictions)


def test_a_model_pretrained_on_the_twin_enters(cli):
    pytest.importorskip("jax")
    assert cli(f"{QUICK} --predictor ridge --save-experiment twin.toml").status == 0
    assert (
        cli(
            "train twin.toml --model linear --steps 2 --seeds 1 --test-prompts 16 "
            "--out model"
        ).status
        == 0
    )
    found = cli(
        f"{QUICK} --predictor model --predictor zero --context recent "
        "--context stride:2 --json"
    ).json
    assert sorted(row["predictor"] for row in found["results"]) == [
        "last-label",
        *["model"] * 2,
        "running-mean",
        "seasonal-naive",
        *["zero"] * 2,
    ]
    assert cli(f"{QUICK} --predictor model --horizon 1").refused(
        "dimension 1", "2 features", "--save-experiment"
    )


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        ("--predictions load.csv", "load.csv"),
        ("--horizon 1:x", "whole number"),
        ("--predictions out.xlsx", ".csv"),
        ("--plot out.bmp", ".png"),
        ("--predictor stakced", "'stacked'"),
    ],
)
def test_refusals(cli, flags, words):
    assert cli(f"{QUICK} {flags}").refused(words)


@pytest.fixture
def no_work(monkeypatch):
    """Write a long table whose second series is short, and forbid any prediction."""
    table = pd.read_csv("load.csv")
    shops = [table.assign(shop="a"), table[:100].assign(shop="b")]
    pd.concat(shops).to_csv("long.csv", index=False)
    monkeypatch.setattr(Backtester, "run", lambda *_: pytest.fail("work was done"))


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ("absent.csv --horizon 1:2 --save-experiment a.toml", "one horizon"),
        ("absent.csv --predictor seasonal-naive:x", "whole number"),
        ("long.csv --series shop --save-experiment a.toml", "long table"),
        ("long.csv --series shop --predictor seasonal-naive:200", "at most 100"),
    ],
)
def test_refusals_come_before_the_work(cli, no_work, arguments, words):
    assert cli(f"backtest {arguments} --target load").refused(words)


def test_files_are_written_though_nobody_reads_the_report(cli, tmp_path):
    files = "--predictions a.csv --save-experiment a.toml --plot a.svg"
    with closed_pipe():
        assert cli(f"{QUICK} --predictor ridge --context recent {files}").status == 1
    assert len(pd.read_csv("a.csv")) == 200
    assert iclab.Experiment.load("a.toml").context_length == 16
    assert (tmp_path / "a.svg").read_text().endswith("</svg>\n")


@pytest.mark.parametrize("context", ["recent", "lags"])
def test_the_seed_repeats_a_regressor_without_a_random_state(context):
    tree = ExtraTreeRegressor()
    first, again, other = (
        iclab.backtest(
            seasonal(80), target="load", predictor=tree, context=context, seed=seed
        ).results
        for seed in (1, 1, 2)
    )
    assert first == again != other
    assert tree.random_state is None


def test_future_rows_that_hold_only_a_category_are_forecast(cli, tmp_path):
    rng = np.random.default_rng(0)
    promo = rng.random(150) < 0.3
    rows = [f"{5 * on + rng.normal():.3f},{on}" for on in promo] + [",False", ",True"]
    (tmp_path / "sales.csv").write_text("\n".join(["y,promo", *rows]))
    leads = cli(
        "backtest --target y --horizon 1:2 --known promo --json", tmp_path / "sales.csv"
    ).json["leads"]
    assert [round(lead["forecast"][-1]["prediction"] / 5) for lead in leads] == [0, 1]
