"""A sweep's rows, files and pictures say what is true, and reach their reader."""

import json
import math
import subprocess

import numpy as np
import pandas as pd
import pytest
from support import ICLAB

import iclab
from iclab import Experiment, load_sweep, plot_sweep, sweep
from iclab._experiment.streams import draw_prompts

# The formula is rough at the longer correlation, and good without any.
ROUGH = Experiment(dim=8, kernel="exponential:20", query="correlated")
TINY = Experiment(dim=3, context_length=8)


def legend(figure):
    return [text.get_text() for text in figure.legends[0].texts]


def marked(axes, marker):
    lines = [line for line in axes.lines if line.get_marker() == marker]
    return [point for line in lines for point in line.get_xydata().tolist()]


@pytest.mark.parametrize("command", ["sweep", "collect"])
def test_files_are_written_although_nobody_reads_the_output(cli, tmp_path, command):
    line = "sweep --method asymptotic --vary kappa=1:3:1 --out"
    cli(line, tmp_path / "r")
    # The sweep says what it reuses and cannot use, before it computes the rest.
    start = (
        f"{line} r --vary tau=4,5 --repeats 2" if command == "sweep" else "collect r"
    )
    arguments = [*ICLAB, *start.split(), "--export", "h.csv", "--plot", "h.svg"]
    with subprocess.Popen(
        arguments, cwd=tmp_path, stdout=subprocess.PIPE, stderr=subprocess.STDOUT
    ) as process:
        process.stdout.close()
    assert len(pd.read_csv(tmp_path / "h.csv")) == (6 if command == "sweep" else 3)
    assert (tmp_path / "h.svg").stat().st_size > 0


def test_the_rows_are_printed_although_the_plot_fails(cli, tmp_path):
    line = "sweep --json --method asymptotic --vary kappa=1,2 --y predictor --plot"
    outcome = cli(line, tmp_path / "a.png")
    assert (outcome.status, len(json.loads(outcome.out))) == (2, 2)


@pytest.mark.parametrize(
    ("method", "options"),
    [
        ("simulate", {"repeats": 1}),
        ("simulate", {"repeats": 3}),
        ("linear", {"seeds": 2, "steps": 5}),
    ],
)
def test_a_difference_is_the_rows_error_minus_its_rivals(method, options):
    table = sweep(TINY, {}, method, versus="bayes-ridge", test_prompts=60, **options)
    (row,) = table.itertuples()
    assert row.difference == pytest.approx(row.icl_error - row.versus_error, abs=1e-12)
    if method == "simulate" and not math.isnan(row.icl_stderr):
        expected = math.hypot(row.icl_stderr, row.versus_stderr)
        assert row.difference_stderr == pytest.approx(expected)


def test_each_trained_model_meets_its_rival_on_the_prompts_of_its_own_test():
    options = {"seeds": 2, "steps": 5, "test_prompts": 60}
    table = sweep(TINY, {}, "linear", versus="zero", by_position=True, **options)
    (row,) = table.itertuples()
    differences = []
    for repeat, model in enumerate(iclab.train(TINY, "linear", **options).models):
        prompts = draw_prompts(TINY.test, 60, 0, "test", repeat)
        labels = prompts.y_query
        differences.append((model(*prompts[:3]) - labels) ** 2 - labels**2)
    assert row.difference == pytest.approx(np.mean(differences), rel=1e-3)
    among_seeds = np.var(np.mean(differences, axis=1), ddof=1)
    of_prompts = np.var(differences, axis=1, ddof=1).mean() / 60
    expected = math.sqrt(max(among_seeds, of_prompts) / 2)
    assert row.difference_stderr == pytest.approx(expected, rel=1e-3)
    assert row.position_errors[-1] == pytest.approx(row.icl_error, rel=1e-4)


def test_other_scores_reach_the_table_and_the_plot(cli):
    line = "sweep --dim 3 --task sign --method ridge:2,simulate --versus ridge:1"
    line += " --by-position --test-prompts 40 --repeats 2"
    assert {"accuracy", "position_accuracies"} <= set(cli(line).out.split())
    table = pd.DataFrame(cli(line, "--json").json)
    assert list(table["accuracy_difference"]) == pytest.approx(
        list(table["accuracy"] - table["versus_accuracy"])
    )
    (axes,) = plot_sweep(table, x="position", y="accuracy").axes
    drawn = [list(each.lines[0].get_ydata()) for each in axes.containers]
    assert sorted(drawn) == sorted(table["position_accuracies"])


@pytest.fixture(scope="module")
def settled():
    vary = {"kernel.length+dim": [(0, 32), (20, 8)]}
    return sweep(ROUGH, vary, ["theory", "finite-size", "asymptotic"], seed=3)


def test_only_the_method_theory_simulates_a_rough_point(settled):
    assert list(settled["source"]) == ["formula"] * 3 + ["simulation", *["formula"] * 2]
    theory, formula, _ = settled[3:].itertuples()
    direct = iclab.theory(ROUGH, seed=3)
    assert (theory.icl_error, theory.icl_stderr) == (
        direct.icl_error,
        direct.icl_stderr,
    )
    assert theory.formula_icl_error == formula.icl_error
    assert formula.icl_error == iclab.theory(ROUGH, formula_only=True).icl_error
    assert math.isnan(formula.seed)


