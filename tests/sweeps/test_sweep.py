import dataclasses
import math
import sys
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import duckdb
import numpy as np
import pandas as pd
import pytest

import iclab
from iclab import Experiment, InputError
from iclab._sweeps import jobs

SMALL = Experiment(dim=4, kernel="exponential:1", query="correlated")
VARY = {"kernel.length": [0, 2], "kappa": [2, math.inf]}
FORMULA = "sweep --json --method finite-size"
formula = partial(iclab.theory, formula_only=True)
METHODS = ["finite-size", "simulate", "zero"]


def sweep(experiment, vary=None, methods="finite-size", **options):
    """At these small sizes the default method would simulate, which is slow."""
    return iclab.sweep(experiment, vary, methods, **options)


@dataclasses.dataclass(frozen=True)
class Triangle(iclab.kernels.Kernel):
    width: float

    def evaluate(self, lags):
        return np.maximum(0, 1 - lags / self.width)


def test_each_row_is_what_the_direct_call_gives():
    table = sweep(SMALL, VARY, METHODS, repeats=3, seed=7, ridge=0.1, test_prompts=100)
    assert len(table) == 12
    for _, row in table.iterrows():
        experiment = SMALL.replace(
            kernel=f"exponential:{row['kernel.length']}", kappa=row["kappa"]
        )
        direct = {
            "finite-size": formula(experiment, ridge=0.1),
            "simulate": iclab.simulate(experiment, ridge=0.1, repeats=3, seed=7),
            "zero": iclab.evaluate(experiment, "zero", seed=7, test_prompts=100),
        }
        assert row["icl_error"] == direct[row["method"]].icl_error


def test_ratios_stay_and_the_test_follows_training():
    table = sweep(Experiment(n_tasks=9), {"dim": [2, 4], "noise_var": [1]})
    assert table[["context_length", "n_prompts", "n_tasks"]].to_numpy().tolist() == [
        [8, 16, 9],
        [16, 64, 9],
    ]
    assert (
        table["icl_error"][1]
        == formula(
            Experiment(dim=4, n_tasks=9, test_noise_var=1, noise_var=1)
        ).icl_error
    )


def test_one_fit_serves_all_tests(monkeypatch):
    calls, simulate = [], iclab.simulate
    monkeypatch.setattr(
        iclab,
        "simulate",
        lambda *a, **k: calls.append(1) or simulate(*a, **k),
        raising=False,
    )
    table = sweep(
        SMALL.replace(test_task_cov="spike:1"),
        {"test_task_cov.direction": "1:4:1"},
        "simulate",
    )
    assert len(calls) == 1
    assert (
        table["icl_error"][3]
        == simulate(SMALL.replace(test_task_cov="spike:4")).icl_error
    )


def test_workers_and_executors_give_the_serial_table():
    job = (SMALL.replace(kernel=Triangle(1)), {"kernel.width": [2, 3]}, METHODS)
    serial = sweep(*job, test_prompts=100)
    assert (serial["status"] == "done").all()
    pd.testing.assert_frame_equal(sweep(*job, test_prompts=100, workers=2), serial)
    with ThreadPoolExecutor(3) as threads:
        pd.testing.assert_frame_equal(
            sweep(*job, test_prompts=100, executor=threads), serial
        )


