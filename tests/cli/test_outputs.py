"""No command destroys an input, or leaves a cut file in place."""

import os

import numpy as np
import pandas as pd
import pytest
from support import run_python

from iclab._support.files import export_table

ROWS = "a,b\n" + "".join(
    f"{a:.3f},{b:.3f}\n" for a, b in np.random.default_rng(0).normal(size=(400, 2))
)
INPUTS = {"r.csv": ROWS, "c.csv": "1\n2\n", "e.toml": "dim = 4\n", "e.svg": "dim = 4\n"}


@pytest.fixture(autouse=True)
def inputs(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name, text in INPUTS.items():
        (tmp_path / name).write_text(text)
    os.symlink("r.csv", "soft.csv")
    os.link("r.csv", "hard.csv")
    yield
    assert {name: (tmp_path / name).read_text() for name in INPUTS} == INPUTS


@pytest.mark.parametrize(
    "line",
    [
        "sweep --dim 2 --tokens table:r.csv --method zero --export r.csv",
        "sweep --dim 2 --tokens table:soft.csv --method zero --export sub/../r.csv",
        "sweep --dim 2 --tokens table:hard.csv --method zero --export r.csv",
        "sweep --dim 2 --task-cov file:c.csv --export c.csv",
        "sweep --dim 2 --vary test_task_cov=isotropic,file:c.csv --export c.csv",
        "design spectrum e.toml --save e.toml",
        "design spectrum --dim 2 --test-task-cov file:c.csv --save c.csv",
        "evaluate e.svg --predictor zero --plot e.svg",
        "train e.svg --plot e.svg",
        "backtest r.csv --target a --predictions r.csv",
        "backtest r.csv --target a --save-experiment r.csv",
        "diagnose r.csv --save-kernel r.csv",
    ],
)
def test_an_input_is_no_output(cli, line):
    os.mkdir("sub")
    assert cli(line).refused("would overwrite", "another name")


@pytest.mark.parametrize(
    "line",
    [
        "sweep --out x.csv --export x.csv",
        "design spectrum --dim 2 --save x.png --plot ./x.png",
    ],
)
def test_two_outputs_need_two_names(cli, line):
    assert cli(line).refused("would both write")
    assert not any(name.startswith("x.") for name in os.listdir())


def test_an_array_that_is_cut_is_not_put_in_place():
    pytest.importorskip("resource")
    code = """
import os, resource, numpy as np
from iclab._support.files import write_npy
write_npy("a.npy", np.ones(3))
resource.setrlimit(resource.RLIMIT_FSIZE, (1024, 1024))
try:
    write_npy("a.npy", np.ones(200))  # less than C's buffer
except OSError:
    print(np.load("a.npy").shape, [name for name in os.listdir() if "partial" in name])
"""
    assert run_python(code).strip() == "(3,) []"


def test_a_signed_number_keeps_its_spelling_in_a_csv_and_a_formula_does_not(tmp_path):
    names = pd.DataFrame({"name": ["-5", "+1.5", "-5+A1", "-A1"]})
    export_table(names, tmp_path / "names.csv")
    written = (tmp_path / "names.csv").read_text().split()
    assert written == ["name", "-5", "+1.5", "'-5+A1", "'-A1"]
