"""The command on terminals and pipes as users have them."""

import os
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest


@pytest.fixture
def series(tmp_path):
    names = ["\x1b]0;title\x07red\x1b[31m", "温度", "\x9b2J"]
    frame = pd.DataFrame(
        np.random.default_rng(0).standard_normal((80, 3)).round(3), columns=names
    )
    frame.assign(**{"stuck\x08": 1}).to_csv(tmp_path / "t.csv", index=False)
    return tmp_path / "t.csv"


@pytest.mark.filterwarnings("ignore:Glyph")  # this machine may have no font for Chinese
def test_control_characters_reach_neither_terminal_nor_picture(cli, series, tmp_path):
    outcome = cli("diagnose --context-length 8 --plot", tmp_path / "t.svg", series)
    refusals = (
        cli("diagnose --columns absent", series).err
        + cli("diagnose", tmp_path / "\x1b[2J.csv").err
    )
    assert outcome.status == 0
    assert r"red\x1b[31m" in outcome.out
    assert r"stuck\x08" in outcome.err
    text = (
        outcome.out
        + outcome.err
        + refusals
        + (tmp_path / "t.svg").read_text(encoding="utf-8")
    )
    assert text.replace("\n", "").isprintable()


def test_output_that_is_not_utf8(series):
    def printed(*arguments):
        command, environment = (
            [sys.executable, "-m", "iclab", *arguments],
            {"PYTHONIOENCODING": "cp1252"},
        )
        return subprocess.run(
            command, env=os.environ | environment, capture_output=True, check=True
        ).stdout

    assert b"--context-length" in printed("diagnose", "--help")
    assert rb"\u6e29\u5ea6" in printed("diagnose", "--context-length", "8", series)


@pytest.mark.parametrize(
    ("module", "reaction"),
    [("cyclopts", "raise"), ("numpy", "raise ImportError"), ("iclab._theory", "raise")],
)
def test_ctrl_c_during_an_import(module, reaction):
    script = f"""if True:
        import signal, sys
        class Interrupter:
            def find_spec(name, *_):
                try:
                    if name == {module!r}:
                        signal.default_int_handler(signal.SIGINT, None)
                except KeyboardInterrupt:
                    {reaction}
        sys.meta_path.insert(0, Interrupter)
        from iclab._cli.app import main
        main()"""
    done = subprocess.run(
        [sys.executable, "-c", script, "theory"], capture_output=True, text=True
    )
    assert (done.returncode, done.stderr) == (130, "interrupted\n")