@pytest.mark.parametrize(
    ("text", "values"),
    [
        ("1,2.5,inf", [1, 2.5, "inf"]),
        ("0.1:0.3:0.1", [0.1, 0.2, 0.3]),
        ("3:1:-1, 7", [3, 2, 1, 7]),
        ("1:2:5", [1]),
        ("log:0.01:1:3,inf", [0.01, 0.1, 1, "inf"]),
        ("log:1:10:3", [1, 3.16228, 10]),
    ],
)
def test_vary(cli, text, values):
    assert [
        row["kappa"] for row in cli(f"{FORMULA} --vary", f"kappa={text}").json
    ] == values


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        ("--vary kapa=1", "did you mean 'kappa'"),
        ("--vary kappa", "KEY=A,B,C"),
        ("--vary kappa=1:2", "START:STOP:STEP"),
        ("--vary kappa=2:1:1", "never reaches"),
        ("--vary kappa=1,,2", "empty value"),
        ("--vary kappa=1:1e9:1", "over 250,000"),
        ("--vary kappa=1:1000:1 --vary tau=1:1000:1", "over the limit"),
        ("--vary kappa=log:0:1:3", "START must be above 0"),
        ("--vary kappa=log:1:2", "log:START:STOP:COUNT"),
        ("--vary kappa+tau=1/2,3", "KAPPA/TAU"),
        ("--vary kappa+tau=1:3:1/1:2:1", "3 and 2 values"),
        ("--vary kappa+tau=1/2 --vary tau=3", "varied twice"),
        ("--vary task.count=2", "--task sparse:"),
        ("--vary dim=abc", "whole number"),
        ("--keep-models", "--out"),
        ("--ylim 0,1", "add --plot"),
        ("--plot a.png --ylim 1", "LOW,HIGH"),
        ("--plot a.png --panels kapa", "did you mean 'kappa'"),
        ("--plot a.png --x efective_length", "did you mean 'effective_length'"),
        ("--method theory:lasso", "lasso has no formula"),
        ("--slurm --out a --sbatch array=1-3", "following its jobs"),
        ("--slurm --out a --sbatch mem=1G", "--memory"),
        ("--vary kernel.length=1", "--kernel exponential:1"),
        ("--vary kappa=1 --n-tasks 3", "both varied and fixed"),
        ("--vary kappa=1 --vary n_tasks=3", "not both"),
        ("--method simulat", "did you mean 'simulate'"),
        ("--plot a.jpg", ".png"),
        ("--export a.txt", ".parquet or .tex"),
        ("--control", "give a --kernel"),
        (
            "--control --kernel ar1:0.5 --task tree --method zero",
            "vary context_length yourself",
        ),
        ("--retry-failed", "is for Slurm"),
        ("--method zero --vary gpt.steps=1", "unknown key to vary"),
        ("--method zero --versus zeor", "did you mean 'zero'"),
        ("--method theory:ridge:1 --vary ridge.penalty=-1", "penalty"),
        ("--partition a", "add --slurm"),
        ("--slurm", "--out"),
        ("--slurm --out 100%", "another --out"),
        ("--slurm --time 1;ls", "time cannot be"),
    ],
)
def test_refusals(cli, flags, words):
    assert cli(f"sweep {flags}").refused(words)


def test_every_cell_is_validated_before_any_starts(monkeypatch, tmp_path):
    monkeypatch.setattr(jobs, "run_job", pytest.fail)
    with pytest.raises(
        InputError, match="at dim=10000, method=simulate: the simulation needs"
    ):
        sweep(SMALL, {"dim": [4, 10000]}, "simulate", out=tmp_path)
    assert not list(tmp_path.iterdir())


def test_flags_override_the_file_and_its_axes(cli, tmp_path):
    (file := tmp_path / "e.toml").write_text(
        'dim = 4\nmethod = "simulate"\n[vary]\nkappa = [1, 2]\ntau = "2:3:1"'
    )
    assert len(cli("sweep --json --repeats 2", file).json) == 4
    rows = cli(
        "sweep --json --method finite-size --n-tasks 5 --vary n_prompts=40", file
    ).json
    assert [(row["method"], row["n_tasks"], row["n_prompts"]) for row in rows] == [
        ("finite-size", 5, 40)
    ]


def test_a_logarithmic_range_of_whole_numbers_is_rounded(cli):
    assert [row["dim"] for row in cli(f"{FORMULA} --vary dim=log:2:8:9").json] == [
        2,
        3,
        4,
        5,
        6,
        7,
        8,
    ]
    rows = cli(f"{FORMULA} --task-cov lowrank:1 --vary task_cov.rank=log:1:10:3").json
    assert [row["task_cov.rank"] for row in rows] == [1, 3, 10]


def test_keys_move_together_in_flags_files_and_python(cli, tmp_path):
    (tmp_path / "lags").mkdir()
    (tmp_path / "lags" / "a.txt").write_text("1\n0.25\n")
    wanted = [
        formula(Experiment(dim=4, kernel=[1, 0.25]), ridge=1),
        formula(Experiment(dim=8), ridge=2),
    ]
    errors = [result.icl_error for result in wanted]
    typed = f"dim+kernel+ridge=4/lags:{tmp_path}/lags/a.txt/1,8/independent/2"
    assert [row["icl_error"] for row in cli(f"{FORMULA} --vary", typed).json] == errors
    for values in (
        '"4/lags:lags/a.txt/1,8/independent/2"',
        '[[4, "lags:lags/a.txt", 1], "8/independent/2"]',
    ):
        (file := tmp_path / "e.toml").write_text(
            f'[vary]\n"dim+kernel+ridge" = {values}'
        )
        assert [row["icl_error"] for row in cli(FORMULA, file).json] == errors
    assert cli("sweep --dim 3", file).refused("set all, or none")
    vary = {("dim", "kernel", "ridge"): [(4, [1, 0.25], 1), (8, "independent", 2)]}
    assert list(sweep(Experiment(), vary)["icl_error"]) == errors
    table = sweep(SMALL, {"kappa+tau": "1:3:1/log:2:8:3"})
    assert table[["kappa", "tau"]].to_numpy().tolist() == [[1, 2], [2, 4], [3, 8]]


