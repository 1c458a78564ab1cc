"""What derives from the tables of settings and options is current, and does its job."""

import re
from pathlib import Path

import keywords
import pytest
import tables
from mypy import api

import iclab
from iclab._experiment.settings import PROMPT_KEYS, SETTINGS

SOURCE = Path(iclab.__file__).parent


def test_the_typed_keywords_are_current():
    assert keywords.TARGET.read_text(encoding="utf-8") == keywords.source(), (
        "run `make docs`"
    )


@pytest.mark.parametrize("name", tables.PAGES)
def test_the_pages_are_current(name):
    assert (tables.DOCS / name).read_text(encoding="utf-8") == tables.PAGES[name](), (
        "run `make docs`"
    )


def test_each_code_has_one_meaning_and_is_listed():
    text = "".join(
        path.read_text("utf-8")
        for path in SOURCE.rglob("*.py")
        if path.name != "caveats.py"
    )
    defined = re.findall(r'Caveat\(\s*"([^"]+)"', text)
    assert sorted(defined) == sorted({caveat.code for caveat in tables.caveats()})


def test_mypy_catches_a_misspelt_keyword(tmp_path):
    program = """import iclab
experiment = iclab.Experiment(task="relu", noise_kernel=iclab.kernels.AR1(0), tau="inf")
length: int = experiment.context_length + experiment.test_context_length
iclab.train(experiment, "linear", steps=5)
iclab.sweep(experiment, ridge=0.1, steps=5)
iclab.Experiment(kernal="ar1:0.5")
iclab.train(experiment, step=5)
iclab.sweep(experiment, rige=0.1)
experiment.kernal
"""
    (tmp_path / "program.py").write_text(program)
    root = SOURCE.parents[1]
    flags = [
        "--config-file",
        str(root / "pyproject.toml"),
        "--cache-dir",
        str(root / ".mypy_cache"),
    ]
    report = api.run([*flags, str(tmp_path / "program.py")])[0]
    assert re.findall(r"program.py:(\d+): error", report) == ["6", "7", "8", "9"], (
        report
    )


def test_a_misspelt_keyword_is_refused_with_the_nearest():
    for call in (
        lambda: iclab.Experiment(kernal=1),
        lambda: iclab.evaluate(iclab.Experiment(), "zero", sed=1),
    ):
        with pytest.raises(TypeError, match="did you mean") as refusal:
            call()
        assert isinstance(refusal.value, iclab.InputError)


def test_help_shows_numbers_as_numbers(cli):
    shown = cli("train --help").out
    assert all(
        flag in shown
        for flag in ("--dim INT", "--noise-var FLOAT", "--steps INT", "--kernel STR")
    )


@pytest.mark.parametrize("key", SETTINGS)
def test_each_setting_is_a_keyword_an_attribute_a_flag_and_a_key(key, cli, tmp_path):
    example = SETTINGS[key].example
    experiment = iclab.Experiment(**{"dim": 2, key: example})
    assert getattr(experiment, key) == SETTINGS[key].parse(example)
    experiment.save(tmp_path / "e.toml")
    line = "evaluate --predictor nearest --in-distribution --test-prompts 9 --json"
    flags = ["--dim", 2] * (key != "dim") + [f"--{key.replace('_', '-')}", example]
    expected = iclab.evaluate(
        experiment, "nearest", in_distribution=True, test_prompts=9
    ).to_dict()
    assert cli(line, *flags).json == cli(line, tmp_path / "e.toml").json == expected


def test_a_file_holds_every_setting_and_keeps_unset_what_was_unset():
    plain, relu = iclab.PromptDistribution(), iclab.PromptDistribution(task="relu")
    written = iclab.Experiment().to_dict().keys()
    left_out = {"context_length", "query", "rotation"}
    assert written == {"format_version", *PROMPT_KEYS} - left_out
    assert iclab.Experiment(tau=4, test_noise_var=1).to_dict().keys() - written == {
        "tau",
        "test_noise_var",
    }
    for experiment in (
        iclab.Experiment(train=relu, test=plain),
        iclab.Experiment(test_task="linear"),
    ):
        stored = iclab.Experiment.from_dict(experiment.to_dict())
        assert stored.replace(task="sign").test_task == iclab.tasks.Linear()