def test_a_plot_marks_the_simulated_points_of_a_theory(settled):
    figure = plot_sweep(settled, x="kernel.length")
    assert legend(figure)[-1] == "theory, simulated here"
    assert marked(figure.axes[0], "D") == [[20, settled["icl_error"][3]]]
    lines = [each.lines[0].get_linestyle() for each in figure.axes[0].containers]
    assert lines[1] == "-" != lines[2]
    formulas = settled[settled["method"] != "theory"]
    assert legend(plot_sweep(formulas)) == [
        "asymptotic (converged)",
        "finite-size (converged)",
    ]
    heat_map = plot_sweep(settled, x="kernel.length", heatmap="dim")
    assert legend(heat_map) == ["theory, simulated here"]
    assert [marked(axes, "D") for axes in heat_map.axes[:3]] == [[], [[20, 8]], []]


def test_a_model_that_diverges_in_one_test_is_drawn_as_diverged(tmp_path):
    options = {"layers": 4, "steps": 50, "learning_rate": 0.01, "test_prompts": 50}
    vary = {"test_noise_var": [1e6, 0.01]}
    table = sweep(TINY, vary, "linear", seeds=1, **options)
    assert list(table["diverged"]) == [True, False]
    assert list(table["status"]) == ["failed", "done"]
    for rows in (table, table[:1]):
        figure = plot_sweep(rows, x="test_noise_var")
        assert legend(figure) == ["linear", "diverged"]
        assert [x for x, _ in marked(figure.axes[0], r"$\uparrow$")] == [1e6]
    iclab.export_sweep(table, tmp_path / "a.tex")
    text = (tmp_path / "a.tex").read_text("utf-8")
    assert "& diverged &" in text
    assert "% linear: with one seed, the bar covers the test prompts only" in text


def test_an_infinite_error_is_stored_and_shown_as_diverged(cli, tmp_path):
    outcome = cli("sweep --method asymptotic --vary tau=1,2 --out", tmp_path)
    assert "diverged" in outcome.out.splitlines()[1]
    table = load_sweep(tmp_path)
    assert list(table["diverged"]) == [True, False]
    assert legend(plot_sweep(table)) == ["asymptotic (converged)", "diverged"]


def test_latex_says_what_each_error_bar_covers(tmp_path):
    def notes(rows):
        iclab.export_sweep(pd.DataFrame(rows), tmp_path / "a.tex")
        lines = (tmp_path / "a.tex").read_text("utf-8").splitlines()
        return [line for line in lines if line.startswith("%")]

    assert notes([{"method": "linear", "icl_error": 1, "seeds": 1}]) == [
        "% No entry has an error bar."
    ]
    rows = {
        "alone": ({"stderr_covers": "test prompts"}, "prompts only, and not training"),
        "several": ({"seeds": 3, "test_prompts": 9}, "both training and the test"),
        "simulate": ({"repeats": 5}, "the training sets"),
        "zero": ({"test_prompts": 9}, "covers the test prompts."),
        "theory": ({"source": "simulation"}, "the simulation"),
    }
    table = [
        {"method": name, "icl_error": 1, "icl_stderr": 0.1, **columns}
        for name, (columns, _) in rows.items()
    ]
    for note, (name, (_, words)) in zip(notes(table)[1:], rows.items(), strict=True):
        assert note.startswith(f"% {name}: ")
        assert words in note


def test_a_files_keys_of_the_theory_choose_the_method(cli, tmp_path):
    file = tmp_path / "e.toml"
    for more, name in (
        ("", "theory"),
        ("finite_size = false", "asymptotic"),
        ("formula_only = true", "finite-size"),
    ):
        file.write_text(
            f'dim = 6\nnoise_var = 0.5\npredictor = "least-squares"\n{more}'
        )
        (row,) = cli("sweep --json", file).json
        assert row["method"] == f"{name}:least-squares"
        assert row["icl_error"] == cli("theory --json", file).json["icl_error"]
    # Least squares has the error ρ (1 + d/(ℓ − d − 1)).
    assert row["icl_error"] == pytest.approx(0.5 * (1 + 6 / 17))
    file.write_text('predictor = "nearest"')
    assert cli("sweep", file).refused("--method nearest", "theory:attention")
    assert cli("sweep --method theory:attention", file).status == 0


def test_a_saved_model_brings_its_experiment(cli, tmp_path):
    experiment = TINY.replace(kernel="exponential:4")
    iclab.train(experiment, "linear", steps=5, seeds=1, test_prompts=50, out=tmp_path)
    line = "evaluate --json --test-prompts 50 --test-context-length 16 --predictor"
    direct = cli(line, tmp_path).json["icl_error"]
    line = "sweep --json --test-prompts 50 --vary test_context_length=16"
    (row,) = cli(line, "--method", tmp_path).json
    assert row["icl_error"] == direct
    for rival in (("--versus", tmp_path), ("--vary", f"versus={tmp_path}")):
        (row,) = cli(line, "--method", "zero", *rival).json
        assert row["versus_error"] == direct


def test_the_printed_table_names_the_rival(cli):
    flags = "--dim 2 --vary noise_var=0.1,1 --method ridge --test-prompts 20"
    assert "\nversus: nearest:3" in cli(f"sweep {flags} --versus nearest").out
    assert "versus" not in cli(f"sweep {flags}").out
