"""Training, and scoring saved models, from the command line and in sweeps."""

import os
import sys
import zlib
from pathlib import Path

import pytest
from matplotlib.image import imread

import iclab
from iclab._support import plotting, progress
from iclab._training.compilecache import keep_compiled_programs
from training.small import EXPERIMENT, FLAGS, OPTIONS, train


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    path = tmp_path_factory.mktemp("runs") / "model"
    return train(out=path), path


def test_json_is_the_result_of_the_function(cli, saved):
    printed = cli(f"train {FLAGS} --json").json
    assert printed == saved[0].to_dict()
    assert printed.keys() == {
        *("loss", "median_error", "median_stderr"),
        *("bayes_log_loss", "bayes_log_loss_stderr"),
        *("bayes_coverage", "bayes_coverage_stderr"),
        *(
            "icl_error",
            "icl_stderr",
            "idg_error",
            "idg_stderr",
            "best_steps",
            "warnings",
            "warning_codes",
        ),
        *(
            "model",
            "parameters",
            "steps",
            "seeds",
            "tokens_seen",
            "flops",
            "last_icl_error",
            "last_idg_error",
            "device",
        ),
        *("select", "stderr_covers", "bayes_error", "bayes_stderr"),
        *("dim", "context_length", "test_context_length", "n_prompts", "n_tasks"),
    }


def test_a_file_holds_options_and_flags_override_them(cli, tmp_path):
    file = tmp_path / "run.toml"
    file.write_text(
        'dim = 3\nn_prompts = 512\nmodel = "linear"\n'
        "steps = 30\nseeds = 4\ntest_prompts = 9\n"
    )
    printed = cli("train --seeds 1 --json", file).json
    assert [printed[key] for key in ("model", "steps", "seeds", "stderr_covers")] == [
        "linear",
        30,
        1,
        "test prompts",
    ]


def test_progress_goes_to_standard_error(cli, monkeypatch):
    monkeypatch.setattr(progress, "_FIRST_LINE_SECONDS", 0)
    monkeypatch.setattr(progress, "_LINE_SECONDS", 0)
    outcome = cli(f"train {FLAGS} --json")
    shares = [
        int(line[9:].split("%")[0])
        for line in outcome.err.splitlines()
        if line.startswith("training:")
    ]
    assert shares == sorted(shares)
    assert (shares[0], shares[-1], outcome.json["steps"]) == (0, 100, 200)


def test_the_plot_shows_the_curves_and_the_chosen_checkpoints(
    cli, saved, tmp_path, monkeypatch
):
    run, save, lines = saved[0], plotting.save_figure, []

    def spy(figure, path):
        lines.extend(figure.axes[0].lines)
        save(figure, path)

    monkeypatch.setattr(plotting, "save_figure", spy)
    assert cli(f"train {FLAGS} --plot", tmp_path / "curves.png").status == 0
    assert imread(tmp_path / "curves.png").std() > 0
    expected = [
        *run.training_losses,
        *run.validation_errors,
        *run.pool_validation_errors,
    ]
    *curves, marks = lines
    for line, values in zip(curves, expected, strict=True):
        assert line.get_ydata() == pytest.approx(values, nan_ok=True)
    assert tuple(marks.get_xdata()) == run.best_steps


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        ("--model softmx", ["did you mean 'softmax'"]),
        ("--layers 65", ["layers", "at most 64"]),
        ("--steps 0", ["steps", "at least 1"]),
        ("--steps 1e8", ["steps", "at most 10,000,000"]),
        ("--seeds 10001", ["seeds", "at most 10,000"]),
        ("--batch-size 65537", ["batch_size", "at most 65,536"]),
        ("--learning-rate 0", ["learning_rate", "above 0"]),
        ("--dim 1000", ["GB of memory", "--n-prompts"]),
        ("--plot curves.gif", ["curves.gif", ".png"]),
    ],
)
def test_bad_input_is_refused_before_anything_is_written(cli, tmp_path, flags, words):
    assert cli(f"train {flags} --out", tmp_path / "model").refused(*words)
    assert not any(tmp_path.iterdir())


def test_out_must_be_this_run_or_a_new_folder(cli, saved):
    assert cli(f"train {FLAGS} --seed 3 --out", saved[1]).refused(
        "seed is 0 there and 3 here"
    )
    assert cli(f"train {FLAGS} --out", saved[1] / "model.json").refused("is a file")


def test_divergence_exits_with_1(cli):
    outcome = cli(f"train {FLAGS.replace('0.01', '1e6')} --json")
    assert (outcome.status, outcome.out) == (1, "")
    assert "diverged at step 2" in outcome.err


@pytest.mark.parametrize("module", ["jax", "equinox", "optax"])
def test_a_missing_extra_gives_the_command_that_installs_it(
    cli, saved, monkeypatch, module
):
    monkeypatch.setitem(sys.modules, module, None)
    words = ("extra 'train'", "pip install", "jax", "equinox", "optax")
    assert cli("train").refused(*words)
    assert cli("sweep --method softmax").refused(*words)
    assert cli("evaluate --predictor", saved[1]).refused(*words)
    assert iclab.TrainedModel.load(saved[1]).weights["0.Q"].shape == (4, 4)


@pytest.mark.parametrize(
    ("flags", "shift"),
    [
        ("", {}),
        ("--test-context-length 50", {"test_context_length": 50}),
        (
            "--test-task-cov spike:2 --test-noise-var 1",
            {"test_task_cov": "spike:2", "test_noise_var": 1},
        ),
    ],
)
def test_a_saved_model_brings_its_experiment(cli, saved, flags, shift):
    run, path = saved
    expected = iclab.evaluate(
        EXPERIMENT.replace(**shift), run.models[0], test_prompts=100
    )
    assert (
        cli(f"evaluate {flags} --test-prompts 100 --json --predictor", path).json
        == expected.to_dict()
    )


