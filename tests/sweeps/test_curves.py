"""Learning curves, costs, the floor, and keys that move together."""

import time

import numpy as np
import pandas as pd
import pytest

import iclab
from iclab import (
    Experiment,
    InputError,
    SweepWarning,
    learning_curves,
    load_sweep,
    plot_sweep,
    sweep,
)
from iclab._sweeps import jobs
from iclab._training import compile_clock, compiling

TINY = Experiment(dim=2, context_length=4, n_prompts=32)
LINEAR = {"steps": 60, "seeds": 3, "test_prompts": 50, "checkpoints": 6}


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    path = tmp_path_factory.mktemp("curves")
    sweep(TINY, {"learning_rate": [0.01, 0.03]}, "linear,zero", out=path, **LINEAR)
    return path


def test_the_curves_of_a_sweep_are_those_of_train(folder):
    run = iclab.train(TINY, "linear", learning_rate=0.03, **LINEAR)
    table = load_sweep(folder)
    found = learning_curves(table).query("learning_rate == 0.03")
    wanted = run.to_frame("curves")
    assert list(found["run"]) == list(wanted["seed"])
    for name in wanted.columns.drop("seed"):
        np.testing.assert_array_equal(found[name], wanted[name])
    assert list(found["tokens_seen"]) == list(found["step"] * 64 * 5)
    assert found["flops"].max() == run.flops == table["flops"].max()
    excess = found["validation_error"] - run.bayes_error
    assert list(found["excess_error"]) == list(excess)


def test_a_learning_curve_is_the_mean_in_a_band_of_one_standard_error(folder):
    table = load_sweep(folder)
    (axes,) = plot_sweep(table, x="step").axes
    errors = np.array(table["curves"][0]["validation_error"])
    stderrs = errors.std(axis=0, ddof=1) / np.sqrt(3)
    level, curve, _ = axes.lines
    assert list(curve.get_xdata()) == list(range(0, 61, 10))
    np.testing.assert_allclose(curve.get_ydata(), errors.mean(axis=0))
    band = axes.collections[0].get_paths()[0].vertices
    assert np.ptp(band[band[:, 0] == 30, 1]) == pytest.approx(2 * stderrs[3])
    assert level.get_ydata()[0] == table.query("method == 'zero'")["icl_error"].item()


def test_learning_curves_can_run_along_their_cost(folder):
    curves = learning_curves(load_sweep(folder))
    (axes,) = plot_sweep(curves, x="flops", y="excess_error").axes
    costs = list(curves["flops"].unique())
    assert [list(line.get_xdata()) for line in axes.lines] == [costs, costs]


def test_a_method_that_ignores_the_varied_key_has_a_place_on_a_result(folder):
    (axes,) = plot_sweep(load_sweep(folder), x="seconds").axes
    assert [len(each.lines[0].get_xdata()) for each in axes.containers] == [2, 1]


def test_the_command_exports_curves_and_keeps_them_out_of_the_rows(
    cli, folder, tmp_path
):
    cli("collect --x step --export", tmp_path / "curves.csv", folder)
    cli("collect --export", tmp_path / "rows.csv", folder)
    assert len(pd.read_csv(tmp_path / "curves.csv")) == 2 * 3 * 7
    assert "curves" not in pd.read_csv(tmp_path / "rows.csv")


def test_curves_are_not_set_against_the_scores_of_a_shifted_test():
    table = sweep(TINY.replace(test_noise_var=1), {}, "linear,zero", **LINEAR)
    assert "excess_error" not in learning_curves(table)
    with pytest.warns(SweepWarning, match="leaves out zero, since the test is shifted"):
        assert len(plot_sweep(table, x="step").axes[0].lines) == 1


def test_only_trained_models_have_curves(cli):
    with pytest.raises(InputError, match="no row has learning curves"):
        plot_sweep(sweep(Experiment(), {}, "asymptotic"), x="step")


def test_every_method_has_its_error_above_the_floor():
    experiment = Experiment(dim=8)
    methods = "finite-size,simulate,bayes-ridge"
    table = sweep(experiment, {}, methods, repeats=2, test_prompts=2000)
    floor = iclab.theory(experiment, formula_only=True).bayes_error
    assert list(table["excess_error"]) == list(table["icl_error"] - floor)
    assert abs(table["excess_error"][2]) < 4 * table["excess_stderr"][2]


def test_a_sampled_floor_serves_only_the_cells_of_its_test(tmp_path):
    rough = Experiment(dim=4, context_length=4, tau="inf")
    sweep(rough, {"test_noise_var": [0.01, 0.02]}, "zero", out=tmp_path)
    floor = sweep(rough, {}, "theory:bayes-ridge", out=tmp_path).iloc[0]
    same, other = load_sweep(tmp_path).query("method == 'zero'").itertuples()
    assert floor.bayes_source == "simulation"
    assert same.excess_error == same.icl_error - floor.bayes_error
    assert np.isnan(other.excess_error)


def test_a_plot_shows_the_floor_for_the_stated_dimension():
    table = sweep(Experiment(dim=8), {"alpha": [2, 4, 8]}, "asymptotic,finite-size")
    floor = plot_sweep(table, floor=True).axes[0].lines[-1]
    assert list(floor.get_ydata()) == list(table["bayes_error"][1::2])
    with pytest.raises(InputError, match="not under idg_error"):
        plot_sweep(table, y="idg_error", floor=True)


def test_compiling_is_left_out_of_a_cells_seconds(monkeypatch, tmp_path):
    """Every program takes an hour to compile here, on a clock that is set forward."""
    hours = []
    compile_program = compiling._compile

    class Clock:
        @staticmethod
        def perf_counter():
            return time.perf_counter() + 3600 * len(hours)

    def slowly(*arguments):
        hours.append(1)
        return compile_program(*arguments)

    monkeypatch.setattr(compiling, "_compile", slowly)
    monkeypatch.setattr(jobs, "time", Clock)
    monkeypatch.setattr(compile_clock, "time", Clock)
    sweep(TINY, {}, "linear", out=tmp_path, **LINEAR)
    assert hours
    assert 0 < load_sweep(tmp_path)["seconds"][0] < 3600


def test_keys_that_move_together_give_each_method_a_curve(tmp_path):
    vary = {"nearest.neighbours+gradient-descent.steps": "1/2,2/4,3/6"}
    methods = "nearest,gradient-descent:1,zero"
    table = sweep(TINY, vary, methods, test_prompts=50, out=tmp_path)
    for rows in (table, load_sweep(tmp_path)):
        (axes,) = plot_sweep(rows, x="gradient-descent.steps").axes
        places = [list(each.lines[0].get_xdata()) for each in axes.containers]
        assert places == [[2, 4, 6], [2, 4, 6]]
        assert list(rows["method"]).count("zero") == 1
