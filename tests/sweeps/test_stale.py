"""A stored cell is reused only while the user's objects in it do what they did."""

import importlib
import mmap
import os
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import equinox as eqx
import jax
import numpy as np
import pytest
from sklearn.neighbors import KNeighborsRegressor

import iclab
from iclab import Experiment, InputError, load_sweep, plot_sweep, sweep
from iclab._training import loop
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
    "--method lab:predict",
    "--method zero --versus lab:predict",
    *(
        f"--method ridge:1 --{key} lab:{name}"
        for key, name in (("task", "task"), ("test-tokens", "Tokens"))
    ),
    *(f"--method ridge:1 --{key} lab:{key.title()}" for key in ("noise", "kernel")),
]


@pytest.fixture
def lab(write_module, monkeypatch):
    """Give the gain a value in one source, and leave all else as it is."""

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


def test_a_method_that_reads_a_file_in_a_thread_never_gives_a_stale_result(lab):
    class Threaded(Method):
        def run(self, experiment):
            with ThreadPoolExecutor(1) as thread:
                text = thread.submit(Path("gain.txt").read_text).result()
            return {"icl_error": float(text)}

    for value in (1.0, 5.0):
        lab("file", value)
        with pytest.warns(iclab.SweepWarning, match="Threaded.*`version`"):
            table = sweep(SMALL, {}, Threaded(), out="r")
        assert (table["icl_error"][0], table.attrs["reused"]) == (value, 0)
        assert list(load_sweep("r")["icl_error"]) == [value]


def test_a_method_is_reused_while_its_version_stays(tmp_path):
    class Versioned(Method):
        def run(self, experiment):
            return {"icl_error": 1}

    reused = []
    for Versioned.version in (1, 1, 2):
        reused.append(sweep(SMALL, {}, Versioned(), out=tmp_path).attrs["reused"])
    assert reused == [0, 1, 0]


DOCUMENTED = """
import iclab

def predict(x, y, x_query):
    "{text}"
    return y[:, {column}]  # {text}

class Floor(iclab.methods.Method):
    "{text}"
    version = 1

    def run(self, experiment):
        "{text}"
        return dict(icl_error={column})
"""


def test_an_edited_docstring_keeps_the_cells_and_edited_code_does_not(write_module):
    reused = []
    for text, column in (("A tpyo.", 0), ("A typo, corrected.", 0), ("A typo.", 1)):
        write_module("lab", DOCUMENTED.format(text=text, column=column))
        own = importlib.import_module("lab")
        table = sweep(SMALL, {}, [own.predict, own.Floor()], test_prompts=20, out="r")
        reused.append(table.attrs["reused"])
    assert reused == [0, 2, 0]


class Gained(eqx.Module):
    matrix: jax.Array

    def __init__(self, dim, key):
        self.matrix = jax.numpy.eye(dim)

    def __call__(self, x, y, x_query):
        return float(os.environ["LAB_GAIN"]) * x_query @ self.matrix @ (y @ x)


def test_a_model_is_not_trained_again_for_a_difference_in_rounding(
    monkeypatch, tmp_path
):
    def swept(gain, test_noise):
        monkeypatch.setenv("LAB_GAIN", repr(gain))
        options = {"steps": 2, "seeds": 1, "test_prompts": 20, "out": tmp_path}
        table = sweep(SMALL, {"test_noise_var": test_noise}, Gained, **options)
        assert set(table["status"]) == {"done"}
        return table

    trainings, checkpoints = [], loop._checkpoints
    monkeypatch.setattr(
        loop, "_checkpoints", lambda *a: trainings.append(1) or checkpoints(*a)
    )
    first = swept(1.0, [0])
    rounded = swept(1 + 2e-6, [0, 1])
    assert (rounded.attrs["reused"], len(trainings)) == (1, 1)
    assert set(rounded["model_folder"]) == set(first["model_folder"])
    changed = swept(1.1, [0])
    assert (changed.attrs["reused"], len(trainings)) == (0, 2)
    assert changed["model_folder"][0] != first["model_folder"][0]


def test_a_kept_fit_follows_the_behaviour_of_its_task(lab):
    job = {"methods": "simulate", "repeats": 2, "out": "r", "keep_models": True}
    folders = []
    for value, test_noise in ((1, 0), (2, 0), (1, 1)):
        experiment = SMALL.replace(task=lab("file", value).task)
        (row,) = sweep(experiment, {"test_noise_var": test_noise}, **job).itertuples()
        direct = iclab.simulate(
            experiment.replace(test_noise_var=test_noise), repeats=2
        )
        assert row.icl_error == direct.icl_error
        folders.append(row.model_folder)
    assert folders[0] == folders[2] != folders[1]
    assert sorted(load_sweep("r")["model_folder"]) == sorted(folders)


def test_objects_with_one_fingerprint_keep_their_own_cells(write_module, tmp_path):
    source = "GAIN = {}\ndef link(u):\n    return GAIN * u"
    tasks = []
    for name, gain in (("weak", 1), ("strong", 3)):
        write_module(name, source.format(gain))
        tasks.append(iclab.tasks.SingleIndex(importlib.import_module(name).link))
    for order in (tasks, tasks[::-1]):
        table = sweep(SMALL, {"task": order}, "zero", test_prompts=20, out="r")
        assert table["task"].is_unique
        assert list(table["icl_error"]) == [
            iclab.evaluate(SMALL.replace(task=task), "zero", test_prompts=20).icl_error
            for task in order
        ]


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


def test_a_kept_fit_of_ones_own_is_not_reused_without_a_version(lab):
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


def test_what_cannot_be_probed_is_listed_but_reused_only_with_a_version(tmp_path):
    def random(x, *rest):
        return 1 + 1e-7 * np.random.default_rng().random(len(x) if rest else x.shape)

    def reused(experiment, method):
        table = sweep(experiment, {"test_prompts": 20}, method, out=tmp_path)
        assert table["status"][0] == "done"
        return table.attrs["reused"]

    task = iclab.tasks.SingleIndex(random)
    cases = [(SMALL, random), (SMALL.replace(task=task), "zero")]
    for case in cases * 2:
        with pytest.warns(iclab.SweepWarning, match="random.*`version`"):
            assert reused(*case) == 0
    assert len(load_sweep(tmp_path)) == 2
    random.version = 1
    assert [reused(*case) for case in cases * 2] == [0, 0, 1, 1]


def test_a_regressors_curve_is_reused_with_its_gap(tmp_path):
    regressor = KNeighborsRegressor(2)
    options = {"by_position": True, "test_prompts": 2}
    short = SMALL.replace(context_length=2)
    expected = iclab.evaluate(short, regressor, **options).icl_error
    for reused in (0, 1):
        table = sweep(short, {}, regressor, out=tmp_path, **options)
        assert (table["icl_error"][0], table.attrs["reused"]) == (expected, reused)
    assert len(plot_sweep(table).axes[0].containers) == 1


@pytest.mark.parametrize("error", [InputError, FileNotFoundError])
def test_the_error_of_a_fit_that_saves_is_not_taken_for_one_of_its_folder(
    tmp_path, error
):
    class Saving(FittedMethod):
        version = 1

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
