"""Baselines from the command line and in sweeps."""

import subprocess
import sys

import pandas as pd
import pytest

import iclab
from iclab._predictors.resolve import BASELINES, resolve_flag

EXPERIMENT = iclab.Experiment(dim=3, kernel="exponential:2", query="correlated")
FLAGS = "--dim 3 --kernel exponential:2 --query correlated --test-prompts 200 --seed 4"
POSTERIORS = ("oracle", "gaussian-process", "pool-posterior")
NAMES = [name for name in BASELINES.kinds if name not in ("boosting", "logistic")]


@pytest.mark.parametrize("name", NAMES)
def test_json_is_the_result_of_the_function(cli, name):
    printed = cli(f"evaluate {FLAGS} --predictor {name} --json").json
    assert (
        printed == iclab.evaluate(EXPERIMENT, name, test_prompts=200, seed=4).to_dict()
    )
    is_posterior = "bayes" in name or name in POSTERIORS
    uncertainty = {"log_loss", "log_loss_stderr", "coverage", "coverage_stderr"}
    assert printed.keys() == {
        *(uncertainty if is_posterior else ()),
        *("median_error", "median_stderr"),
        *("icl_error", "icl_stderr", "test_prompts", "warnings", "warning_codes"),
        *("dim", "context_length", "test_context_length", "n_prompts", "n_tasks"),
    }


def test_versus_adds_the_paired_difference(cli):
    printed = cli(f"evaluate {FLAGS} --predictor zero --versus bayes-ridge --json").json
    assert printed["difference"] == pytest.approx(
        printed["icl_error"] - printed["versus_error"]
    )
    assert printed["difference"] > 4 * printed["difference_stderr"]


def test_a_file_names_the_predictor_and_a_flag_overrides_it(cli, tmp_path):
    file = tmp_path / "experiment.toml"
    file.write_text('dim = 3\npredictor = "nearest"\ntest_prompts = 50\n')
    for flag, name in (("", "nearest"), ("--predictor zero", "zero")):
        expected = iclab.evaluate(iclab.Experiment(dim=3), name, test_prompts=50)
        assert cli(f"evaluate --json {flag}", file).json == expected.to_dict()


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        ("", ["--predictor", "bayes-ridge"]),
        ("--predictor bayes-rige", ["did you mean 'bayes-ridge'", "folder"]),
        ("--predictor zero --versus nothing", ["'nothing'"]),
        ("--predictor pool-posterior --kappa inf", ["finite pool"]),
        ("--predictor zero --test-prompts 1e10", ["test_prompts", "at most"]),
    ],
)
def test_bad_input_is_refused_in_one_line(cli, flags, words):
    assert cli(f"evaluate {flags}").refused(*words)


def test_every_baseline_is_a_method_of_a_sweep():
    table = iclab.sweep(
        EXPERIMENT, {"test_context_length": [4, 9]}, NAMES, test_prompts=200, seed=4
    )
    assert len(table) == 2 * len(NAMES)
    for row in table.itertuples():
        cell = EXPERIMENT.replace(test_context_length=row.test_context_length)
        assert (
            row.icl_error
            == iclab.evaluate(cell, row.method, test_prompts=200, seed=4).icl_error
        )


def test_baselines_do_not_import_jax():
    code = (
        "import sys; from iclab._cli.app import run;"
        "sys.exit(run('evaluate --dim 2 --predictor zero --test-prompts 5'.split()) "
        "or 'jax' in sys.modules)"
    )
    assert (
        subprocess.run([sys.executable, "-c", code], capture_output=True).returncode
        == 0
    )


@pytest.mark.parametrize("by_position", [False, True])
def test_the_exported_predictions_give_the_errors(cli, tmp_path, by_position):
    line = (
        "evaluate --dim 2 --predictor outside:last_label --versus ridge "
        "--test-prompts 1500 --json"
    )
    result = cli(
        line + " --by-position" * by_position, "--predictions", tmp_path / "p.csv"
    ).json
    table = pd.read_csv(tmp_path / "p.csv")
    for column, key in (
        ("prediction", "icl_error"),
        ("versus_prediction", "versus_error"),
    ):
        losses = (table[column] - table["truth"]) ** 2
        if by_position:
            curve = losses.groupby(table["position"]).mean().tolist()
            assert curve == pytest.approx(
                result[column.replace("prediction", "position_errors")]
            )
        else:
            assert losses.mean() == pytest.approx(result[key])
    assert table["prompt"].unique().tolist() == list(range(1500))
    assert cli(line, "--predictions", tmp_path / "p.txt").refused(".csv or .parquet")


def test_the_files_are_written_before_anything_is_printed(cli, tmp_path, monkeypatch):
    written = []

    def report(result, as_json, full, answer):
        written.extend(sorted(path.name for path in tmp_path.iterdir()))

    monkeypatch.setattr("iclab._cli.evaluate.report", report)
    line = "evaluate --dim 2 --predictor zero --test-prompts 2"
    cli(line, "--plot", tmp_path / "p.svg", "--predictions", tmp_path / "p.csv")
    assert written == ["p.csv", "p.svg"]


def test_a_models_single_file_goes_to_the_loader(tmp_path):
    path = tmp_path / "m.safetensors"
    path.touch()
    models = {(path, 0): iclab.ReducedModel([[1, 0]])}
    file = tmp_path / "experiment.toml"
    named = resolve_flag(path.name, lambda *place: models[place], file=file)
    assert named.source is models[path, 0]
    with pytest.raises(iclab.InputError, match=r"TrainedModel\.load"):
        iclab.evaluate(iclab.Experiment(), str(path))
