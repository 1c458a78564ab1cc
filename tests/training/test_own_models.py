"""A user's block or module trains, saves, loads and is told from another."""

import importlib
import json
import os
import sys
import threading
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import pytest

import iclab
from iclab import InputError, TrainedModel
from iclab._training.for_sweeps import model_fingerprint, model_label
from iclab.models import MLP, Stack
from training import own
from training.own import EveryPosition, Preconditioned, Products
from training.small import EXPERIMENT, assert_same_training, codes, train
from training.test_checkpoint import contents, watch_steps

STACK = Stack(Products(0.5), width=8)
BATCH = iclab.sample_prompts(EXPERIMENT.test, 5)[:3]
SHORT = {
    "steps": 100,
    "batch_size": 16,
    "seeds": 1,
    "optimizer": "adamw",
    "learning_rate": 0.03,
}


@pytest.fixture(
    scope="module",
    params=[STACK, Preconditioned, EveryPosition],
    ids=["block", "module", "causal"],
)
def saved(request, tmp_path_factory):
    path = tmp_path_factory.mktemp("own")
    return request.param, train(request.param, **SHORT, out=path), path


def warnings_of(model):
    return codes(iclab.evaluate(EXPERIMENT, model, test_prompts=10))


def test_it_learns(saved):
    gain = iclab.evaluate(
        EXPERIMENT, "zero", versus=saved[1].models[0], test_prompts=1000
    )
    assert gain.difference > 4 * gain.difference_stderr


def test_it_loads_only_with_its_class(saved):
    model, run, path = saved
    with pytest.raises(
        InputError, match=r"holds your own \w+.*load\(folder, model=\.\.\.\)"
    ):
        TrainedModel.load(path)
    for given in {model, Products if model is STACK else model}:
        loaded = TrainedModel.load(path, model=given)
        np.testing.assert_array_equal(loaded(*BATCH), run.models[0](*BATCH))
        assert not warnings_of(loaded)


def test_its_folder_is_taken_up_by_it_alone(saved):
    model, run, path = saved
    assert_same_training(train(model, **SHORT, out=path), run)
    other = (
        Stack(Products(0.25), width=8) if model is STACK else partial(model, rate=2.0)
    )
    for stranger in (other, "linear"):
        with pytest.raises(InputError, match="holds a run with other settings"):
            train(stranger, **SHORT, out=path)


def test_a_module_comes_back_with_its_weights_and_its_options_are_noticed(tmp_path):
    start = Preconditioned(3, jax.random.key(1), rate=0.5)
    (model,) = train(start, **SHORT, snapshots=[0], out=tmp_path).models
    np.testing.assert_array_equal(model.snapshots[0].weights["matrix"], start.matrix)
    np.testing.assert_allclose(jax.vmap(model.module)(*BATCH), model(*BATCH), atol=1e-5)
    assert not warnings_of(
        TrainedModel.load(tmp_path, model=partial(Preconditioned, rate=0.5))
    )
    assert "model-code-changed" in warnings_of(
        TrainedModel.load(tmp_path, model=Preconditioned)
    )
    with pytest.raises(InputError, match="knows no attention maps"):
        model.attention(*BATCH)


def test_edited_code_meets_no_stale_run(saved, monkeypatch):
    model, _, path = saved
    if model is STACK:
        monkeypatch.setattr(
            own.Products,
            "branch",
            lambda self, weights, tokens, visible: tokens @ weights["A"],
        )
    else:
        monkeypatch.setattr(own.Preconditioned, "note", lambda self: 1, raising=False)
    with pytest.raises(InputError, match=r"the code of .* has changed"):
        train(model, **SHORT, out=path)


def gain():
    return float(os.getenv("ICLAB_TEST_GAIN"))


class Gained(Products):
    """Like the next ones, it depends on what no fingerprint sees."""

    def branch(self, weights, tokens, visible):
        return gain() * super().branch(weights, tokens, visible)


class GainedModule(Preconditioned):
    def __call__(self, x, y, x_query):
        return gain() * super().__call__(x, y, x_query)


class GainedTokens(iclab.tokens.Distribution):
    def draw(self, rng, gaussian):
        return gain() * gaussian