def test_the_file_of_a_seed_names_that_seed(cli, saved):
    run, path = saved
    expected = iclab.evaluate(
        EXPERIMENT, "zero", versus=run.models[1], test_prompts=100
    )
    outcome = cli(
        "evaluate --test-prompts 100 --json --predictor zero --versus",
        path / "seed-1.npz",
    )
    assert outcome.json == expected.to_dict()


def test_a_folder_that_a_file_names_lies_beside_it(cli, saved):
    run, path = saved
    file = path.with_name("score.toml")
    file.write_text('predictor = "model"\ntest_prompts = 100\n')
    expected = iclab.evaluate(EXPERIMENT, run.models[0], test_prompts=100)
    assert cli("evaluate --json", file).json == expected.to_dict()


def test_what_is_no_model_for_these_prompts_is_refused(cli, saved, tmp_path):
    assert cli("evaluate --dim 4 --predictor", saved[1]).refused("dimension 3", "--dim")
    assert cli("evaluate --predictor", saved[1] / "seed-2.npz").refused(
        "seed", "at most 1"
    )
    assert cli("evaluate --predictor", tmp_path).refused(
        "model.json", "iclab train --out"
    )


def test_models_and_baselines_are_methods_of_one_sweep():
    methods = ["linear", "softmax-mlp", "bayes-ridge"]
    table = iclab.sweep(EXPERIMENT, {"test_noise_var": [0.01, 1]}, methods, **OPTIONS)
    errors = table.pivot(index="test_noise_var", columns="method", values="icl_error")
    for noise_var, row in errors.iterrows():
        cell = EXPERIMENT.replace(test_noise_var=noise_var)
        assert row["linear"] == train("linear", cell).icl_error
        assert row["softmax-mlp"] == train("softmax-mlp", cell).icl_error
        assert (
            row["bayes-ridge"]
            == iclab.evaluate(cell, "bayes-ridge", test_prompts=300).icl_error
        )
    assert errors.shape == (2, 3)


def test_help_gives_each_models_defaults_in_one_table(cli, monkeypatch):
    monkeypatch.setenv("COLUMNS", "80")
    shown = cli("train --help").out
    lines = [line.split() for line in shown.splitlines()]
    assert ["linear", "gpt", "gated", "mesa", "table", "diagonal"] in lines
    assert ["--steps", "10000", "2000", "2000", "2000", "2000", "4000"] in lines
    assert "also holds for delta" in shown
    assert "Default 10000" not in shown
    assert shown.index("Training: the model") < shown.index("Training: the optimizer")


def test_a_longer_context_names_the_flag_that_allows_it(cli):
    outcome = cli("train --model gpt --context-length 4 --test-context-length 5")
    assert "train a model with --no-positions" in outcome.err


def test_one_file_is_a_predictor_and_a_start(cli, saved, tmp_path):
    model, file = saved[0].models[1], tmp_path / "linear.safetensors"
    model.save(file)
    expected = iclab.evaluate(EXPERIMENT, model, test_prompts=100).to_dict()
    assert cli("evaluate --test-prompts 100 --json --predictor", file).json == expected
    line = "train --steps 1 --learning-rate 1e-30 --test-prompts 100 --json --init"
    error = cli(line, file).json["icl_error"]
    assert error == pytest.approx(expected["icl_error"], rel=1e-5)


def test_init_brings_its_experiment(cli, saved):
    printed = cli(
        "train --steps 25 --noise-var 1 --test-prompts 99 --json --init", saved[1]
    ).json
    expected = iclab.train(
        EXPERIMENT.replace(noise_var=1), init=saved[1], steps=25, test_prompts=99
    )
    assert printed == expected.to_dict()


def test_a_flag_names_an_own_module_and_a_file_does_not(cli, tmp_path):
    flags = FLAGS.replace("--model linear", "--batch-size 16")
    assert (
        cli(f"train {flags} --json --model training.own:Preconditioned").json["model"]
        == "Preconditioned"
    )
    (file := tmp_path / "run.toml").write_text('model = "training.own:Preconditioned"')
    assert cli(f"train {flags}", file).refused("unknown model")


def test_compiled_programs_are_kept_only_in_a_private_folder(tmp_path, monkeypatch):
    def kept_in():
        with monkeypatch.context() as patch:
            patch.setattr(os, "environ", {"XDG_CACHE_HOME": str(tmp_path)})
            patch.delitem(sys.modules, "jax")
            keep_compiled_programs()
            return os.environ.get("JAX_COMPILATION_CACHE_DIR")

    folder = Path(kept_in())
    assert (folder.parent, folder.stat().st_mode & 0o777) == (tmp_path / "iclab", 0o700)
    for age, name in enumerate(("new-cache", "old-cache")):
        (folder / name).write_bytes(zlib.compress(b"12345"))
        os.utime(folder / name, (0, 100 - age))
    monkeypatch.setattr("iclab._training.compilecache._MOST_BYTES", 20)
    assert [entry.name for entry in Path(kept_in()).glob("*-cache")] == ["new-cache"]
    monkeypatch.setattr("iclab._training.compilecache._MOST_BYTES", 1000)
    for name, end in {"whole-cache": None, "cut-cache": -3, "empty-cache": 0}.items():
        (folder / name).write_bytes(zlib.compress(b"12345")[:end])
    kept = {entry.name for entry in Path(kept_in()).glob("*-cache")}
    assert kept == {"new-cache", "whole-cache"}
    folder.chmod(0o777)
    assert kept_in() is None
