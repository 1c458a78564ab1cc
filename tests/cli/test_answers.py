"""Each command prints its answer first, in words, and `--full` prints every field."""

import re

import pytest

from iclab._support.wording import with_stderr

COMMANDS = [
    "theory --kernel exponential:5 --query correlated",
    "theory --predictor least-squares --no-finite-size",
    "simulate --dim 4 --repeats 3",
    "design ridge --tau 1.2 --noise-var 0.5",
    "design length --target-error 0.2",
    "design depth --target-error 0.2",
    "design spectrum --kappa 0.5 --test-task-cov powerlaw:1",
]


@pytest.mark.parametrize("command", COMMANDS)
def test_the_answer_is_short_and_has_the_error_of_the_json(command, cli):
    values = cli(f"{command} --json").json
    answer = cli(command).out
    findings = answer.partition("\n\n")[0]
    assert with_stderr(values["icl_error"], values.get("icl_stderr")) in findings
    assert len(answer.splitlines()) <= 10
    assert max(map(len, answer.splitlines())) <= 80
    assert not re.search(r"\w_\w|\.\d{6}", answer)


@pytest.mark.parametrize("command", COMMANDS)
def test_the_full_table_has_every_field_of_the_json(command, cli):
    fields = set(cli(f"{command} --json").json) - {"warnings", "warning_codes"}
    rows = cli(f"{command} --full").out.splitlines()
    assert {row.split()[0] for row in rows} == fields


@pytest.mark.parametrize(
    ("command", "words"),
    [
        ("theory --kernel exponential:5", "examples are worth 26 independent ones"),
        (
            "theory --kernel exponential:5 --query correlated",
            "lowers the error by 0.197",
        ),
        ("theory --tau 1.03125 --formula-only", "an infinite mean squared error"),
        ("theory --dim 8 --kappa 0.5", "simulated, since the formula"),
        ("theory --tau inf --kappa inf", "endless prompts, each with a new task"),
        ("theory --test-alpha 8", "4,096 prompts of 128 examples"),
        ("simulate --dim 4 --task sign --repeats 2", "Its accuracy is 0."),
        ("simulate --dim 2 --mix context_length=3,9", "3 to 9 examples in 2 dim"),
        ("evaluate --predictor zero --mix dim=2,3", "8 to 12 examples in 2 to 3 dim"),
        ("design length --target-error 0.001", "No context length"),
        ("design depth --target-error 0.001", "No number of steps"),
    ],
)
def test_the_answer_says_what_applies(command, words, cli):
    assert words in " ".join(cli(command).out.split())


def test_independent_examples_get_no_sentence_about_correlation(cli):
    assert not re.search("worth|query", cli("theory").out)


@pytest.mark.parametrize(
    ("value", "stderr", "text"),
    [
        (0.0630735, 0.00692983, "0.063 ± 0.007"),
        (0.0189483, 0.00140503, "0.0189 ± 0.0014"),
        (-1.47213, 0.0052, "-1.472 ± 0.005"),
        (52340.2, 310.0, "52,340 ± 310"),
        (6.83e-9, 1.57e-9, "6.83e-09 ± 1.6e-09"),
        (6.83e-31, 1.57e-31, "0"),
        (0.307537, None, "0.308"),
        (-2345.6, None, "-2,346"),
        (1.0, 0.0, "1"),
        (0.25, 1e-17, "0.25"),
        (float("inf"), None, "∞"),
        (float("nan"), float("nan"), "-"),
    ],
)
def test_digits_follow_the_standard_error(value, stderr, text):
    assert with_stderr(value, stderr) == text
