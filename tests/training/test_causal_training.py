"""Causal models, trained end to end."""

import math

import numpy as np
import pytest

import iclab
from iclab import InputError, TrainedModel
from iclab._experiment.streams import sequence_blocks
from training import literal_causal
from training.small import codes

EXPERIMENT = iclab.Experiment(dim=2, context_length=4, kernel="ar1:0.8")
OPTIONS = {"width": 8, "steps": 200, "batch_size": 32, "test_prompts": 256}


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    path = tmp_path_factory.mktemp("causal")
    return iclab.train(EXPERIMENT, "gpt+delta", **OPTIONS, out=path), path


@pytest.mark.parametrize("query", ["independent", "correlated"])
def test_it_learns_and_no_position_beats_the_bayes_floor(query):
    experiment = EXPERIMENT.replace(query=query)
    (model,) = iclab.train(experiment, "gpt+delta", **OPTIONS).models
    x, y, queries, labels = next(sequence_blocks(experiment.test, 1024, 1, "test"))
    losses = np.square(model.by_position(x, y, queries) - labels)
    for length in range(5):
        seen = x[:, :length]
        task = np.linalg.solve(
            seen.mT @ seen + 0.01 * np.eye(2), seen.mT @ y[:, :length, None]
        )[..., 0]
        excess = losses[:, length] - np.square(
            np.vecdot(task, queries[:, length]) - labels[:, length]
        )
        assert excess.mean() > -4 * excess.std() / 32
    gain = np.square(labels[:, -1]) - losses[:, -1]
    assert gain.mean() > 4 * gain.std() / 32


def test_the_saved_model_is_the_literal_network(saved):
    model = TrainedModel.load(saved[1])
    assert model.stack == saved[0].models[0].stack
    x, y, queries, _ = next(sequence_blocks(EXPERIMENT.test, 3, 0, "test"))
    expected = literal_causal.by_position(model.stack, model.weights, x, y, queries)
    np.testing.assert_allclose(model.by_position(x, y, queries), expected, atol=1e-4)
    np.testing.assert_allclose(model(x, y, queries[:, -1]), expected[:, -1], atol=1e-4)
    curve = iclab.evaluate(
        EXPERIMENT, model, by_position=True, test_prompts=256
    ).position_errors
    assert curve[-1] == pytest.approx(saved[0].icl_error, rel=1e-4)


def test_the_result_says_that_its_prompts_were_fresh_and_that_it_is_unfinished(saved):
    assert saved[0].to_dict().items() >= {"n_prompts": "inf", "n_tasks": "inf"}.items()
    assert TrainedModel.load(saved[1]).experiment.n_prompts == math.inf
    assert {"still-falling", "above-the-floor"} & {*codes(saved[0])}
    stalled = iclab.train(
        EXPERIMENT, "gpt+delta", **OPTIONS | {"steps": 25, "learning_rate": 1e-6}
    )
    assert "above-the-floor" in codes(stalled)


def test_a_trained_model_refuses_a_context_past_its_positions(saved):
    run, longer = saved[0], EXPERIMENT.replace(test_context_length=5)
    for use in (
        lambda: run.score(longer.test),
        lambda: iclab.evaluate(longer, run.models[0]),
    ):
        with pytest.raises(InputError, match="positions for at most 4 tokens, not 5"):
            use()


@pytest.mark.parametrize(
    "settings",
    [
        {"task": "tree:2", "noise": "outliers:0.1", "query": "repeated", "n_tasks": 4},
        {
            "task_drift": "exponential:3",
            "tokens": "orthant",
            "noise_kernel": "ar1:0.5",
            "query": "correlated",
        },
    ],
)
def test_other_prompts_train_too(settings):
    experiment = EXPERIMENT.replace(**settings)
    run = iclab.train(experiment, "gpt+delta", **OPTIONS | {"steps": 25})
    assert run.icl_error == pytest.approx(
        iclab.evaluate(experiment, run.models[0], test_prompts=256).icl_error, rel=1e-4
    )
    assert run.validation_errors[0, -1] != run.validation_errors[0, 0]
