import html
import importlib.metadata
import importlib.util
import subprocess

import pytest
from support import ICLAB, run_python

import iclab
from iclab import asymptotics

CONTRACT = {
    "theory": "icl_error idg_error scalar_error alignment_error query_gain "
    "effective_length k0 k1 k2 concentration",
    "simulate --repeats 2": "icl_error icl_stderr idg_error idg_stderr converged",
    "design spectrum": "icl_error baseline_error spectrum",
    "design ridge": "icl_error baseline_error ridge",
    "design length --target-error 0.5": "icl_error baseline_error context_length",
}


@pytest.mark.parametrize("command", CONTRACT)
def test_json_keys(cli, command):
    assert {*CONTRACT[command].split(), "warnings"} <= cli(
        f"{command} --dim 4 --json"
    ).json.keys()


def test_json_is_strict_and_alone_on_standard_output(cli):
    outcome = cli("theory --no-finite-size --tau 1 --kappa inf --json")
    assert (outcome.json["icl_error"], outcome.json["n_tasks"]) == (None, "inf")
    assert outcome.err.startswith("warning: the error diverges")
    assert cli("simulate --dim 4 --repeats 1 --json").json["icl_stderr"] is None


def test_flags_files_and_python_agree(cli, tmp_path):
    (tmp_path / "lags.csv").write_text("1\n0.3\n")
    (file := tmp_path / "e.toml").write_text(
        'dim = 8\nalpha = 2\nn_tasks = 5\nkernel = "lags:lags.csv"\nridge = 0.5'
    )
    expected = iclab.theory(
        iclab.Experiment(dim=8, context_length=9, kappa=3, kernel=[1, 0.3]), ridge=0.5
    )
    assert (
        cli("theory --json --context-length 9 --kappa 3", file).json
        == expected.to_dict()
    )


@pytest.mark.parametrize(
    ("line", "words"),
    [
        ("theroy", "theory"),
        ("theory --kapa 1", "--kappa"),
        ("theory --dim", "--dim"),
        ("theory --noise-var nan", "finite"),
        ("theory --ridge nan", "finite"),
        ("theory --ridge -1", "at least 0"),
        ("theory --tau 1 --n-prompts 4", "not both"),
        ("theory --query corelated", "did you mean 'correlated'"),
        ("theory absent.toml", "no file"),
        ("theory --kernel lags:absent", "no file"),
        ("simulate --repeats 0", "at least 1"),
        ("simulate --seed -1", "at least 0"),
        ("simulate --backend torch", "numpy, jax"),
        ("collect absent", "holds no sweep"),
        ("figure regime", "did you mean 'regimes'"),
    ],
)
def test_bad_input_exits_2_with_one_line(cli, line, words):
    assert cli(line).refused(words)


@pytest.mark.parametrize(
    ("line", "module"),
    [
        ("explore", "flask"),
        ("sweep --slurm --out a", "submitit"),
        ("simulate --backend jax", "jax"),
    ],
)
def test_a_missing_extra_gives_a_command_that_needs_no_index_of_iclab(
    cli, monkeypatch, line, module
):
    monkeypatch.setattr(importlib.util, "find_spec", lambda name: None)
    outcome = cli(line)
    assert outcome.refused("-m pip install", f'"{module}>=')
    assert "iclab" not in outcome.err.partition("pip install")[2]


def test_the_installed_command_runs():
    done = subprocess.run([*ICLAB, "--version"], capture_output=True, text=True)
    assert (
        done.stdout.strip() == iclab.__version__ == importlib.metadata.version("iclab")
    )


def test_the_theory_command_loads_nothing_heavy():
    code = (
        "import sys; from iclab._cli.app import run; "
        "run(['theory']); print(*sys.modules)"
    )
    assert not {"jax", "pandas", "matplotlib", "duckdb", "scipy"} & set(
        run_python(code).split()
    )


def test_importing_changes_no_global_state():
    state = (
        "(numpy.geterr(), dict(matplotlib.rcParams.copy()), dict(os.environ), "
        "jax.config.jax_enable_x64)"
    )
    run_python(
        "import os, numpy, matplotlib, jax, pandas, scipy.linalg\n"
        f"matplotlib.use('pdf'); before = {state}\n"
        f"from iclab import *; assert before == {state}"
    )


def test_results_print_well():
    result = iclab.theory(iclab.Experiment(n_tasks=2), formula_only=True)
    assert repr(result).splitlines()[0].split() == [
        "icl_error",
        f"{result.icl_error:.6g}",
    ]
    assert f"warning: {html.escape(result.warnings[0])}" in result._repr_html_()
    assert "(20 in all)" in repr(
        asymptotics.curve(result.experiment, alpha=range(1, 21))
    )


@pytest.mark.parametrize(
    ("line", "remedy"),
    [
        ("theory --vary dim=8,16", "a flag of `iclab sweep`"),
        ("simulate --steps=100", "takes no --steps, which is a flag of `iclab train`"),
        ("design ridge --model gpt", "`iclab design ridge --help`"),
        ("sweep --model gpt", "with --method"),
        ("theory --kernal ar1:0.5", "--kernel"),
        ("evaluate lasso", "needs its flag"),
        ("theory --kernel exponential 5", "holds no space"),
        ("theory sales.csv", "`iclab backtest`"),
        ("theory --noise 0.1", "use --noise-var 0.1"),
        ("theory --tokens 100", "use --context-length 100"),
        ("theory --predictor lasso", "has no formula: score it with `iclab evaluate`"),
        ("evaluate --predictor gpt", "`iclab train --model gpt"),
        ("evaluate --predictor attention", "`iclab simulate`"),
        ("evaluate --predictor model.pt", "mine:model"),
    ],
)
def test_a_newcomers_slip_gets_its_direct_remedy(line, remedy, cli):
    assert cli(line).refused(remedy)
