"""What a sweep's folder survives."""

import errno
import json
import os
import signal
import subprocess
from pathlib import Path

import pandas as pd
import psutil
import pytest
from support import ICLAB, wait_until

import iclab
from iclab import Experiment, InputError, load_sweep

SMALL = Experiment(dim=4)
LONG = "sweep --dim 10 --repeats 4 --method simulate --vary kappa=1:40:1 --json --out"


def sweep(experiment, vary=None, methods="finite-size", **options):
    """At these small sizes the default method would simulate, which is slow."""
    return iclab.sweep(experiment, vary, methods, **options)


def kappas(cells):
    return [cell.experiment.kappa for cell in cells]


def stored(folder):
    return {path.name: path.read_bytes() for path in (folder / "cells").glob("*.json")}


def start(folder, *more):
    return subprocess.Popen(
        [*ICLAB, *LONG.split(), folder, *more],
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
    )


def test_only_what_is_missing_is_computed(tmp_path, computed):
    first = sweep(SMALL, {"kappa": [2, 3]}, "simulate", out=tmp_path)
    wider = sweep(SMALL, {"n_tasks": [4, 8, 12]}, "simulate", out=tmp_path, repeats=20)
    assert kappas(computed) == [2, 3, 1]
    assert list(wider["icl_error"][1:]) == list(first["icl_error"])
    sweep(SMALL, {"kappa": [2]}, "simulate", out=tmp_path, seed=1)
    assert kappas(computed) == [2, 3, 1, 2]
    assert len(load_sweep(tmp_path)) == 4


def test_a_key_follows_a_files_content_and_not_its_name(tmp_path, computed):
    for name, text in (("a", "1\n0.5"), ("b", "1\n0.50"), ("a", "1\n0.25")):
        (tmp_path / name).write_text(text)
        sweep(SMALL.replace(kernel=f"lags:{tmp_path / name}"), out=tmp_path / "out")
    assert len(computed) == len(list((tmp_path / "out" / "arrays").iterdir())) == 2


def test_a_failed_cell_is_recorded_and_tried_again(cli, monkeypatch, tmp_path):
    simulate, line = (
        iclab.simulate,
        "sweep --dim 4 --method simulate --vary kappa=1,2,3 --out",
    )
    with monkeypatch.context() as patch:
        patch.setattr(
            iclab,
            "simulate",
            lambda e, **k: 1 / 0 if e.kappa == 2 else simulate(e, **k),
            raising=False,
        )
        outcome = cli(line, tmp_path)
    assert outcome.status == cli("collect", tmp_path).status == 1
    assert "at kappa=2, method=simulate: ZeroDivisionError" in outcome.err
    assert list(load_sweep(tmp_path)["status"]) == ["done", "failed", "done"]
    assert cli(line, tmp_path).status == 0
    assert list(load_sweep(tmp_path)["status"]) == ["done"] * 3


@pytest.mark.parametrize(
    "damage",
    [lambda text: text[:100], lambda text: "", lambda text: "[]", str.swapcase],
)
def test_a_damaged_file_is_reported_and_computed_again(tmp_path, computed, damage):
    before = sweep(SMALL, {"kappa": [2, 3]}, out=tmp_path)
    path = next((tmp_path / "cells").iterdir())
    path.write_text(damage(path.read_text()))
    with pytest.warns(RuntimeWarning, match="1 damaged"):
        assert len(load_sweep(tmp_path)) == 1
    pd.testing.assert_frame_equal(sweep(SMALL, {"kappa": [2, 3]}, out=tmp_path), before)
    assert len(computed) == 3


