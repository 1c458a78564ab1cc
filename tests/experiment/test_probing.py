"""A probe sees what a user's object does, whatever that depends on."""

import os
from ast import literal_eval

import equinox as eqx
import jax
import numpy as np
import pytest
from support import run_python

import iclab
from iclab._experiment.probing import (
    probe,
    probe_block,
    probe_module,
    probe_on_prompts,
    probe_setting,
    unprobed,
)


def gain():
    return float(os.environ["GAIN"])


class Tokens(iclab.tokens.Distribution):
    def draw(self, rng, gaussian):
        return gaussian.clip(-2 * gain(), None)


class Noise(iclab.noise.Distribution):
    def draw(self, rng, shape):
        return rng.standard_t(3 + gain(), shape)


class Block(iclab.models.Block):
    def weights(self, width, rng):
        return {"A": np.zeros((width, width))}

    def branch(self, weights, tokens, visible):
        return gain() * tokens @ weights["A"]


class Module(eqx.Module):
    matrix: jax.Array

    def __init__(self, dim, key):
        self.matrix = jax.numpy.zeros((dim, dim))

    def __call__(self, x, y, x_query):
        return gain() * x_query @ self.matrix @ (y @ x)


def setting(value):
    return lambda: probe_setting(value, dim=3, length=12)


@pytest.mark.parametrize(
    "ask",
    [
        setting(iclab.tasks.SingleIndex(lambda u: np.tanh(gain() * u))),
        setting(iclab.tasks.SingleIndex(lambda u: u.clip(-9 * gain(), None))),
        setting(iclab.tasks.SingleIndex(lambda u: gain() * np.exp(u**2))),
        setting(Tokens()),
        setting(Noise()),
        lambda: probe_block(Block(), 4, 3),
        lambda: probe_module(Module, 2, 3),
    ],
)
def test_answers_show_a_small_change_in_a_helper(monkeypatch, ask):
    monkeypatch.setenv("GAIN", "1")
    stored = list(ask().answers)
    assert ask().matches(stored)
    monkeypatch.setenv("GAIN", "1.001")
    assert ask().is_checkable
    assert not ask().matches(stored)


@pytest.mark.parametrize(
    ("dtype", "rounding", "change"),
    [(np.float32, 1e-5, 1e-3), (np.float64, 1e-12, 1e-7)],
)
def test_the_tolerance_follows_the_precision(dtype, rounding, change):
    def behaviour(error):
        def ask(rng):
            values, errors = rng.standard_normal((2, 1000))
            return [(values * (1 + error * errors)).astype(dtype).astype(float)]

        return probe(None, ask)

    stored = behaviour(0).answers
    assert behaviour(rounding).matches(stored)
    assert not behaviour(change).matches(stored)


@pytest.mark.parametrize(
    "ask",
    [
        lambda rng: 1 / 0,
        lambda rng: [np.random.default_rng().random(9)],
        lambda rng: [np.nan],
    ],
)
def test_what_cannot_be_probed_is_reused_only_with_a_version(ask):
    def subject():
        pass

    for behaviour in (probe(subject, ask), unprobed(subject)):
        assert not behaviour.is_checkable
        assert not behaviour.matches(behaviour.answers)
    subject.version = 1
    for behaviour in (probe(subject, ask), unprobed(iclab.tasks.SingleIndex(subject))):
        assert behaviour.is_checkable
        assert behaviour.matches(behaviour.answers)
        assert not behaviour.matches([1.0] * 4)


def test_the_answers_that_version_0_2_stored_still_match():
    stored = [
        31.586395289699194,
        9.243068957837616,
        26.768286318775196,
        7.624561434832595,
    ]
    assert setting(iclab.tasks.SingleIndex(np.tanh))().matches(stored)
    assert not setting(iclab.tasks.SingleIndex(np.sin))().matches(stored)


def test_a_predictors_answers_hold_on_an_older_processor():
    code = """
import iclab
from iclab._experiment.probing import probe_on_prompts

def ask(batch):
    return [batch.y.mean(axis=1) * batch.x_query[:, 0]]

plain = iclab.PromptDistribution(dim=4, kernel="ar1:0.5", noise_kernel="ar1:0.3")
variants = [plain, plain.replace(tokens="uniform"), plain.replace(task_drift="ar1:0.5")]
behaviours = [probe_on_prompts(None, prompts, ask) for prompts in variants]
"""
    # NumPy is kept from the vector instructions that it would choose at run time.
    optional = " ".join(np.show_config("dicts")["SIMD Extensions"].get("found", []))
    older = os.environ | {"NPY_DISABLE_CPU_FEATURES": optional}
    printed = run_python(
        code + "print([each.answers for each in behaviours])", env=older
    )
    here = {}
    exec(code, here)
    for behaviour, stored in zip(
        here["behaviours"], literal_eval(printed), strict=True
    ):
        assert behaviour.matches(stored)


def test_a_predictors_answers_show_a_tiny_change():
    def behaviour(gain):
        prompts = iclab.PromptDistribution(dim=4)
        return probe_on_prompts(None, prompts, lambda batch: [gain * batch.y[:, 0]])

    assert not behaviour(1 + 1e-7).matches(behaviour(1).answers)


def test_a_probe_starts_no_accelerator_and_leaves_it_for_later_work():
    code = """
import jax
from jax.extend.backend import register_backend_factory
from iclab._experiment.probing import probe

def start_accelerator():
    print("started")
    raise RuntimeError("there is none")

jax.config.update("jax_platforms", None)
register_backend_factory("mock", start_accelerator, priority=900, fail_quietly=True)
kept = []

def ask(rng):
    kept.append(jax.numpy.ones(4))
    return kept[-1:]

print(probe(None, ask).answers[0])
print(jax.jit(lambda values: values.sum())(kept[0]))
"""
    assert run_python(code).split() == ["2.0", "started", "4.0"]
