"""`iclab diagnose`, its picture and its kernel."""

import inspect

import numpy as np
import pandas as pd
import pytest

import iclab
from iclab._cli.diagnose import WindowFlags
from iclab._cli.diagnose import diagnose as command
from iclab._cli.fileflags import FileFlags
from series.samples import ar1, closed_pipe, days

FRAME = pd.DataFrame(
    ar1(600, 3, 0.7).round(3), columns=["a", "b", "c"], index=days(600).rename("date")
)


@pytest.fixture
def path(tmp_path):
    FRAME.to_csv(tmp_path / "series.csv")
    return tmp_path / "series.csv"


def test_json_has_the_promised_keys_and_the_python_result(cli, path):
    found = cli(
        "diagnose --json --context-length 32 --noise-var 0.1 --exclude c", path
    ).json
    promised = (
        "law_length one_step_length one_step_interval ridge_length k2 rows "
        "columns_used warnings"
    )
    assert set(promised.split()) < set(found)
    assert found["columns_dropped"] == {"date": "date", "c": "excluded"}
    assert (
        found
        == iclab.diagnose(path, context_length=32, noise_var=0.1, exclude="c").to_dict()
    )


def test_flags_are_the_python_arguments():
    flags, arguments = (
        set(inspect.signature(each).parameters) for each in (command, iclab.diagnose)
    )
    flags = (
        flags - {"reading", "window"}
        | set(vars(FileFlags()))
        | set(vars(WindowFlags()))
    )
    assert flags - arguments == {"file", "plot", "save_kernel", "full", "as_json"}
    assert arguments - flags == {"data", "predictor", "progress"}


def test_files_are_written_though_nobody_reads_the_report(cli, path, tmp_path):
    files = ["--save-kernel", tmp_path / "kernel.txt", "--plot", tmp_path / "a.svg"]
    with closed_pipe():
        assert cli("diagnose --context-length 8", path, *files).status == 1
    assert (tmp_path / "kernel.txt").read_text().startswith("1\n")
    assert (tmp_path / "a.svg").read_text().endswith("</svg>\n")


def test_reading_flags(cli, tmp_path):
    frame = FRAME.rename(columns={"a": "é"})
    frame.iloc[[10, 50], [0, 1]] = [[-200, 1], [1, -999]]
    (tmp_path / "t.txt").write_text(
        "title\n" + frame.to_csv(sep="|", decimal=","), encoding="cp1252"
    )
    reading = (
        "--separator | --decimal , --skip-rows 1 --header-rows 1 --max-rows 500 "
        "--encoding cp1252"
    )
    choice = "--columns é,b --missing=-200 --missing=-999 --difference"
    found = cli(f"diagnose --json {reading} {choice}", tmp_path / "t.txt").json
    assert (found["rows"], found["complete_rows"], found["columns_used"]) == (
        499,
        495,
        ["é", "b"],
    )


def test_the_answer_comes_first_in_words(cli, path):
    result = iclab.diagnose(path, context_length=64)
    printed = " ".join(cli("diagnose --context-length 64", path).out.split())
    assert printed.startswith(
        "A window of 64 consecutive rows is worth about "
        f"{result.one_step_length:.2g} independent rows"
    )
    assert result.verdict in printed
    assert "k2" not in printed


def test_report_labels_its_numbers_and_warns_apart(cli, path):
    outcome = cli("diagnose --full --context-length 200", path)
    assert outcome.status == 0
    for words in (
        "by the law",
        "one-step, measured",
        "ridge, measured",
        "next row",
        "Stride",
        "date: date",
    ):
        assert words in outcome.out
    assert "warning: the record is short" in outcome.err
    assert "warning" not in outcome.out


@pytest.mark.parametrize("name", ["kernel.txt", "kernel.npy"])
def test_saved_kernel_carries_the_law_to_theory_and_simulation(
    cli, path, tmp_path, name
):
    found = cli(
        "diagnose --json --context-length 32 --save-kernel", tmp_path / name, path
    ).json
    kernel = f"lags:{tmp_path / name}"
    theory = cli(
        "theory --json --dim 3 --context-length 32 --query correlated --kernel", kernel
    ).json
    for key in ("k0", "k1", "k2"):
        assert theory[key] == pytest.approx(found[key], rel=1e-5)
    longer = cli(
        "simulate --json --dim 3 --context-length 300 --repeats 2 --kernel", kernel
    )
    assert longer.json["converged"]


@pytest.mark.filterwarnings("ignore:Glyph .* missing")
@pytest.mark.parametrize("name", [r"$\oops{$", "温度"])
def test_plot_keeps_names_as_text(cli, tmp_path, name):
    FRAME.set_axis([name, "50%", "<b>"], axis=1).to_csv(tmp_path / "t.csv")
    outcome = cli(
        "diagnose --context-length 32 --plot", tmp_path / "t.png", tmp_path / "t.csv"
    )
    assert outcome.status == 0
    assert (tmp_path / "t.png").read_bytes().startswith(b"\x89PNG")


def test_plot_shows_the_reported_numbers():
    result = iclab.diagnose(FRAME, context_length=32)
    _, by_length, by_stride, in_time = result.plot().axes
    assert [32, result.one_step_length] in by_length.lines[2].get_xydata().tolist()
    assert by_stride.lines[2].get_ydata().tolist() == [
        row["ridge_length"] for row in result.strides
    ]
    assert (
        np.datetime64("2024-01-01")
        < in_time.lines[0].get_xdata()[0]
        < np.datetime64("2024-02-01")
    )


def test_refusals_come_before_any_work(cli, path, tmp_path):
    before = path.read_text()
    assert cli("diagnose", path, "--save-kernel", path).refused("overwrite")
    assert cli("diagnose", path, "--plot", tmp_path / "t.gif").refused(".png")
    assert cli("diagnose", tmp_path / "absent.csv").refused("no file")
    assert cli("diagnose --columns z", path).refused("unknown column", "a, b, c")
    assert cli("diagnose --encoding nonsense", path).refused("unknown encoding")
    assert path.read_text() == before
