"""A sweep tables, exports and draws every score."""

import numpy as np
import pytest

import iclab
from iclab import Experiment
from iclab._sweeps.grid import plan_grid
from iclab._sweeps.jobs import announcing, plan_jobs

SMALL = Experiment(dim=2, context_length=4)
NOISES = {"noise_var": [0.1, 1]}


def lines_of(figure):
    return figure.axes[0].get_lines()


def test_each_score_is_a_column_and_the_log_loss_has_its_floor(tmp_path):
    table = iclab.sweep(SMALL, NOISES, ["bayes-ridge"], test_prompts=2000)
    for row in table.itertuples():
        cell = SMALL.replace(noise_var=row.noise_var)
        alone = iclab.evaluate(cell, "bayes", test_prompts=2000)
        assert (row.log_loss, row.coverage) == (alone.log_loss, alone.coverage)
        assert row.median_error == alone.median_error
        assert abs(row.bayes_log_loss - row.log_loss) < 4 * row.log_loss_stderr
    figure = iclab.plot_sweep(table, y="log_loss", floor=True)
    assert list(lines_of(figure)[-1].get_ydata()) == list(table.bayes_log_loss)
    iclab.export_sweep(table, tmp_path / "table.tex")
    latex = (tmp_path / "table.tex").read_text()
    assert "log loss (nats)" in latex
    assert r"coverage of 90\% intervals" in latex


def test_any_score_is_drawn_by_position():
    binary = SMALL.replace(task="logistic:3")
    table = iclab.sweep(binary, {}, ["logistic"], by_position=True, test_prompts=50)
    figure = iclab.plot_sweep(table, y="accuracy")
    assert list(lines_of(figure)[0].get_ydata()) == table.position_accuracies[0]


def test_the_floor_of_a_gaussian_process_is_sampled():
    table = iclab.sweep(SMALL.replace(task="gp"), {}, ["bayes"], test_prompts=2000)
    row = table.iloc[0]
    assert abs(row.excess_error) < 4 * row.excess_stderr


def test_floors_that_differ_have_the_colours_of_their_curves():
    axes = {"context_length": [4, 6, 8], **NOISES}
    table = iclab.sweep(SMALL.replace(dim=8), axes, ["theory:ridge"])
    lines = lines_of(iclab.plot_sweep(table, floor=True))
    floors = {line.get_color() for line in lines if line.get_linewidth() == 3}
    assert floors == {line.get_color() for line in lines}
    assert len(floors) == 2


def test_the_default_of_a_setting_gets_the_first_colour():
    axes = {"alpha": [1, 2], "query": ["correlated", "independent"]}
    figure = iclab.plot_sweep(iclab.sweep(SMALL, axes, ["asymptotic"]))
    assert figure.legends[0].get_texts()[0].get_text() == "query: independent"


def test_curves_of_the_log_loss_are_never_taken_for_errors():
    pytest.importorskip("jax")
    options = {"loss": "log", "steps": 4, "seeds": 1, "test_prompts": 50}
    table = iclab.sweep(SMALL, {}, ["linear", "bayes"], **options)
    curves = iclab.learning_curves(table)
    assert {"validation_error", "excess_error"}.isdisjoint(curves.columns)
    figure = iclab.plot_sweep(table, x="step")
    assert "log loss" in figure.axes[0].get_ylabel()
    trained, level = lines_of(figure)
    np.testing.assert_allclose(trained.get_ydata(), curves.validation_log_loss)
    assert level.get_ydata()[0] == table.log_loss[1]


def test_the_printed_table_is_rounded_unless_it_is_full(cli):
    line = "sweep --dim 2 --vary noise_var=0.123456 --method bayes --test-prompts 500"
    brief = cli(line).out
    assert "±" in brief
    assert "0.123456" in brief
    assert "stderr" not in brief
    assert "log_loss_stderr" in cli(f"{line} --full").out


def test_the_first_job_of_each_slow_method_announces_the_time():
    axes = {"noise_var": [0.1, 0.2, 0.3]}
    grid = plan_grid({"dim": 2}, axes, ["asymptotic", "zero"], {}, {}, False)
    jobs = announcing(plan_jobs(grid.cells, None), workers=2)
    said = [job.repetition for job in jobs if job.repetition]
    assert [(each.subject, each.rounds) for each in said] == [
        ("the 3 cells of zero", 2)
    ]