class GainedNoise(iclab.noise.Distribution):
    def draw(self, rng, shape):
        return gain() * rng.standard_normal(shape)


class UnreadableTask(iclab.tasks.Family):
    _lock = threading.Lock()  # which cannot be copied

    def label(self, tasks, x):
        return gain() * np.vecdot(x, tasks[:, None])


@pytest.mark.parametrize(
    ("model", "settings"),
    [
        ("linear", {"task": UnreadableTask()}),
        ("linear", {"tokens": GainedTokens()}),
        ("linear", {"noise": GainedNoise()}),
        (Stack(Gained(), width=8), {}),
        (GainedModule, {}),
    ],
    ids=["task", "tokens", "noise", "block", "module"],
)
def test_code_that_answers_otherwise_meets_no_stale_run(
    model, settings, tmp_path, monkeypatch
):
    options = {
        "experiment": EXPERIMENT.replace(**settings),
        "steps": 2,
        "seeds": 1,
        "optimizer": "adamw",
    }
    monkeypatch.setenv("ICLAB_TEST_GAIN", "1")
    first = train(model, **options, out=tmp_path)
    assert train(model, **options, out=tmp_path).to_dict() == first.to_dict()
    saved = contents(tmp_path)
    monkeypatch.setenv("ICLAB_TEST_GAIN", "1.1")
    with pytest.raises(InputError, match="gives other answers than it did"):
        train(model, **options, out=tmp_path)
    assert contents(tmp_path) == saved
    if (
        model is GainedModule
    ):  # nor does it meet the program that was compiled for it before
        loaded = TrainedModel.load(tmp_path, model=model)
        assert "model-code-changed" in warnings_of(loaded)
        np.testing.assert_allclose(
            loaded(*BATCH), 1.1 * first.models[0](*BATCH), rtol=1e-4
        )


def test_what_cannot_be_checked_is_not_resumed(tmp_path):
    restless = iclab.tasks.SingleIndex(
        lambda index: index + 1e-7 * np.random.default_rng().random(index.shape)
    )
    options = {"experiment": EXPERIMENT.replace(task=restless), "steps": 2, "seeds": 1}
    train(**options, out=tmp_path / "first")
    with pytest.raises(
        InputError, match=r"cannot be checked against your own task.*--init"
    ):
        train(**options, out=tmp_path / "first")
    assert train(**options, init=tmp_path / "first").steps == 2


def test_a_corrected_docstring_does_not_block_resuming(tmp_path, monkeypatch):
    def imported(text):
        (tmp_path / "mine.py").write_text(text)
        monkeypatch.delitem(sys.modules, "mine", raising=False)
        importlib.invalidate_caches()
        return importlib.import_module("mine").Preconditioned

    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    source = Path(own.__file__).read_text()
    options = SHORT | {"steps": 2, "out": tmp_path / "run"}
    first = train(imported(source), **options)
    corrected = source.replace(
        "One step of gradient descent,", "A step\n\n of descent,"
    )
    assert corrected != source
    assert train(imported(corrected), **options).to_dict() == first.to_dict()
    del sys.modules["mine"]


def test_another_processors_rounding_does_not_block_resuming(tmp_path, monkeypatch):
    here = Preconditioned(3, jax.random.key(1))
    elsewhere = eqx.tree_at(lambda m: m.matrix, here, jnp.nextafter(here.matrix, 1))
    assert model_label(here) == model_label(elsewhere)
    assert model_fingerprint(here) == model_fingerprint(elsewhere)
    options = SHORT | {"steps": 2, "out": tmp_path}
    first = train(here, **options)
    stored = json.loads((tmp_path / "model.json").read_text())
    stored["model"]["answers"] = [a * (1 + 1e-6) for a in stored["model"]["answers"]]
    (tmp_path / "model.json").write_text(json.dumps(stored))
    taken = watch_steps(monkeypatch)
    assert_same_training(train(elsewhere, **options), first)
    assert not taken
    with pytest.raises(InputError, match="gives other answers"):
        train(Preconditioned(3, jax.random.key(2)), **options)


