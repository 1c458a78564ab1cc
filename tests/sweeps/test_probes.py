"""A probe sees what a user's object does, whatever that depends on."""

import os

import equinox as eqx
import jax
import numpy as np
import pytest

import iclab
from iclab._experiment.probes import (
    probe,
    probe_block,
    probe_experiment,
    probe_module,
    same_answers,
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


def setting(key, value):
    return lambda: probe_experiment(iclab.Experiment(dim=3, **{key: value}))[key]


@pytest.mark.parametrize(
    "answers",
    [
        setting("task", iclab.tasks.SingleIndex(lambda u: np.tanh(gain() * u))),
        setting("test_tokens", Tokens()),
        setting("noise", Noise()),
        lambda: probe_block(Block(), 4, 3),
        lambda: probe_module(Module, 2, 3),
    ],
)
def test_answers_change_with_the_environment_and_with_nothing_else(
    monkeypatch, answers
):
    monkeypatch.setenv("GAIN", "1")
    before = answers()
    assert same_answers(before, answers())
    monkeypatch.setenv("GAIN", "1.1")
    assert answers() is not None
    assert not same_answers(before, answers())


def test_what_fails_or_never_repeats_itself_has_no_answers():
    for ask in (
        lambda rng: 1 / 0,
        lambda rng: [np.random.default_rng().random(9)],
        lambda rng: [np.nan],
    ):
        assert probe(ask) is None
    assert not same_answers(None, None)
