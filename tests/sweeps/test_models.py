"""Kept models, and the checkpoints of a cell in progress."""

import errno
import fcntl
import os
import shutil
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import numpy as np
import pytest

import iclab
from iclab import Experiment, TrainedModel, load_sweep, sweep
from iclab._training import compiling, loop

SMALL = Experiment(dim=3, context_length=6, n_prompts=64)
QUICK = {"steps": 30, "seeds": 2, "test_prompts": 50, "repeats": 2}


def test_another_test_fits_nothing_and_a_row_leads_to_its_model(monkeypatch, tmp_path):
    methods = ["linear", "simulate", "finite-size"]
    plain = sweep(SMALL, {"test_alpha": [1, 3]}, methods, **QUICK)
    sweep(SMALL, {"test_alpha": [1]}, methods, **QUICK, out=tmp_path)
    assert [path.parent.parent.name for path in tmp_path.glob("*/*/*.json")] == [
        "models"
    ]  # the network
    sweep(SMALL, {"test_alpha": [1]}, methods, **QUICK, out=tmp_path, keep_models=True)
    weights = iclab.simulate(SMALL, repeats=2).weights
    trained = iclab.train(SMALL, "linear", steps=30, seeds=2, test_prompts=50).models[1]

    monkeypatch.setattr(loop, "_checkpoints", pytest.fail)
    monkeypatch.setattr(iclab, "simulate", pytest.fail, raising=False)
    table = sweep(SMALL, {"test_alpha": [1, 3]}, methods, **QUICK, out=tmp_path)
    assert table.drop(columns="model_folder").equals(plain)
    network, reduced, *_ = table["model_folder"]
    prompts = iclab.sample_prompts(SMALL.test, 3)[:3]
    np.testing.assert_array_equal(
        TrainedModel.load(network, 1)(*prompts), trained(*prompts)
    )
    np.testing.assert_array_equal(np.load(f"{reduced}/weights.npy"), weights)
    assert load_sweep(tmp_path)["model_folder"].value_counts().to_dict() == {
        network: 2,
        reduced: 2,
    }


def test_another_checkpoint_never_trains_again(monkeypatch, tmp_path):
    experiment, options = (
        SMALL.replace(n_tasks=1),
        {"steps": 100, "seeds": 1, "learning_rate": 0.03},
    )
    direct = {
        select: iclab.train(
            experiment, "linear", **options, select=select, test_prompts=count
        ).icl_error
        for select, count in (("fresh", 50), ("last", 50), ("best", 60))
    }
    assert direct["fresh"] != direct["last"]
    runs, checkpoints = [], loop._checkpoints
    monkeypatch.setattr(
        loop, "_checkpoints", lambda *a: runs.append(1) or checkpoints(*a)
    )
    job = partial(sweep, experiment, methods="linear", **options)
    table = job({"select": ["fresh", "last"]}, test_prompts=50, out=tmp_path)
    assert [
        *table["icl_error"],
        *job(test_prompts=60, out=tmp_path)["icl_error"],
    ] == list(direct.values())
    assert len(runs) == 1
    assert (
        list(job({"select+test_prompts": "last/50,best/60"})["icl_error"])
        == list(direct.values())[1:]
    )
    assert len(runs) == 2


KILLED = """
import os, signal, sys
from iclab._cli.app import run
from iclab._training import checkpoint, loop

def write_then_die(folder, index, state, write=checkpoint.RunFolder.write):
    write(folder, index, state)
    if state.step == 50:
        os.kill(os.getpid(), signal.SIGKILL)

checkpoint.RunFolder.write, loop._SAVE_SECONDS = write_then_die, 0
run(sys.argv[1:])
"""


def without_locks(code):
    def flock(*arguments):
        raise OSError(code, os.strerror(code))

    return flock


def test_a_killed_cell_resumes_with_or_without_locks_and_kept_models_are_whole(
    cli, monkeypatch, tmp_path
):
    line = "sweep --json --dim 3 --context-length 6 --n-prompts 64 --method linear"
    line += " --seeds 1 --test-prompts 50 --vary steps=30,100"
    killed = subprocess.run(
        [
            sys.executable,
            "-c",
            KILLED,
            *line.split(),
            "--keep-models",
            "--out",
            tmp_path / "a",
        ]
    )
    assert killed.returncode == -signal.SIGKILL
    (finished,) = load_sweep(tmp_path / "a")["model_folder"]
    assert [str(path) for path in tmp_path.glob("a/models/*")] == [finished]
    for code in (errno.ENOSYS, errno.ENOLCK):
        shutil.copytree(tmp_path / "a", tmp_path / str(code))
    # Other tests compile with other options, which round differently.
    compiling._compile.cache_clear()
    errors = [row["icl_error"] for row in cli(line).json]

    starts, checkpoints = [], loop._checkpoints
    monkeypatch.setattr(
        loop, "_checkpoints", lambda *a: starts.append(a[2].step) or checkpoints(*a)
    )
    kept = cli(line, "--keep-models", "--out", tmp_path / "a")
    assert [row["icl_error"] for row in kept.json] == errors
    for code in (errno.ENOSYS, errno.ENOLCK):
        monkeypatch.setattr(fcntl, "flock", without_locks(code))
        assert [
            row["icl_error"] for row in cli(line, "--out", tmp_path / str(code)).json
        ] == errors
    assert starts == [50, 50, 50]
    assert [
        np.load(f"{row['model_folder']}/seed-0.npz")["steps"][-1] for row in kept.json
    ] == [30, 100]
    assert not list(tmp_path.glob("*/checkpoints/*"))


def test_two_sweeps_may_keep_one_model(tmp_path):
    with ThreadPoolExecutor(2) as threads:
        tables = list(
            threads.map(
                lambda _: sweep(
                    SMALL, {}, "linear", **QUICK, out=tmp_path, keep_models=True
                ),
                "ab",
            )
        )
    assert tables[0].equals(tables[1])
    assert TrainedModel.load(tables[0]["model_folder"][0], 1).experiment == SMALL
    assert not [path for path in tmp_path.glob("checkpoints/*") if path.is_dir()]


def test_a_full_disk_costs_only_the_models_that_were_to_be_kept(monkeypatch, tmp_path):
    def full(*arguments, **options):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(np, "savez", full)
    assert (
        "No space left"
        in sweep(SMALL, {}, "linear", **QUICK, out=tmp_path, keep_models=True)[
            "failure"
        ][0]
    )
    assert sweep(SMALL, {}, "linear", **QUICK, out=tmp_path)["status"][0] == "done"
