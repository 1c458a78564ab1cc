"""A stored cell is reused only while the user's objects in it do what they did."""

import importlib
import mmap
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

import iclab
from iclab import Experiment, InputError, load_sweep, plot_sweep, sweep
from iclab.methods import FittedMethod, Method

SMALL = Experiment(dim=3, context_length=6, n_prompts=64)
SOURCES = {
    "file": "float(np.loadtxt('gain.txt'))",
    "environment": "float(os.environ['LAB_GAIN'])",
    "getattr": "getattr(knobs, 'GAIN_' + str(1))",
    "globals": "globals().get('GAIN', 0)",
}
LAB = """
import os
import numpy as np
import iclab, knobs

GAIN = {value}

def gain():
    return {source}

def predict(x, y, x_query):
    return gain() * y.mean(axis=1)

class Tokens(iclab.tokens.Distribution):
    def draw(self, rng, gaussian):
        return gain() * gaussian

class Noise(iclab.noise.Distribution):
    def draw(self, rng, shape):
        return gain() * rng.standard_normal(shape)

class Kernel(iclab.kernels.Kernel):
    def evaluate(self, lags):
        return (gain() / 3) ** lags

class Floor(iclab.methods.Method):
    def run(self, experiment):
        return {{"icl_error": gain(), "difference": 0}}

task = iclab.tasks.SingleIndex(lambda u: gain() * u)
"""
USES = [
    "--method lab:predict --method lab:Floor",
    "--method zero --versus lab:predict",
    *(
        f"--method ridge:1 --{key} lab:{name}"
        for key, name in (("task", "task"), ("test-tokens", "Tokens"))
    ),
    *(f"--method ridge:1 --{key} lab:{key.title()}" for key in ("noise", "kernel")),
]


@pytest.fixture
def lab(write_module, monkeypatch):
    """Give the gain a value in one source, and leave the others and the code as they are."""

    def set_gain(source, value):
        values = dict.fromkeys(SOURCES, 1) | {source: value}
        Path("gain.txt").write_text(str(values["file"]))
        monkeypatch.setenv("LAB_GAIN", str(values["environment"]))
        write_module("knobs", f"GAIN_1 = {values['getattr']}")
        write_module("lab", LAB.format(value=values["globals"], source=SOURCES[source]))
        return importlib.import_module("lab")

    return set_gain


@pytest.mark.parametrize("source", SOURCES)
@pytest.mark.parametrize("use", USES)
def test_a_change_outside_the_code_is_noticed(cli, lab, source, use):
    line = f"sweep --json --dim 3 --test-prompts 20 {use}"
    lab(source, 1)
    before, again = cli(line, "--out", "r").json, cli(line, "--out", "r")
    assert again.json == before
    assert f"reused {len(before)} of {len(before)} cells" in again.err
    lab(source, 2)
    after = cli(line, "--out", "r")
    assert "reused" not in after.err
    assert after.json == cli(line).json
    for old, new in zip(before, after.json, strict=True):
        assert (old["icl_error"], old.get("difference")) != (
            new["icl_error"],
            new.get("difference"),
        )


def test_a_file_counts_even_where_the_probe_does_not_show_it(lab):
    def hidden(x, y, x_query):
        gain = float(Path("gain.txt").read_text())
        return y[:, 0] * (
            gain if len(x) == 20 else 1
        )  # the probe has another number of prompts

    reused = []
    for value in (1, 1, 2):
        lab("file", value)
        reused.append(
            sweep(SMALL, {}, hidden, test_prompts=20, out="r").attrs["reused"]
        )
    assert (reused, len(load_sweep("r"))) == ([0, 1, 0], 1)


def test_a_kept_fit_follows_the_files_that_its_task_read_in_any_thread(
    lab, monkeypatch
):
    monkeypatch.setattr("iclab._simulation.repeat.core_count", lambda: 2)

    def link(u):
        gain = float(Path("gain.txt").read_text())
        return u * (1 if len(u) == 256 else gain)  # the probe has that many prompts

    errors, experiment = [], SMALL.replace(task=iclab.tasks.SingleIndex(link))
    for value in (1, 2):
        lab("file", value)
        errors += list(
            sweep(experiment, {}, "simulate", repeats=2, out="r", keep_models=True)[
                "icl_error"
            ]
        )
    assert errors[0] != errors[1] == iclab.simulate(experiment, repeats=2).icl_error


def test_a_task_that_loads_on_first_use_keeps_one_name(tmp_path):
    loaded = {}
    task = iclab.tasks.SingleIndex(lambda u: loaded.setdefault("gain", 2) * u)
    sweep(
        SMALL.replace(task=task),
        {"alpha": [1, 2]},
        "zero",
        test_prompts=20,
        out=tmp_path,
    )
    assert load_sweep(tmp_path)["task"].nunique() == 1


