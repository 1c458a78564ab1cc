"""The diagonal model: its literal twin, its training, and its use once trained."""

from pathlib import Path

import jax
import numpy as np
import pytest

import iclab
from iclab import Experiment, InputError, TrainedModel
from iclab._training.architectures.diagonal import DiagonalArchitecture
from iclab._training.batches import batches_of
from iclab._training.planning import plan_run
from iclab.models import Diagonal
from training.small import QUICK, assert_same_training
from training.test_checkpoint import watch_steps

EXPERIMENT = Experiment(dim=3, context_length=8, noise_var=0.1)
OPTIONS = {"steps": 200, "batch_size": 32, "learning_rate": 0.02, "checkpoints": 2}


def literal(weights, x, y, x_query, loops=1):
    """Move each token by each token of the context, as Vladymyrov et al. write it."""
    length, dim = x.shape
    xs = np.sqrt(dim) * np.vstack([x, x_query])
    ys = np.append(y, 0.0)
    for layer in list(range(len(weights["x_to_x"]))) * loops:
        omega = {name: values[layer] for name, values in weights.items()}
        new_xs = xs.copy()
        new_ys = ys.copy()
        for i in range(length + 1):
            for j in range(length):
                of_x = xs[i] @ xs[j] / length
                of_y = ys[i] * ys[j] / length
                new_xs[i] -= (omega["x_to_x"] * of_x + omega["y_to_x"] * of_y) * xs[j]
                new_ys[i] -= (omega["x_to_y"] * of_x + omega["y_to_y"] * of_y) * ys[j]
        xs, ys = new_xs, new_ys
    return -ys[-1]


def test_the_pass_on_the_gram_matrix_equals_the_literal_model():
    rng = np.random.default_rng(0)
    architecture = DiagonalArchitecture(3, Diagonal(layers=2, loops=2))
    weights = architecture.named(rng.uniform(0.02, 0.2, architecture.size))
    x, y, x_query, *_ = iclab.sample_prompts(EXPERIMENT.test, 4)
    context = np.concatenate([x, y[..., None]], axis=2).mT
    queries = np.pad(x_query, ((0, 0), (0, 1)))[:, None]

    def both(context, queries):
        fast = architecture.network(weights)(context @ context.mT / 8, queries)
        return fast, architecture.dense_pass(weights, context, queries)

    with jax.enable_x64():
        fast, dense = jax.device_get(
            jax.jit(both, compiler_options=QUICK)(context, queries)
        )
    prompts = zip(x, y, x_query, strict=True)
    expected = [literal(weights, *prompt, loops=2) for prompt in prompts]
    np.testing.assert_allclose(fast[:, 0], expected, rtol=1e-9)
    np.testing.assert_allclose(dense.predictions[:, -1, 0], expected, rtol=1e-9)
    # The second map holds what the query's label gains from each label.
    gain = np.vecdot(dense.maps[0][:, 1, -1, :-1], y)
    np.testing.assert_allclose(dense.predictions[:, 0, 0], -gain, rtol=1e-9)


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    folder = tmp_path_factory.mktemp("diagonal")
    return iclab.train(EXPERIMENT, "diagonal", layers=3, **OPTIONS, out=folder), folder


def test_it_learns_and_resumes_to_the_same_weights(trained, tmp_path, monkeypatch):
    run, _ = trained
    assert run.parameters == 12
    assert run.validation_errors[0, -1] < 0.8 * run.validation_errors[0, 0]
    watch_steps(monkeypatch, interrupt_at=100)
    with pytest.raises(KeyboardInterrupt):
        iclab.train(EXPERIMENT, "diagonal", layers=3, **OPTIONS, out=tmp_path)
    monkeypatch.undo()
    resumed = iclab.train(EXPERIMENT, Diagonal(layers=3), out=tmp_path)
    assert_same_training(resumed, run)


def test_a_saved_model_answers_as_the_literal_one_in_any_dimension(trained, tmp_path):
    TrainedModel.load(trained[1]).save(tmp_path / "model.safetensors")
    model = TrainedModel.load(tmp_path / "model.safetensors")
    prompts = EXPERIMENT.test.replace(dim=2)
    x, y, queries, *_ = iclab.sample_prompts(prompts, 9, seed=1)

    def expected(seen, query):
        features, labels = model.feature_scale, model.label_scale
        prompt = (x[0, :seen] / features, y[0, :seen] / labels, query / features)
        return labels * literal(model.weights, *prompt)

    many = model.predict(x[0], y[0], queries)
    np.testing.assert_allclose(many, [expected(8, q) for q in queries], atol=1e-4)
    (by_position,) = model.by_position(x[:1], y[:1], queries[None])
    assert by_position[0] == 0
    wanted = [expected(seen, queries[seen]) for seen in range(4, 9)]
    np.testing.assert_allclose(by_position[4:], wanted, atol=1e-4)


def test_a_layer_passes_over_a_prompt_that_it_would_blow_up():
    architecture = DiagonalArchitecture(3, Diagonal(layers=3))
    weights = {name: np.array([0.1, 50, 0.2]) for name in architecture.shapes}
    without_second = {name: values[[0, 2]] for name, values in weights.items()}
    x, y, x_query, *_ = iclab.sample_prompts(EXPERIMENT.test, 1)
    tokens = np.column_stack([x[0], y[0]])
    gram = tokens.T @ tokens / 8
    query = np.append(x_query[0], 0)
    network = jax.jit(architecture.network(weights), compiler_options=QUICK)
    expected = literal(without_second, x[0], y[0], x_query[0])
    assert abs(literal(weights, x[0], y[0], x_query[0])) > 1000
    assert network(gram[None], query[None, None]) == pytest.approx(expected, rel=1e-4)


@pytest.mark.parametrize(
    ("settings", "queries"),
    [({}, 9), ({"query": "correlated"}, 1), ({"task_drift": "ar1:0.5"}, 1)],
)
def test_it_learns_from_many_queries_if_they_are_interchangeable(settings, queries):
    plan = plan_run(EXPERIMENT.replace(**settings), "diagonal", {})
    data, _ = batches_of(plan, 0, plan.stage_after(0), 0).take(1)
    assert data.labels.shape[1] == queries


@pytest.mark.parametrize(
    ("model", "options", "words"),
    [
        ("diagonal+linear", {}, "alone"),
        ("diagonal", {"heads": 2}, "leave out --heads"),
        ("diagonal", {"layer_norm": True}, "leave out --layer-norm"),
        ("diagonal", {"optimizer": "adamw", "init_scale": 1}, "has none"),
    ],
)
def test_what_a_diagonal_model_cannot_be_is_refused(model, options, words):
    with pytest.raises(InputError, match=words):
        iclab.train(EXPERIMENT, model, **options)


def test_the_recipe_soon_beats_every_ridge_that_ignores_the_noise(cli, tmp_path):
    """The best fixed ridge has an excess of 0.422 in Vladymyrov et al.'s units."""
    recipe = Path(__file__).parents[2] / "examples/published/mixed-noise.toml"
    cli("train --steps 200 --batch-size 32 --test-prompts 99 --out", tmp_path, recipe)
    model = TrainedModel.load(tmp_path)
    found = iclab.evaluate(model.experiment, model, versus="oracle", test_prompts=2000)
    assert 5 * (found.prediction_gap + 4 * found.prediction_gap_stderr) < 0.422