def test_any_setting_and_its_parameters_can_be_varied(tmp_path):
    base, options = (
        Experiment(dim=4, task="sparse:1"),
        {"methods": "nearest", "test_prompts": 50},
    )
    table = sweep(
        base,
        {"task.count": [1, 3], "noise": "gaussian,student:5"},
        **options,
        out=tmp_path,
    )
    direct = iclab.evaluate(
        base.replace(task="sparse:3", noise="student:5"), "nearest", test_prompts=50
    )
    assert table["icl_error"][3] == direct.icl_error
    assert table["icl_error"].nunique() == 4
    sweep(Experiment(dim=4), **options, out=tmp_path)
    assert sorted(iclab.load_sweep(tmp_path)["task"]) == [
        "linear",
        *["sparse:1"] * 2,
        *["sparse:3"] * 2,
    ]


def test_python_hears_of_warnings_failures_and_unread_options():
    def broken(x, y, x_query):
        raise KeyError("lost")

    with pytest.warns(iclab.SweepWarning) as caught:
        table = sweep(
            SMALL, {"steps": [1, 2], "tau": [2, 3]}, ["finite-size", broken], repeats=3
        )
    texts = [str(each.message) for each in caught]
    assert len(table) == 4
    assert "steps" not in table
    assert [text.split()[0] for text in texts if "has no effect" in text] == [
        "repeats",
        "steps",
    ]
    assert (
        f"at tau=2, method=finite-size and 1 more: {table['warnings'][0][0]}" in texts
    )
    assert texts[-1] == "failed at tau=2, method=broken and 1 more: KeyError: 'lost'"
    assert {each.filename for each in caught} == {__file__}


def test_a_flag_that_nothing_reads_is_reported_first_but_not_a_files_key(
    cli, monkeypatch, tmp_path
):
    run_job = jobs.run_job
    monkeypatch.setattr(
        jobs, "run_job", lambda job: print("running", file=sys.stderr) or run_job(job)
    )
    (file := tmp_path / "e.toml").write_text("steps = 5")
    outcome = cli("sweep --repeats 3", file)
    assert outcome.status == 0
    assert outcome.err.index("repeats has no effect") < outcome.err.index("running")
    assert "steps" not in outcome.err


def test_baselines_have_an_idg_error(cli, tmp_path):
    line = "sweep --json --dim 4 --kappa 1 --test-prompts 200 --method pool-posterior"
    direct = iclab.evaluate(
        Experiment(dim=4, kappa=1),
        "pool-posterior",
        test_prompts=200,
        in_distribution=True,
    )
    assert cli(line).json[0]["idg_error"] == direct.idg_error < direct.icl_error / 10
    for flag, error in (("--no-in-distribution", None), ("", direct.idg_error)):
        assert cli(f"{line} {flag} --out", tmp_path).json[0]["idg_error"] == error
    assert len(iclab.load_sweep(tmp_path)) == 1


def test_a_control_is_the_independent_prompts_of_the_effective_length(
    tmp_path, computed
):
    base, vary = (
        SMALL.replace(dim=8),
        {"kernel.length": [1, 3], "query": ["independent", "correlated"]},
    )
    table = sweep(
        base,
        vary,
        ["finite-size", "one-step"],
        control=True,
        test_prompts=50,
        out=tmp_path,
    )
    assert (len(table), len(computed), table["control"].sum()) == (12, 12, 4)
    for _, row in table[table["control"]].iterrows():
        kernel = np.exp(
            -np.abs(np.subtract.outer(range(32), range(32))) / row["kernel.length"]
        )
        length = round(32 * 1.01 / ((kernel**2).sum() / 32 + 0.01))
        shorter = Experiment(dim=8, context_length=length)
        direct = {
            "finite-size": formula(shorter),
            "one-step": iclab.evaluate(shorter, "one-step", test_prompts=50),
        }
        assert (row["context_length"], row["control_length"]) == (32, length)
        assert row["icl_error"] == direct[row["method"]].icl_error
    first, second = (
        iclab.plot_sweep(each).axes[0] for each in (table, iclab.load_sweep(tmp_path))
    )
    assert len(first.containers) == 6
    assert [line.get_xydata().tolist() for line in first.lines] == [
        line.get_xydata().tolist() for line in second.lines
    ]


