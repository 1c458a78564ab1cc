"""Training time and ridge as axes, and the comparison with an early-stopped network."""

import json
import math
import warnings

import pandas as pd
import pytest

import iclab
from iclab import Experiment, SweepWarning, load_sweep, plot_sweep, sweep
from iclab._simulation import simulator

SMALL = Experiment(dim=4, n_prompts=24)
LINEAR = {"steps": 10, "seeds": 1, "test_prompts": 50}
MIXED = "sweep --dim 2 --context-length 4 --n-prompts 32 --steps 10 --seeds 1 --json"


def legend(figure):
    return [text.get_text() for text in figure.legends[0].texts]


@pytest.fixture
def runs(monkeypatch):
    """Each run of the simulator."""
    seen = []
    start = simulator.Simulator.__init__

    def counted(self, *arguments):
        seen.append(self)
        start(self, *arguments)

    monkeypatch.setattr(simulator.Simulator, "__init__", counted)
    return seen


@pytest.mark.parametrize("key", ["training_time", "ridge"])
def test_the_chosen_value_has_a_column_beside_the_option(key, tmp_path):
    table = sweep(SMALL, {key: [0.5, "best"]}, "finite-size", out=tmp_path)
    single = iclab.theory(SMALL, formula_only=True, **{key: "best"})
    for rows in (table, load_sweep(tmp_path)):
        assert list(rows[key]) == [0.5, "best"]
        assert math.isnan(rows[f"best_{key}"][0])
        assert rows[f"best_{key}"][1] == getattr(single, key)
        assert rows["icl_error"][1] == single.icl_error
    iclab.export_sweep(table, tmp_path / "table.csv")
    assert list(pd.read_csv(tmp_path / "table.csv")[key]) == ["0.5", "best"]


def test_an_endless_time_is_the_converged_cell(tmp_path):
    sweep(SMALL, {}, "asymptotic", out=tmp_path)
    table = sweep(SMALL, {"training_time": "1,inf"}, "asymptotic", out=tmp_path)
    assert table.attrs["reused"] == 1
    assert list(table["stopping"]) == ["given time", "converged"]


def test_best_is_a_star_on_a_logarithmic_axis_of_time():
    vary = {"training_time": "log:0.01:100:5,best,inf"}
    table = sweep(SMALL, vary, "asymptotic")
    figure = plot_sweep(table)
    (axes,) = figure.axes
    star, curve = (each.lines[0] for each in axes.containers)
    best = table.iloc[5]
    assert axes.get_xscale() == "log"
    assert list(curve.get_xdata()) == [0.01, 0.1, 1, 10, 100]
    assert star.get_marker() == "*"
    assert star.get_xydata().tolist() == [[best.best_training_time, best.icl_error]]
    assert legend(figure) == [
        "asymptotic (best time)",
        "asymptotic (converged)",
        "asymptotic (stopped at t)",
    ]


def test_a_legend_gives_the_one_time_and_the_checkpoint():
    tiny = Experiment(dim=2, context_length=4, n_prompts=32)
    table = sweep(tiny, {}, "asymptotic,linear", training_time=2, **LINEAR)
    assert legend(plot_sweep(table)) == [
        "asymptotic (stopped at t = 2)",
        "linear (best checkpoint)",
    ]


@pytest.mark.parametrize("keep", [False, True])
def test_one_simulation_serves_an_axis_and_each_cell_is_stored(keep, runs, tmp_path):
    vary = {"training_time": [0.3, 3, "inf"], "ridge": [0, 0.1], "test_alpha": [2, 4]}
    stored = {"repeats": 2, "out": tmp_path, "keep_models": keep}
    table = sweep(SMALL, vary, "simulate", **stored)
    assert len(runs) == 1
    for row in table.itertuples():
        single = iclab.simulate(
            SMALL.replace(test_alpha=row.test_alpha),
            repeats=2,
            ridge=row.ridge,
            training_time=row.training_time,
        )
        assert row.icl_error == pytest.approx(single.icl_error, rel=1e-4)
        assert row.training_loss == pytest.approx(single.training_loss, rel=1e-4)

    runs.clear()
    more = sweep(SMALL, vary | {"test_alpha": [2, 8]}, "simulate", **stored)
    assert (more.attrs["reused"], len(runs)) == (6, 0 if keep else 1)
    assert more["icl_error"].nunique() == 12


def test_cells_are_simulated_apart_if_their_joint_run_fails(monkeypatch):
    def fail(*arguments):
        raise MemoryError

    monkeypatch.setattr(type(iclab.methods.as_method("simulate")), "joint_work", fail)
    table = sweep(SMALL, {"ridge": [0.1, 1]}, "simulate", repeats=2)
    assert table["icl_error"][1] == iclab.simulate(SMALL, ridge=1, repeats=2).icl_error


def test_the_command_adds_the_early_stopped_theory_beside_linear(cli):
    outcome = cli(f"{MIXED} --method finite-size --method linear")
    rows = json.loads(outcome.out)
    assert [(row["method"], row["stopping"]) for row in rows] == [
        ("finite-size", "converged"),
        ("linear", "best checkpoint"),
        ("early-stopped finite-size", "best time"),
    ]
    assert "--training-time best" in outcome.err


@pytest.mark.parametrize(
    "flag",
    ["--training-time best", "--training-time inf", "--ridge 1", "--select last"],
)
def test_a_user_who_has_chosen_gets_just_that(cli, flag):
    outcome = cli(f"{MIXED} --method finite-size --method linear {flag}")
    assert len(json.loads(outcome.out)) == 2
    assert "different estimators" not in outcome.err


def test_python_returns_the_rows_that_were_asked_for_and_names_the_option():
    tiny = Experiment(dim=2, context_length=4, n_prompts=32)
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", SweepWarning)
        table = sweep(tiny, {}, "asymptotic,linear", **LINEAR)
    assert list(table["stopping"]) == ["converged", "best checkpoint"]
    assert 'training_time="best"' in str(caught[0].message)


def test_the_text_table_says_where_the_fits_stopped(cli):
    assert "stopping: converged" in cli("sweep --method asymptotic").out
    lines = cli("sweep --method asymptotic --vary training_time=best,inf").out
    assert all(words in lines for words in ("best time", "converged"))


def test_best_keeps_its_own_time_beside_a_single_given_one():
    vary = {"training_time": [0.5, "best", "inf"], "noise_var": [0.1, 1]}
    table = sweep(SMALL, vary, "asymptotic")
    (axes,) = plot_sweep(table, x="training_time").axes
    points = [each.lines[0] for each in axes.containers]
    stars = [line.get_xdata()[0] for line in points if line.get_marker() == "*"]
    assert sorted(stars) == sorted(table["best_training_time"].dropna())
    assert sum(line.get_xdata()[0] == 0.5 for line in points) == 2