def test_foreign_and_unreadable_files_block_nothing(
    cli, monkeypatch, tmp_path, computed
):
    line = "sweep --json --method asymptotic --vary kappa=1,2 --out"
    rows = cli(line, tmp_path).json
    (tmp_path / "cells" / "notes.json").write_text('{"format_version": 9}')
    (tmp_path / "cells" / f"{'0' * 32}.json").mkdir()
    os.mkfifo(tmp_path / "cells" / f"{'1' * 32}.json")
    read_bytes = Path.read_bytes

    def guarded(path):  # permissions would not stop the root user
        if path.stem == rows[0]["key"]:
            raise PermissionError(errno.EACCES, "Permission denied")
        return read_bytes(path)

    monkeypatch.setattr(Path, "read_bytes", guarded)
    outcome = cli("collect --json", tmp_path)
    assert len(outcome.json) == 1
    assert "4 damaged or foreign files" in outcome.err
    assert cli(line, tmp_path).json == rows
    assert kappas(computed) == [1, 2, 1]


def test_a_finished_sweep_needs_neither_a_writable_folder_nor_the_memory(
    cli, monkeypatch, tmp_path
):
    line = "sweep --json --dim 4 --method simulate --repeats 2 --out"
    rows = cli(line, tmp_path).json
    monkeypatch.setattr(os, "access", lambda path, mode: mode != os.W_OK)
    monkeypatch.setattr("iclab._simulation.plan.plan_simulation", pytest.fail)
    assert cli(line, tmp_path).json == rows
    assert cli(line, tmp_path, "--seed", 1).refused("not a writable folder")


def test_a_full_disk_loses_nothing(cli, monkeypatch, tmp_path):
    def half_written(path, text, **options):
        path.write_bytes(text[:10].encode())
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    cli("sweep --method asymptotic --vary kappa=1 --out", tmp_path)
    before = stored(tmp_path)
    monkeypatch.setattr(Path, "write_text", half_written)
    outcome = cli("sweep --json --method asymptotic --vary kappa=1,2 --out", tmp_path)
    assert outcome.status == 1
    assert "No space left" in outcome.err
    assert [
        (row["status"], row["icl_error"] > 0) for row in json.loads(outcome.out)
    ] == [
        ("done", True),
        ("unsaved", True),
    ]
    assert stored(tmp_path) == before
    assert len(list((tmp_path / "cells").iterdir())) == 1


@pytest.mark.parametrize(
    ("sent", "status"), [(signal.SIGINT, 130), (signal.SIGKILL, -signal.SIGKILL)]
)
def test_a_stopped_sweep_keeps_its_cells_and_leaves_no_workers(
    cli, tmp_path, sent, status
):
    with start(tmp_path, "--workers", "2") as process:
        wait_until(lambda: len(stored(tmp_path)) >= 2)
        children = psutil.Process(process.pid).children()
        process.send_signal(sent)
        assert (
            b"Traceback" not in process.communicate(timeout=60)[1]
        )  # the workers hold its pipes too
    assert process.returncode == status
    assert len(children) >= 2
    kept = stored(tmp_path)
    assert 2 <= len(load_sweep(tmp_path)) == len(kept) < 40
    assert len(cli(LONG, tmp_path).json) == 40
    assert kept.items() <= stored(tmp_path).items()


def test_a_dead_worker_costs_one_cell(tmp_path):
    with start(tmp_path, "--workers", "2") as process:
        wait_until(lambda: len(stored(tmp_path)) >= 2)
        children = psutil.Process(process.pid).children()
        next(
            child for child in children if "popen_loky" in " ".join(child.cmdline())
        ).kill()
        rows = json.loads(process.communicate(timeout=120)[0])
    failures = [row["failure"] for row in rows if row["status"] != "done"]
    assert len(rows) == 40
    assert len(failures) <= 1  # none, if it died between two cells
    assert all("worker process died" in failure for failure in failures)


def test_two_sweeps_share_a_folder(tmp_path):
    with start(tmp_path) as first, start(tmp_path) as second:
        assert json.loads(first.communicate()[0]) == json.loads(second.communicate()[0])
    assert list(load_sweep(tmp_path)["status"]) == ["done"] * 40


def test_a_newer_format_is_refused_and_left_alone(tmp_path):
    sweep(SMALL, out=tmp_path)
    next((tmp_path / "cells").iterdir()).write_text('{"format_version": 4}')
    with pytest.raises(InputError, match="upgrade iclab"):
        sweep(SMALL, out=tmp_path)