def test_a_control_follows_the_test_and_the_noise_and_shares_its_fit(cli, tmp_path):
    line = (
        "sweep --json --dim 4 --noise-var 1 --method simulate --repeats 2 --keep-models"
    )
    _, control = cli(
        line,
        *[
            "--kernel",
            "ar1:0.6",
            "--noise-kernel",
            "ar1:0.6",
            "--test-kernel",
            "independent",
            "--control",
            "--out",
        ],
        tmp_path,
    ).json
    correlated = Experiment(
        dim=4, noise_var=1, kernel="ar1:0.6", noise_kernel="ar1:0.6"
    )
    length = round(formula(correlated, finite_size=False).effective_length)
    assert (control["control_length"], control["test_control_length"]) == (length, 16)
    (direct,) = cli(
        line, "--context-length", length, "--test-context-length", 16, "--out", tmp_path
    ).json
    assert (control["icl_error"], control["model_folder"]) == (
        direct["icl_error"],
        direct["model_folder"],
    )


def latex_rows(table, folder):
    iclab.export_sweep(table, folder / "a.tex")
    lines = (folder / "a.tex").read_text("utf-8").splitlines()
    return [
        line.removesuffix(r" \\").split(" & ")
        for line in lines
        if line.endswith(r" \\")
    ]


@pytest.mark.parametrize(
    ("error", "stderr", "text"),
    [
        (0.41234, 0.00567, r"$0.4123 \pm 0.0057$"),
        (0.41234, 0.0996, r"$0.41 \pm 0.10$"),
        (1234.5, 321, r"$1230 \pm 320$"),
        (3.21e-7, 4.5e-8, r"$(3.21 \pm 0.45) \times 10^{-7}$"),
        (0.41, math.nan, "$0.4100$"),
        (2.5e12, 0, r"$2.500 \times 10^{12}$"),
        (0, 0, "$0.000$"),
    ],
)
def test_latex_rounds_an_error_to_its_uncertainty(tmp_path, error, stderr, text):
    table = pd.DataFrame([{"method": "a", "icl_error": error, "icl_stderr": stderr}])
    assert latex_rows(table, tmp_path) == [["method", "ICL error"], ["a", text]]


def test_latex_has_the_keys_and_marks_and_keeps_text_as_text(tmp_path):
    methods = {
        "[*]\\input{a} 5% $_&#^~ --<λ\n.": "finite-size",
        "fails": lambda x, y, x_query: 1 / 0,
    }
    header, first, failed, *rest = latex_rows(
        sweep(SMALL, {"kappa": [1e-5, math.inf]}, methods), tmp_path
    )
    assert header == [r"$\kappa$", "method", "ICL error", "IDG error", "status"]
    assert first[1] == (
        r"{[}{*}]\textbackslash{}input\{a\} 5\% \$\_\&\#"
        r"\textasciicircum{}\textasciitilde{} -{}-$<$$\lambda$"
        r"\textbackslash{}n.$^\dagger$"
    )
    assert failed == [r"$1 \times 10^{-5}$", "fails", "--", "--", "failed"]
    assert rest[0][0] == r"$\infty$"


def test_exports_keep_numbers_and_keep_text_inert(tmp_path):
    table = sweep(SMALL, VARY).assign(**{"note": "=1+1", "=2+2": -1.0})
    for name in ("it's.csv", "it's.parquet"):
        iclab.export_sweep(table, tmp_path / name)
    as_csv = pd.read_csv(tmp_path / "it's.csv")
    as_parquet = duckdb.read_parquet(str(tmp_path / "it's.parquet")).df()
    for column in ("icl_error", "kappa"):
        assert (
            pytest.approx(list(as_csv[column]))
            == list(as_parquet[column])
            == list(table[column])
        )
    assert (as_csv["note"][0], as_parquet["note"][0]) == ("'=1+1", "=1+1")
    assert as_csv["'=2+2"][0] == as_parquet["=2+2"][0] == -1