def test_workers_see_what_the_sweep_saw(write_module, lab):
    lab("getattr", 2)
    write_module("lab", LAB.format(value=3, source=" * ".join(SOURCES.values())))
    own = importlib.import_module("lab")
    job = {"methods": [own.predict, own.Floor()], "test_prompts": 20}
    table = sweep(SMALL, **job, workers=2, out="r")
    assert table.equals(sweep(SMALL, **job))
    assert table["icl_error"][1] == 6
    Path("gain.txt").write_text("2")
    assert sweep(SMALL, **job, out="r")["icl_error"][1] == 12


def test_a_change_while_cells_wait_fails_them_and_stores_no_result(lab):
    class Late(ThreadPoolExecutor):
        def submit(self, *arguments):
            Path("gain.txt").write_text("2")
            return super().submit(*arguments)

    with Late(1) as executor:
        table = sweep(
            SMALL,
            {},
            lab("file", 1).predict,
            test_prompts=20,
            executor=executor,
            out="r",
        )
    assert "no longer answers as it did" in table["failure"][0]
    assert not list(Path("r").glob("cells/*"))


def test_two_behaviours_of_one_function_are_two_curves(lab):
    for value, lengths in ((1, [2, 3, 4]), (2, [1, 2]), (2, [2, 5])):
        sweep(
            SMALL,
            {"context_length": lengths},
            lab("file", value).predict,
            test_prompts=20,
            out="r",
        )
    (axes,) = plot_sweep(load_sweep("r"), x="context_length").axes
    assert [list(each.lines[0].get_xdata()) for each in axes.containers] == [
        [2, 3, 4],
        [1, 2, 5],
    ]


def test_a_kept_fit_of_ones_own_follows_the_files_that_it_read(lab):
    class Kept(FittedMethod):
        def fit(self, experiment, folder=None):
            if not (saved := folder / "gain").exists():
                folder.mkdir(exist_ok=True)
                saved.write_text(Path("gain.txt").read_text())
            return float(saved.read_text())

        def score(self, fitted, experiment):
            return {"icl_error": fitted}

    errors = []
    for value, noise in ((1, 0), (1, 1), (2, 1), (2, 0)):
        lab("file", value)
        errors += list(
            sweep(SMALL, {"test_noise_var": noise}, Kept(), out="r", keep_models=True)[
                "icl_error"
            ]
        )
    assert errors == [1, 1, 2, 2]


def test_a_predictor_that_cannot_be_read_is_known_by_its_answers(tmp_path):
    class Loaded:
        def __init__(self, gain):
            self._gain = mmap.mmap(-1, 1)  # which cannot be copied
            self._gain[0] = int(gain)

        def __call__(self, x, y, x_query):
            return self._gain[0] * y[:, 0]

    runs = [
        sweep(SMALL, {}, Loaded(gain), test_prompts=20, out=tmp_path)
        for gain in (1.0, 1.0, 2.0)
    ]
    assert [table.attrs["reused"] for table in runs] == [0, 1, 0]
    assert (
        sweep(SMALL, {}, [Loaded(1.0), Loaded(2.0)], test_prompts=20)[
            "icl_error"
        ].nunique()
        == 2
    )
    with pytest.raises(InputError, match="cannot be sent to another process"):
        sweep(SMALL, {}, Loaded(1.0), workers=2)


def test_what_cannot_be_checked_is_not_stored_unless_it_has_a_version(tmp_path):
    def random(x, *rest):
        return np.random.default_rng().random(len(x) if rest else x.shape)

    class Locked(Method):
        lock = threading.Lock()

        def run(self, experiment):
            return {"icl_error": 1}

    task = iclab.tasks.SingleIndex(random)
    for experiment, method in (
        (SMALL, random),
        (SMALL, Locked()),
        (SMALL.replace(task=task), "zero"),
    ):
        table = sweep(experiment, {"test_prompts": 20}, method, out=tmp_path)
        assert (table["status"][0], table["warning_codes"][0][-1]) == (
            "done",
            "not-stored",
        )
    assert not list(tmp_path.glob("cells/*"))
    random.version = 1
    assert [
        sweep(SMALL, {}, random, test_prompts=20, out=tmp_path).attrs["reused"]
        for _ in "ab"
    ] == [0, 1]


@pytest.mark.parametrize("error", [InputError, FileNotFoundError])
def test_the_error_of_a_fit_that_saves_is_not_taken_for_one_of_its_folder(
    tmp_path, error
):
    class Saving(FittedMethod):
        def fit(self, experiment, folder=None):
            if folder is not None:
                folder.mkdir(exist_ok=True)
                raise error("out of order")

        def score(self, fitted, experiment):
            return {"icl_error": 1}

    for _ in range(2):  # the second resumes
        assert "out of order" in sweep(SMALL, {}, Saving(), out=tmp_path)["failure"][0]


@pytest.mark.parametrize("failing_call", [1, 3])  # in the probe, and in the run
def test_a_predictors_error_fails_its_cell_and_is_not_tried_again(failing_call):
    calls = []

    def flaky(x, y, x_query):
        calls.append(1)
        if len(calls) == failing_call:
            raise InputError("out of order")
        return y[:, 0]

    assert sweep(SMALL, {}, flaky, test_prompts=20)["failure"][0] == "out of order"
    assert len(calls) == failing_call
