"""Plots and jobs share their style, labels, notebooks, threads and memory."""

import base64
import os
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from math import inf

import matplotlib
import pytest
from jupyter_client.manager import start_new_kernel
from matplotlib.figure import Figure
from threadpoolctl import threadpool_info, threadpool_limits

import iclab
from iclab import Experiment, InputError
from iclab._support import memory
from iclab._support.plotting import drawing, literal
from iclab._support.records import Record


def draw(path=None, ax=None, label="a", panels=1, **look):
    with drawing(path, ax, look, (3, 2), panels, columns=min(panels, 2)) as (
        figure,
        axes,
    ):
        axes[0].plot([1, 2, 3], [1, 10, 100])
        axes[0].set_xlabel(literal(label))
    return figure


def test_a_plot_takes_the_callers_axes_and_look():
    mine = Figure()
    left, right = mine.subfigures(1, 2)[1].subplots(1, 2)
    assert draw(ax=right, yscale="log", ylim=(0.5, 200), xlabel="$x$") is mine
    assert not left.lines
    assert (right.get_yscale(), right.get_ylim(), right.get_xlabel()) == (
        "log",
        (0.5, 200),
        "$x$",
    )
    assert len(draw(panels=3).axes) == 3


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ({"xlable": "a"}, "did you mean 'xlabel'"),
        ({"yscale": "ln"}, "Choose from linear"),
        ({"title": r"$\alpah$"}, "cannot read the TeX"),
        ({"ylim": 1}, "two numbers"),
        ({"ax": Figure()}, "one Matplotlib Axes"),
        ({"ax": Figure().subplots(), "panels": 2}, "2 Matplotlib Axes"),
    ],
)
def test_a_bad_look_is_refused(arguments, words):
    with pytest.raises(InputError, match=words):
        draw(**arguments)


def test_any_text_makes_a_harmless_label(tmp_path):
    label = (
        draw(tmp_path / "a.svg", label="κ $\\frac$ \x1b[2J\x00 \u202e")
        .axes[0]
        .get_xlabel()
    )
    assert label == r"κ \$\frac\$ \x1b[2J\x00 \u202e"
    assert b"\x1b" not in (tmp_path / "a.svg").read_bytes()


@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class Made(Record):
    name: str
    n_tasks: str
    steps: tuple


def test_a_result_becomes_tidy_frames_and_harmless_text():
    result = Made(
        name="<b>\x1b", n_tasks="inf", steps=({"a": 1}, {"a": 2}), warnings=("<i>",)
    )
    assert result.to_frame().to_dict("records") == [
        {"name": "<b>\x1b", "n_tasks": inf, "warnings": ["<i>"]}
    ]
    assert list(result.to_frame("steps")["a"]) == [1, 2]
    with pytest.raises(InputError, match="Choose from summary, steps"):
        result.to_frame("curve")
    assert r"<b>\x1b" in repr(result)
    assert r"&lt;b&gt;\x1b" in result._repr_html_()
    assert "&lt;i&gt;" in result._repr_html_()


def test_threads_leave_blas_and_matplotlib_as_they_were(tmp_path):
    def work(index):
        iclab.simulate(Experiment(dim=4), repeats=2 + index)
        draw(tmp_path / f"{index}.pdf")

    def blas_threads():
        return {
            pool["num_threads"]
            for pool in threadpool_info()
            if pool["user_api"] == "blas"
        }

    work(0)  # loads SciPy's BLAS
    before = dict.copy(matplotlib.rcParams)
    with threadpool_limits(2, "blas"):
        with ThreadPoolExecutor(4) as threads:
            list(threads.map(work, range(4)))
        assert blas_threads() == {2}
    assert dict.copy(matplotlib.rcParams) == before


@pytest.mark.parametrize(
    ("membership", "groups"),
    [
        (
            "0::/slurm/job/step",
            {
                "slurm/job/step": {"memory.max": "max"},
                "slurm/job": {"memory.max": "300000000"},
            },
        ),
        (
            "5:cpu,cpuacct:/\n4:memory:/slurm/job/step\n0::/",
            {
                "memory/slurm/job/step": {
                    "memory.limit_in_bytes": "9223372036854771712"
                },
                "memory/slurm/job": {"memory.limit_in_bytes": "300000000"},
            },
        ),
        ("4:memory:/docker/abc", {"memory": {"memory.limit_in_bytes": "300000000"}}),
    ],
)
def test_the_memory_limits_of_control_groups_count(
    monkeypatch, tmp_path, membership, groups
):
    used = (
        "anon 100000000\nfile 5"
        if membership[0] == "0"
        else "rss 0\ntotal_rss 100000000"
    )
    for group, contents in groups.items():
        (tmp_path / group).mkdir(parents=True, exist_ok=True)
        for name, text in (contents | {"memory.stat": used}).items():
            (tmp_path / group / name).write_text(text + "\n")
    (tmp_path / "membership").write_text(membership + "\n")
    monkeypatch.setattr(memory, "_MEMBERSHIPS", tmp_path / "membership")
    monkeypatch.setattr(memory, "_CGROUPS", tmp_path)
    monkeypatch.setattr(memory, "_limited_cgroups", memory._limited_cgroups.__wrapped__)
    assert memory.available_memory() == 200e6


def test_a_fresh_jupyter_kernel_shows_plots_and_results(tmp_path):
    environment = {
        key: value for key, value in os.environ.items() if key != "MPLBACKEND"
    }
    manager, client = start_new_kernel(env=environment | {"IPYTHONDIR": str(tmp_path)})

    def shown(code):
        messages = []
        reply = client.execute_interactive(
            code, output_hook=messages.append, timeout=120
        )
        assert reply["content"]["status"] == "ok", reply["content"]
        return [
            message["content"]["data"]
            for message in messages
            if "data" in message["content"]
        ]

    try:
        plot = "iclab.plot_sweep(iclab.sweep(iclab.Experiment(), {'kappa': [1, 2]}))"
        for code in (f"import iclab; {plot}", f"%matplotlib inline\n{plot}"):
            (picture,) = shown(code)
            assert base64.b64decode(picture["image/png"]).startswith(b"\x89PNG")
        assert "icl_error" in shown("iclab.theory(iclab.Experiment())")[0]["text/html"]
    finally:
        client.stop_channels()
        manager.shutdown_kernel(now=True)
