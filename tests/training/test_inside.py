"""Predictions by position, attention maps, implied tasks and the effective matrix."""

import math

import numpy as np
import pytest
from matplotlib.figure import Figure
from matplotlib.image import imread

import iclab
from iclab import baselines
from iclab._experiment.streams import sequence_blocks
from iclab._training.fitted import FittedNetwork
from iclab._training.inspection import effective_matrix, optimal_matrix
from iclab._training.planning import plan_run
from iclab.models import MLP, LinearAttention, SoftmaxAttention, Stack
from training.own import Preconditioned
from training.small import EXPERIMENT, FLAGS, train

LINEAR, SOFTMAX = LinearAttention(), SoftmaxAttention()
SHORT = EXPERIMENT.replace(context_length=2)


def untrained(model, experiment=SHORT, scales=None, size=0.5, **options):
    """Return a model with random weights of about this size."""
    architecture = plan_run(experiment, model, options).architecture
    if scales is not None:
        architecture = architecture.with_scales(scales)
    weights = size * np.random.default_rng(0).standard_normal(architecture.size, "f4")
    fitted = FittedNetwork(
        architecture=architecture, weights=weights, step=0, experiment=experiment
    )
    return iclab.TrainedModel(fitted)


@pytest.mark.parametrize(
    "model",
    [
        Stack(LINEAR, LINEAR),
        Stack(SoftmaxAttention(heads=2), MLP(), LINEAR, layer_norm=True),
        Stack(LINEAR, SOFTMAX),
        Stack(LINEAR, SoftmaxAttention(attend_self=False), layer_norm=True),
        Preconditioned,
    ],
    ids=["gram", "one pass", "each length", "no self term", "module"],
)
def test_each_position_is_the_model_on_that_prefix(model):
    model, (x, y, queries, _) = (
        untrained(model),
        next(sequence_blocks(SHORT.test, 20, 0, "test")),
    )
    found = model.by_position(x, y, queries)
    for length in (1, 2):
        np.testing.assert_allclose(
            found[:, length],
            model(x[:, :length], y[:, :length], queries[:, length]),
            atol=1e-5,
        )
    np.testing.assert_array_equal(
        found[:, 0], model.by_position(x + 1, y + 1, queries)[:, 0]
    )


def test_maps_are_the_weights_of_the_values():
    model, (x, y, x_query, *_) = (
        untrained("softmax"),
        iclab.sample_prompts(SHORT.test, 5),
    )
    maps, weights = model.attention(x, y, x_query)[0][:, 0], model.weights
    np.testing.assert_allclose(maps.sum(-1), 1, rtol=1e-5)
    assert not np.triu(maps, 1).any()
    h = (
        np.dstack([np.hstack([x, x_query[:, None]]), np.pad(y, ((0, 0), (0, 1)))])
        @ weights["embedding"].T
    )
    h += maps @ h @ (weights["0.O"] @ weights["0.V"]).T / 2
    np.testing.assert_allclose(
        h[:, -1] @ weights["readout"] / 2, model(x, y, x_query), atol=1e-5
    )


def test_the_effective_matrix_is_the_odd_part_of_the_implied_task():
    model = untrained(Stack(LinearAttention(heads=2), width=5))
    x, y, x_query, *_ = iclab.sample_prompts(SHORT.test, 5)
    tasks = model.implied_task(x, y, x_query)
    np.testing.assert_allclose(
        np.vecdot(tasks, x_query),
        model(x, y, x_query) - model(x, y, 0 * x_query),
        atol=1e-5,
    )
    matrix = effective_matrix(model._architecture, model._weights)
    expected = 3 / 2 * np.einsum("nld,nl->nd", x, y) @ matrix.T
    np.testing.assert_allclose(
        (tasks - model.implied_task(x, -y, x_query)) / 2, expected, atol=1e-5
    )


