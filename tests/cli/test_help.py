"""`--help` describes each command and gives examples that work."""

import re
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest

from iclab._cli import app

COMMANDS = [
    *app._COMMANDS,
    "design spectrum",
    "design ridge",
    "design length",
    "design depth",
]
ONLY_PARSED = (
    "figure",
    "explore",
)  # one is slow and one never ends; their own tests run them


def test_the_list_describes_each_command_and_imports_none():
    script = (
        "import sys; from iclab._cli.app import run; "
        "run(['--help']); print(*sys.modules, file=sys.stderr)"
    )
    done = subprocess.run(
        [sys.executable, "-c", script],
        capture_output=True,
        encoding="utf-8",
        check=True,
    )
    words = " ".join(re.findall(r"[\w,.]+", done.stdout))
    for name, summary in app._COMMANDS.items():
        assert f"{name} {summary}" in words
        assert f"iclab._cli.{name}" not in done.stderr.split()


@pytest.mark.parametrize("command", COMMANDS)
def test_each_help_ends_with_its_own_examples(command, cli, monkeypatch):
    monkeypatch.setenv("COLUMNS", "80")
    examples = (
        cli(f"{command} --help").out.partition("For example:")[2].strip().splitlines()
    )
    assert examples
    assert all(line.strip().startswith(f"iclab {command} ") for line in examples)


def test_the_examples_work(cli, monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    readings = np.random.default_rng(0).standard_normal((200, 3))
    pd.DataFrame(readings, columns=["heat", "flow", "load"]).to_csv(
        "readings.csv", index=False
    )
    for example in app._EXAMPLES:
        if example.startswith(ONLY_PARSED):
            app._app().parse_args(example, exit_on_error=False)
        else:
            outcome = cli(example)
            assert outcome.status == 0, f"{example}: {outcome.err}"
