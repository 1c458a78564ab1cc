"""The examples and the docs' blocks run and print what is quoted, and links work.

A page quotes output in a comment, as in `print(error)  # 0.62`, or in a `text` block
after the line `<!-- printed -->`, which is compared with the output of the last block
that ran.
So is a table there, each row with the line of the output that begins with its `name`.
"""

import ast
import re
import runpy
import shlex
import unicodedata
from decimal import Decimal
from pathlib import Path

import numpy as np
import pytest
from matplotlib import pyplot

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]
BLOCK = re.compile(
    r"^```(python|sh)\n(.*?)^```"
    r"|^<!-- printed -->\s+(?:```text\n(.*?)^```|(\|.*?)\n\n)",
    re.MULTILINE | re.DOTALL,
)
NUMBER = r"-?\d+(?:\.\d+)?(?:e[-+]?\d+)?"
NUMBER_OR_WORD = rf"{NUMBER}|\w+"


def name_of(path):
    return path.name


@pytest.fixture(autouse=True)
def empty_folder(monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    pyplot.switch_backend("agg")  # no windows


def run_example(name):
    return runpy.run_path(str(ROOT / "examples" / name), run_name="__main__")


def test_every_example_has_a_test():
    source = Path(__file__).read_text("utf-8")
    assert [
        path.name
        for path in (ROOT / "examples").glob("*.py")
        if f'("{path.name}")' not in source
    ] == []


def test_the_theory_follows_simulation_on_a_kernel_of_ones_own():
    table = run_example("own_kernel.py")["table"]
    theory, simulated = (
        table[table["method"] == name].reset_index()
        for name in ("finite-size", "simulate")
    )
    assert len(theory) == 7
    allowed = 0.03 * simulated["icl_error"] + 4 * simulated["icl_stderr"]
    assert ((theory["icl_error"] - simulated["icl_error"]).abs() < allowed).all()
    assert Path("out/own-kernel.png").exists()


def test_no_model_beats_the_floor_and_shifted_tasks_hurt_the_trained_one(capsys):
    run_example("own_model.py")
    rows = [line.split()[1:5] for line in capsys.readouterr().out.splitlines()[1:]]
    own, softmax, floor, difference = np.array(rows, float).T
    assert (floor < np.minimum(own, softmax)).all()
    assert softmax[0] < softmax[1] < softmax[2]
    assert difference == pytest.approx(own - softmax, abs=0.0015)


def test_a_spreadsheets_kernel_raises_the_error_as_the_theory_says(capsys):
    run_example("spreadsheet.py")
    rows = re.findall(
        r"theory (\S+), simulation (\S+) ± (\S+)", capsys.readouterr().out
    )
    theory, simulated, stderr = np.array(rows, float).T
    assert (np.abs(theory - simulated) < 0.03 * simulated + 4 * stderr).all()
    assert simulated[1] - simulated[0] > 4 * np.hypot(*stderr)


def test_the_demo_ends_with_a_picture_and_a_few_lines(capsys):
    run_example("demo.py")
    printed = capsys.readouterr().out
    independent, correlated, continued = map(
        float, re.findall(r"^  (\d\.\d+)", printed, re.MULTILINE)
    )
    assert independent < continued < correlated  # as its words say
    assert len(printed.splitlines()) < 15
    assert Path("out/demo.png").exists()


def test_the_example_file(cli):
    rows = cli(
        "sweep --json --repeats 4 --vary kernel.length=0,10",
        ROOT / "examples/effective-length.toml",
    ).json
    assert [row["method"] for row in rows] == [
        "asymptotic",
        "finite-size",
        "simulate",
    ] * 4


def agrees(quoted, printed):
    """The same word, or the same number to the digits that are quoted."""
    if not (re.fullmatch(NUMBER, quoted) and re.fullmatch(NUMBER, printed)):
        return quoted == printed
    return (
        abs(float(quoted) - float(printed))
        <= 0.501 * 10.0 ** Decimal(quoted).as_tuple().exponent
    )


def misquoted(quote, output, pattern):
    """Return the first item of a quotation that the output lacks.

    Both are taken in order, and the quotation may skip items.
    """
    printed = iter(re.findall(pattern, output))
    return next(
        (
            item
            for item in re.findall(pattern, quote)
            if not any(agrees(item, each) for each in printed)
        ),
        None,
    )


@pytest.mark.parametrize(
    ("quote", "wrong"),
    [
        ("0.62", None),
        ("error 0.618, worth 26", None),
        ("0.61", "0.61"),
        ("0.620", "0.620"),
        ("26 0.62", "0.62"),
        ("loss 0.618", "loss"),
    ],
)
def test_a_misquotation_is_found(quote, wrong):
    assert misquoted(quote, "error 0.6183, worth 25.9 tokens", NUMBER_OR_WORD) == wrong


def misquoted_rows(table, output):
    """Return the rows whose numbers are not on the output's line of that `name`."""
    lines = {line.split()[0]: line for line in output.splitlines() if line.strip()}
    wrong = []
    for row in table.splitlines()[2:]:
        name, numbers = (
            re.search("`(.*?)`", row)[1],
            re.findall(rf"\| ({NUMBER}) (?=\|)", row),
        )
        if not numbers or misquoted(" ".join(numbers), lines.get(name, ""), NUMBER):
            wrong.append(name)
    return wrong


def test_a_number_in_the_wrong_row_is_found():
    table = (
        "| Field | Value |\n|---|---|\n"
        "| `first` | 0.25 |\n| `second` | 0.25 |\n| `third` | 0.5 |"
    )
    assert misquoted_rows(table, "first 0.251\nsecond 0.5") == ["second", "third"]


def run_python(code, namespace, capsys):
    """Run a block and return its output.

    A comment that begins with a number quotes what is printed.
    """
    outputs = []
    for statement in ast.parse(code).body:
        capsys.readouterr()
        exec(compile(ast.Module([statement], []), "<page>", "exec"), namespace)
        outputs.append(capsys.readouterr().out)
        source = "\n".join(
            code.splitlines()[statement.lineno - 1 : statement.end_lineno]
        )
        quote = " ".join(re.findall(r"print\(.*\)  # ([-(\[]*\d.*)", source))
        assert not misquoted(quote, outputs[-1], NUMBER), (
            f"{source} printed {outputs[-1]}"
        )
    return "".join(outputs)


def run_commands(code, cli):
    outputs = []
    for line in code.replace("\\\n", " ").splitlines():
        if words := shlex.split(line, comments=True):
            assert words[0] == "iclab", "write other commands in a `text` block"
            outcome = cli("", *words[1:])
            assert outcome.status == 0, outcome.err
            outputs += [outcome.out, outcome.err]
    return "".join(outputs)


@pytest.mark.parametrize(
    "page",
    [page for page in PAGES if BLOCK.search(page.read_text("utf-8"))],
    ids=name_of,
)
def test_code_blocks_run_and_print_what_is_quoted(page, cli, capsys):
    namespace, output = {"__name__": __name__}, ""
    for language, code, quote, table in BLOCK.findall(page.read_text("utf-8")):
        if table:
            assert not misquoted_rows(table, output), output
        elif quote:
            assert not misquoted(quote, output, NUMBER_OR_WORD), (
                f"{quote}\nis not in\n{output}"
            )
        else:
            output = (
                run_python(code, namespace, capsys)
                if language == "python"
                else run_commands(code, cli)
            )
    pyplot.close("all")


def greek_letters(text):
    """Their names, whether they are typed as letters or as TeX."""
    names = {
        unicodedata.name(chr(code)).split()[-1].lower()
        for code in range(ord("α"), ord("ω") + 1)
    }
    typed = (
        unicodedata.name(letter).split()[-1].lower()
        for letter in re.findall("[α-ωΑ-Ω]", text)
    )
    return names & {
        *typed,
        *re.findall(r"\\(?:var)?([a-z]+)", text.lower().replace("lambda", "lamda")),
    }


def test_the_notation_has_every_greek_letter():
    known = greek_letters((ROOT / "docs/notation.md").read_text("utf-8")) | {"pi"}
    assert {
        page.name: new
        for page in PAGES
        if (new := greek_letters(page.read_text("utf-8")) - known)
    } == {}


def anchors(page):
    headings = re.findall(r"^#+ (.*)", page.read_text("utf-8"), re.MULTILINE)
    return {
        re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-")
        for heading in headings
    }


@pytest.mark.parametrize("page", PAGES, ids=name_of)
def test_links(page):
    for name, anchor in re.findall(
        r"\]\((?!https:)([^)#]*)#?([^)]*)\)", page.read_text("utf-8")
    ):
        target = page.parent / name if name else page
        assert target.exists()
        assert not anchor or anchor in anchors(target)