def test_the_optimum_is_the_regression_of_the_task_on_one_step():
    covariances = {"task_cov": [2, 1, 0.3], "feature_cov": np.eye(3) + 0.4}
    prompts = EXPERIMENT.train.replace(
        kernel="exponential:2", noise_var=0.5, **covariances
    )
    x, y, _, _, tasks = iclab.sample_prompts(prompts, 40_000)
    steps = 3 / 12 * np.einsum("nld,nl->nd", x, y)
    scores = (tasks - steps @ optimal_matrix(prompts).T)[:, :, None] * steps[:, None]
    assert (np.abs(scores.mean(0)) < 4 * scores.std(0) / 200).all()
    assert optimal_matrix(prompts.replace(query="correlated")) is None


def test_one_linear_layer_learns_the_matrix_of_zhang_frei_and_bartlett():
    variances = np.array([1.5, 1, 0.5])
    experiment = EXPERIMENT.replace(
        n_prompts=math.inf, n_tasks=math.inf, noise_var=0, feature_cov=variances
    )
    run = train(
        experiment=experiment,
        steps=2000,
        schedule="linear",
        select="last",
        seeds=4,
        snapshots=[0],
    )
    theorem = np.diag(1 / ((1 + 1 / 12) * variances + variances.sum() / 12))
    found = np.array(
        [effective_matrix(model._architecture, model._weights) for model in run.models]
    )
    stderr = np.sqrt(found.var(0, ddof=1).mean() / 4)  # pooled over the entries
    assert np.abs(found.mean(0) - theorem).max() < 4 * stderr < 0.05

    inside = run.models[0].inspect()
    np.testing.assert_allclose(inside.optimal_matrix, theorem)
    assert inside.steps.tolist() == [0, 2000]
    x, y = inside.prompts[:2]
    for rule, tasks in {
        "least-squares": inside.prompts.tasks,
        "ridge": inside.prompts.tasks,
        "gradient-descent": np.einsum("nld,nl->nd", x, y),
    }.items():
        ours, theirs = (
            each / np.linalg.norm(each, axis=1, keepdims=True)
            for each in (inside.implied_tasks[1], tasks)
        )
        assert inside.cosines[rule] == pytest.approx(np.vecdot(ours, theirs).mean())
    assert (
        inside.cosine_curves["least-squares"][1]
        > inside.cosine_curves["least-squares"][0]
    )


def test_the_rules_are_the_baselines():
    prompts = SHORT.test.replace(task_cov=np.eye(3) + 0.5, noise_var=0.3)
    inside = untrained("linear").inspect(prompts, n_prompts=20)
    (x, y, *_), ours = inside.prompts, inside.implied_tasks[0]
    for rule, baseline in (
        ("least-squares", baselines.LeastSquares()),
        ("ridge", baselines.BayesRidge()),
    ):
        predict = baseline.predictor(iclab.Experiment(train=prompts))
        theirs = np.transpose(
            [predict(x, y, np.tile(axis, (20, 1))) for axis in np.eye(3)]
        )
        cosines = np.vecdot(ours, theirs) / np.sqrt(
            np.vecdot(ours, ours) * np.vecdot(theirs, theirs)
        )
        assert inside.cosines[rule] == pytest.approx(cosines.mean())


def test_the_command_draws_the_inside(cli, tmp_path):
    assert (
        cli(
            f"train {FLAGS} --snapshots 0,20 --plot-inside", tmp_path / "inside.png"
        ).status
        == 0
    )
    assert imread(tmp_path / "inside.png").std() > 0


def test_the_cosines_can_be_drawn_on_given_axes():
    inside, axes = (
        train(seeds=1, snapshots=[0]).models[0].inspect(),
        Figure().subplots(),
    )
    assert inside.plot(ax=axes, title="mine").axes == [axes]
    assert axes.get_title() == "mine"
    np.testing.assert_equal(
        [line.get_ydata() for line in axes.lines], list(inside.cosine_curves.values())
    )