class Frozen(Preconditioned):
    fixed: jax.Array

    def __init__(self, dim, key):
        super().__init__(dim, key)
        self.fixed = 0.7 * jnp.eye(dim)

    def __call__(self, x, y, x_query):
        return super().__call__(x, y, x_query @ jax.lax.stop_gradient(self.fixed))


@pytest.mark.parametrize("options", [{}, {"optimizer": "muon", "init_scale": 0.1}])
def test_an_array_that_no_gradient_reaches_stays_as_it_is(options):
    options = SHORT | options | {"weight_decay": 0.1, "select": "last"}
    (model,) = train(Frozen, **options, snapshots=[0]).models
    np.testing.assert_array_equal(model.module.fixed, 0.7 * jnp.eye(3))
    assert (model.module.matrix != model.snapshots[0].module.matrix).all()


def test_labels_show_parameters():
    models = [
        STACK,
        Stack(Products(), MLP(hidden=3)),
        Preconditioned,
        partial(Preconditioned, rate=2.0),
    ]
    assert list(map(model_label, models)) == [
        "Stack(Products(scale=0.5), width=8)",
        "Stack(Products(scale=1.0), MLP(hidden=3))",
        "Preconditioned",
        "Preconditioned(rate=2.0)",
    ]
    assert (
        len(
            {model_label(Preconditioned(3, jax.random.key(seed))) for seed in (0, 0, 1)}
        )
        == 2
    )


def test_they_are_methods_of_a_sweep(saved):
    model, run, _ = saved
    table = iclab.sweep(
        EXPERIMENT, {"test_noise_var": [0.01, 1]}, [model], **SHORT, test_prompts=300
    )
    assert table.icl_error[0] == run.icl_error < table.icl_error[1]


@dataclass(frozen=True)
class Faulty(Products):
    fault: str = ""

    def weights(self, width, rng):
        return (
            [np.eye(width)] if self.fault == "list" else {"A": np.zeros((width, width))}
        )

    def branch(self, weights, tokens, visible):
        if self.fault == "numpy":
            return np.tanh(tokens)
        return (
            tokens[-1]
            if self.fault == "shape"
            else tokens.mean(0) @ weights["A"] + tokens
        )


class Peeking(EveryPosition):
    def by_position(self, x, y, x_queries):
        return x_queries @ self.matrix @ (y @ x) * x.shape[1] / len(y)


class TwoMinds(EveryPosition):
    def __call__(self, x, y, x_query):
        return y.mean()


@pytest.mark.parametrize(
    ("model", "message"),
    [
        (Stack(Faulty()), "labels would leak"),
        (Stack(Faulty(fault="list")), "returned a list.*return a dict of arrays"),
        (
            Stack(Faulty(fault="shape")),
            r"shape \(64,\): return finite real numbers of shape \(11, 64\)",
        ),
        (Stack(Faulty(fault="numpy")), "write it with jax.numpy"),
        (Peeking, "labels would leak"),
        (TwoMinds, "make the two agree"),
        (eqx.nn.Linear, r"Linear\(dim=\.\.\., key=\.\.\.\) failed.*functools.partial"),
    ],
)
def test_a_faulty_one_is_refused_before_anything_is_written(model, message, tmp_path):
    with pytest.raises(InputError, match=message):
        train(model, out=tmp_path)
    assert not any(tmp_path.iterdir())


class Walk(iclab.tasks.Process):
    def run(self, rng, tasks, steps, dim):
        x = rng.standard_normal((len(tasks), steps, dim)).cumsum(axis=1) / steps
        return x, gain() * np.vecdot(x, tasks[:, None])


def test_a_run_on_a_process_of_ones_own_resumes_until_that_changes(
    tmp_path, monkeypatch
):
    options = {
        "experiment": EXPERIMENT.replace(task=Walk()),
        "steps": 2,
        "seeds": 1,
        "out": tmp_path,
    }
    monkeypatch.setenv("ICLAB_TEST_GAIN", "1")
    assert train(**options).to_dict() == train(**options).to_dict()
    assert TrainedModel.load(tmp_path).experiment.query == "correlated"
    monkeypatch.setenv("ICLAB_TEST_GAIN", "2")
    with pytest.raises(InputError, match="other settings"):
        train(**options)
